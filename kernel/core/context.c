// SPDX-License-Identifier: GPL-2.0
/* One open of /dev/peerdma: its beginning and its end. */
#include <linux/module.h>
#include <linux/sched/mm.h>

#include "core/context.h"
#include "core/ioctl.h"
#include "core/source.h"
#include "core/view.h"
#include "device/handle.h"

static void context_free(struct kref *ref)
{
	struct pd_context *ctx = container_of(ref, struct pd_context, ref);

	xa_destroy(&ctx->objects);
	free_page((unsigned long)ctx->page);
	iput(ctx->inode);
	mmdrop(ctx->mm);
	kfree(ctx);
}

void pd_context_put(struct pd_context *ctx)
{
	kref_put(&ctx->ref, context_free);
}

/*
 * Devices go first. Closing one stops all of its engines side by side, and leaves the buffers with
 * no mapping to wait for.
 */
int pd_context_shutdown(struct pd_context *ctx)
{
	const struct pd_object_ops *const order[] = { &pd_handle_ops, NULL };
	struct pd_object *obj;
	unsigned long id;
	int i, err = 0;

	xa_lock(&ctx->objects);
	WRITE_ONCE(ctx->dead, true);
	for (i = 0; i < ARRAY_SIZE(order); i++) {
		xa_for_each(&ctx->objects, id, obj) {
			if (order[i] && obj->ops != order[i])
				continue;
			pd_object_get(obj);
			xa_unlock(&ctx->objects);
			err = pd_object_end(obj, PEERDMA_REASON_CLOSED) ?: err;
			pd_object_put(obj);
			cond_resched();
			xa_lock(&ctx->objects);
		}
	}
	xa_unlock(&ctx->objects);

	pd_context_changed(ctx);
	wake_up_interruptible_all(&ctx->event_wait);
	pd_sources_reap();
	return err;
}

static void context_exit_work(struct work_struct *work)
{
	pd_context_shutdown(container_of(work, struct pd_context, exit_work));
}

/* Every interval hears of the end of its address space, so this one watches a single byte. */
static bool context_invalidate(struct mmu_interval_notifier *notifier,
			       const struct mmu_notifier_range *range, unsigned long seq)
{
	struct pd_context *ctx = container_of(notifier, struct pd_context, exit_notifier);

	mmu_interval_set_seq(notifier, seq);
	if (range->event == MMU_NOTIFY_RELEASE)
		queue_work(pd_wq, &ctx->exit_work);
	return true;
}

static const struct mmu_interval_notifier_ops context_notifier_ops = {
	.invalidate = context_invalidate,
};

static int context_open(struct inode *inode, struct file *file)
{
	struct pd_context *ctx;
	int err = -ENOMEM;

	if (!current->mm)
		return -EPERM;

	ctx = kzalloc(sizeof(*ctx), GFP_KERNEL_ACCOUNT);
	if (!ctx)
		return -ENOMEM;

	kref_init(&ctx->ref);
	ctx->mm = current->mm;
	mmgrab(ctx->mm);
	ctx->inode = file->f_mapping->host;
	ihold(ctx->inode);
	xa_init_flags(&ctx->objects, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	INIT_WORK(&ctx->exit_work, context_exit_work);
	spin_lock_init(&ctx->event_lock);
	INIT_LIST_HEAD(&ctx->events);
	init_waitqueue_head(&ctx->event_wait);

	ctx->page = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (ctx->page)
		err = mmu_interval_notifier_insert(&ctx->exit_notifier, ctx->mm, 0, 1,
						   &context_notifier_ops);
	if (err) {
		pd_context_put(ctx);
		return err;
	}

	file->private_data = ctx;
	return nonseekable_open(inode, file);
}

static int context_release(struct inode *inode, struct file *file)
{
	struct pd_context *ctx = file->private_data;
	struct pd_object *quarantined;
	unsigned long id;

	mmu_interval_notifier_remove(&ctx->exit_notifier);
	cancel_work_sync(&ctx->exit_work);
	pd_context_shutdown(ctx);
	xa_for_each(&ctx->objects, id, quarantined)
		pd_object_put(quarantined);
	pd_context_put(ctx);
	return 0;
}

const struct file_operations pd_context_fops = {
	.owner = THIS_MODULE,
	.open = context_open,
	.release = context_release,
	.unlocked_ioctl = pd_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.poll = pd_event_poll,
	.mmap = pd_view_mmap,
};
