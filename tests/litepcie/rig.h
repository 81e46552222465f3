/* SPDX-License-Identifier: MIT */
/* The LitePCIe cards of meson.build, one at a time. */
#ifndef LITEPCIE_RIG_H
#define LITEPCIE_RIG_H

#include "lab.h"

/* The body runs once for each build that can reach the machine's memory. */
#define ON_EACH_BUILD(name)             \
	static void on_##name(void);    \
	CASE(name)                      \
	{                               \
		run_on_each(on_##name); \
	}                               \
	static void on_##name(void)

extern struct rig rig;
extern unsigned card_number;
extern char *bench;

void run_on_each(void (*body)(void));
/* An address or a constant from the card's csr.csv; or -1. */
long csr(const char *name);
void set_camera(unsigned channel, unsigned reg, uint32_t value);
uint32_t get_camera(unsigned channel, unsigned reg);

struct capture {
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;
};

/* Not yet started. With no buffer, it gets one in the GPU. */
struct capture capture_create(struct peerdma_buffer *buf, struct peerdma_stream_config config);
void capture_release(struct capture capture);
/* Starts it, checks so many frames and releases it. */
void capture_check(struct capture capture, unsigned frames);

#endif
