// SPDX-License-Identifier: GPL-2.0
/* Memory that another driver exports: CUDA, udmabuf, the heaps, other GPUs. */
#include <linux/dma-buf.h>
#include <linux/dma-direct.h>
#include <linux/dma-resv.h>
#include <linux/iommu.h>
#include <linux/module.h>

#include "core/mapping.h"
#include "sources/table.h"

#define EXPORTER_TIMEOUT (10 * HZ)

struct dmabuf_buffer {
	struct pd_buffer buf;
	struct dma_buf *dmabuf;
};

struct dmabuf_mapping {
	struct pd_buffer *buf;
	struct dma_buf_attachment *attach;
	struct sg_table *sgt;
	enum dma_data_direction dir;
	bool pinned;		/* under the reservation lock */
};

static struct dma_buf *to_dmabuf(struct pd_buffer *buf)
{
	return container_of(buf, struct dmabuf_buffer, buf)->dmabuf;
}

static int dmabuf_pin(struct pd_buffer *buf, struct dma_buf *dmabuf, struct pd_why *why)
{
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

/* The exporter may still be clearing or moving the memory, or another device may be using it. */
static int wait_for_exporter(struct dma_resv *resv, bool write)
{
	long left;

#if defined(HAVE_DMA_RESV_USAGE)
	left = dma_resv_wait_timeout(resv, dma_resv_usage_rw(write), true, EXPORTER_TIMEOUT);
#elif defined(HAVE_DMA_RESV_WAIT_RCU)
	left = dma_resv_wait_timeout_rcu(resv, write, true, EXPORTER_TIMEOUT);
#else
	left = dma_resv_wait_timeout(resv, write, true, EXPORTER_TIMEOUT);
#endif
	if (left < 0)
		return -EINTR;
	return left ? 0 : -ETIMEDOUT;
}

/*
 * A dynamic importer maps under the reservation lock, which JetPack 5's kernel takes again inside
 * the call. So on kernels of that age we are dynamic only for an exporter that is.
 */
static bool import_dynamically(struct dma_buf *dmabuf)
{
#if defined(HAVE_DMA_BUF_UNLOCKED)
	/* Every importer maps under the lock, and only a dynamic one can ask for peer-to-peer. */
	return true;
#elif defined(HAVE_DMA_BUF_MAP_LOCKS)
	return false;
#else
	return dmabuf->ops->pin;
#endif
}

static int map_attachment(struct dmabuf_mapping *dm, enum dma_data_direction dir)
{
	struct sg_table *sgt = dma_buf_map_attachment(dm->attach, dir);

	if (IS_ERR(sgt))
		return PTR_ERR(sgt);
	dm->sgt = sgt;
	dm->dir = dir;
	return 0;
}

static void unmap_attachment(struct dmabuf_mapping *dm)
{
	if (dm->sgt)
		dma_buf_unmap_attachment(dm->attach, dm->sgt, dm->dir);
}

static int map_dynamic(struct peerdma_mapping *map, struct dmabuf_mapping *dm)
{
	struct dma_resv *resv = dm->attach->dmabuf->resv;
	int err;

	dma_resv_lock(resv, NULL);
	err = dma_buf_pin(dm->attach);
	dm->pinned = !err;
	if (!err)
		err = map_attachment(dm, map->dir);
	dma_resv_unlock(resv);
	return err;
}

/* JetPack 5 gives all of a device's attachments the first one's table, so that must serve all. */
static int map_static(struct dmabuf_mapping *dm)
{
	bool writable = dm->attach->dmabuf->file->f_mode & FMODE_WRITE;

	return map_attachment(dm, writable ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE);
}

/* An exporter may move its memory to RAM when it is pinned, and tells nobody. */
static void note_location(struct pd_buffer *buf, bool in_ram)
{
	u32 properties;

	mutex_lock(&buf->lock);
	properties = buf->properties & ~PEERDMA_IS_IN_DEVICE_MEMORY;
	if (in_ram || properties & PEERDMA_IS_IN_SYSTEM_MEMORY)
		properties |= PEERDMA_IS_IN_SYSTEM_MEMORY;
	else
		properties |= PEERDMA_IS_IN_DEVICE_MEMORY;
	WRITE_ONCE(buf->properties, properties);
	mutex_unlock(&buf->lock);
}

static int add_segments(struct peerdma_mapping *map, struct sg_table *sgt, struct pd_why *why)
{
	struct iommu_domain *domain = map->dev->domain;
	s64 offset = -(s64)map->buf->address;
	struct scatterlist *sg;
	bool in_ram = false;
	int i, err;

	for_each_sgtable_dma_sg(sgt, sg, i) {
		dma_addr_t address = sg_dma_address(sg);
		phys_addr_t phys;

		/* Jetson's exporter counts the entries that the IOMMU has merged away. */
		if (!sg_dma_len(sg))
			break;
		phys = domain ? iommu_iova_to_phys(domain, address) :
				dma_to_phys(&map->dev->pdev->dev, address);
		/* Writes to such an address would be dropped by the IOMMU, without a word. */
		if (domain && !phys) {
			why->code = PEERDMA_WHY_UNTRANSLATED;
			return -EOPNOTSUPP;
		}
		err = pd_mapping_add(map, offset, address, sg_dma_len(sg), why);
		if (err)
			return err;
		/* Only the segments that the mapping overlaps count. */
		if (map->nr_extents && offset < (s64)(map->offset + map->length))
			in_ram = in_ram || page_is_ram(PHYS_PFN(phys));
		offset += sg_dma_len(sg);
	}
	if (map->nr_extents)
		note_location(map->buf, in_ram);
	return 0;
}

static int dmabuf_map(struct peerdma_mapping *map, struct pd_why *why)
{
	struct dmabuf_mapping *dm = kzalloc(sizeof(*dm), GFP_KERNEL_ACCOUNT);
	struct dma_buf *dmabuf = to_dmabuf(map->buf);
	struct device *dev = &map->dev->pdev->dev;
	bool dynamic = import_dynamically(dmabuf);
	int err;

	if (!dm)
		return -ENOMEM;

	pd_might_call_provider();
	dm->buf = map->buf;
	dm->attach = dynamic ? dma_buf_dynamic_attach(dmabuf, dev, &dmabuf_attach_ops, dm) :
			       dma_buf_attach(dmabuf, dev);
	err = PTR_ERR_OR_ZERO(dm->attach);
	if (err) {
		kfree(dm);
	} else {
		map->private = dm;
		err = (dynamic ? map_dynamic(map, dm) : map_static(dm)) ?:
		      wait_for_exporter(dmabuf->resv, map->flags & PEERDMA_MAP_DEVICE_WRITES) ?:
		      add_segments(map, dm->sgt, why);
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
	if (dm->pinned) {
		dma_resv_lock(dmabuf->resv, NULL);
		unmap_attachment(dm);
		dma_buf_unpin(dm->attach);
		dm->pinned = false;
		dma_resv_unlock(dmabuf->resv);
	} else {
		unmap_attachment(dm);
	}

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
