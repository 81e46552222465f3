// SPDX-License-Identifier: MIT
/*
 * Giving memory back to CUDA without hanging.
 *
 * A free waits for all queued work, and holds up other threads' CUDA calls meanwhile. Work that
 * waits for a silent camera would make that last for ever. So while there is such work, memory goes
 * on a list. The next free, allocation or stop empties it. That is done by a thread, which the
 * caller leaves behind if it meets other work that takes long.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "side.h"

/* How long the frames that work waits for may take, before their source counts as silent. */
#define PATIENCE_NS 250000000
/* How long a caller waits for the free itself, which new work can hold up after all. */
#define FREE_PATIENCE_NS 2000000000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list watched = { &watched, &watched };
static struct list leftovers = { &leftovers, &leftovers };
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static bool sweeping;
static unsigned captures;      /* of graphs, which the sweeper's wait would ruin */
static uint64_t patient_until; /* callers wait for the sweeper until then */

static void in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	list_init(&watched);
	list_init(&leftovers);
	progress = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	sweeping = false;
	captures = 0;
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
	pd_gpu_free(&(struct pd_leftover){
		.kind = PD_GPU_REGISTERED,
		.pointer = stream->control,
		.size = stream->control_size,
		.allocation = pd_cuda_pointer(stream->control).allocation,
		.user = stream->cuda.other_context,
	});
}

static bool holds_up_work(struct pd_stream *stream, uint64_t deadline)
{
	uint32_t awaited = PD_LOAD(stream->control->done_tail), gate;

	if (stream->cuda.resident)
		return !stream->cuda.breaks_off && !pd_ring_error(stream);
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

/* This wait, unlike a free's own, holds up no other thread. */
static void finish_context(pd_cu_context context)
{
	if (!context || pd_cuda_enter(context))
		return;
	pd_cu.CtxSynchronize();
	pd_gpu_leave();
}

/* Returns NULL after a device reset, when the address may be somebody else's. */
static pd_cu_context owner_of(const struct pd_leftover *memory)
{
	struct pd_pointer now = pd_cuda_pointer(memory->pointer);

	return now.allocation == memory->allocation ? now.context ?: memory->context : NULL;
}

static void finish_work(const struct pd_leftover *memory)
{
	if (pd_witness_lives(memory->user))
		finish_context(memory->user->context);
	finish_context(owner_of(memory));
}

static void give_back(const struct pd_leftover *memory)
{
	pd_cu_context context = owner_of(memory);

	if (memory->kind == PD_GPU_MAPPED) {
		pd_vmm_unmap(memory);
	} else if (context && !pd_cuda_enter(context)) {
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

/* A free in a CUDA stream waits for that stream alone, and disturbs no graph capture. */
static bool free_in_stream(const struct pd_leftover *memory)
{
	pd_cu_context context = owner_of(memory);
	pd_cu_stream stream;
	bool freed = false;

	if (!pd_cu.MemFreeAsync || !context || pd_cuda_enter(context))
		return false;
	if (!pd_cu.StreamCreate(&stream, PD_CU_STREAM_NON_BLOCKING)) {
		freed = !pd_cu.MemFreeAsync((uintptr_t)memory->pointer, stream);
		pd_cu.StreamSynchronize(stream);
		pd_cu.StreamDestroy(stream);
	}
	pd_gpu_leave();
	return freed;
}

bool pd_gpu_has_leftovers(void)
{
	bool has;

	pthread_mutex_lock(&lock);
	has = !list_empty(&leftovers);
	pthread_mutex_unlock(&lock);
	return has;
}

/* Under the lock, which it drops meanwhile. */
static void take_step(void (*step)(const struct pd_leftover *memory),
		      const struct pd_leftover *memory, uint64_t patience)
{
	patient_until = pd_now() + patience;
	pthread_mutex_unlock(&lock);
	step(memory);
	pthread_mutex_lock(&lock);
}

static void *sweep(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!list_empty(&leftovers) && !captures && !work_is_held_up()) {
		struct pd_leftover *memory = container_of(leftovers.next, typeof(*memory), node);

		take_step(finish_work, memory, PATIENCE_NS);
		/* The program may have gone on, and queued work that waits for a frame. */
		if (work_is_held_up())
			break;
		list_remove(&memory->node);
		take_step(give_back, memory, FREE_PATIENCE_NS);
		free(memory);
	}
	sweeping = false;
	pthread_cond_broadcast(&progress);
	pthread_mutex_unlock(&lock);
	return unused;
}

void pd_gpu_free_leftovers(void)
{
	pthread_mutex_lock(&lock);
	if (!sweeping && !captures && !list_empty(&leftovers)) {
		sweeping = !pd_thread_start(NULL, sweep, NULL);
		patient_until = UINT64_MAX;
	}
	while (sweeping && pd_now() < patient_until)
		pd_cond_nap(&progress, &lock, PATIENCE_NS / 8);
	pthread_mutex_unlock(&lock);
}

/* A sweeper that has begun its wait does no harm, so this waits for one that is about to. */
void peerdma_cuda_hold_frees(void)
{
	pthread_mutex_lock(&lock);
	captures++;
	pthread_mutex_unlock(&lock);
	pd_gpu_free_leftovers();
}

void peerdma_cuda_allow_frees(void)
{
	pthread_mutex_lock(&lock);
	captures -= !!captures;
	pthread_mutex_unlock(&lock);
	pd_gpu_free_leftovers();
}

void pd_gpu_free(const struct pd_leftover *memory)
{
	struct pd_leftover *copy;

	if (memory->is_idle && memory->kind == PD_GPU_DEVICE && free_in_stream(memory))
		return;
	copy = malloc(sizeof(*copy));
	if (!copy) {
		finish_work(memory);
		give_back(memory);
		return;
	}
	*copy = *memory;
	pthread_mutex_lock(&lock);
	list_append(&leftovers, &copy->node);
	pthread_mutex_unlock(&lock);
	pd_gpu_free_leftovers();
}
