/* SPDX-License-Identifier: MIT */
#ifndef PEERDMA_CLI_KERNEL_LOG_H
#define PEERDMA_CLI_KERNEL_LOG_H

#include <stdbool.h>
#include <stddef.h>

/* Returns all of it, to be freed; or NULL if this user may not read it. */
char *kernel_log(void);
/* The last thing that a driver said of a PCI function since Linux found it. */
bool kernel_log_last(const char *driver, const char *address, char *out, size_t size);

#endif
