// SPDX-License-Identifier: MIT
/* peerdma reg */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "card-state.h"
#include "cli.h"

#define NO_BAR UINT64_MAX

struct access {
	struct opened card;
	uint64_t bar, offset, value;
	unsigned bits;
	bool writes;
};

static void on_bus_error(int number)
{
	static const char text[] = "peerdma: that register is out of reach: it shares a page with "
				   "the MSI-X table, or the card has gone\n";

	(void)number;
	(void)!write(STDERR_FILENO, text, sizeof(text) - 1);
	_exit(EXIT_FAILURE);
}

/* clang-format off */
#define ACCESS(type, at, a) \
	((a)->writes ? (void)(*(volatile type *)(at) = (type)(a)->value) : \
		       (void)((a)->value = *(volatile type *)(at)))
/* clang-format on */

/* For a width other than 32 bits, which only a mapped BAR can have. */
static int access_mapped(const struct command *command, struct access *a)
{
	size_t size;
	void *base;

	if (a->card.info.capabilities & PEERDMA_CAN_FILTER_REGISTERS)
		usage_error(command, "the registers of %s take only --width 32", a->card.info.name);
	if (peerdma_device_map_bar(a->card.dev, (unsigned)a->bar, &base, &size))
		return complain_of_library();
	if (a->offset >= size)
		return complain("BAR %" PRIu64 " of %s ends at %#zx", a->bar, a->card.info.name,
				size);

	base = (char *)base + a->offset;
	if (a->bits == 8)
		ACCESS(uint8_t, base, a);
	else if (a->bits == 16)
		ACCESS(uint16_t, base, a);
	else
		ACCESS(uint64_t, base, a);
	return 0;
}

static int access_word(struct access *a)
{
	uint32_t word = (uint32_t)a->value;
	int err = a->writes ?
			  peerdma_device_write32(a->card.dev, (unsigned)a->bar, a->offset, word) :
			  peerdma_device_read32(a->card.dev, (unsigned)a->bar, a->offset, &word);

	a->value = word;
	return err ? complain_of_library() : 0;
}

static int access_register(const struct command *command, struct access *a)
{
	const struct peerdma_device_info *info = &a->card.info;
	struct card_state state;
	int err;

	if (!info->bars && !(info->capabilities & PEERDMA_CAN_FILTER_REGISTERS))
		return complain("%s has no registers for programs%s", info->name,
				*info->address ? "; give its core an AXI-Lite master" : "");
	if (a->bar == NO_BAR)
		a->bar = info->bars ? (uint64_t)__builtin_ctz(info->bars) : 0;

	/* A card in this state drops each write, and its all ones would pass for a value. */
	card_state_read(info, &state);
	if (state.health == CARD_BLANK)
		return complain("%s has lost its configuration, as after a new bitstream; run sudo "
				"peerdma rescan %s",
				info->name, info->address);

	signal(SIGBUS, on_bus_error);
	err = a->bits == 32 ? access_word(a) : access_mapped(command, a);
	if (!err && !a->writes)
		printf("0x%0*" PRIx64 "\n", (int)a->bits / 4, a->value);
	return err;
}

int run_reg(const struct command *command, char **argv)
{
	const char *device = NULL, *value = NULL, *width = "32";
	struct access a = { .bar = NO_BAR };
	const struct argument options[] = {
		DEVICE_OPERAND(device),
		{ "OFFSET", NULL, "in the BAR, such as 0x10", OPTION_NUMBER, &a.offset, 0,
		  UINT64_MAX },
		{ "[VALUE]", NULL, "to write; without it, the register is read", OPTION_TEXT,
		  &value },
		{ "--bar", "N", "its number, as lspci gives it (default: the user BAR)",
		  OPTION_NUMBER, &a.bar, 0, 5 },
		{ "--width", "8|16|32|64", "in bits (default: 32)", OPTION_CHOICE, &width },
		{ 0 },
	};
	int status;

	parse_options(command, options, argv);
	a.bits = (unsigned)strtoul(width, NULL, 10);
	a.writes = value;
	if (value && (!parse_number(value, &a.value) || a.value >> (a.bits - 1) > 1))
		usage_error(command, "VALUE '%s' is not a number of %u bits, such as 17 or 0x11",
			    value, a.bits);
	if (a.offset % (a.bits / 8))
		usage_error(command, "OFFSET %#" PRIx64 " is not a multiple of %u; it counts bytes",
			    a.offset, a.bits / 8);

	status = open_named(command, device, &a.card) ?: access_register(command, &a);
	peerdma_close(a.card.ctx);
	return status;
}
