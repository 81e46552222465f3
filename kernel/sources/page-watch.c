// SPDX-License-Identifier: GPL-2.0
/*
 * Noticing that a process and its pinned pages have parted.
 *
 * An unmap says so itself. MADV_DONTNEED, a punched hole, truncation and a copy on write look to a
 * notifier just like reclaim or a failed migration, after which the same pages come back. So the
 * range is looked up again and compared with the pin.
 */
#include <linux/sched/mm.h>

#include "sources/page-watch.h"

#define CHECK_BATCH 32UL

/* Returns whether the process has the pinned pages from @start on, for at most a batch. */
static bool batch_is_same(struct pd_watch *watch, unsigned long start, unsigned long end)
{
	struct page **pinned = watch->pages.pages + PFN_DOWN(start - watch->first_page);
	long count = min(PFN_UP(end - start), CHECK_BATCH), got;
	struct mm_struct *mm = watch->pages.mm;
	struct page *now[CHECK_BATCH];
	bool same;

	/* FOLL_FORCE, because a page under PROT_NONE is still the process's. */
	mmap_read_lock(mm);
	got = get_user_pages_remote(mm, start, count, FOLL_FORCE, now, NULL);
	mmap_read_unlock(mm);

	same = got == count && !memcmp(now, pinned, count * sizeof(*now));
	while (got > 0)
		put_page(now[--got]);
	return same;
}

static bool pages_are_same(struct pd_watch *watch)
{
	unsigned long start, end;

	spin_lock(&watch->lock);
	start = max(watch->changed_start & PAGE_MASK, watch->first_page);
	end = min(watch->changed_end, watch->first_page + (watch->pages.count << PAGE_SHIFT));
	watch->changed_start = ULONG_MAX;
	watch->changed_end = 0;
	spin_unlock(&watch->lock);

	/* The notifier runs before the change, so wait until that is made. */
	if (start < end)
		mmu_interval_read_begin(&watch->notifier);
	for (; start < end; start += CHECK_BATCH * PAGE_SIZE) {
		if (!batch_is_same(watch, start, end))
			return false;
		cond_resched();
	}
	return true;
}

/* When this returns, the lost hook has heard of every change that was made before the call. */
void pd_watch_check(struct pd_watch *watch)
{
	struct mm_struct *mm = NULL;

	mutex_lock(&watch->check_lock);
	if (watch->pinned && mmget_not_zero(watch->pages.mm))
		mm = watch->pages.mm;
	if (mm && !pages_are_same(watch))
		watch->ops->lost(watch, PEERDMA_REASON_DISCARDED, false);
	mutex_unlock(&watch->check_lock);
	if (mm)
		mmput(mm);
}

static void check_work(struct work_struct *work)
{
	pd_watch_check(container_of(work, struct pd_watch, work));
}

static void doubt(struct pd_watch *watch, const struct mmu_notifier_range *range)
{
	spin_lock(&watch->lock);
	watch->changed_start = min(watch->changed_start, range->start);
	watch->changed_end = max(watch->changed_end, range->end);
	spin_unlock(&watch->lock);

	if (watch->ops->doubted)
		watch->ops->doubted(watch);
	/* Not on pd_wq, which others flush: a page fault can take as long as the process likes. */
	queue_work(pd_hook_wq, &watch->work);
}

static bool watch_invalidate(struct mmu_interval_notifier *notifier,
			     const struct mmu_notifier_range *range, unsigned long seq)
{
	struct pd_watch *watch = container_of(notifier, struct pd_watch, notifier);

	mmu_interval_set_seq(notifier, seq);
	switch (range->event) {
	case MMU_NOTIFY_UNMAP:
		watch->ops->lost(watch, PEERDMA_REASON_UNMAPPED, mmu_notifier_range_blockable(range));
		break;
	case MMU_NOTIFY_RELEASE:
		watch->ops->lost(watch, PEERDMA_REASON_CLOSED, mmu_notifier_range_blockable(range));
		break;
	case MMU_NOTIFY_PROTECTION_VMA:
	case MMU_NOTIFY_PROTECTION_PAGE:
	case MMU_NOTIFY_SOFT_DIRTY:
		break;
	default:
		doubt(watch, range);
	}
	return true;
}

static const struct mmu_interval_notifier_ops watch_notifier_ops = {
	.invalidate = watch_invalidate,
};

/* Like pd_pages_pin(). Call pd_watch_unpin() after a failure too. */
int pd_watch_pin(struct pd_watch *watch, const struct pd_watch_ops *ops, unsigned long address,
		 u64 length, bool writable, u64 *bad)
{
	int err;

	watch->ops = ops;
	watch->first_page = address & PAGE_MASK;
	watch->changed_start = ULONG_MAX;
	INIT_WORK(&watch->work, check_work);
	mutex_init(&watch->check_lock);
	spin_lock_init(&watch->lock);

	/* Watch first, and wait out an unmap that is under way, so that none falls in between. */
	err = mmu_interval_notifier_insert(&watch->notifier, current->mm, address, length,
					   &watch_notifier_ops);
	if (err) {
		watch->ops = NULL;
		return err;
	}
	mmu_interval_read_begin(&watch->notifier);

	mutex_lock(&watch->check_lock);
	err = pd_pages_pin(&watch->pages, address, length, writable, bad);
	watch->pinned = !err;
	mutex_unlock(&watch->check_lock);
	return err;
}

/* May wait for the mmap lock. */
void pd_watch_unpin(struct pd_watch *watch)
{
	if (watch->ops) {
		/* A check uses the notifier, and the notifier queues checks. */
		mutex_lock(&watch->check_lock);
		watch->pinned = false;
		mutex_unlock(&watch->check_lock);
		mmu_interval_notifier_remove(&watch->notifier);
		cancel_work_sync(&watch->work);
		mutex_destroy(&watch->check_lock);
	}
	pd_pages_unpin(&watch->pages);
}
