// SPDX-License-Identifier: GPL-2.0
/* The card around the engines: its registration, its reset and its interrupt lines. */
#include <linux/dma-mapping.h>
#include <linux/module.h>

#include "engine/engine.h"

#define MAX_DEPTH SZ_64K

#define for_each_channel(ch, engine) \
	for (ch = (engine)->channels; ch < (engine)->channels + (engine)->desc.channels; ch++)

bool pd_engine_answers(struct peerdma_engine *engine)
{
	const struct peerdma_engine_ops *ops = engine->desc.ops;

	return peerdma_pci_is_master(engine->pdev) && (!ops->answers || ops->answers(engine->priv));
}

static void write_mask(struct peerdma_engine *engine)
{
	lockdep_assert_held(&engine->lock);
	engine->desc.ops->set_interrupts(engine->priv, engine->enabled & ~engine->masked);
}

static void signal_lines(struct peerdma_engine *engine, unsigned long lines)
{
	unsigned int i;

	for_each_set_bit(i, &lines, BITS_PER_TYPE(u32))
		peerdma_signal_irq(engine->dev, i);
}

void pd_engine_set_line(struct peerdma_engine *engine, u32 line, bool enabled, bool masked)
{
	unsigned long flags;
	u32 owed;

	spin_lock_irqsave(&engine->lock, flags);
	owed = enabled ? engine->owed & line : 0;
	WRITE_ONCE(engine->enabled, (engine->enabled & ~line) | (enabled ? line : 0));
	engine->masked = (engine->masked & ~line) | (masked ? line : 0);
	engine->fired = (engine->fired & ~line) | owed;
	engine->owed &= ~line;
	write_mask(engine);
	signal_lines(engine, owed);
	spin_unlock_irqrestore(&engine->lock, flags);
}

/*
 * A level interrupts without end until it is masked, but a pulse is lost while it is. So a line is
 * masked only when it is known to be a level, or fires twice before its program has served it. In
 * the second case the unmask wakes the program once more, for any pulse that it has missed.
 */
static void serve_users(struct peerdma_engine *engine, u32 lines, u32 held)
{
	unsigned long flags;
	u32 again;

	spin_lock_irqsave(&engine->lock, flags);
	lines &= engine->enabled & ~engine->masked;
	again = lines & engine->fired;
	engine->fired |= lines;
	engine->owed |= again & ~held;
	engine->masked |= again | (lines & held);
	if (lines & engine->masked)
		write_mask(engine);
	signal_lines(engine, lines & ~again);
	spin_unlock_irqrestore(&engine->lock, flags);
}

static void serve_channels(struct peerdma_engine *engine, u32 lines)
{
	struct pd_channel *ch;

	for_each_channel(ch, engine)
		if (lines & ch->line)
			pd_channel_serve(ch);
}

void peerdma_engine_interrupt(struct peerdma_engine *engine, u32 lines, u32 held)
{
	peerdma_watch_heard(&engine->watch, lines);
	serve_channels(engine, lines);
	if (lines & engine->desc.user_lines)
		serve_users(engine, lines & engine->desc.user_lines, held);
}
EXPORT_SYMBOL_GPL(peerdma_engine_interrupt);

static void irq_unmask(void *priv, unsigned int index)
{
	struct peerdma_engine *engine = priv;

	pd_engine_set_line(engine, BIT(index), true, false);
	peerdma_watch_start(&engine->watch);
}

static int irq_enable(void *priv, unsigned int index)
{
	struct peerdma_engine *engine = priv;

	if (!(engine->desc.user_lines & BIT(index)))
		return -EACCES;
	irq_unmask(engine, index);
	return 0;
}

static void irq_disable(void *priv, unsigned int index)
{
	pd_engine_set_line(priv, BIT(index), false, false);
}

static u32 active_lines(void *priv, bool urgent)
{
	struct peerdma_engine *engine = priv;

	return READ_ONCE(engine->enabled) & ~(urgent ? engine->desc.user_lines : 0);
}

static u32 pending_lines(void *priv, u32 lines)
{
	struct peerdma_engine *engine = priv;
	struct pd_channel *ch;
	u32 pending = 0;

	for_each_channel(ch, engine)
		if (lines & ch->line && pd_channel_is_pending(ch))
			pending |= ch->line;
	return pending;
}

static void serve_lines(void *priv, u32 lines, u32 pending)
{
	serve_channels(priv, lines);
}

static bool is_alive(void *priv)
{
	struct peerdma_engine *engine = priv;

	if (pd_engine_answers(engine))
		return true;
	dev_err(&engine->pdev->dev,
		"the card no longer answers; if a reset does not help, run peerdma rescan\n");
	return false;
}

static const struct peerdma_watch_ops watch_ops = {
	.active = active_lines,
	.pending = pending_lines,
	.serve = serve_lines,
	.is_alive = is_alive,
};

/* A reset of the function need not reach the engines, so each is stopped by its registers. */
static int reset(void *priv)
{
	struct peerdma_engine *engine = priv;
	struct pd_channel *ch;
	int err;

	for_each_channel(ch, engine) {
		err = pd_channel_reset(ch);
		if (err)
			return err;
	}
	if (engine->desc.ops->reset)
		engine->desc.ops->reset(engine->priv);

	spin_lock_irq(&engine->lock);
	write_mask(engine);
	spin_unlock_irq(&engine->lock);
	return 0;
}

static int access_register(void *priv, unsigned int bar, u64 offset, u32 *value, bool write)
{
	struct peerdma_engine *engine = priv;

	return engine->desc.ops->access_register(engine->priv, bar, offset, value, write);
}

static int show_engines(void *priv, char *text, size_t size)
{
	struct peerdma_engine *engine = priv;
	struct pd_channel *ch;
	int length = 0;

	if (!pd_engine_answers(engine))
		return -EIO;
	for_each_channel(ch, engine) {
		spin_lock_irq(&ch->lock);
		length += scnprintf(text + length, size - length,
				    "capture %u: %s, %u of %u descriptors done\n", ch->index,
				    ch->running ? "running" : ch->reaches ? "stopping" : "idle",
				    ch->reaped, ch->pushed);
		spin_unlock_irq(&ch->lock);
	}
	return length;
}

static bool desc_is_valid(const struct peerdma_engine_desc *desc)
{
	u32 used = desc->user_lines;
	unsigned int i;

	for (i = 0; i < desc->channels; i++) {
		if (desc->lines[i] >= BITS_PER_TYPE(used) || used & BIT(desc->lines[i]))
			return false;
		used |= BIT(desc->lines[i]);
	}
	return desc->depth >= 2 && desc->depth <= MAX_DEPTH && desc->alignment <= PAGE_SIZE;
}

struct peerdma_engine *peerdma_engine_alloc(struct pci_dev *pdev,
					    const struct peerdma_engine_desc *desc, void *priv)
{
	struct peerdma_engine *engine;
	struct pd_channel *ch;

	if (!desc_is_valid(desc))
		return ERR_PTR(-EINVAL);
	engine = devm_kzalloc(&pdev->dev, struct_size(engine, channels, desc->channels), GFP_KERNEL);
	if (!engine || !dmam_alloc_coherent(&pdev->dev, PD_SCRATCH_SIZE, &engine->scratch, GFP_KERNEL))
		return ERR_PTR(-ENOMEM);

	engine->pdev = pdev;
	engine->desc = *desc;
	engine->desc.alignment = desc->alignment ?: 1;
	engine->priv = priv;
	engine->link_mbps = pcie_bandwidth_available(pdev, NULL, NULL, NULL) ?: U32_MAX;
	spin_lock_init(&engine->lock);
	peerdma_watch_init(&engine->watch, &watch_ops, engine, &engine->dev);
	dma_set_max_seg_size(&pdev->dev, UINT_MAX);
	dma_set_seg_boundary(&pdev->dev, ULONG_MAX);

	for_each_channel(ch, engine) {
		ch->engine = engine;
		ch->index = ch - engine->channels;
		ch->line = BIT(desc->lines[ch->index]);
		if (pd_channel_init(ch))
			return ERR_PTR(-ENOMEM);
	}
	return engine;
}
EXPORT_SYMBOL_GPL(peerdma_engine_alloc);

int peerdma_engine_register(struct peerdma_engine *engine)
{
	const struct peerdma_device_desc desc = {
		.ops = &engine->device_ops,
		.name = engine->desc.name,
		.node = true,
		.bars = engine->desc.bars,
		.irqs = fls(engine->desc.user_lines),
		.capture_channels = engine->desc.channels,
		.alignment = engine->desc.alignment,
		.store_at = &engine->dev,
	};
	int err;

	engine->device_ops = (struct peerdma_device_ops) {
		.reset = reset,
		.irq_enable = irq_enable,
		.irq_disable = irq_disable,
		.irq_unmask = irq_unmask,
		.queue_open = pd_engine_queue_open,
		.queue_start = pd_engine_queue_start,
		.queue_kick = pd_engine_queue_kick,
		.queue_poll = pd_engine_queue_poll,
		.queue_stop = pd_engine_queue_stop,
		.queue_close = pd_engine_queue_close,
		.access_register = engine->desc.ops->access_register ? access_register : NULL,
		.show_engines = show_engines,
	};

	/* An engine that the last driver left running must not get the bus back. */
	pci_clear_master(engine->pdev);
	err = reset(engine);
	if (err)
		return err;

	pci_set_master(engine->pdev);
	err = PTR_ERR_OR_ZERO(peerdma_register_device(&engine->pdev->dev, &desc, engine));
	if (err)
		pci_clear_master(engine->pdev);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_engine_register);

void peerdma_engine_unregister(struct peerdma_engine *engine)
{
	peerdma_watch_end(&engine->watch);
	peerdma_unregister_device(engine->dev);
	pci_clear_master(engine->pdev);
	/* The next driver must not find an engine that was fenced and still has descriptors. */
	reset(engine);
}
EXPORT_SYMBOL_GPL(peerdma_engine_unregister);
