// SPDX-License-Identifier: GPL-2.0
/* The streams of a device, for anyone who may open its node. Looking changes nothing. */
#include <linux/pid.h>

#include "core/ioctl.h"
#include "stream/queue.h"

static enum peerdma_stream_state state_of(const struct peerdma_queue *queue)
{
	if (queue->dead || queue->state >= PD_QUEUE_FAILED || (queue->error && queue->error != -EPIPE))
		return PEERDMA_STREAM_IS_FAILED;
	if (queue->state == PD_QUEUE_WAITING)
		return PEERDMA_STREAM_IS_WAITING;
	return queue->state == PD_QUEUE_RUNNING ? PEERDMA_STREAM_IS_RUNNING :
						  PEERDMA_STREAM_IS_STOPPED;
}

static void show_queue(struct peerdma_queue *queue, struct peerdma_ioc_stream_status *cmd)
{
	const struct peerdma_queue_stats *counters = &queue->counters;
	const struct pd_mark *mark = &queue->marks[!queue->marks[0].ns];

	lockdep_assert_held(&queue->lock);
	*cmd = (struct peerdma_ioc_stream_status) {
		.size = cmd->size,
		.fd = cmd->fd,
		.cursor = queue->serial,
		.out_channel = queue->params.channel,
		.out_flags = queue->params.flags,
		.out_state = state_of(queue),
		.out_pid = pid_has_task(queue->owner, PIDTYPE_TGID) ? pid_vnr(queue->owner) : 0,
		.out_frames = counters->frames,
		.out_bytes = counters->bytes,
		.out_lost = counters->lost,
		.out_lost_bytes = counters->lost_bytes,
		.out_starved = counters->starved,
		.out_age_ns = queue->last_ns ? ktime_get_ns() - queue->last_ns : U64_MAX,
		.out_recent_ns = queue->last_ns - mark->ns,
		.out_recent_frames = counters->frames - mark->frames,
		.out_recent_bytes = counters->bytes - mark->bytes,
		.out_short_frames = queue->short_frames,
		.out_long_frames = queue->long_frames,
	};
	strscpy(cmd->out_command, queue->command, sizeof(cmd->out_command));
	queue->ops->show(queue, cmd);
}

int pd_ioctl_stream_status(struct pd_call *call)
{
	struct peerdma_ioc_stream_status *cmd = call->cmd;
	struct peerdma_device *dev = pd_device_from_fd(cmd->fd);
	struct peerdma_queue *queue;
	int err = -ENOENT;

	if (IS_ERR(dev))
		return PTR_ERR(dev);

	mutex_lock(&dev->lock);
	list_for_each_entry(queue, &dev->queues, device_node) {
		if (queue->serial <= cmd->cursor || dev->desc.memory_mapped)
			continue;
		spin_lock_irq(&queue->lock);
		show_queue(queue, cmd);
		spin_unlock_irq(&queue->lock);
		err = 0;
		break;
	}
	mutex_unlock(&dev->lock);
	pd_device_put(dev);
	return err;
}
