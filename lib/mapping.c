// SPDX-License-Identifier: MIT
/* A range of a buffer, as one device sees it. */
#include <stdlib.h>

#include "gpu.h"

#define DIRECTIONS (PEERDMA_MAP_DEVICE_READS | PEERDMA_MAP_DEVICE_WRITES)

static int fail_create(int err, const struct pd_mapping *map, const struct peerdma_ioc_mapping *cmd)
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
		return pd_fail(err,
			       "the exporter returned untranslated addresses, which the IOMMU "
			       "would drop; upgrade its driver, or boot with iommu.passthrough=1");
	case PEERDMA_WHY_HOST_BRIDGE:
		return pd_fail(
			err,
			"this host's PCIe root cannot carry data between %s and the GPU; put "
			"both behind one PCIe switch, or use host memory",
			dev->name);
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
	return pd_fail_kernel(err, "map the buffer");
}

static int alloc_segments(struct pd_mapping *map, size_t count)
{
	map->count = count;
	map->extents = calloc(count, sizeof(*map->extents));
	map->segments = calloc(count, sizeof(*map->segments));
	return map->extents && map->segments ? 0 : pd_fail_memory();
}

/* The soft device has no bus, so its addresses are the program's own. */
static int map_soft(struct pd_mapping *map)
{
	const struct pd_buffer *buf = map->buf;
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
static int retain_memory(struct pd_mapping *map)
{
	struct pd_buffer *buf = map->buf;
	struct peerdma_ioc_buffer cmd = {
		.size = sizeof(cmd),
		.flags = PEERDMA_BUFFER_RETAIN | (buf->flags & PEERDMA_BUFFER_READ_ONLY),
		.source = PEERDMA_SOURCE_NVIDIA,
		.address = (uintptr_t)buf->gpu_pointer + map->offset,
		.length = map->length,
	};

	if (buf->source != PEERDMA_SOURCE_NVIDIA || buf->properties & PEERDMA_IS_PERSISTENT ||
	    map->length > buf->gpu->bar1_size / 8 || pd_ioctl(buf->ctx, PEERDMA_IOC_BUFFER, &cmd))
		return 0;

	map->retained = malloc(sizeof(*map->retained));
	if (!map->retained) {
		pd_destroy(buf->ctx, cmd.out_id);
		return pd_fail_memory();
	}
	*map->retained = (struct pd_pin){ .id = cmd.out_id, .buf = buf };
	return pd_pin_list(map->retained);
}

static int destroy(struct pd_mapping *map)
{
	struct pd_buffer *buf = map->buf;
	int err;

	pthread_mutex_lock(&buf->unpin_lock);
	err = pd_destroy(buf->ctx, map->id);
	if (map->retained)
		err = pd_buffer_drop_pin(buf, map->retained) ?: err;
	map->retained = NULL;
	buf->was_stuck |= err != 0;
	pthread_mutex_unlock(&buf->unpin_lock);
	return err;
}

static int map_kernel(struct pd_mapping *map)
{
	struct pd_context *ctx = map->dev->ctx;
	struct peerdma_ioc_segments query = { .size = sizeof(query) };
	struct peerdma_ioc_mapping cmd = {
		.size = sizeof(cmd),
		.flags = map->flags,
		.device_id = map->dev->id,
		.buffer_id = map->retained ? map->retained->id : map->buf->pin.id,
		.offset = map->retained ? 0 : map->offset,
		.length = map->length,
	};
	int err;

	if (!map->buf->pin.id)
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
	return err ? pd_fail_kernel(err, "read the segments") : 0;
}

static int check_request(struct pd_device *dev, struct pd_buffer *buf, size_t offset, size_t size,
			 unsigned flags)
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

static void end_mapping(struct pd_handle *handle)
{
	struct pd_mapping *map = container_of(handle, typeof(*map), handle);

	pd_buffer_put(map->buf);
	pd_handle_put(&map->dev->handle);
	pthread_mutex_destroy(&map->lock);
	free(map->extents);
	free(map->segments);
	free(map);
}

/* A release or a close that has begun would not find the mapping, so then it fails. */
static int link_mapping(struct pd_mapping *map)
{
	struct pd_context *ctx = map->dev->ctx;
	int err;

	pthread_mutex_lock(&ctx->lock);
	err = map->buf->users ? pd_device_check(map->dev) :
				pd_fail_kernel(-ESTALE, "map the buffer");
	if (!err) {
		list_append(&map->buf->mappings, &map->buffer_node);
		list_append(&map->dev->mappings, &map->device_node);
	}
	pthread_mutex_unlock(&ctx->lock);
	return err;
}

int pd_mapping_create(struct pd_device *dev, struct pd_buffer *buf, size_t offset, size_t size,
		      unsigned flags, bool retain, struct pd_mapping **out)
{
	struct pd_mapping *map;
	int err = check_request(dev, buf, offset, size, flags);

	if (err)
		return err;
	map = malloc(sizeof(*map));
	if (!map)
		return pd_fail_memory();

	*map = (struct pd_mapping){
		.dev = dev,
		.buf = buf,
		.offset = offset,
		.length = size,
		.flags = flags,
		/* A device that is fenced already changes no generation, so the first check asks.
		 */
		.state.good_at = UINT64_MAX,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (pd_handle_init(&map->handle, &pd_mapping_kind)) {
		free(map);
		return -ENOMEM;
	}
	pd_handle_get(&dev->handle);
	buf->refs++;
	list_init(&map->buffer_node);
	list_init(&map->device_node);

	if (retain && dev->id)
		err = retain_memory(map);
	/* The second pin is of other memory if the buffer's was freed just now. */
	if (!err)
		err = pd_buffer_check(buf) ?: dev->id ? map_kernel(map) : map_soft(map);
	if (!err)
		err = link_mapping(map);
	if (err) {
		destroy(map);
		pd_handle_put(&map->handle);
		return err;
	}
	for (size_t i = 0; i < map->count; i++)
		map->segments[i] =
			(struct peerdma_segment){ map->extents[i].address, map->extents[i].length };
	*out = map;
	return 0;
}

int peerdma_mapping_create(struct peerdma_device *dev_handle, struct peerdma_buffer *buf_handle,
			   size_t offset, size_t size, unsigned flags, struct peerdma_mapping **out)
{
	PD_USE(device, dev, dev_handle);
	PD_USE(buffer, buf, buf_handle);
	struct peerdma_mapping *handle;
	struct pd_mapping *map;
	int err;

	if (!dev || !buf || !out)
		return pd_fail_use(dev && buf, dev_handle && buf_handle);
	err = pd_mapping_create(dev, buf, offset, size, flags, false, &map);
	if (err)
		return err;

	handle = map->handle.value;
	err = pd_context_add(dev->ctx, &map->handle);
	if (err)
		pd_mapping_end(map);
	else
		*out = handle;
	return err;
}

size_t peerdma_mapping_segments(const struct peerdma_mapping *handle,
				const struct peerdma_segment **out)
{
	PD_USE(mapping, map, handle);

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

int peerdma_mapping_locate(const struct peerdma_mapping *handle, size_t offset,
			   struct peerdma_segment *out)
{
	PD_USE(mapping, map, handle);
	const struct peerdma_extent *extent;

	if (!map || !out)
		return pd_fail_use(map, handle);
	extent = bsearch(&offset, map->extents, map->count, sizeof(*extent), compare_offset);
	if (!extent)
		return pd_fail(-EINVAL, "offset %zu is not in a mapping of %zu bytes", offset,
			       map->length);

	offset -= extent->offset;
	*out = (struct peerdma_segment){ extent->address + offset, extent->length - offset };
	return 0;
}

/* Stop the device's use of the mapping, or wait for the thread that is doing so. */
int pd_mapping_revoke(struct pd_mapping *map, int error)
{
	struct pd_context *ctx = map->dev->ctx;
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
void pd_mappings_revoke(struct pd_context *ctx, struct list *head, size_t node_offset, int error)
{
	pthread_mutex_lock(&ctx->lock);
	while (!list_empty(head)) {
		struct pd_mapping *map = (void *)((char *)head->next - node_offset);

		pd_handle_get(&map->handle);
		pthread_mutex_unlock(&ctx->lock);
		pd_mapping_revoke(map, error);
		pd_handle_put(&map->handle);
		pthread_mutex_lock(&ctx->lock);
	}
	pthread_mutex_unlock(&ctx->lock);
}

/* Revoke a mapping, and drop the reference that pd_mapping_create() gave. */
void pd_mapping_end(struct pd_mapping *map)
{
	pd_mapping_revoke(map, -ESTALE);
	pd_handle_put(&map->handle);
}

static int release(struct pd_handle *handle)
{
	struct pd_mapping *map = container_of(handle, typeof(*map), handle);
	int err = pd_mapping_revoke(map, -ESTALE);

	if (pd_context_remove(map->dev->ctx, handle))
		pd_handle_put(handle);
	return err;
}

const struct pd_kind pd_mapping_kind = { release, end_mapping };

int peerdma_mapping_release(struct peerdma_mapping *handle)
{
	PD_USE(mapping, map, handle);

	return map && !pd_context_is_inherited(map->dev->ctx) ? release(&map->handle) : 0;
}
