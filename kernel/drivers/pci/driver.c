// SPDX-License-Identifier: GPL-2.0
/* Any PCI function, driven by one opener from user space. Bind it with driver_override. */
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/irqdomain.h>
#include <linux/module.h>
#include <linux/security.h>

#include "pci.h"

static int is_other_endpoint(struct device *dev, void *self)
{
	return dev != self && !(dev_is_pci(dev) && pci_is_bridge(to_pci_dev(dev)));
}

static bool has_isolated_msi(struct device *dev, struct iommu_group *group)
{
#if defined(HAVE_ISOLATED_MSI)
	return iommu_group_has_isolated_msi(group);
#elif defined(HAVE_DEVICE_IOMMU_CAPABLE)
	return irq_domain_check_msi_remap() || device_iommu_capable(dev, IOMMU_CAP_INTR_REMAP);
#else
	return irq_domain_check_msi_remap() || iommu_capable(dev->bus, IOMMU_CAP_INTR_REMAP);
#endif
}

/* Whether the device can reach nothing but what is mapped for it, whatever its opener does. */
static bool is_isolated(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);
	struct iommu_group *group = iommu_group_get(dev);
	bool isolated;

	isolated = group && domain && domain->type & __IOMMU_DOMAIN_DMA_API &&
		   !iommu_group_for_each_dev(group, dev, is_other_endpoint) &&
		   has_isolated_msi(dev, group);
	iommu_group_put(group);
	return isolated;
}

static int set_dma_bits(struct upci *upci, unsigned int bits)
{
	bits = bits ?: PEERDMA_DEFAULT_DMA_BITS;
	return dma_set_mask(&upci->pdev->dev, DMA_BIT_MASK(bits)) ? -ERANGE : 0;
}

static int upci_open(void *priv)
{
	struct upci *upci = priv;

	if (!is_isolated(&upci->pdev->dev) &&
	    (!capable(CAP_SYS_RAWIO) || security_locked_down(LOCKDOWN_PCI_ACCESS)))
		return -EPERM;

	return set_dma_bits(upci, 0) ?: upci_irq_configure(upci, PEERDMA_IRQ_BEST, 0);
}

static void upci_close(void *priv)
{
	upci_recipe_release(priv);
	upci_irq_release(priv);
}

static int upci_configure(void *priv, const struct peerdma_user_config *config)
{
	struct upci *upci = priv;
	int err;

	err = upci_recipe_prepare(upci, config) ?:
	      upci_irq_configure(upci, config->irq_type, config->irq_count) ?:
	      set_dma_bits(upci, config->dma_bits);
	if (!err)
		upci_recipe_set(upci, config);
	return err;
}

static const struct peerdma_device_ops upci_ops = {
	.stop = upci_stop,
	.reset = upci_reset,
	.open = upci_open,
	.close = upci_close,
	.configure = upci_configure,
	.irq_enable = upci_irq_enable,
	.irq_disable = upci_irq_disable,
	.irq_unmask = upci_irq_unmask,
};

static int upci_register(struct upci *upci)
{
	struct peerdma_device_desc desc = {
		.ops = &upci_ops,
		.name = "pci",
		.node = true,
		.user_driven = true,
		.bars = upci->bars,
	};
	int err = upci_irq_init(upci);

	if (err)
		return err;
	desc.irqs = upci->max_vectors;
	desc.store_at = &upci->dev;
	upci->dev = peerdma_register_device(&upci->pdev->dev, &desc, upci);
	return PTR_ERR_OR_ZERO(upci->dev);
}

static int upci_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct upci *upci;
	int err;

	if (pdev->hdr_type != PCI_HEADER_TYPE_NORMAL || pci_num_vf(pdev))
		return -ENODEV;

	upci = devm_kzalloc(&pdev->dev, sizeof(*upci), GFP_KERNEL);
	if (!upci)
		return -ENOMEM;
	upci->pdev = pdev;
	upci->bars = pci_select_bars(pdev, IORESOURCE_MEM) & GENMASK(PCI_STD_NUM_BARS - 1, 0);
	mutex_init(&upci->recipe_lock);
	pci_set_drvdata(pdev, upci);

	err = pci_enable_device_mem(pdev);
	if (err)
		return err;
	pci_clear_master(pdev);
	dma_set_max_seg_size(&pdev->dev, UINT_MAX);
	dma_set_seg_boundary(&pdev->dev, ULONG_MAX);

	err = pci_request_selected_regions(pdev, upci->bars, KBUILD_MODNAME);
	if (err)
		goto out_disable;
	err = upci_register(upci);
	if (err)
		goto out_release;
	return 0;

out_release:
	pci_release_selected_regions(pdev, upci->bars);
out_disable:
	pci_disable_device(pdev);
	return err;
}

static void upci_remove(struct pci_dev *pdev)
{
	struct upci *upci = pci_get_drvdata(pdev);

	peerdma_unregister_device(upci->dev);
	pci_release_selected_regions(pdev, upci->bars);
	pci_disable_device(pdev);
}

static struct pci_driver upci_driver = {
	.name = "peerdma-pci",
	.probe = upci_probe,
	.remove = upci_remove,
	.err_handler = &peerdma_pci_error_handlers,
};
module_pci_driver(upci_driver);

MODULE_DESCRIPTION("peerdma driver for PCI devices that are driven from user space");
MODULE_LICENSE("GPL");
