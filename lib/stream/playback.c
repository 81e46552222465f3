// SPDX-License-Identifier: MIT
/* What only a playback has: putting a slot back unsent, waiting for the rest, and taking it back.
 */
#include "stream.h"

static int check_playback(const struct pd_stream *stream)
{
	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);
	if (!pd_stream_is_playback(stream))
		return pd_fail(-EINVAL, "this stream captures; stop it, and acquire what is done");
	return 0;
}

int peerdma_stream_put_back(struct peerdma_stream *handle, struct peerdma_frame *frame)
{
	PD_USE(stream, stream, handle);
	int err = stream && frame ? check_playback(stream) : pd_fail_use(stream, handle);
	uint32_t slot;

	if (err)
		return err;

	slot = pd_ring_slot_of(stream, &stream->program, frame);
	pthread_mutex_lock(&stream->cuda.lock);
	if (pd_ring_is_overdrawn(stream))
		err = pd_fail(
			-EBUSY,
			"a CUDA stream is waiting for slots ahead of the device; keep this one for the next frame");
	else if (slot == stream->config.slots || !atomic_exchange(&stream->held[slot], false))
		err = pd_fail(-EINVAL, "put back a frame that this stream gave, and only once");
	else
		pd_ring_unacquire(stream, slot);
	pthread_mutex_unlock(&stream->cuda.lock);
	return err;
}

static void tell_sent(const struct pd_stream *stream, uint64_t *sent)
{
	uint64_t bytes = PD_LOAD(stream->control->bytes);

	if (sent)
		*sent = bytes + PD_LOAD(stream->control->unfinished);
}

/* The descriptor stays readable while a slot waits to be acquired, so this cannot sleep on it. */
static int wait_until_sent(struct pd_stream *stream, int timeout_ms)
{
	struct pd_wait wait = pd_wait_begin(timeout_ms);

	for (uint64_t nap = PD_SHORTEST_NAP_NS;; nap = pd_clamp_nap(2 * nap)) {
		int err = pd_ring_error(stream);
		/* A slot is queued before it leaves this count, so the count is read first. */
		bool deferred = stream->deferred.count;
		uint32_t last = pd_ring_number(stream, stream->queued_head) - 1;

		/* After a failure, slots come back that have not gone out. */
		if ((!err || err == -EPIPE) && !deferred &&
		    pd_reached(PD_LOAD(stream->control->done_head), last))
			return 0;
		if (err)
			return pd_ring_fail_ended(stream, err);

		err = pd_ring_nap(&wait, NULL, nap);
		if (err == -ETIMEDOUT)
			return pd_fail(err,
				       "%s has not taken every frame within %d ms; check its sink, "
				       "wait longer, or cancel",
				       stream->dev->info.name, timeout_ms);
		if (err)
			return err;
	}
}

int peerdma_stream_drain(struct peerdma_stream *handle, int timeout_ms, uint64_t *sent)
{
	PD_USE(stream, stream, handle);
	int err = stream ? check_playback(stream) : pd_fail_use(stream, handle);

	if (err)
		return err;

	err = stream->cuda.resident ? pd_ring_fail_resident() : wait_until_sent(stream, timeout_ms);
	tell_sent(stream, sent);
	return err;
}

static int cancel_locked(struct pd_stream *stream)
{
	int err = stream->revoked;

	/* Slots that the GPU is still filling must come back too, and must not go out. */
	if (!err && stream->deferred.count) {
		err = stream->ops->stop(stream);
		if (!err)
			pd_deferred_queue_now(stream);
	}
	err = err ?: stream->ops->cancel(stream);

	/* CUDA has failed, and its message is set. */
	if (err == -EREMOTEIO)
		return err;
	if (err == -EBUSY)
		return pd_fail(err,
			       "%s still holds a piece of a frame, which goes out when its sink "
			       "takes it; the rest is cancelled",
			       stream->dev->info.name);
	if (!err)
		err = pd_ring_error(stream) == -ESTALE ? -ESTALE : 0;
	return err ? pd_fail_kernel(err, "cancel the playback") : 0;
}

int peerdma_stream_cancel(struct peerdma_stream *handle, uint64_t *sent)
{
	PD_USE(stream, stream, handle);
	int err = stream ? check_playback(stream) : pd_fail_use(stream, handle);

	if (err)
		return err;

	pthread_mutex_lock(&stream->lock);
	err = cancel_locked(stream);
	pthread_mutex_unlock(&stream->lock);
	tell_sent(stream, sent);
	return err;
}
