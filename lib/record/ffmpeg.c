// SPDX-License-Identifier: MIT
/* The command with which FFmpeg reads a camera's recording as raw video. */
#include <stdio.h>
#include <stdlib.h>

#include "record.h"

#define DEFAULT_RATE 25

/* For the shell, and with the protocol, so that FFmpeg takes no part of a name for one. */
static void print_path(FILE *text, const char *path, size_t length, const char *ending)
{
	fputs(" 'file:", text);
	for (size_t i = 0; i < length; i++) {
		if (path[i] == '\'')
			fputs("'\\'", text);
		putc(path[i], text);
	}
	fprintf(text, "%s'", ending);
}

/* In thousandths. Raw video has no gaps, so lost frames make it shorter, and not slower. */
static unsigned frame_rate(const struct pd_files *files)
{
	double frames = (double)(files->last_sequence - files->first_sequence);
	double rate = files->last_ns > files->first_ns ?
			      frames * 1e9 / (double)(files->last_ns - files->first_ns) :
			      DEFAULT_RATE;

	/* Matroska counts in milliseconds. */
	return (unsigned)(MIN(MAX(rate, 0.001), 1000) * 1000 + 0.5);
}

/* Returns NULL if FFmpeg cannot read these frames. The caller frees it. */
char *pd_ffmpeg_command(const struct pd_files *files)
{
	const struct peerdma_format *f = &files->header.format;
	const struct pd_pixels *pixels = pd_format_pixels(f);
	const uint64_t row = f->height ? files->header.frame_size / f->height : 0;
	const char *path = files->paths[PD_DATA];
	const size_t stem = strlen(path) - strlen(PD_DATA_SUFFIX);
	char *command = NULL;
	uint64_t width;
	size_t size;
	FILE *text;

	if (!files->header.frames || !pixels || !pixels->ffmpeg || row * 8 % pixels->bits)
		return NULL;
	text = open_memstream(&command, &size);
	if (!text)
		return NULL;

	width = row * 8 / pixels->bits;
	fputs("ffmpeg -f rawvideo -pixel_format ", text);
	if (*f->bayer && pixels->ffmpeg_bayer)
		fprintf(text, "bayer_%s%s", f->bayer, pixels->ffmpeg_bayer);
	else
		fputs(pixels->ffmpeg, text);
	fprintf(text, " -video_size %llux%u -framerate %u/1000 -i", (unsigned long long)width,
		f->height, frame_rate(files));
	print_path(text, path, stem, PD_DATA_SUFFIX);
	if (width != f->width)
		fprintf(text, " -vf crop=%u:%u:0:0", f->width, f->height);
	fputs(" -c:v ffv1", text);
	print_path(text, path, stem, ".mkv");
	fclose(text);
	return command;
}
