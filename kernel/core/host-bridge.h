/* SPDX-License-Identifier: GPL-2.0 */
/* What the host's PCIe root can do with a GPU's BAR. */
#ifndef PEERDMA_CORE_HOST_BRIDGE_H
#define PEERDMA_CORE_HOST_BRIDGE_H

#include <linux/pci.h>

#include "core/buffer.h"

bool pd_host_routes_to(struct pci_dev *pdev, const struct pd_run *run);
bool pd_host_can_write_combine(void);

static inline bool pd_run_is_in(const struct pd_run *run, const struct resource *res)
{
	return res->flags & IORESOURCE_MEM && run->phys >= res->start &&
	       run->phys + run->length - 1 <= res->end;
}

#endif
