// SPDX-License-Identifier: GPL-2.0
/* Physical allocations: blocks of GPU memory, or system RAM on a coherent GPU. */
#include <linux/bitmap.h>
#include <linux/dma-mapping.h>
#include <linux/mm.h>
#include <linux/overflow.h>
#include <linux/slab.h>

#include "nvidia.h"

static_assert(LAB_GPU_GRANULE == LAB_GPU_BLOCK_SIZE);

static u64 block_address(const struct memory *memory, u64 offset)
{
	return LAB_GPU_LOCAL + memory->blocks[offset >> LAB_GPU_BLOCK_SHIFT] * LAB_GPU_BLOCK_SIZE +
	       offset % LAB_GPU_BLOCK_SIZE;
}

/* The address that the engine uses for a byte of the allocation. */
u64 memory_address(const struct memory *memory, u64 offset)
{
	const struct sysmem *system = memory->system;

	if (system)
		return page_to_phys(system->chunks[offset >> system->shift]) +
		       (offset & (BIT_ULL(system->shift) - 1));
	return block_address(memory, offset);
}

/* How many bytes from that one on are sure to be contiguous. */
u64 memory_run(const struct memory *memory, u64 offset)
{
	u64 unit = memory->system ? BIT_ULL(memory->system->shift) : LAB_GPU_BLOCK_SIZE;

	return unit - (offset & (unit - 1));
}

static void release_blocks(struct memory *memory)
{
	struct gpu *gpu = memory->gpu;
	u64 offset;

	engine_begin(gpu);
	for (offset = 0; offset < memory->size; offset += LAB_GPU_BLOCK_SIZE) {
		engine_queue(gpu, LAB_GPU_OP_RELEASE, block_address(memory, offset), 0,
			     LAB_GPU_BLOCK_SIZE);
		__clear_bit(memory->blocks[offset >> LAB_GPU_BLOCK_SHIFT], gpu->blocks);
	}
	engine_end(gpu);
}

/* Takes the lowest free blocks, so freed memory is the first to be used again. */
static int claim_blocks(struct memory *memory)
{
	unsigned long count = memory->size >> LAB_GPU_BLOCK_SHIFT;
	struct gpu *gpu = memory->gpu;
	unsigned long block = 0, i;
	int ret;

	engine_begin(gpu);
	if (bitmap_weight(gpu->blocks, gpu->block_count) + count > gpu->block_count) {
		engine_end(gpu);
		return -ENOMEM;
	}
	for (i = 0; i < count; i++) {
		block = find_next_zero_bit(gpu->blocks, gpu->block_count, block);
		__set_bit(block, gpu->blocks);
		memory->blocks[i] = block;
		engine_queue(gpu, LAB_GPU_OP_CLAIM, memory_address(memory, i * LAB_GPU_BLOCK_SIZE),
			     0, LAB_GPU_BLOCK_SIZE);
	}
	ret = engine_end(gpu);
	if (ret)
		release_blocks(memory);
	return ret;
}

static struct memory *memory_create_on(struct gpu *gpu, u64 size)
{
	u64 count = size >> LAB_GPU_BLOCK_SHIFT;
	struct memory *memory;
	int ret;

	if (count > gpu->block_count)
		return ERR_PTR(-ENOMEM);
	memory = kvzalloc(struct_size(memory, blocks, count), GFP_KERNEL);
	if (!memory)
		return ERR_PTR(-ENOMEM);
	kref_init(&memory->ref);
	memory->gpu = gpu;
	memory->size = size;

	ret = platform_prepare(memory);
	if (!ret && memory->cacheable && settings.coherent_online) {
		memory->system = sysmem_alloc(size);
		ret = memory->system ? 0 : -ENOMEM;
	} else if (!ret) {
		ret = claim_blocks(memory);
	}
	if (ret) {
		kvfree(memory);
		return ERR_PTR(ret);
	}
	counter_add(LAB_GPU_MEMORY_BYTES, size);
	return memory;
}

struct memory *memory_create(unsigned int index, u64 size)
{
	struct memory *memory;
	struct gpu *gpu;

	if (!size || size % LAB_GPU_GRANULE)
		return ERR_PTR(-EINVAL);
	gpu = gpu_get(index);
	if (!gpu)
		return ERR_PTR(-ENODEV);
	memory = memory_create_on(gpu, size);
	if (IS_ERR(memory))
		gpu_put(gpu);
	return memory;
}

/* Under the API lock. The GPU goes on seeing the same bytes at the same device address. */
int memory_move_to_system(struct memory *memory)
{
	struct sysmem *system;
	u64 offset;
	int ret;

	if (memory->system)
		return 0;
	if (window_is_open(memory))
		return -EBUSY;
	system = sysmem_alloc(memory->size);
	if (!system)
		return -ENOMEM;

	engine_begin(memory->gpu);
	memory->system = system;
	for (offset = 0; offset < memory->size; offset += LAB_GPU_PAGE_SIZE)
		engine_queue(memory->gpu, LAB_GPU_OP_COPY, memory_address(memory, offset),
			     block_address(memory, offset), LAB_GPU_PAGE_SIZE);
	ret = engine_end(memory->gpu);
	release_blocks(memory);
	return ret;
}

struct memory *memory_get(struct memory *memory)
{
	kref_get(&memory->ref);
	return memory;
}

static void memory_release(struct kref *ref)
{
	struct memory *memory = container_of(ref, struct memory, ref);
	int kind;

	if (memory->system)
		sysmem_put(memory->system);
	else
		release_blocks(memory);
	counter_add(LAB_GPU_MEMORY_BYTES, -memory->size);
	for (kind = 0; kind < WINDOW_KINDS; kind++)
		kvfree(memory->windows[kind]);
	gpu_put(memory->gpu);
	kvfree(memory);
}

void memory_put(struct memory *memory)
{
	kref_put(&memory->ref, memory_release);
}

/* Maps a physically contiguous piece of the allocation for another device, in both directions. */
int peer_map(struct device *peer, const struct memory *memory, phys_addr_t phys, size_t size,
	     dma_addr_t *out)
{
	if (memory->system)
		*out = dma_map_page_attrs(peer, pfn_to_page(PHYS_PFN(phys)), 0, size,
					  DMA_BIDIRECTIONAL, DMA_ATTR_SKIP_CPU_SYNC);
	else
		*out = dma_map_resource(peer, phys, size, DMA_BIDIRECTIONAL,
					DMA_ATTR_SKIP_CPU_SYNC);
	return dma_mapping_error(peer, *out);
}

void peer_unmap(struct device *peer, bool system, dma_addr_t address, size_t size)
{
	if (system)
		dma_unmap_page_attrs(peer, address, size, DMA_BIDIRECTIONAL,
				     DMA_ATTR_SKIP_CPU_SYNC);
	else
		dma_unmap_resource(peer, address, size, DMA_BIDIRECTIONAL, 0);
}
