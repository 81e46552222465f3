// SPDX-License-Identifier: MIT
/* Capture on the real gateware. A malformed packet fails the whole boot. */
#include <sys/mman.h>

#include "rig.h"

#define PAGE (4 * KIB)
#define CONFIG(...) ((struct peerdma_stream_config){ __VA_ARGS__ })

ON_EACH_BUILD(frames_arrive_by_interrupt_in_gpu_and_host_memory)
{
	uint64_t before = peerdma_read64(bench, XDMA_USER_INTERRUPTS);

	capture_check(capture_create(NULL, CONFIG(.frame_size = 64 * KIB)), 12);
	capture_check(capture_create(register_buffer(rig, pages_alloc(MIB), MIB, 0),
				     CONFIG(.frame_size = 200000, .channel = 1)),
		      6);
	CHECK(peerdma_read64(bench, XDMA_USER_INTERRUPTS) > before);
}

ON_EACH_BUILD(two_channels_run_side_by_side)
{
	struct capture a = capture_create(NULL, CONFIG(.frame_size = 12 * KIB + 64));
	struct capture b = capture_create(NULL, CONFIG(.frame_size = 20 * KIB, .channel = 1));

	OK(peerdma_stream_start(a.stream));
	OK(peerdma_stream_start(b.stream));
	for (int i = 0; i < 10; i++) {
		check_frames(a.stream, a.buf, 3);
		check_frames(b.stream, b.buf, 3);
	}
	capture_release(a);
	check_frames(b.stream, b.buf, 8);
	capture_release(b);
}

/* Slots at every multiple of 64 bytes, so that a packet could cross 4 KiB at any place. */
ON_EACH_BUILD(no_packet_crosses_a_page)
{
	capture_check(capture_create(NULL, CONFIG(.frame_size = PAGE + 64, .slots = 64)), 64);
	capture_check(capture_create(NULL, CONFIG(.frame_size = 192, .slots = 64)), 128);
}

ON_EACH_BUILD(lengths_that_are_not_whole_words_are_refused)
{
	struct peerdma_stream_config config = { .size = sizeof(config), .frame_size = 276 };
	char *memory = pages_alloc(MIB);
	struct peerdma_buffer *buf = register_buffer(rig, memory, MIB, 0);
	struct peerdma_stream *stream;

	FAILS(peerdma_stream_create(rig.dev, buf, &config, &stream), EINVAL,
	      "multiple of 64 bytes");
	config = CONFIG(.size = sizeof(config), .frame_size = PAGE, .offset = 4);
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &stream), EINVAL, "start on a multiple");
}

CASE(playback_and_packets_are_refused_with_the_reason)
{
	struct peerdma_stream_config config = { .size = sizeof(config), .frame_size = PAGE };
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;

	rig = rig_open("litepcie0");
	buf = register_buffer(rig, pages_alloc(MIB), MIB, 0);
	config.flags = PEERDMA_STREAM_PLAYBACK;
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &stream), EOPNOTSUPP, "were answered");
	config.flags = PEERDMA_STREAM_PACKETS;
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &stream), EOPNOTSUPP, "no lengths");
	config = CONFIG(.size = sizeof(config), .frame_size = PAGE, .channel = 2);
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &stream), ECHRNG, "it has 2");
}

static bool is_high(const void *page)
{
	int fd = open("/proc/self/pagemap", O_RDONLY);
	uint64_t entry;

	EQ(pread(fd, &entry, sizeof(entry), (off_t)((uintptr_t)page / PAGE * sizeof(entry))),
	   sizeof(entry));
	close(fd);
	return (entry & ((1ULL << 55) - 1)) * PAGE >= 4 * GIB;
}

/* Linux gives out memory above 4 GiB first, so that is used up until some from below comes. */
static char *low_pages(size_t size)
{
	for (;;) {
		char *block = pages_alloc(16 * MIB);
		size_t low = 0;

		OK(madvise(block, 16 * MIB, MADV_HUGEPAGE));
		OK(mlock(block, 16 * MIB));
		while (low < size && !is_high(block + low))
			low += PAGE;
		if (low == size)
			return block;
	}
}

/* Two pages of every four are from @other, and the order of each pair is turned round. */
static char *interleave(char *other, size_t size)
{
	char *to = pages_alloc(size), *own = pages_alloc(size);

	memset(own, 1, size);
	memset(other, 1, size);
	for (size_t at = 0; at < size; at += PAGE)
		CHECK(mremap((at / PAGE & 2 ? other : own) + at, PAGE, PAGE,
			     MREMAP_MAYMOVE | MREMAP_FIXED, to + (at ^ PAGE)) != MAP_FAILED);
	return to;
}

static size_t segments_of(struct peerdma_buffer *buf, size_t size)
{
	const struct peerdma_segment *segments;
	struct peerdma_mapping *map;
	size_t count;

	OK(peerdma_mapping_create(rig.dev, buf, 0, size, 0, &map));
	count = peerdma_mapping_segments(map, &segments);
	OK(peerdma_mapping_release(map));
	return count;
}

ON_EACH_BUILD(a_frame_may_be_larger_than_the_table)
{
	const size_t size = 3 * MIB;
	struct peerdma_buffer *buf =
		register_buffer(rig, interleave(pages_alloc(size), size), size, 0);

	/* An IOMMU joins the pages. */
	CHECK(iommu_translates() || segments_of(buf, size) > 256);
	capture_check(capture_create(buf, CONFIG(.frame_size = size, .slots = 1)), 2);
}

CASE(a_frame_may_be_larger_than_a_descriptor)
{
	rig = rig_open("litepcie0");
	bench = litepcie_bench(0);
	capture_check(capture_create(NULL, CONFIG(.frame_size = 17 * MIB, .slots = 1)), 1);
}

static char *low_memory;

static void use_both_sides(void)
{
	const size_t size = 256 * KIB;
	char *own = low_memory + card_number * MIB;
	struct peerdma_buffer *mixed, *low;
	struct capture first, second;

	mixed = register_buffer(rig, interleave(own, size), size, 0);
	low = register_buffer(rig, own + size, size, 0);

	/* One channel can go back and forth. */
	first = capture_create(mixed, CONFIG(.frame_size = 64 * KIB));
	OK(peerdma_stream_start(first.stream));
	check_frames(first.stream, first.buf, 24);
	second = capture_create(NULL, CONFIG(.frame_size = 16 * KIB, .channel = 1));
	FAILS(peerdma_stream_start(second.stream), EXDEV, "below and above 4 GiB");
	check_frames(first.stream, first.buf, 8);
	capture_release(first);

	/* The one that came first goes on, and the other can run after it. */
	first = capture_create(low, CONFIG(.frame_size = 16 * KIB, .slots = 16));
	OK(peerdma_stream_start(second.stream));
	FAILS(peerdma_stream_start(first.stream), EXDEV, "below and above 4 GiB");
	check_frames(second.stream, second.buf, 20);
	capture_release(second);
	capture_check(first, 40);
}

/* Shared, so that each card's process has the same pages. High ones are freed at any time. */
static char *shared_low_pages(size_t size)
{
	char *pages = pages_alloc(size);
	int fd = memfd_create("low", 0);
	off_t offset = 0;

	low_pages(size);
	for (size_t at = 0; at < size; offset += PAGE) {
		OK(ftruncate(fd, offset + (off_t)PAGE));
		CHECK(mmap(pages + at, PAGE, PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, offset) != MAP_FAILED);
		at += is_high(pages + at) ? 0 : PAGE;
	}
	return pages;
}

CASE(channels_keep_to_one_side_of_4_gib)
{
	if (iommu_translates())
		skip("the IOMMU puts everything below 4 GiB");
	low_memory = shared_low_pages(4 * MIB);
	run_on_each(use_both_sides);
}

ON_EACH_BUILD(a_capture_begins_with_a_frame_though_the_camera_runs_on)
{
	struct capture capture = capture_create(NULL, CONFIG(.frame_size = 32 * KIB));

	set_camera(0, XDMA_CH_FLAGS, XDMA_FLAG_RESUME);
	for (int run = 0; run < 4; run++) {
		struct peerdma_frame *frame;

		OK(peerdma_stream_start(capture.stream));
		check_frames(capture.stream, capture.buf, 2);
		EVENTUALLY(get_camera(0, XDMA_CH_STATE) & XDMA_STATE_MID_FRAME &&
			   !stream_stats(capture.stream).queued);
		OK(peerdma_stream_stop(capture.stream));
		while (!peerdma_stream_acquire(capture.stream, 0, &frame))
			OK(peerdma_stream_queue(capture.stream, frame));
	}
	capture_release(capture);
}

ON_EACH_BUILD(a_stop_hands_over_the_finished_pieces_of_a_slot)
{
	struct capture capture =
		capture_create(NULL, CONFIG(.frame_size = MIB, .flags = PEERDMA_STREAM_CONTINUOUS));
	struct peerdma_frame *frame;

	set_camera(0, XDMA_CH_STALL_AFTER, 200 * KIB);
	OK(peerdma_stream_start(capture.stream));
	EVENTUALLY(get_camera(0, XDMA_CH_FLAGS) & XDMA_FLAG_PAUSE);
	EVENTUALLY(stream_stats(capture.stream).active_ns);
	OK(peerdma_stream_stop(capture.stream));

	frame = next_frame(capture.stream);
	EQ(frame->length, 192 * KIB);
	EQ(frame->flags, PEERDMA_FRAME_SHORT);
	check_frame(capture.buf, frame);
	CHECK(stream_stats(capture.stream).flags & PEERDMA_STATS_CUT);
	capture_release(capture);
}

ON_EACH_BUILD(a_card_whose_interrupts_do_not_arrive_is_polled)
{
	struct capture capture = capture_create(NULL, CONFIG(.frame_size = 16 * KIB));

	peerdma_write32(bench, XDMA_USER_CARD_HOSTILE, XDMA_CARD_MUTE);
	OK(peerdma_stream_start(capture.stream));
	while (!(stream_stats(capture.stream).flags & PEERDMA_STATS_POLLED))
		check_frames(capture.stream, capture.buf, 1);

	peerdma_write32(bench, XDMA_USER_CARD_HOSTILE, 0);
	while (stream_stats(capture.stream).flags & PEERDMA_STATS_POLLED)
		check_frames(capture.stream, capture.buf, 1);
	capture_release(capture);
}

/* The program has queued enough, so only the driver can see that the table ran empty. */
ON_EACH_BUILD(a_table_that_is_refilled_too_late_counts_as_starvation)
{
	struct capture capture =
		capture_create(NULL, CONFIG(.frame_size = 256, .slots = 400, .limit = 400));
	int flagged = 0;

	peerdma_write32(bench, XDMA_USER_CARD_HOSTILE, XDMA_CARD_MUTE);
	OK(peerdma_stream_start(capture.stream));
	EVENTUALLY(stream_stats(capture.stream).frames == 400);
	for (int i = 0; i < 400; i++)
		flagged += next_frame(capture.stream)->flags == PEERDMA_FRAME_STARVED;
	EQ(flagged, 1);
	capture_release(capture);
}

static void check_failure_and_recovery(struct capture capture)
{
	struct peerdma_frame *frame;
	uint64_t next = 0;
	int err;

	while (!(err = peerdma_stream_acquire(capture.stream, WAIT_MS, &frame))) {
		uint64_t number = check_frame(capture.buf, frame);

		EQ(number, next ?: number);
		next = number + 1;
		OK(peerdma_stream_queue(capture.stream, frame));
	}
	EQ(err, -EIO);
	EQ(next_event(rig.ctx).type, PEERDMA_EVENT_FENCED);
	set_camera(0, XDMA_CH_FLAGS, 0);
	capture_check(capture, 8);
}

/* The writer counts its descriptors even when their data reaches nothing. */
ON_EACH_BUILD(no_frame_is_made_up_after_a_reset_of_the_link)
{
	struct capture capture = capture_create(NULL, CONFIG(.frame_size = 4 * KIB, .slots = 200));

	peerdma_write32(bench, XDMA_USER_RATE, 4 * 1000 * 1000);
	OK(peerdma_stream_start(capture.stream));
	OK(shell("(sleep 0.3; echo 1 >/sys/bus/pci/devices/%s/reset) &",
		 litepcie_address(card_number)));
	check_failure_and_recovery(capture);
}

/* That leaves configuration space alone, and with a silent camera it moves no count either. */
CASE(a_reset_of_the_logic_ends_a_silent_capture)
{
	struct capture capture;

	rig = rig_open("litepcie0");
	bench = litepcie_bench(0);
	capture = capture_create(NULL, CONFIG(.frame_size = 16 * KIB));
	set_camera(0, XDMA_CH_FLAGS, XDMA_FLAG_PAUSE);
	OK(peerdma_stream_start(capture.stream));
	peerdma_write32(pci_map(litepcie_address(0), 0, PAGE), (size_t)csr("ctrl_reset"), 1);
	check_failure_and_recovery(capture);
}

/* It gets the bus back only after its table is empty, or it would write to the freed memory. */
ON_EACH_BUILD(a_card_that_ignores_the_stop_is_fenced_before_its_memory_goes)
{
	const size_t size = 4 * MIB;
	char *memory = gpu_alloc(size);
	struct capture capture = capture_create(register_buffer(rig, memory, size, 0),
						CONFIG(.frame_size = 64 * KIB, .slots = 64));
	uint64_t resets = peerdma_read64(bench, XDMA_USER_RESETS);

	peerdma_write32(bench, XDMA_USER_RATE, 400 * 1000);
	OK(peerdma_stream_start(capture.stream));
	check_frames(capture.stream, capture.buf, 1);
	peerdma_write32(bench, XDMA_USER_CARD_HOSTILE, XDMA_CARD_DEAF);
	gpu_free(memory);
	EVENTUALLY(!is_bus_master(litepcie_address(card_number)));
	capture_release(capture);

	capture_check(capture_create(NULL, CONFIG(.frame_size = 16 * KIB, .channel = 1)), 8);
	EQ(peerdma_read64(bench, XDMA_USER_RESETS), resets + 1);
}
