// SPDX-License-Identifier: MIT
/* The command line of peerdma video. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../bind/bind.h"
#include "video.h"

#define MAX_FRAME (1U << 30)
#define MAX_RATE 1e6

/* A format implies the bytes in a pixel, so they may be left out. */
static void read_size(struct video *v, const char *text)
{
	double depth = pixels_depth(v->picture.format_name);
	struct frame_size *size = &v->size;
	const char *problem = parse_size(text, size);
	char whole[64];

	snprintf(whole, sizeof(whole), "%.50sx%g", text, depth);
	if (problem && depth && !parse_size(whole, size))
		return;
	if (problem)
		usage_error(v->command, "--frame-size '%s' will not do: %s", text, problem);
	if (!size->height)
		usage_error(v->command, "give the picture's shape, as in --frame-size 1920x1080x2");
	if (depth && depth * size->width * size->height != (double)size->bytes)
		usage_error(v->command,
			    "--format %s has %g bytes in a pixel; give --frame-size %ux%ux%g",
			    v->picture.format_name, depth, size->width, size->height, depth);
}

/* Returns the bytes in a pixel. */
static double read_picture(struct video *v, const char *size)
{
	struct picture *p = &v->picture;
	const char *problem, *format = p->format_name, *bayer = p->bayer;
	double bytes;

	if (!size)
		usage_error(v->command, "give --frame-size to make a node, or --remove");
	if (bayer && (problem = video_read_bayer(p)))
		usage_error(v->command, "--bayer '%s' %s", bayer, problem);
	if (format && (problem = video_read_format(p)))
		usage_error(v->command, "--format '%s' %s", format, problem);
	read_size(v, size);
	bytes = (double)v->size.bytes / v->size.width / v->size.height;

	if ((problem = pixels_prepare(p, &v->size) ?: video_find_format(p, &v->format)))
		usage_error(v->command, "%s", problem);
	if (v->size.bytes % v->size.height)
		usage_error(v->command, "V4L2 needs each row to begin on a byte; give --pitch");
	p->pitch = v->size.bytes / v->size.height;
	if (v->size.bytes > MAX_FRAME)
		usage_error(v->command,
			    "a video frame has up to 1 GiB; use peerdma capture for more");
	return bytes;
}

/* Programs compare rates as fractions in lowest terms, and 29.97 is short for 30000/1001. */
static void read_rate(struct video *v, const char *text)
{
	char *end;
	double rate = strtod(text, &end), nominal;

	if (*end == '/')
		rate /= strtod(end + 1, &end);
	if (*end || !(rate >= 0.001 && rate <= MAX_RATE))
		usage_error(
			v->command,
			"--rate '%s' will not do: give 0.001 to 1000000, as in 60 or 30000/1001",
			text);

	nominal = round(rate * 1.001);
	if (nominal >= 12 && nominal <= 240 && fabs(rate - nominal / 1.001) < 0.005) {
		v->frames = (unsigned)nominal * 1000;
		v->seconds = 1001;
		return;
	}
	for (v->seconds = 1; v->seconds < 1000 && fabs(remainder(rate * v->seconds, 1)) > 1e-6;)
		v->seconds++;
	v->frames = (unsigned)lround(rate * v->seconds);
}

static void spell_options(struct video *v, double depth)
{
	const struct picture *p = &v->picture;
	char rate[32] = "";

	if (v->frames)
		snprintf(rate, sizeof(rate), " --rate %u/%u", v->frames, v->seconds);
	snprintf(v->options, sizeof(v->options),
		 "--channel %" PRIu64 " --frame-size %zux%zux%g --pitch %" PRIu64
		 " --format %s%s%s%s%s",
		 v->channel, p->width, p->height, depth, p->pitch, pixels_name(p),
		 p->bayer ? " --bayer " : "", p->bayer ?: "", rate, v->no_drop ? " --no-drop" : "");
}

/* A card that has been taken out can still have a rule, so a removal needs only its address. */
static void find_device(struct video *v, const char *name)
{
	char address[PD_PCI_ADDRESS_SIZE], device[64];
	bool is_address = pd_pci_address(name, address);
	unsigned channel;

	if (*name == '/' && video_node_find(name, device, &channel)) {
		name = device;
		v->channel = channel;
	}
	if (device_at(is_address ? address : name, &v->device))
		return;
	if (!is_address || !v->remove)
		usage_error(v->command, "'%s' is no card under peerdma; peerdma list shows them",
			    name);
	v->device = (struct peerdma_device_info){ 0 };
	snprintf(v->device.name, sizeof(v->device.name), "%s", address);
	snprintf(v->device.address, sizeof(v->device.address), "%s", address);
}

static void check_channel(const struct video *v)
{
	const struct peerdma_device_info *device = &v->device;

	if (!(device->capabilities & PEERDMA_CAN_STREAM) || !device->capture_channels)
		usage_error(
			v->command,
			"%s has no kernel driver that captures a stream; peerdma list shows the "
			"kind of each card",
			device->name);
	if (v->channel >= device->capture_channels)
		usage_error(v->command, "%s has no capture channel %" PRIu64 "; its last is %u",
			    device->name, v->channel, device->capture_channels - 1);
}

void video_read_arguments(struct video *v, char **argv)
{
	const char *name = NULL, *size = NULL, *rate = NULL;
	const struct argument options[] = {
		{ "DEVICE", NULL, "a name from peerdma list, a PCI address, or a video node",
		  OPTION_TEXT, &name },
		{ "--frame-size", "SIZE", "width, height and bytes in a pixel, as in 1920x1080x2",
		  OPTION_TEXT, &size, .letter = 's' },
		{ "--format", PICTURE_FORMATS, "or V4L2's code", OPTION_TEXT,
		  &v->picture.format_name },
		{ "--bayer", BAYER_PATTERNS, "the colours of the first two pixels of two rows",
		  OPTION_TEXT, &v->picture.bayer },
		{ "--pitch", "SIZE", "bytes from one row to the next, if the card pads them",
		  OPTION_BYTES, &v->picture.pitch },
		{ "--rate", "FPS", "that programs are told; it does not pace the card", OPTION_TEXT,
		  &rate },
		{ "--channel", "N", "of the card (default: 0)", OPTION_NUMBER, &v->channel, 0,
		  UINT16_MAX, 'c' },
		{ "--no-drop", NULL, "the source can wait, so hold it up while no buffer is queued",
		  OPTION_FLAG, &v->no_drop },
		{ "--permanent", NULL, "do the same at each boot", OPTION_FLAG, &v->permanent },
		{ "--remove", NULL, "remove the node, now and for later boots", OPTION_FLAG,
		  &v->remove },
		{ "--force", NULL, "replace or remove a node even if it is in use", OPTION_FLAG,
		  &v->force },
		{ 0 },
	};
	double depth;

	parse_options(v->command, options, argv);
	if (v->remove && v->permanent)
		usage_error(v->command,
			    "--remove lasts over a boot by itself; leave --permanent out");
	if (v->remove) {
		find_device(v, name);
		return;
	}

	depth = read_picture(v, size);
	if (rate)
		read_rate(v, rate);
	find_device(v, name);
	check_channel(v);
	spell_options(v, depth);
}
