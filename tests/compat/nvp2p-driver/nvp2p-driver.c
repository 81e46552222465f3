// SPDX-License-Identifier: GPL-2.0
/* A driver for QEMU's edu card that knows Jetson's nv-p2p and nothing of peerdma. */
#include <linux/delay.h>
#include <linux/iopoll.h>
#include <linux/miscdevice.h>
#include <linux/nv-p2p.h>
#include <linux/pci.h>
#include <linux/uaccess.h>

#include "nvp2p-driver.h"

#define EDU_SOURCE 0x80
#define EDU_TARGET 0x88
#define EDU_COUNT 0x90
#define EDU_COMMAND 0x98
#define EDU_RUN 1
#define EDU_FROM_CARD 2
#define EDU_MEMORY 0x40000

struct slot {
	struct nvidia_p2p_page_table *table;
	struct nvidia_p2p_dma_mapping *maps[MAPS];
	u32 flags;
	bool pinned;
	atomic_t callbacks;
};

static struct pci_dev *card;
static void __iomem *registers;
static struct slot slots[SLOTS];
static DEFINE_MUTEX(callback_lock);
static DECLARE_COMPLETION(callback_began);
static DEFINE_SPINLOCK(totals_lock);
static struct totals totals;

static void free_callback(void *data)
{
	struct slot *slot = data;
	int i;

	complete_all(&callback_began);
	if (slot->flags & CALLBACK_IS_SLOW)
		msleep(50);

	if (slot->flags & CALLBACK_LOCKS) {
		mutex_lock(&callback_lock);
		mutex_unlock(&callback_lock);
	}

	spin_lock(&totals_lock);
	totals.callbacks++;
	totals.early += !slot->table;
	spin_unlock(&totals_lock);

	if (slot->flags & CALLBACK_PUTS)
		WARN_ON(nvidia_p2p_put_pages(slot->table));
	if (!(slot->flags & CALLBACK_KEEPS_ALL)) {
		for (i = 0; i < MAPS && !(slot->flags & CALLBACK_KEEPS_MAPPINGS); i++)
			nvidia_p2p_free_dma_mapping(xchg(&slot->maps[i], NULL));
		WARN_ON(nvidia_p2p_free_page_table(slot->table));
	}
	if (slot->flags & CALLBACK_KFREES) {
		memset(slot->table, 0x6b, sizeof(*slot->table));
		kfree(slot->table);
	}
	atomic_inc(&slot->callbacks);
}

static int get_pages(struct slot *slot, struct request *r)
{
	int err;

	*slot = (struct slot) { .flags = r->flags };
	if (r->flags & GET_AGAINST_CALLBACK) {
		mutex_lock(&callback_lock);
		wait_for_completion(&callback_began);
	}
	if (r->flags & GET_WITH_MMAP_LOCK)
		mmap_read_lock(current->mm);

	err = nvidia_p2p_get_pages(r->address, r->size, &slot->table, free_callback, slot);
	slot->pinned = !err;

	if (r->flags & GET_WITH_MMAP_LOCK)
		mmap_read_unlock(current->mm);
	if (r->flags & GET_AGAINST_CALLBACK)
		mutex_unlock(&callback_lock);
	return err;
}

static int put_pages(struct slot *slot, struct request *r)
{
	int err;

	if (r->flags & PUT_WITH_MMAP_LOCK)
		mmap_write_lock(current->mm);
	err = nvidia_p2p_put_pages(slot->table);
	if (r->flags & PUT_WITH_MMAP_LOCK)
		mmap_write_unlock(current->mm);
	return err;
}

static int map_pages(struct slot *slot, struct request *r)
{
	struct nvidia_p2p_dma_mapping *map;
	int err, i;

	/* One page of bus addresses, which no larger mapping fits in. */
	if (r->flags & MAP_WITH_TINY_MASK)
		card->dma_mask = PAGE_SIZE - 1;
	err = nvidia_p2p_dma_map_pages(&card->dev, slot->table, &map, DMA_BIDIRECTIONAL);
	card->dma_mask = DMA_BIT_MASK(64);
	if (err)
		return WARN_ON(map) ? -EPROTO : err;

	WARN_ON(!NVIDIA_P2P_DMA_MAPPING_VERSION_COMPATIBLE(map));
	slot->maps[r->map] = map;
	r->entries = map->entries;
	r->size = 0;
	for (i = 0; i < map->entries; i++)
		r->size += map->hw_len[i];
	return 0;
}

static int transfer(struct nvidia_p2p_dma_mapping *map, u64 offset, bool from_card)
{
	u32 command, i;
	int err;

	for (i = 0; map && i < map->entries && offset >= map->hw_len[i]; i++)
		offset -= map->hw_len[i];
	if (!map || i == map->entries)
		return -EINVAL;

	dma_sync_sgtable_for_device(map->dev, map->sgt, map->direction);
	writeq(map->hw_address[i] + offset, registers + (from_card ? EDU_TARGET : EDU_SOURCE));
	writeq(EDU_MEMORY, registers + (from_card ? EDU_SOURCE : EDU_TARGET));
	writeq(CARD_BYTES, registers + EDU_COUNT);
	writeq(EDU_RUN | (from_card ? EDU_FROM_CARD : 0), registers + EDU_COMMAND);
	err = readl_poll_timeout(registers + EDU_COMMAND, command, !(command & EDU_RUN), 10000,
				 30 * USEC_PER_SEC);
	dma_sync_sgtable_for_cpu(map->dev, map->sgt, map->direction);
	return err;
}

static int query(struct slot *slot, struct request *r)
{
	if (!slot->table || slot->flags & CALLBACK_KFREES)
		return 0;

	r->entries = slot->table->entries;
	r->size = slot->table->size;
	r->mapped = slot->table->mapped;
	return NVIDIA_P2P_PAGE_TABLE_VERSION_COMPATIBLE(slot->table) ? 0 : -EPROTO;
}

static int serve(unsigned int command, struct slot *slot, struct request *r)
{
	switch (command) {
	case GET_PAGES:
		return get_pages(slot, r);
	case PUT_PAGES:
		return put_pages(slot, r);
	case FREE_TABLE:
		return nvidia_p2p_free_page_table(slot->table);
	case MAP_PAGES:
		return map_pages(slot, r);
	case UNMAP_PAGES:
		return nvidia_p2p_dma_unmap_pages(xchg(&slot->maps[r->map], NULL));
	case TO_CARD:
	case FROM_CARD:
		return transfer(slot->maps[r->map], r->address, command == FROM_CARD);
	case QUERY:
		return query(slot, r);
	default:
		return -ENOTTY;
	}
}

static long node_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	void __user *user = (void __user *)arg;
	struct request r;
	int err;

	if (command == TOTALS) {
		struct totals now = totals;

		now.lock_is_held = mutex_is_locked(&callback_lock);
		return copy_to_user(user, &now, sizeof(now)) ? -EFAULT : 0;
	}

	if (copy_from_user(&r, user, sizeof(r)))
		return -EFAULT;
	if (r.slot >= SLOTS || r.map >= MAPS)
		return -EINVAL;
	err = serve(command, &slots[r.slot], &r);
	r.callbacks = atomic_read(&slots[r.slot].callbacks);
	return copy_to_user(user, &r, sizeof(r)) ? -EFAULT : err;
}

/* One writer at a time has the slots. A reader only looks. */
static int node_open(struct inode *inode, struct file *file)
{
	if (file->f_mode & FMODE_WRITE) {
		memset(slots, 0, sizeof(slots));
		memset(&totals, 0, sizeof(totals));
		reinit_completion(&callback_began);
	}
	return 0;
}

static int node_release(struct inode *inode, struct file *file)
{
	struct slot *slot;

	for (slot = slots; file->f_mode & FMODE_WRITE && slot < slots + SLOTS; slot++) {
		if (slot->pinned && !atomic_read(&slot->callbacks)) {
			totals.put_at_close++;
			nvidia_p2p_put_pages(slot->table);
		}
	}
	return 0;
}

static const struct file_operations node_fops = {
	.owner = THIS_MODULE,
	.open = node_open,
	.release = node_release,
	.unlocked_ioctl = node_ioctl,
};

static struct miscdevice node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "nvp2p-driver",
	.fops = &node_fops,
	.mode = 0666,
};

static int card_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	int err = pcim_enable_device(pdev) ?: dma_set_mask(&pdev->dev, DMA_BIT_MASK(64));

	if (err)
		return err;
	registers = pcim_iomap(pdev, 0, 0);
	if (!registers)
		return -ENOMEM;

	pci_set_master(pdev);
	card = pdev;
	return misc_register(&node);
}

static void card_remove(struct pci_dev *pdev)
{
	misc_deregister(&node);
}

static const struct pci_device_id card_ids[] = {
	{ PCI_DEVICE(0x1234, 0x11e8) },
	{}
};

static struct pci_driver card_driver = {
	.name = "nvp2p-driver",
	.id_table = card_ids,
	.probe = card_probe,
	.remove = card_remove,
};
module_pci_driver(card_driver);

MODULE_DESCRIPTION("A driver written for Jetson's nv-p2p");
MODULE_LICENSE("GPL");
