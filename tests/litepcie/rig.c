// SPDX-License-Identifier: MIT
#include "rig.h"

#define BUILDS 4

struct rig rig;
unsigned card_number;
char *bench;

void run_on_each(void (*body)(void))
{
	for (card_number = 0; card_number < BUILDS; card_number++) {
		pid_t child;

		if (csr("dma_addr_width") == 32 && !iommu_translates())
			continue;
		fflush(stdout);
		child = fork();
		if (!child) {
			bench = litepcie_bench(card_number);
			/* The last case may have left a camera in mid-frame. */
			set_camera(0, XDMA_CH_CLEAR, 1);
			rig = rig_open(litepcie_address(card_number));
			body();
			rig_close(rig);
			_exit(0);
		}
		if (wait_for(child))
			test_fail(__FILE__, __LINE__, "the card that failed", card_number, -1);
	}
}

long csr(const char *name)
{
	char path[64], key[64], line[256];
	long value = -1;
	FILE *file;

	snprintf(path, sizeof(path), "/etc/lab/litepcie%u/csr.csv", card_number);
	snprintf(key, sizeof(key), ",%s,", name);
	file = fopen(path, "r");
	CHECK(file);
	while (fgets(line, sizeof(line), file))
		if (strstr(line, key))
			value = strtol(strstr(line, key) + strlen(key), NULL, 0);
	fclose(file);
	return value;
}

void set_camera(unsigned channel, unsigned reg, uint32_t value)
{
	peerdma_write32(bench, XDMA_USER_C2H(channel) + reg, value);
}

uint32_t get_camera(unsigned channel, unsigned reg)
{
	return peerdma_read32(bench, XDMA_USER_C2H(channel) + reg);
}

struct capture capture_create(struct peerdma_buffer *buf, struct peerdma_stream_config config)
{
	struct capture capture = { buf };
	size_t size;

	config.size = sizeof(config);
	config.slots = config.slots ?: 4;
	OK(peerdma_stream_buffer_size(rig.dev, &config, &size));
	if (!buf)
		OK(peerdma_buffer_alloc(rig.dev, NULL, size, 0, &capture.buf));
	set_camera(config.channel, XDMA_CH_FRAME_SIZE, (uint32_t)config.frame_size);
	OK(peerdma_stream_create(rig.dev, capture.buf, &config, &capture.stream));
	return capture;
}

void capture_release(struct capture capture)
{
	OK(peerdma_stream_release(capture.stream));
	OK(peerdma_buffer_release(capture.buf));
}

void capture_check(struct capture capture, unsigned frames)
{
	OK(peerdma_stream_start(capture.stream));
	check_frames(capture.stream, capture.buf, frames);
	CHECK(!(stream_stats(capture.stream).flags & PEERDMA_STATS_POLLED));
	capture_release(capture);
}
