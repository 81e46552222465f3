/* SPDX-License-Identifier: MIT */
/*
 * The program side of a stream, run by the GPU: by a CUDA stream, a resident kernel or a loop.
 *
 * This header needs no CUDA toolkit. A cuda_stream is a cudaStream_t or CUstream. NULL is the
 * legacy default stream of the thread's context, or of the buffer's if the thread has none on that
 * GPU. Kernels include <peerdma_cuda_device.h>.
 *
 * cudaFree and several other CUDA calls wait for all queued work, and so for the frames that it
 * waits for. Stop the stream first: that, like any other end, lets all such work run on.
 */
#ifndef PEERDMA_CUDA_H
#define PEERDMA_CUDA_H

#include <peerdma.h>

#ifdef __cplusplus
extern "C" {
#endif

struct CUgraph_st;
struct CUstream_st;
struct peerdma_cuda_loop;

/**
 * struct peerdma_cuda_ticket - tells queued work whether its frame came; pass it by value
 * @size: of this struct
 * @number: what @record->ticket holds if the frame came
 * @record: the frame's record, as the GPU addresses it; good until the slot is queued
 */
struct peerdma_cuda_ticket {
	uint32_t size;
	uint32_t number;
	const struct peerdma_record *record;
};

/**
 * peerdma_cuda_acquire() - make a CUDA stream wait for the next frame, or slot to fill
 * @stream: a stream whose buffers one GPU sees
 * @cuda_stream: its later work runs once the frame is there, or @stream has ended
 * @timeout_ms: how long the calling thread may wait
 * @out: receives the slot. Its length is the frame size; the rest is known to the record alone
 * @ticket: receives the ticket; may be NULL
 *
 * Returns before the frame comes. The thread waits only while the program holds every slot, or is
 * ahead of the device by a whole ring or by 64 frames. On a GPU that neither orders a peer's writes
 * nor can flush them in a stream, it waits for the frame itself. So it does where CUDA's stream
 * memory operations are off, as by default before CUDA 11.7.
 *
 * Return: as peerdma_stream_acquire(), or -EOPNOTSUPP, -EINVAL while @cuda_stream is captured in
 * a graph or for a third context, or -EREMOTEIO if CUDA fails.
 */
int peerdma_cuda_acquire(struct peerdma_stream *stream, struct CUstream_st *cuda_stream,
			 int timeout_ms, struct peerdma_frame **out,
			 struct peerdma_cuda_ticket *ticket);

/**
 * peerdma_cuda_queue() - hand a slot to the device when a CUDA stream has finished its work so far
 * @stream: the stream
 * @cuda_stream: the one that acquired @frame, or one that waits for it
 * @frame: from peerdma_cuda_acquire() or peerdma_stream_acquire()
 *
 * The device gets the slots in the order of the calls. If a frame did not come, a restart waits for
 * the CUDA streams that acquired and queued frames. Keep one until its frames have been queued.
 *
 * Return: as peerdma_stream_queue(), or an error of peerdma_cuda_acquire(). After -EREMOTEIO the
 * stream may have been stopped.
 */
int peerdma_cuda_queue(struct peerdma_stream *stream, struct CUstream_st *cuda_stream,
		       struct peerdma_frame *frame);

/**
 * peerdma_cuda_queue_after() - hand a slot to the device once some CUDA streams have done with it
 * @stream: the stream
 * @frame: from peerdma_stream_acquire()
 * @cuda_streams: whose work so far may use the frame
 * @count: of @cuda_streams; may be 0
 *
 * Returns at once. A thread of the library's watches the work, and keeps the frame's memory until
 * it has finished, even if the stream is released. Captured slots do not wait for each other.
 * Playback slots go out in the order of the calls.
 *
 * A CUDA stream that is being captured in a graph is waited for after its capture, and must exist
 * until then. No capture is disturbed.
 *
 * Return: as peerdma_stream_queue(), or -EREMOTEIO if CUDA fails; the program then keeps the frame.
 */
int peerdma_cuda_queue_after(struct peerdma_stream *stream, struct peerdma_frame *frame,
			     struct CUstream_st *const *cuda_streams, size_t count);

/**
 * peerdma_cuda_synchronize() - wait until some CUDA streams have finished their work so far
 * @buf: a buffer that the work uses, which decides the GPU
 * @cuda_streams: the CUDA streams
 * @count: of @cuda_streams
 * @timeout_ms: how long to wait
 *
 * Return: 0, an error of a wait, -EINVAL while one is captured in a graph, or -EREMOTEIO.
 */
int peerdma_cuda_synchronize(struct peerdma_buffer *buf, struct CUstream_st *const *cuda_streams,
			     size_t count, int timeout_ms);

/**
 * peerdma_cuda_hold_frees() - keep released CUDA memory until peerdma_cuda_allow_frees()
 *
 * Before it frees CUDA memory the library waits for the context, and CUDA then fails any graph
 * capture that is under way. Put these two calls around a capture during which some thread may
 * release a buffer, a stream or a loop. They nest, and hold for the whole process.
 */
void peerdma_cuda_hold_frees(void);
void peerdma_cuda_allow_frees(void);

/**
 * peerdma_cuda_queue_after_all() - like peerdma_cuda_queue(), after every stream of the context
 * @stream: the stream
 * @frame: the frame
 *
 * For a program that cannot tell where a frame was used. Before CUDA 12.5 the thread waits. So it
 * does in a list that spans several GPUs, for a frame that is not on the first of them.
 *
 * Unrelated work holds the slot up, and CUDA fails any graph capture that is under way in the
 * context. peerdma_cuda_queue_after() has neither drawback.
 *
 * Return: as peerdma_cuda_queue().
 */
int peerdma_cuda_queue_after_all(struct peerdma_stream *stream, struct peerdma_frame *frame);

/**
 * struct peerdma_cuda_ring - a stream as a resident kernel sees it; pass it by value
 * @size: of this struct
 * @flags: the stream's PEERDMA_STREAM_*
 * @slots: how many there are
 * @mask: of a position in @queued
 * @frame_size: in bytes
 * @stride: from one slot to the next
 * @data: the first slot
 * @control: the head of the control block
 * @queued: its queued ring
 * @records: its records, by slot
 */
struct peerdma_cuda_ring {
	uint32_t size;
	uint32_t flags;
	uint32_t slots;
	uint32_t mask;
	uint64_t frame_size;
	uint64_t stride;
	char *data;
	const struct peerdma_control *control;
	uint32_t *queued;
	struct peerdma_record *records;
};

/**
 * peerdma_cuda_get_ring() - give a stream's program side to a resident kernel, for good
 * @stream: a stream from which nothing has been acquired
 * @ring: receives what the kernel needs
 *
 * The program still starts, stops and releases the stream. Acquiring gives -EBUSY.
 *
 * Return: 0, -EBUSY, -EREMOTEIO, or -EOPNOTSUPP if no GPU sees the buffer, the stream has several
 * buffers, or a running kernel might see the device's writes late.
 */
int peerdma_cuda_get_ring(struct peerdma_stream *stream, struct peerdma_cuda_ring *ring);

/**
 * struct peerdma_cuda_pair - a capture and its playback as a resident kernel sees them; pass by
 * value
 * @size: of this struct
 * @room: the kernel's note of the replies that have a slot; 0 at first
 * @in: the capture
 * @out: the playback, whose slot with the same index takes the reply
 */
struct peerdma_cuda_pair {
	uint32_t size;
	uint32_t room;
	struct peerdma_cuda_ring in;
	struct peerdma_cuda_ring out;
};

/**
 * peerdma_cuda_pair_create() - give a capture and a playback to a resident kernel, as a pair
 * @capture: as for peerdma_cuda_get_ring()
 * @playback: likewise, on the same GPU
 * @config: as for peerdma_pair_create(), with no answer; may be NULL
 * @rings: receives what the kernel needs
 * @pair: receives the pair
 *
 * Return: as those two calls.
 */
int peerdma_cuda_pair_create(struct peerdma_stream *capture, struct peerdma_stream *playback,
			     const struct peerdma_pair_config *config,
			     struct peerdma_cuda_pair *rings, struct peerdma_pair **pair);

/* Loops: the GPU runs the same work for every frame. */

#define PEERDMA_LOOP_MAX_SLOTS 256U
#define PEERDMA_LOOP_MAX_DEPTH 32768U

#define PEERDMA_LOOP_ENDLESS (1U << 0)	 /* never break off for CUDA calls that wait for all work */
#define PEERDMA_LOOP_STATELESS (1U << 1) /* the work changes nothing but its result */
#define PEERDMA_LOOP_NO_CONDITIONALS (1U << 2) /* run as on a CUDA without conditional nodes */

enum peerdma_loop_mode {
	PEERDMA_LOOP_MODE_GRAPH = 1,	  /* a graph that loops by itself */
	PEERDMA_LOOP_MODE_AHEAD = 2,	  /* a thread launches the work before each frame comes */
	PEERDMA_LOOP_MODE_ON_ARRIVAL = 3, /* a thread launches it when the frame has come */
};

/**
 * struct peerdma_cuda_work - what the work for one slot is given; the loop owns this struct
 * @size: of this struct
 * @slot: its number
 * @frame: the slot, as the GPU addresses it
 * @record: the frame's record, likewise
 * @result: GPU memory for the result; NULL if there is none
 * @cuda_stream: to launch the work in, while the library captures it
 */
struct peerdma_cuda_work {
	uint32_t size;
	uint32_t slot;
	void *frame;
	const struct peerdma_record *record;
	void *result;
	struct CUstream_st *cuda_stream;
};

/**
 * struct peerdma_cuda_graph - the work for a frame, as a graph that the program has made
 * @graph: a cudaGraph_t, which is copied
 * @input: where each frame is copied before the graph runs; NULL if the graph reads the slot
 * @result: where the graph leaves its result; NULL if there is none
 */
struct peerdma_cuda_graph {
	struct CUgraph_st *graph;
	void *input;
	const void *result;
};

/**
 * struct peerdma_cuda_loop_config - the work of a loop, and where its results go; 0 is each default
 * @size: of this struct
 * @flags: PEERDMA_LOOP_*
 * @launch: launches the work for one slot. It is called once for each slot, and returns 0
 * @arg: for @launch
 * @graphs: in place of @launch: one for each slot, or one with an input for them all
 * @graph_count: of @graphs
 * @depth: results that can wait to be read; by default 1024, or as many as fill 64 MiB
 * @result_size: in bytes; by default there are no results
 * @playback: a stream that sends each result as a frame; by default the program reads them
 * @spin_us: how long a read spins before it naps
 * @reserved: zero
 * @pair: gives the loop's streams a pair, with no answer. By default they have none, and a starved
 *	engine waits for a timer
 */
struct peerdma_cuda_loop_config {
	uint32_t size;
	uint32_t flags;
	int (*launch)(const struct peerdma_cuda_work *work, void *arg);
	void *arg;
	const struct peerdma_cuda_graph *graphs;
	uint32_t graph_count;
	uint32_t depth;
	uint64_t result_size;
	struct peerdma_stream *playback;
	uint32_t spin_us;
	uint32_t reserved;
	const struct peerdma_pair_config *pair;
};

/**
 * peerdma_cuda_loop_create() - have the GPU run some work for every frame of a stream, from now on
 * @stream: a capture of up to PEERDMA_LOOP_MAX_SLOTS slots, none of which the program holds
 * @config: is copied
 * @out: receives the loop
 *
 * The loop has the program's side of both streams until it is released, and acquiring gives -EBUSY.
 * The program still starts, stops and releases them. No result is dropped: the loop waits for room.
 *
 * The work is in the thread's context, or the buffer's if the thread has none on that GPU. It may
 * have kernels, copies, memsets and child graphs. Earlier work that it depends on must have ended.
 *
 * Return: 0, -EINVAL as for a node of another kind, -EBUSY, -E2BIG, -EOPNOTSUPP, -ENOMEM,
 * -EREMOTEIO, or -ECANCELED if @config->launch failed.
 */
int peerdma_cuda_loop_create(struct peerdma_stream *stream,
			     const struct peerdma_cuda_loop_config *config,
			     struct peerdma_cuda_loop **out);

/**
 * peerdma_cuda_loop_read() - take the oldest result
 * @loop: the loop
 * @timeout_ms: how long to wait for one
 * @result: receives the result's bytes
 * @record: receives the record of the frame that it came from; may be NULL
 *
 * In a loop whose results are not for the program, this only waits for the end.
 *
 * Return: 0, an error of a wait, -EREMOTEIO if the work has failed, or after the last result why a
 * stream ended, as for peerdma_stream_acquire().
 */
int peerdma_cuda_loop_read(struct peerdma_cuda_loop *loop, int timeout_ms, void *result,
			   struct peerdma_record *record);

/**
 * peerdma_cuda_loop_pause() - finish the frame in hand, and leave the GPU
 * @loop: the loop
 *
 * The stream goes on, so frames wait in its slots.
 *
 * Return: 0, or -EREMOTEIO if the work has failed.
 */
int peerdma_cuda_loop_pause(struct peerdma_cuda_loop *loop);

/**
 * peerdma_cuda_loop_resume() - go on with the next frame
 * @loop: the loop
 *
 * Return: 0, or -EREMOTEIO if the work has failed.
 */
int peerdma_cuda_loop_resume(struct peerdma_cuda_loop *loop);

/**
 * struct peerdma_cuda_loop_info - how a loop runs
 * @size: of this struct
 * @mode: enum peerdma_loop_mode
 * @frames: for which the work has finished
 * @unread: results that wait to be read
 * @depth: how many can
 * @waiting: frames that have come, and for which the work has not finished
 * @reserved: zero
 * @why: a constant sentence on why the mode is not PEERDMA_LOOP_MODE_GRAPH; or NULL
 * @pair: for peerdma_pair_get_delays(); it is released with the loop. NULL if there is none
 */
struct peerdma_cuda_loop_info {
	uint32_t size;
	uint32_t mode;
	uint64_t frames;
	uint32_t unread;
	uint32_t depth;
	uint32_t waiting;
	uint32_t reserved;
	const char *why;
	struct peerdma_pair *pair;
};

/**
 * peerdma_cuda_loop_get_info() - describe a loop
 * @loop: the loop
 * @info: receives the description
 *
 * Return: 0 or -EINVAL.
 */
int peerdma_cuda_loop_get_info(const struct peerdma_cuda_loop *loop,
			       struct peerdma_cuda_loop_info *info);

/**
 * peerdma_cuda_loop_release() - pause a loop for good, and give its streams back to the program
 * @loop: the loop, or NULL
 *
 * Results that have not been read go with it, and count as lost in the next frame that is acquired.
 * Frames that were waiting stay in the stream. The work's memory may be freed afterwards.
 *
 * Return: 0.
 */
int peerdma_cuda_loop_release(struct peerdma_cuda_loop *loop);

#ifdef __cplusplus
}
#endif

#endif
