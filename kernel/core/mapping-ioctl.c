// SPDX-License-Identifier: GPL-2.0
/* Mappings that a program holds. */
#include <linux/dma-mapping.h>
#include <linux/uaccess.h>

#include "core.h"

int pd_ioctl_mapping(struct pd_call *call)
{
	struct peerdma_ioc_mapping *cmd = call->cmd;
	struct peerdma_mapping *map;
	struct pd_handle *handle;
	struct pd_why why = {};
	struct pd_object *buf;
	int err;

	if (cmd->reserved)
		return -EOPNOTSUPP;

	handle = pd_handle_find(call->ctx, cmd->device_id);
	if (!handle)
		return -ENOENT;
	buf = pd_object_find(call->ctx, cmd->buffer_id, &pd_buffer_ops);
	err = buf ? pd_object_reserve(call) : -ENOENT;
	if (err)
		goto out;

	map = pd_mapping_create(call, handle->dev, handle, container_of(buf, struct pd_buffer, obj),
				cmd->offset, cmd->length, cmd->flags, NULL, &why);
	err = PTR_ERR_OR_ZERO(map);
	cmd->out_why = why.code;
	cmd->out_segments = err == -EFBIG ? why.value : 0;
	cmd->out_address = why.code ? why.value : 0;
	if (!err) {
		call->object = &map->obj;
		cmd->out_id = map->obj.id;
		cmd->out_segments = map->nr_extents;
		cmd->out_address = map->extents[0].address;
	}
out:
	if (buf)
		pd_object_put(buf);
	pd_object_put(&handle->obj);
	return err;
}

int pd_ioctl_segments(struct pd_call *call)
{
	struct peerdma_ioc_segments *cmd = call->cmd;
	struct peerdma_mapping *map;
	int err = 0;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	map = pd_mapping_find(call->ctx, cmd->id);
	if (!map)
		return -ENOENT;

	if (cmd->count != map->nr_extents)
		err = -EINVAL;
	else if (copy_to_user(u64_to_user_ptr(cmd->extents), map->extents,
			      map->nr_extents * sizeof(*map->extents)))
		err = -EFAULT;
	pd_object_put(&map->obj);
	return err;
}

int pd_ioctl_sync(struct pd_call *call)
{
	struct peerdma_ioc_sync *cmd = call->cmd;
	struct peerdma_mapping *map;
	int err;

	if (cmd->reserved || cmd->flags & ~PEERDMA_SYNC_FOR_DEVICE)
		return -EOPNOTSUPP;
	map = pd_mapping_find(call->ctx, cmd->id);
	if (!map)
		return -ENOENT;

	err = peerdma_sync(map, cmd->offset, cmd->length, cmd->flags);
	pd_object_put(&map->obj);
	return err;
}

static int transfer(struct peerdma_mapping *map, const struct peerdma_transfer *t)
{
	struct peerdma_device *dev = map->dev;
	int err;

	if (!pd_range_ok(t->offset, t->length, map->length))
		return -EINVAL;
	if (!(map->flags & (t->to_device ? PEERDMA_MAP_DEVICE_READS : PEERDMA_MAP_DEVICE_WRITES)))
		return -EACCES;

	err = peerdma_reset_device(dev) ?: pd_device_enter(dev);
	if (err)
		return err;
	if (dev->ops->transfer)
		err = peerdma_sync(map, t->offset, t->length, PEERDMA_SYNC_FOR_DEVICE) ?:
		      dev->ops->transfer(dev->priv, map, t);
	else
		err = -EOPNOTSUPP;
	pd_device_leave(dev);

	/* If the transfer was cut short, these know the cause better than the driver does. */
	if (t->to_device)
		return pd_mapping_error(map) ?: err;
	return peerdma_sync(map, t->offset, t->length, PEERDMA_SYNC_FOR_CPU) ?: err;
}

/* A mapping that the device may write starts on a cache line, so the offset in it tells. */
static bool splits_cache_line(struct peerdma_mapping *map, const struct peerdma_ioc_transfer *cmd)
{
	return pd_mapping_needs_sync(map) && !(cmd->flags & PEERDMA_TRANSFER_TO_DEVICE) &&
	       !IS_ALIGNED(cmd->offset | cmd->length, dma_get_cache_alignment());
}

int pd_ioctl_transfer(struct pd_call *call)
{
	struct peerdma_ioc_transfer *cmd = call->cmd;
	ktime_t began = ktime_get();
	struct peerdma_mapping *map;
	u64 moved = 0;
	const struct peerdma_transfer t = {
		.offset = cmd->offset + cmd->done,
		.length = cmd->length - cmd->done,
		.device_address = cmd->device_address + cmd->done,
		.timeout = msecs_to_jiffies(cmd->timeout_ms),
		.channel = cmd->channel,
		.to_device = cmd->flags & PEERDMA_TRANSFER_TO_DEVICE,
		.moved = &moved,
	};
	int err;

	if (cmd->reserved || cmd->flags & ~PEERDMA_TRANSFER_TO_DEVICE)
		return -EOPNOTSUPP;
	map = pd_mapping_find(call->ctx, cmd->id);
	if (!map)
		return -ENOENT;

	err = cmd->done < cmd->length && !splits_cache_line(map, cmd) ? transfer(map, &t) : -EINVAL;
	pd_object_put(&map->obj);

	cmd->done += err ? moved : t.length;
	if (cmd->timeout_ms > 0)
		cmd->timeout_ms = max_t(s64, cmd->timeout_ms - ktime_ms_delta(ktime_get(), began), 1);
	/* As with poll(), only a signal that runs a handler interrupts the call. */
	return err == -EINTR ? -ERESTARTNOHAND : err;
}
