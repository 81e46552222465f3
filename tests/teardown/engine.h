/* SPDX-License-Identifier: MIT */
/*
 * DMA into a buffer by each driver. The machine has a streaming XDMA card with four channels, a
 * memory-mapped one and a grabber; see meson.build.
 */
#ifndef TEARDOWN_ENGINE_H
#define TEARDOWN_ENGINE_H

#include "grabber.h"
#include "memory.h"

#define FRAME (4 * KIB)
#define SLOTS 128
#define LENGTH (SLOTS * FRAME)

enum driver {
	XDMA_STREAM,
	XDMA_TRANSFER,
	PCI_WITH_RECIPE,
	PCI_WITHOUT_RECIPE,
	KERNEL_API,
	DRIVERS,
	/* Further ways to use the first two. */
	XDMA_LIST = DRIVERS,
	XDMA_QUEUE,
	/* On a machine that has this card alone. */
	LITEPCIE_STREAM,
	LITEPCIE_LIST,
	WAYS,
};

struct card {
	enum driver driver;
	const char *address;
	const char *module;
	const char *node;
	void *registers; /* behind peerdma's back */
};

struct engine {
	struct card card;
	struct memory memory;
	unsigned channel;
	int ctx; /* for KERNEL_API, the driver's own node; the rest is then unused */
	int dev, buf, map;
	int stream, stream_fd;
	int others; /* for a list, the buffer that has all slots but one */
	int queue;
	struct peerdma_control *control;
	void *bar;
};

extern const char *const driver_names[WAYS];
extern const struct peerdma_stop_write grabber_stop, grabber_idle;

/* Finds the card, binds it to the driver, and slows it so that a buffer takes seconds to fill. */
struct card card_prepare(enum driver driver);
void card_bind(struct card card);
void card_unbind(struct card card);
/* Whether the card cannot write, by its own account. */
bool is_silent(struct card card, unsigned channel);
uint64_t card_resets(struct card card);
/* Sets a register of a capture channel of an XDMA card. */
void set_channel(struct card card, unsigned channel, unsigned offset, uint32_t value);
void never_stop(struct card card, unsigned channel);

/* Opens, pins and maps. The stop timeout is the longest, so that a busy host causes no fence. */
struct engine engine_new(struct card card, enum kind kind, unsigned channel);
int engine_configure(const struct engine *engine, unsigned timeout_ms);
int grabber_arm(const struct engine *engine, size_t length);
/* Returns once data is arriving. */
void engine_run(struct engine *engine);
/* The error that ended the transfers of XDMA_TRANSFER or XDMA_QUEUE. */
int engine_join(void);
void engine_close(const struct engine *engine);
/* The error that the engine's next use would give. */
int engine_state(const struct engine *engine);

bool nothing_is_pinned(void);

#endif
