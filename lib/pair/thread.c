// SPDX-License-Identifier: MIT
/* A pair's thread. It spins in user space, and enters the kernel to wake or poll an engine. */
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "pair.h"

/* A thread with no CPU of its own offers it to others after so many turns with nothing to do. */
#define PATIENCE 64
#define RETRIES 31UL
#define PAUSE_NS 5000
#define LONGEST_POLL_NS 100000

static _Thread_local const struct pd_pair *own_pair;

/* Whether the device has a slot, or could take one. */
static bool has_slot(const struct pd_stream *stream)
{
	return pd_ring_is_queued(stream, PD_LOAD(stream->control->done_head) + 1 -
						 pd_ring_number(stream, 0));
}

/*
 * Returns whether the engine is to be polled. That reads the card's registers, which is slow, so a
 * playback with nothing to send is left alone.
 */
static bool wake(const struct pd_pair_side *side)
{
	struct pd_stream *stream = side->stream;

	if (!pd_pair_kernel_feeds(stream) || pd_ring_error(stream))
		return false;
	if (side->is_polled && !pd_stream_is_playback(stream))
		return true;
	if (!has_slot(stream))
		return false;
	if (side->is_polled && !PD_LOAD(stream->control->need_wakeup))
		return true;
	pd_ring_wake_device(stream);
	return false;
}

static void poll_engine(const struct pd_pair_side *side, unsigned long retries)
{
	ioctl(side->stream->device.fd, PEERDMA_IOC_STREAM_POLL, retries);
}

/* Then the thread may stay in the kernel for a while, where it looks more often. */
static bool awaits_only_frames(const struct pd_pair *pair)
{
	return !pair->out.stream || (pair->seen == pair->in.counted && !has_slot(pair->out.stream));
}

/*
 * With the interrupt off, a frame is stamped when it is found, by a poll or by the kernel's slow
 * timer. One that came during a pause is timed from its start, so that an overrun cannot hide a
 * miss.
 */
static void see_frames(struct pd_pair *pair, uint32_t done, bool has_paused)
{
	struct pd_stream *stream = pair->in.stream;

	if (has_paused && pair->looked_ns && !(stream->config.flags & PEERDMA_STREAM_DROP))
		for (uint32_t number = pair->seen; number != done;)
			pd_stamps_note(stream, ++number, pair->looked_ns, 0);
	atomic_store_explicit(&pair->seen, done, memory_order_release);
}

static void poll_capture(struct pd_pair *pair)
{
	const struct peerdma_control *control = pair->in.stream->control;
	uint64_t began = pd_now(), ended;
	bool has_paused = began - pair->looked_ns > PAUSE_NS, was_held_up;
	uint32_t done;

	poll_engine(&pair->in, !has_paused && awaits_only_frames(pair) ? RETRIES : 0);
	done = PD_LOAD(control->done_head);
	/* No reply is to wait for a look at the clock. */
	ended = done == pair->seen ? pd_now() : MAX(PD_LOAD(control->active_ns), began);
	was_held_up = ended - began > LONGEST_POLL_NS;

	see_frames(pair, done, has_paused || was_held_up);
	pair->looked_ns = was_held_up ? began : ended;
}

static void serve_capture(struct pd_pair *pair)
{
	if (wake(&pair->in)) {
		poll_capture(pair);
	} else if (pair->in.is_polled) {
		see_frames(pair, PD_LOAD(pair->in.stream->control->done_head), true);
		pair->looked_ns = 0;
	}
}

static void fail(struct pd_pair *pair)
{
	snprintf(pair->failure, sizeof(pair->failure), "%s", peerdma_last_error());
	pair->has_failed = true;
}

/* The reply's slot is acquired before its frame comes. Returns whether there was a frame. */
static bool answer(struct pd_pair *pair)
{
	struct peerdma_frame *frame;

	if (!pair->config.answer || pair->has_failed ||
	    (!pair->reply && pd_ring_try_acquire(pair->out.stream, &pair->reply)) ||
	    pd_ring_try_acquire(pair->in.stream, &frame))
		return false;

	pair->config.answer(frame, pair->reply, pair->config.arg);
	if (pd_ring_give(pair->out.stream, pair->reply) == -EINVAL)
		fail(pair);
	else
		pair->reply = NULL;
	pd_ring_give(pair->in.stream, frame);
	return true;
}

/* It never waits for a thread that reads the delays, which counts them itself. */
static bool count(struct pd_pair *pair)
{
	if (!pd_pair_has_news(pair) || pthread_mutex_trylock(&pair->lock))
		return false;
	pd_pair_count(pair);
	pthread_mutex_unlock(&pair->lock);
	return true;
}

static bool is_gone(const struct pd_stream *stream)
{
	int error = stream ? pd_ring_error(stream) : 0;

	return error == -ESTALE || error == -ENODEV;
}

/* A device side in this process spins by itself, and notes its own times. */
static bool must_spin(const struct pd_pair *pair)
{
	return (pair->config.answer || pd_pair_kernel_feeds(pair->in.stream) ||
		pd_pair_kernel_feeds(pair->out.stream)) &&
	       !is_gone(pair->in.stream) && !is_gone(pair->out.stream);
}

static void idle(const struct pd_pair *pair, unsigned turns)
{
	const struct timespec nap = pd_timespec(PD_LONGEST_NAP_NS);

	if (!must_spin(pair))
		nanosleep(&nap, NULL);
	else if (turns % PATIENCE || pair->config.flags & PEERDMA_PAIR_ON_CPU)
		pd_relax();
	else
		sched_yield();
}

static void *run(void *arg)
{
	struct pd_pair *pair = arg;

	own_pair = pair;
	pthread_setname_np(pthread_self(), "peerdma-pair");
	for (unsigned turns = 1; !pair->ending; turns++) {
		serve_capture(pair);
		if (answer(pair))
			turns = 1;
		if (wake(&pair->out))
			poll_engine(&pair->out, 0);
		if (count(pair))
			turns = 1;
		idle(pair, turns);
	}
	if (pair->reply)
		peerdma_stream_put_back(pair->out.stream->handle.value, pair->reply);
	pd_pair_finish(pair);
	return NULL;
}

int pd_pair_start(struct pd_pair *pair)
{
	bool is_placed = pair->config.flags & PEERDMA_PAIR_ON_CPU;
	pthread_attr_t attributes;
	cpu_set_t cpus;
	int err;

	CPU_ZERO(&cpus);
	CPU_SET(pair->config.cpu, &cpus);
	pthread_attr_init(&attributes);
	err = is_placed ? -pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus) : 0;
	err = err ?: pd_thread_start_with(&attributes, &pair->thread, run, pair);
	pthread_attr_destroy(&attributes);
	pair->is_joinable = !err;

	if (err == -EINVAL && is_placed)
		return pd_fail(err, "this process cannot run on CPU %u; lscpu lists the CPUs",
			       pair->config.cpu);
	return err ? pd_fail_kernel(err, "start the pair's thread") : 0;
}

/* Waits for the thread, unless that is the caller. */
void pd_pair_stop(struct pd_pair *pair)
{
	pair->ending = true;
	if (own_pair == pair) {
		if (atomic_exchange(&pair->is_joinable, false))
			pthread_detach(pthread_self());
		return;
	}
	pthread_mutex_lock(&pair->join_lock);
	if (atomic_exchange(&pair->is_joinable, false))
		pthread_join(pair->thread, NULL);
	pthread_mutex_unlock(&pair->join_lock);
}
