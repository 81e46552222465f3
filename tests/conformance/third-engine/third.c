// SPDX-License-Identifier: GPL-2.0
/* The lab's grabber as a third engine, whose driver has nothing but its registers. */
#include <linux/interrupt.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/peerdma-engine.h>

#include "grabber.h"

#define DEPTH 64

struct third {
	void __iomem *regs;
	struct peerdma_engine *engine;
	u32 pushed;
};

/* The card takes one address for each frame, so the memory must be contiguous. */
static int third_push(void *priv, unsigned int channel, u64 address, u32 length, bool ends_frame)
{
	struct third *card = priv;
	unsigned int entry = card->pushed++ % DEPTH;

	if (!ends_frame)
		return -EFBIG;
	writel(length, card->regs + GRABBER_FRAME_SIZE);
	writel(lower_32_bits(address), card->regs + GRABBER_TABLE_LOW(entry));
	writel(upper_32_bits(address), card->regs + GRABBER_TABLE_HIGH(entry));
	writel(entry, card->regs + GRABBER_ARM);
	return length;
}

static int third_start(void *priv, unsigned int channel, const struct peerdma_span *memory)
{
	struct third *card = priv;

	writel(DEPTH, card->regs + GRABBER_BUFFER_COUNT);
	writel(GRABBER_CONTROL_RUN | GRABBER_CONTROL_IRQ | GRABBER_CONTROL_HANDSHAKE,
	       card->regs + GRABBER_CONTROL);
	return 0;
}

static u32 third_count(void *priv, unsigned int channel)
{
	return readl(((struct third *)priv)->regs + GRABBER_FRAME_COUNT);
}

static int third_stop(void *priv, unsigned int channel)
{
	struct third *card = priv;

	writel(0, card->regs + GRABBER_CONTROL);
	return readl(card->regs + GRABBER_STATUS) & GRABBER_STATUS_BUSY ? PEERDMA_STOP_DRAINING : 0;
}

/* The stop has disarmed the table, and the start zeroes the count. */
static void third_clear(void *priv, unsigned int channel)
{
	((struct third *)priv)->pushed = 0;
}

/* Its one line goes on and off with the engine. */
static void third_set_interrupts(void *priv, u32 lines)
{
}

static irqreturn_t third_interrupt(int irq, void *priv)
{
	struct third *card = priv;

	if (!(readl(card->regs + GRABBER_STATUS) & GRABBER_STATUS_IRQ))
		return IRQ_NONE;
	writel(1, card->regs + GRABBER_IRQ_ACK);
	peerdma_engine_interrupt(card->engine, BIT(0), 0);
	return IRQ_HANDLED;
}

static const struct peerdma_engine_ops third_ops = {
	.push = third_push,
	.start = third_start,
	.count = third_count,
	.stop = third_stop,
	.clear = third_clear,
	.set_interrupts = third_set_interrupts,
};

static int third_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	const struct peerdma_engine_desc desc = {
		.ops = &third_ops, .name = "third", .channels = 1, .lines = (u8[]) { 0 }, .depth = DEPTH,
	};
	struct third *card = devm_kzalloc(&pdev->dev, sizeof(*card), GFP_KERNEL);
	int err;

	if (!card)
		return -ENOMEM;
	err = pcim_enable_device(pdev) ?: pcim_iomap_regions(pdev, BIT(0), KBUILD_MODNAME) ?:
	      dma_set_mask_and_coherent(&pdev->dev, DMA_BIT_MASK(64));
	if (err)
		return err;
	card->regs = pcim_iomap_table(pdev)[0];
	pci_set_drvdata(pdev, card);

	card->engine = peerdma_engine_alloc(pdev, &desc, card);
	return PTR_ERR_OR_ZERO(card->engine) ?:
	       devm_request_irq(&pdev->dev, pdev->irq, third_interrupt, IRQF_SHARED, "third", card) ?:
	       peerdma_engine_register(card->engine);
}

static void third_remove(struct pci_dev *pdev)
{
	peerdma_engine_unregister(((struct third *)pci_get_drvdata(pdev))->engine);
}

static struct pci_driver third_driver = {
	.name = "third",
	.probe = third_probe,
	.remove = third_remove,
	.err_handler = &peerdma_pci_error_handlers,
};
module_pci_driver(third_driver);

MODULE_DESCRIPTION("A driver that is only its card's registers");
MODULE_LICENSE("GPL");
