/* SPDX-License-Identifier: GPL-2.0 */
/* A PCI function whose driver has registered with the core. */
#ifndef PEERDMA_DEVICE_DEVICE_H
#define PEERDMA_DEVICE_DEVICE_H

#include <linux/cdev.h>
#include <linux/device.h>
#include <linux/pci.h>

#include "core/core.h"

#define PD_MAX_NAME 32

struct iommu_domain;
struct pd_handle;
struct pd_irq;

/* Whether the device may use the bus. docs/lifetimes.md has the diagram. */
enum pd_device_state {
	PD_DEVICE_WORKING,
	PD_DEVICE_FAILING,		/* its driver has asked for a fence, which a worker will raise */
	PD_DEVICE_FENCED,		/* cut off from memory until it is reset */
	PD_DEVICE_FROZEN,		/* fenced, and the PCI core is recovering or resetting it */
};

/* Bus mastering on a user-driven device. */
enum pd_user_state {
	PD_USER_STOPPED,		/* off, since the device was opened */
	PD_USER_STARTED,
	PD_USER_HALTED,			/* a teardown has turned it off */
};

struct peerdma_device {
	struct device class_dev;
	struct cdev cdev;
	struct pci_dev *pdev;
	struct peerdma_device_desc desc;
	const struct peerdma_device_ops *ops;
	void *priv;
	struct list_head node;
	struct list_head name_node;	/* among those that have a name; see names.c */
	struct list_head offer_node;	/* among those that front ends know of; see client.c */
	struct iommu_domain *domain;	/* NULL unless it translates */
	bool coherent;
	bool filters_registers;		/* it has the hook; @ops goes with the driver */
	bool can_poll;			/* likewise */
	bool polled;			/* its driver gets no interrupts */
	struct work_struct fail_work;

	struct mutex ops_lock;		/* open, close, configure, reset, and binding interrupts */

	struct mutex lock;		/* the other hooks, and what follows */
	struct list_head mappings;
	struct list_head handles;
	struct list_head queues;
	u64 last_queue;			/* the serial number of the newest */
	struct list_head *lines;	/* by channel: the queues that take turns; see turn.c */
	unsigned int nr_live;		/* mappings */
	unsigned int nr_dying;		/* mappings that are refused, and not yet detached */
	unsigned int nr_active;		/* uses of the driver or the DMA API; holds off unbind */
	bool gone;
	bool needs_reset;		/* the fence may be all that holds an engine back */
	enum peerdma_reason fence_reason;
	wait_queue_head_t wait;

	struct {
		enum pd_user_state state;
		bool configuring;	/* bus mastering must stay off */
		bool touched;		/* the opener may have armed it since it was last idle */
	} user;

	spinlock_t gate;		/* what follows; interrupts off */
	enum pd_device_state state;	/* to or from a fenced state, under both locks */
	unsigned int arming;		/* sections of peerdma_begin() */
	unsigned long fences;		/* so far */
	unsigned long fences_known;	/* to the driver, which has asked for the device since */
	struct pd_irq *irqs;
};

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

static inline bool pd_device_is_fenced(const struct peerdma_device *dev)
{
	return READ_ONCE(dev->state) >= PD_DEVICE_FENCED;
}

/* Whether the device's registers may be touched. Under dev->lock. */
static inline bool pd_device_ready(struct peerdma_device *dev)
{
	return !pd_device_is_fenced(dev) && !(dev->desc.user_driven && dev->nr_dying);
}

/* fence.c */
void pd_device_flush(struct peerdma_device *dev);
void pd_device_master_off(struct peerdma_device *dev);
void pd_device_fence(struct peerdma_device *dev, enum peerdma_reason reason);
int pd_device_recover(struct peerdma_device *dev);
void pd_device_fail_work(struct work_struct *work);

/* user-driven.c */
int pd_user_start(struct pd_handle *handle);
void pd_user_halt(struct peerdma_device *dev);
void pd_user_flush_iotlb(struct peerdma_device *dev);

/* client.c */
void pd_frontends_add(struct peerdma_device *dev);
void pd_frontends_remove(struct peerdma_device *dev);

/* names.c */
int pd_name_device(struct peerdma_device *dev, const char *stem);
void pd_name_release(struct peerdma_device *dev);

/* sysfs.c */
extern const struct attribute_group *pd_device_groups[];

#endif
