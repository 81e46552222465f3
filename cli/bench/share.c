// SPDX-License-Identifier: MIT
/* How much later a reader in another process has a frame than a program that has it to itself. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "bench.h"

#define FRAME 4096
#define SLOTS 16
#define RATE 2000
#define WAIT_MS 10000
#define SPIN_US 100000

static cpu_set_t cpus; /* that the command was given */

struct way {
	struct bench_result result;
	bool is_published;
	struct peerdma_stream_config reader;
};

/* From each frame's completion. */
static int time_frames(struct peerdma_stream *stream, double *samples, size_t count)
{
	struct peerdma_frame *frame;
	struct timespec now;
	int err = peerdma_stream_start(stream);

	for (size_t i = 0; !err && i < count; i++) {
		err = peerdma_stream_acquire(stream, WAIT_MS, &frame);
		clock_gettime(CLOCK_MONOTONIC, &now);
		if (!err && samples)
			samples[i] = (double)(now.tv_sec * 1000000000LL + now.tv_nsec -
					      (int64_t)frame->timestamp_ns) /
				     1000;
		err = err ?: peerdma_stream_queue(stream, frame);
	}
	return err;
}

/* The reader gets the last of the CPUs, and the publisher's threads the rest. */
static void share_cpus(const cpu_set_t *all, bool is_reader)
{
	cpu_set_t ours = *all;
	int last = CPU_SETSIZE - 1;

	while (!CPU_ISSET(last, all))
		last--;
	CPU_CLR(last, &ours);
	if (is_reader)
		CPU_XOR(&ours, &ours, all);
	sched_setaffinity(0, sizeof(ours), &ours);
}

static int read_in_child(const char *device, const struct way *way, double *samples, size_t count)
{
	struct peerdma_stream *stream;
	struct peerdma_device *dev;
	struct peerdma *ctx;
	int err = peerdma_open(&ctx)						     ?:
			  peerdma_device_open(ctx, device, &dev)		     ?:
			  peerdma_stream_subscribe(dev, &way->reader, NULL, &stream) ?:
			  time_frames(stream, samples, count);

	return err ? complain_of_library() : 0;
}

/* Goes on until the reader has its samples, since it may drop frames. */
static int publish(struct peerdma_stream *stream, const struct way *way, double *samples,
		   size_t count)
{
	char device[40];
	int lead = snprintf(device, sizeof(device), "shared:"), status = 0, err;
	pid_t reader;

	snprintf(device + lead, sizeof(device) - (size_t)lead, "bench-%d", getpid());
	err = peerdma_stream_publish(stream, device + lead, NULL);
	if (err)
		return err;
	reader = fork();
	if (!reader) {
		share_cpus(&cpus, true);
		_exit(read_in_child(device, way, samples, count));
	}

	err = peerdma_stream_wait_for_readers(stream, 1, WAIT_MS) ?:
								    time_frames(stream, NULL, count);
	while (!err && !waitpid(reader, &status, WNOHANG))
		err = time_frames(stream, NULL, 1);
	if (err && reader > 0 && !kill(reader, SIGKILL))
		waitpid(reader, NULL, 0);
	return err ?: status ? -ECHILD : 0;
}

static int measure(const struct way *way, double *samples, size_t count)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.frame_size = FRAME,
		.slots = SLOTS,
		.rate = RATE,
		.spin_us = SPIN_US,
	};
	struct peerdma_stream *stream;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma *ctx = NULL;
	int err =
		peerdma_open(&ctx)			       ?:
			peerdma_device_open(ctx, "soft", &dev) ?:
			peerdma_buffer_alloc(dev, NULL, (size_t)SLOTS * FRAME, PEERDMA_ALLOC_HOST | PEERDMA_ALLOC_SHAREABLE, &buf) ?:
			peerdma_stream_create(dev, buf, &config, &stream);

	if (!err)
		err = way->is_published ? publish(stream, way, samples, count) :
					  time_frames(stream, samples, count);
	peerdma_close(ctx);
	return err;
}

static enum bench_outcome run_share(const struct bench_options *options,
				    struct bench_report *report)
{
	static const struct way ways[] = {
		{ { "alone", "a program that spins, with no reader" } },
		{ { "spinning", "a lossless reader that spins", .baseline = "alone" },
		  true,
		  { sizeof(ways->reader), .spin_us = SPIN_US } },
		{ { "sleeping", "a lossless reader that sleeps", .baseline = "alone" },
		  true,
		  { sizeof(ways->reader) } },
		{ { "dropping", "a dropping reader that sleeps", .baseline = "alone" },
		  true,
		  { sizeof(ways->reader), PEERDMA_STREAM_DROP } },
	};
	const size_t count = options->samples;
	double *samples = mmap(NULL, count * sizeof(*samples), PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int err = 0;

	if (samples == MAP_FAILED)
		return bench_end(report, BENCH_FAILED, "out of memory");
	snprintf(report->hardware, sizeof(report->hardware), "%ld cores, in host memory",
		 sysconf(_SC_NPROCESSORS_ONLN));
	sched_getaffinity(0, sizeof(cpus), &cpus);
	share_cpus(&cpus, false);
	for (size_t i = 0; !err && i < ARRAY_SIZE(ways); i++) {
		err = measure(&ways[i], samples, count);
		if (!err)
			bench_add(report, ways[i].result, samples, count);
	}
	sched_setaffinity(0, sizeof(cpus), &cpus);
	munmap(samples, count * sizeof(*samples));
	return err ? bench_end(report, BENCH_FAILED, "%s",
			       err == -ECHILD ? "its reader failed" : peerdma_last_error()) :
		     BENCH_RAN;
}

const struct benchmark bench_share = {
	.name = "share",
	.what = "Time from a frame's completion until a program has it",
	.unit = "us",
	.note = "The frames are the soft device's. Its thread, the publisher and a reader want a core each.",
	.run = run_share,
};
