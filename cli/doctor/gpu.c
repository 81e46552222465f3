// SPDX-License-Identifier: MIT
/* The GPU, its driver and its BAR1. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../sysfs.h"
#include "doctor.h"
#include "pci-tree.h"

#define TURING 75    /* the first compute capability that the open modules drive */
#define FIRST_L4T 34 /* JetPack 5 */

/* NVIDIA's driver refuses a pin that would leave less than this of BAR1 free. */
#define BAR1_RESERVE (36 << 20)
#define AMPLE_BAR1 (1 << 30)
#define AMPLE_BAR1_FREE (64 << 20)

#define OPEN_DRIVER \
	"NVIDIA's open kernel modules (the package nvidia-open), 535.146.02 or 550 and later"
#define HOST_MEMORY "host memory (PEERDMA_ALLOC_OR_HOST, or --memory host)"

bool is_nvidia_gpu(const struct pci_function *fn)
{
	return fn->vendor == VENDOR_NVIDIA && fn->is_display;
}

struct bus_search {
	struct pci_branch card;
	struct gpu *gpu;
	size_t shared;
};

static void keep_nearest(const struct pci_function *fn, void *arg)
{
	struct bus_search *search = arg;
	struct pci_branch branch;
	size_t shared;

	if (!is_nvidia_gpu(fn))
		return;
	pci_branch_read(fn, &branch);
	shared = pci_branch_shared(&search->card, &branch);
	if (!search->gpu->on_pci || shared > search->shared) {
		search->gpu->on_pci = true;
		search->gpu->fn = *fn;
		search->shared = shared;
	}
}

/* Without CUDA, look for a discrete GPU on the PCI bus and for a Jetson in the device tree. */
static void find_without_cuda(const char *name, const struct card *card, struct gpu *gpu)
{
	struct bus_search search = { .gpu = gpu };
	struct pci_function named;

	if (card->on_pci)
		pci_branch_read(&card->fn, &search.card);
	if (name && pci_find(name, &named))
		keep_nearest(&named, &search);
	if (!gpu->on_pci)
		pci_for_each(keep_nearest, &search);
	gpu->integrated =
		!gpu->on_pci && sysfs_contains("/proc/device-tree", "compatible", "nvidia,tegra");
}

/* Returns the result of peerdma_gpu_find(), and fills in @gpu even after an error. */
int gpu_find(struct doctor *d, const struct card *card, struct gpu *gpu)
{
	int err;

	*gpu = (struct gpu){ .info.size = sizeof(gpu->info) };
	err = peerdma_gpu_find(d->ctx, d->gpu, card->fn.address, &gpu->info);
	if (err) {
		snprintf(gpu->problem, sizeof(gpu->problem), "%s", peerdma_last_error());
		find_without_cuda(d->gpu, card, gpu);
		return err;
	}

	gpu->in_cuda = true;
	gpu->integrated = gpu->info.flags & PEERDMA_GPU_INTEGRATED;
	gpu->on_pci = pci_find(gpu->info.address, &gpu->fn);
	snprintf(gpu->number, sizeof(gpu->number), "%d", gpu->info.number);
	return 0;
}

static void check_model(struct report *r, const struct gpu *gpu)
{
	char size[16];

	check_begin(r, "gpu.model");
	if (!gpu->in_cuda) {
		check_end(r, VERDICT_FAILED, "%s%s", gpu->problem,
			  strstr(gpu->problem, "; ") ?
				  "" :
				  "; see nvidia-smi, and reboot if the driver has been upgraded");
		return;
	}

	fact_text(r, "name", gpu->info.name);
	fact_text(r, "uuid", gpu->info.uuid);
	fact_count(r, "number", (uint64_t)gpu->info.number);
	fact_count(r, "memory_bytes", gpu->info.memory_size);
	fact_bool(r, "integrated", gpu->integrated);
	check_end(r, VERDICT_OK, "CUDA's GPU %d is %s, with %s%s", gpu->info.number, gpu->info.name,
		  human_size((double)gpu->info.memory_size, size),
		  gpu->integrated ? " that it shares with the CPU" : "");
}

/* /etc/nv_tegra_release begins like "# R36 (release), REVISION: 4.3, ". */
static void judge_jetson_driver(struct report *r)
{
	static const char revision_key[] = "REVISION: ";
	char line[256], version[32] = "";
	unsigned long release = 0;
	const char *revision;

	sysfs_line("/etc", "nv_tegra_release", line, sizeof(line));
	revision = strstr(line, revision_key);
	if (revision && !strncmp(line, "# R", 3)) {
		release = strtoul(line + 3, NULL, 10);
		revision += strlen(revision_key);
		append(version, sizeof(version), "%lu.%.*s", release, (int)strcspn(revision, ","),
		       revision);
	}

	fact_text(r, "flavour", "jetson");
	fact_text(r, "version", version);
	if (release && release < FIRST_L4T)
		check_end(r, VERDICT_FAILED, "L4T %s is too old; install JetPack 5 or later",
			  version);
	else
		check_end(r, VERDICT_OK,
			  "%s%s%speerdma needs nothing of an integrated GPU's driver",
			  release ? "L4T " : "", version, release ? ", and " : "");
}

static void check_driver(struct report *r, const struct gpu *gpu)
{
	struct peerdma_gpu_driver driver = { .size = sizeof(driver) };
	unsigned capability = nvidia_compute_capability(gpu);
	int err = peerdma_gpu_check_driver(&driver);

	check_begin(r, "gpu.driver");
	if (gpu->integrated) {
		judge_jetson_driver(r);
		return;
	}
	if (!gpu->in_cuda && gpu->on_pci && strcmp(gpu->fn.driver, "nvidia") != 0) {
		check_end(
			r, VERDICT_FAILED,
			"%s has the GPU; if it is Turing or later, give it to " OPEN_DRIVER
			". An older one needs the proprietary modules, and can use only host memory",
			*gpu->fn.driver ? gpu->fn.driver : "no driver");
		return;
	}
	if (err == -ENOENT) {
		check_end_by_library(r, VERDICT_UNKNOWN, "see nvidia-smi");
		return;
	}

	fact_text(r, "flavour", driver.flavour == PEERDMA_FLAVOUR_OPEN ? "open" : "proprietary");
	fact_text(r, "version", driver.version);
	if (!err)
		check_end(r, VERDICT_OK, "NVIDIA's open kernel modules, %s", driver.version);
	else if (capability && capability < TURING)
		check_end(
			r, VERDICT_FAILED,
			"GPU memory needs NVIDIA's open kernel modules, which cannot drive a GPU of "
			"compute capability %u.%u; keep this driver, and use " HOST_MEMORY,
			capability / 10, capability % 10);
	else /* GPU memory may still work through a dma-buf. */
		check_end_by_library(
			r, gpu->info.flags & PEERDMA_GPU_DMABUF ? VERDICT_WARNING : VERDICT_FAILED,
			"install " OPEN_DRIVER);
}

static void check_rdma(struct report *r, const struct gpu *gpu)
{
	bool rdma = gpu->info.flags & PEERDMA_GPU_RDMA,
	     dmabuf = gpu->info.flags & PEERDMA_GPU_DMABUF;

	check_begin(r, "gpu.rdma");
	if (gpu->integrated) {
		check_end(r, VERDICT_OK,
			  "a device reaches memory from cudaHostAlloc, but not from cudaMalloc");
		return;
	}
	if (!gpu->in_cuda) {
		check_end(r, VERDICT_UNKNOWN, "only CUDA can tell");
		return;
	}

	fact_bool(r, "rdma", rdma);
	fact_bool(r, "dmabuf", dmabuf);
	if (rdma || dmabuf)
		check_end(r, VERDICT_OK, "CUDA offers %s%s%s", rdma ? "GPUDirect RDMA" : "",
			  rdma && dmabuf ? " and " : "", dmabuf ? "dma-buf export" : "");
	else
		check_end(r, VERDICT_FAILED,
			  "this GPU lacks GPUDirect RDMA, as every GeForce does; use " HOST_MEMORY
			  ", or a workstation or data-centre GPU");
}

static void check_bar1(struct report *r, const struct gpu *gpu)
{
	struct pd_pci_bar bar =
		gpu->on_pci ? pd_pci_largest_bar(gpu->fn.address) : (struct pd_pci_bar){ 0 };
	const char *address = gpu->in_cuda ? gpu->info.address : gpu->fn.address;
	struct bar1_use use = { 0 };
	char text[96] = "", size[16];
	bool use_known;

	check_begin(r, "gpu.bar1");
	if (gpu->integrated) {
		check_end(r, VERDICT_SKIPPED, "an integrated GPU has none");
		return;
	}

	use_known = nvidia_bar1_use(address, &use);
	if (bar.size)
		fact_count(r, "base_address", bar.start);
	else
		bar.size = use.total;
	if (!bar.size) {
		check_end(r, VERDICT_UNKNOWN, "neither sysfs nor NVML shows it");
		return;
	}

	fact_count(r, "size_bytes", bar.size);
	append(text, sizeof(text), "BAR1 has %s, ", human_size((double)bar.size, size));
	if (use_known) {
		fact_count(r, "used_bytes", use.used);
		append(text, sizeof(text), "with %s in use", human_size((double)use.used, size));
	} else {
		append(text, sizeof(text), "and its use is unknown without NVML");
	}

	if (use_known && use.free < AMPLE_BAR1_FREE)
		check_end(r, VERDICT_WARNING,
			  "%s, so it is nearly full; end what holds it (see peerdma status and "
			  "nvidia-smi), or turn on Resizable BAR in the firmware",
			  text);
	else if (bar.size < AMPLE_BAR1)
		check_end(
			r, VERDICT_WARNING,
			"%s, so at most %s can be pinned; for more, turn on Resizable BAR and "
			"Above 4G Decoding in the firmware",
			text,
			human_size(bar.size > BAR1_RESERVE ? (double)(bar.size - BAR1_RESERVE) : 0,
				   size));
	else
		check_end(r, VERDICT_OK, "%s", text);
}

void examine_gpu(struct doctor *d, const struct gpu *gpu)
{
	const char *address = gpu->in_cuda ? gpu->info.address : gpu->fn.address;
	struct report *r = &d->report;

	report_section(r, *address ? address : "gpu", "GPU%s%s", *address ? " " : "", address);
	check_model(r, gpu);
	if (!gpu->in_cuda && !gpu->on_pci && !gpu->integrated)
		return;
	check_driver(r, gpu);
	check_rdma(r, gpu);
	check_bar1(r, gpu);
}
