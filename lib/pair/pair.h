/* SPDX-License-Identifier: MIT */
/* A capture, the playback that answers it, and a thread that keeps both moving. */
#ifndef PEERDMA_PAIR_H
#define PEERDMA_PAIR_H

#include "../stream/stream.h"

struct pd_pair_side {
	struct pd_stream *stream; /* with a hold; or NULL */
	bool is_polled;
	_Atomic uint32_t rescued; /* the last frame whose record has been looked at */
	_Atomic uint32_t counted; /* and the last that is in the delays */
};

struct pd_pair {
	struct pd_handle handle;
	struct pd_context *ctx;
	struct peerdma_pair_config config;
	struct pd_pair_side in, out;

	pthread_mutex_t join_lock; /* no release returns while the thread runs */
	pthread_t thread;
	atomic_bool is_joinable, ending;
	struct peerdma_frame *reply; /* the thread's, for its next answer */
	uint64_t looked_ns;    /* when it last polled the capture; 0 if that has not run since */
	_Atomic uint32_t seen; /* the frames that had come by then */
	atomic_bool has_failed;
	char failure[256]; /* why it answers no more */

	pthread_mutex_t lock; /* the delays, and the sides' counts and streams */
	struct peerdma_delays delays;
};

/* Whether a kernel driver plays the device's side. @stream may be NULL. */
static inline bool pd_pair_kernel_feeds(const struct pd_stream *stream)
{
	return stream && !stream->device.frames;
}

/* pair.c */
extern const struct pd_kind pd_pair_kind;
void pd_pair_finish(struct pd_pair *pair);
int pd_pair_create_for_gpu(struct peerdma_stream *capture, struct peerdma_stream *playback,
			   const struct peerdma_pair_config *config, struct peerdma_pair **result);

/* thread.c */
int pd_pair_start(struct pd_pair *pair);
void pd_pair_stop(struct pd_pair *pair);

/* delays.c */
bool pd_pair_has_news(const struct pd_pair *pair);
void pd_pair_count(struct pd_pair *pair);

#endif
