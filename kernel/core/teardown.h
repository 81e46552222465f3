/* SPDX-License-Identifier: GPL-2.0 */
/* Ending mappings, and waiting for engines to stop. */
#ifndef PEERDMA_CORE_TEARDOWN_H
#define PEERDMA_CORE_TEARDOWN_H

#include "core/mapping.h"

void pd_mapping_refuse(struct peerdma_mapping *map, enum peerdma_reason reason, int error);
void pd_quiesce_buffer(struct pd_buffer *buf, bool can_keep);
int pd_teardown_buffer_mappings(struct pd_buffer *buf);
int pd_teardown_mapping(struct peerdma_mapping *map, enum peerdma_reason reason);
int pd_teardown_handle_mappings(struct pd_handle *handle, enum peerdma_reason reason);
void pd_teardown_device_mappings(struct peerdma_device *dev);
void pd_quarantine_work(struct work_struct *work);
void pd_stop_pause(ktime_t since);
bool pd_stop_may_come(int answer, s64 waited_ms, u32 timeout_ms);

/* Combine two answers of stop hooks. An engine that is stuck outweighs one that drains or waits. */
static inline int pd_stop_worse(int a, int b)
{
	return a && b ? min(a, b) : a ?: b;
}

#endif
