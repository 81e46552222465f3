// SPDX-License-Identifier: MIT
/*
 * The registration cache for GPU buffers.
 *
 * Addresses are reused, so the key includes CUDA's BUFFER_ID, which is not. That covers the frees
 * which never reach the kernel; the kernel's revocation covers the rest. A cached pin does not
 * keep memory from being freed.
 */
#include <search.h>

#include "cuda/gpu.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_keys(const void *a, const void *b)
{
	const struct pd_buffer *x = a, *y = b;

	if (x->allocation != y->allocation)
		return COMPARE(x->allocation, y->allocation);
	if (x->gpu_pointer != y->gpu_pointer)
		return COMPARE((uintptr_t)x->gpu_pointer, (uintptr_t)y->gpu_pointer);
	return x->length != y->length ? COMPARE(x->length, y->length) : COMPARE(x->flags, y->flags);
}

static inline bool is_good(const struct pd_buffer *buf)
{
	return pd_buffer_is_known_good(buf) || !pd_buffer_is_revoked(buf);
}

static bool is_over_limit(const struct pd_context *ctx)
{
	return ctx->idle_buffers > ctx->max_idle_buffers || ctx->idle_bytes > ctx->max_idle_bytes;
}

static void leave_idle(struct pd_buffer *buf)
{
	if (list_empty(&buf->idle_node))
		return;
	list_remove(&buf->idle_node);
	buf->ctx->idle_buffers--;
	buf->ctx->idle_bytes -= buf->length;
}

/* Under ctx->lock. */
void pd_cache_forget(struct pd_buffer *buf)
{
	if (buf->cached)
		tdelete(buf, &buf->ctx->cache, compare_keys);
	if (buf->ctx->last_found == buf)
		buf->ctx->last_found = NULL;
	buf->cached = false;
	leave_idle(buf);
}

/* Unpin an idle buffer. Lets go of ctx->lock meanwhile. */
static void evict(struct pd_buffer *buf)
{
	struct pd_context *ctx = buf->ctx;

	pd_cache_forget(buf);
	pd_handle_get(&buf->handle);
	pthread_mutex_unlock(&ctx->lock);
	pd_buffer_destroy(buf);
	pd_handle_put(&buf->handle);
	pthread_mutex_lock(&ctx->lock);
}

static struct pd_buffer *search(struct pd_context *ctx, uint64_t allocation, char *ptr, size_t size,
				unsigned flags)
{
	struct pd_buffer key, **found;

	key.allocation = allocation;
	key.gpu_pointer = ptr;
	key.length = size;
	key.flags = flags;
	found = tfind(&key, &ctx->cache, compare_keys);
	return found ? *found : NULL;
}

/* Returns the handle of the buffer, which has one more user; or NULL. */
struct peerdma_buffer *pd_cache_find(struct pd_context *ctx, uint64_t allocation, char *ptr,
				     size_t size, unsigned flags)
{
	struct peerdma_buffer *handle = NULL;
	struct pd_buffer *buf;

	pthread_mutex_lock(&ctx->lock);
	buf = ctx->last_found;
	if (!buf || buf->allocation != allocation || buf->gpu_pointer != ptr ||
	    buf->length != size || buf->flags != flags)
		buf = ctx->last_found = search(ctx, allocation, ptr, size, flags);

	/* With no user and not yet idle, it is in the middle of its release. */
	if (buf && !buf->users && list_empty(&buf->idle_node))
		buf = NULL;
	if (buf && is_good(buf)) {
		leave_idle(buf);
		buf->users++;
		handle = buf->handle.value;
	} else if (buf && buf->users) {
		pd_cache_forget(buf);
	} else if (buf) {
		evict(buf);
	}
	pthread_mutex_unlock(&ctx->lock);
	return handle;
}

/* If another thread was first, or memory is short, the buffer simply stays uncached. */
void pd_cache_add(struct pd_buffer *buf)
{
	struct pd_buffer **node;

	pthread_mutex_lock(&buf->ctx->lock);
	node = buf->users ? tsearch(buf, &buf->ctx->cache, compare_keys) : NULL;
	buf->cached = node && *node == buf;
	pthread_mutex_unlock(&buf->ctx->lock);
}

/*
 * Only its own process can drop a pin, so an idle one must not be what another process lacks: none
 * is kept on a GPU whose BAR1 is smaller than its memory, nor one that keeps memory alive.
 */
static bool is_worth_keeping(const struct pd_buffer *buf)
{
	const struct pd_context *ctx = buf->ctx;

	return buf->cached && buf->gpu->bar1_size >= buf->gpu->memory_size &&
	       !(buf->properties & PEERDMA_IS_PERSISTENT) && buf->length <= ctx->max_idle_bytes &&
	       !buf->was_stuck && is_good(buf);
}

/* For a buffer whose last user has gone. Returns false if the caller is to destroy it. */
bool pd_cache_keep_and_unlock(struct pd_buffer *buf)
{
	struct pd_context *ctx = buf->ctx;
	bool keep = is_worth_keeping(buf), over;

	if (keep) {
		list_append(&ctx->idle, &buf->idle_node);
		ctx->idle_buffers++;
		ctx->idle_bytes += buf->length;
	} else {
		pd_cache_forget(buf);
	}
	over = keep && is_over_limit(ctx);
	pthread_mutex_unlock(&ctx->lock);

	if (over)
		pd_cache_trim(ctx, false);
	return keep;
}

/* Unpin idle buffers, oldest first: @all, or down to the limits. Returns how many. */
size_t pd_cache_trim(struct pd_context *ctx, bool all)
{
	size_t count = 0;

	pthread_mutex_lock(&ctx->lock);
	for (; all ? ctx->idle_buffers : is_over_limit(ctx); count++)
		evict(container_of(ctx->idle.next, struct pd_buffer, idle_node));
	pthread_mutex_unlock(&ctx->lock);
	return count;
}

int peerdma_cache_flush(struct peerdma *handle)
{
	PD_USE(context, ctx, handle);
	int err = ctx ? pd_context_check(ctx) : pd_fail_use(ctx, handle);

	if (err)
		return err;
	pd_cache_trim(ctx, true);
	pd_reap_quarantined();
	pd_gpu_free_leftovers();
	return 0;
}

int peerdma_cache_set_limit(struct peerdma *handle, size_t buffers, size_t bytes)
{
	PD_USE(context, ctx, handle);
	int err = ctx ? pd_context_check(ctx) : pd_fail_use(ctx, handle);

	if (err)
		return err;

	pthread_mutex_lock(&ctx->lock);
	ctx->max_idle_buffers = buffers;
	ctx->max_idle_bytes = bytes;
	pthread_mutex_unlock(&ctx->lock);
	pd_cache_trim(ctx, false);
	return 0;
}
