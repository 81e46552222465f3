// SPDX-License-Identifier: MIT
/* The rest of XDMA. xdma0 streams on four channels each way, and xdma1 is memory-mapped. */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/eventfd.h>

#include "round-trip.h"

#define FRAME (256 * KIB)
#define CAMERA XDMA_USER_C2H(0)
#define SINK XDMA_USER_H2C(0)

static struct rig rig;
static void *card;

static struct peerdma_buffer *alloc(size_t size)
{
	struct peerdma_buffer *buf;

	if (!rig.ctx) {
		rig = rig_open("xdma0");
		card = card_logic(0);
	}
	OK(peerdma_buffer_alloc(rig.dev, NULL, size, 0, &buf));
	return buf;
}

/* So that a frame needs a descriptor for each 64 KiB. */
static void scatter(void)
{
	need_discrete_gpu();
	OK(lab_gpu_set("scatter", "all"));
}

static void play(struct peerdma_stream *stream, struct peerdma_buffer *buf, uint64_t number,
		 size_t length)
{
	struct peerdma_frame *frame = next_frame(stream);
	char *data = malloc(length);

	peerdma_pattern_fill(data, length, number);
	OK(peerdma_buffer_write(buf, frame->offset, data, length));
	frame->length = length;
	OK(peerdma_stream_queue(stream, frame));
	free(data);
}

CASE(playback_sends_each_frame_once_across_a_restart)
{
	struct peerdma_buffer *buf = alloc(4 * FRAME);
	struct peerdma_stream *stream = start_stream(rig, buf, FRAME, PEERDMA_STREAM_PLAYBACK, 0);

	peerdma_write32(card, SINK + XDMA_CH_CLEAR, 1);
	for (uint64_t i = 0; i < 40; i++) {
		play(stream, buf, i, FRAME - 77 * i);
		if (i == 20) {
			EVENTUALLY(peerdma_read64(card, SINK + XDMA_CH_FRAMES) == 21);
			OK(peerdma_stream_stop(stream));
			OK(peerdma_stream_start(stream));
		}
	}
	for (int i = 0; i < 4; i++)
		next_frame(stream);
	EQ(peerdma_read64(card, SINK + XDMA_CH_FRAMES), 40);
	EQ(peerdma_read64(card, SINK + XDMA_CH_BAD_FRAMES) +
		   peerdma_read64(card, SINK + XDMA_CH_GAPS),
	   0);
	EQ(peerdma_read64(card, SINK + XDMA_CH_LAST_LENGTH), FRAME - 77 * 39);
}

CASE(eight_channels_are_independent)
{
	struct peerdma_stream *out[4], *in[4];
	struct peerdma_buffer *out_buf[4], *in_buf[4];

	for (unsigned c = 0; c < 4; c++) {
		out_buf[c] = alloc(2 * FRAME);
		in_buf[c] = alloc(2 * FRAME);
		peerdma_write32(card, XDMA_USER_C2H(c) + XDMA_CH_FLAGS, XDMA_FLAG_LOOPBACK);
		in[c] = start_stream(rig, in_buf[c], FRAME, 0, c);
		out[c] = start_stream(rig, out_buf[c], FRAME, PEERDMA_STREAM_PLAYBACK, c);
	}
	for (unsigned i = 0, live = 4; i < 12; i++) {
		for (unsigned c = 0; c < live; c++)
			play(out[c], out_buf[c], 1000 * c + i, FRAME);
		for (unsigned c = 0; c < live; c++) {
			struct peerdma_frame *frame = next_frame(in[c]);

			EQ(check_frame(in_buf[c], frame), 1000 * c + i);
			OK(peerdma_stream_queue(in[c], frame));
		}
		if (i % 4 == 3)
			OK(peerdma_buffer_release(in_buf[--live]));
	}
}

CASE(the_command_plays_a_file_that_capture_gets_back)
{
	alloc(1);
	peerdma_write32(card, XDMA_USER_C2H(2) + XDMA_CH_FLAGS, XDMA_FLAG_LOOPBACK);
	OK(shell(
		"cd /tmp; head -c 1000000 /dev/urandom >sent; "
		"peerdma capture xdma0 --channel 2 -s 64K -n 16 -o got >/dev/null 2>&1 & "
		"peerdma play xdma0 --channel 2 -s 64K -i sent --json | grep -q '\"frames\": 16,' && "
		"wait $! && cmp sent got"));

	peerdma_write32(card, SINK + XDMA_CH_CLEAR, 1);
	OK(shell("peerdma play xdma0 -s 100000 -n 25 --memory host >/dev/null"));
	EQ(peerdma_read64(card, SINK + XDMA_CH_FRAMES), 25);
	EQ(peerdma_read64(card, SINK + XDMA_CH_BAD_FRAMES), 0);
}

CASE(verify_notices_wrong_bytes_and_missing_frames)
{
	alloc(1);
	peerdma_write32(card, CAMERA + XDMA_CH_FLAGS, XDMA_FLAG_LOOPBACK);
	OK(shell(
		"cd /tmp; peerdma capture soft --memory host -s 4K -n 6 -o six >/dev/null; "
		"printf X | dd of=six bs=1 seek=5000 conv=notrunc 2>/dev/null; "
		"{ head -c 12288 six; tail -c 4096 six; } | peerdma play xdma0 -s 4K -i - >/dev/null & "
		"! peerdma capture xdma0 -s 4K -n 4 --verify --json >out 2>err && "
		"grep -q '\"corrupt\": 1, \"dropped\": 2,' out && grep -q 'frame 1 is wrong at byte 904' err"));
}

CASE(verify_notices_a_wrong_frame_size)
{
	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_SIZE, 64 * KIB);
	OK(shell("cd /tmp; ! peerdma capture xdma0 -s 32K -n 3 --verify --json >out 2>err && "
		 "grep -q '\"long\": 3' out && grep -q -- --frame-size err"));
	OK(shell("cd /tmp; ! peerdma capture xdma0 -s 65K -n 3 --verify --json >out 2>err && "
		 "grep -q '\"short\": 3' out"));
}

CASE(a_continuous_stream_loses_no_byte)
{
	const size_t block = 3 * MIB / 4, slot = 48 * KIB;
	struct peerdma_buffer *buf = alloc(5 * slot);
	struct peerdma_stream *stream;
	char *all = malloc(3 * block);

	peerdma_write32(card, CAMERA + XDMA_CH_FRAME_SIZE, block);
	peerdma_write32(card, CAMERA + XDMA_CH_FLAGS, XDMA_FLAG_CONTINUOUS);
	stream = start_stream(rig, buf, slot, PEERDMA_STREAM_CONTINUOUS, 0);
	for (size_t at = 0; at < 3 * block; at += slot) {
		struct peerdma_frame *frame = next_frame(stream);

		CHECK(frame->position == at && frame->length == slot && !faults_of(frame));
		OK(peerdma_buffer_download(buf, frame->offset, all + at, slot));
		OK(peerdma_stream_queue(stream, frame));
	}
	for (size_t i = 0; i < 3; i++)
		EQ(peerdma_pattern_check(all + i * block, block, NULL), block);
	free(all);
}

CASE(drops_are_counted_exactly)
{
	struct peerdma_buffer *buf = alloc(4 * 2 * FRAME);
	struct peerdma_stream *stream = start_stream(rig, buf, 2 * FRAME, PEERDMA_STREAM_DROP, 0);
	struct peerdma_frame *held[4], *frame;
	uint64_t first, lost = 0;

	for (size_t i = 0; i < 4; i++) {
		held[i] = next_frame(stream);
		lost += held[i]->lost;
	}
	first = check_frame(buf, held[0]) - held[0]->sequence;
	EVENTUALLY(peerdma_stream_lost(stream) >= lost + 10);
	for (size_t i = 0; i < 4; i++) {
		EQ(check_frame(buf, held[i]), first + held[i]->sequence);
		OK(peerdma_stream_queue(stream, held[i]));
	}

	frame = next_frame(stream);
	CHECK(frame->lost >= 10 && faults_of(frame) == PEERDMA_FRAME_GAP);
	EQ(check_frame(buf, frame), first + frame->sequence);
	EQ(frame->position, frame->sequence * 2 * FRAME);
}

/* One frame has @length bytes. It is flagged, and all that follow are whole and accounted for. */
static void try_misfit(uint32_t length)
{
	struct peerdma_buffer *buf = alloc(6 * FRAME);
	uint32_t wanted = length < FRAME ? PEERDMA_FRAME_SHORT : PEERDMA_FRAME_LONG;
	struct peerdma_stream *stream;
	uint64_t first = 0;
	unsigned misfits = 0;

	peerdma_write32(card, CAMERA + XDMA_CH_FRAME_SIZE, FRAME);
	peerdma_write32(card, CAMERA + XDMA_CH_FLAGS, 0);
	stream = start_stream(rig, buf, FRAME, 0, 0);
	for (unsigned i = 0; i < 30; i++) {
		struct peerdma_frame *frame = next_frame(stream);
		uint64_t number = check_frame(buf, frame);

		first = i ? first : number;
		EQ(number, first + frame->sequence);
		if (faults_of(frame) & ~PEERDMA_FRAME_GAP) {
			EQ(faults_of(frame), wanted);
			EQ(frame->length, length < FRAME ? length : FRAME);
			misfits++;
		}
		if (i == 3) {
			peerdma_write32(card, CAMERA + XDMA_CH_FLAGS, XDMA_FLAG_RESUME);
			peerdma_write32(card, CAMERA + XDMA_CH_NEXT_LENGTH, length);
		}
		OK(peerdma_stream_queue(stream, frame));
	}
	EQ(misfits, 1);
	OK(peerdma_buffer_release(buf));
}

static void try_misfits(void)
{
	static const uint32_t lengths[] = { 100,	64 * KIB,      FRAME - 1,
					    FRAME + 64, 5 * FRAME / 2, 20 * FRAME };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		try_misfit(lengths[i]);
}

CASE(short_and_long_frames_are_flagged_and_the_next_is_in_step)
{
	try_misfits();
}

CASE(likewise_with_several_descriptors_to_a_frame)
{
	scatter();
	try_misfits();
}

CASE(a_frame_with_more_descriptors_than_credits)
{
	const size_t size = 1500 * 64 * KIB + 64;
	const struct peerdma_segment *list;
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;
	uint64_t before, segments;

	scatter();
	buf = alloc(size);
	peerdma_write32(card, CAMERA + XDMA_CH_FRAME_SIZE, size);
	before = peerdma_read64(card, CAMERA + XDMA_CH_DESCRIPTORS);
	stream = start_stream(rig, buf, size, 0, 0);
	check_frames(stream, buf, 2);

	/* An IOMMU may place any two pages side by side. */
	segments = peerdma_mapping_segments(peerdma_stream_mapping(stream), &list);
	CHECK(segments > 1023 || iommu_translates());
	CHECK(peerdma_read64(card, CAMERA + XDMA_CH_DESCRIPTORS) - before >= 2 * segments);
}

CASE(transfers_go_both_ways_on_each_channel)
{
	struct peerdma_transfer t = { sizeof(t), .length = MIB };
	struct peerdma_mapping *map;
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;

	rig = rig_open("xdma1");
	OK(peerdma_buffer_alloc(rig.dev, NULL, 2 * MIB, 0, &buf));
	map = map_part(rig, buf, 0, 2 * MIB, 0);
	for (t.channel = 0; t.channel < device_info(rig.dev).capture_channels; t.channel++) {
		dma_pattern(rig, buf, 0, MIB, t.channel, false);
		t.device_address = (t.channel + 1) * 3 * MIB;
		t.offset = 0;
		t.flags = PEERDMA_TRANSFER_TO_DEVICE;
		OK(peerdma_mapping_transfer(map, &t, WAIT_MS));
		t.offset = MIB;
		t.flags = 0;
		OK(peerdma_mapping_transfer(map, &t, WAIT_MS));
		dma_pattern(rig, buf, MIB, MIB, t.channel, true);
	}
	FAILS(peerdma_mapping_transfer(map, &t, WAIT_MS), ECHRNG, "no channel");
	FAILS(peerdma_stream_create(rig.dev, buf, &(struct peerdma_stream_config){ 16, 0, KIB },
				    &stream),
	      EOPNOTSUPP, "transfer");

	/* The channel works again after an error of the card's, and after a timeout. */
	t.channel = 0;
	t.device_address = GIB;
	FAILS(peerdma_mapping_transfer(map, &t, WAIT_MS), ENXIO, "memory at 0x40000000");
	t.device_address = 0;
	card = card_logic(1);
	peerdma_write32(card, XDMA_USER_CARD_HOSTILE, XDMA_CARD_FROZEN);
	FAILS(peerdma_mapping_transfer(map, &t, 20), EBUSY, "not stopped");
	peerdma_write32(card, XDMA_USER_CARD_HOSTILE, 0);
	EVENTUALLY(!peerdma_mapping_transfer(map, &t, WAIT_MS));
}

CASE(only_the_user_bar_maps_and_user_interrupts_arrive)
{
	struct rig other = rig_open("xdma0");
	void *bar, *dma_bar;
	size_t size;
	int fd;

	rig = rig_open("xdma0");
	OK(peerdma_device_map_bar(rig.dev, 0, &bar, &size));
	EQ(size, XDMA_USER_BAR_SIZE);
	EQ(peerdma_read32(bar, XDMA_USER_ID), XDMA_USER_ID_VALUE);
	for (unsigned i = 1; i < 7; i++)
		CHECK(peerdma_device_map_bar(rig.dev, i, &dma_bar, NULL));

	for (unsigned line = 0; line < 16; line += 5) {
		EQ(peerdma_device_irq_wait(rig.dev, line, 1), -ETIMEDOUT);
		for (int round = 0; round < 2; round++) {
			peerdma_write32(bar, XDMA_USER_IRQ_RAISE, 1U << line);
			OK(peerdma_device_irq_wait(rig.dev, line, WAIT_MS));
			peerdma_write32(bar, XDMA_USER_IRQ_ACK, 1U << line);
		}
		EQ(peerdma_device_irq_wait(rig.dev, line, 1), -ETIMEDOUT);
	}
	FAILS(peerdma_device_irq_fd(other.dev, 5, &fd), EBUSY, "another opener");
	FAILS(peerdma_device_irq_fd(other.dev, 16, &fd), EINVAL, "16 interrupts");
	rig_close(rig);
	OK(peerdma_device_irq_fd(other.dev, 5, &fd));
}

static void *raise_after_read;
static eventfd_t signals;

/* Stands in for the C library's, so that an interrupt can come just after a wait has found none. */
int eventfd_read(int fd, eventfd_t *value)
{
	if (read(fd, value, sizeof(*value)) > 0) {
		signals += *value;
		return 0;
	}
	if (raise_after_read) {
		peerdma_write32(raise_after_read, XDMA_USER_IRQ_RAISE, 1);
		raise_after_read = NULL;
		EQ(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, WAIT_MS), 1);
	}
	return -1;
}

CASE(a_user_interrupt_that_meets_its_wait_fires_once)
{
	void *bar;

	rig = rig_open("xdma0");
	OK(peerdma_device_map_bar(rig.dev, 0, &bar, NULL));
	raise_after_read = bar;
	OK(peerdma_device_irq_wait(rig.dev, 0, WAIT_MS));
	peerdma_write32(bar, XDMA_USER_IRQ_ACK, 1);
	EQ(peerdma_device_irq_wait(rig.dev, 0, 20), -ETIMEDOUT);
	EQ(signals, 1);
}

/* Between two frames the engine may have no slot, and so nothing to hold on to. */
static bool has_died_in_mid_frame(unsigned channel)
{
	if (!(peerdma_read32(card, channel + XDMA_CH_FLAGS) & XDMA_FLAG_PAUSE))
		return false;
	if (peerdma_read32(card, channel + XDMA_CH_STATE) & XDMA_STATE_MID_FRAME)
		return true;
	peerdma_write32(card, channel + XDMA_CH_STALL_AFTER, 64);
	peerdma_write32(card, channel + XDMA_CH_FLAGS, XDMA_FLAG_BUSY_WAITING);
	return false;
}

/* Each camera has a process of its own. One stalls in mid-frame, so its engine cannot stop. */
CASE(three_cameras_lose_nothing_when_the_fourth_dies_and_is_closed)
{
	const unsigned dead = XDMA_USER_C2H(3);
	uint64_t resets;
	pid_t pids[4];

	card = card_logic(0);
	resets = peerdma_read64(card, XDMA_USER_RESETS);
	for (unsigned c = 0; c < 4; c++) {
		char command[160];

		peerdma_write32(card, XDMA_USER_C2H(c) + XDMA_CH_CLEAR, 1);
		peerdma_write32(card, XDMA_USER_C2H(c) + XDMA_CH_FRAME_RATE, 60);
		snprintf(
			command, sizeof(command),
			"exec peerdma capture xdma0 --channel %u -s 256K --verify --json >/tmp/camera%u 2>&1",
			c, c);
		pids[c] = fork();
		if (!pids[c])
			_exit(prctl(PR_SET_PDEATHSIG, SIGKILL) ?:
				      execl("/bin/sh", "sh", "-c", command, NULL));
	}
	for (unsigned c = 0; c < 4; c++)
		EVENTUALLY(peerdma_read64(card, XDMA_USER_C2H(c) + XDMA_CH_FRAMES) > 10);

	peerdma_write32(card, dead + XDMA_CH_FLAGS, XDMA_FLAG_PAUSE | XDMA_FLAG_BUSY_WAITING);
	EVENTUALLY(has_died_in_mid_frame(dead));
	kill(pids[3], SIGINT);
	wait_for(pids[3]);
	EQ(system_status().quarantined, 1);

	for (unsigned c = 0; c < 3; c++) {
		uint64_t frames = peerdma_read64(card, XDMA_USER_C2H(c) + XDMA_CH_FRAMES);

		EVENTUALLY(peerdma_read64(card, XDMA_USER_C2H(c) + XDMA_CH_FRAMES) > frames + 20);
	}
	EQ(peerdma_read64(card, XDMA_USER_RESETS), resets);
	for (unsigned c = 0; c < 3; c++) {
		kill(pids[c], SIGINT);
		OK(wait_for(pids[c]));
		OK(shell("grep -q '\"corrupt\": 0, \"dropped\": 0,' /tmp/camera%u", c));
	}

	/* With nobody left the flush timeout takes the slot back, and no reset is needed. */
	EVENTUALLY(!system_status().quarantined);
	peerdma_write32(card, dead + XDMA_CH_FLAGS, 0);
	OK(shell("peerdma capture xdma0 --channel 3 -s 256K -n 5 --verify >/dev/null 2>&1"));
	EQ(peerdma_read64(card, XDMA_USER_RESETS), resets);
}
