// SPDX-License-Identifier: GPL-2.0
/* read() and write() of a memory-mapped card's memory, or of a FIFO at one of its addresses. */
#include <linux/dma-map-ops.h>
#include <linux/dma-mapping.h>
#include <linux/uaccess.h>

#include "xilinx.h"

/* Wait for a request, and stop the engine if need be. Returns the bytes moved, or an error. */
static ssize_t finish(struct xil_file *f, struct xil_request *r)
{
	int cause = xil_wait_for_engine(f, r);

	if (cause)
		peerdma_queue_stop(f->queue);
	if (!xil_is_back(r))
		xil_queue_close(f);
	if (r->req.error == -ECANCELED && cause)
		return (ssize_t)r->req.moved ?: cause;
	return r->req.error ?: (ssize_t)r->req.moved;
}

static ssize_t finish_direct(struct xil_file *f, struct xil_pin *pin)
{
	ssize_t result = finish(f, &f->direct);

	if (result != -EBUSY)
		return xil_pin_check(f, pin) ?: result;
	xil_pin_take_back(f, pin, !f->is_fifo);
	return -EIO;
}

/* At most one bounce buffer's worth. */
static ssize_t copy(struct xil_file *f, char __user *buffer, size_t count, u64 address)
{
	struct peerdma_request req = { .length = count, .device_address = address };
	bool h2c = f->node->h2c;
	size_t lead = 0;
	ssize_t result;

	/* A card that is not coherent must write whole cache lines. Its memory ends on one too. */
	if (!h2c && !f->is_fifo && !dev_is_dma_coherent(f->node->dev.parent)) {
		lead = address & (dma_get_cache_alignment() - 1);
		req.device_address -= lead;
		req.length = round_up(lead + count, dma_get_cache_alignment());
	}
	result = xil_bounce_get(f, req.length);
	if (result)
		return result;
	if (h2c && copy_from_user(f->bounce->memory, buffer, count))
		return -EFAULT;

	req.map = f->bounce->map;
	result = xil_submit(f, &f->bounced, req) ?: finish(f, &f->bounced);
	if (result == -EBUSY)
		xil_bounce_drop(f);
	if (result < 0 || h2c)
		return result;
	count = min_t(size_t, count, result - lead);
	return copy_to_user(buffer, f->bounce->memory + lead, count) ? -EFAULT : count;
}

static ssize_t copy_all(struct xil_file *f, char __user *buffer, size_t count, u64 address)
{
	size_t done = 0;

	while (done < count) {
		size_t step = min_t(size_t, count - done, XIL_BOUNCE_SIZE);
		ssize_t moved = copy(f, buffer + done, step, address + (f->is_fifo ? 0 : done));

		if (moved < 0)
			return done && (moved == -ETIMEDOUT || moved == -ERESTARTSYS) ? done : moved;
		done += moved;
		if (moved < step)
			break;
	}
	return done;
}

static ssize_t transfer(struct xil_file *f, char __user *buffer, size_t count, u64 address)
{
	bool is_host = xil_is_host_memory(buffer);
	struct xil_pin *pin;
	int err;

	if (is_host && xil_prefers_copy(f, count))
		return copy_all(f, buffer, count, address);

	pin = xil_pin_get(f, buffer, count);
	err = PTR_ERR_OR_ZERO(pin) ?: xil_submit(f, &f->direct, (struct peerdma_request) {
		.map = pin->map,
		.offset = xil_offset(pin, buffer),
		.length = count,
		.device_address = address,
	});
	if (!err)
		return finish_direct(f, pin);
	return is_host ? copy_all(f, buffer, count, address) : err;
}

ssize_t xil_transfer(struct xil_file *f, char __user *buffer, size_t count, u64 address)
{
	bool fifo = READ_ONCE(f->node->fixed_address);
	ssize_t result = 0;

	if (f->queue && f->is_fifo != fifo)
		xil_queue_close(f);
	if (!f->queue)
		result = xil_queue_open(f, (struct peerdma_queue_desc) { .fifo = fifo });
	result = result ?: transfer(f, buffer, count, address);

	if (result == -ENXIO)
		return xil_explain(f->node, result, "the card has nothing at %#llx or soon after", address);
	if (result == -EINVAL)
		return xil_explain(f->node, result,
				   "the core refuses that alignment or length; try multiples of 64");
	return result;
}
