// SPDX-License-Identifier: MIT
/* Setting a loopback up for the loop benchmark. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "loop.h"

/* Notes the cause of a frame that did not come back (-ETIMEDOUT), or came back changed (-EIO). */
int loopback_fail(struct loopback *loop, int err)
{
	bench_end(
		loop->rig->report, BENCH_FAILED,
		"channel %u %s what it was sent; it must loop back, so check the design and --channel",
		loop->shape.channel, err == -EIO ? "gave something other than" : "did not return");
	return -EIO;
}

static int open_stream(struct loopback *loop, unsigned flags, struct peerdma_buffer **memory,
		       struct peerdma_stream **stream)
{
	struct peerdma_stream_config config = loop->shape;
	struct peerdma_device *dev = loop->rig->dev;
	size_t size;
	int err;

	config.flags = flags;
	err = peerdma_stream_buffer_size(dev, &config, &size);
	if (!err && !*memory)
		err = peerdma_buffer_alloc(dev, loop->gpu, size, PEERDMA_ALLOC_HOST, memory);
	return err							    ?:
		       peerdma_stream_create(dev, *memory, &config, stream) ?:
		       peerdma_stream_start(*stream);
}

static int send_zeros(struct loopback *loop)
{
	struct peerdma_frame *frame;
	int err = peerdma_stream_acquire(loop->out, 0, &frame);

	if (err)
		return err;
	memset(frame->host_pointer, 0, frame->length);
	return peerdma_stream_queue(loop->out, frame) ?:
		       peerdma_stream_drain(loop->out, LOOP_TIMEOUT_MS, NULL);
}

/* Returns -EAGAIN if the frame went to a slot that the engine had kept from an earlier stream. */
static int await_frame(struct loopback *loop)
{
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };

	for (int ms = 0; ms < LOOP_TIMEOUT_MS; ms++) {
		int err = peerdma_stream_get_stats(loop->in, &stats);

		if (err || stats.frames)
			return err;
		if (stats.lost_bytes)
			return -EAGAIN;
		usleep(1000);
	}
	return -ETIMEDOUT;
}

/* A resident kernel needs a playback that has sent nothing, so the first frame has its own. */
static int send_first_frame(struct loopback *loop)
{
	int err = open_stream(loop, PEERDMA_STREAM_PLAYBACK, &loop->out_memory, &loop->out);

	err = err ?: send_zeros(loop) ?: await_frame(loop);
	if (err == -EAGAIN)
		err = send_zeros(loop);
	if (err)
		return err == -ETIMEDOUT ? loopback_fail(loop, err) : err;
	return peerdma_stream_release(loop->out);
}

int loopback_open(struct loopback *loop)
{
	return open_stream(loop, 0, &loop->in_memory, &loop->in) ?:
		       send_first_frame(loop)			 ?:
		       open_stream(loop, PEERDMA_STREAM_PLAYBACK, &loop->out_memory, &loop->out);
}

void loopback_close(struct loopback *loop)
{
	peerdma_pair_release(loop->pair);
	peerdma_stream_release(loop->out);
	peerdma_stream_release(loop->in);
	peerdma_buffer_release(loop->out_memory);
	peerdma_buffer_release(loop->in_memory);
	loop->pair = NULL;
	loop->in = loop->out = NULL;
	loop->in_memory = loop->out_memory = NULL;
}
