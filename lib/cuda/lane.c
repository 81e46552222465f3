// SPDX-License-Identifier: MIT
/*
 * Following how far some CUDA streams have got, by events that no graph capture notices.
 *
 * A ticket may be marked later than it was asked for, which only makes it wait for more work.
 */
#include <stdlib.h>

#include "lane.h"

struct mark {
	struct list node;
	struct pd_event event;
	uint64_t ticket;
};

static bool is_capturing(pd_cu_stream cuda_stream)
{
	unsigned status = 0, result = pd_cu.StreamIsCapturing(cuda_stream, &status);

	/* The legacy stream must not be used while one that it waits for is captured. */
	return status || result == PD_CU_ERROR_STREAM_CAPTURE_IMPLICIT;
}

/* In the lane's context. During a capture, which another thread may begin at any time, it waits. */
static unsigned mark(struct pd_lane *lane)
{
	struct mark *mark;
	unsigned result;

	if (is_capturing(lane->cuda_stream))
		return 0;
	if (list_empty(&lane->spare_marks)) {
		mark = calloc(1, sizeof(*mark));
		if (!mark)
			return PD_CU_ERROR_OUT_OF_MEMORY;
		list_append(&lane->spare_marks, &mark->node);
	}
	mark = container_of(lane->spare_marks.next, typeof(*mark), node);
	result = pd_event_record(&mark->event, lane->cuda_stream);
	if (is_capturing(lane->cuda_stream))
		return 0;
	if (result)
		return result;

	mark->ticket = lane->marked = lane->asked;
	list_move_tail(&lane->marks, &mark->node);
	return 0;
}

/* A failure means that the context has gone or has faulted, so that the work will never run. */
static void poll_lane(struct pd_lane *lane)
{
	unsigned result = pd_witness_enter(lane->context);

	if (result) {
		lane->finished = lane->marked = lane->asked;
		return;
	}
	while (!list_empty(&lane->marks)) {
		struct mark *oldest = container_of(lane->marks.next, typeof(*oldest), node);

		if (!pd_event_has_passed(&oldest->event))
			break;
		lane->finished = MAX(lane->finished, oldest->ticket);
		list_move_tail(&lane->spare_marks, &oldest->node);
	}
	result = lane->marked == lane->asked ? 0 : mark(lane);
	if (result && result != PD_CU_ERROR_OUT_OF_MEMORY && list_empty(&lane->marks))
		lane->finished = lane->marked = lane->asked;
	pd_gpu_leave();
}

void pd_lanes_poll(struct list *lanes)
{
	list_for_each(node, lanes) {
		struct pd_lane *lane = container_of(node, typeof(*lane), node);

		if (lane->users && lane->finished != lane->asked)
			poll_lane(lane);
	}
}

/* A lane that nobody waits for may serve another stream, so there are only as many as are busy. */
static struct pd_lane *find_lane(struct list *lanes, const struct pd_witness *context,
				 pd_cu_stream cuda_stream)
{
	struct pd_lane *lane, *idle = NULL;

	list_for_each(node, lanes) {
		lane = container_of(node, typeof(*lane), node);
		if (lane->cuda_stream == cuda_stream && lane->context == context)
			return lane;
		if (!lane->users)
			idle = lane;
	}
	lane = idle ?: calloc(1, sizeof(*lane));
	if (!lane)
		return NULL;
	if (!idle) {
		list_init(&lane->marks);
		list_init(&lane->spare_marks);
		list_append(lanes, &lane->node);
	}
	while (!list_empty(&lane->marks))
		list_move_tail(&lane->spare_marks, lane->marks.next);
	lane->cuda_stream = cuda_stream;
	lane->context = context;
	return lane;
}

/* Only the legacy stream can be left for the next poll, since the program may destroy any other. */
static int ask(struct list *lanes, const struct pd_witness *context, pd_cu_stream cuda_stream,
	       bool in_haste, struct pd_tickets *tickets)
{
	struct pd_lane *lane = find_lane(lanes, context, cuda_stream ?: PD_CU_STREAM_LEGACY);
	unsigned result;

	if (lane && tickets->count == tickets->room) {
		struct pd_ticket *each =
			reallocarray(tickets->each, tickets->room + 1, sizeof(*each));

		tickets->each = each ?: tickets->each;
		tickets->room += !!each;
	}
	if (!lane || tickets->count == tickets->room)
		return pd_fail_memory();
	lane->users++;
	tickets->each[tickets->count++] = (struct pd_ticket){ lane, ++lane->asked };
	if (in_haste && lane->cuda_stream == PD_CU_STREAM_LEGACY)
		return 0;

	result = pd_witness_enter(context);
	if (!result) {
		result = mark(lane);
		pd_gpu_leave();
	}
	/* Another thread will mark it, and the legacy stream waits for every thread's own. */
	if (lane->marked != lane->asked && cuda_stream == PD_CU_STREAM_PER_THREAD)
		lane->cuda_stream = PD_CU_STREAM_LEGACY;
	return result ? pd_fail_cuda(result, "mark the work of a CUDA stream") : 0;
}

static int find_home(struct pd_buffer *buf)
{
	int err = pd_gpu_enter(buf->gpu, pd_cuda_pointer(buf->gpu_pointer).context);
	const struct pd_witness *witness;
	pd_cu_context context;
	unsigned result;

	if (err)
		return err;
	result = pd_cu.CtxGetCurrent(&context) ?: pd_witness_get(context, &witness);
	pd_gpu_leave();
	if (result)
		return pd_fail_cuda(result, "use the GPU's context");
	buf->context = witness;
	return 0;
}

/* The thread's context, if that is another which sees the memory; or NULL. */
static const struct pd_witness *find_other(const struct pd_buffer *buf)
{
	const struct pd_witness *witness = NULL;
	pd_cu_context current = NULL;

	pd_cu.CtxGetCurrent(&current);
	if (current && current != buf->context->context &&
	    (buf->host_pointer || pd_gpu_current(buf->gpu)))
		pd_witness_get(current, &witness);
	return witness;
}

/*
 * Get tickets for the work that may use @buf. A default stream is that of the buffer's context, and
 * of the thread's if that sees the memory. The caller clears the tickets, after a failure too.
 */
int pd_lanes_ask(struct list *lanes, struct pd_buffer *buf, const pd_cu_stream *cuda_streams,
		 size_t count, bool in_haste, struct pd_tickets *tickets)
{
	const struct pd_witness *current;
	int err;

	if (!buf->gpu_pointer || !count)
		return 0;
	err = buf->context ? 0 : find_home(buf);
	current = err ? NULL : find_other(buf);

	for (size_t i = 0; !err && i < count; i++) {
		err = ask(lanes, buf->context, cuda_streams[i], in_haste, tickets);
		if (!err && current && pd_cuda_is_default(cuda_streams[i]))
			err = ask(lanes, current, cuda_streams[i], in_haste, tickets);
	}
	return err;
}

bool pd_tickets_finished(const struct pd_tickets *tickets)
{
	for (size_t i = 0; i < tickets->count; i++)
		if (tickets->each[i].lane->finished < tickets->each[i].number)
			return false;
	return true;
}

void pd_tickets_clear(struct pd_tickets *tickets)
{
	while (tickets->count)
		tickets->each[--tickets->count].lane->users--;
}

static void free_marks(struct list *marks)
{
	list_for_each_safe(node, marks) {
		struct mark *mark = container_of(node, typeof(*mark), node);

		pd_event_destroy(&mark->event);
		free(mark);
	}
}

void pd_lanes_free(struct list *lanes)
{
	list_for_each_safe(node, lanes) {
		struct pd_lane *lane = container_of(node, typeof(*lane), node);

		free_marks(&lane->marks);
		free_marks(&lane->spare_marks);
		free(lane);
	}
}
