/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What every part of peerdma.ko shares.
 *
 * Memory is never given back while a device or a CPU mapping can still reach it. So a teardown
 * (teardown.c) has two phases. Quiesce stops the devices and removes every way to the memory; it
 * can run inside NVIDIA's free callback. Unpin calls the memory's provider, with no lock held.
 *
 * Lock order:
 *
 *	queue->run_lock
 *	  device->ops_lock
 *	    the mmap lock, a provider's lock, a reservation lock
 *	      buffer->lock		(quiesce takes this one and all below)
 *	        device->lock
 *	          view->lock
 *	            queue->sync_lock, a driver's own locks
 *	              queue->lock
 *	                device->gate, context->event_lock
 *	            the lock of ioremap.c
 */
#ifndef PEERDMA_CORE_H
#define PEERDMA_CORE_H

/* The core keeps the uAPI's values of the flags that <linux/peerdma.h> moves for drivers. */
#define PEERDMA_BUILDING_CORE

#include <linux/peerdma.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "compat.h"

/* For an array whose size a user chose. */
#define PD_GFP (GFP_KERNEL_ACCOUNT | __GFP_NOWARN)

/* The detail that goes with an errno. */
struct pd_why {
	enum peerdma_why code;
	u64 value;
};

extern struct workqueue_struct *pd_wq;
/* For other modules' hooks, because pd_wq is flushed by callers who may hold their locks. */
extern struct workqueue_struct *pd_hook_wq;
/* For the cache maintenance of requests, which an engine may be waiting for. */
extern struct workqueue_struct *pd_sync_wq;

void pd_might_call_provider(void);
int pd_grow(void *array, unsigned int *max, unsigned int count, size_t size);

static inline void pd_span_add(struct peerdma_span *span, u64 address, u64 length)
{
	span->start = span->end ? min(span->start, address) : address;
	span->end = max(span->end, address + length);
}

static inline bool pd_range_ok(u64 offset, u64 length, u64 size)
{
	return length && offset < size && length <= size - offset;
}

#endif
