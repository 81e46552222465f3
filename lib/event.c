// SPDX-License-Identifier: MIT
/* What the kernel has to tell: events, and the status of the system. */
#include <poll.h>
#include <string.h>

#include "buffer.h"
#include "device.h"
#include "wait.h"

int peerdma_event_fd(struct peerdma *handle, int *out)
{
	PD_USE(context, ctx, handle);
	int err = ctx && out ? pd_context_need_kernel(ctx) : pd_fail_use(ctx, handle);

	if (!err)
		*out = ctx->fd;
	return err;
}

/* Fill in whom an event concerns. Returns false if it is no news to the program. */
static bool find_subject(struct pd_context *ctx, const struct peerdma_ioc_event *cmd,
			 struct peerdma_event *event)
{
	bool returned = cmd->out_type == PEERDMA_EVENT_BUFFER_RETURNED;
	struct peerdma_buffer *handle = NULL;
	struct pd_buffer *buf;

	pthread_mutex_lock(&ctx->lock);
	buf = pd_buffer_by_id(ctx, cmd->out_id);
	if (buf && (returned || (buf->users && buf->pin.id == cmd->out_id)))
		handle = buf->handle.value;
	list_for_each(node, &ctx->devices)
		if (container_of(node, struct pd_device, node)->id == cmd->out_id)
			event->device = container_of(node, struct pd_device, node)->handle.value;
	pthread_mutex_unlock(&ctx->lock);

	if (returned) {
		PD_USE(buffer, stuck, handle);

		if (stuck && !pd_buffer_has_returned(stuck))
			return false;
	}
	event->buffer = handle;
	return handle || event->device || cmd->out_type == PEERDMA_EVENT_QUARANTINE_ENDED;
}

int peerdma_event_read(struct peerdma *handle, int timeout_ms, struct peerdma_event *event)
{
	PD_USE(context, ctx, handle);
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	struct peerdma_event found = { 0 };
	int err = ctx && event ? pd_context_need_kernel(ctx) : pd_fail_use(ctx, handle);

	/* Try the result struct first, so that a bad one costs no event. */
	if (!err)
		err = pd_copy_out(event, &found, sizeof(found));
	if (err)
		return err;

	while (!err) {
		struct peerdma_ioc_event cmd = { .size = sizeof(cmd) };

		err = pd_ioctl(ctx, PEERDMA_IOC_EVENT, &cmd);
		if (err == -EAGAIN) {
			err = pd_wait_poll(&wait, ctx->fd, POLLIN);
		} else if (err) {
			pd_fail_kernel(err, "read an event");
		} else if (find_subject(ctx, &cmd, &found)) {
			found.type = cmd.out_type;
			found.reason = cmd.out_reason;
			pd_copy_out(event, &found, sizeof(found));
			break;
		}
	}
	pd_reap_quarantined();
	return err;
}

static int query_status(struct pd_context *ctx, struct peerdma_ioc_status *cmd)
{
	int err = pd_context_need_kernel(ctx);

	if (err)
		return err;
	err = pd_ioctl(ctx, PEERDMA_IOC_STATUS, cmd);
	return err ? pd_fail_kernel(err, "read the status") : 0;
}

int peerdma_get_status(struct peerdma *handle, struct peerdma_status *status)
{
	PD_USE(context, ctx, handle);
	struct peerdma_ioc_status cmd = { .size = sizeof(cmd) };
	int err = ctx && status ? query_status(ctx, &cmd) : pd_fail_use(ctx, handle);
	const struct peerdma_status totals = {
		.buffers = cmd.out_buffers,
		.mappings = cmd.out_mappings,
		.pinned_bytes = cmd.out_pinned_bytes,
		.quarantined = cmd.out_quarantined,
		.parked = cmd.out_parked,
	};

	return err ? err : pd_copy_out(status, &totals, sizeof(totals));
}

int peerdma_holder_list(struct peerdma *handle,
			int (*visit)(const struct peerdma_holder *holder, void *arg), void *arg)
{
	PD_USE(context, ctx, handle);
	struct peerdma_ioc_holder batch[512] = { 0 };
	struct peerdma_ioc_status cmd = {
		.size = sizeof(cmd),
		.count = ARRAY_SIZE(batch),
		.holders = (uintptr_t)batch,
	};
	int err = ctx && visit ? 0 : pd_fail_use(ctx, handle);

	while (!err && cmd.count == ARRAY_SIZE(batch)) {
		err = query_status(ctx, &cmd);
		for (uint32_t i = 0; !err && i < cmd.count; i++) {
			struct peerdma_holder holder = {
				.size = sizeof(holder),
				.pid = batch[i].pid,
				.source = batch[i].source,
				.properties = batch[i].properties,
				.length = batch[i].length,
				.pinned_bytes = batch[i].pinned_bytes,
				.mappings = batch[i].mappings,
			};

			memcpy(holder.command, batch[i].command, sizeof(holder.command));
			err = visit(&holder, arg);
		}
	}
	return err;
}
