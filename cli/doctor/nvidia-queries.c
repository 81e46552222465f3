// SPDX-License-Identifier: MIT
/* The doctor's own queries to libcuda and NVML. Both libraries are loaded at run time. */
#include <dlfcn.h>

#include "doctor.h"

#define CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR 75
#define CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR 76
#define CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES 100
#define CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD 1
#define CUDA_ERROR_NOT_FOUND 500

#define BIND_AS(library, pointer, name) (*(void **)&(pointer) = dlsym(library, name))
#define BIND(library, function) BIND_AS(library, function, #function)

static unsigned (*cuCtxSetCurrent)(void *context);

/* Reads the use of BAR1 by all processes. Returns false if NVML is absent or fails. */
bool nvidia_bar1_use(const char *address, struct bar1_use *use)
{
	unsigned (*nvmlInit_v2)(void);
	unsigned (*nvmlDeviceGetHandleByPciBusId_v2)(const char *address, void **device);
	unsigned (*nvmlDeviceGetBAR1MemoryInfo)(void *device, struct bar1_use *use);
	unsigned (*nvmlShutdown)(void);
	void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY), *device;
	bool known;

	if (!nvml || !BIND(nvml, nvmlInit_v2) || !BIND(nvml, nvmlDeviceGetHandleByPciBusId_v2) ||
	    !BIND(nvml, nvmlDeviceGetBAR1MemoryInfo) || !BIND(nvml, nvmlShutdown) || nvmlInit_v2())
		return false;
	known = !nvmlDeviceGetHandleByPciBusId_v2(address, &device) &&
		!nvmlDeviceGetBAR1MemoryInfo(device, use);
	nvmlShutdown();
	return known;
}

/* Returns a CUDA device attribute, or 0 if it cannot be read. */
static unsigned attribute(const struct gpu *gpu, unsigned which)
{
	unsigned (*cuDeviceGet)(int *device, int number);
	unsigned (*cuDeviceGetAttribute)(int *value, unsigned which, int device);
	void *cuda = gpu->in_cuda ? dlopen("libcuda.so.1", RTLD_LAZY) : NULL;
	int device, value;

	if (!cuda || !BIND(cuda, cuDeviceGet) || !BIND(cuda, cuDeviceGetAttribute) ||
	    cuDeviceGet(&device, gpu->info.number) || cuDeviceGetAttribute(&value, which, device))
		return 0;
	return (unsigned)value;
}

/* Returns the compute capability in tenths, such as 75 for 7.5, or 0 if it is unknown. */
unsigned nvidia_compute_capability(const struct gpu *gpu)
{
	return 10 * attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
	       attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

/* Whether the GPU's memory is cache-coherent with the CPU, as in Grace-Hopper. */
bool nvidia_is_coherent(const struct gpu *gpu)
{
	return attribute(gpu, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES);
}

/* Make a GPU's primary context current, until nvidia_end(). Returns a CUresult. */
unsigned nvidia_begin(int number, struct cuda_memory *memory)
{
	unsigned (*cuDeviceGet)(int *device, int number);
	unsigned (*cuDevicePrimaryCtxRetain)(void **context, int device);
	void *cuda = dlopen("libcuda.so.1", RTLD_LAZY), *context;
	unsigned result;
	int device;

	if (!cuda || !BIND(cuda, cuDeviceGet) || !BIND(cuda, cuDevicePrimaryCtxRetain) ||
	    !BIND(cuda, cuCtxSetCurrent) || !BIND_AS(cuda, memory->alloc, "cuMemAlloc_v2") ||
	    !BIND_AS(cuda, memory->free, "cuMemFree_v2") ||
	    !BIND_AS(cuda, memory->upload, "cuMemcpyHtoD_v2") ||
	    !BIND_AS(cuda, memory->download, "cuMemcpyDtoH_v2"))
		return CUDA_ERROR_NOT_FOUND;

	/* libpeerdma never releases the primary context, so this reference need not be either. */
	result = cuDeviceGet(&device, number);
	if (!result)
		result = cuDevicePrimaryCtxRetain(&context, device);
	return result ? result : cuCtxSetCurrent(context);
}

void nvidia_end(void)
{
	cuCtxSetCurrent(NULL);
}

/* Make a dma-buf of whole pages from peerdma_buffer_alloc(). Returns a CUresult. */
unsigned nvidia_export(int number, void *pointer, size_t size, int *fd)
{
	unsigned (*cuMemGetHandleForAddressRange)(void *handle, void *pointer, size_t size,
						  unsigned type, unsigned long long flags);
	void *cuda = dlopen("libcuda.so.1", RTLD_LAZY);
	struct cuda_memory unused;
	unsigned result;

	if (!cuda || !BIND(cuda, cuMemGetHandleForAddressRange))
		return CUDA_ERROR_NOT_FOUND;
	result = nvidia_begin(number, &unused);
	if (result)
		return result;
	result = cuMemGetHandleForAddressRange(fd, pointer, size,
					       CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	nvidia_end();
	return result;
}
