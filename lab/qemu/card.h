/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the lab's cards have in common: a PCIe function, a link with posted writes, a pacer that
 * spreads transfers over time, and the test pattern. Everything runs under QEMU's big lock, and
 * times are nanoseconds of the virtual clock.
 */
#ifndef LAB_CARD_H
#define LAB_CARD_H

#include "hw/pci/pci.h"
#include "hw/qdev-properties.h"
#include "qemu/timer.h"
#include "qemu/units.h"

#define CARD_NEVER INT64_MAX

/* The most that one step of an engine moves. It stays in the host's cache. */
#define CARD_CHUNK (64 * KiB)

#define CARD_POSTED_SIZE 256
#define CARD_POSTED_DEPTH 16

struct card;

/*
 * Moves at most @limit bytes for each of the card's engines. Returns when to be called again: @now
 * if there may be more to do, or CARD_NEVER if only the driver can make work.
 */
typedef int64_t card_step_fn(struct card *card, int64_t now, size_t limit);

struct card_pacer {
	QEMUTimer timer;
	card_step_fn *step;
	uint32_t rate;	/* bytes a second */
	int64_t credit; /* bytes; negative after an overdraft */
	int64_t last_tick;
	int64_t not_before;
	bool backlog;
};

struct card_posted {
	enum {
		CARD_POSTED_WRITE,
		CARD_POSTED_MESSAGE,
		CARD_POSTED_INTX
	} kind;
	int64_t due;
	uint64_t target; /* a bus address or a vector */
	size_t size;
	uint8_t data[CARD_POSTED_SIZE];
};

struct card_link {
	QEMUTimer timer;
	uint32_t posted_us;
	uint8_t address_bits;
	struct card_posted queue[CARD_POSTED_DEPTH];
	unsigned int head, count;
	bool intx; /* the level that the card wants; the pin may lag */
	bool in_dma;
	uint64_t bytes_written, bytes_read, interrupts;
};

/* An engine that goes on using its buffer after it was told to stop. */
struct card_overrun {
	int64_t due;
	uint64_t bytes;
};

struct card {
	PCIDevice pci;
	struct card_pacer pacer;
	struct card_link link;
	bool has_flr;
	bool removed;
	unsigned int faults;
	uint64_t resets;
	uint8_t chunk[CARD_CHUNK]; /* holds a step's data on its way */
};

#define CARD_PROPERTIES(type)                                                    \
	DEFINE_PROP_SIZE32("rate", type, card.pacer.rate, 1000000000),           \
		DEFINE_PROP_UINT32("posted-us", type, card.link.posted_us, 200), \
		DEFINE_PROP_BOOL("flr", type, card.has_flr, true),               \
		DEFINE_PROP_UINT8("address-bits", type, card.link.address_bits, 64)

static inline int64_t card_now(void)
{
	return qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
}

static inline bool card_is_master(const struct card *card)
{
	return pci_get_word(card->pci.config + PCI_COMMAND) & PCI_COMMAND_MASTER;
}

/* card.c */
void card_class_init(ObjectClass *class);
bool card_realize(struct card *card, card_step_fn *step, Error **errp);
void card_exit(struct card *card);
void card_reset(struct card *card);
bool card_begin_read(struct card *card);
bool card_begin_write(struct card *card);
void card_fault(struct card *card, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* card-link.c */
void card_link_init(struct card *card);
void card_link_reset(struct card *card);
void card_link_flush(struct card *card);
bool card_read(struct card *card, uint64_t address, void *data, size_t size);
void card_write(struct card *card, uint64_t address, const void *data, size_t size);
void card_send_message(struct card *card, unsigned int vector);
void card_set_intx(struct card *card, bool level);
int64_t card_overrun(struct card *card, struct card_overrun *overrun, uint64_t address,
		     uint64_t size, bool writes, int64_t now);

/* card-pacer.c */
void card_pacer_init(struct card *card, card_step_fn *step);
void card_pacer_reset(struct card *card);
uint32_t card_rate(const struct card *card);
void card_kick(struct card *card);
void card_catch_up(struct card *card);
void card_spend(struct card *card, size_t bytes);
int64_t card_next_frame(int64_t due, uint32_t frame_rate, int64_t now);

/* card-pattern.c */
void card_pattern_fill(uint8_t *out, uint64_t sequence, uint64_t offset, size_t size);
bool card_pattern_matches(const uint8_t *data, uint64_t sequence, uint64_t offset, size_t size);

#endif
