/* SPDX-License-Identifier: MIT */
/*
 * For tests that run in the lab's guest. After each case nothing may be pinned and no poison
 * damaged, and the GPU's and the cards' settings are put back.
 */
#ifndef TEST_LAB_H
#define TEST_LAB_H

#include <cuda.h>

#include <peerdma.h>

#include "control.h"
#include "litepcie-bench.h"
#include "test.h"

/* Generous, because the host may be busy. No test measures time. */
#define WAIT_MS 30000

struct rig {
	struct peerdma *ctx;
	struct peerdma_device *dev;
};

/* A context, and the named device in it unless that is NULL. */
struct rig rig_open(const char *device);
void rig_close(struct rig rig);

struct peerdma_status system_status(void);
/* As peerdma status shows the device's one stream. */
struct peerdma_stream_status only_stream(const char *device);
struct peerdma_buffer_info buffer_info(const struct peerdma_buffer *buf);
struct peerdma_device_info device_info(const struct peerdma_device *dev);
struct peerdma_stream_stats stream_stats(const struct peerdma_stream *stream);
struct peerdma_event next_event(struct peerdma *ctx);
struct peerdma_buffer *register_buffer(struct rig rig, void *ptr, size_t size, unsigned flags);

/* Make GPU 0's primary context current. Returns whether it is integrated. */
bool cuda_start(void);
void need_discrete_gpu(void);
bool iommu_translates(void);
char *gpu_alloc(size_t size);
/* VMM allocations, mapped side by side. */
char *gpu_alloc_chunks(size_t count, size_t size);
void gpu_free(void *ptr);
char *pages_alloc(size_t size);
/* Move this process into a memory cgroup of its own, with that limit. */
void limit_memory(size_t size);
/* A udmabuf; *@memory receives a mapping of the pages behind it. */
int udmabuf_alloc(size_t size, char **memory);

/* A started stream, with as many slots as fit. */
struct peerdma_stream *start_stream(struct rig rig, struct peerdma_buffer *buf, size_t frame_size,
				    unsigned flags, unsigned channel);
struct peerdma_frame *next_frame(struct peerdma_stream *stream);
/* Checks every byte, and returns the pattern's sequence number. */
uint64_t check_frame(struct peerdma_buffer *buf, const struct peerdma_frame *frame);
/* Acquire, check and queue so many whole frames, with no gap among them. */
void check_frames(struct peerdma_stream *stream, struct peerdma_buffer *buf, unsigned count);

/* The PCI address of the lab's @index'th function with these IDs; the case is skipped without. */
const char *pci_find(unsigned vendor, unsigned device, unsigned index);
bool is_bus_master(const char *address);
/* A BAR by way of sysfs, behind peerdma's back. One that a driver has claimed needs iomem=relaxed.
 */
void *pci_map(const char *address, unsigned bar, size_t size);
/* The user logic of an XDMA card, by the card's number. */
void *card_logic(unsigned index);
/* The same for a LitePCIe card, whose test bench has most of those registers. */
const char *litepcie_address(unsigned index);
void *litepcie_bench(unsigned index);
bool has_litepcie(void);
/* Binds it, unless it is bound. */
void litepcie_bind(unsigned index);

#endif
