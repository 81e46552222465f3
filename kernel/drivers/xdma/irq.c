// SPDX-License-Identifier: GPL-2.0
/* A card's interrupts: its channels' and those of its logic, on as many vectors as it has. */
#include <linux/interrupt.h>

#include "xdma.h"

#define MAX_PASSES 4
/* How long after its cause was cleared a channel's message may still arrive. */
#define MESSAGE_DELAY (HZ / 10)

static void __iomem *irq_reg(struct xdma_card *card, unsigned int reg)
{
	return xdma_reg(card, XDMA_IRQ, reg);
}

/* Which of @sources are asking for an interrupt. None are on a card that reads all ones. */
u32 xdma_irq_pending(struct xdma_card *card, u32 sources)
{
	u32 users = 0, channels = 0;

	if (sources >> XDMA_USER_SHIFT & READ_ONCE(card->user_unmasked))
		users = readl(irq_reg(card, XDMA_USER_REQUEST));
	if (sources & XDMA_CHANNEL_SOURCES)
		channels = readl(irq_reg(card, XDMA_CHANNEL_REQUEST));
	if (users == U32_MAX || channels == U32_MAX)
		return 0;
	return (users << XDMA_USER_SHIFT | (channels & XDMA_CHANNEL_SOURCES)) & sources;
}

/* A user interrupt is a level that only the program can lower, so it is masked when it fires. */
static void serve_users(struct xdma_card *card, unsigned long fired)
{
	unsigned long flags;
	unsigned int i;

	spin_lock_irqsave(&card->lock, flags);
	fired &= card->user_unmasked;
	card->user_unmasked &= ~fired;
	writel(fired, irq_reg(card, XDMA_USER_MASK + XDMA_CLEAR));
	for_each_set_bit(i, &fired, XDMA_USER_IRQS)
		peerdma_signal_irq(card->dev, i);
	spin_unlock_irqrestore(&card->lock, flags);
}

void xdma_irq_serve(struct xdma_card *card, u32 sources)
{
	unsigned long channels = sources;
	unsigned int i;

	for_each_set_bit(i, &channels, card->nr_channels)
		xdma_engine_interrupt(card->channels[i]);
	if (sources >> XDMA_USER_SHIFT)
		serve_users(card, sources >> XDMA_USER_SHIFT);
}

/*
 * A message has come with no request to show for it. Some logic lowers its request at once, so
 * pass the message on if only one user interrupt can have sent it.
 */
static void serve_pulse(struct xdma_card *card, u32 sources)
{
	unsigned long flags, users;
	unsigned int i;

	for (i = 0; i < card->nr_channels; i++)
		if (sources & BIT(i) &&
		    time_before(jiffies, READ_ONCE(card->channels[i]->event_jiffies) + MESSAGE_DELAY))
			return;

	spin_lock_irqsave(&card->lock, flags);
	users = sources >> XDMA_USER_SHIFT & card->user_enabled;
	if (hweight_long(users) == 1 && users & card->user_unmasked)
		peerdma_signal_irq(card->dev, __ffs(users));
	spin_unlock_irqrestore(&card->lock, flags);
}

static irqreturn_t channel_interrupt(int irq, void *data)
{
	struct xdma_vector *vector = data;

	peerdma_watch_heard(&vector->card->watch, vector->sources);
	xdma_engine_interrupt(vector->card->channels[__ffs(vector->sources)]);
	return IRQ_HANDLED;
}

/* A card that reads all ones cannot be told to lower INTx, and Linux would turn the whole line off. */
static bool mask_if_dead(struct xdma_card *card)
{
	return readl(irq_reg(card, 0)) == U32_MAX && pci_check_and_mask_intx(card->pdev);
}

/* The card may send a message only when the first request of a vector rises, so leave none up. */
static irqreturn_t shared_interrupt(int irq, void *data)
{
	struct xdma_vector *vector = data;
	struct xdma_card *card = vector->card;
	bool is_message = pci_dev_msi_enabled(card->pdev);
	unsigned int passes = 0;
	u32 pending;

	while ((pending = xdma_irq_pending(card, vector->sources))) {
		xdma_irq_serve(card, pending);
		if (++passes == MAX_PASSES) {
			/* Busy channels must not keep the CPU, so have them interrupt anew. */
			pending = vector->sources & XDMA_CHANNEL_SOURCES;
			writel(pending, irq_reg(card, XDMA_CHANNEL_MASK + XDMA_CLEAR));
			xdma_irq_serve(card, xdma_irq_pending(card, vector->sources & ~pending));
			writel(pending, irq_reg(card, XDMA_CHANNEL_MASK + XDMA_SET));
			break;
		}
	}

	if (!passes && !is_message)
		return IRQ_RETVAL(mask_if_dead(card));
	if (!passes)
		serve_pulse(card, vector->sources);
	peerdma_watch_heard(&card->watch, vector->sources);
	return IRQ_HANDLED;
}

static void set_user_irq(struct xdma_card *card, unsigned int index, bool on)
{
	spin_lock_irq(&card->lock);
	card->user_enabled = (card->user_enabled & ~BIT(index)) | on << index;
	card->user_unmasked = (card->user_unmasked & ~BIT(index)) | on << index;
	writel(BIT(index), irq_reg(card, XDMA_USER_MASK + (on ? XDMA_SET : XDMA_CLEAR)));
	spin_unlock_irq(&card->lock);
	if (on)
		peerdma_watch_start(&card->watch);
}

void xdma_irq_unmask(void *priv, unsigned int index)
{
	set_user_irq(priv, index, true);
}

int xdma_irq_enable(void *priv, unsigned int index)
{
	set_user_irq(priv, index, true);
	return 0;
}

void xdma_irq_disable(void *priv, unsigned int index)
{
	set_user_irq(priv, index, false);
}

/* Tell the card each source's vector, and let them all interrupt. */
void xdma_irq_route(struct xdma_card *card)
{
	u32 words[XDMA_SOURCES / 4] = {};
	unsigned int vector, source, i;

	for (vector = 0; vector < card->nr_vectors; vector++) {
		unsigned long sources = card->vectors[vector].sources;

		for_each_set_bit(source, &sources, XDMA_SOURCES)
			words[source / 4] |= vector << source % 4 * 8;
	}
	for (i = 0; i < XDMA_USER_SHIFT; i += 4)
		writel(words[i / 4], irq_reg(card, XDMA_CHANNEL_VECTORS + i));
	for (i = 0; i < XDMA_USER_IRQS; i += 4)
		writel(words[(XDMA_USER_SHIFT + i) / 4], irq_reg(card, XDMA_USER_VECTORS + i));
	writel(BIT(card->nr_channels) - 1, irq_reg(card, XDMA_CHANNEL_MASK));
	if (card->nr_vectors && !pci_dev_msi_enabled(card->pdev))
		pci_intx(card->pdev, 1);

	spin_lock_irq(&card->lock);
	card->user_unmasked = card->user_enabled;
	writel(card->user_enabled, irq_reg(card, XDMA_USER_MASK));
	spin_unlock_irq(&card->lock);
}

/* The channels come first for a vector each, and the user interrupts take turns on the rest. */
static void assign_vectors(struct xdma_card *card)
{
	unsigned int own = card->nr_vectors > card->nr_channels ? card->nr_channels : 0;
	unsigned int i;

	for (i = 0; i < card->nr_channels; i++)
		card->vectors[own ? i : 0].sources |= BIT(i);

	/* With too few for that, the channels share one. */
	own = own ?: card->nr_vectors > 1;
	for (i = 0; i < XDMA_USER_IRQS; i++)
		card->vectors[own + i % (card->nr_vectors - own)].sources |= BIT(XDMA_USER_SHIFT + i);
}

/* A card that can have no interrupt at all is polled. */
int xdma_irq_request(struct xdma_card *card)
{
	struct pci_dev *pdev = card->pdev;
	int count, err = 0, i;

	count = pci_alloc_irq_vectors(pdev, 1, card->nr_channels + XDMA_USER_IRQS, PCI_IRQ_ALL_TYPES);
	if (count < 0)
		return count == -ENOMEM ? count : 0;

	card->nr_vectors = count;
	assign_vectors(card);
	for (i = 0; !err && i < count; i++) {
		struct xdma_vector *vector = &card->vectors[i];
		bool is_alone = hweight32(vector->sources) == 1 && vector->sources & XDMA_CHANNEL_SOURCES;

		vector->card = card;
		err = devm_request_irq(&pdev->dev, pci_irq_vector(pdev, i),
				       is_alone ? channel_interrupt : shared_interrupt, IRQF_SHARED,
				       KBUILD_MODNAME, vector);
	}
	return err;
}
