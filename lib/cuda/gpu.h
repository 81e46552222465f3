/* SPDX-License-Identifier: MIT */
#ifndef PEERDMA_GPU_H
#define PEERDMA_GPU_H

#include "../buffer.h"
#include "../device.h"
#include "abi.h"

#define PD_CUDA_MEMBER(name, suffix, parameters) unsigned(*name) parameters;

struct pd_cuda {
	PD_CUDA_FUNCTIONS(PD_CUDA_MEMBER)
	PD_CUDA_OPTIONAL_FUNCTIONS(PD_CUDA_MEMBER)
	PD_CUDA_LOOP_FUNCTIONS(PD_CUDA_MEMBER)
	PD_CUDA_VMM_FUNCTIONS(PD_CUDA_MEMBER)
	bool old_memory_operations; /* the first version, which the driver may have turned off */
};

/* Valid once pd_cuda_load() has succeeded, as it has wherever there is a pd_gpu. */
extern struct pd_cuda pd_cu;

#define PD_PROBLEM_SIZE 200
#define PD_GPU_PAGE ((size_t)64 << 10)

struct pd_gpu {
	int ordinal;
	int device;
	int capability; /* compute capability, in tenths */
	bool integrated, rdma, dmabuf, host_dmabuf;
	bool memory_operations; /* a CUDA stream can wait for a word, and store one */
	uint64_t bar1_size;
	size_t memory_size;
	char name[96];
	char uuid[48];
	char address[16];
	char driver_problem[PD_PROBLEM_SIZE]; /* why the nvidia source must not be used, or empty */
};

/* What CUDA knows of an address; all zero if nothing. */
struct pd_pointer {
	pd_cu_context context;
	unsigned type;
	unsigned managed;
	unsigned rdma_capable;
	int ordinal;
	unsigned long long allocation;
	pd_cu_pointer start;
	size_t size;
};

/* driver.c */
int pd_cuda_load(void);
int pd_fail_cuda(unsigned result, const char *doing);
struct pd_pointer pd_cuda_pointer(const void *ptr);
unsigned pd_cuda_enter(pd_cu_context context);
int pd_gpu_enter(const struct pd_gpu *gpu, pd_cu_context context);
void pd_gpu_leave(void);
pd_cu_context pd_gpu_current(const struct pd_gpu *gpu);
int pd_gpu_copy(struct pd_buffer *buf, size_t offset, void *host, size_t size, bool to_gpu);
int pd_gpu_copy_within(const struct pd_buffer *to, size_t to_offset, const struct pd_buffer *from,
		       size_t from_offset, size_t size);

/* CUDA's BUFFER_ID alone, or 0. Until a full query has bound the library, nothing is cached. */
static inline uint64_t pd_cuda_allocation(const void *ptr)
{
	typeof(pd_cu.PointerGetAttributes) query =
		__atomic_load_n(&pd_cu.PointerGetAttributes, __ATOMIC_RELAXED);
	unsigned attribute = PD_CU_POINTER_ATTRIBUTE_BUFFER_ID;
	unsigned long long id = 0;
	void *value = &id;

	return query && !query(1, &attribute, &value, (uintptr_t)ptr) ? id : 0;
}

/* event.c */
struct pd_witness {
	pd_cu_context context;
	void *page;
	uint64_t allocation;
	struct pd_witness *next;
};

struct pd_event {
	pd_cu_event handle;
	const struct pd_witness *witness; /* NULL if there is no event */
};

unsigned pd_witness_get(pd_cu_context context, const struct pd_witness **out);
bool pd_witness_lives(const struct pd_witness *witness);
unsigned pd_witness_enter(const struct pd_witness *witness);
unsigned pd_event_record(struct pd_event *event, pd_cu_stream cuda_stream);
bool pd_event_has_passed(const struct pd_event *event);
unsigned pd_event_wait(const struct pd_event *event);
void pd_event_destroy(struct pd_event *event);

/* free.c */
enum pd_gpu_memory {
	PD_GPU_DEVICE,
	PD_GPU_HOST,
	PD_GPU_REGISTERED, /* our own mapping, which is unmapped too */
	PD_GPU_MAPPED,	   /* from vmm.c */
};

struct pd_leftover {
	enum pd_gpu_memory kind;
	void *pointer;
	size_t size;
	unsigned long long allocation;
	pd_cu_context context;	       /* for PD_GPU_MAPPED, of which CUDA knows none */
	bool is_mirrored;	       /* likewise: a second mapping of this size follows */
	bool is_idle;		       /* no GPU work uses it */
	const struct pd_witness *user; /* another context, whose work may use it; or NULL */
	struct list node;
};

void pd_gpu_free(const struct pd_leftover *memory);
void pd_gpu_free_leftovers(void);
bool pd_gpu_has_leftovers(void);

/* vmm.c */
int pd_vmm_alloc(struct pd_buffer *buf, bool for_dma);
int pd_vmm_import(struct pd_buffer *buf);
void pd_vmm_unmap(const struct pd_leftover *memory);

/* gpu.c */
int pd_gpu_get(struct pd_context *ctx, int ordinal, struct pd_gpu **out);
int pd_gpu_choose(struct pd_device *dev, const char *name, struct pd_gpu **out);
int pd_gpu_attribute(const struct pd_gpu *gpu, unsigned which);
int pd_gpu_check_rdma(const struct pd_gpu *gpu);

/* ../buffer-alloc.c */
int pd_fail_gpu_memory(const struct pd_buffer *buf, unsigned result, bool host);

/* ../buffer-register.c */
int pd_buffer_pin_gpu(struct pd_buffer *buf, const struct pd_pointer *p);
int pd_buffer_pin_pages(struct pd_buffer *buf, pd_cu_context context);
void pd_buffer_find_gpu_pointer(struct pd_buffer *buf, pd_cu_context context);

#endif
