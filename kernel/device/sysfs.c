// SPDX-License-Identifier: GPL-2.0
/* What a device is, for programs that may not open it. See docs/install.md. */
#include <linux/dma-mapping.h>

#include "core/mapping.h"
#include "device/device.h"

static unsigned int capabilities(struct peerdma_device *dev)
{
	unsigned int queues = dev->desc.memory_mapped ? PEERDMA_CAN_TRANSFER : PEERDMA_CAN_STREAM;

	return (dev->ops->queue_open ? queues : 0) |
	       (dev->desc.user_driven ? PEERDMA_CAN_USER_DRIVE : 0) |
	       (dev->filters_registers ? PEERDMA_CAN_FILTER_REGISTERS : 0) |
	       (dev->coherent ? PEERDMA_CAN_SKIP_SYNC : 0) |
	       (dev->domain ? PEERDMA_CAN_TRANSLATE : 0);
}

static unsigned int openers(struct peerdma_device *dev)
{
	struct list_head *node;
	unsigned int count = 0;

	mutex_lock(&dev->lock);
	list_for_each(node, &dev->handles)
		count++;
	mutex_unlock(&dev->lock);
	return count;
}

static unsigned int quarantined(struct peerdma_device *dev)
{
	struct peerdma_mapping *map;
	unsigned int count = 0;

	mutex_lock(&dev->lock);
	if (dev->nr_dying)
		list_for_each_entry(map, &dev->mappings, device_node)
			count += map->state == PD_MAP_QUARANTINED;
	mutex_unlock(&dev->lock);
	return count;
}

/* The files go before the driver does. A fenced device may be in reset, so it is not read. */
static ssize_t engines_show(struct device *class_dev, struct device_attribute *attr, char *buf)
{
	struct peerdma_device *dev = pd_class_device(class_dev);
	int length = 0;

	mutex_lock(&dev->lock);
	if (dev->ops->show_engines && !pd_device_is_fenced(dev))
		length = dev->ops->show_engines(dev->priv, buf, PAGE_SIZE);
	mutex_unlock(&dev->lock);
	return length;
}
static DEVICE_ATTR_RO(engines);

#define PD_ATTR(name, value)									\
static ssize_t name##_show(struct device *class_dev, struct device_attribute *attr, char *buf)	\
{												\
	struct peerdma_device *dev = pd_class_device(class_dev);				\
												\
	return sysfs_emit(buf, "%u\n", value);							\
}												\
static DEVICE_ATTR_RO(name)

PD_ATTR(capabilities, capabilities(dev));
PD_ATTR(capture_channels, dev->desc.capture_channels);
PD_ATTR(playback_channels, dev->desc.playback_channels);
PD_ATTR(openers, openers(dev));
PD_ATTR(fenced, peerdma_device_is_fenced(dev));
PD_ATTR(quarantined, quarantined(dev));
PD_ATTR(polled, READ_ONCE(dev->polled));
PD_ATTR(bars, dev->desc.bars);
PD_ATTR(irqs, dev->desc.irqs);
PD_ATTR(alignment, dev->desc.alignment);
PD_ATTR(dma_bits, fls64(dma_get_mask(&dev->pdev->dev)));

static struct attribute *pd_device_attrs[] = {
	&dev_attr_capabilities.attr,
	&dev_attr_capture_channels.attr,
	&dev_attr_playback_channels.attr,
	&dev_attr_openers.attr,
	&dev_attr_fenced.attr,
	&dev_attr_quarantined.attr,
	&dev_attr_polled.attr,
	&dev_attr_engines.attr,
	&dev_attr_bars.attr,
	&dev_attr_irqs.attr,
	&dev_attr_alignment.attr,
	&dev_attr_dma_bits.attr,
	NULL
};

static const struct attribute_group pd_device_group = {
	.attrs = pd_device_attrs,
};

const struct attribute_group *pd_device_groups[] = { &pd_device_group, NULL };
