// SPDX-License-Identifier: MIT
/*
 * A reader that gets every frame, in the publisher's memory. Its stream's control block is that of
 * its seat, so no thread stands between the two programs. One only watches for the publisher's
 * death.
 */
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>

#include "link.h"

#define ENDING_NS 1000000000U

/* An ending that the publisher has told of, or an earlier stop, stands. */
static void end_run(struct pd_stream *stream, int error)
{
	__atomic_compare_exchange_n(&stream->control->error, &(uint32_t){ 0 }, (uint32_t)-error,
				    false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	pd_ring_wake(&stream->program);
}

static void *watch(void *arg)
{
	struct pd_stream *stream = arg;
	struct pd_link *link = stream->link;
	struct pollfd socket = { link->socket.fd, POLLIN };

	while (poll(&socket, 1, -1) < 1)
		;
	atomic_compare_exchange_strong(&link->seat.page->ending, &(int){ 0 }, -ENODEV);
	end_run(stream, link->seat.page->ending);
	return NULL;
}

/* The seat stays, and with it the frames that the program still has. */
static void stop_watching(struct pd_link *link)
{
	if (!link->has_watcher)
		return;
	shutdown(link->socket.fd, SHUT_RD);
	pthread_join(link->watcher, NULL);
	link->has_watcher = false;
}

static int start(struct pd_stream *stream)
{
	struct pd_seat_page *page = stream->link->seat.page;

	/* The publisher ends a run just after its last frame, unless it is stopped right there. */
	for (uint64_t end = pd_now() + ENDING_NS;
	     page->runs && page->stop_at && page->whole == page->stop_at && pd_now() < end;)
		sched_yield();
	if (!page->runs) {
		page->stop_at = stream->config.limit ? page->whole + stream->config.limit : 0;
		__atomic_compare_exchange_n(&stream->control->error, &(uint32_t){ EPIPE }, 0, false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
		page->runs = true;
	}
	if (page->ending)
		end_run(stream, page->ending);
	return 0;
}

static int stop(struct pd_stream *stream)
{
	stream->link->seat.page->runs = false;
	end_run(stream, -EPIPE);
	return 0;
}

static void leave(struct pd_stream *stream, int error)
{
	uint32_t tail = PD_LOAD(stream->control->done_tail);

	stop(stream);
	stop_watching(stream->link);
	/* Frames that were never acquired go back now. */
	for (uint32_t i = 0;
	     i < stream->config.slots && pd_reached(PD_LOAD(stream->control->done_head), tail + 1);
	     i++) {
		uint32_t slot = PD_LOAD(stream->done[tail & stream->mask]) % stream->config.slots;

		if (__atomic_compare_exchange_n(&stream->control->done_tail, &tail, tail + 1, false,
						__ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
			pd_ring_to_device(stream, slot, 0);
			tail++;
		}
	}
	PD_STORE(stream->control->error, (uint32_t)-error);
}

static void *map_control(struct pd_stream *stream)
{
	return mmap(NULL, stream->control_size, PROT_READ | PROT_WRITE, MAP_SHARED,
		    stream->link->fds[PD_OFFER_SEAT], PD_SEAT_CONTROL);
}

static int take_seat(struct pd_stream *stream)
{
	struct pd_link *link = stream->link;
	int err;

	stream->program.fd = link->fds[PD_OFFER_READER];
	stream->program.is_eventfd = true;
	stream->program.sleepers = &link->seat.page->sleepers;
	stream->device.fd = link->fds[PD_OFFER_PUBLISHER];
	stream->device.sleepers = &link->seat.page->wants_slots;
	link->fds[PD_OFFER_READER] = link->fds[PD_OFFER_PUBLISHER] = -1;

	err = pd_thread_start(&link->watcher, watch, stream);
	link->has_watcher = !err;
	return err ? pd_fail_kernel(err, "start the thread that watches the publisher") : 0;
}

static void end(struct pd_stream *stream)
{
	stop_watching(stream->link);
	pd_link_free(stream->link);
}

static const struct pd_stream_ops ops = {
	.borrows_slots = true,
	.map_control = map_control,
	.connect = take_seat,
	.start = start,
	.stop = stop,
	.revoke = leave,
	.explain = pd_link_explain,
	.end = end,
};

/* @c has been read. */
int pd_lossless_subscribe(struct pd_device *dev, struct peerdma_stream_config *c,
			  struct peerdma_buffer **buf_handle, struct peerdma_stream **out)
{
	struct pd_buffer *buf = NULL;
	struct pd_link *link;
	int err = c->channel ? pd_fail(-ECHRNG, "%s has only channel 0", dev->info.name) :
			       pd_link_connect(dev, &link);

	if (err)
		return err;
	c->slots = link->offer.slots;
	c->stride = link->offer.stride;
	c->offset = link->offer.offset;

	err = pd_link_map_ring(link, dev, &buf);
	if (buf) {
		pd_handle_get(&buf->handle);
		err = pd_buffer_finish(buf, err, buf_handle);
	}
	if (err)
		pd_link_free(link);
	else if ((err = pd_stream_create_borrowing(dev, buf, c, &ops, link, out)))
		peerdma_buffer_release(*buf_handle);
	if (buf) {
		buf->shared.is_lent = true;
		pd_handle_put(&buf->handle);
	}
	return err;
}
