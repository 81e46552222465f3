// SPDX-License-Identifier: GPL-2.0
/* The PCIe function under each of the lab's cards: capabilities, reset, removal and faults. */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "sysemu/runstate.h"

#include "card.h"

#define EXPRESS_CAPABILITY 0x80
#define AER_CAPABILITY 0x100
#define MAX_FAULT_LINES 20

void card_fault(struct card *card, const char *format, ...)
{
	PCIDevice *pci = &card->pci;
	g_autofree char *text = NULL;
	va_list args;

	/* A ring repeats its mistake on every lap. */
	if (card->faults == MAX_FAULT_LINES)
		return;
	card->faults++;

	va_start(args, format);
	text = g_strdup_vprintf(format, args);
	va_end(args);
	error_report("lab-fault: %s %02x:%02x.%x: %s", object_get_typename(OBJECT(pci)),
		     pci_dev_bus_num(pci), PCI_SLOT(pci->devfn), PCI_FUNC(pci->devfn), text);
}

/* Says whether a write to a BAR may go ahead. */
bool card_begin_write(struct card *card)
{
	if (card->link.in_dma) {
		card_fault(card, "the card's DMA is aimed at its own registers");
		return false;
	}
	/* A vCPU may have been waiting for the big lock while the card was pulled. */
	return !card->removed;
}

/* Says whether a read may go ahead. Its completion cannot pass the card's posted writes. */
bool card_begin_read(struct card *card)
{
	if (!card_begin_write(card))
		return false;
	card_catch_up(card);
	card_link_flush(card);
	return true;
}

static uint32_t card_config_read(PCIDevice *pci, uint32_t address, int size)
{
	if (!card_begin_read(container_of(pci, struct card, pci)))
		return UINT32_MAX;
	return pci_default_read_config(pci, address, size);
}

static void card_config_write(PCIDevice *pci, uint32_t address, uint32_t value, int size)
{
	struct card *card = container_of(pci, struct card, pci);

	/* A configuration write has a completion too. */
	if (!card_begin_read(card))
		return;
	pci_default_write_config(pci, address, value, size);
	pcie_aer_write_config(pci, address, value, size);
	if (card->has_flr)
		pcie_cap_flr_write_config(pci, address, value, size);
	card_kick(card); /* bus mastering may be back */
}

bool card_realize(struct card *card, card_step_fn *step, Error **errp)
{
	PCIDevice *pci = &card->pci;

	if (card->link.address_bits < 24 || card->link.address_bits > 64) {
		error_setg(errp, "address-bits must be from 24 to 64");
		return false;
	}
	if (!pci_bus_is_express(pci_get_bus(pci))) {
		error_setg(errp, "this card needs a PCIe bus: put it behind a pcie-root-port");
		return false;
	}
	if (pcie_endpoint_cap_init(pci, EXPRESS_CAPABILITY) < 0) {
		error_setg(errp, "no room for the PCIe capability");
		return false;
	}
	pcie_cap_deverr_init(pci);
	if (card->has_flr)
		pcie_cap_flr_init(pci);
	if (pcie_aer_init(pci, PCI_ERR_VER, AER_CAPABILITY, PCI_ERR_SIZEOF, errp) < 0) {
		pcie_cap_exit(pci);
		return false;
	}
	pci_config_set_interrupt_pin(pci->config, 1);
	card_link_init(card);
	card_pacer_init(card, step);
	return true;
}

void card_exit(struct card *card)
{
	card->removed = true;
	card_pacer_reset(card);
	card_link_reset(card);
	pcie_aer_exit(&card->pci);
	pcie_cap_exit(&card->pci);
}

void card_reset(struct card *card)
{
	card_pacer_reset(card);
	card_link_reset(card);
	pcie_cap_deverr_reset(&card->pci);
	/* Power-on does not count. */
	if (DEVICE(card)->realized && runstate_is_running())
		card->resets++;
}

void card_class_init(ObjectClass *class)
{
	PCI_DEVICE_CLASS(class)->config_read = card_config_read;
	PCI_DEVICE_CLASS(class)->config_write = card_config_write;
	set_bit(DEVICE_CATEGORY_MISC, DEVICE_CLASS(class)->categories);
}
