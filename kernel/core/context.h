/* SPDX-License-Identifier: GPL-2.0 */
/* One open of /dev/peerdma, and its events. */
#ifndef PEERDMA_CORE_CONTEXT_H
#define PEERDMA_CORE_CONTEXT_H

#include <linux/mmu_notifier.h>
#include <linux/poll.h>
#include <linux/xarray.h>

#include "core/object.h"

struct pd_context {
	struct kref ref;
	struct mm_struct *mm;
	struct inode *inode;
	struct mmu_interval_notifier exit_notifier;
	struct work_struct exit_work;
	struct xarray objects;

	/* Under the xarray's lock. IDs are not reused soon, so a stale one names nothing. */
	u32 next_id;
	u32 kept_id;			/* of the last object to go; still reserved */
	u32 nr_objects;
	bool dead;

	spinlock_t event_lock;		/* what follows, and the generation in page */
	struct list_head events;
	unsigned int nr_quarantined;	/* mappings */
	u32 ended_id;			/* the device of a pending QUARANTINE_ENDED, or 0 */
	u8 ended_reason;
	wait_queue_head_t event_wait;
	struct peerdma_context_page *page;
};

/* context.c */
extern const struct file_operations pd_context_fops;
void pd_context_put(struct pd_context *ctx);
int pd_context_shutdown(struct pd_context *ctx);

/* event.c */
void pd_context_changed(struct pd_context *ctx);
void pd_event_post(struct pd_object *obj, enum peerdma_event_type type, enum peerdma_reason reason);
void pd_event_quarantined(struct peerdma_mapping *map);
void pd_event_returned(struct peerdma_mapping *map);
void pd_event_mute(struct pd_object *obj);
__poll_t pd_event_poll(struct file *file, poll_table *wait);

#endif
