// SPDX-License-Identifier: GPL-2.0
/* A timer in place of a channel's interrupt. */
#include <linux/device.h>
#include <linux/module.h>

#include "core/core.h"
#include <linux/peerdma-engine.h>

/* Polling delays a frame by up to its period, so it is for rates at which it spares 7 interrupts in 8. */
#define MIN_FRAMES 8
#define LEND_MS 10

static enum hrtimer_restart tick(struct hrtimer *timer)
{
	struct peerdma_poller *poller = container_of(timer, struct peerdma_poller, timer);

	poller->serve(poller);
	return HRTIMER_NORESTART;
}

static void cancel(void *timer)
{
	hrtimer_cancel(timer);
}

int peerdma_poller_init(struct peerdma_poller *poller, struct device *dev,
			void (*serve)(struct peerdma_poller *poller))
{
	*poller = (struct peerdma_poller) { .serve = serve };
	hrtimer_setup(&poller->timer, tick, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	return devm_add_action_or_reset(dev, cancel, &poller->timer);
}
EXPORT_SYMBOL_GPL(peerdma_poller_init);

void peerdma_poller_lend(struct peerdma_poller *poller, struct peerdma_queue *queue)
{
	if (!(peerdma_queue_params(queue)->flags & PEERDMA_STREAM_DROP))
		poller->lent_until = get_jiffies_64() + msecs_to_jiffies(LEND_MS) + 1;
}
EXPORT_SYMBOL_GPL(peerdma_poller_lend);

static void choose_by_rate(struct peerdma_poller *poller, unsigned int ahead, u64 within_ns)
{
	ktime_t now = ktime_get();

	/* A ring that cannot last until the next poll would stall the card. */
	poller->fast = ahead >= 2 * MIN_FRAMES &&
		       poller->frames * PEERDMA_POLL_NS > MIN_FRAMES * ktime_sub(now, poller->served);
	poller->served = now;
	poller->frames = 0;
	if (poller->fast || within_ns)
		hrtimer_start(&poller->timer, poller->fast ? PEERDMA_POLL_NS : within_ns,
			      HRTIMER_MODE_REL);
}

bool peerdma_poller_update(struct peerdma_poller *poller, unsigned int ahead, u64 within_ns)
{
	bool was_fast = poller->fast;

	if (time_after_eq64(get_jiffies_64(), poller->lent_until)) {
		choose_by_rate(poller, ahead, within_ns);
		return poller->fast != was_fast;
	}

	/* The timer notices when the program has ceased. */
	poller->fast = true;
	if (!hrtimer_is_queued(&poller->timer))
		hrtimer_start(&poller->timer, LEND_MS * NSEC_PER_MSEC, HRTIMER_MODE_REL);
	return !was_fast;
}
EXPORT_SYMBOL_GPL(peerdma_poller_update);
