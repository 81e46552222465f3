// SPDX-License-Identifier: GPL-2.0
/* The DMA BAR of lab-xdma. An offset is block << 12 | channel << 8 | register. */
#include "qemu/osdep.h"

#include "xdma-model.h"

#define ID_CORE 0x1fc00000
#define ID_STREAM BIT(15)
#define ID_VERSION 6

enum block {
	BLOCK_H2C,
	BLOCK_C2H,
	BLOCK_IRQ,
	BLOCK_CONFIG,
	BLOCK_H2C_FETCHER,
	BLOCK_C2H_FETCHER,
	BLOCK_COMMON,
};

/* Some registers are followed by a write-1-to-set and a write-1-to-clear alias. */
#define ALIAS_SET 4
#define ALIAS_CLEAR 8
#define WITH_ALIASES(reg) (reg)...(reg) + ALIAS_CLEAR

enum {
	CHANNEL_CONTROL = 0x04,
	CHANNEL_STATUS = 0x40,
	CHANNEL_STATUS_CLEAR_ON_READ = 0x44,
	CHANNEL_COMPLETED = 0x48,
	CHANNEL_ALIGNMENTS = 0x4c,
	CHANNEL_POLL_LOW = 0x88,
	CHANNEL_POLL_HIGH = 0x8c,
	CHANNEL_IRQ_MASK = 0x90,
	CHANNEL_PERF_CONTROL = 0xc0,
	CHANNEL_PERF_CYCLES_LOW = 0xc4,
	CHANNEL_PERF_CYCLES_HIGH = 0xc8,
	CHANNEL_PERF_DATA_LOW = 0xcc,
	CHANNEL_PERF_DATA_HIGH = 0xd0,

	FETCHER_FIRST_LOW = 0x80,
	FETCHER_FIRST_HIGH = 0x84,
	FETCHER_ADJACENT = 0x88,
	FETCHER_CREDITS = 0x8c,

	IRQ_USER_MASK = 0x04,
	IRQ_CHANNEL_MASK = 0x10,
	IRQ_USER_REQUEST = 0x40,
	IRQ_CHANNEL_REQUEST = 0x44,
	IRQ_USER_PENDING = 0x48,
	IRQ_CHANNEL_PENDING = 0x4c,
	IRQ_USER_VECTORS = 0x80,
	IRQ_USER_VECTORS_LAST = 0x8c,
	IRQ_CHANNEL_VECTORS = 0xa0,
	IRQ_CHANNEL_VECTORS_LAST = 0xa4,

	CONFIG_DATA_WIDTH = 0x18,
	CONFIG_FLUSH_TIMEOUT = 0x60,

	COMMON_HALT = 0x10,
	COMMON_CREDIT_MODE = 0x20,
};

#define VECTOR_BITS 0x1f1f1f1f
#define COMMON_BITS 0x000f000f

static uint32_t apply_alias(uint32_t old, unsigned int alias, uint32_t value)
{
	if (alias == ALIAS_SET)
		return old | value;
	return alias == ALIAS_CLEAR ? old & ~value : value;
}

static uint32_t read_status(struct xdma_channel *ch, bool clear)
{
	uint32_t status = ch->engine.status | (ch->engine.busy ? XDMA_BUSY : 0);

	if (clear) {
		ch->engine.status = 0;
		xdma_irq_update(ch->xdma);
	}
	return status;
}

static uint32_t channel_read(struct xdma_channel *ch, unsigned int reg)
{
	const struct xdma_config *config = &ch->xdma->config;
	struct xdma_engine *engine = &ch->engine;

	switch (reg) {
	case WITH_ALIASES(CHANNEL_CONTROL):
		return engine->control;
	case CHANNEL_STATUS:
	case CHANNEL_STATUS_CLEAR_ON_READ:
		return read_status(ch, reg == CHANNEL_STATUS_CLEAR_ON_READ);
	case CHANNEL_COMPLETED:
		return xdma_engine_completed(ch);
	case CHANNEL_ALIGNMENTS:
		return config->alignment << 16 | config->granularity << 8 |
		       ch->xdma->card.link.address_bits;
	case CHANNEL_POLL_LOW:
	case CHANNEL_POLL_HIGH:
		return engine->poll_address >> (reg - CHANNEL_POLL_LOW) * 8;
	case WITH_ALIASES(CHANNEL_IRQ_MASK):
		return engine->irq_mask;
	case CHANNEL_PERF_CONTROL:
		return engine->perf.control;
	case CHANNEL_PERF_CYCLES_LOW:
	case CHANNEL_PERF_CYCLES_HIGH:
		xdma_engine_update_perf(engine);
		return engine->perf.busy_ns / XDMA_CYCLE_NS >> (reg - CHANNEL_PERF_CYCLES_LOW) * 8;
	case CHANNEL_PERF_DATA_LOW:
	case CHANNEL_PERF_DATA_HIGH:
		return engine->perf.beats >> (reg - CHANNEL_PERF_DATA_LOW) * 8;
	}
	return 0;
}

static void write_perf_control(struct xdma_engine *engine, uint32_t value)
{
	xdma_engine_update_perf(engine);
	engine->perf.control = value & (XDMA_PERF_AUTO | XDMA_PERF_ARM);
	if (value & XDMA_PERF_CLEAR) {
		engine->perf.busy_ns = 0;
		engine->perf.beats = 0;
	}
}

static void channel_write(struct xdma_channel *ch, unsigned int reg, uint32_t value)
{
	struct xdma_engine *engine = &ch->engine;

	switch (reg) {
	case WITH_ALIASES(CHANNEL_CONTROL):
		value = apply_alias(engine->control, reg - CHANNEL_CONTROL, value);
		xdma_engine_set_control(ch, value);
		break;
	case CHANNEL_STATUS:
		engine->status &= ~value;
		break;
	case CHANNEL_POLL_LOW:
	case CHANNEL_POLL_HIGH:
		engine->poll_address =
			deposit64(engine->poll_address, (reg - CHANNEL_POLL_LOW) * 8, 32, value);
		break;
	case WITH_ALIASES(CHANNEL_IRQ_MASK):
		value = apply_alias(engine->irq_mask, reg - CHANNEL_IRQ_MASK, value);
		engine->irq_mask = value & XDMA_EVENTS;
		break;
	case CHANNEL_PERF_CONTROL:
		write_perf_control(engine, value);
		break;
	default:
		xdma_fault(ch, "channel register 0x%02x cannot be written", reg);
	}
}

static uint32_t fetcher_read(const struct xdma_fetcher *fetcher, unsigned int reg)
{
	switch (reg) {
	case FETCHER_FIRST_LOW:
	case FETCHER_FIRST_HIGH:
		return fetcher->first >> (reg - FETCHER_FIRST_LOW) * 8;
	case FETCHER_ADJACENT:
		return fetcher->first_adjacent;
	case FETCHER_CREDITS:
		return fetcher->credits;
	}
	return 0;
}

static void fetcher_write(struct xdma_channel *ch, unsigned int reg, uint32_t value)
{
	struct xdma_fetcher *fetcher = &ch->fetcher;

	switch (reg) {
	case FETCHER_FIRST_LOW:
	case FETCHER_FIRST_HIGH:
		fetcher->first =
			deposit64(fetcher->first, (reg - FETCHER_FIRST_LOW) * 8, 32, value);
		break;
	case FETCHER_ADJACENT:
		if (value >= XDMA_MAX_BLOCK)
			xdma_fault(ch, "adjacent count %u is more than 63", value);
		fetcher->first_adjacent = value % XDMA_MAX_BLOCK;
		break;
	case FETCHER_CREDITS:
		xdma_fetch_add_credits(ch, value);
		break;
	default:
		xdma_fault(ch, "fetcher register 0x%02x cannot be written", reg);
	}
}

static uint32_t irq_read(const struct xdma *xdma, unsigned int reg)
{
	switch (reg) {
	case WITH_ALIASES(IRQ_USER_MASK):
		return xdma->user_irqs.mask;
	case WITH_ALIASES(IRQ_CHANNEL_MASK):
		return xdma->channel_irqs.mask;
	case IRQ_USER_REQUEST:
		return xdma->user_irqs.requests;
	case IRQ_CHANNEL_REQUEST:
		return xdma->channel_irqs.requests;
	case IRQ_USER_PENDING:
		return xdma->user_lines;
	case IRQ_CHANNEL_PENDING:
		return xdma_irq_pending_channels(xdma);
	case IRQ_USER_VECTORS ... IRQ_USER_VECTORS_LAST:
		return xdma->user_irqs.vectors[(reg - IRQ_USER_VECTORS) / 4];
	case IRQ_CHANNEL_VECTORS ... IRQ_CHANNEL_VECTORS_LAST:
		return xdma->channel_irqs.vectors[(reg - IRQ_CHANNEL_VECTORS) / 4];
	}
	return 0;
}

static void irq_write(struct xdma *xdma, unsigned int reg, uint32_t value)
{
	struct xdma_irq_bank *user = &xdma->user_irqs, *channel = &xdma->channel_irqs;

	switch (reg) {
	case WITH_ALIASES(IRQ_USER_MASK):
		value = apply_alias(user->mask, reg - IRQ_USER_MASK, value);
		user->mask = extract32(value, 0, XDMA_USER_IRQS);
		break;
	case WITH_ALIASES(IRQ_CHANNEL_MASK):
		value = apply_alias(channel->mask, reg - IRQ_CHANNEL_MASK, value);
		channel->mask = extract32(value, 0, xdma->channel_count);
		break;
	case IRQ_USER_VECTORS ... IRQ_USER_VECTORS_LAST:
		user->vectors[(reg - IRQ_USER_VECTORS) / 4] = value & VECTOR_BITS;
		break;
	case IRQ_CHANNEL_VECTORS ... IRQ_CHANNEL_VECTORS_LAST:
		channel->vectors[(reg - IRQ_CHANNEL_VECTORS) / 4] = value & VECTOR_BITS;
		break;
	}
}

static uint32_t config_read(const struct xdma *xdma, unsigned int reg)
{
	if (reg == CONFIG_DATA_WIDTH)
		return ctz32(xdma->config.datapath / 8);
	return reg == CONFIG_FLUSH_TIMEOUT ? xdma->flush_timeout : 0;
}

static void config_write(struct xdma *xdma, unsigned int reg, uint32_t value)
{
	if (reg != CONFIG_FLUSH_TIMEOUT)
		return;
	xdma->flush_timeout = extract32(value, 0, 5);
	xdma->flush_set_time = card_now();
}

static uint32_t common_read(const struct xdma *xdma, unsigned int reg)
{
	switch (reg) {
	case WITH_ALIASES(COMMON_HALT):
		return xdma->halt;
	case WITH_ALIASES(COMMON_CREDIT_MODE):
		return xdma->credit_mode;
	}
	return 0;
}

static void common_write(struct xdma *xdma, unsigned int reg, uint32_t value)
{
	switch (reg) {
	case WITH_ALIASES(COMMON_HALT):
		xdma->halt = apply_alias(xdma->halt, reg - COMMON_HALT, value) & COMMON_BITS;
		break;
	case WITH_ALIASES(COMMON_CREDIT_MODE):
		value = apply_alias(xdma->credit_mode, reg - COMMON_CREDIT_MODE, value);
		xdma->credit_mode = value & COMMON_BITS;
		for (unsigned int i = 0; i < xdma->channel_count; i++)
			if (!(xdma->credit_mode & xdma_common_bit(&xdma->channels[i])))
				xdma->channels[i].fetcher.credits = 0;
		break;
	}
}

struct location {
	unsigned int block, reg;
	struct xdma_channel *ch; /* NULL in a block that serves the whole card */
};

/* Returns false if the card has no such block or channel. */
static bool locate(struct xdma *xdma, hwaddr offset, struct location *at)
{
	unsigned int index = extract32(offset, 8, 4);

	*at = (struct location){ .block = offset >> 12, .reg = offset & 0xff };
	switch (at->block) {
	case BLOCK_H2C:
	case BLOCK_H2C_FETCHER:
		at->ch = xdma_channel(xdma, false, index);
		return at->ch;
	case BLOCK_C2H:
	case BLOCK_C2H_FETCHER:
		at->ch = xdma_channel(xdma, true, index);
		return at->ch;
	}
	return at->block <= BLOCK_COMMON && !index;
}

static uint32_t identifier(const struct xdma *xdma, const struct location *at)
{
	uint32_t id = ID_CORE | at->block << 16 | ID_VERSION;

	if (at->ch)
		id |= at->ch->index << 8 | (xdma->stream ? ID_STREAM : 0);
	return id;
}

static bool is_allowed(struct xdma *xdma, hwaddr offset, unsigned int size)
{
	if (xdma->config.foreign) {
		card_fault(&xdma->card, "access at 0x%" HWADDR_PRIx " of a design that is no XDMA",
			   offset);
		return false;
	}
	if (size == 4 && !(offset % 4))
		return true;
	card_fault(&xdma->card, "access of %u bytes at 0x%" HWADDR_PRIx " is not one dword", size,
		   offset);
	return false;
}

static uint64_t dma_bar_read(void *opaque, hwaddr offset, unsigned int size)
{
	struct xdma *xdma = opaque;
	struct location at;

	xdma->reg_reads++;
	if ((xdma->hostility & XDMA_CARD_ALL_ONES) || !card_begin_read(&xdma->card) ||
	    !is_allowed(xdma, offset, size))
		return UINT64_MAX;
	if (!locate(xdma, offset, &at))
		return 0;
	if (!at.reg)
		return identifier(xdma, &at);

	switch (at.block) {
	case BLOCK_H2C:
	case BLOCK_C2H:
		return channel_read(at.ch, at.reg);
	case BLOCK_H2C_FETCHER:
	case BLOCK_C2H_FETCHER:
		return fetcher_read(&at.ch->fetcher, at.reg);
	case BLOCK_IRQ:
		return irq_read(xdma, at.reg);
	case BLOCK_CONFIG:
		return config_read(xdma, at.reg);
	case BLOCK_COMMON:
		return common_read(xdma, at.reg);
	}
	return 0;
}

static void dma_bar_write(void *opaque, hwaddr offset, uint64_t value, unsigned int size)
{
	struct xdma *xdma = opaque;
	struct location at;

	xdma->reg_writes++;
	if ((xdma->hostility & XDMA_CARD_DEAF) || !card_begin_write(&xdma->card) ||
	    !is_allowed(xdma, offset, size) || !locate(xdma, offset, &at))
		return;

	switch (at.block) {
	case BLOCK_H2C:
	case BLOCK_C2H:
		channel_write(at.ch, at.reg, value);
		break;
	case BLOCK_H2C_FETCHER:
	case BLOCK_C2H_FETCHER:
		fetcher_write(at.ch, at.reg, value);
		break;
	case BLOCK_IRQ:
		irq_write(xdma, at.reg, value);
		break;
	case BLOCK_CONFIG:
		config_write(xdma, at.reg, value);
		break;
	case BLOCK_COMMON:
		common_write(xdma, at.reg, value);
		break;
	}
	xdma_irq_update(xdma);
	card_kick(&xdma->card);
}

/* Every kind of access is let through, so that a wrong one can be reported. */
const MemoryRegionOps xdma_dma_ops = {
	.read = dma_bar_read,
	.write = dma_bar_write,
	.endianness = DEVICE_LITTLE_ENDIAN,
	.valid = { .min_access_size = 1, .max_access_size = 8, .unaligned = true },
	.impl = { .min_access_size = 1, .max_access_size = 8, .unaligned = true },
};
