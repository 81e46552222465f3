// SPDX-License-Identifier: MIT
/* libcuda.so.1, loaded at run time and never linked. */
#include <dlfcn.h>

#include "gpu.h"

#define LIBRARY "libcuda.so.1"

struct pd_cuda pd_cu;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool loaded;

/* Kept for good, because making a primary context anew takes a large part of a second. */
static struct {
	pd_cu_context context;
	unsigned forks;
} primaries[PD_MAX_GPUS];

/* Returns the name of a symbol that is missing, or NULL. */
static const char *bind_symbols(void *library)
{
	const char *missing = NULL;

#define BIND(name, suffix, parameters) *(void **)&pd_cu.name = dlsym(library, "cu" #name #suffix);
#define NEED(name, suffix, parameters) missing = pd_cu.name ? missing : "cu" #name #suffix;
	PD_CUDA_FUNCTIONS(BIND)
	PD_CUDA_OPTIONAL_FUNCTIONS(BIND)
	PD_CUDA_LOOP_FUNCTIONS(BIND)
	PD_CUDA_VMM_FUNCTIONS(BIND)
	PD_CUDA_FUNCTIONS(NEED)

	/* Before CUDA 12 this has no suffix. */
	if (!pd_cu.GraphAddKernelNode)
		BIND(GraphAddKernelNode, , )

	/* Before CUDA 11.7, as in JetPack 5, these have no suffix. */
	pd_cu.old_memory_operations = !pd_cu.StreamWaitValue32;
	if (pd_cu.old_memory_operations) {
		BIND(StreamWaitValue32, , )
		BIND(StreamWriteValue32, , )
	}
	return missing;
}

/* Returns NULL, or what is wrong. */
static const char *load(int flags)
{
	const char *problem = NULL;
	void *library;

	if (loaded)
		return NULL;
	library = dlopen(LIBRARY, RTLD_LAZY | flags);
	if (!library)
		return flags & RTLD_NOLOAD ? "not loaded" : dlerror();

	pthread_mutex_lock(&lock);
	if (!loaded) {
		problem = bind_symbols(library);
		loaded = !problem;
	}
	pthread_mutex_unlock(&lock);
	return problem;
}

int pd_cuda_load(void)
{
	const char *problem = load(0);
	unsigned result;

	if (problem)
		return pd_fail(-EOPNOTSUPP,
			       "there is no usable " LIBRARY
			       " (%s); install NVIDIA's driver, or use "
			       "host memory",
			       problem);

	result = pd_cu.Init(0);
	if (result == PD_CU_ERROR_NO_DEVICE)
		return pd_fail(-EOPNOTSUPP, "CUDA finds no GPU; check nvidia-smi and "
					    "CUDA_VISIBLE_DEVICES, or use host memory");
	return result ? (pd_fail_cuda(result, "start CUDA"), -EOPNOTSUPP) : 0;
}

int pd_fail_cuda(unsigned result, const char *doing)
{
	const char *name = NULL;

	pd_cu.GetErrorName(result, &name);
	return pd_fail(result == PD_CU_ERROR_OUT_OF_MEMORY ? -ENOMEM : -EREMOTEIO,
		       "cannot %s: CUDA reports %s (%u)", doing, name ? name : "an error", result);
}

/* A process that has not loaded CUDA has no CUDA pointers, so this never loads it. */
struct pd_pointer pd_cuda_pointer(const void *ptr)
{
	struct pd_pointer p = { 0 };
	unsigned attributes[] = {
		PD_CU_POINTER_ATTRIBUTE_CONTEXT,
		PD_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
		PD_CU_POINTER_ATTRIBUTE_IS_MANAGED,
		PD_CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
		PD_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		PD_CU_POINTER_ATTRIBUTE_BUFFER_ID,
		PD_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
		PD_CU_POINTER_ATTRIBUTE_RANGE_SIZE,
	};
	void *values[] = {
		&p.context, &p.type,	   &p.managed, &p.rdma_capable,
		&p.ordinal, &p.allocation, &p.start,   &p.size,
	};

	if (load(RTLD_NOLOAD) ||
	    pd_cu.PointerGetAttributes(ARRAY_SIZE(attributes), attributes, values, (uintptr_t)ptr))
		return (struct pd_pointer){ 0 };
	return p;
}

/* While any thread captures a graph, CUDA refuses many calls unless their thread is "relaxed". */
static _Thread_local unsigned depth, outer_capture_mode;

/* Make @context current until pd_gpu_leave(). Returns a CUresult. */
unsigned pd_cuda_enter(pd_cu_context context)
{
	unsigned result = pd_cu.CtxPushCurrent(context);

	if (!result && !depth++) {
		outer_capture_mode = PD_CU_STREAM_CAPTURE_MODE_RELAXED;
		pd_cu.ThreadExchangeStreamCaptureMode(&outer_capture_mode);
	}
	return result;
}

/* The same, but NULL is the GPU's primary context, and a failure sets a message. */
int pd_gpu_enter(const struct pd_gpu *gpu, pd_cu_context context)
{
	unsigned result = 0;

	if (!context) {
		typeof(primaries[0]) *primary = &primaries[gpu->ordinal];
		unsigned flags;
		int active = 0;

		pthread_mutex_lock(&lock);
		/* cudaDeviceReset() destroys it, whoever has retained it. */
		pd_cu.DevicePrimaryCtxGetState(gpu->device, &flags, &active);
		if (!active || !primary->context || primary->forks != pd_forks) {
			primary->context = NULL;
			primary->forks = pd_forks;
			result = pd_cu.DevicePrimaryCtxRetain(&primary->context, gpu->device);
		}
		context = primary->context;
		pthread_mutex_unlock(&lock);
	}
	if (!result)
		result = pd_cuda_enter(context);
	return result ? pd_fail_cuda(result, "use the GPU's context") : 0;
}

void pd_gpu_leave(void)
{
	pd_cu_context context;

	if (!--depth)
		pd_cu.ThreadExchangeStreamCaptureMode(&outer_capture_mode);
	pd_cu.CtxPopCurrent(&context);
}

/* The thread's context if that is on @gpu, and otherwise NULL. */
pd_cu_context pd_gpu_current(const struct pd_gpu *gpu)
{
	pd_cu_context context;
	int device;

	if (pd_cu.CtxGetCurrent(&context) || !context || pd_cu.CtxGetDevice(&device))
		return NULL;
	return device == gpu->device ? context : NULL;
}

enum direction {
	TO_HOST,
	TO_GPU,
	WITHIN_GPU,
};

/* On a stream of its own, since the default one waits for work that may be waiting for a frame. */
static unsigned copy(pd_cu_pointer device, void *other, size_t size, enum direction direction)
{
	pd_cu_stream stream;
	unsigned result = pd_cu.StreamCreate(&stream, PD_CU_STREAM_NON_BLOCKING);

	if (result)
		return result;
	if (direction == TO_HOST)
		result = pd_cu.MemcpyDtoHAsync(other, device, size, stream);
	else if (direction == TO_GPU)
		result = pd_cu.MemcpyHtoDAsync(device, other, size, stream);
	else
		result = pd_cu.MemcpyDtoDAsync((uintptr_t)other, device, size, stream);
	if (!result)
		result = pd_cu.StreamSynchronize(stream);
	pd_cu.StreamDestroy(stream);
	return result;
}

static int copy_in_context(const struct pd_buffer *buf, size_t offset, void *other, size_t size,
			   enum direction direction)
{
	struct pd_pointer now = pd_cuda_pointer(buf->gpu_pointer);
	unsigned result;
	int err;

	/* A pin that outlives its allocation must not lead to whatever has the address now. */
	if (now.allocation != buf->allocation)
		return pd_fail_kernel(-ESTALE, "copy through CUDA");

	err = pd_gpu_enter(buf->gpu, now.context);
	if (err)
		return err;
	result = copy((uintptr_t)buf->gpu_pointer + offset, other, size, direction);
	pd_gpu_leave();
	return result ? pd_fail_cuda(result, "copy GPU memory") : 0;
}

/* By the GPU's copy engine. */
int pd_gpu_copy(struct pd_buffer *buf, size_t offset, void *host, size_t size, bool to_gpu)
{
	return copy_in_context(buf, offset, host, size, to_gpu ? TO_GPU : TO_HOST);
}

/* For two buffers in the memory of one GPU. */
int pd_gpu_copy_within(const struct pd_buffer *to, size_t to_offset, const struct pd_buffer *from,
		       size_t from_offset, size_t size)
{
	if (pd_cuda_allocation(to->gpu_pointer) != to->allocation)
		return pd_fail_kernel(-ESTALE, "copy through CUDA");
	return copy_in_context(from, from_offset, to->gpu_pointer + to_offset, size, WITHIN_GPU);
}
