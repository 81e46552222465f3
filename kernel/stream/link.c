// SPDX-License-Identifier: GPL-2.0
/*
 * Which queues can reach a mapping, and what the mapping's teardown does to them.
 *
 * An engine cannot skip a request that it has taken. So if a mapping with a request in a queue is
 * revoked, the whole queue stops, and every request comes back. All of this runs under dev->lock.
 */
#include "core/teardown.h"
#include "stream/queue.h"

/* Find the link, or make it. It stays when its last request has gone, ready for the next. */
struct peerdma_link *pd_link_get(struct peerdma_queue *queue, struct peerdma_mapping *map)
{
	struct peerdma_link *link;

	list_for_each_entry(link, &map->links, mapping_node)
		if (link->queue == queue)
			return link;

	link = kzalloc(sizeof(*link), GFP_KERNEL_ACCOUNT);
	if (!link)
		return NULL;
	pd_object_get(&queue->obj);
	link->queue = queue;
	list_add_tail(&link->queue_node, &queue->links);
	list_add_tail(&link->mapping_node, &map->links);
	return link;
}

static void link_free(struct peerdma_link *link)
{
	list_del(&link->queue_node);
	list_del(&link->mapping_node);
	pd_object_put(&link->queue->obj);
	kfree(link);
}

/* Whether the queue's engine can reach the mapping, or may come to. */
static bool is_busy(struct peerdma_link *link)
{
	struct peerdma_queue *queue = link->queue;
	bool busy;

	spin_lock_irq(&queue->lock);
	busy = link->requests || link->held_in == queue->epoch;
	spin_unlock_irq(&queue->lock);
	return busy;
}

/* For a queue that is closed. Returns whether any link is left. */
bool pd_links_drop_idle(struct peerdma_queue *queue)
{
	struct peerdma_link *link, *next;

	list_for_each_entry_safe(link, next, &queue->links, queue_node)
		if (!is_busy(link))
			link_free(link);
	return !list_empty(&queue->links);
}

static void revoke(struct peerdma_queue *queue, struct peerdma_mapping *map)
{
	queue->revoking = map->error;
	pd_queue_refuse(queue);

	/* A stopped queue counts nothing, so what its engine still moves is the next queue's loss. */
	if (READ_ONCE(queue->state) == PD_QUEUE_WAITING)
		pd_queue_disconnect(queue);
	if (queue->ops->revoked)
		queue->ops->revoked(queue, map);
}

/* The mapping admits no new request. Let the engines that could reach it take no more. */
void pd_links_revoke(struct peerdma_mapping *map)
{
	struct peerdma_link *link;

	list_for_each_entry(link, &map->links, mapping_node) {
		struct peerdma_queue *queue = link->queue;

		if (!is_busy(link))
			continue;

		/* The teardown must see the stop through, even if the requests complete meanwhile. */
		spin_lock_irq(&queue->lock);
		link->held_in = queue->epoch;
		spin_unlock_irq(&queue->lock);
		if (!queue->revoking)
			revoke(queue, map);
	}
}

/*
 * Returns the worst of the drivers' answers. One that says "not yet" serves again for @max_age
 * jiffies, so that the mappings of a list in quarantine do not each poll the card.
 */
int pd_links_stop(struct peerdma_mapping *map, unsigned long max_age)
{
	struct peerdma_link *link;
	int answer = 0;

	list_for_each_entry(link, &map->links, mapping_node) {
		struct peerdma_queue *queue = link->queue;

		if (!is_busy(link))
			continue;
		if (!queue->answer || jiffies - queue->answered >= max_age) {
			queue->answer = pd_queue_ask_to_stop(queue);
			queue->answered = jiffies;
		}
		answer = pd_stop_worse(answer, queue->answer);
		map->stop_began = max(map->stop_began, queue->first_asked);
	}
	return answer;
}

/* Tell the client, and give it its requests. Those in the revoked mapping get that one's error. */
static void end_queue(struct peerdma_queue *queue)
{
	pd_queue_end_run(queue, queue->dead ?: queue->revoking);
	pd_queue_withdraw(queue, -ECANCELED);
	if (queue->ops->emptied)
		queue->ops->emptied(queue);
}

static void release_queue(struct peerdma_queue *queue)
{
	if (!queue->revoking)
		return;

	pd_queue_found_idle(queue);
	end_queue(queue);
	queue->revoking = 0;
	if (queue->dead)
		pd_queue_disconnect(queue);
}

/* The mapping goes into quarantine, or stays there, after the answers to pd_links_stop(). */
void pd_links_give_up(struct peerdma_mapping *map)
{
	struct peerdma_link *link;

	list_for_each_entry(link, &map->links, mapping_node) {
		struct peerdma_queue *queue = link->queue;

		if (!is_busy(link) || !queue->revoking)
			continue;
		if (!queue->answer) {
			release_queue(queue);
			continue;
		}
		if (map->state != PD_MAP_QUARANTINED) {
			pd_queue_found_stuck(queue);
			end_queue(queue);
		}
		/* The engine is healthy, so its channel can have another queue meanwhile. */
		if (queue->answer > 0)
			pd_queue_disconnect(queue);
	}
}

/* Every engine has let go of the mapping, or has been cut off. */
void pd_links_end(struct peerdma_mapping *map)
{
	struct peerdma_link *link, *next;

	list_for_each_entry_safe(link, next, &map->links, mapping_node) {
		if (is_busy(link))
			release_queue(link->queue);
		link_free(link);
	}
}
