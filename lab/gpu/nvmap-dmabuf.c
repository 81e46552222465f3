// SPDX-License-Identifier: GPL-2.0
/*
 * The Jetson's dma-buf exporter, with the habits of the real one. It leaves a table's nents at the
 * count from before the IOMMU merged it, and keeps each table mapped until the dma-buf is released.
 */
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/kprobes.h>
#include <linux/ptrace.h>
#include <linux/slab.h>

#include "lab-compat.h"
#include "nvmap.h"

struct export {
	struct sysmem *mem;
	u64 offset;
	struct mutex lock;	/* for tables */
	struct list_head tables;
};

struct kept_table {
	struct sg_table table;
	struct list_head link;
	struct device *dev;
	enum dma_data_direction direction;
};

static atomic_t live_exports, live_tables;

void nvmap_count(struct lab_gpu_counters *counters)
{
	counters->values[LAB_GPU_DMABUFS] = atomic_read(&live_exports);
	counters->values[LAB_GPU_DMABUF_MAPPINGS] = atomic_read(&live_tables);
}

/* An entry for each chunk. */
static int fill_table(struct sg_table *table, const struct sysmem *mem, u64 at, u64 end)
{
	struct scatterlist *sg;
	int i, ret;

	ret = sg_alloc_table(table, ((end - 1) >> mem->shift) - (at >> mem->shift) + 1, GFP_KERNEL);
	if (ret)
		return ret;
	for_each_sgtable_sg(table, sg, i) {
		u64 next = min(end, ALIGN(at + 1, BIT_ULL(mem->shift)));

		sg_set_page(sg, sysmem_page(mem, at >> PAGE_SHIFT), next - at, 0);
		at = next;
	}
	return 0;
}

static struct sg_table *table_create(struct dma_buf_attachment *attachment,
				     enum dma_data_direction direction)
{
	struct kept_table *kept = kzalloc(sizeof(*kept), GFP_KERNEL);
	struct export *export = attachment->dmabuf->priv;

	if (!kept)
		return NULL;
	if (fill_table(&kept->table, export->mem, export->offset,
		       export->offset + attachment->dmabuf->size) ||
	    !dma_map_sg_attrs(attachment->dev, kept->table.sgl, kept->table.nents, direction,
			      DMA_ATTR_SKIP_CPU_SYNC)) {
		sg_free_table(&kept->table);
		kfree(kept);
		return NULL;
	}
	kept->dev = get_device(attachment->dev);
	kept->direction = direction;
	list_add(&kept->link, &export->tables);
	atomic_inc(&live_tables);
	return &kept->table;
}

/* JetPack 5 gives a device its first attachment again, and with it the first direction's table. */
static struct sg_table *table_find(struct export *export, struct device *dev,
				   enum dma_data_direction direction)
{
	struct kept_table *kept;

	list_for_each_entry(kept, &export->tables, link) {
		if (kept->dev == dev && (kept->direction == direction || jetpack5))
			return &kept->table;
	}
	return NULL;
}

static struct sg_table *export_map(struct dma_buf_attachment *attachment,
				   enum dma_data_direction direction)
{
	struct export *export = attachment->dmabuf->priv;
	struct sg_table *table;

	mutex_lock(&export->lock);
	table = table_find(export, attachment->dev, direction) ?:
		table_create(attachment, direction);
	mutex_unlock(&export->lock);
	return table ?: ERR_PTR(-ENOMEM);
}

static void export_unmap(struct dma_buf_attachment *attachment, struct sg_table *table,
			 enum dma_data_direction direction)
{
}

static int export_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	struct export *export = dmabuf->priv;

	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	vma->vm_pgoff += export->offset >> PAGE_SHIFT;
	refcount_inc(&export->mem->refs);
	sysmem_attach(vma, export->mem, true);
	return 0;
}

static void export_destroy(struct export *export)
{
	struct kept_table *kept, *next;

	list_for_each_entry_safe(kept, next, &export->tables, link) {
		dma_unmap_sg_attrs(kept->dev, kept->table.sgl, kept->table.nents, kept->direction,
				   DMA_ATTR_SKIP_CPU_SYNC);
		sg_free_table(&kept->table);
		put_device(kept->dev);
		kfree(kept);
		atomic_dec(&live_tables);
	}
	sysmem_put(export->mem);
	kfree(export);
	atomic_dec(&live_exports);
}

static void export_release(struct dma_buf *dmabuf)
{
	export_destroy(dmabuf->priv);
}

static const struct dma_buf_ops export_ops = {
	.map_dma_buf = export_map,
	.unmap_dma_buf = export_unmap,
	.mmap = export_mmap,
	.release = export_release,
};

int nvmap_export(u64 va, u64 size)
{
	struct dma_buf_export_info info = {
		.exp_name = "nvmap_dmabuf",
		.owner = THIS_MODULE,
		.ops = &export_ops,
		.size = size,
		.flags = O_RDWR,
	};
	struct dma_buf *dmabuf;
	struct export *export;
	int ret;

	if (!size || !PAGE_ALIGNED(va | size))
		return -EINVAL;
	export = kzalloc(sizeof(*export), GFP_KERNEL);
	if (!export)
		return -ENOMEM;
	export->mem = sysmem_find(va, size, &export->offset);
	if (!export->mem) {
		kfree(export);
		return -EINVAL;
	}
	mutex_init(&export->lock);
	INIT_LIST_HEAD(&export->tables);
	atomic_inc(&live_exports);

	info.priv = export;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf)) {
		export_destroy(export);
		return PTR_ERR(dmabuf);
	}
	ret = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (ret < 0)
		dma_buf_put(dmabuf);
	return ret;
}

/* JetPack 5's kernel takes the reservation lock in this call, whoever the exporter is. */
static int before_map_attachment(struct kprobe *probe, struct pt_regs *regs)
{
	struct dma_buf_attachment *attachment = (void *)regs_get_kernel_argument(regs, 0);
	/* The low three bits of a mutex's owner are flags. */
	unsigned long owner = atomic_long_read(&attachment->dmabuf->resv->lock.base.owner) & ~7UL;

	if (owner == (unsigned long)current)
		lab_fault("dma_buf_map_attachment under the reservation lock hangs JetPack 5");
	return 0;
}

static struct kprobe map_probe = {
	.symbol_name = "dma_buf_map_attachment",
	.pre_handler = before_map_attachment,
};

int nvmap_dmabuf_init(void)
{
	if (!jetpack5)
		return 0;
#ifdef HAVE_DMA_BUF_UNLOCKED
	pr_err("nvmap: this kernel is too new for jetpack5=1; use --kernel 5.10\n");
	return -EINVAL;
#else
	return register_kprobe(&map_probe);
#endif
}

void nvmap_dmabuf_exit(void)
{
	if (jetpack5)
		unregister_kprobe(&map_probe);
}

IMPORT_DMA_BUF_NAMESPACE;
