/* SPDX-License-Identifier: MIT */
/* What a recorder's calls and its threads share. Its lock is inside the keeper's. */
#ifndef PEERDMA_RECORD_RECORDER_H
#define PEERDMA_RECORD_RECORDER_H

#include "../stream/keeper.h"
#include "record.h"

struct pd_recorder {
	struct pd_handle handle;
	struct pd_stream *stream;
	struct peerdma_recorder_config config;
	pthread_t thread;
	bool has_thread;
	int ended;	       /* an eventfd */
	struct pd_files files; /* the threads' own */

	/* Under the keeper's lock. */
	struct pd_tap tap;
	uint64_t since_ns, future; /* the time and the count that its end is measured by */

	pthread_mutex_t lock; /* what follows */
	pthread_cond_t changed;
	bool is_taking;
	struct pd_slot_queue waiting; /* that it claims */
	uint64_t taken, taken_bytes;
	struct pd_tail tail;
	struct peerdma_recorder_stats stats;
	char cause[512];
};

/* recorder.c */
void pd_recorder_stop(struct pd_recorder *recorder);

/* threads.c */
void *pd_recorder_run(void *recorder);

#endif
