// SPDX-License-Identifier: MIT
/*
 * Virtual memory management: addresses and memory are made apart and joined by cuMemMap. Each
 * mapping is an allocation of its own to the driver, and unmapping it runs the free callbacks.
 */
#include "standin.h"

#include <stdlib.h>
#include <sys/mman.h>

struct handle {
	struct range key; /* its base is the program's number for it */
	struct physical physical;
	CUmemAllocationProp prop;
	unsigned int retained;
	unsigned int mappings;
};

static CUresult check_location(CUmemLocation location)
{
	if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return CUDA_ERROR_INVALID_VALUE;
	if (location.id < 0 || location.id >= standin.device_count)
		return CUDA_ERROR_INVALID_DEVICE;
	return CUDA_SUCCESS;
}

static CUresult enter_prop(const CUmemAllocationProp *prop)
{
	CUresult result = enter();

	if (result)
		return result;
	if (!prop || prop->type != CU_MEM_ALLOCATION_TYPE_PINNED)
		return CUDA_ERROR_INVALID_VALUE;
	return check_location(prop->location);
}

static CUresult enter_range(CUdeviceptr pointer, size_t size)
{
	CUresult result = enter();

	if (!result && (!size || (pointer | size) % GRANULE || pointer > UINTPTR_MAX - size))
		return CUDA_ERROR_INVALID_VALUE;
	return result;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
				       CUmemAllocationGranularity_flags option)
{
	CUresult result = leave(enter_prop(prop));

	if (result)
		return result;
	if (!granularity || option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
		return CUDA_ERROR_INVALID_VALUE;
	*granularity = GRANULE;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t size, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	CUresult result = enter_range(0, size);
	struct range *range;

	if (result)
		return leave(result);
	if (!pointer || flags || (alignment & (alignment - 1)))
		return leave(CUDA_ERROR_INVALID_VALUE);
	range = malloc(sizeof(*range));
	if (!range)
		return leave(CUDA_ERROR_OUT_OF_MEMORY);

	range->base = reserve_addresses(size, alignment > GRANULE ? alignment : GRANULE, hint);
	range->size = size;
	if (range->base && tree_add(&standin.reservations, range)) {
		*pointer = range->base;
		return leave(CUDA_SUCCESS);
	}
	if (range->base)
		munmap((void *)range->base, size);
	free(range);
	return leave(CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemAddressFree(CUdeviceptr pointer, size_t size)
{
	CUresult result = enter_range(pointer, size);
	struct range *range = tree_find(&standin.reservations, pointer, 1);

	if (result)
		return leave(result);
	if (!range || range->base != pointer || range->size != size ||
	    tree_find(&standin.regions, pointer, size))
		return leave(CUDA_ERROR_INVALID_VALUE);
	tree_remove(&standin.reservations, range);
	munmap((void *)range->base, size);
	free(range);
	return leave(CUDA_SUCCESS);
}

static struct handle *find_handle(CUmemGenericAllocationHandle number)
{
	struct handle *handle = tree_find(&standin.handles, number, 1);

	return handle && handle->retained ? handle : NULL;
}

static void free_if_unused(struct handle *handle)
{
	if (handle->retained || handle->mappings)
		return;
	tree_remove(&standin.handles, &handle->key);
	physical_release(&handle->physical);
	free(handle);
}

/* Releases @physical if it fails. */
static CUresult handle_create(CUmemGenericAllocationHandle *out, const struct physical *physical,
			      const CUmemAllocationProp *prop)
{
	struct handle *handle = malloc(sizeof(*handle));

	if (handle)
		*handle = (struct handle){
			{ ++standin.last_id, 1 }, *physical, *prop, .retained = 1
		};
	if (handle && tree_add(&standin.handles, &handle->key)) {
		*out = handle->key.base;
		return CUDA_SUCCESS;
	}
	physical_release(physical);
	free(handle);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
		     const CUmemAllocationProp *prop, unsigned long long flags)
{
	CUresult result = enter_prop(prop);
	struct physical physical;

	if (result)
		return leave(result);
	if (!out || !size || size % GRANULE || flags)
		return leave(CUDA_ERROR_INVALID_VALUE);
	if (prop->allocFlags.gpuDirectRDMACapable && !has_rdma())
		return leave(CUDA_ERROR_NOT_SUPPORTED);
	result = physical_create(&physical, prop->location.id, size);
	return leave(result ? result : handle_create(out, &physical, prop));
}

/* A real Jetson exports such memory too. No card can reach it there, so the lab leaves that out. */
CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle number,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	CUresult result = enter();
	const struct handle *handle = find_handle(number);
	int fd;

	if (result)
		return leave(result);
	if (!shareable || !handle || flags || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
	    !(handle->prop.requestedHandleTypes & type))
		return leave(CUDA_ERROR_INVALID_VALUE);
	if (standin.jetson)
		return leave(CUDA_ERROR_NOT_SUPPORTED);
	fd = driver_call(LAB_GPU_IOC_SHARE, handle->physical.handle);
	if (fd >= 0)
		*(int *)shareable = fd;
	return leave(driver_result(fd));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *shareable,
					CUmemAllocationHandleType type)
{
	struct lab_gpu_import import = { .fd = (int)(intptr_t)shareable };
	CUmemAllocationProp prop = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = type,
		.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
	};
	CUresult result = enter();
	struct physical physical;

	if (!result && (!out || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
		result = CUDA_ERROR_INVALID_VALUE;
	if (!result)
		result = driver_result(driver_call(LAB_GPU_IOC_IMPORT, (uintptr_t)&import));
	if (result)
		return leave(result);

	physical = (struct physical){ .handle = import.out_handle, .size = import.out_size };
	for (; prop.location.id < standin.device_count; prop.location.id++)
		if (standin.devices[prop.location.id].index == import.out_gpu)
			return leave(handle_create(out, &physical, &prop));
	physical_release(&physical);
	return leave(CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle number)
{
	CUresult result = enter();
	struct handle *handle = find_handle(number);

	if (result)
		return leave(result);
	if (!handle)
		return leave(CUDA_ERROR_INVALID_VALUE);
	handle->retained--;
	free_if_unused(handle);
	return leave(CUDA_SUCCESS);
}

static struct region *mapping_at(uintptr_t address)
{
	struct region *region = region_at(address);

	return region && region->kind == KIND_VMM ? region : NULL;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *pointer)
{
	CUresult result = enter();
	struct region *region = mapping_at((uintptr_t)pointer);

	if (result)
		return leave(result);
	if (!out || !region)
		return leave(CUDA_ERROR_INVALID_VALUE);
	region->handle->retained++;
	*out = region->handle->key.base;
	return leave(CUDA_SUCCESS);
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
						CUmemGenericAllocationHandle number)
{
	CUresult result = enter();
	const struct handle *handle = find_handle(number);

	if (result)
		return leave(result);
	if (!prop || !handle)
		return leave(CUDA_ERROR_INVALID_VALUE);
	*prop = handle->prop;
	return leave(CUDA_SUCCESS);
}

static void mapping_destroy(struct region *region, bool tell_driver)
{
	tree_remove(&standin.regions, &region->range);
	if (tell_driver)
		physical_unmap(region->range.base);
	region->handle->mappings--;
	free_if_unused(region->handle);
	free(region);
}

static CUresult mapping_create(struct handle *handle, struct range range)
{
	struct region *region = malloc(sizeof(*region));
	CUresult result;

	if (!region)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*region = (struct region){
		.range = range,
		.kind = KIND_VMM,
		.id = ++standin.last_id,
		.device = handle->prop.location.id,
		.rdma_capable = handle->prop.allocFlags.gpuDirectRDMACapable,
		.contents = handle->physical.shadow,
		.handle = handle,
	};
	if (!tree_add(&standin.regions, &region->range)) {
		free(region);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	handle->mappings++;

	result = physical_map(&handle->physical, range,
			      LAB_GPU_MAP_VMM | (region->rdma_capable ? LAB_GPU_MAP_PINNABLE : 0));
	if (result)
		mapping_destroy(region, false);
	return result;
}

CUresult cuMemMap(CUdeviceptr pointer, size_t size, size_t offset,
		  CUmemGenericAllocationHandle number, unsigned long long flags)
{
	CUresult result = enter_range(pointer, size);
	const struct range *reserved = tree_find(&standin.reservations, pointer, 1);
	struct handle *handle = find_handle(number);

	if (result)
		return leave(result);
	if (!handle || flags || !reserved || pointer + size > reserved->base + reserved->size ||
	    size > handle->physical.size || tree_find(&standin.regions, pointer, size))
		return leave(CUDA_ERROR_INVALID_VALUE);
	if (offset)
		return leave(CUDA_ERROR_NOT_SUPPORTED);
	return leave(mapping_create(handle, (struct range){ pointer, size }));
}

/* Enters, if the range is made of whole mappings with no gap. */
static CUresult enter_mappings(CUdeviceptr pointer, size_t size)
{
	CUresult result = enter_range(pointer, size);
	const struct region *region;
	uintptr_t at;

	if (result)
		return result;
	for (at = pointer; at < pointer + size; at += region->range.size) {
		region = mapping_at(at);
		if (!region || region->range.base != at)
			return CUDA_ERROR_INVALID_VALUE;
	}
	return at == pointer + size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr pointer, size_t size)
{
	CUresult result = enter_mappings(pointer, size);
	struct region *region;

	for (uintptr_t at = pointer; !result && at < pointer + size && (region = mapping_at(at));) {
		at += region->range.size;
		mapping_destroy(region, true);
	}
	return leave(result);
}

static CUresult check_access(const CUmemAccessDesc *desc)
{
	if (desc->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE &&
	    desc->flags != CU_MEM_ACCESS_FLAGS_PROT_READ &&
	    desc->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
		return CUDA_ERROR_INVALID_VALUE;
	return check_location(desc->location);
}

CUresult cuMemSetAccess(CUdeviceptr pointer, size_t size, const CUmemAccessDesc *descs,
			size_t count)
{
	CUresult result = enter_mappings(pointer, size);
	struct region *region;

	if (!result && (!descs || !count))
		result = CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < count && !result; i++)
		result = check_access(&descs[i]);
	if (result)
		return leave(result);

	for (uintptr_t at = pointer; at < pointer + size; at += region->range.size) {
		region = mapping_at(at);
		for (size_t i = 0; i < count; i++)
			region->access[descs[i].location.id] = descs[i].flags;
	}
	return leave(CUDA_SUCCESS);
}
