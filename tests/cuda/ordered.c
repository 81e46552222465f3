// SPDX-License-Identifier: MIT
/* Acquire and queue on a CUDA stream. The source is the device that SOURCE names, or soft. */
#include <pthread.h>

#include "pipeline.h"

#define NEVER 1e-6 /* frames a second */

static const char *source(void)
{
	const char *name = getenv("SOURCE");

	return name ? name : "soft";
}

static bool is_soft(void)
{
	return !strcmp(source(), "soft");
}

static struct pipeline running(double soft_rate)
{
	struct pipeline p = pipeline_open(source());

	pipeline_create(&p, (struct peerdma_stream_config){ .rate = is_soft() ? soft_rate : 0 });
	OK(peerdma_stream_start(p.stream));
	return p;
}

/* With work that waits for frames which will not come. */
static struct pipeline waiting(const char *device)
{
	struct pipeline p = pipeline_open(device);
	bool soft = !strcmp(device, "soft");

	pipeline_create(&p, (struct peerdma_stream_config){ .rate = soft ? NEVER : 0 });
	if (soft)
		OK(peerdma_stream_start(p.stream));
	submit(&p, SLOTS);
	EQ(cuStreamQuery(p.cuda), CUDA_ERROR_NOT_READY);
	return p;
}

CASE(frames_reach_queued_work_in_order)
{
	struct pipeline p = running(0);

	submit(&p, COPIES);
	EQ(collect(&p), COPIES);
}

CASE(the_default_stream_and_host_memory_work)
{
	struct pipeline p = pipeline_open(source());

	p.cuda = NULL;
	OK(peerdma_buffer_alloc(p.dev, "0", SLOTS * FRAME, PEERDMA_ALLOC_HOST, &p.buf));
	pipeline_create(&p, (struct peerdma_stream_config){ .slots = 3 });

	/* Work may be queued before the start. */
	submit(&p, 3);
	check_waiting(NULL);
	OK(peerdma_stream_start(p.stream));
	submit(&p, 20);
	EQ(collect(&p), 23);
}

CASE(slots_return_out_of_order_from_two_streams)
{
	struct pipeline p = running(500);
	CUstream other = new_cuda_stream(CU_STREAM_NON_BLOCKING);

	for (unsigned i = 0; i < COPIES / 2; i++) {
		struct peerdma_frame *first = acquire_and_copy(&p, p.cuda);
		struct peerdma_frame *second = acquire_and_copy(&p, other);

		OK(peerdma_cuda_queue(p.stream, other, second));
		OK(peerdma_cuda_queue(p.stream, p.cuda, first));
	}
	EQ(collect(&p), COPIES);
}

struct brake {
	uint32_t *word;
	struct peerdma_stream *stream;
};

/* In a thread, since queueing after all streams may itself wait for the work. */
static void *release_brake(void *arg)
{
	struct brake *brake = arg;
	struct peerdma_frame *frame;

	EQ(peerdma_stream_acquire(brake->stream, GRACE_US / 1000, &frame), -ETIMEDOUT);
	__atomic_store_n(brake->word, 1, __ATOMIC_SEQ_CST);
	return NULL;
}

static void check_return_follows_work(bool after_all)
{
	struct pipeline p = pipeline_open(source());
	struct brake brake = { page_locked(sizeof(*brake.word)) };
	CUstream cuda = new_cuda_stream(CU_STREAM_NON_BLOCKING);
	struct peerdma_frame *frame;
	pthread_t thread;

	pipeline_create(&p, (struct peerdma_stream_config){ .slots = 1 });
	OK(peerdma_stream_start(p.stream));
	OK(peerdma_stream_acquire(p.stream, PATIENCE_MS, &frame));
	OK(cuStreamWaitValue32(cuda, (CUdeviceptr)brake.word, 1, CU_STREAM_WAIT_VALUE_GEQ));

	brake.stream = p.stream;
	OK(pthread_create(&thread, NULL, release_brake, &brake));
	OK(after_all ? peerdma_cuda_queue_after_all(p.stream, frame) :
		       peerdma_cuda_queue(p.stream, cuda, frame));
	OK(pthread_join(thread, NULL));
	OK(peerdma_stream_acquire(p.stream, PATIENCE_MS, &frame));
	EQ(frame->sequence, 1);
}

CASE(a_slot_goes_back_after_its_stream)
{
	check_return_follows_work(false);
}

CASE(a_slot_goes_back_after_all_streams)
{
	check_return_follows_work(true);
}

CASE(stop_wakes_work_which_sees_that_no_frame_came)
{
	struct pipeline p = waiting(source());
	struct peerdma_frame *frame;

	check_waiting(p.cuda);
	OK(peerdma_stream_stop(p.stream));
	EQ(collect(&p), 0);
	FAILS(peerdma_cuda_acquire(p.stream, p.cuda, 0, &frame, NULL), EPIPE, "stopped");
}

CASE(the_thread_waits_when_it_is_a_ring_ahead)
{
	struct pipeline p = waiting(source());
	struct peerdma_frame *frame;

	EQ(peerdma_cuda_acquire(p.stream, p.cuda, 0, &frame, NULL), -EAGAIN);
	FAILS(peerdma_cuda_acquire(p.stream, p.cuda, 20, &frame, NULL), ETIMEDOUT, "20 ms");
	EQ(peerdma_stream_acquire(p.stream, 0, &frame), -EAGAIN);
	OK(peerdma_stream_release(p.stream));
}

CASE(a_restart_takes_back_the_frames_that_did_not_come)
{
	struct pipeline p = running(200);

	for (unsigned round = 0; round < 6; round++) {
		/* One is left unqueued. Whether it came decides who has its slot. */
		struct peerdma_frame *last;
		unsigned asked = SLOTS + round;

		submit(&p, asked - 1);
		last = acquire_and_copy(&p, p.cuda);
		OK(peerdma_stream_stop(p.stream));
		if (collect(&p) == asked)
			OK(peerdma_stream_queue(p.stream, last));
		OK(peerdma_stream_start(p.stream));

		/* Those from before the stop, after which a card's pattern may skip. */
		for (unsigned i = 0; i < SLOTS; i++) {
			submit(&p, 1);
			EQ(collect(&p), 1);
		}
		submit(&p, 2 * SLOTS);
		EQ(collect(&p), 2 * SLOTS);
	}
	for (unsigned i = 0; i < SLOTS; i++)
		acquire_and_copy(&p, p.cuda);
	EQ(collect(&p), SLOTS);
}

static void release_part(struct pipeline *p, unsigned part)
{
	if (part == 0)
		OK(peerdma_stream_release(p->stream));
	else if (part == 1)
		OK(peerdma_buffer_release(p->buf));
	else if (part == 2)
		OK(peerdma_device_close(p->dev));
	else
		OK(peerdma_close(p->ctx));
}

CASE(every_order_of_release_wakes_the_work)
{
	for (unsigned order = 0; order < 4 * 4 * 4 * 4; order++) {
		const unsigned parts[] = { order & 3, order >> 2 & 3, order >> 4 & 3, order >> 6 };
		struct pipeline p;

		if ((1 << parts[0] | 1 << parts[1] | 1 << parts[2] | 1 << parts[3]) != 15)
			continue;
		p = waiting(source());
		release_part(&p, parts[0]);
		EQ(collect(&p), 0);
		for (size_t i = 1; i < ARRAY_SIZE(parts); i++)
			release_part(&p, parts[i]);
		OK(cuStreamDestroy(p.cuda));
		OK(cuMemFreeHost(p.copies));
		OK(cuMemFree(p.on_gpu));
	}
}

static bool is_allocated(void *pointer)
{
	unsigned long long id;

	return !cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)pointer);
}

CASE(a_release_does_not_hang_behind_a_silent_stream)
{
	struct pipeline gone = waiting("soft"), silent = waiting(source());
	struct peerdma_buffer_info info = { .size = sizeof(info) };

	OK(peerdma_buffer_get_info(gone.buf, &info));
	OK(peerdma_stream_release(gone.stream));
	OK(peerdma_buffer_release(gone.buf));
	EQ(cuStreamQuery(silent.cuda), CUDA_ERROR_NOT_READY);
	CHECK(is_allocated(info.gpu_pointer));

	OK(peerdma_stream_release(silent.stream));
	CHECK(!is_allocated(info.gpu_pointer));
}

/* These calls wait for the queued work, and meanwhile hold up any copy that soft might need. */
CASE(blocking_cuda_calls_end_while_frames_come)
{
	struct pipeline p = running(100);
	CUdeviceptr scratch;
	uint32_t word;

	for (unsigned round = 0; round < 3; round++) {
		OK(cuMemAlloc(&scratch, 4 * MIB));
		submit(&p, SLOTS);
		OK(cuMemcpyDtoH(&word, scratch, sizeof(word)));
		submit(&p, SLOTS);
		OK(cuMemFree(scratch));
		EQ(collect(&p), 2 * SLOTS);
	}
}

CASE(a_download_passes_waiting_work)
{
	struct pipeline p = waiting(source());
	char bytes[64];

	OK(peerdma_buffer_download(p.buf, 0, bytes, sizeof(bytes)));
	EQ(cuStreamQuery(p.cuda), CUDA_ERROR_NOT_READY);
	OK(peerdma_stream_release(p.stream));
}

CASE(mistakes_are_refused)
{
	struct pipeline p = waiting(source()), fresh = pipeline_open("soft");
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };
	struct peerdma_cuda_ticket unsized = { 0 };
	struct peerdma_frame *frame, copy;

	FAILS(peerdma_cuda_acquire(p.stream, p.cuda, 0, NULL, NULL), EINVAL, "NULL");
	FAILS(peerdma_cuda_acquire(p.stream, p.cuda, 0, &frame, &unsized), EINVAL, "size");
	FAILS(peerdma_cuda_get_ring(p.stream, &ring), EBUSY, "have been acquired");
	OK(peerdma_stream_release(p.stream));

	pipeline_create(&fresh, (struct peerdma_stream_config){ .rate = NEVER });
	OK(peerdma_stream_start(fresh.stream));
	frame = acquire_and_copy(&fresh, fresh.cuda);
	copy = *frame;
	FAILS(peerdma_cuda_queue(fresh.stream, fresh.cuda, &copy), EINVAL, "not a copy");
	FAILS(peerdma_stream_queue(fresh.stream, frame), EBUSY, "peerdma_cuda_queue");
	OK(peerdma_cuda_queue(fresh.stream, fresh.cuda, frame));
	FAILS(peerdma_cuda_queue(fresh.stream, fresh.cuda, frame), EINVAL, "queued already");
	OK(peerdma_stream_release(fresh.stream));

	pipeline_create(&fresh, (struct peerdma_stream_config){ 0 });
	OK(peerdma_cuda_get_ring(fresh.stream, &ring));
	EQ(ring.slots, SLOTS);
	FAILS(peerdma_stream_acquire(fresh.stream, 0, &frame), EBUSY, "resident");
	FAILS(peerdma_cuda_acquire(fresh.stream, NULL, 0, &frame, NULL), EBUSY, "resident");
}

static bool cuda_has(const void *pointer)
{
	unsigned long long id;

	return !cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)pointer);
}

CASE(small_buffers_are_packed_and_a_close_frees_them)
{
	struct peerdma_buffer_info infos[256];
	struct pipeline p = pipeline_open(source());
	size_t blocks = 1;

	for (size_t i = 0; i < ARRAY_SIZE(infos); i++) {
		infos[i].size = sizeof(infos[i]);
		OK(peerdma_buffer_alloc(p.dev, "0", 100, i < 128 ? 0 : PEERDMA_ALLOC_HOST, &p.buf));
		OK(peerdma_buffer_get_info(p.buf, &infos[i]));
		EQ((uintptr_t)infos[i].gpu_pointer % (size_t)getpagesize(), 0);
		CHECK(cuda_has(infos[i].gpu_pointer));
		blocks += i && (uintptr_t)infos[i].gpu_pointer / (2 * MIB) !=
				       (uintptr_t)infos[i - 1].gpu_pointer / (2 * MIB);
	}
	printf("# %zu buffers lie in %zu blocks\n", ARRAY_SIZE(infos), blocks);
	CHECK(blocks <= 16);
	OK(peerdma_close(p.ctx));
	for (size_t i = 0; i < ARRAY_SIZE(infos); i++)
		CHECK(!cuda_has(infos[i].gpu_pointer));
}

CASE(buffers_work_again_after_a_device_reset)
{
	struct peerdma_buffer *old, *fresh;
	struct peerdma_device *dev;
	struct peerdma *ctx;
	char byte = 7;

	OK(peerdma_open(&ctx) || peerdma_device_open(ctx, source(), &dev));
	for (int round = 0; round < 3; round++) {
		OK(peerdma_buffer_alloc(dev, "0", FRAME, 0, &old));
		OK(cuDevicePrimaryCtxReset(0));
		OK(peerdma_buffer_alloc(dev, "0", FRAME, 0, &fresh));
		EQ(peerdma_buffer_download(old, 0, &byte, 1), -ESTALE);

		/* The new buffer may have the old one's address. */
		OK(peerdma_buffer_release(old));
		OK(peerdma_buffer_write(fresh, 0, "x", 1) ||
		   peerdma_buffer_download(fresh, 0, &byte, 1));
		EQ(byte, 'x');
	}
	OK(peerdma_close(ctx));
}
