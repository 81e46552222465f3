// SPDX-License-Identifier: MIT
/* Device memory of a discrete GPU, through the nvidia source and through dma-buf. */
#include <poll.h>
#include <pthread.h>

#include "round-trip.h"

#define GPU_PAGE (64 * KIB)

static void try_shapes(unsigned source)
{
	static const size_t shapes[][2] = {
		{ 0, 1 }, { 65535, 2 }, { 13, 4096 }, { 4097, 200001 }, { 0, 3 * MIB },
	};
	struct rig rig = rig_open("xdma1");
	char *memory = gpu_alloc(4 * MIB) + GPU_PAGE;

	/* All stay registered, so they overlap too. */
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		try_range(rig, memory + shapes[i][0], shapes[i][1], source);
}

CASE(any_address_and_length)
{
	try_shapes(PEERDMA_SOURCE_NVIDIA);
	EQ(lab_gpu_count(LAB_GPU_DMA_MAPPINGS), 0);
}

static void set(const char *setting, const char *value)
{
	need_discrete_gpu();
	OK(lab_gpu_set(setting, value));
}

CASE(scattered_over_the_bar)
{
	set("scatter", "all");
	try_shapes(PEERDMA_SOURCE_NVIDIA);
}

CASE(page_tables_of_version_1)
{
	set("table_version", "1");
	try_shapes(PEERDMA_SOURCE_NVIDIA);
}

CASE(a_coherent_gpu_is_mapped_by_its_driver)
{
	long long before;

	set("coherent", "1");
	before = lab_gpu_count(LAB_GPU_DMA_MAP_CALLS);
	try_shapes(PEERDMA_SOURCE_NVIDIA);
	CHECK(lab_gpu_count(LAB_GPU_DMA_MAP_CALLS) > before);
}

/* The driver maps it for the card, and the CPU's view of it is not write-combined. */
static void try_coherent(const char *online, const char *in_bar)
{
	struct rig rig = rig_open("xdma1");
	struct peerdma_buffer *buf;
	long long before;
	char *memory, *view;

	set("coherent", "1");
	set("coherent_online", online);
	set("coherent_bar", in_bar);
	before = lab_gpu_count(LAB_GPU_DMA_MAP_CALLS);
	memory = gpu_alloc(2 * MIB) + GPU_PAGE;
	buf = register_buffer(rig, memory, MIB, 0);
	round_trip(rig, buf, 0, MIB, memory);
	CHECK(lab_gpu_count(LAB_GPU_DMA_MAP_CALLS) > before);
	EQ(buffer_info(buf).properties & PEERDMA_IS_WRITE_COMBINED, 0);
	OK(peerdma_buffer_cpu_map(buf, (void **)&view));
	EQ(peerdma_pattern_check(view, MIB, NULL), MIB);
}

CASE(coherent_ram_in_a_bar_is_known_without_a_flag)
{
	set("table_version", "1");
	try_coherent("1", "1");
}

CASE(coherent_memory_in_a_bar_is_known_by_its_flag)
{
	try_coherent("0", "1");
}

CASE(page_tables_of_version_1_3_have_the_flag)
{
	set("table_version", "1");
	set("table_minor", "3");
	try_coherent("0", "0");
}

static void release_while_puts_fail(struct peerdma_buffer *buf)
{
	set("put_fails", "1");
	OK(peerdma_buffer_release(buf));
	EQ(system_status().parked, 1);
	set("put_fails", "0");
}

CASE(a_pin_whose_put_fails_is_parked_until_the_free)
{
	char *memory = gpu_alloc(2 * MIB);

	release_while_puts_fail(
		register_buffer(rig_open(NULL), memory, MIB, PEERDMA_BUFFER_UNCACHED));
	EQ(lab_gpu_count(LAB_GPU_PINS), 1);
	gpu_free(memory);
	EQ(system_status().buffers, 0);
}

CASE(a_put_that_failed_is_tried_again_at_the_next_call)
{
	static const unsigned flags[] = { 0, PEERDMA_BUFFER_PERSISTENT, PEERDMA_BUFFER_RETAIN };
	struct rig rig = rig_open(NULL);
	char *memory = gpu_alloc(2 * MIB);

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		release_while_puts_fail(
			register_buffer(rig, memory, MIB, flags[i] | PEERDMA_BUFFER_UNCACHED));
		rig_close(rig_open(NULL));
		EQ(lab_gpu_count(LAB_GPU_BAR1_BYTES), 0);
		EQ(system_status().buffers, 0);
	}
}

CASE(any_process_puts_a_persistent_pin_that_its_owner_could_not)
{
	pid_t child;

	need_discrete_gpu();
	child = fork();
	if (!child) {
		register_buffer(rig_open(NULL), gpu_alloc(2 * MIB), MIB, PEERDMA_BUFFER_PERSISTENT);
		set("put_fails", "1");
		_exit(0);
	}
	OK(wait_for(child));
	EVENTUALLY(system_status().parked == 1);
	set("put_fails", "0");
	EVENTUALLY(!system_status().buffers);
	EQ(lab_gpu_count(LAB_GPU_PERSISTENT_PINS), 0);
}

CASE(dmabuf_serves_where_nvidia_p2p_is_refused)
{
	set("p2p", "0");
	try_shapes(PEERDMA_SOURCE_DMABUF);
}

CASE(dmabuf_serves_an_unknown_page_table)
{
	set("table_version", "3");
	try_shapes(PEERDMA_SOURCE_DMABUF);
}

static void expect_refusal(const char *words)
{
	struct rig rig = rig_open(NULL);
	struct peerdma_buffer *buf;

	FAILS(peerdma_buffer_register(rig.ctx, gpu_alloc(2 * MIB), MIB, 0, &buf), EOPNOTSUPP,
	      words);
	EQ(lab_gpu_count(LAB_GPU_PINS), 0);
}

CASE(unsupported_drivers_are_named)
{
	set("dmabuf", "0");
	set("table_version", "3");
	expect_refusal("page table has a version");
	set("driver_version", "535.129.03");
	expect_refusal("535.129.03 is too old");
	set("flavour", "proprietary");
	expect_refusal("proprietary");
}

CASE(a_geforce_is_named_and_host_memory_is_offered)
{
	struct peerdma_buffer *buf;
	struct rig rig;

	set("geforce", "1");
	expect_refusal("lacks GPUDirect RDMA; use host memory");
	rig = rig_open("xdma0");
	FAILS(peerdma_buffer_alloc(rig.dev, NULL, MIB, 0, &buf), EOPNOTSUPP,
	      "lacks GPUDirect RDMA");
	OK(shell("peerdma capture xdma0 -n 1 -s 1K 2>&1 | grep -q 'RDMA.*--memory host'"));

	OK(peerdma_buffer_alloc(rig.dev, NULL, MIB, PEERDMA_ALLOC_OR_HOST, &buf));
	EQ(buffer_info(buf).memory, PEERDMA_MEMORY_HOST);
	CHECK(buffer_info(buf).host_pointer && buffer_info(buf).gpu_pointer);
	check_frames(start_stream(rig, buf, 256 * KIB, 0, 0), buf, 8);
}

CASE(bad_gpu_pointers_are_named)
{
	struct rig rig = rig_open(NULL);
	char *memory = gpu_alloc(2 * MIB);
	struct peerdma_buffer *buf;
	CUdeviceptr managed;

	FAILS(peerdma_buffer_register(rig.ctx, memory + 1, 2 * MIB, 0, &buf), EFAULT,
	      "ends at offset 2097151");
	OK(cuMemAllocManaged(&managed, MIB, 1));
	FAILS(peerdma_buffer_register(rig.ctx, (void *)managed, MIB, 0, &buf), EOPNOTSUPP,
	      "managed");
	gpu_free(memory);
	FAILS(peerdma_buffer_register(rig.ctx, memory, MIB, 0, &buf), EFAULT, "not mapped");
}

#define FOUR_PAGES (4 * GPU_PAGE)

/* The first three pages are one run in the BAR, and the fourth lies elsewhere. */
struct two_runs {
	struct rig rig;
	char *memory;
	struct peerdma_buffer *buf;
};

static struct two_runs register_two_runs(void)
{
	struct two_runs t = { rig_open("xdma1") };

	set("scatter", "fourth");
	t.memory = gpu_alloc(2 * MIB);
	t.buf = register_buffer(t.rig, t.memory, FOUR_PAGES, 0);
	return t;
}

/*
 * Check a mapping from @offset to the end: its segments, and that the card's writes through it
 * arrive. The mapping is then released. Returns how many segments it had.
 */
static size_t check_two_runs(struct two_runs t, struct peerdma_mapping *map, size_t offset)
{
	static char wanted[FOUR_PAGES], got[FOUR_PAGES];
	static uint64_t number;
	const struct peerdma_segment *segments;
	size_t count = peerdma_mapping_segments(map, &segments), size = FOUR_PAGES - offset;

	if (count == 1) {
		CHECK(iommu_translates());
		EQ(segments[0].length, size);
	} else {
		EQ(count, 2);
		EQ(segments[0].length, size - GPU_PAGE);
		EQ(segments[1].length, GPU_PAGE);
		CHECK(segments[1].address != segments[0].address + segments[0].length);
	}

	/* The pattern goes to the card through the mapping, and comes back into cleared memory. */
	peerdma_pattern_fill(wanted, size, ++number);
	OK(cuMemcpyHtoD((CUdeviceptr)t.memory + offset, wanted, size));
	OK(transfer(map, 0, size, PEERDMA_TRANSFER_TO_DEVICE));
	memset(got, 0, size);
	OK(cuMemcpyHtoD((CUdeviceptr)t.memory + offset, got, size));
	OK(transfer(map, 0, size, 0));
	OK(cuMemcpyDtoH(got, (CUdeviceptr)t.memory + offset, size));
	OK(memcmp(got, wanted, size));
	OK(peerdma_mapping_release(map));
	return count;
}

/*
 * Linux aligns each run's range of IOMMU addresses to its size, rounded up to a power of two. A
 * first run of 132 KiB therefore never ends where the second, of 64 KiB, may begin.
 */
CASE(a_fourth_page_elsewhere_gives_two_segments)
{
	const size_t offset = 60 * KIB, size = FOUR_PAGES - offset;
	struct two_runs t = register_two_runs();
	struct peerdma_mapping *map;

	EQ(check_two_runs(t, map_part(t.rig, t.buf, offset, size, 0), offset), 2);
	FAILS(peerdma_mapping_create(t.rig.dev, t.buf, offset, size, PEERDMA_MAP_CONTIGUOUS, &map),
	      EFBIG, "2 segments");
	map_part(t.rig, t.buf, 100, 196508, PEERDMA_MAP_CONTIGUOUS);
}

/*
 * A first run of 192 KiB leaves a gap of 64 KiB above its IOMMU addresses. The second run gets that
 * gap if it is the range of its size that this CPU freed last, and the two are then one segment.
 * Each round frees such a range at another address, so that both outcomes occur.
 */
CASE(two_runs_are_one_segment_only_if_the_iommu_joins_them)
{
	struct two_runs t = register_two_runs();

	for (int round = 0; round < 8; round++) {
		struct peerdma_mapping *map;
		int err;

		OK(peerdma_mapping_release(map_part(t.rig, t.buf, 0, GPU_PAGE, 0)));
		check_two_runs(t, map_part(t.rig, t.buf, 0, FOUR_PAGES, 0), 0);

		err = peerdma_mapping_create(t.rig.dev, t.buf, 0, FOUR_PAGES,
					     PEERDMA_MAP_CONTIGUOUS, &map);
		if (err)
			FAILS(err, EFBIG, "2 segments");
		else
			EQ(check_two_runs(t, map, 0), 1);

		/* This mapping stays, so that the next round gets other addresses. */
		map_part(t.rig, t.buf, 0, GPU_PAGE, 0);
	}
}

CASE(many_gigabytes_are_one_run)
{
	struct rig rig = rig_open("xdma1");
	char *memory = gpu_alloc(7 * GIB);
	struct peerdma_buffer *buf = register_buffer(rig, memory, 7 * GIB, 0);
	struct peerdma_mapping *map = map_part(rig, buf, 0, 7 * GIB, 0);
	char got[4096];

	EQ(peerdma_mapping_segments(map, NULL), 1);
	dma_pattern(rig, buf, 0, sizeof(got), 9, false);
	OK(transfer(map, 7 * GIB - sizeof(got), sizeof(got), 0));
	OK(cuMemcpyDtoH(got, (CUdeviceptr)memory + 7 * GIB - sizeof(got), sizeof(got)));
	EQ(peerdma_pattern_check(got, sizeof(got), NULL), sizeof(got));
}

#define CHUNK (20 * MIB)
#define CHUNKS 91

CASE(vmm_chunks_are_covered_or_the_first_hole_is_named)
{
	struct rig rig = rig_open("xdma1");
	CUdeviceptr base = (CUdeviceptr)gpu_alloc_chunks(CHUNKS, CHUNK);
	struct peerdma_buffer *buf;

	buf = register_buffer(rig, (char *)base + 5, CHUNKS * CHUNK - 5, 0);
	EQ(system_status().pinned_bytes, CHUNKS * CHUNK);
	for (size_t i = 1; i < CHUNKS; i += 11)
		round_trip(rig, buf, i * CHUNK - 1005, 2000, (char *)base + i * CHUNK - 1000);

	OK(cuMemUnmap(base + 50 * CHUNK, CHUNK));
	CHECK(peerdma_buffer_is_revoked(buf));
	OK(peerdma_buffer_release(buf));
	FAILS(peerdma_buffer_register(rig.ctx, (void *)base, CHUNKS * CHUNK, 0, &buf), EFAULT,
	      "offset 1048576000");
	EQ(lab_gpu_count(LAB_GPU_PINS), 0);
}

CASE(a_persistent_pin_outlives_the_free)
{
	struct rig rig = rig_open("xdma1");
	char *memory = gpu_alloc(4 * MIB);
	struct peerdma_buffer *buf = register_buffer(rig, memory, MIB, PEERDMA_BUFFER_PERSISTENT);

	EQ(buffer_info(buf).properties & (PEERDMA_IS_PERSISTENT | PEERDMA_IS_REVOCABLE),
	   PEERDMA_IS_PERSISTENT);
	dma_pattern(rig, buf, 0, MIB, 3, false);
	gpu_free(memory);
	CHECK(!peerdma_buffer_is_revoked(buf));
	dma_pattern(rig, buf, 0, MIB, 3, true);
	OK(shell("peerdma status | grep -q '^%d .* nvidia .*1.0 MiB .* persistent'", getpid()));

	EQ(lab_gpu_count(LAB_GPU_MEMORY_BYTES), 4 * MIB);
	OK(peerdma_buffer_release(buf));
	EQ(lab_gpu_count(LAB_GPU_MEMORY_BYTES), 0);
}

CASE(a_full_bar1_is_named_with_its_sizes)
{
	struct rig rig = rig_open(NULL);
	struct peerdma_buffer *first, *second;
	char *a, *b;

	set("bar1_mib", "256");
	a = gpu_alloc(221 * MIB);
	b = gpu_alloc(150 * MIB);
	FAILS(peerdma_buffer_register(rig.ctx, a, 221 * MIB, 0, &first), ENOSPC, "221.0 MiB");
	EQ(lab_gpu_count(LAB_GPU_BAR1_BYTES), 0);

	first = register_buffer(rig, a, 150 * MIB, 0);
	FAILS(peerdma_buffer_register(rig.ctx, b, 150 * MIB, 0, &second), ENOSPC,
	      "150.0 MiB pinned");
	OK(peerdma_buffer_release(first));
	register_buffer(rig, b, 150 * MIB, 0);
}

CASE(each_of_two_gpus_can_be_named)
{
	struct rig rig = rig_open("xdma1");
	struct peerdma_buffer *buf;
	int count;

	cuda_start();
	if (cuDeviceGetCount(&count) || count < 2)
		skip("there is one GPU");
	for (int gpu = 0; gpu < 2; gpu++) {
		struct peerdma_buffer_info info;

		OK(peerdma_buffer_alloc(rig.dev, gpu ? "1" : "0", MIB, 0, &buf));
		info = buffer_info(buf);
		EQ(info.gpu, gpu);
		round_trip(rig, buf, 4 * KIB, 64 * KIB, (char *)info.gpu_pointer + 4 * KIB);
		OK(peerdma_buffer_alloc(rig.dev, info.gpu_uuid, MIB, 0, &buf));
		EQ(buffer_info(buf).gpu, gpu);
		OK(peerdma_buffer_alloc(rig.dev, info.gpu_pci_address, MIB, 0, &buf));
		EQ(buffer_info(buf).gpu, gpu);
	}
}

static void *register_elsewhere(void *rig)
{
	return register_buffer(*(struct rig *)rig, gpu_alloc(2 * MIB), MIB,
			       PEERDMA_BUFFER_UNCACHED);
}

CASE(a_thread_that_did_not_open_the_context_pins)
{
	struct rig rig = rig_open("xdma1");
	pthread_t thread;
	void *buf;

	OK(pthread_create(&thread, NULL, register_elsewhere, &rig));
	OK(pthread_join(thread, &buf));
	dma_pattern(rig, buf, 0, MIB, 1, false);
	OK(peerdma_buffer_release(buf));
	EQ(lab_gpu_count(LAB_GPU_PINS), 0);
}

CASE(cuda_free_under_dma_stops_the_card_first)
{
	struct rig rig = rig_open("xdma0");
	char *memory = gpu_alloc(256 * MIB);
	struct peerdma_buffer *buf = register_buffer(rig, memory, 256 * MIB, 0);
	void *card = card_logic(0);
	struct peerdma_stream *stream;
	struct peerdma_frame *frame;
	uint64_t written;

	/* Slow enough that the ring cannot fill before the free. */
	peerdma_write32(card, XDMA_USER_RATE, 20 * MIB);
	stream = start_stream(rig, buf, 256 * KIB, 0, 0);
	frame = next_frame(stream);
	CHECK(peerdma_read32(card, XDMA_USER_C2H(0) + XDMA_CH_STATE) & XDMA_STATE_BUSY);
	gpu_free(memory);
	written = peerdma_read64(card, XDMA_USER_BYTES_WRITTEN);

	FAILS(peerdma_stream_queue(stream, frame), ESTALE, "GPU memory was freed");
	FAILS(peerdma_stream_acquire(stream, 0, &frame), ESTALE, "GPU memory was freed");
	EQ(next_event(rig.ctx).reason, PEERDMA_REASON_GPU_FREE);
	EQ(system_status().pinned_bytes, 0);
	usleep(50000);
	EQ(peerdma_read64(card, XDMA_USER_BYTES_WRITTEN), written);
}

static int export(char *memory, size_t size)
{
	int fd;

	OK(cuMemGetHandleForAddressRange(&fd, (CUdeviceptr)memory, size,
					 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
	return fd;
}

CASE(a_tensor_inside_a_larger_dmabuf)
{
	struct rig rig = rig_open("xdma1");
	struct peerdma_buffer *buf;
	char *memory;
	void *view;

	set("scatter", "all");
	memory = gpu_alloc(2 * MIB);
	OK(peerdma_buffer_import(rig.ctx, export(memory, 2 * MIB), 100100, 400000, 0, &buf));
	round_trip(rig, buf, 0, 400000, memory + 100100);
	FAILS(peerdma_buffer_cpu_map(buf, &view), EOPNOTSUPP, "exporter");
}

static void expect_location(struct peerdma_buffer *buf, unsigned property, const char *word)
{
	EQ(buffer_info(buf).properties &
		   (PEERDMA_IS_IN_SYSTEM_MEMORY | PEERDMA_IS_IN_DEVICE_MEMORY),
	   property);
	OK(shell("peerdma status | grep -q '^%d .* dmabuf  *%s '", getpid(), word));
	OK(shell("peerdma status --json | grep -q '\"location\": \"%s\"'", word));
}

CASE(a_mapping_finds_where_a_dmabuf_lies)
{
	struct rig rig = rig_open("xdma1");
	char *memory = gpu_alloc(2 * MIB);
	struct peerdma_buffer *buf;

	set("dmabuf_dynamic", "1");
	OK(peerdma_buffer_import(rig.ctx, export(memory, 2 * MIB), 0, MIB, 0, &buf));
	expect_location(buf, 0, "unknown");
	dma_pattern(rig, buf, 0, MIB, 7, false);
	expect_location(buf, PEERDMA_IS_IN_DEVICE_MEMORY, "device");

	set("dmabuf_moves", "1");
	dma_pattern(rig, buf, 0, MIB, 7, true);
	expect_location(buf, PEERDMA_IS_IN_SYSTEM_MEMORY, "system");
}

CASE(the_exporter_s_fence_is_waited_for)
{
	struct rig rig = rig_open("xdma1");
	struct pollfd pfd = { .events = POLLIN };
	struct peerdma_buffer *buf;

	set("dmabuf_fence_ms", "700");
	pfd.fd = export(gpu_alloc(2 * MIB), 2 * MIB);
	OK(peerdma_buffer_import(rig.ctx, pfd.fd, 0, MIB, 0, &buf));
	map_part(rig, buf, 0, MIB, 0);
	EQ(poll(&pfd, 1, 0), 1);
}

CASE(untranslated_addresses_are_refused_by_name)
{
	struct rig rig = rig_open("xdma1");
	struct peerdma_mapping *map;
	struct peerdma_buffer *buf;

	if (!iommu_translates())
		skip("needs an IOMMU");
	set("dmabuf_untranslated", "1");
	OK(peerdma_buffer_import(rig.ctx, export(gpu_alloc(2 * MIB), 2 * MIB), 0, MIB, 0, &buf));
	FAILS(peerdma_mapping_create(rig.dev, buf, 0, MIB, 0, &map), EOPNOTSUPP, "untranslated");
}
