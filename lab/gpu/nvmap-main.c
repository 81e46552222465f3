// SPDX-License-Identifier: GPL-2.0
/*
 * The simulated Jetson. Its GPU has no PCI function, no memory of its own and no peer-to-peer
 * interface: all that the kernel sees of it is shared mappings of ordinary pages, and dma-bufs.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "nvmap.h"

bool jetpack5;
module_param(jetpack5, bool, 0444);
MODULE_PARM_DESC(jetpack5, "Follow the dma-buf rules of JetPack 5's kernel");

static bool thor;
module_param(thor, bool, 0444);
MODULE_PARM_DESC(thor, "Map host memory by PFN, so that it cannot be pinned");

static int nvmap_mmap(struct file *file, struct vm_area_struct *vma)
{
	return sysmem_mmap(vma, thor);
}

static long nvmap_ioctl(struct file *file, unsigned int request, unsigned long arg)
{
	struct lab_gpu_counters counters = {};
	struct lab_gpu_export export;

	switch (request) {
	case LAB_GPU_IOC_EXPORT:
		if (copy_from_user(&export, (void __user *)arg, sizeof(export)))
			return -EFAULT;
		return nvmap_export(export.va, export.size);
	case LAB_GPU_IOC_COUNTERS:
		sysmem_count(&counters);
		nvmap_count(&counters);
		return copy_to_user((void __user *)arg, &counters, sizeof(counters)) ? -EFAULT : 0;
	case LAB_GPU_IOC_CHECK:
		return sysmem_check();
	default:
		return -ENOTTY;
	}
}

static const struct file_operations nvmap_fops = {
	.owner = THIS_MODULE,
	.mmap = nvmap_mmap,
	.unlocked_ioctl = nvmap_ioctl,
};

static struct miscdevice nvmap_node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "nvmap",
	.fops = &nvmap_fops,
	.mode = 0666,
};

static int __init nvmap_init(void)
{
	int ret = nvmap_dmabuf_init();

	if (ret)
		return ret;
	ret = misc_register(&nvmap_node);
	if (ret)
		nvmap_dmabuf_exit();
	return ret;
}
module_init(nvmap_init);

static void __exit nvmap_exit(void)
{
	misc_deregister(&nvmap_node);
	nvmap_dmabuf_exit();
	sysmem_exit();
}
module_exit(nvmap_exit);

MODULE_DESCRIPTION("Simulated Jetson memory driver");
MODULE_LICENSE("GPL");
