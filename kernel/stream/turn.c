// SPDX-License-Identifier: GPL-2.0
/*
 * Sharing a channel of a memory-mapped card among any number of queues.
 *
 * Queues that have requests wait in line, and the first has the engine. It keeps the engine until
 * another queue arrives. Then it finishes the requests that the driver has taken, and goes to the
 * back. So the engine never holds the requests of two queues, and a failure, a timeout or a
 * revocation in one queue costs the others nothing.
 */
#include "stream/queue.h"

int pd_turns_alloc(struct peerdma_device *dev)
{
	unsigned int i, count = dev->desc.capture_channels + dev->desc.playback_channels;

	if (!dev->desc.memory_mapped)
		return 0;
	dev->lines = kcalloc(count, sizeof(*dev->lines), GFP_KERNEL);
	if (!dev->lines)
		return -ENOMEM;
	for (i = 0; i < count; i++)
		INIT_LIST_HEAD(&dev->lines[i]);
	return 0;
}

static struct list_head *line_of(struct peerdma_queue *queue)
{
	unsigned int first = pd_queue_is_playback(queue) ? queue->dev->desc.capture_channels : 0;

	return &queue->dev->lines[first + queue->params.channel];
}

static struct peerdma_queue *first_in_line(struct peerdma_queue *queue)
{
	return list_first_entry_or_null(line_of(queue), struct peerdma_queue, line_node);
}

static void leave_line(struct peerdma_queue *queue)
{
	bool was_first = first_in_line(queue) == queue;
	struct peerdma_queue *next;

	queue->has_turn = false;
	list_del_init(&queue->line_node);
	next = first_in_line(queue);
	if (was_first && next)
		pd_object_queue_work(&next->obj, &next->turn_work);
}

/* End the run with the requests that the driver has taken. */
static void make_way(struct peerdma_queue *queue)
{
	spin_lock_irq(&queue->lock);
	if (queue->state == PD_QUEUE_RUNNING) {
		queue->quota = queue->nr_taken;
		if (!queue->quota)
			pd_queue_announce(queue, -EPIPE);
	}
	spin_unlock_irq(&queue->lock);
}

static bool has_requests(struct peerdma_queue *queue)
{
	bool has;

	spin_lock_irq(&queue->lock);
	has = !list_empty(&queue->ready) || !list_empty(&queue->dirty);
	spin_unlock_irq(&queue->lock);
	return has;
}

/*
 * Stop the engine and leave the line. The requests come back with the error of the run if it
 * failed, or else with @error; or they stay, if that is 0. Returns -EBUSY for a stuck engine.
 */
int pd_turn_cancel(struct peerdma_queue *queue, int error)
{
	bool has_engine = queue->has_turn || READ_ONCE(queue->state) == PD_QUEUE_STUCK;
	int err = has_engine ? pd_queue_stop_engine(queue) : 0;
	int failure = queue->has_turn ? READ_ONCE(queue->error) : 0;

	if (err == -ETIMEDOUT)
		err = -EBUSY;
	error = err ?: (failure == -EPIPE ? 0 : failure) ?: error;
	if (error)
		pd_queue_withdraw(queue, error);
	leave_line(queue);
	return err;
}

static void take_turn(struct peerdma_queue *queue)
{
	int err = pd_queue_start_locked(queue);

	queue->has_turn = !err;
	if (err)
		pd_turn_cancel(queue, err);
}

/* Do what the queue's state calls for. Under run_lock, and dev->lock, which it may drop. */
void pd_turn_advance(struct peerdma_queue *queue)
{
	struct list_head *line = line_of(queue);

	if (queue->has_turn && READ_ONCE(queue->state) != PD_QUEUE_RUNNING)
		pd_turn_cancel(queue, 0);
	if (queue->has_turn)
		return;
	if (!has_requests(queue)) {
		leave_line(queue);
		return;
	}

	if (list_empty(&queue->line_node))
		list_add_tail(&queue->line_node, line);
	if (first_in_line(queue) == queue)
		take_turn(queue);
	if (!list_empty(line) && !list_is_singular(line))
		make_way(first_in_line(queue));
}

void pd_turn_work(struct work_struct *work)
{
	struct peerdma_queue *queue = container_of(work, struct peerdma_queue, turn_work);

	mutex_lock(&queue->run_lock);
	mutex_lock(&queue->dev->lock);
	if (!queue->dead)
		pd_turn_advance(queue);
	mutex_unlock(&queue->dev->lock);
	mutex_unlock(&queue->run_lock);
	pd_object_put(&queue->obj);
}
