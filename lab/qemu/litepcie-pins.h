/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The ports of lab/litepcie/design.py, and the calls of the library that Verilator makes of it. */
#ifndef LAB_LITEPCIE_PINS_H
#define LAB_LITEPCIE_PINS_H

#include <stdbool.h>
#include <stdint.h>

#define LITEPCIE_CHANNELS 4
#define LITEPCIE_BEAT_DWORDS 4 /* at most */

/* A packet starts in dword 0 of a new beat. A payload dword has its first byte on top. */
struct litepcie_beat {
	bool valid, first, last;
	uint16_t bytes; /* a mask of those that count */
	uint32_t dwords[LITEPCIE_BEAT_DWORDS];
};

/* The masks have a bit for each channel. */
struct litepcie_inputs {
	bool reset;
	uint16_t id, payload;
	struct litepcie_beat rx;
	bool tx_ready, msi_ready;

	uint8_t valid, last; /* of the camera's word */
	uint8_t ungated;     /* it bypasses examples/litex/whole_frames.py */
	uint8_t words[LITEPCIE_CHANNELS][4 * LITEPCIE_BEAT_DWORDS];
};

struct litepcie_outputs {
	struct litepcie_beat tx;
	bool rx_ready, msi_valid;
	uint8_t msi_vector;

	uint8_t ready;	 /* for the camera's word */
	uint8_t enabled; /* the writer */
	uint8_t open;	 /* the gate */
	uint8_t empty;	 /* the writer's table */
	/* Bytes pushed since the table's reset; final once one that interrupts is among them. */
	uint32_t pushed[LITEPCIE_CHANNELS];
	uint8_t sized;
};

struct litepcie_calls {
	void *(*create)(void);
	void (*destroy)(void *core);
	/* One rising edge of the clock. @out is what the core showed just before it. */
	void (*cycle)(void *core, const struct litepcie_inputs *in, struct litepcie_outputs *out);
};

#endif
