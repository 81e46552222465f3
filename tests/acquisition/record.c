// SPDX-License-Identifier: MIT
/* Recording a stream, and playing it again. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

#include "rig.h"

#define FRAME 5000

typedef struct peerdma_stream_config config;

static struct peerdma_recorder *record(struct rig rig, const char *name, unsigned flags)
{
	const struct peerdma_recorder_config c = { sizeof(c), flags };
	struct peerdma_recorder *recorder;

	OK(peerdma_recorder_create(rig.stream, name, &c, &recorder));
	return recorder;
}

static struct peerdma_recorder_stats progress(struct peerdma_recorder *recorder)
{
	struct peerdma_recorder_stats stats = { .size = sizeof(stats) };

	OK(peerdma_recorder_get_stats(recorder, &stats));
	return stats;
}

static struct peerdma_origin origin_of(struct rig rig)
{
	struct peerdma_origin origin = { .size = sizeof(origin) };

	OK(peerdma_device_get_origin(rig.dev, &origin, NULL));
	return origin;
}

static void record_pattern(size_t frame_size, unsigned count, unsigned flags)
{
	struct rig rig = rig_start("soft", (config){ .frame_size = frame_size, .slots = 3 }, 0);
	struct peerdma_recorder *recorder = record(rig, "a", flags);

	pass_frames(rig, count);
	OK(peerdma_recorder_release(recorder));
	OK(peerdma_close(rig.ctx));
}

/* Returns the recording's origin, once all its frames have been checked. */
static struct peerdma_origin replay_pattern(const char *device)
{
	struct rig rig =
		rig_start(device, (config){ .flags = PEERDMA_STREAM_UNPACED, .slots = 2 }, 0);
	struct peerdma_origin origin = origin_of(rig);
	struct peerdma_frame *frame;

	EQ(pass_frames(rig, (unsigned)origin.frames), origin.frames - 1);
	FAILS(peerdma_stream_acquire(rig.stream, WAIT_MS, &frame), EPIPE, "has ended");
	EQ(!!(stats_of(rig).flags & PEERDMA_STATS_CUT), origin.flags & PEERDMA_ORIGIN_UNFINISHED);
	EQ(stats_of(rig).lost, origin.missing);
	OK(peerdma_close(rig.ctx));
	return origin;
}

/* Frames that are tiny, odd, and larger than a chunk. */
CASE(frames_of_any_size_come_back)
{
	static const size_t sizes[][2] = { { 8, 9000 }, { FRAME, 2000 }, { 9 * MIB + 8, 3 } };

	enter_new_folder();
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct stat status;

		record_pattern(sizes[i][0], (unsigned)sizes[i][1], PEERDMA_RECORD_OVERWRITE);
		EQ(replay_pattern("replay:a").frames, sizes[i][1]);
		OK(stat("a.sigmf-data", &status));
		EQ(status.st_size, sizes[i][0] * sizes[i][1]);
	}
}

CASE(gaps_flags_and_spacing_come_back)
{
	struct peerdma_frame seen[12], *frame;
	struct peerdma_stream_stats source;
	struct peerdma_recorder *recorder;
	struct timespec now;
	uint64_t first = 0;
	struct rig rig;

	enter_new_folder();
	rig = rig_start("soft",
			(config){ .flags = PEERDMA_STREAM_DROP,
				  .frame_size = FRAME,
				  .slots = 2,
				  .rate = 500 },
			0);
	recorder = record(rig, "a", 0);
	for (size_t i = 0; i < ARRAY_SIZE(seen); i++) {
		uint64_t lost = stats_of(rig).lost;

		seen[i] = *(frame = next_frame(rig));
		if (i % 4 == 1)
			EVENTUALLY(stats_of(rig).lost > lost);
		OK(peerdma_stream_queue(rig.stream, frame));
	}
	source = stats_of(rig);
	CHECK(source.lost >= 3);
	OK(peerdma_recorder_release(recorder));

	rig = rig_start("replay:a.sigmf-meta", (config){ .slots = 4 }, 0);
	for (size_t i = 0; i < ARRAY_SIZE(seen); i++) {
		frame = next_frame(rig);
		clock_gettime(CLOCK_MONOTONIC, &now);
		first = first ?: frame->timestamp_ns;
		check_pattern(frame);
		EQ(frame->sequence, seen[i].sequence);
		EQ(frame->position, seen[i].position);
		EQ(frame->lost, seen[i].lost);
		EQ(frame->flags, seen[i].flags);
		EQ(frame->timestamp_ns - first, seen[i].timestamp_ns - seen[0].timestamp_ns);
		/* At the recorded pace, no frame comes before its time. */
		CHECK(now.tv_sec * 1000000000ULL + now.tv_nsec >= frame->timestamp_ns);
		OK(peerdma_stream_queue(rig.stream, frame));
	}
	EQ(ending_of(rig), -EPIPE);
}

CASE(losses_after_the_last_frame_come_back)
{
	struct rig rig = rig_start("soft",
				   (config){ .flags = PEERDMA_STREAM_DROP,
					     .frame_size = FRAME,
					     .slots = 1,
					     .rate = 1000 },
				   0);
	uint64_t lost;

	enter_new_folder();
	record(rig, "a", 0);
	next_frame(rig);
	EVENTUALLY(stats_of(rig).lost);
	OK(peerdma_stream_stop(rig.stream));
	lost = stats_of(rig).lost;
	OK(peerdma_close(rig.ctx));

	rig = rig_start("replay:a", (config){ 0 }, 0);
	EQ(ending_of(rig), -EPIPE);
	CHECK(stats_of(rig).lost == lost && stats_of(rig).lost_bytes == lost * FRAME);
}

CASE(a_replay_stops_and_goes_on)
{
	struct rig rig;

	enter_new_folder();
	record_pattern(FRAME, 10, 0);
	rig = rig_start("replay:a", (config){ .slots = 8, .limit = 4 }, 0);
	EQ(pass_frames(rig, 4), 3);
	EQ(ending_of(rig), -EPIPE);
	OK(peerdma_stream_start(rig.stream));
	EQ(pass_frames(rig, 4), 7);
	OK(peerdma_stream_stop(rig.stream));
	OK(peerdma_stream_start(rig.stream));
	EQ(pass_frames(rig, 2), 9);
	EQ(ending_of(rig), -EPIPE);
	EQ(stats_of(rig).frames, 10);
	FAILS(peerdma_stream_create(rig.dev, rig.buf, &(config){ sizeof(config), .frame_size = 64 },
				    &rig.stream),
	      EINVAL, "has frames of 5000 bytes");
}

CASE(a_recording_begins_with_a_whole_packet)
{
	struct rig rig = rig_start("soft",
				   (config){ .flags = PEERDMA_STREAM_PACKETS,
					     .frame_size = 64,
					     .slots = 16,
					     .channel = WIRE,
					     .history = 1 },
				   0);
	struct wire wire = wire_open(200);
	struct peerdma_recorder *recorder;
	struct peerdma_frame *frame;

	enter_new_folder();
	wire_send(&wire, 200);
	wire_send(&wire, 100);
	OK(peerdma_stream_queue(rig.stream, next_frame(rig)));
	recorder = record(rig, "a", 0);
	for (int i = 0; i < 5; i++)
		OK(peerdma_stream_queue(rig.stream, next_frame(rig)));
	OK(peerdma_recorder_release(recorder));

	rig = rig_start("replay:a", (config){ .slots = 4 }, 0);
	EQ(origin_of(rig).stream_flags, PEERDMA_STREAM_PACKETS);
	check_wire_bytes(frame = next_frame(rig));
	CHECK(frame->position == 200 && faults_of(frame) == PEERDMA_FRAME_PARTIAL);
	check_wire_bytes(frame = next_frame(rig));
	CHECK(frame->length == 36 && !faults_of(frame));
	EQ(stats_of(rig).lost_bytes, 0);
}

CASE(samples_stay_in_step_after_a_short_frame)
{
	const struct peerdma_format format = { sizeof(format), .sample_type = "ci16_le" };
	struct rig rig = rig_start(
		"soft",
		(config){ .frame_size = 64, .slots = 4, .channel = WIRE, .format = &format }, 0);
	struct wire wire = wire_open(200);
	size_t size;
	char *data;

	enter_new_folder();
	record(rig, "a", 0);
	wire_send(&wire, 5);
	wire_send(&wire, 67);
	next_frame(rig);
	next_frame(rig);
	OK(peerdma_close(rig.ctx));

	data = read_file("a.sigmf-data", &size);
	EQ(size, 8 + 64);
	EQ((unsigned char)data[8], wire_byte(5));
	free(data);
	rig = rig_start("replay:a", (config){ .slots = 4 }, 0);
	EQ(faults_of(next_frame(rig)), PEERDMA_FRAME_SHORT);
	check_wire_bytes(next_frame(rig));
	EQ(ending_of(rig), -EPIPE);
	EQ(stats_of(rig).lost_bytes, 3);
}

CASE(a_recording_is_not_overwritten_unasked)
{
	static const char *const parts[] = { "b.sigmf-data", "b.sigmf-meta", "b.index" };
	struct rig rig = rig_make("soft", (config){ .frame_size = FRAME }, 0);
	struct peerdma_recorder *recorder;

	enter_new_folder();
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		write_file(parts[i], "mine", 4);
		FAILS(peerdma_recorder_create(rig.stream, "b", NULL, &recorder), EEXIST, parts[i]);
		OK(shell("test \"$(cat *)\" = mine && test $(ls | wc -l) = 1 && rm %s", parts[i]));
	}

	/* And if asked, only once a frame has come. */
	record_pattern(FRAME, 3, 0);
	OK(peerdma_recorder_release(record(rig, "a", PEERDMA_RECORD_OVERWRITE)));
	EQ(replay_pattern("replay:a").frames, 3);
	record_pattern(FRAME, 2, PEERDMA_RECORD_OVERWRITE);
	EQ(replay_pattern("replay:a").frames, 2);

	record(rig, "busy", 0);
	FAILS(peerdma_recorder_create(
		      rig.stream, "busy",
		      &(struct peerdma_recorder_config){ sizeof(struct peerdma_recorder_config),
							 PEERDMA_RECORD_OVERWRITE },
		      &recorder),
	      EBUSY, "is being recorded");
	OK(peerdma_recorder_release(record(rig, "none", 0)));
	EQ(shell("ls | grep none"), 1);
	FAILS(peerdma_recorder_create(rig.stream, "no/such", NULL, &recorder), ENOENT,
	      "no/such.sigmf-data");
	FAILS(peerdma_recorder_create(rig.stream, "./", NULL, &recorder), EINVAL,
	      "names no recording");
}

static void record_until_killed(volatile uint64_t *reported)
{
	struct rig rig = rig_start("soft", (config){ .frame_size = FRAME, .slots = 64 }, 0);
	struct peerdma_recorder *recorder = record(rig, "a", PEERDMA_RECORD_OVERWRITE);

	for (;;) {
		pass_frames(rig, 10);
		*reported = progress(recorder).frames;
		usleep(200);
	}
}

CASE(what_was_reported_opens_after_a_kill)
{
	volatile uint64_t *reported =
		mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	enter_new_folder();
	for (unsigned round = 0; round < 4; round++) {
		pid_t child;

		*reported = 0;
		if (!(child = fork()))
			record_until_killed(reported);
		EVENTUALLY(*reported);
		usleep(17000 * round);
		OK(kill(child, SIGKILL));
		EQ(wait_for(child), 128 + SIGKILL);

		/* In a child, since one that is forked after CUDA has started cannot use it. */
		if (!(child = fork())) {
			struct peerdma_origin origin = replay_pattern("replay:a");

			CHECK(origin.frames >= *reported &&
			      origin.flags == PEERDMA_ORIGIN_UNFINISHED);
			_exit(0);
		}
		OK(wait_for(child));
	}
}

static void record_until_it_fails(const char *name, int error, const char *device)
{
	struct rig rig = rig_start("soft", (config){ .frame_size = FRAME, .slots = 4 }, 0);
	struct peerdma_recorder *recorder = record(rig, name, 0);
	struct peerdma_recorder_stats stats;
	struct peerdma_origin origin;

	while (!(progress(recorder).flags & PEERDMA_RECORDER_ENDED))
		pass_frames(rig, 10);
	FAILS(peerdma_recorder_wait(recorder, WAIT_MS), error, "all after them are missing");
	stats = progress(recorder);
	CHECK(stats.error == -error && stats.frames && stats.missing && !stats.pending);
	EQ(stats.missing_bytes, stats.missing * FRAME);

	/* The capture goes on, with all its slots. */
	pass_frames(rig, 10);
	EQ(peerdma_recorder_release(recorder), -error);
	origin = replay_pattern(device);
	CHECK(origin.frames == stats.frames && origin.missing == stats.missing && origin.flags);
	OK(peerdma_close(rig.ctx));
}

CASE(a_file_reaches_its_limit)
{
	enter_new_folder();
	signal(SIGXFSZ, SIG_IGN);
	/* Above the size of the memory files that the library makes. */
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MIB + 1, MIB + 1 }));
	record_until_it_fails("a", EFBIG, "replay:a");
	EQ(replay_pattern("replay:a").frames, MIB / FRAME);
}

CASE(the_disk_fills_up)
{
	if (access("/etc/lab", F_OK))
		skip("it mounts a small disk, which it does only in the lab");
	enter_new_folder();
	OK(mkdir("disk", 0700));
	for (unsigned size = 600; size < 640; size += 12) {
		char option[32];

		snprintf(option, sizeof(option), "size=%uk", size);
		OK(mount("disk", "disk", "tmpfs", 0, option));
		record_until_it_fails("disk/a", ENOSPC, "replay:disk/a");
		OK(unlink("disk/a.index"));
		CHECK(replay_pattern("replay:disk/a").frames > 50);
		OK(umount("disk"));
	}
}

/* The recorder has frames in hand each time. */
CASE(it_finishes_after_any_release)
{
	enter_new_folder();
	for (int first = 0; first < 4; first++) {
		struct rig rig = rig_start(
			"soft", (config){ .frame_size = 256 * KIB, .slots = 34, .history = 32 }, 0);
		struct peerdma_recorder *recorder;

		pass_frames(rig, 32);
		recorder = record(rig, "a", PEERDMA_RECORD_OVERWRITE | PEERDMA_RECORD_TRIGGER);
		OK(first == 0 ? peerdma_stream_release(rig.stream) :
		   first == 1 ? peerdma_buffer_release(rig.buf) :
		   first == 2 ? peerdma_device_close(rig.dev) :
				peerdma_close(rig.ctx));
		OK(peerdma_recorder_release(recorder));
		OK(peerdma_close(rig.ctx));
		EQ(replay_pattern("replay:a").frames, 32);
	}
}

/* Of the program's own memory, which it uses again at once. */
CASE(a_release_waits_for_the_copies)
{
	const config c = { sizeof(c), .frame_size = MIB, .history = 38, .limit = 38 };
	char *pages =
		mmap(NULL, 40 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	enter_new_folder();
	for (int closes = 0; closes < 2; closes++) {
		struct rig rig = rig_open("soft");

		OK(peerdma_buffer_register(rig.ctx, pages, 40 * MIB, 0, &rig.buf));
		OK(peerdma_stream_create(rig.dev, rig.buf, &c, &rig.stream) ?:
			   peerdma_stream_start(rig.stream));
		pass_frames(rig, 38);
		record(rig, "a", PEERDMA_RECORD_TRIGGER | PEERDMA_RECORD_OVERWRITE);
		OK(closes ? peerdma_close(rig.ctx) : peerdma_stream_release(rig.stream));
		memset(pages, 0, 40 * MIB);
		OK(peerdma_close(rig.ctx));
		EQ(replay_pattern("replay:a").frames, 38);
		OK(shell("rm a.*"));
	}
}

CASE(a_close_tells_of_a_failed_recording)
{
	struct rig rig = rig_start("soft", (config){ .frame_size = FRAME }, 0);

	enter_new_folder();
	OK(symlink("/dev/full", "a.sigmf-data"));
	record(rig, "a", 0);
	pass_frames(rig, 1);
	FAILS(peerdma_close(rig.ctx), ENOSPC, "a.sigmf-data");
}

CASE(a_time_counts_from_the_first_frame)
{
	const struct peerdma_recorder_config timed = { sizeof(timed), .duration_ns = 50000000 };
	struct rig rig =
		rig_start("soft", (config){ .frame_size = FRAME, .history = 1, .limit = 2 }, 0);
	struct peerdma_recorder *recorder;

	enter_new_folder();
	pass_frames(rig, 2);
	usleep(60000);
	OK(peerdma_recorder_create(rig.stream, "a", &timed, &recorder));
	OK(peerdma_stream_start(rig.stream));
	pass_frames(rig, 2);
	EVENTUALLY(progress(recorder).frames == 2);
}

CASE(memory_that_is_unmapped_fails_the_recording)
{
	char *pages =
		mmap(NULL, 4 * 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const config c = { sizeof(c), .frame_size = 8192, .history = 2, .limit = 2 };
	struct rig rig = rig_open("soft");

	enter_new_folder();
	OK(peerdma_buffer_register(rig.ctx, pages, 4 * 8192, 0, &rig.buf));
	OK(peerdma_stream_create(rig.dev, rig.buf, &c, &rig.stream));
	OK(peerdma_stream_start(rig.stream));
	pass_frames(rig, 2);
	OK(peerdma_recorder_release(record(rig, "a", PEERDMA_RECORD_TRIGGER)));
	EQ(replay_pattern("replay:a").frames, 2);
	CHECK(mmap(pages, 4 * 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
	      pages);
	EQ(peerdma_recorder_release(record(rig, "b", PEERDMA_RECORD_TRIGGER)), -ESTALE);
}
