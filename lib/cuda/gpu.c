// SPDX-License-Identifier: MIT
/* What each GPU and its driver can do, and which one to use. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "gpu.h"

#define UUID_PREFIX 4 /* characters */
#define DRIVER_FILE "/proc/driver/nvidia/version"
#define DRIVER_NEEDED                                                                          \
	"on Turing or later, install NVIDIA's open kernel modules (the package nvidia-open), " \
	"535.146.02 or 550 and later"
#define TURING 75 /* the first compute capability that those modules drive, in tenths */

static bool version_is_supported(const char *text)
{
	char *end;
	unsigned long version[3] = { strtoul(text, &end, 10) };

	for (size_t i = 1; i < ARRAY_SIZE(version) && *end == '.'; i++)
		version[i] = strtoul(end + 1, &end, 10);
	return version[0] >= 550 ||
	       (version[0] == 535 && (version[1] > 146 || (version[1] == 146 && version[2] >= 2)));
}

/* A container may hide the file. The kernel then finds out what it can by itself. */
static bool read_driver(struct peerdma_gpu_driver *driver)
{
	FILE *file = fopen(DRIVER_FILE, "re");
	char line[256] = "", *word, *rest;

	if (file) {
		if (!fgets(line, sizeof(line), file))
			line[0] = 0;
		fclose(file);
	}
	if (!strstr(line, "Kernel Module"))
		return false;

	*driver = (struct peerdma_gpu_driver){
		.flavour = strstr(line, "Open Kernel Module") ? PEERDMA_FLAVOUR_OPEN :
								PEERDMA_FLAVOUR_PROPRIETARY,
	};
	word = strtok_r(line, " \n", &rest);
	while (word && !strtoul(word, NULL, 10))
		word = strtok_r(NULL, " \n", &rest);
	snprintf(driver->version, sizeof(driver->version), "%.20s", word ? word : "");
	return true;
}

/* Leaves @problem alone if there is none. */
static void judge_driver(const struct peerdma_gpu_driver *driver, char problem[PD_PROBLEM_SIZE])
{
	if (driver->flavour == PEERDMA_FLAVOUR_PROPRIETARY)
		snprintf(problem, PD_PROBLEM_SIZE,
			 "the proprietary driver is unsupported; " DRIVER_NEEDED);
	else if (*driver->version && !version_is_supported(driver->version))
		snprintf(problem, PD_PROBLEM_SIZE, "driver %s is too old; " DRIVER_NEEDED,
			 driver->version);
}

int peerdma_gpu_check_driver(struct peerdma_gpu_driver *driver)
{
	char problem[PD_PROBLEM_SIZE] = "";
	struct peerdma_gpu_driver ours;
	int err;

	if (!driver)
		return pd_fail_null();
	if (!read_driver(&ours))
		return pd_fail(-ENOENT,
			       "no driver shows itself in " DRIVER_FILE "; " DRIVER_NEEDED);

	judge_driver(&ours, problem);
	err = pd_copy_out(driver, &ours, sizeof(ours));
	return err || !*problem ? err : pd_fail(-EOPNOTSUPP, "%s", problem);
}

/* Returns 0 for one that this CUDA does not know. */
int pd_gpu_attribute(const struct pd_gpu *gpu, unsigned which)
{
	int value = 0;

	return pd_cu.DeviceGetAttribute(&value, which, gpu->device) ? 0 : value;
}

static bool has_memory_operations(const struct pd_gpu *gpu)
{
	return pd_cu.StreamWaitValue32 && pd_cu.StreamWriteValue32 &&
	       (!pd_cu.old_memory_operations ||
		pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS_V1));
}

static void find_driver_problem(struct pd_gpu *gpu)
{
	struct peerdma_gpu_driver driver;

	if (gpu->capability && gpu->capability < TURING)
		snprintf(
			gpu->driver_problem, sizeof(gpu->driver_problem),
			"GPU memory needs NVIDIA's open kernel modules, which cannot drive a GPU of "
			"compute capability %d.%d; keep this driver, and use host memory",
			gpu->capability / 10, gpu->capability % 10);
	else if (read_driver(&driver))
		judge_driver(&driver, gpu->driver_problem);
}

static void read_uuid(struct pd_gpu *gpu)
{
	unsigned char bytes[16];
	char *at = gpu->uuid;

	if (pd_cu.DeviceGetUuid((struct CUuuid_st *)bytes, gpu->device))
		return;
	at = stpcpy(at, "GPU");
	for (size_t i = 0; i < sizeof(bytes); i++) {
		bool dash = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);

		at += snprintf(at, 4, "%s%02x", dash ? "-" : "", bytes[i]);
	}
}

static int describe(struct pd_gpu *gpu, int ordinal)
{
	unsigned result = pd_cu.DeviceGet(&gpu->device, ordinal);
	char bus_id[32];

	if (result)
		return pd_fail_cuda(result, "find the GPU");

	gpu->ordinal = ordinal;
	gpu->capability =
		10 * pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
		pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
	gpu->integrated = pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_INTEGRATED);
	gpu->rdma = pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
	gpu->dmabuf = pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) &&
		      pd_cu.MemGetHandleForAddressRange;
	gpu->host_dmabuf =
		pd_gpu_attribute(gpu, PD_CU_DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED) &&
		pd_cu.MemGetHandleForAddressRange;
	gpu->memory_operations = has_memory_operations(gpu);
	pd_cu.DeviceGetName(gpu->name, sizeof(gpu->name), gpu->device);
	pd_cu.DeviceTotalMem(&gpu->memory_size, gpu->device);
	read_uuid(gpu);
	if (gpu->integrated)
		return 0;

	if (!pd_cu.DeviceGetPCIBusId(bus_id, sizeof(bus_id), gpu->device) &&
	    pd_pci_address(bus_id, gpu->address))
		gpu->bar1_size = pd_pci_largest_bar(gpu->address).size;
	find_driver_problem(gpu);
	return 0;
}

/* The description lives as long as the context. */
int pd_gpu_get(struct pd_context *ctx, int ordinal, struct pd_gpu **out)
{
	int err = 0;

	if (ordinal < 0 || ordinal >= PD_MAX_GPUS)
		return pd_fail(-E2BIG, "GPU %d is past the limit of %d", ordinal, PD_MAX_GPUS);

	pthread_mutex_lock(&ctx->lock);
	if (!ctx->gpus[ordinal]) {
		struct pd_gpu *gpu = calloc(1, sizeof(*gpu));

		err = gpu ? describe(gpu, ordinal) : pd_fail_memory();
		if (err)
			free(gpu);
		else
			ctx->gpus[ordinal] = gpu;
	}
	*out = ctx->gpus[ordinal];
	pthread_mutex_unlock(&ctx->lock);
	return err;
}

int pd_gpu_check_rdma(const struct pd_gpu *gpu)
{
	if (gpu->integrated || gpu->rdma || gpu->dmabuf)
		return 0;
	return pd_fail(
		-EOPNOTSUPP,
		"this GPU (%s) lacks GPUDirect RDMA; use host memory instead (cudaHostAlloc, "
		"PEERDMA_ALLOC_OR_HOST or --memory host)",
		gpu->name);
}

static bool has_name(const struct pd_gpu *gpu, const char *name)
{
	char address[16], *end;
	long number = strtol(name, &end, 10);

	if (*name && !*end)
		return number == gpu->ordinal;
	if (pd_pci_address(name, address))
		return !strcmp(address, gpu->address);
	/* CUDA does not say whether its UUID is that of a whole GPU or of a MIG instance. */
	if (!strncasecmp(name, "GPU-", UUID_PREFIX) || !strncasecmp(name, "MIG-", UUID_PREFIX))
		name += UUID_PREFIX;
	return *gpu->uuid && !strcasecmp(name, gpu->uuid + UUID_PREFIX);
}

/* One that can take DMA at all comes before one that is near. */
static int merit(const struct pd_gpu *gpu, const char *near)
{
	return (gpu->rdma || gpu->dmabuf ? 1000 : 0) + pd_pci_closeness(gpu->address, near);
}

static int choose(struct pd_context *ctx, const char *name, const char *near, struct pd_gpu **out)
{
	struct pd_gpu *gpu, *best = NULL;
	int count = 0, err = pd_cuda_load();

	if (err)
		return err;

	pd_cu.DeviceGetCount(&count);
	for (int i = 0; i < count && i < PD_MAX_GPUS; i++) {
		err = pd_gpu_get(ctx, i, &gpu);
		if (err)
			return err;
		if (name ? has_name(gpu, name) : !best || merit(gpu, near) > merit(best, near))
			best = gpu;
	}

	*out = best;
	if (best)
		return 0;
	if (!name)
		return pd_fail(-EOPNOTSUPP, "CUDA finds no GPU; use host memory");
	return pd_fail(
		-ENOENT,
		"none of the %d GPUs is '%s'; give a UUID or a PCI address from nvidia-smi, or "
		"CUDA's number, which may differ from nvidia-smi's",
		count, name);
}

int pd_gpu_choose(struct pd_device *dev, const char *name, struct pd_gpu **out)
{
	return choose(dev->ctx, name, dev->info.address, out);
}

int peerdma_gpu_find(struct peerdma *handle, const char *gpu, const char *near,
		     struct peerdma_gpu_info *info)
{
	PD_USE(context, ctx, handle);
	struct peerdma_gpu_info ours = { 0 };
	struct pd_gpu *found;
	char address[16] = "";
	int err = ctx && info ? pd_context_check(ctx) : pd_fail_use(ctx, handle);

	if (!err && near && *near && !pd_pci_address(near, address))
		err = pd_fail(-EINVAL, "'%s' is not a PCI address; write it as 0000:03:00.0", near);
	if (!err)
		err = choose(ctx, gpu, address, &found);
	if (err)
		return err;

	ours.flags = (found->integrated ? PEERDMA_GPU_INTEGRATED : 0) |
		     (found->rdma ? PEERDMA_GPU_RDMA : 0) |
		     (found->dmabuf ? PEERDMA_GPU_DMABUF : 0);
	ours.number = found->ordinal;
	ours.memory_size = found->memory_size;
	memcpy(ours.name, found->name, sizeof(ours.name));
	memcpy(ours.uuid, found->uuid, sizeof(ours.uuid));
	memcpy(ours.address, found->address, sizeof(ours.address));
	return pd_copy_out(info, &ours, sizeof(ours));
}
