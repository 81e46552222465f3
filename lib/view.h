/* SPDX-License-Identifier: MIT */
/* CPU mappings of GPU memory, of dma-bufs and of registers. */
#ifndef PEERDMA_VIEW_H
#define PEERDMA_VIEW_H

#include "internal.h"

struct pd_buffer;

struct pd_view {
	void *base;
	size_t length;
	char *_Atomic first_byte;
};

int pd_view_map(struct pd_view *view, int fd, uint64_t offset, size_t length, bool writable);
void pd_view_unmap(struct pd_view *view);
int pd_dmabuf_open(const struct pd_buffer *buf);
void pd_dmabuf_sync(struct pd_buffer *buf, int fd, uint64_t flags);

#endif
