// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sysfs.h"

FILE *sysfs_open(const char *folder, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return fopen(path, "re");
}

/* The first line, without its end. */
bool sysfs_line(const char *folder, const char *name, char *out, size_t size)
{
	FILE *file = sysfs_open(folder, name);
	bool found = file && fgets(out, (int)size, file);

	out[found ? strcspn(out, "\n") : 0] = 0;
	if (file)
		fclose(file);
	return found;
}

/* The last part of what a link leads to. */
bool sysfs_link(const char *folder, const char *name, char *out, size_t size)
{
	char path[PATH_MAX], target[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	snprintf(out, size, "%s", realpath(path, target) ? basename(target) : "");
	return *out;
}

long sysfs_number(const char *folder, const char *name)
{
	char line[32];

	return sysfs_line(folder, name, line, sizeof(line)) ? strtol(line, NULL, 0) : -1;
}

/* Whether any line has @text. The file may hold null bytes. */
bool sysfs_contains(const char *folder, const char *name, const char *text)
{
	FILE *file = sysfs_open(folder, name);
	bool found = false;
	char *line = NULL;
	size_t room = 0;
	ssize_t length;

	if (!file)
		return false;
	while (!found && (length = getline(&line, &room, file)) > 0)
		found = memmem(line, (size_t)length, text, strlen(text));
	free(line);
	fclose(file);
	return found;
}

int sysfs_write(const char *folder, const char *name, const char *text)
{
	char path[PATH_MAX];
	int fd, err = 0;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		err = errno;
	if (fd >= 0)
		close(fd);
	return err;
}
