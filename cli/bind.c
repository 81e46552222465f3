// SPDX-License-Identifier: MIT
/* peerdma bind and unbind: moving a PCI function between its own driver and one of ours. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "bind/bind.h"
#include "bind/csr.h"
#include "sysfs.h"
#include "system.h"

struct binding {
	struct pci_function fn;
	char driver[32];
	const char *csr, *name;
	bool force;
};

static __attribute__((noreturn)) void refuse_address(const struct command *command,
						     const char *address)
{
	usage_error(command, "there is no PCI device '%s'; lspci -D shows their addresses",
		    address);
}

static int load_driver(const char *driver)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), PCI_BUS "/drivers/%s", driver);
	if (!load_module(driver, folder))
		return complain("the module %s cannot be loaded; install peerdma's modules",
				driver);
	return 0;
}

/* Whether it has the driver and the name, so that its users need not be disturbed. */
static bool is_bound(const struct binding *b)
{
	struct peerdma_device_info info;

	return !b->csr && !strcmp(b->fn.driver, b->driver) && device_at(b->fn.address, &info) &&
	       (!b->name || !strcmp(b->name, info.name));
}

/* @map is the text for peerdma-litepcie, or NULL. */
static int rebind(struct binding *b, const char *map)
{
	char old_name[NAME_SIZE];
	int err = check_may_move(&b->fn, b->force) ?: load_driver(b->driver);

	if (err)
		return err;
	err = map ? sysfs_write(PCI_BUS "/drivers/peerdma-litepcie", "maps", map) : 0;
	if (err)
		return complain("%s did not take the map: %s; upgrade the modules", b->driver,
				strerror(err));

	chosen_name(b->fn.address, old_name);
	if (b->name && choose_name(b->fn.address, b->name, b->force))
		return EXIT_FAILURE;
	err = hand_over(&b->fn, b->driver, b->csr);
	if (err)
		choose_name(b->fn.address, old_name, false);
	return err;
}

static int bind_function(struct binding *b)
{
	bool has_identifier = true;
	char *map = NULL;
	int err;

	if (is_bound(b))
		return b->name ? check_may_move(&b->fn, true) ?:
				 choose_name(b->fn.address, b->name, false) :
				 0;
	if (b->csr && !(map = litepcie_describe(b->csr, b->fn.address, &has_identifier)))
		return EXIT_FAILURE;
	err = rebind(b, map);
	free(map);
	if (!err && !has_identifier)
		complain("%s has no identifier, so nothing shows that it is of the build that %s "
			 "runs; give the design an ident, with ident_version=True",
			 b->csr, b->fn.address);
	return err;
}

int run_bind(const struct command *command, char **argv)
{
	const char *address = NULL, *driver = NULL;
	struct binding b = { 0 };
	bool permanent = false;
	const struct argument options[] = {
		{ "PCI_ADDRESS", NULL, ADDRESS_HELP, OPTION_TEXT, &address },
		{ "--force", NULL, FORCE_HELP, OPTION_FLAG, &b.force },
		{ "--driver", "pci|xdma|litepcie",
		  "pci, the default, is for a driver in user space", OPTION_CHOICE, &driver },
		{ "--csr", "FILE", "for litepcie: the csr.csv or csr.json of the card's build",
		  OPTION_TEXT, &b.csr },
		{ "--name", "NAME", "for the device, in place of a number that can change",
		  OPTION_TEXT, &b.name },
		{ "--permanent", NULL, "do the same at each boot", OPTION_FLAG, &permanent },
		{ 0 },
	};

	parse_options(command, options, argv);
	if (!strcmp(driver ?: "", "litepcie") != !!b.csr)
		usage_error(command, "--driver litepcie and --csr FILE go together; FILE is the "
				     "csr.csv or csr.json that LiteX wrote for the card's build");
	if (b.name)
		check_name(command, b.name);
	lock_moves();
	if (!find_function(address, &b.fn))
		refuse_address(command, address);
	if (b.fn.is_bridge)
		return complain("%s is a bridge; give the address of a device behind it",
				b.fn.address);

	/* Whoever only names a card does not mean to take it from its kernel driver. */
	if (!driver && (b.name || permanent) && !strcmp(b.fn.driver, "peerdma-litepcie"))
		usage_error(command, "give --driver litepcie --csr FILE too, or --driver pci");
	if (!driver)
		driver = (b.name || permanent) && !strcmp(b.fn.driver, "peerdma-xdma") ? "xdma" :
											 "pci";
	snprintf(b.driver, sizeof(b.driver), "peerdma-%s", driver);

	if ((permanent && check_may_move(&b.fn, true)) || bind_function(&b))
		return EXIT_FAILURE;
	show_binding(&b.fn);
	if (!permanent && rule_differs(b.fn.address, driver))
		complain(
			"the next boot brings back its earlier binding; add --permanent to keep this one");
	return permanent ? rule_write(&b.fn, driver, b.csr) : EXIT_SUCCESS;
}

static bool is_ours(const char *driver)
{
	return !strcmp(driver, "peerdma-pci") || !strcmp(driver, "peerdma-xdma") ||
	       !strcmp(driver, "peerdma-litepcie");
}

int run_unbind(const struct command *command, char **argv)
{
	char address[PD_PCI_ADDRESS_SIZE], override[64], name[NAME_SIZE];
	const char *operand = NULL;
	bool force = false;
	const struct argument options[] = {
		{ "PCI_ADDRESS", NULL, ADDRESS_HELP, OPTION_TEXT, &operand },
		{ "--force", NULL, FORCE_HELP, OPTION_FLAG, &force },
		{ 0 },
	};
	struct pci_function fn;
	int err;

	parse_options(command, options, argv);
	lock_moves();
	/* A card that has been taken out can still have a rule and a name. */
	if (!find_function(operand, &fn)) {
		if (!pd_pci_address(operand, address))
			refuse_address(command, operand);
		chosen_name(address, name);
		if (!rule_exists(address) && !*name)
			refuse_address(command, operand);
		return rule_remove(address) ?: choose_name(address, "", false);
	}

	read_override(&fn, override);
	chosen_name(fn.address, name);
	if (!is_ours(override) && !*name && !rule_exists(fn.address))
		return complain("%s was not handed over by peerdma bind; it has %s", fn.address,
				*fn.driver ? fn.driver : "no driver");
	if (check_may_move(&fn, force || !is_ours(fn.driver)) || rule_remove(fn.address) ||
	    choose_name(fn.address, "", false))
		return EXIT_FAILURE;

	err = is_ours(fn.driver) || is_ours(override) ? move(&fn, NO_OVERRIDE) : 0;
	if (err)
		return complain("cannot unbind %s: %s", fn.address, strerror(err));
	printf("%s now has %s\n", fn.address, *fn.driver ? fn.driver : "no driver");
	return EXIT_SUCCESS;
}
