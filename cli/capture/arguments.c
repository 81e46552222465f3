// SPDX-License-Identifier: MIT
/* The options of peerdma capture, and what a recording or a publisher fills in for them. */
#include <string.h>

#include "capture.h"

static void need(const struct command *command, bool is_given, const char *option, bool has_other,
		 const char *other)
{
	if (is_given && !has_other)
		usage_error(command, "%s goes with %s", option, other);
}

static bool is_given(struct span span)
{
	return span.frames || span.ns;
}

static void check_pairs(const struct command *command, const struct capture *c)
{
	const struct recordings *r = &c->recordings;
	const struct publishing *p = &c->publishing;
	const struct picture *picture = &c->picture;
	const bool passes_on = r->name || p->name;

	need(command, r->overwrite, "--overwrite", r->name, "--record");
	need(command, is_given(r->history), "--history", r->name, "--record");
	need(command, is_given(r->after), "--after", is_given(r->history), "--history");
	need(command, p->group, "--group", p->name, "--publish");
	need(command, p->readers, "--readers", p->name, "--publish");
	need(command, p->patience > 0, "--patience", p->name, "--publish");
	need(command, c->sample_type, "--sample-type", passes_on, "--record or --publish");
	need(command, c->format.sample_rate > 0, "--sample-rate", passes_on,
	     "--record or --publish");
	need(command, c->fast, "--fast", is_replay(c->s.device), "replay:NAME");
	need(command, picture->format_name || picture->bayer || picture->pitch,
	     picture->format_name ? "--format" :
	     picture->bayer	  ? "--bayer" :
				    "--pitch",
	     picture->path || passes_on,
	     "--picture, --record or --publish; --output is always raw");
	if (c->packets && (c->drop || c->s.continuous))
		usage_error(command, "--packets keeps every packet, so it cannot go with %s",
			    c->drop ? "--drop" : "--continuous");
	if (c->s.config.window && (c->verify || picture->path))
		usage_error(command, "--window gives no frames, so it cannot go with %s",
			    c->verify ? "--verify" : "--picture");
}

/* What the user has not said is as it was at the source. */
static int meet_origin(struct capture *c, const struct command *command)
{
	struct peerdma_format format = { .size = sizeof(format) };
	struct session *s = &c->s;
	int status = session_open_device(s, command);

	c->origin.size = sizeof(c->origin);
	if (status || peerdma_device_get_origin(s->dev, &c->origin, &format))
		return status ?: complain_of_library();

	if (c->origin.stream_flags & (PEERDMA_STREAM_CONTINUOUS | PEERDMA_STREAM_PACKETS))
		s->continuous = c->origin.stream_flags & PEERDMA_STREAM_CONTINUOUS;
	c->packets = c->origin.stream_flags & PEERDMA_STREAM_PACKETS;
	format.sample_rate = c->format.sample_rate > 0 ? c->format.sample_rate : format.sample_rate;
	c->format = format;
	if (!s->frame_size.bytes) {
		s->frame_size =
			(struct frame_size){ c->origin.frame_size, format.width, format.height };
		if (c->picture.path || c->picture.format_name || c->picture.bayer)
			pixels_adopt(&c->picture, &c->format, &s->frame_size);
	}
	return 0;
}

static void read_picture(const struct command *command, struct capture *c)
{
	struct picture *p = &c->picture;
	struct frame_size *size = &c->s.frame_size;
	const char *problem = NULL;

	if (p->path)
		problem = picture_prepare(p, size);
	else if (p->format_name || p->bayer || p->pitch)
		problem = size->width ?
				  pixels_prepare(p, size) :
				  "give the picture's shape in --frame-size, as in 1920x1080x2";
	if (problem && p->path)
		usage_error(command, "--picture %s: %s", p->path, problem);
	if (problem)
		usage_error(command, "%s", problem);
}

static void describe_frames(struct capture *c)
{
	const struct frame_size *size = &c->s.frame_size;
	struct peerdma_format *f = &c->format;

	f->size = sizeof(*f);
	if (c->sample_type) {
		snprintf(f->sample_type, sizeof(f->sample_type), "%s", c->sample_type);
		memset(f->shape, 0, sizeof(f->shape));
	}
	if (size->height && !c->packets && size->bytes % size->height == 0) {
		f->width = size->width;
		f->height = size->height;
		if (c->picture.format)
			snprintf(f->pixels, sizeof(f->pixels), "%s", pixels_name(&c->picture));
		if (c->picture.bayer)
			memmove(f->bayer, c->picture.bayer, strlen(c->picture.bayer) + 1);
	}
	c->s.config.format = f;
}

static void configure(struct capture *c)
{
	struct peerdma_stream_config *config = &c->s.config;

	config->flags =
		(c->drop ? PEERDMA_STREAM_DROP : 0) | (c->packets ? PEERDMA_STREAM_PACKETS : 0) |
		(c->newest ? PEERDMA_STREAM_NEWEST : 0) | (c->fast ? PEERDMA_STREAM_UNPACED : 0);
	config->limit = c->newest || config->window ? 0 : c->s.limit;
	config->history = c->recordings.history.frames;
	config->history_ns = c->recordings.history.ns;
	c->s.continuous |= config->window && !c->packets;
	c->s.is_published = c->publishing.name;
	if (c->recordings.name || c->publishing.name)
		describe_frames(c);
}

int capture_read_arguments(struct capture *c, const struct command *command, char **argv)
{
	const struct argument options[] = {
		{ "DEVICE", NULL,
		  "a name from peerdma list, a PCI address, replay:NAME or shared:NAME",
		  OPTION_TEXT, &c->s.device },
		SESSION_OPTIONS(c->s),
		{ "--verify", NULL, "check every byte against the test pattern, or a counter",
		  OPTION_FLAG, &c->verify },
		{ "--loopback", NULL, "send the card the test pattern, for its design to give back",
		  OPTION_FLAG, &c->loopback },
		{ "--drop", NULL, "drop frames when the ring is full; do not hold the card up",
		  OPTION_FLAG, &c->drop },
		{ "--packets", NULL, "frames vary in length, up to --frame-size or beyond",
		  OPTION_FLAG, &c->packets },
		{ "--output", "FILE", "write the raw frames; - is standard output", OPTION_TEXT,
		  &c->file.name, .letter = 'o' },
		{ "--picture", "FILE", "save the first frame as .png, .pgm or .ppm", OPTION_TEXT,
		  &c->picture.path },
		{ "--format", PICTURE_FORMATS,
		  "of its pixels (default: grey or RGB, by their size)", OPTION_CHOICE,
		  &c->picture.format_name },
		{ "--bayer", BAYER_PATTERNS, "the colours of its first two pixels in two rows",
		  OPTION_CHOICE, &c->picture.bayer },
		{ "--pitch", "SIZE", "from one of its rows to the next; the frame grows to match",
		  OPTION_BYTES, &c->picture.pitch },
		{ "--rate", "N", "frames a second from the soft device", OPTION_REAL,
		  &c->s.config.rate },
		{ "--record", "NAME", "write NAME.sigmf-data, NAME.sigmf-meta and NAME.index",
		  OPTION_TEXT, &c->recordings.name },
		{ "--overwrite", NULL, "replace a recording of that name", OPTION_FLAG,
		  &c->recordings.overwrite },
		{ "--sample-type", "TYPE",
		  "as SigMF names it, such as ri16_le (default: bytes, or pixels)", OPTION_TEXT,
		  &c->sample_type },
		{ "--sample-rate", "N", "samples a second, such as 250e6", OPTION_REAL,
		  &c->format.sample_rate },
		{ "--history", "SPAN",
		  "keep the last frames, such as 100 or 1.5s; SIGUSR1 records them as NAME-1",
		  OPTION_SPAN, &c->recordings.history },
		{ "--after", "SPAN", "and so many that follow the signal", OPTION_SPAN,
		  &c->recordings.after },
		{ "--fast", NULL, "replay as fast as it goes, not at the recorded pace",
		  OPTION_FLAG, &c->fast },
		{ "--newest", NULL, "skip to the newest frame, as a viewer would", OPTION_FLAG,
		  &c->newest },
		{ "--window", "SIZE", "give windows of continuous data, in place of frames",
		  OPTION_BYTES, &c->s.config.window },
		{ "--step", "SIZE", "from one window to the next (default: a window)", OPTION_BYTES,
		  &c->s.config.step },
		{ "--publish", "NAME", "let other processes capture from shared:NAME", OPTION_TEXT,
		  &c->publishing.name },
		{ "--readers", "N", "start when so many of them have", OPTION_NUMBER,
		  &c->publishing.readers, 0, PEERDMA_MAX_READERS },
		{ "--group", "GROUP", "whose members may read (default: only this user)",
		  OPTION_TEXT, &c->publishing.group },
		{ "--patience", "SECONDS",
		  "cut off a reader that holds the source up for so long (default: 5)",
		  OPTION_SECONDS, &c->publishing.patience },
		{ 0 },
	};
	int status;

	parse_options(command, options, argv);
	check_pairs(command, c);
	if (c->recordings.name)
		catch_triggers();
	status = is_replay(c->s.device) || is_shared(c->s.device) ? meet_origin(c, command) : 0;
	if (status)
		return status;
	read_picture(command, c);
	configure(c);
	return 0;
}
