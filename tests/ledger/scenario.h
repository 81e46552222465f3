/* SPDX-License-Identifier: MIT */
/*
 * What the ledger's scenarios share. A scenario draws all its choices from its seed, and runs on
 * channel 0 of one card. Each card has a process of its own, so the cards run side by side.
 */
#ifndef LEDGER_SCENARIO_H
#define LEDGER_SCENARIO_H

#include "lab.h"

#define MAX_SLOTS 12
#define LITEPCIE_RATE (5 * 1000 * 1000) /* four simulated cores share one of the host's */
/* The most that a stop loses uncounted: an unfinished descriptor, and the core's FIFOs. */
#define LITEPCIE_FIFOS (4 << 10)
#define LITEPCIE_UNCOUNTED ((64 << 10) + LITEPCIE_FIFOS)

/* The card of this process: its name, and the base of its logic and of the channel under test. */
extern char card_name[16];
extern char *card, *channel;
/* The machine's cards are LitePCIe's, which only capture, and report no lengths. */
extern bool is_litepcie;
void litepcie_capture(void);

/* Runs SCENARIOS of them from SEED on. A failure prints the scenario's notes. */
void run_scenarios(void (*scenario)(void), bool playback);
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

/* A number below @limit. */
uint32_t draw(uint32_t limit);
bool one_in(uint32_t count);
/* The same, noted by name. */
bool draw_whether(uint32_t one_in_count, const char *name);
unsigned draw_among(const char *const *names, size_t count);
#define DRAW_AMONG(...)                                  \
	draw_among((const char *const[]){ __VA_ARGS__ }, \
		   ARRAY_SIZE(((const char *const[]){ __VA_ARGS__ })))
uint32_t draw_frame_size(bool whole_words);
/* Sleeps for up to so many microseconds. */
void nap(uint32_t limit);
/* From now on, signals may interrupt the scenario's calls. */
void draw_signals(void);

/* Registers of the channel under test. */
uint32_t get(unsigned reg);
void set(unsigned reg, uint32_t value);
int64_t counter(unsigned reg);
bool is_in_state(uint32_t state);

/* The channel's flags, which a reset may wipe, and what else a card can do wrong but survive. */
uint32_t draw_card_flags(void);
/* Holds the source or sink still, now or after some bytes, and lets it go on. */
void pause_channel(void);
void stall_channel(uint32_t limit);
void resume_channel(void);
void kill_card(void);
uint64_t card_resets(void);

/* A stream in one buffer or in a list, of drawn kinds. The memory is freed once the card has let go
 * of it. */
struct ring {
	struct peerdma_buffer *bufs[MAX_SLOTS];
	size_t count;
	struct peerdma_stream *stream;
	struct peerdma_stream_config config;
	bool has_dmabuf, is_shareable;
};

static inline struct peerdma_buffer *ring_buffer(const struct ring *ring,
						 const struct peerdma_frame *frame)
{
	return ring->bufs[ring->count > 1 ? frame->slot : 0];
}

struct ring ring_create(struct rig rig, struct peerdma_stream_config config);
/* The same, in one buffer of the library's that other processes can map. */
struct ring ring_create_shareable(struct rig rig, struct peerdma_stream_config config);
void ring_release(struct ring *ring);

#endif
