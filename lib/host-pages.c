// SPDX-License-Identifier: MIT
/*
 * Host memory that the library allocates for buffers.
 *
 * A fork would have to copy every pinned page, so a child does not inherit them. It gets a range
 * that faults in their place. Left empty, the range would be filled by the child's next allocation,
 * and a pointer to a frame would read that in silence.
 */
#include <sys/mman.h>

#include "buffer.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list allocated = { &allocated, &allocated };

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	list_for_each(node, &allocated) {
		const struct pd_buffer *buf = container_of(node, struct pd_buffer, pages_node);

		(void)!mmap(buf->block, buf->length, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	}
	list_init(&allocated);
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

int pd_host_pages_alloc(struct pd_buffer *buf)
{
	void *pages =
		mmap(NULL, buf->length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return pd_fail(-ENOMEM, "cannot allocate %.1f MiB of host memory",
			       MIB(buf->length));

	/* Huge pages make for fewer segments. */
	madvise(pages, buf->length, MADV_HUGEPAGE);
	madvise(pages, buf->length, MADV_DONTFORK);
	buf->host_pointer = buf->block = pages;
	buf->owned = PD_OWNS_PAGES;

	pthread_mutex_lock(&lock);
	list_append(&allocated, &buf->pages_node);
	pthread_mutex_unlock(&lock);
	return 0;
}

void pd_host_pages_free(struct pd_buffer *buf)
{
	pthread_mutex_lock(&lock);
	list_remove(&buf->pages_node);
	pthread_mutex_unlock(&lock);
	munmap(buf->block, buf->length);
}
