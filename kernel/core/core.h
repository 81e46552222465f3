/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Memory is never given back while a device or a CPU mapping can still reach it.
 *
 * Teardown has two phases. Quiesce (quiesce.c) stops the devices and removes every way to the
 * memory; it can run inside NVIDIA's free callback. Unpin calls the provider, with no lock held.
 *
 * Lock order:
 *
 *	device->ops_lock
 *	  the mmap lock, a provider's lock, a reservation lock
 *	    buffer->lock		(quiesce takes this one and all below)
 *	      device->lock
 *	        view->lock
 *	          stream->sync_lock, a driver's own locks
 *	            stream->lock
 *	              device->gate, context->event_lock
 *	          the lock of io.c
 */
#ifndef PEERDMA_CORE_H
#define PEERDMA_CORE_H

/* The core keeps the uAPI's values of the flags that <linux/peerdma.h> moves for drivers. */
#define PEERDMA_BUILDING_CORE

#include <linux/cdev.h>
#include <linux/device.h>
#include <linux/dma-direction.h>
#include <linux/kref.h>
#include <linux/mmu_notifier.h>
#include <linux/pci.h>
#include <linux/peerdma.h>
#include <linux/poll.h>
#include <linux/rbtree.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "../compat.h"

#define PD_NR_EVENTS (PEERDMA_EVENT_BUFFER_RETURNED + 1)
#define PD_DIRECTIONS (PEERDMA_MAP_DEVICE_READS | PEERDMA_MAP_DEVICE_WRITES)

/* An array whose size a user chose. */
#define PD_GFP (GFP_KERNEL_ACCOUNT | __GFP_NOWARN)

/* Mappings may overlap, which the DMA API allows only if their owner does the cache maintenance. */
#define PD_DMA_ATTRS (DMA_ATTR_NO_WARN | DMA_ATTR_SKIP_CPU_SYNC)

struct iommu_domain;
struct pd_buffer;
struct pd_object;
struct pd_view;

struct pd_context {
	struct kref ref;
	struct mm_struct *mm;
	struct inode *inode;
	struct mmu_interval_notifier exit_notifier;
	struct work_struct exit_work;
	struct xarray objects;

	/* Under the xarray's lock. IDs are not reused soon, so a stale one names nothing. */
	u32 next_id;
	u32 nr_objects;
	bool dead;

	spinlock_t event_lock;		/* what follows, and the generation in page */
	struct list_head events;
	unsigned int nr_quarantined;	/* mappings */
	u32 ended_id;			/* the device of a pending QUARANTINE_ENDED, or 0 */
	u8 ended_reason;
	wait_queue_head_t event_wait;
	struct peerdma_context_page *page;
};

struct pd_object_ops {
	/* Both phases of teardown. Returns -EBUSY if memory was quarantined. */
	int (*destroy)(struct pd_object *obj, enum peerdma_reason reason);
	void (*free)(struct pd_object *obj);
	/* Returns the error that using the object would give. */
	int (*state)(struct pd_object *obj, u32 *reason);
};

struct pd_object {
	struct kref ref;
	const struct pd_object_ops *ops;
	struct pd_context *ctx;		/* NULL for what a kernel driver holds */
	u32 id;

	/* Under ctx->event_lock. An event is pending while its reason is not zero. */
	struct list_head event_node;
	u8 events[PD_NR_EVENTS];
	bool muted;			/* it is being destroyed, so only BUFFER_RETURNED is posted */
};

/* One ioctl. What it creates is published only once the reply has reached the caller. */
struct pd_call {
	struct pd_context *ctx;
	void *cmd;
	u32 id;
	struct pd_object *object;
	struct file *file;
	int fd;
	int (*commit)(struct file *file);	/* the last step that can fail */
};

/* Physically contiguous memory without struct pages. */
struct pd_run {
	u64 offset;
	u64 length;
	phys_addr_t phys;
};

struct pd_pages {
	struct page **pages;
	unsigned long count;
	struct mm_struct *mm;
	bool writable;
};

/* The detail that goes with an errno. */
struct pd_why {
	enum peerdma_why code;
	u64 value;
};

/*
 * pin may fail half-way: unpin runs in any case, after the last mapping has gone, and calls
 * pd_buffer_unpinned() then or later. These and map and detach run with no core lock held.
 */
struct pd_source {
	enum peerdma_source type;
	size_t buffer_size;		/* of the struct that begins with the pd_buffer */
	int (*pin)(struct pd_buffer *buf, void *arg, struct pd_why *why);
	void (*unpin)(struct pd_buffer *buf);
	/* Optional: revoke the buffer now, if a worker is about to find that it must. */
	void (*check)(struct pd_buffer *buf);
	/* Optional: the file that exports the memory. It stays until the unpin. */
	struct file *(*file)(struct pd_buffer *buf);
	/* Optional: finish, or take over, whatever unpin has left to a worker. */
	void (*settle)(struct pd_buffer *buf);
	/* Feeds pd_mapping_add(). Not used for a buffer in a BAR, which the core maps. */
	int (*map)(struct peerdma_mapping *map, struct pd_why *why);
	/* Each undoes as much of map as was done. unmap is part of quiesce, detach is not. */
	void (*unmap)(struct peerdma_mapping *map);
	void (*detach)(struct peerdma_mapping *map);
	void (*sync)(struct peerdma_mapping *map, u64 offset, u64 length, bool for_device);
	/* Optional: a short copy by the CPU, with interrupts off. */
	void (*write)(struct peerdma_mapping *map, u64 offset, const void *data, size_t length);
};

struct pd_buffer {
	struct pd_object obj;
	const struct pd_source *source;
	u64 address;
	u64 length;
	u64 pinned_bytes;
	u32 flags;
	u32 properties;

	/* GPU memory. Run offsets count from @lead bytes before the buffer's first. */
	struct pd_run *runs;
	unsigned int nr_runs;
	unsigned int lead;
	bool in_bar;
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

enum pd_map_state {
	PD_MAP_LIVE,
	PD_MAP_STOPPING,
	PD_MAP_QUARANTINED,
	PD_MAP_IDLE,			/* quiesced */
	PD_MAP_DETACHED,		/* somebody has taken on the second phase */
};

/* What a kernel driver attaches to a mapping of its own. */
struct pd_map_owner {
	void *priv;
	void (*release)(void *priv);
};

struct peerdma_mapping {
	struct pd_object obj;
	struct pd_buffer *buf;
	struct peerdma_device *dev;
	struct pd_handle *handle;	/* NULL for a kernel driver's */
	u64 offset;
	u64 length;
	u32 flags;
	enum dma_data_direction dir;
	u64 mask;
	u32 alignment;
	u32 timeout_ms;

	struct peerdma_extent *extents;
	unsigned int nr_extents;
	unsigned int max_extents;
	void *private;			/* of the source, or of bar.c */
	struct pd_map_owner owner;

	struct list_head buffer_node;	/* under buf->lock */

	/* Under dev->lock. */
	struct list_head device_node;
	struct list_head handle_node;
	struct list_head unstarted_node;
	enum pd_map_state state;
	enum peerdma_reason reason;
	ktime_t stop_began;
	struct peerdma_stream *stream;
	bool release_due;		/* its driver has unmapped it, so the detach releases it */

	/* Under dev->gate. */
	int error;
	unsigned int arming;
	unsigned long next_fence;	/* dev->fences + 1 at its last peerdma_begin(), or 0 */

	atomic_t syncing;		/* raised under dev->gate; holds off the unmap */
	struct delayed_work work;
	struct completion detached;
};

struct pd_irq {
	struct eventfd_ctx *eventfd;
	struct pd_handle *handle;
};

struct peerdma_device {
	struct device class_dev;
	struct cdev cdev;
	struct pci_dev *pdev;
	struct peerdma_device_desc desc;
	const struct peerdma_device_ops *ops;
	void *priv;
	struct list_head node;
	struct iommu_domain *domain;	/* NULL unless it translates */
	bool coherent;
	bool polled;			/* its driver gets no interrupts */
	struct work_struct fail_work;

	struct mutex ops_lock;		/* open, close, configure, reset, and binding interrupts */

	struct mutex lock;		/* the other hooks, and what follows */
	struct list_head mappings;
	struct list_head handles;
	unsigned int nr_live;
	unsigned int nr_dying;		/* refused, and not yet detached */
	unsigned int nr_active;		/* uses of the driver or the DMA API; holds off unbind */
	bool gone;
	bool frozen;			/* the PCI core is recovering or resetting it */
	bool needs_reset;		/* the fence may be all that holds an engine back */
	enum peerdma_reason fence_reason;
	wait_queue_head_t wait;

	/* For a user-driven device. */
	bool started;			/* bus mastering is on */
	bool configuring;		/* it must stay off */
	bool halted;			/* a teardown turned it off */
	bool touched;			/* the opener may have armed it since it was last idle */

	spinlock_t gate;		/* what follows; interrupts off */
	bool fenced;			/* written under both locks */
	bool failed;			/* its driver has asked for a fence */
	unsigned int arming;
	unsigned long fences;		/* so far */
	unsigned long fences_known;	/* to the driver, which has asked for the device since */
	struct pd_irq *irqs;
};

/* A context's use of a device. */
struct pd_handle {
	struct pd_object obj;
	struct peerdma_device *dev;

	/* Under dev->lock. */
	struct list_head node;
	struct list_head mappings;
	struct list_head unstarted;	/* made while stopped; leave at a start or by their release */
	struct pd_view *bars[PCI_STD_NUM_BARS];
	bool closed;
	u64 mask;
	u32 alignment;
	u32 timeout_ms;
};

/* main.c */
extern struct workqueue_struct *pd_wq;
/* For other modules' hooks, because pd_wq is flushed by callers who may hold their locks. */
extern struct workqueue_struct *pd_hook_wq;
/* For the cache maintenance of streams, which an engine may be waiting for. */
extern struct workqueue_struct *pd_sync_wq;
void pd_might_call_provider(void);
int pd_grow(void *array, unsigned int *max, unsigned int count, size_t size);

static inline bool pd_range_ok(u64 offset, u64 length, u64 size)
{
	return length && offset < size && length <= size - offset;
}

/* context.c */
extern const struct file_operations pd_context_fops;
void pd_object_init(struct pd_object *obj, const struct pd_object_ops *ops, struct pd_call *call);
int pd_object_reserve(struct pd_call *call);
struct pd_object *pd_object_find(struct pd_context *ctx, u32 id, const struct pd_object_ops *ops);
void pd_object_put(struct pd_object *obj);

static inline void pd_object_get(struct pd_object *obj)
{
	kref_get(&obj->ref);
}

/* event.c */
void pd_context_changed(struct pd_context *ctx);
void pd_event_post(struct pd_object *obj, enum peerdma_event_type type, enum peerdma_reason reason);
void pd_event_quarantined(struct peerdma_mapping *map);
void pd_event_returned(struct peerdma_mapping *map);
void pd_event_mute(struct pd_object *obj);
__poll_t pd_event_poll(struct file *file, poll_table *wait);
int pd_ioctl_event(struct pd_call *call);

/* status.c */
void pd_status_add(struct pd_buffer *buf);
void pd_status_remove(struct pd_buffer *buf);
int pd_ioctl_status(struct pd_call *call);

/* buffer.c */
extern const struct pd_object_ops pd_buffer_ops;
void pd_buffer_init_lock(struct mutex *lock);
struct pd_buffer *pd_buffer_pin_user(u64 address, u64 length, u32 flags);
struct pd_buffer *pd_buffer_pin_dmabuf(struct dma_buf *dmabuf, u64 offset, u64 length, u32 flags);
u32 pd_buffer_properties(struct pd_buffer *buf);
void pd_buffer_mark(struct pd_buffer *buf, enum peerdma_reason reason);
void pd_buffer_revoke_later(struct pd_buffer *buf, enum peerdma_reason reason);
void pd_buffer_check(struct pd_buffer *buf);
bool pd_buffer_get_pin(struct pd_buffer *buf);
void pd_buffer_put_pin(struct pd_buffer *buf);
void pd_buffer_unpinned(struct pd_buffer *buf);
int pd_ioctl_buffer(struct pd_call *call);
int pd_ioctl_export(struct pd_call *call);

/* pages.c */
int pd_pages_pin(struct pd_pages *p, unsigned long address, u64 length, bool writable, u64 *bad);
void pd_pages_unpin(struct pd_pages *p);

/* mapping.c */
extern const struct pd_object_ops pd_mapping_ops;
struct peerdma_mapping *pd_mapping_create(struct pd_call *call, struct peerdma_device *dev,
					  struct pd_handle *handle, struct pd_buffer *buf,
					  u64 offset, u64 length, u32 flags,
					  const struct pd_map_owner *owner, struct pd_why *why);
int pd_mapping_add(struct peerdma_mapping *map, s64 offset, u64 address, u64 length,
		   struct pd_why *why);
int pd_mapping_check_reach(struct peerdma_mapping *map, phys_addr_t phys, u64 length,
			   struct pd_why *why);
int pd_mapping_error(const struct peerdma_mapping *map);
void pd_mapping_unmap(struct peerdma_mapping *map);
void pd_mapping_detach(struct peerdma_mapping *map);

static inline bool pd_mapping_needs_sync(const struct peerdma_mapping *map)
{
	return !map->dev->coherent && map->buf->source->sync;
}

/* mapping-driver.c */
int pd_check_caller(void);

/* mapping-ioctl.c */
int pd_ioctl_mapping(struct pd_call *call);
int pd_ioctl_segments(struct pd_call *call);
int pd_ioctl_sync(struct pd_call *call);
int pd_ioctl_transfer(struct pd_call *call);

static inline struct peerdma_mapping *pd_mapping_find(struct pd_context *ctx, u32 id)
{
	struct pd_object *obj = pd_object_find(ctx, id, &pd_mapping_ops);

	return obj ? container_of(obj, struct peerdma_mapping, obj) : NULL;
}

/* bar.c */
const struct pd_run *pd_run_at(const struct pd_run *runs, unsigned int count, u64 offset);
int pd_bar_map(struct peerdma_mapping *map, struct pd_why *why);
void pd_bar_unmap(struct peerdma_mapping *map);

/* quiesce.c */
int pd_mapping_stop(struct peerdma_mapping *map);
void pd_quiesce_buffer(struct pd_buffer *buf, bool can_keep);
int pd_teardown_buffer_mappings(struct pd_buffer *buf);
int pd_teardown_mapping(struct peerdma_mapping *map, enum peerdma_reason reason);
int pd_teardown_handle_mappings(struct pd_handle *handle, enum peerdma_reason reason);
void pd_teardown_device_mappings(struct peerdma_device *dev);
void pd_quarantine_work(struct work_struct *work);
void pd_stop_pause(ktime_t since);
bool pd_stop_may_come(struct peerdma_mapping *map, int answer, s64 waited_ms);

/* device.c */
int pd_device_init(void);
void pd_device_exit(void);
void pd_device_init_lock(struct mutex *lock);
struct peerdma_device *pd_device_from_fd(int fd);
struct peerdma_device *pd_device_from_pci(struct pci_dev *pdev);
int pd_device_enter(struct peerdma_device *dev);
void pd_device_leave(struct peerdma_device *dev);

static inline void pd_device_put(struct peerdma_device *dev)
{
	put_device(&dev->class_dev);
}

static inline struct peerdma_device *pd_class_device(struct device *class_dev)
{
	return container_of(class_dev, struct peerdma_device, class_dev);
}

/* fence.c */
void pd_device_flush(struct peerdma_device *dev);
void pd_device_flush_iotlb(struct peerdma_device *dev);
void pd_device_halt(struct peerdma_device *dev);
void pd_device_fence(struct peerdma_device *dev, enum peerdma_reason reason);
int pd_device_recover(struct peerdma_device *dev);
void pd_device_fail_work(struct work_struct *work);

/* sysfs.c */
extern const struct attribute_group *pd_device_groups[];

/* handle.c */
extern const struct pd_object_ops pd_handle_ops;
void pd_handles_notify(struct peerdma_device *dev, enum peerdma_event_type type,
		       enum peerdma_reason reason);
void pd_handles_changed(struct peerdma_device *dev);
void pd_handles_wake(struct peerdma_device *dev);
void pd_handles_hide_bars(struct peerdma_device *dev);
void pd_handles_disconnect(struct peerdma_device *dev);
int pd_ioctl_device(struct pd_call *call);
int pd_ioctl_configure(struct pd_call *call);
int pd_ioctl_start(struct pd_call *call);
int pd_ioctl_irq_bind(struct pd_call *call);
int pd_ioctl_irq_unmask(struct pd_call *call);
int pd_handle_lock_ready(struct pd_handle *handle);

static inline struct pd_handle *pd_handle_find(struct pd_context *ctx, u32 id)
{
	struct pd_object *obj = pd_object_find(ctx, id, &pd_handle_ops);

	return obj ? container_of(obj, struct pd_handle, obj) : NULL;
}

/* Whether its registers may be touched. Under dev->lock. */
static inline bool pd_device_ready(struct peerdma_device *dev)
{
	return !dev->fenced && !(dev->desc.user_driven && dev->nr_dying);
}

/* stream.c; the first three under dev->lock */
void pd_stream_refuse(struct peerdma_stream *stream);
void pd_stream_end(struct peerdma_stream *stream, int error);
void pd_stream_abandon(struct peerdma_stream *stream);
void pd_stream_disconnect(struct peerdma_stream *stream);
void pd_stream_unpin(struct peerdma_stream *stream);
void pd_stream_free(struct peerdma_stream *stream);
int pd_ioctl_stream(struct pd_call *call);
int pd_ioctl_stream_start(struct pd_call *call);
int pd_ioctl_stream_stop(struct pd_call *call);
int pd_ioctl_stream_cancel(struct pd_call *call);

/* view.c */
void pd_view_hide(struct pd_view *view);
void pd_view_revoke(struct pd_view *view);
int pd_view_mmap(struct file *file, struct vm_area_struct *vma);
int pd_ioctl_view(struct pd_call *call);

/* ../sources */
extern const struct pd_source pd_host_source;
extern const struct pd_source pd_nvidia_source;
extern const struct pd_source pd_dmabuf_source;
extern struct notifier_block pd_nvidia_module_notifier;
void pd_nvidia_reap(void);

#endif
