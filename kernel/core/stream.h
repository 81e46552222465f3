/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PEERDMA_STREAM_H
#define PEERDMA_STREAM_H

#include "core.h"

/* A slot that the device side owns. */
struct pd_owned_slot {
	u64 length;
	u32 index;
	bool has_head;			/* which waits in saved_heads */
};

enum pd_engine_state {
	PD_ENGINE_IDLE,
	PD_ENGINE_ACTIVE,		/* started, and not seen to stop since */
	PD_ENGINE_WAITING,		/* stopped, but it keeps its slots until data moves */
};

/*
 * The control block is the program's memory, and can change at any moment. Every index and length
 * that the kernel acts on is kept here, or is read from there once and checked.
 */
struct peerdma_stream {
	struct peerdma_mapping *map;
	struct peerdma_stream_params params;
	u32 mask;			/* of a ring position */
	u32 granule;			/* of a playback length */
	u64 limit;			/* of frames after each start */
	bool user_fed;
	void __iomem **heads;		/* by slot: its first bytes, if they are in a BAR */
	bool connected;			/* under dev->lock: the driver knows the stream */
	enum pd_engine_state engine;	/* likewise */
	struct pd_pages pages;
	wait_queue_head_t wait;
	struct hrtimer timer;
	spinlock_t kick_lock;		/* held across the kick hook; outside the driver's locks */

	/* For a non-coherent device, slots pass through a worker on their way in and out. */
	bool cleans;			/* before a slot is taken */
	bool invalidates;		/* before a frame is handed over */
	u8 (*saved_heads)[PEERDMA_MAX_HEAD];	/* by slot */
	struct work_struct sync_work;
	struct mutex sync_lock;		/* held across the maintenance of one slot */

	spinlock_t lock;		/* what follows; interrupts off */
	struct peerdma_control *control;	/* NULL once unpinned */
	u32 *queued;
	u32 *done;
	struct peerdma_record *records;
	bool running;			/* slots may be taken */
	bool open;			/* slots may complete */
	bool watching;			/* the timer is armed */
	bool in_doubt;			/* the run ended with no account of the taken slots */
	int error;
	u64 watch_ns;

	/* Positions in the queued ring: completed <= taken <= fetched <= cleaned, if it cleans. */
	u32 cleaned;
	u32 fetched;
	u32 taken;
	u32 completed;
	struct pd_owned_slot *owned;	/* by position */
	unsigned long *is_owned;	/* by slot */
	u64 progress;			/* bytes moved for the oldest owned slot */
	u32 cancelled;			/* so many of the oldest owned slots are not to be sent */
	u64 quota;			/* frames until the limit */

	u32 done_head;			/* trails completed while frames wait to be invalidated */
	u64 sequence;
	u64 position;
	u64 frames;
	u64 bytes;
	u64 lost;
	u64 starved;
	u32 lost_since;
	u32 next_flags;			/* for the next frame to complete */
};

/* ring.c */
enum hrtimer_restart pd_ring_watch(struct hrtimer *timer);
void pd_ring_sync_work(struct work_struct *work);
void pd_ring_open(struct peerdma_stream *stream);
void pd_ring_reopen_books(struct peerdma_stream *stream);
void pd_ring_reclaim(struct peerdma_stream *stream);
int pd_ring_cancel(struct peerdma_stream *stream);
void pd_ring_kick(struct peerdma_stream *stream);
__poll_t pd_ring_poll(struct peerdma_stream *stream);

/* head.c */
void pd_heads_map(struct peerdma_stream *stream);
void pd_heads_unmap(struct peerdma_stream *stream);
void pd_head_write(struct peerdma_stream *stream, u32 slot, const void *head);

#endif
