// SPDX-License-Identifier: MIT
/*
 * A device that is not cache-coherent. The lab has no caches, so this shows the rules and that the
 * maintenance is asked for, not that it has its effect.
 */
#include "round-trip.h"

static struct rig start(const char *device)
{
	struct rig rig = rig_open(device);

	if (device_info(rig.dev).capabilities & PEERDMA_CAN_SKIP_SYNC)
		skip("the device is coherent");
	return rig;
}

CASE(what_the_device_writes_is_whole_cache_lines)
{
	struct rig rig = start("xdma1");
	char *pages = pages_alloc(MIB);
	struct peerdma_buffer *buf = register_buffer(rig, pages, MIB, 0);
	struct peerdma_mapping *map;

	FAILS(peerdma_mapping_create(rig.dev, buf, 8, 4096, PEERDMA_MAP_DEVICE_WRITES, &map),
	      EINVAL, "cache line");
	FAILS(peerdma_mapping_create(rig.dev, buf, 0, 4100, 0, &map), EINVAL, "cache line");
	map_part(rig, buf, 8, 4101, PEERDMA_MAP_DEVICE_READS);
	cuda_start();
	round_trip(rig, buf, 128, 512 * KIB, pages + 128);
}

CASE(a_transfer_from_the_device_is_whole_cache_lines_too)
{
	struct rig rig = start("xdma1");
	struct peerdma_buffer *buf = register_buffer(rig, pages_alloc(MIB), MIB, 0);
	struct peerdma_mapping *map = map_part(rig, buf, 0, MIB, 0);

	EQ(transfer(map, 8, 4096, 0), -EINVAL);
	EQ(transfer(map, 0, 4104, 0), -EINVAL);
	OK(transfer(map, 128, 4096, 0));
	OK(transfer(map, 8, 4104, PEERDMA_TRANSFER_TO_DEVICE));
}

#define TRACING "/sys/kernel/tracing"

/* Every call is counted, and those with interrupts masked are traced too. */
static void start_counting(void)
{
	if (shell("cd " TRACING " && printf '%%s pstate=%%%%pstate\\n' >kprobe_events "
		  "'p:to_cpu arch_sync_dma_for_cpu' 'p:to_device arch_sync_dma_for_device'"))
		skip("this kernel has no kprobes");
	OK(shell("cd " TRACING " && echo >trace && echo 'pstate & 0x80' >events/kprobes/filter"));
	OK(shell("echo 1 >" TRACING "/events/kprobes/enable"));
}

static bool stop_counting_at_least(unsigned calls)
{
	bool enough = !shell(
		"awk '$2 >= %u { n++ } END { exit n != 2 }' " TRACING "/kprobe_profile", calls);
	bool interrupts_were_on = shell("grep -q pstate= " TRACING "/trace");

	OK(shell("cd " TRACING " && echo 0 >events/kprobes/enable && echo >kprobe_events"));
	CHECK(interrupts_were_on);
	return enough;
}

CASE(a_stream_syncs_each_frame_both_ways_with_interrupts_on)
{
	struct rig rig = start("xdma0");
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;

	OK(peerdma_buffer_alloc(rig.dev, NULL, 16 * KIB, 0, &buf));
	stream = start_stream(rig, buf, 4 * KIB, 0, 0);
	start_counting();
	check_frames(stream, buf, 200);
	CHECK(stop_counting_at_least(190));
}

CASE(mapping_sync_reaches_the_caches_with_interrupts_on)
{
	struct rig rig = start("xdma1");
	struct peerdma_buffer *buf = register_buffer(rig, pages_alloc(MIB), MIB, 0);
	struct peerdma_mapping *map = map_part(rig, buf, 0, MIB, 0);

	start_counting();
	for (size_t i = 0; i < 200; i++) {
		OK(peerdma_mapping_sync(map, i * KIB, KIB, PEERDMA_SYNC_FOR_DEVICE));
		OK(peerdma_mapping_sync(map, i * KIB, KIB, PEERDMA_SYNC_FOR_CPU));
	}
	CHECK(stop_counting_at_least(200));
	FAILS(peerdma_mapping_sync(map, MIB, 1, 0), EINVAL, "not a part");
}
