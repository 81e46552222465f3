// SPDX-License-Identifier: GPL-2.0
/* Mappings that a program holds. */
#include <linux/uaccess.h>

#include "core/ioctl.h"
#include "core/mapping.h"
#include "device/handle.h"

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
