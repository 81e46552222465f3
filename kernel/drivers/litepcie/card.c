// SPDX-License-Identifier: GPL-2.0
/*
 * LitePCIe cards. Their default PCI IDs are XDMA's too, so the driver lists none.
 *
 * There is no playback. The reader's count, interrupt and idle bit mean that it has asked for a
 * slot's data, not that the data has come, so nothing tells when the slot may be reused or freed.
 */
#include <linux/dma-mapping.h>
#include <linux/module.h>

#include "litepcie.h"

/* The maker's driver may have left a reader running, or the loopback in the source's place. */
static void litepcie_reset(void *priv)
{
	struct litepcie_card *card = priv;
	unsigned int i;

	for (i = 0; i < card->map.nr_switches; i++)
		writel(0, card->regs + card->map.switches[i]);
	litepcie_restore_msix(card);
}

/* The CSR bus may repeat itself throughout the BAR, so only what the map names is allowed. */
static int litepcie_access_register(void *priv, unsigned int bar, u64 offset, u32 *value, bool write)
{
	struct litepcie_card *card = priv;
	const struct litepcie_map *map = &card->map;
	unsigned int i;

	if (bar || offset >= pci_resource_len(card->pdev, 0))
		return -EINVAL;
	for (i = 0; i < map->nr_ranges; i++) {
		if (offset < map->ranges[i].start || offset >= map->ranges[i].end)
			continue;
		if (write)
			writel(*value, card->regs + offset);
		else
			*value = readl(card->regs + offset);
		return 0;
	}
	return -EACCES;
}

static const struct peerdma_engine_ops litepcie_ops = {
	.push = litepcie_push,
	.start = litepcie_start,
	.count = litepcie_count,
	.stop = litepcie_stop,
	.clear = litepcie_clear,
	.set_interrupts = litepcie_set_interrupts,
	.reset = litepcie_reset,
	.answers = litepcie_answers,
	.access_register = litepcie_access_register,
};

static int open_bar(struct litepcie_card *card)
{
	struct pci_dev *pdev = card->pdev;
	int err;

	if (!(pci_resource_flags(pdev, 0) & IORESOURCE_MEM))
		return litepcie_refuse(card, "it has no memory BAR 0; check its address with lspci -D");
	err = pcim_enable_device(pdev) ?: pcim_iomap_regions(pdev, BIT(0), KBUILD_MODNAME);
	if (err)
		return err;
	card->regs = pcim_iomap_table(pdev)[0];
	pci_clear_master(pdev);
	return 0;
}

/* A mode that was left from before would keep each capture waiting for its signal. */
static void clear_synchronizers(struct litepcie_card *card)
{
	unsigned int i;

	for (i = 0; i < card->map.nr_channels; i++)
		if (card->map.channels[i].sync_mode)
			writel(0, card->regs + card->map.channels[i].sync_mode);
}

static int probe_with_map(struct litepcie_card *card)
{
	u64 mask = DMA_BIT_MASK(card->map.address_bits);
	struct peerdma_engine_desc desc = {
		.ops = &litepcie_ops,
		.name = "litepcie",
		.channels = card->map.nr_channels,
		.lines = card->map.lines,
		.alignment = LITEPCIE_WORD,
	};
	int err;

	err = open_bar(card) ?: litepcie_check_fit(card) ?:
	      dma_set_mask_and_coherent(&card->pdev->dev, mask) ?:
	      litepcie_irq_alloc(card, &desc.user_lines);
	if (err)
		return err;

	clear_synchronizers(card);
	desc.depth = card->depth;
	card->engine = peerdma_engine_alloc(card->pdev, &desc, card);
	if (IS_ERR(card->engine))
		return PTR_ERR(card->engine);
	return litepcie_irq_request(card) ?: peerdma_engine_register(card->engine);
}

static int litepcie_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct litepcie_card *card = devm_kzalloc(&pdev->dev, sizeof(*card), GFP_KERNEL);

	if (!card)
		return -ENOMEM;
	card->pdev = pdev;
	spin_lock_init(&card->lock);
	pci_set_drvdata(pdev, card);
	return litepcie_with_map(card, probe_with_map);
}

static void litepcie_remove(struct pci_dev *pdev)
{
	struct litepcie_card *card = pci_get_drvdata(pdev);

	peerdma_engine_unregister(card->engine);
}

static struct pci_driver litepcie_driver = {
	.name = "peerdma-litepcie",
	.probe = litepcie_probe,
	.remove = litepcie_remove,
	.err_handler = &peerdma_pci_error_handlers,
	.groups = litepcie_driver_groups,
};

static int __init litepcie_init(void)
{
	return pci_register_driver(&litepcie_driver);
}
module_init(litepcie_init);

static void __exit litepcie_exit(void)
{
	pci_unregister_driver(&litepcie_driver);
	litepcie_forget_maps();
}
module_exit(litepcie_exit);

MODULE_DESCRIPTION("peerdma driver for LitePCIe cards");
MODULE_LICENSE("GPL");
