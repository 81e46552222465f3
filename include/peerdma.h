/* SPDX-License-Identifier: MIT */
/*
 * libpeerdma: DMA between PCIe devices and GPU memory.
 *
 * Calls return 0 or a negative errno, and peerdma_last_error() then gives cause and remedy. Any
 * thread may make them. Flags of 0 give the default.
 *
 * Handles may be released in any order. Releasing one revokes what was built on it, and a revoked
 * handle stays valid until it is released itself. peerdma_close() releases them all. After that a
 * release does nothing, and other calls give -ESTALE. A forked child can only release handles.
 *
 * A timeout is in milliseconds. A negative one waits for ever, and 0 gives -EAGAIN at once. A wait
 * ends with -ETIMEDOUT, or with -EINTR on a signal.
 *
 * A struct that the caller allocates begins with its size, which the caller sets.
 */
#ifndef PEERDMA_H
#define PEERDMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <peerdma/mmio.h>
#include <peerdma/uapi.h>

#ifdef __cplusplus
extern "C" {
#endif

struct peerdma;
struct peerdma_buffer;
struct peerdma_device;
struct peerdma_mapping;
struct peerdma_recorder;
struct peerdma_stream;
struct peerdma_transfer_queue;

/* The context */

/**
 * peerdma_open() - make a context
 * @out: receives it
 *
 * Succeeds without the kernel modules, for the soft device. A call that needs them says what is
 * wrong.
 *
 * Return: 0 or -ENOMEM.
 */
int peerdma_open(struct peerdma **out);

/**
 * peerdma_close() - stop all DMA of a context, and release it with every handle made from it
 * @ctx: the context, or NULL
 *
 * Memory from peerdma_buffer_alloc(), frames and CPU mappings go with their handles. A thread that
 * may be using a frame meanwhile needs peerdma_stream_hold().
 *
 * Return: 0, -EBUSY as for peerdma_buffer_release(), or why a recording failed that was not
 * released.
 */
int peerdma_close(struct peerdma *ctx);

/**
 * peerdma_last_error() - the cause and remedy of this thread's last failure
 *
 * Return: a line of text, which lives until the thread's next call.
 */
const char *peerdma_last_error(void);

/**
 * peerdma_version() - the library's version
 *
 * Return: such as "0.1.0".
 */
const char *peerdma_version(void);

/**
 * struct peerdma_event - something that happened to a buffer or a device
 * @size: of this struct
 * @type: enum peerdma_event_type
 * @reason: enum peerdma_reason
 * @reserved: zero
 * @buffer: the handle that it concerns, or NULL; not a new reference
 * @device: likewise
 *
 * PEERDMA_EVENT_BUFFER_RETURNED names a buffer on which no engine is stuck any more, even if it has
 * been released. PEERDMA_EVENT_QUARANTINE_ENDED says so of all the context's memory. It names the
 * device that let go last, if that is still open.
 */
struct peerdma_event {
	uint32_t size;
	uint32_t type;
	uint32_t reason;
	uint32_t reserved;
	struct peerdma_buffer *buffer;
	struct peerdma_device *device;
};

/**
 * peerdma_event_fd() - a descriptor that polls readable when there may be an event
 * @ctx: the context
 * @out: receives it; it belongs to the context
 *
 * Return: 0, or why the modules cannot be used.
 */
int peerdma_event_fd(struct peerdma *ctx, int *out);

/**
 * peerdma_event_read() - take the oldest event
 * @ctx: the context
 * @timeout_ms: how long to wait for one
 * @event: receives it
 *
 * Return: 0, an error of a wait, or -ESTALE once the context is closed.
 */
int peerdma_event_read(struct peerdma *ctx, int timeout_ms, struct peerdma_event *event);

/**
 * peerdma_reason_text() - an enum peerdma_reason in words
 * @reason: the reason
 *
 * Return: a constant string.
 */
const char *peerdma_reason_text(unsigned reason);

/**
 * peerdma_source_name() - an enum peerdma_source as a word
 * @source: the source
 *
 * Return: "none", "host", "nvidia" or "dmabuf".
 */
const char *peerdma_source_name(unsigned source);

/**
 * struct peerdma_status - totals for the whole system
 * @size: of this struct
 * @reserved: zero
 * @buffers: that hold a pin, cached ones included
 * @mappings: that a device may still use
 * @pinned_bytes: in whole pages, summed over the buffers
 * @quarantined: mappings whose engine has not stopped
 * @parked: buffers that wait for their process or for the GPU driver to drop the pin
 */
struct peerdma_status {
	uint32_t size;
	uint32_t reserved;
	uint64_t buffers;
	uint64_t mappings;
	uint64_t pinned_bytes;
	uint64_t quarantined;
	uint64_t parked;
};

/**
 * struct peerdma_holder - one pinned buffer, and who holds it
 * @size: of this struct
 * @pid: 0 if the process has ended
 * @source: enum peerdma_source
 * @properties: PEERDMA_IS_*
 * @length: of the buffer
 * @pinned_bytes: in whole pages
 * @mappings: how many it has
 * @command: the process's name
 */
struct peerdma_holder {
	uint32_t size;
	uint32_t pid;
	uint32_t source;
	uint32_t properties;
	uint64_t length;
	uint64_t pinned_bytes;
	uint64_t mappings;
	char command[16];
};

/**
 * peerdma_get_status() - what is pinned in the whole system
 * @ctx: the context
 * @status: receives the totals
 *
 * Return: 0, or why the modules cannot be used.
 */
int peerdma_get_status(struct peerdma *ctx, struct peerdma_status *status);

/**
 * peerdma_holder_list() - visit this user's pinned buffers, or as root everybody's
 * @ctx: the context
 * @visit: is called for each, until it returns other than 0
 * @arg: for @visit
 *
 * Return: 0, what @visit returned, or why the modules cannot be used.
 */
int peerdma_holder_list(struct peerdma *ctx,
			int (*visit)(const struct peerdma_holder *holder, void *arg), void *arg);

/**
 * struct peerdma_stream_status - a stream of any process, as a monitor sees it
 * @size: of this struct
 * @channel: of the device
 * @flags: PEERDMA_STREAM_*
 * @state: enum peerdma_stream_state
 * @pid: of the process that made it; 0 if that has ended, or is in another PID namespace
 * @queued: slots that are with the device
 * @held: slots that are with the program, whether it has acquired them or not
 * @reserved: zero
 * @frames: as in struct peerdma_stream_stats
 * @bytes: likewise
 * @lost: likewise
 * @lost_bytes: likewise
 * @starved: likewise
 * @age: seconds since its last frame; negative before the first, or under a user-space driver
 * @frame_rate: a second, over its last second or two; 0 once its frames have ceased
 * @byte_rate: likewise
 * @command: the process's name
 * @short_frames: those of @frames that the source ended early; 0 for packets, for continuous data
 *	and under a user-space driver
 * @long_frames: likewise, those that were cut off
 */
struct peerdma_stream_status {
	uint32_t size;
	uint32_t channel;
	uint32_t flags;
	uint32_t state;
	uint32_t pid;
	uint32_t queued;
	uint32_t held;
	uint32_t reserved;
	uint64_t frames;
	uint64_t bytes;
	uint64_t lost;
	uint64_t lost_bytes;
	uint64_t starved;
	double age;
	double frame_rate;
	double byte_rate;
	char command[16];
	uint64_t short_frames;
	uint64_t long_frames;
};

/**
 * peerdma_stream_list() - visit the streams that any process has on a card
 * @ctx: the context
 * @device: as for peerdma_device_open(); not a software device, whose streams the kernel never sees
 * @visit: is called for each, until it returns other than 0
 * @arg: for @visit
 *
 * This needs the permission of the card's node, but does not open the card, and so never resets it.
 *
 * Return: 0, what @visit returned, -ENOENT, -EACCES, or -EOPNOTSUPP for a device with no node.
 */
int peerdma_stream_list(struct peerdma *ctx, const char *device,
			int (*visit)(const struct peerdma_stream_status *stream, void *arg),
			void *arg);

/* Buffers. Their flags are these and PEERDMA_BUFFER_* of the uAPI. */

#define PEERDMA_BUFFER_UNCACHED (1U << 16)    /* a pin and a handle of its own */
#define PEERDMA_ALLOC_HOST (1U << 17)	      /* host memory; a GPU sees it if one is named */
#define PEERDMA_ALLOC_OR_HOST (1U << 18)      /* host memory if GPU memory cannot take DMA here */
#define PEERDMA_BUFFER_WHOLE_PAGES (1U << 19) /* widen GPU memory to its 64 KiB pages; uncached */
#define PEERDMA_ALLOC_NO_WAIT (1U << 20)      /* its free waits for no GPU work; see below */
#define PEERDMA_ALLOC_SHAREABLE (1U << 21)    /* for a stream that is published, or has windows */

enum peerdma_memory {
	PEERDMA_MEMORY_HOST = 0,
	PEERDMA_MEMORY_GPU = 1,	     /* on an integrated GPU, the pages that it shares */
	PEERDMA_MEMORY_EXPORTED = 2, /* a dma-buf of the caller's */
};

/**
 * struct peerdma_buffer_info - what a buffer is
 * @size: of this struct
 * @source: enum peerdma_source
 * @memory: enum peerdma_memory
 * @properties: PEERDMA_IS_*
 * @revoked: enum peerdma_reason; 0 while it works
 * @gpu: CUDA's number for the GPU, or -1
 * @length: in bytes
 * @host_pointer: for the CPU; NULL where that needs peerdma_buffer_cpu_map()
 * @gpu_pointer: for CUDA; NULL if no GPU sees it
 * @gpu_uuid: as nvidia-smi shows it, or empty
 * @gpu_pci_address: such as "0000:02:00.0", or empty
 */
struct peerdma_buffer_info {
	uint32_t size;
	uint32_t source;
	uint32_t memory;
	uint32_t properties;
	uint32_t revoked;
	int32_t gpu;
	uint64_t length;
	void *host_pointer;
	void *gpu_pointer;
	char gpu_uuid[48];
	char gpu_pci_address[16];
};

/**
 * peerdma_buffer_register() - pin memory of any kind, address and length
 * @ctx: the context
 * @ptr: from malloc, mmap, cudaMalloc, cudaHostAlloc or CUDA's VMM calls
 * @size: in bytes
 * @flags: PEERDMA_BUFFER_*
 * @out: receives the buffer
 *
 * Freeing the memory revokes the buffer, but only if the free reaches the kernel. Release it first
 * if it came from a caching allocator or is small. Pages that are discarded or replaced, as by
 * madvise(), revoke it too. Memory that cannot be written gives a read-only
 * buffer. GPU buffers are cached: the same range again gives the same handle with one more
 * reference, and makes no system call.
 *
 * Return: 0, -EFAULT, -EDQUOT, -ENOSPC, -E2BIG or -EOPNOTSUPP.
 */
int peerdma_buffer_register(struct peerdma *ctx, void *ptr, size_t size, unsigned flags,
			    struct peerdma_buffer **out);

/**
 * peerdma_buffer_adopt() - register memory, and have the library say when it may be freed
 * @ctx: the context
 * @ptr: as for peerdma_buffer_register()
 * @size: in bytes
 * @flags: PEERDMA_BUFFER_*; the buffer is never cached
 * @give_back: frees the memory; is not called if this call fails
 * @arg: for @give_back
 * @out: receives the buffer
 *
 * @give_back runs once, when the buffer has been released, no device can reach the memory and no
 * hold keeps it. That is usually inside the release. After a quarantine it is inside a later call,
 * of any thread, that makes a buffer, closes a context, reads an event or flushes the cache.
 *
 * Return: as peerdma_buffer_register().
 */
int peerdma_buffer_adopt(struct peerdma *ctx, void *ptr, size_t size, unsigned flags,
			 void (*give_back)(void *arg), void *arg, struct peerdma_buffer **out);

/**
 * peerdma_buffer_import() - use part of a dma-buf
 * @ctx: the context
 * @dmabuf_fd: stays the caller's, and may be closed
 * @offset: of the buffer's first byte; any alignment
 * @size: in bytes
 * @flags: 0 or PEERDMA_BUFFER_READ_ONLY
 * @out: receives the buffer
 *
 * Return: 0, -EBADF or -EINVAL.
 */
int peerdma_buffer_import(struct peerdma *ctx, int dmabuf_fd, uint64_t offset, size_t size,
			  unsigned flags, struct peerdma_buffer **out);

/**
 * peerdma_buffer_alloc() - allocate and pin the right GPU memory for this platform
 * @dev: the device that will use it
 * @gpu: a UUID, a PCI address or CUDA's number; NULL for the GPU nearest to @dev
 * @size: in bytes
 * @flags: PEERDMA_ALLOC_* and PEERDMA_BUFFER_*
 * @out: receives the buffer, which owns the memory
 *
 * The memory belongs to the GPU's primary context, which the CUDA runtime uses too. It starts on a
 * page. A fork does not copy it.
 *
 * It is freed after all the work that its context has at the release. With PEERDMA_ALLOC_NO_WAIT,
 * the program promises that GPU work reaches it only in frames that it then gives to
 * peerdma_cuda_queue_after(), or in a loop. GPU memory is then freed after that work alone.
 *
 * With PEERDMA_ALLOC_SHAREABLE, other processes can map the memory. If @size is a multiple of the
 * page, which is 2 MiB in a GPU, the memory also follows itself once more in the address space.
 * cudaMemcpy into such GPU memory may return before a card can read the data.
 *
 * Return: as peerdma_buffer_register(), or -ENOMEM, or -ENOENT for an unknown GPU.
 */
int peerdma_buffer_alloc(struct peerdma_device *dev, const char *gpu, size_t size, unsigned flags,
			 struct peerdma_buffer **out);

/**
 * peerdma_buffer_get_info() - describe a buffer
 * @buf: the buffer
 * @info: receives the description
 *
 * Return: 0 or -EINVAL.
 */
int peerdma_buffer_get_info(const struct peerdma_buffer *buf, struct peerdma_buffer_info *info);

/**
 * peerdma_buffer_is_revoked() - whether a buffer's memory has been taken away
 * @buf: the buffer
 *
 * Return: true if so. Makes no system call unless something in the context has changed.
 */
bool peerdma_buffer_is_revoked(const struct peerdma_buffer *buf);

/**
 * peerdma_buffer_cpu_map() - get a CPU pointer to a buffer
 * @buf: the buffer
 * @out: receives the address of its first byte, good until it is released
 *
 * GPU memory is mapped write-combined. An access after revocation is SIGBUS.
 *
 * Return: 0, -ESTALE, or -EOPNOTSUPP if the exporter or the machine allows no mapping.
 */
int peerdma_buffer_cpu_map(struct peerdma_buffer *buf, void **out);

/**
 * peerdma_buffer_write() - copy into a buffer with the CPU
 * @buf: the buffer
 * @offset: where to
 * @src: the bytes
 * @size: how many; an aligned 1, 2, 4 or 8 are one store
 *
 * Safe against cudaFree in another thread. Ends with a store fence.
 *
 * Return: 0, -ESTALE, -EINVAL, -EACCES or -EOPNOTSUPP.
 */
int peerdma_buffer_write(struct peerdma_buffer *buf, size_t offset, const void *src, size_t size);

/**
 * peerdma_buffer_read() - copy out of a buffer with the CPU
 * @buf: the buffer
 * @offset: where from
 * @dst: receives the bytes
 * @size: how many
 *
 * Return: as peerdma_buffer_write().
 */
int peerdma_buffer_read(struct peerdma_buffer *buf, size_t offset, void *dst, size_t size);

/**
 * peerdma_buffer_download() - like peerdma_buffer_read(), by the GPU's copy engine if there is one
 * @buf: the buffer
 * @offset: where from
 * @dst: receives the bytes
 * @size: how many
 *
 * CPU reads of a BAR are slow, so this is the call for whole frames. It still works after the
 * release, for memory that peerdma_stream_hold() keeps.
 *
 * Return: as peerdma_buffer_write().
 */
int peerdma_buffer_download(struct peerdma_buffer *buf, size_t offset, void *dst, size_t size);

/**
 * peerdma_buffer_flush() - let GPU kernels that are already running see what has been written
 * @buf: the buffer
 *
 * Call it after a transfer, a user-space driver's DMA or peerdma_buffer_write(), and before telling
 * such a kernel. One that is launched afterwards needs no flush, and streams see to it themselves.
 *
 * Return: 0, -ESTALE, -EREMOTEIO, or -EOPNOTSUPP if the GPU offers no way.
 */
int peerdma_buffer_flush(struct peerdma_buffer *buf);

/**
 * peerdma_buffer_release() - stop all DMA to a buffer, and release it
 * @buf: the buffer, or NULL
 *
 * After -EBUSY the memory is in quarantine: it stays pinned, and a device may still write it. The
 * library frees its own memory once that has ended. Do not reuse, free or register yours before
 * PEERDMA_EVENT_BUFFER_RETURNED, or until releasing the buffer again gives 0, which also works
 * after peerdma_close(). An allocator may hand what it is given to its next caller, as cudaFree
 * does with small allocations. peerdma_buffer_adopt() does this waiting for you.
 *
 * Return: 0 or -EBUSY. The last release of a buffer gives 0 only if no device can reach it,
 * whatever was released or closed before.
 */
int peerdma_buffer_release(struct peerdma_buffer *buf);

/**
 * peerdma_cache_flush() - unpin the GPU buffers that only the cache holds
 * @ctx: the context
 *
 * Return: 0.
 */
int peerdma_cache_flush(struct peerdma *ctx);

/**
 * peerdma_cache_set_limit() - bound what the cache holds on to; at first 1024 buffers and 1 GiB
 * @ctx: the context
 * @buffers: how many; 0 keeps none
 * @bytes: their total size
 *
 * Return: 0.
 */
int peerdma_cache_set_limit(struct peerdma *ctx, size_t buffers, size_t bytes);

/* GPUs */

#define PEERDMA_GPU_INTEGRATED (1U << 0) /* it shares the host's memory, as on Jetson */
#define PEERDMA_GPU_RDMA (1U << 1)	 /* CUDA says that it has GPUDirect RDMA */
#define PEERDMA_GPU_DMABUF (1U << 2)	 /* and that it exports its memory as a dma-buf */

/**
 * struct peerdma_gpu_info - what a GPU is
 * @size: of this struct
 * @flags: PEERDMA_GPU_*
 * @number: CUDA's
 * @reserved: zero
 * @memory_size: in bytes
 * @name: of the model
 * @uuid: as nvidia-smi shows it, or empty
 * @address: on the PCI bus; empty for an integrated GPU
 */
struct peerdma_gpu_info {
	uint32_t size;
	uint32_t flags;
	int32_t number;
	uint32_t reserved;
	uint64_t memory_size;
	char name[96];
	char uuid[48];
	char address[16];
};

/**
 * peerdma_gpu_find() - describe the GPU that peerdma_buffer_alloc() would use; needs no module
 * @ctx: the context
 * @gpu: a UUID, a PCI address or CUDA's number; NULL for the GPU nearest to @near
 * @near: the PCI address of a device, which need not be bound; or NULL
 * @info: receives the description
 *
 * Return: 0, -EOPNOTSUPP without CUDA or a GPU, -ENOENT for an unknown GPU, or -EINVAL.
 */
int peerdma_gpu_find(struct peerdma *ctx, const char *gpu, const char *near,
		     struct peerdma_gpu_info *info);

enum peerdma_flavour {
	PEERDMA_FLAVOUR_OPEN = 1,
	PEERDMA_FLAVOUR_PROPRIETARY = 2,
};

/**
 * struct peerdma_gpu_driver - NVIDIA's kernel driver
 * @size: of this struct
 * @flavour: enum peerdma_flavour
 * @version: such as "580.65.06", or empty
 */
struct peerdma_gpu_driver {
	uint32_t size;
	uint32_t flavour;
	char version[32];
};

/**
 * peerdma_gpu_check_driver() - whether the driver of discrete GPUs can serve the nvidia source
 * @driver: receives the description, unless the result is -ENOENT or -EINVAL
 *
 * Needs neither CUDA nor a permission.
 *
 * Return: 0, -EOPNOTSUPP if it is proprietary or too old, -ENOENT if none shows itself, or -EINVAL.
 */
int peerdma_gpu_check_driver(struct peerdma_gpu_driver *driver);

/* Devices */

/**
 * struct peerdma_device_info - what a device is
 * @size: of this struct
 * @capabilities: PEERDMA_CAN_*
 * @capture_channels: from the device
 * @playback_channels: to the device
 * @bars: a mask of those that can be mapped
 * @irqs: how many interrupts it has
 * @dma_bits: width of its addresses
 * @alignment: that it needs of them
 * @name: such as "xdma0"
 * @address: on the PCI bus; empty for the soft device
 * @driver: such as "peerdma-xdma"
 * @node: the file that carries the permission; empty if its driver has an interface of its own
 */
struct peerdma_device_info {
	uint32_t size;
	uint32_t capabilities;
	uint32_t capture_channels;
	uint32_t playback_channels;
	uint32_t bars;
	uint32_t irqs;
	uint32_t dma_bits;
	uint32_t alignment;
	char name[48];
	char address[16];
	char driver[48];
	char node[64];
};

/**
 * struct peerdma_device_config - what a program knows of its device; 0 is each default
 * @size: of this struct
 * @dma_bits: width of the engine's addresses; 32 by default under peerdma-pci
 * @alignment: that it needs of them; a power of two
 * @stop_timeout_ms: how long it may take to go idle; 100 by default
 * @irq_type: enum peerdma_irq_type
 * @irq_count: vectors; by default all, up to 32
 * @stop_count: entries in @stop_writes
 * @reserved: zero
 * @stop_writes: the stop recipe: the writes that stop every engine
 * @stop_poll: and the register that shows them idle
 *
 * Interrupts and the recipe are for peerdma-pci. Without a recipe, the end of any mapping costs
 * the device a reset.
 */
struct peerdma_device_config {
	uint32_t size, dma_bits;
	uint32_t alignment;
	uint32_t stop_timeout_ms;
	uint32_t irq_type;
	uint32_t irq_count;
	uint32_t stop_count;
	uint32_t reserved;
	const struct peerdma_stop_write *stop_writes;
	struct peerdma_stop_write stop_poll;
};

/**
 * peerdma_device_list() - visit every device, the soft one last; needs no permission
 * @visit: is called for each, until it returns other than 0
 * @arg: for @visit
 *
 * Return: 0, what @visit returned, or why sysfs cannot be read.
 */
int peerdma_device_list(int (*visit)(const struct peerdma_device_info *info, void *arg), void *arg);

/**
 * peerdma_device_open() - use a device
 * @ctx: the context
 * @name: such as "xdma0", "0000:03:00.0", "soft", "replay:NAME" or "shared:NAME"
 * @out: receives the device
 *
 * Return: 0, -ENOENT, -EACCES, -EPERM if the device is not isolated, -EBUSY, -EIO, or -EBADMSG for
 * a recording that is cut, damaged or of another kind.
 */
int peerdma_device_open(struct peerdma *ctx, const char *name, struct peerdma_device **out);

/**
 * peerdma_device_get_info() - describe a device
 * @dev: the device
 * @info: receives the description
 *
 * Return: 0 or -EINVAL.
 */
int peerdma_device_get_info(const struct peerdma_device *dev, struct peerdma_device_info *info);

/**
 * peerdma_device_configure() - replace a device's settings
 * @dev: the device
 * @config: is copied
 *
 * Return: 0, -EINVAL, -E2BIG, -EOPNOTSUPP, or -EBUSY for a change of address width under a mapping
 * or of interrupts that are in use.
 */
int peerdma_device_configure(struct peerdma_device *dev,
			     const struct peerdma_device_config *config);

/**
 * peerdma_device_map_bar() - map a device's registers
 * @dev: the device
 * @bar: its number in configuration space
 * @out: receives the address, good until the device is closed
 * @size: receives the length; may be NULL
 *
 * An access waits while the device is being stopped or reset. It is SIGBUS in the pages of the
 * MSI-X table, and once the device has gone.
 *
 * Return: 0, -EINVAL, -EACCES or -ENODEV.
 */
int peerdma_device_map_bar(struct peerdma_device *dev, unsigned bar, void **out, size_t *size);

/**
 * peerdma_device_read32() - read one register of any card
 * @dev: the device
 * @bar: its number in configuration space
 * @offset: in the BAR; a multiple of 4
 * @out: receives the value
 *
 * With PEERDMA_CAN_FILTER_REGISTERS this is a system call, and the only way to the registers. On
 * any other card it is an access to what peerdma_device_map_bar() gives, and can be SIGBUS as that.
 *
 * Return: 0, -EINVAL, -EACCES for a register that stays with the kernel, -EIO or -ENODEV.
 */
int peerdma_device_read32(struct peerdma_device *dev, unsigned bar, uint64_t offset, uint32_t *out);

/**
 * peerdma_device_write32() - write one register of any card
 * @dev: the device
 * @bar: its number in configuration space
 * @offset: in the BAR; a multiple of 4
 * @value: to write
 *
 * Return: as peerdma_device_read32().
 */
int peerdma_device_write32(struct peerdma_device *dev, unsigned bar, uint64_t offset,
			   uint32_t value);

/**
 * peerdma_device_start() - let a device master the bus, after a reset if it was fenced
 * @dev: the device
 *
 * Under peerdma-pci the end of any of its mappings stops the device until the next start. Other
 * devices need no start.
 *
 * A start fails if a mapping that was made while the device was stopped has been revoked since;
 * release that mapping. Check older ones with peerdma_buffer_is_revoked() after the start, and
 * before the device gets their addresses again.
 *
 * Return: 0, -ESTALE, -EIO or -ENODEV.
 */
int peerdma_device_start(struct peerdma_device *dev);

/**
 * peerdma_device_irq_wait() - wait for an interrupt
 * @dev: the device
 * @index: the vector, or on XDMA the user interrupt
 * @timeout_ms: how long
 *
 * Interrupts count from the first call for @index of this or of peerdma_device_irq_fd(). A
 * level-triggered one is masked when it fires: lower it in the device before the next wait, which
 * unmasks it.
 *
 * Return: 0, an error of a wait, -EIO if the device was stopped, or -ENODEV.
 */
int peerdma_device_irq_wait(struct peerdma_device *dev, unsigned index, int timeout_ms);

/**
 * peerdma_device_irq_fd() - an interrupt as a non-blocking eventfd
 * @dev: the device
 * @index: the vector, or on XDMA the user interrupt
 * @out: receives the descriptor, which belongs to the device
 *
 * It is also signalled when the device is stopped or goes away. A program that reads it lowers the
 * interrupt in the device and then calls peerdma_device_irq_unmask().
 *
 * Return: 0, -EINVAL, or -EBUSY if another opener has the interrupt.
 */
int peerdma_device_irq_fd(struct peerdma_device *dev, unsigned index, int *out);

/**
 * peerdma_device_irq_unmask() - let a level-triggered interrupt fire again
 * @dev: the device
 * @index: as given to peerdma_device_irq_fd()
 *
 * Return: 0, -EINVAL or -ENODEV.
 */
int peerdma_device_irq_unmask(struct peerdma_device *dev, unsigned index);

/**
 * peerdma_device_close() - stop all DMA that was set up through a handle, and release it
 * @dev: the device, or NULL
 *
 * Return: 0, or -EBUSY if an engine did not stop; see peerdma_buffer_release().
 */
int peerdma_device_close(struct peerdma_device *dev);

/* Mappings */

/**
 * struct peerdma_segment - a range of bus addresses
 * @address: for the device
 * @length: in bytes
 */
struct peerdma_segment {
	uint64_t address, length;
};

/**
 * peerdma_mapping_create() - let a device reach part of a buffer
 * @dev: the device
 * @buf: the buffer
 * @offset: into the buffer
 * @size: in bytes
 * @flags: PEERDMA_MAP_*
 * @out: receives the mapping
 *
 * Return: 0, -ESTALE, -ENODEV, -ERANGE, -EFBIG, -EACCES, -EINVAL or -EOPNOTSUPP.
 */
int peerdma_mapping_create(struct peerdma_device *dev, struct peerdma_buffer *buf, size_t offset,
			   size_t size, unsigned flags, struct peerdma_mapping **out);

/**
 * peerdma_mapping_segments() - a mapping's bus addresses, merged and trimmed to its bytes
 * @map: the mapping
 * @out: receives an array that lives as long as the handle; may be NULL
 *
 * Return: the number of segments.
 */
size_t peerdma_mapping_segments(const struct peerdma_mapping *map,
				const struct peerdma_segment **out);

/**
 * peerdma_mapping_locate() - the bus address of one byte
 * @map: the mapping
 * @offset: of the byte in the mapping
 * @out: receives the rest of its segment, from that byte on
 *
 * Return: 0 or -EINVAL.
 */
int peerdma_mapping_locate(const struct peerdma_mapping *map, size_t offset,
			   struct peerdma_segment *out);

/**
 * peerdma_mapping_sync() - cache maintenance, around DMA that the program itself arms
 * @map: the mapping
 * @offset: in the mapping
 * @size: in bytes
 * @flags: PEERDMA_SYNC_FOR_DEVICE before, PEERDMA_SYNC_FOR_CPU after
 *
 * Only a barrier for a coherent device. Streams and transfers do it by themselves.
 *
 * Return: 0, -EINVAL, -ESTALE, -EIO or -ENODEV.
 */
int peerdma_mapping_sync(struct peerdma_mapping *map, size_t offset, size_t size, unsigned flags);

/**
 * struct peerdma_transfer - one copy between a mapping and a card's own memory
 * @size: of this struct
 * @flags: PEERDMA_TRANSFER_*; without TO_DEVICE it goes the other way
 * @offset: in the mapping
 * @length: in bytes
 * @device_address: in the card
 * @channel: of the card; its users take turns
 * @reserved: zero
 */
struct peerdma_transfer {
	uint32_t size;
	uint32_t flags;
	uint64_t offset;
	uint64_t length;
	uint64_t device_address;
	uint32_t channel;
	uint32_t reserved;
};

/**
 * peerdma_mapping_transfer() - have a memory-mapped card carry out a copy, and wait for it
 * @map: the mapping
 * @transfer: the copy
 * @timeout_ms: after this, or a signal, the engine is stopped; not 0
 *
 * The timeout includes any wait for the channel. The transfer goes on if the process is stopped and
 * continued. An engine that is stopped first finishes its piece, of at most 256 KiB on an XDMA
 * card, so on a slow card the call can return up to 2 s late.
 *
 * Return: 0, an error of a wait, -EACCES against the mapping's direction, -ENXIO if the card has
 * nothing at that address, -EREMOTEIO if its logic refuses the access, -EFAULT if it cannot read
 * the buffer, -EIO if it has failed, -ESTALE, -ENODEV, or -EBUSY if the engine did not stop.
 */
int peerdma_mapping_transfer(struct peerdma_mapping *map, const struct peerdma_transfer *transfer,
			     int timeout_ms);

/**
 * peerdma_mapping_release() - stop the DMA that uses a mapping, and release it
 * @map: the mapping, or NULL
 *
 * Return: 0, or -EBUSY if an engine did not stop; see peerdma_buffer_release().
 */
int peerdma_mapping_release(struct peerdma_mapping *map);

/* Queues of transfers */

/**
 * struct peerdma_transfer_queue_config - a queue of transfers; 0 is each default
 * @size: of this struct
 * @flags: as in struct peerdma_transfer
 * @channel: of the card; its users take turns
 * @depth: how many transfers the queue holds, until their results are taken; 16 by default
 */
struct peerdma_transfer_queue_config {
	uint32_t size;
	uint32_t flags;
	uint32_t channel;
	uint32_t depth;
};

/**
 * peerdma_transfer_queue_create() - make a queue that keeps a memory-mapped card's engine busy
 * @dev: the device
 * @config: is copied
 * @out: receives the queue
 *
 * Return: 0, -EOPNOTSUPP if the card is not memory-mapped, -ECHRNG, -E2BIG or -ENODEV.
 */
int peerdma_transfer_queue_create(struct peerdma_device *dev,
				  const struct peerdma_transfer_queue_config *config,
				  struct peerdma_transfer_queue **out);

/**
 * peerdma_transfer_queue_submit() - begin a copy, and do not wait for it
 * @queue: the queue, whose transfers are carried out in order
 * @map: a mapping for the queue's device; each transfer may have another
 * @offset: in the mapping
 * @size: in bytes
 * @device_address: in the card
 * @tag: comes back with the result
 *
 * If a transfer fails, or its memory is freed or released, the engine stops, and the other
 * unfinished transfers in the queue end with -ECANCELED. Other queues go on.
 *
 * Return: 0, -ENOBUFS if the queue is full, -ECANCELED until the results of such a failure have
 * been taken, -EINVAL, -EACCES against the mapping's direction, -ESTALE, -ENODEV, -EIO or -EBUSY.
 */
int peerdma_transfer_queue_submit(struct peerdma_transfer_queue *queue, struct peerdma_mapping *map,
				  size_t offset, size_t size, uint64_t device_address, void *tag);

/**
 * struct peerdma_transfer_result - how a transfer has ended; all zero if the wait found none
 * @size: of this struct
 * @error: 0, or the negative errno of the transfer
 * @done: how many bytes are known to have been copied
 * @tag: as it was submitted
 */
struct peerdma_transfer_result {
	uint32_t size;
	int32_t error;
	uint64_t done;
	void *tag;
};

/**
 * peerdma_transfer_queue_wait() - take the result of the oldest transfer
 * @queue: the queue
 * @timeout_ms: how long to wait; the transfer goes on after a timeout or a signal
 * @result: receives it; may be NULL
 *
 * Return: 0, an error of a wait, the transfer's error (-ECANCELED, or as for
 * peerdma_mapping_transfer()), or for an empty queue -ENODATA, or -ENODEV if its device has gone.
 */
int peerdma_transfer_queue_wait(struct peerdma_transfer_queue *queue, int timeout_ms,
				struct peerdma_transfer_result *result);

/**
 * peerdma_transfer_queue_fd() - a descriptor that polls readable while a result is there
 * @queue: the queue
 * @out: receives it; it belongs to the queue
 *
 * It gives POLLHUP once the device has been closed or has gone, and every result has been taken.
 *
 * Return: 0.
 */
int peerdma_transfer_queue_fd(struct peerdma_transfer_queue *queue, int *out);

/**
 * peerdma_transfer_queue_cancel() - stop the engine, so that every transfer has a result
 * @queue: the queue
 *
 * Those that had not finished end with -ECANCELED.
 *
 * Return: 0, -EIO, or -EBUSY if the engine did not stop.
 */
int peerdma_transfer_queue_cancel(struct peerdma_transfer_queue *queue);

/**
 * peerdma_transfer_queue_release() - cancel a queue's transfers, and release it with their results
 * @queue: the queue, or NULL
 *
 * Return: 0, or -EBUSY if the engine did not stop; see peerdma_buffer_release().
 */
int peerdma_transfer_queue_release(struct peerdma_transfer_queue *queue);

/* Streams. Their flags are these and PEERDMA_STREAM_* of the uAPI. */

#define PEERDMA_STREAM_CONTIGUOUS (1U << 16) /* each slot is one bus segment, or -EFBIG */
#define PEERDMA_STREAM_NEWEST (1U << 17)     /* acquire skips to the newest frame */
#define PEERDMA_STREAM_UNPACED (1U << 18)    /* a replay goes as fast as slots come back */
#define PEERDMA_MAX_SPIN_US 1000000U

/**
 * struct peerdma_format - what the bytes of a frame mean; 0 or empty is each default
 * @size: of this struct
 * @channels: whose samples take turns; 1 by default
 * @sample_rate: a second, of one channel
 * @width: of a picture, in pixels
 * @height: likewise. Its rows, with any padding, divide the frame evenly
 * @shape: of a frame as an array of samples, ended by 0. Its rows divide the frame likewise
 * @sample_type: as SigMF names it, such as "ri16_le" or "cf32_le". By default it is that of a
 *	picture's pixels, or "ru8"
 * @pixels: a picture's, as peerdma capture --format names them; by default grey or RGB, by size
 * @bayer: "rggb", "bggr", "grbg" or "gbrg"
 *
 * It changes no byte. Recordings and readers get it with the frames.
 */
struct peerdma_format {
	uint32_t size;
	uint32_t channels;
	double sample_rate;
	uint32_t width;
	uint32_t height;
	uint32_t shape[4];
	char sample_type[16];
	char pixels[16];
	char bayer[8];
};

/**
 * struct peerdma_stream_config - the shape of a stream; 0 is each default
 * @size: of this struct
 * @flags: PEERDMA_STREAM_*; by default it captures frames, under back-pressure
 * @frame_size: in bytes; required, unless the device has an origin. To capture packets, it is
 *	rounded up to a multiple of 64
 * @slots: by default, as many as the buffer holds
 * @channel: of the device
 * @stride: from one slot to the next; by default @frame_size, rounded up as the device needs
 * @offset: of the first slot in the buffer
 * @rate: frames a second that the soft device makes; by default as many as it can
 * @limit: a capture stops by itself so many frames after each start, and takes no more from the
 *	device; a frame with PEERDMA_FRAME_PARTIAL does not count. By default it has no end
 * @spin_us: how long a wait for a frame or slot spins before it sleeps, up to PEERDMA_MAX_SPIN_US.
 *	A signal does not end that part of the wait
 * @reserved: zero
 * @history: a capture keeps the slots of so many of its last frames, for PEERDMA_RECORD_TRIGGER
 * @history_ns: or those of so long a time, in up to three quarters of its slots
 * @window: acquire gives, in place of frames, so many bytes of a continuous capture as one array
 * @step: bytes from the start of one window to that of the next; by default @window
 * @format: is copied; by default that of the device's origin, or plain bytes
 */
struct peerdma_stream_config {
	uint32_t size;
	uint32_t flags;
	uint64_t frame_size;
	uint32_t slots;
	uint32_t channel;
	uint64_t stride;
	uint64_t offset;
	double rate;
	uint64_t limit;
	uint32_t spin_us;
	uint32_t reserved;
	uint64_t history;
	uint64_t history_ns;
	uint64_t window;
	uint64_t step;
	const struct peerdma_format *format;
};

/**
 * struct peerdma_frame - a slot and what it holds; the stream owns this struct
 * @size: of this struct
 * @slot: its number
 * @offset: of the slot in its buffer
 * @host_pointer: for the CPU; NULL where that needs peerdma_buffer_cpu_map()
 * @gpu_pointer: for CUDA; NULL if no GPU sees it
 * @bus_address: of the first byte, for a user-space driver
 * @length: in bytes. A player may lower it before it queues, and a driver before it completes
 * @sequence: counts frames from 0, the lost ones too
 * @position: counts bytes likewise
 * @timestamp_ns: CLOCK_MONOTONIC at completion
 * @lost: frames known to be lost since the one before; a driver may set it
 * @flags: PEERDMA_FRAME_*; likewise
 * @buffer: that holds it; not a new reference. A window that was copied has one of the stream's own
 */
struct peerdma_frame {
	uint32_t size;
	uint32_t slot;
	uint64_t offset;
	void *host_pointer;
	void *gpu_pointer;
	uint64_t bus_address;
	uint64_t length;
	uint64_t sequence;
	uint64_t position;
	uint64_t timestamp_ns;
	uint32_t lost;
	uint32_t flags;
	struct peerdma_buffer *buffer;
};

/**
 * peerdma_stream_count_slots() - how many slots suit a stream with a history or windows
 * @dev: the device
 * @config: its @slots are those that the engine and the program need, by default 8
 * @out: receives those, and room for the history twice over and for the windows
 *
 * The second history lets a capture go on while a trigger saves the first. For windows the count is
 * rounded up, where that is cheap, so that PEERDMA_ALLOC_SHAREABLE maps the ring twice.
 *
 * Return: 0, -E2BIG, or -EINVAL as for a history in time when nothing tells the source's rate.
 */
int peerdma_stream_count_slots(const struct peerdma_device *dev,
			       const struct peerdma_stream_config *config, uint32_t *out);

/**
 * peerdma_stream_buffer_size() - how large a buffer a stream needs
 * @dev: the device
 * @config: with @config->slots set
 * @out: receives the size
 *
 * Return: 0, -EINVAL or -E2BIG.
 */
int peerdma_stream_buffer_size(const struct peerdma_device *dev,
			       const struct peerdma_stream_config *config, size_t *out);

/**
 * peerdma_stream_create() - divide a buffer into slots that pass between a device and the program
 * @dev: the device
 * @buf: the buffer, which is mapped once, now
 * @config: is copied
 * @out: receives the stream
 *
 * For capture every slot starts queued. For playback every slot starts ready to be acquired.
 *
 * Return: as peerdma_mapping_create(), or -ECHRNG for an unknown channel, -EBUSY for one in use,
 * -EOPNOTSUPP for a kind of stream that the card cannot do, -E2BIG or -EDQUOT.
 */
int peerdma_stream_create(struct peerdma_device *dev, struct peerdma_buffer *buf,
			  const struct peerdma_stream_config *config, struct peerdma_stream **out);

/**
 * peerdma_stream_create_list() - make a stream in which each buffer of a list is one slot
 * @dev: the device
 * @buffers: of any kinds, that do not overlap; a frame's @slot is its buffer's place in the list
 * @count: of @buffers, up to PEERDMA_MAX_STREAM_BUFFERS
 * @config: is copied. Its @offset is the slot's in each buffer, and its @slots 0 or @count
 * @out: receives the stream
 *
 * Each buffer needs the size that peerdma_stream_buffer_size() gives for one slot; for playback,
 * the frame size is enough. If any of them is freed or released, the whole stream ends first.
 *
 * Return: as peerdma_stream_create().
 */
int peerdma_stream_create_list(struct peerdma_device *dev, struct peerdma_buffer *const *buffers,
			       size_t count, const struct peerdma_stream_config *config,
			       struct peerdma_stream **out);

/**
 * peerdma_stream_start() - start a stream, or restart one that was stopped or failed
 * @stream: the stream
 *
 * It goes on where the stream stopped. A device that has failed is reset first.
 *
 * Return: 0, -ESTALE, -ENODEV, -EIO, -EBUSY if the engine is broken and has not yet stopped, or
 * -EXDEV if the card cannot use this memory while another channel runs.
 */
int peerdma_stream_start(struct peerdma_stream *stream);

/**
 * peerdma_stream_stop() - stop the engine and wake all who wait
 * @stream: the stream
 *
 * All that the device has finished can still be acquired, a partly filled slot too. Queued slots
 * stay the device's: an engine whose source or sink is silent may keep one, and go on with it.
 *
 * Return: 0, -EIO, or -ETIMEDOUT if the engine does not obey.
 */
int peerdma_stream_stop(struct peerdma_stream *stream);

/**
 * peerdma_stream_drain() - wait until every slot that is queued for playback has gone out
 * @stream: a playback stream, which keeps running
 * @timeout_ms: how long to wait
 * @sent: receives the bytes that have gone out since the stream was made, even after a failure;
 *	may be NULL
 *
 * Return: 0, an error of a wait, -EINVAL, -EBUSY beside a resident kernel, or why the stream ended.
 */
int peerdma_stream_drain(struct peerdma_stream *stream, int timeout_ms, uint64_t *sent);

/**
 * peerdma_stream_cancel() - stop a playback, and take back what has not gone out
 * @stream: a playback stream
 * @sent: as for peerdma_stream_drain()
 *
 * The slots can be acquired again. Those that did not go out whole have PEERDMA_FRAME_SHORT. GPU
 * work that was still filling one goes on, so wait for that before filling it anew.
 *
 * Return: 0, -EINVAL, -ESTALE, -ENODEV, or -EBUSY if the sink holds the engine up. The piece that
 * the engine holds, which the stream's @pending counts, still goes out when the sink takes it. The
 * slots come back with the next cancel or start after that.
 */
int peerdma_stream_cancel(struct peerdma_stream *stream, uint64_t *sent);

/**
 * peerdma_stream_acquire() - get the next captured frame, or a slot to fill for playback
 * @stream: the stream
 * @timeout_ms: how long to wait
 * @out: receives the frame, which the device leaves alone until it is queued
 *
 * Makes no system call if a frame is there or @timeout_ms is 0, and otherwise one.
 *
 * Return: 0, an error of a wait, or why the stream ended: -EPIPE, -ESTALE, -EIO or -ENODEV.
 */
int peerdma_stream_acquire(struct peerdma_stream *stream, int timeout_ms,
			   struct peerdma_frame **out);

/**
 * peerdma_stream_queue() - hand a slot to the device; in any order, from any thread
 * @stream: the stream
 * @frame: from peerdma_stream_acquire()
 *
 * Makes a system call only to wake an engine that has no slot.
 *
 * Return: 0, -EINVAL as for a length that the device cannot send, or -ESTALE if the memory was
 * revoked while the frame was held.
 */
int peerdma_stream_queue(struct peerdma_stream *stream, struct peerdma_frame *frame);

/**
 * peerdma_stream_put_back() - give a playback's slot back without sending it
 * @stream: a playback stream
 * @frame: from peerdma_stream_acquire(); it is the next to be acquired
 *
 * Return: 0, -EINVAL, or -EBUSY while a CUDA stream waits ahead of the device.
 */
int peerdma_stream_put_back(struct peerdma_stream *stream, struct peerdma_frame *frame);

/**
 * peerdma_stream_fd() - a descriptor that polls readable when a frame may be there, or at the end
 * @stream: the stream
 * @out: receives it; it belongs to the stream
 *
 * Acquire until -EAGAIN before polling again.
 *
 * Return: 0.
 */
int peerdma_stream_fd(struct peerdma_stream *stream, int *out);

/**
 * peerdma_stream_lost() - how many frames a stream has lost
 * @stream: the stream
 *
 * Return: the count since it was made, or UINT64_MAX once it has been released.
 */
uint64_t peerdma_stream_lost(const struct peerdma_stream *stream);

/**
 * struct peerdma_stream_stats - a stream's books, since it was made
 * @size: of this struct
 * @flags: PEERDMA_STATS_*
 * @frames: that the device has delivered, or has sent whole
 * @bytes: that it has delivered, or has sent from slots that have come back
 * @lost: frames that reached no slot; for playback, slots that came back unsent or in doubt
 * @lost_bytes: their bytes, and those that were cut off long frames
 * @unfinished: bytes that a stopped device has moved for a slot that it still has
 * @starved: how often the engine had no slot, so that a source or sink that cannot wait had a gap
 * @pending: bytes that a stopped playback cannot take back; they go out when the sink takes them
 * @active_ns: CLOCK_MONOTONIC when data was last seen to move, even within a slot; or 0
 * @deferred: slots that peerdma_cuda_queue_after() keeps until their GPU work has finished
 * @queued: slots that the device has, or that wait for it; not kept up by a resident kernel or a
 *	loop
 * @skipped: frames that PEERDMA_STREAM_NEWEST has passed over
 * @copied: windows that did not lie in one piece, and so were copied
 * @left_over: bytes that have been delivered, and wait for the rest of their window
 * @readers: of a published stream, that are running
 * @cut_off: readers that held it up for too long
 */
struct peerdma_stream_stats {
	uint32_t size;
	uint32_t flags;
	uint64_t frames;
	uint64_t bytes;
	uint64_t lost;
	uint64_t lost_bytes;
	uint64_t unfinished;
	uint64_t starved;
	uint64_t pending;
	uint64_t active_ns;
	uint64_t deferred;
	uint64_t queued;
	uint64_t skipped;
	uint64_t copied;
	uint64_t left_over;
	uint32_t readers;
	uint32_t cut_off;
};

/**
 * peerdma_stream_get_stats() - read a stream's books, with no system call
 * @stream: the stream
 * @stats: receives them; they agree with each other once the stream has ended
 *
 * Return: 0 or -EINVAL.
 */
int peerdma_stream_get_stats(const struct peerdma_stream *stream,
			     struct peerdma_stream_stats *stats);

/**
 * peerdma_stream_take() - as a user-space driver, get the next queued slot
 * @stream: a stream on a peerdma-pci device
 * @timeout_ms: how long to wait
 * @out: receives the slot
 *
 * When this says that the stream has ended, stop the engine. After -EPIPE, complete every slot that
 * the engine has begun, with the length that it moved. A restart gives out the others again.
 *
 * Return: as peerdma_stream_acquire().
 */
int peerdma_stream_take(struct peerdma_stream *stream, int timeout_ms, struct peerdma_frame **out);

/**
 * peerdma_stream_complete() - as a user-space driver, give the oldest taken slot to the program
 * @stream: the stream
 * @frame: from peerdma_stream_take()
 *
 * Return: 0, -EINVAL, or why the stream ended. A stream that was stopped still takes the slot,
 * unless CUDA work has been queued for frames that had not come.
 */
int peerdma_stream_complete(struct peerdma_stream *stream, struct peerdma_frame *frame);

/**
 * peerdma_stream_report_loss() - as a user-space driver, count data that reached no slot
 * @stream: a capture stream on a peerdma-pci device
 * @frames: how many
 * @bytes: their size
 *
 * The loss is counted at once, and the next frame to complete has PEERDMA_FRAME_GAP.
 *
 * Return: 0, -EINVAL or -EOPNOTSUPP.
 */
int peerdma_stream_report_loss(struct peerdma_stream *stream, uint32_t frames, uint64_t bytes);

/**
 * peerdma_stream_locate() - the bus address of a byte in a slot, for a slot with several segments
 * @stream: the stream
 * @slot: its number
 * @offset: of the byte in the slot
 * @out: receives the rest of its segment, from that byte up to the end of the frame
 *
 * Return: 0 or -EINVAL.
 */
int peerdma_stream_locate(const struct peerdma_stream *stream, uint32_t slot, size_t offset,
			  struct peerdma_segment *out);

/**
 * peerdma_stream_mapping() - the mapping of a stream that lies in one buffer
 * @stream: the stream
 *
 * Return: the mapping, which belongs to the stream and begins with its first slot; or NULL for a
 * stream over several buffers.
 */
const struct peerdma_mapping *peerdma_stream_mapping(const struct peerdma_stream *stream);

/**
 * peerdma_stream_hold() - keep a stream's frames and their memory, whatever is released or closed
 * @stream: the stream
 *
 * A release still stops the DMA. But the stream's books, each struct peerdma_frame, and memory that
 * the library allocated or adopted stay until every hold is dropped. Makes no system call.
 *
 * Return: 0, or -ESTALE if they have gone already.
 */
int peerdma_stream_hold(struct peerdma_stream *stream);

/**
 * peerdma_stream_drop() - end one peerdma_stream_hold()
 * @stream: the stream
 *
 * Return: 0, or -EINVAL or -ESTALE if it is not held.
 */
int peerdma_stream_drop(struct peerdma_stream *stream);

/**
 * peerdma_stream_release() - stop a stream, and release it with its frames
 * @stream: the stream, or NULL
 *
 * Return: 0, or -EBUSY if an engine did not stop; see peerdma_buffer_release().
 */
int peerdma_stream_release(struct peerdma_stream *stream);

/* Recordings */

#define PEERDMA_RECORD_OVERWRITE (1U << 0) /* replace one of that name, once a frame has come */
#define PEERDMA_RECORD_TRIGGER (1U << 1)   /* begin with the stream's history */

/**
 * struct peerdma_recorder_config - what to record; 0 is each default
 * @size: of this struct
 * @flags: PEERDMA_RECORD_*
 * @frames: end after so many more; one with PEERDMA_FRAME_PARTIAL does not count
 * @duration_ns: end so long after its first frame, or for a trigger after the history's last
 *
 * With neither end, a trigger saves only the past, and any other recording goes on until it is
 * stopped or its stream released.
 */
struct peerdma_recorder_config {
	uint32_t size;
	uint32_t flags;
	uint64_t frames;
	uint64_t duration_ns;
};

/**
 * peerdma_recorder_create() - record the frames that are acquired from now on
 * @stream: a capture, which may be running and may have other recorders
 * @name: a path; it writes NAME.sigmf-data, NAME.sigmf-meta and NAME.index
 * @config: is copied; may be NULL
 * @out: receives the recorder
 *
 * The program acquires and queues as before, and must not change the frames. A slot goes back to
 * the device once its frame has also been copied out, so a slow disk holds the source up. A
 * release of the stream, its buffer or its device waits for those copies.
 *
 * Return: 0, -EEXIST, -EINVAL, -EBUSY beside a loop or a resident kernel, or a file's error.
 */
int peerdma_recorder_create(struct peerdma_stream *stream, const char *name,
			    const struct peerdma_recorder_config *config,
			    struct peerdma_recorder **out);

#define PEERDMA_RECORDER_ENDED (1U << 0)	/* its files are closed */
#define PEERDMA_RECORDER_SHORT_PAST (1U << 1)	/* the ring was too small for all of history_ns */
#define PEERDMA_RECORDER_SHORT_FUTURE (1U << 2) /* it was stopped before its frames or duration */

/**
 * struct peerdma_recorder_stats - how far a recording is
 * @size: of this struct
 * @flags: PEERDMA_RECORDER_*
 * @error: 0, or the negative errno with which it has failed
 * @reserved: zero
 * @frames: that are in the files, and open even if the process is killed now
 * @bytes: their size
 * @partial: those of them that have PEERDMA_FRAME_PARTIAL
 * @past: frames that a trigger took from the history
 * @pending: frames that are on their way to the files
 * @missing: frames that came after those in the files, and that the failure has kept out
 * @missing_bytes: their size
 * @ffmpeg: once it has ended, a shell command that makes a video of pictures that FFmpeg knows; or
 *	NULL. It lives as long as the recorder
 */
struct peerdma_recorder_stats {
	uint32_t size;
	uint32_t flags;
	int32_t error;
	uint32_t reserved;
	uint64_t frames;
	uint64_t bytes;
	uint64_t partial;
	uint64_t past;
	uint64_t pending;
	uint64_t missing;
	uint64_t missing_bytes;
	const char *ffmpeg;
};

/**
 * peerdma_recorder_get_stats() - read how far a recording is, from any thread
 * @recorder: the recorder
 * @stats: receives the figures
 *
 * Return: 0 or -EINVAL.
 */
int peerdma_recorder_get_stats(struct peerdma_recorder *recorder,
			       struct peerdma_recorder_stats *stats);

/**
 * peerdma_recorder_stop() - take no more frames; those that it has are still written
 * @recorder: the recorder
 *
 * Return: 0.
 */
int peerdma_recorder_stop(struct peerdma_recorder *recorder);

/**
 * peerdma_recorder_wait() - wait until a recording has ended, and is on the disk
 * @recorder: the recorder
 * @timeout_ms: how long
 *
 * Return: 0, an error of a wait, or why the recording failed, such as -ENOSPC.
 */
int peerdma_recorder_wait(struct peerdma_recorder *recorder, int timeout_ms);

/**
 * peerdma_recorder_release() - stop a recorder, wait for its writes, and release it
 * @recorder: the recorder, or NULL
 *
 * A recording that got no frame leaves no file.
 *
 * Return: 0, or why the recording failed.
 */
int peerdma_recorder_release(struct peerdma_recorder *recorder);

/* Frames from elsewhere: the devices "replay:NAME" and "shared:NAME" */

#define PEERDMA_ORIGIN_UNFINISHED (1U << 0) /* its recorder was killed, failed, or is at work */

/**
 * struct peerdma_origin - the stream that was recorded or is published
 * @size: of this struct
 * @flags: PEERDMA_ORIGIN_*
 * @stream_flags: its PEERDMA_STREAM_DROP, _CONTINUOUS and _PACKETS. A stream on the device gets the
 *	last two unasked
 * @slots: of a published one; 0 for a recording
 * @memory: of a published one, an enum peerdma_memory
 * @reserved: zero
 * @frame_size: in bytes. A SigMF recording with no index can be played in frames of another size
 * @frames: in a recording
 * @missing: frames that are known to have come after those of an unfinished recording
 */
struct peerdma_origin {
	uint32_t size;
	uint32_t flags;
	uint32_t stream_flags;
	uint32_t slots;
	uint32_t memory;
	uint32_t reserved;
	uint64_t frame_size;
	uint64_t frames;
	uint64_t missing;
};

/**
 * peerdma_device_get_origin() - describe the frames of a recording or of another process
 * @dev: the device
 * @origin: receives the description
 * @format: receives what the bytes mean; may be NULL
 *
 * Return: 0, -EINVAL, or -ENODATA for a device of another kind.
 */
int peerdma_device_get_origin(const struct peerdma_device *dev, struct peerdma_origin *origin,
			      struct peerdma_format *format);

#define PEERDMA_MAX_READERS 16U

/**
 * struct peerdma_publish_config - who may read, and how slowly; 0 is each default
 * @size: of this struct
 * @patience_ms: a lossless reader that holds the source up for so long is cut off; 5,000 by default
 * @group: a name or a number. Its members may read, and so can also write the frames. By default
 *	only this user may
 */
struct peerdma_publish_config {
	uint32_t size;
	uint32_t patience_ms;
	const char *group;
};

/**
 * peerdma_stream_publish() - let other processes read a capture as "shared:NAME", until its release
 * @stream: a capture in one buffer from PEERDMA_ALLOC_SHAREABLE
 * @name: up to 40 letters, digits, dots, dashes and underscores
 * @config: is copied; may be NULL
 *
 * Readers get each frame when this program acquires it, or with PEERDMA_STREAM_NEWEST when it
 * comes. The program must not change the frames.
 *
 * Return: 0, -EINVAL, -EADDRINUSE, or -EBUSY beside a loop or a resident kernel.
 */
int peerdma_stream_publish(struct peerdma_stream *stream, const char *name,
			   const struct peerdma_publish_config *config);

/**
 * peerdma_stream_wait_for_readers() - wait until so many readers have started their streams
 * @stream: a published one
 * @count: up to PEERDMA_MAX_READERS
 * @timeout_ms: how long
 *
 * Return: 0, an error of a wait, -EINVAL or -ESTALE.
 */
int peerdma_stream_wait_for_readers(struct peerdma_stream *stream, unsigned count, int timeout_ms);

/**
 * peerdma_stream_subscribe() - make a stream of the frames that another process publishes
 * @dev: "shared:NAME"
 * @config: is copied; may be NULL
 * @buf: receives the stream's buffer, to be released like any other; may be NULL
 * @out: receives the stream, which gets the frames that come after its start
 *
 * A lossless reader has the publisher's memory and slots, and must not write to them. With
 * PEERDMA_STREAM_DROP or _NEWEST, a reader gets copies in a ring of its own and holds nobody up. It
 * may also bring that ring to peerdma_stream_create().
 *
 * The stream ends with -EPIPE when the publisher releases its own, and with -ENODEV if that process
 * dies. -ESTALE says that the reader was cut off, and that the frames it held may be overwritten.
 *
 * Return: 0, -EINVAL, -ENOENT, -EACCES, -EBUSY if there are too many readers, or -EOPNOTSUPP.
 */
int peerdma_stream_subscribe(struct peerdma_device *dev, const struct peerdma_stream_config *config,
			     struct peerdma_buffer **buf, struct peerdma_stream **out);

/* Pairs: a playback that answers a capture, one reply for each frame. */

struct peerdma_pair;

#define PEERDMA_PAIR_POLL (1U << 0)   /* the thread takes the place of the card's interrupts */
#define PEERDMA_PAIR_ON_CPU (1U << 1) /* it runs on the config's CPU alone */

/**
 * struct peerdma_pair_config - what a pair's thread does; 0 is each default
 * @size: of this struct
 * @flags: PEERDMA_PAIR_*
 * @cpu: with PEERDMA_PAIR_ON_CPU, its number
 * @reserved: zero
 * @deadline_ns: a reply that takes longer is a miss; by default none is
 * @answer: is called on the thread for each frame, and fills the reply. The thread then sends that,
 *	and queues the frame. Slots in GPU memory have no host_pointer. By default the program or
 *the GPU has both streams
 * @arg: for @answer
 */
struct peerdma_pair_config {
	uint32_t size;
	uint32_t flags;
	uint32_t cpu;
	uint32_t reserved;
	uint64_t deadline_ns;
	void (*answer)(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg);
	void *arg;
};

/**
 * peerdma_pair_create() - start a thread that keeps two streams moving, and times the replies
 * @capture: a capture that is in no other pair
 * @playback: likewise, of any device
 * @config: is copied; may be NULL
 * @out: receives the pair
 *
 * The thread spins, and wakes a starved engine as soon as a GPU has queued a slot. To have only
 * that for one stream, give NULL for the other. The next slot that is queued for playback counts as
 * the reply to the next frame that is acquired, and so on.
 *
 * The program still starts, stops and releases the streams. Their memory stays while the pair does.
 *
 * Return: 0, -EINVAL, -EBUSY, -ESTALE, -ENOMEM, or -EOPNOTSUPP if a driver cannot be polled.
 */
int peerdma_pair_create(struct peerdma_stream *capture, struct peerdma_stream *playback,
			const struct peerdma_pair_config *config, struct peerdma_pair **out);

#define PEERDMA_DELAY_BINS 512U
#define PEERDMA_DELAYS_RESET (1U << 0) /* count anew from here, as after a warm-up */

/**
 * struct peerdma_delays - the time from a frame's completion to that of its reply
 * @size: of this struct
 * @reserved: zero
 * @replies: that were timed; the sum of @bins
 * @misses: replies that took longer than the deadline, or came back without going out whole
 * @untimed: replies whose times were overwritten while the thread had no CPU
 * @stray: slots that went out before their frame came, and so were not taken for replies
 * @unanswered: frames that have come, and whose replies have not gone out
 * @median_ns: the end of the bin that holds it, or @worst_ns if that is less
 * @p999_ns: likewise, the 99.9th percentile
 * @worst_ns: exact
 * @bins: a histogram; see peerdma_delay_bin_ns()
 */
struct peerdma_delays {
	uint32_t size;
	uint32_t reserved;
	uint64_t replies;
	uint64_t misses;
	uint64_t untimed;
	uint64_t stray;
	uint64_t unanswered;
	uint64_t median_ns;
	uint64_t p999_ns;
	uint64_t worst_ns;
	uint64_t bins[PEERDMA_DELAY_BINS];
};

/**
 * peerdma_pair_get_delays() - read how long the replies have taken, from any thread
 * @pair: the pair
 * @flags: PEERDMA_DELAYS_*
 * @delays: receives the figures
 *
 * Return: 0, or -EINVAL. A pair with an answer also gives the figures with why it cannot go on:
 * -EINVAL after a reply of a length that cannot be sent, or a stream's -EIO, -ESTALE or -ENODEV.
 */
int peerdma_pair_get_delays(struct peerdma_pair *pair, unsigned flags,
			    struct peerdma_delays *delays);

/**
 * peerdma_delay_bin_ns() - where a bin of the histogram begins, and the one before it ends
 * @bin: up to PEERDMA_DELAY_BINS
 *
 * A bin is a sixteenth of its start wide at most. The last also has all that is beyond its end.
 *
 * Return: nanoseconds.
 */
uint64_t peerdma_delay_bin_ns(unsigned bin);

/**
 * peerdma_pair_release() - end a pair's thread, after the answer in hand
 * @pair: the pair, or NULL
 *
 * It waits for that answer, unless the answer itself calls this.
 *
 * Return: 0.
 */
int peerdma_pair_release(struct peerdma_pair *pair);

/* The test pattern */

/**
 * peerdma_pattern_fill() - make a frame of the test pattern
 * @dst: receives it
 * @size: in bytes
 * @sequence: its number
 */
void peerdma_pattern_fill(void *dst, size_t size, uint64_t sequence);

/**
 * peerdma_pattern_check() - check every byte of a frame against the test pattern
 * @src: the frame
 * @size: in bytes
 * @sequence: receives the number that it carries; may be NULL
 *
 * Return: how many bytes are right before the first wrong one; @size if all are.
 */
size_t peerdma_pattern_check(const void *src, size_t size, uint64_t *sequence);

#ifdef __cplusplus
}
#endif

#endif
