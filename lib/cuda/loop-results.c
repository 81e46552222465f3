// SPDX-License-Identifier: MIT
/* Reading a loop's results. The GPU's stores wake nobody, so a reader spins or naps. */
#include "loop.h"

/* Looks at the next result between two looks at the clock and at the streams. */
#define SPINS 4096

static const char *place_of_next(const struct pd_loop *loop)
{
	return (char *)loop->board + pd_board_result(loop, loop->taken % loop->outlets);
}

static const struct peerdma_record *record_of_next(const struct pd_loop *loop)
{
	const struct pd_stream *stream = loop->in.stream;

	return &stream->records[loop->in.order[loop->taken % stream->config.slots]];
}

static bool has_next(const struct pd_loop *loop)
{
	const struct pd_stamped_word *words = (const void *)place_of_next(loop);
	uint32_t number = (uint32_t)loop->taken + 1;

	if (!pd_loop_stamps_results(loop))
		return pd_reached(PD_LOAD(loop->board->finished), number);
	for (size_t i = 0; i < pd_loop_stamped_words(loop); i++)
		if (PD_LOAD(words[i].number) != number)
			return false;
	return true;
}

static void read_result(const struct pd_loop *loop, char *result)
{
	const struct pd_stamped_word *words = (const void *)place_of_next(loop);
	size_t size = loop->config.result_size;

	if (!pd_loop_stamps_results(loop))
		memcpy(result, words, size);
	for (size_t at = 0; pd_loop_stamps_results(loop) && at < size; at += sizeof(words->bytes))
		memcpy(result + at, words[at / sizeof(words->bytes)].bytes,
		       MIN(size - at, sizeof(words->bytes)));
}

/*
 * The GPU hands the result over, then copies the frame's record, and then queues the slot. So the
 * slot's own record is good until that last step, and the copy is good from then on.
 */
static void read_record(const struct pd_loop *loop, struct peerdma_record *record)
{
	const struct pd_stream *stream = loop->in.stream;
	const uint32_t position = loop->in.head + (uint32_t)loop->taken;
	const uint64_t *own = (const void *)record_of_next(loop);
	const size_t size = offsetof(struct peerdma_record, reserved);
	uint64_t words[sizeof(*record) / sizeof(uint64_t)] = { 0 };

	for (size_t i = 0; i * sizeof(*words) < size; i++)
		words[i] = __atomic_load_n(&own[i], __ATOMIC_ACQUIRE);
	*record = (struct peerdma_record){ 0 };
	if (PEERDMA_QUEUED_AT(PD_LOAD(stream->queued[position & stream->mask]), position) ||
	    pd_reached(PD_LOAD(loop->board->finished), (uint32_t)loop->taken + 2))
		memcpy(record, (char *)loop->board + pd_board_record(loop->taken % loop->outlets),
		       size);
	else
		memcpy(record, words, size);
}

/* Under read_lock. @result is NULL if there are none. Returns -EAGAIN with no message. */
static int try_read(struct pd_loop *loop, void *result, struct peerdma_record *record)
{
	if (loop->released)
		return pd_loop_check(loop);

	if (!result || !has_next(loop)) {
		const struct pd_stream *ended = pd_loop_ended_stream(loop);
		int error = ended ? pd_stream_error(ended) : 0;

		/* The last result may have come just before the end. */
		if (!result || !has_next(loop))
			return pd_loop_check(loop) ?:
				       error	   ? pd_ring_fail_ended(ended, error) :
						     -EAGAIN;
	}
	read_result(loop, result);
	if (record)
		read_record(loop, record);
	loop->taken++;
	__atomic_store_n(&loop->board->taken, (uint32_t)loop->taken, __ATOMIC_RELEASE);
	return 0;
}

/* Returns early if the next result may be there. Its record is fetched into the cache meanwhile. */
static void spin(const struct pd_loop *loop, const struct peerdma_record *record)
{
	const struct pd_stamped_word *first = (const void *)place_of_next(loop);
	const uint32_t *word =
		pd_loop_stamps_results(loop) ? &first->number : &loop->board->finished;
	uint32_t number = (uint32_t)loop->taken + 1;

	for (int i = 0; i < SPINS && !pd_reached(PD_LOAD(*word), number); i++)
		__builtin_prefetch(record);
}

int peerdma_cuda_loop_read(struct peerdma_cuda_loop *handle, int timeout_ms, void *result,
			   struct peerdma_record *record)
{
	PD_USE(loop, loop, handle);
	const uint64_t limit = timeout_ms < 0 ? UINT64_MAX : timeout_ms * (uint64_t)1000000;
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	uint64_t began = 0;

	if (!loop || (!result && pd_loop_has_results(loop)))
		return pd_fail_use(loop, handle);
	if (pd_context_is_inherited(loop->ctx))
		return pd_context_check(loop->ctx);
	if (!pd_loop_has_results(loop))
		result = NULL;

	for (;;) {
		const struct peerdma_record *coming;
		uint64_t waited;
		int err;

		pthread_mutex_lock(&loop->read_lock);
		err = try_read(loop, result, record);
		coming = err == -EAGAIN ? record_of_next(loop) : NULL;
		pthread_mutex_unlock(&loop->read_lock);
		if (err != -EAGAIN)
			return err;

		began = began ?: pd_now();
		waited = MIN(pd_now() - began, limit);
		if (result && waited < MIN(loop->config.spin_us * (uint64_t)1000, limit)) {
			spin(loop, coming);
			continue;
		}
		if (timeout_ms > 0)
			wait.left = pd_timespec(limit - waited);
		err = pd_ring_nap(&wait, NULL, pd_clamp_nap(waited / 8));
		if (err)
			return err;
	}
}
