// SPDX-License-Identifier: MIT
/* Queues of transfers. xdma1 is memory-mapped. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "round-trip.h"

#define PIECE (64 * KIB)
#define PIECES 16
#define SIZE (PIECES * PIECE)
#define READER XDMA_USER_H2C(0)

static struct rig rig;
static struct peerdma_transfer_queue *queue;
static struct peerdma_mapping *map;
static char *pages;
static void *card;

static struct peerdma_transfer_queue *new_queue(unsigned flags)
{
	const struct peerdma_transfer_queue_config config = { sizeof(config), flags };
	struct peerdma_transfer_queue *made;

	OK(peerdma_transfer_queue_create(rig.dev, &config, &made));
	return made;
}

static struct peerdma_mapping *map_memory(void *memory, size_t size)
{
	return map_part(rig, register_buffer(rig, memory, size, 0), 0, size, 0);
}

/* Each piece of the memory has the pattern of its number. */
static void prepare(void)
{
	rig = rig_open("xdma1");
	card = card_logic(1);
	pages = pages_alloc(SIZE);
	for (size_t i = 0; i < PIECES; i++)
		peerdma_pattern_fill(pages + i * PIECE, PIECE, i);
	map = map_memory(pages, SIZE);
	queue = new_queue(PEERDMA_TRANSFER_TO_DEVICE);
	peerdma_write32(card, READER + XDMA_CH_CLEAR, 1);
}

static int submit(size_t piece)
{
	return peerdma_transfer_queue_submit(queue, map, piece * PIECE, PIECE, piece * PIECE,
					     (void *)(piece + 1));
}

static int result_of(size_t piece)
{
	struct peerdma_transfer_result result = { .size = sizeof(result) };
	int err = peerdma_transfer_queue_wait(queue, WAIT_MS, &result);

	CHECK(result.tag == (void *)(piece + 1) && result.error == err);
	CHECK(err || result.done == PIECE);
	return err;
}

static uint64_t counter(unsigned offset)
{
	return peerdma_read64(card, READER + offset);
}

static bool is_busy(void)
{
	return peerdma_read32(card, READER + XDMA_CH_STATE) & XDMA_STATE_BUSY;
}

static void set_flags(uint32_t hostile)
{
	peerdma_write32(card, READER + XDMA_CH_HOSTILE, hostile);
}

/* Eight pieces a second. */
static void crawl(void)
{
	peerdma_write32(card, XDMA_USER_RATE, 8 * PIECE);
}

static void hurry(void)
{
	peerdma_write32(card, XDMA_USER_RATE, 100 * MIB);
}

/* Reads the card back through a queue, each piece into a mapping of its own. */
static void check_card_memory(void)
{
	struct peerdma_transfer_queue *back = new_queue(0);
	char *copy = pages_alloc(SIZE);

	for (size_t at = 0; at < SIZE; at += PIECE)
		OK(peerdma_transfer_queue_submit(back, map_memory(copy + at, PIECE), 0, PIECE, at,
						 NULL));
	for (size_t i = 0; i < PIECES; i++)
		OK(peerdma_transfer_queue_wait(back, WAIT_MS, NULL));
	OK(memcmp(copy, pages, SIZE));
	OK(peerdma_transfer_queue_release(back));
}

static void send_all(void)
{
	hurry();
	for (size_t i = 0; i < PIECES; i++)
		OK(submit(i));
	for (size_t i = 0; i < PIECES; i++)
		OK(result_of(i));
	check_card_memory();
}

CASE(the_engine_goes_from_one_transfer_to_the_next_in_one_run)
{
	prepare();
	for (size_t i = 0; i < PIECES; i++)
		OK(submit(i));
	FAILS(submit(0), ENOBUFS, "holds its 16");

	/* More descriptors than the driver's ring has. */
	for (size_t i = 0; i < 100 * PIECES; i++) {
		OK(result_of(i % PIECES));
		if (i < 99 * PIECES)
			OK(submit(i % PIECES));
	}
	FAILS(peerdma_transfer_queue_wait(queue, WAIT_MS, NULL), ENODATA, "submit one");
	EQ(counter(XDMA_CH_BYTES), 100 * SIZE);
	EQ(counter(XDMA_CH_RUNS), 1);
	check_card_memory();
}

CASE(the_descriptor_is_readable_just_while_a_result_is_there)
{
	struct pollfd pfd = { .events = POLLIN };

	prepare();
	OK(peerdma_transfer_queue_fd(queue, &pfd.fd));
	set_flags(XDMA_HOSTILE_FROZEN);
	OK(submit(0));
	EQ(poll(&pfd, 1, 0), 0);
	EQ(peerdma_transfer_queue_wait(queue, 0, NULL), -EAGAIN);
	EQ(peerdma_transfer_queue_wait(queue, 5, NULL), -ETIMEDOUT);
	set_flags(0);
	EQ(poll(&pfd, 1, WAIT_MS), 1);
	OK(result_of(0));
	EQ(poll(&pfd, 1, 0), 0);
}

CASE(a_failure_cancels_what_follows_and_the_queue_works_on)
{
	prepare();
	OK(submit(0));
	OK(result_of(0));
	set_flags(XDMA_HOSTILE_FROZEN);
	OK(peerdma_transfer_queue_submit(queue, map, 0, PIECE, GIB, (void *)2));
	OK(submit(2));
	set_flags(0);

	FAILS(result_of(1), ENXIO, "no memory at 0x40000000");
	EQ(submit(3), -ECANCELED);
	FAILS(result_of(2), ECANCELED, "submit it again");
	EQ(counter(XDMA_CH_BYTES), PIECE);
	send_all();
}

/* The second submit comes before the failure, after it, or while it is being settled. */
CASE(no_transfer_runs_after_one_that_failed)
{
	prepare();
	for (unsigned i = 0; i < 300; i++) {
		int err;

		OK(peerdma_transfer_queue_submit(queue, map, 0, PIECE, GIB, (void *)1));
		for (unsigned reads = i % 30; reads; reads--)
			is_busy();
		err = submit(1);
		EQ(result_of(0), -ENXIO);
		EQ(err ?: result_of(1), -ECANCELED);
	}
	EQ(counter(XDMA_CH_BYTES), 0);
}

static void *drain(void *unused)
{
	int err;

	while (!(err = peerdma_transfer_queue_wait(queue, WAIT_MS, NULL)))
		;
	EQ(err, -ENODATA);
	return unused;
}

CASE(every_waiting_thread_learns_that_the_queue_is_empty)
{
	pthread_t threads[4];

	prepare();
	crawl();
	OK(submit(0));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_create(&threads[i], NULL, drain, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_join(threads[i], NULL));
}

static void *close_device(void *unused)
{
	usleep(20000);
	OK(peerdma_device_close(rig.dev));
	return unused;
}

CASE(an_idle_queue_learns_of_its_devices_end)
{
	struct pollfd pfd = { .events = POLLIN };
	pthread_t other;

	prepare();
	OK(peerdma_transfer_queue_fd(queue, &pfd.fd));
	OK(pthread_create(&other, NULL, close_device, NULL));
	EQ(poll(&pfd, 1, -1), 1);
	EQ(pfd.revents, POLLHUP);
	FAILS(peerdma_transfer_queue_wait(queue, 0, NULL), ENODEV, "open it again");
	OK(pthread_join(other, NULL));
}

CASE(a_transfer_in_a_stuck_engine_is_not_called_cancelled)
{
	struct peerdma_mapping *second;

	prepare();
	second = map_memory(pages, PIECE);
	set_flags(XDMA_HOSTILE_FROZEN);
	OK(submit(0));
	OK(peerdma_transfer_queue_submit(queue, second, 0, PIECE, 0, (void *)2));
	EQ(peerdma_mapping_release(second), -EBUSY);
	FAILS(result_of(0), EBUSY, "may still reach");
	EQ(result_of(1), -ESTALE);
	set_flags(0);
}

CASE(a_cancel_gives_each_transfer_a_true_result)
{
	uint64_t done = 0;
	int err = 0;

	prepare();
	crawl();
	for (size_t i = 0; i < PIECES; i++)
		OK(submit(i));
	EVENTUALLY(counter(XDMA_CH_BYTES));
	OK(peerdma_transfer_queue_cancel(queue));
	CHECK(!is_busy());

	for (size_t i = 0; i < PIECES; i++) {
		struct peerdma_transfer_result result = { .size = sizeof(result) };

		EQ(peerdma_transfer_queue_wait(queue, 0, &result), result.error);
		CHECK(result.error == -ECANCELED || (!result.error && !err));
		err = result.error;
		done += result.done;
	}
	EQ(done, counter(XDMA_CH_BYTES));
	send_all();
}

CASE(releasing_a_finished_transfers_memory_stops_nothing)
{
	struct peerdma_mapping *first;

	prepare();
	first = map_memory(pages, PIECE);
	OK(peerdma_transfer_queue_submit(queue, first, 0, PIECE, 0, (void *)1));
	OK(result_of(0));
	set_flags(XDMA_HOSTILE_FROZEN);
	OK(submit(1));
	OK(peerdma_mapping_release(first));
	set_flags(0);
	OK(result_of(1));
	EQ(counter(XDMA_CH_RUNS), 1);
}

CASE(releasing_memory_whose_transfer_ends_during_the_stop_leaves_the_queue_working)
{
	struct peerdma_mapping *other;
	int err;

	prepare();
	other = map_memory(pages, PIECE);
	crawl();
	OK(peerdma_transfer_queue_submit(queue, other, 0, PIECE, 0, (void *)1));
	EVENTUALLY(counter(XDMA_CH_BYTES));
	OK(peerdma_mapping_release(other));
	err = result_of(0);
	CHECK(!err || err == -ESTALE);
	send_all();
}

CASE(freeing_a_queued_transfers_memory_stops_the_engine_first)
{
	char *gpu;

	need_discrete_gpu();
	gpu = gpu_alloc(2 * MIB);
	prepare();
	crawl();
	for (size_t i = 0; i < PIECES - 2; i++)
		OK(submit(i));
	OK(peerdma_transfer_queue_submit(queue, map_memory(gpu, PIECE), 0, PIECE, 0,
					 (void *)(PIECES - 1)));
	OK(submit(PIECES - 1));

	gpu_free(gpu);
	CHECK(!is_busy());
	for (size_t i = 0; i < PIECES - 2; i++) {
		int err = result_of(i);

		CHECK(!err || err == -ECANCELED);
	}
	EQ(result_of(PIECES - 2), -ESTALE);
	EQ(result_of(PIECES - 1), -ECANCELED);
	send_all();
}

static void flood(void)
{
	prepare();
	for (size_t i = 0; i < PIECES; i++)
		OK(submit(i));
	for (size_t i = 0;; i++) {
		OK(result_of(i % PIECES));
		OK(submit(i % PIECES));
	}
}

CASE(users_of_a_channel_take_turns_and_one_may_die)
{
	pid_t child = fork();

	if (!child)
		flood();
	prepare();
	EVENTUALLY(counter(XDMA_CH_BYTES));
	for (unsigned i = 0; i < 10; i++) {
		OK(transfer(map, 0, PIECE, PEERDMA_TRANSFER_TO_DEVICE));
		send_all();
	}

	for (size_t i = 0; i < PIECES; i++)
		OK(submit(i));
	OK(kill(child, SIGKILL));
	EQ(wait_for(child), 128 + SIGKILL);
	for (size_t i = 0; i < PIECES; i++)
		OK(result_of(i));
}

CASE(a_stuck_engine_keeps_the_memory_of_its_cancelled_transfer)
{
	struct rig other = rig_open("xdma1");

	prepare();
	set_flags(XDMA_HOSTILE_FROZEN);
	OK(submit(0));
	EQ(peerdma_transfer_queue_cancel(queue), -EBUSY);
	EQ(result_of(0), -EBUSY);
	EQ(peerdma_transfer_queue_cancel(queue), -EBUSY);
	EQ(peerdma_transfer_queue_release(queue), -EBUSY);
	EQ(peerdma_mapping_release(map), -EBUSY);

	set_flags(0);
	EVENTUALLY(!system_status().quarantined);
	prepare();
	send_all();
	rig_close(other);
}

CASE(a_dead_card_fails_the_queue_and_the_next_transfer_resets_it)
{
	prepare();
	crawl();
	for (size_t i = 0; i < PIECES; i++)
		OK(submit(i));
	peerdma_write32(card, XDMA_USER_CARD_HOSTILE, XDMA_CARD_ALL_ONES);
	for (size_t i = 0; i < PIECES - 1; i++)
		result_of(i);
	CHECK(result_of(PIECES - 1));
	EQ(next_event(rig.ctx).type, PEERDMA_EVENT_FENCED);

	OK(submit(0));
	OK(result_of(0));
	send_all();
}

CASE(bad_requests_are_refused_with_their_cause)
{
	struct peerdma_transfer_queue_config config = { sizeof(config), .channel = 7 };
	struct peerdma_transfer_queue *none;
	struct peerdma_mapping *writable;

	prepare();
	FAILS(peerdma_transfer_queue_create(rig.dev, &config, &none), ECHRNG, "no channel 7");
	config = (struct peerdma_transfer_queue_config){ sizeof(config), .depth = 1 << 20 };
	FAILS(peerdma_transfer_queue_create(rig.dev, &config, &none), E2BIG, "at most 4096");
	config.depth = 1;
	FAILS(peerdma_transfer_queue_create(rig_open("xdma0").dev, &config, &none), EOPNOTSUPP,
	      "use a stream");
	FAILS(peerdma_transfer_queue_create(rig_open("soft").dev, &config, &none), EOPNOTSUPP,
	      "use a stream");

	FAILS(submit(PIECES), EINVAL, "not a part");
	writable = map_part(rig, register_buffer(rig, pages, PIECE, 0), 0, PIECE,
			    PEERDMA_MAP_DEVICE_WRITES);
	FAILS(peerdma_transfer_queue_submit(queue, writable, 0, PIECE, 0, NULL), EACCES,
	      "PEERDMA_MAP_DEVICE_READS");
	send_all();
}
