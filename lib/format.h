/* SPDX-License-Identifier: MIT */
/* What the bytes of a frame mean. */
#ifndef PEERDMA_FORMAT_H
#define PEERDMA_FORMAT_H

#include "internal.h"

struct pd_pixels {
	const char *name;
	unsigned bits;
	const char *sample_type;
	const char *ffmpeg;	  /* NULL if FFmpeg has no name for them */
	const char *ffmpeg_bayer; /* what follows the pattern in its name; likewise */
};

int pd_format_read(struct peerdma_format *format, const struct peerdma_format *theirs,
		   uint64_t frame_size);
uint64_t pd_format_sample_size(const struct peerdma_format *format);
const struct pd_pixels *pd_format_pixels(const struct peerdma_format *format);

#endif
