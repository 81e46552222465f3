// SPDX-License-Identifier: MIT
/* The host source: any address and length, and what does and does not revoke it. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "round-trip.h"

CASE(any_address_and_length)
{
	static const size_t shapes[][2] = {
		{ 0, 1 }, { 1, 1 }, { 4095, 2 }, { 13, 4096 }, { 65535, 70001 }, { 0, 3 * MIB },
	};
	struct rig rig = rig_open("xdma1");
	char *pages = pages_alloc(4 * MIB) + 64 * KIB;

	cuda_start();
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		try_range(rig, pages + shapes[i][0], shapes[i][1], PEERDMA_SOURCE_HOST);
}

CASE(huge_pages_are_one_segment)
{
	struct rig rig = rig_open("xdma1");
	struct peerdma_buffer *buf;
	char *huge;

	cuda_start();
	if (sysconf(_SC_PAGESIZE) != 4096)
		skip("huge pages have another size here");
	OK(shell("echo 2 >/proc/sys/vm/nr_hugepages"));
	huge = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	CHECK(huge != MAP_FAILED);
	buf = register_buffer(rig, huge, 2 * MIB, 0);
	EQ(peerdma_mapping_segments(map_part(rig, buf, 0, 2 * MIB, PEERDMA_MAP_CONTIGUOUS), NULL),
	   1);
	round_trip(rig, buf, 777, MIB, huge + 777);
	OK(munmap(huge, 2 * MIB));
	EQ(next_event(rig.ctx).reason, PEERDMA_REASON_UNMAPPED);
}

CASE(read_only_memory_can_only_be_read)
{
	struct rig rig = rig_open("xdma1");
	char *pages = pages_alloc(MIB);
	struct peerdma_mapping *map;
	struct peerdma_buffer *buf;

	peerdma_pattern_fill(pages, MIB, 5);
	OK(mprotect(pages, MIB, PROT_READ));
	buf = register_buffer(rig, pages, MIB, 0);
	CHECK(buffer_info(buf).properties & PEERDMA_IS_READ_ONLY);
	dma_pattern(rig, buf, 0, MIB, 5, true);

	FAILS(peerdma_mapping_create(rig.dev, buf, 0, MIB, PEERDMA_MAP_DEVICE_WRITES, &map), EACCES,
	      "read-only");
	FAILS(peerdma_buffer_write(buf, 0, "x", 1), EACCES, "read-only");
	FAILS(transfer(map_part(rig, buf, 0, MIB, 0), 0, MIB, 0), EACCES, "direction");
	EQ(peerdma_pattern_check(pages, MIB, NULL), MIB);
}

CASE(a_write_into_a_mapping_for_reads_is_refused)
{
	struct rig rig = rig_open("xdma1");
	struct peerdma_buffer *buf = register_buffer(rig, pages_alloc(MIB), MIB, 0);

	FAILS(transfer(map_part(rig, buf, 0, MIB, PEERDMA_MAP_DEVICE_READS), 0, MIB, 0), EACCES,
	      "PEERDMA_MAP_DEVICE_WRITES");
}

CASE(a_hole_is_named_and_nothing_stays_pinned)
{
	struct rig rig = rig_open(NULL);
	char *pages = pages_alloc(MIB);
	struct peerdma_buffer *buf;

	OK(munmap(pages + 128 * KIB, 64 * KIB));
	FAILS(peerdma_buffer_register(rig.ctx, pages + 10, 500 * KIB, 0, &buf), EFAULT,
	      "offset 131062");
	FAILS(peerdma_buffer_register(rig.ctx, pages, 0, 0, &buf), EINVAL, "size");
	FAILS(peerdma_buffer_register(rig.ctx, pages, SIZE_MAX, 0, &buf), E2BIG, "limit");
	FAILS(peerdma_buffer_register(rig.ctx, pages, 1, 1U << 30, &buf), EOPNOTSUPP, "flags");
	FAILS(peerdma_buffer_register(rig.ctx, NULL, 1, 0, &buf), EINVAL, "NULL");
	EQ(system_status().buffers, 0);
}

CASE(only_the_end_of_its_own_range_revokes)
{
	struct rig rig = rig_open("xdma1");
	/* Shared, because Linux 5.10 copies a private page away from its pin after mprotect(). */
	char *pages =
		mmap(NULL, 3 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	char *middle = pages + MIB;
	struct peerdma_buffer *buf = register_buffer(rig, middle, MIB, 0);
	struct peerdma_event event;
	pid_t child = fork();

	if (!child)
		_exit(0);
	OK(wait_for(child));
	OK(mprotect(middle, MIB, PROT_READ));
	OK(mprotect(middle, MIB, PROT_READ | PROT_WRITE));
	OK(munmap(pages, MIB));
	OK(munmap(middle + MIB, MIB));
	CHECK(!peerdma_buffer_is_revoked(buf));
	cuda_start();
	round_trip(rig, buf, 4 * KIB, 512 * KIB, middle + 4 * KIB);

	OK(munmap(middle + 512 * KIB, 64 * KIB));
	CHECK(peerdma_buffer_is_revoked(buf));
	event = next_event(rig.ctx);
	CHECK(event.type == PEERDMA_EVENT_REVOKED && event.buffer == buf);
	EQ(buffer_info(buf).revoked, PEERDMA_REASON_UNMAPPED);
	FAILS(peerdma_buffer_read(buf, 0, &event, 1), ESTALE, "unmapped");
	EQ(system_status().pinned_bytes, 0);
}

CASE(the_memlock_limit_is_named_and_release_gives_room)
{
	const struct rlimit limit = { 4 * MIB, 4 * MIB };
	struct rig rig = rig_open(NULL);
	char *pages = pages_alloc(6 * MIB);
	struct peerdma_buffer *first, *second;

	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	OK(setuid(1000));
	first = register_buffer(rig, pages, 3 * MIB, 0);
	FAILS(peerdma_buffer_register(rig.ctx, pages + 3 * MIB, 3 * MIB, 0, &second), EDQUOT,
	      "4.0 MiB; raise it with ulimit");
	OK(peerdma_buffer_release(first));
	register_buffer(rig, pages + 3 * MIB, 3 * MIB, 0);
}

CASE(a_udmabuf_at_any_offset)
{
	struct rig rig = rig_open("xdma1");
	char *memory, *view, word[5];
	int fd = udmabuf_alloc(MIB, &memory);
	struct peerdma_buffer *buf;

	cuda_start();
	FAILS(peerdma_buffer_import(rig.ctx, fd, MIB - 1, 2, 0, &buf), EINVAL,
	      "dma-buf of 1048576");
	FAILS(peerdma_buffer_import(rig.ctx, STDOUT_FILENO, 0, 1, 0, &buf), EBADF, "not a dma-buf");
	OK(peerdma_buffer_import(rig.ctx, fd, 70001, 300000, 0, &buf));
	close(fd);

	EQ(buffer_info(buf).source, PEERDMA_SOURCE_DMABUF);
	round_trip(rig, buf, 0, 300000, memory + 70001);
	round_trip(rig, buf, 4099, 5, memory + 70001 + 4099);

	OK(peerdma_buffer_cpu_map(buf, (void **)&view));
	OK(peerdma_buffer_write(buf, 1, "word", 5));
	OK(peerdma_buffer_read(buf, 1, word, 5));
	CHECK(!strcmp(view + 1, "word") && !strcmp(memory + 70002, "word") &&
	      !strcmp(word, "word"));
}

static pthread_barrier_t together;

static void *read_first_byte(void *buf)
{
	char byte;

	pthread_barrier_wait(&together);
	OK(peerdma_buffer_read(buf, 0, &byte, 1));
	EQ(byte, 'u');
	return NULL;
}

/* The sanitizer kernel reports what udmabuf leaks if its first two syncs overlap. */
CASE(two_threads_can_be_the_first_to_read_a_udmabuf)
{
	struct rig rig = rig_open(NULL);

	OK(pthread_barrier_init(&together, NULL, 2));
	for (unsigned round = 0; round < 20; round++) {
		struct peerdma_buffer *buf;
		pthread_t other;
		char *memory;
		int fd = udmabuf_alloc(MIB, &memory);

		*memory = 'u';
		OK(peerdma_buffer_import(rig.ctx, fd, 0, 1, 0, &buf));
		OK(pthread_create(&other, NULL, read_first_byte, buf));
		read_first_byte(buf);
		OK(pthread_join(other, NULL));
		OK(peerdma_buffer_release(buf));
		OK(munmap(memory, MIB) ?: close(fd));
	}
}
