// SPDX-License-Identifier: MIT
/* Streams on a card. Its kernel driver plays the device's side, or the program does through feed.c.
 */
#include <poll.h>

#include "stream.h"

static bool splits_words(const struct pd_mapping *map)
{
	for (size_t i = 0; i < map->count; i++)
		if (map->extents[i].offset % PD_SLOT_ALIGN)
			return true;
	return false;
}

static int fail_layout(const struct pd_stream *stream)
{
	uint32_t alignment = stream->dev->opened.alignment;
	const char *name = stream->dev->info.name;

	if (alignment >= PD_SLOT_ALIGN && stream->config.frame_size % alignment)
		return pd_fail(
			-EINVAL,
			"%s moves frames of a multiple of %u bytes, which %llu is not; pad them in "
			"its logic",
			name, alignment, (unsigned long long)stream->config.frame_size);
	for (uint32_t i = 0; i < stream->map_count; i++) {
		if (!splits_words(stream->maps[i]))
			continue;
		pd_set_error(
			"the memory is scattered and does not start on a multiple of %u bytes, which %s needs; align it, or let peerdma allocate it",
			PD_SLOT_ALIGN, name);
		if (stream->map_count > 1)
			pd_blame_buffer(i);
		return -EINVAL;
	}
	return pd_fail(
		-EINVAL,
		"%s needs slots that start on a cache line, and for a continuous stream frames of a multiple of %u bytes",
		name, PD_SLOT_ALIGN);
}

static int fail_kind(const struct pd_stream *stream)
{
	const struct peerdma_device_info *dev = &stream->dev->info;

	if (!(dev->capabilities & PEERDMA_CAN_STREAM))
		return pd_fail(-EOPNOTSUPP, "%s has no streams; use peerdma_mapping_transfer()",
			       dev->name);
	if (stream->config.flags & PEERDMA_STREAM_PLAYBACK)
		return pd_fail(
			-EOPNOTSUPP,
			"%s takes no playback: its engine counts the reads that it has asked for, "
			"not those that were answered, so no slot could be safely reused or freed",
			dev->name);
	return pd_fail(-EOPNOTSUPP,
		       "%s reports no lengths, so it cannot keep packets apart; capture them as a "
		       "continuous stream, with a header before each",
		       dev->name);
}

static int connect_card(struct pd_stream *stream)
{
	const struct peerdma_device_info *dev = &stream->dev->info;
	const struct peerdma_stream_config *c = &stream->config;
	uint32_t ids[PEERDMA_MAX_STREAM_BUFFERS];
	struct peerdma_ioc_stream cmd = {
		.size = sizeof(cmd),
		.flags = c->flags & PD_KERNEL_STREAM_FLAGS,
		.channel = c->channel,
		.frame_size = c->frame_size,
		.stride = c->stride,
		.control = (uintptr_t)stream->control,
		.slots = c->slots,
		.limit = c->limit,
		.mappings = (uintptr_t)ids,
		.count = stream->map_count,
	};
	int err;

	for (uint32_t i = 0; i < stream->map_count; i++)
		ids[i] = stream->maps[i]->id;
	err = pd_ioctl(stream->ctx, PEERDMA_IOC_STREAM, &cmd);

	switch (-err) {
	case 0:
		stream->id = cmd.out_id;
		stream->program.fd = cmd.out_fd;
		stream->device.fd = cmd.out_fd;
		stream->device.events = POLLOUT;
		return 0;
	case ECHRNG:
		return pd_fail_channel(stream);
	case EBUSY:
		return pd_fail(err,
			       "channel %u of %s is in use, or its engine has not stopped; see "
			       "peerdma status",
			       c->channel, dev->name);
	case EINVAL:
		return fail_layout(stream);
	case EOPNOTSUPP:
		return fail_kind(stream);
	default:
		return pd_fail_kernel(err, "make the stream");
	}
}

static int start(struct pd_stream *stream)
{
	return pd_ioctl_id(stream->ctx, PEERDMA_IOC_STREAM_START, stream->id);
}

static int stop(struct pd_stream *stream)
{
	return pd_ioctl_id(stream->ctx, PEERDMA_IOC_STREAM_STOP, stream->id);
}

/* GPU work that waited in vain leaves the queued ring in disorder, so that is settled first. */
static int cancel(struct pd_stream *stream)
{
	int err = pd_ring_error(stream) ? pd_cuda_settle(stream) : 0;

	return err ?: pd_ioctl_id(stream->ctx, PEERDMA_IOC_STREAM_CANCEL, stream->id);
}

const struct pd_stream_ops pd_card_stream_ops = {
	.connect = connect_card,
	.start = start,
	.stop = stop,
	.cancel = cancel,
};

static int connect_user_card(struct pd_stream *stream)
{
	return pd_layout_frames(stream, &stream->device) ?: connect_card(stream);
}

static int cancel_user_card(struct pd_stream *stream)
{
	return stop(stream) ?: pd_cuda_settle(stream) ?: pd_feed_cancel(stream);
}

static void reach_limit(struct pd_stream *stream)
{
	stop(stream);
}

const struct pd_stream_ops pd_user_card_stream_ops = {
	.program_drives = true,
	.connect = connect_user_card,
	.rewind = pd_feed_rewind,
	.start = start,
	.stop = stop,
	.cancel = cancel_user_card,
	.reach_limit = reach_limit,
};
