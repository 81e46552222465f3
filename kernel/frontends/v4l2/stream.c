// SPDX-License-Identifier: GPL-2.0
/*
 * videobuf2's buffers, as requests in a queue of peerdma's. The queue is open from VIDIOC_STREAMON
 * to VIDIOC_STREAMOFF, and the channel is free for others in between.
 */
#include "video.h"

#define MISFITS (PEERDMA_FRAME_SHORT | PEERDMA_FRAME_LONG | PEERDMA_FRAME_PARTIAL)
#define MIN_BUFFERS 4UL

static struct vid_buffer *to_buffer(struct vb2_buffer *vb)
{
	return container_of(to_vb2_v4l2_buffer(vb), struct vid_buffer, vb);
}

static const char *cause_of(int error)
{
	switch (error) {
	case -ESTALE:
		return "a buffer was freed or unmapped while it was queued";
	case -ENODEV:
		return "the card has gone";
	case -EIO:
		return "the card has failed or was reset; run peerdma doctor";
	case -EXDEV:
		return "the card cannot mix memory below and above 4 GiB";
	default:
		return "the card refused a buffer";
	}
}

/*
 * videobuf2 hands out no frame once its queue has an error, so the error waits for the frames that
 * came before it. Setting it needs the node's lock.
 */
static void raise_error(struct vid_node *node)
{
	bool is_due;

	spin_lock_irq(&node->state_lock);
	is_due = node->error && !node->nr_ready;
	spin_unlock_irq(&node->state_lock);
	if (is_due && !node->vb2.error)
		vb2_queue_error(&node->vb2);
}

static void error_work(struct work_struct *work)
{
	struct vid_node *node = container_of(work, struct vid_node, error_work);

	mutex_lock(&node->lock);
	if (node->error)
		vid_explain(node, 0, "the stream has ended with error %d: %s", node->error,
			    cause_of(node->error));
	raise_error(node);
	mutex_unlock(&node->lock);
}

static void run_ended(void *priv, int error)
{
	struct vid_node *node = priv;
	unsigned long flags;

	spin_lock_irqsave(&node->state_lock, flags);
	node->error = node->error ?: error;
	spin_unlock_irqrestore(&node->state_lock, flags);
	queue_work(vid_wq, &node->error_work);
}

/* Before a whole frame, V4L2 can show a loss only as a skip, so one of unknown size skips one. */
static u32 sequence_of(struct vid_node *node, const struct peerdma_request *req)
{
	u32 doubts = PEERDMA_FRAME_GAP | (node->config.drops ? PEERDMA_FRAME_STARVED : 0);

	if (node->has_frames && req->flags & doubts && !(req->flags & MISFITS) && !req->lost)
		node->skipped++;
	node->has_frames = true;
	return req->sequence + node->skipped;
}

/* A request with an error has no frame. Its buffer stays with us until streaming ends. */
static void request_done(void *priv, struct peerdma_request *req)
{
	struct vid_buffer *buf = container_of(req, struct vid_buffer, req);
	struct vid_node *node = priv;

	if (req->error) {
		run_ended(node, req->error);
		return;
	}

	spin_lock(&node->state_lock);
	list_del(&buf->list);
	node->nr_ready++;
	buf->vb.sequence = sequence_of(node, req);
	spin_unlock(&node->state_lock);

	buf->vb.field = V4L2_FIELD_NONE;
	buf->vb.vb2_buf.timestamp = req->timestamp_ns;
	vb2_set_plane_payload(&buf->vb.vb2_buf, 0, req->moved);
	vb2_buffer_done(&buf->vb.vb2_buf, req->flags & MISFITS ? VB2_BUF_STATE_ERROR :
								 VB2_BUF_STATE_DONE);
}

/* The queue of vid_stream_try() has no node. */
static u32 count_slots(void *priv)
{
	struct vid_node *node = priv;

	return node ? READ_ONCE(node->nr_buffers) : 0;
}

static const struct peerdma_queue_ops queue_ops = {
	.done = request_done,
	.ended = run_ended,
	.count_slots = count_slots,
};

static struct peerdma_queue_desc describe_queue(const struct vid_config *config)
{
	return (struct peerdma_queue_desc) {
		.ops = &queue_ops,
		.frame_size = config->pitch * config->height,
		.channel = config->channel,
		.flags = config->drops ? PEERDMA_STREAM_DROP : 0,
	};
}

/* Whether the card's driver takes such frames on that channel. It need not be free. */
int vid_stream_try(struct vid_card *card, const struct vid_config *config)
{
	static const struct peerdma_client_ops no_hooks;
	struct peerdma_client *client = peerdma_client_open(card->dev, &no_hooks, NULL);
	const struct peerdma_queue_desc desc = describe_queue(config);
	struct peerdma_queue *queue;

	if (IS_ERR(client))
		return PTR_ERR(client);
	queue = peerdma_queue_open(client, &desc);
	if (!IS_ERR(queue))
		peerdma_queue_close(queue);
	peerdma_client_close(client);
	return queue == ERR_PTR(-EBUSY) ? 0 : PTR_ERR_OR_ZERO(queue);
}

static int queue_setup(struct vb2_queue *vb2, unsigned int *buffers, unsigned int *planes,
		       unsigned int sizes[], struct device *devices[])
{
	struct vid_node *node = vb2_get_drv_priv(vb2);
	unsigned long share = totalram_pages() / 32 / PFN_UP(node->buffer_size);

	if (*planes)
		return *planes == 1 && sizes[0] >= node->buffer_size ? 0 : -EINVAL;
	*planes = 1;
	sizes[0] = node->buffer_size;

	/* FFmpeg asks for 256 buffers of any size, which would leave other nodes none. */
	if (vb2->memory == VB2_MEMORY_MMAP)
		*buffers = min_t(u64, *buffers, max(share, MIN_BUFFERS));
	return 0;
}

static int buffer_prepare(struct vb2_buffer *vb)
{
	struct vid_pin *pin = vid_pin_get(vb2_get_drv_priv(vb->vb2_queue), vb);

	if (IS_ERR(pin))
		return PTR_ERR(pin);
	pin->users++;
	to_buffer(vb)->pin = pin;
	/* We take no hints about the cache, and Linux 5.10 leaves them set for a dma-buf. */
	to_buffer(vb)->vb.flags &= ~(V4L2_BUF_FLAG_NO_CACHE_INVALIDATE | V4L2_BUF_FLAG_NO_CACHE_CLEAN);
	return 0;
}

/* For VIDIOC_DQBUF; or for a buffer that is cancelled, perhaps under videobuf2's mmap_lock. */
static void buffer_finish(struct vb2_buffer *vb)
{
	struct vid_node *node = vb2_get_drv_priv(vb->vb2_queue);
	struct vid_buffer *buf = to_buffer(vb);

	buf->pin->users--;
	if (!vb2_is_streaming(vb->vb2_queue))
		return;

	if (buf->req.flags & MISFITS)
		vid_explain(node, 0, "the card sent a frame of %s%llu bytes, and the node has %u; check --frame-size",
			    buf->req.flags & PEERDMA_FRAME_LONG ? "more than " : "", buf->req.moved,
			    node->frame_size);
	if (vid_pin_deliver(buf->pin, &buf->req))
		vb->state = VB2_BUF_STATE_ERROR;
	spin_lock_irq(&node->state_lock);
	node->nr_ready--;
	spin_unlock_irq(&node->state_lock);
	raise_error(node);
}

static int submit(struct vid_node *node, struct vid_buffer *buf)
{
	buf->req = (struct peerdma_request) {
		.map = buf->pin->map,
		.length = node->frame_size,
		.head = buf->head,
	};
	return peerdma_queue_submit(node->queue, &buf->req);
}

static void buffer_queue(struct vb2_buffer *vb)
{
	struct vid_node *node = vb2_get_drv_priv(vb->vb2_queue);
	int err;

	spin_lock_irq(&node->state_lock);
	list_add_tail(&to_buffer(vb)->list, &node->active);
	spin_unlock_irq(&node->state_lock);

	if (!node->queue || READ_ONCE(node->error))
		return;
	err = submit(node, to_buffer(vb));
	if (err) {
		run_ended(node, err);
		peerdma_queue_stop(node->queue);
	}
}

static void close_queue(struct vid_node *node)
{
	if (node->queue)
		peerdma_queue_close(node->queue);
	node->queue = NULL;
}

/* With no queue open. */
static void return_buffers(struct vid_node *node, enum vb2_buffer_state state)
{
	struct vid_buffer *buf, *next;

	list_for_each_entry_safe(buf, next, &node->active, list)
		vb2_buffer_done(&buf->vb.vb2_buf, state);
	INIT_LIST_HEAD(&node->active);
	node->nr_ready = 0;
	node->skipped = 0;
	node->has_frames = false;
	node->error = 0;
}

static int start_queue(struct vid_node *node)
{
	struct peerdma_queue_desc desc = describe_queue(&node->config);
	struct peerdma_queue *queue;
	struct vid_buffer *buf;
	int err;

	desc.priv = node;
	desc.takes_heads = node->vb2.memory != VB2_MEMORY_DMABUF;
	queue = peerdma_queue_open(node->client, &desc);
	if (queue == ERR_PTR(-EBUSY))
		return vid_explain(node, -EBUSY, "the channel is in use; peerdma status shows by whom");
	if (IS_ERR(queue))
		return PTR_ERR(queue);
	node->queue = queue;

	/* No request is completed before the start, so the list stands still. */
	list_for_each_entry(buf, &node->active, list) {
		err = submit(node, buf);
		if (err)
			return err;
	}
	return peerdma_queue_start(queue);
}

static int start_streaming(struct vb2_queue *vb2, unsigned int count)
{
	struct vid_node *node = vb2_get_drv_priv(vb2);
	int err = vid_client_open(node) ?: start_queue(node);

	if (!err)
		return 0;
	close_queue(node);

	/* A start that has delivered a frame cannot be undone, so its error follows the frame. */
	if (node->nr_ready) {
		node->error = err;
		return 0;
	}
	return_buffers(node, VB2_BUF_STATE_QUEUED);
	return err;
}

static void stop_streaming(struct vb2_queue *vb2)
{
	struct vid_node *node = vb2_get_drv_priv(vb2);

	close_queue(node);
	return_buffers(node, VB2_BUF_STATE_ERROR);
}

static const struct vb2_ops vb2_ops = {
	.queue_setup = queue_setup,
	.buf_prepare = buffer_prepare,
	.buf_finish = buffer_finish,
	.buf_queue = buffer_queue,
	.start_streaming = start_streaming,
	.stop_streaming = stop_streaming,
#ifdef HAVE_VB2_WAIT_OPS
	.wait_prepare = vb2_ops_wait_prepare,
	.wait_finish = vb2_ops_wait_finish,
#endif
};

int vid_stream_init(struct vid_node *node)
{
	struct vb2_queue *vb2 = &node->vb2;

	spin_lock_init(&node->state_lock);
	INIT_LIST_HEAD(&node->active);
	INIT_WORK(&node->error_work, error_work);

	vb2->type = V4L2_BUF_TYPE_VIDEO_CAPTURE;
	vb2->io_modes = VB2_MMAP | VB2_USERPTR | VB2_DMABUF;
	vb2->timestamp_flags = V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC | V4L2_BUF_FLAG_TSTAMP_SRC_EOF;
	vb2->dev = vid_function(node->card);
	vb2->lock = &node->lock;
	vb2->drv_priv = node;
	vb2->buf_struct_size = sizeof(struct vid_buffer);
	vb2->ops = &vb2_ops;
	vb2->mem_ops = &vid_mem_ops;
	return vb2_queue_init(vb2);
}
