// SPDX-License-Identifier: MIT
/* peerdma-pci, with QEMU's edu device and the lab's grabber. */
#include <signal.h>

#include "grabber.h"
#include "round-trip.h"

enum {
	EDU_IRQ_STATUS = 0x24,
	EDU_IRQ_RAISE = 0x60,
	EDU_IRQ_ACK = 0x64
};
enum {
	EDU_SOURCE = 0x80,
	EDU_DESTINATION = 0x88,
	EDU_COUNT = 0x90,
	EDU_COMMAND = 0x98
};
enum {
	EDU_START = 1,
	EDU_FROM_DEVICE = 2,
	EDU_MEMORY = 0x40000
};

static const struct peerdma_stop_write grabber_stop = { .offset = GRABBER_CONTROL };
static const struct peerdma_device_config wide = { .size = 8, .dma_bits = 64 };
static const struct peerdma_device_config with_recipe = {
	.size = sizeof(with_recipe),
	.dma_bits = 64,
	.stop_timeout_ms = 2000,
	.stop_count = 1,
	.stop_writes = &grabber_stop,
	.stop_poll = { .offset = GRABBER_STATUS, .mask = GRABBER_STATUS_BUSY },
};

static const char *address;
static void *bar;

static struct rig open_device(unsigned vendor, unsigned device,
			      const struct peerdma_device_config *config)
{
	struct rig rig;

	address = pci_find(vendor, device, 0);
	OK(shell("peerdma bind %s >/dev/null", address));
	rig = rig_open(address);
	OK(peerdma_device_configure(rig.dev, config));
	OK(peerdma_device_map_bar(rig.dev, 0, &bar, NULL));
	return rig;
}

#define open_edu(config) open_device(0x1234, 0x11e8, config)
#define open_grabber(config) open_device(GRABBER_VENDOR_ID, GRABBER_DEVICE_ID, config)

static uint64_t first_address(const struct peerdma_mapping *map)
{
	struct peerdma_segment segment;

	OK(peerdma_mapping_locate(map, 0, &segment));
	return segment.address;
}

static void edu_copy(uint64_t from, uint64_t to, size_t size, unsigned direction)
{
	peerdma_write64(bar, EDU_SOURCE, from);
	peerdma_write64(bar, EDU_DESTINATION, to);
	peerdma_write64(bar, EDU_COUNT, size);
	peerdma_write64(bar, EDU_COMMAND, EDU_START | direction);
	EVENTUALLY(!(peerdma_read64(bar, EDU_COMMAND) & EDU_START));
}

CASE(bus_mastering_is_off_until_the_start_and_after_any_teardown)
{
	struct rig rig = open_edu(&wide);
	struct peerdma_mapping *map, *spare;
	struct peerdma_buffer *buf;
	char got[16] = "";

	OK(peerdma_buffer_alloc(rig.dev, NULL, MIB, 0, &buf));
	map = map_part(rig, buf, 0, 4 * KIB, 0);
	spare = map_part(rig, buf, 64 * KIB, 4 * KIB, 0);
	OK(peerdma_buffer_write(buf, 0, "there and back", 15));
	CHECK(!is_bus_master(address));

	for (int round = 0; round < 2; round++) {
		OK(peerdma_device_start(rig.dev));
		CHECK(is_bus_master(address));
		edu_copy(first_address(map), EDU_MEMORY, 15, 0);
		edu_copy(EDU_MEMORY, first_address(map) + 100 * (round + 1), 15, EDU_FROM_DEVICE);
		OK(peerdma_buffer_read(buf, 100 * (round + 1), got, 15));
		OK(strcmp(got, "there and back"));

		OK(peerdma_mapping_release(round ? map : spare));
		CHECK(!is_bus_master(address));
	}
}

CASE(a_free_between_the_mapping_and_the_start_fails_the_start)
{
	struct rig rig = open_edu(&wide);
	struct peerdma_mapping *map;
	char *memory;

	need_discrete_gpu();
	memory = gpu_alloc(2 * MIB);
	map = map_part(rig, register_buffer(rig, memory, MIB, 0), 0, MIB, 0);
	gpu_free(memory);

	for (int i = 0; i < 2; i++)
		EQ(peerdma_device_start(rig.dev), -ESTALE);
	CHECK(strstr(peerdma_last_error(), "release it and start again"));
	CHECK(!is_bus_master(address));

	OK(peerdma_mapping_release(map));
	OK(peerdma_device_start(rig.dev));
	CHECK(is_bus_master(address));
}

static void try_edu_interrupts(unsigned type)
{
	const struct peerdma_device_config config = { sizeof(config), .irq_type = type };
	struct rig rig = open_edu(&config);

	OK(peerdma_device_start(rig.dev));
	EQ(peerdma_device_irq_wait(rig.dev, 0, 0), -EAGAIN);
	for (int round = 0; round < 3; round++) {
		peerdma_write32(bar, EDU_IRQ_RAISE, 1);
		OK(peerdma_device_irq_wait(rig.dev, 0, WAIT_MS));
		peerdma_write32(bar, EDU_IRQ_ACK, 1);
		EQ(peerdma_device_irq_wait(rig.dev, 0, 5), -ETIMEDOUT);
	}
	FAILS(peerdma_device_configure(rig.dev, &wide), EBUSY, "before");
}

CASE(intx_is_masked_until_it_is_lowered)
{
	try_edu_interrupts(PEERDMA_IRQ_INTX);
}

CASE(msi_arrives)
{
	try_edu_interrupts(PEERDMA_IRQ_MSI);
}

/* An XDMA card serves as a device with MSI-X, whose table lies in the BAR of its engines. */
CASE(msix_vectors_arrive_and_their_table_cannot_be_touched)
{
	enum {
		USER_MASK = 0x2004,
		USER_VECTORS = 0x2080,
		TABLE = 0x8000
	};
	const struct peerdma_stop_write in_table = { .bar = 1, .offset = TABLE, .mask = 1 };
	struct peerdma_device_config config = { sizeof(config), .irq_type = PEERDMA_IRQ_MSIX,
						.irq_count = 8 };
	struct rig rig = open_device(0x10ee, 0x7024, &config);
	char *engines;

	OK(peerdma_device_map_bar(rig.dev, 1, (void **)&engines, NULL));
	CHECK(!read_raises(engines, SIGBUS) && read_raises(engines + TABLE, SIGBUS));
	config.stop_poll = in_table;
	FAILS(peerdma_device_configure(rig.dev, &config), EACCES, "MSI-X table");

	OK(peerdma_device_start(rig.dev));
	EQ(peerdma_device_irq_wait(rig.dev, 2, 0), -EAGAIN);
	EQ(peerdma_device_irq_wait(rig.dev, 7, 0), -EAGAIN);
	FAILS(peerdma_device_irq_wait(rig.dev, 8, 0), EINVAL, "irq_count");
	peerdma_write32(engines, USER_VECTORS, 7);
	peerdma_write32(engines, USER_MASK, 1);
	peerdma_write32(bar, XDMA_USER_IRQ_RAISE, 1);
	OK(peerdma_device_irq_wait(rig.dev, 7, WAIT_MS));
	EQ(peerdma_device_irq_wait(rig.dev, 2, 0), -EAGAIN);

	rig_close(rig);
	OK(shell("peerdma unbind %s | grep -q peerdma-xdma", address));
}

CASE(there_is_one_opener_and_a_reset_between_two)
{
	struct rig rig = open_grabber(&with_recipe), other = rig_open(NULL);

	FAILS(peerdma_device_open(other.ctx, address, &other.dev), EBUSY, "one opener");
	CHECK(shell("peerdma unbind %s 2>/dev/null", address));
	peerdma_write32(bar, GRABBER_TABLE_LOW(3), 0x1234000);
	rig_close(rig);
	open_grabber(&with_recipe);
	EQ(peerdma_read32(bar, GRABBER_TABLE_LOW(3)), 0);
}

static struct peerdma_mapping *run_grabber(struct rig rig, struct peerdma_buffer *buf)
{
	struct peerdma_mapping *map = map_part(rig, buf, 0, 64 * KIB, PEERDMA_MAP_CONTIGUOUS);

	OK(peerdma_device_start(rig.dev));
	peerdma_write64(bar, GRABBER_TABLE_LOW(0), first_address(map));
	peerdma_write32(bar, GRABBER_BUFFER_COUNT, 1);
	peerdma_write32(bar, GRABBER_FRAME_SIZE, 64 * KIB);
	peerdma_write32(bar, GRABBER_FRAME_RATE, 500);
	peerdma_write32(bar, GRABBER_CONTROL, GRABBER_CONTROL_RUN);
	EVENTUALLY(peerdma_read32(bar, GRABBER_FRAME_COUNT) > 1);
	return map;
}

static unsigned resets_for_a_release(const struct peerdma_device_config *config)
{
	struct rig rig = open_grabber(config);
	uint32_t before = peerdma_read32(bar, GRABBER_RESETS), after;
	struct peerdma_buffer *buf = register_buffer(rig, gpu_alloc(2 * MIB), MIB, 0);

	OK(peerdma_mapping_release(run_grabber(rig, buf)));
	FAILS(peerdma_device_irq_wait(rig.dev, 0, 0), EIO, "Starting it again");
	EQ(peerdma_read32(bar, GRABBER_STATUS) & GRABBER_STATUS_BUSY, 0);
	run_grabber(rig, buf);
	after = peerdma_read32(bar, GRABBER_RESETS);
	rig_close(rig);
	return after - before;
}

CASE(a_recipe_spares_the_reset)
{
	EQ(resets_for_a_release(&with_recipe), 0);
	EQ(resets_for_a_release(&wide), 1);
}

CASE(an_old_address_in_one_card_cannot_harm_the_next_card_s_data)
{
	struct rig rig = open_grabber(&with_recipe), other = rig_open("xdma0");
	char *memory = gpu_alloc(2 * MIB);
	struct peerdma_buffer *buf = register_buffer(rig, memory, 64 * KIB, 0);

	run_grabber(rig, buf);
	OK(peerdma_buffer_release(buf));
	CHECK(peerdma_read64(bar, GRABBER_TABLE_LOW(0)));
	peerdma_write32(bar, GRABBER_CONTROL, GRABBER_CONTROL_RUN);

	buf = register_buffer(other, memory, 64 * KIB, 0);
	check_frames(start_stream(other, buf, 64 * KIB, 0, 0), buf, 200);
}

CASE(a_run_is_split_where_the_address_space_is_short)
{
	const struct peerdma_device_config narrow = { .size = 8, .dma_bits = 28 };
	struct rig rig = open_edu(&narrow);
	struct peerdma_buffer *buf = register_buffer(rig, gpu_alloc(300 * MIB), 300 * MIB, 0);
	const struct peerdma_segment *segments;
	struct peerdma_mapping *map;
	size_t count;

	if (iommu_translates() && !access("/sys/kernel/debug/dma-api", F_OK))
		skip("Linux's DMA debugging takes a dma_map_resource() that failed for a leak");
	FAILS(peerdma_mapping_create(rig.dev, buf, 0, 300 * MIB, 0, &map), ERANGE, "28");
	if (!iommu_translates())
		return;

	count = peerdma_mapping_segments(map_part(rig, buf, 0, 200 * MIB, 0), &segments);
	CHECK(count > 1);
	for (size_t i = 0; i < count; i++)
		CHECK(segments[i].address + segments[i].length <= 256 * MIB);
	FAILS(peerdma_device_configure(rig.dev, &wide), EBUSY, "before the first mapping");
}

CASE(alignment_is_checked)
{
	const struct peerdma_device_config config = { sizeof(config), 64, .alignment = 256 };
	struct rig rig = open_edu(&config);
	struct peerdma_buffer *buf = register_buffer(rig, pages_alloc(MIB), MIB, 0);
	struct peerdma_mapping *map;

	FAILS(peerdma_mapping_create(rig.dev, buf, 128, KIB, 0, &map), EINVAL, "256 bytes");
	map_part(rig, buf, 256, KIB, 0);
}

CASE(only_an_isolated_device_is_for_ordinary_users)
{
	struct rig rig = open_grabber(&wide);

	OK(peerdma_device_close(rig.dev));
	OK(shell("chmod a+rw /dev/peerdma*"));
	OK(setuid(1000));
	if (iommu_translates())
		OK(peerdma_device_open(rig.ctx, address, &rig.dev));
	else
		FAILS(peerdma_device_open(rig.ctx, address, &rig.dev), EPERM, "CAP_SYS_RAWIO");
}

CASE(a_driver_feeds_a_stream_in_order)
{
	struct rig rig = open_edu(&wide);
	struct peerdma_buffer *buf = register_buffer(rig, pages_alloc(3 * KIB), 3 * KIB, 0);
	struct peerdma_stream *stream = start_stream(rig, buf, KIB, 0, 0);
	struct peerdma_frame *first, *second, *frame;

	OK(peerdma_stream_take(stream, 0, &first));
	OK(peerdma_stream_take(stream, 0, &second));
	FAILS(peerdma_stream_complete(stream, second), EINVAL, "order");
	first->length = 10;
	first->lost = 2;
	OK(peerdma_stream_complete(stream, first));

	frame = next_frame(stream);
	CHECK(frame->length == 10 && frame->lost == 2 && frame->sequence == 2);
	EQ(faults_of(frame), PEERDMA_FRAME_SHORT | PEERDMA_FRAME_GAP);

	OK(peerdma_stream_stop(stream));
	EQ(peerdma_stream_take(stream, WAIT_MS, &frame), -EPIPE);
	OK(peerdma_stream_start(stream));
	OK(peerdma_stream_take(stream, 0, &frame));
	CHECK(frame == second);
}
