// SPDX-License-Identifier: MIT
#include <sys/param.h>

#include "books.h"

#define MISFIT (PEERDMA_FRAME_SHORT | PEERDMA_FRAME_LONG | PEERDMA_FRAME_PARTIAL)

const char *books_enter(struct books *books, struct peerdma_buffer *buf,
			const struct peerdma_frame *frame)
{
	char *data = malloc(frame->length);

	CHECK(frame->length);
	OK(peerdma_buffer_download(buf, frame->offset, data, frame->length));
	books->entries = reallocarray(books->entries, books->count + 1, sizeof(*books->entries));
	books->entries[books->count++] = (struct entry){ *frame, data };

	CHECK(frame->position >= books->next_position);
	EQ(frame->sequence, books->next_sequence + frame->lost);
	if (frame->position != books->next_position || frame->lost || books->after_failure)
		CHECK(frame->flags & PEERDMA_FRAME_GAP);

	books->after_failure = false;
	books->next_position = frame->position + frame->length;
	books->next_sequence = frame->sequence + 1;
	books->frames++;
	books->bytes += frame->length;
	books->lost += frame->lost;
	return data;
}

int64_t accounted(const struct peerdma_stream_stats *stats)
{
	return (int64_t)(stats->bytes + stats->lost_bytes + stats->unfinished);
}

void books_balance(struct books *books, const struct peerdma_stream_stats *stats, int64_t before,
		   int64_t after)
{
	int64_t missing = MAX(before - accounted(stats) - books->origin_high, 0);
	int64_t invented = MAX(books->origin_low + accounted(stats) - after, 0);

	EQ(missing, 0);
	EQ(invented, 0);
	books->origin_low = MAX(books->origin_low, before - accounted(stats));
	books->origin_high = MIN(books->origin_high, after - accounted(stats));

	EQ(stats->frames, books->frames);
	EQ(stats->bytes, books->bytes);
	CHECK(stats->lost >= books->lost);
}

/* @continued says that the frame before this one was only a part of its packet. */
static void check_framing(const struct source *source, const struct peerdma_frame *frame,
			  int64_t start, bool continued)
{
	struct packet packet = packet_at(start);
	int64_t end = start + (int64_t)frame->length;

	if (source->shape != PACKETS && frame->length < source->frame_size)
		CHECK(frame->flags & PEERDMA_FRAME_SHORT);
	if (source->shape == CONTINUOUS || (source->shape == FRAMED && frame->flags & MISFIT))
		return;

	if (frame->flags & PEERDMA_FRAME_PARTIAL)
		CHECK(end <= packet.end);
	else
		EQ(end, packet.is_open ? -1 : packet.end);
	if (!(frame->flags & PEERDMA_FRAME_GAP) || (source->shape == PACKETS && !frame->position))
		EQ(start != packet.start, continued);
}

/*
 * A live source skips while the engine has no slot, even if that is in the packet before. What
 * waits in a card's FIFOs then comes between the flag and the skip.
 */
static void check_skips(int64_t start, int64_t end, int64_t flagged_until)
{
	for (int64_t position = start; position < end;) {
		struct packet packet = packet_at(position);

		if (packet.start == position && packet.skip_from >= 0)
			CHECK(flagged_until + (is_litepcie ? LITEPCIE_FIFOS : 0) >
			      packet.skip_from);
		position = packet.end;
	}
}

void books_audit(struct books *books)
{
	int64_t flagged_until = INT64_MIN;
	bool continued = false;

	EQ(books->origin_low, books->origin_high);
	for (size_t i = 0; i < books->count; i++) {
		const struct peerdma_frame *frame = &books->entries[i].frame;
		int64_t start = books->origin_low + (int64_t)frame->position;
		int64_t end = start + (int64_t)frame->length;

		/* Nothing is owed for the time before a stream's first frame. */
		if (!i || frame->flags & (PEERDMA_FRAME_STARVED | PEERDMA_FRAME_GAP))
			flagged_until = end;
		check_bytes(start, books->entries[i].data, frame->length);
		check_framing(books->source, frame, start, continued);
		check_skips(start, end, flagged_until);
		continued = frame->flags & PEERDMA_FRAME_PARTIAL;
		free(books->entries[i].data);
	}
	free(books->entries);
	books->entries = NULL;
	books->count = 0;
}
