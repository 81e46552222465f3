// SPDX-License-Identifier: MIT
/*
 * Descriptors that no child inherits. A forked child that kept a socket of shared frames would hide
 * its parent's death from the other side, and one that kept their memory would never free it.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "file.h"
#include "internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list kept = { &kept, &kept };

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void close_locked(struct pd_file *file)
{
	close(file->fd);
	list_remove(&file->node);
	*file = (struct pd_file){ 0 };
}

static void in_child(void)
{
	list_for_each_safe(node, &kept)
		close_locked(container_of(node, struct pd_file, node));
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

int pd_file_keep(struct pd_file *file, int fd)
{
	if (fd < 0)
		return -errno;
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	pthread_mutex_lock(&lock);
	file->fd = fd;
	file->is_open = true;
	list_append(&kept, &file->node);
	pthread_mutex_unlock(&lock);
	return 0;
}

void pd_file_close(struct pd_file *file)
{
	pthread_mutex_lock(&lock);
	if (file->is_open)
		close_locked(file);
	pthread_mutex_unlock(&lock);
}

/* It is sealed, so that no process can cut it from under the mappings and pins of the others. */
int pd_memory_file_create(struct pd_file *file, size_t size)
{
	int err = pd_file_keep(file, memfd_create("peerdma", MFD_CLOEXEC | MFD_ALLOW_SEALING));

	if (!err && (ftruncate(file->fd, (off_t)size) ||
		     fcntl(file->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
		err = -errno;
	return err;
}

/* Whether another process's descriptor is such a file, of at least this size. */
bool pd_memory_file_has(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	return seals >= 0 && seals & F_SEAL_SHRINK && !fstat(fd, &status) &&
	       (uint64_t)status.st_size >= size;
}
