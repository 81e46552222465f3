// SPDX-License-Identifier: GPL-2.0
/* How the GPU's memory shows in the machine's address space, which the settings change. */
#include <linux/io.h>
#include <linux/mm.h>

#include "nvidia.h"

#define COHERENT_BAR 4

/* A guest is given a coherent GPU's memory as this BAR, and its driver puts that online as RAM. */
static void show_ram_in_bar(struct gpu *gpu, bool show)
{
	struct resource *bar = &gpu->pdev->resource[COHERENT_BAR];

	bar->end = show ? virt_to_phys(high_memory - 1) : 0;
	bar->flags = show ? IORESOURCE_MEM | IORESOURCE_MEM_64 : 0;
}

/* On x86, whoever maps a part of the BAR after this is granted the same memory type. */
static int keep_bar1_uncached(struct gpu *gpu, bool keep)
{
	if (keep && !gpu->uncached) {
		gpu->uncached = pci_iomap(gpu->pdev, LAB_GPU_WINDOW_BAR, 0);
		return gpu->uncached ? 0 : -ENOMEM;
	}
	if (!keep && gpu->uncached) {
		pci_iounmap(gpu->pdev, gpu->uncached);
		gpu->uncached = NULL;
	}
	return 0;
}

/* Before each allocation, under the API lock. Says where the CPU finds its windows. */
int platform_prepare(struct memory *memory)
{
	struct gpu *gpu = memory->gpu;

	memory->cacheable = features->coherent;
	memory->window_base = pci_resource_start(gpu->pdev, LAB_GPU_WINDOW_BAR);
	show_ram_in_bar(gpu, memory->cacheable && settings.coherent_online && settings.coherent_bar);

	if (memory->cacheable && !settings.coherent_online && !settings.coherent_bar) {
		int ret;

		memory->window_base = LAB_GPU_LINK_BASE + gpu->index * LAB_GPU_LINK_SIZE;
		engine_begin(gpu);
		engine_queue(gpu, LAB_GPU_OP_LINK, 0, 0, 0);
		ret = engine_end(gpu);
		if (ret)
			return ret;
	}
	return keep_bar1_uncached(gpu, settings.bar1_uncached);
}

void platform_release(struct gpu *gpu)
{
	show_ram_in_bar(gpu, false);
	keep_bar1_uncached(gpu, false);
}
