// SPDX-License-Identifier: MIT
/* A range of a buffer, as one device sees it. */
#include <stdlib.h>

#include "gpu.h"

#define DIRECTIONS (PEERDMA_MAP_DEVICE_READS | PEERDMA_MAP_DEVICE_WRITES)

static int fail_create(int err, const struct peerdma_mapping *map,
		       const struct peerdma_ioc_mapping *cmd)
{
	const struct peerdma_device_info *dev = &map->dev->info;

	switch (cmd->out_why) {
	case PEERDMA_WHY_MASK:
		return pd_fail(err,
			       "address %#llx is beyond the %u address bits of %s; turn the IOMMU "
			       "on, or raise dma_bits if the device has more",
			       cmd->out_address, dev->dma_bits, dev->name);
	case PEERDMA_WHY_BOUNCE:
		return pd_fail(err,
			       "the kernel would copy this memory through swiotlb for %s; turn "
			       "the IOMMU on, and map whole pages",
			       dev->name);
	case PEERDMA_WHY_ADDRESS_SPACE:
		return pd_fail(err,
			       "the %u-bit address space of %s has no room for %.1f MiB more; "
			       "release a mapping, or raise dma_bits if the device has more",
			       dev->dma_bits, dev->name, MIB(map->length));
	case PEERDMA_WHY_UNTRANSLATED:
		return pd_fail(err, "the exporter returned untranslated addresses, which the IOMMU "
				    "would drop; upgrade its driver, or boot with iommu=pt");
	case PEERDMA_WHY_CACHE_LINE:
		return pd_fail(err,
			       "%s is not cache-coherent, so what it writes must start and end "
			       "on a cache line of %llu bytes",
			       dev->name, cmd->out_address);
	case PEERDMA_WHY_ALIGNMENT:
		return pd_fail(err, "%s needs addresses that are aligned to %llu bytes", dev->name,
			       cmd->out_address);
	default:
		break;
	}

	if (err == -EFBIG)
		return pd_fail(err,
			       "the range is not contiguous on the bus: it has %u segments; map "
			       "less at a time, or use huge pages or the IOMMU",
			       cmd->out_segments);
	if (err == -EOPNOTSUPP)
		return pd_fail(err, "the memory's driver refuses to map it for %s; use host memory",
			       dev->name);
	if (err == -ETIMEDOUT)
		return pd_fail(err,
			       "the dma-buf's fences did not signal; its exporter may be hung");
	if (err == -ENOMEM && map->buf->source == PEERDMA_SOURCE_DMABUF)
		return pd_fail(
			err, "the exporter could not map the dma-buf; on a GPU, BAR1 may be full");
	return pd_fail_kernel(err == -ENOENT ? -ESTALE : err, "map the buffer");
}

static int alloc_segments(struct peerdma_mapping *map, size_t count)
{
	map->count = count;
	map->extents = calloc(count, sizeof(*map->extents));
	map->segments = calloc(count, sizeof(*map->segments));
	return map->extents && map->segments ? 0 : pd_fail_memory();
}

/* The soft device has no bus, so its addresses are the program's own. */
static int map_soft(struct peerdma_mapping *map)
{
	const struct peerdma_buffer *buf = map->buf;
	const char *first = buf->host_pointer ? buf->host_pointer : buf->gpu_pointer;
	int err = alloc_segments(map, 1);

	if (!err)
		map->extents[0] =
			(struct peerdma_extent){ (uintptr_t)first + map->offset, map->length, 0 };
	return err;
}

/*
 * An engine can wait for its source for any time, and only a reset takes its address away. So pin
 * GPU memory once more, in the way that lets the kernel keep it through a cudaFree or an exit. The
 * second pin may take room in BAR1, so it is made only where that is plentiful.
 */
static void retain_memory(struct peerdma_mapping *map)
{
	const struct peerdma_buffer *buf = map->buf;
	struct peerdma_ioc_buffer cmd = {
		.size = sizeof(cmd),
		.flags = PEERDMA_BUFFER_RETAIN | (buf->flags & PEERDMA_BUFFER_READ_ONLY),
		.source = PEERDMA_SOURCE_NVIDIA,
		.address = (uintptr_t)buf->gpu_pointer + map->offset,
		.length = map->length,
	};

	if (buf->source == PEERDMA_SOURCE_NVIDIA && !(buf->properties & PEERDMA_IS_PERSISTENT) &&
	    map->length <= buf->gpu->bar1_size / 8 && !pd_ioctl(buf->ctx, PEERDMA_IOC_BUFFER, &cmd))
		map->retained_id = cmd.out_id;
}

static int destroy(struct peerdma_mapping *map)
{
	int err = pd_destroy(map->dev->ctx, map->id);

	return pd_destroy(map->dev->ctx, map->retained_id) ?: err;
}

static int map_kernel(struct peerdma_mapping *map)
{
	struct peerdma *ctx = map->dev->ctx;
	struct peerdma_ioc_segments query = { .size = sizeof(query) };
	struct peerdma_ioc_mapping cmd = {
		.size = sizeof(cmd),
		.flags = map->flags,
		.device_id = map->dev->id,
		.buffer_id = map->retained_id ?: map->buf->id,
		.offset = map->retained_id ? 0 : map->offset,
		.length = map->length,
	};
	int err;

	if (!map->buf->id)
		return pd_fail(-EOPNOTSUPP,
			       "the buffer was allocated for the soft device and is not "
			       "pinned; allocate one for %s",
			       map->dev->info.name);

	err = pd_ioctl(ctx, PEERDMA_IOC_MAPPING, &cmd);
	/* An exporter claims BAR1 only now. */
	if (err == -ENOMEM && pd_flush_all_caches())
		err = pd_ioctl(ctx, PEERDMA_IOC_MAPPING, &cmd);
	if (err)
		return fail_create(err, map, &cmd);

	map->id = cmd.out_id;
	err = alloc_segments(map, cmd.out_segments);
	if (err)
		return err;
	if (map->count == 1) {
		map->extents[0] = (struct peerdma_extent){ cmd.out_address, map->length, 0 };
		return 0;
	}

	query.id = map->id;
	query.extents = (uintptr_t)map->extents;
	query.count = cmd.out_segments;
	err = pd_ioctl(ctx, PEERDMA_IOC_SEGMENTS, &query);
	return err ? pd_fail_kernel(err == -ENOENT ? -ESTALE : err, "read the segments") : 0;
}

static int check_request(struct peerdma_device *dev, struct peerdma_buffer *buf, size_t offset,
			 size_t size, unsigned flags)
{
	int err = pd_device_check(dev);

	if (err)
		return err;
	if (buf->ctx != dev->ctx)
		return pd_fail(-EINVAL, "the buffer and the device belong to different contexts");
	if (flags & ~(DIRECTIONS | PEERDMA_MAP_CONTIGUOUS))
		return pd_fail(-EOPNOTSUPP, "the mapping flags %#x are not all known", flags);
	if (!size || !pd_range_ok(offset, size, buf->length))
		return pd_fail(-EINVAL, "%zu bytes at offset %zu are not a part of a buffer of %zu",
			       size, offset, buf->length);
	if (flags & PEERDMA_MAP_DEVICE_WRITES && buf->properties & PEERDMA_IS_READ_ONLY)
		return pd_fail(-EACCES, "a device cannot write a read-only buffer; use writable "
					"memory that is not a shared mapping of a file on disk");
	return pd_buffer_check(buf);
}

void pd_mapping_put(struct peerdma_mapping *map)
{
	if (!pd_put_last(&map->refs))
		return;
	pd_buffer_put(map->buf);
	pd_device_put(map->dev);
	pthread_mutex_destroy(&map->lock);
	free(map->extents);
	free(map->segments);
	free(map);
}

int pd_mapping_create(struct peerdma_device *dev, struct peerdma_buffer *buf, size_t offset,
		      size_t size, unsigned flags, bool retain, struct peerdma_mapping **out)
{
	struct peerdma_mapping *map;
	int err = check_request(dev, buf, offset, size, flags);

	if (err)
		return err;
	map = malloc(sizeof(*map));
	if (!map)
		return pd_fail_memory();

	*map = (struct peerdma_mapping){
		.dev = dev,
		.buf = buf,
		.refs = 1,
		.offset = offset,
		.length = size,
		.flags = flags,
		/* A device that is fenced already changes no generation, so the first check asks.
		 */
		.state.good_at = UINT64_MAX,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	dev->refs++;
	buf->refs++;
	list_init(&map->buffer_node);
	list_init(&map->device_node);

	if (retain && dev->id)
		retain_memory(map);
	/* The second pin is of other memory if the buffer's was freed just now. */
	err = pd_buffer_check(buf) ?: dev->id ? map_kernel(map) : map_soft(map);
	if (err) {
		destroy(map);
		pd_mapping_put(map);
		return err;
	}
	for (size_t i = 0; i < map->count; i++)
		map->segments[i] =
			(struct peerdma_segment){ map->extents[i].address, map->extents[i].length };

	pthread_mutex_lock(&dev->ctx->lock);
	list_append(&buf->mappings, &map->buffer_node);
	list_append(&dev->mappings, &map->device_node);
	pthread_mutex_unlock(&dev->ctx->lock);
	*out = map;
	return 0;
}

int peerdma_mapping_create(struct peerdma_device *dev, struct peerdma_buffer *buf, size_t offset,
			   size_t size, unsigned flags, struct peerdma_mapping **out)
{
	return dev && buf && out ? pd_mapping_create(dev, buf, offset, size, flags, false, out) :
				   pd_fail_null();
}

size_t peerdma_mapping_segments(const struct peerdma_mapping *map,
				const struct peerdma_segment **out)
{
	if (out)
		*out = map ? map->segments : NULL;
	return map ? map->count : 0;
}

static int compare_offset(const void *key, const void *element)
{
	const struct peerdma_extent *extent = element;
	size_t offset = *(const size_t *)key;

	return offset < extent->offset ? -1 : offset - extent->offset >= extent->length;
}

int peerdma_mapping_locate(const struct peerdma_mapping *map, size_t offset,
			   struct peerdma_segment *out)
{
	const struct peerdma_extent *extent;

	if (!map || !out)
		return pd_fail_null();
	extent = bsearch(&offset, map->extents, map->count, sizeof(*extent), compare_offset);
	if (!extent)
		return pd_fail(-EINVAL, "offset %zu is not in a mapping of %zu bytes", offset,
			       map->length);

	offset -= extent->offset;
	*out = (struct peerdma_segment){ extent->address + offset, extent->length - offset };
	return 0;
}

/* Stop the device's use of the mapping, or wait for the thread that is doing so. */
int pd_mapping_revoke(struct peerdma_mapping *map, int error)
{
	struct peerdma *ctx = map->dev->ctx;
	int err = 0;

	pthread_mutex_lock(&map->lock);
	if (!map->error) {
		map->error = error;
		if (map->soft_stream)
			pd_soft_end(map->soft_stream, error);
		err = destroy(map);
	}
	pthread_mutex_unlock(&map->lock);

	pthread_mutex_lock(&ctx->lock);
	list_remove(&map->buffer_node);
	list_remove(&map->device_node);
	pthread_mutex_unlock(&ctx->lock);
	return err;
}

/* Revoke every mapping on a buffer's or a device's list. */
int pd_mappings_revoke(struct peerdma *ctx, struct list *head, size_t node_offset, int error)
{
	int err = 0;

	pthread_mutex_lock(&ctx->lock);
	while (!list_empty(head)) {
		struct peerdma_mapping *map = (void *)((char *)head->next - node_offset);

		map->refs++;
		pthread_mutex_unlock(&ctx->lock);
		if (pd_mapping_revoke(map, error))
			err = -EBUSY;
		pd_mapping_put(map);
		pthread_mutex_lock(&ctx->lock);
	}
	pthread_mutex_unlock(&ctx->lock);
	return err;
}

int peerdma_mapping_release(struct peerdma_mapping *map)
{
	int err;

	if (!map || pd_context_is_inherited(map->dev->ctx))
		return 0;
	err = pd_mapping_revoke(map, -ESTALE);
	pd_mapping_put(map);
	return err;
}
