// SPDX-License-Identifier: GPL-2.0
/*
 * Ordinary pages. A process's are from malloc, huge pages, or cudaHostAlloc, which is GPU memory on
 * Jetson. The kernel's belong to a driver or a front end, and need neither a pin nor a watch.
 */
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/vmalloc.h>

#include "core/context.h"
#include "core/mapping.h"
#include "sources/page-watch.h"
#include "sources/table.h"

struct host_buffer {
	struct pd_buffer buf;
	struct pd_watch watch;
};

struct host_mapping {
	struct sg_table sgt;
	bool mapped;
};

static struct host_buffer *to_host(struct pd_buffer *buf)
{
	return container_of(buf, struct host_buffer, buf);
}

/*
 * The pin keeps the pages safe until the worker has quiesced. A persistent buffer outlives an
 * unmap, and from then on the addresses are none of its business.
 */
static void host_lost(struct pd_watch *watch, enum peerdma_reason reason, bool may_wait)
{
	struct pd_buffer *buf = &container_of(watch, struct host_buffer, watch)->buf;

	if (buf->flags & PEERDMA_BUFFER_PERSISTENT && reason != PEERDMA_REASON_DISCARDED)
		WRITE_ONCE(buf->unmapped, true);
	else if (!READ_ONCE(buf->unmapped))
		pd_buffer_revoke_later(buf, reason);
}

/* The library then asks for the buffer's state before it hands out another frame. */
static void host_doubted(struct pd_watch *watch)
{
	pd_context_changed(container_of(watch, struct host_buffer, watch)->buf.obj.ctx);
}

static const struct pd_watch_ops host_watch_ops = {
	.lost = host_lost,
	.doubted = host_doubted,
};

static int host_pin(struct pd_buffer *buf, struct dma_buf *dmabuf, struct pd_why *why)
{
	bool persistent = buf->flags & PEERDMA_BUFFER_PERSISTENT;
	bool writable = !(buf->flags & PEERDMA_BUFFER_READ_ONLY);
	struct pd_watch *watch = &to_host(buf)->watch;
	int err;

	err = pd_watch_pin(watch, &host_watch_ops, buf->address, buf->length, writable, &why->value);
	if (err)
		return err;

	buf->properties |= persistent ? PEERDMA_IS_PERSISTENT : PEERDMA_IS_REVOCABLE;
	buf->pinned_bytes = (u64)watch->pages.count << PAGE_SHIFT;
	return 0;
}

static void host_check(struct pd_buffer *buf)
{
	pd_watch_check(&to_host(buf)->watch);
}

static void host_unpin(struct pd_buffer *buf)
{
	pd_watch_unpin(&to_host(buf)->watch);
	pd_buffer_unpinned(buf);
}

static struct page **pages_of(struct peerdma_mapping *map)
{
	return to_host(map->buf)->watch.pages.pages;
}

/* Where a byte of a mapping lies, counted from the start of the buffer's first page. */
static u64 page_position(struct peerdma_mapping *map, u64 offset)
{
	return offset_in_page(map->buf->address) + map->offset + offset;
}

static phys_addr_t phys_at(struct peerdma_mapping *map, u64 offset)
{
	u64 at = page_position(map, offset);

	return page_to_phys(pages_of(map)[at >> PAGE_SHIFT]) + offset_in_page(at);
}

/* Behind an IOMMU, the partial pages at either end are what the kernel might bounce. */
static int check_no_bounce(struct peerdma_mapping *map, struct pd_why *why)
{
	const u64 ends[] = { 0, map->length - 1 };
	u64 contiguous;
	int i;

	for (i = 0; map->dev->domain && i < ARRAY_SIZE(ends); i++) {
		dma_addr_t address = peerdma_mapping_address(map, ends[i], &contiguous);

		if (iommu_iova_to_phys(map->dev->domain, address) != phys_at(map, ends[i])) {
			why->code = PEERDMA_WHY_BOUNCE;
			return -ERANGE;
		}
	}
	return 0;
}

static int map_table(struct peerdma_mapping *map, struct host_mapping *hm, struct pd_why *why)
{
	struct scatterlist *sg;
	u64 offset = map->offset;
	int i, err;

	for_each_sgtable_sg(&hm->sgt, sg, i) {
		err = pd_mapping_check_reach(map, sg_phys(sg), sg->length, why);
		if (err)
			return err;
	}

	if (dma_map_sgtable(&map->dev->pdev->dev, &hm->sgt, map->dir, PD_DMA_ATTRS)) {
		why->code = map->dev->domain ? PEERDMA_WHY_ADDRESS_SPACE : PEERDMA_WHY_BOUNCE;
		return -ERANGE;
	}
	hm->mapped = true;
	if (!map->dev->coherent)
		dma_sync_sgtable_for_device(&map->dev->pdev->dev, &hm->sgt, map->dir);

	for_each_sgtable_dma_sg(&hm->sgt, sg, i) {
		err = pd_mapping_add(map, offset, sg_dma_address(sg), sg_dma_len(sg), why);
		if (err)
			return err;
		offset += sg_dma_len(sg);
	}
	return check_no_bounce(map, why);
}

static int host_map(struct peerdma_mapping *map, struct pd_why *why)
{
	unsigned int max_segment = dma_get_max_seg_size(&map->dev->pdev->dev) & PAGE_MASK;
	u64 at = page_position(map, 0);
	struct host_mapping *hm;
	int err;

	/* Invalidating a line that the range shares would throw its neighbour's data away. */
	if (!map->dev->coherent && map->flags & PEERDMA_MAP_DEVICE_WRITES &&
	    !IS_ALIGNED(at | map->length, dma_get_cache_alignment())) {
		why->code = PEERDMA_WHY_CACHE_LINE;
		why->value = dma_get_cache_alignment();
		return -EINVAL;
	}

	hm = kzalloc(sizeof(*hm), GFP_KERNEL_ACCOUNT);
	if (!hm)
		return -ENOMEM;

	err = sg_alloc_table_from_pages_segment(&hm->sgt, pages_of(map) + (at >> PAGE_SHIFT),
						PFN_UP(offset_in_page(at) + map->length),
						offset_in_page(at), map->length,
						max_t(unsigned int, max_segment, PAGE_SIZE), PD_GFP);
	if (err) {
		kfree(hm);
		return err;
	}
	map->private = hm;
	return map_table(map, hm, why);
}

static void host_unmap(struct peerdma_mapping *map)
{
	struct host_mapping *hm = map->private;

	if (!hm)
		return;
	/* A client's queue has invalidated each request, and the CPU may have written since. */
	if (hm->mapped && !map->dev->coherent && !pd_mapping_is_clients(map))
		dma_sync_sgtable_for_cpu(&map->dev->pdev->dev, &hm->sgt, map->dir);
	if (hm->mapped)
		dma_unmap_sgtable(&map->dev->pdev->dev, &hm->sgt, map->dir, PD_DMA_ATTRS);
	sg_free_table(&hm->sgt);
	kfree(hm);
	map->private = NULL;
}

/* The DMA API can sync part of a mapping only where it is contiguous on the bus and in memory. */
static void host_sync(struct peerdma_mapping *map, u64 offset, u64 length, bool for_device)
{
	struct device *dev = &map->dev->pdev->dev;

	while (length) {
		phys_addr_t phys = phys_at(map, offset);
		u64 limit, step = PAGE_SIZE - offset_in_page(phys);
		dma_addr_t address = peerdma_mapping_address(map, offset, &limit);

		limit = min(limit, length);
		while (step < limit && phys_at(map, offset + step) == phys + step)
			step += PAGE_SIZE;
		step = min(step, limit);

		if (for_device)
			dma_sync_single_for_device(dev, address, step, map->dir);
		else
			dma_sync_single_for_cpu(dev, address, step, map->dir);
		offset += step;
		length -= step;
	}
}

static void host_write(struct peerdma_mapping *map, u64 offset, const void *data, size_t length)
{
	u64 at = page_position(map, offset);

	while (length) {
		struct page *page = pages_of(map)[at >> PAGE_SHIFT];
		size_t step = min_t(size_t, length, PAGE_SIZE - offset_in_page(at));

		memcpy(page_address(page) + offset_in_page(at), data, step);
		at += step;
		data += step;
		length -= step;
	}
}

const struct pd_source pd_host_source = {
	.type = PEERDMA_SOURCE_HOST,
	.buffer_size = sizeof(struct host_buffer),
	.pin = host_pin,
	.check = host_check,
	.unpin = host_unpin,
	.map = host_map,
	.unmap = host_unmap,
	.sync = host_sync,
	.write = host_write,
};

static int kernel_pin(struct pd_buffer *buf, struct dma_buf *dmabuf, struct pd_why *why)
{
	struct pd_pages *pages = &to_host(buf)->watch.pages;
	void *memory = (void *)(uintptr_t)buf->address;
	unsigned long i;

	if (!PAGE_ALIGNED(buf->address | buf->length))
		return -EINVAL;
	pages->count = PFN_DOWN(buf->length);
	pages->pages = kvmalloc_array(pages->count, sizeof(*pages->pages), PD_GFP);
	if (!pages->pages)
		return -ENOMEM;

	for (i = 0; i < pages->count; i++, memory += PAGE_SIZE)
		pages->pages[i] = is_vmalloc_addr(memory) ? vmalloc_to_page(memory) :
							    virt_to_page(memory);
	buf->properties |= PEERDMA_IS_PERSISTENT;
	buf->pinned_bytes = buf->length;
	return 0;
}

static void kernel_unpin(struct pd_buffer *buf)
{
	kvfree(to_host(buf)->watch.pages.pages);
	pd_buffer_unpinned(buf);
}

const struct pd_source pd_kernel_source = {
	.type = PEERDMA_SOURCE_HOST,
	.buffer_size = sizeof(struct host_buffer),
	.pin = kernel_pin,
	.unpin = kernel_unpin,
	.map = host_map,
	.unmap = host_unmap,
	.sync = host_sync,
	.write = host_write,
};
