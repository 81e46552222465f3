// SPDX-License-Identifier: GPL-2.0
/* Mappings that a driver or a client in the kernel holds. Each has a buffer of its own, and no context. */
#include <linux/io.h>
#include <linux/module.h>

#include "core/ioremap.h"
#include "core/mapping.h"

#define MAP_FLAGS (PD_DIRECTIONS | PEERDMA_MAP_CONTIGUOUS)
#define HOLDS (PEERDMA_BUFFER_PERSISTENT | PEERDMA_BUFFER_RETAIN)
#define BUFFER_FLAGS (PEERDMA_BUFFER_READ_ONLY | HOLDS)

/* Split a driver's one word of flags into the uAPI's two. */
static int split_flags(unsigned int flags, u32 *map_flags, u32 *buffer_flags)
{
	if (flags & ~(MAP_FLAGS << PEERDMA_DRIVER_MAP_SHIFT |
		      BUFFER_FLAGS << PEERDMA_DRIVER_BUFFER_SHIFT))
		return -EOPNOTSUPP;

	*map_flags = flags >> PEERDMA_DRIVER_MAP_SHIFT & MAP_FLAGS;
	*buffer_flags = flags >> PEERDMA_DRIVER_BUFFER_SHIFT;
	if ((*map_flags & PD_DIRECTIONS) == PEERDMA_MAP_DEVICE_READS)
		*buffer_flags |= PEERDMA_BUFFER_READ_ONLY;
	return (*buffer_flags & HOLDS) == HOLDS ? -EINVAL : 0;
}

/* Where lockdep can tell, a caller that holds the mmap lock gets an error and not a silent hang. */
int pd_check_caller(void)
{
#ifdef CONFIG_PROVE_LOCKING
	if (current->mm && lock_is_held(&current->mm->mmap_lock.dep_map) > 0) {
		might_lock(&current->mm->mmap_lock);
		return -EDEADLK;
	}
#endif
	pd_might_call_provider();
	return 0;
}

static int release_buffer(struct pd_buffer *buf)
{
	int err = pd_buffer_ops.destroy(&buf->obj, PEERDMA_REASON_RELEASED);

	pd_object_put(&buf->obj);
	pd_sources_reap();
	return err;
}

struct peerdma_mapping *pd_map_for_kernel(struct peerdma_device *dev, struct pd_handle *handle,
					  const struct peerdma_map_desc *desc, struct module *module)
{
	const struct pd_map_owner owner = { desc->priv, desc->release, module };
	u32 map_flags, buffer_flags;
	struct peerdma_mapping *map;
	struct pd_buffer *buf;
	struct pd_why why;
	int err;

	if (desc->kernel_memory && (desc->dmabuf || desc->address))
		return ERR_PTR(-EINVAL);
	if (!desc->dmabuf && !desc->kernel_memory && !current->mm)
		return ERR_PTR(-EFAULT);
	err = split_flags(desc->flags, &map_flags, &buffer_flags) ?: pd_check_caller() ?:
	      peerdma_reset_device(dev);
	if (err)
		return ERR_PTR(err);

	if (desc->dmabuf)
		buf = pd_buffer_pin_dmabuf(desc->dmabuf, desc->address, desc->length, buffer_flags);
	else if (desc->kernel_memory)
		buf = pd_buffer_pin_kernel(desc->kernel_memory, desc->length, buffer_flags);
	else
		buf = pd_buffer_pin_user(desc->address, desc->length, buffer_flags);
	if (IS_ERR(buf))
		return ERR_CAST(buf);

	map = pd_mapping_create(NULL, dev, handle, buf, 0, buf->length, map_flags, &owner, &why);
	if (IS_ERR(map))
		release_buffer(buf);
	return map;
}

struct peerdma_mapping *peerdma_map(struct peerdma_device *dev, const struct peerdma_map_desc *desc)
{
	return pd_map_for_kernel(dev, NULL, desc, NULL);
}
EXPORT_SYMBOL_GPL(peerdma_map);

struct peerdma_mapping *peerdma_map_user(struct peerdma_device *dev, u64 address, u64 length,
					 unsigned int flags)
{
	const struct peerdma_map_desc desc = { .address = address, .length = length, .flags = flags };

	return peerdma_map(dev, &desc);
}
EXPORT_SYMBOL_GPL(peerdma_map_user);

struct peerdma_mapping *peerdma_map_dmabuf(struct peerdma_device *dev, struct dma_buf *dmabuf,
					   u64 offset, u64 length, unsigned int flags)
{
	const struct peerdma_map_desc desc = {
		.dmabuf = dmabuf, .address = offset, .length = length, .flags = flags,
	};

	return dmabuf ? peerdma_map(dev, &desc) : ERR_PTR(-EINVAL);
}
EXPORT_SYMBOL_GPL(peerdma_map_dmabuf);

void pd_mapping_run_release(struct peerdma_mapping *map)
{
	map->owner.release(map->owner.priv);
	module_put(map->owner.module);
}

int peerdma_unmap(struct peerdma_mapping *map)
{
	bool detached;
	int err;

	pd_might_call_provider();
	err = release_buffer(map->buf);

	mutex_lock(&map->dev->lock);
	detached = map->state == PD_MAP_DETACHED;
	map->release_due = !detached;
	mutex_unlock(&map->dev->lock);
	if (detached && map->owner.release)
		pd_mapping_run_release(map);

	pd_object_put(&map->obj);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_unmap);

int peerdma_mapping_check(struct peerdma_mapping *map)
{
	pd_might_call_provider();
	pd_buffer_check(map->buf);
	return pd_mapping_error(map);
}
EXPORT_SYMBOL_GPL(peerdma_mapping_check);

void *peerdma_mapping_priv(const struct peerdma_mapping *map)
{
	return map->owner.priv;
}
EXPORT_SYMBOL_GPL(peerdma_mapping_priv);

bool peerdma_mapping_is_gpu_memory(const struct peerdma_mapping *map)
{
	const u32 places = PEERDMA_IS_IN_SYSTEM_MEMORY | PEERDMA_IS_IN_DEVICE_MEMORY;

	return map->buf->source->in_gpu ||
	       (READ_ONCE(map->buf->properties) & places) == PEERDMA_IS_IN_DEVICE_MEMORY;
}
EXPORT_SYMBOL_GPL(peerdma_mapping_is_gpu_memory);

static int write_run(struct pd_buffer *buf, phys_addr_t phys, const void *data, size_t length)
{
	void __iomem *io;
	void *memory;

	if (buf->cacheable) {
		memory = memremap(phys, length, MEMREMAP_WB);
		if (!memory)
			return -ENOMEM;
		memcpy(memory, data, length);
		memunmap(memory);
		return 0;
	}

	io = pd_ioremap(phys, length);
	if (!io)
		return -ENOMEM;
	memcpy_toio(io, data, length);
	mb();	/* empty the write-combining buffer, so that the read pushes it into the GPU */
	readb(io);
	iounmap(io);
	return 0;
}

static int write_runs(struct pd_buffer *buf, u64 at, const void *data, size_t length)
{
	int err = 0;

	while (!err && length) {
		const struct pd_run *run = pd_run_at(buf->runs, buf->nr_runs, at);
		size_t step = min_t(u64, length, run->offset + run->length - at);

		err = write_run(buf, run->phys + (at - run->offset), data, step);
		at += step;
		data += step;
		length -= step;
	}
	return err;
}

int peerdma_mapping_write(struct peerdma_mapping *map, u64 offset, const void *data, size_t length)
{
	struct pd_buffer *buf = map->buf;
	int err = 0;

	if (!buf->source->write && !buf->in_bar && !buf->cacheable)
		return -EOPNOTSUPP;
	if (!pd_range_ok(offset, length, map->length))
		return -EINVAL;
	if (buf->flags & PEERDMA_BUFFER_READ_ONLY)
		return -EACCES;

	/* Quiesce takes the lock, so the memory is there for as long as it is held. */
	mutex_lock(&buf->lock);
	if (atomic_read(&buf->revoked))
		err = -ESTALE;
	else if (buf->source->write)
		buf->source->write(map, offset, data, length);
	else
		err = write_runs(buf, buf->lead + map->offset + offset, data, length);
	mutex_unlock(&buf->lock);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_mapping_write);
