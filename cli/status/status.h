/* SPDX-License-Identifier: MIT */
/* One look at the whole system, and the three ways to show it. Each returns the library's error. */
#ifndef PEERDMA_STATUS_H
#define PEERDMA_STATUS_H

#include "../card-state.h"
#include "../cli.h"

struct seen_device {
	struct peerdma_device_info info;
	struct card_state state;
	bool shows_streams; /* this user has its node's permission */
};

struct seen_stream {
	size_t device; /* an index */
	struct peerdma_stream_status status;
};

struct snapshot {
	struct peerdma *ctx;
	struct peerdma_status totals;
	struct seen_device *devices;
	struct seen_stream *streams;
	size_t device_count, stream_count;
};

const char *stream_state_name(const struct peerdma_stream_status *stream);
const char *stream_direction(const struct peerdma_stream_status *stream);
const char *holder_state(const struct peerdma_holder *holder);
const char *holder_location(const struct peerdma_holder *holder);

int show_table(const struct snapshot *s);
int show_json(const struct snapshot *s);
int show_prometheus(const struct snapshot *s);

#endif
