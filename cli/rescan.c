// SPDX-License-Identifier: MIT
/* peerdma rescan: a new bitstream makes a new PCI device, of which Linux knows nothing. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bind/bind.h"
#include "kernel-log.h"
#include "sysfs.h"

/* A link takes a moment to train. */
#define TRIES 20
#define PAUSE_US 100000

/* Linux resizes a bridge's windows for larger BARs only when that one bus is scanned. */
static bool find_again(const char *address, struct pci_function *fn)
{
	char bus[64];

	snprintf(bus, sizeof(bus), "/sys/class/pci_bus/%.*s",
		 (int)(strrchr(address, ':') - address), address);
	for (int i = 0; i < TRIES; i++) {
		if (sysfs_write(bus, "rescan", "1"))
			sysfs_write(PCI_BUS, "rescan", "1");
		if (pci_find(address, fn))
			return true;
		usleep(PAUSE_US);
	}
	return false;
}

/* @had is its driver before, and @override the one that peerdma bind had chosen. */
static int bring_back(const char *address, const char *had, const char *override)
{
	struct pci_function fn;
	char reason[512];

	if (!find_again(address, &fn))
		return complain(
			"nothing answers at %s; check that the bitstream has its PCIe core "
			"and that its link is up, and run this again. Some boards need a reboot",
			address);
	if (!pd_pci_largest_bar(address).start)
		return complain("%s is back, but Linux found no room for its BARs; reboot with the "
				"FPGA programmed, or boot with pci=realloc",
				address);

	if (strcmp(override, NO_OVERRIDE) != 0 &&
	    (strcmp(fn.driver, override) != 0 ?
		     hand_over(&fn, override, "its CSR map") :
		     sysfs_write(fn.folder, "driver_override", override)))
		return EXIT_FAILURE;
	if (!*fn.driver && *had && kernel_log_last(had, address, reason, sizeof(reason)))
		return complain("%s is back, but %s did not take it: %s", address, had, reason);
	show_binding(&fn);
	if (!*fn.driver)
		printf("peerdma doctor %s says which driver it needs\n", address);
	return EXIT_SUCCESS;
}

static int renew(const struct pci_function *fn, bool force)
{
	char override[64];
	int err;

	if (fn->is_bridge)
		return complain("%s is a bridge; give the address of a device behind it",
				fn->address);
	if (check_may_move(fn, force))
		return EXIT_FAILURE;
	read_override(fn, override);
	err = sysfs_write(fn->folder, "remove", "1");
	if (err)
		return complain("cannot remove %s: %s", fn->address, strerror(err));
	return bring_back(fn->address, fn->driver, override);
}

int run_rescan(const struct command *command, char **argv)
{
	char address[PD_PCI_ADDRESS_SIZE];
	const char *operand = NULL;
	bool force = false;
	const struct argument options[] = {
		{ "PCI_ADDRESS", NULL, ADDRESS_HELP, OPTION_TEXT, &operand },
		{ "--force", NULL, FORCE_HELP, OPTION_FLAG, &force },
		{ 0 },
	};
	struct pci_function fn;

	parse_options(command, options, argv);
	lock_moves();
	if (find_function(operand, &fn))
		return renew(&fn, force);
	if (!pd_pci_address(operand, address))
		usage_error(command, "'%s' is neither a PCI address nor a card in peerdma list",
			    operand);
	if (geteuid())
		return complain("only root can scan the bus; use sudo");
	return bring_back(address, "", NO_OVERRIDE);
}
