// SPDX-License-Identifier: MIT
#include <sys/stat.h>

#include "rig.h"

bool in_gpu(void)
{
	return !strcmp(getenv("MEMORY") ?: "", "gpu");
}

/* The case runs in a child of this one's parent, which removes the folder afterwards. */
static char *folder_of(pid_t runner)
{
	static char name[64];

	snprintf(name, sizeof(name), "/tmp/peerdma-acquisition-%d", runner);
	return name;
}

void enter_new_folder(void)
{
	OK(shell("rm -rf %s", folder_of(getppid())));
	OK(mkdir(folder_of(getppid()), 0700));
	OK(chdir(folder_of(getppid())));
}

void test_after_case(void)
{
	shell("rm -rf %s", folder_of(getppid()));
}

struct rig rig_open(const char *device)
{
	struct rig rig = { 0 };

	OK(peerdma_open(&rig.ctx));
	OK(peerdma_device_open(rig.ctx, device, &rig.dev));
	return rig;
}

struct rig rig_make(const char *device, struct peerdma_stream_config config, unsigned alloc_flags)
{
	struct rig rig = rig_open(device);
	size_t size;

	config.size = sizeof(config);
	if (!config.slots)
		OK(peerdma_stream_count_slots(rig.dev, &config, &config.slots));
	OK(peerdma_stream_buffer_size(rig.dev, &config, &size));
	OK(peerdma_buffer_alloc(rig.dev, NULL, size,
				alloc_flags | (in_gpu() ? 0 : PEERDMA_ALLOC_HOST), &rig.buf));
	OK(peerdma_stream_create(rig.dev, rig.buf, &config, &rig.stream));
	return rig;
}

struct rig rig_start(const char *device, struct peerdma_stream_config config, unsigned alloc_flags)
{
	struct rig rig = rig_make(device, config, alloc_flags);

	OK(peerdma_stream_start(rig.stream));
	return rig;
}

struct peerdma_stream_stats stats_of(struct rig rig)
{
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };

	OK(peerdma_stream_get_stats(rig.stream, &stats));
	return stats;
}

struct peerdma_frame *next_frame(struct rig rig)
{
	struct peerdma_frame *frame;

	OK(peerdma_stream_acquire(rig.stream, WAIT_MS, &frame));
	return frame;
}

int ending_of(struct rig rig)
{
	struct peerdma_frame *frame;
	int err;

	while (!(err = peerdma_stream_acquire(rig.stream, WAIT_MS, &frame)))
		peerdma_stream_queue(rig.stream, frame);
	return err;
}

const unsigned char *bytes_of(const struct peerdma_frame *frame)
{
	static unsigned char *copy;

	free(copy);
	copy = malloc(frame->length);
	OK(peerdma_buffer_download(frame->buffer, frame->offset, copy, frame->length));
	if (frame->host_pointer)
		OK(memcmp(copy, frame->host_pointer, frame->length));
	return copy;
}

void check_pattern(const struct peerdma_frame *frame)
{
	uint64_t sequence;

	EQ(peerdma_pattern_check(bytes_of(frame), frame->length, &sequence), frame->length);
	EQ(sequence, frame->sequence);
}

uint64_t pass_frames(struct rig rig, unsigned count)
{
	uint64_t sequence = 0;

	while (count--) {
		struct peerdma_frame *frame = next_frame(rig);

		check_pattern(frame);
		sequence = frame->sequence;
		OK(peerdma_stream_queue(rig.stream, frame));
	}
	return sequence;
}

struct wire wire_open(size_t longest)
{
	const struct peerdma_stream_config config = {
		.flags = PEERDMA_STREAM_PLAYBACK,
		.frame_size = longest,
		.slots = 256,
		.channel = WIRE,
	};

	return (struct wire){ rig_start("soft", config, PEERDMA_ALLOC_HOST) };
}

unsigned char wire_byte(uint64_t place)
{
	return (unsigned char)(place * 0x9e3779b97f4a7c15 >> 56);
}

void wire_send(struct wire *wire, size_t length)
{
	struct peerdma_frame *frame = next_frame(wire->rig);

	for (size_t i = 0; i < length; i++)
		((unsigned char *)frame->host_pointer)[i] = wire_byte(wire->sent++);
	frame->length = length;
	OK(peerdma_stream_queue(wire->rig.stream, frame));
}

void check_wire_bytes(const struct peerdma_frame *frame)
{
	const unsigned char *bytes = bytes_of(frame);

	for (size_t i = 0; i < frame->length; i++)
		EQ(bytes[i], wire_byte(frame->position + i));
}

void write_file(const char *name, const void *data, size_t size)
{
	FILE *file = fopen(name, "w");

	CHECK(file);
	EQ(fwrite(data, 1, size, file), size);
	OK(fclose(file));
}
