// SPDX-License-Identifier: MIT
/* Finding a card's video nodes, which sysfs shows as its children. */
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "../card-state.h"
#include "../sysfs.h"
#include "video.h"

/* Returns false after the last. */
bool video_node_at(const char *device, size_t index, struct video_node *node)
{
	glob_t folders = { 0 };
	char pattern[128];
	bool found;

	snprintf(pattern, sizeof(pattern), CARD_FOLDER "%s/video[0-9]*", device);
	glob(pattern, 0, NULL, &folders);
	found = index < folders.gl_pathc;
	if (found) {
		snprintf(node->path, sizeof(node->path), "/dev/%s",
			 basename(folders.gl_pathv[index]));
		node->channel = (unsigned)sysfs_number(folders.gl_pathv[index], "channel");
	}
	globfree(&folders);
	return found;
}

bool video_node_of(const char *device, unsigned channel, struct video_node *node)
{
	for (size_t i = 0; video_node_at(device, i, node); i++)
		if (node->channel == channel)
			return true;
	return false;
}

/* For a node's path, or a link to it. */
bool video_node_find(const char *path, char device[static 64], unsigned *channel)
{
	char folder[64], parent[64];
	struct stat node;

	if (stat(path, &node) || !S_ISCHR(node.st_mode))
		return false;
	snprintf(folder, sizeof(folder), "/sys/dev/char/%u:%u", major(node.st_rdev),
		 minor(node.st_rdev));
	*channel = (unsigned)sysfs_number(folder, "channel");
	return sysfs_link(folder, "device", parent, sizeof(parent)) &&
	       sscanf(parent, "peerdma-%55s", device) == 1;
}
