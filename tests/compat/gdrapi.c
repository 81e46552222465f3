// SPDX-License-Identifier: MIT
/* libgdrapi, as GDRCopy's users call it. Runs on either platform. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include <gdrapi.h>

#include "lab.h"

#define INSTALLED "/usr/lib/peerdma/gdrapi"
#define SIZE (4 * MIB)

struct mapped {
	char *gpu, *cpu;
	gdr_mh_t handle;
};

static gdr_t g;

static gdr_mh_t pin(void *ptr, size_t size)
{
	gdr_mh_t handle;

	if (!g)
		g = gdr_open();
	CHECK(g);
	OK(gdr_pin_buffer(g, (uintptr_t)ptr, size, 0, 0, &handle));
	CHECK(handle.h);
	return handle;
}

static struct mapped map(char *gpu, size_t size)
{
	struct mapped m = { .gpu = gpu, .handle = pin(gpu, size) };

	OK(gdr_map(g, m.handle, (void **)&m.cpu, size));
	return m;
}

static gdr_info_t info_of(gdr_mh_t handle)
{
	gdr_info_t info;

	OK(gdr_get_info(g, handle, &info));
	return info;
}

/* What this platform's GPU shares with the CPU. */
static char *shared_alloc(size_t size)
{
	void *ptr;

	if (!cuda_start())
		return gpu_alloc(size);
	OK(cuMemHostAlloc(&ptr, size, 0));
	return ptr;
}

static char *vmm_alloc(size_t size)
{
	const CUmemLocation gpu = { CU_MEM_LOCATION_TYPE_DEVICE, 0 };
	const CUmemAccessDesc access = { gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	const CUmemAllocationProp prop = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = gpu,
		.allocFlags.gpuDirectRDMACapable = 1,
	};
	CUmemGenericAllocationHandle memory;
	CUdeviceptr ptr;

	need_discrete_gpu();
	OK(cuMemAddressReserve(&ptr, size, 0, 0, 0));
	OK(cuMemCreate(&memory, size, &prop, 0));
	OK(cuMemMap(ptr, size, 0, memory, 0));
	OK(cuMemSetAccess(ptr, size, &access, 1));
	OK(cuMemRelease(memory));
	return (char *)ptr;
}

/* The GPU sees what the CPU stores through the mapping, and the reverse. */
static void check_shared(struct mapped m, size_t offset)
{
	volatile uint32_t *word = (volatile uint32_t *)(m.cpu + offset);
	uint32_t value = (uint32_t)rand(), seen;

	*word = value;
	OK(cuMemcpyDtoH(&seen, (CUdeviceptr)m.gpu + offset, sizeof(seen)));
	EQ(seen, value);
	OK(cuMemsetD32((CUdeviceptr)m.gpu + offset, ~value, 1));
	EQ(*word, ~value);
}

CASE(a_mapping_is_the_gpus_memory)
{
	struct mapped m = map(shared_alloc(SIZE), SIZE);
	gdr_info_t info = info_of(m.handle);
	bool integrated = cuda_start();

	check_shared(m, 0);
	check_shared(m, SIZE - 4);
	EQ(info.va, m.gpu);
	EQ(info.mapped_size, SIZE);
	EQ(info.page_size, integrated ? (size_t)getpagesize() : GPU_PAGE_SIZE);
	EQ(info.mapping_type, integrated ? GDR_MAPPING_TYPE_CACHING : GDR_MAPPING_TYPE_WC);
	EQ(info.wc_mapping, !integrated);
	CHECK(info.mapped);

	OK(gdr_unmap(g, m.handle, m.cpu, SIZE));
	CHECK(!info_of(m.handle).mapped);
	OK(gdr_unpin_buffer(g, m.handle));
	EQ(system_status().buffers, 0);
	OK(gdr_close(g));
}

CASE(copies_move_exactly_their_bytes_at_any_alignment)
{
	static const size_t offsets[] = { 0, 1, 2, 4, 7, 16, 63, 129 };
	static const size_t sizes[] = { 1, 2, 3, 8, 31, 64, 65, 1023, 4099 };
	struct mapped m = map(shared_alloc(SIZE), SIZE);
	char source[4400], wanted[4400], got[4400];

	for (size_t i = 0; i < sizeof(source); i++)
		source[i] = (char)rand();

	for (size_t i = 0; i < ARRAY_SIZE(offsets) * ARRAY_SIZE(sizes); i++) {
		size_t at = offsets[i / ARRAY_SIZE(sizes)], size = sizes[i % ARRAY_SIZE(sizes)];

		OK(cuMemsetD8((CUdeviceptr)m.gpu, 0x5a, sizeof(got)));
		memset(wanted, 0x5a, sizeof(wanted));
		memcpy(wanted + at, source + i, size);
		OK(gdr_copy_to_mapping(m.handle, m.cpu + at, source + i, size));
		OK(cuMemcpyDtoH(got, (CUdeviceptr)m.gpu, sizeof(got)));
		OK(memcmp(got, wanted, sizeof(got)));

		memset(got, 0x5a, sizeof(got));
		OK(gdr_copy_from_mapping(m.handle, got + at, m.cpu + at, size));
		OK(memcmp(got, wanted, sizeof(got)));
	}
}

CASE(an_unaligned_pin_succeeds_and_cannot_be_mapped)
{
	char *gpu = gpu_alloc(SIZE);
	gdr_mh_t handle = pin(gpu + 8, GPU_PAGE_SIZE);
	void *cpu;

	EQ(info_of(handle).va, gpu);
	EQ(info_of(handle).mapped_size, 2 * GPU_PAGE_SIZE);
	EQ(gdr_map(g, handle, &cpu, 8), EINVAL);
	check_shared(map(gpu, 8), 4);
}

/* As UCX does it: past the end of a small allocation, and into a gap before it. */
CASE(a_pin_may_be_rounded_out_to_gpu_pages)
{
	char *first = gpu_alloc(KIB), *second = gpu_alloc(KIB);

	EQ((uintptr_t)second & GPU_PAGE_MASK, first);
	gpu_free(first);
	check_shared(map(first, GPU_PAGE_SIZE), (size_t)(second - first));
}

static void check_revoked(struct mapped m)
{
	int flag, word = 0;

	OK(gdr_get_callback_flag(g, m.handle, &flag));
	EQ(flag, 1);
	CHECK(read_raises(m.cpu, SIGBUS));
	EQ(gdr_copy_to_mapping(m.handle, m.cpu, &word, sizeof(word)), ESTALE);
	EQ(gdr_copy_from_mapping(m.handle, &word, m.cpu, sizeof(word)), ESTALE);
	OK(gdr_unmap(g, m.handle, m.cpu, SIZE));
	OK(gdr_unpin_buffer(g, m.handle));
}

CASE(a_free_ends_its_own_mapping_and_no_other)
{
	struct mapped freed = map(gpu_alloc(SIZE), SIZE), kept = map(gpu_alloc(SIZE), SIZE);
	int flag;

	check_shared(freed, 0);
	gpu_free(freed.gpu);
	CHECK(gpu_alloc(SIZE) == freed.gpu);
	check_revoked(freed);

	OK(gdr_get_callback_flag(g, kept.handle, &flag));
	EQ(flag, 0);
	check_shared(kept, 0);
}

CASE(vmm_memory_works_until_it_is_unmapped)
{
	struct mapped m = map(vmm_alloc(SIZE), SIZE);

	check_shared(m, SIZE - 4);
	OK(cuMemUnmap((CUdeviceptr)m.gpu, SIZE));
	check_revoked(m);
}

CASE(unmap_unpin_and_close_each_end_a_mapping)
{
	char *gpu = gpu_alloc(SIZE);
	struct mapped a = map(gpu, SIZE), b = map(gpu, SIZE), c = map(gpu, SIZE);

	check_shared(a, 0);
	OK(gdr_unmap(g, a.handle, gpu, SIZE)); /* DPDK passes the GPU's address */
	CHECK(read_raises(a.cpu, SIGSEGV));
	OK(gdr_map(g, a.handle, (void **)&a.cpu, SIZE));
	check_shared(a, 0);

	check_shared(b, 0);
	OK(gdr_unpin_buffer(g, b.handle));
	CHECK(read_raises(b.cpu, SIGSEGV));

	check_shared(c, 0);
	OK(gdr_close(g));
	CHECK(read_raises(c.cpu, SIGSEGV));
	EQ(system_status().buffers, 0);
}

CASE(a_child_gets_nothing_of_its_parents)
{
	struct mapped m = map(gpu_alloc(SIZE), SIZE);
	gdr_mh_t unmapped = pin(m.gpu, SIZE), other;
	pid_t pid = fork();
	void *cpu;

	if (!pid) {
		CHECK(read_raises(m.cpu, SIGSEGV));
		CHECK(gdr_copy_to_mapping(m.handle, m.cpu, &pid, sizeof(pid)));
		EQ(gdr_map(g, unmapped, &cpu, SIZE), EACCES);
		EQ(gdr_unpin_buffer(g, m.handle), EACCES);
		OK(gdr_close(g));

		g = gdr_open();
		CHECK(g && gdr_pin_buffer(g, (uintptr_t)m.gpu, SIZE, 1, 1, &other));
		_exit(0);
	}
	OK(wait_for(pid));
	check_shared(m, 0);
}

static void *churn(void *page)
{
	for (unsigned round = 0; round < 25; round++) {
		struct mapped m = map(page, GPU_PAGE_SIZE);
		uintptr_t mine = (uintptr_t)page + round, seen;

		OK(gdr_copy_to_mapping(m.handle, m.cpu, &mine, sizeof(mine)));
		OK(gdr_copy_from_mapping(m.handle, &seen, m.cpu, sizeof(seen)));
		EQ(seen, mine);
		if (round % 5)
			OK(gdr_unpin_buffer(g, m.handle));
	}
	return NULL;
}

CASE(threads_share_one_gdr_t)
{
	char *gpu = shared_alloc(SIZE);
	pthread_t threads[4];

	g = gdr_open();
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_create(&threads[i], NULL, churn, gpu + i * GPU_PAGE_SIZE));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_join(threads[i], NULL));
	EQ(system_status().buffers, 5 * ARRAY_SIZE(threads));
	OK(gdr_close(g));
	EQ(system_status().buffers, 0);
}

CASE(coherent_memory_is_mapped_cached)
{
	gdr_mh_t handle;
	struct mapped m;

	need_discrete_gpu();
	OK(lab_gpu_set("coherent", "1"));
	m = map(gpu_alloc(SIZE), SIZE);
	check_shared(m, 0);
	EQ(info_of(m.handle).mapping_type, GDR_MAPPING_TYPE_CACHING);

	handle = pin(m.gpu, SIZE);
	EQ(gdr_map_v2(g, handle, (void **)&m.cpu, SIZE, GDR_MAP_FLAG_REQ_WC_MAPPING), EINVAL);
	OK(gdr_map_v2(g, handle, (void **)&m.cpu, SIZE, GDR_MAP_FLAG_REQ_CACHE_MAPPING));
}

/* NCCL forces PCIe on such a GPU if the version is 2.5 or later, and has no other way to pin. */
CASE(a_coherent_gpu_is_not_promised_a_forced_pcie_pin)
{
	int major, minor;

	need_discrete_gpu();
	OK(lab_gpu_set("coherent", "1"));
	gdr_runtime_get_version(&major, &minor);
	EQ(major * 10 + minor, 24);
	OK(gdr_driver_get_version(gdr_open(), &major, &minor));
	EQ(major * 10 + minor, 24);
}

CASE(memory_that_no_gpu_shares_is_refused)
{
	bool integrated = cuda_start();
	CUdeviceptr ptr;
	gdr_mh_t handle;

	g = gdr_open();
	EQ(gdr_pin_buffer(g, (uintptr_t)pages_alloc(SIZE), SIZE, 0, 0, &handle), EINVAL);
	OK(cuMemAllocManaged(&ptr, SIZE, CU_MEM_ATTACH_GLOBAL));
	EQ(gdr_pin_buffer(g, ptr, SIZE, 0, 0, &handle), EOPNOTSUPP);
	OK(cuMemAlloc(&ptr, SIZE));
	EQ(gdr_pin_buffer(g, ptr, 2 * SIZE, 0, 0, &handle), integrated ? EOPNOTSUPP : EFAULT);
	EQ(system_status().buffers, 0);
}

CASE(mistakes_are_errors)
{
	struct mapped m = map(shared_alloc(SIZE), SIZE);
	gdr_mh_t unmapped = pin(m.gpu, SIZE), none = { 0 };
	char byte = 0;
	void *cpu;

	EQ(gdr_pin_buffer(g, (uintptr_t)m.gpu, 0, 0, 0, &none), EINVAL);
	EQ(gdr_pin_buffer(NULL, (uintptr_t)m.gpu, SIZE, 0, 0, &none), EINVAL);
	EQ(gdr_pin_buffer_v2(g, (uintptr_t)m.gpu, SIZE, GDR_PIN_FLAG_FORCE_PCIE, &none), EINVAL);
	EQ(gdr_unpin_buffer(g, none), EINVAL);
	EQ(gdr_unpin_buffer(gdr_open(), unmapped), EINVAL);

	EQ(gdr_map(g, m.handle, &cpu, SIZE), EAGAIN);
	EQ(gdr_map(g, unmapped, &cpu, SIZE + 1), EINVAL);
	EQ(gdr_map_v2(g, unmapped, &cpu, SIZE, GDR_MAP_FLAG_REQ_DEVICE_MAPPING), EINVAL);
	EQ(gdr_unmap(g, unmapped, m.cpu, SIZE), EINVAL);

	EQ(gdr_copy_to_mapping(unmapped, m.cpu, &byte, 1), EINVAL);
	EQ(gdr_copy_to_mapping(m.handle, m.cpu + SIZE, &byte, 1), EINVAL);
	EQ(gdr_copy_from_mapping(m.handle, &byte, m.cpu - 1, 1), EINVAL);
	OK(gdr_copy_to_mapping(m.handle, m.cpu, &byte, 0));
}

CASE(open_fails_if_the_node_cannot_be_used)
{
	OK(setuid(1000));
	CHECK(!gdr_open());
	EQ(errno, EACCES);
}

CASE(versions_attributes_and_names_are_those_of_2_6)
{
	int major, minor, value;
	const char *name;

	cuda_start();
	g = gdr_open();
	gdr_runtime_get_version(&major, &minor);
	EQ(major * 10 + minor, 26);
	major = minor = 0;
	OK(gdr_driver_get_version(g, &major, &minor));
	EQ(major * 10 + minor, 26);

	for (gdr_attr_t attr = 0; attr <= 4; attr++) {
		value = 1;
		EQ(gdr_get_attribute(g, attr, &value), attr >= 1 && attr <= 3 ? 0 : EINVAL);
		EQ(value, 0);
	}
	OK(gdr_get_mapping_type_string(GDR_MAPPING_TYPE_WC, &name));
	OK(strcmp(name, "Write Combining"));
	EQ(gdr_get_mapping_type_string(4, &name), EINVAL);
}

/* NCCL and NVSHMEM bring their own declarations, so this reads the bytes. */
CASE(each_info_symbol_writes_its_own_layout)
{
	struct mapped m = map(gpu_alloc(SIZE), SIZE);

	for (int v2 = 0; v2 <= 1; v2++) {
		int (*get_info)(gdr_t, gdr_mh_t, void *) =
			dlsym(RTLD_DEFAULT, v2 ? "gdr_get_info_v2" : "gdr_get_info");
		uint64_t words[7];

		memset(words, 0xff, sizeof(words));
		OK(get_info(g, m.handle, words));
		EQ(words[0], m.gpu);
		EQ(words[1], SIZE);
		EQ((uint32_t)words[2], 65536);
		EQ(words[4] >> 32, 3);
		EQ((uint32_t)words[5], v2 ? 1 : UINT32_MAX);
		EQ(words[6], UINT64_MAX);
	}
}

CASE(it_is_installed_off_the_loaders_path)
{
	CHECK(dlopen(INSTALLED "/libgdrapi.so", RTLD_NOW));
	EQ(shell("env -u LD_LIBRARY_PATH test-gdrapi 2>&1 | grep -q 'libgdrapi.so.2: cannot open'"),
	   0);
}
