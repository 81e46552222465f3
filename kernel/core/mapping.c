// SPDX-License-Identifier: GPL-2.0
/* A range of a buffer as one device sees it: bus segments, merged, trimmed and checked. */
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/module.h>
#include <linux/uaccess.h>
#include <linux/wait_bit.h>

#include "core/teardown.h"
#include "core/trace.h"
#include "device/handle.h"

static int out_of_reach(struct pd_why *why, enum peerdma_why code, u64 address)
{
	why->code = code;
	why->value = address;
	return -ERANGE;
}

/* Before the DMA API sees memory: without an IOMMU it would bounce what is beyond the mask. */
int pd_mapping_check_reach(struct peerdma_mapping *map, phys_addr_t phys, u64 length,
			   struct pd_why *why)
{
	if (phys + length - 1 <= map->mask || map->dev->domain)
		return 0;
	return out_of_reach(why, PEERDMA_WHY_MASK, phys + length - 1);
}

/*
 * Sources call this in order for the bytes that they have mapped, which may be more than the
 * mapping's. @offset is relative to the buffer's first byte.
 */
int pd_mapping_add(struct peerdma_mapping *map, s64 offset, u64 address, u64 length,
		   struct pd_why *why)
{
	s64 start = max_t(s64, offset, map->offset);
	s64 end = min_t(s64, offset + length, map->offset + map->length);
	struct peerdma_device *dev = map->dev;
	int err;

	if (start >= end)
		return 0;
	address += start - offset;
	length = end - start;

	if (address > map->mask || length - 1 > map->mask - address)
		return out_of_reach(why, PEERDMA_WHY_MASK, address + length - 1);
	if (dev->coherent && !dev->domain && dma_need_sync(&dev->pdev->dev, address))
		return out_of_reach(why, PEERDMA_WHY_BOUNCE, address);

	if (map->nr_extents) {
		struct peerdma_extent *last = &map->extents[map->nr_extents - 1];

		if (last->address + last->length == address) {
			last->length += length;
			return 0;
		}
	}

	if (!IS_ALIGNED(address, map->alignment)) {
		why->code = PEERDMA_WHY_ALIGNMENT;
		why->value = map->alignment;
		return -EINVAL;
	}
	err = pd_grow(&map->extents, &map->max_extents, map->nr_extents, sizeof(*map->extents));
	if (err)
		return err;
	map->extents[map->nr_extents++] = (struct peerdma_extent) {
		.address = address, .length = length, .offset = start - map->offset,
	};
	return 0;
}

/* Check that the source has covered the whole range, because an exporter may not have. */
static int check_extents(struct peerdma_mapping *map, struct pd_why *why)
{
	u64 total = 0;
	unsigned int i;

	for (i = 0; i < map->nr_extents; i++) {
		total += map->extents[i].length;
		map->seams |= map->extents[i].offset;
	}
	if (total != map->length)
		return -EFAULT;

	why->value = map->nr_extents;
	return map->flags & PEERDMA_MAP_CONTIGUOUS && map->nr_extents > 1 ? -EFBIG : 0;
}

/* The end of quiesce: undo the IOMMU mappings that are ours. */
void pd_mapping_unmap(struct peerdma_mapping *map)
{
	wait_var_event(&map->syncing, !atomic_read(&map->syncing));
	if (map->buf->source->unmap)
		map->buf->source->unmap(map);
	pd_user_flush_iotlb(map->dev);
}

/* The second phase: undo the IOMMU mappings that a provider or an exporter made. */
void pd_mapping_detach(struct peerdma_mapping *map)
{
	if (!map->buf->source->detach)
		return;
	map->buf->source->detach(map);
	pd_user_flush_iotlb(map->dev);
}

/* The lists hold one reference between them, until the mapping is detached. */
static int mapping_link(struct peerdma_mapping *map)
{
	struct peerdma_device *dev = map->dev;

	lockdep_assert_held(&map->buf->lock);
	lockdep_assert_held(&dev->lock);

	if (dev->gone || (map->handle && map->handle->closed))
		return -ENODEV;

	pd_object_get(&map->obj);
	list_add_tail(&map->buffer_node, &map->buf->mappings);
	list_add_tail(&map->device_node, &dev->mappings);
	if (map->handle)
		list_add_tail(&map->handle_node, &map->handle->mappings);
	if (map->handle && dev->desc.user_driven && dev->user.state != PD_USER_STARTED)
		list_add_tail(&map->unstarted_node, &map->handle->unstarted);
	dev->nr_live++;
	atomic_inc(&map->buf->nr_mappings);
	trace_peerdma_map(map);
	return 0;
}

static int mapping_attach(struct peerdma_mapping *map, struct pd_why *why)
{
	struct peerdma_device *dev = map->dev;
	struct pd_buffer *buf = map->buf;
	int err;

	if (!pd_buffer_get_pin(buf))
		return -ESTALE;
	err = pd_device_enter(dev);
	if (err)
		goto out_pin;

	err = buf->source->map(map, why);

	mutex_lock(&buf->lock);
	if (atomic_read(&buf->revoked))
		err = -ESTALE;
	if (!err && buf->source->map_locked)
		err = buf->source->map_locked(map, why);
	if (!err)
		err = check_extents(map, why);
	if (!err) {
		mutex_lock(&dev->lock);
		err = mapping_link(map);
		mutex_unlock(&dev->lock);
	}
	if (err)
		pd_mapping_unmap(map);
	mutex_unlock(&buf->lock);
	if (!err)
		return 0;

	pd_mapping_detach(map);
	pd_device_leave(dev);
out_pin:
	pd_buffer_put_pin(buf);
	return err;
}

static int mapping_destroy(struct pd_object *obj, enum peerdma_reason reason)
{
	struct peerdma_mapping *map = container_of(obj, struct peerdma_mapping, obj);

	mutex_lock(&map->dev->lock);
	list_del_init(&map->unstarted_node);
	mutex_unlock(&map->dev->lock);
	return pd_teardown_mapping(map, reason);
}

static void mapping_free(struct pd_object *obj)
{
	struct peerdma_mapping *map = container_of(obj, struct peerdma_mapping, obj);

	if (map->handle)
		pd_object_put(&map->handle->obj);
	pd_object_put(&map->buf->obj);
	pd_device_put(map->dev);
	kvfree(map->extents);
	kfree(map);
}

/* Whether the device is fenced, or a fence that its driver may not know of has hit the mapping. */
static bool is_cut_off(const struct peerdma_mapping *map)
{
	unsigned long fence = READ_ONCE(map->next_fence);
	struct peerdma_device *dev = map->dev;

	return pd_device_is_fenced(dev) ||
	       (fence > READ_ONCE(dev->fences_known) && fence <= READ_ONCE(dev->fences));
}

int pd_mapping_error(const struct peerdma_mapping *map)
{
	if (atomic_read(&map->buf->revoked))
		return -ESTALE;
	return READ_ONCE(map->error) ?: is_cut_off(map) ? -EIO : 0;
}

enum peerdma_reason peerdma_mapping_reason(const struct peerdma_mapping *map)
{
	return READ_ONCE(map->reason) ?: atomic_read(&map->buf->revoked) ?:
	       is_cut_off(map) ? READ_ONCE(map->dev->fence_reason) : PEERDMA_REASON_NONE;
}
EXPORT_SYMBOL_GPL(peerdma_mapping_reason);

static int mapping_state(struct pd_object *obj, u32 *reason)
{
	struct peerdma_mapping *map = container_of(obj, struct peerdma_mapping, obj);

	*reason = atomic_read(&map->buf->revoked) ?: READ_ONCE(map->reason);
	return pd_mapping_error(map);
}

const struct pd_object_ops pd_mapping_ops = {
	.destroy = mapping_destroy,
	.free = mapping_free,
	.state = mapping_state,
};

static enum dma_data_direction direction_of(u32 flags)
{
	if ((flags & PD_DIRECTIONS) == PD_DIRECTIONS)
		return DMA_BIDIRECTIONAL;
	return flags & PEERDMA_MAP_DEVICE_READS ? DMA_TO_DEVICE : DMA_FROM_DEVICE;
}

/* An opener's settings can only narrow what the driver allows, but for the timeout. */
static void mapping_set_limits(struct peerdma_mapping *map)
{
	struct peerdma_device *dev = map->dev;
	struct pd_handle *handle = map->handle;

	map->mask = dma_get_mask(&dev->pdev->dev);
	map->alignment = dev->desc.alignment;
	map->timeout_ms = dev->desc.stop_timeout_ms;
	if (!handle)
		return;

	pd_object_get(&handle->obj);
	mutex_lock(&dev->lock);
	map->mask = min_not_zero(map->mask, handle->mask);
	map->alignment = max(map->alignment, handle->alignment);
	map->timeout_ms = handle->timeout_ms ?: map->timeout_ms;
	mutex_unlock(&dev->lock);
}

struct peerdma_mapping *pd_mapping_create(struct pd_call *call, struct peerdma_device *dev,
					  struct pd_handle *handle, struct pd_buffer *buf,
					  u64 offset, u64 length, u32 flags,
					  const struct pd_map_owner *owner, struct pd_why *why)
{
	bool read_only = buf->properties & PEERDMA_IS_READ_ONLY;
	struct peerdma_mapping *map;
	int err;

	if (flags & ~(PD_DIRECTIONS | PEERDMA_MAP_CONTIGUOUS))
		return ERR_PTR(-EOPNOTSUPP);
	if (!pd_range_ok(offset, length, buf->length))
		return ERR_PTR(-EINVAL);
	if (!(flags & PD_DIRECTIONS))
		flags |= read_only ? PEERDMA_MAP_DEVICE_READS : PD_DIRECTIONS;
	if (read_only && flags & PEERDMA_MAP_DEVICE_WRITES)
		return ERR_PTR(-EACCES);

	map = kzalloc(sizeof(*map), GFP_KERNEL_ACCOUNT);
	if (!map)
		return ERR_PTR(-ENOMEM);

	pd_object_init(&map->obj, &pd_mapping_ops, call);
	pd_object_get(&buf->obj);
	get_device(&dev->class_dev);
	map->buf = buf;
	map->dev = dev;
	map->handle = handle;
	map->offset = offset;
	map->length = length;
	map->flags = flags;
	map->dir = direction_of(flags);
	if (owner)
		map->owner = *owner;
	mapping_set_limits(map);
	INIT_LIST_HEAD(&map->handle_node);
	INIT_LIST_HEAD(&map->unstarted_node);
	INIT_LIST_HEAD(&map->links);
	INIT_DELAYED_WORK(&map->work, pd_quarantine_work);
	init_completion(&map->detached);

	err = mapping_attach(map, why);
	if (err) {
		pd_object_put(&map->obj);
		return ERR_PTR(err);
	}
	return map;
}

const struct peerdma_extent *peerdma_mapping_extents(const struct peerdma_mapping *map,
						     unsigned int *count)
{
	*count = map->nr_extents;
	return map->extents;
}
EXPORT_SYMBOL_GPL(peerdma_mapping_extents);

dma_addr_t peerdma_mapping_address(const struct peerdma_mapping *map, u64 offset, u64 *contiguous)
{
	const struct peerdma_extent *extent = map->extents;
	unsigned int count = map->nr_extents;

	while (count > 1) {
		unsigned int half = count / 2;

		if (extent[half].offset <= offset)
			extent += half;
		count -= half;
	}
	offset -= extent->offset;
	*contiguous = extent->length - offset;
	return extent->address + offset;
}
EXPORT_SYMBOL_GPL(peerdma_mapping_address);

int peerdma_begin(struct peerdma_mapping *map)
{
	struct peerdma_device *dev = map->dev;
	unsigned long flags;
	int err;

	spin_lock_irqsave(&dev->gate, flags);
	err = pd_mapping_error(map);
	if (!err) {
		WRITE_ONCE(map->next_fence, dev->fences + 1);
		map->arming++;
		dev->arming++;
	}
	spin_unlock_irqrestore(&dev->gate, flags);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_begin);

void peerdma_end(struct peerdma_mapping *map)
{
	struct peerdma_device *dev = map->dev;
	unsigned long flags;

	spin_lock_irqsave(&dev->gate, flags);
	if (!WARN_ON_ONCE(!map->arming)) {
		map->arming--;
		dev->arming--;
	}
	spin_unlock_irqrestore(&dev->gate, flags);
}
EXPORT_SYMBOL_GPL(peerdma_end);

/* This needs the IOMMU entries, so it cannot rely on peerdma_begin(), whose wait a fence ends. */
static int sync_step(struct peerdma_mapping *map, u64 offset, u64 length, bool for_device)
{
	unsigned long flags;
	bool sync;
	int err;

	spin_lock_irqsave(&map->dev->gate, flags);
	err = pd_mapping_error(map);
	sync = !err && pd_mapping_needs_sync(map);
	if (sync)
		atomic_inc(&map->syncing);
	spin_unlock_irqrestore(&map->dev->gate, flags);
	if (!sync)
		return err;

	map->buf->source->sync(map, offset, length, for_device);
	if (atomic_dec_and_test(&map->syncing))
		wake_up_var(&map->syncing);
	return 0;
}

int peerdma_sync(struct peerdma_mapping *map, u64 offset, u64 length, unsigned int flags)
{
	int err;

	if (flags & ~PEERDMA_SYNC_FOR_DEVICE || !pd_range_ok(offset, length, map->length))
		return -EINVAL;

	/* In steps, because a teardown waits for the one that is under way. */
	do {
		u64 step = pd_mapping_needs_sync(map) ? min_t(u64, length, SZ_256K) : length;

		err = sync_step(map, offset, step, flags & PEERDMA_SYNC_FOR_DEVICE);
		offset += step;
		length -= step;
	} while (length && !err);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_sync);
