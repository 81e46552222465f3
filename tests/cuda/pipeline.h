/* SPDX-License-Identifier: MIT */
/* A stream whose queued work, with no kernel, copies each frame and its record for the CPU. */
#ifndef TEST_CUDA_PIPELINE_H
#define TEST_CUDA_PIPELINE_H

#include "common.h"

#define FRAME (16 * KIB)
#define SLOTS 4
#define COPIES 48

struct copy {
	struct peerdma_record record;
	uint32_t number;
	char data[FRAME];
};

struct pipeline {
	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;
	CUstream cuda;
	struct copy *copies;
	CUdeviceptr on_gpu; /* the same, on their way */
	unsigned count;
};

static inline struct pipeline pipeline_open(const char *device)
{
	struct pipeline p = { 0 };

	use_gpu();
	p.cuda = new_cuda_stream(CU_STREAM_DEFAULT);
	p.copies = page_locked(COPIES * sizeof(*p.copies));
	OK(cuMemAlloc(&p.on_gpu, COPIES * sizeof(*p.copies)));
	OK(peerdma_open(&p.ctx));
	OK(peerdma_device_open(p.ctx, device, &p.dev));
	return p;
}

/* Allocates GPU memory unless there is a buffer already. */
static inline void pipeline_create(struct pipeline *p, struct peerdma_stream_config config)
{
	config.size = sizeof(config);
	config.frame_size = FRAME;
	if (!p->buf)
		OK(peerdma_buffer_alloc(p->dev, "0", SLOTS * FRAME, 0, &p->buf));
	OK(peerdma_stream_create(p->dev, p->buf, &config, &p->stream));
}

/* By way of GPU memory, because a copy within the host would wait for the stream. */
static inline void copy_later(struct pipeline *p, void *to, const void *from, size_t size,
			      CUstream cuda)
{
	CUdeviceptr between = p->on_gpu + (size_t)((char *)to - (char *)p->copies);

	OK(cuMemcpyDtoDAsync(between, (CUdeviceptr)from, size, cuda));
	OK(cuMemcpyDtoHAsync(to, between, size, cuda));
}

static inline struct peerdma_frame *acquire_and_copy(struct pipeline *p, CUstream cuda)
{
	struct peerdma_cuda_ticket ticket = { .size = sizeof(ticket) };
	struct copy *copy = &p->copies[p->count];
	struct peerdma_frame *frame;

	CHECK(p->count++ < COPIES);
	OK(peerdma_cuda_acquire(p->stream, cuda, PATIENCE_MS, &frame, &ticket));
	copy->number = ticket.number;
	copy_later(p, &copy->record, ticket.record, sizeof(copy->record), cuda);
	copy_later(p, copy->data, frame->gpu_pointer, FRAME, cuda);
	return frame;
}

static inline void submit(struct pipeline *p, unsigned frames)
{
	while (frames--)
		OK(peerdma_cuda_queue(p->stream, p->cuda, acquire_and_copy(p, p->cuda)));
}

/* Wait for the work, and start the copies afresh. Returns how many frames came, all sound. */
static inline unsigned collect(struct pipeline *p)
{
	uint64_t first = 0, sequence;
	unsigned came = 0;

	OK(cuCtxSynchronize());
	for (unsigned i = 0; i < p->count; i++) {
		const struct copy *copy = &p->copies[i];

		if (copy->record.ticket != copy->number)
			continue;
		EQ(came++, i);
		EQ(peerdma_pattern_check(copy->data, FRAME, &sequence), FRAME);
		first = i ? first : sequence;
		EQ(sequence, first + i);
		EQ(copy->record.sequence, p->copies[0].record.sequence + i);
	}
	p->count = 0;
	return came;
}

static inline void check_waiting(CUstream cuda)
{
	usleep(GRACE_US);
	EQ(cuStreamQuery(cuda), CUDA_ERROR_NOT_READY);
}

#endif
