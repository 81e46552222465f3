// SPDX-License-Identifier: GPL-2.0
/* Passing a device's interrupts to its users: to a program's eventfd, or to a client's hook. */
#include <linux/module.h>
#include <linux/nospec.h>

#include "core/ioctl.h"
#include "device/handle.h"

/* Written under both ops_lock and the gate. */
struct pd_irq {
	struct pd_handle *handle;	/* NULL while nobody has bound it */
	struct eventfd_ctx *eventfd;	/* NULL for a client's */
};

int pd_irqs_alloc(struct peerdma_device *dev)
{
	dev->irqs = kcalloc(dev->desc.irqs, sizeof(*dev->irqs), GFP_KERNEL);
	return dev->irqs ? 0 : -ENOMEM;
}

void peerdma_signal_irq(struct peerdma_device *dev, unsigned int index)
{
	unsigned long flags;
	struct pd_irq *irq;

	if (index >= dev->desc.irqs)
		return;
	irq = &dev->irqs[index];

	spin_lock_irqsave(&dev->gate, flags);
	if (irq->eventfd)
		eventfd_signal(irq->eventfd);
	else if (irq->handle)
		irq->handle->client_ops->irq(irq->handle->client_priv, index);
	spin_unlock_irqrestore(&dev->gate, flags);
}
EXPORT_SYMBOL_GPL(peerdma_signal_irq);

void pd_irqs_wake_programs(struct peerdma_device *dev)
{
	unsigned int i;

	spin_lock_irq(&dev->gate);
	for (i = 0; i < dev->desc.irqs; i++)
		if (dev->irqs[i].eventfd)
			eventfd_signal(dev->irqs[i].eventfd);
	spin_unlock_irq(&dev->gate);
}

static void set_irq(struct peerdma_device *dev, unsigned int index, struct pd_irq irq)
{
	spin_lock_irq(&dev->gate);
	swap(dev->irqs[index], irq);
	spin_unlock_irq(&dev->gate);

	if (irq.eventfd) {
		eventfd_signal(irq.eventfd);
		eventfd_ctx_put(irq.eventfd);
	}
}

void pd_irqs_unbind(struct pd_handle *handle)
{
	struct peerdma_device *dev = handle->dev;
	unsigned int i;

	lockdep_assert_held(&dev->ops_lock);
	for (i = 0; i < dev->desc.irqs; i++) {
		if (dev->irqs[i].handle == handle) {
			dev->ops->irq_disable(dev->priv, i);
			set_irq(dev, i, (struct pd_irq) {});
		}
	}
}

static int bind(struct pd_handle *handle, void *arg)
{
	const struct peerdma_ioc_irq *cmd = arg;
	struct peerdma_device *dev = handle->dev;
	struct pd_irq irq = { .handle = handle };
	unsigned int index;
	int err;

	if (cmd->index >= dev->desc.irqs)
		return -EINVAL;
	index = array_index_nospec(cmd->index, dev->desc.irqs);
	if (dev->irqs[index].handle)
		return -EBUSY;

	err = pd_device_recover(dev);
	if (err)
		return err;
	if (!handle->client_ops)
		irq.eventfd = eventfd_ctx_fdget(cmd->fd);
	if (IS_ERR(irq.eventfd))
		return -EBADF;

	set_irq(dev, index, irq);
	err = dev->ops->irq_enable(dev->priv, index);
	if (err)
		set_irq(dev, index, (struct pd_irq) {});
	return err;
}

static int unmask(struct pd_handle *handle, void *arg)
{
	const struct peerdma_ioc_irq *cmd = arg;
	struct peerdma_device *dev = handle->dev;
	unsigned int index = array_index_nospec(cmd->index, dev->desc.irqs);

	if (cmd->fd || cmd->index >= dev->desc.irqs || dev->irqs[index].handle != handle)
		return -EINVAL;

	dev->ops->irq_unmask(dev->priv, index);
	return 0;
}

int pd_irq_bind(struct pd_handle *handle, unsigned int index)
{
	struct peerdma_ioc_irq cmd = { .index = index };

	return pd_handle_call(handle, bind, &cmd);
}

int pd_irq_unmask(struct pd_handle *handle, unsigned int index)
{
	struct peerdma_ioc_irq cmd = { .index = index };

	return pd_handle_call(handle, unmask, &cmd);
}

int pd_ioctl_irq_bind(struct pd_call *call)
{
	struct peerdma_ioc_irq *cmd = call->cmd;

	return pd_handle_call_id(call, cmd->id, bind, cmd);
}

int pd_ioctl_irq_unmask(struct pd_call *call)
{
	struct peerdma_ioc_irq *cmd = call->cmd;

	return pd_handle_call_id(call, cmd->id, unmask, cmd);
}
