// SPDX-License-Identifier: GPL-2.0
/*
 * Finding the BAR of the DMA registers.
 *
 * A user BAR may come before it and a bypass BAR after it. Both lead to the bus of the card's logic,
 * where a read can hang the host, and so may any BAR of another design with the same PCI IDs. So
 * the choice is made from configuration space.
 */
#include <linux/module.h>

#include "xdma.h"

static int dma_bar = -1;
module_param(dma_bar, int, 0644);
MODULE_PARM_DESC(dma_bar, "The BAR of the DMA registers, for a card whose layout does not tell");

/* The core keeps its MSI-X table among its registers. Returns that BAR as a mask, or 0. */
static unsigned long msix_bar(struct pci_dev *pdev)
{
	u32 table;

	if (!pdev->msix_cap || pci_read_config_dword(pdev, pdev->msix_cap + PCI_MSIX_TABLE, &table))
		return 0;
	return (table & PCI_MSIX_TABLE_OFFSET) == XDMA_MSIX_TABLE ? BIT(table & PCI_MSIX_TABLE_BIR) : 0;
}

/* Returns the BARs to try, as a mask. */
static unsigned long candidates(struct pci_dev *pdev, unsigned long bars)
{
	unsigned long roomy = 0, exact = 0;
	int bar, chosen = READ_ONCE(dma_bar);

	for_each_set_bit(bar, &bars, PCI_STD_NUM_BARS) {
		roomy |= pci_resource_len(pdev, bar) >= XDMA_BAR_SIZE ? BIT(bar) : 0;
		exact |= pci_resource_len(pdev, bar) == XDMA_BAR_SIZE ? BIT(bar) : 0;
	}
	if (roomy & msix_bar(pdev))
		return msix_bar(pdev);
	/* Of three, it is the middle one. */
	if (hweight_long(bars) == 3)
		exact &= ~(BIT(__ffs(bars)) | BIT(__fls(bars)));
	if (hweight_long(exact) == 1)
		return exact;
	if (chosen >= 0 && chosen < PCI_STD_NUM_BARS)
		return roomy & BIT(chosen);
	return hweight_long(bars) == 2 ? exact : 0;
}

static int try_bar(struct xdma_card *card, int bar)
{
	int err = pcim_iomap_regions(card->pdev, BIT(bar), KBUILD_MODNAME);
	u32 id;

	if (err)
		return err;
	card->regs = pcim_iomap_table(card->pdev)[bar];

	id = readl(xdma_reg(card, XDMA_IRQ, 0));
	if (id == U32_MAX)
		return -EIO;
	return XDMA_ID_MATCHES(id, XDMA_IRQ) &&
	       XDMA_ID_MATCHES(readl(xdma_reg(card, XDMA_CONFIG, 0)), XDMA_CONFIG) ? 0 : -ENODEV;
}

int xdma_find_bars(struct xdma_card *card, struct peerdma_device_desc *desc)
{
	unsigned long bars = pci_select_bars(card->pdev, IORESOURCE_MEM) & GENMASK(5, 0);
	unsigned long left = candidates(card->pdev, bars);
	struct device *dev = &card->pdev->dev;
	int err = -ENODEV;

	if (!left)
		return dev_err_probe(dev, err,
				     "no BAR looks like the DMA registers, so none was read; if this is an XDMA card, name its BAR in the parameter dma_bar, and otherwise see peerdma bind\n");

	/* Of two BARs of 64 KiB, the second is the likelier: a bypass BAR is rare, and rarely so small. */
	while (left && err == -ENODEV) {
		int bar = __fls(left);

		left &= ~BIT(bar);
		err = try_bar(card, bar);
		desc->bars = bar > __ffs(bars) ? BIT(__ffs(bars)) : 0;
	}
	if (err == -EIO)
		return dev_err_probe(dev, err,
				     "the card reads all ones; if its bitstream was loaded late, run peerdma rescan\n");
	return err ? dev_err_probe(dev, err, "found no XDMA registers\n") : 0;
}
