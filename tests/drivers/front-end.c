// SPDX-License-Identifier: MIT
/* A client in the kernel, which brings another buffer with each request. xdma1 is memory-mapped. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "front-end/front.h"
#include "lab.h"

/* The least whose cuMemFree reaches the kernel. */
#define ALLOCATION (2 * MIB)
#define SOURCE XDMA_USER_C2H(0)

static int front;
static void *card;

static int call(enum front_call which, uintptr_t arg)
{
	int result = ioctl(front, which, arg);

	return result < 0 ? -errno : result;
}

static void start(unsigned device)
{
	OK(shell("rmmod front 2>/dev/null; insmod /modules/front.ko"));
	front = open("/dev/front", O_RDWR);
	card = card_logic(device);
	EQ(call(FRONT_COUNT, FRONT_DEVICES), 2);
	OK(call(FRONT_OPEN, device));
}

static int submit_new(char *memory)
{
	int number = call(FRONT_MAP, (uintptr_t)memory);

	CHECK(number >= 0);
	OK(call(FRONT_SUBMIT, number));
	return number;
}

/* The next buffer to come back must be this one. */
static int result_of(int number)
{
	int next;

	EVENTUALLY((next = call(FRONT_NEXT, 0)) != -EAGAIN);
	EQ(next, number);
	return call(FRONT_RESULT, number);
}

static uint32_t engine_state(void)
{
	return peerdma_read32(card, SOURCE + XDMA_CH_STATE) & (XDMA_STATE_RUN | XDMA_STATE_BUSY);
}

static void set_source(uint32_t flags)
{
	peerdma_write32(card, SOURCE + XDMA_CH_FLAGS, flags);
}

static void start_capture(void)
{
	OK(call(FRONT_OPEN_QUEUE, 0));
	OK(call(FRONT_START, 0));
}

CASE(each_request_may_bring_new_memory_while_the_engine_runs)
{
	uint64_t first = 0, sequence, runs;

	start(0);
	start_capture();
	runs = peerdma_read64(card, SOURCE + XDMA_CH_RUNS);
	for (unsigned i = 0; i < 20; i++) {
		char *pages = pages_alloc(FRONT_SIZE);
		int number = submit_new(pages);

		EQ(result_of(number), FRONT_SIZE);
		OK(call(FRONT_UNMAP, number));
		EQ(peerdma_pattern_check(pages, FRONT_SIZE, &sequence), FRONT_SIZE);
		first = i ? first : sequence;
		EQ(sequence, first + i);
	}
	EQ(peerdma_read64(card, SOURCE + XDMA_CH_RUNS), runs);
	EQ(call(FRONT_FRAMES, 0), 20);
	EQ(call(FRONT_COUNT, FRONT_RELEASES), 20);
	EQ(call(FRONT_COUNT, FRONT_ENDS), 0);
	OK(call(FRONT_STOP, 0));
	EQ(call(FRONT_COUNT, FRONT_ENDS), 1);
	EQ(call(FRONT_COUNT, FRONT_END_ERROR), EPIPE);
}

CASE(freeing_one_requests_memory_stops_the_queue_and_returns_all)
{
	char *gpu;

	need_discrete_gpu();
	gpu = gpu_alloc(ALLOCATION);
	start(0);
	set_source(XDMA_FLAG_PAUSE);
	start_capture();
	submit_new(pages_alloc(FRONT_SIZE));
	submit_new(gpu);
	submit_new(pages_alloc(FRONT_SIZE));

	gpu_free(gpu);
	EQ(engine_state(), 0);
	EQ(call(FRONT_COUNT, FRONT_END_ERROR), ESTALE);
	EQ(result_of(0), -ECANCELED);
	EQ(result_of(1), -ESTALE);
	EQ(result_of(2), -ECANCELED);

	EQ(call(FRONT_SUBMIT, 1), -ESTALE);
	OK(call(FRONT_SUBMIT, 2));
	OK(call(FRONT_START, 0));
	set_source(0);
	EQ(result_of(2), FRONT_SIZE);
}

CASE(memory_that_a_closed_queues_engine_still_holds_is_quarantined)
{
	struct rig other = rig_open("xdma0");

	start(0);
	start_capture();
	peerdma_write32(card, SOURCE + XDMA_CH_HOSTILE, XDMA_HOSTILE_NEVER_STOP);
	set_source(XDMA_FLAG_PAUSE);
	submit_new(pages_alloc(FRONT_SIZE));
	usleep(50000);

	OK(call(FRONT_CLOSE_QUEUE, 0));
	EQ(result_of(0), -EBUSY);
	CHECK(engine_state());
	EQ(call(FRONT_UNMAP, 0), -EBUSY);

	/* The module's release hook has yet to run. */
	OK(close(front));
	CHECK(shell("rmmod front 2>/dev/null"));
	peerdma_write32(card, SOURCE + XDMA_CH_HOSTILE, 0);
	EVENTUALLY(!system_status().buffers);
	OK(shell("rmmod front"));
	rig_close(other);
}

CASE(a_client_counts_as_a_user_of_the_card)
{
	struct rig rig = rig_open("xdma0");
	struct peerdma_buffer *buf = register_buffer(rig, pages_alloc(MIB), MIB, 0);
	struct peerdma_stream *stream;

	start(0);
	set_source(XDMA_FLAG_PAUSE);
	peerdma_write32(card, SOURCE + XDMA_CH_HOSTILE, XDMA_HOSTILE_NEVER_STOP);
	stream = start_stream(rig, buf, FRONT_SIZE, 0, 0);
	EQ(call(FRONT_OPEN_QUEUE, 0), -EBUSY);
	usleep(50000);

	EQ(peerdma_stream_release(stream), -EBUSY);
	EQ(call(FRONT_COUNT, FRONT_EVENT), 0);
	OK(call(FRONT_CLOSE, 0));
	EVENTUALLY(!system_status().quarantined);
}

CASE(requests_on_a_memory_mapped_card_start_by_themselves)
{
	char *out = pages_alloc(FRONT_SIZE), *in = pages_alloc(FRONT_SIZE);

	peerdma_pattern_fill(out, FRONT_SIZE, 5);
	start(1);
	EQ(call(FRONT_OPEN_QUEUE, PEERDMA_STREAM_DROP), -EOPNOTSUPP);
	OK(call(FRONT_OPEN_QUEUE, PEERDMA_STREAM_PLAYBACK));
	EQ(result_of(submit_new(out)), FRONT_SIZE);
	OK(call(FRONT_CLOSE_QUEUE, 0));
	OK(call(FRONT_OPEN_QUEUE, 0));
	EQ(result_of(submit_new(in)), FRONT_SIZE);
	OK(memcmp(in, out, FRONT_SIZE));
}

/* The engine still counts descriptors when the fence has begun to drop their writes. */
CASE(a_transfer_that_a_reset_cuts_short_does_not_succeed)
{
	const char *address = pci_find(0x10ee, 0x7024, 1);
	char *pages = pages_alloc((size_t)FRONT_BUFFERS * FRONT_SIZE), path[128];
	int reset;

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/reset", address);
	reset = open(path, O_WRONLY);
	start(1);
	OK(call(FRONT_OPEN_QUEUE, 0));
	for (int i = 0; i < FRONT_BUFFERS; i++)
		EQ(call(FRONT_MAP, (uintptr_t)pages + (size_t)i * FRONT_SIZE), i);

	for (int round = 0; round < 16; round++) {
		memset(pages, 0xa5, (size_t)FRONT_BUFFERS * FRONT_SIZE);
		for (int i = 0; i < FRONT_BUFFERS; i++)
			OK(call(FRONT_SUBMIT, i));
		EQ(pwrite(reset, "1", 1, 0), 1);
		for (int i = 0; i < FRONT_BUFFERS; i++)
			CHECK(result_of(i) < 0 ||
			      !memmem(pages + (size_t)i * FRONT_SIZE, FRONT_SIZE,
				      "\xa5\xa5\xa5\xa5\xa5\xa5\xa5\xa5", 8));
	}
}

CASE(a_client_hears_interrupts)
{
	start(0);
	OK(call(FRONT_BIND_IRQ, 3));
	EQ(call(FRONT_BIND_IRQ, 3), -EBUSY);
	for (int i = 1; i <= 3; i++) {
		peerdma_write32(card, XDMA_USER_IRQ_RAISE, 1 << 3);
		EVENTUALLY(call(FRONT_COUNT, FRONT_IRQS) == i);
		peerdma_write32(card, XDMA_USER_IRQ_ACK, 1 << 3);
		OK(call(FRONT_UNMASK_IRQ, 3));
	}
}

CASE(a_client_hears_of_a_fence_and_of_the_devices_end)
{
	const char *address = pci_find(0x10ee, 0x7024, 0);

	start(0);
	start_capture();
	OK(shell("echo 1 >/sys/bus/pci/devices/%s/reset", address));
	EQ(call(FRONT_COUNT, FRONT_EVENT), PEERDMA_EVENT_FENCED);
	EQ(call(FRONT_COUNT, FRONT_END_ERROR), EIO);
	OK(call(FRONT_START, 0));
	EQ(result_of(submit_new(pages_alloc(FRONT_SIZE))), FRONT_SIZE);

	set_source(XDMA_FLAG_PAUSE);
	OK(call(FRONT_SUBMIT, 0));
	OK(shell("echo %s >/sys/bus/pci/drivers/peerdma-xdma/unbind", address));
	EQ(call(FRONT_COUNT, FRONT_DEVICES), 1);
	EQ(call(FRONT_COUNT, FRONT_EVENT), PEERDMA_EVENT_DEVICE_GONE);
	EQ(result_of(0), -ENODEV);
	EQ(call(FRONT_START, 0), -ENODEV);
	OK(shell("echo %s >/sys/bus/pci/drivers/peerdma-xdma/bind", address));
	EQ(call(FRONT_COUNT, FRONT_DEVICES), 2);
}
