// SPDX-License-Identifier: MIT
/*
 * A real transfer, into GPU or host memory.
 *
 * A PCIe path that drops peer writes gives no error, and the card counts them as done. So the
 * doctor fills the target with noise first, and any word that still holds its noise was never
 * written. That test works whatever the card sends. The values can be checked only if the doctor
 * knows them: it sent them to the card itself, or they are the test pattern or a counter.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>

#include "../loopback.h"
#include "trial.h"

/* Small, because a card may have no more than a block RAM. */
#define DEFAULT_ROUND_TRIP 4096
#define DEFAULT_FRAME (1 << 20)
#define FRAMES 4
#define WORD sizeof(uint64_t)

static bool make_noise(uint8_t *noise, size_t size)
{
	while (size) {
		ssize_t done = getrandom(noise, size, 0);

		if (done < 0 && errno != EINTR)
			return false;
		noise += MAX(done, 0);
		size -= (size_t)MAX(done, 0);
	}
	return true;
}

/* Returns 0, an error of the library, or 1 if the noise cannot be allocated or made. */
static int fill_buffer(struct trial *t, size_t size)
{
	int err = peerdma_buffer_alloc(t->dev, t->gpu, size, t->gpu ? 0 : PEERDMA_ALLOC_HOST,
				       &t->buf);

	if (err)
		return err;
	t->noise = malloc(size);
	t->data = malloc(t->size);
	if (!t->noise || !t->data || !make_noise(t->noise, size))
		return 1;

	/* Reading a byte back makes the CPU's writes reach the BAR before the card writes to it. */
	err = peerdma_buffer_write(t->buf, 0, t->noise, size);
	return err ? err : peerdma_buffer_read(t->buf, size - 1, t->data, 1);
}

/* Read what the card says it wrote, as a program would: through the GPU. */
static int collect(struct trial *t, size_t offset, size_t length)
{
	int err = peerdma_buffer_download(t->buf, offset, t->data, length);

	for (size_t at = 0; !err && at + WORD <= length; at += WORD)
		if (!memcmp(t->data + at, t->noise + offset + at, WORD))
			t->unwritten += WORD;
	return err;
}

/* The noise of the buffer's first half goes to the card, and comes back into the second. */
static int round_trip(struct trial *t)
{
	const size_t half = roundup(t->size, PROBE_SIZE);
	struct peerdma_transfer transfer = {
		.size = sizeof(transfer),
		.flags = PEERDMA_TRANSFER_TO_DEVICE | (t->d->fifo ? PEERDMA_TRANSFER_FIFO : 0),
		.length = t->size,
		.device_address = t->d->card_address,
		.channel = (uint32_t)t->d->channel,
	};
	struct peerdma_mapping *map;
	int err = fill_buffer(t, 2 * half);

	if (!err)
		err = peerdma_mapping_create(t->dev, t->buf, 0, 2 * half, 0, &map);
	if (err)
		return err;

	err = peerdma_mapping_transfer(map, &transfer, timeout_in_ms(t->d->timeout));
	transfer.flags &= ~PEERDMA_TRANSFER_TO_DEVICE;
	transfer.offset = half;
	if (!err)
		err = peerdma_mapping_transfer(map, &transfer, timeout_in_ms(t->d->timeout));
	if (!err)
		err = collect(t, half, t->size);
	peerdma_mapping_release(map);
	if (err)
		return err;

	verify_copy(&t->verifier, t->noise, t->data, t->size);
	t->moved = t->size;
	return 0;
}

/* With no tlast, a slot may begin in the middle of one of the source's frames, and hold several. */
static void check_frame(struct trial *t, const struct peerdma_frame *frame)
{
	size_t at = 0;

	t->lacks_tlast = frame->flags & PEERDMA_FRAME_LONG;
	if (t->lacks_tlast)
		at = find_pattern(t->data, frame->length);
	if (frame->flags & PEERDMA_FRAME_SHORT)
		t->frame_size = frame->length;

	for (;;) {
		struct verifier tried = t->verifier;
		size_t size;

		verify(&tried, frame, t->data + at, frame->length - at);
		size = tried.first_fault.frame_size;
		if (t->verifier.corrupt || !tried.corrupt || !size) {
			/* Data that is not known may be the middle of a frame, and is no fault. */
			if (tried.is_known)
				t->verifier = tried;
			return;
		}
		verify(&t->verifier, frame, t->data + at, size);
		t->lacks_tlast = true;
		t->frame_size = size;
		at += size;
	}
}

static int next_frame(struct trial *t, struct peerdma_stream *stream, struct sender *sender,
		      struct peerdma_frame **frame)
{
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };
	int timeout_ms = timeout_in_ms(t->d->timeout), err = 0;

	if (!t->sends) {
		err = peerdma_stream_acquire(stream, timeout_ms, frame);
		if (err == -ETIMEDOUT && !t->moved && !peerdma_stream_get_stats(stream, &stats))
			t->is_slow = stats.active_ns;
		t->sends = err == -ETIMEDOUT && t->may_send && !t->moved && !t->is_slow;
		if (!t->sends)
			return err;
	}
	if (!sender->stream) {
		err = sender_open(sender, t->dev, t->size, (unsigned)t->d->channel);
		verify_only(&t->verifier, sender->first);
	}
	if (!err)
		err = sender_send(sender, stream, timeout_ms);
	return err ? err : peerdma_stream_acquire(stream, timeout_ms, frame);
}

/* No slot is queued again, so each frame lands on noise. One known frame that is cut will do.
 */
static int take_frames(struct trial *t, struct peerdma_stream *stream)
{
	struct sender sender = { 0 };
	int err = 0;

	for (int i = 0; !err && i < FRAMES && !(t->lacks_tlast && t->verifier.is_known); i++) {
		struct peerdma_frame *frame;

		err = next_frame(t, stream, &sender, &frame);
		if (err || !frame->length)
			continue;
		err = collect(t, frame->offset, frame->length);
		if (!err)
			check_frame(t, frame);
		t->moved += frame->length;
	}
	if (err && err != -ETIMEDOUT)
		snprintf(t->error, sizeof(t->error), "%s", peerdma_last_error());
	sender_close(&sender);
	return err == -ETIMEDOUT ? 0 : err;
}

static int capture(struct trial *t)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.frame_size = t->size,
		.slots = FRAMES,
		.channel = (uint32_t)t->d->channel,
	};
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };
	struct peerdma_stream *stream = NULL;
	size_t size;
	int err = peerdma_stream_buffer_size(t->dev, &config, &size);

	if (!err)
		err = fill_buffer(t, size);
	if (!err)
		err = peerdma_stream_create(t->dev, t->buf, &config, &stream);
	if (!err)
		err = peerdma_stream_start(stream);
	if (!err)
		err = take_frames(t, stream);
	if (!err)
		err = peerdma_stream_stop(stream) ?: peerdma_stream_get_stats(stream, &stats);
	t->polled = stats.flags & PEERDMA_STATS_POLLED;

	/* Ignore -EBUSY here: a healthy engine may keep a slot until its source sends more. */
	peerdma_stream_release(stream);
	return err;
}

void trial_run(struct trial *t)
{
	bool is_round_trip = t->card->info.capabilities & PEERDMA_CAN_TRANSFER;

	t->size = t->d->size.bytes ?: is_round_trip ? DEFAULT_ROUND_TRIP : DEFAULT_FRAME;
	t->err = peerdma_device_open(t->d->ctx, t->card->info.name, &t->dev);
	if (!t->err)
		t->err = is_round_trip ? round_trip(t) : capture(t);
	if (t->err > 0)
		snprintf(t->error, sizeof(t->error), "out of memory; give a smaller --size");
	else if (t->err && !*t->error)
		snprintf(t->error, sizeof(t->error), "%s", peerdma_last_error());

	peerdma_buffer_release(t->buf);
	peerdma_device_close(t->dev);
	free(t->noise);
	free(t->data);
}
