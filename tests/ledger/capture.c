// SPDX-License-Identifier: MIT
/* Capture through the library: bytes delivered plus bytes reported lost equal bytes handed over. */
#include "witness.h"

#define NEIGHBOUR_FRAME 8192

/* Whether the frames are also recorded and published. */
static bool has_witness;

struct capture {
	struct rig rig;
	const struct source *source;
	struct ring ring;
	struct books books;
	struct witness witness;
	enum {
		EAGER,
		LAZY,
		HOARDING
	} consumer;

	bool may_lose, sent_misfit;
	bool may_spoil; /* a run can begin in mid-frame, where the source starts its packet anew */
	uint64_t inherited_loss; /* bytes that the channel's last stream had begun */
	uint64_t since_start;	 /* whole frames */
	struct held {
		struct peerdma_frame *frame;
		const char *copy;
	} held[MAX_SLOTS];
	uint32_t held_count;
};

/* The device must have left the frame alone for as long as the program had it. */
static void give_back(struct capture *c, uint32_t index)
{
	struct held held = c->held[index];
	char *data = malloc(held.frame->length);

	OK(peerdma_buffer_download(ring_buffer(&c->ring, held.frame), held.frame->offset, data,
				   held.frame->length));
	OK(memcmp(data, held.copy, held.frame->length));
	free(data);
	c->held[index] = c->held[--c->held_count];
	OK(peerdma_stream_queue(c->ring.stream, held.frame));
}

static void give_all_back(struct capture *c)
{
	while (c->held_count)
		give_back(c, draw(c->held_count));
}

/* Returns 0 if a frame came, -EAGAIN if none did, or why the stream ended. */
static int take(struct capture *c, int timeout_ms)
{
	struct peerdma_frame *frame;
	int err = peerdma_stream_acquire(c->ring.stream, timeout_ms, &frame);

	if (err)
		return err == -ETIMEDOUT || err == -EINTR ? -EAGAIN : err;

	if (!c->books.frames)
		c->inherited_loss = c->inherited_loss ? frame->position : 0;
	c->since_start += !(frame->flags & PEERDMA_FRAME_PARTIAL);
	c->held[c->held_count++] =
		(struct held){ frame, books_enter(&c->books, ring_buffer(&c->ring, frame), frame) };
	if (has_witness)
		witness_see(&c->witness, frame, c->held[c->held_count - 1].copy);
	if (c->consumer == LAZY)
		nap(3000);
	if (c->consumer != HOARDING || one_in(4))
		give_all_back(c);
	return 0;
}

static void start(struct capture *c)
{
	c->since_start = 0;
	OK(peerdma_stream_start(c->ring.stream));
}

static void stop(struct capture *c)
{
	int64_t before = counter(XDMA_CH_BYTES), after;
	struct peerdma_stream_stats stats;
	bool waits;
	int err;

	OK(peerdma_stream_stop(c->ring.stream));
	waits = is_in_state(XDMA_STATE_BUSY);
	after = counter(XDMA_CH_BYTES);
	while (!(err = take(c, 0)))
		;
	EQ(err, -EPIPE);

	/* A waiting engine may move more at any time, which the next start then accounts for. */
	stats = stream_stats(c->ring.stream);
	books_balance(&c->books, &stats, before, after);
	if (waits)
		note("(waits)");
	if (!c->may_lose && (c->books.frames || !c->inherited_loss))
		EQ(stats.lost_bytes, c->inherited_loss);
	c->may_spoil |=
		waits && c->source->shape == FRAMED && !(c->source->flags & XDMA_FLAG_RESUME);
	c->may_lose |= c->may_spoil;
	if (c->ring.config.limit)
		CHECK(c->since_start <= c->ring.config.limit);
}

/* A stream that has reached its limit is started again. */
static void take_or_wait(struct capture *c)
{
	int err = take(c, 2);

	if (err == -EPIPE) {
		EQ(c->since_start, c->ring.config.limit);
		stop(c);
		start(c);
	} else {
		EQ(err, err ? -EAGAIN : 0);
	}
}

/* An engine that is halted for a misfit may keep a descriptor, and its slot, until data comes. */
static bool may_wait_out_of_step(const struct capture *c)
{
	return c->sent_misfit && c->source->flags & XDMA_FLAG_BUSY_WAITING;
}

static bool has_caught_up(struct capture *c)
{
	bool silent = !get(XDMA_CH_FRAME_BUDGET) && !is_in_state(XDMA_STATE_MID_FRAME);
	int64_t given = counter(XDMA_CH_BYTES) - c->books.origin_high;
	struct peerdma_stream_stats stats;

	take_or_wait(c);
	give_all_back(c);
	stats = stream_stats(c->ring.stream);
	if (c->source->shape == CONTINUOUS)
		given -= c->source->frame_size - 1;
	return silent && (accounted(&stats) >= given || may_wait_out_of_step(c)) &&
	       stats.frames == c->books.frames &&
	       (!has_witness || stats.queued == c->ring.config.slots);
}

/* Nothing is held back: once the source falls silent, all that it gave arrives without a stop. */
static void send_burst(struct capture *c, uint32_t packets)
{
	set(XDMA_CH_FRAME_BUDGET, packets);
	resume_channel();
	EVENTUALLY(has_caught_up(c));
}

/* A stream that drops frames drops none of a burst that its free slots can hold. */
static void burst_into_free_slots(struct capture *c)
{
	bool fits = c->source->shape == FRAMED && !c->ring.config.limit && !c->may_spoil;
	bool inherits = c->inherited_loss && !c->books.frames;
	/* The driver may be skipping to the end of a packet that the source has abandoned. */
	bool may_skip_one = c->sent_misfit && !(c->source->flags & XDMA_FLAG_RESUME);
	uint64_t lost;

	fits &= !may_wait_out_of_step(c);
	send_burst(c, 0);
	lost = stream_stats(c->ring.stream).lost_bytes;
	send_burst(c, 1 + draw(c->ring.config.slots));
	lost = stream_stats(c->ring.stream).lost_bytes - lost;
	if (fits && !inherits && !c->ring.has_dmabuf && c->books.origin_low == c->books.origin_high)
		EQ(lost, may_skip_one && lost ? c->source->frame_size : 0);
	if (c->source->pace != BURSTY)
		set(XDMA_CH_FRAME_BUDGET, XDMA_BUDGET_UNLIMITED);
}

static void send_misfit(struct capture *c)
{
	uint32_t size = c->source->packet_size;

	if (c->source->shape == CONTINUOUS)
		return;
	c->sent_misfit = c->source->shape == FRAMED;
	c->may_lose |= c->sent_misfit;
	set(XDMA_CH_NEXT_LENGTH, one_in(3) ? size + 1 + draw(63) : 1 + draw(3 * size));
	note("%u", get(XDMA_CH_NEXT_LENGTH));
}

static void step(struct capture *c)
{
	switch (DRAW_AMONG("take", "take", "nap", "restart", "restart", "stall", "go-on", "burst",
			   "misfit")) {
	case 0:
	case 1:
		if (c->source->pace == BURSTY)
			set(XDMA_CH_FRAME_BUDGET, 1 + draw(2 * MAX_SLOTS));
		for (uint32_t count = 1 + draw(16); count; count--)
			take_or_wait(c);
		break;
	case 2:
		nap(20000);
		break;
	case 3:
	case 4:
		stop(c);
		if (draw_whether(3, "(go-on)"))
			resume_channel();
		nap(5000);
		start(c);
		break;
	case 5:
		stall_channel(2 * c->source->packet_size);
		break;
	case 6:
		resume_channel();
		break;
	case 7:
		set(XDMA_CH_NEXT_LENGTH, 0);
		burst_into_free_slots(c);
		break;
	default:
		if (one_in(2))
			send_misfit(c);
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
	struct peerdma_stream_stats stats;

	kill_card();
	EVENTUALLY(has_failed(c));
	c->witness.card_died = true;
	give_all_back(c);
	set(XDMA_CH_FRAME_BUDGET, 0);
	pause_channel();
	books_audit(&c->books);

	start(c);
	stats = stream_stats(c->ring.stream);
	CHECK(accounted(&stats) <= counter(XDMA_CH_BYTES));
	c->books.origin_low = c->books.origin_high = counter(XDMA_CH_BYTES) - accounted(&stats);
	c->books.after_failure = c->books.frames;
	c->may_lose = true;
	source_connect(c->source);
	send_burst(c, 3);
}

static void draw_stream(struct capture *c)
{
	static const uint32_t shapes[] = { 0, PEERDMA_STREAM_CONTINUOUS, PEERDMA_STREAM_PACKETS };
	struct peerdma_stream_config config = {
		.flags = shapes[c->source->shape],
		.frame_size = c->source->frame_size,
	};

	if (c->source->shape != PACKETS && draw_whether(3, "drop")) {
		config.flags |= PEERDMA_STREAM_DROP;
		c->may_lose = true;
	}
	if (c->source->pace != DYING && draw_whether(5, "limit"))
		config.limit = 1 + draw(20);
	c->consumer = DRAW_AMONG("eager", "lazy", "hoarding");
	c->ring = has_witness && !one_in(3) ? ring_create_shareable(c->rig, config) :
					      ring_create(c->rig, config);
	if (has_witness)
		witness_begin(&c->witness, &c->ring);
	c->books.source = c->source;
}

/* Returns the stream's books as the channel's next stream must find them. */
static struct capture run_stream(struct capture c, bool may_die, bool is_last)
{
	struct peerdma_stream_stats stats;
	struct capture heir = { .rig = c.rig, .source = c.source, .inherited_loss = 1 };

	draw_stream(&c);
	start(&c);
	for (uint32_t steps = 2 + draw(10); steps; steps--)
		step(&c);

	if (may_die && draw_whether(2, "card-dies")) {
		survive_dead_card(&c);
	} else if (c.source->pace == DYING) {
		stall_channel(2 * c.source->packet_size);
		nap(10000);
	}

	/* A source that is silent at the stop makes the origin exact. */
	if (is_last)
		pause_channel();
	stop(&c);
	give_all_back(&c);
	stats = stream_stats(c.ring.stream);
	heir.sent_misfit = c.sent_misfit;
	heir.may_lose = c.sent_misfit || c.may_spoil;
	heir.books.origin_high = c.books.origin_high + accounted(&stats);
	heir.books.origin_low = heir.books.origin_high - (int64_t)stats.unfinished;

	if (draw_whether(3, "(go-on)"))
		resume_channel();
	OK(peerdma_recorder_release(c.witness.recorder));
	ring_release(&c.ring);
	if (has_witness)
		witness_end(&c.witness, &stats);
	books_audit(&c.books);
	return heir;
}

/* Another channel waits in the middle of a frame throughout, and must not notice anything. */
static struct ring start_neighbour(struct rig rig)
{
	char *neighbour = card + XDMA_USER_C2H(1);
	struct ring ring;

	peerdma_write32(neighbour, XDMA_CH_FRAME_SIZE, NEIGHBOUR_FRAME);
	peerdma_write32(neighbour, XDMA_CH_FLAGS, 0);
	peerdma_write32(neighbour, XDMA_CH_STALL_AFTER, NEIGHBOUR_FRAME * 3 / 2);
	peerdma_write32(neighbour, XDMA_CH_FRAME_BUDGET, 4);
	OK(peerdma_buffer_alloc(rig.dev, NULL, 4 * NEIGHBOUR_FRAME, PEERDMA_ALLOC_HOST,
				&ring.bufs[0]));
	ring.stream = start_stream(rig, ring.bufs[0], NEIGHBOUR_FRAME, 0, 1);
	return ring;
}

static void end_neighbour(struct ring *ring)
{
	char *neighbour = card + XDMA_USER_C2H(1);
	struct peerdma_frame *frame;
	uint64_t first = 0;
	int err;

	peerdma_write32(neighbour, XDMA_CH_STALL_AFTER, 0);
	peerdma_write32(neighbour, XDMA_CH_FLAGS, 0);
	for (unsigned i = 0; i < 4; i++) {
		while ((err = peerdma_stream_acquire(ring->stream, WAIT_MS, &frame)) == -EINTR)
			;
		OK(err);
		EQ(faults_of(frame), 0);
		first = i ? first : check_frame(ring->bufs[0], frame);
		EQ(check_frame(ring->bufs[0], frame), first + i);
	}
	OK(peerdma_stream_release(ring->stream));
	OK(peerdma_buffer_release(ring->bufs[0]));
}

static void capture(void)
{
	struct source source = source_draw();
	struct capture c = { .rig = rig_open(card_name), .source = &source };
	bool has_neighbour = draw_whether(4, "neighbour"), has_heir = draw_whether(4, "heir");
	struct ring neighbour = has_neighbour ? start_neighbour(c.rig) : (struct ring){ 0 };
	int err;

	source_connect(&source);
	draw_signals();
	c = run_stream(c, source.pace == DYING && !has_neighbour, false);
	if (has_heir) {
		note("then:");
		run_stream(c, false, true);
	}
	if (has_neighbour)
		end_neighbour(&neighbour);

	err = peerdma_device_close(c.rig.dev);
	CHECK(!err || err == -EBUSY);
	err = peerdma_close(c.rig.ctx);
	CHECK(!err || err == -EBUSY);
}

CASE(library_capture)
{
	run_scenarios(has_litepcie() ? litepcie_capture : capture, false);
}

CASE(recorded_and_shared)
{
	if (has_litepcie())
		skip("its scenarios have no witness");
	has_witness = true;
	run_scenarios(capture, false);
}
