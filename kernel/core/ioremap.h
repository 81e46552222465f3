/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel's own mappings of a GPU's BAR. */
#ifndef PEERDMA_CORE_IOREMAP_H
#define PEERDMA_CORE_IOREMAP_H

#include <linux/rbtree.h>

#include "core/core.h"

/* A kernel mapping of a range of a BAR, which all users of that range share. */
struct pd_io {
	struct rb_node node;
	phys_addr_t phys;
	u64 length;
	unsigned int users;
	void __iomem *base;
};

void __iomem *pd_ioremap(phys_addr_t phys, u64 length);
struct pd_io *pd_io_get(phys_addr_t phys, u64 length);
void pd_io_put(struct pd_io *io);
void pd_io_flush(struct pd_io *io);

#endif
