// SPDX-License-Identifier: GPL-2.0
/* Registers that share their pages with a DMA engine's, so that the driver vets each access. */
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
