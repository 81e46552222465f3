/* SPDX-License-Identifier: GPL-2.0 */
/*
 * lab-litepcie: real gateware, simulated cycle by cycle. What the FPGA vendor's hard block does is
 * our model: configuration space, bus mastering, MSI and link resets.
 */
#ifndef LAB_LITEPCIE_MODEL_H
#define LAB_LITEPCIE_MODEL_H

#include "card.h"
#include "litepcie-bench.h"
#include "litepcie-pins.h"

#define TLP_MAX_PAYLOAD 512
#define TLP_MAX_DWORDS (4 + TLP_MAX_PAYLOAD / 4 + LITEPCIE_BEAT_DWORDS)

struct tlp {
	uint32_t dwords[TLP_MAX_DWORDS];
	unsigned int count;
};

struct litepcie_settings {
	uint32_t flags, frame_size, frame_rate, frame_budget, next_length, stall_after, log_index;
};

struct litepcie_camera {
	struct litepcie_settings settings;
	struct {
		uint64_t bytes, runs, skipped, run_origin;
	} counters;
	GArray *log;

	bool enabled, starved, flowing;
	int64_t frame_due;
	uint64_t next_sequence;

	/* The frame under way. */
	bool open, abandoned;
	uint64_t sequence, length, offset;
};

struct litepcie_link {
	GQueue inbound;	      /* of struct tlp */
	unsigned int rx_at;   /* dwords of the oldest that the core has taken */
	struct tlp outbound;  /* so far */
	unsigned int tx_idle; /* cycles since its last beat */
	bool tx_cut;	      /* by a link reset, so its rest is dropped */
	uint32_t noise;

	const struct tlp *access; /* the host's, until the core has taken it */
	bool reading;		  /* the host waits for a completion */
	uint8_t tag;
	uint32_t answer;
};

struct litepcie {
	struct card card;
	MemoryRegion bar, bench, unmapped;

	char *library, *irq;
	uint8_t channels, width, number;
	uint16_t payload;
	uint32_t msix_table, msix_pba;
	bool reset_logic;
	struct litepcie_settings properties;
	uint32_t hostility, hostile_properties;

	const struct litepcie_calls *calls;
	void *core;
	struct litepcie_inputs in;
	struct litepcie_outputs out;
	unsigned int quiet; /* cycles in which nothing has moved */
	int64_t clocked_at;

	struct litepcie_link link;
	struct litepcie_camera cameras[LITEPCIE_CHANNELS];
};

static inline unsigned int litepcie_word(const struct litepcie *lp)
{
	return lp->width / 8;
}

/*
 * For each cycle, a part first drives its inputs and then observes the outputs. It returns whether
 * anything moved.
 */

/* litepcie-link.c */
void litepcie_link_drive(struct litepcie *lp);
bool litepcie_link_observe(struct litepcie *lp);
void litepcie_link_request(struct litepcie *lp, uint32_t offset, const uint32_t *value);
bool litepcie_link_is_writing(const struct litepcie *lp);
void litepcie_link_reset(struct litepcie *lp);

/* litepcie-camera.c */
extern const MemoryRegionOps litepcie_bench_ops;
void litepcie_cameras_init(struct litepcie *lp);
void litepcie_cameras_free(struct litepcie *lp);
void litepcie_cameras_drive(struct litepcie *lp, int64_t now, bool may_give);
bool litepcie_cameras_observe(struct litepcie *lp);
int64_t litepcie_cameras_due(const struct litepcie *lp, int64_t now);

/* litepcie.c */
void litepcie_reload(struct litepcie *lp);

#endif
