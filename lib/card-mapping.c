// SPDX-License-Identifier: MIT
/* Mapping memory for a card, through the kernel. */
#include <stdlib.h>

#include "cuda/gpu.h"
#include "mapping.h"

/* A kernel driver knows the width of its card's addresses, so a program cannot raise it. */
static const char *wider(const struct pd_device *dev)
{
	bool is_cards = !(dev->info.capabilities & PEERDMA_CAN_USER_DRIVE) &&
			dev->info.dma_bits == dev->opened.dma_bits;

	return is_cards ? "build the card's design with 64-bit addresses" :
			  "raise dma_bits if the device has more";
}

static int fail_create(int err, const struct pd_mapping *map, const struct peerdma_ioc_mapping *cmd)
{
	const struct peerdma_device_info *dev = &map->dev->info;

	switch (cmd->out_why) {
	case PEERDMA_WHY_MASK:
		return pd_fail(err,
			       "address %#llx is beyond the %u address bits of %s; turn the IOMMU "
			       "on, or %s",
			       cmd->out_address, dev->dma_bits, dev->name, wider(map->dev));
	case PEERDMA_WHY_BOUNCE:
		return pd_fail(err,
			       "the kernel would copy this memory through swiotlb for %s; turn "
			       "the IOMMU on, and map whole pages",
			       dev->name);
	case PEERDMA_WHY_ADDRESS_SPACE:
		return pd_fail(err,
			       "the %u-bit address space of %s has no room for %.1f MiB more; "
			       "release a mapping, or %s",
			       dev->dma_bits, dev->name, MIB(map->length), wider(map->dev));
	case PEERDMA_WHY_UNTRANSLATED:
		return pd_fail(err,
			       "the exporter returned untranslated addresses, which the IOMMU "
			       "would drop; upgrade its driver, or boot with iommu.passthrough=1");
	case PEERDMA_WHY_HOST_BRIDGE:
		return pd_fail(
			err,
			"this host's PCIe root cannot carry data between %s and the GPU; put "
			"both behind one PCIe switch, or use host memory",
			dev->name);
	case PEERDMA_WHY_CACHE_LINE:
		return pd_fail(err,
			       "%s is not cache-coherent, so what it writes must start and end "
			       "on a cache line of %llu bytes",
			       dev->name, cmd->out_address);
	case PEERDMA_WHY_ALIGNMENT:
		return pd_fail(
			err,
			"%s needs memory to start on a multiple of %llu bytes; align it, or let peerdma allocate it",
			dev->name, cmd->out_address);
	default:
		break;
	}

	if (err == -EFBIG)
		return pd_fail(err,
			       "the range is not contiguous on the bus: it has %u segments; map "
			       "less at a time, or use huge pages or the IOMMU",
			       cmd->out_segments);
	if (err == -EOPNOTSUPP)
		return pd_fail(err, "the memory's driver refuses to map it for %s; use host memory",
			       dev->name);
	if (err == -ETIMEDOUT)
		return pd_fail(
			err,
			"the work that was pending on the dma-buf did not finish; its exporter may be hung");
	if (err == -ENOMEM && map->buf->source == PEERDMA_SOURCE_DMABUF)
		return pd_fail(
			err, "the exporter could not map the dma-buf; on a GPU, BAR1 may be full");
	return pd_fail_kernel(err, "map the buffer");
}

/*
 * An engine can wait for its source for any time, and only a reset takes its address away. So pin
 * GPU memory once more, in the way that lets the kernel keep it through a cudaFree or an exit. The
 * second pin may take room in BAR1, so it is made only where that is plentiful.
 */
static int retain_memory(struct pd_mapping *map, size_t total)
{
	struct pd_buffer *buf = map->buf;
	struct peerdma_ioc_buffer cmd = {
		.size = sizeof(cmd),
		.flags = PEERDMA_BUFFER_RETAIN | (buf->flags & PEERDMA_BUFFER_READ_ONLY),
		.source = PEERDMA_SOURCE_NVIDIA,
		.address = (uintptr_t)buf->gpu_pointer + map->offset,
		.length = map->length,
	};

	if (buf->source != PEERDMA_SOURCE_NVIDIA || buf->properties & PEERDMA_IS_PERSISTENT ||
	    total > buf->gpu->bar1_size / 8 || pd_ioctl(buf->ctx, PEERDMA_IOC_BUFFER, &cmd))
		return 0;

	map->retained = malloc(sizeof(*map->retained));
	if (!map->retained) {
		pd_destroy(buf->ctx, cmd.out_id);
		return pd_fail_memory();
	}
	*map->retained = (struct pd_pin){ .id = cmd.out_id, .buf = buf };
	return pd_pin_list(map->retained);
}

static int map_kernel(struct pd_mapping *map)
{
	struct pd_context *ctx = map->dev->ctx;
	struct peerdma_ioc_segments query = { .size = sizeof(query) };
	struct peerdma_ioc_mapping cmd = {
		.size = sizeof(cmd),
		.flags = map->flags,
		.device_id = map->dev->id,
		.buffer_id = map->retained ? map->retained->id : map->buf->pin.id,
		.offset = map->retained ? 0 : map->offset,
		.length = map->length,
	};
	int err;

	if (!map->buf->pin.id)
		return pd_fail(-EOPNOTSUPP,
			       "the buffer was allocated for the soft device and is not "
			       "pinned; allocate one for %s",
			       map->dev->info.name);

	err = pd_ioctl(ctx, PEERDMA_IOC_MAPPING, &cmd);
	/* An exporter claims BAR1 only now. */
	if (err == -ENOMEM && pd_flush_all_caches())
		err = pd_ioctl(ctx, PEERDMA_IOC_MAPPING, &cmd);
	if (err)
		return fail_create(err, map, &cmd);

	map->id = cmd.out_id;
	err = pd_mapping_alloc_segments(map, cmd.out_segments);
	if (err)
		return err;
	if (map->count == 1) {
		map->extents[0] = (struct peerdma_extent){ cmd.out_address, map->length, 0 };
		return 0;
	}

	query.id = map->id;
	query.extents = (uintptr_t)map->extents;
	query.count = cmd.out_segments;
	err = pd_ioctl(ctx, PEERDMA_IOC_SEGMENTS, &query);
	return err ? pd_fail_kernel(err, "read the segments") : 0;
}

int pd_card_map(struct pd_mapping *map, size_t retained)
{
	int err = retained ? retain_memory(map, retained) : 0;

	/* If the buffer's memory was freed just now, the second pin is of other memory. */
	return err ?: pd_buffer_check(map->buf) ?: map_kernel(map);
}
