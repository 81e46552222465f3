/* SPDX-License-Identifier: GPL-2.0 */
/* The CPU's and a device's ways into a GPU's BAR. */
#ifndef PEERDMA_BAR_H
#define PEERDMA_BAR_H

#include "core.h"

/* A kernel mapping of a range of a BAR, which all users of that range share. */
struct pd_io {
	struct rb_node node;
	phys_addr_t phys;
	u64 length;
	unsigned int users;
	void __iomem *base;
};

/* io.c */
void __iomem *pd_ioremap(phys_addr_t phys, u64 length);
struct pd_io *pd_io_get(phys_addr_t phys, u64 length);
void pd_io_put(struct pd_io *io);
void pd_io_flush(struct pd_io *io);

/* host-bridge.c */
bool pd_host_routes_to(struct pci_dev *pdev, const struct pd_run *run);
bool pd_host_can_write_combine(void);

static inline bool pd_run_is_in(const struct pd_run *run, const struct resource *res)
{
	return res->flags & IORESOURCE_MEM && run->phys >= res->start &&
	       run->phys + run->length - 1 <= res->end;
}

#endif
