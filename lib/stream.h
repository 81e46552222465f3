/* SPDX-License-Identifier: MIT */
#ifndef PEERDMA_STREAM_H
#define PEERDMA_STREAM_H

#include "internal.h"

#define PD_LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define PD_STORE(word, value) __atomic_store_n(&(word), (value), __ATOMIC_SEQ_CST)

/* A GPU's write wakes nobody, so whoever waits for one looks again and again, ever less often. */
#define PD_SHORTEST_NAP_NS 20000U
#define PD_LONGEST_NAP_NS 1000000U

/* One of the two who wait on a stream. */
struct pd_side {
	int fd;
	short events;
	atomic_uint sleepers;
	struct peerdma_frame *frames; /* by slot */
};

struct pd_soft {
	pthread_t thread;
	bool running;
	atomic_uint drawn; /* a position in the queued ring */
	pthread_mutex_t lock;
	pthread_cond_t changed;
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
	struct CUctx_st *context;	    /* the buffer's, or NULL for the primary one */
	unsigned visibility;
	atomic_bool resident;
	bool has_hole; /* a position was reserved and its entry will never be stored */

	/* Under the lock of cuda-free.c. */
	bool is_watched, was_silent;
	uint32_t silent_at; /* the gate at that time */
	struct list node;
};

struct pd_stream {
	struct pd_handle handle;
	atomic_uint holds; /* each is a reference to this handle and to the buffer's */
	struct pd_mapping *map;
	struct pd_context *ctx;
	struct peerdma_stream_config config;
	bool in_process; /* the device side is a user-space driver, or the soft device */
	bool is_soft;	 /* the descriptors are eventfds, and the kernel knows nothing */

	struct peerdma_control *control;
	size_t control_size;
	uint32_t mask; /* of a ring position */
	uint32_t *queued, *done;
	struct peerdma_record *records;

	struct pd_side program;
	atomic_uint queued_head;
	atomic_bool *held;     /* by slot */
	struct pd_turn *turns; /* twice the ring, since the GPU's side may be a ring ahead */
	struct pd_cuda_side cuda;

	/* The device side, if it is in this process. */
	struct pd_side device;
	pthread_mutex_t device_lock; /* what follows, and the device's words of the control block */
	uint32_t completed;	     /* a position in the queued ring, as is control->queued_tail */
	uint64_t sequence, position;
	uint64_t quota;			 /* frames until the limit */
	uint32_t cancelled;		 /* so many of the oldest queued slots are not to be sent */
	uint32_t lost_since, next_flags; /* for the next frame to complete */

	struct pd_soft soft;
};

static inline bool pd_stream_is_playback(const struct pd_stream *stream)
{
	return stream->config.flags & PEERDMA_STREAM_PLAYBACK;
}

/* Counters wrap. */
static inline bool pd_reached(uint32_t counter, uint32_t value)
{
	return (int32_t)(counter - value) >= 0;
}

static inline uint64_t pd_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline struct timespec pd_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / 1000000000), (long)(ns % 1000000000) };
}

/* ring.c */
typedef int pd_try_function(struct pd_stream *stream, struct peerdma_frame **out);

void pd_ring_fill(struct pd_stream *stream);
void pd_ring_rebuild(struct pd_stream *stream);
void pd_ring_wake(struct pd_side *side);
int pd_ring_fail_ended(const struct pd_stream *stream, int error);
int pd_ring_fail_resident(void);
int pd_ring_nap(struct pd_wait *wait, const struct pd_side *side, uint64_t ns);
int pd_ring_wait(struct pd_stream *stream, struct pd_side *side, pd_try_function *try,
		 int timeout_ms, struct peerdma_frame **out);
uint32_t pd_ring_slot_of(const struct pd_stream *stream, const struct pd_side *side,
			 const struct peerdma_frame *frame);
int pd_ring_reserve(struct pd_stream *stream, const struct peerdma_frame *frame, bool for_gpu,
		    uint32_t *position, uint32_t *slot);

/* feed.c */
void pd_feed_rewind(struct pd_stream *stream);
void pd_feed_set_error(struct pd_stream *stream, int error);
int pd_feed_take(struct pd_stream *stream, int timeout_ms, struct peerdma_frame **out);
struct peerdma_frame *pd_feed_taken(struct pd_stream *stream, uint32_t position);
int pd_feed_complete(struct pd_stream *stream, struct peerdma_frame *frame);
bool pd_feed_lose_if_idle(struct pd_stream *stream, uint32_t frames);
int pd_feed_cancel(struct pd_stream *stream);

static inline int pd_ring_error(const struct pd_stream *stream)
{
	return -(int)__atomic_load_n(&stream->control->error, __ATOMIC_SEQ_CST);
}

/*
 * The kernel ends a stream when its memory goes. But it does so in a worker for host memory, which
 * may have been replaced by then, and it knows nothing of the soft device's streams.
 */
static inline int pd_stream_error(const struct pd_stream *stream)
{
	int error = pd_ring_error(stream);

	if ((stream->is_soft || stream->map->buf->host_pointer) && error != -ENODEV &&
	    pd_buffer_is_revoked(stream->map->buf))
		return -ESTALE;
	return error;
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

/* cuda-stream.c */
int pd_cuda_settle(struct pd_stream *stream);

/* cuda-free.c */
void pd_gpu_watch(struct pd_stream *stream);
void pd_gpu_unwatch(struct pd_stream *stream);

/* soft.c; under the mapping's lock */
int pd_soft_start(struct pd_stream *stream);
void pd_soft_join(struct pd_stream *stream);

#endif
