// SPDX-License-Identifier: MIT
#include <endian.h>
#include <glob.h>
#include <limits.h>
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../sysfs.h"
#include "pci-tree.h"

#define MAX_WIDTH 32
#define CPUS "/sys/devices/system/cpu"

/* @which: "current" or "max". A speed reads as "8.0 GT/s PCIe" or "Unknown". */
static struct pci_link read_link(const struct pci_function *fn, const char *which)
{
	char name[32], speed[32];
	struct pci_link link;
	long width;

	snprintf(name, sizeof(name), "%s_link_speed", which);
	sysfs_line(fn->folder, name, speed, sizeof(speed));
	snprintf(name, sizeof(name), "%s_link_width", which);
	width = sysfs_number(fn->folder, name);

	link = (struct pci_link){ strtod(speed, NULL), (unsigned)width };
	return link.speed > 0 && width > 0 && width <= MAX_WIDTH ? link : (struct pci_link){ 0 };
}

double pci_link_rate(struct pci_link link)
{
	double coding = link.speed < 8 ? 8.0 / 10 : link.speed < 64 ? 128.0 / 130 : 1;

	return link.speed * 1e9 * coding * link.width / 8;
}

/* Without CAP_SYS_ADMIN, configuration space ends after 64 bytes. */
static bool read_config(int fd, unsigned offset, uint32_t *value)
{
	if (pread(fd, value, sizeof(*value), offset) != sizeof(*value))
		return false;
	*value = le32toh(*value);
	return *value != UINT32_MAX;
}

/*
 * Read a bridge's ACS state, from the same bits that Linux's own peer-to-peer code looks at. Only
 * the list of capabilities is read, because reading other registers crashes some devices.
 */
static enum pci_acs find_acs(int fd)
{
	const unsigned redirects = PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC;
	unsigned at = PCI_CFG_SPACE_SIZE;
	uint32_t word;

	/* The count bounds the loop, because a broken list may be circular. */
	for (int left = PCI_CFG_SPACE_EXP_SIZE / 8; left && at >= PCI_CFG_SPACE_SIZE; left--) {
		if (!read_config(fd, at, &word))
			return PCI_ACS_HIDDEN;
		if (PCI_EXT_CAP_ID(word) == PCI_EXT_CAP_ID_ACS) {
			/* The control register is the upper half. */
			if (!read_config(fd, at + PCI_ACS_CAP, &word))
				return PCI_ACS_HIDDEN;
			return word >> 16 & redirects ? PCI_ACS_REDIRECT : PCI_ACS_DIRECT;
		}
		at = PCI_EXT_CAP_NEXT(word);
	}
	return PCI_ACS_DIRECT;
}

static enum pci_acs read_acs(const struct pci_hop *hop)
{
	FILE *file = sysfs_open(hop->fn.folder, "config");
	enum pci_acs acs;
	struct stat st;

	if (!file)
		return PCI_ACS_HIDDEN;
	/* A conventional bridge has no extended capabilities, and so no ACS. */
	if (!hop->best.width && !fstat(fileno(file), &st) && st.st_size == PCI_CFG_SPACE_SIZE)
		acs = PCI_ACS_DIRECT;
	else
		acs = find_acs(fileno(file));
	fclose(file);
	return acs;
}

/* The socket of a NUMA node's CPUs, or of all CPUs if @node is -1. Returns -1 if they differ. */
static long socket_of(long node)
{
	char pattern[96] = CPUS "/cpu[0-9]*/topology";
	glob_t cpus = { 0 };
	long socket = -1;

	if (node >= 0)
		snprintf(pattern, sizeof(pattern),
			 "/sys/devices/system/node/node%ld/cpu[0-9]*/topology", node);
	if (!glob(pattern, GLOB_NOSORT, NULL, &cpus)) {
		socket = sysfs_number(cpus.gl_pathv[0], "physical_package_id");
		for (size_t i = 1; i < cpus.gl_pathc; i++)
			if (sysfs_number(cpus.gl_pathv[i], "physical_package_id") != socket)
				socket = -1;
	}
	globfree(&cpus);
	return socket;
}

static void read_hop(struct pci_hop *hop, size_t depth)
{
	hop->best = read_link(&hop->fn, "max");
	/*
	 * Only a function whose link leads upstream reports it. Reading a port's type takes root,
	 * but downstream and upstream ports alternate, so a bridge at an odd depth faces upstream.
	 */
	if (!hop->fn.is_bridge || depth % 2)
		hop->link = read_link(&hop->fn, "current");
	if (hop->fn.is_bridge)
		hop->acs = read_acs(hop);
}

/* A function's folder lies inside those of its bridges: .../pci0000:00/0000:00:04.0/0000:01:00.0 */
void pci_branch_read(const struct pci_function *fn, struct pci_branch *branch)
{
	char path[PATH_MAX], *part, *rest;

	*branch = (struct pci_branch){ .node = sysfs_number(fn->folder, "numa_node") };
	branch->socket = socket_of(branch->node);
	if (!realpath(fn->folder, path))
		*path = 0;

	for (part = strtok_r(path, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
		if (!strncmp(part, "pci", 3) && strchr(part, ':')) {
			/* A nested root, such as Intel's VMD, starts the branch again. */
			snprintf(branch->root, sizeof(branch->root), "%s", part);
			branch->count = 0;
		} else if (strcmp(part, fn->address) != 0 && branch->count < PCI_MAX_HOPS - 1) {
			branch->count += pci_find(part, &branch->hops[branch->count].fn);
		}
	}
	branch->hops[branch->count++].fn = *fn;
	for (size_t i = 0; i < branch->count; i++)
		read_hop(&branch->hops[i], i);
}

size_t pci_branch_shared(const struct pci_branch *a, const struct pci_branch *b)
{
	size_t shared = 0;

	while (shared + 1 < MIN(a->count, b->count) &&
	       !strcmp(a->hops[shared].fn.address, b->hops[shared].fn.address))
		shared++;
	return shared;
}
