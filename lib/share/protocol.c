// SPDX-License-Identifier: MIT
/* Names, permission, the offer and the seat, as both sides of a shared stream need them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "protocol.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define FDS_SIZE (PD_OFFER_FDS * sizeof(int))

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(FDS_SIZE)];
};

/* An abstract name goes with its process, however that ends. */
int pd_share_address(const char *name, struct sockaddr_un *address, socklen_t *size)
{
	size_t length = strspn(name, NAME_LETTERS);

	if (!length || length > PD_MAX_NAME || name[length])
		return pd_fail(
			-EINVAL,
			"'%.100s' cannot name a shared stream; use 1 to %d letters, digits, dots, dashes and underscores",
			name, PD_MAX_NAME);
	*address = (struct sockaddr_un){ AF_UNIX };
	length = (size_t)snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
				  "peerdma/%s", name);
	*size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
	return 0;
}

static bool peer_has_group(int socket, uint32_t group)
{
	socklen_t size = 0;
	bool found = false;
	gid_t *groups;

	getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
	groups = malloc(size + 1);
	if (groups && !getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		for (size_t i = 0; i < size / sizeof(*groups); i++)
			found |= groups[i] == group;
	free(groups);
	return found;
}

/* Whether the other end is this user, or a member of this group. */
bool pd_share_peer_is(int socket, uid_t user, uint32_t group)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return false;
	return peer.uid == user ||
	       (group != PD_NO_GROUP && (peer.gid == group || peer_has_group(socket, group)));
}

/* @fds is NULL for a refusal. Sets no message, and never waits. */
int pd_offer_send(int socket, const struct pd_offer *offer, const int fds[PD_OFFER_FDS])
{
	union rights rights = { .room = { 0 } };
	struct iovec part = { (void *)offer, sizeof(*offer) };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };

	if (fds) {
		rights.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(FDS_SIZE),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(&rights.header), fds, FDS_SIZE);
		message.msg_control = &rights;
		message.msg_controllen = sizeof(rights);
	}
	return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* Returns the message's size, or an errno. Descriptors that did not come stay as they were. */
ssize_t pd_offer_receive(int socket, struct pd_offer *offer, int fds[PD_OFFER_FDS])
{
	union rights rights = { .room = { 0 } };
	struct iovec part = { offer, sizeof(*offer) };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };
	ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);

	if (size < 0)
		return -errno;
	if (message.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(&rights.header),
		       MIN(rights.header.cmsg_len - CMSG_LEN(0), FDS_SIZE));
	return size;
}

/* Sets no message. */
int pd_seat_map(struct pd_seat_map *map, int fd, uint32_t slots)
{
	char *seat = mmap(NULL, pd_seat_size(slots), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (seat == MAP_FAILED)
		return -errno;
	madvise(seat, pd_seat_size(slots), MADV_DONTFORK);
	*map = (struct pd_seat_map){ (void *)seat, pd_layout_block(seat + PD_SEAT_CONTROL, slots) };
	return 0;
}

void pd_seat_unmap(struct pd_seat_map *map, uint32_t slots)
{
	if (map->page)
		munmap(map->page, pd_seat_size(slots));
}
