// SPDX-License-Identifier: GPL-2.0
/*
 * The h2c and c2h nodes: their files, and waiting for a request.
 *
 * A program reuses its buffer as soon as a call returns. So no call returns while the engine can
 * reach that buffer, whatever its timeout, unless the buffer was freed or the program is being killed.
 */
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "abi.h"
#include "xilinx.h"

/* How long an engine may be silent after a signal, before it is stopped. */
#define GRACE HZ

static unsigned int h2c_timeout = 10;
module_param(h2c_timeout, uint, 0644);
MODULE_PARM_DESC(h2c_timeout, "Seconds that a write may take; 0 for no limit");

static unsigned int c2h_timeout = 10;
module_param(c2h_timeout, uint, 0644);
MODULE_PARM_DESC(c2h_timeout, "Seconds that a read may take; 0 for no limit");

static void request_done(void *priv, struct peerdma_request *req)
{
	struct xil_file *f = priv;

	/* Pairs with xil_is_back(). */
	smp_store_release(&container_of(req, struct xil_request, req)->is_out, false);
	wake_up(&f->wait);
}

static void run_ended(void *priv, int error)
{
	struct xil_file *f = priv;

	if (error != -EPIPE)
		WRITE_ONCE(f->failure, error);
	wake_up(&f->wait);
}

static const struct peerdma_queue_ops queue_ops = {
	.done = request_done,
	.ended = run_ended,
};

/* Fills in what the node determines. */
int xil_queue_open(struct xil_file *f, struct peerdma_queue_desc desc)
{
	struct peerdma_queue *queue;

	desc.ops = &queue_ops;
	desc.priv = f;
	desc.channel = f->node->index;
	desc.flags |= f->node->h2c ? PEERDMA_STREAM_PLAYBACK : 0;
	queue = peerdma_queue_open(f->client, &desc);
	if (queue == ERR_PTR(-EBUSY))
		return xil_explain(f->node, -EBUSY, "a program has this channel; see peerdma status");
	if (IS_ERR(queue))
		return PTR_ERR(queue);

	f->queue = queue;
	f->is_fifo = desc.fifo;
	f->failure = 0;
	return 0;
}

/* Both requests are back afterwards. */
void xil_queue_close(struct xil_file *f)
{
	if (f->queue)
		peerdma_queue_close(f->queue);
	f->queue = NULL;
	f->failure = 0;
}

int xil_submit(struct xil_file *f, struct xil_request *r, struct peerdma_request req)
{
	int err;

	*r = (struct xil_request) { .req = req, .is_out = true };
	err = peerdma_queue_submit(f->queue, &r->req);
	if (err)
		r->is_out = false;
	return err;
}

/* Returns whether the request was out, and is back before the engine had finished it. */
bool xil_recall(struct xil_file *f, struct xil_request *r)
{
	if (xil_is_back(r) || !peerdma_queue_recall(f->queue, &r->req))
		return false;
	r->req.error = -ECANCELED;
	r->is_out = false;
	return true;
}

static bool is_over(struct xil_file *f, struct xil_request *r)
{
	return xil_is_back(r) || READ_ONCE(f->failure);
}

static long patience(struct xil_file *f)
{
	if (f->deadline == U64_MAX)
		return MAX_SCHEDULE_TIMEOUT;
	return max_t(s64, f->deadline - get_jiffies_64(), 0);
}

/* Returns 0 if the request is back; or -ETIMEDOUT, -ERESTARTSYS or what has ended the run. */
int xil_wait(struct xil_file *f, struct xil_request *r)
{
	long left = wait_event_interruptible_timeout(f->wait, is_over(f, r), patience(f));

	if (xil_is_back(r))
		return 0;
	return READ_ONCE(f->failure) ?: left && patience(f) ? -ERESTARTSYS : -ETIMEDOUT;
}

static bool is_moving(struct xil_file *f)
{
	struct peerdma_queue_stats stats;

	peerdma_queue_get_stats(f->queue, &stats);
	return ktime_get_ns() - stats.active_ns < jiffies_to_nsecs(GRACE);
}

/* The same, for a request that only a stop can end. That cuts a packet, so a signal waits for a pause. */
int xil_wait_for_engine(struct xil_file *f, struct xil_request *r)
{
	int err = xil_wait(f, r);

	if (err != -ERESTARTSYS)
		return err;
	while (!wait_event_killable_timeout(f->wait, is_over(f, r), min_t(long, patience(f), GRACE)) &&
	       patience(f) && is_moving(f))
		;
	return xil_is_back(r) ? 0 : READ_ONCE(f->failure) ?: err;
}

/*
 * Get a request back from a stream's engine, which may keep it until its source or sink moves data.
 * After an error it is still out: -ETIMEDOUT if the engine does not obey, or -EINTR for a kill.
 */
int xil_retrieve(struct xil_file *f, struct xil_request *r)
{
	bool told = false;
	int err;

	for (;;) {
		if (xil_recall(f, r) || xil_is_back(r))
			return 0;
		err = READ_ONCE(f->failure) ?: peerdma_queue_stop(f->queue);
		if (xil_recall(f, r) || xil_is_back(r))
			return 0;

		/* The driver hands the request over only while the queue runs. */
		if (!err)
			err = fatal_signal_pending(current) ? -EINTR : peerdma_queue_start(f->queue);
		if (err)
			return err;
		if (!told)
			xil_explain(f->node, 0,
				    "the engine keeps a call's memory, so the call waits for data");
		told = true;
		/* A running capture keeps another from its flush, so this one runs only for a moment. */
		wait_event_killable_timeout(f->wait, is_over(f, r), f->node->h2c ? GRACE : HZ / 50);
	}
}

static ssize_t move(struct xil_file *f, char __user *buffer, size_t count, u64 address)
{
	unsigned int seconds = f->node->h2c ? READ_ONCE(h2c_timeout) : READ_ONCE(c2h_timeout);
	ssize_t result;

	if (!count)
		return 0;
	if (mutex_lock_interruptible(&f->lock))
		return -ERESTARTSYS;
	if (time_after_eq64(get_jiffies_64(), f->restart_by))
		f->deadline = seconds ? get_jiffies_64() + (u64)seconds * HZ : U64_MAX;
	if (f->node->desc->memory_mapped)
		result = xil_transfer(f, buffer, count, address);
	else
		result = f->node->h2c ? xil_play(f, buffer, count) : xil_capture(f, buffer, count);
	f->restart_by = result == -ERESTARTSYS ? get_jiffies_64() + HZ / 10 : 0;
	mutex_unlock(&f->lock);
	return result;
}

/* The position is the address in the card. Xilinx's tools count on a call leaving it where it is. */
static ssize_t channel_read(struct file *file, char __user *buffer, size_t count, loff_t *pos)
{
	struct xil_file *f = file->private_data;

	return f->node->h2c ? -EINVAL : move(f, buffer, count, *pos);
}

static ssize_t channel_write(struct file *file, const char __user *buffer, size_t count, loff_t *pos)
{
	struct xil_file *f = file->private_data;

	return f->node->h2c ? move(f, (char __user *)buffer, count, *pos) : -EINVAL;
}

static ssize_t refuse_iter(struct kiocb *iocb, struct iov_iter *iter)
{
	return xil_explain(xil_node_of(iocb->ki_filp), -EOPNOTSUPP,
			   "AIO, io_uring and vectors are not offered; use read() and write()");
}

static int move_through_aperture(struct xil_file *f, struct xil_aperture __user *argument)
{
	struct xil_aperture a;

	if (copy_from_user(&a, argument, sizeof(a)))
		return -EFAULT;
	if (!f->node->desc->memory_mapped || !is_power_of_2(a.window) || a.length > MAX_RW_COUNT)
		return -EINVAL;

	for (a.done = 0, a.error = 0; !a.error && a.done < a.length;) {
		u64 at = a.done & (a.window - 1);
		ssize_t moved = move(f, u64_to_user_ptr(a.buffer + a.done),
				     min(a.window - at, a.length - a.done), a.address + at);

		if (moved < 0)
			a.error = moved == -ERESTARTSYS ? -EINTR : moved;
		else
			a.done += moved;
	}
	return copy_to_user(argument, &a, sizeof(a)) ? -EFAULT : 0;
}

static long channel_ioctl(struct file *file, unsigned int request, unsigned long argument)
{
	struct xil_file *f = file->private_data;
	int __user *word = (int __user *)argument;
	struct xil_node *node = f->node;
	int value;

	switch (request) {
	case XIL_SET_FIXED_ADDRESS:
		if (get_user(value, word))
			return -EFAULT;
		WRITE_ONCE(node->fixed_address, value);
		return 0;
	case XIL_GET_FIXED_ADDRESS:
		return put_user(READ_ONCE(node->fixed_address), word);
	case XIL_GET_ALIGNMENT:
		return put_user(node->desc->alignment, word);
	case XIL_APERTURE_READ:
	case XIL_APERTURE_WRITE:
		if (node->h2c != (request == XIL_APERTURE_WRITE))
			return -EINVAL;
		if (!(file->f_mode & (node->h2c ? FMODE_WRITE : FMODE_READ)))
			return -EBADF;
		return move_through_aperture(f, (void __user *)argument);
	default:
		if (_IOC_TYPE(request) != XIL_CHANNEL_TYPE)
			return -ENOTTY;
		return xil_explain(node, -EOPNOTSUPP,
				   "the performance counters are not offered; use peerdma bench");
	}
}

static loff_t channel_llseek(struct file *file, loff_t offset, int whence)
{
	return generic_file_llseek_size(file, offset, whence, MAX_LFS_FILESIZE, U32_MAX);
}

/* A stream has one reader, as under Xilinx's driver. */
static int count_user(struct xil_node *node, int change)
{
	int err = 0;

	if (node->h2c || node->desc->memory_mapped)
		return 0;
	mutex_lock(&node->lock);
	if (node->users + change > 1)
		err = -EBUSY;
	else
		node->users += change;
	mutex_unlock(&node->lock);
	return err;
}

static const struct peerdma_client_ops client_ops = { .owner = THIS_MODULE };

static int channel_open(struct inode *inode, struct file *file)
{
	struct xil_node *node = xil_node_of(file);
	struct peerdma_client *client;
	struct xil_file *f;
	int err = count_user(node, 1);

	if (err)
		return err;
	f = kzalloc(sizeof(*f), GFP_KERNEL_ACCOUNT);
	client = f ? peerdma_client_open(node->card, &client_ops, NULL) : ERR_PTR(-ENOMEM);
	if (IS_ERR(client)) {
		kfree(f);
		count_user(node, -1);
		return PTR_ERR(client);
	}

	f->node = node;
	f->client = client;
	f->ends_at_packets = file->f_flags & O_TRUNC;
	init_waitqueue_head(&f->wait);
	mutex_init(&f->lock);
	INIT_LIST_HEAD(&f->pins);
	file->private_data = f;
	return 0;
}

static int channel_release(struct inode *inode, struct file *file)
{
	struct xil_file *f = file->private_data;

	xil_capture_end(f);
	xil_queue_close(f);
	xil_pins_drop(f);
	xil_bounce_drop(f);
	peerdma_client_close(f->client);
	count_user(f->node, -1);
	mutex_destroy(&f->lock);
	kfree(f);
	xil_node_release(file);
	return 0;
}

const struct file_operations xil_channel_fops = {
	.owner = THIS_MODULE,
	.open = channel_open,
	.release = channel_release,
	.read = channel_read,
	.write = channel_write,
	.read_iter = refuse_iter,
	.write_iter = refuse_iter,
	.unlocked_ioctl = channel_ioctl,
	.llseek = channel_llseek,
};
