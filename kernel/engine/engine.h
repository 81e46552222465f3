/* SPDX-License-Identifier: GPL-2.0 */
/* A card whose engines take descriptors in order, and report nothing but how many are finished. */
#ifndef PEERDMA_ENGINE_ENGINE_H
#define PEERDMA_ENGINE_ENGINE_H

#include <linux/sizes.h>

#include "device/device.h"
#include <linux/peerdma-engine.h>

/* Where dropped frames go. */
#define PD_SCRATCH_SIZE SZ_256K

/* What a descriptor was for. */
struct pd_descriptor {
	u32 length;
	bool ends_frame;
	bool drops;
	bool starved;			/* the engine may have had no descriptor before it */
};

struct pd_channel {
	struct peerdma_engine *engine;
	unsigned int index;
	u32 line;			/* as a mask */

	spinlock_t lock;		/* the driver's hooks for the channel, and what follows */
	struct peerdma_queue *queue;	/* that has the channel, or NULL */
	struct peerdma_queue *reaches;	/* whose memory the engine may reach; only compared */
	bool running;
	bool believed;			/* its count is an account of this run of the queue */
	u32 piece;			/* the most that a descriptor takes */
	struct peerdma_job job;		/* what is left to push of a frame; no mapping if it drops */
	u64 moved;			/* of the oldest frame */
	unsigned int frames;		/* that have descriptors and have not ended */
	struct peerdma_poller poller;

	/* Descriptors since the start. */
	u32 pushed;
	u32 reaped;
	u32 mask;
	struct pd_descriptor *descriptors;
};

struct peerdma_engine {
	struct pci_dev *pdev;
	struct peerdma_device *dev;
	struct peerdma_engine_desc desc;
	struct peerdma_device_ops device_ops;
	void *priv;
	dma_addr_t scratch;
	u32 link_mbps;
	struct peerdma_watch watch;

	/* Masks of lines. */
	spinlock_t lock;		/* inside a channel's; set_interrupts, and what follows */
	u32 enabled;			/* for a running channel, or for a program */
	u32 masked;			/* for now */
	u32 fired;			/* since their programs last unmasked them */
	u32 owed;			/* may have fired again while they were masked */

	struct pd_channel channels[];
};

/* card.c */
bool pd_engine_answers(struct peerdma_engine *engine);
void pd_engine_set_line(struct peerdma_engine *engine, u32 line, bool enabled, bool masked);

/* capture.c */
int pd_channel_init(struct pd_channel *ch);
int pd_channel_reset(struct pd_channel *ch);
void pd_channel_serve(struct pd_channel *ch);
bool pd_channel_is_pending(struct pd_channel *ch);
int pd_engine_queue_open(void *priv, struct peerdma_queue *queue);
int pd_engine_queue_start(void *priv, struct peerdma_queue *queue);
void pd_engine_queue_kick(void *priv, struct peerdma_queue *queue);
void pd_engine_queue_poll(void *priv, struct peerdma_queue *queue);
int pd_engine_queue_stop(void *priv, struct peerdma_queue *queue);
void pd_engine_queue_close(void *priv, struct peerdma_queue *queue);

#endif
