// SPDX-License-Identifier: MIT
/* The devices that feed their streams themselves. */
#include "subject.h"

static char *camera;

static struct rig open_xdma(void)
{
	camera = (char *)card_logic(0) + XDMA_USER_C2H(0);
	peerdma_write32(camera, XDMA_CH_FRAME_SIZE, FRAME);
	peerdma_write32(camera, XDMA_CH_FRAME_RATE, FRAME_RATE);
	peerdma_write32(camera, XDMA_CH_CLEAR, 1);
	return rig_open("xdma0");
}

static uint64_t xdma_bytes_given(void)
{
	return peerdma_read64(camera, XDMA_CH_BYTES);
}

static struct rig open_soft(void)
{
	return rig_open("soft");
}

const struct subject xdma = { .open = open_xdma, .bytes_given = xdma_bytes_given };
const struct subject soft = { .open = open_soft, .rate = FRAME_RATE };
