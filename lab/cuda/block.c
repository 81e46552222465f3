// SPDX-License-Identifier: MIT
/* Memory as it comes from the kernel. All that differs between the two platforms is here. */
#include "standin.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char thor_setting;

static void read_thor_setting(void)
{
	int fd = open("/sys/module/nvmap/parameters/thor", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return;
	if (read(fd, &thor_setting, 1) != 1)
		thor_setting = 0;
	close(fd);
}

/* Whether this is a Jetson whose host memory cannot be pinned, but can be exported. */
bool is_thor(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (standin.jetson)
		pthread_once(&once, read_thor_setting);
	return thor_setting == 'Y';
}

/* Drops the lock, because the driver may have gigabytes to set up. Returns NULL on failure. */
static char *map(uintptr_t hint, size_t size, int flags, int fd, off_t offset)
{
	char *memory;

	unlock();
	memory = mmap((void *)hint, size, PROT_READ | PROT_WRITE, flags, fd, offset);
	lock();
	return memory == MAP_FAILED ? NULL : memory;
}

static void unmap(char *memory, size_t size)
{
	unlock();
	munmap(memory, size);
	lock();
}

CUresult physical_create(struct physical *physical, CUdevice device, size_t size)
{
	struct lab_gpu_create create = { .size = size, .gpu = standin.devices[device].index };
	CUresult result;

	*physical = (struct physical){ .size = size };
	if (size > standin.devices[device].out_total)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (standin.jetson) {
		physical->shadow = map(0, size, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		return physical->shadow ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
	}
	result = driver_result(driver_call(LAB_GPU_IOC_CREATE, (uintptr_t)&create));
	physical->handle = create.out_handle;
	return result;
}

CUresult physical_map(const struct physical *physical, struct range range, unsigned int flags)
{
	struct lab_gpu_map request = { range.base, range.size, physical->handle, flags };

	if (standin.jetson)
		return CUDA_SUCCESS;
	return driver_result(driver_call(LAB_GPU_IOC_MAP, (uintptr_t)&request));
}

/* This is where the free callbacks run. */
void physical_unmap(uintptr_t base)
{
	if (!standin.jetson)
		driver_call(LAB_GPU_IOC_UNMAP, base);
}

void physical_release(const struct physical *physical)
{
	if (standin.jetson)
		unmap(physical->shadow, physical->size);
	else
		driver_call(LAB_GPU_IOC_RELEASE, physical->handle);
}

static bool arena_create(void)
{
	size_t granules = 0;

	/* With room to spare, for when the addresses are more fragmented than the memory. */
	for (int device = 0; device < standin.device_count; device++)
		granules += 4 * standin.devices[device].out_total / GRANULE;
	// NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): there is a GPU by now
	standin.arena_used = calloc(granules, 1);
	if (standin.arena_used)
		standin.arena = reserve_addresses(granules * GRANULE, GRANULE, 0);
	if (!standin.arena) {
		free(standin.arena_used);
		return false;
	}
	standin.arena_granules = granules;
	return true;
}

/* Takes the lowest free addresses, so that an allocation after a free gets the same ones. */
static uintptr_t arena_take(size_t size)
{
	size_t count = size / GRANULE;
	unsigned char *at, *end;

	if (!standin.arena && !arena_create())
		return 0;
	at = standin.arena_used;
	end = at + standin.arena_granules;
	while ((at = memchr(at, 0, end - at)) && (size_t)(end - at) >= count) {
		unsigned char *used = memchr(at, 1, count);

		if (!used) {
			memset(at, 1, count);
			return standin.arena + (at - standin.arena_used) * GRANULE;
		}
		at = used;
	}
	return 0;
}

static void arena_give_back(struct range range)
{
	memset(standin.arena_used + (range.base - standin.arena) / GRANULE, 0,
	       range.size / GRANULE);
}

static CUresult device_block_create(struct block *block, CUdevice device)
{
	struct physical physical;
	CUresult result = physical_create(&physical, device, block->range.size);

	if (result)
		return result;
	block->contents = physical.shadow;
	block->range.base = arena_take(block->range.size);
	if (!block->range.base) {
		physical_release(&physical);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	if (standin.jetson)
		return CUDA_SUCCESS;

	/* From here on the mapping alone keeps the memory. */
	result = physical_map(&physical, block->range, LAB_GPU_MAP_PINNABLE);
	physical_release(&physical);
	if (result)
		arena_give_back(block->range);
	return result;
}

/* Each host block goes just below the last if it can, so that large allocations are adjacent. */
static CUresult cpu_block_create(struct block *block)
{
	size_t size = block->range.size;
	uintptr_t hint = standin.last_host_block > size ? standin.last_host_block - size : 0;

	if (block->kind == KIND_MANAGED)
		block->contents = map(0, size, MAP_SHARED, standin.fd, LAB_GPU_MMAP_MANAGED);
	else if (standin.jetson)
		block->contents = map(hint, size, MAP_SHARED, standin.fd, LAB_GPU_MMAP_HOST);
	else
		block->contents = map(hint, size, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (!block->contents)
		return CUDA_ERROR_OUT_OF_MEMORY;

	block->range.base = (uintptr_t)block->contents;
	if (block->kind == KIND_HOST)
		standin.last_host_block = block->range.base;
	return CUDA_SUCCESS;
}

CUresult block_create(struct block **out, enum kind kind, CUdevice device, size_t size)
{
	struct block *block = malloc(sizeof(*block));
	CUresult result;

	if (!block)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*block = (struct block){ .range.size = size, .kind = kind, .id = ++standin.last_id };
	result = kind == KIND_DEVICE ? device_block_create(block, device) : cpu_block_create(block);
	if (result)
		free(block);
	else
		*out = block;
	return result;
}

void block_destroy(struct block *block)
{
	/* The next host block takes this one's place. */
	if (standin.last_host_block == block->range.base)
		standin.last_host_block += block->range.size;
	if (block->contents)
		unmap(block->contents, block->range.size);
	if (block->kind == KIND_DEVICE) {
		physical_unmap(block->range.base);
		arena_give_back(block->range);
	}
	free(block);
}
