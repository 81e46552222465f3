// SPDX-License-Identifier: GPL-2.0
/*
 * Events. Each lives in the object that it concerns, so posting never allocates, the queue is
 * bounded by the number of objects, and nothing is lost.
 */
#include "core/context.h"
#include "core/ioctl.h"
#include "core/mapping.h"
#include "device/handle.h"

/* Tell the library that what it last read of its objects' state may be out of date. */
void pd_context_changed(struct pd_context *ctx)
{
	unsigned long flags;

	if (!ctx)
		return;

	spin_lock_irqsave(&ctx->event_lock, flags);
	/* Whoever sees the new generation must see the new state. */
	smp_store_release(&ctx->page->generation, ctx->page->generation + 1);
	spin_unlock_irqrestore(&ctx->event_lock, flags);
}

static void post_locked(struct pd_object *obj, enum peerdma_event_type type,
			enum peerdma_reason reason)
{
	if (obj->muted && type != PEERDMA_EVENT_BUFFER_RETURNED)
		return;
	obj->events[type] = reason;
	if (list_empty(&obj->event_node))
		list_add_tail(&obj->event_node, &obj->ctx->events);
}

static void remove_locked(struct pd_object *obj, enum peerdma_event_type type)
{
	obj->events[type] = PEERDMA_REASON_NONE;
	if (!memchr_inv(obj->events, 0, sizeof(obj->events)))
		list_del_init(&obj->event_node);
}

static void announce(struct pd_context *ctx)
{
	pd_context_changed(ctx);
	wake_up_interruptible_poll(&ctx->event_wait, EPOLLIN | EPOLLRDNORM);
}

void pd_event_post(struct pd_object *obj, enum peerdma_event_type type, enum peerdma_reason reason)
{
	struct pd_context *ctx = obj->ctx;
	unsigned long flags;

	if (!ctx)
		return;

	/* First, so that whoever reads the event finds the state that it tells of. */
	pd_context_changed(ctx);
	spin_lock_irqsave(&ctx->event_lock, flags);
	post_locked(obj, type, reason);
	spin_unlock_irqrestore(&ctx->event_lock, flags);
	wake_up_interruptible_poll(&ctx->event_wait, EPOLLIN | EPOLLRDNORM);
}

/* A mapping enters quarantine, so unread news of the end of an earlier one is no longer true. */
void pd_event_quarantined(struct peerdma_mapping *map)
{
	struct pd_context *ctx = map->obj.ctx;

	atomic_inc(&map->buf->nr_quarantined);
	if (!ctx)
		return;

	spin_lock_irq(&ctx->event_lock);
	ctx->nr_quarantined++;
	ctx->ended_id = 0;
	remove_locked(&map->buf->obj, PEERDMA_EVENT_BUFFER_RETURNED);
	post_locked(&map->handle->obj, PEERDMA_EVENT_QUARANTINED, map->reason);
	spin_unlock_irq(&ctx->event_lock);
	announce(ctx);
}

/* A mapping leaves quarantine. That is news once it is the last of its buffer, or of its context. */
void pd_event_returned(struct peerdma_mapping *map)
{
	struct pd_context *ctx = map->obj.ctx;

	atomic_dec(&map->buf->nr_quarantined);
	if (!ctx)
		return;

	spin_lock_irq(&ctx->event_lock);
	if (!atomic_read(&map->buf->nr_quarantined))
		post_locked(&map->buf->obj, PEERDMA_EVENT_BUFFER_RETURNED, map->reason);
	if (!--ctx->nr_quarantined) {
		ctx->ended_id = map->handle->obj.id;
		ctx->ended_reason = map->reason;
	}
	spin_unlock_irq(&ctx->event_lock);
	announce(ctx);
}

/* Discard an object's events. Only the end of a quarantine is posted for it from now on. */
void pd_event_mute(struct pd_object *obj)
{
	struct pd_context *ctx = obj->ctx;

	if (!ctx)
		return;

	spin_lock_irq(&ctx->event_lock);
	obj->muted = true;
	memset(obj->events, 0, sizeof(obj->events));
	list_del_init(&obj->event_node);
	spin_unlock_irq(&ctx->event_lock);
}

__poll_t pd_event_poll(struct file *file, poll_table *wait)
{
	struct pd_context *ctx = file->private_data;
	__poll_t mask = 0;

	poll_wait(file, &ctx->event_wait, wait);
	spin_lock_irq(&ctx->event_lock);
	if (!list_empty(&ctx->events) || ctx->ended_id)
		mask = EPOLLIN | EPOLLRDNORM;
	spin_unlock_irq(&ctx->event_lock);
	return READ_ONCE(ctx->dead) ? EPOLLHUP : mask;
}

int pd_ioctl_event(struct pd_call *call)
{
	struct peerdma_ioc_event *cmd = call->cmd;
	struct pd_context *ctx = call->ctx;
	struct pd_object *obj;
	int err = 0;

	spin_lock_irq(&ctx->event_lock);
	obj = list_first_entry_or_null(&ctx->events, struct pd_object, event_node);
	if (obj) {
		u8 *pending = memchr_inv(obj->events, 0, sizeof(obj->events));

		cmd->out_type = pending - obj->events;
		cmd->out_id = obj->id;
		cmd->out_reason = *pending;
		remove_locked(obj, cmd->out_type);
	} else if (ctx->ended_id) {
		/* After all others, so that it follows the events of the quarantines that it ends. */
		cmd->out_type = PEERDMA_EVENT_QUARANTINE_ENDED;
		cmd->out_id = ctx->ended_id;
		cmd->out_reason = ctx->ended_reason;
		ctx->ended_id = 0;
	} else {
		err = READ_ONCE(ctx->dead) ? -ESTALE : -EAGAIN;
	}
	spin_unlock_irq(&ctx->event_lock);
	return err;
}
