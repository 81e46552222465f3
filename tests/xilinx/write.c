// SPDX-License-Identifier: MIT
/* write() to a stream. The card's sink checks each packet against the test pattern. */
#include <signal.h>
#include <sys/resource.h>

#include "node.h"

#define LARGE (512 * KIB)

static int open_sink(enum card card, uint32_t flags)
{
	int fd = open_node(card, "h2c_0", O_RDWR);

	CHECK(fd >= 0);
	set_logic(H2C(FLAGS), flags);
	set_logic(H2C(CLEAR), 1);
	return fd;
}

static void *filled(void *memory, size_t size, uint64_t number)
{
	char *copy = malloc(size);

	peerdma_pattern_fill(copy, size, number);
	store(memory, copy, size);
	free(copy);
	return memory;
}

static void check_sink(unsigned frames)
{
	EVENTUALLY(logic_count(H2C(FRAMES)) == frames);
	EQ(logic_count(H2C(BAD_FRAMES)), 0);
	EQ(logic_count(H2C(GAPS)), 0);
}

CASE(each_write_is_one_packet)
{
	static const size_t sizes[] = { 8, 1000, 64 * KIB + 1, LARGE };
	const int fds[] = { open_sink(PLAIN, 0), open_sink(PLAIN, 0) };
	char *memories[] = { pages_alloc(LARGE), gpu_alloc(2 * MIB), pages_alloc(2 * LARGE) + 16 };
	unsigned count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (size_t k = 0; k < ARRAY_SIZE(memories); k++, count++) {
			EQ(result_of(write(fds[k % 2], filled(memories[k], sizes[i], count),
					   sizes[i])),
			   sizes[i]);
			EQ(logic_count(H2C(LAST_LENGTH)), sizes[i]);
		}
	}
	check_sink(count);
	EQ(result_of(read(fds[0], memories[0], 8)), -EINVAL);
}

CASE(a_copy_past_the_cgroups_limit_is_refused_and_nobody_is_killed)
{
	int fd = open_sink(PLAIN, 0);
	char *pages = pages_alloc(32 * MIB);

	memset(pages, 0, 32 * MIB);
	limit_memory(16 * MIB);
	/* What cannot be pinned is copied. */
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	OK(setuid(1000));
	EQ(result_of(write(fd, pages, 32 * MIB)), -ENOMEM);
	EQ(result_of(write(fd, filled(pages, KIB, 0), KIB)), KIB);
	check_sink(1);
}

CASE(a_write_that_times_out_has_sent_nothing)
{
	int fd = open_sink(PLAIN, XDMA_FLAG_PAUSE);
	char *pages = filled(pages_alloc(LARGE), LARGE, 0);

	set_timeouts(1);
	EQ(result_of(write(fd, pages, LARGE)), -ETIMEDOUT);
	set_timeouts(0);
	interrupt_soon(0);
	EQ(result_of(write(fd, pages, KIB)), -EINTR);
	signal(SIGUSR1, SIG_IGN);

	set_logic(H2C(FLAGS), 0);
	EQ(result_of(write(fd, pages, KIB)), KIB);
	check_sink(1);
}

CASE(a_small_packet_that_the_engine_keeps_goes_out_as_it_was_written)
{
	int fd = open_sink(REAL, XDMA_FLAG_PAUSE);
	char *pages = filled(pages_alloc(LARGE), KIB, 0);

	set_timeouts(1);
	EQ(result_of(write(fd, pages, KIB)), -EBUSY);
	EQ(result_of(write(fd, filled(pages, KIB, 1), KIB)), -ETIMEDOUT);
	set_logic(H2C(FLAGS), 0);
	set_timeouts(10);
	EQ(result_of(write(fd, pages, KIB)), KIB);
	check_sink(2);
}

CASE(a_large_write_does_not_return_while_the_engine_keeps_its_buffer)
{
	struct call call = {
		.fd = open_sink(REAL, XDMA_FLAG_PAUSE | XDMA_FLAG_RESUME),
		.writes = true,
		.memory = filled(gpu_alloc(2 * MIB), LARGE, 0),
		.size = LARGE,
	};

	set_timeouts(1);
	call_begin(&call);
	await_a_waiting_call();
	CHECK(!call.is_over);
	set_logic(H2C(FLAGS), XDMA_FLAG_RESUME);
	EQ(call_end(&call), LARGE);
	check_sink(1);
}

CASE(dd_goes_through_a_loopback)
{
	close(open_sink(PLAIN, XDMA_FLAG_LOOPBACK));
	OK(shell("cd /tmp && head -c 300000 /dev/urandom >sent && "
		 "{ dd if=/dev/xdma0_c2h_0 of=got bs=100000 count=3 status=none & "
		 "dd if=sent of=/dev/xdma0_h2c_0 bs=100000 status=none; wait; } && cmp sent got"));
}
