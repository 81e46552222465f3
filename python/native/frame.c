// SPDX-License-Identifier: MIT
/* The part of peerdma.Frame that must be fast, or must not be interrupted. */
#include "native.h"

#include <structmember.h>

static PyTypeObject *frame_class = &frame_type;

struct frame *frame_new(struct format *format)
{
	struct frame *frame = (struct frame *)frame_class->tp_alloc(frame_class, 0);

	if (frame) {
		Py_INCREF(format);
		frame->format = format;
	}
	return frame;
}

/* A frame with host memory of its own, which the caller fills. */
struct frame *frame_new_copy(struct format *format)
{
	struct frame *frame = frame_new(format);

	if (frame && !(frame->lease = lease_new_copy(format)))
		Py_CLEAR(frame);
	return frame;
}

static void frame_dealloc(PyObject *self)
{
	struct frame *frame = (struct frame *)self;
	PyObject *type, *value, *traceback;

	if (frame->lease && Py_REFCNT(frame->lease) > 1) {
		PyErr_Fetch(&type, &value, &traceback);
		lease_note_use(frame->lease);
		PyErr_Restore(type, value, traceback);
	}
	Py_XDECREF(frame->lease);
	Py_XDECREF(frame->kept);
	Py_XDECREF(frame->format);
	Py_TYPE(self)->tp_free(self);
}

/* Not a new reference, and another thread may release the frame whenever Python code runs. */
struct lease *frame_lease(struct frame *frame)
{
	if (frame->lease && frame->lease->gpu_pointer && find_frameworks())
		return NULL;
	if (!frame->lease)
		PyErr_SetString(PyExc_ValueError,
				"this frame was released or sent; use it before that");
	return frame->lease;
}

void frame_keep_lease(struct frame *frame)
{
	if (frame->kept)
		return;
	Py_INCREF(frame->lease);
	frame->kept = frame->lease;
}

/* Without this hook, numpy.frombuffer() would hold the frame in place of the view. */
static void frame_release_buffer(PyObject *Py_UNUSED(self), Py_buffer *Py_UNUSED(view))
{
}

static PyObject *frame_release(struct frame *frame, PyObject *Py_UNUSED(unused))
{
	struct lease *lease = frame->lease;

	frame->lease = NULL;
	return lease && lease_put(lease) ? NULL : none_or_error(0);
}

static PyObject *frame_enter(PyObject *self, PyObject *Py_UNUSED(unused))
{
	Py_INCREF(self);
	return self;
}

static PyObject *frame_send(struct frame *frame, PyObject *Py_UNUSED(unused))
{
	struct lease *lease = frame_lease(frame);
	uint64_t filled;

	if (!lease)
		return NULL;
	if (!lease->slot || !lease->ring->is_playback)
		return PyErr_Format(
			PyExc_ValueError,
			"only a frame of a playback can be sent; write this one into such a frame");
	filled = Py_MIN(lease->written, lease->written_end);
	if (filled < lease->length && !lease->is_exported && (filled || lease->ring->is_private))
		return PyErr_Format(
			PyExc_ValueError,
			"only %llu of the frame's %llu bytes were written; write the rest, or lower its length",
			(unsigned long long)filled, (unsigned long long)lease->length);

	frame->lease = NULL;
	if (lease_send(lease)) {
		frame->lease = lease;
		return NULL;
	}
	Py_DECREF(lease);
	Py_RETURN_NONE;
}

static PyObject *frame_tobytes(struct frame *frame, PyObject *Py_UNUSED(unused))
{
	struct lease *lease = frame_lease(frame);
	PyObject *bytes = lease ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)lease->length) : NULL;

	if (bytes && lease_read(lease, PyBytes_AS_STRING(bytes), lease->length))
		Py_CLEAR(bytes);
	return bytes;
}

PyObject *frame_copy(struct frame *frame, PyObject *Py_UNUSED(unused))
{
	struct frame *copy = frame_new_copy(frame->format);
	struct lease *lease;

	if (!copy)
		return NULL;
	copy->facts = frame->facts;
	lease = frame_lease(frame);
	if (lease)
		copy->lease->length = lease->length;
	if (!lease || lease_read(lease, copy->lease->host_pointer, (size_t)lease->format->size))
		Py_CLEAR(copy);
	return (PyObject *)copy;
}

/* A card must find the bytes in the GPU, and not on their way there. */
static int write_through(struct lease *lease, uint64_t offset, const Py_buffer *data)
{
	int err = peerdma_buffer_write(lease->buffer, lease->offset + offset, data->buf,
				       (size_t)data->len);

	err = err ?: peerdma_buffer_flush(lease->buffer);
	return err == -EOPNOTSUPP ? 0 : err;
}

static int write_bytes(struct lease *lease, uint64_t offset, const Py_buffer *data)
{
	int err = 0;

	if (offset > (uint64_t)lease->format->size ||
	    (uint64_t)data->len > lease->format->size - offset)
		return !PyErr_Format(PyExc_ValueError,
				     "%zd bytes at offset %llu do not fit in a frame of %zd",
				     data->len, (unsigned long long)offset, lease->format->size);
	if (lease_wait(lease))
		return -1;
	if (lease->ring)
		err = WITHOUT_GIL(write_through(lease, offset, data));
	else
		memmove(lease->host_pointer + offset, data->buf, (size_t)data->len);
	if (err)
		return !raise_error(err);
	lease->written += (uint64_t)data->len;
	lease->written_end = Py_MAX(lease->written_end, offset + (uint64_t)data->len);
	return 0;
}

static PyObject *frame_write(struct frame *frame, PyObject *args)
{
	struct lease *lease;
	uint64_t offset;
	Py_buffer data;
	int err;

	if (!PyArg_ParseTuple(args, "y*O&:write", &data, to_u64, &offset))
		return NULL;
	lease = frame_lease(frame);
	Py_XINCREF(lease);
	err = !lease || write_bytes(lease, offset, &data);
	Py_XDECREF(lease);
	PyBuffer_Release(&data);
	return err ? NULL : none_or_error(0);
}

static PyObject *frame_name_stream(struct frame *frame, PyObject *args)
{
	struct lease *lease;
	PyObject *owner;
	uint64_t handle;

	if (!PyArg_ParseTuple(args, "O&O", to_u64, &handle, &owner) ||
	    !(lease = frame_lease(frame)))
		return NULL;
	if (lease->slot && lease->gpu_pointer) {
		slot_watch(lease->slot);
		streams_add(&lease->slot->streams, (void *)(uintptr_t)handle, owner);
	}
	Py_RETURN_NONE;
}

/* For __cuda_array_interface__, whose consumer names no stream and holds only this object. */
static PyObject *frame_lend_pointer(struct frame *frame, PyObject *Py_UNUSED(unused))
{
	struct lease *lease = frame_lease(frame);

	if (!lease)
		return NULL;
	if (!lease->gpu_pointer)
		return PyErr_Format(PyExc_AttributeError,
				    "no GPU sees this frame; capture it with memory='gpu'");
	frame_keep_lease(frame);
	lease_export(lease);
	if (lease->slot)
		streams_add(&lease->slot->streams, NULL, NULL);
	return PyLong_FromVoidPtr(lease->gpu_pointer);
}

/* All the bytes, as an object with the buffer protocol; None if the CPU cannot see them. */
static PyObject *frame_lend_bytes(struct frame *frame, PyObject *Py_UNUSED(unused))
{
	struct lease *lease = frame_lease(frame);

	if (!lease || !lease->host_pointer)
		return lease ? none_or_error(0) : NULL;
	Py_INCREF(lease);
	lease_export(lease);
	return (PyObject *)lease;
}

/* With its own array, the program reaches the frame through one of these two numbers. */
static PyObject *get_place(PyObject *self, void *wants_offset)
{
	struct frame *frame = (struct frame *)self;
	struct lease *lease = frame->lease;

	if (lease && lease->slot && lease->ring->is_shared) {
		Py_INCREF(lease);
		lease->is_exported |= lease->ring->is_playback;
		lease_note_use(lease);
		Py_DECREF(lease);
	}
	return PyLong_FromUnsignedLongLong(wants_offset ? frame->facts.offset : frame->facts.slot);
}

static int set_length(PyObject *self, PyObject *value, void *Py_UNUSED(unused))
{
	struct frame *frame = (struct frame *)self;
	Py_ssize_t length;
	struct lease *lease;

	if (!value) {
		PyErr_SetString(PyExc_AttributeError, "a frame's length cannot be deleted");
		return -1;
	}
	length = PyNumber_AsSsize_t(value, NULL);
	if (PyErr_Occurred() || !(lease = frame_lease(frame)))
		return -1;
	if (length < 1 || length > lease->format->size) {
		PyErr_Format(PyExc_ValueError, "length must be from 1 to %zd, not %S",
			     lease->format->size, value);
		return -1;
	}
	frame->facts.length = lease->length = (uint64_t)length;
	return 0;
}

static PyObject *get_length(PyObject *self, void *Py_UNUSED(unused))
{
	return PyLong_FromUnsignedLongLong(((struct frame *)self)->facts.length);
}

static PyObject *get_layout(PyObject *self, void *Py_UNUSED(unused))
{
	PyObject *layout = ((struct frame *)self)->format->layout;

	Py_INCREF(layout);
	return layout;
}

#define FACT(name, type, member)                                           \
	{                                                                  \
		name, type, offsetof(struct frame, facts.member), READONLY \
	}

PyTypeObject frame_type = {
	TYPE("FrameBase", struct frame),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	.tp_dealloc = frame_dealloc,
	.tp_as_buffer = &(PyBufferProcs){ frame_get_buffer, frame_release_buffer },
	.tp_methods =
		(PyMethodDef[]){
			{ "release", (PyCFunction)frame_release, METH_NOARGS,
			  "Give up this object's own claim on the slot." },
			{ "send", (PyCFunction)frame_send, METH_NOARGS,
			  "Send a playback frame, once the GPU has finished its work on it so far." },
			{ "tobytes", (PyCFunction)frame_tobytes, METH_NOARGS,
			  "A copy of the first `length` bytes, wherever they are." },
			{ "copy", (PyCFunction)frame_copy, METH_NOARGS,
			  "A frame in ordinary host memory, which holds no slot." },
			METHOD("__enter__", frame_enter, METH_NOARGS),
			METHOD("__exit__", frame_release, METH_VARARGS),
			METHOD("__dlpack__", frame_dlpack, METH_FASTCALL | METH_KEYWORDS),
			METHOD("__dlpack_device__", frame_dlpack_device, METH_NOARGS),
			METHOD("_write", frame_write, METH_VARARGS),
			METHOD("_name_stream", frame_name_stream, METH_VARARGS),
			METHOD("_lend_pointer", frame_lend_pointer, METH_NOARGS),
			METHOD("_lend_bytes", frame_lend_bytes, METH_NOARGS),
			{ 0 },
		},
	.tp_members =
		(PyMemberDef[]){
			FACT("sequence", T_ULONGLONG, sequence),
			FACT("position", T_ULONGLONG, position),
			FACT("timestamp_ns", T_ULONGLONG, timestamp_ns),
			FACT("lost", T_UINT, lost),
			FACT("_flags", T_UINT, flags),
			FACT("_slot", T_UINT, slot),
			{ 0 },
		},
	.tp_getset =
		(PyGetSetDef[]){
			{ "slot", get_place },
			{ "offset", get_place, NULL, "Of the slot in its buffer, in bytes.",
			  &frame_type },
			{ "length", get_length, set_length,
			  "The bytes that count. For playback, lower it to send less." },
			{ "_layout", get_layout },
			{ 0 },
		},
};

static PyObject *set_frame_class(PyObject *Py_UNUSED(module), PyObject *type)
{
	if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, &frame_type))
		return PyErr_Format(PyExc_TypeError, "a subclass of FrameBase is needed");
	Py_INCREF(type);
	frame_class = (PyTypeObject *)type;
	Py_RETURN_NONE;
}

PyMethodDef frame_functions[] = { METHOD("set_frame_class", set_frame_class, METH_O), { 0 } };
