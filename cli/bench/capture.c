// SPDX-License-Identifier: MIT
/* What a captured frame costs the CPU, and how soon the program has it. */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "card-rig.h"

#define ROUNDS 5
#define TIMEOUT_MS 2000
#define DELAY_SLOTS 32
#define UNWRITTEN 0xa55ac33c0ff09669

/*
 * Whether the card sends frames of another size than the stream expects. The stop between two
 * rounds may cut a frame in two, so a short frame with PARTIAL or GAP does not count.
 */
static bool is_misfit(uint32_t flags)
{
	return flags & PEERDMA_FRAME_LONG ||
	       (flags & PEERDMA_FRAME_SHORT &&
		!(flags & (PEERDMA_FRAME_PARTIAL | PEERDMA_FRAME_GAP)));
}

static int acquire(struct bench_rig *rig, struct peerdma_stream *stream, int timeout_ms,
		   struct peerdma_frame **frame)
{
	int err = peerdma_stream_acquire(stream, timeout_ms, frame);

	if (err || !is_misfit((*frame)->flags))
		return err;
	bench_end(rig->report, BENCH_SKIPPED, "give the card's --frame-size");
	return -EOPNOTSUPP;
}

static int pass_frames(struct bench_rig *rig, struct peerdma_stream *stream, size_t count)
{
	struct peerdma_frame *frame;
	int err = 0;

	while (!err && count--) {
		err = acquire(rig, stream, TIMEOUT_MS, &frame);
		if (!err)
			err = peerdma_stream_queue(stream, frame);
	}
	return err;
}

/*
 * Each round starts and stops the stream, because the card must be idle while cpu_use_net()
 * measures the machine's background load.
 */
static int one_round(struct bench_rig *rig, struct peerdma_stream *stream, size_t slots,
		     size_t frames, struct cpu_use *use)
{
	int err = peerdma_stream_start(stream);

	if (!err)
		err = pass_frames(rig, stream, slots);
	*use = cpu_use_now();
	if (!err)
		err = pass_frames(rig, stream, frames);
	*use = cpu_use_since(*use);
	if (!err)
		err = peerdma_stream_stop(stream);
	*use = cpu_use_net(*use);
	return err;
}

static int make_stream(struct bench_rig *rig, const struct peerdma_stream_config *config,
		       unsigned flags, struct peerdma_buffer **buf, struct peerdma_stream **stream)
{
	const char *gpu = flags & PEERDMA_ALLOC_HOST ? NULL : rig->options->gpu;
	size_t size;

	return peerdma_stream_buffer_size(rig->dev, config, &size)	     ?:
		       peerdma_buffer_alloc(rig->dev, gpu, size, flags, buf) ?:
		       peerdma_stream_create(rig->dev, *buf, config, stream);
}

static int measure(struct bench_rig *rig, size_t frame_size, bool interrupts)
{
	struct peerdma_stream_config config = {
		.size = sizeof(config),
		.frame_size = frame_size,
		.slots = (uint32_t)MIN(MAX(MIB / frame_size, 4), 256),
	};
	/* Reading the idle time costs more while the driver has a timer, so a round needs many. */
	size_t frames = MIN(MAX(256 * MIB / frame_size, 192), 2048);
	struct peerdma_stream *stream = NULL;
	struct peerdma_buffer *buf = NULL;
	double samples[ROUNDS];
	int err = make_stream(rig, &config, 0, &buf, &stream);

	for (size_t round = 0; !err && round < ROUNDS; round++) {
		struct cpu_use use;

		err = one_round(rig, stream, config.slots, frames, &use);
		samples[round] = (interrupts ? use.interrupts : use.busy) / (double)frames;
	}
	if (!err)
		bench_add(rig->report, (struct bench_result){ "frame", "one frame", frame_size },
			  samples, ROUNDS);
	peerdma_stream_release(stream);
	peerdma_buffer_release(buf);
	return err;
}

static int measure_cpu(struct bench_rig *rig)
{
	static const size_t sizes[] = { 64 * KIB, 256 * KIB, MIB, 8 * MIB, 32 * MIB };
	int err = 0;

	if (rig->options->frame_size.bytes)
		return measure(rig, rig->options->frame_size.bytes, false);
	for (size_t i = 0; !err && i < ARRAY_SIZE(sizes); i++)
		err = measure(rig, sizes[i], false);
	return err;
}

static int measure_interrupts(struct bench_rig *rig)
{
	size_t size = rig->options->frame_size.bytes;

	return measure(rig, size ? size : 4 * KIB, true);
}

/* Time a frame from the last poll that found its last word unwritten, until it is acquired. */
static int time_frame(struct bench_rig *rig, struct peerdma_stream *stream,
		      const volatile uint64_t *last_word, struct peerdma_frame **frame,
		      double *delay)
{
	double start = nanoseconds(), absent = start;
	int err;

	do {
		double now = nanoseconds();

		if (*last_word == UNWRITTEN)
			absent = now;
		err = acquire(rig, stream, now - start < TIMEOUT_MS * 1e6 ? 0 : 1, frame);
	} while (err == -EAGAIN);
	*delay = nanoseconds() - absent;
	return err;
}

/*
 * Slots come back in the order in which they were queued, so the first pass over the ring only
 * records the address of each slot's last word.
 */
static int time_frames(struct bench_rig *rig, struct peerdma_stream *stream, double *samples)
{
	volatile uint64_t *last_words[DELAY_SLOTS];
	struct peerdma_frame *frame;
	int err = peerdma_stream_start(stream);

	for (size_t i = 0; !err && i < DELAY_SLOTS + rig->options->samples; i++) {
		volatile uint64_t **word = &last_words[i % DELAY_SLOTS];

		err = i < DELAY_SLOTS ? acquire(rig, stream, TIMEOUT_MS, &frame) :
					time_frame(rig, stream, *word, &frame, samples++);
		if (err)
			break;
		*word = (uint64_t *)frame->host_pointer + (frame->length - 1) / sizeof(**word);
		**word = UNWRITTEN;
		err = peerdma_stream_queue(stream, frame);
	}
	return err;
}

static int measure_delay(struct bench_rig *rig)
{
	struct peerdma_stream_config config = {
		.size = sizeof(config),
		.frame_size = rig->options->frame_size.bytes ?: 4 * KIB,
		.slots = DELAY_SLOTS,
	};
	struct peerdma_device_info info = { .size = sizeof(info) };
	struct peerdma_stream *stream = NULL;
	double *samples;
	int err;

	peerdma_device_get_info(rig->dev, &info);
	if (!(info.capabilities & PEERDMA_CAN_SKIP_SYNC)) {
		bench_end(rig->report, BENCH_SKIPPED, "it needs a card that is cache-coherent");
		return -EOPNOTSUPP;
	}

	samples = calloc(rig->options->samples, sizeof(*samples));
	err = samples ? make_stream(rig, &config, PEERDMA_ALLOC_HOST, &rig->memory, &stream) :
			-ENOMEM;
	if (!err)
		err = time_frames(rig, stream, samples);
	if (!err)
		bench_add(rig->report,
			  (struct bench_result){ "frame", "one frame", config.frame_size }, samples,
			  rig->options->samples);
	peerdma_stream_release(stream);
	free(samples);
	return err;
}

static enum bench_outcome run_cpu(const struct bench_options *options, struct bench_report *report)
{
	return bench_on_card(options, report, measure_cpu);
}

static enum bench_outcome run_interrupts(const struct bench_options *options,
					 struct bench_report *report)
{
	return bench_on_card(options, report, measure_interrupts);
}

static enum bench_outcome run_delay(const struct bench_options *options,
				    struct bench_report *report)
{
	return bench_on_card(options, report, measure_delay);
}

const struct benchmark bench_delay = {
	.name = "delay",
	.what = "Time from a frame's last byte in host memory until a polling program has the frame",
	.unit = "ns",
	.note = "A frame that was there before the program asked counts from the asking.",
	.run = run_delay,
};

const struct benchmark bench_capture = {
	.name = "capture",
	.what = "CPU time for each frame captured into GPU memory",
	.unit = "ns",
	.note = "The consumer sleeps, and does not read the frames. Other work on the machine adds noise.",
	.run = run_cpu,
};

const struct benchmark bench_interrupts = {
	.name = "interrupts",
	.what = "Interrupts for each frame, as fast as the card sends them",
	.unit = "interrupts",
	.note = "Timers count too.",
	.run = run_interrupts,
};
