// SPDX-License-Identifier: MIT
/* The CPU's access to a buffer. */
#include <linux/dma-buf.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "copy.h"
#include "cuda/gpu.h"

/* Map the pages that hold @length bytes at @offset of a file. Sets no message. */
int pd_view_map(struct pd_view *view, int fd, uint64_t offset, size_t length, bool writable)
{
	size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
	char *base = mmap(NULL, lead + length, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED,
			  fd, (off_t)(offset - lead));

	if (base == MAP_FAILED)
		return -errno;
	view->base = base;
	view->length = lead + length;
	view->first_byte = base + lead;
	return 0;
}

void pd_view_unmap(struct pd_view *view)
{
	if (!view->first_byte)
		return;
	view->first_byte = NULL;
	munmap(view->base, view->length);
}

/* A descriptor for the caller to close, or a negative errno with a message. */
int pd_dmabuf_open(const struct pd_buffer *buf)
{
	struct peerdma_ioc_export cmd = { .size = sizeof(cmd), .id = buf->pin.id };
	int err = pd_ioctl(buf->ctx, PEERDMA_IOC_EXPORT, &cmd);

	return err ? pd_fail_kernel(err, "open the dma-buf") : cmd.out_fd;
}

static int map_locked(struct pd_buffer *buf, struct pd_view *view)
{
	struct peerdma_ioc_view cmd = { .size = sizeof(cmd), .id = buf->pin.id };
	size_t lead = (uintptr_t)buf->gpu_pointer % (size_t)sysconf(_SC_PAGESIZE);
	bool writable = !(buf->properties & PEERDMA_IS_READ_ONLY);
	int err;

	if (buf->source == PEERDMA_SOURCE_DMABUF) {
		int fd = pd_dmabuf_open(buf);

		if (fd < 0)
			return fd;
		err = pd_view_map(view, fd, buf->dmabuf_offset, buf->length, writable);
		close(fd);
		if (err && err != -ENOMEM)
			return pd_fail(-EOPNOTSUPP, "the exporter of this dma-buf allows no CPU "
						    "mapping; copy with the exporter's own calls");
	} else if (buf->source == PEERDMA_SOURCE_NVIDIA) {
		err = pd_ioctl(buf->ctx, PEERDMA_IOC_VIEW, &cmd);
		if (err == -EOPNOTSUPP)
			return pd_fail(err,
				       "this machine cannot map the GPU's memory for the CPU; use "
				       "peerdma_buffer_read() and peerdma_buffer_write()");
		if (!err)
			err = pd_view_map(
				view, buf->ctx->fd,
				(view == &buf->view ? cmd.out_offset : cmd.out_quiet_offset) + lead,
				buf->length, writable);
	} else {
		return pd_fail(-EOPNOTSUPP, "GPU memory that is not pinned has no CPU mapping; use "
					    "peerdma_buffer_read() and peerdma_buffer_write()");
	}
	return err ? pd_fail_kernel(err, "map the buffer for the CPU") : 0;
}

/* Such a buffer is not revoked when its host pointer stops leading to its memory. */
static bool outlives_pointer(const struct pd_buffer *buf)
{
	return buf->host_pointer && buf->properties & PEERDMA_IS_PERSISTENT;
}

static int check_pointer(const struct pd_buffer *buf)
{
	if (!outlives_pointer(buf) ||
	    (buf->source == PEERDMA_SOURCE_HOST ?
		     !(pd_buffer_properties(buf) & PEERDMA_IS_UNMAPPED) :
		     pd_cuda_pointer(buf->host_pointer).allocation == buf->allocation))
		return 0;
	return pd_fail(-ESTALE,
		       "the buffer's memory was freed, and only devices can still reach it; "
		       "copy before the free");
}

static int cpu_pointer(struct pd_buffer *buf, struct pd_view *view, char **out)
{
	int err = check_pointer(buf);

	if (!buf->host_pointer && !view->first_byte) {
		pthread_mutex_lock(&buf->ctx->lock);
		if (!view->first_byte)
			err = map_locked(buf, view);
		pthread_mutex_unlock(&buf->ctx->lock);
	}
	*out = buf->host_pointer ? buf->host_pointer : view->first_byte;
	return err;
}

int peerdma_buffer_cpu_map(struct peerdma_buffer *handle, void **out)
{
	PD_USE(buffer, buf, handle);
	int err = buf && out ? pd_buffer_check(buf) : pd_fail_use(buf, handle);
	char *pointer;

	if (!err)
		err = cpu_pointer(buf, &buf->view, &pointer);
	if (!err)
		*out = pointer;
	return err;
}

/*
 * Cache maintenance is the exporter's job. udmabuf makes a mapping at the first start, and keeps
 * its direction, so it is always both. It takes no lock, and leaks a mapping if two starts are the
 * first.
 */
void pd_dmabuf_sync(struct pd_buffer *buf, int fd, uint64_t flags)
{
	struct dma_buf_sync sync = { flags | DMA_BUF_SYNC_RW };
	bool is_first = flags == DMA_BUF_SYNC_START && !buf->was_synced;

	if (is_first)
		pthread_mutex_lock(&buf->ctx->first_sync_lock);
	while (ioctl(fd, DMA_BUF_IOCTL_SYNC, &sync) && (errno == EINTR || errno == EAGAIN))
		;
	if (is_first) {
		buf->was_synced = true;
		pthread_mutex_unlock(&buf->ctx->first_sync_lock);
	}
}

/* Its memory is reached through a mapping of the exporter's. */
static bool is_exported(const struct pd_buffer *buf)
{
	return buf->source == PEERDMA_SOURCE_DMABUF && !buf->host_pointer;
}

static int check_range(const struct pd_buffer *buf, size_t offset, const void *host, size_t size,
		       bool write)
{
	if (!host && size)
		return pd_fail(-EINVAL, "the data to copy is NULL");
	if (!pd_range_ok(offset, size, buf->length))
		return pd_fail(-EINVAL, "%zu bytes at offset %zu do not fit in a buffer of %zu",
			       size, offset, buf->length);
	if (write && buf->properties & PEERDMA_IS_READ_ONLY)
		return pd_fail(-EACCES, "the buffer is read-only; register writable memory");
	return 0;
}

static inline int copy_mapped(struct pd_buffer *buf, char *memory, void *host, size_t size,
			      bool write)
{
	const struct pd_copier *copier =
		buf->properties & PEERDMA_IS_WRITE_COMBINED || is_exported(buf) ? pd_best_copier() :
										  &pd_cached_copier;

	if (write)
		pd_copy_to(copier, memory, host, size);
	else
		pd_copy_from(copier, host, memory, size);

	/* After a revocation the quiet view shows a scratch page, and the copy does not count. */
	return pd_buffer_check(buf);
}

static int copy_carefully(struct pd_buffer *buf, size_t offset, void *host, size_t size, bool write)
{
	char *memory;
	int fd, err = check_range(buf, offset, host, size, write) ?: pd_buffer_check(buf);

	if (err || !size)
		return err;

	err = cpu_pointer(buf, &buf->quiet_view, &memory);
	if (err == -EOPNOTSUPP && buf->gpu_pointer)
		return pd_gpu_copy(buf, offset, host, size, write);
	if (err)
		return err;
	if (!is_exported(buf))
		return copy_mapped(buf, memory + offset, host, size, write);

	fd = pd_dmabuf_open(buf);
	if (fd < 0)
		return fd;
	pd_dmabuf_sync(buf, fd, DMA_BUF_SYNC_START);
	err = copy_mapped(buf, memory + offset, host, size, write);
	pd_dmabuf_sync(buf, fd, DMA_BUF_SYNC_END);
	close(fd);
	return err;
}

/* A doorbell is a single store, so the usual case must cost little more. */
static inline int copy(struct pd_buffer *buf, size_t offset, void *host, size_t size, bool write)
{
	char *memory = buf->host_pointer ?: buf->quiet_view.first_byte;

	if (!memory || !host || is_exported(buf) || outlives_pointer(buf) ||
	    !pd_range_ok(offset, size, buf->length) ||
	    (write && buf->properties & PEERDMA_IS_READ_ONLY) || !pd_buffer_is_known_good(buf))
		return copy_carefully(buf, offset, host, size, write);
	return copy_mapped(buf, memory + offset, host, size, write);
}

int peerdma_buffer_write(struct peerdma_buffer *handle, size_t offset, const void *src, size_t size)
{
	PD_USE(buffer, buf, handle);

	return buf ? copy(buf, offset, (void *)src, size, true) : pd_fail_use(buf, handle);
}

int peerdma_buffer_read(struct peerdma_buffer *handle, size_t offset, void *dst, size_t size)
{
	PD_USE(buffer, buf, handle);

	return buf ? copy(buf, offset, dst, size, false) : pd_fail_use(buf, handle);
}

/*
 * A read of a GPU's BAR cannot pass the writes that are on their way there. Returns -EOPNOTSUPP for
 * memory that cannot be read so.
 */
int pd_buffer_read_back(struct pd_buffer *buf)
{
	char *memory, byte;
	int err = buf->source == PEERDMA_SOURCE_NVIDIA ?
			  cpu_pointer(buf, &buf->quiet_view, &memory) :
			  -EOPNOTSUPP;

	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	err = err ?: copy_mapped(buf, memory, &byte, 1, false);
	peerdma_barrier_from_device();
	return err;
}

/* A buffer that was released, but whose memory the library still keeps, as for a hold. */
static bool is_kept(const struct pd_buffer *buf)
{
	unsigned reason = buf->state.reason;

	return buf->owned && !pd_context_is_inherited(buf->ctx) &&
	       (reason == PEERDMA_REASON_RELEASED || reason == PEERDMA_REASON_CLOSED);
}

static int download_kept(struct pd_buffer *buf, size_t offset, void *dst, size_t size)
{
	int err =
		buf->host_pointer ? check_pointer(buf) : pd_gpu_copy(buf, offset, dst, size, false);

	if (!err && buf->host_pointer)
		memcpy(dst, buf->host_pointer + offset, size);
	return err;
}

static int download(struct pd_buffer *buf, size_t offset, void *dst, size_t size)
{
	int err = pd_buffer_check(buf);

	if (err || !size)
		return err;
	if (buf->host_pointer || !buf->gpu_pointer || pd_gpu_copy(buf, offset, dst, size, false))
		return copy(buf, offset, dst, size, false);
	return pd_buffer_check(buf);
}

static int download_any(struct pd_buffer *buf, size_t offset, void *dst, size_t size)
{
	int err = check_range(buf, offset, dst, size, false) ?: download(buf, offset, dst, size);

	/* The release may come from another thread in mid-copy. */
	return err == -ESTALE && size && is_kept(buf) ? download_kept(buf, offset, dst, size) : err;
}

int peerdma_buffer_download(struct peerdma_buffer *handle, size_t offset, void *dst, size_t size)
{
	PD_USE(buffer, buf, handle);
	size_t first;

	if (!buf)
		return pd_fail_use(buf, handle);
	if (!pd_buffer_is_mirrored(buf) || offset >= buf->length || size <= buf->length - offset)
		return download_any(buf, offset, dst, size);

	/* A window goes on at the buffer's start. */
	first = buf->length - offset;
	return download_any(buf, offset, dst, first) ?:
		       download_any(buf, 0, (char *)dst + first, size - first);
}

bool pd_buffer_can_copy(const struct pd_buffer *to, const struct pd_buffer *from)
{
	return pd_buffer_has_own_pages(to) ||
	       (!to->host_pointer && !from->host_pointer && to->gpu_pointer && from->gpu_pointer &&
		to->gpu->ordinal == from->gpu->ordinal);
}

/* In one step, where pd_buffer_can_copy() says so. The caller has checked the ranges. */
int pd_buffer_copy(struct pd_buffer *to, size_t to_offset, struct pd_buffer *from,
		   size_t from_offset, size_t size)
{
	return to->host_pointer ?
		       download_any(from, from_offset, to->host_pointer + to_offset, size) :
		       pd_gpu_copy_within(to, to_offset, from, from_offset, size);
}
