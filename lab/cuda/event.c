// SPDX-License-Identifier: MIT
/* Events, without timing. Each record is a host function that marks itself as passed. */
#include "standin.h"

#include <stdlib.h>

struct record {
	unsigned int users; /* the event, the stream, and threads that wait */
	bool passed;
};

struct CUevent_st {
	CUcontext context;
	struct record *latest; /* NULL before the first */
};

static void put(struct record *record)
{
	if (record && !--record->users)
		free(record);
}

static void pass(void *arg)
{
	struct record *record = arg;

	lock();
	record->passed = true;
	put(record);
	unlock();
}

static CUresult enter_event(CUevent event)
{
	CUresult result = enter();

	if (result || !event)
		return result ? result : CUDA_ERROR_INVALID_HANDLE;
	/* CUDA frees an event with its context, and a later use can corrupt the heap. */
	if (!event->context->active)
		abort();
	return event->context->fault;
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	CUcontext context;
	CUresult result = leave(enter_context(&context));

	if (result)
		return result;
	if (!event || flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
		return CUDA_ERROR_INVALID_VALUE;
	*event = malloc(sizeof(**event));
	if (!*event)
		return CUDA_ERROR_OUT_OF_MEMORY;
	**event = (struct CUevent_st){ .context = context };
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
	CUresult result = enter_event(event);

	if (!result) {
		put(event->latest);
		free(event);
	}
	return leave(result);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	CUresult result = leave(enter_event(event));
	struct record *record;
	CUcontext context;

	if (!result)
		result = cuStreamGetCtx(stream, &context);
	if (result || context != event->context)
		return result ? result : CUDA_ERROR_INVALID_HANDLE;

	record = malloc(sizeof(*record));
	if (!record)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*record = (struct record){ .users = 2 };
	result = cuLaunchHostFunc(stream, pass, record);
	if (result) {
		free(record);
		return result;
	}
	lock();
	put(event->latest);
	event->latest = record;
	unlock();
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	CUresult result = enter_event(event);

	if (!result && event->latest && !event->latest->passed)
		result = CUDA_ERROR_NOT_READY;
	return leave(result);
}

CUresult cuEventSynchronize(CUevent event)
{
	CUresult result = enter_event(event);
	struct record *record = result ? NULL : event->latest;

	if (!record)
		return leave(result);
	record->users++;
	while (!record->passed && !event->context->fault)
		wait_for_change();
	put(record);
	return leave(event->context->fault);
}
