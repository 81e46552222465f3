/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PEERDMA_XDMA_H
#define PEERDMA_XDMA_H

#include <linux/pci.h>
#include <linux/peerdma-engine.h>
#include <linux/sizes.h>

#include "regs.h"

#define XDMA_RING		(XDMA_MAX_CREDITS + 1)
#define XDMA_SCRATCH_SIZE	SZ_256K

/* A circle in credit mode: granting credits is the doorbell, so no live link is ever edited. */
struct xdma_ring {
	struct xdma_descriptor descriptors[XDMA_RING];
	struct xdma_writeback writebacks[XDMA_RING];
	u8 head[PEERDMA_MAX_HEAD];
};

/* The memory that a descriptor points at. */
enum xdma_target {
	XDMA_TO_MAPPING,
	XDMA_TO_SCRATCH,		/* the card's, which nobody reads */
	XDMA_TO_HEAD,			/* the ring's */
};

/* After which descriptors of a job the driver waits to see how they ended. */
enum xdma_pace {
	XDMA_NEVER_WAIT,
	XDMA_WAIT_INSIDE,		/* all but the last */
	XDMA_ALWAYS_WAIT,
};

/* One frame or transfer, or what is left of it to put into descriptors. */
struct xdma_job {
	struct peerdma_mapping *map;
	u64 offset;
	u64 length;
	u64 card_address;
	u32 last_flags;
	enum xdma_target target;
	enum xdma_pace pace;
	bool continued;			/* another job has the rest of the frame */
};

/* What a descriptor was for. The card can write the ring, so this is kept apart. */
struct xdma_issued {
	u32 length;
	bool last;			/* of its frame or transfer */
	bool in_mapping;
	bool waits;			/* nothing is issued after it until it is reaped */
	bool starved;			/* the engine may have had no descriptor before it */
};

/* IDLE -> RUNNING -> HALTING -> HALTED -> IDLE */
enum xdma_state {
	XDMA_IDLE,
	XDMA_RUNNING,
	XDMA_HALTING,			/* its list has been ended, and Run is still set */
	XDMA_HALTED,			/* Run is clear, but it may still hold a descriptor */
};

/* Where a C2H stream stands in its source's packets; see capture.c. */
struct xdma_capture {
	bool mid_packet;		/* outlives the stream, as do the next two */
	u32 lost_frames;		/* not yet reported */
	u64 lost_bytes;

	u32 reported;			/* bytes of an orphaned descriptor that count as lost already */
	bool owes_orphan;		/* a stream that is stopping has yet to count that descriptor */
	bool fresh;			/* no frame has ended since the start of a packet was lost */
	bool restarted;			/* in mid-packet, and no frame has ended since */
	bool probing;			/* the head is armed, and has no slot yet */
	bool has_head;			/* the oldest frame began in the head, and has a slot */
	bool dropping;			/* the oldest frame has none */
	bool skipping;			/* out of step: discarding up to the end of a packet */
	bool in_long_tail;		/* the packet being skipped has been counted */
	bool short_pending;		/* the frame that put it out of step has not gone out */
	u32 short_flags;
	u64 skipped;			/* bytes */
	u32 careful;			/* frames that must fit before descriptors are issued ahead */
	u32 caution;			/* how many the last misfit asked for */
};

struct xdma_channel {
	struct xdma_card *card;
	void __iomem *regs;
	void __iomem *fetcher;
	bool h2c;
	unsigned int index;
	unsigned int address_align;
	unsigned int length_align;
	struct xdma_ring *ring;
	dma_addr_t ring_address;

	spinlock_t lock;		/* the registers, and what follows */
	enum xdma_state state;
	struct peerdma_queue *reaches;	/* whose memory the engine may reach; only compared */
	bool stops_itself;		/* the last descriptor of this run has the Stop flag */
	bool at_fifo;			/* in this run, the address in the card stays the same */
	bool terminated;		/* a descriptor with no magic number ends the list */
	u32 errors;			/* events since Run was set */
	bool failed;			/* nothing that the engine says of this run is believed */

	struct peerdma_queue *queue;	/* that the channel serves, or NULL */
	const struct peerdma_queue_params *params;
	bool started;			/* the stream wants the engine to run */
	bool orphaned;			/* the engine's descriptors belong to no stream any more */
	bool was_fed;			/* since the start, so a lack of descriptors is starvation */

	/* Descriptors since Run was set. */
	u32 issued;
	u32 granted;
	u32 reaped;
	u32 reaped_beats;
	struct xdma_issued meta[XDMA_RING];
	struct xdma_job job;

	unsigned int frames;		/* that have descriptors and have not ended */
	u64 moved;			/* of the oldest of them, or of the transfer */
	struct xdma_capture capture;

	struct peerdma_poller poller;

	ktime_t late_since;		/* a writeback has been missing; or 0 */
	ktime_t unfetched_since;	/* the engine has ignored all its credits; or 0 */
	u32 watched_beats;
	unsigned long event_jiffies;	/* when it last had a cause to interrupt */

	/* While it is being stopped. */
	ktime_t stop_began;
	ktime_t moved_at;
	u32 seen_beats;
	u32 mark_reaped;		/* the descriptor that it was last seen to be at */
	u32 mark_beats;			/* when it was first seen there */
	bool flush_tried;		/* since it last moved data */
};

/* A set of interrupt sources has the channels in its low bits, and then the user interrupts. */
#define XDMA_USER_SHIFT		(2 * XDMA_MAX_CHANNELS)
#define XDMA_CHANNEL_SOURCES	GENMASK(XDMA_USER_SHIFT - 1, 0)
#define XDMA_SOURCES		(XDMA_USER_SHIFT + XDMA_USER_IRQS)

struct xdma_vector {
	struct xdma_card *card;
	u32 sources;
};

struct xdma_card {
	struct pci_dev *pdev;
	struct peerdma_device *dev;
	void __iomem *regs;
	bool streaming;
	unsigned int beat;		/* bytes */
	dma_addr_t scratch;

	/* In the order of their interrupt bits: H2C first. */
	struct xdma_channel *channels[2 * XDMA_MAX_CHANNELS];
	unsigned int nr_channels;
	struct xdma_vector vectors[XDMA_SOURCES];
	unsigned int nr_vectors;

	spinlock_t lock;		/* inside a channel's; the user mask, and what follows */
	u32 user_enabled;
	u32 user_unmasked;

	struct peerdma_watch watch;
};

static inline void __iomem *xdma_reg(struct xdma_card *card, enum xdma_block block, unsigned int reg)
{
	return card->regs + XDMA_OFFSET(block, 0) + reg;
}

/* card.c */
struct xdma_channel *xdma_channel_of(struct xdma_card *card, struct peerdma_queue *queue);
bool xdma_card_answers(struct xdma_card *card);

/* bars.c */
int xdma_find_bars(struct xdma_card *card, struct peerdma_device_desc *desc);

/* irq.c */
int xdma_irq_request(struct xdma_card *card);
void xdma_irq_route(struct xdma_card *card);
u32 xdma_irq_pending(struct xdma_card *card, u32 sources);
void xdma_irq_serve(struct xdma_card *card, u32 sources);
int xdma_irq_enable(void *priv, unsigned int index);
void xdma_irq_disable(void *priv, unsigned int index);
void xdma_irq_unmask(void *priv, unsigned int index);

/* show.c */
int xdma_show_engines(void *priv, char *text, size_t size);

/* watch.c */
extern const struct peerdma_watch_ops xdma_watch_ops;

/* engine.c; all but the first and the last under the channel's lock */
int xdma_engine_init(struct xdma_channel *ch);
int xdma_engine_reset(struct xdma_channel *ch);
int xdma_engine_start(struct xdma_channel *ch);
bool xdma_engine_issue(struct xdma_channel *ch);
void xdma_engine_grant(struct xdma_channel *ch);
int xdma_engine_completed(struct xdma_channel *ch);
struct xdma_issued xdma_engine_reap(struct xdma_channel *ch, u32 length);
void xdma_engine_take_events(struct xdma_channel *ch);
void xdma_engine_halt(struct xdma_channel *ch);
int xdma_engine_check_idle(struct xdma_channel *ch);
s64 xdma_engine_quiet_ms(struct xdma_channel *ch);
bool xdma_engine_runs_away(struct xdma_channel *ch);
u32 xdma_engine_underway(struct xdma_channel *ch);
u32 xdma_engine_pending(struct xdma_channel *ch);
bool xdma_engine_has_moved(struct xdma_channel *ch);
bool xdma_engine_is_stuck(struct xdma_channel *ch);
void xdma_engine_moderate(struct xdma_channel *ch, bool must_poll);
void xdma_engine_interrupt(struct xdma_channel *ch);

static inline struct xdma_issued *xdma_issued(struct xdma_channel *ch, u32 number)
{
	return &ch->meta[number % XDMA_RING];
}

/* stream.c */
void xdma_stream_service(struct xdma_channel *ch);
int xdma_stream_open(void *priv, struct peerdma_queue *queue);
int xdma_stream_start(void *priv, struct peerdma_queue *queue);
void xdma_stream_kick(void *priv, struct peerdma_queue *queue);
void xdma_stream_poll(void *priv, struct peerdma_queue *queue);
int xdma_stream_stop(void *priv, struct peerdma_queue *queue);
void xdma_stream_close(void *priv, struct peerdma_queue *queue);

/* capture.c; under the channel's lock */
void xdma_capture_begin(struct xdma_channel *ch);
bool xdma_capture_next_job(struct xdma_channel *ch);
int xdma_capture_reap(struct xdma_channel *ch, int done);
void xdma_capture_settle(struct xdma_channel *ch);
void xdma_capture_progress(struct xdma_channel *ch);
void xdma_capture_count_orphan(struct xdma_channel *ch);
void xdma_capture_write_off(struct xdma_channel *ch);
void xdma_capture_forget(struct xdma_channel *ch);

/* transfer.c */
void xdma_transfer_service(struct xdma_channel *ch);
int xdma_transfer_open(void *priv, struct peerdma_queue *queue);
int xdma_transfer_start(void *priv, struct peerdma_queue *queue);
void xdma_transfer_kick(void *priv, struct peerdma_queue *queue);
int xdma_transfer_stop(void *priv, struct peerdma_queue *queue);
void xdma_transfer_close(void *priv, struct peerdma_queue *queue);

#endif
