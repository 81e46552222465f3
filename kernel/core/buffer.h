/* SPDX-License-Identifier: GPL-2.0 */
/* A pinned byte range from one source. */
#ifndef PEERDMA_CORE_BUFFER_H
#define PEERDMA_CORE_BUFFER_H

#include <linux/rbtree.h>

#include "core/object.h"
#include "core/source.h"

struct pd_view;

/* Physically contiguous memory without struct pages. */
struct pd_run {
	u64 offset;
	u64 length;
	phys_addr_t phys;
};

struct pd_buffer {
	struct pd_object obj;
	const struct pd_source *source;
	u64 address;			/* in the process, in a dma-buf, or in the kernel */
	u64 length;
	u64 pinned_bytes;
	u32 flags;
	u32 properties;

	/* GPU memory. Run offsets count from @lead bytes before the buffer's first. */
	struct pd_run *runs;
	unsigned int nr_runs;
	unsigned int lead;
	bool in_bar;			/* the runs are in a BAR */
	bool cacheable;			/* the CPU may map the runs as it does RAM */

	atomic_t revoked;		/* enum peerdma_reason; the first one stays */
	refcount_t pins;		/* 1 until teardown, and 1 for each mapping */
	atomic_t torn_down;
	struct work_struct work;

	struct mutex lock;		/* mappings, view, reported */
	struct list_head mappings;
	struct pd_view *view;
	bool reported;

	/* For status. */
	struct rb_node status_node;
	u64 serial;
	kuid_t uid;
	struct pid *owner;
	char command[TASK_COMM_LEN];
	atomic_t nr_mappings;
	atomic_t nr_quarantined;
	bool parked;
	bool unmapped;			/* it is persistent, and the process has let go of it */
};

/* buffer.c */
extern const struct pd_object_ops pd_buffer_ops;
void pd_buffer_init_lock(struct mutex *lock);
struct pd_buffer *pd_buffer_pin_user(u64 address, u64 length, u32 flags);
struct pd_buffer *pd_buffer_pin_dmabuf(struct dma_buf *dmabuf, u64 offset, u64 length, u32 flags);
struct pd_buffer *pd_buffer_pin_kernel(void *memory, u64 length, u32 flags);
u32 pd_buffer_properties(struct pd_buffer *buf);
void pd_buffer_mark(struct pd_buffer *buf, enum peerdma_reason reason);
void pd_buffer_revoke_later(struct pd_buffer *buf, enum peerdma_reason reason);
void pd_buffer_check(struct pd_buffer *buf);
bool pd_buffer_get_pin(struct pd_buffer *buf);
void pd_buffer_put_pin(struct pd_buffer *buf);
void pd_buffer_unpinned(struct pd_buffer *buf);
const struct pd_run *pd_run_at(const struct pd_run *runs, unsigned int count, u64 offset);

/* status.c */
void pd_status_add(struct pd_buffer *buf);
void pd_status_remove(struct pd_buffer *buf);

#endif
