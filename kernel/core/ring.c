// SPDX-License-Identifier: GPL-2.0
/*
 * The device side of a stream's control block: the path that every frame takes.
 *
 * Drivers call in with interrupts off, which is no place to clean or invalidate a frame. So for a
 * non-coherent device a worker cleans each queued slot before it can be taken, and invalidates each
 * completed frame before it is handed over. The books are still kept at the completion. Only the
 * program's sight of a frame comes later, and so does that of an end which follows it.
 */
#include <linux/module.h>
#include <linux/nospec.h>

#include "stream.h"

/* A starved engine raises no interrupt, so a timer looks for the slot that will restart it. */
#define WATCH_MIN_NS (50 * NSEC_PER_USEC)
#define WATCH_MAX_NS NSEC_PER_MSEC

static bool is_playback(const struct peerdma_stream *stream)
{
	return stream->params.flags & PEERDMA_STREAM_PLAYBACK;
}

static u64 slot_offset(const struct peerdma_stream *stream, u32 index)
{
	return index * stream->params.stride;
}

static bool is_queued(struct peerdma_stream *stream, u32 position, u32 *entry)
{
	/* Pairs with the program's release: the slot and its record are ready. */
	*entry = smp_load_acquire(&stream->queued[position & stream->mask]);
	return PEERDMA_QUEUED_AT(*entry, position);
}

static u32 done_head(struct peerdma_stream *stream)
{
	return stream->user_fed ? READ_ONCE(stream->control->done_head) : stream->done_head;
}

static bool holds_frames_back(struct peerdma_stream *stream)
{
	return stream->invalidates && stream->done_head != stream->completed;
}

static bool has_ended(struct peerdma_stream *stream)
{
	return stream->error && !holds_frames_back(stream);
}

static void show_end(struct peerdma_stream *stream)
{
	if (!has_ended(stream))
		return;

	WRITE_ONCE(stream->control->error, -stream->error);
	/* A user-space driver writes the gate and then reads the error, and reopens if it lost. */
	smp_mb();
	WRITE_ONCE(stream->control->gate, done_head(stream) + PEERDMA_GATE_OPEN);
	wake_up_interruptible_all(&stream->wait);
}

static void announce_end(struct peerdma_stream *stream, int error)
{
	stream->running = false;
	if (!stream->control)
		return;

	stream->error = error;
	show_end(stream);
}

static void end_locked(struct peerdma_stream *stream, int error)
{
	stream->open = false;
	if (error != -EPIPE)
		WRITE_ONCE(stream->in_doubt, true);
	announce_end(stream, error);
}

/* Let the program have a slot whose record is written. */
static __always_inline void hand_over(struct peerdma_stream *stream, u32 index)
{
	struct peerdma_control *control = stream->control;

	__clear_bit(index, stream->is_owned);
	stream->done[stream->done_head++ & stream->mask] = index;
	stream->records[index].ticket = stream->done_head;

	/* The data and the record come first, for a CPU and for a GPU that watches the gate. */
	dma_wmb();
	WRITE_ONCE(control->done_head, stream->done_head);
	WRITE_ONCE(control->gate, stream->done_head + (has_ended(stream) ? PEERDMA_GATE_OPEN : 0));

	if (wq_has_sleeper(&stream->wait))
		wake_up_interruptible_poll(&stream->wait, EPOLLIN | EPOLLRDNORM);
}

/* Check an entry of the queued ring, and copy it to our own. A program that lies ends its stream. */
static __always_inline bool admit(struct peerdma_stream *stream, u32 position)
{
	u64 length = stream->params.frame_size;
	u32 entry, index;

	if (!is_queued(stream, position, &entry))
		return false;

	index = PEERDMA_QUEUED_SLOT(entry);
	if (index >= stream->params.slots)
		goto bad;
	index = array_index_nospec(index, stream->params.slots);
	if (is_playback(stream))
		length = READ_ONCE(stream->records[index].length);
	if (!length || length > stream->params.frame_size || !IS_ALIGNED(length, stream->granule) ||
	    __test_and_set_bit(index, stream->is_owned))
		goto bad;

	stream->owned[position & stream->mask] = (struct pd_owned_slot) { length, index };
	return true;

bad:
	end_locked(stream, -EPROTO);
	return false;
}

/* With the stream's locks held. Drops the inner one meanwhile, which turns interrupts on. */
static void sync_slot(struct peerdma_stream *stream, u32 position, bool for_device)
	__must_hold(&stream->lock)
{
	struct pd_owned_slot owned = stream->owned[position & stream->mask];
	struct peerdma_mapping *map = stream->map;

	lockdep_assert_held(&stream->sync_lock);
	spin_unlock_irq(&stream->lock);
	map->buf->source->sync(map, slot_offset(stream, owned.index), owned.length, for_device);
	if (owned.has_head)
		pd_head_write(stream, owned.index, stream->saved_heads[owned.index]);
	cond_resched();
	spin_lock_irq(&stream->lock);
}

/* Returns whether there was a slot. */
static bool clean_next(struct peerdma_stream *stream, bool even_if_stopped)
{
	bool found;

	mutex_lock(&stream->sync_lock);
	spin_lock_irq(&stream->lock);
	found = (stream->running || even_if_stopped) && admit(stream, stream->cleaned);
	if (found) {
		sync_slot(stream, stream->cleaned, true);
		stream->cleaned++;
	}
	spin_unlock_irq(&stream->lock);
	mutex_unlock(&stream->sync_lock);
	return found;
}

/* Returns whether there was a frame. */
static bool invalidate_next(struct peerdma_stream *stream)
{
	bool found;

	mutex_lock(&stream->sync_lock);
	spin_lock_irq(&stream->lock);
	found = holds_frames_back(stream);
	if (found) {
		sync_slot(stream, stream->done_head, false);
		hand_over(stream, stream->owned[stream->done_head & stream->mask].index);
		show_end(stream);
	}
	spin_unlock_irq(&stream->lock);
	mutex_unlock(&stream->sync_lock);
	return found;
}

/* It is cancelled before the mapping goes. The engine comes first, because it cannot wait. */
void pd_ring_sync_work(struct work_struct *work)
{
	struct peerdma_stream *stream = container_of(work, struct peerdma_stream, sync_work);
	bool cleaned;

	do {
		cleaned = clean_next(stream, false);
		if (cleaned)
			pd_ring_kick(stream);
	} while (invalidate_next(stream) || cleaned);
}

/* Admit no more slots or kicks. Those that the engine has may still complete. */
void pd_stream_refuse(struct peerdma_stream *stream)
{
	spin_lock_irq(&stream->kick_lock);
	spin_lock(&stream->lock);
	stream->running = false;
	spin_unlock(&stream->lock);
	spin_unlock_irq(&stream->kick_lock);
}

/* Tell the program, and wake all that wait: threads, and GPU work parked on the gate. */
void pd_stream_end(struct peerdma_stream *stream, int error)
{
	spin_lock_irq(&stream->lock);
	end_locked(stream, error);
	spin_unlock_irq(&stream->lock);

	while (stream->invalidates && invalidate_next(stream))
		;
}

/* A capture's slot begins anew, and what it held is no longer on its way. */
static void forget_progress(struct peerdma_stream *stream)
{
	if (is_playback(stream))
		return;
	stream->progress = 0;
	WRITE_ONCE(stream->control->unfinished, 0);
}

void peerdma_stream_fail(struct peerdma_stream *stream, int error)
{
	unsigned long flags;

	spin_lock_irqsave(&stream->lock, flags);
	if (stream->open) {
		forget_progress(stream);
		end_locked(stream, error);
	}
	spin_unlock_irqrestore(&stream->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_stream_fail);

void pd_ring_open(struct peerdma_stream *stream)
{
	spin_lock_irq(&stream->lock);
	if (is_playback(stream) || !stream->sequence)
		stream->next_flags &= ~PEERDMA_FRAME_STARVED;
	else
		stream->next_flags |= PEERDMA_FRAME_GAP;
	stream->quota = stream->limit;
	WRITE_ONCE(stream->in_doubt, false);
	stream->running = true;
	stream->open = true;
	stream->error = 0;
	WRITE_ONCE(stream->control->gate, done_head(stream));
	WRITE_ONCE(stream->control->error, 0);
	WRITE_ONCE(stream->control->pending, 0);
	spin_unlock_irq(&stream->lock);

	/* So that the engine starts with every slot that is queued. */
	while (stream->cleans && clean_next(stream, false))
		;
}

/* Let the driver of a stopped stream account for what its waiting engine has moved since. */
void pd_ring_reopen_books(struct peerdma_stream *stream)
{
	spin_lock_irq(&stream->lock);
	stream->open = true;
	spin_unlock_irq(&stream->lock);
}

/* Whether a slot can be fetched. One that must be cleaned first sets the worker going. */
static bool can_fetch(struct peerdma_stream *stream)
{
	u32 entry;

	if (!stream->cleans)
		return is_queued(stream, stream->fetched, &entry);

	if (is_queued(stream, stream->cleaned, &entry))
		queue_work(pd_sync_wq, &stream->sync_work);
	return stream->fetched != stream->cleaned;
}

static bool fetch(struct peerdma_stream *stream)
{
	if (stream->cleans ? !can_fetch(stream) : !admit(stream, stream->fetched))
		return false;
	stream->fetched++;
	return true;
}

static bool wants_data(struct peerdma_stream *stream)
{
	return stream->running && stream->taken - stream->completed < stream->quota;
}

bool peerdma_stream_wants_data(struct peerdma_stream *stream)
{
	unsigned long flags;
	bool wants;

	spin_lock_irqsave(&stream->lock, flags);
	wants = wants_data(stream);
	spin_unlock_irqrestore(&stream->lock, flags);
	return wants;
}
EXPORT_SYMBOL_GPL(peerdma_stream_wants_data);

/* An engine with two frames in hand interrupts in time to look for more. */
static bool is_hungry(struct peerdma_stream *stream)
{
	return wants_data(stream) && stream->fetched - stream->completed < 2;
}

static void count_loss(struct peerdma_stream *stream, u32 frames, u64 bytes)
{
	stream->position += bytes;
	stream->lost += frames;
	if (frames || bytes)
		stream->next_flags |= PEERDMA_FRAME_GAP;
	WRITE_ONCE(stream->control->lost, stream->lost);
	WRITE_ONCE(stream->control->lost_bytes, stream->position - stream->bytes);
}

/* Running dry ends every playback, so it is an underrun only once another frame follows. */
static void starve(struct peerdma_stream *stream)
{
	if (!(stream->next_flags & PEERDMA_FRAME_STARVED) && !is_playback(stream))
		WRITE_ONCE(stream->control->starved, ++stream->starved);
	stream->next_flags |= PEERDMA_FRAME_STARVED;
}

/* Give the oldest owned slot to the program, with @length bytes moved and @missing bytes not. */
static void publish(struct peerdma_stream *stream, u64 length, u64 missing, u32 flags)
{
	u32 index = stream->owned[stream->completed++ & stream->mask].index;
	struct peerdma_record *record = &stream->records[index];
	struct peerdma_control *control = stream->control;
	bool unsent = is_playback(stream) && missing;
	u64 now = ktime_get_ns();

	record->sequence = stream->sequence++;
	record->position = stream->position;
	record->length = length;
	record->timestamp_ns = now;
	record->lost = stream->lost_since;
	record->flags = flags | stream->next_flags;

	if (is_playback(stream) && stream->next_flags & PEERDMA_FRAME_STARVED)
		WRITE_ONCE(control->starved, ++stream->starved);
	stream->position += length;
	stream->bytes += length;
	stream->frames += !unsent;
	stream->lost_since = 0;
	stream->next_flags = 0;
	stream->progress = 0;
	stream->cancelled -= !!stream->cancelled;
	if (missing)
		count_loss(stream, unsent, missing);
	WRITE_ONCE(control->frames, stream->frames);
	WRITE_ONCE(control->unfinished, 0);
	WRITE_ONCE(control->bytes, stream->bytes);
	WRITE_ONCE(control->active_ns, now);
	WRITE_ONCE(control->flags, READ_ONCE(stream->map->dev->polled) ? PEERDMA_STATS_POLLED : 0);

	if (stream->invalidates)
		queue_work(pd_sync_wq, &stream->sync_work);
	else
		hand_over(stream, index);
}

/* Give cancelled playback slots back, once the engine has none of them. */
static void return_cancelled(struct peerdma_stream *stream)
{
	while (stream->cancelled && stream->taken == stream->completed) {
		u64 length = stream->owned[stream->taken++ & stream->mask].length;

		stream->next_flags &= ~PEERDMA_FRAME_STARVED;
		publish(stream, stream->progress, length - stream->progress, PEERDMA_FRAME_SHORT);
	}
}

/* The engine is idle, so take its slots back. One that may have gone out is never sent again. */
void pd_ring_reclaim(struct peerdma_stream *stream)
{
	spin_lock_irq(&stream->lock);
	forget_progress(stream);
	if (is_playback(stream) && stream->in_doubt)
		stream->cancelled = max(stream->cancelled, stream->taken - stream->completed);
	stream->taken = stream->completed;
	WRITE_ONCE(stream->control->pending, 0);
	return_cancelled(stream);
	spin_unlock_irq(&stream->lock);
}

/* For a stopped playback. Returns -EBUSY while the engine holds on to a slot. */
int pd_ring_cancel(struct peerdma_stream *stream)
{
	bool more;
	int err;

	while (stream->cleans && clean_next(stream, true))
		;
	do {
		spin_lock_irq(&stream->lock);
		more = stream->fetched - stream->completed < stream->params.slots && fetch(stream);
		if (!more) {
			stream->cancelled = stream->fetched - stream->completed;
			return_cancelled(stream);
		}
		err = stream->cancelled ? -EBUSY : 0;
		spin_unlock_irq(&stream->lock);
	} while (more);
	return err;
}

bool peerdma_stream_take(struct peerdma_stream *stream, struct peerdma_slot *slot)
{
	unsigned long flags;
	bool got;

	spin_lock_irqsave(&stream->lock, flags);
	if (stream->running)
		return_cancelled(stream);
	got = wants_data(stream) && (stream->taken != stream->fetched || fetch(stream));
	if (got) {
		const struct pd_owned_slot *owned = &stream->owned[stream->taken & stream->mask];

		slot->offset = slot_offset(stream, owned->index);
		slot->length = owned->length;
		slot->done = stream->taken++ == stream->completed ? stream->progress : 0;
	} else if (is_hungry(stream) && !stream->watching) {
		stream->watching = true;
		stream->watch_ns = WATCH_MIN_NS;
		hrtimer_start(&stream->timer, WATCH_MIN_NS, HRTIMER_MODE_REL);
	}
	spin_unlock_irqrestore(&stream->lock, flags);
	return got;
}
EXPORT_SYMBOL_GPL(peerdma_stream_take);

static void place_head(struct peerdma_stream *stream, struct pd_owned_slot *owned, const void *head)
{
	/* Invalidating the frame would throw away a head that was written before. */
	owned->has_head = stream->invalidates;
	if (owned->has_head)
		memcpy(stream->saved_heads[owned->index], head, PEERDMA_MAX_HEAD);
	else
		pd_head_write(stream, owned->index, head);
}

static void complete_locked(struct peerdma_stream *stream, u64 length, u32 flags, const void *head)
{
	struct pd_owned_slot *owned = &stream->owned[stream->completed & stream->mask];
	u64 excess = length > owned->length ? length - owned->length : 0;

	if (head && stream->params.takes_heads)
		place_head(stream, owned, head);
	publish(stream, length - excess, excess, flags | (excess ? PEERDMA_FRAME_LONG : 0));

	/* The stream stays open at its limit, so that the rest of a long frame is counted. */
	if (!(flags & PEERDMA_FRAME_PARTIAL) && !--stream->quota)
		announce_end(stream, -EPIPE);
	else if (stream->running && stream->completed == stream->fetched && !can_fetch(stream))
		starve(stream);
}

void peerdma_stream_complete_head(struct peerdma_stream *stream, u64 length, unsigned int flags,
				  const void *head)
{
	unsigned long irq_flags;

	spin_lock_irqsave(&stream->lock, irq_flags);
	/* A slot with progress may have been put back, and the stream stopped since. */
	if (stream->open && stream->progress && stream->completed == stream->taken)
		stream->taken++;
	if (stream->open && stream->completed != stream->taken)
		complete_locked(stream, length, flags, head);
	spin_unlock_irqrestore(&stream->lock, irq_flags);
}
EXPORT_SYMBOL_GPL(peerdma_stream_complete_head);

void peerdma_stream_complete(struct peerdma_stream *stream, u64 length, unsigned int flags)
{
	peerdma_stream_complete_head(stream, length, flags, NULL);
}
EXPORT_SYMBOL_GPL(peerdma_stream_complete);

void peerdma_stream_progress(struct peerdma_stream *stream, u64 done, u64 underway)
{
	unsigned long flags;

	spin_lock_irqsave(&stream->lock, flags);
	if (stream->open && stream->completed != stream->taken &&
	    done < stream->owned[stream->completed & stream->mask].length) {
		stream->progress = done;
		WRITE_ONCE(stream->control->unfinished, done + underway);
	}
	spin_unlock_irqrestore(&stream->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_stream_progress);

void peerdma_stream_set_pending(struct peerdma_stream *stream, u64 bytes)
{
	unsigned long flags;

	spin_lock_irqsave(&stream->lock, flags);
	if (stream->open)
		WRITE_ONCE(stream->control->pending, bytes);
	spin_unlock_irqrestore(&stream->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_stream_set_pending);

void peerdma_stream_active(struct peerdma_stream *stream)
{
	unsigned long flags;

	spin_lock_irqsave(&stream->lock, flags);
	if (stream->open)
		WRITE_ONCE(stream->control->active_ns, ktime_get_ns());
	spin_unlock_irqrestore(&stream->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_stream_active);

void peerdma_stream_starved(struct peerdma_stream *stream)
{
	unsigned long flags;

	spin_lock_irqsave(&stream->lock, flags);
	if (stream->open && stream->quota)
		starve(stream);
	spin_unlock_irqrestore(&stream->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_stream_starved);

void peerdma_stream_lose(struct peerdma_stream *stream, u32 frames, u64 bytes)
{
	unsigned long flags;

	spin_lock_irqsave(&stream->lock, flags);
	if (stream->open) {
		stream->sequence += frames;
		stream->lost_since += min(frames, U32_MAX - stream->lost_since);
		count_loss(stream, frames, bytes);
	}
	spin_unlock_irqrestore(&stream->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_stream_lose);

void peerdma_stream_rewind(struct peerdma_stream *stream)
{
	unsigned long flags;

	spin_lock_irqsave(&stream->lock, flags);
	/* After a failure, pd_ring_reclaim() must still know which slots the engine had. */
	if (stream->open) {
		stream->taken = stream->completed;
		WRITE_ONCE(stream->control->unfinished, stream->progress);
	}
	spin_unlock_irqrestore(&stream->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_stream_rewind);

void peerdma_stream_set_granule(struct peerdma_stream *stream, u32 granule)
{
	stream->granule = granule;
	WRITE_ONCE(stream->control->granule, granule);
}
EXPORT_SYMBOL_GPL(peerdma_stream_set_granule);

const struct peerdma_stream_params *peerdma_stream_params(const struct peerdma_stream *stream)
{
	return &stream->params;
}
EXPORT_SYMBOL_GPL(peerdma_stream_params);

struct peerdma_mapping *peerdma_stream_mapping(const struct peerdma_stream *stream)
{
	return stream->map;
}
EXPORT_SYMBOL_GPL(peerdma_stream_mapping);

/* A slot that has just been cleaned was missed by the driver's last look, so it is always offered. */
static bool can_feed(struct peerdma_stream *stream)
{
	return (stream->cleans ? wants_data(stream) : is_hungry(stream)) && can_fetch(stream);
}

/* Have the driver take slots now, if its engine is short of them. */
void pd_ring_kick(struct peerdma_stream *stream)
{
	struct peerdma_device *dev = stream->map->dev;
	unsigned long flags;
	bool feed;

	if (stream->user_fed)
		return;

	spin_lock_irqsave(&stream->kick_lock, flags);
	spin_lock(&stream->lock);
	feed = can_feed(stream);
	spin_unlock(&stream->lock);
	if (feed)
		dev->ops->stream_kick(dev->priv, stream);
	spin_unlock_irqrestore(&stream->kick_lock, flags);
}

/* Restarts itself by hrtimer_start() alone, which is safe against a start from another CPU. */
enum hrtimer_restart pd_ring_watch(struct hrtimer *timer)
{
	struct peerdma_stream *stream = container_of(timer, struct peerdma_stream, timer);
	unsigned long flags;

	spin_lock_irqsave(&stream->lock, flags);
	stream->watching = is_hungry(stream) && !can_feed(stream);
	if (stream->watching) {
		stream->watch_ns = min_t(u64, 2 * stream->watch_ns, WATCH_MAX_NS);
		hrtimer_start(timer, stream->watch_ns, HRTIMER_MODE_REL);
	}
	spin_unlock_irqrestore(&stream->lock, flags);

	pd_ring_kick(stream);
	return HRTIMER_NORESTART;
}

__poll_t pd_ring_poll(struct peerdma_stream *stream)
{
	__poll_t mask = 0;
	u32 entry;

	spin_lock_irq(&stream->lock);
	if (has_ended(stream)) {
		mask = EPOLLIN | EPOLLRDNORM | EPOLLOUT | EPOLLHUP;
	} else {
		/* Frames that a GPU has claimed in advance put the tail ahead of the head. */
		if ((s32)(done_head(stream) - READ_ONCE(stream->control->done_tail)) > 0)
			mask |= EPOLLIN | EPOLLRDNORM;
		if (stream->user_fed &&
		    is_queued(stream, READ_ONCE(stream->control->queued_tail), &entry))
			mask |= EPOLLOUT;
	}
	spin_unlock_irq(&stream->lock);
	return mask;
}
