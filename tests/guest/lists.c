// SPDX-License-Identifier: MIT
/* Streams in which each slot is a buffer of its own. */
#include <sys/mman.h>

#include <peerdma_cuda.h>

#include "lab.h"

#define COUNT 10
#define FRAME (64 * KIB)
/* The least whose cuMemFree reaches the kernel. */
#define ALLOCATION (2 * MIB)
#define SOURCE XDMA_USER_C2H(0)

enum kind {
	CUDA_HOST,
	PAGES,
	DMABUF,
	GPU, /* on a Jetson, CUDA_HOST again */
	MIXED,
};

static struct rig rig;
static struct peerdma_buffer *bufs[PEERDMA_MAX_STREAM_BUFFERS + 1];
static struct peerdma_stream *stream;
static enum kind kinds[COUNT];
static char *memory[COUNT];

static struct peerdma_buffer *new_buffer(unsigned i, enum kind kind)
{
	struct peerdma_buffer *buf;
	int fd;

	kinds[i] = kind == GPU && cuda_start() ? CUDA_HOST : kind;
	if (kinds[i] == DMABUF) {
		fd = udmabuf_alloc(FRAME, &memory[i]);
		OK(peerdma_buffer_import(rig.ctx, fd, 0, FRAME, 0, &buf));
		close(fd);
		return buf;
	}
	if (kinds[i] == CUDA_HOST)
		OK(cuMemHostAlloc((void **)&memory[i], ALLOCATION, 0));
	else
		memory[i] = kinds[i] == GPU ? gpu_alloc(ALLOCATION) : pages_alloc(ALLOCATION);
	return register_buffer(rig, memory[i], FRAME, 0);
}

static void prepare(const char *device, enum kind kind)
{
	cuda_start();
	rig = rig_open(device);
	for (unsigned i = 0; i < COUNT; i++)
		bufs[i] = new_buffer(i, kind == MIXED ? i % MIXED : kind);
}

static int create(size_t count, struct peerdma_stream_config config)
{
	config.size = sizeof(config);
	config.frame_size = config.frame_size ?: FRAME;
	return peerdma_stream_create_list(rig.dev, bufs, count, &config, &stream);
}

static void run(size_t count, unsigned flags)
{
	OK(create(count, (struct peerdma_stream_config){ .flags = flags }));
	OK(peerdma_stream_start(stream));
}

/* Frames go back in pairs that are swapped, so the order of the slots keeps changing. */
static void check_capture(unsigned frames)
{
	struct peerdma_frame *pair[2];
	unsigned uses[COUNT] = { 0 };
	uint64_t first = 0;

	for (unsigned i = 0; i < frames; i++) {
		struct peerdma_frame *frame = pair[i % 2] = next_frame(stream);
		uint64_t sequence = check_frame(bufs[frame->slot], frame);

		first = i ? first : sequence;
		EQ(sequence, first + i);
		EQ(frame->length, FRAME);
		uses[frame->slot]++;
		if (i % 2) {
			OK(peerdma_stream_queue(stream, pair[1]));
			OK(peerdma_stream_queue(stream, pair[0]));
		}
	}
	for (unsigned i = 0; i < COUNT; i++)
		CHECK(uses[i]);
}

static void set_source(unsigned offset, uint32_t value)
{
	peerdma_write32(card_logic(0), SOURCE + offset, value);
}

static bool engine_runs(void)
{
	return peerdma_read32(card_logic(0), SOURCE + XDMA_CH_STATE) &
	       (XDMA_STATE_RUN | XDMA_STATE_BUSY);
}

/* Frames that were finished in other buffers come first. Returns how many. */
static unsigned check_revoked(void)
{
	struct peerdma_frame *frame;
	unsigned count = 0;
	int err;

	for (; !(err = peerdma_stream_acquire(stream, WAIT_MS, &frame)); count++)
		check_frame(bufs[frame->slot], frame);
	FAILS(err, ESTALE, "register");
	return count;
}

CASE(ten_separate_buffers_of_each_kind_are_one_stream)
{
	for (enum kind kind = 0; kind <= MIXED; kind++) {
		prepare("xdma0", kind);
		run(COUNT, 0);
		check_capture(6 * COUNT);
		OK(peerdma_close(rig.ctx));
	}
}

CASE(the_soft_device_fills_a_mixed_list_and_ends_with_any_buffer)
{
	prepare("soft", MIXED);
	run(COUNT, 0);
	check_capture(4 * COUNT);
	OK(peerdma_buffer_release(bufs[7]));
	check_revoked();
	EQ(peerdma_stream_start(stream), -ESTALE);
}

CASE(a_mixed_list_plays_every_frame_once)
{
	void *card = card_logic(0);
	char *data = malloc(FRAME);
	uint64_t sent;

	prepare("xdma0", MIXED);
	peerdma_write32(card, XDMA_USER_H2C(0) + XDMA_CH_CLEAR, 1);
	run(COUNT, PEERDMA_STREAM_PLAYBACK);
	for (unsigned i = 0; i < 4 * COUNT; i++) {
		struct peerdma_frame *frame = next_frame(stream);

		peerdma_pattern_fill(data, FRAME, i);
		OK(peerdma_buffer_write(bufs[frame->slot], frame->offset, data, FRAME));
		OK(peerdma_stream_queue(stream, frame));
	}
	OK(peerdma_stream_drain(stream, WAIT_MS, &sent));
	EQ(sent, 4 * COUNT * FRAME);
	EQ(peerdma_read64(card, XDMA_USER_H2C(0) + XDMA_CH_FRAMES), 4 * COUNT);
	EQ(peerdma_read64(card, XDMA_USER_H2C(0) + XDMA_CH_BAD_FRAMES), 0);
	EQ(peerdma_read64(card, XDMA_USER_H2C(0) + XDMA_CH_GAPS), 0);
	free(data);
}

/* The engine is slow, so each buffer is still on its list when one of them is freed. */
CASE(freeing_any_one_under_dma_stops_the_stream_first)
{
	for (unsigned victim = 0; victim < COUNT; victim++) {
		if (victim % MIXED == DMABUF)
			continue;
		prepare("xdma0", MIXED);
		peerdma_write32(card_logic(0), XDMA_USER_RATE, 16 * FRAME);
		run(COUNT, 0);

		if (kinds[victim] == GPU) {
			gpu_free(memory[victim]);
			CHECK(!engine_runs());
		} else if (kinds[victim] == PAGES) {
			OK(munmap(memory[victim], ALLOCATION));
		} else {
			OK(cuMemFreeHost(memory[victim]));
		}
		check_revoked();
		EVENTUALLY(!system_status().mappings);
		CHECK(!engine_runs());
		for (unsigned i = 0; i < COUNT; i++)
			EQ(peerdma_buffer_is_revoked(bufs[i]), i == victim);

		/* The other buffers, and the channel, serve a new stream. */
		peerdma_write32(card_logic(0), XDMA_USER_RATE, 200 * MIB);
		OK(peerdma_stream_release(stream));
		bufs[victim] = new_buffer(victim, PAGES);
		run(COUNT, 0);
		check_capture(2 * COUNT);
		OK(peerdma_close(rig.ctx));
	}
}

CASE(finished_frames_in_other_buffers_outlive_a_release)
{
	prepare("xdma0", MIXED);
	run(COUNT, 0);
	EVENTUALLY(stream_stats(stream).frames == COUNT);
	OK(peerdma_buffer_release(bufs[7]));
	EQ(check_revoked(), 7);
}

/* The program could still queue the slot, so the kernel must not go on without it. */
CASE(freeing_a_held_slots_buffer_ends_the_stream_too)
{
	need_discrete_gpu();
	prepare("xdma0", GPU);
	run(COUNT, 0);
	gpu_free(memory[next_frame(stream)->slot]);
	CHECK(!engine_runs());
	EQ(peerdma_stream_start(stream), -ESTALE);
}

CASE(a_stuck_engine_keeps_every_buffer_until_it_lets_go)
{
	struct rig other = rig_open("xdma0");

	prepare("xdma0", MIXED);
	set_source(XDMA_CH_FLAGS, XDMA_FLAG_PAUSE);
	set_source(XDMA_CH_HOSTILE, XDMA_HOSTILE_NEVER_STOP);
	run(COUNT, 0);
	usleep(50000);

	EQ(peerdma_buffer_release(bufs[COUNT - 1]), -EBUSY);
	EQ(system_status().quarantined, COUNT);
	for (unsigned i = 0; i < COUNT; i++)
		EQ(peerdma_buffer_release(bufs[i]), -EBUSY);

	set_source(XDMA_CH_HOSTILE, 0);
	EVENTUALLY(!system_status().quarantined);
	for (unsigned i = 0; i < COUNT; i++)
		OK(peerdma_buffer_release(bufs[i]));
	rig_close(other);
}

static void count_return(void *returns)
{
	++*(unsigned *)returns;
}

CASE(a_hold_keeps_the_memory_of_every_buffer)
{
	unsigned returns = 0;

	rig = rig_open("xdma0");
	for (unsigned i = 0; i < COUNT; i++)
		OK(peerdma_buffer_adopt(rig.ctx, pages_alloc(FRAME), FRAME, 0, count_return,
					&returns, &bufs[i]));
	run(COUNT, 0);
	OK(peerdma_stream_hold(stream));
	OK(peerdma_close(rig.ctx));
	EQ(returns, 0);
	OK(peerdma_stream_drop(stream));
	EQ(returns, COUNT);
}

CASE(the_longest_list_works)
{
	const size_t size = 4 * KIB, count = PEERDMA_MAX_STREAM_BUFFERS;
	const struct peerdma_stream_config config = { .frame_size = size };
	char *pages = pages_alloc((count + 1) * size);

	rig = rig_open("xdma0");
	for (size_t i = 0; i <= count; i++)
		bufs[i] = register_buffer(rig, pages + (count - i) * size, size, 0);
	FAILS(create(count + 1, config), E2BIG, "1 to 1024 buffers");
	OK(create(count, config));
	OK(peerdma_stream_start(stream));
	for (size_t i = 0; i < count; i++) {
		struct peerdma_frame *frame = next_frame(stream);

		CHECK(frame->slot == i && frame->host_pointer == pages + (count - i) * size);
		EQ(peerdma_pattern_check(frame->host_pointer, size, NULL), size);
	}
}

CASE(a_bad_list_is_refused_with_its_cause_and_leaves_nothing)
{
	const struct peerdma_stream_config plain = { 0 };
	struct peerdma_buffer *fourth;
	int fd;

	prepare("xdma0", PAGES);
	fourth = bufs[4];
	FAILS(create(0, plain), EINVAL, "1 to 1024 buffers");
	FAILS(create(COUNT, (struct peerdma_stream_config){ .slots = 3 }), EINVAL, "as many slots");
	FAILS(create(COUNT, (struct peerdma_stream_config){ .channel = 9 }), ECHRNG, "channel 9");

	bufs[4] = bufs[1];
	FAILS(create(COUNT, plain), EINVAL, "1 and 4 of the list overlap");
	bufs[4] = register_buffer(rig, memory[2] + FRAME / 2, FRAME, 0);
	FAILS(create(COUNT, plain), EINVAL, "2 and 4 of the list overlap");
	bufs[4] = register_buffer(rig, memory[4], FRAME - 1, 0);
	FAILS(create(COUNT, plain), EINVAL, "buffer 4 of the list has 65535 bytes");
	OK(peerdma_buffer_release(bufs[4]));
	FAILS(create(COUNT, plain), ESTALE, "buffer 4");

	bufs[4] = register_buffer(rig, memory[4], FRAME, PEERDMA_BUFFER_READ_ONLY);
	FAILS(create(COUNT, plain), EACCES, "buffer 4 of the list: a device cannot write");

	fd = udmabuf_alloc(FRAME, &memory[0]);
	OK(peerdma_buffer_import(rig.ctx, fd, 0, FRAME, 0, &bufs[3]));
	OK(peerdma_buffer_import(rig.ctx, fd, 0, FRAME, 0, &bufs[4]));
	FAILS(create(COUNT, plain), EINVAL, "3 and 4 of the list overlap");

	EQ(system_status().mappings, 0);
	bufs[4] = fourth;
	run(COUNT, 0);
	check_capture(2 * COUNT);
}

CASE(each_slots_segments_can_be_found)
{
	struct peerdma_segment segment;

	prepare("xdma0", MIXED);
	run(COUNT, 0);
	CHECK(!peerdma_stream_mapping(stream));
	for (unsigned i = 0; i < COUNT; i++) {
		const struct peerdma_frame *frame = next_frame(stream);
		size_t at;

		for (at = 0; at < FRAME; at += segment.length) {
			OK(peerdma_stream_locate(stream, frame->slot, at, &segment));
			EQ(segment.address == frame->bus_address, !at);
		}
		EQ(at, FRAME);
	}
	FAILS(peerdma_stream_locate(stream, COUNT, 0, &segment), EINVAL, "10 slots");
}

CASE(a_cuda_stream_takes_a_list_and_a_resident_kernel_does_not)
{
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };
	struct peerdma_frame *frame;
	char *copy = malloc(FRAME);

	prepare("xdma0", GPU);
	run(COUNT, 0);
	FAILS(peerdma_cuda_get_ring(stream, &ring), EOPNOTSUPP, "one buffer");
	for (unsigned i = 0; i < 3 * COUNT; i++) {
		OK(peerdma_cuda_acquire(stream, NULL, WAIT_MS, &frame, NULL));
		OK(cuMemcpyDtoH(copy, (CUdeviceptr)frame->gpu_pointer, FRAME));
		EQ(peerdma_pattern_check(copy, FRAME, NULL), FRAME);
		OK(peerdma_cuda_queue(stream, NULL, frame));
	}
	OK(peerdma_stream_release(stream));

	bufs[5] = new_buffer(5, PAGES);
	run(COUNT, 0);
	FAILS(peerdma_cuda_acquire(stream, NULL, 0, &frame, NULL), EOPNOTSUPP, "no one GPU");
	free(copy);
}

/* As Python does with each frame that has been exported to a GPU. */
static void cycle_behind_gpu_work(void)
{
	run(COUNT, 0);
	for (unsigned i = 0; i < 3 * COUNT; i++) {
		struct peerdma_frame *frame = next_frame(stream);

		EQ(frame->slot, i % COUNT);
		OK(peerdma_cuda_queue_after_all(stream, frame));
	}
}

CASE(frames_of_a_mixed_list_go_back_behind_gpu_work)
{
	prepare("xdma0", MIXED);
	cycle_behind_gpu_work();
}

CASE(so_do_those_of_a_list_on_two_gpus)
{
	int count;

	prepare("xdma0", GPU);
	OK(cuDeviceGetCount(&count));
	if (count < 2)
		skip("there is one GPU");
	OK(peerdma_buffer_alloc(rig.dev, "1", FRAME, 0, &bufs[5]));
	cycle_behind_gpu_work();
}
