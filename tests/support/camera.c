// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "camera.h"

#define TYPE V4L2_BUF_TYPE_VIDEO_CAPTURE

int camera_call(const struct camera *camera, unsigned long request, void *argument)
{
	return ioctl(camera->fd, request, argument) ? -errno : 0;
}

int camera_request(const struct camera *camera, unsigned count)
{
	struct v4l2_requestbuffers request = { count, TYPE, camera->memory };
	int err = camera_call(camera, VIDIOC_REQBUFS, &request);

	return err ?: request.count == count ? 0 : -ENOMEM;
}

struct camera camera_open(const char *arguments, enum v4l2_memory memory, unsigned count)
{
	struct camera camera = { .memory = memory };
	struct v4l2_format format = { .type = TYPE };
	char *path;
	size_t length;

	OK(shell("peerdma video %s >/tmp/node", arguments));
	path = read_file("/tmp/node", &length);
	snprintf(camera.path, sizeof(camera.path), "%.*s", (int)length - 1, path);
	free(path);

	camera.fd = open(camera.path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	OK(camera_call(&camera, VIDIOC_G_FMT, &format));
	camera.size = format.fmt.pix.sizeimage;
	OK(camera_request(&camera, count));
	return camera;
}

char *camera_mmap(const struct camera *camera, unsigned index)
{
	struct v4l2_buffer buffer = { .index = index, .type = TYPE };
	char *memory;

	OK(camera_call(camera, VIDIOC_QUERYBUF, &buffer));
	memory = mmap(NULL, buffer.length, PROT_READ | PROT_WRITE, MAP_SHARED, camera->fd,
		      buffer.m.offset);
	CHECK(memory != MAP_FAILED);
	return memory;
}

int camera_queue(const struct camera *camera, unsigned index, const void *address, int dmabuf)
{
	struct v4l2_buffer buffer = {
		.index = index,
		.type = TYPE,
		.memory = camera->memory,
		.length = (uint32_t)camera->size,
	};

	if (camera->memory == V4L2_MEMORY_DMABUF)
		buffer.m.fd = dmabuf;
	else
		buffer.m.userptr = (uintptr_t)address;
	return camera_call(camera, VIDIOC_QBUF, &buffer);
}

void camera_wait(const struct camera *camera)
{
	EQ(poll(&(struct pollfd){ camera->fd, POLLIN }, 1, WAIT_MS), 1);
}

int camera_dequeue(const struct camera *camera, struct v4l2_buffer *frame)
{
	*frame = (struct v4l2_buffer){ .type = TYPE, .memory = camera->memory };
	camera_wait(camera);
	return camera_call(camera, VIDIOC_DQBUF, frame);
}

int camera_drain(const struct camera *camera)
{
	struct v4l2_buffer frame;
	int err;

	while (!(err = camera_dequeue(camera, &frame)))
		;
	return err;
}

int camera_start(const struct camera *camera)
{
	return camera_call(camera, VIDIOC_STREAMON, &(int){ TYPE });
}

int camera_stop(const struct camera *camera)
{
	return camera_call(camera, VIDIOC_STREAMOFF, &(int){ TYPE });
}
