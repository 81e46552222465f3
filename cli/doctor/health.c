// SPDX-License-Identifier: MIT
/* Whether a card that has a driver works, and what its engines are doing. */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "../card-state.h"
#include "doctor.h"

#define MAX_PATIENCE 60
/* The kernel looks at an engine in quarantine ten times a second. */
#define QUARANTINE_LOOK 0.25

void check_state(struct report *r, const struct card *card)
{
	struct card_state state;

	card_state_read(&card->info, &state);
	check_begin(r, "device.state");
	fact_text(r, "state", health_name(state.health));
	fact_bool(r, "polled", state.polled);
	if (state.health == CARD_BLANK)
		check_end(r, VERDICT_FAILED, LOST_CONFIGURATION, card->fn.address);
	else if (state.health == CARD_DEAD)
		check_end(r, VERDICT_FAILED, READS_ALL_ONES, card->fn.address);
	else if (state.health == CARD_FENCED)
		check_end(
			r, VERDICT_FAILED,
			"it is fenced: it failed, was reset from outside, or had an engine that did "
			"not stop; dmesg says which. Its next use resets it, which may wipe the "
			"settings of its logic. If that fails: sudo peerdma rescan %s",
			card->fn.address);
	else if (state.polled)
		check_end(r, VERDICT_WARNING,
			  "its interrupts do not arrive, so it is polled; check the interrupt "
			  "settings of its core");
	else
		check_end(r, VERDICT_OK, "it is not fenced%s",
			  *state.engines ? ", and answers" : "");
}

static void check_engines(struct report *r, struct card_state *state)
{
	char *lines[64], *rest = state->engines;
	size_t count = 0;

	while (count < ARRAY_SIZE(lines) && (lines[count] = strsep(&rest, "\n")) && *lines[count])
		count++;

	check_begin(r, "device.engines");
	if (r->as_json) {
		json_open(&r->json, "engines", '[');
		for (size_t i = 0; i < count; i++)
			json_text(&r->json, NULL, lines[i]);
		json_close(&r->json, ']');
	}
	if (count)
		check_end(r, VERDICT_OK, "each as it is now, or as its last run left it:");
	else if (state->health != CARD_WORKING)
		check_end(r, VERDICT_SKIPPED, "they cannot be read, because the card is %s",
			  health_name(state->health));
	else
		check_end(r, VERDICT_SKIPPED, "its driver does not tell");
	for (size_t i = 0; i < count; i++)
		report_text(r, "%*s%s\n", DETAIL_INDENT, "", lines[i]);
}

void examine_engines(struct doctor *d, const struct card *card, bool has_moved_data)
{
	double patience = has_moved_data ? MIN(d->timeout, MAX_PATIENCE) : QUARANTINE_LOOK;
	struct report *r = &d->report;
	struct card_state state;

	card_state_read(&card->info, &state);
	/* A slow source takes a while to end the descriptor that the doctor itself has left. */
	for (int looks = 0; state.quarantined && looks * QUARANTINE_LOOK < patience; looks++) {
		usleep((useconds_t)(QUARANTINE_LOOK * 1e6));
		card_state_read(&card->info, &state);
	}
	check_engines(r, &state);

	check_begin(r, "device.quarantine");
	fact_count(r, "mappings", state.quarantined);
	if (state.quarantined)
		check_end(
			r, VERDICT_FAILED,
			"an engine has not let go of %u released buffers, which stay in quarantine; "
			"that ends when its source or sink moves data, or with a reset: echo 1 | sudo "
			"tee %s/reset",
			state.quarantined, card->fn.folder);
	else
		check_end(r, VERDICT_OK, "no engine keeps memory that was released");
}
