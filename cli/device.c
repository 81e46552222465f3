// SPDX-License-Identifier: MIT
/* Opening the device that a command line names. */
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <string.h>

#include "card-state.h"
#include "cli.h"
#include "sysfs.h"

/* Opening a fenced card resets it. Which card the user means is known only afterwards. */
static int open_and_tell_of_reset(const char *name, struct opened *card)
{
	glob_t cards = { 0 };
	int err;

	glob(CARD_FOLDER "*", 0, NULL, &cards);
	for (size_t i = 0; i < cards.gl_pathc; i++)
		if (sysfs_number(cards.gl_pathv[i], "fenced") <= 0)
			cards.gl_pathv[i][strlen(CARD_FOLDER)] = '\0';

	card->info.size = sizeof(card->info);
	err = peerdma_device_open(card->ctx, name, &card->dev);
	if (!err)
		peerdma_device_get_info(card->dev, &card->info);

	for (size_t i = 0; !err && i < cards.gl_pathc; i++)
		if (!strcmp(cards.gl_pathv[i] + strlen(CARD_FOLDER), card->info.name))
			complain("%s %s, so this run resets it. If its logic needs settings, write "
				 "them and run again",
				 name,
				 card->info.capabilities & PEERDMA_CAN_USER_DRIVE ?
					 "is under peerdma-pci" :
					 "had failed or was reset from outside");
	globfree(&cards);
	return err;
}

bool is_replay(const char *name)
{
	return !strncmp(name, "replay:", strlen("replay:"));
}

bool is_shared(const char *name)
{
	return !strncmp(name, "shared:", strlen("shared:"));
}

/* Returns the exit status so far. Close card->ctx in either case. */
int open_named(const struct command *command, const char *name, struct opened *card)
{
	int fd, err;

	*card = (struct opened){ 0 };
	if (peerdma_open(&card->ctx))
		return complain_of_library();

	/* With the modules in order, an unknown name is the user's mistake. */
	err = open_and_tell_of_reset(name, card);
	if (err && (is_replay(name) || is_shared(name)))
		return complain_of_library();
	if (err == -ENOENT && !peerdma_event_fd(card->ctx, &fd))
		usage_error(command, "%s", peerdma_last_error());
	return err ? complain("%s: %s", name, peerdma_last_error()) : 0;
}

/* The library's longest timeout is 24 days. A longer one becomes an endless wait. */
int timeout_in_ms(double seconds)
{
	double ms = seconds * 1000 + 1;

	return ms <= INT_MAX ? (int)ms : -1;
}
