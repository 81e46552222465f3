// SPDX-License-Identifier: GPL-2.0
/*
 * PEERDMA_STREAM_FLUSH. A card's interrupt can overtake its writes to a GPU. A read of the GPU's BAR
 * cannot, so once that read has returned, a running GPU kernel finds the whole frame.
 */
#include <linux/io.h>

#include "core/ioremap.h"
#include "core/trace.h"
#include "stream/stream.h"

static struct pd_io *map_first_word(struct peerdma_mapping *map)
{
	struct pd_buffer *buf = map->buf;
	u64 at = round_down(buf->lead + map->offset, sizeof(u32));
	const struct pd_run *run = pd_run_at(buf->runs, buf->nr_runs, at);

	return pd_io_get(run->phys + (at - run->offset), sizeof(u32));
}

/* Under dev->lock, with every mapping live. If a BAR cannot be mapped, the stream does not flush. */
int pd_flush_map(struct pd_stream *stream)
{
	u32 i;

	if (!stream->wants_flush || stream->user_fed)
		return 0;
	stream->bars = kvcalloc(stream->nr_maps, sizeof(*stream->bars), PD_GFP);
	if (!stream->bars)
		return -ENOMEM;

	for (i = 0; i < stream->nr_maps; i++) {
		struct peerdma_mapping *map = stream->maps[i];

		if (map->buf->in_bar)
			stream->bars[i] = map_first_word(map);
		if (!stream->bars[i] && map->buf->source->type != PEERDMA_SOURCE_HOST) {
			pd_flush_unmap(stream);
			return 0;
		}
	}
	stream->stats_flags = PEERDMA_STATS_FLUSHED;
	return 0;
}

/* Once no slot can complete, and before any of the memory goes. */
void pd_flush_unmap(struct pd_stream *stream)
{
	u32 i;

	for (i = 0; stream->bars && i < stream->nr_maps; i++)
		if (stream->bars[i])
			pd_io_put(stream->bars[i]);
	kvfree(stream->bars);
	stream->bars = NULL;
}

void pd_flush_slot(struct pd_stream *stream, u32 index)
{
	struct pd_io *io = stream->bars[stream->nr_maps == 1 ? 0 : index];

	if (!io)
		return;
	pd_io_flush(io);
	trace_peerdma_flush(stream->slots[index].req.map);
}
