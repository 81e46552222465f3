/* SPDX-License-Identifier: MIT */
/*
 * What we use of the CUDA driver API, declared here so that the build needs no toolkit.
 * tests/host/cuda-abi checks it against cuda.h.
 */
#ifndef PEERDMA_CUDA_ABI_H
#define PEERDMA_CUDA_ABI_H

#include <stddef.h>

/* X(our name, value), for CUDA_ and CU_ constants. */
#define PD_CUDA_ERRORS(X)         \
	X(ERROR_OUT_OF_MEMORY, 2) \
	X(ERROR_NO_DEVICE, 100)

#define PD_CUDA_CONSTANTS(X)                                          \
	X(DEVICE_ATTRIBUTE_INTEGRATED, 18)                            \
	X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)              \
	X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)              \
	X(DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS_V1, 92)             \
	X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)            \
	X(DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                    \
	X(DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED, 146)         \
	X(DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES, 98)               \
	X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117) \
	X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)      \
	X(GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)                 \
	X(FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)                \
	X(FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)         \
	X(FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)                 \
	X(STREAM_NON_BLOCKING, 1)                                     \
	X(EVENT_DISABLE_TIMING, 2)                                    \
	X(STREAM_WAIT_VALUE_GEQ, 0)                                   \
	X(STREAM_WAIT_VALUE_FLUSH, 1 << 30)                           \
	X(MEMHOSTREGISTER_PORTABLE, 1)                                \
	X(MEMHOSTREGISTER_DEVICEMAP, 2)                               \
	X(POINTER_ATTRIBUTE_CONTEXT, 1)                               \
	X(POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                           \
	X(POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                           \
	X(POINTER_ATTRIBUTE_BUFFER_ID, 7)                             \
	X(POINTER_ATTRIBUTE_IS_MANAGED, 8)                            \
	X(POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                        \
	X(POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                     \
	X(POINTER_ATTRIBUTE_RANGE_SIZE, 12)                           \
	X(POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, 15)           \
	X(MEMORYTYPE_HOST, 1)                                         \
	X(MEMORYTYPE_DEVICE, 2)                                       \
	X(MEMHOSTALLOC_PORTABLE, 1)                                   \
	X(MEMHOSTALLOC_DEVICEMAP, 2)                                  \
	X(MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)

#define PD_CUDA_ENUMERATOR(name, value) PD_CU_##name = (value),
enum {
	PD_CUDA_ERRORS(PD_CUDA_ENUMERATOR) PD_CUDA_CONSTANTS(PD_CUDA_ENUMERATOR)
};

/* The same types as cuda.h's, where an enum is an unsigned. */
typedef unsigned long long pd_cu_pointer;
typedef struct CUctx_st *pd_cu_context;
typedef struct CUstream_st *pd_cu_stream;
typedef struct CUevent_st *pd_cu_event;
struct CUuuid_st;

/* X(name after "cu", suffix of the symbol, parameters). Each returns a CUresult. */
#define PD_CUDA_FUNCTIONS(X)                                                      \
	X(Init, , (unsigned))                                                     \
	X(GetErrorName, , (unsigned, const char **))                              \
	X(DeviceGetCount, , (int *))                                              \
	X(DeviceGet, , (int *, int))                                              \
	X(DeviceGetName, , (char *, int, int))                                    \
	X(DeviceGetUuid, _v2, (struct CUuuid_st *, int))                          \
	X(DeviceGetPCIBusId, , (char *, int, int))                                \
	X(DeviceGetAttribute, , (int *, unsigned, int))                           \
	X(DeviceTotalMem, _v2, (size_t *, int))                                   \
	X(DevicePrimaryCtxRetain, , (pd_cu_context *, int))                       \
	X(DevicePrimaryCtxGetState, , (int, unsigned *, int *))                   \
	X(CtxPushCurrent, _v2, (pd_cu_context))                                   \
	X(CtxPopCurrent, _v2, (pd_cu_context *))                                  \
	X(PointerGetAttributes, , (unsigned, unsigned *, void **, pd_cu_pointer)) \
	X(PointerSetAttribute, , (const void *, unsigned, pd_cu_pointer))         \
	X(MemAlloc, _v2, (pd_cu_pointer *, size_t))                               \
	X(MemFree, _v2, (pd_cu_pointer))                                          \
	X(MemHostAlloc, , (void **, size_t, unsigned))                            \
	X(MemFreeHost, , (void *))                                                \
	X(MemHostGetDevicePointer, _v2, (pd_cu_pointer *, void *, unsigned))      \
	X(MemHostRegister, _v2, (void *, size_t, unsigned))                       \
	X(MemHostUnregister, , (void *))                                          \
	X(CtxSynchronize, , (void))                                               \
	X(StreamCreate, , (pd_cu_stream *, unsigned))                             \
	X(StreamDestroy, _v2, (pd_cu_stream))                                     \
	X(StreamSynchronize, , (pd_cu_stream))                                    \
	X(StreamIsCapturing, , (pd_cu_stream, unsigned *))                        \
	X(LaunchHostFunc, , (pd_cu_stream, void (*)(void *), void *))             \
	X(MemcpyDtoHAsync, _v2, (void *, pd_cu_pointer, size_t, pd_cu_stream))    \
	X(MemcpyHtoDAsync, _v2, (pd_cu_pointer, const void *, size_t, pd_cu_stream))

/* Those that an older library may lack. */
#define PD_CUDA_OPTIONAL_FUNCTIONS(X)                                                 \
	X(CtxGetCurrent, , (pd_cu_context *))                                         \
	X(CtxRecordEvent, , (pd_cu_context, pd_cu_event))                             \
	X(EventCreate, , (pd_cu_event *, unsigned))                                   \
	X(EventDestroy, _v2, (pd_cu_event))                                           \
	X(StreamWaitEvent, , (pd_cu_stream, pd_cu_event, unsigned))                   \
	X(FlushGPUDirectRDMAWrites, , (unsigned, unsigned))                           \
	X(StreamWaitValue32, _v2, (pd_cu_stream, pd_cu_pointer, unsigned, unsigned))  \
	X(StreamWriteValue32, _v2, (pd_cu_stream, pd_cu_pointer, unsigned, unsigned)) \
	X(MemGetHandleForAddressRange, ,                                              \
	  (void *, pd_cu_pointer, size_t, unsigned, unsigned long long))

#endif
