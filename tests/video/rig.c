// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "rig.h"

static const char *const names[CARDS] = { "xdma0", "xdma1", "litepcie0" };

struct camera camera;
char *buffers[BUFFERS];
static int dmabufs[BUFFERS];
static const char *name;
static enum kind current;
static void *logic;

bool kind_exists(enum kind kind)
{
	if (kind == UDMABUF)
		return !access("/dev/udmabuf", F_OK);
	return (kind != GPU && kind != GPU_DMABUF) || !cuda_start();
}

static char *allocate(enum kind kind, unsigned index)
{
	char *memory;

	if (kind == MMAP)
		return camera_mmap(&camera, index);
	if (kind == HOST)
		return pages_alloc(ALLOCATION);
	if (kind == CUDA_HOST) {
		cuda_start();
		OK(cuMemHostAlloc((void **)&memory, ALLOCATION, 0));
	} else if (kind == UDMABUF) {
		dmabufs[index] = udmabuf_alloc(ALLOCATION, &memory);
	} else {
		memory = gpu_alloc(ALLOCATION);
	}
	if (kind == GPU_DMABUF)
		OK(cuMemGetHandleForAddressRange(&dmabufs[index], (CUdeviceptr)memory, ALLOCATION,
						 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
	return memory;
}

void open_video(enum card card, enum kind kind, const char *options)
{
	enum v4l2_memory memory = kind == MMAP	  ? V4L2_MEMORY_MMAP :
				  kind >= UDMABUF ? V4L2_MEMORY_DMABUF :
						    V4L2_MEMORY_USERPTR;
	char arguments[128];

	name = names[card];
	current = kind;
	logic = card == LITEPCIE ? litepcie_bench(0) : card_logic(card);
	set_source(XDMA_CH_FRAME_SIZE, FRAME);
	snprintf(arguments, sizeof(arguments), "%s " SHAPE " %s", name, options);
	camera = camera_open(arguments, memory, BUFFERS);
	for (unsigned i = 0; i < BUFFERS; i++)
		buffers[i] = allocate(kind, i);
}

/* The source must be sending, so that the engine lets go. */
void close_video(void)
{
	EVENTUALLY(!camera_stop(&camera));
	for (unsigned i = 0; current == MMAP && i < BUFFERS; i++)
		OK(munmap(buffers[i], camera.size));
	OK(close(camera.fd));
	EVENTUALLY(!system_status().buffers);
}

void queue(unsigned index)
{
	OK(camera_queue(&camera, index, buffers[index], dmabufs[index]));
}

void start_with_all_queued(void)
{
	for (unsigned i = 0; i < BUFFERS; i++)
		queue(i);
	OK(camera_start(&camera));
}

struct v4l2_buffer next(void)
{
	struct v4l2_buffer frame;

	OK(camera_dequeue(&camera, &frame));
	return frame;
}

uint64_t check_bytes(const char *memory, size_t length)
{
	char *copy = malloc(length);
	uint64_t number;

	if (current == GPU || current == GPU_DMABUF)
		OK(cuMemcpyDtoH(copy, (CUdeviceptr)memory, length));
	else
		memcpy(copy, memory, length);
	EQ(peerdma_pattern_check(copy, length, &number), length);
	free(copy);
	return number;
}

uint64_t check_whole(struct v4l2_buffer frame)
{
	EQ(frame.flags & V4L2_BUF_FLAG_ERROR, 0);
	EQ(frame.bytesused, get_source(XDMA_CH_FRAME_SIZE));
	return check_bytes(buffers[frame.index], frame.bytesused);
}

uint32_t get_source(unsigned offset)
{
	return peerdma_read32(logic, XDMA_USER_C2H(0) + offset);
}

void set_source(unsigned offset, uint32_t value)
{
	/* This register also has what makes a card "real". */
	if (offset == XDMA_CH_FLAGS)
		value |= get_source(offset) & XDMA_FLAG_BUSY_WAITING;
	peerdma_write32(logic, XDMA_USER_C2H(0) + offset, value);
}

uint32_t resets(void)
{
	return peerdma_read32(logic, XDMA_USER_RESETS);
}

void trigger(void)
{
	uint32_t before = get_source(XDMA_CH_FRAMES);

	set_source(XDMA_CH_FRAME_BUDGET, 1);
	EVENTUALLY(get_source(XDMA_CH_FRAMES) != before);
}

struct peerdma_stream_status stream_status(void)
{
	return only_stream(name);
}
