// SPDX-License-Identifier: MIT
/* The registers and interrupts of the design's own logic, which share BAR 0 with the engine's. */
#include "rig.h"

#define QUIET_MS 50

static void put(const char *name, uint32_t value)
{
	OK(peerdma_device_write32(rig.dev, 0, (uint64_t)csr(name), value));
}

static uint32_t get(const char *name)
{
	uint32_t value;

	OK(peerdma_device_read32(rig.dev, 0, (uint64_t)csr(name), &value));
	return value;
}

ON_EACH_BUILD(a_program_has_the_registers_of_its_logic)
{
	put("logic_scratch", 0xc0ffee00 + card_number);
	put("ctrl_scratch", 7);
	EQ(get("logic_scratch"), 0xc0ffee00 + card_number);
	EQ(get("ctrl_scratch"), 7);
	EQ(get("identifier_mem"), 'p');
}

static void check_kept(long offset)
{
	uint32_t value;

	if (offset < 0)
		return;
	/* The CSR bus repeats every 64 KiB. */
	for (uint64_t at = (uint64_t)offset; at < MIB; at += 448 * KIB) {
		FAILS(peerdma_device_read32(rig.dev, 0, at, &value), EACCES,
		      "stays with the kernel");
		EQ(peerdma_device_write32(rig.dev, 0, at, 1), -EACCES);
	}
}

ON_EACH_BUILD(it_never_has_those_of_the_engine)
{
	static const char *const others[] = {
		"ctrl_reset",
		"pcie_dma0_loopback_enable",
		"pcie_dma0_status_control",
		"pcie_msi_enable",
		"pcie_msi_table",
		"pcie_dma1_status_address_lsb",
	};
	uint32_t value;
	void *base;

	for (long offset = 0; offset < 0x40; offset += 4) {
		check_kept(csr("pcie_dma0") + offset);
		check_kept(csr("pcie_dma1") + offset);
	}
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		check_kept(csr(others[i]));

	FAILS(peerdma_device_map_bar(rig.dev, 0, &base, NULL), EACCES, "peerdma_device_read32");
	EQ(peerdma_device_map_bar(rig.dev, LITEPCIE_BENCH_BAR, &base, NULL), -EACCES);
	EQ(peerdma_device_read32(rig.dev, LITEPCIE_BENCH_BAR, 0, &value), -EINVAL);
	EQ(peerdma_device_read32(rig.dev, 0, (uint64_t)csr("logic_scratch") + 2, &value), -EINVAL);
	EQ(peerdma_device_read32(rig.dev, 0, 4 * GIB + (uint64_t)csr("logic_scratch"), &value),
	   -EINVAL);
	CHECK(peerdma_device_irq_wait(rig.dev, (unsigned)csr("pcie_dma0_writer_interrupt"), 0) ==
	      -EACCES);
}

/* Without interrupt remapping, x86 gives multi-vector MSI a single vector. */
static bool bind_line(unsigned line)
{
	int fd, err = peerdma_device_irq_fd(rig.dev, line, &fd);

	CHECK(!err || !iommu_translates());
	return !err;
}

/* A wait may return once more than it had to. */
static void check_quiet(unsigned line)
{
	int err = peerdma_device_irq_wait(rig.dev, line, QUIET_MS);

	EQ(err ?: peerdma_device_irq_wait(rig.dev, line, QUIET_MS), -ETIMEDOUT);
}

ON_EACH_BUILD(a_level_interrupts_until_the_program_lowers_it)
{
	unsigned line = (unsigned)csr("logic_level_interrupt");

	for (int round = 0; bind_line(line) && round < 3; round++) {
		EQ(peerdma_device_irq_wait(rig.dev, line, 0), -EAGAIN);
		put("logic_level", 1);
		OK(peerdma_device_irq_wait(rig.dev, line, WAIT_MS));
		OK(peerdma_device_irq_wait(rig.dev, line, WAIT_MS));
		OK(peerdma_device_irq_wait(rig.dev, line, WAIT_MS));
		put("logic_level", 0);
		/* Messages that were on their way. */
		usleep(QUIET_MS * 1000);
		EVENTUALLY(peerdma_device_irq_wait(rig.dev, line, QUIET_MS) == -ETIMEDOUT);
	}
}

/* The gateware forgets a pulse that comes while its line is masked. */
ON_EACH_BUILD(no_pulse_is_lost_while_the_program_is_busy)
{
	unsigned line = (unsigned)csr("logic_pulse_interrupt");
	struct capture capture =
		capture_create(NULL, (struct peerdma_stream_config){ .frame_size = 16 * KIB });

	OK(peerdma_stream_start(capture.stream));
	for (int more = 1; bind_line(line) && more <= 3; more++) {
		put("logic_pulse", 1);
		OK(peerdma_device_irq_wait(rig.dev, line, WAIT_MS));
		for (int i = 0; i < more; i++) {
			put("logic_pulse", 1);
			check_frames(capture.stream, capture.buf, 6);
		}
		OK(peerdma_device_irq_wait(rig.dev, line, WAIT_MS));
		check_quiet(line);
	}
	capture_release(capture);
}

/* With @rows added to the card's map. */
static void bind_again(const char *rows)
{
	rig_close(rig);
	EQ(shell("{ cat /etc/lab/litepcie%u/csr.csv; printf '%s'; } >/tmp/csr.csv && "
		 "peerdma bind %s --driver litepcie --csr /tmp/csr.csv",
		 card_number, rows, litepcie_address(card_number)),
	   0);
	rig = rig_open(litepcie_address(card_number));
}

CASE(a_synchronizer_is_left_in_the_mode_that_a_program_has_chosen)
{
	struct capture capture;
	struct peerdma_frame *frame;

	if (!iommu_translates())
		skip("the build with a synchronizer has 32 address bits");
	card_number = 3;
	bench = litepcie_bench(card_number);
	rig = rig_open(litepcie_address(card_number));
	capture = capture_create(NULL, (struct peerdma_stream_config){ .frame_size = 4 * KIB });

	/* It waits for a pulse each second, which the lab never gives. */
	put("pcie_dma0_synchronizer_enable", 2);
	OK(peerdma_stream_start(capture.stream));
	EQ(peerdma_stream_acquire(capture.stream, QUIET_MS, &frame), -ETIMEDOUT);
	EQ(get("pcie_dma0_synchronizer_bypass"), 0);
	OK(peerdma_stream_stop(capture.stream));

	put("pcie_dma0_synchronizer_enable", 0);
	capture_check(capture, 4);

	put("pcie_dma0_synchronizer_enable", 2);
	bind_again("");
	capture_check(capture_create(NULL, (struct peerdma_stream_config){ .frame_size = 4 * KIB }),
		      4);
}

CASE(blocks_of_litex_that_can_take_over_the_design_stay_with_the_kernel)
{
	uint32_t value;

	rig = rig_open(litepcie_address(card_number));
	bind_again("csr_base,uart,0xa000,,\n"
		   "csr_base,sdcard_block2mem,0xa800,,\n"
		   "csr_register,sdcard_block2mem_dma_base,0xa800,2,rw\n"
		   "csr_base,camera,0xb000,,\n"
		   "csr_register,camera_flash_enable,0xb000,1,rw\n");
	check_kept(0xa000);
	check_kept(0xa804);
	OK(peerdma_device_read32(rig.dev, 0, 0xb000, &value));
	bind_again("");
}

CASE(the_same_calls_reach_an_xdma_cards_user_bar)
{
	uint32_t value;

	rig = rig_open(pci_find(0x10ee, 0x7024, 0));
	OK(peerdma_device_write32(rig.dev, 0, XDMA_USER_SCRATCH, 5));
	OK(peerdma_device_read32(rig.dev, 0, XDMA_USER_SCRATCH, &value));
	EQ(value, 5);
	EQ(peerdma_device_read32(rig.dev, 0, XDMA_USER_BAR_SIZE, &value), -EINVAL);
	EQ(peerdma_device_read32(rig.dev, 1, 0, &value), -EACCES);
}
