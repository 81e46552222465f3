// SPDX-License-Identifier: MIT
#include <errno.h>
#include <unistd.h>

#include "../cpu-clock.h"
#include "load.h"

#define FRAME (64 << 10)
#define SLICE_MS 1
#define SILENCE_MS 200

static int move_once(struct load *l)
{
	const struct peerdma_transfer transfer = {
		.size = sizeof(transfer),
		.length =
			l->d->size.bytes && l->d->size.bytes < LOAD_SIZE ? l->d->size.bytes : 4096,
		.device_address = l->d->card_address,
		.channel = (uint32_t)l->d->channel,
	};
	struct peerdma_frame *frame;
	int err;

	if (l->map)
		return peerdma_mapping_transfer(l->map, &transfer, timeout_in_ms(l->d->timeout));
	while (l->sender.stream && !sender_queue(&l->sender, 0))
		;
	err = peerdma_stream_acquire(l->stream, SLICE_MS, &frame);
	return err ? err : peerdma_stream_queue(l->stream, frame);
}

static void *run(void *arg)
{
	struct load *l = arg;

	while (!l->must_end && !l->err) {
		int err = move_once(l);

		l->frames += !err;
		if (err != -ETIMEDOUT && err != -EINTR)
			l->err = err;
	}
	return NULL;
}

/* A continuous stream takes any source, whatever its framing. */
static int start_stream(struct load *l, uint32_t slots, uint64_t limit)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.flags = limit ? 0 : PEERDMA_STREAM_CONTINUOUS,
		.frame_size = FRAME,
		.slots = slots,
		.channel = (uint32_t)l->d->channel,
		.limit = limit,
	};
	int err = peerdma_stream_create(l->dev, l->buf, &config, &l->stream);

	return err ? err : peerdma_stream_start(l->stream);
}

/* With no @memory, the load has some of its own. */
static int open_card(struct load *l, void *memory)
{
	int err = peerdma_open(&l->ctx) ?: peerdma_device_open(l->ctx, l->card->info.name, &l->dev);

	if (err)
		return err;
	return memory ? peerdma_buffer_register(l->ctx, memory, LOAD_SIZE, 0, &l->buf) :
			peerdma_buffer_alloc(l->dev, NULL, LOAD_SIZE, PEERDMA_ALLOC_HOST, &l->buf);
}

/* Returns 0 after @frames, or the error that came first, or -ETIMEDOUT. */
static int await_frames(struct load *l, unsigned frames)
{
	double since = nanoseconds();

	while (l->frames < frames && !l->err && nanoseconds() - since < l->d->timeout * 1e9)
		usleep(100);
	return l->frames >= frames ? 0 : l->err ?: -ETIMEDOUT;
}

int load_start(struct load *l, void *memory)
{
	int err = open_card(l, memory);

	if (!err && l->source == SOURCE_MEMORY)
		err = peerdma_mapping_create(l->dev, l->buf, 0, LOAD_SIZE, 0, &l->map);
	else if (!err)
		err = start_stream(l, LOAD_SIZE / FRAME, 0);
	if (!err && l->source == SOURCE_LOOPBACK)
		err = sender_open(&l->sender, l->dev, FRAME, (unsigned)l->d->channel);
	if (err)
		return err;

	l->has_thread = !pthread_create(&l->thread, NULL, run, l);
	return l->has_thread ? await_frames(l, 2) : -ENOMEM;
}

int load_await_end(struct load *l)
{
	return await_frames(l, -1U);
}

void load_close(struct load *l)
{
	l->must_end = true;
	if (l->has_thread)
		pthread_join(l->thread, NULL);
	peerdma_close(l->ctx);
}

/* A capture that reaches its limit leaves its engine no descriptor to keep. */
void load_drain(const struct doctor *d, const struct card *card)
{
	struct load l = { .d = d, .card = card };
	double since = nanoseconds();
	struct peerdma_frame *frame;
	int err = open_card(&l, NULL) ?: start_stream(&l, 1, 0);

	while (!err && nanoseconds() - since < d->timeout * 1e9)
		err = peerdma_stream_acquire(l.stream, SILENCE_MS, &frame) ?:
			      peerdma_stream_queue(l.stream, frame);
	load_close(&l);

	l = (struct load){ .d = d, .card = card };
	err = open_card(&l, NULL) ?: start_stream(&l, 1, 1);
	if (!err && !sender_open(&l.sender, l.dev, FRAME, (unsigned)d->channel) &&
	    !sender_send(&l.sender, l.stream, SILENCE_MS))
		peerdma_stream_acquire(l.stream, SILENCE_MS, &frame);
	load_close(&l);
}
