// SPDX-License-Identifier: MIT
/* A picture's file: PNG without compression, or Netpbm. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "picture.h"

#define STORED_BLOCK_MAX 65535
#define ADLER_MODULUS 65521
#define PICTURE_MAX (1U << 29)

static bool has_ending(const char *path, const char *ending)
{
	const char *dot = strrchr(path, '.');

	return dot && !strcasecmp(dot, ending);
}

/* Returns NULL, or what is wrong. A pitch adds its padding to @size. */
const char *picture_prepare(struct picture *p, struct frame_size *size)
{
	const char *problem;

	if (!has_ending(p->path, ".png") && !has_ending(p->path, ".pgm") &&
	    !has_ending(p->path, ".ppm"))
		return "the name must end in .png, .pgm or .ppm";
	if (!size->width)
		return "give the picture's shape in --frame-size, as in 1920x1080x2";
	if (size->bytes > PICTURE_MAX)
		return "the frame is too large for a picture";
	problem = pixels_prepare(p, size);
	if (!problem && pixels_have_colour(p) && has_ending(p->path, ".pgm"))
		return "a .pgm has no colour; use .png or .ppm";
	return problem;
}

static uint8_t *put32(uint8_t *at, uint32_t value)
{
	for (int shift = 24; shift >= 0; shift -= 8)
		*at++ = (uint8_t)(value >> shift);
	return at;
}

static uint32_t crc32(uint32_t crc, const uint8_t *data, size_t size)
{
	static uint32_t table[256];

	for (uint32_t i = 1; !table[255]; i++) {
		uint32_t value = i;

		for (int bit = 0; bit < 8; bit++)
			value = value >> 1 ^ (value & 1 ? 0xedb88320 : 0);
		table[i] = value;
	}
	for (crc = ~crc; size--;)
		crc = crc >> 8 ^ table[(crc ^ *data++) & 0xff];
	return ~crc;
}

static void write_chunk(FILE *file, const char *type, const uint8_t *data, size_t size)
{
	uint8_t word[4];

	put32(word, (uint32_t)size);
	fwrite(word, 1, 4, file);
	fwrite(type, 1, 4, file);
	fwrite(data, 1, size, file);
	put32(word, crc32(crc32(0, (const uint8_t *)type, 4), data, size));
	fwrite(word, 1, 4, file);
}

/* One zlib stream of stored blocks, a chunk for each. */
static void write_png(FILE *file, const struct picture *p, unsigned channels, const uint8_t *rows,
		      size_t length)
{
	static uint8_t block[5 + STORED_BLOCK_MAX];
	uint8_t header[13] = { [8] = 8, [9] = channels == 3 ? 2 : 0 };
	uint32_t a = 1, b = 0;

	put32(put32(header, (uint32_t)p->width), (uint32_t)p->height);
	fputs("\x89PNG\r\n\x1a\n", file);
	write_chunk(file, "IHDR", header, sizeof(header));
	write_chunk(file, "IDAT", (const uint8_t *)"\x78\x01", 2);

	for (size_t count; length; rows += count, length -= count) {
		count = MIN(length, STORED_BLOCK_MAX);
		block[0] = count == length;
		block[1] = (uint8_t)count;
		block[2] = (uint8_t)(count >> 8);
		block[3] = (uint8_t)~block[1];
		block[4] = (uint8_t)~block[2];
		memcpy(block + 5, rows, count);
		write_chunk(file, "IDAT", block, 5 + count);

		for (size_t i = 0; i < count; i++) {
			a = (a + rows[i]) % ADLER_MODULUS;
			b = (b + a) % ADLER_MODULUS;
		}
	}
	put32(block, b << 16 | a);
	write_chunk(file, "IDAT", block, 4);
	write_chunk(file, "IEND", block, 0);
}

/* Returns 0, or -1 with errno set. */
int picture_save(const struct picture *p, const uint8_t *frame)
{
	unsigned channels = has_ending(p->path, ".ppm") || pixels_have_colour(p) ? 3 : 1;
	bool png = has_ending(p->path, ".png"), failed;
	/* A PNG row begins with the number of its filter, which is none. */
	size_t row_size = png + p->width * channels;
	uint8_t *rows = calloc(p->height, row_size), rgb[3];
	FILE *file = rows ? fopen(p->path, "we") : NULL;

	if (!file) {
		free(rows);
		return -1;
	}

	for (size_t y = 0; y < p->height; y++) {
		for (size_t x = 0; x < p->width; x++) {
			pixel_at(p, frame, x, y, rgb);
			memcpy(rows + y * row_size + png + x * channels, rgb, channels);
		}
	}
	if (png) {
		write_png(file, p, channels, rows, p->height * row_size);
	} else {
		fprintf(file, "P%d\n%zu %zu\n255\n", channels == 3 ? 6 : 5, p->width, p->height);
		fwrite(rows, row_size, p->height, file);
	}
	free(rows);
	failed = ferror(file);
	return fclose(file) || failed ? -1 : 0;
}
