/* SPDX-License-Identifier: MIT */
/*
 * peerdma._native: the library's calls, and the objects that each frame passes through.
 *
 * Destructors are C, because Ctrl-C is lost if it strikes in a Python one. The GIL guards all state
 * here, and is dropped for every call that may wait or use CUDA.
 */
#ifndef PEERDMA_NATIVE_H
#define PEERDMA_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <peerdma_cuda.h>

#include "../../lib/list.h"

#define WITHOUT_GIL(call)                                    \
	({                                                   \
		PyThreadState *state_ = PyEval_SaveThread(); \
		int result_ = (call);                        \
                                                             \
		PyEval_RestoreThread(state_);                \
		result_;                                     \
	})

#define METHOD(name, function, flags)                                      \
	{                                                                  \
		name, (PyCFunction)(void (*)(void))(function), flags, NULL \
	}
#define TYPE(name, type)                                                               \
	.ob_base = { PyObject_HEAD_INIT(NULL) 0 }, .tp_name = "peerdma._native." name, \
	.tp_basicsize = sizeof(type)

/* Defines @name, for a call of the library's that takes a handle and gives nothing. */
#define PLAIN_CALL(name, convert)                                                  \
	static PyObject *name(PyObject *Py_UNUSED(module), PyObject *handle)       \
	{                                                                          \
		void *value;                                                       \
                                                                                   \
		return convert(handle, &value) ?                                   \
			       none_or_error(WITHOUT_GIL(peerdma_##name(value))) : \
			       NULL;                                               \
	}

#define MAX_DIMENSIONS 32
#define SLICE_MS 100 /* a signal can go to another thread, so long waits look for it this often */

/* A handle of the library's, which is released with this object at the latest. */
struct handle {
	PyObject ob_base;
	void *value;
	int (*release)(void *value);
	bool closed;
	PyObject *kept; /* until the release has returned; or NULL */
};

/* How the bytes of a frame are seen as an array. */
struct format {
	PyObject ob_base;
	PyObject *layout;	     /* the Python layer's description */
	PyObject *letters;	     /* bytes, for the buffer protocol; or None */
	int dimensions, dlpack_code; /* -1 if DLPack has no such type */
	Py_ssize_t size, item_size;
	Py_ssize_t shape[MAX_DIMENSIONS], strides[MAX_DIMENSIONS];
};

/* The CUDA streams whose work may use some memory. */
struct cuda_streams {
	size_t count, room;
	struct CUstream_st **handles;
	PyObject **owners; /* keep them from being destroyed; each may be NULL */
	bool incomplete;   /* for want of memory */
};

struct slot {
	struct list node; /* among the watched slots, or the ring's spare ones */
	struct peerdma_frame *frame;
	struct peerdma_buffer *buffer;
	int gpu;
	bool is_watched;  /* GPU work may be using it */
	bool was_dropped; /* by a playback, unsent */
	struct cuda_streams streams;
};

/* A stream's slots. It outlives the stream for as long as a frame or an array does. */
struct ring {
	PyObject ob_base;
	struct peerdma_stream *stream;
	struct format *format;
	struct slot *slots;
	unsigned count, held;
	unsigned users;	  /* leases, and calls in progress */
	unsigned sending; /* threads in send() */
	unsigned long long sent;
	bool has_warned; /* of a long frame */
	bool is_private; /* only frames lead to the memory */
	bool has_hold, closed;
	bool is_playback, sees_gpu;
	bool is_shared;		  /* the program has the memory as an array of its own */
	bool uses_default_stream; /* and that array's library does not say where its work is */
	struct list spare;	  /* captured slots that could not be queued */
};

/* The claim on a frame's memory. The frame and each of its exports refer to it. */
struct lease {
	PyObject ob_base;
	struct ring *ring; /* NULL for a copy, which owns its memory */
	struct slot *slot; /* NULL unless the slot is this lease's to give back */
	struct peerdma_buffer *buffer;
	char *host_pointer, *gpu_pointer;
	int gpu;
	struct format *format;
	uint64_t offset, length;
	bool is_exported;	       /* so the program may have read or written any of it */
	uint64_t written, written_end; /* by write(): how many bytes, and how far */
};

struct frame {
	PyObject ob_base;
	struct format *format;
	struct lease *lease; /* NULL once released or sent */
	struct lease *kept;  /* for a consumer that never says when it has done */
	struct peerdma_frame facts;
};

extern PyTypeObject handle_type, format_type, ring_type, lease_type, frame_type;
extern PyMethodDef call_methods[], card_methods[], loop_methods[], pair_methods[], record_methods[],
	share_methods[], cuda_stream_methods[], frame_functions[];

/* module.c */
PyObject *raise_error(int err);
PyObject *raise_text(int err, const char *text);
PyObject *none_or_error(int err);
PyObject *new_handle(int err, void *value, int (*release)(void *value));
int to_handle(PyObject *object, void *value);
int to_any_handle(PyObject *object, void *value);
int to_u64(PyObject *object, void *value);
int to_u32(PyObject *object, void *value);
void let_go(void *object);

static inline bool found_nothing(int err)
{
	return err == -EAGAIN || err == -ETIMEDOUT || err == -EINTR;
}

/* calls.c */
struct stream_config {
	struct peerdma_stream_config config;
	struct peerdma_format format;
};

int to_config(PyObject *tuple, void *config);
int release_buffer(void *value);
int release_stream(void *value);

/* cuda-streams.c */
int find_frameworks(void);
void streams_add(struct cuda_streams *streams, struct CUstream_st *handle, PyObject *owner);
void streams_add_current(struct cuda_streams *streams, int gpu);
void streams_clear(struct cuda_streams *streams);
void streams_free(struct cuda_streams *streams);
int streams_wait(const struct cuda_streams *streams, struct peerdma_buffer *buffer);
void slot_watch(struct slot *slot);
void slot_unwatch(struct slot *slot);

/* lease.c */
struct lease *lease_new(struct ring *ring, struct slot *slot, const struct peerdma_frame *facts);
struct lease *lease_new_copy(struct format *format);
void lease_note_use(struct lease *lease);
void lease_export(struct lease *lease);
int lease_wait(struct lease *lease);
int lease_read(struct lease *lease, void *to, size_t size);
int lease_send(struct lease *lease);
int lease_put(struct lease *lease);

/* ring.c */
void ring_give_back(struct ring *ring, struct slot *slot);
int ring_queue(struct ring *ring, struct slot *slot);
void ring_leave(struct ring *ring);

/* frame.c */
struct frame *frame_new(struct format *format);
struct frame *frame_new_copy(struct format *format);
struct lease *frame_lease(struct frame *frame);
void frame_keep_lease(struct frame *frame);
PyObject *frame_copy(struct frame *frame, PyObject *unused);

/* export.c */
int frame_get_buffer(PyObject *self, Py_buffer *view, int flags);
PyObject *frame_dlpack(struct frame *frame, PyObject *const *values, Py_ssize_t positional,
		       PyObject *names);
PyObject *frame_dlpack_device(struct frame *frame, PyObject *unused);

#endif
