// SPDX-License-Identifier: GPL-2.0
/*
 * Host pages for a caller that has no registered device. The core cannot stop its DMA, so an unmap
 * revokes nothing: the caller is told, and the pages stay until it lets go.
 */
#include <linux/module.h>
#include <linux/uaccess.h>

#include "core/mapping.h"
#include "sources/page-watch.h"
#include "sources/table.h"

#define HOOK_WAIT (2 * HZ)

enum pin_state {
	PIN_MAKING,
	PIN_LIVE,
	PIN_UNMAPPED,			/* the hook is due, running or done */
	PIN_DEAD,			/* the hook will not be queued */
};

struct peerdma_pin {
	struct pd_buffer listing;	/* only as much as status reads */
	struct pd_watch watch;
	const struct peerdma_pin_ops *ops;
	void *priv;

	refcount_t users;		/* the caller, and a hook that has not returned */
	struct work_struct hook_work;
	struct completion hook_done;
	struct work_struct free_work;

	/* Under pins_lock. */
	enum pin_state state;
	struct list_head overdue_node;
};

static DEFINE_SPINLOCK(pins_lock);
/* Pins whose hook has outlasted the wait, and has still not returned. */
static LIST_HEAD(overdue);

static void free_pin(struct peerdma_pin *pin)
{
	pd_watch_unpin(&pin->watch);
	if (pin->listing.serial)
		pd_status_remove(&pin->listing);
	put_pid(pin->listing.owner);
	kfree(pin);
}

static void free_work(struct work_struct *work)
{
	struct peerdma_pin *pin = container_of(work, struct peerdma_pin, free_work);
	struct module *owner = pin->ops->owner;

	free_pin(pin);
	module_put(owner);
}

static void put_pin(struct peerdma_pin *pin)
{
	if (refcount_dec_and_test(&pin->users))
		queue_work(pd_wq, &pin->free_work);
}

static void hook_work(struct work_struct *work)
{
	struct peerdma_pin *pin = container_of(work, struct peerdma_pin, hook_work);

	pin->ops->unmapped(pin->priv);

	spin_lock(&pins_lock);
	list_del_init(&pin->overdue_node);
	complete_all(&pin->hook_done);
	spin_unlock(&pins_lock);
	put_pin(pin);
}

/* One hook that is stuck behind an unmap stands for the rest, or each would add its own wait. */
static bool has_overdue_hook(struct mm_struct *mm)
{
	struct peerdma_pin *pin;

	list_for_each_entry(pin, &overdue, overdue_node)
		if (pin->watch.notifier.mm == mm)
			return true;
	return false;
}

/* Returns whether the hook is worth waiting for. */
static bool start_hook(struct peerdma_pin *pin)
{
	bool wait;

	spin_lock(&pins_lock);
	if (pin->state == PIN_MAKING)
		pin->state = PIN_DEAD;
	if (pin->state == PIN_LIVE) {
		pin->state = PIN_UNMAPPED;
		refcount_inc(&pin->users);
		queue_work(pd_hook_wq, &pin->hook_work);
	}
	wait = pin->state == PIN_UNMAPPED && !has_overdue_hook(pin->watch.notifier.mm);
	spin_unlock(&pins_lock);
	return wait;
}

static void wait_for_hook(struct peerdma_pin *pin)
{
	if (wait_for_completion_timeout(&pin->hook_done, HOOK_WAIT))
		return;

	spin_lock(&pins_lock);
	if (!completion_done(&pin->hook_done) && list_empty(&pin->overdue_node))
		list_add(&pin->overdue_node, &overdue);
	spin_unlock(&pins_lock);
}

static void pin_lost(struct pd_watch *watch, enum peerdma_reason reason, bool may_wait)
{
	struct peerdma_pin *pin = container_of(watch, struct peerdma_pin, watch);

	if (start_hook(pin) && may_wait)
		wait_for_hook(pin);
}

static const struct pd_watch_ops pin_watch_ops = {
	.lost = pin_lost,
};

static int take_pages(struct peerdma_pin *pin, u64 address, u64 length)
{
	u64 bad;
	int err;

	err = pd_watch_pin(&pin->watch, &pin_watch_ops, address, length, true, &bad);
	if (err == -EDQUOT) {
		pd_watch_unpin(&pin->watch);
		/* What has been unpinned is charged until the worker has run. */
		flush_workqueue(pd_wq);
		err = pd_watch_pin(&pin->watch, &pin_watch_ops, address, length, true, &bad);
	}
	if (err)
		return err;

	pin->listing.source = &pd_host_source;
	pin->listing.length = length;
	pin->listing.pinned_bytes = (u64)pin->watch.pages.count << PAGE_SHIFT;
	pin->listing.properties = PEERDMA_IS_REVOCABLE;
	pd_status_add(&pin->listing);
	return 0;
}

static int go_live(struct peerdma_pin *pin)
{
	int err = -ESTALE;

	spin_lock(&pins_lock);
	if (pin->state == PIN_MAKING) {
		__module_get(pin->ops->owner);
		pin->state = PIN_LIVE;
		err = 0;
	}
	spin_unlock(&pins_lock);
	return err;
}

struct peerdma_pin *peerdma_pin_pages(u64 address, u64 length, const struct peerdma_pin_ops *ops,
				      void *priv)
{
	int err = current->mm ? pd_check_caller() : -EFAULT;
	struct peerdma_pin *pin;

	address = untagged_addr(address);
	if (err)
		return ERR_PTR(err);
	if (!length || !ops || !ops->unmapped)
		return ERR_PTR(-EINVAL);
	if (length > PEERDMA_MAX_BUFFER_SIZE)
		return ERR_PTR(-E2BIG);
	if (address > S64_MAX)
		return ERR_PTR(-EFAULT);

	pin = kzalloc(sizeof(*pin), GFP_KERNEL_ACCOUNT);
	if (!pin)
		return ERR_PTR(-ENOMEM);

	pin->ops = ops;
	pin->priv = priv;
	refcount_set(&pin->users, 1);
	INIT_WORK(&pin->hook_work, hook_work);
	init_completion(&pin->hook_done);
	INIT_WORK(&pin->free_work, free_work);
	INIT_LIST_HEAD(&pin->overdue_node);

	err = take_pages(pin, address, length) ?: go_live(pin);
	if (err) {
		free_pin(pin);
		return ERR_PTR(err);
	}
	return pin;
}
EXPORT_SYMBOL_GPL(peerdma_pin_pages);

struct page **peerdma_pinned_pages(const struct peerdma_pin *pin, unsigned long *count)
{
	*count = pin->watch.pages.count;
	return pin->watch.pages.pages;
}
EXPORT_SYMBOL_GPL(peerdma_pinned_pages);

void peerdma_unpin_pages(struct peerdma_pin *pin)
{
	bool hook_due;

	might_sleep();
	spin_lock(&pins_lock);
	hook_due = pin->state == PIN_UNMAPPED;
	if (!hook_due)
		pin->state = PIN_DEAD;
	spin_unlock(&pins_lock);

	if (hook_due && current_work() != &pin->hook_work)
		wait_for_completion(&pin->hook_done);
	put_pin(pin);
}
EXPORT_SYMBOL_GPL(peerdma_unpin_pages);
