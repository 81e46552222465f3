// SPDX-License-Identifier: GPL-2.0
/*
 * lab-litepcie: its PCIe function and its clock. The clock runs during each access to BAR 0, and
 * in bursts from the pacer until nothing moves.
 */
#include "qemu/osdep.h"
#include <dlfcn.h>

#include "hw/pci/msi.h"
#include "hw/pci/msix.h"
#include "qapi/error.h"
#include "qemu/module.h"

#include "litepcie-model.h"

#define TYPE_LAB_LITEPCIE "lab-litepcie"
DECLARE_INSTANCE_CHECKER(struct litepcie, LAB_LITEPCIE, TYPE_LAB_LITEPCIE)

#define BAR_SIZE MiB
#define VECTORS 32
#define CYCLE_NS 8
#define RESET_CYCLES 8

/* Longer than the core's FIFOs take to drain into a disabled writer, which shows at no port. */
#define REST_CYCLES 256
#define BURST_CYCLES 8192
#define ANSWER_CYCLES 40000
/* How far the cameras may run ahead of their rate while the host accesses registers. */
#define OVERDRAFT KiB
/* lab/guest/start finds a card's CSR map by this. */
#define SUBSYSTEM_ID(number) (0x4c00 + (number))

static void cycle(struct litepcie *lp, int64_t now, bool may_give)
{
	bool moved;

	litepcie_link_drive(lp);
	litepcie_cameras_drive(lp, now, may_give);
	lp->calls->cycle(lp->core, &lp->in, &lp->out);
	moved = litepcie_cameras_observe(lp);
	moved |= litepcie_link_observe(lp);
	lp->quiet = moved ? 0 : MIN(lp->quiet + 1, REST_CYCLES);
	lp->clocked_at = now;
}

/* A burst ends inside a packet if it can, so that a stop or a removal meets one. */
static int64_t litepcie_step(struct card *card, int64_t now, size_t limit)
{
	struct litepcie *lp = container_of(card, struct litepcie, card);
	int64_t floor = card->pacer.credit - (int64_t)limit;

	lp->quiet = 0;
	for (unsigned int i = 0; i < BURST_CYCLES; i++) {
		bool spent = card->pacer.credit <= floor;

		cycle(lp, now, !spent);
		if (spent && (litepcie_link_is_writing(lp) || lp->quiet == REST_CYCLES))
			return now;
		if (lp->quiet == REST_CYCLES)
			return litepcie_cameras_due(lp, now);
	}
	return now + 1; /* in a later tick, so that a storm of interrupts does not hold the lock */
}

/* Returns false if the core does not take the request, or does not answer it. */
static bool access_register(struct litepcie *lp, hwaddr offset, const uint32_t *value)
{
	int64_t now = card_now(), missed = (now - lp->clocked_at) / CYCLE_NS;

	/* What moves at no port has gone on since the last access. */
	for (; missed > 0 && lp->quiet < REST_CYCLES && !litepcie_link_is_writing(lp); missed--) {
		cycle(lp, now, false);
		if (!lp->quiet)
			break;
	}

	lp->in.id = pci_get_bdf(&lp->card.pci);
	litepcie_link_request(lp, offset, value);
	for (int i = 0; i < ANSWER_CYCLES && (lp->link.reading || lp->link.access); i++)
		cycle(lp, now, lp->card.pacer.credit > -OVERDRAFT);
	if (lp->link.reading || lp->link.access)
		card_fault(&lp->card, "the core did not answer an access to %#" HWADDR_PRIx,
			   offset);
	card_kick(&lp->card);
	return !lp->link.reading;
}

static bool is_one_dword(struct litepcie *lp, hwaddr offset, unsigned int size)
{
	if (size != 4)
		card_fault(&lp->card, "an access of %u bytes to %#" HWADDR_PRIx " is not one dword",
			   size, offset);
	return size == 4;
}

static uint64_t bar_read(void *opaque, hwaddr offset, unsigned int size)
{
	struct litepcie *lp = opaque;

	if (!card_begin_read(&lp->card) || lp->hostility & XDMA_CARD_ALL_ONES ||
	    !is_one_dword(lp, offset, size) || !access_register(lp, offset, NULL))
		return UINT64_MAX;
	card_link_flush(&lp->card);
	return lp->link.answer;
}

static void bar_write(void *opaque, hwaddr offset, uint64_t value, unsigned int size)
{
	struct litepcie *lp = opaque;

	if (card_begin_write(&lp->card) && !(lp->hostility & XDMA_CARD_DEAF) &&
	    is_one_dword(lp, offset, size))
		access_register(lp, offset, &(uint32_t){ value });
}

static const MemoryRegionOps bar_ops = {
	.read = bar_read,
	.write = bar_write,
	.endianness = DEVICE_LITTLE_ENDIAN,
	.valid = { .min_access_size = 1, .max_access_size = 8 },
	.impl = { .min_access_size = 1, .max_access_size = 8 },
};

static void reset_core(struct litepcie *lp)
{
	lp->link.rx_at = 0;
	litepcie_link_reset(lp);
	lp->in = (struct litepcie_inputs){ .reset = true, .payload = lp->payload };
	for (int i = 0; i < RESET_CYCLES; i++)
		lp->calls->cycle(lp->core, &lp->in, &lp->out);
	lp->in.reset = false;
	lp->quiet = 0;
}

/* A new bitstream. */
void litepcie_reload(struct litepcie *lp)
{
	reset_core(lp);
	pci_device_reset(&lp->card.pci);
}

static bool load_core(struct litepcie *lp, Error **errp)
{
	void *library = dlopen(lp->library ?: "", RTLD_NOW | RTLD_LOCAL);

	lp->calls = library ? dlsym(library, "lab_litepcie") : NULL;
	if (!lp->calls) {
		error_setg(errp, "cannot load the gateware (%s); use --card litepcie", dlerror());
		return false;
	}
	lp->core = lp->calls->create();
	reset_core(lp);
	return true;
}

/* The gateware has the MSI-X table and sends the messages, so QEMU's own table is left unmapped. */
static bool init_messages(struct litepcie *lp, Error **errp)
{
	PCIDevice *pci = &lp->card.pci;

	if (g_strcmp0(lp->irq, "msix"))
		return !msi_init(pci, 0, g_strcmp0(lp->irq, "multi") ? 1 : VECTORS, true, false,
				 errp);
	memory_region_init(&lp->unmapped, OBJECT(lp), "litepcie-unmapped", BAR_SIZE);
	return !msix_init(pci, VECTORS, &lp->unmapped, 0, lp->msix_table, &lp->unmapped, 0,
			  lp->msix_pba, 0, errp);
}

static void litepcie_realize(PCIDevice *pci, Error **errp)
{
	struct litepcie *lp = LAB_LITEPCIE(pci);

	if (lp->payload != 128 && lp->payload != 256 && lp->payload != TLP_MAX_PAYLOAD) {
		error_setg(errp, "payload must be 128, 256 or 512");
		return;
	}
	if (!load_core(lp, errp) || !card_realize(&lp->card, litepcie_step, errp))
		return;

	litepcie_cameras_init(lp);
	pci_set_word(pci->config + PCI_SUBSYSTEM_VENDOR_ID, PCI_VENDOR_ID_XILINX);
	pci_set_word(pci->config + PCI_SUBSYSTEM_ID, SUBSYSTEM_ID(lp->number));
	memory_region_init_io(&lp->bar, OBJECT(lp), &bar_ops, lp, "litepcie", BAR_SIZE);
	pci_register_bar(pci, 0, PCI_BASE_ADDRESS_SPACE_MEMORY, &lp->bar);
	memory_region_init_io(&lp->bench, OBJECT(lp), &litepcie_bench_ops, lp, "litepcie-bench",
			      LITEPCIE_BENCH_SIZE);
	pci_register_bar(pci, LITEPCIE_BENCH_BAR, PCI_BASE_ADDRESS_SPACE_MEMORY, &lp->bench);
	if (!init_messages(lp, errp))
		card_exit(&lp->card);
}

static void litepcie_exit(PCIDevice *pci)
{
	struct litepcie *lp = LAB_LITEPCIE(pci);

	card_exit(&lp->card);
	msix_uninit(pci, &lp->unmapped, &lp->unmapped);
	msi_uninit(pci);
}

static void litepcie_finalize(Object *object)
{
	struct litepcie *lp = LAB_LITEPCIE(object);

	lp->link.rx_at = 0;
	litepcie_link_reset(lp);
	litepcie_cameras_free(lp);
	if (lp->core)
		lp->calls->destroy(lp->core);
}

/* On most boards a reset of the link does not reach the logic, whose writers then run on. */
static void litepcie_reset(DeviceState *device)
{
	struct litepcie *lp = LAB_LITEPCIE(device);

	card_reset(&lp->card);
	litepcie_link_reset(lp);
	if (lp->reset_logic)
		reset_core(lp);
	lp->hostility = lp->hostile_properties;
	card_kick(&lp->card);
}

#define OPTION(type, name, field, value) DEFINE_PROP_##type(name, struct litepcie, field, value)
#define FLAG(name, field, mask) \
	DEFINE_PROP_BIT(name, struct litepcie, field, __builtin_ctz(mask), false)

static Property litepcie_properties[] = {
	/* lab/runner/litepcie.py sets these to fit the build. */
	DEFINE_PROP_STRING("library", struct litepcie, library),
	DEFINE_PROP_STRING("irq", struct litepcie, irq),
	OPTION(UINT8, "channels", channels, 0),
	OPTION(UINT8, "width", width, 0),
	OPTION(UINT8, "address-bits", card.link.address_bits, 64),
	OPTION(UINT8, "number", number, 0),
	OPTION(UINT32, "msix-table", msix_table, 0),
	OPTION(UINT32, "msix-pba", msix_pba, 0),

	OPTION(SIZE32, "rate", card.pacer.rate, 25000000),
	OPTION(UINT32, "posted-us", card.link.posted_us, 200),
	OPTION(BOOL, "flr", card.has_flr, false),
	OPTION(UINT16, "payload", payload, 256),
	OPTION(BOOL, "reset-logic", reset_logic, false),
	FLAG("mute", hostile_properties, XDMA_CARD_MUTE),

	OPTION(SIZE32, "frame-size", properties.frame_size, 0),
	OPTION(UINT32, "frame-rate", properties.frame_rate, 0),
	OPTION(UINT32, "frame-budget", properties.frame_budget, XDMA_BUDGET_UNLIMITED),
	OPTION(SIZE32, "stall-after", properties.stall_after, 0),
	FLAG("pause", properties.flags, XDMA_FLAG_PAUSE),
	FLAG("live", properties.flags, XDMA_FLAG_LIVE),
	FLAG("continuous", properties.flags, XDMA_FLAG_CONTINUOUS),
	FLAG("resume", properties.flags, XDMA_FLAG_RESUME),
	DEFINE_PROP_END_OF_LIST(),
};

static void litepcie_class_init(ObjectClass *class, void *data G_GNUC_UNUSED)
{
	DeviceClass *device = DEVICE_CLASS(class);
	PCIDeviceClass *pci = PCI_DEVICE_CLASS(class);

	card_class_init(class);
	pci->realize = litepcie_realize;
	pci->exit = litepcie_exit;
	pci->vendor_id = PCI_VENDOR_ID_XILINX;
	pci->device_id = LITEPCIE_DEVICE_ID;
	pci->class_id = PCI_CLASS_MEMORY_OTHER;
	device->desc = "LitePCIe's gateware with a test pattern source";
	device->reset = litepcie_reset;
	device_class_set_props(device, litepcie_properties);
}

static const TypeInfo litepcie_type = {
	.name = TYPE_LAB_LITEPCIE,
	.parent = TYPE_PCI_DEVICE,
	.instance_size = sizeof(struct litepcie),
	.instance_finalize = litepcie_finalize,
	.class_init = litepcie_class_init,
	.interfaces = (InterfaceInfo[]){ { INTERFACE_PCIE_DEVICE }, { NULL } },
};

static void litepcie_register(void)
{
	type_register_static(&litepcie_type);
}

type_init(litepcie_register)
