// SPDX-License-Identifier: MIT
/* The software devices. A new one needs a fill function, and an entry here. */
#include <stdio.h>

#include "software.h"

static int fill_pattern(struct pd_stream *stream, struct peerdma_frame *frame, void *data,
			uint64_t sequence)
{
	(void)stream;
	peerdma_pattern_fill(data, frame->length, sequence);
	return 0;
}

static const struct pd_software_channel soft_channels[1 + PD_WIRES] = {
	{ .fill = fill_pattern },
	{ .fill = pd_wire_fill, .empty = pd_wire_empty, .listen = pd_wire_listen },
	{ .fill = pd_wire_fill, .empty = pd_wire_empty, .listen = pd_wire_listen },
};

static const struct pd_software soft = {
	.info = {
		PD_SOFTWARE_INFO,
		.capture_channels = ARRAY_SIZE(soft_channels),
		.playback_channels = ARRAY_SIZE(soft_channels),
		.name = "soft",
		.driver = "software source",
	},
	.channels = soft_channels,
};

static const struct pd_software *const devices[] = { &soft, &pd_replay, &pd_shared };

static int open_software(struct pd_device *dev, const char *name)
{
	const struct pd_software *software = dev->software;

	dev->info = software->info;
	snprintf(dev->info.name, sizeof(dev->info.name), "%s", name);
	return software->open ? software->open(dev, name + strlen(software->info.name)) : 0;
}

static void end_software(struct pd_device *dev)
{
	if (dev->origin)
		dev->software->end(dev->origin);
}

/* There is no bus, so the addresses are the program's own. */
static int map_software(struct pd_mapping *map, size_t retained)
{
	const char *first = map->buf->host_pointer ?: map->buf->gpu_pointer;
	int err = pd_mapping_alloc_segments(map, 1);

	(void)retained;
	if (!err)
		map->extents[0] =
			(struct peerdma_extent){ (uintptr_t)first + map->offset, map->length, 0 };
	return err;
}

static const struct pd_device_ops software_ops = {
	.open = open_software,
	.map = map_software,
	.end = end_software,
	.streams = &pd_pump_ops,
};

/* Returns whether @name is a software device's, and if so makes @dev one. */
bool pd_software_find(struct pd_device *dev, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
		const char *own = devices[i]->info.name;

		if (devices[i]->open ? !strncmp(name, own, strlen(own)) : !strcmp(name, own)) {
			dev->software = devices[i];
			dev->ops = &software_ops;
			return true;
		}
	}
	return false;
}

int pd_software_list(int (*visit)(const struct peerdma_device_info *info, void *arg), void *arg)
{
	int err = 0;

	for (size_t i = 0; !err && i < ARRAY_SIZE(devices); i++)
		err = devices[i]->open ? 0 : visit(&devices[i]->info, arg);
	return err;
}
