// SPDX-License-Identifier: MIT
/* The CUDA path, where it takes the lab: flush rules, revocation by the kernel, and playback. */
#include <pthread.h>
#include <stdatomic.h>

#include <sys/mman.h>

#include "lab.h"
#include "pipeline.h"

#define CAMERA XDMA_USER_C2H(0)
#define SINK XDMA_USER_H2C(0)
#define FRAMES 12

/* The stand-in's count. */
unsigned lab_cuda_flushes(void);

static void allow_frames(uint32_t count)
{
	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_BUDGET, count);
}

static struct pipeline running(void)
{
	struct pipeline p = pipeline_open("xdma0");

	pipeline_create(&p, (struct peerdma_stream_config){ 0 });
	OK(peerdma_stream_start(p.stream));
	return p;
}

static void check_flush_rule(const char *writes, unsigned flushes, bool runs_ahead)
{
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };
	struct peerdma_frame *frame;
	struct pipeline p;

	need_discrete_gpu();
	OK(setenv("LAB_CUDA_WRITES", writes, 1));
	allow_frames(FRAMES);
	p = running();
	if (strcmp(writes, "ordered") != 0)
		FAILS(peerdma_cuda_get_ring(p.stream, &ring), EOPNOTSUPP, "late");

	submit(&p, FRAMES);
	EQ(collect(&p), FRAMES);
	EQ(lab_cuda_flushes(), flushes);
	EQ(peerdma_cuda_acquire(p.stream, p.cuda, 0, &frame, NULL), runs_ahead ? 0 : -EAGAIN);
}

CASE(a_gpu_that_orders_writes_needs_no_flush)
{
	check_flush_rule("ordered", 0, true);
}

CASE(a_gpu_that_can_flush_in_the_stream_does)
{
	check_flush_rule("stream-flush", FRAMES, true);
}

CASE(a_gpu_that_needs_the_host_to_flush_waits_on_the_cpu)
{
	check_flush_rule("host-flush", FRAMES, false);
}

CASE(a_gpu_with_no_flush_gets_its_work_after_the_frame)
{
	check_flush_rule("no-flush", 0, false);
}

/* CUDA 11.4 as it comes, with its stream memory operations off. */
static void use_jetpack_5(void)
{
	OK(setenv("LAB_CUDA_VERSION", "11.4", 1));
}

CASE(cuda_11_4_runs_ahead_if_its_memory_operations_are_on)
{
	OK(setenv("LAB_CUDA_VERSION", "11.4-memops", 1));
	check_flush_rule("stream-flush", FRAMES, true);
}

CASE(without_memory_operations_the_host_flushes)
{
	use_jetpack_5();
	check_flush_rule("stream-flush", FRAMES, false);
}

CASE(without_memory_operations_frames_come_across_a_restart)
{
	struct peerdma_frame *frame;
	struct pipeline p;

	use_jetpack_5();
	allow_frames(FRAMES);
	p = running();
	submit(&p, FRAMES);
	EQ(peerdma_cuda_acquire(p.stream, p.cuda, 0, &frame, NULL), -EAGAIN);
	OK(peerdma_stream_stop(p.stream));
	EQ(collect(&p), FRAMES);

	allow_frames(XDMA_BUDGET_UNLIMITED);
	OK(peerdma_stream_start(p.stream));
	submit(&p, FRAMES);
	EQ(collect(&p), FRAMES);
}

static void await_flag(void *flag)
{
	while (!__atomic_load_n((bool *)flag, __ATOMIC_SEQ_CST))
		usleep(1000);
}

CASE(without_memory_operations_a_slot_goes_back_after_the_work)
{
	struct peerdma_frame *frame;
	bool finish = false;
	struct pipeline p;

	use_jetpack_5();
	p = pipeline_open("xdma0");
	pipeline_create(&p, (struct peerdma_stream_config){ .slots = 1 });
	OK(peerdma_stream_start(p.stream));
	OK(peerdma_cuda_acquire(p.stream, p.cuda, WAIT_MS, &frame, NULL));
	OK(cuLaunchHostFunc(p.cuda, await_flag, &finish));
	OK(peerdma_cuda_queue(p.stream, p.cuda, frame));
	EQ(peerdma_stream_acquire(p.stream, GRACE_US / 1000, &frame), -ETIMEDOUT);

	__atomic_store_n(&finish, true, __ATOMIC_SEQ_CST);
	OK(peerdma_stream_acquire(p.stream, WAIT_MS, &frame));
	EQ(frame->sequence, 1);
	OK(peerdma_cuda_queue_after_all(p.stream, frame));
	OK(peerdma_stream_acquire(p.stream, WAIT_MS, &frame));
	EQ(frame->sequence, 2);
}

static void dawdle(void *unused)
{
	(void)unused;
	usleep(GRACE_US);
}

CASE(without_memory_operations_a_queued_slot_outlives_the_release)
{
	struct peerdma_frame *frame;
	struct pipeline p;

	use_jetpack_5();
	p = running();
	OK(peerdma_cuda_acquire(p.stream, p.cuda, WAIT_MS, &frame, NULL));
	OK(cuLaunchHostFunc(p.cuda, dawdle, NULL));
	OK(peerdma_cuda_queue(p.stream, p.cuda, frame));
	OK(peerdma_stream_release(p.stream));
	/* The host function stores into the control block, which must still be there. */
	OK(cuStreamSynchronize(p.cuda));
}

CASE(a_resident_kernel_needs_no_memory_operations)
{
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };

	use_jetpack_5();
	OK(peerdma_cuda_get_ring(running().stream, &ring));
	EQ(ring.slots, SLOTS);
}

CASE(frames_before_a_stop_came_and_the_rest_did_not)
{
	struct pipeline p;

	allow_frames(6);
	p = running();
	submit(&p, 6 + SLOTS);
	check_waiting(p.cuda);
	OK(peerdma_stream_stop(p.stream));
	EQ(collect(&p), 6);

	/* The work that ran in vain has overwritten every entry of the queued ring. */
	allow_frames(XDMA_BUDGET_UNLIMITED);
	OK(peerdma_stream_start(p.stream));
	submit(&p, FRAMES);
	EQ(collect(&p), FRAMES);
}

CASE(revocation_by_the_kernel_wakes_the_work)
{
	struct pipeline p = pipeline_open("xdma0");
	char *pages = pages_alloc(SLOTS * FRAME);
	struct peerdma_frame *frame;

	allow_frames(0);
	OK(cuMemHostRegister(pages, SLOTS * FRAME, CU_MEMHOSTREGISTER_DEVICEMAP));
	OK(peerdma_buffer_register(p.ctx, pages, SLOTS * FRAME, 0, &p.buf));
	pipeline_create(&p, (struct peerdma_stream_config){ 0 });
	OK(peerdma_stream_start(p.stream));
	submit(&p, 2);
	check_waiting(p.cuda);

	/* The last slot, which no queued work reads. */
	OK(munmap(pages + (SLOTS - 1) * FRAME, FRAME));
	EQ(collect(&p), 0);
	FAILS(peerdma_cuda_acquire(p.stream, p.cuda, 0, &frame, NULL), ESTALE, "unmapped");
}

static void check_playback(void)
{
	struct pipeline p = pipeline_open("xdma0");
	void *logic = card_logic(0);
	struct peerdma_frame *frame;

	peerdma_write32(logic, SINK + XDMA_CH_CLEAR, 1);
	pipeline_create(&p, (struct peerdma_stream_config){ .flags = PEERDMA_STREAM_PLAYBACK });
	OK(peerdma_stream_start(p.stream));
	for (unsigned i = 0; i < FRAMES; i++) {
		peerdma_pattern_fill(p.copies[i].data, FRAME, i);
		OK(peerdma_cuda_acquire(p.stream, p.cuda, WAIT_MS, &frame, NULL));
		frame->length = FRAME - 64 * i;
		OK(cuMemcpyHtoDAsync((CUdeviceptr)frame->gpu_pointer, p.copies[i].data,
				     frame->length, p.cuda));
		OK(peerdma_cuda_queue(p.stream, p.cuda, frame));
	}

	EVENTUALLY(peerdma_read64(logic, SINK + XDMA_CH_FRAMES) == FRAMES);
	EQ(peerdma_read64(logic, SINK + XDMA_CH_BAD_FRAMES), 0);
	EQ(peerdma_read64(logic, SINK + XDMA_CH_GAPS), 0);
	EQ(peerdma_read64(logic, SINK + XDMA_CH_BYTES),
	   FRAMES * FRAME - 64 * FRAMES * (FRAMES - 1) / 2);
}

CASE(a_cuda_stream_feeds_playback)
{
	check_playback();
}

CASE(without_memory_operations_a_cuda_stream_feeds_playback)
{
	use_jetpack_5();
	check_playback();
}

CASE(the_benchmark_skips_a_gpu_that_runs_no_kernels)
{
	OK(shell("peerdma bench --json | grep -q '\"outcome\": \"skipped\"'"));
}

#define MANY 2048

static struct peerdma_stream *restarted;
static struct peerdma_frame *held[MANY];
static atomic_bool restarting;

static void *queue_second_half(void *unused)
{
	while (!restarting)
		sched_yield();
	for (size_t i = MANY / 2; i < MANY; i++)
		OK(peerdma_stream_queue(restarted, held[i]));
	return unused;
}

static void acquire_each_slot(void)
{
	memset(held, 0, sizeof(held));
	for (size_t i = 0; i < MANY; i++) {
		struct peerdma_frame *frame = next_frame(restarted);

		CHECK(!held[frame->slot]);
		held[frame->slot] = frame;
	}
}

/* A frame that the GPU waited for in vain makes the restart rewrite the queued ring. */
CASE(a_restart_loses_no_slot_that_another_thread_queues)
{
	char *source = (char *)card_logic(0) + XDMA_USER_C2H(0);
	struct rig rig = rig_open("xdma0");
	struct peerdma_frame *never;
	struct peerdma_buffer *buf;
	pthread_t other;

	cuda_start();
	OK(peerdma_buffer_alloc(rig.dev, "0", MANY * 128, PEERDMA_ALLOC_HOST, &buf));
	restarted = start_stream(rig, buf, 128, 0, 0);
	acquire_each_slot();

	for (unsigned round = 0; round < 20; round++) {
		peerdma_write32(source, XDMA_CH_FLAGS, XDMA_FLAG_PAUSE);
		for (size_t i = 0; i < MANY / 2; i++)
			OK(peerdma_stream_queue(restarted, held[i]));
		OK(peerdma_cuda_acquire(restarted, NULL, WAIT_MS, &never, NULL));
		OK(peerdma_stream_stop(restarted));
		OK(cuCtxSynchronize());

		restarting = false;
		OK(pthread_create(&other, NULL, queue_second_half, NULL));
		usleep(1000);
		restarting = true;
		OK(peerdma_stream_start(restarted));
		OK(pthread_join(other, NULL));

		peerdma_write32(source, XDMA_CH_FLAGS, 0);
		acquire_each_slot();
	}
}
