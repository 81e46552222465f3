// SPDX-License-Identifier: GPL-2.0
/* The records that a lab-xdma engine writes to the host when it finishes a descriptor. */
#include "qemu/osdep.h"

#include "xdma-model.h"

#define STREAM_MAGIC 0x52b40000
#define POLL_COUNT_BITS 24
#define POLL_ERROR BIT(31)

struct late_record {
	int64_t due;
	uint64_t address;
	uint8_t data[XDMA_WRITEBACK_SIZE];
};

/* Sends the records that are due. Returns when the next one is. */
int64_t xdma_writeback_step(struct xdma_channel *ch, int64_t now)
{
	struct late_record *record;

	while ((record = g_queue_peek_head(&ch->late))) {
		if (record->due > now)
			return record->due;
		card_write(&ch->xdma->card, record->address, record->data, sizeof(record->data));
		g_free(g_queue_pop_head(&ch->late));
	}
	return CARD_NEVER;
}

void xdma_writeback_discard(struct xdma_channel *ch)
{
	while (ch->late.length)
		g_free(g_queue_pop_head(&ch->late));
}

void xdma_writeback_stream(struct xdma_channel *ch, bool eop)
{
	struct late_record *record = g_new(struct late_record, 1);
	int64_t now = card_now();

	record->due = now + (int64_t)ch->settings.late_writeback_us * SCALE_US;
	record->address = ch->engine.current.source;
	stl_le_p(record->data, STREAM_MAGIC | eop);
	stl_le_p(record->data + 4,
		 ch->hostility.bad_length ? ch->hostility.bad_length : ch->engine.moved);
	g_queue_push_tail(&ch->late, record);
	xdma_writeback_step(ch, now);
}

void xdma_writeback_poll(struct xdma_channel *ch)
{
	uint32_t word = extract32(xdma_engine_completed(ch), 0, POLL_COUNT_BITS);

	if (ch->engine.status & XDMA_ERRORS)
		word |= POLL_ERROR;
	word = cpu_to_le32(word);
	card_write(&ch->xdma->card, ch->engine.poll_address, &word, sizeof(word));
}
