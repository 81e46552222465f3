/* SPDX-License-Identifier: MIT */
/* How a card is, as far as anybody can tell without opening it. */
#ifndef PEERDMA_CLI_CARD_STATE_H
#define PEERDMA_CLI_CARD_STATE_H

#include <peerdma.h>

#define CARD_FOLDER "/sys/class/peerdma/peerdma-"

enum health {
	CARD_WORKING,
	CARD_FENCED,
	CARD_BLANK, /* it has lost what Linux wrote to its configuration space */
	CARD_DEAD,  /* its registers read all ones */
};

struct card_state {
	enum health health;
	unsigned openers, quarantined;
	bool polled;
	char engines[4096]; /* a line for each, if its driver tells */
};

void card_state_read(const struct peerdma_device_info *info, struct card_state *state);
const char *health_name(enum health health);

#endif
