// SPDX-License-Identifier: MIT
/* Connecting to a publisher, and checking what it offers. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../cuda/gpu.h"
#include "../format.h"
#include "link.h"

#define ANSWER_SECONDS 5

/* Anybody can take a name, so the publisher must be one whom this process would let read. */
static bool is_trusted(const struct pd_link *link)
{
	const uint32_t group = link->offer.group;
	const bool is_member = group != PD_NO_GROUP && (getegid() == group || group_member(group));

	return pd_share_peer_is(link->socket.fd, 0, PD_NO_GROUP) ||
	       pd_share_peer_is(link->socket.fd, geteuid(), is_member ? group : PD_NO_GROUP);
}

static bool is_sound(struct pd_link *link)
{
	struct pd_offer *o = &link->offer;
	const struct peerdma_format theirs = o->format;

	o->gpu_uuid[sizeof(o->gpu_uuid) - 1] = '\0';
	return o->slots && o->slots <= PEERDMA_MAX_SLOTS && o->frame_size &&
	       o->frame_size <= o->stride && o->stride <= o->length && o->length <= o->size &&
	       o->size <= PEERDMA_MAX_BUFFER_SIZE &&
	       pd_range_ok(o->offset, o->slots * o->stride, o->length) &&
	       !(o->stream_flags & ~PD_ORIGIN_FLAGS) && o->has_gpu >= o->is_in_gpu &&
	       theirs.size == sizeof(theirs) &&
	       !pd_format_read(&o->format, &theirs, o->frame_size) &&
	       pd_memory_file_has(link->fds[PD_OFFER_SEAT], pd_seat_size(o->slots)) &&
	       (o->is_in_gpu || pd_memory_file_has(link->fds[PD_OFFER_MEMORY], o->size));
}

static int judge_offer(struct pd_link *link, ssize_t size, const char *name)
{
	const struct pd_offer *offer = &link->offer;

	if (offer->version != PD_SHARE_VERSION || size != sizeof(*offer))
		return pd_fail(
			-EPROTONOSUPPORT,
			"the publisher of %s has another release of peerdma; give both the same",
			name);
	if (offer->refusal == -EACCES)
		return pd_fail(
			-EACCES,
			"another user publishes %s; run as that user, or have the publisher name a group of yours",
			name);
	if (offer->refusal == -EBUSY)
		return pd_fail(-EBUSY, "%s has %u readers, which is the limit; end one", name,
			       PEERDMA_MAX_READERS);
	if (offer->refusal)
		return pd_fail(-EIO, "the publisher of %s cannot take a reader: %s", name,
			       strerror((int)-(unsigned)offer->refusal));
	if (!is_trusted(link))
		return pd_fail(
			-EACCES,
			"a user who is in no group with you publishes %s; have that user name one that you share",
			name);
	if (link->fds[PD_OFFER_FDS - 1] < 0)
		return pd_fail_kernel(-EMFILE, "take the publisher's descriptors");
	return is_sound(link) ?
		       0 :
		       pd_fail(-EPROTO,
			       "what answers as %s is no publisher; end it, or use another name",
			       name);
}

/* Returns the offer's size, or an errno. A signal does not end the wait, which is short. */
static ssize_t ask(struct pd_link *link, const struct sockaddr_un *address, socklen_t length)
{
	struct pd_wait wait = pd_wait_begin(ANSWER_SECONDS * 1000);
	int err = pd_file_keep(&link->socket,
			       socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

	if (err || connect(link->socket.fd, (const struct sockaddr *)address, length))
		return err ?: -errno;
	while ((err = pd_wait_poll(&wait, link->socket.fd, POLLIN)) == -EINTR)
		;
	return err ?: pd_offer_receive(link->socket.fd, &link->offer, link->fds);
}

static int receive_offer(struct pd_link *link, const char *name)
{
	struct sockaddr_un address;
	socklen_t length;
	ssize_t size;
	int err = pd_share_address(name, &address, &length);

	if (err)
		return err;
	size = ask(link, &address, length);
	if (!size || size == -ECONNREFUSED || size == -ECONNRESET || size == -ENOENT)
		return pd_fail(
			-ENOENT,
			"no process publishes %s; start the publisher first, and in a container share its network namespace",
			name);
	if (size == -ETIMEDOUT || size == -EAGAIN)
		return pd_fail(
			-ETIMEDOUT,
			"the publisher of %s has not answered in %d s; if it is stopped, continue it",
			name, ANSWER_SECONDS);
	return size < 0 ? pd_fail_kernel((int)size, "reach the publisher") :
			  judge_offer(link, size, name);
}

static int connect_to(const char *name, struct pd_link **out)
{
	struct pd_link *link = calloc(1, sizeof(*link));
	int err;

	if (!link)
		return pd_fail_memory();
	memset(link->fds, -1, sizeof(link->fds));
	err = receive_offer(link, name);
	if (err)
		pd_link_free(link);
	else
		*out = link;
	return err;
}

void pd_link_free(struct pd_link *link)
{
	if (!link)
		return;
	pd_file_close(&link->socket);
	for (size_t i = 0; i < PD_OFFER_FDS; i++)
		if (link->fds[i] >= 0)
			close(link->fds[i]);
	pd_seat_unmap(&link->seat, link->offer.slots);
	pd_buffer_free_unlisted(link->ring);
	free(link);
}

/* A device keeps no seat. Each of its streams connects anew. */
int pd_link_open_device(struct pd_device *dev, const char *name)
{
	struct pd_shared_origin *shared;
	struct pd_link *link;
	int err = connect_to(name, &link);

	if (err)
		return err;
	shared = malloc(sizeof(*shared));
	if (shared) {
		*shared = (struct pd_shared_origin){
			.origin.info = { .stream_flags = link->offer.stream_flags,
					 .slots = link->offer.slots,
					 .memory = link->offer.memory,
					 .frame_size = link->offer.frame_size },
			.origin.format = link->offer.format,
			.has_gpu = link->offer.has_gpu,
			.is_in_gpu = link->offer.is_in_gpu,
		};
		snprintf(shared->name, sizeof(shared->name), "%s", name);
		memcpy(shared->gpu_uuid, link->offer.gpu_uuid, sizeof(shared->gpu_uuid));
		dev->origin = &shared->origin;
	}
	pd_link_free(link);
	return shared ? 0 : pd_fail_memory();
}

int pd_link_connect(const struct pd_device *dev, struct pd_link **out)
{
	const struct pd_origin *origin = dev->origin;
	struct pd_link *link;
	int err = connect_to(pd_shared_origin(dev)->name, &link);

	if (err)
		return err;
	if (link->offer.frame_size != origin->info.frame_size ||
	    link->offer.stream_flags != origin->info.stream_flags ||
	    link->offer.slots != origin->info.slots ||
	    link->offer.format.width != origin->format.width ||
	    strcmp(link->offer.format.sample_type, origin->format.sample_type) != 0)
		err = pd_fail(-ENODEV, "%s is another stream by now; open it again",
			      dev->info.name);
	else if ((err = pd_seat_map(&link->seat, link->fds[PD_OFFER_SEAT], link->offer.slots)))
		pd_fail_kernel(err, "map the reader's seat");
	if (err)
		pd_link_free(link);
	else
		*out = link;
	return err;
}

/* Gives a new buffer even if it fails, unless there is no memory for one. */
int pd_link_map_ring(struct pd_link *link, struct pd_device *dev, struct pd_buffer **out)
{
	const struct pd_offer *offer = &link->offer;
	struct pd_buffer *buf = *out = pd_buffer_new(dev->ctx, offer->length, 0);

	if (!buf)
		return pd_fail_memory();
	buf->shared.size = offer->size;
	pd_file_keep(&buf->shared.file, link->fds[PD_OFFER_MEMORY]);
	link->fds[PD_OFFER_MEMORY] = -1;

	/* Host memory is of use even to a reader that sees no GPU. */
	if (offer->has_gpu &&
	    pd_gpu_choose(dev, *offer->gpu_uuid ? offer->gpu_uuid : NULL, &buf->gpu) &&
	    offer->is_in_gpu)
		return pd_fail(
			-EOPNOTSUPP,
			"the frames of %s are in %s, which this process does not see; check CUDA_VISIBLE_DEVICES, or publish host memory",
			dev->info.name, offer->gpu_uuid);
	return pd_buffer_map_shared(buf, offer->is_in_gpu);
}

struct pd_tail pd_link_tail(const struct pd_link *link)
{
	return link->seat.page->ending ? link->seat.page->tail : (struct pd_tail){ 0 };
}

bool pd_link_was_cut_off(const struct pd_link *link)
{
	return link->seat.page->ending == -ESTALE;
}

bool pd_link_explain(const struct pd_stream *stream, int error)
{
	const struct pd_link *link = stream->link;
	const char *name = stream->dev->info.name;

	if (error == -ENODEV && !stream->revoked)
		pd_set_error("the publisher of %s has died; start it again, and then this reader",
			     name);
	else if (error != link->seat.page->ending)
		return false;
	else if (error == -ESTALE)
		pd_set_error(
			"this reader held %s up for %g s and was cut off, so the frames that it had may be overwritten; "
			"let it drop frames, or give the publisher more patience",
			name, link->offer.patience_ms / 1000.0);
	else if (error == -EPIPE)
		pd_set_error("the publisher of %s has ended its stream", name);
	else
		pd_set_error("the source of %s has failed; its publisher says why", name);
	return true;
}
