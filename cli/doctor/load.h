/* SPDX-License-Identifier: MIT */
/* A thread that keeps a card writing to some memory, until that memory or the card fails. */
#ifndef PEERDMA_DOCTOR_LOAD_H
#define PEERDMA_DOCTOR_LOAD_H

#include <pthread.h>
#include <stdatomic.h>

#include "../loopback.h"
#include "doctor.h"

/* The least whose cudaFree reaches the kernel, and within the default RLIMIT_MEMLOCK. */
#define LOAD_SIZE (2 << 20)

struct load {
	const struct doctor *d;
	const struct card *card;
	enum source source;

	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma_mapping *map;
	struct peerdma_stream *stream;
	struct sender sender;

	pthread_t thread;
	bool has_thread;
	atomic_bool must_end;
	atomic_uint frames;
	atomic_int err; /* that ended the thread */
};

/* Returns once data is moving: 0, or an error of the library, or -ETIMEDOUT. */
int load_start(struct load *l, void *memory);
/* Returns the error that ends the load by itself, or -ETIMEDOUT. */
int load_await_end(struct load *l);
void load_close(struct load *l);
/* Leave a loopback as empty as it was found. */
void load_drain(const struct doctor *d, const struct card *card);

#endif
