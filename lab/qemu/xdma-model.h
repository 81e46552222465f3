/* SPDX-License-Identifier: GPL-2.0 */
/* The state of lab-xdma, a model of the Xilinx XDMA core (PG195), shared by its files. */
#ifndef LAB_XDMA_MODEL_H
#define LAB_XDMA_MODEL_H

#include "card.h"
#include "xdma-user.h"

#define XDMA_MAX_CHANNELS 4 /* each way */
#define XDMA_USER_IRQS 16
#define XDMA_MAX_BLOCK 64 /* adjacent descriptors */
#define XDMA_MAX_CREDITS 1023
#define XDMA_BOUNDARY (4 * KiB)
#define XDMA_CYCLE_NS 4

/* Control and Status. An event is recorded in Status only if its Control bit is set. */
#define XDMA_RUN BIT(0)
#define XDMA_BUSY BIT(0)
#define XDMA_EVENT_STOPPED BIT(1)
#define XDMA_EVENT_COMPLETED BIT(2)
#define XDMA_EVENT_ALIGNMENT BIT(3)
#define XDMA_EVENT_MAGIC BIT(4)
#define XDMA_EVENT_LENGTH BIT(5)
#define XDMA_EVENT_IDLE BIT(6)
#define XDMA_EVENT_READ BIT(9)	 /* H2C: unsupported request; C2H: AXI decode error */
#define XDMA_EVENT_WRITE BIT(14) /* AXI decode error */
#define XDMA_EVENT_FETCH(causes) (((causes)&0x1f) << 19)
#define XDMA_EVENTS 0x00fffe7e
#define XDMA_ERRORS 0x00fffe38
#define XDMA_FIXED_ADDRESS BIT(25)
#define XDMA_POLL_WRITEBACK BIT(26)
#define XDMA_NO_STREAM_WRITEBACK BIT(27)

#define XDMA_PERF_AUTO BIT(0)
#define XDMA_PERF_CLEAR BIT(1)
#define XDMA_PERF_ARM BIT(2)

#define XDMA_WRITEBACK_SIZE 8

#define XDMA_DESC_STOP BIT(0)
#define XDMA_DESC_COMPLETED BIT(1)
#define XDMA_DESC_EOP BIT(4)

struct xdma_descriptor {
	uint64_t address; /* where it was fetched from */
	uint32_t error;	  /* the events that end the run in place of this descriptor */
	uint32_t flags;
	uint32_t length;
	uint64_t source, destination;
};

struct xdma_fetcher {
	uint64_t first;
	uint32_t first_adjacent;
	uint32_t credits;
	uint64_t next;
	unsigned int block_left; /* 0 once the list has ended */
	struct xdma_descriptor fifo[XDMA_MAX_BLOCK];
	unsigned int head, count;
};

struct xdma_perf {
	uint32_t control;
	int64_t since;
	uint64_t busy_ns, beats;
};

struct xdma_engine {
	uint32_t control, status, completed, irq_mask;
	uint64_t poll_address;
	bool busy;
	bool holding; /* whether @current is valid */
	struct xdma_descriptor current;
	uint32_t moved;
	int64_t stop_time;
	int64_t active_time; /* when it last took a descriptor or moved data */
	struct card_overrun overrun;
	struct xdma_perf perf;
};

struct xdma_settings {
	uint32_t flags, frame_size, frame_rate, frame_budget, next_length;
	uint32_t length_spread, stall_after, late_writeback_us, log_index;
	uint64_t sequence;
};

struct xdma_hostility {
	uint32_t flags, slow_stop_ms, storm_hz, bad_length, bad_count, fetch_error;
};

struct xdma_counters {
	uint64_t bytes, descriptors, runs;
	uint64_t frames, cut_frames, skipped, bad_frames, gaps, last_length;
	uint64_t log_length, digest;
	uint64_t finished_ns, doorbell_ns;
};

struct xdma_log_entry {
	uint64_t sequence, position;
};

/* The frame that a source is giving or a sink is taking. */
struct xdma_frame {
	bool open;
	bool bad;
	uint64_t sequence, offset;
	uint64_t length; /* 0 if the receiver decides */
};

struct xdma_channel {
	struct xdma *xdma;
	char name[8];
	bool c2h;
	unsigned int index;

	/* The core, which a reset zeroes. */
	struct xdma_fetcher fetcher;
	struct xdma_engine engine;

	/* The user logic. */
	struct xdma_settings settings;
	struct xdma_hostility hostility;
	struct xdma_counters counters;
	struct xdma_frame frame;
	int64_t frame_due, storm_due;
	int64_t starved_since; /* CARD_NEVER unless the engine lacks a descriptor */
	bool flowing; /* source: it has started a frame in this run; sink: it has seen a number */
	GQueue loop;  /* C2H: the loopback FIFO */
	size_t loop_bytes;
	GQueue late; /* C2H: writebacks that have not left yet */
	GArray *log; /* of struct xdma_log_entry */
};

/* One half of the interrupt controller: the user interrupts or the channels. */
struct xdma_irq_bank {
	uint32_t mask;
	uint32_t requests;
	uint32_t vectors[XDMA_USER_IRQS / 4];
};

struct xdma_config {
	char *mode, *irq, *write_flush;
	uint8_t h2c, c2h, vectors;
	uint8_t datapath, alignment, granularity;
	bool user_bar, bypass_bar, bar64;
	bool keep_settings, merge_edges, slower_after_reset, bypass_hangs, foreign;
	uint16_t vendor, device, subsystem_vendor, subsystem;
	uint64_t memory_size, dma_bar_size, bypass_size, fifo_address;
	struct xdma_settings settings;
	struct xdma_hostility hostility;
	uint32_t card_hostility;
};

/* Which descriptors the write flush timeout closes. */
enum xdma_flush {
	XDMA_FLUSH_NONE,
	XDMA_FLUSH_WITH_DATA,
	XDMA_FLUSH_ANY,
};

struct xdma {
	struct card card;
	struct xdma_config config;
	bool stream;
	MemoryRegion dma_bar, user_bar, bypass_bar;
	uint8_t *memory;
	GByteArray *fifo; /* what lies behind config.fifo_address */
	enum xdma_flush flush;

	/* In the order of the interrupt controller's bits: H2C, then C2H. */
	struct xdma_channel channels[2 * XDMA_MAX_CHANNELS];
	unsigned int channel_count;

	uint32_t halt, credit_mode, flush_timeout;
	int64_t flush_set_time;
	struct xdma_irq_bank user_irqs, channel_irqs;

	uint32_t scratch, user_lines, hostility;
	uint64_t fetched, reg_reads, reg_writes, logic_reads;
};

/* Returns NULL for a channel that the card lacks. */
static inline struct xdma_channel *xdma_channel(struct xdma *xdma, bool c2h, unsigned int index)
{
	if (index >= (c2h ? xdma->config.c2h : xdma->config.h2c))
		return NULL;
	return &xdma->channels[(c2h ? xdma->config.h2c : 0) + index];
}

/* The channel's bit in the halt and credit-mode registers. */
static inline uint32_t xdma_common_bit(const struct xdma_channel *ch)
{
	return BIT(ch->index + (ch->c2h ? 16 : 0));
}

#define xdma_fault(ch, format, ...) \
	card_fault(&(ch)->xdma->card, "%s: " format, (ch)->name, ##__VA_ARGS__)

/* xdma-regs.c */
extern const MemoryRegionOps xdma_dma_ops;

/* xdma-fetch.c */
void xdma_fetch_start(struct xdma_channel *ch);
void xdma_fetch_stop(struct xdma_channel *ch);
void xdma_fetch_add_credits(struct xdma_channel *ch, uint32_t credits);
void xdma_fetch_ahead(struct xdma_channel *ch);
bool xdma_fetch_take(struct xdma_channel *ch, struct xdma_descriptor *desc);

/* xdma-engine.c */
void xdma_engine_set_control(struct xdma_channel *ch, uint32_t control);
uint32_t xdma_engine_completed(const struct xdma_channel *ch);
void xdma_engine_update_perf(struct xdma_engine *engine);
int64_t xdma_engine_step(struct xdma_channel *ch, int64_t now, size_t limit);

/* xdma-writeback.c */
void xdma_writeback_stream(struct xdma_channel *ch, bool eop);
void xdma_writeback_poll(struct xdma_channel *ch);
int64_t xdma_writeback_step(struct xdma_channel *ch, int64_t now);
void xdma_writeback_discard(struct xdma_channel *ch);

/* xdma-irq.c */
uint32_t xdma_irq_pending_channels(const struct xdma *xdma);
void xdma_irq_update(struct xdma *xdma);
int64_t xdma_irq_storm(struct xdma_channel *ch, int64_t now);

/* xdma-stream.c */
void xdma_stream_cut(struct xdma_channel *ch);
void xdma_stream_clear(struct xdma_channel *ch);
void xdma_loop_empty(struct xdma_channel *ch);
bool xdma_loop_is_on(const struct xdma_channel *ch);
void xdma_source_new_run(struct xdma_channel *ch);
void xdma_source_set_starved(struct xdma_channel *ch, bool starved, int64_t now);
int64_t xdma_source_ready_at(const struct xdma_channel *ch, int64_t now);
bool xdma_source_give(struct xdma_channel *ch, uint8_t *data, size_t *size, bool fits, int64_t now);
bool xdma_sink_is_ready(const struct xdma_channel *ch);
void xdma_sink_take(struct xdma_channel *ch, const uint8_t *data, size_t size, bool eop);

/* xdma-user.c */
extern const MemoryRegionOps xdma_user_ops, xdma_bypass_ops;
void xdma_user_init(struct xdma *xdma);
void xdma_user_reset(struct xdma *xdma);

#endif
