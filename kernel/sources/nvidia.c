// SPDX-License-Identifier: GPL-2.0
/*
 * cudaMalloc and VMM memory, through NVIDIA's open kernel modules.
 *
 * The provider has two kinds of pin. A watched pin ends with a callback, under the provider's
 * global lock, after which its table and its memory are gone. A held pin ("persistent") keeps the
 * memory and hears nothing. A buffer that needs both holds all of its memory and watches one page.
 *
 * What the provider does, and the answer here:
 *
 * - The callback can come before get_pages returns. It waits until the table has been copied.
 * - A put finds its pin by the address of the table, which a new pin may have reused. Our gets and
 *   puts share a lock, and a put tests inside it whether the callback has come.
 * - A put from outside the owning process returns 0 and does nothing. The buffer is parked, holding
 *   both modules, until the callback comes or the owner calls again.
 * - A put can fail, and the pin then stays. That too parks the buffer.
 * - Nothing says when a callback has returned. A put that matches no pin waits for that.
 * - Its DMA mapping calls race with the callback. They are used on held pins alone.
 */
#include <linux/module.h>

#include "core/host-bridge.h"
#include "core/teardown.h"
#include "sources/gpu-bar.h"
#include "sources/nvidia-abi.h"
#include "sources/table.h"

/* Part of a buffer that lies in one allocation of the provider. */
struct nv_chunk {
	struct list_head node;
	struct nv_buffer *nv;
	u64 address;
	u64 length;
	struct nvidia_p2p_page_table *held;
	struct nvidia_p2p_page_table *watched;
	struct completion copied;
	bool cacheable;
	bool called_back;		/* under park_lock */
	bool callback_seen;		/* by the last put */
};

struct nv_buffer {
	struct pd_buffer buf;
	struct list_head chunks;
	unsigned int max_runs;
	bool bound;
	struct rb_node park_node;	/* under park_lock */
	struct pid *parked_for;		/* who can put it, or NULL for anyone */
	atomic_t unparked;		/* by a callback; whoever clears this unpins */
	struct work_struct work;
};

/* The provider's mappings of the chunks that one of ours touches. */
struct nv_mapping {
	unsigned int count;
	unsigned int max;
	struct nv_mapped_chunk {
		struct nv_chunk *chunk;
		struct nvidia_p2p_dma_mapping *dma;
	} *chunks;
};

/* Binding, gets and puts. The callback never takes it. */
static DEFINE_MUTEX(provider_lock);
static unsigned int provider_users;
static struct {
	typeof(nvidia_p2p_get_pages_persistent) *get_pages_persistent;
	typeof(nvidia_p2p_put_pages_persistent) *put_pages_persistent;
	typeof(nvidia_p2p_get_pages) *get_pages;
	typeof(nvidia_p2p_put_pages) *put_pages;
	typeof(nvidia_p2p_dma_map_pages) *dma_map_pages;
	typeof(nvidia_p2p_dma_unmap_pages) *dma_unmap_pages;
} provider;

/* The module that those lie in, with no reference; or NULL. It is forgotten before it is freed. */
static DEFINE_SPINLOCK(known_lock);
static struct module *known_module;

static DEFINE_SPINLOCK(park_lock);
static struct rb_root parked = RB_ROOT;	/* by parked_for, then by serial number */

static struct nv_buffer *to_nv(struct pd_buffer *buf)
{
	return container_of(buf, struct nv_buffer, buf);
}

#define LOOK_UP(name)						\
({								\
	provider.name = symbol_get(nvidia_p2p_##name);		\
	if (provider.name)					\
		symbol_put_addr(provider.name);			\
	provider.name;						\
})

/* The provider can be unloaded whenever no pin exists. */
static void provider_put(void)
{
	if (!--provider_users)
		symbol_put_addr(provider.get_pages_persistent);
}

/* The kernel does not tell modules where a symbol lies, but the provider is also a PCI driver. */
static void remember_module(void)
{
	struct device_driver *driver = driver_find("nvidia", &pci_bus_type);

	spin_lock(&known_lock);
	if (driver && driver->owner &&
	    within_module((unsigned long)provider.get_pages_persistent, driver->owner))
		known_module = driver->owner;
	spin_unlock(&known_lock);
}

static bool get_known_module(void)
{
	bool got;

	spin_lock(&known_lock);
	got = known_module && try_module_get(known_module);
	spin_unlock(&known_lock);
	return got;
}

/*
 * One symbol holds the provider's module. A search is slow, so it is done once for each module.
 *
 * Tegra's module has the same names with other arguments. It lacks the first, so try that first.
 */
static bool provider_get(void)
{
	if (provider_users || get_known_module()) {
		provider_users++;
		return true;
	}

	provider.get_pages_persistent = symbol_get(nvidia_p2p_get_pages_persistent);
	if (!provider.get_pages_persistent)
		return false;
	provider_users++;
	if (LOOK_UP(put_pages_persistent) && LOOK_UP(get_pages) && LOOK_UP(put_pages) &&
	    LOOK_UP(dma_map_pages) && LOOK_UP(dma_unmap_pages)) {
		remember_module();
		return true;
	}
	provider_put();
	return false;
}

static int module_changed(struct notifier_block *block, unsigned long state, void *module)
{
	spin_lock(&known_lock);
	if (state == MODULE_STATE_GOING && module == known_module)
		known_module = NULL;
	spin_unlock(&known_lock);
	return NOTIFY_DONE;
}

static struct notifier_block module_notifier = { .notifier_call = module_changed };

static int nv_init(void)
{
	return register_module_notifier(&module_notifier);
}

static void nv_exit(void)
{
	unregister_module_notifier(&module_notifier);
}

static int translate(int err)
{
	switch (err) {
	case -EINVAL:
		return -EFAULT;
	case -ENOMEM:
		return -ENOSPC;
	case -ENOTSUPP:
		return -EOPNOTSUPP;
	default:
		return err ? -EREMOTEIO : 0;
	}
}

static void unpark_locked(struct nv_buffer *nv)
{
	rb_erase(&nv->park_node, &parked);
	RB_CLEAR_NODE(&nv->park_node);
}

static void free_callback(void *data)
{
	struct nv_chunk *chunk = data;
	struct nv_buffer *nv = chunk->nv;

	wait_for_completion(&chunk->copied);

	pd_buffer_mark(&nv->buf, PEERDMA_REASON_GPU_FREE);
	pd_quiesce_buffer(&nv->buf, chunk->held);
	pd_buffer_revoke_later(&nv->buf, PEERDMA_REASON_GPU_FREE);

	spin_lock(&park_lock);
	chunk->called_back = true;
	if (!RB_EMPTY_NODE(&nv->park_node)) {
		unpark_locked(nv);
		atomic_set(&nv->unparked, 1);
		pd_object_queue_work(&nv->buf.obj, &nv->work);
	}
	spin_unlock(&park_lock);
}

/* Append a table's addresses to the buffer's runs, so that the table is never needed again. */
static int copy_table(struct nv_chunk *chunk, const struct nvidia_p2p_page_table *table,
		      struct pd_why *why)
{
	struct pd_buffer *buf = &chunk->nv->buf;
	u64 offset = chunk->address - (buf->address - buf->lead);
	struct pd_run *run = buf->nr_runs ? &buf->runs[buf->nr_runs - 1] : NULL;
	u32 i;

	if (NV_MAJOR(table->version) < NV_TABLE_MAJOR_FIRST ||
	    NV_MAJOR(table->version) > NV_TABLE_MAJOR_LAST ||
	    table->page_size != NV_PAGE_SIZE_INDEX ||
	    table->entries != chunk->length / NV_PAGE_SIZE) {
		why->code = PEERDMA_WHY_PROVIDER_VERSION;
		return -EOPNOTSUPP;
	}

	/* Coherent memory need not be RAM, and in a guest it lies in a BAR even if it is. */
	chunk->cacheable = (table->version >= NV_TABLE_FIRST_WITH_FLAGS &&
			    table->flags & NV_TABLE_CPU_CACHEABLE) ||
			   page_is_ram(PHYS_PFN(table->pages[0]->physical_address));

	for (i = 0; i < table->entries; i++, offset += NV_PAGE_SIZE) {
		phys_addr_t phys = table->pages[i]->physical_address;

		if (!run || run->phys + run->length != phys) {
			int err = pd_grow(&buf->runs, &chunk->nv->max_runs, buf->nr_runs,
					  sizeof(*run));

			if (err)
				return err;
			run = &buf->runs[buf->nr_runs++];
			*run = (struct pd_run) { .offset = offset, .phys = phys };
		}
		run->length += NV_PAGE_SIZE;
	}
	return 0;
}

static int get_chunk(struct nv_chunk *chunk, bool hold)
{
	struct nvidia_p2p_page_table *table;
	int err;

	if (hold)
		err = provider.get_pages_persistent(chunk->address, chunk->length, &table, 0);
	else
		err = provider.get_pages(0, 0, chunk->address, chunk->length, &table, free_callback,
					 chunk);
	/* After a failure the provider may have left anything in its output. */
	if (!err)
		*(hold ? &chunk->held : &chunk->watched) = table;
	return translate(err);
}

static int watch_held_chunk(struct nv_chunk *chunk)
{
	struct nvidia_p2p_page_table *table;
	int err;

	err = provider.get_pages(0, 0, chunk->address, NV_PAGE_SIZE, &table, free_callback, chunk);
	if (!err)
		chunk->watched = table;
	return translate(err);
}

/*
 * Pin as much as possible of *@length bytes. One pin cannot span two VMM allocations, and the
 * provider does not say where they end, so a refusal is followed by shorter tries.
 */
static int pin_chunk(struct nv_buffer *nv, u64 address, u64 *length, bool hold, struct pd_why *why)
{
	struct nv_chunk *chunk = kzalloc(sizeof(*chunk), GFP_KERNEL_ACCOUNT);
	int err;

	if (!chunk)
		return -ENOMEM;
	chunk->nv = nv;
	chunk->address = address;
	chunk->length = *length;
	init_completion(&chunk->copied);
	list_add_tail(&chunk->node, &nv->chunks);

	while ((err = get_chunk(chunk, hold)) == -EFAULT && chunk->length > NV_PAGE_SIZE)
		chunk->length = rounddown_pow_of_two(chunk->length - 1);
	if (!err)
		err = copy_table(chunk, chunk->held ?: chunk->watched, why);
	complete_all(&chunk->copied);

	if (!err && hold && !(nv->buf.flags & PEERDMA_BUFFER_PERSISTENT))
		err = watch_held_chunk(chunk);
	*length = chunk->length;
	why->value = address;
	return err;
}

static int pin_chunks(struct nv_buffer *nv, bool hold, struct pd_why *why)
{
	struct pd_buffer *buf = &nv->buf;
	u64 end = round_up(buf->address + buf->length, NV_PAGE_SIZE);
	u64 address, length;
	int err = 0;

	buf->nr_runs = 0;
	for (address = buf->address - buf->lead; !err && address < end; address += length) {
		length = end - address;
		err = pin_chunk(nv, address, &length, hold, why);
	}
	return err;
}

/* Clears chunk->watched, unless the put failed or only the owner could have made it. */
static void put_watched(struct nv_chunk *chunk)
{
	static struct nvidia_p2p_page_table no_table;

	spin_lock(&park_lock);
	chunk->callback_seen = chunk->called_back;
	spin_unlock(&park_lock);

	if (!chunk->callback_seen && task_tgid(current) != chunk->nv->buf.owner)
		return;
	/* After either kind of put, no callback for this chunk is running or will run. */
	if (!provider.put_pages(0, 0, chunk->address,
				chunk->callback_seen ? &no_table : chunk->watched))
		chunk->watched = NULL;
}

/* After any other error the provider has dropped a part of the pin, and must not do so twice. */
static void put_held(struct nv_chunk *chunk)
{
	if (provider.put_pages_persistent(chunk->address, chunk->held, 0) != -ENOMEM)
		WRITE_ONCE(chunk->held, NULL);
}

/* Returns false if a pin is still there. */
static bool put_chunks(struct nv_buffer *nv)
{
	struct nv_chunk *chunk, *next;

	lockdep_assert_held(&provider_lock);
	list_for_each_entry_safe(chunk, next, &nv->chunks, node) {
		if (chunk->watched)
			put_watched(chunk);
		if (chunk->held)
			put_held(chunk);
		if (!chunk->watched && !chunk->held) {
			list_del(&chunk->node);
			kfree(chunk);
		}
	}
	return list_empty(&nv->chunks);
}

static bool is_in_bar(struct pci_dev *pdev, const struct pd_run *run)
{
	int bar;

	for (bar = 0; bar < PCI_STD_NUM_BARS; bar++)
		if (pd_run_is_in(run, &pdev->resource[bar]))
			return true;
	return false;
}

/* A VMM range can span several GPUs. */
static bool runs_are_in_bars(struct pd_buffer *buf)
{
	struct pci_dev *pdev = NULL;
	unsigned int i;

	for (i = 0; i < buf->nr_runs; i++) {
		if (pdev && is_in_bar(pdev, &buf->runs[i]))
			continue;

		pci_dev_put(pdev);
		pdev = NULL;
		do {
			pdev = pci_get_device(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID, pdev);
		} while (pdev && !is_in_bar(pdev, &buf->runs[i]));
		if (!pdev)
			return false;
	}
	pci_dev_put(pdev);
	return true;
}

/* A VMM range can mix the two kinds of memory. It is then neither, and has no view. */
static void classify(struct nv_buffer *nv)
{
	struct nv_chunk *chunk;
	bool any = false, all = true;

	list_for_each_entry(chunk, &nv->chunks, node) {
		any |= chunk->cacheable;
		all &= chunk->cacheable;
	}
	nv->buf.cacheable = all;
	nv->buf.in_bar = !any && runs_are_in_bars(&nv->buf);
}

static int pin_locked(struct nv_buffer *nv, struct pd_why *why)
{
	struct pd_buffer *buf = &nv->buf;
	bool hold = buf->flags & (PEERDMA_BUFFER_PERSISTENT | PEERDMA_BUFFER_RETAIN);
	int err;

	nv->bound = provider_get();
	if (!nv->bound) {
		why->code = PEERDMA_WHY_NO_PROVIDER;
		return -EOPNOTSUPP;
	}
	__module_get(THIS_MODULE);

	err = pin_chunks(nv, hold, why);
	if (err)
		return err;
	classify(nv);
	if (!buf->in_bar && !hold) {
		/* A coherent GPU. Only the provider can map this memory. */
		hold = true;
		err = put_chunks(nv) ? pin_chunks(nv, hold, why) : -EREMOTEIO;
		if (err)
			return err;
	}

	buf->properties |= (hold ? PEERDMA_IS_PERSISTENT : 0) |
			   (buf->flags & PEERDMA_BUFFER_PERSISTENT ? 0 : PEERDMA_IS_REVOCABLE);
	if (buf->in_bar && pd_host_can_write_combine())
		buf->properties |= PEERDMA_IS_WRITE_COMBINED;
	buf->pinned_bytes = round_up(buf->lead + buf->length, NV_PAGE_SIZE);
	return 0;
}

static bool sorts_after(const struct nv_buffer *nv, const struct pid *pid, u64 serial)
{
	return nv->parked_for == pid ? nv->buf.serial > serial : nv->parked_for > pid;
}

static void park_locked(struct nv_buffer *nv, struct pid *pid)
{
	struct rb_node **link = &parked.rb_node, *parent = NULL;

	while (*link) {
		parent = *link;
		if (sorts_after(rb_entry(parent, struct nv_buffer, park_node), pid, nv->buf.serial))
			link = &parent->rb_left;
		else
			link = &parent->rb_right;
	}
	nv->parked_for = pid;
	rb_link_node(&nv->park_node, parent, link);
	rb_insert_color(&nv->park_node, &parked);
	WRITE_ONCE(nv->buf.parked, true);
}

/* Returns false, and does not park, if a callback has come for a chunk since it was tried. */
static bool park(struct nv_buffer *nv)
{
	struct nv_chunk *chunk;
	struct pid *pid = NULL;
	bool ok = true;

	spin_lock(&park_lock);
	list_for_each_entry(chunk, &nv->chunks, node) {
		if (!chunk->watched || chunk->callback_seen)
			continue;
		ok &= !chunk->called_back;
		pid = nv->buf.owner;
	}
	if (ok)
		park_locked(nv, pid);
	spin_unlock(&park_lock);
	return ok;
}

/* Whoever takes a buffer out of the parked tree calls this again. */
static void nv_unpin(struct pd_buffer *buf)
{
	struct nv_buffer *nv = to_nv(buf);
	bool bound = nv->bound;

	pd_might_call_provider();
	mutex_lock(&provider_lock);
	while (!put_chunks(nv)) {
		if (park(nv)) {
			mutex_unlock(&provider_lock);
			return;
		}
	}
	if (bound)
		provider_put();
	mutex_unlock(&provider_lock);

	pd_buffer_unpinned(buf);
	/* A worker may drop the last reference: module exit waits for the workqueue. */
	if (bound)
		module_put(THIS_MODULE);
}

static void unpark_work(struct work_struct *work)
{
	struct nv_buffer *nv = container_of(work, struct nv_buffer, work);

	if (atomic_xchg(&nv->unparked, 0))
		nv_unpin(&nv->buf);
	pd_object_put(&nv->buf.obj);
}

/* A buffer on its way to the worker is not parked, so nv_reap() would miss it. */
static void nv_settle(struct pd_buffer *buf)
{
	struct nv_buffer *nv = to_nv(buf);

	if (cancel_work_sync(&nv->work))
		pd_object_put(&buf->obj);
	/* Also set if a callback could not queue the work because it was being cancelled. */
	if (atomic_xchg(&nv->unparked, 0))
		nv_unpin(buf);
}

/* Take the first buffer that is parked for @pid and has a higher serial number than @serial. */
static struct nv_buffer *unpark_next(const struct pid *pid, u64 serial)
{
	struct nv_buffer *next = NULL;
	struct rb_node *node;

	spin_lock(&park_lock);
	for (node = parked.rb_node; node;) {
		struct nv_buffer *nv = rb_entry(node, struct nv_buffer, park_node);

		if (sorts_after(nv, pid, serial))
			next = nv;
		node = nv == next ? node->rb_left : node->rb_right;
	}
	if (next && next->parked_for == pid)
		unpark_locked(next);
	else
		next = NULL;
	spin_unlock(&park_lock);
	return next;
}

/* Each buffer is tried once, even if it is parked again. */
static void reap(const struct pid *pid)
{
	struct nv_buffer *nv;
	u64 serial = 0;

	while ((nv = unpark_next(pid, serial))) {
		serial = nv->buf.serial;
		nv_unpin(&nv->buf);
	}
}

/* Put the parked pins that the current process can put. */
static void nv_reap(void)
{
	reap(task_tgid(current));
	reap(NULL);
}

static int nv_pin(struct pd_buffer *buf, struct dma_buf *dmabuf, struct pd_why *why)
{
	struct nv_buffer *nv = to_nv(buf);
	int err;

	INIT_LIST_HEAD(&nv->chunks);
	RB_CLEAR_NODE(&nv->park_node);
	INIT_WORK(&nv->work, unpark_work);
	buf->lead = buf->address % NV_PAGE_SIZE;

	nv_reap();
	pd_might_call_provider();
	mutex_lock(&provider_lock);
	err = pin_locked(nv, why);
	mutex_unlock(&provider_lock);
	return err;
}

static int map_chunk(struct peerdma_mapping *map, struct nv_chunk *chunk, struct pd_why *why)
{
	s64 offset = chunk->address - map->buf->address;
	struct nv_mapping *nm = map->private;
	struct nvidia_p2p_dma_mapping *dma;
	int err;
	u32 i;

	if (offset >= (s64)(map->offset + map->length) || offset + chunk->length <= map->offset)
		return 0;

	err = pd_grow(&nm->chunks, &nm->max, nm->count, sizeof(*nm->chunks));
	if (err)
		return err;
	err = provider.dma_map_pages(map->dev->pdev, chunk->held, &dma);
	if (err)
		return err == -ENOMEM ? err : translate(err);
	nm->chunks[nm->count++] = (struct nv_mapped_chunk) { chunk, dma };

	if (NV_MAJOR(dma->version) != NV_MAPPING_MAJOR ||
	    dma->page_size_type != NV_PAGE_SIZE_INDEX || dma->entries != chunk->held->entries) {
		why->code = PEERDMA_WHY_PROVIDER_VERSION;
		return -EOPNOTSUPP;
	}
	for (i = 0; !err && i < dma->entries; i++, offset += NV_PAGE_SIZE)
		err = pd_mapping_add(map, offset, dma->dma_addresses[i], NV_PAGE_SIZE, why);
	return err;
}

static int nv_map(struct peerdma_mapping *map, struct pd_why *why)
{
	struct nv_chunk *chunk;
	int err;

	if (map->buf->in_bar)
		return 0;

	map->private = kzalloc(sizeof(struct nv_mapping), GFP_KERNEL_ACCOUNT);
	if (!map->private)
		return -ENOMEM;

	pd_might_call_provider();
	list_for_each_entry(chunk, &to_nv(map->buf)->chunks, node) {
		err = map_chunk(map, chunk, why);
		if (err)
			return err;
	}
	return 0;
}

/* The provider's own call cannot be made safe against its free callback, so map a BAR here. */
static int nv_map_locked(struct peerdma_mapping *map, struct pd_why *why)
{
	return map->buf->in_bar ? pd_bar_map(map, why) : 0;
}

static void nv_unmap(struct peerdma_mapping *map)
{
	if (map->buf->in_bar)
		pd_bar_unmap(map);
}

static void nv_detach(struct peerdma_mapping *map)
{
	struct nv_mapping *nm = map->private;
	unsigned int i;

	if (!nm)
		return;

	pd_might_call_provider();
	for (i = 0; i < nm->count; i++)
		provider.dma_unmap_pages(map->dev->pdev, nm->chunks[i].chunk->held,
					 nm->chunks[i].dma);
	kvfree(nm->chunks);
	kfree(nm);
	map->private = NULL;
}

const struct pd_source pd_nvidia_source = {
	.type = PEERDMA_SOURCE_NVIDIA,
	.buffer_size = sizeof(struct nv_buffer),
	.in_gpu = true,
	.init = nv_init,
	.exit = nv_exit,
	.reap = nv_reap,
	.pin = nv_pin,
	.unpin = nv_unpin,
	.settle = nv_settle,
	.map = nv_map,
	.map_locked = nv_map_locked,
	.unmap = nv_unmap,
	.detach = nv_detach,
};
