// SPDX-License-Identifier: MIT
/* A stream's slots: taking one for a frame, and queueing it behind the GPU's work. */
#include "native.h"

#include <structmember.h>

/* The last drop frees memory, which may wait for the GPU. */
static void drop_hold(struct ring *ring)
{
	if (!ring->has_hold)
		return;
	ring->has_hold = false;
	WITHOUT_GIL(peerdma_stream_drop(ring->stream));
}

void ring_leave(struct ring *ring)
{
	if (!--ring->users && ring->closed)
		drop_hold(ring);
}

/* For a slot that is not watched. Returns the library's error. */
int ring_queue(struct ring *ring, struct slot *slot)
{
	const struct cuda_streams *streams = &slot->streams;

	if (streams->incomplete)
		return WITHOUT_GIL(peerdma_cuda_queue_after_all(ring->stream, slot->frame));
	/* A playback frame must not overtake one that waits for the GPU. */
	if (!streams->count && !(ring->is_playback && ring->sees_gpu))
		return peerdma_stream_queue(ring->stream, slot->frame);
	return WITHOUT_GIL(peerdma_cuda_queue_after(ring->stream, slot->frame, streams->handles,
						    streams->count));
}

/* The next acquire reports a revocation, and a forked child has no slot to give back. */
void ring_give_back(struct ring *ring, struct slot *slot)
{
	int err;

	slot->was_dropped = ring->is_playback;
	err = ring->is_playback ? peerdma_stream_put_back(ring->stream, slot->frame) :
				  ring_queue(ring, slot);
	if (err && err != -ESTALE && err != -EPERM && !ring->is_playback)
		list_append(&ring->spare, &slot->node);
}

/* A second failure is raised. The slot then goes back all the same, so that the stream can go on.
 */
static int queue_spares(struct ring *ring)
{
	while (!list_empty(&ring->spare)) {
		struct slot *slot = container_of(ring->spare.next, struct slot, node);
		int err;

		list_remove(&slot->node);
		err = ring_queue(ring, slot);
		if (err) {
			raise_error(err);
			peerdma_stream_queue(ring->stream, slot->frame);
			return -1;
		}
	}
	return 0;
}

static int raise_closed(void)
{
	raise_text(-EPIPE, "the stream is closed");
	return -1;
}

static long long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

/* A stream's own spin_us would begin anew with each slice of a wait. */
static int spin(struct peerdma_stream *stream, int spin_us, struct peerdma_frame **out)
{
	long long end = microseconds() + spin_us;
	int err;

	do
		err = peerdma_stream_acquire(stream, 0, out);
	while (err == -EAGAIN && microseconds() < end);
	return err;
}

/* @wait is the library's acquire, or spin(). Leaves *@out alone if nothing has come. */
static int acquire(struct ring *ring, typeof(spin) *wait, int time, struct peerdma_frame **out)
{
	int err;

	if (ring->closed)
		return raise_closed();
	if ((ring->is_shared && ring->sees_gpu && find_frameworks()) || queue_spares(ring))
		return -1;

	err = time ? WITHOUT_GIL(wait(ring->stream, time, out)) :
		     peerdma_stream_acquire(ring->stream, 0, out);
	if (!err || found_nothing(err))
		return 0;
	if (ring->closed)
		return raise_closed();
	raise_error(err);
	return -1;
}

/* What the GPU was writing into a frame that was dropped or cancelled must not land in the next. */
static int prepare(struct ring *ring, struct slot *slot)
{
	unsigned flags = slot->frame->flags;

	if (ring->is_playback && slot->streams.count &&
	    (slot->was_dropped || flags & PEERDMA_FRAME_SHORT) &&
	    streams_wait(&slot->streams, slot->buffer))
		return -1;
	slot->was_dropped = false;
	streams_clear(&slot->streams);

	if (!(flags & PEERDMA_FRAME_LONG) || ring->has_warned)
		return 0;
	ring->has_warned = true;
	return PyErr_WarnFormat(
		PyExc_RuntimeWarning, 1,
		"frame %llu was cut off after %zd bytes; check the shape and dtype, or give continuous=True",
		(unsigned long long)slot->frame->sequence, ring->format->size);
}

static PyObject *wrap(struct ring *ring, struct peerdma_frame *facts)
{
	struct slot *slot = &ring->slots[facts->slot];
	struct frame *frame;

	slot->frame = facts;
	frame = prepare(ring, slot) ? NULL : frame_new(ring->format);
	if (frame)
		frame->lease = lease_new(ring, slot, facts);
	if (!frame || !frame->lease) {
		ring_give_back(ring, slot);
		Py_XDECREF(frame);
		return NULL;
	}
	frame->facts = *facts;

	if (ring->is_shared && facts->gpu_pointer) {
		slot_watch(slot);
		lease_note_use(frame->lease);
		if (ring->uses_default_stream)
			streams_add(&slot->streams, NULL, NULL);
	}
	return (PyObject *)frame;
}

static PyObject *take(struct ring *ring, typeof(spin) *wait, PyObject *timeout)
{
	struct peerdma_frame *facts = NULL;
	long time = PyLong_AsLong(timeout);
	PyObject *result = NULL;

	if (time < 0 && PyErr_Occurred())
		return NULL;
	ring->users++;
	if (!acquire(ring, wait, (int)time, &facts))
		result = facts ? wrap(ring, facts) : none_or_error(0);
	ring_leave(ring);
	return result;
}

/* Gives None if nothing has come in so many milliseconds. */
static PyObject *ring_take(struct ring *ring, PyObject *timeout)
{
	return take(ring, peerdma_stream_acquire, timeout);
}

/* Likewise, in microseconds and without sleeping. */
static PyObject *ring_spin(struct ring *ring, PyObject *timeout)
{
	return take(ring, spin, timeout);
}

/* A slot's memory as a frame that has no claim on the slot, for capturing a loop's work. */
static PyObject *ring_view(struct ring *ring, PyObject *args)
{
	struct peerdma_frame facts = { .length = (uint64_t)ring->format->size };
	struct frame *frame;
	uint64_t pointer;

	if (!PyArg_ParseTuple(args, "O&O&", to_u32, &facts.slot, to_u64, &pointer))
		return NULL;
	if (ring->closed || facts.slot >= ring->count)
		return PyErr_Format(PyExc_ValueError, "the stream is closed, or has no such slot");
	facts.gpu_pointer = (void *)(uintptr_t)pointer;
	frame = frame_new(ring->format);
	if (!frame)
		return NULL;
	frame->facts = facts;
	frame->lease = lease_new(ring, NULL, &facts);
	if (!frame->lease)
		Py_CLEAR(frame);
	return (PyObject *)frame;
}

/* No frame is given out or sent from now on. */
static PyObject *ring_close(struct ring *ring, PyObject *Py_UNUSED(unused))
{
	ring->closed = true;
	ring->users++;
	ring_leave(ring);
	Py_RETURN_NONE;
}

/* @places has a buffer and its GPU for all slots, or for each. */
static int place_slots(struct ring *ring, PyObject *places)
{
	ring->slots = PyMem_Calloc(ring->count, sizeof(*ring->slots));
	if (!ring->slots)
		return !PyErr_NoMemory();

	for (unsigned i = 0; i < ring->count; i++) {
		PyObject *place = PyTuple_GetItem(places, PyTuple_GET_SIZE(places) == 1 ? 0 : i);
		struct slot *slot = &ring->slots[i];

		list_init(&slot->node);
		if (!place ||
		    !PyArg_ParseTuple(place, "O&i", to_any_handle, &slot->buffer, &slot->gpu))
			return -1;
		ring->sees_gpu |= slot->gpu >= 0;
	}
	return 0;
}

static PyObject *ring_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	int is_playback, is_shared, uses_default_stream, err;
	struct peerdma_stream *stream;
	PyObject *format, *places;
	struct ring *ring;
	uint32_t count;

	if (!PyArg_ParseTuple(args, "O&O!O&O!ppp", to_handle, &stream, &format_type, &format,
			      to_u32, &count, &PyTuple_Type, &places, &is_playback, &is_shared,
			      &uses_default_stream))
		return NULL;
	ring = (struct ring *)type->tp_alloc(type, 0);
	if (!ring)
		return NULL;

	Py_INCREF(format);
	ring->format = (struct format *)format;
	ring->stream = stream;
	ring->count = count;
	ring->is_playback = is_playback;
	ring->is_shared = is_shared;
	ring->uses_default_stream = uses_default_stream;
	list_init(&ring->spare);

	err = peerdma_stream_hold(stream);
	ring->has_hold = !err;
	if (err)
		raise_error(err);
	if (err || place_slots(ring, places))
		Py_CLEAR(ring);
	return (PyObject *)ring;
}

static void ring_dealloc(PyObject *self)
{
	struct ring *ring = (struct ring *)self;

	drop_hold(ring);
	for (unsigned i = 0; ring->slots && i < ring->count; i++)
		streams_free(&ring->slots[i].streams);
	PyMem_Free(ring->slots);
	Py_DECREF(ring->format);
	PyObject_Free(self);
}

PyTypeObject ring_type = {
	TYPE("Ring", struct ring),
	.tp_flags = Py_TPFLAGS_DEFAULT,
	.tp_new = ring_new,
	.tp_dealloc = ring_dealloc,
	.tp_methods =
		(PyMethodDef[]){
			METHOD("take", ring_take, METH_O),
			METHOD("spin", ring_spin, METH_O),
			METHOD("view", ring_view, METH_VARARGS),
			METHOD("close", ring_close, METH_NOARGS),
			{ 0 },
		},
	.tp_members =
		(PyMemberDef[]){
			{ "held", T_UINT, offsetof(struct ring, held), READONLY },
			{ "sending", T_UINT, offsetof(struct ring, sending), READONLY },
			{ "is_private", T_BOOL, offsetof(struct ring, is_private), 0 },
			{ "closed", T_BOOL, offsetof(struct ring, closed), READONLY },
			{ 0 },
		},
};
