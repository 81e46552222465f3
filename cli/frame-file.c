// SPDX-License-Identifier: MIT
/* The file or pipe that takes raw frames. It holds them and nothing else. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "session.h"

/* A first packet that is longer than this replaces an existing file before it has ended. */
#define MAX_HELD (256 << 20)

/* Whether text that is written to @fd would land among the frames. */
bool frame_file_is(const struct frame_file *file, int fd)
{
	struct stat ours, theirs;

	return file->name && !fstat(file->fd, &ours) && !fstat(fd, &theirs) &&
	       !S_ISCHR(ours.st_mode) && ours.st_dev == theirs.st_dev &&
	       ours.st_ino == theirs.st_ino;
}

/* Exits if the name will not do. An existing file keeps its contents until the first frame. */
void frame_file_open(struct frame_file *file, const struct command *command)
{
	bool is_stdout = !strcmp(file->name, "-");
	struct stat status;

	file->fd = is_stdout ? dup(STDOUT_FILENO) :
			       open(file->name, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
	if (file->fd < 0 && errno == EINTR)
		exit(complain("interrupted while %s waited for a reader", file->name));
	if (file->fd < 0 || fstat(file->fd, &status))
		usage_error(command, "--output %s: %s", file->name, strerror(errno));
	if (isatty(file->fd))
		usage_error(command,
			    "--output %s is a terminal; send the frames to a file or a pipe",
			    file->name);
	if (frame_file_is(file, STDERR_FILENO))
		usage_error(command,
			    "--output %s is also standard error, so messages would land among the "
			    "frames; leave out 2>&1",
			    file->name);
	file->is_ours = !is_stdout && S_ISREG(status.st_mode);
}

static bool fail(struct frame_file *file, struct session *s)
{
	session_fail(s, "cannot write %s: %s", file->name, strerror(errno));
	return false;
}

/* A frame is written whole, even after Ctrl-C; the card is stopped meanwhile. */
static bool write_all(struct frame_file *file, struct session *s, const uint8_t *data, size_t size)
{
	if (!file->begun && file->is_ours && ftruncate(file->fd, 0))
		return fail(file, s);
	file->begun = true;

	while (size) {
		ssize_t done;

		if (interrupted)
			session_stop(s);
		if (impatient) {
			session_fail(s, "gave up writing %s at the second signal", file->name);
			return false;
		}

		done = write(file->fd, data, size);
		if (done < 0 && errno != EINTR)
			return fail(file, s);
		if (done > 0) {
			data += done;
			size -= (size_t)done;
			file->size += (uint64_t)done;
		}
	}
	return true;
}

static bool hold(struct frame_file *file, struct session *s, const uint8_t *data, size_t size)
{
	uint8_t *grown = realloc(file->held, file->held_size + size);

	if (!grown)
		return fail(file, s);
	memcpy(grown + file->held_size, data, size);
	file->held = grown;
	file->held_size += size;
	return true;
}

/* @ends says that these are the last bytes of a frame. */
bool frame_file_write(struct frame_file *file, struct session *s, const uint8_t *data, size_t size,
		      bool ends)
{
	if (!file->begun && !ends && file->is_ours && file->held_size + size <= MAX_HELD)
		return hold(file, s, data, size);
	if (!file->begun && !write_all(file, s, file->held, file->held_size))
		return false;
	return write_all(file, s, data, size);
}

/* Only the first @whole bytes are whole frames. The rest is taken back, if that can be done. */
void frame_file_close(struct frame_file *file, struct session *s, uint64_t whole)
{
	if (file->size > whole && file->is_ours && !ftruncate(file->fd, (off_t)whole))
		file->size = whole;
	if (close(file->fd))
		fail(file, s);
	free(file->held);
}
