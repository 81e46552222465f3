// SPDX-License-Identifier: GPL-2.0
/*
 * What some Arm hosts cannot do with a GPU's BAR. NVIDIA's driver applies these limits when it
 * maps the BAR. The core maps it itself, so it must know them too.
 */
#include <linux/dmi.h>
#include <linux/module.h>

#include "core/host-bridge.h"

#define VENDOR_AMPERE 0x1def
#define BIOS_EXTENSION_2 0x13		/* a byte of SMBIOS's BIOS Information */
#define BIOS_IS_VIRTUAL_MACHINE BIT(4)

enum {
	NO_PEER_TO_PEER = BIT(0),	/* between root ports */
	NO_WRITE_COMBINING = BIT(1),
	NO_WRITE_COMBINING_IN_REV_0 = BIT(2),
	LIMITS_KNOWN = BIT(3),
};

#define ALTRA (NO_PEER_TO_PEER | NO_WRITE_COMBINING_IN_REV_0)

/* A host is known by any one of its bridges. */
static const struct bridge_ids {
	u16 vendor;
	u16 first;
	u16 last;
	u16 limits;
} bridges[] = {
	{ PCI_VENDOR_ID_NVIDIA, 0x22b1, 0x22b4, NO_PEER_TO_PEER },	/* Grace */
	{ PCI_VENDOR_ID_NVIDIA, 0x22b8, 0x22b9, NO_PEER_TO_PEER },
	{ VENDOR_AMPERE, 0xe000, 0xe000, ALTRA },
	{ VENDOR_AMPERE, 0xe00d, 0xe00e, ALTRA },
	{ VENDOR_AMPERE, 0xe010, 0xe010, ALTRA },
	{ VENDOR_AMPERE, 0xe100, 0xe100, ALTRA },
	{ VENDOR_AMPERE, 0xe110, 0xe110, ALTRA },
	{ VENDOR_AMPERE, 0xe200, 0xe207, NO_PEER_TO_PEER },		/* AmpereOne-160 */
	{ PCI_VENDOR_ID_MELLANOX, 0xa2da, 0xa2db, NO_WRITE_COMBINING },	/* BlueField-3 */
};

static bool any_host_bridge;
module_param(any_host_bridge, bool, 0644);
MODULE_PARM_DESC(any_host_bridge, "Map GPU memory even through a host known not to carry the data");

static unsigned int limits_of(const struct pci_dev *pdev)
{
	const struct bridge_ids *ids;

	for (ids = bridges; ids < bridges + ARRAY_SIZE(bridges); ids++) {
		if (pdev->vendor != ids->vendor || pdev->device < ids->first ||
		    pdev->device > ids->last)
			continue;
		if (ids->limits & NO_WRITE_COMBINING_IN_REV_0 && !pdev->revision)
			return ids->limits | NO_WRITE_COMBINING;
		return ids->limits;
	}
	return 0;
}

/* An arm64 hypervisor may make the BAR Device memory, whatever its guest asks for. */
static void check_for_hypervisor(const struct dmi_header *entry, void *limits)
{
	if (entry->type == DMI_ENTRY_BIOS && entry->length > BIOS_EXTENSION_2 &&
	    ((const u8 *)entry)[BIOS_EXTENSION_2] & BIOS_IS_VIRTUAL_MACHINE)
		*(unsigned int *)limits |= NO_WRITE_COMBINING;
}

/* Found at the first use. Callers that race find the same. */
static unsigned int host_limits(void)
{
	static unsigned int known;
	unsigned int limits = READ_ONCE(known);
	struct pci_dev *pdev = NULL;

	if (limits)
		return limits;

	limits = LIMITS_KNOWN;
	for_each_pci_dev(pdev)
		limits |= limits_of(pdev);
	if (IS_ENABLED(CONFIG_ARM64))
		dmi_walk(check_for_hypervisor, &limits);
	WRITE_ONCE(known, limits);
	return limits;
}

/* A run inside a window of the device's own root port is reached through a switch. */
bool pd_host_routes_to(struct pci_dev *pdev, const struct pd_run *run)
{
	struct pci_dev *port;
	int i;

	if (!(host_limits() & NO_PEER_TO_PEER) || READ_ONCE(any_host_bridge))
		return true;

	port = pcie_find_root_port(pdev);
	for (i = PCI_BRIDGE_RESOURCES; port && i <= PCI_BRIDGE_RESOURCE_END; i++)
		if (pd_run_is_in(run, &port->resource[i]))
			return true;
	return false;
}

bool pd_host_can_write_combine(void)
{
	return !(host_limits() & NO_WRITE_COMBINING);
}
