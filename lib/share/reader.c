// SPDX-License-Identifier: MIT
/*
 * The device "shared:NAME", and its readers that drop frames. Such a reader claims no slot. Its
 * pump copies a frame from the publisher's shelf, and keeps the copy if the frame is still there
 * then.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "../software/software.h"
#include "link.h"

/* How soon a pump that waits for the publisher sees its own stream's end. */
#define NAP_MS 10

static bool drops(const struct peerdma_stream_config *c)
{
	return c->flags & (PEERDMA_STREAM_DROP | PEERDMA_STREAM_NEWEST);
}

static bool has_news(const struct pd_link *link)
{
	return pd_reached(PD_LOAD(link->seat.block.control->done_head), link->next);
}

/* Returns 0 if there may be a frame, or how the publisher has gone. */
static int sleep_for_news(struct pd_link *link)
{
	struct pollfd fds[] = { { link->fds[PD_OFFER_READER], POLLIN },
				{ link->socket.fd, POLLIN } };
	struct pd_seat_page *page = link->seat.page;
	int ending;

	page->sleepers++;
	if (!has_news(link))
		poll(fds, ARRAY_SIZE(fds), NAP_MS);
	page->sleepers--;
	if (fds[0].revents)
		eventfd_read(fds[0].fd, &(eventfd_t){ 0 });

	ending = page->ending ?: fds[1].revents ? -ENODEV : 0;
	return has_news(link) ? 0 : ending;
}

static bool is_still_there(const struct pd_link *link)
{
	atomic_thread_fence(memory_order_seq_cst);
	return PD_LOAD(link->seat.block.records[link->slot].ticket) == link->copying;
}

static uint64_t offset_of(const struct pd_link *link)
{
	return link->offer.offset + link->slot * link->offer.stride;
}

/* Describe the next frame in @frame, unless it has gone. */
static bool choose(struct pd_link *link, struct peerdma_frame *frame)
{
	const struct pd_block *block = &link->seat.block;
	struct peerdma_record record;

	link->copying = link->next++;
	link->slot = PD_LOAD(block->done[(link->copying - 1) & block->mask]) % link->offer.slots;
	record = block->records[link->slot];
	frame->length = MIN(record.length, link->offer.frame_size);
	frame->sequence = record.sequence;
	frame->position = record.position;
	frame->timestamp_ns = record.timestamp_ns;
	frame->lost = record.lost;
	frame->flags = record.flags;
	return record.ticket == link->copying && is_still_there(link);
}

static int fill(struct pd_stream *stream, struct peerdma_frame *frame, void *data,
		uint64_t sequence)
{
	(void)sequence;
	return peerdma_buffer_download(stream->link->ring->handle.value, offset_of(stream->link),
				       data, frame->length);
}

static int copy(struct pd_stream *stream, struct peerdma_frame *frame)
{
	struct pd_buffer *buf = pd_slot_mapping(stream, frame->slot)->buf;
	struct pd_link *link = stream->link;

	if (!pd_buffer_can_copy(buf, link->ring))
		return pd_pump_draw(stream, frame);
	return pd_buffer_check(buf) ?:
				      pd_buffer_copy(buf, frame->offset, link->ring, offset_of(link),
						     frame->length);
}

/* Frames that were dropped after the last one are known from the seat's own counters. */
static int reach_end(struct pd_stream *stream, int error)
{
	const struct pd_link *link = stream->link;
	const struct pd_block *block = &link->seat.block;
	const uint32_t head = PD_LOAD(block->control->done_head);
	const struct peerdma_record last =
		block->records[PD_LOAD(block->done[(head - 1) & block->mask]) % link->offer.slots];
	struct pd_tail tail = link->seat.page->tail;

	if (stream->relayed.has_begun && last.sequence >= stream->relayed.sequence) {
		tail.lost += last.sequence + 1 - stream->relayed.sequence;
		tail.lost_bytes += last.position + last.length - stream->relayed.position;
	}
	pd_feed_relay_end(stream, &tail);
	pd_link_explain(stream, error);
	return error;
}

/* A reader that has fallen behind goes on with the newest frame, which stays longest. */
static int fill_slot(struct pd_stream *stream, struct peerdma_frame *frame)
{
	struct pd_link *link = stream->link;
	int err;

	while (!(err = pd_stream_error(stream))) {
		uint32_t head;

		if (!has_news(link)) {
			err = sleep_for_news(link);
			if (err)
				return reach_end(stream, err);
			continue;
		}
		/* Frames that go before the first has been copied are lost too. */
		if (!stream->relayed.has_begun)
			stream->relayed = (struct pd_tally){ true, link->seat.page->first_sequence,
							     link->seat.page->first_position };
		if (choose(link, frame) && ((err = copy(stream, frame)) || is_still_there(link)))
			break;
		head = PD_LOAD(link->seat.block.control->done_head);
		link->next = pd_reached(head, link->next) ? head : link->next;
	}
	return err;
}

static int follow(struct pd_stream *stream)
{
	struct peerdma_frame *frame;
	int err;

	do
		err = pd_feed_take(stream, -1, &frame) ?:
			      fill_slot(stream, frame) ?:
							 pd_pump_relay(stream, frame, 0);
	while (!err);
	stream->link->seat.page->runs = false;
	return err;
}

static void begin_run(struct pd_stream *stream)
{
	struct pd_link *link = stream->link;

	link->next = PD_LOAD(link->seat.block.control->done_head) + 1;
	link->seat.page->runs = true;
}

static int take_seat(struct pd_stream *stream)
{
	struct pd_link *link;
	int err;

	if (!drops(&stream->config))
		return pd_fail(
			-EINVAL,
			"a lossless reader has the publisher's memory; subscribe with no buffer, or let it drop frames");
	if (stream->dev->origin->info.slots < 2)
		return pd_fail(
			-EINVAL,
			"%s has one slot, which it cannot keep for a reader that drops; publish two or more",
			stream->dev->info.name);
	err = pd_link_connect(stream->dev, &stream->link);
	if (err)
		return err;
	link = stream->link;
	link->seat.page->drops = true;
	err = pd_link_map_ring(link, stream->dev, &link->ring);
	if (link->ring)
		pd_handle_get(&link->ring->handle);
	return err;
}

static void leave_seat(struct pd_stream *stream)
{
	pd_link_free(stream->link);
}

static void end_origin(struct pd_origin *origin)
{
	free(container_of(origin, struct pd_shared_origin, origin));
}

const struct pd_software pd_shared = {
	.info = { PD_SOFTWARE_INFO, .capture_channels = 1,
		  .name = "shared:", .driver = "another process" },
	.channels =
		&(const struct pd_software_channel){
			.fill = fill,
			.listen = follow,
			.connect = take_seat,
			.end = leave_seat,
			.start = begin_run,
		},
	.open = pd_link_open_device,
	.end = end_origin,
};

/* Its ring is of the publisher's kind of memory. */
static int subscribe_dropping(struct pd_device *dev, struct peerdma_stream_config *c,
			      struct peerdma_buffer **buf, struct peerdma_stream **out)
{
	const struct pd_shared_origin *shared = pd_shared_origin(dev);
	struct peerdma_device *handle = dev->handle.value;
	const unsigned flags = c->window ? PEERDMA_ALLOC_SHAREABLE : 0;
	size_t size;
	int err = c->slots ? 0 : peerdma_stream_count_slots(handle, c, &c->slots);

	err = err ?: peerdma_stream_buffer_size(handle, c, &size);
	if (!err && shared->is_in_gpu)
		err = peerdma_buffer_alloc(handle, *shared->gpu_uuid ? shared->gpu_uuid : NULL,
					   size, flags, buf);
	else if (!err)
		err = peerdma_buffer_alloc(handle, NULL, size,
					   flags | PEERDMA_ALLOC_HOST |
						   (shared->has_gpu ? PEERDMA_ALLOC_OR_HOST : 0),
					   buf);
	if (!err && (err = peerdma_stream_create(handle, *buf, c, out)))
		peerdma_buffer_release(*buf);
	return err;
}

int peerdma_stream_subscribe(struct peerdma_device *handle,
			     const struct peerdma_stream_config *config,
			     struct peerdma_buffer **buf, struct peerdma_stream **out)
{
	PD_USE(device, dev, handle);
	struct peerdma_stream_config c = { sizeof(c) };
	struct peerdma_buffer *ring;
	int err = dev && out ? pd_device_check(dev) : pd_fail_use(dev, handle);

	if (!err && dev->software != &pd_shared)
		err = pd_fail(
			-EINVAL,
			"%s is no shared stream; give it a buffer with peerdma_stream_create()",
			dev->info.name);
	if (!err)
		err = pd_layout_read(&c, dev,
				     config ?: &(struct peerdma_stream_config){ sizeof(c) });
	if (!err)
		err = drops(&c) ? subscribe_dropping(dev, &c, &ring, out) :
				  pd_lossless_subscribe(dev, &c, &ring, out);
	if (!err && buf)
		*buf = ring;
	return err;
}
