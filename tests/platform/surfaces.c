// SPDX-License-Identifier: MIT
/* The dma-bufs of a Jetson's nvmap, such as an NvBufSurface. */
#include "../guest/round-trip.h"

#define SIZE (512 * KIB)

struct surface {
	struct rig rig;
	char *memory;
	int fd;
	struct peerdma_buffer *buf;
};

static struct surface import_surface(void)
{
	struct surface s = { rig_open("xdma1") };

	CHECK(cuda_start());
	OK(cuMemHostAlloc((void **)&s.memory, 2 * MIB, 0));
	s.memory += 16 * KIB;
	s.fd = lab_gpu_export_surface(s.memory, SIZE);
	OK(peerdma_buffer_import(s.rig.ctx, s.fd, 0, SIZE, 0, &s.buf));
	return s;
}

CASE(a_list_that_the_iommu_merged_ends_at_its_first_empty_entry)
{
	struct surface s = import_surface();
	char *view;

	round_trip(s.rig, s.buf, 0, SIZE, s.memory);
	round_trip(s.rig, s.buf, 70001, 200000, s.memory + 70001);
	OK(peerdma_buffer_cpu_map(s.buf, (void **)&view));
	OK(memcmp(view, s.memory, SIZE));
}

CASE(a_card_that_has_read_a_surface_can_write_it)
{
	struct surface s = import_surface();
	struct peerdma_mapping *first;

	first = map_part(s.rig, s.buf, 0, SIZE, PEERDMA_MAP_DEVICE_READS);
	round_trip(s.rig, s.buf, 0, SIZE, s.memory);
	OK(peerdma_mapping_release(first));
	round_trip(s.rig, s.buf, 0, SIZE, s.memory);
}

CASE(the_exporter_keeps_its_mapping_until_the_last_close)
{
	struct surface s = import_surface();

	dma_pattern(s.rig, s.buf, 0, SIZE, 1, false);
	OK(peerdma_buffer_release(s.buf));
	EQ(lab_gpu_count(LAB_GPU_DMABUF_MAPPINGS), 1);
	OK(close(s.fd));
	OK(lab_gpu_await(LAB_GPU_DMABUF_MAPPINGS, 0));
}

CASE(a_stream_fills_a_surface)
{
	struct surface s = import_surface();

	OK(peerdma_device_open(s.rig.ctx, "xdma0", &s.rig.dev));
	check_frames(start_stream(s.rig, s.buf, 64 * KIB, 0, 0), s.buf, 16);
}
