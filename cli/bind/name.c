// SPDX-License-Identifier: MIT
/* A name of the user's choice. The core keeps it by PCI address, and gives it at the next binding.
 */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../sysfs.h"
#include "bind.h"

#define PARAMETERS "/sys/module/peerdma/parameters"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

void check_name(const struct command *command, const char *name)
{
	size_t length = strlen(name);

	if (length >= NAME_SIZE || !strspn(name, LETTERS) ||
	    name[strspn(name, LETTERS "0123456789_-")] || !isalnum((unsigned char)name[length - 1]))
		usage_error(
			command,
			"--name '%s' will not do: give up to %d ASCII letters, digits, - and _, "
			"from a letter to a letter or digit",
			name, NAME_SIZE - 1);
	/* A container runtime knows /dev/peerdma as "core". */
	if (!strcmp(name, "soft") || !strcmp(name, "core") || !strcmp(name, "none"))
		usage_error(command, "--name %s has a meaning already; choose another", name);
}

/* Leaves @name empty if there is none. */
void chosen_name(const char *address, char name[NAME_SIZE])
{
	FILE *file = sysfs_open(PARAMETERS, "name");
	char theirs[20], their_name[NAME_SIZE];

	*name = '\0';
	while (file && fscanf(file, " %19[^=]=%32s", theirs, their_name) == 2)
		if (!strcmp(theirs, address))
			memcpy(name, their_name, NAME_SIZE);
	if (file)
		fclose(file);
}

static int set_name(const char *address, const char *name)
{
	char line[64];

	snprintf(line, sizeof(line), "%s=%s", address, name);
	return sysfs_write(PARAMETERS, "name", line);
}

/* Another card has the name only by its number, so binding that again gives it another. */
static int displace(const struct peerdma_device_info *holder, bool force)
{
	struct pci_function fn;
	char override[64];

	if (!pci_find(holder->address, &fn))
		return 0;
	if (check_may_move(&fn, force))
		return complain("%s has the name %s now", fn.address, holder->name);
	read_override(&fn, override);
	move(&fn, override);
	show_binding(&fn);
	return 0;
}

/* An empty @name forgets the choice. */
int choose_name(const char *address, const char *name, bool force)
{
	struct peerdma_device_info holder;
	char before[NAME_SIZE];
	int err;

	chosen_name(address, before);
	if (!strcmp(before, name))
		return 0;
	err = set_name(address, name);
	if (err == EEXIST)
		return complain("%s was chosen for another card, as " PARAMETERS
				"/name shows; unbind or rename that one first",
				name);
	if (err)
		return complain("cannot name %s: %s; upgrade the modules", address, strerror(err));

	if (*name && device_at(name, &holder) && strcmp(holder.address, address) != 0 &&
	    displace(&holder, force)) {
		set_name(address, before);
		return EXIT_FAILURE;
	}
	return 0;
}
