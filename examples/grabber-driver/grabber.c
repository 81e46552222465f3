// SPDX-License-Identifier: GPL-2.0
/*
 * A driver with its own node, for a frame grabber with an address table. The same source takes
 * cudaMalloc memory on x86 and cudaHostAlloc memory on Jetson, and its only callback is stop().
 */
#include <linux/dma-buf.h>
#include <linux/interrupt.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/peerdma.h>
#include <linux/uaccess.h>

#include "grabber-ioctl.h"

enum { CONTROL = 0x04, STATUS = 0x08, IRQ_ACK = 0x0c, BUFFER_COUNT = 0x10, FRAME_BYTES = 0x14 };
enum { FRAME_COUNT = 0x18, ARM = 0x1c, TABLE = 0x20000, MAX_BUFFERS = 1024 };
enum { RUN = 1, IRQ_ON = 2, HANDSHAKE = 4, STATUS_BUSY = 1, STATUS_IRQ = 2 };

/* One card, in static memory, so that an open file can outlive it. stop() takes no lock. */
static DEFINE_MUTEX(lock);
static DECLARE_WAIT_QUEUE_HEAD(wait);
static void __iomem *regs;
static struct peerdma_device *card;
static struct peerdma_mapping *map;
static struct grabber_start ring;
static struct file *owner;
static u32 delivered;
static bool running;

static int stop(void *priv, struct peerdma_mapping *going)
{
	u32 status;

	/* There is one mapping at a time, so it is the one that the engine uses. */
	writel(0, regs + CONTROL);
	WRITE_ONCE(running, false);
	wake_up(&wait);

	status = readl(regs + STATUS);
	if (status == U32_MAX)
		return -EIO;
	return status & STATUS_BUSY ? -EBUSY : 0;
}

static irqreturn_t interrupt(int irq, void *data)
{
	if (!(readl(regs + STATUS) & STATUS_IRQ))
		return IRQ_NONE;
	writel(1, regs + IRQ_ACK);
	wake_up(&wait);
	return IRQ_HANDLED;
}

static void unmap(void)
{
	if (map)
		peerdma_unmap(map);
	map = NULL;
	owner = NULL;
}

static struct peerdma_mapping *map_ring(void)
{
	u64 length = (u64)ring.size * ring.count;
	struct peerdma_mapping *new;
	struct dma_buf *dmabuf;

	if (ring.dmabuf_fd < 0)
		return peerdma_map_user(card, ring.address, length, PEERDMA_MAP_DEVICE_WRITES);

	dmabuf = dma_buf_get(ring.dmabuf_fd);
	if (IS_ERR(dmabuf))
		return ERR_CAST(dmabuf);
	new = peerdma_map_dmabuf(card, dmabuf, ring.address, length, PEERDMA_MAP_DEVICE_WRITES);
	dma_buf_put(dmabuf);
	return new;
}

/* Between peerdma_begin() and peerdma_end(). */
static int arm(void)
{
	u64 contiguous;
	u32 i;

	for (i = 0; i < ring.count; i++) {
		dma_addr_t address = peerdma_mapping_address(map, (u64)i * ring.size, &contiguous);

		if (contiguous < ring.size)
			return -EFBIG;
		writel(lower_32_bits(address), regs + TABLE + 8 * i);
		writel(upper_32_bits(address), regs + TABLE + 8 * i + 4);
	}
	writel(ring.count, regs + BUFFER_COUNT);
	writel(ring.size, regs + FRAME_BYTES);
	writel(RUN | IRQ_ON | HANDSHAKE, regs + CONTROL);
	for (i = 0; i < ring.count; i++)
		writel(i, regs + ARM);
	delivered = 0;
	WRITE_ONCE(running, true);
	return 0;
}

static int start(struct file *file, const void __user *arg)
{
	struct peerdma_mapping *new;
	int err;

	if (copy_from_user(&ring, arg, sizeof(ring)))
		return -EFAULT;
	if (ring.reserved || ring.count > MAX_BUFFERS)
		return -EINVAL;

	new = map_ring();
	if (IS_ERR(new))
		return PTR_ERR(new);
	map = new;
	owner = file;

	err = peerdma_begin(map);
	if (!err) {
		err = arm();
		peerdma_end(map);
	}
	if (err)
		unmap();
	return err;
}

static int sync_buffer(u32 frame, unsigned int flags)
{
	return peerdma_sync(map, (u64)(frame % ring.count) * ring.size, ring.size, flags);
}

static int next(void)
{
	long left;
	int err;

	if (delivered) {
		err = sync_buffer(delivered - 1, PEERDMA_SYNC_FOR_DEVICE) ?: peerdma_begin(map);
		if (err)
			return err;
		writel((delivered - 1) % ring.count, regs + ARM);
		peerdma_end(map);
	}

	left = wait_event_killable_timeout(wait, !READ_ONCE(running) ||
					   readl(regs + FRAME_COUNT) != delivered, 5 * HZ);
	if (left <= 0)
		return left ?: -ETIMEDOUT;

	/* If stop() woke us, this says why. */
	err = sync_buffer(delivered, PEERDMA_SYNC_FOR_CPU) ?: peerdma_mapping_check(map);
	return err ?: delivered++ % ring.count;
}

static long grabber_ioctl(struct file *file, unsigned int request, unsigned long arg)
{
	long ret = 0;

	mutex_lock(&lock);
	if (!card)
		ret = -ENODEV;
	else if (request == GRABBER_IOC_START)
		ret = owner ? -EBUSY : start(file, (void __user *)arg);
	else if (request == GRABBER_IOC_NEXT)
		ret = owner == file ? next() : -EINVAL;
	else if (request != GRABBER_IOC_STOP)
		ret = -ENOTTY;
	else if (owner == file)
		unmap();
	mutex_unlock(&lock);
	return ret;
}

static int grabber_release(struct inode *inode, struct file *file)
{
	grabber_ioctl(file, GRABBER_IOC_STOP, 0);
	return 0;
}

static const struct file_operations fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = grabber_ioctl,
	.release = grabber_release,
};

static struct miscdevice node = { .name = "grabber", .fops = &fops };
static const struct peerdma_device_ops ops = { .stop = stop };

static int grabber_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	const struct peerdma_device_desc desc = { .ops = &ops, .name = "grabber" };
	struct peerdma_device *new;
	int err;

	err = card ? -EBUSY : pcim_enable_device(pdev) ?: pcim_iomap_regions(pdev, 1, node.name);
	if (err)
		return err;
	regs = pcim_iomap_table(pdev)[0];
	err = dma_set_mask(&pdev->dev, DMA_BIT_MASK(64)) ?:
	      devm_request_irq(&pdev->dev, pdev->irq, interrupt, IRQF_SHARED, node.name, &node);
	if (err)
		return err;
	pci_set_master(pdev);

	new = peerdma_register_device(&pdev->dev, &desc, NULL);
	if (IS_ERR(new))
		return PTR_ERR(new);
	node.minor = MISC_DYNAMIC_MINOR;
	err = misc_register(&node);
	if (err)
		peerdma_unregister_device(new);
	else
		card = new;
	return err;
}

static void grabber_remove(struct pci_dev *pdev)
{
	misc_deregister(&node);
	mutex_lock(&lock);
	peerdma_unregister_device(card);
	unmap();
	card = NULL;
	mutex_unlock(&lock);
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(0x1172, 0xe001) }, {} };

static struct pci_driver grabber_driver = {
	.name = "grabber",
	.id_table = ids,
	.probe = grabber_probe,
	.remove = grabber_remove,
	.err_handler = &peerdma_pci_error_handlers,
};
module_pci_driver(grabber_driver);

MODULE_DESCRIPTION("Example of a driver over peerdma");
MODULE_LICENSE("GPL");
MODULE_INFO(import_ns, "DMA_BUF");
