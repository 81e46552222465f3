// SPDX-License-Identifier: MIT
/* Waiting, with one timeout over any number of wake-ups; and the library's own threads. */
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "wait.h"

struct pd_wait pd_wait_begin(int timeout_ms)
{
	return (struct pd_wait){ timeout_ms, { timeout_ms / 1000, timeout_ms % 1000 * 1000000L } };
}

/* The raw call leaves the remaining time behind, which spares reading the clock. */
int pd_wait_poll(struct pd_wait *wait, int fd, short events)
{
	struct pollfd pfd = { .fd = fd, .events = events };
	long ready;

	if (!wait->timeout_ms) {
		pd_set_constant_error("nothing is ready yet");
		return -EAGAIN;
	}

	ready = syscall(SYS_ppoll, &pfd, 1, wait->timeout_ms < 0 ? NULL : &wait->left, NULL, 0);
	if (ready < 0)
		return pd_fail_kernel(-errno, "go on waiting");
	return ready ? 0 : pd_fail(-ETIMEDOUT, "nothing came within %d ms", wait->timeout_ms);
}

void pd_cond_nap(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t ns)
{
	const struct timespec until = pd_timespec(pd_now() + ns);

	pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &until);
}

/* With @thread NULL, it is detached. Signals are left to the program's own threads. */
int pd_thread_start_with(const pthread_attr_t *attributes, pthread_t *thread,
			 void *(*run)(void *arg), void *arg)
{
	pthread_t started;
	sigset_t all, old;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	err = -pthread_create(&started, attributes, run, arg);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (!err && thread)
		*thread = started;
	else if (!err)
		pthread_detach(started);
	return err;
}
