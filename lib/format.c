// SPDX-License-Identifier: MIT
/* Checking a struct peerdma_format, which may come from a file or from another process. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "format.h"

#define MAX_CHANNELS 65536U

/* Of those with whole bytes, the first of each size is the default. */
static const struct pd_pixels all_pixels[] = {
	{ "grey8", 8, "ru8", "gray", "8" },
	{ "grey16", 16, "ru16_le", "gray16le", "16le" },
	{ "rgb", 24, "ru8", "rgb24" },
	{ "rgba", 32, "ru8", "rgba" },
	{ "grey10", 16, "ru16_le", "gray10le" },
	{ "grey12", 16, "ru16_le", "gray12le" },
	{ "grey14", 16, "ru16_le", "gray14le" },
	{ "yuyv", 16, "ru8", "yuyv422" },
	{ "uyvy", 16, "ru8", "uyvy422" },
	{ "bgr", 24, "ru8", "bgr24" },
	{ "bgra", 32, "ru8", "bgra" },
	{ "mono10p", 10, "ru8" },
	{ "mono12p", 12, "ru8" },
	{ "mono12packed", 12, "ru8" },
	{ "raw10", 10, "ru8" },
	{ "raw12", 12, "ru8" },
};

/* Returns NULL if the format names none. */
const struct pd_pixels *pd_format_pixels(const struct peerdma_format *format)
{
	for (size_t i = 0; i < ARRAY_SIZE(all_pixels); i++)
		if (!strcmp(format->pixels, all_pixels[i].name))
			return &all_pixels[i];
	return NULL;
}

/* The bytes in a sample of one channel, or 0 for a type that SigMF does not have. */
static unsigned size_of_type(const char *type)
{
	static const struct {
		char name[4];
		unsigned size;
	} numbers[] = { { "i8", 1 },  { "u8", 1 },  { "i16", 2 }, { "u16", 2 },
			{ "i32", 4 }, { "u32", 4 }, { "f32", 4 }, { "f64", 8 } };

	for (size_t i = 0; (*type == 'r' || *type == 'c') && i < ARRAY_SIZE(numbers); i++) {
		size_t length = strlen(numbers[i].name);
		const char *order = type + 1 + length;

		if (!strncmp(type + 1, numbers[i].name, length) &&
		    (!strcmp(order, "_le") || !strcmp(order, "_be") ||
		     (!*order && numbers[i].size == 1)))
			return numbers[i].size * (*type == 'c' ? 2 : 1);
	}
	return 0;
}

/* Of all channels together. */
uint64_t pd_format_sample_size(const struct peerdma_format *format)
{
	return (uint64_t)size_of_type(format->sample_type) * format->channels;
}

static bool is_bayer_pattern(const char *name)
{
	return !strcmp(name, "rggb") || !strcmp(name, "bggr") || !strcmp(name, "grbg") ||
	       !strcmp(name, "gbrg");
}

static int read_picture(struct peerdma_format *f, uint64_t frame_size)
{
	uint64_t row = f->height ? frame_size / f->height : 0;
	const struct pd_pixels *pixels;

	if (!f->width || !f->height || frame_size % f->height)
		return pd_fail(-EINVAL,
			       "a picture needs a width and a height whose rows divide its frame, "
			       "which %ux%u in %llu bytes do not",
			       f->width, f->height, (unsigned long long)frame_size);
	for (size_t i = 0; !*f->pixels && i < ARRAY_SIZE(all_pixels); i++)
		if (all_pixels[i].bits % 8 == 0 &&
		    row * 8 == (uint64_t)f->width * all_pixels[i].bits)
			snprintf(f->pixels, sizeof(f->pixels), "%s", all_pixels[i].name);

	pixels = pd_format_pixels(f);
	if (*f->pixels && !pixels)
		return pd_fail(-EINVAL,
			       "'%s' is no kind of pixel; peerdma capture --help lists them",
			       f->pixels);
	if (pixels && (uint64_t)f->width * pixels->bits > row * 8)
		return pd_fail(-EINVAL, "%u pixels of %s do not fit in a row of %llu bytes",
			       f->width, f->pixels, (unsigned long long)row);
	if (*f->bayer && !is_bayer_pattern(f->bayer))
		return pd_fail(-EINVAL, "'%s' is no Bayer pattern; give rggb, bggr, grbg or gbrg",
			       f->bayer);
	if (pixels && !*f->sample_type && (pixels->bits != 16 || frame_size % 2 == 0))
		snprintf(f->sample_type, sizeof(f->sample_type), "%s", pixels->sample_type);
	return 0;
}

static bool shape_fits(const struct peerdma_format *f, uint64_t frame_size)
{
	uint64_t room = frame_size / f->shape[0] / size_of_type(f->sample_type);

	for (size_t i = 1; i < ARRAY_SIZE(f->shape) && f->shape[i]; i++)
		room /= f->shape[i];
	return room && frame_size % f->shape[0] == 0;
}

static int read_samples(struct peerdma_format *f, uint64_t frame_size)
{
	if (!*f->sample_type)
		snprintf(f->sample_type, sizeof(f->sample_type), "ru8");
	if (!size_of_type(f->sample_type))
		return pd_fail(-EINVAL,
			       "'%s' is none of SigMF's sample types; give one such as ri16_le, "
			       "ru8, ci16_le or cf32_le",
			       f->sample_type);
	f->channels = f->channels ?: 1;
	if (f->channels > MAX_CHANNELS || !(f->sample_rate >= 0) || isinf(f->sample_rate))
		return pd_fail(-EINVAL, "samples have up to %u channels, and a rate of 0 or more",
			       MAX_CHANNELS);
	if (frame_size % pd_format_sample_size(f))
		return pd_fail(-EINVAL,
			       "a frame of %llu bytes does not hold whole samples of %s; make it a "
			       "multiple of %llu",
			       (unsigned long long)frame_size, f->sample_type,
			       (unsigned long long)pd_format_sample_size(f));
	if (f->shape[0] && !shape_fits(f, frame_size))
		return pd_fail(-EINVAL, "the format's shape does not fit a frame of %llu bytes",
			       (unsigned long long)frame_size);
	return 0;
}

/* Copy a format, which may be NULL, and fill in its defaults. */
int pd_format_read(struct peerdma_format *f, const struct peerdma_format *theirs,
		   uint64_t frame_size)
{
	int err = 0;

	*f = (struct peerdma_format){ 0 };
	if (theirs)
		err = pd_copy_in(f, sizeof(*f), theirs, sizeof(*f), "peerdma_format");
	f->size = sizeof(*f);
	f->sample_type[sizeof(f->sample_type) - 1] = '\0';
	f->pixels[sizeof(f->pixels) - 1] = '\0';
	f->bayer[sizeof(f->bayer) - 1] = '\0';

	if (!err && (f->width || f->height || *f->pixels || *f->bayer))
		err = read_picture(f, frame_size);
	return err ?: read_samples(f, frame_size);
}
