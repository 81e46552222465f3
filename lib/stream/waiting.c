// SPDX-License-Identifier: MIT
/*
 * How the two sides of a stream wait for each other. A side that finds nothing may spin. It then
 * counts itself as a sleeper before it polls, and a side in this process wakes it only then.
 */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "stream.h"

/* A spin reads the clock once in so many turns. */
#define TURNS 16
/* A device side that spins without end offers its CPU to others this often. */
#define YIELD_NS 20000

/* How long a device side that fell asleep before the GPU's first use may miss the GPU's stores. */
#define IDLE_NAP_NS 100000000U

/* The kernel's descriptor takes the same write as an eventfd. */
void pd_ring_wake(struct pd_side *side)
{
	if (*side->sleepers)
		eventfd_write(side->fd, 1);
}

/* After a slot has been queued. */
void pd_ring_wake_device(struct pd_stream *stream)
{
	if (PD_LOAD(stream->control->need_wakeup))
		ioctl(stream->device.fd, PEERDMA_IOC_STREAM_WAKE, 0UL);
	else
		pd_ring_wake(&stream->device);
}

/*
 * The kernel's descriptor is readable for as long as there is something to get. An eventfd has to
 * be emptied before a sleep, and whoever empties it may have taken another sleeper's wake-up.
 */
static int try_again(struct pd_stream *stream, struct pd_side *side, pd_try_function *try,
		     struct peerdma_frame **out)
{
	eventfd_t count;
	bool emptied = side->is_eventfd && !eventfd_read(side->fd, &count);
	int err = try(stream, out);

	if (emptied && err != -EAGAIN)
		eventfd_write(side->fd, 1);
	return err;
}

/* Like pd_wait_poll(), but succeeds after @ns at the latest. @side may be NULL. */
int pd_ring_nap(struct pd_wait *wait, const struct pd_side *side, uint64_t ns)
{
	struct pollfd pfd = { .fd = side ? side->fd : -1, .events = side ? side->events : 0 };
	uint64_t left = pd_wait_left(wait);
	const struct timespec nap = pd_timespec(ns);
	uint64_t began;

	if (wait->timeout_ms >= 0 && left <= ns)
		return pd_wait_poll(wait, pfd.fd, pfd.events);

	began = pd_now();
	if (ppoll(&pfd, 1, &nap, NULL) < 0)
		return pd_fail_kernel(-errno, "go on waiting");
	if (wait->timeout_ms > 0)
		wait->left = pd_timespec(left - MIN(pd_now() - began, left));
	return 0;
}

static int sleep_on(struct pd_stream *stream, const struct pd_side *side, struct pd_wait *wait,
		    uint64_t *nap)
{
	if (side != &stream->device)
		return pd_wait_poll(wait, side->fd, side->events);
	if (!stream->cuda.control)
		return pd_ring_nap(wait, side, IDLE_NAP_NS);
	*nap = pd_clamp_nap(2 * *nap);
	return pd_ring_nap(wait, side, *nap);
}

/* A device side has nothing to wake it for a GPU's store, so in a pair it never sleeps. */
static bool is_eager(const struct pd_stream *stream, const struct pd_side *side)
{
	return side == &stream->device && stream->is_paired;
}

/* Without a lock, and without a store that the other side's cache would have to fetch. */
static bool may_have_more(const struct pd_stream *stream, const struct pd_side *side)
{
	const struct peerdma_control *control = stream->control;

	if (side == &stream->device)
		return pd_ring_is_queued(stream, PD_LOAD(control->queued_tail));
	return side != &stream->program ||
	       pd_reached(PD_LOAD(control->done_head), PD_LOAD(control->done_tail) + 1);
}

/* Takes its time off @wait. */
static int spin(struct pd_stream *stream, struct pd_side *side, pd_try_function *try,
		struct pd_wait *wait, struct peerdma_frame **out)
{
	const uint64_t limit = wait->timeout_ms < 0 ? UINT64_MAX : pd_wait_left(wait);
	uint64_t began = pd_now(), spent = 0, yielded = 0;

	while (spent < limit &&
	       (spent < stream->config.spin_us * 1000ULL || is_eager(stream, side))) {
		int err;

		for (int turn = 0; turn < TURNS && !may_have_more(stream, side); turn++)
			pd_relax();
		err = may_have_more(stream, side) || pd_ring_error(stream) ? try(stream, out) :
									     -EAGAIN;
		if (err != -EAGAIN)
			return err;
		spent = pd_now() - began;
		if (is_eager(stream, side) && spent - yielded > YIELD_NS) {
			sched_yield();
			yielded = spent;
		}
	}
	if (wait->timeout_ms > 0)
		wait->left = pd_timespec(limit - MIN(spent, limit));
	return -EAGAIN;
}

/* Returns -EAGAIN without a timeout, or once the side has become eager. */
static int sleep_until(struct pd_stream *stream, struct pd_side *side, pd_try_function *try,
		       struct pd_wait *wait, struct peerdma_frame **out)
{
	uint64_t nap = 0;
	int err;

	++*side->sleepers;
	while ((err = try_again(stream, side, try, out)) == -EAGAIN) {
		err = sleep_on(stream, side, wait, &nap);
		if (!err)
			err = try(stream, out);
		if (err != -EAGAIN || !wait->timeout_ms || is_eager(stream, side))
			break;
	}
	--*side->sleepers;
	return err;
}

/* For a side whose @try has just found nothing. */
int pd_ring_wait(struct pd_stream *stream, struct pd_side *side, pd_try_function *try,
		 int timeout_ms, struct peerdma_frame **out)
{
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	int err = -EAGAIN;

	if (!timeout_ms)
		return side->is_eventfd && *side->sleepers ?
			       sleep_until(stream, side, try, &wait, out) :
			       pd_wait_poll(&wait, side->fd, side->events);
	while (err == -EAGAIN) {
		if (stream->config.spin_us || is_eager(stream, side))
			err = spin(stream, side, try, &wait, out);
		if (err == -EAGAIN)
			err = sleep_until(stream, side, try, &wait, out);
	}
	return err;
}
