/* SPDX-License-Identifier: GPL-2.0 */
/* A program's stream: a queue whose requests are slots, which a control block passes to and fro. */
#ifndef PEERDMA_STREAM_STREAM_H
#define PEERDMA_STREAM_STREAM_H

#include <linux/poll.h>

#include "core/pages.h"
#include "stream/queue.h"

struct pd_slot {
	struct peerdma_request req;
	bool is_queued;			/* the queue has it */
	bool has_head;			/* which waits in heads */
};

/* The first bytes of a slot, for a stream that drops frames. */
struct pd_head {
	void __iomem *io;		/* where they go, if that is in a BAR */
	u8 bytes[PEERDMA_MAX_HEAD];
};

/*
 * The control block is the program's memory, and can change at any moment. Every index and length
 * that the kernel acts on is kept here, or is read from there once and checked.
 */
struct pd_stream {
	struct peerdma_queue queue;
	struct peerdma_mapping **maps;	/* one for all slots, or one for each */
	u32 nr_maps;
	struct pd_slot *slots;
	struct pd_head *heads;		/* by slot, if the queue takes heads */
	struct pd_io **bars;		/* by mapping, if the stream flushes; NULL for host memory */
	u32 stats_flags;
	u32 nr_slots;
	u32 mask;			/* of a ring position */
	bool user_fed;			/* a user-space driver writes the device's side of the block */
	bool wants_flush;
	bool attached;			/* its mappings end with it */
	struct pd_pages pages;
	wait_queue_head_t wait;
	struct work_struct teardown_work;

	/* Under queue.lock. */
	struct peerdma_control *control;	/* NULL once unpinned */
	u32 *queued;
	u32 *done;
	struct peerdma_record *records;
	u32 fetched;			/* a position in the queued ring */
	u32 done_head;
};

static inline struct pd_stream *pd_queue_stream(struct peerdma_queue *queue)
{
	return container_of(queue, struct pd_stream, queue);
}

/* stream.c */
void pd_stream_revoked(struct peerdma_queue *queue, struct peerdma_mapping *map);

/* control.c */
extern const struct pd_queue_ops pd_control_ops;
int pd_control_pin(struct pd_stream *stream, u64 address);
void pd_control_unpin(struct pd_stream *stream);
__poll_t pd_control_poll(struct pd_stream *stream);

/* flush.c */
int pd_flush_map(struct pd_stream *stream);
void pd_flush_unmap(struct pd_stream *stream);
void pd_flush_slot(struct pd_stream *stream, u32 index);

/* head.c */
int pd_heads_map(struct pd_stream *stream);
void pd_heads_unmap(struct pd_stream *stream);
void pd_head_write(struct pd_stream *stream, u32 index);

#endif
