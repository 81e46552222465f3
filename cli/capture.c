// SPDX-License-Identifier: MIT
/* peerdma capture */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loopback.h"
#include "picture/picture.h"
#include "session.h"
#include "verify.h"

#define CHECK_SIZE "check it, or try --packets or --continuous"

struct capture {
	struct session s;
	struct picture picture; /* its path is NULL once it has been saved */
	bool verify, drop, packets, loopback;
	struct sender sender;
	double rate;
	struct frame_file file;

	bool discarding; /* a frame could not be kept, so the rest are only counted */
	uint64_t discarded, discarded_bytes;
	uint64_t lost_before, lost_bytes_before; /* the first frame */
	uint64_t shorts, longs;
	bool misaligned;     /* a frame has followed a short one */
	bool ends_short;     /* the stop has cut the last frame */
	bool spans_slots;    /* a packet has done so */
	uint64_t open_bytes; /* of a packet that has not ended */
	uint64_t unfinished; /* bytes that the card gave of a frame that it did not finish */

	uint8_t *packet; /* its pieces so far, for --verify */
	struct verifier *verifier;
};

static bool is_framed(const struct capture *c)
{
	return !c->s.continuous && !c->packets;
}

/* A packet that spans slots is put together first. */
static bool verify_slot(struct capture *c, const struct peerdma_frame *frame, const uint8_t *data)
{
	size_t length = c->open_bytes + frame->length;

	if (c->open_bytes || frame->flags & PEERDMA_FRAME_PARTIAL) {
		uint8_t *grown =
			length <= PEERDMA_MAX_FRAME_SIZE ? realloc(c->packet, length) : NULL;

		if (!grown) {
			session_fail(&c->s, "a packet is too long to verify; try --continuous");
			return false;
		}
		memcpy(grown + c->open_bytes, data, frame->length);
		c->packet = grown;
		if (!(frame->flags & PEERDMA_FRAME_PARTIAL))
			verify(c->verifier, frame, c->packet, length);
	} else if (c->s.continuous) {
		verify_unframed(c->verifier, frame, data, c->s.frame_size.bytes);
	} else {
		verify(c->verifier, frame, data, length);
	}
	return true;
}

static void save_picture(struct capture *c, const uint8_t *data)
{
	if (picture_save(&c->picture, data))
		session_fail(&c->s, "cannot write %s: %s", c->picture.path, strerror(errno));
	c->picture.path = NULL;
}

/* Returns false if the frame could not be kept. */
static bool use_payload(struct capture *c, const struct peerdma_frame *frame)
{
	bool wants_picture = c->picture.path && frame->length == c->s.frame_size.bytes;
	const uint8_t *data = frame->host_pointer ? frame->host_pointer : c->s.staging;

	/* Nothing reads the payload unless the user has asked for it. */
	if (!c->verify && !c->file.name && !wants_picture)
		return true;
	if (!frame->host_pointer &&
	    peerdma_buffer_download(c->s.buf, frame->offset, c->s.staging, frame->length)) {
		session_fail_of_library(&c->s);
		return false;
	}

	if (c->verify && !verify_slot(c, frame, data))
		return false;
	if (wants_picture)
		save_picture(c, data);
	return !c->file.name || frame_file_write(&c->file, &c->s, data, frame->length,
						 !(frame->flags & PEERDMA_FRAME_PARTIAL));
}

static void use_frame(struct capture *c, const struct peerdma_frame *frame)
{
	bool ends = !(frame->flags & PEERDMA_FRAME_PARTIAL);

	if (!c->s.frames && !c->open_bytes && !c->discarding) {
		c->lost_before = frame->lost;
		c->lost_bytes_before = frame->position;
	}
	/* The stop has cut this one, so it is no frame. */
	if (!ends && is_framed(c)) {
		c->unfinished += frame->length;
		return;
	}

	if (c->discarding || !use_payload(c, frame)) {
		c->discarding = true;
		c->discarded += ends;
		c->discarded_bytes += c->open_bytes + frame->length;
		c->open_bytes = 0;
		session_stop(&c->s);
		return;
	}

	c->misaligned |= c->shorts && is_framed(c);
	c->ends_short = c->s.stopped && frame->flags & PEERDMA_FRAME_SHORT;
	c->spans_slots |= !ends;
	c->shorts += !!(frame->flags & PEERDMA_FRAME_SHORT);
	c->longs += !!(frame->flags & PEERDMA_FRAME_LONG);
	c->open_bytes += frame->length;
	if (ends) {
		c->s.frames++;
		c->s.bytes += c->open_bytes;
		c->open_bytes = 0;
	}
}

static void send_frame(struct capture *c)
{
	int err = sender_send(&c->sender, c->s.stream, timeout_in_ms(c->s.timeout));

	if (err == -ETIMEDOUT)
		session_fail(&c->s,
			     "%s did not take a frame in %g s; check tready on channel %" PRIu64,
			     c->s.device, c->s.timeout, c->s.channel);
	else if (err && err != -EINTR)
		session_fail_of_library(&c->s);
	if (err)
		session_stop(&c->s);
}

static void capture_frames(struct capture *c)
{
	struct session *s = &c->s;
	struct peerdma_frame *frame;

	if (c->loopback &&
	    sender_open(&c->sender, s->dev, s->frame_size.bytes, (unsigned)s->channel))
		session_fail_of_library(s);
	if (c->loopback)
		verify_only(c->verifier, c->sender.first);
	if (s->failed || !session_start(s))
		return;

	for (;;) {
		if (c->loopback && !s->stopped && !interrupted &&
		    (!s->limit || s->frames < s->limit))
			send_frame(c);
		frame = session_acquire(s);
		if (!frame)
			break;
		use_frame(c, frame);
		if (peerdma_stream_queue(s->stream, frame))
			session_fail_of_library(s);
	}
}

/* A pipe keeps the first part of a frame whose rest never followed, and the report must too. */
static void close_file(struct capture *c)
{
	uint64_t stray;

	frame_file_close(&c->file, &c->s, c->s.bytes);
	stray = c->file.size - c->s.bytes;
	c->s.bytes += stray;
	if (c->discarding) {
		c->discarded_bytes -= stray;
	} else if (stray) {
		c->open_bytes = 0;
		session_fail(&c->s,
			     "the output ends with %" PRIu64 " bytes of an unfinished packet",
			     stray);
	}
}

static uint64_t dropped(const struct capture *c)
{
	return c->s.stats.lost + c->verifier->missing + c->discarded;
}

static void report(const struct capture *c, FILE *file)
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

static int judge(struct capture *c)
{
	judge_sizes(c);
	judge_losses(c);
	if (c->picture.path && !c->discarding)
		session_fail(&c->s, "no whole frame came, so %s was not written", c->picture.path);
	judge_data(c);
	return session_judge(&c->s);
}

/* The picture would overwrite the frames or the report, or they the picture. */
static void check_picture_file(const struct command *command, const struct capture *c)
{
	struct frame_file picture = { .name = c->picture.path };

	picture.fd = open(picture.name, O_PATH | O_CLOEXEC);
	if (picture.fd < 0)
		return;
	if (frame_file_is(&picture, STDOUT_FILENO) || frame_file_is(&picture, STDERR_FILENO) ||
	    (c->file.name && frame_file_is(&picture, c->file.fd)))
		usage_error(command,
			    "--picture %s also gets other output; give it a file of its own",
			    picture.name);
	close(picture.fd);
}

static void check_arguments(const struct command *command, struct capture *c)
{
	struct picture *p = &c->picture;
	const char *problem = p->path ? picture_prepare(p, &c->s.frame_size) : NULL;

	if (problem)
		usage_error(command, "--picture %s: %s", p->path, problem);
	if (!p->path && (p->format_name || p->bayer || p->pitch))
		usage_error(command, "%s goes with --picture; --output is always raw",
			    p->format_name ? "--format" :
			    p->bayer	   ? "--bayer" :
					     "--pitch");
	if (c->packets && (c->drop || c->s.continuous))
		usage_error(command, "--packets keeps every packet, so it cannot go with %s",
			    c->drop ? "--drop" : "--continuous");
}

int run_capture(const struct command *command, char **argv)
{
	struct verifier verifier = { 0 };
	struct capture c = { .verifier = &verifier };
	const struct argument options[] = {
		DEVICE_OPERAND(c.s.device),
		SESSION_OPTIONS(c.s),
		{ "--verify", NULL, "check every byte against the test pattern, or a counter",
		  OPTION_FLAG, &c.verify },
		{ "--loopback", NULL, "send the card the test pattern, for its design to give back",
		  OPTION_FLAG, &c.loopback },
		{ "--drop", NULL, "drop frames when the ring is full; do not hold the card up",
		  OPTION_FLAG, &c.drop },
		{ "--packets", NULL, "frames vary in length, up to --frame-size or beyond",
		  OPTION_FLAG, &c.packets },
		{ "--output", "FILE", "write the raw frames; - is standard output", OPTION_TEXT,
		  &c.file.name, .letter = 'o' },
		{ "--picture", "FILE", "save the first frame as .png, .pgm or .ppm", OPTION_TEXT,
		  &c.picture.path },
		{ "--format", PICTURE_FORMATS,
		  "of its pixels (default: grey or RGB, by their size)", OPTION_CHOICE,
		  &c.picture.format_name },
		{ "--bayer", BAYER_PATTERNS, "the colours of its first two pixels in two rows",
		  OPTION_CHOICE, &c.picture.bayer },
		{ "--pitch", "SIZE", "from one of its rows to the next; the frame grows to match",
		  OPTION_BYTES, &c.picture.pitch },
		{ "--rate", "N", "frames a second from the soft device", OPTION_REAL, &c.rate },
		{ 0 },
	};
	unsigned flags;
	FILE *reader;
	int status;

	parse_options(command, options, argv);
	check_arguments(command, &c);
	flags = (c.drop ? PEERDMA_STREAM_DROP : 0) | (c.packets ? PEERDMA_STREAM_PACKETS : 0);
	status = session_open(&c.s, command, flags, c.rate);
	if (status) {
		session_close(&c.s);
		return status;
	}

	if (c.file.name)
		frame_file_open(&c.file, command);
	if (c.picture.path)
		check_picture_file(command, &c);
	reader = frame_file_is(&c.file, STDOUT_FILENO) || !strcmp(c.file.name ?: "", "-") ? stderr :
											    stdout;
	capture_frames(&c);
	sender_close(&c.sender);
	session_close(&c.s);
	if (c.file.name)
		close_file(&c);
	free(c.packet);
	free(verifier.head);

	status = judge(&c);
	report(&c, reader);
	return status;
}
