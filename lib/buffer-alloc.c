// SPDX-License-Identifier: MIT
/* Allocating the memory that suits the platform. */
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/gpu.h"

#define ALLOC_FLAGS                                                           \
	(PEERDMA_ALLOC_HOST | PEERDMA_ALLOC_OR_HOST | PEERDMA_ALLOC_NO_WAIT | \
	 PEERDMA_ALLOC_SHAREABLE | PEERDMA_BUFFER_UNCACHED)

/* CUDA packs allocations of up to this size into shared blocks. Larger ones begin a block. */
#define LARGEST_PACKED ((size_t)1 << 20)

/* A small buffer has whole pages to itself, so that a device's mapping reaches no neighbour. */
static size_t alignment_of(size_t length)
{
	size_t alignment = (size_t)sysconf(_SC_PAGESIZE);

	while (alignment < MIN(length, PD_GPU_PAGE))
		alignment *= 2;
	return alignment;
}

int pd_fail_gpu_memory(const struct pd_buffer *buf, unsigned result, bool host)
{
	if (result != PD_CU_ERROR_OUT_OF_MEMORY)
		return pd_fail_cuda(result, "allocate memory");
	if (pd_gpu_has_leftovers())
		return pd_fail(-ENOMEM,
			       "CUDA has no %.1f MiB free, and cannot free released buffers "
			       "while its work waits for a frame; stop that stream first",
			       MIB(buf->length));
	return pd_fail(-ENOMEM, "CUDA has no %.1f MiB of %s memory free; ask for less",
		       MIB(buf->length), host ? "page-locked" : "GPU");
}

static int alloc_cuda(struct pd_buffer *buf, bool host)
{
	const unsigned flags = PD_CU_MEMHOSTALLOC_PORTABLE | PD_CU_MEMHOSTALLOC_DEVICEMAP;
	size_t alignment = alignment_of(buf->length), size = ROUND_UP(buf->length, alignment);
	bool packed = size <= LARGEST_PACKED;
	pd_cu_pointer device = 0;
	char *first;
	unsigned result;
	int err = pd_gpu_enter(buf->gpu, NULL);

	if (err)
		return err;
	if (packed)
		size += alignment;
	pd_gpu_free_leftovers();
	result =
		host ? pd_cu.MemHostAlloc(&buf->block, size, flags) : pd_cu.MemAlloc(&device, size);
	pd_gpu_leave();

	if (result)
		return pd_fail_gpu_memory(buf, result, host);

	if (!host)
		buf->block = (void *)(uintptr_t)device;
	buf->allocation = pd_cuda_pointer(buf->block).allocation;
	first = (char *)buf->block + (packed ? -(uintptr_t)buf->block % alignment : 0);

	if (host) {
		buf->owned = PD_OWNS_CUDA_HOST;
		buf->host_pointer = first;
		pd_buffer_find_gpu_pointer(buf, NULL);
	} else {
		buf->owned = PD_OWNS_CUDA_DEVICE;
		buf->gpu_pointer = first;
		buf->memory = PEERDMA_MEMORY_GPU;
	}
	return 0;
}

/* No device can reach the memory any more. */
void pd_buffer_free_memory(struct pd_buffer *buf)
{
	static const enum pd_gpu_memory kinds[] = {
		[PD_OWNS_CUDA_HOST] = PD_GPU_HOST,
		[PD_OWNS_CUDA_DEVICE] = PD_GPU_DEVICE,
		[PD_OWNS_CUDA_MAPPED] = PD_GPU_MAPPED,
		[PD_OWNS_REGISTERED_PAGES] = PD_GPU_REGISTERED,
	};

	pd_file_close(&buf->shared.file);
	if (buf->owned == PD_OWNS_PAGES || buf->owned == PD_OWNS_REGISTERED_PAGES)
		pd_host_pages_forget(buf);

	if (buf->owned == PD_OWNS_ADOPTED)
		buf->give_back(buf->block);
	else if (buf->owned == PD_OWNS_PAGES)
		munmap(buf->block, pd_buffer_span(buf));
	else if (buf->owned)
		pd_gpu_free(&(struct pd_leftover){
			.kind = kinds[buf->owned],
			.pointer = buf->block,
			.size = buf->host_pointer ? pd_buffer_span(buf) : buf->shared.size,
			.allocation = buf->allocation,
			.context = buf->shared.context,
			.is_mirrored = pd_buffer_is_mirrored(buf),
			.is_idle = buf->flags & PEERDMA_ALLOC_NO_WAIT,
			.user = buf->other_context,
		});
}

static int show_to_gpu(struct pd_buffer *buf)
{
	const unsigned flags = PD_CU_MEMHOSTREGISTER_PORTABLE | PD_CU_MEMHOSTREGISTER_DEVICEMAP;
	unsigned result;
	int err = pd_gpu_enter(buf->gpu, NULL);

	if (err)
		return err;
	result = pd_cu.MemHostRegister(buf->block, pd_buffer_span(buf), flags);
	pd_gpu_leave();
	if (result)
		return pd_fail_gpu_memory(buf, result, true);

	buf->owned = PD_OWNS_REGISTERED_PAGES;
	buf->allocation = pd_cuda_pointer(buf->block).allocation;
	pd_buffer_find_gpu_pointer(buf, NULL);
	return 0;
}

/* For a buffer that has the descriptor and the size of shareable memory, and its GPU if any. */
int pd_buffer_map_shared(struct pd_buffer *buf, bool in_gpu)
{
	if (in_gpu)
		return pd_vmm_import(buf);
	return pd_host_pages_map(buf) ?: buf->gpu ? show_to_gpu(buf) : 0;
}

static int alloc_shared_pages(struct pd_buffer *buf)
{
	int err;

	buf->shared.size = ROUND_UP(buf->length, (size_t)sysconf(_SC_PAGESIZE));
	err = pd_memory_file_create(&buf->shared.file, buf->shared.size);
	return err ? pd_fail_kernel(err, "make shared memory") : pd_buffer_map_shared(buf, false);
}

static int alloc_host(struct pd_buffer *buf, bool pin)
{
	int err;

	if (buf->flags & PEERDMA_ALLOC_SHAREABLE)
		err = alloc_shared_pages(buf);
	else
		err = buf->gpu ? alloc_cuda(buf, true) : pd_host_pages_alloc(buf);
	return err || !pin ? err : pd_buffer_pin_pages(buf, NULL);
}

static int alloc_gpu(struct pd_buffer *buf, bool pin)
{
	const unsigned holds = PEERDMA_BUFFER_PERSISTENT | PEERDMA_BUFFER_RETAIN;
	struct pd_pointer p;
	int err = pin ? pd_gpu_check_rdma(buf->gpu) : 0;

	if (!err)
		err = buf->flags & PEERDMA_ALLOC_SHAREABLE ? pd_vmm_alloc(buf, pin) :
							     alloc_cuda(buf, false);
	if (err || !pin)
		return err;
	p = pd_cuda_pointer(buf->gpu_pointer);

	/* Retained memory can be quarantined, so that freeing it never fences a shared card. */
	if (!(buf->flags & holds))
		buf->flags |= PD_BUFFER_TRY_RETAIN;
	return pd_buffer_pin_gpu(buf, &p);
}

/*
 * Memory that no device uses, and that the same processors see as @other's. It is in no context's
 * list, so it stays until pd_buffer_free_unlisted().
 */
int pd_buffer_alloc_beside(const struct pd_buffer *other, size_t size, bool in_host,
			   struct pd_buffer **out)
{
	struct pd_buffer *buf =
		pd_buffer_new(other->ctx, size, other->flags & PEERDMA_ALLOC_NO_WAIT);
	int err;

	if (!buf)
		return pd_fail_memory();
	buf->gpu = other->gpu_pointer ? other->gpu : NULL;
	err = buf->gpu && !other->host_pointer && !in_host ? alloc_gpu(buf, false) :
							     alloc_host(buf, false);
	pd_handle_get(&buf->handle);
	if (err)
		pd_buffer_free_unlisted(buf);
	else
		*out = buf;
	return err;
}

/* Its maker has taken a reference, since a frame may show the handle to the program. */
void pd_buffer_free_unlisted(struct pd_buffer *buf)
{
	if (!buf)
		return;
	pd_buffer_destroy(buf);
	pd_handle_put(&buf->handle);
}

static int alloc(struct pd_device *dev, const char *gpu, size_t size, unsigned flags,
		 struct peerdma_buffer **out)
{
	struct pd_buffer *buf = pd_buffer_new(dev->ctx, size, flags);
	bool host = flags & PEERDMA_ALLOC_HOST;
	bool pin = dev->ops->needs_pins;
	int err = 0;

	if (!buf)
		return pd_fail_memory();

	/* In place of GPU memory, the GPU should at least see it, if there is one. */
	if (gpu || !host)
		err = pd_gpu_choose(dev, gpu, &buf->gpu);
	else if (flags & PEERDMA_ALLOC_OR_HOST)
		pd_gpu_choose(dev, NULL, &buf->gpu);

	if (!err)
		err = host || buf->gpu->integrated ? alloc_host(buf, pin) : alloc_gpu(buf, pin);
	return pd_buffer_finish(buf, err, out);
}

int peerdma_buffer_alloc(struct peerdma_device *handle, const char *gpu, size_t size,
			 unsigned flags, struct peerdma_buffer **out)
{
	PD_USE(device, dev, handle);
	int err = dev && out ? pd_buffer_check_request(dev->ctx, size, flags, ALLOC_FLAGS) :
			       pd_fail_use(dev, handle);

	if (err)
		return err;

	err = alloc(dev, gpu, size, flags, out);
	if (err == -EOPNOTSUPP && flags & PEERDMA_ALLOC_OR_HOST)
		err = alloc(dev, gpu, size, flags | PEERDMA_ALLOC_HOST, out);
	return err;
}
