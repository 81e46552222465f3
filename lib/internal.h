/* SPDX-License-Identifier: MIT */
/*
 * Each object counts references: the program's, one for each call in progress, and one from
 * whatever is built on it. The public release revokes at once, and the object goes with the last
 * reference.
 */
#ifndef PEERDMA_INTERNAL_H
#define PEERDMA_INTERNAL_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <time.h>

#include <peerdma.h>

#include "handle.h"
#include "pci-function.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))
#define MIB(bytes) ((double)(bytes) / (1 << 20))

#define PD_MAX_GPUS 64
#define PD_LARGEST_CACHE_LINE 128U

/* PEERDMA_BUFFER_RETAIN where the GPU driver allows it. Callers cannot give this flag. */
#define PD_BUFFER_TRY_RETAIN (1U << 31)

struct pd_gpu;
struct pd_stream;

extern const struct pd_kind pd_context_kind, pd_buffer_kind, pd_device_kind, pd_mapping_kind,
	pd_stream_kind;

struct pd_context {
	struct pd_handle handle;
	unsigned forks; /* pd_forks when it was opened */
	int fd;		/* -1 without the modules, and then: */
	int open_error;
	unsigned kernel_version;
	const struct peerdma_context_page *page;
	atomic_bool closed;
	atomic_uint soft_devices;
	struct list node; /* among all contexts */

	pthread_mutex_t lock; /* what follows, and the lists in its handles */
	struct list handles;  /* that have not been released, oldest first */
	void *pins_by_id;     /* tsearch() trees */
	void *cache;
	struct list idle; /* buffers that only the cache holds, oldest first */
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

enum pd_owned {
	PD_OWNS_NOTHING,
	PD_OWNS_ADOPTED,
	PD_OWNS_PAGES, /* from here on, the library allocated it */
	PD_OWNS_CUDA_HOST,
	PD_OWNS_CUDA_DEVICE,
};

struct pd_view {
	void *base;
	size_t length;
	char *_Atomic first_byte;
};

/* A buffer of the kernel's: that of one of ours, or a second one that a stream maps. */
struct pd_pin {
	uint32_t id; /* 0 if there is none */
	struct pd_buffer *buf;
	struct list node; /* among the buffer's stuck pins */
};

/* The handle's references keep the memory; see release.c. Mappings keep only the struct. */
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
	enum pd_owned owned;
	void *block; /* what is owned: the allocator's pointer, or the argument of give_back */
	void (*give_back)(void *block);
	struct list pages_node; /* under the lock of host-pages.c */
	uint64_t dmabuf_offset;
	struct pd_state state;

	pthread_mutex_t unpin_lock; /* what follows; outside ctx->lock and inside a mapping's */
	struct list stuck_pins;	    /* in quarantine, though their streams have gone */
	bool unpinned;
	atomic_bool was_stuck; /* so only the kernel can tell that no device reaches it */

	/* Under release.c's lock. */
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

struct pd_irq {
	int fd;
	atomic_bool taken; /* a wait has reported it, and nothing has unmasked it since */
};

struct pd_device {
	struct pd_handle handle;
	struct pd_context *ctx;
	uint32_t id; /* 0 for the soft device */
	struct peerdma_device_info info;
	struct peerdma_device_info opened; /* before any settings */
	struct pd_state state;
	atomic_bool closed;

	/* Under ctx->lock. */
	struct list node;
	struct list mappings;
	struct pd_view bars[PD_BARS];
	struct pd_irq *irqs;
};

struct pd_mapping {
	struct pd_handle handle;
	struct pd_device *dev;
	struct pd_buffer *buf;
	uint32_t id; /* 0 on the soft device */
	struct pd_pin
		*retained; /* a pin of its own that it maps in place of the buffer's; or NULL */
	size_t offset, length;
	unsigned flags;
	size_t count;
	struct peerdma_extent *extents;
	struct peerdma_segment *segments;
	struct pd_state state;
	struct list buffer_node, device_node; /* under ctx->lock */

	pthread_mutex_t lock; /* revoking it, and starting or stopping its soft stream */
	atomic_int error;     /* once revoked */
	struct pd_stream *soft_stream;
};

/* error.c */
__attribute__((format(printf, 1, 2))) void pd_set_error(const char *format, ...);
void pd_set_constant_error(const char *constant);
int pd_fail_quarantined(void);
int pd_fail_kernel(int err, const char *doing);
int pd_copy_in(void *ours, size_t our_size, const void *theirs, size_t min_size, const char *name);
int pd_copy_out(void *theirs, const void *ours, size_t our_size);

/* Evaluates to the negative errno. */
#define pd_fail(err, ...) (pd_set_error(__VA_ARGS__), (err))
#define pd_fail_memory() pd_fail(-ENOMEM, "out of memory")
#define pd_fail_null() pd_fail(-EINVAL, "%s: an argument is NULL", __func__)
/* For a call that lacks @object, which PD_USE() gave for @value, or lacks another argument. */
#define pd_fail_use(object, value) ((value) && !(object) ? pd_fail_released() : pd_fail_null())
#define pd_fail_released() \
	pd_fail(-ESTALE, "%s: the handle was released, or its context closed", __func__)

/* context.c */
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

static inline bool pd_range_ok(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

/* wait.c */
struct pd_wait {
	int timeout_ms;
	struct timespec left;
};

struct pd_wait pd_wait_begin(int timeout_ms);
int pd_wait_poll(struct pd_wait *wait, int fd, short events);

/* buffer.c */
struct pd_buffer *pd_buffer_new(struct pd_context *ctx, size_t length, unsigned flags);
int pd_buffer_pin(struct pd_buffer *buf, struct peerdma_ioc_buffer *cmd);
int pd_buffer_pin_host(struct pd_buffer *buf);
int pd_buffer_finish(struct pd_buffer *buf, int err, struct peerdma_buffer **out);
bool pd_buffer_is_revoked(const struct pd_buffer *buf);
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

/* release.c */
int pd_buffer_destroy(struct pd_buffer *buf);
int pd_buffer_drop_pin(struct pd_buffer *buf, struct pd_pin *pin);
bool pd_buffer_has_returned(struct pd_buffer *buf);
void pd_reap_quarantined(void);

/* alloc.c */
void pd_buffer_free_memory(struct pd_buffer *buf);

/* host-pages.c */
int pd_host_pages_alloc(struct pd_buffer *buf);
void pd_host_pages_free(struct pd_buffer *buf);

/* cache.c */
struct peerdma_buffer *pd_cache_find(struct pd_context *ctx, uint64_t allocation, char *ptr,
				     size_t size, unsigned flags);
void pd_cache_add(struct pd_buffer *buf);
void pd_cache_forget(struct pd_buffer *buf);
bool pd_cache_keep_and_unlock(struct pd_buffer *buf);
size_t pd_cache_trim(struct pd_context *ctx, bool all);

/* view.c */
int pd_view_map(struct pd_view *view, int fd, uint64_t offset, size_t length, bool writable);
void pd_view_unmap(struct pd_view *view);
int pd_dmabuf_open(const struct pd_buffer *buf);
void pd_dmabuf_sync(int fd, uint64_t flags);

/* device.c */
int pd_device_check(const struct pd_device *dev);
int pd_fail_dead(const struct pd_device *dev);

/* sysfs.c */
int pd_device_find(const char *name, struct peerdma_device_info *info);
int pd_pci_closeness(const char *a, const char *b);

/* mapping.c */
int pd_mapping_create(struct pd_device *dev, struct pd_buffer *buf, size_t offset, size_t size,
		      unsigned flags, bool retain, struct pd_mapping **out);
void pd_mapping_end(struct pd_mapping *map);
int pd_mapping_revoke(struct pd_mapping *map, int error);
void pd_mappings_revoke(struct pd_context *ctx, struct list *head, size_t node_offset, int error);

/* soft.c; under the mapping's lock */
void pd_soft_end(struct pd_stream *stream, int error);

#endif
