// SPDX-License-Identifier: MIT
/* Captures through a stop, a start and a stall, and holds the result against the card's counter. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include <peerdma.h>

#include "xdma-user.h"

#define FRAME (1920UL * 1080 * 2)
#define SLOTS 8
#define CAMERA XDMA_USER_C2H(0)

static struct peerdma_buffer *buf;
static struct peerdma_stream *stream;
static uint64_t frames, bytes, next_position;

static void check(int result)
{
	if (result)
		errx(1, "%s", peerdma_last_error());
}

/* Checks the next frame's bytes and its place. Returns 0 once a stopped stream has no more. */
static int take_frame(void)
{
	static char copy[FRAME];
	struct peerdma_frame *frame;
	int err = peerdma_stream_acquire(stream, 30000, &frame);

	if (err == -EPIPE)
		return 0;
	check(err);
	check(peerdma_buffer_download(buf, frame->offset, copy, frame->length));
	if (peerdma_pattern_check(copy, frame->length, NULL) != frame->length)
		errx(1, "frame %lu has a wrong byte", frame->sequence);
	if (frame->position != next_position && !(frame->flags & PEERDMA_FRAME_GAP))
		errx(1, "frame %lu hides a gap", frame->sequence);

	frames++;
	bytes += frame->length;
	next_position = frame->position + frame->length;
	check(peerdma_stream_queue(stream, frame));
	return 1;
}

static void take_frames(unsigned count)
{
	while (count--)
		take_frame();
}

static void stop(void)
{
	uint64_t before = frames;

	check(peerdma_stream_stop(stream));
	while (take_frame())
		;
	printf("Stop: the ring hands over its finished frames: %lu.\n", frames - before);
}

static void stall(void)
{
	uint64_t before = peerdma_stream_lost(stream);

	for (int waited = 0; peerdma_stream_lost(stream) < before + 10; waited++) {
		if (waited == 3000)
			errx(1, "no frame is reported as dropped");
		usleep(10000);
	}
	printf("The consumer stalls: the ring fills, and dropped frames are counted at once.\n");
}

int main(void)
{
	const struct peerdma_stream_config config = { sizeof(config), PEERDMA_STREAM_DROP, FRAME };
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };
	struct peerdma_device *dev;
	struct peerdma *ctx;
	uint64_t given, resets;
	void *card;

	check(peerdma_open(&ctx));
	check(peerdma_device_open(ctx, "xdma0", &dev));
	check(peerdma_device_map_bar(dev, 0, &card, NULL));
	check(peerdma_buffer_alloc(dev, NULL, SLOTS * FRAME, 0, &buf));
	check(peerdma_stream_create(dev, buf, &config, &stream));
	peerdma_write32(card, CAMERA + XDMA_CH_FRAME_SIZE, FRAME);
	peerdma_write32(card, CAMERA + XDMA_CH_FRAME_RATE, 30);
	peerdma_write32(card, CAMERA + XDMA_CH_CLEAR, 1);
	resets = peerdma_read64(card, XDMA_USER_RESETS);

	check(peerdma_stream_start(stream));
	take_frames(20);
	printf("20 frames have come into GPU memory.\n");
	stop();
	check(peerdma_stream_start(stream));
	printf("Start: the stream goes on.\n");
	take_frames(10);
	stall();
	take_frames(2 * SLOTS);
	stop();

	check(peerdma_stream_get_stats(stream, &stats));
	given = peerdma_read64(card, CAMERA + XDMA_CH_BYTES);
	resets = peerdma_read64(card, XDMA_USER_RESETS) - resets;
	printf("%12lu bytes delivered in %lu frames, every one checked\n", bytes, frames);
	printf("%12lu bytes reported as lost, in %lu frames\n", stats.lost_bytes, stats.lost);
	printf("%12lu bytes handed over, by the card's own counter\n", given);
	if (bytes + stats.lost_bytes != given || resets)
		errx(1, "the books do not balance, or the card was reset");
	printf("The books balance, and the card was not reset.\n");

	peerdma_write32(card, CAMERA + XDMA_CH_FRAME_RATE, 0);
	return peerdma_close(ctx) != 0;
}
