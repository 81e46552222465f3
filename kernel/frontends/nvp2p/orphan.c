// SPDX-License-Identifier: GPL-2.0
/*
 * Taking pages back from a driver that never unmaps them.
 *
 * A mapping is an orphan once its pin's callback has returned and its table has been freed. The
 * driver may yet unmap it, and nothing says that the engine has stopped. So when the process has
 * gone the struct stays, and the pages go back only after the device has lost its way to them:
 *
 * - Behind an IOMMU, the bus addresses are pointed at a scratch page. They are not freed, because
 *   a running engine would then write into the memory of whoever got them next.
 * - Without one it takes a reset, which would harm the card's other users. That waits until the
 *   card has no driver. Turning bus mastering off is not enough, because it can come on again.
 */
#include <linux/pci.h>
#include <linux/sched/signal.h>

#include "nvp2p.h"

/* How often to look at a process that is closing its files, and at one that lives on. */
#define EXITING_POLL msecs_to_jiffies(10)
#define LIVING_POLL HZ

static void sweep(struct work_struct *work);

/* Inside a device's lock, the mmap lock and the drivers' own. */
static DEFINE_MUTEX(orphans_lock);
static LIST_HEAD(orphans);
static DECLARE_DELAYED_WORK(sweep_work, sweep);

static bool is_orphaned(struct p2p_pin *pin)
{
	return pin->endings == 2;
}

static void adopt_mappings(struct p2p_pin *pin)
{
	if (!is_orphaned(pin) || list_empty(&pin->mappings))
		return;
	list_splice_tail_init(&pin->mappings, &orphans);
	mod_delayed_work(system_unbound_wq, &sweep_work, 0);
}

void p2p_mapping_list(struct p2p_mapping *m)
{
	mutex_lock(&orphans_lock);
	list_add_tail(&m->node, &m->pin->mappings);
	adopt_mappings(m->pin);
	mutex_unlock(&orphans_lock);
}

void p2p_mapping_unlist(struct p2p_mapping *m)
{
	mutex_lock(&orphans_lock);
	list_del(&m->node);
	mutex_unlock(&orphans_lock);
}

/* The callback has returned, or the table has been freed. The caller has a reference. */
void p2p_pin_count_ending(struct p2p_pin *pin)
{
	mutex_lock(&orphans_lock);
	pin->endings++;
	adopt_mappings(pin);
	mutex_unlock(&orphans_lock);
}

/* Returns 0 if the process has gone and closed its files, or else when to look again. */
static unsigned long time_to_wait(struct p2p_pin *pin)
{
	struct task_struct *leader;
	bool closing;

	if (atomic_read(&pin->mm->mm_users))
		return LIVING_POLL;

	/* Many drivers stop their engine and unmap when the file is released. */
	rcu_read_lock();
	leader = pid_task(pin->process, PIDTYPE_PID);
	closing = leader && READ_ONCE(leader->flags) & PF_EXITING &&
		  !(READ_ONCE(leader->exit_state) && thread_group_empty(leader));
	rcu_read_unlock();
	return closing ? EXITING_POLL : 0;
}

/* Returns whether the device has lost its way to the segment's pages. */
static bool redirect_segment(struct p2p_mapping *m, dma_addr_t address, size_t length)
{
	const int prot = IOMMU_READ | IOMMU_WRITE | IOMMU_CACHE;
	bool gone = iommu_unmap(m->domain, address, length) >= length;
	size_t done = 0;

	while (gone && done < length &&
	       !iommu_map(m->domain, address + done, page_to_phys(m->scratch), PAGE_SIZE, prot,
			  GFP_KERNEL)) {
		done += PAGE_SIZE;
		cond_resched();
	}
	/* The DMA API cannot unmap a range with holes, so that keeps its addresses for good. */
	if (done < length)
		m->mapped = false;
	return gone;
}

static bool redirect(struct p2p_mapping *m)
{
	struct scatterlist *sg;
	bool gone = true;
	int i;

	for_each_sgtable_dma_sg(&m->sgt, sg, i)
		gone &= redirect_segment(m, sg_dma_address(sg), sg_dma_len(sg));
	/* A lazy IOMMU would go on using the old entries. */
	iommu_flush_iotlb_all(m->domain);
	return gone;
}

static void unmap(struct p2p_mapping *m)
{
	/* Entries in a domain that the device has left cannot be undone through the device. */
	if (m->mapped && (!m->domain || p2p_mapping_translates(m)))
		dma_unmap_sgtable(m->map.dev, &m->sgt, m->map.direction, DMA_ATTR_SKIP_CPU_SYNC);
	m->mapped = false;
}

/* The device cannot reach the pages. A late sync or unmap by the driver must not either. */
static void take_back(struct p2p_mapping *m)
{
	struct scatterlist *sg;
	int i;

	for_each_sgtable_sg(&m->sgt, sg, i)
		sg_set_page(sg, m->scratch, PAGE_SIZE, 0);
	p2p_mapping_unpin(m);
}

/* With the device's lock held. Returns whether no engine can have an old address any more. */
static bool reset_if_unused(struct device *dev)
{
	struct pci_dev *pdev = to_pci_dev(dev);

	if (dev->driver)
		return false;
	if (!pci_device_is_present(pdev))
		return true;
	/* After a removal, another card may have come in its place. */
	return device_is_registered(dev) && !pdev->is_busmaster && !pci_reset_function_locked(pdev);
}

/* Returns -EAGAIN if it is worth another try, and -EBUSY if the device's driver must go first. */
static int cut_off(struct p2p_mapping *m)
{
	struct device *dev = m->map.dev;
	bool was_reset;

	if (p2p_mapping_translates(m))
		return redirect(m) ? 0 : -EBUSY;
	if (!dev_is_pci(dev))
		return -EBUSY;

	if (!device_trylock(dev))
		return -EAGAIN;
	was_reset = reset_if_unused(dev);
	device_unlock(dev);
	if (!was_reset)
		return -EBUSY;
	unmap(m);
	return 0;
}

/* Returns when to try again, or 0. */
static unsigned long sweep_one(struct p2p_mapping *m)
{
	unsigned long wait = time_to_wait(m->pin);
	int err;

	if (wait)
		return wait;
	m->scratch = m->scratch ?: alloc_page(GFP_KERNEL | __GFP_ZERO);
	err = m->scratch ? cut_off(m) : -EAGAIN;
	if (!err)
		take_back(m);
	m->waits_for_unbind = err == -EBUSY;
	return err == -EAGAIN ? LIVING_POLL : 0;
}

static void sweep(struct work_struct *work)
{
	unsigned long wait = 0;
	struct p2p_mapping *m;

	mutex_lock(&orphans_lock);
	list_for_each_entry(m, &orphans, node)
		if (m->pin && !m->waits_for_unbind)
			wait = min_not_zero(wait, sweep_one(m));
	if (wait)
		queue_delayed_work(system_unbound_wq, &sweep_work, wait);
	mutex_unlock(&orphans_lock);
}

/* The driver is about to go, and the DMA API may not serve the device afterwards. */
static void free_addresses(struct device *dev)
{
	struct p2p_mapping *m;

	list_for_each_entry(m, &orphans, node)
		if (m->map.dev == dev && !m->pin)
			unmap(m);
}

/* Here and not in the worker, because the next driver may bind at once. One reset serves all. */
static void take_back_after_unbind(struct device *dev)
{
	bool was_reset = false;
	struct p2p_mapping *m;

	list_for_each_entry(m, &orphans, node) {
		if (m->map.dev != dev || !m->waits_for_unbind)
			continue;
		if (!was_reset) {
			pci_clear_master(to_pci_dev(dev));
			was_reset = reset_if_unused(dev);
		}
		if (!was_reset)
			return;
		m->waits_for_unbind = false;
		unmap(m);
		take_back(m);
	}
}

static int bus_changed(struct notifier_block *block, unsigned long event, void *dev)
{
	mutex_lock(&orphans_lock);
	if (event == BUS_NOTIFY_UNBIND_DRIVER)
		free_addresses(dev);
	else if (event == BUS_NOTIFY_UNBOUND_DRIVER)
		take_back_after_unbind(dev);
	mutex_unlock(&orphans_lock);
	return NOTIFY_OK;
}

/* Ahead of DMA debugging, which reports the mappings that an unbound device still has. */
static struct notifier_block bus_notifier = { .notifier_call = bus_changed, .priority = 1 };

static int __init orphans_init(void)
{
	return bus_register_notifier(&pci_bus_type, &bus_notifier);
}
module_init(orphans_init);

/* Every pin has ended, and every driver that could still unmap has been unloaded. */
static void __exit orphans_exit(void)
{
	struct p2p_mapping *m, *next;

	bus_unregister_notifier(&pci_bus_type, &bus_notifier);
	cancel_delayed_work_sync(&sweep_work);
	list_for_each_entry_safe(m, next, &orphans, node)
		p2p_mapping_free(m);
}
module_exit(orphans_exit);
