// SPDX-License-Identifier: MIT
/* How a publisher gives frames to its readers, and gets their slots back. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "publisher.h"

#define publisher_of(tap) container_of(tap, struct pd_publisher, tap)
/* No reader waits for a ticket this far from the frame's own. */
#define SPOILED (1U << 31)

static void wake(const struct pd_seat *seat)
{
	if (seat->map.page->sleepers)
		eventfd_write(seat->wake, 1);
}

/* A lossless reader's stream has the seat's control block, so it sees this at its next call. */
static void tell_ending(struct pd_seat *seat, int error)
{
	seat->map.page->ending = error;
	PD_STORE(seat->map.block.control->error, (uint32_t)-error);
	wake(seat);
}

static void close_seat(struct pd_publisher *publisher, struct pd_seat *seat)
{
	pd_file_close(&seat->socket);
	if (seat->wake >= 0)
		close(seat->wake);
	pd_seat_unmap(&seat->map, publisher->offer.slots);
	free(seat->claims);
	*seat = (struct pd_seat){ 0 };
}

void pd_seat_leave(struct pd_publisher *publisher, struct pd_seat *seat)
{
	for (uint32_t slot = 0; seat->claim_count && slot < publisher->offer.slots; slot++)
		if (seat->claims[slot])
			pd_keeper_let_go(publisher->keeper, slot);
	close_seat(publisher, seat);
}

/* The reader is told before the device can overwrite what it holds. */
static void cut_off(struct pd_publisher *publisher, struct pd_seat *seat)
{
	tell_ending(seat, -ESTALE);
	pd_seat_leave(publisher, seat);
	publisher->cut_off++;
}

static void take_returns(struct pd_publisher *publisher, struct pd_seat *seat)
{
	const struct pd_block *block = &seat->map.block;

	while (seat->claim_count) {
		uint32_t entry = PD_LOAD(block->queued[seat->returned & block->mask]);
		uint32_t slot = PEERDMA_QUEUED_SLOT(entry);

		if (!PEERDMA_QUEUED_AT(entry, seat->returned))
			return;
		if (slot >= publisher->offer.slots || !seat->claims[slot]) {
			cut_off(publisher, seat);
			return;
		}
		seat->claims[slot] = false;
		seat->claim_count--;
		seat->returned++;
		pd_keeper_let_go(publisher->keeper, slot);
	}
}

/* While the device has slots enough, returns wait for the next frame, and cost no system call. */
static void gather(struct pd_publisher *publisher)
{
	bool is_short = pd_keeper_slack(publisher->keeper) <= publisher->offer.slots / 2;

	for_each_seat(seat, publisher) {
		if (seat->map.page->wants_slots != is_short)
			seat->map.page->wants_slots = is_short;
		take_returns(publisher, seat);
	}
}

/* A reader that is copying the frame finds its ticket spoiled afterwards. */
static void unshelve(struct pd_publisher *publisher)
{
	uint32_t slot = pd_slot_queue_pop(&publisher->shelf);

	for_each_seat(seat, publisher)
		if (seat->map.page->drops)
			PD_STORE(seat->map.block.records[slot].ticket, seat->posted + SPOILED);
	pd_keeper_let_go(publisher->keeper, slot);
}

static void shelve(struct pd_publisher *publisher, uint32_t slot)
{
	if (publisher->shelf.count == publisher->shelf.room)
		unshelve(publisher);
	pd_keeper_claim(publisher->keeper, slot);
	pd_slot_queue_push(&publisher->shelf, slot);
}

/* The shelf gives way to the device. */
void pd_seats_run_dry(struct pd_tap *tap)
{
	struct pd_publisher *publisher = publisher_of(tap);

	for (uint32_t i = 0; i < publisher->shelf.count; i++) {
		if (publisher->keeper->slots[pd_slot_queue_at(&publisher->shelf, i)].claims > 1)
			continue;
		do
			unshelve(publisher);
		while (i--);
		return;
	}
}

static void post(struct pd_publisher *publisher, struct pd_seat *seat, struct peerdma_frame frame)
{
	struct pd_seat_page *page = seat->map.page;
	const bool is_first = !seat->tally.has_begun;
	const bool is_last =
		!(frame.flags & PEERDMA_FRAME_PARTIAL) && ++page->whole == page->stop_at;

	pd_tally_add(&seat->tally, &frame, publisher->offer.frame_size);
	if (is_first) {
		page->first_sequence = frame.sequence - seat->tally.lost;
		page->first_position = frame.position - seat->tally.lost_bytes;
	}
	pd_relay_post(&seat->map.block, ++seat->posted, &frame, &seat->tally);
	if (is_last) {
		PD_STORE(seat->map.block.control->error, EPIPE);
		page->runs = false;
	}
	wake(seat);
}

/* A reader's run begins with a whole packet. */
void pd_seats_see(struct pd_tap *tap, const struct peerdma_frame *frame)
{
	struct pd_publisher *publisher = publisher_of(tap);
	bool is_copied = false;

	for_each_seat(seat, publisher) {
		seat->is_in_step =
			seat->map.page->runs &&
			(seat->is_in_step || !publisher->keeper->slots[frame->slot].continues);
		if (!seat->is_in_step)
			continue;
		if (seat->map.page->drops) {
			is_copied = true;
		} else {
			seat->claims[frame->slot] = true;
			seat->claim_count++;
			pd_keeper_claim(publisher->keeper, frame->slot);
		}
		post(publisher, seat, *frame);
	}
	if (is_copied)
		shelve(publisher, frame->slot);
	while (!is_copied && publisher->shelf.count)
		unshelve(publisher);
	gather(publisher);
}

/* Whether the device would get a slot if the readers gave theirs back. */
static bool readers_hold_it_up(const struct pd_publisher *publisher)
{
	for (uint32_t slot = 0; slot < publisher->offer.slots; slot++) {
		uint32_t readers = 0;

		for_each_seat(seat, publisher)
			readers += seat->claims[slot];
		for (uint32_t i = 0; readers && i < publisher->shelf.count; i++)
			readers += pd_slot_queue_at(&publisher->shelf, i) == slot;
		if (readers && readers == publisher->keeper->slots[slot].claims)
			return true;
	}
	return false;
}

/* A healthy reader may keep its last frame until the next, so the one with the most is cut off. */
static void lose_patience(struct pd_publisher *publisher)
{
	const struct pd_stream *stream = publisher->keeper->stream;
	struct pd_seat *worst = NULL;
	uint64_t now = pd_now();

	if (pd_keeper_slack(publisher->keeper) || pd_ring_error(stream) ||
	    publisher->dry_at != stream->queued_head || !readers_hold_it_up(publisher)) {
		publisher->dry_ns = now;
		publisher->dry_at = stream->queued_head;
	}
	if (now - publisher->dry_ns < publisher->offer.patience_ms * 1000000ULL)
		return;
	for_each_seat(seat, publisher)
		if (!worst || seat->claim_count > worst->claim_count)
			worst = seat;
	if (worst)
		cut_off(publisher, worst);
}

/* From the publisher's thread. */
void pd_seats_tend(struct pd_publisher *publisher)
{
	gather(publisher);
	if (!pd_keeper_slack(publisher->keeper))
		pd_seats_run_dry(&publisher->tap);
	lose_patience(publisher);
}

/* Readers keep the memory, and the frames in it. So their slots never go back to the device. */
void pd_seats_end(struct pd_tap *tap)
{
	struct pd_publisher *publisher = publisher_of(tap);
	const struct pd_keeper *keeper = publisher->keeper;
	const struct pd_tail tail = pd_keeper_tail(keeper);

	list_remove(&tap->node);
	for_each_seat(seat, publisher) {
		take_returns(publisher, seat);
		if (!seat->socket.is_open)
			continue;
		if (seat->claim_count || seat->map.page->drops)
			keeper->stream->maps[0]->buf->shared.is_lent = true;
		if (seat->map.page->runs) {
			seat->map.page->tail = tail;
			pd_relay_end(seat->map.block.control, &seat->tally, &tail);
		}
		tell_ending(seat, keeper->is_failed ? -EIO : -EPIPE);
		close_seat(publisher, seat);
	}
}

void pd_publisher_count(const struct pd_publisher *publisher, struct peerdma_stream_stats *stats)
{
	for_each_seat(seat, publisher)
		stats->readers += !!seat->map.page->runs;
	stats->cut_off = publisher->cut_off;
}
