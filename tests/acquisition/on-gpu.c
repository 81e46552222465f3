// SPDX-License-Identifier: MIT
/* CUDA's work on the frames of streams that keep slots. In the lab, or on a real GPU. */
#include <stdatomic.h>

#include <cuda.h>
#include <peerdma_cuda.h>

#include "rig.h"

#define FRAME (64 * KIB)

typedef struct peerdma_stream_config config;

static CUstream start_cuda(void)
{
	CUcontext context;
	CUstream stream;
	CUdevice device;

	OK(setenv("MEMORY", "gpu", 1));
	OK(cuInit(0)					      ?:
		   cuDeviceGet(&device, 0)		      ?:
		   cuDevicePrimaryCtxRetain(&context, device) ?:
								cuCtxSetCurrent(context));
	OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	return stream;
}

static atomic_bool may_go_on;

static void hold_up(void *unused)
{
	(void)unused;
	while (!may_go_on)
		usleep(1000);
}

static struct rig reader_of(struct rig publisher, config c)
{
	char device[48];
	struct rig rig;

	snprintf(device, sizeof(device), "shared:test-%d", getpid());
	OK(peerdma_stream_publish(publisher.stream, device + strlen("shared:"), NULL));
	rig = rig_open(device);
	c.size = sizeof(c);
	OK(peerdma_stream_subscribe(rig.dev, &c, &rig.buf, &rig.stream));
	OK(peerdma_stream_start(rig.stream));
	return rig;
}

CASE(a_readers_slot_waits_for_its_gpu_work)
{
	CUstream cuda_stream = start_cuda();
	struct rig rig = rig_start("soft", (config){ .frame_size = FRAME, .slots = 1 },
				   PEERDMA_ALLOC_SHAREABLE);
	struct rig reader = reader_of(rig, (config){ 0 });
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };
	struct peerdma_frame *frame;

	pass_frames(rig, 1);
	OK(peerdma_cuda_acquire(reader.stream, cuda_stream, WAIT_MS, &frame, NULL));
	check_pattern(frame);
	OK(cuLaunchHostFunc(cuda_stream, hold_up, NULL));
	OK(peerdma_cuda_queue(reader.stream, cuda_stream, frame));
	EQ(peerdma_stream_acquire(rig.stream, 100, &frame), -ETIMEDOUT);
	may_go_on = true;
	EQ(pass_frames(rig, 1), 1);

	FAILS(peerdma_cuda_get_ring(reader.stream, &ring), EOPNOTSUPP, "let the reader drop");
	FAILS(peerdma_cuda_get_ring(rig.stream, &ring), EOPNOTSUPP, "the CPU must see");
}

CASE(frames_on_a_cuda_stream_are_recorded)
{
	CUstream cuda_stream = start_cuda();
	struct rig rig = rig_start("soft", (config){ .frame_size = FRAME, .slots = 3 }, 0);
	struct peerdma_recorder *recorder;
	struct peerdma_frame *frame;

	enter_new_folder();
	OK(peerdma_recorder_create(rig.stream, "a", NULL, &recorder));
	for (int i = 0; i < 50; i++) {
		OK(peerdma_cuda_acquire(rig.stream, cuda_stream, WAIT_MS, &frame, NULL));
		OK(peerdma_cuda_queue(rig.stream, cuda_stream, frame));
	}
	OK(peerdma_close(rig.ctx));
	EQ(pass_frames(rig_start("replay:a", (config){ 0 }, 0), 50), 49);
}

/* CUDA itself reads each window through the one pointer, the second mapping included. */
CASE(a_window_is_one_array_for_cuda)
{
	const config c = { .flags = PEERDMA_STREAM_CONTINUOUS,
			   .frame_size = FRAME,
			   .slots = 32,
			   .window = 2 * FRAME,
			   .step = FRAME };
	CUstream cuda_stream = start_cuda();
	struct rig rig = rig_start("soft", c, PEERDMA_ALLOC_SHAREABLE);
	static char copy[2 * FRAME];
	struct peerdma_frame *window;
	uint64_t sequence;

	for (uint64_t n = 0; n < 70; n++) {
		OK(peerdma_cuda_acquire(rig.stream, cuda_stream, WAIT_MS, &window, NULL));
		OK(cuMemcpyDtoHAsync(copy, (uintptr_t)window->gpu_pointer, sizeof(copy),
				     cuda_stream));
		OK(peerdma_cuda_queue(rig.stream, cuda_stream, window));
		OK(cuStreamSynchronize(cuda_stream));
		EQ(peerdma_pattern_check(copy + FRAME, FRAME, &sequence), FRAME);
		EQ(sequence, n + 1);
	}
	EQ(stats_of(rig).copied, 0);
}

CASE(shareable_memory_is_given_back)
{
	size_t before, after, total;

	start_cuda();
	for (int round = 0; round < 12; round++) {
		struct rig rig = rig_start(
			"soft", (config){ .frame_size = 2 * MIB + round % 2 * 64, .slots = 4 },
			PEERDMA_ALLOC_SHAREABLE);
		struct rig reader = reader_of(
			rig, (config){ .flags = round % 3 ? PEERDMA_STREAM_DROP : 0, .slots = 2 });

		pass_frames(rig, 1);
		pass_frames(reader, 1);
		OK(peerdma_close(rig.ctx));
		OK(peerdma_close(reader.ctx));
		if (!round)
			OK(cuMemGetInfo(&before, &total));
	}
	EVENTUALLY(!cuMemGetInfo(&after, &total) && after + 4 * MIB >= before);
}
