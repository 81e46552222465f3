/* SPDX-License-Identifier: MIT */
/* Devices that the library plays itself, through the same rings as a card. */
#ifndef PEERDMA_SOFTWARE_SOFTWARE_H
#define PEERDMA_SOFTWARE_SOFTWARE_H

#include "../stream/stream.h"

/* A channel of a software device. The pump does all but make the bytes, and take them. */
struct pd_software_channel {
	/*
	 * Write frame @sequence to @data, which is ordinary memory of the stream's frame size. It
	 * may lower the frame's length and set its flags. After an error the stream ends with -EIO.
	 */
	int (*fill)(struct pd_stream *stream, struct peerdma_frame *frame, void *data,
		    uint64_t sequence);
	/* Likewise, take a frame that is played. Without this, such frames are thrown away. */
	int (*empty)(struct pd_stream *stream, struct peerdma_frame *frame, const void *data);
	/*
	 * For a channel whose frames come from another stream, and cannot be taken back: run a
	 * capture to its end, with pd_feed_take() and pd_pump_deliver() from one thread at a time.
	 */
	int (*listen)(struct pd_stream *stream);
	/* Optional: make stream->link or the pump's state, free it after a failure too, and begin a
	 * run. */
	int (*connect)(struct pd_stream *stream);
	void (*end)(struct pd_stream *stream);
	void (*start)(struct pd_stream *stream);
};

#define PD_SOFTWARE_INFO                            \
	.size = sizeof(struct peerdma_device_info), \
	.capabilities = PEERDMA_CAN_STREAM | PEERDMA_CAN_SKIP_SYNC, .dma_bits = 64, .alignment = 1

struct pd_software {
	struct peerdma_device_info info;
	const struct pd_software_channel *channels;
	/* For a device whose name is a prefix: set dev->origin by the rest of the name, and free
	 * it. */
	int (*open)(struct pd_device *dev, const char *name);
	void (*end)(struct pd_origin *origin);
};

extern const struct pd_software pd_replay, pd_shared;

/* wire.c */
#define PD_WIRES 2U

int pd_wire_listen(struct pd_stream *stream);
int pd_wire_fill(struct pd_stream *stream, struct peerdma_frame *frame, void *data,
		 uint64_t sequence);
int pd_wire_empty(struct pd_stream *stream, struct peerdma_frame *frame, const void *data);

/* pump.c */
extern const struct pd_stream_ops pd_pump_ops;
int pd_pump_deliver(struct pd_stream *stream, struct peerdma_frame *frame);
int pd_pump_draw(struct pd_stream *stream, struct peerdma_frame *frame);
int pd_pump_relay(struct pd_stream *stream, struct peerdma_frame *frame, uint64_t due_ns);
void **pd_pump_state(struct pd_stream *stream);

#endif
