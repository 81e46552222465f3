// SPDX-License-Identifier: GPL-2.0
/*
 * The path that every request takes through a queue, and the counters of what was moved and lost.
 *
 * Drivers call in with interrupts off, which is no place to clean or invalidate a frame. So for a
 * non-coherent device a worker cleans each request before the driver can take it, and invalidates
 * each completed one before the client gets it. The counters are still kept at the completion.
 */
#include <linux/module.h>

#include "stream/queue.h"

/* A starved engine raises no interrupt and a GPU cannot kick it, so a timer looks for requests. */
#define WATCH_MIN_NS (50 * NSEC_PER_USEC)
#define WATCH_MAX_NS NSEC_PER_MSEC

static struct peerdma_request *oldest(struct list_head *list)
{
	return list_first_entry(list, struct peerdma_request, node);
}

/* Whether the driver's account of its requests is believed. */
static bool is_open(const struct peerdma_queue *queue)
{
	return queue->state == PD_QUEUE_RUNNING || queue->state == PD_QUEUE_STOPPING;
}

static void counters_changed(struct peerdma_queue *queue)
{
	if (queue->ops->counters_changed)
		queue->ops->counters_changed(queue);
}

static void state_changed(struct peerdma_queue *queue)
{
	if (queue->ops->state_changed && (!queue->error || pd_queue_has_ended(queue)))
		queue->ops->state_changed(queue);
}

static void set_need_wakeup(struct peerdma_queue *queue, bool need)
{
	if (queue->needs_wakeup != need)
		queue->ops->need_wakeup(queue, need);
	queue->needs_wakeup = need;
}

/* End the run for the client. The driver may still complete what it has taken. */
void pd_queue_announce(struct peerdma_queue *queue, int error)
{
	if (queue->state == PD_QUEUE_RUNNING)
		queue->state = PD_QUEUE_STOPPING;
	queue->error = error;
	set_need_wakeup(queue, false);
	state_changed(queue);
	if (queue->dev->desc.memory_mapped && !READ_ONCE(queue->dead))
		pd_object_queue_work(&queue->obj, &queue->turn_work);
}

/* End the run, and believe nothing more that the driver says of it. */
void pd_queue_fail(struct peerdma_queue *queue, int error)
{
	if (queue->state != PD_QUEUE_IDLE && queue->state != PD_QUEUE_STUCK)
		queue->state = PD_QUEUE_FAILED;
	pd_queue_announce(queue, error);
}

/* The caller has checked the request, and set its link. */
void pd_queue_add(struct peerdma_queue *queue, struct peerdma_request *req)
{
	req->link->requests++;
	list_add_tail(&req->node, queue->cleans ? &queue->dirty : &queue->ready);
}

static __always_inline void hand_over(struct peerdma_queue *queue, struct peerdma_request *req)
{
	list_del(&req->node);
	req->link->requests--;
	queue->ops->done(queue, req);
}

static __always_inline void finish(struct peerdma_queue *queue, struct peerdma_request *req)
{
	if (!queue->invalidates) {
		hand_over(queue, req);
		return;
	}
	list_move_tail(&req->node, &queue->finished);
	queue_work(pd_sync_wq, &queue->sync_work);
}

static bool client_has_more(struct peerdma_queue *queue)
{
	return queue->ops->can_fetch && queue->ops->can_fetch(queue);
}

static bool fetch(struct peerdma_queue *queue)
{
	return queue->ops->fetch && queue->ops->fetch(queue);
}

/* With both of the queue's locks held. Drops the inner one meanwhile, which turns interrupts on. */
static void sync_request(struct peerdma_queue *queue, struct peerdma_request *req, bool for_device)
	__must_hold(&queue->lock)
{
	lockdep_assert_held(&queue->sync_lock);
	if (!pd_mapping_needs_sync(req->map))
		return;

	spin_unlock_irq(&queue->lock);
	req->map->buf->source->sync(req->map, req->offset, req->length, for_device);
	cond_resched();
	spin_lock_irq(&queue->lock);
}

/* Returns whether there was a request. */
static bool clean_next(struct peerdma_queue *queue)
{
	bool found;

	mutex_lock(&queue->sync_lock);
	spin_lock_irq(&queue->lock);
	found = queue->state == PD_QUEUE_RUNNING && (!list_empty(&queue->dirty) || fetch(queue));
	if (found) {
		sync_request(queue, oldest(&queue->dirty), true);
		list_move_tail(queue->dirty.next, &queue->ready);
	}
	spin_unlock_irq(&queue->lock);
	mutex_unlock(&queue->sync_lock);
	return found;
}

/* Returns whether there was a request. */
static bool invalidate_next(struct peerdma_queue *queue)
{
	bool found;

	mutex_lock(&queue->sync_lock);
	spin_lock_irq(&queue->lock);
	found = !list_empty(&queue->finished);
	if (found) {
		sync_request(queue, oldest(&queue->finished), false);
		hand_over(queue, oldest(&queue->finished));
		if (queue->error)
			state_changed(queue);
	}
	spin_unlock_irq(&queue->lock);
	mutex_unlock(&queue->sync_lock);
	return found;
}

static void invalidate_all(struct peerdma_queue *queue)
{
	while (queue->invalidates && invalidate_next(queue))
		;
}

/* Cleaning comes first, because the engine cannot wait. */
void pd_queue_sync_work(struct work_struct *work)
{
	struct peerdma_queue *queue = container_of(work, struct peerdma_queue, sync_work);
	bool cleaned;

	do {
		cleaned = clean_next(queue);
		if (cleaned)
			pd_queue_kick(queue);
	} while (invalidate_next(queue) || cleaned);
}

/* Whether a request can be taken. One that must be cleaned first sets the worker going. */
static bool can_take(struct peerdma_queue *queue)
{
	if (!queue->cleans)
		return !list_empty(&queue->ready) || client_has_more(queue);

	if (!list_empty(&queue->dirty) || client_has_more(queue))
		queue_work(pd_sync_wq, &queue->sync_work);
	return !list_empty(&queue->ready);
}

static bool wants_data(struct peerdma_queue *queue)
{
	return queue->state == PD_QUEUE_RUNNING && queue->nr_taken < queue->quota;
}

/* An engine with two requests in hand interrupts in time to look for more. */
static bool is_hungry(struct peerdma_queue *queue)
{
	return wants_data(queue) && queue->nr_taken < 2;
}

static void count_loss(struct peerdma_queue *queue, u32 frames, u64 bytes)
{
	queue->counters.lost += frames;
	queue->counters.lost_bytes += bytes;
	if (frames || bytes)
		queue->next_flags |= PEERDMA_FRAME_GAP;
}

/* Running dry ends every playback, so it is an underrun only once another frame follows. */
static void starve(struct peerdma_queue *queue)
{
	if (!(queue->next_flags & PEERDMA_FRAME_STARVED) && !pd_queue_is_playback(queue)) {
		queue->counters.starved++;
		counters_changed(queue);
	}
	queue->next_flags |= PEERDMA_FRAME_STARVED;
}

static void mark_time(struct peerdma_queue *queue, u64 now)
{
	queue->last_ns = now;
	if (likely(now - queue->marks[1].ns < NSEC_PER_SEC))
		return;
	queue->marks[0] = queue->marks[1];
	queue->marks[1] = (struct pd_mark) { now, queue->counters.frames, queue->counters.bytes };
}

/* Count the oldest request, with @moved bytes moved and @missing bytes not, and send it back. */
static void publish(struct peerdma_queue *queue, struct peerdma_request *req, u64 moved,
		    u64 missing, u32 flags)
{
	struct peerdma_queue_stats *counters = &queue->counters;
	bool playback = pd_queue_is_playback(queue), unsent = playback && missing;

	req->error = 0;
	req->moved = moved;
	req->sequence = queue->sequence++;
	req->position = counters->bytes + counters->lost_bytes;
	req->timestamp_ns = ktime_get_ns();
	req->lost = queue->lost_since;
	req->flags = flags | queue->next_flags;

	counters->starved += playback && queue->next_flags & PEERDMA_FRAME_STARVED;
	counters->bytes += moved;
	counters->frames += !unsent;
	counters->unfinished = 0;
	counters->active_ns = req->timestamp_ns;
	mark_time(queue, req->timestamp_ns);
	queue->last_flags = flags;
	queue->lost_since = 0;
	queue->next_flags = 0;
	queue->progress = 0;
	queue->nr_cancelled -= !!queue->nr_cancelled;
	if (missing)
		count_loss(queue, unsent, missing);
	finish(queue, req);
}

/* Give cancelled playback requests back, once the engine has none of them. */
static void return_cancelled(struct peerdma_queue *queue)
{
	while (queue->nr_cancelled && !queue->nr_taken) {
		struct peerdma_request *req = oldest(&queue->ready);

		queue->next_flags &= ~PEERDMA_FRAME_STARVED;
		publish(queue, req, queue->progress, req->length - queue->progress,
			PEERDMA_FRAME_SHORT);
	}
}

static void put_back(struct peerdma_queue *queue)
{
	list_splice_init(&queue->taken, &queue->ready);
	queue->nr_taken = 0;
}

/* A capture's request begins anew, and what it held is no longer on its way. */
static void forget_progress(struct peerdma_queue *queue)
{
	if (!pd_queue_is_capture(queue))
		return;
	queue->progress = 0;
	queue->counters.unfinished = 0;
}

void pd_queue_begin_run(struct peerdma_queue *queue)
{
	spin_lock_irq(&queue->lock);
	if (pd_queue_is_playback(queue) || !queue->sequence)
		queue->next_flags &= ~PEERDMA_FRAME_STARVED;
	else
		queue->next_flags |= PEERDMA_FRAME_GAP;
	queue->quota = queue->limit;
	queue->state = PD_QUEUE_RUNNING;
	queue->error = 0;
	queue->counters.pending = 0;
	queue->counters.cut = false;
	counters_changed(queue);
	state_changed(queue);
	spin_unlock_irq(&queue->lock);

	/* The engine should start with every request that is there. */
	while (queue->cleans && clean_next(queue))
		;
}

/* Let the driver take no more requests, and wait for a kick that is under way. */
void pd_queue_refuse(struct peerdma_queue *queue)
{
	spin_lock_irq(&queue->kick_lock);
	spin_lock(&queue->lock);
	if (queue->state == PD_QUEUE_RUNNING)
		queue->state = PD_QUEUE_STOPPING;
	spin_unlock(&queue->lock);
	spin_unlock_irq(&queue->kick_lock);
}

/* Tell the client of the end now. With any error but -EPIPE, the taken requests are in doubt. */
void pd_queue_end_run(struct peerdma_queue *queue, int error)
{
	spin_lock_irq(&queue->lock);
	if (error == -EPIPE)
		pd_queue_announce(queue, error);
	else
		pd_queue_fail(queue, error);
	spin_unlock_irq(&queue->lock);
	invalidate_all(queue);
}

/* The engine is idle, so take its requests back. A frame that may have gone out is not sent again. */
void pd_queue_reclaim(struct peerdma_queue *queue)
{
	spin_lock_irq(&queue->lock);
	forget_progress(queue);
	if (queue->state >= PD_QUEUE_FAILED && pd_queue_is_playback(queue) &&
	    !queue->dev->desc.memory_mapped)
		queue->nr_cancelled = max(queue->nr_cancelled, queue->nr_taken);
	put_back(queue);
	queue->counters.pending = 0;
	counters_changed(queue);
	return_cancelled(queue);
	spin_unlock_irq(&queue->lock);
}

/* For a stopped playback. Returns -EBUSY while the engine holds on to a request. */
int pd_queue_cancel_playback(struct peerdma_queue *queue)
{
	struct list_head *node;
	int err;

	mutex_lock(&queue->sync_lock);
	spin_lock_irq(&queue->lock);
	while (fetch(queue)) {
		spin_unlock_irq(&queue->lock);
		cond_resched();
		spin_lock_irq(&queue->lock);
	}
	list_splice_tail_init(&queue->dirty, &queue->ready);

	queue->nr_cancelled = queue->nr_taken;
	list_for_each(node, &queue->ready)
		queue->nr_cancelled++;
	return_cancelled(queue);
	err = queue->nr_cancelled ? -EBUSY : 0;
	spin_unlock_irq(&queue->lock);
	mutex_unlock(&queue->sync_lock);
	return err;
}

/*
 * Give every request of a queue that is not running back to the client. A request gets its
 * mapping's error if there is one, or -EBUSY if the engine may still reach it. Otherwise the oldest
 * gets @error and the rest -ECANCELED.
 */
void pd_queue_withdraw(struct peerdma_queue *queue, int error)
{
	struct peerdma_request *req;
	u32 held;

	mutex_lock(&queue->sync_lock);
	spin_lock_irq(&queue->lock);
	held = queue->state == PD_QUEUE_IDLE ? 0 : queue->nr_taken;
	put_back(queue);
	list_splice_tail_init(&queue->dirty, &queue->ready);
	queue->nr_cancelled = 0;

	while (!list_empty(&queue->ready)) {
		req = oldest(&queue->ready);
		req->error = pd_mapping_error(req->map) ?: held ? -EBUSY : error;
		/* The mapping's teardown must still ask the engine. */
		if (held) {
			req->link->held_in = queue->epoch;
			held--;
		}
		req->moved = queue->progress;
		queue->progress = 0;
		error = -ECANCELED;
		finish(queue, req);
	}
	spin_unlock_irq(&queue->lock);
	mutex_unlock(&queue->sync_lock);
	invalidate_all(queue);
}

/* A request that has just been added or cleaned was missed by the driver's last look. */
static bool should_kick(struct peerdma_queue *queue)
{
	bool missed = queue->cleans || !queue->ops->fetch;

	return (missed ? wants_data(queue) : is_hungry(queue)) && can_take(queue);
}

/* Have the driver take requests now, if its engine is short of them. */
void pd_queue_kick(struct peerdma_queue *queue)
{
	struct peerdma_device *dev = queue->dev;
	unsigned long flags;
	bool kick;

	if (dev->desc.user_driven)
		return;

	spin_lock_irqsave(&queue->kick_lock, flags);
	spin_lock(&queue->lock);
	kick = should_kick(queue);
	spin_unlock(&queue->lock);
	if (kick)
		dev->ops->queue_kick(dev->priv, queue);
	spin_unlock_irqrestore(&queue->kick_lock, flags);
}

/* Have the driver do now what its interrupt would. */
void pd_queue_poll(struct peerdma_queue *queue)
{
	struct peerdma_device *dev = queue->dev;

	/* pd_queue_refuse() needs the lock to end a run, so the driver still has the queue. */
	spin_lock_irq(&queue->kick_lock);
	if (READ_ONCE(queue->state) == PD_QUEUE_RUNNING && !pd_device_is_fenced(dev))
		dev->ops->queue_poll(dev->priv, queue);
	spin_unlock_irq(&queue->kick_lock);
}

/* Restarts itself by hrtimer_start() alone, which is safe against a start from another CPU. */
enum hrtimer_restart pd_queue_watch(struct hrtimer *timer)
{
	struct peerdma_queue *queue = container_of(timer, struct peerdma_queue, timer);
	unsigned long flags;

	spin_lock_irqsave(&queue->lock, flags);
	queue->watching = is_hungry(queue) && !should_kick(queue);
	if (queue->watching) {
		queue->watch_ns = min_t(u64, 2 * queue->watch_ns, WATCH_MAX_NS);
		hrtimer_start(timer, queue->watch_ns, HRTIMER_MODE_REL);
	}
	spin_unlock_irqrestore(&queue->lock, flags);

	pd_queue_kick(queue);
	return HRTIMER_NORESTART;
}

bool peerdma_queue_wants_data(struct peerdma_queue *queue)
{
	unsigned long flags;
	bool wants;

	spin_lock_irqsave(&queue->lock, flags);
	wants = wants_data(queue);
	spin_unlock_irqrestore(&queue->lock, flags);
	return wants;
}
EXPORT_SYMBOL_GPL(peerdma_queue_wants_data);

static struct peerdma_request *take_next(struct peerdma_queue *queue)
{
	struct peerdma_request *req = oldest(&queue->ready);

	list_move_tail(&req->node, &queue->taken);
	queue->nr_taken++;
	return req;
}

static bool has_next(struct peerdma_queue *queue)
{
	return queue->cleans ? can_take(queue) : !list_empty(&queue->ready) || fetch(queue);
}

/* For an engine with no request. Returns whether one came before the client could know. */
static bool ask_for_wakeup(struct peerdma_queue *queue)
{
	if (queue->nr_taken || queue->needs_wakeup || !queue->ops->fetch || !wants_data(queue))
		return false;
	set_need_wakeup(queue, true);
	/* Pairs with the client's barrier between adding a request and reading the flag. */
	smp_mb();
	return has_next(queue);
}

/* Whether the next request is for the rest of a packet that may not have one. */
static bool is_held_back(struct peerdma_queue *queue)
{
	return unlikely(oldest(&queue->ready)->continues) &&
	       (queue->nr_taken || !(queue->last_flags & PEERDMA_FRAME_PARTIAL));
}

bool peerdma_queue_take(struct peerdma_queue *queue, struct peerdma_job *job)
{
	unsigned long flags;
	bool got;

	spin_lock_irqsave(&queue->lock, flags);
	if (unlikely(queue->nr_cancelled) && queue->state == PD_QUEUE_RUNNING)
		return_cancelled(queue);
	got = wants_data(queue) && !queue->nr_cancelled && (has_next(queue) || ask_for_wakeup(queue)) &&
	      !is_held_back(queue);
	if (got) {
		u64 done = queue->nr_taken ? 0 : queue->progress;
		const struct peerdma_request *req = take_next(queue);

		set_need_wakeup(queue, false);
		*job = (struct peerdma_job) {
			req->map, req->offset, req->length, req->device_address, done, req->continued,
		};
	} else if (is_hungry(queue) && !queue->watching && queue->ops->fetch) {
		queue->watching = true;
		queue->watch_ns = WATCH_MIN_NS;
		hrtimer_start(&queue->timer, WATCH_MIN_NS, HRTIMER_MODE_REL);
	}
	spin_unlock_irqrestore(&queue->lock, flags);
	return got;
}
EXPORT_SYMBOL_GPL(peerdma_queue_take);

/* Not a slot that a stop has cut short, which says nothing about the source. */
static void count_misfit(struct peerdma_queue *queue, u32 flags)
{
	if (queue->params.flags & PEERDMA_STREAM_CONTINUOUS)
		return;
	if (flags & PEERDMA_FRAME_LONG)
		queue->long_frames++;
	else if (!(flags & PEERDMA_FRAME_PARTIAL))
		queue->short_frames++;
}

static void complete_oldest(struct peerdma_queue *queue, u64 length, u32 flags, const void *head)
{
	struct peerdma_request *req = oldest(&queue->taken);
	u64 excess = length > req->length ? length - req->length : 0;

	if (head && queue->params.takes_heads)
		queue->ops->keep_head(queue, req, head);
	queue->nr_taken--;
	flags |= excess ? PEERDMA_FRAME_LONG : 0;
	if (unlikely(flags & (PEERDMA_FRAME_SHORT | PEERDMA_FRAME_LONG)))
		count_misfit(queue, flags);
	publish(queue, req, length - excess, excess, flags);

	/* The driver is still believed at the limit, so that the rest of a long frame is counted. */
	if (!(flags & PEERDMA_FRAME_PARTIAL) && !--queue->quota)
		pd_queue_announce(queue, -EPIPE);
	else if (queue->state == PD_QUEUE_RUNNING && !queue->nr_taken && !can_take(queue))
		starve(queue);
}

void peerdma_queue_complete_head(struct peerdma_queue *queue, u64 length, unsigned int flags,
				 const void *head)
{
	unsigned long irq_flags;

	spin_lock_irqsave(&queue->lock, irq_flags);
	if (is_open(queue)) {
		/* A request with progress may have been put back, and the queue stopped since. */
		if (queue->progress && !queue->nr_taken)
			take_next(queue);
		if (queue->nr_taken)
			complete_oldest(queue, length, flags, head);
	}
	spin_unlock_irqrestore(&queue->lock, irq_flags);
}
EXPORT_SYMBOL_GPL(peerdma_queue_complete_head);

void peerdma_queue_progress(struct peerdma_queue *queue, u64 done, u64 underway)
{
	unsigned long flags;

	spin_lock_irqsave(&queue->lock, flags);
	if (is_open(queue) && queue->nr_taken && done < oldest(&queue->taken)->length) {
		queue->progress = done;
		queue->counters.unfinished = done + underway;
		counters_changed(queue);
	}
	spin_unlock_irqrestore(&queue->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_queue_progress);

static void set_counter(struct peerdma_queue *queue, u64 *counter, u64 value)
{
	unsigned long flags;

	spin_lock_irqsave(&queue->lock, flags);
	if (is_open(queue)) {
		*counter = value;
		counters_changed(queue);
	}
	spin_unlock_irqrestore(&queue->lock, flags);
}

void peerdma_queue_set_pending(struct peerdma_queue *queue, u64 bytes)
{
	set_counter(queue, &queue->counters.pending, bytes);
}
EXPORT_SYMBOL_GPL(peerdma_queue_set_pending);

void peerdma_queue_active(struct peerdma_queue *queue)
{
	set_counter(queue, &queue->counters.active_ns, ktime_get_ns());
}
EXPORT_SYMBOL_GPL(peerdma_queue_active);

void peerdma_queue_starved(struct peerdma_queue *queue)
{
	unsigned long flags;

	spin_lock_irqsave(&queue->lock, flags);
	if (is_open(queue) && queue->quota)
		starve(queue);
	spin_unlock_irqrestore(&queue->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_queue_starved);

void peerdma_queue_lose(struct peerdma_queue *queue, u32 frames, u64 bytes)
{
	unsigned long flags;

	spin_lock_irqsave(&queue->lock, flags);
	if (is_open(queue)) {
		queue->sequence += frames;
		queue->lost_since += min(frames, U32_MAX - queue->lost_since);
		count_loss(queue, frames, bytes);
		counters_changed(queue);
	}
	spin_unlock_irqrestore(&queue->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_queue_lose);

void peerdma_queue_cut(struct peerdma_queue *queue)
{
	unsigned long flags;

	spin_lock_irqsave(&queue->lock, flags);
	/* A run that has reached its limit has all that was asked for. */
	if (is_open(queue) && queue->quota) {
		queue->counters.cut = true;
		counters_changed(queue);
	}
	spin_unlock_irqrestore(&queue->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_queue_cut);

void peerdma_queue_rewind(struct peerdma_queue *queue)
{
	unsigned long flags;

	spin_lock_irqsave(&queue->lock, flags);
	/* After a failure, pd_queue_reclaim() must still know which requests the engine had. */
	if (is_open(queue)) {
		put_back(queue);
		queue->counters.unfinished = queue->progress;
		counters_changed(queue);
	}
	spin_unlock_irqrestore(&queue->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_queue_rewind);

void peerdma_queue_fail(struct peerdma_queue *queue, int error)
{
	unsigned long flags;

	spin_lock_irqsave(&queue->lock, flags);
	if (is_open(queue)) {
		forget_progress(queue);
		counters_changed(queue);
		pd_queue_fail(queue, error);
	}
	spin_unlock_irqrestore(&queue->lock, flags);
}
EXPORT_SYMBOL_GPL(peerdma_queue_fail);
