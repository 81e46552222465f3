// SPDX-License-Identifier: MIT
/* Showing a stream to the GPU, choosing the context, and clearing up after work that waited in
 * vain. */
#include <stdlib.h>

#include "side.h"

/*
 * Choose the buffer that stands for all: the first in GPU memory, since host memory needs no care
 * about visibility, and belongs to no one context.
 */
static int choose_buffer(struct pd_stream *stream)
{
	const struct pd_buffer *chosen = NULL;

	for (uint32_t i = 0; i < stream->map_count; i++) {
		const struct pd_buffer *buf = stream->maps[i]->buf;

		if (buf->gpu_pointer && (!chosen || (chosen->host_pointer && !buf->host_pointer)))
			chosen = buf;
	}
	if (!chosen)
		return pd_fail(-EOPNOTSUPP, "no GPU sees this stream's buffer; name a GPU to "
					    "peerdma_buffer_alloc(), or register memory from CUDA");

	for (uint32_t i = 0; i < stream->map_count; i++)
		stream->cuda.is_mixed |= !stream->maps[i]->buf->gpu_pointer ||
					 stream->maps[i]->buf->gpu != chosen->gpu;
	stream->cuda.buf = chosen;
	stream->cuda.context = pd_cuda_pointer(chosen->gpu_pointer).context;
	return 0;
}

/* Show the control block to the GPU. */
static int attach(struct pd_stream *stream)
{
	const unsigned flags = PD_CU_MEMHOSTREGISTER_PORTABLE | PD_CU_MEMHOSTREGISTER_DEVICEMAP;
	struct pd_cuda_side *cuda = &stream->cuda;
	pd_cu_pointer control;
	unsigned result;
	int err = choose_buffer(stream) ?: pd_gpu_enter(cuda->buf->gpu, cuda->context);

	if (err)
		return err;
	result = pd_cu.CtxGetCurrent(&cuda->context);
	if (!result && !cuda->is_watched)
		result = pd_cu.MemHostRegister(stream->control, stream->control_size, flags);
	if (!result && !cuda->is_watched)
		pd_gpu_watch(stream);
	result = result ?: pd_cu.MemHostGetDevicePointer(&control, stream->control, 0);
	pd_gpu_leave();
	if (result)
		return pd_fail_cuda(result, "show the stream's control block to the GPU");

	cuda->stores =
		cuda->stores ?: calloc(2 * ((size_t)stream->mask + 1), sizeof(*cuda->stores));
	cuda->waiters = cuda->waiters ?: calloc(stream->config.slots, sizeof(pd_cu_stream));
	if (!cuda->stores || !cuda->waiters)
		return pd_fail_memory();

	cuda->visibility = pd_ordering_find(stream);
	cuda->control = control;
	pd_ring_wake(&stream->device);
	return 0;
}

void pd_cuda_end(struct pd_stream *stream)
{
	for (size_t i = 0; stream->cuda.stores && i < 2 * ((size_t)stream->mask + 1); i++)
		pd_event_destroy(&stream->cuda.stores[i]);
	free(stream->cuda.stores);
	free(stream->cuda.waiters);
	pd_gpu_unwatch(stream);
}

void pd_side_leave(struct pd_stream *stream)
{
	pthread_mutex_unlock(&stream->cuda.lock);
	pd_gpu_leave();
}

/* Take the lock. Keep the thread's context if it is on the right GPU, or else enter the buffer's.
 */
int pd_side_enter(struct pd_stream *stream)
{
	struct pd_cuda_side *cuda = &stream->cuda;
	int err;

	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);

	pthread_mutex_lock(&cuda->lock);
	err = cuda->control ? 0 : attach(stream);
	if (!err)
		err = pd_gpu_enter(cuda->buf->gpu, pd_gpu_current(cuda->buf->gpu) ?: cuda->context);
	if (err)
		pthread_mutex_unlock(&cuda->lock);
	return err;
}

/* Under the lock. A free must wait for the work of every context that has used the memory. */
int pd_side_note_context(struct pd_stream *stream, pd_cu_context context)
{
	const struct pd_witness *other = stream->cuda.other_context;
	bool has_other = context != stream->cuda.context && pd_witness_lives(other);
	unsigned result;

	if (context == stream->cuda.context || (has_other && context == other->context))
		return 0;
	if (has_other)
		return pd_fail(-EINVAL, "a stream serves its buffer's CUDA context and one other; "
					"make a new stream for this one");
	result = pd_witness_get(context, &other);
	if (result)
		return pd_fail_cuda(result, "use the program's context");

	stream->cuda.other_context = other;
	for (uint32_t i = 0; i < stream->map_count; i++)
		stream->maps[i]->buf->other_context = other;
	return 0;
}

/* Under the lock. The default stream may have been that of either context. */
static unsigned finish_waiter(const struct pd_stream *stream, pd_cu_stream cuda_stream)
{
	const struct pd_witness *other = stream->cuda.other_context;
	const pd_cu_context contexts[] = { stream->cuda.context,
					   pd_witness_lives(other) ? other->context : NULL };
	unsigned result = 0;

	for (size_t i = 0; !result && i < ARRAY_SIZE(contexts); i++) {
		if (contexts[i] && !pd_cuda_enter(contexts[i])) {
			result = pd_cu.StreamSynchronize(cuda_stream);
			pd_gpu_leave();
		}
	}
	return result;
}

/* Wait for the GPU's stores, and for the work on frames that were acquired and not queued. */
static unsigned finish_named_work(struct pd_stream *stream)
{
	unsigned result = 0;

	for (size_t i = 0; !result && i < 2 * ((size_t)stream->mask + 1); i++)
		result = pd_event_wait(&stream->cuda.stores[i]);
	for (uint32_t slot = 0; !result && slot < stream->config.slots; slot++) {
		pd_cu_stream waiter = atomic_exchange(&stream->cuda.waiters[slot], NULL);

		if (waiter)
			result = finish_waiter(stream, waiter);
	}
	return result;
}

/* Before a restart. Work that waited in vain must have run before the gate closes again. */
int pd_cuda_settle(struct pd_stream *stream)
{
	unsigned result = 0;
	int err;

	/* A loop never claims a frame that has not come. */
	if (!stream->cuda.control || stream->cuda.has_loop)
		return 0;
	err = pd_side_enter(stream);
	if (err)
		return err;

	if (pd_ring_is_overdrawn(stream) || stream->cuda.has_hole) {
		result = finish_named_work(stream);
		if (!result) {
			pd_ring_rebuild(stream);
			stream->cuda.has_hole = false;
		}
	}
	pd_side_leave(stream);
	return result ? pd_fail_cuda(result, "finish the work that waited for frames") : 0;
}
