// SPDX-License-Identifier: GPL-2.0
/*
 * The watch over a card that is in use. Silence can mean a quiet source, a dead card, interrupts
 * that do not arrive, or a short packet that raised none. A timer tells these apart.
 */
#include "../../compat.h"
#include "xdma.h"

#define WATCH_NS (250 * NSEC_PER_MSEC)
/* An interrupt that takes longer than this is not coming. */
#define SECOND_LOOK_NS (100 * NSEC_PER_MSEC)
#define POLL_NS (250 * NSEC_PER_USEC)

/* Returns false if the engine is stuck. */
static bool check_channel(struct xdma_channel *ch)
{
	unsigned long flags;
	bool stuck;

	spin_lock_irqsave(&ch->lock, flags);
	stuck = xdma_engine_is_stuck(ch);
	if (ch->started && xdma_engine_has_moved(ch))
		peerdma_queue_active(ch->queue);
	spin_unlock_irqrestore(&ch->lock, flags);
	return !stuck;
}

/* Returns false if the card is dead. */
static bool check_card(struct xdma_card *card)
{
	unsigned int i;

	if (!xdma_card_answers(card)) {
		dev_err(&card->pdev->dev,
			"the card no longer answers; if a reset does not help, remove and rescan it\n");
		return false;
	}
	for (i = 0; i < card->nr_channels; i++) {
		if (!check_channel(card->channels[i])) {
			dev_err(&card->pdev->dev,
				"an engine fetches no descriptors; check the card's clocks\n");
			return false;
		}
	}
	return true;
}

/* The sources that may have something to say. */
static u32 active_sources(struct xdma_card *card, bool urgent)
{
	u32 sources = READ_ONCE(card->user_unmasked) << XDMA_USER_SHIFT;
	unsigned int i;

	for (i = 0; i < card->nr_channels; i++) {
		struct xdma_channel *ch = card->channels[i];
		enum xdma_state state = READ_ONCE(ch->state);

		if (state == XDMA_RUNNING || (state != XDMA_IDLE && (!urgent || READ_ONCE(ch->started))))
			sources |= BIT(i);
	}
	return sources;
}

/* Serve what has no interrupt to come. A request that is up gets until the next look to raise one. */
static void look(struct xdma_card *card)
{
	u32 active = active_sources(card, false), pending = xdma_irq_pending(card, active), serve;
	unsigned long flags;

	spin_lock_irqsave(&card->lock, flags);
	if (pending & card->suspected) {
		if (!card->polled)
			dev_warn_ratelimited(&card->pdev->dev,
					     "the card's interrupts do not arrive, so it is polled\n");
		card->polled |= pending & card->suspected;
		peerdma_device_set_polled(card->dev, true);
	}
	/* Once some interrupts are known to be missing, others are not waited for. */
	if (card->polled)
		card->polled |= pending;
	card->suspected = pending & ~card->polled;
	serve = ((active & XDMA_CHANNEL_SOURCES) | pending) & ~card->suspected;
	spin_unlock_irqrestore(&card->lock, flags);

	xdma_irq_serve(card, serve);
}

static void arm(struct xdma_card *card)
{
	u64 delay = card->suspected ? SECOND_LOOK_NS : WATCH_NS;

	lockdep_assert_held(&card->lock);
	if (card->polled && active_sources(card, true) && !peerdma_device_is_fenced(card->dev))
		delay = POLL_NS;
	card->watching = true;
	hrtimer_start(&card->watch_timer, delay, HRTIMER_MODE_REL);
}

/* Restarts itself by hrtimer_start() alone, which is safe against a start from another CPU. */
static enum hrtimer_restart watch(struct hrtimer *timer)
{
	struct xdma_card *card = container_of(timer, struct xdma_card, watch_timer);
	bool fenced = peerdma_device_is_fenced(card->dev);
	ktime_t now = ktime_get();
	unsigned long flags;

	/* A fenced card may be in reset, when a read of it can be a PCIe error. */
	if (!fenced) {
		look(card);
		if (ktime_sub(now, card->checked) >= WATCH_NS) {
			card->checked = now;
			if (!check_card(card))
				peerdma_device_failed(card->dev);
		}
	}

	spin_lock_irqsave(&card->lock, flags);
	card->watching = false;
	if (!card->removed && (card->user_enabled || active_sources(card, fenced)))
		arm(card);
	spin_unlock_irqrestore(&card->lock, flags);
	return HRTIMER_NORESTART;
}

/* An engine has been started, or a user interrupt unmasked. */
void xdma_watch_start(struct xdma_card *card)
{
	unsigned long flags;

	spin_lock_irqsave(&card->lock, flags);
	if (!card->removed && (!card->watching || card->polled))
		arm(card);
	spin_unlock_irqrestore(&card->lock, flags);
}

/* An interrupt has come on the vector of @sources. */
void xdma_watch_heard(struct xdma_card *card, u32 sources)
{
	unsigned long flags;

	if (likely(!((READ_ONCE(card->suspected) | READ_ONCE(card->polled)) & sources)))
		return;

	spin_lock_irqsave(&card->lock, flags);
	card->suspected &= ~sources;
	card->polled &= ~sources;
	if (!card->removed)
		peerdma_device_set_polled(card->dev, card->polled);
	spin_unlock_irqrestore(&card->lock, flags);
}

void xdma_watch_init(struct xdma_card *card)
{
	hrtimer_setup(&card->watch_timer, watch, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
}

/* Before the device is unregistered. */
void xdma_watch_end(struct xdma_card *card)
{
	spin_lock_irq(&card->lock);
	card->removed = true;
	spin_unlock_irq(&card->lock);
	hrtimer_cancel(&card->watch_timer);
}
