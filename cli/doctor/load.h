/* SPDX-License-Identifier: MIT */
/* Having a card fill some memory once, for as long as that takes it. */
#ifndef PEERDMA_DOCTOR_LOAD_H
#define PEERDMA_DOCTOR_LOAD_H

#include "../loopback.h"
#include "doctor.h"

struct load {
	const struct doctor *d;
	const struct card *card;
	enum source source;
	size_t size; /* of the memory */

	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma_transfer_queue *transfers;
	struct peerdma_stream *stream;
	struct sender sender;
};

/* How many bytes the card writes in all. A loopback's sender needs memory too, so it sends less. */
static inline size_t load_total(const struct load *l)
{
	return l->source == SOURCE_LOOPBACK ? l->size / 2 : l->size;
}

/* With no @memory it takes some of its own. Returns once the card is at work, or the library's
 * error. */
int load_start(struct load *l, void *memory);
/* Returns the error that ends the load, or 0; and sets how much the card had written by then. */
int load_finish(struct load *l, uint64_t *written);
/* It can be started again afterwards. */
void load_close(struct load *l);
/* Leave a loopback as empty as it was found. */
void load_drain(struct load *l);

#endif
