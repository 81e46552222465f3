// SPDX-License-Identifier: MIT
/* The user, control and events nodes, and what is refused. */
#include <linux/aio_abi.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "node.h"

static long read_register(int fd, off_t offset)
{
	uint32_t value;
	long result = result_of(pread(fd, &value, sizeof(value), offset));

	return result == sizeof(value) ? value : result;
}

static volatile uint32_t *map_page(int fd, off_t offset)
{
	void *page = mmap(NULL, 4 * KIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

	CHECK(page != MAP_FAILED);
	return page;
}

static int status_after_writing(volatile uint32_t *word, uint32_t value)
{
	pid_t child = fork();

	if (!child) {
		*word = value;
		_exit(0);
	}
	return wait_for(child);
}

CASE(the_user_node_reaches_the_logic)
{
	int fd = open_node(PLAIN, "user", O_RDWR);
	volatile uint32_t *registers = map_page(fd, 0);
	uint32_t value = 0x12345678;

	EQ(read_register(fd, XDMA_USER_ID), XDMA_USER_ID_VALUE);
	EQ(result_of(pwrite(fd, &value, sizeof(value), XDMA_USER_SCRATCH)), sizeof(value));
	EQ(registers[XDMA_USER_SCRATCH / 4], value);
	OK(status_after_writing(&registers[XDMA_USER_SCRATCH / 4], 7));
	EQ(read_register(fd, XDMA_USER_SCRATCH), 7);

	EQ(read_register(fd, 2), -EPROTO);
	EQ(read_register(fd, XDMA_USER_BAR_SIZE), -EINVAL);
	CHECK(mmap(NULL, 4 * KIB, PROT_READ, MAP_SHARED, fd, XDMA_USER_BAR_SIZE) == MAP_FAILED);
	CHECK(mmap(NULL, 4 * KIB, PROT_READ, MAP_PRIVATE, fd, 0) == MAP_FAILED);
}

CASE(the_control_node_shows_the_identifiers_and_never_reaches_the_card)
{
	int memory = open_node(MEMORY, "control", O_RDWR), fd = open_node(PLAIN, "control", O_RDWR);
	volatile uint32_t *c2h = map_page(fd, 0x1000);
	char *real = pci_map(pci_find(0x10ee, 0x7024, PLAIN), 1, 0x7000);
	uint64_t writes = logic_count(XDMA_USER_REG_WRITES);

	for (unsigned offset = 0; offset < 0x7000; offset += 0x100)
		if (offset & 0xf00 ? offset < 0x2000 && !(offset & 0xc00) : true)
			EQ(read_register(fd, offset), peerdma_read32(real, offset));
	EQ(read_register(memory, 0) & 0xffff8000, 0x1fc00000);
	EQ(c2h[0x100 / 4], read_register(fd, 0x1100));

	EQ(result_of(pwrite(fd, &(uint32_t){ 1 }, 4, 0x1004)), -EPERM);
	EQ(status_after_writing(&c2h[1], 1), 128 + SIGBUS);
	EQ(status_after_writing(map_page(fd, 0), 1), 128 + SIGBUS);
	EQ(c2h[1], 0);
	EQ(logic_count(XDMA_USER_REG_WRITES), writes);
}

static bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, timeout_ms) == 1;
}

CASE(an_events_node_gives_each_interrupt_once)
{
	int fd = open_node(PLAIN, "events_3", O_RDONLY);
	int other = open_node(PLAIN, "events_3", O_RDONLY | O_NONBLOCK);
	uint32_t words[2] = { 0 };

	EQ(result_of(read(fd, words, 8)), -EPROTO);
	for (int i = 0; i < 3; i++) {
		CHECK(!is_readable(fd, 0));
		set_logic(XDMA_USER_IRQ_RAISE, 1 << 3);
		CHECK(i || is_readable(fd, WAIT_MS));
		EQ(result_of(read(fd, words, 4)), 4);
		EQ(words[0], 1);
		set_logic(XDMA_USER_IRQ_ACK, 1 << 3);
	}
	EQ(result_of(read(other, words, 4)), -EAGAIN);
}

CASE(an_edge_triggered_epoll_gets_each_interrupt)
{
	int fd = open_node(PLAIN, "events_1", O_RDONLY), epoll = epoll_create1(0);
	struct epoll_event event = { EPOLLIN | EPOLLET };

	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	for (int i = 0; i < 3; i++) {
		set_logic(XDMA_USER_IRQ_RAISE, 1 << 1);
		EQ(epoll_wait(epoll, &event, 1, WAIT_MS), 1);
		EQ(result_of(read(fd, &(uint32_t){ 0 }, 4)), 4);
		set_logic(XDMA_USER_IRQ_ACK, 1 << 1);
	}
}

CASE(what_is_left_out_is_refused_with_the_reason)
{
	int fd = open_node(MEMORY, "c2h_0", O_RDWR);
	struct iocb request = {
		.aio_lio_opcode = IOCB_CMD_PREAD,
		.aio_fildes = (uint32_t)fd,
		.aio_buf = (uintptr_t)pages_alloc(4 * KIB),
		.aio_nbytes = 4 * KIB,
	};
	aio_context_t aio = 0;
	struct io_event event;

	/* The sanitizer kernel has no AIO. */
	if (result_of(syscall(SYS_io_setup, 1, &aio)) != -ENOSYS) {
		EQ(syscall(SYS_io_submit, aio, 1, &(struct iocb *){ &request }), 1);
		EQ(syscall(SYS_io_getevents, aio, 1, 1, &event, NULL), 1);
		EQ(event.res, -EOPNOTSUPP);
	}
	EQ(result_of(readv(fd, &(struct iovec){ &event, sizeof(event) }, 1)), -EOPNOTSUPP);
	EQ(open_node(MEMORY, "xvc", O_RDWR), -EOPNOTSUPP);
	EQ(open_node(MEMORY, "bypass", O_RDWR), -EOPNOTSUPP);
	EQ(result_of(ioctl(fd, _IOW('q', 1, void *), &event)), -EOPNOTSUPP);
	OK(shell("dmesg | grep -q 'xdma1_c2h_0: AIO.* not offered'"));
}

CASE(open_files_outlive_their_card_and_its_driver)
{
	int user = open_node(PLAIN, "user", O_RDWR), sink = open_node(PLAIN, "h2c_0", O_RDWR);
	volatile uint32_t *registers = map_page(user, 0);
	struct call calls[] = {
		{ .fd = open_node(PLAIN, "c2h_0", O_RDWR),
		  .memory = gpu_alloc(2 * MIB),
		  .size = MIB },
		{ .fd = open_node(PLAIN, "events_0", O_RDWR), .memory = malloc(4), .size = 4 },
	};

	EQ(*registers, XDMA_USER_ID_VALUE);
	set_logic(C2H(CLEAR), 1);
	set_logic(C2H(STALL_AFTER), 100 * KIB);
	call_begin(&calls[0]);
	call_begin(&calls[1]);
	EVENTUALLY(logic_count(C2H(BYTES)) == 100 * KIB);

	OK(shell("rmmod peerdma_xdma"));
	EQ(call_end(&calls[0]), 100 * KIB);
	EQ(result_of(read(calls[0].fd, calls[0].memory, MIB)), -ENODEV);
	CHECK(call_end(&calls[1]) < 0);
	EQ(result_of(read(calls[1].fd, calls[1].memory, 4)), -ENODEV);
	EQ(result_of(write(sink, calls[1].memory, 4)), -ENODEV);
	EQ(read_register(user, 0), -ENODEV);
	CHECK(read_raises(registers, SIGBUS));
	EQ(open_node(PLAIN, "user", O_RDWR), -ENOENT);

	OK(shell("modprobe peerdma-xdma"));
	EQ(read_register(open_node(PLAIN, "user", O_RDWR), 0), XDMA_USER_ID_VALUE);
}
