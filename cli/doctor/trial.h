/* SPDX-License-Identifier: MIT */
/* One real transfer, and what came of it. */
#ifndef PEERDMA_DOCTOR_TRIAL_H
#define PEERDMA_DOCTOR_TRIAL_H

#include "doctor.h"

struct trial {
	const struct doctor *d;
	const struct card *card;
	const char *gpu; /* NULL for host memory */
	bool may_send;	 /* to a card that is silent */
	bool sends;	 /* the card is taken for a loopback */

	size_t size; /* of the round trip, or of a frame */
	int err;     /* of the library, whose message follows */
	char error[512];
	uint64_t moved, unwritten;
	bool polled;
	bool is_slow;		  /* data moved, but did not fill a frame in time */
	struct verifier verifier; /* a round trip sets only is_known, corrupt and first_fault */
	bool lacks_tlast;	  /* a frame did not end within @size */
	size_t frame_size;	  /* of the source, if that is known to be other than @size */

	/* While it runs. */
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	uint8_t *noise; /* what the buffer held at first */
	uint8_t *data;	/* room for @size bytes */
};

void trial_run(struct trial *t);

static inline bool trial_is_right(const struct trial *t)
{
	return !t->err && t->verifier.is_known && !t->verifier.corrupt && !t->unwritten;
}

#endif
