/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM peerdma

#if !defined(PEERDMA_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define PEERDMA_TRACE_H

#include <linux/tracepoint.h>

#include "core/mapping.h"

#define PD_TRACE_NAME 32

TRACE_EVENT(peerdma_pin,
	TP_PROTO(struct pd_buffer *buf, int error),
	TP_ARGS(buf, error),
	TP_STRUCT__entry(
		__field(u64, buffer)
		__field(u32, source)
		__field(u64, length)
		__field(int, error)
	),
	TP_fast_assign(
		__entry->buffer = buf->serial;
		__entry->source = buf->source->type;
		__entry->length = buf->length;
		__entry->error = error;
	),
	TP_printk("buffer=%llu source=%u length=%llu error=%d",
		  __entry->buffer, __entry->source, __entry->length, __entry->error)
);

TRACE_EVENT(peerdma_revoke,
	TP_PROTO(struct pd_buffer *buf, u32 reason),
	TP_ARGS(buf, reason),
	TP_STRUCT__entry(
		__field(u64, buffer)
		__field(u32, reason)
	),
	TP_fast_assign(
		__entry->buffer = buf->serial;
		__entry->reason = reason;
	),
	TP_printk("buffer=%llu reason=%u", __entry->buffer, __entry->reason)
);

DECLARE_EVENT_CLASS(peerdma_mapping,
	TP_PROTO(struct peerdma_mapping *map),
	TP_ARGS(map),
	TP_STRUCT__entry(
		__array(char, device, PD_TRACE_NAME)
		__field(u64, buffer)
		__field(u64, offset)
		__field(u64, length)
		__field(u32, segments)
		__field(u32, reason)
	),
	TP_fast_assign(
		strscpy(__entry->device, pci_name(map->dev->pdev), PD_TRACE_NAME);
		__entry->buffer = map->buf->serial;
		__entry->offset = map->offset;
		__entry->length = map->length;
		__entry->segments = map->nr_extents;
		__entry->reason = map->reason;
	),
	TP_printk("device=%s buffer=%llu offset=%llu length=%llu segments=%u reason=%u",
		  __entry->device, __entry->buffer, __entry->offset, __entry->length,
		  __entry->segments, __entry->reason)
);

DEFINE_EVENT(peerdma_mapping, peerdma_map, TP_PROTO(struct peerdma_mapping *map), TP_ARGS(map));
DEFINE_EVENT(peerdma_mapping, peerdma_flush, TP_PROTO(struct peerdma_mapping *map), TP_ARGS(map));
DEFINE_EVENT(peerdma_mapping, peerdma_quiesce, TP_PROTO(struct peerdma_mapping *map), TP_ARGS(map));
DEFINE_EVENT(peerdma_mapping, peerdma_quarantine, TP_PROTO(struct peerdma_mapping *map),
	     TP_ARGS(map));

TRACE_EVENT(peerdma_fence,
	TP_PROTO(struct peerdma_device *dev, u32 reason),
	TP_ARGS(dev, reason),
	TP_STRUCT__entry(
		__array(char, device, PD_TRACE_NAME)
		__field(u32, reason)
	),
	TP_fast_assign(
		strscpy(__entry->device, pci_name(dev->pdev), PD_TRACE_NAME);
		__entry->reason = reason;
	),
	TP_printk("device=%s reason=%u", __entry->device, __entry->reason)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH core
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
