// SPDX-License-Identifier: MIT
/*
 * What sharing adds: the time from the publisher's call to acquire a frame that has come, until a
 * reader in another process has it. The source is idle meanwhile, so two cores are enough.
 */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../cpu-clock.h"
#include "bench.h"

#define FRAME 4096
#define SLOTS 16
#define PAUSE_US 300
#define WAIT_MS 10000
#define SPIN_US 100000

struct way {
	struct bench_result result;
	struct peerdma_stream_config reader;
};

/* Both processes map it. */
struct board {
	cpu_set_t cpus; /* that the command was given */
	size_t count;
	atomic_size_t read;
	_Atomic double began;
	double samples[];
};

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

static int read_frames(const char *device, const struct way *way, struct board *board)
{
	struct peerdma_stream *stream;
	struct peerdma_device *dev;
	struct peerdma_frame *frame;
	struct peerdma *ctx;
	int err = peerdma_open(&ctx)						     ?:
			  peerdma_device_open(ctx, device, &dev)		     ?:
			  peerdma_stream_subscribe(dev, &way->reader, NULL, &stream) ?:
			  peerdma_stream_start(stream);

	share_cpus(&board->cpus, true);
	for (; !err && board->read < board->count; board->read++) {
		err = peerdma_stream_acquire(stream, WAIT_MS, &frame);
		board->samples[board->read] = (nanoseconds() - board->began) / 1000;
		err = err ?: peerdma_stream_queue(stream, frame);
	}
	return err ? complain_of_library() : 0;
}

/* One frame at a time, so that none waits behind another. */
static int publish_frames(struct peerdma_stream *stream, struct board *board)
{
	struct peerdma_frame *frame;
	int err =
		peerdma_stream_wait_for_readers(stream, 1, WAIT_MS) ?: peerdma_stream_start(stream);

	for (size_t i = 0; !err && i < board->count; i++) {
		usleep(i ? PAUSE_US : 100 * PAUSE_US);
		board->began = nanoseconds();
		err = peerdma_stream_acquire(stream, WAIT_MS, &frame);
		while (!err && board->read == i && nanoseconds() - board->began < WAIT_MS * 1e6)
			usleep(PAUSE_US);
		err = err ?: board->read == i ? -ECHILD : peerdma_stream_queue(stream, frame);
	}
	return err;
}

static int measure(const struct way *way, struct board *board)
{
	const struct peerdma_stream_config config = { .size = sizeof(config),
						      .frame_size = FRAME,
						      .slots = SLOTS };
	const unsigned flags = PEERDMA_ALLOC_HOST | PEERDMA_ALLOC_SHAREABLE;
	struct peerdma_stream *stream;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma *ctx = NULL;
	int err, status = 0;
	char device[40];
	pid_t reader;

	snprintf(device, sizeof(device), "shared:bench-%d", getpid());
	board->read = 0;
	err = peerdma_open(&ctx)							  ?:
		      peerdma_device_open(ctx, "soft", &dev)				  ?:
		      peerdma_buffer_alloc(dev, NULL, (size_t)SLOTS * FRAME, flags, &buf) ?:
		      peerdma_stream_create(dev, buf, &config, &stream)			  ?:
		      peerdma_stream_publish(stream, device + sizeof("shared:") - 1, NULL);
	reader = err ? -1 : fork();
	if (!reader)
		_exit(read_frames(device, way, board));
	err = err ?: publish_frames(stream, board);
	if (reader > 0 && (!err || !kill(reader, SIGKILL)))
		waitpid(reader, &status, 0);
	peerdma_close(ctx);
	return err ?: status ? -ECHILD : 0;
}

static enum bench_outcome run_share(const struct bench_options *options,
				    struct bench_report *report)
{
	static const struct way ways[] = {
		{ { "spinning", "a lossless reader that spins" },
		  { sizeof(ways->reader), .spin_us = SPIN_US } },
		{ { "sleeping", "a lossless reader that sleeps", .baseline = "spinning" },
		  { sizeof(ways->reader) } },
		{ { "dropping", "a dropping reader that sleeps", .baseline = "spinning" },
		  { sizeof(ways->reader), PEERDMA_STREAM_DROP } },
	};
	const size_t size = sizeof(struct board) + options->samples * sizeof(double);
	struct board *board =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int err = 0;

	if (board == MAP_FAILED)
		return bench_end(report, BENCH_FAILED, "out of memory");
	board->count = options->samples;
	sched_getaffinity(0, sizeof(board->cpus), &board->cpus);
	snprintf(report->hardware, sizeof(report->hardware), "%d cores, in host memory",
		 CPU_COUNT(&board->cpus));
	share_cpus(&board->cpus, false);
	for (size_t i = 0; !err && i < ARRAY_SIZE(ways); i++) {
		err = measure(&ways[i], board);
		if (!err)
			bench_add(report, ways[i].result, board->samples, board->count);
	}
	sched_setaffinity(0, sizeof(board->cpus), &board->cpus);
	munmap(board, size);
	return err ? bench_end(report, BENCH_FAILED, "%s",
			       err == -ECHILD ? "its reader failed" : peerdma_last_error()) :
		     BENCH_RAN;
}

const struct benchmark bench_share = {
	.name = "share",
	.what = "Time from the publisher's acquire until a reader in another process has the frame",
	.unit = "us",
	.note = "The frames are the soft device's, of 4 KiB.",
	.run = run_share,
};
