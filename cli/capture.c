// SPDX-License-Identifier: MIT
/* peerdma capture */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "capture/capture.h"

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
	    peerdma_buffer_download(frame->buffer, frame->offset, c->s.staging, frame->length)) {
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

	if (!c->s.frames && !c->open_bytes && !c->discarding && !c->newest) {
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
	c->gaps += frame->flags & PEERDMA_FRAME_GAP && !c->newest;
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

static void publish(struct capture *c)
{
	const struct publishing *p = &c->publishing;
	const struct peerdma_publish_config config = {
		.size = sizeof(config),
		.patience_ms = p->patience > 0 ? (uint32_t)timeout_in_ms(p->patience) : 0,
		.group = p->group,
	};
	int err = peerdma_stream_publish(c->s.stream, p->name, &config);

	while (!err && !interrupted &&
	       (err = peerdma_stream_wait_for_readers(c->s.stream, (unsigned)p->readers,
						      WAIT_SLICE_MS)))
		err = err == -ETIMEDOUT || err == -EINTR ? 0 : err;
	if (err)
		session_fail_of_library(&c->s);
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
		/* The library's limit counts the device's frames, and these are others. */
		if (s->frames == s->limit && s->limit && !s->config.limit) {
			session_stop(s);
			break;
		}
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

int run_capture(const struct command *command, char **argv)
{
	struct verifier verifier = { 0 };
	struct capture c = { .verifier = &verifier };
	int status = capture_read_arguments(&c, command, argv) ?: session_open(&c.s, command);
	FILE *reader;

	if (!status && c.file.name)
		frame_file_open(&c.file, command);
	if (!status && c.picture.path)
		check_picture_file(command, &c);
	if (!status && c.recordings.name)
		recordings_begin(&c);
	if (!status && !c.s.failed && c.publishing.name)
		publish(&c);
	if (status || c.s.failed) {
		session_close(&c.s);
		return status ?: EXIT_FAILURE;
	}

	reader = frame_file_is(&c.file, STDOUT_FILENO) || !strcmp(c.file.name ?: "", "-") ? stderr :
											    stdout;
	capture_frames(&c);
	recordings_end(&c);
	sender_close(&c.sender);
	session_close(&c.s);
	if (c.file.name)
		close_file(&c);
	free(c.packet);
	free(verifier.head);

	status = capture_judge(&c);
	capture_report(&c, reader);
	recordings_free(&c.recordings);
	return status;
}
