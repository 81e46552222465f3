// SPDX-License-Identifier: MIT
/* What a kernel driver can ask of its mappings, and how its card comes back from a reset. */
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "../teardown/step-driver/steps.h"
#include "grabber.h"
#include "lab.h"

/* The least whose cuMemFree reaches the kernel. */
#define ALLOCATION (2 * MIB)

static const char *card;
static void *registers;
static int steps;

static int step(unsigned long request, uintptr_t arg)
{
	int result = ioctl(steps, request, arg);

	return result < 0 ? -errno : result;
}

static int count(enum step_count which)
{
	return step(STEP_COUNT, which);
}

static void start(const char *parameters)
{
	need_discrete_gpu();
	card = pci_find(GRABBER_VENDOR_ID, GRABBER_DEVICE_ID, 0);
	OK(shell("rmmod steps 2>/dev/null; insmod /modules/steps.ko %s", parameters));
	registers = pci_map(card, 0, 4 * KIB);
	steps = open("/dev/steps", O_RDWR);
	CHECK(steps >= 0);
}

static int map(void *memory, enum step_flags flags)
{
	OK(step(STEP_FLAGS, flags));
	return step(STEP_MAP, (uintptr_t)memory);
}

static char *map_gpu_memory(enum step_flags flags)
{
	char *memory = gpu_alloc(ALLOCATION);

	OK(map(memory, flags));
	return memory;
}

static void unmap(void)
{
	EQ(count(STEP_RELEASES), 0);
	OK(step(STEP_UNMAP, 0));
	EQ(count(STEP_RELEASES), 1);
	EQ(count(STEP_STRAY_STOPS), 0);
}

static void see_data(void)
{
	uint32_t before = peerdma_read32(registers, GRABBER_BYTES_WRITTEN);

	EVENTUALLY(peerdma_read32(registers, GRABBER_BYTES_WRITTEN) != before);
}

static bool is_busy(void)
{
	return peerdma_read32(registers, GRABBER_STATUS) & GRABBER_STATUS_BUSY;
}

static void run(void)
{
	OK(step(STEP_BEGIN, 0));
	OK(step(STEP_ARM, 0));
	OK(step(STEP_END, 0));
	see_data();
}

static void run_and_never_stop(void)
{
	peerdma_write32(registers, GRABBER_NEVER_STOP, 1);
	run();
}

static void check_own_dma(void)
{
	OK(step(STEP_ARM_OWN, 0));
	see_data();
	peerdma_write32(registers, GRABBER_CONTROL, 0);
	EVENTUALLY(!is_busy());
}

static uint32_t resets(void)
{
	return peerdma_read32(registers, GRABBER_RESETS);
}

static void raise_error(const char *severity)
{
	OK(shell("lab-ctl aer %s %s", card, severity));
}

static void wait_for_recovery(void)
{
	EVENTUALLY(count(STEP_FENCE_REASON) && is_bus_master(card));
}

/* Bus mastering must not come back for even a moment, so this polls with no pause. */
static void watch_bus_until_reset_hook(void)
{
	char path[128];
	uint16_t command;
	int config;

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/config", card);
	config = open(path, O_RDONLY);
	EVENTUALLY(count(STEP_FENCE_REASON));
	while (!count(STEP_RESET_HOOKS)) {
		EQ(pread(config, &command, sizeof(command), PCI_COMMAND), sizeof(command));
		CHECK(!(command & PCI_COMMAND_MASTER) || count(STEP_RESET_HOOKS));
	}
	close(config);
}

CASE(a_persistent_mapping_outlives_its_memory)
{
	char *pages = pages_alloc(MIB);

	start("");
	gpu_free(map_gpu_memory(STEP_PERSISTENT));
	run();
	unmap();

	OK(map(pages, STEP_PERSISTENT));
	OK(munmap(pages, MIB));
	run();
	unmap();
	EQ(count(STEP_STOP_REASON), PEERDMA_REASON_RELEASED);
}

CASE(flags_that_cannot_be_honoured_are_refused)
{
	char *pages = pages_alloc(MIB);

	start("");
	EQ(map(pages, STEP_UAPI_VALUE), -EOPNOTSUPP);
	EQ(map(pages, STEP_UNKNOWN_FLAG), -EOPNOTSUPP);
	EQ(map(pages, STEP_BOTH_HOLDS), -EINVAL);
	EQ(map(pages, STEP_READ_ONLY_WRITES), -EACCES);
	EQ(count(STEP_RELEASES), 0);
}

CASE(stop_learns_why_and_finds_the_drivers_pointer)
{
	char *pages = pages_alloc(MIB);

	start("");
	gpu_free(map_gpu_memory(STEP_PLAIN));
	EQ(count(STEP_STOP_REASON), PEERDMA_REASON_GPU_FREE);
	unmap();

	OK(map(pages, STEP_PLAIN));
	OK(step(STEP_RESET_FUNCTION, 0));
	EQ(count(STEP_STOP_REASON), PEERDMA_REASON_DEVICE_ERROR);
	OK(munmap(pages, MIB));
	EVENTUALLY(count(STEP_STOP_REASON) == PEERDMA_REASON_UNMAPPED);
	unmap();
}

CASE(a_cpu_that_is_held_up_takes_none_of_the_engines_time)
{
	start("stall_ms=2100"); /* past the driver's stop timeout */
	;
	OK(map(pages_alloc(MIB), STEP_PLAIN));
	peerdma_write32(registers, GRABBER_SLOW_STOP_MS, 30);
	run();
	unmap();
	peerdma_write32(registers, GRABBER_SLOW_STOP_MS, 0);
	EQ(count(STEP_FENCE_REASON), 0);
}

CASE(a_retained_mapping_is_quarantined_and_released_when_the_engine_stops)
{
	char *memory;

	start("");
	/* For the sake of a second mapping, the card is not fenced. */
	OK(step(STEP_SPARE, (uintptr_t)pages_alloc(MIB)));
	memory = map_gpu_memory(STEP_RETAIN);
	run_and_never_stop();
	gpu_free(memory);
	EQ(step(STEP_BEGIN, 0), -ESTALE);
	EQ(step(STEP_UNMAP, 0), -EBUSY);
	CHECK(is_bus_master(card));
	EQ(count(STEP_RELEASES), 0);

	peerdma_write32(registers, GRABBER_NEVER_STOP, 0);
	EVENTUALLY(count(STEP_RELEASES) == 1);
	EQ(count(STEP_STRAY_STOPS), 0);
	OK(step(STEP_SPARE, 0));
}

static bool dmabuf_is_gpu_memory(int dmabuf)
{
	OK(step(STEP_MAP_DMABUF, dmabuf));
	unmap();
	close(dmabuf);
	return count(STEP_IS_GPU_MEMORY);
}

CASE(only_memory_in_the_gpu_is_called_so)
{
	char *memory;
	int dmabuf;

	start("");
	OK(map(pages_alloc(MIB), STEP_PLAIN));
	CHECK(!count(STEP_IS_GPU_MEMORY));
	unmap();
	CHECK(!dmabuf_is_gpu_memory(udmabuf_alloc(MIB, &memory)));

	memory = map_gpu_memory(STEP_PLAIN);
	CHECK(count(STEP_IS_GPU_MEMORY));
	unmap();
	OK(cuMemGetHandleForAddressRange(&dmabuf, (CUdeviceptr)memory, ALLOCATION,
					 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
	CHECK(dmabuf_is_gpu_memory(dmabuf));
}

CASE(the_card_works_when_the_drivers_own_reset_returns)
{
	uint32_t before;

	start("reset_hook=1");
	map_gpu_memory(STEP_PLAIN);
	before = resets();
	OK(step(STEP_RESET_FUNCTION, 0));
	EQ(count(STEP_FENCE_REASON), PEERDMA_REASON_DEVICE_ERROR);
	EQ(count(STEP_RESET_HOOKS), 1);
	EQ(resets(), before + 1);
	check_own_dma();
	run();
	unmap();
}

CASE(a_transfer_that_a_reset_cut_short_fails_until_the_driver_has_noticed)
{
	uint32_t before;

	start("");
	map_gpu_memory(STEP_PLAIN);
	run();
	OK(step(STEP_RESET_FUNCTION, 0));
	check_own_dma();
	EQ(step(STEP_BEGIN, 0), -EIO);

	before = resets();
	OK(step(STEP_RESET, 0));
	EQ(resets(), before);
	run();
	unmap();
}

CASE(the_card_works_after_a_pcie_error)
{
	uint32_t before;

	start("");
	before = resets();
	raise_error("nonfatal");
	wait_for_recovery();
	EQ(resets(), before);
	check_own_dma();

	close(steps);
	start("reset_hook=1");
	raise_error("fatal");
	watch_bus_until_reset_hook();
	wait_for_recovery();
	EQ(count(STEP_RESET_HOOKS), 1);
	check_own_dma();
}

/* Here and below, the lab would find the GPU's poison damaged if the engine got the bus back. */
CASE(a_recovery_resets_an_engine_that_would_not_stop)
{
	char *memory;

	start("");
	memory = map_gpu_memory(STEP_PLAIN);
	run_and_never_stop();
	gpu_free(memory);
	EQ(count(STEP_FENCE_REASON), PEERDMA_REASON_NOT_IDLE);
	CHECK(is_busy() && !is_bus_master(card));

	raise_error("nonfatal");
	wait_for_recovery();
	CHECK(!is_busy());
	check_own_dma();
	unmap();
}

CASE(a_recovery_resets_an_engine_whose_memory_went_meanwhile)
{
	char *memory;
	pid_t pid;

	start("");
	memory = map_gpu_memory(STEP_PLAIN);
	run_and_never_stop();
	pid = fork();
	if (!pid) {
		raise_error("nonfatal");
		_exit(0);
	}
	EVENTUALLY(count(STEP_FENCE_REASON));
	gpu_free(memory);
	OK(wait_for(pid));
	wait_for_recovery();
	CHECK(!is_busy());
	unmap();
}

CASE(a_check_sees_a_discard_as_soon_as_its_system_call_has_returned)
{
	char *page = pages_alloc(4 * KIB);

	start("");
	for (int round = 0; round < 100; round++) {
		OK(map(page, STEP_PLAIN));
		OK(step(STEP_CHECK, 0));
		OK(madvise(page, 4 * KIB, MADV_DONTNEED));
		EQ(step(STEP_CHECK, 0), -ESTALE);
		unmap();
	}
}
