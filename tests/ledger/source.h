/* SPDX-License-Identifier: MIT */
/* A drawn source behind the channel under test, and the card's own record of what it gave. */
#ifndef LEDGER_SOURCE_H
#define LEDGER_SOURCE_H

#include "scenario.h"

struct source {
	enum {
		FRAMED,
		CONTINUOUS,
		PACKETS
	} shape;
	enum {
		FAST,
		SLOW,
		BURSTY,
		LIVE,
		DYING
	} pace;
	uint32_t frame_size; /* that the stream asks for */
	uint32_t packet_size, spread, flags, rate, frame_rate;
};

struct source source_draw(void);
/* Sets the card's logic up, also after a reset. A bursty source stays silent until it is told. */
void source_connect(const struct source *source);

/* Positions count the bytes that the card has handed over. */
struct packet {
	int64_t start, end;
	uint64_t sequence;
	bool is_open; /* the card has not given its end yet */
	/* If the source skipped packets before this one: the start of the one before. Or -1. */
	int64_t skip_from;
};

struct packet packet_at(int64_t position);
/* Fails unless the card gave these bytes there. */
void check_bytes(int64_t position, const char *data, size_t length);

#endif
