// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "verify.h"

#define MAX_WIDTH 64
#define SHOWN 8
#define SAMPLE 4096

/* A counter is little-endian. One of more than 64 bits has zeros above them. */
static uint64_t wrap(uint64_t value, unsigned width)
{
	return width < sizeof(value) ? value & ((1ULL << 8 * width) - 1) : value;
}

static uint64_t first_value(const uint8_t *data, size_t length, unsigned width)
{
	uint64_t value = 0;

	memcpy(&value, data, MIN(MIN(length, width), sizeof(value)));
	return value;
}

static uint8_t counter_byte(uint64_t start, unsigned width, size_t offset)
{
	size_t byte = offset % width;

	return byte < sizeof(start) ? (uint8_t)((start + offset / width) >> 8 * byte) : 0;
}

/* Returns how many bytes are right. */
static size_t check_counter(const uint8_t *data, size_t length, unsigned width, uint64_t start)
{
	uint64_t word[MAX_WIDTH / sizeof(start)] = { start };
	size_t at = 0;

	for (; length - at >= width && !memcmp(data + at, word, width); at += width)
		word[0]++;
	while (at < length && data[at] == counter_byte(start, width, at))
		at++;
	return at;
}

/* Take the data for a counter, if one explains more than @best bytes from @at on. */
static void recognise_counter(struct verifier *v, const uint8_t *data, size_t length, size_t at,
			      size_t best)
{
	for (unsigned width = 1; width <= MAX_WIDTH; width *= 2) {
		uint64_t start = first_value(data + at, length - at, width);
		size_t right = check_counter(data + at, length - at, width, start);

		if (right > best && right >= MAX(MIN(length, PATTERN_PROOF), 3 * (size_t)width)) {
			best = right;
			v->is_known = true;
			v->width = width;
			v->first = wrap(start - at / width, width);
			v->may_run_on = v->may_restart = true;
		}
	}
}

/* The source is whatever explains the most of the frame's start, or else of what follows that. */
static void recognise(struct verifier *v, const uint8_t *data, size_t length)
{
	size_t sample = MIN(length, SAMPLE), right = peerdma_pattern_check(data, sample, NULL);

	v->is_known = right >= MIN(length, PATTERN_PROOF) && length > sizeof(uint64_t);
	recognise_counter(v, data, sample, 0, right);
	if (!v->is_known)
		recognise_counter(v, data, sample, sample / 2 / MAX_WIDTH * MAX_WIDTH, 0);
	v->next = v->width ? v->first : v->next;
	v->is_in_step = v->is_known;
}

static void spell(const uint8_t *bytes, size_t count, char text[3 * SHOWN + 1])
{
	*text = '\0';
	for (size_t i = 0; i < count; i++)
		snprintf(text + 3 * i, 4, " %02x", bytes[i]);
}

static void describe(struct fault *fault, const uint8_t *expected, const uint8_t *actual,
		     size_t count)
{
	char wanted[3 * SHOWN + 1], got[3 * SHOWN + 1];

	spell(expected, count, wanted);
	spell(actual, count, got);
	snprintf(fault->bytes, sizeof(fault->bytes), "expected%s, got%s", wanted, got);
}

/* Returns the fault to fill in, or NULL if it is not the first. */
static struct fault *count_fault(struct verifier *v, size_t offset)
{
	if (v->corrupt++)
		return NULL;
	v->first_fault = (struct fault){ .frame = v->frames, .offset = offset };
	return &v->first_fault;
}

static void note_pattern_fault(struct fault *fault, const uint8_t *data, size_t length,
			       uint64_t number)
{
	size_t end = MIN(fault->offset + SHOWN, length);
	uint8_t *expected = malloc(end);

	if (expected)
		peerdma_pattern_fill(expected, end, number);
	describe(fault, expected ? expected + fault->offset : NULL, data + fault->offset,
		 expected ? end - fault->offset : 0);
	free(expected);

	/* The first bytes of the next frame may happen to be what this one would have had. */
	for (size_t at = fault->offset; at && at + SHOWN > fault->offset; at--) {
		size_t sample = MIN(length - at, PATTERN_PROOF);
		uint64_t following;

		if (peerdma_pattern_check(data + at, sample, &following) == PATTERN_PROOF &&
		    following > number)
			fault->frame_size = at;
	}
}

/* The pattern's own numbers also show the frames that the card never sent. */
static void verify_pattern(struct verifier *v, uint32_t lost, const uint8_t *data, size_t length)
{
	uint64_t number = 0;
	size_t right = peerdma_pattern_check(data, length, &number);
	bool has_number = length >= sizeof(number), is_old = has_number && number < v->next;
	struct fault *fault = right < length || is_old ? count_fault(v, right) : NULL;

	if (fault && right < length) {
		note_pattern_fault(fault, data, length, number);
	} else if (fault) {
		fault->offset = 0;
		snprintf(fault->bytes, sizeof(fault->bytes),
			 "an old frame, number %" PRIu64 " where %" PRIu64 " was due", number,
			 v->next);
	}

	if (right == length && has_number && !is_old) {
		if (v->next && number - v->next > lost)
			v->missing += number - v->next - lost;
		v->next = number + 1;
	} else if (v->next) {
		v->next += 1 + lost;
	}
}

/* The value that a frame should begin with, given that it begins with @found. */
static uint64_t expected_start(struct verifier *v, uint64_t found)
{
	bool runs_on = v->may_run_on && found == v->next;
	bool restarts = v->may_restart && found == v->first;

	if (!v->is_in_step)
		return v->may_run_on ? found : v->first;
	if (!runs_on && !restarts)
		return v->may_run_on ? v->next : v->first;
	v->may_run_on = runs_on;
	v->may_restart = restarts;
	return found;
}

static void verify_counter(struct verifier *v, const uint8_t *data, size_t length)
{
	uint64_t found = first_value(data, length, v->width);
	uint64_t start = length < v->width ? v->next : expected_start(v, found);
	size_t right = check_counter(data, length, v->width, start);
	struct fault *fault = right < length ? count_fault(v, right) : NULL;

	if (fault) {
		size_t count = MIN(length - right, SHOWN), word = right - right % v->width;
		uint8_t expected[SHOWN];

		for (size_t i = 0; i < count; i++)
			expected[i] = counter_byte(start, v->width, right + i);
		describe(fault, expected, data + right, count);
		if (check_counter(data + word, MIN(length - word, PATTERN_PROOF), v->width,
				  start) == PATTERN_PROOF)
			fault->frame_size = word;
	}
	v->is_in_step = right == length;
	v->next = wrap(start + howmany(length, v->width), v->width);
}

void verify(struct verifier *v, const struct peerdma_frame *frame, const uint8_t *data,
	    size_t length)
{
	/* The stream itself reports these losses, after which a counter can have any value. */
	if (frame->lost || frame->flags & PEERDMA_FRAME_GAP)
		v->is_in_step = false;
	if (!v->is_known)
		recognise(v, data, length);

	if (v->width)
		verify_counter(v, data, length);
	else
		verify_pattern(v, frame->lost, data, length);
	v->is_in_step &= !(frame->flags & PEERDMA_FRAME_LONG);
	v->frames++;
}

void verify_only(struct verifier *v, uint64_t number)
{
	v->is_known = true;
	v->next = number;
}

size_t find_pattern(const uint8_t *data, size_t length)
{
	for (size_t at = 0; at + PATTERN_PROOF <= length; at += sizeof(uint64_t))
		if (peerdma_pattern_check(data + at, PATTERN_PROOF, NULL) == PATTERN_PROOF)
			return at;
	return 0;
}

void verify_unframed(struct verifier *v, const struct peerdma_frame *frame, const uint8_t *data,
		     size_t frame_size)
{
	size_t head_size;

	if (!v->frames && !v->head && frame->length == frame_size)
		v->phase = find_pattern(data, frame_size);
	if (!v->phase) {
		verify(v, frame, data, frame->length);
		return;
	}

	/* A loss breaks the frame that spans it, besides those that it counts. */
	head_size = frame_size - v->phase;
	if (v->head && frame->lost && v->next) {
		v->next += frame->lost + 1;
	} else if (v->head && !frame->lost) {
		memcpy(v->head + head_size, data, MIN(v->phase, frame->length));
		verify(v, frame, v->head, head_size + MIN(v->phase, frame->length));
	}
	v->head = v->head ?: malloc(frame_size);
	if (!v->head)
		exit(complain("out of memory"));
	if (frame->length > v->phase)
		memcpy(v->head, data + v->phase, frame->length - v->phase);
}

void verify_copy(struct verifier *v, const uint8_t *sent, const uint8_t *data, size_t length)
{
	struct fault *fault;
	size_t right = 0;

	while (right < length && data[right] == sent[right])
		right++;
	v->is_known = true;
	fault = right < length ? count_fault(v, right) : NULL;
	if (fault)
		describe(fault, sent + right, data + right, MIN(length - right, SHOWN));
}

const char *framing_advice(size_t frame_size, char text[192])
{
	int used =
		snprintf(text, 192, "its frames of %zu bytes end with no tlast, so ", frame_size);

	if (frame_size % 64)
		snprintf(
			text + used, 192 - (size_t)used,
			"capture with --continuous. For --verify, end them with tlast or make them a "
			"multiple of 64 bytes");
	else
		snprintf(text + used, 192 - (size_t)used,
			 "capture with --frame-size %zu --continuous", frame_size);
	return text;
}

const char *verifier_subject(const struct verifier *v, char text[64])
{
	if (!v->width)
		return v->is_known ? "the test pattern" : "the test pattern or a counter";
	snprintf(text, 64, "a counter of %u bits%s", 8 * v->width,
		 v->may_run_on ? "" : " that restarts with each frame");
	return text;
}
