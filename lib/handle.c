// SPDX-License-Identifier: MIT
/* The table of handles. Its entries are reused but never freed, so a look-up needs no lock. */
#include <stdlib.h>

#include "handle.h"
#include "internal.h"

#define CHUNK 1024U
#define MAX_CHUNKS 16384U

/* A handle is an entry's generation and its index. With the top bit it is no program's address. */
#define GENERATION ((uint64_t)1 << 32)
#define TOP_BIT ((uint64_t)1 << 63)
#define LOW(word) ((uint32_t)(word))

/* A cache line each, since every call writes its own. */
struct pd_entry {
	_Alignas(64) _Atomic uint64_t state; /* the generation, and the count of references */
	struct pd_handle *handle;
	struct pd_entry *next_free;
	uint32_t index;
};

static struct pd_entry *_Atomic chunks[MAX_CHUNKS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pd_entry *free_entries;
static uint32_t used;

/* Another thread may have been in the middle of the list. */
static void in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	free_entries = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

static struct pd_entry *new_entry(void)
{
	struct pd_entry *entry;

	if (used == CHUNK * MAX_CHUNKS)
		return NULL;
	if (!chunks[used / CHUNK]) {
		entry = aligned_alloc(sizeof(*entry), CHUNK * sizeof(*entry));
		if (!entry)
			return NULL;
		chunks[used / CHUNK] = memset(entry, 0, CHUNK * sizeof(*entry));
	}
	entry = &chunks[used / CHUNK][used % CHUNK];
	entry->index = used++;
	return entry;
}

int pd_handle_init(struct pd_handle *handle, const struct pd_kind *kind)
{
	struct pd_entry *entry;
	uint64_t generation;

	pthread_mutex_lock(&lock);
	entry = free_entries;
	if (entry)
		free_entries = entry->next_free;
	else
		entry = new_entry();
	pthread_mutex_unlock(&lock);
	if (!entry)
		return pd_fail_memory();

	generation = (entry->state + GENERATION) | TOP_BIT;
	handle->value = (void *)(uintptr_t)(generation | entry->index);
	handle->kind = kind;
	handle->entry = entry;
	list_init(&handle->node);
	entry->handle = handle;
	entry->state = generation + 1;
	return 0;
}

void *pd_handle_find(const void *value, const struct pd_kind *kind)
{
	uint64_t number = (uintptr_t)value, state;
	struct pd_entry *entry;

	entry = LOW(number) < CHUNK * MAX_CHUNKS ? chunks[LOW(number) / CHUNK] : NULL;
	if (!entry)
		return NULL;
	entry += LOW(number) % CHUNK;

	state = atomic_load_explicit(&entry->state, memory_order_relaxed);
	do {
		if (state / GENERATION != number / GENERATION || !LOW(state))
			return NULL;
	} while (!atomic_compare_exchange_weak(&entry->state, &state, state + 1));

	if (entry->handle->kind == kind)
		return entry->handle;
	pd_handle_put(entry->handle);
	return NULL;
}

void pd_handle_get(struct pd_handle *handle)
{
	handle->entry->state++;
}

void pd_handle_put(struct pd_handle *handle)
{
	struct pd_entry *entry = handle->entry;

	if (LOW(--entry->state))
		return;

	pthread_mutex_lock(&lock);
	entry->next_free = free_entries;
	free_entries = entry;
	pthread_mutex_unlock(&lock);
	handle->kind->end(handle);
}
