// SPDX-License-Identifier: MIT
/* The library's calls on contexts, devices, buffers and streams, one for one. */
#include "native.h"

static int close_context(void *value)
{
	return peerdma_close(value);
}

static int close_device(void *value)
{
	return peerdma_device_close(value);
}

int release_buffer(void *value)
{
	return peerdma_buffer_release(value);
}

int release_stream(void *value)
{
	return peerdma_stream_release(value);
}

static PyObject *context_open(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
	struct peerdma *ctx = NULL;
	int err = WITHOUT_GIL(peerdma_open(&ctx));

	return new_handle(err, ctx, close_context);
}

/* Returns 1 with an exception set. */
static int append(PyObject *list, PyObject *item)
{
	int failed = !item || PyList_Append(list, item);

	Py_XDECREF(item);
	return failed;
}

static PyObject *finish_list(PyObject *list, int err)
{
	if (!err)
		return list;
	Py_XDECREF(list);
	return err < 0 ? raise_error(err) : NULL;
}

static int visit_holder(const struct peerdma_holder *holder, void *list)
{
	return append(list, Py_BuildValue("IysKKK", holder->pid, holder->command,
					  peerdma_source_name(holder->source), holder->length,
					  holder->pinned_bytes, holder->mappings));
}

static PyObject *status(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_status totals = { .size = sizeof(totals) };
	PyObject *holders;
	struct peerdma *ctx;
	int err;

	if (!to_handle(handle, &ctx))
		return NULL;
	holders = PyList_New(0);
	err = holders ? peerdma_get_status(ctx, &totals) ?:
			peerdma_holder_list(ctx, visit_holder, holders) :
			1;
	if (!finish_list(holders, err))
		return NULL;
	return Py_BuildValue("(KKKKK)N", totals.buffers, totals.mappings, totals.pinned_bytes,
			     totals.quarantined, totals.parked, holders);
}

static PyObject *describe_device(const struct peerdma_device_info *info)
{
	/* A recording's name may have been cut within a character. */
	return Py_BuildValue("(NssII)(II)", PyUnicode_DecodeFSDefault(info->name), info->address,
			     info->driver, info->capture_channels, info->playback_channels,
			     info->bars, info->capabilities);
}

static int visit_device(const struct peerdma_device_info *info, void *list)
{
	return append(list, describe_device(info));
}

static PyObject *device_list(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
	PyObject *list = PyList_New(0);

	return finish_list(list, list ? peerdma_device_list(visit_device, list) : 1);
}

static PyObject *device_open(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_device *dev = NULL;
	struct peerdma *ctx;
	const char *name;
	int err;

	if (!PyArg_ParseTuple(args, "O&y:open", to_handle, &ctx, &name))
		return NULL;
	err = WITHOUT_GIL(peerdma_device_open(ctx, name, &dev));
	return new_handle(err, dev, close_device);
}

static PyObject *device_info(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_device_info info = { .size = sizeof(info) };
	struct peerdma_device *dev;
	int err;

	if (!to_handle(handle, &dev))
		return NULL;
	err = peerdma_device_get_info(dev, &info);
	return err ? raise_error(err) : describe_device(&info);
}

static PyObject *buffer_alloc(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_buffer *buf = NULL;
	struct peerdma_device *dev;
	const char *gpu;
	uint64_t size;
	unsigned flags;
	int err;

	if (!PyArg_ParseTuple(args, "O&zO&I", to_handle, &dev, &gpu, to_u64, &size, &flags))
		return NULL;
	err = WITHOUT_GIL(peerdma_buffer_alloc(dev, gpu, size, flags, &buf));
	return new_handle(err, buf, release_buffer);
}

/* The library keeps the owner until nothing can reach the memory. */
static PyObject *buffer_adopt(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_buffer *buf = NULL;
	uint64_t address, size;
	struct peerdma *ctx;
	PyObject *owner, *handle;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&O&O", to_handle, &ctx, to_u64, &address, to_u64, &size,
			      &owner))
		return NULL;
	Py_INCREF(owner);
	err = WITHOUT_GIL(peerdma_buffer_adopt(ctx, (void *)(uintptr_t)address, size, 0, let_go,
					       owner, &buf));
	handle = new_handle(err, buf, release_buffer);
	if (err)
		Py_DECREF(owner);
	return handle;
}

static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *view)
{
	if (!PyMemoryView_Check(view))
		return PyErr_Format(PyExc_TypeError, "a memoryview is needed");
	return PyLong_FromVoidPtr(PyMemoryView_GET_BUFFER(view)->buf);
}

static PyObject *buffer_info(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };
	struct peerdma_buffer *buf;
	int err;

	if (!to_handle(handle, &buf))
		return NULL;
	err = peerdma_buffer_get_info(buf, &info);
	if (err)
		return raise_error(err);
	return Py_BuildValue("KNsiNN", info.length,
			     PyBool_FromLong(info.memory == PEERDMA_MEMORY_GPU),
			     peerdma_source_name(info.source), info.gpu,
			     PyLong_FromVoidPtr(info.gpu_pointer), PyBool_FromLong(info.revoked));
}

static PyObject *buffer_read(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_buffer *buf;
	uint64_t offset;
	Py_buffer to;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&w*", to_handle, &buf, to_u64, &offset, &to))
		return NULL;
	err = WITHOUT_GIL(peerdma_buffer_download(buf, offset, to.buf, (size_t)to.len));
	PyBuffer_Release(&to);
	return none_or_error(err);
}

static PyObject *buffer_write(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_buffer *buf;
	uint64_t offset;
	Py_buffer from;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&y*", to_handle, &buf, to_u64, &offset, &from))
		return NULL;
	err = WITHOUT_GIL(peerdma_buffer_write(buf, offset, from.buf, (size_t)from.len));
	PyBuffer_Release(&from);
	return none_or_error(err);
}

static int to_format(PyObject *tuple, void *config)
{
	struct stream_config *c = config;
	struct peerdma_format *f = &c->format;
	const char *type, *pixels, *bayer;

	if (tuple == Py_None)
		return 1;
	if (!PyArg_ParseTuple(tuple, "dsO&ssO&O&(O&O&O&O&):format", &f->sample_rate, &type, to_u32,
			      &f->channels, &pixels, &bayer, to_u32, &f->width, to_u32, &f->height,
			      to_u32, &f->shape[0], to_u32, &f->shape[1], to_u32, &f->shape[2],
			      to_u32, &f->shape[3]))
		return 0;
	snprintf(f->sample_type, sizeof(f->sample_type), "%s", type);
	snprintf(f->pixels, sizeof(f->pixels), "%s", pixels);
	snprintf(f->bayer, sizeof(f->bayer), "%s", bayer);
	c->config.format = f;
	return 1;
}

int to_config(PyObject *tuple, void *config)
{
	struct peerdma_stream_config *c = config;

	*(struct stream_config *)config =
		(struct stream_config){ { sizeof(*c) }, { sizeof(struct peerdma_format) } };
	return PyArg_ParseTuple(tuple, "O&O&IO&O&O&dO&O&O&O&O&O&:stream", to_u64, &c->frame_size,
				to_u32, &c->slots, &c->flags, to_u32, &c->channel, to_u64,
				&c->stride, to_u64, &c->offset, &c->rate, to_u64, &c->limit, to_u64,
				&c->history, to_u64, &c->history_ns, to_u64, &c->window, to_u64,
				&c->step, to_format, config);
}

static PyObject *stream_buffer_size(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_device *dev;
	struct stream_config c;
	size_t size;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&", to_handle, &dev, to_config, &c))
		return NULL;
	err = peerdma_stream_buffer_size(dev, &c.config, &size);
	return err ? raise_error(err) : PyLong_FromSize_t(size);
}

static PyObject *stream_count_slots(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_device *dev;
	struct stream_config c;
	uint32_t slots;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&", to_handle, &dev, to_config, &c))
		return NULL;
	err = peerdma_stream_count_slots(dev, &c.config, &slots);
	return err ? raise_error(err) : PyLong_FromUnsignedLong(slots);
}

/* The memory is one buffer, or a tuple of them. */
static PyObject *stream_create(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_buffer *buffers[PEERDMA_MAX_STREAM_BUFFERS];
	struct peerdma_stream *stream = NULL;
	struct stream_config c;
	struct peerdma_device *dev;
	PyObject *memory;
	Py_ssize_t count;
	int err;

	if (!PyArg_ParseTuple(args, "O&OO&", to_handle, &dev, &memory, to_config, &c))
		return NULL;
	if (!PyTuple_Check(memory)) {
		if (!to_handle(memory, buffers))
			return NULL;
		err = WITHOUT_GIL(peerdma_stream_create(dev, buffers[0], &c.config, &stream));
		return new_handle(err, stream, release_stream);
	}

	/* The library refuses a list that is too long before it reads it. */
	count = PyTuple_GET_SIZE(memory);
	for (Py_ssize_t i = 0; i < Py_MIN(count, (Py_ssize_t)PEERDMA_MAX_STREAM_BUFFERS); i++)
		if (!to_handle(PyTuple_GET_ITEM(memory, i), &buffers[i]))
			return NULL;
	err = WITHOUT_GIL(
		peerdma_stream_create_list(dev, buffers, (size_t)count, &c.config, &stream));
	return new_handle(err, stream, release_stream);
}

static PyObject *stream_fd(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_stream *stream;
	int err, fd;

	if (!to_handle(handle, &stream))
		return NULL;
	err = peerdma_stream_fd(stream, &fd);
	return err ? raise_error(err) : PyLong_FromLong(fd);
}

static PyObject *stream_stats(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_stream_stats s = { .size = sizeof(s) };
	struct peerdma_stream *stream;
	int err;

	if (!to_any_handle(handle, &stream))
		return NULL;
	err = peerdma_stream_get_stats(stream, &s);
	if (err)
		return raise_error(err);
	return Py_BuildValue("(KKKKKKKKKK)I(KKKII)", s.frames, s.bytes, s.lost, s.lost_bytes,
			     s.unfinished, s.starved, s.pending, s.active_ns, s.deferred, s.queued,
			     s.flags, s.skipped, s.copied, s.left_over, s.readers, s.cut_off);
}

static PyObject *stream_drain(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_stream *stream;
	int err, timeout_ms;
	uint64_t sent;

	if (!PyArg_ParseTuple(args, "O&i", to_any_handle, &stream, &timeout_ms))
		return NULL;
	err = WITHOUT_GIL(peerdma_stream_drain(stream, timeout_ms, &sent));
	if (found_nothing(err))
		Py_RETURN_NONE;
	return err ? raise_error(err) : PyLong_FromUnsignedLongLong(sent);
}

static PyObject *stream_cancel(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_stream *stream;
	uint64_t sent;
	int err;

	if (!to_handle(handle, &stream))
		return NULL;
	err = WITHOUT_GIL(peerdma_stream_cancel(stream, &sent));
	return err ? raise_error(err) : PyLong_FromUnsignedLongLong(sent);
}

PLAIN_CALL(device_start, to_handle)
PLAIN_CALL(buffer_flush, to_handle)
PLAIN_CALL(stream_start, to_handle)
PLAIN_CALL(stream_stop, to_any_handle)

PyMethodDef call_methods[] = {
	METHOD("context_open", context_open, METH_NOARGS),
	METHOD("status", status, METH_O),
	METHOD("device_list", device_list, METH_NOARGS),
	METHOD("device_open", device_open, METH_VARARGS),
	METHOD("device_info", device_info, METH_O),
	METHOD("device_start", device_start, METH_O),
	METHOD("address_of", address_of, METH_O),
	METHOD("buffer_alloc", buffer_alloc, METH_VARARGS),
	METHOD("buffer_adopt", buffer_adopt, METH_VARARGS),
	METHOD("buffer_info", buffer_info, METH_O),
	METHOD("buffer_read", buffer_read, METH_VARARGS),
	METHOD("buffer_write", buffer_write, METH_VARARGS),
	METHOD("buffer_flush", buffer_flush, METH_O),
	METHOD("stream_buffer_size", stream_buffer_size, METH_VARARGS),
	METHOD("stream_count_slots", stream_count_slots, METH_VARARGS),
	METHOD("stream_create", stream_create, METH_VARARGS),
	METHOD("stream_start", stream_start, METH_O),
	METHOD("stream_stop", stream_stop, METH_O),
	METHOD("stream_fd", stream_fd, METH_O),
	METHOD("stream_stats", stream_stats, METH_O),
	METHOD("stream_drain", stream_drain, METH_VARARGS),
	METHOD("stream_cancel", stream_cancel, METH_O),
	{ 0 },
};
