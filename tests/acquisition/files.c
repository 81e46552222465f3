// SPDX-License-Identifier: MIT
/* Recordings that are foreign, cut, damaged or hostile. SEED repeats the fuzzer, and ROUNDS scales
 * it. */
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

#include "rig.h"

#define HEADER 256
#define STREAM_FLAGS 24 /* their place in the header */
#define ENTRY 56
#define FRAMES 6
#define FRAME 96

typedef struct peerdma_stream_config config;

static void refused(int error, const char *words)
{
	struct peerdma_device *dev;
	struct peerdma *ctx;

	OK(peerdma_open(&ctx));
	EQ(peerdma_device_open(ctx, "replay:a", &dev), -error);
	if (!strstr(peerdma_last_error(), words))
		test_fail(__FILE__, __LINE__, words, 0, 1);
	OK(peerdma_close(ctx));
}

static void make_ours(void)
{
	const struct peerdma_format format = { sizeof(format), .width = 8, .height = 6,
					       .bayer = "rggb" };
	struct rig rig = rig_start("soft", (config){ .frame_size = FRAME, .format = &format }, 0);
	const struct peerdma_recorder_config c = { sizeof(c), PEERDMA_RECORD_OVERWRITE };
	struct peerdma_recorder *recorder;

	OK(peerdma_recorder_create(rig.stream, "a", &c, &recorder));
	pass_frames(rig, FRAMES);
	OK(peerdma_close(rig.ctx));
}

/* The data is the wire's bytes at the places that the samples have in the file. */
static void make_plain(const char *meta, size_t size)
{
	unsigned char *data = malloc(size + 1);

	for (size_t i = 0; i < size; i++)
		data[i] = wire_byte(i);
	write_file("a.sigmf-data", data, size);
	write_file("a.sigmf-meta", meta, strlen(meta));
	free(data);
}

static void expect_frame(struct rig rig, uint64_t in_file, uint64_t position, uint64_t length,
			 unsigned flags)
{
	struct peerdma_frame *frame = next_frame(rig), at = *frame;

	EQ(frame->position, position);
	EQ(frame->length, length);
	EQ(frame->flags, flags);
	at.position = in_file;
	check_wire_bytes(&at);
	OK(peerdma_stream_queue(rig.stream, frame));
}

#define GLOBAL "{\"global\": {\"core:datatype\": \"ci16_le\", \"core:version\": \"1.0.0\""
#define WITH_GAP                                                                                  \
	GLOBAL ", \"core:sample_rate\": 1000000},\r\n\"captures\": [{\"core:sample_start\": 0}, " \
	       "{\"core:sample_start\": 10, \"core:frequency\": 1e9}, {\"core:sample_start\": 40, \"core:global_index\": 110}]}"

CASE(plain_sigmf_plays_with_its_gaps)
{
	struct peerdma_origin origin = { .size = sizeof(origin) };
	struct peerdma_format format = { .size = sizeof(format) };
	struct rig rig;

	enter_new_folder();
	make_plain("\xef\xbb\xbf" WITH_GAP, 400);
	rig = rig_start("replay:a", (config){ .frame_size = 128 }, 0);
	OK(peerdma_device_get_origin(rig.dev, &origin, &format));
	CHECK(!strcmp(format.sample_type, "ci16_le") && format.sample_rate == 1e6);
	expect_frame(rig, 0, 0, 128, 0);
	expect_frame(rig, 128, 128, 32, PEERDMA_FRAME_SHORT);
	expect_frame(rig, 160, 440, 128, PEERDMA_FRAME_GAP);
	expect_frame(rig, 288, 568, 112, PEERDMA_FRAME_SHORT);
	EQ(ending_of(rig), -EPIPE);
	EQ(stats_of(rig).lost_bytes, 280);
	FAILS(peerdma_stream_create(rig.dev, rig.buf, &(config){ sizeof(config), .frame_size = 6 },
				    &rig.stream),
	      EINVAL, "whole samples");
}

CASE(a_new_time_or_a_step_back_is_a_gap_too)
{
	struct rig rig;

	enter_new_folder();
	make_plain(
		GLOBAL
		"}, \"captures\": [{\"core:sample_start\": 0, \"core:datetime\": \"2020-01-01T00:00:00Z\"}, "
		"{\"core:sample_start\": 10, \"core:datetime\": \"2020-01-01T01:00:00Z\"}, "
		"{\"core:sample_start\": 20, \"core:global_index\": 0}]}",
		120);
	rig = rig_start("replay:a", (config){ 0 }, 0);
	expect_frame(rig, 0, 0, 40, PEERDMA_FRAME_SHORT);
	expect_frame(rig, 40, 40, 40, PEERDMA_FRAME_SHORT | PEERDMA_FRAME_GAP);
	expect_frame(rig, 80, 80, 40, PEERDMA_FRAME_SHORT | PEERDMA_FRAME_GAP);
}

CASE(headers_and_trailers_are_no_samples)
{
	struct rig rig;

	enter_new_folder();
	make_plain(
		GLOBAL
		", \"core:trailing_bytes\": 5, \"core:offset\": 7}, \"captures\": ["
		"{\"core:sample_start\": 7, \"core:header_bytes\": 3}, {\"core:sample_start\": 17, \"core:header_bytes\": 2}]}",
		3 + 40 + 2 + 20 + 5);
	rig = rig_start("replay:a", (config){ 0 }, 0);
	expect_frame(rig, 3, 0, 40, PEERDMA_FRAME_SHORT);
	expect_frame(rig, 45, 40, 20, PEERDMA_FRAME_SHORT);
	EQ(ending_of(rig), -EPIPE);
	EQ(stats_of(rig).bytes, 60);
}

CASE(foreign_metadata_is_refused)
{
	static const char *const cases[][2] = {
		{ "", "is not JSON" },
		{ GLOBAL, "is not JSON" },
		{ "\xff\xfe{", "UTF-8" },
		{ "[]", "is not SigMF" },
		{ GLOBAL ", \"core:dataset\": \"b.bin\"}}", "has its samples in b.bin" },
		{ "{\"global\": {}}", "core:datatype" },
		{ "{\"global\": {\"core:datatype\": \"ri12_le\"}}",
		  "none of SigMF's sample types" },
		{ GLOBAL ", \"core:sample_rate\": \"fast\"}}", "is not SigMF" },
		{ GLOBAL ", \"core:num_channels\": 0}}", "out of range" },
		{ GLOBAL "}, \"captures\": [{}]}", "mend capture 0" },
		{ GLOBAL "}, \"captures\": [{\"core:sample_start\": -1}]}", "out of range" },
		{ GLOBAL "}, \"captures\": [{\"core:sample_start\": 101}]}", "is cut off" },
		{ GLOBAL
		  "}, \"captures\": [{\"core:sample_start\": 9, \"core:global_index\": 99}, {\"core:sample_start\": 1}]}",
		  "out of order" },
	};

	enter_new_folder();
	refused(ENOENT, "there is no a.sigmf-meta");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		make_plain(cases[i][0], 400);
		refused(EBADMSG, cases[i][1]);
	}
	make_plain(WITH_GAP, 399);
	refused(EBADMSG, "within a sample");
	OK(unlink("a.sigmf-meta"));
	refused(ENOENT, "there is no a.sigmf-meta");
	OK(mkfifo("a.sigmf-meta", 0600));
	refused(EBADMSG, "not a plain file");
}

CASE(every_cut_and_every_changed_byte_is_noticed)
{
	size_t size;
	char *index;

	enter_new_folder();
	make_ours();
	index = read_file("a.index", &size);
	EQ(size, HEADER + FRAMES * ENTRY);
	for (size_t at = 0; at < size; at++) {
		write_file("a.index", index, at);
		refused(EBADMSG, "a.index is cut off");
		index[at] ^= 0x10;
		write_file("a.index", index, size);
		refused(EBADMSG, at < 8	 ? "is no index" :
				 at < 12 ? "upgrade" :
					   "a.index is damaged");
		index[at] ^= 0x10;
	}
	write_file("a.index", index, size);
	free(index);

	OK(truncate("a.sigmf-data", FRAMES * FRAME + 1));
	refused(EBADMSG, "its index is for");
	OK(truncate("a.sigmf-data", 3 * FRAME + 1));
	refused(EBADMSG, "a.sigmf-data is cut off in frame 3");
	/* The remedy that the message gives. */
	OK(unlink("a.index"));
	EQ(pass_frames(rig_start("replay:a", (config){ 0 }, 0), 3), 2);
}

CASE(a_file_that_is_cut_under_a_replay_ends_it)
{
	struct rig rig;

	enter_new_folder();
	make_ours();
	rig = rig_make("replay:a", (config){ 0 }, 0);
	OK(truncate("a.sigmf-data", 2 * FRAME));
	OK(peerdma_stream_start(rig.stream));
	EQ(pass_frames(rig, 2), 1);
	FAILS(ending_of(rig), EIO, "has been cut since");
}

static void cap_memory(void)
{
#ifndef __SANITIZE_ADDRESS__
	OK(setrlimit(RLIMIT_DATA, &(struct rlimit){ 256 * MIB, 256 * MIB }));
#endif
}

static void write_values(const char *each, size_t count)
{
	FILE *file = fopen("a.sigmf-meta", "w");

	fputs(GLOBAL "}, \"annotations\": [", file);
	while (count--)
		fputs(each, file);
	fputs("0]}", file);
	OK(fclose(file));
}

CASE(huge_files_stay_under_a_cap_on_memory)
{
	enter_new_folder();
	cap_memory();
	make_plain("", 400);
	write_values("{},", 249000);
	OK(peerdma_close(rig_open("replay:a").ctx));
	write_values("{},", 3000000);
	refused(EBADMSG, "more than 500000 values");
	write_values("[", 400000);
	refused(EBADMSG, "is not JSON");
	OK(truncate("a.sigmf-meta", 100 * GIB));
	refused(EBADMSG, "the limit is 16");
	write_file("a.index", "", 0);
	OK(truncate("a.index", 100 * GIB));
	refused(EBADMSG, "is no index");
}

/* So that a changed record gets past its check, to the code behind it. */
static void seal(unsigned char *record, size_t size)
{
	uint32_t hash = 2166136261U;

	for (size_t i = 0; i < size - 4; i++)
		hash = (hash ^ record[i]) * 16777619U;
	memcpy(record + size - 4, &hash, 4);
}

CASE(an_index_of_packets_has_a_frame_size_that_a_stream_can_have)
{
	const uint32_t flags = PEERDMA_STREAM_PACKETS;
	size_t size;
	char *index;

	enter_new_folder();
	make_ours();
	index = read_file("a.index", &size);
	memcpy(index + STREAM_FLAGS, &flags, sizeof(flags));
	seal((unsigned char *)index, HEADER);
	write_file("a.index", index, size);
	free(index);
	refused(EBADMSG, "a.index is damaged");
}

static void mutate_index(unsigned char *index, size_t size)
{
	static const uint64_t values[] = { 0,	     1,		 2,	     FRAME,	FRAME + 1,
					   1U << 31, UINT32_MAX, 1ULL << 62, UINT64_MAX };

	for (long changes = 1 + random() % 3; changes; changes--) {
		size_t at = 8 + (size_t)random() % (size - 16);

		if (random() % 2)
			index[at] = (unsigned char)random();
		else
			memcpy(index + at / 4 * 4, &values[random() % ARRAY_SIZE(values)],
			       random() % 2 ? 4 : 8);
	}
	seal(index, HEADER);
	for (size_t at = HEADER; at < size; at += ENTRY)
		seal(index + at, ENTRY);
}

static void mutate_text(char *text, size_t room)
{
	static const char *const words[] = {
		"0",
		"-1",
		"9",
		"4294967296",
		"9223372036854775807",
		"1e308",
		"1e-308",
		"null",
		"\"\"",
		"[",
		"{}",
		"1, \"core:header_bytes\": 7",
		"1, \"core:trailing_bytes\": 399",
		"1, \"core:num_channels\": 3",
		"1, \"core:offset\": 20",
		"1, \"peerdma:frame_size\": 8, \"peerdma:height\": 2, \"peerdma:width\": 2"
	};
	char *at = text + (size_t)random() % strlen(text), rest[2048];
	const size_t lead = strcspn(at, "0123456789");

	if (at[lead] && random() % 8)
		at += lead;
	snprintf(rest, sizeof(rest), "%s", at + strspn(at, "0123456789"));
	snprintf(at, room - (size_t)(at - text), "%s%s", words[random() % ARRAY_SIZE(words)], rest);
}

/* Returns whether it opened. Then it must end, with frames that fit and are in order. */
static bool try_to_play(void)
{
	const config c = { sizeof(c), PEERDMA_STREAM_UNPACED, .slots = 1 };
	struct peerdma_frame *frame;
	struct rig rig = { 0 };
	uint64_t position = 0;
	size_t size = 0;
	int err;

	alarm(400); /* for each round, since a long run on a busy host takes more in all */
	OK(peerdma_open(&rig.ctx));
	err = peerdma_device_open(rig.ctx, "replay:a", &rig.dev);
	EQ(err, err ? -EBADMSG : 0);
	if (!err && !peerdma_stream_buffer_size(rig.dev, &c, &size) && size < 32 * MIB) {
		OK(peerdma_buffer_alloc(rig.dev, NULL, size, PEERDMA_ALLOC_HOST, &rig.buf));
		OK(peerdma_stream_create(rig.dev, rig.buf, &c, &rig.stream) ?:
			   peerdma_stream_start(rig.stream));
		while (!(err = peerdma_stream_acquire(rig.stream, WAIT_MS, &frame))) {
			CHECK(frame->length <= size && frame->position >= position);
			position = frame->position + frame->length;
			OK(peerdma_stream_queue(rig.stream, frame));
		}
		EQ(err, -EPIPE);
		CHECK(stats_of(rig).bytes <= FRAMES * FRAME);
	}
	OK(peerdma_close(rig.ctx));
	return size;
}

CASE(fuzz)
{
	const char *given = getenv("SEED");
	unsigned seed = given ? (unsigned)strtoul(given, NULL, 0) : (unsigned)time(NULL);
	unsigned rounds = (unsigned)strtoul(getenv("ROUNDS") ?: "2000", NULL, 0), opened[2] = { 0 };
	unsigned char index[HEADER + FRAMES * ENTRY];
	size_t size;
	char *good;

	enter_new_folder();
	printf("# SEED=%u\n", seed);
	fflush(stdout);
	srandom(seed);
	make_ours();
	cap_memory();
	good = read_file("a.index", &size);
	for (unsigned round = 0; round < rounds; round++) {
		memcpy(index, good, sizeof(index));
		mutate_index(index, sizeof(index));
		write_file("a.index", index, sizeof(index));
		opened[0] += try_to_play();
	}
	free(good);
	OK(unlink("a.index"));
	for (unsigned round = 0; round < rounds; round++) {
		char text[2048] = WITH_GAP;

		for (long changes = 1 + random() % 3; changes; changes--)
			mutate_text(text, sizeof(text));
		write_file("a.sigmf-meta", text, strlen(text));
		opened[1] += try_to_play();
	}
	printf("# %u indexes and %u texts of %u opened\n", opened[0], opened[1], rounds);
	CHECK(opened[0] && opened[0] < rounds && opened[1] && opened[1] < rounds);
}
