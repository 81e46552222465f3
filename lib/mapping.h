/* SPDX-License-Identifier: MIT */
/* A range of a buffer, as one device sees it. */
#ifndef PEERDMA_MAPPING_H
#define PEERDMA_MAPPING_H

#include "buffer.h"
#include "device.h"

struct pd_stream;

struct pd_mapping {
	struct pd_handle handle;
	struct pd_device *dev;
	struct pd_buffer *buf;
	uint32_t id;		 /* the kernel's, on a card */
	struct pd_pin *retained; /* a second pin, mapped in place of the buffer's; or NULL */
	size_t offset, length;
	unsigned flags;
	size_t count;
	struct peerdma_extent *extents;
	struct peerdma_segment *segments;
	struct pd_state state;
	struct list buffer_node, device_node; /* under ctx->lock */

	pthread_mutex_t lock;	  /* held while it is revoked; outside its stream's lock */
	atomic_int error;	  /* once revoked */
	struct pd_stream *stream; /* that ends with it; or NULL */
};

extern const struct pd_kind pd_mapping_kind;

/* mapping.c */
int pd_mapping_create(struct pd_device *dev, struct pd_buffer *buf, size_t offset, size_t size,
		      unsigned flags, size_t retained, struct pd_mapping **out);
int pd_mapping_revoke(struct pd_mapping *map, int error);
void pd_mappings_revoke(struct pd_context *ctx, struct list *head, size_t node_offset, int error);
int pd_mapping_alloc_segments(struct pd_mapping *map, size_t count);
int pd_mapping_check(const struct pd_mapping *map, uint64_t offset, uint64_t size);

/* card-mapping.c */
int pd_card_map(struct pd_mapping *map, size_t retained);

#endif
