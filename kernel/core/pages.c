// SPDX-License-Identifier: GPL-2.0
/* Long-term pins of user pages, charged to RLIMIT_MEMLOCK. */
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>

#include "core/pages.h"

/* Pages for each call, so that a huge pin can be killed. */
#define PIN_BATCH 16384UL

/*
 * A read-only pin of private memory may get the zero page, or a page that is shared with a file or
 * a parent, and the process's first write would leave it behind. So where the process can write,
 * pin as for a write. Lowers *@count to the pages that the answer holds for.
 */
static bool copies_on_write(unsigned long address, unsigned long *count)
{
	struct vm_area_struct *vma;
	bool copies = false;

	mmap_read_lock(current->mm);
	vma = find_vma(current->mm, address);
	if (vma && vma->vm_start <= address) {
		copies = (vma->vm_flags & (VM_WRITE | VM_SHARED)) == VM_WRITE;
		*count = min(*count, PFN_DOWN(vma->vm_end - address));
	}
	mmap_read_unlock(current->mm);
	return copies;
}

static int pin_all(struct pd_pages *p, unsigned long start, u64 *bad)
{
	unsigned long done = 0;

	while (done < p->count) {
		unsigned long address = start + done * PAGE_SIZE;
		unsigned long count = min(p->count - done, PIN_BATCH);
		bool write = p->writable || copies_on_write(address, &count);
		int got = pin_user_pages_fast(address, count, FOLL_LONGTERM | (write ? FOLL_WRITE : 0),
					      p->pages + done);

		if (got > 0)
			done += got;
		if (got <= 0 || fatal_signal_pending(current)) {
			unpin_user_pages(p->pages, done);
			*bad = start + done * PAGE_SIZE;
			if (got == -ENOMEM)
				return got;
			return fatal_signal_pending(current) ? -EINTR : -EFAULT;
		}
		cond_resched();
	}
	return 0;
}

/* As for RDMA, pins have an account of their own, so that mlock() does not charge them again. */
static int charge(unsigned long count)
{
	if (atomic64_add_return(count, &current->mm->pinned_vm) <= PFN_DOWN(rlimit(RLIMIT_MEMLOCK)) ||
	    capable(CAP_IPC_LOCK))
		return 0;
	atomic64_sub(count, &current->mm->pinned_vm);
	return -EDQUOT;
}

/* After -EFAULT, *@bad is the address of the first page that could not be pinned. */
int pd_pages_pin(struct pd_pages *p, unsigned long address, u64 length, bool writable, u64 *bad)
{
	int err;

	p->count = PFN_UP(offset_in_page(address) + length);
	p->writable = writable;
	err = charge(p->count);
	if (err)
		return err;

	p->pages = kvmalloc_array(p->count, sizeof(*p->pages), PD_GFP);
	err = p->pages ? pin_all(p, address & PAGE_MASK, bad) : -ENOMEM;
	if (err) {
		kvfree(p->pages);
		p->pages = NULL;
		atomic64_sub(p->count, &current->mm->pinned_vm);
		return err;
	}

	p->mm = current->mm;
	mmgrab(p->mm);
	return 0;
}

/* Does nothing if the pin failed. */
void pd_pages_unpin(struct pd_pages *p)
{
	unsigned long done;

	if (!p->pages)
		return;

	for (done = 0; done < p->count; done += PIN_BATCH) {
		unpin_user_pages_dirty_lock(p->pages + done, min(p->count - done, PIN_BATCH),
					    p->writable);
		cond_resched();
	}
	kvfree(p->pages);
	p->pages = NULL;
	atomic64_sub(p->count, &p->mm->pinned_vm);
	mmdrop(p->mm);
}
