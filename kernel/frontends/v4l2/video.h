/* SPDX-License-Identifier: GPL-2.0 */
/* V4L2 capture nodes, over peerdma's client API and videobuf2. See docs/video.md. */
#ifndef PEERDMA_VIDEO_H
#define PEERDMA_VIDEO_H

#include <linux/peerdma-client.h>
#include <media/v4l2-device.h>
#include <media/videobuf2-v4l2.h>

/* What the administrator has said that a channel sends. The card cannot tell. */
struct vid_config {
	u32 channel;
	u32 fourcc;
	u32 width;
	u32 height;
	u32 pitch;
	u32 colorspace;
	struct v4l2_fract interval;	/* between two frames; 0/0 if it is not known */
	u32 drops;			/* the source cannot wait for a buffer */
};

/* It lasts until its card has gone and its last node is freed. */
struct vid_card {
	struct v4l2_device v4l2;
	struct peerdma_device *dev;
	struct list_head list;
	struct list_head nodes;
};

/* It lasts until it has been removed and its last file is closed. */
struct vid_node {
	struct video_device vdev;
	struct vid_card *card;
	struct list_head list;
	struct vid_config config;
	u32 frame_size;
	u32 alignment;			/* that the engine needs of a buffer's bus segments */
	u32 buffer_size;		/* the frame, and the rest of the engine's last word */

	struct mutex lock;		/* held across an ioctl; what follows */
	struct vb2_queue vb2;
	u32 nr_buffers;			/* that it has; a monitor reads this without the lock */
	struct peerdma_client *client;	/* from the first buffer until streaming ends */
	struct peerdma_queue *queue;	/* while it streams */
	struct list_head pins;		/* the most recently used first */
	unsigned int nr_pins;
	struct list_head kept;		/* pins of programs' memory that the engine has not let go of */

	struct work_struct removal_work;
	struct work_struct error_work;
	spinlock_t state_lock;		/* what follows; interrupts off */
	struct list_head active;	/* buffers that videobuf2 has handed to us */
	unsigned int nr_ready;		/* frames that wait for VIDIOC_DQBUF */
	u32 skipped;			/* sequence numbers that stand for losses of unknown size */
	bool has_frames;		/* since streaming began */
	int error;			/* that has ended the stream */
};

/* Pages of the kernel's: an MMAP buffer, or a bounce buffer. */
struct vid_memory {
	refcount_t users;		/* videobuf2, each CPU mapping and dma-buf, and each pin */
	atomic_t mappings;
	atomic_t exports;
	struct page **pages;
	void *address;
	size_t size;
	struct mutex lock;		/* the list */
	struct list_head importers;	/* the devices that have it mapped through a dma-buf */
};

/* A buffer's memory, mapped for the card. */
struct vid_pin {
	struct kref ref;		/* the node's, and the mapping's until its release hook */
	struct completion released;
	struct list_head list;
	struct peerdma_mapping *map;
	unsigned int users;		/* buffers that are prepared with it */
	unsigned long key;		/* the USERPTR, or the address of the dma_buf or vid_memory */
	struct mm_struct *mm;		/* of the program that queued it */
	struct vid_memory *memory;	/* for MMAP, or to bounce */
	bool bounces;			/* the card cannot write the USERPTR */
	const void *file;		/* the v4l2_fh that queued it */
	bool is_reported;		/* it is kept, and VIDIOC_STREAMOFF has said so */
};

struct vid_buffer {
	struct vb2_v4l2_buffer vb;
	struct list_head list;
	struct vid_pin *pin;		/* while it is prepared */
	struct peerdma_request req;
	u8 head[PEERDMA_MAX_HEAD];
};

/* Tell the administrator why a call has failed, since an errno says little. Gives @err. */
#define vid_explain(node, err, format, ...)					\
({										\
	dev_info_ratelimited(&(node)->vdev.dev, format "\n", ##__VA_ARGS__);	\
	err;									\
})

static inline struct device *vid_function(struct vid_card *card)
{
	return peerdma_device_class_dev(card->dev)->parent;
}

/* cards.c */
extern struct workqueue_struct *vid_wq;

/* node.c */
struct vid_node *vid_node_create(struct vid_card *card, const struct vid_config *config);
void vid_node_destroy(struct vid_node *node);

/* stream.c */
int vid_stream_init(struct vid_node *node);
int vid_stream_try(struct vid_card *card, const struct vid_config *config);

/* pins.c; under the node's lock, but for the last */
int vid_client_open(struct vid_node *node);
struct vid_pin *vid_pin_get(struct vid_node *node, struct vb2_buffer *vb);
int vid_pin_deliver(struct vid_pin *pin, const struct peerdma_request *req);
void vid_pins_drop(struct vid_node *node);
int vid_pins_report_kept(struct vid_node *node, const void *file);
void vid_pins_await_kept(struct vid_node *node, const void *file);

/* memory.c */
extern const struct vb2_mem_ops vid_mem_ops;
struct vid_memory *vid_memory_alloc(struct device *dev, size_t size);
int vid_memory_mmap(struct vid_memory *memory, struct vm_area_struct *vma);
struct vid_memory *vid_memory_get(struct vid_memory *memory);
void vid_memory_put(struct vid_memory *memory);

/* export.c */
struct dma_buf *vid_memory_export(struct vid_memory *memory, unsigned long flags);
void vid_memory_show_importers(struct vid_memory *memory);

#endif
