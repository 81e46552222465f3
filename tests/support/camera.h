/* SPDX-License-Identifier: MIT */
/* A node of peerdma-v4l2, by plain V4L2 calls. Those that return an int give a negative errno. */
#ifndef TEST_CAMERA_H
#define TEST_CAMERA_H

#include <linux/videodev2.h>

#include "lab.h"

struct camera {
	int fd;
	enum v4l2_memory memory;
	size_t size; /* of a buffer */
	char path[32];
};

/* Runs peerdma video with these arguments, opens the node without blocking, and asks for buffers.
 */
struct camera camera_open(const char *arguments, enum v4l2_memory memory, unsigned count);
int camera_call(const struct camera *camera, unsigned long request, void *argument);
int camera_request(const struct camera *camera, unsigned count);
char *camera_mmap(const struct camera *camera, unsigned index);
/* Takes @address for USERPTR, and @dmabuf for DMABUF. */
int camera_queue(const struct camera *camera, unsigned index, const void *address, int dmabuf);
/* Wait for a frame or an error; the first leaves it with the node. */
void camera_wait(const struct camera *camera);
int camera_dequeue(const struct camera *camera, struct v4l2_buffer *frame);
/* Takes frames until there is an error, which it returns. */
int camera_drain(const struct camera *camera);
int camera_start(const struct camera *camera);
int camera_stop(const struct camera *camera);

#endif
