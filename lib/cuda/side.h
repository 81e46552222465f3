/* SPDX-License-Identifier: MIT */
/* What the ways of running a stream's program side on the GPU have in common. */
#ifndef PEERDMA_CUDA_SIDE_H
#define PEERDMA_CUDA_SIDE_H

#include "../stream/stream.h"
#include "gpu.h"

#include <peerdma_cuda.h>

/* How work on the GPU comes to see all that the device wrote before the gate. */
enum pd_visibility {
	PD_ORDERED,
	PD_FLUSH_IN_STREAM,
	PD_FLUSH_BY_HOST,
	PD_LAUNCH_AFTERWARDS,
};

/* side.c */
int pd_side_enter(struct pd_stream *stream);
void pd_side_leave(struct pd_stream *stream);
int pd_side_note_context(struct pd_stream *stream, pd_cu_context context);

/* ordering.c */
enum pd_visibility pd_ordering_find(const struct pd_stream *stream);
int pd_ordering_flush_by_host(void);

/* Where the GPU finds a part of the control block. */
static inline pd_cu_pointer pd_side_address(const struct pd_stream *stream, const void *part)
{
	return stream->cuda.control + ((uintptr_t)part - (uintptr_t)stream->control);
}

/* Such a name means another CUDA stream in each context. */
static inline bool pd_cuda_is_default(pd_cu_stream cuda_stream)
{
	return (uintptr_t)cuda_stream <= (uintptr_t)PD_CU_STREAM_PER_THREAD;
}

#endif
