// SPDX-License-Identifier: MIT
/*
 * Bad input from an unprivileged user: to the ioctls, in the control block of a running stream, and
 * as a stop recipe. ROUNDS scales each; SEED repeats a run.
 */
#include <poll.h>
#include <sys/eventfd.h>

#include "engine.h"

#define COMMANDS (PEERDMA_IOC_TRANSFER_CANCEL - PEERDMA_IOC_VERSION + 1)
#define ARENA (16 * FRAME)
/* DMA debugging takes more than seven mappings of one page for a leak. */
#define MAX_MAPPINGS 6

union command {
	uint32_t words[32];
	uint64_t longs[16];
	struct peerdma_ioc_buffer buffer;
	struct peerdma_ioc_configure configure;
	struct peerdma_ioc_device device;
	struct peerdma_ioc_export export;
	struct peerdma_ioc_id id;
	struct peerdma_ioc_irq irq;
	struct peerdma_ioc_mapping mapping;
	struct peerdma_ioc_segments segments;
	struct peerdma_ioc_status status;
	struct peerdma_ioc_stream stream;
	struct peerdma_ioc_sync sync;
	struct peerdma_ioc_transfer transfer;
	struct peerdma_ioc_transfer_queue queue;
	struct peerdma_ioc_transfer_result result;
	struct peerdma_ioc_transfer_submit submit;
	struct peerdma_ioc_view view;
};

static int ctx, nodes[3], event_fd, dmabuf;
static uint32_t devs[2], bufs[3], maps[MAX_MAPPINGS], streams[2], queues[2];
static char *arena, *scratch, *gpu;

#define ANY(array) ((array)[below(ARRAY_SIZE(array))])

static uint64_t odd_number(void)
{
	switch (below(5)) {
	case 0:
		return below(9);
	case 1:
		return (1ULL << below(64)) + below(3) - 1;
	case 2:
		return -(uint64_t)below(5000);
	case 3:
		return below(2 * ARENA);
	default:
		return random_bits();
	}
}

static void become_a_user(void)
{
	choose_seed();
	OK(shell("chmod 666 /dev/peerdma* /dev/udmabuf"));
	become(NOBODY);
}

static struct peerdma_ioc_buffer good_buffer(void)
{
	switch (below(3)) {
	case 0:
		return COMMAND(buffer, .source = PEERDMA_SOURCE_HOST, .address = (uintptr_t)arena,
			       .length = ARENA);
	case 1:
		return COMMAND(buffer, .source = PEERDMA_SOURCE_NVIDIA, .address = (uintptr_t)gpu,
			       .length = ARENA, .flags = below(6));
	default:
		return COMMAND(buffer, .source = PEERDMA_SOURCE_DMABUF, .fd = dmabuf,
			       .length = ARENA, .flags = PEERDMA_BUFFER_READ_ONLY);
	}
}

/* Over one mapping, or over a list of two. */
static struct peerdma_ioc_stream good_stream(void)
{
	unsigned count = 1 + below(2);

	return COMMAND(stream, .mappings = (uintptr_t)&maps[below(MAX_MAPPINGS - 1)],
		       .count = count, .frame_size = FRAME, .stride = FRAME,
		       .slots = count == 1 ? 4 : count, .channel = below(4),
		       .flags = below(2) * below(16),
		       .control = (uintptr_t)control_new(scratch + ARENA, 4));
}

/* A request that has a fair chance, so that a damaged one gets deep. */
static union command good_command(unsigned long request)
{
	union command cmd = { .id = COMMAND(id, .id = ANY(maps)) };

	if (request == PEERDMA_IOC_BUFFER)
		cmd.buffer = good_buffer();
	else if (request == PEERDMA_IOC_DEVICE)
		cmd.device = COMMAND(device, .fd = ANY(nodes));
	else if (request == PEERDMA_IOC_CONFIGURE)
		cmd.configure = COMMAND(configure, .id = ANY(devs), .irq_type = below(2));
	else if (request == PEERDMA_IOC_IRQ_BIND || request == PEERDMA_IOC_IRQ_UNMASK)
		cmd.irq = COMMAND(irq, .id = ANY(devs), .fd = below(2) ? event_fd : 0);
	else if (request == PEERDMA_IOC_MAPPING)
		cmd.mapping = COMMAND(mapping, .device_id = ANY(devs), .buffer_id = ANY(bufs),
				      .length = ARENA, .flags = below(8));
	else if (request == PEERDMA_IOC_SEGMENTS)
		cmd.segments = COMMAND(segments, .id = ANY(maps), .extents = (uintptr_t)scratch,
				       .count = 1);
	else if (request == PEERDMA_IOC_STATUS)
		cmd.status = COMMAND(status, .count = 4, .holders = (uintptr_t)scratch);
	else if (request == PEERDMA_IOC_STREAM)
		cmd.stream = good_stream();
	else if (request >= PEERDMA_IOC_STREAM_START && request <= PEERDMA_IOC_STREAM_CANCEL)
		cmd.id.id = ANY(streams);
	else if (request == PEERDMA_IOC_TRANSFER_QUEUE)
		cmd.queue = COMMAND(transfer_queue, .device_id = ANY(devs), .flags = below(2),
				    .depth = 3);
	else if (request == PEERDMA_IOC_TRANSFER_SUBMIT)
		cmd.submit = COMMAND(transfer_submit, .id = ANY(queues), .mapping_id = ANY(maps),
				     .length = FRAME);
	else if (request == PEERDMA_IOC_TRANSFER_RESULT)
		cmd.result = COMMAND(transfer_result, .id = ANY(queues));
	else if (request == PEERDMA_IOC_TRANSFER_CANCEL)
		cmd.id.id = ANY(queues);
	else if (request == PEERDMA_IOC_SYNC)
		cmd.sync = COMMAND(sync, .id = ANY(maps), .length = FRAME);
	else if (request == PEERDMA_IOC_TRANSFER)
		cmd.transfer = COMMAND(transfer, .id = ANY(maps), .length = FRAME,
				       .flags = below(2), .timeout_ms = 1000);
	else if (request == PEERDMA_IOC_VIEW)
		cmd.view = COMMAND(view, .id = below(2) ? ANY(bufs) : ANY(devs));
	else if (request == PEERDMA_IOC_EXPORT)
		cmd.export = COMMAND(export, .id = ANY(bufs));
	else if (request == PEERDMA_IOC_STATE || request == PEERDMA_IOC_EVENT)
		cmd.id.size = sizeof(struct peerdma_ioc_state);
	else if (request == PEERDMA_IOC_START || (request == PEERDMA_IOC_DESTROY && !below(8)))
		cmd.id.id = ANY(devs);
	return cmd;
}

static void damage(union command *cmd)
{
	unsigned words = cmd->id.size / 4;

	for (unsigned count = below(3); count; count--) {
		unsigned at = below(words + 1);

		if (at % 2 || below(2))
			cmd->words[at] = odd_number();
		else
			cmd->longs[at / 2] = odd_number();
	}
}

/* Keep what was made in place of something older. */
static void keep(uint32_t *place, uint32_t id)
{
	destroy(ctx, (int)*place);
	*place = id;
}

static void digest(unsigned long request, const union command *cmd)
{
	if (request == PEERDMA_IOC_BUFFER) {
		keep(&ANY(bufs), cmd->buffer.out_id);
	} else if (request == PEERDMA_IOC_DEVICE) {
		keep(&ANY(devs), cmd->device.out_id);
	} else if (request == PEERDMA_IOC_MAPPING) {
		keep(&ANY(maps), cmd->mapping.out_id);
	} else if (request == PEERDMA_IOC_STREAM) {
		MUST(poll(&(struct pollfd){ .fd = cmd->stream.out_fd, .events = POLLIN }, 1, 0));
		EQ(write(cmd->stream.out_fd, "", 1), 1);
		OK(close(cmd->stream.out_fd));
		REQUEST(ctx, STREAM_START, id, .id = cmd->stream.out_id);
		keep(&ANY(streams), cmd->stream.out_id);
	} else if (request == PEERDMA_IOC_TRANSFER_QUEUE) {
		OK(close(cmd->queue.out_fd));
		keep(&ANY(queues), cmd->queue.out_id);
	} else if (request == PEERDMA_IOC_EXPORT) {
		OK(close(cmd->export.out_fd));
	} else if (request == PEERDMA_IOC_VIEW) {
		size_t length = (1 + below(32)) * FRAME;
		uint64_t offset = cmd->view.out_offset + (below(2) ? odd_number() * FRAME : 0);
		void *view = mmap(NULL, length, PROT_READ, MAP_SHARED, ctx, (off_t)offset);

		if (view != MAP_FAILED)
			OK(munmap(view, length));
	}
}

static bool is_kernel_address(uint64_t value)
{
	return value >> 48 == 0xffff && value < -(uint64_t)GIB;
}

/* Returns whether the call succeeded. */
static bool fuzz_once(void)
{
	/* Making things is rarer than using them, or nothing would live to be used. */
	static const unsigned char odds[COMMANDS + 1] = {
		[PEERDMA_IOC_SHUTDOWN - PEERDMA_IOC_VERSION] = 200,
		[PEERDMA_IOC_DEVICE - PEERDMA_IOC_VERSION] = 8,
		[PEERDMA_IOC_BUFFER - PEERDMA_IOC_VERSION] = 3,
		[PEERDMA_IOC_DESTROY - PEERDMA_IOC_VERSION] = 3,
	};
	unsigned long request;
	union command cmd, sent;
	int err;

	do
		request = PEERDMA_IOC(below(COMMANDS + 1));
	while (below(1 + odds[request - PEERDMA_IOC_VERSION]));
	cmd = good_command(request);
	if (request == PEERDMA_IOC_SHUTDOWN)
		cmd.id.id = 0;
	damage(&cmd);
	/* Beyond the struct lies this program's own stack, which is not what is being tested. */
	if (cmd.id.size > sizeof(cmd) && cmd.id.size <= FRAME)
		cmd.id.size = sizeof(cmd);
	sent = cmd;

	err = call(ctx, request, below(100) ? &cmd : (void *)(uintptr_t)below(FRAME));
	CHECK(err > -200);
	for (size_t i = 0; i < ARRAY_SIZE(cmd.longs); i++)
		if (cmd.longs[i] != sent.longs[i] && request != PEERDMA_IOC_STREAM &&
		    !is_kernel_address(sent.longs[i]))
			CHECK(!is_kernel_address(cmd.longs[i]));
	if (!err)
		digest(request, &cmd);
	if (!err && request == PEERDMA_IOC_SHUTDOWN) {
		OK(close(ctx));
		ctx = MUST(open_context());
	}
	return !err;
}

CASE(ioctls)
{
	unsigned long calls = 4000 * setting("ROUNDS", 1), good = 0;
	char *pages;

	for (enum driver driver = 0; driver < ARRAY_SIZE(nodes); driver++) {
		struct card card = card_prepare(driver);

		nodes[driver] = MUST(open(card.node, O_RDWR));
	}
	peerdma_write32(card_logic(0), XDMA_USER_RATE, 20 * MIB);
	become_a_user();
	ctx = MUST(open_context());
	arena = pages_alloc(2 * ARENA);
	scratch = pages_alloc(2 * ARENA);
	gpu = gpu_alloc(ALLOCATION);
	dmabuf = udmabuf_alloc(ARENA, &pages);
	event_fd = MUST(eventfd(0, EFD_NONBLOCK));

	for (unsigned long i = 0; i < calls; i++) {
		alarm(400);
		good += fuzz_once();
	}
	printf("# %lu calls, of which %lu succeeded\n", calls, good);
	CHECK(good > calls / 20);
}

static void scribble(struct peerdma_control *control, unsigned slots)
{
	uint32_t *words = (uint32_t *)control, *queued = words + PEERDMA_QUEUED_OFFSET / 4;
	struct peerdma_record *records = (void *)((char *)control + PEERDMA_RECORDS_OFFSET(slots));
	unsigned position = below(4 * slots);

	if (below(2))
		queued[position % slots] =
			PEERDMA_QUEUED(position, below(4) ? below(slots) : (uint16_t)odd_number());
	else if (below(2))
		records[below(slots)].length = below(2) ? odd_number() : below(FRAME);
	else
		words[below(PEERDMA_CONTROL_SIZE(slots, slots) / 4)] = odd_number();
}

/* The slots are the first half of the mapping. Nothing may touch the second. */
CASE(the_control_block_of_a_running_stream)
{
	enum {
		FEW = 8
	};
	unsigned long rounds = 60 * setting("ROUNDS", 1), caught = 0;
	int dev, buf;

	card_prepare(XDMA_STREAM);
	peerdma_write32(card_logic(0), XDMA_USER_RATE, 20 * MIB);
	become_a_user();
	ctx = MUST(open_context());
	dev = MUST(open_device(ctx, XDMA0));
	OK(REQUEST(ctx, CONFIGURE, configure, .id = dev, .stop_timeout_ms = 2000));
	arena = pages_alloc(2 * FEW * FRAME);
	buf = MUST(pin_range(ctx, PEERDMA_SOURCE_HOST, arena, 2 * FEW * FRAME, 0));

	for (unsigned long round = 0; round < rounds; round++) {
		struct peerdma_control *control = control_new(NULL, FEW);
		struct peerdma_record *records =
			(void *)((char *)control + PEERDMA_RECORDS_OFFSET(FEW));
		int map = MUST(map_buffer(ctx, dev, buf, 2 * FEW * FRAME));
		struct peerdma_ioc_stream cmd =
			COMMAND(stream, .mappings = (uintptr_t)&map, .count = 1, .flags = below(3),
				.frame_size = FRAME, .stride = FRAME, .slots = FEW,
				.control = (uintptr_t)control);

		alarm(400);
		for (unsigned i = 0; i < FEW; i++)
			records[i].length = FRAME;
		OK(call(ctx, PEERDMA_IOC_STREAM, &cmd));
		OK(REQUEST(ctx, STREAM_START, id, .id = cmd.out_id));
		for (int i = 0; i < 100; i++) {
			scribble(control, FEW);
			MUST(poll(&(struct pollfd){ .fd = cmd.out_fd }, 1, 0));
			caught += control->error == EPROTO;
			if (control->error && !below(8))
				REQUEST(ctx, STREAM_START, id, .id = cmd.out_id);
			if (i % 10 == 0)
				usleep(300);
		}
		/* The kernel's pin, not the program's mapping, keeps the block. */
		OK(munmap(control, FRAME));
		OK(destroy(ctx, (int)cmd.out_id));
		OK(destroy(ctx, map));
		OK(close(cmd.out_fd));
	}
	for (size_t at = FEW * FRAME; at < 2 * FEW * FRAME; at++)
		EQ(arena[at], 0);
	CHECK(caught);
}

static struct peerdma_stop_write odd_step(void)
{
	struct peerdma_stop_write step = {
		.bar = below(16) ? 0 : odd_number(),
		.width = below(16) ? 4U >> below(4) : odd_number(),
		.offset = below(8) ? 4ULL * below(12) : odd_number(),
		.value = odd_number(),
		.mask = below(2) ? odd_number() : 1,
	};

	return below(4) ? step : below(2) ? grabber_stop : grabber_idle;
}

/*
 * A recipe may scramble the card's registers as its opener could, so an IOMMU fault would prove
 * nothing. Bus mastering is left off while one might restart the card, and the checks are on the
 * kernel: it stays inside the BAR, and the teardown ends with the card cut off.
 */
CASE(stop_recipes)
{
	unsigned long rounds = 40 * setting("ROUNDS", 1), accepted = 0;
	struct engine engine = { .card = card_prepare(PCI_WITH_RECIPE) };

	if (!iommu_translates())
		skip("without an IOMMU, peerdma-pci is for root alone");
	become_a_user();
	ctx = engine.ctx = MUST(open_context());
	engine.dev = MUST(open_device(ctx, PCI0));
	engine.buf = MUST(memory_pin(ctx, memory_new(GPU), FRAME));
	engine.bar = map_view(ctx, engine.dev, NULL, false);

	for (unsigned long round = 0; round < rounds; round++) {
		struct peerdma_stop_write steps[4] = { odd_step(), odd_step(), odd_step(),
						       odd_step() };
		int err = REQUEST(ctx, CONFIGURE, configure, .id = engine.dev, .stop_timeout_ms = 2,
				  .stop_count = below(5), .stop_writes = (uintptr_t)steps,
				  .stop_poll = odd_step());

		alarm(400);
		CHECK(!err || err == -EINVAL);
		if (err)
			continue;
		accepted++;
		engine.map = MUST(map_buffer(ctx, engine.dev, engine.buf, FRAME));
		OK(grabber_arm(&engine, FRAME));
		OK(destroy(ctx, engine.map));
		CHECK(!is_bus_master(engine.card.address));
	}
	printf("# %lu recipes, of which %lu were accepted\n", rounds, accepted);
	CHECK(accepted);
}
