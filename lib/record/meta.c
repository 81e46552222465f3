// SPDX-License-Identifier: MIT
/*
 * NAME.sigmf-meta, which is valid JSON at every moment. While the recorder works, its list of
 * segments ends in blanks. A new segment replaces some of them in one write within one block, which
 * neither a kill nor a full disk can cut. When they run out, a file twice as long takes its place.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "record.h"

#define SEGMENT_SIZE 160
#define ENDING "\n  ]\n}\n"

/* The strings of a format are from tables, so none needs escaping. */
static void print_global(FILE *text, const struct pd_index_header *header)
{
	const struct peerdma_format *f = &header->format;

	fprintf(text, "{\n  \"global\": {\n    \"core:datatype\": \"%s\",\n", f->sample_type);
	if (f->sample_rate > 0)
		fprintf(text, "    \"core:sample_rate\": %.17g,\n", f->sample_rate);
	if (f->channels > 1)
		fprintf(text, "    \"core:num_channels\": %u,\n", f->channels);
	fprintf(text,
		"    \"core:version\": \"1.2.0\",\n    \"core:recorder\": \"peerdma %s\",\n"
		"    \"core:extensions\": [{\"name\": \"peerdma\", \"version\": \"1.0.0\", \"optional\": true}],\n",
		peerdma_version());
	if (f->height)
		fprintf(text, "    \"peerdma:width\": %u,\n    \"peerdma:height\": %u,\n", f->width,
			f->height);
	if (*f->pixels)
		fprintf(text, "    \"peerdma:pixels\": \"%s\",\n", f->pixels);
	if (*f->bayer)
		fprintf(text, "    \"peerdma:bayer\": \"%s\",\n", f->bayer);
	fprintf(text,
		"    \"peerdma:frame_size\": %" PRIu64
		"\n  },\n  \"annotations\": [],\n  \"captures\": [",
		header->frame_size);
}

static size_t format_segment(char text[SEGMENT_SIZE], const struct pd_files *files, size_t index)
{
	const struct pd_segment *segment = &files->meta.segments[index];
	const uint64_t sample = pd_format_sample_size(&files->header.format);
	const uint64_t ns = segment->timestamp_ns + (uint64_t)files->header.epoch_ns;
	const time_t seconds = (time_t)(ns / 1000000000);
	char date[24];
	struct tm parts;

	strftime(date, sizeof(date), "%FT%T", gmtime_r(&seconds, &parts));
	return (size_t)snprintf(
		text, SEGMENT_SIZE,
		"%s\n    {\"core:sample_start\": %" PRIu64 ", \"core:global_index\": %" PRIu64
		", \"core:datetime\": \"%s.%06uZ\"}",
		index ? "," : "", segment->offset / sample, segment->position / sample, date,
		(unsigned)(ns % 1000000000 / 1000));
}

/* Gives the sizes in @meta. A program's locale may have a decimal comma, which JSON has not. */
static int print_all(FILE *text, const struct pd_files *files, bool leaves_room,
		     struct pd_meta *meta)
{
	locale_t plain = newlocale(LC_ALL_MASK, "C", NULL), theirs = uselocale(plain);
	char segment[SEGMENT_SIZE];

	print_global(text, &files->header);
	uselocale(theirs);
	freelocale(plain);
	for (size_t i = 0; i < meta->count; i++)
		fwrite(segment, 1, format_segment(segment, files, i), text);

	meta->used = (size_t)ftell(text);
	meta->size =
		leaves_room ? ROUND_UP(2 * meta->used, PD_DISK_BLOCK) - strlen(ENDING) : meta->used;
	for (size_t at = meta->used; at < meta->size; at++)
		putc(' ', text);
	fputs(ENDING, text);
	return fflush(text) || ferror(text) || (!leaves_room && fsync(fileno(text))) ? -errno : 0;
}

int pd_meta_rewrite(struct pd_files *files, bool leaves_room)
{
	struct pd_meta meta = files->meta;
	char name[NAME_MAX + 8];
	FILE *text;
	int err;

	snprintf(name, sizeof(name), "%s~", files->names[PD_META]);
	meta.fd = openat(files->folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
			 0666);
	if (meta.fd < 0)
		return -errno;
	text = fdopen(fcntl(meta.fd, F_DUPFD_CLOEXEC, 0), "w");
	err = text ? print_all(text, files, leaves_room, &meta) : -errno;
	if (text)
		fclose(text);
	if (!err && renameat(files->folder, name, files->folder, files->names[PD_META]))
		err = -errno;

	close(err ? meta.fd : files->meta.fd);
	if (err)
		unlinkat(files->folder, name, 0);
	else
		files->meta = meta;
	return err;
}

static int write_last_segment(struct pd_files *files)
{
	struct pd_meta *meta = &files->meta;
	char text[SEGMENT_SIZE];
	size_t length = format_segment(text, files, meta->count - 1), at = meta->used;

	if (at % PD_DISK_BLOCK + length > PD_DISK_BLOCK)
		at = ROUND_UP(at, PD_DISK_BLOCK);
	if (at + length > meta->size)
		return pd_meta_rewrite(files, true);
	meta->used = at + length;
	return pd_write_at(meta->fd, text, length, at, &(size_t){ 0 });
}

/* Begin a segment, unless this frame follows the one before it both in the file and at the source.
 */
int pd_meta_note(struct pd_files *files, const struct pd_index_entry *entry)
{
	struct pd_meta *meta = &files->meta;
	const struct pd_segment *last = meta->count ? &meta->segments[meta->count - 1] : NULL;

	if (last && !(entry->flags & PEERDMA_FRAME_GAP) &&
	    entry->offset - last->offset == entry->position - last->position)
		return 0;
	if (!meta->segments || meta->count == meta->room) {
		struct pd_segment *grown =
			reallocarray(meta->segments, 2 * meta->room + 16, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		meta->segments = grown;
		meta->room = 2 * meta->room + 16;
	}
	meta->segments[meta->count++] =
		(struct pd_segment){ entry->offset, entry->position, entry->timestamp_ns };
	return write_last_segment(files);
}
