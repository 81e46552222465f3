// SPDX-License-Identifier: MIT
#include <signal.h>
#include <time.h>

#include "node.h"

#define PARAMETERS "/sys/module/peerdma_xilinx/parameters/"

static void *logic;
static enum card current = -1;

/* The log's rate limit would hide the lines that some cases wait for, so each loads the module
 * anew. */
int open_node(enum card card, const char *suffix, int flags)
{
	char path[64];

	if (!logic)
		OK(shell("rmmod peerdma_xilinx 2>/dev/null; modprobe peerdma-xilinx"));
	if (card != current)
		logic = card_logic(card);
	current = card;
	snprintf(path, sizeof(path), "/dev/xdma%u_%s", card, suffix);
	return (int)result_of(open(path, flags));
}

void set_timeouts(unsigned seconds)
{
	static const char *const paths[] = { PARAMETERS "h2c_timeout", PARAMETERS "c2h_timeout" };

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		int fd = open(paths[i], O_WRONLY);

		CHECK(dprintf(fd, "%u", seconds) > 0);
		close(fd);
	}
}

void set_logic(unsigned offset, uint32_t value)
{
	/* These registers also have what makes a card "real". */
	if (offset == C2H(FLAGS) || offset == H2C(FLAGS))
		value |= peerdma_read32(logic, offset) & XDMA_FLAG_BUSY_WAITING;
	peerdma_write32(logic, offset, value);
}

uint64_t logic_count(unsigned offset)
{
	return peerdma_read64(logic, offset);
}

long result_of(long result)
{
	return result < 0 ? -errno : result;
}

bool is_marked(const char *memory, size_t size)
{
	return !size || (*memory == MARK && !memcmp(memory, memory + 1, size - 1));
}

/* The kernel can read only what the CPU can. */
static bool is_gpu_memory(const void *memory)
{
	return access(memory, F_OK) && errno == EFAULT;
}

void fetch(void *to, const void *from, size_t size)
{
	if (is_gpu_memory(from))
		OK(cuMemcpyDtoH(to, (CUdeviceptr)from, size));
	else
		memcpy(to, from, size);
}

void store(void *to, const void *from, size_t size)
{
	if (is_gpu_memory(to))
		OK(cuMemcpyHtoD((CUdeviceptr)to, from, size));
	else
		memcpy(to, from, size);
}

uint64_t check_pattern(const void *memory, size_t size)
{
	char *copy = malloc(size);
	uint64_t number;

	fetch(copy, memory, size);
	EQ(peerdma_pattern_check(copy, size, &number), size);
	free(copy);
	return number;
}

static void ignore(int number)
{
	(void)number;
}

/* It comes again and again, in case the first is too early for the call. */
void interrupt_soon(int flags)
{
	static timer_t timer;
	const struct timespec period = { .tv_nsec = 50000000 };
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };

	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore, .sa_flags = flags },
		     NULL));
	OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
	OK(timer_settime(timer, 0, &(struct itimerspec){ period, period }, NULL));
}

static void *make_call(void *arg)
{
	struct call *call = arg;

	call->result = result_of(call->writes ? write(call->fd, call->memory, call->size) :
						read(call->fd, call->memory, call->size));
	call->is_over = true;
	return NULL;
}

void call_begin(struct call *call)
{
	OK(shell("echo '<7>a call begins' >/dev/kmsg"));
	OK(pthread_create(&call->thread, NULL, make_call, call));
}

long call_end(struct call *call)
{
	OK(pthread_join(call->thread, NULL));
	return call->result;
}

void await_a_waiting_call(void)
{
	OK(shell("for i in $(seq 300); do dmesg | grep -e 'a call begins' -e 'waits for data' | "
		 "tail -n 1 | grep -q waits && exit; sleep 0.1; done; exit 1"));
}
