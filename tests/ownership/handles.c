// SPDX-License-Identifier: MIT
/* Handles that have been released, on the soft device. The library is built with AddressSanitizer.
 */
#include <pthread.h>
#include <stdatomic.h>

#include <peerdma.h>

#include "test.h"

#define FRAME (4 * KIB)

static struct peerdma *_Atomic ctx;
static struct peerdma_device *_Atomic dev;
static struct peerdma_buffer *_Atomic buf;
static struct peerdma_mapping *_Atomic map;
static struct peerdma_stream *_Atomic stream;

/* Stops at the first step that fails, as when another thread has released what it needs. */
static int build(void)
{
	const struct peerdma_stream_config config = { sizeof(config), .frame_size = FRAME };
	struct peerdma_device *new_dev;
	struct peerdma_stream *new_stream;
	struct peerdma_mapping *new_map;
	struct peerdma_buffer *new_buf;
	struct peerdma *new_ctx;
	int err;

	OK(peerdma_open(&new_ctx));
	OK(peerdma_close(atomic_exchange(&ctx, new_ctx)));
	err = peerdma_device_open(new_ctx, "soft", &new_dev);
	if (err)
		return err;
	dev = new_dev;
	err = peerdma_buffer_alloc(new_dev, NULL, 4 * FRAME, PEERDMA_ALLOC_HOST, &new_buf);
	if (err)
		return err;
	buf = new_buf;
	err = peerdma_mapping_create(new_dev, new_buf, 0, FRAME, 0, &new_map) ?:
		      peerdma_stream_create(new_dev, new_buf, &config, &new_stream);
	if (err)
		return err;
	map = new_map;
	stream = new_stream;
	return peerdma_stream_start(new_stream);
}

CASE(every_handle_is_harmless_after_the_close)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };
	struct peerdma_buffer *old_buf, *another;
	struct peerdma_stream *old_stream;
	struct peerdma_frame *frame;
	char byte;

	OK(build());
	OK(peerdma_stream_acquire(stream, -1, &frame));
	OK(peerdma_close(ctx));
	FAILS(peerdma_stream_queue(stream, frame), ESTALE, "released");
	FAILS(peerdma_buffer_read(buf, 0, &byte, 1), ESTALE, "released");
	FAILS(peerdma_buffer_alloc(dev, NULL, 1, 0, &another), ESTALE, "released");
	EQ(peerdma_stream_hold(stream), -ESTALE);
	EQ(peerdma_stream_lost(stream), UINT64_MAX);
	EQ(peerdma_mapping_segments(map, NULL), 0);
	OK(peerdma_buffer_get_info(buf, &info));
	CHECK(info.revoked == PEERDMA_REASON_CLOSED && !info.host_pointer);

	/* The new handles take the old ones' places in the table. */
	old_buf = buf;
	old_stream = stream;
	OK(build());
	OK(peerdma_stream_release(old_stream) || peerdma_buffer_release(old_buf));
	OK(peerdma_buffer_release((struct peerdma_buffer *)stream));
	OK(peerdma_stream_acquire(stream, -1, &frame));
	OK(peerdma_close(ctx));
}

CASE(a_hold_keeps_frames_and_books_through_the_close)
{
	struct peerdma_frame *frame;

	OK(build());
	FAILS(peerdma_stream_drop(stream), EINVAL, "not held");
	OK(peerdma_stream_hold(stream));
	OK(peerdma_stream_acquire(stream, -1, &frame));
	OK(peerdma_close(ctx));
	EQ(peerdma_pattern_check(frame->host_pointer, frame->length, NULL), FRAME);
	EQ(peerdma_stream_lost(stream), 0);
	OK(peerdma_stream_drop(stream));
	EQ(peerdma_stream_drop(stream), -ESTALE);
}

static void use_frame(void)
{
	struct peerdma_stream *held = stream;
	struct peerdma_frame *frame;

	if (peerdma_stream_hold(held))
		return;
	if (!peerdma_stream_acquire(held, 1, &frame)) {
		EQ(peerdma_pattern_check(frame->host_pointer, FRAME, NULL), FRAME);
		peerdma_stream_queue(held, frame);
	}
	OK(peerdma_stream_drop(held));
}

static void *race(void *arg)
{
	unsigned seed = (unsigned)(uintptr_t)arg;
	char bytes[FRAME];

	for (int i = 0; i < 20000; i++) {
		int choice = rand_r(&seed) % 32;

		if (choice < 3)
			build();
		else if (choice == 3)
			OK(peerdma_close(ctx));
		else if (choice == 4)
			OK(peerdma_device_close(dev));
		else if (choice == 5)
			OK(peerdma_buffer_release(buf));
		else if (choice == 6)
			OK(peerdma_mapping_release(map));
		else if (choice == 7)
			OK(peerdma_stream_release(stream));
		else if (choice < 10)
			(choice % 2 ? peerdma_stream_stop : peerdma_stream_start)(stream);
		else if (choice < 20)
			peerdma_buffer_read(buf, 0, bytes, sizeof(bytes));
		else
			use_frame();
	}
	return NULL;
}

CASE(any_call_may_race_any_release)
{
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_create(&threads[i], NULL, race, (void *)i));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_join(threads[i], NULL));
	OK(peerdma_close(ctx));
}
