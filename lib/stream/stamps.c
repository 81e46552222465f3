// SPDX-License-Identifier: MIT
/*
 * When a paired stream's last frames were completed. A record holds that only until its slot is
 * used again, so whoever sees it first notes it here: the program, a device side in this process,
 * or the pair's thread. An entry is one word, and needs no lock.
 */
#include <stdlib.h>

#include "stream.h"

#define STAMPS (1U << 16)

/* The rest of an entry is the time, which wraps after three days. */
#define TIME_SHIFT 16
#define IS_SHORT (1U << 15)
#define IS_USED (1U << 14)
#define TAG_MASK (IS_SHORT - 1)

static uint64_t tag_of(uint32_t number)
{
	return IS_USED | number / STAMPS % IS_USED;
}

int pd_stamps_begin(struct pd_stream *stream)
{
	if (!stream->stamps) {
		_Atomic uint64_t *stamps = calloc(STAMPS, sizeof(*stamps));

		if (!stamps)
			return pd_fail_memory();
		/* No frame is to wait for a page. */
		for (uint32_t i = 0; i < STAMPS; i++)
			atomic_store_explicit(&stamps[i], IS_SHORT, memory_order_relaxed);
		stream->stamps = stamps;
	}
	return 0;
}

/* The first note counts, since a playback's slot that is put back takes another's number. */
void pd_stamps_note(struct pd_stream *stream, uint32_t number, uint64_t ns, uint32_t flags)
{
	_Atomic uint64_t *entry = &stream->stamps[number % STAMPS];

	if ((*entry & TAG_MASK) != tag_of(number))
		atomic_store_explicit(entry,
				      ns << TIME_SHIFT | tag_of(number) |
					      (flags & PEERDMA_FRAME_SHORT ? IS_SHORT : 0),
				      memory_order_release);
}

/* Note a frame that is done, unless its record has been overwritten. */
void pd_stamps_rescue(struct pd_stream *stream, uint32_t number)
{
	uint32_t slot = PD_LOAD(stream->done[(number - 1) & stream->mask]);
	const struct peerdma_record *record = &stream->records[slot % stream->config.slots];
	uint64_t ns = PD_LOAD(record->timestamp_ns);
	uint32_t flags = PD_LOAD(record->flags);

	if (PD_LOAD(record->ticket) == number)
		pd_stamps_note(stream, number, ns, flags);
}

bool pd_stamps_find(const struct pd_stream *stream, uint32_t number, struct pd_stamp *out)
{
	uint64_t entry = stream->stamps[number % STAMPS];

	*out = (struct pd_stamp){ entry >> TIME_SHIFT, entry & IS_SHORT };
	return (entry & TAG_MASK) == tag_of(number);
}

/* Negative if @to came first. */
int64_t pd_stamp_delay(struct pd_stamp from, struct pd_stamp to)
{
	return (int64_t)((to.ns - from.ns) << TIME_SHIFT) / (1 << TIME_SHIFT);
}
