// SPDX-License-Identifier: MIT
/* Publishing a stream, and the thread that lets readers come and go. */
#include <grp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../cuda/gpu.h"
#include "publisher.h"

#define DEFAULT_PATIENCE_MS 5000
#define LONGEST_SHELF 64U
#define TEND_MS 20
#define GROUP_ROOM ((size_t)1 << 20)

static int furnish_seat(struct pd_publisher *publisher, struct pd_seat *seat)
{
	const uint32_t slots = publisher->offer.slots;
	struct pd_file memory = { 0 };
	int err;

	seat->claims = calloc(slots, sizeof(*seat->claims));
	seat->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (!seat->claims || seat->wake < 0)
		return -errno;
	err = pd_memory_file_create(&memory, pd_seat_size(slots)) ?:
		      pd_seat_map(&seat->map, memory.fd, slots);
	if (!err)
		err = pd_offer_send(
			seat->socket.fd, &publisher->offer,
			(const int[]){ publisher->keeper->stream->maps[0]->buf->shared.file.fd,
				       memory.fd, seat->wake, publisher->wake });
	pd_file_close(&memory);
	return err;
}

static void refuse(int socket, int err)
{
	pd_offer_send(socket, &(struct pd_offer){ PD_SHARE_VERSION, err }, NULL);
}

/* Under the lock. Returns false if no connection could be taken, as for want of a descriptor. */
static bool admit(struct pd_publisher *publisher)
{
	struct pd_seat *seat = publisher->seats, *end = seat + PEERDMA_MAX_READERS;
	int socket = accept4(publisher->listener.fd, NULL, NULL, SOCK_CLOEXEC), err;

	if (socket < 0)
		return false;
	while (seat < end && seat->socket.is_open)
		seat++;
	err = !pd_share_peer_is(socket, geteuid(), publisher->offer.group) ? -EACCES :
	      seat == end						   ? -EBUSY :
									     0;
	if (err) {
		refuse(socket, err);
		close(socket);
		return true;
	}

	pd_file_keep(&seat->socket, socket);
	err = furnish_seat(publisher, seat);
	if (err) {
		refuse(socket, err);
		pd_seat_leave(publisher, seat);
	}
	return true;
}

enum {
	LISTENER,
	WAKE,
	SEATS
};

/*
 * The listener is polled before the seats, and they are served before it. So a reader that closes
 * one connection and makes another never takes two seats.
 */
static void *serve(void *arg)
{
	struct pd_publisher *publisher = arg;
	struct pd_keeper *keeper = publisher->keeper;
	bool listens = true;

	pthread_mutex_lock(&keeper->lock);
	while (!keeper->has_stopped) {
		struct pollfd fds[SEATS + PEERDMA_MAX_READERS] = {
			[LISTENER] = { listens ? publisher->listener.fd : -1, POLLIN },
			[WAKE] = { publisher->wake, POLLIN },
		};
		bool is_idle = listens;

		for (size_t i = 0; i < PEERDMA_MAX_READERS; i++) {
			const struct pd_file *socket = &publisher->seats[i].socket;

			fds[SEATS + i].fd = socket->is_open ? socket->fd : -1;
			is_idle &= !socket->is_open;
		}
		pthread_mutex_unlock(&keeper->lock);
		poll(fds, ARRAY_SIZE(fds), is_idle ? -1 : TEND_MS);
		if (fds[WAKE].revents)
			eventfd_read(publisher->wake, &(eventfd_t){ 0 });
		pthread_mutex_lock(&keeper->lock);

		for_each_seat(seat, publisher)
			if (fds[SEATS + (seat - publisher->seats)].revents)
				pd_seat_leave(publisher, seat);
		if (keeper->has_stopped)
			break;
		pd_seats_tend(publisher);
		listens = !fds[LISTENER].revents || admit(publisher);
	}
	pthread_mutex_unlock(&keeper->lock);
	return NULL;
}

/* Once the keeper has stopped. The name is free again after this. */
void pd_publisher_stop(struct pd_publisher *publisher)
{
	eventfd_write(publisher->wake, 1);
	pthread_join(publisher->thread, NULL);
	pd_file_close(&publisher->listener);
}

void pd_publisher_free(struct pd_publisher *publisher)
{
	if (!publisher)
		return;
	pd_file_close(&publisher->listener);
	if (publisher->wake >= 0)
		close(publisher->wake);
	free(publisher->shelf.slots);
	free(publisher);
}

static int find_group(const char *name, uint32_t *out)
{
	struct group entry, *found = NULL;
	char *room = malloc(GROUP_ROOM), *end;
	unsigned long number = strtoul(name, &end, 10);

	if (!room)
		return pd_fail_memory();
	getgrnam_r(name, &entry, room, GROUP_ROOM, &found);
	free(room);
	if (!found && (end == name || *end || number >= PD_NO_GROUP))
		return pd_fail(-EINVAL,
			       "there is no group '%.100s'; give one that getent group lists",
			       name);
	*out = found ? found->gr_gid : (uint32_t)number;
	return 0;
}

static struct pd_offer describe(const struct pd_stream *stream,
				const struct peerdma_publish_config *c)
{
	const struct pd_buffer *buf = stream->maps[0]->buf;
	struct pd_offer offer = {
		.version = PD_SHARE_VERSION,
		.group = PD_NO_GROUP,
		.patience_ms = c->patience_ms ?: DEFAULT_PATIENCE_MS,
		.stream_flags = pd_stream_origin_flags(stream),
		.slots = stream->config.slots,
		.memory = buf->memory,
		.has_gpu = buf->gpu_pointer != NULL,
		.is_in_gpu = !buf->host_pointer,
		.frame_size = stream->config.frame_size,
		.stride = stream->config.stride,
		.offset = stream->config.offset,
		.length = buf->length,
		.size = buf->shared.size,
		.format = stream->format,
	};

	if (buf->gpu)
		memcpy(offer.gpu_uuid, buf->gpu->uuid, sizeof(offer.gpu_uuid));
	return offer;
}

static int listen_as(struct pd_publisher *publisher, const char *name)
{
	struct sockaddr_un address;
	socklen_t size;
	int err = pd_share_address(name, &address, &size);

	if (err)
		return err;
	err = pd_file_keep(&publisher->listener,
			   socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	if (!err && (bind(publisher->listener.fd, (struct sockaddr *)&address, size) ||
		     listen(publisher->listener.fd, SOMAXCONN)))
		err = -errno;
	if (err == -EADDRINUSE)
		return pd_fail(
			err, "another stream is published as %s; end that, or choose another name",
			name);
	return err ? pd_fail_kernel(err, "make the publisher's socket") : 0;
}

static int start(struct pd_stream *stream, struct pd_publisher *publisher)
{
	struct pd_keeper *keeper = stream->keeper;
	int err;

	publisher->keeper = keeper;
	pthread_mutex_lock(&stream->lock);
	pthread_mutex_lock(&keeper->lock);
	if (stream->revoked)
		err = pd_ring_fail_ended(stream, stream->revoked);
	else if (stream->publisher)
		err = pd_fail(-EBUSY,
			      "the stream is published already; its readers share that name");
	else if ((err = pd_thread_start(&publisher->thread, serve, publisher)))
		pd_fail_kernel(err, "start the publisher's thread");
	if (!err) {
		stream->publisher = publisher;
		list_append(keeper->taps.next, &publisher->tap.node);
	}
	pthread_mutex_unlock(&keeper->lock);
	pthread_mutex_unlock(&stream->lock);
	return err;
}

static int publish(struct pd_stream *stream, const char *name,
		   const struct peerdma_publish_config *c)
{
	const uint32_t slots = stream->config.slots;
	struct pd_publisher *publisher = malloc(sizeof(*publisher));
	int err;

	if (!publisher)
		return pd_fail_memory();
	*publisher = (struct pd_publisher){
		.tap = { .see = pd_seats_see, .run_dry = pd_seats_run_dry, .end = pd_seats_end },
		.offer = describe(stream, c),
		.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
	};
	err = publisher->wake < 0 ?
		      pd_fail_kernel(-errno, "make an eventfd") :
		      pd_slot_queue_init(&publisher->shelf,
					 MIN(MAX(slots / 4, slots < 4 ? 1 : 2), LONGEST_SHELF));
	if (!err && c->group)
		err = find_group(c->group, &publisher->offer.group);
	if (!err)
		err = listen_as(publisher, name)      ?:
			      pd_keeper_begin(stream) ?:
							start(stream, publisher);
	if (err)
		pd_publisher_free(publisher);
	return err;
}

int peerdma_stream_publish(struct peerdma_stream *handle, const char *name,
			   const struct peerdma_publish_config *config)
{
	PD_USE(stream, stream, handle);
	struct peerdma_publish_config c = { 0 };
	int err = stream && name ? pd_context_check(stream->ctx) : pd_fail_use(stream, handle);

	if (!err && config)
		err = pd_copy_in(&c, sizeof(c), config, sizeof(c), "peerdma_publish_config");
	if (err)
		return err;
	if (stream->ops->borrows_slots)
		return pd_fail(
			-EINVAL,
			"a lossless reader's frames are published already; read them by that name");
	if (stream->map_count > 1 || !stream->maps[0]->buf->shared.size)
		return pd_fail(
			-EINVAL,
			"other processes cannot map this stream's memory; allocate it as one buffer, with PEERDMA_ALLOC_SHAREABLE");
	return publish(stream, name, &c);
}

int peerdma_stream_wait_for_readers(struct peerdma_stream *handle, unsigned count, int timeout_ms)
{
	PD_USE(stream, stream, handle);
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	int err = stream ? pd_context_check(stream->ctx) : pd_fail_use(stream, handle);

	if (!err && (!stream->publisher || count > PEERDMA_MAX_READERS))
		err = pd_fail(-EINVAL, "only a published stream has readers, and %u at most",
			      PEERDMA_MAX_READERS);
	while (!err) {
		struct peerdma_stream_stats stats = { 0 };

		pd_keeper_count(stream->keeper, &stats);
		if (stats.readers >= count)
			break;
		err = pd_stream_error(stream) == -ESTALE ?
			      pd_ring_fail_ended(stream, -ESTALE) :
			      pd_ring_nap(&wait, NULL, PD_LONGEST_NAP_NS);
	}
	return err;
}
