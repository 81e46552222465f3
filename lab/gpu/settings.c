// SPDX-License-Identifier: GPL-2.0
/* The module's parameters, and the files in which the real driver states its version. */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <linux/utsname.h>
#include <linux/vmalloc.h>

#include "lab-compat.h"
#include "nvidia.h"

#define DEFAULT_VERSION	"580.178.04"
#define VERSION_SIZE	16

struct settings settings = {
	.table_version = 2,
	.table_minor = 2,
	.coherent_online = 1,
	.p2p = 1,
	.pause_timeout_ms = 10000,
};

/* A page of its own, because user space maps it. */
static union {
	struct lab_gpu_features features;
	u8 page[PAGE_SIZE];
} shared __aligned(PAGE_SIZE) = { .features.dmabuf = 1 };

const struct lab_gpu_features *const features = &shared.features;

static char version[VERSION_SIZE] = DEFAULT_VERSION;
static char *sysfs_version;

/* A parameter whose value is one word of a list, stored as its position. */
struct choice {
	unsigned int *value;
	const char * const *words;
};

static int choice_set(const char *text, const struct kernel_param *param)
{
	const struct choice *choice = param->arg;
	int position = text ? __sysfs_match_string(choice->words, -1, text) : -EINVAL;

	if (position < 0)
		return position;
	WRITE_ONCE(*choice->value, position);
	return 0;
}

static int choice_get(char *text, const struct kernel_param *param)
{
	const struct choice *choice = param->arg;

	return sprintf(text, "%s\n", choice->words[*choice->value]);
}

static const struct kernel_param_ops choice_ops = { .set = choice_set, .get = choice_get };

#define CHOICE(name, variable, list, description) \
	static struct choice choice_##name = { &(variable), list }; \
	module_param_cb(name, &choice_ops, &choice_##name, 0644); \
	MODULE_PARM_DESC(name, description)

#define NUMBER(name, description) \
	module_param_named(name, settings.name, uint, 0644); \
	MODULE_PARM_DESC(name, description)

static const char * const flag[] = { "0", "1", NULL };
static const char * const flavours[] = { "open", "proprietary", NULL };
static const char * const scatters[] = { "none", "all", "fourth", NULL };

CHOICE(flavour, shared.features.proprietary, flavours, "open or proprietary");
CHOICE(geforce, shared.features.geforce, flag, "Lack GPUDirect RDMA and dma-buf");
CHOICE(coherent, shared.features.coherent, flag, "Make new allocations cacheable");
CHOICE(coherent_online, settings.coherent_online, flag, "Coherent memory is system RAM");
CHOICE(coherent_bar, settings.coherent_bar, flag, "Coherent memory lies in a BAR");
CHOICE(p2p, settings.p2p, flag, "Let nvidia_p2p pin memory");
CHOICE(put_fails, settings.put_fails, flag, "Fail every put, and keep its pin");
NUMBER(table_version, "Major version of new page tables");
NUMBER(table_minor, "Minor version of page tables whose major version is 1");
CHOICE(reuse_tables, settings.reuse_tables, flag, "Give a freed table's address to the next pin");
CHOICE(scatter, settings.scatter, scatters, "Pages out of place in BAR1: none, all or fourth");
NUMBER(bar1_mib, "Usable size of BAR1, or 0 for all of it");
CHOICE(bar1_reuse, settings.bar1_reuse, flag, "Take the lowest free BAR1 address");
CHOICE(bar1_uncached, settings.bar1_uncached, flag, "Keep all of BAR1 mapped uncached");
NUMBER(defer_close_ms, "Delay from the last close to the free callbacks");
CHOICE(dmabuf, shared.features.dmabuf, flag, "Export dma-bufs");
CHOICE(dmabuf_mmap, shared.features.dmabuf_mmap, flag, "Allow mmap of a dma-buf");
CHOICE(dmabuf_untranslated, settings.dmabuf_untranslated, flag, "Hand out plain bus addresses");
CHOICE(dmabuf_dynamic, settings.dmabuf_dynamic, flag, "Support pinning and invalidation");
CHOICE(dmabuf_moves, settings.dmabuf_moves, flag, "Move a dma-buf to system RAM when pinned");
NUMBER(dmabuf_fence_ms, "How long a new dma-buf has an unsignalled write fence");
NUMBER(pause_timeout_ms, "Longest wait at, or for, a pause point");

static int version_set(const char *text, const struct kernel_param *param)
{
	size_t length = text ? strspn(text, "0123456789.") : 0;

	if (!length || length >= VERSION_SIZE || !sysfs_streq(text + length, ""))
		return -EINVAL;
	strscpy(version, text, length + 1);
	if (sysfs_version)
		strscpy(sysfs_version, version, VERSION_SIZE);
	return 0;
}

static int version_get(char *text, const struct kernel_param *param)
{
	return sprintf(text, "%s\n", version);
}

static const struct kernel_param_ops version_ops = { .set = version_set, .get = version_get };

module_param_cb(driver_version, &version_ops, NULL, 0644);
MODULE_PARM_DESC(driver_version, "The version to claim");
MODULE_VERSION(DEFAULT_VERSION);

/* The version's first number. */
unsigned int driver_release(void)
{
	unsigned int release = 0;
	const char *digit;

	for (digit = version; *digit && *digit != '.'; digit++)
		release = release * 10 + *digit - '0';
	return release;
}

static int version_show(struct seq_file *file, void *unused)
{
	const char *machine = init_utsname()->machine;

	if (features->proprietary)
		seq_printf(file, "NVRM version: NVIDIA UNIX %s Kernel Module  %s  ",
			   machine, version);
	else
		seq_printf(file, "NVRM version: NVIDIA UNIX Open Kernel Module for %s  %s  %s  ",
			   machine, version, "Release Build  (lab@peerdma)");
	seq_puts(file, "Thu Jan  1 00:00:00 UTC 1970\n");
	seq_printf(file, "GCC version:  %s\n", CONFIG_CC_VERSION_TEXT);
	return 0;
}

/* The module loader shows this string as /sys/module/nvidia/version, and frees it at unload. */
static int take_over_sysfs_version(void)
{
	const char *old = THIS_MODULE->version;
	char *text = kmemdup(version, VERSION_SIZE, GFP_KERNEL);

	if (!text)
		return -ENOMEM;
	sysfs_version = text;
	THIS_MODULE->version = text;
	kfree(old);
	return 0;
}

int settings_mmap(struct vm_area_struct *vma)
{
	if (vma_pages(vma) != 1 || (vma->vm_flags & VM_WRITE))
		return -EINVAL;
	vm_flags_clear(vma, VM_MAYWRITE);
	return vm_insert_page(vma, vma->vm_start, vmalloc_to_page(&shared));
}

int settings_init(void)
{
	struct proc_dir_entry *directory;
	int ret;

	ret = take_over_sysfs_version();
	if (ret)
		return ret;
	directory = proc_mkdir("driver/nvidia", NULL);
	if (!directory)
		return -ENOMEM;
	if (!proc_create_single("version", 0444, directory, version_show) ||
	    !proc_create_single("counters", 0444, directory, counters_show)) {
		settings_exit();
		return -ENOMEM;
	}
	return 0;
}

void settings_exit(void)
{
	remove_proc_subtree("driver/nvidia", NULL);
}
