/* SPDX-License-Identifier: MIT */
/* For tests that use Xilinx's nodes as a program for Xilinx's driver would. */
#ifndef TEST_XILINX_NODE_H
#define TEST_XILINX_NODE_H

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/ioctl.h>

#include "lab.h"
#include "xdma-user.h"

enum card {
	PLAIN,
	MEMORY,
	REAL,	  /* its engines keep a descriptor that is still empty */
	NO_FLUSH, /* and this one's also keep one that is partly filled */
};

#define FIFO_ADDRESS 0x10000000
#define MARK 0x5a

/* Gives the card's test registers to the functions below. */
int open_node(enum card card, const char *suffix, int flags);
void set_timeouts(unsigned seconds);
void set_logic(unsigned offset, uint32_t value);
uint64_t logic_count(unsigned offset);
#define C2H(reg) (XDMA_USER_C2H(0) + XDMA_CH_##reg)
#define H2C(reg) (XDMA_USER_H2C(0) + XDMA_CH_##reg)

/* A system call's result, or its negative errno. */
long result_of(long result);
bool is_marked(const char *memory, size_t size);
/* Both work on host and GPU memory. */
void fetch(void *to, const void *from, size_t size);
void store(void *to, const void *from, size_t size);
/* Returns the frame's number. */
uint64_t check_pattern(const void *memory, size_t size);
/* Have a signal come soon, with a handler that has these SA_ flags. */
void interrupt_soon(int flags);

/* A read() or write() in a thread of its own. */
struct call {
	int fd;
	bool writes;
	void *memory;
	size_t size;

	pthread_t thread;
	atomic_bool is_over;
	long result;
};

void call_begin(struct call *call);
long call_end(struct call *call);
/* Until the kernel's log says that the call which began last waits for its engine. */
void await_a_waiting_call(void);

#endif
