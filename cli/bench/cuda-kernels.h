/* SPDX-License-Identifier: MIT */
/* The benchmarks' kernels, and the calls that they load from libcuda.so.1 at run time. */
#ifndef PEERDMA_BENCH_CUDA_KERNELS_H
#define PEERDMA_BENCH_CUDA_KERNELS_H

#include <peerdma_cuda.h>

#include "bench.h"

#define BENCH_CUDA_NON_BLOCKING 1
#define BENCH_CUDA_HOST_POINTER 4

/* X(name after "cu", suffix of the symbol, parameters). Device addresses are pointers here. */
#define BENCH_CUDA_FUNCTIONS(X)                                                             \
	X(GetErrorName, , (unsigned, const char **))                                        \
	X(DeviceGet, , (int *, int))                                                        \
	X(DeviceGetName, , (char *, int, int))                                              \
	X(DevicePrimaryCtxRetain, , (void **, int))                                         \
	X(CtxSetCurrent, , (void *))                                                        \
	X(PointerGetAttribute, , (void *, unsigned, const void *))                          \
	X(StreamCreate, , (struct CUstream_st **, unsigned))                                \
	X(StreamSynchronize, , (struct CUstream_st *))                                      \
	X(StreamWaitValue32, _v2, (struct CUstream_st *, const void *, unsigned, unsigned)) \
	X(MemcpyHtoDAsync, _v2, (void *, const void *, size_t, struct CUstream_st *))       \
	X(ModuleLoadData, , (void **, const void *))                                        \
	X(ModuleGetFunction, , (void **, void *, const char *))                             \
	X(LaunchKernel, ,                                                                   \
	  (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,    \
	   struct CUstream_st *, void **, void **))

enum bench_kernel {
	/* (uint32_t *answer, uint32_t number): stores the number. */
	KERNEL_ANSWER,
	/* (answer, number, const uint32_t *ticket): the same, after peerdma_cuda_arrived(). */
	KERNEL_CHECK_AND_ANSWER,
	/* (answer, count, const uint32_t *word): stores 1 to count, each when *word reaches it. */
	KERNEL_POLL,
	/* (answer, count, struct peerdma_cuda_ring): answers each frame and queues its slot. */
	KERNEL_RESIDENT,
	/* (struct bench_clocks *, count, words): answers each number in word 0, 256 bytes on. */
	KERNEL_EXCHANGE,
	/* The same, with an acquiring load and a fence before the store. */
	KERNEL_FENCED_EXCHANGE,
	/* (clocks, count, struct peerdma_cuda_pair): replies to each frame. */
	KERNEL_REPLY,
	KERNELS,
};

struct bench_clocks {
	uint64_t ns, cycles; /* that the kernel took */
	uint32_t at[];	     /* the cycle of each answer */
};

#define BENCH_CUDA_MEMBER(name, suffix, parameters) unsigned(*name) parameters;

struct bench_cuda {
	BENCH_CUDA_FUNCTIONS(BENCH_CUDA_MEMBER)
	struct CUstream_st *stream;
	void *kernels[KERNELS];
	char gpu_name[96];
};

/* Returns NULL, or the name of a function that libcuda lacks. */
const char *bench_cuda_bind(struct bench_cuda *cu);
/* These return a CUresult. bench_cuda_start() makes the GPU's context current and leaves it so. */
unsigned bench_cuda_start(struct bench_cuda *cu, int ordinal);
unsigned bench_cuda_launch(const struct bench_cuda *cu, enum bench_kernel kernel, uint32_t *answer,
			   uint32_t number, void *third);

/* Returns true for a CUresult that is an error, which it notes in the report. */
static inline bool bench_cuda_failed(const struct bench_cuda *cu, struct bench_report *report,
				     unsigned result)
{
	const char *name = NULL;

	if (!result)
		return false;
	cu->GetErrorName(result, &name);
	bench_end(report, BENCH_FAILED, "CUDA reports %s", name ?: "an error");
	return true;
}

#endif
