// SPDX-License-Identifier: MIT
/* A stream's life: making it, start, stop, holds and release. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../cuda/gpu.h"
#include "stream.h"

/* Among the count of sleepers: the program has the descriptor. */
#define POLLED (1U << 31)

static int make_control(struct pd_stream *stream)
{
	uint32_t ring = 1;
	char *block;

	while (ring < stream->config.slots)
		ring *= 2;
	stream->mask = ring - 1;
	stream->control_size = PEERDMA_CONTROL_SIZE(ring, stream->config.slots);
	stream->held = calloc(stream->config.slots, sizeof(*stream->held));
	stream->turns = calloc(2 * (size_t)ring, sizeof(*stream->turns));
	if (!stream->held || !stream->turns)
		return pd_fail_memory();

	block = mmap(NULL, stream->control_size, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (block == MAP_FAILED)
		return pd_fail_memory();
	/* Copy-on-write must not part us from the pages that the kernel pins. */
	madvise(block, stream->control_size, MADV_DONTFORK);

	stream->control = (void *)block;
	stream->queued = (void *)(block + PEERDMA_QUEUED_OFFSET);
	stream->done = (void *)(block + PEERDMA_DONE_OFFSET(ring));
	stream->records = (void *)(block + PEERDMA_RECORDS_OFFSET(ring));
	pd_ring_fill(stream);
	return 0;
}

static void put_buffers(struct pd_stream *stream, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		pd_handle_put(&stream->maps[i]->buf->handle);
}

/* Keep the memory of every buffer. That takes one step, unless the stream has been revoked. */
static bool keep_buffers(struct pd_stream *stream)
{
	unsigned keeps = stream->keeps;

	while (keeps)
		if (atomic_compare_exchange_weak(&stream->keeps, &keeps, keeps + 1))
			return true;

	for (uint32_t i = 0; i < stream->map_count; i++) {
		if (!pd_handle_find(stream->maps[i]->buf->handle.value, &pd_buffer_kind)) {
			put_buffers(stream, i);
			return false;
		}
	}
	if (stream->keeps++)
		put_buffers(stream, stream->map_count);
	return true;
}

static void let_buffers_go(struct pd_stream *stream)
{
	if (!--stream->keeps)
		put_buffers(stream, stream->map_count);
}

/* One of the stream's mappings is being revoked. */
void pd_stream_revoke(struct pd_stream *stream, int error)
{
	pthread_mutex_lock(&stream->lock);
	if (!stream->revoked) {
		stream->revoked = error;
		if (stream->ops->revoke)
			stream->ops->revoke(stream, error);
		pd_deferred_revoke(stream);
		/* No reference is the last: each buffer's release must still come through here. */
		let_buffers_go(stream);
	}
	pthread_mutex_unlock(&stream->lock);
}

/* Returns NULL if there is none. */
const struct pd_buffer *pd_stream_revoked_buffer(const struct pd_stream *stream)
{
	uint64_t generation = pd_generation(stream->ctx);

	for (uint32_t i = 0; i < stream->map_count; i++)
		if (pd_buffer_is_revoked(stream->maps[i]->buf))
			return stream->maps[i]->buf;
	((struct pd_stream *)stream)->good_at = generation;
	return NULL;
}

static int map_buffers(struct pd_stream *stream, struct pd_buffer *const *bufs, size_t count,
		       size_t size)
{
	const struct peerdma_stream_config *c = &stream->config;
	unsigned direction = pd_stream_is_playback(stream) ? PEERDMA_MAP_DEVICE_READS :
							     PEERDMA_MAP_DEVICE_WRITES;
	size_t retained = stream->dev->info.capabilities & PEERDMA_CAN_STREAM ? count * size : 0;

	stream->maps = calloc(count, sizeof(struct pd_mapping *));
	if (!stream->maps)
		return pd_fail_memory();

	for (size_t i = 0; i < count; i++) {
		int err = pd_mapping_create(stream->dev, bufs[i], c->offset, size, direction,
					    retained, &stream->maps[i]);

		if (err && count > 1)
			pd_blame_buffer(i);
		if (err)
			return err;
		stream->map_count++;
		stream->watches_buffers |= bufs[i]->host_pointer != NULL;
	}
	return 0;
}

/* From here on, revoking any of the mappings revokes the stream. */
static int join_mappings(struct pd_stream *stream)
{
	int err = 0;

	if (!keep_buffers(stream))
		return pd_fail_kernel(-ESTALE, "make the stream");

	for (uint32_t i = 0; !err && i < stream->map_count; i++) {
		struct pd_mapping *map = stream->maps[i];

		pthread_mutex_lock(&map->lock);
		err = map->error;
		map->stream = stream;
		pthread_mutex_unlock(&map->lock);
	}
	if (err)
		pd_stream_revoke(stream, err);
	return err ? pd_fail_kernel(err, "make the stream") : 0;
}

static int revoke_mappings(struct pd_stream *stream)
{
	int err = 0;

	for (uint32_t i = 0; i < stream->map_count; i++)
		err = pd_mapping_revoke(stream->maps[i], -ESTALE) ?: err;
	/* A mapping that went before has reported its own quarantine. */
	if (stream->id)
		pd_ioctl_id(stream->ctx, PEERDMA_IOC_DESTROY, stream->id);
	return err;
}

/* Map @size bytes of each buffer. */
static int create(struct pd_device *dev, struct pd_buffer *const *bufs, size_t count, size_t size,
		  const struct peerdma_stream_config *c, struct peerdma_stream **out)
{
	struct pd_stream *stream = malloc(sizeof(*stream));
	struct peerdma_stream *handle;
	int err;

	if (!stream)
		return pd_fail_memory();
	*stream = (struct pd_stream){
		.ops = dev->ops->streams,
		.dev = dev,
		.ctx = dev->ctx,
		.config = *c,
		.good_at = UINT64_MAX,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.program = { .fd = -1, .events = POLLIN },
		.device = { .fd = -1 },
		.device_lock = PTHREAD_MUTEX_INITIALIZER,
		.quota = c->limit ?: UINT64_MAX,
		.cuda = { .lock = PTHREAD_MUTEX_INITIALIZER },
		.deferred = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER },
	};
	list_init(&stream->deferred.waiting);
	list_init(&stream->deferred.spare);
	list_init(&stream->deferred.lanes);
	if (pd_ordering_wants_flush(bufs, count))
		stream->config.flags |= PEERDMA_STREAM_FLUSH;
	if (pd_handle_init(&stream->handle, &pd_stream_kind)) {
		free(stream);
		return -ENOMEM;
	}
	pd_handle_get(&dev->handle);

	handle = stream->handle.value;
	err = map_buffers(stream, bufs, count, size);
	if (!err)
		err = make_control(stream) ?: pd_layout_frames(stream, &stream->program);
	if (!err)
		err = stream->ops->connect(stream) ?: join_mappings(stream);
	if (!err && stream->device.frames)
		pd_ordering_connect_feed(stream);
	if (!err)
		err = pd_context_add(dev->ctx, &stream->handle);
	if (err) {
		revoke_mappings(stream);
		pd_handle_put(&stream->handle);
		return err;
	}
	*out = handle;
	return 0;
}

int peerdma_stream_create(struct peerdma_device *dev_handle, struct peerdma_buffer *buf_handle,
			  const struct peerdma_stream_config *config, struct peerdma_stream **out)
{
	PD_USE(device, dev, dev_handle);
	PD_USE(buffer, buf, buf_handle);
	struct peerdma_stream_config c;
	int err;

	if (!dev || !buf || !config || !out)
		return pd_fail_use(dev && buf, dev_handle && buf_handle);
	err = pd_layout_read(&c, dev, config) ?: pd_layout_fit(&c, buf);
	return err ?: create(dev, &buf, 1, c.slots * c.stride, &c, out);
}

int peerdma_stream_create_list(struct peerdma_device *dev_handle,
			       struct peerdma_buffer *const *buffers, size_t count,
			       const struct peerdma_stream_config *config,
			       struct peerdma_stream **out)
{
	PD_USE(device, dev, dev_handle);
	struct pd_buffer *bufs[PEERDMA_MAX_STREAM_BUFFERS];
	struct peerdma_stream_config c;
	size_t found = 0;
	int err;

	if (!dev || !buffers || !config || !out)
		return pd_fail_use(dev, dev_handle);
	if (!count || count > ARRAY_SIZE(bufs))
		return pd_fail(
			count ? -E2BIG : -EINVAL,
			"a list needs 1 to %zu buffers, not %zu; for more slots, divide one buffer",
			ARRAY_SIZE(bufs), count);

	while (found < count && (bufs[found] = pd_handle_find(buffers[found], &pd_buffer_kind)))
		found++;
	if (found < count)
		err = pd_fail(buffers[found] ? -ESTALE : -EINVAL,
			      "buffer %zu of the list is NULL, or was released", found);
	else
		err = pd_layout_read(&c, dev, config) ?: pd_layout_fit_list(&c, bufs, count);
	if (!err)
		err = create(dev, bufs, count, pd_layout_slot_size(&c), &c, out);

	while (found)
		pd_handle_put(&bufs[--found]->handle);
	return err;
}

static void end_stream(struct pd_handle *handle)
{
	struct pd_stream *stream = container_of(handle, typeof(*stream), handle);

	if (pd_context_is_inherited(stream->ctx))
		return;
	if (stream->device.fd >= 0 && stream->device.fd != stream->program.fd)
		close(stream->device.fd);
	if (stream->program.fd >= 0)
		close(stream->program.fd);
	pd_deferred_free(stream);
	if (stream->cuda.is_watched)
		pd_cuda_end(stream);
	else if (stream->control)
		munmap(stream->control, stream->control_size);
	if (stream->ops->end)
		stream->ops->end(stream);
	for (uint32_t i = 0; i < stream->map_count; i++)
		pd_handle_put(&stream->maps[i]->handle);
	pd_handle_put(&stream->dev->handle);
	pthread_mutex_destroy(&stream->lock);
	pthread_mutex_destroy(&stream->device_lock);
	free(stream->program.frames);
	free(stream->device.frames);
	free(stream->maps);
	free(stream->held);
	free(stream->turns);
	free(stream->stamps);
	free(stream);
}

static int release(struct pd_handle *handle)
{
	struct pd_stream *stream = container_of(handle, typeof(*stream), handle);
	int err = revoke_mappings(stream);

	if (pd_context_remove(stream->ctx, handle))
		pd_handle_put(handle);
	return err;
}

const struct pd_kind pd_stream_kind = { release, end_stream };

int peerdma_stream_release(struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);

	return stream && !pd_context_is_inherited(stream->ctx) ? release(&stream->handle) : 0;
}

/* The library's own holds are not counted among the program's. */
bool pd_stream_hold(struct pd_stream *stream)
{
	if (!keep_buffers(stream))
		return false;
	pd_handle_get(&stream->handle);
	return true;
}

void pd_stream_drop(struct pd_stream *stream)
{
	let_buffers_go(stream);
	pd_handle_put(&stream->handle);
}

int peerdma_stream_hold(struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);

	if (!stream)
		return pd_fail_use(stream, handle);
	if (!pd_stream_hold(stream))
		return pd_fail_kernel(-ESTALE, "hold the stream");
	stream->holds++;
	return 0;
}

int peerdma_stream_drop(struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);
	unsigned holds;

	if (!stream)
		return pd_fail_use(stream, handle);
	holds = stream->holds;
	do {
		if (!holds)
			return pd_fail(-EINVAL, "the stream is not held; drop each hold once");
	} while (!atomic_compare_exchange_weak(&stream->holds, &holds, holds - 1));

	pd_stream_drop(stream);
	return 0;
}

/* A device side in this process delivers its last frame and ends the stream under its lock. */
static bool has_ended(struct pd_stream *stream)
{
	bool ended;

	pthread_mutex_lock(&stream->device_lock);
	ended = pd_ring_error(stream);
	pthread_mutex_unlock(&stream->device_lock);
	return ended;
}

static int start_locked(struct pd_stream *stream)
{
	int err = stream->revoked ?: pd_stream_error(stream) == -ESTALE ? -ESTALE : 0;

	if (!err && has_ended(stream)) {
		if (stream->ops->rewind)
			stream->ops->rewind(stream);
		err = pd_cuda_settle(stream);
		if (err)
			return err;
	}
	if (!err)
		err = stream->ops->start(stream);
	if (err == -EIO)
		return pd_fail_dead(stream->dev);
	return err ? pd_fail_kernel(err, "start the stream") : 0;
}

int peerdma_stream_start(struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);
	int err = stream ? pd_context_check(stream->ctx) : pd_fail_use(stream, handle);

	if (err)
		return err;

	pthread_mutex_lock(&stream->lock);
	err = start_locked(stream);
	pthread_mutex_unlock(&stream->lock);
	return err;
}

int peerdma_stream_stop(struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);
	int err = 0;

	if (!stream)
		return pd_fail_use(stream, handle);
	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);

	pthread_mutex_lock(&stream->lock);
	if (!stream->revoked)
		err = stream->ops->stop(stream);
	pthread_mutex_unlock(&stream->lock);

	/* GPU work no longer waits for this stream. */
	pd_gpu_free_leftovers();

	if (err == -ETIMEDOUT)
		return pd_fail(err, "the engine does not obey; try again, or release the stream, "
				    "which resets the card once nobody else uses it");
	return err && err != -ENOENT ? pd_fail_kernel(err, "stop the stream") : 0;
}

int peerdma_stream_fd(struct peerdma_stream *handle, int *out)
{
	PD_USE(stream, stream, handle);

	if (!stream || !out)
		return pd_fail_use(stream, handle);

	/* From now on somebody may be asleep on it at any time. */
	if (!(atomic_fetch_or(&stream->program.sleepers, POLLED) & POLLED) &&
	    stream->program.is_eventfd)
		eventfd_write(stream->program.fd, 1);
	*out = stream->program.fd;
	return 0;
}

const struct peerdma_mapping *peerdma_stream_mapping(const struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);

	return stream && stream->map_count == 1 ? stream->maps[0]->handle.value : NULL;
}
