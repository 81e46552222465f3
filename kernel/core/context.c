// SPDX-License-Identifier: GPL-2.0
/* One open of /dev/peerdma: its objects, its ioctls, and its end. */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/sched/mm.h>
#include <linux/uaccess.h>

#include "core.h"

static void context_free(struct kref *ref)
{
	struct pd_context *ctx = container_of(ref, struct pd_context, ref);

	xa_destroy(&ctx->objects);
	free_page((unsigned long)ctx->page);
	iput(ctx->inode);
	mmdrop(ctx->mm);
	kfree(ctx);
}

/* @call has reserved an ID, or is NULL for an object that a kernel driver holds. */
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
		kref_put(&ctx->ref, context_free);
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

/* Returns false if somebody else has taken it out. Else the table's reference is gone. */
static bool object_remove(struct pd_object *obj)
{
	struct pd_context *ctx = obj->ctx;
	bool listed;

	xa_lock(&ctx->objects);
	listed = __xa_cmpxchg(&ctx->objects, obj->id, obj, NULL, 0) == obj;
	ctx->nr_objects -= listed;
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

/*
 * The caller has a reference. A buffer keeps its ID until no device can reach its memory, so that
 * every caller gets the true answer, whoever else is destroying it or has tried to.
 */
static int object_end(struct pd_object *obj, enum peerdma_reason reason)
{
	int err;

	if (obj->ops != &pd_buffer_ops)
		return object_remove(obj) ? object_destroy(obj, reason) : 0;

	err = object_destroy(obj, reason);
	if (!err)
		object_remove(obj);
	return err;
}

/* Publish what a call created, or undo it if the call failed or the context ended meanwhile. */
static int call_finish(struct pd_call *call, int err)
{
	struct pd_context *ctx = call->ctx;

	if (call->commit && !err)
		err = call->commit(call->file);
	if (call->file && !err) {
		fd_install(call->fd, call->file);
	} else if (call->file) {
		put_unused_fd(call->fd);
		fput(call->file);
	}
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

/*
 * Devices go first. Closing one stops all of its engines side by side, and leaves the buffers with
 * no mapping to wait for.
 */
static int context_shutdown(struct pd_context *ctx)
{
	const struct pd_object_ops *const order[] = { &pd_handle_ops, NULL };
	struct pd_object *obj;
	unsigned long id;
	int i, err = 0;

	xa_lock(&ctx->objects);
	WRITE_ONCE(ctx->dead, true);
	for (i = 0; i < ARRAY_SIZE(order); i++) {
		xa_for_each(&ctx->objects, id, obj) {
			if (order[i] && obj->ops != order[i])
				continue;
			pd_object_get(obj);
			xa_unlock(&ctx->objects);
			err = object_end(obj, PEERDMA_REASON_CLOSED) ?: err;
			pd_object_put(obj);
			cond_resched();
			xa_lock(&ctx->objects);
		}
	}
	xa_unlock(&ctx->objects);

	pd_context_changed(ctx);
	wake_up_interruptible_all(&ctx->event_wait);
	pd_nvidia_reap();
	return err;
}

static void context_exit_work(struct work_struct *work)
{
	context_shutdown(container_of(work, struct pd_context, exit_work));
}

/* Every interval hears of the end of its address space, so this one watches a single byte. */
static bool context_invalidate(struct mmu_interval_notifier *notifier,
			       const struct mmu_notifier_range *range, unsigned long seq)
{
	struct pd_context *ctx = container_of(notifier, struct pd_context, exit_notifier);

	mmu_interval_set_seq(notifier, seq);
	if (range->event == MMU_NOTIFY_RELEASE)
		queue_work(pd_wq, &ctx->exit_work);
	return true;
}

static const struct mmu_interval_notifier_ops context_notifier_ops = {
	.invalidate = context_invalidate,
};

static int ioctl_version(struct pd_call *call)
{
	struct peerdma_ioc_version *cmd = call->cmd;

	cmd->out_version = PEERDMA_UAPI_VERSION;
	return 0;
}

static int ioctl_destroy(struct pd_call *call)
{
	struct peerdma_ioc_id *cmd = call->cmd;
	struct pd_object *obj = pd_object_find(call->ctx, cmd->id, NULL);
	int err;

	if (!obj)
		return -ENOENT;
	err = object_end(obj, PEERDMA_REASON_RELEASED);
	pd_object_put(obj);
	pd_nvidia_reap();
	return err;
}

static int ioctl_shutdown(struct pd_call *call)
{
	struct peerdma_ioc_id *cmd = call->cmd;

	return cmd->id ? -EINVAL : context_shutdown(call->ctx);
}

static int ioctl_state(struct pd_call *call)
{
	struct peerdma_ioc_state *cmd = call->cmd;
	struct pd_object *obj;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	obj = pd_object_find(call->ctx, cmd->id, NULL);
	if (!obj)
		return -ENOENT;
	cmd->out_reason = PEERDMA_REASON_NONE;
	cmd->out_error = -obj->ops->state(obj, &cmd->out_reason);
	cmd->out_properties = 0;
	if (obj->ops == &pd_buffer_ops)
		cmd->out_properties = pd_buffer_properties(container_of(obj, struct pd_buffer, obj));
	pd_object_put(obj);
	return 0;
}

union pd_command {
	struct peerdma_ioc_buffer buffer;
	struct peerdma_ioc_configure configure;
	struct peerdma_ioc_device device;
	struct peerdma_ioc_event event;
	struct peerdma_ioc_export export;
	struct peerdma_ioc_id id;
	struct peerdma_ioc_irq irq;
	struct peerdma_ioc_mapping mapping;
	struct peerdma_ioc_segments segments;
	struct peerdma_ioc_state state;
	struct peerdma_ioc_status status;
	struct peerdma_ioc_stream stream;
	struct peerdma_ioc_sync sync;
	struct peerdma_ioc_transfer transfer;
	struct peerdma_ioc_version version;
	struct peerdma_ioc_view view;
};

struct pd_ioctl {
	int (*run)(struct pd_call *call);
	u16 size;
	u16 min_size;		/* as first released: up to and including @last */
	bool replies;
};

#define PD_IOCTL(name, fn, member, last, reply)						\
	[PEERDMA_IOC_##name - PEERDMA_IOC(0)] = {					\
		.run = fn,								\
		.size = sizeof_field(union pd_command, member),				\
		.min_size = offsetofend(struct peerdma_ioc_##member, last),		\
		.replies = reply,							\
	}

static const struct pd_ioctl pd_ioctls[] = {
	PD_IOCTL(VERSION, ioctl_version, version, out_version, true),
	PD_IOCTL(DESTROY, ioctl_destroy, id, id, false),
	PD_IOCTL(SHUTDOWN, ioctl_shutdown, id, id, false),
	PD_IOCTL(EVENT, pd_ioctl_event, event, out_reason, true),
	PD_IOCTL(STATUS, pd_ioctl_status, status, out_parked, true),
	PD_IOCTL(BUFFER, pd_ioctl_buffer, buffer, out_bad_offset, true),
	PD_IOCTL(STATE, ioctl_state, state, out_reason, true),
	PD_IOCTL(VIEW, pd_ioctl_view, view, out_length, true),
	PD_IOCTL(DEVICE, pd_ioctl_device, device, reserved, true),
	PD_IOCTL(CONFIGURE, pd_ioctl_configure, configure, stop_poll, false),
	PD_IOCTL(START, pd_ioctl_start, id, id, false),
	PD_IOCTL(IRQ_BIND, pd_ioctl_irq_bind, irq, fd, false),
	PD_IOCTL(IRQ_UNMASK, pd_ioctl_irq_unmask, irq, fd, false),
	PD_IOCTL(MAPPING, pd_ioctl_mapping, mapping, out_address, true),
	PD_IOCTL(SEGMENTS, pd_ioctl_segments, segments, reserved, false),
	PD_IOCTL(SYNC, pd_ioctl_sync, sync, length, false),
	PD_IOCTL(TRANSFER, pd_ioctl_transfer, transfer, reserved, true),
	PD_IOCTL(STREAM, pd_ioctl_stream, stream, out_fd, true),
	PD_IOCTL(STREAM_START, pd_ioctl_stream_start, id, id, false),
	PD_IOCTL(STREAM_STOP, pd_ioctl_stream_stop, id, id, false),
	PD_IOCTL(STREAM_CANCEL, pd_ioctl_stream_cancel, id, id, false),
	PD_IOCTL(EXPORT, pd_ioctl_export, export, reserved, true),
};

static long context_ioctl(struct file *file, unsigned int request, unsigned long arg)
{
	unsigned int nr = request - PEERDMA_IOC(0);
	void __user *user = (void __user *)arg;
	const struct pd_ioctl *op;
	union pd_command cmd;
	struct pd_call call = { .ctx = file->private_data, .cmd = &cmd };
	u32 size;
	int err;

	if (nr >= ARRAY_SIZE(pd_ioctls))
		return -ENOTTY;
	op = &pd_ioctls[array_index_nospec(nr, ARRAY_SIZE(pd_ioctls))];

	if (current->mm != call.ctx->mm)
		return -EPERM;
	if (get_user(size, (u32 __user *)user))
		return -EFAULT;
	if (size < op->min_size)
		return -EINVAL;
	if (size > PAGE_SIZE)
		return -E2BIG;
	err = copy_struct_from_user(&cmd, op->size, user, size);
	if (err)
		return err;

	err = op->run(&call);
	if (op->replies && copy_to_user(user, &cmd, min_t(u32, size, op->size)))
		err = err ?: -EFAULT;
	return call_finish(&call, err);
}

static int context_open(struct inode *inode, struct file *file)
{
	struct pd_context *ctx;
	int err = -ENOMEM;

	if (!current->mm)
		return -EPERM;

	ctx = kzalloc(sizeof(*ctx), GFP_KERNEL_ACCOUNT);
	if (!ctx)
		return -ENOMEM;

	kref_init(&ctx->ref);
	ctx->mm = current->mm;
	mmgrab(ctx->mm);
	ctx->inode = file->f_mapping->host;
	ihold(ctx->inode);
	xa_init_flags(&ctx->objects, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	INIT_WORK(&ctx->exit_work, context_exit_work);
	spin_lock_init(&ctx->event_lock);
	INIT_LIST_HEAD(&ctx->events);
	init_waitqueue_head(&ctx->event_wait);

	ctx->page = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (ctx->page)
		err = mmu_interval_notifier_insert(&ctx->exit_notifier, ctx->mm, 0, 1,
						   &context_notifier_ops);
	if (err) {
		kref_put(&ctx->ref, context_free);
		return err;
	}

	file->private_data = ctx;
	return nonseekable_open(inode, file);
}

static int context_release(struct inode *inode, struct file *file)
{
	struct pd_context *ctx = file->private_data;
	struct pd_object *quarantined;
	unsigned long id;

	mmu_interval_notifier_remove(&ctx->exit_notifier);
	cancel_work_sync(&ctx->exit_work);
	context_shutdown(ctx);
	xa_for_each(&ctx->objects, id, quarantined)
		pd_object_put(quarantined);
	kref_put(&ctx->ref, context_free);
	return 0;
}

const struct file_operations pd_context_fops = {
	.owner = THIS_MODULE,
	.open = context_open,
	.release = context_release,
	.unlocked_ioctl = context_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.poll = pd_event_poll,
	.mmap = pd_view_mmap,
};
