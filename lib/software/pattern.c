// SPDX-License-Identifier: MIT
/* The test pattern of docs/test-pattern.md. */
#include <string.h>

#include "../internal.h"

#define ROW_WORDS 480
#define WORD sizeof(uint64_t)
#define STEP_PER_WORD 0x9e3779b97f4a7c15
#define STEP_PER_FRAME 0xc2b2ae3d27d4eb4f
#define LOW_BYTES 0x00ff00ff00ff00ff
#define HIGH_ONES 0x0100010001000100

static inline uint64_t word_at(uint64_t sequence, uint64_t row, uint64_t column)
{
	uint64_t check = (row * ROW_WORDS + column) * STEP_PER_WORD +
			 (sequence ^ sequence >> 32) * STEP_PER_FRAME;
	uint64_t shade = ((4 * column + 8 * sequence) ^ row) & 0xff;

	return (check & LOW_BYTES) | shade * HIGH_ONES;
}

static uint64_t any_word(uint64_t sequence, size_t index)
{
	return index ? word_at(sequence, index / ROW_WORDS, index % ROW_WORDS) : sequence;
}

void peerdma_pattern_fill(void *dst, size_t size, uint64_t sequence)
{
	size_t words = size / WORD;
	char *bytes = dst;
	uint64_t word;

	for (size_t row = 0; row * ROW_WORDS < words; row++) {
		size_t count = MIN(words - row * ROW_WORDS, ROW_WORDS);

		for (size_t column = 0; column < count; column++) {
			word = word_at(sequence, row, column);
			memcpy(bytes + (row * ROW_WORDS + column) * WORD, &word, WORD);
		}
	}
	word = any_word(sequence, words);
	memcpy(bytes + words * WORD, &word, size % WORD);
	memcpy(bytes, &sequence, MIN(size, WORD));
}

static bool row_is_right(const char *bytes, uint64_t sequence, size_t row)
{
	uint64_t word, wrong = 0;

#pragma GCC unroll 8
	for (size_t column = 0; column < ROW_WORDS; column++) {
		memcpy(&word, bytes + (row * ROW_WORDS + column) * WORD, WORD);
		wrong |= word ^ word_at(sequence, row, column);
	}
	return !wrong;
}

size_t peerdma_pattern_check(const void *src, size_t size, uint64_t *sequence)
{
	const size_t row_size = ROW_WORDS * WORD;
	const char *bytes = src;
	uint64_t number = 0;

	memcpy(&number, bytes, MIN(size, WORD));
	if (sequence)
		*sequence = number;

	/* By whole rows where they are right, and otherwise word by word. */
	for (size_t at = WORD; at < size;) {
		uint64_t word = 0, wanted = 0, full;
		size_t count = MIN(size - at, WORD);

		if (at % row_size == 0 && size - at >= row_size &&
		    row_is_right(bytes, number, at / row_size)) {
			at += row_size;
			continue;
		}
		full = any_word(number, at / WORD);
		memcpy(&word, bytes + at, count);
		memcpy(&wanted, &full, count);
		if (word != wanted)
			return at + (size_t)__builtin_ctzll(word ^ wanted) / 8;
		at += count;
	}
	return size;
}
