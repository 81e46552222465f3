// SPDX-License-Identifier: MIT
/* Cards that are slow to stop, never stop, or lie. */
#include "engine.h"

#define SHORT_TIMEOUT_MS 30

static struct card card;
static struct engine engine;

static struct engine running(enum kind kind, unsigned channel, unsigned timeout_ms)
{
	struct engine new = engine_new(card, kind, channel);

	/* A mapping takes the timeout that its device had when it was made. */
	if (timeout_ms) {
		OK(destroy(new.ctx, new.map));
		OK(engine_configure(&new, timeout_ms));
		new.map = MUST(map_buffer(new.ctx, new.dev, new.buf, LENGTH));
		if (card.driver == XDMA_STREAM) {
			new.control = control_new(NULL, SLOTS);
			new.stream = MUST(create_stream(new.ctx, new.map, new.control, FRAME, SLOTS,
							channel));
		}
	}
	engine_run(&new);
	return new;
}

static void start(enum driver driver, enum kind kind, unsigned timeout_ms)
{
	card = card_prepare(driver);
	engine = running(kind, 0, timeout_ms);
}

static void start_stuck(enum driver driver, enum kind kind)
{
	start(driver, kind, driver == KERNEL_API ? 0 : SHORT_TIMEOUT_MS);
	never_stop(card, 0);
}

static void check_card_works(void)
{
	struct engine next = running(GPU, 0, 0);

	CHECK(is_bus_master(card.address));
	memory_free(next.memory);
	engine_close(&next);
}

static void set_card(uint32_t hostility)
{
	peerdma_write32(card.registers, XDMA_USER_CARD_HOSTILE, hostility);
}

CASE(a_slow_engine_is_waited_for_and_not_reset)
{
	static const enum driver drivers[] = { XDMA_STREAM, PCI_WITH_RECIPE };

	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++) {
		uint64_t resets;

		start(drivers[i], GPU, 0);
		resets = card_resets(card);
		if (drivers[i] == XDMA_STREAM)
			set_channel(card, 0, XDMA_CH_SLOW_STOP_MS, 150);
		else
			peerdma_write32(card.registers, GRABBER_SLOW_STOP_MS, 150);
		memory_free(engine.memory);
		CHECK(is_silent(card, 0));
		OK(REQUEST(engine.ctx, START, id, .id = engine.dev));
		EQ(card_resets(card), resets);
		usleep(20000);
	}
}

CASE(cuda_free_fences_an_engine_that_never_stops)
{
	for (enum driver driver = 0; driver < DRIVERS; driver++) {
		uint64_t resets;

		start_stuck(driver, GPU);
		resets = card_resets(card);
		memory_free(engine.memory);
		/* Only a loop of transfers could be caught between two. */
		if (driver == XDMA_TRANSFER && is_bus_master(card.address))
			CHECK(is_silent(card, 0));
		else
			CHECK(!is_bus_master(card.address));
		engine_close(&engine);

		check_card_works();
		CHECK(driver == XDMA_TRANSFER || card_resets(card) > resets);
		OK(lab_gpu_check());
	}
}

CASE(release_fences_a_stuck_engine_that_has_the_card_to_itself)
{
	start_stuck(XDMA_STREAM, HOST);
	OK(destroy(engine.ctx, engine.buf));
	CHECK(!is_bus_master(card.address));
	EQ(await_event(engine.ctx, PEERDMA_EVENT_FENCED).out_reason, PEERDMA_REASON_NOT_IDLE);
	EQ(state_of(engine.ctx, engine.dev), -EIO);
	CHECK(nothing_is_pinned());
	check_card_works();
}

static struct engine quarantine(enum kind kind)
{
	struct engine neighbour;

	start_stuck(XDMA_STREAM, kind);
	neighbour = running(HOST, 1, 0);
	EQ(destroy(engine.ctx, engine.buf), -EBUSY);
	await_event(engine.ctx, PEERDMA_EVENT_QUARANTINED);
	EQ(engine.control->error, ESTALE);
	EQ(system_status().quarantined, 1);
	EQ(system_status().buffers, 2);
	CHECK(!is_silent(card, 0));
	OK(engine_state(&neighbour));
	return neighbour;
}

CASE(quarantine_spares_the_neighbours_and_ends_when_the_engine_stops)
{
	for (enum kind kind = 0; kind < KINDS; kind++) {
		struct engine neighbour;

		if (!kind_exists(kind))
			continue;
		neighbour = quarantine(kind);
		if (kind != GPU)
			memory_free(engine.memory);
		usleep(20000);
		EQ(system_status().quarantined, 1);

		set_channel(card, 0, XDMA_CH_HOSTILE, 0);
		await_event(engine.ctx, PEERDMA_EVENT_QUARANTINE_ENDED);
		CHECK(is_silent(card, 0));
		OK(engine_state(&neighbour));
		OK(close(neighbour.ctx));
		OK(close(engine.ctx));
		if (kind == GPU)
			memory_free(engine.memory);
		EVENTUALLY(nothing_is_pinned());
	}
}

CASE(quarantine_ends_in_a_fence_when_the_last_neighbour_leaves)
{
	struct engine neighbour = quarantine(HOST);

	OK(shell("peerdma status | grep -q quarantined"));
	OK(close(neighbour.ctx));
	await_event(engine.ctx, PEERDMA_EVENT_QUARANTINE_ENDED);
	CHECK(!is_bus_master(card.address));
	check_card_works();
}

CASE(cuda_free_of_quarantined_memory_fences_and_tells_the_neighbours)
{
	struct engine neighbour = quarantine(GPU);

	memory_free(engine.memory);
	CHECK(!is_bus_master(card.address));
	await_event(neighbour.ctx, PEERDMA_EVENT_FENCED);
	EQ(neighbour.control->error, EIO);
	engine_run(&neighbour);
	EQ(neighbour.control->error, 0);
}

CASE(cuda_free_quarantines_a_retained_buffer)
{
	struct engine neighbour;

	start_stuck(XDMA_STREAM, GPU_RETAINED);
	neighbour = running(HOST, 1, 0);
	memory_free(engine.memory);
	EQ(system_status().quarantined, 1);
	OK(engine_state(&neighbour));
}

CASE(unbind_ends_a_quarantine)
{
	quarantine(GPU_DMABUF);
	card_unbind(card);
	EQ(system_status().mappings, 0);
	card = card_prepare(XDMA_STREAM);
	check_card_works();
}

CASE(a_stop_that_times_out_keeps_the_mapping)
{
	start_stuck(XDMA_STREAM, GPU);
	EQ(REQUEST(engine.ctx, STREAM_STOP, id, .id = engine.stream), -ETIMEDOUT);
	EQ(REQUEST(engine.ctx, STREAM_START, id, .id = engine.stream), -EBUSY);
	CHECK(is_bus_master(card.address));
	memory_free(engine.memory);
	CHECK(!is_bus_master(card.address));
}

CASE(a_card_that_is_deaf_frozen_or_reads_all_ones_is_fenced)
{
	static const uint32_t faults[] = { XDMA_CARD_ALL_ONES | XDMA_CARD_DEAF, XDMA_CARD_DEAF,
					   XDMA_CARD_FROZEN };

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		start(XDMA_STREAM, GPU, SHORT_TIMEOUT_MS);
		set_card(faults[i]);
		memory_free(engine.memory);
		CHECK(!is_bus_master(card.address));
		OK(close(engine.ctx));
		check_card_works();
	}
}

CASE(a_dead_camera_in_mid_frame_does_not_hold_up_cuda_free)
{
	start(XDMA_STREAM, GPU, SHORT_TIMEOUT_MS);
	set_channel(card, 0, XDMA_CH_FLAGS, XDMA_FLAG_PAUSE | XDMA_FLAG_BUSY_WAITING);
	memory_free(engine.memory);
	CHECK(is_silent(card, 0));
	set_channel(card, 0, XDMA_CH_FLAGS, 0);
	check_card_works();
}

/* Nothing tells it from an engine that waits for its source. */
CASE(an_engine_that_hangs_in_silence_keeps_its_memory_until_cuda_free)
{
	start(XDMA_STREAM, GPU, SHORT_TIMEOUT_MS);
	set_channel(card, 0, XDMA_CH_HOSTILE, XDMA_HOSTILE_STUCK_BUSY);
	EQ(destroy(engine.ctx, engine.buf), -EBUSY);
	EQ(system_status().quarantined, 1);
	memory_free(engine.memory);
	CHECK(!is_bus_master(card.address));
	check_card_works();
}

CASE(an_interrupt_storm_changes_nothing)
{
	uint32_t frames;

	start(XDMA_STREAM, GPU, 0);
	set_channel(card, 0, XDMA_CH_STORM_HZ, 1000);
	frames = engine.control->done_head;
	EVENTUALLY(engine.control->done_head >= frames + 4 || engine.control->done_head == SLOTS);
	EQ(engine.control->error, 0);
	memory_free(engine.memory);
	CHECK(is_silent(card, 0));
	OK(close(engine.ctx));
	usleep(20000);
}

CASE(impossible_lengths_and_counts_end_the_stream)
{
	static const uint32_t lies[][2] = {
		{ XDMA_CH_BAD_LENGTH, FRAME + 1 },
		{ XDMA_CH_BAD_LENGTH, UINT32_MAX },
		{ XDMA_CH_BAD_COUNT, 2000 },
		{ XDMA_CH_BAD_COUNT, 1U << 31 },
		{ XDMA_CH_FETCH_ERROR, XDMA_FETCH_ABORT },
	};

	card = card_prepare(XDMA_STREAM);
	for (size_t i = 0; i < ARRAY_SIZE(lies); i++) {
		engine = engine_new(card, GPU, 0);
		set_channel(card, 0, lies[i][0], lies[i][1]);
		OK(REQUEST(engine.ctx, STREAM_START, id, .id = engine.stream));
		EVENTUALLY(engine.control->error == EIO);
		EQ(engine.control->done_head, 0);
		memory_free(engine.memory);
		CHECK(is_silent(card, 0));
		set_channel(card, 0, lies[i][0], 0);
		OK(close(engine.ctx));
	}
}

CASE(an_impossible_count_fails_a_transfer)
{
	card = card_prepare(XDMA_TRANSFER);
	engine = engine_new(card, GPU, 0);
	set_channel(card, 0, XDMA_CH_BAD_COUNT, 2000);
	EQ(REQUEST(engine.ctx, TRANSFER, transfer, .id = engine.map, .length = FRAME,
		   .timeout_ms = WAIT_MS),
	   -EIO);
}

CASE(a_recipe_that_lies_is_no_way_to_freed_memory)
{
	struct peerdma_stop_write always = { .offset = GRABBER_ID, .mask = 1, .value = 0 };

	start(PCI_WITH_RECIPE, GPU, 0);
	OK(REQUEST(engine.ctx, CONFIGURE, configure, .id = engine.dev, .dma_bits = 64,
		   .stop_poll = always));
	memory_free(engine.memory);
	CHECK(peerdma_read32(card.registers, GRABBER_STATUS) & GRABBER_STATUS_BUSY);
	CHECK(!is_bus_master(card.address));
	usleep(50000);
}

CASE(a_card_with_an_old_address_does_not_spoil_the_next_users_data)
{
	struct peerdma_buffer *buf;
	struct rig rig;

	OK(lab_gpu_set("bar1_reuse", "1"));
	start(PCI_WITHOUT_RECIPE, GPU, 0);
	OK(destroy(engine.ctx, engine.buf));
	OK(REQUEST(engine.ctx, START, id, .id = engine.dev));

	rig = rig_open("xdma0");
	peerdma_write32(card_logic(0), XDMA_USER_RATE, 100 * MIB);
	buf = register_buffer(rig, engine.memory.address, LENGTH, 0);
	check_frames(start_stream(rig, buf, LENGTH / 4, 0, 0), buf, 20);
	EQ(peerdma_read32(engine.bar, GRABBER_TABLE_LOW(0)), 0);
}

static int suspend_devices(void)
{
	int err;

	if (write_text("/sys/power/pm_test", "devices"))
		skip("this kernel cannot test a suspend");
	write_text("/sys/module/suspend/parameters/pm_test_delay", "0");
	err = write_text("/sys/power/state", "freeze");
	OK(write_text("/sys/power/pm_test", "none"));
	return err;
}

CASE(suspend_is_refused_under_a_stream_and_works_without)
{
	if (!shell("grep -q ' 9p ' /proc/mounts"))
		skip("a shared folder does not survive a suspend");
	start(XDMA_STREAM, GPU, 0);
	EQ(suspend_devices(), -EBUSY);
	EQ(engine.control->error, 0);
	EVENTUALLY(engine.control->done_head == SLOTS);
	OK(close(engine.ctx));

	OK(suspend_devices());
	engine = running(HOST, 0, 0);
	EVENTUALLY(engine.control->done_head > 1);
}
