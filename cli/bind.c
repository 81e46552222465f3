// SPDX-License-Identifier: MIT
/* peerdma bind and unbind: moving a PCI function between its own driver and peerdma-pci. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "pci.h"

#define DRIVER "peerdma-pci"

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

static void parse(const struct command *command, char **argv, struct pci_function *fn, bool *force)
{
	const char *address = NULL;
	const struct argument options[] = {
		{ "PCI_ADDRESS", NULL, "such as 0000:03:00.0, from lspci -D", OPTION_TEXT,
		  &address },
		{ "--force", NULL, "even if the device is in use", OPTION_FLAG, force },
		{ 0 },
	};

	parse_options(command, options, argv);
	if (!pci_find(address, fn))
		usage_error(command, "there is no PCI device '%s'; lspci -D shows their addresses",
			    address);
}

static bool load_driver(void)
{
	char *argv[] = { "modprobe", DRIVER, NULL };
	pid_t pid;

	if (access(PCI_BUS "/drivers/" DRIVER, F_OK) &&
	    !posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ))
		waitpid(pid, NULL, 0);
	return !access(PCI_BUS "/drivers/" DRIVER, F_OK);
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
		printf("%s is %s under " DRIVER "; its node is %s\n", info->address, info->name,
		       info->node);
	return 0;
}

int run_bind(const struct command *command, char **argv)
{
	struct pci_function fn;
	bool force = false;
	int err;

	parse(command, argv, &fn, &force);
	if (strcmp(fn.driver, DRIVER) != 0) {
		if (fn.is_bridge)
			return complain("%s is a bridge; give the address of a device behind it",
					fn.address);
		if (check_may_move(&fn, force))
			return EXIT_FAILURE;
		if (!load_driver())
			return complain("the module " DRIVER
					" cannot be loaded; install peerdma's modules");

		err = move(&fn, DRIVER);
		if (strcmp(fn.driver, DRIVER) != 0) {
			move(&fn, "\n");
			return complain(DRIVER " did not take %s: %s", fn.address,
					err ? strerror(err) : "see dmesg");
		}
	}
	peerdma_device_list(show_node, fn.address);
	return EXIT_SUCCESS;
}

int run_unbind(const struct command *command, char **argv)
{
	struct pci_function fn;
	bool force = false;
	int err;

	parse(command, argv, &fn, &force);
	if (strcmp(fn.driver, DRIVER) != 0)
		return complain("%s is not bound to " DRIVER ", but to %s", fn.address,
				*fn.driver ? fn.driver : "no driver");
	if (check_may_move(&fn, force))
		return EXIT_FAILURE;

	err = move(&fn, "\n");
	if (err)
		return complain("cannot unbind %s: %s", fn.address, strerror(err));
	printf("%s now has %s\n", fn.address, *fn.driver ? fn.driver : "no driver");
	return EXIT_SUCCESS;
}
