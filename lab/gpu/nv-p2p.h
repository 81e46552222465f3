/* SPDX-License-Identifier: GPL-2.0 */
/* The peer-to-peer ABI of NVIDIA's desktop driver, as of release 580. Every call may sleep. */
#ifndef LAB_NV_P2P_H
#define LAB_NV_P2P_H

#include <linux/types.h>

struct pci_dev;
struct nvidia_p2p_params;

#define NVIDIA_P2P_CAP_GET_PAGES_PERSISTENT_API

#define NVIDIA_P2P_PAGE_TABLE_VERSION		0x00020000
#define NVIDIA_P2P_DMA_MAPPING_VERSION		0x00020003

#define NVIDIA_P2P_VERSION_COMPATIBLE(p, v) \
	(((p)->version ^ (v)) >> 16 == 0 && (p)->version >= (v))
#define NVIDIA_P2P_PAGE_TABLE_VERSION_COMPATIBLE(p) \
	NVIDIA_P2P_VERSION_COMPATIBLE(p, NVIDIA_P2P_PAGE_TABLE_VERSION)
#define NVIDIA_P2P_DMA_MAPPING_VERSION_COMPATIBLE(p) \
	NVIDIA_P2P_VERSION_COMPATIBLE(p, NVIDIA_P2P_DMA_MAPPING_VERSION)

#define NVIDIA_P2P_PAGE_TABLE_FLAGS_CPU_CACHEABLE	1

#define NVIDIA_P2P_FLAGS_DEFAULT		0
#define NVIDIA_P2P_FLAGS_FORCE_BAR1_MAPPING	1

enum nvidia_p2p_page_size_type {
	NVIDIA_P2P_PAGE_SIZE_4KB,
	NVIDIA_P2P_PAGE_SIZE_64KB,
	NVIDIA_P2P_PAGE_SIZE_128KB,
	NVIDIA_P2P_PAGE_SIZE_COUNT,
};

struct nvidia_p2p_page {
	u64 physical_address;
	union {
		struct {
			u32 wreqmb_h;
			u32 rreqmb_h;
			u32 rreqmb_0;
			u32 reserved[3];
		} fermi;
	} registers;
};

struct nvidia_p2p_page_table {
	u32 version;
	u32 page_size;		/* an enum nvidia_p2p_page_size_type, not bytes */
	struct nvidia_p2p_page **pages;
	u32 entries;
	u8 *gpu_uuid;
	u32 flags;		/* absent before version 1.3 */
};

struct nvidia_p2p_dma_mapping {
	u32 version;
	enum nvidia_p2p_page_size_type page_size_type;
	u32 entries;
	u64 *dma_addresses;
	void *private;
	struct pci_dev *pci_dev;
};

int nvidia_p2p_get_pages(u64 token, u32 va_space, u64 va, u64 size,
			 struct nvidia_p2p_page_table **out, void (*callback)(void *data),
			 void *data);
int nvidia_p2p_put_pages(u64 token, u32 va_space, u64 va, struct nvidia_p2p_page_table *table);
int nvidia_p2p_get_pages_persistent(u64 va, u64 size, struct nvidia_p2p_page_table **out,
				    u32 flags);
int nvidia_p2p_put_pages_persistent(u64 va, struct nvidia_p2p_page_table *table, u32 flags);
int nvidia_p2p_dma_map_pages(struct pci_dev *peer, struct nvidia_p2p_page_table *table,
			     struct nvidia_p2p_dma_mapping **out);
int nvidia_p2p_dma_unmap_pages(struct pci_dev *peer, struct nvidia_p2p_page_table *table,
			       struct nvidia_p2p_dma_mapping *mapping);
int nvidia_p2p_free_page_table(struct nvidia_p2p_page_table *table);
int nvidia_p2p_free_dma_mapping(struct nvidia_p2p_dma_mapping *mapping);
int nvidia_p2p_init_mapping(u64 token, struct nvidia_p2p_params *params,
			    void (*callback)(void *data), void *data);
int nvidia_p2p_destroy_mapping(u64 token);

#endif
