// SPDX-License-Identifier: MIT
/* A stream beside other GPU work: its slots, restarts and frees wait only for their own. */
#include "pipeline.h"

#define NEVER 1e-6 /* frames a second */

/* A CUDA stream with work that does not end until it is let go. */
struct brake {
	CUstream cuda;
	uint32_t *word;
};

static struct brake new_brake(void)
{
	return (struct brake){ new_cuda_stream(CU_STREAM_NON_BLOCKING),
			       page_locked(sizeof(uint32_t)) };
}

static void press(struct brake brake)
{
	OK(cuStreamWaitValue32(brake.cuda, (CUdeviceptr)brake.word, 1, CU_STREAM_WAIT_VALUE_GEQ));
}

static void let_go(struct brake brake)
{
	__atomic_store_n(brake.word, 1, __ATOMIC_SEQ_CST);
}

/* In page-locked memory, so that soft needs no CUDA stream, which might share the brake's queue. */
static struct pipeline running(struct peerdma_stream_config config)
{
	struct pipeline p = pipeline_open("soft");

	p.cuda = new_cuda_stream(CU_STREAM_NON_BLOCKING);
	OK(peerdma_buffer_alloc(p.dev, "0", SLOTS * FRAME, PEERDMA_ALLOC_HOST, &p.buf));
	pipeline_create(&p, config);
	OK(peerdma_stream_start(p.stream));
	return p;
}

static struct peerdma_frame *next(const struct pipeline *p)
{
	struct peerdma_frame *frame;

	OK(peerdma_stream_acquire(p->stream, PATIENCE_MS, &frame));
	return frame;
}

static uint64_t deferred(const struct pipeline *p)
{
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };

	OK(peerdma_stream_get_stats(p->stream, &stats));
	return stats.deferred;
}

static bool is_allocated(const void *pointer)
{
	unsigned long long id;

	return !cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)pointer);
}

CASE(a_slot_waits_for_each_named_stream_and_holds_up_no_other_slot)
{
	struct pipeline p = running((struct peerdma_stream_config){ 0 });
	struct brake brake = new_brake();
	const CUstream both[] = { p.cuda, brake.cuda };
	struct peerdma_frame *slow = next(&p), *frame;
	uint64_t sequence;

	press(brake);
	OK(peerdma_cuda_queue_after(p.stream, slow, both, 2));
	FAILS(peerdma_stream_queue(p.stream, slow), EINVAL, "queued already");
	for (unsigned i = 0; i < 5 * SLOTS; i++) {
		frame = next(&p);
		CHECK(frame != slow);
		OK(peerdma_cuda_queue_after(p.stream, frame, &p.cuda, 1));
	}
	EQ(peerdma_pattern_check(slow->host_pointer, FRAME, &sequence), FRAME);
	EQ(sequence, 0);

	/* No call of the program's is needed. */
	let_go(brake);
	EVENTUALLY(!deferred(&p));
	for (unsigned i = 0; i < SLOTS; i++)
		next(&p);
}

CASE(playback_slots_keep_their_order_and_a_drain_waits_for_them)
{
	struct pipeline wire = running((struct peerdma_stream_config){ .channel = 1 });
	struct pipeline p = running(
		(struct peerdma_stream_config){ .flags = PEERDMA_STREAM_PLAYBACK, .channel = 1 });
	struct brake brake = new_brake();
	uint64_t sent;

	press(brake);
	for (size_t i = 0; i < 3; i++) {
		struct peerdma_frame *frame = next(&p);

		frame->length = 10 + i;
		OK(peerdma_cuda_queue_after(p.stream, frame, &brake.cuda, i == 0));
	}
	EQ(peerdma_stream_drain(p.stream, GRACE_US / 1000, &sent), -ETIMEDOUT);
	EQ(sent, 0);
	let_go(brake);
	OK(peerdma_stream_drain(p.stream, PATIENCE_MS, &sent));
	for (size_t i = 0; i < 3; i++)
		EQ(next(&wire)->length, 10 + i);
}

CASE(a_cancel_takes_back_a_slot_that_waits_for_the_gpu)
{
	struct pipeline p = running(
		(struct peerdma_stream_config){ .flags = PEERDMA_STREAM_PLAYBACK, .slots = 1 });
	struct brake brake = new_brake();
	uint64_t sent;

	press(brake);
	OK(peerdma_cuda_queue_after(p.stream, next(&p), &brake.cuda, 1));
	OK(peerdma_stream_cancel(p.stream, &sent));
	CHECK(next(&p)->flags & PEERDMA_FRAME_SHORT);
	let_go(brake);
	OK(peerdma_stream_start(p.stream));
	usleep(GRACE_US);
	OK(peerdma_stream_drain(p.stream, PATIENCE_MS, &sent));
	EQ(sent, 0);
}

static void note_return(void *returned)
{
	__atomic_store_n((bool *)returned, true, __ATOMIC_SEQ_CST);
}

CASE(a_frames_memory_stays_until_its_work_has_finished)
{
	struct pipeline p = pipeline_open("soft");
	struct brake brake = new_brake();
	bool returned = false;

	OK(peerdma_buffer_adopt(p.ctx, page_locked(FRAME), FRAME, 0, note_return, &returned,
				&p.buf));
	pipeline_create(&p, (struct peerdma_stream_config){ 0 });
	OK(peerdma_stream_start(p.stream));
	press(brake);
	OK(peerdma_cuda_queue_after(p.stream, next(&p), &brake.cuda, 1));
	OK(peerdma_close(p.ctx));
	usleep(GRACE_US);
	CHECK(!returned);
	let_go(brake);
	EVENTUALLY(__atomic_load_n(&returned, __ATOMIC_SEQ_CST));
}

CASE(a_release_does_not_wait_for_unrelated_work)
{
	struct pipeline p = running((struct peerdma_stream_config){ 0 });
	struct brake brake = new_brake();
	void *memory = next(&p)->gpu_pointer;

	press(brake);
	OK(peerdma_close(p.ctx));
	CHECK(is_allocated(memory));
	let_go(brake);
	EVENTUALLY(!is_allocated(memory));
}

CASE(a_free_that_was_left_behind_does_not_run_into_a_silent_source)
{
	struct pipeline gone = running((struct peerdma_stream_config){ 0 });
	struct pipeline silent = running((struct peerdma_stream_config){ .rate = NEVER });
	struct brake brake = new_brake();
	void *memory = next(&gone)->gpu_pointer;
	struct peerdma_frame *frame;

	OK(peerdma_cuda_acquire(silent.stream, silent.cuda, 0, &frame, NULL));
	FAILS(peerdma_cuda_queue_after(silent.stream, frame, NULL, 0), EINVAL,
	      "peerdma_cuda_queue()");
	OK(peerdma_stream_stop(silent.stream));
	OK(peerdma_stream_start(silent.stream));

	press(brake);
	OK(peerdma_close(gone.ctx));
	OK(peerdma_cuda_acquire(silent.stream, silent.cuda, 0, &frame, NULL));
	let_go(brake);
	usleep(5 * GRACE_US);
	/* A free would hold up this call. */
	OK(peerdma_cuda_synchronize(silent.buf, &brake.cuda, 1, PATIENCE_MS));
	OK(peerdma_stream_stop(silent.stream));
	EVENTUALLY(!is_allocated(memory));
}

CASE(frees_can_be_held_for_a_graph_capture)
{
	struct pipeline p = running((struct peerdma_stream_config){ 0 });
	void *memory = next(&p)->gpu_pointer;

	peerdma_cuda_hold_frees();
	OK(peerdma_close(p.ctx));
	CHECK(is_allocated(memory));
	peerdma_cuda_allow_frees();
	EVENTUALLY(!is_allocated(memory));
}

CASE(a_slot_that_is_put_back_is_not_sent)
{
	struct pipeline p =
		running((struct peerdma_stream_config){ .flags = PEERDMA_STREAM_PLAYBACK });
	struct peerdma_frame *first = next(&p), *second = next(&p);
	uint64_t sent;

	OK(peerdma_stream_put_back(p.stream, first));
	FAILS(peerdma_stream_put_back(p.stream, first), EINVAL, "only once");
	OK(peerdma_stream_queue(p.stream, second));
	OK(peerdma_cuda_acquire(p.stream, p.cuda, 0, &second, NULL));
	CHECK(second == first);
	OK(peerdma_stream_drain(p.stream, PATIENCE_MS, &sent));
	EQ(sent, FRAME);
}

static _Atomic unsigned dawdled;

static void dawdle(void *unused)
{
	(void)unused;
	usleep(GRACE_US);
	dawdled++;
}

CASE(a_restart_waits_for_its_own_work_and_no_other)
{
	struct pipeline p = running((struct peerdma_stream_config){ .rate = NEVER });
	struct brake brake = new_brake();
	CUstream other = new_cuda_stream(CU_STREAM_NON_BLOCKING);

	press(brake);
	for (unsigned round = 0; round < 3; round++) {
		struct peerdma_frame *frame;

		OK(peerdma_cuda_acquire(p.stream, p.cuda, 0, &frame, NULL));
		OK(cuLaunchHostFunc(p.cuda, dawdle, NULL));
		OK(peerdma_cuda_queue(p.stream, p.cuda, frame));
		OK(peerdma_cuda_acquire(p.stream, other, 0, &frame, NULL));
		for (unsigned i = 0; i < 2 * round; i++)
			OK(cuLaunchHostFunc(other, dawdle, NULL));

		OK(peerdma_stream_stop(p.stream));
		OK(peerdma_stream_start(p.stream));
		EQ(dawdled, (round + 1) * (round + 1));
	}
	EQ(cuStreamQuery(brake.cuda), CUDA_ERROR_NOT_READY);
	let_go(brake);
}

CASE(a_wait_for_named_streams_ends_with_their_work)
{
	struct pipeline p = running((struct peerdma_stream_config){ 0 });
	struct brake brake = new_brake();

	press(brake);
	OK(peerdma_cuda_synchronize(p.buf, &p.cuda, 1, PATIENCE_MS));
	EQ(peerdma_cuda_synchronize(p.buf, &brake.cuda, 1, 20), -ETIMEDOUT);
	let_go(brake);
	OK(peerdma_cuda_synchronize(p.buf, &brake.cuda, 1, PATIENCE_MS));
}

CASE(the_null_stream_is_that_of_the_programs_own_context)
{
	struct pipeline p = running((struct peerdma_stream_config){ .rate = NEVER });
	struct peerdma_frame *frame;
	CUcontext own, third;

	OK(cuCtxCreate(&own, NULL, 0, 0));
	OK(peerdma_cuda_acquire(p.stream, NULL, 0, &frame, NULL));
	OK(peerdma_cuda_queue(p.stream, NULL, frame));
	check_waiting(NULL);
	OK(peerdma_stream_stop(p.stream));
	OK(peerdma_stream_start(p.stream));
	OK(cuStreamSynchronize(NULL));

	OK(cuCtxCreate(&third, NULL, 0, 0));
	FAILS(peerdma_cuda_acquire(p.stream, NULL, 0, &frame, NULL), EINVAL, "one other");
	OK(cuCtxDestroy(third));
	OK(cuCtxDestroy(own));
	OK(peerdma_close(p.ctx));
}

CASE(a_slot_waits_for_the_null_stream_of_the_programs_own_context)
{
	struct pipeline p = running((struct peerdma_stream_config){ .slots = 1 });
	struct brake brake = new_brake();
	struct peerdma_frame *frame = next(&p);
	CUcontext own;

	OK(cuCtxCreate(&own, NULL, 0, 0));
	brake.cuda = NULL;
	press(brake);
	OK(peerdma_cuda_queue_after(p.stream, frame, &brake.cuda, 1));
	EQ(peerdma_stream_acquire(p.stream, GRACE_US / 1000, &frame), -ETIMEDOUT);
	let_go(brake);
	frame = next(&p);
	EQ(frame->sequence, 1);

	/* The stream has events in this context, and must not touch them once it has gone. */
	OK(cuCtxDestroy(own));
	OK(cuCtxCreate(&own, NULL, 0, 0));
	OK(peerdma_cuda_queue_after(p.stream, frame, &brake.cuda, 1));
	EQ(next(&p)->sequence, 2);
	OK(cuCtxDestroy(own));
	OK(peerdma_close(p.ctx));
}
