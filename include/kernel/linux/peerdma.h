/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_PEERDMA_H
#define _LINUX_PEERDMA_H

#include <linux/types.h>
#include <peerdma/uapi.h>

/**
 * DOC: peerdma for kernel drivers
 *
 * A driver registers its device with a stop hook, maps user memory of any kind, and programs the
 * segments between peerdma_begin() and peerdma_end(). Whenever that memory is about to go, for
 * whatever reason, peerdma calls the hook until the engine is idle.
 *
 * Two locking rules hold on every platform, and lockdep reports a breach of either:
 *
 * 1. Call peerdma_map() and its two short forms, peerdma_unmap(), peerdma_pin_pages() and
 *    peerdma_unregister_device() without the mmap lock, in either mode, and without any lock that
 *    the stop hook takes. So not from an mmap, fault or vm_ops close handler.
 *
 * 2. The stop hook can run inside the GPU driver's free callback, under its global lock. Neither
 *    the hook, nor anyone who holds a lock that it takes, may copy to or from user space, pin
 *    pages, take the mmap lock, or call the GPU driver or dma_buf_*().
 */

/*
 * A driver pins and maps in one call, so it gives PEERDMA_BUFFER_* and PEERDMA_MAP_* in one word.
 * In the uAPI the two sets share their bits, so drivers get each set in a byte of its own. The
 * lowest byte is refused: a value from user space could mean either, and must be translated.
 */
#define PEERDMA_DRIVER_MAP_SHIFT 8
#define PEERDMA_DRIVER_BUFFER_SHIFT 16

#ifndef PEERDMA_BUILDING_CORE
#undef PEERDMA_MAP_DEVICE_READS
#undef PEERDMA_MAP_DEVICE_WRITES
#undef PEERDMA_MAP_CONTIGUOUS
#undef PEERDMA_BUFFER_READ_ONLY
#undef PEERDMA_BUFFER_PERSISTENT
#undef PEERDMA_BUFFER_RETAIN
#define PEERDMA_MAP_DEVICE_READS (0x1U << PEERDMA_DRIVER_MAP_SHIFT)
#define PEERDMA_MAP_DEVICE_WRITES (0x2U << PEERDMA_DRIVER_MAP_SHIFT)
#define PEERDMA_MAP_CONTIGUOUS (0x4U << PEERDMA_DRIVER_MAP_SHIFT)
#define PEERDMA_BUFFER_READ_ONLY (0x1U << PEERDMA_DRIVER_BUFFER_SHIFT)
#define PEERDMA_BUFFER_PERSISTENT (0x2U << PEERDMA_DRIVER_BUFFER_SHIFT)
#define PEERDMA_BUFFER_RETAIN (0x4U << PEERDMA_DRIVER_BUFFER_SHIFT)
#endif

struct device;
struct dma_buf;
struct module;
struct page;
struct pci_error_handlers;
struct peerdma_device;
struct peerdma_mapping;
struct peerdma_pin;
struct peerdma_queue;

/**
 * struct peerdma_span - bus addresses from one to another
 * @start: the lowest
 * @end: the one after the highest; 0 if none is known
 */
struct peerdma_span {
	u64 start;
	u64 end;
};

/**
 * struct peerdma_queue_params - what a queue of requests is for
 * @frame_size: in bytes: the length of each request for capture, and the most for playback. With
 *	PEERDMA_STREAM_PACKETS a request may have any other length that is a multiple of the alignment
 * @channel: as the user asked; the driver checks it
 * @flags: PEERDMA_STREAM_*; on a memory-mapped card, only PEERDMA_STREAM_PLAYBACK for the direction
 * @stop_timeout_ms: how long the core waits for an engine that makes no progress
 * @takes_heads: peerdma_queue_complete_head() works with this queue's memory
 * @one_shot: the queue only ever has one request, so the engine may stop by itself after that
 * @memory: holds all the slots of a program's stream; not known for other queues
 * @fifo: on a memory-mapped card, the address in the card stays the same throughout a job
 * @joins_packet: with PEERDMA_STREAM_PACKETS, the rest of a packet that is under way is wanted too
 * @waits_for_hooks: no request is added while a hook that may sleep is running
 */
struct peerdma_queue_params {
	u64 frame_size;
	u32 channel;
	u32 flags;
	u32 stop_timeout_ms;
	bool takes_heads;
	bool one_shot;
	struct peerdma_span memory;
	bool fifo;
	bool joins_packet;
	bool waits_for_hooks;
};

/**
 * struct peerdma_job - a request as the driver sees it; the core has checked all of it
 * @map: may differ for each job, and stays until the job is completed or the engine has stopped
 * @offset: in @map
 * @length: to fill, or to send
 * @device_address: in a memory-mapped card
 * @done: how much of @length was moved before a rewind, as told to peerdma_queue_progress()
 * @continued: the client expects its packet to go on in the next job
 */
struct peerdma_job {
	struct peerdma_mapping *map;
	u64 offset;
	u64 length;
	u64 device_address;
	u64 done;
	bool continued;
};

/**
 * struct peerdma_user_config - what a user-space driver says of its device; 0 is each default
 * @dma_bits: width of its addresses
 * @irq_type: enum peerdma_irq_type
 * @irq_count: vectors
 * @stop_count: entries in @stop_writes
 * @stop_writes: the stop recipe, unchecked
 * @stop_poll: its poll, unchecked
 */
struct peerdma_user_config {
	u32 dma_bits;
	u32 irq_type;
	u32 irq_count;
	u32 stop_count;
	struct peerdma_stop_write stop_writes[PEERDMA_MAX_STOP_WRITES];
	struct peerdma_stop_write stop_poll;
};

/**
 * enum peerdma_stop_answer - what a stop hook may say of a healthy engine that is not yet idle
 * @PEERDMA_STOP_DRAINING: It is finishing its last piece of work, and data is moving. The core
 *	waits past the stop timeout, for up to PEERDMA_MAX_STOP_TIMEOUT_MS.
 * @PEERDMA_STOP_WAITING: It has obeyed, but holds a piece of work until its source or sink moves
 *	data. Stopping a queue then succeeds, and @queue_start must go on from that state. Memory
 *	that can be kept is quarantined, and the device is not fenced for it.
 */
enum peerdma_stop_answer {
	PEERDMA_STOP_DRAINING = 1,
	PEERDMA_STOP_WAITING = 2,
};

/**
 * struct peerdma_device_ops - a driver's hooks; it needs @stop, or all five for queues, or both
 * @stop: Tell the engine that uses the mapping to stop, and wake whoever waits for it. Return 0 if
 *	the device no longer reaches the mapping (or never did), -EBUSY or an enum
 *	peerdma_stop_answer to be asked again, or another error to have the device fenced at once.
 *	Do not wait: the core polls, and keeps the time.
 *	It is also called for every mapping when the device is fenced; peerdma_mapping_reason() tells
 *	the cases apart. It is not called for a front end's mappings.
 *	Calls for one device never overlap. May sleep, under rule 2.
 * @fence: Cut off all of the device's DMA, for a device on which clearing Bus Master Enable is not
 *	the way. Same context as @stop.
 * @fenced: The device has been cut off, so the driver's own DMA and its MSI have ceased too. Unless
 *	a reset or a PCIe recovery is under way, they come back only with peerdma_reset_device(),
 *	which is a worker's job. Same context as @stop.
 * @reset: Bring a fenced device back. Runs after the PCI function reset, or in its place if there
 *	is none, with bus mastering still off. Return 0 only if every engine is idle. It can run
 *	inside the driver's own call of pci_reset_function(), with the device lock held.
 * @open: Admit the current process to a user-driven device.
 * @close: Its opener has gone, with all mappings and interrupts.
 * @configure: Take a user-driven device's settings. Bus mastering is not turned on meanwhile, but
 *	@stop may run.
 * @irq_enable: Start calling peerdma_signal_irq() for an interrupt.
 * @irq_disable: Cease to, and wait for the handler.
 * @irq_unmask: Let a level-triggered interrupt fire again.
 * @queue_open: Accept a queue, and call peerdma_queue_set_limits(); or return -EOPNOTSUPP if the
 *	engine cannot report what that kind of queue needs. A device that streams claims the channel
 *	here. On a memory-mapped card a channel can have many queues, and the core runs one at a
 *	time. Same context as @stop.
 * @queue_start: Start the engine on the queue's requests. Same context as @stop. After -EIO the
 *	device is reset, and for a stream the hook is tried once more. -EXDEV says that the
 *	queue's memory cannot be used while another channel's is.
 * @queue_kick: Requests have come since peerdma_queue_take() last failed. Atomic context.
 * @queue_poll: Optional. A program asks for what the engine's interrupt would do, and will soon ask
 *	again. Atomic context.
 * @queue_stop: As @stop, for the engine that runs the queue: return 0 once it reaches the memory of
 *	none of the queue's jobs. Complete the finished jobs here. If it has not answered 0, it is
 *	asked again, even after @queue_close.
 * @queue_close: Make no more calls with the queue, and free its channel. Same context as @stop.
 * @access_register: Read or write 32 bits for a program, in a BAR that it cannot be allowed to map.
 *	@offset is aligned, and otherwise unchecked. Return 0, -EINVAL or -EACCES. Same context as
 *	@stop.
 * @show_engines: Optional. Describe each engine for a person, on a line of its own. Return the
 *	length as scnprintf() does, or -EIO if the device does not answer. Not called on a fenced
 *	device. Same context as @stop.
 */
struct peerdma_device_ops {
	int (*stop)(void *priv, struct peerdma_mapping *map);
	void (*fence)(void *priv);
	void (*fenced)(void *priv, enum peerdma_reason reason);
	int (*reset)(void *priv);

	int (*open)(void *priv);
	void (*close)(void *priv);
	int (*configure)(void *priv, const struct peerdma_user_config *config);
	int (*irq_enable)(void *priv, unsigned int index);
	void (*irq_disable)(void *priv, unsigned int index);
	void (*irq_unmask)(void *priv, unsigned int index);

	int (*queue_open)(void *priv, struct peerdma_queue *queue);
	int (*queue_start)(void *priv, struct peerdma_queue *queue);
	void (*queue_kick)(void *priv, struct peerdma_queue *queue);
	void (*queue_poll)(void *priv, struct peerdma_queue *queue);
	int (*queue_stop)(void *priv, struct peerdma_queue *queue);
	void (*queue_close)(void *priv, struct peerdma_queue *queue);

	int (*access_register)(void *priv, unsigned int bar, u64 offset, u32 *value, bool write);
	int (*show_engines)(void *priv, char *text, size_t size);
};

/**
 * struct peerdma_device_desc - a device, as its driver registers it; 0 is each default
 * @ops: its hooks
 * @name: the stem of its name, to which the core adds a number: "xdma" gives xdma0. An
 *	administrator can choose another name
 * @node: make /dev/peerdma-NAME, through which programs use the device with libpeerdma
 * @user_driven: its one opener programs the DMA, and is not trusted to stop it
 * @memory_mapped: its queues copy to and from its own memory, and do not stream
 * @bars: a mask of the BARs that an opener may map
 * @irqs: how many interrupts openers may bind
 * @capture_channels: that write to the host
 * @playback_channels: that read from it
 * @alignment: that the engine needs of bus addresses; a power of two
 * @stop_timeout_ms: how long the engine may take to go idle; 100 by default
 * @store_at: receives the device before any hook can run, which may be before the registration
 *	returns. A driver with a node or queues needs it, if its hooks or interrupts use the device
 * @fifos: it is memory-mapped, and honours the parameter fifo of a queue
 * @version: of its DMA core, for front ends
 */
struct peerdma_device_desc {
	const struct peerdma_device_ops *ops;
	const char *name;
	bool node;
	bool user_driven;
	bool memory_mapped;
	unsigned int bars;
	unsigned int irqs;
	unsigned int capture_channels;
	unsigned int playback_channels;
	unsigned int alignment;
	unsigned int stop_timeout_ms;
	struct peerdma_device **store_at;
	bool fifos;
	unsigned int version;
};

/**
 * peerdma_register_device() - put a PCI function's DMA under peerdma's care
 * @dma_dev: the function, with its DMA mask set
 * @desc: is copied; the hooks must outlive the registration
 * @priv: for the hooks
 *
 * Return: the device or an ERR_PTR().
 */
struct peerdma_device *peerdma_register_device(struct device *dma_dev,
					       const struct peerdma_device_desc *desc, void *priv);

/**
 * peerdma_unregister_device() - stop the device and revoke its mappings
 * @dev: the device
 *
 * Call it from the driver's remove or probe, while the hooks still work; none runs afterwards.
 * Mappings that the driver holds stay valid for peerdma_unmap(), and refuse peerdma_begin().
 */
void peerdma_unregister_device(struct peerdma_device *dev);

/**
 * peerdma_reset_device() - bring a fenced device back
 * @dev: the device
 *
 * Mappings whose transfers the fence cut short work again afterwards. Making a mapping does this
 * too. Resets only a device that is still fenced, and then sleeps for the length of a PCI reset.
 *
 * Return: 0 if the device works, -EIO if it stays fenced, -ENODEV or -EINTR.
 */
int peerdma_reset_device(struct peerdma_device *dev);

/**
 * peerdma_device_failed() - report a device that no longer answers; any context
 * @dev: the device
 *
 * A worker fences it, so its users get -EIO and an event, and its next use resets it.
 */
void peerdma_device_failed(struct peerdma_device *dev);

/**
 * peerdma_device_is_fenced() - whether a device is fenced, and so may be in reset; any context
 * @dev: the device
 *
 * Return: true until the reset hook has succeeded.
 */
bool peerdma_device_is_fenced(const struct peerdma_device *dev);

/**
 * peerdma_device_set_polled() - tell programs that the driver polls; any context
 * @dev: the device
 * @polled: its interrupts do not arrive
 */
void peerdma_device_set_polled(struct peerdma_device *dev, bool polled);

/**
 * peerdma_signal_irq() - pass an interrupt to the opener that bound it; any context
 * @dev: the device
 * @index: the interrupt
 */
void peerdma_signal_irq(struct peerdma_device *dev, unsigned int index);

/*
 * For pci_driver.err_handler. A PCIe error or a reset fences the device. One without a node has the
 * bus back when the recovery or the reset ends; one with a node is reset by its next use.
 */
extern const struct pci_error_handlers peerdma_pci_error_handlers;

/**
 * struct peerdma_map_desc - memory to pin and map; 0 is each default
 * @dmabuf: of which the mapping takes its own reference; or NULL for the current process's memory
 * @address: in the process, or an offset in @dmabuf; any alignment
 * @length: in bytes
 * @flags: PEERDMA_MAP_* and PEERDMA_BUFFER_*. With PEERDMA_BUFFER_PERSISTENT the mapping outlives
 *	cudaFree, munmap and the process. With PEERDMA_BUFFER_RETAIN cudaFree revokes it, but the
 *	memory of an engine that does not stop can be kept, which spares the device a fence.
 * @priv: for peerdma_mapping_priv(); the stop hook can see it before peerdma_map() returns
 * @release: Frees @priv once no hook can see it: in peerdma_unmap(), or if that gave -EBUSY, in a
 *	worker or peerdma_unregister_device(). May sleep, but not for a lock that is held across a
 *	call of peerdma. Does not run if peerdma_map() fails.
 * @kernel_memory: whole pages from kvmalloc() or vmap(), to map in place of a process's memory;
 *	@address is then 0. Free them in @release, and no sooner.
 */
struct peerdma_map_desc {
	struct dma_buf *dmabuf;
	u64 address;
	u64 length;
	unsigned int flags;
	void *priv;
	void (*release)(void *priv);
	void *kernel_memory;
};

/**
 * peerdma_map() - pin and map memory, host or GPU
 * @dev: the device
 * @desc: is copied
 *
 * Never call it with the mmap lock held (rule 1).
 *
 * Return: the mapping or an ERR_PTR(): -EFAULT for memory that cannot be pinned, -EDQUOT past
 * RLIMIT_MEMLOCK, -ENOSPC for a full BAR1, -ERANGE outside the DMA mask, -EFBIG if not contiguous,
 * -EOPNOTSUPP for an unknown flag, -EINVAL or -EACCES for flags that contradict each other.
 */
struct peerdma_mapping *peerdma_map(struct peerdma_device *dev, const struct peerdma_map_desc *desc);

/**
 * peerdma_map_user() - peerdma_map() for memory of the current process
 * @dev: the device
 * @address: any alignment
 * @length: in bytes
 * @flags: as in struct peerdma_map_desc
 *
 * Return: as peerdma_map().
 */
struct peerdma_mapping *peerdma_map_user(struct peerdma_device *dev, u64 address, u64 length,
					 unsigned int flags);

/**
 * peerdma_map_dmabuf() - peerdma_map() for part of a dma-buf
 * @dev: the device
 * @dmabuf: the mapping takes its own reference
 * @offset: any alignment
 * @length: in bytes
 * @flags: as in struct peerdma_map_desc
 *
 * Return: as peerdma_map().
 */
struct peerdma_mapping *peerdma_map_dmabuf(struct peerdma_device *dev, struct dma_buf *dmabuf,
					   u64 offset, u64 length, unsigned int flags);

/**
 * peerdma_unmap() - stop the engine, unmap and unpin; once for each mapping, revoked or not
 * @map: the mapping
 *
 * Return: 0, or -EBUSY if the engine did not stop and the memory was quarantined. The caller's
 * reference is gone either way, but the stop hook sees the pointer until it has once returned 0
 * for it or the device has been fenced.
 */
int peerdma_unmap(struct peerdma_mapping *map);

/**
 * peerdma_mapping_check() - whether a transfer that has ended used the pages that the program has
 * @map: the mapping
 *
 * A worker revokes host memory that was discarded, a moment after the system call. This waits for
 * that, so call it before telling a program that its transfer is done. Rule 1 applies.
 *
 * Return: as peerdma_begin().
 */
int peerdma_mapping_check(struct peerdma_mapping *map);

/**
 * peerdma_mapping_priv() - the driver's own pointer; any context
 * @map: the mapping
 *
 * Return: what peerdma_map() was given, or NULL for a mapping that was made in another way.
 */
void *peerdma_mapping_priv(const struct peerdma_mapping *map);

/**
 * peerdma_mapping_reason() - why the stop hook is called, or a mapping is refused; any context
 * @map: the mapping
 *
 * Return: PEERDMA_REASON_DEVICE_ERROR or PEERDMA_REASON_NOT_IDLE for a fence, which the mapping
 * survives. PEERDMA_REASON_NONE if it works. Any other reason
 * has ended it for good.
 */
enum peerdma_reason peerdma_mapping_reason(const struct peerdma_mapping *map);

/**
 * peerdma_mapping_is_gpu_memory() - whether all of a mapping is in a GPU's own memory; any context
 * @map: the mapping
 *
 * Return: true for cudaMalloc and VMM memory, and for a dma-buf that lies wholly in its exporter's
 * device. False for system memory, which includes all that a Jetson has.
 */
bool peerdma_mapping_is_gpu_memory(const struct peerdma_mapping *map);

/**
 * peerdma_mapping_write() - have the CPU copy a little into a mapping
 * @map: the mapping
 * @offset: in the mapping
 * @data: in the kernel
 * @length: in bytes
 *
 * It takes host, cudaMalloc and VMM memory, but no dma-buf. The bytes are in the GPU when this
 * returns, and a cudaFree waits meanwhile. May sleep; not for a hook.
 *
 * Return: 0, -EINVAL, -EACCES, -ESTALE, -ENOMEM, or -EOPNOTSUPP for other memory.
 */
int peerdma_mapping_write(struct peerdma_mapping *map, u64 offset, const void *data, size_t length);

/**
 * peerdma_mapping_extents() - a mapping's bus segments, merged and trimmed to its bytes
 * @map: the mapping
 * @count: receives their number
 *
 * Return: an array that lives until peerdma_unmap().
 */
const struct peerdma_extent *peerdma_mapping_extents(const struct peerdma_mapping *map,
						     unsigned int *count);

/**
 * peerdma_mapping_address() - the bus address of one byte
 * @map: the mapping
 * @offset: of the byte; must lie inside the mapping
 * @contiguous: receives how many bytes follow on the bus, this one included
 *
 * Return: the address.
 */
dma_addr_t peerdma_mapping_address(const struct peerdma_mapping *map, u64 offset, u64 *contiguous);

/**
 * peerdma_begin() - ask to give a mapping's addresses to the engine; any context
 * @map: the mapping
 *
 * The stop hook is not called for the mapping until peerdma_end(), so it cannot miss a transfer
 * that is half armed. End as soon as the engine is armed, not when the transfer is done: a section
 * that outlasts the stop timeout has the device fenced.
 *
 * Return: 0, -ESTALE if the memory is revoked, -ENODEV, or -EIO if the device is fenced. A mapping
 * that had been begun before a fence may have lost a transfer to it, so it goes on giving -EIO
 * until peerdma_reset_device(), even if the device has come back by itself.
 */
int __must_check peerdma_begin(struct peerdma_mapping *map);

/**
 * peerdma_end() - end the section that a successful peerdma_begin() opened; any context
 * @map: the mapping
 */
void peerdma_end(struct peerdma_mapping *map);

/**
 * peerdma_sync() - cache maintenance, around a transfer by a non-coherent device; any context
 * @map: the mapping
 * @offset: in the mapping
 * @length: in bytes
 * @flags: PEERDMA_SYNC_FOR_DEVICE before, PEERDMA_SYNC_FOR_CPU after
 *
 * It leaves interrupts as they are, and takes time in proportion to @length. What the device writes
 * must start and end on a cache line.
 *
 * Return: 0, -EINVAL, or an error of peerdma_begin().
 */
int peerdma_sync(struct peerdma_mapping *map, u64 offset, u64 length, unsigned int flags);

/*
 * Pins of host memory, for code that has no registered device and calls the DMA API itself. The
 * pages stay until they are unpinned, whatever the process does; stopping the DMA before that is
 * the caller's job.
 */

/**
 * struct peerdma_pin_ops - who holds a pin
 * @owner: the module of the hook, which stays loaded until the pages are unpinned
 * @unmapped: The process no longer has some of the pages, or has ended. Runs at most once, in a
 *	worker that holds no lock. A munmap or the exit waits for it, so that it comes before the
 *	process's next system call and the closing of its files. That wait ends after 2 seconds,
 *	which breaks the deadlock if the hook needs the mmap lock. After MADV_DONTNEED, a punched
 *	hole, truncation or a copy on write it comes soon, and nothing waits for it.
 */
struct peerdma_pin_ops {
	struct module *owner;
	void (*unmapped)(void *priv);
};

/**
 * peerdma_pin_pages() - pin host memory of the current process, for reading and writing
 * @address: any alignment
 * @length: in bytes
 * @ops: must outlive the pin; the hook can run before a successful call returns
 * @priv: for the hook
 *
 * Never call it with the mmap lock held (rule 1).
 *
 * Return: the pin or an ERR_PTR(): -EFAULT for memory that cannot be pinned, -EDQUOT past
 * RLIMIT_MEMLOCK, -ESTALE if it was unmapped meanwhile.
 */
struct peerdma_pin *peerdma_pin_pages(u64 address, u64 length, const struct peerdma_pin_ops *ops,
				      void *priv);

/**
 * peerdma_pinned_pages() - the pages of a pin, in the order of their addresses
 * @pin: the pin
 * @count: receives their number
 *
 * Return: an array that lives until peerdma_unpin_pages().
 */
struct page **peerdma_pinned_pages(const struct peerdma_pin *pin, unsigned long *count);

/**
 * peerdma_unpin_pages() - give back pages that no device can reach any more
 * @pin: the pin
 *
 * Waits for a hook that is due, unless called from it; none starts afterwards. The rest is left to
 * a worker, so the caller may hold the mmap lock.
 */
void peerdma_unpin_pages(struct peerdma_pin *pin);

/*
 * The driver's side of a queue. These work in any context, from queue_open until queue_close.
 * Take a job and arm the engine under a lock that queue_stop takes. Taking fails once the queue is
 * stopping, so no peerdma_begin() is needed. The core does the cache maintenance.
 */

/**
 * peerdma_queue_params() - what a queue is for
 * @queue: the queue
 *
 * Return: its parameters, which never change.
 */
const struct peerdma_queue_params *peerdma_queue_params(const struct peerdma_queue *queue);

/**
 * peerdma_queue_set_limits() - have the core refuse the requests that the engine cannot carry out
 * @queue: a queue, in the queue_open hook
 * @alignment: a power of two that divides each job's offset and card address, and the offset of
 *	each bus segment in its mapping. A capture's job has room up to the next multiple of it
 * @granule: a power of two that divides each job's length
 */
void peerdma_queue_set_limits(struct peerdma_queue *queue, u32 alignment, u32 granule);

/**
 * peerdma_queue_wants_data() - whether a queue is running and short of its limit of frames
 * @queue: the queue
 *
 * Return: false if a failure of peerdma_queue_take() is no reason to drop data.
 */
bool peerdma_queue_wants_data(struct peerdma_queue *queue);

/**
 * peerdma_queue_take() - get the next job
 * @queue: the queue
 * @job: receives it
 *
 * Return: false if there is none. The queue_kick hook runs when that changes for an engine that
 * has no work left, or is about to have none.
 */
bool peerdma_queue_take(struct peerdma_queue *queue, struct peerdma_job *job);

#define PEERDMA_MAX_HEAD 64

/**
 * peerdma_queue_complete_head() - complete a job whose first bytes landed in the driver's memory
 * @queue: a queue whose parameters have @takes_heads, which only those that drop frames can have
 * @length: bytes moved, those of @head included
 * @flags: PEERDMA_FRAME_*
 * @head: PEERDMA_MAX_HEAD bytes, which the CPU copies to the start of the job's memory; or NULL
 *
 * This is for an engine that was armed to drop a frame, and cannot be disarmed when a job comes.
 */
void peerdma_queue_complete_head(struct peerdma_queue *queue, u64 length, unsigned int flags,
				 const void *head);

/**
 * peerdma_queue_complete() - complete the oldest taken job, whose memory the engine has done with
 * @queue: the queue
 * @length: bytes moved
 * @flags: PEERDMA_FRAME_*
 */
static inline void peerdma_queue_complete(struct peerdma_queue *queue, u64 length,
					  unsigned int flags)
{
	peerdma_queue_complete_head(queue, length, flags, NULL);
}

/**
 * peerdma_queue_progress() - say how far a stopping engine has come with the oldest taken job
 * @queue: the queue
 * @done: bytes that need not be moved again
 * @underway: further bytes that the engine has moved for a piece that it has not finished
 */
void peerdma_queue_progress(struct peerdma_queue *queue, u64 done, u64 underway);

/**
 * peerdma_queue_set_pending() - from queue_stop, tell what a waiting engine has yet to send
 * @queue: a playback queue
 * @bytes: that go out when the sink takes them, whatever the program does
 */
void peerdma_queue_set_pending(struct peerdma_queue *queue, u64 bytes);

/**
 * peerdma_queue_active() - tell that data is moving, so that a slow source is not taken for silent
 * @queue: the queue
 *
 * A few calls a second are enough.
 */
void peerdma_queue_active(struct peerdma_queue *queue);

/**
 * peerdma_queue_starved() - count that the engine had no work, and flag the next frame to complete
 * @queue: the queue
 *
 * The core sees it by itself when a job completes with no other taken or queued.
 */
void peerdma_queue_starved(struct peerdma_queue *queue);

/**
 * peerdma_queue_lose() - count data that reached no job, against the next frame to complete
 * @queue: the queue
 * @frames: how many
 * @bytes: their size
 */
void peerdma_queue_lose(struct peerdma_queue *queue, u32 frames, u64 bytes);

/**
 * peerdma_queue_cut() - tell that the end of this run may have lost bytes that nobody can count
 * @queue: the queue
 */
void peerdma_queue_cut(struct peerdma_queue *queue);

/**
 * peerdma_queue_rewind() - put back the jobs that an idle engine took and did not complete
 * @queue: the queue
 */
void peerdma_queue_rewind(struct peerdma_queue *queue);

/**
 * peerdma_queue_fail() - end a queue whose engine reported an error
 * @queue: the queue
 * @error: the negative errno that the client gets
 *
 * Playback jobs that were taken may have gone out, so they count as lost and are not sent again.
 */
void peerdma_queue_fail(struct peerdma_queue *queue, int error);

#endif
