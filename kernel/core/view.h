/* SPDX-License-Identifier: GPL-2.0 */
/* CPU mappings of GPU memory and of device registers. */
#ifndef PEERDMA_CORE_VIEW_H
#define PEERDMA_CORE_VIEW_H

#include "core/core.h"

struct pd_view;

int pd_views_init(void);
void pd_views_exit(void);
void pd_view_hide(struct pd_view *view);
void pd_view_revoke(struct pd_view *view);
int pd_view_mmap(struct file *file, struct vm_area_struct *vma);

#endif
