// SPDX-License-Identifier: MIT
/* Transfers by a memory-mapped card: one at a time, or through a queue. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "mapping.h"
#include "wait.h"

#define DEFAULT_DEPTH 16

/* A transfer whose result the program has not had. */
struct pending {
	struct pd_mapping *map;
	struct peerdma_transfer transfer;
	void *tag;
};

struct pd_transfer_queue {
	struct pd_handle handle;
	struct pd_device *dev;
	struct peerdma_transfer_queue_config config;
	uint32_t id;
	int fd;

	/* These keep the ring in the kernel's order. A submit may sleep, so each end has its own.
	 */
	pthread_mutex_t submit_lock, collect_lock;
	_Atomic uint64_t submitted, collected;
	struct pending ring[];
};

static const struct pd_kind pd_transfer_queue_kind;

static bool can_transfer(const struct pd_device *dev)
{
	return dev->info.capabilities & PEERDMA_CAN_TRANSFER;
}

static int fail_channel(int err, const struct peerdma_device_info *dev, uint32_t channel)
{
	if (err == -EOPNOTSUPP && dev->capabilities & PEERDMA_CAN_TRANSFER)
		return pd_fail(
			err,
			"a transfer's flags are PEERDMA_TRANSFER_TO_DEVICE and, if the card's driver offers it, PEERDMA_TRANSFER_FIFO; its reserved field is 0");
	if (err == -EOPNOTSUPP)
		return pd_fail(err, "%s is not a memory-mapped card; use a stream", dev->name);
	if (err == -ECHRNG)
		return pd_fail(err, "%s has no channel %u in that direction", dev->name, channel);
	return pd_fail_kernel(err, "make the queue");
}

static int fail_transfer(int err, const struct pd_mapping *map, const struct peerdma_transfer *t,
			 unsigned long long done)
{
	bool to_device = t->flags & PEERDMA_TRANSFER_TO_DEVICE,
	     fifo = t->flags & PEERDMA_TRANSFER_FIFO;
	unsigned long long address = t->device_address + (fifo ? 0 : done), length = t->length;
	const struct peerdma_device_info *dev = &map->dev->info;

	switch (-err) {
	case EOPNOTSUPP:
	case ECHRNG:
		return fail_channel(err, dev, t->channel);
	case ECANCELED:
		return pd_fail(err, "the transfer was cancelled, by the program or because another "
				    "in its queue failed; take every result, and submit it again");
	case EACCES:
		return pd_fail(err, "the mapping was not made for that direction; add %s",
			       to_device ? "PEERDMA_MAP_DEVICE_READS" :
					   "PEERDMA_MAP_DEVICE_WRITES");
	case EBUSY:
		if (fifo)
			return pd_fail(
				err,
				"the FIFO at %#llx of %s has stopped in mid-transfer after %llu bytes, and the engine keeps the transfer's memory: up to %llu more pass between the two when the FIFO moves, and reach no later transfer; let it move them, or reset the card",
				address, dev->name, done, length - done);
		return pd_fail(
			err,
			"an engine of %s has not stopped, and may still reach the transfer's memory; do not reuse that until the buffer's release gives 0",
			dev->name);
	case EINVAL:
		if (t->device_address + length < length)
			return pd_fail(err,
				       "%llu bytes at %#llx pass the end of the card's addresses",
				       length, address);
		if (fifo)
			return pd_fail(
				err,
				"a FIFO takes whole words of the data path of %s; make the address, the offset and the length multiples of 64",
				dev->name);
		if (!(dev->capabilities & PEERDMA_CAN_SKIP_SYNC) && !to_device &&
		    map->buf->source == PEERDMA_SOURCE_HOST &&
		    (t->offset | t->length) % PD_LARGEST_CACHE_LINE)
			return pd_fail(
				err,
				"%s is not cache-coherent, so what it writes must start and end "
				"on a cache line; round the offset and the length to %u bytes",
				dev->name, PD_LARGEST_CACHE_LINE);
		return pd_fail(
			err,
			"%s needs an offset and an address aligned to %u bytes, and a length that is a multiple of its core's length granularity; try multiples of 64",
			dev->name, dev->alignment);
	case ENXIO:
		return pd_fail(err,
			       "%s has no memory at %#llx or soon after; check its address map",
			       dev->name, address);
	case EREMOTEIO:
		return pd_fail(err, "the logic of %s refused an access at %#llx or soon after",
			       dev->name, address);
	case EFAULT:
		return pd_fail(err,
			       "%s could not read the buffer; run peerdma doctor, and look for "
			       "IOMMU faults in dmesg",
			       dev->name);
	case ETIMEDOUT:
		return pd_fail(err,
			       "%s had copied %llu of %llu bytes at the timeout; raise it, and "
			       "allow for other transfers on channel %u",
			       dev->name, done, length, t->channel);
	default:
		return pd_fail_kernel(err, "finish the transfer");
	}
}

int peerdma_mapping_transfer(struct peerdma_mapping *handle,
			     const struct peerdma_transfer *transfer, int timeout_ms)
{
	PD_USE(mapping, map, handle);
	struct peerdma_ioc_transfer cmd;
	struct peerdma_transfer t;
	int err;

	if (!map || !transfer)
		return pd_fail_use(map, handle);
	err = pd_copy_in(&t, sizeof(t), transfer, offsetof(typeof(t), reserved),
			 "peerdma_transfer");
	if (!err)
		err = pd_mapping_check(map, t.offset, t.length) ?: pd_buffer_check(map->buf);
	if (!err && !timeout_ms)
		err = pd_fail(-EINVAL,
			      "a transfer cannot finish in no time; give a timeout, or -1");
	if (err)
		return err;

	cmd = (struct peerdma_ioc_transfer){
		.size = sizeof(cmd),
		.id = map->id,
		.flags = t.flags,
		.channel = t.channel,
		.offset = t.offset,
		.length = t.length,
		.device_address = t.device_address,
		.timeout_ms = timeout_ms,
		.reserved = t.reserved,
	};
	err = can_transfer(map->dev) ? pd_ioctl(map->dev->ctx, PEERDMA_IOC_TRANSFER, &cmd) :
				       -EOPNOTSUPP;
	/* The card may have used pages that the program no longer has. */
	return err ? fail_transfer(err, map, &t, cmd.done) : pd_buffer_check(map->buf);
}

static void end_queue(struct pd_handle *handle)
{
	struct pd_transfer_queue *queue = container_of(handle, typeof(*queue), handle);

	if (pd_context_is_inherited(queue->dev->ctx))
		return;
	for (uint64_t i = queue->collected; i < queue->submitted; i++)
		pd_handle_put(&queue->ring[i % queue->config.depth].map->handle);
	close(queue->fd);
	pthread_mutex_destroy(&queue->submit_lock);
	pthread_mutex_destroy(&queue->collect_lock);
	pd_handle_put(&queue->dev->handle);
	free(queue);
}

static int release_queue(struct pd_handle *handle)
{
	struct pd_transfer_queue *queue = container_of(handle, typeof(*queue), handle);
	int err = pd_destroy(queue->dev->ctx, queue->id);

	if (pd_context_remove(queue->dev->ctx, handle))
		pd_handle_put(handle);
	return err;
}

static const struct pd_kind pd_transfer_queue_kind = { release_queue, end_queue };

static int read_config(struct peerdma_transfer_queue_config *c,
		       const struct peerdma_transfer_queue_config *theirs)
{
	int err = pd_copy_in(c, sizeof(*c), theirs, sizeof(*c), "peerdma_transfer_queue_config");

	if (err)
		return err;
	if (c->depth > PEERDMA_MAX_TRANSFERS)
		return pd_fail(-E2BIG, "a queue holds at most %u transfers, not %u",
			       PEERDMA_MAX_TRANSFERS, c->depth);
	c->depth = c->depth ?: DEFAULT_DEPTH;
	return 0;
}

static int open_queue(struct pd_transfer_queue *queue)
{
	struct peerdma_ioc_transfer_queue cmd = {
		.size = sizeof(cmd),
		.flags = queue->config.flags,
		.device_id = queue->dev->id,
		.channel = queue->config.channel,
		.depth = queue->config.depth,
	};
	int err = can_transfer(queue->dev) ?
			  pd_ioctl(queue->dev->ctx, PEERDMA_IOC_TRANSFER_QUEUE, &cmd) :
			  -EOPNOTSUPP;

	if (err)
		return fail_channel(err, &queue->dev->info, cmd.channel);
	queue->id = cmd.out_id;
	queue->fd = cmd.out_fd;
	return 0;
}

int peerdma_transfer_queue_create(struct peerdma_device *dev_handle,
				  const struct peerdma_transfer_queue_config *config,
				  struct peerdma_transfer_queue **out)
{
	PD_USE(device, dev, dev_handle);
	struct peerdma_transfer_queue_config c;
	struct peerdma_transfer_queue *handle;
	struct pd_transfer_queue *queue;
	int err = dev && config && out ? pd_device_check(dev) ?: read_config(&c, config) :
					 pd_fail_use(dev, dev_handle);

	if (err)
		return err;
	queue = calloc(1, sizeof(*queue) + c.depth * sizeof(*queue->ring));
	if (!queue || pd_handle_init(&queue->handle, &pd_transfer_queue_kind)) {
		free(queue);
		return pd_fail_memory();
	}
	pd_handle_get(&dev->handle);
	queue->dev = dev;
	queue->config = c;
	queue->fd = -1;
	pthread_mutex_init(&queue->submit_lock, NULL);
	pthread_mutex_init(&queue->collect_lock, NULL);

	handle = queue->handle.value;
	err = open_queue(queue) ?: pd_context_add(dev->ctx, &queue->handle);
	if (err)
		pd_handle_put(&queue->handle);
	else
		*out = handle;
	return err;
}

static int submit_locked(struct pd_transfer_queue *queue, const struct pending *pending)
{
	struct peerdma_ioc_transfer_submit cmd = {
		.size = sizeof(cmd),
		.id = queue->id,
		.mapping_id = pending->map->id,
		.offset = pending->transfer.offset,
		.length = pending->transfer.length,
		.device_address = pending->transfer.device_address,
	};
	int err;

	if (queue->submitted - queue->collected == queue->config.depth)
		return pd_fail(-ENOBUFS,
			       "the queue holds its %u transfers; wait for one, or raise its depth",
			       queue->config.depth);

	/* Another thread may take the result before the ioctl has returned. */
	pd_handle_get(&pending->map->handle);
	queue->ring[queue->submitted++ % queue->config.depth] = *pending;
	err = pd_ioctl(queue->dev->ctx, PEERDMA_IOC_TRANSFER_SUBMIT, &cmd);
	if (!err)
		return 0;

	queue->submitted--;
	pd_handle_put(&pending->map->handle);
	return fail_transfer(err, pending->map, &pending->transfer, 0);
}

int peerdma_transfer_queue_submit(struct peerdma_transfer_queue *handle,
				  struct peerdma_mapping *map_handle, size_t offset, size_t size,
				  uint64_t device_address, void *tag)
{
	PD_USE(transfer_queue, queue, handle);
	PD_USE(mapping, map, map_handle);
	struct pending pending = {
		.map = map,
		.transfer = { .offset = offset, .length = size, .device_address = device_address },
		.tag = tag,
	};
	int err;

	if (!queue || !map)
		return pd_fail_use(queue && map, handle && map_handle);
	if (map->dev != queue->dev)
		return pd_fail(-EINVAL,
			       "the mapping was made for another device handle than the queue");
	err = pd_mapping_check(map, offset, size) ?: pd_buffer_check(map->buf);
	if (err)
		return err;

	pending.transfer.flags = queue->config.flags;
	pending.transfer.channel = queue->config.channel;
	pthread_mutex_lock(&queue->submit_lock);
	err = submit_locked(queue, &pending);
	pthread_mutex_unlock(&queue->submit_lock);
	return err;
}

/* Take the oldest transfer off the ring, if it has a result. Sets no message. */
static int collect(struct pd_transfer_queue *queue, struct peerdma_ioc_transfer_result *cmd,
		   struct pending *pending)
{
	int err;

	pthread_mutex_lock(&queue->collect_lock);
	err = pd_ioctl(queue->dev->ctx, PEERDMA_IOC_TRANSFER_RESULT, cmd);
	if (!err) {
		*pending = queue->ring[queue->collected % queue->config.depth];
		queue->collected++;
	}
	pthread_mutex_unlock(&queue->collect_lock);
	return err;
}

int peerdma_transfer_queue_wait(struct peerdma_transfer_queue *handle, int timeout_ms,
				struct peerdma_transfer_result *result)
{
	PD_USE(transfer_queue, queue, handle);
	struct peerdma_ioc_transfer_result cmd = { .size = sizeof(cmd) };
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	struct peerdma_transfer_result ours = { 0 };
	struct pending pending;
	int err = queue ? pd_context_check(queue->dev->ctx) : pd_fail_use(queue, handle);

	/* Try the result struct first, so that a bad one costs no result. */
	if (!err && result)
		err = pd_copy_out(result, &ours, sizeof(ours));
	if (err)
		return err;

	cmd.id = queue->id;
	while ((err = collect(queue, &cmd, &pending)) == -EAGAIN) {
		err = pd_wait_poll(&wait, queue->fd, POLLIN | POLLOUT);
		if (err)
			return err;
	}
	if (err == -ENODATA)
		return pd_fail(err, "the queue has no transfer to wait for; submit one first");
	if (err)
		return pd_fail_kernel(err == -ECANCELED ? -ESTALE : err, "wait for the transfer");

	/* The card may have used pages that the program no longer has. */
	if (cmd.out_error)
		err = fail_transfer(-(int)cmd.out_error, pending.map, &pending.transfer,
				    cmd.out_done);
	else if (pd_buffer_was_discarded(pending.map->buf))
		err = pd_buffer_check(pending.map->buf);
	pd_handle_put(&pending.map->handle);

	ours = (struct peerdma_transfer_result){ .error = err,
						 .done = cmd.out_done,
						 .tag = pending.tag };
	if (result)
		pd_copy_out(result, &ours, sizeof(ours));
	return err;
}

int peerdma_transfer_queue_fd(struct peerdma_transfer_queue *handle, int *out)
{
	PD_USE(transfer_queue, queue, handle);

	if (!queue || !out)
		return pd_fail_use(queue, handle);
	*out = queue->fd;
	return 0;
}

int peerdma_transfer_queue_cancel(struct peerdma_transfer_queue *handle)
{
	PD_USE(transfer_queue, queue, handle);
	int err = queue ? pd_context_check(queue->dev->ctx) : pd_fail_use(queue, handle);

	if (err)
		return err;
	err = pd_ioctl_id(queue->dev->ctx, PEERDMA_IOC_TRANSFER_CANCEL, queue->id);
	return err ? pd_fail_kernel(err, "cancel the transfers") : 0;
}

int peerdma_transfer_queue_release(struct peerdma_transfer_queue *handle)
{
	PD_USE(transfer_queue, queue, handle);

	return queue && !pd_context_is_inherited(queue->dev->ctx) ? release_queue(&queue->handle) :
								    0;
}
