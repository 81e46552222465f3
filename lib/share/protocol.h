/* SPDX-License-Identifier: MIT */
/*
 * What passes between a publisher and a reader.
 *
 * A reader connects to an abstract socket, and gets one offer with four descriptors. After that the
 * socket only tells each side that the other has gone. Frames are announced in the reader's seat,
 * which has a control block of its own, with the publisher on the device's side.
 */
#ifndef PEERDMA_SHARE_PROTOCOL_H
#define PEERDMA_SHARE_PROTOCOL_H

#include <sys/socket.h>
#include <sys/un.h>

#include "../stream/stream.h"

#define PD_SHARE_VERSION 1
#define PD_MAX_NAME 40
#define PD_NO_GROUP UINT32_MAX

enum pd_offer_fd {
	PD_OFFER_MEMORY,
	PD_OFFER_SEAT,
	PD_OFFER_READER,    /* an eventfd that wakes the reader */
	PD_OFFER_PUBLISHER, /* and one that wakes the publisher */
	PD_OFFER_FDS,
};

struct pd_offer {
	uint32_t version;
	int32_t refusal; /* 0, or an errno and nothing more */
	uint32_t group, patience_ms;
	uint32_t stream_flags, slots;
	uint32_t memory; /* enum peerdma_memory */
	uint8_t has_gpu, is_in_gpu;
	uint64_t frame_size, stride, offset;
	uint64_t length, size; /* of the buffer, and of its pages */
	char gpu_uuid[48];
	struct peerdma_format format;
};

/* The start of a seat. Its control block follows on the next page, of any size. */
#define PD_SEAT_CONTROL ((size_t)64 << 10)

struct pd_seat_page {
	/* The reader writes these, but for the end of a run at its limit. */
	atomic_uint sleepers;
	atomic_uint drops; /* so it claims no slot, and checks each frame's ticket after its copy */
	atomic_uint runs;
	_Atomic uint64_t stop_at; /* a count of whole frames; 0 for none */

	/* The publisher writes these. */
	_Alignas(PD_LARGEST_CACHE_LINE) atomic_uint wants_slots;
	atomic_int ending; /* 0, or the errno with which it has left the seat */
	_Atomic uint64_t whole;
	uint64_t first_sequence,
		first_position; /* where the reader's frames begin; before the first */
	struct pd_tail tail;	/* before @ending */
};

/* A seat as either side has mapped it. */
struct pd_seat_map {
	struct pd_seat_page *page;
	struct pd_block block;
};

static inline size_t pd_seat_size(uint32_t slots)
{
	return PD_SEAT_CONTROL + PEERDMA_CONTROL_SIZE(pd_layout_ring(slots), slots);
}

/* protocol.c */
int pd_share_address(const char *name, struct sockaddr_un *address, socklen_t *size);
bool pd_share_peer_is(int socket, uid_t user, uint32_t group);
int pd_offer_send(int socket, const struct pd_offer *offer, const int fds[PD_OFFER_FDS]);
ssize_t pd_offer_receive(int socket, struct pd_offer *offer, int fds[PD_OFFER_FDS]);
int pd_seat_map(struct pd_seat_map *map, int fd, uint32_t slots);
void pd_seat_unmap(struct pd_seat_map *map, uint32_t slots);

#endif
