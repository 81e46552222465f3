/* SPDX-License-Identifier: MIT */
/*
 * For CUDA kernels, of compute capability 7.0 and later.
 *
 * The control block is host memory, so each look at it crosses the bus. Let one thread of a block
 * look, and tell the others through shared memory and __syncthreads().
 */
#ifndef PEERDMA_CUDA_DEVICE_H
#define PEERDMA_CUDA_DEVICE_H

#include <errno.h>

#include <peerdma_cuda.h>

/* Later reads, also of the frame, see all that was written before the word. */
static __device__ __forceinline__ uint32_t peerdma_cuda_load_acquire(const uint32_t *word)
{
	uint32_t value;

	asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
	return value;
}

static __device__ __forceinline__ void peerdma_cuda_store_release(uint32_t *word, uint32_t value)
{
	asm volatile("st.release.sys.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}

/* A GPU takes long over a division. */
static __device__ __forceinline__ uint32_t peerdma_cuda_slot(const struct peerdma_cuda_ring &ring,
							     uint64_t index)
{
	return (uint32_t)(ring.slots > ring.mask ? index & ring.mask : index % ring.slots);
}

/* Whether frame @number came, given a gate that is @lead beyond it. */
static __device__ __forceinline__ bool peerdma_cuda_came(const struct peerdma_cuda_ring &ring,
							 uint32_t number, int32_t lead)
{
	/* While the stream runs, the gate alone tells, which spares a second trip over the bus. */
	return lead < (int32_t)(PEERDMA_GATE_OPEN / 2) ||
	       (int32_t)(peerdma_cuda_load_acquire(&ring.control->done_head) - number) >= 0;
}

/* Whether frame @number will never come, or its memory has gone. */
static __device__ __forceinline__ bool peerdma_cuda_is_over(const struct peerdma_cuda_ring &ring,
							    uint32_t number)
{
	int32_t lead = (int32_t)(peerdma_cuda_load_acquire(&ring.control->gate) - number);

	return lead >= (int32_t)(PEERDMA_GATE_OPEN / 2) &&
	       (!peerdma_cuda_came(ring, number, lead) ||
		peerdma_cuda_load_acquire(&ring.control->error) != EPIPE);
}

/**
 * peerdma_cuda_arrived() - whether the frame of peerdma_cuda_acquire() came
 * @ticket: from that call
 *
 * Return: false if the stream ended first. Leave the slot alone then.
 */
static __device__ __forceinline__ bool peerdma_cuda_arrived(struct peerdma_cuda_ticket ticket)
{
	return peerdma_cuda_load_acquire(&ticket.record->ticket) == ticket.number;
}

/**
 * peerdma_cuda_ring_wait() - spin until a frame is there
 * @ring: from peerdma_cuda_get_ring()
 * @index: counts from 0 the frames that came, over restarts too
 *
 * Return: false if the stream ended first.
 */
static __device__ __forceinline__ bool peerdma_cuda_ring_wait(const struct peerdma_cuda_ring &ring,
							      uint64_t index)
{
	uint32_t number = (uint32_t)index + 1;
	int32_t lead;

	do
		lead = (int32_t)(peerdma_cuda_load_acquire(&ring.control->gate) - number);
	while (lead < 0);
	return peerdma_cuda_came(ring, number, lead);
}

/**
 * peerdma_cuda_ring_data() - where a frame is
 * @ring: the ring
 * @index: the frame
 *
 * Return: its first byte. Slots are reused, so do not read through __ldg() or a const __restrict__
 * pointer, whose cache can be stale.
 */
static __device__ __forceinline__ void *peerdma_cuda_ring_data(const struct peerdma_cuda_ring &ring,
							       uint64_t index)
{
	return ring.data + peerdma_cuda_slot(ring, index) * ring.stride;
}

/**
 * peerdma_cuda_ring_record() - a frame's sequence number, length, timestamp and flags
 * @ring: the ring
 * @index: the frame
 *
 * Return: the record. For playback, set its length before each peerdma_cuda_ring_queue().
 */
static __device__ __forceinline__ struct peerdma_record *
peerdma_cuda_ring_record(const struct peerdma_cuda_ring &ring, uint64_t index)
{
	return &ring.records[peerdma_cuda_slot(ring, index)];
}

/**
 * peerdma_cuda_ring_queue() - hand a frame's slot to the device
 * @ring: the ring
 * @index: a frame that came, and that every thread has finished with
 *
 * Call it once for each frame. Any order will do, but the device waits for the oldest.
 */
static __device__ __forceinline__ void peerdma_cuda_ring_queue(const struct peerdma_cuda_ring &ring,
							       uint64_t index)
{
	uint32_t position =
		(uint32_t)index + (ring.flags & PEERDMA_STREAM_PLAYBACK ? 0 : ring.slots);

	peerdma_cuda_store_release(&ring.queued[position & ring.mask],
				   PEERDMA_QUEUED(position, peerdma_cuda_slot(ring, index)));
}

/**
 * peerdma_cuda_pair_wait() - spin until a frame is there, and a slot for its reply
 * @pair: from peerdma_cuda_pair_create(); the kernel's own copy, in which this keeps a note
 * @index: counts from 0 the frames that came, over restarts too
 *
 * Both are then at peerdma_cuda_ring_data(), with @index.
 *
 * Return: false if either stream ended first. The frames that came before a capture was stopped are
 * still answered, so stop the playback too if its sink may take no more.
 */
static __device__ __forceinline__ bool peerdma_cuda_pair_wait(struct peerdma_cuda_pair &pair,
							      uint64_t index)
{
	uint32_t number = (uint32_t)index + 1;
	/* How many slots are known to be free, from this reply's on. */
	uint32_t known =
		pair.room && pair.room - number < pair.out.slots ? pair.room - number + 1 : 0;

	/* The playback's gate is read only when those are used up, or no frame comes. */
	for (;;) {
		int32_t lead;

		for (int looks = known ? 256 : 0; looks; looks--) {
			lead = (int32_t)(peerdma_cuda_load_acquire(&pair.in.control->gate) -
					 number);
			if (lead >= 0)
				return peerdma_cuda_came(pair.in, number, lead);
		}
		lead = (int32_t)(peerdma_cuda_load_acquire(&pair.out.control->gate) - number);
		if (lead >= (int32_t)(PEERDMA_GATE_OPEN / 2) ||
		    (lead < 0 && peerdma_cuda_is_over(pair.in, number)))
			return false;
		for (; (int32_t)known <= lead && known < 64; known++)
			peerdma_cuda_ring_record(pair.out, index + known)->length =
				pair.out.frame_size;
		pair.room = number + known - 1;
	}
}

/**
 * peerdma_cuda_pair_reply() - send a frame's reply, and hand the frame's slot to the device
 * @pair: the pair
 * @index: a frame that came, and that every thread has finished with
 *
 * The reply has the playback's frame size. To send less, first set the length in its record.
 */
static __device__ __forceinline__ void peerdma_cuda_pair_reply(const struct peerdma_cuda_pair &pair,
							       uint64_t index)
{
	uint32_t position = (uint32_t)index + pair.in.slots;
	uint32_t reply = PEERDMA_QUEUED(index, peerdma_cuda_slot(pair.out, index));
	uint32_t frame = PEERDMA_QUEUED(position, peerdma_cuda_slot(pair.in, index));

	asm volatile("fence.acq_rel.sys; st.relaxed.sys.u32 [%0], %1; st.relaxed.sys.u32 [%2], %3;"
		     :
		     : "l"(&pair.out.queued[index & pair.out.mask]), "r"(reply),
		       "l"(&pair.in.queued[position & pair.in.mask]), "r"(frame)
		     : "memory");
}

#endif
