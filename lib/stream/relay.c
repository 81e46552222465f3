// SPDX-License-Identifier: MIT
/* Passing on frames that keep their numbers, times and flags: to a reader, or from a recording. */
#include "stream.h"

/*
 * Count a frame, and make it tell of any frames that were passed over since the one before. What
 * came before the first is no loss, unless that frame says so.
 */
void pd_tally_add(struct pd_tally *tally, struct peerdma_frame *frame, uint64_t frame_size)
{
	uint64_t missed;

	if (!tally->has_begun) {
		tally->has_begun = true;
		tally->sequence = frame->sequence - MIN(frame->lost, frame->sequence);
		if (tally->sequence)
			tally->position =
				frame->position - MIN(frame->lost * frame_size, frame->position);
	}
	missed = frame->sequence - MIN(tally->sequence, frame->sequence);
	if (missed > frame->lost) {
		frame->lost = (uint32_t)MIN(missed, UINT32_MAX);
		frame->flags |= PEERDMA_FRAME_GAP;
	}
	tally->lost += missed;
	tally->lost_bytes += frame->position - MIN(tally->position, frame->position);
	tally->sequence = frame->sequence + 1;
	tally->position = frame->position + frame->length;
}

#define SET(counter, value) __atomic_store_n(&(counter), value, __ATOMIC_RELAXED)

/* Put a frame that @tally has counted on a done ring, as its entry @number. */
void pd_relay_post(const struct pd_block *block, uint32_t number, const struct peerdma_frame *frame,
		   const struct pd_tally *tally)
{
	struct peerdma_control *control = block->control;

	block->records[frame->slot] = (struct peerdma_record){
		.sequence = frame->sequence,
		.position = frame->position,
		.length = frame->length,
		.timestamp_ns = frame->timestamp_ns,
		.lost = frame->lost,
		.flags = frame->flags,
		.ticket = number,
	};
	SET(control->frames, control->frames + 1);
	SET(control->bytes, control->bytes + frame->length);
	SET(control->starved, control->starved + !!(frame->flags & PEERDMA_FRAME_STARVED));
	SET(control->lost, tally->lost);
	SET(control->lost_bytes, tally->lost_bytes);
	SET(control->active_ns, pd_now());
	SET(block->done[(number - 1) & block->mask], frame->slot);
	PD_STORE(control->done_head, number);
}

/* After the last frame. */
void pd_relay_end(struct peerdma_control *control, const struct pd_tally *tally,
		  const struct pd_tail *tail)
{
	SET(control->lost, tally->lost + tail->lost);
	SET(control->lost_bytes, tally->lost_bytes + tail->lost_bytes);
	__atomic_fetch_or(&control->flags, (uint32_t)tail->flags & PEERDMA_STATS_CUT,
			  __ATOMIC_RELAXED);
}
