// SPDX-License-Identifier: MIT
/* Jetson's nv-p2p interface, through nvp2p-driver. T1 to T10 are in docs/from-nv-p2p.md. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "lab.h"
#include "nvp2p-driver/nvp2p-driver.h"

#define NODE "/dev/nvp2p-driver"
#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define SIZE (16 * PAGE)
#define PINNED 1
#define MAPPED 2

/* The arguments are fields of struct request. */
#define CALL(command, ...) call(command, &(struct request){ __VA_ARGS__ })

static int fd = -1;

static int call(unsigned long command, struct request *request)
{
	if (fd < 0)
		fd = open(NODE, O_RDWR);
	CHECK(fd >= 0);
	return ioctl(fd, command, request) ? -errno : 0;
}

static int get(unsigned slot, void *ptr, size_t size, unsigned flags)
{
	return CALL(GET_PAGES, .slot = slot, .address = (uintptr_t)ptr, .size = size,
		    .flags = flags);
}

static char *pinned_pages(unsigned flags)
{
	char *pages = pages_alloc(SIZE);

	OK(get(0, pages, SIZE, flags));
	return pages;
}

static char *shared_pages(int file)
{
	char *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
			   MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

static struct request ask(unsigned long command, unsigned slot)
{
	struct request request = { .slot = slot };

	OK(call(command, &request));
	return request;
}

static struct totals totals(void)
{
	int reader = open(NODE, O_RDONLY);
	struct totals now;

	OK(ioctl(reader, TOTALS, &now));
	close(reader);
	return now;
}

static char *cuda_host_alloc(size_t size)
{
	void *ptr;

	OK(cuMemHostAlloc(&ptr, size, 0));
	return ptr;
}

CASE(a_card_moves_data_through_cuda_host_memory)
{
	size_t size = 4 * MIB, last = size - CARD_BYTES;
	struct request table;
	char *memory;

	cuda_start();
	memory = cuda_host_alloc(size);
	memset(memory, 0, size);
	peerdma_pattern_fill(memory, CARD_BYTES, 7);
	OK(get(0, memory, size, CALLBACK_KEEPS_ALL));
	table = ask(QUERY, 0);
	EQ(table.entries, size / PAGE);
	EQ(table.size, size);
	EQ(table.mapped, PINNED);
	EQ(system_status().pinned_bytes, size);

	EQ(ask(MAP_PAGES, 0).size, size);
	EQ(ask(QUERY, 0).mapped, PINNED | MAPPED);
	OK(CALL(TO_CARD, .address = 0));
	OK(CALL(FROM_CARD, .address = last));
	EQ(peerdma_pattern_check(memory + last, CARD_BYTES, NULL), CARD_BYTES);

	ask(UNMAP_PAGES, 0);
	ask(PUT_PAGES, 0);
	ask(FREE_TABLE, 0);
	EQ(system_status().buffers, 0);
}

CASE(put_runs_the_callback_before_it_returns_and_only_once)
{
	char *pages = pinned_pages(CALLBACK_IS_SLOW);

	EQ(ask(PUT_PAGES, 0).callbacks, 1);
	EQ(ask(PUT_PAGES, 0).callbacks, 1);
	EQ(system_status().buffers, 0);
	OK(munmap(pages, SIZE));
	EQ(totals().callbacks, 1);
}

CASE(the_callback_comes_before_munmap_returns)
{
	OK(munmap(pinned_pages(CALLBACK_IS_SLOW), SIZE));
	EQ(ask(QUERY, 0).callbacks, 1);
	EQ(system_status().buffers, 0);
}

CASE(at_a_kill_the_callbacks_come_before_the_files_close)
{
	pid_t pid = fork();

	if (!pid) {
		for (unsigned i = 0; i < 3; i++) {
			OK(get(i, pages_alloc(SIZE), SIZE, CALLBACK_IS_SLOW | CALLBACK_KFREES));
			ask(MAP_PAGES, i);
		}
		raise(SIGKILL);
	}
	EQ(wait_for(pid), 128 + SIGKILL);
	EQ(totals().callbacks, 3);
	EQ(totals().put_at_close, 0);
}

CASE(t1_only_an_unmap_of_the_pin_itself_counts)
{
	char *pages = pages_alloc(3 * SIZE);

	OK(get(0, pages + SIZE, SIZE, 0));
	OK(munmap(pages, SIZE));
	OK(munmap(pages + 2 * SIZE, SIZE));
	EQ(ask(QUERY, 0).callbacks, 0);

	OK(munmap(pages + 2 * SIZE - PAGE, PAGE));
	EQ(ask(QUERY, 0).callbacks, 1);
}

CASE(t1_a_thousand_adjacent_buffers_end_one_by_one)
{
	const unsigned count = 1000;
	char *pages = pages_alloc(count * PAGE);

	for (unsigned i = 0; i < count; i++)
		OK(get(i, pages + i * PAGE, PAGE, 0));

	/* Scattered, and in both orders of unpin and free. */
	for (unsigned done = 0; done < count; done++) {
		unsigned i = done * 7 % count;

		EQ(ask(QUERY, i).callbacks, 0);
		if (done % 2)
			ask(PUT_PAGES, i);
		OK(munmap(pages + i * PAGE, PAGE));
		EQ(ask(PUT_PAGES, i).callbacks, 1);
	}
	EQ(totals().callbacks, count);
}

CASE(t1_cuda_buffers_are_unpinned_and_freed_in_turn)
{
	char *buffers[10];

	cuda_start();
	for (unsigned i = 0; i < ARRAY_SIZE(buffers); i++) {
		buffers[i] = cuda_host_alloc(2 * MIB);
		OK(get(i, buffers[i], 2 * MIB, CALLBACK_KFREES));
	}
	for (unsigned i = 0; i < ARRAY_SIZE(buffers); i++) {
		unsigned slot = i * 3 % ARRAY_SIZE(buffers);

		ask(PUT_PAGES, slot);
		OK(cuMemFreeHost(buffers[slot]));
		EQ(totals().callbacks, i + 1);
	}
}

/* The card copies from a slot's first page to its second. Returns whether @pages show it. */
static bool card_reaches(char *pages, unsigned slot)
{
	memset(pages + PAGE, 0, CARD_BYTES);
	peerdma_pattern_fill(pages, CARD_BYTES, 1);
	OK(CALL(TO_CARD, .slot = slot));
	OK(CALL(FROM_CARD, .slot = slot, .address = PAGE));
	return peerdma_pattern_check(pages + PAGE, CARD_BYTES, NULL) == CARD_BYTES;
}

static void fork_and_reap(void)
{
	pid_t pid = fork();

	if (!pid)
		_exit(0);
	OK(wait_for(pid));
}

static void protect_and_unprotect(char *pages)
{
	OK(mprotect(pages, SIZE, PROT_READ));
	OK(mprotect(pages, SIZE, PROT_READ | PROT_WRITE));
}

/* The card takes its time, so a callback that was on its way would have come by the last line. */
CASE(t2_mprotect_fork_and_madvise_leave_a_pin_alone)
{
	char *shared = shared_pages(-1), *private = pages_alloc(SIZE);

	OK(get(0, shared, SIZE, 0));
	OK(get(1, private, SIZE, 0));
	ask(MAP_PAGES, 0);
	ask(MAP_PAGES, 1);
	protect_and_unprotect(shared);
	fork_and_reap();
	OK(madvise(shared, SIZE, MADV_DONTNEED));
	OK(madvise(private, SIZE, MADV_COLD));

	CHECK(card_reaches(shared, 0));
	CHECK(card_reaches(private, 1));
	EQ(totals().callbacks, 0);
}

CASE(discarding_private_memory_calls_back)
{
	OK(madvise(pinned_pages(0) + SIZE - PAGE, PAGE, MADV_DONTNEED));
	EVENTUALLY(totals().callbacks == 1);
	EVENTUALLY(!system_status().buffers);
}

CASE(a_punched_hole_and_truncation_call_back)
{
	int file = memfd_create("frames", 0);
	char *pages;

	OK(ftruncate(file, SIZE));
	pages = shared_pages(file);
	OK(get(0, pages, SIZE / 2, 0));
	OK(get(1, pages + SIZE / 2, SIZE / 2, 0));

	OK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PAGE, PAGE));
	EVENTUALLY(ask(QUERY, 0).callbacks == 1);
	EQ(ask(QUERY, 1).callbacks, 0);
	OK(ftruncate(file, SIZE - PAGE));
	EVENTUALLY(ask(QUERY, 1).callbacks == 1);
}

/* Linux 5.10 copies a pinned page on this write, and later kernels do not. */
CASE(a_copy_on_write_calls_back_or_does_not_happen)
{
	char *pages = pinned_pages(CALLBACK_KEEPS_ALL);

	ask(MAP_PAGES, 0);
	protect_and_unprotect(pages);
	if (card_reaches(pages, 0))
		EQ(totals().callbacks, 0);
	else
		EVENTUALLY(totals().callbacks == 1);
	ask(UNMAP_PAGES, 0);
	ask(FREE_TABLE, 0);
}

static void *unmap_pages(void *pages)
{
	OK(munmap(pages, SIZE));
	return NULL;
}

static pthread_t start_unmapping(char *pages)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, unmap_pages, pages));
	return thread;
}

CASE(t3_put_may_race_an_unmap)
{
	for (unsigned round = 1; round <= 100; round++) {
		pthread_t thread = start_unmapping(pinned_pages(round % 20 ? 0 : CALLBACK_IS_SLOW));

		usleep(round % 4 * 300);
		EQ(ask(PUT_PAGES, 0).callbacks, 1);
		OK(pthread_join(thread, NULL));
		EQ(totals().callbacks, round);
	}
}

/* The driver poisons the struct first, and the sanitizer kernel sees any later use. */
CASE(t4_the_callback_may_free_the_struct)
{
	pinned_pages(CALLBACK_KFREES);
	ask(MAP_PAGES, 0);
	EQ(ask(PUT_PAGES, 0).callbacks, 1);

	OK(munmap(pinned_pages(CALLBACK_KFREES), SIZE));
	EQ(ask(PUT_PAGES, 0).callbacks, 1);
	EQ(system_status().buffers, 0);
}

CASE(t5_put_may_hold_the_mmap_lock)
{
	pinned_pages(0);
	ask(MAP_PAGES, 0);
	OK(CALL(PUT_PAGES, .flags = PUT_WITH_MMAP_LOCK));
	EQ(system_status().buffers, 0);
}

/* Lockdep's report fails the lab, so only nvp2p-lockdep.sh asks for this. */
CASE(t5_get_with_the_mmap_lock_is_refused)
{
	if (getenv("EXPECT_LOCKDEP"))
		EQ(get(0, pages_alloc(SIZE), SIZE, GET_WITH_MMAP_LOCK), -EDEADLK);
	else
		skip("nvp2p-lockdep.sh runs this");
}

CASE(t6_the_callback_may_put)
{
	pinned_pages(CALLBACK_PUTS);
	EQ(ask(PUT_PAGES, 0).callbacks, 1);
	OK(munmap(pinned_pages(CALLBACK_PUTS), SIZE));
	EQ(totals().callbacks, 2);
}

static void *get_against_callback(void *pages)
{
	OK(get(1, pages, SIZE, GET_AGAINST_CALLBACK));
	return NULL;
}

/* munmap has the mmap lock, get wants it, and the callback waits for get. */
CASE(t6_the_callback_may_wait_for_a_get)
{
	char *pages = pinned_pages(CALLBACK_LOCKS);
	pthread_t thread;

	OK(pthread_create(&thread, NULL, get_against_callback, pages_alloc(SIZE)));
	EVENTUALLY(totals().lock_is_held);
	OK(munmap(pages, SIZE));
	OK(pthread_join(thread, NULL));
	EQ(ask(PUT_PAGES, 0).callbacks, 1);
	EQ(ask(QUERY, 1).callbacks, 0);
}

CASE(t7_a_failed_map_is_an_error)
{
	if (!iommu_translates())
		skip("without an IOMMU the kernel logs a warning of its own");

	/* Too large for the kernel's cache of bus addresses, which would overlook the mask. */
	OK(get(0, pages_alloc(4 * MIB), 4 * MIB, 0));
	EQ(CALL(MAP_PAGES, .flags = MAP_WITH_TINY_MASK), -ENOMEM);
	EQ(ask(QUERY, 0).mapped, PINNED);
}

CASE(t8_each_mapping_lives_by_itself)
{
	pinned_pages(0);
	OK(CALL(MAP_PAGES, .map = 0));
	OK(CALL(MAP_PAGES, .map = 1));
	OK(CALL(UNMAP_PAGES, .map = 0));
	EQ(ask(QUERY, 0).mapped, PINNED | MAPPED);
	OK(CALL(FROM_CARD, .map = 1));
	OK(CALL(UNMAP_PAGES, .map = 1));
	EQ(ask(QUERY, 0).mapped, PINNED);
}

CASE(t9_a_freed_table_maps_no_more)
{
	pinned_pages(0);
	ask(FREE_TABLE, 0);
	ask(FREE_TABLE, 0);
	EQ(ask(QUERY, 0).entries, 0);
	EQ(CALL(MAP_PAGES), -ESTALE);
	EQ(ask(PUT_PAGES, 0).callbacks, 1);
	EQ(CALL(MAP_PAGES), -ESTALE);
}

CASE(t10_an_unmap_in_mid_pin_gives_an_error_or_a_callback)
{
	unsigned pins = 0;

	for (unsigned round = 0; round < 200; round++) {
		char *pages = pages_alloc(SIZE);
		pthread_t thread = start_unmapping(pages);
		int err = get(0, pages, SIZE, 0);

		OK(pthread_join(thread, NULL));
		CHECK(!err || err == -EFAULT || err == -ESTALE);
		pins += !err;
		EQ(totals().callbacks, pins);
	}
	EQ(totals().early, 0);
}

/* On a Jetson the lab would find its poison damaged if the pages had gone back. */
CASE(pages_outlive_a_callback_that_leaves_a_mapping)
{
	char *memory;

	cuda_start();
	memory = cuda_host_alloc(2 * MIB);
	OK(get(0, memory, 2 * MIB, CALLBACK_KEEPS_ALL));
	ask(MAP_PAGES, 0);
	OK(cuMemFreeHost(memory));
	EQ(ask(FREE_TABLE, 0).callbacks, 1);

	EQ(system_status().pinned_bytes, 2 * MIB);
	ask(FROM_CARD, 0);
	ask(UNMAP_PAGES, 0);
	EQ(system_status().buffers, 0);
}

/* A child maps pages for the card and is killed. We share them, and so see what becomes of them. */
static char *orphaned_pages(bool unmap_first)
{
	char *pages = shared_pages(-1);
	pid_t pid;

	ask(QUERY, 0);
	pid = fork();
	if (!pid) {
		OK(get(0, pages, SIZE, CALLBACK_KEEPS_MAPPINGS | CALLBACK_KFREES));
		ask(MAP_PAGES, 0);
		CHECK(card_reaches(pages, 0));
		if (unmap_first) {
			OK(munmap(pages, SIZE));
			ask(FROM_CARD, 0);
			EQ(system_status().pinned_bytes, SIZE);
		}
		raise(SIGKILL);
	}
	EQ(wait_for(pid), 128 + SIGKILL);
	return pages;
}

static void set_bound(bool bound)
{
	OK(shell("echo %s >/sys/bus/pci/drivers/nvp2p-driver/%s", pci_find(0x1234, 0x11e8, 0),
		 bound ? "bind" : "unbind"));
}

CASE(an_iommu_cuts_the_card_off_from_a_dead_process_and_from_nobody_else)
{
	if (!iommu_translates())
		skip("needs an IOMMU");

	for (int unmap_first = 0; unmap_first < 2; unmap_first++) {
		char *pages = orphaned_pages(unmap_first), *next = pages_alloc(SIZE);

		EVENTUALLY(!system_status().buffers);
		CHECK(!card_reaches(pages, 0));

		/* The next user does not get the bus addresses that the card still has. */
		OK(get(1, next, SIZE, 0));
		ask(MAP_PAGES, 1);
		CHECK(!card_reaches(next, 0));
		CHECK(card_reaches(next, 1));

		ask(UNMAP_PAGES, 0);
		CHECK(card_reaches(next, 1));
		ask(PUT_PAGES, 1);
	}
}

CASE(without_an_iommu_a_late_unmap_gives_the_pages_back)
{
	if (iommu_translates())
		skip("needs the IOMMU off");

	CHECK(card_reaches(orphaned_pages(false), 0));
	EQ(system_status().pinned_bytes, SIZE);
	ask(UNMAP_PAGES, 0);
	EQ(system_status().buffers, 0);
}

CASE(an_unbind_ends_what_a_dead_process_left)
{
	orphaned_pages(false);
	ask(FROM_CARD, 0);
	EVENTUALLY(system_status().pinned_bytes == (iommu_translates() ? 0 : SIZE));

	set_bound(false);
	EQ(system_status().buffers, 0);
	ask(UNMAP_PAGES, 0);
	set_bound(true);
}

CASE(address_and_size_are_rounded_down)
{
	char *pages = pages_alloc(SIZE);

	OK(get(0, pages + 100, 3 * PAGE - 1, 0));
	EQ(ask(QUERY, 0).entries, 2);
	OK(munmap(pages + 2 * PAGE, PAGE));
	EQ(totals().callbacks, 0);
}

CASE(bad_requests_pin_nothing)
{
	char *pages = pages_alloc(SIZE);

	EQ(get(0, pages, PAGE - 1, 0), -EINVAL);
	EQ(get(0, pages, SIZE_MAX, 0), -E2BIG);
	EQ(get(0, (void *)-PAGE, SIZE, 0), -EFAULT);
	OK(munmap(pages + SIZE - PAGE, PAGE));
	EQ(get(0, pages, SIZE, 0), -EFAULT);

	EQ(CALL(PUT_PAGES), -EINVAL);
	EQ(CALL(MAP_PAGES), -EINVAL);
	EQ(CALL(UNMAP_PAGES), -EINVAL);
	OK(CALL(FREE_TABLE));
	EQ(totals().callbacks, 0);
}

CASE(a_pin_counts_as_pinned_and_not_as_locked)
{
	pinned_pages(0);
	OK(shell("grep -q '^VmPin:.* %zu kB' /proc/%d/status", SIZE / KIB, getpid()));
	OK(shell("grep -q '^VmLck:.* 0 kB' /proc/%d/status", getpid()));
}

CASE(the_memlock_limit_holds_and_a_put_makes_room_at_once)
{
	const struct rlimit limit = { SIZE, SIZE };
	char *pages = pages_alloc(SIZE);

	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	OK(setuid(1000));
	for (unsigned round = 0; round < 50; round++) {
		OK(get(0, pages, SIZE, CALLBACK_KFREES));
		EQ(get(1, pages, PAGE, 0), -EDQUOT);
		ask(PUT_PAGES, 0);
	}
}
