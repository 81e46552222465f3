// SPDX-License-Identifier: MIT
/*
 * Slots that the CPU queues once the GPU has finished with them.
 *
 * Each has a ticket for every CUDA stream that the program named, and a hold on the stream, which
 * keeps its memory. A thread watches them, which exists only while the stream has had such a slot
 * in the last second. While frames come back in haste, the program's own calls take that over, and
 * several frames share an event.
 */
#include <stdlib.h>

#include "lane.h"

#define LINGER_NS 1000000000U
#define HASTE_NS 100000U

struct deferral {
	struct list node;
	bool has_slot; /* a cancel takes it */
	uint32_t slot;
	uint64_t length;
	struct pd_tickets tickets;
};

/* Under the lock. This fails only while a CUDA stream waits ahead of the device. */
static bool queue(struct pd_stream *stream, struct deferral *deferral)
{
	if (deferral->has_slot && pd_ring_queue(stream, deferral->slot, deferral->length))
		return false;
	stream->deferred.count -= deferral->has_slot;
	deferral->has_slot = false;
	return true;
}

/*
 * Queue the slots whose work has finished; if @in_order, only up to the first that has not. Called
 * with the lock, which it drops, and with a reference to the stream.
 */
static void reap_and_unlock(struct pd_stream *stream, bool in_order)
{
	struct pd_deferrals *all = &stream->deferred;
	size_t reaped = 0;

	pd_lanes_poll(&all->lanes);
	list_for_each_safe(node, &all->waiting) {
		struct deferral *deferral = container_of(node, typeof(*deferral), node);

		if (pd_tickets_finished(&deferral->tickets) && queue(stream, deferral)) {
			pd_tickets_clear(&deferral->tickets);
			list_move_tail(&all->spare, node);
			reaped++;
		} else if (in_order || (pd_stream_is_playback(stream) && deferral->has_slot)) {
			break;
		}
	}
	pthread_mutex_unlock(&all->lock);

	/* The last hold may free memory, or call the program. */
	while (reaped--)
		pd_stream_drop(stream);
}

/* For a program that is about to wait for a slot. */
void pd_deferred_reap(struct pd_stream *stream)
{
	struct pd_deferrals *all = &stream->deferred;

	pthread_mutex_lock(&all->lock);
	if (all->in_haste)
		pthread_cond_signal(&all->changed);
	all->in_haste = false;
	reap_and_unlock(stream, false);
}

/* For a playback that has stopped, so that a cancel finds its slots. */
void pd_deferred_queue_now(struct pd_stream *stream)
{
	pthread_mutex_lock(&stream->deferred.lock);
	list_for_each(node, &stream->deferred.waiting)
		queue(stream, container_of(node, struct deferral, node));
	pthread_mutex_unlock(&stream->deferred.lock);
}

/* Under the lock. Returns false if no slot has come for a while, or none will. */
static bool wait_for_slots(struct pd_deferrals *all)
{
	if (list_empty(&all->waiting) && !all->ended) {
		all->thread_sleeps = true;
		pd_cond_nap(&all->changed, &all->lock, LINGER_NS);
		all->thread_sleeps = false;
	}
	return !list_empty(&all->waiting);
}

/* The longer the newest work has taken, the less often this looks. */
static void *watch(void *arg)
{
	struct pd_stream *stream = arg;
	struct pd_deferrals *all = &stream->deferred;

	pthread_mutex_lock(&all->lock);
	while (wait_for_slots(all)) {
		uint64_t nap = all->in_haste ? PD_LONGEST_NAP_NS : (pd_now() - all->newest_ns) / 4;

		pd_cond_nap(&all->changed, &all->lock, pd_clamp_nap(nap));
		all->in_haste &= pd_now() - all->newest_ns < HASTE_NS;
		reap_and_unlock(stream, false);
		pthread_mutex_lock(&all->lock);
	}
	all->has_thread = false;
	pthread_mutex_unlock(&all->lock);
	pd_handle_put(&stream->handle);
	return NULL;
}

void pd_deferred_revoke(struct pd_stream *stream)
{
	pthread_mutex_lock(&stream->deferred.lock);
	stream->deferred.ended = true;
	pthread_cond_signal(&stream->deferred.changed);
	pthread_mutex_unlock(&stream->deferred.lock);
}

void pd_deferred_free(struct pd_stream *stream)
{
	list_for_each_safe(node, &stream->deferred.spare) {
		struct deferral *deferral = container_of(node, typeof(*deferral), node);

		free(deferral->tickets.each);
		free(deferral);
	}
	pd_lanes_free(&stream->deferred.lanes);
}

static int start_thread(struct pd_stream *stream)
{
	struct pd_deferrals *all = &stream->deferred;

	if (all->thread_sleeps)
		pthread_cond_signal(&all->changed);
	if (all->has_thread)
		return 0;

	pd_handle_get(&stream->handle);
	all->has_thread = !pd_thread_start(NULL, watch, stream);
	if (all->has_thread)
		return 0;
	pd_handle_put(&stream->handle);
	return pd_fail(-ENOMEM, "cannot start a thread; raise the limit with ulimit -u");
}

/* Under the lock, and with a hold. */
static int defer(struct pd_stream *stream, uint32_t slot, uint64_t length,
		 const pd_cu_stream *cuda_streams, size_t count)
{
	struct pd_deferrals *all = &stream->deferred;
	struct deferral *deferral;
	int err;

	if (list_empty(&all->spare)) {
		deferral = calloc(1, sizeof(*deferral));
		if (!deferral)
			return pd_fail_memory();
		list_append(&all->spare, &deferral->node);
	}
	deferral = container_of(all->spare.prev, typeof(*deferral), node);
	err = pd_lanes_ask(&all->lanes, pd_slot_mapping(stream, slot)->buf, cuda_streams, count,
			   all->in_haste, &deferral->tickets);
	if (!err && !deferral->tickets.count && !(pd_stream_is_playback(stream) && all->count))
		return pd_ring_queue(stream, slot, length);
	err = err ?: start_thread(stream);
	if (err) {
		pd_tickets_clear(&deferral->tickets);
		return err;
	}

	pd_stream_hold(stream);
	deferral->has_slot = true;
	deferral->slot = slot;
	deferral->length = length;
	list_move_tail(&all->waiting, &deferral->node);
	all->count++;
	return 0;
}

static int defer_and_reap(struct pd_stream *stream, uint32_t slot, uint64_t length,
			  const pd_cu_stream *cuda_streams, size_t count)
{
	struct pd_deferrals *all = &stream->deferred;
	uint64_t now;
	int err;

	pthread_mutex_lock(&all->lock);
	now = pd_now();
	all->in_haste = now - all->newest_ns < HASTE_NS && !pd_stream_is_playback(stream);
	all->newest_ns = now;
	err = defer(stream, slot, length, cuda_streams, count);

	/* A slot waits for two looks: one marks its work, and the next finds that finished. */
	if (all->in_haste &&
	    (now - all->looked_ns > 2 * HASTE_NS || ++all->unseen > stream->config.slots / 4)) {
		all->looked_ns = now;
		all->unseen = 0;
		reap_and_unlock(stream, true);
	} else {
		pthread_mutex_unlock(&all->lock);
	}
	return err;
}

int peerdma_cuda_queue_after(struct peerdma_stream *handle, struct peerdma_frame *frame,
			     struct CUstream_st *const *cuda_streams, size_t count)
{
	PD_USE(stream, stream, handle);
	uint32_t slot;
	int err;

	if (!stream || !frame || (count && !cuda_streams))
		return pd_fail_use(stream, handle);
	if (pd_context_is_inherited(stream->ctx))
		return pd_context_check(stream->ctx);
	if (!pd_stream_hold(stream))
		return pd_ring_fail_ended(stream, -ESTALE);

	slot = pd_ring_slot_of(stream, &stream->program, frame);
	if (stream->cuda.control && !stream->keeper && slot < stream->config.slots &&
	    stream->cuda.waiters[slot])
		err = pd_fail(
			-EINVAL,
			"a frame from peerdma_cuda_acquire() may not have come yet; use peerdma_cuda_queue()");
	else
		err = pd_ring_take_back(stream, frame, &slot);
	if (!err && (err = defer_and_reap(stream, slot, frame->length, cuda_streams, count)))
		stream->held[slot] = true;
	if (!err && pd_stream_error(stream) == -ESTALE)
		err = pd_ring_fail_ended(stream, -ESTALE);
	pd_stream_drop(stream);
	return err;
}

static int wait_for_tickets(struct list *lanes, const struct pd_tickets *tickets, int timeout_ms)
{
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	int err = 0;

	for (size_t i = 0; i < tickets->count; i++)
		if (tickets->each[i].lane->marked < tickets->each[i].number)
			return pd_fail(-EINVAL,
				       "cannot wait for a CUDA stream while it is captured "
				       "in a graph; do this before or after the capture");

	for (uint64_t nap = PD_SHORTEST_NAP_NS; !err; nap = pd_clamp_nap(2 * nap)) {
		pd_lanes_poll(lanes);
		if (pd_tickets_finished(tickets))
			break;
		err = pd_ring_nap(&wait, NULL, nap);
	}
	return err;
}

int peerdma_cuda_synchronize(struct peerdma_buffer *handle, struct CUstream_st *const *cuda_streams,
			     size_t count, int timeout_ms)
{
	PD_USE(buffer, buf, handle);
	struct list lanes = { &lanes, &lanes };
	struct pd_tickets tickets = { 0 };
	int err;

	if (!buf || (count && !cuda_streams))
		return pd_fail_use(buf, handle);
	if (pd_context_is_inherited(buf->ctx))
		return pd_context_check(buf->ctx);

	err = pd_lanes_ask(&lanes, buf, cuda_streams, count, false, &tickets) ?:
		      wait_for_tickets(&lanes, &tickets, timeout_ms);
	pd_lanes_free(&lanes);
	free(tickets.each);
	return err;
}
