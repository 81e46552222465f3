// SPDX-License-Identifier: MIT
/*
 * Streams: a thread for each, which carries out its work in order.
 *
 * Work names memory by address and finds it only when it runs, so memory that has gone by then is a
 * fault, which sticks to the context.
 */
#include "older.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define POLL_US 200

enum operation {
	WAIT,
	WRITE,
	COPY,
	CALL,
};

struct work {
	struct work *next;
	unsigned long long id; /* rises in the order of the calls */
	enum operation operation;
	uintptr_t address, source;
	size_t size;
	uint32_t value;
	bool flush;
	CUhostFn function;
	void *data;
};

struct CUstream_st {
	struct link link;
	CUcontext context;
	bool blocking, destroyed;
	struct work *first, **end; /* the first is under way */
};

unsigned int lab_cuda_flushes(void)
{
	return standin.flushes;
}

static void announce(void)
{
	pthread_cond_broadcast(&standin.changed);
}

static bool has_work_up_to(CUstream stream, unsigned long long id)
{
	return stream->first && stream->first->id <= id;
}

/* Whether a context has work up to @id left; in any stream, or in those that are blocking. */
static bool is_busy(CUcontext context, unsigned long long id, bool only_blocking)
{
	for (struct link *link = standin.streams; link; link = link->next) {
		CUstream stream = container_of(link, struct CUstream_st, link);

		if (stream->context == context && (stream->blocking || !only_blocking) &&
		    has_work_up_to(stream, id))
			return true;
	}
	return false;
}

/* The default stream and the blocking ones wait for each other's earlier work. */
static bool may_start(CUstream stream)
{
	CUstream legacy = stream->context->default_stream;
	unsigned long long earlier = stream->first->id - 1;

	if (stream == legacy)
		return !is_busy(stream->context, earlier, true);
	return !stream->blocking || !legacy || !has_work_up_to(legacy, earlier);
}

/* The CPU must not pass through a word as memcpy might, a byte at a time. */
static CUresult access_word(uintptr_t address, uint32_t *value, bool write)
{
	const struct region *region = region_at(address);
	uint32_t *word;

	if (!region)
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	if (!region->contents)
		return write ? copy_bytes(address, (uintptr_t)value, sizeof(*value)) :
			       copy_bytes((uintptr_t)value, address, sizeof(*value));

	word = (uint32_t *)(region->contents + (address - region->range.base));
	if (write)
		__atomic_store_n(word, *value, __ATOMIC_SEQ_CST);
	else
		*value = __atomic_load_n(word, __ATOMIC_SEQ_CST);
	return CUDA_SUCCESS;
}

static CUresult wait_for_value(const struct work *work)
{
	CUresult result;
	uint32_t value;

	while (!(result = access_word(work->address, &value, false)) &&
	       (int32_t)(value - work->value) < 0) {
		unlock();
		usleep(POLL_US);
		lock();
	}
	standin.flushes += work->flush;
	return result;
}

static CUresult call(const struct work *work)
{
	unlock();
	work->function(work->data);
	lock();
	return CUDA_SUCCESS;
}

static CUresult carry_out(struct work *work, CUcontext context)
{
	if (work->operation == CALL)
		return call(work);
	if (work->operation == WAIT)
		return wait_for_value(work);
	if (work->operation == WRITE)
		return access_word(work->address, &work->value, true);
	if (!is_copyable(work->address, work->source, work->size, context))
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	return copy_bytes(work->address, work->source, work->size);
}

static void *serve(void *arg)
{
	CUstream stream = arg;

	lock();
	while (stream->first || !stream->destroyed) {
		struct work *work = stream->first;

		if (!work || !may_start(stream)) {
			wait_for_change();
			continue;
		}
		if (!stream->context->fault && carry_out(work, stream->context))
			stream->context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
		stream->first = work->next;
		if (!stream->first)
			stream->end = &stream->first;
		free(work);
		announce();
	}
	link_remove(&stream->link);
	unlock();
	free(stream);
	return NULL;
}

static CUresult create(CUstream *out, CUcontext context, bool blocking)
{
	CUstream stream = malloc(sizeof(*stream));
	sigset_t all, old;
	pthread_t thread;
	int failed;

	if (!stream)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*stream = (struct CUstream_st){
		.context = context,
		.blocking = blocking,
		.end = &stream->first,
	};

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	failed = pthread_create(&thread, NULL, serve, stream);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (failed) {
		free(stream);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	pthread_detach(thread);
	link_add(&standin.streams, &stream->link);
	*out = stream;
	return CUDA_SUCCESS;
}

static void wait_for_stalls(void)
{
	while (standin.stalls)
		wait_for_change();
}

/* Like enter(). Replaces a name for the default stream with the stream itself. */
static CUresult enter_stream(CUstream *stream)
{
	CUresult result = enter();
	CUcontext context;

	if (result)
		return result;
	wait_for_stalls();
	if (!*stream || *stream == CU_STREAM_LEGACY) {
		result = current_context(&context);
		if (!result && !context->default_stream)
			result = create(&context->default_stream, context, true);
		if (result)
			return result;
		*stream = context->default_stream;
	}

	for (struct link *link = standin.streams; link; link = link->next) {
		if (link == &(*stream)->link && !(*stream)->destroyed)
			return (*stream)->context->fault;
	}
	return CUDA_ERROR_INVALID_HANDLE;
}

static CUresult finish(CUcontext context, bool only_blocking, bool stall)
{
	unsigned long long id = standin.last_work;

	standin.stalls += stall;
	while (is_busy(context, id, only_blocking))
		wait_for_change();
	standin.stalls -= stall;
	if (stall)
		announce();
	return context->fault;
}

CUresult finish_context(CUcontext context, bool stall)
{
	return finish(context, false, stall);
}

CUresult finish_default_stream(CUcontext context)
{
	wait_for_stalls();
	return finish(context, true, true);
}

static CUresult finish_stream(CUstream stream)
{
	unsigned long long id = standin.last_work;

	if (stream == stream->context->default_stream)
		return finish(stream->context, true, false);
	while (has_work_up_to(stream, id))
		wait_for_change();
	return stream->context->fault;
}

static CUresult add(CUstream stream, struct work model)
{
	struct work *work = malloc(sizeof(*work));

	if (!work)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*work = model;
	work->id = ++standin.last_work;
	*stream->end = work;
	stream->end = &work->next;
	announce();
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
	CUcontext context;
	CUresult result = enter_context(&context);

	if (!result && (!stream || flags & ~CU_STREAM_NON_BLOCKING))
		result = CUDA_ERROR_INVALID_VALUE;
	return leave(result ? result : create(stream, context, !flags));
}

/* Its work still runs. */
CUresult cuStreamDestroy(CUstream stream)
{
	CUresult result = enter_stream(&stream);

	if (!result && stream == stream->context->default_stream)
		result = CUDA_ERROR_INVALID_HANDLE;
	if (!result) {
		stream->destroyed = true;
		announce();
	}
	return leave(result);
}

CUresult cuStreamQuery(CUstream stream)
{
	CUresult result = enter_stream(&stream);

	return leave(!result && stream->first ? CUDA_ERROR_NOT_READY : result);
}

CUresult cuStreamSynchronize(CUstream stream)
{
	CUresult result = enter_stream(&stream);

	return leave(result ? result : finish_stream(stream));
}

/* There are no graphs. */
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	CUresult result = enter_stream(&stream);

	if (!result && !status)
		result = CUDA_ERROR_INVALID_VALUE;
	if (!result)
		*status = CU_STREAM_CAPTURE_STATUS_NONE;
	return leave(result);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	static _Thread_local CUstreamCaptureMode current;
	CUstreamCaptureMode old = current;

	if (!mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
		return CUDA_ERROR_INVALID_VALUE;
	current = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
	CUresult result = enter_stream(&stream);

	if (!result && !context)
		result = CUDA_ERROR_INVALID_VALUE;
	if (!result)
		*context = stream->context;
	return leave(result);
}

static CUresult add_on_word(CUstream stream, struct work work, bool flags_valid)
{
	CUresult result = enter_stream(&stream);
	const struct region *region = region_at(work.address);

	if (result)
		return leave(result);
	if (!flags_valid || work.address % sizeof(work.value) || !region ||
	    region->kind == KIND_MANAGED)
		return leave(CUDA_ERROR_INVALID_VALUE);
	if (work.flush && peer_writes() != WRITES_STREAM_FLUSH)
		return leave(CUDA_ERROR_NOT_SUPPORTED);
	return leave(add(stream, work));
}

/* Only the cyclic comparison is offered. */
CUresult wait_value(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned int flags)
{
	const struct work work = {
		.operation = WAIT,
		.address = address,
		.value = value,
		.flush = flags & CU_STREAM_WAIT_VALUE_FLUSH,
	};

	return add_on_word(stream, work, !(flags & ~CU_STREAM_WAIT_VALUE_FLUSH));
}

CUresult write_value(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned int flags)
{
	const struct work work = { .operation = WRITE, .address = address, .value = value };

	return add_on_word(stream, work, !flags);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
	const struct work work = { .operation = CALL, .function = function, .data = data };
	CUresult result = enter_stream(&stream);

	if (!result && !function)
		result = CUDA_ERROR_INVALID_VALUE;
	return leave(result ? result : add(stream, work));
}

static bool is_page_locked(const struct region *region)
{
	return region->kind == KIND_HOST || region->kind == KIND_REGISTERED;
}

/* A copy within the host, or from or to pageable memory, has finished when its call returns. */
static bool is_synchronous(const struct region *to, const struct region *from)
{
	return !to || !from || (is_page_locked(to) && is_page_locked(from));
}

static CUresult copy_async(uintptr_t dst, uintptr_t src, size_t size, CUstream stream)
{
	const struct work work = { .operation = COPY, .address = dst, .source = src, .size = size };
	CUresult result = enter_stream(&stream);

	if (result || !size)
		return leave(result);
	if (!is_copyable(dst, src, size, stream->context))
		return leave(CUDA_ERROR_INVALID_VALUE);
	result = add(stream, work);
	if (!result && is_synchronous(region_at(dst), region_at(src)))
		result = finish_stream(stream);
	return leave(result);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t size, CUstream stream)
{
	return copy_async(dst, (uintptr_t)src, size, stream);
}

CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t size, CUstream stream)
{
	return copy_async((uintptr_t)dst, src, size, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	return copy_async(dst, src, size, stream);
}
