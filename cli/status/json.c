// SPDX-License-Identifier: MIT
/* The status as JSON. Its keys are public: see docs/command.md. */
#include <math.h>

#include "../video/video.h"
#include "status.h"

static int show_holder(const struct peerdma_holder *holder, void *arg)
{
	struct json *json = arg;

	json_open(json, NULL, '{');
	json_count(json, "pid", holder->pid);
	json_text(json, "command", holder->command);
	json_text(json, "source", peerdma_source_name(holder->source));
	json_text(json, "location", holder_location(holder));
	json_count(json, "size", holder->length);
	json_count(json, "pinned", holder->pinned_bytes);
	json_count(json, "mapping_count", holder->mappings);
	json_text(json, "state", holder_state(holder));
	json_close(json, '}');
	return 0;
}

static void show_device(struct json *json, const struct seen_device *device)
{
	struct video_node node;

	json_open(json, NULL, '{');
	json_text(json, "name", device->info.name);
	json_text(json, "address", device->info.address);
	json_text(json, "state", health_name(device->state.health));
	json_count(json, "users", device->state.openers);
	json_count(json, "in_quarantine", device->state.quarantined);
	json_bool(json, "polled", device->state.polled);
	json_bool(json, "shows_streams", device->shows_streams);
	json_open(json, "video_nodes", '[');
	for (size_t i = 0; video_node_at(device->info.name, i, &node); i++) {
		json_open(json, NULL, '{');
		json_text(json, "node", node.path);
		json_count(json, "channel", node.channel);
		json_close(json, '}');
	}
	json_close(json, ']');
	json_close(json, '}');
}

static void show_stream(struct json *json, const char *device,
			const struct peerdma_stream_status *stream)
{
	json_open(json, NULL, '{');
	json_text(json, "device", device);
	json_count(json, "channel", stream->channel);
	json_text(json, "direction", stream_direction(stream));
	json_count(json, "pid", stream->pid);
	json_text(json, "command", stream->command);
	json_text(json, "state", stream_state_name(stream));
	json_count(json, "frames", stream->frames);
	json_count(json, "bytes", stream->bytes);
	json_count(json, "lost", stream->lost);
	json_count(json, "lost_bytes", stream->lost_bytes);
	json_count(json, "starved", stream->starved);
	json_count(json, "queued", stream->queued);
	json_count(json, "held", stream->held);
	json_number(json, "frames_per_second", stream->frame_rate);
	json_number(json, "bytes_per_second", stream->byte_rate);
	json_number(json, "age_seconds", stream->age >= 0 ? stream->age : NAN);
	json_count(json, "short", stream->short_frames);
	json_count(json, "long", stream->long_frames);
	json_close(json, '}');
}

int show_json(const struct snapshot *s)
{
	struct json json = { stdout };
	int err;

	json_open(&json, NULL, '{');
	json_count(&json, "buffers", s->totals.buffers);
	json_count(&json, "mappings", s->totals.mappings);
	json_count(&json, "pinned_bytes", s->totals.pinned_bytes);
	json_count(&json, "quarantined", s->totals.quarantined);
	json_count(&json, "parked", s->totals.parked);
	json_open(&json, "holders", '[');
	err = peerdma_holder_list(s->ctx, show_holder, &json);
	json_close(&json, ']');

	json_open(&json, "devices", '[');
	for (size_t i = 0; i < s->device_count; i++)
		show_device(&json, &s->devices[i]);
	json_close(&json, ']');
	json_open(&json, "streams", '[');
	for (size_t i = 0; i < s->stream_count; i++)
		show_stream(&json, s->devices[s->streams[i].device].info.name,
			    &s->streams[i].status);
	json_close(&json, ']');
	json_close(&json, '}');
	return err;
}
