/* SPDX-License-Identifier: MIT */
/* Devices that the library plays itself, through the same rings as a card. */
#ifndef PEERDMA_SOFTWARE_SOFTWARE_H
#define PEERDMA_SOFTWARE_SOFTWARE_H

#include "../stream/stream.h"

/* A kind of software device. The pump does all but make the bytes. */
struct pd_software {
	struct peerdma_device_info info;
	/*
	 * Write frame @sequence to @data, which is ordinary memory of the stream's frame size. It
	 * may lower the frame's length and set its flags. After an error the stream ends with -EIO.
	 */
	int (*fill)(struct pd_stream *stream, struct peerdma_frame *frame, void *data,
		    uint64_t sequence);
};

/* pump.c */
extern const struct pd_stream_ops pd_pump_ops;

#endif
