// SPDX-License-Identifier: MIT
/*
 * Slots that the CPU queues once the GPU has finished with them.
 *
 * Each has an event in every CUDA stream that the program named, and a hold on the stream, which
 * keeps its memory. The program's own calls look at the events when slots run short. Otherwise a
 * thread does, which exists only while the stream has had such a slot in the last second.
 */
#include <stdlib.h>

#include "side.h"

#define LINGER_NS 1000000000U
#define MAX_BUSY 8

/* The work that one CUDA stream had at some moment. */
struct work {
	pd_cu_stream cuda_stream;
	pd_cu_context context;
	pd_cu_event event; /* stays for the next use */
	enum {
		IN_CAPTURE, /* so no event could be recorded yet */
		RECORDED,
		FINISHED,
	} state;
};

struct deferral {
	struct list node;
	bool has_slot; /* a cancel takes it */
	uint32_t slot;
	uint64_t length, since;
	size_t count, room;
	struct work *works;
};

/* CUDA streams that were found busy, so that their later events need no look. */
struct busy {
	size_t count;
	const struct work *works[MAX_BUSY];
};

static bool is_capturing(pd_cu_stream cuda_stream)
{
	unsigned status = 0;

	/* The legacy stream must not be used while one that it waits for is captured. */
	return pd_cu.StreamIsCapturing(cuda_stream, &status) ==
		       PD_CU_ERROR_STREAM_CAPTURE_IMPLICIT ||
	       status;
}

/* In the work's context. Another thread may begin a capture at any time. */
static unsigned record(struct work *work)
{
	unsigned result = 0;
	bool capturing = is_capturing(work->cuda_stream);

	if (!capturing) {
		result = pd_cuda_mark(&work->event, work->cuda_stream);
		capturing = is_capturing(work->cuda_stream);
	}
	work->state = capturing ? IN_CAPTURE : RECORDED;
	/* Another thread will look, and the legacy stream waits for every thread's own. */
	if (capturing && work->cuda_stream == PD_CU_STREAM_PER_THREAD)
		work->cuda_stream = PD_CU_STREAM_LEGACY;
	return capturing ? 0 : result;
}

/* A failure means that the context has gone or has faulted, so that the work will never run. */
static bool has_finished(struct work *work)
{
	if (work->state == FINISHED || pd_cuda_enter(work->context))
		return true;
	if ((work->state == IN_CAPTURE && record(work)) ||
	    (work->state == RECORDED && pd_cu.EventQuery(work->event) != PD_CU_ERROR_NOT_READY))
		work->state = FINISHED;
	pd_gpu_leave();
	return work->state == FINISHED;
}

static bool is_known_busy(const struct busy *busy, const struct work *work)
{
	for (size_t i = 0; i < busy->count; i++)
		if (busy->works[i]->cuda_stream == work->cuda_stream &&
		    busy->works[i]->context == work->context)
			return work->cuda_stream != PD_CU_STREAM_PER_THREAD &&
			       work->state == RECORDED;
	return false;
}

static bool all_finished(struct deferral *deferral, struct busy *busy)
{
	for (struct work *work = deferral->works; work < deferral->works + deferral->count;
	     work++) {
		if (is_known_busy(busy, work))
			return false;
		if (has_finished(work))
			continue;
		if (busy->count < MAX_BUSY)
			busy->works[busy->count++] = work;
		return false;
	}
	return true;
}

static int add_work(struct deferral *deferral, const struct pd_gpu *gpu, pd_cu_context context,
		    pd_cu_stream cuda_stream)
{
	struct work *work;
	unsigned result;
	int err;

	if (deferral->count == deferral->room) {
		work = reallocarray(deferral->works, deferral->room + 1, sizeof(*work));
		if (!work)
			return pd_fail_memory();
		deferral->works = work;
		deferral->works[deferral->room++] = (struct work){ 0 };
	}
	err = pd_gpu_enter(gpu, context);
	if (err)
		return err;
	work = &deferral->works[deferral->count++];
	work->cuda_stream = cuda_stream;
	result = pd_cu.CtxGetCurrent(&work->context) ?: record(work);
	pd_gpu_leave();
	return result ? pd_fail_cuda(result, "mark the work of a CUDA stream") : 0;
}

/* A default stream is that of the buffer's context, and of the thread's if that sees the memory. */
static int add_works(struct deferral *deferral, const struct pd_buffer *buf,
		     const pd_cu_stream *cuda_streams, size_t count)
{
	pd_cu_context home, current = NULL;
	int err = 0;

	deferral->count = 0;
	if (!buf->gpu_pointer || !count)
		return 0;

	home = pd_cuda_pointer(buf->gpu_pointer).context;
	if (buf->host_pointer)
		pd_cu.CtxGetCurrent(&current);
	else
		current = pd_gpu_current(buf->gpu);

	for (size_t i = 0; !err && i < count; i++) {
		err = add_work(deferral, buf->gpu, home, cuda_streams[i]);
		if (!err && current && pd_cuda_is_default(cuda_streams[i]) &&
		    current != deferral->works[deferral->count - 1].context)
			err = add_work(deferral, buf->gpu, current, cuda_streams[i]);
	}
	return err;
}

static void free_works(struct deferral *deferral)
{
	for (size_t i = 0; i < deferral->room; i++)
		pd_cuda_unmark(&deferral->works[i].event);
	free(deferral->works);
}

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
	struct busy busy = { 0 };
	struct list *node, *next;
	size_t reaped = 0;

	for (node = all->waiting.next; node != &all->waiting; node = next) {
		struct deferral *deferral = container_of(node, typeof(*deferral), node);

		next = node->next;
		if (all_finished(deferral, &busy) && queue(stream, deferral)) {
			list_remove(node);
			list_append(&all->spare, node);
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

void pd_deferred_reap(struct pd_stream *stream)
{
	pthread_mutex_lock(&stream->deferred.lock);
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
		uint64_t age =
			pd_now() - container_of(all->waiting.prev, struct deferral, node)->since;

		pd_cond_nap(&all->changed, &all->lock,
			    MIN(MAX(age / 4, PD_SHORTEST_NAP_NS), PD_LONGEST_NAP_NS));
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
	struct list *head = &stream->deferred.spare, *node, *next;

	for (node = head->next; node != head; node = next) {
		next = node->next;
		free_works(container_of(node, struct deferral, node));
		free(container_of(node, struct deferral, node));
	}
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

/* Under the lock. */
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
	err = add_works(deferral, pd_slot_mapping(stream, slot)->buf, cuda_streams, count);
	if (err)
		return err;
	if (!deferral->count && !(pd_stream_is_playback(stream) && all->count))
		return pd_ring_queue(stream, slot, length);

	/* The caller has a hold too, so neither of these is the last. */
	err = start_thread(stream);
	if (err)
		return err;
	pd_stream_hold(stream);
	deferral->has_slot = true;
	deferral->slot = slot;
	deferral->length = length;
	deferral->since = pd_now();
	list_remove(&deferral->node);
	list_append(&all->waiting, &deferral->node);
	all->count++;
	return 0;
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

	err = pd_ring_take_back(stream, frame, &slot);
	if (!err) {
		pthread_mutex_lock(&stream->deferred.lock);
		err = defer(stream, slot, frame->length, cuda_streams, count);
		if (err)
			stream->held[slot] = true;
		if (2 * stream->deferred.count > stream->config.slots)
			reap_and_unlock(stream, true);
		else
			pthread_mutex_unlock(&stream->deferred.lock);
	}
	if (!err && pd_stream_error(stream) == -ESTALE)
		err = pd_ring_fail_ended(stream, -ESTALE);
	pd_stream_drop(stream);
	return err;
}

static int wait_for_works(struct deferral *deferral, int timeout_ms)
{
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	int err = 0;

	for (size_t i = 0; i < deferral->count; i++)
		if (deferral->works[i].state == IN_CAPTURE)
			return pd_fail(-EINVAL,
				       "cannot wait for a CUDA stream while it is captured "
				       "in a graph; do this before or after the capture");

	for (uint64_t nap = PD_SHORTEST_NAP_NS;
	     !err && !all_finished(deferral, &(struct busy){ 0 });
	     nap = MIN(2 * nap, PD_LONGEST_NAP_NS))
		err = pd_ring_nap(&wait, NULL, nap);
	return err;
}

int peerdma_cuda_synchronize(struct peerdma_buffer *handle, struct CUstream_st *const *cuda_streams,
			     size_t count, int timeout_ms)
{
	PD_USE(buffer, buf, handle);
	struct deferral deferral = { 0 };
	int err;

	if (!buf || (count && !cuda_streams))
		return pd_fail_use(buf, handle);
	if (pd_context_is_inherited(buf->ctx))
		return pd_context_check(buf->ctx);

	err = add_works(&deferral, buf, cuda_streams, count) ?:
							       wait_for_works(&deferral, timeout_ms);
	free_works(&deferral);
	return err;
}
