// SPDX-License-Identifier: GPL-2.0
/* The engine of a lab-xdma channel: it works through descriptors, reports them, and stops. */
#include "qemu/osdep.h"

#include "xdma-model.h"

#define C2H_STREAM_MULTIPLE 64

/* Brings the cycle counter up to date. Called before Busy or the arm bit changes. */
void xdma_engine_update_perf(struct xdma_engine *engine)
{
	int64_t now = card_now();

	if (engine->busy && (engine->perf.control & XDMA_PERF_ARM))
		engine->perf.busy_ns += now - engine->perf.since;
	engine->perf.since = now;
}

uint32_t xdma_engine_completed(const struct xdma_channel *ch)
{
	return ch->engine.completed + ch->hostility.bad_count;
}

static void record(struct xdma_channel *ch, uint32_t events)
{
	ch->engine.status |= events & ch->engine.control;
	xdma_irq_update(ch->xdma);
}

static void go_idle(struct xdma_channel *ch, uint32_t events)
{
	struct xdma_engine *engine = &ch->engine;

	xdma_engine_update_perf(engine);
	engine->busy = false;
	engine->holding = false;
	/* After an orderly end of the list, the next run may go on with the same packet. */
	if (!ch->c2h && !(events & XDMA_EVENT_STOPPED) && !(ch->settings.flags & XDMA_FLAG_RESUME))
		xdma_stream_cut(ch);
	record(ch, events | (engine->control & XDMA_RUN ? 0 : XDMA_EVENT_IDLE));
}

/* A data error stops the engine only if it is enabled. Returns whether it did. */
static bool stop_on_error(struct xdma_channel *ch, uint32_t event)
{
	if (!(ch->engine.control & event))
		return false;
	go_idle(ch, event);
	return true;
}

static uint64_t host_address(const struct xdma_channel *ch)
{
	return ch->c2h ? ch->engine.current.destination : ch->engine.current.source;
}

static uint64_t card_address(const struct xdma_channel *ch)
{
	return ch->c2h ? ch->engine.current.source : ch->engine.current.destination;
}

static bool writes_records(const struct xdma_channel *ch)
{
	return ch->xdma->stream && ch->c2h && !(ch->engine.control & XDMA_NO_STREAM_WRITEBACK);
}

static void check_stream_descriptor(struct xdma_channel *ch, const struct xdma_descriptor *desc)
{
	/* Only the last beat of a packet may be partial. */
	if (desc->length % ch->xdma->config.datapath && (ch->c2h || !(desc->flags & XDMA_DESC_EOP)))
		record(ch, XDMA_EVENT_LENGTH);
	if (ch->c2h && desc->length % C2H_STREAM_MULTIPLE)
		xdma_fault(ch, "descriptor at 0x%" PRIx64 ": length %u is not a multiple of 64",
			   desc->address, desc->length);
	if (writes_records(ch) &&
	    desc->source % XDMA_BOUNDARY > XDMA_BOUNDARY - XDMA_WRITEBACK_SIZE)
		xdma_fault(ch, "writeback record at 0x%" PRIx64 " straddles a 4 KiB boundary",
			   desc->source);
}

static void check_descriptor(struct xdma_channel *ch, const struct xdma_descriptor *desc)
{
	const struct xdma_config *config = &ch->xdma->config;

	if (host_address(ch) % config->alignment)
		xdma_fault(ch, "buffer at 0x%" PRIx64 " is not aligned to %u bytes",
			   host_address(ch), config->alignment);
	if (desc->length % config->granularity)
		xdma_fault(ch, "descriptor at 0x%" PRIx64 ": length %u is not a multiple of %u",
			   desc->address, desc->length, config->granularity);
	if (ch->xdma->stream)
		check_stream_descriptor(ch, desc);
	else if ((desc->source ^ desc->destination) % config->alignment)
		record(ch, XDMA_EVENT_ALIGNMENT);
}

static void take_descriptor(struct xdma_channel *ch)
{
	struct xdma_engine *engine = &ch->engine;

	engine->moved = 0;
	engine->active_time = card_now();
	engine->holding = xdma_fetch_take(ch, &engine->current);
	if (!engine->holding)
		return;
	if (engine->current.error)
		go_idle(ch, engine->current.error);
	else
		check_descriptor(ch, &engine->current);
}

static void finish_descriptor(struct xdma_channel *ch, bool eop)
{
	struct xdma_engine *engine = &ch->engine;
	uint32_t events = 0;

	engine->completed++;
	ch->counters.descriptors++;
	ch->counters.finished_ns = card_now();
	if (writes_records(ch))
		xdma_writeback_stream(ch, eop);
	if (engine->current.flags & XDMA_DESC_COMPLETED) {
		events |= XDMA_EVENT_COMPLETED;
		if (engine->control & XDMA_POLL_WRITEBACK)
			xdma_writeback_poll(ch);
	}

	if (engine->current.flags & XDMA_DESC_STOP) {
		go_idle(ch, events | XDMA_EVENT_STOPPED);
	} else if (!(engine->control & XDMA_RUN)) {
		go_idle(ch, events);
	} else {
		record(ch, events);
		take_descriptor(ch);
	}
}

static void advance(struct xdma_channel *ch, size_t size, bool eop)
{
	struct xdma_engine *engine = &ch->engine;
	unsigned int beat = ch->xdma->config.datapath;

	card_spend(&ch->xdma->card, size);
	ch->counters.bytes += size;
	if (engine->perf.control & XDMA_PERF_ARM)
		engine->perf.beats += DIV_ROUND_UP(engine->moved + size, beat) -
				      DIV_ROUND_UP(engine->moved, beat);
	if (ch->settings.stall_after &&
	    !(ch->settings.stall_after -= MIN(size, ch->settings.stall_after)))
		ch->settings.flags |= XDMA_FLAG_PAUSE;
	engine->active_time = card_now();
	engine->moved += size;
	if (eop || engine->moved == engine->current.length)
		finish_descriptor(ch, eop);
}

/* Whether @size more bytes end a descriptor that has one of @flags. */
static bool ends_flagged(const struct xdma_engine *engine, size_t size, uint32_t flags)
{
	return engine->moved + size == engine->current.length && (engine->current.flags & flags);
}

/* When the write flush timeout closes the descriptor, if the source is next @ready then. */
static int64_t flush_due(const struct xdma_channel *ch, int64_t ready, int64_t now)
{
	const struct xdma *xdma = ch->xdma;
	int64_t timeout = (int64_t)XDMA_CYCLE_NS << xdma->flush_timeout;
	int64_t beat_ns = xdma->config.datapath * NANOSECONDS_PER_SECOND / card_rate(&xdma->card);

	if (!xdma->flush_timeout || xdma->flush == XDMA_FLUSH_NONE ||
	    (!ch->engine.moved && xdma->flush == XDMA_FLUSH_WITH_DATA))
		return CARD_NEVER;
	if (ready > now)
		return MAX(ch->engine.active_time, xdma->flush_set_time) + timeout;
	/* A low rate stands for a source with pauses between its beats. */
	return ch->engine.moved && beat_ns > timeout ? now : CARD_NEVER;
}

static int64_t move_c2h_stream(struct xdma_channel *ch, int64_t now, size_t size)
{
	struct card *card = &ch->xdma->card;
	bool fits = ends_flagged(&ch->engine, size, XDMA_DESC_EOP | XDMA_DESC_STOP), eop;
	int64_t ready = xdma_source_ready_at(ch, now), flush = flush_due(ch, ready, now);

	if (flush <= now) {
		finish_descriptor(ch, false);
		return now;
	}
	if (ready > now)
		return MIN(ready, flush);
	eop = xdma_source_give(ch, card->chunk, &size, fits, now);
	card_write(card, host_address(ch) + ch->engine.moved, card->chunk, size);
	advance(ch, size, eop);
	return now;
}

/* Fills the card's chunk. Returns false if that stopped the engine. */
static bool read_host(struct xdma_channel *ch, size_t size)
{
	struct card *card = &ch->xdma->card;

	return card_read(card, host_address(ch) + ch->engine.moved, card->chunk, size) ||
	       !stop_on_error(ch, XDMA_EVENT_READ);
}

static int64_t move_h2c_stream(struct xdma_channel *ch, int64_t now, size_t size)
{
	bool eop = ends_flagged(&ch->engine, size, XDMA_DESC_EOP);

	if (!xdma_sink_is_ready(ch))
		return CARD_NEVER;
	if (read_host(ch, size)) {
		xdma_sink_take(ch, ch->xdma->card.chunk, size, eop);
		advance(ch, size, eop);
	}
	return now;
}

/* Returns the card memory for the next bytes and trims @size to it, or NULL if nothing decodes. */
static uint8_t *decode_card_address(struct xdma_channel *ch, size_t *size)
{
	const struct xdma_config *config = &ch->xdma->config;
	uint64_t base = card_address(ch), offset = ch->engine.moved;

	if (ch->engine.control & XDMA_FIXED_ADDRESS) {
		offset %= config->datapath;
		*size = MIN(*size, config->datapath - offset);
	}
	if (base >= config->memory_size || offset >= config->memory_size - base)
		return NULL;
	*size = MIN(*size, config->memory_size - base - offset);
	return ch->xdma->memory + base + offset;
}

static void move_memory(struct xdma_channel *ch, size_t size)
{
	struct card *card = &ch->xdma->card;
	uint8_t *memory = decode_card_address(ch, &size);

	if (!memory && stop_on_error(ch, ch->c2h ? XDMA_EVENT_READ : XDMA_EVENT_WRITE))
		return;
	if (ch->c2h) {
		if (!memory)
			memory = memset(card->chunk, 0xff, size);
		card_write(card, host_address(ch) + ch->engine.moved, memory, size);
	} else {
		if (!read_host(ch, size))
			return;
		if (memory)
			memcpy(memory, card->chunk, size);
	}
	advance(ch, size, false);
}

/* The FIFO answers at one address, so an engine that counts up leaves it after a beat. */
static bool is_at_fifo(const struct xdma_channel *ch, size_t *size)
{
	const struct xdma_config *config = &ch->xdma->config;

	if (!config->fifo_address || card_address(ch) != config->fifo_address)
		return false;
	if (ch->engine.control & XDMA_FIXED_ADDRESS)
		return true;
	if (ch->engine.moved >= config->datapath)
		return false;
	*size = MIN(*size, config->datapath - ch->engine.moved);
	return true;
}

/* A read of an empty FIFO waits. */
static int64_t move_fifo(struct xdma_channel *ch, int64_t now, size_t size)
{
	struct card *card = &ch->xdma->card;
	GByteArray *fifo = ch->xdma->fifo;

	if (ch->c2h) {
		size = MIN(size, fifo->len);
		if (!size)
			return CARD_NEVER;
		card_write(card, host_address(ch) + ch->engine.moved, fifo->data, size);
		g_byte_array_remove_range(fifo, 0, size);
	} else {
		if (!read_host(ch, size))
			return now;
		g_byte_array_append(fifo, card->chunk, size);
	}
	advance(ch, size, false);
	return now;
}

static int64_t move(struct xdma_channel *ch, int64_t now, size_t limit)
{
	size_t size = MIN(limit, ch->engine.current.length - ch->engine.moved);

	if (ch->settings.stall_after)
		size = MIN(size,
			   ROUND_UP((size_t)ch->settings.stall_after, ch->xdma->config.datapath));
	if (ch->xdma->stream)
		return ch->c2h ? move_c2h_stream(ch, now, size) : move_h2c_stream(ch, now, size);
	if (is_at_fifo(ch, &size))
		return move_fifo(ch, now, size);
	move_memory(ch, size);
	return now;
}

/* The data counter sees these beats as it sees any others. */
static int64_t overrun(struct xdma_channel *ch, int64_t now)
{
	struct xdma_engine *engine = &ch->engine;
	uint64_t before = engine->overrun.bytes;
	int64_t wake;

	if (!engine->holding)
		return CARD_NEVER;
	wake = card_overrun(&ch->xdma->card, &engine->overrun, host_address(ch),
			    engine->current.length, ch->c2h, now);
	if (engine->perf.control & XDMA_PERF_ARM)
		engine->perf.beats +=
			DIV_ROUND_UP(engine->overrun.bytes - before, ch->xdma->config.datapath);
	return wake;
}

/* A step of an engine that is still Busy after Run was cleared. */
static int64_t wind_down(struct xdma_channel *ch, int64_t now, size_t limit)
{
	struct xdma_engine *engine = &ch->engine;
	int64_t slow_until = engine->stop_time + (int64_t)ch->hostility.slow_stop_ms * SCALE_MS;
	bool busy_waiting = ch->xdma->stream && (ch->settings.flags & XDMA_FLAG_BUSY_WAITING);

	if (ch->hostility.flags & XDMA_HOSTILE_STUCK_BUSY)
		return CARD_NEVER;
	if (ch->hostility.flags & XDMA_HOSTILE_NEVER_STOP)
		return overrun(ch, now);
	if (now < slow_until)
		return MIN(overrun(ch, now), slow_until);

	/* A buffer that was overrun is spoilt, so its descriptor is not completed. */
	if (!engine->overrun.bytes) {
		int64_t wake = engine->holding ? move(ch, now, limit) : CARD_NEVER;

		if (wake <= now || engine->moved || busy_waiting)
			return wake;
	}
	go_idle(ch, 0);
	return CARD_NEVER;
}

int64_t xdma_engine_step(struct xdma_channel *ch, int64_t now, size_t limit)
{
	struct xdma_engine *engine = &ch->engine;

	if (!engine->busy || (ch->hostility.flags & XDMA_HOSTILE_FROZEN) ||
	    (ch->xdma->hostility & XDMA_CARD_FROZEN))
		return CARD_NEVER;
	if (!(engine->control & XDMA_RUN))
		return wind_down(ch, now, limit);

	xdma_fetch_ahead(ch);
	if (!engine->holding)
		take_descriptor(ch);
	if (ch->c2h)
		xdma_source_set_starved(ch, !engine->holding, now);
	return engine->holding ? move(ch, now, limit) : CARD_NEVER;
}

static void start(struct xdma_channel *ch)
{
	struct xdma_engine *engine = &ch->engine;

	if (engine->busy)
		xdma_fault(ch, "Run was set while the engine was still Busy");
	xdma_engine_update_perf(engine);
	if (engine->perf.control & XDMA_PERF_AUTO) {
		engine->perf.busy_ns = 0;
		engine->perf.beats = 0;
	}
	engine->status = 0;
	engine->completed = 0;
	engine->busy = true;
	engine->holding = false;
	engine->moved = 0;
	engine->overrun = (struct card_overrun){ 0 };
	ch->counters.runs++;
	xdma_fetch_start(ch);
	if (ch->c2h)
		xdma_source_new_run(ch);
}

void xdma_engine_set_control(struct xdma_channel *ch, uint32_t control)
{
	struct xdma_engine *engine = &ch->engine;
	bool run_changes = (engine->control ^ control) & XDMA_RUN;

	engine->control = control & (XDMA_RUN | XDMA_EVENTS | XDMA_FIXED_ADDRESS |
				     XDMA_POLL_WRITEBACK | XDMA_NO_STREAM_WRITEBACK);
	if (!run_changes)
		return;
	if (control & XDMA_RUN) {
		start(ch);
	} else {
		engine->stop_time = card_now();
		xdma_fetch_stop(ch);
	}
}
