// SPDX-License-Identifier: GPL-2.0
/*
 * The watch over a card that is in use. Silence can mean a quiet source, a dead card, interrupts
 * that do not arrive, or a short packet that raised none. A timer tells these apart.
 */
#include <linux/module.h>

#include "device/device.h"
#include <linux/peerdma-engine.h>

#define WATCH_NS (250 * NSEC_PER_MSEC)
/* An interrupt that takes longer than this is not coming. */
#define SECOND_LOOK_NS (100 * NSEC_PER_MSEC)
#define POLL_NS (250 * NSEC_PER_USEC)

bool peerdma_pci_is_master(struct pci_dev *pdev)
{
	u16 command;

	return !pci_read_config_word(pdev, PCI_COMMAND, &command) && command != U16_MAX &&
	       command & PCI_COMMAND_MASTER;
}
EXPORT_SYMBOL_GPL(peerdma_pci_is_master);

/* Serve what has no interrupt to come. A line that is pending gets until the next look to raise one. */
static void look(struct peerdma_watch *watch, struct peerdma_device *dev)
{
	u32 lines = watch->ops->active(watch->priv, false), pending;
	unsigned long flags;

	/* An interrupt may have been served between the last look's read and its verdict. */
	spin_lock_irqsave(&watch->lock, flags);
	watch->suspected &= ~watch->heard;
	WRITE_ONCE(watch->heard, 0);
	spin_unlock_irqrestore(&watch->lock, flags);
	pending = watch->ops->pending(watch->priv, lines);

	spin_lock_irqsave(&watch->lock, flags);
	if (pending & watch->suspected) {
		if (!watch->polled)
			dev_warn_ratelimited(&dev->pdev->dev,
					     "the card's interrupts do not arrive, so it is polled\n");
		watch->polled |= pending & watch->suspected;
		peerdma_device_set_polled(dev, true);
	}
	/* Once some interrupts are known to be missing, others are not waited for. */
	if (watch->polled)
		watch->polled |= pending;
	watch->suspected = pending & ~watch->polled;
	lines &= ~watch->suspected;
	spin_unlock_irqrestore(&watch->lock, flags);

	watch->ops->serve(watch->priv, lines, pending & lines);
}

static void arm(struct peerdma_watch *watch)
{
	u64 delay = watch->suspected ? SECOND_LOOK_NS : WATCH_NS;

	lockdep_assert_held(&watch->lock);
	if (watch->polled && watch->ops->active(watch->priv, true) && !pd_device_is_fenced(*watch->dev))
		delay = POLL_NS;
	watch->armed = true;
	hrtimer_start(&watch->timer, delay, HRTIMER_MODE_REL);
}

/* Restarts itself by hrtimer_start() alone, which is safe against a start from another CPU. */
static enum hrtimer_restart tick(struct hrtimer *timer)
{
	struct peerdma_watch *watch = container_of(timer, struct peerdma_watch, timer);
	struct peerdma_device *dev = *watch->dev;
	bool fenced = pd_device_is_fenced(dev);
	ktime_t now = ktime_get();
	unsigned long flags;

	/* A fenced card may be in reset, when a read of it can be a PCIe error. */
	if (!fenced) {
		look(watch, dev);
		if (ktime_sub(now, watch->checked) >= WATCH_NS) {
			watch->checked = now;
			if (!watch->ops->is_alive(watch->priv))
				peerdma_device_failed(dev);
		}
	}

	spin_lock_irqsave(&watch->lock, flags);
	watch->armed = false;
	if (!watch->ended && watch->ops->active(watch->priv, fenced))
		arm(watch);
	spin_unlock_irqrestore(&watch->lock, flags);
	return HRTIMER_NORESTART;
}

void peerdma_watch_start(struct peerdma_watch *watch)
{
	unsigned long flags;

	spin_lock_irqsave(&watch->lock, flags);
	if (!watch->ended && (!watch->armed || watch->polled))
		arm(watch);
	spin_unlock_irqrestore(&watch->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_watch_start);

void peerdma_watch_heard(struct peerdma_watch *watch, u32 lines)
{
	unsigned long flags;

	if (likely(!(lines & ~READ_ONCE(watch->heard))))
		return;

	spin_lock_irqsave(&watch->lock, flags);
	WRITE_ONCE(watch->heard, watch->heard | lines);
	watch->suspected &= ~lines;
	watch->polled &= ~lines;
	if (!watch->ended && *watch->dev)
		peerdma_device_set_polled(*watch->dev, watch->polled);
	spin_unlock_irqrestore(&watch->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_watch_heard);

void peerdma_watch_init(struct peerdma_watch *watch, const struct peerdma_watch_ops *ops, void *priv,
			struct peerdma_device *const *dev)
{
	*watch = (struct peerdma_watch) { .ops = ops, .priv = priv, .dev = dev };
	spin_lock_init(&watch->lock);
	hrtimer_setup(&watch->timer, tick, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
}
EXPORT_SYMBOL_GPL(peerdma_watch_init);

void peerdma_watch_end(struct peerdma_watch *watch)
{
	spin_lock_irq(&watch->lock);
	watch->ended = true;
	spin_unlock_irq(&watch->lock);
	hrtimer_cancel(&watch->timer);
}
EXPORT_SYMBOL_GPL(peerdma_watch_end);
