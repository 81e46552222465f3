// SPDX-License-Identifier: MIT
/* The device "replay:NAME", which gives a recording's frames as they were captured. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../software/software.h"
#include "recording.h"

struct player {
	struct pd_cursor cursor,
		next;		     /* at the last frame that was given, and at the one in hand */
	uint64_t first_ns, began_ns; /* the first frame's recorded time, and that which it got */
};

static struct pd_recording *recording_of(const struct pd_stream *stream)
{
	return container_of(stream->dev->origin, struct pd_recording, origin);
}

/* Gives -ENODATA at the end of the file, and no message. */
int pd_read_at(int fd, void *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));

		if (count <= 0)
			return count ? -errno : -ENODATA;
		done += (size_t)count;
	}
	return 0;
}

/* Without blocking, since a name may lead to a pipe. */
int pd_recording_open_part(const struct pd_recording *recording, const char *suffix, uint64_t *size)
{
	char path[PATH_MAX + 16];
	struct stat status;
	int fd, err;

	snprintf(path, sizeof(path), "%s%s", recording->stem, suffix);
	fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	err = fd < 0 ? -errno : 0;
	if (err == -ENOENT)
		return pd_fail(
			err,
			"there is no %.300s; give a recording's path with no ending, and unpack a .sigmf archive with tar",
			path);
	if (err)
		return pd_fail(err, "cannot open %.300s: %s", path, strerror(-err));
	if (!fstat(fd, &status) && S_ISREG(status.st_mode)) {
		*size = (uint64_t)status.st_size;
		return fd;
	}
	close(fd);
	return pd_fail(-EBADMSG, "%.300s is not a plain file; copy the recording to a disk", path);
}

int pd_recording_open_data(struct pd_recording *recording)
{
	recording->data = pd_recording_open_part(recording, PD_DATA_SUFFIX, &recording->data_size);
	if (recording->data < 0)
		return recording->data;
	posix_fadvise(recording->data, 0, 0, POSIX_FADV_SEQUENTIAL);
	return 0;
}

static int open_recording(struct pd_device *dev, const char *name)
{
	struct pd_recording *recording = calloc(1, sizeof(*recording));
	uint64_t index_size = 0;

	if (!recording)
		return pd_fail_memory();
	dev->origin = &recording->origin;
	recording->data = recording->index = -1;
	recording->stem = strndup(name, (size_t)pd_recording_stem(name));
	if (!recording->stem)
		return pd_fail_memory();

	recording->index = pd_recording_open_part(recording, PD_INDEX_SUFFIX, &index_size);
	if (recording->index < 0 && recording->index != -ENOENT)
		return recording->index;
	if (recording->index < 0)
		return pd_plain_open(recording);
	return pd_recording_open_data(recording) ?: pd_index_open(recording, index_size);
}

static void close_recording(struct pd_origin *origin)
{
	struct pd_recording *recording = container_of(origin, struct pd_recording, origin);

	if (recording->data >= 0)
		close(recording->data);
	if (recording->index >= 0)
		close(recording->index);
	free(recording->runs);
	free(recording->stem);
	free(recording);
}

static int fill(struct pd_stream *stream, struct peerdma_frame *frame, void *data,
		uint64_t sequence)
{
	const struct pd_recording *recording = recording_of(stream);
	const struct player *player = *pd_pump_state(stream);
	int err = pd_read_at(recording->data, data, frame->length, player->next.last.offset);

	if (!err)
		return 0;
	return pd_fail_file(
		recording, PD_DATA_SUFFIX, "cannot be read at frame %" PRIu64 ": %s", sequence,
		err == -ENODATA ? "it has been cut since it was opened" : strerror(-err));
}

/* Whatever followed the frames of an unfinished recording is missing, though not all is counted. */
static int reach_end(struct pd_stream *stream)
{
	const struct pd_recording *recording = recording_of(stream);
	const struct peerdma_origin *info = &recording->origin.info;
	struct pd_tail tail = recording->header.tail;

	tail.lost += info->missing;
	tail.lost_bytes += recording->header.missing_bytes;
	tail.flags |= info->flags & PEERDMA_ORIGIN_UNFINISHED ? PEERDMA_STATS_CUT : 0;
	pd_feed_relay_end(stream, &tail);
	return pd_fail(-EPIPE, "the recording has ended");
}

/* Each run takes up the pace anew from its first frame, with *@shift_ns. */
static int play_frame(struct pd_stream *stream, struct player *player, uint64_t *shift_ns,
		      bool is_first)
{
	const struct pd_index_entry *entry = &player->next.last;
	struct peerdma_frame *frame;
	uint64_t elapsed;
	int err = pd_feed_take(stream, -1, &frame);

	if (err)
		return err;
	frame->length = entry->length;
	frame->sequence = entry->sequence;
	frame->position = entry->position;
	frame->lost = entry->lost;
	frame->flags = entry->flags;
	err = pd_pump_draw(stream, frame);
	if (err)
		return err;

	if (!player->began_ns) {
		player->began_ns = pd_now();
		player->first_ns = entry->timestamp_ns;
	}
	elapsed = entry->timestamp_ns - MIN(player->first_ns, entry->timestamp_ns);
	if (is_first)
		*shift_ns = pd_now() - elapsed;
	frame->timestamp_ns = entry->timestamp_ns ? player->began_ns + elapsed : pd_now();
	return pd_pump_relay(stream, frame,
			     stream->config.flags & PEERDMA_STREAM_UNPACED ? 0 :
									     *shift_ns + elapsed);
}

static int play(struct pd_stream *stream)
{
	const struct pd_recording *recording = recording_of(stream);
	struct player *player = *pd_pump_state(stream);
	uint64_t shift_ns = 0;

	for (bool is_first = true;; is_first = false) {
		int err;

		player->next = player->cursor;
		err = recording->index < 0 ?
			      pd_plain_next(recording, stream->config.frame_size, &player->next) :
			      pd_index_next(recording, &player->next);
		if (err == -EPIPE)
			return reach_end(stream);
		err = err ?: play_frame(stream, player, &shift_ns, is_first);
		if (err)
			return err;
		player->cursor = player->next;
	}
}

static int make_player(struct pd_stream *stream)
{
	*pd_pump_state(stream) = calloc(1, sizeof(struct player));
	return *pd_pump_state(stream) ? 0 : pd_fail_memory();
}

static void free_player(struct pd_stream *stream)
{
	free(*pd_pump_state(stream));
}

const struct pd_software pd_replay = {
	.info = { PD_SOFTWARE_INFO, .capture_channels = 1,
		  .name = "replay:", .driver = "recording" },
	.channels =
		&(const struct pd_software_channel){
			.fill = fill,
			.listen = play,
			.connect = make_player,
			.end = free_player,
		},
	.open = open_recording,
	.end = close_recording,
};
