// SPDX-License-Identifier: GPL-2.0
/*
 * Whether a map fits a card, found out with bus mastering off. Nothing is written to the card until
 * all that can be read looks right.
 */
#include <linux/ctype.h>
#include <linux/delay.h>
#include <linux/sizes.h>

#include "litepcie.h"

#define MAX_DEPTH SZ_4K

static bool is_in_bar(struct litepcie_card *card, u32 offset, u32 size)
{
	return IS_ALIGNED(offset, sizeof(u32)) && (u64)offset + size <= pci_resource_len(card->pdev, 0);
}

/* For registers that only the driver may use. */
static int check_place(struct litepcie_card *card, u32 offset, u32 size)
{
	const struct litepcie_map *map = &card->map;
	unsigned int i;

	if (!is_in_bar(card, offset, size))
		return litepcie_misfit(card, "%#x is no register in its BAR 0 of %llu bytes", offset,
				       (u64)pci_resource_len(card->pdev, 0));
	for (i = 0; i < map->nr_ranges; i++)
		if (offset < map->ranges[i].end && map->ranges[i].start < offset + size)
			return litepcie_misfit(card, "the map has two blocks at %#x", offset);
	return 0;
}

static int check_places(struct litepcie_card *card)
{
	const struct litepcie_map *map = &card->map;
	int err = check_place(card, map->irq_enable, sizeof(u32));
	unsigned int i, k;

	if (!err && map->irq == LITEPCIE_MSI)
		err = check_place(card, map->irq_clear, sizeof(u32)) ?:
		      check_place(card, map->irq_pending, sizeof(u32));
	if (!err && map->irq == LITEPCIE_MSIX)
		err = check_place(card, map->msix_table, LITEPCIE_LINES * PCI_MSIX_ENTRY_SIZE);
	for (i = 0; !err && i < map->nr_switches; i++)
		err = check_place(card, map->switches[i], sizeof(u32));

	for (i = 0; !err && i < map->nr_channels; i++) {
		for (k = 0; k < i; k++)
			if (map->channels[k].base == map->channels[i].base ||
			    map->lines[k] == map->lines[i])
				return litepcie_misfit(card,
						       "the map gives two channels one address or interrupt");
		if (!is_in_bar(card, map->channels[i].sync_bypass, sizeof(u32)) ||
		    !is_in_bar(card, map->channels[i].sync_mode, sizeof(u32)))
			return litepcie_misfit(card, "a synchronizer is not in its BAR 0");
		err = check_place(card, map->channels[i].base, LITEPCIE_WRITER_SIZE);
	}
	return err;
}

/* LiteX puts the name into the map in lower case, and a spreadsheet may change its punctuation. */
static int check_identifier(struct litepcie_card *card)
{
	char name[LITEPCIE_IDENTIFIER_MAX + 1] = "";
	const char *wanted = card->map.identifier;
	bool same = true;
	unsigned int i;

	if (!*wanted)
		return 0;
	if (!is_in_bar(card, card->map.identifier_at, LITEPCIE_IDENTIFIER_MAX * sizeof(u32)))
		return litepcie_misfit(card, "the identifier is not in its BAR 0");

	for (i = 0; i < LITEPCIE_IDENTIFIER_MAX; i++) {
		u32 letter = readl(card->regs + card->map.identifier_at + i * sizeof(u32));

		if (!letter || letter > U8_MAX)
			break;
		name[i] = isascii(letter) && isprint(letter) ? letter : '?';
		if (same && isalnum(name[i]))
			same = *wanted++ == tolower(name[i]);
	}
	if (same && !*wanted)
		return 0;
	if (!*name)
		return litepcie_misfit(card, "it has no identifier at %#x", card->map.identifier_at);
	return litepcie_misfit(card, "it runs another build, \"%s\"", name);
}

static int read_writer(struct litepcie_card *card, unsigned int channel)
{
	void __iomem *regs = card->writers[channel].regs;
	u32 base = card->map.channels[channel].base;
	u32 enable = readl(regs + LITEPCIE_ENABLE);

	if (enable > (LITEPCIE_RUN | LITEPCIE_IDLE) || readl(regs + LITEPCIE_LOOP) > 1 ||
	    readl(regs + LITEPCIE_CLEAR) > 1 || readl(regs + LITEPCIE_LENGTH) & ~LITEPCIE_LENGTH_BITS)
		return litepcie_misfit(card, "it has no DMA channel at %#x", base);
	if (!enable)
		return litepcie_refuse(card,
				       "it has no DMA channel at %#x, or one that cannot say that it has stopped; give the map of its build, which needs LitePCIe 2023.04 or later",
				       base);
	return 0;
}

static int read_msix(struct litepcie_card *card)
{
	struct pci_dev *pdev = card->pdev;
	u32 table = 0;

	if (card->map.irq != LITEPCIE_MSIX)
		return pdev->msi_cap || !pdev->msix_cap ? 0 :
		       litepcie_misfit(card, "it has MSI-X, and the map has MSI");
	if (!pdev->msix_cap)
		return litepcie_misfit(card, "it has no MSI-X, and the map has");
	pci_read_config_dword(pdev, pdev->msix_cap + PCI_MSIX_TABLE, &table);
	if (table != card->map.msix_table)
		return litepcie_refuse(card,
				       "its PHY announces the MSI-X table at %#x, and the map has it at %#x; the two must agree in the build",
				       table, card->map.msix_table);
	return 0;
}

/* Whether a register keeps exactly the bits of @kept out of those of @written. */
static bool keeps(void __iomem *reg, u32 written, u32 kept)
{
	u32 before = readl(reg), after;

	writel(written, reg);
	after = readl(reg);
	writel(before, reg);
	return after == kept;
}

/* A disabled writer keeps its table, so the pushes that it counts are the table's depth. */
static int try_writer(struct litepcie_card *card, unsigned int channel)
{
	void __iomem *regs = card->writers[channel].regs;
	unsigned int depth = 0;

	writel(0, regs + LITEPCIE_ENABLE);
	usleep_range(1000, 2000);
	if (readl(regs + LITEPCIE_ENABLE) != LITEPCIE_IDLE)
		return litepcie_refuse(card, "its channel at %#x does not stop; load its bitstream again",
				       card->map.channels[channel].base);

	if (keeps(regs + LITEPCIE_LENGTH, U32_MAX, LITEPCIE_LENGTH_BITS)) {
		litepcie_clear(card, channel);
		writel(LITEPCIE_WORD, regs + LITEPCIE_LENGTH);
		writel(0, regs + LITEPCIE_ADDRESS_LOW);
		do
			writel(0, regs + LITEPCIE_ADDRESS_HIGH);
		while (readl(regs + LITEPCIE_LEVEL) == depth + 1 && ++depth < MAX_DEPTH);
		litepcie_clear(card, channel);
	}
	if (depth < 2 || readl(regs + LITEPCIE_LEVEL))
		return litepcie_misfit(card, "it has no table of descriptors at %#x",
				       card->map.channels[channel].base);
	card->depth = min_not_zero(card->depth, depth);
	return 0;
}

static int try_interrupts(struct litepcie_card *card)
{
	const struct litepcie_map *map = &card->map;
	unsigned int i;
	u32 lines = 0;

	for (i = 0; i < map->nr_channels; i++)
		lines |= BIT(map->lines[i]);
	if (!keeps(card->regs + map->irq_enable, lines, lines) ||
	    (map->irq == LITEPCIE_MSI && !keeps(card->regs + map->irq_clear, lines, lines)))
		return litepcie_misfit(card, "it has no such interrupt block at %#x", map->irq_enable);
	writel(0, card->regs + map->irq_enable);
	return 0;
}

int litepcie_check_fit(struct litepcie_card *card)
{
	int err = check_places(card);
	unsigned int i;

	if (err)
		return err;
	for (i = 0; i < card->map.nr_channels; i++)
		card->writers[i].regs = card->regs + card->map.channels[i].base;
	if (readl(card->writers[0].regs + LITEPCIE_ENABLE) == U32_MAX)
		return litepcie_refuse(card,
				       "it reads all ones at %#x; if its bitstream was loaded late, run peerdma rescan",
				       card->map.channels[0].base);

	err = check_identifier(card) ?: read_msix(card);
	for (i = 0; !err && i < card->map.nr_channels; i++)
		err = read_writer(card, i);
	for (i = 0; !err && i < card->map.nr_channels; i++)
		err = try_writer(card, i);
	return err ?: try_interrupts(card);
}
