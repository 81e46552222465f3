/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What we use of the interface that NVIDIA's open kernel modules export, from 535.146.02 on. It is
 * declared here so that the build needs no NVIDIA source, and a driver upgrade no rebuild.
 * tests/host/nvidia-abi checks it against the real header.
 */
#ifndef PEERDMA_NVIDIA_ABI_H
#define PEERDMA_NVIDIA_ABI_H

#include <linux/types.h>

struct pci_dev;

#define NV_PAGE_SIZE 0x10000ULL
#define NV_PAGE_SIZE_INDEX 1		/* how the tables spell 64 KiB */
#define NV_MAJOR(version) ((version) >> 16)
#define NV_TABLE_MAJOR_FIRST 1
#define NV_TABLE_MAJOR_LAST 2
#define NV_TABLE_FIRST_WITH_FLAGS 0x00010003
#define NV_TABLE_CPU_CACHEABLE 1
#define NV_MAPPING_MAJOR 2

struct nvidia_p2p_page {
	u64 physical_address;
	u32 registers[6];
};

struct nvidia_p2p_page_table {
	u32 version;
	u32 page_size;
	struct nvidia_p2p_page **pages;
	u32 entries;
	u8 *gpu_uuid;
	u32 flags;
};

struct nvidia_p2p_dma_mapping {
	u32 version;
	u32 page_size_type;
	u32 entries;
	u64 *dma_addresses;
	void *private;
	struct pci_dev *pci_dev;
};

int nvidia_p2p_get_pages(u64 token, u32 va_space, u64 address, u64 length,
			 struct nvidia_p2p_page_table **table, void (*callback)(void *data),
			 void *data);
int nvidia_p2p_put_pages(u64 token, u32 va_space, u64 address,
			 struct nvidia_p2p_page_table *table);
int nvidia_p2p_get_pages_persistent(u64 address, u64 length, struct nvidia_p2p_page_table **table,
				    u32 flags);
int nvidia_p2p_put_pages_persistent(u64 address, struct nvidia_p2p_page_table *table, u32 flags);
int nvidia_p2p_dma_map_pages(struct pci_dev *peer, struct nvidia_p2p_page_table *table,
			     struct nvidia_p2p_dma_mapping **mapping);
int nvidia_p2p_dma_unmap_pages(struct pci_dev *peer, struct nvidia_p2p_page_table *table,
			       struct nvidia_p2p_dma_mapping *mapping);

#endif
