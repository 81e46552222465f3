// SPDX-License-Identifier: GPL-2.0
/* What the stream channels of lab-xdma are wired to: a camera, a checker, or each other. */
#include "qemu/osdep.h"

#include "xdma-model.h"

#define SEQUENCE_SIZE 8
#define LOOP_CAPACITY (256 * KiB)

struct loop_piece {
	size_t size, taken;
	bool eop;
	uint8_t data[];
};

static void end_frame(struct xdma_channel *ch)
{
	ch->counters.frames++;
	ch->counters.last_length = ch->frame.offset;
	ch->frame.open = false;
}

void xdma_stream_cut(struct xdma_channel *ch)
{
	ch->counters.cut_frames += ch->frame.open;
	ch->frame.open = false;
}

static void log_frame(struct xdma_channel *ch)
{
	const struct xdma_log_entry entry = { ch->frame.sequence,
					      ch->counters.bytes - ch->frame.offset };

	if (ch->settings.flags & XDMA_FLAG_LEDGER)
		g_array_append_val(ch->log, entry);
	ch->counters.log_length = ch->log->len;
}

void xdma_stream_clear(struct xdma_channel *ch)
{
	ch->counters = (struct xdma_counters){ 0 };
	g_array_set_size(ch->log, 0);
	if (!ch->c2h)
		ch->flowing = false;
	else if (ch->frame.open)
		log_frame(ch);
}

/* The loopback FIFO */

static struct xdma_channel *partner(const struct xdma_channel *ch)
{
	return xdma_channel(ch->xdma, !ch->c2h, ch->index);
}

bool xdma_loop_is_on(const struct xdma_channel *ch)
{
	const struct xdma_channel *other = partner(ch);

	return other && ((ch->settings.flags | other->settings.flags) & XDMA_FLAG_LOOPBACK);
}

void xdma_loop_empty(struct xdma_channel *ch)
{
	while (ch->loop.length)
		g_free(g_queue_pop_head(&ch->loop));
	ch->loop_bytes = 0;
}

static void loop_put(struct xdma_channel *ch, const uint8_t *data, size_t size, bool eop)
{
	struct loop_piece *piece = g_malloc(sizeof(*piece) + size);

	*piece = (struct loop_piece){ .size = size, .eop = eop };
	memcpy(piece->data, data, size);
	g_queue_push_tail(&ch->loop, piece);
	ch->loop_bytes += MAX(size, 1); /* an empty packet takes room too */
}

static bool loop_give(struct xdma_channel *ch, uint8_t *data, size_t *size)
{
	struct loop_piece *piece = g_queue_peek_head(&ch->loop);
	bool eop = piece->eop;

	*size = MIN(*size, piece->size - piece->taken);
	memcpy(data, piece->data + piece->taken, *size);
	piece->taken += *size;
	if (piece->taken < piece->size)
		return false;
	ch->loop_bytes -= MAX(piece->size, 1);
	g_free(g_queue_pop_head(&ch->loop));
	return eop;
}

/* The source */

void xdma_source_new_run(struct xdma_channel *ch)
{
	if (!(ch->settings.flags & XDMA_FLAG_RESUME))
		xdma_stream_cut(ch);
	ch->flowing = false;
	ch->starved_since = CARD_NEVER;
}

static int64_t live_period(const struct xdma_channel *ch)
{
	uint64_t length = MAX(ch->frame.length, MAX(ch->frame.offset, ch->counters.last_length));

	if (ch->settings.frame_rate)
		return DIV_ROUND_UP(NANOSECONDS_PER_SECOND, ch->settings.frame_rate);
	return MAX(muldiv64(length, NANOSECONDS_PER_SECOND, MAX(ch->xdma->card.pacer.rate, 1)), 1);
}

/* Counted afterwards, so that a starved channel needs no timer. */
static void skip_missed_frames(struct xdma_channel *ch, int64_t now)
{
	int64_t first = MAX(ch->frame_due, ch->starved_since), period = live_period(ch), missed;

	if (first >= now)
		return;
	missed = DIV_ROUND_UP(now - first, period);
	ch->settings.sequence += missed;
	ch->counters.skipped += missed;
	ch->frame_due = first + missed * period;
}

/* Tells the source whether its running engine lacks a descriptor. */
void xdma_source_set_starved(struct xdma_channel *ch, bool starved, int64_t now)
{
	bool live = (ch->settings.flags & (XDMA_FLAG_LIVE | XDMA_FLAG_PAUSE)) == XDMA_FLAG_LIVE &&
		    ch->flowing && ch->settings.frame_budget;

	if (live && !starved)
		skip_missed_frames(ch, now);
	ch->starved_since = live && starved ? MIN(ch->starved_since, now) : CARD_NEVER;
}

int64_t xdma_source_ready_at(const struct xdma_channel *ch, int64_t now)
{
	if (ch->settings.flags & XDMA_FLAG_PAUSE)
		return CARD_NEVER;
	if (xdma_loop_is_on(ch))
		return ch->loop.length ? now : CARD_NEVER;
	if (ch->frame.open)
		return now;
	return ch->settings.frame_budget ? MAX(ch->frame_due, now) : CARD_NEVER;
}

static uint64_t next_length(const struct xdma_settings *settings)
{
	uint32_t spread = MIN(settings->length_spread, settings->frame_size);
	uint32_t scrambled = (settings->sequence + 1) * 0x9e3779b97f4a7c15ULL >> 32;

	if (settings->next_length)
		return settings->next_length;
	return settings->frame_size - (spread ? scrambled % spread : 0);
}

static void begin_frame(struct xdma_channel *ch, int64_t now)
{
	struct xdma_settings *settings = &ch->settings;

	ch->frame = (struct xdma_frame){
		.open = true,
		.sequence = settings->sequence,
		.length = next_length(settings),
	};
	log_frame(ch);
	settings->sequence++;
	settings->next_length = 0;
	if (settings->frame_budget != XDMA_BUDGET_UNLIMITED)
		settings->frame_budget--;
	ch->frame_due = card_next_frame(ch->frame_due, settings->frame_rate, now);
	ch->flowing = true;
}

static bool pattern_give(struct xdma_channel *ch, uint8_t *data, size_t *size, bool fits)
{
	struct xdma_frame *frame = &ch->frame;

	if (frame->length)
		*size = MIN(*size, frame->length - frame->offset);
	card_pattern_fill(data, frame->sequence, frame->offset, *size);
	frame->offset += *size;
	if (frame->length ? frame->offset < frame->length : !fits)
		return false;
	end_frame(ch);
	return true;
}

/*
 * Takes up to @size bytes from a source that is ready, and returns whether they end a packet.
 * @fits says that @size bytes would make a good end for a frame of no set length.
 */
bool xdma_source_give(struct xdma_channel *ch, uint8_t *data, size_t *size, bool fits, int64_t now)
{
	bool eop;

	if (xdma_loop_is_on(ch)) {
		eop = loop_give(ch, data, size);
	} else {
		if (!ch->frame.open)
			begin_frame(ch, now);
		eop = pattern_give(ch, data, size, fits);
	}
	return eop && !(ch->settings.flags & XDMA_FLAG_CONTINUOUS);
}

/* The sink */

bool xdma_sink_is_ready(const struct xdma_channel *ch)
{
	if (ch->settings.flags & XDMA_FLAG_PAUSE)
		return false;
	return !xdma_loop_is_on(ch) || partner(ch)->loop_bytes < LOOP_CAPACITY;
}

static void check_sequence(struct xdma_channel *ch)
{
	if (ch->flowing && ch->frame.sequence != ch->settings.sequence)
		ch->counters.gaps++;
	ch->settings.sequence = ch->frame.sequence + 1;
	ch->flowing = true;
}

static void check_bytes(struct xdma_channel *ch, const uint8_t *data, size_t size)
{
	struct xdma_frame *frame = &ch->frame;

	/* Even the sequence number may be split between descriptors. */
	for (; size && frame->offset < SEQUENCE_SIZE; size--) {
		frame->sequence |= (uint64_t)*data++ << (8 * frame->offset++);
		if (frame->offset == SEQUENCE_SIZE)
			check_sequence(ch);
	}
	if (!frame->bad && !card_pattern_matches(data, frame->sequence, frame->offset, size)) {
		frame->bad = true;
		ch->counters.bad_frames++;
	}
	frame->offset += size;
}

void xdma_sink_take(struct xdma_channel *ch, const uint8_t *data, size_t size, bool eop)
{
	struct xdma_frame *frame = &ch->frame;

	if (xdma_loop_is_on(ch))
		loop_put(partner(ch), data, size, eop);
	for (size_t i = 0; (ch->settings.flags & XDMA_FLAG_LEDGER) && i < size; i++)
		ch->counters.digest = XDMA_DIGEST(ch->counters.digest, data[i]);
	while (size) {
		size_t piece = size;

		if (!frame->open)
			*frame = (struct xdma_frame){ .open = true,
						      .length = ch->settings.frame_size };
		if (frame->length)
			piece = MIN(size, frame->length - frame->offset);
		check_bytes(ch, data, piece);
		if (frame->offset == frame->length)
			end_frame(ch);
		data += piece;
		size -= piece;
	}
	if (eop && frame->open)
		end_frame(ch);
}
