// SPDX-License-Identifier: MIT
/* A stream's life: making it, start, stop, holds and release. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../cuda/gpu.h"
#include "../format.h"
#include "keeper.h"

/* Among the count of sleepers: the program has the descriptor. */
#define POLLED (1U << 31)

static int make_control(struct pd_stream *stream)
{
	uint32_t ring = pd_layout_ring(stream->config.slots);
	struct pd_block parts;
	void *block;

	stream->mask = ring - 1;
	stream->control_size = PEERDMA_CONTROL_SIZE(ring, stream->config.slots);
	stream->held = calloc(stream->config.slots, sizeof(*stream->held));
	stream->turns = calloc(2 * (size_t)ring, sizeof(*stream->turns));
	if (!stream->held || !stream->turns)
		return pd_fail_memory();

	block = stream->ops->map_control ? stream->ops->map_control(stream) :
					   mmap(NULL, stream->control_size, PROT_READ | PROT_WRITE,
						MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (block == MAP_FAILED)
		return pd_fail_memory();
	/* Copy-on-write must not part us from the pages that the kernel pins. */
	madvise(block, stream->control_size, MADV_DONTFORK);

	parts = pd_layout_block(block, stream->config.slots);
	stream->control = parts.control;
	stream->queued = parts.queued;
	stream->done = parts.done;
	stream->records = parts.records;
	if (!stream->ops->borrows_slots)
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
		if (stream->keeper)
			pd_keeper_stop(stream->keeper);
		if (stream->ops->revoke)
			stream->ops->revoke(stream, error);
		pd_ring_wake(pd_acquiring_side(stream));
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
		int err =
			bufs[i]->shared.is_lent ?
				pd_fail(-EBUSY,
					"readers may still have frames in this buffer; allocate another") :
				pd_mapping_create(stream->dev, bufs[i], c->offset, size, direction,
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

/* Returns NULL for want of memory. */
static struct pd_stream *new_stream(struct pd_device *dev, const struct peerdma_stream_config *c)
{
	struct pd_stream *stream = malloc(sizeof(*stream));

	if (!stream)
		return NULL;
	*stream = (struct pd_stream){
		.ops = dev->ops->streams,
		.dev = dev,
		.ctx = dev->ctx,
		.config = *c,
		.good_at = UINT64_MAX,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.program = { .fd = -1,
			     .events = POLLIN,
			     .sleepers = &stream->program.own_sleepers },
		.device = { .fd = -1, .sleepers = &stream->device.own_sleepers },
		.device_lock = PTHREAD_MUTEX_INITIALIZER,
		.quota = c->limit ?: UINT64_MAX,
		.cuda = { .lock = PTHREAD_MUTEX_INITIALIZER },
		.deferred = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER },
	};
	list_init(&stream->deferred.waiting);
	list_init(&stream->deferred.spare);
	list_init(&stream->deferred.lanes);
	if (pd_handle_init(&stream->handle, &pd_stream_kind)) {
		free(stream);
		return NULL;
	}
	pd_handle_get(&dev->handle);
	return stream;
}

/* Map @size bytes of each buffer, and give the stream to the program; or else free it. */
static int create(struct pd_stream *stream, struct pd_buffer *const *bufs, size_t count,
		  size_t size, struct peerdma_stream **out)
{
	struct peerdma_stream_config *c;
	struct peerdma_stream *handle;
	int err;

	if (!stream)
		return pd_fail_memory();
	handle = stream->handle.value;
	c = &stream->config;
	if (pd_ordering_wants_flush(bufs, count))
		c->flags |= PEERDMA_STREAM_FLUSH;

	err = pd_format_read(&stream->format, c->format, c->frame_size);
	c->format = &stream->format;
	if (!err)
		err = pd_look_back_fit(stream, count) ?: map_buffers(stream, bufs, count, size);
	if (!err)
		err = make_control(stream) ?: pd_layout_frames(stream, &stream->program);
	if (!err)
		err = stream->ops->connect(stream) ?: join_mappings(stream);
	if (!err && stream->device.frames)
		pd_ordering_connect_feed(stream);
	if (!err && (c->history || c->history_ns || pd_config_picks_frames(c)))
		err = pd_keeper_begin(stream);
	if (!err)
		err = pd_context_add(stream->ctx, &stream->handle);
	if (err) {
		revoke_mappings(stream);
		pd_handle_put(&stream->handle);
		return err;
	}
	*out = handle;
	return 0;
}

/* For a lossless reader. The stream owns @link, even after a failure. */
int pd_stream_create_borrowing(struct pd_device *dev, struct pd_buffer *buf,
			       const struct peerdma_stream_config *c,
			       const struct pd_stream_ops *ops, struct pd_link *link,
			       struct peerdma_stream **out)
{
	struct pd_stream *stream = new_stream(dev, c);

	if (stream) {
		stream->ops = ops;
		stream->link = link;
	} else {
		pd_link_free(link);
	}
	return create(stream, &buf, 1, c->slots * c->stride, out);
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
	return err ?: create(new_stream(dev, &c), &buf, 1, c.slots * c.stride, out);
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
		err = create(new_stream(dev, &c), bufs, count, pd_layout_slot_size(&c), out);

	while (found)
		pd_handle_put(&bufs[--found]->handle);
	return err;
}

static void end_stream(struct pd_handle *handle)
{
	struct pd_stream *stream = container_of(handle, typeof(*stream), handle);

	if (pd_context_is_inherited(stream->ctx))
		return;
	pd_keeper_free(stream->keeper);
	if (stream->ops->end)
		stream->ops->end(stream);
	if (stream->device.fd >= 0 && stream->device.fd != stream->program.fd)
		close(stream->device.fd);
	if (stream->program.fd >= 0)
		close(stream->program.fd);
	pd_deferred_free(stream);
	if (stream->cuda.is_watched)
		pd_cuda_end(stream);
	else if (stream->control)
		munmap(stream->control, stream->control_size);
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
	if (!err && stream->config.flags & PEERDMA_STREAM_NEWEST)
		pd_newest_resume(stream->keeper);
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
	struct pd_side *side;

	if (!stream || !out)
		return pd_fail_use(stream, handle);

	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);

	/* From now on somebody may be asleep on it at any time. */
	side = pd_acquiring_side(stream);
	if (!(atomic_fetch_or(side->sleepers, POLLED) & POLLED) && side->is_eventfd)
		eventfd_write(side->fd, 1);
	*out = side->fd;
	return 0;
}

const struct peerdma_mapping *peerdma_stream_mapping(const struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);

	return stream && stream->map_count == 1 ? stream->maps[0]->handle.value : NULL;
}
