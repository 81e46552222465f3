// SPDX-License-Identifier: MIT
/* The claims on a capture's slots, and its history. */
#include "keeper.h"

static void to_device(struct pd_keeper *keeper, uint32_t slot)
{
	/* This fails only while a CUDA stream waits ahead, which none does beside a keeper. */
	pd_ring_to_device(keeper->stream, slot, keeper->stream->config.frame_size);
}

/*
 * Windows lie in one piece only if the device fills the slots in the order of their addresses. So a
 * slot waits for its turn. One that is claimed for long is passed over, once more slots wait behind
 * it than the device has, and has its place again a lap later.
 */
static void go_round(struct pd_keeper *keeper)
{
	while (keeper->idle) {
		struct pd_kept_slot *slot = &keeper->slots[keeper->turn];

		if (slot->is_idle) {
			slot->is_idle = false;
			keeper->idle--;
			to_device(keeper, keeper->turn);
		} else if (keeper->idle < pd_keeper_slack(keeper)) {
			return;
		}
		keeper->turn = (keeper->turn + 1) % keeper->stream->config.slots;
	}
}

void pd_keeper_let_go(struct pd_keeper *keeper, uint32_t slot)
{
	if (--keeper->slots[slot].claims)
		return;
	if (!keeper->windows || keeper->stream->ops->borrows_slots) {
		to_device(keeper, slot);
		return;
	}
	keeper->slots[slot].is_idle = true;
	keeper->idle++;
	go_round(keeper);
}

static void mind_the_device(struct pd_keeper *keeper)
{
	go_round(keeper);
	list_for_each(node, &keeper->taps) {
		struct pd_tap *tap = container_of(node, typeof(*tap), node);

		if (tap->run_dry && !pd_keeper_slack(keeper))
			tap->run_dry(tap);
	}
}

static bool oldest_is_too_old(const struct pd_keeper *keeper)
{
	uint64_t then = keeper->frames[pd_slot_queue_at(&keeper->history, 0)].timestamp_ns;

	return keeper->stream->config.history_ns &&
	       keeper->newest_ns - then >= keeper->stream->config.history_ns;
}

static void remember(struct pd_keeper *keeper, uint32_t slot)
{
	struct pd_slot_queue *history = &keeper->history;

	keeper->history_is_short = false;
	while (history->count && oldest_is_too_old(keeper))
		pd_keeper_let_go(keeper, pd_slot_queue_pop(history));
	if (history->count == history->room) {
		keeper->history_is_short = !keeper->stream->config.history;
		pd_keeper_let_go(keeper, pd_slot_queue_pop(history));
	}
	pd_keeper_claim(keeper, slot);
	pd_slot_queue_push(history, slot);
}

/*
 * What has been lost since the last frame, unless a later one waits that will tell of it. Frames
 * from elsewhere do not count from 0, but their source gives this at its end.
 */
struct pd_tail pd_keeper_tail(const struct pd_keeper *keeper)
{
	const struct pd_stream *stream = keeper->stream;
	const struct peerdma_control *control = stream->control;
	const uint64_t bytes = PD_LOAD(control->bytes) + PD_LOAD(control->lost_bytes);
	const uint64_t delivered = PD_LOAD(control->frames),
		       frames = delivered + PD_LOAD(control->lost);
	struct pd_tail tail = { 0 };

	if ((uint32_t)delivered != PD_LOAD(control->done_tail))
		return tail;
	if (stream->dev->origin)
		tail = stream->ops->borrows_slots ? pd_link_tail(stream->link) : stream->tail;
	else if (keeper->tally.has_begun || !delivered)
		tail = (struct pd_tail){ frames - MIN(keeper->tally.sequence, frames),
					 bytes - MIN(keeper->tally.position, bytes) };
	tail.flags =
		keeper->is_cut ? PEERDMA_STATS_CUT : PD_LOAD(control->flags) & PEERDMA_STATS_CUT;
	return tail;
}

/* Take the device's next frame, and show it to everybody. The caller gets a claim on it. */
int pd_keeper_pull(struct pd_keeper *keeper, struct peerdma_frame **out)
{
	struct pd_stream *stream = keeper->stream;
	struct peerdma_frame *frame;
	int err;

	if (keeper->has_stopped)
		return pd_ring_fail_ended(stream, stream->revoked);
	err = pd_ring_take_done(stream, keeper->frames, &frame);
	keeper->is_failed = err && err != -EAGAIN && err != -EPIPE;
	keeper->is_cut = err && (keeper->is_cut || keeper->is_failed);
	if (err)
		return err;

	pd_tally_add(&keeper->tally, frame, stream->config.frame_size);
	keeper->slots[frame->slot] = (struct pd_kept_slot){ 1, keeper->in_packet };
	keeper->in_packet = stream->config.flags & PEERDMA_STREAM_PACKETS &&
			    frame->flags & PEERDMA_FRAME_PARTIAL;
	keeper->newest_ns = frame->timestamp_ns;

	list_for_each_safe(node, &keeper->taps) {
		struct pd_tap *tap = container_of(node, typeof(*tap), node);

		tap->see(tap, frame);
	}
	if (keeper->history.room)
		remember(keeper, frame->slot);
	mind_the_device(keeper);
	*out = frame;
	return 0;
}

/* The program gets a copy of the description, which it may change. */
struct peerdma_frame *pd_keeper_hand_over(struct pd_keeper *keeper,
					  const struct peerdma_frame *frame)
{
	struct pd_stream *stream = keeper->stream;

	stream->program.frames[frame->slot] = *frame;
	stream->held[frame->slot] = true;
	return &stream->program.frames[frame->slot];
}

int pd_keeper_try_acquire(struct pd_stream *stream, struct peerdma_frame **out)
{
	struct pd_keeper *keeper = stream->keeper;
	struct peerdma_frame *frame = NULL;
	int err;

	pthread_mutex_lock(&keeper->lock);
	if (keeper->windows)
		err = pd_windows_take(keeper->windows, out);
	else if (keeper->newest)
		err = pd_newest_take(keeper->newest, out);
	else
		err = pd_keeper_pull(keeper, &frame);
	if (frame)
		*out = pd_keeper_hand_over(keeper, frame);
	pthread_mutex_unlock(&keeper->lock);
	return err;
}

void pd_keeper_take_back(struct pd_keeper *keeper, uint32_t slot)
{
	pthread_mutex_lock(&keeper->lock);
	if (keeper->windows)
		pd_windows_take_back(keeper->windows, slot);
	else if (keeper->slots[slot].claims)
		pd_keeper_let_go(keeper, slot);
	else /* it was acquired before there was a keeper */
		to_device(keeper, slot);
	mind_the_device(keeper);
	pthread_mutex_unlock(&keeper->lock);
}

void pd_keeper_count(struct pd_keeper *keeper, struct peerdma_stream_stats *stats)
{
	pthread_mutex_lock(&keeper->lock);
	if (keeper->windows)
		pd_windows_count(keeper->windows, stats);
	if (keeper->newest)
		pd_newest_count(keeper->newest, stats);
	if (keeper->stream->publisher)
		pd_publisher_count(keeper->stream->publisher, stats);
	pthread_mutex_unlock(&keeper->lock);
}

/* Under the stream's lock, as the stream is revoked. */
void pd_keeper_stop(struct pd_keeper *keeper)
{
	pthread_mutex_lock(&keeper->lock);
	keeper->has_stopped = true;
	list_for_each_safe(node, &keeper->taps) {
		struct pd_tap *tap = container_of(node, typeof(*tap), node);

		tap->end(tap);
	}
	/* A reader's slots are its publisher's, who goes on. */
	while (keeper->history.count)
		pd_keeper_let_go(keeper, pd_slot_queue_pop(&keeper->history));
	if (keeper->windows)
		pd_windows_stop(keeper->windows);
	/* The memory is the program's again after this, and so are its contents. */
	while (keeper->uncopied)
		pthread_cond_wait(&keeper->copied, &keeper->lock);
	pthread_mutex_unlock(&keeper->lock);

	if (keeper->newest)
		pd_newest_stop(keeper->newest);
	if (keeper->stream->publisher)
		pd_publisher_stop(keeper->stream->publisher);
}

void pd_keeper_free(struct pd_keeper *keeper)
{
	if (!keeper)
		return;
	pd_publisher_free(keeper->stream->publisher);
	pd_windows_free(keeper->windows);
	pd_newest_free(keeper->newest);
	pd_buffer_free_unlisted(keeper->staging);
	free(keeper->history.slots);
	free(keeper->frames);
	free(keeper->slots);
	free(keeper);
}

static int furnish(struct pd_keeper *keeper)
{
	const struct pd_stream *stream = keeper->stream;
	const struct peerdma_stream_config *c = &stream->config;
	int err = 0;

	list_init(&keeper->taps);

	keeper->frames = calloc(c->slots, sizeof(*keeper->frames));
	keeper->slots = calloc(c->slots, sizeof(*keeper->slots));
	if (!keeper->frames || !keeper->slots)
		return pd_fail_memory();
	for (uint32_t slot = 0; slot < c->slots; slot++)
		keeper->frames[slot] = pd_layout_frame(stream, slot);

	if (c->history || c->history_ns)
		err = pd_slot_queue_init(&keeper->history,
					 (uint32_t)c->history ?: c->slots - MAX(c->slots / 4, 2));
	if (!err && c->window)
		err = pd_windows_begin(keeper);
	if (!err && c->flags & PEERDMA_STREAM_NEWEST)
		err = pd_newest_begin(keeper);
	return err;
}

static int begin_locked(struct pd_stream *stream)
{
	struct pd_keeper *keeper;
	int err;

	if (stream->revoked)
		return pd_ring_fail_ended(stream, stream->revoked);
	if (stream->keeper)
		return 0;
	if (pd_stream_is_playback(stream))
		return pd_fail(-EINVAL, "only a capture can be recorded or published");
	if (stream->cuda.resident)
		return pd_ring_fail_resident();
	if (pd_ring_is_overdrawn(stream) || stream->cuda.has_hole)
		return pd_fail(
			-EBUSY,
			"a CUDA stream waits for frames that have not come; begin before the first is acquired");

	keeper = malloc(sizeof(*keeper));
	if (!keeper)
		return pd_fail_memory();
	*keeper = (struct pd_keeper){ PTHREAD_MUTEX_INITIALIZER, stream,
				      .copied = PTHREAD_COND_INITIALIZER };
	err = furnish(keeper);
	if (err)
		pd_keeper_free(keeper);
	else
		stream->keeper = keeper;
	return err;
}

/* Give a stream its keeper, unless it has one. */
int pd_keeper_begin(struct pd_stream *stream)
{
	int err = pd_context_check(stream->ctx);

	if (err)
		return err;
	pthread_mutex_lock(&stream->lock);
	pthread_mutex_lock(&stream->cuda.lock);
	err = begin_locked(stream);
	pthread_mutex_unlock(&stream->cuda.lock);
	pthread_mutex_unlock(&stream->lock);
	return err;
}
