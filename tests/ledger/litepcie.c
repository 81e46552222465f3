// SPDX-License-Identifier: MIT
/*
 * Capture through the library, as far as LitePCIe can report. What a run delivers or counts as
 * dropped is exactly the start of what its source gave. The rest is small, and its chance is told.
 */
#include "books.h"

struct capture {
	struct source source;
	struct ring ring;
	struct books books;
	bool is_lazy;

	/* Of the run. */
	int64_t first_position, origin;
	uint64_t frames;
	bool follows_another;

	struct peerdma_frame *held[MAX_SLOTS];
	uint32_t held_count;
};

static int64_t given(const struct capture *c)
{
	return counter(XDMA_CH_BYTES) - c->origin;
}

static int64_t counted(const struct capture *c)
{
	struct peerdma_stream_stats stats = stream_stats(c->ring.stream);

	return accounted(&stats) - c->first_position;
}

static void give_all_back(struct capture *c)
{
	while (c->held_count) {
		uint32_t index = draw(c->held_count);

		OK(peerdma_stream_queue(c->ring.stream, c->held[index]));
		c->held[index] = c->held[--c->held_count];
	}
}

/* Returns 0 if a frame came, -EAGAIN if none did, or why the stream ended. */
static int take(struct capture *c, int timeout_ms)
{
	struct peerdma_frame *frame;
	int err = peerdma_stream_acquire(c->ring.stream, timeout_ms, &frame);

	if (err)
		return err == -ETIMEDOUT || err == -EINTR ? -EAGAIN : err;

	books_enter(&c->books, ring_buffer(&c->ring, frame), frame);
	if (!c->frames++ && c->follows_another)
		CHECK(frame->flags & PEERDMA_FRAME_GAP);
	c->held[c->held_count++] = frame;
	if (c->is_lazy)
		nap(3000);
	if (!c->is_lazy || one_in(4))
		give_all_back(c);
	return 0;
}

static void start(struct capture *c)
{
	int64_t runs = counter(XDMA_CH_RUNS);

	c->first_position += counted(c);
	c->follows_another = c->books.frames;
	c->frames = 0;
	OK(peerdma_stream_start(c->ring.stream));
	EVENTUALLY(counter(XDMA_CH_RUNS) > runs);
	c->origin = counter(LITEPCIE_CH_RUN_ORIGIN);
	c->books.origin_low = c->books.origin_high = c->origin - c->first_position;
}

/* The run has ended with @error. */
static void close_books(struct capture *c, int error)
{
	struct peerdma_stream_stats stats;
	int err;

	while (!(err = take(c, 0)))
		;
	EQ(err, error);

	stats = stream_stats(c->ring.stream);
	EQ(stats.frames, c->books.frames);
	EQ(stats.bytes, c->books.bytes);
	CHECK(counted(c) <= given(c));
	if (!c->ring.config.limit || c->frames < c->ring.config.limit)
		CHECK(stats.flags & PEERDMA_STATS_CUT);
	books_audit(&c->books);
}

static void stop(struct capture *c)
{
	uint64_t limit = c->ring.config.limit;

	OK(peerdma_stream_stop(c->ring.stream));
	CHECK(!is_in_state(XDMA_STATE_RUN));
	/* The write that empties the table takes the core some cycles. */
	EVENTUALLY(!is_in_state(XDMA_STATE_DESCRIPTOR));
	close_books(c, -EPIPE);
	CHECK(!limit || c->frames <= limit);
	CHECK(given(c) - counted(c) <= LITEPCIE_UNCOUNTED);
}

/* A stream that has reached its limit is started again. */
static void take_or_wait(struct capture *c)
{
	int err = take(c, 2);

	if (err == -EPIPE) {
		EQ(c->frames, c->ring.config.limit);
		stop(c);
		CHECK(given(c) - counted(c) <= LITEPCIE_FIFOS);
		start(c);
	} else {
		EQ(err, err ? -EAGAIN : 0);
	}
}

static bool has_caught_up(struct capture *c)
{
	bool silent;

	take_or_wait(c);
	give_all_back(c);
	silent = !get(XDMA_CH_FRAME_BUDGET) && !is_in_state(XDMA_STATE_MID_FRAME);
	return silent && given(c) - counted(c) < c->source.frame_size &&
	       stream_stats(c->ring.stream).frames == c->books.frames;
}

/* Nothing is held back: once the source falls silent, each whole frame arrives without a stop. */
static void send_burst(struct capture *c, uint32_t packets)
{
	set(XDMA_CH_FRAME_BUDGET, packets);
	resume_channel();
	EVENTUALLY(has_caught_up(c));
	if (c->source.pace != BURSTY)
		set(XDMA_CH_FRAME_BUDGET, XDMA_BUDGET_UNLIMITED);
}

static void step(struct capture *c)
{
	switch (DRAW_AMONG("take", "take", "nap", "restart", "stall", "go-on", "burst", "misfit")) {
	case 0:
	case 1:
		if (c->source.pace == BURSTY)
			set(XDMA_CH_FRAME_BUDGET, 1 + draw(2 * MAX_SLOTS));
		for (uint32_t count = 1 + draw(16); count; count--)
			take_or_wait(c);
		break;
	case 2:
		nap(20000);
		break;
	case 3:
		stop(c);
		nap(5000);
		start(c);
		break;
	case 4:
		stall_channel(2 * c->source.packet_size);
		break;
	case 5:
		resume_channel();
		break;
	case 6:
		send_burst(c, 1 + draw(c->ring.config.slots));
		break;
	default:
		/* The frames shift, but no byte is lost, repeated or made up. */
		set(XDMA_CH_NEXT_LENGTH, 1 + draw(3 * c->source.packet_size));
		c->source.shape = CONTINUOUS;
	}
}

static bool has_failed(struct capture *c)
{
	int err = take(c, 2);

	CHECK(!err || err == -EAGAIN || err == -EIO);
	return err == -EIO;
}

/* What came before the failure is right, and so is what comes after the reset. */
static void survive_dead_card(struct capture *c)
{
	kill_card();
	EVENTUALLY(has_failed(c));
	close_books(c, -EIO);
	give_all_back(c);
	start(c);
	send_burst(c, 3);
}

static void draw_stream(struct capture *c, struct rig rig)
{
	struct peerdma_stream_config config = {
		.flags = c->source.shape == CONTINUOUS ? PEERDMA_STREAM_CONTINUOUS : 0,
		.frame_size = c->source.frame_size,
	};

	if (draw_whether(3, "drop"))
		config.flags |= PEERDMA_STREAM_DROP;
	if (c->source.pace != DYING && draw_whether(5, "limit"))
		config.limit = 1 + draw(20);
	c->is_lazy = draw_whether(2, "lazy");
	c->ring = ring_create(rig, config);
	c->books.source = &c->source;
}

void litepcie_capture(void)
{
	struct capture c = { .source = source_draw() };
	struct rig rig = rig_open(card_name);
	bool dies;

	source_connect(&c.source);
	draw_signals();
	draw_stream(&c, rig);
	start(&c);
	for (uint32_t steps = 2 + draw(10); steps; steps--)
		step(&c);

	dies = c.source.pace == DYING && draw_whether(2, "card-dies");
	if (dies)
		survive_dead_card(&c);
	stop(&c);
	if (!dies && !(c.ring.config.flags & PEERDMA_STREAM_DROP))
		EQ(stream_stats(c.ring.stream).lost_bytes, 0);
	ring_release(&c.ring);
	rig_close(rig);
}
