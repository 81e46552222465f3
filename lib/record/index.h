/* SPDX-License-Identifier: MIT */
/* NAME.index, as docs/recording.md describes it: a header, and an entry for each frame. */
#ifndef PEERDMA_RECORD_INDEX_H
#define PEERDMA_RECORD_INDEX_H

#include "../format.h"
#include "../stream/stream.h"

#define PD_INDEX_MAGIC "peerdmaI"
#define PD_INDEX_VERSION 1

#define PD_DATA_SUFFIX ".sigmf-data"
#define PD_META_SUFFIX ".sigmf-meta"
#define PD_INDEX_SUFFIX ".index"

enum pd_index_state {
	PD_INDEX_OPEN, /* its recorder is at work, or was killed; the totals are 0 */
	PD_INDEX_WHOLE,
	PD_INDEX_FAILED,
};

struct pd_index_header {
	char magic[8];
	uint32_t version, state;
	uint64_t frame_size;
	uint32_t stream_flags, reserved0;
	uint64_t past;
	int64_t epoch_ns; /* added to a timestamp, it gives the time since 1970 */
	uint64_t frames, data_size, missing, missing_bytes;
	struct pd_tail tail;
	union {
		struct peerdma_format format;
		char room_for_format[128];
	};
	uint32_t reserved1[5], check;
};

struct pd_index_entry {
	uint64_t offset, length, sequence, position, timestamp_ns;
	uint32_t lost, flags, reserved, check;
};

_Static_assert(sizeof(struct pd_index_header) == 256 && sizeof(struct pd_index_entry) == 56 &&
		       __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
	       "the structs are the file");

/* FNV-1a, over all but the last four bytes, which hold it. */
static inline uint32_t pd_index_check(const void *record, size_t size)
{
	const unsigned char *bytes = record;
	uint32_t hash = 2166136261U;

	for (size_t i = 0; i < size - sizeof(hash); i++)
		hash = (hash ^ bytes[i]) * 16777619U;
	return hash;
}

static inline off_t pd_index_place(uint64_t number)
{
	return (off_t)(sizeof(struct pd_index_header) + number * sizeof(struct pd_index_entry));
}

/* A short picture is filled up with zeros, so that a reader of raw video stays in step. */
static inline bool pd_index_pads_frames(const struct pd_index_header *header)
{
	return header->format.height &&
	       !(header->stream_flags & (PEERDMA_STREAM_CONTINUOUS | PEERDMA_STREAM_PACKETS));
}

/* Where a frame and its padding end in the data. */
static inline uint64_t pd_index_end(const struct pd_index_header *header,
				    const struct pd_index_entry *entry)
{
	return entry->offset + (pd_index_pads_frames(header) ? header->frame_size : entry->length);
}

/* The length of a recording's name, which users also give with the ending of one of its files. */
static inline int pd_recording_stem(const char *name)
{
	const char *dot = strrchr(name, '.');

	if (dot && (!strcmp(dot, PD_DATA_SUFFIX) || !strcmp(dot, PD_META_SUFFIX) ||
		    !strcmp(dot, PD_INDEX_SUFFIX)))
		return (int)(dot - name);
	return (int)strnlen(name, PATH_MAX);
}

#endif
