/* SPDX-License-Identifier: MIT */
/* Timing work on memory. Each function returns 0, or the library's error. */
#ifndef PEERDMA_BENCH_JOB_H
#define PEERDMA_BENCH_JOB_H

#include "card-rig.h"

struct job {
	struct bench_rig *rig;
	char *memory;
	size_t size;
	struct peerdma_buffer *buf;
	size_t items; /* if not 0, the work's time is divided by this */
};

int measure_job(struct job *job, int (*work)(struct job *job), struct bench_result result);
int alloc_unpinned(struct bench_rig *rig, size_t size, char **out);

/* Registers job->memory as job->buf, calls @use unless it is NULL, and releases the buffer. */
int register_cycle(struct job *job, unsigned flags, int (*use)(struct job *job));

/* Work for measure_job(). The first maps job->buf, and the others register job->memory first. */
int map_for_device(struct job *job);
int do_map(struct job *job);
int do_uncached(struct job *job);

#endif
