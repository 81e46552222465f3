/* SPDX-License-Identifier: MIT */
/* Checking frames against what a card under test sends: the test pattern, or a plain counter. */
#ifndef PEERDMA_CLI_VERIFY_H
#define PEERDMA_CLI_VERIFY_H

#include "cli.h"

/* Data that begins with this many right bytes is taken to be the pattern, or a counter. */
#define PATTERN_PROOF 32

struct fault {
	uint64_t frame;
	size_t offset;
	size_t frame_size; /* if the source began a new frame there, which no tlast had marked */
	char bytes[80];	   /* what was expected there, and what came */
};

/* All zeros at first. */
struct verifier {
	bool is_known;	/* some frame has shown what the source sends */
	unsigned width; /* of a counter's words, in bytes; 0 for the pattern */
	uint64_t frames, corrupt;
	uint64_t missing; /* numbers of the pattern that the stream does not know to be lost */
	struct fault first_fault;

	uint64_t next; /* the pattern's number, or 0 before its first frame; or the counter's value
			*/
	/* A counter may run on from frame to frame, or begin each at its first value. */
	uint64_t first;
	bool may_run_on, may_restart, is_in_step;

	/* For a stream with no tlast that began in the middle of one of the pattern's frames. */
	size_t phase;  /* where in each slot a frame begins */
	uint8_t *head; /* of the frame that ends in the next slot; the caller frees it */
};

/* The source is a loopback, and its first frame has this number. */
void verify_only(struct verifier *v, uint64_t number);
/* Where a frame of the pattern begins, or 0. */
size_t find_pattern(const uint8_t *data, size_t length);

/* @frame has the flags and the losses; the data may have been put together from several slots. */
void verify(struct verifier *v, const struct peerdma_frame *frame, const uint8_t *data,
	    size_t length);
/* The same for a slot of a continuous stream, whose frames have @frame_size. */
void verify_unframed(struct verifier *v, const struct peerdma_frame *frame, const uint8_t *data,
		     size_t frame_size);
/* For data that must come back as it was @sent. */
void verify_copy(struct verifier *v, const uint8_t *sent, const uint8_t *data, size_t length);
/* What to do about a source that begins anew after @frame_size bytes, with no tlast. */
const char *framing_advice(size_t frame_size, char text[192]);
/* Such as "the test pattern". */
const char *verifier_subject(const struct verifier *v, char text[64]);

#endif
