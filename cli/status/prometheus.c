// SPDX-License-Identifier: MIT
/* The status in Prometheus's text format. The metrics' names are public: see docs/monitoring.md. */
#include <inttypes.h>
#include <string.h>

#include "status.h"

struct metric {
	const char *name, *help;
};

enum {
	WORKING,
	USERS,
	QUARANTINED,
	POLLED,
	SHOWS_STREAMS,
	DEVICE_METRICS
};

static const struct metric device_metrics[DEVICE_METRICS] = {
	[WORKING] = { "device_working", "0 if the card is fenced, blank or dead." },
	[USERS] = { "device_users", "How many have the card open." },
	[QUARANTINED] = { "device_quarantined_mappings",
			  "Memory that an engine has not let go of." },
	[POLLED] = { "device_polled", "1 if the card's interrupts do not arrive." },
	[SHOWS_STREAMS] = { "device_shows_streams",
			    "0 if this user may not see the card's streams." },
};

enum {
	RUNNING,
	FRAMES,
	BYTES,
	LOST,
	LOST_BYTES,
	STARVED,
	SHORT,
	LONG,
	QUEUED,
	HELD,
	STREAM_METRICS
};

static const struct metric stream_metrics[STREAM_METRICS] = {
	[RUNNING] = { "stream_running", "0 if the stream is stopped, waiting or failed." },
	[FRAMES] = { "stream_frames_total", "Frames delivered or sent." },
	[BYTES] = { "stream_bytes_total", "Bytes delivered or sent." },
	[LOST] = { "stream_lost_frames_total", "Frames that are known to be lost." },
	[LOST_BYTES] = { "stream_lost_bytes_total", "Bytes that are known to be lost." },
	[STARVED] = { "stream_starved_total", "How often the engine had no slot." },
	[SHORT] = { "stream_short_frames_total", "Frames that the source ended early." },
	[LONG] = { "stream_long_frames_total", "Frames that were too long, and were cut off." },
	[QUEUED] = { "stream_queued_slots", "Slots that are with the card." },
	[HELD] = { "stream_held_slots", "Slots that are with the program." },
};

static void declare(const char *name, const char *help)
{
	printf("# HELP peerdma_%s %s\n# TYPE peerdma_%s %s\n", name, help, name,
	       strstr(name, "_total") ? "counter" : "gauge");
}

static void show_total(const char *name, const char *help, uint64_t value)
{
	declare(name, help);
	printf("peerdma_%s %" PRIu64 "\n", name, value);
}

/* Leaves the braces open, for more labels. */
static void begin_sample(const char *name, const struct seen_device *device)
{
	printf("peerdma_%s{device=", name);
	quote_label(stdout, device->info.name);
}

static void show_devices(const struct snapshot *s, int metric)
{
	declare(device_metrics[metric].name, device_metrics[metric].help);
	for (size_t i = 0; i < s->device_count; i++) {
		const struct seen_device *device = &s->devices[i];
		const unsigned values[DEVICE_METRICS] = {
			[WORKING] = device->state.health == CARD_WORKING,
			[USERS] = device->state.openers,
			[QUARANTINED] = device->state.quarantined,
			[POLLED] = device->state.polled,
			[SHOWS_STREAMS] = device->shows_streams,
		};

		begin_sample(device_metrics[metric].name, device);
		printf("} %u\n", values[metric]);
	}
}

/*
 * Returns false for a second stream on one channel, which only a user-space driver can have. A
 * series that came twice would spoil the whole file.
 */
static bool begin_stream(const char *name, const struct snapshot *s,
			 const struct seen_stream *stream)
{
	const char *direction = stream_direction(&stream->status);

	for (const struct seen_stream *other = s->streams; other < stream; other++)
		if (other->device == stream->device &&
		    other->status.channel == stream->status.channel &&
		    !strcmp(stream_direction(&other->status), direction))
			return false;
	begin_sample(name, &s->devices[stream->device]);
	printf(",direction=\"%s\",channel=\"%u\"", direction, stream->status.channel);
	return true;
}

static void show_streams(const struct snapshot *s, int metric)
{
	declare(stream_metrics[metric].name, stream_metrics[metric].help);
	for (size_t i = 0; i < s->stream_count; i++) {
		const struct peerdma_stream_status *stream = &s->streams[i].status;
		const uint64_t values[STREAM_METRICS] = {
			[RUNNING] = stream->state == PEERDMA_STREAM_IS_RUNNING,
			[FRAMES] = stream->frames,
			[BYTES] = stream->bytes,
			[LOST] = stream->lost,
			[LOST_BYTES] = stream->lost_bytes,
			[STARVED] = stream->starved,
			[SHORT] = stream->short_frames,
			[LONG] = stream->long_frames,
			[QUEUED] = stream->queued,
			[HELD] = stream->held,
		};

		if (begin_stream(stream_metrics[metric].name, s, &s->streams[i]))
			printf("} %" PRIu64 "\n", values[metric]);
	}
}

static void show_ages_and_holders(const struct snapshot *s)
{
	declare("stream_last_frame_age_seconds", "Absent before the stream's first frame.");
	for (size_t i = 0; i < s->stream_count; i++)
		if (s->streams[i].status.age >= 0 &&
		    begin_stream("stream_last_frame_age_seconds", s, &s->streams[i]))
			printf("} %.6f\n", s->streams[i].status.age);

	declare("stream_info", "The process that has the stream.");
	for (size_t i = 0; i < s->stream_count; i++) {
		if (!begin_stream("stream_info", s, &s->streams[i]))
			continue;
		printf(",pid=\"%u\",command=", s->streams[i].status.pid);
		quote_label(stdout, s->streams[i].status.command);
		puts("} 1");
	}
}

int show_prometheus(const struct snapshot *s)
{
	show_total("buffers", "Buffers that are pinned.", s->totals.buffers);
	show_total("pinned_bytes", "Summed over those buffers.", s->totals.pinned_bytes);
	show_total("parked_buffers", "Pins that wait for their GPU memory to be freed.",
		   s->totals.parked);
	for (int metric = 0; metric < DEVICE_METRICS; metric++)
		show_devices(s, metric);
	for (int metric = 0; metric < STREAM_METRICS; metric++)
		show_streams(s, metric);
	show_ages_and_holders(s);
	return 0;
}
