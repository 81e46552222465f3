// SPDX-License-Identifier: MIT
/* What it costs to register, map and release GPU memory. */
#include <errno.h>
#include <unistd.h>

#include "job.h"

static int touch_pages(struct job *job)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	volatile char *view;
	int err = peerdma_buffer_cpu_map(job->buf, (void **)&view);

	for (size_t at = 0, size = err ? 0 : job->size; at < size; at += page)
		view[at] = 0;
	return err;
}

static int do_view(struct job *job)
{
	return register_cycle(job, PEERDMA_BUFFER_UNCACHED, touch_pages);
}

static int do_cached(struct job *job)
{
	return register_cycle(job, 0, NULL);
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
		/* Leave the row out if BAR1 is too small or the dma-buf cannot be mapped. */
		if (i && (err == -ENOSPC || err == -EOPNOTSUPP))
			err = 0;
	}
	return err;
}

static enum bench_outcome run_memory(const struct bench_options *options,
				     struct bench_report *report)
{
	return bench_on_card(options, report, measure_gpu_memory);
}

const struct benchmark bench_memory = {
	.name = "memory",
	.what = "Time to set GPU memory up and take it down",
	.unit = "ns",
	.note = "The GPU driver's own time is included.",
	.run = run_memory,
};
