// SPDX-License-Identifier: MIT
/*
 * The device's side of the control block, for a user-space driver and for software devices. It
 * keeps the same counters as kernel/stream/request.c does for a kernel driver.
 */
#include "stream.h"

/* For the counters, which have one writer at a time. */
#define ADD(counter, amount) __atomic_store_n(&(counter), (counter) + (amount), __ATOMIC_RELAXED)

static bool is_queued(const struct pd_stream *stream, uint32_t position, uint32_t *slot)
{
	uint32_t entry = PD_LOAD(stream->queued[position & stream->mask]);

	*slot = PEERDMA_QUEUED_SLOT(entry);
	return PEERDMA_QUEUED_AT(entry, position) && *slot < stream->config.slots;
}

static void count_loss(struct pd_stream *stream, uint32_t frames, uint64_t bytes)
{
	stream->position += bytes;
	ADD(stream->control->lost, frames);
	ADD(stream->control->lost_bytes, bytes);
	if (frames || bytes)
		stream->next_flags |= PEERDMA_FRAME_GAP;
}

static void lose(struct pd_stream *stream, uint32_t frames, uint64_t bytes)
{
	stream->sequence += frames;
	stream->lost_since += MIN(frames, UINT32_MAX - stream->lost_since);
	count_loss(stream, frames, bytes);
}

/* Running dry ends every playback, so it is an underrun only once another frame follows. */
static void starve(struct pd_stream *stream)
{
	if (!(stream->next_flags & PEERDMA_FRAME_STARVED) && !pd_stream_is_playback(stream))
		ADD(stream->control->starved, 1);
	stream->next_flags |= PEERDMA_FRAME_STARVED;
}

/* Give the oldest taken slot to the program. */
static void publish(struct pd_stream *stream, uint32_t slot, uint64_t length, uint32_t flags)
{
	struct peerdma_control *control = stream->control;
	bool playback = pd_stream_is_playback(stream);
	uint64_t queued = stream->records[slot].length;
	uint64_t unsent = playback && length < queued ? queued - length : 0;
	uint32_t head = control->done_head + 1;
	uint64_t now = pd_now();

	if (playback ? unsent :
		       length < stream->config.frame_size &&
			       !(stream->config.flags & PEERDMA_STREAM_PACKETS))
		flags |= PEERDMA_FRAME_SHORT;
	stream->records[slot] = (struct peerdma_record){
		.sequence = stream->sequence++,
		.position = stream->position,
		.length = length,
		.timestamp_ns = now,
		.lost = stream->lost_since,
		.flags = flags | stream->next_flags,
		.ticket = head,
	};
	ADD(control->starved, playback && stream->next_flags & PEERDMA_FRAME_STARVED);
	ADD(control->frames, !unsent);
	ADD(control->bytes, length);
	__atomic_store_n(&control->active_ns, now, __ATOMIC_RELAXED);
	ADD(control->lost_bytes, stream->cut);
	stream->position += length + stream->cut;
	stream->cut = 0;
	stream->completed++;
	stream->cancelled -= !!stream->cancelled;
	stream->lost_since = 0;
	stream->next_flags = 0;
	if (unsent)
		count_loss(stream, 1, unsent);

	__atomic_store_n(&stream->done[(head - 1) & stream->mask], slot, __ATOMIC_RELAXED);
	__atomic_store_n(&control->done_head, head, __ATOMIC_RELEASE);
	PD_STORE(control->gate, head);

	/* The stream may have ended, and the gate been opened, even just now. */
	if (pd_ring_error(stream))
		PD_STORE(control->gate, head + PEERDMA_GATE_OPEN);
	if (stream->stamps)
		pd_stamps_note(stream, head, now, flags);
}

/* Give cancelled playback slots back, once the driver has none of them. */
static void return_cancelled(struct pd_stream *stream)
{
	uint32_t slot;

	while (stream->cancelled && stream->completed == stream->control->queued_tail &&
	       is_queued(stream, stream->completed, &slot)) {
		PD_STORE(stream->control->queued_tail, stream->completed + 1);
		stream->next_flags &= ~PEERDMA_FRAME_STARVED;
		publish(stream, slot, 0, 0);
	}
}

/* For a playback that has stopped. Returns -EBUSY while the driver has slots. */
int pd_feed_cancel(struct pd_stream *stream)
{
	uint32_t slot;
	int err;

	pthread_mutex_lock(&stream->device_lock);
	while (is_queued(stream, stream->completed + stream->cancelled, &slot))
		stream->cancelled++;
	return_cancelled(stream);
	err = stream->cancelled ? -EBUSY : 0;
	pthread_mutex_unlock(&stream->device_lock);
	return err;
}

/* Before a restart, put back the slots that were taken and not completed. */
void pd_feed_rewind(struct pd_stream *stream)
{
	pthread_mutex_lock(&stream->device_lock);
	/* After a failure the driver could not say what went out, so none of it goes out again. */
	if (pd_stream_is_playback(stream) && pd_ring_error(stream) != -EPIPE)
		stream->cancelled =
			MAX(stream->cancelled, stream->control->queued_tail - stream->completed);
	PD_STORE(stream->control->queued_tail, stream->completed);
	return_cancelled(stream);

	if (pd_stream_is_playback(stream))
		stream->next_flags &= ~PEERDMA_FRAME_STARVED;
	else if (stream->sequence)
		stream->next_flags |= PEERDMA_FRAME_GAP;
	stream->quota = stream->config.limit ?: UINT64_MAX;
	pthread_mutex_unlock(&stream->device_lock);
}

void pd_feed_set_error_locked(struct pd_stream *stream, int error)
{
	struct peerdma_control *control = stream->control;

	PD_STORE(control->error, (uint32_t)-error);
	PD_STORE(control->gate, control->done_head + (error ? PEERDMA_GATE_OPEN : 0));
	pd_ring_wake(&stream->program);
	pd_ring_wake(&stream->device);
}

/* What the kernel does for other streams when they start (0) or end. */
void pd_feed_set_error(struct pd_stream *stream, int error)
{
	pthread_mutex_lock(&stream->device_lock);
	pd_feed_set_error_locked(stream, error);
	pthread_mutex_unlock(&stream->device_lock);
}

static int try_take(struct pd_stream *stream, struct peerdma_frame **out)
{
	struct peerdma_frame *frame = NULL;
	int err = pd_stream_error(stream);
	uint32_t position, slot;

	if (err)
		return pd_ring_fail_ended(stream, err);

	pthread_mutex_lock(&stream->device_lock);
	position = stream->control->queued_tail;
	if (position - stream->completed < stream->quota && is_queued(stream, position, &slot)) {
		PD_STORE(stream->control->queued_tail, position + 1);
		frame = &stream->device.frames[slot];
	}
	pthread_mutex_unlock(&stream->device_lock);
	if (!frame)
		return -EAGAIN;

	frame->length = pd_stream_is_playback(stream) ? stream->records[slot].length :
							stream->config.frame_size;
	frame->lost = 0;
	frame->flags = 0;
	*out = frame;
	return 0;
}

int pd_feed_take(struct pd_stream *stream, int timeout_ms, struct peerdma_frame **out)
{
	int err = try_take(stream, out);

	return err == -EAGAIN ? pd_ring_wait(stream, &stream->device, try_take, timeout_ms, out) :
				err;
}

/* For a position that has been taken and not completed. */
struct peerdma_frame *pd_feed_taken(struct pd_stream *stream, uint32_t position)
{
	uint32_t entry = PD_LOAD(stream->queued[position & stream->mask]);

	return &stream->device.frames[PEERDMA_QUEUED_SLOT(entry) % stream->config.slots];
}

static void complete(struct pd_stream *stream, uint32_t slot, const struct peerdma_frame *frame)
{
	uint32_t next;

	lose(stream, frame->lost, frame->lost * stream->config.frame_size);
	if (frame->flags & PEERDMA_FRAME_STARVED)
		starve(stream);
	publish(stream, slot, frame->length, frame->flags);
	return_cancelled(stream);

	if (frame->flags & PEERDMA_FRAME_PARTIAL || --stream->quota) {
		if (!pd_ring_error(stream) && stream->completed == stream->control->queued_tail &&
		    !is_queued(stream, stream->completed, &next))
			starve(stream);
	} else {
		stream->ops->reach_limit(stream);
	}
}

int pd_feed_complete(struct pd_stream *stream, struct peerdma_frame *frame, bool even_if_stopped)
{
	uint32_t slot = pd_ring_slot_of(stream, &stream->device, frame);
	int err;

	/* This fails only for memory that has gone, which ends the stream. */
	if (stream->reads_back && slot < stream->config.slots)
		pd_buffer_read_back(pd_slot_mapping(stream, slot)->buf);

	pthread_mutex_lock(&stream->device_lock);
	err = pd_ring_error(stream);
	/* A driver hands over what its card had finished, unless GPU work has given up on it. */
	if (err == -EPIPE && even_if_stopped && !pd_ring_is_overdrawn(stream))
		err = 0;

	if (err)
		pd_ring_fail_ended(stream, err);
	else if (stream->completed == stream->control->queued_tail ||
		 frame != pd_feed_taken(stream, stream->completed))
		err = pd_fail(-EINVAL, "complete each taken slot once, in the order of taking");
	else if (frame->length > stream->config.frame_size)
		err = pd_fail(-EINVAL, "a frame's length must not pass the frame size");
	else
		complete(stream, slot, frame);
	pthread_mutex_unlock(&stream->device_lock);

	if (!err)
		pd_ring_wake(&stream->program);
	return err;
}

/* Complete the oldest taken slot with the numbers, time and flags that @frame has. */
int pd_feed_relay(struct pd_stream *stream, struct peerdma_frame *frame)
{
	const struct pd_block block = { stream->control, stream->queued, stream->done,
					stream->records, stream->mask };
	int err;

	if (stream->reads_back)
		pd_buffer_read_back(pd_slot_mapping(stream, frame->slot)->buf);

	pthread_mutex_lock(&stream->device_lock);
	err = pd_ring_error(stream);
	if (!err) {
		pd_tally_add(&stream->relayed, frame, stream->config.frame_size);
		pd_relay_post(&block, ++stream->completed, frame, &stream->relayed);
		PD_STORE(stream->control->gate, stream->completed);
		if (!(frame->flags & PEERDMA_FRAME_PARTIAL) && !--stream->quota)
			stream->ops->reach_limit(stream);
	}
	pthread_mutex_unlock(&stream->device_lock);
	pd_ring_wake(&stream->program);
	return err;
}

void pd_feed_relay_end(struct pd_stream *stream, const struct pd_tail *tail)
{
	PD_STORE(stream->tail.lost, tail->lost);
	PD_STORE(stream->tail.lost_bytes, tail->lost_bytes);
	pd_relay_end(stream->control, &stream->relayed, tail);
}

/* Count whole frames as lost, unless they would come after frames that have not yet completed. */
bool pd_feed_lose_if_idle(struct pd_stream *stream, uint32_t frames)
{
	bool idle;

	pthread_mutex_lock(&stream->device_lock);
	idle = stream->completed == stream->control->queued_tail && stream->quota;
	if (idle)
		lose(stream, frames, frames * stream->config.frame_size);
	pthread_mutex_unlock(&stream->device_lock);
	return idle;
}

/* For bytes that were cut off a long frame. */
void pd_feed_count_cut(struct pd_stream *stream, uint64_t bytes)
{
	pthread_mutex_lock(&stream->device_lock);
	stream->cut += bytes;
	pthread_mutex_unlock(&stream->device_lock);
}

static int check_driver(const struct pd_stream *stream)
{
	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);
	if (!stream->ops->program_drives)
		return pd_fail(-EOPNOTSUPP, "%s feeds its streams itself; use acquire and queue",
			       stream->dev->info.name);
	return 0;
}

/* A failure here means that the stream has ended, which the next call reports. */
static void sync_slot(struct pd_stream *stream, uint32_t slot, unsigned flags)
{
	if (slot < stream->config.slots &&
	    !(stream->dev->info.capabilities & PEERDMA_CAN_SKIP_SYNC))
		peerdma_mapping_sync(pd_slot_mapping(stream, slot)->handle.value,
				     pd_slot_offset(stream, slot), stream->config.frame_size,
				     flags);
}

int peerdma_stream_take(struct peerdma_stream *handle, int timeout_ms, struct peerdma_frame **out)
{
	PD_USE(stream, stream, handle);
	int err = stream && out ? check_driver(stream) : pd_fail_use(stream, handle);

	if (!err)
		err = pd_feed_take(stream, timeout_ms, out);
	if (!err)
		sync_slot(stream, (*out)->slot, PEERDMA_SYNC_FOR_DEVICE);
	return err;
}

int peerdma_stream_complete(struct peerdma_stream *handle, struct peerdma_frame *frame)
{
	PD_USE(stream, stream, handle);
	int err = stream && frame ? check_driver(stream) : pd_fail_use(stream, handle);

	if (err)
		return err;
	sync_slot(stream, pd_ring_slot_of(stream, &stream->device, frame), PEERDMA_SYNC_FOR_CPU);
	return pd_feed_complete(stream, frame, true);
}

int peerdma_stream_report_loss(struct peerdma_stream *handle, uint32_t frames, uint64_t bytes)
{
	PD_USE(stream, stream, handle);
	int err = stream ? check_driver(stream) : pd_fail_use(stream, handle);

	if (err)
		return err;
	if (pd_stream_is_playback(stream))
		return pd_fail(-EINVAL,
			       "for playback, complete a slot with the length that went out");

	pthread_mutex_lock(&stream->device_lock);
	lose(stream, frames, bytes);
	pthread_mutex_unlock(&stream->device_lock);
	return 0;
}
