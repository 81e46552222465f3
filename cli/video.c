// SPDX-License-Identifier: MIT
/* peerdma video: making and removing a V4L2 node for a capture channel. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "card-state.h"
#include "pci.h"
#include "sysfs.h"
#include "system.h"
#include "video/video.h"

#define RULE RULES "/70-peerdma-%s-video%" PRIu64 ".rules"

static int refuse(const struct video *v, int err)
{
	struct video_node node = { "the node" };

	video_node_of(v->device.name, (unsigned)v->channel, &node);
	if (err == EBUSY)
		return complain(
			"%s is in use; end the program that fuser -v %s shows, or give --force",
			node.path, node.path);
	if (err == EINVAL)
		return complain("%s cannot capture frames of %" PRIu64
				" bytes; have it pad its rows "
				"to a multiple of 64 bytes, and give that as --pitch",
				v->device.name, v->size.bytes);
	return complain("cannot change the video node of %s: %s; see dmesg, and run peerdma doctor",
			v->device.name, strerror(err));
}

static int add_node(const struct video *v)
{
	const struct picture *p = &v->picture;
	struct card_state state;
	char line[160];
	int err;

	/* The module opens the card, to ask its driver about the format. */
	card_state_read(&v->device, &state);
	if (state.health == CARD_FENCED)
		complain(
			"%s had failed or was reset from outside, so its next use resets it. If its logic "
			"needs settings, write them again",
			v->device.name);

	if (!load_module(VIDEO_MODULE, VIDEO_PARAMETERS))
		return complain("the module " VIDEO_MODULE
				" cannot be loaded; peerdma doctor says why");
	snprintf(line, sizeof(line), "%s %" PRIu64 " %d %x %zu %zu %" PRIu64 " %u %u/%u %d",
		 v->device.address, v->channel, v->force, v->format.fourcc, p->width, p->height,
		 p->pitch, v->format.colorspace, v->seconds, v->frames, !v->no_drop);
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
	struct draft rule = { 0 };

	video_read_arguments(&v, argv);
	if (geteuid())
		return complain("only root can make or remove a video node; use sudo");

	snprintf(rule.path, sizeof(rule.path), RULE, v.device.address, v.channel);
	return v.remove ? remove_node(&v, rule.path) : make_node(&v, &rule);
}
