// SPDX-License-Identifier: MIT
/* A card's registers, interrupts and memory. */
#include "native.h"

#include <setjmp.h>
#include <signal.h>

/* A register that has been taken away raises SIGBUS, which must become an exception. */
static struct sigaction outer_action;
static sigjmp_buf escape;
static void *volatile guarded;

/* Any other fault comes again, for the program's own handler. */
static void on_bus_error(int number, siginfo_t *info, void *Py_UNUSED(context))
{
	if (info->si_addr == guarded)
		siglongjmp(escape, 1);
	sigaction(number, &outer_action, NULL);
}

static void touch(void *word, unsigned bits, bool write, uint64_t *value)
{
	if (write && bits == 8)
		peerdma_write8(word, 0, (uint8_t)*value);
	else if (write && bits == 16)
		peerdma_write16(word, 0, (uint16_t)*value);
	else if (write && bits == 32)
		peerdma_write32(word, 0, (uint32_t)*value);
	else if (write)
		peerdma_write64(word, 0, *value);
	else
		*value = bits == 8  ? peerdma_read8(word, 0) :
			 bits == 16 ? peerdma_read16(word, 0) :
			 bits == 32 ? peerdma_read32(word, 0) :
				      peerdma_read64(word, 0);
}

/* With the GIL, which also keeps the device from being closed meanwhile. */
static __attribute__((noinline)) bool try_touch(unsigned bits, bool write, uint64_t *value)
{
	if (sigsetjmp(escape, 0))
		return false;
	touch(guarded, bits, write, value);
	return true;
}

static PyObject *register_access(PyObject *Py_UNUSED(module), PyObject *args)
{
	const struct sigaction action = { .sa_sigaction = on_bus_error,
					  .sa_flags = SA_SIGINFO | SA_NODEFER };
	uint64_t offset, value = 0;
	struct peerdma_device *dev;
	uint32_t bar, bits;
	void *base;
	size_t size;
	bool done;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&O&O&|O&", to_handle, &dev, to_u32, &bar, to_u64, &offset,
			      to_u32, &bits, to_u64, &value))
		return NULL;
	err = peerdma_device_map_bar(dev, bar, &base, &size);
	if (err)
		return raise_error(err);
	if (bits < 8 || offset % (bits / 8) || offset >= size)
		return PyErr_Format(
			PyExc_ValueError,
			"the offset of a %u-bit register must be a multiple of %u below %zu, not %llu",
			bits, bits / 8, size, (unsigned long long)offset);

	guarded = (char *)base + offset;
	sigaction(SIGBUS, &action, &outer_action);
	done = try_touch(bits, PyTuple_GET_SIZE(args) > 4, &value);
	sigaction(SIGBUS, &outer_action, NULL);
	if (done)
		return PyLong_FromUnsignedLongLong(value);

	err = peerdma_device_map_bar(dev, bar, &base, &size);
	return err ? raise_error(err) :
		     raise_text(
			     -EACCES,
			     "the register cannot be reached: it shares a page with the MSI-X "
			     "table, which stays with the kernel, or the card has failed; see dmesg");
}

/* For a card whose driver vets each access. */
static PyObject *register_call(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_device *dev;
	uint32_t bar, value = 0;
	uint64_t offset;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&O&|O&", to_handle, &dev, to_u32, &bar, to_u64, &offset,
			      to_u32, &value))
		return NULL;
	if (PyTuple_GET_SIZE(args) > 3)
		err = WITHOUT_GIL(peerdma_device_write32(dev, bar, offset, value));
	else
		err = WITHOUT_GIL(peerdma_device_read32(dev, bar, offset, &value));
	return err ? raise_error(err) : PyLong_FromUnsignedLong(value);
}

static PyObject *bar_size(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_device *dev;
	uint32_t bar;
	size_t size;
	void *base;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&", to_handle, &dev, to_u32, &bar))
		return NULL;
	err = peerdma_device_map_bar(dev, bar, &base, &size);
	return err ? raise_error(err) : PyLong_FromSize_t(size);
}

static PyObject *irq_fd(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_device *dev;
	uint32_t index;
	int err, fd;

	if (!PyArg_ParseTuple(args, "O&O&", to_handle, &dev, to_u32, &index))
		return NULL;
	err = WITHOUT_GIL(peerdma_device_irq_fd(dev, index, &fd));
	return err ? raise_error(err) : PyLong_FromLong(fd);
}

static PyObject *irq_wait(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_device *dev;
	int err, timeout_ms;
	uint32_t index;

	if (!PyArg_ParseTuple(args, "O&O&i", to_any_handle, &dev, to_u32, &index, &timeout_ms))
		return NULL;
	err = WITHOUT_GIL(peerdma_device_irq_wait(dev, index, timeout_ms));
	if (found_nothing(err))
		Py_RETURN_NONE;
	return err ? raise_error(err) : PyBool_FromLong(1);
}

static int release_mapping(void *value)
{
	return peerdma_mapping_release(value);
}

static int release_queue(void *value)
{
	return peerdma_transfer_queue_release(value);
}

static PyObject *mapping_create(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_mapping *map = NULL;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	int err, to_card;
	uint64_t size;

	if (!PyArg_ParseTuple(args, "O&O&O&p", to_handle, &dev, to_handle, &buf, to_u64, &size,
			      &to_card))
		return NULL;
	err = WITHOUT_GIL(peerdma_mapping_create(
		dev, buf, 0, size, to_card ? PEERDMA_MAP_DEVICE_READS : PEERDMA_MAP_DEVICE_WRITES,
		&map));
	return new_handle(err, map, release_mapping);
}

static PyObject *queue_create(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_transfer_queue_config config = { .size = sizeof(config), .depth = 1 };
	struct peerdma_transfer_queue *queue = NULL;
	struct peerdma_device *dev;
	int err, to_card;

	if (!PyArg_ParseTuple(args, "O&O&p", to_handle, &dev, to_u32, &config.channel, &to_card))
		return NULL;
	config.flags = to_card ? PEERDMA_TRANSFER_TO_DEVICE : 0;
	err = WITHOUT_GIL(peerdma_transfer_queue_create(dev, &config, &queue));
	return new_handle(err, queue, release_queue);
}

static PyObject *queue_submit(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_transfer_queue *queue;
	struct peerdma_mapping *map;
	uint64_t size, address;

	if (!PyArg_ParseTuple(args, "O&O&O&O&", to_handle, &queue, to_handle, &map, to_u64, &size,
			      to_u64, &address))
		return NULL;
	return none_or_error(
		WITHOUT_GIL(peerdma_transfer_queue_submit(queue, map, 0, size, address, NULL)));
}

static PyObject *queue_wait(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_transfer_result result = { .size = sizeof(result) };
	struct peerdma_transfer_queue *queue;
	int err, timeout_ms;

	if (!PyArg_ParseTuple(args, "O&i", to_handle, &queue, &timeout_ms))
		return NULL;
	err = WITHOUT_GIL(peerdma_transfer_queue_wait(queue, timeout_ms, &result));
	if (found_nothing(err) && !result.error)
		Py_RETURN_NONE;
	return err ? raise_error(err) : PyBool_FromLong(1);
}

PyMethodDef card_methods[] = {
	METHOD("register_access", register_access, METH_VARARGS),
	METHOD("register_call", register_call, METH_VARARGS),
	METHOD("bar_size", bar_size, METH_VARARGS),
	METHOD("irq_fd", irq_fd, METH_VARARGS),
	METHOD("irq_wait", irq_wait, METH_VARARGS),
	METHOD("mapping_create", mapping_create, METH_VARARGS),
	METHOD("queue_create", queue_create, METH_VARARGS),
	METHOD("queue_submit", queue_submit, METH_VARARGS),
	METHOD("queue_wait", queue_wait, METH_VARARGS),
	{ 0 },
};
