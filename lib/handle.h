/* SPDX-License-Identifier: MIT */
/*
 * What a program holds is a number, not an address. Each call looks it up and takes a reference, so
 * a handle that peerdma_close() or another thread has released is harmless and takes no memory.
 */
#ifndef PEERDMA_HANDLE_H
#define PEERDMA_HANDLE_H

#include <string.h>

#include "list.h"

struct pd_entry;
struct pd_handle;

struct pd_kind {
	/* What the public release does. Calling it again is harmless. */
	int (*release)(struct pd_handle *handle);
	/* The last reference has gone, and the number names nothing any more. */
	void (*end)(struct pd_handle *handle);
	/* It needs the context's memory to finish, so a close releases it before all else. */
	bool precedes_close;
};

/* The first member of each object. */
struct pd_handle {
	void *value; /* what the program gets */
	const struct pd_kind *kind;
	struct pd_entry *entry;
	struct list node; /* under the context's lock: among those that it releases at its close */
};

/* Gives one reference. Returns 0 or -ENOMEM, with a message. */
int pd_handle_init(struct pd_handle *handle, const struct pd_kind *kind);
/* Returns the object with a new reference, or NULL. */
void *pd_handle_find(const void *value, const struct pd_kind *kind);
void pd_handle_get(struct pd_handle *handle);
void pd_handle_put(struct pd_handle *handle);

static inline void pd_handle_put_variable(void *variable)
{
	struct pd_handle *handle;

	memcpy(&handle, variable, sizeof(void *));
	if (handle)
		pd_handle_put(handle);
}

/* Declares @name: the object that @value names, good until the end of the block; or NULL. */
#define PD_USE(kind, name, value)                                                 \
	struct pd_##kind *name __attribute__((cleanup(pd_handle_put_variable))) = \
		pd_handle_find(value, &pd_##kind##_kind)

#endif
