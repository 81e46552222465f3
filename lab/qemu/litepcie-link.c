// SPDX-License-Identifier: GPL-2.0
/* PCIe packets between the gateware and QEMU's bus. One that breaks the specification is a fault.
 */
#include "qemu/osdep.h"

#include "litepcie-model.h"

/* The first byte of a header. */
enum {
	READ32 = 0x00,
	READ64 = 0x20,
	WRITE32 = 0x40,
	WRITE64 = 0x60,
	COMPLETION = 0x0a,
	COMPLETION_WITH_DATA = 0x4a,
};

#define HAS_DATA 0x40
#define HAS_LONG_HEADER 0x20
#define UNSUPPORTED_REQUEST (1 << 13)
#define COMPLETION_BOUNDARY 64
#define MAX_PAUSE_CYCLES 20000 /* within a packet */

static unsigned int kind_of(const struct tlp *tlp)
{
	return tlp->dwords[0] >> 24;
}

static unsigned int header_of(const struct tlp *tlp)
{
	return kind_of(tlp) & HAS_LONG_HEADER ? 4 : 3;
}

/* In bytes. */
static unsigned int length_of(const struct tlp *tlp)
{
	return 4 * (extract32(tlp->dwords[0], 0, 10) ?: 1024);
}

static uint64_t address_of(const struct tlp *tlp)
{
	return header_of(tlp) == 4 ? (uint64_t)tlp->dwords[2] << 32 | tlp->dwords[3] :
				     tlp->dwords[2];
}

static struct tlp *enqueue(struct litepcie *lp, unsigned int kind, unsigned int length,
			   uint32_t second, uint32_t third)
{
	struct tlp *tlp = g_new(struct tlp, 1);

	*tlp = (struct tlp){ { kind << 24 | length / 4, second, third }, 3 };
	g_queue_push_tail(&lp->link.inbound, tlp);
	return tlp;
}

/* The host's write of *@value, or with NULL its read. */
void litepcie_link_request(struct litepcie *lp, uint32_t offset, const uint32_t *value)
{
	struct tlp *tlp =
		enqueue(lp, value ? WRITE32 : READ32, 4, ++lp->link.tag << 8 | 0xf, offset);

	if (value)
		tlp->dwords[tlp->count++] = bswap32(*value);
	lp->link.access = tlp;
	lp->link.reading = !value;
}

/* In the smallest pieces that a host may choose. */
static void answer_read(struct litepcie *lp, const struct tlp *request)
{
	uint32_t requester = request->dwords[1] & 0xffffff00;
	unsigned int left = length_of(request);
	uint64_t address = address_of(request);
	uint8_t *data = lp->card.chunk;

	if (!card_read(&lp->card, address, data, left)) {
		enqueue(lp, COMPLETION, 0, UNSUPPORTED_REQUEST | left,
			requester | (address & 0x7f));
		return;
	}
	while (left) {
		unsigned int size = MIN(left, COMPLETION_BOUNDARY - address % COMPLETION_BOUNDARY);
		struct tlp *tlp =
			enqueue(lp, COMPLETION_WITH_DATA, size, left, requester | (address & 0x7f));

		for (unsigned int at = 0; at < size; at += 4)
			tlp->dwords[tlp->count++] = ldl_be_p(data + at);
		data += size;
		address += size;
		left -= size;
	}
}

static void post_write(struct litepcie *lp, const struct tlp *tlp)
{
	unsigned int size = length_of(tlp);

	/* The core's only write of one dword is an MSI-X message. */
	if (size == 4 && lp->hostility & XDMA_CARD_MUTE)
		return;
	lp->card.link.interrupts += size == 4;
	for (unsigned int at = 0; at < size; at += 4)
		stl_be_p(lp->card.chunk + at, tlp->dwords[header_of(tlp) + at / 4]);
	card_write(&lp->card, address_of(tlp), lp->card.chunk, size);
}

static const char *request_problem(const struct litepcie *lp, const struct tlp *tlp)
{
	unsigned int length = length_of(tlp);
	uint64_t address = address_of(tlp);

	if (length > lp->payload)
		return "it is longer than the link allows";
	if (address % 4)
		return "its address is not that of a dword";
	if (address % (4 * KiB) + length > 4 * KiB)
		return "it crosses a 4 KiB boundary";
	if (header_of(tlp) == 4 && address < 4 * GiB)
		return "it has a long header for an address below 4 GiB";
	if ((tlp->dwords[1] & 0xff) != (length > 4 ? 0xff : 0x0f))
		return "its byte enables do not fit its length";
	/* A core that is cut off cannot know its number. */
	if (tlp->dwords[1] >> 16 != lp->in.id && card_is_master(&lp->card))
		return "it has another function's requester ID";
	return NULL;
}

static const char *problem_of(const struct litepcie *lp, const struct tlp *tlp)
{
	unsigned int dwords = header_of(tlp) + (kind_of(tlp) & HAS_DATA ? length_of(tlp) / 4 : 0);

	if (tlp->count != dwords)
		return "its size is not the one in its header";

	switch (kind_of(tlp)) {
	case READ32:
	case READ64:
	case WRITE32:
	case WRITE64:
		return request_problem(lp, tlp);
	case COMPLETION_WITH_DATA:
		if (!lp->link.reading || extract32(tlp->dwords[2], 8, 8) != lp->link.tag)
			return "it answers no request";
		return length_of(tlp) == 4 ? NULL : "it is not the one dword that was asked for";
	default:
		return "it is of no type that an endpoint sends";
	}
}

static void reject(struct litepcie *lp, const char *problem)
{
	const uint32_t *header = lp->link.outbound.dwords;

	card_fault(&lp->card, "malformed packet %08x %08x %08x %08x: %s", header[0], header[1],
		   header[2], header[3], problem);
	lp->link.outbound.count = 0;
}

static void deliver(struct litepcie *lp)
{
	struct tlp *tlp = &lp->link.outbound;
	const char *problem = problem_of(lp, tlp);

	if (problem) {
		reject(lp, problem);
	} else if (kind_of(tlp) == COMPLETION_WITH_DATA) {
		lp->link.answer = bswap32(tlp->dwords[3]);
		lp->link.reading = false;
	} else if (kind_of(tlp) & HAS_DATA) {
		post_write(lp, tlp);
	} else {
		card_spend(&lp->card, length_of(tlp));
		answer_read(lp, tlp);
	}
	tlp->count = 0;
}

static void take_beat(struct litepcie *lp, const struct litepcie_beat *beat)
{
	struct litepcie_link *link = &lp->link;
	struct tlp *tlp = &link->outbound;

	link->tx_idle = 0;
	if (beat->first && tlp->count)
		reject(lp, "another packet began inside it");
	if (link->tx_cut && !beat->first) {
		link->tx_cut = !beat->last;
		return;
	}
	link->tx_cut = false;

	memcpy(tlp->dwords + tlp->count, beat->dwords, litepcie_word(lp));
	tlp->count += beat->last ? DIV_ROUND_UP(32 - clz32(beat->bytes), 4) : litepcie_word(lp) / 4;
	if (beat->last) {
		deliver(lp);
	} else if (tlp->count + LITEPCIE_BEAT_DWORDS > TLP_MAX_DWORDS) {
		reject(lp, "it does not end");
		link->tx_cut = true;
	}
}

/* A real link stalls when it runs out of credits. This one does so for runs of a few cycles. */
static bool link_is_ready(struct litepcie_link *link)
{
	link->noise = link->noise * 1664525 + 1013904223;
	return link->noise >> 24 > 12;
}

void litepcie_link_drive(struct litepcie *lp)
{
	const struct tlp *tlp = g_queue_peek_head(&lp->link.inbound);
	unsigned int at = lp->link.rx_at, dwords = litepcie_word(lp) / 4;

	/* Once stalled, it stays so with odds of one half. */
	lp->in.tx_ready = link_is_ready(&lp->link) && (lp->in.tx_ready || lp->link.noise >> 31);
	lp->in.msi_ready = lp->out.msi_valid && !lp->in.msi_ready;
	lp->in.rx.valid = tlp;
	if (!tlp)
		return;

	lp->in.rx.first = !at;
	lp->in.rx.last = at + dwords >= tlp->count;
	lp->in.rx.bytes = MAKE_64BIT_MASK(0, 4 * MIN(dwords, tlp->count - at));
	memcpy(lp->in.rx.dwords, tlp->dwords + at, litepcie_word(lp));
}

bool litepcie_link_observe(struct litepcie *lp)
{
	struct litepcie_link *link = &lp->link;
	bool received = lp->in.rx.valid && lp->out.rx_ready;

	if (received)
		link->rx_at += litepcie_word(lp) / 4;
	if (received && lp->in.rx.last) {
		if (g_queue_peek_head(&link->inbound) == link->access)
			link->access = NULL;
		g_free(g_queue_pop_head(&link->inbound));
		link->rx_at = 0;
	}

	if (lp->out.tx.valid && lp->in.tx_ready)
		take_beat(lp, &lp->out.tx);
	else if (link->outbound.count && ++link->tx_idle > MAX_PAUSE_CYCLES)
		reject(lp, "it does not end");

	if (lp->out.msi_valid && lp->in.msi_ready && !(lp->hostility & XDMA_CARD_MUTE))
		card_send_message(&lp->card, lp->out.msi_vector);
	return received || lp->out.tx.valid || lp->out.msi_valid || link->outbound.count;
}

bool litepcie_link_is_writing(const struct litepcie *lp)
{
	unsigned int kind = kind_of(&lp->link.outbound);

	return lp->link.outbound.count && (kind == WRITE32 || kind == WRITE64);
}

/* The packet that the core is taking is finished, because nothing tells it of the reset. */
void litepcie_link_reset(struct litepcie *lp)
{
	struct litepcie_link *link = &lp->link;

	while (link->inbound.length > !!link->rx_at)
		g_free(g_queue_pop_tail(&link->inbound));
	link->tx_cut |= link->outbound.count;
	link->outbound.count = 0;
	link->access = NULL;
	link->reading = false;
}
