// SPDX-License-Identifier: MIT
/* peerdma play */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

struct play {
	struct session s;
	const char *input;
	bool loop;

	int fd;
	uint64_t queued;
	uint64_t *in_flight; /* bytes, by slot */
};

/* Fills *@length, which is short for the file's last frame and 0 after it. */
static int read_frame(struct play *p, uint8_t *data, uint64_t *length)
{
	uint64_t size = *length;
	bool rewound = false;

	for (*length = 0; *length < size && !interrupted;) {
		ssize_t got = read(p->fd, data + *length, size - *length);

		if (got < 0 && errno != EINTR)
			return complain("cannot read %s: %s", p->input, strerror(errno));
		if (got > 0)
			*length += (uint64_t)got;
		if (!got && (*length || !p->loop || rewound))
			break;
		if (!got)
			rewound = lseek(p->fd, 0, SEEK_SET) == 0;
	}
	if (interrupted)
		*length = 0;
	return 0;
}

/* Leaves frame->length 0 if there is nothing more to send. */
static int fill(struct play *p, struct peerdma_frame *frame)
{
	uint8_t *data = frame->host_pointer ? frame->host_pointer : p->s.staging;

	if (p->s.limit && p->queued == p->s.limit)
		frame->length = 0;
	else if (!p->input)
		peerdma_pattern_fill(data, frame->length, p->queued);
	else if (read_frame(p, data, &frame->length))
		return EXIT_FAILURE;

	if (p->s.continuous && frame->length % 64)
		return complain(
			"%s does not end on a multiple of 64 bytes, which --continuous needs",
			p->input);
	if (!frame->host_pointer &&
	    peerdma_buffer_write(p->s.buf, frame->offset, data, frame->length))
		return complain_of_library();
	return 0;
}

/* A frame counts as played when its slot comes back. */
static int play_frames(struct play *p)
{
	struct session *s = &p->s;
	struct peerdma_frame *frame;
	int status = session_start(s);
	bool more = true;

	while (!status && (more || s->frames < p->queued)) {
		status = session_acquire(s, &frame);
		if (!frame)
			break;
		if (p->in_flight[frame->slot])
			session_count(s, p->in_flight[frame->slot]);

		status = more ? fill(p, frame) : 0;
		more = more && !status && frame->length;
		if (!more)
			continue;
		p->in_flight[frame->slot] = frame->length;
		p->queued++;
		if (peerdma_stream_queue(s->stream, frame))
			status = complain_of_library();
	}
	return status;
}

static void open_input(const struct command *command, struct play *p)
{
	if (!p->input) {
		if (p->loop)
			usage_error(command,
				    "--loop goes with --input; the test pattern never ends");
		return;
	}

	p->fd = strcmp(p->input, "-") ? open(p->input, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
	if (p->fd < 0)
		usage_error(command, "--input %s: %s", p->input, strerror(errno));
	if (p->loop && lseek(p->fd, 0, SEEK_CUR) < 0)
		usage_error(command, "--loop needs a file that can be read again, not a pipe");
}

int run_play(const struct command *command, char **argv)
{
	static uint64_t in_flight[PEERDMA_MAX_SLOTS];
	struct play p = { .in_flight = in_flight };
	struct json json = { stdout };
	const struct argument options[] = {
		{ "DEVICE", NULL, "a name from peerdma list, or a PCI address", OPTION_TEXT,
		  &p.s.device },
		SESSION_OPTIONS(p.s),
		{ "--input", "FILE", "raw frames; - is standard input (default: the test pattern)",
		  OPTION_TEXT, &p.input, .letter = 'i' },
		{ "--loop", NULL, "play the file again and again", OPTION_FLAG, &p.loop },
		{ 0 },
	};
	int status;

	parse_options(command, options, argv);
	open_input(command, &p);
	status = session_open(&p.s, command, PEERDMA_STREAM_PLAYBACK, 0);
	if (status) {
		session_close(&p.s);
		return status;
	}

	status = play_frames(&p);
	if (session_close(&p.s))
		status = EXIT_FAILURE;

	if (p.s.json) {
		json_open(&json, NULL, '{');
		session_report_json(&p.s, &json);
		json_close(&json, '}');
	} else {
		session_report(&p.s, stdout, "Played", "from");
	}
	return status;
}
