// SPDX-License-Identifier: MIT
/* peerdma capture */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

struct capture {
	struct session s;
	const char *output, *picture, *format;
	bool verify, drop;
	double rate;

	int fd;
	bool output_closed;
	uint64_t corrupt, shorts, longs;
	uint64_t next_number; /* that the pattern should carry; 0 before the first frame */
	char first_fault[96];
};

static bool output_is_stdout(const struct capture *c)
{
	return c->output && !strcmp(c->output, "-");
}

/* The pattern's own numbers also show the frames that the card never sent. */
static void verify(struct capture *c, const struct peerdma_frame *frame, const uint8_t *data)
{
	uint64_t number;
	size_t good = peerdma_pattern_check(data, frame->length, &number);
	bool repeated = frame->length >= sizeof(number) && number < c->next_number;

	if (good < frame->length || repeated) {
		if (!c->corrupt++)
			snprintf(c->first_fault, sizeof(c->first_fault),
				 repeated && good == frame->length ?
					 "frame %" PRIu64 " is an old one" :
					 "frame %" PRIu64 " is wrong at byte %zu",
				 c->s.frames, good);
		c->next_number += c->next_number ? 1 + frame->lost : 0;
	} else if (frame->length >= sizeof(number)) {
		if (c->next_number && number - c->next_number > frame->lost)
			c->s.dropped += number - c->next_number - frame->lost;
		c->next_number = number + 1;
	}
}

/* A frame is written whole, even after Ctrl-C. */
static int write_frame(struct capture *c, const uint8_t *data, size_t size)
{
	while (size) {
		ssize_t done = write(c->fd, data, size);

		if (done < 0 && errno == EPIPE) {
			c->output_closed = true;
			break;
		}
		if (done < 0 && errno != EINTR)
			return complain("cannot write %s: %s", c->output, strerror(errno));
		if (done > 0) {
			data += done;
			size -= (size_t)done;
		}
	}
	return 0;
}

static int use_frame(struct capture *c, const struct peerdma_frame *frame)
{
	bool wants_picture = c->picture && frame->length == c->s.frame_size.bytes;
	const uint8_t *data = frame->host_pointer ? frame->host_pointer : c->s.staging;

	c->s.dropped += frame->lost;
	c->shorts += !!(frame->flags & PEERDMA_FRAME_SHORT);
	c->longs += !!(frame->flags & PEERDMA_FRAME_LONG);

	/* Nothing reads the payload unless the user has asked for it. */
	if (!c->verify && !c->output && !wants_picture)
		return 0;
	if (!frame->host_pointer &&
	    peerdma_buffer_download(c->s.buf, frame->offset, c->s.staging, frame->length))
		return complain_of_library();

	if (c->verify)
		verify(c, frame, data);
	if (wants_picture) {
		if (picture_save(c->picture, c->format, &c->s.frame_size, data))
			return complain("cannot write %s: %s", c->picture, strerror(errno));
		c->picture = NULL;
	}
	return c->output ? write_frame(c, data, frame->length) : 0;
}

static int capture_frames(struct capture *c)
{
	struct session *s = &c->s;
	struct peerdma_frame *frame;
	int status = session_start(s);

	while (!status && !c->output_closed && (!s->limit || s->frames < s->limit)) {
		status = session_acquire(s, &frame);
		if (!frame)
			break;
		status = use_frame(c, frame);
		session_count(s, frame->length);
		if (!status && peerdma_stream_queue(s->stream, frame))
			status = complain_of_library();
	}
	return status;
}

static void report(const struct capture *c)
{
	FILE *file = output_is_stdout(c) ? stderr : stdout;
	struct json json = { file };

	if (c->s.json) {
		json_open(&json, NULL, '{');
		session_report_json(&c->s, &json);
		json_bool(&json, "verified", c->verify);
		json_count(&json, "corrupt", c->corrupt);
		json_count(&json, "dropped", c->s.dropped);
		json_count(&json, "short", c->shorts);
		json_count(&json, "long", c->longs);
		json_close(&json, '}');
	} else {
		session_report(&c->s, file, "Captured", "into");
		if (c->verify)
			fprintf(file, "Every byte checked: %" PRIu64 " corrupt, ", c->corrupt);
		fprintf(file, "%" PRIu64 " dropped\n", c->s.dropped);
	}
	fflush(file);
}

static int judge(const struct capture *c)
{
	if (c->shorts || c->longs)
		complain("%" PRIu64 " frames were shorter than --frame-size and %" PRIu64
			 " longer; "
			 "check it, or try --continuous",
			 c->shorts, c->longs);
	if (c->picture)
		return complain("no whole frame came, so %s was not written", c->picture);
	if (c->corrupt)
		return complain("%" PRIu64 " frames differ from the test pattern: %s", c->corrupt,
				c->first_fault);
	return c->verify && (c->shorts || c->longs) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void check_arguments(const struct command *command, const struct capture *c)
{
	const char *problem =
		c->picture ? picture_check(c->picture, c->format, &c->s.frame_size) : NULL;

	if (problem)
		usage_error(command, "--picture %s: %s", c->picture, problem);
	if (c->format && !c->picture)
		usage_error(command, "--format goes with --picture; --output is always raw");
}

static void open_output(const struct command *command, struct capture *c)
{
	c->fd = output_is_stdout(c) ?
			STDOUT_FILENO :
			open(c->output, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	if (c->fd < 0)
		usage_error(command, "--output %s: %s", c->output, strerror(errno));
	if (isatty(c->fd))
		usage_error(command,
			    "--output %s is a terminal; send the frames to a file or a pipe",
			    c->output);
}

int run_capture(const struct command *command, char **argv)
{
	struct capture c = { 0 };
	const struct argument options[] = {
		{ "DEVICE", NULL, "a name from peerdma list, or a PCI address", OPTION_TEXT,
		  &c.s.device },
		SESSION_OPTIONS(c.s),
		{ "--verify", NULL, "check every byte against the test pattern", OPTION_FLAG,
		  &c.verify },
		{ "--drop", NULL, "drop frames when the ring is full; do not hold the card up",
		  OPTION_FLAG, &c.drop },
		{ "--output", "FILE", "write the raw frames; - is standard output", OPTION_TEXT,
		  &c.output, .letter = 'o' },
		{ "--picture", "FILE", "save the first frame as .png, .pgm or .ppm", OPTION_TEXT,
		  &c.picture },
		{ "--format", "grey8|grey16|yuyv|uyvy|rgb|bgr|rgba|bgra",
		  "of its pixels (default: grey or RGB, by their size)", OPTION_CHOICE, &c.format },
		{ "--rate", "N", "frames a second from the soft device", OPTION_REAL, &c.rate },
		{ 0 },
	};
	int status, closing;

	parse_options(command, options, argv);
	check_arguments(command, &c);
	status = session_open(&c.s, command, c.drop ? PEERDMA_STREAM_DROP : 0, c.rate);
	if (status) {
		session_close(&c.s);
		return status;
	}

	/* Only now, so that a mistake elsewhere does not cost the user an old file. */
	if (c.output)
		open_output(command, &c);
	status = capture_frames(&c);
	closing = session_close(&c.s);
	if (c.output && !output_is_stdout(&c) && close(c.fd))
		status = complain("cannot write %s: %s", c.output, strerror(errno));

	report(&c);
	return judge(&c) || status || closing ? EXIT_FAILURE : EXIT_SUCCESS;
}
