/* SPDX-License-Identifier: GPL-2.0 */
/* What the core asks of a kind of memory. sources/table.c lists the kinds. */
#ifndef PEERDMA_CORE_SOURCE_H
#define PEERDMA_CORE_SOURCE_H

#include "core/core.h"

struct pd_buffer;

/*
 * A pin may fail half-way. The core calls unpin in any case, after the last mapping has gone, and
 * the source calls pd_buffer_unpinned() then or later. The core holds none of its locks when it
 * calls pin, unpin, map or detach.
 */
struct pd_source {
	enum peerdma_source type;
	size_t buffer_size;		/* of the struct that begins with the pd_buffer */
	bool in_gpu;			/* all of its memory is a GPU's own */

	/* Optional: when peerdma.ko is loaded, and unloaded. */
	int (*init)(void);
	void (*exit)(void);
	/* Optional: finish the unpins that had to wait for a call by the current process. */
	void (*reap)(void);

	/* @dmabuf is NULL, except for the source that pd_source_of_dmabufs() gives. */
	int (*pin)(struct pd_buffer *buf, struct dma_buf *dmabuf, struct pd_why *why);
	void (*unpin)(struct pd_buffer *buf);
	/* Optional: revoke the buffer now, if a worker is about to find that it must. */
	void (*check)(struct pd_buffer *buf);
	/* Optional: the file that exports the memory. It stays until the unpin. */
	struct file *(*file)(struct pd_buffer *buf);
	/* Optional: finish, or take over, whatever unpin has left to a worker. */
	void (*settle)(struct pd_buffer *buf);

	/* Gives the mapping's bus addresses to pd_mapping_add(). */
	int (*map)(struct peerdma_mapping *map, struct pd_why *why);
	/* Optional: the same, after map and under buf->lock, which holds a revocation off. */
	int (*map_locked)(struct peerdma_mapping *map, struct pd_why *why);
	/* Optional: these undo as much as was mapped. unmap is part of quiesce; detach is not. */
	void (*unmap)(struct peerdma_mapping *map);
	void (*detach)(struct peerdma_mapping *map);
	/* Optional: cache maintenance for a non-coherent device. */
	void (*sync)(struct peerdma_mapping *map, u64 offset, u64 length, bool for_device);
	/* Optional: a short copy by the CPU, with interrupts off. */
	void (*write)(struct peerdma_mapping *map, u64 offset, const void *data, size_t length);
};

int pd_sources_init(void);
void pd_sources_exit(void);
void pd_sources_reap(void);
const struct pd_source *pd_source_of_type(enum peerdma_source type);
const struct pd_source *pd_source_of_address(u64 address);
const struct pd_source *pd_source_of_dmabufs(void);
const struct pd_source *pd_source_of_kernel_memory(void);

#endif
