// SPDX-License-Identifier: MIT
/* Whatever the order of close, release, free and exit, everything is released exactly once. */
#include <signal.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "engine.h"

#define TRACING "/sys/kernel/tracing"

static struct memory memory;
static int ctx, buf;

static void pin_new(enum kind kind)
{
	ctx = MUST(open_context());
	memory = memory_new(kind);
	buf = MUST(memory_pin(ctx, memory, LENGTH));
}

static int free_memory(void)
{
	memory_free(memory);
	return 0;
}

CASE(the_callback_then_close)
{
	long long callbacks = lab_gpu_count(LAB_GPU_CALLBACKS);

	pin_new(GPU);
	free_memory();
	OK(close(ctx));
	CHECK(nothing_is_pinned());
	EQ(lab_gpu_count(LAB_GPU_CALLBACKS), callbacks + 1);
}

CASE(close_then_free)
{
	long long callbacks = lab_gpu_count(LAB_GPU_CALLBACKS);
	long long missed = lab_gpu_count(LAB_GPU_MISSED_PUTS);

	pin_new(GPU);
	OK(close(ctx));
	EQ(lab_gpu_count(LAB_GPU_PINS), 0);
	free_memory();
	EQ(lab_gpu_count(LAB_GPU_CALLBACKS), callbacks);
	EQ(lab_gpu_count(LAB_GPU_MISSED_PUTS), missed);
}

CASE(pin_and_unpin_race_with_free)
{
	ctx = MUST(open_context());
	for (int round = 0; round < 100; round++) {
		struct job freeing;

		memory = memory_new(round % 2 ? GPU : GPU_RETAINED);
		job_start(&freeing, free_memory);
		do {
			buf = memory_pin(ctx, memory, LENGTH);
			if (buf >= 0)
				OK(destroy(ctx, buf));
		} while (buf >= 0);
		CHECK(buf == -EFAULT || buf == -ESTALE);
		OK(job_finish(&freeing));
	}
	CHECK(nothing_is_pinned());
}

/* Digits name the steps: 0 close, 1 release, 2 munmap, 3 free. The process exits after the last. */
static char order[5];

static void follow_order(void)
{
	bool open = true, mapped = true, revoked = false;
	char *view;

	pin_new(GPU);
	view = map_view(ctx, buf, NULL, false);
	CHECK(view);
	view[0] = 42;

	for (const char *step = order; *step; step++) {
		if (*step == '0')
			OK(close(ctx));
		else if (*step == '1')
			EQ(destroy(ctx, buf), open ? 0 : -EBADF);
		else if (*step == '2')
			OK(munmap(view, LENGTH));
		else
			free_memory();
		revoked |= *step == '3' || (*step == '1' && open);
		open &= *step != '0';
		mapped &= *step != '2';

		if (mapped && revoked)
			CHECK(read_raises(view, SIGBUS) && read_raises(view + LENGTH - 4, SIGBUS));
		else if (mapped)
			EQ(view[0], 42);
	}
}

static unsigned try_orders(size_t length)
{
	unsigned count = 1;
	int status;

	order[length] = 0;
	status = wait_for(spawn(follow_order));
	if (status)
		printf("# in the order %s\n", order);
	OK(status);
	EVENTUALLY(nothing_is_pinned());

	for (int step = '0'; step < '4'; step++) {
		if (memchr(order, step, length))
			continue;
		order[length] = (char)step;
		count += try_orders(length + 1);
	}
	return count;
}

CASE(every_order_of_close_release_munmap_free_and_exit_with_a_live_view)
{
	EQ(try_orders(0), 65);
}

static int write_until_revoked(void)
{
	char *view = map_view(ctx, buf, NULL, true);

	CHECK(view);
	for (size_t at = 0; !state_of(ctx, buf); at = (at + FRAME) % LENGTH)
		view[at] = 1;
	memset(view, 1, LENGTH);
	return 0;
}

CASE(a_view_that_is_being_written_leaves_freed_memory_alone)
{
	struct job writing;
	char *view;

	pin_new(GPU);
	view = map_view(ctx, buf, NULL, false);
	view[LENGTH - FRAME] = 0;
	job_start(&writing, write_until_revoked);
	EVENTUALLY(peerdma_read8(view, LENGTH - FRAME) == 1);
	free_memory();
	OK(job_finish(&writing));
}

CASE(a_view_that_was_split_and_moved_is_still_revoked)
{
	char *view, *moved = pages_alloc(FRAME);

	pin_new(GPU);
	view = map_view(ctx, buf, NULL, false);
	memset(view, 1, LENGTH);
	CHECK(mremap(view + FRAME, FRAME, FRAME, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
	OK(mprotect(view, FRAME, PROT_READ));
	EQ(moved[0], 1);
	free_memory();
	CHECK(read_raises(view, SIGBUS) && read_raises(moved, SIGBUS));
}

/* More contexts than the workqueue has workers, and each must end a buffer that is queued too. */
static void open_many_contexts(void)
{
	char *pages = pages_alloc(1500 * FRAME);

	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4096, 4096 }));
	for (size_t i = 0; i < 1500; i++)
		MUST(pin_range(MUST(open_context()), PEERDMA_SOURCE_HOST, pages + i * FRAME, 1, 0));
}

CASE(a_process_with_many_contexts_can_exit)
{
	OK(wait_for(spawn(open_many_contexts)));
	CHECK(nothing_is_pinned());
}

CASE(the_same_memory_can_be_mapped_twice)
{
	struct card card = card_prepare(XDMA_STREAM);

	for (enum kind kind = HOST; kind <= GPU; kind += GPU) {
		struct engine engine = engine_new(card, kind, kind);
		int second = MUST(map_buffer(engine.ctx, engine.dev, engine.buf, LENGTH));

		engine_run(&engine);
		OK(destroy(engine.ctx, second));
		EQ(engine.control->error, 0);
	}
}

static long kernel_kib(void)
{
	OK(write_text("/proc/sys/vm/drop_caches", "2"));
	return proc_value("/proc/meminfo", "SUnreclaim") +
	       proc_value("/proc/meminfo", "VmallocUsed");
}

static void cycle(unsigned long count, char *pages)
{
	for (unsigned long i = 0; i < count; i++) {
		if (i % 2)
			buf = pin_range(ctx, PEERDMA_SOURCE_HOST, pages, FRAME, 0);
		else
			buf = pin_range(ctx, PEERDMA_SOURCE_NVIDIA, memory.address, FRAME, 0);
		OK(destroy(ctx, MUST(buf)));
		if (i % 1000 == 0)
			alarm(400);
	}
}

/* With CYCLES=1000000, a leak of the smallest object in one cycle of four would show. */
CASE(pin_cycles_leave_kernel_memory_flat)
{
	unsigned long cycles = setting("CYCLES", 10000);
	char *pages = pages_alloc(FRAME);
	long before;

	if (!access("/sys/kernel/debug/kmemleak", F_OK))
		skip("the sanitizer keeps freed memory; kmemleak does this job here");
	pin_new(GPU);
	cycle(2000, pages);
	before = kernel_kib();
	cycle(cycles, pages);
	EVENTUALLY(kernel_kib() < before + 1024);
	printf("# %lu cycles: %ld KiB before, %ld KiB after\n", cycles, before, kernel_kib());
	EQ(proc_value("/proc/self/status", "VmPin"), 0);
}

static void pin_and_release(void)
{
	pin_new(GPU);
	CHECK(shell("rmmod nvidia 2>/dev/null"));
	OK(destroy(ctx, buf));
}

CASE(the_gpu_driver_can_be_reloaded_while_peerdma_is_idle)
{
	int idle = MUST(open_context());

	OK(wait_for(spawn(pin_and_release)));
	EVENTUALLY(!shell("rmmod nvidia 2>/dev/null"));
	EQ(pin_range(idle, PEERDMA_SOURCE_NVIDIA, (void *)GIB, FRAME, 0), -EOPNOTSUPP);
	/* Other modules take its place, so that it comes back at another address. */
	OK(shell("modprobe e1000e && modprobe nvme && modprobe nvidia"));
	OK(wait_for(spawn(pin_and_release)));
}

static int log_size(void)
{
	static char log[1 << 20];

	return MUST(klogctl(3, log, sizeof(log)));
}

CASE(failing_pins_do_not_flood_the_log)
{
	int before;

	pin_new(GPU);
	before = log_size();
	for (int i = 0; i < 300; i++) {
		EQ(pin_range(ctx, PEERDMA_SOURCE_NVIDIA, (void *)GIB, FRAME, 0), -EFAULT);
		EQ(pin_range(ctx, PEERDMA_SOURCE_HOST, memory.address, FRAME, 0), -EFAULT);
		EQ(pin_range(ctx, PEERDMA_SOURCE_DMABUF, NULL, FRAME, 0), -EBADF);
	}
	CHECK(log_size() - before < 300);
}

CASE(tracepoints_tell_a_buffers_story_in_order)
{
	struct card card = card_prepare(XDMA_STREAM);
	struct engine engine;

	mount("tracefs", TRACING, "tracefs", 0, NULL);
	OK(shell("echo >" TRACING "/trace && echo 1 >" TRACING "/events/peerdma/enable"));
	OK(setenv("STOP_MS", "20", 1));
	engine = engine_new(card, GPU, 0);
	engine_run(&engine);
	never_stop(card, 0);
	memory_free(engine.memory);
	OK(write_text(TRACING "/events/peerdma/enable", "0"));

	OK(shell("test \"$(grep -o 'peerdma_[a-z]*' " TRACING "/trace | tr '\\n' ' ')\" = "
		 "'peerdma_pin peerdma_map peerdma_revoke peerdma_fence peerdma_quiesce '"));
	OK(shell("grep -q 'peerdma_quiesce: device=%s .* length=%zu .* reason=%d' " TRACING
		 "/trace",
		 card.address, LENGTH, PEERDMA_REASON_GPU_FREE));
	MUST(open_device(engine.ctx, XDMA0));
}
