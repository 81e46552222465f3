/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the simulated drivers offer to the libcuda stand-in and to tests. This is the lab's own
 * interface and has nothing in common with NVIDIA's.
 */
#ifndef LAB_GPU_IOCTL_H
#define LAB_GPU_IOCTL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define LAB_GPU_DISCRETE_NODE	"/dev/nvidiactl"
#define LAB_GPU_JETSON_NODE	"/dev/nvmap"

#define LAB_GPU_MAX		4

/* The size and the device address of an allocation are multiples of this. */
#define LAB_GPU_GRANULE		(2UL << 20)

/* What mmap gives, by its offset. The memory lasts as long as the mapping. */
#define LAB_GPU_MMAP_HOST	0		/* new pages that anyone can pin */
#define LAB_GPU_MMAP_MANAGED	(1ULL << 40)	/* new pages that nobody can pin */
#define LAB_GPU_MMAP_FEATURES	(2ULL << 40)	/* struct lab_gpu_features, read-only */

/* The settings that device attributes depend on. Reading them takes no system call. */
struct lab_gpu_features {
	__u32 geforce;
	__u32 coherent;
	__u32 proprietary;
	__u32 dmabuf;
	__u32 dmabuf_mmap;
};

/* Fails with ENODEV if no GPU has that index. */
struct lab_gpu_info {
	__u32 index;
	__u16 out_domain;
	__u8 out_bus;
	__u8 out_devfn;
	__u8 out_uuid[16];
	__u64 out_total;
	__u64 out_free;
	__u64 out_bar1_total;
	__u64 out_bar1_used;
};

struct lab_gpu_create {
	__u64 size;
	__u32 gpu;
	__u32 out_handle;
};

#define LAB_GPU_MAP_PINNABLE	1	/* nvidia_p2p can find it */
#define LAB_GPU_MAP_VMM		2	/* an export can run on into a neighbour of this kind */

/* Gives the first size bytes of the memory a device address. */
struct lab_gpu_map {
	__u64 va;
	__u64 size;
	__u32 handle;
	__u32 flags;
};

struct lab_gpu_copy {
	__u64 dst;
	__u64 src;	/* for a fill, a 32-bit pattern */
	__u64 size;
};

struct lab_gpu_export {
	__u64 va;
	__u64 size;
};

/* Gives a handle for the memory behind a descriptor from LAB_GPU_IOC_SHARE. */
struct lab_gpu_import {
	__s32 fd;
	__u32 out_handle;
	__u64 out_size;
	__u32 out_gpu;
	__u32 reserved;
};

enum lab_gpu_counter {
	/* What exists now. */
	LAB_GPU_PINS,
	LAB_GPU_PERSISTENT_PINS,
	LAB_GPU_DMA_MAPPINGS,
	LAB_GPU_DMABUFS,
	LAB_GPU_DMABUF_MAPPINGS,
	LAB_GPU_DMABUF_PINS,
	LAB_GPU_BAR1_BYTES,
	LAB_GPU_MEMORY_BYTES,
	LAB_GPU_HOST_BYTES,
	LAB_GPU_HELD_BYTES,
	LAB_GPU_LOCK_WAITERS,
	/* Totals since the module was loaded. */
	LAB_GPU_GET_CALLS,
	LAB_GPU_PUT_CALLS,
	LAB_GPU_MISSED_PUTS,
	LAB_GPU_DMA_MAP_CALLS,
	LAB_GPU_DMA_UNMAP_CALLS,
	LAB_GPU_CALLBACKS,
	LAB_GPU_PAUSE_TIMEOUTS,
	LAB_GPU_COUNTERS
};

struct lab_gpu_counters {
	__s64 values[LAB_GPU_COUNTERS];
};

/* The points marked "locked" are reached with the API lock held. */
enum lab_gpu_point {
	LAB_GPU_AT_GET_ENTER,
	LAB_GPU_AT_GET_PINNED,		/* between the two halves of get_pages */
	LAB_GPU_AT_GET_REGISTERED,	/* the callback can run, and get_pages has not returned */
	LAB_GPU_AT_PUT_ENTER,
	LAB_GPU_AT_PUT_LOCKED,		/* locked */
	LAB_GPU_AT_CALLBACK_BEFORE,	/* locked */
	LAB_GPU_AT_CALLBACK_AFTER,	/* locked; the table is not yet freed */
	LAB_GPU_AT_DMA_MAP_ENTER,
	LAB_GPU_AT_DMA_MAP_LEAVE,
	LAB_GPU_AT_DMA_UNMAP_ENTER,
	LAB_GPU_AT_DMABUF_MAP,
	LAB_GPU_AT_CLOSE,		/* the last close of a descriptor that has had memory */
	LAB_GPU_POINTS
};

#define LAB_GPU_IOC_INFO	_IOWR('L', 0, struct lab_gpu_info)
#define LAB_GPU_IOC_CREATE	_IOWR('L', 1, struct lab_gpu_create)
#define LAB_GPU_IOC_RELEASE	_IO('L', 2)	/* of a handle; mappings keep the memory */
#define LAB_GPU_IOC_MAP		_IOW('L', 3, struct lab_gpu_map)
#define LAB_GPU_IOC_UNMAP	_IO('L', 4)	/* of a device address; runs the free callbacks */
#define LAB_GPU_IOC_UPLOAD	_IOW('L', 5, struct lab_gpu_copy)
#define LAB_GPU_IOC_DOWNLOAD	_IOW('L', 6, struct lab_gpu_copy)
#define LAB_GPU_IOC_COPY	_IOW('L', 7, struct lab_gpu_copy)	/* within one GPU */
#define LAB_GPU_IOC_FILL	_IOW('L', 8, struct lab_gpu_copy)
#define LAB_GPU_IOC_EXPORT	_IOW('L', 9, struct lab_gpu_export)	/* returns a dma-buf */
#define LAB_GPU_IOC_SHARE	_IO('L', 10)	/* of a handle; its descriptor keeps the memory */
#define LAB_GPU_IOC_IMPORT	_IOWR('L', 11, struct lab_gpu_import)

/* For tests, through control.h. The Jetson driver has only the first two. */
#define LAB_GPU_IOC_COUNTERS	_IOR('L', 32, struct lab_gpu_counters)
#define LAB_GPU_IOC_CHECK	_IO('L', 33)
#define LAB_GPU_IOC_ARM		_IO('L', 34)
#define LAB_GPU_IOC_WAIT	_IO('L', 35)
#define LAB_GPU_IOC_RESUME	_IO('L', 36)
#define LAB_GPU_IOC_INVALIDATE	_IO('L', 37)

#endif
