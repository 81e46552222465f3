// SPDX-License-Identifier: MIT
/* Real kernels on frames from the soft device. FRAMES in the environment shortens the long runs. */
#include <peerdma_cuda_device.h>

#include "pattern.cuh"

extern "C" {
#include "common.h"
}

#define FRAME (64 * KIB)
#define WORDS (FRAME / sizeof(uint64_t))
#define SLOTS 7
#define THREADS 256
#define NEVER 1e-6 /* frames a second */

struct tally {
	unsigned long long checked, corrupt, out_of_order, missing;
};

static peerdma_buffer *buf;
static peerdma_stream *stream;
static cudaStream_t cuda;
static tally *totals;

/* By a whole block. */
static __device__ void check_frame(uint64_t *words, const peerdma_record *record, uint64_t expected,
				   tally *out)
{
	uint64_t sequence = words[0];
	bool wrong = false;

	for (size_t i = threadIdx.x; i < WORDS; i += blockDim.x)
		wrong |= words[i] != pattern(sequence, i);
	wrong = __syncthreads_or(wrong);
	if (threadIdx.x == 0) {
		out->checked++;
		out->corrupt += wrong;
		out->out_of_order += sequence != expected || record->sequence != expected;
	}
}

static __global__ void check_one(uint64_t *words, peerdma_cuda_ticket ticket, uint64_t expected,
				 tally *out)
{
	if (__syncthreads_or(threadIdx.x == 0 && peerdma_cuda_arrived(ticket)))
		check_frame(words, ticket.record, expected, out);
	else if (threadIdx.x == 0)
		out->missing++;
}

static __global__ void check_all(peerdma_cuda_ring ring, uint64_t count, tally *out)
{
	for (uint64_t index = out->checked; index < count; index++) {
		if (!__syncthreads_or(threadIdx.x == 0 && peerdma_cuda_ring_wait(ring, index))) {
			if (threadIdx.x == 0)
				out->missing++;
			return;
		}
		check_frame((uint64_t *)peerdma_cuda_ring_data(ring, index),
			    peerdma_cuda_ring_record(ring, index), index, out);
		if (threadIdx.x == 0)
			peerdma_cuda_ring_queue(ring, index);
	}
}

static __global__ void damage(uint64_t *words)
{
	words[WORDS - 1] ^= 1;
}

static uint64_t long_run(void)
{
	const char *frames = getenv("FRAMES");

	return frames ? strtoull(frames, NULL, 10) : 100000;
}

static void start(double rate, unsigned alloc_flags)
{
	peerdma_stream_config config = { sizeof(config) };
	peerdma_device *dev;
	peerdma *ctx;

	use_gpu();
	OK(cudaStreamCreate(&cuda));
	if (!totals) {
		OK(cudaMalloc(&totals, sizeof(*totals)));
		OK(cudaMemset(totals, 0, sizeof(*totals)));
	}

	config.frame_size = FRAME;
	config.rate = rate;
	OK(peerdma_open(&ctx));
	OK(peerdma_device_open(ctx, "soft", &dev));
	OK(peerdma_buffer_alloc(dev, "0", SLOTS * FRAME, alloc_flags, &buf));
	OK(peerdma_stream_create(dev, buf, &config, &stream));
	OK(peerdma_stream_start(stream));
}

static tally finish(void)
{
	tally result;

	OK(cudaStreamSynchronize(cuda));
	OK(peerdma_stream_release(stream));
	OK(peerdma_buffer_release(buf));
	OK(cudaMemcpy(&result, totals, sizeof(result), cudaMemcpyDeviceToHost));
	printf("# %llu checked, %llu corrupt, %llu out of order, %llu did not come\n",
	       result.checked, result.corrupt, result.out_of_order, result.missing);
	return result;
}

static void expect(uint64_t checked, uint64_t missing)
{
	tally result = finish();

	EQ(result.checked, checked);
	EQ(result.missing, missing);
	EQ(result.corrupt, 0);
	EQ(result.out_of_order, 0);
}

static void submit(uint64_t expected, bool damaged)
{
	peerdma_cuda_ticket ticket = { sizeof(ticket) };
	peerdma_frame *frame;

	OK(peerdma_cuda_acquire(stream, cuda, PATIENCE_MS, &frame, &ticket));
	if (damaged)
		damage<<<1, 1, 0, cuda>>>((uint64_t *)frame->gpu_pointer);
	check_one<<<1, THREADS, 0, cuda>>>((uint64_t *)frame->gpu_pointer, ticket, expected,
					   totals);
	OK(cudaGetLastError());
	OK(peerdma_cuda_queue(stream, cuda, frame));
}

static void run_stream(double rate, unsigned alloc_flags)
{
	start(rate, alloc_flags);
	for (uint64_t i = 0; i < long_run(); i++)
		submit(i, false);
	expect(long_run(), 0);
}

static void launch_resident(uint64_t count)
{
	peerdma_cuda_ring ring = { sizeof(ring) };

	OK(peerdma_cuda_get_ring(stream, &ring));
	check_all<<<1, THREADS, 0, cuda>>>(ring, count, totals);
	OK(cudaGetLastError());
}

CASE(a_stream_checks_frames_in_gpu_memory)
{
	run_stream(15000, 0);
}

CASE(a_stream_checks_frames_in_host_memory)
{
	run_stream(0, PEERDMA_ALLOC_HOST);
}

CASE(the_check_finds_a_wrong_bit_and_a_wrong_order)
{
	tally result;

	start(0, 0);
	submit(0, false);
	submit(1, true);
	submit(3, false);
	result = finish();
	EQ(result.corrupt, 1);
	EQ(result.out_of_order, 1);
}

CASE(a_kernel_sees_that_its_frame_did_not_come)
{
	cudaFuncAttributes attributes;

	start(NEVER, 0);
	/* Loading a kernel at its first launch can wait for the work before it. */
	OK(cudaFuncGetAttributes(&attributes, check_one));
	for (uint64_t i = 0; i < SLOTS; i++)
		submit(i, false);
	OK(peerdma_stream_stop(stream));
	expect(0, SLOTS);
}

CASE(a_graph_capture_is_refused)
{
	peerdma_frame *frame;
	cudaGraph_t graph;

	start(0, PEERDMA_ALLOC_HOST);
	OK(cudaStreamBeginCapture(cuda, cudaStreamCaptureModeRelaxed));
	FAILS(peerdma_cuda_acquire(stream, cuda, 0, &frame, NULL), EINVAL, "graph");
	OK(cudaStreamEndCapture(cuda, &graph));
	submit(0, false);
	expect(1, 0);
}

CASE(a_resident_kernel_checks_frames_in_gpu_memory)
{
	start(0, 0);
	launch_resident(long_run());
	expect(long_run(), 0);
}

CASE(a_resident_kernel_checks_frames_in_host_memory)
{
	start(0, PEERDMA_ALLOC_HOST);
	launch_resident(long_run());
	expect(long_run(), 0);
}

CASE(a_resident_kernel_ends_at_a_stop_and_goes_on_after_a_restart)
{
	tally before;

	start(1000, 0);
	launch_resident(UINT64_MAX);
	usleep(GRACE_US);
	OK(peerdma_stream_stop(stream));
	OK(cudaMemcpy(&before, totals, sizeof(before), cudaMemcpyDeviceToHost));

	OK(peerdma_stream_start(stream));
	launch_resident(before.checked + 50);
	expect(before.checked + 50, 1);
}

CASE(releasing_the_buffer_ends_a_resident_kernel)
{
	start(NEVER, 0);
	launch_resident(1);
	OK(peerdma_buffer_release(buf));
	buf = NULL;
	expect(0, 1);
}

CASE(a_slot_that_is_queued_during_a_capture_waits_and_harms_nothing)
{
	peerdma_frame *frame;
	cudaGraph_t graph;
	size_t nodes;

	start(0, 0);
	OK(cudaStreamBeginCapture(cuda, cudaStreamCaptureModeGlobal));
	for (int i = 0; i < SLOTS; i++) {
		cudaStream_t named = i % 2 ? cuda : NULL;

		OK(peerdma_stream_acquire(stream, PATIENCE_MS, &frame));
		OK(peerdma_cuda_queue_after(stream, frame, &named, 1));
	}
	EQ(peerdma_stream_acquire(stream, GRACE_US / 1000, &frame), -ETIMEDOUT);
	FAILS(peerdma_cuda_synchronize(buf, &cuda, 1, 0), EINVAL, "captured");
	OK(cudaStreamEndCapture(cuda, &graph));
	OK(cudaGraphGetNodes(graph, NULL, &nodes));
	EQ(nodes, 0);
	for (int i = 0; i < SLOTS; i++)
		OK(peerdma_stream_acquire(stream, PATIENCE_MS, &frame));
}

CASE(kernels_in_the_programs_own_context_wait_for_their_frames)
{
	CUcontext own;

	start(200, 0);
	OK(cuCtxCreate(&own, NULL, 0, 0));
	cuda = NULL;
	for (uint64_t i = 0; i < 20; i++)
		submit(i, false);
	expect(20, 0);
}

CASE(a_second_stream_works_beside_a_resident_kernel)
{
	peerdma_stream *silent;
	peerdma_frame *frame;
	cudaStream_t resident;

	start(NEVER, 0);
	silent = stream;
	resident = cuda;
	launch_resident(1);

	start(0, PEERDMA_ALLOC_NO_WAIT);
	for (int i = 0; i < 100; i++) {
		OK(peerdma_stream_acquire(stream, PATIENCE_MS, &frame));
		OK(peerdma_cuda_queue_after(stream, frame, &cuda, 1));
	}
	OK(peerdma_stream_stop(stream));
	OK(peerdma_stream_start(stream));
	OK(peerdma_buffer_release(buf));
	EQ(cudaStreamQuery(resident), cudaErrorNotReady);
	OK(peerdma_stream_stop(silent));
	OK(cudaStreamSynchronize(resident));
}
