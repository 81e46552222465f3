/* SPDX-License-Identifier: MIT */
/* Waiting, with one timeout over any number of wake-ups; and the library's own threads. */
#ifndef PEERDMA_WAIT_H
#define PEERDMA_WAIT_H

#include <time.h>

#include "internal.h"

struct pd_wait {
	int timeout_ms;
	struct timespec left;
};

struct pd_wait pd_wait_begin(int timeout_ms);
int pd_wait_poll(struct pd_wait *wait, int fd, short events);
void pd_cond_nap(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t ns);
int pd_thread_start_with(const pthread_attr_t *attributes, pthread_t *thread,
			 void *(*run)(void *arg), void *arg);

static inline int pd_thread_start(pthread_t *thread, void *(*run)(void *arg), void *arg)
{
	return pd_thread_start_with(NULL, thread, run, arg);
}

static inline uint64_t pd_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* For a wait with a timeout. */
static inline uint64_t pd_wait_left(const struct pd_wait *wait)
{
	return (uint64_t)wait->left.tv_sec * 1000000000 + (uint64_t)wait->left.tv_nsec;
}

/* As the timeout for another call, which goes on with this wait. */
static inline int pd_wait_left_ms(const struct pd_wait *wait)
{
	return wait->timeout_ms <= 0 ? wait->timeout_ms :
				       (int)MAX(howmany(pd_wait_left(wait), 1000000), 1);
}

/* Once in each turn of a spin. */
static inline void pd_relax(void)
{
#ifdef __x86_64__
	__builtin_ia32_pause();
#else
	__asm__ volatile("yield");
#endif
}

static inline struct timespec pd_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / 1000000000), (long)(ns % 1000000000) };
}

#endif
