// SPDX-License-Identifier: MIT
/* peerdma bind and unbind: moving a PCI function between its own driver and one of ours. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bind/csr.h"
#include "cli.h"
#include "pci.h"
#include "sysfs.h"

#define USER_DRIVER "peerdma-pci"
#define LITEPCIE_DRIVER "peerdma-litepcie"
#define LITEPCIE_FOLDER PCI_BUS "/drivers/" LITEPCIE_DRIVER

#define ADDRESS_HELP "such as 0000:03:00.0, from lspci -D"
#define FORCE_HELP "even if the device is in use"

static int write_text(const char *folder, const char *file, const char *text)
{
	char path[PATH_MAX];
	int fd, err = 0;

	snprintf(path, sizeof(path), "%s/%s", folder, file);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		err = errno;
	if (fd >= 0)
		close(fd);
	return err;
}

static struct pci_function find(const struct command *command, const char *address)
{
	struct pci_function fn;

	if (!pci_find(address, &fn))
		usage_error(command, "there is no PCI device '%s'; lspci -D shows their addresses",
			    address);
	return fn;
}

static int load_driver(const char *driver)
{
	char *argv[] = { "modprobe", (char *)driver, NULL };
	char folder[PATH_MAX];
	pid_t pid;

	snprintf(folder, sizeof(folder), PCI_BUS "/drivers/%s", driver);
	if (access(folder, F_OK) && !posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ))
		waitpid(pid, NULL, 0);
	if (access(folder, F_OK))
		return complain("the module %s cannot be loaded; install peerdma's modules",
				driver);
	return 0;
}

/* @override is the driver that is to have it, or an empty line for whichever wants it. */
static int move(struct pci_function *fn, const char *override)
{
	int err = write_text(fn->folder, "driver_override", override);

	if (!err && *fn->driver)
		err = write_text(fn->folder, "driver/unbind", fn->address);
	if (!err)
		err = write_text(PCI_BUS, "drivers_probe", fn->address);
	pci_find(fn->address, fn);
	return err;
}

static int check_may_move(const struct pci_function *fn, bool force)
{
	char use[PATH_MAX];

	if (geteuid())
		return complain("only root can move %s to another driver; use sudo", fn->address);
	if (!force && pci_is_in_use(fn, use, sizeof(use)))
		return complain("%s is in use: %s; end that first, or give --force", fn->address,
				use);
	return 0;
}

static int show_node(const struct peerdma_device_info *info, void *address)
{
	if (!strcmp(info->address, address))
		printf("%s is %s under %s; its node is %s\n", info->address, info->name,
		       info->driver, info->node);
	return 0;
}

/* peerdma-litepcie lists each address with why it has refused the map. */
static bool tell_misfit(const char *address, const char *csr)
{
	FILE *file = sysfs_open(LITEPCIE_FOLDER, "maps");
	size_t length = strlen(address);
	bool told = false;
	char line[512];

	while (file && fgets(line, sizeof(line), file)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, address, length) && strlen(line) > length + 1)
			told = complain("%s does not fit %s: %s", csr, address, line + length + 1);
	}
	if (file)
		fclose(file);
	return told;
}

/* If @driver refuses the function, it goes back to the one that had it. */
static int hand_over(struct pci_function *fn, const char *driver, const char *csr)
{
	char before[sizeof(fn->driver)];
	int err;

	sysfs_line(fn->folder, "driver_override", before, sizeof(before));
	err = move(fn, driver);
	if (!err && !strcmp(fn->driver, driver))
		return 0;

	if (!csr || !tell_misfit(fn->address, csr))
		complain("%s did not take %s: %s", driver, fn->address,
			 err ? strerror(err) : "see dmesg");
	move(fn, *before && strcmp(before, "(null)") != 0 ? before : "\n");
	return EXIT_FAILURE;
}

static int bind_litepcie(struct pci_function *fn, const char *csr, bool force)
{
	bool is_named;
	char *map = litepcie_describe(csr, fn->address, &is_named);
	int err = map ? check_may_move(fn, force) ?: load_driver(LITEPCIE_DRIVER) : EXIT_FAILURE;

	if (!err && write_text(LITEPCIE_FOLDER, "maps", map))
		err = complain(LITEPCIE_DRIVER " did not take the map: %s; upgrade the modules",
			       strerror(errno));
	free(map);
	err = err ?: hand_over(fn, LITEPCIE_DRIVER, csr);
	if (!err && !is_named)
		complain("%s has no identifier, so nothing shows that it is of the build that %s "
			 "runs; give the design an ident, with ident_version=True",
			 csr, fn->address);
	return err;
}

int run_bind(const struct command *command, char **argv)
{
	const char *address = NULL, *driver = "pci", *csr = NULL;
	bool force = false;
	const struct argument options[] = {
		{ "PCI_ADDRESS", NULL, ADDRESS_HELP, OPTION_TEXT, &address },
		{ "--force", NULL, FORCE_HELP, OPTION_FLAG, &force },
		{ "--driver", "pci|litepcie", "pci, the default, is for a driver in user space",
		  OPTION_CHOICE, &driver },
		{ "--csr", "FILE", "for litepcie: the csr.csv or csr.json of the card's build",
		  OPTION_TEXT, &csr },
		{ 0 },
	};
	struct pci_function fn;
	int err = 0;

	parse_options(command, options, argv);
	if (!strcmp(driver, "litepcie") != !!csr)
		usage_error(command, "--driver litepcie and --csr FILE go together; FILE is the "
				     "csr.csv or csr.json that LiteX wrote for the card's build");
	fn = find(command, address);
	if (fn.is_bridge)
		return complain("%s is a bridge; give the address of a device behind it",
				fn.address);

	if (csr)
		err = bind_litepcie(&fn, csr, force);
	else if (strcmp(fn.driver, USER_DRIVER) != 0)
		err = check_may_move(&fn, force)       ?:
			      load_driver(USER_DRIVER) ?:
							 hand_over(&fn, USER_DRIVER, NULL);
	if (!err)
		peerdma_device_list(show_node, fn.address);
	return err;
}

int run_unbind(const struct command *command, char **argv)
{
	const char *address = NULL;
	bool force = false;
	const struct argument options[] = {
		{ "PCI_ADDRESS", NULL, ADDRESS_HELP, OPTION_TEXT, &address },
		{ "--force", NULL, FORCE_HELP, OPTION_FLAG, &force },
		{ 0 },
	};
	struct pci_function fn;
	int err;

	parse_options(command, options, argv);
	fn = find(command, address);
	if (strcmp(fn.driver, USER_DRIVER) != 0 && strcmp(fn.driver, LITEPCIE_DRIVER) != 0)
		return complain("%s is not bound to " USER_DRIVER " or " LITEPCIE_DRIVER
				", but to %s",
				fn.address, *fn.driver ? fn.driver : "no driver");
	if (check_may_move(&fn, force))
		return EXIT_FAILURE;

	err = move(&fn, "\n");
	if (err)
		return complain("cannot unbind %s: %s", fn.address, strerror(err));
	printf("%s now has %s\n", fn.address, *fn.driver ? fn.driver : "no driver");
	return EXIT_SUCCESS;
}
