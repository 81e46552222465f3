/* SPDX-License-Identifier: MIT */
/*
 * Streams of the software devices, which need no module. They are in host memory, or with
 * MEMORY=gpu in a GPU's: the lab's or a real one. Files go into a folder that the case removes.
 */
#ifndef ACQUISITION_RIG_H
#define ACQUISITION_RIG_H

#include <peerdma.h>

#include "test.h"

#define WAIT_MS 30000 /* only to keep a failure from hanging */
#define WIRE 1	      /* soft's channel that loops back */

struct rig {
	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;
};

bool in_gpu(void);
void enter_new_folder(void);
struct rig rig_open(const char *device);
/* A stream that has not been started. */
struct rig rig_make(const char *device, struct peerdma_stream_config config, unsigned alloc_flags);
struct rig rig_start(const char *device, struct peerdma_stream_config config, unsigned alloc_flags);
struct peerdma_stream_stats stats_of(struct rig rig);

struct peerdma_frame *next_frame(struct rig rig);
/* What the stream gives once its frames have run out. */
int ending_of(struct rig rig);
/* A copy that lasts until the next call. */
const unsigned char *bytes_of(const struct peerdma_frame *frame);
/* Checks that the frame is the test pattern of its sequence number. */
void check_pattern(const struct peerdma_frame *frame);
/* Acquires, checks and queues so many frames. Returns the last one's number. */
uint64_t pass_frames(struct rig rig, unsigned count);

/* A source on the wire whose byte at each place is known, and whose packets have any length. */
struct wire {
	struct rig rig;
	uint64_t sent;
};

struct wire wire_open(size_t longest);
void wire_send(struct wire *wire, size_t length);
unsigned char wire_byte(uint64_t place);
void check_wire_bytes(const struct peerdma_frame *frame);

void write_file(const char *name, const void *data, size_t size);

#endif
