/* SPDX-License-Identifier: MIT */
/* A device: a card, or one that the library plays in software. */
#ifndef PEERDMA_DEVICE_H
#define PEERDMA_DEVICE_H

#include "context.h"
#include "pci-function.h"
#include "view.h"

struct pd_device;
struct pd_mapping;
struct pd_software;
struct pd_stream_ops;

#define PD_ORIGIN_FLAGS (PEERDMA_STREAM_DROP | PEERDMA_STREAM_CONTINUOUS | PEERDMA_STREAM_PACKETS)

/* Where the frames of "replay:" and "shared:" come from. */
struct pd_origin {
	struct peerdma_origin info;
	struct peerdma_format format;
	double frame_rate; /* a second; 0 if it is not known */
	bool takes_any_frame_size;
};

/* All that differs between kinds of device. Each hook that fails sets a message. */
struct pd_device_ops {
	bool needs_pins; /* it reaches memory by DMA */
	int (*open)(struct pd_device *dev, const char *name);
	/* Fill in the mapping's extents. For @retained, see pd_mapping_create(). */
	int (*map)(struct pd_mapping *map, size_t retained);
	/* These four are optional. */
	void (*end)(struct pd_device *dev);
	int (*configure)(struct pd_device *dev, const struct peerdma_device_config *config);
	int (*map_bar)(struct pd_device *dev, unsigned bar);
	int (*start)(struct pd_device *dev);
	const struct pd_stream_ops *streams;
};

struct pd_irq {
	int fd;
	atomic_bool taken; /* a wait has reported it, and nothing has unmasked it since */
};

struct pd_device {
	struct pd_handle handle;
	struct pd_context *ctx;
	const struct pd_device_ops *ops;
	const struct pd_software *software; /* NULL for a card */
	struct pd_origin *origin;	    /* or NULL */
	uint32_t id;			    /* the kernel's, for a card */
	struct peerdma_device_info info;
	struct peerdma_device_info opened; /* before any settings */
	struct pd_state state;
	atomic_bool closed;

	/* Under ctx->lock. */
	struct list node;
	struct list mappings;
	struct pd_view bars[PD_BARS];
	struct pd_irq *irqs;
};

extern const struct pd_kind pd_device_kind;

/* device.c */
int pd_device_check(const struct pd_device *dev);

/* card.c: for one with a kernel driver, and for one that the program drives */
extern const struct pd_device_ops pd_card_ops, pd_user_card_ops;
int pd_card_open_node(const struct peerdma_device_info *info);
int pd_fail_dead(const struct pd_device *dev);

/* sysfs.c */
int pd_card_find(const char *name, struct peerdma_device_info *info);
int pd_pci_closeness(const char *a, const char *b);

/* software/devices.c */
bool pd_software_find(struct pd_device *dev, const char *name);
int pd_software_list(int (*visit)(const struct peerdma_device_info *info, void *arg), void *arg);

#endif
