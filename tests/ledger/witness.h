/* SPDX-License-Identifier: MIT */
/* A recorder and a lossless reader, which must get just what the books hold against the card. */
#ifndef LEDGER_WITNESS_H
#define LEDGER_WITNESS_H

#include "books.h"

struct witness {
	char name[32];
	struct peerdma_recorder *recorder;
	struct rig rig;
	struct peerdma_stream *reader; /* NULL if the ring cannot be shared */
	struct entry *entries;
	size_t count;
	bool card_died; /* since the last frame, so that no frame tells of it */
};

void witness_begin(struct witness *w, const struct ring *ring);
/* The program has acquired this frame. */
void witness_see(struct witness *w, const struct peerdma_frame *frame, const char *data);
/* After the stream's release, with its last books. */
void witness_end(struct witness *w, const struct peerdma_stream_stats *stats);

#endif
