// SPDX-License-Identifier: MIT
/*
 * v4l2-cuda NODE: capture into GPU memory with plain V4L2 and CUDA calls, and nothing of peerdma's.
 * Make the node with peerdma video, and build this with: nvcc v4l2-cuda.c -lcuda
 */
#include <cuda.h>
#include <err.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>

#define BUFFERS 4
#define FRAMES 10

#define V4L2(name, argument)                     \
	do {                                     \
		if (ioctl(node, name, argument)) \
			err(1, #name);           \
	} while (0)

static void check(CUresult result)
{
	if (result)
		errx(1, "CUDA has failed with error %d", result);
}

/* A Jetson's GPU reads host memory in place, and no card can reach its cuMemAlloc memory. */
static CUdeviceptr allocate(size_t size)
{
	CUdeviceptr memory;
	int integrated;

	check(cuDeviceGetAttribute(&integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, 0));
	check(integrated ? cuMemHostAlloc((void **)&memory, size, 0) : cuMemAlloc(&memory, size));
	return memory;
}

int main(int argc, char **argv)
{
	const char *path = argc > 1 ? argv[1] : "/dev/video0";
	int type = V4L2_BUF_TYPE_VIDEO_CAPTURE, node = open(path, O_RDWR);
	struct v4l2_requestbuffers request = { BUFFERS, type, V4L2_MEMORY_USERPTR };
	struct v4l2_buffer buffer = { .type = type, .memory = V4L2_MEMORY_USERPTR };
	struct v4l2_format format = { .type = type };
	CUcontext context;

	if (node < 0)
		err(1, "%s", path);
	check(cuInit(0));
	check(cuDevicePrimaryCtxRetain(&context, 0));
	check(cuCtxSetCurrent(context));

	V4L2(VIDIOC_G_FMT, &format);
	V4L2(VIDIOC_REQBUFS, &request);
	for (buffer.index = 0; buffer.index < request.count; buffer.index++) {
		buffer.length = format.fmt.pix.sizeimage;
		buffer.m.userptr = allocate(buffer.length);
		V4L2(VIDIOC_QBUF, &buffer);
	}
	V4L2(VIDIOC_STREAMON, &type);

	for (int i = 0; i < FRAMES; i++) {
		uint64_t first;

		V4L2(VIDIOC_DQBUF, &buffer);
		/* Launch your CUDA kernel here, and wait for it before you queue the buffer. */
		check(cuMemcpyDtoH(&first, buffer.m.userptr, sizeof(first)));
		printf("frame %u is on the GPU at %#lx, %s, and begins with %llu\n",
		       buffer.sequence, buffer.m.userptr,
		       buffer.flags & V4L2_BUF_FLAG_ERROR ? "damaged" : "whole",
		       (unsigned long long)first);
		V4L2(VIDIOC_QBUF, &buffer);
	}

	/* After a success, the card can no longer reach the memory. */
	V4L2(VIDIOC_STREAMOFF, &type);
	return 0;
}
