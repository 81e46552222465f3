// SPDX-License-Identifier: GPL-2.0
/*
 * What only a user-driven device needs. Its opener programs the DMA and is not trusted to stop it,
 * so the core decides when the device may master the bus.
 */
#include <linux/iommu.h>

#include "core/mapping.h"
#include "device/handle.h"
#include "stream/queue.h"

/* Turn bus mastering on. */
int pd_user_start(struct pd_handle *handle)
{
	struct peerdma_device *dev = handle->dev;
	struct peerdma_mapping *map, *next;

	lockdep_assert_held(&dev->lock);
	if (dev->user.configuring)
		return -EBUSY;

	/*
	 * A mapping that was revoked before the start had no engine to stop. The opener may not know,
	 * and would now give its addresses to the device.
	 */
	list_for_each_entry(map, &handle->unstarted, unstarted_node)
		if (map->state != PD_MAP_LIVE)
			return -ESTALE;
	list_for_each_entry_safe(map, next, &handle->unstarted, unstarted_node)
		list_del_init(&map->unstarted_node);

	dev->user.state = PD_USER_STARTED;
	dev->user.touched = true;
	pci_set_master(dev->pdev);
	pd_handles_changed(dev);
	return 0;
}

/* The device has been stopped. Keep it off the bus until it is started again. */
void pd_user_halt(struct peerdma_device *dev)
{
	lockdep_assert_held(&dev->lock);

	dev->user.touched = false;
	if (dev->user.state != PD_USER_STARTED)
		return;

	pd_device_master_off(dev);
	dev->user.state = PD_USER_HALTED;
	pd_queues_cut_off(dev);
	pd_handles_wake(dev);
}

/* A lazy IOMMU keeps stale entries, and the opener of a user-driven device could aim at them. */
void pd_user_flush_iotlb(struct peerdma_device *dev)
{
	if (dev->desc.user_driven && dev->domain)
		iommu_flush_iotlb_all(dev->domain);
}
