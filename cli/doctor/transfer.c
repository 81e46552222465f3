// SPDX-License-Identifier: MIT
/*
 * Judging the transfers. The same one goes to host memory and to the GPU's, so a fault that only
 * the GPU sees lies in the PCIe path, and one that both see lies in the card or the IOMMU.
 */
#include <errno.h>
#include <inttypes.h>

#include "trial.h"

#define PATH_REMEDY                                                                            \
	"host memory passes, so the PCIe path loses peer-to-peer data: try " IOMMU_PASSTHROUGH \
	", or a slot next to the GPU"

#define LOGIC_REMEDY "look in the card's logic: it must hold its data while tready is low"
#define REPEATS 2

/* Ends the check as failed, with its cause. */
#define FAIL(r, cause, ...)                                                 \
	do {                                                                \
		fact_text(r, "cause", cause);                               \
		check_end(r, VERDICT_FAILED, __VA_ARGS__);                  \
		report_text(r, "%*scause: %s\n", DETAIL_INDENT, "", cause); \
	} while (0)

static const char *memory_of(const struct trial *t)
{
	return t->gpu ? "GPU" : "host";
}

static bool is_round_trip(const struct card *card)
{
	return card->info.capabilities & PEERDMA_CAN_TRANSFER;
}

static void judge_silence(struct report *r, const struct trial *t)
{
	const struct doctor *d = t->d;
	const char *name = t->card->info.name;
	bool has_sink = d->channel < t->card->info.playback_channels;

	if (t->is_slow)
		check_end(
			r, VERDICT_UNKNOWN,
			"%s moves data, but did not fill a frame of %zu bytes in %g s; give a smaller "
			"--size, or raise --timeout",
			name, t->size, d->timeout);
	else if (timeout_in_ms(d->timeout) < 0)
		FAIL(r, "source",
		     "%s gave frames with next to no data; check what feeds channel %" PRIu64, name,
		     d->channel);
	else if (t->sends)
		FAIL(r, "source",
		     "%s gave no data in %g s, even when it was sent some; check tvalid and tready on "
		     "channel %" PRIu64 ". A loopback must pass tlast on",
		     name, d->timeout, d->channel);
	else
		FAIL(r, "source",
		     "%s gave no data in %g s; %sstart what feeds channel %" PRIu64
		     ", or raise --timeout. Slow data may need a smaller --size",
		     name, d->timeout,
		     has_sink ? "if its design is a loopback, add --loopback. Otherwise " : "",
		     d->channel);
}

static void judge_wrong_bytes(struct report *r, const struct trial *t, bool blames_path)
{
	const struct fault *fault = &t->verifier.first_fault;
	const char *cause = blames_path ? "path" : "logic";
	char subject[64];

	fact_count(r, "wrong_offset", fault->offset);
	if (t->unwritten)
		FAIL(r, blames_path ? "path" : "iommu",
		     "the card reported %" PRIu64 " bytes, and %" PRIu64
		     " of them never reached %s memory; %s",
		     t->moved, t->unwritten, memory_of(t),
		     blames_path ?
			     PATH_REMEDY :
			     "look for IOMMU faults in dmesg, and check tkeep in the card's logic");
	else if (is_round_trip(t->card))
		FAIL(r, cause, "byte %zu came back changed from card address %#" PRIx64 " (%s); %s",
		     fault->offset, t->d->card_address, fault->bytes,
		     blames_path ?
			     PATH_REMEDY :
			     "check that --card-address and --size name plain memory, or give "
			     "--fifo for an empty FIFO");
	else if (t->sends)
		FAIL(r, cause, "byte %zu in frame %" PRIu64 " is not what was sent (%s); %s",
		     fault->offset, fault->frame, fault->bytes,
		     blames_path ? PATH_REMEDY :
				   "if the design has a source of its own, leave out --loopback. "
				   "Otherwise " LOGIC_REMEDY);
	else
		FAIL(r, cause,
		     "the card sends %s, but byte %zu in frame %" PRIu64
		     " is wrong in %s memory (%s); %s",
		     verifier_subject(&t->verifier, subject), fault->offset, fault->frame,
		     memory_of(t), fault->bytes,
		     blames_path ? PATH_REMEDY :
				   "the fault does not follow the GPU's memory, so " LOGIC_REMEDY);
}

/* How to capture from this source, if that differs from frames of --size; after "; ". */
static void advise_framing(struct report *r, const struct trial *t, char *advice, size_t size)
{
	fact_bool(r, "tlast", !t->lacks_tlast);
	if (t->frame_size)
		fact_count(r, "frame_size", t->frame_size);
	if (t->lacks_tlast && t->frame_size)
		append(advice, size, "; %s", framing_advice(t->frame_size, (char[192]){ 0 }));
	else if (t->lacks_tlast)
		append(advice, size,
		       "; no tlast came within %zu bytes, so capture with --continuous, or give a "
		       "larger --size",
		       t->size);
	else if (t->frame_size)
		append(advice, size,
		       "; its last frame had %zu bytes, so capture with --frame-size %zu, or with "
		       "--packets if they vary",
		       t->frame_size, t->frame_size);
}

static void judge_arrival(struct report *r, const struct trial *t)
{
	char size[16], subject[64], advice[256] = "";

	human_size((double)t->moved, size);
	if (!is_round_trip(t->card))
		advise_framing(r, t, advice, sizeof(advice));

	if (t->polled)
		FAIL(r, "interrupts",
		     "%s reached %s memory, but the card's interrupts do not arrive, so it was "
		     "polled; check the interrupt settings of its core",
		     size, memory_of(t));
	else if (!t->verifier.is_known)
		check_end(
			r, VERDICT_UNKNOWN,
			"%s reached %s memory, but are neither the test pattern nor a counter, so "
			"their values were not checked%s",
			size, memory_of(t),
			*advice ? advice : "; to check them, have the card send either");
	else if (is_round_trip(t->card))
		check_end(r, VERDICT_OK,
			  "%s went from %s memory to card address %#" PRIx64
			  " and back, and every byte is right",
			  size, memory_of(t), t->d->card_address);
	else
		check_end(r, VERDICT_OK, "%s of %s reached %s memory%s, and every byte is right%s",
			  size, verifier_subject(&t->verifier, subject), memory_of(t),
			  !t->card->on_pci ? " by software, with no DMA" :
			  t->sends	   ? " through a loopback" :
					     "",
			  advice);
}

static bool has_wrong_bytes(const struct trial *t)
{
	return t->unwritten || (t->verifier.is_known && t->verifier.corrupt);
}

static void judge(struct report *r, const struct trial *t, bool blames_path)
{
	fact_text(r, "method",
		  is_round_trip(t->card) ? "round trip" :
		  t->sends		 ? "loopback" :
					   "capture");
	if (t->err) {
		fact_text(r, "cause", t->err == -EIO ? "card" : "");
		check_end_by_error(r, VERDICT_FAILED, t->error,
				   t->err == -EIO ? "see device.engines and dmesg" :
						    "check --channel and --size, and see dmesg");
		return;
	}

	fact_count(r, "bytes", t->moved);
	fact_count(r, "unwritten_bytes", t->unwritten);
	fact_bool(r, "verified", trial_is_right(t));
	if (t->moved < sizeof(uint64_t))
		judge_silence(r, t);
	else if (has_wrong_bytes(t))
		judge_wrong_bytes(r, t, blames_path);
	else
		judge_arrival(r, t);
}

/* Returns NULL, or why there can be no transfer. */
const char *transfer_obstacle(const struct card *card)
{
	if (!card->bound)
		return "the card has no peerdma driver; see device.driver";
	if (card->info.capabilities & PEERDMA_CAN_USER_DRIVE || (card->on_pci && !*card->info.node))
		return "only the card's own driver can make it move data; run that in place of "
		       "--transfer";
	if (is_round_trip(card) && card_is_in_use(card))
		return "a program has the card open, so its memory was left alone; end that first";
	if (!is_round_trip(card) && !card->info.capture_channels)
		return "the card only takes data, so nothing can be checked here; try peerdma play";
	return NULL;
}

static struct trial repeat(const struct trial *t)
{
	struct trial again = { .d = t->d, .card = t->card, .gpu = t->gpu, .sends = t->sends };

	trial_run(&again);
	return again;
}

/* A glitch in the logic hits whichever trial is running, so the difference must come each time. */
static bool follows_the_gpu(struct trial *host, const struct trial *peer)
{
	if (host->err || !host->moved || has_wrong_bytes(host) || !has_wrong_bytes(peer))
		return false;
	for (int i = 0; i < REPEATS; i++) {
		struct trial again = repeat(host);

		if (has_wrong_bytes(&again)) {
			*host = again;
			return false;
		}
		again = repeat(peer);
		if (!has_wrong_bytes(&again))
			return false;
	}
	return true;
}

enum source examine_transfers(struct doctor *d, const struct card *card, const struct gpu *gpu,
			      bool may_send)
{
	const char *obstacle = transfer_obstacle(card);
	struct trial host = {
		.d = d,
		.card = card,
		.may_send = may_send && d->channel < card->info.playback_channels,
		.sends = d->loopback,
	};
	struct trial peer = host;
	bool blames_path;
	struct report *r = &d->report;

	if (!obstacle)
		trial_run(&host);
	peer.gpu = gpu->number;
	peer.sends = host.sends;
	if (!obstacle && gpu->in_cuda)
		trial_run(&peer);
	blames_path = follows_the_gpu(&host, &peer);

	check_begin(r, "transfer.gpu");
	if (!gpu->in_cuda)
		check_end(r, VERDICT_SKIPPED, "CUDA shows no GPU");
	else if (obstacle)
		check_end(r, VERDICT_FAILED, "%s", obstacle);
	else
		judge(r, &peer, blames_path);

	check_begin(r, "transfer.host");
	if (obstacle)
		check_end(r, VERDICT_FAILED, "%s", obstacle);
	else
		judge(r, &host, false);

	if (!trial_is_right(&host))
		return SOURCE_NONE;
	return is_round_trip(card) ? SOURCE_MEMORY :
	       host.sends	   ? SOURCE_LOOPBACK :
				     SOURCE_FREE_RUNNING;
}
