// SPDX-License-Identifier: MIT
/*
 * CUDA events that outlive their context.
 *
 * A program may destroy or reset a context at any time, and CUDA can crash on its handles after
 * that. Only asking about an address is always safe. So each context that the library keeps handles
 * of gets a page of host memory, which CUDA forgets together with the context.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pd_witness *witnesses;

static void in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	witnesses = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

bool pd_witness_lives(const struct pd_witness *witness)
{
	return witness && pd_cuda_allocation(witness->page) == witness->allocation;
}

static unsigned new_witness(pd_cu_context context)
{
	size_t size = (size_t)sysconf(_SC_PAGESIZE);
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct pd_witness *witness = page == MAP_FAILED ? NULL : malloc(sizeof(*witness));
	unsigned result = witness ? pd_cuda_enter(context) : PD_CU_ERROR_OUT_OF_MEMORY;

	if (!result) {
		result = pd_cu.MemHostRegister(page, size, 0);
		pd_gpu_leave();
	}
	if (!result) {
		*witness =
			(struct pd_witness){ context, page, pd_cuda_allocation(page), witnesses };
		witnesses = witness;
		return 0;
	}
	if (page != MAP_FAILED)
		munmap(page, size);
	free(witness);
	return result;
}

/* For a context that exists now. The witness stays for good. Returns a CUresult. */
unsigned pd_witness_get(pd_cu_context context, const struct pd_witness **out)
{
	const struct pd_witness *witness;
	unsigned result = 0;

	pthread_mutex_lock(&lock);
	for (witness = witnesses; witness && witness->context != context;)
		witness = witness->next;
	if (!pd_witness_lives(witness)) {
		result = new_witness(context);
		witness = result ? NULL : witnesses;
	}
	pthread_mutex_unlock(&lock);
	*out = witness;
	return result;
}

/* Like pd_cuda_enter(). */
unsigned pd_witness_enter(const struct pd_witness *witness)
{
	return pd_witness_lives(witness) ? pd_cuda_enter(witness->context) :
					   PD_CU_ERROR_CONTEXT_IS_DESTROYED;
}

/* The event is made in the stream's context, if need be. */
unsigned pd_event_record(struct pd_event *event, pd_cu_stream cuda_stream)
{
	const struct pd_witness *witness;
	pd_cu_context context;
	unsigned result;

	if (pd_witness_lives(event->witness) && !pd_cu.EventRecord(event->handle, cuda_stream))
		return 0;
	pd_event_destroy(event);

	result = pd_cu.StreamGetCtx(cuda_stream, &context) ?:
			 pd_witness_get(context, &witness) ?:
							     pd_cuda_enter(context);
	if (result)
		return result;
	result = pd_cu.EventCreate(&event->handle, PD_CU_EVENT_DISABLE_TIMING);
	pd_gpu_leave();
	if (result)
		return result;
	event->witness = witness;
	return pd_cu.EventRecord(event->handle, cuda_stream);
}

/* Work in a context that has gone or has faulted will never run, so it counts as passed. */
bool pd_event_has_passed(const struct pd_event *event)
{
	return !pd_witness_lives(event->witness) ||
	       pd_cu.EventQuery(event->handle) != PD_CU_ERROR_NOT_READY;
}

unsigned pd_event_wait(const struct pd_event *event)
{
	return pd_witness_lives(event->witness) ? pd_cu.EventSynchronize(event->handle) : 0;
}

void pd_event_destroy(struct pd_event *event)
{
	if (pd_witness_lives(event->witness))
		pd_cu.EventDestroy(event->handle);
	event->witness = NULL;
}
