// SPDX-License-Identifier: MIT
/* Capture from the XDMA card: the fast path, and a stream's life. Runs on either platform. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "lab.h"

#define FRAME (64 * KIB)
#define SLOTS 8
#define CAMERA XDMA_USER_C2H(0)

static struct rig rig;
static struct peerdma_buffer *buf;
static struct peerdma_stream *stream;

static void start(size_t frame_size, unsigned slots, unsigned flags)
{
	rig = rig_open("xdma0");
	OK(peerdma_buffer_alloc(rig.dev, NULL, slots * frame_size, 0, &buf));
	stream = start_stream(rig, buf, frame_size, flags, 0);
}

static void pause_camera(void)
{
	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FLAGS, XDMA_FLAG_PAUSE);
}

CASE(records_count_frames_and_bytes)
{
	uint64_t before = 0;

	start(FRAME, SLOTS, 0);
	for (unsigned i = 0; i < 3 * SLOTS; i++) {
		struct peerdma_frame *frame = next_frame(stream);

		EQ(frame->sequence, i);
		EQ(frame->position, i * FRAME);
		EQ(frame->length, FRAME);
		EQ(frame->offset, frame->slot * FRAME);
		CHECK(frame->gpu_pointer == (char *)buffer_info(buf).gpu_pointer + frame->offset);
		CHECK(frame->timestamp_ns >= before && frame->timestamp_ns);
		before = frame->timestamp_ns;
		check_frame(buf, frame);
		OK(peerdma_stream_queue(stream, frame));
	}
	EQ(system_status().mappings, 1);
}

CASE(slots_return_in_any_order_and_a_held_one_is_left_alone)
{
	struct peerdma_frame *held, *frames[SLOTS - 1];
	uint64_t number, next;

	start(FRAME, SLOTS, 0);
	held = next_frame(stream);
	number = check_frame(buf, held);
	next = number + 1;

	for (unsigned round = 0; round < 20; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
			frames[i] = next_frame(stream);
			EQ(check_frame(buf, frames[i]), next++);
		}
		for (size_t i = 0; i < ARRAY_SIZE(frames); i++)
			OK(peerdma_stream_queue(stream,
						frames[(3 * i + round) % ARRAY_SIZE(frames)]));
	}
	EQ(check_frame(buf, held), number);
}

/* Nothing but the kernel's timer can notice the slots here: the consumer never enters it. */
CASE(a_full_ring_restarts_by_itself)
{
	struct peerdma_frame *frames[SLOTS], *none;

	start(FRAME, SLOTS, 0);
	for (unsigned round = 0; round < 3; round++) {
		for (size_t i = 0; i < SLOTS; i++) {
			EVENTUALLY(!peerdma_stream_acquire(stream, 0, &frames[i]));
			EQ(frames[i]->sequence, round * SLOTS + i);
		}
		usleep(20000);
		EQ(peerdma_stream_acquire(stream, 0, &none), -EAGAIN);
		for (size_t i = 0; i < SLOTS; i++)
			OK(peerdma_stream_queue(stream, frames[i]));
	}
}

/* The system calls that a consumer makes for so many frames. */
static unsigned count_system_calls(unsigned frames, int timeout_ms)
{
	unsigned stops = 0;
	pid_t pid = fork();
	int status;

	if (!pid) {
		/* The engine has a slot to spare, however slow this process is. */
		peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_BUDGET, frames);
		start(4 * KIB, frames + 1, 0);
		OK(ptrace(PTRACE_TRACEME, 0, 0, 0));
		kill(getpid(), SIGSTOP);
		for (struct peerdma_frame *frame; frames;) {
			int err = peerdma_stream_acquire(stream, timeout_ms, &frame);

			if (err == -EAGAIN)
				continue;
			OK(err);
			OK(peerdma_stream_queue(stream, frame));
			frames--;
		}
		_exit(0);
	}

	while (waitpid(pid, &status, 0) == pid && WIFSTOPPED(status)) {
		stops += WSTOPSIG(status) == SIGTRAP;
		OK(ptrace(PTRACE_SYSCALL, pid, 0, 0));
	}
	EQ(status, 0);
	/* Each call stops twice, but for the exit. */
	return stops / 2;
}

CASE(a_polling_consumer_makes_no_system_call)
{
	EQ(count_system_calls(500, 0), 0);
}

CASE(a_sleeping_consumer_makes_at_most_one_a_frame)
{
	unsigned calls;

	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_RATE, 200);
	calls = count_system_calls(100, WAIT_MS);
	printf("# %u system calls for 100 frames\n", calls);
	CHECK(calls > 0 && calls <= 100);
}

static atomic_uint seen[400], claimed;

static void *consume(void *unused)
{
	while (claimed++ < ARRAY_SIZE(seen)) {
		struct peerdma_frame *frame = next_frame(stream);

		check_frame(buf, frame);
		CHECK(frame->sequence < ARRAY_SIZE(seen));
		seen[frame->sequence]++;
		OK(peerdma_stream_queue(stream, frame));
	}
	return unused;
}

CASE(threads_share_a_stream)
{
	pthread_t threads[4];

	start(4 * KIB, 5, 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_create(&threads[i], NULL, consume, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		OK(pthread_join(threads[i], NULL));
	for (size_t i = 0; i < ARRAY_SIZE(seen); i++)
		EQ(seen[i], 1);
}

CASE(one_slot_is_enough_and_positions_wrap)
{
	start(FRAME, 1, 0);
	check_frames(stream, buf, 5);
	OK(peerdma_stream_release(stream));

	/* Past the 16 bits that a queued entry has for its position. */
	stream = start_stream(rig, buf, 128, 0, 0);
	for (unsigned i = 0; i < 70000; i++) {
		struct peerdma_frame *frame = next_frame(stream);

		EQ(frame->sequence, i);
		OK(peerdma_stream_queue(stream, frame));
	}
}

CASE(stop_keeps_done_frames_and_start_goes_on)
{
	struct peerdma_frame *frame;
	int err;

	start(FRAME, SLOTS, 0);
	for (unsigned round = 0; round < 3; round++) {
		check_frames(stream, buf, 2 * SLOTS);
		OK(peerdma_stream_stop(stream));
		while (!(err = peerdma_stream_acquire(stream, WAIT_MS, &frame))) {
			check_frame(buf, frame);
			OK(peerdma_stream_queue(stream, frame));
		}
		FAILS(err, EPIPE, "stopped");
		OK(peerdma_stream_start(stream));
	}
	CHECK(next_frame(stream)->flags & PEERDMA_FRAME_GAP);
}

static void *sleep_on_stream(void *wanted)
{
	struct peerdma_frame *frame;

	EQ(peerdma_stream_acquire(stream, -1, &frame), *(int *)wanted);
	return NULL;
}

CASE(stop_and_close_wake_a_sleeper)
{
	int stopped = -EPIPE, closed = -ESTALE;
	pthread_t thread;

	pause_camera();
	start(FRAME, SLOTS, 0);
	OK(pthread_create(&thread, NULL, sleep_on_stream, &stopped));
	usleep(50000);
	OK(peerdma_stream_stop(stream));
	OK(pthread_join(thread, NULL));

	OK(peerdma_stream_start(stream));
	OK(pthread_create(&thread, NULL, sleep_on_stream, &closed));
	usleep(50000);
	OK(peerdma_close(rig.ctx));
	OK(pthread_join(thread, NULL));
}

static void ignore(int signal_number)
{
	(void)signal_number;
}

CASE(waits_time_out_and_are_interrupted)
{
	const struct itimerval often = { { 0, 20000 }, { 0, 20000 } };
	struct peerdma_frame *frame;
	struct pollfd pfd = { .events = POLLIN };

	pause_camera();
	start(FRAME, SLOTS, 0);
	FAILS(peerdma_stream_acquire(stream, 0, &frame), EAGAIN, "ready");
	FAILS(peerdma_stream_acquire(stream, 20, &frame), ETIMEDOUT, "20 ms");

	OK(peerdma_stream_fd(stream, &pfd.fd));
	EQ(poll(&pfd, 1, 20), 0);
	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_BUDGET, 1);
	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FLAGS, 0);
	EQ(poll(&pfd, 1, WAIT_MS), 1);
	OK(peerdma_stream_acquire(stream, 0, &frame));
	EQ(poll(&pfd, 1, 0), 0);

	signal(SIGALRM, ignore);
	OK(setitimer(ITIMER_REAL, &often, NULL));
	EQ(peerdma_stream_acquire(stream, WAIT_MS, &frame), -EINTR);
}

CASE(mistakes_are_named)
{
	struct peerdma_stream_config config = { .size = sizeof(config), .frame_size = FRAME };
	struct peerdma_frame *frame, copy;
	struct peerdma_stream *other;

	start(FRAME, SLOTS, 0);
	frame = next_frame(stream);
	copy = *frame;
	FAILS(peerdma_stream_queue(stream, &copy), EINVAL, "not a copy");
	OK(peerdma_stream_queue(stream, frame));
	FAILS(peerdma_stream_queue(stream, frame), EINVAL, "already");
	FAILS(peerdma_stream_take(stream, 0, &frame), EOPNOTSUPP, "acquire");

	FAILS(peerdma_stream_create(rig.dev, buf, &config, &other), EBUSY, "in use");
	config.channel = 9;
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &other), ECHRNG, "channel 9");
	config.channel = 0;
	config.slots = SLOTS + 1;
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &other), EINVAL, "do not fit");
	config.slots = PEERDMA_MAX_SLOTS + 1;
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &other), E2BIG, "limits");
	config.size = 0;
	FAILS(peerdma_stream_create(rig.dev, buf, &config, &other), EINVAL, "size field");

	/* None of that disturbed the stream that runs. */
	check_frames(stream, buf, 2 * SLOTS);
}
