// SPDX-License-Identifier: MIT
/* Moving a PCI function from one driver to another. */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "../kernel-log.h"
#include "../sysfs.h"
#include "bind.h"

struct search {
	const char *text;
	struct peerdma_device_info *info;
};

static int match(const struct peerdma_device_info *info, void *arg)
{
	const struct search *search = arg;

	*search->info = *info;
	return *info->address &&
	       (!strcmp(info->address, search->text) || !strcmp(info->name, search->text));
}

/* @address may also be the device's name. */
bool device_at(const char *address, struct peerdma_device_info *info)
{
	return peerdma_device_list(match, &(struct search){ address, info }) > 0;
}

bool find_function(const char *name, struct pci_function *fn)
{
	struct peerdma_device_info info;

	return pci_find(device_at(name, &info) ? info.address : name, fn);
}

int check_may_move(const struct pci_function *fn, bool force)
{
	char use[PATH_MAX];

	if (geteuid())
		return complain("only root can take %s from its driver; use sudo", fn->address);
	if (!force && pci_is_in_use(fn, use, sizeof(use)))
		return complain("%s is in use: %s; end that first, or give --force", fn->address,
				use);
	return 0;
}

/* udev runs the rules of several cards at once, and one during a rescan. Only root can open this.
 */
void lock_moves(void)
{
	flock(open(PCI_BUS "/drivers_probe", O_WRONLY | O_CLOEXEC), LOCK_EX);
}

void read_override(const struct pci_function *fn, char override[static 64])
{
	if (!sysfs_line(fn->folder, "driver_override", override, 64) || !*override ||
	    !strcmp(override, "(null)"))
		snprintf(override, 64, NO_OVERRIDE);
}

/* @override is the driver that is to have it, or NO_OVERRIDE for any. Returns 0, or an errno. */
int move(struct pci_function *fn, const char *override)
{
	int err = sysfs_write(fn->folder, "driver_override", override);

	pci_find(fn->address, fn);
	if (!err && *fn->driver)
		err = sysfs_write(fn->folder, "driver/unbind", fn->address);
	if (!err)
		err = sysfs_write(PCI_BUS, "drivers_probe", fn->address);
	pci_find(fn->address, fn);
	return err;
}

/* peerdma-litepcie lists each address with why it has refused the map. */
static bool tell_misfit(const char *address, const char *csr)
{
	FILE *file = sysfs_open(PCI_BUS "/drivers/peerdma-litepcie", "maps");
	size_t length = strlen(address);
	bool told = false;
	char line[512];

	while (file && fgets(line, sizeof(line), file)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, address, length) && strlen(line) > length + 1)
			told = complain("%s does not fit %s: %s", csr, address, line + length + 1);
	}
	if (file)
		fclose(file);
	return told;
}

/* If @driver refuses the function, it goes back to the one that had it. */
int hand_over(struct pci_function *fn, const char *driver, const char *csr)
{
	char before[64], reason[512];
	int err;

	read_override(fn, before);
	err = move(fn, driver);
	if (!err && !strcmp(fn->driver, driver))
		return 0;

	if (!kernel_log_last(driver, fn->address, reason, sizeof(reason)))
		snprintf(reason, sizeof(reason), "%s", err ? strerror(err) : "see dmesg");
	if (!csr || !tell_misfit(fn->address, csr))
		complain("%s did not take %s: %s", driver, fn->address, reason);
	move(fn, before);
	return EXIT_FAILURE;
}

void show_binding(const struct pci_function *fn)
{
	struct peerdma_device_info info;

	if (device_at(fn->address, &info))
		printf("%s is %s under %s; its node is %s\n", info.address, info.name, info.driver,
		       info.node);
	else
		printf("%s now has %s\n", fn->address, *fn->driver ? fn->driver : "no driver");
}
