// SPDX-License-Identifier: MIT
/*
 * The round trip through a loopback, when a resident kernel answers. It touches no payload.
 *
 * The floors have a thread in place of the device, which copies the GPU's word to its own. The
 * kernel times every row by the same clock, and the rows take turns.
 */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda-kernels.h"
#include "loop.h"

#define TURNS 10

struct words {
	_Alignas(256) uint32_t from_cpu;
	_Alignas(256) uint32_t from_gpu;
};

struct gpu {
	struct loopback *loop;
	struct bench_cuda cu;
	struct peerdma_buffer_info clocks_info, words_info;
	struct peerdma_buffer *clocks_memory, *words_memory;
	struct bench_clocks *clocks;
	size_t clocks_size;
	uint32_t trips; /* in a turn, with those that warm up */
	atomic_bool is_over;
};

static int check(struct gpu *gpu, unsigned result)
{
	return bench_cuda_failed(&gpu->cu, gpu->loop->rig->report, result) ? -EIO : 0;
}

static int launch(struct gpu *gpu, enum bench_kernel kernel, void *third)
{
	return check(gpu, bench_cuda_launch(&gpu->cu, kernel, gpu->clocks_info.gpu_pointer,
					    gpu->trips, third));
}

static void *echo(void *arg)
{
	struct gpu *gpu = arg;
	struct words *words = gpu->words_info.host_pointer;

	for (uint32_t number = 1; number <= gpu->trips; number++) {
		__atomic_store_n(&words->from_cpu, number, __ATOMIC_RELEASE);
		while (__atomic_load_n(&words->from_gpu, __ATOMIC_ACQUIRE) != number &&
		       !gpu->is_over)
			;
	}
	return NULL;
}

static int run_floor(struct gpu *gpu, enum bench_kernel kernel)
{
	pthread_t thread;
	int err;

	memset(gpu->words_info.host_pointer, 0, sizeof(struct words));
	gpu->is_over = false;
	if (pthread_create(&thread, NULL, echo, gpu)) {
		bench_end(gpu->loop->rig->report, BENCH_FAILED, "cannot start a thread");
		return -EAGAIN;
	}
	err = launch(gpu, kernel, &gpu->words_info.gpu_pointer) ?:
		      check(gpu, gpu->cu.StreamSynchronize(gpu->cu.stream));
	gpu->is_over = true;
	pthread_join(thread, NULL);
	return err;
}

/* The last reply comes back as a frame that nobody answers. */
static int await_frames(struct gpu *gpu)
{
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };
	double moved = nanoseconds();

	while (stats.frames <= gpu->trips) {
		uint64_t before = stats.frames;
		int err = peerdma_stream_get_stats(gpu->loop->in, &stats);

		if (err)
			return err;
		if (stats.frames != before)
			moved = nanoseconds();
		else if (nanoseconds() - moved > LOOP_TIMEOUT_MS * 1e6)
			return loopback_fail(gpu->loop, -ETIMEDOUT);
		usleep(20000);
	}
	return 0;
}

static int run_resident(struct gpu *gpu, enum bench_kernel kernel)
{
	struct peerdma_cuda_pair rings = { .size = sizeof(rings) };
	struct loopback *loop = gpu->loop;
	int err = loopback_open(loop) ?:
			  peerdma_cuda_pair_create(loop->in, loop->out, &loop->pair_config, &rings,
						   &loop->pair);

	err = err ?: launch(gpu, kernel, &rings) ?: await_frames(gpu);
	if (err && !*loop->rig->report->problem)
		bench_end(loop->rig->report, BENCH_FAILED, "%s", peerdma_last_error());
	loopback_close(loop);
	return err ?: check(gpu, gpu->cu.StreamSynchronize(gpu->cu.stream));
}

static const struct row {
	struct bench_result result;
	int (*run)(struct gpu *gpu, enum bench_kernel kernel);
	enum bench_kernel kernel;
} rows[] = {
	{ { "bare", "Floor: a bare exchange of two words" }, run_floor, KERNEL_EXCHANGE },
	{ { "fenced", "The same, with the fence that a reply needs", .baseline = "bare" },
	  run_floor,
	  KERNEL_FENCED_EXCHANGE },
	{ { "resident", "A resident kernel in a pair", .baseline = "bare" },
	  run_resident,
	  KERNEL_REPLY },
};

static int take_samples(struct gpu *gpu, double *samples)
{
	const struct bench_clocks *clocks = gpu->clocks;
	int err = peerdma_buffer_download(gpu->clocks_memory, 0, gpu->clocks, gpu->clocks_size);
	double us_per_cycle;

	if (err)
		return err;
	us_per_cycle = (double)clocks->ns / (double)clocks->cycles / 1000;
	for (uint32_t i = LOOP_WARM_UP; i < gpu->trips; i++)
		*samples++ = (clocks->at[i] - clocks->at[i - 1]) * us_per_cycle;
	return 0;
}

static int run_rows(struct gpu *gpu)
{
	size_t kept = gpu->trips - LOOP_WARM_UP, count = TURNS * kept;
	double *samples = calloc(ARRAY_SIZE(rows) * count, sizeof(*samples));
	int err = 0;

	gpu->clocks = malloc(gpu->clocks_size);
	if (!samples || !gpu->clocks) {
		bench_end(gpu->loop->rig->report, BENCH_FAILED, "out of memory");
		err = -ENOMEM;
	}
	for (size_t turn = 0; turn < TURNS; turn++)
		for (size_t i = 0; !err && i < ARRAY_SIZE(rows); i++)
			err = rows[i].run(gpu, rows[i].kernel) ?:
				      take_samples(gpu, samples + i * count + turn * kept);
	for (size_t i = 0; !err && i < ARRAY_SIZE(rows); i++)
		bench_add(gpu->loop->rig->report, rows[i].result, samples + i * count, count);
	free(gpu->clocks);
	free(samples);
	return err;
}

static int allocate(struct gpu *gpu, size_t size, unsigned flags, struct peerdma_buffer **buf,
		    struct peerdma_buffer_info *info)
{
	struct loopback *loop = gpu->loop;

	info->size = sizeof(*info);
	return peerdma_buffer_alloc(loop->rig->dev, loop->gpu, size, flags, buf) ?:
		       peerdma_buffer_get_info(*buf, info);
}

static int measure(struct gpu *gpu)
{
	struct bench_report *report = gpu->loop->rig->report;
	size_t used = strlen(report->hardware);
	int err = allocate(gpu, gpu->clocks_size, 0, &gpu->clocks_memory, &gpu->clocks_info);

	/* The lab's libcuda runs no kernels. */
	if (err || bench_cuda_bind(&gpu->cu))
		return gpu->loop->gpu ? err : 0;

	gpu->loop->gpu = gpu->clocks_info.gpu_uuid;
	err = allocate(gpu, sizeof(struct words), PEERDMA_ALLOC_HOST, &gpu->words_memory, &gpu->words_info) ?:
		      check(gpu, bench_cuda_start(&gpu->cu, gpu->clocks_info.gpu));
	if (err)
		return err;
	snprintf(report->hardware + used, sizeof(report->hardware) - used, ", %.60s",
		 gpu->cu.gpu_name);
	return run_rows(gpu);
}

int loop_measure_gpu(struct loopback *loop)
{
	struct gpu gpu = { .loop = loop };
	int err;

	gpu.trips = LOOP_WARM_UP + (uint32_t)(loop->rig->options->samples + TURNS - 1) / TURNS;
	gpu.clocks_size = sizeof(*gpu.clocks) + gpu.trips * sizeof(*gpu.clocks->at);
	loop->gpu = loop->rig->options->gpu;
	loop->shape.spin_us = 0;
	err = measure(&gpu);
	loop->gpu = NULL;
	peerdma_buffer_release(gpu.words_memory);
	peerdma_buffer_release(gpu.clocks_memory);
	return err;
}
