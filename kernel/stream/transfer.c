// SPDX-License-Identifier: GPL-2.0
/* A program's transfers on a memory-mapped card. The blocking call is a queue that holds one. */
#include <linux/module.h>
#include <linux/poll.h>

#include "core/ioctl.h"
#include "stream/queue.h"

/* Transfers finish in order, so they sit in a ring: collected <= finished <= submitted. */
struct transfers {
	struct peerdma_queue queue;
	struct mutex submit_lock;	/* outside all other locks */
	wait_queue_head_t wait;
	u32 depth;

	/* Under queue.lock. */
	u64 submitted;
	u64 finished;
	u64 collected;
	u32 failures;			/* that have not been collected */
	struct peerdma_request ring[];
};

static struct transfers *to_transfers(struct pd_object *obj)
{
	return container_of(obj, struct transfers, queue.obj);
}

static struct peerdma_request *request_at(struct transfers *t, u64 position)
{
	return &t->ring[do_div(position, t->depth)];
}

static void done(struct peerdma_queue *queue, struct peerdma_request *req)
{
	struct transfers *t = to_transfers(&queue->obj);

	pd_transfer_check_result(req);
	t->failures += !!req->error;
	t->finished++;
	wake_up_interruptible_poll(&t->wait, EPOLLIN | EPOLLRDNORM);
}

/* A new transfer may depend on one that has failed, which the program does not yet know. */
static int admit(struct peerdma_queue *queue)
{
	return to_transfers(&queue->obj)->failures ? -ECANCELED : 0;
}

static void state_changed(struct peerdma_queue *queue)
{
	if (READ_ONCE(queue->dead))
		wake_up_interruptible_all(&to_transfers(&queue->obj)->wait);
}

static const struct pd_queue_ops transfers_queue_ops = {
	.done = done,
	.admit = admit,
	.state_changed = state_changed,
};

static int transfers_destroy(struct pd_object *obj, enum peerdma_reason reason)
{
	return pd_queue_close(&to_transfers(obj)->queue, -ECANCELED) == -EBUSY ? -EBUSY : 0;
}

static void transfers_free(struct pd_object *obj)
{
	struct transfers *t = to_transfers(obj);

	pd_queue_fini(&t->queue);
	mutex_destroy(&t->submit_lock);
	kvfree(t);
}

static int transfers_state(struct pd_object *obj, u32 *reason)
{
	return READ_ONCE(to_transfers(obj)->queue.dead);
}

static const struct pd_object_ops transfers_ops = {
	.destroy = transfers_destroy,
	.free = transfers_free,
	.state = transfers_state,
};

/* @call is NULL for the blocking call's queue, which has no ID. */
static struct transfers *transfers_create(struct pd_call *call, struct pd_handle *handle, u32 flags,
					  u32 channel, u32 depth)
{
	const struct peerdma_queue_params params = {
		.channel = channel,
		.flags = flags & PEERDMA_TRANSFER_TO_DEVICE ? PEERDMA_STREAM_PLAYBACK : 0,
		.one_shot = !call,
		.fifo = flags & PEERDMA_TRANSFER_FIFO,
	};
	struct peerdma_device *dev = handle->dev;
	struct transfers *t;
	int err;

	if (flags & ~(PEERDMA_TRANSFER_TO_DEVICE | PEERDMA_TRANSFER_FIFO) || !dev->desc.memory_mapped)
		return ERR_PTR(-EOPNOTSUPP);
	t = kvzalloc(struct_size(t, ring, depth), PD_GFP);
	if (!t)
		return ERR_PTR(-ENOMEM);

	pd_object_init(&t->queue.obj, &transfers_ops, call);
	pd_queue_init(&t->queue, handle, &transfers_queue_ops, &params);
	mutex_init(&t->submit_lock);
	init_waitqueue_head(&t->wait);
	t->depth = depth;

	mutex_lock(&dev->lock);
	err = pd_queue_open(&t->queue);
	mutex_unlock(&dev->lock);
	if (err) {
		pd_object_put(&t->queue.obj);
		return ERR_PTR(err);
	}
	return t;
}

/* Under queue.lock. One thread may wait for the result that another has just taken. */
static void wake_if_empty(struct transfers *t)
{
	if (t->collected == t->submitted)
		wake_up_interruptible_poll(&t->wait, EPOLLOUT);
}

static int submit(struct transfers *t, const struct peerdma_request *theirs)
{
	struct peerdma_request *req = NULL;
	int err = 0;

	if (mutex_lock_killable(&t->submit_lock))
		return -EINTR;

	spin_lock_irq(&t->queue.lock);
	if (t->submitted - t->collected == t->depth)
		err = -ENOBUFS;
	else
		req = request_at(t, t->submitted++);
	spin_unlock_irq(&t->queue.lock);

	if (req) {
		*req = *theirs;
		err = pd_queue_submit(&t->queue, req);
	}
	if (req && err) {
		spin_lock_irq(&t->queue.lock);
		t->submitted--;
		wake_if_empty(t);
		spin_unlock_irq(&t->queue.lock);
	}
	mutex_unlock(&t->submit_lock);
	return err;
}

static bool has_result(struct transfers *t)
{
	bool has;

	spin_lock_irq(&t->queue.lock);
	has = t->collected != t->finished;
	spin_unlock_irq(&t->queue.lock);
	return has;
}

static __poll_t transfers_poll(struct file *file, poll_table *wait)
{
	struct transfers *t = to_transfers(file->private_data);
	__poll_t mask;

	poll_wait(file, &t->wait, wait);
	spin_lock_irq(&t->queue.lock);
	mask = t->collected != t->finished ? EPOLLIN | EPOLLRDNORM : 0;
	if (t->collected == t->submitted)
		mask = READ_ONCE(t->queue.dead) ? EPOLLOUT | EPOLLHUP : EPOLLOUT;
	spin_unlock_irq(&t->queue.lock);
	return mask;
}

static const struct file_operations transfers_fops = {
	.owner = THIS_MODULE,
	.poll = transfers_poll,
	.release = pd_object_release_file,
};

int pd_ioctl_transfer_queue(struct pd_call *call)
{
	struct peerdma_ioc_transfer_queue *cmd = call->cmd;
	struct pd_handle *handle;
	struct transfers *t;
	int err;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	if (!cmd->depth || cmd->depth > PEERDMA_MAX_TRANSFERS)
		return cmd->depth ? -E2BIG : -EINVAL;
	err = pd_object_reserve(call);
	if (err)
		return err;

	handle = pd_handle_find(call->ctx, cmd->device_id);
	if (!handle)
		return -ENOENT;
	t = transfers_create(call, handle, cmd->flags, cmd->channel, cmd->depth);
	pd_object_put(&handle->obj);
	if (IS_ERR(t))
		return PTR_ERR(t);

	call->object = &t->queue.obj;
	cmd->out_id = call->id;
	cmd->out_fd = pd_call_add_file(call, "[peerdma-transfers]", &transfers_fops);
	return min(cmd->out_fd, 0);
}

int pd_ioctl_transfer_submit(struct pd_call *call)
{
	struct peerdma_ioc_transfer_submit *cmd = call->cmd;
	struct peerdma_request req = {
		.offset = cmd->offset,
		.length = cmd->length,
		.device_address = cmd->device_address,
	};
	struct pd_object *obj;
	int err = -ENOENT;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	obj = pd_object_find(call->ctx, cmd->id, &transfers_ops);
	if (!obj)
		return -ENOENT;

	req.map = pd_mapping_find(call->ctx, cmd->mapping_id);
	if (req.map) {
		err = submit(to_transfers(obj), &req);
		pd_object_put(&req.map->obj);
	}
	pd_object_put(obj);
	return err;
}

int pd_ioctl_transfer_result(struct pd_call *call)
{
	struct peerdma_ioc_transfer_result *cmd = call->cmd;
	struct pd_object *obj;
	struct transfers *t;
	int err = 0;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	obj = pd_object_find(call->ctx, cmd->id, &transfers_ops);
	if (!obj)
		return -ENOENT;

	t = to_transfers(obj);
	spin_lock_irq(&t->queue.lock);
	if (t->collected == t->submitted) {
		err = READ_ONCE(t->queue.dead) ?: -ENODATA;
	} else if (t->collected == t->finished) {
		err = -EAGAIN;
	} else {
		const struct peerdma_request *req = request_at(t, t->collected++);

		cmd->out_error = -req->error;
		cmd->out_done = req->moved;
		t->failures -= !!req->error;
		wake_if_empty(t);
	}
	spin_unlock_irq(&t->queue.lock);
	pd_object_put(obj);
	return err;
}

int pd_ioctl_transfer_cancel(struct pd_call *call)
{
	struct peerdma_ioc_id *cmd = call->cmd;
	struct pd_object *obj = pd_object_find(call->ctx, cmd->id, &transfers_ops);
	int err;

	if (!obj)
		return -ENOENT;
	err = pd_queue_stop(&to_transfers(obj)->queue, true);
	pd_object_put(obj);
	return err;
}

/* An engine that is told to stop may still finish the transfer, which then counts as done. */
static int transfer_and_wait(struct transfers *t, const struct peerdma_request *req, long timeout)
{
	int err = submit(t, req);

	if (err) {
		pd_queue_close(&t->queue, err);
		return err;
	}
	timeout = wait_event_interruptible_timeout(t->wait, has_result(t), timeout);
	pd_queue_close(&t->queue, timeout < 0 ? -EINTR : -ETIMEDOUT);
	return t->ring[0].error;
}

int pd_ioctl_transfer(struct pd_call *call)
{
	struct peerdma_ioc_transfer *cmd = call->cmd;
	struct peerdma_request req = {
		.offset = cmd->offset + cmd->done,
		.length = cmd->length - cmd->done,
		.device_address = cmd->device_address +
				  (cmd->flags & PEERDMA_TRANSFER_FIFO ? 0 : cmd->done),
	};
	ktime_t began = ktime_get();
	struct transfers *t;
	int err;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	if (cmd->done >= cmd->length)
		return -EINVAL;
	req.map = pd_mapping_find(call->ctx, cmd->id);
	if (!req.map)
		return -ENOENT;

	t = transfers_create(NULL, req.map->handle, cmd->flags, cmd->channel, 1);
	err = PTR_ERR_OR_ZERO(t);
	if (!err) {
		err = transfer_and_wait(t, &req, msecs_to_jiffies(cmd->timeout_ms));
		cmd->done += t->ring[0].moved;
		pd_object_put(&t->queue.obj);
	}
	pd_object_put(&req.map->obj);

	if (cmd->timeout_ms > 0)
		cmd->timeout_ms = max_t(s64, cmd->timeout_ms - ktime_ms_delta(ktime_get(), began), 1);
	/* As with poll(), only a signal that runs a handler interrupts the call. */
	return err == -EINTR ? -ERESTARTNOHAND : err;
}
