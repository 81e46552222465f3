/* SPDX-License-Identifier: MIT */
/* A publisher and its seats. All of it is under the keeper's lock. */
#ifndef PEERDMA_SHARE_PUBLISHER_H
#define PEERDMA_SHARE_PUBLISHER_H

#include "../stream/keeper.h"
#include "protocol.h"

/* The publisher believes only its own counts, and none in the seat's memory. */
struct pd_seat {
	struct pd_file socket; /* closed while the seat is free */
	int wake;
	struct pd_seat_map map;
	uint32_t posted, returned;
	bool *claims; /* by slot */
	uint32_t claim_count;
	bool is_in_step; /* it got the last frame */
	struct pd_tally tally;
};

struct pd_publisher {
	struct pd_keeper *keeper;
	struct pd_tap tap;
	struct pd_offer offer;
	struct pd_file listener;
	int wake;
	pthread_t thread;
	struct pd_seat seats[PEERDMA_MAX_READERS];
	/* The last frames, which stay a while for dropping readers to copy. */
	struct pd_slot_queue shelf;
	uint32_t cut_off;
	/* Since when the device has had no slot, and how many it had been given by then. */
	uint64_t dry_ns;
	uint32_t dry_at;
};

#define for_each_seat(seat, publisher)                                    \
	for (struct pd_seat *seat = (struct pd_seat *)(publisher)->seats; \
	     seat < (publisher)->seats + PEERDMA_MAX_READERS; seat++)     \
		if (seat->socket.is_open)

/* seats.c */
void pd_seats_see(struct pd_tap *tap, const struct peerdma_frame *frame);
void pd_seats_run_dry(struct pd_tap *tap);
void pd_seats_end(struct pd_tap *tap);
void pd_seats_tend(struct pd_publisher *publisher);
void pd_seat_leave(struct pd_publisher *publisher, struct pd_seat *seat);

#endif
