// SPDX-License-Identifier: GPL-2.0
/* Making each XDMA card's nodes, and finding the one that is being opened. */
#include <linux/cdev.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/vmalloc.h>
#include <linux/xarray.h>

#include "xilinx.h"

#define MAX_NODES 4096

static dev_t first_devt;
static struct cdev cdev;
static struct class node_class = { .name = "peerdma-xilinx" };

/* By minor number, which a node keeps until it is freed. It is marked while it can be opened. */
static DEFINE_XARRAY_ALLOC(minors);
/* The core calls one hook of a front end at a time, which guards this list. */
static LIST_HEAD(nodes);

static struct xil_node *to_node(struct device *dev)
{
	return container_of(dev, struct xil_node, dev);
}

/* For a file that is open, or is being opened. */
struct xil_node *xil_node_of(struct file *file)
{
	return xa_load(&minors, iminor(file_inode(file)));
}

/* Each node's release hook ends with this. */
void xil_node_release(struct file *file)
{
	put_device(&xil_node_of(file)->dev);
}

static int node_open(struct inode *inode, struct file *file)
{
	struct xil_node *node;
	int err;

	xa_lock(&minors);
	node = xa_get_mark(&minors, iminor(inode), XA_MARK_1) ? xil_node_of(file) : NULL;
	if (node)
		get_device(&node->dev);
	xa_unlock(&minors);
	if (!node)
		return -ENODEV;

	replace_fops(file, fops_get(node->fops));
	err = file->f_op->open(inode, file);
	if (err)
		put_device(&node->dev);
	return err;
}

static const struct file_operations node_fops = {
	.owner = THIS_MODULE,
	.open = node_open,
};

static int refuse(struct inode *inode, struct file *file)
{
	return xil_explain(xil_node_of(file), -EOPNOTSUPP,
			   "descriptor bypass and XVC are not offered; they need Xilinx's own driver");
}

static const struct file_operations refusing_fops = {
	.owner = THIS_MODULE,
	.open = refuse,
};

static void node_free(struct device *dev)
{
	struct xil_node *node = to_node(dev);

	if (dev->devt)
		xa_erase(&minors, MINOR(dev->devt));
	vfree(node->identifiers);
	put_device(peerdma_device_class_dev(node->card));
	mutex_destroy(&node->lock);
	kfree(node);
}

static int add_node(struct peerdma_device *card, const struct file_operations *fops,
		    const char *suffix, unsigned int index, bool numbered)
{
	struct xil_node *node = kzalloc(sizeof(*node), GFP_KERNEL);
	struct device *parent = peerdma_device_class_dev(card);
	const char *name = strchr(dev_name(parent), '-') + 1;
	u32 minor;
	int err;

	if (!node)
		return -ENOMEM;
	node->fops = fops;
	node->card = card;
	node->desc = peerdma_device_describe(card);
	node->index = index;
	node->h2c = !strcmp(suffix, "h2c");
	mutex_init(&node->lock);

	get_device(parent);
	device_initialize(&node->dev);
	node->dev.class = &node_class;
	node->dev.parent = parent->parent;
	node->dev.release = node_free;

	err = xa_alloc(&minors, &minor, node, XA_LIMIT(0, MAX_NODES - 1), GFP_KERNEL);
	if (!err) {
		node->dev.devt = first_devt + minor;
		err = numbered ? dev_set_name(&node->dev, "%s_%s_%u", name, suffix, index) :
				 dev_set_name(&node->dev, "%s_%s", name, suffix);
	}
	if (!err) {
		xa_set_mark(&minors, minor, XA_MARK_1);
		err = device_add(&node->dev);
		if (err)
			xa_clear_mark(&minors, minor, XA_MARK_1);
	}
	if (err)
		put_device(&node->dev);
	else
		list_add(&node->list, &nodes);
	return err;
}

static int add_nodes(struct peerdma_device *card, const struct file_operations *fops,
		     const char *suffix, unsigned int count)
{
	unsigned int i;
	int err = 0;

	for (i = 0; !err && i < count; i++)
		err = add_node(card, fops, suffix, i, true);
	return err;
}

static void remove_card(struct peerdma_device *card)
{
	struct xil_node *node, *next;

	list_for_each_entry_safe(node, next, &nodes, list) {
		if (node->card != card)
			continue;
		list_del(&node->list);
		xa_clear_mark(&minors, MINOR(node->dev.devt), XA_MARK_1);
		device_unregister(&node->dev);
	}
}

static void add_card(struct peerdma_device *card)
{
	const struct peerdma_device_desc *desc = peerdma_device_describe(card);
	struct device *function = peerdma_device_class_dev(card)->parent;
	int err;

	if (strcmp(desc->name, "xdma"))
		return;

	err = add_nodes(card, &xil_channel_fops, "h2c", desc->playback_channels) ?:
	      add_nodes(card, &xil_channel_fops, "c2h", desc->capture_channels) ?:
	      add_nodes(card, &xil_events_fops, "events", desc->irqs) ?:
	      add_node(card, &xil_control_fops, "control", 0, false) ?:
	      add_node(card, &refusing_fops, "xvc", 0, false);
	if (!err && desc->bars)
		err = add_node(card, &xil_user_fops, "user", __ffs(desc->bars), false);
	/* The BARs are the user's if there is one, the DMA core's, and the bypass. */
	if (!err && hweight32(pci_select_bars(to_pci_dev(function), IORESOURCE_MEM) & GENMASK(5, 0)) >
		    hweight32(desc->bars) + 1)
		err = add_node(card, &refusing_fops, "bypass", 0, false);
	if (err) {
		dev_err(function, "cannot make Xilinx's nodes: error %d\n", err);
		remove_card(card);
	}
}

static struct peerdma_frontend frontend = {
	.add = add_card,
	.remove = remove_card,
};

static int __init xil_init(void)
{
	int err = alloc_chrdev_region(&first_devt, 0, MAX_NODES, KBUILD_MODNAME);

	if (err)
		return err;
	err = class_register(&node_class);
	if (err)
		goto out_region;

	cdev_init(&cdev, &node_fops);
	cdev.owner = THIS_MODULE;
	err = cdev_add(&cdev, first_devt, MAX_NODES);
	if (err)
		goto out_class;

	peerdma_register_frontend(&frontend);
	return 0;

out_class:
	class_unregister(&node_class);
out_region:
	unregister_chrdev_region(first_devt, MAX_NODES);
	return err;
}
module_init(xil_init);

static void __exit xil_exit(void)
{
	peerdma_unregister_frontend(&frontend);
	cdev_del(&cdev);
	class_unregister(&node_class);
	unregister_chrdev_region(first_devt, MAX_NODES);
}
module_exit(xil_exit);

MODULE_DESCRIPTION("The nodes of Xilinx's XDMA driver, for cards under peerdma-xdma");
MODULE_LICENSE("GPL");
