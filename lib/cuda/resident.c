// SPDX-License-Identifier: MIT
/* Giving streams to a resident kernel, which uses them through <peerdma_cuda_device.h>. */
#include "../pair/pair.h"
#include "side.h"

/* Under the stream's cuda.lock. */
static int describe(struct pd_stream *stream, struct peerdma_cuda_ring *ring)
{
	const struct peerdma_cuda_ring ours = {
		.flags = stream->config.flags,
		.slots = stream->config.slots,
		.mask = stream->mask,
		.frame_size = stream->config.frame_size,
		.stride = stream->config.stride,
		.data = stream->program.frames[0].gpu_pointer,
		.control = (void *)(uintptr_t)pd_side_address(stream, stream->control),
		.queued = (void *)(uintptr_t)pd_side_address(stream, stream->queued),
		.records = (void *)(uintptr_t)pd_side_address(stream, stream->records),
	};
	pd_cu_context context;

	if (pd_stream_needs_cpu(stream))
		return pd_ring_fail_needs_cpu(stream);
	/* Kernels find a slot at data + slot * stride. */
	if (stream->map_count > 1)
		return pd_fail(
			-EOPNOTSUPP,
			"a resident kernel needs a stream in one buffer; for a list, use peerdma_cuda_acquire()");
	if (stream->cuda.visibility != PD_ORDERED)
		return pd_fail(-EOPNOTSUPP,
			       "on this GPU (%s) a running kernel may see a device's writes late; "
			       "use peerdma_cuda_acquire(), or host memory",
			       stream->cuda.buf->gpu->name);
	if (stream->cuda.has_loop)
		return pd_ring_fail_resident();
	if (PD_LOAD(stream->control->done_tail))
		return pd_fail(-EBUSY, "frames have been acquired from this stream; give a "
				       "resident kernel a new one");

	pd_cu.CtxGetCurrent(&context);
	return pd_side_note_context(stream, context) ?: pd_copy_out(ring, &ours, sizeof(ours));
}

int peerdma_cuda_get_ring(struct peerdma_stream *handle, struct peerdma_cuda_ring *ring)
{
	PD_USE(stream, stream, handle);
	int err = stream && ring ? pd_side_enter(stream) : pd_fail_use(stream, handle);

	if (err)
		return err;
	err = describe(stream, ring);
	if (!err)
		stream->cuda.resident = true;
	pd_side_leave(stream);
	return err;
}

static int describe_for_pair(struct pd_stream *stream, struct peerdma_cuda_ring *ring)
{
	int err = pd_side_enter(stream);

	if (err)
		return err;
	ring->size = sizeof(*ring);
	err = stream->cuda.resident ? pd_ring_fail_resident() : describe(stream, ring);
	pd_side_leave(stream);
	return err;
}

static int check_replies(const struct pd_stream *in, const struct pd_stream *out)
{
	uint64_t granule = MAX(out->control->granule, 1);

	if (in->cuda.buf->gpu->ordinal != out->cuda.buf->gpu->ordinal)
		return pd_fail(-EOPNOTSUPP, "one GPU must see the slots of both streams; allocate "
					    "them for the same GPU");
	if (out->config.frame_size % granule)
		return pd_fail(-EINVAL,
			       "%s cannot send %llu bytes; pad replies to a multiple of %llu",
			       out->dev->info.name, (unsigned long long)out->config.frame_size,
			       (unsigned long long)granule);
	return 0;
}

int peerdma_cuda_pair_create(struct peerdma_stream *capture, struct peerdma_stream *playback,
			     const struct peerdma_pair_config *config,
			     struct peerdma_cuda_pair *rings, struct peerdma_pair **pair)
{
	PD_USE(stream, in, capture);
	PD_USE(stream, out, playback);
	struct peerdma_cuda_pair ours = { 0 };
	int err;

	if (!in || !out || !rings || !pair)
		return pd_fail_use(in && out, capture && playback);
	err = describe_for_pair(in, &ours.in) ?: describe_for_pair(out, &ours.out);
	if (!err)
		err = check_replies(in, out) ?: pd_copy_out(rings, &ours, sizeof(ours));
	if (!err)
		err = pd_pair_create_for_gpu(capture, playback, config, pair);
	if (!err)
		in->cuda.resident = out->cuda.resident = true;
	return err;
}
