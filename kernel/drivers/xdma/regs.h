/* SPDX-License-Identifier: GPL-2.0 */
/* The registers and descriptors of Xilinx's DMA/Bridge Subsystem for PCI Express (PG195). */
#ifndef PEERDMA_XDMA_REGS_H
#define PEERDMA_XDMA_REGS_H

#include <linux/bits.h>
#include <linux/types.h>

#define XDMA_BAR_SIZE		0x10000
#define XDMA_MSIX_TABLE		0x8000
#define XDMA_MAX_CHANNELS	4	/* each way */
#define XDMA_USER_IRQS		16

enum xdma_block {
	XDMA_H2C, XDMA_C2H, XDMA_IRQ, XDMA_CONFIG, XDMA_H2C_FETCH, XDMA_C2H_FETCH, XDMA_COMMON,
};

#define XDMA_OFFSET(block, channel)	((block) << 12 | (channel) << 8)

/* Offset 0 of every block. */
#define XDMA_ID_MATCHES(id, block)	((id) >> 16 == (0x1fc0 | (block)))
#define XDMA_ID_STREAM		BIT(15)
#define XDMA_ID_CHANNEL		GENMASK(11, 8)
#define XDMA_ID_VERSION		GENMASK(7, 0)

/* Control and mask registers have two aliases. */
#define XDMA_SET		4
#define XDMA_CLEAR		8

/* A channel. */
#define XDMA_CONTROL		0x04
#define XDMA_STATUS		0x40
#define XDMA_STATUS_TAKE	0x44	/* cleared by the read */
#define XDMA_COMPLETED		0x48
#define XDMA_ALIGNMENTS		0x4c
#define XDMA_EVENT_MASK		0x90
#define XDMA_PERF_CONTROL	0xc0
#define XDMA_PERF_BEATS		0xcc

#define XDMA_PERF_FROM_RUN	(BIT(2) | BIT(0))	/* count, from 0 whenever Run is set */

#define XDMA_RUN		BIT(0)
#define XDMA_FIXED_ADDRESS	BIT(25)
#define XDMA_BUSY		BIT(0)
#define XDMA_EVENT_COMPLETED	BIT(2)
#define XDMA_EVENT_MISALIGNED	(BIT(3) | BIT(5))
#define XDMA_EVENT_MAGIC	BIT(4)
#define XDMA_EVENT_IDLE		BIT(6)
#define XDMA_EVENT_ERRORS	(GENMASK(23, 9) | GENMASK(5, 3))
#define XDMA_EVENTS		(XDMA_EVENT_COMPLETED | XDMA_EVENT_IDLE | XDMA_EVENT_ERRORS)
#define XDMA_EVENT_H2C_ONLY	GENMASK(18, 14)
#define XDMA_EVENT_HOST_READ	GENMASK(13, 9)	/* of an H2C channel */
#define XDMA_EVENT_DECODE(h2c)	((h2c) ? BIT(14) : BIT(9))
#define XDMA_EVENT_SLAVE(h2c)	((h2c) ? BIT(15) : BIT(10))

#define XDMA_ADDRESS_ALIGN	GENMASK(23, 16)
#define XDMA_LENGTH_ALIGN	GENMASK(15, 8)
#define XDMA_ADDRESS_BITS	GENMASK(7, 0)

/* Its descriptor fetcher. */
#define XDMA_FIRST_LOW		0x80
#define XDMA_FIRST_HIGH		0x84
#define XDMA_FIRST_ADJACENT	0x88
#define XDMA_CREDITS		0x8c
#define XDMA_MAX_CREDITS	1023

/* The configuration block. */
#define XDMA_DATA_WIDTH		0x18	/* a beat has 8 << this bytes */
#define XDMA_FLUSH_TIMEOUT	0x60	/* 1 << this clocks of silence close any C2H descriptor */

/* Common to the fetchers. */
#define XDMA_HALT		0x10
#define XDMA_CREDIT_MODE	0x20
#define XDMA_COMMON_BIT(h2c, channel)	BIT((channel) + ((h2c) ? 0 : 16))

/* The interrupt controller. */
#define XDMA_USER_MASK		0x04
#define XDMA_CHANNEL_MASK	0x10
#define XDMA_USER_REQUEST	0x40
#define XDMA_CHANNEL_REQUEST	0x44
#define XDMA_USER_VECTORS	0x80	/* a byte each */
#define XDMA_CHANNEL_VECTORS	0xa0

struct xdma_descriptor {
	__le32 control;
	__le32 length;
	__le64 source;		/* for a C2H stream, the writeback */
	__le64 destination;
	__le64 next;
};

#define XDMA_DESC_MAGIC		0xad4b0000
#define XDMA_DESC_STOP		BIT(0)
#define XDMA_DESC_COMPLETED	BIT(1)
#define XDMA_DESC_EOP		BIT(4)
/* The field has 28 bits. Stopping waits for the current descriptor, so they are kept shorter. */
#define XDMA_DESC_MAX		BIT(25)
#define XDMA_C2H_GRANULE	64	/* of a C2H stream descriptor's length */

struct xdma_writeback {
	__le32 status;
	__le32 length;
};

#define XDMA_WRITEBACK_VALID(status)	((status) >> 16 == 0x52b4)
#define XDMA_WRITEBACK_EOP	BIT(0)

#endif
