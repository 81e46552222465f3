/* SPDX-License-Identifier: MIT */
/* One frame that goes round a loopback: each time that it is captured, it is played again. */
#ifndef PEERDMA_BENCH_LOOP_H
#define PEERDMA_BENCH_LOOP_H

#include "card-rig.h"

#define LOOP_SLOTS 8U
#define LOOP_TIMEOUT_MS 2000
#define LOOP_WARM_UP 50U /* trips of each run that do not count */

struct loopback {
	struct bench_rig *rig;
	const char *gpu; /* that is to see the slots; or NULL */
	struct peerdma_stream_config shape;
	struct peerdma_pair_config pair_config;

	struct peerdma_buffer *in_memory, *out_memory;
	struct peerdma_stream *in, *out;
	struct peerdma_pair *pair;
};

/* loopback.c. The first gives two running streams, and a frame that holds 0 in the capture. */
int loopback_open(struct loopback *loop);
void loopback_close(struct loopback *loop);
int loopback_fail(struct loopback *loop, int err);

/* loop-gpu.c: adds its rows if there is a real GPU. */
int loop_measure_gpu(struct loopback *loop);

#endif
