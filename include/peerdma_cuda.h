/* SPDX-License-Identifier: MIT */
/*
 * The program side of a stream, run by the GPU: by a CUDA stream, or by a resident kernel.
 *
 * This header needs no CUDA toolkit. A cuda_stream is a cudaStream_t or CUstream of the context
 * that owns the buffer, and NULL is the legacy default stream. Kernels include
 * <peerdma_cuda_device.h>.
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

struct CUstream_st;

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
 * a graph, or -EREMOTEIO if CUDA fails.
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
 * The device gets the slots in the order of the calls. Once either call has been made, releasing
 * @stream waits for the context's queued work, and so does a restart if a frame did not come.
 *
 * Return: as peerdma_stream_queue(), or an error of peerdma_cuda_acquire(). After -EREMOTEIO the
 * stream may have been stopped.
 */
int peerdma_cuda_queue(struct peerdma_stream *stream, struct CUstream_st *cuda_stream,
		       struct peerdma_frame *frame);

/**
 * peerdma_cuda_queue_after_all() - like peerdma_cuda_queue(), after every stream of the context
 * @stream: the stream
 * @frame: the frame
 *
 * For a program that cannot tell where a frame was used. Before CUDA 12.5 the thread waits. So it
 * does in a list that spans several GPUs, for a frame that is not on the first of them.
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

#ifdef __cplusplus
}
#endif

#endif
