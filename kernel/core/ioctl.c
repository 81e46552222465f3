// SPDX-License-Identifier: GPL-2.0
/* The dispatch of ioctls, and the commands that apply to any object. */
#include <linux/anon_inodes.h>
#include <linux/nospec.h>
#include <linux/uaccess.h>

#include "core/context.h"
#include "core/ioctl.h"
#include "core/source.h"

/*
 * Give the object of @call a descriptor, and return it. The file's private data is the object, to
 * which it has a reference.
 */
int pd_call_add_file(struct pd_call *call, const char *name, const struct file_operations *fops)
{
	int fd = get_unused_fd_flags(O_CLOEXEC);
	struct file *file;

	if (fd < 0)
		return fd;
	file = anon_inode_getfile(name, fops, call->object, O_RDWR);
	if (IS_ERR(file)) {
		put_unused_fd(fd);
		return PTR_ERR(file);
	}
	pd_object_get(call->object);
	call->file = file;
	call->fd = fd;
	return fd;
}

int pd_object_release_file(struct inode *inode, struct file *file)
{
	pd_object_put(file->private_data);
	return 0;
}

static int ioctl_version(struct pd_call *call)
{
	struct peerdma_ioc_version *cmd = call->cmd;

	cmd->out_version = PEERDMA_UAPI_VERSION;
	return 0;
}

static int ioctl_destroy(struct pd_call *call)
{
	struct peerdma_ioc_id *cmd = call->cmd;
	struct pd_object *obj = pd_object_find(call->ctx, cmd->id, NULL);
	int err;

	if (!obj)
		return -ENOENT;
	err = pd_object_end(obj, PEERDMA_REASON_RELEASED);
	pd_object_put(obj);
	pd_sources_reap();
	return err;
}

static int ioctl_shutdown(struct pd_call *call)
{
	struct peerdma_ioc_id *cmd = call->cmd;

	return cmd->id ? -EINVAL : pd_context_shutdown(call->ctx);
}

static int ioctl_state(struct pd_call *call)
{
	struct peerdma_ioc_state *cmd = call->cmd;
	struct pd_object *obj;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	obj = pd_object_find(call->ctx, cmd->id, NULL);
	if (!obj)
		return -ENOENT;
	cmd->out_reason = PEERDMA_REASON_NONE;
	cmd->out_error = -obj->ops->state(obj, &cmd->out_reason);
	cmd->out_properties = obj->ops->properties ? obj->ops->properties(obj) : 0;
	pd_object_put(obj);
	return 0;
}

union pd_command {
	struct peerdma_ioc_buffer buffer;
	struct peerdma_ioc_configure configure;
	struct peerdma_ioc_device device;
	struct peerdma_ioc_event event;
	struct peerdma_ioc_export export;
	struct peerdma_ioc_id id;
	struct peerdma_ioc_irq irq;
	struct peerdma_ioc_mapping mapping;
	struct peerdma_ioc_register_access register_access;
	struct peerdma_ioc_segments segments;
	struct peerdma_ioc_state state;
	struct peerdma_ioc_status status;
	struct peerdma_ioc_stream stream;
	struct peerdma_ioc_stream_status stream_status;
	struct peerdma_ioc_sync sync;
	struct peerdma_ioc_transfer transfer;
	struct peerdma_ioc_transfer_queue transfer_queue;
	struct peerdma_ioc_transfer_result transfer_result;
	struct peerdma_ioc_transfer_submit transfer_submit;
	struct peerdma_ioc_version version;
	struct peerdma_ioc_view view;
};

struct command {
	int (*run)(struct pd_call *call);
	u16 size;
	u16 min_size;		/* as first released: up to and including @last */
	bool replies;
};

#define PD_IOCTL(name, fn, member, last, reply)						\
	[PEERDMA_IOC_##name - PEERDMA_IOC(0)] = {					\
		.run = fn,								\
		.size = sizeof_field(union pd_command, member),				\
		.min_size = offsetofend(struct peerdma_ioc_##member, last),		\
		.replies = reply,							\
	}

static const struct command commands[] = {
	PD_IOCTL(VERSION, ioctl_version, version, out_version, true),
	PD_IOCTL(DESTROY, ioctl_destroy, id, id, false),
	PD_IOCTL(SHUTDOWN, ioctl_shutdown, id, id, false),
	PD_IOCTL(EVENT, pd_ioctl_event, event, out_reason, true),
	PD_IOCTL(STATUS, pd_ioctl_status, status, out_parked, true),
	PD_IOCTL(BUFFER, pd_ioctl_buffer, buffer, out_bad_offset, true),
	PD_IOCTL(STATE, ioctl_state, state, reserved, true),
	PD_IOCTL(VIEW, pd_ioctl_view, view, out_length, true),
	PD_IOCTL(DEVICE, pd_ioctl_device, device, reserved, true),
	PD_IOCTL(CONFIGURE, pd_ioctl_configure, configure, stop_poll, false),
	PD_IOCTL(START, pd_ioctl_start, id, id, false),
	PD_IOCTL(IRQ_BIND, pd_ioctl_irq_bind, irq, fd, false),
	PD_IOCTL(IRQ_UNMASK, pd_ioctl_irq_unmask, irq, fd, false),
	PD_IOCTL(MAPPING, pd_ioctl_mapping, mapping, out_address, true),
	PD_IOCTL(SEGMENTS, pd_ioctl_segments, segments, reserved, false),
	PD_IOCTL(SYNC, pd_ioctl_sync, sync, length, false),
	PD_IOCTL(TRANSFER, pd_ioctl_transfer, transfer, done, true),
	PD_IOCTL(STREAM, pd_ioctl_stream, stream, out_id, true),
	PD_IOCTL(STREAM_START, pd_ioctl_stream_start, id, id, false),
	PD_IOCTL(STREAM_STOP, pd_ioctl_stream_stop, id, id, false),
	PD_IOCTL(STREAM_CANCEL, pd_ioctl_stream_cancel, id, id, false),
	PD_IOCTL(STREAM_STATUS, pd_ioctl_stream_status, stream_status, out_command, true),
	PD_IOCTL(EXPORT, pd_ioctl_export, export, reserved, true),
	PD_IOCTL(TRANSFER_QUEUE, pd_ioctl_transfer_queue, transfer_queue, reserved, true),
	PD_IOCTL(TRANSFER_SUBMIT, pd_ioctl_transfer_submit, transfer_submit, device_address, false),
	PD_IOCTL(TRANSFER_RESULT, pd_ioctl_transfer_result, transfer_result, out_done, true),
	PD_IOCTL(TRANSFER_CANCEL, pd_ioctl_transfer_cancel, id, id, false),
	PD_IOCTL(REGISTER_ACCESS, pd_ioctl_register_access, register_access, reserved, true),
};

static int call_finish(struct pd_call *call, int err)
{
	if (call->commit && !err)
		err = call->commit(call->object);
	if (call->file && !err) {
		fd_install(call->fd, call->file);
	} else if (call->file) {
		put_unused_fd(call->fd);
		fput(call->file);
	}
	return pd_object_publish(call, err);
}

long pd_ioctl(struct file *file, unsigned int request, unsigned long arg)
{
	unsigned int nr = request - PEERDMA_IOC(0);
	void __user *user = (void __user *)arg;
	const struct command *op;
	union pd_command cmd;
	struct pd_call call = { .ctx = file->private_data, .cmd = &cmd };
	u32 size;
	int err;

	if (nr >= ARRAY_SIZE(commands))
		return -ENOTTY;
	op = &commands[array_index_nospec(nr, ARRAY_SIZE(commands))];

	if (current->mm != call.ctx->mm)
		return -EPERM;
	if (get_user(size, (u32 __user *)user))
		return -EFAULT;
	if (size < op->min_size)
		return -EINVAL;
	if (size > PAGE_SIZE)
		return -E2BIG;
	err = copy_struct_from_user(&cmd, op->size, user, size);
	if (err)
		return err;

	err = op->run(&call);
	if (op->replies && copy_to_user(user, &cmd, min_t(u32, size, op->size)))
		err = err ?: -EFAULT;
	return call_finish(&call, err);
}
