/* SPDX-License-Identifier: MIT */
/* Descriptors that no child inherits, and memory that can be passed on as one. */
#ifndef PEERDMA_FILE_H
#define PEERDMA_FILE_H

#include "list.h"

/* All zero while there is none. */
struct pd_file {
	int fd;
	bool is_open;
	struct list node; /* under file.c's lock */
};

/* Takes the result of the call that made the descriptor, and gives 0 or that call's errno. */
int pd_file_keep(struct pd_file *file, int fd);
void pd_file_close(struct pd_file *file);

int pd_memory_file_create(struct pd_file *file, size_t size);
bool pd_memory_file_has(int fd, size_t size);

#endif
