/* SPDX-License-Identifier: MIT */
/*
 * What we use of the CUDA driver API, declared here so that the build needs no toolkit.
 * tests/host/cuda-abi checks it against cuda.h.
 */
#ifndef PEERDMA_CUDA_ABI_H
#define PEERDMA_CUDA_ABI_H

#include <stddef.h>

/* X(our name, value), for CUDA_ and CU_ constants. */
#define PD_CUDA_ERRORS(X)                  \
	X(ERROR_OUT_OF_MEMORY, 2)          \
	X(ERROR_NO_DEVICE, 100)            \
	X(ERROR_NOT_READY, 600)            \
	X(ERROR_CONTEXT_IS_DESTROYED, 709) \
	X(ERROR_STREAM_CAPTURE_IMPLICIT, 906)

#define PD_CUDA_CONSTANTS(X)                                                 \
	X(DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 17)                          \
	X(DEVICE_ATTRIBUTE_INTEGRATED, 18)                                   \
	X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                     \
	X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                     \
	X(DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS_V1, 92)                    \
	X(DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103) \
	X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110)     \
	X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)                   \
	X(DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                           \
	X(DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED, 146)                \
	X(DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES, 98)                      \
	X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117)        \
	X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)             \
	X(GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)                        \
	X(FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)                       \
	X(FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)                \
	X(FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)                        \
	X(STREAM_NON_BLOCKING, 1)                                            \
	X(STREAM_CAPTURE_MODE_RELAXED, 2)                                    \
	X(GRAPH_NODE_TYPE_KERNEL, 0)                                         \
	X(GRAPH_NODE_TYPE_MEMCPY, 1)                                         \
	X(GRAPH_NODE_TYPE_MEMSET, 2)                                         \
	X(GRAPH_NODE_TYPE_HOST, 3)                                           \
	X(GRAPH_NODE_TYPE_GRAPH, 4)                                          \
	X(GRAPH_NODE_TYPE_EMPTY, 5)                                          \
	X(GRAPH_NODE_TYPE_WAIT_EVENT, 6)                                     \
	X(GRAPH_NODE_TYPE_EVENT_RECORD, 7)                                   \
	X(GRAPH_NODE_TYPE_MEM_ALLOC, 10)                                     \
	X(GRAPH_NODE_TYPE_MEM_FREE, 11)                                      \
	X(GRAPH_NODE_TYPE_BATCH_MEM_OP, 12)                                  \
	X(GRAPH_NODE_TYPE_CONDITIONAL, 13)                                   \
	X(GRAPH_COND_TYPE_IF, 0)                                             \
	X(GRAPH_COND_TYPE_WHILE, 1)                                          \
	X(GRAPH_COND_ASSIGN_DEFAULT, 1)                                      \
	X(EVENT_DISABLE_TIMING, 2)                                           \
	X(STREAM_WAIT_VALUE_GEQ, 0)                                          \
	X(STREAM_WAIT_VALUE_FLUSH, 1 << 30)                                  \
	X(MEMHOSTREGISTER_PORTABLE, 1)                                       \
	X(MEMHOSTREGISTER_DEVICEMAP, 2)                                      \
	X(POINTER_ATTRIBUTE_CONTEXT, 1)                                      \
	X(POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                  \
	X(POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                                  \
	X(POINTER_ATTRIBUTE_BUFFER_ID, 7)                                    \
	X(POINTER_ATTRIBUTE_IS_MANAGED, 8)                                   \
	X(POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                               \
	X(POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                            \
	X(POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                  \
	X(POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, 15)                  \
	X(MEMORYTYPE_HOST, 1)                                                \
	X(MEMORYTYPE_DEVICE, 2)                                              \
	X(MEMHOSTALLOC_PORTABLE, 1)                                          \
	X(MEMHOSTALLOC_DEVICEMAP, 2)                                         \
	X(MEM_ALLOCATION_TYPE_PINNED, 1)                                     \
	X(MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                          \
	X(MEM_LOCATION_TYPE_DEVICE, 1)                                       \
	X(MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                \
	X(MEM_ALLOC_GRANULARITY_MINIMUM, 0)                                  \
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
typedef struct CUmod_st *pd_cu_module;
typedef struct CUfunc_st *pd_cu_function;
typedef struct CUgraph_st *pd_cu_graph;
typedef struct CUgraphNode_st *pd_cu_node;
typedef struct CUgraphExec_st *pd_cu_executable;
typedef unsigned long pd_cu_condition;
typedef unsigned long long pd_cu_memory;
struct CUuuid_st;
struct CUmemAllocationProp_st;
struct CUmemAccessDesc_st;
struct CUgraphEdgeData_st;
struct CUgraphNodeParams_st;
struct CUDA_KERNEL_NODE_PARAMS_v2_st;

#define PD_CU_STREAM_LEGACY ((pd_cu_stream)1)
#define PD_CU_STREAM_PER_THREAD ((pd_cu_stream)2)

/* CUDA_KERNEL_NODE_PARAMS. Before CUDA 12 it ends at @extra. */
struct pd_cu_kernel_node {
	pd_cu_function function;
	unsigned grid[3], block[3], shared_bytes;
	void **arguments, **extra;
	void *kernel;
	pd_cu_context context;
};

/* CUgraphNodeParams, for a conditional node. */
struct pd_cu_conditional_node {
	unsigned node_type, reserved0[3];
	pd_cu_condition condition;
	unsigned type, size;
	pd_cu_graph *bodies;
	pd_cu_context context;
	long long reserved1[26];
};

/* CUmemAllocationProp. */
struct pd_cu_memory_kind {
	unsigned type, handle_types, location_type;
	int device;
	void *windows_only;
	unsigned char compression, rdma_capable, reserved[6];
};

/* CUmemAccessDesc. */
struct pd_cu_access {
	unsigned location_type;
	int device;
	unsigned flags;
};

/* X(name after "cu", suffix of the symbol, parameters). Each returns a CUresult. */
#define PD_CUDA_FUNCTIONS(X)                                                          \
	X(Init, , (unsigned))                                                         \
	X(GetErrorName, , (unsigned, const char **))                                  \
	X(DeviceGetCount, , (int *))                                                  \
	X(DeviceGet, , (int *, int))                                                  \
	X(DeviceGetName, , (char *, int, int))                                        \
	X(DeviceGetUuid, _v2, (struct CUuuid_st *, int))                              \
	X(DeviceGetPCIBusId, , (char *, int, int))                                    \
	X(DeviceGetAttribute, , (int *, unsigned, int))                               \
	X(DeviceTotalMem, _v2, (size_t *, int))                                       \
	X(DevicePrimaryCtxRetain, , (pd_cu_context *, int))                           \
	X(DevicePrimaryCtxGetState, , (int, unsigned *, int *))                       \
	X(CtxGetCurrent, , (pd_cu_context *))                                         \
	X(CtxGetDevice, , (int *))                                                    \
	X(ThreadExchangeStreamCaptureMode, , (unsigned *))                            \
	X(EventCreate, , (pd_cu_event *, unsigned))                                   \
	X(EventDestroy, _v2, (pd_cu_event))                                           \
	X(EventRecord, , (pd_cu_event, pd_cu_stream))                                 \
	X(EventQuery, , (pd_cu_event))                                                \
	X(EventSynchronize, , (pd_cu_event))                                          \
	X(StreamGetCtx, , (pd_cu_stream, pd_cu_context *))                            \
	X(StreamQuery, , (pd_cu_stream))                                              \
	X(CtxPushCurrent, _v2, (pd_cu_context))                                       \
	X(CtxPopCurrent, _v2, (pd_cu_context *))                                      \
	X(PointerGetAttributes, , (unsigned, unsigned *, void **, pd_cu_pointer))     \
	X(PointerSetAttribute, , (const void *, unsigned, pd_cu_pointer))             \
	X(MemAlloc, _v2, (pd_cu_pointer *, size_t))                                   \
	X(MemFree, _v2, (pd_cu_pointer))                                              \
	X(MemHostAlloc, , (void **, size_t, unsigned))                                \
	X(MemFreeHost, , (void *))                                                    \
	X(MemHostGetDevicePointer, _v2, (pd_cu_pointer *, void *, unsigned))          \
	X(MemHostRegister, _v2, (void *, size_t, unsigned))                           \
	X(MemHostUnregister, , (void *))                                              \
	X(CtxSynchronize, , (void))                                                   \
	X(StreamCreate, , (pd_cu_stream *, unsigned))                                 \
	X(StreamDestroy, _v2, (pd_cu_stream))                                         \
	X(StreamSynchronize, , (pd_cu_stream))                                        \
	X(StreamIsCapturing, , (pd_cu_stream, unsigned *))                            \
	X(LaunchHostFunc, , (pd_cu_stream, void (*)(void *), void *))                 \
	X(MemcpyDtoHAsync, _v2, (void *, pd_cu_pointer, size_t, pd_cu_stream))        \
	X(MemcpyDtoDAsync, _v2, (pd_cu_pointer, pd_cu_pointer, size_t, pd_cu_stream)) \
	X(MemcpyHtoDAsync, _v2, (pd_cu_pointer, const void *, size_t, pd_cu_stream))

/* Those that an older library may lack. */
#define PD_CUDA_OPTIONAL_FUNCTIONS(X)                                                        \
	X(CtxRecordEvent, , (pd_cu_context, pd_cu_event))                                    \
	X(MemFreeAsync, , (pd_cu_pointer, pd_cu_stream))                                     \
	X(StreamWaitEvent, , (pd_cu_stream, pd_cu_event, unsigned))                          \
	X(FlushGPUDirectRDMAWrites, , (unsigned, unsigned))                                  \
	X(StreamWaitValue32, _v2, (pd_cu_stream, pd_cu_pointer, unsigned, unsigned))         \
	X(StreamWriteValue32, _v2, (pd_cu_stream, pd_cu_pointer, unsigned, unsigned))        \
	X(GraphConditionalHandleCreate, ,                                                    \
	  (pd_cu_condition *, pd_cu_graph, pd_cu_context, unsigned, unsigned))               \
	X(GraphAddNode, _v2,                                                                 \
	  (pd_cu_node *, pd_cu_graph, const pd_cu_node *, const struct CUgraphEdgeData_st *, \
	   size_t, struct CUgraphNodeParams_st *))                                           \
	X(MemGetHandleForAddressRange, ,                                                     \
	  (void *, pd_cu_pointer, size_t, unsigned, unsigned long long))

/* Those that only shareable memory needs. */
#define PD_CUDA_VMM_FUNCTIONS(X)                                                               \
	X(MemGetAllocationGranularity, ,                                                       \
	  (size_t *, const struct CUmemAllocationProp_st *, unsigned))                         \
	X(MemCreate, ,                                                                         \
	  (pd_cu_memory *, size_t, const struct CUmemAllocationProp_st *, unsigned long long)) \
	X(MemRelease, , (pd_cu_memory))                                                        \
	X(MemExportToShareableHandle, , (void *, pd_cu_memory, unsigned, unsigned long long))  \
	X(MemImportFromShareableHandle, , (pd_cu_memory *, void *, unsigned))                  \
	X(MemAddressReserve, ,                                                                 \
	  (pd_cu_pointer *, size_t, size_t, pd_cu_pointer, unsigned long long))                \
	X(MemAddressFree, , (pd_cu_pointer, size_t))                                           \
	X(MemMap, , (pd_cu_pointer, size_t, size_t, pd_cu_memory, unsigned long long))         \
	X(MemUnmap, , (pd_cu_pointer, size_t))                                                 \
	X(MemSetAccess, , (pd_cu_pointer, size_t, const struct CUmemAccessDesc_st *, size_t))

/* Those that only loops need. */
#define PD_CUDA_LOOP_FUNCTIONS(X)                                                             \
	X(ModuleLoadData, , (pd_cu_module *, const void *))                                   \
	X(ModuleGetFunction, , (pd_cu_function *, pd_cu_module, const char *))                \
	X(StreamBeginCapture, _v2, (pd_cu_stream, unsigned))                                  \
	X(StreamEndCapture, , (pd_cu_stream, pd_cu_graph *))                                  \
	X(GraphCreate, , (pd_cu_graph *, unsigned))                                           \
	X(GraphDestroy, , (pd_cu_graph))                                                      \
	X(GraphGetNodes, , (pd_cu_graph, pd_cu_node *, size_t *))                             \
	X(GraphNodeGetType, , (pd_cu_node, unsigned *))                                       \
	X(GraphChildGraphNodeGetGraph, , (pd_cu_node, pd_cu_graph *))                         \
	X(GraphAddChildGraphNode, ,                                                           \
	  (pd_cu_node *, pd_cu_graph, const pd_cu_node *, size_t, pd_cu_graph))               \
	X(GraphAddKernelNode, _v2,                                                            \
	  (pd_cu_node *, pd_cu_graph, const pd_cu_node *, size_t,                             \
	   const struct CUDA_KERNEL_NODE_PARAMS_v2_st *))                                     \
	X(GraphInstantiateWithFlags, , (pd_cu_executable *, pd_cu_graph, unsigned long long)) \
	X(GraphLaunch, , (pd_cu_executable, pd_cu_stream))                                    \
	X(GraphExecDestroy, , (pd_cu_executable))

#endif
