// SPDX-License-Identifier: MIT
/* A Jetson whose cudaHostAlloc memory cannot be pinned, and is reached as a dma-buf instead. */
#include "../guest/round-trip.h"

static struct rig start(const char *device)
{
	CHECK(cuda_start());
	return rig_open(device);
}

static char *host_alloc(size_t size)
{
	void *memory;

	OK(cuMemHostAlloc(&memory, size, 0));
	return memory;
}

CASE(alloc_falls_back_to_a_dmabuf)
{
	struct rig rig = start("xdma1");
	struct peerdma_buffer_info info;
	struct peerdma_buffer *buf;
	void *view;

	OK(peerdma_buffer_alloc(rig.dev, NULL, MIB, 0, &buf));
	info = buffer_info(buf);
	CHECK(info.memory == PEERDMA_MEMORY_GPU && info.source == PEERDMA_SOURCE_DMABUF);
	round_trip(rig, buf, 4 * KIB, 512 * KIB, (char *)info.gpu_pointer + 4 * KIB);
	OK(peerdma_buffer_cpu_map(buf, &view));
	CHECK(view == info.host_pointer);

	OK(peerdma_buffer_release(buf));
	rig_close(rig);
	OK(lab_gpu_await(LAB_GPU_HOST_BYTES, 0));
}

CASE(any_range_of_an_allocation_can_be_registered)
{
	static const size_t shapes[][2] = { { 0, 1 }, { 4095, 2 }, { 4097, 200001 }, { 0, MIB } };
	struct rig rig = start("xdma1");
	char *memory = host_alloc(2 * MIB) + 64 * KIB;

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		try_range(rig, memory + shapes[i][0], shapes[i][1], PEERDMA_SOURCE_DMABUF);
}

CASE(small_allocations_that_share_a_page)
{
	struct rig rig = start("xdma1");

	for (int i = 0; i < 3; i++)
		try_range(rig, host_alloc(KIB) + 256, 512, PEERDMA_SOURCE_DMABUF);
}

CASE(ordinary_pages_are_still_pinned)
{
	try_range(start("xdma1"), pages_alloc(MIB) + 4 * KIB, 64 * KIB, PEERDMA_SOURCE_HOST);
}

CASE(a_free_under_dma_gives_back_nothing_until_the_release)
{
	struct rig rig = start("xdma0");
	char *memory = host_alloc(4 * MIB);
	struct peerdma_buffer *buf = register_buffer(rig, memory, 4 * MIB, 0);
	struct peerdma_stream *stream = start_stream(rig, buf, 256 * KIB, 0, 0);

	check_frames(stream, buf, 20);
	OK(cuMemFreeHost(memory));
	EQ(lab_gpu_count(LAB_GPU_HOST_BYTES), 4 * MIB);
	rig_close(rig);
	OK(lab_gpu_await(LAB_GPU_HOST_BYTES, 0));
}

/* The dma-buf keeps the old memory, which a new allocation at the same address must not get. */
CASE(an_address_that_is_allocated_again_is_exported_again)
{
	struct rig rig = start("xdma1");
	char *first = NULL;

	for (int round = 0; round < 3; round++) {
		char *memory = host_alloc(2 * MIB);
		struct peerdma_buffer *buf = register_buffer(rig, memory, MIB, 0);

		first = first ? first : memory;
		CHECK(memory == first);
		round_trip(rig, buf, 4 * KIB, 64 * KIB, memory + 4 * KIB);
		OK(peerdma_buffer_release(buf));
		OK(cuMemFreeHost(memory));
	}
}

CASE(copies_do_not_reach_the_next_allocation_at_a_freed_address)
{
	struct rig rig = start("xdma1");
	char *memory = host_alloc(2 * MIB), byte = 1;
	struct peerdma_buffer *buf = register_buffer(rig, memory, MIB, 0);

	OK(peerdma_buffer_write(buf, 0, &byte, 1));
	OK(cuMemFreeHost(memory));
	FAILS(peerdma_buffer_download(buf, 0, &byte, 1), ESTALE, "was freed");
	CHECK(host_alloc(2 * MIB) == memory);
	*memory = 2;
	FAILS(peerdma_buffer_write(buf, 0, &byte, 1), ESTALE, "was freed");
	EQ(*memory, 2);
}

CASE(the_command_captures)
{
	OK(shell("peerdma capture xdma0 --frames 20 --frame-size 256K --verify >/dev/null"));
}
