// SPDX-License-Identifier: MIT
#include <sys/param.h>

#include "job.h"

#define MAX_SAMPLES 101

int register_cycle(struct job *job, unsigned flags, int (*use)(struct job *job))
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

int do_map(struct job *job)
{
	return register_cycle(job, PEERDMA_BUFFER_UNCACHED, map_for_device);
}

int do_uncached(struct job *job)
{
	return register_cycle(job, PEERDMA_BUFFER_UNCACHED, NULL);
}

/*
 * Time @work, and add its row to the report. Short work is repeated within each sample, so that
 * reading the clock adds little. Long work gets fewer samples.
 */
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

/*
 * Allocate GPU memory that the benchmark can pin itself. The library does not pin memory that it
 * allocates for the soft device.
 */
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
