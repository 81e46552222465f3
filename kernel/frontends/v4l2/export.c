// SPDX-License-Identifier: GPL-2.0
/* An MMAP buffer as a dma-buf, for VIDIOC_EXPBUF. */
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/module.h>

#include "video.h"

struct importer {
	struct list_head list;
	struct sg_table sgt;
	struct device *dev;
	enum dma_data_direction dir;
};

static int map_for(struct importer *importer, struct vid_memory *memory)
{
	int err = sg_alloc_table(&importer->sgt, PFN_DOWN(memory->size), GFP_KERNEL);
	struct scatterlist *sg;
	unsigned long i;

	if (err)
		return err;
	for_each_sgtable_sg(&importer->sgt, sg, i)
		sg_set_page(sg, memory->pages[i], PAGE_SIZE, 0);
	/* The sync is apart, since DMA debugging allows only one mapping that syncs by itself. */
	err = dma_map_sgtable(importer->dev, &importer->sgt, importer->dir, DMA_ATTR_SKIP_CPU_SYNC);
	if (err)
		sg_free_table(&importer->sgt);
	else
		dma_sync_sgtable_for_device(importer->dev, &importer->sgt, importer->dir);
	return err;
}

static struct sg_table *export_map(struct dma_buf_attachment *attach, enum dma_data_direction dir)
{
	struct importer *importer = kzalloc(sizeof(*importer), GFP_KERNEL);
	struct vid_memory *memory = attach->dmabuf->priv;
	int err;

	if (!importer)
		return ERR_PTR(-ENOMEM);
	importer->dev = attach->dev;
	importer->dir = dir;
	err = map_for(importer, memory);
	if (err) {
		kfree(importer);
		return ERR_PTR(err);
	}

	mutex_lock(&memory->lock);
	list_add(&importer->list, &memory->importers);
	mutex_unlock(&memory->lock);
	return &importer->sgt;
}

static void export_unmap(struct dma_buf_attachment *attach, struct sg_table *sgt,
			 enum dma_data_direction dir)
{
	struct importer *importer = container_of(sgt, struct importer, sgt);
	struct vid_memory *memory = attach->dmabuf->priv;

	mutex_lock(&memory->lock);
	list_del(&importer->list);
	mutex_unlock(&memory->lock);

	dma_unmap_sgtable(importer->dev, sgt, importer->dir, 0);
	sg_free_table(sgt);
	kfree(importer);
}

/* Let the devices that read the memory see what the CPU has written. */
void vid_memory_show_importers(struct vid_memory *memory)
{
	struct importer *importer;

	mutex_lock(&memory->lock);
	list_for_each_entry(importer, &memory->importers, list)
		if (importer->dir != DMA_FROM_DEVICE)
			dma_sync_sgtable_for_device(importer->dev, &importer->sgt, importer->dir);
	mutex_unlock(&memory->lock);
}

static int begin_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction dir)
{
	struct vid_memory *memory = dmabuf->priv;
	struct importer *importer;

	mutex_lock(&memory->lock);
	list_for_each_entry(importer, &memory->importers, list)
		dma_sync_sgtable_for_cpu(importer->dev, &importer->sgt, importer->dir);
	mutex_unlock(&memory->lock);
	return 0;
}

static int end_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction dir)
{
	vid_memory_show_importers(dmabuf->priv);
	return 0;
}

static int export_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	return vid_memory_mmap(dmabuf->priv, vma);
}

static void export_release(struct dma_buf *dmabuf)
{
	struct vid_memory *memory = dmabuf->priv;

	atomic_dec(&memory->exports);
	vid_memory_put(memory);
}

static const struct dma_buf_ops export_ops = {
	.map_dma_buf = export_map,
	.unmap_dma_buf = export_unmap,
	.begin_cpu_access = begin_cpu_access,
	.end_cpu_access = end_cpu_access,
	.mmap = export_mmap,
	.release = export_release,
};

/* Returns NULL after a failure, as videobuf2 expects. */
struct dma_buf *vid_memory_export(struct vid_memory *memory, unsigned long flags)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;

	info.ops = &export_ops;
	info.size = memory->size;
	info.flags = flags;
	info.priv = memory;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf))
		return NULL;
	atomic_inc(&vid_memory_get(memory)->exports);
	return dmabuf;
}

#ifdef HAVE_IMPORT_NS_WORD
MODULE_IMPORT_NS(DMA_BUF);
#else
MODULE_IMPORT_NS("DMA_BUF");
#endif
