// SPDX-License-Identifier: GPL-2.0
/* The user BAR of lab-xdma, as xdma-user.h describes it, and the bypass BAR. */
#include "qemu/osdep.h"

#include "xdma-model.h"

#define CHANNEL_SPAN (XDMA_USER_H2C(1) - XDMA_USER_H2C(0))

/* The next four return the state behind a plain register, or NULL. */

static uint32_t *card_setting(struct xdma *xdma, hwaddr reg)
{
	switch (reg) {
	case XDMA_USER_SCRATCH:
		return &xdma->scratch;
	case XDMA_USER_RATE:
		return &xdma->card.pacer.rate;
	case XDMA_USER_POSTED_US:
		return &xdma->card.link.posted_us;
	case XDMA_USER_CARD_HOSTILE:
		return &xdma->hostility;
	}
	return NULL;
}

static const uint64_t *card_counter(const struct xdma *xdma, hwaddr reg)
{
	switch (reg) {
	case XDMA_USER_INTERRUPTS:
		return &xdma->card.link.interrupts;
	case XDMA_USER_FETCHED:
		return &xdma->fetched;
	case XDMA_USER_BYTES_WRITTEN:
		return &xdma->card.link.bytes_written;
	case XDMA_USER_BYTES_READ:
		return &xdma->card.link.bytes_read;
	case XDMA_USER_REG_READS:
		return &xdma->reg_reads;
	case XDMA_USER_REG_WRITES:
		return &xdma->reg_writes;
	case XDMA_USER_RESETS:
		return &xdma->card.resets;
	case XDMA_USER_LOGIC_READS:
		return &xdma->logic_reads;
	}
	return NULL;
}

static uint32_t *channel_setting(struct xdma_channel *ch, hwaddr reg)
{
	switch (reg) {
	case XDMA_CH_FLAGS:
		return &ch->settings.flags;
	case XDMA_CH_FRAME_SIZE:
		return &ch->settings.frame_size;
	case XDMA_CH_FRAME_RATE:
		return &ch->settings.frame_rate;
	case XDMA_CH_FRAME_BUDGET:
		return &ch->settings.frame_budget;
	case XDMA_CH_NEXT_LENGTH:
		return &ch->settings.next_length;
	case XDMA_CH_LENGTH_SPREAD:
		return &ch->settings.length_spread;
	case XDMA_CH_STALL_AFTER:
		return &ch->settings.stall_after;
	case XDMA_CH_LATE_WRITEBACK_US:
		return &ch->settings.late_writeback_us;
	case XDMA_CH_LOG_INDEX:
		return &ch->settings.log_index;
	case XDMA_CH_HOSTILE:
		return &ch->hostility.flags;
	case XDMA_CH_SLOW_STOP_MS:
		return &ch->hostility.slow_stop_ms;
	case XDMA_CH_STORM_HZ:
		return &ch->hostility.storm_hz;
	case XDMA_CH_BAD_LENGTH:
		return &ch->hostility.bad_length;
	case XDMA_CH_BAD_COUNT:
		return &ch->hostility.bad_count;
	case XDMA_CH_FETCH_ERROR:
		return &ch->hostility.fetch_error;
	}
	return NULL;
}

static const uint64_t *channel_counter(const struct xdma_channel *ch, hwaddr reg)
{
	const struct xdma_log_entry *entry = NULL;

	if (ch->settings.log_index < ch->log->len)
		entry = &g_array_index(ch->log, struct xdma_log_entry, ch->settings.log_index);

	switch (reg) {
	case XDMA_CH_SEQUENCE:
		return &ch->settings.sequence;
	case XDMA_CH_BYTES:
		return &ch->counters.bytes;
	case XDMA_CH_DESCRIPTORS:
		return &ch->counters.descriptors;
	case XDMA_CH_RUNS:
		return &ch->counters.runs;
	case XDMA_CH_FRAMES:
		return &ch->counters.frames;
	case XDMA_CH_CUT_FRAMES:
		return &ch->counters.cut_frames;
	case XDMA_CH_SKIPPED:
		return &ch->counters.skipped;
	case XDMA_CH_BAD_FRAMES:
		return &ch->counters.bad_frames;
	case XDMA_CH_GAPS:
		return &ch->counters.gaps;
	case XDMA_CH_LAST_LENGTH:
		return &ch->counters.last_length;
	case XDMA_CH_LOG_LENGTH:
		return &ch->counters.log_length;
	case XDMA_CH_LOG_SEQUENCE:
		return entry ? &entry->sequence : NULL;
	case XDMA_CH_LOG_POSITION:
		return entry ? &entry->position : NULL;
	case XDMA_CH_DIGEST:
		return &ch->counters.digest;
	case XDMA_CH_FINISHED_NS:
		return &ch->counters.finished_ns;
	case XDMA_CH_DOORBELL_NS:
		return &ch->counters.doorbell_ns;
	}
	return NULL;
}

static uint32_t read_plain(const uint32_t *setting, const uint64_t *counter, hwaddr reg)
{
	if (setting)
		return *setting;
	return counter ? *counter >> reg % 8 * 8 : 0;
}

static uint32_t channel_read(struct xdma_channel *ch, hwaddr reg)
{
	if (reg == XDMA_CH_STATE)
		return (ch->engine.control & XDMA_RUN ? XDMA_STATE_RUN : 0) |
		       (ch->engine.busy ? XDMA_STATE_BUSY : 0) |
		       (ch->engine.holding ? XDMA_STATE_DESCRIPTOR : 0) |
		       (ch->frame.open ? XDMA_STATE_MID_FRAME : 0);
	return read_plain(channel_setting(ch, reg), channel_counter(ch, reg & ~7), reg);
}

static void channel_write(struct xdma_channel *ch, hwaddr reg, uint32_t value)
{
	struct xdma_channel *c2h = xdma_channel(ch->xdma, true, ch->index);
	uint32_t *setting = channel_setting(ch, reg);

	if (setting)
		*setting = value;

	switch (reg) {
	case XDMA_CH_FLAGS:
		if (c2h && !xdma_loop_is_on(c2h))
			xdma_loop_empty(c2h);
		break;
	case XDMA_CH_FRAME_RATE:
		ch->frame_due = 0;
		break;
	case XDMA_CH_SEQUENCE:
	case XDMA_CH_SEQUENCE + 4:
		ch->settings.sequence = deposit64(ch->settings.sequence, reg % 8 * 8, 32, value);
		break;
	case XDMA_CH_SKIP:
		ch->settings.sequence += value;
		ch->counters.skipped += value;
		break;
	case XDMA_CH_CLEAR:
		xdma_stream_clear(ch);
		break;
	}
}

static struct xdma_channel *channel_at(struct xdma *xdma, hwaddr offset)
{
	if (offset >= XDMA_USER_C2H(0))
		return xdma_channel(xdma, true, (offset - XDMA_USER_C2H(0)) / CHANNEL_SPAN);
	if (offset >= XDMA_USER_H2C(0))
		return xdma_channel(xdma, false, (offset - XDMA_USER_H2C(0)) / CHANNEL_SPAN);
	return NULL;
}

static uint64_t user_bar_read(void *opaque, hwaddr offset, unsigned int size G_GNUC_UNUSED)
{
	struct xdma *xdma = opaque;
	struct xdma_channel *ch = channel_at(xdma, offset);

	if (!card_begin_read(&xdma->card))
		return UINT32_MAX;
	xdma->logic_reads += (offset & ~7) != XDMA_USER_LOGIC_READS;
	if (ch)
		return channel_read(ch, offset % CHANNEL_SPAN);
	if (offset == XDMA_USER_ID)
		return XDMA_USER_ID_VALUE;
	if (offset == XDMA_USER_IRQ_RAISE)
		return xdma->user_lines;
	return read_plain(card_setting(xdma, offset), card_counter(xdma, offset & ~7), offset);
}

static void pulse(struct xdma *xdma, uint32_t lines)
{
	xdma->user_lines |= lines;
	xdma_irq_update(xdma);
	xdma->user_lines &= ~lines;
}

static void user_bar_write(void *opaque, hwaddr offset, uint64_t value,
			   unsigned int size G_GNUC_UNUSED)
{
	struct xdma *xdma = opaque;
	struct xdma_channel *ch = channel_at(xdma, offset);
	uint32_t *setting = card_setting(xdma, offset);

	if (!card_begin_write(&xdma->card))
		return;
	if (ch)
		channel_write(ch, offset % CHANNEL_SPAN, value);
	else if (setting)
		*setting = value;
	else if (offset == XDMA_USER_IRQ_RAISE)
		xdma->user_lines |= extract32(value, 0, XDMA_USER_IRQS);
	else if (offset == XDMA_USER_IRQ_ACK)
		xdma->user_lines &= ~value;
	else if (offset == XDMA_USER_IRQ_PULSE)
		pulse(xdma, extract32(value, 0, XDMA_USER_IRQS));
	else if (offset == XDMA_USER_RELOAD)
		pci_device_reset(&xdma->card.pci);
	xdma_irq_update(xdma);
	card_kick(&xdma->card);
}

const MemoryRegionOps xdma_user_ops = {
	.read = user_bar_read,
	.write = user_bar_write,
	.endianness = DEVICE_LITTLE_ENDIAN,
	.valid = { .min_access_size = 4, .max_access_size = 8 },
	.impl = { .min_access_size = 4, .max_access_size = 4 },
};

/* The bypass BAR shows the start of the card's memory. */

static uint64_t bypass_read(void *opaque, hwaddr offset, unsigned int size)
{
	struct xdma *xdma = opaque;

	if (xdma->config.bypass_hangs)
		card_fault(&xdma->card, "a read of the bypass BAR would hang the host");
	return card_begin_read(&xdma->card) ? ldn_le_p(xdma->memory + offset, size) : UINT64_MAX;
}

static void bypass_write(void *opaque, hwaddr offset, uint64_t value, unsigned int size)
{
	struct xdma *xdma = opaque;

	if (card_begin_write(&xdma->card))
		stn_le_p(xdma->memory + offset, size, value);
}

const MemoryRegionOps xdma_bypass_ops = {
	.read = bypass_read,
	.write = bypass_write,
	.endianness = DEVICE_LITTLE_ENDIAN,
	.valid = { .min_access_size = 1, .max_access_size = 8 },
	.impl = { .min_access_size = 1, .max_access_size = 8 },
};

void xdma_user_init(struct xdma *xdma)
{
	const struct xdma_settings *start = &xdma->config.settings;

	for (unsigned int i = 0; i < xdma->channel_count; i++) {
		struct xdma_channel *ch = &xdma->channels[i];

		if (ch->c2h)
			ch->settings = *start;
		else
			ch->settings = (struct xdma_settings){
				.flags = start->flags & (XDMA_FLAG_BUSY_WAITING | XDMA_FLAG_RESUME),
			};
	}
}

void xdma_user_reset(struct xdma *xdma)
{
	if (!xdma->config.keep_settings) {
		xdma_user_init(xdma);
		xdma->scratch = 0;
	}
	if (xdma->config.slower_after_reset && xdma->card.resets == 1)
		xdma->card.pacer.rate /= 2;
	g_byte_array_set_size(xdma->fifo, 0);
	xdma->user_lines = 0;
	xdma->hostility = xdma->config.card_hostility;
	for (unsigned int i = 0; i < xdma->channel_count; i++) {
		struct xdma_channel *ch = &xdma->channels[i];

		ch->hostility = xdma->config.hostility;
		xdma_stream_cut(ch);
		xdma_loop_empty(ch);
	}
}
