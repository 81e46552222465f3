// SPDX-License-Identifier: MIT
// clang-format off
// lab/run --bare --gpu none --iommu off --card h2c=2,c2h=2 --card mode=mm,memory=1M,alignment=8,fifo-address=0x200000 --program tests/lab/xdma-model.c -- xdma-model
// clang-format on
/* The behaviour of lab-xdma that the product's tests rely on, and that no borrowed driver uses. */
#include "card-rig.h"
#include "xdma-user.h"

enum {
	H2C = 0x0000,
	C2H = 0x1000
};
enum {
	CONTROL = 0x04,
	CONTROL_CLEAR = 0x0c,
	STATUS = 0x40,
	STATUS_ACK = 0x44,
	COUNT = 0x48
};
enum {
	POLL = 0x88,
	MASK = 0x90,
	FIRST = 0x4080,
	ADJACENT = 0x4088,
	CREDITS = 0x408c
};
enum {
	IRQ_MASK = 0x2010,
	IRQ_REQUEST = 0x2044,
	FLUSH_TIMEOUT = 0x3060,
	HALT = 0x6010,
	CREDIT_MODE = 0x6020
};
enum {
	RUN = 1,
	BUSY = 1,
	EVENTS = 0xfffe7e,
	FIXED_ADDRESS = 1 << 25,
	POLL_ON = 1 << 26,
	C2H_BIT = 1 << 16
};
enum {
	STOPPED = 2,
	DONE = 4,
	MISALIGNED = 8,
	BAD_MAGIC = 0x10,
	IDLE = 0x40
};
enum {
	STOP = 1,
	COMPLETED = 2,
	EOP = 0x10
};

#define RECORD_FULL 0x52b40000
#define RECORD_END 0x52b40001

struct control {
	struct descriptor {
		uint32_t control, length;
		uint64_t source, destination, next;
	} list[256];
	struct {
		uint32_t status, length;
	} records[256];
	uint32_t poll;
};

static volatile uint32_t *user_bar, *dma_bar;
static volatile struct control *control;
static struct memory control_page, buffer;

#define DMA(offset) dma_bar[(offset) / 4]
#define USER(offset) user_bar[(offset) / 4]
#define SOURCE(name) USER(XDMA_USER_C2H(0) + XDMA_CH_##name)
#define SINK(name) USER(XDMA_USER_H2C(0) + XDMA_CH_##name)
#define BUS(field) \
	(control_page.address + ((volatile uint8_t *)&control->field - control_page.data))

/* Descriptors from @first on, in a ring, for consecutive parts of the buffer from @offset on. */
static void make_ring(int channel, int first, int count, size_t offset, uint32_t size, int flags)
{
	for (int i = 0; i < count; i++) {
		uint64_t data = buffer.address + offset + i * size;

		control->list[first + i] = (struct descriptor){
			.control = 0xad4b0000 | flags,
			.length = size,
			.source = channel == C2H ? BUS(records[first + i]) : data,
			.destination = data,
			.next = BUS(list[first + (i + 1) % count]),
		};
	}
	DMA(channel + FIRST) = BUS(list[first]);
	DMA(channel + FIRST + 4) = BUS(list[first]) >> 32;
}

static void start(int channel, uint32_t extra)
{
	DMA(channel + CONTROL_CLEAR) = RUN;
	DMA(channel + CONTROL) = RUN | EVENTS | extra;
}

static void await_idle(int channel)
{
	AWAIT(!(DMA(channel + STATUS) & BUSY));
}

static void capture(int count, uint32_t size, int flags, int credits)
{
	make_ring(C2H, 0, count, 0, size, flags);
	DMA(CREDIT_MODE) = C2H_BIT;
	start(C2H, 0);
	DMA(C2H + CREDITS) = credits;
}

static bool record_is(int i, uint32_t status, uint32_t length)
{
	return control->records[i].status == status && control->records[i].length == length;
}

static void frames_fit_the_descriptors(void)
{
	make_ring(C2H, 0, 3, 0, 256 * KIB, 0);
	control->list[1].control |= EOP;
	control->list[2].control |= STOP | COMPLETED;
	DMA(C2H + POLL) = BUS(poll);
	DMA(C2H + POLL + 4) = BUS(poll) >> 32;
	start(C2H, POLL_ON);
	AWAIT(control->poll == 3);
	CHECK(record_is(0, RECORD_FULL, 256 * KIB) && record_is(1, RECORD_END, 256 * KIB));
	CHECK(is_pattern(buffer.data, 0, 0, 512 * KIB));
	CHECK(is_pattern(buffer.data + 512 * KIB, 1, 0, 256 * KIB));
	CHECK(DMA(C2H + STATUS) == (STOPPED | DONE) && DMA(C2H + COUNT) == 3);
}

static void credits_and_halt_pace_a_ring(void)
{
	capture(4, 4096, EOP, 3);
	AWAIT(DMA(C2H + COUNT) == 3);
	DMA(HALT) = C2H_BIT;
	DMA(C2H + CREDITS) = 1000;
	settle();
	CHECK(DMA(C2H + COUNT) == 3 && DMA(C2H + CREDITS) == 1000 && DMA(C2H + STATUS) == BUSY);
	DMA(HALT) = 0;
	AWAIT(DMA(C2H + COUNT) == 1003);
	CHECK(is_pattern(buffer.data + 2 * 4096, 1002, 0, 4096));
	DMA(C2H + CONTROL_CLEAR) = RUN;
	AWAIT(DMA(C2H + STATUS) == IDLE);
}

static void descriptors_are_fetched_ahead(void)
{
	SOURCE(FLAGS) = XDMA_FLAG_PAUSE;
	make_ring(C2H, 0, 8, 0, 64, EOP);
	control->list[7].control |= STOP;
	DMA(C2H + ADJACENT) = 7;
	start(C2H, 0);
	AWAIT(SOURCE(STATE) & XDMA_STATE_DESCRIPTOR);
	control->list[7].control = 0;
	SOURCE(FLAGS) = 0;
	AWAIT(DMA(C2H + STATUS) == STOPPED);
	start(C2H, 0);
	AWAIT(DMA(C2H + STATUS) == BAD_MAGIC);
	CHECK(DMA(C2H + COUNT) == 7);
}

static void short_long_and_missing_frames(void)
{
	SOURCE(FRAME_SIZE) = 1001;
	SOURCE(NEXT_LENGTH) = 1024 + 3;
	SOURCE(FRAME_BUDGET) = 2;
	capture(8, 1024, 0, 8);
	AWAIT(DMA(C2H + COUNT) == 3);
	settle();
	CHECK(record_is(0, RECORD_FULL, 1024) && record_is(1, RECORD_END, 3));
	CHECK(record_is(2, RECORD_END, 1001) && record_is(3, 0, 0));
	CHECK(is_pattern(buffer.data, 0, 0, 1027) && is_zero(buffer.data + 1027, 1021));
	SOURCE(SKIP) = 5;
	SOURCE(FRAME_BUDGET) = 1;
	AWAIT(DMA(C2H + COUNT) == 4);
	CHECK(is_pattern(buffer.data + 3 * 1024, 7, 0, 1001));
}

static void continuous_streams_have_no_packet_ends(void)
{
	SOURCE(FLAGS) = XDMA_FLAG_CONTINUOUS;
	SOURCE(FRAME_SIZE) = 1001;
	capture(3, 1024, EOP, 3);
	AWAIT(DMA(C2H + COUNT) == 3);
	for (int i = 0; i < 3; i++)
		CHECK(record_is(i, RECORD_FULL, 1024) &&
		      is_pattern(buffer.data + i * 1001, i, 0, 1001));
}

static void a_live_source_skips_only_when_starved(void)
{
	double begun = seconds();

	SOURCE(FLAGS) = XDMA_FLAG_LIVE;
	SOURCE(FRAME_RATE) = 200;
	capture(16, 4096, EOP, 11);
	AWAIT(DMA(C2H + COUNT) == 11);
	CHECK(seconds() - begun >= 0.05 && SOURCE(SEQUENCE) == 11);
	settle();
	DMA(C2H + CREDITS) = 1;
	AWAIT(DMA(C2H + COUNT) == 12);
	CHECK(SOURCE(SKIPPED) >= 5);
	CHECK(is_pattern(buffer.data + 11 * 4096, 11 + SOURCE(SKIPPED), 0, 4096));
}

static void stopping_finishes_the_descriptor(void)
{
	USER(XDMA_USER_RATE) = MIB;
	SOURCE(FRAME_SIZE) = MIB;
	capture(2, 256 * KIB, 0, 2);
	AWAIT(SOURCE(BYTES));
	SOURCE(FLAGS) = XDMA_FLAG_PAUSE;
	DMA(C2H + CONTROL_CLEAR) = RUN;
	settle();
	CHECK(DMA(C2H + STATUS) == BUSY && SOURCE(BYTES) < 256 * KIB);
	SOURCE(FLAGS) = XDMA_FLAG_RESUME;
	await_idle(C2H);
	CHECK(DMA(C2H + COUNT) == 1 && is_pattern(buffer.data, 0, 0, 256 * KIB));

	capture(1, 64, STOP, 1);
	await_idle(C2H);
	CHECK(is_pattern(buffer.data, 0, 256 * KIB, 64));
	SOURCE(FLAGS) = 0;
	capture(1, 64, STOP, 1);
	await_idle(C2H);
	CHECK(is_pattern(buffer.data, 1, 0, 64) && SOURCE(CUT_FRAMES) == 1);
}

static void a_waiting_engine_may_stay_busy(void)
{
	SOURCE(FLAGS) = XDMA_FLAG_PAUSE | XDMA_FLAG_BUSY_WAITING;
	capture(1, 64, EOP, 1);
	AWAIT(SOURCE(STATE) & XDMA_STATE_DESCRIPTOR);
	DMA(C2H + CONTROL_CLEAR) = RUN;
	settle();
	CHECK(DMA(C2H + STATUS) == BUSY);
	SOURCE(FLAGS) = XDMA_FLAG_PAUSE;
	AWAIT(DMA(C2H + STATUS) == IDLE);
}

static void a_read_flushes_posted_writes(void)
{
	USER(XDMA_USER_POSTED_US) = 60000000;
	capture(1, 4096, STOP, 1);
	AWAIT(!is_zero(buffer.data, 4096));
	settle();
	CHECK(is_zero(buffer.data + 4096 - 64, 64) && record_is(0, 0, 0));
	CHECK(DMA(C2H + STATUS) == STOPPED);
	CHECK(is_pattern(buffer.data, 0, 0, 4096) && record_is(0, RECORD_END, 4096));
}

static void interrupts_pass_three_gates(void)
{
	capture(1, 64, STOP, 1);
	await_idle(C2H);
	DMA(IRQ_MASK) = ~0u;
	CHECK(!intx_is_high());
	DMA(C2H + MASK) = STOPPED;
	CHECK(intx_is_high() && DMA(IRQ_REQUEST) == 1 << 2);
	DMA(IRQ_MASK) = 0;
	CHECK(!intx_is_high());
	DMA(IRQ_MASK) = 1 << 2;
	CHECK(DMA(C2H + STATUS_ACK) == STOPPED && !intx_is_high());
	DMA(C2H + CONTROL) = 0;
	DMA(C2H + CREDITS) = 1;
	DMA(C2H + CONTROL) = RUN;
	await_idle(C2H);
	CHECK(DMA(C2H + COUNT) == 1 && !intx_is_high());
}

static void play(uint64_t sequence, uint32_t size, bool spoil)
{
	for (uint32_t i = 0; i < size; i++)
		buffer.data[MIB + i] = pattern_byte(sequence, i);
	buffer.data[MIB + size - 1] ^= spoil;
	make_ring(H2C, 128, 2, MIB, 64, 0);
	control->list[129].length = size - 64;
	control->list[129].control |= EOP | STOP;
	start(H2C, 0);
	AWAIT(DMA(H2C + STATUS) == STOPPED);
}

static void the_sink_checks_and_loops_back(void)
{
	play(7, 100001, false);
	play(8, 65, false);
	CHECK(SINK(FRAMES) == 2 && SINK(BYTES) == 100066 && !SINK(BAD_FRAMES) && !SINK(GAPS));
	play(10, 5000, true);
	CHECK(SINK(BAD_FRAMES) == 1 && SINK(GAPS) == 1);

	SINK(FLAGS) = XDMA_FLAG_LOOPBACK;
	capture(2, 512 * KIB, 0, 2);
	play(11, 700001, false);
	AWAIT(DMA(C2H + COUNT) == 2);
	CHECK(record_is(1, RECORD_END, 700001 - 512 * KIB));
	CHECK(is_pattern(buffer.data, 11, 0, 700001));
}

static void stop_a_free_running_ring(void)
{
	make_ring(C2H, 0, 1, 0, 64 * KIB, EOP);
	start(C2H, 0);
	AWAIT(DMA(C2H + COUNT));
	DMA(C2H + CONTROL_CLEAR) = RUN;
	memset(buffer.data, 0, 64 * KIB);
}

static void slow_and_stuck_engines(void)
{
	double begun = seconds();

	SOURCE(SLOW_STOP_MS) = 300;
	stop_a_free_running_ring();
	await_idle(C2H);
	CHECK(seconds() - begun >= 0.3 && !is_zero(buffer.data, 64 * KIB));
	CHECK(stays_untouched(buffer.data, 64 * KIB));

	SOURCE(HOSTILE) = XDMA_HOSTILE_STUCK_BUSY;
	stop_a_free_running_ring();
	CHECK(DMA(C2H + STATUS) == BUSY && stays_untouched(buffer.data, 64 * KIB));
	CHECK(DMA(C2H + STATUS) == BUSY);
}

static void only_a_reset_ends_an_engine_that_never_stops(void)
{
	uint32_t resets = USER(XDMA_USER_RESETS);

	SOURCE(HOSTILE) = XDMA_HOSTILE_NEVER_STOP;
	stop_a_free_running_ring();
	AWAIT(!is_zero(buffer.data, 64 * KIB));
	set_bus_master(false);
	CHECK(stays_untouched(buffer.data, 64 * KIB) && DMA(C2H + STATUS) == BUSY);
	set_bus_master(true);
	AWAIT(!is_zero(buffer.data, 64 * KIB));
	reset_card();
	CHECK(stays_untouched(buffer.data, 64 * KIB) && !DMA(C2H + STATUS));
	CHECK(!SOURCE(HOSTILE) && SOURCE(FRAMES) && USER(XDMA_USER_RESETS) == resets + 1);
}

static void a_card_that_seems_gone_may_still_write(void)
{
	make_ring(C2H, 0, 1, 0, 64 * KIB, EOP);
	start(C2H, 0);
	USER(XDMA_USER_CARD_HOSTILE) = XDMA_CARD_ALL_ONES | XDMA_CARD_DEAF;
	DMA(C2H + CONTROL_CLEAR) = RUN;
	CHECK(DMA(C2H + STATUS) == ~0u && (SOURCE(STATE) & XDMA_STATE_RUN));
	memset(buffer.data, 0, 64 * KIB);
	AWAIT(!is_zero(buffer.data, 64 * KIB));
	USER(XDMA_USER_CARD_HOSTILE) = XDMA_CARD_ALL_ONES | XDMA_CARD_FROZEN;
	CHECK(SOURCE(STATE) & XDMA_STATE_BUSY && stays_untouched(buffer.data, 64 * KIB));
}

static void lies_and_fetch_errors(void)
{
	SOURCE(BAD_LENGTH) = 0x7fffffff;
	SOURCE(BAD_COUNT) = 5000;
	capture(1, 64, STOP, 1);
	await_idle(C2H);
	CHECK(record_is(0, RECORD_END, 0x7fffffff) && DMA(C2H + COUNT) == 5001);

	SOURCE(FETCH_ERROR) = XDMA_FETCH_POISONED;
	capture(1, 64, STOP, 1);
	AWAIT(DMA(C2H + STATUS) == 1 << 22);
	set_bus_master(false);
	capture(1, 64, STOP, 1);
	AWAIT(DMA(C2H + STATUS) == 1 << 19);

	SOURCE(STORM_HZ) = 1000;
	CHECK(intx_is_high());
}

static void the_flush_timeout_closes_a_descriptor_that_has_data(void)
{
	SOURCE(FRAME_SIZE) = 4096;
	SOURCE(STALL_AFTER) = 1024;
	capture(2, 4096, 0, 2);
	AWAIT(SOURCE(BYTES) == 1024);
	settle();
	CHECK(!DMA(C2H + COUNT));
	DMA(FLUSH_TIMEOUT) = 10;
	AWAIT(DMA(C2H + COUNT) == 1);
	settle();
	CHECK(record_is(0, RECORD_FULL, 1024) && DMA(C2H + COUNT) == 1);
}

static void a_writeback_can_come_after_its_count(void)
{
	SOURCE(LATE_WRITEBACK_US) = 4000000000;
	capture(1, 64, EOP, 1);
	AWAIT(DMA(C2H + COUNT) == 1);
	settle();
	CHECK(record_is(0, 0, 0));
	SOURCE(LATE_WRITEBACK_US) = 0;
}

static void a_fifo_needs_a_fixed_address(void)
{
	for (uint32_t i = 0; i < 4096; i++)
		buffer.data[MIB + i] = pattern_byte(3, i);
	make_ring(H2C, 0, 1, MIB, 4096, STOP);
	control->list[0].destination = 2 * MIB;
	start(H2C, FIXED_ADDRESS);
	AWAIT(DMA(H2C + STATUS) == STOPPED);
	make_ring(C2H, 1, 1, 0, 4096, STOP);
	control->list[1].source = 2 * MIB;
	start(C2H, FIXED_ADDRESS);
	AWAIT(DMA(C2H + STATUS) == STOPPED);
	CHECK(is_pattern(buffer.data, 3, 0, 4096));

	start(H2C, 0);
	AWAIT(DMA(H2C + STATUS) == 1 << 14);
}

static void card_memory_has_an_end(void)
{
	make_ring(H2C, 0, 1, 0, 4096, STOP);
	control->list[0].destination = MIB - 2048;
	start(H2C, 0);
	AWAIT(DMA(H2C + STATUS) == 1 << 14);
	make_ring(C2H, 0, 1, 0, 4096, STOP);
	control->list[0].source = MIB;
	start(C2H, 0);
	AWAIT(DMA(C2H + STATUS) == 1 << 9);
	CHECK(!DMA(C2H + COUNT) && is_zero(buffer.data, 4096));
	control->list[0].source = 4;
	start(C2H, 0);
	AWAIT(DMA(C2H + STATUS) == (STOPPED | MISALIGNED));
}

/* For xdma-faults.sh, which expects a line from the lab for each. */
static void break_the_rules(void)
{
	capture(1, 64, STOP, 0);
	DMA(HALT) = C2H_BIT;
	DMA(C2H + CREDITS) = 1000;
	DMA(C2H + CREDITS) = 24;
	SOURCE(HOSTILE) = XDMA_HOSTILE_STUCK_BUSY;
	DMA(C2H + FIRST) = BUS(list[127]) + 8;
	DMA(C2H + ADJACENT) = 1;
	start(C2H, 0);
	DMA(C2H + 0x9c) = 1;
	(void)*(volatile uint16_t *)dma_bar;

	reset_card();
	make_ring(C2H, 0, 2, 0, 100, STOP);
	control->list[0].source = control_page.address + 16 * KIB - 4;
	control->list[0].destination |= 1ULL << 40;
	DMA(C2H + ADJACENT) = 1;
	start(C2H, 0);
	await_idle(C2H);
	CHECK(is_pattern(buffer.data, 0, 0, 100));
}

static void run(const char *name, void (*test)(void))
{
	reset_card();
	memset(control_page.data, 0, sizeof(*control));
	memset(buffer.data, 0, HUGE_PAGE);
	USER(XDMA_USER_RATE) = 1000 * MIB;
	USER(XDMA_USER_POSTED_US) = 200;
	SOURCE(FLAGS) = SINK(FLAGS) = 0;
	SOURCE(CLEAR) = SINK(CLEAR) = 0;
	SOURCE(FRAME_SIZE) = SOURCE(FRAME_RATE) = SOURCE(SEQUENCE) = 0;
	SOURCE(FRAME_BUDGET) = XDMA_BUDGET_UNLIMITED;
	test();
	reset_card();
	printf("ok %s\n", name);
}

#define RUN_TEST(test) run(#test, test)

static void use_card(unsigned int position, uint32_t c2h_identifier)
{
	choose_card(0x10ee, position);
	user_bar = map_bar("resource0");
	dma_bar = map_bar("resource1");
	CHECK(USER(XDMA_USER_ID) == XDMA_USER_ID_VALUE && DMA(C2H) == c2h_identifier);
}

int main(int argc, char **argv)
{
	control_page = get_huge_page();
	buffer = get_huge_page();
	control = (void *)control_page.data;

	use_card(0, 0x1fc18006);
	if (argc > 1 && !strcmp(argv[1], "faults")) {
		RUN_TEST(break_the_rules);
		return 0;
	}
	RUN_TEST(frames_fit_the_descriptors);
	RUN_TEST(credits_and_halt_pace_a_ring);
	RUN_TEST(descriptors_are_fetched_ahead);
	RUN_TEST(short_long_and_missing_frames);
	RUN_TEST(continuous_streams_have_no_packet_ends);
	RUN_TEST(a_live_source_skips_only_when_starved);
	RUN_TEST(stopping_finishes_the_descriptor);
	RUN_TEST(a_waiting_engine_may_stay_busy);
	RUN_TEST(a_read_flushes_posted_writes);
	RUN_TEST(interrupts_pass_three_gates);
	RUN_TEST(the_sink_checks_and_loops_back);
	RUN_TEST(slow_and_stuck_engines);
	RUN_TEST(only_a_reset_ends_an_engine_that_never_stops);
	RUN_TEST(a_card_that_seems_gone_may_still_write);
	RUN_TEST(lies_and_fetch_errors);
	RUN_TEST(the_flush_timeout_closes_a_descriptor_that_has_data);
	RUN_TEST(a_writeback_can_come_after_its_count);

	use_card(1, 0x1fc10006);
	RUN_TEST(card_memory_has_an_end);
	RUN_TEST(a_fifo_needs_a_fixed_address);
	return 0;
}
