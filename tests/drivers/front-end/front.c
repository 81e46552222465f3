// SPDX-License-Identifier: GPL-2.0
/* A front end that one thread of a test drives call by call. Each buffer is a request. */
#include <linux/fs.h>
#include <linux/kfifo.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/peerdma-client.h>

#include "front.h"

static struct peerdma_device *devices[4];
static struct peerdma_client *client;
static struct peerdma_queue *queue;
static struct peerdma_request requests[FRONT_BUFFERS];
static DEFINE_KFIFO(finished, u8, FRONT_BUFFERS);
static int counts[FRONT_COUNTS];

static void replace_device(struct peerdma_device *old, struct peerdma_device *new)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(devices); i++) {
		if (devices[i] == old) {
			devices[i] = new;
			counts[FRONT_DEVICES] += new ? 1 : -1;
			return;
		}
	}
}

/* The driver's probe has not returned, and its hooks must have the device already. */
static void add(struct peerdma_device *dev)
{
	WARN_ON(*peerdma_device_describe(dev)->store_at != dev);
	replace_device(NULL, dev);
}

static void remove(struct peerdma_device *dev)
{
	replace_device(dev, NULL);
}

static struct peerdma_frontend frontend = { .add = add, .remove = remove };

static void event(void *priv, enum peerdma_event_type type, enum peerdma_reason reason)
{
	counts[FRONT_EVENT] = type;
}

static void irq(void *priv, unsigned int index)
{
	counts[FRONT_IRQS]++;
}

static const struct peerdma_client_ops client_ops = {
	.owner = THIS_MODULE,
	.event = event,
	.irq = irq,
};

static void done(void *priv, struct peerdma_request *req)
{
	WARN_ON(!kfifo_put(&finished, req - requests));
}

static void ended(void *priv, int error)
{
	counts[FRONT_END_ERROR] = -error;
	counts[FRONT_ENDS]++;
}

static const struct peerdma_queue_ops queue_ops = { .done = done, .ended = ended };

static int open_client(unsigned long number)
{
	struct peerdma_client *new = peerdma_client_open(devices[number], &client_ops, NULL);

	if (!IS_ERR(new))
		client = new;
	return PTR_ERR_OR_ZERO(new);
}

static int close_client(void)
{
	int err = client ? peerdma_client_close(client) : 0;

	client = NULL;
	return err;
}

static void release(void *priv)
{
	counts[FRONT_RELEASES]++;
}

static int map(unsigned long address)
{
	const struct peerdma_map_desc desc = {
		.address = address, .length = FRONT_SIZE, .release = release,
	};
	struct peerdma_mapping *new = peerdma_client_map(client, &desc);
	int i;

	if (IS_ERR(new))
		return PTR_ERR(new);
	for (i = 0; requests[i].map; i++)
		;
	requests[i] = (struct peerdma_request) { .map = new, .length = FRONT_SIZE };
	return i;
}

static int unmap(unsigned long number)
{
	int err = requests[number].map ? peerdma_unmap(requests[number].map) : 0;

	requests[number].map = NULL;
	return err;
}

static int open_queue(unsigned long flags)
{
	const struct peerdma_queue_desc desc = {
		.ops = &queue_ops, .frame_size = FRONT_SIZE, .flags = flags,
	};
	struct peerdma_queue *new = peerdma_queue_open(client, &desc);

	if (!IS_ERR(new))
		queue = new;
	return PTR_ERR_OR_ZERO(new);
}

static int close_queue(void)
{
	if (queue)
		peerdma_queue_close(queue);
	queue = NULL;
	return 0;
}

static int frames(void)
{
	struct peerdma_queue_stats stats;

	peerdma_queue_get_stats(queue, &stats);
	return stats.frames;
}

static long front_ioctl(struct file *file, unsigned int call, unsigned long arg)
{
	u8 number;

	switch (call) {
	case FRONT_OPEN:
		return open_client(arg);
	case FRONT_CLOSE:
		return close_client();
	case FRONT_BIND_IRQ:
		return peerdma_client_bind_irq(client, arg);
	case FRONT_UNMASK_IRQ:
		return peerdma_client_unmask_irq(client, arg);
	case FRONT_MAP:
		return map(arg);
	case FRONT_UNMAP:
		return unmap(arg);
	case FRONT_SUBMIT:
		return peerdma_queue_submit(queue, &requests[arg]);
	case FRONT_OPEN_QUEUE:
		return open_queue(arg);
	case FRONT_START:
		return peerdma_queue_start(queue);
	case FRONT_STOP:
		return peerdma_queue_stop(queue);
	case FRONT_CLOSE_QUEUE:
		return close_queue();
	case FRONT_NEXT:
		return kfifo_get(&finished, &number) ? number : -EAGAIN;
	case FRONT_RESULT:
		return requests[arg].error ?: (long)requests[arg].moved;
	case FRONT_FRAMES:
		return frames();
	case FRONT_COUNT:
		return READ_ONCE(counts[arg]);
	default:
		return -ENOTTY;
	}
}

static int front_release(struct inode *inode, struct file *file)
{
	unsigned int i;

	close_client();
	for (i = 0; i < FRONT_BUFFERS; i++)
		unmap(i);
	return close_queue();
}

static const struct file_operations front_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = front_ioctl,
	.release = front_release,
};

static struct miscdevice front_misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "front",
	.fops = &front_fops,
};

static int __init front_init(void)
{
	int err = misc_register(&front_misc);

	if (!err)
		peerdma_register_frontend(&frontend);
	return err;
}
module_init(front_init);

static void __exit front_exit(void)
{
	peerdma_unregister_frontend(&frontend);
	misc_deregister(&front_misc);
}
module_exit(front_exit);

MODULE_DESCRIPTION("A front end for peerdma's tests");
MODULE_LICENSE("GPL");
