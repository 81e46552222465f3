// SPDX-License-Identifier: GPL-2.0
/*
 * A stream as an object of a context. Its slots lie in one mapping, or each in a mapping of its own.
 * The stream and all of its mappings end together.
 */
#include <linux/module.h>
#include <linux/uaccess.h>

#include "core/ioctl.h"
#include "core/teardown.h"
#include "stream/stream.h"

static struct pd_stream *to_stream(struct pd_object *obj)
{
	return container_of(obj, struct pd_stream, queue.obj);
}

/* One mapping is going, so refuse the others too. They then share one wait for the engine. */
void pd_stream_revoked(struct peerdma_queue *queue, struct peerdma_mapping *map)
{
	struct pd_stream *stream = pd_queue_stream(queue);
	u32 i;

	WRITE_ONCE(queue->dead, queue->dead ?: map->error);
	if (stream->nr_maps == 1)
		return;
	for (i = 0; i < stream->nr_maps; i++)
		pd_mapping_refuse(stream->maps[i], map->reason, map->error);
	pd_object_queue_work(&queue->obj, &stream->teardown_work);
}

static int teardown_mappings(struct pd_stream *stream, enum peerdma_reason reason)
{
	int err = 0;
	u32 i;

	for (i = 0; i < stream->nr_maps; i++) {
		err = pd_teardown_mapping(stream->maps[i], reason) ?: err;
		cond_resched();
	}
	return err;
}

/* The thread that revoked one mapping finishes only that one. */
static void teardown_work(struct work_struct *work)
{
	struct pd_stream *stream = container_of(work, struct pd_stream, teardown_work);

	teardown_mappings(stream, PEERDMA_REASON_RELEASED);
	pd_object_put(&stream->queue.obj);
}

static int stream_destroy(struct pd_object *obj, enum peerdma_reason reason)
{
	struct pd_stream *stream = to_stream(obj);
	int err = stream->attached ? teardown_mappings(stream, reason) : 0;

	pd_queue_close(&stream->queue, -ESTALE);
	pd_control_unpin(stream);
	return err;
}

static void stream_free(struct pd_object *obj)
{
	struct pd_stream *stream = to_stream(obj);
	u32 i;

	pd_queue_fini(&stream->queue);
	for (i = 0; i < stream->nr_maps; i++)
		pd_object_put(&stream->maps[i]->obj);
	kvfree(stream->maps);
	kvfree(stream->slots);
	kfree(stream);
}

static int stream_state(struct pd_object *obj, u32 *reason)
{
	struct pd_stream *stream = to_stream(obj);

	*reason = peerdma_mapping_reason(stream->maps[0]);
	return pd_mapping_error(stream->maps[0]);
}

static const struct pd_object_ops stream_ops = {
	.destroy = stream_destroy,
	.free = stream_free,
	.state = stream_state,
};

static __poll_t stream_poll(struct file *file, poll_table *wait)
{
	struct pd_stream *stream = to_stream(file->private_data);

	poll_wait(file, &stream->wait, wait);
	/* The caller is in the kernel anyway, which spares a starved engine the timer's delay. */
	pd_queue_kick(&stream->queue);
	return pd_control_poll(stream);
}

static ssize_t stream_write(struct file *file, const char __user *data, size_t size, loff_t *pos)
{
	struct pd_stream *stream = to_stream(file->private_data);

	pd_queue_kick(&stream->queue);
	wake_up_interruptible_all(&stream->wait);
	return size;
}

static int poll_engine(struct pd_stream *stream, unsigned int retries)
{
	u32 before = READ_ONCE(stream->done_head);

	if (!stream->queue.dev->can_poll)
		return -EOPNOTSUPP;
	do
		pd_queue_poll(&stream->queue);
	while (retries-- && READ_ONCE(stream->done_head) == before);
	return 0;
}

static long stream_ioctl(struct file *file, unsigned int request, unsigned long argument)
{
	struct pd_stream *stream = to_stream(file->private_data);

	switch (request) {
	case PEERDMA_IOC_STREAM_WAKE:
		if (argument)
			return -EINVAL;
		pd_queue_kick(&stream->queue);
		return 0;
	case PEERDMA_IOC_STREAM_POLL:
		return argument > PEERDMA_MAX_POLL_RETRIES ? -EINVAL : poll_engine(stream, argument);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations stream_fops = {
	.owner = THIS_MODULE,
	.poll = stream_poll,
	.write = stream_write,
	.unlocked_ioctl = stream_ioctl,
	.compat_ioctl = stream_ioctl,
	.release = pd_object_release_file,
};

static int check_shape(const struct peerdma_ioc_stream *cmd)
{
	if (cmd->reserved)
		return -EOPNOTSUPP;
	if (cmd->slots > PEERDMA_MAX_SLOTS || cmd->count > PEERDMA_MAX_STREAM_BUFFERS)
		return -E2BIG;
	if (!cmd->slots || (cmd->count != 1 && cmd->count != cmd->slots) ||
	    cmd->stride < cmd->frame_size || cmd->stride > PEERDMA_MAX_BUFFER_SIZE ||
	    !PAGE_ALIGNED(cmd->control) || (cmd->flags & PEERDMA_STREAM_PLAYBACK && cmd->limit))
		return -EINVAL;
	return 0;
}

static struct peerdma_mapping *find_mapping(struct pd_call *call, u32 index)
{
	const struct peerdma_ioc_stream *cmd = call->cmd;
	u32 __user *ids = u64_to_user_ptr(cmd->mappings);
	u32 id;

	if (get_user(id, ids + index))
		return ERR_PTR(-EFAULT);
	return pd_mapping_find(call->ctx, id) ?: ERR_PTR(-ENOENT);
}

static int find_mappings(struct pd_stream *stream, struct pd_call *call)
{
	const struct peerdma_ioc_stream *cmd = call->cmd;
	bool needs_sync = false;

	stream->maps = kvmalloc_array(cmd->count, sizeof(*stream->maps), PD_GFP);
	if (!stream->maps)
		return -ENOMEM;

	while (stream->nr_maps < cmd->count) {
		struct peerdma_mapping *map = find_mapping(call, stream->nr_maps);
		const struct peerdma_extent *extent;

		if (IS_ERR(map))
			return PTR_ERR(map);
		stream->maps[stream->nr_maps++] = map;
		if (map->handle != stream->queue.handle || !IS_ALIGNED(cmd->stride, map->alignment))
			return -EINVAL;
		needs_sync |= pd_mapping_needs_sync(map);
		for (extent = map->extents; extent < map->extents + map->nr_extents; extent++)
			pd_span_add(&stream->queue.params.memory, extent->address, extent->length);
	}
	stream->queue.cleans &= needs_sync;
	return 0;
}

static int make_slots(struct pd_stream *stream, u64 stride)
{
	bool shared = stream->nr_maps == 1;
	u32 i;

	/* The program uses one slot while the device writes the next. */
	if (!stream->queue.dev->coherent && !IS_ALIGNED(stride, dma_get_cache_alignment()))
		return -EINVAL;
	stream->slots = kvcalloc(stream->nr_slots, sizeof(*stream->slots), PD_GFP);
	if (!stream->slots)
		return -ENOMEM;

	for (i = 0; i < stream->nr_slots; i++) {
		struct peerdma_request *req = &stream->slots[i].req;

		req->map = stream->maps[shared ? 0 : i];
		req->offset = shared ? i * stride : 0;
		req->length = stream->queue.params.frame_size;
		if (!pd_range_ok(req->offset, req->length, req->map->length))
			return -EINVAL;
	}
	return 0;
}

/* The driver has set its limits by now. A playback's lengths are checked as they come. */
static int check_slots(struct pd_stream *stream)
{
	struct peerdma_queue *queue = &stream->queue;
	int err = 0;
	u32 i;

	for (i = 0; !err && i < stream->nr_slots; i++) {
		struct peerdma_request req = stream->slots[i].req;

		if (pd_queue_is_playback(queue))
			req.length = round_down(req.length, queue->granule);
		err = pd_queue_check_request(queue, &req);
	}
	return err;
}

static int link_slots(struct pd_stream *stream)
{
	u32 i;

	for (i = 0; i < stream->nr_maps; i++) {
		struct peerdma_mapping *map = stream->maps[i];

		if (map->state != PD_MAP_LIVE)
			return map->error;
		if (!list_empty(&map->links))
			return -EEXIST;
		if (!pd_link_get(&stream->queue, map))
			return -ENOMEM;
	}
	for (i = 0; i < stream->nr_slots; i++) {
		struct peerdma_request *req = &stream->slots[i].req;

		req->link = list_first_entry(&req->map->links, struct peerdma_link, mapping_node);
	}
	return 0;
}

/* From here on the mappings end with the stream, so this comes after all else that can fail. */
static int stream_attach(struct pd_object *obj)
{
	struct pd_stream *stream = to_stream(obj);
	struct peerdma_queue *queue = &stream->queue;
	struct peerdma_link *link;
	int err;

	mutex_lock(&queue->dev->lock);
	err = link_slots(stream) ?: pd_heads_map(stream) ?: pd_flush_map(stream) ?:
	      pd_queue_open(queue) ?: check_slots(stream);
	if (err) {
		pd_heads_unmap(stream);
		pd_flush_unmap(stream);
		pd_links_drop_idle(queue);
	} else {
		/* The program may queue any slot at any time, so each mapping counts as in use. */
		list_for_each_entry(link, &queue->links, queue_node)
			link->requests++;
		WRITE_ONCE(stream->control->granule, queue->granule);
		WRITE_ONCE(stream->control->flags, stream->stats_flags);
		stream->attached = true;
	}
	mutex_unlock(&queue->dev->lock);
	return err;
}

static struct pd_stream *stream_create(struct pd_call *call, struct pd_handle *handle,
				       const struct peerdma_queue_params *params)
{
	const struct peerdma_ioc_stream *cmd = call->cmd;
	struct pd_stream *stream = kzalloc(sizeof(*stream), GFP_KERNEL_ACCOUNT);

	if (!stream)
		return NULL;
	pd_object_init(&stream->queue.obj, &stream_ops, call);
	pd_queue_init(&stream->queue, handle, &pd_control_ops, params);
	stream->queue.limit = cmd->limit ?: U64_MAX;
	stream->nr_slots = cmd->slots;
	stream->mask = roundup_pow_of_two(cmd->slots) - 1;
	stream->user_fed = handle->dev->desc.user_driven;
	stream->wants_flush = cmd->flags & PEERDMA_STREAM_FLUSH &&
			      !(cmd->flags & PEERDMA_STREAM_PLAYBACK);
	stream->done_head = cmd->flags & PEERDMA_STREAM_PLAYBACK ? cmd->slots : 0;
	init_waitqueue_head(&stream->wait);
	INIT_WORK(&stream->teardown_work, teardown_work);
	return stream;
}

int pd_ioctl_stream(struct pd_call *call)
{
	struct peerdma_ioc_stream *cmd = call->cmd;
	const struct peerdma_queue_params params = {
		.frame_size = cmd->frame_size,
		.channel = cmd->channel,
		.flags = cmd->flags & ~PEERDMA_STREAM_FLUSH,
	};
	struct peerdma_mapping *first;
	struct pd_stream *stream;
	int err = pd_queue_check_params(&params) ?: check_shape(cmd) ?: pd_object_reserve(call);

	if (err)
		return err;
	first = find_mapping(call, 0);
	if (IS_ERR(first))
		return PTR_ERR(first);
	stream = stream_create(call, first->handle, &params);
	pd_object_put(&first->obj);
	if (!stream)
		return -ENOMEM;

	call->object = &stream->queue.obj;
	call->commit = stream_attach;
	if (stream->queue.dev->desc.memory_mapped)
		return -EOPNOTSUPP;
	err = find_mappings(stream, call) ?: make_slots(stream, cmd->stride) ?:
	      pd_control_pin(stream, cmd->control);
	if (err)
		return err;

	cmd->out_id = call->id;
	cmd->out_fd = pd_call_add_file(call, "[peerdma-stream]", &stream_fops);
	return min(cmd->out_fd, 0);
}

static int with_stream(struct pd_call *call, int (*fn)(struct pd_stream *stream))
{
	struct peerdma_ioc_id *cmd = call->cmd;
	struct pd_object *obj = pd_object_find(call->ctx, cmd->id, &stream_ops);
	int err;

	if (!obj)
		return -ENOENT;
	err = fn(to_stream(obj));
	pd_object_put(obj);
	return err;
}

static int start(struct pd_stream *stream)
{
	return pd_queue_start(&stream->queue);
}

static int stop(struct pd_stream *stream)
{
	return pd_queue_stop(&stream->queue, false);
}

static int cancel(struct pd_stream *stream)
{
	if (!pd_queue_is_playback(&stream->queue) || stream->user_fed)
		return -EINVAL;
	return pd_queue_stop(&stream->queue, true);
}

int pd_ioctl_stream_start(struct pd_call *call)
{
	return with_stream(call, start);
}

int pd_ioctl_stream_stop(struct pd_call *call)
{
	return with_stream(call, stop);
}

int pd_ioctl_stream_cancel(struct pd_call *call)
{
	return with_stream(call, cancel);
}
