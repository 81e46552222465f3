/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The simulated desktop driver. Locks nest in this order:
 *
 *	mmap lock, a dma-buf's reservation, the API lock, a free callback's own locks,
 *	pin->maps_lock, gpus_lock, gpu->engine_lock
 *
 * Nothing touches user memory under the API lock.
 */
#ifndef LAB_NVIDIA_H
#define LAB_NVIDIA_H

#include <linux/atomic.h>
#include <linux/kref.h>
#include <linux/mutex.h>
#include <linux/pci.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "../qemu/gpu-regs.h"
#include "lab-gpu-ioctl.h"
#include "sysmem.h"

/* Each kind of user has BAR1 pages of its own, shared only with others of its kind. */
enum window_kind {
	WINDOW_PIN,
	WINDOW_PERSISTENT,
	WINDOW_DMABUF,
	WINDOW_KINDS
};

struct gpu {
	struct kref ref;
	struct pci_dev *pdev;
	unsigned int index;
	u8 uuid[16];

	/* Under the API lock. */
	unsigned long *slots;		/* a bit for each page of BAR1 that is in use */
	unsigned long slot_count;
	unsigned long next_slot;
	u64 persistent_bytes;
	void __iomem *uncached;		/* all of BAR1 */

	/* Under engine_lock. */
	struct mutex engine_lock;
	void __iomem *regs;		/* NULL once the device has gone */
	struct lab_gpu_batch *batch;
	int batch_error;
	unsigned long *blocks;		/* a bit for each block of memory that is in use */
	unsigned long block_count;
};

/* Where one page of an allocation shows in BAR1, and for how many users. */
struct window_page {
	u32 slot;
	u32 users;
};

/* One physical allocation. */
struct memory {
	struct kref ref;
	struct gpu *gpu;
	u64 size;
	bool cacheable;
	phys_addr_t window_base;
	struct sysmem *system;		/* RAM, in place of blocks */
	struct window_page *windows[WINDOW_KINDS];	/* under the API lock */
	u32 blocks[];
};

/* Whole 64 KiB pages of an allocation. */
struct extent {
	struct memory *memory;
	u32 first;
	u32 pages;
};

/* One open of the control node. Its xarrays change under the API lock. */
struct client {
	struct list_head link;		/* empty until it has had memory */
	pid_t tgid;
	struct xarray handles;		/* struct memory */
	struct xarray mappings;		/* struct mapping, at each granule of its address */
	u64 pinned_bytes[LAB_GPU_MAX];
	struct delayed_work close_work;
};

/* An allocation at a device address. */
struct mapping {
	struct client *client;
	struct memory *memory;
	u64 va;
	u64 size;
	u32 flags;
	struct list_head pins;
};

/* settings.c */
enum scatter { SCATTER_NONE, SCATTER_ALL, SCATTER_FOURTH };

struct settings {
	unsigned int table_version;
	unsigned int table_minor;
	unsigned int coherent_online;
	unsigned int coherent_bar;
	unsigned int scatter;
	unsigned int bar1_mib;
	unsigned int bar1_reuse;
	unsigned int bar1_uncached;
	unsigned int p2p;
	unsigned int put_fails;
	unsigned int reuse_tables;
	unsigned int defer_close_ms;
	unsigned int dmabuf_untranslated;
	unsigned int dmabuf_dynamic;
	unsigned int dmabuf_moves;
	unsigned int dmabuf_fence_ms;
	unsigned int pause_timeout_ms;
};

extern struct settings settings;
extern const struct lab_gpu_features *const features;

int settings_init(void);
void settings_exit(void);
int settings_mmap(struct vm_area_struct *vma);
unsigned int driver_release(void);

/* control.c */
void counter_add(enum lab_gpu_counter counter, s64 amount);
void counters_read(struct lab_gpu_counters *out);
int counters_show(struct seq_file *file, void *unused);
void pause_at(enum lab_gpu_point point);
int pause_ioctl(unsigned int request, unsigned long point);
bool api_lock_is_mine(void);
void api_lock(void);
void api_unlock(void);

/* device.c */
extern struct pci_driver gpu_driver;

struct gpu *gpu_get(unsigned int index);
void gpu_put(struct gpu *gpu);
int gpu_info(struct lab_gpu_info *info);
int gpus_check(void);
void engine_begin(struct gpu *gpu);
void engine_queue(struct gpu *gpu, enum lab_gpu_op op, u64 dst, u64 src, u64 size);
int engine_end(struct gpu *gpu);

/* memory.c */
struct memory *memory_create(unsigned int index, u64 size);
struct memory *memory_get(struct memory *memory);
void memory_put(struct memory *memory);
int memory_move_to_system(struct memory *memory);
u64 memory_address(const struct memory *memory, u64 offset);
u64 memory_run(const struct memory *memory, u64 offset);
int peer_map(struct device *peer, const struct memory *memory, phys_addr_t phys, size_t size,
	     dma_addr_t *out);
void peer_unmap(struct device *peer, bool system, dma_addr_t address, size_t size);

/* platform.c */
int platform_prepare(struct memory *memory);
void platform_release(struct gpu *gpu);

/* window.c */
void window_info(const struct gpu *gpu, struct lab_gpu_info *info);
bool window_is_open(const struct memory *memory);
int window_open(const struct extent *extent, enum window_kind kind, u64 *pinned_bytes);
void window_close(const struct extent *extent, enum window_kind kind, u64 *pinned_bytes);
phys_addr_t window_address(const struct memory *memory, enum window_kind kind, u64 offset);

/* client.c */
struct mapping *client_mapping(struct client *client, u64 va);
struct mapping *current_mapping(u64 va);

/* copy.c */
int copy_ioctl(struct client *client, unsigned int request, struct lab_gpu_copy *copy);

/* p2p.c */
void p2p_revoke(struct mapping *mapping);
void p2p_exit(void);

/* dmabuf.c */
int dmabuf_export(struct client *client, u64 va, u64 size);
int dmabuf_invalidate(int fd);

#endif
