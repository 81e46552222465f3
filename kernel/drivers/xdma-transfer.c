// SPDX-License-Identifier: GPL-2.0
/* Transfers on a memory-mapped card. */
#include <linux/delay.h>

#include "xdma.h"

#define IN_PROGRESS 1

static void finish(struct xdma_channel *ch, int result)
{
	if (ch->transfer_result != IN_PROGRESS)
		return;
	WRITE_ONCE(ch->transfer_result, result);
	wake_up(&ch->transfer_wait);
}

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

void xdma_transfer_service(struct xdma_channel *ch)
{
	int done = ch->failed ? 0 : xdma_engine_completed(ch);

	for (; done > 0; done--)
		ch->moved += xdma_engine_reap(ch, 0).length;

	if (done < 0 || ch->errors) {
		ch->failed = true;
		xdma_engine_halt(ch);
		finish(ch, error_of(ch));
	} else if (ch->state == XDMA_RUNNING) {
		xdma_engine_issue(ch);
		xdma_engine_grant(ch);
		if (ch->reaped == ch->issued)
			finish(ch, 0);
	}
}

/* Tell the engine to stop. Returns an answer of the stop hook; card memory is never waited for. */
static int stop_locked(struct xdma_channel *ch)
{
	int err;

	if (ch->state == XDMA_IDLE)
		return 0;

	xdma_engine_halt(ch);
	finish(ch, -ECANCELED);
	err = xdma_engine_check_idle(ch);
	if (err == -EBUSY && xdma_engine_quiet_ms(ch) < PEERDMA_DEFAULT_STOP_TIMEOUT_MS / 2 &&
	    !xdma_engine_runs_away(ch) && !(readl(ch->regs + XDMA_CONTROL) & XDMA_RUN))
		return PEERDMA_STOP_DRAINING;
	if (err)
		return err;

	xdma_transfer_service(ch);
	ch->state = XDMA_IDLE;
	ch->map = NULL;
	return 0;
}

/* The stop hook, for one channel. */
int xdma_transfer_stop(struct xdma_channel *ch, struct peerdma_mapping *map)
{
	int answer;

	spin_lock_irq(&ch->lock);
	answer = ch->map == map ? stop_locked(ch) : 0;
	spin_unlock_irq(&ch->lock);
	return answer;
}

/* An engine that stays busy keeps ch->map, so the stop hook still knows of it. */
static int stop_and_wait(struct xdma_channel *ch)
{
	ktime_t since = ktime_get();

	for (;;) {
		s64 waited_ms = ktime_ms_delta(ktime_get(), since);
		int answer;

		spin_lock_irq(&ch->lock);
		answer = stop_locked(ch);
		spin_unlock_irq(&ch->lock);

		if (!answer || answer == -EIO)
			return answer;
		if (waited_ms > (answer > 0 ? PEERDMA_MAX_STOP_TIMEOUT_MS :
					      PEERDMA_DEFAULT_STOP_TIMEOUT_MS))
			return -EBUSY;
		usleep_range(100, 200);
	}
}

static int arm(struct xdma_channel *ch, struct peerdma_mapping *map,
	       const struct peerdma_transfer *t)
{
	int err;

	/* The lock comes first, so that a fence's call of the stop hook cannot miss this waiter. */
	spin_lock_irq(&ch->lock);
	err = peerdma_begin(map);
	if (err)
		goto out;

	err = xdma_engine_start(ch, map);
	if (!err) {
		ch->transfer_result = IN_PROGRESS;
		ch->moved = 0;
		ch->job = (struct xdma_job) {
			.offset = t->offset,
			.length = t->length,
			.card_address = t->device_address,
			.last_flags = XDMA_DESC_COMPLETED | XDMA_DESC_STOP,
		};
		xdma_engine_issue(ch);
		xdma_engine_grant(ch);
	}
	peerdma_end(map);
out:
	spin_unlock_irq(&ch->lock);
	return err;
}

static int transfer_claimed(struct xdma_channel *ch, struct peerdma_mapping *map,
			    const struct peerdma_transfer *t, long left)
{
	int err = stop_and_wait(ch) ?: arm(ch, map, t), stuck;

	if (err)
		return err;

	left = wait_event_interruptible_timeout(ch->transfer_wait,
						READ_ONCE(ch->transfer_result) != IN_PROGRESS, left);
	err = left > 0 ? READ_ONCE(ch->transfer_result) : left ? -EINTR : -ETIMEDOUT;
	stuck = stop_and_wait(ch);

	spin_lock_irq(&ch->lock);
	*t->moved = ch->moved;
	if (ch->moved == t->length && !ch->failed)
		err = 0;
	spin_unlock_irq(&ch->lock);
	return err ? stuck ?: err : 0;
}

int xdma_transfer(void *priv, struct peerdma_mapping *map, const struct peerdma_transfer *t)
{
	struct xdma_channel *ch = xdma_find_channel(priv, t->to_device, t->channel);
	long left;
	int err;

	if (!ch)
		return -ECHRNG;
	if (!IS_ALIGNED(t->offset | t->device_address, ch->address_align) ||
	    !IS_ALIGNED(t->length, ch->length_align) || t->device_address + t->length < t->length)
		return -EINVAL;

	left = wait_event_interruptible_timeout(ch->transfer_wait,
						!test_and_set_bit_lock(0, &ch->transfer_claimed),
						t->timeout);
	if (left <= 0)
		return left ? -EINTR : -ETIMEDOUT;

	err = transfer_claimed(ch, map, t, left);
	clear_bit_unlock(0, &ch->transfer_claimed);
	wake_up(&ch->transfer_wait);

	if (err == -EIO && !xdma_card_answers(ch->card))
		peerdma_device_failed(ch->card->dev);
	return err;
}
