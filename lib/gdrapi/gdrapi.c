// SPDX-License-Identifier: MIT
/* GDRCopy's interface: a gdr_t is a context, and a gdr_mh_t an uncached buffer. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#include <peerdma.h>

#include "gdrapi.h"

#define CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES 100
/* The last GDRCopy that has no GDR_PIN_FLAG_FORCE_PCIE. */
#define MINOR_VERSION_BEFORE_FORCE_PCIE 4

#ifdef __aarch64__
#define COHERENT_GPUS_EXIST true
#else
#define COHERENT_GPUS_EXIST false
#endif

#undef gdr_get_info
int gdr_get_info(gdr_t g, gdr_mh_t handle, void *info);

struct pin {
	LIST_ENTRY(pin) node;
	struct gdr *owner;
	struct peerdma_buffer *buf;
	uintptr_t va;
	size_t length;
	bool is_host; /* the mapping is the program's own, as on Jetson */
	bool is_aligned;
	gdr_mapping_type_t type;
	char *_Atomic mapping; /* written under the owner's lock */
};

struct gdr {
	struct peerdma *ctx;
	pid_t pid;
	pthread_mutex_t lock;
	LIST_HEAD(, pin) pins;
};

static int fail(int error, const char *why)
{
	if (getenv("GDRCOPY_ENABLE_LOGGING"))
		fprintf(stderr, "libgdrapi (peerdma): %s\n", why);
	return error;
}

static int from_peerdma(int err)
{
	return err ? fail(-err, peerdma_last_error()) : 0;
}

static int fail_null(void)
{
	return fail(EINVAL, "an argument is NULL, or a handle is zero");
}

static struct pin *pin_of(gdr_mh_t handle)
{
	return (struct pin *)handle.h;
}

/* A child must not take the lock, which another thread may have held at the fork. */
static int check_open(gdr_t g)
{
	if (!g)
		return fail_null();
	if (g->pid != getpid())
		return fail(EACCES, "this gdr_t is the parent's; call gdr_open() in the child");
	return 0;
}

static int check_pin(gdr_t g, const struct pin *pin)
{
	if (!pin)
		return fail_null();
	if (g && pin->owner != g)
		return fail(EINVAL, "the handle was pinned with another gdr_t; pass that one");
	return check_open(g);
}

gdr_t gdr_open(void)
{
	struct gdr *g = calloc(1, sizeof(*g));
	int fd, err;

	if (!g)
		return NULL;

	/* A context opens without the modules, and programs probe for them with this call. */
	err = from_peerdma(peerdma_open(&g->ctx));
	if (!err)
		err = from_peerdma(peerdma_event_fd(g->ctx, &fd));
	if (err) {
		peerdma_close(g->ctx);
		free(g);
		errno = err;
		return NULL;
	}

	g->pid = getpid();
	pthread_mutex_init(&g->lock, NULL);
	LIST_INIT(&g->pins);
	return g;
}

static int release(struct pin *pin)
{
	int err = from_peerdma(peerdma_buffer_release(pin->buf));

	free(pin);
	return err;
}

int gdr_close(gdr_t g)
{
	struct pin *next;
	int err;

	if (!g)
		return fail_null();

	err = from_peerdma(peerdma_close(g->ctx));
	if (g->pid != getpid())
		return err;

	for (struct pin *pin = LIST_FIRST(&g->pins); pin; pin = next) {
		next = LIST_NEXT(pin, node);
		release(pin);
	}
	pthread_mutex_destroy(&g->lock);
	free(g);
	return err;
}

static int describe(struct pin *pin, unsigned long addr)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };
	int err = from_peerdma(peerdma_buffer_get_info(pin->buf, &info));
	bool combined = info.properties & PEERDMA_IS_WRITE_COMBINED;

	if (err)
		return err;
	if (info.memory != PEERDMA_MEMORY_GPU)
		return fail(EINVAL, "this is not GPU memory; use cudaMalloc, or on Jetson "
				    "cudaHostAlloc");

	pin->is_host = info.host_pointer;
	pin->va = pin->is_host ? addr : (uintptr_t)info.gpu_pointer;
	pin->is_aligned = pin->va == addr;
	pin->length = info.length;
	pin->type = combined || info.source == PEERDMA_SOURCE_DMABUF ? GDR_MAPPING_TYPE_WC :
								       GDR_MAPPING_TYPE_CACHING;
	return 0;
}

int gdr_pin_buffer_v2(gdr_t g, unsigned long addr, size_t size, uint32_t flags, gdr_mh_t *handle)
{
	int err = handle ? check_open(g) : fail_null();
	struct pin *pin;

	if (err)
		return err;
	if (flags)
		return fail(EINVAL, "no pin flag is supported; pass GDR_PIN_FLAG_DEFAULT");
	pin = calloc(1, sizeof(*pin));
	if (!pin)
		return fail(ENOMEM, "out of memory");

	err = from_peerdma(peerdma_buffer_register(g->ctx, (void *)addr, size,
						   PEERDMA_BUFFER_WHOLE_PAGES, &pin->buf));
	if (!err)
		err = describe(pin, addr);
	if (err) {
		release(pin);
		return err;
	}

	pin->owner = g;
	pthread_mutex_lock(&g->lock);
	LIST_INSERT_HEAD(&g->pins, pin, node);
	pthread_mutex_unlock(&g->lock);
	handle->h = (unsigned long)pin;
	return 0;
}

int gdr_pin_buffer(gdr_t g, unsigned long addr, size_t size, uint64_t p2p_token, uint32_t va_space,
		   gdr_mh_t *handle)
{
	(void)p2p_token;
	(void)va_space;
	return gdr_pin_buffer_v2(g, addr, size, GDR_PIN_FLAG_DEFAULT, handle);
}

int gdr_unpin_buffer(gdr_t g, gdr_mh_t handle)
{
	struct pin *pin = pin_of(handle);
	int err = check_pin(g, pin);

	if (err)
		return err;

	pthread_mutex_lock(&g->lock);
	LIST_REMOVE(pin, node);
	pthread_mutex_unlock(&g->lock);
	return release(pin);
}

int gdr_get_callback_flag(gdr_t g, gdr_mh_t handle, int *flag)
{
	int err = flag ? check_pin(g, pin_of(handle)) : fail_null();

	if (!err)
		*flag = peerdma_buffer_is_revoked(pin_of(handle)->buf);
	return err;
}

static uint32_t page_size(const struct pin *pin)
{
	return pin->is_host ? (uint32_t)sysconf(_SC_PAGESIZE) : GPU_PAGE_SIZE;
}

static int get_info(gdr_t g, const struct pin *pin, void *out, size_t size)
{
	int err = out ? check_pin(g, pin) : fail_null();
	gdr_info_v2_t info;

	if (err)
		return err;

	memset(&info, 0, sizeof(info));
	info.va = pin->va;
	info.mapped_size = pin->length;
	info.page_size = page_size(pin);
	info.mapping_type = pin->mapping ? pin->type : GDR_MAPPING_TYPE_NONE;
	info.mapped = info.mapping_type != GDR_MAPPING_TYPE_NONE;
	info.wc_mapping = info.mapping_type == GDR_MAPPING_TYPE_WC;
	memcpy(out, &info, size);
	return 0;
}

int gdr_get_info_v2(gdr_t g, gdr_mh_t handle, gdr_info_v2_t *info)
{
	return get_info(g, pin_of(handle), info, sizeof(*info));
}

/* NCCL finds this by name, and its struct has no room for more. */
int gdr_get_info(gdr_t g, gdr_mh_t handle, void *info)
{
	return get_info(g, pin_of(handle), info, offsetof(gdr_info_v2_t, mapping_type));
}

/* libpeerdma keeps a view until the buffer is released, so an unmap closes it instead. */
static int protect(const struct pin *pin, void *mapping, int access)
{
	if (pin->is_host || !mprotect(mapping, pin->length, access))
		return 0;
	return fail(errno, "cannot change the protection of the mapping");
}

static int check_map(const struct pin *pin, size_t size, int flags)
{
	if (!pin->is_aligned)
		return fail(EINVAL, "the pin does not begin at a GPU page; round its address down "
				    "with GPU_PAGE_MASK");
	if (!size || size > pin->length)
		return fail(EINVAL, "the size to map must be from 1 byte to that of the pin");
	if (flags && flags != (int)pin->type)
		return fail(EINVAL, "this memory cannot be mapped with that type; pass "
				    "GDR_MAP_FLAG_DEFAULT");
	return pin->mapping ? fail(EAGAIN, "the handle is mapped already; unmap it first") : 0;
}

int gdr_map_v2(gdr_t g, gdr_mh_t handle, void **va, size_t size, int flags)
{
	struct pin *pin = pin_of(handle);
	int err = va ? check_pin(g, pin) : fail_null();
	void *mapping;

	if (err)
		return err;

	pthread_mutex_lock(&g->lock);
	err = check_map(pin, size, flags);
	if (!err)
		err = from_peerdma(peerdma_buffer_cpu_map(pin->buf, &mapping));
	if (!err)
		err = protect(pin, mapping, PROT_READ | PROT_WRITE);
	if (!err) {
		pin->mapping = mapping;
		*va = mapping;
	}
	pthread_mutex_unlock(&g->lock);
	return err;
}

int gdr_map(gdr_t g, gdr_mh_t handle, void **va, size_t size)
{
	return gdr_map_v2(g, handle, va, size, GDR_MAP_FLAG_DEFAULT);
}

static int fail_unmapped(void)
{
	return fail(EINVAL, "the handle is not mapped; call gdr_map() first");
}

int gdr_unmap(gdr_t g, gdr_mh_t handle, void *va, size_t size)
{
	struct pin *pin = pin_of(handle);
	int err = check_pin(g, pin);

	(void)va;
	(void)size;
	if (err)
		return err;

	pthread_mutex_lock(&g->lock);
	if (pin->mapping)
		protect(pin, pin->mapping, PROT_NONE); /* only to catch mistakes, so it may fail */
	else
		err = fail_unmapped();
	pin->mapping = NULL;
	pthread_mutex_unlock(&g->lock);
	return err;
}

/* libpeerdma refuses an offset that lies outside the pin. */
static int find_offset(const struct pin *pin, const void *pointer, size_t *offset)
{
	const char *mapping = pin ? pin->mapping : NULL;

	*offset = (uintptr_t)pointer - (uintptr_t)mapping;
	return mapping ? 0 : fail_unmapped();
}

int gdr_copy_to_mapping(gdr_mh_t handle, void *map_d_ptr, const void *h_ptr, size_t size)
{
	size_t offset;
	int err = find_offset(pin_of(handle), map_d_ptr, &offset);

	if (err || !size)
		return err;
	return from_peerdma(peerdma_buffer_write(pin_of(handle)->buf, offset, h_ptr, size));
}

int gdr_copy_from_mapping(gdr_mh_t handle, void *h_ptr, const void *map_d_ptr, size_t size)
{
	size_t offset;
	int err = find_offset(pin_of(handle), map_d_ptr, &offset);

	if (err || !size)
		return err;
	return from_peerdma(peerdma_buffer_read(pin_of(handle)->buf, offset, h_ptr, size));
}

/* CUDA is asked only if the program has started it, since a child could not use it afterwards. */
static bool may_have_coherent_gpu(void)
{
	const unsigned which = CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
	void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	unsigned (*get_attribute)(int *value, unsigned which, int device);
	int coherent = 0, asked = 0;

	if (cuda) {
		*(void **)&get_attribute = dlsym(cuda, "cuDeviceGetAttribute");
		while (get_attribute && !coherent && !get_attribute(&coherent, which, asked))
			asked++;
		dlclose(cuda);
	}
	return asked ? coherent : COHERENT_GPUS_EXIST;
}

/* On a coherent GPU, NCCL takes version 2.5 as a promise of GDR_PIN_FLAG_FORCE_PCIE. */
void gdr_runtime_get_version(int *major, int *minor)
{
	if (major)
		*major = GDR_API_MAJOR_VERSION;
	if (minor)
		*minor = may_have_coherent_gpu() ? MINOR_VERSION_BEFORE_FORCE_PCIE :
						   GDR_API_MINOR_VERSION;
}

int gdr_driver_get_version(gdr_t g, int *major, int *minor)
{
	if (!g || !major || !minor)
		return fail_null();
	gdr_runtime_get_version(major, minor);
	return 0;
}

int gdr_get_attribute(gdr_t g, gdr_attr_t attr, int *value)
{
	if (!g || !value)
		return fail_null();
	*value = 0;
	if (attr < GDR_ATTR_USE_PERSISTENT_MAPPING || attr >= GDR_ATTR_MAX)
		return fail(EINVAL, "GDRCopy 2.6 has no such attribute");
	return 0;
}

int gdr_get_mapping_type_string(gdr_mapping_type_t mapping_type, const char **name)
{
	static const char *const names[] = { "None", "Write Combining", "Caching", "Device" };

	if (!name)
		return fail_null();
	if ((unsigned)mapping_type >= GDR_MAPPING_TYPE_MAX)
		return fail(EINVAL, "GDRCopy 2.6 has no such mapping type");
	*name = names[mapping_type];
	return 0;
}
