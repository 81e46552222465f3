/* SPDX-License-Identifier: MIT */
/*
 * A capture whose frames have more users than the program: a history, windows, recorders and
 * readers. Each has a claim on the slots that it needs, and a slot goes back to the device with its
 * last claim. Any other stream has no keeper, and takes no lock.
 *
 * The keeper's lock is inside the stream's and that of its deferred slots.
 */
#ifndef PEERDMA_KEEPER_H
#define PEERDMA_KEEPER_H

#include <stdlib.h>

#include "stream.h"

/* One who sees each frame. The hooks are called under the keeper's lock. */
struct pd_tap {
	struct list node;
	void (*see)(struct pd_tap *tap, const struct peerdma_frame *frame);
	/* Optional: the device has no slot. */
	void (*run_dry)(struct pd_tap *tap);
	/* No frame will come any more. It takes the tap off the list. */
	void (*end)(struct pd_tap *tap);
};

/* Slots, oldest first. */
struct pd_slot_queue {
	uint32_t *slots;
	uint32_t room, first, count;
};

struct pd_kept_slot {
	uint32_t claims;
	bool continues; /* a packet that began in the frame before */
	bool is_idle;	/* it has no claim, and waits for its turn; see go_round() */
};

struct pd_keeper {
	pthread_mutex_t lock; /* all of this, and what windows, the newest frame and taps have */
	struct pd_stream *stream;
	struct peerdma_frame *frames; /* by slot, as the device gave them */
	struct pd_kept_slot *slots;
	struct list taps;
	bool has_stopped;
	uint64_t uncopied; /* claims of recorders, for which the stream's end waits */
	pthread_cond_t copied;

	struct pd_tally tally;
	uint64_t newest_ns; /* the last frame's timestamp */
	bool in_packet;	    /* the next frame continues one */
	bool is_failed;	    /* the source is, as far as the last pull has seen */
	bool is_cut; /* it has failed since the last frame, though it may have been started again */

	struct pd_slot_queue history;
	bool history_is_short; /* for want of slots */
	uint32_t turn, idle;   /* the next slot to go round, and how many wait for theirs */

	struct pd_buffer
		*_Atomic staging;   /* that the last recorder has left for the next; or NULL */
	struct pd_windows *windows; /* or NULL */
	struct pd_newest *newest;   /* likewise */
};

static inline int pd_slot_queue_init(struct pd_slot_queue *queue, uint32_t room)
{
	*queue = (struct pd_slot_queue){ reallocarray(NULL, room, sizeof(*queue->slots)), room };
	return queue->slots ? 0 : pd_fail_memory();
}

/* For an index up to the room. */
static inline uint32_t pd_slot_queue_place(const struct pd_slot_queue *queue, uint32_t index)
{
	uint32_t place = queue->first + index;

	return place < queue->room ? place : place - queue->room;
}

static inline uint32_t pd_slot_queue_at(const struct pd_slot_queue *queue, uint32_t index)
{
	return queue->slots[pd_slot_queue_place(queue, index)];
}

static inline void pd_slot_queue_push(struct pd_slot_queue *queue, uint32_t slot)
{
	queue->slots[pd_slot_queue_place(queue, queue->count++)] = slot;
}

static inline uint32_t pd_slot_queue_pop(struct pd_slot_queue *queue)
{
	uint32_t slot = queue->slots[queue->first];

	queue->first = pd_slot_queue_place(queue, 1);
	queue->count--;
	return slot;
}

/* keeper.c */
int pd_keeper_begin(struct pd_stream *stream);
void pd_keeper_stop(struct pd_keeper *keeper);
void pd_keeper_free(struct pd_keeper *keeper);
int pd_keeper_try_acquire(struct pd_stream *stream, struct peerdma_frame **out);
void pd_keeper_take_back(struct pd_keeper *keeper, uint32_t slot);
void pd_keeper_count(struct pd_keeper *keeper, struct peerdma_stream_stats *stats);

/* These are for one who has the lock. */
int pd_keeper_pull(struct pd_keeper *keeper, struct peerdma_frame **out);
struct pd_tail pd_keeper_tail(const struct pd_keeper *keeper);
void pd_keeper_let_go(struct pd_keeper *keeper, uint32_t slot);
struct peerdma_frame *pd_keeper_hand_over(struct pd_keeper *keeper,
					  const struct peerdma_frame *frame);

static inline void pd_keeper_claim(struct pd_keeper *keeper, uint32_t slot)
{
	keeper->slots[slot].claims++;
}

/* Slots that the device has, or has filled and nobody has seen yet. */
static inline uint32_t pd_keeper_slack(const struct pd_keeper *keeper)
{
	return keeper->stream->queued_head - PD_LOAD(keeper->stream->control->done_tail);
}

/* windows.c; all but the first, the wait and the free have the lock */
int pd_windows_begin(struct pd_keeper *keeper);
int pd_windows_wait(struct pd_stream *stream, int timeout_ms, struct peerdma_frame **out);
int pd_windows_take(struct pd_windows *windows, struct peerdma_frame **out);
void pd_windows_take_back(struct pd_windows *windows, uint32_t index);
void pd_windows_count(const struct pd_windows *windows, struct peerdma_stream_stats *stats);
void pd_windows_stop(struct pd_windows *windows);
void pd_windows_free(struct pd_windows *windows);

/* newest.c; taking and counting have the lock */
int pd_newest_begin(struct pd_keeper *keeper);
void pd_newest_resume(struct pd_keeper *keeper);
int pd_newest_take(struct pd_newest *newest, struct peerdma_frame **out);
void pd_newest_count(const struct pd_newest *newest, struct peerdma_stream_stats *stats);
void pd_newest_stop(struct pd_newest *newest);
void pd_newest_free(struct pd_newest *newest);
struct pd_side *pd_newest_side(struct pd_newest *newest);

/* Where the program waits for a frame. */
static inline struct pd_side *pd_acquiring_side(struct pd_stream *stream)
{
	struct pd_keeper *keeper = stream->keeper;

	return keeper && keeper->newest ? pd_newest_side(keeper->newest) : &stream->program;
}

#endif
