// SPDX-License-Identifier: MIT
/*
 * What peerdma assumes about libcuda. This runs against the real library and against the lab's
 * stand-in. Where they differ, the stand-in is wrong. PyTorch's allocators are in test_torch.py.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "common.h"

#define BLOCK (2 * MIB)

struct facts {
	CUcontext context;
	unsigned type, managed, rdma_capable;
	int ordinal;
	unsigned long long id;
	CUdeviceptr start;
	size_t size;
};

/* The query that the library makes of every pointer. */
static struct facts facts_of(CUdeviceptr pointer)
{
	struct facts f = { 0 };
	CUpointer_attribute attributes[] = {
		CU_POINTER_ATTRIBUTE_CONTEXT,
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
		CU_POINTER_ATTRIBUTE_IS_MANAGED,
		CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
		CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		CU_POINTER_ATTRIBUTE_BUFFER_ID,
		CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE,
	};
	void *values[] = {
		&f.context, &f.type, &f.managed, &f.rdma_capable,
		&f.ordinal, &f.id,   &f.start,	 &f.size,
	};

	OK(cuPointerGetAttributes(ARRAY_SIZE(attributes), attributes, values, pointer));
	return f;
}

static CUdeviceptr device_memory(size_t size)
{
	CUdeviceptr pointer;

	OK(cuMemAlloc(&pointer, size));
	return pointer;
}

static CUcontext use_rdma_gpu(void)
{
	CUcontext context = use_gpu();

	if (gpu_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) ||
	    !gpu_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) ||
	    !gpu_attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
		skip("this GPU's memory cannot be pinned and exported");
	return context;
}

static CUresult try_export(CUdeviceptr pointer, size_t size)
{
	int fd;
	CUresult result = cuMemGetHandleForAddressRange(&fd, pointer, size,
							CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);

	if (!result) {
		EQ(lseek(fd, 0, SEEK_END), size);
		OK(close(fd));
	}
	return result;
}

static CUresult set_sync_memops(CUdeviceptr pointer)
{
	const unsigned on = 1;

	return cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, pointer);
}

CASE(a_pointer_that_cuda_does_not_know_gives_zeroes)
{
	struct facts f;

	use_gpu();
	f = facts_of((CUdeviceptr)&f);
	EQ(f.type, 0);
	EQ(f.id, 0);
	CHECK(!f.context);
}

CASE(device_memory_is_described_without_a_current_context)
{
	CUcontext context = use_rdma_gpu();
	CUdeviceptr pointer = device_memory(3 * MIB);
	struct facts f;

	OK(cuCtxSetCurrent(NULL));
	f = facts_of(pointer + 1000);
	CHECK(f.context == context && f.id && f.rdma_capable && !f.managed);
	EQ(f.type, CU_MEMORYTYPE_DEVICE);
	EQ(f.ordinal, 0);
	EQ(f.start, pointer);
	EQ(f.size, 3 * MIB);
	OK(set_sync_memops(pointer));
}

CASE(memory_is_freed_without_a_current_context)
{
	CUdeviceptr pointer;
	void *host;

	use_gpu();
	pointer = device_memory(BLOCK);
	host = page_locked(BLOCK);
	OK(cuCtxSetCurrent(NULL));
	OK(cuMemFree(pointer));
	OK(cuMemFreeHost(host));
}

CASE(an_address_comes_back_with_a_new_buffer_id)
{
	unsigned long long id;
	CUdeviceptr pointer;

	use_gpu();
	pointer = device_memory(BLOCK);
	id = facts_of(pointer).id;
	OK(cuMemFree(pointer));
	EQ(facts_of(pointer).id, 0);
	EQ(device_memory(BLOCK), pointer);
	CHECK(facts_of(pointer).id != id);
}

CASE(small_allocations_share_a_page_and_whole_blocks_do_not)
{
	CUdeviceptr first, second;

	use_gpu();
	first = device_memory(1000);
	second = device_memory(1000);
	EQ(second - first, 1024);
	CHECK(facts_of(first).id != facts_of(second).id);
	EQ(device_memory(BLOCK) % BLOCK, 0);
}

CASE(host_and_managed_memory_are_told_apart)
{
	CUcontext context = use_gpu();
	void *pages = mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CUdeviceptr host = (CUdeviceptr)page_locked(BLOCK), managed;

	EQ(facts_of(host).type, CU_MEMORYTYPE_HOST);
	CHECK(facts_of(host).context == context);
	OK(cuMemAllocManaged(&managed, BLOCK, CU_MEM_ATTACH_GLOBAL));
	CHECK(facts_of(managed).managed);

	/* As the control block is: less than a page, from a page's start. */
	OK(cuMemHostRegister(pages, 600,
			     CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
	EQ(facts_of((CUdeviceptr)pages).type, CU_MEMORYTYPE_HOST);
	CHECK(facts_of((CUdeviceptr)pages).context == context);
	OK(cuMemHostUnregister(pages));
	EQ(facts_of((CUdeviceptr)pages).type, 0);
}

CASE(whole_host_pages_of_device_memory_are_exported)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	CUdeviceptr pointer;

	use_rdma_gpu();
	pointer = device_memory(BLOCK);
	OK(try_export(pointer, BLOCK));
	OK(try_export(pointer + page, page));
	EQ(try_export(pointer + 512, page), CUDA_ERROR_INVALID_VALUE);
}

static void map_chunk(CUdeviceptr at, bool rdma)
{
	const CUmemLocation gpu = { CU_MEM_LOCATION_TYPE_DEVICE, 0 };
	const CUmemAccessDesc access = { gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	const CUmemAllocationProp prop = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = gpu,
		.allocFlags.gpuDirectRDMACapable = rdma,
	};
	CUmemGenericAllocationHandle handle;

	OK(cuMemCreate(&handle, BLOCK, &prop, 0));
	OK(cuMemMap(at, BLOCK, 0, handle, 0));
	OK(cuMemRelease(handle));
	OK(cuMemSetAccess(at, BLOCK, &access, 1));
}

CASE(vmm_chunks_have_no_context_and_an_id_each)
{
	CUdeviceptr base;
	struct facts f;

	use_rdma_gpu();
	OK(cuMemAddressReserve(&base, 4 * BLOCK, 0, 0, 0));
	map_chunk(base, true);
	map_chunk(base + BLOCK, true);
	map_chunk(base + 2 * BLOCK, false);

	f = facts_of(base + BLOCK);
	EQ(f.type, CU_MEMORYTYPE_DEVICE);
	CHECK(!f.context);
	CHECK(f.rdma_capable);
	CHECK(f.id && f.id != facts_of(base).id);
	EQ(f.start, base);
	EQ(f.size, 4 * BLOCK);
	EQ(facts_of(base + 2 * BLOCK).rdma_capable, 0);
	EQ(facts_of(base + 3 * BLOCK).id, 0);
	EQ(set_sync_memops(base), CUDA_ERROR_NOT_SUPPORTED);
	OK(try_export(base, 2 * BLOCK));

	OK(cuMemUnmap(base + BLOCK, BLOCK));
	map_chunk(base + BLOCK, true);
	CHECK(facts_of(base + BLOCK).id != f.id);
}

CASE(stream_ordered_memory_can_be_exported_but_not_pinned)
{
	CUdeviceptr pointer;
	struct facts f;

	use_rdma_gpu();
	OK(cuMemAllocAsync(&pointer, BLOCK, NULL));
	OK(cuStreamSynchronize(NULL));
	f = facts_of(pointer);
	EQ(f.type, CU_MEMORYTYPE_DEVICE);
	CHECK(f.id);
	CHECK(!f.context);
	EQ(f.rdma_capable, 0);
	OK(try_export(pointer, BLOCK));

	OK(cuMemFreeAsync(pointer, NULL));
	OK(cuMemAllocAsync(&pointer, BLOCK, NULL));
	CHECK(facts_of(pointer).id != f.id);
}

static CUcontext context;
static CUstream waiting;
static atomic_uint *words;

/* Leaves a stream waiting for words[0] to reach @value, after which it sets words[1]. */
static void begin_wait(uint32_t value)
{
	waiting = new_cuda_stream(CU_STREAM_DEFAULT);
	OK(cuStreamWaitValue32(waiting, (CUdeviceptr)&words[0], value, CU_STREAM_WAIT_VALUE_GEQ));
	OK(cuStreamWriteValue32(waiting, (CUdeviceptr)&words[1], 1, 0));
}

static void start(void)
{
	context = use_gpu();
	words = page_locked(2 * sizeof(*words));
}

CASE(a_stream_wait_compares_cyclically)
{
	start();
	words[0] = 0xfffffffe;
	begin_wait(2);
	usleep(GRACE_US);
	EQ(words[1], 0);
	EQ(cuStreamQuery(waiting), CUDA_ERROR_NOT_READY);
	words[0] += PEERDMA_GATE_OPEN;
	EVENTUALLY(words[1]);
}

static void count_call(void *calls)
{
	++*(atomic_uint *)calls;
}

CASE(a_host_function_follows_earlier_work_and_a_synchronize_follows_it)
{
	atomic_uint calls = 0;

	start();
	begin_wait(1);
	OK(cuLaunchHostFunc(waiting, count_call, &calls));
	usleep(GRACE_US);
	EQ(calls, 0);
	words[0] = 1;
	OK(cuCtxSynchronize());
	EQ(calls, 1);
}

CASE(a_wait_flushes_only_where_the_gpu_says_it_can)
{
	start();
	EQ(cuStreamWaitValue32(NULL, (CUdeviceptr)words, 0, CU_STREAM_WAIT_VALUE_FLUSH),
	   gpu_attribute(CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES) ? CUDA_SUCCESS :
									CUDA_ERROR_NOT_SUPPORTED);
}

CASE(a_non_blocking_stream_and_an_allocation_pass_a_pending_wait)
{
	uint32_t value = 7, back = 0;
	CUdeviceptr pointer;
	CUstream stream;

	start();
	begin_wait(1);
	pointer = device_memory(BLOCK);
	stream = new_cuda_stream(CU_STREAM_NON_BLOCKING);
	OK(cuMemcpyHtoDAsync(pointer, &value, sizeof(value), stream));
	OK(cuMemcpyDtoHAsync(&back, pointer, sizeof(back), stream));
	OK(cuStreamSynchronize(stream));
	OK(cuStreamDestroy(stream));
	EQ(back, 7);
	EQ(words[1], 0);
	words[0] = 1;
}

static void *open_later(void *arg)
{
	usleep(GRACE_US);
	words[0] = 1;
	return arg;
}

static void wait_briefly(void)
{
	pthread_t thread;

	words[0] = words[1] = 0;
	begin_wait(1);
	OK(pthread_create(&thread, NULL, open_later, NULL));
	OK(pthread_detach(thread));
}

CASE(frees_and_default_stream_copies_wait_for_a_pending_wait)
{
	void *pages = mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CUdeviceptr pointer;
	uint32_t word;
	void *host;

	start();
	pointer = device_memory(BLOCK);
	host = page_locked(4 * BLOCK);
	OK(cuMemHostRegister(pages, BLOCK, 0));

	wait_briefly();
	OK(cuMemcpyDtoH(&word, pointer, sizeof(word)));
	EQ(words[1], 1);
	wait_briefly();
	OK(cuMemFree(pointer));
	EQ(words[1], 1);
	wait_briefly();
	OK(cuMemFreeHost(host));
	EQ(words[1], 1);
	wait_briefly();
	OK(cuMemHostUnregister(pages));
	EQ(words[1], 1);
}

CASE(a_copy_within_the_host_is_not_asynchronous)
{
	uint32_t *pair;

	start();
	pair = page_locked(2 * sizeof(*pair));
	wait_briefly();
	OK(cuMemcpyDtoHAsync(&pair[0], (CUdeviceptr)&pair[1], sizeof(*pair), waiting));
	EQ(words[1], 1);
}

static void *synchronize(void *arg)
{
	OK(cuCtxSetCurrent(context));
	OK(cuCtxSynchronize());
	return arg;
}

CASE(a_synchronizing_thread_holds_up_no_other)
{
	CUdeviceptr pointer;
	uint32_t value = 7;
	pthread_t thread;
	CUstream stream;

	start();
	pointer = device_memory(BLOCK);
	stream = new_cuda_stream(CU_STREAM_NON_BLOCKING);
	begin_wait(1);
	OK(pthread_create(&thread, NULL, synchronize, NULL));
	usleep(GRACE_US);
	OK(cuMemcpyHtoDAsync(pointer, &value, sizeof(value), stream));
	OK(cuStreamSynchronize(stream));
	words[0] = 1;
	OK(pthread_join(thread, NULL));
	EQ(words[1], 1);
}
