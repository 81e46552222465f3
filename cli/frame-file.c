// SPDX-License-Identifier: MIT
/* The file or pipe that takes raw frames. It holds them and nothing else. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "session.h"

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
bool frame_file_write(struct frame_file *file, struct session *s, const uint8_t *data, size_t size)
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

/* Only the first @whole bytes are whole frames. The rest is taken back, if that can be done. */
void frame_file_close(struct frame_file *file, struct session *s, uint64_t whole)
{
	if (file->size > whole && file->is_ours && !ftruncate(file->fd, (off_t)whole))
		file->size = whole;
	if (close(file->fd))
		fail(file, s);
}
