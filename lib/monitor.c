// SPDX-License-Identifier: MIT
/* Looking at other processes' streams. */
#include <string.h>
#include <unistd.h>

#include "device.h"

/* A source may pause for so long, besides two of its periods, and still have a rate. */
#define PAUSE_NS 1e9

static struct peerdma_stream_status describe(const struct peerdma_ioc_stream_status *cmd)
{
	double frames = (double)cmd->out_recent_frames, span = (double)cmd->out_recent_ns;
	double age = (double)cmd->out_age_ns;
	struct peerdma_stream_status status = {
		.size = sizeof(status),
		.channel = cmd->out_channel,
		.flags = cmd->out_flags,
		.state = cmd->out_state,
		.pid = cmd->out_pid,
		.queued = cmd->out_queued,
		.held = cmd->out_held,
		.frames = cmd->out_frames,
		.bytes = cmd->out_bytes,
		.lost = cmd->out_lost,
		.lost_bytes = cmd->out_lost_bytes,
		.starved = cmd->out_starved,
		.age = cmd->out_age_ns == UINT64_MAX ? -1 : age / 1e9,
		.short_frames = cmd->out_short_frames,
		.long_frames = cmd->out_long_frames,
	};

	if (status.state == PEERDMA_STREAM_IS_RUNNING && frames > 0 && span > 0 &&
	    age < 2 * span / frames + PAUSE_NS) {
		status.frame_rate = frames * 1e9 / span;
		status.byte_rate = (double)cmd->out_recent_bytes * 1e9 / span;
	}
	memcpy(status.command, cmd->out_command, sizeof(status.command));
	return status;
}

int peerdma_stream_list(struct peerdma *handle, const char *device,
			int (*visit)(const struct peerdma_stream_status *stream, void *arg),
			void *arg)
{
	PD_USE(context, ctx, handle);
	struct peerdma_ioc_stream_status cmd = { .size = sizeof(cmd) };
	struct peerdma_device_info info;
	int err, result = 0;

	if (!ctx || !device || !visit)
		return pd_fail_use(ctx, handle);
	err = pd_context_need_kernel(ctx) ?: pd_card_find(device, &info);
	if (err)
		return err;
	cmd.fd = pd_card_open_node(&info);
	if (cmd.fd < 0)
		return cmd.fd;

	while (!result && !(err = pd_ioctl(ctx, PEERDMA_IOC_STREAM_STATUS, &cmd))) {
		const struct peerdma_stream_status status = describe(&cmd);

		result = visit(&status, arg);
	}
	close(cmd.fd);
	return err && err != -ENOENT ? pd_fail_kernel(err, "list the streams") : result;
}
