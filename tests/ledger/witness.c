// SPDX-License-Identifier: MIT
#include "witness.h"

static void open_rig(struct witness *w, const char *kind)
{
	char device[64];

	snprintf(device, sizeof(device), "%s:%s", kind, w->name);
	w->rig = rig_open(device);
}

void witness_begin(struct witness *w, const struct ring *ring)
{
	const struct peerdma_recorder_config config = { sizeof(config), PEERDMA_RECORD_OVERWRITE };

	*w = (struct witness){ 0 };
	OK(chdir("/tmp"));
	snprintf(w->name, sizeof(w->name), "ledger-%d", getpid());
	OK(peerdma_recorder_create(ring->stream, w->name, &config, &w->recorder));
	if (!ring->is_shareable)
		return;
	OK(peerdma_stream_publish(ring->stream, w->name, NULL));
	open_rig(w, "shared");
	OK(peerdma_stream_subscribe(w->rig.dev, NULL, NULL, &w->reader));
	OK(peerdma_stream_start(w->reader));
}

static int acquire(struct peerdma_stream *stream, struct peerdma_frame **frame)
{
	int err;

	while ((err = peerdma_stream_acquire(stream, WAIT_MS, frame)) == -EINTR)
		;
	return err;
}

/* Returns the frame's timestamp. */
static uint64_t expect_frame(struct peerdma_stream *stream, const struct entry *entry)
{
	char *data = malloc(entry->frame.length);
	struct peerdma_frame *frame;
	uint64_t ns;

	OK(acquire(stream, &frame));
	EQ(frame->length, entry->frame.length);
	EQ(frame->sequence, entry->frame.sequence);
	EQ(frame->position, entry->frame.position);
	EQ(frame->lost, entry->frame.lost);
	EQ(frame->flags, entry->frame.flags);
	OK(peerdma_buffer_download(frame->buffer, frame->offset, data, frame->length));
	OK(memcmp(data, entry->data, frame->length));
	free(data);
	ns = frame->timestamp_ns;
	OK(peerdma_stream_queue(stream, frame));
	return ns;
}

/* Losses after the last frame count too. */
static void expect_end(const struct witness *w, struct peerdma_stream *stream,
		       const struct peerdma_stream_stats *source)
{
	struct peerdma_stream_stats stats;
	struct peerdma_frame *frame;

	EQ(acquire(stream, &frame), -EPIPE);
	stats = stream_stats(stream);
	EQ(stats.frames, source->frames);
	EQ(stats.bytes, source->bytes);
	EQ(stats.lost, source->lost);
	EQ(stats.lost_bytes, source->lost_bytes);
	EQ(stats.flags & PEERDMA_STATS_CUT,
	   w->card_died ? PEERDMA_STATS_CUT : source->flags & PEERDMA_STATS_CUT);
}

void witness_see(struct witness *w, const struct peerdma_frame *frame, const char *data)
{
	w->entries = reallocarray(w->entries, w->count + 1, sizeof(*w->entries));
	w->entries[w->count] =
		(struct entry){ *frame, memcpy(malloc(frame->length), data, frame->length) };
	if (w->reader)
		EQ(expect_frame(w->reader, &w->entries[w->count]), frame->timestamp_ns);
	w->count++;
	w->card_died = false;
}

static void replay(struct witness *w, const struct peerdma_stream_stats *stats)
{
	const struct peerdma_stream_config config = { sizeof(config), PEERDMA_STREAM_UNPACED,
						      .slots = 1 + draw(4) };
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;
	uint64_t shift = 0;
	size_t size;

	open_rig(w, "replay");
	OK(peerdma_stream_buffer_size(w->rig.dev, &config, &size));
	OK(peerdma_buffer_alloc(w->rig.dev, NULL, size, one_in(2) ? PEERDMA_ALLOC_HOST : 0, &buf));
	OK(peerdma_stream_create(w->rig.dev, buf, &config, &stream));
	OK(peerdma_stream_start(stream));
	for (size_t i = 0; i < w->count; i++) {
		uint64_t later =
			expect_frame(stream, &w->entries[i]) - w->entries[i].frame.timestamp_ns;

		shift = i ? shift : later;
		EQ(later, shift);
		free(w->entries[i].data);
	}
	expect_end(w, stream, stats);
	OK(peerdma_close(w->rig.ctx));
}

void witness_end(struct witness *w, const struct peerdma_stream_stats *stats)
{
	if (w->reader) {
		expect_end(w, w->reader, stats);
		OK(peerdma_close(w->rig.ctx));
	}
	if (w->count)
		replay(w, stats);
	free(w->entries);
}
