/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PEERDMA_NVP2P_H
#define PEERDMA_NVP2P_H

#include <linux/iommu.h>
#include <linux/kref.h>
#include <linux/peerdma.h>
#include <linux/scatterlist.h>

/* By its path, because Jetson's kernel headers have one of this name that would be found first. */
#include "../../../include/kernel/linux/nv-p2p.h"
#include "../../compat.h"

struct p2p_pin {
	/* One until the callback returns, one until the table is freed, one for each mapping. */
	struct kref ref;
	struct peerdma_pin *pages;
	unsigned long key;
	struct module *owner;
	void (*callback)(void *data);
	void *data;
	struct mm_struct *mm;
	struct pid *process;
	struct completion published;
	struct completion called;

	spinlock_t lock;			/* what follows */
	struct nvidia_p2p_page_table *table;	/* NULL once the driver may have freed it */
	struct task_struct *caller;		/* of the callback; only ever compared */
	bool freed;
	unsigned int nr_mappings;

	/* Under the lock of orphan.c. */
	struct list_head mappings;
	unsigned int endings;			/* of these two: the callback, and the table's free */
};

struct p2p_mapping {
	struct nvidia_p2p_dma_mapping map;
	struct sg_table sgt;
	struct iommu_domain *domain;	/* NULL unless it translates */

	/* Under the lock of orphan.c, while the mapping is listed. */
	struct list_head node;
	struct p2p_pin *pin;		/* NULL once the pages have been taken back */
	bool mapped;			/* the DMA API has yet to be told of the end */
	bool waits_for_unbind;
	struct page *scratch;		/* stands in for the pages that were taken back */
};

/* Whether the device is still behind the IOMMU domain that the mapping was made in. */
static inline bool p2p_mapping_translates(struct p2p_mapping *m)
{
	return m->domain && m->domain == iommu_get_domain_for_dev(m->map.dev);
}

/* nvp2p.c */
void p2p_mapping_unpin(struct p2p_mapping *m);
void p2p_mapping_free(struct p2p_mapping *m);

/* orphan.c */
void p2p_mapping_list(struct p2p_mapping *m);
void p2p_mapping_unlist(struct p2p_mapping *m);
void p2p_pin_count_ending(struct p2p_pin *pin);

#endif
