// SPDX-License-Identifier: GPL-2.0
/*
 * The descriptor fetcher of a lab-xdma channel. It runs as far ahead of the engine as its FIFO and
 * the credits allow, so a driver's later edits of those descriptors go unseen.
 */
#include "qemu/osdep.h"

#include "xdma-model.h"

#define DESC_MAGIC 0xad4b
#define DESC_LENGTH_BITS 28

struct raw_descriptor {
	uint32_t control, length;
	uint64_t source, destination, next;
};

#define DESC_SIZE sizeof(struct raw_descriptor)

static void begin_block(struct xdma_channel *ch, uint64_t address, unsigned int adjacent)
{
	struct xdma_fetcher *fetcher = &ch->fetcher;

	if (address % DESC_SIZE)
		xdma_fault(ch, "descriptor at 0x%" PRIx64 " is not aligned to 32 bytes", address);
	fetcher->next = QEMU_ALIGN_DOWN(address, DESC_SIZE);
	fetcher->block_left = adjacent + 1;
	if (fetcher->next % XDMA_BOUNDARY + fetcher->block_left * DESC_SIZE > XDMA_BOUNDARY)
		xdma_fault(ch, "block of %u descriptors at 0x%" PRIx64 " crosses a 4 KiB boundary",
			   fetcher->block_left, address);
}

static void push(struct xdma_fetcher *fetcher, const struct xdma_descriptor *desc)
{
	fetcher->fifo[(fetcher->head + fetcher->count++) % XDMA_MAX_BLOCK] = *desc;
}

/* The engine meets the error in its turn, after the good descriptors before it. */
static void push_error(struct xdma_fetcher *fetcher, uint32_t events)
{
	push(fetcher, &(struct xdma_descriptor){ .error = events });
	fetcher->block_left = 0;
}

static void decode(struct xdma_channel *ch, const struct raw_descriptor *raw)
{
	struct xdma_fetcher *fetcher = &ch->fetcher;
	uint32_t control = le32_to_cpu(raw->control), length = le32_to_cpu(raw->length);
	struct xdma_descriptor desc = {
		.address = fetcher->next,
		.flags = control & (XDMA_DESC_STOP | XDMA_DESC_COMPLETED | XDMA_DESC_EOP),
		.length = extract32(length, 0, DESC_LENGTH_BITS),
		.source = le64_to_cpu(raw->source),
		.destination = le64_to_cpu(raw->destination),
	};

	if (control >> 16 != DESC_MAGIC) {
		push_error(fetcher, XDMA_EVENT_MAGIC);
		return;
	}
	if (desc.length != length)
		xdma_fault(ch, "descriptor at 0x%" PRIx64 ": length %u does not fit in 28 bits",
			   desc.address, length);
	push(fetcher, &desc);
	fetcher->next += DESC_SIZE;
	fetcher->block_left--;

	if (desc.flags & XDMA_DESC_STOP) {
		if (fetcher->block_left)
			xdma_fault(ch, "descriptor at 0x%" PRIx64 " has Stop in mid-block",
				   desc.address);
		fetcher->block_left = 0;
	} else if (!fetcher->block_left) {
		/* Only the link of a block's last descriptor counts. */
		begin_block(ch, le64_to_cpu(raw->next), extract32(control, 8, 6));
	}
}

static void fetch(struct xdma_channel *ch, unsigned int count)
{
	struct xdma_fetcher *fetcher = &ch->fetcher;
	struct raw_descriptor raw[XDMA_MAX_BLOCK];
	uint32_t error = XDMA_EVENT_FETCH(ch->hostility.fetch_error);

	ch->hostility.fetch_error = 0;
	if (!error && !card_read(&ch->xdma->card, fetcher->next, raw, count * DESC_SIZE))
		error = XDMA_EVENT_FETCH(XDMA_FETCH_UNSUPPORTED);
	if (error) {
		/* An engine that is told to ignore the error is left with no valid descriptor. */
		push_error(fetcher, error & ch->engine.control ? error : XDMA_EVENT_MAGIC);
		return;
	}
	ch->xdma->fetched += count;
	card_spend(&ch->xdma->card, count * DESC_SIZE);
	for (unsigned int i = 0; i < count && fetcher->block_left; i++)
		decode(ch, &raw[i]);
}

static bool uses_credits(const struct xdma_channel *ch)
{
	return ch->xdma->credit_mode & xdma_common_bit(ch);
}

void xdma_fetch_ahead(struct xdma_channel *ch)
{
	struct xdma_fetcher *fetcher = &ch->fetcher;

	if (ch->xdma->halt & xdma_common_bit(ch))
		return;
	for (;;) {
		unsigned int count = fetcher->block_left;

		if (uses_credits(ch))
			count = MIN(count, fetcher->credits);
		if (!count || fetcher->count + count > XDMA_MAX_BLOCK)
			return;
		if (uses_credits(ch))
			fetcher->credits -= count;
		fetch(ch, count);
	}
}

bool xdma_fetch_take(struct xdma_channel *ch, struct xdma_descriptor *desc)
{
	struct xdma_fetcher *fetcher = &ch->fetcher;

	if (!fetcher->count)
		return false;
	*desc = fetcher->fifo[fetcher->head];
	fetcher->head = (fetcher->head + 1) % XDMA_MAX_BLOCK;
	fetcher->count--;
	return true;
}

void xdma_fetch_add_credits(struct xdma_channel *ch, uint32_t credits)
{
	struct xdma_fetcher *fetcher = &ch->fetcher;

	if (!uses_credits(ch))
		return;
	if (credits > XDMA_MAX_CREDITS - fetcher->credits)
		xdma_fault(ch, "%u credits on top of %u are more than 1023", credits,
			   fetcher->credits);
	ch->counters.doorbell_ns = card_now();
	fetcher->credits = (fetcher->credits + credits) & XDMA_MAX_CREDITS;
}

void xdma_fetch_start(struct xdma_channel *ch)
{
	begin_block(ch, ch->fetcher.first, ch->fetcher.first_adjacent);
}

void xdma_fetch_stop(struct xdma_channel *ch)
{
	ch->fetcher.block_left = 0;
	ch->fetcher.count = 0;
	ch->fetcher.credits = 0;
}
