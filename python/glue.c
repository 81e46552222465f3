// SPDX-License-Identifier: MIT
/*
 * What Python code cannot do: destructors that may run while an exception is pending or without
 * the GIL, and the buffer protocol before 3.12.
 *
 * The declarations are from Python's stable ABI, so one build serves every version and needs none
 * of its headers. Calls come through ctypes.PyDLL, with the GIL held.
 */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct object PyObject;

struct type_slot {
	int slot;
	void *function;
};

struct type_spec {
	const char *name;
	int basic_size, item_size;
	unsigned flags;
	struct type_slot *slots;
};

#define SLOT_GET_BUFFER 1
#define TYPE_IS_BASE (1U << 10)
#define TYPE_HAS_VERSION_TAG (1U << 18)

int Py_IsInitialized(void);
void Py_IncRef(PyObject *object);
void Py_DecRef(PyObject *object);
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
void PyErr_Restore(PyObject *type, PyObject *value, PyObject *traceback);
PyObject *PyErr_NoMemory(void);
PyObject *Py_BuildValue(const char *format, ...);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *state);
PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *));
int PyCapsule_IsValid(PyObject *capsule, const char *name);
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
PyObject *PyObject_CallMethod(PyObject *object, const char *name, const char *format, ...);
int PyObject_GetBuffer(PyObject *object, void *view, int flags);
PyObject *PyType_FromSpec(struct type_spec *spec);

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
	PyObject *owner;
	void (*deleter)(struct managed *self);
};

struct versioned {
	uint32_t major, minor;
	PyObject *owner;
	void (*deleter)(struct versioned *self);
	uint64_t flags;
	struct tensor tensor;
};

#define MANAGED "dltensor"
#define VERSIONED "dltensor_versioned"

PyObject *glue_capsule(PyObject *owner, const struct tensor *tensor, bool versioned);
PyObject *glue_buffer_base(void);
PyObject *glue_hold(void *stream, int (*hold)(void *stream), int (*drop)(void *stream));
void glue_keep(PyObject *owner);
void glue_let_go(PyObject *owner);

void glue_keep(PyObject *owner)
{
	Py_IncRef(owner);
}

/* Any thread may call this, with or without the GIL. */
void glue_let_go(PyObject *owner)
{
	PyObject *type, *value, *traceback;
	int state;

	/* A consumer may outlive the interpreter. */
	if (!Py_IsInitialized())
		return;
	state = PyGILState_Ensure();
	PyErr_Fetch(&type, &value, &traceback);
	Py_DecRef(owner);
	PyErr_Restore(type, value, traceback);
	PyGILState_Release(state);
}

static int (*drop_stream)(void *stream);

/* The last drop frees memory, which may wait for the GPU. */
static void destroy_hold(PyObject *capsule)
{
	void *stream = PyCapsule_GetPointer(capsule, NULL), *state = PyEval_SaveThread();

	drop_stream(stream);
	PyEval_RestoreThread(state);
}

/* An object that holds a stream until it is gone, or None. No Ctrl-C can come between the two. */
PyObject *glue_hold(void *stream, int (*hold)(void *stream), int (*drop)(void *stream))
{
	PyObject *capsule;

	if (hold(stream))
		return Py_BuildValue("");
	drop_stream = drop;
	capsule = PyCapsule_New(stream, NULL, destroy_hold);
	if (!capsule)
		drop(stream);
	return capsule;
}

static void delete_managed(struct managed *self)
{
	glue_let_go(self->owner);
	free(self);
}

static void delete_versioned(struct versioned *self)
{
	glue_let_go(self->owner);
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

/* A capsule with a copy of @tensor, which keeps @owner alive. */
PyObject *glue_capsule(PyObject *owner, const struct tensor *tensor, bool versioned)
{
	size_t extents = (size_t)tensor->dimensions * sizeof(int64_t);
	struct tensor copy = *tensor;
	PyObject *capsule;
	struct {
		union {
			struct managed managed;
			struct versioned versioned;
		};
		int64_t numbers[];
	} *block = malloc(sizeof(*block) + 2 * extents);

	if (!block)
		return PyErr_NoMemory();
	copy.shape = memcpy(block->numbers, tensor->shape, extents);
	copy.strides = memcpy(block->numbers + tensor->dimensions, tensor->strides, extents);
	if (versioned)
		block->versioned = (struct versioned){ 1, 0, owner, delete_versioned, 0, copy };
	else
		block->managed = (struct managed){ copy, owner, delete_managed };

	capsule = PyCapsule_New(block, versioned ? VERSIONED : MANAGED, destroy_capsule);
	if (capsule)
		Py_IncRef(owner);
	else
		free(block);
	return capsule;
}

static int get_buffer(PyObject *self, void *view, int flags)
{
	PyObject *exporter = PyObject_CallMethod(self, "_exporter", NULL);
	int result;

	if (!exporter)
		return -1;
	result = PyObject_GetBuffer(exporter, view, flags);
	Py_DecRef(exporter);
	return result;
}

/* A base class whose buffer is that of the object which its _exporter() returns. */
PyObject *glue_buffer_base(void)
{
	static struct type_slot slots[] = { { SLOT_GET_BUFFER, (void *)get_buffer }, { 0 } };
	static struct type_spec spec = {
		.name = "peerdma.BufferBase",
		.flags = TYPE_IS_BASE | TYPE_HAS_VERSION_TAG,
		.slots = slots,
	};

	return PyType_FromSpec(&spec);
}
