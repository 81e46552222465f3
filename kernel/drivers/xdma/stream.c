// SPDX-License-Identifier: GPL-2.0
/*
 * Streams on an AXI-Stream card: feeding the engine, stopping it and starting it again.
 *
 * Nothing short of a reset takes a descriptor away from an engine, and a reset also wipes the
 * settings of the card's logic. So an engine whose source or sink is silent keeps its descriptor
 * for as long as that lasts. The next run, of the same stream or another, begins when it is done.
 */
#include <linux/iopoll.h>

#include "xdma.h"

/* How long a slow source gets to finish its frame. It must be less than the core's patience. */
#define FRAME_PATIENCE_MS (PEERDMA_MAX_STOP_TIMEOUT_MS * 3 / 4)
#define LATE_WRITEBACK_MS 500

/* Values of the flush timeout: about 0.3 ms, which spares a frame that is just coming; and 128 ns. */
#define FLUSH_WHEN_SILENT 16
#define FLUSH_BETWEEN_BEATS 5
#define FLUSH_WAIT_US 5000

static bool is_continuous(struct xdma_channel *ch)
{
	return ch->params->flags & PEERDMA_STREAM_CONTINUOUS;
}

static bool next_playback_job(struct xdma_channel *ch)
{
	struct peerdma_job slot;

	if (!peerdma_queue_take(ch->queue, &slot))
		return false;

	ch->moved = slot.done ?: ch->moved;
	ch->job = (struct xdma_job) {
		.map = slot.map,
		.offset = slot.offset + slot.done,
		.length = slot.length - slot.done,
		.last_flags = XDMA_DESC_COMPLETED | (is_continuous(ch) ? 0 : XDMA_DESC_EOP),
	};
	ch->frames++;
	return true;
}

static void feed(struct xdma_channel *ch)
{
	u32 first = ch->granted;

	while (ch->state == XDMA_RUNNING && xdma_engine_issue(ch) &&
	       (ch->h2c ? next_playback_job(ch) : xdma_capture_next_job(ch)))
		;
	if (ch->issued == first)
		return;

	/* The count is read after the doorbell, so no moment without a descriptor goes unseen. */
	xdma_engine_grant(ch);
	if (ch->was_fed && (first == ch->reaped || xdma_engine_completed(ch) >= (int)(first - ch->reaped)))
		xdma_issued(ch, first)->starved = true;
	ch->was_fed = true;
}

static void reap_playback(struct xdma_channel *ch, int done)
{
	while (done--) {
		struct xdma_issued meta = xdma_engine_reap(ch, xdma_issued(ch, ch->reaped)->length);

		if (ch->orphaned)
			continue;
		if (meta.starved)
			peerdma_queue_starved(ch->queue);
		ch->moved += meta.length;
		if (meta.last) {
			peerdma_queue_complete(ch->queue, ch->moved, 0);
			ch->moved = 0;
			ch->frames--;
			ch->poller.frames++;
		}
	}
}

static void fail(struct xdma_channel *ch)
{
	ch->failed = true;
	ch->started = false;
	xdma_engine_halt(ch);
	if (!ch->queue)
		return;

	if (!ch->h2c)
		xdma_capture_write_off(ch);
	else if (!ch->orphaned)
		peerdma_queue_progress(ch->queue, ch->moved, 0);
	peerdma_queue_fail(ch->queue, -EIO);
}

/* Account for the descriptors that are done. Returns false while a writeback is on its way. */
static bool reap(struct xdma_channel *ch)
{
	int done, err;

	if (ch->failed)
		return true;

	done = xdma_engine_completed(ch);
	err = min(done, 0);
	if (ch->h2c)
		reap_playback(ch, max(done, 0));
	else if (done >= 0)
		err = xdma_capture_reap(ch, done);
	else if (!xdma_card_answers(ch->card))	/* its writebacks still show what it finished */
		xdma_capture_reap(ch, ch->granted - ch->reaped);

	if (err == -EAGAIN && !ch->errors) {
		ch->late_since = ch->late_since ?: ktime_get();
		if (ktime_ms_delta(ktime_get(), ch->late_since) < LATE_WRITEBACK_MS)
			return false;
	}
	if (err || ch->errors)
		fail(ch);
	return true;
}

/* The engine can no longer reach the stream's slots, so hand over or put back what it had. */
static void settle(struct xdma_channel *ch)
{
	if (!ch->orphaned && !ch->failed) {
		if (ch->h2c)
			peerdma_queue_progress(ch->queue, ch->moved, 0);
		else
			xdma_capture_settle(ch);
		peerdma_queue_rewind(ch->queue);
	}
	ch->reaches = NULL;
}

static int run(struct xdma_channel *ch)
{
	int err = xdma_engine_start(ch);

	if (err)
		return err;
	if (ch->h2c)
		ch->moved = 0;
	else
		xdma_capture_begin(ch);
	return 0;
}

/* Returns false while a writeback is on its way. */
static bool wind_down(struct xdma_channel *ch)
{
	bool idle;

	xdma_engine_halt(ch);
	idle = ch->state == XDMA_HALTED && !xdma_engine_check_idle(ch);
	if (!reap(ch))
		return false;
	if (idle) {
		settle(ch);
		ch->state = XDMA_IDLE;
		if (ch->started && run(ch))
			fail(ch);
	}
	return true;
}

void xdma_stream_service(struct xdma_channel *ch)
{
	bool reaped = ch->state != XDMA_RUNNING || reap(ch);

	if (ch->state != XDMA_RUNNING)
		reaped = wind_down(ch);
	feed(ch);
	xdma_engine_moderate(ch, !reaped || (ch->state == XDMA_HALTING && ch->started));
}

/* Whether the engine's unfinished descriptors, of which it has some, are all the driver's own. */
static bool holds_only_scratch(struct xdma_channel *ch)
{
	u32 number;

	for (number = ch->reaped; number != ch->granted; number++)
		if (xdma_issued(ch, number)->in_mapping)
			return false;
	return ch->reaped != ch->granted;
}

/* Let the engine finish its descriptor for nobody. The next run reports that data as lost. */
static void orphan(struct xdma_channel *ch)
{
	ch->orphaned = ch->state != XDMA_IDLE;
	ch->moved = 0;
	xdma_capture_forget(ch);
}

/* One look at an engine that is to stop. Returns an answer of the stop hook. */
static int poll_stop(struct xdma_channel *ch, unsigned int quiet_ms)
{
	struct peerdma_queue *queue = ch->reaches;
	bool moving;

	xdma_engine_take_events(ch);
	xdma_engine_halt(ch);
	xdma_stream_service(ch);
	if (ch->reaches != queue)
		return 0;

	/* A fenced card will move no more. */
	if (peerdma_device_is_fenced(ch->card->dev))
		fail(ch);
	if (xdma_engine_check_idle(ch) == -EIO)
		return -EIO;
	if (ch->failed || readl(ch->regs + XDMA_CONTROL) & XDMA_RUN)
		return -EBUSY;

	moving = xdma_engine_quiet_ms(ch) < quiet_ms || ch->late_since;
	if (xdma_engine_runs_away(ch))
		return -EBUSY;
	return moving ? PEERDMA_STOP_DRAINING : PEERDMA_STOP_WAITING;
}

/* A front end's capture between two requests. It gets no descriptor while the caller's hook runs. */
static bool is_at_rest(struct xdma_channel *ch)
{
	return ch->params->waits_for_hooks && READ_ONCE(ch->state) == XDMA_RUNNING &&
	       !READ_ONCE(ch->frames);
}

/* The flush timeout holds for the whole card, and would cut the frames of a capture that runs. */
static bool may_flush(struct xdma_card *card)
{
	unsigned int i;

	for (i = 0; i < card->nr_channels; i++) {
		struct xdma_channel *ch = card->channels[i];

		if (ch->h2c || (READ_ONCE(ch->started) && is_at_rest(ch)))
			continue;
		if (READ_ONCE(ch->started) || READ_ONCE(ch->state) == XDMA_HALTING)
			return false;
	}
	return true;
}

/* Have a C2H engine close its descriptor early. No stream starts meanwhile: the core sees to it. */
static void flush(struct xdma_channel *ch, u32 timeout)
{
	void __iomem *reg = xdma_reg(ch->card, XDMA_CONFIG, XDMA_FLUSH_TIMEOUT);
	u32 status;

	writel(timeout, reg);
	readl_poll_timeout(ch->regs + XDMA_STATUS, status, !(status & XDMA_BUSY), 200, FLUSH_WAIT_US);
	writel(0, reg);
}

static bool wants_flush(struct xdma_channel *ch, int answer, unsigned int quiet_ms)
{
	bool has_frames = ch->queue && !ch->orphaned && !is_continuous(ch);

	if (ch->h2c || answer <= 0 || ch->flush_tried || !may_flush(ch->card))
		return false;
	return answer == PEERDMA_STOP_WAITING ||
	       ktime_ms_delta(ktime_get(), ch->stop_began) > (has_frames ? FRAME_PATIENCE_MS : quiet_ms);
}

static void begin_stop(struct xdma_channel *ch)
{
	ch->stop_began = ktime_get();
	ch->started = false;
	ch->capture.owes_orphan = ch->orphaned && !ch->h2c;
}

/*
 * The stream's run has not begun, but it must account for the data since its start. If the engine has
 * just finished, only the writeback can tell how much that was. Returns whether that is to come.
 */
static bool count_orphan(struct xdma_channel *ch)
{
	xdma_engine_quiet_ms(ch);
	xdma_stream_service(ch);
	xdma_capture_count_orphan(ch);
	ch->capture.owes_orphan = ch->late_since && !ch->failed;
	return ch->capture.owes_orphan;
}

/* The queue may be closed, and the channel have another that waits for the engine. */
int xdma_stream_stop(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	unsigned int quiet_ms = PEERDMA_DEFAULT_STOP_TIMEOUT_MS / 2;
	int answer = 0;

	spin_lock_irq(&ch->lock);
	if (ch->queue == queue) {
		quiet_ms = DIV_ROUND_UP(ch->params->stop_timeout_ms, 2);
		if (ch->started)
			begin_stop(ch);
		if (ch->capture.owes_orphan && count_orphan(ch)) {
			spin_unlock_irq(&ch->lock);
			return PEERDMA_STOP_DRAINING;
		}
	}
	if (ch->reaches == queue)
		answer = poll_stop(ch, quiet_ms);

	if (wants_flush(ch, answer, quiet_ms)) {
		ch->flush_tried = true;
		spin_unlock_irq(&ch->lock);
		flush(ch, answer == PEERDMA_STOP_WAITING ? FLUSH_WHEN_SILENT : FLUSH_BETWEEN_BEATS);
		spin_lock_irq(&ch->lock);
		answer = ch->reaches == queue ? poll_stop(ch, quiet_ms) : 0;
	}

	if (answer == PEERDMA_STOP_WAITING && holds_only_scratch(ch)) {
		settle(ch);
		orphan(ch);
		xdma_capture_count_orphan(ch);
		answer = 0;
	} else if (answer > 0 && !ch->orphaned && ch->h2c) {
		peerdma_queue_progress(ch->queue, ch->moved, xdma_engine_underway(ch));
		peerdma_queue_set_pending(ch->queue, xdma_engine_pending(ch));
	} else if (answer > 0 && !ch->orphaned) {
		xdma_capture_progress(ch);
	}
	spin_unlock_irq(&ch->lock);
	return answer;
}

int xdma_stream_open(void *priv, struct peerdma_queue *queue)
{
	const struct peerdma_queue_params *params = peerdma_queue_params(queue);
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	u32 granule = 1, unframed = PEERDMA_STREAM_CONTINUOUS;
	int err = -EBUSY;

	if (!ch)
		return -ECHRNG;

	/* Only the end of a packet may fall short of a whole word of the card's data path. */
	if (ch->h2c)
		granule = max(ch->length_align, params->flags & unframed ? ch->card->beat : 1);
	else
		unframed |= PEERDMA_STREAM_PACKETS;
	if (params->flags & unframed && !IS_ALIGNED(params->frame_size, XDMA_C2H_GRANULE))
		return -EINVAL;
	peerdma_queue_set_limits(queue, XDMA_C2H_GRANULE, granule);

	spin_lock_irq(&ch->lock);
	if (!ch->queue) {
		ch->queue = queue;
		ch->params = params;
		err = 0;
	}
	spin_unlock_irq(&ch->lock);
	return err;
}

int xdma_stream_start(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	int err = 0;

	if (!xdma_card_answers(ch->card))
		return -EIO;

	spin_lock_irq(&ch->lock);
	ch->started = true;
	ch->was_fed = false;
	if (ch->state == XDMA_IDLE)
		err = run(ch);
	if (!err)
		xdma_stream_service(ch);
	if (!err && ch->failed && ch->state != XDMA_IDLE && ch->started)
		err = -EBUSY;
	ch->started &= !err;
	spin_unlock_irq(&ch->lock);
	return err;
}

void xdma_stream_kick(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	unsigned long flags;

	spin_lock_irqsave(&ch->lock, flags);
	feed(ch);
	if (ch->state == XDMA_HALTING)
		xdma_engine_moderate(ch, true);
	spin_unlock_irqrestore(&ch->lock, flags);
}

void xdma_stream_poll(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	unsigned long flags;

	spin_lock_irqsave(&ch->lock, flags);
	peerdma_poller_lend(&ch->poller, queue);
	if (ch->state != XDMA_IDLE && ch->started)
		xdma_stream_service(ch);
	spin_unlock_irqrestore(&ch->lock, flags);
}

void xdma_stream_close(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);

	spin_lock_irq(&ch->lock);
	if (!ch->orphaned)
		orphan(ch);
	ch->started = false;
	ch->queue = NULL;
	ch->params = NULL;
	spin_unlock_irq(&ch->lock);
}
