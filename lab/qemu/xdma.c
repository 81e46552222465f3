// SPDX-License-Identifier: GPL-2.0
/* lab-xdma: a PCIe card built on the Xilinx XDMA core. This file is its properties and its BARs. */
#include "qemu/osdep.h"
#include "hw/pci/msi.h"
#include "hw/pci/msix.h"
#include "qapi/error.h"
#include "qemu/module.h"

#include "xdma-model.h"

#define TYPE_LAB_XDMA "lab-xdma"
DECLARE_INSTANCE_CHECKER(struct xdma, LAB_XDMA, TYPE_LAB_XDMA)

#define DMA_BAR_SIZE (64 * KiB)
#define BYPASS_BAR_SIZE MiB
#define MSIX_TABLE 0x8000
#define MSIX_PBA 0x8fe0
#define MAX_VECTORS 32
#define MAX_DATAPATH 64

static int64_t xdma_step(struct card *card, int64_t now, size_t limit)
{
	struct xdma *xdma = container_of(card, struct xdma, card);
	int64_t wake = CARD_NEVER;

	for (unsigned int i = 0; i < xdma->channel_count; i++) {
		wake = MIN(wake, xdma_engine_step(&xdma->channels[i], now, limit));
		wake = MIN(wake, xdma_writeback_step(&xdma->channels[i], now));
		wake = MIN(wake, xdma_irq_storm(&xdma->channels[i], now));
	}
	return wake;
}

/* Whether a string property is @choice. One that was not given is its @fallback. */
static bool is(const char *value, const char *choice, const char *fallback)
{
	return !strcmp(value ? value : fallback, choice);
}

static bool has_mode(const struct xdma_config *config, const char *mode)
{
	return is(config->mode, mode, "stream");
}

static bool has_irq(const struct xdma_config *config, const char *irq)
{
	return is(config->irq, irq, "msix");
}

static bool has_flush(const struct xdma_config *config, const char *flush)
{
	return is(config->write_flush, flush, "data");
}

static bool is_power_of_2_within(unsigned int value, unsigned int least, unsigned int most)
{
	return is_power_of_2(value) && value >= least && value <= most;
}

static const char *config_problem(const struct xdma_config *config)
{
	if (!has_mode(config, "stream") && !has_mode(config, "mm"))
		return "mode must be stream or mm";
	if (!has_irq(config, "msix") && !has_irq(config, "msi") && !has_irq(config, "intx"))
		return "irq must be msix, msi or intx";
	if (!has_flush(config, "data") && !has_flush(config, "any") && !has_flush(config, "off"))
		return "write-flush must be data, any or off";
	if (!is_power_of_2(config->dma_bar_size) || config->dma_bar_size < DMA_BAR_SIZE)
		return "dma-bar-size must be a power of 2, 64K at least";
	if (!is_power_of_2(config->bypass_size) || config->bypass_size < 4 * KiB ||
	    config->bypass_size > config->memory_size)
		return "bypass-size must be a power of 2, from 4K to the card's memory";
	if (!config->h2c || config->h2c > XDMA_MAX_CHANNELS)
		return "h2c must be from 1 to 4";
	if (!config->c2h || config->c2h > XDMA_MAX_CHANNELS)
		return "c2h must be from 1 to 4";
	if (!is_power_of_2_within(config->vectors, 1, MAX_VECTORS))
		return "vectors must be 1, 2, 4, 8, 16 or 32";
	if (!is_power_of_2_within(config->datapath, 8, MAX_DATAPATH))
		return "datapath must be 8, 16, 32 or 64";
	if (!is_power_of_2_within(config->alignment, 1, MAX_DATAPATH))
		return "alignment must be a power of 2, 64 at most";
	if (!is_power_of_2_within(config->granularity, 1, MAX_DATAPATH))
		return "granularity must be a power of 2, 64 at most";
	if (config->memory_size < BYPASS_BAR_SIZE)
		return "memory must be 1M or more";
	return NULL;
}

static void init_channels(struct xdma *xdma)
{
	xdma->channel_count = xdma->config.h2c + xdma->config.c2h;
	for (unsigned int i = 0; i < xdma->channel_count; i++) {
		struct xdma_channel *ch = &xdma->channels[i];

		ch->xdma = xdma;
		ch->log = g_array_new(false, false, sizeof(struct xdma_log_entry));
		ch->c2h = i >= xdma->config.h2c;
		ch->index = ch->c2h ? i - xdma->config.h2c : i;
		snprintf(ch->name, sizeof(ch->name), "%s %c", ch->c2h ? "C2H" : "H2C",
			 '0' + ch->index);
	}
}

static void init_ids(struct xdma *xdma)
{
	uint8_t *space = xdma->card.pci.config;

	pci_config_set_vendor_id(space, xdma->config.vendor);
	pci_config_set_device_id(space, xdma->config.device);
	pci_set_word(space + PCI_SUBSYSTEM_VENDOR_ID, xdma->config.subsystem_vendor);
	pci_set_word(space + PCI_SUBSYSTEM_ID, xdma->config.subsystem);
}

/* The number of the card's first, second or third BAR. */
static int bar_number(const struct xdma *xdma, int position)
{
	return xdma->config.bar64 ? 2 * position : position;
}

static void add_bar(struct xdma *xdma, int position, MemoryRegion *region,
		    const MemoryRegionOps *ops, const char *name, uint64_t size)
{
	memory_region_init_io(region, OBJECT(xdma), ops, xdma, name, size);
	pci_register_bar(&xdma->card.pci, bar_number(xdma, position),
			 xdma->config.bar64 ? PCI_BASE_ADDRESS_MEM_TYPE_64 : 0, region);
}

/* Returns the number of the DMA BAR. */
static int init_bars(struct xdma *xdma)
{
	int dma = xdma->config.user_bar ? 1 : 0;

	if (xdma->config.user_bar)
		add_bar(xdma, 0, &xdma->user_bar, &xdma_user_ops, "xdma-user", XDMA_USER_BAR_SIZE);
	add_bar(xdma, dma, &xdma->dma_bar, &xdma_dma_ops, "xdma-dma", xdma->config.dma_bar_size);
	if (xdma->config.bypass_bar)
		add_bar(xdma, dma + 1, &xdma->bypass_bar, &xdma_bypass_ops, "xdma-bypass",
			xdma->config.bypass_size);
	return bar_number(xdma, dma);
}

static bool init_messages(struct xdma *xdma, int dma_bar, Error **errp)
{
	PCIDevice *pci = &xdma->card.pci;
	unsigned int vectors = xdma->config.vectors;

	if (has_irq(&xdma->config, "intx"))
		return true;
	if (has_irq(&xdma->config, "msi"))
		return !msi_init(pci, 0, vectors, true, false, errp);
	if (msix_init(pci, vectors, &xdma->dma_bar, dma_bar, MSIX_TABLE, &xdma->dma_bar, dma_bar,
		      MSIX_PBA, 0, errp))
		return false;
	for (unsigned int i = 0; i < vectors; i++)
		msix_vector_use(pci, i);
	return true;
}

static void xdma_realize(PCIDevice *pci, Error **errp)
{
	struct xdma *xdma = LAB_XDMA(pci);
	const char *problem = config_problem(&xdma->config);

	if (problem) {
		error_setg(errp, "%s", problem);
		return;
	}
	/* The host backs only the pages that are used. */
	xdma->memory = g_try_malloc0(xdma->config.memory_size);
	if (!xdma->memory) {
		error_setg(errp, "the host cannot give the card that much memory");
		return;
	}
	if (!card_realize(&xdma->card, xdma_step, errp))
		return;

	xdma->stream = has_mode(&xdma->config, "stream");
	xdma->flush = has_flush(&xdma->config, "off") ? XDMA_FLUSH_NONE :
		      has_flush(&xdma->config, "any") ? XDMA_FLUSH_ANY :
							XDMA_FLUSH_WITH_DATA;
	xdma->fifo = g_byte_array_new();
	init_ids(xdma);
	init_channels(xdma);
	xdma_user_init(xdma);
	if (!init_messages(xdma, init_bars(xdma), errp))
		card_exit(&xdma->card);
}

static void xdma_exit(PCIDevice *pci)
{
	struct xdma *xdma = LAB_XDMA(pci);

	card_exit(&xdma->card);
	msix_uninit(pci, &xdma->dma_bar, &xdma->dma_bar);
	msi_uninit(pci);
}

static void xdma_finalize(Object *object)
{
	struct xdma *xdma = LAB_XDMA(object);

	for (unsigned int i = 0; i < xdma->channel_count; i++) {
		xdma_loop_empty(&xdma->channels[i]);
		xdma_writeback_discard(&xdma->channels[i]);
		g_array_unref(xdma->channels[i].log);
	}
	if (xdma->fifo)
		g_byte_array_unref(xdma->fifo);
	g_free(xdma->memory);
}

static void xdma_reset(DeviceState *device)
{
	struct xdma *xdma = LAB_XDMA(device);

	card_reset(&xdma->card);
	for (unsigned int i = 0; i < xdma->channel_count; i++) {
		xdma->channels[i].fetcher = (struct xdma_fetcher){ 0 };
		xdma->channels[i].engine = (struct xdma_engine){ 0 };
		xdma_writeback_discard(&xdma->channels[i]);
	}
	xdma->flush_timeout = 0;
	xdma->halt = 0;
	xdma->credit_mode = 0;
	xdma->user_irqs = (struct xdma_irq_bank){ 0 };
	xdma->channel_irqs = (struct xdma_irq_bank){ 0 };
	xdma_user_reset(xdma);
}

#define OPTION(type, name, field, value) DEFINE_PROP_##type(name, struct xdma, config.field, value)
#define FLAG(name, field, mask) \
	DEFINE_PROP_BIT(name, struct xdma, config.field, __builtin_ctz(mask), false)

static Property xdma_properties[] = {
	CARD_PROPERTIES(struct xdma),

	DEFINE_PROP_STRING("mode", struct xdma, config.mode),
	DEFINE_PROP_STRING("irq", struct xdma, config.irq),
	DEFINE_PROP_STRING("write-flush", struct xdma, config.write_flush),
	OPTION(UINT8, "h2c", h2c, 1),
	OPTION(UINT8, "c2h", c2h, 1),
	OPTION(UINT8, "vectors", vectors, MAX_VECTORS),
	OPTION(UINT8, "datapath", datapath, MAX_DATAPATH),
	OPTION(UINT8, "alignment", alignment, 1),
	OPTION(UINT8, "granularity", granularity, 1),
	OPTION(BOOL, "user-bar", user_bar, true),
	OPTION(BOOL, "bypass-bar", bypass_bar, false),
	OPTION(BOOL, "bar64", bar64, false),
	OPTION(UINT16, "vendor-id", vendor, PCI_VENDOR_ID_XILINX),
	OPTION(UINT16, "device-id", device, 0x7024),
	OPTION(UINT16, "subsystem-vendor-id", subsystem_vendor, PCI_VENDOR_ID_XILINX),
	OPTION(UINT16, "subsystem-id", subsystem, 0x0007),
	OPTION(SIZE, "memory", memory_size, 64 * MiB),
	OPTION(SIZE, "dma-bar-size", dma_bar_size, DMA_BAR_SIZE),
	OPTION(SIZE, "bypass-size", bypass_size, BYPASS_BAR_SIZE),
	OPTION(UINT64, "fifo-address", fifo_address, 0),
	OPTION(BOOL, "keep-settings", keep_settings, true),
	OPTION(BOOL, "slower-after-reset", slower_after_reset, false),
	OPTION(BOOL, "merge-edges", merge_edges, false),
	OPTION(BOOL, "bypass-hangs", bypass_hangs, false),
	OPTION(BOOL, "foreign", foreign, false),

	OPTION(SIZE32, "frame-size", settings.frame_size, 0),
	OPTION(UINT32, "frame-rate", settings.frame_rate, 0),
	OPTION(UINT32, "frame-budget", settings.frame_budget, XDMA_BUDGET_UNLIMITED),
	OPTION(SIZE32, "next-length", settings.next_length, 0),
	OPTION(SIZE32, "length-spread", settings.length_spread, 0),
	OPTION(SIZE32, "stall-after", settings.stall_after, 0),
	OPTION(UINT32, "late-writeback-us", settings.late_writeback_us, 0),
	OPTION(UINT64, "sequence", settings.sequence, 0),
	FLAG("pause", settings.flags, XDMA_FLAG_PAUSE),
	FLAG("live", settings.flags, XDMA_FLAG_LIVE),
	FLAG("continuous", settings.flags, XDMA_FLAG_CONTINUOUS),
	FLAG("resume", settings.flags, XDMA_FLAG_RESUME),
	FLAG("loopback", settings.flags, XDMA_FLAG_LOOPBACK),
	FLAG("busy-waiting", settings.flags, XDMA_FLAG_BUSY_WAITING),

	FLAG("all-ones", card_hostility, XDMA_CARD_ALL_ONES),
	FLAG("deaf", card_hostility, XDMA_CARD_DEAF),
	FLAG("frozen", card_hostility, XDMA_CARD_FROZEN),
	FLAG("mute", card_hostility, XDMA_CARD_MUTE),
	FLAG("never-stop", hostility.flags, XDMA_HOSTILE_NEVER_STOP),
	FLAG("stuck-busy", hostility.flags, XDMA_HOSTILE_STUCK_BUSY),
	OPTION(UINT32, "slow-stop-ms", hostility.slow_stop_ms, 0),
	OPTION(UINT32, "storm-hz", hostility.storm_hz, 0),
	OPTION(UINT32, "bad-length", hostility.bad_length, 0),
	OPTION(UINT32, "bad-count", hostility.bad_count, 0),
	OPTION(UINT32, "fetch-error", hostility.fetch_error, 0),
	DEFINE_PROP_END_OF_LIST(),
};

static void xdma_class_init(ObjectClass *class, void *data G_GNUC_UNUSED)
{
	DeviceClass *device = DEVICE_CLASS(class);
	PCIDeviceClass *pci = PCI_DEVICE_CLASS(class);

	card_class_init(class);
	pci->realize = xdma_realize;
	pci->exit = xdma_exit;
	pci->class_id = PCI_CLASS_MEMORY_OTHER;
	device->desc = "Xilinx XDMA card with a test pattern source";
	device->reset = xdma_reset;
	device_class_set_props(device, xdma_properties);
}

static const TypeInfo xdma_type = {
	.name = TYPE_LAB_XDMA,
	.parent = TYPE_PCI_DEVICE,
	.instance_size = sizeof(struct xdma),
	.instance_finalize = xdma_finalize,
	.class_init = xdma_class_init,
	.interfaces = (InterfaceInfo[]){ { INTERFACE_PCIE_DEVICE }, { NULL } },
};

static void xdma_register(void)
{
	type_register_static(&xdma_type);
}

type_init(xdma_register)
