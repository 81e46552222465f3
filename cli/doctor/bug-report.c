// SPDX-License-Identifier: MIT
/*
 * The file of doctor --report: the doctor's text, and the raw facts behind it, with the names of
 * the host and the user masked. It is on the disk before a card moves data, which could hang the
 * machine.
 */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "../kernel-log.h"
#include "../sysfs.h"
#include "doctor.h"

#define DEFAULT_NAME "peerdma-report"
#define MAX_NUMBER 1000
#define MAC_LENGTH 17
#define CONFIG_SIZE 4096

static struct {
	char path[PATH_MAX];
	FILE *file;
	int error; /* of the first write that failed */
	struct {
		char name[256];
		const char *mask;
	} secrets[8];
	size_t count;
} out;

/* Only lines that have one of these are taken from the log, the interrupts and the kernel's
 * arguments.
 */
static const char *const topics[] = {
	"peerdma", "xdma",     "litepcie",   "nvidia", "nvrm",	   "nvmap",   "iommu",
	"dmar",	   "amd-vi",   "smmu",	     "aer",    "pci",	   "swiotlb", "gdrdrv",
	"vfio",	   "lockdown", "call trace", "bug:",   "warning:",
};

static bool is_on_topic(const char *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(topics); i++)
		if (strcasestr(text, topics[i]))
			return true;
	return false;
}

/* A mask in place of such a word would spoil the report, and give the name away. */
static bool is_everyday_word(const char *name)
{
	static const char words[] =
		" root nvidia gpu cuda jetson tegra linux debian ubuntu host user "
		"card fpga xilinx xdma peerdma pci pcie test ";
	char word[sizeof(words)];

	snprintf(word, sizeof(word), " %s ", name);
	return strcasestr(words, word);
}

static void add_secret(const char *name, const char *mask)
{
	if (!name || !*name || out.count == ARRAY_SIZE(out.secrets))
		return;
	snprintf(out.secrets[out.count].name, sizeof(out.secrets[0].name), "%s%s",
		 is_everyday_word(name) ? "home/" : "", name);
	out.secrets[out.count++].mask = mask;
}

static void gather_secrets(void)
{
	const struct passwd *user = getpwuid(getuid());
	struct utsname system;

	uname(&system);
	add_secret(system.nodename, "HOST");
	system.nodename[strcspn(system.nodename, ".")] = '\0';
	add_secret(system.nodename, "HOST");
	add_secret(user ? user->pw_name : NULL, "USER");
	add_secret(getenv("SUDO_USER"), "USER");
	add_secret(getenv("USER"), "USER");
	add_secret(getlogin(), "USER");
}

static bool is_mac_address(const char *text, size_t size)
{
	for (size_t i = 0; i < MAC_LENGTH; i++)
		if (i == size || (i % 3 == 2 ? text[i] != ':' : !isxdigit((unsigned char)text[i])))
			return false;
	return true;
}

/* Returns the length of a secret that is a whole word at @at, having written its mask; or 0. */
static size_t mask_secret(const char *text, size_t at, size_t size)
{
	if (at && isalnum((unsigned char)text[at - 1]))
		return 0;
	if (is_mac_address(text + at, size - at)) {
		fputs("MAC", out.file);
		return MAC_LENGTH;
	}
	for (size_t i = 0; i < out.count; i++) {
		size_t length = strlen(out.secrets[i].name), end = at + length;

		if (end <= size && !strncasecmp(text + at, out.secrets[i].name, length) &&
		    (end == size || !isalnum((unsigned char)text[end]))) {
			fputs(out.secrets[i].mask, out.file);
			return length;
		}
	}
	return 0;
}

/* The stream is buffered by lines, so no name is split between two calls. */
static ssize_t write_masked(void *cookie, const char *text, size_t size)
{
	(void)cookie;
	for (size_t at = 0, masked; at < size; at += masked ? masked : 1)
		if (!(masked = mask_secret(text, at, size)))
			fputc(text[at], out.file);
	if (fflush(out.file) && !out.error)
		out.error = errno;
	return (ssize_t)size;
}

/* Each line of the files that match, after its file's name. With a @word, only the lines that have
 * it; with an empty one, only those that are on topic. */
static void add_files(FILE *to, const char *folder, const char *pattern, const char *word)
{
	char path[PATH_MAX], line[1024];
	glob_t found = { 0 };

	snprintf(path, sizeof(path), "%s/%s", folder, pattern);
	glob(path, GLOB_BRACE, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "re");

		while (file && fgets(line, sizeof(line), file)) {
			line[strcspn(line, "\n")] = '\0';
			if (*line && (!word || (*word ? !!strstr(line, word) : is_on_topic(line))))
				fprintf(to, "%s: %s\n", found.gl_pathv[i] + strlen(folder) + 1,
					line);
		}
		if (file)
			fclose(file);
	}
	globfree(&found);
}

static void add_machine(FILE *to)
{
	char arguments[4096], *rest = arguments, *word;

	fputs("Machine\n", to);
	add_files(to, "/etc", "os-release", "PRETTY_NAME=");
	add_files(to, "/etc", "nv_tegra_release", NULL);
	add_files(to, "/sys/class/dmi/id",
		  "{sys_vendor,product_name,board_name,bios_version,bios_date}", NULL);
	add_files(to, "/proc", "device-tree/model", NULL);
	add_files(to, "/proc", "driver/nvidia/version", "NVRM");
	add_files(to, "/proc", "meminfo", "MemTotal");
	add_files(to, "/sys/devices/system/cpu", "{online,cpu0/regs/identification/midr_el1}",
		  NULL);
	if (sysfs_line("/sys/devices/system/cpu", "modalias", arguments, 48))
		fprintf(to, "cpu: %s\n", arguments);
	fprintf(to, "page size: %ld\nkernel arguments:", sysconf(_SC_PAGESIZE));
	sysfs_line("/proc", "cmdline", arguments, sizeof(arguments));
	while ((word = strsep(&rest, " ")))
		if (is_on_topic(word) && strncmp(word, "root=", strlen("root=")) != 0)
			fprintf(to, " %s", word);
	fputc('\n', to);
	add_files(to, "/proc", "interrupts", "");
	add_files(to, "/proc", "{sys/kernel/tainted,driver/nvidia/params}", NULL);
	add_files(to, "/sys/module",
		  "{peerdma*,nvidia*,nvmap,xdma,litepcie,gdrdrv}/{refcnt,version}", NULL);
	add_files(to, "/sys/module", "peerdma*/{srcversion,parameters/*}", NULL);
	fputc('\n', to);
}

/* With no name given, an earlier report is never replaced. */
static FILE *create(const char *name)
{
	FILE *file = NULL;

	snprintf(out.path, sizeof(out.path), "%s", *name ? name : DEFAULT_NAME ".txt");
	for (int number = 2; number < MAX_NUMBER; number++) {
		file = fopen(out.path, *name ? "we" : "wxe");
		if (file || errno != EEXIST)
			break;
		snprintf(out.path, sizeof(out.path), DEFAULT_NAME "-%d.txt", number);
	}
	return file;
}

void bug_report_open(struct doctor *d, const struct command *command)
{
	static char buffer[8192];

	out.file = create(d->bug_report);
	if (!out.file)
		usage_error(command, "--report %s: %s", out.path, strerror(errno));
	gather_secrets();
	d->report.copy = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = write_masked });
	if (!d->report.copy)
		exit(complain("out of memory"));
	setvbuf(d->report.copy, buffer, _IOLBF, sizeof(buffer));
	add_machine(d->report.copy);
}

/* In the form of lspci -xxxx, which lspci -F decodes. Only root can read past the header. */
static void add_config(FILE *to, const char *folder)
{
	FILE *file = sysfs_open(folder, "config");
	uint8_t bytes[CONFIG_SIZE];
	size_t size = file ? fread(bytes, 1, sizeof(bytes), file) : 0;

	if (file)
		fclose(file);
	while (size > 256 && !memcmp(bytes + size - 16, (uint8_t[16]){ 0 }, 16))
		size -= 16;
	fprintf(to, "\n%s configuration space\n", basename(folder));
	for (size_t at = 0; at < size; at++) {
		if (at % 16 == 0)
			fprintf(to, "%02zx:", at);
		fprintf(to, " %02x%s", bytes[at], at % 16 == 15 ? "\n" : "");
	}
	fputc('\n', to);
}

/* The card, and each bridge above it. */
void bug_report_add_card(struct doctor *d, const struct card *card)
{
	char folder[PATH_MAX];
	FILE *to = d->report.copy;

	if (!realpath(card->fn.folder, folder))
		return;
	for (; sysfs_number(folder, "vendor") >= 0; *strrchr(folder, '/') = '\0') {
		add_config(to, folder);
		add_files(to, folder, "resource", NULL);
		add_files(to, folder,
			  "{current_link_*,max_link_*,numa_node,reset_method,iommu_group/type}",
			  NULL);
		add_files(to, folder, "aer_dev_*", "TOTAL");
		add_files(
			to, folder,
			"peerdma/*/{capabilities,*_channels,alignment,dma_bits,bars,openers,engines}",
			NULL);
	}
	fsync(fileno(out.file));
}

/* Returns the exit status. */
int bug_report_close(struct doctor *d)
{
	char *log = kernel_log(), *rest = log, *line;
	FILE *to = d->report.copy;

	fprintf(to, "\nKernel log%s\n", log ? "" : ": not readable by this user");
	while ((line = strsep(&rest, "\n")))
		if (is_on_topic(line) && !strcasestr(line, "command line") &&
		    !strstr(line, "audit"))
			fprintf(to, "%s\n", line);
	fclose(to);
	if (fclose(out.file) && !out.error)
		out.error = errno;
	if (out.error)
		complain("cannot write %s: %s", out.path, strerror(out.error));
	else
		complain("the report is in %s%s", out.path,
			 log ? "" : "; with sudo it would also have the kernel's log");
	free(log);
	return out.error ? EXIT_FAILURE : EXIT_SUCCESS;
}
