// SPDX-License-Identifier: MIT
/*
 * How a running kernel comes to see all that a device has written.
 *
 * From Hopper on, the GPU's own attribute is believed, as NCCL and NVSHMEM believe it. On older
 * GPUs each frame is followed by a read of the GPU's BAR, or else by one of CUDA's flushes.
 */
#include "side.h"

#define HOPPER 90

/* Memory that is not pinned is written by CUDA itself. */
static bool is_written_over_the_bus(const struct pd_buffer *buf)
{
	return buf->gpu_pointer && !buf->host_pointer && buf->pin.id;
}

static bool orders_writes(const struct pd_gpu *gpu)
{
	return gpu->capability >= HOPPER &&
	       pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
		       PD_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
}

static bool can_flush_by_host(const struct pd_gpu *gpu)
{
	return pd_cu.FlushGPUDirectRDMAWrites &&
	       pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
		       PD_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
}

/* Whether a stream in these buffers gets PEERDMA_STREAM_FLUSH unasked. */
bool pd_ordering_wants_flush(struct pd_buffer *const *bufs, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (is_written_over_the_bus(bufs[i]) && bufs[i]->gpu->capability < HOPPER)
			return true;
	return false;
}

/* For a device side in this process, which does what kernel/stream/flush.c does for a driver. */
void pd_ordering_connect_feed(struct pd_stream *stream)
{
	if (!(stream->config.flags & PEERDMA_STREAM_FLUSH) || pd_stream_is_playback(stream))
		return;
	for (uint32_t i = 0; i < stream->map_count; i++)
		if (!stream->maps[i]->buf->host_pointer &&
		    pd_buffer_read_back(stream->maps[i]->buf))
			return;
	stream->reads_back = true;
	PD_STORE(stream->control->flags, PEERDMA_STATS_FLUSHED);
}

enum pd_visibility pd_ordering_find(const struct pd_stream *stream)
{
	const struct pd_buffer *buf = stream->cuda.buf;

	if (!is_written_over_the_bus(buf) || pd_stream_is_playback(stream) ||
	    PD_LOAD(stream->control->flags) & PEERDMA_STATS_FLUSHED ||
	    (!(stream->config.flags & PEERDMA_STREAM_FLUSH) && orders_writes(buf->gpu)))
		return PD_ORDERED;
	if (buf->gpu->memory_operations &&
	    pd_gpu_attribute(buf->gpu, PD_CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES))
		return PD_FLUSH_IN_STREAM;
	return can_flush_by_host(buf->gpu) ? PD_FLUSH_BY_HOST : PD_LAUNCH_AFTERWARDS;
}

/* For the current context. */
int pd_ordering_flush_by_host(void)
{
	unsigned result = pd_cu.FlushGPUDirectRDMAWrites(
		PD_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
		PD_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);

	return result ? pd_fail_cuda(result, "flush the device's writes") : 0;
}

int peerdma_buffer_flush(struct peerdma_buffer *handle)
{
	PD_USE(buffer, buf, handle);
	int err = buf ? pd_buffer_check(buf) : pd_fail_use(buf, handle);

	peerdma_barrier_to_device();
	if (err || buf->host_pointer || !buf->pin.id)
		return err;
	if (!buf->gpu)
		return pd_fail(-EOPNOTSUPP, "peerdma does not know the GPU of an imported dma-buf; "
					    "flush it with the exporter's own call");

	err = pd_buffer_read_back(buf);
	if (err != -EOPNOTSUPP)
		return err;
	if (!can_flush_by_host(buf->gpu))
		return orders_writes(buf->gpu) ?
			       0 :
			       pd_fail(-EOPNOTSUPP,
				       "this GPU (%s) cannot flush a device's writes; launch the kernel after them",
				       buf->gpu->name);

	err = pd_gpu_enter(buf->gpu,
			   pd_gpu_current(buf->gpu) ?: pd_cuda_pointer(buf->gpu_pointer).context);
	if (err)
		return err;
	err = pd_ordering_flush_by_host();
	pd_gpu_leave();
	return err;
}
