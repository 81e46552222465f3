// SPDX-License-Identifier: GPL-2.0
/* write() to a stream. Each call is one packet, and has the channel only while it lasts. */
#include <linux/uaccess.h>

#include "xilinx.h"

/* A packet cannot be sent in pieces, so one that must be copied is copied whole. */
#define MAX_COPY SZ_256M

static int submit_copy(struct xil_file *f, const char __user *buffer, size_t count)
{
	int err;

	if (count > MAX_COPY)
		return xil_explain(f->node, -EINVAL,
				   "a write of over 256 MiB needs a buffer that is aligned to 64 bytes, within RLIMIT_MEMLOCK");
	err = xil_bounce_get(f, count);
	if (!err && copy_from_user(f->bounce->memory, buffer, count))
		err = -EFAULT;
	return err ?: xil_submit(f, &f->bounced, (struct peerdma_request) {
		.map = f->bounce->map, .length = count,
	});
}

static ssize_t result_of(const struct peerdma_request *req, int cause)
{
	if (req->error == -ECANCELED && (cause == -ETIMEDOUT || cause == -ERESTARTSYS))
		return (ssize_t)req->moved ?: cause;
	if (req->error == -ESTALE || req->error == -ENODEV)
		return req->error;
	return req->error || req->moved < req->length ? -EIO : req->moved;
}

static ssize_t send_copy(struct xil_file *f)
{
	int cause = peerdma_queue_start(f->queue) ?: xil_wait_for_engine(f, &f->bounced);

	xil_queue_close(f);
	if (f->bounced.req.error != -EBUSY)
		return result_of(&f->bounced.req, cause);
	xil_bounce_drop(f);
	return xil_explain(f->node, -EBUSY,
			   "the sink takes nothing, and the engine keeps a packet until it does");
}

static ssize_t send_direct(struct xil_file *f, struct xil_pin *pin)
{
	int cause = peerdma_queue_start(f->queue) ?: xil_wait_for_engine(f, &f->direct);
	int err = cause ? xil_retrieve(f, &f->direct) : 0;

	xil_queue_close(f);
	if (f->direct.req.error == -EBUSY) {
		xil_pin_take_back(f, pin, err != -EINTR);
		return -EIO;
	}
	return xil_pin_check(f, pin) ?: result_of(&f->direct.req, cause);
}

static ssize_t send(struct xil_file *f, const char __user *buffer, size_t count)
{
	bool is_host = xil_is_host_memory(buffer);
	int err;

	if (!is_host || !xil_prefers_copy(f, count)) {
		struct xil_pin *pin = xil_pin_get(f, buffer, count);

		err = PTR_ERR_OR_ZERO(pin) ?: xil_submit(f, &f->direct, (struct peerdma_request) {
			.map = pin->map, .offset = xil_offset(pin, buffer), .length = count,
		});
		if (!err)
			return send_direct(f, pin);
		if (!is_host && err == -EINVAL)
			return xil_explain(f->node, err, "give GPU memory that is aligned to 64 bytes");
		if (!is_host)
			return err;
	}
	return submit_copy(f, buffer, count) ?: send_copy(f);
}

ssize_t xil_play(struct xil_file *f, const char __user *buffer, size_t count)
{
	ssize_t result;

	if (mutex_lock_interruptible(&f->node->lock))
		return -ERESTARTSYS;
	result = xil_queue_open(f, (struct peerdma_queue_desc) { .frame_size = count }) ?:
		 send(f, buffer, count);
	xil_queue_close(f);
	mutex_unlock(&f->node->lock);
	return result;
}
