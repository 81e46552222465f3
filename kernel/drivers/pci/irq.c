// SPDX-License-Identifier: GPL-2.0
/* INTx, MSI and MSI-X, passed on to the opener. */
#include <linux/interrupt.h>

#include "pci.h"

#define DEFAULT_VECTORS 32U
#define IRQ_INTX (PCI_IRQ_ALL_TYPES & ~(PCI_IRQ_MSI | PCI_IRQ_MSIX))

int upci_irq_init(struct upci *upci)
{
	struct pci_dev *pdev = upci->pdev;
	unsigned int i;

	upci->max_vectors = clamp_t(int, max(pci_msix_vec_count(pdev), pci_msi_vec_count(pdev)),
				    !!pdev->pin, PEERDMA_MAX_IRQS);
	upci->vectors = devm_kcalloc(&pdev->dev, upci->max_vectors, sizeof(*upci->vectors),
				     GFP_KERNEL);
	if (!upci->vectors)
		return -ENOMEM;

	for (i = 0; i < upci->max_vectors; i++)
		upci->vectors[i] = (struct upci_vector) { .upci = upci, .index = i };
	spin_lock_init(&upci->intx_lock);
	pci_intx(pdev, 0);
	return 0;
}

void upci_irq_release(struct upci *upci)
{
	if (upci->nr_vectors)
		pci_free_irq_vectors(upci->pdev);
	upci->nr_vectors = 0;
	upci->irq_configured = false;
	pci_intx(upci->pdev, 0);
}

/*
 * The PCI core rewrites the command register here without a lock, which could undo a fence. So
 * vectors are allocated only while bus mastering is off, and the core keeps it off meanwhile.
 */
int upci_irq_configure(struct upci *upci, u32 type, u32 count)
{
	static const unsigned int flags_of[] = {
		[PEERDMA_IRQ_BEST] = PCI_IRQ_ALL_TYPES,
		[PEERDMA_IRQ_INTX] = IRQ_INTX,
		[PEERDMA_IRQ_MSI] = PCI_IRQ_MSI,
		[PEERDMA_IRQ_MSIX] = PCI_IRQ_MSIX,
	};
	struct pci_dev *pdev = upci->pdev;
	unsigned int flags = flags_of[type];
	int got = -ENOSPC;

	if (type == upci->irq_type && count == upci->irq_count && upci->irq_configured)
		return 0;
	if (upci->nr_requested || pdev->is_busmaster)
		return -EBUSY;

	upci_irq_release(upci);
	/* A shared line that cannot be masked at the device would storm. */
	if (pdev->broken_intx_masking)
		flags &= ~IRQ_INTX;
	if (flags && upci->max_vectors && count <= upci->max_vectors)
		got = pci_alloc_irq_vectors(pdev, count ?: 1,
					    count ?: min(upci->max_vectors, DEFAULT_VECTORS), flags);
	pci_intx(pdev, 0);
	if (got < 0 && (type || count))
		return -EOPNOTSUPP;

	upci->irq_configured = true;
	upci->nr_vectors = max(got, 0);
	upci->irq_type = type;
	upci->irq_count = count;
	return 0;
}

static irqreturn_t interrupt(int irq, void *data)
{
	struct upci_vector *vector = data;
	struct upci *upci = vector->upci;
	unsigned long flags;
	bool ours;

	spin_lock_irqsave(&upci->intx_lock, flags);
	ours = pci_dev_msi_enabled(upci->pdev);
	/* Whatever the flag says: turning bus mastering off may have rewritten the mask bit. */
	if (!ours && pci_check_and_mask_intx(upci->pdev)) {
		upci->intx_masked = true;
		ours = true;
	}
	if (ours)
		peerdma_signal_irq(upci->dev, vector->index);
	spin_unlock_irqrestore(&upci->intx_lock, flags);
	return IRQ_RETVAL(ours);
}

void upci_irq_unmask(void *priv, unsigned int index)
{
	struct upci *upci = priv;

	if (pci_dev_msi_enabled(upci->pdev))
		return;

	/* A line that is still high stays masked, and fires again at once. */
	spin_lock_irq(&upci->intx_lock);
	if (upci->intx_masked && !pci_check_and_unmask_intx(upci->pdev))
		peerdma_signal_irq(upci->dev, index);
	else
		upci->intx_masked = false;
	spin_unlock_irq(&upci->intx_lock);
}

int upci_irq_enable(void *priv, unsigned int index)
{
	struct upci *upci = priv;
	int err;

	if (index >= upci->nr_vectors)
		return -EINVAL;

	upci->intx_masked = true;
	err = request_irq(pci_irq_vector(upci->pdev, index), interrupt, IRQF_SHARED, KBUILD_MODNAME,
			  &upci->vectors[index]);
	if (err)
		return err;
	upci->nr_requested++;
	upci_irq_unmask(upci, index);
	return 0;
}

/* Only at close, with bus mastering off. */
void upci_irq_disable(void *priv, unsigned int index)
{
	struct upci *upci = priv;

	pci_intx(upci->pdev, 0);
	free_irq(pci_irq_vector(upci->pdev, index), &upci->vectors[index]);
	upci->nr_requested--;
}
