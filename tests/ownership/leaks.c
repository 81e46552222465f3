// SPDX-License-Identifier: MIT
/* What a program that runs for ever, or has many buffers, must not run out of. */
#include <glob.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include <peerdma_cuda.h>

#include "rig.h"

static size_t descriptors(void)
{
	glob_t found;
	size_t count;

	OK(glob("/proc/self/fd/*", 0, NULL, &found));
	count = found.gl_pathc;
	globfree(&found);
	return count;
}

/* Without malloc's heap, whose end moves in steps that depend on the threads' timing. */
static long mapped_kib(void)
{
	long all = proc_value("/proc/self/status", "VmSize");

	return all - (long)(mallinfo2().arena / KIB);
}

static long long cuda_bytes(void)
{
	return lab_gpu_count(cuda_start() ? LAB_GPU_HOST_BYTES : LAB_GPU_MEMORY_BYTES);
}

/* The README's program, with all else that a handle can hold. */
static void record(const char *device, unsigned flags)
{
	struct rig rig = rig_open(device);
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;
	void *view;

	OK(peerdma_buffer_alloc(rig.dev, NULL, LENGTH, flags, &buf));
	OK(peerdma_buffer_cpu_map(buf, &view) && strcmp(device, "soft"));
	if (strcmp(device, "soft"))
		OK(peerdma_device_map_bar(rig.dev, 0, &view, NULL));
	stream = start_stream(rig, buf, FRAME, 0, 0);
	check_frame(buf, next_frame(stream));
	OK(peerdma_close(rig.ctx));
}

static void record_many(unsigned long count)
{
	for (unsigned long i = 0; i < count; i++) {
		record(i % 4 ? "xdma0" : "soft", i % 3 ? 0 : PEERDMA_ALLOC_HOST);
		alarm(400);
	}
}

static void *do_nothing(void *unused)
{
	return unused;
}

/* glibc keeps a stack for each thread that ever ran at one time, which depends on their timing. */
static void fill_stack_cache(void)
{
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_create(&threads[i], NULL, do_nothing, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_join(threads[i], NULL));
}

CASE(a_close_alone_leaves_nothing_behind)
{
	unsigned long count = setting("RUNS", 240);
	long long gpu = cuda_bytes();
	size_t fds, heap;
	long addresses;

	/* The soft device's threads would reserve addresses for arenas of their own. */
	CHECK(mallopt(M_ARENA_MAX, 1));
	record_many(24);
	fill_stack_cache();
	fds = descriptors();
	addresses = mapped_kib();
	heap = mallinfo2().uordblks;
	record_many(count);

	printf("# after %lu more runs the heap has %zu bytes, against %zu\n", count,
	       mallinfo2().uordblks, heap);
	/* malloc's own caches count as in use. The smallest handle would leak twice this. */
	CHECK(mallinfo2().uordblks < heap + 16 * KIB);
	EQ(descriptors(), fds);
	EQ(mapped_kib(), addresses);
	EVENTUALLY(cuda_bytes() == gpu);
}

CASE(a_close_on_a_silent_source_leaves_nothing_once_that_has_spoken)
{
	long long gpu = cuda_bytes();
	size_t fds;

	card_share();
	fds = descriptors();
	for (int round = 0; round < 3; round++) {
		struct rig rig = rig_open("xdma0");
		struct peerdma_buffer *buf;

		OK(peerdma_buffer_alloc(rig.dev, NULL, LENGTH, 0, &buf));
		engine_start(rig, buf, SILENT, 0);
		EQ(peerdma_close(rig.ctx), -EBUSY);
		engine_let_go(0);
		EVENTUALLY(!system_status().buffers);
	}
	EVENTUALLY(!system_status().buffers && descriptors() == fds && cuda_bytes() == gpu);
}

static char *ring;

static void check_no_ring(void)
{
	/* New memory would take the ring's addresses, if they were free. */
	for (int i = 0; i < 1000; i++)
		pages_alloc(LENGTH);
	CHECK(read_raises(ring, SIGSEGV));
}

CASE(a_fork_does_not_copy_a_ring)
{
	struct rig rig = rig_open("xdma0");
	struct peerdma_buffer *buf;

	OK(peerdma_buffer_alloc(rig.dev, NULL, LENGTH, PEERDMA_ALLOC_HOST, &buf));
	ring = buffer_info(buf).host_pointer;
	OK(wait_for(spawn(check_no_ring)));
}

CASE(small_buffers_share_gpu_memory_but_no_page)
{
	struct rig rig = rig_open("xdma0");
	size_t page = (size_t)getpagesize();
	long long before = cuda_bytes();
	struct peerdma_buffer *buf;

	for (size_t size = 1; size <= 200; size++) {
		CUdeviceptr first, base;
		size_t length;

		OK(peerdma_buffer_alloc(rig.dev, NULL, size, 0, &buf));
		first = (CUdeviceptr)buffer_info(buf).gpu_pointer;
		OK(cuMemGetAddressRange(&base, &length, first));
		CHECK(first % page == 0 && first + page <= base + length);
	}
	CHECK(cuda_bytes() - before <= (long long)(400 * page + 2 * MIB));
	OK(peerdma_close(rig.ctx));
	EVENTUALLY(cuda_bytes() == before);
}

CASE(dma_bufs_take_no_descriptors)
{
	struct rig rig = rig_open(NULL);
	struct peerdma_buffer *buf;
	char *memory, byte = 7;
	size_t before;
	int fd = udmabuf_alloc(LENGTH, &memory);

	need_discrete_gpu();
	OK(lab_gpu_set("p2p", "0"));
	before = descriptors();
	for (size_t i = 0; i < 20; i++) {
		EQ(buffer_info(register_buffer(rig, gpu_alloc(2 * MIB), FRAME, 0)).source,
		   PEERDMA_SOURCE_DMABUF);
		OK(peerdma_buffer_import(rig.ctx, fd, i, 1, 0, &buf));
		OK(peerdma_buffer_write(buf, 0, &byte, 1));
		EQ(memory[i], byte);
	}
	EQ(descriptors(), before);
}

CASE(memory_released_behind_a_quiet_source_is_free_after_the_stop)
{
	struct peerdma_buffer *ring_buffer, *others[4], *huge;
	struct rig rig = rig_open("xdma0");
	struct peerdma_stream *stream;
	struct peerdma_frame *frame;
	long long before;
	CUstream work;

	need_discrete_gpu();
	card_share();
	card_set(0, XDMA_CH_FRAME_BUDGET, 0);
	OK(cuStreamCreate(&work, CU_STREAM_NON_BLOCKING));
	OK(peerdma_buffer_alloc(rig.dev, NULL, LENGTH, 0, &ring_buffer));
	before = cuda_bytes();
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		OK(peerdma_buffer_alloc(rig.dev, NULL, 4 * MIB, 0, &others[i]));
	stream = start_stream(rig, ring_buffer, FRAME, 0, 0);
	OK(peerdma_cuda_acquire(stream, work, WAIT_MS, &frame, NULL));

	/* The first release sleeps for the source. One that did so again would switch as often. */
	OK(peerdma_buffer_release(others[0]));
	for (size_t i = 1; i < ARRAY_SIZE(others); i++) {
		long sleeps = proc_value("/proc/thread-self/status", "voluntary_ctxt_switches");

		OK(peerdma_buffer_release(others[i]));
		CHECK(proc_value("/proc/thread-self/status", "voluntary_ctxt_switches") <
		      sleeps + 20);
	}
	FAILS(peerdma_buffer_alloc(rig.dev, NULL, 64 * GIB, 0, &huge), ENOMEM, "stop that stream");
	OK(peerdma_stream_stop(stream));
	EQ(cuda_bytes(), before);
}

CASE(a_device_reset_ends_the_old_buffers_and_new_ones_work)
{
	struct rig rig = rig_open("xdma0");
	struct peerdma_buffer *old, *old_host, *new, *new_host;

	OK(peerdma_buffer_alloc(rig.dev, NULL, LENGTH, 0, &old));
	OK(peerdma_buffer_alloc(rig.dev, "0", LENGTH, PEERDMA_ALLOC_HOST, &old_host));
	OK(cuDevicePrimaryCtxReset(0));
	CHECK(peerdma_buffer_is_revoked(old) && peerdma_buffer_is_revoked(old_host));

	/* These may get the old addresses, which the late releases must not free. */
	OK(peerdma_buffer_alloc(rig.dev, NULL, LENGTH, 0, &new));
	OK(peerdma_buffer_alloc(rig.dev, "0", LENGTH, PEERDMA_ALLOC_HOST, &new_host));
	OK(peerdma_buffer_release(old) || peerdma_buffer_release(old_host));
	CHECK(!peerdma_buffer_is_revoked(new_host));
	check_frames(start_stream(rig, new, FRAME, 0, 0), new, SLOTS);
}
