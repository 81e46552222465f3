// SPDX-License-Identifier: MIT
/* The calls on a device of any kind. */
#include <stdlib.h>
#include <unistd.h>

#include "mapping.h"

static int find_and_open(struct pd_device *dev, const char *name)
{
	int err = pd_context_check(dev->ctx);

	if (!err && !pd_software_find(dev, name)) {
		err = pd_context_need_kernel(dev->ctx) ?: pd_card_find(name, &dev->info);
		dev->ops = dev->info.capabilities & PEERDMA_CAN_USER_DRIVE ? &pd_user_card_ops :
									     &pd_card_ops;
	}
	return err ?: dev->ops->open(dev, name);
}

int peerdma_device_open(struct peerdma *handle, const char *name, struct peerdma_device **out)
{
	PD_USE(context, ctx, handle);
	struct pd_device *dev;
	int err;

	if (!ctx || !name || !out)
		return pd_fail_use(ctx, handle);
	dev = calloc(1, sizeof(*dev));
	if (!dev || pd_handle_init(&dev->handle, &pd_device_kind)) {
		free(dev);
		return pd_fail_memory();
	}

	pd_handle_get(&ctx->handle);
	dev->ctx = ctx;
	dev->state.good_at = pd_generation(ctx);
	list_init(&dev->mappings);

	err = find_and_open(dev, name);
	if (err) {
		pd_handle_put(&dev->handle);
		return err;
	}

	dev->opened = dev->info;
	ctx->pinless_devices += !dev->ops->needs_pins;
	pthread_mutex_lock(&ctx->lock);
	err = pd_context_check(ctx);
	if (!err) {
		list_append(&ctx->devices, &dev->node);
		list_append(&ctx->handles, &dev->handle.node);
		*out = dev->handle.value;
	}
	pthread_mutex_unlock(&ctx->lock);
	if (err)
		pd_handle_put(&dev->handle);
	return err;
}

static void end_device(struct pd_handle *handle)
{
	struct pd_device *dev = container_of(handle, typeof(*dev), handle);

	for (unsigned i = 0; dev->irqs && i < dev->info.irqs; i++)
		if (dev->irqs[i].fd >= 0)
			close(dev->irqs[i].fd);
	free(dev->irqs);
	if (dev->ops && dev->ops->end)
		dev->ops->end(dev);
	pd_handle_put(&dev->ctx->handle);
	free(dev);
}

static int release(struct pd_handle *handle)
{
	struct pd_device *dev = container_of(handle, typeof(*dev), handle);
	struct pd_context *ctx = dev->ctx;
	int err;

	pthread_mutex_lock(&ctx->lock);
	dev->closed = true;
	list_remove(&dev->node);
	pthread_mutex_unlock(&ctx->lock);

	/* The kernel stops all engines side by side, so it goes first. */
	err = pd_destroy(ctx, dev->id);
	pd_mappings_revoke(ctx, &dev->mappings, offsetof(struct pd_mapping, device_node),
			   ctx->closed ? -ESTALE : -ENODEV);
	if (!pd_context_remove(ctx, handle))
		return err;

	for (size_t bar = 0; bar < PD_BARS; bar++)
		pd_view_unmap(&dev->bars[bar]);
	ctx->pinless_devices -= !dev->ops->needs_pins;
	pd_handle_put(handle);
	return err;
}

const struct pd_kind pd_device_kind = { release, end_device };

int peerdma_device_close(struct peerdma_device *handle)
{
	PD_USE(device, dev, handle);

	return dev && !pd_context_is_inherited(dev->ctx) ? release(&dev->handle) : 0;
}

int pd_device_check(const struct pd_device *dev)
{
	int err = pd_context_check(dev->ctx);

	return !err && dev->closed ? pd_fail_kernel(-ENODEV, "use the device") : err;
}

int peerdma_device_get_info(const struct peerdma_device *handle, struct peerdma_device_info *info)
{
	PD_USE(device, dev, handle);

	return dev && info ? pd_copy_out(info, &dev->info, sizeof(dev->info)) :
			     pd_fail_use(dev, handle);
}

int peerdma_device_get_origin(const struct peerdma_device *handle, struct peerdma_origin *origin,
			      struct peerdma_format *format)
{
	PD_USE(device, dev, handle);
	int err;

	if (!dev || !origin)
		return pd_fail_use(dev, handle);
	if (!dev->origin)
		return pd_fail(-ENODATA,
			       "%s makes its own frames; only replay: and shared: have an origin",
			       dev->info.name);
	err = pd_copy_out(origin, &dev->origin->info, sizeof(dev->origin->info));
	return err || !format ?
		       err :
		       pd_copy_out(format, &dev->origin->format, sizeof(dev->origin->format));
}

int peerdma_device_configure(struct peerdma_device *handle,
			     const struct peerdma_device_config *config)
{
	PD_USE(device, dev, handle);
	struct peerdma_device_config ours;
	int err = dev && config ? pd_device_check(dev) : pd_fail_use(dev, handle);

	if (!err)
		err = pd_copy_in(&ours, sizeof(ours), config, offsetof(typeof(ours), alignment),
				 "peerdma_device_config");
	if (!err && ours.reserved)
		err = pd_fail(-EOPNOTSUPP, "the reserved field must be 0");
	return err || !dev->ops->configure ? err : dev->ops->configure(dev, &ours);
}

int peerdma_device_map_bar(struct peerdma_device *handle, unsigned bar, void **out, size_t *size)
{
	PD_USE(device, dev, handle);
	int err = dev && out ? pd_device_check(dev) : pd_fail_use(dev, handle);

	if (!err && !dev->ops->map_bar)
		err = pd_fail(-EINVAL, "%s has no memory BAR %u, nor any other", dev->info.name,
			      bar);
	if (!err)
		err = dev->ops->map_bar(dev, bar);
	if (err)
		return err;

	*out = dev->bars[bar].first_byte;
	if (size)
		*size = dev->bars[bar].length;
	return 0;
}

int peerdma_device_start(struct peerdma_device *handle)
{
	PD_USE(device, dev, handle);
	int err = dev ? pd_device_check(dev) : pd_fail_use(dev, handle);

	return err || !dev->ops->start ? err : dev->ops->start(dev);
}
