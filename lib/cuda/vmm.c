// SPDX-License-Identifier: MIT
/* GPU memory that can be mapped again: by another process, and right behind itself. */
#include "gpu.h"

#define BY_DESCRIPTOR PD_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static int check_gpu(const struct pd_gpu *gpu, bool for_dma)
{
	bool has_calls = true;

#define NEED(name, suffix, parameters) has_calls &= pd_cu.name != NULL;
	PD_CUDA_VMM_FUNCTIONS(NEED)
	if (has_calls &&
	    pd_gpu_attribute(gpu,
			     PD_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) &&
	    (!for_dma ||
	     pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)))
		return 0;
	return pd_fail(-EOPNOTSUPP, "this GPU (%s) cannot share its memory%s; use host memory",
		       gpu->name, for_dma ? " and let a card write it" : "");
}

static unsigned map_copies(const struct pd_buffer *buf, pd_cu_pointer first, pd_cu_memory memory)
{
	const struct pd_cu_access access = { PD_CU_MEM_LOCATION_TYPE_DEVICE, buf->gpu->device,
					     PD_CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	unsigned result = 0;

	for (size_t at = 0; !result && at < pd_buffer_span(buf); at += buf->shared.size)
		result = pd_cu.MemMap(first + at, buf->shared.size, 0, memory, 0) ?:
				 pd_cu.MemSetAccess(first + at, buf->shared.size,
						    (const void *)&access, 1);
	return result;
}

/* Takes over the handle, since the mappings keep the memory. The buffer's end undoes a failure. */
static unsigned map(struct pd_buffer *buf, pd_cu_memory memory)
{
	pd_cu_pointer first;
	unsigned result = pd_cu.MemAddressReserve(&first, pd_buffer_span(buf), 0, 0, 0);

	if (!result) {
		buf->owned = PD_OWNS_CUDA_MAPPED;
		buf->memory = PEERDMA_MEMORY_GPU;
		buf->block = buf->gpu_pointer = (char *)(uintptr_t)first;
		result =
			pd_cu.CtxGetCurrent(&buf->shared.context) ?: map_copies(buf, first, memory);
		buf->allocation = pd_cuda_allocation(buf->gpu_pointer);
	}
	pd_cu.MemRelease(memory);
	return result;
}

static unsigned create(struct pd_buffer *buf, bool for_dma)
{
	const struct pd_cu_memory_kind kind = {
		PD_CU_MEM_ALLOCATION_TYPE_PINNED, BY_DESCRIPTOR,
		PD_CU_MEM_LOCATION_TYPE_DEVICE,	  buf->gpu->device,
		.rdma_capable = for_dma,
	};
	pd_cu_memory memory;
	size_t page;
	unsigned result = pd_cu.MemGetAllocationGranularity(&page, (const void *)&kind,
							    PD_CU_MEM_ALLOC_GRANULARITY_MINIMUM);

	if (result)
		return result;
	buf->shared.size = ROUND_UP(buf->length, page);
	result = pd_cu.MemCreate(&memory, buf->shared.size, (const void *)&kind, 0);
	if (result)
		return result;

	result = pd_cu.MemExportToShareableHandle(&buf->shared.file.fd, memory, BY_DESCRIPTOR, 0);
	if (!result) {
		pd_file_keep(&buf->shared.file, buf->shared.file.fd);
		return map(buf, memory);
	}
	pd_cu.MemRelease(memory);
	return result;
}

int pd_vmm_alloc(struct pd_buffer *buf, bool for_dma)
{
	unsigned result;
	int err = check_gpu(buf->gpu, for_dma) ?: pd_gpu_enter(buf->gpu, NULL);

	if (err)
		return err;
	pd_gpu_free_leftovers();
	result = create(buf, for_dma);
	pd_gpu_leave();
	return result ? pd_fail_gpu_memory(buf, result, false) : 0;
}

/* For a buffer that has the descriptor and the size of another process's. */
int pd_vmm_import(struct pd_buffer *buf)
{
	void *descriptor = (void *)(intptr_t)buf->shared.file.fd;
	pd_cu_memory memory;
	unsigned result;
	int err = check_gpu(buf->gpu, false) ?: pd_gpu_enter(buf->gpu, NULL);

	if (err)
		return err;
	result = pd_cu.MemImportFromShareableHandle(&memory, descriptor, BY_DESCRIPTOR) ?:
			 map(buf, memory);
	pd_gpu_leave();
	return result ? pd_fail_cuda(result, "map the publisher's GPU memory") : 0;
}

/* Unlike a free, this waits for no GPU work. */
void pd_vmm_unmap(const struct pd_leftover *memory)
{
	pd_cu_pointer first = (uintptr_t)memory->pointer;

	pd_cu.MemUnmap(first, memory->size);
	if (memory->is_mirrored)
		pd_cu.MemUnmap(first + memory->size, memory->size);
	pd_cu.MemAddressFree(first, memory->size << memory->is_mirrored);
}
