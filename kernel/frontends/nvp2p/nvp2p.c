// SPDX-License-Identifier: GPL-2.0
/*
 * Jetson's nv-p2p interface over peerdma's pins.
 *
 * A driver may free its table in the callback, so the table holds none of our state. Its address
 * is only a key to that state, and a key that finds nothing is a pin that has ended.
 */
#include <linux/kmemleak.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "nvp2p.h"

static DEFINE_XARRAY(pins);

static unsigned long key_of(const struct nvidia_p2p_page_table *table)
{
	return (unsigned long)table / sizeof(*table);
}

static void free_pin(struct kref *ref)
{
	struct p2p_pin *pin = container_of(ref, struct p2p_pin, ref);

	/* A newer table may have the address by now. */
	xa_cmpxchg(&pins, pin->key, pin, NULL, 0);
	peerdma_unpin_pages(pin->pages);
	put_pid(pin->process);
	mmdrop(pin->mm);
	kfree(pin);
}

static void put_pin(struct p2p_pin *pin)
{
	kref_put(&pin->ref, free_pin);
}

/* Returns a reference, or NULL. */
static struct p2p_pin *find_pin(const struct nvidia_p2p_page_table *table)
{
	struct p2p_pin *pin;

	might_sleep();
	xa_lock(&pins);
	pin = xa_load(&pins, key_of(table));
	if (pin && !kref_get_unless_zero(&pin->ref))
		pin = NULL;
	xa_unlock(&pins);
	return pin;
}

/* The first to come runs the callback. Returns the task that did. The caller has a reference. */
static struct task_struct *call_once(struct p2p_pin *pin)
{
	struct task_struct *earlier;

	spin_lock(&pin->lock);
	earlier = pin->caller;
	if (!earlier)
		pin->caller = current;
	pin->table = NULL;
	spin_unlock(&pin->lock);
	if (earlier)
		return earlier;

	pin->callback(pin->data);
	module_put(pin->owner);
	p2p_pin_count_ending(pin);
	complete_all(&pin->called);
	put_pin(pin);
	return current;
}

static void pages_unmapped(void *priv)
{
	struct p2p_pin *pin = priv;

	wait_for_completion(&pin->published);
	if (!kref_get_unless_zero(&pin->ref))
		return;
	call_once(pin);
	put_pin(pin);
}

static const struct peerdma_pin_ops pin_ops = {
	.owner = THIS_MODULE,
	.unmapped = pages_unmapped,
};

static struct p2p_pin *alloc_pin(void)
{
	struct p2p_pin *pin = kzalloc(sizeof(*pin), GFP_KERNEL_ACCOUNT);

	if (!pin)
		return NULL;

	kref_init(&pin->ref);
	kref_get(&pin->ref);
	init_completion(&pin->published);
	init_completion(&pin->called);
	spin_lock_init(&pin->lock);
	INIT_LIST_HEAD(&pin->mappings);

	/* Listed now, so that nothing can fail once the callback may be due. */
	pin->table = kzalloc(sizeof(*pin->table), GFP_KERNEL_ACCOUNT);
	pin->key = key_of(pin->table);
	if (!pin->table || xa_is_err(xa_store(&pins, pin->key, pin, GFP_KERNEL))) {
		kfree(pin->table);
		kfree(pin);
		return NULL;
	}
	return pin;
}

static void abandon_pin(struct p2p_pin *pin)
{
	xa_erase(&pins, pin->key);
	kfree(pin->table);
	kfree(pin);
}

static void fill_table(struct p2p_pin *pin, u64 vaddr)
{
	unsigned long count;
	struct page **pages = peerdma_pinned_pages(pin->pages, &count);

	*pin->table = (struct nvidia_p2p_page_table) {
		.version = NVIDIA_P2P_PAGE_TABLE_VERSION,
		.page_size = PAGE_SHIFT == 16 ? NVIDIA_P2P_PAGE_SIZE_64KB :
						NVIDIA_P2P_PAGE_SIZE_4KB,
		.size = (u64)count << PAGE_SHIFT,
		.entries = count,
		.pages = pages,
		.vaddr = vaddr,
		.mapped = NVIDIA_P2P_PINNED,
		.mm = current->mm,
		.free_callback = pin->callback,
		.data = pin->data,
	};
	/* The interface lets a driver keep it for ever. */
	kmemleak_ignore(pin->table);
}

int peerdma_nvp2p_get(struct module *owner, u64 vaddr, u64 size,
		      struct nvidia_p2p_page_table **page_table, void (*free_callback)(void *data),
		      void *data)
{
	struct p2p_pin *pin;
	int err;

	if (!page_table || !free_callback)
		return -EINVAL;
	pin = alloc_pin();
	if (!pin)
		return -ENOMEM;

	pin->owner = owner;
	pin->callback = free_callback;
	pin->data = data;
	pin->pages = peerdma_pin_pages(vaddr & PAGE_MASK, size & PAGE_MASK, &pin_ops, pin);
	if (IS_ERR(pin->pages)) {
		err = PTR_ERR(pin->pages);
		abandon_pin(pin);
		return err;
	}

	__module_get(owner);
	pin->process = get_pid(task_tgid(current));
	pin->mm = current->mm;
	mmgrab(pin->mm);
	fill_table(pin, vaddr & PAGE_MASK);
	*page_table = pin->table;
	complete_all(&pin->published);
	return 0;
}
EXPORT_SYMBOL_GPL(peerdma_nvp2p_get);

int peerdma_nvp2p_put(struct nvidia_p2p_page_table *page_table)
{
	struct p2p_pin *pin;

	if (!page_table)
		return -EINVAL;
	pin = find_pin(page_table);
	if (!pin)
		return 0;

	if (call_once(pin) != current)
		wait_for_completion(&pin->called);
	put_pin(pin);
	return 0;
}
EXPORT_SYMBOL_GPL(peerdma_nvp2p_put);

int peerdma_nvp2p_free(struct nvidia_p2p_page_table *page_table)
{
	struct p2p_pin *pin = find_pin(page_table);
	bool first;

	if (!pin)
		return 0;

	spin_lock(&pin->lock);
	first = !pin->freed;
	pin->freed = true;
	pin->table = NULL;
	spin_unlock(&pin->lock);

	if (first) {
		page_table->pages = NULL;
		page_table->entries = 0;
		page_table->mapped = NVIDIA_P2P_UNINITIALIZED;
		p2p_pin_count_ending(pin);
		put_pin(pin);
	}
	put_pin(pin);
	return 0;
}
EXPORT_SYMBOL_GPL(peerdma_nvp2p_free);

/* Returns whether the pin still admits new mappings. */
static bool count_mappings(struct p2p_pin *pin, int change)
{
	bool live;

	spin_lock(&pin->lock);
	pin->nr_mappings += change;
	live = pin->table;
	if (live)
		pin->table->mapped = NVIDIA_P2P_PINNED | (pin->nr_mappings ? NVIDIA_P2P_MAPPED : 0);
	spin_unlock(&pin->lock);
	return live;
}

static int build_sgt(struct p2p_mapping *m)
{
	unsigned int limit = max_t(unsigned int, dma_get_max_seg_size(m->map.dev), PAGE_SIZE);
	unsigned long count;
	struct page **pages = peerdma_pinned_pages(m->pin->pages, &count);

	return sg_alloc_table_from_pages_segment(&m->sgt, pages, count, 0, count << PAGE_SHIFT,
						 limit & PAGE_MASK, GFP_KERNEL);
}

static int map_segments(struct p2p_mapping *m)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(m->map.dev);
	struct nvidia_p2p_dma_mapping *map = &m->map;
	struct scatterlist *sg;
	int i;

	/* A page may be mapped many times, which DMA debugging accepts only with a separate sync. */
	if (dma_map_sgtable(map->dev, &m->sgt, map->direction, DMA_ATTR_SKIP_CPU_SYNC))
		return -ENOMEM;
	dma_sync_sgtable_for_device(map->dev, &m->sgt, map->direction);
	m->mapped = true;
	if (domain && domain->type & __IOMMU_DOMAIN_DMA_API)
		m->domain = domain;
	map->sgt = &m->sgt;
	map->entries = m->sgt.nents;

	map->hw_address = kvmalloc_array(map->entries, sizeof(*map->hw_address), GFP_KERNEL);
	map->hw_len = kvmalloc_array(map->entries, sizeof(*map->hw_len), GFP_KERNEL);
	if (!map->hw_address || !map->hw_len)
		return -ENOMEM;

	for_each_sgtable_dma_sg(&m->sgt, sg, i) {
		map->hw_address[i] = sg_dma_address(sg);
		map->hw_len[i] = sg_dma_len(sg);
	}
	return 0;
}

/* The device can no longer reach the pages through this mapping. */
void p2p_mapping_unpin(struct p2p_mapping *m)
{
	count_mappings(m->pin, -1);
	put_pin(m->pin);
	m->pin = NULL;
}

/* Undoes as much as was done. */
void p2p_mapping_free(struct p2p_mapping *m)
{
	if (m->mapped)
		dma_unmap_sgtable(m->map.dev, &m->sgt, m->map.direction,
				  m->pin ? 0 : DMA_ATTR_SKIP_CPU_SYNC);
	if (m->scratch) {
		if (p2p_mapping_translates(m))
			iommu_flush_iotlb_all(m->domain);
		__free_page(m->scratch);
	}
	sg_free_table(&m->sgt);
	kvfree(m->map.hw_address);
	kvfree(m->map.hw_len);
	put_device(m->map.dev);
	if (m->pin)
		p2p_mapping_unpin(m);
	kfree(m);
}

int peerdma_nvp2p_map(struct device *dev, struct nvidia_p2p_page_table *page_table,
		      struct nvidia_p2p_dma_mapping **map, enum dma_data_direction direction)
{
	struct p2p_mapping *m;
	int err;

	if (map)
		*map = NULL;
	if (!dev || !page_table || !map || !valid_dma_direction(direction))
		return -EINVAL;

	m = kzalloc(sizeof(*m), GFP_KERNEL_ACCOUNT);
	if (!m)
		return -ENOMEM;
	m->pin = find_pin(page_table);
	if (!m->pin) {
		kfree(m);
		return -ESTALE;
	}

	m->map.version = NVIDIA_P2P_DMA_MAPPING_VERSION;
	m->map.dev = get_device(dev);
	m->map.page_table = page_table;
	m->map.direction = direction;

	err = count_mappings(m->pin, 1) ? build_sgt(m) ?: map_segments(m) : -ESTALE;
	if (err) {
		p2p_mapping_free(m);
		return err;
	}
	p2p_mapping_list(m);
	*map = &m->map;
	return 0;
}
EXPORT_SYMBOL_GPL(peerdma_nvp2p_map);

int peerdma_nvp2p_unmap(struct nvidia_p2p_dma_mapping *map)
{
	struct p2p_mapping *m;

	if (!map)
		return -EINVAL;
	m = container_of(map, struct p2p_mapping, map);
	p2p_mapping_unlist(m);
	p2p_mapping_free(m);
	return 0;
}
EXPORT_SYMBOL_GPL(peerdma_nvp2p_unmap);

MODULE_DESCRIPTION("Jetson's nv-p2p interface over peerdma");
MODULE_LICENSE("GPL");
