// SPDX-License-Identifier: MIT
/* A stream's shape, and where its slots lie: in one buffer, or each in its own. */
#include <stdlib.h>

#include "stream.h"

#define LIBRARY_FLAGS (PEERDMA_STREAM_CONTIGUOUS | PEERDMA_STREAM_NEWEST | PEERDMA_STREAM_UNPACED)

/* Frames from elsewhere have their size and kind already. */
static int follow_origin(struct peerdma_stream_config *c, const struct pd_device *dev)
{
	const uint32_t kinds = PEERDMA_STREAM_CONTINUOUS | PEERDMA_STREAM_PACKETS;
	const struct pd_origin *origin = dev->origin;

	if (c->flags & PEERDMA_STREAM_PLAYBACK)
		return pd_fail(-EOPNOTSUPP, "%s only gives frames; capture from it",
			       dev->info.name);
	if (c->flags & PEERDMA_STREAM_PACKETS && !origin->takes_any_frame_size)
		c->frame_size = ROUND_UP(c->frame_size, PD_SLOT_ALIGN);
	c->frame_size = c->frame_size ?: origin->info.frame_size;
	if (c->frame_size != origin->info.frame_size && !origin->takes_any_frame_size)
		return pd_fail(-EINVAL, "%s has frames of %llu bytes, not %llu; leave the size out",
			       dev->info.name, (unsigned long long)origin->info.frame_size,
			       (unsigned long long)c->frame_size);
	/* A program may take whole frames as continuous data, to have windows over them. */
	if (origin->info.stream_flags & kinds)
		c->flags &= ~kinds;
	c->flags = (c->flags & ~PEERDMA_STREAM_PACKETS) | (origin->info.stream_flags & kinds);
	c->format = c->format ?: &origin->format;
	return 0;
}

int pd_layout_read(struct peerdma_stream_config *c, const struct pd_device *dev,
		   const struct peerdma_stream_config *theirs)
{
	bool coherent = dev->info.capabilities & PEERDMA_CAN_SKIP_SYNC;
	uint64_t align = MAX(dev->info.alignment, coherent ? PD_SLOT_ALIGN : PD_LARGEST_CACHE_LINE);
	int err = pd_copy_in(c, sizeof(*c), theirs, offsetof(typeof(*c), slots),
			     "peerdma_stream_config");

	if (!err && dev->origin)
		err = follow_origin(c, dev);
	if (err)
		return err;
	if (c->flags & ~(PD_KERNEL_STREAM_FLAGS | LIBRARY_FLAGS))
		return pd_fail(-EOPNOTSUPP, "the stream flags %#x are not all known", c->flags);
	if (c->reserved)
		return pd_fail(-EOPNOTSUPP, "the reserved field of a stream's config must be 0");
	if (c->spin_us > PEERDMA_MAX_SPIN_US)
		return pd_fail(-EINVAL, "a wait spins for %u us at most, not %u",
			       PEERDMA_MAX_SPIN_US, c->spin_us);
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
		c->frame_size = ROUND_UP(c->frame_size, PD_SLOT_ALIGN);
	if (!c->frame_size || (c->stride && c->stride < c->frame_size))
		return pd_fail(-EINVAL,
			       "a stream needs a frame_size, and a stride that is no less");
	if (!(c->rate >= 0) || (c->rate > 0 && (!dev->ops->streams->takes_rate || dev->origin)))
		return pd_fail(-EINVAL, "only the soft device takes a rate, which is not negative");

	if (!c->stride)
		c->stride = ROUND_UP(c->frame_size, align);
	return pd_look_back_read(c);
}

int peerdma_stream_buffer_size(const struct peerdma_device *handle,
			       const struct peerdma_stream_config *config, size_t *out)
{
	PD_USE(device, dev, handle);
	struct peerdma_stream_config c;
	int err = dev && config && out ? pd_layout_read(&c, dev, config) : pd_fail_use(dev, handle);

	if (err)
		return err;
	if (!c.slots)
		return pd_fail(-EINVAL, "set the number of slots");
	*out = c.offset + c.slots * c.stride;
	return 0;
}

int pd_layout_fit(struct peerdma_stream_config *c, const struct pd_buffer *buf)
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

/* A device reads only the frame, but fills whole words and cache lines. */
size_t pd_layout_slot_size(const struct peerdma_stream_config *c)
{
	return c->flags & PEERDMA_STREAM_PLAYBACK ? c->frame_size : c->stride;
}

/* Where a slot starts, for comparing it with others. */
struct place {
	uintptr_t space; /* 0 for the program's addresses; otherwise it tells a dma-buf */
	uint64_t start;
	size_t index;
};

static int compare_places(const void *a, const void *b)
{
	const struct place *x = a, *y = b;

	if (x->space != y->space)
		return x->space < y->space ? -1 : 1;
	return (x->start > y->start) - (x->start < y->start);
}

static struct place place_of(const struct pd_buffer *buf, size_t index)
{
	const char *pointer = buf->host_pointer ?: buf->gpu_pointer;

	if (pointer)
		return (struct place){ 0, (uintptr_t)pointer, index };
	return (struct place){ buf->dmabuf_inode, buf->dmabuf_offset, index };
}

/* The device would overwrite a frame that the program holds. */
static int refuse_overlaps(struct pd_buffer *const *bufs, size_t count, size_t slot_size)
{
	struct place *places = calloc(count, sizeof(*places));
	int err = 0;

	if (!places)
		return pd_fail_memory();
	for (size_t i = 0; i < count; i++)
		places[i] = place_of(bufs[i], i);
	qsort(places, count, sizeof(*places), compare_places);

	for (const struct place *a = places, *b = a + 1; !err && b < places + count; a++, b++)
		if (a->space == b->space && b->start - a->start < slot_size)
			err = pd_fail(
				-EINVAL,
				"buffers %zu and %zu of the list overlap; give each slot memory of its own",
				MIN(a->index, b->index), MAX(a->index, b->index));
	free(places);
	return err;
}

int pd_layout_fit_list(struct peerdma_stream_config *c, struct pd_buffer *const *bufs, size_t count)
{
	size_t slot_size = pd_layout_slot_size(c);

	if (c->slots && c->slots != count)
		return pd_fail(-EINVAL,
			       "a list of %zu buffers has as many slots, not %u; leave slots 0",
			       count, c->slots);
	c->slots = (uint32_t)count;

	for (size_t i = 0; i < count; i++)
		if (!pd_range_ok(c->offset, slot_size, bufs[i]->length))
			return pd_fail(
				-EINVAL,
				"buffer %zu of the list has %zu bytes, and a slot for frames of %llu needs %llu; pad it, or let peerdma allocate that many",
				i, bufs[i]->length, (unsigned long long)c->frame_size,
				(unsigned long long)c->offset + slot_size);
	return count < 2 ? 0 : refuse_overlaps(bufs, count, slot_size);
}

static int locate(const struct pd_stream *stream, uint32_t slot, size_t offset,
		  struct peerdma_segment *out)
{
	int err = peerdma_mapping_locate(pd_slot_mapping(stream, slot)->handle.value,
					 pd_slot_offset(stream, slot) + offset, out);

	if (!err)
		out->length = MIN(out->length, stream->config.frame_size - offset);
	return err;
}

int peerdma_stream_locate(const struct peerdma_stream *handle, uint32_t slot, size_t offset,
			  struct peerdma_segment *out)
{
	PD_USE(stream, stream, handle);

	if (!stream || !out)
		return pd_fail_use(stream, handle);
	if (slot >= stream->config.slots || offset >= stream->config.frame_size)
		return pd_fail(-EINVAL,
			       "byte %zu of slot %u is not in a stream of %u slots of %llu bytes",
			       offset, slot, stream->config.slots,
			       (unsigned long long)stream->config.frame_size);
	return locate(stream, slot, offset, out);
}

/* What never changes about a slot's frames. */
struct peerdma_frame pd_layout_frame(const struct pd_stream *stream, uint32_t slot)
{
	const struct pd_buffer *buf = pd_slot_mapping(stream, slot)->buf;
	uint64_t offset = stream->config.offset + pd_slot_offset(stream, slot);
	struct peerdma_segment segment = { 0 };

	locate(stream, slot, 0, &segment);
	return (struct peerdma_frame){
		.size = sizeof(struct peerdma_frame),
		.slot = slot,
		.offset = offset,
		.host_pointer = buf->host_pointer ? buf->host_pointer + offset : NULL,
		.gpu_pointer = buf->gpu_pointer ? buf->gpu_pointer + offset : NULL,
		.bus_address = segment.address,
		.buffer = buf->handle.value,
	};
}

int pd_layout_frames(struct pd_stream *stream, struct pd_side *side)
{
	const struct peerdma_stream_config *c = &stream->config;

	side->frames = calloc(c->slots, sizeof(*side->frames));
	if (!side->frames)
		return pd_fail_memory();

	for (uint32_t slot = 0; slot < c->slots; slot++) {
		struct peerdma_segment segment = { 0 };

		if (c->flags & PEERDMA_STREAM_CONTIGUOUS &&
		    (locate(stream, slot, 0, &segment) || segment.length < c->frame_size))
			return pd_fail(-EFBIG,
				       "slot %u is not contiguous on the bus; use huge pages "
				       "or the IOMMU",
				       slot);
		side->frames[slot] = pd_layout_frame(stream, slot);
	}
	return 0;
}

/* The entries in each ring of a control block. */
uint32_t pd_layout_ring(uint32_t slots)
{
	uint32_t ring = 1;

	while (ring < slots)
		ring *= 2;
	return ring;
}

struct pd_block pd_layout_block(void *memory, uint32_t slots)
{
	uint32_t ring = pd_layout_ring(slots);
	char *first = memory;

	return (struct pd_block){
		.control = memory,
		.queued = (void *)(first + PEERDMA_QUEUED_OFFSET),
		.done = (void *)(first + PEERDMA_DONE_OFFSET(ring)),
		.records = (void *)(first + PEERDMA_RECORDS_OFFSET(ring)),
		.mask = ring - 1,
	};
}

int pd_fail_channel(const struct pd_stream *stream)
{
	const struct peerdma_device_info *dev = &stream->dev->info;
	const struct peerdma_stream_config *c = &stream->config;
	bool playback = c->flags & PEERDMA_STREAM_PLAYBACK;

	return pd_fail(-ECHRNG, "%s has no %s channel %u; it has %u, counted from 0", dev->name,
		       playback ? "playback" : "capture", c->channel,
		       playback ? dev->playback_channels : dev->capture_channels);
}
