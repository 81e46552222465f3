/* SPDX-License-Identifier: MIT */
/* A pinned range of bytes, and who owns its memory. */
#ifndef PEERDMA_BUFFER_H
#define PEERDMA_BUFFER_H

#include "context.h"
#include "file.h"
#include "view.h"

/* PEERDMA_BUFFER_RETAIN where the GPU driver allows it. Callers cannot give this flag. */
#define PD_BUFFER_TRY_RETAIN (1U << 31)

enum pd_owned {
	PD_OWNS_NOTHING,
	PD_OWNS_ADOPTED,
	PD_OWNS_PAGES, /* from here on, the library allocated it */
	PD_OWNS_CUDA_HOST,
	PD_OWNS_CUDA_DEVICE,
	PD_OWNS_CUDA_MAPPED,
	PD_OWNS_REGISTERED_PAGES,
};

/* Memory from PEERDMA_ALLOC_SHAREABLE, in the process that allocated it or in a reader. */
struct pd_shared_memory {
	struct pd_file file;
	size_t size;		  /* the buffer's length in whole pages; 0 for other memory */
	struct CUctx_st *context; /* in which GPU memory was mapped */
	atomic_bool is_lent;	  /* readers may still have frames of a stream that has gone */
};

/* A buffer of the kernel's: that of one of ours, or a second one that a stream maps. */
struct pd_pin {
	uint32_t id; /* 0 if there is none */
	struct pd_buffer *buf;
	struct list node; /* among the buffer's stuck pins */
};

/* The handle's references keep the memory; see buffer-release.c. Mappings keep only the struct. */
struct pd_buffer {
	struct pd_handle handle;
	struct pd_context *ctx;
	atomic_uint refs;
	struct pd_pin pin;
	unsigned flags, source, memory, properties;
	size_t length;
	char *host_pointer;
	char *gpu_pointer;
	struct pd_gpu *gpu;
	const struct pd_witness *_Atomic context; /* CUDA's, once a slot has had to wait for it */
	const struct pd_witness
		*_Atomic other_context; /* that has used its frames, besides its own */
	enum pd_owned owned;
	void *block; /* what is owned: the allocator's pointer, or the argument of give_back */
	void (*give_back)(void *block);
	struct list pages_node; /* under the lock of host-pages.c */
	struct pd_shared_memory shared;
	uint64_t dmabuf_offset;
	uintptr_t dmabuf_inode; /* of an imported one */
	atomic_bool was_synced; /* its exporter has begun a CPU access before */
	struct pd_state state;

	pthread_mutex_t unpin_lock; /* what follows; outside ctx->lock and inside a mapping's */
	struct list stuck_pins;	    /* in quarantine, though their streams have gone */
	bool unpinned;
	atomic_bool was_stuck; /* so only the kernel can tell that no device reaches it */

	/* Under buffer-release.c's lock. */
	struct list quarantine_node;
	uint64_t tried_at; /* the context's generation */

	/* Under ctx->lock. */
	unsigned users;
	struct list mappings;
	uint64_t allocation; /* CUDA's BUFFER_ID, which is never reused */
	bool cached;
	struct list idle_node;
	struct pd_view view, quiet_view;
};

extern const struct pd_kind pd_buffer_kind;

/* buffer.c */
struct pd_buffer *pd_buffer_new(struct pd_context *ctx, size_t length, unsigned flags);
int pd_buffer_pin(struct pd_buffer *buf, struct peerdma_ioc_buffer *cmd);
int pd_buffer_pin_host(struct pd_buffer *buf);
int pd_buffer_finish(struct pd_buffer *buf, int err, struct peerdma_buffer **out);
bool pd_buffer_is_revoked(const struct pd_buffer *buf);
bool pd_buffer_was_discarded(const struct pd_buffer *buf);
unsigned pd_buffer_properties(const struct pd_buffer *buf);
int pd_buffer_check_anew(const struct pd_buffer *buf);
void pd_buffer_put(struct pd_buffer *buf);
int pd_pin_list(struct pd_pin *pin);
void pd_pin_unlist(struct pd_pin *pin);
struct pd_buffer *pd_buffer_by_id(struct pd_context *ctx, uint32_t id);
bool pd_buffer_may_stay_unpinned(const struct pd_context *ctx);
int pd_buffer_check_request(struct pd_context *ctx, size_t size, unsigned flags, unsigned known);

/* True if nothing has happened since the buffer was last found good. */
static inline bool pd_buffer_is_known_good(const struct pd_buffer *buf)
{
	return !pd_context_is_inherited(buf->ctx) && !buf->state.reason && !buf->ctx->closed &&
	       buf->state.good_at == pd_generation(buf->ctx);
}

static inline int pd_buffer_check(const struct pd_buffer *buf)
{
	return pd_buffer_is_known_good(buf) ? 0 : pd_buffer_check_anew(buf);
}

/* Whether the memory follows itself once more in the address space. */
static inline bool pd_buffer_is_mirrored(const struct pd_buffer *buf)
{
	return buf->shared.size == buf->length;
}

/* How many addresses it takes. */
static inline size_t pd_buffer_span(const struct pd_buffer *buf)
{
	return MAX(buf->shared.size, buf->length) << pd_buffer_is_mirrored(buf);
}

/* Host memory that the library has allocated stays for as long as the buffer does. */
static inline bool pd_buffer_has_own_pages(const struct pd_buffer *buf)
{
	return buf->host_pointer && buf->owned > PD_OWNS_ADOPTED;
}

/* buffer-release.c */
int pd_buffer_destroy(struct pd_buffer *buf);
int pd_buffer_drop_pin(struct pd_buffer *buf, struct pd_pin *pin);
bool pd_buffer_has_returned(struct pd_buffer *buf);
void pd_reap_quarantined(void);

/* view.c */
int pd_buffer_read_back(struct pd_buffer *buf);
bool pd_buffer_can_copy(const struct pd_buffer *to, const struct pd_buffer *from);
int pd_buffer_copy(struct pd_buffer *to, size_t to_offset, struct pd_buffer *from,
		   size_t from_offset, size_t size);

/* buffer-alloc.c */
void pd_buffer_free_memory(struct pd_buffer *buf);
int pd_buffer_alloc_beside(const struct pd_buffer *other, size_t size, bool in_host,
			   struct pd_buffer **out);
void pd_buffer_free_unlisted(struct pd_buffer *buf);
int pd_buffer_map_shared(struct pd_buffer *buf, bool in_gpu);

/* host-pages.c */
int pd_host_pages_alloc(struct pd_buffer *buf);
int pd_host_pages_map(struct pd_buffer *buf);
void pd_host_pages_forget(struct pd_buffer *buf);

/* buffer-cache.c */
struct peerdma_buffer *pd_cache_find(struct pd_context *ctx, uint64_t allocation, char *ptr,
				     size_t size, unsigned flags);
void pd_cache_add(struct pd_buffer *buf);
void pd_cache_forget(struct pd_buffer *buf);
bool pd_cache_keep_and_unlock(struct pd_buffer *buf);
size_t pd_cache_trim(struct pd_context *ctx, bool all);

#endif
