// SPDX-License-Identifier: MIT
/*
 * From a frame's last byte to its reply's doorbell, by the clock of the lab's XDMA card. It runs in
 * the lab's guest for bench/run, on a source with a frame rate, and prints JSON.
 */
#include <err.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include <peerdma.h>

#include "../lab/qemu/xdma-user.h"

#define SAMPLES 1001
#define WARM_UP 40
#define SLOTS 8
#define SIZE 256
#define OK(call) ((call) ? errx(1, "%s", peerdma_last_error()) : (void)0)

static void *logic;
static uint64_t samples[SAMPLES], finished;
static int count;
static sem_t over;

/*
 * Every other frame is timed. The answer to the one between reads its doorbell, and dawdles, so
 * that the next finds the polls at any point of their cycle.
 */
static void answer(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg)
{
	(void)reply, (void)arg;
	if (frame->sequence % 2 == 0) {
		finished = peerdma_read64(logic, XDMA_USER_C2H(0) + XDMA_CH_FINISHED_NS);
		return;
	}
	if (count >= 0 && count < SAMPLES)
		samples[count] =
			peerdma_read64(logic, XDMA_USER_H2C(0) + XDMA_CH_DOORBELL_NS) - finished;
	if (++count == SAMPLES)
		sem_post(&over);
	for (volatile long turns = random() % 8000; turns; turns--)
		;
}

static void answer_here(struct peerdma_stream *in, struct peerdma_stream *out)
{
	struct peerdma_frame *frame, *reply;

	while (count < SAMPLES) {
		OK(peerdma_stream_acquire(out, 1000, &reply));
		OK(peerdma_stream_acquire(in, 1000, &frame));
		answer(frame, reply, NULL);
		OK(peerdma_stream_queue(out, reply));
		OK(peerdma_stream_queue(in, frame));
	}
}

static struct peerdma_stream *start(struct peerdma_device *dev, unsigned flags, unsigned spin_us)
{
	struct peerdma_stream_config config = { sizeof(config), flags, SIZE, SLOTS,
						.spin_us = spin_us };
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;

	OK(peerdma_buffer_alloc(dev, NULL, (size_t)SLOTS * SIZE, 0, &buf));
	OK(peerdma_stream_create(dev, buf, &config, &stream));
	OK(peerdma_stream_start(stream));
	return stream;
}

static int compare(const void *a, const void *b)
{
	const uint64_t *x = a, *y = b;

	return (*x > *y) - (*x < *y);
}

/* @config is NULL for a program that answers by itself. */
static void measure(const char *name, unsigned spin_us, const struct peerdma_pair_config *config)
{
	struct peerdma_stream *in, *out;
	struct peerdma_device *dev;
	struct peerdma_pair *pair;
	struct peerdma *ctx;

	OK(peerdma_open(&ctx));
	OK(peerdma_device_open(ctx, "xdma0", &dev));
	OK(peerdma_device_map_bar(dev, 0, &logic, NULL));
	out = start(dev, PEERDMA_STREAM_PLAYBACK, spin_us);
	in = start(dev, 0, spin_us);
	count = -WARM_UP;
	sem_init(&over, 0, 0);
	if (config)
		OK(peerdma_pair_create(in, out, config, &pair));
	else
		answer_here(in, out);
	sem_wait(&over);
	if (config)
		OK(peerdma_pair_release(pair));
	OK(peerdma_close(ctx));

	qsort(samples, SAMPLES, sizeof(*samples), compare);
	printf("{\"way\": \"%s\", \"median\": %llu, \"p99\": %llu, \"worst\": %llu}\n", name,
	       (unsigned long long)samples[SAMPLES / 2],
	       (unsigned long long)samples[SAMPLES * 99 / 100],
	       (unsigned long long)samples[SAMPLES - 1]);
}

int main(void)
{
	struct peerdma_pair_config config = { sizeof(config), PEERDMA_PAIR_ON_CPU,
					      .answer = answer };

	measure("asleep", 0, NULL);
	measure("spinning", PEERDMA_MAX_SPIN_US, NULL);
	measure("pair", 0, &config);
	config.flags |= PEERDMA_PAIR_POLL;
	measure("pair that polls", 0, &config);
	return 0;
}
