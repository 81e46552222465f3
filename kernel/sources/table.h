/* SPDX-License-Identifier: GPL-2.0 */
/* The sources. The core never uses these names; it goes through table.c. */
#ifndef PEERDMA_SOURCES_TABLE_H
#define PEERDMA_SOURCES_TABLE_H

#include "core/source.h"

extern const struct pd_source pd_host_source;
extern const struct pd_source pd_kernel_source;
extern const struct pd_source pd_nvidia_source;
extern const struct pd_source pd_dmabuf_source;

#endif
