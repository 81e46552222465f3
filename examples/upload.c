// SPDX-License-Identifier: MIT
/* upload DEVICE: copy GPU memory to a memory-mapped card, with several transfers in flight. */
#include <stdio.h>

#include <peerdma.h>

#define PIECE ((size_t)256 << 10)
#define PIECES 16
#define DEPTH 4

static int upload(struct peerdma *ctx, const char *name)
{
	const struct peerdma_transfer_queue_config config = {
		.size = sizeof(config),
		.flags = PEERDMA_TRANSFER_TO_DEVICE,
		.depth = DEPTH,
	};
	struct peerdma_transfer_queue *queue;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma_mapping *map;
	size_t submitted = 0;

	if (peerdma_device_open(ctx, name, &dev) ||
	    peerdma_buffer_alloc(dev, NULL, PIECES * PIECE, 0, &buf) ||
	    peerdma_mapping_create(dev, buf, 0, PIECES * PIECE, PEERDMA_MAP_DEVICE_READS, &map) ||
	    peerdma_transfer_queue_create(dev, &config, &queue))
		return -1;

	for (size_t finished = 0; finished < PIECES; finished++) {
		for (; submitted < PIECES && submitted < finished + DEPTH; submitted++) {
			size_t at = submitted * PIECE;

			if (peerdma_transfer_queue_submit(queue, map, at, PIECE, at, NULL))
				return -1;
		}
		if (peerdma_transfer_queue_wait(queue, 5000, NULL))
			return -1;
	}
	printf("%zu bytes are on the card\n", PIECES * PIECE);
	return 0;
}

int main(int argc, char **argv)
{
	struct peerdma *ctx = NULL;
	int failed = peerdma_open(&ctx) || upload(ctx, argc > 1 ? argv[1] : "xdma0");

	if (failed)
		fprintf(stderr, "upload: %s\n", peerdma_last_error());
	peerdma_close(ctx);
	return failed;
}
