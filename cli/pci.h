/* SPDX-License-Identifier: MIT */
#ifndef PEERDMA_CLI_PCI_H
#define PEERDMA_CLI_PCI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../lib/pci-function.h"

#define PCI_BUS "/sys/bus/pci"

struct pci_function {
	char address[PD_PCI_ADDRESS_SIZE];
	char folder[64];
	char driver[64]; /* empty for none */
	uint16_t vendor, device;
	bool is_bridge, is_display;
};

bool pci_find(const char *address, struct pci_function *fn);
void pci_for_each(void (*visit)(const struct pci_function *fn, void *arg), void *arg);
bool pci_is_blank(const struct pci_function *fn);
bool pci_is_in_use(const struct pci_function *fn, char *use, size_t size);

#endif
