// SPDX-License-Identifier: MIT
#include "engine.h"
#include "../../examples/grabber-driver/grabber-ioctl.h"

#define QUEUE_DEPTH 400 /* 25 s of transfers, which outlasts an orderly removal */
#define DEVICES "/sys/bus/pci/devices"

const char *const driver_names[WAYS] = {
	[XDMA_STREAM] = "xdma stream",
	[XDMA_TRANSFER] = "xdma transfer",
	[PCI_WITH_RECIPE] = "peerdma-pci with a recipe",
	[PCI_WITHOUT_RECIPE] = "peerdma-pci without a recipe",
	[KERNEL_API] = "kernel API",
	[XDMA_LIST] = "xdma stream over a list",
	[XDMA_QUEUE] = "xdma queue of transfers",
	[LITEPCIE_STREAM] = "litepcie stream",
	[LITEPCIE_LIST] = "litepcie stream over a list",
};

const struct peerdma_stop_write grabber_stop = { .offset = GRABBER_CONTROL };
const struct peerdma_stop_write grabber_idle = { .offset = GRABBER_STATUS,
						 .mask = GRABBER_STATUS_BUSY };

static struct engine transferring;
static struct job transfers;

static bool streams(enum driver driver)
{
	return driver == XDMA_STREAM || driver == XDMA_LIST || driver >= LITEPCIE_STREAM;
}

static bool copies(enum driver driver)
{
	return driver == XDMA_TRANSFER || driver == XDMA_QUEUE;
}

static bool has_channels(struct card card)
{
	return streams(card.driver) || copies(card.driver);
}

static int write_attribute(struct card card, const char *name, const char *text)
{
	char path[128];

	snprintf(path, sizeof(path), DEVICES "/%s/%s", card.address, name);
	return write_text(path, text);
}

void card_unbind(struct card card)
{
	OK(write_attribute(card, "driver/unbind", card.address));
}

static bool is_bound(struct card card)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/bus/pci/drivers/%s/%s", card.module, card.address);
	return !access(path, F_OK) && !access(card.node, F_OK);
}

void card_bind(struct card card)
{
	if (is_bound(card))
		return;
	if (card.driver == KERNEL_API)
		OK(shell("[ -d /sys/module/%1$s ] || insmod /modules/%1$s.ko", card.module));
	else
		OK(shell("modprobe %s", card.module));
	OK(write_attribute(card, "driver_override", card.module));
	if (is_bound(card))
		return;
	write_attribute(card, "driver/unbind", card.address);
	OK(write_text("/sys/bus/pci/drivers_probe", card.address));
	EVENTUALLY(is_bound(card));
}

static struct card find_and_bind(enum driver driver)
{
	struct card card = { .driver = driver, .module = "peerdma-pci", .node = PCI0 };

	if (has_channels(card)) {
		card.address = pci_find(0x10ee, 0x7024, copies(driver));
		card.module = "peerdma-xdma";
		card.node = streams(driver) ? XDMA0 : XDMA1;
	} else {
		card.address = pci_find(GRABBER_VENDOR_ID, GRABBER_DEVICE_ID, 0);
	}
	if (driver == KERNEL_API) {
		card.module = "grabber";
		card.node = "/dev/grabber";
	}
	card_bind(card);
	return card;
}

struct card card_prepare(enum driver driver)
{
	struct card card;

	if (driver >= LITEPCIE_STREAM) {
		card = (struct card){ driver, litepcie_address(0), "peerdma-litepcie", LITEPCIE0,
				      litepcie_bench(0) };
		litepcie_bind(0);
		/* An orderly removal takes five seconds, and must still meet a packet. */
		peerdma_write32(card.registers, XDMA_USER_RATE, LENGTH / 10);
		return card;
	}

	/* A card takes the lowest free number, so the first must be there before the second. */
	if (copies(driver))
		find_and_bind(XDMA_STREAM);
	card = find_and_bind(driver);
	card.registers = pci_map(card.address, 0, 4 * KIB);
	if (has_channels(card))
		peerdma_write32(card.registers, XDMA_USER_RATE,
				streams(driver) ? LENGTH / 2 : 16 * LENGTH);
	return card;
}

bool is_silent(struct card card, unsigned channel)
{
	if (!is_bus_master(card.address))
		return true;
	if (!has_channels(card))
		return !(peerdma_read32(card.registers, GRABBER_STATUS) & GRABBER_STATUS_BUSY);
	return !(peerdma_read32(card.registers, XDMA_USER_C2H(channel) + XDMA_CH_STATE) &
		 (XDMA_STATE_RUN | XDMA_STATE_BUSY | LITEPCIE_STATE_MID_PACKET));
}

uint64_t card_resets(struct card card)
{
	return peerdma_read32(card.registers,
			      has_channels(card) ? XDMA_USER_RESETS : GRABBER_RESETS);
}

void set_channel(struct card card, unsigned channel, unsigned offset, uint32_t value)
{
	peerdma_write32(card.registers, XDMA_USER_C2H(channel) + offset, value);
}

void never_stop(struct card card, unsigned channel)
{
	if (has_channels(card))
		set_channel(card, channel, XDMA_CH_HOSTILE, XDMA_HOSTILE_NEVER_STOP);
	else
		peerdma_write32(card.registers, GRABBER_NEVER_STOP, 1);
}

static uint32_t bytes_moved(const struct engine *engine)
{
	return peerdma_read32(engine->card.registers,
			      has_channels(engine->card) ?
				      XDMA_USER_C2H(engine->channel) + XDMA_CH_BYTES :
				      GRABBER_BYTES_WRITTEN);
}

int engine_configure(const struct engine *engine, unsigned timeout_ms)
{
	struct peerdma_ioc_configure cmd = COMMAND(configure, .id = engine->dev, .dma_bits = 64,
						   .stop_timeout_ms = timeout_ms);

	if (engine->card.driver == PCI_WITH_RECIPE) {
		cmd.stop_count = 1;
		cmd.stop_writes = (uintptr_t)&grabber_stop;
		cmd.stop_poll = grabber_idle;
	}
	return call(engine->ctx, PEERDMA_IOC_CONFIGURE, &cmd);
}

/* The example driver maps only to capture. Given one buffer, it is idle after one frame. */
static void start_example(const struct engine *engine, unsigned count)
{
	struct grabber_start start = {
		.address = engine->memory.dmabuf < 0 ? (uintptr_t)engine->memory.address : 0,
		.size = FRAME,
		.count = count,
		.dmabuf_fd = engine->memory.dmabuf,
	};

	OK(call(engine->ctx, GRABBER_IOC_STOP, NULL));
	OK(call(engine->ctx, GRABBER_IOC_START, &start));
}

/* The engine's own mapping is the last slot, which the card has not reached but has on its list. */
static void make_list(struct engine *engine)
{
	int maps[SLOTS];

	engine->others = MUST(memory_pin(engine->ctx, memory_new(HOST), LENGTH));
	for (size_t i = 0; i < SLOTS - 1; i++)
		maps[i] =
			MUST(map_range(engine->ctx, engine->dev, engine->others, i * FRAME, FRAME));
	maps[SLOTS - 1] = engine->map;
	engine->stream = MUST(create_list(engine->ctx, maps, SLOTS, engine->control, FRAME, SLOTS,
					  engine->channel, &engine->stream_fd));
}

struct engine engine_new(struct card card, enum kind kind, unsigned channel)
{
	struct engine engine = { .card = card, .memory = memory_new(kind), .channel = channel };

	if (card.driver == KERNEL_API) {
		engine.ctx = MUST(open(card.node, O_RDWR));
		start_example(&engine, 1);
		EVENTUALLY(peerdma_read32(card.registers, GRABBER_FRAME_COUNT) == 1);
		return engine;
	}

	engine.ctx = MUST(open_context());
	engine.dev = MUST(open_device(engine.ctx, card.node));
	OK(engine_configure(&engine, setting("STOP_MS", PEERDMA_MAX_STOP_TIMEOUT_MS)));
	engine.buf = MUST(memory_pin(engine.ctx, engine.memory, LENGTH));
	engine.map = MUST(map_buffer(engine.ctx, engine.dev, engine.buf, LENGTH));
	OK(REQUEST(engine.ctx, START, id, .id = engine.dev));

	if (streams(card.driver))
		engine.control = control_new(NULL, SLOTS);
	if (card.driver == XDMA_STREAM || card.driver == LITEPCIE_STREAM)
		engine.stream = MUST(create_list(engine.ctx, &engine.map, 1, engine.control, FRAME,
						 SLOTS, channel, &engine.stream_fd));
	else if (streams(card.driver))
		make_list(&engine);
	else if (card.driver == XDMA_QUEUE)
		engine.queue = MUST(
			create_transfer_queue(engine.ctx, engine.dev, 0, channel, QUEUE_DEPTH));
	return engine;
}

/* Free-running, with a page to each buffer. */
int grabber_arm(const struct engine *engine, size_t length)
{
	struct peerdma_extent extents[SLOTS];
	unsigned count = 1, entries = 0;
	int err;

	while ((err = REQUEST(engine->ctx, SEGMENTS, segments, .id = engine->map, .count = count,
			      .extents = (uintptr_t)extents)) == -EINVAL &&
	       count < length / FRAME)
		count++;
	if (err)
		return err;

	for (unsigned i = 0; i < count; i++)
		for (uint64_t at = 0; at < extents[i].length; at += FRAME)
			peerdma_write64(engine->bar, GRABBER_TABLE_LOW(entries++),
					extents[i].address + at);
	peerdma_write32(engine->bar, GRABBER_BUFFER_COUNT, entries);
	peerdma_write32(engine->bar, GRABBER_FRAME_SIZE, FRAME);
	peerdma_write32(engine->bar, GRABBER_CONTROL, GRABBER_CONTROL_RUN);
	return 0;
}

static int transfer_until_error(void)
{
	int err;

	do
		err = REQUEST(transferring.ctx, TRANSFER, transfer, .id = transferring.map,
			      .channel = transferring.channel, .length = LENGTH, .timeout_ms = -1);
	while (!err);
	return err;
}

void engine_run(struct engine *engine)
{
	uint32_t before = bytes_moved(engine);

	if (streams(engine->card.driver)) {
		OK(REQUEST(engine->ctx, STREAM_START, id, .id = engine->stream));
	} else if (engine->card.driver == XDMA_QUEUE) {
		transferring = *engine;
		for (unsigned i = 0; i < QUEUE_DEPTH; i++)
			OK(REQUEST(engine->ctx, TRANSFER_SUBMIT, transfer_submit,
				   .id = engine->queue, .mapping_id = engine->map,
				   .length = LENGTH));
	} else if (engine->card.driver == XDMA_TRANSFER) {
		transferring = *engine;
		job_start(&transfers, transfer_until_error);
	} else if (engine->card.driver == KERNEL_API) {
		start_example(engine, SLOTS);
	} else {
		OK(REQUEST(engine->ctx, START, id, .id = engine->dev));
		engine->bar = map_view(engine->ctx, engine->dev, engine->bar, false);
		CHECK(engine->bar);
		OK(grabber_arm(engine, LENGTH));
	}
	EVENTUALLY(bytes_moved(engine) != before);
	if (engine->card.driver >= LITEPCIE_STREAM)
		EVENTUALLY(
			peerdma_read32(engine->card.registers, XDMA_USER_C2H(0) + XDMA_CH_STATE) &
			LITEPCIE_STATE_MID_PACKET);
}

/* Returns the last transfer's result. */
static int collect_queue(void)
{
	struct peerdma_ioc_transfer_result cmd = COMMAND(transfer_result, .id = transferring.queue);
	int err = 0;

	for (unsigned i = 0; !err && i < QUEUE_DEPTH; i++)
		EVENTUALLY((err = call(transferring.ctx, PEERDMA_IOC_TRANSFER_RESULT, &cmd)) !=
			   -EAGAIN);
	transferring.queue = 0;
	return err ?: -(int)cmd.out_error;
}

int engine_join(void)
{
	if (transferring.queue)
		return collect_queue();
	return transfers.function ? job_finish(&transfers) : 0;
}

/* A call in progress, or a mapping of the file, would keep it open. */
void engine_close(const struct engine *engine)
{
	engine_join();
	if (engine->bar)
		OK(munmap(engine->bar, GRABBER_BAR_SIZE));
	OK(close(engine->ctx));
}

int engine_state(const struct engine *engine)
{
	if (engine->card.driver != KERNEL_API)
		return state_of(engine->ctx, engine->map);
	return ioctl(engine->ctx, GRABBER_IOC_NEXT) < 0 ? -errno : 0;
}

bool nothing_is_pinned(void)
{
	return !system_status().buffers;
}
