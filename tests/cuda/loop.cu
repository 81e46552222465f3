// SPDX-License-Identifier: MIT
/* Loops, on frames from the soft device. FRAMES in the environment shortens the long runs. */
#include <peerdma_cuda_device.h>

#include "pattern.cuh"

extern "C" {
#include "common.h"
}

#define FRAME (32 * KIB)
#define WORDS (FRAME / sizeof(uint64_t))
#define SLOTS 7
#define NEVER 1e-6 /* frames a second */
#define ON_ARRIVAL PEERDMA_LOOP_NO_CONDITIONALS
#define AHEAD (PEERDMA_LOOP_NO_CONDITIONALS | PEERDMA_LOOP_STATELESS)

/* The flags under which work must run exactly once for each frame. */
static const unsigned exact[] = { 0, PEERDMA_LOOP_ENDLESS, ON_ARRIVAL };

struct verdict {
	uint64_t sequence, recorded, corrupt;
};

struct rig {
	peerdma *ctx;
	peerdma_device *dev;
	peerdma_buffer *buf;
	peerdma_stream *stream;
	peerdma_cuda_loop *loop;
	volatile uint64_t *runs;
};

static __global__ void check(uint64_t *words, const peerdma_record *record, verdict *out,
			     volatile uint64_t *runs)
{
	bool wrong = false;

	for (size_t i = threadIdx.x; i < WORDS; i += blockDim.x)
		wrong |= words[i] != pattern(words[0], i);
	wrong = __syncthreads_or(wrong);
	if (threadIdx.x)
		return;
	*runs = *runs + 1;
	if (out)
		*out = { words[0], record->sequence, wrong };
}

static __global__ void never_launched_before(uint64_t *word)
{
	*word = 1;
}

static int launch_check(const peerdma_cuda_work *work, void *runs)
{
	check<<<1, 256, 0, work->cuda_stream>>>((uint64_t *)work->frame, work->record,
						(verdict *)work->result, (uint64_t *)runs);
	return cudaGetLastError();
}

static rig open_rig(double rate, uint64_t limit = 0, unsigned slots = SLOTS,
		    unsigned alloc_flags = 0)
{
	peerdma_stream_config config = { sizeof(config) };
	CUcontext current;
	rig r = {};

	if (cuCtxGetCurrent(&current) || !current)
		use_gpu();
	r.runs = (uint64_t *)page_locked(sizeof(*r.runs));
	config.frame_size = FRAME;
	config.rate = rate;
	config.limit = limit;
	OK(peerdma_open(&r.ctx));
	OK(peerdma_device_open(r.ctx, "soft", &r.dev));
	OK(peerdma_buffer_alloc(r.dev, "0", slots * FRAME, alloc_flags, &r.buf));
	OK(peerdma_stream_create(r.dev, r.buf, &config, &r.stream));
	OK(peerdma_stream_start(r.stream));
	return r;
}

static peerdma_cuda_loop_config checking(const rig &r, unsigned flags)
{
	peerdma_cuda_loop_config config = { sizeof(config), flags, launch_check, (void *)r.runs };

	config.result_size = sizeof(verdict);
	config.spin_us = 200;
	return config;
}

static void begin(rig &r, unsigned flags, unsigned depth = 0)
{
	peerdma_cuda_loop_config config = checking(r, flags);

	config.depth = depth;
	OK(peerdma_cuda_loop_create(r.stream, &config, &r.loop));
}

static peerdma_cuda_loop_info info_of(const rig &r)
{
	peerdma_cuda_loop_info info = { sizeof(info) };

	OK(peerdma_cuda_loop_get_info(r.loop, &info));
	return info;
}

static void expect_results(const rig &r, uint64_t first, uint64_t count)
{
	peerdma_record record;
	verdict result;

	for (uint64_t sequence = first; sequence < first + count; sequence++) {
		OK(peerdma_cuda_loop_read(r.loop, PATIENCE_MS, &result, &record));
		EQ(result.corrupt, 0);
		EQ(result.sequence, sequence);
		EQ(result.recorded, sequence);
		EQ(record.sequence, sequence);
		EQ(record.position, sequence * FRAME);
		EQ(record.length, FRAME);
	}
}

static void expect_end(const rig &r, int error, const char *words)
{
	verdict result;

	FAILS(peerdma_cuda_loop_read(r.loop, PATIENCE_MS, &result, NULL), error, words);
}

static uint64_t long_run(void)
{
	const char *frames = getenv("FRAMES");

	return frames ? strtoull(frames, NULL, 10) : 100000;
}

CASE(a_looping_graph_checks_every_frame_once)
{
	for (unsigned alloc_flags : { 0U, PEERDMA_ALLOC_HOST }) {
		rig r = open_rig(0, long_run(), SLOTS, alloc_flags);

		begin(r, 0);
		EQ(info_of(r).mode, PEERDMA_LOOP_MODE_GRAPH);
		CHECK(!info_of(r).why);
		expect_results(r, 0, long_run());
		expect_end(r, EPIPE, "stopped");
		EQ(*r.runs, long_run());
		EQ(info_of(r).frames, long_run());
		OK(peerdma_close(r.ctx));
	}
}

CASE(without_conditional_nodes_a_thread_launches_and_says_so)
{
	for (unsigned flags : { ON_ARRIVAL, AHEAD }) {
		rig r = open_rig(0, long_run() / 20);

		begin(r, flags);
		EQ(info_of(r).mode,
		   flags == AHEAD ? PEERDMA_LOOP_MODE_AHEAD : PEERDMA_LOOP_MODE_ON_ARRIVAL);
		CHECK(strstr(info_of(r).why, "conditional"));
		expect_results(r, 0, long_run() / 20);
		expect_end(r, EPIPE, "stopped");
		OK(peerdma_close(r.ctx));
	}
}

/* The source is slow enough that a launch breaks off while it waits. */
CASE(a_slow_source_gets_no_extra_run_and_no_extra_result)
{
	for (unsigned flags : { 0U, PEERDMA_LOOP_ENDLESS, ON_ARRIVAL, AHEAD }) {
		rig r = open_rig(7, 4);

		begin(r, flags);
		expect_results(r, 0, 4);
		expect_end(r, EPIPE, "stopped");
		OK(peerdma_close(r.ctx));
		CHECK(flags == AHEAD || *r.runs == 4);
	}
}

CASE(no_work_runs_for_a_silent_source)
{
	for (unsigned flags : exact) {
		rig r = open_rig(NEVER);
		verdict result;

		begin(r, flags);
		FAILS(peerdma_cuda_loop_read(r.loop, 250, &result, NULL), ETIMEDOUT, "250 ms");
		OK(peerdma_stream_stop(r.stream));
		expect_end(r, EPIPE, "stopped");
		OK(cudaDeviceSynchronize());
		EQ(*r.runs, 0);
		OK(peerdma_close(r.ctx));
	}
}

CASE(a_loop_goes_on_when_its_stream_restarts)
{
	for (unsigned flags : { 0U, PEERDMA_LOOP_ENDLESS, ON_ARRIVAL, AHEAD }) {
		rig r = open_rig(0, 10);

		begin(r, flags);
		for (uint64_t round = 0; round < 5; round++) {
			expect_results(r, 10 * round, 10);
			EVENTUALLY(peerdma_cuda_loop_read(r.loop, 0, page_locked(64), NULL) ==
				   -EPIPE);
			CHECK(flags == AHEAD || *r.runs == 10 * (round + 1));
			OK(peerdma_stream_start(r.stream));
		}
		OK(peerdma_close(r.ctx));
	}
}

CASE(a_pause_loses_and_repeats_nothing)
{
	for (unsigned flags : { 0U, PEERDMA_LOOP_ENDLESS, ON_ARRIVAL, AHEAD }) {
		rig r = open_rig(2000);
		uint64_t frames;

		begin(r, flags);
		for (uint64_t round = 0; round < 10; round++) {
			expect_results(r, 20 * round, 20);
			OK(peerdma_cuda_loop_pause(r.loop));
			frames = info_of(r).frames;
			OK(cudaDeviceSynchronize());
			usleep(GRACE_US / 10);
			EQ(info_of(r).frames, frames);
			CHECK(flags == AHEAD || *r.runs == frames);
			OK(peerdma_cuda_loop_resume(r.loop));
		}
		OK(peerdma_close(r.ctx));
	}
}

CASE(unread_results_hold_the_loop_up)
{
	for (unsigned flags : exact) {
		rig r = open_rig(0);

		begin(r, flags, 3);
		EVENTUALLY(info_of(r).unread == 3);
		usleep(GRACE_US);
		EQ(*r.runs, 3);
		expect_results(r, 0, 2000);
		OK(peerdma_close(r.ctx));
	}
}

CASE(the_program_has_the_stream_before_and_after)
{
	rig r = open_rig(0);
	peerdma_cuda_loop_config config = checking(r, 0);
	peerdma_frame *first, *second;
	uint64_t next = 0;

	for (int round = 0; round < 3; round++) {
		OK(peerdma_stream_acquire(r.stream, PATIENCE_MS, &first));
		OK(peerdma_stream_acquire(r.stream, PATIENCE_MS, &second));
		EQ(first->sequence, next);
		OK(peerdma_stream_queue(r.stream, second));
		FAILS(peerdma_cuda_loop_create(r.stream, &config, &r.loop), EBUSY, "has 1 of");
		OK(peerdma_stream_queue(r.stream, first));

		begin(r, 0, 5);
		FAILS(peerdma_stream_acquire(r.stream, 0, &first), EBUSY, "loop");
		expect_results(r, next + 2, 30);
		OK(peerdma_cuda_loop_pause(r.loop));
		next += 2 + info_of(r).frames;
		OK(peerdma_cuda_loop_release(r.loop));
	}
}

CASE(frames_that_came_are_left_alone_once_their_memory_is_revoked)
{
	rig r = open_rig(0);

	begin(r, 0, 2);
	EVENTUALLY(info_of(r).unread == 2 && info_of(r).waiting == SLOTS);
	OK(peerdma_cuda_loop_pause(r.loop));
	expect_results(r, 0, 2);
	OK(peerdma_buffer_release(r.buf));
	OK(peerdma_cuda_loop_resume(r.loop));
	expect_end(r, ESTALE, "revoked");
	usleep(GRACE_US);
	EQ(*r.runs, 2);
}

static __global__ void copy_bytes(char *to, const char *from)
{
	for (size_t i = threadIdx.x; i < FRAME; i += blockDim.x)
		to[i] = from[i];
}

static peerdma_cuda_graph copying_graph(size_t misalignment)
{
	peerdma_cuda_graph work = {};
	cudaStream_t cuda;
	char *output;

	OK(cudaMalloc(&work.input, FRAME));
	OK(cudaMalloc(&output, FRAME + misalignment));
	work.result = output + misalignment;
	OK(cudaStreamCreateWithFlags(&cuda, cudaStreamNonBlocking));
	OK(cudaStreamBeginCapture(cuda, cudaStreamCaptureModeRelaxed));
	copy_bytes<<<1, 256, 0, cuda>>>(output + misalignment, (char *)work.input);
	OK(cudaStreamEndCapture(cuda, &work.graph));
	return work;
}

CASE(one_graph_serves_every_slot_with_results_of_any_size)
{
	static char result[FRAME];

	for (size_t size : { (size_t)9, KIB, KIB + 1, (size_t)4099, FRAME - 3, FRAME }) {
		rig r = open_rig(0);
		peerdma_cuda_graph work = copying_graph(size % 2 ? 3 : 0);
		peerdma_cuda_loop_config config = { sizeof(config) };
		uint64_t sequence;

		config.graphs = &work;
		config.graph_count = 1;
		config.result_size = size;
		config.depth = 4;
		OK(peerdma_cuda_loop_create(r.stream, &config, &r.loop));
		OK(cudaGraphDestroy(work.graph));
		for (uint64_t i = 0; i < 50; i++) {
			OK(peerdma_cuda_loop_read(r.loop, PATIENCE_MS, result, NULL));
			EQ(peerdma_pattern_check(result, size, &sequence), size);
			EQ(sequence, i);
		}
		OK(peerdma_close(r.ctx));
	}
}

static peerdma_stream *wire_end(const rig &r, unsigned flags, unsigned alloc_flags, unsigned slots)
{
	peerdma_stream_config config = { sizeof(config), flags, FRAME, slots, 1 };
	peerdma_stream *stream;
	peerdma_buffer *buf;

	OK(peerdma_buffer_alloc(r.dev, "0", slots * FRAME, alloc_flags, &buf));
	OK(peerdma_stream_create(r.dev, buf, &config, &stream));
	OK(peerdma_stream_start(stream));
	return stream;
}

static void expect_played(peerdma_stream *wire, uint64_t first, uint64_t count)
{
	peerdma_frame *frame;
	uint64_t sequence;

	for (uint64_t i = first; i < first + count; i++) {
		OK(peerdma_stream_acquire(wire, PATIENCE_MS, &frame));
		EQ(peerdma_pattern_check(frame->host_pointer, frame->length, &sequence), FRAME);
		EQ(sequence, i);
		OK(peerdma_stream_queue(wire, frame));
	}
}

CASE(results_go_out_on_a_playback)
{
	for (unsigned flags : { 0U, ON_ARRIVAL, AHEAD }) {
		rig r = open_rig(0, 500);
		peerdma_stream *wire = wire_end(r, 0, PEERDMA_ALLOC_HOST, 4);
		peerdma_cuda_graph work = copying_graph(0);
		peerdma_cuda_loop_config config = { sizeof(config), flags };
		peerdma_frame *frame;
		uint64_t sent;

		config.graphs = &work;
		config.graph_count = 1;
		config.playback = wire_end(r, PEERDMA_STREAM_PLAYBACK, 0, 3);
		OK(peerdma_cuda_loop_create(r.stream, &config, &r.loop));
		expect_played(wire, 0, 500);
		FAILS(peerdma_cuda_loop_read(r.loop, PATIENCE_MS, NULL, NULL), EPIPE, "stopped");
		OK(peerdma_cuda_loop_release(r.loop));

		OK(peerdma_stream_acquire(config.playback, PATIENCE_MS, &frame));
		OK(peerdma_stream_queue(config.playback, frame));
		OK(peerdma_stream_drain(config.playback, PATIENCE_MS, &sent));
		EQ(sent, 501 * FRAME);
		OK(peerdma_close(r.ctx));
	}
}

static int launch_host_function(const peerdma_cuda_work *work, void *runs)
{
	return launch_check(work, runs) || cudaLaunchHostFunc(work->cuda_stream, free, NULL);
}

static int launch_allocation(const peerdma_cuda_work *work, void *)
{
	void *memory;

	return cudaMallocAsync(&memory, 64, work->cuda_stream) ||
	       cudaFreeAsync(memory, work->cuda_stream);
}

static int launch_and_wait(const peerdma_cuda_work *work, void *)
{
	cudaStreamSynchronize(work->cuda_stream);
	cudaGetLastError();
	return 0;
}

CASE(work_that_cannot_loop_is_named_and_costs_no_frame)
{
	rig r = open_rig(0);
	peerdma_cuda_loop_config config = checking(r, 0);

	config.launch = launch_host_function;
	FAILS(peerdma_cuda_loop_create(r.stream, &config, &r.loop), EINVAL,
	      "node 1 of the work for slot 0, which is a host function");
	config.launch = launch_allocation;
	FAILS(peerdma_cuda_loop_create(r.stream, &config, &r.loop), EINVAL, "cudaMallocAsync");
	config.launch = launch_and_wait;
	FAILS(peerdma_cuda_loop_create(r.stream, &config, &r.loop), EREMOTEIO, "must not wait");
	config.launch = NULL;
	FAILS(peerdma_cuda_loop_create(r.stream, &config, &r.loop), EINVAL, "either");
	begin(r, 0);
	expect_results(r, 0, 10);
}

static int launch_fault(const peerdma_cuda_work *work, void *)
{
	never_launched_before<<<1, 1, 0, work->cuda_stream>>>(NULL);
	return 0;
}

CASE(a_fault_in_the_work_is_reported)
{
	rig r = open_rig(100, 0, SLOTS, PEERDMA_ALLOC_HOST);
	peerdma_cuda_loop_config config = checking(r, 0);

	config.launch = launch_fault;
	OK(peerdma_cuda_loop_create(r.stream, &config, &r.loop));
	expect_end(r, EREMOTEIO, "ILLEGAL_ADDRESS");
	OK(peerdma_close(r.ctx));
}

CASE(calls_that_wait_for_all_work_end_beside_two_loops)
{
	rig silent = open_rig(NEVER), r = open_rig(1000);
	uint64_t *scratch;

	begin(silent, 0);
	begin(r, 0);
	expect_results(r, 0, 10);
	OK(cudaMalloc(&scratch, 4 * MIB));
	never_launched_before<<<1, 1>>>(scratch);
	OK(cudaDeviceSynchronize());
	OK(cudaFree(scratch));
	expect_results(r, 10, 500);
	EQ(*silent.runs, 0);
}

/* CUDA has few hardware queues, so some of these streams wait for the loop to break off. */
CASE(every_other_cuda_stream_runs_beside_a_loop)
{
	rig r = open_rig(NEVER);
	uint64_t *scratch;

	OK(cudaMalloc(&scratch, sizeof(*scratch)));
	begin(r, 0);
	for (int i = 0; i < 100; i++) {
		CUstream cuda = new_cuda_stream(CU_STREAM_NON_BLOCKING);

		never_launched_before<<<1, 1, 0, cuda>>>(scratch);
		EVENTUALLY(!cuStreamQuery(cuda));
	}
}

CASE(the_default_stream_never_shares_a_loops_hardware_queue)
{
	rig r = open_rig(NEVER);
	uint64_t *scratch;

	OK(cudaMalloc(&scratch, sizeof(*scratch)));
	never_launched_before<<<1, 1>>>(scratch);
	for (int i = 0; i < 17; i++) {
		OK(cudaDeviceSynchronize());
		new_cuda_stream(CU_STREAM_NON_BLOCKING);
		begin(r, PEERDMA_LOOP_ENDLESS);
		usleep(GRACE_US / 5);
		never_launched_before<<<1, 1>>>(scratch);
		EVENTUALLY(!cuStreamQuery(NULL));
		OK(peerdma_cuda_loop_release(r.loop));
	}
}

CASE(the_most_slots_and_the_fewest_work)
{
	for (unsigned slots : { 1U, PEERDMA_LOOP_MAX_SLOTS }) {
		rig r = open_rig(0, 0, slots);

		begin(r, 0);
		expect_results(r, 0, 3000);
		OK(peerdma_close(r.ctx));
	}

	rig r = open_rig(0, 0, PEERDMA_LOOP_MAX_SLOTS + 1);
	peerdma_cuda_loop_config config = checking(r, 0);

	FAILS(peerdma_cuda_loop_create(r.stream, &config, &r.loop), E2BIG, "256 slots");
}

CASE(releasing_what_a_loop_stands_on_ends_it)
{
	for (int part = 0; part < 4; part++) {
		rig r = open_rig(NEVER);

		begin(r, PEERDMA_LOOP_ENDLESS);
		OK(part == 0 ? peerdma_stream_release(r.stream) :
		   part == 1 ? peerdma_buffer_release(r.buf) :
		   part == 2 ? peerdma_device_close(r.dev) :
			       peerdma_close(r.ctx));
		expect_end(r, part == 2 ? ENODEV : ESTALE, "");
		OK(cudaDeviceSynchronize());
		OK(peerdma_cuda_loop_release(r.loop));
		OK(peerdma_close(r.ctx));
	}
}

CASE(a_loop_runs_in_the_programs_own_context)
{
	CUcontext own;

	use_gpu();
	OK(cuCtxCreate(&own, NULL, 0, 0));
	rig r = open_rig(0, 200);

	begin(r, 0);
	expect_results(r, 0, 200);
	OK(peerdma_close(r.ctx));
}
