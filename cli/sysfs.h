/* SPDX-License-Identifier: MIT */
/* The one-line files and the links of sysfs and procfs. */
#ifndef PEERDMA_CLI_SYSFS_H
#define PEERDMA_CLI_SYSFS_H

#include <stdbool.h>
#include <stdio.h>

FILE *sysfs_open(const char *folder, const char *name);
/* These leave @out empty if they fail. */
bool sysfs_line(const char *folder, const char *name, char *out, size_t size);
bool sysfs_link(const char *folder, const char *name, char *out, size_t size);
/* Returns -1 if there is none. */
long sysfs_number(const char *folder, const char *name);
bool sysfs_contains(const char *folder, const char *name, const char *text);

/* Returns 0, or an errno. */
int sysfs_write(const char *folder, const char *name, const char *text);

#endif
