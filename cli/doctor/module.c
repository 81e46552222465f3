// SPDX-License-Identifier: MIT
/* Whether peerdma.ko is loaded, and if not, what stands in its way. */
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "../sysfs.h"
#include "../video/video.h"
#include "doctor.h"

#define MODULES "/lib/modules"
#define MODULE_FILE "peerdma.ko"
#define SECURE_BOOT "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"

#define REBUILD                                                                                      \
	"install this kernel's headers, then the package peerdma-dkms (or: sudo dkms autoinstall), " \
	"or from the source: sudo make modules-install"
#define SIGN                                                                                       \
	"sign the modules and enrol the key with mokutil --import, as the page install.md shows, " \
	"or turn Secure Boot off"

struct module {
	struct utsname system;
	char folder[128]; /* of the running kernel's modules */
	bool loaded;
	char path[PATH_MAX]; /* where it is installed for this kernel, or empty */
	bool legible;	     /* the file can be read, and is not compressed */
};

/* Looks in @folder's modules.dep, as modprobe does. */
static bool find_installed(const char *folder, const char *name, char path[PATH_MAX])
{
	FILE *file = sysfs_open(folder, "modules.dep");
	char *line = NULL;
	size_t room = 0;

	*path = 0;
	if (!file)
		return false;
	while (!*path && getline(&line, &room, file) > 0) {
		line[strcspn(line, ":")] = 0;
		if (!strncmp(basename(line), name, strlen(name)))
			append(path, PATH_MAX, "%s/%s", folder, line);
	}
	free(line);
	fclose(file);
	return *path;
}

static void list_kernels_that_have_it(char *list, size_t size)
{
	glob_t folders = { 0 };
	char path[PATH_MAX];

	*list = 0;
	if (!glob(MODULES "/*", 0, NULL, &folders))
		for (size_t i = 0; i < folders.gl_pathc; i++)
			if (find_installed(folders.gl_pathv[i], MODULE_FILE, path))
				append(list, size, "%s%s", *list ? ", " : "",
				       basename(folders.gl_pathv[i]));
	globfree(&folders);
}

static void check_loaded(struct report *r, struct module *module)
{
	const char *folder = module->folder, *release = module->system.release;
	char vermagic[128], others[256];

	snprintf(vermagic, sizeof(vermagic), "vermagic=%s ", release);
	module->loaded = !access("/sys/module/peerdma", F_OK);
	if (find_installed(folder, MODULE_FILE, module->path))
		module->legible =
			!strcmp(basename(module->path), MODULE_FILE) && !access(module->path, R_OK);

	check_begin(r, "module.loaded");
	fact_text(r, "path", module->path);
	if (module->loaded) {
		check_end(r, VERDICT_OK, MODULE_FILE " is loaded");
		return;
	}

	list_kernels_that_have_it(others, sizeof(others));
	if (access("/sys/module", F_OK))
		check_end(r, VERDICT_UNKNOWN, "sysfs does not show the modules; mount it on /sys");
	else if (module->legible && !sysfs_contains("", module->path, vermagic))
		check_end(r, VERDICT_FAILED, "%s was built for another kernel than %s; " REBUILD,
			  module->path, release);
	else if (*module->path)
		check_end(r, VERDICT_FAILED,
			  MODULE_FILE " is installed for this kernel, but not loaded; run: sudo "
				      "modprobe peerdma");
	else if (*others)
		check_end(r, VERDICT_FAILED,
			  MODULE_FILE
			  " is installed for Linux %s, but not for the running %s; " REBUILD,
			  others, release);
	else if (access(folder, F_OK))
		check_end(r, VERDICT_FAILED,
			  MODULE_FILE " is not loaded, and there is no %s; in a container, load it "
				      "on the host. Otherwise " REBUILD,
			  folder);
	else
		check_end(r, VERDICT_FAILED, MODULE_FILE " is not installed; " REBUILD);
}

/* The lockdown file brackets the current mode, as in "none [integrity] confidentiality". */
bool kernel_is_locked_down(void)
{
	char line[64];

	return sysfs_line("/sys/kernel/security", "lockdown", line, sizeof(line)) &&
	       !strstr(line, "[none]");
}

/* An EFI variable's value follows four bytes of attributes. */
static bool secure_boot_is_on(void)
{
	FILE *file = sysfs_open("/sys/firmware/efi/efivars", SECURE_BOOT);
	unsigned char bytes[5] = { 0 };
	bool on = file && fread(bytes, sizeof(bytes), 1, file) && bytes[4];

	if (file)
		fclose(file);
	return on;
}

/* Returns what makes the kernel insist on signatures, or NULL. */
static const char *signature_rule(void)
{
	if (kernel_is_locked_down())
		return secure_boot_is_on() ? "Secure Boot" : "lockdown";
	if (sysfs_contains("/sys/module/module/parameters", "sig_enforce", "Y"))
		return "module.sig_enforce";
	return NULL;
}

static void check_signature(struct report *r, const struct module *module)
{
	const char *rule = signature_rule();

	check_begin(r, "module.signature");
	if (rule)
		fact_bool(r, "required", true);
	if (module->loaded)
		check_end(r, VERDICT_OK, "the kernel has accepted " MODULE_FILE);
	else if (sysfs_number("/proc/sys/kernel", "modules_disabled") > 0)
		check_end(
			r, VERDICT_FAILED,
			"kernel.modules_disabled is set, so no module loads; list peerdma's modules in "
			"/etc/modules-load.d, and reboot");
	else if (rule && module->legible &&
		 !sysfs_contains("", module->path, "~Module signature appended~"))
		check_end(r, VERDICT_FAILED,
			  "%s refuses " MODULE_FILE ", which is not signed; " SIGN, rule);
	else if (rule)
		check_end(r, VERDICT_UNKNOWN,
			  "%s refuses " MODULE_FILE
			  " unless a key that the kernel trusts has signed "
			  "it; if modprobe is refused, " SIGN,
			  rule);
	else if (secure_boot_is_on() && access("/sys/kernel/security/lockdown", R_OK))
		check_end(
			r, VERDICT_UNKNOWN,
			"Secure Boot is on, and may demand a signature; if modprobe is refused, " SIGN);
	else
		check_end(r, VERDICT_OK, "the kernel shows no demand for signed modules");
}

/* The module is optional, so its absence fails nothing. */
static void check_video(struct report *r, const char *folder)
{
	char path[PATH_MAX], other[PATH_MAX];
	bool is_loaded = !access(VIDEO_PARAMETERS, F_OK);
	bool is_installed = find_installed(folder, VIDEO_MODULE ".ko", path);

	check_begin(r, "module.video");
	fact_text(r, "path", path);
	if (is_loaded)
		check_end(r, VERDICT_OK, VIDEO_MODULE ".ko is loaded");
	else if (!find_installed(folder, "videobuf2-v4l2.ko", other) &&
		 !sysfs_contains(folder, "modules.builtin", "/videobuf2-v4l2.ko"))
		check_end(
			r, VERDICT_SKIPPED,
			"this kernel's videobuf2 is not installed, so there can be no video nodes; "
			"install its extra modules, or a kernel with CONFIG_VIDEOBUF2_V4L2");
	else if (!is_installed)
		check_end(r, VERDICT_SKIPPED,
			  VIDEO_MODULE
			  ".ko is not installed, so there can be no video nodes; " REBUILD);
	else
		check_end(r, VERDICT_OK,
			  VIDEO_MODULE ".ko is installed, and peerdma video loads it");
}

void examine_module(struct doctor *d)
{
	struct module module = { 0 };

	uname(&module.system);
	snprintf(module.folder, sizeof(module.folder), MODULES "/%s", module.system.release);
	check_loaded(&d->report, &module);
	check_signature(&d->report, &module);
	if (module.loaded)
		check_video(&d->report, module.folder);
}
