// SPDX-License-Identifier: MIT
/* Start-up, the lock, the way into the driver, and the names of errors. */
#include "older.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

struct standin standin;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void)
{
	pthread_mutex_lock(&mutex);
}

void unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

void wait_for_change(void)
{
	pthread_cond_wait(&standin.changed, &mutex);
}

CUresult enter(void)
{
	lock();
	return standin.ready ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult leave(CUresult result)
{
	unlock();
	return result;
}

/* Drops the lock meanwhile. A failure is a negative errno. */
int driver_call(unsigned long request, uintptr_t argument)
{
	int ret;

	unlock();
	ret = ioctl(standin.fd, request, argument);
	if (ret < 0)
		ret = -errno;
	lock();
	return ret;
}

CUresult driver_result(int ret)
{
	switch (ret) {
	case -EINVAL:
	case -EFAULT:
	case -EBUSY:
		return CUDA_ERROR_INVALID_VALUE;
	case -ENOMEM:
		return CUDA_ERROR_OUT_OF_MEMORY;
	case -ENODEV:
		return CUDA_ERROR_DEVICE_UNAVAILABLE;
	case -EOPNOTSUPP:
		return CUDA_ERROR_NOT_SUPPORTED;
	default:
		return ret < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
	}
}

/* A child cannot use its parent's GPU state. It keeps the descriptor, and so that state alive. */
static void forget_parent(void)
{
	memset(&standin, 0, sizeof(standin));
	forget_context_stack();
	unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock, unlock, forget_parent);
}

static CUresult find_discrete_gpus(void)
{
	void *features;

	standin.device_count = 0;
	for (unsigned int index = 0; index < LAB_GPU_MAX; index++) {
		struct lab_gpu_info *info = &standin.devices[standin.device_count];

		info->index = index;
		if (ioctl(standin.fd, LAB_GPU_IOC_INFO, info) == 0)
			standin.device_count++;
	}
	if (!standin.device_count)
		return CUDA_ERROR_NO_DEVICE;

	features = mmap(NULL, sizeof(*standin.features), PROT_READ, MAP_SHARED, standin.fd,
			LAB_GPU_MMAP_FEATURES);
	if (features == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	standin.features = features;
	return CUDA_SUCCESS;
}

static CUresult describe_jetson(void)
{
	static const struct lab_gpu_features no_features;
	struct sysinfo system;

	sysinfo(&system);
	standin.jetson = true;
	standin.features = &no_features;
	standin.device_count = 1;
	standin.devices[0] = (struct lab_gpu_info){
		.out_uuid = { 0x1a, 0xb0, 0x7e, 0x94, 0x5e, 0xed, 0x40, 0x00, 0x80 },
		.out_total = (uint64_t)system.totalram * system.mem_unit,
	};
	return CUDA_SUCCESS;
}

static CUresult start(void)
{
	CUresult result;

	if ((standin.fd = open(LAB_GPU_DISCRETE_NODE, O_RDWR | O_CLOEXEC)) >= 0)
		result = find_discrete_gpus();
	else if ((standin.fd = open(LAB_GPU_JETSON_NODE, O_RDWR | O_CLOEXEC)) >= 0)
		result = describe_jetson();
	else
		return CUDA_ERROR_NO_DEVICE;
	if (result) {
		close(standin.fd);
		return result;
	}

	for (int device = 0; device < standin.device_count; device++) {
		standin.primaries[device] = (struct CUctx_st){ .device = device, .primary = true };
		link_add(&standin.contexts, &standin.primaries[device].link);
	}
	standin.ready = true;
	return CUDA_SUCCESS;
}

CUresult cuInit(unsigned int flags)
{
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	return leave(enter() ? start() : CUDA_SUCCESS);
}

CUresult cuDriverGetVersion(int *version)
{
	if (!version)
		return CUDA_ERROR_INVALID_VALUE;
	*version = cuda_release();
	return CUDA_SUCCESS;
}

static const struct error {
	CUresult code;
	const char *name, *text;
} errors[] = {
#define ERROR(code, text)         \
	{                         \
		code, #code, text \
	}
	ERROR(CUDA_SUCCESS, "no error"),
	ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
	ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
	ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
	ERROR(CUDA_ERROR_DEINITIALIZED, "the driver is shutting down"),
	ERROR(CUDA_ERROR_DEVICE_UNAVAILABLE, "the device is unavailable"),
	ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
	ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
	ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
	ERROR(CUDA_ERROR_OPERATING_SYSTEM, "a system call failed"),
	ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
	ERROR(CUDA_ERROR_NOT_FOUND, "not found"),
	ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
	ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
	ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
	ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the host memory is already registered"),
	ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the host memory is not registered"),
	ERROR(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
	ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
	ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};

static struct error find_error(CUresult code)
{
	for (size_t i = 0; i < sizeof(errors) / sizeof(errors[0]); i++) {
		if (errors[i].code == code)
			return errors[i];
	}
	return (struct error){ .code = code };
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
	return name && (*name = find_error(error).name) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
	return text && (*text = find_error(error).text) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
