// SPDX-License-Identifier: MIT
/* read() from a stream. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "node.h"

#define FRAME (512 * KIB)
/* The least whose cuMemFree reaches the kernel. */
#define ALLOCATION (2 * MIB)

static int open_source(enum card card, int open_flags, uint32_t frame_size, uint32_t flags)
{
	int fd = open_node(card, "c2h_0", O_RDWR | open_flags);

	CHECK(fd >= 0);
	set_logic(C2H(FRAME_SIZE), frame_size);
	set_logic(C2H(FLAGS), flags);
	set_logic(C2H(CLEAR), 1);
	return fd;
}

static uint64_t read_frame(int fd, void *memory, size_t size)
{
	EQ(result_of(read(fd, memory, size)), size);
	return check_pattern(memory, size);
}

static char *marked_pages(void)
{
	return memset(pages_alloc(FRAME), MARK, FRAME);
}

/* Lets an engine that a case has left in mid-frame finish, and its source with it. */
static void finish_frame(int fd)
{
	char *rest = pages_alloc(2 * FRAME);

	set_logic(C2H(FLAGS), XDMA_FLAG_RESUME);
	set_logic(C2H(FRAME_SIZE), FRAME - 64);
	set_timeouts(10);
	while (result_of(read(fd, rest, 2 * FRAME)) % (4 * KIB) == 0)
		;
}

CASE(frames_reach_host_and_gpu_memory_in_order)
{
	int fd = open_source(PLAIN, 0, FRAME, 0);
	char *memories[] = { pages_alloc(FRAME), gpu_alloc(ALLOCATION),
			     pages_alloc(2 * FRAME) + 1 };
	uint64_t next = read_frame(fd, memories[0], FRAME) + 1;

	for (unsigned i = 0; i < 9; i++)
		EQ(read_frame(fd, memories[i % 3], FRAME), next++);
	EQ(logic_count(C2H(CUT_FRAMES)), 0);
	EQ(open_node(PLAIN, "c2h_0", O_RDWR), -EBUSY);
	OK(shell("peerdma status --json | grep -q '\"pid\": %d, \"command\": \"test-xilinx\", "
		 "\"state\": \"running\"'",
		 getpid()));
}

CASE(a_buffer_is_pinned_once_and_anew_after_its_address_is_reused)
{
	int fd = open_source(PLAIN, 0, FRAME, 0);
	char *memory, *pages = pages_alloc(FRAME);
	long long pins;
	uint64_t last;

	need_discrete_gpu();
	memory = gpu_alloc(ALLOCATION);
	read_frame(fd, memory, FRAME);
	pins = lab_gpu_count(LAB_GPU_GET_CALLS);
	last = read_frame(fd, memory, FRAME);
	EQ(lab_gpu_count(LAB_GPU_GET_CALLS), pins);

	gpu_free(memory);
	EQ(result_of(read(fd, memory, FRAME)), -EFAULT);
	CHECK(gpu_alloc(ALLOCATION) == memory);
	EQ(read_frame(fd, memory, FRAME), last + 1);

	EQ(read_frame(fd, pages, FRAME), last + 2);
	CHECK(mmap(pages, FRAME, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		   -1, 0) == pages);
	EQ(read_frame(fd, pages, FRAME), last + 3);
	OK(madvise(pages, FRAME, MADV_DONTNEED));
	EQ(read_frame(fd, pages, FRAME), last + 4);
}

CASE(reads_of_any_size_and_alignment_lose_nothing)
{
	enum {
		FRAMES = 6
	};
	char *whole = malloc(FRAMES * FRAME);
	int fd = open_source(PLAIN, 0, FRAME, XDMA_FLAG_CONTINUOUS | XDMA_FLAG_RESUME);
	char *memories[] = { pages_alloc(ALLOCATION), gpu_alloc(ALLOCATION) };
	unsigned seed = 1;

	OK(lab_gpu_set("scatter", "all"));
	for (size_t at = 0, size; at < FRAMES * FRAME; at += size) {
		char *to = memories[rand_r(&seed) % 2] +
			   (rand_r(&seed) % 2 ? rand_r(&seed) % 5000 : 0);

		size = 1 + rand_r(&seed) % (rand_r(&seed) % 2 ? 300 : 200000);
		size = rand_r(&seed) % 2 ? roundup(at + size, 64) - at : size;
		size = MIN(size, FRAMES * FRAME - at);
		EQ(result_of(read(fd, to, size)), size);
		fetch(whole + at, to, size);

		/* Each run of dd goes on where the last one has ended. */
		if ((at + size) % 64 == 0 && rand_r(&seed) % 4 == 0) {
			close(fd);
			fd = open_node(PLAIN, "c2h_0", O_RDONLY);
		}
	}
	for (unsigned i = 1; i < FRAMES; i++)
		EQ(check_pattern(whole + i * FRAME, FRAME), check_pattern(whole, FRAME) + i);
	finish_frame(fd);
}

CASE(o_trunc_ends_each_read_with_its_packet)
{
	static const uint32_t lengths[] = { 8, 64, 65, 4096, 100001, FRAME };
	int fd = open_source(PLAIN, O_TRUNC, FRAME, 0);
	char *memories[] = { pages_alloc(FRAME), gpu_alloc(ALLOCATION) };
	uint64_t next = read_frame(fd, memories[0], FRAME) + 1;

	for (unsigned i = 0; i < 2 * ARRAY_SIZE(lengths); i++) {
		set_logic(C2H(NEXT_LENGTH), lengths[i / 2]);
		EQ(result_of(read(fd, memories[i % 2], FRAME)), lengths[i / 2]);
		EQ(check_pattern(memories[i % 2], lengths[i / 2]), next++);
	}
}

CASE(a_plain_read_runs_on_over_packets_that_fill_their_pages)
{
	int fd = open_source(PLAIN, 0, 8 * KIB, 0);
	char *pages = pages_alloc(FRAME);

	EQ(result_of(read(fd, pages, FRAME)), FRAME);
	for (size_t at = 0; at < FRAME; at += 8 * KIB)
		EQ(check_pattern(pages + at, 8 * KIB),
		   check_pattern(pages, 8 * KIB) + at / (8 * KIB));
	set_logic(C2H(NEXT_LENGTH), 1000);
	EQ(result_of(read(fd, pages, FRAME)), 1000);
}

CASE(a_read_that_gives_up_on_a_silent_source_leaves_its_buffer_alone_and_loses_nothing)
{
	int fd = open_source(REAL, 0, FRAME, 0);
	char *first = marked_pages(), *second = pages_alloc(FRAME);
	uint64_t resets = logic_count(XDMA_USER_RESETS), last = read_frame(fd, second, FRAME);

	set_logic(C2H(FLAGS), XDMA_FLAG_PAUSE);
	set_timeouts(1);
	EQ(result_of(read(fd, first, FRAME)), -ETIMEDOUT);
	set_timeouts(0);
	interrupt_soon(0);
	EQ(result_of(read(fd, first, FRAME)), -EINTR);
	signal(SIGUSR1, SIG_IGN);

	set_logic(C2H(FLAGS), 0);
	EQ(read_frame(fd, second, FRAME), last + 1);
	CHECK(is_marked(first, FRAME));
	EQ(logic_count(XDMA_USER_RESETS), resets);
}

CASE(signals_neither_cut_a_slow_frame_nor_put_the_timeout_off)
{
	int fd = open_source(PLAIN, 0, FRAME, 0);
	char *memory = gpu_alloc(ALLOCATION);

	set_timeouts(0);
	set_logic(XDMA_USER_RATE, FRAME / 3);
	interrupt_soon(SA_RESTART);
	read_frame(fd, memory, FRAME);
	set_logic(C2H(FLAGS), XDMA_FLAG_PAUSE);
	set_timeouts(1);
	EQ(result_of(read(fd, memory, FRAME)), -ETIMEDOUT);
}

CASE(a_packet_that_a_timeout_has_cut_does_not_pass_for_whole)
{
	int other = open_node(PLAIN, "c2h_1", O_RDONLY), fd = open_source(PLAIN, O_TRUNC, FRAME, 0);
	char *pages = pages_alloc(FRAME);

	/* A channel that is open and at rest does not hold the flush off. */
	read_frame(other, pages, KIB);
	set_timeouts(1);
	set_logic(C2H(STALL_AFTER), 5 * KIB);
	EQ(result_of(read(fd, pages, FRAME)), 5 * KIB);
	EQ(result_of(read(fd, pages, FRAME)), -EIO);
	finish_frame(fd);
}

CASE(a_source_that_falls_silent_gives_a_short_read)
{
	static const size_t sizes[] = { 8 * KIB, FRAME };
	int fd = open_source(REAL, 0, FRAME, XDMA_FLAG_RESUME);
	char *whole = marked_pages();
	size_t at = 0;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++, at += 5 * KIB) {
		char *pages = marked_pages();

		set_timeouts(1);
		set_logic(C2H(FLAGS), XDMA_FLAG_RESUME);
		set_logic(C2H(STALL_AFTER), 5 * KIB);
		EQ(result_of(read(fd, pages, sizes[i])), 5 * KIB);
		memcpy(whole + at, pages, 5 * KIB);
		CHECK(is_marked(pages + 5 * KIB, FRAME - 5 * KIB));
	}
	set_timeouts(10);
	set_logic(C2H(FLAGS), XDMA_FLAG_RESUME);
	EQ(result_of(read(fd, whole + at, FRAME - at)), FRAME - at);
	check_pattern(whole, FRAME);
}

static struct call stalling_read(void *memory)
{
	int fd = open_source(NO_FLUSH, 0, FRAME, XDMA_FLAG_RESUME);

	set_timeouts(1);
	set_logic(C2H(STALL_AFTER), 10 * KIB);
	return (struct call){ .fd = fd, .memory = memory, .size = FRAME };
}

/* Returns with the engine in the middle of the call's memory, where it will stay. */
static void get_stuck(struct call *call)
{
	call_begin(call);
	await_a_waiting_call();
	CHECK(!call->is_over);
}

static void need_direct_host_memory(void)
{
	struct rig rig = rig_open("xdma0");

	if (!(device_info(rig.dev).capabilities & PEERDMA_CAN_SKIP_SYNC))
		skip("host memory is copied for a card that is not coherent");
	rig_close(rig);
}

CASE(a_read_does_not_return_while_the_engine_keeps_its_buffer)
{
	char *pages = pages_alloc(FRAME);
	struct call call;
	long length;

	need_direct_host_memory();
	call = stalling_read(pages);
	get_stuck(&call);
	set_logic(C2H(FLAGS), XDMA_FLAG_RESUME);
	length = call_end(&call);
	CHECK(length > (long)(10 * KIB));
	check_pattern(pages, (size_t)length);

	memset(pages, MARK, FRAME);
	finish_frame(call.fd);
	CHECK(is_marked(pages, FRAME));
}

CASE(a_free_under_a_stuck_read_ends_it_and_resets_nothing)
{
	struct call call;
	uint64_t resets;

	need_discrete_gpu();
	call = stalling_read(gpu_alloc(ALLOCATION));
	get_stuck(&call);
	resets = logic_count(XDMA_USER_RESETS);
	gpu_free(call.memory);
	EQ(call_end(&call), -ESTALE);
	EQ(system_status().quarantined, 1);
	finish_frame(call.fd);
	EQ(logic_count(XDMA_USER_RESETS), resets);
}

CASE(a_kill_ends_a_stuck_read_and_whoever_shares_the_file_hears_of_it)
{
	struct call call = stalling_read(pages_alloc(FRAME));
	pid_t child;

	need_direct_host_memory();
	child = fork();
	if (!child) {
		get_stuck(&call);
		raise(SIGKILL);
	}
	EQ(wait_for(child), 128 + SIGKILL);
	EQ(system_status().quarantined, 1);
	EQ(result_of(read(call.fd, call.memory, FRAME)), -EIO);
	finish_frame(call.fd);
}

CASE(a_free_under_a_running_read_lands_no_byte_in_freed_memory)
{
	struct call call = { .fd = open_source(PLAIN, 0, ALLOCATION, 0), .size = ALLOCATION };

	need_discrete_gpu();
	call.memory = gpu_alloc(ALLOCATION);
	OK(lab_gpu_set("scatter", "all"));
	set_logic(C2H(STALL_AFTER), 100 * KIB);
	call_begin(&call);
	EVENTUALLY(logic_count(C2H(BYTES)) == 100 * KIB);
	gpu_free(call.memory);
	EQ(call_end(&call), -ESTALE);
	finish_frame(call.fd);
}

CASE(a_dead_card_fails_one_read_and_the_next_resets_it)
{
	int fd = open_source(PLAIN, 0, FRAME, 0);
	char *pages = pages_alloc(FRAME);
	long result;

	read_frame(fd, pages, FRAME);
	set_logic(XDMA_USER_CARD_HOSTILE, XDMA_CARD_ALL_ONES);
	/* What the card had finished before its death was noticed still comes. */
	while ((result = result_of(read(fd, pages, FRAME))) > 0)
		;
	EQ(result, -EIO);
	read_frame(fd, pages, FRAME);
}

CASE(a_bad_buffer_costs_no_data)
{
	int fd = open_source(PLAIN, 0, 4 * KIB, 0);
	char *pages = pages_alloc(8 * KIB);
	uint64_t last = read_frame(fd, pages, 4 * KIB);
	char *pinned = pages_alloc(FRAME);

	EQ(result_of(read(fd, pinned, FRAME)), FRAME);
	last += FRAME / (4 * KIB);
	OK(mprotect(memset(pinned, MARK, FRAME), FRAME, PROT_READ));
	EQ(result_of(read(fd, pinned, FRAME)), -EFAULT);
	CHECK(is_marked(pinned, FRAME));
	EQ(result_of(write(fd, pages, 4 * KIB)), -EINVAL);
	EQ(read_frame(fd, pages, 4 * KIB), last + 1);
}

CASE(a_user_who_may_pin_nothing_can_still_read)
{
	int fd = open_source(PLAIN, 0, FRAME, 0);

	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	OK(setuid(1000));
	read_frame(fd, pages_alloc(FRAME), FRAME);
}

CASE(a_channel_that_a_program_has_is_busy)
{
	int fd = open_source(PLAIN, 0, 4 * KIB, 0);
	struct rig rig = rig_open("xdma0");
	char *pages = pages_alloc(8 * KIB);
	struct peerdma_stream *stream =
		start_stream(rig, register_buffer(rig, pages, 8 * KIB, 0), 4 * KIB, 0, 0);

	next_frame(stream);
	EQ(result_of(read(fd, pages, 4 * KIB)), -EBUSY);
	rig_close(rig);
	read_frame(fd, pages, 4 * KIB);
}

CASE(a_monitor_sees_whether_a_read_waits)
{
	struct call call = { .fd = open_source(PLAIN, 0, FRAME, 0), .size = FRAME };

	call.memory = pages_alloc(FRAME);
	read_frame(call.fd, call.memory, FRAME);
	EQ(only_stream("xdma0").queued, 0);

	set_logic(C2H(FLAGS), XDMA_FLAG_PAUSE);
	set_timeouts(0);
	call_begin(&call);
	EVENTUALLY(only_stream("xdma0").queued);
	EQ(only_stream("xdma0").held, 0);
	set_logic(C2H(FLAGS), 0);
	EQ(call_end(&call), FRAME);
	EQ(only_stream("xdma0").queued, 0);
}
