// SPDX-License-Identifier: MIT
/*
 * The pump that every software device shares. It plays the device's side of a stream, and has the
 * channel's functions draw each frame: fill a capture's slot, or empty a playback's.
 *
 * One thread draws a frame as soon as it has a slot. With a rate, another completes each frame when
 * it is due. That one never calls CUDA, where a copy can be stuck behind the very work that waits
 * for the frame; and peerdma_cuda_acquire() lets work wait only for a frame that is drawn.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "software.h"

/* Centuries, and far from overflow when added to the clock. */
#define LONGEST_PERIOD_NS 4e18
/* How soon a stream that has no slot counts the frames that it drops. */
#define DROP_COUNT_MS 10
#define ALIVE_NS 50000000U
#define COPY_STEP ((size_t)256 << 10)

/* Where frames are drawn for memory that cannot be drawn into. */
struct staging {
	int fd;
	void *data; /* NULL if there is no need */
};

struct pd_pump {
	pthread_t thread;
	bool running;
	atomic_uint drawn; /* a position in the queued ring */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct staging staging; /* while it runs */
	void *state;		/* the channel's */
	int failure;		/* with which the last run ended by itself, and its message: */
	char cause[512];
};

static const struct pd_software_channel *channel_of(const struct pd_stream *stream)
{
	return &stream->dev->software->channels[stream->config.channel];
}

static bool is_paced(const struct pd_stream *stream)
{
	return stream->config.rate > 0;
}

static uint64_t period_of(const struct pd_stream *stream)
{
	return (uint64_t)MAX(MIN(1e9 / stream->config.rate, LONGEST_PERIOD_NS), 1);
}

static uint64_t next_due(const struct pd_stream *stream, uint64_t due)
{
	return MIN(due + period_of(stream), (uint64_t)INT64_MAX);
}

static void wake_pacer(struct pd_pump *pump)
{
	pthread_mutex_lock(&pump->lock);
	pthread_cond_signal(&pump->changed);
	pthread_mutex_unlock(&pump->lock);
}

/* Returns the oldest drawn frame once it is due, or NULL at the end. */
static struct peerdma_frame *wait_until_due(struct pd_stream *stream)
{
	struct pd_pump *pump = stream->pump;
	struct peerdma_frame *frame = NULL;

	pthread_mutex_lock(&pump->lock);
	while (!pd_ring_error(stream) && pump->drawn == stream->completed)
		pthread_cond_wait(&pump->changed, &pump->lock);
	if (!pd_ring_error(stream))
		frame = pd_feed_taken(stream, stream->completed);
	while (frame && !pd_ring_error(stream) && pd_now() < frame->timestamp_ns) {
		const struct timespec due = pd_timespec(frame->timestamp_ns);

		pthread_cond_clockwait(&pump->changed, &pump->lock, CLOCK_MONOTONIC, &due);
	}
	pthread_mutex_unlock(&pump->lock);
	return frame;
}

static void *pace(void *arg)
{
	struct pd_stream *stream = arg;
	struct peerdma_frame *frame;

	while ((frame = wait_until_due(stream)) && !pd_feed_complete(stream, frame, false))
		;
	return NULL;
}

/* Sleep for a slot, and meanwhile count the frames that fall due as dropped. */
static int drop_until_slot(struct pd_stream *stream, uint64_t *due, uint64_t *sequence,
			   struct peerdma_frame **out)
{
	int err;

	while ((err = pd_feed_take(stream, DROP_COUNT_MS, out)) == -ETIMEDOUT) {
		uint64_t now = pd_now(), period = period_of(stream);
		uint64_t missed = MIN(now > *due ? (now - *due) / period : 0, UINT32_MAX);

		if (pd_feed_lose_if_idle(stream, (uint32_t)missed)) {
			*due += missed * period;
			*sequence += missed;
		}
	}
	return err;
}

/* Take the slot for the frame after the one due at *@due, and note in it when its own is. */
static int take(struct pd_stream *stream, uint64_t *due, uint64_t *sequence,
		struct peerdma_frame **out)
{
	bool drops = stream->config.flags & PEERDMA_STREAM_DROP;
	int err = pd_feed_take(stream, 0, out);
	bool starved = err == -EAGAIN;
	uint64_t period, now;

	if (starved)
		err = drops ? drop_until_slot(stream, due, sequence, out) :
			      pd_feed_take(stream, -1, out);
	if (err)
		return err;

	period = period_of(stream);
	now = pd_now();
	*due = next_due(stream, *due);
	if (now > *due && starved && drops) {
		(*out)->lost = (uint32_t)MIN((now - *due) / period + 1, UINT32_MAX);
		*due += (*out)->lost * period;
	} else if (now > *due + period) {
		/* A source that was held up does not hurry afterwards. */
		*due = now;
	}
	(*out)->timestamp_ns = *due;
	return 0;
}

/* The program may unmap its memory at any time. A read() then fails where a store would crash. */
static int copy_to_program(struct pd_buffer *buf, const struct peerdma_frame *frame, int fd)
{
	for (size_t at = 0; at < frame->length; at += COPY_STEP) {
		size_t size = MIN(frame->length - at, COPY_STEP);

		if (pd_buffer_is_revoked(buf) ||
		    pread(fd, (char *)frame->host_pointer + at, size, (off_t)at) != (ssize_t)size)
			return -ESTALE;
	}
	return 0;
}

static int copy_from_program(struct pd_buffer *buf, const struct peerdma_frame *frame,
			     const struct staging *staging)
{
	if (!buf->host_pointer)
		return peerdma_buffer_download(buf->handle.value, frame->offset, staging->data,
					       frame->length);
	return pwrite(staging->fd, frame->host_pointer, frame->length, 0) ==
			       (ssize_t)frame->length ?
		       0 :
		       -ESTALE;
}

/* Fill a capture's slot, or empty a playback's. */
static int draw(struct pd_stream *stream, struct peerdma_frame *frame, uint64_t sequence)
{
	const struct staging *staging = &stream->pump->staging;
	const struct pd_software_channel *channel = channel_of(stream);
	struct pd_buffer *buf = pd_slot_mapping(stream, frame->slot)->buf;
	void *data = pd_buffer_has_own_pages(buf) ? frame->host_pointer : staging->data;
	int err = pd_buffer_check(buf);

	if (pd_stream_is_playback(stream)) {
		if (!err && channel->empty && !pd_buffer_has_own_pages(buf))
			err = copy_from_program(buf, frame, staging);
		return err || !channel->empty ? err : channel->empty(stream, frame, data);
	}

	err = err ?: channel->fill(stream, frame, data, sequence);
	if (err || pd_buffer_has_own_pages(buf))
		return err;
	return buf->host_pointer ?
		       copy_to_program(buf, frame, staging->fd) :
		       peerdma_buffer_write(buf->handle.value, frame->offset, data, frame->length);
}

/* Draw a frame that has been taken, and complete it at once. */
int pd_pump_deliver(struct pd_stream *stream, struct peerdma_frame *frame)
{
	int err = draw(stream, frame, stream->sequence);

	if (err)
		return err;
	stream->pump->drawn++;
	return pd_feed_complete(stream, frame, channel_of(stream)->listen);
}

/* For a channel that relays frames: fill a slot that has been taken. It may be filled again. */
int pd_pump_draw(struct pd_stream *stream, struct peerdma_frame *frame)
{
	return draw(stream, frame, frame->sequence);
}

/* And complete it with the numbers that it has, once the clock has reached @due_ns. */
int pd_pump_relay(struct pd_stream *stream, struct peerdma_frame *frame, uint64_t due_ns)
{
	struct pd_pump *pump = stream->pump;

	pump->drawn++;
	pthread_mutex_lock(&pump->lock);
	for (uint64_t now; !pd_ring_error(stream) && (now = pd_now()) < due_ns;) {
		/* A pause that was recorded is no silent source. */
		PD_STORE(stream->control->active_ns, now);
		pd_cond_nap(&pump->changed, &pump->lock, MIN(due_ns - now, ALIVE_NS));
	}
	pthread_mutex_unlock(&pump->lock);
	return pd_feed_relay(stream, frame);
}

void **pd_pump_state(struct pd_stream *stream)
{
	return &stream->pump->state;
}

/* The clock starts with a full ring, so that the first frames keep time however slow drawing is. */
static int draw_ahead(struct pd_stream *stream, uint64_t *sequence, uint64_t *due)
{
	uint32_t end = stream->pump->drawn;
	struct peerdma_frame *frame;

	for (; !pd_feed_take(stream, 0, &frame); end++) {
		int err = draw(stream, frame, (*sequence)++);

		if (err)
			return err;
	}

	*due = pd_now();
	for (uint32_t position = stream->pump->drawn; position != end; position++) {
		*due = next_due(stream, *due);
		pd_feed_taken(stream, position)->timestamp_ns = *due;
	}
	stream->pump->drawn = end;
	wake_pacer(stream->pump);
	return 0;
}

static int draw_paced(struct pd_stream *stream)
{
	uint64_t sequence = stream->sequence, due = 0;
	int err = draw_ahead(stream, &sequence, &due);
	struct peerdma_frame *frame;

	while (!err && !(err = take(stream, &due, &sequence, &frame))) {
		sequence += frame->lost;
		err = draw(stream, frame, sequence++);
		stream->pump->drawn += !err;
		wake_pacer(stream->pump);
	}
	return err;
}

/* Without a rate no frame is ever due, so none is dropped. */
static int draw_frames(struct pd_stream *stream)
{
	struct peerdma_frame *frame;
	int err;

	if (is_paced(stream))
		return draw_paced(stream);
	if (channel_of(stream)->listen && !pd_stream_is_playback(stream))
		return channel_of(stream)->listen(stream);
	do
		err = pd_feed_take(stream, -1, &frame) ?: pd_pump_deliver(stream, frame);
	while (!err);
	return err;
}

static int draw_through_staging(struct pd_stream *stream)
{
	struct staging staging = { memfd_create("peerdma-soft", MFD_CLOEXEC), MAP_FAILED };
	size_t size = stream->config.frame_size;
	int err = -ENOMEM;

	if (staging.fd < 0)
		return -errno;
	if (!posix_fallocate(staging.fd, 0, (off_t)size))
		staging.data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, staging.fd, 0);
	if (staging.data != MAP_FAILED) {
		stream->pump->staging = staging;
		err = draw_frames(stream);
		munmap(staging.data, size);
	}
	close(staging.fd);
	return err;
}

static bool needs_staging(const struct pd_stream *stream)
{
	for (uint32_t i = 0; i < stream->map_count; i++)
		if (!pd_buffer_has_own_pages(stream->maps[i]->buf))
			return true;
	return false;
}

/* Frames from elsewhere can run out, or their source can go; the channel has said why. */
static void end_by_itself(struct pd_stream *stream, int err)
{
	struct pd_pump *pump = stream->pump;

	if (err != -ESTALE && err != -EPIPE && err != -ENODEV)
		err = -EIO;
	if (stream->dev->origin && err != -ESTALE) {
		pthread_mutex_lock(&pump->lock);
		pump->failure = err;
		snprintf(pump->cause, sizeof(pump->cause), "%s", peerdma_last_error());
		pthread_mutex_unlock(&pump->lock);
	}
	pd_feed_set_error(stream, err);
}

static bool explain(const struct pd_stream *stream, int error)
{
	struct pd_pump *pump = stream->pump;
	bool knows;

	pthread_mutex_lock(&pump->lock);
	knows = error == pump->failure;
	if (knows)
		pd_set_error("%s", pump->cause);
	pthread_mutex_unlock(&pump->lock);
	return knows;
}

static void *run(void *arg)
{
	struct pd_stream *stream = arg;
	pthread_t pacer;
	bool pacing = is_paced(stream) && !pthread_create(&pacer, NULL, pace, stream);
	int err = -ENOMEM;

	if (pacing == is_paced(stream))
		err = needs_staging(stream) ? draw_through_staging(stream) : draw_frames(stream);
	if (!pd_ring_error(stream))
		end_by_itself(stream, err);
	if (pacing) {
		wake_pacer(stream->pump);
		pthread_join(pacer, NULL);
	}
	return NULL;
}

static void join(struct pd_stream *stream)
{
	if (stream->pump->running)
		pthread_join(stream->pump->thread, NULL);
	stream->pump->running = false;
}

static int start(struct pd_stream *stream)
{
	int err;

	if (stream->pump->running)
		return 0;
	stream->pump->drawn = stream->completed;
	pd_feed_set_error(stream, 0);
	if (channel_of(stream)->start)
		channel_of(stream)->start(stream);

	err = pd_thread_start(&stream->pump->thread, run, stream);
	stream->pump->running = !err;
	if (err)
		pd_feed_set_error(stream, -EPIPE);
	return err;
}

/* No byte is written after this returns. */
static void end_run(struct pd_stream *stream, int error)
{
	/* Stopping must not make the frames of revoked memory look good again. */
	pd_feed_set_error(stream, pd_ring_error(stream) == -ESTALE ? -ESTALE : error);
	wake_pacer(stream->pump);
	join(stream);
}

static int stop(struct pd_stream *stream)
{
	end_run(stream, -EPIPE);
	return 0;
}

static int cancel(struct pd_stream *stream)
{
	stop(stream);
	pd_feed_rewind(stream);
	return pd_cuda_settle(stream) ?: pd_feed_cancel(stream);
}

static void rewind_pump(struct pd_stream *stream)
{
	join(stream);
	pd_feed_rewind(stream);
}

static void reach_limit(struct pd_stream *stream)
{
	pd_feed_set_error_locked(stream, -EPIPE);
}

/* Drawing into GPU memory is a copy by CUDA, which could be stuck behind the waiting work. */
static bool gpu_may_wait(const struct pd_stream *stream, uint32_t number)
{
	return stream->cuda.buf->host_pointer ||
	       pd_reached(pd_ring_number(stream, stream->pump->drawn) - 1, number);
}

static int connect_pump(struct pd_stream *stream)
{
	const struct peerdma_device_info *info = &stream->dev->info;

	if (stream->config.channel >=
	    (pd_stream_is_playback(stream) ? info->playback_channels : info->capture_channels))
		return pd_fail_channel(stream);
	if (channel_of(stream)->listen && !stream->dev->origin &&
	    (is_paced(stream) || stream->config.flags & PEERDMA_STREAM_DROP))
		return pd_fail(
			-EINVAL,
			"channel %u of %s waits for its other end, so it takes no rate and drops nothing",
			stream->config.channel, info->name);

	stream->pump = malloc(sizeof(*stream->pump));
	if (!stream->pump)
		return pd_fail_memory();
	*stream->pump = (struct pd_pump){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};

	stream->watches_buffers = true;
	stream->program.is_eventfd = stream->device.is_eventfd = true;
	stream->program.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	stream->device.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	stream->device.events = POLLIN;
	if (stream->program.fd < 0 || stream->device.fd < 0)
		return pd_fail_kernel(-errno, "make an eventfd");
	return pd_layout_frames(stream, &stream->device) ?:
		       channel_of(stream)->connect	 ? channel_of(stream)->connect(stream) :
							   0;
}

static void free_pump(struct pd_stream *stream)
{
	if (stream->pump && channel_of(stream)->end)
		channel_of(stream)->end(stream);
	free(stream->pump);
}

const struct pd_stream_ops pd_pump_ops = {
	.takes_rate = true,
	.connect = connect_pump,
	.rewind = rewind_pump,
	.start = start,
	.stop = stop,
	.cancel = cancel,
	.revoke = end_run,
	.reach_limit = reach_limit,
	.gpu_may_wait = gpu_may_wait,
	.explain = explain,
	.end = free_pump,
};
