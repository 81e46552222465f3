// SPDX-License-Identifier: MIT
/* The library's calls on loops. */
#include "native.h"

static int release_loop(void *value)
{
	return peerdma_cuda_loop_release(value);
}

static int to_pointer(PyObject *object, void *out)
{
	uint64_t number;

	if (!to_u64(object, &number))
		return 0;
	memcpy(out, &number, sizeof(void *));
	return 1;
}

static PyObject *loop_create(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_cuda_graph graphs[PEERDMA_LOOP_MAX_SLOTS];
	struct peerdma_cuda_loop_config c = { .size = sizeof(c), .graphs = graphs };
	struct peerdma_cuda_loop *loop = NULL;
	struct peerdma_stream *stream;
	PyObject *works, *playback, *kept, *handle;
	int err;

	if (!PyArg_ParseTuple(args, "O&O!O&OIO&O&O", to_handle, &stream, &PyTuple_Type, &works,
			      to_u64, &c.result_size, &playback, &c.flags, to_u32, &c.depth, to_u32,
			      &c.spin_us, &kept) ||
	    (playback != Py_None && !to_handle(playback, &c.playback)))
		return NULL;
	c.graph_count =
		(uint32_t)Py_MIN(PyTuple_GET_SIZE(works), (Py_ssize_t)PEERDMA_LOOP_MAX_SLOTS);
	for (uint32_t i = 0; i < c.graph_count; i++)
		if (!PyArg_Parse(PyTuple_GET_ITEM(works, i), "(O&O&O&)", to_pointer,
				 &graphs[i].graph, to_pointer, &graphs[i].input, to_pointer,
				 &graphs[i].result))
			return NULL;

	err = WITHOUT_GIL(peerdma_cuda_loop_create(stream, &c, &loop));
	handle = new_handle(err, loop, release_loop);
	if (handle) {
		Py_INCREF(kept);
		((struct handle *)handle)->kept = kept;
	}
	return handle;
}

/* Takes the loop, the format of its results or None, and milliseconds. Gives a frame or None. */
static PyObject *loop_read(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_cuda_loop *loop;
	struct peerdma_record record;
	struct frame *frame = NULL;
	int err, timeout_ms;
	PyObject *format;

	if (!PyArg_ParseTuple(args, "O&Oi", to_any_handle, &loop, &format, &timeout_ms))
		return NULL;
	if (PyObject_TypeCheck(format, &format_type) &&
	    !(frame = frame_new_copy((struct format *)format)))
		return NULL;

	err = WITHOUT_GIL(peerdma_cuda_loop_read(
		loop, timeout_ms, frame ? frame->lease->host_pointer : NULL, &record));
	if (err || !frame) {
		Py_XDECREF(frame);
		return none_or_error(found_nothing(err) ? 0 : err);
	}
	frame->facts = (struct peerdma_frame){
		.length = frame->lease->length,
		.sequence = record.sequence,
		.position = record.position,
		.timestamp_ns = record.timestamp_ns,
		.lost = record.lost,
		.flags = record.flags,
	};
	return (PyObject *)frame;
}

static PyObject *loop_info(PyObject *Py_UNUSED(module), PyObject *handle)
{
	struct peerdma_cuda_loop_info info = { .size = sizeof(info) };
	struct peerdma_cuda_loop *loop;
	int err;

	if (!to_any_handle(handle, &loop))
		return NULL;
	err = WITHOUT_GIL(peerdma_cuda_loop_get_info(loop, &info));
	return err ? raise_error(err) :
		     Py_BuildValue("IKIz", info.mode, info.frames, info.waiting, info.why);
}

PLAIN_CALL(cuda_loop_pause, to_any_handle)
PLAIN_CALL(cuda_loop_resume, to_handle)

PyMethodDef loop_methods[] = {
	METHOD("loop_create", loop_create, METH_VARARGS),
	METHOD("loop_read", loop_read, METH_VARARGS),
	METHOD("loop_info", loop_info, METH_O),
	METHOD("loop_pause", cuda_loop_pause, METH_O),
	METHOD("loop_resume", cuda_loop_resume, METH_O),
	{ 0 },
};
