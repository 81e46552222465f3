// SPDX-License-Identifier: MIT
/* A call costs the same among many objects as among few. Under --icount a clock counts
 * instructions. */
#include <time.h>

#include "../guest/round-trip.h"

#define GPU_PAGE (64 * KIB)
#define BATCH 200
#define COUNT (15 * BATCH)

static struct rig rig;
static char *memory;
static struct peerdma_buffer *bufs[COUNT];
static struct peerdma_mapping *maps[COUNT];

static long long instructions(void)
{
	struct timespec now;

	OK(clock_gettime(CLOCK_MONOTONIC, &now));
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long long cost(void (*step)(int), int from, int to)
{
	long long start = instructions();

	for (int i = from; i < to; i++)
		step(i);
	return (instructions() - start) / (to - from);
}

static void expect_alike(long long one, long long other)
{
	printf("# %lld and %lld instructions\n", one, other);
	CHECK(one < 2 * other && other < 2 * one);
}

static void expect_flat(void (*step)(int))
{
	long long first = cost(step, 0, BATCH);

	cost(step, BATCH, COUNT - BATCH);
	expect_alike(first, cost(step, COUNT - BATCH, COUNT));
}

static void start(void)
{
	rig = rig_open("xdma0");
	memory = gpu_alloc(2 * MIB);
}

static void add_buffer(int i)
{
	bufs[i] = register_buffer(rig, memory, GPU_PAGE, PEERDMA_BUFFER_UNCACHED);
}

static void add_mapping(int i)
{
	maps[i] = map_part(rig, bufs[i] ? bufs[i] : bufs[0], 0, GPU_PAGE, 0);
}

static void add_view(int i)
{
	void *view;

	OK(peerdma_buffer_cpu_map(bufs[i], &view));
}

static void release_mapping(int i)
{
	OK(peerdma_mapping_release(maps[i]));
}

static void release_buffer(int i)
{
	OK(peerdma_buffer_release(bufs[i]));
}

CASE(mappings_of_one_range)
{
	start();
	add_buffer(0);
	expect_flat(add_mapping);
	expect_flat(release_mapping);
}

CASE(buffers_on_one_range)
{
	start();
	expect_flat(add_buffer);
	expect_flat(add_mapping);
	expect_flat(add_view);
	expect_flat(release_mapping);
	expect_flat(release_buffer);
}

static void cycle_host_buffer(int i)
{
	OK(peerdma_buffer_release(register_buffer(rig, &i, 1, PEERDMA_BUFFER_UNCACHED)));
}

/* The owner exits while its child keeps the GPU's descriptor open, until @pipe is closed. */
static void leave_parked_pins(const int pipe[2])
{
	char byte;

	close(pipe[1]);
	start();
	for (int i = 0; i < COUNT; i++)
		add_buffer(i);
	_exit(fork() ? 0 : (int)read(pipe[0], &byte, 1));
}

CASE(parked_pins_of_another_process)
{
	long long before;
	int ends[2];
	pid_t owner;

	rig = rig_open(NULL);
	before = cost(cycle_host_buffer, 0, BATCH);
	OK(pipe(ends));
	owner = fork();
	if (!owner)
		leave_parked_pins(ends);
	OK(wait_for(owner));
	EVENTUALLY(system_status().parked == COUNT);
	expect_alike(before, cost(cycle_host_buffer, 0, BATCH));
}
