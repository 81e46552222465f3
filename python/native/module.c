// SPDX-License-Identifier: MIT
/* The module, its errors, and handles. */
#include "native.h"

static PyObject *make_error;

PyObject *raise_text(int err, const char *text)
{
	PyObject *error = PyObject_CallFunction(
		make_error, "iN", -err,
		PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"));

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

PyObject *raise_error(int err)
{
	return raise_text(err, peerdma_last_error());
}

PyObject *none_or_error(int err)
{
	if (err)
		return raise_error(err);
	Py_RETURN_NONE;
}

/* The converters are for PyArg_ParseTuple's "O&". Its own codes wrap a number in silence. */
int to_u64(PyObject *object, void *value)
{
	PyObject *number = PyNumber_Index(object);
	uint64_t result = number ? PyLong_AsUnsignedLongLong(number) : UINT64_MAX;

	Py_XDECREF(number);
	if (result == UINT64_MAX && PyErr_Occurred())
		return 0;
	*(uint64_t *)value = result;
	return 1;
}

int to_u32(PyObject *object, void *value)
{
	uint64_t wide;

	if (!to_u64(object, &wide))
		return 0;
	if (wide > UINT32_MAX) {
		PyErr_SetString(PyExc_OverflowError, "the number does not fit in 32 bits");
		return 0;
	}
	*(uint32_t *)value = (uint32_t)wide;
	return 1;
}

/* For a call that can race with a close. The library refuses a handle that was released. */
int to_any_handle(PyObject *object, void *value)
{
	if (!PyObject_TypeCheck(object, &handle_type)) {
		PyErr_SetString(PyExc_TypeError, "a handle is needed");
		return 0;
	}
	memcpy(value, &((struct handle *)object)->value, sizeof(void *));
	return 1;
}

int to_handle(PyObject *object, void *value)
{
	if (!to_any_handle(object, value))
		return 0;
	if (!((struct handle *)object)->closed)
		return 1;
	PyErr_SetString(PyExc_ValueError, "this peerdma object is closed");
	return 0;
}

/* Drop a reference from any thread, with or without the GIL. */
void let_go(void *object)
{
	PyObject *type, *value, *traceback;
	PyGILState_STATE state;

	/* A consumer may outlive the interpreter. */
	if (!Py_IsInitialized())
		return;
	state = PyGILState_Ensure();
	PyErr_Fetch(&type, &value, &traceback);
	if (Py_TYPE((PyObject *)object) == &lease_type && Py_REFCNT((PyObject *)object) > 1)
		lease_note_use(object);
	Py_DECREF((PyObject *)object);
	PyErr_Restore(type, value, traceback);
	PyGILState_Release(state);
}

/* For the result of a call that makes a handle. */
PyObject *new_handle(int err, void *value, int (*release)(void *value))
{
	struct handle *handle;

	if (err)
		return raise_error(err);
	handle = (struct handle *)PyType_GenericAlloc(&handle_type, 0);
	if (!handle) {
		WITHOUT_GIL(release(value));
		return NULL;
	}
	handle->value = value;
	handle->release = release;
	return (PyObject *)handle;
}

/* A second release says whether a device can still reach the memory. */
static PyObject *handle_close(struct handle *handle, PyObject *Py_UNUSED(unused))
{
	PyObject *result;

	handle->closed = true;
	result = none_or_error(WITHOUT_GIL(handle->release(handle->value)));
	Py_CLEAR(handle->kept);
	return result;
}

/* In a garbage cycle, this runs before any of what a loop uses is freed. */
static void handle_finalize(PyObject *self)
{
	struct handle *handle = (struct handle *)self;

	if (handle->kept && !handle->closed) {
		handle->closed = true;
		WITHOUT_GIL(handle->release(handle->value));
	}
}

static int handle_traverse(PyObject *self, visitproc visit, void *arg)
{
	Py_VISIT(((struct handle *)self)->kept);
	return 0;
}

static void handle_dealloc(PyObject *self)
{
	struct handle *handle = (struct handle *)self;

	PyObject_GC_UnTrack(self);
	if (!handle->closed)
		WITHOUT_GIL(handle->release(handle->value));
	Py_XDECREF(handle->kept);
	PyObject_GC_Del(self);
}

static PyObject *handle_closed(PyObject *self, void *Py_UNUSED(unused))
{
	return PyBool_FromLong(((struct handle *)self)->closed);
}

PyTypeObject handle_type = {
	TYPE("Handle", struct handle),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
	.tp_dealloc = handle_dealloc,
	.tp_finalize = handle_finalize,
	.tp_traverse = handle_traverse,
	.tp_methods = (PyMethodDef[]){ METHOD("close", handle_close, METH_NOARGS), { 0 } },
	.tp_getset = (PyGetSetDef[]){ { "closed", handle_closed }, { 0 } },
};

static int add_constants(PyObject *module)
{
#define CONSTANT(name)                \
	{                             \
#name, PEERDMA_##name \
	}
	static const struct {
		const char *name;
		long value;
	} constants[] = {
		CONSTANT(ALLOC_HOST),	     CONSTANT(ALLOC_OR_HOST),
		CONSTANT(ALLOC_NO_WAIT),     CONSTANT(ALLOC_SHAREABLE),
		CONSTANT(STREAM_NEWEST),     CONSTANT(STREAM_UNPACED),
		CONSTANT(STREAM_PLAYBACK),   CONSTANT(STREAM_DROP),
		CONSTANT(STREAM_CONTINUOUS), CONSTANT(STREAM_PACKETS),
		CONSTANT(STREAM_FLUSH),	     CONSTANT(STATS_POLLED),
		CONSTANT(STATS_CUT),	     CONSTANT(CAN_FILTER_REGISTERS),
		CONSTANT(STATS_FLUSHED),     CONSTANT(MAX_SLOTS),
		CONSTANT(LOOP_MAX_SLOTS),    CONSTANT(LOOP_ENDLESS),
		CONSTANT(LOOP_STATELESS),    CONSTANT(LOOP_NO_CONDITIONALS),
	};
	int err = PyModule_AddStringConstant(module, "VERSION", peerdma_version());

	for (size_t i = 0; !err && i < Py_ARRAY_LENGTH(constants); i++)
		err = PyModule_AddIntConstant(module, constants[i].name, constants[i].value);
	return err;
}

static struct PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "peerdma._native",
					 .m_size = -1 };

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
	PyTypeObject *types[] = { &handle_type, &format_type, &ring_type, &frame_type };
	PyMethodDef *functions[] = { call_methods,	  card_methods,	  loop_methods,
				     pair_methods,	  record_methods, share_methods,
				     cuda_stream_methods, frame_functions };
	PyObject *errors = PyImport_ImportModule("peerdma._errors"), *module;
	int err;

	make_error = errors ? PyObject_GetAttrString(errors, "error") : NULL;
	Py_XDECREF(errors);
	module = make_error ? PyModule_Create(&definition) : NULL;
	if (!module)
		return NULL;

	err = PyType_Ready(&lease_type) ?: add_constants(module);
	for (size_t i = 0; !err && i < sizeof(types) / sizeof(PyTypeObject *); i++)
		err = PyModule_AddType(module, types[i]);
	for (size_t i = 0; !err && i < sizeof(functions) / sizeof(PyMethodDef *); i++)
		err = PyModule_AddFunctions(module, functions[i]);
	if (err)
		Py_CLEAR(module);
	return module;
}
