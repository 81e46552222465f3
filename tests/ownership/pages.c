// SPDX-License-Identifier: MIT
/* A device and its program never part in silence: a buffer is right, or it is revoked. */
#include <sys/resource.h>

#include "rig.h"

static struct rig rig;
static struct peerdma_buffer *buf;
static struct peerdma_mapping *map;
static char *memory;
static int file;

static void map_file(int protection, int flags)
{
	file = MUST(memfd_create("pages", 0));
	OK(ftruncate(file, LENGTH));
	memory = mmap(NULL, LENGTH, protection, flags, file, 0);
	CHECK(memory != MAP_FAILED);
}

/* xdma1 is a card with memory. */
static void pin(unsigned flags)
{
	rig = rig_open("xdma1");
	buf = register_buffer(rig, memory, LENGTH, flags);
	OK(peerdma_mapping_create(rig.dev, buf, 0, LENGTH, 0, &map));
}

static int transfer(struct peerdma_mapping *through, unsigned flags)
{
	const struct peerdma_transfer t = { sizeof(t), flags, .length = LENGTH };

	return peerdma_mapping_transfer(through, &t, WAIT_MS);
}

/* Returns the error of the transfer. If there is none, the card has read what the CPU wrote. */
static int write_and_send(void)
{
	static uint64_t sequence;
	char *copy = pages_alloc(LENGTH);
	struct peerdma_mapping *back;
	int err;

	peerdma_pattern_fill(memory, LENGTH, ++sequence);
	err = transfer(map, PEERDMA_TRANSFER_TO_DEVICE);
	if (err)
		return err;
	OK(peerdma_mapping_create(rig.dev, register_buffer(rig, copy, LENGTH, 0), 0, LENGTH, 0,
				  &back));
	OK(transfer(back, 0));
	OK(memcmp(copy, memory, LENGTH));
	return 0;
}

static void check_discarded(void)
{
	struct peerdma_event event;

	FAILS(transfer(map, PEERDMA_TRANSFER_TO_DEVICE), ESTALE, "");
	EQ(buffer_info(buf).revoked, PEERDMA_REASON_DISCARDED);
	event = next_event(rig.ctx);
	CHECK(event.type == PEERDMA_EVENT_REVOKED && event.buffer == buf);
}

CASE(discarding_one_private_page_revokes)
{
	memory = pages_alloc(LENGTH);
	pin(0);
	OK(write_and_send());
	OK(madvise(memory + LENGTH - getpagesize(), getpagesize(), MADV_DONTNEED));
	check_discarded();
}

CASE(a_punched_hole_revokes)
{
	map_file(PROT_READ | PROT_WRITE, MAP_SHARED);
	pin(0);
	OK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, getpagesize()));
	check_discarded();
}

CASE(truncation_revokes_even_if_the_file_grows_again)
{
	map_file(PROT_READ | PROT_WRITE, MAP_SHARED);
	pin(0);
	OK(madvise(memory, LENGTH, MADV_DONTNEED));
	OK(write_and_send());
	OK(ftruncate(file, 0));
	OK(ftruncate(file, LENGTH));
	check_discarded();
}

/* Newer kernels give the pin a copy at once, and older ones copy at the write. */
CASE(memory_that_becomes_writable_is_right_or_revoked)
{
	int err;

	map_file(PROT_READ, MAP_PRIVATE);
	pin(PEERDMA_BUFFER_READ_ONLY);
	OK(mprotect(memory, LENGTH, PROT_READ | PROT_WRITE));
	err = write_and_send();
	CHECK(!err || err == -ESTALE);
}

CASE(memory_that_was_protected_for_a_while_is_right_or_revoked)
{
	int err;

	memory = pages_alloc(LENGTH);
	pin(0);
	OK(mprotect(memory, LENGTH, PROT_NONE));
	CHECK(!peerdma_buffer_is_revoked(buf));
	OK(mprotect(memory, LENGTH, PROT_READ | PROT_WRITE));
	err = write_and_send();
	CHECK(!err || err == -ESTALE);
}

CASE(a_read_only_pin_of_fresh_memory_sees_later_writes)
{
	memory = pages_alloc(LENGTH);
	pin(PEERDMA_BUFFER_READ_ONLY);
	OK(write_and_send());

	map_file(PROT_READ | PROT_WRITE, MAP_PRIVATE);
	pin(PEERDMA_BUFFER_READ_ONLY);
	OK(write_and_send());
}

static void do_nothing(void)
{
}

CASE(what_leaves_the_pages_in_place_revokes_nothing)
{
	map_file(PROT_READ | PROT_WRITE, MAP_SHARED);
	pin(0);
	OK(mprotect(memory, LENGTH, PROT_NONE));
	OK(madvise(memory, LENGTH, MADV_DONTNEED));
	CHECK(!peerdma_buffer_is_revoked(buf));
	OK(mprotect(memory, LENGTH, PROT_READ | PROT_WRITE));
	OK(write_and_send());

	memory = pages_alloc(2 * LENGTH);
	pin(0);
	OK(madvise(memory + LENGTH, LENGTH, MADV_DONTNEED));
	OK(madvise(memory, LENGTH, MADV_FREE));
	OK(madvise(memory, LENGTH, MADV_PAGEOUT));
	OK(wait_for(spawn(do_nothing)));
	write_text("/proc/sys/vm/compact_memory", "1");
	OK(write_and_send());
}

/* At the highest priority on one CPU, so that no worker of the kernel's can come first. */
CASE(no_frame_is_handed_out_after_a_discard)
{
	const struct sched_param first = { sched_get_priority_max(SCHED_FIFO) };
	struct peerdma_stream *stream;
	struct peerdma_frame *frame;
	cpu_set_t cpus = { 0 };

	card_share();
	rig = rig_open("xdma0");
	CPU_SET(0, &cpus);
	OK(sched_setaffinity(0, sizeof(cpus), &cpus));
	OK(sched_setscheduler(0, SCHED_FIFO, &first));
	for (int round = 0; round < 10; round++) {
		memory = pages_alloc(LENGTH);
		buf = register_buffer(rig, memory, LENGTH, 0);
		stream = engine_start(rig, buf, HEALTHY, 0);
		EVENTUALLY(stream_stats(stream).frames);
		OK(madvise(memory, LENGTH, MADV_DONTNEED));
		FAILS(peerdma_stream_acquire(stream, 0, &frame), ESTALE, "discarded");
		OK(peerdma_buffer_release(buf));
	}
}

CASE(a_persistent_buffer_outlives_an_unmap_but_not_a_discard)
{
	char byte = 1;

	rig = rig_open(NULL);
	memory = pages_alloc(LENGTH);
	buf = register_buffer(rig, memory, LENGTH, PEERDMA_BUFFER_PERSISTENT);
	OK(peerdma_buffer_write(buf, 0, &byte, 1));
	CHECK(mmap(memory, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		   -1, 0) == memory);
	FAILS(peerdma_buffer_write(buf, 0, &byte, 1), ESTALE, "was freed");
	EQ(*memory, 0);
	OK(madvise(memory, LENGTH, MADV_DONTNEED));
	CHECK(!peerdma_buffer_is_revoked(buf));
	CHECK(buffer_info(buf).properties & PEERDMA_IS_UNMAPPED);

	buf = register_buffer(rig, memory, LENGTH, PEERDMA_BUFFER_PERSISTENT);
	OK(madvise(memory, LENGTH, MADV_DONTNEED));
	EQ(buffer_info(buf).revoked, PEERDMA_REASON_DISCARDED);
}

CASE(locked_memory_is_charged_once)
{
	rig = rig_open("xdma0");
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 8 * MIB, 8 * MIB }));
	become(NOBODY);
	OK(mlockall(MCL_FUTURE));
	OK(peerdma_buffer_alloc(rig.dev, NULL, 6 * MIB, PEERDMA_ALLOC_HOST, &buf));
	EQ(proc_value("/proc/self/status", "VmPin"), 6 * KIB);
}
