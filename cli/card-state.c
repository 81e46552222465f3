// SPDX-License-Identifier: MIT
#include <errno.h>
#include <sys/param.h>

#include "card-state.h"
#include "pci.h"
#include "sysfs.h"

/* Returns false if the driver finds that the card does not answer. */
static bool read_engines(const char *folder, struct card_state *state)
{
	FILE *file = sysfs_open(folder, "engines");
	bool answers;

	if (!file)
		return true;
	state->engines[fread(state->engines, 1, sizeof(state->engines) - 1, file)] = '\0';
	answers = !ferror(file) || errno != EIO;
	fclose(file);
	return answers;
}

void card_state_read(const struct peerdma_device_info *info, struct card_state *state)
{
	struct pci_function fn;
	char folder[96];

	snprintf(folder, sizeof(folder), CARD_FOLDER "%s", info->name);
	*state = (struct card_state){
		.openers = (unsigned)MAX(sysfs_number(folder, "openers"), 0),
		.quarantined = (unsigned)MAX(sysfs_number(folder, "quarantined"), 0),
		.polled = sysfs_number(folder, "polled") > 0,
	};

	/* Under peerdma-pci, a device rests fenced between its openers. */
	if (pci_find(info->address, &fn) && pci_is_blank(&fn))
		state->health = CARD_BLANK;
	else if (sysfs_number(folder, "fenced") > 0 &&
		 (state->openers || !(info->capabilities & PEERDMA_CAN_USER_DRIVE)))
		state->health = CARD_FENCED;
	else if (!read_engines(folder, state))
		state->health = CARD_DEAD;
}

const char *health_name(enum health health)
{
	static const char *const names[] = {
		[CARD_WORKING] = "working",
		[CARD_FENCED] = "fenced",
		[CARD_BLANK] = "blank",
		[CARD_DEAD] = "dead",
	};

	return names[health];
}
