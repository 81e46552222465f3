// SPDX-License-Identifier: MIT
/*
 * Hosts on which NVIDIA's driver restricts the use of BAR1. Each boot names the cases for its
 * host. xdma1 has a root port of its own, and xdma2 shares the GPU's switch.
 */
#include "../guest/round-trip.h"

static struct peerdma_buffer *register_gpu_memory(struct rig rig, char **memory)
{
	*memory = gpu_alloc(2 * MIB) + 64 * KIB;
	return register_buffer(rig, *memory, MIB, 0);
}

static void try_card(const char *name)
{
	struct rig rig = rig_open(name);
	char *memory;
	struct peerdma_buffer *buf = register_gpu_memory(rig, &memory);

	round_trip(rig, buf, 0, MIB, memory);
}

CASE(no_route_through_the_host)
{
	struct rig rig = rig_open("xdma1");
	struct peerdma_mapping *map;
	char *memory;
	struct peerdma_buffer *buf = register_gpu_memory(rig, &memory);

	FAILS(peerdma_mapping_create(rig.dev, buf, 0, MIB, 0, &map), EOPNOTSUPP, "PCIe switch");
}

CASE(a_route_through_the_host)
{
	try_card("xdma1");
}

CASE(a_route_through_a_switch)
{
	try_card("xdma2");
}

CASE(a_coherent_gpu_needs_no_route)
{
	OK(lab_gpu_set("coherent", "1"));
	try_card("xdma1");
}

CASE(the_refusal_can_be_overridden)
{
	OK(shell("echo 1 >/sys/module/peerdma/parameters/any_host_bridge"));
	try_card("xdma1");
	OK(shell("echo 0 >/sys/module/peerdma/parameters/any_host_bridge"));
}

/* Without a view, reads and writes go through CUDA. */
static void try_view(bool can_map)
{
	char *memory, got[4] = "";
	struct peerdma_buffer *buf = register_gpu_memory(rig_open(NULL), &memory);
	void *view;

	EQ(!!(buffer_info(buf).properties & PEERDMA_IS_WRITE_COMBINED), can_map);
	EQ(peerdma_buffer_cpu_map(buf, &view), can_map ? 0 : -EOPNOTSUPP);
	OK(peerdma_buffer_write(buf, 1, "abc", 3));
	OK(peerdma_buffer_read(buf, 1, got, 3));
	OK(strcmp(got, "abc"));
}

CASE(write_combining)
{
	try_view(true);
}

CASE(no_write_combining)
{
	try_view(false);
}
