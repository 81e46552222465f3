// SPDX-License-Identifier: GPL-2.0
/* Memory that another driver exports: CUDA, udmabuf, the heaps, other GPUs. */
#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/iommu.h>
#include <linux/module.h>

#include "core.h"

#define FENCE_TIMEOUT (10 * HZ)

struct dmabuf_buffer {
	struct pd_buffer buf;
	struct dma_buf *dmabuf;
};

struct dmabuf_mapping {
	struct pd_buffer *buf;
	struct dma_buf_attachment *attach;
	struct sg_table *sgt;
	bool pinned;		/* under the reservation lock */
};

static struct dma_buf *to_dmabuf(struct pd_buffer *buf)
{
	return container_of(buf, struct dmabuf_buffer, buf)->dmabuf;
}

static int dmabuf_pin(struct pd_buffer *buf, void *arg, struct pd_why *why)
{
	struct dma_buf *dmabuf = arg;

	if (!pd_range_ok(buf->address, buf->length, dmabuf->size))
		return -EINVAL;

	get_dma_buf(dmabuf);
	container_of(buf, struct dmabuf_buffer, buf)->dmabuf = dmabuf;
	buf->properties |= PEERDMA_IS_PERSISTENT;
	if (!(dmabuf->file->f_mode & FMODE_WRITE))
		buf->properties |= PEERDMA_IS_READ_ONLY;
	buf->pinned_bytes = PAGE_ALIGN(offset_in_page(buf->address) + buf->length);
	return 0;
}

static struct file *dmabuf_file(struct pd_buffer *buf)
{
	return to_dmabuf(buf)->file;
}

static void dmabuf_unpin(struct pd_buffer *buf)
{
	if (to_dmabuf(buf))
		dma_buf_put(to_dmabuf(buf));
	pd_buffer_unpinned(buf);
}

/*
 * Before our pin this is an ordinary move. After it, the exporter wants its memory back, and keeps
 * it in place until we unmap. It holds the reservation lock, so the rest is a worker's job.
 */
static void dmabuf_invalidate(struct dma_buf_attachment *attach)
{
	struct dmabuf_mapping *dm = attach->importer_priv;

	if (dm->pinned)
		pd_buffer_revoke_later(dm->buf, PEERDMA_REASON_EXPORTER);
}

static const struct dma_buf_attach_ops dmabuf_attach_ops = {
	.allow_peer2peer = true,
#ifdef HAVE_DMA_BUF_INVALIDATE
	.invalidate_mappings = dmabuf_invalidate,
#else
	.move_notify = dmabuf_invalidate,
#endif
};

/* The exporter may still be clearing or moving the memory, or somebody may be using it. */
static int wait_for_fences(struct dma_resv *resv, bool write)
{
	long left;

#if defined(HAVE_DMA_RESV_USAGE)
	left = dma_resv_wait_timeout(resv, dma_resv_usage_rw(write), true, FENCE_TIMEOUT);
#elif defined(HAVE_DMA_RESV_WAIT_RCU)
	left = dma_resv_wait_timeout_rcu(resv, write, true, FENCE_TIMEOUT);
#else
	left = dma_resv_wait_timeout(resv, write, true, FENCE_TIMEOUT);
#endif
	if (left < 0)
		return -EINTR;
	return left ? 0 : -ETIMEDOUT;
}

static int pin_and_map(struct peerdma_mapping *map, struct dmabuf_mapping *dm)
{
	struct dma_resv *resv = dm->attach->dmabuf->resv;
	struct sg_table *sgt;
	int err;

	dma_resv_lock(resv, NULL);
	err = dma_buf_pin(dm->attach);
	if (!err) {
		dm->pinned = true;
		sgt = dma_buf_map_attachment(dm->attach, map->dir);
		err = PTR_ERR_OR_ZERO(sgt);
		dm->sgt = err ? NULL : sgt;
	}
	dma_resv_unlock(resv);
	return err ?: wait_for_fences(resv, map->flags & PEERDMA_MAP_DEVICE_WRITES);
}

static int add_segments(struct peerdma_mapping *map, struct sg_table *sgt, struct pd_why *why)
{
	struct iommu_domain *domain = map->dev->domain;
	s64 offset = -(s64)map->buf->address;
	struct scatterlist *sg;
	int i, err;

	for_each_sgtable_dma_sg(sgt, sg, i) {
		/* Writes to such an address would be dropped by the IOMMU, without a word. */
		if (domain && !iommu_iova_to_phys(domain, sg_dma_address(sg))) {
			why->code = PEERDMA_WHY_UNTRANSLATED;
			return -EOPNOTSUPP;
		}
		err = pd_mapping_add(map, offset, sg_dma_address(sg), sg_dma_len(sg), why);
		if (err)
			return err;
		offset += sg_dma_len(sg);
	}
	return 0;
}

static int dmabuf_map(struct peerdma_mapping *map, struct pd_why *why)
{
	struct dmabuf_mapping *dm = kzalloc(sizeof(*dm), GFP_KERNEL_ACCOUNT);
	int err;

	if (!dm)
		return -ENOMEM;

	pd_might_call_provider();
	dm->buf = map->buf;
	dm->attach = dma_buf_dynamic_attach(to_dmabuf(map->buf), &map->dev->pdev->dev,
					    &dmabuf_attach_ops, dm);
	err = PTR_ERR_OR_ZERO(dm->attach);
	if (err) {
		kfree(dm);
	} else {
		map->private = dm;
		err = pin_and_map(map, dm) ?: add_segments(map, dm->sgt, why);
	}

	/* Keep the exporter's errors from posing as ours, or from being the kernel's own. */
	if (err == -ENOTSUPP)
		return -EOPNOTSUPP;
	return err == -EIO || err == -ENODEV ? -EFAULT : err;
}

static void dmabuf_detach(struct peerdma_mapping *map)
{
	struct dma_buf *dmabuf = to_dmabuf(map->buf);
	struct dmabuf_mapping *dm = map->private;

	if (!dm)
		return;

	pd_might_call_provider();
	dma_resv_lock(dmabuf->resv, NULL);
	if (dm->sgt)
		dma_buf_unmap_attachment(dm->attach, dm->sgt, map->dir);
	if (dm->pinned)
		dma_buf_unpin(dm->attach);
	dm->pinned = false;
	dma_resv_unlock(dmabuf->resv);

	dma_buf_detach(dmabuf, dm->attach);
	kfree(dm);
	map->private = NULL;
}

const struct pd_source pd_dmabuf_source = {
	.type = PEERDMA_SOURCE_DMABUF,
	.buffer_size = sizeof(struct dmabuf_buffer),
	.pin = dmabuf_pin,
	.unpin = dmabuf_unpin,
	.file = dmabuf_file,
	.map = dmabuf_map,
	.detach = dmabuf_detach,
};

#ifdef HAVE_IMPORT_NS_WORD
MODULE_IMPORT_NS(DMA_BUF);
#else
MODULE_IMPORT_NS("DMA_BUF");
#endif
