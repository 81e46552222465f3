// SPDX-License-Identifier: GPL-2.0
/* One user of a device: opening, settings, starting and closing. */
#include <linux/dma-mapping.h>
#include <linux/uaccess.h>

#include "core/context.h"
#include "core/ioctl.h"
#include "core/teardown.h"
#include "core/view.h"
#include "device/handle.h"
#include "stream/queue.h"

/* The pd_handles_*() functions act on every opener of a device, under dev->lock. */
void pd_handles_changed(struct peerdma_device *dev)
{
	struct pd_handle *handle;

	list_for_each_entry(handle, &dev->handles, node)
		pd_context_changed(handle->obj.ctx);
}

/* Wake the programs that wait for an interrupt, because it will not come. */
void pd_handles_wake(struct peerdma_device *dev)
{
	pd_handles_changed(dev);
	pd_irqs_wake_programs(dev);
}

void pd_handles_notify(struct peerdma_device *dev, enum peerdma_event_type type,
		       enum peerdma_reason reason)
{
	struct pd_handle *handle;

	list_for_each_entry(handle, &dev->handles, node) {
		if (!handle->client_ops)
			pd_event_post(&handle->obj, type, reason);
		else if (handle->client_ops->event)
			handle->client_ops->event(handle->client_priv, type, reason);
	}
	pd_handles_wake(dev);
}

/* The next access faults, and waits until pd_device_ready(). */
void pd_handles_hide_bars(struct peerdma_device *dev)
{
	struct pd_handle *handle;
	unsigned int bar;

	list_for_each_entry(handle, &dev->handles, node)
		for (bar = 0; bar < PCI_STD_NUM_BARS; bar++)
			if (handle->bars[bar])
				pd_view_hide(handle->bars[bar]);
}

/* Admit nothing new through the handle, and take its registers away. */
static void handle_close(struct pd_handle *handle)
{
	unsigned int bar;

	lockdep_assert_held(&handle->dev->lock);
	WRITE_ONCE(handle->closed, true);
	for (bar = 0; bar < PCI_STD_NUM_BARS; bar++) {
		if (handle->bars[bar])
			pd_view_revoke(handle->bars[bar]);
		handle->bars[bar] = NULL;
		if (handle->ios[bar])
			pci_iounmap(handle->dev->pdev, handle->ios[bar]);
		handle->ios[bar] = NULL;
	}
	pd_context_changed(handle->obj.ctx);
	wake_up_all(&handle->dev->wait);
}

/* Part a closed handle from the driver. Whichever of close and unbind comes first does it. */
static void handle_disconnect(struct pd_handle *handle)
{
	struct peerdma_device *dev = handle->dev;

	lockdep_assert_held(&dev->ops_lock);
	if (list_empty(&handle->node))
		return;

	mutex_lock(&dev->lock);
	/* The fence makes the next opener reset the device. */
	if (dev->desc.user_driven)
		pd_device_fence(dev, PEERDMA_REASON_CLOSED);
	list_del_init(&handle->node);
	mutex_unlock(&dev->lock);

	pd_irqs_unbind(handle);
	if (dev->ops->close)
		dev->ops->close(dev->priv);
}

/* The device is gone, with its mappings. Takes dev->lock itself. */
void pd_handles_disconnect(struct peerdma_device *dev)
{
	struct pd_handle *handle, *next;

	mutex_lock(&dev->ops_lock);
	mutex_lock(&dev->lock);
	list_for_each_entry(handle, &dev->handles, node)
		handle_close(handle);
	pd_handles_notify(dev, PEERDMA_EVENT_DEVICE_GONE, PEERDMA_REASON_DEVICE_GONE);
	mutex_unlock(&dev->lock);

	list_for_each_entry_safe(handle, next, &dev->handles, node)
		handle_disconnect(handle);
	mutex_unlock(&dev->ops_lock);
}

static int handle_destroy(struct pd_object *obj, enum peerdma_reason reason)
{
	struct pd_handle *handle = container_of(obj, struct pd_handle, obj);
	struct peerdma_device *dev = handle->dev;
	int err;

	mutex_lock(&dev->lock);
	handle_close(handle);
	mutex_unlock(&dev->lock);

	err = pd_teardown_handle_mappings(handle, reason);
	pd_queues_close(dev, handle, reason == PEERDMA_REASON_CLOSED ? -ESTALE : -ENODEV);

	mutex_lock(&dev->ops_lock);
	handle_disconnect(handle);
	mutex_unlock(&dev->ops_lock);
	return err;
}

static void handle_free(struct pd_object *obj)
{
	struct pd_handle *handle = container_of(obj, struct pd_handle, obj);

	pd_device_put(handle->dev);
	kfree(handle);
}

static bool handle_is_dead(struct pd_handle *handle)
{
	return READ_ONCE(handle->closed) || READ_ONCE(handle->dev->gone);
}

static int handle_state(struct pd_object *obj, u32 *reason)
{
	struct pd_handle *handle = container_of(obj, struct pd_handle, obj);
	struct peerdma_device *dev = handle->dev;
	int err = 0;

	mutex_lock(&dev->lock);
	if (handle_is_dead(handle)) {
		*reason = PEERDMA_REASON_DEVICE_GONE;
		err = -ENODEV;
	} else if (pd_device_is_fenced(dev) || dev->user.state == PD_USER_HALTED) {
		*reason = pd_device_is_fenced(dev) ? dev->fence_reason : PEERDMA_REASON_RELEASED;
		err = -EIO;
	}
	mutex_unlock(&dev->lock);
	return err;
}

const struct pd_object_ops pd_handle_ops = {
	.destroy = handle_destroy,
	.free = handle_free,
	.state = handle_state,
};

/* Returns a handle that is not yet open, or NULL. */
struct pd_handle *pd_handle_create(struct pd_call *call, struct peerdma_device *dev)
{
	struct pd_handle *handle = kzalloc(sizeof(*handle), GFP_KERNEL_ACCOUNT);

	if (!handle)
		return NULL;
	pd_object_init(&handle->obj, &pd_handle_ops, call);
	get_device(&dev->class_dev);
	handle->dev = dev;
	INIT_LIST_HEAD(&handle->node);
	INIT_LIST_HEAD(&handle->mappings);
	INIT_LIST_HEAD(&handle->unstarted);
	return handle;
}

/* Run @fn with the driver bound and ops_lock held. */
int pd_handle_call(struct pd_handle *handle, int (*fn)(struct pd_handle *, void *), void *arg)
{
	int err;

	if (mutex_lock_killable(&handle->dev->ops_lock))
		return -EINTR;
	err = handle_is_dead(handle) ? -ENODEV : fn(handle, arg);
	mutex_unlock(&handle->dev->ops_lock);
	return err;
}

/* The same, on the handle that a command names. */
int pd_handle_call_id(struct pd_call *call, u32 id, int (*fn)(struct pd_handle *, void *),
		      void *arg)
{
	struct pd_handle *handle = pd_handle_find(call->ctx, id);
	int err;

	if (!handle)
		return -ENOENT;
	err = pd_handle_call(handle, fn, arg);
	pd_object_put(&handle->obj);
	return err;
}

static int handle_open(struct pd_handle *handle, void *unused)
{
	struct peerdma_device *dev = handle->dev;
	int err;

	if (dev->desc.user_driven && !list_empty(&dev->handles))
		return -EBUSY;

	err = dev->ops->open ? dev->ops->open(dev->priv) : 0;
	if (err)
		return err;

	mutex_lock(&dev->lock);
	dev->user.state = PD_USER_STOPPED;
	list_add_tail(&handle->node, &dev->handles);
	mutex_unlock(&dev->lock);
	return pd_device_recover(dev);
}

/* After a failure, the caller still destroys the handle. */
int pd_handle_open(struct pd_handle *handle)
{
	return pd_handle_call(handle, handle_open, NULL);
}

int pd_ioctl_device(struct pd_call *call)
{
	struct peerdma_ioc_device *cmd = call->cmd;
	struct peerdma_device *dev;
	struct pd_handle *handle;
	int err;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	err = pd_object_reserve(call);
	if (err)
		return err;

	dev = pd_device_from_fd(cmd->fd);
	if (IS_ERR(dev))
		return PTR_ERR(dev);
	handle = pd_handle_create(call, dev);
	pd_device_put(dev);
	if (!handle)
		return -ENOMEM;

	call->object = &handle->obj;
	cmd->out_id = handle->obj.id;
	return pd_handle_open(handle);
}

struct configure_args {
	const struct peerdma_ioc_configure *cmd;
	struct peerdma_user_config config;
};

static int configure(struct pd_handle *handle, void *arg)
{
	const struct configure_args *args = arg;
	const struct peerdma_ioc_configure *cmd = args->cmd;
	struct peerdma_device *dev = handle->dev;
	u64 mask = cmd->dma_bits ? DMA_BIT_MASK(cmd->dma_bits) : 0;
	int err = 0;

	if (!dev->ops->configure &&
	    (cmd->irq_type || cmd->irq_count || cmd->stop_count || cmd->stop_poll.mask))
		return -EOPNOTSUPP;

	mutex_lock(&dev->lock);
	/* Addresses have been handed out, or are about to be, under the present mask. */
	if (mask != handle->mask &&
	    (dev->desc.user_driven ? dev->nr_active : !list_empty(&handle->mappings)))
		err = -EBUSY;
	dev->user.configuring = true;
	mutex_unlock(&dev->lock);

	if (!err && dev->ops->configure)
		err = pd_device_recover(dev) ?: dev->ops->configure(dev->priv, &args->config);

	mutex_lock(&dev->lock);
	dev->user.configuring = false;
	if (!err) {
		handle->mask = mask;
		handle->alignment = cmd->alignment;
		handle->timeout_ms = cmd->stop_timeout_ms;
	}
	mutex_unlock(&dev->lock);
	return err;
}

int pd_ioctl_configure(struct pd_call *call)
{
	struct peerdma_ioc_configure *cmd = call->cmd;
	struct configure_args args = {
		.cmd = cmd,
		.config = {
			.dma_bits = cmd->dma_bits,
			.irq_type = cmd->irq_type,
			.irq_count = cmd->irq_count,
			.stop_count = cmd->stop_count,
			.stop_poll = cmd->stop_poll,
		},
	};

	if (cmd->stop_count > PEERDMA_MAX_STOP_WRITES || cmd->irq_count > PEERDMA_MAX_IRQS ||
	    cmd->stop_timeout_ms > PEERDMA_MAX_STOP_TIMEOUT_MS)
		return -E2BIG;
	if (cmd->irq_type > PEERDMA_IRQ_MSIX)
		return -EOPNOTSUPP;
	if (cmd->dma_bits > 64 || (cmd->dma_bits && cmd->dma_bits < 24) ||
	    (cmd->alignment && !is_power_of_2(cmd->alignment)))
		return -EINVAL;
	if (copy_from_user(args.config.stop_writes, u64_to_user_ptr(cmd->stop_writes),
			   cmd->stop_count * sizeof(struct peerdma_stop_write)))
		return -EFAULT;

	return pd_handle_call_id(call, cmd->id, configure, &args);
}

/* Sleep through a teardown, and reset the device if it is fenced. Returns with dev->lock held. */
int pd_handle_lock_ready(struct pd_handle *handle)
{
	struct peerdma_device *dev = handle->dev;
	int err;

	for (;;) {
		if (wait_event_killable(dev->wait, !dev->desc.user_driven ||
					!READ_ONCE(dev->nr_dying) || handle_is_dead(handle)))
			return -EINTR;
		err = handle_is_dead(handle) ? -ENODEV : peerdma_reset_device(dev);
		if (err)
			return err;

		mutex_lock(&dev->lock);
		if (pd_device_ready(dev) && !handle_is_dead(handle))
			return 0;
		mutex_unlock(&dev->lock);
	}
}

int pd_ioctl_start(struct pd_call *call)
{
	struct peerdma_ioc_id *cmd = call->cmd;
	struct pd_handle *handle = pd_handle_find(call->ctx, cmd->id);
	struct peerdma_device *dev;
	int err;

	if (!handle)
		return -ENOENT;
	dev = handle->dev;

	err = pd_handle_lock_ready(handle);
	if (!err) {
		if (dev->desc.user_driven)
			err = pd_user_start(handle);
		mutex_unlock(&dev->lock);
	}
	pd_object_put(&handle->obj);
	return err;
}
