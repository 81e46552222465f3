// SPDX-License-Identifier: MIT
/* What real cards do. xdma0 is the lab's "real" card with two capture channels; xdma1 has MSI-X. */
#include "lab.h"

#define FRAME (64 * KIB)
#define SLOTS 4
#define CAMERA XDMA_USER_C2H(0)
#define NEIGHBOUR XDMA_USER_C2H(1)
#define SINK XDMA_USER_H2C(0)

static struct rig rig;
static void *card;
static uint64_t resets_before;

struct ring {
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;
};

static void set(unsigned reg, uint32_t value)
{
	peerdma_write32(card, reg, value);
}

static void set_flag(unsigned channel, uint32_t flag, bool on)
{
	uint32_t flags = peerdma_read32(card, channel + XDMA_CH_FLAGS);

	set(channel + XDMA_CH_FLAGS, on ? flags | flag : flags & ~flag);
}

static uint64_t resets(void)
{
	return peerdma_read64(card, XDMA_USER_RESETS) - resets_before;
}

static void open_card(unsigned index)
{
	rig = rig_open(index ? "xdma1" : "xdma0");
	card = card_logic(index);
	resets_before = peerdma_read64(card, XDMA_USER_RESETS);
	set(CAMERA + XDMA_CH_FRAME_SIZE, FRAME);
	set(CAMERA + XDMA_CH_CLEAR, 1);
	set(SINK + XDMA_CH_CLEAR, 1);
}

static struct ring start(unsigned flags, unsigned channel)
{
	struct ring ring;

	OK(peerdma_buffer_alloc(rig.dev, NULL, SLOTS * FRAME, 0, &ring.buf));
	ring.stream = start_stream(rig, ring.buf, FRAME, flags, channel);
	return ring;
}

/* A first frame has GAP if the channel's last user left in the middle of a frame. */
static uint32_t misfit_of(const struct peerdma_frame *frame)
{
	return faults_of(frame) & ~PEERDMA_FRAME_GAP;
}

/* Takes frames until the stream ends, and returns why it did. */
static int run_out(struct ring ring)
{
	struct peerdma_frame *frame;
	int err;

	while (!(err = peerdma_stream_acquire(ring.stream, WAIT_MS, &frame)))
		OK(peerdma_stream_queue(ring.stream, frame));
	return err;
}

CASE(a_card_that_dies_behind_a_quiet_source_fails_and_is_reset)
{
	struct ring ring;

	open_card(0);
	set(CAMERA + XDMA_CH_FRAME_BUDGET, 2);
	ring = start(0, 0);
	check_frames(ring.stream, ring.buf, 2);

	set(XDMA_USER_CARD_HOSTILE, XDMA_CARD_ALL_ONES);
	FAILS(run_out(ring), EIO, "may need its settings again");
	EQ(next_event(rig.ctx).type, PEERDMA_EVENT_FENCED);
	OK(peerdma_stream_start(ring.stream));
	EQ(resets(), 1);
	EQ(peerdma_read32(card, CAMERA + XDMA_CH_FRAME_SIZE), 0);
	EQ(faults_of(next_frame(ring.stream)), PEERDMA_FRAME_GAP);
}

CASE(a_card_whose_clock_has_stopped_is_no_quiet_source)
{
	struct ring ring;

	open_card(0);
	set(XDMA_USER_CARD_HOSTILE, XDMA_CARD_FROZEN);
	ring = start(0, 0);
	EQ(run_out(ring), -EIO);
	OK(peerdma_stream_start(ring.stream));
	check_frames(ring.stream, ring.buf, SLOTS);
}

CASE(a_new_bitstream_under_a_stream_fails_it)
{
	struct ring ring;

	open_card(0);
	ring = start(0, 0);
	check_frames(ring.stream, ring.buf, SLOTS);
	set(XDMA_USER_RELOAD, 1);
	EQ(run_out(ring), -EIO);
	OK(peerdma_close(rig.ctx));

	OK(shell("echo 1 >/sys/bus/pci/devices/%s/remove && echo 1 >/sys/bus/pci/rescan && "
		 "peerdma capture xdma0 -s 64K -n 4 --verify >/dev/null",
		 pci_find(0x10ee, 0x7024, 0)));
}

CASE(a_card_with_no_interrupts_is_polled_until_they_come)
{
	for (unsigned index = 0; index < 2; index++) {
		struct ring ring;

		open_card(index);
		set(XDMA_USER_CARD_HOSTILE, XDMA_CARD_MUTE);
		OK(shell("peerdma capture xdma%u -s 64K -n 20 --verify --json >/tmp/out 2>&1 && "
			 "grep -q '\"polled\": true' /tmp/out && grep -q 'do not arrive' /tmp/out",
			 index));
		ring = start(0, 0);
		check_frames(ring.stream, ring.buf, 3 * SLOTS);
		EQ(stream_stats(ring.stream).flags, PEERDMA_STATS_POLLED);

		set(XDMA_USER_CARD_HOSTILE, 0);
		EVENTUALLY(
			(check_frames(ring.stream, ring.buf, 1), !stream_stats(ring.stream).flags));
	}
}

CASE(pulsed_user_interrupts_arrive)
{
	for (unsigned index = 0; index < 2; index++) {
		open_card(index);
		/* On a shared vector, a message this soon could still be a channel's. */
		EQ(peerdma_device_irq_wait(rig.dev, 3, 200), -ETIMEDOUT);
		for (unsigned pulse = 0; pulse < 10; pulse++) {
			set(XDMA_USER_IRQ_PULSE, 1 << 3);
			OK(peerdma_device_irq_wait(rig.dev, 3, WAIT_MS));
		}
		EQ(peerdma_device_irq_wait(rig.dev, 3, 20), -ETIMEDOUT);
	}
}

CASE(two_channels_on_one_vector_miss_no_edge)
{
	struct ring rings[2];

	open_card(0);
	for (unsigned channel = 0; channel < 2; channel++)
		rings[channel] = start(0, channel);
	for (unsigned i = 0; i < 400; i++)
		check_frames(rings[i % 2].stream, rings[i % 2].buf, 1);
	EQ(stream_stats(rings[0].stream).flags | stream_stats(rings[1].stream).flags, 0);
}

CASE(closing_a_source_that_is_silent_in_mid_frame_resets_nothing)
{
	static const char *const endings[] = { "INT", "KILL" };
	struct ring neighbour;

	open_card(0);
	set(NEIGHBOUR + XDMA_CH_FRAME_SIZE, FRAME);
	neighbour = start(0, 1);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		set(CAMERA + XDMA_CH_STALL_AFTER, FRAME * 5 / 2);
		shell("cd /tmp; rm -f got; peerdma capture xdma0 -s 64K -o got >/dev/null 2>&1 & "
		      "until [ \"$(stat -c %%s got 2>/dev/null)\" = 131072 ]; do sleep 0.05; done; "
		      "kill -%s $!; wait $! 2>/dev/null",
		      endings[i]);
		EVENTUALLY(system_status().quarantined == 1);
		check_frames(neighbour.stream, neighbour.buf, 2 * SLOTS);

		set_flag(CAMERA, XDMA_FLAG_PAUSE, false);
		EVENTUALLY(!system_status().quarantined);
	}
	EQ(resets(), 0);
	EQ(peerdma_read32(card, CAMERA + XDMA_CH_FRAME_SIZE), FRAME);
}

CASE(freeing_the_ring_of_a_silent_source_resets_nothing)
{
	struct ring ring, neighbour;
	char *memory;

	open_card(0);
	set(NEIGHBOUR + XDMA_CH_FRAME_SIZE, FRAME);
	neighbour = start(0, 1);
	cuda_start();
	memory = gpu_alloc(2 * MIB);
	ring.buf = register_buffer(rig, memory, SLOTS * FRAME, 0);
	set(CAMERA + XDMA_CH_STALL_AFTER, FRAME / 4);
	ring.stream = start_stream(rig, ring.buf, FRAME, 0, 0);
	EVENTUALLY(peerdma_read64(card, CAMERA + XDMA_CH_BYTES) == FRAME / 4);

	gpu_free(memory);
	EQ(run_out(ring), -ESTALE);
	check_frames(neighbour.stream, neighbour.buf, 2 * SLOTS);
	EQ(system_status().quarantined, 1);

	set_flag(CAMERA, XDMA_FLAG_PAUSE, false);
	EVENTUALLY(!system_status().quarantined);
	EQ(resets(), 0);
}

static void stop_in_mid_slot(unsigned stream_flags, uint32_t frame_flags)
{
	struct peerdma_frame *frame;
	struct ring ring;

	open_card(0);
	set(CAMERA + XDMA_CH_STALL_AFTER, FRAME / 4);
	ring = start(stream_flags, 0);
	EVENTUALLY(peerdma_read64(card, CAMERA + XDMA_CH_BYTES) == FRAME / 4);
	OK(peerdma_stream_stop(ring.stream));

	frame = next_frame(ring.stream);
	EQ(misfit_of(frame), frame_flags);
	EQ(frame->length, FRAME / 4);
	check_frame(ring.buf, frame);
	EQ(only_stream("xdma0").short_frames, 0);
	OK(peerdma_close(rig.ctx));
	EQ(resets(), 0);
}

CASE(a_stop_hands_over_a_partly_filled_slot)
{
	stop_in_mid_slot(0, PEERDMA_FRAME_SHORT | PEERDMA_FRAME_PARTIAL);
}

CASE(also_of_continuous_data)
{
	stop_in_mid_slot(PEERDMA_STREAM_CONTINUOUS, PEERDMA_FRAME_SHORT);
}

CASE(one_byte_too_many_is_no_padding)
{
	struct peerdma_frame *frame;
	struct ring ring;

	open_card(0);
	set(CAMERA + XDMA_CH_FRAME_SIZE, 1001);
	OK(peerdma_buffer_alloc(rig.dev, NULL, 1024, 0, &ring.buf));
	ring.stream = start_stream(rig, ring.buf, 1000, 0, 0);
	frame = next_frame(ring.stream);
	EQ(misfit_of(frame), PEERDMA_FRAME_LONG);
	EQ(frame->length, 1000);
	EQ(stream_stats(ring.stream).lost_bytes, 1);
}

CASE(a_length_that_the_card_cannot_send_is_refused_and_the_slot_kept)
{
	struct peerdma_frame *frame;
	struct ring ring;
	uint64_t sent;

	open_card(0);
	ring = start(PEERDMA_STREAM_PLAYBACK | PEERDMA_STREAM_CONTINUOUS, 0);
	frame = next_frame(ring.stream);
	frame->length = 100;
	FAILS(peerdma_stream_queue(ring.stream, frame), EINVAL, "multiple of 64");
	frame->length = 128;
	OK(peerdma_stream_queue(ring.stream, frame));
	OK(peerdma_stream_drain(ring.stream, WAIT_MS, &sent));
	EQ(sent, 128);
	EQ(peerdma_read64(card, SINK + XDMA_CH_BYTES), 128);
}

CASE(a_drain_times_out_on_a_silent_sink_and_says_what_went_out)
{
	struct ring ring;
	uint64_t sent;

	open_card(0);
	set(SINK + XDMA_CH_STALL_AFTER, FRAME);
	ring = start(PEERDMA_STREAM_PLAYBACK, 0);
	for (unsigned i = 0; i < 3; i++)
		OK(peerdma_stream_queue(ring.stream, next_frame(ring.stream)));
	EVENTUALLY(stream_stats(ring.stream).frames == 1);
	FAILS(peerdma_stream_drain(ring.stream, 20, &sent), ETIMEDOUT, "check its sink");
	EQ(sent, FRAME);

	set_flag(SINK, XDMA_FLAG_PAUSE, false);
	OK(peerdma_stream_drain(ring.stream, WAIT_MS, &sent));
	EQ(sent, 3 * FRAME);
	EQ(peerdma_read64(card, SINK + XDMA_CH_BYTES), 3 * FRAME);
}

CASE(a_second_cancel_sees_the_piece_that_has_gone_out_since)
{
	struct ring ring;
	uint64_t sent;

	open_card(0);
	set(SINK + XDMA_CH_STALL_AFTER, FRAME / 4);
	ring = start(PEERDMA_STREAM_PLAYBACK, 0);
	for (unsigned i = 0; i < 3; i++)
		OK(peerdma_stream_queue(ring.stream, next_frame(ring.stream)));
	EVENTUALLY(peerdma_read64(card, SINK + XDMA_CH_BYTES) == FRAME / 4);
	FAILS(peerdma_stream_cancel(ring.stream, &sent), EBUSY, "still holds a piece");
	EQ(sent, FRAME / 4);
	EQ(stream_stats(ring.stream).pending, FRAME * 3 / 4);

	set_flag(SINK, XDMA_FLAG_PAUSE, false);
	EVENTUALLY(!peerdma_stream_cancel(ring.stream, &sent));
	EQ(sent, FRAME);
	EQ(stream_stats(ring.stream).pending, 0);
	EQ(stream_stats(ring.stream).lost, 2);
	EQ(peerdma_read64(card, SINK + XDMA_CH_BYTES), FRAME);
}

CASE(a_stop_counts_what_the_last_users_slot_took_though_its_writeback_is_late)
{
	struct ring last, ring;

	open_card(0);
	set(CAMERA + XDMA_CH_FRAME_BUDGET, 0);
	last = start(0, 0);
	EVENTUALLY(peerdma_read32(card, CAMERA + XDMA_CH_STATE) & XDMA_STATE_DESCRIPTOR);
	EQ(peerdma_stream_release(last.stream), -EBUSY);

	ring = start(0, 0);
	set(CAMERA + XDMA_CH_LATE_WRITEBACK_US, 200000);
	set(CAMERA + XDMA_CH_FRAME_BUDGET, 1);
	EVENTUALLY(peerdma_read64(card, CAMERA + XDMA_CH_DESCRIPTORS));
	OK(peerdma_stream_stop(ring.stream));
	EQ(stream_stats(ring.stream).lost_bytes, FRAME);
}
