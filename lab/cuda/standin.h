/* SPDX-License-Identifier: MIT */
/*
 * The inside of the libcuda stand-in.
 *
 * One lock covers all state, and is held from enter() to leave(). It is dropped round every call
 * into the driver, so a thread that is held up in a free callback delays no query and no copy. As
 * with the real library, nothing protects a program that frees what another thread is still using.
 */
#ifndef LAB_STANDIN_H
#define LAB_STANDIN_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cuda.h"
#include "lab-gpu-ioctl.h"

#define GRANULE LAB_GPU_GRANULE

/* Small allocations are packed, at this alignment, into blocks of one granule. */
#define SMALL_ALIGNMENT 512
#define SMALL_LIMIT (GRANULE / 2)
#define HOLE_BINS 13

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* A list whose head is one pointer, so that zeroed memory is an empty list. */
struct link {
	struct link *next, **previous;
};

static inline void link_add(struct link **head, struct link *link)
{
	*link = (struct link){ .next = *head, .previous = head };
	if (link->next)
		link->next->previous = &link->next;
	*head = link;
}

static inline void link_remove(struct link *link)
{
	*link->previous = link->next;
	if (link->next)
		link->next->previous = link->previous;
}

/* The key of a search tree, and the first member of whatever is in one. */
struct range {
	uintptr_t base;
	size_t size;
};

enum kind {
	KIND_DEVICE,
	KIND_HOST,
	KIND_MANAGED,
	POOLED_KINDS,
	KIND_REGISTERED = POOLED_KINDS,
	KIND_VMM,
};

/* Device memory that has no address yet. */
struct physical {
	uint32_t handle; /* the driver's, for a discrete GPU */
	char *shadow;	 /* where a Jetson's contents are, out of the program's reach */
	size_t size;
};

/* What the kernel knows as one allocation. */
struct block {
	struct range range;
	enum kind kind;
	unsigned long long id;
	char *contents; /* where the CPU finds the bytes; NULL in a discrete GPU */
};

/* A used or free part of a block. */
struct piece {
	struct range range;
	struct block *block;
	struct piece *below, *above;
	struct link in_bin; /* while free */
	bool is_free;
};

/* The free pieces of one context's blocks of one kind, by the logarithm of their size. */
struct pool {
	struct link *bins[HOLE_BINS];
};

struct CUctx_st {
	struct link link;
	CUdevice device;
	unsigned int flags;
	unsigned int retained; /* primary contexts only */
	bool primary;
	bool active;
	struct link *regions;
	CUstream default_stream; /* made at its first use */
	CUresult fault;		 /* of queued work; it sticks */
	struct pool pools[POOLED_KINDS];
};

/* What the program knows as one allocation. */
struct region {
	struct range range;
	enum kind kind;
	unsigned long long id;
	CUdevice device;
	unsigned int flags;
	bool sync_memops;
	bool rdma_capable;
	char *contents; /* as in a block */

	/* All kinds but KIND_VMM. */
	CUcontext context;
	struct link in_context;
	struct piece *piece; /* NULL for KIND_REGISTERED */

	/* KIND_VMM. */
	struct handle *handle;
	CUmemAccess_flags access[LAB_GPU_MAX];
};

struct standin {
	bool ready;
	bool jetson;
	int fd;
	const volatile struct lab_gpu_features *features;
	int device_count;
	struct lab_gpu_info devices[LAB_GPU_MAX];
	struct CUctx_st primaries[LAB_GPU_MAX];
	struct link *contexts;
	unsigned long long last_id;
	void *regions, *reservations, *handles; /* search trees */
	uintptr_t arena;			/* device addresses for cuMemAlloc */
	unsigned char *arena_used;		/* a byte for each granule */
	size_t arena_granules;
	uintptr_t last_host_block;
	struct link *streams;
	unsigned long long last_work;
	unsigned int stalls; /* calls that wait for work and let no other be queued meanwhile */
	_Atomic unsigned int flushes;
	pthread_cond_t changed;
};

/* How a peer's writes become visible: LAB_CUDA_WRITES in the environment. */
enum writes {
	WRITES_ORDERED,
	WRITES_STREAM_FLUSH,
	WRITES_HOST_FLUSH,
	WRITES_NO_FLUSH,
};

/* For tests: the flushes that have been carried out, by either means. */
unsigned int lab_cuda_flushes(void);

#pragma GCC visibility push(hidden)

extern struct standin standin;

/* init.c. Every enter() is paired with a leave(), whether or not it fails. */
CUresult enter(void);
CUresult leave(CUresult result);
void lock(void);
void unlock(void);
void wait_for_change(void);
int driver_call(unsigned long request, uintptr_t argument);
CUresult driver_result(int ret);

/* device.c */
CUresult enter_device(CUdevice device);
bool has_rdma(void);
bool has_dmabuf(void);
enum writes peer_writes(void);

/* context.c */
CUresult current_context(CUcontext *context);
CUresult enter_context(CUcontext *context);
void forget_context_stack(void);

/* copy.c; under the lock */
bool is_copyable(uintptr_t dst, uintptr_t src, size_t size, CUcontext context);
CUresult copy_bytes(uintptr_t dst, uintptr_t src, size_t size);

/* stream.c; under the lock. A stall is a wait that holds up other threads' calls. */
CUresult finish_context(CUcontext context, bool stall);
CUresult finish_default_stream(CUcontext context);

/* range.c */
void *tree_find(void *const *tree, uintptr_t base, size_t size);
bool tree_add(void **tree, struct range *range);
void tree_remove(void **tree, struct range *range);
uintptr_t reserve_addresses(size_t size, size_t alignment, uintptr_t hint);

/* block.c */
bool is_thor(void);
CUresult physical_create(struct physical *physical, CUdevice device, size_t size);
CUresult physical_map(const struct physical *physical, struct range range, unsigned int flags);
void physical_unmap(uintptr_t base);
void physical_release(const struct physical *physical);
CUresult block_create(struct block **out, enum kind kind, CUdevice device, size_t size);
void block_destroy(struct block *block);

/* pool.c */
CUresult pool_take(struct piece **out, CUcontext context, enum kind kind, size_t size);
void pool_give_back(CUcontext context, struct piece *piece);

/* memory.c */
struct region *region_at(uintptr_t address);
void free_context_memory(CUcontext context);

#pragma GCC visibility pop

#endif
