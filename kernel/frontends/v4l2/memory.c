// SPDX-License-Identifier: GPL-2.0
/*
 * videobuf2's memory hooks. They allocate MMAP buffers, and show them to programs and to other
 * devices. They neither pin nor map for the card, which is the job of pins.c.
 */
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#include "video.h"

/* FFmpeg asks for 256 buffers of any size, so all nodes together stop at a quarter of the memory. */
static atomic_long_t pages_in_use;

/* Returns NULL if there is no memory. */
struct vid_memory *vid_memory_alloc(struct device *dev, size_t size)
{
	struct vid_memory *memory = kzalloc(sizeof(*memory), GFP_KERNEL_ACCOUNT);

	if (!memory)
		return NULL;
	refcount_set(&memory->users, 1);
	memory->size = PAGE_ALIGN(size);
	if (atomic_long_add_return(PFN_DOWN(memory->size), &pages_in_use) <= totalram_pages() / 4)
		memory->address = dma_get_mask(dev) > DMA_BIT_MASK(32) ? vmalloc_user(memory->size) :
									 vmalloc_32_user(memory->size);
	if (memory->address)
		return memory;
	vid_memory_put(memory);
	return NULL;
}

struct vid_memory *vid_memory_get(struct vid_memory *memory)
{
	refcount_inc(&memory->users);
	return memory;
}

void vid_memory_put(struct vid_memory *memory)
{
	if (!refcount_dec_and_test(&memory->users))
		return;
	vfree(memory->address);
	atomic_long_sub(PFN_DOWN(memory->size), &pages_in_use);
	kfree(memory);
}

static void share(struct vid_memory *memory)
{
	atomic_inc(&vid_memory_get(memory)->shared);
}

static void unshare(struct vid_memory *memory)
{
	atomic_dec(&memory->shared);
	vid_memory_put(memory);
}

static void vma_open(struct vm_area_struct *vma)
{
	share(vma->vm_private_data);
}

static void vma_close(struct vm_area_struct *vma)
{
	unshare(vma->vm_private_data);
}

static const struct vm_operations_struct vma_ops = {
	.open = vma_open,
	.close = vma_close,
};

static int mmap_memory(void *priv, struct vm_area_struct *vma)
{
	struct vid_memory *memory = priv;
	int err = remap_vmalloc_range(vma, memory->address, vma->vm_pgoff);

	if (err)
		return err;
	vma->vm_private_data = memory;
	vma->vm_ops = &vma_ops;
	vma_open(vma);
	return 0;
}

static void free_table(struct sg_table *sgt)
{
	sg_free_table(sgt);
	kfree(sgt);
}

static struct sg_table *export_map(struct dma_buf_attachment *attach, enum dma_data_direction dir)
{
	struct sg_table *sgt = kzalloc(sizeof(*sgt), GFP_KERNEL);
	struct vid_memory *memory = attach->dmabuf->priv;
	struct scatterlist *sg;
	unsigned long i;

	if (!sgt)
		return ERR_PTR(-ENOMEM);
	if (!sg_alloc_table(sgt, PFN_DOWN(memory->size), GFP_KERNEL)) {
		for_each_sgtable_sg(sgt, sg, i)
			sg_set_page(sg, vmalloc_to_page(memory->address + i * PAGE_SIZE), PAGE_SIZE, 0);
		if (!dma_map_sgtable(attach->dev, sgt, dir, 0))
			return sgt;
	}
	free_table(sgt);
	return ERR_PTR(-ENOMEM);
}

static void export_unmap(struct dma_buf_attachment *attach, struct sg_table *sgt,
			 enum dma_data_direction dir)
{
	dma_unmap_sgtable(attach->dev, sgt, dir, 0);
	free_table(sgt);
}

static int export_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	return mmap_memory(dmabuf->priv, vma);
}

static void export_release(struct dma_buf *dmabuf)
{
	unshare(dmabuf->priv);
}

static const struct dma_buf_ops export_ops = {
	.map_dma_buf = export_map,
	.unmap_dma_buf = export_unmap,
	.mmap = export_mmap,
	.release = export_release,
};

static struct dma_buf *export_memory(void *priv, unsigned long flags)
{
	struct vid_memory *memory = priv;
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;

	info.ops = &export_ops;
	info.size = memory->size;
	info.flags = flags;
	info.priv = memory;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf))
		return NULL;
	share(memory);
	return dmabuf;
}

static void put_memory(void *priv)
{
	vid_memory_put(priv);
}

static unsigned int count_users(void *priv)
{
	return 1 + atomic_read(&((struct vid_memory *)priv)->shared);
}

static void do_nothing(void *priv)
{
}

static int map_nothing(void *priv)
{
	return 0;
}

/* A USERPTR needs only a value that is neither NULL nor an error. */
#ifdef HAVE_VB2_MEM_OPS_BUFFER
static void *alloc_memory(struct vb2_buffer *vb, struct device *dev, unsigned long size)
{
	return vid_memory_alloc(dev, size);
}

static struct dma_buf *get_dmabuf(struct vb2_buffer *vb, void *priv, unsigned long flags)
{
	return export_memory(priv, flags);
}

static void *get_userptr(struct vb2_buffer *vb, struct device *dev, unsigned long address,
			 unsigned long size)
{
	return dev;
}

static void *attach_dmabuf(struct vb2_buffer *vb, struct device *dev, struct dma_buf *dmabuf,
			   unsigned long size)
{
	return dmabuf;
}
#else
static void *alloc_memory(struct device *dev, unsigned long attrs, unsigned long size,
			  enum dma_data_direction dir, gfp_t gfp)
{
	return vid_memory_alloc(dev, size);
}

static struct dma_buf *get_dmabuf(void *priv, unsigned long flags)
{
	return export_memory(priv, flags);
}

static void *get_userptr(struct device *dev, unsigned long address, unsigned long size,
			 enum dma_data_direction dir)
{
	return dev;
}

static void *attach_dmabuf(struct device *dev, struct dma_buf *dmabuf, unsigned long size,
			   enum dma_data_direction dir)
{
	return dmabuf;
}
#endif

const struct vb2_mem_ops vid_mem_ops = {
	.alloc = alloc_memory,
	.put = put_memory,
	.mmap = mmap_memory,
	.get_dmabuf = get_dmabuf,
	.num_users = count_users,
	.get_userptr = get_userptr,
	.put_userptr = do_nothing,
	.attach_dmabuf = attach_dmabuf,
	.detach_dmabuf = do_nothing,
	.map_dmabuf = map_nothing,
	.unmap_dmabuf = do_nothing,
};

#ifdef HAVE_IMPORT_NS_WORD
MODULE_IMPORT_NS(DMA_BUF);
#else
MODULE_IMPORT_NS("DMA_BUF");
#endif
