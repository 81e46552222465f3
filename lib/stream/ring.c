// SPDX-License-Identifier: MIT
/*
 * The path that every frame takes: the program's side of the control block of <peerdma/uapi.h>.
 * For a capture it takes no lock.
 */
#include <sched.h>

#include "keeper.h"

static void set_turn(struct pd_stream *stream, uint32_t number, uint32_t slot, uint64_t length)
{
	struct pd_turn *turn = pd_ring_turn(stream, number);

	turn->slot = slot;
	turn->length = length;
	atomic_store_explicit(&turn->number, number, memory_order_release);
}

void pd_ring_fill(struct pd_stream *stream)
{
	uint32_t slots = stream->config.slots;

	for (uint32_t slot = 0; slot < slots; slot++) {
		set_turn(stream, slot + 1, slot, stream->config.frame_size);
		if (pd_stream_is_playback(stream)) {
			stream->done[slot] = slot;
			stream->records[slot].ticket = slot + 1;
		} else {
			stream->queued[slot] = PEERDMA_QUEUED(slot, slot);
		}
	}
	stream->control->done_head = pd_stream_is_playback(stream) ? slots : 0;
	stream->control->gate = stream->control->done_head;
	stream->queued_head = pd_stream_is_playback(stream) ? 0 : slots;
}

/*
 * Undo the acquiring of frames that never came, and the queueing of their slots, which overwrote
 * live entries. Each slot keeps its first turn, so what the device has fetched stays as it is.
 */
static void rebuild(struct pd_stream *stream)
{
	const uint32_t lead = pd_ring_number(stream, 0), ring = stream->mask + 1;
	const uint32_t done = PD_LOAD(stream->control->done_head), end = stream->queued_head + lead;
	uint32_t head = done + 1 - lead;

	/* For a moment, "held" marks the slots that still need a place. */
	for (uint32_t number = done + 1; number != end; number++)
		stream->held[pd_ring_turn(stream, number)->slot] = true;
	for (uint32_t position = head; position != head + ring; position++)
		PD_STORE(stream->queued[position & stream->mask],
			 PEERDMA_QUEUED(position - ring, 0));

	for (uint32_t number = done + 1; number != end; number++) {
		struct pd_turn *turn = pd_ring_turn(stream, number);
		uint32_t slot = turn->slot;

		turn->number = number - 1;
		if (!atomic_exchange(&stream->held[slot], false))
			continue;
		stream->records[slot].length = turn->length;
		set_turn(stream, head + lead, slot, turn->length);
		PD_STORE(stream->queued[head & stream->mask], PEERDMA_QUEUED(head, slot));
		head++;
	}
	stream->queued_head = head;
	if (pd_ring_is_overdrawn(stream))
		PD_STORE(stream->control->done_tail, done);
}

/* Under cuda.lock, which keeps peerdma_cuda_queue() out. */
void pd_ring_rebuild(struct pd_stream *stream)
{
	stream->rebuilding = true;
	while (stream->queuers)
		sched_yield();
	rebuild(stream);
	stream->rebuilding = false;
}

/* Either this sees a rebuild and waits for it, or the rebuild sees this and waits for queuers. */
static void join_queuers(struct pd_stream *stream)
{
	stream->queuers++;
	if (!stream->rebuilding)
		return;

	stream->queuers--;
	pthread_mutex_lock(&stream->cuda.lock);
	stream->queuers++;
	pthread_mutex_unlock(&stream->cuda.lock);
}

int pd_ring_fail_ended(const struct pd_stream *stream, int error)
{
	const struct pd_buffer *buf = error == -ESTALE ? pd_stream_revoked_buffer(stream) : NULL;

	/* Another process writes a lossless reader's control block. */
	if (stream->ops->borrows_slots && error != -EPIPE && error != -EIO && error != -ESTALE &&
	    error != -ENODEV)
		error = -EPROTO;
	if ((buf && pd_buffer_check(buf)) ||
	    (stream->ops->explain && stream->ops->explain(stream, error)))
		return error;
	return pd_fail_kernel(error, "go on with the stream");
}

int pd_ring_fail_resident(void)
{
	return pd_fail(
		-EBUSY,
		"a resident kernel or a loop has this stream's frames; end the loop, or make another stream");
}

int pd_ring_fail_needs_cpu(const struct pd_stream *stream)
{
	return pd_fail(
		-EOPNOTSUPP, "the CPU must see each frame of %s",
		stream->ops->borrows_slots ?
			"a lossless reader; acquire them, or let the reader drop frames" :
			"a stream that records, publishes or looks back; acquire them, or publish "
			"them to a reader that drops");
}

/* A frame of a list is still good if its own buffer is. */
static bool survives_revocation(const struct pd_stream *stream, uint32_t slot)
{
	return stream->map_count > 1 && slot < stream->map_count &&
	       !pd_stream_is_playback(stream) && !stream->maps[slot]->error &&
	       !pd_buffer_is_revoked(stream->maps[slot]->buf);
}

/* Describe the next frame in its slot's place among @frames. */
int pd_ring_take_done(struct pd_stream *stream, struct peerdma_frame *frames,
		      struct peerdma_frame **out)
{
	struct peerdma_control *control = stream->control;
	uint32_t tail = PD_LOAD(control->done_tail), slot;
	const struct peerdma_record *record;
	struct peerdma_frame *frame;
	int error = pd_stream_error(stream);

	if (atomic_load_explicit(&stream->cuda.resident, memory_order_relaxed))
		return pd_ring_fail_resident();
	do {
		if (!pd_reached(PD_LOAD(control->done_head), tail + 1))
			return error ? pd_ring_fail_ended(stream, error) : -EAGAIN;
		slot = __atomic_load_n(&stream->done[tail & stream->mask], __ATOMIC_RELAXED);
		/* After any other end, the frames that are done are still good. */
		if (error == -ESTALE && !survives_revocation(stream, slot))
			return pd_ring_fail_ended(stream, error);
	} while (!__atomic_compare_exchange_n(&control->done_tail, &tail, tail + 1, true,
					      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
	if (slot >= stream->config.slots)
		return pd_ring_fail_ended(stream, -EPROTO);

	record = &stream->records[slot];
	frame = &frames[slot];
	frame->length = pd_stream_is_playback(stream) ?
				stream->config.frame_size :
				MIN(PD_LOAD(record->length), stream->config.frame_size);
	frame->sequence = record->sequence;
	frame->position = record->position;
	frame->timestamp_ns = record->timestamp_ns;
	frame->lost = record->lost;
	frame->flags = record->flags;
	if (stream->stamps)
		pd_stamps_note(stream, tail + 1, frame->timestamp_ns, frame->flags);
	if (atomic_load_explicit(&stream->skipped, memory_order_relaxed)) {
		frame->lost += atomic_exchange(&stream->skipped, 0);
		frame->flags |= PEERDMA_FRAME_GAP;
	}
	*out = frame;
	return 0;
}

static int take_done(struct pd_stream *stream, struct peerdma_frame **out)
{
	int err = pd_ring_take_done(stream, stream->program.frames, out);

	if (!err)
		atomic_store_explicit(&stream->held[*out - stream->program.frames], true,
				      memory_order_release);
	return err;
}

/* A playback's tail also moves backwards, in peerdma_stream_put_back(), so that needs the lock. */
int pd_ring_try_acquire(struct pd_stream *stream, struct peerdma_frame **out)
{
	int err;

	if (stream->keeper)
		return pd_keeper_try_acquire(stream, out);
	if (!pd_stream_is_playback(stream))
		return take_done(stream, out);
	pthread_mutex_lock(&stream->cuda.lock);
	err = take_done(stream, out);
	pthread_mutex_unlock(&stream->cuda.lock);
	return err;
}

/* Under cuda.lock: make a playback's slot the next to be acquired. */
void pd_ring_unacquire(struct pd_stream *stream, uint32_t slot)
{
	uint32_t number = PD_LOAD(stream->control->done_tail);

	stream->done[(number - 1) & stream->mask] = slot;
	stream->records[slot].ticket = number;
	set_turn(stream, number, slot, stream->config.frame_size);
	PD_STORE(stream->control->done_tail, number - 1);
	pd_ring_wake(&stream->program);
}

int peerdma_stream_acquire(struct peerdma_stream *handle, int timeout_ms,
			   struct peerdma_frame **out)
{
	PD_USE(stream, stream, handle);
	int err;

	if (!stream || !out)
		return pd_fail_use(stream, handle);
	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);

	err = pd_ring_try_acquire(stream, out);
	if (err == -EAGAIN && timeout_ms && stream->deferred.count)
		pd_deferred_reap(stream);
	if (err != -EAGAIN)
		return err;
	if (stream->config.window)
		return pd_windows_wait(stream, timeout_ms, out);
	return pd_ring_wait(stream, pd_acquiring_side(stream), pd_ring_try_acquire, timeout_ms,
			    out);
}

/* Returns the slot that a frame stands for, or the number of slots if it is none of this side's. */
uint32_t pd_ring_slot_of(const struct pd_stream *stream, const struct pd_side *side,
			 const struct peerdma_frame *frame)
{
	uintptr_t distance = (uintptr_t)frame - (uintptr_t)side->frames;

	if (distance % sizeof(*frame) || distance / sizeof(*frame) >= stream->config.slots)
		return stream->config.slots;
	return (uint32_t)(distance / sizeof(*frame));
}

/* Take a frame back from the program. The caller queues its slot, or marks it as held again. */
int pd_ring_take_back(struct pd_stream *stream, const struct peerdma_frame *frame, uint32_t *slot)
{
	uint64_t length, granule = stream->control->granule;

	*slot = pd_ring_slot_of(stream, &stream->program, frame);
	if (*slot == stream->config.slots)
		return pd_fail(-EINVAL, "queue the pointer that this stream gave, not a copy");
	length = frame->length;
	if (pd_stream_is_playback(stream) && (!length || length > stream->config.frame_size))
		return pd_fail(-EINVAL, "a frame's length must be 1 to %llu",
			       (unsigned long long)stream->config.frame_size);
	if (granule > 1 && length % granule)
		return pd_fail(-EINVAL,
			       "%s cannot send %llu bytes in this stream; pad the frame to a "
			       "multiple of %llu",
			       stream->dev->info.name, (unsigned long long)length,
			       (unsigned long long)granule);
	if (!atomic_exchange(&stream->held[*slot], false))
		return pd_fail(-EINVAL, "slot %u is queued already", *slot);
	return 0;
}

/* The caller stores the entry at *@position. */
int pd_ring_reserve(struct pd_stream *stream, uint32_t slot, uint64_t length, bool for_gpu,
		    uint32_t *position)
{
	*position = stream->queued_head;
	do {
		/* A store from the CPU cannot wait for the device to read the entry it replaces. */
		if (!for_gpu && pd_ring_is_overdrawn(stream) && !pd_ring_error(stream))
			return pd_fail(-EBUSY, "a CUDA stream is waiting for frames ahead of the "
					       "device; use peerdma_cuda_queue()");
	} while (!atomic_compare_exchange_weak(&stream->queued_head, position, *position + 1));
	if (stream->cuda.control)
		stream->cuda.waiters[slot] = NULL;
	set_turn(stream, pd_ring_number(stream, *position), slot, length);
	return 0;
}

/* From the CPU, for a slot that nobody uses any more. */
int pd_ring_to_device(struct pd_stream *stream, uint32_t slot, uint64_t length)
{
	uint32_t position;
	int err;

	join_queuers(stream);
	err = pd_ring_reserve(stream, slot, length, false, &position);
	if (!err && pd_stream_is_playback(stream)) {
		stream->records[slot].length = length;
		peerdma_barrier_to_device();
	}
	if (!err)
		PD_STORE(stream->queued[position & stream->mask], PEERDMA_QUEUED(position, slot));
	stream->queuers--;
	if (!err)
		pd_ring_wake_device(stream);
	return err;
}

/* From the CPU, for a frame that has been taken back from the program. */
int pd_ring_queue(struct pd_stream *stream, uint32_t slot, uint64_t length)
{
	if (!stream->keeper)
		return pd_ring_to_device(stream, slot, length);
	pd_keeper_take_back(stream->keeper, slot);
	return 0;
}

/*
 * Bring the books up to date after a loop, which has acquired from @tail on and queued from @head
 * on, @count times. @order has the slots as their turns now come.
 */
void pd_ring_advance(struct pd_stream *stream, uint32_t tail, uint32_t head, uint32_t count,
		     const uint32_t *order)
{
	PD_STORE(stream->control->done_tail, tail + count);
	stream->queued_head = head + count;
	for (uint32_t i = 0; i < stream->config.slots; i++)
		set_turn(stream, tail + count + 1 + i, order[i],
			 PD_LOAD(stream->records[order[i]].length));
}

/* Queue a frame that the program holds. */
int pd_ring_give(struct pd_stream *stream, struct peerdma_frame *frame)
{
	uint32_t slot;
	int err = pd_ring_take_back(stream, frame, &slot);

	if (err)
		return err;
	err = pd_ring_queue(stream, slot, frame->length);
	if (err) {
		stream->held[slot] = true;
		return err;
	}
	return pd_stream_error(stream) == -ESTALE ? pd_ring_fail_ended(stream, -ESTALE) : 0;
}

int peerdma_stream_queue(struct peerdma_stream *handle, struct peerdma_frame *frame)
{
	PD_USE(stream, stream, handle);

	if (!stream || !frame)
		return pd_fail_use(stream, handle);
	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);
	return pd_ring_give(stream, frame);
}

uint64_t peerdma_stream_lost(const struct peerdma_stream *handle)
{
	PD_USE(stream, stream, handle);

	/* 0 would say that a stream which is gone had lost nothing. */
	if (!stream)
		return handle ? UINT64_MAX : 0;
	return pd_context_is_inherited(stream->ctx) ? 0 : PD_LOAD(stream->control->lost);
}

int peerdma_stream_get_stats(const struct peerdma_stream *handle,
			     struct peerdma_stream_stats *stats)
{
	PD_USE(stream, stream, handle);
	struct peerdma_stream_stats ours;
	int32_t queued;

	if (!stream || !stats)
		return pd_fail_use(stream, handle);
	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);

	ours = (struct peerdma_stream_stats){
		.flags = PD_LOAD(stream->control->flags),
		.frames = PD_LOAD(stream->control->frames),
		.bytes = PD_LOAD(stream->control->bytes),
		.lost = PD_LOAD(stream->control->lost),
		.lost_bytes = PD_LOAD(stream->control->lost_bytes),
		.unfinished = PD_LOAD(stream->control->unfinished),
		.starved = PD_LOAD(stream->control->starved),
		.pending = PD_LOAD(stream->control->pending),
		.active_ns = PD_LOAD(stream->control->active_ns),
		.deferred = stream->deferred.count,
	};
	/* A slot is queued before it leaves the deferred ones, so none is missed in this order. */
	queued = (int32_t)(pd_ring_number(stream, stream->queued_head) - 1 -
			   PD_LOAD(stream->control->done_head));
	ours.queued = (uint64_t)MAX(queued, 0);
	if (stream->keeper)
		pd_keeper_count(stream->keeper, &ours);
	return pd_copy_out(stats, &ours, sizeof(ours));
}
