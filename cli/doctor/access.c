// SPDX-License-Identifier: MIT
/* What this process may do: open the nodes, and pin memory. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../sysfs.h"
#include "doctor.h"

#define NODE "/dev/peerdma"
/* The largest ring that peerdma capture makes by default, unless its frames are huge. */
#define AMPLE_MEMLOCK (128 << 20)

#define RAISE_MEMLOCK                                                                             \
	"join the group peerdma, whose limit the package peerdma lifts, and log in again. For a " \
	"service set LimitMEMLOCK=infinity, and for a container --ulimit memlock=-1"

/*
 * Whether the process has @capability in the initial user namespace, as the kernel's capable()
 * requires. Another namespace is recognised by a uid_map that does not cover every ID.
 */
bool has_capability(unsigned capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (!access("/proc/self/uid_map", F_OK) &&
	    !sysfs_contains("/proc/self", "uid_map", " 4294967295"))
		return false;
	return !syscall(SYS_capget, &header, sets) &&
	       sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static bool is_listed_in(const struct group *group, const char *user)
{
	for (char **member = group->gr_mem; *member; member++)
		if (!strcmp(*member, user))
			return true;
	return false;
}

static void explain_denial(struct report *r, const char *node)
{
	const mode_t needed = S_IRGRP | S_IWGRP;
	const struct passwd *user = getpwuid(geteuid());
	const struct group *group = NULL;
	struct stat st;

	if (!stat(node, &st) && st.st_gid && (st.st_mode & needed) == needed)
		group = getgrgid(st.st_gid);
	fact_text(r, "node_group", group ? group->gr_name : "");

	if (!group)
		check_end(r, VERDICT_FAILED,
			  "permission to open %s is denied, and no group has it; install the udev "
			  "rules of the package peerdma and join the group peerdma, or run as root",
			  node);
	else if (user && is_listed_in(group, user->pw_name))
		check_end(r, VERDICT_FAILED,
			  "permission to open %s is denied, because this login is older than your "
			  "place in the group %s; log in again",
			  node, group->gr_name);
	else
		check_end(r, VERDICT_FAILED,
			  "permission to open %s is denied to all but the group %s; log in again "
			  "after: sudo usermod -aG %s %s",
			  node, group->gr_name, group->gr_name,
			  user && !r->copy ? user->pw_name : "$USER");
}

/* Ends the current check with whether this user may open @node, without opening it. */
void check_node_access(struct report *r, const char *node)
{
	if (!faccessat(AT_FDCWD, node, R_OK | W_OK, AT_EACCESS))
		check_end(r, VERDICT_OK, "%s can be opened", node);
	else if (errno == EACCES)
		explain_denial(r, node);
	else if (errno == ENOENT)
		check_end(r, VERDICT_FAILED,
			  "%s is absent, though its module is loaded; in a container, pass the "
			  "node in",
			  node);
	else
		check_end(r, VERDICT_FAILED, "cannot open %s: %s; in a container, allow the device",
			  node, strerror(errno));
}

static void check_node(struct doctor *d)
{
	struct peerdma_status status = { .size = sizeof(status) };
	struct report *r = &d->report;
	int err = peerdma_get_status(d->ctx, &status);

	d->has_kernel = !err;
	check_begin(r, "module.node");
	fact_text(r, "node", NODE);
	if (!err)
		check_end(r, VERDICT_OK, NODE " is open, with interface version %d",
			  PEERDMA_UAPI_VERSION);
	else if (!access("/sys/module/peerdma", F_OK) &&
		 faccessat(AT_FDCWD, NODE, R_OK | W_OK, AT_EACCESS))
		check_node_access(r, NODE);
	else
		check_end_by_library(r, VERDICT_FAILED, "see dmesg");
}

static void check_memlock(struct report *r)
{
	struct rlimit limit = { 0 };
	char size[16];

	check_begin(r, "memlock");
	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur == RLIM_INFINITY || has_capability(CAP_IPC_LOCK)) {
		fact_bool(r, "limited", false);
		check_end(r, VERDICT_OK, "%s",
			  limit.rlim_cur == RLIM_INFINITY ? "locked memory is unlimited" :
							    "CAP_IPC_LOCK lifts the limit");
		return;
	}

	fact_bool(r, "limited", true);
	fact_count(r, "limit_bytes", limit.rlim_cur);
	human_size((double)limit.rlim_cur, size);
	if (limit.rlim_cur >= AMPLE_MEMLOCK)
		check_end(r, VERDICT_OK, "a process may pin %s", size);
	else
		check_end(r, VERDICT_WARNING,
			  "a process may pin only %s, for its streams, host buffers and a Jetson's "
			  "GPU buffers together; %s",
			  size,
			  limit.rlim_max >= AMPLE_MEMLOCK ? "run: ulimit -l $(ulimit -Hl)" :
							    RAISE_MEMLOCK);
}

void examine_access(struct doctor *d)
{
	check_node(d);
	check_memlock(&d->report);
}
