// SPDX-License-Identifier: MIT
/*
 * The floor for bench/package: a graph that loops by itself, with no peerdma. For each slot a
 * kernel spins on a host word, and an IF node has the work and a kernel that stores one word in
 * answer.
 */
#include <stdint.h>
#include <time.h>

#define TRY(call)                           \
	do {                                \
		cudaError_t error = (call); \
                                            \
		if (error)                  \
			return error;       \
	} while (0)

#define END UINT32_MAX

struct words {
	alignas(64) volatile uint32_t gate;
	alignas(64) volatile uint32_t answer;
};

static __device__ uint32_t done;

static __global__ void wait(words *host, cudaGraphConditionalHandle if_frame,
			    cudaGraphConditionalHandle while_running)
{
	uint32_t before = done, gate;

	cudaGraphSetConditional(if_frame, 1);
	while ((gate = host->gate) == before)
		;
	if (gate != END)
		return;
	cudaGraphSetConditional(if_frame, 0);
	cudaGraphSetConditional(while_running, 0);
}

static __global__ void answer(words *host)
{
	host->answer = ++done;
}

static uint64_t now(void)
{
	timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static cudaError_t add(cudaGraph_t graph, cudaGraphNode_t *last, cudaGraphNodeParams *node)
{
	cudaGraphNode_t before = *last;

#if CUDART_VERSION >= 13000
	return cudaGraphAddNode(last, graph, before ? &before : NULL, NULL, !!before, node);
#else
	return cudaGraphAddNode(last, graph, before ? &before : NULL, !!before, node);
#endif
}

static cudaError_t add_kernel(cudaGraph_t graph, cudaGraphNode_t *last, void *kernel,
			      void **arguments)
{
	cudaGraphNodeParams node = { cudaGraphNodeTypeKernel };

	node.kernel.func = kernel;
	node.kernel.gridDim = node.kernel.blockDim = dim3(1);
	node.kernel.kernelParams = arguments;
	return add(graph, last, &node);
}

static cudaError_t add_conditional(cudaGraph_t graph, cudaGraphNode_t *last,
				   cudaGraphConditionalNodeType type,
				   cudaGraphConditionalHandle handle, cudaGraph_t *body)
{
	cudaGraphNodeParams node = { cudaGraphNodeTypeConditional };

	node.conditional.handle = handle;
	node.conditional.type = type;
	node.conditional.size = 1;
	TRY(add(graph, last, &node));
	*body = node.conditional.phGraph_out[0];
	return cudaSuccess;
}

static cudaError_t build(cudaGraph_t top, cudaGraph_t *works, int slots, words *host)
{
	cudaGraphConditionalHandle if_frame, while_running;
	void *arguments[] = { &host, &if_frame, &while_running };
	cudaGraphNode_t last = NULL;
	cudaGraph_t lap, body;

	TRY(cudaGraphConditionalHandleCreate(&while_running, top, 1, cudaGraphCondAssignDefault));
	TRY(add_conditional(top, &last, cudaGraphCondTypeWhile, while_running, &lap));
	last = NULL;
	for (int slot = 0; slot < slots; slot++) {
		cudaGraphNode_t work;

		TRY(cudaGraphConditionalHandleCreate(&if_frame, top));
		TRY(add_kernel(lap, &last, (void *)wait, arguments));
		TRY(add_conditional(lap, &last, cudaGraphCondTypeIf, if_frame, &body));
		TRY(cudaGraphAddChildGraphNode(&work, body, NULL, 0, works[slot]));
		TRY(add_kernel(body, &work, (void *)answer, arguments));
	}
	return cudaSuccess;
}

/* Signals so many frames, a period apart, and notes the nanoseconds until each answer. */
extern "C" int measure(cudaGraph_t *works, int slots, uint64_t period_ns, uint64_t *delays,
		       uint32_t count)
{
	const uint32_t zero = 0;
	cudaGraphExec_t loop;
	cudaStream_t stream;
	cudaGraph_t top;
	words *host;

	TRY(cudaMallocHost(&host, sizeof(*host)));
	host->gate = host->answer = 0;
	TRY(cudaMemcpyToSymbol(done, &zero, sizeof(zero)));
	TRY(cudaGraphCreate(&top, 0));
	TRY(build(top, works, slots, host));
	TRY(cudaGraphInstantiate(&loop, top));
	TRY(cudaStreamCreate(&stream));
	TRY(cudaGraphLaunch(loop, stream));

	for (uint64_t due = now(), i = 0; i < count; i++) {
		uint64_t began;

		for (due += period_ns; (began = now()) < due;)
			;
		host->gate = i + 1;
		while (host->answer != i + 1)
			;
		delays[i] = now() - began;
	}
	host->gate = END;

	TRY(cudaStreamSynchronize(stream));
	TRY(cudaStreamDestroy(stream));
	TRY(cudaGraphExecDestroy(loop));
	TRY(cudaGraphDestroy(top));
	return cudaFreeHost(host);
}
