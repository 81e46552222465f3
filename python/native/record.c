// SPDX-License-Identifier: MIT
/* The library's calls on recorders. */
#include "native.h"

static int release_recorder(void *value)
{
	return peerdma_recorder_release(value);
}

static PyObject *recorder_create(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_recorder_config c = { .size = sizeof(c) };
	struct peerdma_recorder *recorder = NULL;
	struct peerdma_stream *stream;
	int overwrites, is_trigger, err;
	const char *name;

	if (!PyArg_ParseTuple(args, "O&yppO&O&", to_handle, &stream, &name, &overwrites,
			      &is_trigger, to_u64, &c.frames, to_u64, &c.duration_ns))
		return NULL;
	c.flags = (overwrites ? PEERDMA_RECORD_OVERWRITE : 0) |
		  (is_trigger ? PEERDMA_RECORD_TRIGGER : 0);
	err = WITHOUT_GIL(peerdma_recorder_create(stream, name, &c, &recorder));
	return new_handle(err, recorder, release_recorder);
}

static PyObject *recorder_stats(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_recorder_stats s = { .size = sizeof(s) };
	struct peerdma_recorder *recorder;
	int err;

	if (!to_handle(handle, &recorder))
		return NULL;
	err = peerdma_recorder_get_stats(recorder, &s);
	if (err)
		return raise_error(err);
	return Py_BuildValue("(KKKKKKNNN)y", s.frames, s.bytes, s.past, s.pending, s.missing,
			     s.missing_bytes, PyBool_FromLong(s.flags & PEERDMA_RECORDER_ENDED),
			     PyBool_FromLong(s.flags & PEERDMA_RECORDER_SHORT_PAST),
			     PyBool_FromLong(s.flags & PEERDMA_RECORDER_SHORT_FUTURE), s.ffmpeg);
}

static PyObject *recorder_wait(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_recorder *recorder;
	int timeout_ms, err;

	if (!PyArg_ParseTuple(args, "O&i", to_any_handle, &recorder, &timeout_ms))
		return NULL;
	err = WITHOUT_GIL(peerdma_recorder_wait(recorder, timeout_ms));
	if (found_nothing(err))
		Py_RETURN_NONE;
	return err ? raise_error(err) : PyBool_FromLong(true);
}

PLAIN_CALL(recorder_stop, to_handle)

PyMethodDef record_methods[] = {
	METHOD("recorder_create", recorder_create, METH_VARARGS),
	METHOD("recorder_stats", recorder_stats, METH_O),
	METHOD("recorder_wait", recorder_wait, METH_VARARGS),
	METHOD("recorder_stop", recorder_stop, METH_O),
	{ 0 },
};
