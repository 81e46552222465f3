// SPDX-License-Identifier: MIT
/*
 * Each ending, for each kind of memory and each driver, idle and in mid-transfer. The card itself
 * must say that it has stopped, nothing may stay pinned, and no poison may be damaged.
 *
 * A machine with a LitePCIe card runs that card's column, in which an ending meets a packet on its
 * way out of the gateware. With STRIDE=n only every nth cell runs, starting at FIRST.
 */
#include <signal.h>

#include "engine.h"
#include "../../examples/grabber-driver/grabber-ioctl.h"

static struct {
	struct card card;
	enum kind kind;
	bool busy;
	void (*end)(void);
} cell;

static struct engine engine;
static int ready[2], done[2];

static bool has_context(void)
{
	return cell.card.driver != KERNEL_API;
}

static bool is_quiet(void)
{
	return is_silent(cell.card, 0);
}

static bool is_unmapped(void)
{
	return !system_status().mappings;
}

/* A list's other buffer outlives the stream, and no device can reach it any more. */
static void release_others(void)
{
	if (engine.others && !state_of(engine.ctx, engine.others)) {
		CHECK(is_unmapped());
		OK(destroy(engine.ctx, engine.others));
	}
}

static void check_stream_ended(int error)
{
	if (engine.control) {
		EQ(engine.control->error, error);
		EQ(engine.control->gate, engine.control->done_head + PEERDMA_GATE_OPEN);
	}
	if (cell.busy && (cell.card.driver == XDMA_TRANSFER || cell.card.driver == XDMA_QUEUE))
		CHECK(engine_join() < 0);
}

/* For an ending that has promised, by returning, that the DMA is over. */
static void check_revoked(enum peerdma_reason reason)
{
	CHECK(is_quiet());
	EQ(engine_state(&engine), -ESTALE);
	check_stream_ended(ESTALE);
	if (has_context()) {
		struct peerdma_ioc_event event = await_event(engine.ctx, PEERDMA_EVENT_REVOKED);

		EQ(event.out_id, engine.buf);
		EQ(event.out_reason, reason);
	}
	release_others();
	EVENTUALLY(nothing_is_pinned());
}

/* For one that leaves the work to a worker, while the pin keeps the memory. */
static void await_revoked(enum peerdma_reason reason)
{
	EQ(engine_state(&engine), -ESTALE);
	EVENTUALLY(is_unmapped());
	check_revoked(reason);
}

static void release_buffer(void)
{
	if (has_context())
		OK(destroy(engine.ctx, engine.buf));
	else
		OK(call(engine.ctx, GRABBER_IOC_STOP, NULL));
	CHECK(is_quiet());
	check_stream_ended(ESTALE);
	release_others();
	CHECK(nothing_is_pinned());
}

static void check_survived(void)
{
	if (has_context())
		OK(engine_state(&engine));
	EQ(system_status().mappings, engine.others ? SLOTS : 1);
	release_buffer();
}

static void release_mapping(void)
{
	OK(destroy(engine.ctx, engine.map));
	CHECK(is_quiet());
	check_stream_ended(ESTALE);
	OK(state_of(engine.ctx, engine.buf));
}

static void release_queue(void)
{
	OK(destroy(engine.ctx, engine.stream ?: engine.queue));
	CHECK(is_quiet());
	EQ(state_of(engine.ctx, engine.map), engine.stream ? -ESTALE : 0);
	release_buffer();
}

static void close_device(void)
{
	OK(destroy(engine.ctx, engine.dev));
	CHECK(is_quiet());
	check_stream_ended(ENODEV);
	CHECK(!engine.bar || read_raises(engine.bar, SIGBUS));
}

static void shut_down(void)
{
	OK(REQUEST(engine.ctx, SHUTDOWN, id));
	CHECK(is_quiet());
	check_stream_ended(ESTALE);
	CHECK(nothing_is_pinned());
	EQ(open_device(engine.ctx, cell.card.node), -ESTALE);
}

static void close_descriptor(void)
{
	/* A mapping of the file, or a call in progress, would keep it open. */
	if (engine.bar)
		OK(munmap(engine.bar, GRABBER_BAR_SIZE));
	OK(close(engine.ctx));
	if (cell.card.driver == XDMA_TRANSFER && cell.busy)
		EQ(engine_join(), -EBADF);
	CHECK(is_quiet());
	CHECK(nothing_is_pinned());
}

static void free_memory(void)
{
	memory_free(engine.memory);
	if (cell.kind == HOST || cell.kind == JETSON)
		await_revoked(PEERDMA_REASON_UNMAPPED);
	else if (cell.kind == GPU_PERSISTENT || engine.memory.dmabuf >= 0)
		check_survived();
	else
		check_revoked(PEERDMA_REASON_GPU_FREE);
}

static void move_memory(void)
{
	char *to = pages_alloc(ALLOCATION);

	CHECK(mremap(engine.memory.address, ALLOCATION, ALLOCATION, MREMAP_MAYMOVE | MREMAP_FIXED,
		     to) == to);
	if (cell.kind == UDMABUF)
		check_survived();
	else
		await_revoked(PEERDMA_REASON_UNMAPPED);
}

static void discard_pages(void)
{
	OK(madvise(engine.memory.address, ALLOCATION, MADV_DONTNEED));
	/* Only a private mapping loses its pages by this. */
	if (cell.kind != HOST) {
		check_survived();
		return;
	}
	EVENTUALLY(is_unmapped());
	check_revoked(PEERDMA_REASON_DISCARDED);
}

static void invalidate(void)
{
	OK(lab_gpu_invalidate(engine.memory.dmabuf));
	await_revoked(PEERDMA_REASON_EXPORTER);
}

static void check_gone(void)
{
	EQ(engine_state(&engine), -ENODEV);
	check_stream_ended(ENODEV);
	CHECK(is_unmapped());
	CHECK(!engine.bar || read_raises(engine.bar, SIGBUS));
	if (has_context()) {
		EQ(await_event(engine.ctx, PEERDMA_EVENT_DEVICE_GONE).out_id, engine.dev);
		EQ(map_buffer(engine.ctx, engine.dev, engine.buf, LENGTH), -ENODEV);
		OK(state_of(engine.ctx, engine.buf));
	}
}

static void unbind(void)
{
	card_unbind(cell.card);
	CHECK(is_quiet());
	check_gone();
}

static void unload(void)
{
	CHECK(shell("rmmod peerdma 2>/dev/null"));
	/* A driver with a node of its own is held by it. */
	if (!has_context()) {
		CHECK(shell("rmmod %s 2>/dev/null", cell.card.module));
		close_descriptor();
	}
	OK(shell("rmmod %s", cell.card.module));
	CHECK(is_quiet());
	if (has_context())
		check_gone();
}

static void pull_out(const char *verb)
{
	OK(shell("lab-ctl %s %s", verb, cell.card.address));
	check_gone();
	OK(shell("lab-ctl add %s", cell.card.address));
}

static void yank(void)
{
	pull_out("yank");
}

static void press_button(void)
{
	pull_out("remove");
}

static void check_fenced_and_recover(void)
{
	/* A card without a node has the bus back as soon as Linux has finished with it. */
	if (has_context()) {
		EVENTUALLY(!is_bus_master(cell.card.address));
		EQ(await_event(engine.ctx, PEERDMA_EVENT_FENCED).out_reason,
		   PEERDMA_REASON_DEVICE_ERROR);
	}
	EVENTUALLY(engine_state(&engine) == -EIO);
	check_stream_ended(EIO);
	engine_run(&engine);
	cell.busy = true;
	release_buffer();
}

static void check_error(void)
{
	/* A loop of transfers may recover by itself before anyone looks. */
	if (cell.card.driver == XDMA_TRANSFER && cell.busy) {
		await_event(engine.ctx, PEERDMA_EVENT_FENCED);
		release_buffer();
	} else {
		check_fenced_and_recover();
	}
}

static void nonfatal_error(void)
{
	OK(shell("lab-ctl aer %s nonfatal", cell.card.address));
	check_error();
}

static void fatal_error(void)
{
	OK(shell("lab-ctl aer %s fatal", cell.card.address));
	check_error();
}

static void reset_function(void)
{
	OK(shell("echo 1 >/sys/bus/pci/devices/%s/reset", cell.card.address));
	check_error();
}

static void exit_process(void)
{
	_exit(0);
}

static void be_killed(void)
{
	raise(SIGKILL);
}

static void outlast_the_check(void)
{
	char byte;

	EQ(write(ready[1], "", 1), 1);
	EQ(read(done[0], &byte, 1), 0);
}

/* The new program keeps the context's descriptor open. */
static void exec_program(void)
{
	if (!has_context())
		OK(fcntl(engine.ctx, F_SETFD, FD_CLOEXEC));
	MUST(dup2(ready[1], STDOUT_FILENO));
	MUST(dup2(done[0], STDIN_FILENO));
	OK(execlp("sh", "sh", "-c", "echo; exec cat", NULL));
}

static void leave_an_heir(void)
{
	pid_t owner = getpid();

	if (MUST(fork()))
		_exit(0);
	EVENTUALLY(getppid() != owner);
	if (has_context())
		EQ(state_of(engine.ctx, engine.buf), -EPERM);
	outlast_the_check();
}

static void run_victim(void)
{
	alarm(120);
	close(done[1]);
	engine = engine_new(cell.card, cell.kind, 0);
	if (cell.busy)
		engine_run(&engine);
	cell.end();
}

/* A driver's own mapping of memory that the heir keeps alive rightly goes on. */
static bool ends_with_address_space(void)
{
	return has_context() || cell.end == exec_program || cell.kind == HOST ||
	       cell.kind == JETSON;
}

static void run_cell(void)
{
	pid_t victim;
	char byte;

	OK(pipe2(ready, O_CLOEXEC));
	OK(pipe2(done, O_CLOEXEC));
	victim = spawn(run_victim);
	close(ready[1]);

	if (cell.end == exec_program || cell.end == leave_an_heir) {
		EQ(read(ready[0], &byte, 1), 1);
		if (ends_with_address_space()) {
			EVENTUALLY(is_unmapped());
			CHECK(is_quiet());
		}
	}
	close(done[1]);
	EQ(wait_for(victim), cell.end == be_killed ? 128 + SIGKILL : 0);
	EVENTUALLY(nothing_is_pinned());
	if (cell.end != yank && cell.end != press_button)
		CHECK(is_quiet());
	CHECK(lab_gpu_check() <= 0);
}

static bool applies(void (*end)(void), enum driver driver, enum kind kind)
{
	if (!kind_exists(kind) || has_litepcie() != (driver >= LITEPCIE_STREAM))
		return false;
	/* The kernel API has no handles, and no flags for a pin. */
	if (driver == KERNEL_API &&
	    (end == release_mapping || end == close_device || end == shut_down ||
	     kind == GPU_RETAINED || kind == GPU_PERSISTENT))
		return false;
	if (end == release_queue)
		return driver == XDMA_STREAM || driver >= XDMA_LIST;
	if (end == invalidate)
		return kind == GPU_DMABUF;
	/* The button takes five seconds, and then is an unbind. */
	if (end == press_button)
		return kind == GPU;
	if (end == discard_pages)
		return !is_cuda(kind) || kind == JETSON;
	return end != move_memory || !is_cuda(kind);
}

static void run_row(void (*end)(void), unsigned row)
{
	unsigned long stride = setting("STRIDE", 1), number = setting("FIRST", 0) + row;
	unsigned ran = 0, failed = 0;

	for (unsigned i = 0; i < WAYS * KINDS * 2; i++) {
		enum driver driver = i / (KINDS * 2);

		cell.end = end;
		cell.kind = i / 2 % KINDS;
		cell.busy = i % 2;
		if (!applies(end, driver, cell.kind) || number++ % stride)
			continue;

		alarm(400);
		cell.card = card_prepare(driver);
		ran++;
		if (wait_for(spawn(run_cell))) {
			printf("# in the cell: %s, %s memory, %s\n", driver_names[driver],
			       kind_names[cell.kind], cell.busy ? "in mid-transfer" : "idle");
			CHECK(++failed < 3);
		}
	}
	if (!ran)
		skip("no cell of this row applies");
	printf("# %u cells\n", ran);
	EQ(failed, 0);
}

#define ROW(name, end)                  \
	CASE(name)                      \
	{                               \
		run_row(end, __LINE__); \
	}

ROW(buffer_release, release_buffer)
ROW(mapping_release, release_mapping)
ROW(stream_or_queue_release, release_queue)
ROW(device_close, close_device)
ROW(context_shutdown, shut_down)
ROW(context_close, close_descriptor)
ROW(cuda_free_or_munmap, free_memory)
ROW(memory_remap, move_memory)
ROW(memory_discard, discard_pages)
ROW(dmabuf_invalidation, invalidate)
ROW(process_exit, exit_process)
ROW(process_exec, exec_program)
ROW(process_kill, be_killed)
ROW(descriptor_outlives_owner, leave_an_heir)
ROW(driver_unbind, unbind)
ROW(module_unload, unload)
ROW(function_reset, reset_function)
ROW(pcie_nonfatal_error, nonfatal_error)
ROW(pcie_fatal_error, fatal_error)
ROW(surprise_removal, yank)
ROW(orderly_removal, press_button)
