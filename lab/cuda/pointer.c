// SPDX-License-Identifier: MIT
/* What a pointer is, which takes no system call, and its export as a dma-buf. */
#include "standin.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* An attribute's value. Both platforms are little-endian, so a short one is its first bytes. */
struct value {
	unsigned long long number;
	size_t size; /* 0 for an unknown attribute */
};

static struct value word(unsigned int number)
{
	return (struct value){ number, sizeof(number) };
}

static struct value wide(unsigned long long number)
{
	return (struct value){ number, sizeof(number) };
}

static bool is_host_memory(const struct region *region)
{
	return region->kind == KIND_HOST || region->kind == KIND_REGISTERED;
}

static bool has_host_pointer(const struct region *region)
{
	return is_host_memory(region) || region->kind == KIND_MANAGED;
}

/* For VMM memory this is the whole reservation, mapped or not. */
static struct range allocation_range(const struct region *region)
{
	if (region->kind == KIND_VMM)
		return *(struct range *)tree_find(&standin.reservations, region->range.base, 1);
	return region->range;
}

static struct range mapping_range(const struct region *region)
{
	return region->piece ? region->piece->block->range : region->range;
}

static struct value describe(const struct region *region, CUpointer_attribute attribute,
			     CUdeviceptr pointer)
{
	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		return wide((uintptr_t)region->context);
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		return word(is_host_memory(region) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
	case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
		return wide(pointer);
	case CU_POINTER_ATTRIBUTE_HOST_POINTER:
		return wide(has_host_pointer(region) ? pointer : 0);
	case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
		return (struct value){ 0, 2 * sizeof(unsigned long long) };
	case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
		return word(region->sync_memops);
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		return wide(region->id);
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		return word(region->kind == KIND_MANAGED);
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		return word(region->device);
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		return wide(allocation_range(region).base);
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		return wide(allocation_range(region).size);
	case CU_POINTER_ATTRIBUTE_MAPPED:
		return word(1);
	case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
		return word(region->rdma_capable && has_rdma());
	case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
		return wide(mapping_range(region).size);
	case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
		return wide(mapping_range(region).base);
	case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
		return wide(region->piece ? region->piece->block->id : region->id);
	}
	return (struct value){ 0, 0 };
}

/* Gives zero, in the attribute's own width, if there is no region. */
static CUresult get_attribute(void *data, CUpointer_attribute attribute,
			      const struct region *region, CUdeviceptr pointer)
{
	static const struct region nothing;
	struct value value = describe(region ? region : &nothing, attribute, pointer);

	if (!data || !value.size)
		return CUDA_ERROR_INVALID_VALUE;
	if (!region)
		value.number = 0;
	memset(data, 0, value.size);
	memcpy(data, &value.number, MIN(value.size, sizeof(value.number)));
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr pointer)
{
	CUresult result = enter();
	const struct region *region;
	CUcontext context;

	if (!result && attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
		result = current_context(&context);
	if (result)
		return leave(result);
	region = region_at(pointer);
	if (!region ||
	    (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !has_host_pointer(region)))
		return leave(CUDA_ERROR_INVALID_VALUE);
	return leave(get_attribute(data, attribute, region, pointer));
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **data,
				CUdeviceptr pointer)
{
	CUresult result = enter();
	const struct region *region = region_at(pointer);

	if (!result && (!count || !attributes || !data))
		result = CUDA_ERROR_INVALID_VALUE;
	for (unsigned int i = 0; i < count && !result; i++)
		result = get_attribute(data[i], attributes[i], region, pointer);
	return leave(result);
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
			       CUdeviceptr pointer)
{
	CUresult result = enter();
	struct region *region = region_at(pointer);

	if (result)
		return leave(result);
	if (!value || !region || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
		return leave(CUDA_ERROR_INVALID_VALUE);
	if (region->kind == KIND_VMM)
		return leave(CUDA_ERROR_NOT_SUPPORTED);
	region->sync_memops = *(const unsigned int *)value;
	return leave(CUDA_SUCCESS);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr pointer)
{
	CUcontext context;
	CUresult result = enter_context(&context);
	const struct region *region = region_at(pointer);

	if (result)
		return leave(result);
	if (!region)
		return leave(CUDA_ERROR_NOT_FOUND);
	if (base)
		*base = region->range.base;
	if (size)
		*size = region->range.size;
	return leave(CUDA_SUCCESS);
}

/* The driver judges the range, so the pages round a small allocation can be exported. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr pointer, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	struct lab_gpu_export export = { pointer, size };
	CUcontext context;
	CUresult result = enter_context(&context);
	int fd;

	if (result)
		return leave(result);
	/* A GPU that cannot export gives the less helpful of the two errors that real ones give. */
	if (!handle || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD ||
	    !(has_dmabuf() || is_thor()) ||
	    (flags & ~CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE) ||
	    (pointer | size) % sysconf(_SC_PAGESIZE))
		return leave(CUDA_ERROR_INVALID_VALUE);
	if (flags)
		return leave(CUDA_ERROR_NOT_SUPPORTED);

	fd = driver_call(LAB_GPU_IOC_EXPORT, (uintptr_t)(&export));
	if (fd >= 0)
		*(int *)handle = fd;
	return leave(driver_result(fd));
}
