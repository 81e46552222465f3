// SPDX-License-Identifier: MIT
/* The context: the descriptor of /dev/peerdma, and the calls that go through it. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "buffer.h"

#define NODE "/dev/peerdma"
#define DEFAULT_IDLE_BUFFERS 1024
#define DEFAULT_IDLE_BYTES ((size_t)1 << 30)

atomic_uint pd_forks;

static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list contexts = { &contexts, &contexts };

static void in_child(void)
{
	pd_forks++;
	contexts_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	list_init(&contexts);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

static int open_kernel(struct pd_context *ctx)
{
	struct peerdma_ioc_version cmd = { .size = sizeof(cmd) };
	void *page = MAP_FAILED;
	int err;

	ctx->fd = open(NODE, O_RDWR | O_CLOEXEC);
	if (ctx->fd < 0)
		return -errno;

	err = pd_ioctl(ctx, PEERDMA_IOC_VERSION, &cmd);
	ctx->kernel_version = cmd.out_version;
	if (err != -ENOMEM && err != -EFAULT && cmd.out_version != PEERDMA_UAPI_VERSION)
		err = -EPROTONOSUPPORT;
	if (!err) {
		page = mmap(NULL, sizeof(*ctx->page), PROT_READ, MAP_SHARED, ctx->fd, 0);
		err = page == MAP_FAILED ? -errno : 0;
	}
	if (err) {
		close(ctx->fd);
		ctx->fd = -1;
		return err;
	}
	ctx->page = page;
	return 0;
}

int peerdma_open(struct peerdma **out)
{
	struct pd_context *ctx;

	if (!out)
		return pd_fail_null();
	ctx = calloc(1, sizeof(*ctx));
	if (!ctx)
		return pd_fail_memory();

	if (pd_handle_init(&ctx->handle, &pd_context_kind)) {
		free(ctx);
		return -ENOMEM;
	}

	ctx->forks = pd_forks;
	ctx->max_idle_buffers = DEFAULT_IDLE_BUFFERS;
	ctx->max_idle_bytes = DEFAULT_IDLE_BYTES;
	pthread_mutex_init(&ctx->lock, NULL);
	pthread_mutex_init(&ctx->first_sync_lock, NULL);
	list_init(&ctx->handles);
	list_init(&ctx->idle);
	list_init(&ctx->devices);
	ctx->open_error = open_kernel(ctx);

	pthread_mutex_lock(&contexts_lock);
	list_append(&contexts, &ctx->node);
	pthread_mutex_unlock(&contexts_lock);
	*out = ctx->handle.value;
	return 0;
}

static void end_context(struct pd_handle *handle)
{
	struct pd_context *ctx = container_of(handle, typeof(*ctx), handle);

	if (ctx->fd >= 0) {
		munmap((void *)ctx->page, sizeof(*ctx->page));
		close(ctx->fd);
	}
	for (size_t i = 0; i < PD_MAX_GPUS; i++)
		free(ctx->gpus[i]);
	pthread_mutex_destroy(&ctx->first_sync_lock);
	pthread_mutex_destroy(&ctx->lock);
	free(ctx);
}

const struct pd_kind pd_context_kind = { .end = end_context };

/* Have the close release a new handle. Fails if that has begun. */
int pd_context_add(struct pd_context *ctx, struct pd_handle *handle)
{
	int err;

	pthread_mutex_lock(&ctx->lock);
	err = pd_context_check(ctx);
	if (!err)
		list_append(&ctx->handles, &handle->node);
	pthread_mutex_unlock(&ctx->lock);
	return err;
}

/* Returns true for one caller alone, who is to drop the program's reference. */
bool pd_context_remove(struct pd_context *ctx, struct pd_handle *handle)
{
	bool listed;

	pthread_mutex_lock(&ctx->lock);
	listed = !list_empty(&handle->node);
	list_remove(&handle->node);
	pthread_mutex_unlock(&ctx->lock);
	return listed;
}

/* Under the lock. The newest, so that each goes before what it was built on. */
static struct pd_handle *next_to_release(struct pd_context *ctx)
{
	for (struct list *node = ctx->handles.prev; node != &ctx->handles; node = node->prev) {
		struct pd_handle *handle = container_of(node, typeof(*handle), node);

		if (ctx->closed || handle->kind->precedes_close)
			return handle;
	}
	return NULL;
}

/* Until the context is marked as closed, only those that precede that. Returns the last error. */
static int release_all(struct pd_context *ctx)
{
	struct pd_handle *handle;
	int err = 0;

	pthread_mutex_lock(&ctx->lock);
	while ((handle = next_to_release(ctx))) {
		pd_handle_get(handle);
		pthread_mutex_unlock(&ctx->lock);
		err = handle->kind->release(handle) ?: err;
		pd_handle_put(handle);
		pthread_mutex_lock(&ctx->lock);
	}
	pthread_mutex_unlock(&ctx->lock);
	return err;
}

int peerdma_close(struct peerdma *handle)
{
	PD_USE(context, ctx, handle);
	bool first, stuck;
	int err;

	if (!ctx)
		return 0;

	/* The parent's locks may have been held at the fork, so a child frees nothing. */
	if (pd_context_is_inherited(ctx)) {
		if (ctx->fd >= 0)
			close(ctx->fd);
		ctx->fd = -1;
		return 0;
	}

	err = ctx->closed ? 0 : release_all(ctx);
	pthread_mutex_lock(&contexts_lock);
	list_remove(&ctx->node);
	first = !atomic_exchange(&ctx->closed, true);
	pthread_mutex_unlock(&contexts_lock);

	/* The kernel stops all engines side by side, so it goes first. */
	stuck = ctx->fd >= 0 && pd_ioctl_id(ctx, PEERDMA_IOC_SHUTDOWN, 0) == -EBUSY;
	release_all(ctx);
	pd_reap_quarantined();
	if (first)
		pd_handle_put(&ctx->handle);
	return stuck ? pd_fail_quarantined() : err;
}

/* Returns how many buffers were unpinned. */
size_t pd_flush_all_caches(void)
{
	size_t count = 0;

	pthread_mutex_lock(&contexts_lock);
	list_for_each(node, &contexts)
		count += pd_cache_trim(container_of(node, struct pd_context, node), true);
	pthread_mutex_unlock(&contexts_lock);
	return count;
}

int pd_context_check(const struct pd_context *ctx)
{
	if (pd_context_is_inherited(ctx))
		return pd_fail_kernel(-EPERM, "use this handle");
	return ctx->closed ? pd_fail(-ESTALE, "the context was closed; open a new one") : 0;
}

int pd_context_need_kernel(const struct pd_context *ctx)
{
	int err = pd_context_check(ctx);

	if (err)
		return err;

	switch (-ctx->open_error) {
	case 0:
		return 0;
	case ENOENT:
	case ENODEV:
	case ENXIO:
		return pd_fail(-ENOENT,
			       NODE " is absent; load the module (modprobe peerdma), or in a "
				    "container pass the node in");
	case EACCES:
	case EPERM:
		return pd_fail(-EACCES, "permission to open " NODE " is denied; join the group "
					"peerdma and log in again, or run as root");
	case EPROTONOSUPPORT:
		return pd_fail(-EPROTONOSUPPORT,
			       NODE " has interface version %u, and this library needs version %d; "
				    "install the modules and the library of one release",
			       ctx->kernel_version, PEERDMA_UAPI_VERSION);
	default:
		return pd_fail(ctx->open_error, "cannot open " NODE ": %s",
			       strerror(-ctx->open_error));
	}
}

/* Sets no message. */
int pd_ioctl(const struct pd_context *ctx, unsigned long request, void *cmd)
{
	return ioctl(ctx->fd, request, cmd) ? -errno : 0;
}

int pd_ioctl_id(const struct pd_context *ctx, unsigned long request, uint32_t id)
{
	struct peerdma_ioc_id cmd = { .size = sizeof(cmd), .id = id };

	return pd_ioctl(ctx, request, &cmd);
}

/* An object that went with its context is no error. */
int pd_destroy(struct pd_context *ctx, uint32_t id)
{
	if (id && pd_ioctl_id(ctx, PEERDMA_IOC_DESTROY, id) == -EBUSY)
		return pd_fail_quarantined();
	return 0;
}

int pd_state_query(const struct pd_context *ctx, uint32_t id, struct pd_state *state)
{
	struct peerdma_ioc_state cmd = { .size = sizeof(cmd), .id = id };
	uint64_t generation = pd_generation(ctx);

	if (!id)
		return 0;
	if (pd_ioctl(ctx, PEERDMA_IOC_STATE, &cmd)) {
		state->reason = ctx->closed ? PEERDMA_REASON_CLOSED : PEERDMA_REASON_RELEASED;
		return -ESTALE;
	}

	/* A slow thread's good news must not wipe out a revocation that another has seen. */
	if (cmd.out_error)
		state->reason = cmd.out_reason;
	else
		state->good_at = generation;
	return -(int)cmd.out_error;
}
