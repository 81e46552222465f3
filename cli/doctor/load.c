// SPDX-License-Identifier: MIT
#include <errno.h>

#include "../cpu-clock.h"
#include "load.h"

#define FRAME (64 << 10)
#define SILENCE_MS 200

static int open_card(struct load *l, void *memory)
{
	int err = peerdma_open(&l->ctx) ?: peerdma_device_open(l->ctx, l->card->info.name, &l->dev);

	if (err)
		return err;
	return memory ? peerdma_buffer_register(l->ctx, memory, l->size, 0, &l->buf) :
			peerdma_buffer_alloc(l->dev, NULL, l->size, PEERDMA_ALLOC_HOST, &l->buf);
}

/* With no @limit the stream is continuous, and so takes any source, whatever its framing. */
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

/* Reading one address again and again makes a long transfer of a card with little memory. */
static int start_transfer(struct load *l)
{
	const struct peerdma_transfer_queue_config config = {
		.size = sizeof(config),
		.flags = PEERDMA_TRANSFER_FIFO,
		.channel = (uint32_t)l->d->channel,
	};
	struct peerdma_mapping *map;
	int err = peerdma_mapping_create(l->dev, l->buf, 0, l->size, 0, &map);

	if (!err)
		err = peerdma_transfer_queue_create(l->dev, &config, &l->transfers);
	return err ? err :
		     peerdma_transfer_queue_submit(l->transfers, map, 0, l->size,
						   (l->d->card_address + 63) & ~63ULL, NULL);
}

int load_start(struct load *l, void *memory)
{
	struct peerdma_frame *frame;
	int err = open_card(l, memory);

	if (err || l->source == SOURCE_MEMORY)
		return err ? err : start_transfer(l);
	if (l->source == SOURCE_LOOPBACK)
		err = sender_open(&l->sender, l->dev, load_total(l) / 2, (unsigned)l->d->channel);
	for (int i = 0; !err && l->sender.stream && i < 2; i++)
		err = sender_queue(&l->sender, 0);
	if (!err)
		err = start_stream(l, (uint32_t)(l->size / FRAME), 0);
	return err ? err : peerdma_stream_acquire(l->stream, timeout_in_ms(l->d->timeout), &frame);
}

int load_finish(struct load *l, uint64_t *written)
{
	struct peerdma_transfer_result result = { .size = sizeof(result) };
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };
	int timeout_ms = timeout_in_ms(l->d->timeout), err;
	struct peerdma_frame *frame;

	if (l->transfers) {
		err = peerdma_transfer_queue_wait(l->transfers, timeout_ms, &result);
		*written = result.done;
		return err;
	}
	while (!(err = peerdma_stream_acquire(l->stream, timeout_ms, &frame)))
		;
	peerdma_stream_get_stats(l->stream, &stats);
	*written = stats.frames < l->size / FRAME ? stats.bytes : l->size;
	return err;
}

void load_close(struct load *l)
{
	peerdma_close(l->ctx);
	*l = (struct load){ .d = l->d, .card = l->card, .source = l->source, .size = l->size };
}

/* A capture that reaches its limit leaves its engine no descriptor to keep. */
void load_drain(struct load *l)
{
	double since = nanoseconds();
	struct peerdma_frame *frame;
	int err = open_card(l, NULL) ?: start_stream(l, (uint32_t)(l->size / FRAME), 0);

	while (!err && nanoseconds() - since < l->d->timeout * 1e9)
		err = peerdma_stream_acquire(l->stream, SILENCE_MS, &frame) ?:
			      peerdma_stream_queue(l->stream, frame);
	load_close(l);

	err = open_card(l, NULL) ?: start_stream(l, 1, 1);
	if (!err && !sender_open(&l->sender, l->dev, FRAME, (unsigned)l->d->channel) &&
	    !sender_send(&l->sender, l->stream, SILENCE_MS))
		peerdma_stream_acquire(l->stream, SILENCE_MS, &frame);
	load_close(l);
}
