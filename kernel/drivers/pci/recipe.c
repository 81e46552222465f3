// SPDX-License-Identifier: GPL-2.0
/*
 * The stop recipe: a few register writes and a masked poll, with which an opener spares its device
 * a reset. It is never the security boundary. It can do only what the opener's own BAR mapping
 * could, and bus mastering goes off whatever it says.
 */
#include <linux/io.h>

#include "pci.h"

static unsigned int width_of(const struct peerdma_stop_write *step)
{
	return step->width ?: 4;
}

static bool in_msix_table(struct pci_dev *pdev, const struct peerdma_stop_write *step)
{
	u32 table;

	if (!pdev->msix_cap)
		return false;
	if (pci_read_config_dword(pdev, pdev->msix_cap + PCI_MSIX_TABLE, &table))
		return true;
	return (table & PCI_MSIX_TABLE_BIR) == step->bar &&
	       step->offset - (table & PCI_MSIX_TABLE_OFFSET) <
			pci_msix_vec_count(pdev) * PCI_MSIX_ENTRY_SIZE;
}

static int prepare_step(struct upci *upci, const struct peerdma_stop_write *step)
{
	unsigned int width = width_of(step);

	if (step->bar >= PCI_STD_NUM_BARS || !(upci->bars & BIT(step->bar)) || width > 4 ||
	    width == 3 || !IS_ALIGNED(step->offset, width) ||
	    step->offset >= pci_resource_len(upci->pdev, step->bar))
		return -EINVAL;
	if (in_msix_table(upci->pdev, step))
		return -EACCES;

	if (!upci->io[step->bar])
		upci->io[step->bar] = pci_ioremap_bar(upci->pdev, step->bar);
	return upci->io[step->bar] ? 0 : -ENOMEM;
}

/* Check a recipe and map its registers now: the stop hook has no way to fail gracefully. */
int upci_recipe_prepare(struct upci *upci, const struct peerdma_user_config *config)
{
	unsigned int i;
	int err;

	if (!config->stop_poll.mask)
		return config->stop_count ? -EINVAL : 0;

	err = prepare_step(upci, &config->stop_poll);
	for (i = 0; !err && i < config->stop_count; i++)
		err = prepare_step(upci, &config->stop_writes[i]);
	return err;
}

void upci_recipe_set(struct upci *upci, const struct peerdma_user_config *config)
{
	mutex_lock(&upci->recipe_lock);
	upci->recipe = *config;
	upci->recipe_sent = false;
	mutex_unlock(&upci->recipe_lock);
}

void upci_recipe_release(struct upci *upci)
{
	static const struct peerdma_user_config none;
	unsigned int bar;

	upci_recipe_set(upci, &none);
	for (bar = 0; bar < PCI_STD_NUM_BARS; bar++) {
		if (upci->io[bar])
			iounmap(upci->io[bar]);
		upci->io[bar] = NULL;
	}
}

static u32 step_read(struct upci *upci, const struct peerdma_stop_write *step)
{
	void __iomem *reg = upci->io[step->bar] + step->offset;

	if (width_of(step) == 1)
		return readb(reg);
	return width_of(step) == 2 ? readw(reg) : readl(reg);
}

static void step_write(struct upci *upci, const struct peerdma_stop_write *step)
{
	void __iomem *reg = upci->io[step->bar] + step->offset;
	u32 value = step->value;

	if (step->mask)
		value = (step_read(upci, step) & ~step->mask) | (value & step->mask);

	if (width_of(step) == 1)
		writeb(value, reg);
	else if (width_of(step) == 2)
		writew(value, reg);
	else
		writel(value, reg);
}

/* The whole device stops, whichever mapping is going. */
int upci_stop(void *priv, struct peerdma_mapping *map)
{
	struct upci *upci = priv;
	const struct peerdma_stop_write *poll = &upci->recipe.stop_poll;
	int err = -EOPNOTSUPP;
	unsigned int i;

	mutex_lock(&upci->recipe_lock);
	if (poll->mask) {
		u32 value;

		for (i = 0; !upci->recipe_sent && i < upci->recipe.stop_count; i++)
			step_write(upci, &upci->recipe.stop_writes[i]);

		value = step_read(upci, poll);
		if (value == U32_MAX)
			err = -EIO;
		else
			err = (value & poll->mask) == poll->value ? 0 : -EBUSY;
		upci->recipe_sent = err == -EBUSY;
	}
	mutex_unlock(&upci->recipe_lock);
	return err;
}

int upci_reset(void *priv)
{
	struct upci *upci = priv;

	mutex_lock(&upci->recipe_lock);
	upci->recipe_sent = false;
	mutex_unlock(&upci->recipe_lock);
	return 0;
}
