// SPDX-License-Identifier: GPL-2.0
/*
 * The interrupt controller of lab-xdma. A request is a level: it sends one message when it rises,
 * so events merge until the driver clears the cause or closes a gate. With merge-edges, the level
 * is that of all the requests on one vector together.
 */
#include "qemu/osdep.h"
#include "hw/pci/msi.h"
#include "hw/pci/msix.h"

#include "xdma-model.h"

static bool uses_messages(struct xdma *xdma)
{
	return msix_enabled(&xdma->card.pci) || msi_enabled(&xdma->card.pci);
}

static bool is_mute(const struct xdma *xdma)
{
	return xdma->hostility & XDMA_CARD_MUTE;
}

static unsigned int vector_of(struct xdma *xdma, const struct xdma_irq_bank *bank, unsigned int bit)
{
	unsigned int vector = extract32(bank->vectors[bit / 4], bit % 4 * 8, 5);
	PCIDevice *pci = &xdma->card.pci;

	return msi_enabled(pci) ? vector % msi_nr_vectors_allocated(pci) : vector;
}

static void send_vector(struct xdma *xdma, unsigned int vector)
{
	if (uses_messages(xdma) && !is_mute(xdma))
		card_send_message(&xdma->card, vector);
}

static uint32_t raised_vectors(struct xdma *xdma, const struct xdma_irq_bank *bank)
{
	uint32_t vectors = 0;

	for (uint32_t requests = bank->requests; requests; requests &= requests - 1)
		vectors |= BIT(vector_of(xdma, bank, ctz32(requests)));
	return vectors;
}

static void update_bank(struct xdma *xdma, struct xdma_irq_bank *bank, uint32_t pending)
{
	uint32_t risen = pending & bank->mask & ~bank->requests;

	bank->requests &= pending & bank->mask;
	for (; risen; risen &= risen - 1) {
		unsigned int vector = vector_of(xdma, bank, ctz32(risen));
		uint32_t raised = raised_vectors(xdma, &xdma->user_irqs) |
				  raised_vectors(xdma, &xdma->channel_irqs);

		if (!xdma->config.merge_edges || !(raised & BIT(vector)))
			send_vector(xdma, vector);
		bank->requests |= BIT(ctz32(risen));
	}
}

uint32_t xdma_irq_pending_channels(const struct xdma *xdma)
{
	uint32_t pending = 0;

	for (unsigned int i = 0; i < xdma->channel_count; i++)
		if (xdma->channels[i].engine.status & xdma->channels[i].engine.irq_mask)
			pending |= BIT(i);
	return pending;
}

void xdma_irq_update(struct xdma *xdma)
{
	bool level;

	update_bank(xdma, &xdma->user_irqs, xdma->user_lines);
	update_bank(xdma, &xdma->channel_irqs, xdma_irq_pending_channels(xdma));

	level = xdma->user_irqs.requests || xdma->channel_irqs.requests;
	for (unsigned int i = 0; i < xdma->channel_count; i++)
		level = level || xdma->channels[i].hostility.storm_hz;
	card_set_intx(&xdma->card, level && !uses_messages(xdma) && !is_mute(xdma));
}

/* Returns when the channel's next causeless interrupt is due. */
int64_t xdma_irq_storm(struct xdma_channel *ch, int64_t now)
{
	struct xdma *xdma = ch->xdma;

	if (!ch->hostility.storm_hz || !uses_messages(xdma) || !card_is_master(&xdma->card))
		return CARD_NEVER;
	if (now >= ch->storm_due) {
		send_vector(xdma, vector_of(xdma, &xdma->channel_irqs, ch - xdma->channels));
		ch->storm_due = now + DIV_ROUND_UP(NANOSECONDS_PER_SECOND, ch->hostility.storm_hz);
	}
	return ch->storm_due;
}
