/* SPDX-License-Identifier: MIT */
/*
 * How a test steers the simulated GPU; docs/lab-gpu.md lists the settings, counters and pause
 * points. A failure is a negative errno. No descriptor stays open, so the driver can be unloaded
 * between calls.
 */
#ifndef LAB_GPU_CONTROL_H
#define LAB_GPU_CONTROL_H

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "lab-gpu-ioctl.h"

static inline int lab_gpu_request(unsigned long request, unsigned long argument)
{
	int fd = open(LAB_GPU_DISCRETE_NODE, O_RDWR);
	int ret;

	if (fd < 0)
		fd = open(LAB_GPU_JETSON_NODE, O_RDWR);
	if (fd < 0)
		return -errno;
	ret = ioctl(fd, request, argument);
	if (ret < 0)
		ret = -errno;
	close(fd);
	return ret;
}

/* Changes a setting, as in lab_gpu_set("scatter", "fourth"). Needs root. */
static inline int lab_gpu_set(const char *setting, const char *value)
{
	char path[128];
	int fd, ret;

	snprintf(path, sizeof(path), "/sys/module/nvidia/parameters/%s", setting);
	fd = open(path, O_WRONLY);
	if (fd < 0)
		return -errno;
	ret = write(fd, value, strlen(value)) < 0 ? -errno : 0;
	close(fd);
	return ret;
}

static inline long long lab_gpu_count(enum lab_gpu_counter counter)
{
	struct lab_gpu_counters counters = { 0 };
	int ret = lab_gpu_request(LAB_GPU_IOC_COUNTERS, (unsigned long)&counters);

	return ret < 0 ? ret : counters.values[counter];
}

/* Waits up to 10 s for a counter to have a value, as for a thread to block on the API lock. */
static inline int lab_gpu_await(enum lab_gpu_counter counter, long long value)
{
	for (int tries = 0; tries < 10000; tries++) {
		if (lab_gpu_count(counter) == value)
			return 0;
		usleep(1000);
	}
	return -ETIMEDOUT;
}

/* Checks all poison now. Returns how much damage has been found so far: 0 is the good answer. */
static inline int lab_gpu_check(void)
{
	return lab_gpu_request(LAB_GPU_IOC_CHECK, 0);
}

/* The next thread to reach the point stops there. Later ones pass. */
static inline int lab_gpu_arm(enum lab_gpu_point point)
{
	return lab_gpu_request(LAB_GPU_IOC_ARM, point);
}

/* Returns once a thread has stopped at the point, or with -ETIMEDOUT. */
static inline int lab_gpu_wait(enum lab_gpu_point point)
{
	return lab_gpu_request(LAB_GPU_IOC_WAIT, point);
}

/* Lets that thread go on, and disarms the point. -ETIMEDOUT says that it had not waited so long. */
static inline int lab_gpu_release(enum lab_gpu_point point)
{
	return lab_gpu_request(LAB_GPU_IOC_RESUME, point);
}

/* Exports whole pages of a Jetson's host memory as a dma-buf, which is what an NvBufSurface is. */
static inline int lab_gpu_export_surface(const void *memory, size_t size)
{
	struct lab_gpu_export request = { (unsigned long)memory, size };

	return lab_gpu_request(LAB_GPU_IOC_EXPORT, (unsigned long)&request);
}

/* Invalidates a dma-buf that was exported with dmabuf_dynamic set. */
static inline int lab_gpu_invalidate(int dmabuf_fd)
{
	return lab_gpu_request(LAB_GPU_IOC_INVALIDATE, (unsigned long)dmabuf_fd);
}

#endif
