// SPDX-License-Identifier: MIT
/*
 * mpirun -n 3 deal [DEVICE [FRAMES [FRAME_SIZE]]]
 *
 * Rank 0 captures, and deals the frames to the other ranks in turn. FRAMES of 0 sets no limit.
 * See docs/many-machines.md.
 */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
#include <peerdma.h>

#define SLOTS 8

enum tag {
	HEADER,
	DATA,
	END
};

/* It goes as bytes, so all machines need the same byte order. */
struct header {
	uint64_t sequence, position, timestamp_ns, length;
	uint32_t lost, flags;
};

/* MPI may read the header and the frame until both requests have completed. */
struct send {
	struct peerdma_frame *frame; /* NULL while this is unused */
	struct header header;
	MPI_Request requests[2];
};

static bool mpi_is_cuda_aware(void)
{
#ifdef MPIX_CUDA_AWARE_SUPPORT
	return MPIX_Query_cuda_support();
#else
	return false;
#endif
}

/* GPU memory if MPI can use it and there is a GPU, and otherwise host memory. */
static int allocate(struct peerdma_device *dev, size_t size, struct peerdma_buffer **buf)
{
	unsigned flags = mpi_is_cuda_aware() ? PEERDMA_ALLOC_OR_HOST : PEERDMA_ALLOC_HOST;

	return peerdma_buffer_alloc(dev, NULL, size, flags, buf);
}

static bool complain(const char *message)
{
	warnx("%s", message);
	return false;
}

static bool ok(int result)
{
	return !result || complain(peerdma_last_error());
}

static bool open_stream(struct peerdma *ctx, const char *name, struct peerdma_stream_config *config,
			struct peerdma_stream **stream)
{
	struct peerdma_origin origin = { sizeof(origin) };
	struct peerdma_buffer_info info = { sizeof(info) };
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	size_t size;

	if (!ok(peerdma_device_open(ctx, name, &dev)))
		return false;
	/* A recording, or another process's stream, has a frame size of its own. */
	if (!peerdma_device_get_origin(dev, &origin, NULL))
		config->frame_size = origin.frame_size;
	if (config->frame_size > INT_MAX)
		return complain("one MPI message holds less than 2 GiB; use smaller frames");

	if (origin.slots) {
		if (!ok(peerdma_stream_subscribe(dev, config, &buf, stream)))
			return false;
	} else {
		config->slots = SLOTS;
		if (!ok(peerdma_stream_buffer_size(dev, config, &size)) ||
		    !ok(allocate(dev, size, &buf)) ||
		    !ok(peerdma_stream_create(dev, buf, config, stream)))
			return false;
	}
	if (!ok(peerdma_buffer_get_info(buf, &info)))
		return false;
	if (!info.host_pointer && !mpi_is_cuda_aware())
		return complain("this MPI is not CUDA-aware; publish the stream in host memory");
	printf("dealing from %s memory\n", info.host_pointer ? "host" : "GPU");
	return true;
}

static void start_send(struct send *send, struct peerdma_frame *frame, int worker)
{
	send->frame = frame;
	send->header = (struct header){
		.sequence = frame->sequence,
		.position = frame->position,
		.timestamp_ns = frame->timestamp_ns,
		.length = frame->length,
		.lost = frame->lost,
		.flags = frame->flags,
	};
	MPI_Isend(&send->header, sizeof(send->header), MPI_BYTE, worker, HEADER, MPI_COMM_WORLD,
		  &send->requests[0]);
	/* MPI_Isend would let small frames pile up without limit at a slow worker. */
	MPI_Issend(frame->host_pointer ? frame->host_pointer : frame->gpu_pointer,
		   (int)frame->length, MPI_BYTE, worker, DATA, MPI_COMM_WORLD, &send->requests[1]);
}

static bool has_completed(struct send *send)
{
	int done;

	MPI_Testall(2, send->requests, &done, MPI_STATUSES_IGNORE);
	return done;
}

/* Returns when the stream has ended and no send is left, also after an error. */
static bool deal(struct peerdma_stream *stream, int workers, struct header *end)
{
	struct peerdma_stream_stats stats = { sizeof(stats) };
	struct send sends[SLOTS] = { 0 };
	bool ended = false, good = true;
	uint64_t dealt = 0, lost = 0;
	int busy = 0;

	while (!ended || busy) {
		struct send *unused = NULL;
		struct peerdma_frame *frame;
		int result;

		for (struct send *send = sends; send < sends + SLOTS; send++) {
			if (send->frame && has_completed(send)) {
				good = good && ok(peerdma_stream_queue(stream, send->frame));
				send->frame = NULL;
				busy--;
			}
			if (!send->frame)
				unused = send;
		}
		ended = ended || !good;
		if (ended || !unused)
			continue;

		/* MPI moves data only inside its calls, so sleep only while nothing is being sent.
		 */
		result = peerdma_stream_acquire(stream, busy ? 0 : -1, &frame);
		if (!result) {
			start_send(unused, frame, 1 + (int)(dealt++ % workers));
			lost += frame->lost;
			busy++;
		} else if (result != -EAGAIN && result != -EINTR) {
			good = result == -EPIPE || ok(result);
			ended = true;
		}
	}

	/* No frame tells of what was lost after the last one, but the counters do. */
	if (!ok(peerdma_stream_get_stats(stream, &stats)))
		return false;
	end->lost = stats.lost - lost > UINT32_MAX ? UINT32_MAX : stats.lost - lost;
	printf("dealt %" PRIu64 " frames; lost %" PRIu64 " frames and %" PRIu64
	       " bytes; starved %" PRIu64 " times\n",
	       dealt, stats.lost, stats.lost_bytes, stats.starved);
	return good;
}

static bool run_dealer(struct peerdma *ctx, int workers, int argc, char **argv)
{
	struct peerdma_stream_config config = {
		sizeof(config),
		.limit = argc > 2 ? strtoull(argv[2], NULL, 10) : 100,
		.frame_size = argc > 3 ? strtoull(argv[3], NULL, 10) : 1920UL * 1080 * 2,
	};
	struct peerdma_stream *stream = NULL;
	struct header end = { 0 };
	bool good = workers ? open_stream(ctx, argc > 1 ? argv[1] : "soft", &config, &stream) :
			      complain("there is no worker; use mpirun -n 2 or more");
	int size = good ? (int)config.frame_size : 0;

	/* The workers get the size and the end, whatever has failed. */
	MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
	MPI_Barrier(MPI_COMM_WORLD);
	good = good && ok(peerdma_stream_start(stream)) && deal(stream, workers, &end);
	for (int worker = 1; worker <= workers; worker++)
		MPI_Send(&end, sizeof(end), MPI_BYTE, worker, END, MPI_COMM_WORLD);
	return good;
}

/* Rank 0 would wait for ever for a worker that had left, so a worker's error ends all ranks. */
static void or_abort(int result)
{
	if (!ok(result))
		MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Your work goes here. This takes the Adler-32 of the frame, on the CPU. */
static uint32_t checksum(struct peerdma_buffer *buf, size_t length)
{
	static uint8_t piece[1 << 16];
	uint64_t a = 1, b = 0;

	for (size_t at = 0; at < length; at += sizeof(piece)) {
		size_t size = length - at < sizeof(piece) ? length - at : sizeof(piece);

		or_abort(peerdma_buffer_download(buf, at, piece, size));
		for (size_t i = 0; i < size; i++) {
			a += piece[i];
			b += a;
		}
		a %= 65521;
		b %= 65521;
	}
	return b << 16 | a;
}

static void run_worker(struct peerdma *ctx, int rank)
{
	struct peerdma_buffer_info info = { sizeof(info) };
	struct peerdma_buffer *buf = NULL;
	struct peerdma_device *soft;
	struct header header;
	MPI_Status status;
	int size;

	MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
	/* cudaMalloc would do as well. This way the program needs no CUDA toolkit. */
	if (size)
		or_abort(peerdma_device_open(ctx, "soft", &soft) || allocate(soft, size, &buf) ||
			 peerdma_buffer_get_info(buf, &info));
	MPI_Barrier(MPI_COMM_WORLD); /* the capture starts when every worker is ready */

	for (;;) {
		MPI_Recv(&header, sizeof(header), MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD,
			 &status);
		if (status.MPI_TAG == END)
			break;
		MPI_Recv(info.host_pointer ? info.host_pointer : info.gpu_pointer, size, MPI_BYTE,
			 0, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		printf("rank %d: frame %" PRIu64 " position %" PRIu64 " length %" PRIu64
		       " lost %" PRIu32 " flags %" PRIu32 " checksum %08" PRIx32 "%s\n",
		       rank, header.sequence, header.position, header.length, header.lost,
		       header.flags, checksum(buf, header.length),
		       header.flags & PEERDMA_FRAME_GAP ? " after a gap" : "");
	}
	printf("rank %d: end, %" PRIu32 " lost after the last frame\n", rank, header.lost);
}

int main(int argc, char **argv)
{
	struct peerdma *ctx;
	bool good = true;
	int rank, ranks, level;

	/* peerdma has threads, which never call MPI. An MPI error ends all ranks by default. */
	MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	setlinebuf(stdout);
	or_abort(peerdma_open(&ctx));

	if (rank == 0)
		good = run_dealer(ctx, ranks - 1, argc, argv);
	else
		run_worker(ctx, rank);
	MPI_Finalize(); /* first, since MPI may keep the buffers registered */
	return ok(peerdma_close(ctx)) && good ? 0 : 1;
}
