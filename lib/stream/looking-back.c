// SPDX-License-Identifier: MIT
/* What a history, the newest frame and windows ask of a stream's config and of its ring. */
#include "../format.h"
#include "stream.h"

#define DEFAULT_SLOTS 8
#define GPU_PAGE ((uint64_t)2 << 20)
/* The most that a ring grows by to be whole pages, unless that is less than the ring. */
#define CHEAP_BYTES ((uint64_t)64 << 20)

/* The most slots that so many bytes can touch. */
uint64_t pd_window_span(const struct peerdma_stream_config *c, uint64_t bytes)
{
	return (bytes + 2 * c->frame_size - 2) / c->frame_size;
}

int pd_look_back_read(struct peerdma_stream_config *c)
{
	bool is_newest = c->flags & PEERDMA_STREAM_NEWEST;

	if (c->flags & PEERDMA_STREAM_PLAYBACK &&
	    (c->history || c->history_ns || pd_config_picks_frames(c)))
		return pd_fail(-EINVAL, "only a capture has a history, windows or a newest frame");
	if (c->history > PEERDMA_MAX_SLOTS)
		return pd_fail(
			-E2BIG,
			"a history is in the ring, which has %u slots at most; make the frames larger",
			PEERDMA_MAX_SLOTS);
	if (c->window > PEERDMA_MAX_FRAME_SIZE || c->step > PEERDMA_MAX_BUFFER_SIZE)
		return pd_fail(-E2BIG, "the limits are windows of %llu GiB and steps of %llu GiB",
			       PEERDMA_MAX_FRAME_SIZE >> 30, PEERDMA_MAX_BUFFER_SIZE >> 30);
	if (c->step && !c->window)
		return pd_fail(-EINVAL,
			       "a step is from one window to the next; give the window too");
	if (c->window && (is_newest || !(c->flags & PEERDMA_STREAM_CONTINUOUS)))
		return pd_fail(
			-EINVAL,
			"windows need a continuous stream, which does not skip to the newest frame");
	if (is_newest && c->flags & PEERDMA_STREAM_PACKETS)
		return pd_fail(-EINVAL,
			       "a stream of packets skips none, so it has no newest frame");
	c->step = c->step ?: c->window;
	return 0;
}

static int need_slots(const struct pd_stream *stream, uint64_t slots, const char *what)
{
	if (stream->config.slots >= slots)
		return 0;
	return pd_fail(
		-EINVAL, "%s needs %llu slots or more, and the stream has %u; %s", what,
		(unsigned long long)slots, stream->config.slots,
		stream->ops->borrows_slots ?
			"those are its publisher's, so publish more, or let this reader drop frames" :
			"give it more");
}

/* Once the number of slots is known. Besides what is kept, the engine and the program need one. */
int pd_look_back_fit(const struct pd_stream *stream, size_t buffers)
{
	const struct peerdma_stream_config *c = &stream->config;
	const uint64_t sample = pd_format_sample_size(&stream->format);

	if (c->window && buffers > 1)
		return pd_fail(-EOPNOTSUPP, "windows need a stream in one buffer, not in a list");
	if (c->window % sample || c->step % sample)
		return pd_fail(-EINVAL,
			       "a window and its step must be whole samples, of %llu bytes",
			       (unsigned long long)sample);
	return need_slots(stream, c->history || c->history_ns ? MAX(c->history, 1) + 2 : 0, "this history") ?:
		       need_slots(stream, c->flags & PEERDMA_STREAM_NEWEST ? 3 : 0, "the newest frame") ?:
		       need_slots(stream, c->window ? pd_window_span(c, c->window) + 1 : 0,
				  "this window");
}

static int count_history(const struct pd_device *dev, const struct peerdma_stream_config *c,
			 double *frames)
{
	struct peerdma_format format;
	double rate = c->rate ?: dev->origin ? dev->origin->frame_rate : 0;
	int err = pd_format_read(&format, c->format, c->frame_size);

	*frames = (double)c->history;
	if (err || c->history || !c->history_ns)
		return err;
	rate = MAX(rate, format.sample_rate * (double)pd_format_sample_size(&format) /
				 (double)c->frame_size);
	*frames = rate * (double)c->history_ns / 1e9 + 1;
	return rate > 0 ?
		       0 :
		       pd_fail(-EINVAL,
			       "nothing tells how many frames a history of %g s has; give the slots, or the sample rate",
			       (double)c->history_ns / 1e9);
}

/* The fewest slots that are whole pages in any memory. */
static uint64_t slots_in_pages(const struct peerdma_stream_config *c)
{
	return GPU_PAGE / MIN(c->stride & -c->stride, GPU_PAGE);
}

int peerdma_stream_count_slots(const struct peerdma_device *handle,
			       const struct peerdma_stream_config *config, uint32_t *out)
{
	PD_USE(device, dev, handle);
	struct peerdma_stream_config c;
	uint64_t slots, whole;
	double history;
	int err = dev && config && out ? pd_layout_read(&c, dev, config) : pd_fail_use(dev, handle);

	err = err ?: count_history(dev, &c, &history);
	if (err)
		return err;
	slots = c.slots ?: DEFAULT_SLOTS;
	if (c.window)
		slots += pd_window_span(&c, c.window + MIN(c.step, c.window));
	if ((double)slots + history > PEERDMA_MAX_SLOTS)
		return pd_fail(-E2BIG,
			       "this needs %.0f slots, and the limit is %u; make the frames larger",
			       (double)slots + history, PEERDMA_MAX_SLOTS);
	slots = MIN(slots + 2 * (uint64_t)history, PEERDMA_MAX_SLOTS);

	whole = ROUND_UP(slots, slots_in_pages(&c));
	if (c.window && whole <= PEERDMA_MAX_SLOTS &&
	    whole - slots <= MAX(slots, CHEAP_BYTES / c.stride))
		slots = whole;
	*out = (uint32_t)slots;
	return 0;
}
