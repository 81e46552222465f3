// SPDX-License-Identifier: MIT
/* A GPU that answers on soft: frames come on one loopback, and replies go back on the other. */
#include <peerdma_cuda_device.h>

extern "C" {
#include "common.h"
}

#define WORDS 256
#define SIZE (WORDS * sizeof(uint32_t))

static peerdma_device *dev;
static peerdma_stream *source, *in, *out, *sink;
static peerdma_pair *pair;
static peerdma_cuda_pair rings = { sizeof(rings) };
static uint64_t *next;
static cudaStream_t cuda;

static __global__ void invert(const uint32_t *frame, uint32_t *reply)
{
	reply[threadIdx.x] = ~frame[threadIdx.x];
}

static __global__ void invert_all(peerdma_cuda_pair rings, uint64_t *next)
{
	for (uint64_t n = *next;
	     __syncthreads_or(threadIdx.x == 0 && peerdma_cuda_pair_wait(rings, n)); n++) {
		((uint32_t *)peerdma_cuda_ring_data(rings.out, n))[threadIdx.x] =
			~((uint32_t *)peerdma_cuda_ring_data(rings.in, n))[threadIdx.x];
		__syncthreads();
		if (threadIdx.x == 0) {
			peerdma_cuda_pair_reply(rings, n);
			*next = n + 1;
		}
	}
}

static peerdma_stream *open_stream(unsigned channel, unsigned flags, unsigned slots,
				   unsigned memory)
{
	peerdma_stream_config config = { sizeof(config), flags, SIZE, slots, channel };
	peerdma_stream *stream;
	peerdma_buffer *buf;

	OK(peerdma_buffer_alloc(dev, "0", slots * SIZE, memory, &buf));
	OK(peerdma_stream_create(dev, buf, &config, &stream));
	OK(peerdma_stream_start(stream));
	return stream;
}

static void connect(unsigned memory)
{
	peerdma *ctx;

	use_gpu();
	OK(cudaStreamCreateWithFlags(&cuda, cudaStreamNonBlocking));
	OK(peerdma_open(&ctx));
	OK(peerdma_device_open(ctx, "soft", &dev));
	source = open_stream(1, PEERDMA_STREAM_PLAYBACK, 4, PEERDMA_ALLOC_HOST);
	in = open_stream(1, 0, 7, memory);
	out = open_stream(2, PEERDMA_STREAM_PLAYBACK, 2, memory);
	sink = open_stream(2, 0, 3, PEERDMA_ALLOC_HOST);
}

static void launch_resident(void)
{
	next = (uint64_t *)page_locked(sizeof(*next));
	OK(peerdma_cuda_pair_create(in, out, NULL, &rings, &pair));
	invert_all<<<1, WORDS, 0, cuda>>>(rings, next);
	OK(cudaGetLastError());
}

static void send(uint32_t number)
{
	peerdma_frame *frame;

	OK(peerdma_stream_acquire(source, PATIENCE_MS, &frame));
	for (uint32_t i = 0; i < WORDS; i++)
		((uint32_t *)frame->host_pointer)[i] = number * WORDS + i;
	OK(peerdma_stream_queue(source, frame));
}

/* Ten frames are on their way at a time, so the kernel must also wait for slots to reply in. */
static void exchange(uint32_t count)
{
	peerdma_delays delays = { sizeof(delays) };
	peerdma_frame *frame;

	for (uint32_t sent = 0, number = 0; number < count; number++) {
		while (sent < count && sent < number + 10)
			send(sent++);
		OK(peerdma_stream_acquire(sink, PATIENCE_MS, &frame));
		EQ(frame->length, SIZE);
		for (uint32_t i = 0; i < WORDS; i++)
			EQ(((uint32_t *)frame->host_pointer)[i], ~(number * WORDS + i));
		OK(peerdma_stream_queue(sink, frame));
	}
	OK(peerdma_stream_stop(out));
	OK(peerdma_pair_get_delays(pair, 0, &delays));
	EQ(delays.replies, count);
	EQ(delays.untimed + delays.unanswered + delays.misses, 0);
}

CASE(a_resident_kernel_answers_in_host_memory)
{
	connect(PEERDMA_ALLOC_HOST);
	launch_resident();
	exchange(50000);
	OK(cudaStreamSynchronize(cuda));
}

CASE(a_resident_kernel_answers_in_gpu_memory)
{
	connect(0);
	launch_resident();
	exchange(2000);
	OK(cudaStreamSynchronize(cuda));
}

CASE(the_end_of_the_capture_ends_the_kernel)
{
	peerdma_frame *frame;

	connect(PEERDMA_ALLOC_HOST);
	launch_resident();
	FAILS(peerdma_stream_acquire(out, 0, &frame), EBUSY, "resident");
	usleep(GRACE_US);
	EQ(cudaStreamQuery(cuda), cudaErrorNotReady);
	OK(peerdma_stream_release(in));
	OK(cudaStreamSynchronize(cuda));
	OK(peerdma_pair_release(pair));
}

/* Both of the playback's slots wait for a sink that has stopped. */
static void stall(uint32_t frames)
{
	connect(PEERDMA_ALLOC_HOST);
	OK(peerdma_stream_stop(sink));
	launch_resident();
	for (uint32_t number = 0; number < frames; number++)
		send(number);
	OK(peerdma_stream_drain(source, PATIENCE_MS, NULL));
	EVENTUALLY(*(volatile uint64_t *)next == 2);
}

CASE(it_does_so_too_while_no_slot_is_free)
{
	stall(2);
	OK(peerdma_stream_stop(in));
	EVENTUALLY(cudaStreamQuery(cuda) == cudaSuccess);

	/* With a frame in hand it waits for a slot, until the frame's memory goes. */
	OK(peerdma_stream_start(in));
	send(2);
	OK(peerdma_stream_drain(source, PATIENCE_MS, NULL));
	OK(peerdma_stream_stop(in));
	invert_all<<<1, WORDS, 0, cuda>>>(rings, next);
	usleep(GRACE_US);
	EQ(cudaStreamQuery(cuda), cudaErrorNotReady);
	OK(peerdma_stream_release(in));
	EVENTUALLY(cudaStreamQuery(cuda) == cudaSuccess);
}

CASE(replies_are_whole_again_after_a_cancel)
{
	peerdma_frame *frame;

	stall(4);
	OK(peerdma_stream_cancel(out, NULL));
	OK(cudaStreamSynchronize(cuda));
	OK(peerdma_stream_start(out));
	OK(peerdma_stream_start(sink));
	invert_all<<<1, WORDS, 0, cuda>>>(rings, next);
	for (uint32_t number = 2; number < 4; number++) {
		OK(peerdma_stream_acquire(sink, PATIENCE_MS, &frame));
		EQ(frame->length, SIZE);
		EQ(*(uint32_t *)frame->host_pointer, ~(number * WORDS));
	}
	OK(peerdma_stream_stop(in));
	OK(cudaStreamSynchronize(cuda));
}

CASE(a_refused_pair_leaves_the_streams_with_the_program)
{
	peerdma_frame *frame;

	connect(PEERDMA_ALLOC_HOST);
	FAILS(peerdma_cuda_pair_create(out, in, NULL, &rings, &pair), EINVAL, "capture first");
	OK(peerdma_stream_acquire(out, 0, &frame));
	FAILS(peerdma_cuda_pair_create(in, out, NULL, &rings, &pair), EBUSY, "a new one");
	EQ(peerdma_stream_acquire(in, 0, &frame), -EAGAIN);
}

static int launch_work(const peerdma_cuda_work *work, void *)
{
	invert<<<1, WORDS, 0, work->cuda_stream>>>((uint32_t *)work->frame,
						   (uint32_t *)work->result);
	return cudaGetLastError();
}

CASE(a_loop_has_its_pair_for_as_long_as_it_lives)
{
	peerdma_cuda_loop_config config = { sizeof(config) };
	peerdma_pair_config pair_config = { sizeof(pair_config) };
	peerdma_cuda_loop_info info = { sizeof(info) };
	peerdma_delays delays = { sizeof(delays) };
	peerdma_cuda_loop *loop;

	connect(PEERDMA_ALLOC_HOST);
	config.launch = launch_work;
	config.playback = out;
	config.pair = &pair_config;
	OK(peerdma_cuda_loop_create(in, &config, &loop));
	OK(peerdma_cuda_loop_get_info(loop, &info));
	pair = info.pair;
	exchange(5000);
	OK(peerdma_cuda_loop_release(loop));
	EQ(peerdma_pair_get_delays(pair, 0, &delays), -ESTALE);
}
