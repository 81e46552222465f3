// SPDX-License-Identifier: MIT
/*
 * The loopbacks of soft: what this process plays on such a channel, it captures on the same.
 *
 * A wire stores nothing, so a frame that counts as sent is in a capture's slot. A capture's thread
 * only waits for a slot and takes a seat. The sender's thread fills and completes that slot, and
 * takes the next, so that no frame has to pass between threads.
 */
#include "software.h"

/* How soon a side that waits sees the end of its stream. */
#define NAP_NS 5000000

struct offer {
	const char *data;
	uint64_t length, taken;
};

struct seat {
	struct list node;
	struct pd_stream *stream;
	struct peerdma_frame *frame;
	int error;
};

static struct wire {
	_Alignas(PD_LARGEST_CACHE_LINE) pthread_mutex_t lock;
	pthread_cond_t changed;
	struct offer *offer; /* whose frame has begun */
	unsigned waiting;    /* senders */
	struct list seats;
} wires[PD_WIRES];

static void lay_wires(void)
{
	for (struct wire *wire = wires; wire < wires + PD_WIRES; wire++) {
		*wire = (struct wire){ PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };
		list_init(&wire->seats);
	}
}

__attribute__((constructor)) static void watch_forks(void)
{
	lay_wires();
	pthread_atfork(NULL, NULL, lay_wires);
}

static struct wire *wire_of(const struct pd_stream *stream)
{
	return &wires[stream->config.channel % PD_WIRES];
}

/* Under the lock. As on a card, a long frame is cut unless it may go on in the next slot. */
int pd_wire_fill(struct pd_stream *stream, struct peerdma_frame *frame, void *data,
		 uint64_t sequence)
{
	struct offer *offer = wire_of(stream)->offer;
	uint64_t left = offer->length - offer->taken;
	unsigned flags = stream->config.flags;

	(void)sequence;
	frame->length = MIN(left, frame->length);
	memcpy(data, offer->data + offer->taken, frame->length);
	offer->taken += frame->length;
	left -= frame->length;

	if (left && flags & PEERDMA_STREAM_PACKETS) {
		frame->flags |= PEERDMA_FRAME_PARTIAL;
	} else if (left && !(flags & PEERDMA_STREAM_CONTINUOUS)) {
		frame->flags |= PEERDMA_FRAME_LONG;
		pd_feed_count_cut(stream, left);
		offer->taken += left;
	}
	return 0;
}

/* Under the lock. Several captures take turns. */
static void serve_first_seat(struct wire *wire)
{
	struct seat *seat = container_of(wire->seats.next, struct seat, node);

	list_remove(&seat->node);
	seat->error = pd_ring_error(seat->stream) ?: pd_pump_deliver(seat->stream, seat->frame);
	if (!seat->error && !pd_feed_take(seat->stream, 0, &seat->frame))
		list_append(&wire->seats, &seat->node);
	else
		pthread_cond_broadcast(&wire->changed);
}

/* A frame that a stop cuts in two comes back with the length that went out. */
int pd_wire_empty(struct pd_stream *stream, struct peerdma_frame *frame, const void *data)
{
	struct offer offer = { data, frame->length, 0 };
	struct wire *wire = wire_of(stream);

	pthread_mutex_lock(&wire->lock);
	while (offer.taken < offer.length && !pd_ring_error(stream)) {
		wire->offer = wire->offer ?: &offer;
		if (wire->offer == &offer && !list_empty(&wire->seats)) {
			serve_first_seat(wire);
			continue;
		}
		wire->waiting++;
		pd_cond_nap(&wire->changed, &wire->lock, NAP_NS);
		wire->waiting--;
	}
	if (wire->offer == &offer)
		wire->offer = NULL;
	if (wire->waiting)
		pthread_cond_broadcast(&wire->changed);
	pthread_mutex_unlock(&wire->lock);

	frame->length = offer.taken;
	return offer.taken ? 0 : -EPIPE;
}

/* Returns once the capture has run out of slots, or has ended. */
static int sit(struct wire *wire, struct seat *seat)
{
	pthread_mutex_lock(&wire->lock);
	list_append(&wire->seats, &seat->node);
	pthread_cond_broadcast(&wire->changed);
	while (!list_empty(&seat->node) && !pd_ring_error(seat->stream))
		pd_cond_nap(&wire->changed, &wire->lock, NAP_NS);
	list_remove(&seat->node);
	pthread_mutex_unlock(&wire->lock);
	return seat->error;
}

int pd_wire_listen(struct pd_stream *stream)
{
	struct seat seat = { .stream = stream };
	int err;

	do
		err = pd_feed_take(stream, -1, &seat.frame) ?: sit(wire_of(stream), &seat);
	while (!err);
	return err;
}
