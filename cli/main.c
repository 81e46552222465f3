// SPDX-License-Identifier: MIT
/* The peerdma command. It uses only the public library. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

static const struct command commands[] = {
	{ "list", "show the devices", run_list },
	{ "status", "show each device and stream, and what is pinned", run_status },
	{ "doctor", "check this machine, and say how to mend it", run_doctor },
	{ "capture", "stream frames from a device into GPU or host memory", run_capture },
	{ "play", "stream frames from GPU or host memory to a device", run_play },
	{ "video", "make a capture channel a V4L2 camera, and print its node", run_video },
	{ "copy", "copy between a file and a card's own memory", run_copy },
	{ "reg", "read or write a register of a card's logic", run_reg },
	{ "irq", "wait for an interrupt of a card's logic", run_irq },
	{ "bench", "measure this machine", run_bench },
	{ "bind", "hand a PCI device to one of peerdma's drivers", run_bind },
	{ "unbind", "give it back to its own driver", run_unbind },
	{ "rescan", "have Linux find a card anew, after a bitstream was loaded", run_rescan },
};

static void usage(FILE *file)
{
	fputs("Usage: peerdma COMMAND [OPTION]...\n"
	      "DMA between PCIe devices and GPU memory.\n\n",
	      file);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(file, "  %-9s %s\n", commands[i].name, commands[i].summary);
	fputs("\npeerdma COMMAND --help lists its options. The exit status is 1 after a failure,\n"
	      "and 2 after a wrong argument.\n",
	      file);
}

static int run(char **argv)
{
	const char *name = argv[1];

	if (!name) {
		usage(stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help")) {
		usage(stdout);
		return EXIT_SUCCESS;
	}
	if (!strcmp(name, "--version")) {
		printf("peerdma %s\n", peerdma_version());
		return EXIT_SUCCESS;
	}

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(name, commands[i].name))
			return commands[i].run(&commands[i], argv + 2);
	complain("'%s' is not a command; see peerdma --help", name);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	int status;

	/* A file must not get the number of a closed standard stream, and its text with it. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd ? O_RDONLY : O_WRONLY) < 0)
			return EXIT_FAILURE;

	status = argc ? run(argv) : EXIT_USAGE;
	if ((fflush(stdout) || ferror(stdout)) && !status)
		return complain("cannot write the output: %s", strerror(errno));
	return status;
}
