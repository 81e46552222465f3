// SPDX-License-Identifier: MIT
/*
 * The end of a buffer, and who keeps its memory until when.
 *
 * Memory that the library owns goes back with the handle's last reference. The buffer has one for
 * as long as the kernel has any of its pins, and the kernel refuses to destroy a pin that a device
 * can still reach. A call in progress has one too, and so has each peerdma_stream_hold().
 */
#include <stdlib.h>

#include "mapping.h"

/* Buffers that were released while in quarantine. Each engine can hold only a few. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list quarantined = { &quarantined, &quarantined };

static void in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	list_init(&quarantined);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

static int destroy_pin(struct pd_pin *pin)
{
	int err = pd_destroy(pin->buf->ctx, pin->id);

	if (!err)
		pd_pin_unlist(pin);
	return err;
}

/* Takes over the second pin of a stream. Under the buffer's unpin_lock. */
int pd_buffer_drop_pin(struct pd_buffer *buf, struct pd_pin *pin)
{
	int err = destroy_pin(pin);

	if (err)
		list_append(&buf->stuck_pins, &pin->node);
	else
		free(pin);
	return err;
}

static int drop_stuck_pins(struct pd_buffer *buf)
{
	list_for_each_safe(node, &buf->stuck_pins) {
		struct pd_pin *pin = container_of(node, typeof(*pin), node);

		if (!destroy_pin(pin)) {
			list_remove(node);
			free(pin);
		}
	}
	return list_empty(&buf->stuck_pins) ? 0 : -EBUSY;
}

static void set_quarantined(struct pd_buffer *buf, bool stuck, uint64_t generation)
{
	pthread_mutex_lock(&lock);
	list_remove(&buf->quarantine_node);
	if (stuck)
		list_append(&quarantined, &buf->quarantine_node);
	buf->tried_at = generation;
	pthread_mutex_unlock(&lock);
}

/*
 * Unpin a buffer that has no user and no mapping, and is not in the cache. Returns -EBUSY while a
 * device can reach it, and may be called again by whoever has a reference.
 */
int pd_buffer_destroy(struct pd_buffer *buf)
{
	uint64_t generation = pd_generation(buf->ctx);
	bool last = false;
	int err = 0;

	/* An earlier reason stays, because it may say that the memory's contents are gone. */
	atomic_compare_exchange_strong(&buf->state.reason, &(unsigned){ PEERDMA_REASON_NONE },
				       buf->ctx->closed ? PEERDMA_REASON_CLOSED :
							  PEERDMA_REASON_RELEASED);
	pd_context_remove(buf->ctx, &buf->handle);

	pthread_mutex_lock(&buf->unpin_lock);
	if (!buf->unpinned) {
		err = destroy_pin(&buf->pin);
		err = drop_stuck_pins(buf) ?: err;
		buf->unpinned = last = !err;
		set_quarantined(buf, err, generation);
	}
	pthread_mutex_unlock(&buf->unpin_lock);

	if (last)
		pd_handle_put(&buf->handle);
	return err;
}

/* One of the buffer's pins has left quarantine. Returns whether that was the last. */
bool pd_buffer_has_returned(struct pd_buffer *buf)
{
	struct peerdma_ioc_state cmd = { .size = sizeof(cmd), .id = buf->pin.id };
	bool released;
	int err;

	pthread_mutex_lock(&buf->unpin_lock);
	err = drop_stuck_pins(buf);
	pthread_mutex_lock(&lock);
	released = !list_empty(&buf->quarantine_node);
	pthread_mutex_unlock(&lock);
	pthread_mutex_unlock(&buf->unpin_lock);

	if (released)
		return !pd_buffer_destroy(buf);
	return !err && (pd_ioctl(buf->ctx, PEERDMA_IOC_STATE, &cmd) ||
			!(cmd.out_properties & PEERDMA_IS_QUARANTINED));
}

/* A buffer of the program's own memory waits for its event to be read, while that can be. */
static struct pd_buffer *next_to_try(void)
{
	list_for_each(node, &quarantined) {
		struct pd_buffer *buf = container_of(node, typeof(*buf), quarantine_node);

		if ((buf->owned || buf->ctx->closed) && buf->tried_at != pd_generation(buf->ctx))
			return buf;
	}
	return NULL;
}

/* Give back what has left quarantine since it was last tried. */
void pd_reap_quarantined(void)
{
	struct pd_buffer *buf;

	pthread_mutex_lock(&lock);
	while ((buf = next_to_try())) {
		pd_handle_get(&buf->handle);
		pthread_mutex_unlock(&lock);
		pd_buffer_destroy(buf);
		pd_handle_put(&buf->handle);
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

static int release(struct pd_handle *handle)
{
	struct pd_buffer *buf = container_of(handle, typeof(*buf), handle);
	struct pd_context *ctx = buf->ctx;
	bool last_user;

	pthread_mutex_lock(&ctx->lock);
	if (ctx->closed) {
		buf->users = 0;
		pd_cache_forget(buf);
	}
	last_user = buf->users == 1;
	buf->users -= !!buf->users;
	if (buf->users || (!last_user && buf->cached)) {
		pthread_mutex_unlock(&ctx->lock);
		return 0;
	}

	if (!list_empty(&buf->mappings)) {
		pthread_mutex_unlock(&ctx->lock);
		pd_mappings_revoke(ctx, &buf->mappings, offsetof(struct pd_mapping, buffer_node),
				   -ESTALE);
		pthread_mutex_lock(&ctx->lock);
	}
	pd_view_unmap(&buf->view);
	return pd_cache_keep_and_unlock(buf) ? 0 : pd_buffer_destroy(buf);
}

static void end_buffer(struct pd_handle *handle)
{
	struct pd_buffer *buf = container_of(handle, typeof(*buf), handle);

	if (pd_context_is_inherited(buf->ctx))
		return;
	pd_view_unmap(&buf->view);
	pd_view_unmap(&buf->quiet_view);
	pd_buffer_free_memory(buf);
	pd_buffer_put(buf);
}

const struct pd_kind pd_buffer_kind = { release, end_buffer };

int peerdma_buffer_release(struct peerdma_buffer *handle)
{
	PD_USE(buffer, buf, handle);

	if (!buf || pd_context_is_inherited(buf->ctx))
		return 0;
	return release(&buf->handle);
}
