// SPDX-License-Identifier: MIT
#include "rig.h"

#define CANARY 0xc5

static void *logic;

void card_share(void)
{
	rig_open("xdma0");
	logic = card_logic(0);
}

void card_set(unsigned channel, unsigned offset, uint32_t value)
{
	peerdma_write32(logic, XDMA_USER_C2H(channel) + offset, value);
}

static uint32_t card_get(unsigned channel, unsigned offset)
{
	return peerdma_read32(logic, XDMA_USER_C2H(channel) + offset);
}

bool card_reaches(unsigned channel)
{
	return card_get(channel, XDMA_CH_STATE) & (XDMA_STATE_RUN | XDMA_STATE_BUSY);
}

bool card_is_paused(unsigned channel)
{
	return card_get(channel, XDMA_CH_FLAGS) & XDMA_FLAG_PAUSE;
}

struct peerdma_stream *engine_start(struct rig rig, struct peerdma_buffer *buf, enum engine engine,
				    unsigned channel)
{
	/* A busy host must not make a healthy engine look stuck. */
	const struct peerdma_device_config config = {
		.size = sizeof(config),
		.stop_timeout_ms = engine == HEALTHY ? PEERDMA_MAX_STOP_TIMEOUT_MS : 10,
	};
	struct peerdma_stream *stream;

	OK(peerdma_device_configure(rig.dev, &config));
	card_set(channel, XDMA_CH_FRAME_SIZE, FRAME);
	card_set(channel, XDMA_CH_FRAME_RATE, 100);
	card_set(channel, XDMA_CH_CLEAR, 1);
	card_set(channel, XDMA_CH_STALL_AFTER, engine == HEALTHY ? 0 : FRAME + FRAME / 4);
	stream = start_stream(rig, buf, FRAME, 0, channel);
	EVENTUALLY(card_get(channel, XDMA_CH_BYTES) > FRAME);
	if (engine != HEALTHY)
		EVENTUALLY(card_is_paused(channel));
	if (engine == STUCK)
		card_set(channel, XDMA_CH_HOSTILE, XDMA_HOSTILE_NEVER_STOP);
	return stream;
}

void engine_let_go(unsigned channel)
{
	card_set(channel, XDMA_CH_STALL_AFTER, 0);
	card_set(channel, XDMA_CH_HOSTILE, 0);
	card_set(channel, XDMA_CH_FLAGS, card_get(channel, XDMA_CH_FLAGS) & ~XDMA_FLAG_PAUSE);
}

struct region region_new(bool on_gpu)
{
	return (struct region){ .address = on_gpu ? gpu_alloc(LENGTH) : pages_alloc(LENGTH),
				.on_gpu = on_gpu };
}

void region_give_back(void *arg)
{
	struct region *region = arg;
	char canary[LENGTH];

	memset(region->on_gpu ? canary : region->address, CANARY, LENGTH);
	if (region->on_gpu) {
		cuda_start();
		OK(cuMemcpyHtoD((CUdeviceptr)region->address, canary, LENGTH));
	}
	region->given_back++;
}

bool region_has_canary(const struct region *region)
{
	unsigned char copy[LENGTH];

	if (region->on_gpu)
		OK(cuMemcpyDtoH(copy, (CUdeviceptr)region->address, LENGTH));
	else
		memcpy(copy, region->address, LENGTH);
	return copy[0] == CANARY && !memcmp(copy, copy + 1, LENGTH - 1);
}
