// SPDX-License-Identifier: MIT
/* peerdma status */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli.h"

static const char *state_of(const struct peerdma_holder *holder)
{
	if (holder->properties & PEERDMA_IS_QUARANTINED)
		return "quarantined";
	if (holder->properties & PEERDMA_IS_PARKED)
		return "parked";
	return holder->properties & PEERDMA_IS_REVOCABLE ? "pinned" : "persistent";
}

/* Where a dma-buf lies is known only once it has been mapped. */
static const char *location_of(const struct peerdma_holder *holder)
{
	if (holder->source == PEERDMA_SOURCE_HOST ||
	    holder->properties & PEERDMA_IS_IN_SYSTEM_MEMORY)
		return "system";
	if (holder->source == PEERDMA_SOURCE_NVIDIA ||
	    holder->properties & PEERDMA_IS_IN_DEVICE_MEMORY)
		return "device";
	return "unknown";
}

static int show_row(const struct peerdma_holder *holder, void *arg)
{
	char name[sizeof(holder->command)] = "", pid[16] = "ended", size[16];
	bool *first = arg;

	if (*first)
		printf("\n%-8s %-16s %-7s %-8s %11s %9s  %s\n", "PID", "COMMAND", "SOURCE",
		       "LOCATION", "PINNED", "MAPPINGS", "STATE");
	*first = false;

	for (size_t i = 0; i + 1 < sizeof(name) && holder->command[i]; i++)
		name[i] =
			isprint((unsigned char)holder->command[i]) ? holder->command[i] : (char)'?';
	if (holder->pid)
		snprintf(pid, sizeof(pid), "%u", holder->pid);
	printf("%-8s %-16s %-7s %-8s %11s %9" PRIu64 "  %s\n", pid, name,
	       peerdma_source_name(holder->source), location_of(holder),
	       human_size((double)holder->pinned_bytes, size), holder->mappings, state_of(holder));
	return 0;
}

static int show_table(struct peerdma *ctx, const struct peerdma_status *status)
{
	bool first = true;
	char size[16];

	printf("%" PRIu64 " buffers, %" PRIu64 " mappings, %s pinned\n", status->buffers,
	       status->mappings, human_size((double)status->pinned_bytes, size));
	if (status->quarantined)
		printf("%" PRIu64
		       " quarantined: an engine waits for a silent source or sink, or is stuck and is "
		       "reset once nobody else uses its card\n",
		       status->quarantined);
	if (status->parked)
		printf("%" PRIu64 " parked: the pin goes when the GPU memory is freed\n",
		       status->parked);
	return peerdma_holder_list(ctx, show_row, &first);
}

static int show_holder_json(const struct peerdma_holder *holder, void *arg)
{
	struct json *json = arg;

	json_open(json, NULL, '{');
	json_count(json, "pid", holder->pid);
	json_text(json, "command", holder->command);
	json_text(json, "source", peerdma_source_name(holder->source));
	json_text(json, "location", location_of(holder));
	json_count(json, "size", holder->length);
	json_count(json, "pinned", holder->pinned_bytes);
	json_count(json, "mapping_count", holder->mappings);
	json_text(json, "state", state_of(holder));
	json_close(json, '}');
	return 0;
}

static int show_json(struct peerdma *ctx, const struct peerdma_status *status)
{
	struct json json = { stdout };
	int err;

	json_open(&json, NULL, '{');
	json_count(&json, "buffers", status->buffers);
	json_count(&json, "mappings", status->mappings);
	json_count(&json, "pinned_bytes", status->pinned_bytes);
	json_count(&json, "quarantined", status->quarantined);
	json_count(&json, "parked", status->parked);
	json_open(&json, "holders", '[');
	err = peerdma_holder_list(ctx, show_holder_json, &json);
	json_close(&json, ']');
	json_close(&json, '}');
	return err;
}

int run_status(const struct command *command, char **argv)
{
	struct peerdma_status status = { .size = sizeof(status) };
	struct peerdma *ctx = NULL;
	bool as_json = false;
	const struct argument options[] = {
		{ "--json", NULL, "report as JSON", OPTION_FLAG, &as_json },
		{ 0 },
	};
	int result = EXIT_SUCCESS;

	parse_options(command, options, argv);
	if (peerdma_open(&ctx) || peerdma_get_status(ctx, &status) ||
	    (as_json ? show_json : show_table)(ctx, &status))
		result = complain_of_library();
	peerdma_close(ctx);
	return result;
}
