// SPDX-License-Identifier: GPL-2.0
/* The table of a context's objects. An object is reserved, built, and then published or undone. */
#include "core/context.h"

/* @call has reserved an ID, or is NULL for an object that the kernel holds. */
void pd_object_init(struct pd_object *obj, const struct pd_object_ops *ops, struct pd_call *call)
{
	kref_init(&obj->ref);
	INIT_LIST_HEAD(&obj->event_node);
	obj->ops = ops;
	if (call) {
		obj->id = call->id;
		obj->ctx = call->ctx;
		kref_get(&obj->ctx->ref);
	}
}

static void object_free(struct kref *ref)
{
	struct pd_object *obj = container_of(ref, struct pd_object, ref);
	struct pd_context *ctx = obj->ctx;

	pd_event_mute(obj);
	obj->ops->free(obj);
	if (ctx)
		pd_context_put(ctx);
}

void pd_object_put(struct pd_object *obj)
{
	kref_put(&obj->ref, object_free);
}

/* Set an ID aside for the object that @call will create. Nobody can look it up yet. */
int pd_object_reserve(struct pd_call *call)
{
	struct pd_context *ctx = call->ctx;
	int err;

	xa_lock(&ctx->objects);
	if (ctx->dead)
		err = -ESTALE;
	else
		err = __xa_alloc_cyclic(&ctx->objects, &call->id, NULL, XA_LIMIT(1, INT_MAX),
					&ctx->next_id, GFP_KERNEL_ACCOUNT);
	if (err >= 0)
		err = ++ctx->nr_objects > PEERDMA_MAX_OBJECTS ? -E2BIG : 0;
	else
		call->id = 0;
	xa_unlock(&ctx->objects);
	return err;
}

/* Drop the table's reference. Returns false if another thread has done so. */
static bool object_remove(struct pd_object *obj)
{
	struct pd_context *ctx = obj->ctx;
	bool listed;

	xa_lock(&ctx->objects);
	listed = __xa_cmpxchg(&ctx->objects, obj->id, obj, XA_ZERO_ENTRY, 0) == obj;
	if (listed) {
		/* The next ID lies beside this one, so keeping it spares freeing their node. */
		if (ctx->kept_id)
			__xa_erase(&ctx->objects, ctx->kept_id);
		ctx->kept_id = obj->id;
		ctx->nr_objects--;
	}
	xa_unlock(&ctx->objects);

	if (listed)
		pd_object_put(obj);
	return listed;
}

static int object_destroy(struct pd_object *obj, enum peerdma_reason reason)
{
	if (!READ_ONCE(obj->muted))
		pd_event_mute(obj);
	return obj->ops->destroy(obj, reason);
}

/* Destroy an object and take its ID away. The caller has a reference. */
int pd_object_end(struct pd_object *obj, enum peerdma_reason reason)
{
	int err;

	if (!obj->ops->keeps_id_while_busy)
		return object_remove(obj) ? object_destroy(obj, reason) : 0;

	err = object_destroy(obj, reason);
	if (!err)
		object_remove(obj);
	return err;
}

/* Publish what a call created, or undo it if the call failed or the context ended meanwhile. */
int pd_object_publish(struct pd_call *call, int err)
{
	struct pd_context *ctx = call->ctx;

	if (!call->id)
		return err;

	xa_lock(&ctx->objects);
	if (!err && ctx->dead)
		err = -ESTALE;
	if (err) {
		__xa_erase(&ctx->objects, call->id);
		ctx->nr_objects--;
	} else {
		__xa_store(&ctx->objects, call->id, call->object, GFP_NOWAIT);
	}
	xa_unlock(&ctx->objects);

	if (err && call->object) {
		object_destroy(call->object, PEERDMA_REASON_RELEASED);
		pd_object_put(call->object);
	}
	return err;
}

/* Look up an object of the type that @ops names, or of any. Returns a reference, or NULL. */
struct pd_object *pd_object_find(struct pd_context *ctx, u32 id, const struct pd_object_ops *ops)
{
	struct pd_object *obj;

	xa_lock(&ctx->objects);
	obj = xa_load(&ctx->objects, id);
	if (obj && ops && obj->ops != ops)
		obj = NULL;
	if (obj)
		pd_object_get(obj);
	xa_unlock(&ctx->objects);
	return obj;
}
