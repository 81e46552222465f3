// SPDX-License-Identifier: MIT
/* What it costs to copy to and from GPU memory with the CPU. */
#include <errno.h>
#include <stdlib.h>

#include "job.h"

static int do_write(struct job *job)
{
	return peerdma_buffer_write(job->buf, 0, job->memory, job->size);
}

static int do_read(struct job *job)
{
	return peerdma_buffer_read(job->buf, 0, job->memory, job->size);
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

static enum bench_outcome measure_copy(const struct bench_options *options,
				       struct bench_report *report)
{
	return bench_on_card(options, report, measure_copies);
}

const struct benchmark bench_copy = {
	.name = "copy",
	.what = "Time of peerdma_buffer_write and peerdma_buffer_read",
	.unit = "ns",
	.note = "A write returns before its data has arrived.",
	.run = measure_copy,
};
