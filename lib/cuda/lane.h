/* SPDX-License-Identifier: MIT */
/* Following how far some CUDA streams have got. The caller does the locking. */
#ifndef PEERDMA_CUDA_LANE_H
#define PEERDMA_CUDA_LANE_H

#include "side.h"

/* One CUDA stream. Each question about its work so far gets a ticket, and they finish in order. */
struct pd_lane {
	struct list node;
	pd_cu_stream cuda_stream;
	const struct pd_witness *context;
	unsigned users;			  /* tickets that have not been thrown away */
	uint64_t asked, marked, finished; /* the newest ticket of each kind */
	struct list marks, spare_marks;	  /* events in the stream, oldest first */
};

struct pd_ticket {
	struct pd_lane *lane;
	uint64_t number;
};

struct pd_tickets {
	size_t count, room;
	struct pd_ticket *each;
};

int pd_lanes_ask(struct list *lanes, struct pd_buffer *buf, const pd_cu_stream *cuda_streams,
		 size_t count, bool in_haste, struct pd_tickets *tickets);
void pd_lanes_poll(struct list *lanes);
void pd_lanes_free(struct list *lanes);
bool pd_tickets_finished(const struct pd_tickets *tickets);
void pd_tickets_clear(struct pd_tickets *tickets);

#endif
