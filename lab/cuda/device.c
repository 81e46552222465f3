// SPDX-License-Identifier: MIT
/* What the GPUs say about themselves. None of it takes a system call. */
#include "older.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* CU_DEVICE_ATTRIBUTE_DMA_BUF_MMAP_SUPPORTED of CUDA 13.3. */
#define ATTRIBUTE_DMA_BUF_MMAP 152
#define LAST_ATTRIBUTE_OF_11_4 119

CUresult enter_device(CUdevice device)
{
	CUresult result = enter();

	if (!result && (device < 0 || device >= standin.device_count))
		return CUDA_ERROR_INVALID_DEVICE;
	return result;
}

/* Checks the arguments of a query. A device's description never changes, so no lock is kept. */
static CUresult check_query(CUdevice device, bool arguments_valid)
{
	CUresult result = leave(enter_device(device));

	return !result && !arguments_valid ? CUDA_ERROR_INVALID_VALUE : result;
}

/* Whether nvidia_p2p is meant to work on device memory. */
bool has_rdma(void)
{
	return !standin.jetson && !standin.features->geforce;
}

bool has_dmabuf(void)
{
	return has_rdma() && standin.features->dmabuf && !standin.features->proprietary &&
	       cuda_release() > CUDA_11_4;
}

enum writes peer_writes(void)
{
	static const char *const names[] = {
		[WRITES_STREAM_FLUSH] = "stream-flush",
		[WRITES_HOST_FLUSH] = "host-flush",
		[WRITES_NO_FLUSH] = "no-flush",
	};
	const char *setting = getenv("LAB_CUDA_WRITES");

	for (enum writes writes = WRITES_STREAM_FLUSH; writes <= WRITES_NO_FLUSH; writes++) {
		if (setting && !strcmp(setting, names[writes]))
			return writes;
	}
	return WRITES_ORDERED;
}

static int flush_options(void)
{
	if (!has_rdma() || peer_writes() == WRITES_NO_FLUSH)
		return 0;
	if (peer_writes() == WRITES_STREAM_FLUSH)
		return CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST |
		       CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_MEMOPS;
	return CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
}

CUresult cuDeviceGetCount(int *count)
{
	CUresult result = check_query(0, count);

	if (!result)
		*count = standin.device_count;
	return result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	CUresult result = check_query(ordinal, device);

	if (!result)
		*device = ordinal;
	return result;
}

static const char *model(void)
{
	if (standin.jetson)
		return "Orin";
	return standin.features->geforce ? "NVIDIA GeForce" : "NVIDIA GPU";
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	CUresult result = check_query(device, name && size > 0);

	if (!result)
		snprintf(name, size, "%s (simulated)", model());
	return result;
}

/*
 * LAB_CUDA_MIG in the environment makes each device a MIG instance, as far as its name goes. It has
 * a UUID of its own, which nvidia-smi would show after "MIG-": the GPU's, with its first
 * byte inverted.
 */
CUresult get_uuid(CUuuid *uuid, CUdevice device, bool of_instance)
{
	CUresult result = check_query(device, uuid);

	if (result)
		return result;
	memcpy(uuid->bytes, standin.devices[device].out_uuid, sizeof(uuid->bytes));
	if (of_instance && getenv("LAB_CUDA_MIG"))
		uuid->bytes[0] = (char)~uuid->bytes[0];
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	return get_uuid(uuid, device, true);
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device)
{
	CUresult result = check_query(device, id && size > 0);
	const struct lab_gpu_info *info;

	if (result)
		return result;
	info = &standin.devices[device];
	snprintf(id, size, "%04X:%02X:%02X.%X", info->out_domain, info->out_bus,
		 info->out_devfn >> 3, info->out_devfn & 7);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *id)
{
	CUresult result = check_query(0, device && id);
	unsigned int domain, bus, slot, function = 0;

	if (result)
		return result;
	if (sscanf(id, "%x:%x:%x.%x", &domain, &bus, &slot, &function) < 3) {
		domain = 0;
		if (sscanf(id, "%x:%x.%x", &bus, &slot, &function) < 3)
			return CUDA_ERROR_INVALID_VALUE;
	}
	for (int i = 0; i < standin.device_count; i++) {
		const struct lab_gpu_info *info = &standin.devices[i];

		if (info->out_domain == domain && info->out_bus == bus &&
		    info->out_devfn == (slot << 3 | function)) {
			*device = i;
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
	CUresult result = check_query(device, bytes);

	if (!result)
		*bytes = standin.devices[device].out_total;
	return result;
}

/*
 * In tenths. LAB_CUDA_CAPABILITY in the environment gives the GPU another compute capability, such
 * as a V100's 7.0. Below 7.5, a real one runs only under the proprietary flavour of the driver.
 */
static int compute_capability(void)
{
	const char *setting = getenv("LAB_CUDA_CAPABILITY");
	int major, minor;

	if (setting && sscanf(setting, "%d.%d", &major, &minor) == 2)
		return 10 * major + minor;
	return standin.jetson ? 87 : 90;
}

/* The discrete GPU answers as an H200 does, and the Jetson as an Orin. The rest is 0. */
static int attribute_value(int attribute, const struct lab_gpu_info *info)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
	case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
	case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
	case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
	case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
		return 1;
	case CU_DEVICE_ATTRIBUTE_INTEGRATED:
		return standin.jetson;
	case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
		return standin.jetson ? 16 : 132;
	case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
		return info->out_domain;
	case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
		return info->out_bus;
	case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
		return info->out_devfn >> 3;
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
		return compute_capability() / 10;
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
		return compute_capability() % 10;
	case CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS_V1:
		return has_first_memory_operations();
	case CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
		return standin.features->coherent;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
		/* On a Jetson this is a promise about host memory only. */
		return !standin.features->geforce;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
		return has_rdma();
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		return flush_options();
	case CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES:
		return peer_writes() == WRITES_STREAM_FLUSH;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		if (standin.features->geforce || peer_writes() != WRITES_ORDERED)
			return CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
		return CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
	case ATTRIBUTE_DMA_BUF_MMAP:
		return has_dmabuf();
	case CU_DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED:
		return is_thor();
	default:
		return 0;
	}
}

/* Like CUDA 13.0, the stand-in does not know attribute 152, unless the answer would be yes. */
static bool is_attribute(int attribute)
{
	if (cuda_release() == CUDA_11_4 && attribute > LAST_ATTRIBUTE_OF_11_4)
		return false;
	if (attribute == ATTRIBUTE_DMA_BUF_MMAP)
		return standin.features->dmabuf_mmap;
	return attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	CUresult result = check_query(device, value);

	if (result)
		return result;
	if (!is_attribute(attribute))
		return CUDA_ERROR_INVALID_VALUE;
	*value = attribute_value(attribute, &standin.devices[device]);
	return CUDA_SUCCESS;
}
