/* SPDX-License-Identifier: MIT */
/* What a program has been given by one capture stream, to be held against the card's record. */
#ifndef LEDGER_BOOKS_H
#define LEDGER_BOOKS_H

#include "source.h"

struct books {
	const struct source *source;
	/* The stream's position 0 is in this range of the card's. Each stop narrows it. */
	int64_t origin_low, origin_high;
	bool after_failure; /* so the first frame must have GAP */

	struct entry {
		struct peerdma_frame frame;
		char *data;
	} * entries;
	size_t count;

	/* Over the stream's whole life. */
	uint64_t frames, bytes, lost, next_position, next_sequence;
};

/* Keeps a copy of the frame, and returns the copy of its data. */
const char *books_enter(struct books *books, struct peerdma_buffer *buf,
			const struct peerdma_frame *frame);
/* All that the stream has accounted for. */
int64_t accounted(const struct peerdma_stream_stats *stats);
/* The card had handed over @before bytes when a stop began, and @after when it was over. */
void books_balance(struct books *books, const struct peerdma_stream_stats *stats, int64_t before,
		   int64_t after);
/* Checks each entry's bytes, place and flags, and forgets it. The origin must be known. */
void books_audit(struct books *books);

#endif
