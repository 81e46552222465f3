/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The test bench of lab-litepcie: a BAR that a real card lacks, through which a test steers the
 * cameras and the link. An access to it does not clock the gateware.
 *
 * It has these registers of xdma-user.h, at the same offsets:
 *
 *	card		ID, RATE, POSTED_US, CARD_HOSTILE (ALL_ONES, DEAF, MUTE), RELOAD,
 *INTERRUPTS, BYTES_WRITTEN, RESETS C2H(n)		FLAGS (all but LOOPBACK and BUSY_WAITING),
 *FRAME_SIZE, FRAME_RATE, FRAME_BUDGET, NEXT_LENGTH, STALL_AFTER, CLEAR, STATE, BYTES, RUNS,
 *SKIPPED, and those of the log
 *
 * Lengths are rounded up to whole words. BYTES leaves out what the gate discards. A camera
 * rests while its writer is disabled. With no FRAME_SIZE, frames are as long as the run's
 * descriptors up to the first that interrupts.
 */
#ifndef LAB_LITEPCIE_BENCH_H
#define LAB_LITEPCIE_BENCH_H

#include "xdma-user.h"

#define LITEPCIE_DEVICE_ID 0x7022 /* Xilinx's, and one of XDMA's too */
#define LITEPCIE_BENCH_BAR 2
#define LITEPCIE_BENCH_SIZE 0x4000

#define LITEPCIE_STATE_MID_PACKET 0x10 /* in STATE: a write has begun to leave the core */
#define LITEPCIE_CH_RUN_ORIGIN 0xf0    /* 64: BYTES when the writer was last enabled */

#endif
