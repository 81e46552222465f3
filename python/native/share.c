// SPDX-License-Identifier: MIT
/* The library's calls for frames from elsewhere, and for publishing them. */
#include "native.h"

/* Gives None for a device that makes its own frames. */
static PyObject *device_origin(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_origin o = { .size = sizeof(o) };
	struct peerdma_format f = { .size = sizeof(f) };
	struct peerdma_device *dev;
	int err;

	if (!to_handle(handle, &dev))
		return NULL;
	err = peerdma_device_get_origin(dev, &o, &f);
	if (err)
		return none_or_error(err == -ENODATA ? 0 : err);
	return Py_BuildValue("(KIKKNs)(dsIssII(IIII))", o.frame_size, o.slots, o.frames, o.missing,
			     PyBool_FromLong(!(o.flags & PEERDMA_ORIGIN_UNFINISHED)),
			     !o.slots			    ? NULL :
			     o.memory == PEERDMA_MEMORY_GPU ? "gpu" :
							      "host",
			     f.sample_rate, f.sample_type, f.channels, f.pixels, f.bayer, f.width,
			     f.height, f.shape[0], f.shape[1], f.shape[2], f.shape[3]);
}

static PyObject *stream_publish(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_publish_config c = { .size = sizeof(c) };
	struct peerdma_stream *stream;
	const char *name;

	if (!PyArg_ParseTuple(args, "O&szO&:publish", to_handle, &stream, &name, &c.group, to_u32,
			      &c.patience_ms))
		return NULL;
	return none_or_error(WITHOUT_GIL(peerdma_stream_publish(stream, name, &c)));
}

static PyObject *stream_wait_for_readers(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_stream *stream;
	int timeout_ms, err;
	uint32_t count;

	if (!PyArg_ParseTuple(args, "O&O&i", to_handle, &stream, to_u32, &count, &timeout_ms))
		return NULL;
	err = WITHOUT_GIL(peerdma_stream_wait_for_readers(stream, count, timeout_ms));
	if (found_nothing(err))
		Py_RETURN_NONE;
	return err ? raise_error(err) : PyBool_FromLong(true);
}

static PyObject *stream_subscribe(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_stream *stream = NULL;
	struct peerdma_buffer *buf = NULL;
	struct peerdma_device *dev;
	struct stream_config c;
	PyObject *buffer;
	int err;

	if (!PyArg_ParseTuple(args, "O&O&", to_handle, &dev, to_config, &c))
		return NULL;
	err = WITHOUT_GIL(peerdma_stream_subscribe(dev, &c.config, &buf, &stream));
	buffer = new_handle(err, buf, release_buffer);
	return buffer ? Py_BuildValue("NN", buffer, new_handle(0, stream, release_stream)) : NULL;
}

PyMethodDef share_methods[] = {
	METHOD("device_origin", device_origin, METH_O),
	METHOD("stream_publish", stream_publish, METH_VARARGS),
	METHOD("stream_wait_for_readers", stream_wait_for_readers, METH_VARARGS),
	METHOD("stream_subscribe", stream_subscribe, METH_VARARGS),
	{ 0 },
};
