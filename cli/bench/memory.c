// SPDX-License-Identifier: MIT
/* What it costs to set memory up, and to copy with the CPU. */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "memory.h"

#define MAX_SAMPLES 101

static int cycle(struct job *job, unsigned flags, int (*use)(struct job *job))
{
	int err = peerdma_buffer_register(job->rig->ctx, job->memory, job->size, flags, &job->buf);

	if (err)
		return err;
	err = use ? use(job) : 0;
	peerdma_buffer_release(job->buf);
	return err;
}

int map_for_device(struct job *job)
{
	struct peerdma_mapping *map;
	int err = peerdma_mapping_create(job->rig->dev, job->buf, 0, job->size, 0, &map);

	return err ? err : peerdma_mapping_release(map);
}

static int touch_pages(struct job *job)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	volatile char *view;
	int err = peerdma_buffer_cpu_map(job->buf, (void **)&view);

	for (size_t at = 0, size = err ? 0 : job->size; at < size; at += page)
		view[at] = 0;
	return err;
}

int do_map(struct job *job)
{
	return cycle(job, PEERDMA_BUFFER_UNCACHED, map_for_device);
}

static int do_view(struct job *job)
{
	return cycle(job, PEERDMA_BUFFER_UNCACHED, touch_pages);
}

int do_uncached(struct job *job)
{
	return cycle(job, PEERDMA_BUFFER_UNCACHED, NULL);
}

static int do_cached(struct job *job)
{
	return cycle(job, 0, NULL);
}

static int do_write(struct job *job)
{
	return peerdma_buffer_write(job->buf, 0, job->memory, job->size);
}

static int do_read(struct job *job)
{
	return peerdma_buffer_read(job->buf, 0, job->memory, job->size);
}

/* Work that is short is repeated within a sample, to hide the clock. Long work gets few samples. */
int measure_job(struct job *job, int (*work)(struct job *job), struct bench_result result)
{
	double samples[MAX_SAMPLES], start, once;
	size_t count, repeats;
	int err = work(job);

	start = nanoseconds();
	if (!err)
		err = work(job);
	once = MAX(nanoseconds() - start, 1);
	repeats = (size_t)(50000 / once) + 1;
	count = MIN(MIN(job->rig->options->samples, MAX_SAMPLES), (size_t)(1e8 / once) + 3);

	for (size_t i = 0; !err && i < count; i++) {
		start = nanoseconds();
		for (size_t k = 0; !err && k < repeats; k++)
			err = work(job);
		samples[i] = (nanoseconds() - start) / (double)(repeats * MAX(job->items, 1));
	}
	result.bytes = job->size;
	if (!err)
		bench_add(job->rig->report, result, samples, count);
	return err;
}

/* Memory for the soft device is not pinned, which leaves that to the benchmark. */
int alloc_unpinned(struct bench_rig *rig, size_t size, char **out)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };
	struct peerdma_device *soft = NULL;
	int err = peerdma_device_open(rig->ctx, "soft", &soft);

	if (!err)
		err = peerdma_buffer_alloc(soft, rig->options->gpu, size, 0, &rig->memory);
	if (!err)
		err = peerdma_buffer_get_info(rig->memory, &info);
	peerdma_device_close(soft);
	*out = info.host_pointer ? info.host_pointer : info.gpu_pointer;
	return err;
}

static int measure_gpu_memory(struct bench_rig *rig)
{
	static const struct {
		int (*work)(struct job *job);
		struct bench_result result;
	} rows[] = {
		{ do_uncached, { "uncached", "register and release", 2 * MIB } },
		{ do_cached, { "cached", "the same, cached", 2 * MIB, .baseline = "uncached" } },
		{ do_view, { "view", "register, CPU-map, touch each page, release", 64 * KIB } },
		{ do_view, { "view", "register, CPU-map, touch each page, release", 16 * MIB } },
		{ do_map, { "map", "register, map for the card, release", 2 * MIB } },
		{ do_map, { "map", "register, map for the card, release", GIB } },
	};
	struct job job = { rig };
	int err = alloc_unpinned(rig, GIB, &job.memory);

	for (size_t i = 0; !err && i < ARRAY_SIZE(rows); i++) {
		job.size = rows[i].result.bytes;
		err = measure_job(&job, rows[i].work, rows[i].result);
		peerdma_cache_flush(rig->ctx);
		/* A small BAR1, or a dma-buf that cannot be mapped, costs only its row. */
		if (i && (err == -ENOSPC || err == -EOPNOTSUPP))
			err = 0;
	}
	return err;
}

static int measure_copies(struct bench_rig *rig)
{
	struct job job = { rig, calloc(1, 16 * MIB) };
	int err = job.memory ? peerdma_buffer_alloc(rig->dev, rig->options->gpu, 16 * MIB, 0,
						    &rig->memory) :
			       -ENOMEM;

	job.buf = rig->memory;
	for (job.size = 8; !err && job.size <= 16 * MIB; job.size *= 8) {
		err = measure_job(&job, do_write, (struct bench_result){ "write", "to the GPU" });
		if (!err)
			err = measure_job(&job, do_read,
					  (struct bench_result){ "read", "from the GPU" });
	}
	free(job.memory);
	return err;
}

static enum bench_outcome run_memory(const struct bench_options *options,
				     struct bench_report *report)
{
	return bench_on_card(options, report, measure_gpu_memory);
}

static enum bench_outcome run_copy(const struct bench_options *options, struct bench_report *report)
{
	return bench_on_card(options, report, measure_copies);
}

const struct benchmark bench_memory = {
	.name = "memory",
	.what = "Time to set GPU memory up and take it down",
	.unit = "ns",
	.note = "The GPU driver's own time is included.",
	.run = run_memory,
};

const struct benchmark bench_copy = {
	.name = "copy",
	.what = "Time of peerdma_buffer_write and peerdma_buffer_read",
	.unit = "ns",
	.note = "A write returns before its data has arrived.",
	.run = run_copy,
};
