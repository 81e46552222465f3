// SPDX-License-Identifier: MIT
/*
 * How fast a recording is written: to a disk beside dd, and from a GPU to nowhere beside a bare
 * download. A trigger saves a history that is already in the ring, so no source sets the pace.
 */
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../cpu-clock.h"
#include "bench.h"

#define ROUNDS 7
#define FRAME ((size_t)4 << 20)
#define BYTES ((size_t)1 << 30)
#define DD_BLOCK ((size_t)8 << 20)

struct rig {
	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *ring, *pinned;
	struct peerdma_stream *stream;
	size_t frame_size, frames;
	char folder[PATH_MAX];
	const char *problem; /* if it is not the library's */
};

static int pass_frames(struct rig *rig)
{
	struct peerdma_frame *frame;
	int err = 0;

	for (size_t i = 0; !err && i < rig->frames; i++)
		err = peerdma_stream_acquire(rig->stream, -1, &frame) ?:
			      peerdma_stream_queue(rig->stream, frame);
	return err;
}

static int fill_history(struct rig *rig, const char *gpu, unsigned flags)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.frame_size = rig->frame_size,
		.slots = (uint32_t)rig->frames + 8,
		.history = rig->frames,
	};
	size_t size;

	return peerdma_stream_buffer_size(rig->dev, &config, &size)			 ?:
		       peerdma_buffer_alloc(rig->dev, gpu, size, flags, &rig->ring)	 ?:
		       peerdma_stream_create(rig->dev, rig->ring, &config, &rig->stream) ?:
		       peerdma_stream_start(rig->stream)				 ?:
		       pass_frames(rig);
}

static int record(struct rig *rig, const char *stem, bool is_live)
{
	const struct peerdma_recorder_config config = { sizeof(config),
							is_live ? 0 : PEERDMA_RECORD_TRIGGER };
	struct peerdma_recorder *recorder;
	char name[PATH_MAX + 32];
	int err;

	snprintf(name, sizeof(name), "%s/%s", rig->folder, stem);
	err = peerdma_recorder_create(rig->stream, name, &config, &recorder);
	if (err)
		return err;
	err = is_live ? pass_frames(rig) : 0;
	return peerdma_recorder_release(recorder) ?: err;
}

static int save_history(struct rig *rig)
{
	return record(rig, "disk", false);
}

static int record_live(struct rig *rig)
{
	return record(rig, "disk", true);
}

static int save_to_nowhere(struct rig *rig)
{
	return record(rig, "null", false);
}

static int run_dd(struct rig *rig)
{
	char output[PATH_MAX + 32], count[32];
	const char *argv[] = { "dd",	       "if=/dev/zero",	 output,	"bs=8M", count,
			       "oflag=direct", "conv=fdatasync", "status=none", NULL };
	int status;
	pid_t pid;

	snprintf(output, sizeof(output), "of=%s/disk.sigmf-data", rig->folder);
	snprintf(count, sizeof(count), "count=%zu",
		 howmany(rig->frames * rig->frame_size, DD_BLOCK));
	if (!posix_spawnp(&pid, "dd", NULL, NULL, (char **)argv, environ) &&
	    waitpid(pid, &status, 0) == pid && !status)
		return 0;
	rig->problem = "dd cannot write directly to that folder; choose one on a disk";
	return -EIO;
}

static int download(struct rig *rig)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };

	return peerdma_buffer_get_info(rig->pinned, &info) ?:
		       peerdma_buffer_download(rig->ring, 0, info.host_pointer, info.length);
}

static void remove_file(const struct rig *rig, const char *file)
{
	char name[PATH_MAX + 32];

	snprintf(name, sizeof(name), "%s/%s", rig->folder, file);
	unlink(name);
}

static void remove_recordings(const struct rig *rig)
{
	static const char *const files[] = { "disk.sigmf-data", "disk.sigmf-meta", "disk.index",
					     "null.sigmf-meta", "null.index" };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		remove_file(rig, files[i]);
}

struct row {
	int (*work)(struct rig *rig);
	struct bench_result result;
	double rates[ROUNDS];
};

/* The rows take turns, since a disk's speed drifts. */
static int measure(struct rig *rig, struct row *rows, size_t count, size_t rounds,
		   struct bench_report *report)
{
	int err = 0;

	for (size_t i = 0; !err && i < rounds * count; i++) {
		double began = nanoseconds();

		err = rows[i % count].work(rig);
		rows[i % count].rates[i / count] =
			(double)(rig->frames * rig->frame_size) / (nanoseconds() - began);
		remove_recordings(rig);
		if (interrupted) {
			rig->problem = "it was interrupted";
			err = -EINTR;
		}
	}
	for (size_t i = 0; !err && i < count; i++) {
		rows[i].result.bytes = rig->frame_size;
		bench_add(report, rows[i].result, rows[i].rates, rounds);
	}
	return err;
}

static int measure_all(struct rig *rig, const struct bench_options *options,
		       struct bench_report *report)
{
	struct row on_disk[] = {
		{ run_dd, { "dd", "dd, with direct writes of 8 MiB" } },
		{ save_history, { "history", "a history, to the disk", .baseline = "dd" } },
		{ record_live, { "live", "the soft device as it runs, to the disk", .baseline = "dd" } },
	}, from_gpu[] = {
		{ download, { "download", "one download into pinned memory" } },
		{ save_to_nowhere, { "null", "a history in the GPU, to /dev/null", .baseline = "download" } },
	};
	const size_t rounds = MIN(options->samples, ROUNDS);
	struct peerdma_gpu_info gpu = { .size = sizeof(gpu) };
	const bool has_gpu = !peerdma_gpu_find(rig->ctx, options->gpu, NULL, &gpu);
	char link[PATH_MAX + 32];
	int err;

	snprintf(report->hardware, sizeof(report->hardware), "%s",
		 has_gpu ? gpu.name : "host memory");
	err = fill_history(rig, options->gpu, has_gpu || options->gpu ? 0 : PEERDMA_ALLOC_HOST) ?:
		      measure(rig, on_disk, ARRAY_SIZE(on_disk), rounds, report);
	if (err || !has_gpu)
		return err;

	snprintf(link, sizeof(link), "%s/null.sigmf-data", rig->folder);
	if (symlink("/dev/null", link)) {
		rig->problem = "that folder takes no links; choose another";
		return -errno;
	}
	return peerdma_buffer_alloc(rig->dev, gpu.uuid, rig->frames * rig->frame_size, PEERDMA_ALLOC_HOST, &rig->pinned) ?:
		       measure(rig, from_gpu, ARRAY_SIZE(from_gpu), rounds, report);
}

static enum bench_outcome run_record(const struct bench_options *options,
				     struct bench_report *report)
{
	struct rig rig = { .frame_size = options->frame_size.bytes ?: FRAME };
	int err;

	if (!options->folder)
		return bench_end(report, BENCH_SKIPPED,
				 "it writes 1 GiB again and again; say where with --folder");
	rig.frames = MIN(howmany(BYTES, rig.frame_size), PEERDMA_MAX_SLOTS - 8);
	snprintf(rig.folder, sizeof(rig.folder), "%s/peerdma-bench-XXXXXX", options->folder);
	if (!mkdtemp(rig.folder))
		return bench_end(report, BENCH_FAILED, "cannot write to %s: %s", options->folder,
				 strerror(errno));

	catch_signals();
	err = peerdma_open(&rig.ctx)				     ?:
		      peerdma_device_open(rig.ctx, "soft", &rig.dev) ?:
		      measure_all(&rig, options, report);
	if (err)
		bench_end(report, BENCH_FAILED, "%s", rig.problem ?: peerdma_last_error());
	peerdma_close(rig.ctx);
	remove_file(&rig, "null.sigmf-data");
	rmdir(rig.folder);
	return err ? BENCH_FAILED : BENCH_RAN;
}

const struct benchmark bench_record = {
	.name = "record",
	.what = "Data written, until the files are closed and on the disk",
	.unit = "GB/s",
	.note = "The frames are the soft device's; no card wrote them.",
	.run = run_record,
};
