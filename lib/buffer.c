// SPDX-License-Identifier: MIT
/* Making a buffer and asking after it, whatever its memory. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda/gpu.h"

#define KERNEL_FLAGS (PEERDMA_BUFFER_READ_ONLY | PEERDMA_BUFFER_PERSISTENT | PEERDMA_BUFFER_RETAIN)

static int compare_ids(const void *a, const void *b)
{
	const struct pd_pin *x = a, *y = b;

	return (x->id > y->id) - (x->id < y->id);
}

/* So that the kernel's events find the pin's buffer. */
int pd_pin_list(struct pd_pin *pin)
{
	struct pd_context *ctx = pin->buf->ctx;
	bool listed;

	pthread_mutex_lock(&ctx->lock);
	listed = !pin->id || tsearch(pin, &ctx->pins_by_id, compare_ids);
	pthread_mutex_unlock(&ctx->lock);
	return listed ? 0 : pd_fail_memory();
}

void pd_pin_unlist(struct pd_pin *pin)
{
	struct pd_context *ctx = pin->buf->ctx;

	pthread_mutex_lock(&ctx->lock);
	tdelete(pin, &ctx->pins_by_id, compare_ids);
	pthread_mutex_unlock(&ctx->lock);
}

/* The buffer that has a pin with this ID, or NULL. Under ctx->lock. */
struct pd_buffer *pd_buffer_by_id(struct pd_context *ctx, uint32_t id)
{
	const struct pd_pin key = { .id = id };
	struct pd_pin **found = tfind(&key, &ctx->pins_by_id, compare_ids);

	return found ? (*found)->buf : NULL;
}

/* @known: the library's flags that the call takes. */
int pd_buffer_check_request(struct pd_context *ctx, size_t size, unsigned flags, unsigned known)
{
	if (flags & ~(known | KERNEL_FLAGS))
		return pd_fail(-EOPNOTSUPP, "this call does not take the flags %#x",
			       flags & ~(known | KERNEL_FLAGS));
	if (flags & PEERDMA_BUFFER_PERSISTENT && flags & PEERDMA_BUFFER_RETAIN)
		return pd_fail(-EINVAL, "choose one of PEERDMA_BUFFER_PERSISTENT and _RETAIN");
	if (!size)
		return pd_fail(-EINVAL, "a buffer needs a size of 1 byte or more");
	if (size > PEERDMA_MAX_BUFFER_SIZE)
		return pd_fail(-E2BIG, "a buffer of %zu bytes is past the limit of %llu GiB", size,
			       PEERDMA_MAX_BUFFER_SIZE >> 30);
	return pd_context_check(ctx);
}

/* So that a program can be written against the soft device on a machine without the modules. */
bool pd_buffer_may_stay_unpinned(const struct pd_context *ctx)
{
	return ctx->fd < 0 && ctx->pinless_devices;
}

struct pd_buffer *pd_buffer_new(struct pd_context *ctx, size_t length, unsigned flags)
{
	struct pd_buffer *buf = calloc(1, sizeof(*buf));

	if (!buf || pd_handle_init(&buf->handle, &pd_buffer_kind)) {
		free(buf);
		return NULL;
	}

	pd_reap_quarantined();
	pd_handle_get(&ctx->handle);
	buf->ctx = ctx;
	buf->refs = 1;
	buf->users = 1;
	buf->length = length;
	buf->flags = flags;
	buf->properties = flags & PEERDMA_BUFFER_READ_ONLY ? PEERDMA_IS_READ_ONLY : 0;
	buf->pin.buf = buf;
	pthread_mutex_init(&buf->unpin_lock, NULL);
	list_init(&buf->stuck_pins);
	list_init(&buf->quarantine_node);
	buf->state.good_at = pd_generation(ctx);
	list_init(&buf->mappings);
	list_init(&buf->idle_node);
	return buf;
}

/* The caller has set the source, the address and any flags beyond the buffer's. Sets no message. */
int pd_buffer_pin(struct pd_buffer *buf, struct peerdma_ioc_buffer *cmd)
{
	int err;

	cmd->size = sizeof(*cmd);
	cmd->flags |= buf->flags & KERNEL_FLAGS;
	cmd->length = buf->length;
	err = pd_ioctl(buf->ctx, PEERDMA_IOC_BUFFER, cmd);
	if (!err) {
		buf->pin.id = cmd->out_id;
		buf->source = cmd->source;
		buf->properties = cmd->out_properties;
	}
	return err;
}

int pd_buffer_pin_host(struct pd_buffer *buf)
{
	struct peerdma_ioc_buffer cmd = {
		.source = PEERDMA_SOURCE_HOST,
		.address = (uintptr_t)buf->host_pointer,
	};
	struct rlimit limit = { 0 };
	int err = pd_buffer_pin(buf, &cmd);

	if (err == -EFAULT && !(cmd.flags & PEERDMA_BUFFER_READ_ONLY)) {
		cmd.flags = PEERDMA_BUFFER_READ_ONLY;
		err = pd_buffer_pin(buf, &cmd);
	}

	if (err == -EFAULT)
		return pd_fail(err,
			       "the memory at %p cannot be pinned from offset %llu on: it is not "
			       "mapped, or is a device's; check the pointer and the size",
			       (void *)buf->host_pointer, cmd.out_bad_offset);
	if (err == -EDQUOT && !getrlimit(RLIMIT_MEMLOCK, &limit))
		return pd_fail(
			err,
			"pinning %.1f MiB more would pass RLIMIT_MEMLOCK, which is %.1f MiB; "
			"raise it with ulimit -l",
			MIB(buf->length), MIB(limit.rlim_cur));
	return err ? pd_fail_kernel(err, "pin host memory") : 0;
}

/* Hand a new buffer to the program, or undo it after @err. A close can free it from here on. */
int pd_buffer_finish(struct pd_buffer *buf, int err, struct peerdma_buffer **out)
{
	struct peerdma_buffer *handle = buf->handle.value;

	if (!err)
		err = pd_pin_list(&buf->pin);
	/* The event of a revocation up to here would have found no handle. */
	if (!err)
		err = pd_buffer_check(buf);
	if (!err)
		err = pd_context_add(buf->ctx, &buf->handle);
	if (!err) {
		*out = handle;
		return 0;
	}

	if (buf->owned == PD_OWNS_ADOPTED)
		buf->owned = PD_OWNS_NOTHING;
	pd_buffer_destroy(buf);
	return err;
}

int peerdma_buffer_import(struct peerdma *handle, int dmabuf_fd, uint64_t offset, size_t size,
			  unsigned flags, struct peerdma_buffer **out)
{
	PD_USE(context, ctx, handle);
	struct peerdma_ioc_buffer cmd = {
		.source = PEERDMA_SOURCE_DMABUF,
		.fd = dmabuf_fd,
		.address = offset,
	};
	struct pd_buffer *buf;
	struct stat file;
	int err = ctx && out ? pd_buffer_check_request(ctx, size, flags, 0) :
			       pd_fail_use(ctx, handle);

	if (!err)
		err = pd_context_need_kernel(ctx);
	if (err)
		return err;
	buf = pd_buffer_new(ctx, size, flags);
	if (!buf)
		return pd_fail_memory();

	buf->memory = PEERDMA_MEMORY_EXPORTED;
	buf->dmabuf_offset = offset;
	buf->dmabuf_inode = fstat(dmabuf_fd, &file) ? 0 : file.st_ino;
	err = pd_buffer_pin(buf, &cmd);

	if (err == -EBADF)
		pd_set_error("descriptor %d is not a dma-buf", dmabuf_fd);
	else if (err == -EINVAL || err == -EFAULT)
		err = pd_fail(-EINVAL, "%zu bytes at offset %llu do not fit in a dma-buf of %lld",
			      size, cmd.address, (long long)lseek(dmabuf_fd, 0, SEEK_END));
	else if (err)
		pd_fail_kernel(err, "import the dma-buf");
	return pd_buffer_finish(buf, err, out);
}

static unsigned revocation(const struct pd_buffer *buf)
{
	struct pd_state *state = (struct pd_state *)&buf->state;

	if (pd_context_is_inherited(buf->ctx))
		return PEERDMA_REASON_CLOSED;
	if (!state->reason && buf->ctx->closed)
		state->reason = PEERDMA_REASON_CLOSED;
	if (!state->reason)
		pd_state_check(buf->ctx, buf->pin.id, state);
	return state->reason;
}

bool pd_buffer_is_revoked(const struct pd_buffer *buf)
{
	return !pd_buffer_is_known_good(buf) && revocation(buf);
}

/* The kernel learns of this revocation late, so a transfer may have succeeded in spite of it. */
bool pd_buffer_was_discarded(const struct pd_buffer *buf)
{
	return pd_buffer_is_revoked(buf) && buf->state.reason == PEERDMA_REASON_DISCARDED;
}

bool peerdma_buffer_is_revoked(const struct peerdma_buffer *handle)
{
	PD_USE(buffer, buf, handle);

	return !buf || pd_buffer_is_revoked(buf);
}

int pd_buffer_check_anew(const struct pd_buffer *buf)
{
	unsigned reason = revocation(buf);

	if (!reason)
		return 0;
	if (pd_context_is_inherited(buf->ctx))
		return pd_context_check(buf->ctx);
	return pd_fail(-ESTALE, "the buffer was revoked because %s; release it and register anew",
		       peerdma_reason_text(reason));
}

/* Those of a persistent pin can change: its exporter may move it, or the program unmap it. */
unsigned pd_buffer_properties(const struct pd_buffer *buf)
{
	struct peerdma_ioc_state cmd = { .size = sizeof(cmd), .id = buf->pin.id };

	if (!(buf->properties & PEERDMA_IS_PERSISTENT) ||
	    pd_ioctl(buf->ctx, PEERDMA_IOC_STATE, &cmd))
		return buf->properties;
	return cmd.out_properties;
}

int peerdma_buffer_get_info(const struct peerdma_buffer *handle, struct peerdma_buffer_info *info)
{
	PD_USE(buffer, buf, handle);
	struct peerdma_buffer_info ours = { .revoked = PEERDMA_REASON_CLOSED, .gpu = -1 };

	if (!handle || !info)
		return pd_fail_null();
	if (!buf)
		return pd_copy_out(info, &ours, sizeof(ours));

	ours = (struct peerdma_buffer_info){
		.source = buf->source,
		.memory = buf->memory,
		.properties = pd_buffer_properties(buf),
		.revoked = revocation(buf),
		.gpu = buf->gpu ? buf->gpu->ordinal : -1,
		.length = buf->length,
		.host_pointer = buf->host_pointer,
		.gpu_pointer = buf->gpu_pointer,
	};
	if (buf->gpu) {
		memcpy(ours.gpu_uuid, buf->gpu->uuid, sizeof(ours.gpu_uuid));
		memcpy(ours.gpu_pci_address, buf->gpu->address, sizeof(ours.gpu_pci_address));
	}
	return pd_copy_out(info, &ours, sizeof(ours));
}

void pd_buffer_put(struct pd_buffer *buf)
{
	if (--buf->refs)
		return;
	pthread_mutex_destroy(&buf->unpin_lock);
	pd_handle_put(&buf->ctx->handle);
	free(buf);
}
