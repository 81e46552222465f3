/* SPDX-License-Identifier: GPL-2.0 */
/* A range of a buffer as one device sees it. */
#ifndef PEERDMA_CORE_MAPPING_H
#define PEERDMA_CORE_MAPPING_H

#include <linux/dma-mapping.h>

#include "core/buffer.h"
#include "device/device.h"

#define PD_DIRECTIONS (PEERDMA_MAP_DEVICE_READS | PEERDMA_MAP_DEVICE_WRITES)

/* Mappings may overlap, which the DMA API allows only if their owner does the cache maintenance. */
#define PD_DMA_ATTRS (DMA_ATTR_NO_WARN | DMA_ATTR_SKIP_CPU_SYNC)

/* teardown.c takes a mapping through these in order. docs/lifetimes.md has the diagram. */
enum pd_map_state {
	PD_MAP_LIVE,
	PD_MAP_STOPPING,		/* it admits no new work, and its engines are being stopped */
	PD_MAP_QUARANTINED,		/* an engine did not stop, so the memory stays */
	PD_MAP_IDLE,			/* no device can reach the memory */
	PD_MAP_DETACHED,		/* a thread has taken on the second phase */
};

/* What a kernel driver attaches to a mapping of its own. */
struct pd_map_owner {
	void *priv;
	void (*release)(void *priv);
	struct module *module;		/* a front end's, held until release has run */
};

struct peerdma_mapping {
	struct pd_object obj;
	struct pd_buffer *buf;
	struct peerdma_device *dev;
	struct pd_handle *handle;	/* NULL for that of the device's own driver */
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
	u64 seams;			/* the offsets of all extents, ORed */
	void *private;			/* of the source */
	struct pd_map_owner owner;

	struct list_head buffer_node;	/* under buf->lock */

	/* Under dev->lock. */
	struct list_head device_node;
	struct list_head handle_node;
	struct list_head unstarted_node;
	enum pd_map_state state;
	enum peerdma_reason reason;
	ktime_t stop_began;
	bool was_asked;			/* its driver's stop hook has been called for the teardown */
	struct list_head links;		/* to the queues that have had requests in it */
	bool release_due;		/* its driver has unmapped it, so the detach releases it */

	/* Under dev->gate. */
	int error;
	unsigned int arming;
	unsigned long next_fence;	/* dev->fences + 1 at its last peerdma_begin(), or 0 */

	atomic_t syncing;		/* raised under dev->gate; holds off the unmap */
	struct delayed_work work;
	struct completion detached;
};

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

static inline struct peerdma_mapping *pd_mapping_find(struct pd_context *ctx, u32 id)
{
	struct pd_object *obj = pd_object_find(ctx, id, &pd_mapping_ops);

	return obj ? container_of(obj, struct peerdma_mapping, obj) : NULL;
}

/* A front end's mapping reaches the driver only through queues. */
static inline bool pd_mapping_is_clients(const struct peerdma_mapping *map)
{
	return map->handle && !map->obj.ctx;
}

/* mapping-driver.c */
void pd_mapping_run_release(struct peerdma_mapping *map);
int pd_check_caller(void);
struct peerdma_mapping *pd_map_for_kernel(struct peerdma_device *dev, struct pd_handle *handle,
					  const struct peerdma_map_desc *desc, struct module *module);

#endif
