/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_NV_P2P_H
#define _LINUX_NV_P2P_H

/* Drivers count on getting these from here. */
#include <linux/dma-mapping.h>
#include <linux/mmu_notifier.h>
#include <linux/module.h>
#include <linux/types.h>

/**
 * DOC: Jetson's nv-p2p interface
 *
 * The source interface of Jetson Linux 35 and 36, served by peerdma-nvp2p.ko. The nvidia_p2p names
 * are inline, so no symbol clashes with nvidia.ko. Every call may sleep.
 *
 * A pin's callback runs exactly once: in nvidia_p2p_put_pages(), or in a worker when the process
 * ends or loses any of the pages, by an unmap, MADV_DONTNEED, a punched hole, truncation or a copy
 * on write. The pages stay pinned until it has returned, the table has been given to
 * nvidia_p2p_free_page_table() and every DMA mapping has been undone, in any order.
 *
 * A mapping that outlasts the first two and the process is cut off from the pages: at once behind an
 * IOMMU, and otherwise when the device's driver is unbound. It may still be unmapped afterwards.
 */

#define NVIDIA_P2P_MAJOR_VERSION_MASK 0xffff0000
#define NVIDIA_P2P_MINOR_VERSION_MASK 0x0000ffff
#define NVIDIA_P2P_MAJOR_VERSION(v) (((v) & NVIDIA_P2P_MAJOR_VERSION_MASK) >> 16)
#define NVIDIA_P2P_MINOR_VERSION(v) ((v) & NVIDIA_P2P_MINOR_VERSION_MASK)
#define NVIDIA_P2P_MAJOR_VERSION_MATCHES(p, v) \
	(NVIDIA_P2P_MAJOR_VERSION((p)->version) == NVIDIA_P2P_MAJOR_VERSION(v))
#define NVIDIA_P2P_VERSION_COMPATIBLE(p, v) peerdma_nvp2p_compatible((p)->version, v)

#define NVIDIA_P2P_PAGE_TABLE_VERSION 0x00010000
#define NVIDIA_P2P_PAGE_TABLE_VERSION_COMPATIBLE(p) \
	NVIDIA_P2P_VERSION_COMPATIBLE(p, NVIDIA_P2P_PAGE_TABLE_VERSION)

#define NVIDIA_P2P_DMA_MAPPING_VERSION 0x00010000
#define NVIDIA_P2P_DMA_MAPPING_VERSION_COMPATIBLE(p) \
	NVIDIA_P2P_VERSION_COMPATIBLE(p, NVIDIA_P2P_DMA_MAPPING_VERSION)

#define NVIDIA_P2P_UNINITIALIZED 0
#define NVIDIA_P2P_PINNED 1
#define NVIDIA_P2P_MAPPED 2

enum nvidia_p2p_page_size_type {
	NVIDIA_P2P_PAGE_SIZE_4KB,
	NVIDIA_P2P_PAGE_SIZE_64KB,
	NVIDIA_P2P_PAGE_SIZE_128KB,
	NVIDIA_P2P_PAGE_SIZE_COUNT,
};

/**
 * struct nvidia_p2p_page_table - a pin, as its driver sees it
 * @version: NVIDIA_P2P_PAGE_TABLE_VERSION
 * @page_size: enum nvidia_p2p_page_size_type: 64KB on a kernel with such pages, else 4KB
 * @size: the bytes that are pinned
 * @entries: how many @pages, each of PAGE_SIZE
 * @pages: NULL after nvidia_p2p_free_page_table()
 * @vaddr: the address of the first
 * @mapped: NVIDIA_P2P_PINNED and NVIDIA_P2P_MAPPED; not kept up once the callback has begun
 * @mm: the address space; not a reference
 * @free_callback: as given
 * @data: likewise
 *
 * The struct is the driver's to kfree(): in the callback after nvidia_p2p_free_page_table(), or
 * later. One that is never freed costs only its own bytes.
 */
struct nvidia_p2p_page_table {
	u32 version;
	u32 page_size;
	u64 size;
	u32 entries;
	struct page **pages;
	u64 vaddr;
	u32 mapped;
	struct mm_struct *mm;
	void (*free_callback)(void *data);
	void *data;
};

/**
 * struct nvidia_p2p_dma_mapping - a pin, as one device sees it
 * @version: NVIDIA_P2P_DMA_MAPPING_VERSION
 * @hw_address: the bus address of each segment
 * @hw_len: its length in bytes
 * @entries: how many segments
 * @sgt: for dma_sync_sgtable_for_cpu() and dma_sync_sgtable_for_device()
 * @dev: as given
 * @page_table: likewise
 * @direction: likewise
 */
struct nvidia_p2p_dma_mapping {
	u32 version;
	dma_addr_t *hw_address;
	u32 *hw_len;
	u32 entries;
	struct sg_table *sgt;
	struct device *dev;
	struct nvidia_p2p_page_table *page_table;
	enum dma_data_direction direction;
};

#define nvidia_p2p_page_table_t struct nvidia_p2p_page_table
#define nvidia_p2p_dma_mapping_t struct nvidia_p2p_dma_mapping

static inline bool peerdma_nvp2p_compatible(u32 given, u32 wanted)
{
	return NVIDIA_P2P_MAJOR_VERSION(given) == NVIDIA_P2P_MAJOR_VERSION(wanted) &&
	       given >= wanted;
}

int peerdma_nvp2p_get(struct module *owner, u64 vaddr, u64 size,
		      struct nvidia_p2p_page_table **page_table, void (*free_callback)(void *data),
		      void *data);
int peerdma_nvp2p_put(struct nvidia_p2p_page_table *page_table);
int peerdma_nvp2p_free(struct nvidia_p2p_page_table *page_table);
int peerdma_nvp2p_map(struct device *dev, struct nvidia_p2p_page_table *page_table,
		      struct nvidia_p2p_dma_mapping **map, enum dma_data_direction direction);
int peerdma_nvp2p_unmap(struct nvidia_p2p_dma_mapping *map);

/**
 * nvidia_p2p_get_pages() - pin host memory of the current process
 * @vaddr: is rounded down to a page
 * @size: likewise
 * @page_table: receives the table, before the callback can run
 * @free_callback: should stop the DMA, then free the mappings and the table
 * @data: for the callback
 *
 * Never call it with the mmap lock held, in either mode; lockdep reports that. The calling module
 * stays loaded until the callback has run. After a failure it never runs.
 *
 * Return: 0, -EINVAL for less than a page or no callback, or an error of peerdma_pin_pages().
 */
static inline int nvidia_p2p_get_pages(u64 vaddr, u64 size,
				       struct nvidia_p2p_page_table **page_table,
				       void (*free_callback)(void *data), void *data)
{
	return peerdma_nvp2p_get(THIS_MODULE, vaddr, size, page_table, free_callback, data);
}

/**
 * nvidia_p2p_put_pages() - run the callback, or wait for it if it has begun
 * @page_table: the table
 *
 * Does nothing in the callback or after it. Hold no lock that the callback takes.
 *
 * Return: 0, or -EINVAL for NULL.
 */
static inline int nvidia_p2p_put_pages(struct nvidia_p2p_page_table *page_table)
{
	return peerdma_nvp2p_put(page_table);
}

/**
 * nvidia_p2p_free_page_table() - give up the pages, but not the struct; may be repeated
 * @page_table: the table, or NULL
 *
 * Return: 0.
 */
static inline int nvidia_p2p_free_page_table(struct nvidia_p2p_page_table *page_table)
{
	return peerdma_nvp2p_free(page_table);
}

/**
 * nvidia_p2p_dma_map_pages() - let a device reach the pages; any number of times
 * @dev: the device, on any bus
 * @page_table: the table
 * @map: receives the mapping, or NULL after a failure
 * @direction: of the DMA
 *
 * Return: 0, -ESTALE once the callback has begun or the table is freed, -EINVAL or -ENOMEM.
 */
static inline int nvidia_p2p_dma_map_pages(struct device *dev,
					   struct nvidia_p2p_page_table *page_table,
					   struct nvidia_p2p_dma_mapping **map,
					   enum dma_data_direction direction)
{
	return peerdma_nvp2p_map(dev, page_table, map, direction);
}

/**
 * nvidia_p2p_dma_unmap_pages() - undo and free a mapping that its device has stopped using
 * @map: the mapping
 *
 * Return: 0, or -EINVAL for NULL.
 */
static inline int nvidia_p2p_dma_unmap_pages(struct nvidia_p2p_dma_mapping *map)
{
	return peerdma_nvp2p_unmap(map);
}

/**
 * nvidia_p2p_free_dma_mapping() - the same as nvidia_p2p_dma_unmap_pages()
 * @map: the mapping
 *
 * Return: 0, or -EINVAL for NULL.
 */
static inline int nvidia_p2p_free_dma_mapping(struct nvidia_p2p_dma_mapping *map)
{
	return peerdma_nvp2p_unmap(map);
}

#endif
