/* SPDX-License-Identifier: MIT */
/* The nodes of peerdma-v4l2: their pixel formats, and where they are. */
#ifndef PEERDMA_VIDEO_H
#define PEERDMA_VIDEO_H

#include "../picture/picture.h"

#define VIDEO_MODULE "peerdma-v4l2"
#define VIDEO_PARAMETERS "/sys/module/peerdma_v4l2/parameters"

struct video_format {
	uint32_t fourcc, colorspace;
};

struct video_node {
	char path[32];
	unsigned channel;
};

/* formats.c; each returns NULL, or what is wrong */
const char *video_read_format(struct picture *p);
const char *video_find_format(const struct picture *p, struct video_format *format);

/* nodes.c */
bool video_node_at(const char *device, size_t index, struct video_node *node);
bool video_node_of(const char *device, unsigned channel, struct video_node *node);

#endif
