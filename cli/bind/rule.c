// SPDX-License-Identifier: MIT
/* A binding that lasts over a boot: a udev rule that runs peerdma bind when Linux finds the card.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../sysfs.h"
#include "../system.h"
#include "bind.h"

#define RULE RULES "/70-peerdma-%s.rules"
#define MAP "/etc/peerdma/%s.csr"

/* The user's file may be in a build folder, or on a disk that is not mounted at boot. */
static int keep_map(const char *address, const char *csr)
{
	FILE *source = fopen(csr, "re");
	struct draft d = { 0 };
	char block[4096];
	size_t length;
	int status;

	snprintf(d.path, sizeof(d.path), MAP, address);
	if (source && draft_begin(&d))
		while ((length = fread(block, 1, sizeof(block), source)))
			fwrite(block, 1, length, d.file);
	status = draft_end(&d, source && !ferror(source) && ftell(source) > 0);
	if (source)
		fclose(source);
	return status;
}

/* @driver is as --driver takes it. */
int rule_write(const struct pci_function *fn, const char *driver, const char *csr)
{
	char program[PATH_MAX], name[NAME_SIZE];
	struct draft d = { 0 };

	if (program_for_udev(program) || (csr && keep_map(fn->address, csr)))
		return EXIT_FAILURE;
	snprintf(d.path, sizeof(d.path), RULE, fn->address);
	if (!draft_begin(&d))
		return draft_end(&d, false);

	fprintf(d.file, "# Written by peerdma bind --permanent. peerdma unbind removes it.\n");
	fprintf(d.file,
		"ACTION==\"add\", SUBSYSTEM==\"pci\", KERNEL==\"%s\", ATTR{vendor}==\"0x%04x\", "
		"ATTR{device}==\"0x%04x\", RUN{builtin}+=\"kmod load peerdma-%s\", "
		"RUN+=\"%s bind %s --driver %s",
		fn->address, fn->vendor, fn->device, driver, program, fn->address, driver);
	chosen_name(fn->address, name);
	if (*name)
		fprintf(d.file, " --name %s", name);
	if (csr)
		fprintf(d.file, " --csr " MAP, fn->address);
	fputs("\"\n", d.file);
	if (draft_end(&d, true))
		return EXIT_FAILURE;
	printf("%s does that at each boot\n", d.path);
	return 0;
}

bool rule_exists(const char *address)
{
	char path[96];

	snprintf(path, sizeof(path), RULE, address);
	return !access(path, F_OK);
}

/* Whether the next boot will give the function another driver or name than it has now. */
bool rule_differs(const char *address, const char *driver)
{
	char path[96], name[NAME_SIZE], words[128];

	snprintf(path, sizeof(path), RULE, address);
	chosen_name(address, name);
	snprintf(words, sizeof(words), "--driver %s%s%s%s", driver, *name ? " --name " : "", name,
		 strcmp(driver, "litepcie") ? "\"" : " --csr");
	return rule_exists(address) && !sysfs_contains("", path, words);
}

int rule_remove(const char *address)
{
	char path[96];

	snprintf(path, sizeof(path), RULE, address);
	if (unlink(path) && errno != ENOENT)
		return complain("cannot remove %s: %s", path, strerror(errno));
	snprintf(path, sizeof(path), MAP, address);
	unlink(path);
	return 0;
}
