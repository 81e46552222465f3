/* SPDX-License-Identifier: MIT */
#ifndef PEERDMA_BENCH_H
#define PEERDMA_BENCH_H

#include "../cli.h"

#define BENCH_MAX_RESULTS 32

/* Of a histogram: so many bins for each factor of ten, from a tenth of the unit on. */
#define BENCH_BINS_PER_DECADE 30
#define BENCH_BINS (7 * BENCH_BINS_PER_DECADE)

/* One row: a way of doing the job, at one size. */
struct bench_result {
	const char *name;
	const char *description;
	uint64_t bytes; /* 0 if size plays no part */
	uint64_t samples;
	double median, p99;
	const char *baseline; /* the name of the row to compare with, or NULL */
	double p999, worst;
	uint32_t bins[BENCH_BINS];
};

#define BENCH_NOT_GIVEN UINT64_MAX

struct bench_options {
	const char *device, *gpu, *picture, *folder;
	struct frame_size frame_size;
	uint64_t samples, channel, cpu;
	bool names_loop;
};

struct bench_report {
	char hardware[160];
	char problem[512]; /* why it was skipped, or failed */
	size_t count;
	struct bench_result results[BENCH_MAX_RESULTS];
};

enum bench_outcome {
	BENCH_RAN,
	BENCH_SKIPPED,
	BENCH_FAILED,
};

struct benchmark {
	const char *name;
	const char *what;
	const char *unit;
	const char *note;
	enum bench_outcome (*run)(const struct bench_options *options, struct bench_report *report);
	bool shows_tail; /* its table has the 99.9th percentile and the worst */
};

/* ../bench.c. bench_add() sorts @samples, and adds a row with their statistics. */
void bench_add(struct bench_report *report, struct bench_result result, double *samples,
	       size_t count);
__attribute__((format(printf, 3, 4))) enum bench_outcome
bench_end(struct bench_report *report, enum bench_outcome outcome, const char *format, ...);

extern const struct benchmark bench_latency, bench_capture, bench_interrupts, bench_delay,
	bench_memory, bench_scale, bench_copy, bench_loop, bench_record, bench_share;

/* histogram.c. histogram_save() complains, and gives an exit status. */
void histogram_fill(struct bench_result *result, const double *sorted, size_t count);
int histogram_save(const char *path, const struct benchmark *benchmark,
		   const struct bench_report *report);

#endif
