/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A queue of requests for one channel. The driver takes and completes requests, and knows nothing
 * of where they come from. The queue's client supplies them: a program's control block (control.c),
 * a program's transfers (transfer.c), or a front end (client-queue.c).
 */
#ifndef PEERDMA_STREAM_QUEUE_H
#define PEERDMA_STREAM_QUEUE_H

#include "core/mapping.h"
#include "device/handle.h"

/* docs/architecture.md has the diagram. */
enum pd_queue_state {
	PD_QUEUE_IDLE,			/* the engine has none of its requests */
	PD_QUEUE_RUNNING,
	PD_QUEUE_STOPPING,		/* the driver may complete requests, but take no more */
	PD_QUEUE_WAITING,		/* stopped; the engine keeps its requests until data moves */
	PD_QUEUE_FAILED,		/* the run ended with no account of the taken requests */
	PD_QUEUE_STUCK,			/* failed, and the engine did not stop in time */
};

/* The client's hooks. All but the last two run under queue->lock; only done is required. */
struct pd_queue_ops {
	/* A request is the client's again. If its error is set, it is not in the counters. */
	void (*done)(struct peerdma_queue *queue, struct peerdma_request *req);
	/* The queue has started, or pd_queue_has_ended(). May come more than once for an end. */
	void (*state_changed)(struct peerdma_queue *queue);
	/* The counters have changed, other than by a request for which done is to come. */
	void (*counters_changed)(struct peerdma_queue *queue);

	/* Returns an error to refuse a request that is being submitted. */
	int (*admit)(struct peerdma_queue *queue);

	/* For a client that is polled: whether it has a request, and pd_queue_add() one if so. */
	bool (*can_fetch)(struct peerdma_queue *queue);
	bool (*fetch)(struct peerdma_queue *queue);
	/* Required with those: whether the client is to pd_queue_kick() when it has one. */
	void (*need_wakeup)(struct peerdma_queue *queue, bool need);

	/* Keep the head of peerdma_queue_complete_head(), for done to put into the request's memory. */
	void (*keep_head)(struct peerdma_queue *queue, struct peerdma_request *req, const void *head);

	/* Fill in who has the slots. A queue of transfers is not shown, and needs none. */
	void (*show)(struct peerdma_queue *queue, struct peerdma_ioc_stream_status *status);

	/* Under dev->lock: @map is going, and has requests in the queue. */
	void (*revoked)(struct peerdma_queue *queue, struct peerdma_mapping *map);
	/* Under dev->lock: that has stopped the queue, and the memory is about to go. */
	void (*emptied)(struct peerdma_queue *queue);
};

/* The counters as they stood at one frame. */
struct pd_mark {
	u64 ns;
	u64 frames;
	u64 bytes;
};

struct peerdma_queue {
	struct pd_object obj;
	const struct pd_queue_ops *ops;
	struct peerdma_device *dev;
	struct pd_handle *handle;
	struct peerdma_queue_params params;
	u32 alignment;			/* of offsets, and of addresses in the card */
	u32 granule;			/* of lengths that the device is to move exactly */
	u64 limit;			/* of frames after each start */
	bool cleans;			/* requests need cache maintenance before they are taken */
	bool invalidates;		/* and after they are completed */
	struct pid *owner;		/* the process that made it */
	char command[TASK_COMM_LEN];

	struct mutex run_lock;		/* starting, stopping and closing, which drop dev->lock */
	struct mutex sync_lock;		/* held across the cache maintenance of one request */
	spinlock_t kick_lock;		/* held across the kick hook; outside the driver's locks */
	struct hrtimer timer;
	struct work_struct sync_work;
	struct work_struct turn_work;

	/* Under dev->lock. */
	struct list_head device_node;	/* until it is closed */
	u64 serial;			/* rises along that list */
	struct list_head line_node;	/* while it has its turn, or waits for it */
	struct list_head links;
	bool has_turn;
	bool connected;			/* the driver has opened it, and not closed it */
	int answer;			/* of the queue_stop hook, at a teardown's last poll */
	unsigned long answered;		/* jiffies at that poll */
	ktime_t first_asked;		/* when that hook first returned for this run; or 0 */
	int revoking;			/* the error of a mapping whose teardown is stopping the queue */
	int dead;			/* the error that has ended it for good */

	spinlock_t lock;		/* what follows, and the counts in its links; interrupts off */
	enum pd_queue_state state;
	int error;			/* that ended the last run, or 0 */
	unsigned long epoch;		/* changes whenever the engine is found idle */
	bool watching;			/* the timer is armed */
	bool needs_wakeup;		/* as the client was last told */
	u64 watch_ns;

	/* A request passes through these in order. */
	struct list_head dirty;		/* only if it cleans */
	struct list_head ready;
	struct list_head taken;
	struct list_head finished;	/* only if it invalidates */
	u32 nr_taken;
	u32 nr_cancelled;		/* so many of the oldest requests are not to be sent */
	u64 progress;			/* bytes moved for the oldest request */
	u64 quota;			/* frames until the run ends */

	struct peerdma_queue_stats counters;
	u64 short_frames;		/* for a monitor; a client sees each frame's flags */
	u64 long_frames;
	u64 sequence;
	u32 lost_since;
	u32 next_flags;			/* for the next request to complete */
	u32 last_flags;			/* of the last one */
	u64 last_ns;			/* when that was; or 0 */
	struct pd_mark marks[2];	/* for the rate: a second or more apart, the older first */
};

/* That a queue uses a mapping. It has a reference to the queue, and goes before the mapping does. */
struct peerdma_link {
	struct peerdma_queue *queue;
	struct list_head queue_node;
	struct list_head mapping_node;

	unsigned int requests;		/* that are in the queue */
	unsigned long held_in;		/* the epoch in which the engine may reach it without one */
};

static inline bool pd_queue_is_playback(const struct peerdma_queue *queue)
{
	return queue->params.flags & PEERDMA_STREAM_PLAYBACK;
}

/* Whether it receives data from a source, which does not send it again. */
static inline bool pd_queue_is_capture(const struct peerdma_queue *queue)
{
	return !pd_queue_is_playback(queue) && !queue->dev->desc.memory_mapped;
}

/* The client learns of an end only after the requests that were completed before it. */
static inline bool pd_queue_has_ended(const struct peerdma_queue *queue)
{
	return queue->error && list_empty(&queue->finished);
}

/* A transfer that ran to its end is no use if its memory was revoked or its card fenced meanwhile. */
static inline void pd_transfer_check_result(struct peerdma_request *req)
{
	if (!req->error)
		req->error = pd_mapping_error(req->map) ?: req->moved < req->length ? -ECANCELED : 0;
}

/* request.c, under queue->lock */
void pd_queue_add(struct peerdma_queue *queue, struct peerdma_request *req);
void pd_queue_announce(struct peerdma_queue *queue, int error);
void pd_queue_fail(struct peerdma_queue *queue, int error);

/* request.c, without it */
enum hrtimer_restart pd_queue_watch(struct hrtimer *timer);
void pd_queue_sync_work(struct work_struct *work);
void pd_queue_kick(struct peerdma_queue *queue);
void pd_queue_poll(struct peerdma_queue *queue);
void pd_queue_begin_run(struct peerdma_queue *queue);
void pd_queue_refuse(struct peerdma_queue *queue);
void pd_queue_end_run(struct peerdma_queue *queue, int error);
void pd_queue_reclaim(struct peerdma_queue *queue);
int pd_queue_cancel_playback(struct peerdma_queue *queue);
void pd_queue_withdraw(struct peerdma_queue *queue, int error);

/* queue.c */
int pd_queue_check_params(const struct peerdma_queue_params *params);
void pd_queue_init(struct peerdma_queue *queue, struct pd_handle *handle,
		   const struct pd_queue_ops *ops, const struct peerdma_queue_params *params);
void pd_queue_fini(struct peerdma_queue *queue);
int pd_queue_check_request(struct peerdma_queue *queue, const struct peerdma_request *req);
int pd_queue_submit(struct peerdma_queue *queue, struct peerdma_request *req);
int pd_queue_start(struct peerdma_queue *queue);
int pd_queue_stop(struct peerdma_queue *queue, bool cancel);
int pd_queue_close(struct peerdma_queue *queue, int error);
void pd_queues_close(struct peerdma_device *dev, struct pd_handle *handle, int error);

/* queue.c, under dev->lock */
int pd_queue_open(struct peerdma_queue *queue);
void pd_queue_disconnect(struct peerdma_queue *queue);
int pd_queue_ask_to_stop(struct peerdma_queue *queue);
void pd_queue_found_idle(struct peerdma_queue *queue);
void pd_queue_found_stuck(struct peerdma_queue *queue);
int pd_queue_start_locked(struct peerdma_queue *queue);
int pd_queue_stop_engine(struct peerdma_queue *queue);
void pd_queues_cut_off(struct peerdma_device *dev);

/* link.c, under dev->lock */
struct peerdma_link *pd_link_get(struct peerdma_queue *queue, struct peerdma_mapping *map);
bool pd_links_drop_idle(struct peerdma_queue *queue);
void pd_links_revoke(struct peerdma_mapping *map);
int pd_links_stop(struct peerdma_mapping *map, unsigned long max_age);
void pd_links_give_up(struct peerdma_mapping *map);
void pd_links_end(struct peerdma_mapping *map);

/* turn.c */
int pd_turns_alloc(struct peerdma_device *dev);
void pd_turn_work(struct work_struct *work);
void pd_turn_advance(struct peerdma_queue *queue);
int pd_turn_cancel(struct peerdma_queue *queue, int error);

#endif
