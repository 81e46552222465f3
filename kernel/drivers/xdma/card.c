// SPDX-License-Identifier: GPL-2.0
/* Xilinx XDMA cards: discovery, reset and registration. */
#include <linux/bitfield.h>
#include <linux/dma-mapping.h>
#include <linux/module.h>

#include "xdma.h"

/* Returns NULL if the card has no such channel. */
struct xdma_channel *xdma_channel_of(struct xdma_card *card, struct peerdma_queue *queue)
{
	const struct peerdma_queue_params *params = peerdma_queue_params(queue);
	bool h2c = params->flags & PEERDMA_STREAM_PLAYBACK;
	unsigned int i;

	for (i = 0; i < card->nr_channels; i++)
		if (card->channels[i]->h2c == h2c && card->channels[i]->index == params->channel)
			return card->channels[i];
	return NULL;
}

/* False for a card that reads all ones, or whose configuration space has been blanked. */
bool xdma_card_answers(struct xdma_card *card)
{
	return peerdma_pci_is_master(card->pdev) &&
	       XDMA_ID_MATCHES(readl(xdma_reg(card, XDMA_IRQ, 0)), XDMA_IRQ);
}

static int xdma_reset(void *priv)
{
	struct xdma_card *card = priv;
	unsigned int i;
	int err = 0;

	if (!XDMA_ID_MATCHES(readl(xdma_reg(card, XDMA_IRQ, 0)), XDMA_IRQ))
		return -EIO;

	for (i = 0; !err && i < card->nr_channels; i++) {
		spin_lock_irq(&card->channels[i]->lock);
		err = xdma_engine_reset(card->channels[i]);
		spin_unlock_irq(&card->channels[i]->lock);
	}
	if (err)
		return err;

	writel(0, xdma_reg(card, XDMA_CONFIG, XDMA_FLUSH_TIMEOUT));
	xdma_irq_route(card);
	return 0;
}

#define XDMA_COMMON_OPS				\
	.reset = xdma_reset,			\
	.irq_enable = xdma_irq_enable,		\
	.irq_disable = xdma_irq_disable,	\
	.irq_unmask = xdma_irq_unmask,		\
	.show_engines = xdma_show_engines

static const struct peerdma_device_ops xdma_stream_ops = {
	XDMA_COMMON_OPS,
	.queue_open = xdma_stream_open,
	.queue_start = xdma_stream_start,
	.queue_kick = xdma_stream_kick,
	.queue_poll = xdma_stream_poll,
	.queue_stop = xdma_stream_stop,
	.queue_close = xdma_stream_close,
};

static const struct peerdma_device_ops xdma_transfer_ops = {
	XDMA_COMMON_OPS,
	.queue_open = xdma_transfer_open,
	.queue_start = xdma_transfer_start,
	.queue_kick = xdma_transfer_kick,
	.queue_stop = xdma_transfer_stop,
	.queue_close = xdma_transfer_close,
};

static int add_channel(struct xdma_card *card, bool h2c, unsigned int index, unsigned int *dma_bits)
{
	enum xdma_block block = h2c ? XDMA_H2C : XDMA_C2H;
	void __iomem *regs = card->regs + XDMA_OFFSET(block, index);
	struct xdma_channel *ch;
	u32 id = readl(regs), alignments;

	if (!XDMA_ID_MATCHES(id, block) || FIELD_GET(XDMA_ID_CHANNEL, id) != index)
		return 0;

	ch = devm_kzalloc(&card->pdev->dev, sizeof(*ch), GFP_KERNEL);
	if (!ch)
		return -ENOMEM;

	alignments = readl(regs + XDMA_ALIGNMENTS);
	ch->card = card;
	ch->regs = regs;
	ch->fetcher = card->regs + XDMA_OFFSET(h2c ? XDMA_H2C_FETCH : XDMA_C2H_FETCH, index);
	ch->h2c = h2c;
	ch->index = index;
	ch->address_align = roundup_pow_of_two(FIELD_GET(XDMA_ADDRESS_ALIGN, alignments) ?: 1);
	ch->length_align = roundup_pow_of_two(FIELD_GET(XDMA_LENGTH_ALIGN, alignments) ?: 1);
	spin_lock_init(&ch->lock);

	*dma_bits = min_not_zero(*dma_bits, (unsigned int)FIELD_GET(XDMA_ADDRESS_BITS, alignments));
	card->streaming = id & XDMA_ID_STREAM;
	card->channels[card->nr_channels++] = ch;
	return 0;
}

static int find_channels(struct xdma_card *card, struct peerdma_device_desc *desc)
{
	struct device *dev = &card->pdev->dev;
	unsigned int i, dma_bits = 64;
	int err = 0;

	for (i = 0; !err && i < 2 * XDMA_MAX_CHANNELS; i++)
		err = add_channel(card, i < XDMA_MAX_CHANNELS, i % XDMA_MAX_CHANNELS, &dma_bits);
	if (err || !card->nr_channels)
		return err ?: -ENODEV;

	card->beat = 8 << min(readl(xdma_reg(card, XDMA_CONFIG, XDMA_DATA_WIDTH)), 3U);
	err = dma_set_mask_and_coherent(dev, DMA_BIT_MASK(dma_bits));
	dma_set_max_seg_size(dev, UINT_MAX);
	dma_set_seg_boundary(dev, ULONG_MAX);

	for (i = 0; !err && i < card->nr_channels; i++) {
		struct xdma_channel *ch = card->channels[i];

		err = xdma_engine_init(ch);
		desc->alignment = max(desc->alignment, ch->address_align);
		desc->playback_channels += ch->h2c;
		desc->capture_channels += !ch->h2c;
	}
	if (!err && card->streaming &&
	    !dmam_alloc_coherent(dev, XDMA_SCRATCH_SIZE, &card->scratch, GFP_KERNEL))
		err = -ENOMEM;
	return err;
}

static void silence(struct xdma_card *card)
{
	writel(0, xdma_reg(card, XDMA_IRQ, XDMA_CHANNEL_MASK));
	writel(0, xdma_reg(card, XDMA_IRQ, XDMA_USER_MASK));
	pci_clear_master(card->pdev);
}

static int xdma_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct peerdma_device_desc desc = { .name = "xdma", .node = true, .irqs = XDMA_USER_IRQS };
	struct xdma_card *card;
	int err;

	card = devm_kzalloc(&pdev->dev, sizeof(*card), GFP_KERNEL);
	if (!card)
		return -ENOMEM;
	card->pdev = pdev;
	spin_lock_init(&card->lock);
	peerdma_watch_init(&card->watch, &xdma_watch_ops, card, &card->dev);
	pci_set_drvdata(pdev, card);

	err = pcim_enable_device(pdev) ?: xdma_find_bars(card, &desc);
	if (err)
		return err;

	silence(card);
	err = find_channels(card, &desc) ?: xdma_irq_request(card);
	if (err)
		return err;

	/* An engine that the last driver left running must not get the bus back. */
	if (xdma_reset(card) && (pci_reset_function_locked(pdev) || xdma_reset(card))) {
		silence(card);
		return dev_err_probe(&pdev->dev, -EIO, "an engine does not stop; reload the FPGA\n");
	}
	pci_set_master(pdev);

	desc.ops = card->streaming ? &xdma_stream_ops : &xdma_transfer_ops;
	desc.memory_mapped = !card->streaming;
	desc.fifos = !card->streaming;
	desc.version = FIELD_GET(XDMA_ID_VERSION, readl(xdma_reg(card, XDMA_IRQ, 0)));
	desc.store_at = &card->dev;
	card->dev = peerdma_register_device(&pdev->dev, &desc, card);
	if (IS_ERR(card->dev))
		silence(card);
	return PTR_ERR_OR_ZERO(card->dev);
}

static void xdma_remove(struct pci_dev *pdev)
{
	struct xdma_card *card = pci_get_drvdata(pdev);

	peerdma_watch_end(&card->watch);
	peerdma_unregister_device(card->dev);

	/* An engine may still hold a descriptor of our own, which the next driver must not find. */
	pci_clear_master(pdev);
	if (xdma_reset(card) == -EBUSY)
		pci_reset_function_locked(pdev);
	silence(card);
}

/* The core refuses to suspend a card that is in use, so there is only the routing to restore. */
static int __maybe_unused xdma_resume(struct device *dev)
{
	xdma_irq_route(dev_get_drvdata(dev));
	return 0;
}

static SIMPLE_DEV_PM_OPS(xdma_pm_ops, NULL, xdma_resume);

#define VENDOR_AMAZON 0x1d0f
#define XDMA_ID(id) { PCI_DEVICE(PCI_VENDOR_ID_XILINX, id) }

/*
 * The core's default IDs (family, then link generation and width), and the others that Xilinx's own
 * driver has. Any other goes through peerdma bind.
 */
static const struct pci_device_id xdma_ids[] = {
	XDMA_ID(0x7011), XDMA_ID(0x7012), XDMA_ID(0x7014), XDMA_ID(0x7018),
	XDMA_ID(0x7021), XDMA_ID(0x7022), XDMA_ID(0x7024), XDMA_ID(0x7028),
	XDMA_ID(0x7031), XDMA_ID(0x7032), XDMA_ID(0x7034), XDMA_ID(0x7038),
	XDMA_ID(0x8011), XDMA_ID(0x8012), XDMA_ID(0x8014), XDMA_ID(0x8018),
	XDMA_ID(0x8021), XDMA_ID(0x8022), XDMA_ID(0x8024), XDMA_ID(0x8028),
	XDMA_ID(0x8031), XDMA_ID(0x8032), XDMA_ID(0x8034), XDMA_ID(0x8038),
	XDMA_ID(0x9011), XDMA_ID(0x9012), XDMA_ID(0x9014), XDMA_ID(0x9018),
	XDMA_ID(0x9021), XDMA_ID(0x9022), XDMA_ID(0x9024), XDMA_ID(0x9028),
	XDMA_ID(0x9031), XDMA_ID(0x9032), XDMA_ID(0x9034), XDMA_ID(0x9038),
	XDMA_ID(0x9041), XDMA_ID(0x9042), XDMA_ID(0x9044), XDMA_ID(0x9048),
	XDMA_ID(0x901f), XDMA_ID(0x902f), XDMA_ID(0x903f),
	XDMA_ID(0x2808), XDMA_ID(0x4808), XDMA_ID(0x4828), XDMA_ID(0x4908),
	XDMA_ID(0x4a28), XDMA_ID(0x4b28), XDMA_ID(0x6828), XDMA_ID(0x6830),
	XDMA_ID(0x6928), XDMA_ID(0x6930), XDMA_ID(0x6a28), XDMA_ID(0x6a30),
	XDMA_ID(0x6d30),
	{ PCI_DEVICE(VENDOR_AMAZON, 0xf000) }, { PCI_DEVICE(VENDOR_AMAZON, 0xf001) },
	{}
};
MODULE_DEVICE_TABLE(pci, xdma_ids);

static struct pci_driver xdma_driver = {
	.name = "peerdma-xdma",
	.id_table = xdma_ids,
	.probe = xdma_probe,
	.remove = xdma_remove,
	.err_handler = &peerdma_pci_error_handlers,
	.driver.pm = &xdma_pm_ops,
};
module_pci_driver(xdma_driver);

MODULE_DESCRIPTION("peerdma driver for Xilinx XDMA cards");
MODULE_LICENSE("GPL");
