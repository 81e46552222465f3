// SPDX-License-Identifier: GPL-2.0
/* The events nodes: one for each user interrupt. An interrupt has one user, so all files share a client. */
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "xilinx.h"

enum {
	FIRED,				/* and no read has had it */
	MASKED,				/* a read has had it, and the program may still be lowering it */
	FENCED,				/* and no read has said so */
	GONE,
};

struct xil_events {
	struct peerdma_client *client;
	wait_queue_head_t wait;
	unsigned long state;
};

static void announce(struct xil_events *events, int bit)
{
	set_bit(bit, &events->state);
	wake_up_interruptible(&events->wait);
}

static void interrupt(void *priv, unsigned int index)
{
	announce(priv, FIRED);
}

static void device_event(void *priv, enum peerdma_event_type type, enum peerdma_reason reason)
{
	announce(priv, type == PEERDMA_EVENT_DEVICE_GONE ? GONE : FENCED);
}

static const struct peerdma_client_ops client_ops = {
	.owner = THIS_MODULE,
	.event = device_event,
	.irq = interrupt,
};

static bool has_news(struct xil_events *events)
{
	return READ_ONCE(events->state) & ~BIT(MASKED);
}

/* The program waits again, so it has served the last interrupt, or knows that the card had failed. */
static int resume(struct xil_node *node)
{
	struct xil_events *events = node->events;

	if (!test_and_clear_bit(MASKED, &events->state))
		return 0;
	return peerdma_reset_device(node->card) ?: peerdma_client_unmask_irq(events->client, node->index);
}

static ssize_t events_read(struct file *file, char __user *buffer, size_t count, loff_t *pos)
{
	struct xil_node *node = xil_node_of(file);
	struct xil_events *events = node->events;
	int err = count == sizeof(u32) ? resume(node) : -EPROTO;

	while (!err && !test_and_clear_bit(FIRED, &events->state)) {
		if (test_bit(GONE, &events->state))
			return -ENODEV;
		if (test_and_clear_bit(FENCED, &events->state))
			err = -EIO;
		else if (file->f_flags & O_NONBLOCK)
			return -EAGAIN;
		else if (wait_event_interruptible(events->wait, has_news(events)))
			return -ERESTARTSYS;
	}
	/* The wake-up has even an edge-triggered epoll look again, at its next wait. */
	if (err != -EPROTO)
		announce(events, MASKED);
	return err ?: put_user(1, (u32 __user *)buffer) ?: (ssize_t)sizeof(u32);
}

static __poll_t events_poll(struct file *file, poll_table *wait)
{
	struct xil_node *node = xil_node_of(file);

	poll_wait(file, &node->events->wait, wait);
	if (resume(node) || test_bit(GONE, &node->events->state))
		return EPOLLERR;
	return has_news(node->events) ? EPOLLIN | EPOLLRDNORM : 0;
}

static void disconnect(struct xil_node *node)
{
	if (!IS_ERR(node->events->client))
		peerdma_client_close(node->events->client);
	kfree(node->events);
	node->events = NULL;
}

static int connect(struct xil_node *node)
{
	struct xil_events *events = kzalloc(sizeof(*events), GFP_KERNEL_ACCOUNT);
	int err;

	if (!events)
		return -ENOMEM;
	init_waitqueue_head(&events->wait);
	node->events = events;
	events->client = peerdma_client_open(node->card, &client_ops, events);
	err = PTR_ERR_OR_ZERO(events->client) ?: peerdma_client_bind_irq(events->client, node->index);
	if (err)
		disconnect(node);
	return err;
}

static int events_open(struct inode *inode, struct file *file)
{
	struct xil_node *node = xil_node_of(file);
	int err;

	mutex_lock(&node->lock);
	err = node->users ? 0 : connect(node);
	node->users += !err;
	mutex_unlock(&node->lock);
	return err;
}

static int events_release(struct inode *inode, struct file *file)
{
	struct xil_node *node = xil_node_of(file);

	mutex_lock(&node->lock);
	if (!--node->users)
		disconnect(node);
	mutex_unlock(&node->lock);
	xil_node_release(file);
	return 0;
}

const struct file_operations xil_events_fops = {
	.owner = THIS_MODULE,
	.open = events_open,
	.release = events_release,
	.read = events_read,
	.poll = events_poll,
};
