/* SPDX-License-Identifier: GPL-2.0 */
/* The nodes of Xilinx's XDMA driver, over peerdma's client API. See docs/from-xilinx.md. */
#ifndef PEERDMA_XILINX_H
#define PEERDMA_XILINX_H

#include <linux/device.h>
#include <linux/fs.h>
#include <linux/peerdma-client.h>
#include <linux/sizes.h>

/* A stream engine takes lengths and offsets in multiples of this. */
#define XIL_WORD		64
/* Up to this much host memory is copied, which is cheaper than a pin. */
#define XIL_COPY_LIMIT		SZ_64K
#define XIL_BOUNCE_SIZE		SZ_256K

/* It lasts until its card has gone and its last file is closed. */
struct xil_node {
	struct device dev;
	struct list_head list;
	const struct file_operations *fops;
	struct peerdma_device *card;
	const struct peerdma_device_desc *desc;
	unsigned int index;		/* of the channel, the interrupt or the BAR */
	bool h2c;

	struct mutex lock;		/* what follows; and the writers of a stream take turns by it */
	unsigned int users;		/* of a node that is exclusive, or has one client for all */
	bool fixed_address;
	struct xil_events *events;
	u32 *identifiers;		/* what the control node shows */
};

/* Tell the administrator why a call has failed, since an errno says little. Gives @err. */
#define xil_explain(node, err, format, ...)					\
({										\
	dev_info_ratelimited(&(node)->dev, format "\n", ##__VA_ARGS__);		\
	err;									\
})

/* Memory that is mapped for the card: a program's, or a bounce buffer. */
struct xil_pin {
	struct kref ref;		/* the file's, and the mapping's until its release hook */
	struct completion released;
	struct list_head list;
	struct peerdma_mapping *map;
	struct mm_struct *mm;
	unsigned long address;
	size_t length;
	void *memory;			/* of a bounce buffer */
};

struct xil_request {
	struct peerdma_request req;
	bool is_out;			/* the queue has it */
};

/* An open h2c or c2h node. */
struct xil_file {
	struct xil_node *node;
	struct peerdma_client *client;
	bool ends_at_packets;		/* it was opened with O_TRUNC */
	wait_queue_head_t wait;
	int failure;			/* that ended the queue's run */

	struct mutex lock;		/* held across a call; what follows */
	u64 deadline;			/* of the call, in jiffies; U64_MAX for none */
	u64 restart_by;			/* a call before this goes on with one that a signal has ended */
	struct list_head pins;		/* the most recently used first */
	unsigned int nr_pins;
	struct xil_pin *bounce;
	struct peerdma_queue *queue;
	bool is_fifo;			/* as the queue was opened */
	struct xil_request direct;	/* in the program's memory */
	struct xil_request bounced;

	/* For capture.c. */
	bool armed;			/* @bounced is out, or is back and has not been looked at */
	bool was_stopped;		/* while it was out, so the engine restarts after it */
	size_t held;			/* bytes in the bounce buffer that no read has had */
	u64 armed_ns;
	u64 position;			/* where the next request should begin; U64_MAX before the first */
	int deferred;			/* an error for the next read */
};

/* nodes.c */
struct xil_node *xil_node_of(struct file *file);
void xil_node_release(struct file *file);

/* pins.c */
bool xil_is_host_memory(const void __user *address);
bool xil_prefers_copy(struct xil_file *f, size_t length);
struct xil_pin *xil_pin_get(struct xil_file *f, const void __user *address, size_t length);
int xil_pin_check(struct xil_file *f, struct xil_pin *pin);
void xil_pin_drop(struct xil_file *f, struct xil_pin *pin);
void xil_pin_take_back(struct xil_file *f, struct xil_pin *pin, bool engine_is_broken);
void xil_pins_drop(struct xil_file *f);
int xil_bounce_get(struct xil_file *f, size_t length);
void xil_bounce_drop(struct xil_file *f);

/* channel.c */
extern const struct file_operations xil_channel_fops;
int xil_queue_open(struct xil_file *f, struct peerdma_queue_desc desc);
void xil_queue_close(struct xil_file *f);
int xil_submit(struct xil_file *f, struct xil_request *r, struct peerdma_request req);
bool xil_recall(struct xil_file *f, struct xil_request *r);
int xil_wait(struct xil_file *f, struct xil_request *r);
int xil_wait_for_engine(struct xil_file *f, struct xil_request *r);
int xil_retrieve(struct xil_file *f, struct xil_request *r);

static inline bool xil_is_back(struct xil_request *r)
{
	/* Pairs with the release in the done hook: the results are there. */
	return !smp_load_acquire(&r->is_out);
}

static inline u64 xil_offset(const struct xil_pin *pin, const void __user *address)
{
	return (unsigned long)address - pin->address;
}

/* capture.c, playback.c and transfer.c; under the file's lock */
ssize_t xil_capture(struct xil_file *f, char __user *buffer, size_t count);
void xil_capture_end(struct xil_file *f);
ssize_t xil_play(struct xil_file *f, const char __user *buffer, size_t count);
ssize_t xil_transfer(struct xil_file *f, char __user *buffer, size_t count, u64 address);

/* registers.c */
extern const struct file_operations xil_user_fops, xil_control_fops;

/* events.c */
extern const struct file_operations xil_events_fops;

#endif
