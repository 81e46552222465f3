// SPDX-License-Identifier: GPL-2.0
/*
 * A card's traffic toward the host.
 *
 * QEMU completes DMA at once, which would hide every missing flush in a driver. So the tail of each
 * write waits in a queue, in order with interrupts, until its time is up, newer traffic pushes it
 * out, or something that may not pass it comes along. It meets the IOMMU only when it leaves.
 */
#include "qemu/osdep.h"
#include "hw/pci/msi.h"
#include "hw/pci/msix.h"

#include "card.h"

#define OVERRUN_SIZE (16 * KiB)
#define OVERRUN_PERIOD SCALE_MS

/* Address lines that the card lacks are simply not there. */
static uint64_t drive_address(struct card *card, uint64_t address, size_t size)
{
	uint64_t mask = MAKE_64BIT_MASK(0, card->link.address_bits);

	if (address > mask || size - 1 > mask - address)
		card_fault(card, "%zu bytes at 0x%" PRIx64 " are beyond the card's %u address bits",
			   size, address, card->link.address_bits);
	return address & mask;
}

static void deliver_write(struct card *card, uint64_t address, const void *data, size_t size)
{
	/* A card may send its own MSI-X messages, which are known by their sender. */
	const MemTxAttrs sender = { .requester_id = pci_requester_id(&card->pci) };
	AddressSpace *space = pci_get_address_space(&card->pci);

	if (!card_is_master(card))
		return;
	card->link.bytes_written += size;
	card->link.in_dma = true;
	smp_wmb(); /* a vCPU that sees this write must see the earlier ones */

	/* memcpy() may store a word twice, and so undo a driver's clearing of a record. */
	if (size == 8 && QEMU_IS_ALIGNED(address, 8))
		address_space_stq_le(space, address, ldq_le_p(data), MEMTXATTRS_UNSPECIFIED, NULL);
	else if (size == 4 && QEMU_IS_ALIGNED(address, 4))
		address_space_stl_le(space, address, ldl_le_p(data), sender, NULL);
	else
		pci_dma_write(&card->pci, address, data, size);
	card->link.in_dma = false;
}

static void deliver_message(struct card *card, unsigned int vector)
{
	PCIDevice *pci = &card->pci;

	if (!card_is_master(card))
		return;
	card->link.interrupts++;
	card->link.in_dma = true;
	if (msix_enabled(pci)) {
		if (vector < msix_nr_vectors_allocated(pci))
			msix_notify(pci, vector);
		else
			card_fault(card, "vector %u is not in the MSI-X table", vector);
	} else if (msi_enabled(pci)) {
		/* A function can change only as many bits of the message as it was granted. */
		msi_notify(pci, vector % msi_nr_vectors_allocated(pci));
	}
	card->link.in_dma = false;
}

static void deliver_oldest(struct card *card)
{
	struct card_link *link = &card->link;
	const struct card_posted *posted = &link->queue[link->head];

	link->head = (link->head + 1) % CARD_POSTED_DEPTH;
	link->count--;

	switch (posted->kind) {
	case CARD_POSTED_WRITE:
		deliver_write(card, posted->target, posted->data, posted->size);
		break;
	case CARD_POSTED_MESSAGE:
		deliver_message(card, posted->target);
		break;
	case CARD_POSTED_INTX:
		link->interrupts += link->intx;
		pci_set_irq(&card->pci, link->intx);
		break;
	}
}

void card_link_flush(struct card *card)
{
	while (card->link.count)
		deliver_oldest(card);
}

static void deliver_due(void *opaque)
{
	struct card *card = opaque;
	struct card_link *link = &card->link;
	int64_t now = card_now();

	while (link->count && link->queue[link->head].due <= now)
		deliver_oldest(card);
	if (link->count)
		timer_mod(&link->timer, link->queue[link->head].due);
}

static struct card_posted *post(struct card *card, int kind, uint64_t target)
{
	struct card_link *link = &card->link;
	struct card_posted *posted;

	if (link->count == CARD_POSTED_DEPTH)
		deliver_oldest(card);
	posted = &link->queue[(link->head + link->count++) % CARD_POSTED_DEPTH];
	posted->kind = kind;
	posted->target = target;
	posted->due = card_now() + (int64_t)link->posted_us * SCALE_US;
	timer_mod_anticipate(&link->timer, posted->due);
	return posted;
}

/* Nothing tells the card whether a write arrived. */
void card_write(struct card *card, uint64_t address, const void *data, size_t size)
{
	size_t tail = MIN(size, CARD_POSTED_SIZE), head = size - tail;
	struct card_posted *posted;

	if (!size || !card_is_master(card))
		return;
	address = drive_address(card, address, size);
	if (head) {
		card_link_flush(card);
		deliver_write(card, address, data, head);
	}
	posted = post(card, CARD_POSTED_WRITE, address + head);
	posted->size = tail;
	memcpy(posted->data, (const uint8_t *)data + head, tail);
}

/* Returns false, and all ones as data, for an unsupported request. */
bool card_read(struct card *card, uint64_t address, void *data, size_t size)
{
	bool done = false;

	if (!size)
		return true;
	if (card_is_master(card)) {
		card_link_flush(card);
		address = drive_address(card, address, size);
		card->link.bytes_read += size;
		card->link.in_dma = true;
		done = pci_dma_read(&card->pci, address, data, size) == MEMTX_OK;
		card->link.in_dma = false;
	}
	if (!done)
		memset(data, 0xff, size);
	return done;
}

void card_send_message(struct card *card, unsigned int vector)
{
	if (card_is_master(card))
		post(card, CARD_POSTED_MESSAGE, vector);
}

void card_set_intx(struct card *card, bool level)
{
	if (level == card->link.intx)
		return;
	card->link.intx = level;
	/* A late fall would be a storm whenever the host is slow to run our timer. */
	if (level)
		post(card, CARD_POSTED_INTX, 0);
	else
		pci_set_irq(&card->pci, 0);
}

/*
 * Goes round and round a buffer, with new data on each lap, and slowly enough to leave the link to
 * the other engines. Returns when to be called again.
 */
int64_t card_overrun(struct card *card, struct card_overrun *overrun, uint64_t address,
		     uint64_t size, bool writes, int64_t now)
{
	uint64_t offset;
	size_t piece;

	if (!size || !card_is_master(card))
		return CARD_NEVER;
	if (now < overrun->due)
		return overrun->due;

	offset = overrun->bytes % size;
	piece = MIN(size - offset, OVERRUN_SIZE);
	if (writes) {
		card_pattern_fill(card->chunk, ~(overrun->bytes / size), offset, piece);
		card_write(card, address + offset, card->chunk, piece);
	} else {
		card_read(card, address + offset, card->chunk, piece);
	}
	overrun->bytes += piece;
	overrun->due = now + OVERRUN_PERIOD;
	return overrun->due;
}

void card_link_init(struct card *card)
{
	timer_init_ns(&card->link.timer, QEMU_CLOCK_VIRTUAL, deliver_due, card);
}

/* What is still queued is lost with the link. */
void card_link_reset(struct card *card)
{
	timer_del(&card->link.timer);
	card->link.count = 0;
	card_set_intx(card, false);
}
