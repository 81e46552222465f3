// SPDX-License-Identifier: MIT
/* peerdma play */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cpu-clock.h"
#include "session.h"

struct play {
	struct session s;
	const char *input;
	bool loop;

	int fd;
	uint64_t queued;
	bool at_end; /* there is nothing more to queue */
};

/* Fills *@length, which is short for the file's last frame and 0 after it. */
static bool read_frame(struct play *p, uint8_t *data, uint64_t *length)
{
	uint64_t size = *length;
	bool rewound = false;

	for (*length = 0; *length < size && !interrupted;) {
		ssize_t got = read(p->fd, data + *length, size - *length);

		if (got < 0 && errno != EINTR) {
			session_fail(&p->s, "cannot read %s: %s", p->input, strerror(errno));
			return false;
		}
		if (got > 0)
			*length += (uint64_t)got;
		if (!got && (*length || !p->loop || rewound))
			break;
		if (!got)
			rewound = lseek(p->fd, 0, SEEK_SET) == 0;
	}
	return !interrupted;
}

/* Fill a slot and queue it. Returns false if no other is to follow. */
static bool queue_frame(struct play *p, struct peerdma_frame *frame)
{
	struct session *s = &p->s;
	uint8_t *data = frame->host_pointer ? frame->host_pointer : s->staging;

	if (!p->input)
		peerdma_pattern_fill(data, frame->length, p->queued);
	else if (!read_frame(p, data, &frame->length))
		return false;

	p->at_end = !frame->length;
	if (p->at_end)
		return false;
	if ((!frame->host_pointer &&
	     peerdma_buffer_write(s->buf, frame->offset, data, frame->length)) ||
	    peerdma_stream_queue(s->stream, frame)) {
		session_fail_of_library(s);
		return false;
	}
	p->at_end = ++p->queued == s->limit;
	return !p->at_end;
}

/* A frame counts as played when it has gone out. */
static void count_played(struct session *s)
{
	session_read_stats(s);
	s->frames = s->stats.frames;
	s->bytes = s->stats.bytes + s->stats.unfinished;
}

static void drain(struct session *s)
{
	double since = nanoseconds();
	int err;

	while ((err = peerdma_stream_drain(s->stream, WAIT_SLICE_MS, NULL)) == -ETIMEDOUT ||
	       err == -EINTR) {
		count_played(s);
		if (!session_may_wait(s, since))
			return;
	}
	if (err)
		session_fail_of_library(s);
}

/* The piece that the engine holds goes out in any case, so wait for a sink that takes it. */
static void cancel(struct session *s)
{
	double since = nanoseconds();
	uint64_t sent = UINT64_MAX, before;

	do
		before = sent;
	while (peerdma_stream_cancel(s->stream, &sent) == -EBUSY && sent != before && !impatient &&
	       nanoseconds() - since < s->timeout * 1e9);
	count_played(s);
}

static void play_frames(struct play *p)
{
	struct session *s = &p->s;
	struct peerdma_frame *frame;
	bool more = true;

	/* A full ring keeps the first frames back to back, but a live pipe may never fill one. */
	if (!p->input || lseek(p->fd, 0, SEEK_CUR) >= 0)
		while (more && !peerdma_stream_acquire(s->stream, 0, &frame))
			more = queue_frame(p, frame);
	if (!session_start(s))
		return;

	while (more && (frame = session_acquire(s)) && !s->stopped) {
		count_played(s);
		more = queue_frame(p, frame);
	}
	if (!s->stopped && !interrupted)
		drain(s);
	cancel(s);
}

/* A signal may come after the last byte, but before the end of the file has been read. */
static bool has_played_all(const struct play *p)
{
	struct stat status;

	if (p->at_end)
		return p->s.frames == p->queued;
	return !fstat(p->fd, &status) && S_ISREG(status.st_mode) &&
	       (uint64_t)status.st_size == p->s.bytes;
}

static int judge(struct play *p)
{
	struct session *s = &p->s;

	if (s->stats.starved)
		complain("%s ran out of frames %" PRIu64
			 " times. A sink that cannot wait had a gap "
			 "there; raise --slots, or supply the frames faster",
			 s->device, s->stats.starved);
	if (p->input && !p->loop && !s->limit && !has_played_all(p))
		session_fail(s, "only the first %" PRIu64 " bytes of %s were played", s->bytes,
			     p->input);
	if (s->stats.pending)
		complain("%s holds %" PRIu64 " more bytes, which go out when its sink takes them; "
			 "to go on later, begin at byte %" PRIu64,
			 s->device, s->stats.pending, s->bytes + s->stats.pending);
	return session_judge(s);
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
	struct play p = { 0 };
	struct json json = { stdout };
	const struct argument options[] = {
		DEVICE_OPERAND(p.s.device),
		SESSION_OPTIONS(p.s),
		{ "--input", "FILE", "raw frames; - is standard input (default: the test pattern)",
		  OPTION_TEXT, &p.input, .letter = 'i' },
		{ "--loop", NULL, "play the file again and again", OPTION_FLAG, &p.loop },
		{ 0 },
	};
	int status;

	parse_options(command, options, argv);
	open_input(command, &p);
	p.s.config.flags = PEERDMA_STREAM_PLAYBACK;
	status = session_open(&p.s, command);
	if (status) {
		session_close(&p.s);
		return status;
	}

	play_frames(&p);
	session_close(&p.s);
	status = judge(&p);

	if (p.s.json) {
		json_open(&json, NULL, '{');
		session_report_json(&p.s, &json);
		json_count(&json, "pending_bytes", p.s.stats.pending);
		json_close(&json, '}');
	} else {
		session_report(&p.s, stdout, "Played", "from");
	}
	return status;
}
