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

		(void)!mmap(buf->block, pd_buffer_span(buf), PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	}
	list_init(&allocated);
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

static int map_addresses(struct pd_buffer *buf, int protection)
{
	void *pages =
		mmap(NULL, pd_buffer_span(buf), protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return pd_fail(-ENOMEM, "cannot allocate %.1f MiB of host memory",
			       MIB(buf->length));
	buf->host_pointer = buf->block = pages;
	buf->owned = PD_OWNS_PAGES;

	pthread_mutex_lock(&lock);
	list_append(&allocated, &buf->pages_node);
	pthread_mutex_unlock(&lock);
	return 0;
}

static void advise(const struct pd_buffer *buf)
{
	/* Huge pages make for fewer segments. */
	madvise(buf->block, pd_buffer_span(buf), MADV_HUGEPAGE);
	madvise(buf->block, pd_buffer_span(buf), MADV_DONTFORK);
}

int pd_host_pages_alloc(struct pd_buffer *buf)
{
	int err = map_addresses(buf, PROT_READ | PROT_WRITE);

	if (!err)
		advise(buf);
	return err;
}

/*
 * For a buffer that has a memory file. A file's pages are not charged until they are touched, so
 * the anonymous ones that they replace are what refuses a size that the machine cannot have.
 */
int pd_host_pages_map(struct pd_buffer *buf)
{
	int err = map_addresses(buf, PROT_NONE);

	if (!err && mprotect(buf->block, buf->shared.size, PROT_READ | PROT_WRITE))
		err = pd_fail(-ENOMEM, "cannot allocate %.1f MiB of host memory", MIB(buf->length));
	for (size_t at = 0; !err && at < pd_buffer_span(buf); at += buf->shared.size)
		if (mmap(buf->host_pointer + at, buf->shared.size, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_FIXED, buf->shared.file.fd, 0) == MAP_FAILED)
			err = pd_fail_kernel(-errno, "map shared memory");
	if (!err)
		advise(buf);
	return err;
}

/* The caller unmaps them. */
void pd_host_pages_forget(struct pd_buffer *buf)
{
	pthread_mutex_lock(&lock);
	list_remove(&buf->pages_node);
	pthread_mutex_unlock(&lock);
}
