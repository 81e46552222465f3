// SPDX-License-Identifier: MIT
/* A device's interrupts, as eventfds. */
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "device.h"
#include "wait.h"

static int bind_irq(struct pd_device *dev, unsigned index)
{
	struct peerdma_ioc_irq cmd = {
		.size = sizeof(cmd),
		.id = dev->id,
		.index = index,
		.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
	};
	int err = cmd.fd < 0 ? -errno : pd_ioctl(dev->ctx, PEERDMA_IOC_IRQ_BIND, &cmd);

	if (!err) {
		dev->irqs[index].fd = cmd.fd;
		return 0;
	}
	if (cmd.fd >= 0)
		close(cmd.fd);

	if (err == -EBUSY)
		return pd_fail(err, "another opener of %s has interrupt %u", dev->info.name, index);
	if (err == -EACCES)
		return pd_fail(
			err,
			"interrupt %u of %s is its DMA engine's, or has no vector of its own; "
			"look the number up in the card's CSR map",
			index, dev->info.name);
	if (err == -EINVAL)
		return pd_fail(err,
			       "interrupt %u of %s is not enabled; raise irq_count in its settings",
			       index, dev->info.name);
	return pd_fail_kernel(err, "bind the interrupt");
}

static int irq_fd(struct pd_device *dev, unsigned index, int *out)
{
	int err = pd_device_check(dev);

	if (err)
		return err;
	if (index >= dev->info.irqs)
		return pd_fail(-EINVAL, "%s has %u interrupts, so none is number %u",
			       dev->info.name, dev->info.irqs, index);

	pthread_mutex_lock(&dev->ctx->lock);
	if (dev->irqs[index].fd < 0)
		err = bind_irq(dev, index);
	*out = dev->irqs[index].fd;
	pthread_mutex_unlock(&dev->ctx->lock);
	return err;
}

int peerdma_device_irq_fd(struct peerdma_device *handle, unsigned index, int *out)
{
	PD_USE(device, dev, handle);

	return dev && out ? irq_fd(dev, index, out) : pd_fail_use(dev, handle);
}

int peerdma_device_irq_unmask(struct peerdma_device *handle, unsigned index)
{
	PD_USE(device, dev, handle);
	struct peerdma_ioc_irq cmd = { .size = sizeof(cmd), .index = index };
	int fd, err = dev ? irq_fd(dev, index, &fd) : pd_fail_use(dev, handle);

	if (err)
		return err;
	cmd.id = dev->id;
	dev->irqs[index].taken = false;
	err = pd_ioctl(dev->ctx, PEERDMA_IOC_IRQ_UNMASK, &cmd);
	return err ? pd_fail_kernel(err == -ENOENT ? -ENODEV : err, "unmask the interrupt") : 0;
}

/*
 * Only an interrupt that a wait has reported is unmasked. Any other may be firing just now, and
 * would fire a second time before the program could lower it.
 */
static int wait_irq(struct pd_device *dev, unsigned index, int fd, struct pd_wait *wait)
{
	atomic_bool *taken = &dev->irqs[index].taken;
	eventfd_t count;

	for (;;) {
		/* A stop signals the descriptor too, so the state is read after it. */
		bool fired = !eventfd_read(fd, &count);
		int err = pd_state_check(dev->ctx, dev->id, &dev->state);

		if (fired)
			*taken = true;
		if (err)
			return pd_fail_kernel(err == -ESTALE ? -ENODEV : err,
					      "wait for the interrupt");
		if (fired)
			return 0;

		err = *taken ? peerdma_device_irq_unmask(dev->handle.value, index) :
			       pd_wait_poll(wait, fd, POLLIN);
		if (err)
			return err;
	}
}

int peerdma_device_irq_wait(struct peerdma_device *handle, unsigned index, int timeout_ms)
{
	PD_USE(device, dev, handle);
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	int fd, err = dev ? irq_fd(dev, index, &fd) : pd_fail_use(dev, handle);

	return err ?: wait_irq(dev, index, fd, &wait);
}
