// SPDX-License-Identifier: MIT
/* Playback through the library: the sink gets what was queued and not taken back, once, in order.
 */
#include <sys/param.h>

#include "scenario.h"

#define MAX_FRAMES 512

struct queued {
	uint32_t length;
	uint32_t sent; /* as far as is known */
	enum {
		CERTAIN,
		IN_DOUBT,
		MAY_STILL_GO
	} fate;
};

struct playback {
	struct rig rig;
	struct ring ring;
	uint32_t flags, rate;
	bool is_continuous, has_failed;

	struct queued frames[MAX_FRAMES]; /* a frame's index is its number in the pattern */
	uint32_t count, acquired;
};

/* After the ring's first round, each slot that is acquired has carried the oldest frame. */
static void check_returned(struct playback *p, const struct peerdma_frame *frame)
{
	bool is_short = frame->flags & PEERDMA_FRAME_SHORT;
	struct queued *queued;

	if (p->acquired++ < p->ring.config.slots)
		return;
	queued = &p->frames[p->acquired - 1 - p->ring.config.slots];
	if (queued->fate == MAY_STILL_GO)
		queued->sent = is_short ? 0 : queued->length;
	if (queued->fate == CERTAIN || queued->sent < queued->length)
		EQ(is_short, queued->sent < queued->length);
}

static bool queue_one(struct playback *p, int timeout_ms)
{
	uint32_t size = (uint32_t)p->ring.config.frame_size;
	uint32_t length = one_in(2) ? size : 1 + draw(size);
	struct peerdma_frame *frame;
	int err = peerdma_stream_acquire(p->ring.stream, timeout_ms, &frame);
	char *data;

	if (err == -ETIMEDOUT || err == -EAGAIN || err == -EINTR || err == -EPIPE)
		return false;
	OK(err);
	check_returned(p, frame);

	frame->length = p->is_continuous ? (length + 63) & ~63U : length;
	data = malloc(frame->length);
	peerdma_pattern_fill(data, frame->length, p->count);
	OK(peerdma_buffer_write(ring_buffer(&p->ring, frame), frame->offset, data, frame->length));
	free(data);
	CHECK(p->count < MAX_FRAMES);
	p->frames[p->count++] = (struct queued){ frame->length, frame->length, CERTAIN };
	OK(peerdma_stream_queue(p->ring.stream, frame));
	return true;
}

/* Only so many bytes of the frames so far have gone out. */
static void cut_at(struct playback *p, uint64_t total, bool by_failure)
{
	uint32_t returned = p->acquired - MIN(p->acquired, p->ring.config.slots);

	for (uint32_t i = 0; i < p->count; i++) {
		struct queued *queued = &p->frames[i];

		if (by_failure && i >= returned && queued->sent == queued->length)
			queued->fate = total ? IN_DOUBT : MAY_STILL_GO;
		queued->sent = (uint32_t)MIN(queued->sent, total);
		total -= queued->sent;
	}
	EQ(total, 0);
}

static uint64_t drain(struct playback *p)
{
	uint64_t sent;
	int err;

	resume_channel();
	while ((err = peerdma_stream_drain(p->ring.stream, WAIT_MS, &sent)) == -EINTR)
		;
	OK(err);
	if (!p->has_failed)
		EQ(sent, counter(XDMA_CH_BYTES));
	return sent;
}

static void check_between(uint64_t sent, int64_t before)
{
	CHECK((int64_t)sent >= before);
	CHECK((int64_t)sent <= counter(XDMA_CH_BYTES));
}

static void restart(struct playback *p)
{
	int64_t before = counter(XDMA_CH_BYTES);
	struct peerdma_stream_stats stats;

	OK(peerdma_stream_stop(p->ring.stream));
	stats = stream_stats(p->ring.stream);
	check_between(stats.bytes + stats.unfinished, before);
	if (draw_whether(3, "(go-on)"))
		resume_channel();
	if (draw_whether(3, "(queue)"))
		queue_one(p, 0);
	nap(5000);
	OK(peerdma_stream_start(p->ring.stream));
}

static void cancel(struct playback *p)
{
	int64_t before = counter(XDMA_CH_BYTES);
	uint64_t sent;
	int err = peerdma_stream_cancel(p->ring.stream, &sent);

	check_between(sent, before);
	sent += stream_stats(p->ring.stream).pending;
	if (err) {
		note("(waits)");
		EQ(err, -EBUSY);
	}
	if (err && draw_whether(2, "(again)")) {
		resume_channel();
		EVENTUALLY(!peerdma_stream_cancel(p->ring.stream, NULL));
	}
	OK(peerdma_stream_start(p->ring.stream));
	if (err)
		EQ(drain(p), sent);
	EQ(sent, counter(XDMA_CH_BYTES));
	cut_at(p, sent, false);
}

/* A frame that is queued after the engine has run dry is an underrun. */
static void underrun(struct playback *p)
{
	uint64_t starved;

	drain(p);
	EVENTUALLY(queue_one(p, 2));
	drain(p);
	starved = stream_stats(p->ring.stream).starved;
	EVENTUALLY(queue_one(p, 2));
	drain(p);
	EQ(stream_stats(p->ring.stream).starved, starved + 1);
}

static void step(struct playback *p)
{
	switch (DRAW_AMONG("queue", "queue", "queue", "nap", "restart", "cancel", "stall", "go-on",
			   "underrun")) {
	case 3:
		nap(10000);
		break;
	case 4:
		restart(p);
		break;
	case 5:
		cancel(p);
		break;
	case 6:
		stall_channel(3 * (uint32_t)p->ring.config.frame_size);
		break;
	case 7:
		resume_channel();
		break;
	case 8:
		underrun(p);
		break;
	default:
		for (uint32_t count = 1 + draw(16); count; count--)
			queue_one(p, 2);
	}
}

static void connect_sink(const struct playback *p)
{
	peerdma_write32(card, XDMA_USER_RATE, p->rate);
	set(XDMA_CH_FLAGS, p->flags);
}

static bool has_failed(struct playback *p)
{
	struct peerdma_event event = { .size = sizeof(event) };

	return !peerdma_event_read(p->rig.ctx, 0, &event) && event.type == PEERDMA_EVENT_FENCED;
}

/* No byte goes out twice, although the card can no longer say what it has sent. */
static void survive_dead_card(struct playback *p)
{
	kill_card();
	EVENTUALLY(has_failed(p));
	p->has_failed = true;

	/* This resets the card, so its logic can be set up before the stream goes on. */
	OK(peerdma_device_start(p->rig.dev));
	cut_at(p, (uint64_t)counter(XDMA_CH_BYTES), true);
	connect_sink(p);
	OK(peerdma_stream_start(p->ring.stream));
	for (unsigned i = 0; i < 3; i++)
		queue_one(p, 2);
}

static void audit(struct playback *p)
{
	struct peerdma_stream_stats stats = stream_stats(p->ring.stream);
	uint64_t digest = 0, sent = 0, queued = 0;
	struct peerdma_frame *frame;

	while (!peerdma_stream_acquire(p->ring.stream, 0, &frame))
		check_returned(p, frame);
	EQ(p->acquired, p->count + p->ring.config.slots);

	for (uint32_t i = 0; i < p->count; i++) {
		unsigned char *data = malloc(p->frames[i].length);

		peerdma_pattern_fill(data, p->frames[i].length, i);
		for (uint32_t at = 0; at < p->frames[i].sent; at++)
			digest = XDMA_DIGEST(digest, data[at]);
		sent += p->frames[i].sent;
		queued += p->frames[i].length;
		free(data);
	}
	EQ(counter(XDMA_CH_BYTES), sent);
	EQ(counter(XDMA_CH_DIGEST), digest);
	EQ(stats.bytes + stats.lost_bytes, queued);
	EQ(stats.frames + stats.lost, p->count);
	CHECK(p->has_failed ? stats.bytes <= sent : stats.bytes == sent);
}

static void playback(void)
{
	struct playback p = { .rig = rig_open(card_name), .rate = 200 * 1000 * 1000 };
	struct peerdma_stream_config config = { .flags = PEERDMA_STREAM_PLAYBACK };

	p.flags = draw_card_flags();
	p.is_continuous = draw_whether(2, "continuous");
	config.flags |= p.is_continuous ? PEERDMA_STREAM_CONTINUOUS : 0;
	config.frame_size = draw_frame_size(p.is_continuous);
	if (draw_whether(3, "slow"))
		p.rate = MAX(32000, (uint32_t)config.frame_size * (20 + draw(100)));
	note("frame=%u rate=%u", (unsigned)config.frame_size, p.rate);
	connect_sink(&p);
	p.ring = ring_create(p.rig, config);
	draw_signals();

	for (uint32_t count = draw(MAX_SLOTS); count; count--)
		queue_one(&p, 0);
	OK(peerdma_stream_start(p.ring.stream));
	for (uint32_t steps = 2 + draw(10); steps; steps--)
		step(&p);
	if (draw_whether(10, "card-dies"))
		survive_dead_card(&p);

	drain(&p);
	audit(&p);
	ring_release(&p.ring);
	rig_close(p.rig);
}

CASE(library_playback)
{
	run_scenarios(playback, true);
}
