// SPDX-License-Identifier: MIT
/* A pair's histogram. Each reply is matched with its frame by counting both. */
#include "pair.h"

#define STEPS 16U /* bins for each doubling */

static unsigned bin_of(uint64_t ns)
{
	unsigned shift = ns < STEPS ? 0 : (unsigned)(__builtin_clzll(STEPS) - __builtin_clzll(ns));

	return (unsigned)MIN(shift * STEPS + (ns >> shift), PEERDMA_DELAY_BINS - 1);
}

uint64_t peerdma_delay_bin_ns(unsigned bin)
{
	bin = MIN(bin, PEERDMA_DELAY_BINS);
	return bin < STEPS ? bin : (uint64_t)(STEPS + bin % STEPS) << (bin / STEPS - 1);
}

static uint32_t last_done(const struct pd_pair_side *side)
{
	return PD_LOAD(side->stream->control->done_head);
}

/* The thread may have a better time than their records for frames that it has not yet seen. */
static uint32_t last_frame(const struct pd_pair *pair)
{
	return pair->in.is_polled ? pair->seen : last_done(&pair->in);
}

bool pd_pair_has_news(const struct pd_pair *pair)
{
	return pair->in.stream && pair->out.stream &&
	       (pd_reached(last_frame(pair), pair->in.rescued + 1) ||
		pd_reached(last_done(&pair->out), pair->out.rescued + 1));
}

/* No record is left of frames that are more than a ring old. */
static void rescue(struct pd_pair_side *side, uint32_t last)
{
	uint32_t news = last - side->rescued;

	if ((int32_t)news <= 0)
		return;
	for (uint32_t age = MIN(news, side->stream->mask + 1); age--;)
		pd_stamps_rescue(side->stream, last - age);
	side->rescued = last;
}

static void count_delay(struct pd_pair *pair, uint64_t ns)
{
	struct peerdma_delays *delays = &pair->delays;

	delays->replies++;
	delays->bins[bin_of(ns)]++;
	delays->misses += pair->config.deadline_ns && ns > pair->config.deadline_ns;
	delays->worst_ns = MAX(delays->worst_ns, ns);
}

static void count_next(struct pd_pair *pair)
{
	struct pd_stamp frame, reply;
	bool has_frame = pd_stamps_find(pair->in.stream, pair->in.counted + 1, &frame);
	bool has_reply = pd_stamps_find(pair->out.stream, ++pair->out.counted, &reply);
	int64_t ns = pd_stamp_delay(frame, reply);

	/* The frame still waits for its reply, which brings the counts back into step. */
	if (has_frame && has_reply && ns < 0) {
		pair->delays.stray++;
		return;
	}
	pair->in.counted++;
	if (has_reply && reply.is_short)
		pair->delays.misses++;
	else if (has_frame && has_reply)
		count_delay(pair, (uint64_t)ns);
	else
		pair->delays.untimed++;
}

static int32_t uncounted(const struct pd_pair_side *side)
{
	return (int32_t)(side->rescued - side->counted);
}

/* Under the lock. */
void pd_pair_count(struct pd_pair *pair)
{
	if (!pair->in.stream || !pair->out.stream)
		return;
	rescue(&pair->out, last_done(&pair->out));
	rescue(&pair->in, last_frame(pair));
	while (uncounted(&pair->in) > 0 && uncounted(&pair->out) > 0)
		count_next(pair);
	pair->delays.unanswered =
		(uint64_t)MAX((int32_t)(last_done(&pair->in) - pair->in.counted), 0);
}

static uint64_t percentile(const struct peerdma_delays *delays, uint64_t per_mille)
{
	uint64_t rank = (delays->replies * per_mille + 999) / 1000, seen = 0;
	unsigned end = 0;

	while (seen < rank)
		seen += delays->bins[end++];
	return end < PEERDMA_DELAY_BINS ? MIN(peerdma_delay_bin_ns(end), delays->worst_ns) :
					  delays->worst_ns;
}

static int check_stream(const struct pd_stream *stream)
{
	int error = stream ? pd_stream_error(stream) : 0;

	return error && error != -EPIPE ? pd_ring_fail_ended(stream, error) : 0;
}

/* Under the lock. A program whose pair answers makes no other call that would tell it. */
static int check_answers(const struct pd_pair *pair)
{
	if (pair->has_failed)
		return pd_fail(-EINVAL, "the pair answers no more: %s", pair->failure);
	return pair->config.answer ?
		       check_stream(pair->in.stream) ?: check_stream(pair->out.stream) :
		       0;
}

int peerdma_pair_get_delays(struct peerdma_pair *handle, unsigned flags, struct peerdma_delays *out)
{
	PD_USE(pair, pair, handle);
	int err;

	if (!pair || !out)
		return pd_fail_use(pair, handle);
	if (pd_context_is_inherited(pair->ctx))
		return pd_context_check(pair->ctx);
	if (flags & ~PEERDMA_DELAYS_RESET)
		return pd_fail(-EINVAL, "the flags %#x are not all known", flags);

	pthread_mutex_lock(&pair->lock);
	pd_pair_count(pair);
	pair->delays.median_ns = percentile(&pair->delays, 500);
	pair->delays.p999_ns = percentile(&pair->delays, 999);
	err = pd_copy_out(out, &pair->delays, sizeof(pair->delays));
	if (!err && flags & PEERDMA_DELAYS_RESET)
		pair->delays = (struct peerdma_delays){ 0 };
	err = err ?: check_answers(pair);
	pthread_mutex_unlock(&pair->lock);
	return err;
}
