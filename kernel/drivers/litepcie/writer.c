// SPDX-License-Identifier: GPL-2.0
/*
 * A channel's writer, which runs each descriptor of its table once.
 *
 * The gateware sends malformed packets unless its driver keeps three rules:
 *
 * 1. Each length is a multiple of the word, and not 0. The engine's alignment sees to that.
 * 2. No packet crosses 4 KiB, though the writer counts packets from the descriptor's start.
 * 3. No write below 4 GiB is followed at once by one above, whose header is longer.
 */
#include <linux/sizes.h>

#include "litepcie.h"

#define MAX_PAYLOAD 512
#define MAX_LENGTH SZ_8M

/*
 * How long a disabled writer is left alone. It drains the FIFOs before it, whose data would lead
 * the next run. And on a PHY with two streams, its last write may trail its answer that it is idle.
 */
#define SETTLE_US 1000

#define BELOW_4G BIT(0)
#define ABOVE_4G BIT(1)

static unsigned int side_of(u64 address)
{
	return upper_32_bits(address) ? ABOVE_4G : BELOW_4G;
}

/* Writers run together only if all their memory is on the same side of 4 GiB. */
static int claim_sides(struct litepcie_card *card, struct litepcie_writer *writer, unsigned int sides)
{
	unsigned int i, others = 0;
	int err = 0;

	spin_lock(&card->lock);
	sides |= writer->sides;
	for (i = 0; i < card->map.nr_channels; i++)
		if (&card->writers[i] != writer)
			others |= card->writers[i].sides;
	if (sides && others && (others | sides) == (BELOW_4G | ABOVE_4G))
		err = -EXDEV;
	else
		writer->sides = sides;
	spin_unlock(&card->lock);
	return err;
}

int litepcie_push(void *priv, unsigned int channel, u64 address, u32 length, bool ends_frame)
{
	struct litepcie_card *card = priv;
	struct litepcie_writer *writer = &card->writers[channel];
	unsigned int side = side_of(address);
	u32 taken = min_t(u64, min_t(u32, length, MAX_LENGTH), SZ_4G - lower_32_bits(address));

	if (!(writer->sides & side) && claim_sides(card, writer, side))
		return -EXDEV;
	/* The answer to this read follows the last packet below 4 GiB out of the core. */
	if (side == ABOVE_4G && writer->side == BELOW_4G && readl(writer->regs + LITEPCIE_LEVEL))
		return 0;
	writer->side = side;

	if (!IS_ALIGNED(address, MAX_PAYLOAD) && (address & (SZ_4K - 1)) + taken > SZ_4K)
		taken = ALIGN(address, MAX_PAYLOAD) - address;

	/* A descriptor that ended at `last` would not say so, and leave old bytes in the frame. */
	writel_relaxed(taken | LITEPCIE_IGNORE_LAST |
		       (ends_frame && taken == length ? 0 : LITEPCIE_NO_IRQ),
		       writer->regs + LITEPCIE_LENGTH);
	writel_relaxed(lower_32_bits(address), writer->regs + LITEPCIE_ADDRESS_LOW);
	writel(upper_32_bits(address), writer->regs + LITEPCIE_ADDRESS_HIGH);
	return taken;
}

static void set_enabled(struct litepcie_card *card, struct litepcie_writer *writer, bool enabled)
{
	spin_lock(&card->lock);
	writer->enabled = enabled;
	writel(enabled ? LITEPCIE_RUN : 0, writer->regs + LITEPCIE_ENABLE);
	spin_unlock(&card->lock);
}

int litepcie_start(void *priv, unsigned int channel, const struct peerdma_span *memory)
{
	struct litepcie_card *card = priv;
	struct litepcie_writer *writer = &card->writers[channel];
	u32 bypass = card->map.channels[channel].sync_bypass;

	if (memory->end &&
	    claim_sides(card, writer, side_of(memory->start) | side_of(memory->end - 1)))
		return -EXDEV;

	/* A synchronizer discards all until it is told otherwise. A program may have chosen its mode. */
	writer->bypassed = bypass && !readl(card->regs + card->map.channels[channel].sync_mode);
	if (writer->bypassed)
		writel(1, card->regs + bypass);
	set_enabled(card, writer, true);
	return 0;
}

u32 litepcie_count(void *priv, unsigned int channel)
{
	struct litepcie_card *card = priv;

	return readl(card->writers[channel].regs + LITEPCIE_COUNT);
}

/* The writer stops after its current packet, whatever its source does. */
int litepcie_stop(void *priv, unsigned int channel)
{
	struct litepcie_card *card = priv;
	struct litepcie_writer *writer = &card->writers[channel];
	u32 state;

	set_enabled(card, writer, false);
	if (writer->bypassed)
		writel(0, card->regs + card->map.channels[channel].sync_bypass);
	writer->bypassed = false;

	state = readl(writer->regs + LITEPCIE_ENABLE);
	if (state != LITEPCIE_IDLE) {
		writer->idle_since = 0;
		return state & ~(LITEPCIE_RUN | LITEPCIE_IDLE) ? -EIO : -EBUSY;
	}

	/* It can send nothing more, so other writers may use the other side. */
	spin_lock(&card->lock);
	writer->sides = 0;
	spin_unlock(&card->lock);
	writer->idle_since = writer->idle_since ?: ktime_get();
	return ktime_us_delta(ktime_get(), writer->idle_since) < SETTLE_US ? PEERDMA_STOP_DRAINING : 0;
}

void litepcie_clear(void *priv, unsigned int channel)
{
	struct litepcie_card *card = priv;
	struct litepcie_writer *writer = &card->writers[channel];

	writel(0, writer->regs + LITEPCIE_LOOP);
	writel(1, writer->regs + LITEPCIE_CLEAR);
	writer->side = 0;
	writer->idle_since = 0;
}

/* A reset of the design's logic leaves configuration space alone, but disables each writer. */
bool litepcie_answers(void *priv)
{
	struct litepcie_card *card = priv;
	unsigned long flags;
	bool answers = true;
	unsigned int i;

	spin_lock_irqsave(&card->lock, flags);
	for (i = 0; answers && i < card->map.nr_channels; i++)
		answers = (readl(card->writers[i].regs + LITEPCIE_ENABLE) & ~LITEPCIE_IDLE) ==
			  card->writers[i].enabled;
	spin_unlock_irqrestore(&card->lock, flags);
	return answers;
}
