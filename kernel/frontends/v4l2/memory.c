// SPDX-License-Identifier: GPL-2.0
/*
 * videobuf2's memory hooks. They allocate MMAP buffers, and show them to programs. They neither pin
 * nor map for the card, which is the job of pins.c.
 */
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/vmalloc.h>

#include "video.h"

/* A kernel with this flag cannot map charged pages into a program. */
#ifdef PG_kmemcg
#define MEMORY_GFP GFP_KERNEL
#else
#define MEMORY_GFP GFP_KERNEL_ACCOUNT
#endif

/* A program that asks for too much gets an error, and the OOM killer stays out of it. */
#define MEMORY_MAY_FAIL (__GFP_RETRY_MAYFAIL | __GFP_NOWARN)

/* All nodes together stop at a quarter of the memory. */
static atomic_long_t pages_in_use;

static gfp_t zone_for(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);
	bool is_translated = domain && domain->type & __IOMMU_DOMAIN_DMA_API;

	return is_translated || dma_get_mask(dev) > DMA_BIT_MASK(32) ? 0 : __GFP_DMA32;
}

/* Not __vmalloc(), which from Linux 6.19 on refuses some of these flags. */
static void *map_new_pages(struct vid_memory *memory, gfp_t zone)
{
	unsigned long i, count = PFN_DOWN(memory->size);

	memory->pages = kvcalloc(count, sizeof(*memory->pages), GFP_KERNEL_ACCOUNT | MEMORY_MAY_FAIL);
	if (!memory->pages)
		return NULL;
	for (i = 0; i < count; i++) {
		memory->pages[i] = alloc_page(MEMORY_GFP | MEMORY_MAY_FAIL | __GFP_ZERO | zone);
		if (!memory->pages[i])
			return NULL;
		cond_resched();
	}
	return vmap(memory->pages, count, VM_MAP, PAGE_KERNEL);
}

/* Returns NULL if there is no memory. */
struct vid_memory *vid_memory_alloc(struct device *dev, size_t size)
{
	struct vid_memory *memory = kzalloc(sizeof(*memory), GFP_KERNEL_ACCOUNT);

	if (!memory)
		return NULL;
	refcount_set(&memory->users, 1);
	mutex_init(&memory->lock);
	INIT_LIST_HEAD(&memory->importers);
	memory->size = PAGE_ALIGN(size);
	if (atomic_long_add_return(PFN_DOWN(memory->size), &pages_in_use) <= totalram_pages() / 4)
		memory->address = map_new_pages(memory, zone_for(dev));
	if (memory->address)
		return memory;
	vid_memory_put(memory);
	dev_info_ratelimited(dev, "no memory for a video buffer; ask for fewer, or use USERPTR\n");
	return NULL;
}

struct vid_memory *vid_memory_get(struct vid_memory *memory)
{
	refcount_inc(&memory->users);
	return memory;
}

void vid_memory_put(struct vid_memory *memory)
{
	unsigned long i, count = PFN_DOWN(memory->size);

	if (!refcount_dec_and_test(&memory->users))
		return;
	vunmap(memory->address);
	for (i = 0; memory->pages && i < count && memory->pages[i]; i++) {
		__free_page(memory->pages[i]);
		cond_resched();
	}
	kvfree(memory->pages);
	atomic_long_sub(count, &pages_in_use);
	mutex_destroy(&memory->lock);
	kfree(memory);
}

static void vma_open(struct vm_area_struct *vma)
{
	atomic_inc(&vid_memory_get(vma->vm_private_data)->mappings);
}

static void vma_close(struct vm_area_struct *vma)
{
	struct vid_memory *memory = vma->vm_private_data;

	atomic_dec(&memory->mappings);
	vid_memory_put(memory);
}

static const struct vm_operations_struct vma_ops = {
	.open = vma_open,
	.close = vma_close,
};

int vid_memory_mmap(struct vid_memory *memory, struct vm_area_struct *vma)
{
	int err = vm_map_pages(vma, memory->pages, PFN_DOWN(memory->size));

	if (err)
		return err;

	vma->vm_private_data = memory;
	vma->vm_ops = &vma_ops;
	vma_open(vma);
	return 0;
}

static int mmap_memory(void *priv, struct vm_area_struct *vma)
{
	return vid_memory_mmap(priv, vma);
}

static void put_memory(void *priv)
{
	vid_memory_put(priv);
}

static unsigned int count_users(void *priv)
{
	struct vid_memory *memory = priv;

	return 1 + atomic_read(&memory->mappings) + atomic_read(&memory->exports);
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
	return vid_memory_export(priv, flags);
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
	return vid_memory_export(priv, flags);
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
