/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The interface of /dev/peerdma. Programs normally use libpeerdma instead.
 *
 * Each ioctl takes a struct that begins with its own size. A shorter struct from an older program
 * is extended with zeroes; a longer one is accepted if the tail is zero. Fields named out_* are
 * written back, on failure too. Reserved fields must be zero.
 *
 * ENOTTY: unknown command.  E2BIG: unknown tail, or past a limit.  EOPNOTSUPP: unknown flag.
 * EINVAL: bad value.  ENOENT: unknown ID.  EPERM: the caller is not the context's address space.
 */
#ifndef _UAPI_PEERDMA_H
#define _UAPI_PEERDMA_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* Changes only if this interface is replaced. Additions show as new commands and flags. */
#define PEERDMA_UAPI_VERSION 2

#define PEERDMA_MAX_OBJECTS (1U << 20) /* of all kinds, in one context */
#define PEERDMA_MAX_BUFFER_SIZE (1ULL << 39)
#define PEERDMA_MAX_SLOTS 32768U
#define PEERDMA_MAX_STREAM_BUFFERS 1024U /* in a stream over a list */
#define PEERDMA_MAX_TRANSFERS 4096U	 /* in one queue */
#define PEERDMA_MAX_FRAME_SIZE (1ULL << 32)
#define PEERDMA_MAX_STOP_WRITES 16U
#define PEERDMA_MAX_STOP_TIMEOUT_MS 2000U
#define PEERDMA_MAX_IRQS 256U

#define PEERDMA_DEFAULT_STOP_TIMEOUT_MS 100U
#define PEERDMA_DEFAULT_DMA_BITS 32U /* of a user-driven device */

/* Where a buffer's memory comes from. */
enum peerdma_source {
	PEERDMA_SOURCE_NONE = 0, /* not pinned: good for the soft device alone */
	PEERDMA_SOURCE_HOST = 1,
	PEERDMA_SOURCE_NVIDIA = 2,
	PEERDMA_SOURCE_DMABUF = 3,
};

/* Why a buffer was revoked or a device stopped. */
enum peerdma_reason {
	PEERDMA_REASON_NONE = 0,
	PEERDMA_REASON_RELEASED = 1,
	PEERDMA_REASON_GPU_FREE = 2,
	PEERDMA_REASON_UNMAPPED = 3,
	PEERDMA_REASON_EXPORTER = 4,
	PEERDMA_REASON_CLOSED = 5,
	PEERDMA_REASON_DEVICE_GONE = 6,
	PEERDMA_REASON_DEVICE_ERROR = 7,
	PEERDMA_REASON_NOT_IDLE = 8,
	PEERDMA_REASON_DISCARDED = 9,
};

enum peerdma_event_type {
	PEERDMA_EVENT_REVOKED = 1,     /* a buffer; its devices have been stopped */
	PEERDMA_EVENT_FENCED = 2,      /* a device was cut off; it is reset before its next use */
	PEERDMA_EVENT_DEVICE_GONE = 3, /* a device was unbound or removed */
	PEERDMA_EVENT_QUARANTINED = 4, /* a device did not stop, so its memory stays pinned */
	PEERDMA_EVENT_QUARANTINE_ENDED =
		5,			   /* a device let go, and the context has no other stuck */
	PEERDMA_EVENT_BUFFER_RETURNED = 6, /* every engine that was stuck on a buffer has let go */
};

enum peerdma_irq_type {
	PEERDMA_IRQ_BEST = 0,
	PEERDMA_IRQ_INTX = 1,
	PEERDMA_IRQ_MSI = 2,
	PEERDMA_IRQ_MSIX = 3,
};

/* Buffer flags. */
#define PEERDMA_BUFFER_READ_ONLY (1U << 0)  /* devices may only read it */
#define PEERDMA_BUFFER_PERSISTENT (1U << 1) /* GPU memory outlives cudaFree, unrevoked */
#define PEERDMA_BUFFER_RETAIN (1U << 2)	    /* revoked by cudaFree, but can be quarantined */

/* What a buffer turned out to be. */
#define PEERDMA_IS_READ_ONLY (1U << 0)
#define PEERDMA_IS_REVOCABLE (1U << 1)	    /* the kernel hears of the memory's release */
#define PEERDMA_IS_WRITE_COMBINED (1U << 2) /* its CPU mapping is */
#define PEERDMA_IS_PERSISTENT (1U << 3)	    /* the pin keeps the memory alive */
#define PEERDMA_IS_QUARANTINED (1U << 4)
#define PEERDMA_IS_PARKED (1U << 5) /* only the owner or the GPU driver can drop the pin */
#define PEERDMA_IS_IN_SYSTEM_MEMORY (1U << 6) /* a dma-buf that a mapping found partly in RAM */
#define PEERDMA_IS_IN_DEVICE_MEMORY (1U << 7) /* one that its mappings found wholly outside RAM */
#define PEERDMA_IS_UNMAPPED (1U << 8) /* persistent host pages that the process has unmapped */

/* Mapping flags. With neither direction, the mapping has all that the buffer allows. */
#define PEERDMA_MAP_DEVICE_READS (1U << 0)
#define PEERDMA_MAP_DEVICE_WRITES (1U << 1)
#define PEERDMA_MAP_CONTIGUOUS (1U << 2)

/* Who is about to use a range that is synchronised. */
#define PEERDMA_SYNC_FOR_CPU 0U
#define PEERDMA_SYNC_FOR_DEVICE 1U

/* Stream flags. */
#define PEERDMA_STREAM_PLAYBACK (1U << 0)   /* the device reads the slots */
#define PEERDMA_STREAM_DROP (1U << 1)	    /* with no slot queued, drop frames and count them */
#define PEERDMA_STREAM_CONTINUOUS (1U << 2) /* the data has no frame boundaries */
#define PEERDMA_STREAM_PACKETS (1U << 3)    /* packets vary in length, and none may be lost */
#define PEERDMA_STREAM_FLUSH (1U << 4)	    /* push each frame into the GPU before announcing it */

/* Frame flags. */
#define PEERDMA_FRAME_SHORT (1U << 0)	/* the device ended it before frame_size bytes */
#define PEERDMA_FRAME_LONG (1U << 1)	/* the device sent more, which was cut off */
#define PEERDMA_FRAME_GAP (1U << 2)	/* data was lost just before it */
#define PEERDMA_FRAME_OVERRUN (1U << 3) /* a free-running engine may overwrite it */
#define PEERDMA_FRAME_STARVED (1U << 4) /* the engine had no slot before it, or during it */
#define PEERDMA_FRAME_PARTIAL (1U << 5) /* its packet did not end in this slot */

/* What a stream's counters may say besides. */
#define PEERDMA_STATS_POLLED (1U << 0)	/* no interrupts arrive, so the device is polled */
#define PEERDMA_STATS_FLUSHED (1U << 1) /* a read of the GPU's BAR follows each frame */
#define PEERDMA_STATS_CUT (1U << 2) /* the last stop may have lost bytes that are not counted */

/* Transfer flags. */
#define PEERDMA_TRANSFER_TO_DEVICE (1U << 0)
#define PEERDMA_TRANSFER_FIFO (1U << 1) /* all of the data passes through one address in the card */

/* Device capabilities. */
#define PEERDMA_CAN_STREAM (1U << 0)	 /* its kernel driver feeds streams */
#define PEERDMA_CAN_TRANSFER (1U << 1)	 /* it has memory to copy to and from */
#define PEERDMA_CAN_USER_DRIVE (1U << 2) /* its one opener is its driver */
#define PEERDMA_CAN_SKIP_SYNC (1U << 3)	 /* it is cache-coherent */
#define PEERDMA_CAN_TRANSLATE (1U << 4)	 /* an IOMMU translates its addresses */
/* Its registers cannot be mapped, but its driver reads and writes those of the card's logic. */
#define PEERDMA_CAN_FILTER_REGISTERS (1U << 5)

/* Detail that goes with an errno, so that the library can name the remedy. */
enum peerdma_why {
	PEERDMA_WHY_UNKNOWN = 0,
	PEERDMA_WHY_NO_PROVIDER = 1,
	PEERDMA_WHY_PROVIDER_VERSION = 2,
	PEERDMA_WHY_MASK = 3,
	PEERDMA_WHY_BOUNCE = 4,
	PEERDMA_WHY_ADDRESS_SPACE = 5,
	PEERDMA_WHY_UNTRANSLATED = 6,
	PEERDMA_WHY_CACHE_LINE = 7,
	PEERDMA_WHY_ALIGNMENT = 8,
	PEERDMA_WHY_HOST_BRIDGE = 9,
};

/**
 * struct peerdma_stop_write - one step of a stop recipe
 * @bar: the BAR that holds the register
 * @width: of the access in bytes: 1, 2 or 4; 0 means 4
 * @offset: of the register in the BAR
 * @value: to write
 * @mask: the bits to change, by reading the register first; 0 writes all of it without a read
 *
 * The recipe's poll has the same form: the device is idle when (register & mask) == value.
 */
struct peerdma_stop_write {
	__u32 bar;
	__u32 width;
	__aligned_u64 offset;
	__u32 value;
	__u32 mask;
};

/**
 * struct peerdma_context_page - the read-only page at offset 0 of the descriptor
 * @generation: changes after any revocation or event, so that a state read once can be trusted
 *	without a system call for as long as this stays the same
 */
struct peerdma_context_page {
	__aligned_u64 generation;
};

/**
 * struct peerdma_control - the head of a stream's control block
 * @done_head: frames completed; the device side writes it after the record and the done ring
 * @gate: equals @done_head while the stream runs, and is PEERDMA_GATE_OPEN ahead of it otherwise
 * @error: 0, or the positive errno that ended the stream
 * @flags: PEERDMA_STATS_*
 * @lost: frames dropped so far; for playback, slots that came back without going out whole
 * @lost_bytes: bytes likewise
 * @frames: delivered so far, or sent whole
 * @bytes: delivered or sent, in the slots that are done
 * @unfinished: bytes that a stopped engine has moved for a slot that is not done
 * @starved: how often the engine had no slot
 * @granule: a playback length must be a multiple of this; 0 means 1
 * @pending: bytes that a stopped playback engine has yet to send
 * @active_ns: CLOCK_MONOTONIC when data was last seen to move; or 0
 * @need_wakeup: the kernel's engine has no slot. Read it after queueing one, behind a full barrier,
 *	and call PEERDMA_IOC_STREAM_WAKE if it is set. Otherwise a timer finds the slot within 1 ms
 * @reserved1: zero
 * @done_tail: frames acquired; written by the program
 * @queued_tail: slots taken; written by a user-space driver
 * @reserved2: zero
 *
 * The queued ring, the done ring and one record for each slot follow. Both rings have the least
 * power of two entries that holds every slot. A done entry is a slot number. A queued entry is
 * PEERDMA_QUEUED(), which carries its own position: the ring needs no head, and one store from any
 * thread, or from a GPU, hands a slot over. Slots complete in the order in which they were queued.
 *
 * The program fills the block before it creates the stream: for capture every slot is queued, for
 * playback every slot is done.
 */
struct peerdma_control {
	__u32 done_head;
	__u32 gate;
	__u32 error;
	__u32 flags;
	__aligned_u64 lost;
	__aligned_u64 lost_bytes;
	__aligned_u64 frames;
	__aligned_u64 bytes;
	__aligned_u64 unfinished;
	__aligned_u64 starved;
	__aligned_u64 granule;
	__aligned_u64 pending;
	__aligned_u64 active_ns;
	__u32 need_wakeup;
	__u32 reserved1[9];
	__u32 done_tail;
	__u32 queued_tail;
	__aligned_u64 reserved2[15];
};

/**
 * struct peerdma_record - what a slot holds
 * @sequence: counts frames from 0, the lost ones too
 * @position: counts bytes likewise
 * @length: in bytes; for playback the program writes it before it queues the slot
 * @timestamp_ns: CLOCK_MONOTONIC at completion
 * @lost: frames lost since the one before
 * @flags: PEERDMA_FRAME_*
 * @ticket: the value of done_head that published this record
 * @reserved: zero
 */
struct peerdma_record {
	__aligned_u64 sequence;
	__aligned_u64 position;
	__aligned_u64 length;
	__aligned_u64 timestamp_ns;
	__u32 lost;
	__u32 flags;
	__u32 ticket;
	__u32 reserved[5];
};

#define PEERDMA_GATE_OPEN (1U << 30)
#define PEERDMA_QUEUED(position, slot) (((__u32)(position) + 1) << 16 | (slot))
#define PEERDMA_QUEUED_SLOT(entry) (0xffff & (entry))
#define PEERDMA_QUEUED_AT(entry, position) ((entry) >> 16 == (((position) + 1) & 0xffff))

#define PEERDMA_QUEUED_OFFSET sizeof(struct peerdma_control)
#define PEERDMA_DONE_OFFSET(ring) (PEERDMA_QUEUED_OFFSET + 4UL * (ring))
#define PEERDMA_RECORDS_OFFSET(ring) ((PEERDMA_QUEUED_OFFSET + 8UL * (ring) + 63) & ~63UL)
#define PEERDMA_CONTROL_SIZE(ring, slots) \
	(PEERDMA_RECORDS_OFFSET(ring) + sizeof(struct peerdma_record) * (slots))

#define PEERDMA_IOC_TYPE 0xbd
#define PEERDMA_IOC(nr) _IO(PEERDMA_IOC_TYPE, 0x80 + (nr))

/**
 * struct peerdma_ioc_version - PEERDMA_IOC_VERSION
 * @size: of this struct
 * @out_version: PEERDMA_UAPI_VERSION
 */
struct peerdma_ioc_version {
	__u32 size;
	__u32 out_version;
};
#define PEERDMA_IOC_VERSION PEERDMA_IOC(0)

/**
 * struct peerdma_ioc_id - the argument of commands that only name an object
 * @size: of this struct
 * @id: the object; 0 for PEERDMA_IOC_SHUTDOWN
 *
 * PEERDMA_IOC_DESTROY revokes an object, and the mappings of a buffer, a device or a stream with
 * it. EBUSY says that memory is in quarantine. A buffer then keeps its ID: destroy it again after
 * PEERDMA_EVENT_BUFFER_RETURNED. Any other ID is gone. PEERDMA_IOC_SHUTDOWN destroys every object
 * in the same way and admits no more, whoever else holds the descriptor.
 */
struct peerdma_ioc_id {
	__u32 size;
	__u32 id;
};
#define PEERDMA_IOC_DESTROY PEERDMA_IOC(1)
#define PEERDMA_IOC_SHUTDOWN PEERDMA_IOC(2)

/**
 * struct peerdma_ioc_event - PEERDMA_IOC_EVENT: take the oldest event, or fail with EAGAIN
 * @size: of this struct
 * @out_type: enum peerdma_event_type
 * @out_id: the buffer or device
 * @out_reason: enum peerdma_reason
 *
 * The descriptor polls readable while there is one. Each object holds at most one event of each
 * type, so the queue is bounded and loses no fact; destroying an object discards its events.
 * An event that tells of the end of a quarantine is withdrawn if it stops being true.
 */
struct peerdma_ioc_event {
	__u32 size;
	__u32 out_type;
	__u32 out_id;
	__u32 out_reason;
};
#define PEERDMA_IOC_EVENT PEERDMA_IOC(3)

/**
 * struct peerdma_ioc_holder - one pinned buffer in the system
 * @length: of the buffer
 * @pinned_bytes: whole pages that it holds
 * @pid: of the process that pinned it, or 0 if that has ended or is out of sight
 * @source: enum peerdma_source
 * @properties: PEERDMA_IS_*
 * @mappings: how many it has
 * @command: the process's name
 */
struct peerdma_ioc_holder {
	__aligned_u64 length;
	__aligned_u64 pinned_bytes;
	__u32 pid;
	__u32 source;
	__u32 properties;
	__u32 mappings;
	char command[16];
};

/**
 * struct peerdma_ioc_status - PEERDMA_IOC_STATUS: totals for the system, and who holds what
 * @size: of this struct
 * @count: room in @holders; returns how many were written
 * @holders: pointer to struct peerdma_ioc_holder[]
 * @cursor: 0 at first; returns where to go on
 * @out_buffers: that hold a pin
 * @out_mappings: that a device may still use, quarantined ones included
 * @out_pinned_bytes: summed over the buffers
 * @out_quarantined: mappings
 * @out_parked: buffers
 *
 * The totals are 0 unless @cursor was. Other users' buffers are listed only for CAP_SYS_ADMIN.
 */
struct peerdma_ioc_status {
	__u32 size;
	__u32 count;
	__aligned_u64 holders;
	__aligned_u64 cursor;
	__aligned_u64 out_buffers;
	__aligned_u64 out_mappings;
	__aligned_u64 out_pinned_bytes;
	__aligned_u64 out_quarantined;
	__aligned_u64 out_parked;
};
#define PEERDMA_IOC_STATUS PEERDMA_IOC(4)

/**
 * struct peerdma_ioc_buffer - PEERDMA_IOC_BUFFER: pin memory
 * @size: of this struct
 * @flags: PEERDMA_BUFFER_*
 * @source: enum peerdma_source
 * @fd: the dma-buf; 0 for other sources
 * @address: virtual address, or offset into the dma-buf
 * @length: in bytes
 * @out_id: the buffer
 * @out_properties: PEERDMA_IS_*
 * @out_why: enum peerdma_why
 * @reserved: zero
 * @out_bad_offset: after EFAULT, the first byte that could not be pinned
 */
struct peerdma_ioc_buffer {
	__u32 size;
	__u32 flags;
	__u32 source;
	__s32 fd;
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 out_id;
	__u32 out_properties;
	__u32 out_why;
	__u32 reserved;
	__aligned_u64 out_bad_offset;
};
#define PEERDMA_IOC_BUFFER PEERDMA_IOC(5)

/**
 * struct peerdma_ioc_state - PEERDMA_IOC_STATE: whether an object still works
 * @size: of this struct
 * @id: any object
 * @out_error: 0, or the positive errno that its use would give
 * @out_reason: enum peerdma_reason
 * @out_properties: of a buffer, PEERDMA_IS_* as they are now
 * @reserved: zero
 */
struct peerdma_ioc_state {
	__u32 size;
	__u32 id;
	__u32 out_error;
	__u32 out_reason;
	__u32 out_properties;
	__u32 reserved;
};
#define PEERDMA_IOC_STATE PEERDMA_IOC(6)

/**
 * struct peerdma_ioc_view - PEERDMA_IOC_VIEW: prepare GPU memory or a device's BAR for mmap
 * @size: of this struct
 * @id: a buffer of the nvidia source, or a device
 * @bar: of the device; 0 for a buffer
 * @reserved: zero
 * @out_offset: for a shared mmap of the descriptor; the page that holds the first byte
 * @out_quiet_offset: likewise, but after revocation an access reaches a scratch page, not SIGBUS
 * @out_length: whole pages
 */
struct peerdma_ioc_view {
	__u32 size;
	__u32 id;
	__u32 bar;
	__u32 reserved;
	__aligned_u64 out_offset;
	__aligned_u64 out_quiet_offset;
	__aligned_u64 out_length;
};
#define PEERDMA_IOC_VIEW PEERDMA_IOC(7)

/**
 * struct peerdma_ioc_device - PEERDMA_IOC_DEVICE: use a device in this context
 * @size: of this struct
 * @fd: its node, open for reading and writing; may be closed afterwards
 * @out_id: the device
 * @reserved: zero
 */
struct peerdma_ioc_device {
	__u32 size;
	__s32 fd;
	__u32 out_id;
	__u32 reserved;
};
#define PEERDMA_IOC_DEVICE PEERDMA_IOC(8)

/**
 * struct peerdma_ioc_configure - PEERDMA_IOC_CONFIGURE: describe a device; 0 is each default
 * @size: of this struct
 * @id: the device
 * @dma_bits: width of the engine's addresses
 * @alignment: of the engine's addresses; a power of two
 * @stop_timeout_ms: how long it may take to go idle
 * @irq_type: enum peerdma_irq_type
 * @irq_count: vectors
 * @stop_count: entries in @stop_writes
 * @stop_writes: pointer to struct peerdma_stop_write[]
 * @stop_poll: shows that the writes have taken effect; needed if there are any
 *
 * Interrupts and the recipe are for user-driven devices.
 */
struct peerdma_ioc_configure {
	__u32 size;
	__u32 id;
	__u32 dma_bits;
	__u32 alignment;
	__u32 stop_timeout_ms;
	__u32 irq_type;
	__u32 irq_count;
	__u32 stop_count;
	__aligned_u64 stop_writes;
	struct peerdma_stop_write stop_poll;
};
#define PEERDMA_IOC_CONFIGURE PEERDMA_IOC(9)

/*
 * Takes struct peerdma_ioc_id. Resets a fenced device, and turns bus mastering on. Fails with
 * ESTALE while a mapping that was made for this start has been revoked but not destroyed.
 */
#define PEERDMA_IOC_START PEERDMA_IOC(10)

/**
 * struct peerdma_ioc_irq - PEERDMA_IOC_IRQ_BIND and PEERDMA_IOC_IRQ_UNMASK
 * @size: of this struct
 * @id: the device
 * @index: the vector or user interrupt
 * @fd: to bind, an eventfd; to unmask, 0
 *
 * A level-triggered interrupt is masked when it fires. The eventfd is also signalled when the
 * device is stopped or goes away.
 */
struct peerdma_ioc_irq {
	__u32 size;
	__u32 id;
	__u32 index;
	__s32 fd;
};
#define PEERDMA_IOC_IRQ_BIND PEERDMA_IOC(11)
#define PEERDMA_IOC_IRQ_UNMASK PEERDMA_IOC(12)

/**
 * struct peerdma_ioc_mapping - PEERDMA_IOC_MAPPING: let a device reach part of a buffer
 * @size: of this struct
 * @flags: PEERDMA_MAP_*
 * @device_id: the device
 * @buffer_id: the buffer
 * @offset: into the buffer
 * @length: in bytes
 * @out_id: the mapping
 * @out_segments: how many it has, or would have had after EFBIG
 * @out_why: enum peerdma_why
 * @reserved: zero
 * @out_address: of the first segment; after ERANGE, the address that is out of reach
 */
struct peerdma_ioc_mapping {
	__u32 size;
	__u32 flags;
	__u32 device_id;
	__u32 buffer_id;
	__aligned_u64 offset;
	__aligned_u64 length;
	__u32 out_id;
	__u32 out_segments;
	__u32 out_why;
	__u32 reserved;
	__aligned_u64 out_address;
};
#define PEERDMA_IOC_MAPPING PEERDMA_IOC(13)

/**
 * struct peerdma_extent - bytes of a mapping that are contiguous on the bus
 * @address: for the device
 * @length: in bytes
 * @offset: of the first byte in the mapping
 */
struct peerdma_extent {
	__aligned_u64 address;
	__aligned_u64 length;
	__aligned_u64 offset;
};

/**
 * struct peerdma_ioc_segments - PEERDMA_IOC_SEGMENTS: read a mapping's bus addresses
 * @size: of this struct
 * @id: the mapping
 * @extents: pointer to struct peerdma_extent[]
 * @count: the mapping's number of segments
 * @reserved: zero
 */
struct peerdma_ioc_segments {
	__u32 size;
	__u32 id;
	__aligned_u64 extents;
	__u32 count;
	__u32 reserved;
};
#define PEERDMA_IOC_SEGMENTS PEERDMA_IOC(14)

/**
 * struct peerdma_ioc_sync - PEERDMA_IOC_SYNC: cache maintenance for a non-coherent device
 * @size: of this struct
 * @id: the mapping
 * @flags: PEERDMA_SYNC_FOR_*
 * @reserved: zero
 * @offset: into the mapping
 * @length: in bytes
 */
struct peerdma_ioc_sync {
	__u32 size;
	__u32 id;
	__u32 flags;
	__u32 reserved;
	__aligned_u64 offset;
	__aligned_u64 length;
};
#define PEERDMA_IOC_SYNC PEERDMA_IOC(15)

/**
 * struct peerdma_ioc_transfer - PEERDMA_IOC_TRANSFER: copy to or from a card's memory, and wait
 * @size: of this struct
 * @id: the mapping
 * @flags: PEERDMA_TRANSFER_*
 * @channel: of the card
 * @offset: into the mapping
 * @length: in bytes
 * @device_address: in the card
 * @timeout_ms: negative for none; returns what is left of it
 * @reserved: zero
 * @done: 0 at first; returns how many bytes have been copied
 *
 * A signal that runs no handler restarts the call, which goes on from @done.
 */
struct peerdma_ioc_transfer {
	__u32 size;
	__u32 id;
	__u32 flags;
	__u32 channel;
	__aligned_u64 offset;
	__aligned_u64 length;
	__aligned_u64 device_address;
	__s32 timeout_ms;
	__u32 reserved;
	__aligned_u64 done;
};
#define PEERDMA_IOC_TRANSFER PEERDMA_IOC(16)

/**
 * struct peerdma_ioc_stream - PEERDMA_IOC_STREAM: make a stream whose slots lie in mappings
 * @size: of this struct
 * @flags: PEERDMA_STREAM_*
 * @channel: of the device
 * @slots: how many
 * @frame_size: in bytes
 * @stride: from one slot to the next, if they share a mapping; at least @frame_size in any case
 * @control: page-aligned pointer to the control block
 * @limit: if not 0, a capture ends with EPIPE so many frames after each start
 * @mappings: pointer to __u32[]: the IDs of mappings for one device that have had no stream
 * @count: of @mappings: 1, or @slots for a slot at the start of each
 * @out_fd: polls readable while a frame is done, writable while a slot is queued for a user-space
 *	driver, and both with POLLHUP at the end. Any write to it wakes those who poll.
 * @reserved: zero
 * @out_id: the stream. If it or any of its mappings is revoked, all of them are.
 */
struct peerdma_ioc_stream {
	__u32 size;
	__u32 flags;
	__u32 channel;
	__u32 slots;
	__aligned_u64 frame_size;
	__aligned_u64 stride;
	__aligned_u64 control;
	__aligned_u64 limit;
	__aligned_u64 mappings;
	__u32 count;
	__s32 out_fd;
	__u32 reserved;
	__u32 out_id;
};
#define PEERDMA_IOC_STREAM PEERDMA_IOC(17)

/*
 * These take struct peerdma_ioc_id, with a stream. Stopping gives ETIMEDOUT if the engine does not
 * obey. Cancelling stops a playback and gives its queued slots back; EBUSY says that the engine
 * still holds one.
 */
#define PEERDMA_IOC_STREAM_START PEERDMA_IOC(18)
#define PEERDMA_IOC_STREAM_STOP PEERDMA_IOC(19)
#define PEERDMA_IOC_STREAM_CANCEL PEERDMA_IOC(20)

/*
 * These two are for the stream's own descriptor. Waking takes 0, and gives a starved engine the slots
 * that are queued. Polling also completes what it has finished, and takes how often to look again
 * while there is nothing. Unless the stream drops, its interrupt stays off for some 20 ms afterwards.
 */
#define PEERDMA_MAX_POLL_RETRIES 64U
#define PEERDMA_IOC_STREAM_WAKE PEERDMA_IOC(27)
#define PEERDMA_IOC_STREAM_POLL PEERDMA_IOC(28)

/**
 * struct peerdma_ioc_export - PEERDMA_IOC_EXPORT: get a new descriptor of a buffer's dma-buf
 * @size: of this struct
 * @id: a buffer of the dmabuf source
 * @out_fd: the descriptor, which is closed on exec
 * @reserved: zero
 */
struct peerdma_ioc_export {
	__u32 size;
	__u32 id;
	__s32 out_fd;
	__u32 reserved;
};
#define PEERDMA_IOC_EXPORT PEERDMA_IOC(21)

/**
 * struct peerdma_ioc_transfer_queue - PEERDMA_IOC_TRANSFER_QUEUE: make a queue of transfers
 * @size: of this struct
 * @flags: PEERDMA_TRANSFER_*
 * @device_id: a memory-mapped card
 * @channel: of the card
 * @depth: how many transfers it holds, until their results are taken
 * @out_id: the queue
 * @out_fd: polls readable while there is a result, and writable while the queue is empty; then also
 *	with POLLHUP, if its device has been closed or has gone
 * @reserved: zero
 */
struct peerdma_ioc_transfer_queue {
	__u32 size;
	__u32 flags;
	__u32 device_id;
	__u32 channel;
	__u32 depth;
	__u32 out_id;
	__s32 out_fd;
	__u32 reserved;
};
#define PEERDMA_IOC_TRANSFER_QUEUE PEERDMA_IOC(22)

/**
 * struct peerdma_ioc_transfer_submit - PEERDMA_IOC_TRANSFER_SUBMIT: add a transfer to a queue
 * @size: of this struct
 * @id: the queue
 * @mapping_id: the mapping
 * @reserved: zero
 * @offset: into the mapping
 * @length: in bytes
 * @device_address: in the card
 *
 * Fails with ENOBUFS if the queue is full, and with ECANCELED while it holds a failure's result.
 */
struct peerdma_ioc_transfer_submit {
	__u32 size;
	__u32 id;
	__u32 mapping_id;
	__u32 reserved;
	__aligned_u64 offset;
	__aligned_u64 length;
	__aligned_u64 device_address;
};
#define PEERDMA_IOC_TRANSFER_SUBMIT PEERDMA_IOC(23)

/**
 * struct peerdma_ioc_transfer_result - PEERDMA_IOC_TRANSFER_RESULT: take the oldest result
 * @size: of this struct
 * @id: the queue
 * @out_error: 0, or the transfer's positive errno
 * @reserved: zero
 * @out_done: how many bytes are known to have been copied
 *
 * Fails with EAGAIN until there is one. An empty queue gives ENODATA, or the error of its device.
 */
struct peerdma_ioc_transfer_result {
	__u32 size;
	__u32 id;
	__u32 out_error;
	__u32 reserved;
	__aligned_u64 out_done;
};
#define PEERDMA_IOC_TRANSFER_RESULT PEERDMA_IOC(24)

/* Takes struct peerdma_ioc_id. Stops a queue's transfers; EBUSY says that the engine did not obey.
 */
#define PEERDMA_IOC_TRANSFER_CANCEL PEERDMA_IOC(25)

#define PEERDMA_REGISTER_WRITE (1U << 0)

/**
 * struct peerdma_ioc_register_access - PEERDMA_IOC_REGISTER_ACCESS: read or write one register
 * @size: of this struct
 * @id: a device with PEERDMA_CAN_FILTER_REGISTERS
 * @flags: PEERDMA_REGISTER_WRITE, or 0 to read
 * @bar: its number in configuration space
 * @offset: in the BAR; a multiple of 4
 * @value: to write; or receives what was read
 * @reserved: zero
 *
 * Fails with EACCES for a register that the driver keeps to itself.
 */
struct peerdma_ioc_register_access {
	__u32 size;
	__u32 id;
	__u32 flags;
	__u32 bar;
	__aligned_u64 offset;
	__u32 value;
	__u32 reserved;
};
#define PEERDMA_IOC_REGISTER_ACCESS PEERDMA_IOC(26)

/* A stream, as a monitor sees it. */
enum peerdma_stream_state {
	PEERDMA_STREAM_IS_STOPPED, /* not yet started, stopped, or at its limit of frames */
	PEERDMA_STREAM_IS_RUNNING,
	PEERDMA_STREAM_IS_WAITING, /* stopped, but its engine keeps a slot until data moves */
	PEERDMA_STREAM_IS_FAILED,  /* ended by an error, or by the loss of its memory */
};

/**
 * struct peerdma_ioc_stream_status - PEERDMA_IOC_STREAM_STATUS: any process's stream on a device
 * @size: of this struct
 * @fd: the device's node, open for reading and writing
 * @cursor: 0 at first; returns where to go on
 * @out_channel: of the device
 * @out_flags: PEERDMA_STREAM_*
 * @out_state: enum peerdma_stream_state
 * @out_pid: of the process that made it; 0 if that has ended, or is in another PID namespace
 * @out_queued: slots that are with the device
 * @out_held: slots that are with the program, acquired or not
 * @out_frames: as in struct peerdma_control
 * @out_bytes: likewise
 * @out_lost: likewise
 * @out_lost_bytes: likewise
 * @out_starved: likewise
 * @out_age_ns: since its last frame; all ones if that is not known
 * @out_recent_ns: a span of a second or two that ends with its last frame; or 0
 * @out_recent_frames: in that span
 * @out_recent_bytes: likewise
 * @out_command: the process's name
 * @out_short_frames: that the source ended early; 0 for packets and for continuous data
 * @out_long_frames: that were cut off
 *
 * The caller does not become a user of the device. Fails with ENOENT after the last stream.
 */
struct peerdma_ioc_stream_status {
	__u32 size;
	__s32 fd;
	__aligned_u64 cursor;
	__u32 out_channel;
	__u32 out_flags;
	__u32 out_state;
	__u32 out_pid;
	__u32 out_queued;
	__u32 out_held;
	__aligned_u64 out_frames;
	__aligned_u64 out_bytes;
	__aligned_u64 out_lost;
	__aligned_u64 out_lost_bytes;
	__aligned_u64 out_starved;
	__aligned_u64 out_age_ns;
	__aligned_u64 out_recent_ns;
	__aligned_u64 out_recent_frames;
	__aligned_u64 out_recent_bytes;
	char out_command[16];
	__aligned_u64 out_short_frames;
	__aligned_u64 out_long_frames;
};
#define PEERDMA_IOC_STREAM_STATUS PEERDMA_IOC(29)

#endif
