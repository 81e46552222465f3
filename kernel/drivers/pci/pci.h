/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PEERDMA_PCI_H
#define PEERDMA_PCI_H

#include <linux/pci.h>
#include <linux/peerdma.h>

struct upci_vector {
	struct upci *upci;
	unsigned int index;
};

/* A PCI function that is driven from user space. */
struct upci {
	struct pci_dev *pdev;
	struct peerdma_device *dev;
	unsigned int bars;

	/* The core serialises the hooks that use these. */
	struct upci_vector *vectors;
	unsigned int max_vectors;
	unsigned int nr_vectors;
	unsigned int nr_requested;
	bool irq_configured;
	u32 irq_type;
	u32 irq_count;
	void __iomem *io[PCI_STD_NUM_BARS];

	spinlock_t intx_lock;		/* intx_masked, and the bit that it stands for */
	bool intx_masked;

	struct mutex recipe_lock;	/* what follows */
	struct peerdma_user_config recipe;
	bool recipe_sent;
};

/* irq.c */
int upci_irq_init(struct upci *upci);
int upci_irq_configure(struct upci *upci, u32 type, u32 count);
void upci_irq_release(struct upci *upci);
int upci_irq_enable(void *priv, unsigned int index);
void upci_irq_disable(void *priv, unsigned int index);
void upci_irq_unmask(void *priv, unsigned int index);

/* recipe.c */
int upci_recipe_prepare(struct upci *upci, const struct peerdma_user_config *config);
void upci_recipe_set(struct upci *upci, const struct peerdma_user_config *config);
void upci_recipe_release(struct upci *upci);
int upci_reset(void *priv);
int upci_stop(void *priv, struct peerdma_mapping *map);

#endif
