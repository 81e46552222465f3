/* SPDX-License-Identifier: MIT */
/*
 * A loop: the GPU waits for each frame, runs the program's work, passes the result on and queues
 * the slot. Nothing else queues meanwhile, so the slots take their turns in one fixed order.
 *
 * Results go to "outlets", which also take turns: places in the board, or a playback's slots.
 */
#ifndef PEERDMA_CUDA_LOOP_H
#define PEERDMA_CUDA_LOOP_H

#include "side.h"

/* In page-locked memory. Each outlet's record follows, and then each outlet's result. */
struct pd_board {
	/* The CPU writes these. */
	uint32_t pause;
	uint32_t taken; /* results */
	uint32_t zero;
	/* And the GPU these. */
	_Alignas(64) uint32_t finished; /* frames */
	uint32_t exits;			/* launches that have ended */
};

/*
 * A small result crosses the bus in these. Each is one store, and says which frame it is from, so
 * the reader need not wait for a fence on the GPU and a count after it.
 */
struct pd_stamped_word {
	char bytes[4];
	uint32_t number;
};

#define PD_MAX_STAMPED_WORDS 256U

struct pd_outlet {
	uint64_t address, slot;
};

/* In GPU memory, for the kernels alone. The outlets follow, and then room for a result. */
struct pd_loop_state {
	uint32_t finished;
	uint32_t turn, outlet_turn;
	uint32_t halted; /* for the rest of this launch */
	uint32_t has_frame;
	uint32_t exits;
	uint64_t began_ns; /* this launch */
	struct pd_outlet outlet;
	uint64_t reserved[2];
};

/* X(bits, name): what every kernel is given. The out_ ones are 0 without a playback. */
#define PD_LOOP_ARGUMENTS(X)                                                                      \
	X(64, state)                                                                              \
	X(64, board)                                                                              \
	X(64, pause) /* the word to obey */                                                       \
	X(64, room)  /* this word, plus room_bias, counts the outlets that have been free */      \
	X(64, notes) /* where records are copied to, or 0 */                                      \
	X(64, control)                                                                            \
	X(64, queued)                                                                             \
	X(64, record)                                                                             \
	X(64, out_control)                                                                        \
	X(64, out_queued)                                                                         \
	X(64, out_records)                                                                        \
	X(64, out_length)                                                                         \
	X(64, from) /* a copy; with to = 0, into the outlet */                                    \
	X(64, to)                                                                                 \
	X(64, size)                                                                               \
	X(64, last_lap_ns) /* after this time, the launch ends with the frame in hand */          \
	X(64, patience_ns) /* and after this, without one */                                      \
	X(64, if_frame)                                                                           \
	X(64, while_running)                                                                      \
	X(32, room_bias)                                                                          \
	X(32, turn)                                                                               \
	X(32, slot)                                                                               \
	X(32, slots)                                                                              \
	X(32, outlets)                                                                            \
	X(32, mask)                                                                               \
	X(32,                                                                                     \
	  tail) /* done_tail, and the next position in the queued ring, before the first frame */ \
	X(32, head)                                                                               \
	X(32, out_mask)                                                                           \
	X(32, out_tail)                                                                           \
	X(32, out_head)

#define PD_LOOP_ARGUMENT_MEMBER(bits, name) uint##bits##_t name;
struct pd_loop_arguments {
	PD_LOOP_ARGUMENTS(PD_LOOP_ARGUMENT_MEMBER)
};

enum pd_loop_kernel {
	PD_LOOP_BEGIN,
	PD_LOOP_WAIT,
	PD_LOOP_COPY,
	PD_LOOP_FINISH,
	PD_LOOP_STAMP, /* finish, for a result in stamped words */
	PD_LOOP_END,
	PD_LOOP_KERNELS,
};

/* A stream whose program side the loop has, as it was at the beginning. */
struct pd_claim {
	struct pd_stream *stream; /* with a hold; or NULL */
	uint32_t tail, head;
	uint32_t *order; /* the slots, by turn */
};

struct pd_loop {
	struct pd_handle handle;
	struct pd_context *ctx;
	struct peerdma_cuda_loop_config config;
	struct pd_claim in, out;
	struct peerdma_pair *pair;
	enum peerdma_loop_mode mode;
	const char *why;
	bool breaks_off; /* each launch ends soon */
	uint32_t outlets;
	size_t result_stride;

	pd_cu_context context;
	pd_cu_stream cuda_stream;
	struct pd_leftover state, board_memory;
	struct pd_board *board;
	pd_cu_pointer board_on_gpu;
	pd_cu_function kernels[PD_LOOP_KERNELS];
	pd_cu_executable executables[PEERDMA_LOOP_MAX_SLOTS]; /* one, or one for each turn */

	pthread_mutex_t lock; /* what follows */
	pthread_cond_t changed;
	pthread_t launcher;
	bool has_launcher;
	atomic_bool paused, released;
	atomic_uint failure; /* a CUresult */
	uint32_t launches;
	uint64_t frames, next; /* finished, and the next to launch the work for */

	pthread_mutex_t read_lock; /* what follows, and the release; outside the other lock */
	_Atomic uint64_t taken;
};

static inline bool pd_loop_has_results(const struct pd_loop *loop)
{
	return loop->config.result_size && !loop->config.playback;
}

static inline size_t pd_loop_stamped_words(const struct pd_loop *loop)
{
	return (loop->config.result_size + 3) / 4;
}

static inline bool pd_loop_stamps_results(const struct pd_loop *loop)
{
	return pd_loop_has_results(loop) && pd_loop_stamped_words(loop) <= PD_MAX_STAMPED_WORDS;
}

static inline size_t pd_board_record(uint32_t outlet)
{
	return sizeof(struct pd_board) + outlet * sizeof(struct peerdma_record);
}

static inline size_t pd_board_result(const struct pd_loop *loop, uint32_t outlet)
{
	return pd_board_record(loop->outlets) + outlet * loop->result_stride;
}

/* Where a launch function's work leaves its result. Aligned as CUDA's allocations are. */
static inline size_t pd_state_result(const struct pd_loop *loop)
{
	return ROUND_UP(sizeof(struct pd_loop_state) + loop->outlets * sizeof(struct pd_outlet),
			256);
}

/* loop.c */
extern const struct pd_kind pd_loop_kind;
int pd_loop_check(const struct pd_loop *loop);

/* loop-kernels.c */
unsigned pd_loop_load_kernels(struct pd_loop *loop);

/* loop-graph.c */
int pd_loop_build(struct pd_loop *loop);

/* loop-launcher.c */
int pd_loop_start(struct pd_loop *loop);
void pd_loop_stop(struct pd_loop *loop);
void pd_loop_set_paused(struct pd_loop *loop, bool paused);
uint64_t pd_loop_frames(struct pd_loop *loop);
const struct pd_stream *pd_loop_ended_stream(const struct pd_loop *loop);

#endif
