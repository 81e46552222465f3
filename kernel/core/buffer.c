// SPDX-License-Identifier: GPL-2.0
/* A pinned byte range from one source. */
#include <linux/dma-buf.h>
#include <linux/file.h>
#include <linux/uaccess.h>

#include "core/context.h"
#include "core/ioctl.h"
#include "core/teardown.h"
#include "core/trace.h"

void pd_buffer_init_lock(struct mutex *buffer_lock)
{
	mutex_init(buffer_lock);
}

/* The last run that starts at or before @offset, or the first. */
const struct pd_run *pd_run_at(const struct pd_run *runs, unsigned int count, u64 offset)
{
	while (count > 1) {
		unsigned int half = count / 2;

		if (runs[half].offset <= offset)
			runs += half;
		count -= half;
	}
	return runs;
}

/* Admit no new mapping, view or transfer. Takes no sleeping lock. */
void pd_buffer_mark(struct pd_buffer *buf, enum peerdma_reason reason)
{
	if (atomic_cmpxchg(&buf->revoked, PEERDMA_REASON_NONE, reason))
		return;

	trace_peerdma_revoke(buf, reason);
	if (reason != PEERDMA_REASON_RELEASED)
		pd_context_changed(buf->obj.ctx);
}

/* The source has let go of the memory, and will not touch the buffer again. */
void pd_buffer_unpinned(struct pd_buffer *buf)
{
	pd_status_remove(buf);
	pd_object_put(&buf->obj);
}

/* With no core lock held: the last one calls the provider. */
void pd_buffer_put_pin(struct pd_buffer *buf)
{
	pd_might_call_provider();
	if (refcount_dec_and_test(&buf->pins))
		buf->source->unpin(buf);
}

static int buffer_teardown(struct pd_buffer *buf)
{
	int err;

	pd_quiesce_buffer(buf, true);
	err = pd_teardown_buffer_mappings(buf);
	if (!atomic_xchg(&buf->torn_down, 1))
		pd_buffer_put_pin(buf);
	return err;
}

static void buffer_work(struct work_struct *work)
{
	struct pd_buffer *buf = container_of(work, struct pd_buffer, work);

	buffer_teardown(buf);
	pd_object_put(&buf->obj);
}

/* For a source that hears of the memory's end where it cannot unpin, or cannot even sleep. */
void pd_buffer_revoke_later(struct pd_buffer *buf, enum peerdma_reason reason)
{
	pd_buffer_mark(buf, reason);
	pd_object_queue_work(&buf->obj, &buf->work);
}

static int buffer_destroy(struct pd_object *obj, enum peerdma_reason reason)
{
	struct pd_buffer *buf = container_of(obj, struct pd_buffer, obj);
	int err;

	pd_buffer_mark(buf, reason);
	err = buffer_teardown(buf);
	/*
	 * A running worker may be the one that unpins, and the caller counts on that being over. One
	 * that is only queued must not be waited for: callers like this one may fill the workqueue.
	 */
	if (cancel_work_sync(&buf->work))
		pd_object_put(&buf->obj);
	if (buf->source->settle)
		buf->source->settle(buf);
	return err;
}

static void buffer_free(struct pd_object *obj)
{
	struct pd_buffer *buf = container_of(obj, struct pd_buffer, obj);

	mutex_destroy(&buf->lock);
	put_pid(buf->owner);
	kvfree(buf->runs);
	kfree(buf);
}

/* Keep the source's pin until pd_buffer_put_pin(). Fails for a revoked buffer. */
bool pd_buffer_get_pin(struct pd_buffer *buf)
{
	return !atomic_read(&buf->revoked) && refcount_inc_not_zero(&buf->pins);
}

/* Revoke the buffer now, if its source has a worker that is about to. */
void pd_buffer_check(struct pd_buffer *buf)
{
	if (buf->source->check && pd_buffer_get_pin(buf)) {
		buf->source->check(buf);
		pd_buffer_put_pin(buf);
	}
}

static int buffer_state(struct pd_object *obj, u32 *reason)
{
	struct pd_buffer *buf = container_of(obj, struct pd_buffer, obj);

	pd_buffer_check(buf);
	*reason = atomic_read(&buf->revoked);
	return *reason ? -ESTALE : 0;
}

u32 pd_buffer_properties(struct pd_buffer *buf)
{
	return READ_ONCE(buf->properties) |
	       (atomic_read(&buf->nr_quarantined) ? PEERDMA_IS_QUARANTINED : 0) |
	       (READ_ONCE(buf->unmapped) ? PEERDMA_IS_UNMAPPED : 0) |
	       (READ_ONCE(buf->parked) ? PEERDMA_IS_PARKED : 0);
}

static u32 buffer_properties(struct pd_object *obj)
{
	return pd_buffer_properties(container_of(obj, struct pd_buffer, obj));
}

const struct pd_object_ops pd_buffer_ops = {
	.destroy = buffer_destroy,
	.free = buffer_free,
	.state = buffer_state,
	.properties = buffer_properties,
	.keeps_id_while_busy = true,
};

static struct pd_buffer *buffer_create(struct pd_call *call, const struct pd_source *source,
				       struct dma_buf *dmabuf, u64 address, u64 length, u32 flags,
				       struct pd_why *why)
{
	struct pd_buffer *buf;
	int err;

	if (!length)
		return ERR_PTR(-EINVAL);
	if (length > PEERDMA_MAX_BUFFER_SIZE)
		return ERR_PTR(-E2BIG);
	if (address > S64_MAX && source != pd_source_of_kernel_memory())
		return ERR_PTR(-EFAULT);

	buf = kzalloc(source->buffer_size, GFP_KERNEL_ACCOUNT);
	if (!buf)
		return ERR_PTR(-ENOMEM);

	pd_object_init(&buf->obj, &pd_buffer_ops, call);
	buf->source = source;
	buf->address = address;
	buf->length = length;
	buf->flags = flags;
	buf->properties = flags & PEERDMA_BUFFER_READ_ONLY ? PEERDMA_IS_READ_ONLY : 0;
	pd_buffer_init_lock(&buf->lock);
	INIT_LIST_HEAD(&buf->mappings);
	INIT_WORK(&buf->work, buffer_work);
	pd_status_add(buf);

	/* Revocation can come at any time now. The second count holds off the unpin. */
	refcount_set(&buf->pins, 2);
	pd_object_get(&buf->obj);	/* until pd_buffer_unpinned() */
	err = source->pin(buf, dmabuf, why);
	if (atomic_read(&buf->revoked))
		err = -ESTALE;
	trace_peerdma_pin(buf, err);
	pd_buffer_put_pin(buf);

	if (err) {
		pd_event_mute(&buf->obj);
		buffer_destroy(&buf->obj, PEERDMA_REASON_RELEASED);
		pd_object_put(&buf->obj);
		pd_sources_reap();
		return ERR_PTR(err);
	}
	return buf;
}

struct pd_buffer *pd_buffer_pin_user(u64 address, u64 length, u32 flags)
{
	const struct pd_source *source = pd_source_of_address(untagged_addr(address));
	struct pd_why why = {};
	struct pd_buffer *buf;

	if (IS_ERR(source))
		return ERR_CAST(source);
	buf = buffer_create(NULL, source, NULL, untagged_addr(address), length, flags, &why);
	return why.code == PEERDMA_WHY_NO_PROVIDER ? ERR_PTR(-EFAULT) : buf;
}

struct pd_buffer *pd_buffer_pin_dmabuf(struct dma_buf *dmabuf, u64 offset, u64 length, u32 flags)
{
	struct pd_why why = {};

	return buffer_create(NULL, pd_source_of_dmabufs(), dmabuf, offset, length, flags, &why);
}

struct pd_buffer *pd_buffer_pin_kernel(void *memory, u64 length, u32 flags)
{
	struct pd_why why = {};

	return buffer_create(NULL, pd_source_of_kernel_memory(), NULL, (uintptr_t)memory, length,
			     flags, &why);
}

int pd_ioctl_buffer(struct pd_call *call)
{
	const u32 holds = PEERDMA_BUFFER_PERSISTENT | PEERDMA_BUFFER_RETAIN;
	struct peerdma_ioc_buffer *cmd = call->cmd;
	const struct pd_source *source = pd_source_of_type(cmd->source);
	u64 address = untagged_addr(cmd->address);
	struct dma_buf *dmabuf = NULL;
	struct pd_why why = {};
	struct pd_buffer *buf;
	int err;

	if (!source || cmd->reserved || cmd->flags & ~(PEERDMA_BUFFER_READ_ONLY | holds))
		return -EOPNOTSUPP;
	if ((cmd->flags & holds) == holds || (cmd->fd && source != pd_source_of_dmabufs()))
		return -EINVAL;

	err = pd_object_reserve(call);
	if (err)
		return err;

	if (source == pd_source_of_dmabufs()) {
		address = cmd->address;
		dmabuf = dma_buf_get(cmd->fd);
		if (IS_ERR(dmabuf))
			return -EBADF;
	}

	buf = buffer_create(call, source, dmabuf, address, cmd->length, cmd->flags, &why);
	if (dmabuf)
		dma_buf_put(dmabuf);
	cmd->out_why = why.code;
	cmd->out_bad_offset = why.value > address ? why.value - address : 0;
	if (IS_ERR(buf))
		return PTR_ERR(buf);

	call->object = &buf->obj;
	cmd->out_id = buf->obj.id;
	cmd->out_properties = buf->properties;
	return 0;
}

/* Gives a dma-buf's descriptor back, so that a program need not keep one open for each buffer. */
int pd_ioctl_export(struct pd_call *call)
{
	struct peerdma_ioc_export *cmd = call->cmd;
	struct pd_object *obj;
	struct pd_buffer *buf;
	int err = -ESTALE;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	obj = pd_object_find(call->ctx, cmd->id, &pd_buffer_ops);
	if (!obj)
		return -ENOENT;

	buf = container_of(obj, struct pd_buffer, obj);
	if (pd_buffer_get_pin(buf)) {
		err = buf->source->file ? get_unused_fd_flags(O_CLOEXEC) : -EINVAL;
		if (err >= 0) {
			call->file = get_file(buf->source->file(buf));
			call->fd = err;
			cmd->out_fd = err;
		}
		pd_buffer_put_pin(buf);
	}
	pd_object_put(obj);
	return min(err, 0);
}
