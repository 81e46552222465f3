// SPDX-License-Identifier: MIT
/* A recording's three files, and the order in which they are written. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "record.h"

static int fail(const struct pd_files *files, enum pd_part part, int err)
{
	if (err == -EEXIST)
		return pd_fail(err, "%.300s exists; choose another name, or ask to overwrite it",
			       files->paths[part]);
	if (err == -EMFILE)
		return pd_fail_kernel(err, "open a recording");
	return pd_fail(err, "cannot write %.300s: %s", files->paths[part], strerror(-err));
}

/* Adds to *@done what it has written, even if it fails. */
int pd_write_at(int fd, const void *data, size_t size, uint64_t offset, size_t *done)
{
	while (*done < size) {
		ssize_t count = pwrite(fd, (const char *)data + *done, size - *done,
				       (off_t)(offset + *done));

		if (count <= 0)
			return count ? -errno : -ENOSPC;
		*done += (size_t)count;
	}
	return 0;
}

static int write_header(const struct pd_files *files, enum pd_index_state state)
{
	struct pd_index_header header = files->header;
	int err;

	if (state == PD_INDEX_OPEN)
		header.frames = header.data_size = 0;
	header.state = state;
	header.check = pd_index_check(&header, sizeof(header));
	err = pd_write_at(files->index, &header, sizeof(header), 0, &(size_t){ 0 });
	return err ? fail(files, PD_INDEX, err) : 0;
}

/* The data may go to a device, such as /dev/null, through a link that the user has made. */
static bool data_is_device(const struct pd_files *files)
{
	struct stat status;

	return !fstatat(files->folder, files->names[PD_DATA], &status, 0) &&
	       S_ISCHR(status.st_mode);
}

static int make_part(struct pd_files *files, enum pd_part part, int *fd)
{
	bool is_new = part != PD_DATA || !data_is_device(files);

	*fd = openat(files->folder, files->names[part],
		     O_WRONLY | O_CLOEXEC | (is_new ? O_CREAT | O_EXCL : 0), 0666);
	if (*fd < 0)
		return fail(files, part, -errno);
	files->made |= (unsigned)is_new << part;
	return 0;
}

/* A recorder keeps its index locked, since it goes on to use the names of its files. */
static int check_not_in_use(const struct pd_files *files)
{
	int fd = openat(files->folder, files->names[PD_INDEX], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	bool is_locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;

	if (fd >= 0)
		close(fd);
	return is_locked ?
		       pd_fail(-EBUSY,
			       "%.300s is being recorded; wait for its end, or choose another name",
			       files->paths[PD_INDEX]) :
		       0;
}

/* An old recording is unlinked, not cut, so whoever is playing it can go on. */
static int make_parts(struct pd_files *files)
{
	int err = files->replaces ? check_not_in_use(files) : 0;

	if (err)
		return err;
	for (int part = PD_INDEX; files->replaces && part >= 0; part--)
		if (part != PD_DATA || !data_is_device(files))
			unlinkat(files->folder, files->names[part], 0);
	files->replaces = false;

	err = make_part(files, PD_DATA, &files->data)		 ?:
		      make_part(files, PD_META, &files->meta.fd) ?:
		      make_part(files, PD_INDEX, &files->index)	 ?:
								   write_header(files, PD_INDEX_OPEN);
	if (err)
		return err;
	flock(files->index, LOCK_EX | LOCK_NB);
	files->direct =
		openat(files->folder, files->names[PD_DATA], O_WRONLY | O_DIRECT | O_CLOEXEC);
	err = pd_meta_rewrite(files, true);
	return err ? fail(files, PD_META, err) : 0;
}

static int name_parts(struct pd_files *files, const char *name)
{
	static const char *const suffixes[] = { PD_DATA_SUFFIX, PD_META_SUFFIX, PD_INDEX_SUFFIX };
	const char *slash = strrchr(name, '/');
	const int stem = pd_recording_stem(name), lead = slash ? (int)(slash - name) + 1 : 0;
	char folder[PATH_MAX];

	if (stem <= lead)
		return pd_fail(
			-EINVAL,
			"'%.300s' names no recording; give a path with no ending, such as runs/first",
			name);
	for (int part = 0; part < PD_PARTS; part++) {
		if (asprintf(&files->paths[part], "%.*s%s", stem, name, suffixes[part]) < 0) {
			files->paths[part] = NULL;
			return pd_fail_memory();
		}
		files->names[part] = files->paths[part] + lead;
	}
	snprintf(folder, sizeof(folder), "%.*s.", lead, name);
	files->folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (files->folder < 0 || faccessat(files->folder, ".", W_OK, AT_EACCESS))
		return fail(files, PD_DATA, -errno);
	return 0;
}

/* Whatever it returns, pd_files_free() follows. */
int pd_files_open(struct pd_files *files, const char *name, const struct pd_stream *stream,
		  bool overwrite)
{

	struct timespec now;
	int err;

	clock_gettime(CLOCK_REALTIME, &now);
	*files = (struct pd_files){
		.folder = -1, .data = -1, .direct = -1, .index = -1, .meta.fd = -1,
		.header = {
			.version = PD_INDEX_VERSION,
			.frame_size = stream->config.frame_size,
			.stream_flags = pd_stream_origin_flags(stream),
			.epoch_ns = now.tv_sec * 1000000000LL + now.tv_nsec - (int64_t)pd_now(),
			.room_for_format = { 0 },
		},
	};
	memcpy(files->header.magic, PD_INDEX_MAGIC, sizeof(files->header.magic));
	files->header.format = stream->format;

	err = name_parts(files, name);
	for (int part = 0; !err && overwrite && part < PD_PARTS; part++)
		files->replaces |=
			!faccessat(files->folder, files->names[part], F_OK, AT_SYMLINK_NOFOLLOW);
	return err ?: files->replaces ? check_not_in_use(files) : make_parts(files);
}

/* Whole blocks bypass the page cache. The rest, and whatever a direct write refuses, do not. */
static int write_data(const struct pd_files *files, const struct pd_chunk *chunk, size_t *done)
{
	if (files->direct >= 0)
		pd_write_at(files->direct, chunk->data, chunk->size - chunk->size % PD_DISK_BLOCK,
			    chunk->offset, done);
	return pd_write_at(files->data, chunk->data, chunk->size, chunk->offset, done);
}

/* Enter the frames that end within the first @size bytes of the data. */
static int write_entries(struct pd_files *files, struct pd_index_entry *entries, size_t count,
			 uint64_t size)
{
	struct pd_index_header *header = &files->header;
	size_t whole = 0, done = 0;
	int err;

	for (; whole < count && pd_index_end(header, &entries[whole]) <= size; whole++)
		entries[whole].check = pd_index_check(&entries[whole], sizeof(*entries));
	err = pd_write_at(files->index, entries, whole * sizeof(*entries),
			  (uint64_t)pd_index_place(header->frames), &done);

	for (const struct pd_index_entry *entry = entries;
	     entry < entries + done / sizeof(*entries); entry++) {
		if (!header->frames++) {
			files->first_ns = entry->timestamp_ns;
			files->first_sequence = entry->sequence;
		}
		files->last_ns = entry->timestamp_ns;
		files->last_sequence = entry->sequence;
		files->bytes += entry->length;
		files->partial += !!(entry->flags & PEERDMA_FRAME_PARTIAL);
		header->data_size = pd_index_end(header, entry);
	}
	files->has_begun = whole < count;
	if (files->has_begun)
		files->begun = entries[whole];
	return err ? fail(files, PD_INDEX, err) : 0;
}

int pd_files_write(struct pd_files *files, struct pd_chunk *chunk)
{
	int err = files->replaces ? make_parts(files) : 0, data_err;
	size_t done = 0;

	for (uint32_t i = 0; !err && i < chunk->count; i++)
		if ((err = pd_meta_note(files, &chunk->entries[i])))
			fail(files, PD_META, err);
	if (err)
		return err;

	/* The data must not take the last room on the disk from its own entries. */
	fallocate(files->index, FALLOC_FL_KEEP_SIZE, pd_index_place(files->header.frames),
		  (off_t)((chunk->count + 1) * sizeof(*chunk->entries)));
	data_err = write_data(files, chunk, &done);
	if (files->has_begun)
		err = write_entries(files, &files->begun, 1, chunk->offset + done);
	if (!err && !files->has_begun)
		err = write_entries(files, chunk->entries, chunk->count, chunk->offset + done);
	return data_err ? fail(files, PD_DATA, data_err) : err;
}

static int finish_part(const struct pd_files *files, enum pd_part part, int fd, off_t size)
{
	if (!(files->made & 1U << part) || (!ftruncate(fd, size) && !fdatasync(fd)))
		return 0;
	return fail(files, part, -errno);
}

/* Cut the files to the frames that are whole in all of them. The caller has set what is missing. */
int pd_files_close(struct pd_files *files, bool is_whole)
{
	const struct pd_index_header *header = &files->header;
	struct pd_meta *meta = &files->meta;
	int folder, err;

	if (!header->frames)
		return 0;
	err = finish_part(files, PD_DATA, files->data, (off_t)header->data_size);
	err = write_header(files, is_whole && !err ? PD_INDEX_WHOLE : PD_INDEX_FAILED) ?: err;
	err = finish_part(files, PD_INDEX, files->index, pd_index_place(header->frames)) ?: err;

	/* If there is no room for this one, that with the blanks is valid too. */
	while (meta->count && meta->segments[meta->count - 1].offset >= header->data_size)
		meta->count--;
	pd_meta_rewrite(files, false);
	folder = openat(files->folder, ".", O_RDONLY | O_CLOEXEC);
	if (folder >= 0) {
		fsync(folder);
		close(folder);
	}
	return err;
}

void pd_files_free(struct pd_files *files)
{
	const int fds[] = { files->data, files->direct, files->index, files->meta.fd,
			    files->folder };

	for (int part = 0; part < PD_PARTS; part++) {
		if (!files->header.frames && files->made & 1U << part)
			unlinkat(files->folder, files->names[part], 0);
		free(files->paths[part]);
	}
	/* A forked child may have the descriptor too. */
	if (files->index >= 0)
		flock(files->index, LOCK_UN);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	free(files->meta.segments);
}
