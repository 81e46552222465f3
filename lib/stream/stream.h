/* SPDX-License-Identifier: MIT */
/* Slots that pass between a device and the program. */
#ifndef PEERDMA_STREAM_H
#define PEERDMA_STREAM_H

#include "../mapping.h"
#include "../wait.h"

#define PD_LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define PD_STORE(word, value) __atomic_store_n(&(word), (value), __ATOMIC_SEQ_CST)

#define PD_KERNEL_STREAM_FLAGS                                                       \
	(PEERDMA_STREAM_PLAYBACK | PEERDMA_STREAM_DROP | PEERDMA_STREAM_CONTINUOUS | \
	 PEERDMA_STREAM_PACKETS | PEERDMA_STREAM_FLUSH)

/* Slots start on a cache line. Where that is a matter of correctness, on the largest there is. */
#define PD_SLOT_ALIGN 64U

/* A GPU's write wakes nobody, so whoever waits for one looks again and again, ever less often. */
#define PD_SHORTEST_NAP_NS 20000U
#define PD_LONGEST_NAP_NS 1000000U

static inline uint64_t pd_clamp_nap(uint64_t ns)
{
	return MIN(MAX(ns, PD_SHORTEST_NAP_NS), PD_LONGEST_NAP_NS);
}

struct pd_keeper;
struct pd_link;
struct pd_publisher;

/* What differs between the kinds of device. Start, stop, cancel and revoke have the stream's lock.
 */
struct pd_stream_ops {
	bool takes_rate;
	bool borrows_slots;  /* another process's, which come in its order */
	bool program_drives; /* with peerdma_stream_take() and peerdma_stream_complete() */

	/* Optional: map a control block that another process has, or give MAP_FAILED. */
	void *(*map_control)(struct pd_stream *stream);
	/* Give the stream's sides their descriptors. Sets a message if it fails. */
	int (*connect)(struct pd_stream *stream);
	/* Optional: clear up after a run that has ended, before the next starts. */
	void (*rewind)(struct pd_stream *stream);
	int (*start)(struct pd_stream *stream);
	int (*stop)(struct pd_stream *stream);
	/* Only for playback. Returns -EBUSY while the device holds a slot. */
	int (*cancel)(struct pd_stream *stream);
	/* Optional: one of the buffers is going, so write to none of them after this returns. */
	void (*revoke)(struct pd_stream *stream, int error);
	/* Only for a device side in this process, under device_lock: end the run at its limit. */
	void (*reach_limit)(struct pd_stream *stream);
	/* Optional: whether GPU work may be left to wait for the frame with this number. */
	bool (*gpu_may_wait)(const struct pd_stream *stream, uint32_t number);
	/* Optional: set a message for the error that ended the stream, if it knows a better one. */
	bool (*explain)(const struct pd_stream *stream, int error);
	/* Optional: free what connect made, after a failure too. */
	void (*end)(struct pd_stream *stream);
};

/* The program's side of a stream, or the device's. */
struct pd_side {
	int fd;
	bool is_eventfd; /* so a sleeper has to empty it */
	short events;
	atomic_uint
		*sleepers; /* counts them: @own_sleepers, unless another process wakes this side */
	atomic_uint own_sleepers;
	struct peerdma_frame *frames; /* by slot */
};

/* The slot that a frame will use. Frames are numbered as by the ticket in their record. */
struct pd_turn {
	atomic_uint number;
	uint32_t slot;
	uint64_t length;
};

struct pd_cuda_side {
	pthread_mutex_t lock;		    /* keeps CUDA's order the same as the ring's */
	_Atomic unsigned long long control; /* as the GPU addresses it; 0 before the first use */
	const struct pd_buffer *buf;	    /* the one that decides the GPU and the context */
	struct CUctx_st *context;	    /* the buffer's */
	bool is_mixed;			    /* that GPU does not see every buffer */
	unsigned visibility;
	const struct pd_witness *other_context; /* a second one that uses the frames; or NULL */
	struct pd_event *stores; /* like the turns: each follows a store of the GPU's */
	struct CUstream_st *_Atomic *waiters; /* by slot: what has acquired it and not queued it */
	atomic_bool resident; /* a resident kernel or a loop has the program's side */
	atomic_bool has_loop;
	atomic_bool breaks_off; /* that loop leaves the GPU often */
	bool has_hole;		/* a position was reserved and its entry will never be stored */

	/* Under the lock of cuda/free.c. */
	bool is_watched, was_silent;
	uint32_t silent_at; /* the gate at that time */
	struct list node;
};

/* Slots that the CPU will queue once GPU work has finished; see cuda/deferred.c. */
struct pd_deferrals {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct list waiting, spare; /* oldest first */
	atomic_uint count;	    /* of slots in them */
	struct list lanes;
	uint64_t newest_ns, looked_ns; /* the program's last call, and its last look at the lanes */
	uint32_t unseen;	       /* slots since that look */
	bool in_haste;
	bool has_thread, thread_sleeps, ended;
};

/* Frames that have been numbered elsewhere, and the losses between them; see relay.c. */
struct pd_tally {
	bool has_begun;
	uint64_t sequence, position; /* of the next, if nothing is lost */
	uint64_t lost, lost_bytes;
};

/* What a source lost after its last frame. Recordings have it as it is here. */
struct pd_tail {
	uint64_t lost, lost_bytes;
	uint64_t flags; /* PEERDMA_STATS_CUT */
};

/* The parts of a control block. */
struct pd_block {
	struct peerdma_control *control;
	uint32_t *queued, *done;
	struct peerdma_record *records;
	uint32_t mask;
};

struct pd_stream {
	struct pd_handle handle;
	const struct pd_stream_ops *ops;
	struct pd_device *dev;
	struct pd_context *ctx;
	struct peerdma_stream_config config;
	struct peerdma_format format;
	struct pd_keeper *_Atomic keeper; /* once more than the program uses its frames */
	struct pd_publisher *publisher;	  /* set under both its lock and the keeper's; or NULL */
	struct pd_link *link;		  /* to a publisher; or NULL */
	uint32_t id;			  /* the kernel's, on a card */
	struct pd_pump *pump;		  /* on a software device */

	struct pd_mapping **maps; /* one for all slots, or one for each */
	uint32_t map_count;
	bool watches_buffers;	  /* a revocation may not show in the control block at once */
	_Atomic uint64_t good_at; /* the context's generation when no buffer was revoked */

	pthread_mutex_t lock; /* starting, stopping and revoking */
	int revoked;	      /* under the lock: the error, once a mapping has gone */
	atomic_uint holds;    /* each is a reference to this handle, and a keep */
	atomic_uint keeps;    /* while there are any, the stream has a reference to each buffer */

	struct peerdma_control *control;
	size_t control_size;
	uint32_t mask; /* of a ring position */
	uint32_t *queued, *done;
	struct peerdma_record *records;

	struct pd_side program;
	atomic_uint queued_head;
	atomic_uint skipped; /* frames whose results a loop took with it, since the last acquire */
	atomic_uint queuers; /* threads in peerdma_stream_queue() */
	atomic_bool rebuilding; /* they must keep out of the queued ring */
	atomic_bool *held;	/* by slot */
	struct pd_turn *turns;	/* twice the ring, since the GPU's side may be a ring ahead */
	struct pd_cuda_side cuda;
	struct pd_deferrals deferred;
	atomic_bool is_paired;
	_Atomic uint64_t *_Atomic stamps; /* from its first pair on; see stamps.c */

	/* The device side, if it is in this process. */
	struct pd_side device;
	pthread_mutex_t device_lock; /* what follows, and the device's words of the control block */
	uint32_t completed;	     /* a position in the queued ring, as is control->queued_tail */
	bool reads_back;	     /* each frame is followed by a read of the GPU's BAR */
	uint64_t sequence, position;
	struct pd_tally relayed; /* in place of those two, for frames that have their own numbers */
	struct pd_tail tail;	 /* of such frames, once they have run out */
	uint64_t cut;		 /* bytes that the next frame to complete had no room for */
	uint64_t quota;		 /* frames until the limit */
	uint32_t cancelled;	 /* so many of the oldest queued slots are not to be sent */
	uint32_t lost_since, next_flags; /* for the next frame to complete */
};

extern const struct pd_kind pd_stream_kind;

static inline struct pd_mapping *pd_slot_mapping(const struct pd_stream *stream, uint32_t slot)
{
	return stream->maps[stream->map_count == 1 ? 0 : slot];
}

/* Where a slot starts in its mapping. */
static inline uint64_t pd_slot_offset(const struct pd_stream *stream, uint32_t slot)
{
	return stream->map_count == 1 ? slot * stream->config.stride : 0;
}

static inline bool pd_stream_is_playback(const struct pd_stream *stream)
{
	return stream->config.flags & PEERDMA_STREAM_PLAYBACK;
}

/* Whether a frame is other than the slot that the device has just filled. */
static inline bool pd_config_picks_frames(const struct peerdma_stream_config *c)
{
	return c->window || c->flags & PEERDMA_STREAM_NEWEST;
}

/* What a recording or a reader is told of the kind of source. */
static inline uint32_t pd_stream_origin_flags(const struct pd_stream *stream)
{
	const struct pd_origin *origin = stream->dev->origin;

	return (stream->config.flags | (origin ? origin->info.stream_flags : 0)) & PD_ORIGIN_FLAGS;
}

/* Whether the CPU must see each frame come and go, so that no GPU work can wait for one. */
static inline bool pd_stream_needs_cpu(const struct pd_stream *stream)
{
	return stream->keeper || stream->ops->borrows_slots;
}

/* Counters wrap. */
static inline bool pd_reached(uint32_t counter, uint32_t value)
{
	return (int32_t)(counter - value) >= 0;
}

/* stream.c */
int pd_stream_create_borrowing(struct pd_device *dev, struct pd_buffer *buf,
			       const struct peerdma_stream_config *c,
			       const struct pd_stream_ops *ops, struct pd_link *link,
			       struct peerdma_stream **out);
bool pd_stream_hold(struct pd_stream *stream);
void pd_stream_drop(struct pd_stream *stream);
void pd_stream_revoke(struct pd_stream *stream, int error);
const struct pd_buffer *pd_stream_revoked_buffer(const struct pd_stream *stream);

/* layout.c */
int pd_layout_read(struct peerdma_stream_config *c, const struct pd_device *dev,
		   const struct peerdma_stream_config *theirs);
int pd_layout_fit(struct peerdma_stream_config *c, const struct pd_buffer *buf);
int pd_layout_fit_list(struct peerdma_stream_config *c, struct pd_buffer *const *bufs,
		       size_t count);
size_t pd_layout_slot_size(const struct peerdma_stream_config *c);
struct peerdma_frame pd_layout_frame(const struct pd_stream *stream, uint32_t slot);
int pd_layout_frames(struct pd_stream *stream, struct pd_side *side);
int pd_fail_channel(const struct pd_stream *stream);
uint32_t pd_layout_ring(uint32_t slots);
struct pd_block pd_layout_block(void *memory, uint32_t slots);

/* looking-back.c */
int pd_look_back_read(struct peerdma_stream_config *c);
int pd_look_back_fit(const struct pd_stream *stream, size_t buffers);
uint64_t pd_window_span(const struct peerdma_stream_config *c, uint64_t bytes);

/* relay.c */
void pd_tally_add(struct pd_tally *tally, struct peerdma_frame *frame, uint64_t frame_size);
void pd_relay_post(const struct pd_block *block, uint32_t number, const struct peerdma_frame *frame,
		   const struct pd_tally *tally);
void pd_relay_end(struct peerdma_control *control, const struct pd_tally *tally,
		  const struct pd_tail *tail);

/* card.c */
extern const struct pd_stream_ops pd_card_stream_ops, pd_user_card_stream_ops;

/* waiting.c */
typedef int pd_try_function(struct pd_stream *stream, struct peerdma_frame **out);

void pd_ring_wake(struct pd_side *side);
void pd_ring_wake_device(struct pd_stream *stream);
int pd_ring_nap(struct pd_wait *wait, const struct pd_side *side, uint64_t ns);
int pd_ring_wait(struct pd_stream *stream, struct pd_side *side, pd_try_function *try,
		 int timeout_ms, struct peerdma_frame **out);

/* ring.c */
void pd_ring_fill(struct pd_stream *stream);
void pd_ring_unacquire(struct pd_stream *stream, uint32_t slot);
void pd_ring_rebuild(struct pd_stream *stream);
int pd_ring_fail_ended(const struct pd_stream *stream, int error);
int pd_ring_fail_resident(void);
int pd_ring_fail_needs_cpu(const struct pd_stream *stream);
int pd_ring_take_done(struct pd_stream *stream, struct peerdma_frame *frames,
		      struct peerdma_frame **out);
int pd_ring_try_acquire(struct pd_stream *stream, struct peerdma_frame **out);
int pd_ring_give(struct pd_stream *stream, struct peerdma_frame *frame);
uint32_t pd_ring_slot_of(const struct pd_stream *stream, const struct pd_side *side,
			 const struct peerdma_frame *frame);
int pd_ring_take_back(struct pd_stream *stream, const struct peerdma_frame *frame, uint32_t *slot);
int pd_ring_reserve(struct pd_stream *stream, uint32_t slot, uint64_t length, bool for_gpu,
		    uint32_t *position);
int pd_ring_to_device(struct pd_stream *stream, uint32_t slot, uint64_t length);
int pd_ring_queue(struct pd_stream *stream, uint32_t slot, uint64_t length);
void pd_ring_advance(struct pd_stream *stream, uint32_t tail, uint32_t head, uint32_t count,
		     const uint32_t *order);

/* stamps.c */
struct pd_stamp {
	uint64_t ns; /* the low bits; compare with pd_stamp_delay() */
	bool is_short;
};

int pd_stamps_begin(struct pd_stream *stream);
void pd_stamps_note(struct pd_stream *stream, uint32_t number, uint64_t ns, uint32_t flags);
void pd_stamps_rescue(struct pd_stream *stream, uint32_t number);
bool pd_stamps_find(const struct pd_stream *stream, uint32_t number, struct pd_stamp *out);
int64_t pd_stamp_delay(struct pd_stamp from, struct pd_stamp to);

/* feed.c */
void pd_feed_rewind(struct pd_stream *stream);
void pd_feed_set_error(struct pd_stream *stream, int error);
void pd_feed_set_error_locked(struct pd_stream *stream, int error);
int pd_feed_take(struct pd_stream *stream, int timeout_ms, struct peerdma_frame **out);
struct peerdma_frame *pd_feed_taken(struct pd_stream *stream, uint32_t position);
int pd_feed_complete(struct pd_stream *stream, struct peerdma_frame *frame, bool even_if_stopped);
int pd_feed_relay(struct pd_stream *stream, struct peerdma_frame *frame);
void pd_feed_relay_end(struct pd_stream *stream, const struct pd_tail *tail);
bool pd_feed_lose_if_idle(struct pd_stream *stream, uint32_t frames);
void pd_feed_count_cut(struct pd_stream *stream, uint64_t bytes);
int pd_feed_cancel(struct pd_stream *stream);

static inline int pd_ring_error(const struct pd_stream *stream)
{
	return -(int)__atomic_load_n(&stream->control->error, __ATOMIC_SEQ_CST);
}

/*
 * The kernel ends a stream when its memory goes. But it does so in a worker for host memory, which
 * may have been replaced by then, and it knows nothing of a software device's streams.
 */
static inline int pd_stream_error(const struct pd_stream *stream)
{
	int error = pd_ring_error(stream);

	if (!stream->watches_buffers || error == -ENODEV ||
	    (stream->good_at == pd_generation(stream->ctx) && !stream->maps[0]->buf->state.reason &&
	     !stream->ctx->closed))
		return error;
	return pd_stream_revoked_buffer(stream) ? -ESTALE : error;
}

static inline bool pd_ring_is_queued(const struct pd_stream *stream, uint32_t position)
{
	return PEERDMA_QUEUED_AT(PD_LOAD(stream->queued[position & stream->mask]), position);
}

/* Whether frames have been acquired for the GPU that have not come. */
static inline bool pd_ring_is_overdrawn(const struct pd_stream *stream)
{
	uint32_t tail = PD_LOAD(stream->control->done_tail);

	return !pd_reached(PD_LOAD(stream->control->done_head), tail);
}

/* The frame that the slot queued at @position will hold. A playback stream starts a ring ahead. */
static inline uint32_t pd_ring_number(const struct pd_stream *stream, uint32_t position)
{
	return position + 1 + (pd_stream_is_playback(stream) ? stream->config.slots : 0);
}

static inline struct pd_turn *pd_ring_turn(const struct pd_stream *stream, uint32_t number)
{
	return &stream->turns[number & (2 * stream->mask + 1)];
}

/* ../share/link.c */
void pd_link_free(struct pd_link *link);
struct pd_tail pd_link_tail(const struct pd_link *link);
bool pd_link_was_cut_off(const struct pd_link *link);

/* ../share/publisher.c */
void pd_publisher_stop(struct pd_publisher *publisher);
void pd_publisher_free(struct pd_publisher *publisher);
void pd_publisher_count(const struct pd_publisher *publisher, struct peerdma_stream_stats *stats);

/* ../cuda/side.c */
int pd_cuda_settle(struct pd_stream *stream);
void pd_cuda_end(struct pd_stream *stream);

/* ../cuda/ordering.c */
bool pd_ordering_wants_flush(struct pd_buffer *const *bufs, size_t count);
void pd_ordering_connect_feed(struct pd_stream *stream);

/* ../cuda/deferred.c */
void pd_deferred_reap(struct pd_stream *stream);
void pd_deferred_queue_now(struct pd_stream *stream);
void pd_deferred_revoke(struct pd_stream *stream);
void pd_deferred_free(struct pd_stream *stream);

/* ../cuda/free.c */
void pd_gpu_watch(struct pd_stream *stream);
void pd_gpu_unwatch(struct pd_stream *stream);

#endif
