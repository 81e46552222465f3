// SPDX-License-Identifier: MIT
/* A PCI function in sysfs, and whether anything depends on it. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/pci_regs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "cli.h"
#include "pci.h"
#include "sysfs.h"

#define CLASS_BRIDGE 0x06
#define CLASS_DISPLAY 0x03

bool pci_find(const char *address, struct pci_function *fn)
{
	struct pci_function found = { 0 };
	long class;

	if (!pd_pci_address(address, found.address))
		return false;
	snprintf(found.folder, sizeof(found.folder), PCI_BUS "/devices/%s", found.address);
	class = sysfs_number(found.folder, "class");
	if (class < 0)
		return false;

	/* Class 0x0680, "other bridge", is what many FPGA cards call themselves. */
	found.is_bridge = class >> 16 == CLASS_BRIDGE && class >> 8 != 0x0680;
	found.is_display = class >> 16 == CLASS_DISPLAY;
	found.vendor = (uint16_t)sysfs_number(found.folder, "vendor");
	found.device = (uint16_t)sysfs_number(found.folder, "device");
	sysfs_link(found.folder, "driver", found.driver, sizeof(found.driver));
	*fn = found;
	return true;
}

/* In the order of their addresses. */
void pci_for_each(void (*visit)(const struct pci_function *fn, void *arg), void *arg)
{
	glob_t paths = { 0 };
	struct pci_function fn;

	if (!glob(PCI_BUS "/devices/*", 0, NULL, &paths))
		for (size_t i = 0; i < paths.gl_pathc; i++)
			if (pci_find(basename(paths.gl_pathv[i]), &fn))
				visit(&fn, arg);
	globfree(&paths);
}

/* Loading a bitstream empties the BARs behind Linux's back, or takes the function off the bus. */
bool pci_is_blank(const struct pci_function *fn)
{
	FILE *file = sysfs_open(fn->folder, "config");
	uint32_t header[PCI_STD_HEADER_SIZEOF / 4], addresses = 0;
	bool is_read = file && fread(header, sizeof(header), 1, file);

	if (file)
		fclose(file);
	/* A virtual function's BARs always read 0. */
	if (!is_read || sysfs_link(fn->folder, "physfn", (char[32]){ 0 }, 32))
		return false;
	for (int bar = 0; bar < PD_BARS; bar++)
		addresses |=
			header[PCI_BASE_ADDRESS_0 / 4 + bar] & (uint32_t)PCI_BASE_ADDRESS_MEM_MASK;
	return header[0] == UINT32_MAX || (!addresses && pd_pci_largest_bar(fn->address).start);
}

/* Whether a sysfs link leads to something of the function's. */
static bool belongs(const struct pci_function *fn, const char *link)
{
	char target[PATH_MAX], part[sizeof(fn->address) + 2];

	snprintf(part, sizeof(part), "/%s/", fn->address);
	return realpath(link, target) && strstr(target, part);
}

/* With NVMe multipath a disk hangs under its subsystem, which links to the controllers. */
static bool disk_belongs(const struct pci_function *fn, const char *disk)
{
	char pattern[PATH_MAX];
	bool found = belongs(fn, disk);
	glob_t links = { 0 };

	snprintf(pattern, sizeof(pattern), "%s/device/nvme*", disk);
	if (!glob(pattern, 0, NULL, &links))
		for (size_t i = 0; i < links.gl_pathc; i++)
			found = found || belongs(fn, links.gl_pathv[i]);
	globfree(&links);
	return found;
}

/* A mount, swap, RAID or LVM claims the disk, or a partition of it, for itself. */
static bool disk_is_busy(const struct pci_function *fn, const char *disk, char *use, size_t size)
{
	char node[PATH_MAX];
	int fd;

	if (!disk_belongs(fn, disk))
		return false;
	snprintf(node, sizeof(node), "/dev/%s", basename(disk));
	fd = open(node, O_RDONLY | O_EXCL | O_NONBLOCK | O_CLOEXEC);
	if (fd >= 0)
		close(fd);
	else if (errno == EBUSY)
		return snprintf(use, size, "%s is mounted, or is swap or part of a volume", node);
	return false;
}

static bool interface_is_up(const struct pci_function *fn, const char *net, char *use, size_t size)
{
	if (!belongs(fn, net) || !(sysfs_number(net, "flags") & IFF_UP))
		return false;
	return snprintf(use, size, "the network interface %s is up", basename(net));
}

static bool has_openers(const struct pci_function *fn, const char *device, char *use, size_t size)
{
	if (!belongs(fn, device) || sysfs_number(device, "openers") <= 0)
		return false;
	return snprintf(use, size, "a program has %s open", basename(device));
}

static bool node_is_open(const struct pci_function *fn, const char *fd, char *use, size_t size)
{
	char link[PATH_MAX], target[PATH_MAX] = "";
	struct stat st;

	/* The name comes first: stat() of a file on a dead network mount would hang. */
	if (readlink(fd, target, sizeof(target) - 1) < 0 || strncmp(target, "/dev/", 5) != 0 ||
	    stat(fd, &st) || !(S_ISCHR(st.st_mode) || S_ISBLK(st.st_mode)))
		return false;

	snprintf(link, sizeof(link), "/sys/dev/%s/%u:%u", S_ISCHR(st.st_mode) ? "char" : "block",
		 major(st.st_rdev), minor(st.st_rdev));
	if (!disk_belongs(fn, link))
		return false;
	return snprintf(use, size, "process %ld has %s open",
			strtol(fd + strlen("/proc/"), NULL, 10), target);
}

/* If so, @use says how. */
bool pci_is_in_use(const struct pci_function *fn, char *use, size_t size)
{
	static const struct {
		const char *pattern;
		bool (*is_use)(const struct pci_function *fn, const char *path, char *use,
			       size_t size);
	} checks[] = {
		{ "/sys/block/*", disk_is_busy },
		{ "/sys/class/net/*", interface_is_up },
		{ "/sys/class/peerdma/*", has_openers },
		{ "/proc/[0-9]*/fd/*", node_is_open },
	};
	bool used = false;

	if (!*fn->driver)
		return false;
	/* Their users cannot be seen from here. */
	if (fn->is_display || !strcmp(fn->driver, "vfio-pci"))
		return snprintf(use, size, "%s has it, and may be serving a display or a guest",
				fn->driver);

	for (size_t i = 0; !used && i < ARRAY_SIZE(checks); i++) {
		glob_t paths = { 0 };

		if (!glob(checks[i].pattern, GLOB_NOSORT, NULL, &paths))
			for (size_t k = 0; !used && k < paths.gl_pathc; k++)
				used = checks[i].is_use(fn, paths.gl_pathv[k], use, size);
		globfree(&paths);
	}
	return used;
}
