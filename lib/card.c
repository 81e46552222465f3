// SPDX-License-Identifier: MIT
/* A device of the kernel's: opening it, its settings and its registers. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stream/stream.h"

/* For a device that is still fenced after its reset. */
int pd_fail_dead(const struct pd_device *dev)
{
	return pd_fail(-EIO,
		       "%s has failed and a reset did not bring it back; after a new "
		       "bitstream run sudo peerdma rescan %s, and otherwise power-cycle it",
		       dev->info.name, dev->info.address);
}

/* Returns the descriptor, or an error. */
int pd_card_open_node(const struct peerdma_device_info *info)
{
	int fd, err;

	if (!*info->node)
		return pd_fail(-EOPNOTSUPP, "%s is used through its own driver, %s", info->name,
			       info->driver);

	fd = open(info->node, O_RDWR | O_CLOEXEC);
	err = fd < 0 ? -errno : 0;
	if (err == -EACCES || err == -EPERM)
		return pd_fail(-EACCES,
			       "permission to open %s is denied; get read and write access to "
			       "it, as through its group, or run as root",
			       info->node);
	if (err)
		return pd_fail(err, "cannot open %s: %s; in a container, pass the node in",
			       info->node, strerror(-err));
	return fd;
}

static int attach(struct pd_device *dev)
{
	const struct peerdma_device_info *info = &dev->info;
	struct peerdma_ioc_device cmd = { .size = sizeof(cmd), .fd = pd_card_open_node(info) };
	int err;

	if (cmd.fd < 0)
		return cmd.fd;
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

static int open_card(struct pd_device *dev, const char *name __attribute__((unused)))
{
	dev->irqs = calloc(dev->info.irqs + 1, sizeof(*dev->irqs));
	if (!dev->irqs)
		return pd_fail_memory();
	for (unsigned i = 0; i < dev->info.irqs; i++)
		dev->irqs[i].fd = -1;
	return attach(dev);
}

static int open_user_card(struct pd_device *dev, const char *name)
{
	/* Opening sets the address width back. */
	dev->info.dma_bits = PEERDMA_DEFAULT_DMA_BITS;
	return open_card(dev, name);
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

static int configure(struct pd_device *dev, const struct peerdma_device_config *config)
{
	struct peerdma_ioc_configure cmd = {
		.size = sizeof(cmd),
		.id = dev->id,
		.dma_bits = config->dma_bits,
		.alignment = config->alignment,
		.stop_timeout_ms = config->stop_timeout_ms,
		.irq_type = config->irq_type,
		.irq_count = config->irq_count,
		.stop_count = config->stop_count,
		.stop_writes = (uintptr_t)config->stop_writes,
		.stop_poll = config->stop_poll,
	};
	int err = pd_ioctl(dev->ctx, PEERDMA_IOC_CONFIGURE, &cmd);

	if (err)
		return fail_configure(err, dev);

	/* A driver in the kernel knows its card, so a program can only ask for less. */
	dev->info.alignment = MAX(dev->opened.alignment, config->alignment);
	dev->info.dma_bits = config->dma_bits ? config->dma_bits : dev->opened.dma_bits;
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

static int map_bar(struct pd_device *dev, unsigned bar)
{
	struct peerdma_ioc_view cmd = { .size = sizeof(cmd), .id = dev->id, .bar = bar };
	int err = pd_ioctl(dev->ctx, PEERDMA_IOC_VIEW, &cmd);

	if (!err) {
		pthread_mutex_lock(&dev->ctx->lock);
		err = map_bar_locked(dev, &cmd);
		pthread_mutex_unlock(&dev->ctx->lock);
	}

	if (err == -EACCES && dev->info.capabilities & PEERDMA_CAN_FILTER_REGISTERS)
		return pd_fail(
			err,
			"the registers of %s share their pages with its DMA engine, so they "
			"cannot be mapped; use peerdma_device_read32() and peerdma_device_write32()",
			dev->info.name);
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
	return err ? pd_fail_kernel(err, "map the BAR") : 0;
}

static int start(struct pd_device *dev)
{
	int err = pd_ioctl_id(dev->ctx, PEERDMA_IOC_START, dev->id);

	if (err == -ESTALE && !dev->ctx->closed)
		return pd_fail(
			err,
			"a mapping for %s was revoked before the start, so its addresses are "
			"no longer yours; release it and start again",
			dev->info.name);
	return err ? pd_fail_kernel(err, "start the device") : 0;
}

const struct pd_device_ops pd_card_ops = {
	.needs_pins = true,
	.open = open_card,
	.map = pd_card_map,
	.configure = configure,
	.map_bar = map_bar,
	.start = start,
	.streams = &pd_card_stream_ops,
};

const struct pd_device_ops pd_user_card_ops = {
	.needs_pins = true,
	.open = open_user_card,
	.map = pd_card_map,
	.configure = configure,
	.map_bar = map_bar,
	.start = start,
	.streams = &pd_user_card_stream_ops,
};
