// SPDX-License-Identifier: GPL-2.0
/*
 * The memory that a node has mapped for its card.
 *
 * Pins belong to the node, and not to videobuf2's buffers. videobuf2 frees those under a lock that
 * peerdma_unmap() must not have, and takes an address that it has seen for the same memory, though
 * CUDA reuses addresses. So each buffer looks its pin up when it is prepared, and a pin that the core
 * has revoked is made anew. A program may move its memory between buffers at no cost.
 */
#include <linux/sched/mm.h>
#include <linux/uaccess.h>

#include "video.h"

#define MAX_PINS (2 * VIDEO_MAX_FRAME)
/* In which the core fences a broken engine, or sees that an engine has let go. */
#define KEPT_WAIT_MS 250

static const struct peerdma_client_ops client_ops = { .owner = THIS_MODULE };

int vid_client_open(struct vid_node *node)
{
	struct peerdma_client *client;

	client = node->client ?: peerdma_client_open(node->card->dev, &client_ops, node);
	if (IS_ERR(client))
		return PTR_ERR(client);
	node->client = client;
	return 0;
}

static void pin_free(struct kref *ref)
{
	struct vid_pin *pin = container_of(ref, struct vid_pin, ref);

	mmdrop(pin->mm);
	if (pin->memory)
		vid_memory_put(pin->memory);
	kfree(pin);
}

static void mapping_released(void *priv)
{
	struct vid_pin *pin = priv;

	complete_all(&pin->released);
	kref_put(&pin->ref, pin_free);
}

static void pin_put(struct vid_pin *pin)
{
	list_del(&pin->list);
	kref_put(&pin->ref, pin_free);
}

static bool is_revoked(struct vid_pin *pin)
{
	return peerdma_mapping_check(pin->map) == -ESTALE;
}

/* Host memory is revoked when a part of it goes or it moves, so the program may still have it. */
static bool may_be_reused(struct vid_pin *pin)
{
	if (pin->memory)
		return atomic_read(&pin->memory->exports);
	return peerdma_mapping_reason(pin->map) != PEERDMA_REASON_GPU_FREE;
}

static void pin_drop(struct vid_node *node, struct vid_pin *pin)
{
	bool must_tell = may_be_reused(pin);

	node->nr_pins--;
	if (peerdma_unmap(pin->map) && must_tell)
		list_move(&pin->list, &node->kept);
	else
		pin_put(pin);
}

/* Drop the least recently used pins that no buffer has, until so many are left. */
static void trim(struct vid_node *node, unsigned int count)
{
	struct vid_pin *pin, *next;

	list_for_each_entry_safe_reverse(pin, next, &node->pins, list)
		if (node->nr_pins > count && !pin->users)
			pin_drop(node, pin);
}

static int map_memory(struct vid_node *node, struct vid_pin *pin, struct peerdma_map_desc desc)
{
	struct peerdma_mapping *map;

	desc.flags |= PEERDMA_MAP_DEVICE_WRITES;
	desc.priv = pin;
	desc.release = mapping_released;
	map = peerdma_client_map(node->client, &desc);
	/* The idle pins may be what uses up RLIMIT_MEMLOCK, BAR1 or the card's addresses. */
	if (map == ERR_PTR(-EDQUOT) || map == ERR_PTR(-ENOSPC) || map == ERR_PTR(-ERANGE)) {
		trim(node, 0);
		map = peerdma_client_map(node->client, &desc);
	}
	if (IS_ERR(map))
		return PTR_ERR(map);
	kref_get(&pin->ref);
	pin->map = map;
	return 0;
}

static int map_kernel_memory(struct vid_node *node, struct vid_pin *pin, struct vid_memory *memory)
{
	pin->memory = memory;
	if (!memory)
		return -ENOMEM;
	return map_memory(node, pin, (struct peerdma_map_desc) {
		.kernel_memory = memory->address, .length = PAGE_ALIGN(node->buffer_size),
	});
}

/* Returns -EINVAL if a bus segment begins where the engine cannot. */
static int map_program_memory(struct vid_node *node, struct vid_pin *pin, struct dma_buf *dmabuf)
{
	const struct peerdma_extent *extents;
	unsigned int count;
	int err;

	err = map_memory(node, pin, (struct peerdma_map_desc) {
		.dmabuf = dmabuf,
		.address = dmabuf ? 0 : pin->key,
		.length = node->buffer_size,
		/* A cudaFree under an engine that waits then costs the card no reset. */
		.flags = dmabuf ? 0 : PEERDMA_BUFFER_RETAIN,
	});
	if (err)
		return err;

	for (extents = peerdma_mapping_extents(pin->map, &count); count--; extents++) {
		if (!IS_ALIGNED(extents->offset, node->alignment)) {
			peerdma_unmap(pin->map);
			reinit_completion(&pin->released);
			return -EINVAL;
		}
	}
	return 0;
}

/* The CPU cannot read a cudaMalloc pointer. */
static bool is_host_memory(unsigned long address)
{
	u8 byte;

	return !get_user(byte, (u8 __user *)address);
}

static int map_buffer(struct vid_node *node, struct vid_pin *pin, struct vb2_buffer *vb)
{
	int err;

	if (vb->memory == VB2_MEMORY_MMAP)
		return map_kernel_memory(node, pin, vid_memory_get(vb->planes[0].mem_priv));

	err = map_program_memory(node, pin, vb->planes[0].dbuf);
	if (err != -EINVAL || vb->memory != VB2_MEMORY_USERPTR || !is_host_memory(pin->key))
		return err;

	/* V4L2 lets a program pass what malloc() gives. */
	vid_explain(node, 0, "the card cannot write at %#lx, so frames are copied; align it to a page",
		    pin->key);
	pin->bounces = true;
	return map_kernel_memory(node, pin, vid_memory_alloc(node->vb2.dev, node->buffer_size));
}

static const char *remedy_for(int error)
{
	switch (error) {
	case -EFAULT:
		return "give writable host memory, or on a discrete GPU cudaMalloc memory";
	case -EDQUOT:
		return "it is past RLIMIT_MEMLOCK; raise ulimit -l, or use MMAP";
	case -ENOSPC:
		return "the GPU's BAR1 is full; use fewer buffers";
	case -ERANGE:
		return "it is beyond the card's addresses; turn the IOMMU on, or use MMAP";
	case -EINVAL:
		return "give sizeimage bytes, aligned to a page";
	case -EACCES:
		return "the dma-buf is read-only";
	default:
		return "run peerdma doctor";
	}
}

static struct vid_pin *pin_create(struct vid_node *node, struct vb2_buffer *vb, unsigned long key)
{
	struct vid_pin *pin = kzalloc(sizeof(*pin), GFP_KERNEL_ACCOUNT);
	int err;

	if (!pin)
		return ERR_PTR(-ENOMEM);
	kref_init(&pin->ref);
	init_completion(&pin->released);
	pin->key = key;
	pin->mm = current->mm;
	mmgrab(pin->mm);
	pin->file = node->vb2.owner;

	trim(node, MAX_PINS - 1);
	err = vid_client_open(node) ?: map_buffer(node, pin, vb);
	if (err) {
		kref_put(&pin->ref, pin_free);
		return vid_explain(node, ERR_PTR(err), "cannot use buffer %u, error %d: %s", vb->index,
				   err, remedy_for(err));
	}
	list_add(&pin->list, &node->pins);
	node->nr_pins++;
	return pin;
}

/*
 * A pin holds its vid_memory, and its dma_buf until it is revoked, so no other has the same address.
 * All pins go before the queue's kind of memory changes.
 */
static unsigned long key_of(struct vb2_buffer *vb)
{
	if (vb->memory == VB2_MEMORY_USERPTR)
		return vb->planes[0].m.userptr;
	return (unsigned long)vb->planes[0].mem_priv;
}

/* Returns a pin that lasts while it has users, or an ERR_PTR(). */
struct vid_pin *vid_pin_get(struct vid_node *node, struct vb2_buffer *vb)
{
	unsigned long key = key_of(vb);
	struct vid_pin *pin, *next;

	list_for_each_entry_safe(pin, next, &node->pins, list) {
		if (pin->key != key || pin->mm != current->mm)
			continue;
		if (!is_revoked(pin)) {
			list_move(&pin->list, &node->pins);
			return pin;
		}
		if (!pin->users)
			pin_drop(node, pin);
	}
	return pin_create(node, vb, key);
}

/* Make a frame that the engine has finished whole. Returns an error if the program does not have it. */
int vid_pin_deliver(struct vid_pin *pin, const struct peerdma_request *req)
{
	size_t head = req->has_head ? min_t(u64, req->moved, PEERDMA_MAX_HEAD) : 0;
	int err = head ? peerdma_mapping_write(pin->map, 0, req->head, head) : 0;

	if (err || is_revoked(pin))
		return err ?: -ESTALE;
	if (head && pin->memory)
		vid_memory_show_importers(pin->memory);
	if (!pin->bounces)
		return 0;
	return pin->mm != current->mm ||
	       copy_to_user((void __user *)pin->key, pin->memory->address, req->moved) ? -EFAULT : 0;
}

/* Let go of the card and of all memory, unless the node streams or has a prepared buffer. */
void vid_pins_drop(struct vid_node *node)
{
	struct vid_pin *pin;

	if (!node->client || vb2_is_streaming(&node->vb2))
		return;
	list_for_each_entry(pin, &node->pins, list)
		if (pin->users)
			return;

	/* This waits for the engine once, and not once for each pin. */
	peerdma_client_close(node->client);
	node->client = NULL;
	trim(node, 0);
}

/* Returns -EBUSY while the engine can still write to memory that this file has queued. */
int vid_pins_report_kept(struct vid_node *node, const void *file)
{
	long left = msecs_to_jiffies(KEPT_WAIT_MS);
	struct vid_pin *pin, *next;
	int err = 0;

	list_for_each_entry_safe(pin, next, &node->kept, list) {
		if (pin->file != file)
			continue;
		left = wait_for_completion_timeout(&pin->released, left);
		pin->is_reported = true;
		if (left)
			pin_put(pin);
		else
			err = -EBUSY;
	}
	return err ? vid_explain(node, err, "the engine keeps a buffer until its source sends data") : 0;
}

/*
 * A close cannot fail, and the program may reuse its memory afterwards. So wait for the engine,
 * unless the program has been told or is ending. The memory stays pinned in either case.
 */
void vid_pins_await_kept(struct vid_node *node, const void *file)
{
	struct vid_pin *pin, *next;
	LIST_HEAD(kept);

	mutex_lock(&node->lock);
	list_for_each_entry_safe(pin, next, &node->kept, list)
		if (pin->file == file)
			list_move(&pin->list, &kept);
	mutex_unlock(&node->lock);

	list_for_each_entry_safe(pin, next, &kept, list) {
		if (!pin->is_reported && pin->mm == current->mm && !completion_done(&pin->released)) {
			vid_explain(node, 0, "the engine keeps a buffer, so a close waits for data");
			wait_for_completion_killable(&pin->released);
		}
		pin_put(pin);
	}
}
