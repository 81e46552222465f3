// SPDX-License-Identifier: GPL-2.0
/* The three kinds of interrupt block that a build can have. */
#include <linux/interrupt.h>
#include <linux/msi.h>

#include "litepcie.h"

void litepcie_set_interrupts(void *priv, u32 lines)
{
	struct litepcie_card *card = priv;

	writel(card->nr_vectors ? lines : 0, card->regs + card->map.irq_enable);
}

/* Each event sends a message, so there is no need to loop. A level is pending again at once. */
static irqreturn_t shared_interrupt(int irq, void *data)
{
	struct litepcie_card *card = ((struct litepcie_vector *)data)->card;
	u32 lines = readl(card->regs + card->map.irq_pending), held = 0;

	if (!lines || lines == U32_MAX)
		return IRQ_HANDLED;

	writel(lines, card->regs + card->map.irq_clear);
	if (lines & card->map.user_lines)
		held = readl(card->regs + card->map.irq_pending);
	peerdma_engine_interrupt(card->engine, lines, held);
	return IRQ_HANDLED;
}

static irqreturn_t own_interrupt(int irq, void *data)
{
	struct litepcie_vector *vector = data;

	peerdma_engine_interrupt(vector->card->engine, vector->lines, 0);
	return IRQ_HANDLED;
}

/*
 * The gateware stores an entry of its MSI-X table when the control word is written, with the other
 * words that were last written to any entry. After a reset, Linux 5.10 writes all messages and then
 * all control words, which gives every entry the last message.
 */
void litepcie_restore_msix(struct litepcie_card *card)
{
	void __iomem *entry = card->regs + card->map.msix_table;
	struct msi_msg msg;
	unsigned int i;

	if (card->map.irq != LITEPCIE_MSIX)
		return;
	for (i = 0; i < card->nr_vectors; i++, entry += PCI_MSIX_ENTRY_SIZE) {
		u32 control = readl(entry + PCI_MSIX_ENTRY_VECTOR_CTRL);

		get_cached_msi_msg(pci_irq_vector(card->pdev, i), &msg);
		writel(msg.address_lo, entry + PCI_MSIX_ENTRY_LOWER_ADDR);
		writel(msg.address_hi, entry + PCI_MSIX_ENTRY_UPPER_ADDR);
		writel(msg.data, entry + PCI_MSIX_ENTRY_DATA);
		writel(control, entry + PCI_MSIX_ENTRY_VECTOR_CTRL);
	}
}

/* The gateware ignores the upper half of an MSI-X address, and would write somewhere else. */
static bool has_wide_address(struct litepcie_card *card)
{
	void __iomem *entry = card->regs + card->map.msix_table;
	unsigned int i;

	for (i = 0; i < card->nr_vectors; i++, entry += PCI_MSIX_ENTRY_SIZE)
		if (readl(entry + PCI_MSIX_ENTRY_UPPER_ADDR))
			return true;
	return false;
}

/*
 * With fewer vectors than lines, MSI folds the lines onto them, and MSI-X sends none for the rest.
 * Nothing then tells which line has fired, so *@user_lines keeps only those with a vector to
 * themselves. A channel with no interrupt is polled.
 */
int litepcie_irq_alloc(struct litepcie_card *card, u32 *user_lines)
{
	enum litepcie_irq kind = card->map.irq;
	int count, line;

	count = pci_alloc_irq_vectors(card->pdev, 1, kind == LITEPCIE_MSI ? 1 : LITEPCIE_LINES,
				      kind == LITEPCIE_MSIX ? PCI_IRQ_MSIX : PCI_IRQ_MSI);
	if (count == -ENOMEM)
		return count;
	card->nr_vectors = max(count, 0);
	*user_lines = card->nr_vectors ? card->map.user_lines : 0;

	for (line = 0; count > 0 && kind != LITEPCIE_MSI && line < LITEPCIE_LINES; line++) {
		if (line >= count)
			*user_lines &= ~BIT(line);
		if (line >= count && kind == LITEPCIE_MSIX)
			continue;
		if (line >= count && !(card->map.user_lines & BIT(line)))
			*user_lines &= ~BIT(line % count);
		card->vectors[line % count].lines |= BIT(line);
	}
	return 0;
}

int litepcie_irq_request(struct litepcie_card *card)
{
	irq_handler_t handler = card->map.irq == LITEPCIE_MSI ? shared_interrupt : own_interrupt;
	unsigned int i;
	int err = 0;

	for (i = 0; !err && i < card->nr_vectors; i++) {
		card->vectors[i].card = card;
		err = devm_request_irq(&card->pdev->dev, pci_irq_vector(card->pdev, i), handler, 0,
				       KBUILD_MODNAME, &card->vectors[i]);
	}
	if (!err && card->map.irq == LITEPCIE_MSIX && has_wide_address(card))
		return litepcie_refuse(card,
				       "this host takes MSI-X above 4 GiB, which LitePCIe cannot send; build it with msi_type=\"msi\"");
	return err;
}
