// SPDX-License-Identifier: MIT
/* peerdma list */
#include <stdlib.h>

#include "cli.h"

#define ROW "%-9s %-13s %-16s %-14s %-8s %-9s %s\n"

static const char *kind_of(const struct peerdma_device_info *info)
{
	if (info->capabilities & PEERDMA_CAN_USER_DRIVE)
		return "user-driven";
	if (info->capabilities & PEERDMA_CAN_TRANSFER)
		return "memory-mapped";
	return info->capabilities & PEERDMA_CAN_STREAM ? "stream" : "own interface";
}

static int show_row(const struct peerdma_device_info *info, void *arg)
{
	bool is_card = *info->address;
	char capture[16], playback[16];

	*(unsigned *)arg += is_card;
	snprintf(capture, sizeof(capture), "%u", info->capture_channels);
	snprintf(playback, sizeof(playback), "%u", info->playback_channels);
	printf(ROW, info->name, is_card ? info->address : "-", info->driver, kind_of(info), capture,
	       playback,
	       !is_card					  ? "-" :
	       info->capabilities & PEERDMA_CAN_TRANSLATE ? "on" :
							    "off");
	return 0;
}

static int show_json(const struct peerdma_device_info *info, void *arg)
{
	struct json *json = arg;

	json_open(json, NULL, '{');
	json_text(json, "name", info->name);
	json_text(json, "address", info->address);
	json_text(json, "driver", info->driver);
	json_text(json, "node", info->node);
	json_text(json, "kind", kind_of(info));
	json_count(json, "capture_channels", info->capture_channels);
	json_count(json, "playback_channels", info->playback_channels);
	json_count(json, "dma_bits", info->dma_bits);
	json_bool(json, "iommu", info->capabilities & PEERDMA_CAN_TRANSLATE);
	json_bool(json, "coherent", info->capabilities & PEERDMA_CAN_SKIP_SYNC);
	json_close(json, '}');
	return 0;
}

int run_list(const struct command *command, char **argv)
{
	struct json json = { stdout };
	bool as_json = false;
	unsigned cards = 0;
	const struct argument options[] = {
		{ "--json", NULL, "report as JSON", OPTION_FLAG, &as_json },
		{ 0 },
	};
	int err;

	parse_options(command, options, argv);
	if (as_json) {
		json_open(&json, NULL, '{');
		json_open(&json, "devices", '[');
		err = peerdma_device_list(show_json, &json);
		json_close(&json, ']');
		json_close(&json, '}');
		return err ? complain_of_library() : EXIT_SUCCESS;
	}

	printf(ROW, "NAME", "ADDRESS", "DRIVER", "KIND", "CAPTURE", "PLAYBACK", "IOMMU");
	if (peerdma_device_list(show_row, &cards))
		return complain_of_library();
	if (!cards)
		puts("\nNo card is bound. peerdma doctor says how to bind yours.");
	return EXIT_SUCCESS;
}
