// SPDX-License-Identifier: MIT
/* The round trip through a loopback, when a CPU answers. A sample is the time between two frames.
 */
#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "loop.h"

/* A row ends after this, however many samples it has. */
#define LONGEST_ROW_NS 3e9
#define SPIN_US 1000

struct run {
	double *samples;
	size_t count, wanted;
	double began, last;
	_Atomic uint64_t trips;
	bool is_wrong, is_over;
	sem_t over;
};

/* Each reply has a number that the next frame must have. They fall, unlike a test pattern's. */
static void answer(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg)
{
	struct run *run = arg;
	uint64_t trips = run->trips;
	double now = nanoseconds();

	if (run->is_over)
		return;
	run->is_wrong =
		frame->length != reply->length || *(uint64_t *)frame->host_pointer != -trips;
	*(uint64_t *)reply->host_pointer = -(trips + 1);
	atomic_store_explicit(&run->trips, trips + 1, memory_order_relaxed);

	if (trips < LOOP_WARM_UP)
		run->began = now;
	else
		run->samples[run->count++] = (now - run->last) / 1000;
	run->last = now;
	run->is_over =
		run->is_wrong || run->count == run->wanted || now - run->began > LONGEST_ROW_NS;
	if (run->is_over)
		sem_post(&run->over);
}

static int answer_here(struct loopback *loop, struct run *run)
{
	struct peerdma_frame *frame, *reply;
	int err = 0;

	while (!err && !run->is_over) {
		err = peerdma_stream_acquire(loop->out, LOOP_TIMEOUT_MS, &reply) ?:
			      peerdma_stream_acquire(loop->in, LOOP_TIMEOUT_MS, &frame);
		if (err)
			break;
		answer(frame, reply, run);
		if (!run->is_over)
			err = peerdma_stream_queue(loop->out, reply) ?:
				      peerdma_stream_queue(loop->in, frame);
	}
	return err;
}

static int answer_in_pair(struct loopback *loop, struct run *run)
{
	struct peerdma_pair_config config = loop->pair_config;
	uint64_t trips = UINT64_MAX;
	struct peerdma_frame *last;
	int err;

	config.answer = answer;
	config.arg = run;
	err = peerdma_pair_create(loop->in, loop->out, &config, &loop->pair);
	while (!err) {
		struct timespec until;

		if (trips == run->trips) {
			err = -ETIMEDOUT;
			break;
		}
		trips = run->trips;
		clock_gettime(CLOCK_MONOTONIC, &until);
		until.tv_sec += LOOP_TIMEOUT_MS / 1000;
		if (!sem_clockwait(&run->over, CLOCK_MONOTONIC, &until))
			break;
	}
	peerdma_pair_release(loop->pair);
	return err ?: peerdma_stream_acquire(loop->in, LOOP_TIMEOUT_MS, &last);
}

static const struct row {
	const char *name, *description;
	int (*run)(struct loopback *loop, struct run *run);
	uint32_t spin_us;
} rows[] = {
	{ "asleep", "A program that sleeps", answer_here, 0 },
	{ "spinning", "A program that spins", answer_here, SPIN_US },
	{ "pair", "A pair's thread that polls and answers", answer_in_pair, 0 },
};

static int measure_row(struct loopback *loop, const struct row *row)
{
	struct run run = { .wanted = loop->rig->options->samples };
	int err;

	run.samples = malloc(run.wanted * sizeof(*run.samples));
	if (!run.samples) {
		bench_end(loop->rig->report, BENCH_FAILED, "out of memory");
		return -ENOMEM;
	}
	/* No trip is to wait for a page. */
	memset(run.samples, 0xff, run.wanted * sizeof(*run.samples));
	sem_init(&run.over, 0, 0);
	loop->shape.spin_us = row->spin_us;

	err = loopback_open(loop) ?: row->run(loop, &run);
	if (err == -ETIMEDOUT || (!err && run.is_wrong))
		err = loopback_fail(loop, err ?: -EIO);
	if (err && !*loop->rig->report->problem)
		bench_end(loop->rig->report, BENCH_FAILED, "%s", peerdma_last_error());
	loopback_close(loop);
	if (!err)
		bench_add(loop->rig->report,
			  (struct bench_result){ row->name, row->description,
						 loop->shape.frame_size },
			  run.samples, run.count);
	free(run.samples);
	return err;
}

static int measure(struct bench_rig *rig)
{
	const struct bench_options *options = rig->options;
	bool is_soft = !strcmp(options->device, "soft"),
	     is_placed = options->cpu != BENCH_NOT_GIVEN;
	struct loopback loop = {
		.rig = rig,
		.shape = {
			.size = sizeof(loop.shape),
			.frame_size = options->frame_size.bytes ?: 64,
			.slots = LOOP_SLOTS,
			.channel = options->channel == BENCH_NOT_GIVEN ? is_soft : (uint32_t)options->channel,
		},
		.pair_config = {
			.size = sizeof(loop.pair_config),
			.flags = PEERDMA_PAIR_POLL | (is_placed ? PEERDMA_PAIR_ON_CPU : 0),
			.cpu = is_placed ? (uint32_t)options->cpu : 0,
		},
	};
	int err = 0;

	if (loop.shape.frame_size < sizeof(uint64_t)) {
		bench_end(rig->report, BENCH_FAILED, "it needs a --frame-size of 8 bytes or more");
		return -EINVAL;
	}
	if (is_soft)
		snprintf(rig->report->hardware, sizeof(rig->report->hardware), "soft");
	for (size_t i = 0; !err && i < ARRAY_SIZE(rows); i++)
		err = measure_row(&loop, &rows[i]);
	return err ?: loop_measure_gpu(&loop);
}

static enum bench_outcome run_loop(const struct bench_options *options, struct bench_report *report)
{
	struct bench_options chosen = *options;

	if (!options->names_loop || !options->device)
		chosen.device = "soft";
	return bench_on_card(&chosen, report, measure);
}

const struct benchmark bench_loop = {
	.name = "loop",
	.what = "One round trip of a frame through a loopback",
	.unit = "us",
	.note = "Slots are in host memory. On soft these figures measure signalling: no card moved the frame.",
	.run = run_loop,
	.shows_tail = true,
};
