// SPDX-License-Identifier: GPL-2.0
/*
 * Teardown of mappings, whatever its cause.
 *
 *	LIVE -> STOPPING -> [QUARANTINED] -> IDLE -> DETACHED
 *
 * Each step up to IDLE is short and is made under dev->lock. No one thread owns a teardown. Each
 * polls the same state against the same deadline, so none waits for a thread that might be inside
 * a provider. The step to DETACHED is the second phase, which the free callback never takes.
 */
#include <linux/delay.h>

#include "core/context.h"
#include "core/teardown.h"
#include "core/trace.h"
#include "core/view.h"
#include "device/handle.h"
#include "stream/queue.h"

#define QUARANTINE_POLL_MS 100

/* Between two polls of an engine. Most stop within microseconds. */
void pd_stop_pause(ktime_t since)
{
	unsigned long us = clamp_t(s64, ktime_us_delta(ktime_get(), since) / 2, 10, 1000);

	usleep_range(us, 2 * us);
}

/* Whether to ask a stop hook again after @answer. */
bool pd_stop_may_come(int answer, s64 waited_ms, u32 timeout_ms)
{
	if (answer == PEERDMA_STOP_DRAINING)
		return waited_ms < PEERDMA_MAX_STOP_TIMEOUT_MS;
	return (answer == -EBUSY || answer == PEERDMA_STOP_WAITING) && waited_ms < timeout_ms;
}

/* Step 1: admit no new work. */
void pd_mapping_refuse(struct peerdma_mapping *map, enum peerdma_reason reason, int error)
{
	struct peerdma_device *dev = map->dev;

	lockdep_assert_held(&dev->lock);
	if (map->state != PD_MAP_LIVE)
		return;

	map->state = PD_MAP_STOPPING;
	WRITE_ONCE(map->reason, reason);
	map->stop_began = ktime_get();
	dev->nr_live--;
	dev->nr_dying++;

	spin_lock_irq(&dev->gate);
	WRITE_ONCE(map->error, error);
	spin_unlock_irq(&dev->gate);

	pd_links_revoke(map);
	/* The opener must not restart the engine behind the recipe's back. */
	if (dev->desc.user_driven)
		pd_handles_hide_bars(dev);
}

/*
 * Step 2: returns 0 if the device has let go, or another answer of a stop hook. An engine's time
 * counts from the end of the first call, so a CPU that is held up before then takes none of it.
 */
static int stop(struct peerdma_mapping *map, unsigned long max_age)
{
	struct peerdma_device *dev = map->dev;
	int answer = 0;
	bool arming;

	lockdep_assert_held(&dev->lock);
	if (pd_device_is_fenced(dev) || (dev->desc.user_driven && !dev->user.touched))
		return 0;

	if (dev->ops->stop && !pd_mapping_is_clients(map)) {
		spin_lock_irq(&dev->gate);
		arming = map->arming;
		spin_unlock_irq(&dev->gate);
		answer = arming ? -EBUSY : dev->ops->stop(dev->priv, map);
		if (!map->was_asked)
			map->stop_began = ktime_get();
		map->was_asked = true;
	}
	return pd_stop_worse(answer, pd_links_stop(map, max_age));
}

/* A program that has opened a device twice is one user. Each client in the kernel is one. */
static bool is_other_user(const struct pd_handle *handle, const struct peerdma_mapping *map)
{
	return handle->obj.ctx ? handle->obj.ctx != map->obj.ctx : handle != map->handle;
}

/* Whether a fence would hit anyone but the owner of @map. */
static bool device_is_shared(struct peerdma_mapping *map)
{
	struct peerdma_device *dev = map->dev;
	struct pd_handle *handle;

	if (dev->desc.user_driven)
		return false;

	list_for_each_entry(handle, &dev->handles, node)
		if (is_other_user(handle, map))
			return true;
	return dev->nr_live;
}

static void queue_poll(struct peerdma_mapping *map, unsigned long delay)
{
	pd_object_get(&map->obj);
	if (!queue_delayed_work(pd_wq, &map->work, delay))
		pd_object_put(&map->obj);
}

/* Step 3: keep the memory rather than reset a healthy device, or stop its other engines. */
static void quarantine(struct peerdma_mapping *map)
{
	pd_links_give_up(map);
	if (map->state == PD_MAP_QUARANTINED)
		return;

	map->state = PD_MAP_QUARANTINED;
	trace_peerdma_quarantine(map);
	dev_info_ratelimited(&map->dev->pdev->dev, "engine did not stop; its memory stays pinned\n");

	pd_event_quarantined(map);
	queue_poll(map, msecs_to_jiffies(QUARANTINE_POLL_MS));
}

/* Steps 4 and 5: the engine is idle or cut off. */
static void retire(struct peerdma_mapping *map)
{
	struct peerdma_device *dev = map->dev;

	pd_links_end(map);
	/* Nobody has seen the engine of a fenced device go idle. */
	if (pd_device_is_fenced(dev))
		dev->needs_reset = true;
	if (dev->desc.user_driven)
		pd_user_halt(dev);
	pd_device_flush(dev);
	pd_mapping_unmap(map);

	if (map->state == PD_MAP_QUARANTINED)
		pd_event_returned(map);
	map->state = PD_MAP_IDLE;
	trace_peerdma_quiesce(map);
}

/* Returns true when there is nothing more to wait for: the mapping is idle or quarantined. */
static bool step(struct peerdma_mapping *map, bool can_keep, unsigned long max_age)
{
	/* Read first, so that the engine is asked once more after the deadline. */
	ktime_t now = ktime_get();
	int err;

	if (map->state >= PD_MAP_IDLE)
		return true;

	err = stop(map, max_age);
	if (pd_stop_may_come(err, ktime_ms_delta(now, map->stop_began), map->timeout_ms))
		return false;
	can_keep = can_keep && !map->dev->gone;
	if (can_keep && (err > 0 || (err == -EBUSY && device_is_shared(map)))) {
		quarantine(map);
		return true;
	}
	if (err)
		pd_device_fence(map->dev, PEERDMA_REASON_NOT_IDLE);
	retire(map);
	return true;
}

/* Refuse a mapping and set its engine stopping, so that many can be waited for at once. */
static void begin_stop(struct peerdma_mapping *map, enum peerdma_reason reason, int error)
{
	pd_mapping_refuse(map, reason, error);
	if (map->state == PD_MAP_STOPPING && !stop(map, 0))
		retire(map);
}

static void wait_stop(struct peerdma_mapping *map, bool can_keep)
{
	struct peerdma_device *dev = map->dev;
	ktime_t since = ktime_get();

	mutex_lock(&dev->lock);
	while (!step(map, can_keep, 0)) {
		mutex_unlock(&dev->lock);
		pd_stop_pause(since);
		mutex_lock(&dev->lock);
	}
	mutex_unlock(&dev->lock);
}

/*
 * Take every device and CPU mapping off a buffer that has been marked. If @can_keep is false the
 * memory is gone when this returns, so an engine that is not idle by then has been fenced.
 */
void pd_quiesce_buffer(struct pd_buffer *buf, bool can_keep)
{
	enum peerdma_reason reason = atomic_read(&buf->revoked);
	struct peerdma_mapping *map;

	mutex_lock(&buf->lock);
	list_for_each_entry(map, &buf->mappings, buffer_node) {
		mutex_lock(&map->dev->lock);
		begin_stop(map, reason, -ESTALE);
		mutex_unlock(&map->dev->lock);
	}
	list_for_each_entry(map, &buf->mappings, buffer_node)
		wait_stop(map, can_keep);

	if (buf->view) {
		pd_view_revoke(buf->view);
		buf->view = NULL;
	}
	if (!buf->reported) {
		buf->reported = true;
		pd_event_post(&buf->obj, PEERDMA_EVENT_REVOKED, reason);
	}
	mutex_unlock(&buf->lock);
}

/* The second phase, with no lock held. Returns -EBUSY for a mapping that is in quarantine. */
static int detach(struct peerdma_mapping *map)
{
	struct peerdma_device *dev = map->dev;
	struct pd_buffer *buf = map->buf;
	enum pd_map_state state;
	bool release;

	mutex_lock(&buf->lock);
	mutex_lock(&dev->lock);
	state = map->state;
	release = map->release_due && map->owner.release;
	if (state == PD_MAP_IDLE) {
		map->state = PD_MAP_DETACHED;
		list_del(&map->buffer_node);
		list_del(&map->device_node);
		list_del_init(&map->handle_node);
	}
	mutex_unlock(&dev->lock);
	mutex_unlock(&buf->lock);

	if (state < PD_MAP_IDLE)
		return -EBUSY;
	if (state == PD_MAP_DETACHED) {
		wait_for_completion(&map->detached);
		return 0;
	}

	/* A pending timer would outlive the module. */
	if (cancel_delayed_work(&map->work))
		pd_object_put(&map->obj);

	pd_mapping_detach(map);
	mutex_lock(&dev->lock);
	dev->nr_dying--;
	mutex_unlock(&dev->lock);

	atomic_dec(&buf->nr_mappings);
	pd_buffer_put_pin(buf);
	if (release)
		pd_mapping_run_release(map);
	pd_device_leave(dev);
	complete_all(&map->detached);
	pd_object_put(&map->obj);
	return 0;
}

/* A quarantine ends when the engine goes idle. A broken one is fenced once that hits nobody else. */
void pd_quarantine_work(struct work_struct *work)
{
	struct peerdma_mapping *map = container_of(work, struct peerdma_mapping, work.work);

	mutex_lock(&map->dev->lock);
	step(map, true, msecs_to_jiffies(QUARANTINE_POLL_MS / 2));
	if (map->state == PD_MAP_QUARANTINED)
		queue_poll(map, msecs_to_jiffies(QUARANTINE_POLL_MS));
	mutex_unlock(&map->dev->lock);

	detach(map);
	pd_object_put(&map->obj);
}

/* After pd_quiesce_buffer(). Quarantined mappings stay listed, for a free callback to find. */
int pd_teardown_buffer_mappings(struct pd_buffer *buf)
{
	struct peerdma_mapping *map;
	int err;

	mutex_lock(&buf->lock);
again:
	list_for_each_entry(map, &buf->mappings, buffer_node) {
		if (READ_ONCE(map->state) != PD_MAP_IDLE)
			continue;
		pd_object_get(&map->obj);
		mutex_unlock(&buf->lock);
		detach(map);
		pd_object_put(&map->obj);
		mutex_lock(&buf->lock);
		goto again;
	}
	err = list_empty(&buf->mappings) ? 0 : -EBUSY;
	mutex_unlock(&buf->lock);
	return err;
}

int pd_teardown_mapping(struct peerdma_mapping *map, enum peerdma_reason reason)
{
	mutex_lock(&map->dev->lock);
	pd_mapping_refuse(map, reason, -ESTALE);
	mutex_unlock(&map->dev->lock);

	wait_stop(map, true);
	return detach(map);
}

/* Wait for one mapping of a list that dev->lock guards, and detach it. Drops the lock meanwhile. */
static int finish_listed(struct peerdma_mapping *map, bool can_keep)
{
	struct peerdma_device *dev = map->dev;
	int err;

	pd_object_get(&map->obj);
	mutex_unlock(&dev->lock);
	wait_stop(map, can_keep);
	err = detach(map);
	pd_object_put(&map->obj);
	cond_resched();
	mutex_lock(&dev->lock);
	return err;
}

/* The handle is closed, so it gains no more mappings. */
int pd_teardown_handle_mappings(struct pd_handle *handle, enum peerdma_reason reason)
{
	struct peerdma_device *dev = handle->dev;
	struct peerdma_mapping *map;
	int err = 0;

	mutex_lock(&dev->lock);
	list_for_each_entry(map, &handle->mappings, handle_node)
		begin_stop(map, reason, reason == PEERDMA_REASON_CLOSED ? -ESTALE : -ENODEV);

	while (!list_empty(&handle->mappings)) {
		map = list_first_entry(&handle->mappings, struct peerdma_mapping, handle_node);
		list_del_init(&map->handle_node);
		err = finish_listed(map, true) ?: err;
	}
	mutex_unlock(&dev->lock);
	return err;
}

/* The device is gone, so it gains no more mappings, and no driver could end a quarantine. */
void pd_teardown_device_mappings(struct peerdma_device *dev)
{
	struct peerdma_mapping *map;

	mutex_lock(&dev->lock);
	list_for_each_entry(map, &dev->mappings, device_node)
		begin_stop(map, PEERDMA_REASON_DEVICE_GONE, -ENODEV);

	while (!list_empty(&dev->mappings))
		finish_listed(list_first_entry(&dev->mappings, struct peerdma_mapping, device_node),
			      false);
	mutex_unlock(&dev->lock);
}
