/* SPDX-License-Identifier: GPL-2.0 */
/* The commands of <peerdma/uapi.h>. Each handler is beside the object that it works on. */
#ifndef PEERDMA_CORE_IOCTL_H
#define PEERDMA_CORE_IOCTL_H

#include <linux/file.h>

#include "core/object.h"

long pd_ioctl(struct file *file, unsigned int request, unsigned long arg);
int pd_call_add_file(struct pd_call *call, const char *name, const struct file_operations *fops);
int pd_object_release_file(struct inode *inode, struct file *file);

int pd_ioctl_event(struct pd_call *call);
int pd_ioctl_status(struct pd_call *call);
int pd_ioctl_buffer(struct pd_call *call);
int pd_ioctl_export(struct pd_call *call);
int pd_ioctl_view(struct pd_call *call);
int pd_ioctl_mapping(struct pd_call *call);
int pd_ioctl_segments(struct pd_call *call);
int pd_ioctl_sync(struct pd_call *call);
int pd_ioctl_device(struct pd_call *call);
int pd_ioctl_configure(struct pd_call *call);
int pd_ioctl_start(struct pd_call *call);
int pd_ioctl_register_access(struct pd_call *call);
int pd_ioctl_irq_bind(struct pd_call *call);
int pd_ioctl_irq_unmask(struct pd_call *call);
int pd_ioctl_stream(struct pd_call *call);
int pd_ioctl_stream_start(struct pd_call *call);
int pd_ioctl_stream_stop(struct pd_call *call);
int pd_ioctl_stream_cancel(struct pd_call *call);
int pd_ioctl_stream_status(struct pd_call *call);
int pd_ioctl_transfer(struct pd_call *call);
int pd_ioctl_transfer_queue(struct pd_call *call);
int pd_ioctl_transfer_submit(struct pd_call *call);
int pd_ioctl_transfer_result(struct pd_call *call);
int pd_ioctl_transfer_cancel(struct pd_call *call);

#endif
