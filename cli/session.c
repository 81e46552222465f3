// SPDX-License-Identifier: MIT
/* A stream from set-up to report, with its progress line. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cpu-clock.h"
#include "session.h"

#define DEFAULT_TIMEOUT 10
#define PROGRESS_INTERVAL 0.2

static bool on_terminal;

/* About 1 MiB of small frames, and no more than 128 MiB of large ones where that is possible. */
static uint32_t default_slots(uint64_t frame_size)
{
	uint64_t slots = MIN(MAX((1 << 20) / frame_size, 8), 256);

	return (uint32_t)MAX(MIN(slots, (128 << 20) / frame_size), 2);
}

int session_open_device(struct session *s, const struct command *command)
{
	const bool playback = s->config.flags & PEERDMA_STREAM_PLAYBACK;
	const struct peerdma_device_info *info = &s->device_info;
	const char *direction = playback ? "playback" : "capture";
	unsigned channels;
	struct opened card;
	int err = open_named(command, s->device, &card);

	s->ctx = card.ctx;
	s->dev = card.dev;
	s->device_info = card.info;
	if (err)
		return err;

	if (!(info->capabilities & PEERDMA_CAN_STREAM))
		return complain("%s has no streams of its own: it is %s", info->name,
				info->capabilities & PEERDMA_CAN_TRANSFER ?
					"memory-mapped; see peerdma copy" :
					"driven from user space; see the examples");

	channels = playback ? info->playback_channels : info->capture_channels;
	/* If there is none at all, the library can say why. */
	if (channels && s->channel >= channels)
		usage_error(command, "--channel %" PRIu64 " is not among the %u %s channels of %s",
			    s->channel, channels, direction, info->name);
	return 0;
}

/* The soft device is for trying things anywhere, so it alone does without a GPU unasked. */
static unsigned alloc_flags(const struct session *s)
{
	if (s->memory)
		return strcmp(s->memory, "host") ? 0 : PEERDMA_ALLOC_HOST;
	return *s->device_info.address || s->gpu ? 0 : PEERDMA_ALLOC_OR_HOST;
}

static int count_slots(struct session *s)
{
	struct peerdma_stream_config *config = &s->config;

	config->slots =
		(uint32_t)s->slots ?: default_slots(config->frame_size) * (s->is_published ? 2 : 1);
	return s->slots ? 0 : peerdma_stream_count_slots(s->dev, config, &config->slots);
}

static int allocate(struct session *s)
{
	unsigned flags = alloc_flags(s) |
			 (s->is_published || s->config.window ? PEERDMA_ALLOC_SHAREABLE : 0);
	size_t size;
	int err = peerdma_stream_buffer_size(s->dev, &s->config, &size) ?:
			  peerdma_buffer_alloc(s->dev, s->gpu, size, flags, &s->buf);

	/* Windows do without, at the cost of a copy. */
	if (err == -EOPNOTSUPP && s->config.window && !s->is_published)
		err = peerdma_buffer_alloc(s->dev, s->gpu, size, alloc_flags(s), &s->buf);
	return err;
}

/* A reader has the publisher's memory, or by default the same kind. */
static bool subscribes(const struct session *s)
{
	return is_shared(s->device) &&
	       (!(s->config.flags & (PEERDMA_STREAM_DROP | PEERDMA_STREAM_NEWEST)) ||
		(!s->memory && !s->gpu && !s->is_published));
}

static int make_stream(struct session *s, const struct command *command)
{
	int err = count_slots(s);

	if (!err && subscribes(s))
		return peerdma_stream_subscribe(s->dev, &s->config, &s->buf, &s->stream);
	err = err ?: allocate(s);
	if (err == -ENOENT)
		usage_error(command, "--gpu: %s", peerdma_last_error());
	if (err == -E2BIG)
		usage_error(command, "--frame-size and --slots: %s", peerdma_last_error());
	return err ?: peerdma_stream_create(s->dev, s->buf, &s->config, &s->stream);
}

int session_open(struct session *s, const struct command *command)
{
	struct peerdma_stream_config *config = &s->config;
	int err;

	config->size = sizeof(*config);
	config->flags |= s->continuous ? PEERDMA_STREAM_CONTINUOUS : 0;
	config->frame_size = s->frame_size.bytes;
	config->channel = (uint32_t)s->channel;
	if (!config->frame_size)
		usage_error(command, "--frame-size is missing");
	s->timeout = s->timeout > 0 ? s->timeout : DEFAULT_TIMEOUT;
	on_terminal = isatty(STDERR_FILENO);
	catch_signals();

	err = s->dev ? 0 : session_open_device(s, command);
	if (err)
		return err;
	if (config->rate > 0 && strcmp(s->device, "soft") != 0)
		usage_error(command, "--rate is for the soft device; any other sets its own pace");
	if (make_stream(s, command))
		return complain_of_library();

	s->buffer_info.size = sizeof(s->buffer_info);
	peerdma_buffer_get_info(s->buf, &s->buffer_info);
	if (is_shared(s->device) && s->memory &&
	    !s->buffer_info.host_pointer == !strcmp(s->memory, "host"))
		complain(
			"a lossless reader has the publisher's memory, so --memory counts only with --drop");
	if (!s->buffer_info.host_pointer) {
		s->staging = malloc(roundup(MAX(config->frame_size, config->window), 64));
		if (!s->staging)
			return complain("out of memory");
	}
	return 0;
}

bool session_start(struct session *s)
{
	s->started = nanoseconds();
	if (!peerdma_stream_start(s->stream))
		return true;
	session_fail_of_library(s);
	return false;
}

void session_read_stats(struct session *s)
{
	s->stats.size = sizeof(s->stats);
	peerdma_stream_get_stats(s->stream, &s->stats);
}

static void show_progress(struct session *s)
{
	double seconds;
	char rate[16];

	if (!on_terminal || !s->started)
		return;
	seconds = (nanoseconds() - s->started) / 1e9;
	if (seconds < s->shown + PROGRESS_INTERVAL)
		return;

	s->shown = seconds;
	session_read_stats(s);
	fprintf(stderr,
		"\r%" PRIu64 " frames  %.1f frames/s  %s/s  %" PRIu64 " lost  %" PRIu64
		" starved\033[K",
		s->frames, (double)s->frames / seconds,
		human_size((double)s->bytes / seconds, rate), s->stats.lost, s->stats.starved);
	if (s->written)
		fprintf(stderr, "  %" PRIu64 " written", s->written);
}

static void clear_progress(struct session *s)
{
	if (s->shown > 0)
		fputs("\r\033[K", stderr);
	s->shown = 0;
}

void session_fail(struct session *s, const char *format, ...)
{
	va_list args;

	clear_progress(s);
	va_start(args, format);
	vcomplain(format, args);
	va_end(args);
	s->failed = true;
}

/* One cause tends to fail several calls, so only the first is told. */
void session_fail_of_library(struct session *s)
{
	if (!s->failed)
		session_fail(s, "%s", peerdma_last_error());
}

void session_stop(struct session *s)
{
	if (!s->stopped && peerdma_stream_stop(s->stream))
		session_fail_of_library(s);
	s->stopped = true;
}

/* Whether to go on with a wait that began @since then. A slow card is not a silent one. */
bool session_may_wait(struct session *s, double since)
{
	if (s->tend)
		s->tend(s);
	show_progress(s);
	session_read_stats(s);
	if (!s->stats.queued && (s->is_published || s->tend) && !is_shared(s->device))
		s->held_up = nanoseconds();
	if (nanoseconds() - MAX(MAX(since, s->held_up), (double)s->stats.active_ns) <
	    s->timeout * 1e9)
		return !interrupted;

	s->timed_out = true;
	if (is_shared(s->device)) {
		session_fail(s, "%s sent no frame in %g s; check its publisher, or raise --timeout",
			     s->device, s->timeout);
		return false;
	}
	session_fail(s,
		     "%s moved no data in %g s; check what is connected to channel %" PRIu64
		     ", or raise --timeout%s",
		     s->device, s->timeout, s->channel,
		     strcmp(s->device_info.driver, "peerdma-litepcie") != 0 ?
			     "" :
			     ". This card shows only whole pieces of a frame, so a slow source "
			     "needs a smaller --frame-size");
	return false;
}

/* Returns NULL once the stream has ended and nothing is left. Ctrl-C and the timeout stop it. */
struct peerdma_frame *session_acquire(struct session *s)
{
	int slice = (int)MIN(s->timeout * 1000 + 1, WAIT_SLICE_MS);
	double since = nanoseconds();
	struct peerdma_frame *frame;
	int err;

	if (s->tend)
		s->tend(s);
	if (interrupted)
		session_stop(s);
	while ((err = peerdma_stream_acquire(s->stream, slice, &frame)) == -ETIMEDOUT ||
	       err == -EINTR)
		if (!session_may_wait(s, since))
			session_stop(s);

	if (err && err != -EPIPE)
		session_fail_of_library(s);
	show_progress(s);
	return err ? NULL : frame;
}

void session_close(struct session *s)
{
	s->ended = nanoseconds();
	if (!s->started)
		s->started = s->ended - 1;
	if (s->stream) {
		session_stop(s);
		session_read_stats(s);
	}
	clear_progress(s);

	/* The stop has shown whether the engine obeys. This one waits, which is healthy. */
	if (peerdma_stream_release(s->stream))
		complain("%s holds on to a slot until data moves on channel %" PRIu64
			 ", so the ring stays pinned until then",
			 s->device, s->channel);
	peerdma_buffer_release(s->buf);
	peerdma_device_close(s->dev);
	peerdma_close(s->ctx);
	free(s->staging);
}

/* Returns the exit status. */
int session_judge(struct session *s)
{
	if (s->stats.flags & PEERDMA_STATS_POLLED)
		complain(
			"the interrupts of %s do not arrive, so it was polled; check the interrupt "
			"settings of its core",
			s->device);
	if (s->frames < s->limit)
		session_fail(s, "the run ended after %" PRIu64 " of %" PRIu64 " frames", s->frames,
			     s->limit);
	return s->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool in_gpu_memory(const struct session *s)
{
	return s->buffer_info.memory == PEERDMA_MEMORY_GPU;
}

void session_report(const struct session *s, FILE *file, const char *verb, const char *preposition)
{
	double seconds = (s->ended - s->started) / 1e9;
	char total[16], rate[16];

	fprintf(file, "%s %" PRIu64 " frames (%s) on %s%s %s %s memory", verb, s->frames,
		human_size((double)s->bytes, total), s->device_info.name,
		strcmp(s->device, "soft") ? "" : ", a software source,", preposition,
		in_gpu_memory(s) ? "GPU" : "host");
	if (s->buffer_info.source)
		fprintf(file, " (%s source)", peerdma_source_name(s->buffer_info.source));
	fprintf(file, "\n%.2f s, %.1f frames/s, %s/s\n", seconds, (double)s->frames / seconds,
		human_size((double)s->bytes / seconds, rate));
}

void session_report_json(const struct session *s, struct json *json)
{
	json_text(json, "device", s->device_info.name);
	json_bool(json, "software_source", !*s->device_info.address);
	json_count(json, "channel", s->channel);
	json_text(json, "memory", in_gpu_memory(s) ? "gpu" : "host");
	json_text(json, "source", peerdma_source_name(s->buffer_info.source));
	json_text(json, "gpu_uuid", s->buffer_info.gpu_uuid);
	json_count(json, "frame_size", s->frame_size.bytes);
	json_count(json, "frames", s->frames);
	json_count(json, "bytes", s->bytes);
	json_number(json, "seconds", (s->ended - s->started) / 1e9);
	json_bool(json, "interrupted", interrupted);
	json_bool(json, "whole", !s->failed);
	json_bool(json, "polled", s->stats.flags & PEERDMA_STATS_POLLED);
	json_count(json, "starved", s->stats.starved);
}
