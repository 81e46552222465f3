/* SPDX-License-Identifier: GPL-2.0 */
/* A device's way into a GPU's BAR. */
#ifndef PEERDMA_SOURCES_GPU_BAR_H
#define PEERDMA_SOURCES_GPU_BAR_H

#include "core/mapping.h"

int pd_bar_map(struct peerdma_mapping *map, struct pd_why *why);
void pd_bar_unmap(struct peerdma_mapping *map);

#endif
