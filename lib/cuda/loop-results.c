// SPDX-License-Identifier: MIT
/* Reading a loop's results. The GPU's stores wake nobody, so a reader spins or naps. */
#include "loop.h"

/* Looks at the count of results between two looks at the clock. */
#define SPINS 4096

/*
 * The GPU announces a result, then copies the frame's record, and then queues the slot. So the
 * slot's own record is good until that last step, and the copy is good from then on.
 */
static void read_record(const struct pd_loop *loop, uint32_t outlet, struct peerdma_record *record)
{
	const struct pd_stream *stream = loop->in.stream;
	uint32_t position = loop->in.head + (uint32_t)loop->taken;
	const uint64_t *own =
		(const void *)&stream->records[loop->in.order[loop->taken % stream->config.slots]];
	uint64_t words[sizeof(*record) / sizeof(uint64_t)] = { 0 };
	const size_t size = offsetof(struct peerdma_record, reserved);

	for (size_t i = 0; i * sizeof(*words) < size; i++)
		words[i] = __atomic_load_n(&own[i], __ATOMIC_ACQUIRE);
	*record = (struct peerdma_record){ 0 };
	if (PEERDMA_QUEUED_AT(PD_LOAD(stream->queued[position & stream->mask]), position) ||
	    PD_LOAD(loop->board->finished) != (uint32_t)loop->taken + 1)
		memcpy(record, (char *)loop->board + pd_board_record(outlet), size);
	else
		memcpy(record, words, size);
}

/* Under read_lock. Returns -EAGAIN with no message. */
static int try_read(struct pd_loop *loop, void *result, struct peerdma_record *record)
{
	const struct pd_stream *ended;
	uint32_t outlet;
	int error;

	if (loop->released)
		return pd_loop_check(loop);
	ended = pd_loop_ended_stream(loop);
	error = ended ? pd_ring_error(ended) : 0;
	if (!pd_loop_has_results(loop) || PD_LOAD(loop->board->finished) == (uint32_t)loop->taken)
		return pd_loop_check(loop) ?: error ? pd_ring_fail_ended(ended, error) : -EAGAIN;

	outlet = loop->taken % loop->outlets;
	memcpy(result, (char *)loop->board + pd_board_result(loop, outlet),
	       loop->config.result_size);
	if (record)
		read_record(loop, outlet, record);
	PD_STORE(loop->board->taken, (uint32_t)++loop->taken);
	return 0;
}

int peerdma_cuda_loop_read(struct peerdma_cuda_loop *handle, int timeout_ms, void *result,
			   struct peerdma_record *record)
{
	PD_USE(loop, loop, handle);
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	uint64_t began = 0, spin;

	if (!loop || (!result && pd_loop_has_results(loop)))
		return pd_fail_use(loop, handle);
	if (pd_context_is_inherited(loop->ctx))
		return pd_context_check(loop->ctx);

	spin = MIN(loop->config.spin_us * (uint64_t)1000, (uint32_t)timeout_ms * (uint64_t)1000000);
	for (;;) {
		uint64_t waited;
		uint32_t seen = PD_LOAD(loop->board->finished);
		int err;

		pthread_mutex_lock(&loop->read_lock);
		err = try_read(loop, result, record);
		pthread_mutex_unlock(&loop->read_lock);
		if (err != -EAGAIN)
			return err;

		began = began ?: pd_now();
		waited = pd_now() - began;
		if (waited < spin) {
			for (int i = 0; i < SPINS && PD_LOAD(loop->board->finished) == seen; i++)
				;
			continue;
		}
		if (timeout_ms > 0)
			wait.left = pd_timespec(timeout_ms * (uint64_t)1000000 -
						MIN(waited, timeout_ms * (uint64_t)1000000));
		err = pd_ring_nap(&wait, NULL,
				  MIN(MAX(waited / 8, PD_SHORTEST_NAP_NS), PD_LONGEST_NAP_NS));
		if (err)
			return err;
	}
}
