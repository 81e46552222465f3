// SPDX-License-Identifier: GPL-2.0
/* The engines' state in words, for whoever is bringing a design up. */
#include "xdma.h"

static const char * const states[] = {
	[XDMA_IDLE] = "idle",
	[XDMA_RUNNING] = "running",
	[XDMA_HALTING] = "stopping",
	[XDMA_HALTED] = "stopped in mid-descriptor",
};

/* By bit of the Status register. */
static const char * const events[24] = {
	[0] = "busy",
	[1] = "reached the end of its list",
	[2] = "completed a descriptor",
	[3] = "the alignments of source and destination differ",
	[4] = "met a descriptor with no magic number",
	[5] = "a length is no multiple of the data width",
	[6] = "went idle when told to",
	[9] = "read of the host: unsupported request",
	[10] = "read of the host: completer abort",
	[11] = "read of the host: parity error",
	[12] = "read of the host: poisoned",
	[13] = "read of the host: unexpected completion",
	[14] = "AXI write: nothing at that address",
	[15] = "AXI write: slave error",
	[19] = "descriptor fetch: unsupported request",
	[20] = "descriptor fetch: completer abort",
	[21] = "descriptor fetch: parity error",
	[22] = "descriptor fetch: poisoned",
	[23] = "descriptor fetch: unexpected completion",
};

static const char *event_name(struct xdma_channel *ch, unsigned int bit)
{
	if (!ch->h2c && BIT(bit) == XDMA_EVENT_DECODE(false))
		return "AXI read: nothing at that address";
	if (!ch->h2c && BIT(bit) == XDMA_EVENT_SLAVE(false))
		return "AXI read: slave error";
	return events[bit] ?: "a reserved bit";
}

/* The interrupt has taken the errors of the last run out of the register, so they are added. */
static int show_engine(struct xdma_channel *ch, char *text, size_t size)
{
	unsigned long status = readl(ch->regs + XDMA_STATUS) | ch->errors;
	const char *separator = " (";
	unsigned int bit;
	int length;

	length = scnprintf(text, size, "%s %u: %s%s, %u of %u descriptors done, status %#lx",
			   ch->h2c ? "H2C" : "C2H", ch->index, ch->failed ? "failed, " : "",
			   states[ch->state], ch->reaped, ch->granted, status);
	for_each_set_bit(bit, &status, ARRAY_SIZE(events)) {
		length += scnprintf(text + length, size - length, "%s%s", separator,
				    event_name(ch, bit));
		separator = ", ";
	}
	return length + scnprintf(text + length, size - length, "%s\n", *separator == ',' ? ")" : "");
}

int xdma_show_engines(void *priv, char *text, size_t size)
{
	struct xdma_card *card = priv;
	unsigned int i;
	int length = 0;

	if (!xdma_card_answers(card))
		return -EIO;
	for (i = 0; i < card->nr_channels; i++) {
		spin_lock_irq(&card->channels[i]->lock);
		length += show_engine(card->channels[i], text + length, size - length);
		spin_unlock_irq(&card->channels[i]->lock);
	}
	return length;
}
