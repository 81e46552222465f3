// SPDX-License-Identifier: MIT
/* Reading a recording by its index. */
#include <inttypes.h>
#include <sys/stat.h>

#include "recording.h"

#define REMEDY "copy the recording again, or move the index away to play the data without it"
#define BATCH 512

static int read_header(struct pd_recording *recording, uint64_t size)
{
	struct pd_index_header *header = &recording->header;
	int err = pd_read_at(recording->index, header, MIN(size, sizeof(*header)), 0);

	if (err)
		return pd_fail_file(recording, PD_INDEX_SUFFIX, "cannot be read: %s",
				    strerror(-err));
	if (memcmp(header->magic, PD_INDEX_MAGIC, MIN(size, sizeof(header->magic))) != 0)
		return pd_fail_file(
			recording, PD_INDEX_SUFFIX,
			"is no index of peerdma's; move it away to play the data without it");
	if (size < sizeof(*header))
		return pd_fail_file(recording, PD_INDEX_SUFFIX,
				    "is cut off in its header; " REMEDY);
	if (header->version > PD_INDEX_VERSION)
		return pd_fail_file(recording, PD_INDEX_SUFFIX,
				    "has version %u, and this peerdma reads up to %d; upgrade it",
				    header->version, PD_INDEX_VERSION);
	if (header->check != pd_index_check(header, sizeof(*header)) || !header->version ||
	    header->state > PD_INDEX_FAILED || !header->frame_size ||
	    header->frame_size > PEERDMA_MAX_FRAME_SIZE ||
	    header->stream_flags & ~PD_ORIGIN_FLAGS ||
	    (header->stream_flags & PEERDMA_STREAM_PACKETS && header->frame_size % PD_SLOT_ALIGN) ||
	    header->format.size > sizeof(header->room_for_format) ||
	    pd_format_read(&recording->origin.format, &header->format, header->frame_size))
		return pd_fail_file(recording, PD_INDEX_SUFFIX,
				    "is damaged in its header; " REMEDY);
	return 0;
}

static bool is_sound(const struct pd_recording *recording, const struct pd_cursor *cursor,
		     const struct pd_index_entry *entry)
{
	const struct pd_index_header *header = &recording->header;
	const struct pd_index_entry *last = &cursor->last;
	const uint64_t end = cursor->number ? pd_index_end(header, last) : 0;

	return entry->check == pd_index_check(entry, sizeof(*entry)) &&
	       entry->length <= header->frame_size &&
	       (entry->sequence | entry->position | entry->timestamp_ns) < PD_LARGEST_NUMBER &&
	       entry->offset - end < pd_format_sample_size(&recording->origin.format) &&
	       entry->offset >= end &&
	       (!cursor->number || (entry->sequence > last->sequence &&
				    entry->position >= last->position + last->length));
}

static int advance(const struct pd_recording *recording, struct pd_cursor *cursor,
		   const struct pd_index_entry *entry)
{
	if (!is_sound(recording, cursor, entry))
		return pd_fail_file(recording, PD_INDEX_SUFFIX,
				    "is damaged at frame %" PRIu64 "; " REMEDY, cursor->number);
	if (pd_index_end(&recording->header, entry) > recording->data_size)
		return pd_fail_file(recording, PD_DATA_SUFFIX,
				    "is cut off in frame %" PRIu64 ", at %" PRIu64
				    " bytes; " REMEDY,
				    cursor->number, recording->data_size);
	cursor->last = *entry;
	cursor->number++;
	return 0;
}

static int read_entries(const struct pd_recording *recording, uint64_t first, size_t count,
			struct pd_index_entry *entries)
{
	int err = pd_read_at(recording->index, entries, count * sizeof(*entries),
			     (uint64_t)pd_index_place(first));

	return err ? pd_fail_file(recording, PD_INDEX_SUFFIX,
				  "cannot be read at frame %" PRIu64 ": %s", first,
				  strerror(-err)) :
		     0;
}

int pd_index_next(const struct pd_recording *recording, struct pd_cursor *cursor)
{
	struct pd_index_entry entry;

	if (cursor->number == recording->origin.info.frames)
		return -EPIPE;
	return read_entries(recording, cursor->number, 1, &entry) ?:
		       advance(recording, cursor, &entry);
}

static uint64_t size_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : (uint64_t)status.st_size;
}

/* So that no pipeline has run for an hour when it meets the damage. */
static int check_entries(struct pd_recording *recording, uint64_t count, struct pd_cursor *cursor)
{
	struct pd_index_entry entries[BATCH], first = { 0 };
	int err = 0;

	while (!err && cursor->number < count) {
		size_t batch = MIN(count - cursor->number, BATCH);

		err = read_entries(recording, cursor->number, batch, entries);
		if (!err && !cursor->number)
			first = entries[0];
		for (size_t i = 0; !err && i < batch; i++)
			err = advance(recording, cursor, &entries[i]);
	}
	if (cursor->last.timestamp_ns > first.timestamp_ns)
		recording->origin.frame_rate =
			(double)(cursor->number - 1) * 1e9 /
			(double)(cursor->last.timestamp_ns - first.timestamp_ns);
	return err;
}

/* A recorder may be at work, so its files are measured in the reverse of its order of writing. */
int pd_index_open(struct pd_recording *recording, uint64_t size)
{
	struct pd_index_header *header = &recording->header;
	struct pd_cursor cursor = { 0 };
	int err = read_header(recording, size);
	uint64_t count;

	if (err)
		return err;
	size = MAX(size, size_of(recording->index));
	recording->data_size = size_of(recording->data);
	count = (size - sizeof(*header)) / sizeof(struct pd_index_entry);
	if (header->state != PD_INDEX_OPEN && count < header->frames)
		return pd_fail_file(recording, PD_INDEX_SUFFIX,
				    "is cut off after %" PRIu64 " of its %" PRIu64
				    " frames; " REMEDY,
				    count, header->frames);
	if (header->state != PD_INDEX_OPEN && recording->data_size > header->data_size)
		return pd_fail_file(recording, PD_DATA_SUFFIX,
				    "has %" PRIu64 " bytes, and its index is for %" PRIu64
				    "; " REMEDY,
				    recording->data_size, header->data_size);

	/* A power cut can leave the end of an open index on the disk, and not its data. */
	err = check_entries(recording, header->state == PD_INDEX_OPEN ? count : header->frames,
			    &cursor);
	if (err && header->state != PD_INDEX_OPEN)
		return err;

	recording->origin.info = (struct peerdma_origin){
		.flags = header->state == PD_INDEX_WHOLE ? 0 : PEERDMA_ORIGIN_UNFINISHED,
		.stream_flags = header->stream_flags,
		.frame_size = header->frame_size,
		.frames = cursor.number,
		.missing = header->state == PD_INDEX_OPEN ? count - cursor.number : header->missing,
	};
	return 0;
}
