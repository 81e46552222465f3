// SPDX-License-Identifier: MIT
/* What an unprivileged user cannot do, and the limits that bound what one can. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "engine.h"

#define STRANGER 1001

static struct engine victim;
static struct peerdma_ioc_view victim_view;

static void start_victim(void)
{
	struct card card = card_prepare(XDMA_STREAM);

	OK(chmod("/dev/peerdma", 0666));
	OK(chmod(XDMA0, 0666));
	victim = engine_new(card, GPU, 0);
	victim_view = COMMAND(view, .id = victim.buf);
	OK(call(victim.ctx, PEERDMA_IOC_VIEW, &victim_view));
}

static int try_mmap(int ctx, uint64_t offset, int protection, int flags)
{
	return mmap(NULL, FRAME, protection, flags, ctx, (off_t)offset) == MAP_FAILED ? -errno : 0;
}

static void name_the_victims_objects(void)
{
	const int ids[] = { victim.dev, victim.buf, victim.map, victim.stream };
	int ctx;

	become(STRANGER);
	ctx = MUST(open_context());
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		EQ(state_of(ctx, ids[i]), -ENOENT);
		EQ(destroy(ctx, ids[i]), -ENOENT);
		EQ(REQUEST(ctx, VIEW, view, .id = ids[i]), -ENOENT);
		EQ(REQUEST(ctx, STREAM_STOP, id, .id = ids[i]), -ENOENT);
		EQ(REQUEST(ctx, STREAM_CANCEL, id, .id = ids[i]), -ENOENT);
	}
	EQ(try_mmap(ctx, victim_view.out_offset, PROT_READ, MAP_SHARED), -ENOENT);
	EQ(try_mmap(ctx, victim_view.out_quiet_offset, PROT_READ, MAP_SHARED), -ENOENT);
	EQ(memory_pin(ctx, victim.memory, FRAME), -EFAULT);
}

CASE(another_context_cannot_name_a_buffer_view_or_mapping)
{
	start_victim();
	OK(wait_for(spawn(name_the_victims_objects)));
	OK(engine_state(&victim));
}

static void use_the_victims_descriptor(void)
{
	become(STRANGER);
	for (unsigned long request = PEERDMA_IOC_VERSION; request <= PEERDMA_IOC_TRANSFER_CANCEL;
	     request++)
		EQ(call(victim.ctx, request, &COMMAND(id, .id = victim.map)), -EPERM);
	EQ(try_mmap(victim.ctx, victim_view.out_offset, PROT_READ, MAP_SHARED), -EPERM);
	EQ(try_mmap(victim.ctx, 0, PROT_READ, MAP_SHARED), -EPERM);
	CHECK(read_raises(victim.bar, SIGSEGV));
}

CASE(a_passed_descriptor_gives_no_objects_views_or_events)
{
	start_victim();
	victim.bar = map_view(victim.ctx, victim.buf, NULL, false);
	EQ(madvise(victim.bar, FRAME, MADV_DOFORK), -1);
	OK(wait_for(spawn(use_the_victims_descriptor)));
	memory_free(victim.memory);
	OK(wait_for(spawn(use_the_victims_descriptor)));
	EQ(await_event(victim.ctx, PEERDMA_EVENT_REVOKED).out_id, victim.buf);
}

CASE(events_and_holders_of_other_users_are_out_of_sight)
{
	struct peerdma_ioc_holder holders[4];
	struct peerdma_ioc_status status =
		COMMAND(status, .count = 4, .holders = (uintptr_t)holders);
	int ctx;

	start_victim();
	become(STRANGER);
	ctx = MUST(open_context());
	MUST(pin_range(ctx, PEERDMA_SOURCE_HOST, &ctx, 1, 0));
	OK(call(ctx, PEERDMA_IOC_STATUS, &status));
	EQ(status.out_buffers, 2);
	EQ(status.count, 1);
	EQ(holders[0].length, 1);

	memory_free(victim.memory);
	EQ(REQUEST(ctx, EVENT, event), -EAGAIN);
}

CASE(a_device_needs_its_node_open_for_reading_and_writing)
{
	int ctx;

	start_victim();
	OK(chmod(XDMA0, 0644));
	become(STRANGER);
	ctx = MUST(open_context());
	EQ(open_device(ctx, XDMA0), -EACCES);
	EQ(REQUEST(ctx, DEVICE, device, .fd = MUST(open(XDMA0, O_RDONLY))), -EBADF);
	EQ(REQUEST(ctx, DEVICE, device, .fd = MUST(open(XDMA0, O_PATH))), -EBADF);
	EQ(REQUEST(ctx, DEVICE, device, .fd = ctx), -EBADF);
}

CASE(the_dma_registers_and_a_neighbours_channel_are_out_of_reach)
{
	int ctx, dev, buf;

	start_victim();
	become(STRANGER);
	ctx = MUST(open_context());
	dev = MUST(open_device(ctx, XDMA0));
	EQ(REQUEST(ctx, VIEW, view, .id = dev, .bar = 1), -EACCES);
	EQ(REQUEST(ctx, CONFIGURE, configure, .id = dev, .stop_poll = grabber_idle), -EOPNOTSUPP);
	buf = MUST(memory_pin(ctx, memory_new(HOST), FRAME));
	EQ(create_stream(ctx, MUST(map_buffer(ctx, dev, buf, FRAME)), control_new(NULL, 1), FRAME,
			 1, 0),
	   -EBUSY);
}

CASE(peerdma_pci_admits_a_user_only_behind_an_iommu_and_one_at_a_time)
{
	int ctx;

	card_prepare(PCI_WITH_RECIPE);
	OK(shell("chmod 666 /dev/peerdma " PCI0));
	become(NOBODY);
	ctx = MUST(open_context());
	if (!iommu_translates()) {
		EQ(open_device(ctx, PCI0), -EPERM);
		return;
	}
	MUST(open_device(ctx, PCI0));
	EQ(open_device(MUST(open_context()), PCI0), -EBUSY);
}

static void arm_and_exit(void)
{
	struct engine engine = engine_new(card_prepare(PCI_WITH_RECIPE), HOST, 0);

	engine_run(&engine);
}

CASE(the_next_opener_finds_nothing_of_the_last)
{
	struct engine engine;

	OK(wait_for(spawn(arm_and_exit)));
	engine = engine_new(card_prepare(PCI_WITH_RECIPE), HOST, 0);
	EQ(peerdma_read64(map_view(engine.ctx, engine.dev, NULL, false), GRABBER_TABLE_LOW(0)), 0);
}

CASE(read_only_memory_stays_so)
{
	char *pages = pages_alloc(FRAME), *view;
	struct peerdma_ioc_view cmd;
	int ctx, buf;

	start_victim();
	ctx = victim.ctx;
	become(NOBODY);
	OK(mprotect(pages, FRAME, PROT_READ));
	EQ(pin_range(ctx, PEERDMA_SOURCE_HOST, pages, FRAME, 0), -EFAULT);
	buf = MUST(pin_range(ctx, PEERDMA_SOURCE_HOST, pages, FRAME, PEERDMA_BUFFER_READ_ONLY));
	EQ(REQUEST(ctx, MAPPING, mapping, .device_id = victim.dev, .buffer_id = buf,
		   .length = FRAME, .flags = PEERDMA_MAP_DEVICE_WRITES),
	   -EACCES);
	EQ(create_stream(ctx, MUST(map_buffer(ctx, victim.dev, buf, FRAME)), control_new(NULL, 1),
			 FRAME, 1, 1),
	   -EACCES);
	EQ(create_stream(ctx, MUST(map_buffer(ctx, victim.dev, victim.buf, FRAME)), pages, FRAME, 1,
			 1),
	   -EFAULT);

	cmd = COMMAND(view, .id = MUST(pin_range(ctx, PEERDMA_SOURCE_NVIDIA, victim.memory.address,
						 FRAME, PEERDMA_BUFFER_READ_ONLY)));
	OK(call(ctx, PEERDMA_IOC_VIEW, &cmd));
	EQ(try_mmap(ctx, cmd.out_offset, PROT_WRITE, MAP_SHARED), -EACCES);
	EQ(try_mmap(ctx, cmd.out_offset, PROT_WRITE, MAP_PRIVATE), -EINVAL);
	EQ(try_mmap(ctx, cmd.out_offset + FRAME, PROT_READ, MAP_SHARED), -EINVAL);
	view = mmap(NULL, FRAME, PROT_READ, MAP_SHARED, ctx, (off_t)cmd.out_offset);
	EQ(mprotect(view, FRAME, PROT_WRITE), -1);
	CHECK(mremap(view, FRAME, 2 * FRAME, MREMAP_MAYMOVE) == MAP_FAILED);
	EQ(try_mmap(ctx, 0, PROT_WRITE, MAP_SHARED), -EACCES);
}

CASE(memlock_counts_every_context_and_control_blocks)
{
	char *pages = pages_alloc(MIB);
	int ctx, buf, map;

	start_victim();
	map = MUST(map_buffer(victim.ctx, victim.dev, victim.buf, FRAME));
	OK(destroy(victim.ctx, victim.stream));
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MIB, MIB }));
	become(NOBODY);
	ctx = MUST(open_context());

	buf = MUST(pin_range(ctx, PEERDMA_SOURCE_HOST, pages, MIB, 0));
	EQ(pin_range(victim.ctx, PEERDMA_SOURCE_HOST, pages, 1, 0), -EDQUOT);
	EQ(create_stream(victim.ctx, map, control_new(NULL, 1), FRAME, 1, 0), -EDQUOT);
	OK(destroy(ctx, buf));
	EQ(proc_value("/proc/self/status", "VmPin"), 0);
	MUST(create_stream(victim.ctx, map, control_new(NULL, 1), FRAME, 1, 0));
}

CASE(kernel_memory_cannot_be_pinned)
{
	static const uintptr_t addresses[] = { 0,
					       0xffff888000000000,
					       0xffffffff81000000,
					       0xffffffffff600000,
					       (1UL << 47) - 1,
					       INT64_MAX };
	int ctx;

	OK(chmod("/dev/peerdma", 0666));
	become(NOBODY);
	ctx = MUST(open_context());
	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++)
		EQ(pin_range(ctx, PEERDMA_SOURCE_HOST, (void *)addresses[i], 2,
			     PEERDMA_BUFFER_READ_ONLY),
		   -EFAULT);
}

CASE(past_each_limit_comes_e2big)
{
	struct peerdma_stop_write writes[PEERDMA_MAX_STOP_WRITES + 1] = { 0 };
	struct engine engine = engine_new(card_prepare(PCI_WITH_RECIPE), HOST, 0);
	int ctx = engine.ctx;

	EQ(memory_pin(ctx, engine.memory, PEERDMA_MAX_BUFFER_SIZE + 1), -E2BIG);
	EQ(engine_configure(&engine, PEERDMA_MAX_STOP_TIMEOUT_MS + 1), -E2BIG);
	EQ(REQUEST(ctx, CONFIGURE, configure, .id = engine.dev, .irq_count = PEERDMA_MAX_IRQS + 1),
	   -E2BIG);
	for (unsigned over = 0; over < 2; over++)
		EQ(REQUEST(ctx, CONFIGURE, configure, .id = engine.dev, .dma_bits = 64,
			   .stop_count = PEERDMA_MAX_STOP_WRITES + over,
			   .stop_writes = (uintptr_t)writes, .stop_poll = grabber_idle),
		   over ? -E2BIG : 0);

	EQ(create_stream(ctx, engine.map, NULL, PEERDMA_MAX_FRAME_SIZE + 1, 1, 0), -E2BIG);
	EQ(create_stream(ctx, engine.map, NULL, 1, PEERDMA_MAX_SLOTS + 1, 0), -E2BIG);
	EQ(create_list(ctx, &engine.map, PEERDMA_MAX_STREAM_BUFFERS + 1, NULL, 1, 1, 0, NULL),
	   -E2BIG);
	EQ(create_transfer_queue(ctx, engine.dev, 0, 0, PEERDMA_MAX_TRANSFERS + 1), -E2BIG);
	MUST(create_stream(ctx, engine.map, control_new(NULL, PEERDMA_MAX_SLOTS), 1,
			   PEERDMA_MAX_SLOTS, 0));
}

CASE(a_context_holds_so_many_objects_and_no_more)
{
	struct memory memory;
	int ctx, buf = 0;

	if (!setting("LONG", 0))
		skip("a million objects take long; set LONG=1");
	ctx = MUST(open_context());
	memory = memory_new(UDMABUF);
	for (unsigned i = 0; i < PEERDMA_MAX_OBJECTS; i++)
		buf = MUST(memory_pin(ctx, memory, 1));
	EQ(memory_pin(ctx, memory, 1), -E2BIG);
	OK(destroy(ctx, buf));
	MUST(memory_pin(ctx, memory, 1));
}

CASE(no_revocation_is_lost_however_many_wait)
{
	enum {
		COUNT = 2000
	};
	struct peerdma_ioc_event event = COMMAND(event);
	char *pages = pages_alloc(COUNT * FRAME);
	static bool seen[COUNT + 1];
	int ctx = MUST(open_context());

	for (int i = 0; i < COUNT; i++)
		EQ(pin_range(ctx, PEERDMA_SOURCE_HOST, pages + i * FRAME, 1, 0), i + 1);
	OK(munmap(pages, COUNT * FRAME));
	for (int i = 0; i < COUNT; i++) {
		event = await_event(ctx, PEERDMA_EVENT_REVOKED);
		CHECK(event.out_id <= COUNT && !seen[event.out_id]);
		seen[event.out_id] = true;
	}
	EQ(call(ctx, PEERDMA_IOC_EVENT, &event), -EAGAIN);
}

CASE(unread_events_do_not_pile_up)
{
	start_victim();
	for (int i = 0; i < 3; i++) {
		OK(shell("echo 1 >/sys/bus/pci/devices/%s/reset", victim.card.address));
		OK(REQUEST(victim.ctx, START, id, .id = victim.dev));
	}
	await_event(victim.ctx, PEERDMA_EVENT_FENCED);
	EQ(REQUEST(victim.ctx, EVENT, event), -EAGAIN);
}
