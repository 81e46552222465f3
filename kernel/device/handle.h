/* SPDX-License-Identifier: GPL-2.0 */
/* One user of a device: a context, or a client in the kernel. */
#ifndef PEERDMA_DEVICE_HANDLE_H
#define PEERDMA_DEVICE_HANDLE_H

#include <linux/peerdma-client.h>

#include "core/object.h"
#include "device/device.h"

struct pd_view;

struct pd_handle {
	struct pd_object obj;
	struct peerdma_device *dev;
	const struct peerdma_client_ops *client_ops;	/* NULL for a program's */
	void *client_priv;

	/* Under dev->lock. */
	struct list_head node;
	struct list_head mappings;
	struct list_head unstarted;	/* mappings made while a user-driven device was stopped */
	struct pd_view *bars[PCI_STD_NUM_BARS];
	void __iomem *ios[PCI_STD_NUM_BARS];	/* a client's, for single registers */
	bool closed;
	u64 mask;
	u32 alignment;
	u32 timeout_ms;
};

/* handle.c */
extern const struct pd_object_ops pd_handle_ops;
struct pd_handle *pd_handle_create(struct pd_call *call, struct peerdma_device *dev);
int pd_handle_open(struct pd_handle *handle);
int pd_handle_call(struct pd_handle *handle, int (*fn)(struct pd_handle *, void *), void *arg);
int pd_handle_call_id(struct pd_call *call, u32 id, int (*fn)(struct pd_handle *, void *),
		      void *arg);
int pd_handle_lock_ready(struct pd_handle *handle);
void pd_handles_notify(struct peerdma_device *dev, enum peerdma_event_type type,
		       enum peerdma_reason reason);
void pd_handles_changed(struct peerdma_device *dev);
void pd_handles_wake(struct peerdma_device *dev);
void pd_handles_hide_bars(struct peerdma_device *dev);
void pd_handles_disconnect(struct peerdma_device *dev);

static inline struct pd_handle *pd_handle_find(struct pd_context *ctx, u32 id)
{
	struct pd_object *obj = pd_object_find(ctx, id, &pd_handle_ops);

	return obj ? container_of(obj, struct pd_handle, obj) : NULL;
}

/* A client is a handle, under a name that keeps the struct private. */
static inline struct pd_handle *pd_client_handle(struct peerdma_client *client)
{
	return (struct pd_handle *)client;
}

static inline struct peerdma_client *pd_handle_client(struct pd_handle *handle)
{
	return (struct peerdma_client *)handle;
}

/* irq.c */
int pd_irqs_alloc(struct peerdma_device *dev);
void pd_irqs_wake_programs(struct peerdma_device *dev);
void pd_irqs_unbind(struct pd_handle *handle);
int pd_irq_bind(struct pd_handle *handle, unsigned int index);
int pd_irq_unmask(struct pd_handle *handle, unsigned int index);

#endif
