/* SPDX-License-Identifier: MIT */
/* Changes that root makes to the system: loading a module, and files that udev reads at boot. */
#ifndef PEERDMA_CLI_SYSTEM_H
#define PEERDMA_CLI_SYSTEM_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#define RULES "/etc/udev/rules.d"

/* A file that replaces @path whole, or not at all. */
struct draft {
	char path[96], name[104];
	FILE *file;
};

/* Returns whether @folder, which the module makes, is there afterwards. */
bool load_module(const char *name, const char *folder);

/* These return an exit status, and have complained. */
int program_for_udev(char program[PATH_MAX]);
int draft_end(struct draft *d, bool is_good);

bool draft_begin(struct draft *d);

#endif
