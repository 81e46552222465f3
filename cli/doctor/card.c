// SPDX-License-Identifier: MIT
/* A card's driver and node, and whether memory can be mapped for it. */
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../card-state.h"
#include "../kernel-log.h"
#include "../sysfs.h"
#include "doctor.h"

#define VENDOR_XILINX 0x10ee
#define VENDOR_ALTERA 0x1172
#define VENDOR_LATTICE 0x1204
#define VENDOR_GOWIN 0x22c2
#define XDMA_BAR_SIZE (64 << 10)
#define LITEPCIE_BAR_SIZE (1 << 20)
#define BIND_LITEPCIE \
	"sudo peerdma bind %s --driver litepcie --csr csr.csv, with the map of its build"
#define XDMA_DRIVER PCI_BUS "/drivers/peerdma-xdma"

/* The doctor examines FPGAs without being asked, as one is likely to be the user's card. */
bool is_fpga(const struct pci_function *fn)
{
	return !fn->is_bridge && (fn->vendor == VENDOR_XILINX || fn->vendor == VENDOR_ALTERA ||
				  fn->vendor == VENDOR_LATTICE || fn->vendor == VENDOR_GOWIN);
}

const char *card_name(const struct card *card)
{
	return card->bound ? card->info.name : card->fn.address;
}

bool card_is_in_use(const struct card *card)
{
	char folder[96];

	snprintf(folder, sizeof(folder), CARD_FOLDER "%s", card->info.name);
	return sysfs_number(folder, "openers") > 0;
}

/* LitePCIe has XDMA's PCI IDs, but a first BAR of 1 MiB and none of 64 KiB. */
static bool looks_like_litepcie(const struct pci_function *fn)
{
	off_t sizes[PD_BARS];

	for (int bar = 0; bar < PD_BARS; bar++) {
		char path[PATH_MAX];
		struct stat st;

		snprintf(path, sizeof(path), "%s/resource%d", fn->folder, bar);
		sizes[bar] = stat(path, &st) ? 0 : st.st_size;
		if (sizes[bar] == XDMA_BAR_SIZE)
			return false;
	}
	return sizes[0] == LITEPCIE_BAR_SIZE;
}

static void judge_unbound(struct report *r, enum verdict verdict, const struct pci_function *fn)
{
	char advice[512] = "";

	if (pci_is_blank(fn)) {
		check_end(r, verdict, LOST_CONFIGURATION, fn->address);
		return;
	}
	if (!*fn->driver && kernel_log_last("peerdma-xdma", fn->address, advice, sizeof(advice)) &&
	    strstr(advice, "all ones")) {
		check_end(r, verdict, READS_ALL_ONES, fn->address);
		return;
	}
	*advice = '\0';
	if (!pd_pci_largest_bar(fn->address).size) {
		check_end(
			r, verdict,
			"it has no BAR with an address; turn on Above 4G Decoding in the firmware, "
			"and reboot once an FPGA is programmed");
		return;
	}

	if (!strcmp(fn->driver, "litepcie")) {
		check_end(r, verdict,
			  "LitePCIe's own driver has %s, and does not use peerdma; " BIND_LITEPCIE,
			  fn->address, fn->address);
		return;
	}
	if (!*fn->driver && looks_like_litepcie(fn))
		append(advice, sizeof(advice),
		       "its BAR is like LitePCIe's, for which: " BIND_LITEPCIE ". ", fn->address);

	if (fn->vendor == VENDOR_XILINX && !*fn->driver && access(XDMA_DRIVER, F_OK))
		append(advice, sizeof(advice),
		       "for an XDMA card: sudo modprobe peerdma-xdma, or else ");
	else
		append(advice, sizeof(advice), "for an XDMA design: ");
	append(advice, sizeof(advice), "sudo peerdma bind %s --driver xdma --permanent. ",
	       fn->address);
	check_end(r, verdict, "%s has %s%s; %sOr to drive it from user space: sudo peerdma bind %s",
		  *fn->driver ? fn->driver : "no driver", fn->address,
		  *fn->driver ? ", and does not use peerdma" : "", advice, fn->address);
}

static void check_driver(struct doctor *d, const struct card *card, const struct gpu *gpu)
{
	struct report *r = &d->report;

	check_begin(r, "device.driver");
	fact_text(r, "name", card->info.name);
	fact_text(r, "driver", card->fn.driver);
	fact_text(r, "gpu", gpu->in_cuda ? gpu->info.address : gpu->fn.address);
	if (card->on_pci) {
		fact_count(r, "vendor_id", card->fn.vendor);
		fact_count(r, "device_id", card->fn.device);
	}

	/* An unbound FPGA that the user did not name may be unrelated, so it is only a warning. */
	if (!card->bound)
		judge_unbound(r, d->device ? VERDICT_FAILED : VERDICT_WARNING, &card->fn);
	else if (!card->on_pci)
		check_end(r, VERDICT_OK, "a software source, which needs none");
	else
		check_end(r, VERDICT_OK, "%s has it%s%s", card->info.driver,
			  !strcmp(card->info.driver, "peerdma-litepcie") ? ", by its CSR map" : "",
			  card->info.capabilities & PEERDMA_CAN_SKIP_SYNC ?
				  "" :
				  ", and it is not cache-coherent");
}

static void check_node(struct report *r, const struct card *card)
{
	check_begin(r, "device.node");
	fact_text(r, "node", card->info.node);
	if (*card->info.node)
		check_node_access(r, card->info.node);
	else
		check_end(r, VERDICT_SKIPPED, "%s has an interface of its own", card->info.driver);
}

static void try_mapping(struct doctor *d, const struct card *card, const struct gpu *gpu)
{
	const char *memory = gpu->pins ? "GPU" : "host";
	struct peerdma_mapping *map = NULL;
	struct peerdma_device *dev = NULL;
	struct peerdma_buffer *buf = NULL;
	const struct peerdma_segment *first;
	struct report *r = &d->report;

	fact_text(r, "memory", gpu->pins ? "gpu" : "host");
	if (peerdma_device_open(d->ctx, card->info.name, &dev) ||
	    peerdma_buffer_alloc(dev, gpu->pins ? gpu->number : NULL, PROBE_SIZE,
				 gpu->pins ? 0 : PEERDMA_ALLOC_HOST, &buf) ||
	    peerdma_mapping_create(dev, buf, 0, PROBE_SIZE, 0, &map)) {
		check_end_by_library(r, VERDICT_FAILED, "see dmesg");
	} else {
		peerdma_mapping_segments(map, &first);
		check_end(r, VERDICT_OK, "mapped %s memory for it at bus address %#llx", memory,
			  (unsigned long long)first->address);
	}
	peerdma_mapping_release(map);
	peerdma_buffer_release(buf);
	peerdma_device_close(dev);
}

/* Mapping memory starts no engine, but the doctor still leaves alone a card that is open. */
static void check_mapping(struct doctor *d, const struct card *card, const struct gpu *gpu)
{
	struct report *r = &d->report;
	struct card_state state;

	card_state_read(&card->info, &state);
	check_begin(r, "device.mapping");
	if (!*card->info.node)
		check_end(r, VERDICT_SKIPPED, "only its own driver maps memory for it");
	else if (card->info.capabilities & PEERDMA_CAN_USER_DRIVE)
		check_end(r, VERDICT_SKIPPED, "not tried, because opening it would reset it");
	else if (state.health != CARD_WORKING)
		check_end(r, VERDICT_SKIPPED, "not tried, because of what device.state says");
	else if (card_is_in_use(card))
		check_end(r, VERDICT_UNKNOWN, "not tried, because a program has it open");
	else if (!d->has_kernel || access(card->info.node, R_OK | W_OK))
		check_end(r, VERDICT_UNKNOWN, "not tried, for want of its node or /dev/peerdma");
	else
		try_mapping(d, card, gpu);
}

void examine_card(struct doctor *d, const struct card *card, const struct gpu *gpu)
{
	struct report *r = &d->report;

	if (card->bound && card->on_pci)
		report_section(r, card->fn.address, "Device %s at %s", card->info.name,
			       card->fn.address);
	else
		report_section(r, card_name(card), "Device %s", card_name(card));

	check_driver(d, card, gpu);
	if (card->bound && card->on_pci) {
		check_node(r, card);
		check_state(r, card);
		check_mapping(d, card, gpu);
	}
}
