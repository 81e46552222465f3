// SPDX-License-Identifier: MIT
/* Write ordering on GPUs before Hopper, in the lab. The kernel's reads of the BAR are traced. */
#include "lab.h"
#include "pipeline.h"

#define TRACING "/sys/kernel/tracing"
#define FRAMES 12

/* The stand-in's count. */
unsigned lab_cuda_flushes(void);

static void use_ampere(const char *writes)
{
	OK(setenv("LAB_CUDA_CAPABILITY", "8.6", 1));
	OK(setenv("LAB_CUDA_WRITES", writes, 1));
}

/* Returns whether the stream says that it flushes. */
static bool capture_with_reads(unsigned flags, unsigned reads)
{
	struct pipeline p;

	need_discrete_gpu();
	p = pipeline_open("xdma0");
	OK(shell("cd " TRACING " && echo >trace && echo 1 >events/peerdma/peerdma_flush/enable"));
	pipeline_create(&p, (struct peerdma_stream_config){ .flags = flags, .limit = FRAMES });
	OK(peerdma_stream_start(p.stream));
	submit(&p, FRAMES);
	EQ(collect(&p), FRAMES);
	OK(shell("cd " TRACING " && echo 0 >events/peerdma/peerdma_flush/enable && "
		 "test $(grep -c peerdma_flush: trace) = %u",
		 reads));
	return stream_stats(p.stream).flags & PEERDMA_STATS_FLUSHED;
}

CASE(before_hopper_each_frame_is_read_back_whatever_the_gpu_claims)
{
	use_ampere("ordered");
	CHECK(capture_with_reads(0, FRAMES));
	EQ(lab_cuda_flushes(), 0);
}

CASE(from_hopper_on_only_on_request)
{
	CHECK(capture_with_reads(PEERDMA_STREAM_FLUSH, FRAMES));
}

CASE(and_not_otherwise)
{
	CHECK(!capture_with_reads(0, 0));
}

CASE(an_older_gpu_that_orders_nothing_can_have_a_resident_kernel)
{
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };
	struct pipeline p;

	use_ampere("no-flush");
	need_discrete_gpu();
	p = pipeline_open("xdma0");
	pipeline_create(&p, (struct peerdma_stream_config){ 0 });
	OK(peerdma_cuda_get_ring(p.stream, &ring));
}

/* Such memory is a dma-buf, whose BAR addresses the kernel does not know. */
static struct pipeline in_exported_memory(void)
{
	struct pipeline p;
	CUdeviceptr memory;

	need_discrete_gpu();
	p = pipeline_open("xdma0");
	OK(cuMemAllocAsync(&memory, 2 * MIB, NULL));
	p.buf = register_buffer((struct rig){ p.ctx, p.dev }, (void *)memory, SLOTS * FRAME, 0);
	EQ(buffer_info(p.buf).source, PEERDMA_SOURCE_DMABUF);
	return p;
}

CASE(where_the_bar_cannot_be_read_cuda_flushes)
{
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };
	struct pipeline p;

	use_ampere("ordered");
	p = in_exported_memory();
	pipeline_create(&p, (struct peerdma_stream_config){ 0 });
	CHECK(!(stream_stats(p.stream).flags & PEERDMA_STATS_FLUSHED));
	FAILS(peerdma_cuda_get_ring(p.stream, &ring), EOPNOTSUPP, "late");
	OK(peerdma_stream_start(p.stream));
	submit(&p, FRAMES);
	EQ(collect(&p), FRAMES);
	EQ(lab_cuda_flushes(), FRAMES);

	OK(peerdma_buffer_flush(p.buf));
	EQ(lab_cuda_flushes(), FRAMES + 1);
}

CASE(a_flush_that_cannot_be_done_says_so)
{
	use_ampere("no-flush");
	FAILS(peerdma_buffer_flush(in_exported_memory().buf), EOPNOTSUPP,
	      "launch the kernel after");
}

CASE(a_device_side_in_the_program_reads_back_too)
{
	struct pipeline p;
	char *memory;

	use_ampere("no-flush");
	need_discrete_gpu();
	p = pipeline_open("soft");
	memory = gpu_alloc(2 * MIB);
	p.buf = register_buffer((struct rig){ p.ctx, p.dev }, memory, SLOTS * FRAME, 0);
	pipeline_create(&p, (struct peerdma_stream_config){ 0 });
	CHECK(stream_stats(p.stream).flags & PEERDMA_STATS_FLUSHED);
	OK(peerdma_stream_start(p.stream));
	submit(&p, FRAMES);
	EQ(collect(&p), FRAMES);

	OK(peerdma_buffer_flush(p.buf));
	OK(peerdma_stream_stop(p.stream));
	gpu_free(memory);
	EQ(peerdma_buffer_flush(p.buf), -ESTALE);
}

CASE(freeing_the_memory_under_a_stream_that_flushes_is_safe)
{
	struct peerdma_frame *frame;
	struct rig rig;

	use_ampere("ordered");
	need_discrete_gpu();
	rig = rig_open("xdma0");
	for (int round = 0; round < 10; round++) {
		char *memory = gpu_alloc(2 * MIB);
		struct peerdma_buffer *buf = register_buffer(rig, memory, 2 * MIB, 0);
		struct peerdma_stream *stream = start_stream(rig, buf, 4 * KIB, 0, 0);

		check_frames(stream, buf, 3);
		gpu_free(memory);
		EQ(peerdma_stream_acquire(stream, 0, &frame), -ESTALE);
		OK(peerdma_stream_release(stream));
		OK(peerdma_buffer_release(buf));
	}
}

CASE(a_cuda_without_graphs_refuses_a_loop_and_keeps_the_stream)
{
	struct peerdma_cuda_graph work = { .graph = (void *)&work, .input = &work };
	struct peerdma_cuda_loop_config config = { .size = sizeof(config),
						   .graphs = &work,
						   .graph_count = 1 };
	struct pipeline p = pipeline_open("xdma0");
	struct peerdma_cuda_loop *loop;

	pipeline_create(&p, (struct peerdma_stream_config){ 0 });
	FAILS(peerdma_cuda_loop_create(p.stream, &config, &loop), EOPNOTSUPP, "acquire each frame");
	OK(peerdma_stream_start(p.stream));
	check_frames(p.stream, p.buf, FRAMES);
}
