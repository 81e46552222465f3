// SPDX-License-Identifier: MIT
/* Copying frames out of their slots. Neighbours make one copy, and a GPU's copies are queued. */
#include <sys/uio.h>
#include <unistd.h>

#include "../cuda/gpu.h"
#include "record.h"

/* An idle GPU gets a copy of this size at once, and works on it while the next is put together. */
#define FIRST_COPY ((size_t)2 << 20)

/* The program may unmap its own memory at any time. This call then fails where a load would crash.
 */
static int copy_from_program(const struct pd_download *d)
{
	const struct iovec to = { d->to, d->size },
			   from = { d->buf->host_pointer + d->offset, d->size };

	if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) != (ssize_t)d->size)
		return pd_fail_kernel(errno == EPERM || errno == ENOSYS ? -EACCES : -ESTALE,
				      "read a frame");
	return pd_buffer_check(d->buf);
}

/* The memory is the library's, so it is in the primary context and stays while a slot is claimed.
 */
static int queue_on_gpu(struct pd_download *d)
{
	unsigned result = 0;
	int err = d->gpu ? 0 : pd_gpu_enter(d->buf->gpu, NULL);

	if (err)
		return err;
	d->gpu = d->buf->gpu;
	if (!d->cuda_stream)
		result = pd_cu.StreamCreate(&d->cuda_stream, PD_CU_STREAM_NON_BLOCKING);
	if (!result)
		result = pd_cu.MemcpyDtoHAsync(d->to, (uintptr_t)d->buf->gpu_pointer + d->offset,
					       d->size, d->cuda_stream);
	return result ? pd_fail_cuda(result, "download a frame") : 0;
}

static int begin_copy(struct pd_download *d)
{
	struct pd_buffer *buf = d->buf;
	int err;

	if (!buf)
		return 0;
	if (buf->host_pointer && !buf->owned)
		err = copy_from_program(d);
	else if (!buf->host_pointer && buf->owned > PD_OWNS_ADOPTED &&
		 (!d->gpu || d->gpu == buf->gpu))
		err = queue_on_gpu(d);
	else
		err = peerdma_buffer_download(buf->handle.value, d->offset, d->to, d->size);
	d->buf = NULL;
	d->is_busy = true;
	return err;
}

int pd_download_add(struct pd_download *d, struct pd_buffer *buf, uint64_t offset, char *to,
		    size_t size)
{
	int err;

	if (buf == d->buf && offset == d->offset + d->size && to == d->to + d->size &&
	    (d->is_busy || d->size < FIRST_COPY)) {
		d->size += size;
		return 0;
	}
	err = begin_copy(d);
	d->buf = buf;
	d->offset = offset;
	d->to = to;
	d->size = size;
	return err;
}

int pd_download_finish(struct pd_download *d)
{
	int err = begin_copy(d);
	unsigned result = d->cuda_stream ? pd_cu.StreamSynchronize(d->cuda_stream) : 0;

	d->is_busy = false;

	return result ? pd_fail_cuda(result, "download a frame") : err;
}

void pd_download_end(struct pd_download *d)
{
	if (d->cuda_stream)
		pd_cu.StreamDestroy(d->cuda_stream);
	if (d->gpu)
		pd_gpu_leave();
}
