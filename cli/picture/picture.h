/* SPDX-License-Identifier: MIT */
/* Saving a frame as a picture of 8 bits a sample. */
#ifndef PEERDMA_PICTURE_H
#define PEERDMA_PICTURE_H

#include "../cli.h"

/* The formats of pixels.c, and the patterns, for a table of options. */
#define PICTURE_FORMATS \
	"grey8|grey10|grey12|grey14|grey16|mono10p|mono12p|mono12packed|raw10|raw12|yuyv|uyvy|rgb|bgr|rgba|bgra"
#define BAYER_PATTERNS "rggb|bggr|grbg|gbrg"

struct pixel_format;

struct picture {
	const char *path, *format_name, *bayer;
	uint64_t pitch; /* bytes from one row to the next; 0 if they have no padding */

	/* From picture_prepare(). */
	const struct pixel_format *format;
	size_t width, height;
};

/* pixels.c */
const char *pixels_prepare(struct picture *p, struct frame_size *size);
void pixels_adopt(struct picture *p, const struct peerdma_format *format, struct frame_size *size);
double pixels_depth(const char *name);
const char *pixels_name(const struct picture *p);
bool pixels_have_colour(const struct picture *p);
void pixel_at(const struct picture *p, const uint8_t *frame, size_t x, size_t y, uint8_t rgb[3]);

/* file.c */
const char *picture_prepare(struct picture *p, struct frame_size *size);
int picture_save(const struct picture *p, const uint8_t *frame);

#endif
