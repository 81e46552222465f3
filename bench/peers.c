// SPDX-License-Identifier: MIT
/*
 * The other side of each comparison, for bench/run: peers JOB [ARGUMENT]. It runs in the lab's
 * guest, where a peer's module has been loaded, and prints one number, which a profile may precede.
 */
#define _GNU_SOURCE 1
#include <cuda.h>
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include <peerdma.h>

#include "../cli/cpu-clock.c" // NOLINT(bugprone-suspicious-include): --program takes one file
#include "../tests/lab/gpu-consumer/gpu-consumer.h"
#include "profile.h"

#define MIB ((size_t)1 << 20)
#define FRAME (8 * MIB)
#define FRAMES 32
#define NEED(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static CUdeviceptr gpu_alloc(size_t size)
{
	CUdeviceptr memory;
	CUcontext context;

	NEED(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
	NEED(!cuMemAlloc(&memory, size));
	return memory;
}

/* A read() from Xilinx's driver or from peerdma-xilinx. Only the second can reach GPU memory. */
static double xilinx_frame(void *frame)
{
	int fd = open("/dev/xdma0_c2h_0", O_RDONLY);
	struct cpu_use start;

	NEED(read(fd, frame, FRAME) == FRAME);
	start = cpu_use_now();
	for (int i = 0; i < FRAMES; i++)
		NEED(read(fd, frame, FRAME) == FRAME);
	return cpu_use_net(cpu_use_since(start)).busy / FRAMES;
}

/* The buffer is pinned once, outside the measurement. */
static double picoevb_frame(void)
{
	struct {
		uint64_t address, size;
		uint32_t handle;
	} pin = { gpu_alloc(FRAME), FRAME };
	struct {
		uint64_t handle, card_address, length, is_cuda, time;
	} transfer = { .length = FRAME, .is_cuda = 1 };
	int fd = open("/dev/picoevb", O_RDWR);
	struct cpu_use start;

	NEED(!ioctl(fd, _IOWR('P', 1, pin), &pin));
	transfer.handle = pin.handle;
	start = cpu_use_now();
	for (int i = 0; i < FRAMES; i++)
		NEED(ioctl(fd, _IOWR('P', 6, transfer), &transfer) >= 0);
	return cpu_use_net(cpu_use_since(start)).busy / FRAMES;
}

static void consumer(int fd, enum consumer_op op, CUdeviceptr address, size_t size)
{
	struct consumer_call call = { .op = op, .address = address, .size = size };

	NEED(!ioctl(fd, CONSUMER_CALL, &call) && !call.result);
}

/* get_pages, dma_map_pages and their undoing, as a driver of one's own would call them. */
static double provider_map(void)
{
	CUdeviceptr memory = gpu_alloc(1024 * MIB);
	int fd = open("/dev/gpu-consumer", O_RDWR);
	double start = 0;

	for (int warm = 0; warm < 2; warm++) {
		start = nanoseconds();
		consumer(fd, CONSUMER_GET, memory, 1024 * MIB);
		consumer(fd, CONSUMER_MAP, 0, 0);
		consumer(fd, CONSUMER_UNMAP, 0, 0);
		consumer(fd, CONSUMER_PUT, memory, 0);
	}
	return nanoseconds() - start;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* Register, CPU-map, touch each page and release: one cycle, by either library. */
static struct {
	CUdeviceptr memory;
	size_t size;
	struct peerdma *ctx;
	void *gdr;
	int (*pin)(void *, unsigned long, size_t, uint64_t, uint32_t, unsigned long *);
	int (*map)(void *, unsigned long, volatile char **, size_t);
	int (*unmap)(void *, unsigned long, volatile char *, size_t);
	int (*unpin)(void *, unsigned long);
} view;

/* One copy of the loop for both. */
__attribute__((noinline)) static void touch(volatile char *pages)
{
	for (size_t at = 0, size = view.size; at < size; at += 4096)
		pages[at] = 0;
}

static void our_view(void)
{
	struct peerdma_buffer *buf;
	void *pages;

	NEED(!peerdma_buffer_register(view.ctx, (void *)view.memory, view.size,
				      PEERDMA_BUFFER_UNCACHED, &buf));
	NEED(!peerdma_buffer_cpu_map(buf, &pages));
	touch(pages);
	NEED(!peerdma_buffer_release(buf));
}

static void gdrcopy_view(void)
{
	unsigned long handle;
	volatile char *pages;

	NEED(!view.pin(view.gdr, view.memory, view.size, 0, 0, &handle));
	NEED(!view.map(view.gdr, handle, &pages, view.size));
	touch(pages);
	NEED(!view.unmap(view.gdr, handle, pages, view.size) && !view.unpin(view.gdr, handle));
}

static void open_gdrcopy(void)
{
	void *library = dlopen("./libgdrapi.so", RTLD_NOW);
	void *(*open_gdr)(void) = dlsym(library, "gdr_open");

	view.pin = dlsym(library, "gdr_pin_buffer");
	view.map = dlsym(library, "gdr_map");
	view.unmap = dlsym(library, "gdr_unmap");
	view.unpin = dlsym(library, "gdr_unpin_buffer");
	NEED(open_gdr && view.pin && view.map && view.unmap && view.unpin);
	view.gdr = open_gdr();
	NEED(view.gdr);
}

/* Prints the profile of a cycle, and returns its median cost. */
static double measure_view(void (*cycle)(void), size_t size)
{
	double samples[31];

	view.memory = gpu_alloc(1024 * MIB);
	view.size = size;
	if (cycle == gdrcopy_view)
		open_gdrcopy();
	else
		NEED(!peerdma_open(&view.ctx));

	for (size_t i = 0; i < 31; i++) {
		double start = nanoseconds();

		cycle();
		samples[i] = nanoseconds() - start;
	}
	profile(cycle);
	qsort(samples, 31, sizeof(*samples), compare);
	return samples[15];
}

/* peerdma charges its allocations to the caller's cgroup, and the simulated driver does not. */
static double kernel_memory(size_t size)
{
	enum {
		BUFFERS = 500
	};
	void *memory = (void *)gpu_alloc(size);
	struct peerdma_buffer *buf;
	struct peerdma *ctx;
	double before;
	unsigned lines;

	NEED(!peerdma_open(&ctx));
	before = sum_of("/cgroup/bench/memory.stat", "slab_unreclaimable", &lines);
	for (int i = 0; i < BUFFERS; i++)
		NEED(!peerdma_buffer_register(ctx, memory, size, PEERDMA_BUFFER_UNCACHED, &buf));
	sleep(3); /* the counters are gathered every 2 s */
	return (sum_of("/cgroup/bench/memory.stat", "slab_unreclaimable", &lines) - before) /
	       BUFFERS;
}

int main(int argc, char **argv)
{
	const char *job = argc > 1 ? argv[1] : "";
	size_t size = argc > 2 ? strtoul(argv[2], NULL, 0) : 0;
	double result;

	if (!strcmp(job, "xilinx"))
		result = xilinx_frame(aligned_alloc(4096, FRAME));
	else if (!strcmp(job, "xilinx-gpu"))
		result = xilinx_frame((void *)gpu_alloc(FRAME));
	else if (!strcmp(job, "picoevb"))
		result = picoevb_frame();
	else if (!strcmp(job, "provider"))
		result = provider_map();
	else if (!strcmp(job, "gdrcopy"))
		result = measure_view(gdrcopy_view, size);
	else if (!strcmp(job, "peerdma"))
		result = measure_view(our_view, size);
	else if (!strcmp(job, "kernel-memory"))
		result = kernel_memory(size);
	else
		errx(2, "'%s' is not a job", job);
	printf("%.0f\n", result);
	return 0;
}
