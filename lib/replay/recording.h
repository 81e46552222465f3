/* SPDX-License-Identifier: MIT */
/* A recording that is open for reading. Nothing in its files is trusted. */
#ifndef PEERDMA_REPLAY_RECORDING_H
#define PEERDMA_REPLAY_RECORDING_H

#include "../record/index.h"

/* Far from overflow in any sum of two. */
#define PD_LARGEST_NUMBER ((uint64_t)1 << 62)

/* Bytes that follow each other both in the data and at the source. */
struct pd_run {
	uint64_t offset, length, position;
	bool follows_gap;
};

struct pd_recording {
	struct pd_origin origin;
	char *stem;
	int data, index; /* the second is -1 for plain SigMF */
	uint64_t data_size;
	struct pd_index_header header;
	struct pd_run *runs; /* of plain SigMF */
	size_t run_count;
};

/* Where a stream is in a recording; all zero at its start. */
struct pd_cursor {
	uint64_t number; /* of an entry, or of a run */
	struct pd_index_entry last;
};

/* Evaluates to -EBADMSG, with a message about one of the files. */
#define pd_fail_file(recording, suffix, format, ...) \
	pd_fail(-EBADMSG, "%.200s" suffix " " format, (recording)->stem, ##__VA_ARGS__)

/* replay.c. Returns a descriptor or an errno. */
int pd_recording_open_part(const struct pd_recording *recording, const char *suffix,
			   uint64_t *size);
int pd_recording_open_data(struct pd_recording *recording);
int pd_read_at(int fd, void *data, size_t size, uint64_t offset);

/* Each of the two kinds is opened, and then moves a cursor on, or gives -EPIPE at the end. */
int pd_index_open(struct pd_recording *recording, uint64_t index_size);
int pd_index_next(const struct pd_recording *recording, struct pd_cursor *cursor);
int pd_plain_open(struct pd_recording *recording);
int pd_plain_next(const struct pd_recording *recording, uint64_t frame_size,
		  struct pd_cursor *cursor);

#endif
