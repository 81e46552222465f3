// SPDX-License-Identifier: MIT
/*
 * Which CUDA streams may be using a slot.
 *
 * A slot is "watched" from when the program can reach it on the GPU until it goes back. It collects
 * each stream that DLPack names, and each that a framework makes current meanwhile; see
 * peerdma/_frameworks.py.
 */
#include "native.h"

#define LEGACY_STREAM ((struct CUstream_st *)1)
#define PER_THREAD_STREAM ((struct CUstream_st *)2)
#define MAX_GPUS 64

static struct list watched = { &watched, &watched };

/* Functions of a GPU's number. Each gives its framework's stream: a number, or an object with .ptr.
 */
static PyObject *getters;
static PyObject *finder;
static Py_ssize_t modules_seen;

/* Have the Python layer look for new frameworks whenever a module has been imported. */
int find_frameworks(void)
{
	Py_ssize_t modules = PyDict_Size(PyImport_GetModuleDict());
	PyObject *complete;

	if (modules == modules_seen || !finder)
		return 0;
	complete = PyObject_CallNoArgs(finder);
	if (complete == Py_True)
		modules_seen = modules;
	Py_XDECREF(complete);
	return complete ? 0 : -1;
}

static bool make_room(struct cuda_streams *streams)
{
	size_t room = 2 * streams->room + 2;
	void *handles = PyMem_Realloc(streams->handles, room * sizeof(void *)), *owners;

	if (!handles)
		return false;
	streams->handles = handles;
	owners = PyMem_Realloc(streams->owners, room * sizeof(void *));
	if (!owners)
		return false;
	streams->owners = owners;
	streams->room = room;
	return true;
}

/* Runs no Python code. */
void streams_add(struct cuda_streams *streams, struct CUstream_st *handle, PyObject *owner)
{
	size_t i = 0;

	/* Another thread may drop the frame, and the legacy stream waits for every thread's own. */
	if (!handle || handle == PER_THREAD_STREAM)
		handle = LEGACY_STREAM;
	while (i < streams->count && streams->handles[i] != handle)
		i++;
	if (i == streams->room && !make_room(streams)) {
		streams->incomplete = true;
		return;
	}
	if (i == streams->count) {
		streams->handles[i] = handle;
		streams->owners[streams->count++] = NULL;
	}
	if (owner && !streams->owners[i]) {
		Py_INCREF(owner);
		streams->owners[i] = owner;
	}
}

/* The getters are compiled code, so no signal handler runs in them. No exception may be pending. */
void streams_add_current(struct cuda_streams *streams, int gpu)
{
	static PyObject *ptr;

	ptr = ptr ?: PyUnicode_InternFromString("ptr");
	for (Py_ssize_t i = 0; getters && Py_IsInitialized() && i < PyList_GET_SIZE(getters); i++) {
		PyObject *number = PyLong_FromLong(gpu), *field = NULL;
		PyObject *stream =
			number ? PyObject_CallOneArg(PyList_GET_ITEM(getters, i), number) : NULL;
		void *handle = NULL;

		if (stream && PyLong_Check(stream))
			handle = PyLong_AsVoidPtr(stream);
		else if (stream && ptr && (field = PyObject_GetAttr(stream, ptr)))
			handle = PyLong_AsVoidPtr(field);
		/* A framework that cannot use this GPU has no work on it. */
		if (PyErr_Occurred())
			PyErr_Clear();
		else
			streams_add(streams, handle, field ? stream : NULL);
		Py_XDECREF(field);
		Py_XDECREF(stream);
		Py_XDECREF(number);
	}
}

void streams_clear(struct cuda_streams *streams)
{
	streams->incomplete = false;
	while (streams->count) {
		PyObject *owner = streams->owners[--streams->count];

		Py_XDECREF(owner);
	}
}

void streams_free(struct cuda_streams *streams)
{
	streams_clear(streams);
	PyMem_Free(streams->handles);
	PyMem_Free(streams->owners);
}

/* Wait for their work so far. Returns -1 with an exception set. */
int streams_wait(const struct cuda_streams *streams, struct peerdma_buffer *buffer)
{
	struct cuda_streams copy = { .incomplete = streams->incomplete };
	int err, slice_ms = SLICE_MS;

	/* Other threads may add to the original. */
	for (size_t i = 0; i < streams->count; i++)
		streams_add(&copy, streams->handles[i], streams->owners[i]);
	/* Each try also waits for newer work, so it must be longer to catch up with a busy stream.
	 */
	do {
		err = WITHOUT_GIL(
			peerdma_cuda_synchronize(buffer, copy.handles, copy.count, slice_ms));
		slice_ms *= slice_ms < INT_MAX / 4 ? 4 : 1;
	} while (found_nothing(err) && !PyErr_CheckSignals());

	if (err && !found_nothing(err))
		raise_error(err);
	else if (!err && copy.incomplete)
		err = !PyErr_NoMemory();
	streams_free(&copy);
	return err ? -1 : 0;
}

void slot_watch(struct slot *slot)
{
	if (slot->is_watched)
		return;
	slot->is_watched = true;
	list_append(&watched, &slot->node);
}

void slot_unwatch(struct slot *slot)
{
	slot->is_watched = false;
	list_remove(&slot->node);
}

static void tell_watched(int gpu)
{
	struct cuda_streams current = { 0 };

	streams_add_current(&current, gpu);
	list_for_each(node, &watched) {
		struct slot *slot = container_of(node, struct slot, node);

		for (size_t i = 0; slot->gpu == gpu && i < current.count; i++)
			streams_add(&slot->streams, current.handles[i], current.owners[i]);
		slot->streams.incomplete |= current.incomplete;
	}
	streams_free(&current);
}

/* This thread has changed its stream. */
static PyObject *note_streams(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
	uint64_t gpus = 0;

	list_for_each(node, &watched)
		gpus |= (uint64_t)1 << container_of(node, struct slot, node)->gpu % MAX_GPUS;
	for (; gpus; gpus &= gpus - 1)
		tell_watched(__builtin_ctzll(gpus));
	Py_RETURN_NONE;
}

static PyObject *hold_frees(PyObject *Py_UNUSED(module), PyObject *hold)
{
	void (*call)(void) = hold == Py_True ? peerdma_cuda_hold_frees : peerdma_cuda_allow_frees;

	return none_or_error(WITHOUT_GIL((call(), 0)));
}

static PyObject *set_frameworks(PyObject *Py_UNUSED(module), PyObject *args)
{
	if (!PyArg_ParseTuple(args, "OO!", &finder, &PyList_Type, &getters))
		return NULL;
	Py_INCREF(finder);
	Py_INCREF(getters);
	Py_RETURN_NONE;
}

/* Wait for the frameworks' current streams, and for one more unless that is None. */
static PyObject *finish_current(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct cuda_streams streams = { 0 };
	struct peerdma_buffer *buffer;
	uint64_t handle = 0;
	PyObject *other;
	int gpu, err;

	if (!PyArg_ParseTuple(args, "O&iO", to_handle, &buffer, &gpu, &other) ||
	    (other != Py_None && !to_u64(other, &handle)) || find_frameworks())
		return NULL;
	streams_add_current(&streams, gpu);
	if (other != Py_None || !streams.count)
		streams_add(&streams, (void *)(uintptr_t)handle, NULL);
	err = streams_wait(&streams, buffer);
	streams_free(&streams);
	return err ? NULL : none_or_error(0);
}

PyMethodDef cuda_stream_methods[] = {
	METHOD("note_streams", note_streams, METH_NOARGS),
	METHOD("hold_frees", hold_frees, METH_O),
	METHOD("set_frameworks", set_frameworks, METH_VARARGS),
	METHOD("finish_current", finish_current, METH_VARARGS),
	{ 0 },
};
