// SPDX-License-Identifier: MIT
/* A range of a buffer, as one device sees it. */
#include <linux/dma-buf.h>
#include <stdlib.h>
#include <unistd.h>

#include "stream/stream.h"

#define DIRECTIONS (PEERDMA_MAP_DEVICE_READS | PEERDMA_MAP_DEVICE_WRITES)

int pd_mapping_alloc_segments(struct pd_mapping *map, size_t count)
{
	map->count = count;
	map->extents = calloc(count, sizeof(*map->extents));
	map->segments = calloc(count, sizeof(*map->segments));
	return map->extents && map->segments ? 0 : pd_fail_memory();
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

/* To keep the memory through a cudaFree, give in @retained the bytes of all that is so kept with
 * it. */
int pd_mapping_create(struct pd_device *dev, struct pd_buffer *buf, size_t offset, size_t size,
		      unsigned flags, size_t retained, struct pd_mapping **out)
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
		/* The first check must ask the kernel: the device may be fenced already. */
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

	err = dev->ops->map(map, retained);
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
	err = pd_mapping_create(dev, buf, offset, size, flags, 0, &map);
	if (err)
		return err;

	handle = map->handle.value;
	err = pd_context_add(dev->ctx, &map->handle);
	if (err) {
		pd_mapping_revoke(map, -ESTALE);
		pd_handle_put(&map->handle);
		return err;
	}
	*out = handle;
	return 0;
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

int pd_mapping_check(const struct pd_mapping *map, uint64_t offset, uint64_t size)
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

static int sync_exporter(struct pd_buffer *buf, bool for_device)
{
	int fd = pd_dmabuf_open(buf);

	if (fd < 0)
		return fd;
	pd_dmabuf_sync(buf, fd, for_device ? DMA_BUF_SYNC_END : DMA_BUF_SYNC_START);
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
	int err = map ? pd_mapping_check(map, offset, size) : pd_fail_use(map, handle);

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

/* Stop the device's use of the mapping, or wait for the thread that is doing so. */
int pd_mapping_revoke(struct pd_mapping *map, int error)
{
	struct pd_context *ctx = map->dev->ctx;
	int err = 0;

	pthread_mutex_lock(&map->lock);
	if (!map->error) {
		map->error = error;
		if (map->stream)
			pd_stream_revoke(map->stream, error);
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
