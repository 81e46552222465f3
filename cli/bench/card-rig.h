/* SPDX-License-Identifier: MIT */
/* The open card and context for the benchmarks that use the kernel modules. */
#ifndef PEERDMA_BENCH_CARD_RIG_H
#define PEERDMA_BENCH_CARD_RIG_H

#include "../cpu-clock.h"
#include "bench.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

struct bench_rig {
	const struct bench_options *options;
	struct bench_report *report;
	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *memory; /* for the benchmark to set; released afterwards */
};

/* Opens the card, calls @run and cleans up. @run returns 0 or the library's error. */
enum bench_outcome bench_on_card(const struct bench_options *options, struct bench_report *report,
				 int (*run)(struct bench_rig *rig));

#endif
