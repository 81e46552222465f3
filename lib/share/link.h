/* SPDX-License-Identifier: MIT */
/* A reader's connection to a publisher. */
#ifndef PEERDMA_SHARE_LINK_H
#define PEERDMA_SHARE_LINK_H

#include "protocol.h"

/* What "shared:NAME" has learned at its opening. */
struct pd_shared_origin {
	struct pd_origin origin;
	char name[PD_MAX_NAME + 1];
	char gpu_uuid[48];
	bool has_gpu, is_in_gpu;
};

struct pd_link {
	struct pd_file socket;
	struct pd_offer offer;
	int fds[PD_OFFER_FDS]; /* -1 once it has been used up */
	struct pd_seat_map seat;

	/* A lossless reader's. */
	pthread_t watcher;
	bool has_watcher;
	/* A dropping reader's. */
	struct pd_buffer *ring; /* the publisher's */
	uint32_t next, copying; /* entries of the seat's done ring */
	uint32_t slot;		/* that of the second */
};

static inline struct pd_shared_origin *pd_shared_origin(const struct pd_device *dev)
{
	return container_of(dev->origin, struct pd_shared_origin, origin);
}

/* link.c */
int pd_link_open_device(struct pd_device *dev, const char *name);
int pd_link_connect(const struct pd_device *dev, struct pd_link **out);
int pd_link_map_ring(struct pd_link *link, struct pd_device *dev, struct pd_buffer **out);
bool pd_link_explain(const struct pd_stream *stream, int error);

/* lossless.c */
int pd_lossless_subscribe(struct pd_device *dev, struct peerdma_stream_config *c,
			  struct peerdma_buffer **buf, struct peerdma_stream **out);

#endif
