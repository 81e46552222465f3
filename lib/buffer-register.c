// SPDX-License-Identifier: MIT
/* Finding out what a pointer is, and the way to pin it. */
#include <unistd.h>

#include "cuda/gpu.h"

#define GPU_ALIGNMENT 256 /* of every allocation */

static int fail_bar1(const struct pd_buffer *buf)
{
	struct peerdma_status status = { .size = sizeof(status) };

	peerdma_get_status(buf->ctx->handle.value, &status);
	return pd_fail(
		-ENOSPC,
		"BAR1 is full: %.1f MiB were asked for, the BAR has %.0f MiB of which the "
		"driver keeps 36, and peerdma has %.1f MiB pinned; release a buffer, or turn "
		"on Resizable BAR",
		MIB(buf->length), MIB(buf->gpu->bar1_size), MIB(status.pinned_bytes));
}

static int pin_nvidia(struct pd_buffer *buf)
{
	struct peerdma_ioc_buffer cmd = {
		.source = PEERDMA_SOURCE_NVIDIA,
		.address = (uintptr_t)buf->gpu_pointer,
	};
	int err;

	if (buf->gpu->driver_problem[0])
		return pd_fail(-EOPNOTSUPP, "%s", buf->gpu->driver_problem);
	if (!buf->gpu->rdma)
		return pd_fail(-EOPNOTSUPP, "the GPU driver offers no nvidia_p2p on this GPU");

	cmd.flags = buf->flags & PD_BUFFER_TRY_RETAIN ? PEERDMA_BUFFER_RETAIN : 0;
	err = pd_buffer_pin(buf, &cmd);
	if (err == -ENOSPC && pd_flush_all_caches())
		err = pd_buffer_pin(buf, &cmd);
	if (err && buf->flags & PD_BUFFER_TRY_RETAIN) {
		cmd.flags = 0;
		err = pd_buffer_pin(buf, &cmd);
	}

	if (err == -ENOSPC)
		return fail_bar1(buf);
	if (err == -EFAULT)
		return pd_fail(
			err,
			"the GPU memory at %p cannot be pinned from offset %llu on; check that "
			"it is mapped, and give cuMemCreate allocFlags.gpuDirectRDMACapable",
			(void *)buf->gpu_pointer, cmd.out_bad_offset);
	if (err == -EOPNOTSUPP && cmd.out_why == PEERDMA_WHY_NO_PROVIDER)
		return pd_fail(err,
			       "no loaded driver exports nvidia_p2p; load NVIDIA's open kernel "
			       "modules, or use host memory");
	if (err == -EOPNOTSUPP && cmd.out_why == PEERDMA_WHY_PROVIDER_VERSION)
		return pd_fail(err,
			       "the GPU driver's page table has a version that peerdma does not "
			       "know; upgrade peerdma, or use host memory");
	if (err == -EOPNOTSUPP)
		return pd_fail(err, "the GPU driver refuses this kind of pin in this mode (MIG or "
				    "vGPU?); use host memory");
	return err ? pd_fail_kernel(err, "pin GPU memory") : 0;
}

/* The second choice, after @err. That and its message stand if CUDA will not export the memory. */
static int pin_exported(struct pd_buffer *buf, const char *first, pd_cu_context context, int err)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = (uintptr_t)first % page;
	struct peerdma_ioc_buffer cmd = { .source = PEERDMA_SOURCE_DMABUF, .address = lead };
	unsigned result;

	if (pd_gpu_enter(buf->gpu, context))
		return err;
	result = pd_cu.MemGetHandleForAddressRange(&cmd.fd, (uintptr_t)first - lead,
						   ROUND_UP(lead + buf->length, page),
						   PD_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	pd_gpu_leave();
	if (result)
		return err;

	buf->dmabuf_offset = lead;
	err = pd_buffer_pin(buf, &cmd);
	close(cmd.fd);
	return err ? pd_fail_kernel(err, "import the GPU's dma-buf") : 0;
}

/* CUDA may map its host memory in a way that cannot be pinned, and export it instead. */
int pd_buffer_pin_pages(struct pd_buffer *buf, pd_cu_context context)
{
	int err = pd_buffer_pin_host(buf);

	if (err == -EFAULT && buf->gpu && buf->gpu->host_dmabuf)
		return pin_exported(buf, buf->host_pointer, context, err);
	return err;
}

/* The nvidia source comes first, because only it hears of cudaFree. */
int pd_buffer_pin_gpu(struct pd_buffer *buf, const struct pd_pointer *p)
{
	const unsigned on = 1;
	int err = pd_gpu_check_rdma(buf->gpu);

	if (err)
		return err;

	/* Else a cudaMemcpy could return before its data is there. VMM memory refuses this. */
	pd_cu.PointerSetAttribute(&on, PD_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
				  (uintptr_t)buf->gpu_pointer);

	err = pin_nvidia(buf);
	if (err != -EOPNOTSUPP && (err != -EFAULT || p->rdma_capable))
		return err;
	return buf->gpu->dmabuf ? pin_exported(buf, buf->gpu_pointer, p->context, err) : err;
}

/* For host memory that CUDA has page-locked. */
void pd_buffer_find_gpu_pointer(struct pd_buffer *buf, pd_cu_context context)
{
	pd_cu_pointer pointer;

	if (buf->gpu->integrated)
		buf->memory = PEERDMA_MEMORY_GPU;
	if (pd_gpu_enter(buf->gpu, context))
		return;
	if (!pd_cu.MemHostGetDevicePointer(&pointer, buf->host_pointer, 0))
		buf->gpu_pointer = (char *)(uintptr_t)pointer;
	pd_gpu_leave();
}

static int register_host(struct pd_buffer *buf, void *ptr, const struct pd_pointer *p)
{
	buf->host_pointer = ptr;
	buf->allocation = p->allocation;
	if (buf->gpu)
		pd_buffer_find_gpu_pointer(buf, p->context);
	return pd_buffer_may_stay_unpinned(buf->ctx) ? 0 : pd_buffer_pin_pages(buf, p->context);
}

static int register_gpu(struct pd_buffer *buf, void *ptr, const struct pd_pointer *p)
{
	size_t room = p->start + p->size - (uintptr_t)ptr;

	buf->gpu_pointer = ptr;
	buf->memory = PEERDMA_MEMORY_GPU;
	buf->allocation = p->allocation;

	/* VMM memory has no context, and may go on in the next reservation. */
	if (p->context && buf->length > room && !(buf->flags & PEERDMA_BUFFER_WHOLE_PAGES))
		return pd_fail(-EFAULT,
			       "the GPU allocation at %p ends at offset %zu, short of the "
			       "%zu bytes asked for",
			       ptr, room, buf->length);
	if (pd_buffer_may_stay_unpinned(buf->ctx))
		return 0;
	if (buf->gpu->integrated)
		return pd_fail(
			-EOPNOTSUPP,
			"on an integrated GPU such as Jetson's, a device cannot reach cudaMalloc "
			"memory; use cudaHostAlloc or peerdma_buffer_alloc()");
	return pd_buffer_pin_gpu(buf, p);
}

/* One allocation's identity says nothing about the next. */
static bool is_cacheable(const struct pd_buffer *buf)
{
	return buf->source == PEERDMA_SOURCE_NVIDIA && buf->allocation &&
	       !(buf->flags & (PEERDMA_BUFFER_UNCACHED | PEERDMA_BUFFER_PERSISTENT)) &&
	       pd_cuda_allocation(buf->gpu_pointer + buf->length - 1) == buf->allocation;
}

/* The first of whole pages may begin in a gap between small allocations. */
static struct pd_pointer first_allocation(char *ptr, size_t size)
{
	struct pd_pointer p = pd_cuda_pointer(ptr);

	for (size_t at = GPU_ALIGNMENT; !p.type && at < size && at < PD_GPU_PAGE;
	     at += GPU_ALIGNMENT)
		p = pd_cuda_pointer(ptr + at);
	return p;
}

static int check_request(struct pd_context *ctx, size_t size, unsigned flags)
{
	int err = pd_buffer_check_request(ctx, size, flags,
					  PEERDMA_BUFFER_UNCACHED | PEERDMA_BUFFER_WHOLE_PAGES);

	return err || pd_buffer_may_stay_unpinned(ctx) ? err : pd_context_need_kernel(ctx);
}

static int register_new(struct pd_context *ctx, void *ptr, size_t size, unsigned flags,
			void (*give_back)(void *arg), void *arg, struct peerdma_buffer **out)
{
	struct pd_buffer *buf;
	struct pd_pointer p;
	int err = 0;

	p = flags & PEERDMA_BUFFER_WHOLE_PAGES ? first_allocation(ptr, size) : pd_cuda_pointer(ptr);
	if (flags & PEERDMA_BUFFER_WHOLE_PAGES && p.type == PD_CU_MEMORYTYPE_DEVICE) {
		size = ROUND_UP((uintptr_t)ptr % PD_GPU_PAGE + size, PD_GPU_PAGE);
		ptr = (char *)ptr - (uintptr_t)ptr % PD_GPU_PAGE;
		flags |= PEERDMA_BUFFER_UNCACHED;
	}
	if (p.managed)
		return pd_fail(-EOPNOTSUPP,
			       "managed memory moves, so a device cannot reach it; use "
			       "cudaMalloc, cudaHostAlloc or peerdma_buffer_alloc()");

	buf = pd_buffer_new(ctx, size, flags);
	if (!buf)
		return pd_fail_memory();
	buf->owned = give_back ? PD_OWNS_ADOPTED : PD_OWNS_NOTHING;
	buf->give_back = give_back;
	buf->block = arg;
	if (p.type)
		err = pd_gpu_get(ctx, p.ordinal, &buf->gpu);
	if (!err)
		err = p.type == PD_CU_MEMORYTYPE_DEVICE ? register_gpu(buf, ptr, &p) :
							  register_host(buf, ptr, &p);

	pd_handle_get(&buf->handle);
	err = pd_buffer_finish(buf, err, out);
	if (!err && is_cacheable(buf))
		pd_cache_add(buf);
	pd_handle_put(&buf->handle);
	return err;
}

int peerdma_buffer_register(struct peerdma *handle, void *ptr, size_t size, unsigned flags,
			    struct peerdma_buffer **out)
{
	PD_USE(context, ctx, handle);
	struct peerdma_buffer *cached = NULL;

	if (!ctx || !ptr || !out)
		return pd_fail_use(ctx, handle);
	/* What is in the cache has passed the checks with this size and these flags. */
	if (!(flags & (PEERDMA_BUFFER_UNCACHED | PEERDMA_BUFFER_WHOLE_PAGES)) &&
	    !pd_context_is_inherited(ctx) && !ctx->closed)
		cached = pd_cache_find(ctx, pd_cuda_allocation(ptr), ptr, size, flags);
	if (!cached)
		return check_request(ctx, size, flags) ?:
			       register_new(ctx, ptr, size, flags, NULL, NULL, out);
	*out = cached;
	return 0;
}

int peerdma_buffer_adopt(struct peerdma *handle, void *ptr, size_t size, unsigned flags,
			 void (*give_back)(void *arg), void *arg, struct peerdma_buffer **out)
{
	PD_USE(context, ctx, handle);
	int err = ctx && ptr && give_back && out ? check_request(ctx, size, flags) :
						   pd_fail_use(ctx, handle);

	return err   ?:
		       register_new(ctx, ptr, size, flags | PEERDMA_BUFFER_UNCACHED, give_back, arg,
				    out);
}
