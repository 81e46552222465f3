// SPDX-License-Identifier: MIT
/* What a card can reach: its IOMMU, its isolation and the width of its addresses. */
#include <glob.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "../sysfs.h"
#include "doctor.h"

#ifdef __aarch64__
#define IOMMU_SETTINGS "in the firmware or the device tree"
#define TURN_REMAPPING_ON "" /* no setting turns an ITS on */
#else
#define IOMMU_SETTINGS "in the firmware and the kernel (intel_iommu=on on Intel)"
#define TURN_REMAPPING_ON "turn interrupt remapping on or "
#endif
#define TURN_IOMMU_ON "turn the IOMMU on " IOMMU_SETTINGS ", without " IOMMU_PASSTHROUGH

struct iommu {
	long group; /* -1 without an IOMMU */
	char domain[32];
	bool translates;
	char others[256]; /* the group's members that are not bridges, apart from the card */
};

bool iommu_translates(const struct pci_function *fn)
{
	return sysfs_contains(fn->folder, "iommu_group/type", "DMA");
}

static void read_iommu(const struct pci_function *fn, struct iommu *iommu)
{
	char name[32], pattern[128];
	struct pci_function other;
	glob_t members = { 0 };

	*iommu = (struct iommu){ .group = -1 };
	if (!sysfs_link(fn->folder, "iommu_group", name, sizeof(name)))
		return;
	iommu->group = strtol(name, NULL, 10);
	sysfs_line(fn->folder, "iommu_group/type", iommu->domain, sizeof(iommu->domain));
	iommu->translates = iommu_translates(fn);

	snprintf(pattern, sizeof(pattern), "%s/iommu_group/devices/*", fn->folder);
	if (!glob(pattern, 0, NULL, &members)) {
		for (size_t i = 0; i < members.gl_pathc; i++) {
			const char *member = basename(members.gl_pathv[i]);

			if (strcmp(member, fn->address) != 0 &&
			    !(pci_find(member, &other) && other.is_bridge))
				append(iommu->others, sizeof(iommu->others), "%s%s",
				       *iommu->others ? ", " : "", member);
		}
	}
	globfree(&members);
}

/* peerdma works in every IOMMU mode. The other checks report the limits of each mode. */
static void check_mode(struct report *r, const struct iommu *iommu)
{
	bool passes = !strcmp(iommu->domain, "identity");
	char group[320] = "";

	check_begin(r, "iommu.mode");
	if (iommu->group < 0) {
		fact_text(r, "mode", "off");
		check_end(r, VERDICT_OK, "no IOMMU, so the card uses physical addresses");
		return;
	}

	fact_text(r, "mode", iommu->translates ? "translated" : passes ? "passthrough" : "");
	fact_text(r, "domain", iommu->domain);
	fact_count(r, "group", (uint64_t)iommu->group);
	fact_bool(r, "group_shared", *iommu->others);
	append(group, sizeof(group), "in group %ld %s%s", iommu->group,
	       *iommu->others ? "with " : "by itself", iommu->others);

	if (iommu->translates)
		check_end(r, VERDICT_OK, "the IOMMU translates%s for the card, %s",
			  strcmp(iommu->domain, "DMA-FQ") ? "" : " lazily", group);
	else if (passes)
		check_end(r, VERDICT_OK, "the IOMMU passes the card's addresses through, %s",
			  group);
	else
		check_end(r, VERDICT_UNKNOWN, "the card is %s, in a domain of type '%s'", group,
			  iommu->domain);
}

/* Judges by the controllers' names in /proc/interrupts: x86's remapping, or Arm's ITS. */
static bool interrupts_look_remapped(void)
{
	return sysfs_contains("/proc", "interrupts", " IR-") ||
	       sysfs_contains("/proc", "interrupts", " ITS-");
}

static bool is_xavier_or_orin(void)
{
	return sysfs_contains("/proc/device-tree", "compatible", "nvidia,tegra194") ||
	       sysfs_contains("/proc/device-tree", "compatible", "nvidia,tegra234");
}

/* Predicts whether peerdma-pci will find the card isolated, without opening the card. */
static void check_isolation(struct report *r, const struct iommu *iommu)
{
	const char *cause =
		iommu->translates ? "it shares its IOMMU group" : "no IOMMU translates for it";
	const char *remedy =
		iommu->translates ? "move it to a slot with a group of its own" : TURN_IOMMU_ON;
	bool confined = iommu->translates && !*iommu->others;
	bool privileged = has_capability(CAP_SYS_RAWIO);

	check_begin(r, "iommu.isolation");
	if (is_xavier_or_orin() && !interrupts_look_remapped()) {
		confined = false;
		cause = "Xavier and Orin cannot isolate a PCIe device's interrupts";
		remedy = "give its program that capability (AmbientCapabilities= in a service)";
		if (kernel_is_locked_down())
			remedy = "boot without lockdown, or give the card a kernel driver";
	}
	if (confined && !interrupts_look_remapped()) {
		check_end(
			r, VERDICT_UNKNOWN,
			"the IOMMU confines it, but its interrupts may not be remapped; if opening "
			"it is refused, " TURN_REMAPPING_ON "get CAP_SYS_RAWIO");
		return;
	}

	fact_bool(r, "isolated", confined);
	if (confined)
		check_end(r, VERDICT_OK, "it is isolated, so access to its node is enough");
	else if (kernel_is_locked_down())
		check_end(r, VERDICT_FAILED, "%s, so lockdown lets nobody open it; %s", cause,
			  remedy);
	else
		check_end(r, privileged ? VERDICT_WARNING : VERDICT_FAILED,
			  "%s, so opening it takes CAP_SYS_RAWIO%s; %s%s", cause,
			  privileged ? "" : ", which you lack",
			  privileged ? "" : "run as root, or ", remedy);
}

static unsigned bits_to_reach(uint64_t end)
{
	return end > 1 ? 64 - (unsigned)__builtin_clzll(end - 1) : 0;
}

/*
 * Returns the address at which RAM ends, or 0 if that is unknown. It reads /proc/zoneinfo, because
 * /proc/iomem shows addresses only to root.
 */
static uint64_t end_of_ram(void)
{
	FILE *file = sysfs_open("/proc", "zoneinfo");
	uint64_t spanned = 0, present = 0, end = 0;
	char line[256];

	if (!file)
		return 0;
	while (fgets(line, sizeof(line), file)) {
		uint64_t number = strtoull(line + strcspn(line, "0123456789"), NULL, 10);

		if (strstr(line, " spanned "))
			spanned = number;
		else if (strstr(line, " present "))
			present = number;
		else if (strstr(line, " start_pfn:") && present)
			end = MAX(end, number + spanned);
	}
	fclose(file);
	return end * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void check_dma_mask(struct report *r, const struct card *card, const struct gpu *gpu,
			   const struct iommu *iommu)
{
	struct pd_pci_bar bar =
		gpu->on_pci ? pd_pci_largest_bar(gpu->fn.address) : (struct pd_pci_bar){ 0 };
	unsigned for_bar = bits_to_reach(bar.start + bar.size),
		 for_ram = bits_to_reach(end_of_ram());
	unsigned needed = MAX(for_bar, for_ram), bits = card->info.dma_bits;
	/* Under peerdma-pci, dma_bits is only what the card's last opener configured. */
	bool known = card->bound && !(card->info.capabilities & PEERDMA_CAN_USER_DRIVE);
	const char *rebuild = !strcmp(card->info.driver, "peerdma-litepcie") ?
				      "build the design with address_width=64, or " :
				      "";

	check_begin(r, "device.dma_mask");
	if (known)
		fact_count(r, "dma_bits", bits);
	if (iommu->translates) {
		if (known)
			check_end(r, VERDICT_OK,
				  "%u bits, and the IOMMU brings all memory within them", bits);
		else
			check_end(r, VERDICT_OK, "the IOMMU brings all memory within its reach");
		return;
	}

	if (needed)
		fact_count(r, "needed_bits", needed);
	if (!known)
		check_end(
			r, VERDICT_UNKNOWN,
			"only its driver knows its address width, and memory here takes %u bits; "
			"set dma_bits in peerdma_device_configure() if it has so many, or else " TURN_IOMMU_ON,
			needed);
	else if (bits < for_bar)
		check_end(
			r, VERDICT_FAILED,
			"the card has %u address bits, and the GPU's BAR1 at %#llx takes %u; %s" TURN_IOMMU_ON,
			bits, (unsigned long long)bar.start, for_bar, rebuild);
	else if (bits < for_ram)
		check_end(
			r, gpu->on_pci ? VERDICT_WARNING : VERDICT_FAILED,
			"the card has %u address bits, and host memory takes %u; %s" TURN_IOMMU_ON,
			bits, for_ram, rebuild);
	else if (bits < 64 && (!for_ram || (gpu->in_cuda && !gpu->integrated && !for_bar)))
		check_end(r, VERDICT_UNKNOWN, "%u bits, but where the memory lies is hidden", bits);
	else
		check_end(r, VERDICT_OK, "%u bits, which reach %shost memory", bits,
			  for_bar ? "the GPU's BAR1 and " : "");
}

void examine_iommu(struct doctor *d, const struct card *card, const struct gpu *gpu)
{
	struct iommu iommu;

	read_iommu(&card->fn, &iommu);
	check_mode(&d->report, &iommu);
	if (card->info.capabilities & PEERDMA_CAN_USER_DRIVE)
		check_isolation(&d->report, &iommu);
	check_dma_mask(&d->report, card, gpu, &iommu);
}
