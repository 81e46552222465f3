// SPDX-License-Identifier: MIT
/* The status, for a person. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "../video/video.h"
#include "status.h"

#define DEVICE_ROW "%-12s %-13s %-8s %5s  %s\n"
#define STREAM_ROW "%-12s %-10s %-8s %9s %12s %6s %8s %9s %6s %5s  %s\n"

/* A process chooses its own name, which must not steer the terminal. */
static const char *printable(const char command[16], char text[16])
{
	memset(text, 0, 16);
	for (size_t i = 0; i < 15 && command[i]; i++)
		text[i] = isprint((unsigned char)command[i]) ? command[i] : (char)'?';
	return text;
}

static const char *count_text(uint64_t count, char text[24])
{
	snprintf(text, 24, "%" PRIu64, count);
	return text;
}

static void show_device(const struct seen_device *device)
{
	const struct card_state *state = &device->state;
	char users[24], notes[160];

	snprintf(notes, sizeof(notes), "%s%s%s%s", device->info.driver,
		 state->polled ? ", polled for want of interrupts" : "",
		 state->quarantined ? ", keeps memory in quarantine" : "",
		 device->shows_streams || !*device->info.node ?
			 "" :
			 ", shows its streams only to the group of its node");
	printf(DEVICE_ROW, device->info.name, device->info.address, health_name(state->health),
	       count_text(state->openers, users), notes);
}

static void show_video_nodes(const struct snapshot *s)
{
	const char *gap = "\n";
	struct video_node node;

	for (size_t i = 0; i < s->device_count; i++)
		for (size_t k = 0; video_node_at(s->devices[i].info.name, k, &node); k++, gap = "")
			printf("%s%s is channel %u of %s\n", gap, node.path, node.channel,
			       s->devices[i].info.name);
}

static void show_stream(const char *device, const struct peerdma_stream_status *stream)
{
	char channel[24], frames[24], rate[24], age[24] = "-", holder[40], text[16], counts[4][24];

	snprintf(channel, sizeof(channel), "%s %u", stream_direction(stream), stream->channel);
	snprintf(frames, sizeof(frames), "%.1f", stream->frame_rate);
	snprintf(rate, sizeof(rate), "%s/s", human_size(stream->byte_rate, text));
	if (stream->age >= 0)
		snprintf(age, sizeof(age), "%.*f s", stream->age < 100 ? 3 : 0, stream->age);
	snprintf(holder, sizeof(holder), "%s (%s)", printable(stream->command, text),
		 stream->pid ? count_text(stream->pid, counts[0]) : "ended");
	printf(STREAM_ROW, device, channel, stream_state_name(stream), frames, rate,
	       count_text(stream->lost, counts[0]), count_text(stream->starved, counts[1]), age,
	       count_text(stream->queued, counts[2]), count_text(stream->held, counts[3]), holder);
	if (stream->short_frames || stream->long_frames)
		printf("  of its %" PRIu64 " frames, %" PRIu64 " were too short and %" PRIu64
		       " too long: check the frame size against the source's\n",
		       stream->frames, stream->short_frames, stream->long_frames);
}

static int show_holder(const struct peerdma_holder *holder, void *arg)
{
	char name[16], pid[24], size[16];
	bool *first = arg;

	if (*first)
		printf("\n%-8s %-16s %-7s %-8s %11s %9s  %s\n", "PID", "COMMAND", "SOURCE",
		       "LOCATION", "PINNED", "MAPPINGS", "STATE");
	*first = false;
	printf("%-8s %-16s %-7s %-8s %11s %9" PRIu64 "  %s\n",
	       holder->pid ? count_text(holder->pid, pid) : "ended",
	       printable(holder->command, name), peerdma_source_name(holder->source),
	       holder_location(holder), human_size((double)holder->pinned_bytes, size),
	       holder->mappings, holder_state(holder));
	return 0;
}

int show_table(const struct snapshot *s)
{
	const struct peerdma_status *status = &s->totals;
	bool first = true;
	char size[16];

	printf("%" PRIu64 " buffers, %" PRIu64 " mappings, %s pinned\n", status->buffers,
	       status->mappings, human_size((double)status->pinned_bytes, size));
	if (status->quarantined)
		printf("%" PRIu64
		       " quarantined: an engine waits for a silent source or sink, or is stuck and is "
		       "reset once nobody else uses its card\n",
		       status->quarantined);
	if (status->parked)
		printf("%" PRIu64 " parked: the pin goes when the GPU memory is freed\n",
		       status->parked);

	if (s->device_count)
		printf("\n" DEVICE_ROW, "DEVICE", "ADDRESS", "STATE", "USERS", "DRIVER");
	for (size_t i = 0; i < s->device_count; i++)
		show_device(&s->devices[i]);
	show_video_nodes(s);

	if (s->stream_count)
		printf("\n" STREAM_ROW, "DEVICE", "CHANNEL", "STATE", "FRAMES/S", "RATE", "LOST",
		       "STARVED", "AGE", "QUEUED", "HELD", "HOLDER");
	for (size_t i = 0; i < s->stream_count; i++)
		show_stream(s->devices[s->streams[i].device].info.name, &s->streams[i].status);
	return peerdma_holder_list(s->ctx, show_holder, &first);
}
