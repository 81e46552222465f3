// SPDX-License-Identifier: GPL-2.0
/*
 * Single registers: for a program, those that share their pages with a DMA engine's, so that the
 * driver vets each access; and for a client, those that a program could map.
 */
#include <linux/module.h>

#include "core/ioctl.h"
#include "device/handle.h"

int pd_ioctl_register_access(struct pd_call *call)
{
	struct peerdma_ioc_register_access *cmd = call->cmd;
	struct pd_handle *handle;
	struct peerdma_device *dev;
	int err;

	if (cmd->flags & ~PEERDMA_REGISTER_WRITE || cmd->reserved)
		return -EOPNOTSUPP;
	if (!IS_ALIGNED(cmd->offset, sizeof(cmd->value)))
		return -EINVAL;
	handle = pd_handle_find(call->ctx, cmd->id);
	if (!handle)
		return -ENOENT;
	dev = handle->dev;

	err = dev->filters_registers ? pd_handle_lock_ready(handle) : -EOPNOTSUPP;
	if (!err) {
		err = dev->ops->access_register(dev->priv, cmd->bar, cmd->offset, &cmd->value,
						cmd->flags & PEERDMA_REGISTER_WRITE);
		mutex_unlock(&dev->lock);
	}
	pd_object_put(&handle->obj);
	return err;
}

static int map_bar(struct pd_handle *handle, unsigned int bar)
{
	struct pci_dev *pdev = handle->dev->pdev;
	u32 table;

	if (handle->ios[bar])
		return 0;
	/* Through its MSI-X table, a device can write anywhere. */
	if (pdev->msix_cap && (pci_read_config_dword(pdev, pdev->msix_cap + PCI_MSIX_TABLE, &table) ||
			       table == U32_MAX || (table & PCI_MSIX_TABLE_BIR) == bar))
		return -EACCES;
	handle->ios[bar] = pci_iomap(pdev, bar, 0);
	return handle->ios[bar] ? 0 : -ENOMEM;
}

int peerdma_client_access_register(struct peerdma_client *client, unsigned int bar, u64 offset,
				   u32 *value, bool write)
{
	struct pd_handle *handle = pd_client_handle(client);
	struct peerdma_device *dev = handle->dev;
	int err;

	if (bar >= PCI_STD_NUM_BARS || !IS_ALIGNED(offset, sizeof(*value)) ||
	    !pd_range_ok(offset, sizeof(*value), pci_resource_len(dev->pdev, bar)))
		return -EINVAL;
	if (!(dev->desc.bars & BIT(bar)))
		return -EACCES;
	err = pd_handle_lock_ready(handle);
	if (err)
		return err;

	err = map_bar(handle, bar);
	if (!err && write)
		iowrite32(*value, handle->ios[bar] + offset);
	else if (!err)
		*value = ioread32(handle->ios[bar] + offset);
	mutex_unlock(&dev->lock);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_client_access_register);
