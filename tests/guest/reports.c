// SPDX-License-Identifier: MIT
/* What capture and play say about awkward sources and sinks. xdma0 is the lab's "real" card. */
#include "lab.h"

#define FRAME (64 * KIB)
#define CAMERA XDMA_USER_C2H(0)
#define SINK XDMA_USER_H2C(0)

static void *card;

static void set(unsigned reg, uint32_t value)
{
	peerdma_write32(card, reg, value);
}

static void connect_source(uint32_t packet_size, uint32_t stall_after)
{
	card = card_logic(0);
	OK(chdir("/tmp"));
	set(CAMERA + XDMA_CH_FRAME_SIZE, packet_size);
	set(CAMERA + XDMA_CH_FLAGS, XDMA_FLAG_RESUME);
	set(CAMERA + XDMA_CH_CLEAR, 1);
	set(SINK + XDMA_CH_CLEAR, 1);

	/* Whatever the last case left of a packet goes here. */
	OK(shell("peerdma capture xdma0 -s 1M --packets -n 1 >out 2>err"));
	set(CAMERA + XDMA_CH_STALL_AFTER, stall_after);
}

static int run(const char *verb, const char *options)
{
	return shell("peerdma %s xdma0 --json %s >out 2>err", verb, options);
}

static bool has(const char *file, const char *text)
{
	return !shell("grep -qF -- '%s' %s || ! cat %s", text, file, file);
}

CASE(starvation_is_a_warning_with_a_remedy)
{
	connect_source(FRAME, 0);
	OK(run("capture", "-s 64K -n 8 --slots 1"));
	CHECK(has("err", "raise --slots"));
	OK(run("capture", "-s 4K -n 1 --packets"));
	CHECK(has("err", "make --frame-size hold the longest packet"));
}

CASE(a_run_with_no_whole_packet_leaves_the_file_alone)
{
	connect_source(10000, 9024);
	OK(shell("echo kept >old"));
	CHECK(run("capture", "-s 4K --packets --timeout 0.3 -o old"));
	CHECK(has("out", "\"unfinished_bytes\": 9024"));
	OK(shell("grep -qx kept old"));
}

CASE(the_rest_of_the_last_run_s_packet_does_not_pass_for_a_packet)
{
	connect_source(10000, 5056);
	CHECK(run("capture", "-s 4K --packets --timeout 0.3"));
	set(CAMERA + XDMA_CH_FLAGS, XDMA_FLAG_RESUME);
	OK(run("capture", "-s 4K --packets -n 3 --verify"));
	CHECK(has("out", "\"bytes\": 30000") && has("out", "\"dropped_bytes\": 4944"));
	CHECK(has("err", "the capture begins after them"));
}

CASE(a_count_is_not_met_by_a_frame_that_the_stop_has_cut)
{
	uint64_t before;

	connect_source(16 * FRAME, FRAME + 4 * KIB);
	before = peerdma_read64(card, CAMERA + XDMA_CH_BYTES);
	CHECK(run("capture", "-s 64K --continuous -n 2 --timeout 0.3"));
	EQ(peerdma_read64(card, CAMERA + XDMA_CH_BYTES) - before, FRAME + 4 * KIB);
	CHECK(has("err", "ended within the last of its 2 frames"));
}

CASE(a_frame_may_take_longer_than_the_timeout)
{
	connect_source(FRAME, 0);
	set(XDMA_USER_RATE, FRAME / 4);
	OK(run("capture", "-s 64K -n 1 --timeout 2"));
	OK(run("play", "-s 64K -n 1 --timeout 2"));
}

CASE(play_says_what_a_silent_sink_has_yet_to_take)
{
	connect_source(FRAME, 0);
	set(SINK + XDMA_CH_STALL_AFTER, FRAME + 4 * KIB);
	CHECK(run("play", "-s 64K --timeout 0.3"));
	CHECK(has("out", "\"bytes\": 69632") && has("out", "\"pending_bytes\": 61440"));
	CHECK(has("err", "begin at byte 131072"));

	set(SINK + XDMA_CH_FLAGS, 0);
	EVENTUALLY(!system_status().quarantined);
	EQ(peerdma_read64(card, SINK + XDMA_CH_BYTES), 2 * FRAME);
}

CASE(a_run_that_resets_the_card_says_so)
{
	connect_source(FRAME, 0);
	CHECK(shell("grep -q 'resets it' err"));
	OK(shell("echo 1 >/sys/class/peerdma/peerdma-xdma0/device/reset"));
	run("capture", "-s 64K -n 1 --timeout 0.3");
	CHECK(has("err", "so this run resets it"));
}
