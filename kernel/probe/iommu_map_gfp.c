// SPDX-License-Identifier: GPL-2.0
#include <linux/iommu.h>

int probe(void) { return iommu_map(NULL, 0, 0, 0, 0, GFP_KERNEL); }
