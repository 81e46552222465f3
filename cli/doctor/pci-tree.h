/* SPDX-License-Identifier: MIT */
/* The bridges and links between a PCI function and its root complex. */
#ifndef PEERDMA_DOCTOR_PCI_TREE_H
#define PEERDMA_DOCTOR_PCI_TREE_H

#include "../pci.h"

#define PCI_MAX_HOPS 16

/* Speed and width are both 0 if either is unknown. */
struct pci_link {
	double speed; /* GT/s */
	unsigned width;
};

enum pci_acs {
	PCI_ACS_DIRECT,
	PCI_ACS_REDIRECT,
	PCI_ACS_HIDDEN,
};

struct pci_hop {
	struct pci_function fn;
	struct pci_link link; /* to the hop above; none within a switch, nor for a root port */
	struct pci_link best; /* the fastest link that the function supports */
	enum pci_acs acs;     /* of a bridge */
};

/* From the root port down. The last hop is the function itself. */
struct pci_branch {
	char root[32];	   /* such as "pci0000:00"; empty if unknown */
	long node, socket; /* -1 if unknown */
	size_t count;
	struct pci_hop hops[PCI_MAX_HOPS];
};

void pci_branch_read(const struct pci_function *fn, struct pci_branch *branch);
/* How many bridges, from the root port down, the two branches have in common. */
size_t pci_branch_shared(const struct pci_branch *a, const struct pci_branch *b);
/* In bytes a second each way, before the overhead of packets. */
double pci_link_rate(struct pci_link link);

#endif
