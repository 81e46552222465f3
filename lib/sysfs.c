// SPDX-License-Identifier: MIT
/* What sysfs tells anybody about devices and the PCI tree. */
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"

#define CLASS "/sys/class/peerdma"
#define PREFIX "peerdma-"

/* Returns -1 if there is none. */
static long read_number(const char *top, const char *device, const char *name)
{
	char path[PATH_MAX], line[32];
	FILE *file;
	long value;

	snprintf(path, sizeof(path), "%s/%s/%s", top, device, name);
	file = fopen(path, "re");
	if (!file)
		return -1;
	value = fgets(line, sizeof(line), file) ? strtol(line, NULL, 10) : -1;
	fclose(file);
	return value;
}

static void read_link_name(const char *entry, const char *link, char *out, size_t size)
{
	char path[PATH_MAX], target[PATH_MAX];
	const char *slash;

	snprintf(path, sizeof(path), CLASS "/%s/%s", entry, link);
	slash = realpath(path, target) ? strrchr(target, '/') : NULL;
	snprintf(out, size, "%s", slash ? slash + 1 : "");
}

/* Returns false if the device has gone meanwhile. */
static bool describe(const char *entry, struct peerdma_device_info *info)
{
	long alignment;

	*info = (struct peerdma_device_info){
		.size = sizeof(*info),
		.capabilities = (uint32_t)read_number(CLASS, entry, "capabilities"),
		.capture_channels = (uint32_t)read_number(CLASS, entry, "capture_channels"),
		.playback_channels = (uint32_t)read_number(CLASS, entry, "playback_channels"),
		.bars = (uint32_t)read_number(CLASS, entry, "bars"),
		.irqs = (uint32_t)read_number(CLASS, entry, "irqs"),
		.dma_bits = (uint32_t)read_number(CLASS, entry, "dma_bits"),
	};
	snprintf(info->name, sizeof(info->name), "%.47s", entry + strlen(PREFIX));
	read_link_name(entry, "device", info->address, sizeof(info->address));
	read_link_name(entry, "device/driver", info->driver, sizeof(info->driver));
	if (read_number(CLASS, entry, "dev") >= 0)
		snprintf(info->node, sizeof(info->node), "/dev/%.58s", entry);

	alignment = read_number(CLASS, entry, "alignment");
	info->alignment = (uint32_t)alignment;
	return alignment > 0 && info->irqs <= PEERDMA_MAX_IRQS;
}

static int is_device(const struct dirent *entry)
{
	return !strncmp(entry->d_name, PREFIX, strlen(PREFIX));
}

int peerdma_device_list(int (*visit)(const struct peerdma_device_info *info, void *arg), void *arg)
{
	struct dirent **entries = NULL;
	int count, err = 0;

	if (!visit)
		return pd_fail_null();

	count = scandir(CLASS, &entries, is_device, versionsort);
	if (count < 0 && errno != ENOENT)
		return pd_fail_kernel(-errno, "list the devices in " CLASS);
	for (int i = 0; i < count; i++) {
		struct peerdma_device_info info;

		if (!err && describe(entries[i]->d_name, &info))
			err = visit(&info, arg);
		free(entries[i]);
	}
	free(entries);
	return err ? err : pd_software_list(visit, arg);
}

struct search {
	const char *name;
	char address[PD_PCI_ADDRESS_SIZE];
	char others[200];
	struct peerdma_device_info *info;
};

static int match(const struct peerdma_device_info *info, void *arg)
{
	struct search *search = arg;
	size_t used = strlen(search->others);

	if (!strcmp(info->name, search->name) ||
	    (*info->node && !strcmp(info->node, search->name)) ||
	    (*info->address && !strcmp(info->address, search->address))) {
		*search->info = *info;
		return 1;
	}
	snprintf(search->others + used, sizeof(search->others) - used, "%s%s", used ? ", " : "",
		 info->name);
	return 0;
}

int pd_card_find(const char *name, struct peerdma_device_info *info)
{
	struct search search = { .name = name, .info = info };
	int found;

	pd_pci_address(name, search.address);
	found = peerdma_device_list(match, &search);
	if (found)
		return MIN(found, 0);

	if (*search.address && read_number(PD_PCI_DEVICES, search.address, "vendor") >= 0)
		return pd_fail(
			-ENOENT,
			"no peerdma driver has %s; for an XDMA design run sudo peerdma bind %s --driver xdma, and for any other see peerdma doctor %s",
			search.address, search.address, search.address);
	return pd_fail(-ENOENT, "there is no device '%s'; the devices are: %s", name,
		       search.others);
}

/* Higher for each bridge that two functions share, and a little for sharing a socket. */
int pd_pci_closeness(const char *a, const char *b)
{
	char link[PATH_MAX], path_a[PATH_MAX], path_b[PATH_MAX];
	int shared = 0;

	snprintf(link, sizeof(link), PD_PCI_DEVICES "/%s", a);
	if (!*a || !realpath(link, path_a))
		return 0;
	snprintf(link, sizeof(link), PD_PCI_DEVICES "/%s", b);
	if (!*b || !realpath(link, path_b))
		return 0;

	for (size_t i = 0; path_a[i] && path_a[i] == path_b[i]; i++)
		shared += path_a[i] == '/';
	return 2 * shared + (read_number(PD_PCI_DEVICES, a, "numa_node") ==
			     read_number(PD_PCI_DEVICES, b, "numa_node"));
}
