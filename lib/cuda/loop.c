// SPDX-License-Identifier: MIT
/* A loop's life: taking the streams over, pausing, and giving them back. */
#include <stdlib.h>

#include "../pair/pair.h"
#include "loop.h"

#define KNOWN_FLAGS (PEERDMA_LOOP_ENDLESS | PEERDMA_LOOP_STATELESS | PEERDMA_LOOP_NO_CONDITIONALS)
#define DEFAULT_DEPTH 1024U
#define DEFAULT_RESULTS_SIZE ((uint64_t)64 << 20)

static int check_graphs(const struct peerdma_cuda_loop_config *c, const struct pd_stream *stream)
{
	if (!c->launch == !c->graphs)
		return pd_fail(-EINVAL, "give the work either as a launch function or as graphs");
	if (c->launch)
		return 0;
	if (c->graph_count != stream->config.slots && (c->graph_count != 1 || !c->graphs->input))
		return pd_fail(-EINVAL,
			       "give a graph for each of the %u slots, or one graph and its input",
			       stream->config.slots);
	for (uint32_t i = 0; i < c->graph_count; i++)
		if (!c->graphs[i].graph || !c->graphs[i].result != !c->result_size)
			return pd_fail(
				-EINVAL,
				"graph %u is NULL, or has a result without a result_size, or the reverse",
				i);
	return 0;
}

static int check_playback(const struct peerdma_cuda_loop_config *c,
			  const struct pd_stream *playback)
{
	uint64_t granule = MAX(playback->control->granule, 1);

	if (!pd_stream_is_playback(playback))
		return pd_fail(-EINVAL, "the stream for the results captures; give a playback");
	if (c->result_size > playback->config.frame_size || c->result_size % granule)
		return pd_fail(
			-EINVAL,
			"the playback cannot send results of %llu bytes; it takes multiples of %llu, up to %llu",
			(unsigned long long)c->result_size, (unsigned long long)granule,
			(unsigned long long)playback->config.frame_size);
	return 0;
}

static int check_config(const struct peerdma_cuda_loop_config *c, const struct pd_stream *stream)
{
	if (c->flags & ~KNOWN_FLAGS || c->reserved)
		return pd_fail(-EOPNOTSUPP, "the loop flags %#x are not all known", c->flags);
	if (pd_stream_is_playback(stream))
		return pd_fail(
			-EINVAL,
			"a loop runs on a capture; name the playback as where its results go");
	if (stream->config.slots > PEERDMA_LOOP_MAX_SLOTS || c->depth > PEERDMA_LOOP_MAX_DEPTH ||
	    c->result_size > PEERDMA_MAX_FRAME_SIZE)
		return pd_fail(
			-E2BIG,
			"a loop's limits are %u slots, a depth of %u and results of %llu GiB",
			PEERDMA_LOOP_MAX_SLOTS, PEERDMA_LOOP_MAX_DEPTH,
			PEERDMA_MAX_FRAME_SIZE >> 30);
	return check_graphs(c, stream);
}

static int check_cuda(const struct pd_gpu *gpu)
{
	bool whole = true;

#define HAS(name, suffix, parameters) whole &= !!pd_cu.name;
	PD_CUDA_LOOP_FUNCTIONS(HAS)
	if (whole && gpu->capability >= 70)
		return 0;
	return pd_fail(-EOPNOTSUPP,
		       "a loop needs the graphs of CUDA 11.4 and compute capability 7.0, "
		       "which this GPU (%s) or its driver lacks; acquire each frame instead",
		       gpu->name);
}

/* Under the stream's cuda.lock. */
static int claim_locked(struct pd_loop *loop, struct pd_claim *claim, struct pd_stream *stream)
{
	const struct pd_stream *first = loop->in.stream ?: stream;
	uint32_t away;
	int err = check_cuda(stream->cuda.buf->gpu);

	if (err)
		return err;
	if (stream->cuda.is_mixed ||
	    stream->cuda.buf->gpu->ordinal != first->cuda.buf->gpu->ordinal)
		return pd_fail(
			-EOPNOTSUPP,
			"one GPU must see all the slots of a loop's streams; allocate them for the same GPU");
	if (stream->cuda.resident)
		return pd_ring_fail_resident();
	if (pd_stream_needs_cpu(stream))
		return pd_ring_fail_needs_cpu(stream);
	if (!loop->context)
		pd_cu.CtxGetCurrent(&loop->context);
	err = pd_side_note_context(stream, loop->context);
	if (err)
		return err;

	claim->tail = PD_LOAD(stream->control->done_tail);
	claim->head = stream->queued_head;
	away = claim->tail + stream->config.slots + 1 - pd_ring_number(stream, claim->head);
	if (away || pd_ring_is_overdrawn(stream) || stream->cuda.has_hole)
		return pd_fail(
			-EBUSY,
			"the program or its GPU work still has %u of the stream's frames; give them back before the loop",
			MAX(away, 1));

	claim->order = calloc(2 * (size_t)stream->config.slots, sizeof(*claim->order));
	if (!claim->order)
		return pd_fail_memory();
	if (!pd_stream_hold(stream))
		return pd_ring_fail_ended(stream, -ESTALE);

	/* Twice over, so that the order can be read from any turn on. */
	for (uint32_t i = 0; i < 2 * stream->config.slots; i++)
		claim->order[i] =
			pd_ring_turn(stream, claim->tail + 1 + i % stream->config.slots)->slot;
	claim->stream = stream;
	stream->cuda.has_loop = stream->cuda.breaks_off = stream->cuda.resident = true;
	return 0;
}

static int claim(struct pd_loop *loop, struct pd_claim *claim, struct pd_stream *stream)
{
	int err;

	pd_deferred_reap(stream);
	err = pd_side_enter(stream);
	if (err)
		return err;
	err = claim_locked(loop, claim, stream);
	pd_side_leave(stream);
	return err;
}

static void unclaim(struct pd_claim *claim, uint64_t frames)
{
	struct pd_stream *stream = claim->stream;

	if (!stream)
		return;
	pthread_mutex_lock(&stream->cuda.lock);
	pd_ring_advance(stream, claim->tail, claim->head, (uint32_t)frames,
			claim->order + frames % stream->config.slots);
	stream->cuda.resident = stream->cuda.breaks_off = stream->cuda.has_loop = false;
	pthread_mutex_unlock(&stream->cuda.lock);
	claim->stream = NULL;
	pd_stream_drop(stream);
}

static unsigned alloc_board(struct pd_loop *loop)
{
	const unsigned flags = PD_CU_MEMHOSTALLOC_PORTABLE | PD_CU_MEMHOSTALLOC_DEVICEMAP;
	size_t size = pd_loop_has_results(loop) ? pd_board_result(loop, loop->outlets) :
						  sizeof(*loop->board);
	unsigned result = pd_cu.MemHostAlloc(&loop->board_memory.pointer, size, flags);

	if (result)
		return result;
	loop->board_memory.kind = PD_GPU_HOST;
	loop->board_memory.allocation = pd_cuda_pointer(loop->board_memory.pointer).allocation;
	loop->board = memset(loop->board_memory.pointer, 0, size);
	return pd_cu.MemHostGetDevicePointer(&loop->board_on_gpu, loop->board, 0);
}

static struct pd_outlet outlet_at(const struct pd_loop *loop, uint32_t turn)
{
	uint32_t slot;

	if (!loop->out.stream)
		return (struct pd_outlet){ loop->board_on_gpu + pd_board_result(loop, turn), 0 };
	slot = loop->out.order[turn];
	return (struct pd_outlet){ (uintptr_t)loop->out.stream->program.frames[slot].gpu_pointer,
				   slot };
}

static unsigned alloc_state(struct pd_loop *loop)
{
	size_t size = pd_state_result(loop) + (loop->config.launch ? loop->config.result_size : 0);
	struct pd_loop_state *first = calloc(1, size);
	pd_cu_pointer pointer;
	unsigned result = first ? pd_cu.MemAlloc(&pointer, size) : PD_CU_ERROR_OUT_OF_MEMORY;

	if (!result) {
		loop->state.kind = PD_GPU_DEVICE;
		loop->state.is_idle = true;
		loop->state.pointer = (void *)(uintptr_t)pointer;
		loop->state.allocation = pd_cuda_pointer(loop->state.pointer).allocation;
		for (uint32_t turn = 0; turn < loop->outlets; turn++)
			((struct pd_outlet *)(first + 1))[turn] = outlet_at(loop, turn);
		result = pd_cu.MemcpyHtoDAsync(pointer, first, size, loop->cuda_stream) ?:
				 pd_cu.StreamSynchronize(loop->cuda_stream);
	}
	free(first);
	return result;
}

static uint32_t count_outlets(const struct pd_loop *loop)
{
	if (loop->out.stream)
		return loop->out.stream->config.slots;
	if (!loop->config.result_size)
		return 1;
	return loop->config.depth ?:
		       (uint32_t)MAX(MIN(DEFAULT_RESULTS_SIZE / loop->result_stride, DEFAULT_DEPTH),
				     2);
}

static int prepare(struct pd_loop *loop)
{
	unsigned result = pd_cuda_enter(loop->context);
	int err;

	if (result)
		return pd_fail_cuda(result, "use the GPU's context");
	loop->result_stride = pd_loop_stamps_results(loop) ?
				      pd_loop_stamped_words(loop) * sizeof(struct pd_stamped_word) :
				      loop->config.result_size;
	loop->result_stride = ROUND_UP(loop->result_stride, PD_SLOT_ALIGN);
	loop->outlets = count_outlets(loop);
	result = pd_cu.StreamCreate(&loop->cuda_stream, PD_CU_STREAM_NON_BLOCKING) ?:
			 alloc_board(loop)					   ?:
			 alloc_state(loop);
	err = result ? pd_fail_cuda(result, "allocate the loop's results") : pd_loop_build(loop);
	pd_gpu_leave();
	loop->in.stream->cuda.breaks_off = loop->breaks_off;
	return err;
}

static int release(struct pd_handle *handle)
{
	struct pd_loop *loop = container_of(handle, typeof(*loop), handle);
	uint64_t frames;

	pthread_mutex_lock(&loop->read_lock);
	if (!atomic_exchange(&loop->released, true)) {
		pd_loop_stop(loop);
		peerdma_pair_release(loop->pair);
		frames = loop->board ? pd_loop_frames(loop) : 0;
		if (loop->cuda_stream && !pd_cuda_enter(loop->context)) {
			for (size_t i = 0;
			     i < ARRAY_SIZE(loop->executables) && loop->executables[i]; i++)
				pd_cu.GraphExecDestroy(loop->executables[i]);
			pd_cu.StreamDestroy(loop->cuda_stream);
			pd_gpu_leave();
		}
		if (loop->in.stream && pd_loop_has_results(loop))
			loop->in.stream->skipped += (uint32_t)(frames - MIN(frames, loop->taken));
		unclaim(&loop->in, frames);
		unclaim(&loop->out, frames);
	}
	pthread_mutex_unlock(&loop->read_lock);

	if (pd_context_remove(loop->ctx, handle))
		pd_handle_put(handle);
	return 0;
}

static void end_loop(struct pd_handle *handle)
{
	struct pd_loop *loop = container_of(handle, typeof(*loop), handle);

	if (pd_context_is_inherited(loop->ctx))
		return;
	if (loop->state.pointer)
		pd_gpu_free(&loop->state);
	if (loop->board)
		pd_gpu_free(&loop->board_memory);
	pd_handle_put(&loop->ctx->handle);
	free(loop->in.order);
	free(loop->out.order);
	free(loop);
}

const struct pd_kind pd_loop_kind = { release, end_loop };

static int create(struct pd_stream *stream, struct pd_stream *playback,
		  const struct peerdma_cuda_loop_config *c, struct peerdma_cuda_loop **out)
{
	struct pd_loop *loop = malloc(sizeof(*loop));
	struct peerdma_cuda_loop *handle;
	int err;

	if (!loop)
		return pd_fail_memory();
	*loop = (struct pd_loop){
		.ctx = stream->ctx,
		.config = *c,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.read_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (pd_handle_init(&loop->handle, &pd_loop_kind)) {
		free(loop);
		return -ENOMEM;
	}
	pd_handle_get(&loop->ctx->handle);

	handle = loop->handle.value;
	err = claim(loop, &loop->in, stream);
	if (!err && playback)
		err = claim(loop, &loop->out, playback);
	if (!err && c->pair)
		err = pd_pair_create_for_gpu(stream->handle.value, c->playback, c->pair,
					     &loop->pair);
	if (!err)
		err = prepare(loop)		  ?:
			      pd_loop_start(loop) ?:
						    pd_context_add(loop->ctx, &loop->handle);
	if (err) {
		release(&loop->handle);
		pd_handle_put(&loop->handle);
		return err;
	}
	*out = handle;
	return 0;
}

int peerdma_cuda_loop_create(struct peerdma_stream *handle,
			     const struct peerdma_cuda_loop_config *config,
			     struct peerdma_cuda_loop **out)
{
	PD_USE(stream, stream, handle);
	struct peerdma_cuda_loop_config c = { 0 };
	int err = stream && config && out ? pd_context_check(stream->ctx) :
					    pd_fail_use(stream, handle);

	if (!err)
		err = pd_copy_in(&c, sizeof(c), config, offsetof(typeof(c), pair),
				 "peerdma_cuda_loop_config");
	if (err)
		return err;

	PD_USE(stream, playback, c.playback);

	if (c.playback && !playback)
		return pd_fail_released();
	if (playback) {
		c.result_size = c.result_size ?: playback->config.frame_size;
		err = pd_context_check(playback->ctx) ?: check_playback(&c, playback);
	}
	return err ?: check_config(&c, stream) ?: create(stream, playback, &c, out);
}

int pd_loop_check(const struct pd_loop *loop)
{
	if (pd_context_is_inherited(loop->ctx))
		return pd_context_check(loop->ctx);
	if (loop->released)
		return pd_fail(-ESTALE, "the loop was released, or its context closed");
	return loop->failure ? pd_fail_cuda(loop->failure, "run the loop's work") : 0;
}

static int set_paused(struct pd_loop *loop, bool paused)
{
	int err = pd_loop_check(loop);

	if (!err)
		pd_loop_set_paused(loop, paused);
	return err ?: pd_loop_check(loop);
}

int peerdma_cuda_loop_pause(struct peerdma_cuda_loop *handle)
{
	PD_USE(loop, loop, handle);

	return loop ? set_paused(loop, true) : pd_fail_use(loop, handle);
}

int peerdma_cuda_loop_resume(struct peerdma_cuda_loop *handle)
{
	PD_USE(loop, loop, handle);

	return loop ? set_paused(loop, false) : pd_fail_use(loop, handle);
}

int peerdma_cuda_loop_get_info(const struct peerdma_cuda_loop *handle,
			       struct peerdma_cuda_loop_info *info)
{
	PD_USE(loop, loop, handle);
	struct peerdma_cuda_loop_info ours = { 0 };
	uint64_t taken;

	if (!loop || !info)
		return pd_fail_use(loop, handle);
	if (pd_context_is_inherited(loop->ctx))
		return pd_context_check(loop->ctx);

	ours.mode = loop->mode;
	ours.why = loop->why;
	ours.pair = loop->pair;
	/* A result can be read a moment before its frame is counted. */
	ours.frames = pd_loop_frames(loop);
	taken = loop->taken;
	ours.frames = MAX(ours.frames, taken);
	if (pd_loop_has_results(loop)) {
		ours.depth = loop->outlets;
		ours.unread = (uint32_t)(ours.frames - taken);
	}
	pthread_mutex_lock(&loop->read_lock);
	if (loop->in.stream)
		ours.waiting = PD_LOAD(loop->in.stream->control->done_head) - loop->in.tail -
			       (uint32_t)ours.frames;
	pthread_mutex_unlock(&loop->read_lock);
	return pd_copy_out(info, &ours, sizeof(ours));
}

int peerdma_cuda_loop_release(struct peerdma_cuda_loop *handle)
{
	PD_USE(loop, loop, handle);

	return loop && !pd_context_is_inherited(loop->ctx) ? release(&loop->handle) : 0;
}
