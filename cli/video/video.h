/* SPDX-License-Identifier: MIT */
/* The nodes of peerdma-v4l2: what a user asks for, their pixel formats, and where they are. */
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

struct video {
	const struct command *command;
	struct peerdma_device_info device;
	uint64_t channel;
	struct frame_size size;
	struct picture picture;
	struct video_format format;
	unsigned frames, seconds; /* the rate; both are 0 if none was given */
	bool no_drop, permanent, remove, force;
	char options[160]; /* that make the same node again */
};

/* arguments.c; exits after a mistake */
void video_read_arguments(struct video *v, char **argv);

/* formats.c; each returns NULL, or what is wrong */
const char *video_read_bayer(struct picture *p);
const char *video_read_format(struct picture *p);
const char *video_find_format(const struct picture *p, struct video_format *format);

/* nodes.c */
bool video_node_at(const char *device, size_t index, struct video_node *node);
bool video_node_find(const char *path, char device[static 64], unsigned *channel);
bool video_node_of(const char *device, unsigned channel, struct video_node *node);

#endif
