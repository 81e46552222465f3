// SPDX-License-Identifier: MIT
/*
 * A stream's program side on the GPU.
 *
 * Slots complete in the order in which they were queued, so the CPU knows which slot each frame
 * will use and does the bookkeeping at once. The GPU only waits for the gate, and stores the entry
 * of the queued ring. done_tail thus runs ahead of done_head.
 *
 * Without stream memory operations the CPU waits for each frame, and a host function does the
 * store.
 */
#include <stdlib.h>

#include "side.h"

/* A launch that finds CUDA's queue full blocks with no timeout, so stay well short of that. */
#define MAX_AHEAD 64U

static int check_cuda_stream(struct pd_stream *stream, pd_cu_stream cuda_stream)
{
	unsigned capture = 0, result = pd_cu.StreamIsCapturing(cuda_stream, &capture);
	pd_cu_context context;

	if (!result && capture)
		return pd_fail(-EINVAL, "a graph would wait for the same frame at each launch; "
					"acquire and queue outside the capture");
	result = result ?: pd_cu.StreamGetCtx(cuda_stream, &context);
	return result ? pd_fail_cuda(result, "use the CUDA stream") :
			pd_side_note_context(stream, context);
}

static unsigned wait_for_gate(struct pd_stream *stream, pd_cu_stream cuda_stream, uint32_t number,
			      unsigned flags)
{
	return pd_cu.StreamWaitValue32(cuda_stream, pd_side_address(stream, &stream->control->gate),
				       number, PD_CU_STREAM_WAIT_VALUE_GEQ | flags);
}

/* Whether GPU work may be left waiting for this frame, which has not come yet. */
static bool may_wait_for(const struct pd_stream *stream, uint32_t number)
{
	if (number - PD_LOAD(stream->control->done_head) > MIN(stream->config.slots, MAX_AHEAD))
		return false;
	return !stream->ops->gpu_may_wait || stream->ops->gpu_may_wait(stream, number);
}

/* Under the lock. Returns -EAGAIN with no message. */
static int try_acquire(struct pd_stream *stream, pd_cu_stream cuda_stream,
		       struct peerdma_frame **out, uint32_t *number)
{
	bool flush = stream->cuda.visibility == PD_FLUSH_IN_STREAM;
	struct peerdma_frame *frame;
	uint32_t tail, slot;

	do {
		int error = pd_ring_error(stream);
		const struct pd_turn *turn;
		unsigned result;
		bool came;

		tail = PD_LOAD(stream->control->done_tail);
		*number = tail + 1;
		came = pd_reached(PD_LOAD(stream->control->done_head), *number);
		if (error == -ESTALE || (error && !came))
			return pd_ring_fail_ended(stream, error);
		turn = pd_ring_turn(stream, *number);
		if (turn->number != *number || (!came && !may_wait_for(stream, *number)))
			return -EAGAIN;
		slot = turn->slot;

		/* If a thread on the CPU gets this frame first, the wait does no harm. */
		result = wait_for_gate(stream, cuda_stream, *number,
				       flush ? PD_CU_STREAM_WAIT_VALUE_FLUSH : 0);
		if (result)
			return pd_fail_cuda(result, "make the CUDA stream wait");
	} while (!__atomic_compare_exchange_n(&stream->control->done_tail, &tail, *number, false,
					      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));

	frame = &stream->program.frames[slot];
	frame->length = stream->config.frame_size;
	frame->sequence = frame->position = frame->timestamp_ns = 0;
	frame->lost = frame->flags = 0;
	stream->cuda.waiters[slot] =
		pd_cuda_is_default(cuda_stream) ? PD_CU_STREAM_LEGACY : cuda_stream;
	stream->held[slot] = true;
	*out = frame;
	return 0;
}

/* The sequence that every GPU allows: the CPU learns of the frame, and only then submits work. */
static int acquire_on_cpu(struct pd_stream *stream, int timeout_ms, struct peerdma_frame **out,
			  uint32_t *number)
{
	int err = peerdma_stream_acquire(stream->handle.value, timeout_ms, out);

	if (err)
		return err;
	*number = stream->records[(*out)->slot].ticket;
	if (stream->cuda.visibility != PD_FLUSH_BY_HOST)
		return 0;

	err = pd_side_enter(stream);
	if (!err) {
		err = pd_ordering_flush_by_host();
		pd_side_leave(stream);
	}
	if (err)
		peerdma_stream_queue(stream->handle.value, *out);
	return err;
}

/* The GPU has work in hand whenever this has to wait, so there is no hurry and no wake-up. */
static int acquire_ahead(struct pd_stream *stream, pd_cu_stream cuda_stream, int timeout_ms,
			 struct peerdma_frame **out, uint32_t *number)
{
	struct pd_wait wait = pd_wait_begin(timeout_ms);

	for (uint64_t nap = PD_SHORTEST_NAP_NS;; nap = pd_clamp_nap(2 * nap)) {
		int err = pd_side_enter(stream);

		if (err)
			return err;
		/* A recorder or a publisher may have begun meanwhile. */
		if (stream->keeper) {
			pd_side_leave(stream);
			return acquire_on_cpu(stream, pd_wait_left_ms(&wait), out, number);
		}
		err = try_acquire(stream, cuda_stream, out, number);
		pd_side_leave(stream);
		if (err != -EAGAIN)
			return err;
		err = pd_ring_nap(&wait, NULL, nap);
		if (err)
			return err;
	}
}

static bool can_wait_in_stream(const struct pd_stream *stream)
{
	return stream->cuda.buf->gpu->memory_operations && !pd_stream_needs_cpu(stream) &&
	       (stream->cuda.visibility == PD_ORDERED ||
		stream->cuda.visibility == PD_FLUSH_IN_STREAM);
}

int peerdma_cuda_acquire(struct peerdma_stream *handle, struct CUstream_st *cuda_stream,
			 int timeout_ms, struct peerdma_frame **out,
			 struct peerdma_cuda_ticket *ticket)
{
	PD_USE(stream, stream, handle);
	struct peerdma_cuda_ticket ours = { 0 };
	int err = stream && out ? 0 : pd_fail_use(stream, handle);

	/* Try the result struct first, so that a bad one costs no frame. */
	if (!err && ticket)
		err = pd_copy_out(ticket, &ours, sizeof(ours));
	if (!err)
		err = pd_side_enter(stream);
	if (err)
		return err;
	if (stream->cuda.is_mixed)
		err = pd_fail(
			-EOPNOTSUPP,
			"no one GPU sees all of this stream's buffers; use peerdma_stream_acquire()");
	else if (ticket && pd_config_picks_frames(&stream->config))
		err = pd_fail(
			-EOPNOTSUPP,
			"a window or the newest frame has come when it is acquired, so it has no ticket; give NULL");
	else
		err = stream->cuda.resident ? pd_ring_fail_resident() :
					      check_cuda_stream(stream, cuda_stream);
	pd_side_leave(stream);
	if (err)
		return err;

	if (can_wait_in_stream(stream))
		err = acquire_ahead(stream, cuda_stream, timeout_ms, out, &ours.number);
	else
		err = acquire_on_cpu(stream, timeout_ms, out, &ours.number);
	if (!err && ticket) {
		ours.record =
			(void *)(uintptr_t)pd_side_address(stream, &stream->records[(*out)->slot]);
		pd_copy_out(ticket, &ours, sizeof(ours));
	}
	return err;
}

struct later_store {
	uint32_t *word;
	uint32_t value;
};

/* On a thread of CUDA's. The control block is unmapped only after all queued work. */
static void store_now(void *arg)
{
	struct later_store *later = arg;

	peerdma_barrier_to_device();
	PD_STORE(*later->word, later->value);
	free(later);
}

static unsigned store(struct pd_stream *stream, pd_cu_stream cuda_stream, void *word,
		      uint32_t value)
{
	struct later_store *later;
	unsigned result;

	if (stream->cuda.buf->gpu->memory_operations)
		return pd_cu.StreamWriteValue32(cuda_stream, pd_side_address(stream, word), value,
						0);

	later = malloc(sizeof(*later));
	if (!later)
		return PD_CU_ERROR_OUT_OF_MEMORY;
	*later = (struct later_store){ word, value };
	result = pd_cu.LaunchHostFunc(cuda_stream, store_now, later);
	if (result)
		free(later);
	return result;
}

/* Each store comes after a barrier, so the device finds all that the GPU wrote into the slot. */
static unsigned hand_over(struct pd_stream *stream, pd_cu_stream cuda_stream, uint32_t position,
			  uint32_t slot, uint64_t length)
{
	char *length_word = (char *)&stream->records[slot].length;
	/*
	 * The frame whose entry this one replaces. It can be later than the one in the slot, but it
	 * has come unless a CUDA stream waits ahead of the device.
	 */
	uint32_t replaced = pd_ring_number(stream, position) - (stream->mask + 1);
	unsigned result = 0;

	if (!pd_reached(PD_LOAD(stream->control->done_head), replaced))
		result = wait_for_gate(stream, cuda_stream, replaced, 0);
	if (!result && pd_stream_is_playback(stream))
		result = store(stream, cuda_stream, length_word, (uint32_t)length);
	if (!result && pd_stream_is_playback(stream) && stream->config.frame_size >> 32)
		result = store(stream, cuda_stream, length_word + 4, (uint32_t)(length >> 32));
	if (!result)
		result = store(stream, cuda_stream, &stream->queued[position & stream->mask],
			       PEERDMA_QUEUED(position, slot));
	return result ?:
			pd_event_record(&stream->cuda.stores[position & (2 * stream->mask + 1)],
					cuda_stream);
}

int peerdma_cuda_queue(struct peerdma_stream *handle, struct CUstream_st *cuda_stream,
		       struct peerdma_frame *frame)
{
	PD_USE(stream, stream, handle);
	int err = stream && frame ? pd_side_enter(stream) : pd_fail_use(stream, handle);
	uint32_t position, slot;
	unsigned result = 0;
	uint64_t length;

	if (err)
		return err;
	err = check_cuda_stream(stream, cuda_stream);
	if (!err && pd_stream_needs_cpu(stream)) {
		pd_side_leave(stream);
		return peerdma_cuda_queue_after(handle, frame, &cuda_stream, 1);
	}
	err = err ?: pd_ring_take_back(stream, frame, &slot);
	if (!err) {
		length = frame->length;
		pd_ring_reserve(stream, slot, length, true, &position);
		result = hand_over(stream, cuda_stream, position, slot, length);
		stream->cuda.has_hole |= result != 0;
	}
	pd_side_leave(stream);

	if (result) {
		/* The device would wait at the missing entry for ever. */
		peerdma_stream_stop(handle);
		return pd_fail_cuda(result, "queue the slot, so the stream was stopped");
	}
	if (!err && pd_ring_error(stream) == -ESTALE)
		return pd_ring_fail_ended(stream, -ESTALE);
	return err;
}

/* Make @cuda_stream wait for all that the current context has been given so far. */
static unsigned follow_context(pd_cu_stream cuda_stream)
{
	pd_cu_context context;
	pd_cu_event event;
	unsigned result;

	if (!pd_cu.CtxRecordEvent)
		return pd_cu.CtxSynchronize();

	result = pd_cu.CtxGetCurrent(&context);
	if (!result)
		result = pd_cu.EventCreate(&event, PD_CU_EVENT_DISABLE_TIMING);
	if (result)
		return result;
	result = pd_cu.CtxRecordEvent(context, event);
	if (!result)
		result = pd_cu.StreamWaitEvent(cuda_stream, event, 0);
	pd_cu.EventDestroy(event);
	return result;
}

/* A list may have slots on other GPUs than the one that hands them back. The thread waits for
 * those. */
static int finish_other_gpu(struct pd_stream *stream, const struct peerdma_frame *frame)
{
	uint32_t slot = pd_ring_slot_of(stream, &stream->program, frame);
	const struct pd_buffer *buf =
		slot < stream->config.slots ? pd_slot_mapping(stream, slot)->buf : NULL;
	unsigned result;
	int err;

	if (!buf || !buf->gpu_pointer || buf->gpu == stream->cuda.buf->gpu)
		return 0;
	err = pd_gpu_enter(buf->gpu, pd_cuda_pointer(buf->gpu_pointer).context);
	if (err)
		return err;
	result = pd_cu.CtxSynchronize();
	pd_gpu_leave();
	return result ? pd_fail_cuda(result, "wait for the GPU's work") : 0;
}

int peerdma_cuda_queue_after_all(struct peerdma_stream *handle, struct peerdma_frame *frame)
{
	PD_USE(stream, stream, handle);
	int err = stream && frame ? pd_side_enter(stream) : pd_fail_use(stream, handle);
	pd_cu_stream follower = NULL;
	unsigned result;

	if (err)
		return err;
	/* Others may go on while this thread waits. */
	pthread_mutex_unlock(&stream->cuda.lock);

	result = pd_cu.StreamCreate(&follower, PD_CU_STREAM_NON_BLOCKING);
	if (!result)
		result = follow_context(follower);
	err = result			      ? pd_fail_cuda(result, "wait for the GPU's work") :
	      finish_other_gpu(stream, frame) ?:
						peerdma_cuda_queue(handle, follower, frame);
	if (follower)
		pd_cu.StreamDestroy(follower);
	pd_gpu_leave();
	return err;
}
