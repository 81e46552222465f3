// SPDX-License-Identifier: MIT
/* Waiting on a descriptor, with one timeout over any number of wake-ups. */
#include <poll.h>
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
