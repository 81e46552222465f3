/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PEERDMA_LITEPCIE_H
#define PEERDMA_LITEPCIE_H

#include <linux/pci.h>
#include <linux/peerdma-engine.h>

/* A writer's registers, from the base of its channel. Each access must be one dword. */
#define LITEPCIE_ENABLE		0x00
#define   LITEPCIE_RUN		BIT(0)
#define   LITEPCIE_IDLE		BIT(1)	/* between packets, also while it runs */
#define LITEPCIE_LENGTH		0x04
#define   LITEPCIE_NO_IRQ	BIT(24)
#define   LITEPCIE_IGNORE_LAST	BIT(25)
#define   LITEPCIE_LENGTH_BITS	GENMASK(25, 0)
#define LITEPCIE_ADDRESS_LOW	0x08
#define LITEPCIE_ADDRESS_HIGH	0x0c	/* the write pushes the descriptor */
#define LITEPCIE_LOOP		0x10
#define LITEPCIE_COUNT		0x14
#define LITEPCIE_LEVEL		0x18
#define LITEPCIE_CLEAR		0x1c
#define LITEPCIE_WRITER_SIZE	0x20

/* The widest word of any build. The map does not tell the card's own. */
#define LITEPCIE_WORD		64

#define LITEPCIE_LINES		32
#define LITEPCIE_MAX_CHANNELS	16
#define LITEPCIE_MAX_RANGES	128
#define LITEPCIE_IDENTIFIER_MAX	256
#define LITEPCIE_PROBLEM_SIZE	400

enum litepcie_irq {
	LITEPCIE_MSI,
	LITEPCIE_MULTI_MSI,
	LITEPCIE_MSIX,
};

/* What the build's CSR map says. Registers are offsets in BAR 0; optional ones are 0 if absent. */
struct litepcie_map {
	u32 address_bits;
	u32 identifier_at;
	char identifier[LITEPCIE_IDENTIFIER_MAX + 1];	/* its letters and digits, in lower case */

	enum litepcie_irq irq;
	u32 irq_enable;
	u32 irq_clear;			/* these two for LITEPCIE_MSI */
	u32 irq_pending;
	u32 msix_table;
	u32 user_lines;

	unsigned int nr_channels;
	u8 lines[LITEPCIE_MAX_CHANNELS];
	struct {
		u32 base;
		u32 sync_bypass;
		u32 sync_mode;
	} channels[LITEPCIE_MAX_CHANNELS];

	/* Of readers, loopbacks and status writers, which 0 turns off. */
	unsigned int nr_switches;
	u32 switches[3 * LITEPCIE_MAX_CHANNELS];

	/* The registers that programs may use. */
	unsigned int nr_ranges;
	struct {
		u32 start;
		u32 end;
	} ranges[LITEPCIE_MAX_RANGES];
};

struct litepcie_writer {
	void __iomem *regs;
	bool enabled;			/* under the card's lock, as is the next */
	unsigned int sides;		/* of 4 GiB, on which it has descriptors or will have */
	unsigned int side;		/* of its last descriptor */
	bool bypassed;			/* the driver has opened its synchronizer */
	ktime_t idle_since;		/* when a stop first found it idle; or 0 */
};

struct litepcie_vector {
	struct litepcie_card *card;
	u32 lines;
};

struct litepcie_card {
	struct pci_dev *pdev;
	void __iomem *regs;
	struct litepcie_map map;
	struct peerdma_engine *engine;
	unsigned int depth;
	char *problem;			/* during the probe: receives why the card is refused */

	unsigned int nr_vectors;
	struct litepcie_vector vectors[LITEPCIE_LINES];

	spinlock_t lock;
	struct litepcie_writer writers[LITEPCIE_MAX_CHANNELS];
};

#define litepcie_refuse(card, ...) \
	(snprintf((card)->problem, LITEPCIE_PROBLEM_SIZE, __VA_ARGS__), -EINVAL)
#define litepcie_misfit(card, format, ...) \
	litepcie_refuse(card, format "; give the map of the build that the card runs", ##__VA_ARGS__)

/* map.c */
extern const struct attribute_group *litepcie_driver_groups[];
int litepcie_with_map(struct litepcie_card *card, int (*probe)(struct litepcie_card *card));
void litepcie_forget_maps(void);

/* fit.c */
int litepcie_check_fit(struct litepcie_card *card);

/* irq.c */
int litepcie_irq_alloc(struct litepcie_card *card, u32 *user_lines);
int litepcie_irq_request(struct litepcie_card *card);
void litepcie_restore_msix(struct litepcie_card *card);
void litepcie_set_interrupts(void *priv, u32 lines);

/* writer.c */
int litepcie_push(void *priv, unsigned int channel, u64 address, u32 length, bool ends_frame);
int litepcie_start(void *priv, unsigned int channel, const struct peerdma_span *memory);
u32 litepcie_count(void *priv, unsigned int channel);
int litepcie_stop(void *priv, unsigned int channel);
void litepcie_clear(void *priv, unsigned int channel);
bool litepcie_answers(void *priv);

#endif
