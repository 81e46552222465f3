// SPDX-License-Identifier: MIT
/* A binding that lasts over a boot: a udev rule that runs peerdma bind when Linux finds the card.
 */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../sysfs.h"
#include "bind.h"

#define RULE "/etc/udev/rules.d/70-peerdma-%s.rules"
#define MAP "/etc/peerdma/%s.csr"
/* Any other character could mean something to udev. */
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"

/* A file that replaces @path whole, or not at all. */
struct draft {
	char path[96], name[104];
	FILE *file;
};

static bool draft_begin(struct draft *d)
{
	mode_t mask = umask(022);

	for (char *slash = d->path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(d->path, 0755);
	}
	snprintf(d->name, sizeof(d->name), "%s.new", d->path);
	d->file = fopen(d->name, "we");
	umask(mask);
	return d->file;
}

static int draft_end(struct draft *d, bool is_good)
{
	int cause;

	if (d->file) {
		is_good =
			is_good && !fflush(d->file) && !ferror(d->file) && !fsync(fileno(d->file));
		is_good = !fclose(d->file) && is_good && !rename(d->name, d->path);
	}
	if (d->file && is_good)
		return 0;
	cause = errno;
	unlink(d->name);
	return complain("cannot write %s: %s; the card is bound only until the next boot", d->path,
			strerror(cause));
}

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

	if (!realpath("/proc/self/exe", program) || program[strspn(program, PLAIN)])
		return complain(
			"udev cannot run this program from where it is; install it, and run "
			"that one");
	if (csr && keep_map(fn->address, csr))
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
