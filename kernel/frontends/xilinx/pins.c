// SPDX-License-Identifier: GPL-2.0
/*
 * The memory that a file has mapped for its card. A pin is dear, and a GPU's takes the GPU driver's
 * global lock, so a file keeps those of its recent calls. The core revokes one whose memory is freed
 * or unmapped, and gives that memory back at once; the next call finds the pin dead.
 */
#include <linux/dma-map-ops.h>
#include <linux/mm.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "xilinx.h"

#define MAX_PINS 16

/* The CPU cannot read a cudaMalloc pointer. A bad pointer fails here too, and then fails its pin. */
bool xil_is_host_memory(const void __user *address)
{
	u8 byte;

	return !get_user(byte, (const u8 __user *)address);
}

/*
 * Whether host memory is copied, and not pinned. A card that is not coherent writes only copies,
 * because a read need not begin or end on a cache line.
 */
bool xil_prefers_copy(struct xil_file *f, size_t length)
{
	return length <= XIL_COPY_LIMIT || (!f->node->h2c && !dev_is_dma_coherent(f->node->dev.parent));
}

/* A pin outlives an mprotect(). */
static bool has_become_read_only(struct xil_file *f, const void __user *address, size_t length)
{
	u8 __user *ends[] = { (u8 __user *)address, (u8 __user *)address + length - 1 };
	unsigned int i;
	u8 byte;

	for (i = 0; !f->node->h2c && i < ARRAY_SIZE(ends); i++)
		if (!get_user(byte, ends[i]) && put_user(byte, ends[i]))
			return true;
	return false;
}

static void pin_free(struct kref *ref)
{
	struct xil_pin *pin = container_of(ref, struct xil_pin, ref);

	if (pin->mm)
		mmdrop(pin->mm);
	kvfree(pin->memory);
	kfree(pin);
}

static void mapping_released(void *priv)
{
	struct xil_pin *pin = priv;

	complete_all(&pin->released);
	kref_put(&pin->ref, pin_free);
}

/* With no @address, makes a bounce buffer. */
static struct xil_pin *pin_create(struct xil_file *f, const void __user *address, size_t length)
{
	struct xil_pin *pin = kzalloc(sizeof(*pin), GFP_KERNEL_ACCOUNT);
	struct peerdma_map_desc desc = {
		.address = (unsigned long)address,
		.length = length,
		.flags = f->node->h2c ? PEERDMA_MAP_DEVICE_READS : PEERDMA_MAP_DEVICE_WRITES,
		.priv = pin,
		.release = mapping_released,
	};
	struct peerdma_mapping *map;

	if (!pin)
		return ERR_PTR(-ENOMEM);
	kref_init(&pin->ref);
	init_completion(&pin->released);
	INIT_LIST_HEAD(&pin->list);
	pin->address = desc.address;
	pin->length = length;

	if (address) {
		/* A cudaFree under an engine that waits then costs the card no reset. */
		desc.flags |= PEERDMA_BUFFER_RETAIN;
		pin->mm = current->mm;
		mmgrab(pin->mm);
	} else {
		/* A copy that is too large gets an error, and the OOM killer stays out of it. */
		pin->memory = kvzalloc(length, GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
		desc.kernel_memory = pin->memory;
	}

	map = address || pin->memory ? peerdma_client_map(f->client, &desc) : ERR_PTR(-ENOMEM);
	if (IS_ERR(map)) {
		kref_put(&pin->ref, pin_free);
		return ERR_CAST(map);
	}
	pin->map = map;
	kref_get(&pin->ref);
	return pin;
}

/* The memory of an engine that has not stopped goes into quarantine. */
void xil_pin_drop(struct xil_file *f, struct xil_pin *pin)
{
	f->nr_pins -= !list_empty(&pin->list);
	list_del(&pin->list);
	peerdma_unmap(pin->map);
	kref_put(&pin->ref, pin_free);
}

/*
 * The engine has not let go of the program's memory, which the program would reuse if its call
 * returned. So wait, unless the program has given the memory up or is being killed.
 */
void xil_pin_take_back(struct xil_file *f, struct xil_pin *pin, bool engine_is_broken)
{
	bool must_wait = peerdma_mapping_check(pin->map) != -ESTALE && !fatal_signal_pending(current);

	if (must_wait && engine_is_broken)
		peerdma_device_failed(f->node->card);
	else if (must_wait)
		xil_explain(f->node, 0, "the engine keeps a call's memory, so the call waits for data");

	kref_get(&pin->ref);
	xil_pin_drop(f, pin);
	if (must_wait)
		wait_for_completion_killable(&pin->released);
	kref_put(&pin->ref, pin_free);
}

void xil_pins_drop(struct xil_file *f)
{
	while (f->nr_pins)
		xil_pin_drop(f, list_first_entry(&f->pins, struct xil_pin, list));
}

/* Returns -ESTALE, and drops the pin, if the program no longer has its pages. CUDA reuses addresses. */
int xil_pin_check(struct xil_file *f, struct xil_pin *pin)
{
	if (peerdma_mapping_check(pin->map) != -ESTALE)
		return 0;
	xil_pin_drop(f, pin);
	return -ESTALE;
}

/* Returns a pin that covers the range, which lasts until the next call of this; or an ERR_PTR(). */
struct xil_pin *xil_pin_get(struct xil_file *f, const void __user *address, size_t length)
{
	struct xil_pin *pin, *next;

	if (!address || has_become_read_only(f, address, length))
		return ERR_PTR(-EFAULT);
	list_for_each_entry_safe(pin, next, &f->pins, list) {
		u64 offset = xil_offset(pin, address);

		if (pin->mm == current->mm && offset < pin->length && length <= pin->length - offset &&
		    IS_ALIGNED(offset, XIL_WORD) && !xil_pin_check(f, pin)) {
			list_move(&pin->list, &f->pins);
			return pin;
		}
	}

	if (f->nr_pins == MAX_PINS)
		xil_pin_drop(f, list_last_entry(&f->pins, struct xil_pin, list));
	pin = pin_create(f, address, length);
	/* The older pins may be what uses up RLIMIT_MEMLOCK, BAR1 or the card's addresses. */
	if (IS_ERR(pin) && f->nr_pins &&
	    (PTR_ERR(pin) == -EDQUOT || PTR_ERR(pin) == -ENOSPC || PTR_ERR(pin) == -ERANGE)) {
		xil_pins_drop(f);
		pin = pin_create(f, address, length);
	}
	if (!IS_ERR(pin)) {
		list_add(&pin->list, &f->pins);
		f->nr_pins++;
	}
	return pin;
}

/* Make f->bounce hold at least @length. No request may be in it. */
int xil_bounce_get(struct xil_file *f, size_t length)
{
	struct xil_pin *pin;

	if (f->bounce && f->bounce->length >= length)
		return 0;
	xil_bounce_drop(f);
	pin = pin_create(f, NULL, max_t(size_t, PAGE_ALIGN(length), XIL_BOUNCE_SIZE));
	if (!IS_ERR(pin))
		f->bounce = pin;
	return PTR_ERR_OR_ZERO(pin);
}

void xil_bounce_drop(struct xil_file *f)
{
	if (f->bounce)
		xil_pin_drop(f, f->bounce);
	f->bounce = NULL;
}
