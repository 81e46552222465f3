// SPDX-License-Identifier: MIT
/* Trying each source of memory: a little of it is pinned and released, with no card involved. */
#include <stdlib.h>
#include <unistd.h>

#include "doctor.h"

#define NOT_TRIED "not tried, for want of /dev/peerdma"

/* Returns the source that took the pin, or a negative errno. */
static int try_pin(struct peerdma *ctx, void *pointer, size_t size)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };
	struct peerdma_buffer *buf;
	int err = peerdma_buffer_register(ctx, pointer, size, PEERDMA_BUFFER_UNCACHED, &buf);

	if (err)
		return err;
	peerdma_buffer_get_info(buf, &info);
	peerdma_buffer_release(buf);
	return (int)info.source;
}

void examine_host_source(struct doctor *d)
{
	static char byte;
	struct report *r = &d->report;

	check_begin(r, "source.host");
	if (!d->has_kernel)
		check_end(r, VERDICT_UNKNOWN, NOT_TRIED);
	else if (try_pin(d->ctx, &byte, sizeof(byte)) < 0)
		check_end_by_library(r, VERDICT_FAILED, "see dmesg");
	else
		check_end(r, VERDICT_OK, "pinned a page of host memory");
}

/* Returns the source, 0 if it was not tried, or a negative errno. */
static int check_memory(struct doctor *d, const struct peerdma_buffer_info *memory)
{
	void *pointer = memory->host_pointer ? memory->host_pointer : memory->gpu_pointer;
	int source = d->has_kernel ? try_pin(d->ctx, pointer, PROBE_SIZE) : 0;
	struct report *r = &d->report;

	check_begin(r, "gpu.memory");
	if (source < 0) {
		check_end_by_library(r, VERDICT_FAILED, "see dmesg, or use host memory");
	} else if (!source) {
		check_end(r, VERDICT_UNKNOWN, "CUDA allocates it, but a pin was " NOT_TRIED);
	} else {
		fact_text(r, "source", peerdma_source_name((unsigned)source));
		check_end(r, VERDICT_OK, "pinned GPU memory through the %s source",
			  peerdma_source_name((unsigned)source));
	}
	return source;
}

/* The library tries the nvidia source first, so check_memory() has already tested it. */
static void check_nvidia(struct report *r, const struct gpu *gpu, int source)
{
	check_begin(r, "source.nvidia");
	if (gpu->integrated)
		check_end(r, VERDICT_SKIPPED, "it is for discrete GPUs");
	else if (source == PEERDMA_SOURCE_NVIDIA)
		check_end(r, VERDICT_OK, "nvidia_p2p pins GPU memory, and reports cudaFree");
	else if (source == PEERDMA_SOURCE_DMABUF)
		check_end(r, VERDICT_WARNING,
			  "nvidia_p2p cannot be used, so a dma-buf serves and cudaFree revokes "
			  "nothing; release buffers before you free them, or install a driver that "
			  "has it: an open one, without MIG or vGPU");
	else if (source < 0)
		check_end(r, VERDICT_SKIPPED, "it did not work, for the reason under gpu.memory");
	else
		check_end(r, VERDICT_UNKNOWN, NOT_TRIED);
}

static void check_dmabuf(struct doctor *d, const struct gpu *gpu, void *pointer)
{
	struct peerdma_buffer *buf = NULL;
	struct report *r = &d->report;
	unsigned result;
	int fd;

	check_begin(r, "source.dmabuf");
	if (gpu->integrated || !(gpu->info.flags & PEERDMA_GPU_DMABUF)) {
		check_end(r, VERDICT_SKIPPED,
			  "this GPU and driver export no dma-buf of cudaMalloc memory");
		return;
	}

	result = nvidia_export(gpu->info.number, pointer, PROBE_SIZE, &fd);
	fact_bool(r, "exported", !result);
	if (result) {
		check_end(r, VERDICT_WARNING,
			  "CUDA offers dma-buf export, but refused it with error %u; rely on the "
			  "nvidia source, or upgrade the driver",
			  result);
		return;
	}

	if (!d->has_kernel)
		check_end(r, VERDICT_UNKNOWN,
			  "CUDA exports a dma-buf, but its import was " NOT_TRIED);
	else if (peerdma_buffer_import(d->ctx, fd, 0, PROBE_SIZE, 0, &buf))
		check_end_by_library(r, VERDICT_WARNING, "rely on the nvidia source");
	else
		check_end(r, VERDICT_OK, "imported a dma-buf of GPU memory");
	peerdma_buffer_release(buf);
	close(fd);
}

void examine_gpu_sources(struct doctor *d, struct gpu *gpu)
{
	struct peerdma_buffer_info memory = { .size = sizeof(memory) };
	struct peerdma_device *soft = NULL;
	struct peerdma_buffer *buf = NULL;

	if (!gpu->in_cuda)
		return;

	/* The library allocates for the soft device without pinning, so this needs no module. */
	if (peerdma_device_open(d->ctx, "soft", &soft) ||
	    peerdma_buffer_alloc(soft, gpu->number, PROBE_SIZE, 0, &buf) ||
	    peerdma_buffer_get_info(buf, &memory)) {
		check_begin(&d->report, "gpu.memory");
		check_end_by_library(
			&d->report, VERDICT_FAILED,
			"see in nvidia-smi whether another process has the GPU to itself");
	} else {
		int source = check_memory(d, &memory);

		gpu->pins = source > 0;
		check_nvidia(&d->report, gpu, source);
		check_dmabuf(d, gpu, memory.gpu_pointer);
	}
	peerdma_buffer_release(buf);
	peerdma_device_close(soft);
}
