// SPDX-License-Identifier: MIT
/* Opening a device, its settings and its registers. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

/* For a device that is still fenced after its reset. */
int pd_fail_dead(const struct pd_device *dev)
{
	return pd_fail(-EIO,
		       "%s has failed and a reset did not bring it back; remove and rescan it, or "
		       "power-cycle it",
		       dev->info.name);
}

static int attach(struct pd_device *dev)
{
	struct peerdma_ioc_device cmd = { .size = sizeof(cmd) };
	const struct peerdma_device_info *info = &dev->info;
	int err;

	if (!*info->node)
		return pd_fail(-EOPNOTSUPP, "%s is used through its own driver, %s", info->name,
			       info->driver);

	cmd.fd = open(info->node, O_RDWR | O_CLOEXEC);
	err = cmd.fd < 0 ? -errno : 0;
	if (err == -EACCES || err == -EPERM)
		return pd_fail(-EACCES,
			       "permission to open %s is denied; get read and write access to "
			       "it, as through its group, or run as root",
			       info->node);
	if (err)
		return pd_fail(err, "cannot open %s: %s; in a container, pass the node in",
			       info->node, strerror(-err));

	err = pd_ioctl(dev->ctx, PEERDMA_IOC_DEVICE, &cmd);
	close(cmd.fd);
	dev->id = err ? 0 : cmd.out_id;

	if (err == -EBUSY)
		return pd_fail(err, "%s is open already, and takes one opener at a time",
			       info->name);
	if (err == -EPERM)
		return pd_fail(
			err,
			"%s could reach all memory, so it needs CAP_SYS_RAWIO and no kernel "
			"lockdown; or give it a translating IOMMU (not in pass-through), an IOMMU group "
			"of its own and interrupt remapping",
			info->name);
	if (err == -EIO)
		return pd_fail_dead(dev);
	return err ? pd_fail_kernel(err, "open the device") : 0;
}

static int find_and_attach(struct pd_device *dev, const char *name)
{
	bool soft = !strcmp(name, "soft");
	int err = soft ? pd_context_check(dev->ctx) : pd_context_need_kernel(dev->ctx);

	if (!err)
		err = pd_device_find(name, &dev->info);
	if (err || soft)
		return err;

	dev->irqs = calloc(dev->info.irqs + 1, sizeof(*dev->irqs));
	if (!dev->irqs)
		return pd_fail_memory();
	for (unsigned i = 0; i < dev->info.irqs; i++)
		dev->irqs[i].fd = -1;

	err = attach(dev);
	/* Opening sets the address width back. */
	if (!err && dev->info.capabilities & PEERDMA_CAN_USER_DRIVE)
		dev->info.dma_bits = PEERDMA_DEFAULT_DMA_BITS;
	return err;
}

int peerdma_device_open(struct peerdma *handle, const char *name, struct peerdma_device **out)
{
	PD_USE(context, ctx, handle);
	struct pd_device *dev;
	int err;

	if (!ctx || !name || !out)
		return pd_fail_use(ctx, handle);
	dev = calloc(1, sizeof(*dev));
	if (!dev || pd_handle_init(&dev->handle, &pd_device_kind)) {
		free(dev);
		return pd_fail_memory();
	}

	pd_handle_get(&ctx->handle);
	dev->ctx = ctx;
	dev->state.good_at = pd_generation(ctx);
	list_init(&dev->mappings);

	err = find_and_attach(dev, name);
	if (err) {
		pd_handle_put(&dev->handle);
		return err;
	}

	dev->opened = dev->info;
	ctx->soft_devices += !dev->id;
	pthread_mutex_lock(&ctx->lock);
	err = pd_context_check(ctx);
	if (!err) {
		list_append(&ctx->devices, &dev->node);
		list_append(&ctx->handles, &dev->handle.node);
		*out = dev->handle.value;
	}
	pthread_mutex_unlock(&ctx->lock);
	if (err)
		pd_handle_put(&dev->handle);
	return err;
}

static void end_device(struct pd_handle *handle)
{
	struct pd_device *dev = container_of(handle, typeof(*dev), handle);

	for (unsigned i = 0; dev->irqs && i < dev->info.irqs; i++)
		if (dev->irqs[i].fd >= 0)
			close(dev->irqs[i].fd);
	free(dev->irqs);
	pd_handle_put(&dev->ctx->handle);
	free(dev);
}

static int release(struct pd_handle *handle)
{
	struct pd_device *dev = container_of(handle, typeof(*dev), handle);
	struct pd_context *ctx = dev->ctx;
	int err;

	pthread_mutex_lock(&ctx->lock);
	dev->closed = true;
	list_remove(&dev->node);
	pthread_mutex_unlock(&ctx->lock);

	/* The kernel stops all engines side by side, so it goes first. */
	err = pd_destroy(ctx, dev->id);
	pd_mappings_revoke(ctx, &dev->mappings, offsetof(struct pd_mapping, device_node),
			   ctx->closed ? -ESTALE : -ENODEV);
	if (!pd_context_remove(ctx, handle))
		return err;

	for (size_t bar = 0; bar < PD_BARS; bar++)
		pd_view_unmap(&dev->bars[bar]);
	ctx->soft_devices -= !dev->id;
	pd_handle_put(handle);
	return err;
}

const struct pd_kind pd_device_kind = { release, end_device };

int peerdma_device_close(struct peerdma_device *handle)
{
	PD_USE(device, dev, handle);

	return dev && !pd_context_is_inherited(dev->ctx) ? release(&dev->handle) : 0;
}

int pd_device_check(const struct pd_device *dev)
{
	int err = pd_context_check(dev->ctx);

	return !err && dev->closed ? pd_fail_kernel(-ENODEV, "use the device") : err;
}

int peerdma_device_get_info(const struct peerdma_device *handle, struct peerdma_device_info *info)
{
	PD_USE(device, dev, handle);

	return dev && info ? pd_copy_out(info, &dev->info, sizeof(dev->info)) :
			     pd_fail_use(dev, handle);
}

static int fail_configure(int err, const struct pd_device *dev)
{
	switch (-err) {
	case E2BIG:
		return pd_fail(err,
			       "the limits are %u stop writes, a stop timeout of %u ms and %u "
			       "interrupts",
			       PEERDMA_MAX_STOP_WRITES, PEERDMA_MAX_STOP_TIMEOUT_MS,
			       PEERDMA_MAX_IRQS);
	case EINVAL:
		return pd_fail(err,
			       "dma_bits must be 24 to 64 and alignment a power of two; a stop "
			       "recipe needs a poll with a mask, and aligned registers in a BAR");
	case EACCES:
		return pd_fail(err, "a stop recipe may not touch the MSI-X table");
	case EOPNOTSUPP:
		if (!(dev->info.capabilities & PEERDMA_CAN_USER_DRIVE))
			return pd_fail(err,
				       "%s looks after its own interrupts and stopping; leave "
				       "those fields 0",
				       dev->info.name);
		return pd_fail(err, "%s does not have that type or number of interrupts",
			       dev->info.name);
	case EBUSY:
		return pd_fail(err,
			       "set dma_bits before the first mapping, and the interrupts before "
			       "their first use and the start");
	case ERANGE:
		return pd_fail(err,
			       "this machine has no memory within that address width; turn the "
			       "IOMMU on");
	default:
		return pd_fail_kernel(err, "configure the device");
	}
}

int peerdma_device_configure(struct peerdma_device *handle,
			     const struct peerdma_device_config *config)
{
	PD_USE(device, dev, handle);
	struct peerdma_device_config ours;
	struct peerdma_ioc_configure cmd;
	int err = dev && config ? pd_device_check(dev) : pd_fail_use(dev, handle);

	if (!err)
		err = pd_copy_in(&ours, sizeof(ours), config, offsetof(typeof(ours), alignment),
				 "peerdma_device_config");
	if (!err && ours.reserved)
		err = pd_fail(-EOPNOTSUPP, "the reserved field must be 0");
	if (err || !dev->id)
		return err;

	cmd = (struct peerdma_ioc_configure){
		.size = sizeof(cmd),
		.id = dev->id,
		.dma_bits = ours.dma_bits,
		.alignment = ours.alignment,
		.stop_timeout_ms = ours.stop_timeout_ms,
		.irq_type = ours.irq_type,
		.irq_count = ours.irq_count,
		.stop_count = ours.stop_count,
		.stop_writes = (uintptr_t)ours.stop_writes,
		.stop_poll = ours.stop_poll,
	};
	err = pd_ioctl(dev->ctx, PEERDMA_IOC_CONFIGURE, &cmd);
	if (err)
		return fail_configure(err, dev);

	/* A driver in the kernel knows its card, so a program can only ask for less. */
	dev->info.alignment = MAX(dev->opened.alignment, ours.alignment);
	dev->info.dma_bits = ours.dma_bits ? ours.dma_bits : dev->opened.dma_bits;
	if (!(dev->info.capabilities & PEERDMA_CAN_USER_DRIVE))
		dev->info.dma_bits = MIN(dev->info.dma_bits, dev->opened.dma_bits);
	return 0;
}

static int map_bar_locked(struct pd_device *dev, const struct peerdma_ioc_view *cmd)
{
	struct pd_view *view = &dev->bars[cmd->bar];

	return view->first_byte ?
		       0 :
		       pd_view_map(view, dev->ctx->fd, cmd->out_offset, cmd->out_length, true);
}

int peerdma_device_map_bar(struct peerdma_device *handle, unsigned bar, void **out, size_t *size)
{
	PD_USE(device, dev, handle);
	struct peerdma_ioc_view cmd = { .size = sizeof(cmd), .bar = bar };
	int err = dev && out ? pd_device_check(dev) : pd_fail_use(dev, handle);

	if (err)
		return err;

	cmd.id = dev->id;
	err = dev->id ? pd_ioctl(dev->ctx, PEERDMA_IOC_VIEW, &cmd) : -EINVAL;
	if (!err) {
		pthread_mutex_lock(&dev->ctx->lock);
		err = map_bar_locked(dev, &cmd);
		pthread_mutex_unlock(&dev->ctx->lock);
	}

	if (err == -EINVAL)
		return pd_fail(err, "%s has no memory BAR %u; its mask of BARs is %#x",
			       dev->info.name, bar, dev->info.bars);
	if (err == -EACCES)
		return pd_fail(err,
			       "BAR %u of %s holds the DMA engine or the MSI-X table, which stay "
			       "with the kernel",
			       bar, dev->info.name);
	if (err == -EOPNOTSUPP)
		return pd_fail(err,
			       "BAR %u of %s is smaller than a page, so it cannot be mapped alone",
			       bar, dev->info.name);
	if (err)
		return pd_fail_kernel(err, "map the BAR");

	*out = dev->bars[bar].first_byte;
	if (size)
		*size = cmd.out_length;
	return 0;
}

int peerdma_device_start(struct peerdma_device *handle)
{
	PD_USE(device, dev, handle);
	int err = dev ? pd_device_check(dev) : pd_fail_use(dev, handle);

	if (err || !dev->id)
		return err;
	err = pd_ioctl_id(dev->ctx, PEERDMA_IOC_START, dev->id);
	if (err == -ESTALE && !dev->ctx->closed)
		return pd_fail(
			err,
			"a mapping for %s was revoked before the start, so its addresses are "
			"no longer yours; release it and start again",
			dev->info.name);
	return err ? pd_fail_kernel(err, "start the device") : 0;
}
