/* SPDX-License-Identifier: MIT */
/* A video node on one of the cards of meson.build, with a buffer of each kind of memory. */
#ifndef VIDEO_RIG_H
#define VIDEO_RIG_H

#include "camera.h"

#define SHAPE "--frame-size 256x128x2"
#define FRAME (64 * KIB)
#define BUFFERS 4
/* The least whose cuMemFree reaches the kernel. */
#define ALLOCATION (2 * MIB)

enum card {
	XDMA,
	REAL_XDMA,
	LITEPCIE,
	CARDS
};

enum kind {
	MMAP,
	HOST,
	CUDA_HOST,
	GPU,
	UDMABUF,
	GPU_DMABUF,
	KINDS
};

extern struct camera camera;
extern char *buffers[BUFFERS];

bool kind_exists(enum kind kind);
/* With frames of FRAME bytes, unless @options has another size. No buffer is queued yet. */
void open_video(enum card card, enum kind kind, const char *options);
void close_video(void);
void queue(unsigned index);
void start_with_all_queued(void);
struct v4l2_buffer next(void);
/* Checks every byte against the pattern, and returns its number. */
uint64_t check_bytes(const char *memory, size_t length);
/* The same for a frame that must be whole. */
uint64_t check_whole(struct v4l2_buffer frame);

void set_source(unsigned offset, uint32_t value);
uint32_t get_source(unsigned offset);
uint32_t resets(void);
/* Have a source with no budget send one frame, and wait until the card has taken it. */
void trigger(void);
/* As peerdma status shows the card's one stream. */
struct peerdma_stream_status stream_status(void);

#endif
