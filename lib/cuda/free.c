// SPDX-License-Identifier: MIT
/*
 * Giving memory back to CUDA without hanging.
 *
 * A free waits for all queued work, and holds up other threads' CUDA calls meanwhile. Work that
 * waits for a silent camera would make that last for ever. So while there is such work, memory goes
 * on a list. The next free, allocation or stop empties it.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../stream/stream.h"
#include "gpu.h"

/* How long the frames that work waits for may take, before their source counts as silent. */
#define PATIENCE_NS 250000000

struct leftover {
	struct list node;
	enum pd_gpu_memory kind;
	void *pointer;
	size_t size;
	unsigned long long allocation;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list watched = { &watched, &watched };
static struct list leftovers = { &leftovers, &leftovers };

static void in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	list_init(&watched);
	list_init(&leftovers);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

/* From now on, GPU work may wait for this stream. */
void pd_gpu_watch(struct pd_stream *stream)
{
	pthread_mutex_lock(&lock);
	list_append(&watched, &stream->cuda.node);
	stream->cuda.is_watched = true;
	pthread_mutex_unlock(&lock);
}

/* For a stream that has ended. Its control block is unmapped once CUDA has done with it. */
void pd_gpu_unwatch(struct pd_stream *stream)
{
	pthread_mutex_lock(&lock);
	list_remove(&stream->cuda.node);
	pthread_mutex_unlock(&lock);
	pd_gpu_free(PD_GPU_REGISTERED, stream->control, stream->control_size,
		    pd_cuda_pointer(stream->control).allocation);
}

static bool holds_up_work(struct pd_stream *stream, uint64_t deadline)
{
	uint32_t awaited = PD_LOAD(stream->control->done_tail), gate;

	if (stream->cuda.resident)
		return !pd_ring_error(stream);
	while (!pd_reached(gate = PD_LOAD(stream->control->gate), awaited)) {
		/* A source that has sent nothing since the last wait is not waited for again. */
		if ((stream->cuda.was_silent && stream->cuda.silent_at == gate) ||
		    pd_now() > deadline) {
			stream->cuda.was_silent = true;
			stream->cuda.silent_at = gate;
			return true;
		}
		usleep(1000);
	}
	return false;
}

/* Under the lock. */
static bool work_is_held_up(void)
{
	uint64_t deadline = pd_now() + PATIENCE_NS;

	list_for_each(node, &watched)
		if (holds_up_work(container_of(node, struct pd_stream, cuda.node), deadline))
			return true;
	return false;
}

static void give_back(const struct leftover *memory)
{
	struct pd_pointer now = pd_cuda_pointer(memory->pointer);

	/* After a device reset, the address may be somebody else's. */
	if (now.context && now.allocation == memory->allocation &&
	    !pd_cu.CtxPushCurrent(now.context)) {
		/* This wait, unlike the free's own, holds up no other thread. */
		pd_cu.CtxSynchronize();
		if (memory->kind == PD_GPU_DEVICE)
			pd_cu.MemFree((uintptr_t)memory->pointer);
		else if (memory->kind == PD_GPU_HOST)
			pd_cu.MemFreeHost(memory->pointer);
		else
			pd_cu.MemHostUnregister(memory->pointer);
		pd_gpu_leave();
	}
	if (memory->kind == PD_GPU_REGISTERED)
		munmap(memory->pointer, memory->size);
}

bool pd_gpu_has_leftovers(void)
{
	bool has;

	pthread_mutex_lock(&lock);
	has = !list_empty(&leftovers);
	pthread_mutex_unlock(&lock);
	return has;
}

void pd_gpu_free_leftovers(void)
{
	pthread_mutex_lock(&lock);
	while (!list_empty(&leftovers) && !work_is_held_up()) {
		struct leftover *memory = container_of(leftovers.next, typeof(*memory), node);

		list_remove(&memory->node);
		pthread_mutex_unlock(&lock);
		give_back(memory);
		free(memory);
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

void pd_gpu_free(enum pd_gpu_memory kind, void *pointer, size_t size, unsigned long long allocation)
{
	const struct leftover memory = {
		.kind = kind,
		.pointer = pointer,
		.size = size,
		.allocation = allocation,
	};
	struct leftover *copy = malloc(sizeof(*copy));

	if (!copy) {
		give_back(&memory);
		return;
	}
	*copy = memory;
	pthread_mutex_lock(&lock);
	list_append(&leftovers, &copy->node);
	pthread_mutex_unlock(&lock);
	pd_gpu_free_leftovers();
}
