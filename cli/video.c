// SPDX-License-Identifier: MIT
/* peerdma video: making and removing a V4L2 node for a capture channel. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bind/bind.h"
#include "sysfs.h"
#include "system.h"
#include "video/video.h"

#define RULE RULES "/70-peerdma-%s-video%" PRIu64 ".rules"
#define MAX_FRAME (1U << 30)
#define RATE_SCALE 1000

struct video {
	const struct command *command;
	const char *name;
	struct peerdma_device_info device;
	uint64_t channel;
	struct frame_size size;
	struct picture picture;
	struct video_format format;
	double rate;
	bool no_drop, permanent, remove, force;
	char options[160]; /* that make the same node again */
};

static void check_picture(struct video *v)
{
	struct picture *p = &v->picture;
	const char *problem, *typed = p->format_name;
	double depth;

	if (!v->size.height)
		usage_error(v->command, "give the picture's shape, as in --frame-size 1920x1080x2");
	depth = (double)v->size.bytes / v->size.width / v->size.height;
	if (typed && (problem = video_read_format(p)))
		usage_error(v->command, "--format '%s' %s", typed, problem);
	if ((problem = pixels_prepare(p, &v->size) ?: video_find_format(p, &v->format)))
		usage_error(v->command, "%s", problem);
	if (v->size.bytes % v->size.height)
		usage_error(v->command, "V4L2 needs each row to begin on a byte; give --pitch");
	if (v->size.bytes > MAX_FRAME)
		usage_error(v->command,
			    "a video frame has up to 1 GiB; use peerdma capture for more");
	if (v->rate && (v->rate * RATE_SCALE < 1 || v->rate > 1e6))
		usage_error(v->command, "--rate takes 0.001 to 1000000 frames a second");

	p->pitch = v->size.bytes / v->size.height;
	snprintf(v->options, sizeof(v->options),
		 "--channel %" PRIu64 " --frame-size %zux%zux%g --pitch %" PRIu64
		 " --format %s%s%s%s",
		 v->channel, p->width, p->height, depth, p->pitch, pixels_name(p),
		 p->bayer ? " --bayer " : "", p->bayer ?: "", v->no_drop ? " --no-drop" : "");
	if (v->rate)
		snprintf(v->options + strlen(v->options), sizeof(v->options) - strlen(v->options),
			 " --rate %.3f", v->rate);
}

/* A card that has been taken out can still have a rule, so a removal needs only its address. */
static void find_device(struct video *v)
{
	char address[PD_PCI_ADDRESS_SIZE];
	bool is_address = pd_pci_address(v->name, address);

	if (device_at(is_address ? address : v->name, &v->device))
		return;
	if (!is_address || !v->remove)
		usage_error(v->command, "'%s' is no card under peerdma; peerdma list shows them",
			    v->name);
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
		usage_error(v->command, "%s has the capture channels 0 to %u; give one of those",
			    device->name, device->capture_channels - 1);
}

static int refuse(const struct video *v, int err)
{
	struct video_node node = { "the node" };

	video_node_of(v->device.name, (unsigned)v->channel, &node);
	if (err == EBUSY)
		return complain("%s is in use; end the program that peerdma status shows, or give "
				"--force",
				node.path);
	if (err == EINVAL)
		return complain("%s cannot capture frames of %" PRIu64
				" bytes; have it pad its rows "
				"to a multiple of 64 bytes, and give that as --pitch",
				v->device.name, v->size.bytes);
	return complain("cannot change the video node of %s: %s; see dmesg, and run peerdma doctor",
			v->device.name, strerror(err));
}

/* Programs compare rates as fractions in lowest terms. With no rate, both numbers are 0. */
static void find_interval(double rate, unsigned *seconds, unsigned *frames)
{
	*frames = (unsigned)lround(rate * RATE_SCALE);
	*seconds = *frames ? RATE_SCALE : 0;
	for (unsigned factor = 2; *frames && factor <= 5; factor++) {
		while (*frames % factor == 0 && *seconds % factor == 0) {
			*frames /= factor;
			*seconds /= factor;
		}
	}
}

static int add_node(const struct video *v)
{
	const struct picture *p = &v->picture;
	unsigned seconds, frames;
	char line[160];
	int err;

	if (!load_module(VIDEO_MODULE, VIDEO_PARAMETERS))
		return complain("the module " VIDEO_MODULE
				" cannot be loaded; peerdma doctor says why");
	find_interval(v->rate, &seconds, &frames);
	snprintf(line, sizeof(line), "%s %" PRIu64 " %d %x %zu %zu %" PRIu64 " %u %u/%u %d",
		 v->device.address, v->channel, v->force, v->format.fourcc, p->width, p->height,
		 p->pitch, v->format.colorspace, seconds, frames, !v->no_drop);
	err = sysfs_write(VIDEO_PARAMETERS, "add", line);
	return err ? refuse(v, err) : 0;
}

/*
 * A card needs reading and writing, but V4L2 captures with either, so one alone is not passed on.
 * udev does the same whenever the node comes back, but not every system has udev.
 */
static int copy_permissions(const char *from, const char *to)
{
	struct stat card;
	mode_t writers;

	if (stat(from, &card))
		return 0;
	writers = card.st_mode & card.st_mode >> 1 & (S_IWUSR | S_IWGRP | S_IWOTH);
	if (chown(to, card.st_uid, card.st_gid) || chmod(to, writers | writers << 1))
		return complain(
			"cannot give %s the permissions of %s: %s; in a container, run this "
			"on the host",
			to, from, strerror(errno));
	return 0;
}

static int write_rule(const struct video *v, struct draft *rule)
{
	char program[PATH_MAX];
	struct pci_function fn;

	if (program_for_udev(program))
		return EXIT_FAILURE;
	if (!pci_find(v->device.address, &fn) || !draft_begin(rule))
		return draft_end(rule, false);
	fprintf(rule->file,
		"# Written by peerdma video --permanent. peerdma video --remove removes it.\n"
		"ACTION==\"add\", SUBSYSTEM==\"peerdma\", KERNELS==\"%s\", ATTRS{vendor}==\"0x%04x\", "
		"ATTRS{device}==\"0x%04x\", RUN{builtin}+=\"kmod load " VIDEO_MODULE "\", "
		"RUN+=\"%s video %s %s\"\n",
		fn.address, fn.vendor, fn.device, program, fn.address, v->options);
	return draft_end(rule, true);
}

static int make_node(const struct video *v, struct draft *rule)
{
	char ending[sizeof(v->options) + 1];
	struct video_node node;

	if (add_node(v))
		return EXIT_FAILURE;
	if (!video_node_of(v->device.name, (unsigned)v->channel, &node))
		return refuse(v, ENODEV);
	if (copy_permissions(v->device.node, node.path) || (v->permanent && write_rule(v, rule)))
		return EXIT_FAILURE;

	snprintf(ending, sizeof(ending), "%s\"", v->options);
	if (!access(rule->path, F_OK) && !sysfs_contains("", rule->path, ending))
		complain(
			"the next boot brings back the earlier format; add --permanent to keep this one");
	puts(node.path);
	return EXIT_SUCCESS;
}

static int remove_node(const struct video *v, const char *rule)
{
	char line[64];
	int err;

	snprintf(line, sizeof(line), "%s %" PRIu64 " %d", v->device.address, v->channel, v->force);
	err = sysfs_write(VIDEO_PARAMETERS, "remove", line);
	if (err && err != ENXIO && err != ENOENT)
		return refuse(v, err);
	if (!unlink(rule))
		return EXIT_SUCCESS;
	if (errno != ENOENT)
		return complain("cannot remove %s: %s", rule, strerror(errno));
	return err ? complain("channel %" PRIu64 " of %s has no video node; peerdma status shows "
			      "those that have",
			      v->channel, v->device.name) :
		     EXIT_SUCCESS;
}

int run_video(const struct command *command, char **argv)
{
	struct video v = { command };
	const struct argument options[] = {
		DEVICE_OPERAND(v.name),
		{ "--frame-size", "SIZE", "width, height and bytes in a pixel, as in 1920x1080x2",
		  OPTION_SIZE, &v.size, .letter = 's' },
		{ "--format", PICTURE_FORMATS,
		  "of the pixels, or V4L2's code (default: by their size)", OPTION_TEXT,
		  &v.picture.format_name },
		{ "--bayer", BAYER_PATTERNS, "the colours of the first two pixels of two rows",
		  OPTION_CHOICE, &v.picture.bayer },
		{ "--pitch", "SIZE", "bytes from one row to the next, if the card pads them",
		  OPTION_BYTES, &v.picture.pitch },
		{ "--rate", "FPS", "that programs are told; it does not pace the card", OPTION_REAL,
		  &v.rate },
		{ "--channel", "N", "of the card (default: 0)", OPTION_NUMBER, &v.channel, 0,
		  UINT16_MAX, 'c' },
		{ "--no-drop", NULL, "the source can wait, so hold it up while no buffer is queued",
		  OPTION_FLAG, &v.no_drop },
		{ "--permanent", NULL, "do the same at each boot", OPTION_FLAG, &v.permanent },
		{ "--remove", NULL, "remove the node, now and for later boots", OPTION_FLAG,
		  &v.remove },
		{ "--force", NULL, "replace or remove a node even if it is in use", OPTION_FLAG,
		  &v.force },
		{ 0 },
	};
	struct draft rule = { 0 };

	parse_options(command, options, argv);
	if (v.remove && v.permanent)
		usage_error(command, "--remove lasts over a boot by itself; leave --permanent out");
	if (!v.remove)
		check_picture(&v);
	find_device(&v);
	if (!v.remove)
		check_channel(&v);
	if (geteuid())
		return complain("only root can make or remove a video node; use sudo");

	snprintf(rule.path, sizeof(rule.path), RULE, v.device.address, v.channel);
	return v.remove ? remove_node(&v, rule.path) : make_node(&v, &rule);
}
