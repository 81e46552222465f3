// SPDX-License-Identifier: MIT
/* One register of any card: through its driver if that vets each access, or else its mapped BAR. */
#include "device.h"

static int fail_offset(const struct pd_device *dev, unsigned bar, uint64_t offset)
{
	return pd_fail(-EINVAL,
		       "%s has no register at %#llx of BAR %u; give a multiple of 4 within the BAR",
		       dev->info.name, (unsigned long long)offset, bar);
}

static int ask_driver(struct pd_device *dev, unsigned bar, uint64_t offset, uint32_t *value,
		      bool write)
{
	struct peerdma_ioc_register_access cmd = {
		.size = sizeof(cmd),
		.id = dev->id,
		.flags = write ? PEERDMA_REGISTER_WRITE : 0,
		.bar = bar,
		.offset = offset,
		.value = write ? *value : 0,
	};
	int err = pd_device_check(dev);

	if (err)
		return err;
	err = pd_ioctl(dev->ctx, PEERDMA_IOC_REGISTER_ACCESS, &cmd);
	if (!err)
		*value = cmd.value;
	if (err == -EINVAL)
		return fail_offset(dev, bar, offset);
	if (err == -EACCES)
		return pd_fail(
			err,
			"%#llx of %s is no register of its logic, so it stays with the kernel; "
			"look the offset up in the card's CSR map",
			(unsigned long long)offset, dev->info.name);
	if (err == -EIO)
		return pd_fail_dead(dev);
	return err ? pd_fail_kernel(err == -ENOENT ? -ENODEV : err, "reach the register") : 0;
}

static int access_register(struct peerdma_device *handle, unsigned bar, uint64_t offset,
			   uint32_t *value, bool write)
{
	PD_USE(device, dev, handle);
	size_t size;
	void *base;
	int err;

	if (!dev || !value)
		return pd_fail_use(dev, handle);
	if (dev->info.capabilities & PEERDMA_CAN_FILTER_REGISTERS)
		return ask_driver(dev, bar, offset, value, write);

	err = peerdma_device_map_bar(handle, bar, &base, &size);
	if (err)
		return err;
	if (offset % sizeof(*value) || offset >= size)
		return fail_offset(dev, bar, offset);
	if (write)
		peerdma_write32(base, offset, *value);
	else
		*value = peerdma_read32(base, offset);
	return 0;
}

int peerdma_device_read32(struct peerdma_device *dev, unsigned bar, uint64_t offset, uint32_t *out)
{
	return access_register(dev, bar, offset, out, false);
}

int peerdma_device_write32(struct peerdma_device *dev, unsigned bar, uint64_t offset,
			   uint32_t value)
{
	return access_register(dev, bar, offset, &value, true);
}
