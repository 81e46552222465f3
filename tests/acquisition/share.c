// SPDX-License-Identifier: MIT
/* A publisher and its readers. Children are forked before CUDA starts, and wait to be told. */
#include <grp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "rig.h"

#define FRAME 20000
#define NOBODY 65534
#define GROUP 54321

typedef struct peerdma_stream_config config;

static char device[48];
static const char *const name = device + sizeof("shared:") - 1;
static struct {
	atomic_int is_published, step;
	atomic_ulong frames;
} * board;

static void begin(void)
{
	snprintf(device, sizeof(device), "shared:test-%d", getpid());
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
}

static pid_t spawn(void (*job)(void))
{
	pid_t child = fork();

	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	job();
	_exit(0);
}

static struct rig publish_with(config c, uint32_t patience_ms, const char *group)
{
	const struct peerdma_publish_config options = { sizeof(options), patience_ms, group };
	struct rig rig;

	c.frame_size = c.frame_size ?: FRAME;
	rig = rig_make("soft", c, PEERDMA_ALLOC_SHAREABLE);
	OK(peerdma_stream_publish(rig.stream, name, &options));
	board->is_published = true;
	return rig;
}

/* Only the cases that test the patience may meet it. */
static struct rig publish(config c)
{
	return publish_with(c, 10 * WAIT_MS, NULL);
}

static void start_for(struct rig rig, unsigned readers)
{
	OK(peerdma_stream_wait_for_readers(rig.stream, readers, WAIT_MS));
	OK(peerdma_stream_start(rig.stream));
}

static struct rig subscribe(config c)
{
	struct rig rig;

	EVENTUALLY(board->is_published);
	rig = rig_open(device);
	c.size = sizeof(c);
	OK(peerdma_stream_subscribe(rig.dev, &c, &rig.buf, &rig.stream));
	OK(peerdma_stream_start(rig.stream));
	return rig;
}

static void read_all_300(void)
{
	struct rig rig = subscribe((config){ 0 });

	for (uint64_t n = 0; n < 300; n++) {
		struct peerdma_frame *frame = next_frame(rig);

		if (random() % 50 == 0)
			usleep(2000);
		check_pattern(frame);
		CHECK(frame->sequence == n && !faults_of(frame));
		OK(peerdma_stream_queue(rig.stream, frame));
	}
	FAILS(ending_of(rig), EPIPE, "has ended its stream");
	CHECK(stats_of(rig).frames == 300 && !stats_of(rig).lost);
	OK(peerdma_close(rig.ctx));
}

static void drop_some_of_300(void)
{
	struct rig rig = subscribe((config){ .flags = PEERDMA_STREAM_DROP, .slots = 2 });
	struct peerdma_frame *frame;
	uint64_t next = 0;
	int err;

	while (!(err = peerdma_stream_acquire(rig.stream, WAIT_MS, &frame))) {
		usleep(1000);
		check_pattern(frame);
		CHECK(!next || frame->sequence == next + frame->lost);
		CHECK(!frame->lost || frame->flags & PEERDMA_FRAME_GAP);
		next = frame->sequence + 1;
		OK(peerdma_stream_queue(rig.stream, frame));
	}
	EQ(err, -EPIPE);
	EQ(next, 300);
	EQ(stats_of(rig).frames + stats_of(rig).lost, 300);
	OK(peerdma_close(rig.ctx));
}

CASE(sixteen_readers_and_no_more)
{
	pid_t readers[PEERDMA_MAX_READERS];
	struct peerdma_device *dev;
	struct rig rig;

	begin();
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
		readers[i] = spawn(i % 4 ? read_all_300 : drop_some_of_300);
	rig = publish((config){ .limit = 300 });
	start_for(rig, PEERDMA_MAX_READERS);
	FAILS(peerdma_device_open(rig.ctx, device, &dev), EBUSY, "16 readers");
	EQ(pass_frames(rig, 300), 299);
	EQ(ending_of(rig), -EPIPE);
	OK(peerdma_close(rig.ctx));
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
		OK(wait_for(readers[i]));
}

CASE(a_lossless_reader_has_the_same_memory)
{
	struct peerdma_frame *ours, *theirs;
	struct rig rig, reader;

	begin();
	rig = publish((config){ 0 });
	reader = subscribe((config){ 0 });
	start_for(rig, 1);
	ours = next_frame(rig);
	theirs = next_frame(reader);
	EQ(theirs->gpu_pointer != NULL, in_gpu());
	OK(peerdma_buffer_write(rig.buf, ours->offset, "mark", 4));
	OK(memcmp(bytes_of(theirs), "mark", 4));

	/* It keeps its frames after the publisher has gone, whose buffer then takes no new stream.
	 */
	OK(peerdma_stream_queue(rig.stream, ours));
	OK(peerdma_stream_release(rig.stream));
	FAILS(peerdma_stream_create(rig.dev, rig.buf,
				    &(config){ sizeof(config), .frame_size = FRAME }, &rig.stream),
	      EBUSY, "allocate another");
	OK(peerdma_close(rig.ctx));
	OK(memcmp(bytes_of(theirs), "mark", 4));
	EQ(ending_of(reader), -EPIPE);
}

CASE(readers_come_and_go)
{
	struct peerdma_frame *frame;
	struct rig rig, reader;

	begin();
	rig = publish((config){ .slots = 4 });
	start_for(rig, 0);
	for (unsigned round = 0; round < 20; round++) {
		uint64_t last = pass_frames(rig, 10);

		reader = subscribe((config){ .limit = 2 });
		pass_frames(rig, 10);
		frame = next_frame(reader);
		CHECK(frame->sequence == last + 1 && !frame->lost);
		check_pattern(frame);
		OK(peerdma_stream_queue(reader.stream, frame));
		EQ(ending_of(reader), -EPIPE);

		/* What it has missed while it was stopped is a gap. */
		OK(peerdma_stream_start(reader.stream));
		pass_frames(rig, 2);
		frame = next_frame(reader);
		CHECK(frame->lost == 8 && frame->flags & PEERDMA_FRAME_GAP);
		OK(peerdma_close(reader.ctx));
	}
	EVENTUALLY(!stats_of(rig).readers);
}

CASE(a_held_frame_outlives_its_readers_release)
{
	struct peerdma_frame *frame;
	struct rig rig, reader;

	begin();
	rig = publish((config){ .slots = 4 });
	reader = subscribe((config){ .history = 2 });
	start_for(rig, 1);
	pass_frames(rig, 4);
	frame = next_frame(reader);
	pass_frames(reader, 1);
	OK(peerdma_stream_hold(reader.stream));
	OK(peerdma_close(reader.ctx));

	/* The other three slots have come back. */
	for (int i = 0; i < 3; i++)
		CHECK(next_frame(rig)->slot != frame->slot);
	check_pattern(frame);
	OK(peerdma_stream_drop(reader.stream));
	EQ(next_frame(rig)->sequence, 7);
}

static void stop_with_a_frame(void)
{
	struct rig rig = subscribe((config){ 0 });
	struct peerdma_frame *frame = next_frame(rig);

	raise(SIGSTOP);
	FAILS(peerdma_stream_queue(rig.stream, frame), ESTALE, "was cut off");
	FAILS(peerdma_stream_acquire(rig.stream, WAIT_MS, &frame), ESTALE, "held shared:");
}

/* The healthy one keeps its last frame until the next has come, as a loop in Python does. */
CASE(a_stopped_reader_is_cut_off_and_told)
{
	struct peerdma_frame *last = NULL;
	struct rig rig, healthy;
	pid_t stopped;

	begin();
	stopped = spawn(stop_with_a_frame);
	rig = publish_with((config){ .slots = 4 }, 300, NULL);
	healthy = subscribe((config){ 0 });
	start_for(rig, 2);
	for (uint64_t n = 0; n < 50; n++) {
		struct peerdma_frame *frame;

		pass_frames(rig, 1);
		check_pattern(frame = next_frame(healthy));
		EQ(frame->sequence, n);
		OK(last ? peerdma_stream_queue(healthy.stream, last) : 0);
		last = frame;
		if (!n)
			EQ(waitpid(stopped, NULL, WUNTRACED), stopped);
	}
	CHECK(stats_of(rig).cut_off == 1 && stats_of(rig).readers == 1);
	OK(kill(stopped, SIGCONT));
	OK(wait_for(stopped));
}

CASE(a_reader_is_not_cut_off_for_its_publishers_stall)
{
	struct rig rig, reader;

	begin();
	rig = publish_with((config){ .slots = 2 }, 1, NULL);
	reader = subscribe((config){ 0 });
	start_for(rig, 1);
	next_frame(rig);
	next_frame(rig);
	usleep(100000);
	EQ(pass_frames(reader, 2), 1);
}

/* The child lives until step 2, whatever becomes of its parent. */
static void fork_and_stay(void)
{
	if (!fork()) {
		EVENTUALLY(board->step == 2);
		_exit(0);
	}
	for (board->step = 1;;)
		pause();
}

static void hoard_and_fork(void)
{
	struct rig rig = subscribe((config){ 0 });

	next_frame(rig);
	fork_and_stay();
}

/* Even though a child of it lives on. */
CASE(a_killed_reader_gives_its_slots_back)
{
	struct rig rig;
	pid_t reader;

	begin();
	reader = spawn(hoard_and_fork);
	rig = publish((config){ .slots = 4 });
	start_for(rig, 1);
	pass_frames(rig, 4);
	EVENTUALLY(board->step);
	OK(kill(reader, SIGKILL));
	EQ(pass_frames(rig, 20), 23);
	board->step = 2;
	CHECK(!stats_of(rig).readers && !stats_of(rig).cut_off);
}

static void publish_three_and_fork(void)
{
	struct rig rig = publish((config){ 0 });

	start_for(rig, 2);
	pass_frames(rig, 3);
	fork_and_stay();
}

CASE(a_killed_publisher_ends_every_wait)
{
	struct rig lossless, dropping;
	pid_t publisher;

	begin();
	publisher = spawn(publish_three_and_fork);
	lossless = subscribe((config){ 0 });
	dropping = subscribe((config){ .flags = PEERDMA_STREAM_DROP });
	EVENTUALLY(board->step);
	OK(kill(publisher, SIGKILL));
	wait_for(publisher);
	EQ(pass_frames(lossless, 3), 2);
	FAILS(ending_of(lossless), ENODEV, "has died");
	FAILS(ending_of(dropping), ENODEV, "has died");
	/* And its name is free. */
	publish((config){ 0 });
	board->step = 2;
}

static void drop_for_ever(void)
{
	struct rig rig = subscribe((config){ .flags = PEERDMA_STREAM_DROP });

	for (;; board->frames++)
		pass_frames(rig, 1);
}

/* The reader is stopped again and again, often in mid-copy, while the ring goes round. */
CASE(a_dropping_reader_holds_nobody_up_and_is_never_torn)
{
	struct rig rig;
	pid_t reader;

	begin();
	reader = spawn(drop_for_ever);
	rig = publish((config){ .frame_size = 512 * KIB, .slots = 4 });
	start_for(rig, 1);
	for (unsigned round = 0; round < 60; round++) {
		OK(peerdma_stream_queue(rig.stream, next_frame(rig)));
		usleep((useconds_t)random() % 200);
		OK(kill(reader, SIGSTOP));
		for (int i = 0; i < 6; i++)
			OK(peerdma_stream_queue(rig.stream, next_frame(rig)));
		OK(kill(reader, SIGCONT));
		usleep(round % 2 * 2000);
	}
	EVENTUALLY(board->frames);
	OK(kill(reader, SIGKILL));
	EQ(wait_for(reader), 128 + SIGKILL);
}

static void miss_the_first(void)
{
	struct rig rig = subscribe((config){ .flags = PEERDMA_STREAM_DROP });
	struct peerdma_frame *frame;

	raise(SIGSTOP);
	frame = next_frame(rig);
	CHECK(frame->sequence == 29 && frame->lost == 29 && frame->flags & PEERDMA_FRAME_GAP);
}

CASE(frames_that_are_dropped_before_the_first_count_too)
{
	struct rig rig;
	pid_t reader;

	begin();
	reader = spawn(miss_the_first);
	rig = publish((config){ 0 });
	EQ(waitpid(reader, NULL, WUNTRACED), reader);
	start_for(rig, 1);
	pass_frames(rig, 30);
	OK(kill(reader, SIGCONT));
	OK(wait_for(reader));
}

CASE(the_shelf_gives_way_to_a_publisher_that_keeps_frames)
{
	struct rig rig;

	begin();
	rig = publish((config){ .slots = 8 });
	subscribe((config){ .flags = PEERDMA_STREAM_DROP });
	start_for(rig, 1);
	for (int i = 0; i < 7; i++)
		next_frame(rig);
	EQ(pass_frames(rig, 20), 26);
}

CASE(a_viewer_and_a_reader_with_windows)
{
	const config c = { .flags = PEERDMA_STREAM_CONTINUOUS,
			   .frame_size = 256 * KIB,
			   .slots = 8 };
	struct rig rig, windows, viewer;
	struct peerdma_frame *frame;
	uint64_t sequence;

	begin();
	rig = publish(c);
	windows = subscribe((config){ .window = 512 * KIB, .step = 256 * KIB });
	viewer = rig_start(device, (config){ .flags = PEERDMA_STREAM_NEWEST }, PEERDMA_ALLOC_HOST);
	start_for(rig, 2);
	pass_frames(rig, 1);
	for (uint64_t n = 0; n < 20; n++) {
		pass_frames(rig, 1);
		frame = next_frame(windows);
		EQ(peerdma_pattern_check(bytes_of(frame) + 256 * KIB, 256 * KIB, &sequence),
		   256 * KIB);
		EQ(sequence, n + 1);
		OK(peerdma_stream_queue(windows.stream, frame));
	}
	EQ(stats_of(windows).copied, 0);
	while (pass_frames(viewer, 1) != 20)
		;
}

static void become_nobody(gid_t group)
{
	EVENTUALLY(board->is_published);
	OK(setgroups(1, &group));
	OK(setgid(NOBODY));
	OK(setuid(NOBODY));
}

static void be_refused(void)
{
	struct peerdma_device *dev;
	struct peerdma *ctx;

	become_nobody(GROUP - board->step);
	OK(peerdma_open(&ctx));
	FAILS(peerdma_device_open(ctx, device, &dev), EACCES, "another user publishes");
}

static void be_admitted(void)
{
	become_nobody(GROUP);
	rig_open(device);
}

static void squat(void)
{
	board->is_published = true;
	become_nobody(GROUP);
	publish_with((config){ .frame_size = 64 }, 0, "0");
	for (board->step = 2;;)
		pause();
}

CASE(another_user_is_refused_unless_a_group_is_named)
{
	struct peerdma_device *dev;
	struct rig rig;
	pid_t squatter;

	if (geteuid() || in_gpu())
		skip("it needs root to be another user, and host memory to fork");
	begin();
	rig = publish((config){ 0 });
	OK(wait_for(spawn(be_refused)));
	OK(peerdma_close(rig.ctx));

	rig = publish_with((config){ 0 }, 0, "54321");
	OK(wait_for(spawn(be_admitted)));
	board->step = 1;
	OK(wait_for(spawn(be_refused)));
	OK(peerdma_stream_release(rig.stream));

	/* Nor does a reader believe a stranger who has taken the name. */
	squatter = spawn(squat);
	EVENTUALLY(board->step == 2);
	EQ(peerdma_device_open(rig.ctx, device, &dev), -EACCES);
	kill(squatter, SIGKILL);
	CHECK(strstr(peerdma_last_error(), "in no group with you"));
}

CASE(mistakes_are_named)
{
	struct rig plain = rig_make("soft", (config){ .frame_size = FRAME }, 0), rig, reader;
	const struct peerdma_publish_config no_group = { sizeof(no_group), 0, "no such group" };
	struct peerdma_stream *stream;
	struct peerdma_device *dev;

	begin();
	FAILS(peerdma_device_open(plain.ctx, device, &dev), ENOENT, "no process publishes");
	FAILS(peerdma_device_open(plain.ctx, "shared:a b", &dev), EINVAL, "cannot name");
	FAILS(peerdma_stream_publish(plain.stream, name, NULL), EINVAL, "PEERDMA_ALLOC_SHAREABLE");
	FAILS(peerdma_stream_subscribe(plain.dev, NULL, NULL, &stream), EINVAL, "no shared stream");
	FAILS(peerdma_stream_wait_for_readers(plain.stream, 1, 0), EINVAL, "only a published");

	rig = publish((config){ 0 });
	plain = rig_make("soft", (config){ .frame_size = FRAME }, PEERDMA_ALLOC_SHAREABLE);
	FAILS(peerdma_stream_publish(plain.stream, name, NULL), EADDRINUSE, "another stream");
	FAILS(peerdma_stream_publish(plain.stream, "x", &no_group), EINVAL, "no group");
	reader = rig_open(device);
	OK(peerdma_buffer_alloc(reader.dev, NULL, MIB, PEERDMA_ALLOC_HOST, &reader.buf));
	FAILS(peerdma_stream_create(reader.dev, reader.buf, &(config){ sizeof(config) }, &stream),
	      EINVAL, "subscribe");

	OK(peerdma_close(rig.ctx));
	publish((config){ .frame_size = 64 });
	FAILS(peerdma_stream_subscribe(reader.dev, NULL, NULL, &stream), ENODEV,
	      "another stream by now");
}

static void answer_with_rubbish(void)
{
	struct sockaddr_un address = { AF_UNIX };
	int length = snprintf(address.sun_path + 1, 99, "peerdma/%s", name);
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	OK(bind(listener, (struct sockaddr *)&address, (socklen_t)(3 + length)));
	OK(listen(listener, 1));
	board->is_published = true;
	EQ(write(accept(listener, NULL, NULL), "hello", 5), 5);
}

CASE(another_program_under_the_name_is_no_publisher)
{
	struct peerdma_device *dev;

	begin();
	spawn(answer_with_rubbish);
	EVENTUALLY(board->is_published);
	FAILS(peerdma_device_open(rig_open("soft").ctx, device, &dev), EPROTONOSUPPORT,
	      "another release");
}
