// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <peerdma.h>

int main(void)
{
	struct peerdma_stream_config config = { sizeof(config), .frame_size = 1920UL * 1080 * 2 };
	struct peerdma *ctx = NULL;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;
	struct peerdma_frame *frame;

	if (peerdma_open(&ctx) || peerdma_device_open(ctx, "xdma0", &dev) ||
	    peerdma_buffer_alloc(dev, NULL, 4 * config.frame_size, 0, &buf) ||
	    peerdma_stream_create(dev, buf, &config, &stream) || peerdma_stream_start(stream))
		goto fail;

	for (int i = 0; i < 10; i++) {
		if (peerdma_stream_acquire(stream, 5000, &frame))
			goto fail;
		/* Launch your CUDA kernel on the frame here, and wait for it. */
		printf("frame %lu is on the GPU at %p\n", frame->sequence, frame->gpu_pointer);
		peerdma_stream_queue(stream, frame);
	}
	peerdma_close(ctx); /* stops the card, and frees the buffer once that is safe */
	return 0;
fail:
	fprintf(stderr, "%s\n", peerdma_last_error());
	peerdma_close(ctx);
	return 1;
}
