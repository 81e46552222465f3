// SPDX-License-Identifier: MIT
/* The second rule, through a video node: each frame arrives whole, or V4L2 shows that it has not.
 */
#include <sys/mman.h>
#include <time.h>

#include "rig.h"

static uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static void check_run(unsigned count)
{
	uint64_t offset = 0, last_us = now_us();
	uint32_t first = 0;

	start_with_all_queued();
	for (unsigned i = 0; i < count; i++) {
		struct v4l2_buffer frame = next();
		uint64_t number = check_whole(frame);
		uint64_t us = (uint64_t)frame.timestamp.tv_sec * 1000000 +
			      (uint64_t)frame.timestamp.tv_usec;

		offset = i ? offset : number - frame.sequence;
		first = i ? first : frame.sequence;
		EQ(frame.sequence, first + i);
		EQ(number, frame.sequence + offset);
		CHECK(us >= last_us && us <= now_us());
		last_us = us;
		queue(frame.index);
	}
}

CASE(each_card_fills_each_kind_of_memory)
{
	for (enum card card = 0; card < CARDS; card++) {
		for (enum kind kind = 0; kind < KINDS; kind++) {
			if (!kind_exists(kind))
				continue;
			open_video(card, kind, "--no-drop");
			check_run(2 * BUFFERS);
			EVENTUALLY(!camera_stop(&camera));
			check_run(2);
			close_video();
		}
	}
}

/* A copy would be made when the buffer is dequeued. */
CASE(a_frame_is_in_place_before_it_is_dequeued)
{
	for (enum kind kind = 0; kind < KINDS; kind++) {
		if (!kind_exists(kind))
			continue;
		open_video(XDMA, kind, "--no-drop");
		start_with_all_queued();
		camera_wait(&camera);
		check_bytes(buffers[0], FRAME);
		close_video();
	}
}

CASE(what_malloc_gives_is_filled_and_no_more)
{
	for (enum card card = 0; card < CARDS; card++) {
		open_video(card, HOST, "--no-drop");
		for (unsigned i = 0; i < BUFFERS; i++) {
			memset(buffers[i], 'm', 2 * FRAME);
			buffers[i] += 4 * KIB - 8;
		}
		check_run(2 * BUFFERS);
		close_video();
		for (unsigned i = 0; i < BUFFERS; i++)
			CHECK(buffers[i][-1] == 'm' && buffers[i][camera.size] == 'm');
	}
}

CASE(a_frame_need_not_fill_the_engines_last_word)
{
	open_video(XDMA, MMAP, "--frame-size 101x33x3 --no-drop");
	set_source(XDMA_CH_FRAME_SIZE, 101 * 33 * 3);
	check_run(2 * BUFFERS);
	close_video();
}

CASE(a_short_or_long_frame_has_the_error_flag)
{
	static const uint32_t lengths[] = { FRAME / 2, FRAME - 1, FRAME + 1, 3 * FRAME };

	open_video(XDMA, MMAP, "--no-drop");
	set_source(XDMA_CH_FRAME_BUDGET, 0);
	start_with_all_queued();
	trigger();
	queue(next().index);
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct v4l2_buffer frame;

		set_source(XDMA_CH_NEXT_LENGTH, lengths[i]);
		set_source(XDMA_CH_FRAME_BUDGET, XDMA_BUDGET_UNLIMITED);
		while (!((frame = next()).flags & V4L2_BUF_FLAG_ERROR)) {
			check_whole(frame);
			queue(frame.index);
		}
		EQ(frame.bytesused, lengths[i] < FRAME ? lengths[i] : FRAME);
		check_bytes(buffers[frame.index], frame.bytesused);
		EQ(stream_status().short_frames, i < 2 ? i + 1 : 2);
		EQ(stream_status().long_frames, i < 2 ? 0 : i - 1);
		queue(frame.index);
	}
	check_whole(next());
	close_video();
	OK(shell("dmesg | grep -q 'frame of 32768 bytes, and the node has 65536'"));
}

static void open_triggered(enum card card, enum kind kind)
{
	open_video(card, kind, "");
	set_source(XDMA_CH_FRAME_BUDGET, 0);
	queue(0);
	OK(camera_start(&camera));
}

static void close_triggered(void)
{
	set_source(XDMA_CH_FRAME_BUDGET, XDMA_BUDGET_UNLIMITED);
	close_video();
}

CASE(frames_that_found_no_buffer_are_counted_by_the_sequence)
{
	for (enum card card = XDMA; card <= REAL_XDMA; card++) {
		struct v4l2_buffer before, after;
		uint64_t number;

		open_triggered(card, MMAP);
		trigger();
		before = next();
		number = check_whole(before);
		for (unsigned i = 1; i <= 5; i++) {
			trigger();
			EVENTUALLY(stream_status().lost == before.sequence + i);
		}
		queue(1);
		trigger();
		after = next();
		EQ(after.sequence, before.sequence + 6);
		EQ(check_whole(after), number + 6);
		close_triggered();
	}
}

static void check_slots(unsigned queued, unsigned held)
{
	struct peerdma_stream_status status = stream_status();

	EQ(status.queued, queued);
	EQ(status.held, held);
}

CASE(a_monitor_sees_who_has_the_buffers)
{
	struct v4l2_create_buffers create = { .count = 2, .memory = V4L2_MEMORY_USERPTR };

	open_triggered(XDMA, HOST);
	queue(1);
	check_slots(2, BUFFERS - 2);
	trigger();
	next();
	check_slots(1, BUFFERS - 1);

	create.format.type = V4L2_BUF_TYPE_VIDEO_CAPTURE;
	create.format.fmt.pix.sizeimage = FRAME;
	OK(camera_call(&camera, VIDIOC_CREATE_BUFS, &create));
	check_slots(1, BUFFERS + 1);
	close_triggered();
}

CASE(a_long_frame_is_no_lost_frame)
{
	uint32_t sequence;

	open_triggered(XDMA, MMAP);
	trigger();
	sequence = next().sequence;
	set_source(XDMA_CH_FRAME_SIZE, 2 * FRAME);
	for (unsigned i = 1; i < BUFFERS; i++) {
		queue(i);
		trigger();
		EQ(next().sequence, sequence + i);
	}
	close_triggered();
}

/* The engine has been armed to drop the frame by then, and a real card keeps that descriptor. */
CASE(a_buffer_that_comes_before_its_frame_gets_it)
{
	for (enum kind kind = 0; kind < UDMABUF; kind++) {
		uint64_t number = 0;

		if (!kind_exists(kind))
			continue;
		open_triggered(REAL_XDMA, kind);
		for (unsigned i = 0; i < BUFFERS - 1; i++) {
			uint64_t last = number;

			trigger();
			number = check_whole(next());
			CHECK(!i || number == last + 1);
			EVENTUALLY(get_source(XDMA_CH_STATE) & XDMA_STATE_DESCRIPTOR);
			queue(i + 1);
		}
		close_triggered();
	}
}

/* A camera loses frames that nobody can count while its engine waits for an interrupt. */
CASE(a_loss_of_unknown_size_skips_a_number)
{
	struct v4l2_buffer before, after;

	open_triggered(XDMA, MMAP);
	trigger();
	before = next();
	EVENTUALLY(get_source(XDMA_CH_STATE) & XDMA_STATE_DESCRIPTOR);
	set_source(XDMA_CH_SKIP, 3);
	queue(1);
	queue(2);
	trigger();
	after = next();
	EQ(check_whole(after), check_whole(before) + 4);
	EQ(after.sequence, before.sequence + 2);

	/* The engine has had a buffer all along, so there is no doubt. */
	trigger();
	EQ(next().sequence, after.sequence + 1);
	close_triggered();
}

CASE(a_live_source_never_skips_unseen)
{
	for (enum card card = 0; card < CARDS; card++) {
		uint64_t last = 0;
		uint32_t sequence = 0;
		unsigned gaps = 0;

		open_video(card, MMAP, "");
		set_source(XDMA_CH_FLAGS, XDMA_FLAG_LIVE);
		set_source(XDMA_CH_FRAME_RATE, 200);
		start_with_all_queued();
		for (unsigned i = 0; i < 40 || !gaps; i++) {
			struct v4l2_buffer frame = next();
			uint64_t number = check_whole(frame);

			if (i && number != last + 1) {
				CHECK(frame.sequence > sequence + 1);
				gaps++;
			}
			last = number;
			sequence = frame.sequence;
			if (i % 10 == 5)
				usleep(100000);
			queue(frame.index);
		}
		close_video();
	}
}

CASE(a_frame_whose_pages_were_discarded_has_the_error_flag)
{
	open_video(XDMA, HOST, "--no-drop");
	queue(0);
	OK(camera_start(&camera));
	camera_wait(&camera);
	OK(madvise(buffers[0], FRAME, MADV_DONTNEED));
	CHECK(next().flags & V4L2_BUF_FLAG_ERROR);
	queue(0);
	check_whole(next());
	close_video();
}

CASE(a_failure_comes_after_the_frames_before_it)
{
	struct v4l2_buffer frame;

	open_video(XDMA, MMAP, "--no-drop");
	set_source(XDMA_CH_FRAME_BUDGET, 2);
	start_with_all_queued();
	EVENTUALLY(stream_status().frames == 2);
	OK(shell("echo 1 >/sys/class/peerdma/peerdma-xdma0/device/reset"));
	EVENTUALLY(!shell("dmesg | tail -n 20 | grep -q 'video.*ended.*has failed or was reset'"));

	check_whole(next());
	queue(0);
	check_whole(next());
	EQ(camera_dequeue(&camera, &frame), -EIO);

	OK(camera_stop(&camera));
	set_source(XDMA_CH_FRAME_BUDGET, XDMA_BUDGET_UNLIMITED);
	check_run(2);
	close_video();
}

CASE(a_node_and_a_program_take_turns_on_a_channel)
{
	const struct peerdma_stream_config config = { sizeof(config), .frame_size = FRAME };
	struct rig rig = rig_open("xdma0");
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;

	open_video(XDMA, MMAP, "--no-drop");
	buf = register_buffer(rig, pages_alloc(4 * FRAME), 4 * FRAME, 0);
	stream = start_stream(rig, buf, FRAME, 0, 0);
	queue(0);
	EQ(camera_start(&camera), -EBUSY);
	check_frames(stream, buf, 6);
	OK(peerdma_stream_release(stream));

	OK(camera_start(&camera));
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &stream), EBUSY, "peerdma status");
	EQ(stream_status().pid, getpid());
	check_whole(next());

	OK(camera_stop(&camera));
	check_frames(start_stream(rig, buf, FRAME, 0, 0), buf, 6);
}
