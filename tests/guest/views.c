// SPDX-License-Identifier: MIT
/* The CPU's access to GPU memory. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "lab.h"

/* Through the view, through read and write, and as the GPU sees it: all must agree. */
static void try_access(struct peerdma_buffer *buf, char *memory, size_t size, bool can_map)
{
	char *wanted = malloc(size), *got = malloc(size), *view;

	peerdma_pattern_fill(wanted, size, size);
	OK(peerdma_buffer_write(buf, 0, wanted, size));
	OK(cuMemcpyDtoH(got, (CUdeviceptr)memory, size));
	OK(memcmp(got, wanted, size));

	peerdma_pattern_fill(wanted, size, size + 1);
	OK(cuMemcpyHtoD((CUdeviceptr)memory, wanted, size));
	OK(peerdma_buffer_read(buf, size / 3, got, size - size / 3));
	OK(memcmp(got, wanted + size / 3, size - size / 3));
	FAILS(peerdma_buffer_read(buf, 1, got, size), EINVAL, "do not fit");

	EQ(peerdma_buffer_cpu_map(buf, (void **)&view), can_map ? 0 : -EOPNOTSUPP);
	if (can_map) {
		OK(memcmp(view, wanted, size));
		view[size - 1] = 42;
		peerdma_barrier_to_device();
		OK(cuMemcpyDtoH(got, (CUdeviceptr)memory + size - 1, 1));
		EQ(got[0], 42);
	}
	free(wanted);
	free(got);
}

static void try_with(const char *setting, const char *value, bool can_map)
{
	static const size_t shapes[][2] = { { 0, 256 * KIB }, { 65535, 2 }, { 4099, 300001 } };
	struct rig rig = rig_open(NULL);

	need_discrete_gpu();
	OK(lab_gpu_set(setting, value));
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		char *first = gpu_alloc(2 * MIB) + shapes[i][0];

		try_access(register_buffer(rig, first, shapes[i][1], 0), first, shapes[i][1],
			   can_map);
	}
}

CASE(one_view_spans_a_page_that_is_elsewhere)
{
	try_with("scatter", "fourth", true);
}

CASE(a_coherent_gpu_has_a_cached_view)
{
	try_with("coherent", "1", true);
}

CASE(coherent_memory_that_the_driver_manages_has_a_view)
{
	need_discrete_gpu();
	OK(lab_gpu_set("coherent_online", "0"));
	try_with("coherent", "1", true);
}

CASE(a_dmabuf_that_cannot_be_mapped_is_copied_by_cuda)
{
	try_with("p2p", "0", false);
}

CASE(a_dmabuf_is_mapped_by_its_exporter)
{
	need_discrete_gpu();
	OK(lab_gpu_set("dmabuf_mmap", "1"));
	try_with("p2p", "0", true);
}

static atomic_int reader;

static void *read_a_byte(void *buf)
{
	char byte;

	reader = gettid();
	OK(peerdma_buffer_read(buf, 0, &byte, 1));
	return NULL;
}

CASE(a_copy_that_waits_for_a_fence_holds_no_other_call_up)
{
	struct rig rig = rig_open(NULL);
	struct peerdma_buffer *buf;
	pthread_t thread;
	int fd;

	need_discrete_gpu();
	OK(lab_gpu_set("dmabuf_mmap", "1"));
	OK(lab_gpu_set("dmabuf_fence_ms", "3600000"));
	OK(cuMemGetHandleForAddressRange(&fd, (CUdeviceptr)gpu_alloc(2 * MIB), 2 * MIB,
					 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
	OK(peerdma_buffer_import(rig.ctx, fd, 0, MIB, 0, &buf));
	OK(pthread_create(&thread, NULL, read_a_byte, buf));
	EVENTUALLY(reader && !shell("grep -q ') S' /proc/%d/stat", reader));

	alarm(WAIT_MS / 1000);
	OK(peerdma_buffer_release(register_buffer(rig, pages_alloc(MIB), MIB, 0)));
	EQ(pthread_tryjoin_np(thread, NULL), EBUSY);
}

/* In the dump of the page tables, write-combining is PWT without PCD. */
static size_t write_combined_bytes(const char *view, size_t size)
{
	FILE *dump = fopen("/sys/kernel/debug/page_tables/current_kernel", "r");
	size_t total = 0;
	char line[256], *rest;

	if (!dump)
		skip("this kernel does not show its page tables");
	while (fgets(line, sizeof(line), dump)) {
		uintptr_t start = strtoull(line, &rest, 16);
		uintptr_t end = *rest == '-' ? strtoull(rest + 1, NULL, 16) : 0;

		if (start >= (uintptr_t)view && end <= (uintptr_t)view + size && end > start &&
		    strstr(line, "PWT") && !strstr(line, "PCD"))
			total += end - start;
	}
	fclose(dump);
	return total;
}

static size_t write_combined_in_a_view(const char *setting, const char *value)
{
	struct rig rig = rig_open(NULL);
	struct peerdma_buffer *buf;
	char *view;

	need_discrete_gpu();
	OK(lab_gpu_set(setting, value));
	buf = register_buffer(rig, gpu_alloc(2 * MIB), MIB, 0);
	CHECK(buffer_info(buf).properties & PEERDMA_IS_WRITE_COMBINED);
	OK(peerdma_buffer_cpu_map(buf, (void **)&view));
	memset(view, 1, MIB);
	return write_combined_bytes(view, MIB);
}

CASE(every_page_of_a_view_is_write_combined)
{
	EQ(write_combined_in_a_view("scatter", "fourth"), MIB);
}

CASE(a_view_takes_the_memory_type_that_the_bar_already_has)
{
	EQ(write_combined_in_a_view("bar1_uncached", "1"), 0);
}

CASE(after_the_free_a_view_is_sigbus_and_copies_are_estale)
{
	struct rig rig = rig_open(NULL);
	char *memory = gpu_alloc(2 * MIB), *view, byte = 0;
	struct peerdma_buffer *buf = register_buffer(rig, memory, MIB, 0);

	OK(peerdma_buffer_cpu_map(buf, (void **)&view));
	CHECK(!read_raises(view, SIGBUS));
	OK(peerdma_buffer_write(buf, 0, &byte, 1));
	gpu_free(memory);

	CHECK(read_raises(view, SIGBUS) && read_raises(view + MIB - 1, SIGBUS));
	FAILS(peerdma_buffer_write(buf, 0, &byte, 1), ESTALE, "freed");
	FAILS(peerdma_buffer_read(buf, 0, &byte, 1), ESTALE, "freed");
	FAILS(peerdma_buffer_cpu_map(buf, (void **)&view), ESTALE, "freed");
	OK(peerdma_buffer_release(buf));
}

static atomic_int copies;

static void *copy_until_revoked(void *buf)
{
	static char data[4 * MIB];
	int err;

	while (!(err = copies++ % 2 ? peerdma_buffer_read(buf, 0, data, sizeof(data)) :
				      peerdma_buffer_write(buf, 0, data, sizeof(data))))
		;
	EQ(err, -ESTALE);
	return NULL;
}

CASE(a_copy_that_races_the_free_gets_no_signal)
{
	struct rig rig = rig_open(NULL);

	for (int round = 0; round < 12; round++) {
		char *memory = gpu_alloc(4 * MIB);
		struct peerdma_buffer *buf = register_buffer(rig, memory, 4 * MIB, 0);
		pthread_t thread;

		copies = 0;
		OK(pthread_create(&thread, NULL, copy_until_revoked, buf));
		EVENTUALLY(copies > 1 + round % 2);
		gpu_free(memory);
		OK(pthread_join(thread, NULL));
		OK(peerdma_buffer_release(buf));
	}
}

CASE(a_child_inherits_no_view_and_no_use_of_a_handle)
{
	struct rig rig = rig_open(NULL);
	struct peerdma_buffer *buf = register_buffer(rig, gpu_alloc(2 * MIB), MIB, 0);
	char *view, byte;
	pid_t child;

	OK(peerdma_buffer_cpu_map(buf, (void **)&view));
	view[0] = 7;
	child = fork();
	if (!child) {
		CHECK(read_raises(view, SIGSEGV));
		FAILS(peerdma_buffer_read(buf, 0, &byte, 1), EPERM, "fork");
		_exit(peerdma_buffer_release(buf) || peerdma_close(rig.ctx));
	}
	OK(wait_for(child));
	EQ(view[0], 7);

	OK(peerdma_close(rig.ctx));
	CHECK(read_raises(view, SIGSEGV));
}
