// SPDX-License-Identifier: GPL-2.0
/*
 * The user node, which is the user BAR, and the control node.
 *
 * Whoever can write the DMA registers can make the card write anywhere. So the control node never
 * reaches the card. It shows the identifier of each block of registers, and reads 0 elsewhere.
 */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "../../compat.h"
#include "abi.h"
#include "xilinx.h"

#define CONTROL_SIZE SZ_64K
#define READ_ONLY "the DMA registers stay with the kernel, so this node is read-only"

enum block { H2C, C2H, IRQ, CONFIG, H2C_FETCH, C2H_FETCH, COMMON };

static u32 identifier_at(const struct peerdma_device_desc *desc, u64 offset)
{
	unsigned int block = offset >> 12, channel = offset >> 8 & 0xf, channels = 1;
	bool is_engine = block != IRQ && block != CONFIG && block != COMMON;

	if (is_engine)
		channels = block % 2 == H2C ? desc->playback_channels : desc->capture_channels;
	if (offset & 0xff || block > COMMON || channel >= channels)
		return 0;
	return 0x1fc00000 | block << 16 | (is_engine && !desc->memory_mapped) << 15 | channel << 8 |
	       desc->version;
}

/* As under Xilinx's driver, a call moves one register and leaves the position where it is. */
static int check_access(size_t count, loff_t pos)
{
	return count < sizeof(u32) || pos % sizeof(u32) ? -EPROTO : 0;
}

static ssize_t control_read(struct file *file, char __user *buffer, size_t count, loff_t *pos)
{
	u32 value = identifier_at(xil_node_of(file)->desc, *pos);
	int err = check_access(count, *pos);

	if (err || *pos >= CONTROL_SIZE)
		return err ?: -EINVAL;
	return copy_to_user(buffer, &value, sizeof(value)) ? -EFAULT : sizeof(value);
}

static ssize_t control_write(struct file *file, const char __user *buffer, size_t count, loff_t *pos)
{
	return xil_explain(xil_node_of(file), -EPERM, READ_ONLY);
}

static vm_fault_t control_refuse(struct vm_fault *vmf)
{
	return xil_explain(xil_node_of(vmf->vma->vm_file), VM_FAULT_SIGBUS, READ_ONLY);
}

static vm_fault_t control_fault(struct vm_fault *vmf)
{
	struct xil_node *node = xil_node_of(vmf->vma->vm_file);

	if (vmf->flags & FAULT_FLAG_WRITE)
		return control_refuse(vmf);
	return vmf_insert_pfn(vmf->vma, vmf->address,
			      vmalloc_to_pfn((void *)node->identifiers + (vmf->pgoff << PAGE_SHIFT)));
}

/* Xilinx's tools map the node for writing even to read it. The last hook keeps its pages read-only. */
static const struct vm_operations_struct control_vm_ops = {
	.fault = control_fault,
	.pfn_mkwrite = control_refuse,
};

static int control_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (!(vma->vm_flags & VM_MAYSHARE) || vma->vm_pgoff >= PFN_UP(CONTROL_SIZE) ||
	    vma_pages(vma) > PFN_UP(CONTROL_SIZE) - vma->vm_pgoff)
		return -EINVAL;
	vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_ops = &control_vm_ops;
	return 0;
}

static int control_open(struct inode *inode, struct file *file)
{
	struct xil_node *node = xil_node_of(file);
	unsigned int offset;
	u32 *words;

	mutex_lock(&node->lock);
	words = node->identifiers ?: vzalloc(CONTROL_SIZE);
	for (offset = 0; words != node->identifiers && offset < CONTROL_SIZE; offset += 0x100)
		words[offset / sizeof(*words)] = identifier_at(node->desc, offset);
	node->identifiers = words;
	mutex_unlock(&node->lock);
	return words ? 0 : -ENOMEM;
}

static int control_release(struct inode *inode, struct file *file)
{
	xil_node_release(file);
	return 0;
}

static long info_ioctl(struct file *file, unsigned int request, unsigned long argument)
{
	struct xil_info __user *theirs = (void __user *)argument;
	struct xil_node *node = xil_node_of(file);
	struct pci_dev *pdev = to_pci_dev(peerdma_device_class_dev(node->card)->parent);
	struct xil_info info;
	u32 magic;

	if (_IOC_TYPE(request) != XIL_CONTROL_TYPE)
		return -ENOTTY;
	if (request != XIL_GET_INFO)
		return xil_explain(node, -EOPNOTSUPP,
				   "going offline is not offered; after a new bitstream, run peerdma rescan");
	if (get_user(magic, &theirs->magic))
		return -EFAULT;
	if (magic != XIL_INFO_MAGIC)
		return -ENOTTY;

	memset(&info, 0, sizeof(info));
	info.vendor = pdev->vendor;
	info.device = pdev->device;
	info.subsystem_vendor = pdev->subsystem_vendor;
	info.subsystem_device = pdev->subsystem_device;
	info.domain = pci_domain_nr(pdev->bus);
	info.bus = pdev->bus->number;
	info.slot = PCI_SLOT(pdev->devfn);
	info.function = PCI_FUNC(pdev->devfn);
	return copy_to_user(theirs, &info, sizeof(info)) ? -EFAULT : 0;
}

const struct file_operations xil_control_fops = {
	.owner = THIS_MODULE,
	.open = control_open,
	.release = control_release,
	.read = control_read,
	.write = control_write,
	.mmap = control_mmap,
	.unlocked_ioctl = info_ioctl,
	.llseek = no_seek_end_llseek,
};

static ssize_t user_read(struct file *file, char __user *buffer, size_t count, loff_t *pos)
{
	u32 value;
	int err = check_access(count, *pos) ?:
		  peerdma_client_access_register(file->private_data, xil_node_of(file)->index, *pos,
						 &value, false);

	if (err)
		return err;
	return copy_to_user(buffer, &value, sizeof(value)) ? -EFAULT : sizeof(value);
}

static ssize_t user_write(struct file *file, const char __user *buffer, size_t count, loff_t *pos)
{
	int err = check_access(count, *pos);
	u32 value;

	if (err || copy_from_user(&value, buffer, sizeof(value)))
		return err ?: -EFAULT;
	err = peerdma_client_access_register(file->private_data, xil_node_of(file)->index, *pos, &value,
					     true);
	return err ?: (ssize_t)sizeof(value);
}

static int user_mmap(struct file *file, struct vm_area_struct *vma)
{
	return peerdma_client_mmap(file->private_data, xil_node_of(file)->index, vma);
}

static int user_open(struct inode *inode, struct file *file)
{
	static const struct peerdma_client_ops ops = { .owner = THIS_MODULE };

	file->private_data = peerdma_client_open(xil_node_of(file)->card, &ops, NULL);
	return PTR_ERR_OR_ZERO(file->private_data);
}

static int user_release(struct inode *inode, struct file *file)
{
	peerdma_client_close(file->private_data);
	xil_node_release(file);
	return 0;
}

const struct file_operations xil_user_fops = {
	.owner = THIS_MODULE,
	.open = user_open,
	.release = user_release,
	.read = user_read,
	.write = user_write,
	.mmap = user_mmap,
	.unlocked_ioctl = info_ioctl,
	.llseek = no_seek_end_llseek,
};
