// SPDX-License-Identifier: GPL-2.0
/*
 * Kernel mappings of a GPU's BAR. On x86 each new one is checked against all that it overlaps, so
 * the many mappings and views that a range can have must not each make their own.
 */
#include <linux/io.h>

#include "core/host-bridge.h"
#include "core/ioremap.h"

/* By address, then length. Quiesce takes the lock, and no other of ours is taken inside it. */
static struct rb_root ios = RB_ROOT;
static DEFINE_MUTEX(ios_lock);

void __iomem *pd_ioremap(phys_addr_t phys, u64 length)
{
	return pd_host_can_write_combine() ? ioremap_wc(phys, length) : ioremap(phys, length);
}

static struct pd_io *find_or_create(phys_addr_t phys, u64 length)
{
	struct rb_node **link = &ios.rb_node, *parent = NULL;
	struct pd_io *io;

	while (*link) {
		parent = *link;
		io = rb_entry(parent, struct pd_io, node);
		if (phys == io->phys && length == io->length)
			return io;
		if (phys == io->phys ? length < io->length : phys < io->phys)
			link = &parent->rb_left;
		else
			link = &parent->rb_right;
	}

	io = kmalloc(sizeof(*io), GFP_KERNEL_ACCOUNT);
	if (!io)
		return NULL;
	*io = (struct pd_io) { .phys = phys, .length = length, .base = pd_ioremap(phys, length) };
	if (!io->base) {
		kfree(io);
		return NULL;
	}
	rb_link_node(&io->node, parent, link);
	rb_insert_color(&io->node, &ios);
	return io;
}

/* The caller keeps the range pinned until its pd_io_put(). Returns NULL for want of memory. */
struct pd_io *pd_io_get(phys_addr_t phys, u64 length)
{
	struct pd_io *io;

	mutex_lock(&ios_lock);
	io = find_or_create(phys, length);
	if (io)
		io->users++;
	mutex_unlock(&ios_lock);
	return io;
}

void pd_io_put(struct pd_io *io)
{
	mutex_lock(&ios_lock);
	if (!--io->users) {
		rb_erase(&io->node, &ios);
		iounmap(io->base);
		kfree(io);
	}
	mutex_unlock(&ios_lock);
}

/* A read of the GPU cannot pass the writes that are still on their way to it. */
void pd_io_flush(struct pd_io *io)
{
	mb();	/* a write-combined read could otherwise overtake earlier accesses */
	readl(io->base);
}
