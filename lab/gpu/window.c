// SPDX-License-Identifier: GPL-2.0
/* Shares out BAR1, in slots of 64 KiB. The caller holds the API lock. */
#include <linux/bitmap.h>
#include <linux/mm.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "nvidia.h"

#define BAR1_RESERVE	(36 * SZ_1M)
#define SLOTS_PER_BLOCK	(LAB_GPU_BLOCK_SIZE / LAB_GPU_PAGE_SIZE)

/* Where the new pages of one request go. */
struct placement {
	enum scatter scatter;
	unsigned long count;
	unsigned long limit;	/* of the usable slots */
	unsigned long base;	/* of a free run, or limit if none is long enough */
	unsigned long last;	/* the slot taken last, without a run */
};

static unsigned long usable_slots(const struct gpu *gpu)
{
	unsigned long slots = READ_ONCE(settings.bar1_mib) * (SZ_1M / LAB_GPU_PAGE_SIZE);

	return min_not_zero(slots, gpu->slot_count);
}

/* A snapshot, which needs no lock. */
void window_info(const struct gpu *gpu, struct lab_gpu_info *info)
{
	unsigned long slots = usable_slots(gpu);

	info->out_bar1_total = (u64)slots * LAB_GPU_PAGE_SIZE;
	info->out_bar1_used = (u64)bitmap_weight(gpu->slots, slots) * LAB_GPU_PAGE_SIZE;
}

/*
 * The search normally goes on from where it last ended. That keeps an unpinned address closed for
 * as long as can be, and so gives the device the best chance to catch a late access to it.
 */
static unsigned long find_run(struct gpu *gpu, unsigned long limit, unsigned long count)
{
	unsigned long start = settings.bar1_reuse ? 0 : min(gpu->next_slot, limit);
	unsigned long align = count >= SLOTS_PER_BLOCK ? SLOTS_PER_BLOCK - 1 : 0;
	unsigned long base;

	base = bitmap_find_next_zero_area(gpu->slots, limit, start, count, align);
	if (base >= limit)
		base = bitmap_find_next_zero_area(gpu->slots, limit, 0, count, align);
	if (base >= limit)
		return limit;
	gpu->next_slot = base + count;
	return base;
}

static int plan_placement(struct gpu *gpu, struct placement *plan)
{
	unsigned long spare = plan->scatter == SCATTER_FOURTH ? 2 : 0;

	plan->base = find_run(gpu, plan->limit, plan->count + spare);
	if (plan->base == plan->limit &&
	    bitmap_weight(gpu->slots, plan->limit) + plan->count > plan->limit)
		return -ENOMEM;
	return 0;
}

static unsigned long place(const struct gpu *gpu, struct placement *plan, unsigned long nth)
{
	if (plan->base == plan->limit) {
		plan->last = find_next_zero_bit(gpu->slots, plan->limit, plan->last);
		return plan->last;
	}
	if (plan->scatter == SCATTER_ALL)
		return plan->base + plan->count - 1 - nth;
	if (plan->scatter == SCATTER_FOURTH && nth == 3)
		return plan->base + plan->count + 1;
	return plan->base + nth;
}

static void account(u64 *pinned_bytes, s64 pages)
{
	s64 bytes = pages * (s64)LAB_GPU_PAGE_SIZE;

	if (pinned_bytes)
		*pinned_bytes += bytes;
	counter_add(LAB_GPU_BAR1_BYTES, bytes);
}

static int show_pages(const struct extent *extent, struct window_page *pages,
		      struct placement *plan)
{
	struct gpu *gpu = extent->memory->gpu;
	unsigned long placed = 0;
	u64 i;

	engine_begin(gpu);
	for (i = extent->first; i < extent->first + extent->pages; i++) {
		if (pages[i].users++)
			continue;
		pages[i].slot = place(gpu, plan, placed++);
		__set_bit(pages[i].slot, gpu->slots);
		engine_queue(gpu, LAB_GPU_OP_OPEN, pages[i].slot * LAB_GPU_PAGE_SIZE,
			     memory_address(extent->memory, i * LAB_GPU_PAGE_SIZE),
			     LAB_GPU_PAGE_SIZE);
	}
	return engine_end(gpu);
}

bool window_is_open(const struct memory *memory)
{
	u64 page;
	int kind;

	for (kind = 0; kind < WINDOW_KINDS; kind++) {
		const struct window_page *pages = memory->windows[kind];

		for (page = 0; pages && page < memory->size >> LAB_GPU_PAGE_SHIFT; page++) {
			if (pages[page].users)
				return true;
		}
	}
	return false;
}

/*
 * Makes the pages visible in BAR1. Those that already are, for the same kind of user, cost nothing.
 * With @pinned_bytes, the request must also leave the reserve free by that account's reckoning.
 */
int window_open(const struct extent *extent, enum window_kind kind, u64 *pinned_bytes)
{
	struct memory *memory = extent->memory;
	struct placement plan = {
		.scatter = READ_ONCE(settings.scatter),
		.limit = usable_slots(memory->gpu),
	};
	struct window_page *pages;
	u32 i;
	int ret;

	if (memory->system)
		return 0;
	if (!memory->windows[kind])
		memory->windows[kind] = kvcalloc(memory->size >> LAB_GPU_PAGE_SHIFT, sizeof(*pages),
						 GFP_KERNEL);
	pages = memory->windows[kind];
	if (!pages)
		return -ENOMEM;

	for (i = 0; i < extent->pages; i++)
		plan.count += !pages[extent->first + i].users;
	if (plan.count) {
		if (pinned_bytes && *pinned_bytes + plan.count * LAB_GPU_PAGE_SIZE + BAR1_RESERVE >
				    plan.limit * LAB_GPU_PAGE_SIZE)
			return -ENOMEM;
		ret = plan_placement(memory->gpu, &plan);
		if (ret)
			return ret;
	}

	account(pinned_bytes, plan.count);
	ret = show_pages(extent, pages, &plan);
	if (ret)
		window_close(extent, kind, pinned_bytes);
	return ret;
}

void window_close(const struct extent *extent, enum window_kind kind, u64 *pinned_bytes)
{
	struct window_page *pages = extent->memory->windows[kind];
	struct gpu *gpu = extent->memory->gpu;
	s64 closed = 0;
	u32 i;

	if (extent->memory->system)
		return;
	engine_begin(gpu);
	for (i = extent->first; i < extent->first + extent->pages; i++) {
		if (--pages[i].users)
			continue;
		__clear_bit(pages[i].slot, gpu->slots);
		engine_queue(gpu, LAB_GPU_OP_CLOSE, pages[i].slot * LAB_GPU_PAGE_SIZE, 0,
			     LAB_GPU_PAGE_SIZE);
		closed++;
	}
	engine_end(gpu);
	account(pinned_bytes, -closed);
}

/* The CPU's physical address of a byte whose page the caller keeps open. */
phys_addr_t window_address(const struct memory *memory, enum window_kind kind, u64 offset)
{
	if (memory->system)
		return memory_address(memory, offset);
	return memory->window_base +
	       memory->windows[kind][offset >> LAB_GPU_PAGE_SHIFT].slot * LAB_GPU_PAGE_SIZE +
	       offset % LAB_GPU_PAGE_SIZE;
}
