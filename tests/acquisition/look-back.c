// SPDX-License-Identifier: MIT
/* A history and its triggers, the newest frame, and windows. */
#include <poll.h>

#include "rig.h"

#define FRAME 4096

typedef struct peerdma_stream_config config;

static struct peerdma_recorder *trigger(struct rig rig, const char *name, uint64_t frames,
					uint64_t ns)
{
	const struct peerdma_recorder_config c = { sizeof(c), PEERDMA_RECORD_TRIGGER, frames, ns };
	struct peerdma_recorder *recorder;

	OK(peerdma_recorder_create(rig.stream, name, &c, &recorder));
	return recorder;
}

static struct peerdma_recorder_stats result_of(struct peerdma_recorder *recorder)
{
	struct peerdma_recorder_stats stats = { .size = sizeof(stats) };

	OK(peerdma_recorder_wait(recorder, WAIT_MS));
	OK(peerdma_recorder_get_stats(recorder, &stats));
	return stats;
}

static void expect_recording(const char *device, uint64_t first, uint64_t last)
{
	struct rig rig = rig_start(device, (config){ .flags = PEERDMA_STREAM_UNPACED }, 0);

	EQ(pass_frames(rig, 1), first);
	EQ(pass_frames(rig, (unsigned)(last - first)), last);
	EQ(ending_of(rig), -EPIPE);
	EQ(stats_of(rig).frames, last - first + 1);
	EQ(stats_of(rig).lost, 0);
}

CASE(triggers_save_the_past_and_the_future_while_capture_goes_on)
{
	struct rig rig = rig_start("soft", (config){ .frame_size = FRAME, .history = 20 }, 0);
	struct peerdma_recorder *early, *first, *second;

	enter_new_folder();
	pass_frames(rig, 5);
	early = trigger(rig, "early", 0, 0);
	pass_frames(rig, 95);
	first = trigger(rig, "first", 30, 0);
	pass_frames(rig, 10);
	second = trigger(rig, "second", 1, 0);
	EQ(pass_frames(rig, 1000), 1109);

	CHECK(result_of(early).past == 5 && result_of(first).past == 20 &&
	      result_of(second).frames == 21);
	expect_recording("replay:early", 0, 4);
	expect_recording("replay:first", 80, 129);
	expect_recording("replay:second", 90, 110);
}

/* The frames' times are the recording's, so they are exact: one each millisecond. */
static void make_timed_recording(void)
{
	static const char meta[] =
		"{\"global\": {\"core:datatype\": \"ru8\", \"core:sample_rate\": 4096000}}";
	static char data[400][FRAME];

	enter_new_folder();
	for (size_t i = 0; i < ARRAY_SIZE(data); i++)
		peerdma_pattern_fill(data[i], FRAME, i);
	write_file("timed.sigmf-data", data, sizeof(data));
	write_file("timed.sigmf-meta", meta, strlen(meta));
}

CASE(a_history_and_a_future_in_time)
{
	config c = { .flags = PEERDMA_STREAM_UNPACED, .frame_size = FRAME, .history_ns = 49500000 };
	struct peerdma_recorder *recorder;
	struct rig rig;

	make_timed_recording();
	rig = rig_start("replay:timed", c, 0);
	pass_frames(rig, 200);
	recorder = trigger(rig, "a", 0, 9500000);
	pass_frames(rig, 100);
	EQ(result_of(recorder).flags, PEERDMA_RECORDER_ENDED);
	expect_recording("replay:a", 150, 209);

	c.slots = 40;
	rig = rig_start("replay:timed", c, 0);
	pass_frames(rig, 200);
	CHECK(result_of(trigger(rig, "b", 0, 0)).flags & PEERDMA_RECORDER_SHORT_PAST);
	expect_recording("replay:b", 170, 199);
}

static void refused(config c, int error, const char *words)
{
	struct rig rig = rig_open("soft");

	c.size = sizeof(c);
	c.frame_size = FRAME;
	OK(peerdma_buffer_alloc(rig.dev, NULL, 8 * FRAME, PEERDMA_ALLOC_HOST, &rig.buf));
	FAILS(peerdma_stream_create(rig.dev, rig.buf, &c, &rig.stream), error, words);
	OK(peerdma_close(rig.ctx));
}

CASE(what_cannot_work_is_refused)
{
	struct rig rig = rig_make("soft", (config){ .frame_size = FRAME }, 0);
	const config timed = { sizeof(timed), .frame_size = FRAME, .history_ns = 1000 };
	struct peerdma_recorder *recorder;
	uint32_t slots;

	refused((config){ .history = 7 }, EINVAL, "needs 9 slots");
	refused((config){ .history = UINT64_MAX }, E2BIG, "32768");
	refused((config){ .flags = PEERDMA_STREAM_PLAYBACK, .history = 1 }, EINVAL,
		"only a capture");
	refused((config){ .flags = PEERDMA_STREAM_NEWEST, .slots = 2 }, EINVAL, "needs 3 slots");
	refused((config){ .flags = PEERDMA_STREAM_NEWEST | PEERDMA_STREAM_PACKETS }, EINVAL,
		"skips none");
	refused((config){ .window = 100 }, EINVAL, "continuous");
	refused((config){ .step = 100 }, EINVAL, "give the window");
	refused((config){ .flags = PEERDMA_STREAM_CONTINUOUS, .window = 7 * FRAME }, EINVAL,
		"needs 9 slots");
	refused((config){ .format = &(struct peerdma_format){ sizeof(struct peerdma_format),
							      .width = 5, .height = 3 } },
		EINVAL, "rows divide");
	FAILS(peerdma_stream_count_slots(rig.dev, &timed, &slots), EINVAL, "give the slots");
	FAILS(peerdma_recorder_create(
		      rig.stream, "a",
		      &(struct peerdma_recorder_config){ sizeof(struct peerdma_recorder_config),
							 PEERDMA_RECORD_TRIGGER },
		      &recorder),
	      EINVAL, "give it a history");
}

/* The source is many rings ahead, and has ended, so nothing but the very last frame will do. */
CASE(the_newest_frame_is_the_last_that_came)
{
	struct rig rig = rig_start("soft",
				   (config){ .flags = PEERDMA_STREAM_NEWEST,
					     .frame_size = FRAME,
					     .slots = 3,
					     .limit = 500 },
				   0);
	struct pollfd ready = { .events = POLLIN };
	struct peerdma_frame *held, *frame;

	OK(peerdma_stream_fd(rig.stream, &ready.fd));
	EVENTUALLY(stats_of(rig).frames == 500);
	EQ(poll(&ready, 1, WAIT_MS), 1);
	held = next_frame(rig);
	CHECK(held->sequence == 499 && held->lost == 499 && held->flags & PEERDMA_FRAME_GAP);
	EQ(peerdma_stream_acquire(rig.stream, WAIT_MS, &frame), -EPIPE);

	/* A frame that the viewer keeps holds nothing up, and stays as it is. */
	OK(peerdma_stream_start(rig.stream));
	EVENTUALLY(stats_of(rig).frames == 1000);
	frame = next_frame(rig);
	CHECK(frame->sequence == 999 && frame->lost == 499);
	check_pattern(frame);
	check_pattern(held);
	CHECK(stats_of(rig).skipped == 998 && !stats_of(rig).lost);
	OK(peerdma_close(rig.ctx));
}

CASE(a_viewer_waits_for_a_new_frame_and_records_them_all)
{
	struct rig rig = rig_make("soft",
				  (config){ .flags = PEERDMA_STREAM_NEWEST,
					    .frame_size = FRAME,
					    .rate = 2000,
					    .limit = 200 },
				  0);
	struct peerdma_recorder *recorder;
	struct peerdma_frame *frame;
	uint64_t next = 0;

	enter_new_folder();
	OK(peerdma_recorder_create(rig.stream, "a", NULL, &recorder));
	EQ(peerdma_stream_acquire(rig.stream, 5, &frame), -ETIMEDOUT);
	OK(peerdma_stream_start(rig.stream));
	while (!peerdma_stream_acquire(rig.stream, WAIT_MS, &frame)) {
		EQ(frame->sequence, next + frame->lost);
		next = frame->sequence + 1;
		usleep(next % 3 * 2000);
		check_pattern(frame);
		OK(peerdma_stream_queue(rig.stream, frame));
	}
	EQ(next, 200);
	OK(peerdma_recorder_release(recorder));
	expect_recording("replay:a", 0, 199);
}

/* Windows over the pattern, of which up to @keep are held and then given back in any order. */
static uint64_t check_windows(config c, unsigned alloc_flags, unsigned count, unsigned keep)
{
	const size_t size = c.frame_size;
	struct peerdma_frame *held[8];
	unsigned char *wanted = malloc(c.window + 2 * size);
	unsigned held_count = 0;
	uint64_t copied;
	struct rig rig;

	c.flags = PEERDMA_STREAM_CONTINUOUS;
	rig = rig_start("soft", c, alloc_flags);
	for (unsigned n = 0; n < count; n++) {
		held[held_count++] = next_frame(rig);
		EQ(held[held_count - 1]->sequence, n);
		while (held_count > (n + 1 < count ? keep : 0)) {
			unsigned i = (unsigned)random() % held_count;
			const struct peerdma_frame *window = held[i];
			const uint64_t start = window->sequence * c.step;

			CHECK(window->length == c.window && window->position == start &&
			      !faults_of(window));
			for (size_t at = 0; at < start % size + c.window; at += size)
				peerdma_pattern_fill(wanted + at, size, (start + at) / size);
			OK(memcmp(bytes_of(window), wanted + start % size, c.window));
			OK(peerdma_stream_queue(rig.stream, held[i]));
			held[i] = held[--held_count];
		}
	}
	copied = stats_of(rig).copied;
	free(wanted);
	OK(peerdma_close(rig.ctx));
	return copied;
}

CASE(windows_cross_the_end_of_a_mirrored_ring_with_no_copy)
{
	static const uint64_t shapes[][2] = {
		{ 100001, 33333 }, { 65536, 65536 }, { 7, 200003 }, { 300000, 150000 }
	};

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		const config c = { .frame_size = 64 * KIB,
				   .window = shapes[i][0],
				   .step = shapes[i][1] };

		EQ(check_windows(c, PEERDMA_ALLOC_SHAREABLE, 150, 0), 0);
		CHECK(check_windows(c, 0, 150, 0) < 40);
	}
}

CASE(windows_of_any_shape_are_right_in_any_ring)
{
	uint64_t copied = 0;

	for (unsigned round = 0; round < 40; round++) {
		config c = { .frame_size = round % 2 ? 1024 * (1 + random() % 4) :
						       8 * (1 + random() % 500) };
		const unsigned keep = round % 4;

		c.window = 1 + (uint64_t)random() % (3 * c.frame_size);
		c.step = 1 + (uint64_t)random() % (2 * c.window);
		c.slots = (uint32_t)((keep + 1) * (c.window / c.frame_size + 2) + 1 +
				     (uint64_t)random() % 4);
		copied += check_windows(c, round % 3 ? PEERDMA_ALLOC_SHAREABLE : 0, 60, keep);
	}
	CHECK(copied);
}

CASE(a_window_that_is_kept_costs_copies_only_meanwhile)
{
	const config c = { .flags = PEERDMA_STREAM_CONTINUOUS,
			   .frame_size = 64 * KIB,
			   .slots = 32,
			   .window = 100000,
			   .step = 50000 };
	struct rig rig = rig_start("soft", c, PEERDMA_ALLOC_SHAREABLE);
	struct peerdma_frame *kept = next_frame(rig);
	uint64_t copied = 0;

	for (unsigned n = 1; n < 500; n++) {
		OK(peerdma_stream_queue(rig.stream, next_frame(rig)));
		if (n == 150) {
			EQ(peerdma_pattern_check(bytes_of(kept), 64 * KIB, &copied), 64 * KIB);
			EQ(copied, 0);
			OK(peerdma_stream_queue(rig.stream, kept));
		}
		copied = n == 300 ? stats_of(rig).copied : copied;
	}
	CHECK(copied);
	EQ(stats_of(rig).copied, copied);
}

/* So short that the whole ring cannot hold one window. */
CASE(windows_join_short_frames)
{
	const config c = { .flags = PEERDMA_STREAM_CONTINUOUS,
			   .frame_size = 256,
			   .slots = 6,
			   .channel = WIRE,
			   .window = 700,
			   .step = 300 };
	struct rig rig = rig_start("soft", c, 0);
	struct wire wire = wire_open(600);
	struct peerdma_frame *window;
	uint64_t count;

	for (int i = 0; i < 200; i++)
		wire_send(&wire, 1 + (size_t)random() % (i % 50 < 40 ? 30 : 600));
	for (count = 0; count * 300 + 700 <= wire.sent; count++) {
		check_wire_bytes(window = next_frame(rig));
		CHECK(window->position == count * 300 && !faults_of(window));
		OK(peerdma_stream_queue(rig.stream, window));
	}
	EVENTUALLY(peerdma_stream_acquire(rig.stream, 0, &window) == -EAGAIN &&
		   stats_of(rig).left_over == wire.sent - (count * 300 + 400));
}

/* The file has 1000 bytes, a gap of 5000, and 1000 more. */
static void expect_gaps(uint64_t window, uint64_t step, const char *flagged)
{
	struct rig rig = rig_start(
		"replay:a", (config){ .frame_size = 250, .window = window, .step = step }, 0);
	uint64_t lost = 0;

	for (uint64_t n = 0; flagged[n]; n++) {
		struct peerdma_frame *frame = next_frame(rig);

		EQ(faults_of(frame), flagged[n] == 'G' ? PEERDMA_FRAME_GAP : 0);
		EQ(frame->position, n * step + (n * step < 1000 ? 0 : 5000));
		lost += frame->lost;
		OK(peerdma_stream_queue(rig.stream, frame));
	}
	EQ(ending_of(rig), -EPIPE);
	EQ(lost, 20);
}

CASE(a_window_over_a_gap_says_so)
{
	static const char meta[] =
		"{\"global\": {\"core:datatype\": \"ru8\"}, \"captures\": [{\"core:sample_start\": 1000, \"core:global_index\": 6000}]}";
	static const char data[2000];

	enter_new_folder();
	write_file("a.sigmf-data", data, sizeof(data));
	write_file("a.sigmf-meta", meta, strlen(meta));
	expect_gaps(600, 200, "...GGG..");
	expect_gaps(500, 500, "..G.");
	expect_gaps(100, 700, "..G");
	expect_gaps(1001, 999, "GG");
}

CASE(every_window_may_be_out)
{
	const config c = { .flags = PEERDMA_STREAM_CONTINUOUS,
			   .frame_size = FRAME,
			   .slots = 3,
			   .window = 16,
			   .step = 1 };
	struct rig rig = rig_start("soft", c, 0);
	struct peerdma_frame *first = next_frame(rig), *frame;

	next_frame(rig);
	next_frame(rig);
	EQ(peerdma_stream_acquire(rig.stream, 0, &frame), -EAGAIN);
	EQ(peerdma_stream_acquire(rig.stream, 5, &frame), -ETIMEDOUT);
	OK(peerdma_stream_queue(rig.stream, first));
	FAILS(peerdma_stream_queue(rig.stream, first), EINVAL, "queued already");
	EQ(next_frame(rig)->position, 3);
}
