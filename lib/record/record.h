/* SPDX-License-Identifier: MIT */
/*
 * Writing a recording. One thread copies frames into chunks, and lets their slots go. Another
 * writes each chunk: first any gaps into the metadata, then the data, and last the index. So
 * whenever it stops, the index names only data that is there, and no data lacks its gap.
 */
#ifndef PEERDMA_RECORD_RECORD_H
#define PEERDMA_RECORD_RECORD_H

#include "index.h"

/* What direct writes need of addresses, offsets and sizes. */
#define PD_DISK_BLOCK 4096U
#define PD_CHUNK_SIZE ((size_t)8 << 20)
#define PD_CHUNK_ENTRIES 8192U

/* A part of the data, and the frames that begin in it. */
struct pd_chunk {
	char *data;
	uint64_t offset; /* in the file; a multiple of the block, so it may repeat the last one's
			    end */
	size_t size;
	uint32_t count;
	struct pd_index_entry entries[PD_CHUNK_ENTRIES];
};

/* One of SigMF's capture segments. */
struct pd_segment {
	uint64_t offset, position, timestamp_ns;
};

struct pd_meta {
	int fd;
	struct pd_segment *segments;
	size_t count, room;
	size_t used, size; /* of the file: up to its blanks, and up to their end */
};

enum pd_part {
	PD_DATA,
	PD_META,
	PD_INDEX,
	PD_PARTS,
};

struct pd_files {
	int folder;
	char *paths[PD_PARTS];
	const char *names[PD_PARTS]; /* in the folder */
	bool replaces;
	unsigned made;	  /* a bit for each part that is ours to remove */
	int data, direct; /* the second is -1 where there are no direct writes */
	int index;
	struct pd_meta meta;
	struct pd_index_header header; /* with the totals so far */
	uint64_t bytes, partial;
	bool has_begun;
	struct pd_index_entry begun; /* a frame whose end is in a later chunk */
	uint64_t first_ns, last_ns, first_sequence, last_sequence;
};

/* files.c. Each sets a message if it fails. */
int pd_files_open(struct pd_files *files, const char *name, const struct pd_stream *stream,
		  bool overwrite);
int pd_files_write(struct pd_files *files, struct pd_chunk *chunk);
int pd_files_close(struct pd_files *files, bool is_whole);
void pd_files_free(struct pd_files *files);
int pd_write_at(int fd, const void *data, size_t size, uint64_t offset, size_t *done);

/* meta.c. These give an errno and no message. */
int pd_meta_rewrite(struct pd_files *files, bool leaves_room);
int pd_meta_note(struct pd_files *files, const struct pd_index_entry *entry);

/* ffmpeg.c */
char *pd_ffmpeg_command(const struct pd_files *files);

/* download.c: copies out of slots, which may finish only in pd_download_finish() */
struct pd_download {
	struct pd_buffer *buf; /* that of the copy which is being put together; or NULL */
	uint64_t offset, size;
	char *to;
	bool is_busy;	    /* a copy has been begun since the last finish */
	struct pd_gpu *gpu; /* whose context the thread is in; or NULL */
	struct CUstream_st *cuda_stream;
};

int pd_download_add(struct pd_download *download, struct pd_buffer *buf, uint64_t offset, char *to,
		    size_t size);
int pd_download_finish(struct pd_download *download);
void pd_download_end(struct pd_download *download);

#endif
