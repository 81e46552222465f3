// SPDX-License-Identifier: MIT
/* A pair's life. */
#include <stdlib.h>
#include <sys/ioctl.h>

#include "pair.h"

static int check(const struct peerdma_pair_config *c, const struct pd_stream *in,
		 const struct pd_stream *out)
{
	if (c->flags & ~(PEERDMA_PAIR_POLL | PEERDMA_PAIR_ON_CPU) || c->reserved)
		return pd_fail(-EOPNOTSUPP, "the pair flags %#x are not all known", c->flags);
	if (c->cpu && !(c->flags & PEERDMA_PAIR_ON_CPU))
		return pd_fail(-EINVAL,
			       "to place the thread on a CPU, set PEERDMA_PAIR_ON_CPU too");
	if ((in && pd_stream_is_playback(in)) || (out && !pd_stream_is_playback(out)))
		return pd_fail(-EINVAL, "a pair takes a capture first, and then a playback");
	if ((c->answer || c->deadline_ns) && (!in || !out))
		return pd_fail(-EINVAL, "a deadline or an answer needs a capture and a playback");
	if (in && (in->dev->origin || pd_config_picks_frames(&in->config)))
		return pd_fail(
			-EOPNOTSUPP,
			"a pair times each frame from its arrival, so it cannot take windows, the newest frame or frames from elsewhere");
	if (c->answer && (in->cuda.resident || out->cuda.resident))
		return pd_ring_fail_resident();
	return (in ? pd_context_check(in->ctx) : 0) ?: out ? pd_context_check(out->ctx) : 0;
}

static int check_pollable(const struct pd_stream *stream)
{
	if (!ioctl(stream->device.fd, PEERDMA_IOC_STREAM_POLL, 0UL))
		return 0;
	return pd_fail(-EOPNOTSUPP,
		       "the driver of %s cannot be polled; upgrade it, or do without polling",
		       stream->dev->info.name);
}

static int join(struct pd_pair *pair, struct pd_pair_side *side, struct pd_stream *stream)
{
	int err;

	if (!stream)
		return 0;
	if (!pd_stream_hold(stream))
		return pd_ring_fail_ended(stream, -ESTALE);
	if (atomic_exchange(&stream->is_paired, true)) {
		pd_stream_drop(stream);
		return pd_fail(-EBUSY, "the stream is in a pair already; release that first");
	}
	side->stream = stream;
	side->is_polled = pair->config.flags & PEERDMA_PAIR_POLL && pd_pair_kernel_feeds(stream);
	side->counted =
		pd_stream_is_playback(stream) ?
			pd_ring_number(stream, stream->queued_head + stream->deferred.count) - 1 :
			PD_LOAD(stream->control->done_tail);
	side->rescued = side->counted;
	if (side == &pair->in)
		pair->seen = PD_LOAD(stream->control->done_head);

	err = pd_stamps_begin(stream) ?: side->is_polled ? check_pollable(stream) : 0;
	pd_ring_wake(&stream->device);
	return err;
}

static void leave(struct pd_pair *pair, struct pd_pair_side *side)
{
	struct pd_stream *stream;

	pthread_mutex_lock(&pair->lock);
	stream = side->stream;
	side->stream = NULL;
	pthread_mutex_unlock(&pair->lock);
	if (!stream)
		return;
	stream->is_paired = false;
	pd_stream_drop(stream);
}

/* The thread's last step, or its maker's if it could not start. Drops the thread's reference. */
void pd_pair_finish(struct pd_pair *pair)
{
	leave(pair, &pair->in);
	leave(pair, &pair->out);
	pd_handle_put(&pair->handle);
}

static int release(struct pd_handle *handle)
{
	struct pd_pair *pair = container_of(handle, typeof(*pair), handle);

	pd_pair_stop(pair);
	if (pd_context_remove(pair->ctx, handle))
		pd_handle_put(handle);
	return 0;
}

static void end_pair(struct pd_handle *handle)
{
	struct pd_pair *pair = container_of(handle, typeof(*pair), handle);

	if (pd_context_is_inherited(pair->ctx))
		return;
	pd_handle_put(&pair->ctx->handle);
	free(pair);
}

const struct pd_kind pd_pair_kind = { release, end_pair };

static int create(struct pd_stream *in, struct pd_stream *out, const struct peerdma_pair_config *c,
		  struct peerdma_pair **result)
{
	struct pd_pair *pair = malloc(sizeof(*pair));
	struct peerdma_pair *handle;
	int err;

	if (!pair)
		return pd_fail_memory();
	*pair = (struct pd_pair){
		.ctx = (in ?: out)->ctx,
		.config = *c,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.join_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (pd_handle_init(&pair->handle, &pd_pair_kind)) {
		free(pair);
		return -ENOMEM;
	}
	pd_handle_get(&pair->ctx->handle);

	handle = pair->handle.value;
	pd_handle_get(&pair->handle);
	err = join(pair, &pair->in, in) ?: join(pair, &pair->out, out) ?: pd_pair_start(pair);
	if (err)
		pd_pair_finish(pair);
	else
		err = pd_context_add(pair->ctx, &pair->handle);
	if (err) {
		release(&pair->handle);
		pd_handle_put(&pair->handle);
		return err;
	}
	*result = handle;
	return 0;
}

int peerdma_pair_create(struct peerdma_stream *capture, struct peerdma_stream *playback,
			const struct peerdma_pair_config *config, struct peerdma_pair **result)
{
	PD_USE(stream, in, capture);
	PD_USE(stream, out, playback);
	struct peerdma_pair_config c = { 0 };
	int err = 0;

	if ((capture && !in) || (playback && !out))
		return pd_fail_released();
	if ((!in && !out) || !result)
		return pd_fail_null();
	if (config)
		err = pd_copy_in(&c, sizeof(c), config, sizeof(c), "peerdma_pair_config");
	return err ?: check(&c, in, out) ?: create(in, out, &c, result);
}

int pd_pair_create_for_gpu(struct peerdma_stream *capture, struct peerdma_stream *playback,
			   const struct peerdma_pair_config *config, struct peerdma_pair **result)
{
	if (config && config->size >= sizeof(*config) && config->answer)
		return pd_fail(-EINVAL, "the GPU answers in this pair, so leave its answer NULL");
	return peerdma_pair_create(capture, playback, config, result);
}

int peerdma_pair_release(struct peerdma_pair *handle)
{
	PD_USE(pair, pair, handle);

	return pair && !pd_context_is_inherited(pair->ctx) ? release(&pair->handle) : 0;
}
