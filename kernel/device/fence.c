// SPDX-License-Identifier: GPL-2.0
/* Cutting a device off from memory, and bringing it back. */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/sched/signal.h>

#include "core/teardown.h"
#include "core/trace.h"
#include "device/handle.h"
#include "stream/queue.h"

/* The PCI core allows 700 ms, which is too long to hold the GPU driver's lock. */
#define PENDING_TIMEOUT_MS 20
/* For the PCI core to finish a recovery or a reset of its own. */
#define RECOVER_TIMEOUT_MS 5000

/* The answer to a read cannot pass the writes that the device posted before it. */
void pd_device_flush(struct peerdma_device *dev)
{
	u16 command;

	pci_read_config_word(dev->pdev, PCI_COMMAND, &command);
}

void pd_device_master_off(struct peerdma_device *dev)
{
	ktime_t since = ktime_get();
	u16 status;

	pci_clear_master(dev->pdev);

	/* Reads that are already on their way. A device that has gone reads as all ones. */
	while (!pcie_capability_read_word(dev->pdev, PCI_EXP_DEVSTA, &status) &&
	       status != U16_MAX && status & PCI_EXP_DEVSTA_TRPND &&
	       ktime_ms_delta(ktime_get(), since) < PENDING_TIMEOUT_MS)
		pd_stop_pause(since);
}

static bool is_arming(struct peerdma_device *dev)
{
	bool arming;

	spin_lock_irq(&dev->gate);
	arming = dev->arming;
	spin_unlock_irq(&dev->gate);
	return arming;
}

/* Call the stop hook for each mapping, so that the driver wakes whoever waits for a transfer. */
static void stop_all(struct peerdma_device *dev)
{
	struct peerdma_mapping *map;
	ktime_t since = ktime_get();

	/* The hook would miss a transfer that is half armed, and is not called again. */
	while (is_arming(dev) && ktime_ms_delta(ktime_get(), since) < PENDING_TIMEOUT_MS)
		pd_stop_pause(since);

	list_for_each_entry(map, &dev->mappings, device_node)
		if (map->state < PD_MAP_IDLE && !pd_mapping_is_clients(map))
			dev->ops->stop(dev->priv, map);
}

static void set_state(struct peerdma_device *dev, enum pd_device_state state)
{
	lockdep_assert_held(&dev->lock);

	spin_lock_irq(&dev->gate);
	if (state == PD_DEVICE_FENCED && !pd_device_is_fenced(dev))
		WRITE_ONCE(dev->fences, dev->fences + 1);
	WRITE_ONCE(dev->state, state);
	spin_unlock_irq(&dev->gate);
}

static bool is_in(struct peerdma_device *dev, enum pd_device_state state)
{
	return READ_ONCE(dev->state) == state;
}

/* Stop every engine of the device by force. It is reset before its next use. */
void pd_device_fence(struct peerdma_device *dev, enum peerdma_reason reason)
{
	lockdep_assert_held(&dev->lock);
	if (pd_device_is_fenced(dev))
		return;

	WRITE_ONCE(dev->fence_reason, reason);
	dev->needs_reset = true;
	set_state(dev, PD_DEVICE_FENCED);
	pd_handles_hide_bars(dev);

	if (dev->ops->fence)
		dev->ops->fence(dev->priv);
	else
		pd_device_master_off(dev);
	pd_device_flush(dev);
	trace_peerdma_fence(dev, reason);

	if (dev->desc.user_driven) {
		pd_user_halt(dev);
	} else {
		dev_info_ratelimited(&dev->pdev->dev,
				     "fenced because %s; it will be reset before its next use\n",
				     reason == PEERDMA_REASON_NOT_IDLE ? "an engine did not stop" :
									 "it has failed or is being reset");
		if (dev->ops->stop)
			stop_all(dev);
	}
	pd_queues_cut_off(dev);
	pd_handles_notify(dev, PEERDMA_EVENT_FENCED, reason);
	if (dev->ops->fenced)
		dev->ops->fenced(dev->priv, reason);
}

bool peerdma_device_is_fenced(const struct peerdma_device *dev)
{
	return pd_device_is_fenced(dev);
}
EXPORT_SYMBOL_GPL(peerdma_device_is_fenced);

/* Another fence, and the reset after it, may have dealt with the failure already. */
static void fence_if_failed(struct peerdma_device *dev)
{
	mutex_lock(&dev->lock);
	if (is_in(dev, PD_DEVICE_FAILING) && !dev->gone)
		pd_device_fence(dev, PEERDMA_REASON_DEVICE_ERROR);
	mutex_unlock(&dev->lock);
}

void pd_device_fail_work(struct work_struct *work)
{
	fence_if_failed(container_of(work, struct peerdma_device, fail_work));
}

void peerdma_device_failed(struct peerdma_device *dev)
{
	unsigned long flags;

	spin_lock_irqsave(&dev->gate, flags);
	if (!pd_device_is_fenced(dev) && !READ_ONCE(dev->gone)) {
		WRITE_ONCE(dev->state, PD_DEVICE_FAILING);
		queue_work(pd_wq, &dev->fail_work);
	}
	spin_unlock_irqrestore(&dev->gate, flags);
}
EXPORT_SYMBOL_GPL(peerdma_device_failed);

/*
 * Give the device the bus back. Unless @was_reset, that is safe only if its engines have no address
 * of memory that has gone. Returns -EAGAIN if it stays fenced.
 */
static int unfence(struct peerdma_device *dev, bool was_reset)
{
	int err = 0;

	mutex_lock(&dev->lock);
	if (is_in(dev, PD_DEVICE_FROZEN) || (dev->needs_reset && !was_reset)) {
		err = -EAGAIN;
	} else {
		if (!dev->desc.user_driven)
			pci_set_master(dev->pdev);
		set_state(dev, PD_DEVICE_WORKING);
		pd_handles_changed(dev);
	}
	mutex_unlock(&dev->lock);
	return err;
}

static int call_reset_hook(struct peerdma_device *dev)
{
	return dev->ops->reset ? dev->ops->reset(dev->priv) : 0;
}

/* Returns -EAGAIN while somebody else has the function. */
static int reset_and_unfence(struct peerdma_device *dev, int (*reset)(struct pci_dev *pdev))
{
	int err;

	/* A driver that is still arming would leave a stale address in the fresh engine. */
	if (is_arming(dev) || is_in(dev, PD_DEVICE_FROZEN))
		return -EAGAIN;

	err = reset(dev->pdev);
	if (err == -EAGAIN)
		return err;

	/* A user-driven device without a reset is held by its IOMMU, or by a trusted opener. */
	if (err == -ENOTTY && (dev->ops->reset || dev->desc.user_driven))
		err = 0;
	return err || call_reset_hook(dev) ? -EIO : unfence(dev, true);
}

/* The caller asks for a working device, so it knows that transfers may have been lost. */
static bool acknowledge_fences(struct peerdma_device *dev)
{
	bool works;

	spin_lock_irq(&dev->gate);
	works = !pd_device_is_fenced(dev);
	if (works)
		WRITE_ONCE(dev->fences_known, dev->fences);
	spin_unlock_irq(&dev->gate);
	return works;
}

/* Quiesce never waits for this: the device counts as fenced until the reset is over. */
int pd_device_recover(struct peerdma_device *dev)
{
	ktime_t since = ktime_get();
	int err;

	lockdep_assert_held(&dev->ops_lock);

	for (;;) {
		if (READ_ONCE(dev->gone))
			return -ENODEV;
		if (acknowledge_fences(dev))
			return 0;

		/* Only a try: unbind holds the device lock while it waits for ops_lock. */
		err = reset_and_unfence(dev, pci_try_reset_function);
		if (!err)
			acknowledge_fences(dev);
		if (err != -EAGAIN)
			return err;
		if (fatal_signal_pending(current))
			return -EINTR;
		if (ktime_ms_delta(ktime_get(), since) > RECOVER_TIMEOUT_MS)
			return -EIO;
		msleep(20);
	}
}

int peerdma_reset_device(struct peerdma_device *dev)
{
	int err;

	might_lock(&dev->ops_lock);
	if (is_in(dev, PD_DEVICE_FAILING))
		fence_if_failed(dev);
	if (acknowledge_fences(dev))
		return READ_ONCE(dev->gone) ? -ENODEV : 0;

	if (mutex_lock_killable(&dev->ops_lock))
		return -EINTR;
	err = pd_device_recover(dev);
	mutex_unlock(&dev->ops_lock);
	return err;
}
EXPORT_SYMBOL_GPL(peerdma_reset_device);

/* For an error handler, which has the device lock and must not be entered again. */
static int reset_in_handler(struct pci_dev *pdev)
{
	int err;

	pci_save_state(pdev);
	err = __pci_reset_function_locked(pdev);
	pci_restore_state(pdev);
	pci_save_state(pdev);
	return err;
}

/*
 * The PCI core has finished with a device that only its driver uses. That driver may have DMA of
 * its own, which cannot wait for the next mapping.
 *
 * The PCI core does not say whether its reset worked, so an engine in doubt gets one of ours. So
 * does a device whose hooks count on a reset, after a recovery that may have made none.
 */
static void revive(struct peerdma_device *dev, bool after_reset)
{
	bool hooks_want_reset = !after_reset && (dev->ops->reset || dev->ops->fence);

	if (READ_ONCE(dev->gone) || !pd_device_is_fenced(dev) || pci_channel_offline(dev->pdev))
		return;
	if (!hooks_want_reset && !READ_ONCE(dev->needs_reset) && !call_reset_hook(dev) &&
	    !unfence(dev, false))
		return;
	if (reset_and_unfence(dev, reset_in_handler))
		dev_warn(&dev->pdev->dev, "still fenced; its next use will try another reset\n");
}

/* Our own resets come through here too, and find the device fenced already. */
static void freeze(struct pci_dev *pdev)
{
	struct peerdma_device *dev = pd_device_from_pci(pdev);

	if (!dev)
		return;

	mutex_lock(&dev->lock);
	if (!pd_device_is_fenced(dev)) {
		bool was_healthy = pdev->is_busmaster && !is_in(dev, PD_DEVICE_FAILING);

		pd_device_fence(dev, PEERDMA_REASON_DEVICE_ERROR);
		dev->needs_reset = !was_healthy;
	}
	set_state(dev, PD_DEVICE_FROZEN);
	mutex_unlock(&dev->lock);
	pd_device_put(dev);
}

static void thaw(struct pci_dev *pdev, bool after_reset)
{
	struct peerdma_device *dev = pd_device_from_pci(pdev);

	if (!dev)
		return;

	mutex_lock(&dev->lock);
	if (is_in(dev, PD_DEVICE_FROZEN))
		set_state(dev, PD_DEVICE_FENCED);
	mutex_unlock(&dev->lock);

	/* Without a node, whoever has ops_lock is recovering the device or unregistering it. */
	if (!dev->desc.node && !dev->desc.user_driven && mutex_trylock(&dev->ops_lock)) {
		revive(dev, after_reset);
		mutex_unlock(&dev->ops_lock);
	}
	pd_device_put(dev);
}

static void resume(struct pci_dev *pdev)
{
	thaw(pdev, false);
}

static pci_ers_result_t error_detected(struct pci_dev *pdev, pci_channel_state_t state)
{
	freeze(pdev);
	if (state == pci_channel_io_perm_failure)
		return PCI_ERS_RESULT_DISCONNECT;
	return state == pci_channel_io_frozen ? PCI_ERS_RESULT_NEED_RESET :
						PCI_ERS_RESULT_CAN_RECOVER;
}

static pci_ers_result_t slot_reset(struct pci_dev *pdev)
{
	/* A reset of ours that overlapped the report has thawed the device too early. */
	freeze(pdev);
	/* The state was saved with bus mastering on, and the engines may not have been reset. */
	pdev->saved_config_space[PCI_COMMAND / 4] &= ~PCI_COMMAND_MASTER;
	pci_restore_state(pdev);
	pci_clear_master(pdev);
	pci_save_state(pdev);
	return PCI_ERS_RESULT_RECOVERED;
}

/* Older kernels forget the saved state when they restore it, and slot_reset() needs one. */
static void reset_done(struct pci_dev *pdev)
{
	pci_save_state(pdev);
	thaw(pdev, true);
}

const struct pci_error_handlers peerdma_pci_error_handlers = {
	.error_detected = error_detected,
	.slot_reset = slot_reset,
	.resume = resume,
	.reset_prepare = freeze,
	.reset_done = reset_done,
};
EXPORT_SYMBOL_GPL(peerdma_pci_error_handlers);
