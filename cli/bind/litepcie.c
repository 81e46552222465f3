// SPDX-License-Identifier: MIT
/* From a build's CSR map to the lines that kernel/drivers/litepcie/map.c describes. */
#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "../cli.h"
#include "csr.h"

#define MAX_CHANNELS 16
#define MAX_RANGES 128
#define MAX_IDENTIFIER 256
#define LINES 32
#define WORD 4
#define BLOCK_SIZE 0x800
#define MAX_OFFSET (1U << 30)
#define FROM_BUILD "give the whole map of the build that the card runs"

struct description {
	const struct csr_map *map;
	FILE *out;
	uint64_t origin; /* the address of BAR 0's first byte on the design's bus */
	uint32_t user_lines;
	bool is_named;
};

/* A range of the map, and whether programs may use it. */
struct range {
	uint64_t start, end;
	const char *name;
	bool is_block, is_users;
};

/* Of a register's lowest 32 bits, which come last; or 0 if there is none. */
static uint64_t offset_of(const struct description *d, const struct csr_entry *reg)
{
	return reg ? reg->value - d->origin + WORD * (MAX(reg->size, 1) - 1) : 0;
}

static uint64_t channel_register(const struct description *d, unsigned channel, const char *name)
{
	return offset_of(d, csr_find(d->map, CSR_REGISTER, "pcie_dma%u_%s", channel, name));
}

static int check_addresses(const struct description *d)
{
	for (size_t i = 0; i < d->map->count; i++) {
		const struct csr_entry *entry = &d->map->entries[i];

		if (entry->kind <= CSR_REGISTER &&
		    (entry->value - d->origin >= MAX_OFFSET || entry->value % WORD ||
		     entry->size > BLOCK_SIZE))
			return csr_refuse(d->map, "%.64s at %.32s is no word of the CSR region; %s",
					  entry->name, entry->text, FROM_BUILD);
	}
	return 0;
}

static int describe_card(struct description *d, const char *address)
{
	const struct csr_entry *region = csr_find(d->map, CSR_MEMORY, "csr");
	const struct csr_entry *bits = csr_find(d->map, CSR_CONSTANT, "dma_addr_width");

	/* That row is among the last, so this also finds a file that was cut short. */
	if (!region)
		return csr_refuse(d->map, "it has no memory region csr; " FROM_BUILD);
	if (bits && (!bits->is_number || (bits->value != 32 && bits->value != 64)))
		return csr_refuse(d->map, "dma_addr_width is '%.32s', not 32 or 64", bits->text);

	d->origin = region->value;
	fprintf(d->out, "card %s %" PRIx64 "\n", address, bits ? bits->value : 32);
	return check_addresses(d);
}

static bool describe_identifier(const struct description *d)
{
	const struct csr_entry *block = csr_find(d->map, CSR_BLOCK, "identifier_mem");
	const struct csr_entry *name = csr_find(d->map, CSR_CONSTANT, "config_identifier");
	char letters[MAX_IDENTIFIER + 1] = "";
	size_t count = 0;

	for (const char *at = name ? name->text : ""; *at && count < MAX_IDENTIFIER; at++)
		if (isalnum((unsigned char)*at))
			letters[count++] = (char)tolower((unsigned char)*at);
	if (block && count)
		fprintf(d->out, "identifier %" PRIx64 " %s\n", offset_of(d, block), letters);
	return block && count;
}

/* The driver knows the writer's registers by their order, which older releases did not have. */
static int check_writer(const struct description *d, unsigned channel, uint64_t base)
{
	static const struct {
		const char *name;
		unsigned offset;
	} registers[] = {
		{ "writer_table_value", 0x08 },	      { "writer_table_we", 0x0c },
		{ "writer_table_loop_prog_n", 0x10 }, { "writer_table_loop_status", 0x14 },
		{ "writer_table_level", 0x18 },	      { "writer_table_reset", 0x1c },
	};

	for (size_t i = 0; i < ARRAY_SIZE(registers); i++)
		if (channel_register(d, channel, registers[i].name) != base + registers[i].offset)
			return csr_refuse(
				d->map,
				"pcie_dma%u_%s is not where LitePCIe 2023.04 and later have "
				"it; rebuild with such a release, and with its DMA table",
				channel, registers[i].name);
	return 0;
}

static int describe_writer(struct description *d, unsigned channel, const struct csr_entry *block)
{
	const struct csr_entry *line =
		csr_find(d->map, CSR_CONSTANT, "pcie_dma%u_writer_interrupt", channel);
	uint64_t base = channel_register(d, channel, "writer_enable");

	if (base != offset_of(d, block))
		return csr_refuse(d->map, "pcie_dma%u is at %.32s, and its registers are not; %s",
				  channel, block->text, FROM_BUILD);
	if (!line)
		return csr_refuse(d->map, "it lacks the constant pcie_dma%u_writer_interrupt; %s",
				  channel, FROM_BUILD);
	if (!line->is_number || line->value >= LINES)
		return csr_refuse(d->map, "%s is '%.32s', not a number below %d", line->name,
				  line->text, LINES);

	d->user_lines &= ~(1U << line->value);
	fprintf(d->out, "channel %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", base,
		line->value, channel_register(d, channel, "synchronizer_bypass"),
		channel_register(d, channel, "synchronizer_enable"));
	return check_writer(d, channel, base);
}

static void describe_switches(struct description *d, unsigned channel)
{
	static const char *const switches[] = { "reader_enable", "loopback_enable",
						"status_control" };
	const struct csr_entry *line =
		csr_find(d->map, CSR_CONSTANT, "pcie_dma%u_reader_interrupt", channel);

	if (line && line->value < LINES)
		d->user_lines &= ~(1U << line->value);
	for (size_t i = 0; i < ARRAY_SIZE(switches); i++)
		if (channel_register(d, channel, switches[i]))
			fprintf(d->out, "switch %" PRIx64 "\n",
				channel_register(d, channel, switches[i]));
}

static int describe_channels(struct description *d)
{
	const struct csr_entry *count = csr_find(d->map, CSR_CONSTANT, "dma_channels");
	unsigned channel, writers = 0;

	for (channel = 0;; channel++) {
		const struct csr_entry *block = csr_find(d->map, CSR_BLOCK, "pcie_dma%u", channel);

		if (!block)
			break;
		if (channel == MAX_CHANNELS)
			return csr_refuse(d->map, "it has more than %d channels", MAX_CHANNELS);
		describe_switches(d, channel);
		if (!csr_find(d->map, CSR_REGISTER, "pcie_dma%u_writer_enable", channel) &&
		    !channel_register(d, channel, "writer_table_we"))
			continue;
		if (describe_writer(d, channel, block))
			return EXIT_FAILURE;
		writers++;
	}
	if (count && count->value > channel)
		return csr_refuse(d->map, "dma_channels is %.32s, but it has no pcie_dma%u; %s",
				  count->text, channel, FROM_BUILD);
	return writers ? 0 :
			 csr_refuse(d->map, "it has no pcie_dma0 with a writer; build the design "
					    "with add_pcie(..., ndmas=1)");
}

static int describe_interrupts(const struct description *d)
{
	const struct csr_entry *enable = csr_find(d->map, CSR_REGISTER, "pcie_msi_enable");
	const struct csr_entry *clear = csr_find(d->map, CSR_REGISTER, "pcie_msi_clear");
	const struct csr_entry *pending = csr_find(d->map, CSR_REGISTER, "pcie_msi_vector");
	const struct csr_entry *table = csr_find(d->map, CSR_BLOCK, "pcie_msi_table");
	const struct csr_entry *block = csr_find(d->map, CSR_BLOCK, "pcie_msi");

	if (!enable || !block || !clear != !pending)
		return csr_refuse(d->map,
				  "it lacks pcie_msi or some of its registers; " FROM_BUILD);
	if (block->value != enable->value)
		return csr_refuse(d->map, "pcie_msi is at %.32s, and its registers are not; %s",
				  block->text, FROM_BUILD);
	fprintf(d->out, "irq %d %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx32 "\n",
		table ? 2 : !clear, offset_of(d, enable), offset_of(d, clear),
		offset_of(d, pending), offset_of(d, table), d->user_lines);
	return 0;
}

static bool matches(const char *name, const char *const *patterns)
{
	for (; *patterns; patterns++)
		if (!fnmatch(*patterns, name, 0))
			return true;
	return false;
}

/*
 * The kernel keeps the core, and LiteX's own blocks that reset the design, load another one, master
 * its bus, or give the console of a CPU that can do all this.
 */
static void find_owners(struct range *ranges, size_t count)
{
	static const char *const kept_blocks[] = {
		"pcie*", "ctrl", "crg*", "*icap*", "*flash*", "uart*", "*2mem*", "*mem2*", NULL,
	};
	static const char *const kept[] = { "pcie*", "ctrl_*", NULL };
	static const char *const harmless[] = {
		"ctrl_scratch",		 "ctrl_bus_errors",	"pcie_dma*_synchronizer_*",
		"pcie_dma*_buffering_*", "pcie_dma*_monitor_*", NULL,
	};
	uint64_t kept_until = 0;

	for (struct range *r = ranges; r < ranges + count; r++) {
		if (r->is_block && matches(r->name, kept_blocks))
			kept_until = r->end;
		r->is_users = matches(r->name, harmless) ||
			      (r->start >= kept_until && !matches(r->name, kept));
	}
}

/* A block comes before its first register. */
static int compare_ranges(const void *a, const void *b)
{
	const struct range *x = a, *y = b;

	if (x->start != y->start)
		return x->start < y->start ? -1 : 1;
	return y->is_block - x->is_block;
}

/* A block's range ends where the next thing that is not the user's begins. */
static int write_ranges(const struct description *d, const struct range *ranges, size_t count)
{
	unsigned written = 0;

	for (size_t i = 0; i < count; i++) {
		struct range joined = ranges[i];

		if (!joined.is_users)
			continue;
		while (i + 1 < count && ranges[i + 1].is_users &&
		       ranges[i + 1].start <= joined.end) {
			i++;
			joined.end = MAX(joined.end, ranges[i].end);
		}
		if (i + 1 < count)
			joined.end = MIN(joined.end, ranges[i + 1].start);
		if (++written > MAX_RANGES)
			return csr_refuse(d->map,
					  "its registers lie in more than %d separate ranges",
					  MAX_RANGES);
		if (joined.end > joined.start)
			fprintf(d->out, "user %" PRIx64 " %" PRIx64 "\n", joined.start, joined.end);
	}
	return 0;
}

static int describe_user_registers(const struct description *d)
{
	struct range *ranges = calloc(d->map->count, sizeof(*ranges));
	size_t count = 0;
	int err;

	if (!ranges)
		return complain("out of memory");
	for (size_t i = 0; i < d->map->count; i++) {
		const struct csr_entry *entry = &d->map->entries[i];
		uint64_t start = entry->value - d->origin;
		uint64_t size = entry->kind == CSR_BLOCK ? BLOCK_SIZE : WORD * entry->size;

		if (entry->kind <= CSR_REGISTER)
			ranges[count++] = (struct range){ start, start + size, entry->name,
							  entry->kind == CSR_BLOCK };
	}
	qsort(ranges, count, sizeof(*ranges), compare_ranges);
	find_owners(ranges, count);
	err = write_ranges(d, ranges, count);
	free(ranges);
	return err;
}

static int describe(struct description *d, const char *address)
{
	int err = describe_card(d, address) ?: describe_channels(d) ?: describe_interrupts(d);

	if (err)
		return err;
	d->is_named = describe_identifier(d);
	return describe_user_registers(d);
}

char *litepcie_describe(const char *csr_path, const char *address, bool *is_named)
{
	struct csr_map map;
	struct description d = { .map = &map, .user_lines = UINT32_MAX };
	int err = csr_read(&map, csr_path);
	char *text = NULL;
	size_t size;

	if (!err) {
		d.out = open_memstream(&text, &size);
		err = d.out ? describe(&d, address) : complain("out of memory");
	}
	if (d.out && fclose(d.out) && !err)
		err = complain("out of memory");
	csr_free(&map);
	*is_named = d.is_named;
	if (!err)
		return text;
	free(text);
	return NULL;
}
