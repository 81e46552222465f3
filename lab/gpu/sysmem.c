// SPDX-License-Identifier: GPL-2.0
/*
 * Freed memory passes through two lists. It is held for as long as someone else has a reference
 * to one of its pages, because DMA to it is legal until then. It is then poisoned, and the poison
 * is checked before the kernel gets the pages back.
 */
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/overflow.h>
#include <linux/sched.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <linux/workqueue.h>

#include "lab-compat.h"
#include "sysmem.h"

#define POISON		0xdeadfa11deadfa11ULL
/* The guest's CPU is slow, so only this much of one allocation is poisoned. */
#define POISON_BYTES	SZ_64M
#define POISONED_LIMIT	SZ_128M

static void sweep_work_fn(struct work_struct *work);

static DECLARE_DELAYED_WORK(sweep_work, sweep_work_fn);
static DEFINE_MUTEX(lists_lock);
static LIST_HEAD(held);
static LIST_HEAD(poisoned);
static u64 poisoned_bytes;
static int faults;
static atomic64_t live_bytes;
static atomic64_t held_bytes;

static u64 sysmem_size(const struct sysmem *mem)
{
	return (u64)mem->count << mem->shift;
}

static void truncate_chunks(struct sysmem *mem, unsigned long count)
{
	while (mem->count > count)
		put_page(mem->chunks[--mem->count]);
}

/* The pages are not zeroed: nothing promises that, and gigabytes would take minutes. */
static struct sysmem *alloc_chunks(u64 size, unsigned int shift)
{
	unsigned long count = DIV_ROUND_UP_ULL(size, 1UL << shift);
	struct sysmem *mem;

	mem = kvzalloc(struct_size(mem, chunks, count), GFP_KERNEL);
	if (!mem)
		return NULL;
	refcount_set(&mem->refs, 1);
	mem->shift = shift;
	for (; mem->count < count; mem->count++) {
		mem->chunks[mem->count] = alloc_pages(GFP_USER | __GFP_COMP | __GFP_NOWARN |
						      __GFP_RETRY_MAYFAIL, shift - PAGE_SHIFT);
		if (!mem->chunks[mem->count]) {
			truncate_chunks(mem, 0);
			kvfree(mem);
			return NULL;
		}
		cond_resched();
	}
	return mem;
}

/* Small chunks make for many DMA segments; large ones keep large allocations quick. */
struct sysmem *sysmem_alloc(u64 size)
{
	struct sysmem *mem = NULL;

	if (size >> PAGE_SHIFT > si_mem_available())
		return NULL;
	if (size > POISON_BYTES)
		mem = alloc_chunks(size, ilog2(SZ_2M));
	if (!mem)
		mem = alloc_chunks(size, ilog2(SZ_64K));
	if (mem)
		atomic64_add(sysmem_size(mem), &live_bytes);
	return mem;
}

/* These two are exempt from KASAN, which would make them ten times slower. */
static noinline __no_sanitize_address void poison_words(u64 *words, size_t count)
{
	size_t i;

	for (i = 0; i < count; i++)
		WRITE_ONCE(words[i], POISON);
}

static noinline __no_sanitize_address size_t count_intact_words(const u64 *words, size_t count)
{
	size_t i = 0;

	while (i < count && words[i] == POISON)
		i++;
	return i;
}

static void poison(struct sysmem *mem)
{
	unsigned long i;

	for (i = 0; i < mem->count; i++)
		poison_words(page_address(mem->chunks[i]), BIT(mem->shift) / sizeof(u64));
}

static void check_poison(struct sysmem *mem)
{
	size_t words = BIT(mem->shift) / sizeof(u64);
	unsigned long i;

	for (i = 0; i < mem->count; i++) {
		size_t intact = count_intact_words(page_address(mem->chunks[i]), words);

		if (intact < words) {
			lab_fault("a write in freed system memory, at byte %zu of an allocation",
				  (i * words + intact) * sizeof(u64));
			faults++;
			poison(mem);
			return;
		}
	}
}

static void trim_poisoned(u64 limit)
{
	while (poisoned_bytes > limit) {
		struct sysmem *mem = list_first_entry(&poisoned, struct sysmem, link);

		check_poison(mem);
		list_del(&mem->link);
		poisoned_bytes -= sysmem_size(mem);
		truncate_chunks(mem, 0);
		kvfree(mem);
	}
}

static bool has_other_users(const struct sysmem *mem)
{
	unsigned long i;

	for (i = 0; i < mem->count; i++) {
		if (page_count(mem->chunks[i]) > 1)
			return true;
	}
	return false;
}

static void sweep(void)
{
	struct sysmem *mem, *next;

	lockdep_assert_held(&lists_lock);
	list_for_each_entry_safe(mem, next, &held, link) {
		if (has_other_users(mem))
			continue;
		atomic64_sub(sysmem_size(mem), &held_bytes);
		truncate_chunks(mem, POISON_BYTES >> mem->shift);
		poison(mem);
		list_move_tail(&mem->link, &poisoned);
		poisoned_bytes += sysmem_size(mem);
	}
	trim_poisoned(POISONED_LIMIT);

	/* Nothing tells us when the last of the other references goes. */
	if (!list_empty(&held))
		schedule_delayed_work(&sweep_work, msecs_to_jiffies(10));
}

static void sweep_work_fn(struct work_struct *work)
{
	mutex_lock(&lists_lock);
	sweep();
	mutex_unlock(&lists_lock);
}

void sysmem_put(struct sysmem *mem)
{
	if (!refcount_dec_and_test(&mem->refs))
		return;
	mutex_lock(&lists_lock);
	atomic64_add(sysmem_size(mem), &held_bytes);
	atomic64_sub(sysmem_size(mem), &live_bytes);
	list_add_tail(&mem->link, &held);
	sweep();
	mutex_unlock(&lists_lock);
}

/* Returns how many faults have been found so far. */
int sysmem_check(void)
{
	struct sysmem *mem;
	int ret;

	mutex_lock(&lists_lock);
	sweep();
	list_for_each_entry(mem, &poisoned, link)
		check_poison(mem);
	ret = faults;
	mutex_unlock(&lists_lock);
	return ret;
}

void sysmem_count(struct lab_gpu_counters *counters)
{
	counters->values[LAB_GPU_HOST_BYTES] = atomic64_read(&live_bytes);
	counters->values[LAB_GPU_HELD_BYTES] = atomic64_read(&held_bytes);
}

void sysmem_exit(void)
{
	struct sysmem *mem, *next;

	cancel_delayed_work_sync(&sweep_work);
	list_for_each_entry_safe(mem, next, &held, link) {
		if (has_other_users(mem))
			lab_fault("%llu freed bytes are still pinned at unload", sysmem_size(mem));
		truncate_chunks(mem, 0);
		kvfree(mem);
	}
	trim_poisoned(0);
}

static void sysmem_vm_open(struct vm_area_struct *vma)
{
	struct sysmem *mem = vma->vm_private_data;

	refcount_inc(&mem->refs);
}

static void sysmem_vm_close(struct vm_area_struct *vma)
{
	sysmem_put(vma->vm_private_data);
}

struct page *sysmem_page(const struct sysmem *mem, unsigned long index)
{
	unsigned int order = mem->shift - PAGE_SHIFT;

	return pfn_to_page(page_to_pfn(mem->chunks[index >> order]) + (index & (BIT(order) - 1)));
}

/* Pinnable memory comes here only after fork or madvise, or if populate() failed. */
static vm_fault_t sysmem_vm_fault(struct vm_fault *vmf)
{
	struct sysmem *mem = vmf->vma->vm_private_data;
	unsigned long index = vmf->pgoff % (LAB_GPU_MMAP_MANAGED >> PAGE_SHIFT);

	if (index >= sysmem_size(mem) >> PAGE_SHIFT)
		return VM_FAULT_SIGBUS;
	if (vmf->vma->vm_flags & VM_PFNMAP)
		return vmf_insert_pfn(vmf->vma, vmf->address, page_to_pfn(sysmem_page(mem, index)));
	vmf->page = sysmem_page(mem, index);
	get_page(vmf->page);
	return 0;
}

static const struct vm_operations_struct sysmem_vm_ops = {
	.open = sysmem_vm_open,
	.close = sysmem_vm_close,
	.fault = sysmem_vm_fault,
};

/* A fault for each page of a gigabyte would take the guest many seconds. */
static void populate(struct vm_area_struct *vma, const struct sysmem *mem)
{
	struct page *pages[64];
	unsigned long done, count, left, i;

	for (done = 0; done < vma_pages(vma); done += count) {
		count = min(vma_pages(vma) - done, ARRAY_SIZE(pages));
		for (i = 0; i < count; i++)
			pages[i] = sysmem_page(mem, done + i);
		left = count;
		if (vm_insert_pages(vma, vma->vm_start + (done << PAGE_SHIFT), pages, &left))
			return;
		cond_resched();
	}
}

/* The mapping takes over a reference. One of bare frames is refused by pin_user_pages(). */
void sysmem_attach(struct vm_area_struct *vma, struct sysmem *mem, bool by_pfn)
{
	vma->vm_ops = &sysmem_vm_ops;
	vma->vm_private_data = mem;
	vm_flags_set(vma, (by_pfn ? VM_PFNMAP | VM_IO : VM_MIXEDMAP) | VM_DONTEXPAND | VM_DONTDUMP);
}

int sysmem_mmap(struct vm_area_struct *vma, bool host_by_pfn)
{
	u64 offset = (u64)vma->vm_pgoff << PAGE_SHIFT;
	bool by_pfn = host_by_pfn || offset == LAB_GPU_MMAP_MANAGED;
	struct sysmem *mem;

	if (!(vma->vm_flags & VM_SHARED) ||
	    (offset != LAB_GPU_MMAP_HOST && offset != LAB_GPU_MMAP_MANAGED))
		return -EINVAL;
	mem = sysmem_alloc(vma->vm_end - vma->vm_start);
	if (!mem)
		return -ENOMEM;

	sysmem_attach(vma, mem, by_pfn);
	if (!by_pfn)
		populate(vma, mem);
	return 0;
}

/* Takes a reference to the host memory that holds all of a range of the caller's addresses. */
struct sysmem *sysmem_find(u64 va, u64 size, u64 *offset)
{
	struct sysmem *mem = NULL;
	struct vm_area_struct *vma;

	mmap_read_lock(current->mm);
	vma = find_vma(current->mm, va);
	if (vma && vma->vm_ops == &sysmem_vm_ops && va >= vma->vm_start &&
	    size <= vma->vm_end - va && vma->vm_pgoff < LAB_GPU_MMAP_MANAGED >> PAGE_SHIFT) {
		mem = vma->vm_private_data;
		refcount_inc(&mem->refs);
		*offset = ((u64)vma->vm_pgoff << PAGE_SHIFT) + va - vma->vm_start;
	}
	mmap_read_unlock(current->mm);
	return mem;
}
