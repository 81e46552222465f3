// SPDX-License-Identifier: MIT
/* What CUDA 11 and 12 have or lack, where CUDA 13 differs. */
#include "older.h"

#include <stdlib.h>
#include <string.h>

#undef cuDeviceGetUuid
#undef cuStreamWaitValue32
#undef cuStreamWriteValue32

typedef CUresult memory_operation(CUstream, CUdeviceptr, cuuint32_t, unsigned int);

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
memory_operation cuStreamWaitValue32, cuStreamWriteValue32;

/*
 * LAB_CUDA_VERSION in the environment makes this the library of JetPack 5, which has only the first
 * version of the stream memory operations, and no dma-buf export.
 *
 *   11.4         Those operations are off, as by default: attribute 92 is 0, and they give 801.
 *   11.4-memops  They are on.
 */
static bool version_is(const char *name)
{
	const char *setting = getenv("LAB_CUDA_VERSION");

	return setting && !strcmp(setting, name);
}

bool has_first_memory_operations(void)
{
	return version_is("11.4-memops");
}

int cuda_release(void)
{
	return version_is("11.4") || has_first_memory_operations() ? CUDA_11_4 : CUDA_VERSION;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device)
{
	return cuCtxCreate_v4(context, NULL, flags, device);
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	return get_uuid(uuid, device, false);
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
			     unsigned int flags)
{
	return has_first_memory_operations() ? wait_value(stream, address, value, flags) :
					       CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
			      unsigned int flags)
{
	return has_first_memory_operations() ? write_value(stream, address, value, flags) :
					       CUDA_ERROR_NOT_SUPPORTED;
}

/* dlsym() returns what these do, so under CUDA 11.4 it finds no second version. */
__attribute__((used)) static memory_operation *find_second_wait(void)
{
	return cuda_release() > CUDA_11_4 ? wait_value : NULL;
}

__attribute__((used)) static memory_operation *find_second_write(void)
{
	return cuda_release() > CUDA_11_4 ? write_value : NULL;
}

memory_operation cuStreamWaitValue32_v2 __attribute__((ifunc("find_second_wait")));
memory_operation cuStreamWriteValue32_v2 __attribute__((ifunc("find_second_write")));
