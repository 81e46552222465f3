// SPDX-License-Identifier: GPL-2.0
/* The kernel's side of a stream's control block, which <peerdma/uapi.h> describes. */
#include <linux/nospec.h>
#include <linux/vmalloc.h>

#include "stream/stream.h"

int pd_control_pin(struct pd_stream *stream, u64 address)
{
	u32 ring = stream->mask + 1;
	void *control;
	u64 bad;
	int err;

	err = pd_pages_pin(&stream->pages, untagged_addr(address),
			   PEERDMA_CONTROL_SIZE(ring, stream->nr_slots), true, &bad);
	if (err)
		return err;

	control = vmap(stream->pages.pages, stream->pages.count, VM_MAP, PAGE_KERNEL);
	if (!control)
		return -ENOMEM;
	stream->control = control;
	stream->queued = control + PEERDMA_QUEUED_OFFSET;
	stream->done = control + PEERDMA_DONE_OFFSET(ring);
	stream->records = control + PEERDMA_RECORDS_OFFSET(ring);
	return 0;
}

/* The queue is closed, so only state_changed() can still come. */
void pd_control_unpin(struct pd_stream *stream)
{
	void *control;

	spin_lock_irq(&stream->queue.lock);
	control = stream->control;
	stream->control = NULL;
	spin_unlock_irq(&stream->queue.lock);

	vunmap(control);
	pd_pages_unpin(&stream->pages);
}

static bool is_queued(struct pd_stream *stream, u32 position, u32 *entry)
{
	/* Pairs with the program's release: the slot and its record are ready. */
	*entry = smp_load_acquire(&stream->queued[position & stream->mask]);
	return PEERDMA_QUEUED_AT(*entry, position);
}

static bool can_fetch(struct peerdma_queue *queue)
{
	struct pd_stream *stream = pd_queue_stream(queue);
	u32 entry;

	return is_queued(stream, stream->fetched, &entry);
}

/* Check the next entry of the queued ring, and add its slot. A program that lies ends its stream. */
static bool fetch(struct peerdma_queue *queue)
{
	struct pd_stream *stream = pd_queue_stream(queue);
	struct pd_slot *slot;
	u32 entry, index;

	if (!is_queued(stream, stream->fetched, &entry))
		return false;

	index = PEERDMA_QUEUED_SLOT(entry);
	if (index >= stream->nr_slots)
		goto bad;
	index = array_index_nospec(index, stream->nr_slots);
	slot = &stream->slots[index];
	if (slot->is_queued)
		goto bad;

	if (pd_queue_is_playback(queue)) {
		u64 length = READ_ONCE(stream->records[index].length);

		if (!length || length > queue->params.frame_size || !IS_ALIGNED(length, queue->granule))
			goto bad;
		slot->req.length = length;
	}
	slot->is_queued = true;
	stream->fetched++;
	pd_queue_add(queue, &slot->req);
	return true;

bad:
	pd_queue_fail(queue, -EPROTO);
	return false;
}

static void need_wakeup(struct peerdma_queue *queue, bool need)
{
	struct peerdma_control *control = pd_queue_stream(queue)->control;

	if (control)
		WRITE_ONCE(control->need_wakeup, need);
}

static void keep_head(struct peerdma_queue *queue, struct peerdma_request *req, const void *head)
{
	struct pd_slot *slot = container_of(req, struct pd_slot, req);
	struct pd_stream *stream = pd_queue_stream(queue);

	slot->has_head = true;
	memcpy(stream->heads[slot - stream->slots].bytes, head, PEERDMA_MAX_HEAD);
}

static __always_inline void show_counters(struct peerdma_queue *queue)
{
	const struct peerdma_queue_stats *counters = &queue->counters;
	struct peerdma_control *control = pd_queue_stream(queue)->control;

	/* A program adds bytes to unfinished, so unfinished must fall before bytes rises. */
	WRITE_ONCE(control->unfinished, counters->unfinished);
	WRITE_ONCE(control->bytes, counters->bytes);
	WRITE_ONCE(control->frames, counters->frames);
	WRITE_ONCE(control->lost, counters->lost);
	WRITE_ONCE(control->lost_bytes, counters->lost_bytes);
	WRITE_ONCE(control->starved, counters->starved);
	WRITE_ONCE(control->pending, counters->pending);
	WRITE_ONCE(control->active_ns, counters->active_ns);
	WRITE_ONCE(control->flags, pd_queue_stream(queue)->stats_flags |
		   (counters->cut ? PEERDMA_STATS_CUT : 0) |
		   (READ_ONCE(queue->dev->polled) ? PEERDMA_STATS_POLLED : 0));
}

/* Write the slot's record, and put it on the done ring. */
static void done(struct peerdma_queue *queue, struct peerdma_request *req)
{
	struct pd_slot *slot = container_of(req, struct pd_slot, req);
	struct pd_stream *stream = pd_queue_stream(queue);
	u32 index = slot - stream->slots;
	struct peerdma_record *record;

	/* A stream's requests are withdrawn only when it ends for good. */
	if (req->error)
		return;

	/* Only now, because invalidating the frame would throw the head away. */
	if (slot->has_head)
		pd_head_write(stream, index);
	slot->has_head = false;
	slot->is_queued = false;
	if (stream->bars)
		pd_flush_slot(stream, index);

	show_counters(queue);
	record = &stream->records[index];
	WRITE_ONCE(record->ticket, stream->done_head + 1 + PEERDMA_GATE_OPEN);
	/* Whoever reads the slot's last record late finds out by the ticket. */
	smp_wmb();
	record->sequence = req->sequence;
	record->position = req->position;
	record->length = req->moved;
	record->timestamp_ns = req->timestamp_ns;
	record->lost = req->lost;
	record->flags = req->flags;
	stream->done[stream->done_head & stream->mask] = index;
	WRITE_ONCE(stream->done_head, stream->done_head + 1);
	record->ticket = stream->done_head;

	/* The data and the record come first, for a CPU and for a GPU that watches the gate. */
	dma_wmb();
	WRITE_ONCE(stream->control->done_head, stream->done_head);
	WRITE_ONCE(stream->control->gate,
		   stream->done_head + (pd_queue_has_ended(queue) ? PEERDMA_GATE_OPEN : 0));

	if (wq_has_sleeper(&stream->wait))
		wake_up_interruptible_poll(&stream->wait, EPOLLIN | EPOLLRDNORM);
}

static u32 done_head(struct pd_stream *stream)
{
	return stream->user_fed ? READ_ONCE(stream->control->done_head) : stream->done_head;
}

/* At an end, wake all that wait: threads, and GPU work that waits for the gate. */
static void state_changed(struct peerdma_queue *queue)
{
	struct pd_stream *stream = pd_queue_stream(queue);
	struct peerdma_control *control = stream->control;

	if (!control)
		return;
	if (!queue->error) {
		WRITE_ONCE(control->gate, done_head(stream));
		WRITE_ONCE(control->error, 0);
		return;
	}

	WRITE_ONCE(control->error, -queue->error);
	/* A user-space driver writes the gate and then reads the error, and reopens if it lost. */
	smp_mb();
	WRITE_ONCE(control->gate, done_head(stream) + PEERDMA_GATE_OPEN);
	wake_up_interruptible_all(&stream->wait);
}

static void counters_changed(struct peerdma_queue *queue)
{
	if (!pd_queue_stream(queue)->user_fed)
		show_counters(queue);
}

/* The program has written some of what this reads, which can spoil only its own figures. */
static void show(struct peerdma_queue *queue, struct peerdma_ioc_stream_status *status)
{
	struct pd_stream *stream = pd_queue_stream(queue);
	struct peerdma_control *control = stream->control;
	u32 head, done, entry, count;

	/* The stream is closed, but its engine may not have let go. */
	if (!control) {
		status->out_queued = queue->nr_taken;
		return;
	}
	head = stream->user_fed ? READ_ONCE(control->queued_tail) : stream->fetched;
	for (count = 0; count < stream->nr_slots && is_queued(stream, head, &entry); count++)
		head++;
	done = done_head(stream) - (pd_queue_is_playback(queue) ? stream->nr_slots : 0);
	status->out_queued = min(head - done, stream->nr_slots);
	status->out_held = stream->nr_slots - status->out_queued;

	if (stream->user_fed) {
		status->out_frames = READ_ONCE(control->frames);
		status->out_bytes = READ_ONCE(control->bytes);
		status->out_lost = READ_ONCE(control->lost);
		status->out_lost_bytes = READ_ONCE(control->lost_bytes);
		status->out_starved = READ_ONCE(control->starved);
	}
}

static void emptied(struct peerdma_queue *queue)
{
	pd_heads_unmap(pd_queue_stream(queue));
	pd_flush_unmap(pd_queue_stream(queue));
}

const struct pd_queue_ops pd_control_ops = {
	.done = done,
	.state_changed = state_changed,
	.counters_changed = counters_changed,
	.can_fetch = can_fetch,
	.fetch = fetch,
	.need_wakeup = need_wakeup,
	.keep_head = keep_head,
	.show = show,
	.revoked = pd_stream_revoked,
	.emptied = emptied,
};

__poll_t pd_control_poll(struct pd_stream *stream)
{
	__poll_t mask = 0;
	u32 entry;

	spin_lock_irq(&stream->queue.lock);
	if (!stream->control || pd_queue_has_ended(&stream->queue)) {
		mask = EPOLLIN | EPOLLRDNORM | EPOLLOUT | EPOLLHUP;
	} else {
		/* Frames that a GPU has claimed in advance put the tail ahead of the head. */
		if ((s32)(done_head(stream) - READ_ONCE(stream->control->done_tail)) > 0)
			mask |= EPOLLIN | EPOLLRDNORM;
		if (stream->user_fed &&
		    is_queued(stream, READ_ONCE(stream->control->queued_tail), &entry))
			mask |= EPOLLOUT;
	}
	spin_unlock_irq(&stream->queue.lock);
	return mask;
}
