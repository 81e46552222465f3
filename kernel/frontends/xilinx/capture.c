// SPDX-License-Identifier: GPL-2.0
/*
 * read() from a stream.
 *
 * Some engines keep a descriptor until data comes, so one that waits for a silent source must not
 * point at the program's buffer. Each read therefore begins in the bounce buffer. A large one takes
 * only its first word there, and the interrupt for that word aims the engine at the rest. After a
 * timeout or a signal the bounce buffer stays armed, and the next read gets what came meanwhile.
 */
#include <linux/uaccess.h>

#include "xilinx.h"

struct reading {
	char __user *buffer;
	size_t count;
	size_t done;
	bool is_host;
	bool is_direct;			/* the engine can write the buffer */
	bool has_ended;			/* before it is full */
	struct xil_pin *pin;		/* or NULL */
};

/* A source may begin anew when its engine restarts. The short read must not pass for a whole packet. */
static void note_cut(struct xil_file *f, struct reading *r)
{
	r->has_ended = true;
	f->deferred = xil_explain(f->node, f->ends_at_packets ? -EIO : 0,
				  "a read has ended in mid-packet, because the source was too slow");
}

/*
 * Xilinx's driver gives each page a descriptor, and the end of a packet closes one. So its reads run
 * on over the packets that fill their pages, and return whole data otherwise only if they end there.
 */
static void note_end(struct xil_file *f, struct reading *r, const struct peerdma_request *req)
{
	if (!(req->flags & PEERDMA_FRAME_PARTIAL))
		r->has_ended = f->ends_at_packets || !IS_ALIGNED(r->done, SZ_4K);
	else if (f->was_stopped)
		note_cut(f, r);
	else
		r->has_ended = false;
}

/* Returns -EIO if data was lost between the last request and this one. */
static int check_position(struct xil_file *f, const struct peerdma_request *req)
{
	u64 expected = f->position;

	f->position = req->position + req->moved;
	if (expected == U64_MAX && req->position)
		xil_explain(f->node, 0, "%llu bytes belonged to the channel's last user, and are skipped",
			    req->position);
	if (expected == U64_MAX || expected == req->position)
		return 0;
	return xil_explain(f->node, -EIO, "%llu bytes were lost", req->position - expected);
}

/* Give the read what the bounce buffer holds. */
static int deliver(struct xil_file *f, struct reading *r)
{
	const void *data = f->bounce->memory + f->bounced.req.moved - f->held;
	size_t length = min(f->held, r->count - r->done);
	char __user *to = r->buffer + r->done;
	int err = 0;

	if (r->is_host)
		err = copy_to_user(to, data, length) ? -EFAULT : 0;
	else if (length)
		err = peerdma_mapping_write(r->pin->map, xil_offset(r->pin, to), data, length);
	if (err)
		return err;

	f->held -= length;
	r->done += length;
	if (!f->held)
		note_end(f, r, &f->bounced.req);
	return 0;
}

/* After a failure. The next read starts afresh. */
static int abandon(struct xil_file *f, struct reading *r, int err)
{
	bool was_direct = !xil_is_back(&f->direct);

	xil_queue_close(f);
	f->armed = false;
	f->held = 0;
	xil_bounce_drop(f);
	if (was_direct && f->direct.req.error == -EBUSY) {
		xil_pin_take_back(f, r->pin, err != -EINTR);
		r->pin = NULL;
	}
	if (r->pin && peerdma_mapping_check(r->pin->map) == -ESTALE)
		return -ESTALE;
	/* The caller is being killed, so whoever shares the file must hear of the loss. */
	if (err == -EINTR)
		f->deferred = -EIO;
	return err == -EINTR || err == -ENODEV ? err : -EIO;
}

static int arm(struct xil_file *f, struct reading *r)
{
	size_t left = r->count - r->done;
	size_t length = r->is_direct ? XIL_WORD : min_t(size_t, round_up(left, XIL_WORD), XIL_BOUNCE_SIZE);
	int err;

	err = xil_submit(f, &f->bounced, (struct peerdma_request) {
		.map = f->bounce->map, .length = length, .continued = length < left,
	});
	f->armed = !err;
	f->was_stopped = false;
	f->armed_ns = ktime_get_ns();
	return err;
}

/* Queue the rest of the buffer behind the bounce buffer. Returns whether there is such a request. */
static bool aim_at_rest(struct xil_file *f, struct reading *r)
{
	size_t start = r->done + f->bounced.req.length, length;

	if (!r->is_direct || f->was_stopped || r->count < start + XIL_WORD)
		return false;
	length = round_down(r->count - start, XIL_WORD);

	/* A buffer whose pages do not begin on a word of the stream is refused, and then copied. */
	r->is_direct = !xil_submit(f, &f->direct, (struct peerdma_request) {
		.map = r->pin->map,
		.offset = xil_offset(r->pin, r->buffer + start),
		.length = length,
		.continued = start + length < r->count,
		.continues = true,
	});
	return r->is_direct;
}

/* A source has fallen silent. If it has left bytes in the bounce buffer, have the engine say so. */
static void flush(struct xil_file *f)
{
	struct peerdma_queue_stats stats;

	peerdma_queue_get_stats(f->queue, &stats);
	if (stats.active_ns <= f->armed_ns || xil_is_back(&f->bounced))
		return;
	f->was_stopped = true;
	peerdma_queue_stop(f->queue);
}

/* The bounce buffer's request is back, and the packet goes on in the program's buffer. */
static int finish_direct(struct xil_file *f, struct reading *r)
{
	const struct peerdma_request *req = &f->direct.req;
	int cause = xil_wait_for_engine(f, &f->direct);
	int err = cause ? xil_retrieve(f, &f->direct) : 0;
	bool is_empty = !err && req->error == -ECANCELED && !READ_ONCE(f->failure);

	if (!err && !is_empty)
		err = req->error ?: check_position(f, req);
	if (!err)
		err = deliver(f, r);
	if (err)
		return abandon(f, r, err);

	if (!is_empty) {
		r->done += req->moved;
		note_end(f, r, req);
	}
	if (cause && (is_empty || req->flags & PEERDMA_FRAME_PARTIAL))
		note_cut(f, r);
	r->has_ended |= !!cause;
	return 0;
}

/* Take the next piece of the stream into the bounce buffer, and as much as follows into the program's. */
static int receive(struct xil_file *f, struct reading *r)
{
	const struct peerdma_request *first = &f->bounced.req;
	bool has_rest;
	int err;

	err = READ_ONCE(f->failure) ?: f->armed ? 0 : arm(f, r);
	if (err)
		return abandon(f, r, err);
	has_rest = aim_at_rest(f, r);
	err = READ_ONCE(f->failure) ?: peerdma_queue_start(f->queue);
	if (!err)
		err = r->done ? xil_wait_for_engine(f, &f->bounced) : xil_wait(f, &f->bounced);

	if (err == -ETIMEDOUT || err == -ERESTARTSYS) {
		if (has_rest && !xil_recall(f, &f->direct)) {
			/* The engine has it, or a failure has given it back; either came after the first. */
			wait_event(f->wait, xil_is_back(&f->bounced));
		} else {
			has_rest = false;
			if (err == -ETIMEDOUT)
				flush(f);
			if (!xil_is_back(&f->bounced))
				return err;
		}
		err = 0;
	}
	if (err || first->error)
		return abandon(f, r, err ?: first->error);

	f->armed = false;
	f->held = first->moved;
	err = check_position(f, first);
	if (has_rest && !err && first->flags & PEERDMA_FRAME_PARTIAL && first->moved == first->length)
		return finish_direct(f, r);
	if (has_rest && !xil_recall(f, &f->direct))
		return abandon(f, r, -EIO);
	return err ?: deliver(f, r);
}

/* Host memory that cannot be pinned is copied. */
static int prepare(struct xil_file *f, struct reading *r)
{
	struct xil_pin *pin = NULL;
	int err = 0;

	r->is_host = xil_is_host_memory(r->buffer);
	if (!r->is_host || !xil_prefers_copy(f, r->count))
		pin = xil_pin_get(f, r->buffer, r->count);
	if (IS_ERR(pin) && !r->is_host)
		return PTR_ERR(pin);
	r->pin = IS_ERR(pin) ? NULL : pin;
	r->is_direct = r->pin;

	if (!f->queue) {
		f->position = U64_MAX;
		err = xil_queue_open(f, (struct peerdma_queue_desc) {
			.frame_size = XIL_BOUNCE_SIZE,
			.flags = PEERDMA_STREAM_PACKETS,
			.joins_packet = !f->ends_at_packets,
		});
	}
	return err ?: xil_bounce_get(f, XIL_BOUNCE_SIZE);
}

ssize_t xil_capture(struct xil_file *f, char __user *buffer, size_t count)
{
	struct reading r = { .buffer = buffer, .count = count };
	int err = xchg(&f->deferred, 0) ?: prepare(f, &r);

	/* The end of a packet can come alone, and a read of no bytes would pass for the end of the file. */
	while (!err && r.done < count && !(r.has_ended && r.done))
		err = f->held ? deliver(f, &r) : receive(f, &r);

	if (r.pin && xil_pin_check(f, r.pin))
		return -ESTALE;
	if (r.done && (err == -EIO || err == -ENODEV))
		f->deferred = err;
	else if (r.done && err && f->ends_at_packets)
		note_cut(f, &r);
	return r.done ?: err;
}

/* At a close, what no read has had is lost. A stop hands over what the bounce buffer has so far. */
void xil_capture_end(struct xil_file *f)
{
	u64 unread = f->held;

	if (f->armed && !f->failure) {
		peerdma_queue_stop(f->queue);
		unread = xil_is_back(&f->bounced) && !f->bounced.req.error ? f->bounced.req.moved : 0;
	}
	if (unread)
		xil_explain(f->node, 0, "closed with %llu bytes that no read has had", unread);
}
