// SPDX-License-Identifier: MIT
/*
 * The loopback of soft: what this process plays on channel 1, it captures on channel 1.
 *
 * The wire stores nothing. A sender offers its frame and waits until a receiver has copied it, so a
 * frame that counts as sent is in a capture's slot.
 */
#include "software.h"

/* How soon a side that waits sees the end of its stream. */
#define NAP_NS 5000000

struct offer {
	const char *data;
	uint64_t length, taken;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct offer *on_wire;

static void in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	on_wire = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

/* A frame that a stop cuts in two comes back with the length that went out. */
int pd_wire_empty(struct pd_stream *stream, struct peerdma_frame *frame, const void *data)
{
	struct offer offer = { data, frame->length, 0 };

	pthread_mutex_lock(&lock);
	while (offer.taken < offer.length && !pd_ring_error(stream)) {
		if (!on_wire) {
			on_wire = &offer;
			pthread_cond_broadcast(&changed);
		}
		pd_cond_nap(&changed, &lock, NAP_NS);
	}
	if (on_wire == &offer)
		on_wire = NULL;
	pthread_mutex_unlock(&lock);

	frame->length = offer.taken;
	return offer.taken ? 0 : -EPIPE;
}

/* Under the lock. As on a card, a long frame is cut unless it may go on in the next slot. */
static void receive(struct pd_stream *stream, struct peerdma_frame *frame, void *data)
{
	uint64_t left = on_wire->length - on_wire->taken;
	unsigned flags = stream->config.flags;

	frame->length = MIN(left, frame->length);
	memcpy(data, on_wire->data + on_wire->taken, frame->length);
	on_wire->taken += frame->length;
	left -= frame->length;

	if (left && flags & (PEERDMA_STREAM_PACKETS | PEERDMA_STREAM_CONTINUOUS)) {
		frame->flags |= flags & PEERDMA_STREAM_PACKETS ? PEERDMA_FRAME_PARTIAL : 0;
		return;
	}
	if (left) {
		frame->flags |= PEERDMA_FRAME_LONG;
		pd_feed_count_cut(stream, left);
	}
	on_wire->taken += left;
	on_wire = NULL;
	pthread_cond_broadcast(&changed);
}

int pd_wire_fill(struct pd_stream *stream, struct peerdma_frame *frame, void *data,
		 uint64_t sequence)
{
	int err;

	(void)sequence;
	pthread_mutex_lock(&lock);
	while (!(err = pd_ring_error(stream)) && !on_wire)
		pd_cond_nap(&changed, &lock, NAP_NS);
	if (!err)
		receive(stream, frame, data);
	pthread_mutex_unlock(&lock);
	return err;
}
