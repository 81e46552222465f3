// SPDX-License-Identifier: GPL-2.0
/* A PCI function whose driver has registered with the core, and its node. */
#include <linux/dma-map-ops.h>
#include <linux/file.h>
#include <linux/idr.h>
#include <linux/iommu.h>
#include <linux/module.h>

#include "core/teardown.h"
#include "device/handle.h"
#include "stream/queue.h"

#define MAX_NODES 1024

static dev_t first_devt;
static DEFINE_IDA(minors);
static DEFINE_MUTEX(devices_lock);
static LIST_HEAD(devices);

static int node_open(struct inode *inode, struct file *file)
{
	file->private_data = container_of(inode->i_cdev, struct peerdma_device, cdev);
	return nonseekable_open(inode, file);
}

/* The node does nothing but carry the permission: PEERDMA_IOC_DEVICE takes its descriptor. */
static const struct file_operations node_fops = {
	.owner = THIS_MODULE,
	.open = node_open,
};

/* Engines and their registers do not survive a suspend, so refuse one while they are in use. */
static int device_suspend(struct device *class_dev)
{
	struct peerdma_device *dev = pd_class_device(class_dev);
	bool busy;

	mutex_lock(&dev->lock);
	busy = dev->nr_active || !list_empty(&dev->handles);
	mutex_unlock(&dev->lock);
	if (busy)
		dev_info(&dev->pdev->dev, "in use; close it before suspending\n");
	return busy ? -EBUSY : 0;
}

static const struct dev_pm_ops device_pm_ops = {
	.suspend = device_suspend,
	.freeze = device_suspend,
};

static void device_release(struct device *class_dev)
{
	struct peerdma_device *dev = pd_class_device(class_dev);

	if (class_dev->devt)
		ida_free(&minors, MINOR(class_dev->devt));
	mutex_destroy(&dev->lock);
	mutex_destroy(&dev->ops_lock);
	pci_dev_put(dev->pdev);
	kfree(dev->lines);
	kfree(dev->irqs);
	kfree(dev);
}

static struct class device_class = {
	.name = "peerdma",
	.dev_groups = pd_device_groups,
	.dev_release = device_release,
	.pm = &device_pm_ops,
};

void pd_device_init_lock(struct mutex *device_lock)
{
	mutex_init(device_lock);
}

/* Returns a reference. */
struct peerdma_device *pd_device_from_fd(int fd)
{
	struct peerdma_device *dev = ERR_PTR(-EBADF);
	const fmode_t mode = FMODE_READ | FMODE_WRITE;
	struct file *file = fget(fd);

	if (!file)
		return dev;
	if (file->f_op == &node_fops && (file->f_mode & mode) == mode) {
		dev = file->private_data;
		get_device(&dev->class_dev);
	}
	fput(file);
	return dev;
}

/* Returns a reference, or NULL. */
struct peerdma_device *pd_device_from_pci(struct pci_dev *pdev)
{
	struct peerdma_device *dev, *found = NULL;

	mutex_lock(&devices_lock);
	list_for_each_entry(dev, &devices, node) {
		if (dev->pdev == pdev) {
			found = pd_class_device(get_device(&dev->class_dev));
			break;
		}
	}
	mutex_unlock(&devices_lock);
	return found;
}

/* Keep the driver bound until pd_device_leave(). */
int pd_device_enter(struct peerdma_device *dev)
{
	int err;

	mutex_lock(&dev->lock);
	err = dev->gone ? -ENODEV : 0;
	if (!err)
		dev->nr_active++;
	mutex_unlock(&dev->lock);
	return err;
}

void pd_device_leave(struct peerdma_device *dev)
{
	mutex_lock(&dev->lock);
	dev->nr_active--;
	mutex_unlock(&dev->lock);
	wake_up_all(&dev->wait);
}

static int device_list(struct peerdma_device *dev, const char *stem)
{
	int err = pd_name_device(dev, stem);

	if (err)
		return err;
	mutex_lock(&devices_lock);
	list_add_tail(&dev->node, &devices);
	mutex_unlock(&devices_lock);
	return 0;
}

static void device_unlist(struct peerdma_device *dev)
{
	mutex_lock(&devices_lock);
	list_del(&dev->node);
	mutex_unlock(&devices_lock);
	pd_name_release(dev);
}

static int device_publish(struct peerdma_device *dev, const char *stem)
{
	int err = pd_irqs_alloc(dev) ?: pd_turns_alloc(dev);

	if (err)
		return err;

	if (dev->desc.node) {
		err = ida_alloc_max(&minors, MAX_NODES - 1, GFP_KERNEL);
		if (err < 0)
			return err;
		dev->class_dev.devt = first_devt + err;
	}

	err = device_list(dev, stem);
	if (err)
		return err;
	err = cdev_device_add(&dev->cdev, &dev->class_dev);
	if (err)
		device_unlist(dev);
	return err;
}

static bool desc_is_valid(const struct peerdma_device_desc *desc)
{
	const struct peerdma_device_ops *ops = desc->ops;

	if (!ops || !desc->name || strlen(desc->name) > PD_MAX_NAME)
		return false;
	if (desc->irqs && (!ops->irq_enable || !ops->irq_disable || !ops->irq_unmask))
		return false;
	if (ops->queue_open ? !ops->queue_start || !ops->queue_kick || !ops->queue_stop ||
			      !ops->queue_close || desc->user_driven : !ops->stop)
		return false;
	return desc->irqs <= PEERDMA_MAX_IRQS && (!desc->alignment || is_power_of_2(desc->alignment));
}

struct peerdma_device *peerdma_register_device(struct device *dma_dev,
					       const struct peerdma_device_desc *desc, void *priv)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dma_dev);
	struct peerdma_device *dev;
	int err;

	if (!dev_is_pci(dma_dev) || !desc_is_valid(desc))
		return ERR_PTR(-EINVAL);

	dev = kzalloc(sizeof(*dev), GFP_KERNEL);
	if (!dev)
		return ERR_PTR(-ENOMEM);

	dev->pdev = pci_dev_get(to_pci_dev(dma_dev));
	dev->desc = *desc;
	dev->desc.alignment = desc->alignment ?: 1;
	dev->desc.stop_timeout_ms = desc->stop_timeout_ms ?: PEERDMA_DEFAULT_STOP_TIMEOUT_MS;
	dev->ops = desc->ops;
	dev->priv = priv;
	dev->filters_registers = desc->ops->access_register;
	dev->can_poll = desc->ops->queue_poll;
	dev->coherent = dev_is_dma_coherent(dma_dev);
	if (domain && domain->type & __IOMMU_DOMAIN_DMA_API)
		dev->domain = domain;
	/* Nobody knows what the last driver left running. */
	dev->state = desc->user_driven ? PD_DEVICE_FENCED : PD_DEVICE_WORKING;

	mutex_init(&dev->ops_lock);
	pd_device_init_lock(&dev->lock);
	spin_lock_init(&dev->gate);
	INIT_LIST_HEAD(&dev->mappings);
	INIT_LIST_HEAD(&dev->handles);
	INIT_LIST_HEAD(&dev->queues);
	init_waitqueue_head(&dev->wait);
	INIT_WORK(&dev->fail_work, pd_device_fail_work);

	device_initialize(&dev->class_dev);
	dev->class_dev.class = &device_class;
	dev->class_dev.parent = dma_dev;
	cdev_init(&dev->cdev, &node_fops);
	dev->cdev.owner = THIS_MODULE;

	/* For recovery from a PCIe error. */
	pci_save_state(dev->pdev);

	if (desc->store_at)
		*desc->store_at = dev;
	err = device_publish(dev, desc->name);
	if (err) {
		pd_device_put(dev);
		return ERR_PTR(err);
	}
	pd_frontends_add(dev);
	return dev;
}
EXPORT_SYMBOL_GPL(peerdma_register_device);

void peerdma_unregister_device(struct peerdma_device *dev)
{
	pd_might_call_provider();

	mutex_lock(&dev->lock);
	WRITE_ONCE(dev->gone, true);
	mutex_unlock(&dev->lock);
	wake_up_all(&dev->wait);

	pd_teardown_device_mappings(dev);
	pd_queues_close(dev, NULL, -ENODEV);
	wait_event(dev->wait, !READ_ONCE(dev->nr_active));
	pd_handles_disconnect(dev);
	/* A front end's devices may be children of this one. */
	pd_frontends_remove(dev);
	cdev_device_del(&dev->cdev, &dev->class_dev);
	cancel_work_sync(&dev->fail_work);
	device_unlist(dev);

	/* The next driver will turn bus mastering on, and must not find an engine running. */
	if (pd_device_is_fenced(dev) && pci_device_is_present(dev->pdev))
		pci_reset_function_locked(dev->pdev);
	pd_device_put(dev);
}
EXPORT_SYMBOL_GPL(peerdma_unregister_device);

void peerdma_device_set_polled(struct peerdma_device *dev, bool polled)
{
	WRITE_ONCE(dev->polled, polled);
}
EXPORT_SYMBOL_GPL(peerdma_device_set_polled);

int __init pd_device_init(void)
{
	int err = alloc_chrdev_region(&first_devt, 0, MAX_NODES, "peerdma");

	if (err)
		return err;
	err = class_register(&device_class);
	if (err)
		unregister_chrdev_region(first_devt, MAX_NODES);
	return err;
}

void pd_device_exit(void)
{
	class_unregister(&device_class);
	unregister_chrdev_region(first_devt, MAX_NODES);
}
