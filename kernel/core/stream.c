// SPDX-License-Identifier: GPL-2.0
/* A stream's life: it is made on a mapping, started and stopped, and ends with that mapping. */
#include <linux/anon_inodes.h>
#include <linux/dma-mapping.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "stream.h"

#define STREAM_FLAGS (PEERDMA_STREAM_PLAYBACK | PEERDMA_STREAM_DROP | PEERDMA_STREAM_CONTINUOUS | \
		      PEERDMA_STREAM_PACKETS)

/* Part a stream that has ended from its driver. */
void pd_stream_disconnect(struct peerdma_stream *stream)
{
	struct peerdma_device *dev = stream->map->dev;

	if (!stream->connected)
		return;
	stream->connected = false;
	dev->ops->stream_destroy(dev->priv, stream);
	hrtimer_cancel(&stream->timer);
	cancel_work_sync(&stream->sync_work);
	pd_heads_unmap(stream);
}

/*
 * The stream's mapping is going. If the stream had stopped, its books are closed, so the driver
 * must count what a waiting engine still moves against the channel's next stream.
 */
void pd_stream_abandon(struct peerdma_stream *stream)
{
	pd_stream_refuse(stream);
	if (stream->engine == PD_ENGINE_WAITING && READ_ONCE(stream->error))
		pd_stream_disconnect(stream);
}

static int stream_connect(struct peerdma_stream *stream)
{
	struct peerdma_device *dev = stream->map->dev;
	int err;

	if (!dev->ops->stream_create)
		return -EOPNOTSUPP;

	pd_heads_map(stream);
	err = dev->ops->stream_create(dev->priv, stream);
	if (err)
		pd_heads_unmap(stream);
	stream->connected = !err;
	return err;
}

void pd_stream_unpin(struct peerdma_stream *stream)
{
	void *control;

	spin_lock_irq(&stream->lock);
	control = stream->control;
	stream->control = NULL;
	spin_unlock_irq(&stream->lock);

	vunmap(control);
	pd_pages_unpin(&stream->pages);
}

void pd_stream_free(struct peerdma_stream *stream)
{
	mutex_destroy(&stream->sync_lock);
	kvfree(stream->saved_heads);
	bitmap_free(stream->is_owned);
	kvfree(stream->owned);
	kfree(stream);
}

/* For a stream that no mapping has taken. */
static void stream_discard(struct peerdma_stream *stream)
{
	pd_stream_unpin(stream);
	pd_stream_free(stream);
}

static __poll_t stream_poll(struct file *file, poll_table *wait)
{
	struct peerdma_stream *stream = file->private_data;

	poll_wait(file, &stream->wait, wait);
	/* The caller is in the kernel anyway, which spares a starved engine the timer's delay. */
	pd_ring_kick(stream);
	return pd_ring_poll(stream);
}

static ssize_t stream_write(struct file *file, const char __user *data, size_t size, loff_t *pos)
{
	struct peerdma_stream *stream = file->private_data;

	pd_ring_kick(stream);
	wake_up_interruptible_all(&stream->wait);
	return size;
}

static int stream_release(struct inode *inode, struct file *file)
{
	struct peerdma_stream *stream = file->private_data;
	struct peerdma_mapping *map = stream->map;

	if (READ_ONCE(map->stream) != stream)
		stream_discard(stream);
	pd_object_put(&map->obj);
	return 0;
}

static const struct file_operations stream_fops = {
	.owner = THIS_MODULE,
	.poll = stream_poll,
	.write = stream_write,
	.release = stream_release,
};

static int check_params(struct peerdma_mapping *map, const struct peerdma_ioc_stream *cmd)
{
	bool playback = cmd->flags & PEERDMA_STREAM_PLAYBACK;

	if (cmd->flags & ~STREAM_FLAGS)
		return -EOPNOTSUPP;
	if (cmd->slots > PEERDMA_MAX_SLOTS || cmd->frame_size > PEERDMA_MAX_FRAME_SIZE)
		return -E2BIG;
	if (!cmd->slots || !cmd->frame_size || cmd->stride < cmd->frame_size ||
	    cmd->stride > div_u64(map->length, cmd->slots) ||
	    !IS_ALIGNED(cmd->stride, map->alignment) || !PAGE_ALIGNED(cmd->control) ||
	    (playback && (cmd->flags & PEERDMA_STREAM_DROP || cmd->limit)))
		return -EINVAL;
	if (cmd->flags & PEERDMA_STREAM_PACKETS &&
	    cmd->flags & (PEERDMA_STREAM_DROP | PEERDMA_STREAM_CONTINUOUS))
		return -EINVAL;
	/* The program uses one slot while the device writes the next. */
	if (!map->dev->coherent && !IS_ALIGNED(cmd->stride, dma_get_cache_alignment()))
		return -EINVAL;
	if (!(map->flags & (playback ? PEERDMA_MAP_DEVICE_READS : PEERDMA_MAP_DEVICE_WRITES)))
		return -EACCES;
	return 0;
}

static int pin_control(struct peerdma_stream *stream, u64 address)
{
	u32 ring = stream->mask + 1;
	void *control;
	u64 bad;
	int err;

	err = pd_pages_pin(&stream->pages, untagged_addr(address),
			   PEERDMA_CONTROL_SIZE(ring, stream->params.slots), true, &bad);
	if (err)
		return err;

	control = vmap(stream->pages.pages, stream->pages.count, VM_MAP, PAGE_KERNEL);
	if (!control)
		return -ENOMEM;
	stream->control = control;
	stream->queued = control + PEERDMA_QUEUED_OFFSET;
	stream->done = control + PEERDMA_DONE_OFFSET(ring);
	stream->records = control + PEERDMA_RECORDS_OFFSET(ring);
	return 0;
}

/* A mapping never gives its stream up, so this comes after all else that can fail. */
static int stream_attach(struct file *file)
{
	struct peerdma_stream *stream = file->private_data;
	struct peerdma_mapping *map = stream->map;
	struct peerdma_device *dev = map->dev;
	int err = 0;

	mutex_lock(&dev->lock);
	if (map->state != PD_MAP_LIVE)
		err = map->error;
	else if (map->stream)
		err = -EEXIST;
	else if (!stream->user_fed)
		err = stream_connect(stream);
	if (!err)
		WRITE_ONCE(map->stream, stream);
	mutex_unlock(&dev->lock);
	return err;
}

/* A user-space driver does its own cache maintenance. */
static int prepare_sync(struct peerdma_stream *stream)
{
	const struct peerdma_stream_params *params = &stream->params;

	stream->cleans = !stream->user_fed && pd_mapping_needs_sync(stream->map);
	stream->invalidates = stream->cleans && !(params->flags & PEERDMA_STREAM_PLAYBACK);
	if (!stream->invalidates || !(params->flags & PEERDMA_STREAM_DROP))
		return 0;

	stream->saved_heads = kvmalloc_array(params->slots, sizeof(*stream->saved_heads), PD_GFP);
	return stream->saved_heads ? 0 : -ENOMEM;
}

static struct peerdma_stream *stream_create(struct peerdma_mapping *map,
					    const struct peerdma_ioc_stream *cmd)
{
	struct peerdma_stream *stream;
	int err = check_params(map, cmd);

	if (err)
		return ERR_PTR(err);
	stream = kzalloc(sizeof(*stream), GFP_KERNEL_ACCOUNT);
	if (!stream)
		return ERR_PTR(-ENOMEM);

	stream->map = map;
	stream->params = (struct peerdma_stream_params) {
		.frame_size = cmd->frame_size,
		.stride = cmd->stride,
		.slots = cmd->slots,
		.channel = cmd->channel,
		.flags = cmd->flags,
		.stop_timeout_ms = map->timeout_ms,
	};
	stream->granule = 1;
	stream->limit = cmd->limit ?: U64_MAX;
	stream->mask = roundup_pow_of_two(cmd->slots) - 1;
	stream->user_fed = map->dev->desc.user_driven;
	stream->done_head = cmd->flags & PEERDMA_STREAM_PLAYBACK ? cmd->slots : 0;
	spin_lock_init(&stream->kick_lock);
	spin_lock_init(&stream->lock);
	mutex_init(&stream->sync_lock);
	INIT_WORK(&stream->sync_work, pd_ring_sync_work);
	init_waitqueue_head(&stream->wait);
	hrtimer_setup(&stream->timer, pd_ring_watch, CLOCK_MONOTONIC, HRTIMER_MODE_REL);

	stream->owned = kvmalloc_array(stream->mask + 1, sizeof(*stream->owned), PD_GFP);
	stream->is_owned = bitmap_zalloc(cmd->slots, PD_GFP);
	err = stream->owned && stream->is_owned ? 0 : -ENOMEM;
	err = err ?: prepare_sync(stream) ?: pin_control(stream, cmd->control);
	if (err) {
		stream_discard(stream);
		return ERR_PTR(err);
	}
	return stream;
}

int pd_ioctl_stream(struct pd_call *call)
{
	struct peerdma_ioc_stream *cmd = call->cmd;
	struct peerdma_stream *stream;
	struct peerdma_mapping *map;
	struct file *file;
	int fd;

	map = pd_mapping_find(call->ctx, cmd->id);
	if (!map)
		return -ENOENT;

	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0) {
		pd_object_put(&map->obj);
		return fd;
	}

	stream = stream_create(map, cmd);
	file = IS_ERR(stream) ? ERR_CAST(stream) :
				anon_inode_getfile("[peerdma-stream]", &stream_fops, stream, O_RDWR);
	if (IS_ERR(file)) {
		if (!IS_ERR(stream))
			stream_discard(stream);
		put_unused_fd(fd);
		pd_object_put(&map->obj);
		return PTR_ERR(file);
	}

	/* The file keeps the reference to the mapping. */
	call->file = file;
	call->fd = fd;
	call->commit = stream_attach;
	cmd->out_fd = fd;
	return 0;
}

/* Whether the stop hook has more to say. An engine that waits was settled by an earlier stop. */
static bool engine_is_unsettled(struct peerdma_stream *stream)
{
	return stream->engine == PD_ENGINE_ACTIVE ||
	       (stream->engine == PD_ENGINE_WAITING && READ_ONCE(stream->in_doubt));
}

/* Act on the stop hook's last answer. The memory stays mapped, so a busy engine is no danger. */
static int settle_engine(struct peerdma_stream *stream, int answer)
{
	if (answer > 0 && !READ_ONCE(stream->in_doubt)) {
		stream->engine = PD_ENGINE_WAITING;
		return 0;
	}
	if (answer > 0 || answer == -EBUSY) {
		WRITE_ONCE(stream->in_doubt, true);
		return -ETIMEDOUT;
	}

	if (answer)
		pd_device_fence(stream->map->dev, PEERDMA_REASON_DEVICE_ERROR);
	stream->engine = PD_ENGINE_IDLE;
	pd_ring_reclaim(stream);
	return answer ? -EIO : 0;
}

/* The stream stays open meanwhile, so that the driver can hand over what the engine finishes. */
static int stop_engine(struct peerdma_mapping *map)
{
	struct peerdma_stream *stream = map->stream;
	ktime_t since = ktime_get();

	while (map->state == PD_MAP_LIVE) {
		s64 waited_ms = ktime_ms_delta(ktime_get(), since);
		int answer;

		pd_stream_refuse(stream);
		if (!engine_is_unsettled(stream))
			break;
		answer = pd_mapping_stop(map);
		if (!pd_stop_may_come(map, answer, waited_ms))
			return settle_engine(stream, answer);

		mutex_unlock(&map->dev->lock);
		pd_stop_pause(since);
		mutex_lock(&map->dev->lock);
	}
	return 0;
}

static int stop_locked(struct peerdma_mapping *map, bool cancel)
{
	struct peerdma_stream *stream = map->stream;
	int err;

	if (cancel && map->state == PD_MAP_LIVE && stream->engine == PD_ENGINE_WAITING &&
	    !READ_ONCE(stream->in_doubt)) {
		pd_ring_reopen_books(stream);
		stream->engine = PD_ENGINE_ACTIVE;
	}
	err = stop_engine(map);
	if (map->state != PD_MAP_LIVE)
		return err;
	if (cancel)
		err = pd_ring_cancel(stream);
	pd_stream_end(stream, stream->error ?: -EPIPE);
	return err;
}

/* Returns -EIO if the device is fenced. */
static int start_locked(struct peerdma_stream *stream)
{
	struct peerdma_mapping *map = stream->map;
	struct peerdma_device *dev = map->dev;
	int err;

	if (stream->running)
		return 0;
	err = engine_is_unsettled(stream) ? stop_locked(map, false) : 0;
	if (map->error || dev->fenced || err)
		return map->error ?: dev->fenced ? -EIO : -EBUSY;

	pd_ring_open(stream);
	if (stream->user_fed)
		return 0;

	stream->engine = PD_ENGINE_ACTIVE;
	err = dev->ops->stream_start(dev->priv, stream);
	if (err)
		pd_stream_end(stream, err);
	if (err == -EIO)
		pd_device_fence(dev, PEERDMA_REASON_DEVICE_ERROR);
	return err;
}

int pd_ioctl_stream_start(struct pd_call *call)
{
	struct peerdma_ioc_id *cmd = call->cmd;
	struct peerdma_mapping *map = pd_mapping_find(call->ctx, cmd->id);
	int err = -EIO, tries;

	if (!map)
		return -ENOENT;

	/* The first try may be what finds the device dead, and the second then resets it. */
	for (tries = 0; tries < 2 && err == -EIO; tries++) {
		err = READ_ONCE(map->error) ?: pd_handle_lock_ready(map->handle);
		if (err)
			break;
		err = map->error ?: map->stream ? start_locked(map->stream) : -EINVAL;
		mutex_unlock(&map->dev->lock);
	}
	pd_object_put(&map->obj);
	return err;
}

static int ioctl_stop(struct pd_call *call, bool cancel)
{
	struct peerdma_ioc_id *cmd = call->cmd;
	struct peerdma_mapping *map = pd_mapping_find(call->ctx, cmd->id);
	struct peerdma_stream *stream;
	int err = -EINVAL;

	if (!map)
		return -ENOENT;

	mutex_lock(&map->dev->lock);
	stream = map->stream;
	if (stream &&
	    (!cancel || (stream->params.flags & PEERDMA_STREAM_PLAYBACK && !stream->user_fed)))
		err = stop_locked(map, cancel);
	mutex_unlock(&map->dev->lock);
	pd_object_put(&map->obj);
	return err;
}

int pd_ioctl_stream_stop(struct pd_call *call)
{
	return ioctl_stop(call, false);
}

int pd_ioctl_stream_cancel(struct pd_call *call)
{
	return ioctl_stop(call, true);
}
