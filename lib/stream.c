// SPDX-License-Identifier: MIT
/* A stream's life: its layout, its control block, start, stop and release. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu.h"
#include "stream.h"

#define KERNEL_FLAGS                                                                 \
	(PEERDMA_STREAM_PLAYBACK | PEERDMA_STREAM_DROP | PEERDMA_STREAM_CONTINUOUS | \
	 PEERDMA_STREAM_PACKETS)

/* Among the count of sleepers: the program has the descriptor. */
#define POLLED (1U << 31)

/* Slots start on a cache line. Where that is a matter of correctness, on the largest there is. */
#define SLOT_ALIGN 64U

static int read_config(struct peerdma_stream_config *c, const struct pd_device *dev,
		       const struct peerdma_stream_config *theirs)
{
	bool coherent = dev->info.capabilities & PEERDMA_CAN_SKIP_SYNC;
	uint64_t align = MAX(dev->info.alignment, coherent ? SLOT_ALIGN : PD_LARGEST_CACHE_LINE);
	int err = pd_copy_in(c, sizeof(*c), theirs, offsetof(typeof(*c), slots),
			     "peerdma_stream_config");

	if (err)
		return err;
	if (c->flags & ~(KERNEL_FLAGS | PEERDMA_STREAM_CONTIGUOUS))
		return pd_fail(-EOPNOTSUPP, "the stream flags %#x are not all known", c->flags);
	if (c->flags & PEERDMA_STREAM_PLAYBACK && c->flags & PEERDMA_STREAM_DROP)
		return pd_fail(-EINVAL, "only a capture stream can drop frames");
	if (c->flags & PEERDMA_STREAM_PLAYBACK && c->limit)
		return pd_fail(-EINVAL, "only a capture stream takes a limit; drain a playback");
	if (c->flags & PEERDMA_STREAM_PACKETS &&
	    c->flags & (PEERDMA_STREAM_DROP | PEERDMA_STREAM_CONTINUOUS))
		return pd_fail(-EINVAL, "a stream of packets is not continuous and drops none; "
					"choose one of the three");
	if (c->frame_size > PEERDMA_MAX_FRAME_SIZE || c->slots > PEERDMA_MAX_SLOTS ||
	    c->stride > PEERDMA_MAX_BUFFER_SIZE || c->offset > PEERDMA_MAX_BUFFER_SIZE)
		return pd_fail(-E2BIG,
			       "the limits are %u slots, frames of %llu GiB and buffers of "
			       "%llu GiB",
			       PEERDMA_MAX_SLOTS, PEERDMA_MAX_FRAME_SIZE >> 30,
			       PEERDMA_MAX_BUFFER_SIZE >> 30);
	/* An engine fills whole words, and the end of a slot must not cut a packet. */
	if (c->flags & PEERDMA_STREAM_PACKETS && !(c->flags & PEERDMA_STREAM_PLAYBACK))
		c->frame_size = ROUND_UP(c->frame_size, SLOT_ALIGN);
	if (!c->frame_size || (c->stride && c->stride < c->frame_size))
		return pd_fail(-EINVAL,
			       "a stream needs a frame_size, and a stride that is no less");
	if (!(c->rate >= 0) || (c->rate > 0 && dev->id))
		return pd_fail(-EINVAL, "only the soft device takes a rate, which is not negative");

	if (!c->stride)
		c->stride = ROUND_UP(c->frame_size, align);
	return 0;
}

int peerdma_stream_buffer_size(const struct peerdma_device *handle,
			       const struct peerdma_stream_config *config, size_t *out)
{
	PD_USE(device, dev, handle);
	struct peerdma_stream_config c;
	int err = dev && config && out ? read_config(&c, dev, config) : pd_fail_use(dev, handle);

	if (err)
		return err;
	if (!c.slots)
		return pd_fail(-EINVAL, "set the number of slots");
	*out = c.offset + c.slots * c.stride;
	return 0;
}

static int fit_slots(struct peerdma_stream_config *c, const struct pd_buffer *buf)
{
	uint64_t room = c->offset < buf->length ? (buf->length - c->offset) / c->stride : 0;

	if (!c->slots)
		c->slots = (uint32_t)MAX(MIN(room, PEERDMA_MAX_SLOTS), 1);
	if (c->slots <= room)
		return 0;
	return pd_fail(-EINVAL,
		       "%u slots of %llu bytes do not fit in a buffer of %zu; see "
		       "peerdma_stream_buffer_size()",
		       c->slots, (unsigned long long)c->stride, buf->length);
}

static int make_frames(struct pd_stream *stream, struct pd_side *side)
{
	const struct peerdma_stream_config *c = &stream->config;
	const struct pd_buffer *buf = stream->map->buf;

	side->frames = calloc(c->slots, sizeof(*side->frames));
	if (!side->frames)
		return pd_fail_memory();

	for (uint32_t slot = 0; slot < c->slots; slot++) {
		uint64_t offset = c->offset + slot * c->stride;
		struct peerdma_segment segment = { 0 };

		peerdma_mapping_locate(stream->map->handle.value, slot * c->stride, &segment);
		if (c->flags & PEERDMA_STREAM_CONTIGUOUS && segment.length < c->frame_size)
			return pd_fail(-EFBIG,
				       "slot %u is not contiguous on the bus; use huge pages "
				       "or the IOMMU",
				       slot);

		side->frames[slot] = (struct peerdma_frame){
			.size = sizeof(struct peerdma_frame),
			.slot = slot,
			.offset = offset,
			.host_pointer = buf->host_pointer ? buf->host_pointer + offset : NULL,
			.gpu_pointer = buf->gpu_pointer ? buf->gpu_pointer + offset : NULL,
			.bus_address = segment.address,
		};
	}
	return 0;
}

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

static int fail_channel(const struct peerdma_device_info *dev,
			const struct peerdma_stream_config *c)
{
	bool playback = c->flags & PEERDMA_STREAM_PLAYBACK;

	return pd_fail(-ECHRNG, "%s has no %s channel %u; it has %u, counted from 0", dev->name,
		       playback ? "playback" : "capture", c->channel,
		       playback ? dev->playback_channels : dev->capture_channels);
}

static int connect_soft(struct pd_stream *stream)
{
	struct pd_mapping *map = stream->map;

	if (stream->config.channel || stream->config.flags & PEERDMA_STREAM_PLAYBACK)
		return fail_channel(&map->dev->info, &stream->config);

	stream->program.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	stream->device.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	stream->device.events = POLLIN;
	if (stream->program.fd < 0 || stream->device.fd < 0)
		return pd_fail_kernel(-errno, "make an eventfd");

	pthread_mutex_lock(&map->lock);
	map->soft_stream = stream;
	pthread_mutex_unlock(&map->lock);
	return 0;
}

static int connect_kernel(struct pd_stream *stream)
{
	const struct peerdma_device_info *dev = &stream->map->dev->info;
	const struct peerdma_stream_config *c = &stream->config;
	struct peerdma_ioc_stream cmd = {
		.size = sizeof(cmd),
		.id = stream->map->id,
		.flags = c->flags & KERNEL_FLAGS,
		.channel = c->channel,
		.frame_size = c->frame_size,
		.stride = c->stride,
		.control = (uintptr_t)stream->control,
		.slots = c->slots,
		.limit = c->limit,
	};
	int err = pd_ioctl(stream->ctx, PEERDMA_IOC_STREAM, &cmd);

	switch (-err) {
	case 0:
		stream->program.fd = cmd.out_fd;
		stream->device.fd = cmd.out_fd;
		stream->device.events = POLLOUT;
		return 0;
	case ECHRNG:
		return fail_channel(dev, c);
	case EBUSY:
		return pd_fail(err,
			       "channel %u of %s is in use, or its engine has not stopped; see "
			       "peerdma status",
			       c->channel, dev->name);
	case EINVAL:
		return pd_fail(err,
			       "%s needs slots that start on a cache line, and for a continuous "
			       "stream frames of a multiple of 64 bytes",
			       dev->name);
	case EOPNOTSUPP:
		return pd_fail(err, "%s has no streams; use peerdma_mapping_transfer()", dev->name);
	default:
		return pd_fail_kernel(err, "make the stream");
	}
}

static int build(struct pd_stream *stream)
{
	int err = make_control(stream);

	if (!err)
		err = make_frames(stream, &stream->program);
	if (!err && stream->in_process)
		err = make_frames(stream, &stream->device);
	if (!err)
		err = stream->is_soft ? connect_soft(stream) : connect_kernel(stream);
	return err;
}

int peerdma_stream_create(struct peerdma_device *dev_handle, struct peerdma_buffer *buf_handle,
			  const struct peerdma_stream_config *config, struct peerdma_stream **out)
{
	PD_USE(device, dev, dev_handle);
	PD_USE(buffer, buf, buf_handle);
	struct pd_stream *stream;
	struct peerdma_stream_config c;
	struct pd_mapping *map;
	struct peerdma_stream *handle;
	int err = dev && buf && config && out ? read_config(&c, dev, config) :
						pd_fail_use(dev && buf, dev_handle && buf_handle);

	if (!err)
		err = fit_slots(&c, buf);
	if (!err)
		err = pd_mapping_create(dev, buf, c.offset, c.slots * c.stride,
					c.flags & PEERDMA_STREAM_PLAYBACK ?
						PEERDMA_MAP_DEVICE_READS :
						PEERDMA_MAP_DEVICE_WRITES,
					dev->info.capabilities & PEERDMA_CAN_STREAM, &map);
	if (err)
		return err;

	stream = malloc(sizeof(*stream));
	if (!stream) {
		pd_mapping_end(map);
		return pd_fail_memory();
	}
	*stream = (struct pd_stream){
		.map = map,
		.ctx = dev->ctx,
		.config = c,
		.in_process = !dev->id || dev->info.capabilities & PEERDMA_CAN_USER_DRIVE,
		.is_soft = !dev->id,
		.program = { .fd = -1, .events = POLLIN },
		.device = { .fd = -1 },
		.device_lock = PTHREAD_MUTEX_INITIALIZER,
		.quota = c.limit ?: UINT64_MAX,
		.cuda = { .lock = PTHREAD_MUTEX_INITIALIZER },
		.soft = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER },
	};

	if (pd_handle_init(&stream->handle, &pd_stream_kind)) {
		free(stream);
		pd_mapping_end(map);
		return -ENOMEM;
	}

	handle = stream->handle.value;
	err = build(stream) ?: pd_context_add(dev->ctx, &stream->handle);
	if (err) {
		pd_mapping_revoke(map, -ESTALE);
		pd_handle_put(&stream->handle);
		return err;
	}
	*out = handle;
	return 0;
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
	if (stream->cuda.is_watched)
		pd_gpu_unwatch(stream);
	else if (stream->control)
		munmap(stream->control, stream->control_size);
	pd_handle_put(&stream->map->handle);
	pthread_mutex_destroy(&stream->device_lock);
	free(stream->program.frames);
	free(stream->device.frames);
	free(stream->held);
	free(stream->turns);
	free(stream);
}

static int release(struct pd_handle *handle)
{
	struct pd_stream *stream = container_of(handle, typeof(*stream), handle);
	int err = pd_mapping_revoke(stream->map, -ESTALE);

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

int peerdma_stream_hold(struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);

	if (!stream)
		return pd_fail_use(stream, handle);
	if (!pd_handle_find(stream->map->buf->handle.value, &pd_buffer_kind))
		return pd_fail_kernel(-ESTALE, "hold the stream");
	pd_handle_get(&stream->handle);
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

	pd_handle_put(&stream->map->buf->handle);
	pd_handle_put(&stream->handle);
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

/* Clear up after the run that has ended. */
static int prepare_restart(struct pd_stream *stream)
{
	if (stream->is_soft)
		pd_soft_join(stream);
	if (stream->in_process)
		pd_feed_rewind(stream);
	return pd_cuda_settle(stream);
}

static int start_locked(struct pd_stream *stream)
{
	int err = stream->map->error ?: pd_stream_error(stream) == -ESTALE ? -ESTALE : 0;

	if (!err && has_ended(stream)) {
		err = prepare_restart(stream);
		if (err)
			return err;
	}
	if (!err)
		err = stream->is_soft ?
			      pd_soft_start(stream) :
			      pd_ioctl_id(stream->ctx, PEERDMA_IOC_STREAM_START, stream->map->id);
	if (err == -EIO)
		return pd_fail_dead(stream->map->dev);
	return err ? pd_fail_kernel(err, "start the stream") : 0;
}

int peerdma_stream_start(struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);
	int err = stream ? pd_context_check(stream->ctx) : pd_fail_use(stream, handle);

	if (err)
		return err;

	pthread_mutex_lock(&stream->map->lock);
	err = start_locked(stream);
	pthread_mutex_unlock(&stream->map->lock);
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

	pthread_mutex_lock(&stream->map->lock);
	if (!stream->map->error && stream->is_soft)
		pd_soft_end(stream, -EPIPE);
	else if (!stream->map->error)
		err = pd_ioctl_id(stream->ctx, PEERDMA_IOC_STREAM_STOP, stream->map->id);
	pthread_mutex_unlock(&stream->map->lock);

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
	if (!(atomic_fetch_or(&stream->program.sleepers, POLLED) & POLLED) && stream->is_soft)
		eventfd_write(stream->program.fd, 1);
	*out = stream->program.fd;
	return 0;
}

const struct peerdma_mapping *peerdma_stream_mapping(const struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);

	return stream ? stream->map->handle.value : NULL;
}
