// SPDX-License-Identifier: MIT
/*
 * A frame grabber with an address table, driven into GPU memory with no kernel code:
 *	peerdma bind 0000:03:00.0 && grabber 0000:03:00.0
 * One thread is the driver. The application's calls are the same as on an XDMA card.
 */
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "example.h"

enum {
	CONTROL = 0x04,
	STATUS = 0x08,
	IRQ_ACK = 0x0c,
	BUFFER_COUNT = 0x10,
	FRAME_SIZE = 0x14
};
enum {
	FRAME_COUNT = 0x18,
	ARM = 0x1c,
	TABLE = 0x20000
};
enum {
	RUN = 1,
	IRQ_ON = 2,
	HANDSHAKE = 4,
	BUSY = 1
};
enum {
	BUFFERS = 8,
	SIZE = 1 << 20,
	FRAMES = 100
};

static struct peerdma_device *dev;
static struct peerdma_stream *stream;
static void *bar;
static struct peerdma_frame *table[BUFFERS];
static uint32_t armed, done;

static int complete_filled_slots(void)
{
	int err = 0;

	for (uint32_t count = peerdma_read32(bar, FRAME_COUNT); !err && done != count; done++)
		err = peerdma_stream_complete(stream, table[done % BUFFERS]);
	return err;
}

/* Arms the card with each slot that is queued, and completes those that it has filled. */
static void *drive(void *unused)
{
	struct peerdma_frame *slot;
	int err;

	peerdma_write32(bar, BUFFER_COUNT, BUFFERS);
	peerdma_write32(bar, FRAME_SIZE, SIZE);
	peerdma_write32(bar, CONTROL, RUN | IRQ_ON | HANDSHAKE);
	for (;;) {
		/* Sleep for a slot only when the card has none. */
		while (!(err = peerdma_stream_take(stream, armed == done ? -1 : 0, &slot))) {
			size_t entry = armed++ % BUFFERS;

			table[entry] = slot;
			peerdma_write32(bar, TABLE + 8 * entry, (uint32_t)slot->bus_address);
			peerdma_write32(bar, TABLE + 8 * entry + 4, slot->bus_address >> 32);
			peerdma_write32(bar, ARM, entry);
		}
		if (err == -EPIPE)
			break;
		if (err != -EAGAIN || peerdma_device_irq_wait(dev, 0, 5000))
			return unused;

		peerdma_write32(bar, IRQ_ACK, 1);
		if (complete_filled_slots())
			return unused;
	}

	/* After a stop the card finishes its frame, which still belongs to the program. */
	peerdma_write32(bar, CONTROL, 0);
	for (int tries = 0; tries < 1000 && peerdma_read32(bar, STATUS) & BUSY; tries++)
		usleep(1000);
	complete_filled_slots();
	return unused;
}

int main(int argc, char **argv)
{
	/* With this recipe peerdma stops the card, whatever becomes of the memory or of us. */
	const struct peerdma_stop_write stop = { .offset = CONTROL, .value = 0 };
	const struct peerdma_device_config card = {
		.size = sizeof(card),
		.dma_bits = 64,
		.stop_count = 1,
		.stop_writes = &stop,
		.stop_poll = { .offset = STATUS, .mask = BUSY, .value = 0 },
	};
	const struct peerdma_stream_config ring = { sizeof(ring), PEERDMA_STREAM_CONTIGUOUS, SIZE };
	static char copy[SIZE];
	struct peerdma_frame *frame;
	struct peerdma_buffer *buf;
	struct peerdma *ctx;
	pthread_t driver;
	uint64_t number;

	if (argc != 2)
		errx(2, "usage: grabber PCI_ADDRESS");
	check(peerdma_open(&ctx));
	check(peerdma_device_open(ctx, argv[1], &dev));
	check(peerdma_device_configure(dev, &card));
	check(peerdma_device_map_bar(dev, 0, &bar, NULL));
	check(peerdma_buffer_alloc(dev, NULL, (size_t)BUFFERS * SIZE, 0, &buf));
	check(peerdma_stream_create(dev, buf, &ring, &stream));
	check(peerdma_device_start(dev));
	check(peerdma_stream_start(stream));
	if (pthread_create(&driver, NULL, drive, NULL))
		errx(1, "cannot start a thread");

	for (unsigned i = 0; i < FRAMES; i++) {
		check(peerdma_stream_acquire(stream, 5000, &frame));
		check(peerdma_buffer_download(buf, frame->offset, copy, SIZE));
		if (peerdma_pattern_check(copy, SIZE, &number) != SIZE || number != i)
			errx(1, "frame %u is not the test pattern", i);
		check(peerdma_stream_queue(stream, frame));
	}
	check(peerdma_stream_stop(stream));
	pthread_join(driver, NULL);
	printf("%d frames arrived in GPU memory, every byte right\n", FRAMES);
	return peerdma_close(ctx) != 0;
}
