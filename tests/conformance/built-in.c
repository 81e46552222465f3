// SPDX-License-Identifier: MIT
/* The devices that feed their streams themselves. */
#include "grabber.h"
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

static struct rig open_litepcie(void)
{
	camera = (char *)litepcie_bench(0) + XDMA_USER_C2H(0);
	peerdma_write32(camera, XDMA_CH_FRAME_SIZE, FRAME);
	peerdma_write32(camera, XDMA_CH_FRAME_RATE, FRAME_RATE);
	return rig_open("litepcie0");
}

static struct rig open_third_engine(void)
{
	OK(shell("[ -d /sys/module/third ] || insmod /modules/third.ko"));
	OK(shell(
		"cd /sys/bus/pci; echo third >devices/%1$s/driver_override; echo %1$s >drivers_probe",
		pci_find(GRABBER_VENDOR_ID, GRABBER_DEVICE_ID, 1)));
	return rig_open("third0");
}

static struct rig open_soft(void)
{
	return rig_open("soft");
}

const struct subject xdma = { .open = open_xdma, .bytes_given = xdma_bytes_given };
const struct subject litepcie = { .open = open_litepcie };
const struct subject third_engine = { .open = open_third_engine };
const struct subject soft = { .open = open_soft, .rate = FRAME_RATE };
