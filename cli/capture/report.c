// SPDX-License-Identifier: MIT
/* What peerdma capture says of a run, and whether it counts as whole. */
#include <inttypes.h>
#include <sys/param.h>

#include "capture.h"

#define CHECK_SIZE "check it, or try --packets or --continuous"

static uint64_t dropped(const struct capture *c)
{
	return c->s.stats.lost + c->verifier->missing + c->discarded;
}

void capture_report(const struct capture *c, FILE *file)
{
	uint64_t unfinished = c->unfinished + c->open_bytes + c->s.stats.unfinished;
	struct json json = { file };
	char subject[64];

	if (c->s.json) {
		json_open(&json, NULL, '{');
		session_report_json(&c->s, &json);
		json_bool(&json, "verified", c->verify);
		json_count(&json, "corrupt", c->verifier->corrupt);
		json_count(&json, "dropped", dropped(c));
		json_count(&json, "short", c->shorts);
		json_count(&json, "long", c->longs);
		json_count(&json, "dropped_bytes", c->s.stats.lost_bytes + c->discarded_bytes);
		json_count(&json, "unfinished_bytes", unfinished);
		json_bool(&json, "cut", c->s.stats.flags & PEERDMA_STATS_CUT);
		json_count(&json, "counter_bits", 8ULL * c->verifier->width);
		json_count(&json, "skipped", c->s.stats.skipped);
		json_count(&json, "copied", c->s.stats.copied);
		json_count(&json, "left_over_bytes", c->s.stats.left_over);
		json_count(&json, "readers_cut_off", c->s.stats.cut_off);
		recordings_report_json(&c->recordings, &json);
		json_close(&json, '}');
		return;
	}

	session_report(&c->s, file, "Captured", "into");
	if (c->verifier->width)
		fprintf(file, "The data is %s\n", verifier_subject(c->verifier, subject));
	if (c->verify)
		fprintf(file, "Every byte checked: %" PRIu64 " corrupt, ", c->verifier->corrupt);
	fprintf(file, "%" PRIu64 " dropped, %" PRIu64 " times without a slot\n", dropped(c),
		c->s.stats.starved);
	if (unfinished)
		fprintf(file, "%" PRIu64 " bytes of an unfinished frame were left out\n",
			unfinished);
	if (c->newest)
		fprintf(file, "%" PRIu64 " were skipped for a newer one\n", c->s.stats.skipped);
	if (c->s.config.window)
		fprintf(file,
			"The frames are windows: %" PRIu64 " were copied, and the last %" PRIu64
			" bytes are in none\n",
			c->s.stats.copied, c->s.stats.left_over);
	recordings_report(&c->recordings, file);
}

static void judge_continuous_count(struct capture *c)
{
	struct session *s = &c->s;

	if (!s->limit || s->frames < s->limit || !c->shorts)
		return;
	if (c->ends_short)
		session_fail(s, "the run ended within the last of its %" PRIu64 " frames",
			     s->limit);
	else
		complain("the source's packets ended %" PRIu64 " frames early, so %" PRIu64
			 " frames hold only %" PRIu64 " bytes; raise --frames for more",
			 c->shorts, s->frames, s->bytes);
}

static void judge_sizes(struct capture *c)
{
	if (c->s.continuous)
		judge_continuous_count(c);
	if (!is_framed(c))
		return;

	if (c->shorts)
		complain("%" PRIu64 " frames were shorter than --frame-size; " CHECK_SIZE,
			 c->shorts);
	if (c->longs)
		complain("%" PRIu64
			 " frames were longer than --frame-size, and were cut; " CHECK_SIZE,
			 c->longs);
	/* A short frame at the very end has lost nothing, and has moved nothing in the file. */
	c->s.failed |= c->longs || c->misaligned || (c->shorts && c->verify);
}

static void judge_losses(struct capture *c)
{
	struct session *s = &c->s;
	uint64_t lost = s->stats.lost - c->lost_before + c->verifier->missing;

	if (c->lost_bytes_before && !c->drop)
		complain("the first %" PRIu64
			 " bytes went to a slot of the channel's last user, or "
			 "ended that user's frame; the capture begins after them",
			 c->lost_bytes_before);
	if (lost && !c->drop)
		session_fail(s, "%" PRIu64 " frames are missing", lost);
	if (s->stats.unfinished && !is_framed(c))
		session_fail(s,
			     "%s could not hand over its last %" PRIu64
			     " bytes; stop its other captures first, or end the data with tlast",
			     s->device, s->stats.unfinished);

	if (s->stats.flags & PEERDMA_STATS_CUT)
		complain("the stop may have cut off data at the end, which %s cannot count%s",
			 s->device,
			 interrupted && !s->limit ? "; end a run with --frames to get all of it" :
						    "");

	/* The soft device either waits, or counts what it drops. */
	if (s->stats.starved && *s->device_info.address)
		complain("%s had no slot %" PRIu64 " times. A source that cannot wait lost data "
			 "there, which is not counted; raise --slots, or read the frames faster%s",
			 s->device, s->stats.starved,
			 c->spans_slots	       ? ", and make --frame-size hold the longest packet" :
			 c->drop || c->packets ? "" :
						 ". --drop counts such frames");
}

/* What a recording or a publisher lacks is not this run's failure, but is told all the same. */
static void judge_origin(struct capture *c)
{
	struct session *s = &c->s;

	if (c->origin.flags & PEERDMA_ORIGIN_UNFINISHED)
		complain("the recording was not finished. It has %" PRIu64
			 " frames, and whatever came after them is missing",
			 c->origin.frames);
	else if (s->stats.flags & PEERDMA_STATS_CUT)
		complain(
			"the source ended in a way that may have cut off data, which is not counted");
	if ((s->stats.lost_bytes || c->gaps) && !(is_shared(s->device) && (c->drop || c->newest)))
		complain("%" PRIu64 " frames came after a gap, and %" PRIu64
			 " bytes are known to have been lost before they came here",
			 c->gaps, s->stats.lost_bytes);
	if (c->shorts + c->longs && is_framed(c))
		complain("%" PRIu64 " frames had been short at the source, and %" PRIu64
			 " too long",
			 c->shorts, c->longs);
	if (c->verifier->missing)
		session_fail(s, "%" PRIu64 " frames are missing, of which the source knew nothing",
			     c->verifier->missing);
}

static void judge_data(struct capture *c)
{
	const struct verifier *v = c->verifier;
	char subject[64];

	if (c->verify && !c->loopback && !c->s.frames && c->s.timed_out &&
	    c->s.channel < c->s.device_info.playback_channels)
		complain("if the design is a loopback, add --loopback");
	if (v->phase)
		complain("the stream began in mid-frame, so its first %zu and last %" PRIu64
			 " bytes were not checked",
			 v->phase, c->s.frame_size.bytes - v->phase);
	if (!v->corrupt)
		return;
	session_fail(&c->s,
		     "%" PRIu64 " frames differ from %s: frame %" PRIu64
		     " is wrong at byte %zu: %s",
		     v->corrupt, verifier_subject(v, subject), v->first_fault.frame,
		     v->first_fault.offset, v->first_fault.bytes);
	if (v->first_fault.frame_size)
		complain("%s", framing_advice(v->first_fault.frame_size, (char[192]){ 0 }));
	else if (c->loopback && v->corrupt == v->frames)
		complain(
			"no frame came back as it was sent; if the design has a source of its own, "
			"leave out --loopback");
}

int capture_judge(struct capture *c)
{
	if (c->origin.frame_size) {
		judge_origin(c);
	} else {
		judge_sizes(c);
		judge_losses(c);
	}
	if (c->s.stats.cut_off)
		complain(
			"readers that held the source up and were cut off: %u; give them --drop, or raise --patience",
			c->s.stats.cut_off);
	if (c->picture.path && !c->discarding)
		session_fail(&c->s, "no whole frame came, so %s was not written", c->picture.path);
	judge_data(c);
	return session_judge(&c->s);
}
