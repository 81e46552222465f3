// SPDX-License-Identifier: MIT
/* Saving a frame as a picture of 8 bits a sample: PNG without compression, or Netpbm. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "cli.h"

#define STORED_BLOCK_MAX 65535
#define ADLER_MODULUS 65521
#define PICTURE_MAX (1U << 29)

struct format {
	const char *name;
	unsigned depth, channels;
	bool yuv;
	/* Where grey is, or red, green and blue; for YUV, where Y, U and V are in a pair. */
	unsigned at[3];
};

/* The first of each depth is the default. */
static const struct format formats[] = {
	{ "grey8", 1, 1, false, { 0 } },      { "grey16", 2, 1, false, { 1 } },
	{ "yuyv", 2, 3, true, { 0, 1, 3 } },  { "uyvy", 2, 3, true, { 1, 0, 2 } },
	{ "rgb", 3, 3, false, { 0, 1, 2 } },  { "bgr", 3, 3, false, { 2, 1, 0 } },
	{ "rgba", 4, 3, false, { 0, 1, 2 } }, { "bgra", 4, 3, false, { 2, 1, 0 } },
};

static const struct format *find_format(const char *name, unsigned depth)
{
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		if (formats[i].depth == depth && (!name || !strcmp(name, formats[i].name)))
			return &formats[i];
	return NULL;
}

static bool has_ending(const char *path, const char *ending)
{
	const char *dot = strrchr(path, '.');

	return dot && !strcasecmp(dot, ending);
}

/* Returns NULL, or what is wrong. */
const char *picture_check(const char *path, const char *format, const struct frame_size *size)
{
	const struct format *f = find_format(format, size->depth);

	if (!has_ending(path, ".png") && !has_ending(path, ".pgm") && !has_ending(path, ".ppm"))
		return "the name must end in .png, .pgm or .ppm";
	if (!size->width)
		return "give the picture's shape in --frame-size, as in 1920x1080x2";
	if (!size->depth)
		return "packed pixels, with a fraction of a byte, cannot be saved as a picture; "
		       "save the raw frames with --output";
	if (!f)
		return format ?
			       "--format does not have the bytes in a pixel that --frame-size gives" :
			       "a pixel must have 1 to 4 bytes";
	if (f->yuv && size->width % 2)
		return "YUV pixels come in pairs, so the width must be even";
	if (f->channels == 3 && has_ending(path, ".pgm"))
		return "a .pgm has no colour; use .png or .ppm";
	return size->bytes > PICTURE_MAX ? "the frame is too large for a picture" : NULL;
}

static uint8_t clip(int value)
{
	return (uint8_t)(MIN(MAX(value, 0), 0xffff) >> 8);
}

/* YUV is taken as BT.709 of limited range. */
static void convert_pixel(const struct format *f, const uint8_t *row, size_t x, uint8_t rgb[3])
{
	if (f->yuv) {
		const uint8_t *pair = row + x / 2 * 4;
		int y = 298 * (row[x * 2 + f->at[0]] - 16) + 128;
		int u = pair[f->at[1]] - 128, v = pair[f->at[2]] - 128;

		rgb[0] = clip(y + 459 * v);
		rgb[1] = clip(y - 55 * u - 136 * v);
		rgb[2] = clip(y + 541 * u);
	} else {
		for (unsigned i = 0; i < 3; i++)
			rgb[i] = row[x * f->depth + f->at[i % f->channels]];
	}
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
static void write_png(FILE *file, const struct frame_size *size, unsigned channels,
		      const uint8_t *rows, size_t length)
{
	static uint8_t block[5 + STORED_BLOCK_MAX];
	uint8_t header[13] = { [8] = 8, [9] = channels == 3 ? 2 : 0 };
	uint32_t a = 1, b = 0;

	put32(put32(header, size->width), size->height);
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

/* For arguments that picture_check() has passed. Returns 0, or -1 with errno set. */
int picture_save(const char *path, const char *format, const struct frame_size *size,
		 const uint8_t *frame)
{
	const struct format *f = find_format(format, size->depth);
	unsigned channels = has_ending(path, ".ppm") ? 3 : f->channels;
	bool png = has_ending(path, ".png"), failed;
	/* A PNG row begins with the number of its filter, which is none. */
	size_t row_size = png + (size_t)size->width * channels;
	uint8_t *rows = calloc(size->height, row_size), rgb[3];
	FILE *file = rows ? fopen(path, "we") : NULL;

	if (!file) {
		free(rows);
		return -1;
	}

	for (size_t y = 0; y < size->height; y++) {
		for (size_t x = 0; x < size->width; x++) {
			convert_pixel(f, frame + y * size->width * f->depth, x, rgb);
			memcpy(rows + y * row_size + png + x * channels, rgb, channels);
		}
	}
	if (png) {
		write_png(file, size, channels, rows, size->height * row_size);
	} else {
		fprintf(file, "P%d\n%u %u\n255\n", channels == 3 ? 6 : 5, size->width,
			size->height);
		fwrite(rows, row_size, size->height, file);
	}
	free(rows);
	failed = ferror(file);
	return fclose(file) || failed ? -1 : 0;
}
