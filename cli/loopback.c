// SPDX-License-Identifier: MIT
#include <errno.h>
#include <unistd.h>

#include "cpu-clock.h"
#include "loopback.h"

#define SLOTS 2
/* How long the first frame gets to show whether it has reached the capture. */
#define FIRST_FRAME_MS 500

int sender_open(struct sender *s, struct peerdma_device *dev, uint64_t frame_size, unsigned channel)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.flags = PEERDMA_STREAM_PLAYBACK,
		.frame_size = frame_size,
		.slots = SLOTS,
		.channel = channel,
	};
	size_t size;
	int err = peerdma_stream_buffer_size(dev, &config, &size);

	s->first = (uint64_t)nanoseconds();
	if (!err)
		err = peerdma_buffer_alloc(dev, NULL, size, PEERDMA_ALLOC_HOST, &s->buf);
	if (!err)
		err = peerdma_stream_create(dev, s->buf, &config, &s->stream);
	return err ? err : peerdma_stream_start(s->stream);
}

int sender_queue(struct sender *s, int timeout_ms)
{
	struct peerdma_frame *frame;
	int err = peerdma_stream_acquire(s->stream, timeout_ms, &frame);

	if (err)
		return err;
	peerdma_pattern_fill(frame->host_pointer, frame->length, s->first + s->sent++);
	return peerdma_stream_queue(s->stream, frame);
}

/* Whether the frame went to a slot that the engine had kept from an earlier stream. */
static bool was_swallowed(struct peerdma_stream *capture)
{
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };

	for (int ms = 0; ms < FIRST_FRAME_MS && !stats.frames && !stats.lost; ms++)
		if (usleep(1000) || peerdma_stream_get_stats(capture, &stats))
			break;
	return !stats.frames && stats.lost_bytes;
}

/* One frame at a time, so that a run that ends leaves nothing in the design for the next. */
int sender_send(struct sender *s, struct peerdma_stream *capture, int timeout_ms)
{
	int err;

	do
		err = sender_queue(s, timeout_ms) ?:
						    peerdma_stream_drain(s->stream, timeout_ms, NULL);
	while (!err && s->sent == 1 && was_swallowed(capture));
	return err;
}

void sender_close(struct sender *s)
{
	peerdma_stream_release(s->stream);
	peerdma_buffer_release(s->buf);
	*s = (struct sender){ 0 };
}
