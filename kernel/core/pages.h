/* SPDX-License-Identifier: GPL-2.0 */
/* Long-term pins of user pages. */
#ifndef PEERDMA_CORE_PAGES_H
#define PEERDMA_CORE_PAGES_H

#include "core/core.h"

struct pd_pages {
	struct page **pages;
	unsigned long count;
	struct mm_struct *mm;
	bool writable;
};

int pd_pages_pin(struct pd_pages *p, unsigned long address, u64 length, bool writable, u64 *bad);
void pd_pages_unpin(struct pd_pages *p);

#endif
