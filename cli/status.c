// SPDX-License-Identifier: MIT
/* peerdma status */
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "status/status.h"

#define CLEAR_SCREEN "\033[H\033[J"
#define MAX_INTERVAL 1e6

const char *stream_state_name(const struct peerdma_stream_status *stream)
{
	static const char *const names[] = {
		[PEERDMA_STREAM_IS_STOPPED] = "stopped",
		[PEERDMA_STREAM_IS_RUNNING] = "running",
		[PEERDMA_STREAM_IS_WAITING] = "waiting",
		[PEERDMA_STREAM_IS_FAILED] = "failed",
	};

	return stream->state < ARRAY_SIZE(names) ? names[stream->state] : "unknown";
}

const char *stream_direction(const struct peerdma_stream_status *stream)
{
	return stream->flags & PEERDMA_STREAM_PLAYBACK ? "playback" : "capture";
}

const char *holder_state(const struct peerdma_holder *holder)
{
	if (holder->properties & PEERDMA_IS_QUARANTINED)
		return "quarantined";
	if (holder->properties & PEERDMA_IS_PARKED)
		return "parked";
	return holder->properties & PEERDMA_IS_REVOCABLE ? "pinned" : "persistent";
}

/* Where a dma-buf lies is known only once it has been mapped. */
const char *holder_location(const struct peerdma_holder *holder)
{
	if (holder->source == PEERDMA_SOURCE_HOST ||
	    holder->properties & PEERDMA_IS_IN_SYSTEM_MEMORY)
		return "system";
	if (holder->source == PEERDMA_SOURCE_NVIDIA ||
	    holder->properties & PEERDMA_IS_IN_DEVICE_MEMORY)
		return "device";
	return "unknown";
}

static void *grow(void *array, size_t count, size_t size)
{
	array = reallocarray(array, count, size);
	if (!array)
		exit(complain("out of memory"));
	return array;
}

static int add_stream(const struct peerdma_stream_status *stream, void *arg)
{
	struct snapshot *s = arg;

	s->streams = grow(s->streams, s->stream_count + 1, sizeof(*s->streams));
	s->streams[s->stream_count++] = (struct seen_stream){ s->device_count - 1, *stream };
	return 0;
}

static int add_device(const struct peerdma_device_info *info, void *arg)
{
	struct snapshot *s = arg;
	struct seen_device *device;

	if (!*info->address)
		return 0;
	s->devices = grow(s->devices, s->device_count + 1, sizeof(*s->devices));
	device = &s->devices[s->device_count++];
	device->info = *info;
	card_state_read(info, &device->state);
	device->shows_streams = !peerdma_stream_list(s->ctx, info->name, add_stream, s);
	return 0;
}

/* The context is closed between two looks, so that a watcher does not keep the modules loaded. */
static int look(int (*show)(const struct snapshot *s), bool clears)
{
	struct snapshot s = { .totals.size = sizeof(s.totals) };
	int err = peerdma_open(&s.ctx)			       ?:
			  peerdma_get_status(s.ctx, &s.totals) ?:
								 peerdma_device_list(add_device, &s);

	if (clears)
		fputs(CLEAR_SCREEN, stdout);
	if (err || show(&s))
		err = complain_of_library();
	peerdma_close(s.ctx);
	free(s.devices);
	free(s.streams);
	return err;
}

static int watch(int (*show)(const struct snapshot *s), double interval)
{
	bool clears = show == show_table && isatty(STDOUT_FILENO);
	const struct timespec pause = {
		.tv_sec = (time_t)interval,
		.tv_nsec = (long)((interval - (double)(time_t)interval) * 1e9),
	};
	int status;

	while (!(status = look(show, clears))) {
		if (show != show_json && !clears)
			putchar('\n');
		if (fflush(stdout))
			break;
		nanosleep(&pause, NULL);
	}
	return status;
}

int run_status(const struct command *command, char **argv)
{
	bool as_json = false, as_prometheus = false, watches = false;
	double interval = 0;
	const struct argument options[] = {
		{ "--json", NULL, "report as JSON", OPTION_FLAG, &as_json },
		{ "--prometheus", NULL, "report in Prometheus's text format", OPTION_FLAG,
		  &as_prometheus },
		{ "--watch", NULL, "show it again and again, until Ctrl-C", OPTION_FLAG, &watches },
		{ "--interval", "SECONDS", "of --watch (default: 1)", OPTION_REAL, &interval },
		{ 0 },
	};
	int (*show)(const struct snapshot *s);

	parse_options(command, options, argv);
	if (as_json && as_prometheus)
		usage_error(command, "give either --json or --prometheus");
	show = as_json ? show_json : as_prometheus ? show_prometheus : show_table;
	if (watches || interval > 0)
		return watch(show, interval > 0 ? MIN(interval, MAX_INTERVAL) : 1);
	return look(show, false);
}
