// SPDX-License-Identifier: MIT
/* Transfers that are held up or go wrong. xdma1 is memory-mapped. */
#include <pthread.h>
#include <signal.h>

#include "round-trip.h"

#define SIZE (4 * MIB)
#define READER XDMA_USER_H2C(0)

static struct rig rig;
static struct peerdma_buffer *buf;
static struct peerdma_mapping *map;
static void *card;

static void prepare(void)
{
	char *data = malloc(SIZE);

	rig = rig_open("xdma1");
	card = card_logic(1);
	OK(peerdma_buffer_alloc(rig.dev, NULL, 2 * SIZE, 0, &buf));
	map = map_part(rig, buf, 0, 2 * SIZE, 0);
	peerdma_pattern_fill(data, SIZE, 7);
	OK(peerdma_buffer_write(buf, 0, data, SIZE));
	peerdma_write32(card, READER + XDMA_CH_CLEAR, 1);
	free(data);
}

static uint64_t moved(void)
{
	return peerdma_read64(card, READER + XDMA_CH_BYTES);
}

static void check_card_memory(void)
{
	OK(transfer(map, SIZE, SIZE, 0));
	EQ(check_frame(buf, &(struct peerdma_frame){ .offset = SIZE, .length = SIZE }), 7);
}

/* The card crawls until the signal has been sent, so the transfer cannot end before that. */
static pid_t signal_in_mid_transfer(int signal_number)
{
	pid_t parent = getpid(), child;

	peerdma_write32(card, XDMA_USER_RATE, 400 * KIB);
	child = fork();
	if (child)
		return child;

	EVENTUALLY(moved());
	OK(kill(parent, signal_number));
	usleep(20000);
	peerdma_write32(card, XDMA_USER_RATE, 100 * MIB);
	EVENTUALLY(!(peerdma_read32(card, READER + XDMA_CH_STATE) & XDMA_STATE_BUSY));
	_exit(kill(parent, SIGCONT));
}

CASE(a_transfer_goes_on_after_stop_and_continue_and_repeats_no_byte)
{
	pid_t child;

	prepare();
	child = signal_in_mid_transfer(SIGSTOP);
	OK(transfer(map, 0, SIZE, PEERDMA_TRANSFER_TO_DEVICE));
	OK(wait_for(child));
	EQ(moved(), SIZE);
	check_card_memory();
}

static void ignore(int signal_number)
{
	(void)signal_number;
}

CASE(a_handled_signal_ends_a_transfer_and_the_channel_works_on)
{
	pid_t child;

	prepare();
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	child = signal_in_mid_transfer(SIGUSR1);
	EQ(transfer(map, 0, SIZE, PEERDMA_TRANSFER_TO_DEVICE), -EINTR);
	OK(wait_for(child));
	OK(transfer(map, 0, SIZE, PEERDMA_TRANSFER_TO_DEVICE));
	check_card_memory();
}

static void *send_all(void *unused)
{
	OK(transfer(map, 0, SIZE, PEERDMA_TRANSFER_TO_DEVICE));
	return unused;
}

CASE(waiting_for_the_channel_counts_against_the_timeout)
{
	const struct peerdma_transfer small = { sizeof(small), PEERDMA_TRANSFER_TO_DEVICE, 0, 64 };
	pthread_t other;

	prepare();
	peerdma_write32(card, XDMA_USER_RATE, 32000);
	OK(pthread_create(&other, NULL, send_all, NULL));
	EVENTUALLY(moved());
	FAILS(peerdma_mapping_transfer(map, &small, 20), ETIMEDOUT, "copied 0 of 64 bytes");

	peerdma_write32(card, XDMA_USER_RATE, 100 * MIB);
	OK(pthread_join(other, NULL));
	check_card_memory();
}

CASE(each_cause_has_its_own_error_and_the_channel_works_on)
{
	struct peerdma_transfer t = { sizeof(t), PEERDMA_TRANSFER_TO_DEVICE, 0, SIZE, GIB };
	uint64_t resets;

	prepare();
	resets = peerdma_read64(card, XDMA_USER_RESETS);
	FAILS(peerdma_mapping_transfer(map, &t, WAIT_MS), ENXIO, "no memory at 0x40000000");
	t.device_address = 0;

	peerdma_write32(card, XDMA_USER_RATE, 2 * MIB);
	FAILS(peerdma_mapping_transfer(map, &t, 20), ETIMEDOUT, "of 4194304 bytes");
	peerdma_write32(card, XDMA_USER_RATE, 100 * MIB);

	peerdma_write32(card, READER + XDMA_CH_FETCH_ERROR, XDMA_FETCH_ABORT);
	FAILS(peerdma_mapping_transfer(map, &t, WAIT_MS), EIO, "see dmesg");
	OK(peerdma_mapping_transfer(map, &t, WAIT_MS));
	EQ(peerdma_read64(card, XDMA_USER_RESETS), resets);

	peerdma_write32(card, XDMA_USER_CARD_HOSTILE, XDMA_CARD_ALL_ONES);
	EQ(peerdma_mapping_transfer(map, &t, WAIT_MS), -EIO);
	OK(peerdma_mapping_transfer(map, &t, WAIT_MS));
	EQ(next_event(rig.ctx).type, PEERDMA_EVENT_FENCED);
	check_card_memory();
}
