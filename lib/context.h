/* SPDX-License-Identifier: MIT */
/*
 * A context. Each object in it counts references: the program's, one for each call in progress, and
 * one from whatever is built on it. The public release revokes at once, and the object goes with
 * the last reference.
 */
#ifndef PEERDMA_CONTEXT_H
#define PEERDMA_CONTEXT_H

#include "handle.h"
#include "internal.h"

#define PD_MAX_GPUS 64

struct pd_gpu;

struct pd_context {
	struct pd_handle handle;
	unsigned forks; /* pd_forks when it was opened */
	int fd;		/* -1 without the modules, and then: */
	int open_error;
	unsigned kernel_version;
	const struct peerdma_context_page *page;
	atomic_bool closed;
	atomic_uint pinless_devices; /* open devices that need no pins */
	struct list node;	     /* among all contexts */

	pthread_mutex_t first_sync_lock; /* held while waiting for a dma-buf's fences; see view.c */

	pthread_mutex_t lock; /* what follows, and the lists in its handles */
	struct list handles;  /* that have not been released, oldest first */
	void *pins_by_id;     /* tsearch() trees */
	void *cache;
	struct pd_buffer *last_found; /* in the cache; or NULL */
	struct list idle;	      /* buffers that only the cache holds, oldest first */
	size_t idle_buffers, idle_bytes;
	size_t max_idle_buffers, max_idle_bytes;
	struct list devices;
	struct pd_gpu *gpus[PD_MAX_GPUS];
};

/* What the kernel last said of an object. It holds until the context's generation changes. */
struct pd_state {
	_Atomic uint64_t good_at;
	atomic_uint reason;
};

extern const struct pd_kind pd_context_kind;
extern atomic_uint pd_forks;
int pd_context_add(struct pd_context *ctx, struct pd_handle *handle);
bool pd_context_remove(struct pd_context *ctx, struct pd_handle *handle);
int pd_context_check(const struct pd_context *ctx);
int pd_context_need_kernel(const struct pd_context *ctx);
int pd_ioctl(const struct pd_context *ctx, unsigned long request, void *cmd);
int pd_ioctl_id(const struct pd_context *ctx, unsigned long request, uint32_t id);
int pd_destroy(struct pd_context *ctx, uint32_t id);
int pd_state_query(const struct pd_context *ctx, uint32_t id, struct pd_state *state);
size_t pd_flush_all_caches(void);

static inline bool pd_context_is_inherited(const struct pd_context *ctx)
{
	return ctx->forks != atomic_load_explicit(&pd_forks, memory_order_relaxed);
}

static inline uint64_t pd_generation(const struct pd_context *ctx)
{
	return ctx->page ? __atomic_load_n(&ctx->page->generation, __ATOMIC_ACQUIRE) : 0;
}

/* The error that using a kernel object would give; sets no message. */
static inline int pd_state_check(const struct pd_context *ctx, uint32_t id, struct pd_state *state)
{
	if (atomic_load_explicit(&state->good_at, memory_order_relaxed) == pd_generation(ctx))
		return 0;
	return pd_state_query(ctx, id, state);
}

#endif
