// SPDX-License-Identifier: MIT
/* cuGetProcAddress in the form of CUDA 11, and the context queries that DPDK looks up with it. */
#include "older.h"

#include <dlfcn.h>
#include <stdio.h>

#include "cudaTypedefs.h"

#define CONTEXT_API_VERSION 3020
#define NEWEST_REVISION 4

#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *name, void **call, int cuda_version, cuuint64_t flags);

static void *newest_revision(void *library, const char *name)
{
	for (int revision = NEWEST_REVISION; revision > 1; revision--) {
		char symbol[128];
		void *call;

		snprintf(symbol, sizeof(symbol), "%s_v%d", name, revision);
		call = dlsym(library, symbol);
		if (call)
			return call;
	}
	return dlsym(library, name);
}

/* Unlike the real one, this gives the newest revision whichever version is asked for. */
CUresult cuGetProcAddress(const char *name, void **call, int cuda_version, cuuint64_t flags)
{
	void *library;

	if (!name || !call || cuda_version > cuda_release() || flags > 2)
		return CUDA_ERROR_INVALID_VALUE;
	library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	if (!library)
		return CUDA_ERROR_NOT_FOUND;

	*call = newest_revision(library, name);
	dlclose(library);
	return *call ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned int *version)
{
	CUresult result = context ? enter() : enter_context(&context);

	if (!result && !version)
		result = CUDA_ERROR_INVALID_VALUE;
	if (!result)
		*version = CONTEXT_API_VERSION;
	return leave(result);
}

/* Every context has the whole GPU. */
CUresult cuCtxGetExecAffinity(CUexecAffinityParam *affinity, CUexecAffinityType type)
{
	CUdevice device;
	CUresult result = cuCtxGetDevice(&device);
	int count;

	if (!result && (!affinity || type != CU_EXEC_AFFINITY_TYPE_SM_COUNT))
		result = CUDA_ERROR_INVALID_VALUE;
	if (!result)
		result = cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
					      device);
	if (!result)
		*affinity = (CUexecAffinityParam){ type, { { count } } };
	return result;
}
