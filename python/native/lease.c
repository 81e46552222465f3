// SPDX-License-Identifier: MIT
/* The claim on a frame's memory. A slot goes back with the last reference to its lease. */
#include "native.h"

#define COPY_ALIGNMENT 64

static struct lease *new_lease(struct format *format)
{
	struct lease *lease = (struct lease *)PyType_GenericAlloc(&lease_type, 0);

	if (lease) {
		Py_INCREF(format);
		lease->format = format;
		lease->length = (uint64_t)format->size;
	}
	return lease;
}

/* With @slot NULL, it only keeps the ring's memory. */
struct lease *lease_new(struct ring *ring, struct slot *slot, const struct peerdma_frame *facts)
{
	struct lease *lease = new_lease(ring->format);

	if (!lease)
		return NULL;
	Py_INCREF(ring);
	ring->users++;
	ring->held += !!slot;
	lease->ring = ring;
	lease->slot = slot;
	lease->buffer = facts->buffer ?: ring->slots[facts->slot].buffer;
	lease->gpu = ring->slots[facts->slot].gpu;
	lease->host_pointer = facts->host_pointer;
	lease->gpu_pointer = facts->gpu_pointer;
	lease->offset = facts->offset;
	lease->length = facts->length;
	return lease;
}

struct lease *lease_new_copy(struct format *format)
{
	struct lease *lease = new_lease(format);

	if (lease &&
	    posix_memalign((void **)&lease->host_pointer, COPY_ALIGNMENT, (size_t)format->size)) {
		Py_DECREF(lease);
		return (struct lease *)PyErr_NoMemory();
	}
	return lease;
}

/* This thread has had its hands on the frame, so its current CUDA streams may have work on it. */
void lease_note_use(struct lease *lease)
{
	if (lease->slot && lease->slot->is_watched)
		streams_add_current(&lease->slot->streams, lease->gpu);
}

/* A view for the CPU counts too, since a GPU can copy from page-locked memory at its leisure. */
void lease_export(struct lease *lease)
{
	lease->is_exported = true;
	if (!lease->slot || !lease->gpu_pointer)
		return;
	slot_watch(lease->slot);
	lease_note_use(lease);
}

/* Before the CPU copies: wait for GPU work that may be changing the frame. */
int lease_wait(struct lease *lease)
{
	if (!lease->is_exported || !lease->slot || !lease->slot->is_watched)
		return 0;
	lease_note_use(lease);
	return lease->slot ? streams_wait(&lease->slot->streams, lease->buffer) : 0;
}

int lease_read(struct lease *lease, void *to, size_t size)
{
	int err;

	if (!lease->ring) {
		memcpy(to, lease->host_pointer, size);
		return 0;
	}
	Py_INCREF(lease);
	err = lease_wait(lease);
	if (!err &&
	    (err = WITHOUT_GIL(peerdma_buffer_download(lease->buffer, lease->offset, to, size))))
		raise_error(err);
	Py_DECREF(lease);
	return err ? -1 : 0;
}

/* Take the slot from the lease, with the streams that may use it. */
static struct slot *give_up_slot(struct lease *lease)
{
	struct slot *slot = lease->slot;

	lease->slot = NULL;
	lease->ring->held--;
	if (slot->is_watched) {
		streams_add_current(&slot->streams, lease->gpu);
		if (!slot->streams.count)
			streams_add(&slot->streams, NULL, NULL);
	}
	slot_unwatch(slot);
	return slot;
}

/* After a failure the lease still has its slot. */
int lease_send(struct lease *lease)
{
	struct ring *ring = lease->ring;
	struct slot *slot;
	int err;

	if (ring->closed) {
		raise_text(-EPIPE, "the stream is closed, so the frame was not sent");
		return -1;
	}
	slot = give_up_slot(lease);
	slot->frame->length = lease->length;
	ring->sending++;
	err = ring_queue(ring, slot);
	ring->sending--;
	if (!err) {
		ring->sent++;
		return 0;
	}
	lease->slot = slot;
	ring->held++;
	if (slot->streams.count)
		slot_watch(slot);
	raise_error(err);
	return -1;
}

static int warn_unsent(const struct ring *ring, const struct slot *slot)
{
	return PyErr_WarnFormat(
		PyExc_RuntimeWarning, 1,
		"playback frame %llu, in slot %u, was written to and dropped without send(), so it did not go out",
		ring->sent, slot->frame->slot);
}

/* Returns -1 only for a warning that has become an exception. */
static int give_back(struct lease *lease)
{
	struct ring *ring = lease->ring;
	struct slot *slot = give_up_slot(lease);

	ring_give_back(ring, slot);
	return ring->is_playback && (lease->is_exported || lease->written) ?
		       warn_unsent(ring, slot) :
		       0;
}

/* Drop a reference where an exception can be raised. */
int lease_put(struct lease *lease)
{
	int err = 0;

	if (Py_REFCNT(lease) == 1 && lease->slot)
		err = give_back(lease);
	else
		lease_note_use(lease);
	Py_DECREF(lease);
	return err;
}

static void lease_dealloc(PyObject *self)
{
	struct lease *lease = (struct lease *)self;
	PyObject *type, *value, *traceback;

	PyErr_Fetch(&type, &value, &traceback);
	if (lease->slot && give_back(lease)) {
		/* A warning runs Python code, so Ctrl-C can strike in it. */
		if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
			PyErr_Clear();
			PyErr_SetInterrupt();
		} else {
			PyErr_WriteUnraisable(NULL);
		}
	}
	if (lease->ring) {
		ring_leave(lease->ring);
		Py_DECREF(lease->ring);
	} else {
		free(lease->host_pointer);
	}
	Py_DECREF(lease->format);
	PyErr_Restore(type, value, traceback);
	PyObject_Free(self);
}

static int lease_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
	struct lease *lease = (struct lease *)self;

	if (!lease->host_pointer) {
		view->obj = NULL;
		PyErr_SetString(PyExc_BufferError, "this frame is in GPU memory");
		return -1;
	}
	return PyBuffer_FillInfo(view, self, lease->host_pointer, lease->format->size, 0, flags);
}

PyTypeObject lease_type = {
	TYPE("Lease", struct lease),
	.tp_flags = Py_TPFLAGS_DEFAULT,
	.tp_dealloc = lease_dealloc,
	.tp_as_buffer = &(PyBufferProcs){ .bf_getbuffer = lease_get_buffer },
};
