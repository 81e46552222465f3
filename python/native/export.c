// SPDX-License-Identifier: MIT
/* A frame as an array: its format, the buffer protocol and DLPack. */
#include "native.h"

/* DLPack's tensor, and its two wrappers: before version 1, and since. */
struct tensor {
	void *data;
	int32_t device_type, device;
	int32_t dimensions;
	uint8_t code, bits;
	uint16_t lanes;
	int64_t *shape, *strides;
	uint64_t byte_offset;
};

struct managed {
	struct tensor tensor;
	struct lease *lease;
	void (*deleter)(struct managed *self);
};

struct versioned {
	uint32_t major, minor;
	struct lease *lease;
	void (*deleter)(struct versioned *self);
	uint64_t flags;
	struct tensor tensor;
};

#define MANAGED "dltensor"
#define VERSIONED "dltensor_versioned"
#define DLPACK_CPU 1
#define DLPACK_CUDA 2
#define DLPACK_IS_COPIED 2U

static int read_numbers(PyObject *tuple, Py_ssize_t *numbers, int count)
{
	for (int i = 0; i < count; i++) {
		PyObject *item = PyTuple_GetItem(tuple, i);

		numbers[i] = item ? PyLong_AsSsize_t(item) : -1;
		if (numbers[i] < 0 && PyErr_Occurred())
			return -1;
	}
	return 0;
}

static PyObject *format_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	PyObject *layout, *shape, *strides, *letters;
	Py_ssize_t size, item_size;
	struct format *format;
	int code;

	if (!PyArg_ParseTuple(args, "OO!O!nniO", &layout, &PyTuple_Type, &shape, &PyTuple_Type,
			      &strides, &size, &item_size, &code, &letters))
		return NULL;
	if (PyTuple_GET_SIZE(shape) > MAX_DIMENSIONS)
		return PyErr_Format(PyExc_ValueError, "a frame has at most %d dimensions",
				    MAX_DIMENSIONS);
	format = (struct format *)type->tp_alloc(type, 0);
	if (!format)
		return NULL;

	Py_INCREF(layout);
	Py_INCREF(letters);
	format->layout = layout;
	format->letters = letters;
	format->dimensions = (int)PyTuple_GET_SIZE(shape);
	format->dlpack_code = code;
	format->size = size;
	format->item_size = item_size;
	if (read_numbers(shape, format->shape, format->dimensions) ||
	    read_numbers(strides, format->strides, format->dimensions))
		Py_CLEAR(format);
	return (PyObject *)format;
}

static void format_dealloc(PyObject *self)
{
	Py_DECREF(((struct format *)self)->layout);
	Py_DECREF(((struct format *)self)->letters);
	PyObject_Free(self);
}

PyTypeObject format_type = {
	TYPE("Format", struct format),
	.tp_flags = Py_TPFLAGS_DEFAULT,
	.tp_new = format_new,
	.tp_dealloc = format_dealloc,
};

static bool wants(int flags, int request)
{
	return (flags & request) == request;
}

/* Returns why this view cannot be given, or NULL. */
static const char *refuse_view(const struct frame *frame, const Py_buffer *view, int flags)
{
	bool is_dense = PyBuffer_IsContiguous(view, 'C');

	if (!view->buf)
		return "this frame is in GPU memory; use DLPack, write(), or copy() for a copy in host memory";
	if (wants(flags, PyBUF_FORMAT) && !PyBytes_Check(frame->format->letters))
		return "the buffer protocol has no such type; use DLPack, numpy.asarray(), write() or tobytes()";
	if ((!is_dense && (!wants(flags, PyBUF_STRIDES) || wants(flags, PyBUF_C_CONTIGUOUS) ||
			   wants(flags, PyBUF_ANY_CONTIGUOUS))) ||
	    (wants(flags, PyBUF_F_CONTIGUOUS) && !PyBuffer_IsContiguous(view, 'F')))
		return "this frame is not contiguous in that order; use numpy.asarray(), or tobytes()";
	return NULL;
}

/* The view refers to the frame's lease, which keeps the memory and the shape. */
int frame_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
	struct frame *frame = (struct frame *)self;
	struct format *format = frame->format;
	struct lease *lease = frame_lease(frame);
	const char *refusal;

	view->obj = NULL;
	if (!lease)
		return -1;
	*view = (Py_buffer){
		.buf = lease->host_pointer,
		.len = format->item_size,
		.itemsize = format->item_size,
		.ndim = format->dimensions,
		.shape = format->shape,
		.strides = format->strides,
	};
	for (int i = 0; i < format->dimensions; i++)
		view->len *= format->shape[i];
	refusal = refuse_view(frame, view, flags);
	if (refusal) {
		PyErr_SetString(PyExc_BufferError, refusal);
		return -1;
	}

	if (wants(flags, PyBUF_FORMAT))
		view->format = PyBytes_AS_STRING(format->letters);
	if (!wants(flags, PyBUF_STRIDES))
		view->strides = NULL;
	if (!wants(flags, PyBUF_ND)) {
		view->shape = NULL;
		view->ndim = 1;
	}
	/* numpy.ndarray(buffer=frame) asks like this, and then holds only the frame. */
	if (wants(flags, PyBUF_ANY_CONTIGUOUS))
		frame_keep_lease(frame);
	Py_INCREF(lease);
	view->obj = (PyObject *)lease;
	lease_export(lease);
	return 0;
}

static void delete_managed(struct managed *self)
{
	let_go(self->lease);
	free(self);
}

static void delete_versioned(struct versioned *self)
{
	let_go(self->lease);
	free(self);
}

/* A consumer renames the capsule, and calls the deleter itself. */
static void destroy_capsule(PyObject *capsule)
{
	if (PyCapsule_IsValid(capsule, MANAGED))
		delete_managed(PyCapsule_GetPointer(capsule, MANAGED));
	else if (PyCapsule_IsValid(capsule, VERSIONED))
		delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
}

static PyObject *new_capsule(struct lease *lease, bool on_cpu, bool versioned, uint64_t flags)
{
	const struct format *format = lease->format;
	struct {
		union {
			struct managed managed;
			struct versioned versioned;
		};
		int64_t numbers[];
	} *block = malloc(sizeof(*block) + 2 * sizeof(int64_t) * (size_t)format->dimensions);
	struct tensor tensor = {
		.data = on_cpu ? lease->host_pointer : lease->gpu_pointer,
		.device_type = on_cpu ? DLPACK_CPU : DLPACK_CUDA,
		.device = on_cpu ? 0 : lease->gpu,
		.dimensions = format->dimensions,
		.code = (uint8_t)format->dlpack_code,
		.bits = (uint8_t)(8 * format->item_size),
		.lanes = 1,
	};
	PyObject *capsule;

	if (!block)
		return PyErr_NoMemory();
	tensor.shape = block->numbers;
	tensor.strides = block->numbers + format->dimensions;
	for (int i = 0; i < format->dimensions; i++) {
		tensor.shape[i] = format->shape[i];
		tensor.strides[i] = format->strides[i] / format->item_size;
	}
	if (versioned)
		block->versioned =
			(struct versioned){ 1, 0, lease, delete_versioned, flags, tensor };
	else
		block->managed = (struct managed){ tensor, lease, delete_managed };

	capsule = PyCapsule_New(block, versioned ? VERSIONED : MANAGED, destroy_capsule);
	if (capsule)
		Py_INCREF(lease);
	else
		free(block);
	return capsule;
}

static PyObject *export_copy(struct frame *frame, bool versioned)
{
	struct frame *copy = (struct frame *)frame_copy(frame, NULL);
	PyObject *capsule =
		copy ? new_capsule(copy->lease, true, versioned, DLPACK_IS_COPIED) : NULL;

	Py_XDECREF(copy);
	return capsule;
}

/* The frame is complete, so the consumer's stream has nothing to wait for. -1 names no stream. */
static PyObject *export_in_place(struct lease *lease, bool on_cpu, bool versioned, long long stream)
{
	PyObject *capsule = new_capsule(lease, on_cpu, versioned, 0);

	if (!capsule)
		return NULL;
	lease_export(lease);
	if (!on_cpu && lease->slot && stream != -1)
		streams_add(&lease->slot->streams, (void *)(uintptr_t)stream, NULL);
	return capsule;
}

/* The arguments of __dlpack__(). */
struct request {
	long long stream;
	int version[2], device[2];
	int copy; /* -1 for "if need be" */
};

static int read_pair(PyObject *value, int *pair)
{
	return !PyArg_Parse(value, "(ii);a pair of numbers is needed", &pair[0], &pair[1]);
}

/* By hand, since PyArg_ParseTupleAndKeywords() would cost more than all the rest of an export. */
static int read_argument(struct request *request, PyObject *name, PyObject *value)
{
	bool given = value != Py_None;

	if (!PyUnicode_CompareWithASCIIString(name, "stream"))
		return given && (request->stream = PyLong_AsLongLong(value)) == -1 &&
		       PyErr_Occurred();
	if (!PyUnicode_CompareWithASCIIString(name, "max_version"))
		return given && read_pair(value, request->version);
	if (!PyUnicode_CompareWithASCIIString(name, "dl_device"))
		return given && read_pair(value, request->device);
	if (!PyUnicode_CompareWithASCIIString(name, "copy"))
		return given && (request->copy = PyObject_IsTrue(value)) < 0;
	return !PyErr_Format(PyExc_TypeError, "__dlpack__() has no argument '%U'", name);
}

PyObject *frame_dlpack(struct frame *frame, PyObject *const *values, Py_ssize_t positional,
		       PyObject *names)
{
	struct request request = { .copy = -1 };
	const int *device = request.device;
	struct lease *lease;
	bool on_cpu, versioned;

	if (positional)
		return PyErr_Format(PyExc_TypeError, "__dlpack__() takes its arguments by name");
	for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++)
		if (read_argument(&request, PyTuple_GET_ITEM(names, i), values[i]))
			return NULL;
	lease = frame_lease(frame);
	if (!lease)
		return NULL;
	versioned = request.version[0] >= 1;
	if (frame->format->dlpack_code < 0)
		return PyErr_Format(
			PyExc_BufferError,
			"DLPack has no structured or big-endian types; use numpy.asarray(), for GPU memory on "
			"frame.copy(), or capture the frame as a plain type");

	on_cpu = device[0] ? device[0] == DLPACK_CPU : !lease->gpu_pointer;
	if (!on_cpu && device[0] &&
	    (device[0] != DLPACK_CUDA || !lease->gpu_pointer || device[1] != lease->gpu))
		return PyErr_Format(
			PyExc_BufferError,
			"this frame is not on that device; export it where it is, and move the array");
	if (!on_cpu && request.copy > 0)
		return PyObject_CallMethod((PyObject *)frame, "_copy_on_gpu", "Li",
					   request.stream ?: 1, versioned);
	if (on_cpu && !lease->host_pointer && !request.copy)
		return PyErr_Format(
			PyExc_BufferError,
			"this frame is in GPU memory, so the CPU needs a copy; leave out copy=False");
	if (on_cpu && (request.copy > 0 || !lease->host_pointer))
		return export_copy(frame, versioned);
	return export_in_place(lease, on_cpu, versioned, request.stream);
}

PyObject *frame_dlpack_device(struct frame *frame, PyObject *Py_UNUSED(unused))
{
	const struct lease *lease = frame_lease(frame);

	if (!lease)
		return NULL;
	return lease->gpu_pointer ? Py_BuildValue("ii", DLPACK_CUDA, lease->gpu) :
				    Py_BuildValue("ii", DLPACK_CPU, 0);
}
