// SPDX-License-Identifier: MIT
/*
 * Every call, with each of its allocations and user copies failing in turn. A call that failed must
 * leave nothing behind, so that it can be made again. kmemleak looks for the rest.
 */
#include <sys/eventfd.h>

#include "engine.h"
#include "../../examples/grabber-driver/grabber-ioctl.h"

#define DEBUGFS "/sys/kernel/debug"

static struct engine engine;
static struct peerdma_ioc_holder holders[4];
static struct peerdma_extent extent;
static unsigned injected;
static int nth, event_fd, node;

static void set_nth(unsigned n)
{
	char text[16];

	MUST((int)pwrite(nth, text, snprintf(text, sizeof(text), "%u", n), 0));
}

/* Disarms it too. The read or the write can itself be the call that fails. */
static bool has_fired(void)
{
	char text[16] = "";
	bool fired = pread(nth, text, sizeof(text) - 1, 0) > 0 && text[0] == '0';

	while (pwrite(nth, "0", 1, 0) < 0)
		;
	return fired;
}

/* Fails each point of @step in turn. After a success, @undo makes room for another try. */
static int sweep(int (*step)(void), void (*undo)(int))
{
	for (unsigned n = 1;; n++) {
		struct peerdma_status before = system_status();
		long locked = proc_value("/proc/self/status", "VmPin");
		int result;

		set_nth(n);
		result = step();
		if (!has_fired())
			return MUST(result);
		injected++;
		if (result >= 0) {
			if (undo)
				undo(result);
			continue;
		}
		EQ(system_status().buffers, before.buffers);
		EQ(system_status().mappings, before.mappings);
		EQ(proc_value("/proc/self/status", "VmPin"), locked);
	}
}

/* DMA debugging gives up, with a report, if its own index cannot grow. That is not from kmalloc. */
static int sweep_dma(int (*step)(void), void (*undo)(int))
{
	int result;

	OK(write_text(DEBUGFS "/failslab/cache-filter", "Y"));
	OK(write_text(DEBUGFS "/fail_page_alloc/min-order", "20"));
	result = sweep(step, undo);
	OK(write_text(DEBUGFS "/failslab/cache-filter", "N"));
	OK(write_text(DEBUGFS "/fail_page_alloc/min-order", "0"));
	return result;
}

static void close_it(int fd)
{
	OK(close(fd));
}

static void destroy_it(int id)
{
	OK(destroy(engine.ctx, id));
}

static int do_device(void)
{
	struct peerdma_ioc_device cmd = COMMAND(device, .fd = node);

	return call(engine.ctx, PEERDMA_IOC_DEVICE, &cmd) ?: (int)cmd.out_id;
}

static int do_configure(void)
{
	return engine_configure(&engine, PEERDMA_MAX_STOP_TIMEOUT_MS);
}

static int do_pin(void)
{
	return memory_pin(engine.ctx, engine.memory, LENGTH);
}

static int do_map(void)
{
	return map_buffer(engine.ctx, engine.dev, engine.buf, LENGTH);
}

static int do_stream(void)
{
	return create_stream(engine.ctx, engine.map, engine.control, FRAME, SLOTS, 0);
}

static void undo_stream(int id)
{
	destroy_it(id);
	destroy_it(engine.map);
	engine.map = MUST(do_map());
}

static int viewed;

static int do_view(void)
{
	char *view = map_view(engine.ctx, viewed, NULL, false);

	return view ? munmap(view, FRAME) : -ENOMEM;
}

static int do_bind(void)
{
	int err = REQUEST(engine.ctx, IRQ_BIND, irq, .id = engine.dev, .fd = event_fd);

	return err == -EBUSY ? 0 : err;
}

static int do_queries(void)
{
	int ctx = engine.ctx;
	int err = REQUEST(ctx, SEGMENTS, segments, .id = engine.map, .count = 1,
			  .extents = (uintptr_t)&extent);

	if (err == -EINVAL)
		err = 0;
	return err									       ?:
		       REQUEST(ctx, VERSION, version)					       ?:
		       REQUEST(ctx, STATUS, status, .count = 4, .holders = (uintptr_t)holders) ?:
		       REQUEST(ctx, SYNC, sync, .id = engine.map, .length = FRAME)	       ?:
		       REQUEST(ctx, IRQ_UNMASK, irq, .id = engine.dev)			       ?:
		       REQUEST(ctx, START, id, .id = engine.dev)			       ?:
		       state_of(ctx, engine.map);
}

static int do_transfer(void)
{
	return REQUEST(engine.ctx, TRANSFER, transfer, .id = engine.map, .length = FRAME,
		       .timeout_ms = WAIT_MS);
}

static int do_queue(void)
{
	return create_transfer_queue(engine.ctx, engine.dev, 0, 0, 64);
}

static int do_submit(void)
{
	return REQUEST(engine.ctx, TRANSFER_SUBMIT, transfer_submit, .id = engine.queue,
		       .mapping_id = engine.map, .length = FRAME);
}

static int do_restart(void)
{
	return REQUEST(engine.ctx, STREAM_STOP, id, .id = engine.stream) ?:
		       REQUEST(engine.ctx, STREAM_START, id, .id = engine.stream);
}

static void prepare(enum driver driver)
{
	nth = open("/proc/thread-self/fail-nth", O_RDWR);
	if (nth < 0)
		skip("this kernel has no fault injection");
	OK(shell(
		"cd " DEBUGFS " && for f in failslab fail_page_alloc fail_usercopy; do "
		"echo 0 >$f/verbose; done && echo N >failslab/ignore-gfp-wait && "
		"echo N >fail_page_alloc/ignore-gfp-wait && "
		"echo N >fail_page_alloc/ignore-gfp-highmem && echo 0 >fail_page_alloc/min-order"));
	OK(shell("for f in /sys/kernel/slab/kmalloc-*/failslab; do echo 1 >$f || exit; done"));
	engine.card = card_prepare(driver);
	node = MUST(open(engine.card.node, O_RDWR));
	event_fd = MUST(eventfd(0, 0));
}

static void sweep_device(enum driver driver)
{
	prepare(driver);
	engine.ctx = sweep(open_context, close_it);
	viewed = engine.dev = sweep(do_device, destroy_it);
	sweep(do_configure, NULL);
	sweep(do_bind, NULL);
	sweep(do_view, NULL);
}

static void sweep_memory(enum kind kind)
{
	engine.memory = memory_new(kind);
	viewed = engine.buf = sweep(do_pin, destroy_it);
	engine.map = sweep_dma(do_map, destroy_it);
	if (engine.memory.dmabuf < 0 && kind != HOST && kind != JETSON)
		sweep(do_view, NULL);
}

/* Teardown has no way to fail, so only the copy of the request may. */
static void sweep_teardown(void)
{
	for (unsigned n = 1;; n++) {
		bool fired;
		int err;

		set_nth(n);
		err = destroy(engine.ctx, engine.buf);
		fired = has_fired();
		injected += fired;
		CHECK(!err || err == -EFAULT);
		if (!err)
			CHECK(is_silent(engine.card, 0) && nothing_is_pinned());
		if (!fired)
			break;
		if (!err) {
			engine.buf = MUST(do_pin());
			engine.map = MUST(do_map());
		}
	}
	printf("# %u failures injected\n", injected);
	CHECK(injected > 10);
}

static void sweep_queries_and_stream(void)
{
	sweep(do_queries, NULL);
	engine.control = control_new(NULL, SLOTS);
	engine.stream = sweep(do_stream, undo_stream);
	sweep(do_restart, NULL);
	sweep_teardown();
}

CASE(every_source)
{
	sweep_device(XDMA_STREAM);
	OK(lab_gpu_set("scatter", "fourth"));
	for (enum kind kind = 0; kind < KINDS; kind++) {
		if (!kind_exists(kind))
			continue;
		sweep_memory(kind);
		destroy_it(engine.buf);
	}
	sweep_memory(GPU);
	sweep_queries_and_stream();
}

CASE(transfers)
{
	sweep_device(XDMA_TRANSFER);
	sweep_memory(HOST);
	sweep(do_transfer, NULL);
	engine.queue = sweep(do_queue, destroy_it);
	sweep(do_submit, NULL);
	OK(REQUEST(engine.ctx, TRANSFER_CANCEL, id, .id = engine.queue));
	sweep_teardown();
}

CASE(a_user_driven_device)
{
	sweep_device(PCI_WITH_RECIPE);
	sweep_memory(GPU);
	sweep_queries_and_stream();
}

static int do_example(void)
{
	struct grabber_start start = {
		.address = engine.memory.dmabuf < 0 ? (uintptr_t)engine.memory.address : 0,
		.size = FRAME,
		.count = 4,
		.dmabuf_fd = engine.memory.dmabuf,
	};

	return call(node, GRABBER_IOC_START, &start);
}

static void stop_example(int result)
{
	(void)result;
	OK(call(node, GRABBER_IOC_STOP, NULL));
}

CASE(the_kernel_api)
{
	prepare(KERNEL_API);
	for (enum kind kind = HOST; kind <= GPU; kind++) {
		engine.memory = memory_new(kind);
		stop_example(sweep_dma(do_example, stop_example));
	}
	printf("# %u failures injected\n", injected);
	CHECK(injected > 10);
}
