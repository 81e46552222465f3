/* SPDX-License-Identifier: MIT */
/* A kind of device, behind the few calls that differ from one kind to the next. */
#ifndef CONFORMANCE_SUBJECT_H
#define CONFORMANCE_SUBJECT_H

#include "lab.h"

#define FRAME (64 * KIB)
#define SLOTS 4
#define FRAME_RATE 500

struct subject {
	struct rig (*open)(void);
	/* A driver in user space runs from after each start until after each end. */
	void (*started)(struct rig rig, struct peerdma_stream *stream, unsigned flags);
	void (*ended)(void);
	/* By the card's own counter, since it was opened. */
	uint64_t (*bytes_given)(void);
	double rate; /* for the stream's configuration */
};

extern const struct subject xdma, litepcie, third_engine, user_driver, soft;

#endif
