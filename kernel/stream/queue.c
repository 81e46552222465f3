// SPDX-License-Identifier: GPL-2.0
/* A queue's life: opening it with the driver, adding requests, starting, stopping and closing. */
#include <linux/module.h>
#include <linux/sched/signal.h>

#include "core/teardown.h"
#include "stream/queue.h"

#define QUEUE_FLAGS (PEERDMA_STREAM_PLAYBACK | PEERDMA_STREAM_DROP | PEERDMA_STREAM_CONTINUOUS | \
		     PEERDMA_STREAM_PACKETS)

/* For a queue on a device that streams. */
int pd_queue_check_params(const struct peerdma_queue_params *params)
{
	if (params->flags & ~QUEUE_FLAGS)
		return -EOPNOTSUPP;
	if (params->frame_size > PEERDMA_MAX_FRAME_SIZE)
		return -E2BIG;
	if (params->flags & PEERDMA_STREAM_DROP &&
	    params->flags & (PEERDMA_STREAM_PLAYBACK | PEERDMA_STREAM_PACKETS))
		return -EINVAL;
	if (params->flags & PEERDMA_STREAM_PACKETS && params->flags & PEERDMA_STREAM_CONTINUOUS)
		return -EINVAL;
	return params->frame_size ? 0 : -EINVAL;
}

/* The caller has set up queue->obj, whose free hook calls pd_queue_fini(). */
void pd_queue_init(struct peerdma_queue *queue, struct pd_handle *handle,
		   const struct pd_queue_ops *ops, const struct peerdma_queue_params *params)
{
	struct peerdma_device *dev = handle->dev;

	pd_object_get(&handle->obj);
	queue->ops = ops;
	queue->dev = dev;
	queue->handle = handle;
	queue->params = *params;
	queue->params.stop_timeout_ms = READ_ONCE(handle->timeout_ms) ?: dev->desc.stop_timeout_ms;
	queue->alignment = 1;
	queue->granule = 1;
	queue->limit = U64_MAX;
	queue->epoch = 1;
	queue->owner = get_pid(task_tgid(current));
	get_task_comm(queue->command, current->group_leader);
	/* A user-space driver does its own cache maintenance. */
	queue->cleans = !dev->coherent && !dev->desc.user_driven;

	mutex_init(&queue->run_lock);
	mutex_init(&queue->sync_lock);
	spin_lock_init(&queue->kick_lock);
	spin_lock_init(&queue->lock);
	hrtimer_setup(&queue->timer, pd_queue_watch, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	INIT_WORK(&queue->sync_work, pd_queue_sync_work);
	INIT_WORK(&queue->turn_work, pd_turn_work);
	INIT_LIST_HEAD(&queue->device_node);
	INIT_LIST_HEAD(&queue->line_node);
	INIT_LIST_HEAD(&queue->links);
	INIT_LIST_HEAD(&queue->dirty);
	INIT_LIST_HEAD(&queue->ready);
	INIT_LIST_HEAD(&queue->taken);
	INIT_LIST_HEAD(&queue->finished);
}

/* May run under dev->lock, which neither the timer nor the worker takes. */
void pd_queue_fini(struct peerdma_queue *queue)
{
	hrtimer_cancel(&queue->timer);
	cancel_work_sync(&queue->sync_work);
	mutex_destroy(&queue->sync_lock);
	mutex_destroy(&queue->run_lock);
	put_pid(queue->owner);
	pd_object_put(&queue->handle->obj);
}

const struct peerdma_queue_params *peerdma_queue_params(const struct peerdma_queue *queue)
{
	return &queue->params;
}
EXPORT_SYMBOL_GPL(peerdma_queue_params);

void peerdma_queue_set_limits(struct peerdma_queue *queue, u32 alignment, u32 granule)
{
	queue->alignment = alignment;
	queue->granule = granule;
}
EXPORT_SYMBOL_GPL(peerdma_queue_set_limits);

static int connect(struct peerdma_queue *queue)
{
	struct peerdma_device *dev = queue->dev;
	int err;

	if (queue->connected || dev->desc.user_driven)
		return 0;
	err = dev->ops->queue_open(dev->priv, queue);
	queue->connected = !err;
	return err;
}

/* Part a queue that has ended from its driver, which frees the channel. */
void pd_queue_disconnect(struct peerdma_queue *queue)
{
	if (!queue->connected)
		return;
	queue->connected = false;
	queue->dev->ops->queue_close(queue->dev->priv, queue);
}

/* After a success, the caller must end the queue with pd_queue_close(). */
int pd_queue_open(struct peerdma_queue *queue)
{
	struct peerdma_device *dev = queue->dev;
	bool playback = pd_queue_is_playback(queue);
	int err;

	lockdep_assert_held(&dev->lock);
	if (dev->gone || queue->handle->closed)
		return -ENODEV;
	if ((!dev->ops->queue_open && !dev->desc.user_driven) ||
	    (queue->params.fifo && !dev->desc.fifos))
		return -EOPNOTSUPP;
	if (dev->desc.memory_mapped && queue->params.channel >=
	    (playback ? dev->desc.playback_channels : dev->desc.capture_channels))
		return -ECHRNG;

	queue->invalidates = queue->cleans && !playback;
	queue->serial = ++dev->last_queue;
	err = connect(queue);
	if (!err)
		list_add_tail(&queue->device_node, &dev->queues);
	return err;
}

/* The core checks every request, so a driver need not. */
int pd_queue_check_request(struct peerdma_queue *queue, const struct peerdma_request *req)
{
	const struct peerdma_mapping *map = req->map;
	bool playback = pd_queue_is_playback(queue);
	u64 room = req->length;

	if (map->dev != queue->dev || !pd_range_ok(req->offset, req->length, map->length) ||
	    req->device_address + req->length < req->length)
		return -EINVAL;
	if (!(map->flags & (playback ? PEERDMA_MAP_DEVICE_READS : PEERDMA_MAP_DEVICE_WRITES)))
		return -EACCES;
	if (!IS_ALIGNED(req->offset | req->device_address | map->seams, queue->alignment) ||
	    !IS_ALIGNED(req->length, queue->granule))
		return -EINVAL;

	if (pd_queue_is_capture(queue)) {
		/* An engine fills whole words, and the CPU invalidates whole cache lines. */
		room = round_up(room, queue->alignment);
		if (pd_mapping_needs_sync(map))
			room = round_up(room, dma_get_cache_alignment());
		if (room > map->length - req->offset)
			return -EINVAL;
		if (req->length != queue->params.frame_size &&
		    !(queue->params.flags & PEERDMA_STREAM_PACKETS &&
		      IS_ALIGNED(req->length, queue->alignment)))
			return -EINVAL;
	} else if (!queue->dev->desc.memory_mapped && req->length > queue->params.frame_size) {
		return -EINVAL;
	}

	/* A mapping that the device may write starts on a cache line, so the offset in it tells. */
	if (!playback && pd_mapping_needs_sync(map) &&
	    !IS_ALIGNED(req->offset | room, dma_get_cache_alignment()))
		return -EINVAL;
	return 0;
}

static int submit_locked(struct peerdma_queue *queue, struct peerdma_request *req)
{
	int err = req->map->error ?: queue->dead;

	/* A teardown is about to withdraw every request, or has and is left with a stuck engine. */
	if (!err && queue->revoking)
		err = queue->state == PD_QUEUE_STUCK ? -EBUSY : -ECANCELED;
	if (err)
		return err;

	req->link = pd_link_get(queue, req->map);
	if (!req->link)
		return -ENOMEM;
	spin_lock_irq(&queue->lock);
	err = queue->ops->admit ? queue->ops->admit(queue) : 0;
	if (!err)
		pd_queue_add(queue, req);
	spin_unlock_irq(&queue->lock);
	pd_queue_kick(queue);
	return err;
}

/* On a memory-mapped device this also resets a fenced card, and starts the engine. */
int pd_queue_submit(struct peerdma_queue *queue, struct peerdma_request *req)
{
	struct peerdma_device *dev = queue->dev;
	bool takes_turns = dev->desc.memory_mapped;
	int err = pd_queue_check_request(queue, req);

	if (!err && takes_turns)
		err = peerdma_reset_device(dev);
	if (err)
		return err;

	mutex_lock(&queue->run_lock);
	mutex_lock(&dev->lock);
	/* Settle an earlier failure first, so that the client knows of it when it admits. */
	if (takes_turns)
		pd_turn_advance(queue);
	err = submit_locked(queue, req);
	if (takes_turns)
		pd_turn_advance(queue);
	mutex_unlock(&dev->lock);
	mutex_unlock(&queue->run_lock);
	return err;
}

/* Returns 0 if the engine has none of the queue's requests, or another answer of a stop hook. */
int pd_queue_ask_to_stop(struct peerdma_queue *queue)
{
	struct peerdma_device *dev = queue->dev;
	int answer;

	lockdep_assert_held(&dev->lock);
	if (READ_ONCE(queue->state) == PD_QUEUE_IDLE || dev->desc.user_driven ||
	    pd_device_is_fenced(dev))
		return 0;
	answer = dev->ops->queue_stop(dev->priv, queue);
	queue->first_asked = queue->first_asked ?: ktime_get();
	return answer;
}

/* The engine has let go of the queue's requests, or has been cut off. */
void pd_queue_found_idle(struct peerdma_queue *queue)
{
	spin_lock_irq(&queue->lock);
	/* Nobody has seen the engine of a fenced device go idle. */
	if (queue->state != PD_QUEUE_IDLE && pd_device_is_fenced(queue->dev))
		queue->dev->needs_reset = true;
	queue->state = PD_QUEUE_IDLE;
	queue->epoch++;
	spin_unlock_irq(&queue->lock);
}

void pd_queue_found_stuck(struct peerdma_queue *queue)
{
	spin_lock_irq(&queue->lock);
	queue->state = PD_QUEUE_STUCK;
	spin_unlock_irq(&queue->lock);
}

/* Returns false if the queue is not in state @from, as when its driver has failed it just now. */
static bool change_state(struct peerdma_queue *queue, enum pd_queue_state from,
			 enum pd_queue_state to)
{
	bool changes;

	spin_lock_irq(&queue->lock);
	changes = queue->state == from;
	if (changes)
		queue->state = to;
	spin_unlock_irq(&queue->lock);
	return changes;
}

/* Act on the driver's last answer. The memory stays mapped, so a busy engine is no danger. */
static int settle_engine(struct peerdma_queue *queue, int answer)
{
	/* A card's own memory is never waited for. */
	if (answer > 0 && !queue->dev->desc.memory_mapped &&
	    change_state(queue, PD_QUEUE_STOPPING, PD_QUEUE_WAITING))
		return 0;
	if (answer > 0 || answer == -EBUSY) {
		pd_queue_found_stuck(queue);
		return -ETIMEDOUT;
	}

	if (answer)
		pd_device_fence(queue->dev, PEERDMA_REASON_DEVICE_ERROR);
	pd_queue_reclaim(queue);
	pd_queue_found_idle(queue);
	return answer ? -EIO : 0;
}

/* Poll the driver until the engine is idle or waiting. Drops dev->lock between polls. */
int pd_queue_stop_engine(struct peerdma_queue *queue)
{
	struct peerdma_device *dev = queue->dev;
	ktime_t since = ktime_get();

	lockdep_assert_held(&queue->run_lock);
	pd_queue_refuse(queue);

	for (;;) {
		enum pd_queue_state state = READ_ONCE(queue->state);
		ktime_t now = ktime_get();
		int answer;

		/* A teardown that is revoking polls the driver itself, until it ends or gives up. */
		if (queue->revoking && state == PD_QUEUE_STUCK)
			return -ETIMEDOUT;
		if (!queue->revoking) {
			if (state == PD_QUEUE_IDLE || state == PD_QUEUE_WAITING)
				return 0;
			answer = pd_queue_ask_to_stop(queue);
			since = max(since, queue->first_asked);
			if (!pd_stop_may_come(answer, ktime_ms_delta(now, since),
					      queue->params.stop_timeout_ms))
				return settle_engine(queue, answer);
		}

		mutex_unlock(&dev->lock);
		pd_stop_pause(since);
		mutex_lock(&dev->lock);
	}
}

static int stop_locked(struct peerdma_queue *queue, bool cancel)
{
	int err;

	if (queue->dead)
		return 0;
	if (queue->dev->desc.memory_mapped)
		return pd_turn_cancel(queue, -ECANCELED);

	/* Let the driver account for what its waiting engine has moved since the last stop. */
	if (cancel)
		change_state(queue, PD_QUEUE_WAITING, PD_QUEUE_STOPPING);
	err = pd_queue_stop_engine(queue);
	if (queue->dead)
		return 0;
	if (cancel)
		err = pd_queue_cancel_playback(queue);
	pd_queue_end_run(queue, READ_ONCE(queue->error) ?: -EPIPE);
	return err;
}

/* With @cancel, a playback's requests come back unsent. Transfers always come back. */
int pd_queue_stop(struct peerdma_queue *queue, bool cancel)
{
	int err;

	mutex_lock(&queue->run_lock);
	mutex_lock(&queue->dev->lock);
	err = stop_locked(queue, cancel);
	mutex_unlock(&queue->dev->lock);
	mutex_unlock(&queue->run_lock);
	return err;
}

/* Returns -EIO if the device is fenced. */
int pd_queue_start_locked(struct peerdma_queue *queue)
{
	struct peerdma_device *dev = queue->dev;
	int err;

	if (READ_ONCE(queue->state) == PD_QUEUE_RUNNING)
		return 0;
	err = queue->dead ? 0 : pd_queue_stop_engine(queue);
	if (queue->dead || dev->gone)
		return queue->dead ?: -ENODEV;
	if (pd_device_is_fenced(dev))
		return -EIO;
	err = err ? -EBUSY : connect(queue);
	if (err)
		return err;

	queue->first_asked = 0;
	pd_queue_begin_run(queue);
	err = dev->desc.user_driven ? 0 : dev->ops->queue_start(dev->priv, queue);
	if (err)
		pd_queue_end_run(queue, err);
	if (err == -EIO)
		pd_device_fence(dev, PEERDMA_REASON_DEVICE_ERROR);
	return err;
}

/* For a queue on a device that streams. */
int pd_queue_start(struct peerdma_queue *queue)
{
	int err = -EIO, tries;

	mutex_lock(&queue->run_lock);
	/* The first try may be what finds the device dead, and the second then resets it. */
	for (tries = 0; tries < 2 && err == -EIO; tries++) {
		err = READ_ONCE(queue->dead) ?: pd_handle_lock_ready(queue->handle);
		if (err)
			break;
		err = pd_queue_start_locked(queue);
		mutex_unlock(&queue->dev->lock);
	}
	mutex_unlock(&queue->run_lock);
	return err;
}

static int close_locked(struct peerdma_queue *queue, int error)
{
	bool takes_turns = queue->dev->desc.memory_mapped;
	int err;

	WRITE_ONCE(queue->dead, queue->dead ?: error);
	err = takes_turns ? pd_turn_cancel(queue, error) : pd_queue_stop_engine(queue);
	pd_queue_end_run(queue, queue->dead);
	pd_queue_withdraw(queue, error);

	/* A broken engine keeps its channel for as long as it keeps memory. */
	if (!pd_links_drop_idle(queue) || takes_turns || !err)
		pd_queue_disconnect(queue);
	return err;
}

/*
 * End a queue for good, and give its requests back. If the engine has not stopped, the links to the
 * mappings that it may reach stay, and keep the queue's memory.
 */
int pd_queue_close(struct peerdma_queue *queue, int error)
{
	struct peerdma_device *dev = queue->dev;
	int err = 0;

	mutex_lock(&queue->run_lock);
	mutex_lock(&dev->lock);
	if (!list_empty(&queue->device_node))
		err = close_locked(queue, error);
	list_del_init(&queue->device_node);
	mutex_unlock(&dev->lock);
	mutex_unlock(&queue->run_lock);
	return err;
}

/* Close the queues of a handle that is closed, or with NULL all those of a device that is gone. */
void pd_queues_close(struct peerdma_device *dev, struct pd_handle *handle, int error)
{
	struct peerdma_queue *queue;

	mutex_lock(&dev->lock);
again:
	list_for_each_entry(queue, &dev->queues, device_node) {
		if (handle && queue->handle != handle)
			continue;
		pd_object_get(&queue->obj);
		mutex_unlock(&dev->lock);
		pd_queue_close(queue, error);
		pd_object_put(&queue->obj);
		mutex_lock(&dev->lock);
		goto again;
	}
	mutex_unlock(&dev->lock);
}

/* The device has lost the bus. A queue that a teardown is stopping gets that teardown's error. */
void pd_queues_cut_off(struct peerdma_device *dev)
{
	struct peerdma_queue *queue;

	lockdep_assert_held(&dev->lock);
	list_for_each_entry(queue, &dev->queues, device_node) {
		if (!dev->desc.user_driven && READ_ONCE(queue->state) != PD_QUEUE_IDLE)
			dev->ops->queue_stop(dev->priv, queue);
		if (!queue->revoking && !queue->dead)
			pd_queue_end_run(queue, -EIO);
	}
}
