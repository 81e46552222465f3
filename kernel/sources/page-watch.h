/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PEERDMA_SOURCES_PAGE_WATCH_H
#define PEERDMA_SOURCES_PAGE_WATCH_H

#include <linux/mmu_notifier.h>

#include "core/pages.h"

struct pd_watch;

/* These run in an MMU notifier or a worker. Only lost may sleep, and only if @may_wait. */
struct pd_watch_ops {
	/* The process no longer has the pinned pages. Can come more than once. */
	void (*lost)(struct pd_watch *watch, enum peerdma_reason reason, bool may_wait);
	/* Optional: it may have other pages now, which pd_watch_check() would find out. */
	void (*doubted)(struct pd_watch *watch);
};

/* Pinned pages, and a watch on whether the process still has them at the same addresses. */
struct pd_watch {
	struct pd_pages pages;
	const struct pd_watch_ops *ops;	/* NULL unless the notifier is inserted */
	struct mmu_interval_notifier notifier;
	unsigned long first_page;
	struct work_struct work;

	struct mutex check_lock;	/* held across the pin and each check; outside the mmap lock */
	bool pinned;

	spinlock_t lock;		/* the addresses that have changed since the last check */
	unsigned long changed_start;
	unsigned long changed_end;
};

int pd_watch_pin(struct pd_watch *watch, const struct pd_watch_ops *ops, unsigned long address,
		 u64 length, bool writable, u64 *bad);
void pd_watch_check(struct pd_watch *watch);
void pd_watch_unpin(struct pd_watch *watch);

#endif
