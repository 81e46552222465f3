/* SPDX-License-Identifier: GPL-2.0 */
/* The ioctls of /dev/front. Each makes one call of <linux/peerdma-client.h>, and returns its result. */
#ifndef FRONT_H
#define FRONT_H

#define FRONT_BUFFERS 8
#define FRONT_SIZE 65536

enum front_call {
	FRONT_OPEN = 0x7100,	/* the argument is the device's number, in the order of adding */
	FRONT_CLOSE,
	FRONT_BIND_IRQ,
	FRONT_UNMASK_IRQ,
	FRONT_MAP,		/* FRONT_SIZE bytes at an address; returns the buffer's number */
	FRONT_UNMAP,		/* the argument here and below is that number */
	FRONT_SUBMIT,
	FRONT_OPEN_QUEUE,	/* PEERDMA_STREAM_* */
	FRONT_START,
	FRONT_STOP,
	FRONT_CLOSE_QUEUE,
	FRONT_NEXT,		/* returns the number of the next buffer that has come back, or EAGAIN */
	FRONT_RESULT,		/* of a buffer that has come back: bytes moved, or its error */
	FRONT_FRAMES,
	FRONT_COUNT,		/* enum front_count */
};

enum front_count {
	FRONT_DEVICES,
	FRONT_EVENT,		/* the last one's type */
	FRONT_IRQS,
	FRONT_RELEASES,
	FRONT_ENDS,
	FRONT_END_ERROR,	/* the last one's, positive */
	FRONT_COUNTS,
};

#endif
