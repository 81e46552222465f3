// SPDX-License-Identifier: MIT
/* The colour of one pixel of a frame, in each format that a camera may send. */
#include <string.h>
#include <sys/param.h>

#include "picture.h"

enum layout {
	BYTES, /* grey, or red, green and blue, are the bytes at .at in the pixel */
	YUV,   /* Y, U and V are the bytes at .at in a pair of pixels */
	BITS, /* the pixels follow each other from the lowest bit up; .at[0] low bits are dropped */
	HIGH_BYTES, /* a group of .group pixels has their high bytes, each .at[0] after the last */
};

struct pixel_format {
	const char *name;
	unsigned bits, channels;
	enum layout layout;
	unsigned at[3];
	unsigned group; /* the pixels that fill a whole number of bytes, if more than one */
};

/* The first of each size is the default, unless it is packed. */
static const struct pixel_format formats[] = {
	{ "grey8", 8, 1, BYTES, { 0 } },	  { "grey16", 16, 1, BYTES, { 1 } },
	{ "grey10", 16, 1, BITS, { 2 } },	  { "grey12", 16, 1, BITS, { 4 } },
	{ "grey14", 16, 1, BITS, { 6 } },	  { "mono10p", 10, 1, BITS, { 2 } },
	{ "mono12p", 12, 1, BITS, { 4 } },	  { "mono12packed", 12, 1, HIGH_BYTES, { 2 }, 2 },
	{ "raw10", 10, 1, HIGH_BYTES, { 1 }, 4 }, { "raw12", 12, 1, HIGH_BYTES, { 1 }, 2 },
	{ "yuyv", 16, 3, YUV, { 0, 1, 3 }, 2 },	  { "uyvy", 16, 3, YUV, { 1, 0, 2 }, 2 },
	{ "rgb", 24, 3, BYTES, { 0, 1, 2 } },	  { "bgr", 24, 3, BYTES, { 2, 1, 0 } },
	{ "rgba", 32, 3, BYTES, { 0, 1, 2 } },	  { "bgra", 32, 3, BYTES, { 2, 1, 0 } },
};

static const struct pixel_format *format_named(const char *name)
{
	for (const struct pixel_format *f = formats; name && f < formats + ARRAY_SIZE(formats); f++)
		if (!strcmp(name, f->name))
			return f;
	return NULL;
}

static const struct pixel_format *find_format(const char *name, const struct frame_size *size)
{
	for (const struct pixel_format *f = formats; f < formats + ARRAY_SIZE(formats); f++)
		if ((uint64_t)size->width * size->height * f->bits == size->bytes * 8 &&
		    (name ? !strcmp(name, f->name) : f->bits % 8 == 0))
			return f;
	return NULL;
}

/* Returns NULL, or what is wrong. A pitch adds its padding to @size. */
const char *pixels_prepare(struct picture *p, struct frame_size *size)
{
	const struct pixel_format *f = find_format(p->format_name, size);

	if (!f && size->bytes % ((uint64_t)size->width * size->height))
		return "packed pixels need --format: mono10p or raw10 for 1.25 bytes, and mono12p, "
		       "mono12packed or raw12 for 1.5";
	if (!f)
		return p->format_name ?
			       "--format does not have the bytes in a pixel that --frame-size gives" :
			       "a pixel must have 1 to 4 bytes";
	if (f->group && size->width % f->group)
		return f->group == 2 ? "these pixels come in pairs, so the width must be even" :
				       "these pixels come in fours, and so must the width";
	if (p->bayer && f->channels != 1)
		return "--bayer goes with a format of one sample in a pixel";
	if (p->bayer && (size->width < 2 || size->height < 2))
		return "a Bayer pattern needs two rows and two columns";
	if (p->pitch > PEERDMA_MAX_FRAME_SIZE / size->height)
		return "with that --pitch, a frame has more than 4 GiB";
	if (p->pitch && p->pitch * 8 < (uint64_t)size->width * f->bits)
		return "--pitch is less than the bytes of a row's pixels";

	p->format = f;
	p->width = size->width;
	p->height = size->height;
	if (p->pitch)
		size->bytes = p->pitch * size->height;
	return NULL;
}

/* Make the options say what a recording or a publisher has said, unless the user has given them. */
void pixels_adopt(struct picture *p, const struct peerdma_format *format, struct frame_size *size)
{
	const struct pixel_format *f = format_named(p->format_name ?: format->pixels);

	if (!f || !size->height)
		return;
	p->format_name = f->name;
	p->bayer = p->bayer ?: *format->bayer ? format->bayer : NULL;
	p->pitch = size->bytes / size->height;
	size->bytes = (uint64_t)size->width * size->height * f->bits / 8;
}

/* The bytes in a pixel, as --frame-size has them, or 0 if no format has that name. */
double pixels_depth(const char *name)
{
	const struct pixel_format *f = format_named(name);

	return f ? f->bits / 8.0 : 0;
}

const char *pixels_name(const struct picture *p)
{
	return p->format->name;
}

bool pixels_have_colour(const struct picture *p)
{
	return p->bayer || p->format->channels == 3;
}

/* Counted in bits, because a packed row with no padding need not begin on a byte. */
static size_t position(const struct picture *p, size_t x, size_t y)
{
	return y * (p->pitch ? p->pitch * 8 : p->width * p->format->bits) + x * p->format->bits;
}

/* The high 8 bits of a pixel that has one sample. */
static uint8_t sample(const struct picture *p, const uint8_t *frame, size_t x, size_t y)
{
	const struct pixel_format *f = p->format;
	size_t bit = position(p, x, y) + f->at[0];

	if (f->layout == BYTES)
		return frame[position(p, x, y) / 8 + f->at[0]];
	if (f->layout == HIGH_BYTES)
		return frame[position(p, x - x % f->group, y) / 8 + x % f->group * f->at[0]];
	return (uint8_t)((frame[bit / 8] | frame[(bit + 7) / 8] << 8) >> bit % 8);
}

/* Each colour is the pixel's own, or the mean of those of its eight neighbours that have it. */
static void demosaic(const struct picture *p, const uint8_t *frame, size_t x, size_t y,
		     uint8_t rgb[3])
{
	for (int colour = 0; colour < 3; colour++) {
		size_t reach = p->bayer[y % 2 * 2 + x % 2] != "rgb"[colour];
		unsigned sum = 0, count = 0;

		for (size_t v = y - MIN(y, reach); v <= MIN(y + reach, p->height - 1); v++) {
			for (size_t u = x - MIN(x, reach); u <= MIN(x + reach, p->width - 1); u++) {
				if (p->bayer[v % 2 * 2 + u % 2] != "rgb"[colour])
					continue;
				sum += sample(p, frame, u, v);
				count++;
			}
		}
		rgb[colour] = (uint8_t)((sum + count / 2) / MAX(count, 1));
	}
}

static uint8_t clip(int value)
{
	return (uint8_t)(MIN(MAX(value, 0), 0xffff) >> 8);
}

/* YUV is taken as BT.709 of limited range. */
static void convert_yuv(const struct pixel_format *f, const uint8_t *pair, bool is_second,
			uint8_t rgb[3])
{
	int y = 298 * (pair[2 * is_second + f->at[0]] - 16) + 128;
	int u = pair[f->at[1]] - 128, v = pair[f->at[2]] - 128;

	rgb[0] = clip(y + 459 * v);
	rgb[1] = clip(y - 55 * u - 136 * v);
	rgb[2] = clip(y + 541 * u);
}

void pixel_at(const struct picture *p, const uint8_t *frame, size_t x, size_t y, uint8_t rgb[3])
{
	const struct pixel_format *f = p->format;

	if (p->bayer)
		demosaic(p, frame, x, y, rgb);
	else if (f->layout == YUV)
		convert_yuv(f, frame + position(p, x - x % 2, y) / 8, x % 2, rgb);
	else if (f->channels == 1)
		memset(rgb, sample(p, frame, x, y), 3);
	else
		for (unsigned i = 0; i < 3; i++)
			rgb[i] = frame[position(p, x, y) / 8 + f->at[i]];
}
