/* SPDX-License-Identifier: GPL-2.0 */
/* The objects of a context, which a program names by their IDs. */
#ifndef PEERDMA_CORE_OBJECT_H
#define PEERDMA_CORE_OBJECT_H

#include <linux/kref.h>

#include "core/core.h"

#define PD_NR_EVENTS (PEERDMA_EVENT_BUFFER_RETURNED + 1)

struct pd_context;
struct pd_object;

struct pd_object_ops {
	/* Both phases of teardown. Returns -EBUSY if memory was quarantined. */
	int (*destroy)(struct pd_object *obj, enum peerdma_reason reason);
	void (*free)(struct pd_object *obj);
	/* Returns the error that using the object would give. */
	int (*state)(struct pd_object *obj, u32 *reason);
	/* Optional: PEERDMA_IS_* as they are now. */
	u32 (*properties)(struct pd_object *obj);
	/* The ID stays until a destroy succeeds, so that every caller gets the true answer. */
	bool keeps_id_while_busy;
};

struct pd_object {
	struct kref ref;
	const struct pd_object_ops *ops;
	struct pd_context *ctx;		/* NULL for what a kernel driver holds */
	u32 id;

	/* Under ctx->event_lock. An event is pending while its reason is not zero. */
	struct list_head event_node;
	u8 events[PD_NR_EVENTS];
	bool muted;			/* it is being destroyed, so only BUFFER_RETURNED is posted */
};

/* One ioctl. What it creates is published only once the reply has reached the caller. */
struct pd_call {
	struct pd_context *ctx;
	void *cmd;
	u32 id;
	struct pd_object *object;
	struct file *file;
	int fd;
	int (*commit)(struct pd_object *obj);	/* the last step that can fail */
};

void pd_object_init(struct pd_object *obj, const struct pd_object_ops *ops, struct pd_call *call);
int pd_object_reserve(struct pd_call *call);
int pd_object_publish(struct pd_call *call, int err);
struct pd_object *pd_object_find(struct pd_context *ctx, u32 id, const struct pd_object_ops *ops);
int pd_object_end(struct pd_object *obj, enum peerdma_reason reason);
void pd_object_put(struct pd_object *obj);

static inline void pd_object_get(struct pd_object *obj)
{
	kref_get(&obj->ref);
}

/* Queue a work that owns a reference to @obj. The caller has another. */
static inline void pd_object_queue_work(struct pd_object *obj, struct work_struct *work)
{
	pd_object_get(obj);
	if (!queue_work(pd_wq, work))
		pd_object_put(obj);
}

#endif
