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
	bool is_yuv;
} formats[] = {
	{ "grey8", { "GREY", "RGGB", "BA81", "GRBG", "GBRG" } },
	{ "grey10", { "Y10", "RG10", "BG10", "BA10", "GB10" } },
	{ "grey12", { "Y12", "RG12", "BG12", "BA12", "GB12" } },
	{ "grey14", { "Y14", "RG14", "BG14", "GR14", "GB14" } },
	{ "grey16", { "Y16", "RG16", "BYR2", "GR16", "GB16" } },
	{ "raw10", { "Y10P", "pRAA", "pBAA", "pgAA", "pGAA" } },
	{ "raw12", { "Y12P", "pRCC", "pBCC", "pgCC", "pGCC" } },
	/* V4L2 has no codes for GenICam's packings, so these three are ours. */
	{ "mono10p", { "M10p" } },
	{ "mono12p", { "M12p" } },
	{ "mono12packed", { "M12G" } },
	{ "yuyv", { "YUYV" }, true },
	{ "uyvy", { "UYVY" }, true },
	{ "rgb", { "RGB3" } },
	{ "bgr", { "BGR3" } },
	{ "rgba", { "AB24" } },
	{ "bgra", { "AR24" } },
};

#define for_each_format(f) \
	for (const struct format *f = formats; f < formats + ARRAY_SIZE(formats); f++)

/* In Bayer codes, the case of a letter can be all that differs. */
static bool is_code(const char *word, const char *code)
{
	return code && !(*code == 'p' ? strcmp : strcasecmp)(word, code);
}

/* Turn what the user has typed into a name and a Bayer pattern. It may be one of V4L2's codes. */
const char *video_read_format(struct picture *p)
{
	char word[16];

	snprintf(word, sizeof(word), "%.*s", (int)strcspn(p->format_name, " "), p->format_name);
	if (!strncasecmp(word, "gray", strlen("gray")))
		word[2] = 'e';

	for_each_format(f)
	{
		for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
			if (strcasecmp(word, f->name) != 0 && !is_code(word, f->codes[i]))
				continue;
			if (i && p->bayer && strcmp(p->bayer, patterns[i]) != 0)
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
	size_t pattern = 0;

	while (p->bayer && strcmp(p->bayer, patterns[pattern] ?: "") != 0)
		pattern++;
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
