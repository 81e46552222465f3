// SPDX-License-Identifier: GPL-2.0
/*
 * One channel's queue: cutting jobs into descriptors, and accounting for the finished ones.
 *
 * The engine reports no lengths, so each descriptor is filled to its end, and a frame is the next
 * frame_size bytes. A stop discards what an unfinished descriptor holds, which nobody can count.
 */
#include "core/teardown.h"
#include "engine/engine.h"

/* A frame goes in pieces, so that a slow source shows progress and a stop loses little. */
#define PIECES 16
#define MIN_PIECE SZ_64K

#define MAX_REFILL_NS (10 * NSEC_PER_MSEC)

#define call(ch, hook, ...) \
	((ch)->engine->desc.ops->hook((ch)->engine->priv, (ch)->index, ##__VA_ARGS__))

static struct pd_descriptor *descriptor(struct pd_channel *ch, u32 number)
{
	return &ch->descriptors[number & ch->mask];
}

static struct pd_channel *channel_of(struct peerdma_engine *engine, struct peerdma_queue *queue)
{
	return &engine->channels[peerdma_queue_params(queue)->channel];
}

static void stop_feeding(struct pd_channel *ch)
{
	WRITE_ONCE(ch->running, false);
	pd_engine_set_line(ch->engine, ch->line, false, false);
}

/* Believe no more of this run. The frame that it had begun is lost. */
static void write_off(struct pd_channel *ch)
{
	if (ch->believed) {
		peerdma_queue_lose(ch->queue, 0, ch->moved);
		peerdma_queue_cut(ch->queue);
	}
	ch->believed = false;
}

static void fail(struct pd_channel *ch, int error)
{
	write_off(ch);
	peerdma_queue_fail(ch->queue, error);
	stop_feeding(ch);
	call(ch, stop);
}

/* How many descriptors are finished and not reaped; or -EIO. */
static int finished(struct pd_channel *ch)
{
	u32 count = call(ch, count) - ch->reaped;

	/* An engine that has lost the bus goes on counting, though its writes reach nothing. */
	if (count > ch->pushed - ch->reaped || pd_device_is_fenced(ch->engine->dev))
		return -EIO;
	return count;
}

static void reap(struct pd_channel *ch, unsigned int count)
{
	if (!count)
		return;

	while (count--) {
		const struct pd_descriptor *done = descriptor(ch, ch->reaped++);

		if (done->starved)
			peerdma_queue_starved(ch->queue);
		ch->moved += done->length;
		if (!done->ends_frame)
			continue;
		if (done->drops)
			peerdma_queue_lose(ch->queue, 1, ch->moved);
		else
			peerdma_queue_complete(ch->queue, ch->moved, 0);
		ch->moved = 0;
		ch->frames--;
		ch->poller.frames++;
	}
	if (ch->moved)
		peerdma_queue_active(ch->queue);
}

/* A descriptor cannot be taken back, so a frame is set to be dropped only at the last moment. */
static bool next_job(struct pd_channel *ch)
{
	const struct peerdma_queue_params *params = peerdma_queue_params(ch->queue);

	if (!peerdma_queue_take(ch->queue, &ch->job)) {
		if (!(params->flags & PEERDMA_STREAM_DROP) || ch->pushed != ch->reaped ||
		    !peerdma_queue_wants_data(ch->queue))
			return false;
		ch->job = (struct peerdma_job) { .length = params->frame_size };
	}
	ch->frames++;
	return true;
}

/* Returns the answer of the push hook. */
static int push(struct pd_channel *ch)
{
	struct peerdma_job *job = &ch->job;
	u64 address = ch->engine->scratch, length = PD_SCRATCH_SIZE;
	int taken;

	if (job->map)
		address = peerdma_mapping_address(job->map, job->offset, &length);
	length = min3(length, job->length, (u64)ch->piece);
	taken = call(ch, push, address, length, length == job->length);
	if (taken <= 0)
		return taken;

	job->offset += taken;
	job->length -= taken;
	*descriptor(ch, ch->pushed++) = (struct pd_descriptor) {
		.length = taken, .ends_frame = !job->length, .drops = !job->map,
	};
	return taken;
}

/* When a full table needs more, if no frame ends in its first half; otherwise 0. */
static u64 refill_ns(struct pd_channel *ch)
{
	u64 bytes = 0;
	u32 i;

	for (i = 0; i < ch->engine->desc.depth / 2; i++) {
		if (descriptor(ch, ch->reaped + i)->ends_frame)
			return 0;
		bytes += descriptor(ch, ch->reaped + i)->length;
	}
	return clamp_t(u64, div_u64(bytes * BITS_PER_BYTE * NSEC_PER_USEC, ch->engine->link_mbps),
		       PEERDMA_POLL_NS, MAX_REFILL_NS);
}

/* Returns when to feed again without an interrupt, or 0, or an error. */
static s64 feed(struct pd_channel *ch)
{
	u32 first = ch->pushed;
	bool full;
	int taken = 1;

	while (!(full = ch->pushed - ch->reaped == ch->engine->desc.depth) && taken > 0 &&
	       (ch->job.length || next_job(ch)))
		taken = push(ch);

	/* The count is read after the pushes, so no moment without a descriptor goes unseen. */
	if (ch->running && ch->pushed != first &&
	    (first == ch->reaped || finished(ch) >= (int)(first - ch->reaped)))
		descriptor(ch, first)->starved = true;

	if (taken <= 0)
		return taken ?: PEERDMA_POLL_NS;
	return full ? refill_ns(ch) : 0;
}

static void serve_locked(struct pd_channel *ch)
{
	s64 result = finished(ch);

	if (result < 0) {
		fail(ch, -EIO);
		peerdma_device_failed(ch->engine->dev);
		return;
	}
	reap(ch, result);
	result = feed(ch);
	if (result < 0) {
		fail(ch, result);
		return;
	}

	/* Events are lost while a line is masked, so one more poll follows the unmask. */
	if (peerdma_poller_update(&ch->poller, ch->frames, ch->poller.fast ? PEERDMA_POLL_NS : result))
		pd_engine_set_line(ch->engine, ch->line, true, ch->poller.fast);
}

void pd_channel_serve(struct pd_channel *ch)
{
	unsigned long flags;

	spin_lock_irqsave(&ch->lock, flags);
	if (ch->running && !pd_device_is_fenced(ch->engine->dev))
		serve_locked(ch);
	spin_unlock_irqrestore(&ch->lock, flags);
}

/* Whether a frame has ended that should have interrupted. */
bool pd_channel_is_pending(struct pd_channel *ch)
{
	unsigned long flags;
	int count = 0;

	spin_lock_irqsave(&ch->lock, flags);
	if (ch->running && !ch->poller.fast)
		count = finished(ch);
	while (count > 0 && !descriptor(ch, ch->reaped + count - 1)->ends_frame)
		count--;
	spin_unlock_irqrestore(&ch->lock, flags);
	return count > 0;
}

static void poll_channel(struct peerdma_poller *poller)
{
	pd_channel_serve(container_of(poller, struct pd_channel, poller));
}

int pd_channel_init(struct pd_channel *ch)
{
	struct device *dev = &ch->engine->pdev->dev;

	spin_lock_init(&ch->lock);
	ch->mask = roundup_pow_of_two(ch->engine->desc.depth) - 1;
	ch->descriptors = devm_kcalloc(dev, ch->mask + 1, sizeof(*ch->descriptors), GFP_KERNEL);
	return ch->descriptors ? peerdma_poller_init(&ch->poller, dev, poll_channel) : -ENOMEM;
}

/* The engine is idle. What it has finished of a frame goes out as a short one. */
static void settle(struct pd_channel *ch)
{
	bool continuous = peerdma_queue_params(ch->queue)->flags & PEERDMA_STREAM_CONTINUOUS;
	int count = finished(ch);

	if (count < 0) {
		fail(ch, -EIO);
		return;
	}
	reap(ch, count);

	if (ch->moved && (ch->pushed == ch->reaped ? !ch->job.map : descriptor(ch, ch->reaped)->drops))
		peerdma_queue_lose(ch->queue, 0, ch->moved);
	else if (ch->moved)
		peerdma_queue_complete(ch->queue, ch->moved,
				       PEERDMA_FRAME_SHORT | (continuous ? 0 : PEERDMA_FRAME_PARTIAL));
	peerdma_queue_rewind(ch->queue);
	peerdma_queue_cut(ch->queue);
	ch->believed = false;
}

/* One look at an engine that is to stop. Returns an answer of the stop hook. */
static int poll_stop(struct pd_channel *ch)
{
	int answer;

	if (ch->running)
		stop_feeding(ch);
	answer = call(ch, stop);
	if (answer)
		return answer;

	if (ch->believed)
		settle(ch);
	call(ch, clear);
	ch->reaches = NULL;
	return 0;
}

/* For a card that has no bus: one that is fenced, or that another driver has left. */
int pd_channel_reset(struct pd_channel *ch)
{
	ktime_t since = 0;

	for (;;) {
		ktime_t now = ktime_get();
		int answer;

		spin_lock_irq(&ch->lock);
		ch->believed = false;
		answer = poll_stop(ch);
		spin_unlock_irq(&ch->lock);
		since = since ?: ktime_get();
		if (!pd_stop_may_come(answer, ktime_ms_delta(now, since),
				      PEERDMA_DEFAULT_STOP_TIMEOUT_MS))
			return answer > 0 ? -EBUSY : answer;
		pd_stop_pause(since);
	}
}

int pd_engine_queue_stop(void *priv, struct peerdma_queue *queue)
{
	struct pd_channel *ch = channel_of(priv, queue);
	int answer = 0;

	spin_lock_irq(&ch->lock);
	if (ch->reaches == queue) {
		if (pd_device_is_fenced(ch->engine->dev))
			write_off(ch);
		answer = poll_stop(ch);
	}
	spin_unlock_irq(&ch->lock);
	return answer;
}

static int start_locked(struct pd_channel *ch, const struct peerdma_span *memory)
{
	s64 result;

	ch->reaches = ch->queue;
	ch->pushed = 0;
	ch->reaped = 0;
	ch->moved = 0;
	ch->frames = 0;
	ch->job.length = 0;
	ch->poller.fast = false;

	pd_engine_set_line(ch->engine, ch->line, true, false);
	result = feed(ch);
	if (result >= 0)
		result = call(ch, start, memory) ?: result;
	if (result < 0) {
		stop_feeding(ch);
		poll_stop(ch);
		return result;
	}

	ch->believed = true;
	WRITE_ONCE(ch->running, true);
	if (peerdma_poller_update(&ch->poller, 0, result))
		pd_engine_set_line(ch->engine, ch->line, true, true);
	peerdma_watch_start(&ch->engine->watch);
	return 0;
}

int pd_engine_queue_start(void *priv, struct peerdma_queue *queue)
{
	const struct peerdma_queue_params *params = peerdma_queue_params(queue);
	struct pd_channel *ch = channel_of(priv, queue);
	struct peerdma_span memory = params->memory;
	int err;

	if (!pd_engine_answers(ch->engine))
		return -EIO;
	if (params->flags & PEERDMA_STREAM_DROP)
		pd_span_add(&memory, ch->engine->scratch, PD_SCRATCH_SIZE);

	spin_lock_irq(&ch->lock);
	err = ch->reaches ? -EBUSY : start_locked(ch, &memory);
	spin_unlock_irq(&ch->lock);
	return err;
}

void pd_engine_queue_kick(void *priv, struct peerdma_queue *queue)
{
	pd_channel_serve(channel_of(priv, queue));
}

void pd_engine_queue_poll(void *priv, struct peerdma_queue *queue)
{
	struct pd_channel *ch = channel_of(priv, queue);
	unsigned long flags;

	spin_lock_irqsave(&ch->lock, flags);
	peerdma_poller_lend(&ch->poller, queue);
	if (ch->running)
		serve_locked(ch);
	spin_unlock_irqrestore(&ch->lock, flags);
}

int pd_engine_queue_open(void *priv, struct peerdma_queue *queue)
{
	const struct peerdma_queue_params *params = peerdma_queue_params(queue);
	struct peerdma_engine *engine = priv;
	struct pd_channel *ch;
	int err = -EBUSY;

	if (params->flags & (PEERDMA_STREAM_PLAYBACK | PEERDMA_STREAM_PACKETS))
		return -EOPNOTSUPP;
	if (params->channel >= engine->desc.channels)
		return -ECHRNG;
	if (!IS_ALIGNED(params->frame_size, engine->desc.alignment))
		return -EINVAL;
	peerdma_queue_set_limits(queue, engine->desc.alignment, engine->desc.alignment);

	ch = channel_of(engine, queue);
	spin_lock_irq(&ch->lock);
	if (!ch->queue) {
		ch->queue = queue;
		ch->piece = roundup_pow_of_two(max_t(u64, params->frame_size / PIECES, MIN_PIECE));
		err = 0;
	}
	spin_unlock_irq(&ch->lock);
	return err;
}

void pd_engine_queue_close(void *priv, struct peerdma_queue *queue)
{
	struct pd_channel *ch = channel_of(priv, queue);

	spin_lock_irq(&ch->lock);
	ch->believed = false;
	ch->queue = NULL;
	stop_feeding(ch);
	spin_unlock_irq(&ch->lock);
}
