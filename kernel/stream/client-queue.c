// SPDX-License-Identifier: GPL-2.0
/* Queues whose client is in the kernel. <linux/peerdma-client.h> describes the calls. */
#include <linux/module.h>

#include "stream/queue.h"

struct client_queue {
	struct peerdma_queue queue;
	const struct peerdma_queue_ops *ops;
	void *priv;
	bool told;			/* under queue.lock: the client knows that the run has ended */
};

static struct client_queue *to_client(struct peerdma_queue *queue)
{
	return container_of(queue, struct client_queue, queue);
}

static void done(struct peerdma_queue *queue, struct peerdma_request *req)
{
	if (queue->dev->desc.memory_mapped)
		pd_transfer_check_result(req);
	to_client(queue)->ops->done(to_client(queue)->priv, req);
}

/* The runs of a memory-mapped card are its turns, which do not concern the client. */
static void state_changed(struct peerdma_queue *queue)
{
	struct client_queue *cq = to_client(queue);

	if (queue->error && !cq->told && cq->ops->ended && !queue->dev->desc.memory_mapped)
		cq->ops->ended(cq->priv, queue->error);
	cq->told = queue->error;
}

static void keep_head(struct peerdma_queue *queue, struct peerdma_request *req, const void *head)
{
	memcpy(req->head, head, PEERDMA_MAX_HEAD);
	req->has_head = true;
}

static void show(struct peerdma_queue *queue, struct peerdma_ioc_stream_status *status)
{
	struct client_queue *cq = to_client(queue);
	u32 slots = cq->ops->count_slots ? cq->ops->count_slots(cq->priv) : 0;
	struct peerdma_link *link;

	lockdep_assert_held(&queue->dev->lock);
	list_for_each_entry(link, &queue->links, queue_node)
		status->out_queued += link->requests;
	status->out_held = slots - min(slots, status->out_queued);
}

static const struct pd_queue_ops client_queue_ops = {
	.done = done,
	.keep_head = keep_head,
	.state_changed = state_changed,
	.show = show,
};

static void client_queue_free(struct pd_object *obj)
{
	struct peerdma_queue *queue = container_of(obj, struct peerdma_queue, obj);

	pd_queue_fini(queue);
	kfree(to_client(queue));
}

static const struct pd_object_ops client_object_ops = {
	.free = client_queue_free,
};

static int check_params(struct peerdma_device *dev, const struct peerdma_queue_params *params)
{
	/* A user-driven device has no driver to take the requests. */
	if (dev->desc.user_driven)
		return -EOPNOTSUPP;
	if (dev->desc.memory_mapped)
		return params->flags & ~PEERDMA_STREAM_PLAYBACK ? -EOPNOTSUPP : 0;
	return pd_queue_check_params(params);
}

struct peerdma_queue *peerdma_queue_open(struct peerdma_client *client,
					 const struct peerdma_queue_desc *desc)
{
	const struct peerdma_queue_params params = {
		.frame_size = desc->frame_size,
		.channel = desc->channel,
		.flags = desc->flags,
		.takes_heads = desc->takes_heads && desc->flags & PEERDMA_STREAM_DROP,
		.waits_for_hooks = true,
		.fifo = desc->fifo,
		.joins_packet = desc->joins_packet,
	};
	struct pd_handle *handle = pd_client_handle(client);
	int err = check_params(handle->dev, &params);
	struct client_queue *cq;

	if (err)
		return ERR_PTR(err);
	cq = kzalloc(sizeof(*cq), GFP_KERNEL_ACCOUNT);
	if (!cq)
		return ERR_PTR(-ENOMEM);

	pd_object_init(&cq->queue.obj, &client_object_ops, NULL);
	pd_queue_init(&cq->queue, handle, &client_queue_ops, &params);
	cq->ops = desc->ops;
	cq->priv = desc->priv;
	cq->told = true;

	mutex_lock(&handle->dev->lock);
	err = pd_queue_open(&cq->queue);
	mutex_unlock(&handle->dev->lock);
	if (err) {
		pd_object_put(&cq->queue.obj);
		return ERR_PTR(err);
	}
	return &cq->queue;
}
EXPORT_SYMBOL_GPL(peerdma_queue_open);

int peerdma_queue_submit(struct peerdma_queue *queue, struct peerdma_request *req)
{
	int err;

	if (queue->params.takes_heads && !req->head)
		return -EINVAL;
	req->has_head = false;
	err = pd_queue_submit(queue, req);

	/* A frame that comes after this call must find the request, and not be dropped. */
	if (!err && queue->cleans && queue->params.flags & PEERDMA_STREAM_DROP)
		flush_work(&queue->sync_work);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_queue_submit);

bool peerdma_queue_recall(struct peerdma_queue *queue, struct peerdma_request *req)
{
	bool found;

	mutex_lock(&queue->sync_lock);
	spin_lock_irq(&queue->lock);
	found = &req->node == (list_empty(&queue->dirty) ? queue->ready.prev : queue->dirty.prev);
	if (found) {
		bool is_oldest = !queue->nr_taken && queue->ready.next == &req->node;

		req->moved = is_oldest ? queue->progress : 0;
		queue->progress -= req->moved;
		req->link->requests--;
		list_del(&req->node);
	}
	spin_unlock_irq(&queue->lock);
	mutex_unlock(&queue->sync_lock);
	return found;
}
EXPORT_SYMBOL_GPL(peerdma_queue_recall);

int peerdma_queue_start(struct peerdma_queue *queue)
{
	return queue->dev->desc.memory_mapped ? 0 : pd_queue_start(queue);
}
EXPORT_SYMBOL_GPL(peerdma_queue_start);

int peerdma_queue_stop(struct peerdma_queue *queue)
{
	return pd_queue_stop(queue, false);
}
EXPORT_SYMBOL_GPL(peerdma_queue_stop);

void peerdma_queue_get_stats(struct peerdma_queue *queue, struct peerdma_queue_stats *stats)
{
	spin_lock_irq(&queue->lock);
	*stats = queue->counters;
	spin_unlock_irq(&queue->lock);
}
EXPORT_SYMBOL_GPL(peerdma_queue_get_stats);

void peerdma_queue_close(struct peerdma_queue *queue)
{
	pd_queue_close(queue, -ECANCELED);
	pd_object_put(&queue->obj);
}
EXPORT_SYMBOL_GPL(peerdma_queue_close);
