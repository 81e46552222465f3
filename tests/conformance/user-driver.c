// SPDX-License-Identifier: MIT
/* A driver for lab-grabber in user space. To drop a frame, it aims the card at scratch memory. */
#include <pthread.h>

#include "grabber.h"
#include "subject.h"

static struct {
	void *bar;
	uint64_t scratch, bytes_before;
	pthread_t thread;
	struct peerdma_device *dev;
	struct peerdma_stream *stream;
	bool drops;
	struct peerdma_frame *table[SLOTS + 1]; /* NULL for the scratch memory */
	uint32_t armed, done;
} driver;

static void arm(struct peerdma_frame *slot)
{
	uint64_t address = slot ? slot->bus_address : driver.scratch;
	uint32_t entry = driver.armed++ % ARRAY_SIZE(driver.table);

	driver.table[entry] = slot;
	peerdma_write32(driver.bar, GRABBER_TABLE_LOW(entry), (uint32_t)address);
	peerdma_write32(driver.bar, GRABBER_TABLE_HIGH(entry), address >> 32);
	peerdma_write32(driver.bar, GRABBER_ARM, entry);
}

static void account(void)
{
	for (uint32_t count = peerdma_read32(driver.bar, GRABBER_FRAME_COUNT); driver.done != count;
	     driver.done++) {
		struct peerdma_frame *slot = driver.table[driver.done % ARRAY_SIZE(driver.table)];

		if (slot)
			OK(peerdma_stream_complete(driver.stream, slot));
		else
			OK(peerdma_stream_report_loss(driver.stream, 1, FRAME));
	}
}

/* Returns false once the stream has been stopped. */
static bool feed(void)
{
	for (;;) {
		bool may_sleep = driver.armed == driver.done && !driver.drops;
		struct peerdma_frame *slot;
		int err = peerdma_stream_take(driver.stream, may_sleep ? -1 : 0, &slot);

		if (err == -EPIPE)
			return false;
		if (err == -EAGAIN)
			break;
		OK(err);
		arm(slot);
	}
	if (driver.armed == driver.done)
		arm(NULL);
	return true;
}

static void *drive(void *unused)
{
	driver.armed = driver.done = 0;
	peerdma_write32(driver.bar, GRABBER_BUFFER_COUNT, ARRAY_SIZE(driver.table));
	peerdma_write32(driver.bar, GRABBER_FRAME_SIZE, FRAME);
	peerdma_write32(driver.bar, GRABBER_FRAME_RATE, FRAME_RATE);
	peerdma_write32(driver.bar, GRABBER_CONTROL,
			GRABBER_CONTROL_RUN | GRABBER_CONTROL_IRQ | GRABBER_CONTROL_HANDSHAKE);
	while (feed()) {
		int err = peerdma_device_irq_wait(driver.dev, 0, 20);

		CHECK(!err || err == -ETIMEDOUT);
		peerdma_write32(driver.bar, GRABBER_IRQ_ACK, 1);
		account();
	}

	peerdma_write32(driver.bar, GRABBER_CONTROL, 0);
	EVENTUALLY(!(peerdma_read32(driver.bar, GRABBER_STATUS) & GRABBER_STATUS_BUSY));
	account();
	return unused;
}

static void start_driver(struct rig rig, struct peerdma_stream *stream, unsigned flags)
{
	driver.dev = rig.dev;
	driver.stream = stream;
	driver.drops = flags & PEERDMA_STREAM_DROP;
	OK(pthread_create(&driver.thread, NULL, drive, NULL));
}

static void join_driver(void)
{
	OK(pthread_join(driver.thread, NULL));
}

static uint64_t bytes_given(void)
{
	return peerdma_read64(driver.bar, GRABBER_BYTES_WRITTEN) - driver.bytes_before;
}

static struct rig open_grabber(void)
{
	const struct peerdma_stop_write stop = { .offset = GRABBER_CONTROL, .value = 0 };
	const struct peerdma_device_config card = {
		.size = sizeof(card),
		.dma_bits = 64,
		.stop_count = 1,
		.stop_writes = &stop,
		.stop_poll = { .offset = GRABBER_STATUS, .mask = GRABBER_STATUS_BUSY, .value = 0 },
	};
	const char *address = pci_find(GRABBER_VENDOR_ID, GRABBER_DEVICE_ID, 0);
	struct peerdma_segment segment;
	struct peerdma_mapping *map;
	struct peerdma_buffer *buf;
	struct rig rig;

	OK(shell("peerdma bind %s >/dev/null", address));
	rig = rig_open(address);
	OK(peerdma_device_configure(rig.dev, &card));
	OK(peerdma_device_map_bar(rig.dev, 0, &driver.bar, NULL));
	OK(peerdma_buffer_alloc(rig.dev, NULL, FRAME, 0, &buf));
	OK(peerdma_mapping_create(rig.dev, buf, 0, FRAME, PEERDMA_MAP_DEVICE_WRITES, &map));
	OK(peerdma_mapping_locate(map, 0, &segment));
	CHECK(segment.length >= FRAME);
	OK(peerdma_device_start(rig.dev));

	driver.scratch = segment.address;
	driver.bytes_before = peerdma_read64(driver.bar, GRABBER_BYTES_WRITTEN);
	return rig;
}

const struct subject user_driver = {
	.open = open_grabber,
	.started = start_driver,
	.ended = join_driver,
	.bytes_given = bytes_given,
};
