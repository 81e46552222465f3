// SPDX-License-Identifier: MIT
/* The first rule, where V4L2 makes it hard. The teardown matrix has each ending. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "rig.h"

static void renew(enum kind kind)
{
	char *old = buffers[0];

	if (kind == HOST) {
		CHECK(mmap(old, ALLOCATION, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == old);
		return;
	}
	gpu_free(old);
	EQ((uintptr_t)gpu_alloc(ALLOCATION), (uintptr_t)old);
}

static void check_renewal(enum kind kind)
{
	uint64_t first;

	open_video(XDMA, kind, "--no-drop");
	queue(0);
	OK(camera_start(&camera));
	first = check_whole(next());
	for (unsigned i = 1; i < 4; i++) {
		renew(kind);
		queue(0);
		EQ(check_whole(next()), first + i);
	}
	EQ(system_status().mappings, 1);
	close_video();
}

CASE(new_gpu_memory_at_an_old_address_gets_the_frame)
{
	check_renewal(GPU);
}

CASE(so_do_new_pages)
{
	check_renewal(HOST);
}

CASE(pins_follow_their_memory_and_are_bounded)
{
	char *memory = pages_alloc(100 * FRAME);

	open_video(XDMA, HOST, "--no-drop");
	OK(camera_start(&camera));
	for (unsigned i = 0; i < 100; i++) {
		buffers[i % BUFFERS] = memory + (i < 12 ? i % 3 : i) * FRAME;
		queue(i % BUFFERS);
		check_whole(next());
		if (i == 11)
			EQ(system_status().mappings, 3);
	}
	EQ(system_status().mappings, 64);
	close_video();
}

CASE(memory_that_will_not_do_is_refused_and_the_stream_goes_on)
{
	char *read_only = mmap(NULL, FRAME, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *holed = pages_alloc(FRAME);

	open_video(XDMA, HOST, "--no-drop");
	OK(munmap(holed + FRAME / 2, FRAME / 4));
	OK(camera_start(&camera));
	EQ(camera_queue(&camera, 0, NULL, 0), -EFAULT);
	EQ(camera_queue(&camera, 0, read_only, 0), -EFAULT);
	EQ(camera_queue(&camera, 0, holed, 0), -EFAULT);
	camera.size--;
	EQ(camera_queue(&camera, 0, buffers[0], 0), -EINVAL);
	camera.size++;
	queue(0);
	check_whole(next());
	close_video();
}

CASE(a_user_pins_up_to_the_limit_and_idle_pins_make_room)
{
	open_video(XDMA, HOST, "--no-drop");
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 2 * FRAME, 2 * FRAME }));
	OK(setuid(1000));
	queue(0);
	queue(1);
	EQ(camera_queue(&camera, 2, buffers[2], 0), -EDQUOT);
	OK(camera_start(&camera));
	check_whole(next());
	queue(2);
	check_whole(next());
	check_whole(next());
}

CASE(mmap_buffers_stop_at_a_quarter_of_the_memory)
{
	struct v4l2_create_buffers create = { .count = 1, .memory = V4L2_MEMORY_MMAP };

	open_video(XDMA, MMAP, "");
	create.format.type = V4L2_BUF_TYPE_VIDEO_CAPTURE;
	create.format.fmt.pix.sizeimage = (uint32_t)(sysconf(_SC_PHYS_PAGES) / 3 * getpagesize());
	EQ(camera_call(&camera, VIDIOC_CREATE_BUFS, &create), -ENOMEM);
	close_video();
}

CASE(a_buffer_past_the_cgroups_limit_is_refused_and_nobody_is_killed)
{
	struct v4l2_create_buffers create = { .count = 1, .memory = V4L2_MEMORY_MMAP };

	if (!shell("uname -r | grep -q '^5[.]10[.]'"))
		skip("this kernel cannot map charged pages into a program");
	open_video(XDMA, MMAP, "--no-drop");
	limit_memory(16 * MIB);
	create.format.type = V4L2_BUF_TYPE_VIDEO_CAPTURE;
	create.format.fmt.pix.sizeimage = 32 * MIB;
	EQ(camera_call(&camera, VIDIOC_CREATE_BUFS, &create), -ENOMEM);
	start_with_all_queued();
	check_whole(next());
	close_video();
}

CASE(one_greedy_program_leaves_buffers_for_another)
{
	struct v4l2_requestbuffers request = { 256, V4L2_BUF_TYPE_VIDEO_CAPTURE, V4L2_MEMORY_MMAP };

	camera = camera_open("xdma0 --frame-size 3840x2160x4", V4L2_MEMORY_MMAP, 0);
	OK(camera_call(&camera, VIDIOC_REQBUFS, &request));
	CHECK(request.count >= BUFFERS);
	camera_open("xdma0 --frame-size 3840x2160x4 --channel 1", V4L2_MEMORY_MMAP, BUFFERS);
}

CASE(a_mapping_and_an_export_outlive_their_node)
{
	struct v4l2_exportbuffer export = { V4L2_BUF_TYPE_VIDEO_CAPTURE, .flags = O_RDWR };
	uint64_t number;
	char *view;

	open_video(XDMA, MMAP, "--no-drop");
	OK(camera_call(&camera, VIDIOC_EXPBUF, &export));
	start_with_all_queued();
	number = check_whole(next());
	OK(shell("peerdma video xdma0 --remove --force"));
	EQ(check_bytes(buffers[0], FRAME), number);

	for (unsigned i = 0; i < BUFFERS; i++)
		OK(munmap(buffers[i], camera.size));
	OK(close(camera.fd));
	CHECK(shell("rmmod peerdma-v4l2 2>/dev/null"));
	view = mmap(NULL, FRAME, PROT_READ, MAP_SHARED, export.fd, 0);
	CHECK(view != MAP_FAILED);
	EQ(check_bytes(view, FRAME), number);

	/* Another node can capture into it. */
	open_video(XDMA, UDMABUF, "--no-drop");
	OK(camera_queue(&camera, 0, NULL, export.fd));
	OK(camera_start(&camera));
	next();
	CHECK(check_bytes(view, FRAME) > number);
	close_video();
}

/* A real card keeps the descriptor that it holds until its source sends. */
static uint32_t start_in_silence(enum kind kind)
{
	open_video(REAL_XDMA, kind, "");
	set_source(XDMA_CH_FLAGS, XDMA_FLAG_PAUSE);
	start_with_all_queued();
	EVENTUALLY(get_source(XDMA_CH_STATE) & XDMA_STATE_DESCRIPTOR);
	return resets();
}

static void end_silence(uint32_t resets_before)
{
	set_source(XDMA_CH_FLAGS, 0);
	EVENTUALLY(!system_status().quarantined);
	CHECK(is_bus_master(pci_find(0x10ee, 0x7024, REAL_XDMA)));
	EQ(resets(), resets_before);
}

CASE(stream_off_succeeds_only_when_the_engine_has_let_go)
{
	for (enum kind kind = HOST; kind < KINDS; kind++) {
		uint32_t before;

		if (!kind_exists(kind))
			continue;
		before = start_in_silence(kind);
		EQ(camera_stop(&camera), -EBUSY);
		EQ(camera_stop(&camera), -EBUSY);
		end_silence(before);
		close_video();
	}
}

CASE(that_holds_if_a_part_is_unmapped_and_for_an_exported_buffer)
{
	struct v4l2_exportbuffer export = { V4L2_BUF_TYPE_VIDEO_CAPTURE, .flags = O_RDWR };
	uint32_t before = start_in_silence(HOST);

	for (unsigned i = 0; i < BUFFERS; i++)
		OK(munmap(buffers[i] + FRAME / 2, FRAME / 2));
	EQ(camera_stop(&camera), -EBUSY);
	end_silence(before);
	close_video();

	start_in_silence(MMAP);
	OK(camera_call(&camera, VIDIOC_EXPBUF, &export));
	EQ(camera_stop(&camera), -EBUSY);
	end_silence(before);
	close_video();
}

CASE(the_nodes_own_buffers_hold_nobody_up)
{
	uint32_t before = start_in_silence(MMAP);

	OK(camera_stop(&camera));
	CHECK(system_status().quarantined);
	start_with_all_queued();
	OK(camera_stop(&camera));
	for (unsigned i = 0; i < BUFFERS; i++)
		OK(munmap(buffers[i], camera.size));
	OK(close(camera.fd));

	open_video(REAL_XDMA, MMAP, "");
	start_with_all_queued();
	end_silence(before);
	check_whole(next());
	close_video();
}

CASE(a_free_under_a_silent_source_resets_nothing)
{
	uint32_t before = start_in_silence(GPU);

	for (unsigned i = 0; i < BUFFERS; i++)
		gpu_free(buffers[i]);
	EQ(camera_drain(&camera), -EIO);
	OK(camera_stop(&camera));
	end_silence(before);
}

static atomic_bool is_closed;

static void *close_and_reuse(void *unused)
{
	OK(close(camera.fd));
	memset(buffers[0], 'c', FRAME);
	is_closed = true;
	return unused;
}

static int open_log_at_its_end(void)
{
	int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK);

	OK(lseek(log, 0, SEEK_END));
	return log;
}

/* With no shell, whose copy of the descriptor would keep the node open for a moment. */
static bool says_that_a_close_waits(int log)
{
	char line[1024] = "";

	return read(log, line, sizeof(line) - 1) > 0 && strstr(line, "a close waits");
}

CASE(a_close_waits_for_the_engine)
{
	uint32_t before = start_in_silence(HOST);
	int log = open_log_at_its_end();
	pthread_t thread;

	OK(pthread_create(&thread, NULL, close_and_reuse, NULL));
	EVENTUALLY(is_closed || says_that_a_close_waits(log));
	end_silence(before);
	OK(pthread_join(thread, NULL));
	CHECK(buffers[0][0] == 'c' && !memcmp(buffers[0], buffers[0] + 1, FRAME - 1));
}

CASE(unless_the_program_has_been_told)
{
	uint32_t before = start_in_silence(HOST);

	EQ(camera_stop(&camera), -EBUSY);
	OK(close(camera.fd));
	CHECK(system_status().quarantined);
	end_silence(before);
}

CASE(or_ends_or_is_killed)
{
	for (int kills = 0; kills <= 1; kills++) {
		int log = open_log_at_its_end();
		pid_t child;

		open_video(REAL_XDMA, MMAP, "");
		close_video();
		child = fork();
		if (!child) {
			start_in_silence(kind_exists(UDMABUF) ? UDMABUF : HOST);
			_exit(kills ? close(camera.fd) : 0);
		}
		if (kills) {
			EVENTUALLY(says_that_a_close_waits(log));
			OK(kill(child, SIGTERM));
		}
		EQ(wait_for(child), kills ? 128 + SIGTERM : 0);
		CHECK(system_status().quarantined);
		end_silence(resets());
	}
}

static void *queue_first(void *unused)
{
	CHECK(camera_queue(&camera, 0, buffers[0], 0));
	return unused;
}

CASE(a_page_that_never_comes_holds_no_unbind_up)
{
	int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
	const char *address = pci_find(0x10ee, 0x7024, XDMA);
	struct uffdio_register range = { .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct uffd_msg fault;
	pthread_t thread;

	open_video(XDMA, HOST, "");
	range.range = (struct uffdio_range){ (uintptr_t)buffers[0], ALLOCATION };
	OK(ioctl(faults, UFFDIO_API, &(struct uffdio_api){ UFFD_API }));
	OK(ioctl(faults, UFFDIO_REGISTER, &range));
	OK(pthread_create(&thread, NULL, queue_first, NULL));
	EQ(read(faults, &fault, sizeof(fault)), sizeof(fault));

	OK(shell("cd /sys/bus/pci/drivers/peerdma-xdma; (echo %1$s >unbind; echo %1$s >bind; "
		 "touch /tmp/rebound) &",
		 address));
	EVENTUALLY(!unlink("/tmp/rebound"));
	OK(close(faults));
	OK(pthread_join(thread, NULL));
}

CASE(an_engine_that_never_stops_is_fenced_before_stream_off_succeeds)
{
	open_video(XDMA, HOST, "--no-drop");
	set_source(XDMA_CH_HOSTILE, XDMA_HOSTILE_NEVER_STOP);
	set_source(XDMA_CH_FLAGS, XDMA_FLAG_PAUSE);
	start_with_all_queued();
	EVENTUALLY(get_source(XDMA_CH_STATE) & XDMA_STATE_DESCRIPTOR);
	OK(camera_stop(&camera));
	CHECK(!is_bus_master(pci_find(0x10ee, 0x7024, XDMA)));
	rig_close(rig_open("xdma0"));
}
