// SPDX-License-Identifier: MIT
#include <sys/param.h>

#include "source.h"

struct source source_draw(void)
{
	struct source source = { .rate = is_litepcie ? LITEPCIE_RATE : 200 * 1000 * 1000 };

	source.shape = is_litepcie ? DRAW_AMONG("framed", "continuous") :
				     DRAW_AMONG("framed", "continuous", "packets");
	source.pace = DRAW_AMONG("fast", "slow", "bursty", "live", "dying");
	source.flags = draw_card_flags();
	source.frame_size = draw_frame_size(source.shape == CONTINUOUS);
	source.packet_size = source.frame_size;
	if (source.shape != FRAMED)
		source.packet_size = draw_frame_size(source.shape == CONTINUOUS);
	if (source.shape != FRAMED)
		source.packet_size = MIN(source.packet_size, (8 * source.frame_size) & ~63U);
	if (source.shape == PACKETS)
		source.spread = draw(source.packet_size);
	if (source.shape == CONTINUOUS)
		source.flags |= XDMA_FLAG_CONTINUOUS;

	/* Without a bound, dropping small frames would leave the guest no time for anything else.
	 */
	source.frame_rate = source.pace == LIVE ? 200 + draw(2000) : 3000;
	if (source.pace == LIVE)
		source.flags |= XDMA_FLAG_LIVE;
	if (source.pace == SLOW && one_in(2))
		source.frame_rate = 10 + draw(100);
	else if (source.pace == SLOW)
		source.rate = MAX(32000, source.packet_size * (5 + draw(50)));

	note("frame=%u packet=%u spread=%u rate=%u frame-rate=%u", source.frame_size,
	     source.packet_size, source.spread, source.rate, source.frame_rate);
	return source;
}

void source_connect(const struct source *source)
{
	peerdma_write32(card, XDMA_USER_RATE, source->rate);
	set(XDMA_CH_FRAME_SIZE, source->packet_size);
	set(XDMA_CH_LENGTH_SPREAD, source->spread);
	set(XDMA_CH_FRAME_RATE, source->frame_rate);
	set(XDMA_CH_FLAGS, source->flags);
	set(XDMA_CH_FRAME_BUDGET, source->pace == BURSTY ? 0 : XDMA_BUDGET_UNLIMITED);
}

static int64_t logged(uint32_t index, unsigned reg)
{
	set(XDMA_CH_LOG_INDEX, index);
	return counter(reg);
}

struct packet packet_at(int64_t position)
{
	bool mid_packet = is_in_state(XDMA_STATE_MID_FRAME);
	uint32_t count = (uint32_t)counter(XDMA_CH_LOG_LENGTH), low = 0, high = count;
	struct packet packet;

	CHECK(count);
	while (high - low > 1) {
		uint32_t middle = low + (high - low) / 2;

		*(logged(middle, XDMA_CH_LOG_POSITION) <= position ? &low : &high) = middle;
	}
	packet = (struct packet){
		.start = logged(low, XDMA_CH_LOG_POSITION),
		.sequence = (uint64_t)logged(low, XDMA_CH_LOG_SEQUENCE),
		.end = high < count ? logged(high, XDMA_CH_LOG_POSITION) : counter(XDMA_CH_BYTES),
		.is_open = high == count && mid_packet,
		.skip_from = -1,
	};
	if (low && (uint64_t)logged(low - 1, XDMA_CH_LOG_SEQUENCE) + 1 != packet.sequence)
		packet.skip_from = logged(low - 1, XDMA_CH_LOG_POSITION);
	CHECK(packet.start <= position && position < packet.end);
	return packet;
}

void check_bytes(int64_t position, const char *data, size_t length)
{
	while (length) {
		struct packet packet = packet_at(position);
		size_t offset = (size_t)(position - packet.start);
		size_t size = MIN(length, (size_t)(packet.end - position));
		char *wanted = malloc(offset + size);

		peerdma_pattern_fill(wanted, offset + size, packet.sequence);
		OK(memcmp(data, wanted + offset, size));
		free(wanted);
		position += (int64_t)size;
		data += size;
		length -= size;
	}
}
