// SPDX-License-Identifier: GPL-2.0
/* What the core's watch needs to know of an XDMA card. Its lines are the card's sources. */
#include "xdma.h"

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

static bool is_alive(void *priv)
{
	struct xdma_card *card = priv;
	unsigned int i;

	if (!xdma_card_answers(card)) {
		dev_err(&card->pdev->dev,
			"the card no longer answers; if a reset does not help, run peerdma rescan\n");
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

static u32 active_sources(void *priv, bool urgent)
{
	struct xdma_card *card = priv;
	u32 users = urgent ? READ_ONCE(card->user_unmasked) : READ_ONCE(card->user_enabled);
	u32 sources = users << XDMA_USER_SHIFT;
	unsigned int i;

	for (i = 0; i < card->nr_channels; i++) {
		struct xdma_channel *ch = card->channels[i];
		enum xdma_state state = READ_ONCE(ch->state);

		if (state == XDMA_RUNNING || (state != XDMA_IDLE && (!urgent || READ_ONCE(ch->started))))
			sources |= BIT(i);
	}
	return sources;
}

static u32 pending_sources(void *priv, u32 sources)
{
	struct xdma_card *card = priv;
	u32 unmasked = READ_ONCE(card->user_unmasked) << XDMA_USER_SHIFT | XDMA_CHANNEL_SOURCES;

	return xdma_irq_pending(card, sources & unmasked);
}

/* A short packet raises no interrupt, so a channel is served even if it is not pending. */
static void serve_sources(void *priv, u32 sources, u32 pending)
{
	xdma_irq_serve(priv, (sources & XDMA_CHANNEL_SOURCES) | pending);
}

const struct peerdma_watch_ops xdma_watch_ops = {
	.active = active_sources,
	.pending = pending_sources,
	.serve = serve_sources,
	.is_alive = is_alive,
};
