// SPDX-License-Identifier: MIT
/* read() and write() on a memory-mapped card. */
#include "node.h"

#define LARGE (600 * KIB)
#define SET_FIXED_ADDRESS _IOW('q', 4, int)
#define GET_FIXED_ADDRESS _IOR('q', 5, int)
#define GET_ALIGNMENT _IOR('q', 6, int)
#define APERTURE_WRITE _IOW('q', 8, void *)

static int in, out;
static char *pattern;

static void start(void)
{
	in = open_node(MEMORY, "c2h_0", O_RDWR);
	out = open_node(MEMORY, "h2c_0", O_RDWR);
	CHECK(in >= 0 && out >= 0);
	pattern = pages_alloc(LARGE);
	peerdma_pattern_fill(pattern, LARGE, (uint64_t)getpid());
}

CASE(card_memory_makes_a_round_trip_with_any_buffer)
{
	static const size_t sizes[] = { 9, 4096, 100001, LARGE };
	char *memories[] = { pages_alloc(LARGE), gpu_alloc(2 * MIB), pages_alloc(2 * LARGE) + 3 };
	off_t address = 0x1001;

	start();
	for (size_t i = 0; i < ARRAY_SIZE(sizes) * ARRAY_SIZE(memories); i++, address += 7) {
		size_t size = sizes[i / 3];

		peerdma_pattern_fill(pattern, size, i);
		store(memories[i % 3], pattern, size);
		EQ(result_of(pwrite(out, memories[i % 3], size, address)), size);
		EQ(result_of(pread(in, memories[(i + 1) % 3], size, address)), size);
		EQ(check_pattern(memories[(i + 1) % 3], size), i);
	}
}

CASE(a_call_leaves_the_position_where_it_is)
{
	char back[KIB];

	start();
	EQ(lseek(out, 0x2000, SEEK_SET), 0x2000);
	EQ(result_of(write(out, back, KIB)), KIB);
	EQ(result_of(write(out, pattern, KIB)), KIB);
	EQ(result_of(pread(in, back, KIB, 0x2000)), KIB);
	OK(memcmp(back, pattern, KIB));
	EQ(lseek(in, 0x4000000000, SEEK_SET), 0x4000000000);
	EQ(result_of(read(in, pattern, LARGE)), -ENXIO);
	EQ(result_of(pread(in, back, KIB, 0)), KIB);
}

static void use_fifo(void)
{
	int value = 1;

	OK(ioctl(in, SET_FIXED_ADDRESS, &value));
	OK(ioctl(out, SET_FIXED_ADDRESS, &value));
	value = 0;
	OK(ioctl(in, GET_FIXED_ADDRESS, &value));
	EQ(value, 1);
}

CASE(a_fifo_has_one_address)
{
	char *back = gpu_alloc(2 * MIB);
	int alignment = 0;

	start();
	OK(ioctl(in, GET_ALIGNMENT, &alignment));
	EQ(alignment, 1);
	use_fifo();
	EQ(result_of(pwrite(out, pattern, LARGE, FIFO_ADDRESS)), LARGE);
	EQ(result_of(pread(in, back, LARGE, FIFO_ADDRESS)), LARGE);
	check_pattern(back, LARGE);
	EQ(result_of(pwrite(out, pattern, 100, FIFO_ADDRESS)), -EINVAL);
	set_timeouts(1);
	EQ(result_of(pread(in, pattern, KIB, FIFO_ADDRESS)), -ETIMEDOUT);
}

CASE(a_fifo_that_runs_dry_holds_the_read_and_resets_nothing)
{
	struct call call = { .memory = gpu_alloc(2 * MIB), .size = 128 * KIB };
	uint64_t resets;

	start();
	use_fifo();
	resets = logic_count(XDMA_USER_RESETS);
	call.fd = in;
	EQ(lseek(in, FIFO_ADDRESS, SEEK_SET), FIFO_ADDRESS);
	EQ(result_of(pwrite(out, pattern, KIB, FIFO_ADDRESS)), KIB);
	set_timeouts(1);
	call_begin(&call);
	await_a_waiting_call();
	CHECK(!call.is_over);

	EQ(result_of(pwrite(out, pattern, 127 * KIB, FIFO_ADDRESS)), 127 * KIB);
	EQ(call_end(&call), -EIO);
	EQ(logic_count(XDMA_USER_RESETS), resets);
	/* An engine with several descriptors has stopped after the first. */
	while (pread(in, pattern, 64, FIFO_ADDRESS) > 0)
		;
}

CASE(an_engine_that_does_not_stop_is_cut_off_before_the_read_returns)
{
	char *memory = gpu_alloc(2 * MIB), *copy = malloc(LARGE);

	start();
	set_timeouts(1);
	set_logic(C2H(HOSTILE), XDMA_HOSTILE_NEVER_STOP);
	set_logic(XDMA_USER_RATE, 32000);
	EQ(result_of(pread(in, memory, LARGE, 0)), -EIO);

	store(memory, memset(copy, MARK, LARGE), LARGE);
	usleep(100000);
	fetch(copy, memory, LARGE);
	CHECK(is_marked(copy, LARGE));
	EQ(result_of(pread(in, copy, 64, 0)), 64);
}

CASE(an_aperture_goes_round_its_window)
{
	struct {
		uint64_t address;
		unsigned window;
		unsigned long buffer, length;
		int error;
		unsigned long done;
	} call = { .address = 0x8000, .window = KIB, .length = 2 * KIB + 8 };
	char back[KIB];

	start();
	call.buffer = (unsigned long)pattern;
	OK(ioctl(out, APERTURE_WRITE, &call));
	EQ(call.error, 0);
	EQ(call.done, call.length);
	EQ(result_of(pread(in, back, KIB, 0x8000)), KIB);
	OK(memcmp(back, pattern + 2 * KIB, 8));
	OK(memcmp(back + 8, pattern + KIB + 8, KIB - 8));
	EQ(result_of(ioctl(in, APERTURE_WRITE, &call)), -EINVAL);
}
