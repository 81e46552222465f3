// SPDX-License-Identifier: GPL-2.0
/* Module set-up, and the helpers that belong to no one object. */
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "core/buffer.h"
#include "core/context.h"
#include "core/view.h"
#include "device/device.h"

#define CREATE_TRACE_POINTS
#include "core/trace.h"

struct workqueue_struct *pd_wq;
struct workqueue_struct *pd_hook_wq;
struct workqueue_struct *pd_sync_wq;

#ifdef CONFIG_LOCKDEP
/* Stands for the locks of providers and exporters, which lockdep may not see or never meet. */
static struct lockdep_map provider_map = STATIC_LOCKDEP_MAP_INIT("peerdma_provider", &provider_map);
#endif

/* Marks a call that may enter a provider or take the mmap lock, even if this time it will not. */
void pd_might_call_provider(void)
{
	might_sleep();
	lock_map_acquire(&provider_map);
	lock_map_release(&provider_map);
	if (current->mm)
		might_lock(&current->mm->mmap_lock);
}

/* Show lockdep that quiesce nests inside both, so that a breach is reported on every platform. */
static void __init prime_lockdep(void)
{
	struct mutex buffer_lock, device_lock;

	if (!IS_ENABLED(CONFIG_LOCKDEP) || !current->mm)
		return;

	pd_buffer_init_lock(&buffer_lock);
	pd_device_init_lock(&device_lock);

	lock_map_acquire(&provider_map);
	mmap_write_lock(current->mm);
	mutex_lock(&buffer_lock);
	mutex_lock(&device_lock);
	mutex_unlock(&device_lock);
	mutex_unlock(&buffer_lock);
	mmap_write_unlock(current->mm);
	lock_map_release(&provider_map);

	mutex_destroy(&device_lock);
	mutex_destroy(&buffer_lock);
}

/* Make room for one more element. @array points to the pointer; free that with kvfree(). */
int pd_grow(void *array, unsigned int *max, unsigned int count, size_t size)
{
	unsigned int room = count ? 2 * count : 1;
	void **old = array;
	void *new;

	if (count < *max)
		return 0;
	if (room > INT_MAX / size)
		return -E2BIG;

	new = kvmalloc_array(room, size, PD_GFP);
	if (!new)
		return -ENOMEM;
	if (count)
		memcpy(new, *old, count * size);
	kvfree(*old);
	*old = new;
	*max = room;
	return 0;
}

static struct miscdevice pd_misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "peerdma",
	.fops = &pd_context_fops,
};

static int __init pd_init(void)
{
	int err;

	prime_lockdep();

	pd_wq = alloc_workqueue("peerdma", WQ_UNBOUND, 0);
	if (!pd_wq)
		return -ENOMEM;

	pd_hook_wq = alloc_workqueue("peerdma-hook", WQ_UNBOUND, 0);
	if (!pd_hook_wq) {
		err = -ENOMEM;
		goto out_wq;
	}

	pd_sync_wq = alloc_workqueue("peerdma-sync", WQ_UNBOUND | WQ_HIGHPRI, 0);
	if (!pd_sync_wq) {
		err = -ENOMEM;
		goto out_hook_wq;
	}

	err = pd_device_init();
	if (err)
		goto out_sync_wq;

	err = pd_sources_init();
	if (err)
		goto out_device;

	err = pd_views_init();
	if (err)
		goto out_sources;

	err = misc_register(&pd_misc);
	if (err)
		goto out_views;
	return 0;

out_views:
	pd_views_exit();
out_sources:
	pd_sources_exit();
out_device:
	pd_device_exit();
out_sync_wq:
	destroy_workqueue(pd_sync_wq);
out_hook_wq:
	destroy_workqueue(pd_hook_wq);
out_wq:
	destroy_workqueue(pd_wq);
	return err;
}
module_init(pd_init);

static void __exit pd_exit(void)
{
	misc_deregister(&pd_misc);
	pd_sources_exit();
	destroy_workqueue(pd_hook_wq);
	destroy_workqueue(pd_wq);
	destroy_workqueue(pd_sync_wq);
	pd_device_exit();
	pd_views_exit();
}
module_exit(pd_exit);

MODULE_DESCRIPTION("DMA between PCIe devices and GPU memory");
MODULE_LICENSE("GPL");
