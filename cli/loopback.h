/* SPDX-License-Identifier: MIT */
/* Sending the test pattern into a design that gives back what it gets. */
#ifndef PEERDMA_CLI_LOOPBACK_H
#define PEERDMA_CLI_LOOPBACK_H

#include "cli.h"

/* All zeros until it is opened. */
struct sender {
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;
	uint64_t first; /* the number of its first frame: above any that a card or an earlier run
			   has */
	uint64_t sent;
};

/* These return the library's errors. */
int sender_open(struct sender *s, struct peerdma_device *dev, uint64_t frame_size,
		unsigned channel);
int sender_queue(struct sender *s, int timeout_ms);
int sender_send(struct sender *s, struct peerdma_stream *capture, int timeout_ms);
void sender_close(struct sender *s);

#endif
