// SPDX-License-Identifier: MIT
#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "system.h"

/* Any other character could mean something to udev. */
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"

bool load_module(const char *name, const char *folder)
{
	char *argv[] = { "modprobe", (char *)name, NULL };
	pid_t pid;

	if (access(folder, F_OK) && !posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ))
		waitpid(pid, NULL, 0);
	return !access(folder, F_OK);
}

int program_for_udev(char program[PATH_MAX])
{
	if (realpath("/proc/self/exe", program) && !program[strspn(program, PLAIN)])
		return 0;
	return complain(
		"udev cannot run this program from where it is; install it, and run that one");
}

bool draft_begin(struct draft *d)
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

int draft_end(struct draft *d, bool is_good)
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
	return complain("cannot write %s: %s; the change lasts only until the next boot", d->path,
			strerror(cause));
}
