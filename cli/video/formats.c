// SPDX-License-Identifier: MIT
/* V4L2's codes for the command's pixel formats. They are spelled out, since old headers lack some.
 */
#include <linux/videodev2.h>
#include <string.h>
#include <strings.h>

#include "video.h"

static const char *const patterns[] = { NULL, "rggb", "bggr", "grbg", "gbrg" };

static const struct format {
	const char *name;
	const char *codes[ARRAY_SIZE(patterns)];
	const char *others[2]; /* FFmpeg's and GStreamer's names */
	bool is_yuv;
} formats[] = {
	{ "grey8", { "GREY", "RGGB", "BA81", "GRBG", "GBRG" } },
	{ "grey10", { "Y10", "RG10", "BG10", "BA10", "GB10" }, { "grey10le" } },
	{ "grey12", { "Y12", "RG12", "BG12", "BA12", "GB12" }, { "grey12le" } },
	{ "grey14", { "Y14", "RG14", "BG14", "GR14", "GB14" }, { "grey14le" } },
	{ "grey16", { "Y16", "RG16", "BYR2", "GR16", "GB16" }, { "grey16le", "grey16_le" } },
	{ "raw10", { "Y10P", "pRAA", "pBAA", "pgAA", "pGAA" } },
	{ "raw12", { "Y12P", "pRCC", "pBCC", "pgCC", "pGCC" } },
	/* V4L2 has no codes for GenICam's packings, so these three are ours. */
	{ "mono10p", { "M10p" } },
	{ "mono12p", { "M12p" } },
	{ "mono12packed", { "M12G" } },
	{ "yuyv", { "YUYV" }, { "yuyv422", "yuy2" }, true },
	{ "uyvy", { "UYVY" }, { "uyvy422" }, true },
	{ "rgb", { "RGB3" }, { "rgb24" } },
	{ "bgr", { "BGR3" }, { "bgr24" } },
	{ "rgba", { "AB24" } },
	{ "bgra", { "AR24" } },
};

#define for_each_format(f) \
	for (const struct format *f = formats; f < formats + ARRAY_SIZE(formats); f++)

/* In the codes of packed Bayer pixels, the case of a letter can be all that differs. */
static bool is_same(const char *word, const char *name)
{
	return name && !(*name == 'p' ? strcmp : strcasecmp)(word, name);
}

/* Returns the index in patterns[], or 0. */
static size_t find_pattern(const char *name)
{
	size_t i = ARRAY_SIZE(patterns) - 1;

	while (i && !is_same(name ?: "", patterns[i]))
		i--;
	return i;
}

const char *video_read_bayer(struct picture *p)
{
	p->bayer = patterns[find_pattern(p->bayer)];
	return p->bayer ? NULL : "is none of " BAYER_PATTERNS;
}

/* Turn what the user has typed into a name and a Bayer pattern. */
const char *video_read_format(struct picture *p)
{
	char word[16];

	snprintf(word, sizeof(word), "%.*s", (int)strcspn(p->format_name, " "), p->format_name);
	if (!strncasecmp(word, "gray", strlen("gray")))
		word[2] = 'e';

	for_each_format(f)
	{
		bool is_named = is_same(word, f->name) || is_same(word, f->others[0]) ||
				is_same(word, f->others[1]);

		for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
			if (!is_named && !is_same(word, f->codes[i]))
				continue;
			if (i && p->bayer && p->bayer != patterns[i])
				return "has another pattern than --bayer; give only one of them";
			p->format_name = f->name;
			p->bayer = p->bayer ?: patterns[i];
			return NULL;
		}
	}
	return "is none of " PICTURE_FORMATS ", nor V4L2's code for one";
}

/* For a picture that pixels_prepare() has accepted. */
const char *video_find_format(const struct picture *p, struct video_format *format)
{
	size_t pattern = find_pattern(p->bayer);

	for_each_format(f)
	{
		const char *code = f->codes[pattern];

		if (!code || strcmp(f->name, pixels_name(p)) != 0)
			continue;
		format->fourcc = v4l2_fourcc(code[0], code[1], code[2], code[3] ?: ' ');
		format->colorspace = pattern   ? V4L2_COLORSPACE_RAW :
				     f->is_yuv ? V4L2_COLORSPACE_REC709 :
						 V4L2_COLORSPACE_SRGB;
		return NULL;
	}
	return "V4L2 has no Bayer format with this packing; leave --bayer out, and colour the frames "
	       "in your program";
}
