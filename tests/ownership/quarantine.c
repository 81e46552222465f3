// SPDX-License-Identifier: MIT
/* The events of a quarantine say when it has ended, and of what. */
#include "rig.h"

static struct rig rig;

static void open_card(void)
{
	card_share();
	rig = rig_open("xdma0");
}

static struct peerdma_buffer *stick(unsigned channel, bool on_gpu)
{
	struct peerdma_buffer *buf = register_buffer(rig, region_new(on_gpu).address, LENGTH, 0);
	struct peerdma_stream *stream = engine_start(rig, buf, STUCK, channel);

	FAILS(peerdma_stream_release(stream), EBUSY, "quarantine");
	FAILS(peerdma_buffer_release(buf), EBUSY, "quarantine");
	return buf;
}

static void let_go(unsigned channel, unsigned left)
{
	engine_let_go(channel);
	EVENTUALLY(system_status().quarantined == left);
}

static void check_event(unsigned type, const void *buf, const void *dev)
{
	struct peerdma_event event = next_event(rig.ctx);

	EQ(event.type, type);
	CHECK(event.buffer == buf && event.device == dev);
}

static void check_no_event(void)
{
	struct peerdma_event event = { .size = sizeof(event) };

	EQ(peerdma_event_read(rig.ctx, 0, &event), -EAGAIN);
}

CASE(each_buffer_is_named_and_the_end_comes_with_the_last)
{
	struct peerdma_buffer *first, *second;

	open_card();
	first = stick(0, !cuda_start());
	second = stick(1, false);
	check_event(PEERDMA_EVENT_QUARANTINED, NULL, rig.dev);

	let_go(0, 1);
	check_event(PEERDMA_EVENT_BUFFER_RETURNED, first, NULL);
	check_no_event();
	OK(peerdma_buffer_release(first));
	EQ(peerdma_buffer_release(second), -EBUSY);

	let_go(1, 0);
	check_event(PEERDMA_EVENT_BUFFER_RETURNED, second, NULL);
	check_event(PEERDMA_EVENT_QUARANTINE_ENDED, NULL, rig.dev);
	check_no_event();
}

CASE(an_unread_end_is_withdrawn_by_the_next_quarantine)
{
	struct peerdma_buffer *first;

	open_card();
	first = stick(0, false);
	check_event(PEERDMA_EVENT_QUARANTINED, NULL, rig.dev);
	let_go(0, 0);
	stick(0, false);
	check_event(PEERDMA_EVENT_BUFFER_RETURNED, first, NULL);
	check_event(PEERDMA_EVENT_QUARANTINED, NULL, rig.dev);
	check_no_event();
}

CASE(a_buffer_under_two_engines_returns_with_the_second)
{
	struct peerdma_stream *streams[2];
	struct peerdma_buffer *buf;

	open_card();
	buf = register_buffer(rig, region_new(!cuda_start()).address, LENGTH, 0);
	for (unsigned i = 0; i < 2; i++)
		streams[i] = engine_start(rig, buf, SILENT, i);
	for (unsigned i = 0; i < 2; i++)
		EQ(peerdma_stream_release(streams[i]), -EBUSY);
	check_event(PEERDMA_EVENT_QUARANTINED, NULL, rig.dev);

	let_go(0, 1);
	check_no_event();
	let_go(1, 0);
	check_event(PEERDMA_EVENT_BUFFER_RETURNED, buf, NULL);
	OK(peerdma_buffer_release(buf));
}

CASE(the_end_is_announced_after_the_device_was_closed)
{
	struct peerdma_buffer *buf;

	open_card();
	buf = stick(0, false);
	EQ(peerdma_device_close(rig.dev), -EBUSY);
	let_go(0, 0);
	check_event(PEERDMA_EVENT_BUFFER_RETURNED, buf, NULL);
	check_event(PEERDMA_EVENT_QUARANTINE_ENDED, NULL, NULL);
}

static int close_context(void)
{
	return peerdma_close(rig.ctx);
}

CASE(a_release_during_a_close_waits_for_the_true_answer)
{
	const struct peerdma_device_config slow = { sizeof(slow), .stop_timeout_ms = 500 };
	struct peerdma_buffer *buf;
	struct job closing;

	open_card();
	buf = register_buffer(rig, pages_alloc(LENGTH), LENGTH, 0);
	OK(peerdma_device_configure(rig.dev, &slow));
	card_set(0, XDMA_CH_STALL_AFTER, FRAME / 4);
	start_stream(rig, buf, FRAME, 0, 0);
	EVENTUALLY(card_is_paused(0));

	job_start(&closing, close_context);
	EVENTUALLY(peerdma_buffer_is_revoked(buf));
	EQ(peerdma_buffer_release(buf), -EBUSY);
	EQ(job_finish(&closing), -EBUSY);
}

CASE(reading_any_event_gives_back_the_memory_of_a_closed_context)
{
	struct peerdma_event event = { .size = sizeof(event) };
	struct region region = region_new(false);
	struct peerdma *other = rig_open(NULL).ctx;
	struct peerdma_buffer *buf;

	open_card();
	OK(peerdma_buffer_adopt(rig.ctx, region.address, LENGTH, 0, region_give_back, &region,
				&buf));
	engine_start(rig, buf, SILENT, 0);
	EQ(peerdma_close(rig.ctx), -EBUSY);
	engine_let_go(0);
	EVENTUALLY(peerdma_event_read(other, 0, &event) == -EAGAIN && region.given_back);
}
