// SPDX-License-Identifier: GPL-2.0
/* Users of a device inside the kernel: how a front end finds devices, and opens one. */
#include <linux/module.h>

#include "core/mapping.h"
#include "device/handle.h"

/* Held across the front ends' hooks. A device is offered if its driver takes requests. */
static DEFINE_MUTEX(frontends_lock);
static LIST_HEAD(frontends);
static LIST_HEAD(offered);

void pd_frontends_add(struct peerdma_device *dev)
{
	struct peerdma_frontend *frontend;

	if (!dev->ops->queue_open)
		return;

	mutex_lock(&frontends_lock);
	list_add_tail(&dev->offer_node, &offered);
	list_for_each_entry(frontend, &frontends, node)
		frontend->add(dev);
	mutex_unlock(&frontends_lock);
}

void pd_frontends_remove(struct peerdma_device *dev)
{
	struct peerdma_frontend *frontend;

	if (!dev->ops->queue_open)
		return;

	mutex_lock(&frontends_lock);
	list_del(&dev->offer_node);
	list_for_each_entry(frontend, &frontends, node)
		frontend->remove(dev);
	mutex_unlock(&frontends_lock);
}

void peerdma_register_frontend(struct peerdma_frontend *frontend)
{
	struct peerdma_device *dev;

	mutex_lock(&frontends_lock);
	list_add_tail(&frontend->node, &frontends);
	list_for_each_entry(dev, &offered, offer_node)
		frontend->add(dev);
	mutex_unlock(&frontends_lock);
}
EXPORT_SYMBOL_GPL(peerdma_register_frontend);

void peerdma_unregister_frontend(struct peerdma_frontend *frontend)
{
	struct peerdma_device *dev;

	mutex_lock(&frontends_lock);
	list_del(&frontend->node);
	list_for_each_entry(dev, &offered, offer_node)
		frontend->remove(dev);
	mutex_unlock(&frontends_lock);
}
EXPORT_SYMBOL_GPL(peerdma_unregister_frontend);

const struct peerdma_device_desc *peerdma_device_describe(const struct peerdma_device *dev)
{
	return &dev->desc;
}
EXPORT_SYMBOL_GPL(peerdma_device_describe);

struct device *peerdma_device_class_dev(struct peerdma_device *dev)
{
	return &dev->class_dev;
}
EXPORT_SYMBOL_GPL(peerdma_device_class_dev);

struct peerdma_client *peerdma_client_open(struct peerdma_device *dev,
					   const struct peerdma_client_ops *ops, void *priv)
{
	struct pd_handle *handle;
	int err;

	if (!ops)
		return ERR_PTR(-EINVAL);
	handle = pd_handle_create(NULL, dev);
	if (!handle)
		return ERR_PTR(-ENOMEM);
	handle->client_ops = ops;
	handle->client_priv = priv;

	err = pd_handle_open(handle);
	if (err) {
		peerdma_client_close(pd_handle_client(handle));
		return ERR_PTR(err);
	}
	return pd_handle_client(handle);
}
EXPORT_SYMBOL_GPL(peerdma_client_open);

int peerdma_client_close(struct peerdma_client *client)
{
	struct pd_handle *handle = pd_client_handle(client);
	int err;

	pd_might_call_provider();
	err = pd_handle_ops.destroy(&handle->obj, PEERDMA_REASON_RELEASED);
	pd_object_put(&handle->obj);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_client_close);

struct peerdma_mapping *peerdma_client_map(struct peerdma_client *client,
					   const struct peerdma_map_desc *desc)
{
	struct pd_handle *handle = pd_client_handle(client);
	struct module *module = desc->release ? handle->client_ops->owner : NULL;
	struct peerdma_mapping *map;

	/* The release hook may run at the end of a quarantine, long after the client has closed. */
	if (!try_module_get(module))
		return ERR_PTR(-ENODEV);
	map = pd_map_for_kernel(handle->dev, handle, desc, module);
	if (IS_ERR(map))
		module_put(module);
	return map;
}
EXPORT_SYMBOL_GPL(peerdma_client_map);

int peerdma_client_bind_irq(struct peerdma_client *client, unsigned int index)
{
	struct pd_handle *handle = pd_client_handle(client);

	return handle->client_ops->irq ? pd_irq_bind(handle, index) : -EINVAL;
}
EXPORT_SYMBOL_GPL(peerdma_client_bind_irq);

int peerdma_client_unmask_irq(struct peerdma_client *client, unsigned int index)
{
	return pd_irq_unmask(pd_client_handle(client), index);
}
EXPORT_SYMBOL_GPL(peerdma_client_unmask_irq);
