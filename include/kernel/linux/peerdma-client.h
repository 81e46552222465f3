/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_PEERDMA_CLIENT_H
#define _LINUX_PEERDMA_CLIENT_H

#include <linux/list.h>
#include <linux/peerdma.h>

/**
 * DOC: peerdma for front ends
 *
 * A front end puts another interface over any card whose driver takes requests. It opens a device
 * as a client, maps memory, and submits requests to a queue. Each request may be in another mapping.
 *
 * Rule 1 of <linux/peerdma.h> holds for peerdma_client_map() and peerdma_client_close(). No call
 * here may be made from the hook of a client or a queue, or under a lock that such a hook takes.
 */

struct peerdma_client;
struct peerdma_link;
struct vm_area_struct;

/**
 * struct peerdma_frontend - hears of the devices whose drivers take requests; the hooks may sleep
 * @add: A device is there. The pointer is good until @remove returns. This hook may open it.
 * @remove: The device has gone, or the front end is being unregistered. This hook may close
 *	clients; those of a device that has gone can also be closed later.
 * @node: private
 */
struct peerdma_frontend {
	void (*add)(struct peerdma_device *dev);
	void (*remove)(struct peerdma_device *dev);
	struct list_head node;
};

/**
 * peerdma_register_frontend() - call the add hook for each device, now and in future
 * @frontend: must outlive the registration
 */
void peerdma_register_frontend(struct peerdma_frontend *frontend);

/**
 * peerdma_unregister_frontend() - call the remove hook for each device, and then no more hooks
 * @frontend: the front end
 */
void peerdma_unregister_frontend(struct peerdma_frontend *frontend);

/**
 * peerdma_device_describe() - a device's channels, interrupts and kind
 * @dev: the device
 *
 * Return: what its driver registered, with the defaults filled in.
 */
const struct peerdma_device_desc *peerdma_device_describe(const struct peerdma_device *dev);

/**
 * peerdma_device_class_dev() - a device in the driver model
 * @dev: the device
 *
 * Return: the device that is named such as "peerdma-xdma0". Its parent is the PCI function. A
 * reference to it keeps @dev good for peerdma_client_open(), which fails once the device has gone.
 */
struct device *peerdma_device_class_dev(struct peerdma_device *dev);

/**
 * struct peerdma_client_ops - a client's hooks; each is optional
 * @owner: THIS_MODULE, which stays loaded until the release hook of each mapping has run
 * @event: PEERDMA_EVENT_FENCED or PEERDMA_EVENT_DEVICE_GONE. May sleep, under rule 2.
 * @irq: An interrupt that the client has bound has fired, and is now masked. Atomic context.
 */
struct peerdma_client_ops {
	struct module *owner;
	void (*event)(void *priv, enum peerdma_event_type type, enum peerdma_reason reason);
	void (*irq)(void *priv, unsigned int index);
};

/**
 * peerdma_client_open() - become a user of a device
 * @dev: the device, which is reset first if it is fenced
 * @ops: must outlive the client
 * @priv: for the hooks
 *
 * As with a program, the device is not reset for another user's stuck engine while it is open, and
 * the system does not suspend.
 *
 * Return: the client or an ERR_PTR(): -EINVAL without @ops, -ENODEV, -EIO or -EINTR.
 */
struct peerdma_client *peerdma_client_open(struct peerdma_device *dev,
					   const struct peerdma_client_ops *ops, void *priv);

/**
 * peerdma_client_close() - stop all that a client has started; no hook runs afterwards
 * @client: the client
 *
 * Its mappings and queues still need peerdma_unmap() and peerdma_queue_close(), in any order.
 *
 * Return: 0, or -EBUSY if an engine did not stop and its memory was quarantined.
 */
int peerdma_client_close(struct peerdma_client *client);

/**
 * peerdma_client_map() - peerdma_map() for a client
 * @client: the client
 * @desc: is copied
 *
 * Return: as peerdma_map().
 */
struct peerdma_mapping *peerdma_client_map(struct peerdma_client *client,
					   const struct peerdma_map_desc *desc);

/**
 * peerdma_client_bind_irq() - have the irq hook called for an interrupt, until the client is closed
 * @client: the client
 * @index: of the interrupt
 *
 * Return: 0, -EINVAL, -EBUSY if another user has it, -EIO or -ENODEV.
 */
int peerdma_client_bind_irq(struct peerdma_client *client, unsigned int index);

/**
 * peerdma_client_unmask_irq() - let an interrupt fire again; may sleep
 * @client: the client
 * @index: of an interrupt that it has bound
 *
 * Return: 0, -EINVAL or -ENODEV.
 */
int peerdma_client_unmask_irq(struct peerdma_client *client, unsigned int index);

/**
 * peerdma_client_access_register() - read or write 32 bits of a BAR that programs may map
 * @client: the client
 * @bar: its number in configuration space
 * @offset: in the BAR; a multiple of 4
 * @value: to write; or receives what was read
 * @write: whether to
 *
 * A fenced device is reset first. A BAR that has the MSI-X table is refused.
 *
 * Return: 0, -EINVAL, -EACCES, -ENOMEM, -EIO, -ENODEV or -EINTR.
 */
int peerdma_client_access_register(struct peerdma_client *client, unsigned int bar, u64 offset,
				   u32 *value, bool write);

/**
 * peerdma_client_mmap() - serve a file's mmap with a BAR that programs may map
 * @client: the client, which is for this one file and is closed at its release
 * @bar: its number in configuration space
 * @vma: whose offset in the file is that in the BAR
 *
 * An access to a fenced device resets it first, and one to a device that has gone gives SIGBUS.
 *
 * Return: 0, -EINVAL, -EACCES, -EOPNOTSUPP, -ENOMEM, -EIO if the device is fenced, or -ENODEV.
 */
int peerdma_client_mmap(struct peerdma_client *client, unsigned int bar, struct vm_area_struct *vma);

/**
 * struct peerdma_request - memory for a device to fill or to send
 * @map: a mapping for the queue's device
 * @offset: in @map
 * @length: in bytes. On a device that streams it is the frame size, or for playback at most that.
 *	With PEERDMA_STREAM_PACKETS it is any multiple of the engine's alignment
 * @device_address: in a memory-mapped card; otherwise 0
 * @error: the first of the results: 0, or why the request was withdrawn. That is -ESTALE or -ENODEV
 *	if its mapping has gone, -EBUSY if an engine that has not stopped may still reach its memory,
 *	-ECANCELED, or an error of peerdma_mapping_transfer()
 * @moved: bytes; less than @length for a short frame, or after an error
 * @sequence: counts frames from 0, the lost ones too. This and the rest hold only if @error is 0
 * @position: counts bytes likewise
 * @timestamp_ns: CLOCK_MONOTONIC at completion
 * @lost: frames lost since the one before
 * @flags: PEERDMA_FRAME_*
 * @node: private
 * @link: private
 * @continued: for packets: the client expects this one to go on in its next request
 * @continues: for packets: the engine gets this request only once the one before has come back with
 *	PEERDMA_FRAME_PARTIAL. Until then peerdma_queue_recall() succeeds, whatever the engine keeps
 * @has_head: a result in a queue that takes heads: the frame's first bytes are in @head, and not in @map
 * @head: PEERDMA_MAX_HEAD bytes of the client's; required in such a queue
 */
struct peerdma_request {
	struct peerdma_mapping *map;
	u64 offset;
	u64 length;
	u64 device_address;

	int error;
	u64 moved;
	u64 sequence;
	u64 position;
	u64 timestamp_ns;
	u32 lost;
	u32 flags;

	struct list_head node;
	struct peerdma_link *link;

	bool continued;
	bool continues;

	bool has_head;
	void *head;
};

/**
 * struct peerdma_queue_ops - a queue's hooks, which run with interrupts off
 * @done: A request is the client's again. Requests come back once each, in the order of submission.
 * @ended: Optional: the run of a queue that streams has ended, with -EPIPE if it was stopped.
 * @count_slots: Optional: returns how many buffers the client has for the queue, submitted or not.
 *	A monitor shows those that are not submitted as held.
 */
struct peerdma_queue_ops {
	void (*done)(void *priv, struct peerdma_request *req);
	void (*ended)(void *priv, int error);
	u32 (*count_slots)(void *priv);
};

/**
 * struct peerdma_queue_desc - a queue, as a client opens it
 * @ops: must outlive the queue
 * @priv: for the hooks
 * @frame_size: in bytes; not used on a memory-mapped card
 * @channel: of the device
 * @flags: PEERDMA_STREAM_*; on a memory-mapped card, only PEERDMA_STREAM_PLAYBACK for the direction
 * @fifo: as in struct peerdma_queue_params
 * @joins_packet: likewise
 * @takes_heads: with PEERDMA_STREAM_DROP: the client copies a request's head into its memory. Without
 *	this, an engine that was armed to drop a frame may drop it although a request has come
 */
struct peerdma_queue_desc {
	const struct peerdma_queue_ops *ops;
	void *priv;
	u64 frame_size;
	u32 channel;
	u32 flags;
	bool fifo;
	bool joins_packet;
	bool takes_heads;
};

/**
 * peerdma_queue_open() - make a queue for a channel
 * @client: the client
 * @desc: is copied
 *
 * A channel that streams has one queue at a time. Queues on a memory-mapped card take turns.
 *
 * Return: the queue or an ERR_PTR(): -ECHRNG, -EBUSY, -EINVAL, -EOPNOTSUPP or -ENODEV.
 */
struct peerdma_queue *peerdma_queue_open(struct peerdma_client *client,
					 const struct peerdma_queue_desc *desc);

/**
 * peerdma_queue_submit() - add a request to a queue; may sleep
 * @queue: the queue
 * @req: belongs to the queue until the done hook, which can run before this returns
 *
 * If a mapping is revoked or unmapped while it has a request in the queue, the queue stops, and
 * every request in it comes back. Start it again to go on with other memory.
 *
 * Return: 0, -EINVAL, -EACCES against the mapping's direction, -ESTALE, -ENODEV, -EIO, -ECANCELED
 * while the queue is being stopped for a revocation, or -EBUSY if that stop has failed.
 */
int peerdma_queue_submit(struct peerdma_queue *queue, struct peerdma_request *req);

/**
 * peerdma_queue_recall() - take the newest request back, unless the engine has it; may sleep
 * @queue: a queue on a device that streams
 * @req: the request that was submitted last
 *
 * Return: true if it is the client's again. No hook runs for it, and of its results only moved is set.
 */
bool peerdma_queue_recall(struct peerdma_queue *queue, struct peerdma_request *req);

/**
 * peerdma_queue_start() - start a queue, or start it again after any end
 * @queue: the queue; one on a memory-mapped card starts by itself
 *
 * Return: 0, -EIO, -ENODEV, or -EBUSY while its engine has not stopped.
 */
int peerdma_queue_start(struct peerdma_queue *queue);

/**
 * peerdma_queue_stop() - stop a queue's engine
 * @queue: the queue
 *
 * The requests that the engine has begun are completed. On a device that streams the rest stay
 * queued for the next start, and on a memory-mapped card they come back with -ECANCELED.
 *
 * Return: 0, -EIO, or -ETIMEDOUT or -EBUSY if the engine does not obey.
 */
int peerdma_queue_stop(struct peerdma_queue *queue);

/**
 * struct peerdma_queue_stats - what a queue that streams has moved and lost since it was opened
 * @frames: delivered, or sent whole
 * @bytes: delivered or sent, in the requests that have been completed
 * @lost: frames that reached no request; for playback, requests that came back unsent or in doubt
 * @lost_bytes: their bytes, and those that were cut off long frames
 * @unfinished: bytes that a stopped engine has moved for a request that it still has
 * @starved: how often the engine had no request
 * @pending: bytes that a stopped playback engine has yet to send
 * @active_ns: CLOCK_MONOTONIC when data was last seen to move; or 0
 * @cut: the last stop may have lost bytes that are not counted
 */
struct peerdma_queue_stats {
	u64 frames;
	u64 bytes;
	u64 lost;
	u64 lost_bytes;
	u64 unfinished;
	u64 starved;
	u64 pending;
	u64 active_ns;
	bool cut;
};

/**
 * peerdma_queue_get_stats() - read a queue's counters, which also show a loss that no frame follows
 * @queue: the queue
 * @stats: receives them
 */
void peerdma_queue_get_stats(struct peerdma_queue *queue, struct peerdma_queue_stats *stats);

/**
 * peerdma_queue_close() - stop a queue, take every request back, and free it
 * @queue: the queue
 *
 * No hook runs afterwards. An engine that waits for its source may still write to the memory of a
 * request that has come back with -EBUSY. Only peerdma_unmap() tells that it no longer can.
 */
void peerdma_queue_close(struct peerdma_queue *queue);

#endif
