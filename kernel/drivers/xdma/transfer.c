// SPDX-License-Identifier: GPL-2.0
/* Transfers on a memory-mapped card. The engine goes from one to the next without stopping. */
#include "xdma.h"

/* A card that reads all ones shows every event. */
static int error_of(struct xdma_channel *ch)
{
	if (!ch->errors || ch->errors == XDMA_EVENT_ERRORS)
		return -EIO;
	if (ch->errors & XDMA_EVENT_DECODE(ch->h2c))
		return -ENXIO;
	if (ch->errors & XDMA_EVENT_SLAVE(ch->h2c))
		return -EREMOTEIO;
	if (ch->errors & XDMA_EVENT_HOST_READ && ch->h2c)
		return -EFAULT;
	return ch->errors & XDMA_EVENT_MISALIGNED ? -EINVAL : -EIO;
}

static void feed(struct xdma_channel *ch)
{
	struct peerdma_job job;

	if (ch->state != XDMA_RUNNING)
		return;

	while (xdma_engine_issue(ch) && peerdma_queue_take(ch->queue, &job))
		ch->job = (struct xdma_job) {
			.map = job.map,
			.offset = job.offset,
			.length = job.length,
			.card_address = job.device_address,
			.last_flags = XDMA_DESC_COMPLETED | (ch->stops_itself ? XDMA_DESC_STOP : 0),
		};
	xdma_engine_grant(ch);
}

static void complete_transfer(struct xdma_channel *ch)
{
	peerdma_queue_complete(ch->queue, ch->moved, 0);
	ch->moved = 0;
}

static void reap(struct xdma_channel *ch, int done)
{
	for (; done > 0; done--) {
		struct xdma_issued meta = xdma_engine_reap(ch, xdma_issued(ch, ch->reaped)->length);

		ch->moved += meta.length;
		if (meta.last)
			complete_transfer(ch);
	}
}

/*
 * A card may or may not count the descriptor that failed, so the last that it has counted is in
 * doubt. If that one ends a transfer and another follows, the first is completed without it, and
 * the second gets the error.
 */
static void fail(struct xdma_channel *ch, int done)
{
	int error = error_of(ch);

	reap(ch, done - 1);
	if (done > 0 && xdma_issued(ch, ch->reaped)->last && ch->reaped + 1 != ch->granted)
		complete_transfer(ch);

	ch->failed = true;
	xdma_engine_halt(ch);
	peerdma_queue_progress(ch->queue, ch->moved, 0);
	peerdma_queue_fail(ch->queue, error);
	if (error == -EIO && !xdma_card_answers(ch->card))
		peerdma_device_failed(ch->card->dev);
}

void xdma_transfer_service(struct xdma_channel *ch)
{
	int done;

	if (ch->failed || !ch->queue)
		return;

	/* The status is read after the count, so no counted descriptor has an unseen error. */
	done = xdma_engine_completed(ch);
	if (readl(ch->regs + XDMA_STATUS) & XDMA_EVENT_ERRORS)
		xdma_engine_take_events(ch);

	if (done < 0 || ch->errors) {
		fail(ch, done);
		return;
	}
	reap(ch, done);
	feed(ch);
}

/* A FIFO may keep a healthy engine waiting, but memory does not. */
static int why_busy(struct xdma_channel *ch)
{
	bool moving = xdma_engine_quiet_ms(ch) < PEERDMA_DEFAULT_STOP_TIMEOUT_MS / 2;

	if (xdma_engine_runs_away(ch) || readl(ch->regs + XDMA_CONTROL) & XDMA_RUN)
		return -EBUSY;
	if (moving)
		return PEERDMA_STOP_DRAINING;
	return ch->at_fifo && !ch->failed ? PEERDMA_STOP_WAITING : -EBUSY;
}

/* Returns an answer of the stop hook. */
static int stop_locked(struct xdma_channel *ch)
{
	int err;

	if (ch->state == XDMA_IDLE)
		return 0;

	xdma_engine_halt(ch);
	err = xdma_engine_check_idle(ch);
	if (!err && ch->state != XDMA_HALTED)
		xdma_engine_halt(ch);
	xdma_transfer_service(ch);
	if (ch->queue)
		peerdma_queue_progress(ch->queue, ch->moved, 0);

	if (err == -EBUSY)
		err = why_busy(ch);
	/* What has passed through a FIFO cannot be moved again, so it counts. */
	if (err == PEERDMA_STOP_WAITING && ch->queue)
		peerdma_queue_progress(ch->queue, ch->moved + xdma_engine_underway(ch), 0);
	if (err)
		return err;

	ch->state = XDMA_IDLE;
	ch->reaches = NULL;
	ch->queue = NULL;
	return 0;
}

int xdma_transfer_open(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	unsigned int word;

	if (!ch)
		return -ECHRNG;
	/* At a fixed address the engine moves only whole words of its data path. */
	word = peerdma_queue_params(queue)->fifo ? ch->card->beat : 1;
	peerdma_queue_set_limits(queue, max(ch->address_align, word), max(ch->length_align, word));
	return 0;
}

int xdma_transfer_start(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	int err;

	spin_lock_irq(&ch->lock);
	/* The core may have given up on the last run, whose queue must hear no more of it. */
	ch->queue = NULL;
	err = stop_locked(ch);
	if (!err) {
		ch->queue = queue;
		ch->params = peerdma_queue_params(queue);
		ch->moved = 0;
		err = xdma_engine_start(ch);
	}
	if (err)
		ch->queue = NULL;
	else
		feed(ch);
	spin_unlock_irq(&ch->lock);
	return err > 0 ? -EBUSY : err;
}

void xdma_transfer_kick(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	unsigned long flags;

	spin_lock_irqsave(&ch->lock, flags);
	if (ch->queue == queue)
		feed(ch);
	spin_unlock_irqrestore(&ch->lock, flags);
}

int xdma_transfer_stop(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);
	int answer;

	spin_lock_irq(&ch->lock);
	answer = ch->reaches == queue ? stop_locked(ch) : 0;
	spin_unlock_irq(&ch->lock);
	return answer;
}

void xdma_transfer_close(void *priv, struct peerdma_queue *queue)
{
	struct xdma_channel *ch = xdma_channel_of(priv, queue);

	spin_lock_irq(&ch->lock);
	if (ch->queue == queue)
		ch->queue = NULL;
	spin_unlock_irq(&ch->lock);
}
