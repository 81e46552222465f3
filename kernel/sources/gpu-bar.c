// SPDX-License-Identifier: GPL-2.0
/*
 * Mapping GPU BAR memory for a device, from addresses copied out of the provider's table.
 *
 * The provider's own call cannot be made safe against its free callback, and it maps 64 KiB at a
 * time. This maps each contiguous run at once.
 */
#include <linux/dma-mapping.h>
#include <linux/sizes.h>

#include "core/host-bridge.h"
#include "core/ioremap.h"
#include "sources/gpu-bar.h"

struct bar_piece {
	dma_addr_t address;
	size_t length;
};

struct bar_mapping {
	struct bar_piece *pieces;
	unsigned int count;
	unsigned int max;
	struct pd_io *flush;
};

/* Map as much of *@length bytes as fits one range of the device's address space. */
static int map_piece(struct peerdma_mapping *map, phys_addr_t phys, u64 *length,
		     struct pd_why *why)
{
	struct device *dev = &map->dev->pdev->dev;
	struct bar_mapping *bar = map->private;
	dma_addr_t address;
	int err;

	/* The DMA API warns about an address beyond the mask. */
	err = pd_mapping_check_reach(map, phys, *length, why) ?:
	      pd_grow(&bar->pieces, &bar->max, bar->count, sizeof(*bar->pieces));
	if (err)
		return err;

	for (;;) {
		address = dma_map_resource(dev, phys, *length, map->dir, PD_DMA_ATTRS);
		if (!dma_mapping_error(dev, address))
			break;
		if (*length <= SZ_64K) {
			why->code = PEERDMA_WHY_ADDRESS_SPACE;
			return -ERANGE;
		}
		*length = rounddown_pow_of_two(*length - 1);
	}
	bar->pieces[bar->count++] = (struct bar_piece) { address, *length };
	return 0;
}

/* Under buf->lock, so that no IOMMU entry can outlive the free callback. */
int pd_bar_map(struct peerdma_mapping *map, struct pd_why *why)
{
	struct pd_buffer *buf = map->buf;
	u64 at = round_down(buf->lead + map->offset, PAGE_SIZE);
	u64 end = PAGE_ALIGN(buf->lead + map->offset + map->length);
	struct bar_mapping *bar;
	phys_addr_t phys = 0;

	bar = kzalloc(sizeof(*bar), GFP_KERNEL_ACCOUNT);
	if (!bar)
		return -ENOMEM;
	map->private = bar;

	while (at < end) {
		const struct pd_run *run = pd_run_at(buf->runs, buf->nr_runs, at);
		u64 length = min(end, run->offset + run->length) - at;
		int err;

		if (!pd_host_routes_to(map->dev->pdev, run)) {
			why->code = PEERDMA_WHY_HOST_BRIDGE;
			return -EOPNOTSUPP;
		}
		phys = run->phys + (at - run->offset);
		err = map_piece(map, phys, &length, why) ?:
		      pd_mapping_add(map, at - buf->lead, bar->pieces[bar->count - 1].address,
				     length, why);
		if (err)
			return err;
		at += length;
	}

	/* Made now, because quiesce has no way to fail. */
	if (map->flags & PEERDMA_MAP_DEVICE_WRITES) {
		bar->flush = pd_io_get(phys, PAGE_SIZE);
		if (!bar->flush)
			return -ENOMEM;
	}
	return 0;
}

void pd_bar_unmap(struct peerdma_mapping *map)
{
	struct bar_mapping *bar = map->private;
	unsigned int i;

	if (!bar)
		return;

	/* Peer writes take their own route, which the flush of the device does not cover. */
	if (bar->flush) {
		pd_io_flush(bar->flush);
		pd_io_put(bar->flush);
	}
	for (i = 0; i < bar->count; i++)
		dma_unmap_resource(&map->dev->pdev->dev, bar->pieces[i].address,
				   bar->pieces[i].length, map->dir, PD_DMA_ATTRS);
	kvfree(bar->pieces);
	kfree(bar);
	map->private = NULL;
}
