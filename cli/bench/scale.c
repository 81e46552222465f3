// SPDX-License-Identifier: MIT
/*
 * Whether an operation costs more when there are more objects.
 *
 * Nothing here needs a signal handler. The kernel releases what a process held, and each helper
 * process ends when this one does.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

#define GPU_PAGE (64 * KIB)
#define MANY_BUFFERS 100000
#define MANY_MAPPINGS 5000
#define PARKING_PATIENCE_MS 10000
#define EXIT_CANNOT_PARK 77

/* A row, and how many objects there are while it is measured. */
struct step {
	size_t count;
	int (*work)(struct job *job);
	struct bench_result result;
};

static _Alignas(4 * KIB) char host_page[4 * KIB];

static int count_holder(const struct peerdma_holder *holder, void *count)
{
	(void)holder;
	++*(size_t *)count;
	return 0;
}

static int list_holders(struct job *job)
{
	job->items = 0;
	return peerdma_holder_list(job->rig->ctx, count_holder, &job->items);
}

/*
 * Each live buffer is one byte of host memory. Many buffers share a page, but each of them counts
 * that page against RLIMIT_MEMLOCK.
 */
static int measure_among_buffers(struct bench_rig *rig)
{
	static const struct step steps[] = {
		{ 1000, do_map, { "few", "register, map, release: among 1,000 buffers" } },
		{ 2000, list_holders, { "holders-few", "list a holder: one of 2,000" } },
		{ 20000,
		  list_holders,
		  { "holders-many", "list a holder: one of 20,000", .baseline = "holders-few" } },
		{ MANY_BUFFERS,
		  do_map,
		  { "many", "register, map, release: among 100,000", .baseline = "few" } },
	};
	static struct peerdma_buffer *live[MANY_BUFFERS];
	static char bytes[MANY_BUFFERS];
	size_t count = 0;
	int err = 0;

	for (const struct step *step = steps; !err && step < steps + ARRAY_SIZE(steps); step++) {
		struct job job = { rig, host_page, step->work == do_map ? sizeof(host_page) : 0 };

		for (; !err && count < step->count; count++)
			err = peerdma_buffer_register(rig->ctx, bytes + count, 1, 0, &live[count]);
		if (!err)
			err = measure_job(&job, step->work, step->result);
	}
	while (count--)
		peerdma_buffer_release(live[count]);
	return err;
}

static int measure_among_mappings(struct bench_rig *rig)
{
	static const struct step steps[] = {
		{ 500, map_for_device, { "mappings-few", "map a range that has 500 mappings" } },
		{ MANY_MAPPINGS,
		  map_for_device,
		  { "mappings-many", "map a range that has 5,000", .baseline = "mappings-few" } },
	};
	static struct peerdma_mapping *live[MANY_MAPPINGS];
	struct job job = { rig, .size = GPU_PAGE };
	size_t count = 0;
	int err = peerdma_buffer_alloc(rig->dev, rig->options->gpu, job.size, 0, &job.buf);

	if (err == -EOPNOTSUPP)
		err = peerdma_buffer_alloc(rig->dev, NULL, job.size, PEERDMA_ALLOC_HOST, &job.buf);
	for (const struct step *step = steps; !err && step < steps + ARRAY_SIZE(steps); step++) {
		for (; !err && count < step->count; count++)
			err = peerdma_mapping_create(rig->dev, job.buf, 0, job.size, 0,
						     &live[count]);
		if (!err)
			err = measure_job(&job, step->work, step->result);
	}
	while (count--)
		peerdma_mapping_release(live[count]);
	peerdma_buffer_release(job.buf);
	return err;
}

/*
 * Make @count parked pins. This runs in a helper process, and returns the helper's exit status. The
 * helper's child keeps the GPU driver's files open until @leash is closed, so the driver does not
 * take the pins back when the helper exits, and peerdma parks them.
 */
static int leave_pins(const struct bench_options *options, size_t count, int leash)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };
	struct bench_rig rig = { options };
	struct peerdma_buffer *buf = NULL;
	char *memory = NULL, byte;
	int err = peerdma_open(&rig.ctx);

	if (!err)
		err = alloc_unpinned(&rig, GPU_PAGE, &memory);
	while (!err && count--) {
		err = peerdma_buffer_register(rig.ctx, memory, GPU_PAGE, PEERDMA_BUFFER_UNCACHED,
					      &buf);
		if (!err &&
		    (peerdma_buffer_get_info(buf, &info) || info.source != PEERDMA_SOURCE_NVIDIA))
			return EXIT_CANNOT_PARK;
	}
	if (err)
		return err == -EOPNOTSUPP || err == -ENOSPC ? EXIT_CANNOT_PARK :
							      complain_of_library();
	if (!fork())
		return read(leash, &byte, 1) ? EXIT_FAILURE : EXIT_SUCCESS;
	return EXIT_SUCCESS;
}

static uint64_t parked_now(struct peerdma *ctx)
{
	struct peerdma_status status = { .size = sizeof(status) };

	peerdma_get_status(ctx, &status);
	return status.parked;
}

/* The kernel parks and releases pins a little after their process ends, so poll the count. */
static bool await_parked(struct peerdma *ctx, uint64_t least, uint64_t most)
{
	for (int waited_ms = 0; waited_ms < PARKING_PATIENCE_MS; waited_ms += 10) {
		uint64_t parked = parked_now(ctx);

		if (parked >= least && parked <= most)
			return true;
		usleep(10000);
	}
	return false;
}

/* Returns the exit status of leave_pins(). */
static int run_helper(const struct bench_options *options, size_t count, const int leash[2])
{
	pid_t helper = fork();
	int status;

	if (!helper) {
		close(leash[1]);
		_exit(leave_pins(options, count, leash[0]));
	}
	if (helper < 0 || waitpid(helper, &status, 0) < 0 || !WIFEXITED(status))
		return EXIT_FAILURE;
	return WEXITSTATUS(status);
}

static int fail_to_park(struct bench_rig *rig)
{
	bench_end(rig->report, BENCH_FAILED, "the process that was to leave pins behind failed");
	return -ECHILD;
}

/* This must run before anything starts CUDA, or the forked helpers could not use CUDA. */
static int measure_beside_parked_pins(struct bench_rig *rig)
{
	static const struct step steps[] = {
		{ 500, do_uncached, { "parked-few", "register, release: beside 500 parked pins" } },
		{ 5000,
		  do_uncached,
		  { "parked-many", "register, release: beside 5,000", .baseline = "parked-few" } },
	};
	struct job job = { rig, host_page, sizeof(host_page) };
	uint64_t others = parked_now(rig->ctx);
	int leash[2], err = 0;
	size_t count = 0;

	if (pipe(leash))
		return fail_to_park(rig);
	for (const struct step *step = steps; !err && step < steps + ARRAY_SIZE(steps); step++) {
		int status = run_helper(rig->options, step->count - count, leash);

		count = step->count;
		if (status && status != EXIT_CANNOT_PARK)
			err = fail_to_park(rig);
		if (status || !await_parked(rig->ctx, others + count, UINT64_MAX))
			break;
		err = measure_job(&job, step->work, step->result);
	}
	close(leash[0]);
	close(leash[1]);
	await_parked(rig->ctx, 0, others);
	return err;
}

static int measure_scale(struct bench_rig *rig)
{
	int err = measure_beside_parked_pins(rig);

	if (!err)
		err = measure_among_mappings(rig);
	return err ? err : measure_among_buffers(rig);
}

static enum bench_outcome run_scale(const struct bench_options *options,
				    struct bench_report *report)
{
	return bench_on_card(options, report, measure_scale);
}

const struct benchmark bench_scale = {
	.name = "scale",
	.what = "Time for one operation among few objects and among many",
	.unit = "ns",
	.note = "The buffers take 400 MiB of RLIMIT_MEMLOCK. Only a discrete GPU has parked pins.",
	.run = run_scale,
};
