// SPDX-License-Identifier: GPL-2.0
/*
 * Fitting a source's packets into slots.
 *
 * The card starts each packet in the next descriptor, wherever the last one ended. So a packet that
 * does not end with its slot's last descriptor shifts all that follow. The driver then halts the
 * engine, skips to the end of a packet, and gives the slots out again. After such a misfit it is
 * careful for a while: it issues a descriptor only when it knows how the one before has ended. That
 * loses nothing, but leaves the engine idle for an interrupt's latency each time. A stream of
 * packets always works so.
 *
 * To drop frames, an engine that has no slot is armed with the head, a few bytes of the driver's.
 * The head cannot be taken back, but a slot that comes before the frame does still gets all of it.
 */
#include "xdma.h"

/* A source that ends no packets would be skipped for ever. */
#define SKIP_LIMIT(frame_size) max_t(u64, 16 * (frame_size), SZ_64M)

/* Each misfit that costs frames makes the next spell of care longer. */
#define CAUTION_GROWTH 8
#define CAUTION_MAX SZ_16M

static bool has_flag(struct xdma_channel *ch, u32 flags)
{
	return ch->params->flags & flags;
}

static bool is_framed(struct xdma_channel *ch)
{
	return !has_flag(ch, PEERDMA_STREAM_CONTINUOUS | PEERDMA_STREAM_PACKETS);
}

static u64 frame_room(struct xdma_channel *ch)
{
	return round_up(ch->params->frame_size, XDMA_C2H_GRANULE);
}

/* Aim at a frame's bytes from @done on: in @slot, or if that is NULL in the scratch memory. */
static void set_job(struct xdma_channel *ch, const struct peerdma_job *slot, u64 done)
{
	u64 room = slot ? round_up(slot->length, XDMA_C2H_GRANULE) : frame_room(ch);

	ch->job = (struct xdma_job) {
		.map = slot ? slot->map : NULL,
		.offset = (slot ? slot->offset : 0) + done,
		.length = room - done,
		.last_flags = XDMA_DESC_COMPLETED | (slot && slot->continued ? 0 : XDMA_DESC_EOP),
		.target = slot ? XDMA_TO_MAPPING : XDMA_TO_SCRATCH,
	};
	if (ch->capture.careful || has_flag(ch, PEERDMA_STREAM_PACKETS))
		ch->job.pace = is_framed(ch) ? XDMA_ALWAYS_WAIT : XDMA_WAIT_INSIDE;
}

/* Find a slot for the frame that begins in the head. */
static bool claim_slot(struct xdma_channel *ch)
{
	struct peerdma_job slot;

	if (!ch->params->takes_heads || !peerdma_queue_take(ch->queue, &slot))
		return false;
	set_job(ch, &slot, PEERDMA_MAX_HEAD);
	ch->capture.probing = false;
	ch->capture.has_head = true;
	return true;
}

static bool next_job_behind_head(struct xdma_channel *ch)
{
	struct peerdma_job slot;

	if (ch->params->takes_heads)
		return !ch->capture.careful && frame_room(ch) > PEERDMA_MAX_HEAD && claim_slot(ch);

	/* The CPU cannot write this memory. Some engines give up a descriptor that is still empty. */
	if (peerdma_queue_take(ch->queue, &slot))
		xdma_engine_halt(ch);
	return false;
}

static void report_loss(struct xdma_channel *ch)
{
	struct xdma_capture *c = &ch->capture;

	if (!c->lost_frames && !c->lost_bytes)
		return;
	if (has_flag(ch, PEERDMA_STREAM_CONTINUOUS))
		c->lost_frames = DIV_ROUND_UP_ULL(c->lost_bytes, ch->params->frame_size);
	peerdma_queue_lose(ch->queue, c->lost_frames, c->lost_bytes);
	c->lost_frames = 0;
	c->lost_bytes = 0;
}

/* Returns true if there is more to skip. */
static bool next_skip(struct xdma_channel *ch)
{
	struct xdma_capture *c = &ch->capture;

	report_loss(ch);
	if (!c->mid_packet || has_flag(ch, PEERDMA_STREAM_CONTINUOUS) ||
	    c->skipped > SKIP_LIMIT(frame_room(ch))) {
		c->skipping = false;
		c->in_long_tail = false;
		c->skipped = 0;
		return false;
	}

	/* One at a time, so that the next packet finds no descriptor but a slot's first. */
	ch->job = (struct xdma_job) {
		.length = XDMA_SCRATCH_SIZE,
		.last_flags = XDMA_DESC_COMPLETED | XDMA_DESC_EOP,
		.target = XDMA_TO_SCRATCH,
		.pace = XDMA_ALWAYS_WAIT,
	};
	return true;
}

bool xdma_capture_next_job(struct xdma_channel *ch)
{
	struct xdma_capture *c = &ch->capture;
	struct peerdma_job slot;

	if (c->skipping && next_skip(ch))
		return true;
	if (c->probing)
		return next_job_behind_head(ch);

	if (peerdma_queue_take(ch->queue, &slot)) {
		set_job(ch, &slot, slot.done);
	} else if (has_flag(ch, PEERDMA_STREAM_DROP) && ch->issued == ch->reaped &&
		   peerdma_queue_wants_data(ch->queue)) {
		bool continued = frame_room(ch) > PEERDMA_MAX_HEAD;

		c->probing = true;
		ch->job = (struct xdma_job) {
			.length = PEERDMA_MAX_HEAD,
			.last_flags = XDMA_DESC_COMPLETED | (continued ? 0 : XDMA_DESC_EOP),
			.target = XDMA_TO_HEAD,
			.continued = continued,
		};
	} else {
		return false;
	}
	ch->frames++;
	return true;
}

static void end_frame(struct xdma_channel *ch, u32 flags)
{
	struct xdma_capture *c = &ch->capture;

	if (c->dropping) {
		peerdma_queue_lose(ch->queue, 1, ch->moved);
	} else if (c->fresh && flags == PEERDMA_FRAME_SHORT) {
		/* This is the rest of a packet whose start was lost. */
		peerdma_queue_lose(ch->queue, 1, ch->moved);
		peerdma_queue_rewind(ch->queue);
	} else {
		peerdma_queue_complete_head(ch->queue, ch->moved,
					     flags | (c->fresh || c->restarted ? PEERDMA_FRAME_GAP : 0),
					     c->has_head ? ch->ring->head : NULL);
		/* The completion shows that data has moved, so the watch tells only of later data. */
		ch->watched_beats = ch->reaped_beats;
	}
	c->fresh = false;
	c->restarted = false;
	c->has_head = false;
	c->dropping = false;
	ch->moved = 0;
	ch->frames--;
	ch->poller.frames++;
}

/* For the oldest frame, if it ends now. */
static u32 frame_flags(struct xdma_channel *ch)
{
	bool is_short = ch->moved < ch->params->frame_size;
	bool mid_packet = ch->capture.mid_packet;

	if (has_flag(ch, PEERDMA_STREAM_CONTINUOUS))
		return is_short ? PEERDMA_FRAME_SHORT : 0;
	if (has_flag(ch, PEERDMA_STREAM_PACKETS))
		return mid_packet ? PEERDMA_FRAME_PARTIAL : 0;
	if (is_short)
		return PEERDMA_FRAME_SHORT | (mid_packet ? PEERDMA_FRAME_PARTIAL : 0);
	return mid_packet ? PEERDMA_FRAME_LONG : 0;
}

static void take_care(struct xdma_capture *c)
{
	if (!c->careful)
		c->caution = clamp_t(u32, c->caution * CAUTION_GROWTH, CAUTION_GROWTH, CAUTION_MAX);
	c->careful = max(c->caution, 1U);
}

static void fall_out_of_step(struct xdma_channel *ch)
{
	ch->capture.skipping = true;
	if (ch->issued != ch->reaped)
		xdma_engine_halt(ch);
}

/* Account for one descriptor of a channel that is in step. */
static void account(struct xdma_channel *ch, const struct xdma_issued *meta, u32 length, bool eop)
{
	struct xdma_capture *c = &ch->capture;
	bool ended = length < meta->length || (eop && !has_flag(ch, PEERDMA_STREAM_CONTINUOUS));
	u32 flags;

	/* The flush timeout has closed a descriptor that was still empty. */
	if (!ch->moved && !length && !eop) {
		c->skipping = true;
		xdma_engine_halt(ch);
		return;
	}

	if (c->probing && !claim_slot(ch)) {
		c->probing = false;
		set_job(ch, NULL, PEERDMA_MAX_HEAD);
	}
	c->dropping = !meta->in_mapping && !c->has_head;
	ch->moved += length;
	if (!ended && !meta->last)
		return;

	flags = frame_flags(ch);
	if (flags == PEERDMA_FRAME_LONG || (eop && !meta->last))
		take_care(c);
	else if (c->careful && meta->last)
		c->careful--;

	if (!meta->last && ch->issued != ch->reaped) {
		/* The next packet is landing in the rest of this slot, so it cannot go out yet. */
		c->short_pending = true;
		c->short_flags = flags;
		fall_out_of_step(ch);
		return;
	}
	if (!meta->last)
		ch->job.length = 0;
	end_frame(ch, flags);
	if (flags == PEERDMA_FRAME_LONG) {
		c->in_long_tail = true;
		fall_out_of_step(ch);
	}
}

static void discard(struct xdma_capture *c, u32 length, bool eop)
{
	c->lost_frames += eop && !c->in_long_tail;
	c->in_long_tail &= !eop;
	c->lost_bytes += length - min(length, c->reported);
	c->reported = 0;
	c->skipped += length;
}

/* Account for up to @done descriptors. Returns 0, -EAGAIN if a writeback is missing, or -EIO. */
int xdma_capture_reap(struct xdma_channel *ch, int done)
{
	struct xdma_capture *c = &ch->capture;

	for (; done > 0; done--) {
		struct xdma_writeback *writeback = &ch->ring->writebacks[ch->reaped % XDMA_RING];
		u32 status = le32_to_cpu(READ_ONCE(writeback->status)), length;
		bool eop = status & XDMA_WRITEBACK_EOP;
		struct xdma_issued meta;

		if (!XDMA_WRITEBACK_VALID(status))
			return -EAGAIN;
		dma_rmb();	/* the length and the data are no older than the status */
		length = le32_to_cpu(READ_ONCE(writeback->length));
		if (length > xdma_issued(ch, ch->reaped)->length)
			return -EIO;

		meta = xdma_engine_reap(ch, length);
		ch->late_since = 0;
		if (length || eop)
			c->mid_packet = !eop;
		if (c->skipping || ch->orphaned) {
			discard(c, length, eop);
			continue;
		}
		if (meta.starved)
			peerdma_queue_starved(ch->queue);
		account(ch, &meta, length, eop);
	}

	/* A halted engine may wait for good. Only a short frame must go out before the loss. */
	if (c->skipping && !c->short_pending && !ch->orphaned)
		report_loss(ch);
	return 0;
}

/*
 * A run that goes on fills the rest of its slot. Packets are not joined like that, because a source
 * may begin a new one when the engine restarts, and nothing would show it.
 */
static bool goes_on_in_slot(struct xdma_channel *ch)
{
	return ch->started && !has_flag(ch, PEERDMA_STREAM_PACKETS) &&
	       IS_ALIGNED(ch->moved, XDMA_C2H_GRANULE);
}

/* The engine has halted, and its slots are about to be put back. */
void xdma_capture_settle(struct xdma_channel *ch)
{
	struct xdma_capture *c = &ch->capture;

	if (c->short_pending) {
		end_frame(ch, c->short_flags);
	} else if (c->dropping) {
		c->lost_bytes += ch->moved;
		c->fresh = true;
		c->dropping = false;
		ch->moved = 0;
	} else if (ch->moved && goes_on_in_slot(ch)) {
		peerdma_queue_progress(ch->queue, ch->moved, 0);
	} else if (ch->moved) {
		end_frame(ch, frame_flags(ch));
	}

	/* If nothing has been discarded, what comes next is in step. */
	c->skipping &= c->lost_bytes || c->skipped || c->in_long_tail;
	c->has_head &= !!ch->moved;
	c->short_pending = false;
	c->probing = false;
	report_loss(ch);
}

/* The engine is still busy after a stop. Bytes that are on their way to no slot are no progress. */
void xdma_capture_progress(struct xdma_channel *ch)
{
	struct xdma_capture *c = &ch->capture;
	u64 done = c->dropping ? 0 : ch->moved;

	peerdma_queue_progress(ch->queue, done,
				ch->moved - done + xdma_engine_underway(ch) + c->lost_bytes);
}

/* A stream is stopping, so it cannot wait for the end of a descriptor that leads to no slot of its. */
void xdma_capture_count_orphan(struct xdma_channel *ch)
{
	struct xdma_capture *c = &ch->capture;
	u32 underway = max(xdma_engine_underway(ch), c->reported);

	c->lost_bytes += underway - c->reported;
	c->reported = underway;
	report_loss(ch);
}

/* The engine has failed, so the frame that it had begun is lost. */
void xdma_capture_write_off(struct xdma_channel *ch)
{
	struct xdma_capture *c = &ch->capture;

	c->lost_frames += c->short_pending;
	c->lost_bytes += ch->moved;
	ch->moved = 0;
	report_loss(ch);
	xdma_capture_forget(ch);
}

/* Start afresh, but remember where the source stands. */
void xdma_capture_forget(struct xdma_channel *ch)
{
	ch->capture = (struct xdma_capture) { .mid_packet = ch->capture.mid_packet, .fresh = true };
}

/* The engine has been started. In mid-packet, the source may send the rest or a new packet. */
void xdma_capture_begin(struct xdma_channel *ch)
{
	struct xdma_capture *c = &ch->capture;

	report_loss(ch);
	c->reported = 0;
	if (!c->skipping)
		c->skipped = 0;
	c->restarted = c->mid_packet && !c->fresh;
	c->fresh &= c->mid_packet && !has_flag(ch, PEERDMA_STREAM_CONTINUOUS) &&
		    !ch->params->joins_packet;
	if (c->mid_packet && is_framed(ch))
		c->careful = max(c->careful, 1U);

	/* A frame's length shows whether it is whole. The rest of a packet would pass for a packet. */
	c->skipping |= c->fresh && !is_framed(ch);
}
