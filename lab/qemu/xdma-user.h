/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The user BAR of lab-xdma: the FPGA logic around the DMA core, through which a test steers the
 * card. This header is for guest programs and modules as well as for the model.
 *
 * Registers are 32 bits wide. Those marked "64" have their high word at offset + 4, and one 64-bit
 * access is atomic. Any read flushes the card's posted writes.
 *
 * A reset keeps the counters. It keeps settings and sequence numbers too, unless the card has
 * keep-settings=off. It returns the HOSTILE registers to the values of their device properties (off
 * by default), lowers the user interrupts, and discards a frame that was under way and the FIFOs.
 */
#ifndef LAB_XDMA_USER_H
#define LAB_XDMA_USER_H

#define XDMA_USER_BAR_SIZE 0x10000

/* The card */

#define XDMA_USER_ID 0x000 /* reads XDMA_USER_ID_VALUE */
#define XDMA_USER_ID_VALUE 0x6c616278
#define XDMA_USER_SCRATCH 0x004
#define XDMA_USER_RATE 0x008	  /* bytes a second for all channels together; 32000 at least */
#define XDMA_USER_POSTED_US 0x00c /* how long the last writes stay in the card if none flushes */
#define XDMA_USER_IRQ_RAISE 0x010 /* 1 raises that one of 16 user interrupts; reads the lines */
#define XDMA_USER_IRQ_ACK 0x014	  /* 1 lowers it */

/* HOSTILE. The user BAR, the MSI-X table and configuration space work whatever is set here. */
#define XDMA_USER_CARD_HOSTILE 0x018
#define XDMA_CARD_ALL_ONES 0x1 /* the DMA BAR reads all ones */
#define XDMA_CARD_DEAF 0x2     /* it ignores writes, so running DMA cannot be told to stop */
#define XDMA_CARD_FROZEN 0x4   /* no channel moves anything or goes idle */
#define XDMA_CARD_MUTE 0x8     /* its interrupts never reach the host */

#define XDMA_USER_IRQ_PULSE 0x01c /* 1 raises that user interrupt, and lowers it again at once */
/* A write stands for a new bitstream: the card is reset, and its configuration space blanked. */
#define XDMA_USER_RELOAD 0x020

/* Counters: 64, read-only. */
#define XDMA_USER_INTERRUPTS 0x100    /* messages sent, and rises of INTx */
#define XDMA_USER_FETCHED 0x108	      /* descriptors */
#define XDMA_USER_BYTES_WRITTEN 0x110 /* all that left the card, writebacks included */
#define XDMA_USER_BYTES_READ 0x118    /* all that it asked for, descriptors included */
#define XDMA_USER_REG_READS 0x120     /* of the DMA BAR, apart from the MSI-X table */
#define XDMA_USER_REG_WRITES 0x128
#define XDMA_USER_RESETS 0x130
/* 32-bit reads of this BAR, apart from those of this counter. */
#define XDMA_USER_LOGIC_READS 0x138

/* The channels: add one of these to each XDMA_CH_ offset. */

#define XDMA_USER_H2C(n) (0x400 + 0x100 * (n))
#define XDMA_USER_C2H(n) (0x800 + 0x100 * (n))

/*
 * In stream mode a C2H channel is fed by a source of the test pattern, one packet a frame. It waits
 * under back-pressure and loses nothing, but each run starts with a new frame. An H2C channel feeds
 * a sink that checks each packet against the pattern.
 */
#define XDMA_CH_FLAGS 0x00
/* The source gives nothing, or the sink takes nothing, even in mid-frame. */
#define XDMA_FLAG_PAUSE 0x01
/*
 * Source: frames that fall due while a running engine has no descriptor are skipped whole. With no
 * FRAME_RATE they fall due as fast as the link could carry them. A slow host causes no skips.
 */
#define XDMA_FLAG_LIVE 0x02
/* Source: the same bytes, with no end-of-packet. */
#define XDMA_FLAG_CONTINUOUS 0x04
/* A new run goes on with the frame that was cut off, as a FIFO would. */
#define XDMA_FLAG_RESUME 0x08
/* On either channel: what H2C n sends replaces the source of C2H n, through a 256 KiB FIFO. */
#define XDMA_FLAG_LOOPBACK 0x10
/*
 * After Run is cleared, a stream engine that waits in mid-descriptor always stays Busy. With this
 * flag so does one that has moved nothing for its descriptor, or that waits for credits.
 */
#define XDMA_FLAG_BUSY_WAITING 0x20
/* Keep the books below: a source logs its frames, and a sink digests its bytes. */
#define XDMA_FLAG_LEDGER 0x40

/*
 * Source: bytes in a frame. With 0, a frame ends with the next descriptor flagged EOP or Stop.
 * Sink: if not 0, a frame also ends after this many bytes, for streams with no end-of-packet.
 */
#define XDMA_CH_FRAME_SIZE 0x04
#define XDMA_CH_FRAME_RATE 0x08	  /* source: frames a second at most; 0 for no limit */
#define XDMA_CH_FRAME_BUDGET 0x0c /* source: frames still to be started; counts down */
#define XDMA_BUDGET_UNLIMITED 0xffffffff
#define XDMA_CH_SEQUENCE                                                         \
	0x10 /* 64: of the next frame that the source starts or the sink expects \
	      */
#define XDMA_CH_NEXT_LENGTH 0x18 /* source: bytes in the next frame alone; reads 0 once used */
#define XDMA_CH_SKIP 0x1c	 /* source: writing N skips N sequence numbers */
#define XDMA_CH_CLEAR 0x20 /* a write zeroes the counters; the sink then takes any number next */

#define XDMA_CH_STATE 0x24 /* read-only, and true whatever the DMA BAR says */
#define XDMA_STATE_RUN 0x1
#define XDMA_STATE_BUSY 0x2
#define XDMA_STATE_DESCRIPTOR 0x4 /* the engine holds one */
#define XDMA_STATE_MID_FRAME 0x8

/* Source: frames fall short of FRAME_SIZE by less than this, each by its own amount. */
#define XDMA_CH_LENGTH_SPREAD 0x28
/* If not 0, PAUSE is set after the beat that has so many more bytes; counts down. */
#define XDMA_CH_STALL_AFTER 0x2c
/* Source: a stream writeback comes so long after its count and its interrupt. */
#define XDMA_CH_LATE_WRITEBACK_US 0x30
#define XDMA_CH_LOG_INDEX 0x34 /* chooses the entry that LOG_SEQUENCE and LOG_POSITION show */

/*
 * HOSTILE, from here to FETCH_ERROR.
 *
 * An engine that is slow to stop, or never stops, stays Busy after Run is cleared. It goes round
 * and round the buffer of the descriptor that it holds, if it holds one, writing (H2C: reading)
 * 16 KiB each millisecond, and never completes that descriptor. Turning bus mastering off silences
 * it, but only until it is turned on again.
 */
#define XDMA_CH_HOSTILE 0x40
#define XDMA_HOSTILE_NEVER_STOP 0x1
#define XDMA_HOSTILE_STUCK_BUSY 0x2 /* once Run is cleared, stays Busy and moves nothing */
#define XDMA_HOSTILE_FROZEN 0x4	    /* moves nothing and does not go idle, from now on */
#define XDMA_CH_SLOW_STOP_MS 0x44
#define XDMA_CH_STORM_HZ 0x48	/* interrupts with no cause, past the masks; INTx just stays high */
#define XDMA_CH_BAD_LENGTH 0x4c /* if not 0, the length in every stream writeback */
#define XDMA_CH_BAD_COUNT 0x50	/* added to the completed count, also in poll-mode writebacks */
#define XDMA_CH_FETCH_ERROR 0x54 /* the next fetch fails with these causes; reads 0 once used */
#define XDMA_FETCH_UNSUPPORTED 0x01
#define XDMA_FETCH_ABORT 0x02
#define XDMA_FETCH_PARITY 0x04
#define XDMA_FETCH_POISONED 0x08
#define XDMA_FETCH_UNEXPECTED 0x10

/* Counters: 64, read-only. */
#define XDMA_CH_BYTES 0x80	 /* payload */
#define XDMA_CH_DESCRIPTORS 0x88 /* completed */
#define XDMA_CH_RUNS 0x90	 /* rises of Run */
#define XDMA_CH_FRAMES 0x98	 /* whole frames that the source gave or the sink took */
#define XDMA_CH_CUT_FRAMES 0xa0	 /* discarded in mid-frame */
#define XDMA_CH_SKIPPED 0xa8	 /* source: by LIVE and by SKIP */
#define XDMA_CH_BAD_FRAMES 0xb0	 /* sink: frames with a wrong byte */
#define XDMA_CH_GAPS 0xb8	 /* sink: frames whose number does not follow the one before */
#define XDMA_CH_LAST_LENGTH 0xc0 /* of the last whole frame */

/* The books since CLEAR: 64, read-only. A frame that was under way then has a negative position. */
#define XDMA_CH_LOG_LENGTH 0xc8	  /* source: frames begun */
#define XDMA_CH_LOG_SEQUENCE 0xd0 /* the number of one of them */
#define XDMA_CH_LOG_POSITION 0xd8 /* and BYTES when it began */
#define XDMA_CH_DIGEST 0xe0	  /* sink: XDMA_DIGEST() over its bytes, from 0 */
#define XDMA_DIGEST(digest, byte) ((digest)*0x100000001b3ULL + (byte) + 1)

/* By the machine's clock: 64, read-only. */
#define XDMA_CH_FINISHED_NS 0xe8 /* when the engine last moved a descriptor's last byte */
#define XDMA_CH_DOORBELL_NS 0xf0 /* when it was last given credits */

#endif
