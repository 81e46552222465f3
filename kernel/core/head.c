// SPDX-License-Identifier: GPL-2.0
/* The CPU's way to the first bytes of each slot, for peerdma_stream_complete_head(). */
#include <linux/io.h>

#include "bar.h"
#include "stream.h"

static bool map_bar_heads(struct peerdma_stream *stream)
{
	struct pd_buffer *buf = stream->map->buf;
	u64 at = buf->lead + stream->map->offset;
	u32 slot;

	/* Aligned like this, no head straddles two runs. */
	if (!IS_ALIGNED(at | stream->params.stride, PEERDMA_MAX_HEAD))
		return false;
	stream->heads = kvcalloc(stream->params.slots, sizeof(*stream->heads), PD_GFP);
	if (!stream->heads)
		return false;

	for (slot = 0; slot < stream->params.slots; slot++, at += stream->params.stride) {
		const struct pd_run *run = pd_run_at(buf->runs, buf->nr_runs, at);

		stream->heads[slot] = pd_ioremap(run->phys + (at - run->offset), PEERDMA_MAX_HEAD);
		if (!stream->heads[slot])
			return false;
	}
	return true;
}

/* Under dev->lock, for a live mapping. A driver can do without heads, so this does not fail. */
void pd_heads_map(struct peerdma_stream *stream)
{
	struct pd_buffer *buf = stream->map->buf;

	if (stream->params.flags & PEERDMA_STREAM_DROP && stream->params.stride >= PEERDMA_MAX_HEAD)
		stream->params.takes_heads = buf->in_bar ? map_bar_heads(stream) : !!buf->source->write;
}

/* Once no slot can complete, and before the memory goes. */
void pd_heads_unmap(struct peerdma_stream *stream)
{
	u32 slot;

	for (slot = 0; stream->heads && slot < stream->params.slots && stream->heads[slot]; slot++)
		iounmap(stream->heads[slot]);
	kvfree(stream->heads);
	stream->heads = NULL;
}

void pd_head_write(struct peerdma_stream *stream, u32 slot, const void *head)
{
	struct peerdma_mapping *map = stream->map;

	if (!stream->heads) {
		map->buf->source->write(map, slot * stream->params.stride, head, PEERDMA_MAX_HEAD);
		return;
	}
	memcpy_toio(stream->heads[slot], head, PEERDMA_MAX_HEAD);
	mb();	/* empty the write-combining buffer, so that the read pushes it into the GPU */
	readb(stream->heads[slot]);
}
