// SPDX-License-Identifier: GPL-2.0
/*
 * The nvidia_p2p exports. The races in here are the real driver's and are kept on purpose; they
 * are numbered H1 to H8, as in docs/lab-gpu.md.
 */
#include <linux/hashtable.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/overflow.h>
#include <linux/poison.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "nv-p2p.h"
#include "nvidia.h"

#define PIN_MAGIC		0x70696e21
#define FIRST_WITH_FLAGS	0x00010003

struct pin {
	struct nvidia_p2p_page_table table;
	u32 magic;
	enum window_kind kind;
	struct nvidia_p2p_page *pages;
	u8 uuid[16];

	/* Under the API lock. */
	struct extent extent;		/* has no memory once the pin is detached */
	u64 *pinned_bytes;
	struct list_head link;		/* in its mapping, or in persistent_pins */
	struct hlist_node by_address;
	pid_t tgid;
	void (*callback)(void *data);	/* NULL between the two halves of get_pages */
	void *data;

	struct mutex maps_lock;		/* for maps */
	struct list_head maps;
};

struct dma_map {
	struct nvidia_p2p_dma_mapping public;
	struct list_head link;
	bool system;
	u64 addresses[];
};

/* Under the API lock. */
static DEFINE_HASHTABLE(pins_by_address, 12);
static LIST_HEAD(persistent_pins);

/* The pin that was freed last, while reuse_tables is set. */
static struct pin *spare_pin;

/* The real lock refuses recursion, which is what a call from a free callback amounts to. */
static int p2p_lock(void)
{
	if (api_lock_is_mine())
		return -EIO;
	api_lock();
	return 0;
}

/* KASAN reports the read of a freed table. Without it, the poison in the table tells. */
static struct pin *pin_of(struct nvidia_p2p_page_table *table, const char *caller)
{
	struct pin *pin = container_of(table, struct pin, table);

	if (READ_ONCE(pin->magic) == PIN_MAGIC)
		return pin;
	lab_fault("%s used a page table that was freed, or a copy of one", caller);
	return NULL;
}

static void dma_map_destroy(struct dma_map *map)
{
	u32 i;

	for (i = 0; i < map->public.entries; i++)
		peer_unmap(&map->public.pci_dev->dev, map->system, map->addresses[i],
			   LAB_GPU_PAGE_SIZE);
	counter_add(LAB_GPU_DMA_MAPPINGS, -1);
	kvfree(map);
}

static struct dma_map *dma_map_create(struct pci_dev *peer, const struct pin *pin)
{
	struct dma_map *map;
	dma_addr_t address;
	u32 i;

	map = kvzalloc(struct_size(map, addresses, pin->extent.pages), GFP_KERNEL);
	if (!map)
		return ERR_PTR(-ENOMEM);
	map->public.version = NVIDIA_P2P_DMA_MAPPING_VERSION;
	map->public.page_size_type = NVIDIA_P2P_PAGE_SIZE_64KB;
	map->public.dma_addresses = map->addresses;
	map->public.pci_dev = peer;
	map->system = pin->extent.memory->system;
	counter_add(LAB_GPU_DMA_MAPPINGS, 1);

	for (i = 0; i < pin->extent.pages; i++) {
		if (peer_map(&peer->dev, pin->extent.memory, pin->pages[i].physical_address,
			     LAB_GPU_PAGE_SIZE, &address)) {
			dma_map_destroy(map);
			return ERR_PTR(-EIO);
		}
		map->addresses[map->public.entries++] = address;
	}
	return map;
}

static struct pin *pin_alloc(enum window_kind kind)
{
	struct pin *pin = settings.reuse_tables ? xchg(&spare_pin, NULL) : NULL;

	if (!pin)
		pin = kmalloc(sizeof(*pin), GFP_KERNEL);
	if (!pin)
		return NULL;
	*pin = (struct pin){ .magic = PIN_MAGIC, .kind = kind, .tgid = current->tgid };
	mutex_init(&pin->maps_lock);
	INIT_LIST_HEAD(&pin->maps);
	return pin;
}

static void pin_free(struct pin *pin)
{
	kvfree(pin->table.pages);
	kvfree(pin->pages);
	memset(pin, POISON_FREE, sizeof(*pin));
	barrier_data(pin);
	/* H4: the next pin gets this very address. */
	kfree(settings.reuse_tables ? xchg(&spare_pin, pin) : pin);
}

static void fill_table(struct pin *pin)
{
	unsigned int major = READ_ONCE(settings.table_version);
	const struct extent *extent = &pin->extent;
	struct nvidia_p2p_page_table *table = &pin->table;
	u32 i;

	table->version = major << 16 | (major == 1 ? READ_ONCE(settings.table_minor) : 0);
	table->page_size = NVIDIA_P2P_PAGE_SIZE_64KB;
	table->entries = extent->pages;
	table->gpu_uuid = memcpy(pin->uuid, extent->memory->gpu->uuid, sizeof(pin->uuid));
	/* An older table ends before the flags, so whoever reads them gets rubbish. */
	if (table->version < FIRST_WITH_FLAGS)
		table->flags = ~0;
	else if (extent->memory->cacheable)
		table->flags = NVIDIA_P2P_PAGE_TABLE_FLAGS_CPU_CACHEABLE;

	for (i = 0; i < extent->pages; i++) {
		pin->pages[i].physical_address =
			window_address(extent->memory, pin->kind,
				       (extent->first + i) * LAB_GPU_PAGE_SIZE);
		table->pages[i] = &pin->pages[i];
	}
}

static enum lab_gpu_counter pin_counter(const struct pin *pin)
{
	return pin->kind == WINDOW_PERSISTENT ? LAB_GPU_PERSISTENT_PINS : LAB_GPU_PINS;
}

static int pin_attach(struct pin *pin, u64 va, u64 size)
{
	struct mapping *mapping = current_mapping(va);
	bool persistent = pin->kind == WINDOW_PERSISTENT;
	struct extent extent;
	struct gpu *gpu;
	int ret;

	if (!mapping || !(mapping->flags & LAB_GPU_MAP_PINNABLE) || features->geforce ||
	    size > mapping->va + mapping->size - va)
		return -EINVAL;
	if (!settings.p2p)
		return -ENOTSUPP;
	extent.memory = mapping->memory;
	extent.first = (va - mapping->va) >> LAB_GPU_PAGE_SHIFT;
	extent.pages = size >> LAB_GPU_PAGE_SHIFT;

	pin->pages = kvcalloc(extent.pages, sizeof(*pin->pages), GFP_KERNEL);
	pin->table.pages = kvcalloc(extent.pages, sizeof(*pin->table.pages), GFP_KERNEL);
	if (!pin->pages || !pin->table.pages)
		return -ENOMEM;

	/* A persistent pin belongs to a client inside the driver, with an account of its own. */
	gpu = extent.memory->gpu;
	pin->pinned_bytes = persistent ? &gpu->persistent_bytes :
					 &mapping->client->pinned_bytes[gpu->index];
	ret = window_open(&extent, pin->kind, pin->pinned_bytes);
	if (ret)
		return ret;

	pin->extent = extent;
	memory_get(extent.memory);
	fill_table(pin);
	list_add_tail(&pin->link, persistent ? &persistent_pins : &mapping->pins);
	if (!persistent)
		hash_add(pins_by_address, &pin->by_address, (unsigned long)&pin->table);
	counter_add(pin_counter(pin), 1);
	return 0;
}

/* Undoes the DMA mappings, then closes the window. */
static void pin_destroy(struct pin *pin)
{
	struct dma_map *map, *next;

	mutex_lock(&pin->maps_lock);
	list_for_each_entry_safe(map, next, &pin->maps, link)
		dma_map_destroy(map);
	INIT_LIST_HEAD(&pin->maps);
	mutex_unlock(&pin->maps_lock);

	list_del(&pin->link);
	hash_del(&pin->by_address);
	window_close(&pin->extent, pin->kind, pin->pinned_bytes);
	memory_put(pin->extent.memory);
	pin->extent.memory = NULL;
	counter_add(pin_counter(pin), -1);

	/* H2: between its two halves, get_pages still owns the table and will free it. */
	if (pin->callback || pin->kind == WINDOW_PERSISTENT)
		pin_free(pin);
}

/* The memory is being freed, and the caller holds the API lock. */
void p2p_revoke(struct mapping *mapping)
{
	struct pin *pin, *next;

	list_for_each_entry_safe(pin, next, &mapping->pins, link) {
		if (pin->callback) {
			pause_at(LAB_GPU_AT_CALLBACK_BEFORE);
			counter_add(LAB_GPU_CALLBACKS, 1);
			/* H5: nothing keeps the callback's module loaded. */
			pin->callback(pin->data);
			pause_at(LAB_GPU_AT_CALLBACK_AFTER);
		}
		pin_destroy(pin);
	}
}

static struct pin *pin_create(enum window_kind kind, u64 va, u64 size,
			      struct nvidia_p2p_page_table **out)
{
	struct pin *pin;
	int ret;

	might_sleep();
	counter_add(LAB_GPU_GET_CALLS, 1);
	if (driver_release() < 555)
		size = ALIGN(size, LAB_GPU_PAGE_SIZE);
	if (!out || !size || (va | size) % LAB_GPU_PAGE_SIZE)
		return ERR_PTR(-EINVAL);
	pause_at(LAB_GPU_AT_GET_ENTER);

	pin = pin_alloc(kind);
	if (!pin)
		return ERR_PTR(-ENOMEM);
	/* Written early, and left dangling by a failure. */
	*out = &pin->table;
	ret = p2p_lock();
	if (!ret) {
		ret = pin_attach(pin, va, size);
		api_unlock();
	}
	if (ret) {
		pin_free(pin);
		return ERR_PTR(ret);
	}
	pause_at(LAB_GPU_AT_GET_PINNED);
	return pin;
}

int nvidia_p2p_get_pages(u64 token, u32 va_space, u64 va, u64 size,
			 struct nvidia_p2p_page_table **out, void (*callback)(void *data),
			 void *data)
{
	struct pin *pin;
	bool attached;

	if (token || va_space || !callback)
		return -EINVAL;
	pin = pin_create(WINDOW_PIN, va, size, out);
	if (IS_ERR(pin))
		return PTR_ERR(pin);

	api_lock();
	attached = pin->extent.memory;
	pin->callback = callback;
	pin->data = data;
	api_unlock();
	if (!attached) {
		pin_free(pin);
		return -EINVAL;
	}

	/* H1: from here on the callback can run, and the table can be freed. */
	pause_at(LAB_GPU_AT_GET_REGISTERED);
	return 0;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_get_pages);

int nvidia_p2p_get_pages_persistent(u64 va, u64 size, struct nvidia_p2p_page_table **out,
				    u32 flags)
{
	if (flags & NVIDIA_P2P_FLAGS_FORCE_BAR1_MAPPING)
		return -ENOTSUPP;
	return PTR_ERR_OR_ZERO(pin_create(WINDOW_PERSISTENT, va, size, out));
}
EXPORT_SYMBOL_GPL(nvidia_p2p_get_pages_persistent);

static int put_lock(void)
{
	int ret;

	counter_add(LAB_GPU_PUT_CALLS, 1);
	pause_at(LAB_GPU_AT_PUT_ENTER);
	/* The real call begins by allocating a stack. */
	if (READ_ONCE(settings.put_fails))
		return -ENOMEM;
	ret = p2p_lock();
	if (WARN(ret, "nvidia_p2p: put called from a free callback\n"))
		return ret;
	pause_at(LAB_GPU_AT_PUT_LOCKED);
	return 0;
}

/* H4 and H5: only the table's address and the caller's thread group count. */
static struct pin *find_pin(const struct nvidia_p2p_page_table *table)
{
	struct pin *pin;

	hash_for_each_possible(pins_by_address, pin, by_address, (unsigned long)table) {
		if (&pin->table == table && pin->tgid == current->tgid)
			return pin;
	}
	return NULL;
}

/* H3: the result is 0 whether or not the pin was found. */
int nvidia_p2p_put_pages(u64 token, u32 va_space, u64 va, struct nvidia_p2p_page_table *table)
{
	struct pin *pin;
	int ret;

	if (!table)
		return 0;
	ret = put_lock();
	if (ret)
		return ret;
	pin = find_pin(table);
	if (pin)
		pin_destroy(pin);
	else
		counter_add(LAB_GPU_MISSED_PUTS, 1);
	api_unlock();
	return 0;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_put_pages);

int nvidia_p2p_put_pages_persistent(u64 va, struct nvidia_p2p_page_table *table, u32 flags)
{
	struct pin *pin;
	int ret;

	if (!table)
		return 0;
	if (flags)
		return -EINVAL;
	ret = put_lock();
	if (ret)
		return ret;
	pin = pin_of(table, __func__);
	if (!pin) {
		ret = -EINVAL;
	} else if (pin->kind != WINDOW_PERSISTENT) {
		lab_fault("%s was given a table from nvidia_p2p_get_pages", __func__);
		ret = -EINVAL;
	} else {
		pin_destroy(pin);
	}
	api_unlock();
	return ret;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_put_pages_persistent);

/* H6: the table is used both before the API lock is taken and after it is dropped. */
int nvidia_p2p_dma_map_pages(struct pci_dev *peer, struct nvidia_p2p_page_table *table,
			     struct nvidia_p2p_dma_mapping **out)
{
	struct dma_map *map;
	struct pin *pin;
	int ret;

	counter_add(LAB_GPU_DMA_MAP_CALLS, 1);
	if (!peer || !table || !out || !pin_of(table, __func__))
		return -EINVAL;
	pause_at(LAB_GPU_AT_DMA_MAP_ENTER);
	ret = p2p_lock();
	if (ret)
		return ret;
	pin = pin_of(table, __func__);
	map = pin && pin->extent.memory ? dma_map_create(peer, pin) : ERR_PTR(-EINVAL);
	api_unlock();
	if (IS_ERR(map))
		return PTR_ERR(map);

	pause_at(LAB_GPU_AT_DMA_MAP_LEAVE);
	if (!pin_of(table, __func__)) {
		dma_map_destroy(map);
		return -EINVAL;
	}
	mutex_lock(&pin->maps_lock);
	list_add(&map->link, &pin->maps);
	mutex_unlock(&pin->maps_lock);
	*out = &map->public;
	return 0;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_dma_map_pages);

/* H7: takes no API lock, so nothing here keeps the table alive. */
int nvidia_p2p_dma_unmap_pages(struct pci_dev *peer, struct nvidia_p2p_page_table *table,
			       struct nvidia_p2p_dma_mapping *mapping)
{
	struct dma_map *map;
	struct pin *pin;

	counter_add(LAB_GPU_DMA_UNMAP_CALLS, 1);
	if (!peer || !table || !mapping)
		return -EINVAL;
	pause_at(LAB_GPU_AT_DMA_UNMAP_ENTER);
	pin = pin_of(table, __func__);
	if (!pin)
		return -EINVAL;

	mutex_lock(&pin->maps_lock);
	list_for_each_entry(map, &pin->maps, link) {
		if (&map->public == mapping) {
			WARN(mapping->pci_dev != peer, "nvidia_p2p: unmap for another device\n");
			list_del(&map->link);
			dma_map_destroy(map);
			break;
		}
	}
	mutex_unlock(&pin->maps_lock);
	return 0;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_dma_unmap_pages);

/* The real driver does nothing in these two either: it frees both after the callback. */
int nvidia_p2p_free_page_table(struct nvidia_p2p_page_table *table)
{
	return 0;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_free_page_table);

int nvidia_p2p_free_dma_mapping(struct nvidia_p2p_dma_mapping *mapping)
{
	return 0;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_free_dma_mapping);

int nvidia_p2p_init_mapping(u64 token, struct nvidia_p2p_params *params,
			    void (*callback)(void *data), void *data)
{
	return -ENOTSUPP;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_init_mapping);

int nvidia_p2p_destroy_mapping(u64 token)
{
	return -ENOTSUPP;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_destroy_mapping);

/* Ordinary pins went with their clients. The devices that these were mapped for may be gone too. */
void p2p_exit(void)
{
	struct pin *pin, *next;

	api_lock();
	list_for_each_entry_safe(pin, next, &persistent_pins, link) {
		lab_fault("process %d left a persistent pin of %lu bytes at unload", pin->tgid,
			  pin->extent.pages * LAB_GPU_PAGE_SIZE);
		INIT_LIST_HEAD(&pin->maps);
		pin_destroy(pin);
	}
	api_unlock();
	kfree(spare_pin);
}
