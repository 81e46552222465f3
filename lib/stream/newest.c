// SPDX-License-Identifier: MIT
/*
 * PEERDMA_STREAM_NEWEST. A ring that nobody empties holds the oldest frames, so a thread takes each
 * one as it comes, and keeps only the last.
 */
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "keeper.h"

/* How soon the thread sees an end or a start that nothing wakes it for. */
#define LOOK_MS 100

struct pd_newest {
	struct pd_keeper *keeper;
	struct pd_side side; /* the program's, since the thread waits on the stream's */
	pthread_t thread;
	pthread_cond_t resumed;
	bool has_frame;
	struct peerdma_frame frame; /* with the losses of those that it has replaced */
	uint64_t skipped;
};

static void replace(struct pd_newest *newest, const struct peerdma_frame *frame)
{
	const struct peerdma_frame old = newest->frame;

	newest->frame = *frame;
	if (newest->has_frame) {
		newest->frame.lost =
			(uint32_t)MIN((uint64_t)frame->lost + old.lost + 1, UINT32_MAX);
		newest->frame.flags |= PEERDMA_FRAME_GAP;
		newest->skipped++;
		pd_keeper_let_go(newest->keeper, old.slot);
	}
	newest->has_frame = true;
}

/* Returns 0 if a frame came. A source with no pace must not keep the lock for ever. */
static int collect(struct pd_newest *newest)
{
	struct peerdma_frame *frame;
	uint32_t count = 0;
	int err = 0;

	for (; count < newest->keeper->stream->config.slots; count++) {
		err = pd_keeper_pull(newest->keeper, &frame);
		if (err)
			break;
		replace(newest, frame);
	}
	return count && err != -ESTALE ? 0 : err;
}

int pd_newest_take(struct pd_newest *newest, struct peerdma_frame **out)
{
	int err = collect(newest);

	if (!newest->has_frame || err == -ESTALE)
		return err;
	newest->has_frame = false;
	*out = pd_keeper_hand_over(newest->keeper, &newest->frame);
	return 0;
}

static int try_collect(struct pd_stream *stream, struct peerdma_frame **out)
{
	struct pd_keeper *keeper = stream->keeper;
	int err;

	(void)out;
	pthread_mutex_lock(&keeper->lock);
	err = collect(keeper->newest);
	pthread_mutex_unlock(&keeper->lock);
	return err;
}

static void *follow(void *arg)
{
	struct pd_newest *newest = arg;
	struct pd_keeper *keeper = newest->keeper;
	struct pd_stream *stream = keeper->stream;
	bool goes_on = true;

	/* Its maker sets stream->keeper under this lock. */
	pthread_mutex_lock(&stream->cuda.lock);
	pthread_mutex_unlock(&stream->cuda.lock);

	while (goes_on) {
		int err = pd_ring_wait(stream, &stream->program, try_collect, LOOK_MS, NULL);

		if (err != -ETIMEDOUT)
			pd_ring_wake(&newest->side);
		pthread_mutex_lock(&keeper->lock);
		if (err && !keeper->has_stopped && pd_stream_error(stream))
			pd_cond_nap(&newest->resumed, &keeper->lock, LOOK_MS * 1000000ULL);
		goes_on = !keeper->has_stopped;
		pthread_mutex_unlock(&keeper->lock);
	}
	return NULL;
}

void pd_newest_resume(struct pd_keeper *keeper)
{
	pthread_mutex_lock(&keeper->lock);
	pthread_cond_signal(&keeper->newest->resumed);
	pthread_mutex_unlock(&keeper->lock);
}

/* The last step in making a keeper, so that a thread that has started is always stopped. */
int pd_newest_begin(struct pd_keeper *keeper)
{
	struct pd_newest *newest = malloc(sizeof(*newest));
	int err;

	if (!newest)
		return pd_fail_memory();
	*newest = (struct pd_newest){
		.keeper = keeper,
		.side = { eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), true, POLLIN,
			  &newest->side.own_sleepers },
		.resumed = PTHREAD_COND_INITIALIZER,
	};
	keeper->newest = newest;
	err = newest->side.fd < 0 ? -errno : pd_thread_start(&newest->thread, follow, newest);
	return err ? pd_fail_kernel(err, "start the thread that keeps the newest frame") : 0;
}

struct pd_side *pd_newest_side(struct pd_newest *newest)
{
	return &newest->side;
}

void pd_newest_count(const struct pd_newest *newest, struct peerdma_stream_stats *stats)
{
	stats->skipped = newest->skipped;
}

/* Once the keeper has stopped. */
void pd_newest_stop(struct pd_newest *newest)
{
	pd_newest_resume(newest->keeper);
	pd_ring_wake(&newest->keeper->stream->program);
	pthread_join(newest->thread, NULL);
}

void pd_newest_free(struct pd_newest *newest)
{
	if (newest && newest->side.fd >= 0)
		close(newest->side.fd);
	free(newest);
}
