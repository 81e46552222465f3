/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAB_NVMAP_H
#define LAB_NVMAP_H

#include "sysmem.h"

/* nvmap-main.c */
extern bool jetpack5;

/* nvmap-dmabuf.c */
int nvmap_export(u64 va, u64 size);
void nvmap_count(struct lab_gpu_counters *counters);
int nvmap_dmabuf_init(void);
void nvmap_dmabuf_exit(void);

#endif
