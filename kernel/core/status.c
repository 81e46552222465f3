// SPDX-License-Identifier: GPL-2.0
/* Who holds what: every buffer in the system, from before its pin until after its unpin. */
#include <linux/cred.h>
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "core/buffer.h"
#include "core/ioctl.h"

/* By serial number, so that a listing can go on where it stopped. */
static struct rb_root buffers = RB_ROOT;
static DEFINE_SPINLOCK(buffers_lock);
static u64 last_serial;

void pd_status_add(struct pd_buffer *buf)
{
	struct rb_node *last;

	buf->uid = current_euid();
	buf->owner = get_pid(task_tgid(current));
	get_task_comm(buf->command, current->group_leader);

	spin_lock(&buffers_lock);
	buf->serial = ++last_serial;
	last = rb_last(&buffers);
	rb_link_node(&buf->status_node, last, last ? &last->rb_right : &buffers.rb_node);
	rb_insert_color(&buf->status_node, &buffers);
	spin_unlock(&buffers_lock);
}

void pd_status_remove(struct pd_buffer *buf)
{
	spin_lock(&buffers_lock);
	rb_erase(&buf->status_node, &buffers);
	spin_unlock(&buffers_lock);
}

static struct pd_buffer *first_from(u64 serial)
{
	struct rb_node *node = buffers.rb_node;
	struct pd_buffer *first = NULL;

	while (node) {
		struct pd_buffer *buf = rb_entry(node, struct pd_buffer, status_node);

		if (buf->serial >= serial)
			first = buf;
		node = buf == first ? node->rb_left : node->rb_right;
	}
	return first;
}

/* Describe the first buffer at or after *@cursor, and step past it. */
static bool next_holder(u64 *cursor, struct peerdma_ioc_holder *holder, kuid_t *uid,
			unsigned int *quarantined)
{
	struct pd_buffer *buf;

	spin_lock(&buffers_lock);
	buf = first_from(*cursor);
	if (buf) {
		*uid = buf->uid;
		*quarantined = atomic_read(&buf->nr_quarantined);
		*holder = (struct peerdma_ioc_holder) {
			.length = buf->length,
			.pinned_bytes = READ_ONCE(buf->pinned_bytes),
			.pid = pid_has_task(buf->owner, PIDTYPE_TGID) ? pid_vnr(buf->owner) : 0,
			.source = buf->source->type,
			.properties = pd_buffer_properties(buf),
			.mappings = atomic_read(&buf->nr_mappings),
		};
		strscpy(holder->command, buf->command, sizeof(holder->command));
		*cursor = buf->serial + 1;
	}
	spin_unlock(&buffers_lock);
	return buf;
}

int pd_ioctl_status(struct pd_call *call)
{
	struct peerdma_ioc_status *cmd = call->cmd;
	struct peerdma_ioc_holder __user *out = u64_to_user_ptr(cmd->holders);
	bool admin = ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN);
	struct peerdma_ioc_status sum = { .size = cmd->size, .holders = cmd->holders,
					  .cursor = cmd->cursor };
	struct peerdma_ioc_holder holder;
	unsigned int quarantined;
	bool totals = !cmd->cursor;
	u64 cursor = cmd->cursor;
	kuid_t uid;

	/* Let teardowns that have begun finish, so that the answer follows from what went before. */
	if (totals)
		flush_workqueue(pd_wq);

	while ((totals || sum.count < cmd->count) &&
	       next_holder(&cursor, &holder, &uid, &quarantined)) {
		if (totals) {
			sum.out_buffers++;
			sum.out_mappings += holder.mappings;
			sum.out_pinned_bytes += holder.pinned_bytes;
			sum.out_quarantined += quarantined;
			sum.out_parked += !!(holder.properties & PEERDMA_IS_PARKED);
		}
		if (sum.count < cmd->count && (admin || uid_eq(uid, current_euid()))) {
			if (copy_to_user(&out[sum.count++], &holder, sizeof(holder)))
				return -EFAULT;
			sum.cursor = cursor;
		}
		cond_resched();
	}
	*cmd = sum;
	return 0;
}
