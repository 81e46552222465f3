// SPDX-License-Identifier: MIT
/* The calls on a recorder, and which frames it takes. */
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "recorder.h"

#define KNOWN_FLAGS (PEERDMA_RECORD_OVERWRITE | PEERDMA_RECORD_TRIGGER)

/* Under the keeper's lock, as are the next three. */
static void end_with(struct pd_recorder *recorder, struct pd_tail tail, unsigned flags)
{
	pthread_mutex_lock(&recorder->lock);
	if (recorder->is_taking) {
		recorder->tail = tail;
		recorder->stats.flags |= flags;
	}
	recorder->is_taking = false;
	list_remove(&recorder->tap.node);
	pthread_cond_broadcast(&recorder->changed);
	pthread_mutex_unlock(&recorder->lock);
}

static void stop_taking(struct pd_tap *tap)
{
	struct pd_recorder *recorder = container_of(tap, struct pd_recorder, tap);
	const bool has_end = recorder->config.frames || recorder->config.duration_ns;

	end_with(recorder, pd_keeper_tail(recorder->stream->keeper),
		 has_end ? PEERDMA_RECORDER_SHORT_FUTURE : 0);
}

/* A recording begins with a whole packet. Returns whether it has taken the frame. */
static bool take(struct pd_recorder *recorder, const struct peerdma_frame *frame)
{
	struct pd_keeper *keeper = recorder->stream->keeper;

	if (!recorder->taken && keeper->slots[frame->slot].continues)
		return false;
	pd_keeper_claim(keeper, frame->slot);
	keeper->uncopied++;
	pthread_mutex_lock(&recorder->lock);
	pd_slot_queue_push(&recorder->waiting, frame->slot);
	recorder->taken++;
	recorder->taken_bytes += frame->length;
	pthread_cond_broadcast(&recorder->changed);
	pthread_mutex_unlock(&recorder->lock);
	return true;
}

static void see(struct pd_tap *tap, const struct peerdma_frame *frame)
{
	struct pd_recorder *recorder = container_of(tap, struct pd_recorder, tap);
	const struct peerdma_recorder_config *c = &recorder->config;

	if (!take(recorder, frame) || frame->flags & PEERDMA_FRAME_PARTIAL)
		return;
	recorder->since_ns = recorder->since_ns ?: frame->timestamp_ns;
	if (++recorder->future == c->frames ||
	    (c->duration_ns && frame->timestamp_ns - recorder->since_ns >= c->duration_ns))
		end_with(recorder, (struct pd_tail){ 0 }, 0);
}

void pd_recorder_stop(struct pd_recorder *recorder)
{
	struct pd_keeper *keeper = recorder->stream->keeper;

	pthread_mutex_lock(&keeper->lock);
	stop_taking(&recorder->tap);
	pthread_mutex_unlock(&keeper->lock);
}

static void begin_taking(struct pd_recorder *recorder)
{
	const struct peerdma_recorder_config *c = &recorder->config;
	const bool is_trigger = c->flags & PEERDMA_RECORD_TRIGGER;
	struct pd_keeper *keeper = recorder->stream->keeper;

	pthread_mutex_lock(&keeper->lock);
	for (uint32_t i = 0; is_trigger && i < keeper->history.count; i++)
		take(recorder, &keeper->frames[pd_slot_queue_at(&keeper->history, i)]);
	recorder->stats.past = recorder->files.header.past = recorder->taken;
	recorder->stats.flags =
		is_trigger && keeper->history_is_short ? PEERDMA_RECORDER_SHORT_PAST : 0;
	recorder->since_ns = is_trigger ? keeper->newest_ns : 0;
	recorder->is_taking = !keeper->has_stopped && (!is_trigger || c->frames || c->duration_ns);
	if (recorder->is_taking)
		list_append(&keeper->taps, &recorder->tap.node);
	pthread_mutex_unlock(&keeper->lock);
}

static int result_of(struct pd_recorder *recorder)
{
	const struct peerdma_recorder_stats *stats = &recorder->stats;
	int err;

	pthread_mutex_lock(&recorder->lock);
	err = stats->error;
	if (err)
		pd_set_error("%.380s. The recording has its first %" PRIu64
			     " frames; the next %" PRIu64 " and all after them are missing",
			     recorder->cause, stats->frames, stats->missing);
	pthread_mutex_unlock(&recorder->lock);
	return err;
}

static int release(struct pd_handle *handle)
{
	struct pd_recorder *recorder = container_of(handle, typeof(*recorder), handle);
	struct pollfd ended = { recorder->ended, POLLIN };
	int err;

	pd_recorder_stop(recorder);
	while (poll(&ended, 1, -1) < 0)
		;
	err = result_of(recorder);
	if (pd_context_remove(recorder->stream->ctx, handle))
		pd_handle_put(handle);
	return err;
}

static void end_recorder(struct pd_handle *handle)
{
	struct pd_recorder *recorder = container_of(handle, typeof(*recorder), handle);

	if (pd_context_is_inherited(recorder->stream->ctx))
		return;
	if (recorder->has_thread)
		pthread_join(recorder->thread, NULL);
	if (recorder->ended >= 0)
		close(recorder->ended);
	pd_handle_put(&recorder->stream->handle);
	free((char *)recorder->stats.ffmpeg);
	free(recorder->waiting.slots);
	free(recorder);
}

static const struct pd_kind pd_recorder_kind = { release, end_recorder, .precedes_close = true };

/* From here on the recorder ends by its thread, or as if it had one. */
static int start(struct pd_recorder *recorder)
{
	int err;

	begin_taking(recorder);
	err = pd_thread_start(&recorder->thread, pd_recorder_run, recorder);
	recorder->has_thread = !err;
	if (err) {
		recorder->stats.error = err;
		pd_recorder_run(recorder);
		return pd_fail_kernel(err, "start the recorder's thread");
	}
	return pd_context_add(recorder->stream->ctx, &recorder->handle);
}

static int prepare(struct pd_recorder *recorder, const char *name)
{
	struct pd_stream *stream = recorder->stream;
	int err =
		pd_files_open(&recorder->files, name, stream, recorder->config.flags & PEERDMA_RECORD_OVERWRITE) ?:
			pd_slot_queue_init(&recorder->waiting, stream->config.slots);

	if (!err && (recorder->ended = eventfd(0, EFD_CLOEXEC)) < 0)
		err = pd_fail_kernel(-errno, "make an eventfd");
	if (err)
		pd_files_free(&recorder->files);
	return err;
}

static int create(struct pd_stream *stream, const char *name,
		  const struct peerdma_recorder_config *c, struct peerdma_recorder **out)
{
	struct pd_recorder *recorder = malloc(sizeof(*recorder));
	struct peerdma_recorder *handle;
	int err;

	if (!recorder)
		return pd_fail_memory();
	*recorder = (struct pd_recorder){
		.stream = stream,
		.config = *c,
		.ended = -1,
		.tap = { .see = see, .end = stop_taking },
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	list_init(&recorder->tap.node);
	if (pd_handle_init(&recorder->handle, &pd_recorder_kind)) {
		free(recorder);
		return -ENOMEM;
	}
	pd_handle_get(&stream->handle);

	handle = recorder->handle.value;
	err = prepare(recorder, name);
	if (!err && (err = start(recorder)))
		pd_recorder_stop(recorder);
	if (err)
		pd_handle_put(&recorder->handle);
	else
		*out = handle;
	return err;
}

int peerdma_recorder_create(struct peerdma_stream *handle, const char *name,
			    const struct peerdma_recorder_config *config,
			    struct peerdma_recorder **out)
{
	PD_USE(stream, stream, handle);
	struct peerdma_recorder_config c = { 0 };
	int err = stream && name && out ? 0 : pd_fail_use(stream, handle);

	if (!err && config)
		err = pd_copy_in(&c, sizeof(c), config, sizeof(c), "peerdma_recorder_config");
	if (err)
		return err;
	if (c.flags & ~KNOWN_FLAGS)
		return pd_fail(-EOPNOTSUPP, "the recorder flags %#x are not all known", c.flags);
	if (c.flags & PEERDMA_RECORD_TRIGGER && !stream->config.history &&
	    !stream->config.history_ns)
		return pd_fail(
			-EINVAL,
			"a trigger saves the past, and this stream keeps none; give it a history");
	return pd_keeper_begin(stream) ?: create(stream, name, &c, out);
}

#define fail_unless_usable(recorder, handle)                       \
	(!(recorder) ? pd_fail_use(recorder, handle) :             \
	 pd_context_is_inherited((recorder)->stream->ctx) ?        \
		       pd_context_check((recorder)->stream->ctx) : \
		       0)

int peerdma_recorder_get_stats(struct peerdma_recorder *handle,
			       struct peerdma_recorder_stats *stats)
{
	PD_USE(recorder, recorder, handle);
	struct peerdma_recorder_stats ours;
	int err = stats ? fail_unless_usable(recorder, handle) : pd_fail_null();

	if (err)
		return err;
	pthread_mutex_lock(&recorder->lock);
	ours = recorder->stats;
	ours.pending = recorder->taken - ours.frames - ours.missing;
	pthread_mutex_unlock(&recorder->lock);
	return pd_copy_out(stats, &ours, sizeof(ours));
}

int peerdma_recorder_stop(struct peerdma_recorder *handle)
{
	PD_USE(recorder, recorder, handle);
	int err = fail_unless_usable(recorder, handle);

	if (!err)
		pd_recorder_stop(recorder);
	return err;
}

int peerdma_recorder_wait(struct peerdma_recorder *handle, int timeout_ms)
{
	PD_USE(recorder, recorder, handle);
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	int err = fail_unless_usable(recorder, handle);

	if (!err && poll(&(struct pollfd){ recorder->ended, POLLIN }, 1, 0) < 1)
		err = pd_wait_poll(&wait, recorder->ended, POLLIN);
	return err ?: result_of(recorder);
}

int peerdma_recorder_release(struct peerdma_recorder *handle)
{
	PD_USE(recorder, recorder, handle);

	return recorder && !pd_context_is_inherited(recorder->stream->ctx) ?
		       release(&recorder->handle) :
		       0;
}
