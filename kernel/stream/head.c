// SPDX-License-Identifier: GPL-2.0
/* The CPU's way to the first bytes of each slot, for peerdma_queue_complete_head(). */
#include <linux/io.h>

#include "core/ioremap.h"
#include "stream/stream.h"

static bool map_head(struct pd_head *head, const struct peerdma_request *req)
{
	struct pd_buffer *buf = req->map->buf;
	u64 at = buf->lead + req->map->offset + req->offset;
	const struct pd_run *run;

	if (req->map->length - req->offset < PEERDMA_MAX_HEAD)
		return false;
	if (!buf->in_bar)
		return buf->source->write;

	/* Aligned like this, the head lies in one run. */
	if (!IS_ALIGNED(at, PEERDMA_MAX_HEAD))
		return false;
	run = pd_run_at(buf->runs, buf->nr_runs, at);
	head->io = pd_ioremap(run->phys + (at - run->offset), PEERDMA_MAX_HEAD);
	return head->io;
}

/* Under dev->lock, with every mapping live. The queue takes heads only if every slot can. */
int pd_heads_map(struct pd_stream *stream)
{
	u32 i;

	if (!(stream->queue.params.flags & PEERDMA_STREAM_DROP) || stream->user_fed)
		return 0;
	stream->heads = kvcalloc(stream->nr_slots, sizeof(*stream->heads), PD_GFP);
	if (!stream->heads)
		return -ENOMEM;

	for (i = 0; i < stream->nr_slots; i++) {
		if (!map_head(&stream->heads[i], &stream->slots[i].req)) {
			pd_heads_unmap(stream);
			return 0;
		}
	}
	stream->queue.params.takes_heads = true;
	return 0;
}

/* Once no slot can complete, and before any of the memory goes. */
void pd_heads_unmap(struct pd_stream *stream)
{
	u32 i;

	for (i = 0; stream->heads && i < stream->nr_slots; i++)
		if (stream->heads[i].io)
			iounmap(stream->heads[i].io);
	kvfree(stream->heads);
	stream->heads = NULL;
}

void pd_head_write(struct pd_stream *stream, u32 index)
{
	const struct peerdma_request *req = &stream->slots[index].req;
	const struct pd_head *head = &stream->heads[index];

	if (!head->io) {
		req->map->buf->source->write(req->map, req->offset, head->bytes, PEERDMA_MAX_HEAD);
		return;
	}
	memcpy_toio(head->io, head->bytes, PEERDMA_MAX_HEAD);
	mb();	/* empty the write-combining buffer, so that the read pushes it into the GPU */
	readb(head->io);
}
