// SPDX-License-Identifier: MIT
/*
 * Real transfers, into GPU memory and then into host memory.
 *
 * A PCIe path that drops peer writes gives no error, and the card counts them as done. So the
 * doctor fills the target with noise first, and any word that still holds its noise was never
 * written. That test works whatever the card sends. The values can be checked only if the doctor
 * knows them: either it sent them to the card itself, or they are the test pattern.
 */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>

#include "doctor.h"

/* Small, because a card may have no more than a block RAM. */
#define DEFAULT_ROUND_TRIP 4096
#define DEFAULT_FRAME (1 << 20)
#define FRAMES 4
#define WORD sizeof(uint64_t)

struct trial {
	struct doctor *d;
	const struct card *card;
	const char *gpu; /* NULL for host memory */
	const char *memory;
	size_t size; /* of the round trip, or of a frame */

	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	uint8_t *noise; /* what the buffer held at first */
	uint8_t *data;	/* room for @size bytes */

	uint64_t moved, unwritten;
	bool polled;
	bool known;	      /* we know what the data should be */
	uint64_t first_wrong; /* counted in the bytes moved; UINT64_MAX for none */
};

/* The library's longest timeout is 24 days. A longer --timeout becomes an endless wait. */
static int timeout_ms(const struct trial *t)
{
	double ms = t->d->timeout * 1000 + 1;

	return ms <= INT_MAX ? (int)ms : -1;
}

static bool make_noise(uint8_t *noise, size_t size)
{
	while (size) {
		ssize_t done = getrandom(noise, size, 0);

		if (done < 0 && errno != EINTR)
			return false;
		noise += MAX(done, 0);
		size -= (size_t)MAX(done, 0);
	}
	return true;
}

/* Returns 0, an error of the library, or 1 if the noise cannot be allocated or made. */
static int fill_buffer(struct trial *t, size_t size)
{
	int err = peerdma_buffer_alloc(t->dev, t->gpu, size, t->gpu ? 0 : PEERDMA_ALLOC_HOST,
				       &t->buf);

	if (err)
		return err;
	t->noise = malloc(size);
	t->data = malloc(t->size);
	if (!t->noise || !t->data || !make_noise(t->noise, size))
		return 1;

	/* Reading a byte back makes the CPU's writes reach the BAR before the card writes to it. */
	err = peerdma_buffer_write(t->buf, 0, t->noise, size);
	return err ? err : peerdma_buffer_read(t->buf, size - 1, t->data, 1);
}

/* Read what the card says it wrote, as a program would: through the GPU. */
static int collect(struct trial *t, size_t offset, size_t length)
{
	int err = peerdma_buffer_download(t->buf, offset, t->data, length);

	for (size_t at = 0; !err && at + WORD <= length; at += WORD)
		if (!memcmp(t->data + at, t->noise + offset + at, WORD))
			t->unwritten += WORD;
	return err;
}

static void count(struct trial *t, size_t length, size_t right)
{
	if (right < length)
		t->first_wrong = MIN(t->first_wrong, t->moved + right);
	t->moved += length;
}

/* The noise of the buffer's first half goes to the card, and comes back into the second. */
static int round_trip(struct trial *t)
{
	const size_t half = roundup(t->size, PROBE_SIZE);
	struct peerdma_transfer transfer = {
		.size = sizeof(transfer),
		.flags = PEERDMA_TRANSFER_TO_DEVICE,
		.length = t->size,
		.device_address = t->d->card_address,
		.channel = (uint32_t)t->d->channel,
	};
	struct peerdma_mapping *map;
	size_t right = 0;
	int err = fill_buffer(t, 2 * half);

	if (!err)
		err = peerdma_mapping_create(t->dev, t->buf, 0, 2 * half, 0, &map);
	if (err)
		return err;

	err = peerdma_mapping_transfer(map, &transfer, timeout_ms(t));
	transfer.flags = 0;
	transfer.offset = half;
	if (!err)
		err = peerdma_mapping_transfer(map, &transfer, timeout_ms(t));
	if (!err)
		err = collect(t, half, t->size);
	peerdma_mapping_release(map);
	if (err)
		return err;

	while (right < t->size && t->data[right] == t->noise[right])
		right++;
	t->known = true;
	count(t, t->size, right);
	return 0;
}

/* No slot is queued again, so each frame lands on noise. */
static int take_frames(struct trial *t, struct peerdma_stream *stream)
{
	for (int i = 0; i < FRAMES; i++) {
		struct peerdma_frame *frame;
		size_t right;
		int err = peerdma_stream_acquire(stream, timeout_ms(t), &frame);

		if (err == -ETIMEDOUT)
			break;
		if (!err && frame->length)
			err = collect(t, frame->offset, frame->length);
		if (err)
			return err;

		right = peerdma_pattern_check(t->data, frame->length, NULL);
		t->known |= right >= PATTERN_PROOF;
		count(t, frame->length, right);
	}
	return 0;
}

static int capture(struct trial *t)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.frame_size = t->size,
		.slots = FRAMES,
		.channel = (uint32_t)t->d->channel,
	};
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };
	struct peerdma_stream *stream = NULL;
	size_t size;
	int err = peerdma_stream_buffer_size(t->dev, &config, &size);

	if (!err)
		err = fill_buffer(t, size);
	if (!err)
		err = peerdma_stream_create(t->dev, t->buf, &config, &stream);
	if (!err)
		err = peerdma_stream_start(stream);
	if (!err)
		err = take_frames(t, stream);
	if (!err)
		err = peerdma_stream_stop(stream) ?: peerdma_stream_get_stats(stream, &stats);
	t->polled = stats.flags & PEERDMA_STATS_POLLED;

	/* Ignore -EBUSY here: a healthy engine may keep a slot until its source sends more. */
	peerdma_stream_release(stream);
	return err;
}

static void judge(const struct trial *t, bool was_round_trip)
{
	const char *suspect =
		t->gpu ? "if host memory passes, the PCIe path loses peer-to-peer data: "
			 "try " IOMMU_PASSTHROUGH ", or a slot next to the GPU" :
			 "look for IOMMU faults in dmesg, and check the card's logic";
	struct report *r = &t->d->report;
	bool right = t->known && !t->unwritten && t->first_wrong == UINT64_MAX;
	char size[16];

	human_size((double)t->moved, size);
	fact_count(r, "bytes", t->moved);
	fact_count(r, "unwritten_bytes", t->unwritten);
	fact_bool(r, "verified", right);

	if (t->moved < WORD && timeout_ms(t) < 0)
		check_end(r, VERDICT_FAILED,
			  "%s gave frames with next to no data; check what feeds channel %" PRIu64,
			  t->card->info.name, t->d->channel);
	else if (t->moved < WORD)
		check_end(r, VERDICT_FAILED,
			  "%s gave no data in %g s; start what feeds channel %" PRIu64
			  ", or raise --timeout. Slow data needs a smaller --size",
			  t->card->info.name, t->d->timeout, t->d->channel);
	else if (t->unwritten)
		check_end(r, VERDICT_FAILED,
			  "the card reported %" PRIu64 " bytes, and %" PRIu64
			  " of them never reached %s memory; %s",
			  t->moved, t->unwritten, t->memory, suspect);
	else if (t->polled && (right || !t->known))
		check_end(
			r, VERDICT_FAILED,
			"%s reached %s memory, but the card's interrupts do not arrive, so it was "
			"polled; check the interrupt settings of its core",
			size, t->memory);
	else if (!t->known)
		check_end(
			r, VERDICT_UNKNOWN,
			"%s reached %s memory, but are not the test pattern, so their values were "
			"not checked; to check them, have the card send the pattern",
			size, t->memory);
	else if (!right && was_round_trip)
		check_end(r, VERDICT_FAILED,
			  "byte %" PRIu64 " came back changed from card address %#" PRIx64
			  "; check that --card-address and --size name plain memory. Otherwise, %s",
			  t->first_wrong, t->d->card_address, suspect);
	else if (!right)
		check_end(r, VERDICT_FAILED,
			  "the card sends the test pattern, but byte %" PRIu64
			  " in %s memory is wrong; %s",
			  t->first_wrong, t->memory, suspect);
	else if (was_round_trip)
		check_end(r, VERDICT_OK,
			  "%s went from %s memory to card address %#" PRIx64
			  " and back, and every byte is right",
			  size, t->memory, t->d->card_address);
	else
		check_end(r, VERDICT_OK,
			  "%s of the test pattern reached %s memory%s, and every byte is right",
			  size, t->memory, t->card->on_pci ? "" : " by software, with no DMA");
}

/* Returns NULL, or why there can be no transfer. */
static const char *obstacle(const struct card *card, bool is_round_trip)
{
	if (!card->bound)
		return "the card has no peerdma driver; see device.driver";
	if (card->info.capabilities & PEERDMA_CAN_USER_DRIVE || (card->on_pci && !*card->info.node))
		return "only the card's own driver can make it move data; run that in place of "
		       "--transfer";
	if (is_round_trip && card_is_in_use(card))
		return "a program has the card open, so its memory was left alone; end that first";
	if (!is_round_trip && !card->info.capture_channels)
		return "the card only takes data, so nothing can be checked here; try peerdma play";
	return NULL;
}

static void check_transfer(struct doctor *d, const struct card *card, const char *gpu)
{
	bool is_round_trip = card->info.capabilities & PEERDMA_CAN_TRANSFER;
	const char *problem = obstacle(card, is_round_trip);
	struct trial t = {
		.d = d,
		.card = card,
		.gpu = gpu,
		.memory = gpu ? "GPU" : "host",
		.size = d->size.bytes ? d->size.bytes :
			is_round_trip ? DEFAULT_ROUND_TRIP :
					DEFAULT_FRAME,
		.first_wrong = UINT64_MAX,
	};
	int err;

	if (problem) {
		check_end(&d->report, VERDICT_FAILED, "%s", problem);
		return;
	}

	fact_text(&d->report, "method", is_round_trip ? "round trip" : "capture");
	err = peerdma_device_open(d->ctx, card->info.name, &t.dev);
	if (!err)
		err = is_round_trip ? round_trip(&t) : capture(&t);
	if (err > 0)
		check_end(&d->report, VERDICT_FAILED, "out of memory; give a smaller --size");
	else if (err)
		check_end_by_library(&d->report, VERDICT_FAILED,
				     "check --channel and --size, and see dmesg");
	else
		judge(&t, is_round_trip);

	peerdma_buffer_release(t.buf);
	peerdma_device_close(t.dev);
	free(t.noise);
	free(t.data);
}

/* If the transfer to host memory works and the one to the GPU fails, the PCIe path is at fault. */
void examine_transfers(struct doctor *d, const struct card *card, const struct gpu *gpu)
{
	check_begin(&d->report, "transfer.gpu");
	if (gpu->in_cuda)
		check_transfer(d, card, gpu->number);
	else
		check_end(&d->report, VERDICT_SKIPPED, "CUDA shows no GPU");

	check_begin(&d->report, "transfer.host");
	check_transfer(d, card, NULL);
}
