// SPDX-License-Identifier: MIT
/* What a program may expect of a capture, whether a kernel driver, its own driver or soft feeds it.
 */
#include "subject.h"

#define ON(kind, name)           \
	CASE(kind##_##name)      \
	{                        \
		subject = &kind; \
		name();          \
	}
#define ON_EACH_DEVICE(name)    \
	static void name(void); \
	ON(xdma, name)          \
	ON(litepcie, name)      \
	ON(third_engine, name) ON(user_driver, name) ON(soft, name) static void name(void)

static const struct subject *subject;
static struct rig rig;
static struct peerdma_buffer *buf;
static struct peerdma_stream *stream;
static unsigned stream_flags;

/* What the program has been given. */
static struct {
	uint64_t frames, bytes, lost, sequence, position, number;
	bool restarted;
} seen;

static void start(void)
{
	seen.restarted = seen.frames;
	OK(peerdma_stream_start(stream));
	if (subject->started)
		subject->started(rig, stream, stream_flags);
}

static void open_and_start(unsigned flags, uint64_t limit)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.flags = flags | PEERDMA_STREAM_CONTIGUOUS,
		.frame_size = FRAME,
		.slots = SLOTS,
		.rate = subject->rate,
		.limit = limit,
	};

	rig = subject->open();
	stream_flags = flags;
	OK(peerdma_buffer_alloc(rig.dev, NULL, SLOTS * FRAME, 0, &buf));
	OK(peerdma_stream_create(rig.dev, buf, &config, &stream));
	start();
}

/* Each frame follows the last, or says why not. A card may number its frames anew in each run. */
static struct peerdma_frame *enter(struct peerdma_frame *frame)
{
	uint64_t number = check_frame(buf, frame);

	EQ(frame->length, FRAME);
	EQ(frame->sequence, seen.sequence + frame->lost);
	EQ(frame->position, seen.position + frame->lost * FRAME);
	/* The last case may have stopped its source in mid-frame, which gives the first frame GAP.
	 */
	EQ(faults_of(frame) & ~(seen.frames ? 0 : PEERDMA_FRAME_GAP),
	   seen.frames && (frame->lost || seen.restarted) ? PEERDMA_FRAME_GAP : 0);
	if (seen.frames && !seen.restarted)
		EQ(number, seen.number + 1 + frame->lost);

	seen.frames++;
	seen.bytes += frame->length;
	seen.lost += frame->lost;
	seen.sequence = frame->sequence + 1;
	seen.position = frame->position + frame->length;
	seen.number = number;
	seen.restarted = false;
	return frame;
}

static void consume(unsigned count)
{
	while (count--)
		OK(peerdma_stream_queue(stream, enter(next_frame(stream))));
}

/* Takes what is left of a stream that has ended, and returns how many frames that was. */
static unsigned balance(void)
{
	struct peerdma_stream_stats stats;
	struct peerdma_frame *frame;
	unsigned count = 0;
	int err;

	if (subject->ended)
		subject->ended();
	for (; !(err = peerdma_stream_acquire(stream, WAIT_MS, &frame)); count++)
		OK(peerdma_stream_queue(stream, enter(frame)));
	EQ(err, -EPIPE);

	stats = stream_stats(stream);
	EQ(stats.frames, seen.frames);
	EQ(stats.bytes, seen.bytes);
	EQ(stats.lost, peerdma_stream_lost(stream));
	CHECK(stats.lost >= seen.lost);
	if (!(stream_flags & PEERDMA_STREAM_DROP))
		EQ(stats.lost + stats.lost_bytes, 0);
	if (subject->bytes_given)
		EQ(stats.bytes + stats.lost_bytes + stats.unfinished, subject->bytes_given());
	return count;
}

static unsigned stop(void)
{
	OK(peerdma_stream_stop(stream));
	return balance();
}

static void hold_all(struct peerdma_frame *held[SLOTS])
{
	for (unsigned i = 0; i < SLOTS; i++)
		held[i] = enter(next_frame(stream));
}

ON_EACH_DEVICE(delivers_frames_in_order)
{
	open_and_start(0, 0);
	consume(5 * SLOTS);
	stop();
}

ON_EACH_DEVICE(hands_over_a_full_ring_after_a_stop)
{
	open_and_start(0, 0);
	EVENTUALLY(stream_stats(stream).frames == SLOTS);
	EQ(stop(), SLOTS);
}

ON_EACH_DEVICE(goes_on_from_each_stop)
{
	open_and_start(0, 0);
	for (unsigned round = 0; round < 12; round++) {
		consume(1 + round % SLOTS);
		usleep(round * 300);
		stop();
		start();
	}
	consume(1);
	stop();
}

ON_EACH_DEVICE(counts_starvation_and_leaves_held_frames_alone)
{
	struct peerdma_frame *held[SLOTS];
	uint64_t starved, first;

	open_and_start(0, 0);
	hold_all(held);
	first = check_frame(buf, held[0]);
	EVENTUALLY((starved = stream_stats(stream).starved));
	usleep(10 * 1000 * 1000 / FRAME_RATE);
	EQ(stream_stats(stream).starved, starved);

	for (unsigned i = SLOTS; i--;) {
		EQ(check_frame(buf, held[i]), first + i);
		OK(peerdma_stream_queue(stream, held[i]));
	}
	held[0] = enter(next_frame(stream));
	EQ(held[0]->flags, PEERDMA_FRAME_STARVED);
	stop();
}

ON_EACH_DEVICE(counts_drops_at_once_and_marks_the_next_frame)
{
	struct peerdma_frame *held[SLOTS], *frame;

	open_and_start(PEERDMA_STREAM_DROP, 0);
	hold_all(held);
	EVENTUALLY(stream_stats(stream).lost >= seen.lost + 5);
	for (unsigned i = 0; i < SLOTS; i++)
		OK(peerdma_stream_queue(stream, held[i]));
	frame = enter(next_frame(stream));
	CHECK(frame->lost >= 5);
	stop();
}

ON_EACH_DEVICE(takes_no_more_than_the_limit)
{
	open_and_start(0, SLOTS + 2);
	for (uint64_t run = 1; run <= 2; run++) {
		consume(SLOTS + 2);
		EQ(balance(), 0);
		EQ(seen.frames, run * (SLOTS + 2));
		if (run == 1)
			start();
	}
}
