// SPDX-License-Identifier: MIT
/*
 * The thread that launches a loop's graphs.
 *
 * cudaFree, a device synchronize and the first launch of any kernel wait for all GPU work. So a
 * looping graph ends by itself about every 50 ms, with the next launch queued behind it. This
 * thread only keeps that queue full, and has no part in any frame. In the other modes it launches
 * each one.
 */
#include "loop.h"

#define LONG_NAP_MS 10
#define FRAMES_AHEAD 3U

static uint32_t in_flight(const struct pd_loop *loop)
{
	return loop->launches - PD_LOAD(loop->board->exits);
}

/* Under the lock. The GPU's count has 32 bits. */
static uint64_t count_frames(struct pd_loop *loop)
{
	return loop->frames += PD_LOAD(loop->board->finished) - (uint32_t)loop->frames;
}

uint64_t pd_loop_frames(struct pd_loop *loop)
{
	uint64_t frames;

	pthread_mutex_lock(&loop->lock);
	frames = count_frames(loop);
	pthread_mutex_unlock(&loop->lock);
	return frames;
}

static bool has_come(const struct pd_loop *loop, uint64_t frame)
{
	return pd_reached(PD_LOAD(loop->in.stream->control->done_head),
			  loop->in.tail + (uint32_t)frame + 1);
}

static bool has_room(const struct pd_loop *loop, uint64_t frame)
{
	if (loop->out.stream)
		return pd_reached(PD_LOAD(loop->out.stream->control->done_head),
				  loop->out.tail + (uint32_t)frame + 1);
	return !pd_loop_has_results(loop) ||
	       (uint32_t)frame - PD_LOAD(loop->board->taken) < loop->outlets;
}

/* The stream whose end leaves the loop nothing to do until a restart; or NULL. */
const struct pd_stream *pd_loop_ended_stream(const struct pd_loop *loop)
{
	if (loop->out.stream && pd_stream_error(loop->out.stream))
		return loop->out.stream;
	/* The frames that came have gone with their memory. */
	if (pd_stream_error(loop->in.stream) == -ESTALE)
		return loop->in.stream;
	if (pd_ring_error(loop->in.stream) && !has_come(loop, PD_LOAD(loop->board->finished)))
		return loop->in.stream;
	return NULL;
}

static bool may_launch(const struct pd_loop *loop)
{
	if (loop->mode == PEERDMA_LOOP_MODE_GRAPH)
		return in_flight(loop) < (loop->breaks_off ? 2 : 1);
	if (loop->mode == PEERDMA_LOOP_MODE_AHEAD)
		return in_flight(loop) < FRAMES_AHEAD;
	return in_flight(loop) < FRAMES_AHEAD && has_come(loop, loop->next) &&
	       has_room(loop, loop->next);
}

static unsigned launch(struct pd_loop *loop)
{
	const struct pd_stream *stream = loop->in.stream;
	uint32_t turn =
		loop->mode == PEERDMA_LOOP_MODE_GRAPH ? 0 : loop->next++ % stream->config.slots;
	unsigned result;

	/* A launch after the frame needs no flush, so a failure here changes nothing. */
	if (stream->cuda.visibility == PD_FLUSH_BY_HOST)
		pd_ordering_flush_by_host();
	result = pd_cu.GraphLaunch(loop->executables[turn], loop->cuda_stream);
	loop->launches += !result;
	return result;
}

static int look_for_frame(struct pd_stream *stream, struct peerdma_frame **unused)
{
	(void)unused;
	if (pd_reached(PD_LOAD(stream->control->done_head),
		       PD_LOAD(stream->control->done_tail) + 1))
		return 0;
	return pd_ring_error(stream) ?: -EAGAIN;
}

/* Under the lock. */
static void rest(struct pd_loop *loop, bool halted, uint64_t *nap)
{
	struct pd_stream *stream = loop->in.stream;

	if (halted || loop->mode == PEERDMA_LOOP_MODE_GRAPH) {
		pd_cond_nap(&loop->changed, &loop->lock, LONG_NAP_MS * (uint64_t)1000000);
	} else if (!in_flight(loop) && !has_come(loop, loop->next)) {
		pthread_mutex_unlock(&loop->lock);
		pd_ring_wait(stream, &stream->program, look_for_frame, LONG_NAP_MS, NULL);
		pthread_mutex_lock(&loop->lock);
	} else {
		pd_cond_nap(&loop->changed, &loop->lock, *nap);
		*nap = MIN(2 * *nap, PD_LONGEST_NAP_NS);
	}
}

static void *run(void *arg)
{
	struct pd_loop *loop = arg;
	uint64_t nap = PD_SHORTEST_NAP_NS;
	unsigned result = pd_cuda_enter(loop->context);
	bool entered = !result;

	pthread_mutex_lock(&loop->lock);
	while (!result && (!loop->released || in_flight(loop))) {
		bool idle = !in_flight(loop),
		     halted = loop->paused || loop->released || pd_loop_ended_stream(loop);

		PD_STORE(loop->board->pause, halted);
		count_frames(loop);
		if (idle)
			loop->next = loop->frames;
		if (!halted && may_launch(loop)) {
			result = launch(loop);
			nap = PD_SHORTEST_NAP_NS;
			continue;
		}
		result = idle ? 0 : pd_cu.StreamQuery(loop->cuda_stream);
		if (result == PD_CU_ERROR_NOT_READY)
			result = 0;
		rest(loop, halted, &nap);
	}
	PD_STORE(loop->board->pause, 1);
	loop->failure = result;
	pthread_mutex_unlock(&loop->lock);

	if (entered) {
		pd_cu.StreamSynchronize(loop->cuda_stream);
		pd_gpu_leave();
	}
	return NULL;
}

int pd_loop_start(struct pd_loop *loop)
{
	loop->has_launcher = !pd_thread_start(&loop->launcher, run, loop);
	return loop->has_launcher ?
		       0 :
		       pd_fail(-ENOMEM, "cannot start a thread; raise the limit with ulimit -u");
}

/* A pause returns when the GPU has left. It begins outside the lock, which a launch may hold for
 * long. */
void pd_loop_set_paused(struct pd_loop *loop, bool paused)
{
	loop->paused = paused;
	if (paused)
		PD_STORE(loop->board->pause, 1);

	pthread_mutex_lock(&loop->lock);
	pthread_cond_broadcast(&loop->changed);
	while (loop->paused && in_flight(loop) && !loop->failure) {
		PD_STORE(loop->board->pause, 1);
		pd_cond_nap(&loop->changed, &loop->lock, PD_LONGEST_NAP_NS / 10);
	}
	pthread_mutex_unlock(&loop->lock);
}

/* For a loop that has been marked as released. */
void pd_loop_stop(struct pd_loop *loop)
{
	if (!loop->has_launcher)
		return;
	pd_loop_set_paused(loop, true);
	pthread_cond_broadcast(&loop->changed);
	pthread_join(loop->launcher, NULL);
	loop->has_launcher = false;
}
