// SPDX-License-Identifier: MIT
/* Moving data through a mapping: cache maintenance, and transfers by a memory-mapped card. */
#include <linux/dma-buf.h>
#include <unistd.h>

#include "internal.h"

static int check_use(struct pd_mapping *map, uint64_t offset, uint64_t size)
{
	int err = pd_context_check(map->dev->ctx);

	if (!err && map->error)
		return pd_fail_kernel(map->error, "use the mapping");
	if (!err && (!size || !pd_range_ok(offset, size, map->length)))
		return pd_fail(-EINVAL,
			       "%llu bytes at offset %llu are not a part of a mapping of %zu",
			       (unsigned long long)size, (unsigned long long)offset, map->length);
	return err;
}

static int sync_exporter(const struct pd_buffer *buf, bool for_device)
{
	int fd = pd_dmabuf_open(buf);

	if (fd < 0)
		return fd;
	pd_dmabuf_sync(fd, for_device ? DMA_BUF_SYNC_END : DMA_BUF_SYNC_START);
	close(fd);
	return 0;
}

int peerdma_mapping_sync(struct peerdma_mapping *handle, size_t offset, size_t size, unsigned flags)
{
	PD_USE(mapping, map, handle);
	struct peerdma_ioc_sync cmd = {
		.size = sizeof(cmd),
		.flags = flags,
		.offset = offset,
		.length = size,
	};
	bool for_device = flags == PEERDMA_SYNC_FOR_DEVICE;
	int err = map ? check_use(map, offset, size) : pd_fail_use(map, handle);

	if (err)
		return err;
	if (flags & ~PEERDMA_SYNC_FOR_DEVICE)
		return pd_fail(-EOPNOTSUPP, "give PEERDMA_SYNC_FOR_CPU or PEERDMA_SYNC_FOR_DEVICE");

	if (for_device)
		peerdma_barrier_to_device();
	else
		peerdma_barrier_from_device();

	if (map->dev->info.capabilities & PEERDMA_CAN_SKIP_SYNC) {
		err = pd_state_check(map->dev->ctx, map->id, &map->state);
	} else {
		cmd.id = map->id;
		err = pd_ioctl(map->dev->ctx, PEERDMA_IOC_SYNC, &cmd);
		if (!err && map->buf->source == PEERDMA_SOURCE_DMABUF)
			err = sync_exporter(map->buf, for_device);
	}
	return err ? pd_fail_kernel(err, "synchronise the mapping") : pd_buffer_check(map->buf);
}

static int fail_transfer(int err, const struct pd_mapping *map, const struct peerdma_transfer *t,
			 unsigned long long done)
{
	unsigned long long address = t->device_address + done, length = t->length;
	const struct peerdma_device_info *dev = &map->dev->info;

	switch (-err) {
	case EOPNOTSUPP:
		return pd_fail(err,
			       "%s is not a memory-mapped card, or the flags are unknown; see "
			       "its capabilities, and use a stream",
			       dev->name);
	case EACCES:
		return pd_fail(err, "the mapping was not made for that direction; add %s",
			       t->flags ? "PEERDMA_MAP_DEVICE_READS" : "PEERDMA_MAP_DEVICE_WRITES");
	case ECHRNG:
		return pd_fail(err, "%s has no channel %u in that direction", dev->name,
			       t->channel);
	case EINVAL:
		if (!(dev->capabilities & PEERDMA_CAN_SKIP_SYNC) && !t->flags &&
		    map->buf->source == PEERDMA_SOURCE_HOST &&
		    (t->offset | t->length) % PD_LARGEST_CACHE_LINE)
			return pd_fail(
				err,
				"%s is not cache-coherent, so what it writes must start and end "
				"on a cache line; round the offset and the length to %u bytes",
				dev->name, PD_LARGEST_CACHE_LINE);
		return pd_fail(err,
			       "%s needs addresses aligned to %u bytes, and lengths in whole units",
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
		err = check_use(map, t.offset, t.length) ?: pd_buffer_check(map->buf);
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
	err = map->id ? pd_ioctl(map->dev->ctx, PEERDMA_IOC_TRANSFER, &cmd) : -EOPNOTSUPP;
	/* The card may have used pages that the program no longer has. */
	return err ? fail_transfer(err, map, &t, cmd.done) : pd_buffer_check(map->buf);
}
