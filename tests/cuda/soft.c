// SPDX-License-Identifier: MIT
/* The soft device in host memory, which needs no module, no GPU and no privilege. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include <peerdma_cuda.h>

#include "test.h"

#define FRAME 5000
#define SLOTS 5
#define WAIT_MS 30000
#define NEVER 1e-12 /* frames a second */

static struct peerdma *ctx;
static struct peerdma_device *dev;
static struct peerdma_buffer *buf;
static struct peerdma_stream *stream;

static void start(double rate, unsigned flags)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.flags = flags,
		.frame_size = FRAME,
		.slots = SLOTS,
		.rate = rate,
	};
	size_t size;

	OK(peerdma_open(&ctx));
	OK(peerdma_device_open(ctx, "soft", &dev));
	OK(peerdma_stream_buffer_size(dev, &config, &size));
	OK(peerdma_buffer_alloc(dev, NULL, size, PEERDMA_ALLOC_HOST, &buf));
	OK(peerdma_stream_create(dev, buf, &config, &stream));
	OK(peerdma_stream_start(stream));
}

static void check(const struct peerdma_frame *frame)
{
	uint64_t sequence;

	EQ(frame->length, FRAME);
	EQ(peerdma_pattern_check(frame->host_pointer, FRAME, &sequence), FRAME);
	EQ(sequence, frame->sequence);
	EQ(frame->position, sequence * FRAME);
}

static struct peerdma_frame *next(void)
{
	struct peerdma_frame *frame;

	OK(peerdma_stream_acquire(stream, WAIT_MS, &frame));
	check(frame);
	return frame;
}

/* Returns how many had a gap before them. */
static unsigned take_frames(uint64_t first, unsigned count)
{
	unsigned gaps = 0;

	for (uint64_t sequence = first; sequence < first + count; sequence++) {
		struct peerdma_frame *frame = next();

		EQ(frame->sequence, sequence);
		EQ(faults_of(frame) & ~PEERDMA_FRAME_GAP, 0);
		gaps += !!faults_of(frame);
		OK(peerdma_stream_queue(stream, frame));
	}
	return gaps;
}

static void expect_frames(uint64_t first, unsigned count)
{
	EQ(take_frames(first, count), 0);
}

/* The tag in a queued entry has 16 bits. */
CASE(frames_come_in_order_past_the_wrap_of_a_tag)
{
	start(0, 0);
	expect_frames(0, 70000);
	EQ(peerdma_stream_lost(stream), 0);
}

CASE(a_held_frame_is_left_alone)
{
	struct peerdma_frame *held;

	start(5000, 0);
	held = next();
	expect_frames(1, 10 * SLOTS);
	check(held);
}

CASE(no_frame_comes_before_it_is_due_and_stop_does_not_wait_for_it)
{
	struct peerdma_frame *frame;

	start(NEVER, 0);
	EQ(peerdma_stream_acquire(stream, 50, &frame), -ETIMEDOUT);
	OK(peerdma_stream_stop(stream));
	FAILS(peerdma_stream_acquire(stream, WAIT_MS, &frame), EPIPE, "stopped");
}

/* Returns the frame that follows a time in which the program held every slot. */
static struct peerdma_frame *starve(uint64_t *last)
{
	struct peerdma_frame *frame = NULL;

	for (unsigned i = 0; i < SLOTS; i++)
		frame = next();
	*last = frame->sequence;
	usleep(50000);
	OK(peerdma_stream_queue(stream, frame));
	return next();
}

CASE(a_full_ring_holds_the_source_back)
{
	uint64_t last;

	start(1000, 0);
	EQ(starve(&last)->sequence, SLOTS);
	EQ(peerdma_stream_lost(stream), 0);
}

CASE(a_full_ring_drops_and_counts_on_request)
{
	struct peerdma_frame *frame;
	uint64_t last;

	start(1000, PEERDMA_STREAM_DROP);
	frame = starve(&last);
	CHECK(frame->lost > 0);
	EQ(faults_of(frame), PEERDMA_FRAME_GAP);
	EQ(frame->sequence, last + 1 + frame->lost);
	EQ(peerdma_stream_lost(stream), frame->sequence - SLOTS);
}

CASE(a_restart_goes_on_with_the_next_frame)
{
	start(2000, 0);
	for (uint64_t round = 0; round < 30; round++) {
		EQ(take_frames(7 * round, 7), !!round);
		OK(peerdma_stream_stop(stream));
		OK(peerdma_stream_start(stream));
	}
}

CASE(the_descriptor_announces_frames)
{
	struct pollfd pfd = { .events = POLLIN };
	struct peerdma_frame *frame;

	start(1000, 0);
	OK(peerdma_stream_fd(stream, &pfd.fd));
	for (uint64_t seen = 0; seen < 40;) {
		EQ(poll(&pfd, 1, WAIT_MS), 1);
		while (!peerdma_stream_acquire(stream, 0, &frame)) {
			EQ(frame->sequence, seen++);
			OK(peerdma_stream_queue(stream, frame));
		}
	}
}

#define SHARE 2000
static atomic_uint times_seen[4 * SHARE];

static void *consume(void *arg)
{
	for (unsigned i = 0; i < SHARE; i++) {
		struct peerdma_frame *frame = next();

		CHECK(frame->sequence < ARRAY_SIZE(times_seen));
		times_seen[frame->sequence]++;
		OK(peerdma_stream_queue(stream, frame));
	}
	return arg;
}

CASE(four_threads_get_each_frame_once)
{
	pthread_t threads[4];

	start(0, 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_create(&threads[i], NULL, consume, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_join(threads[i], NULL));
	for (size_t i = 0; i < ARRAY_SIZE(times_seen); i++)
		EQ(times_seen[i], 1);
}

CASE(releasing_the_buffer_or_the_device_ends_the_stream)
{
	struct peerdma_frame *frame;

	start(0, 0);
	frame = next();
	OK(peerdma_buffer_release(buf));
	EQ(peerdma_stream_queue(stream, frame), -ESTALE);
	EQ(peerdma_stream_acquire(stream, WAIT_MS, &frame), -ESTALE);
	EQ(peerdma_stream_start(stream), -ESTALE);

	start(NEVER, 0);
	OK(peerdma_device_close(dev));
	FAILS(peerdma_stream_acquire(stream, WAIT_MS, &frame), ENODEV, "closed");
}

CASE(unmapping_the_memory_ends_the_stream)
{
	const struct peerdma_stream_config config = { sizeof(config), .frame_size = MIB };

	OK(peerdma_open(&ctx));
	OK(peerdma_device_open(ctx, "soft", &dev));
	for (unsigned round = 0; round < 10; round++) {
		void *memory = mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		struct peerdma_frame *frame;
		int err;

		OK(peerdma_buffer_register(ctx, memory, 8 * MIB, 0, &buf));
		OK(peerdma_stream_create(dev, buf, &config, &stream));
		OK(peerdma_stream_start(stream));
		OK(peerdma_stream_acquire(stream, WAIT_MS, &frame));
		OK(munmap(memory, 8 * MIB));
		while (!(err = peerdma_stream_queue(stream, frame) ?:
				       peerdma_stream_acquire(stream, WAIT_MS, &frame)))
			;
		EQ(err, -ESTALE);
		OK(peerdma_buffer_release(buf));
	}
}

CASE(the_cuda_calls_name_what_host_memory_lacks)
{
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };
	struct peerdma_frame *frame;

	start(0, 0);
	FAILS(peerdma_cuda_acquire(stream, NULL, 0, &frame, NULL), EOPNOTSUPP, "no GPU sees");
	FAILS(peerdma_cuda_get_ring(stream, &ring), EOPNOTSUPP, "no GPU sees");
	frame = next();
	FAILS(peerdma_cuda_queue(stream, NULL, frame), EOPNOTSUPP, "no GPU sees");
	OK(peerdma_stream_queue(stream, frame));
}
