// SPDX-License-Identifier: MIT
/*
 * The matrix's rows for a video node: each ending, for each kind of V4L2 buffer, queued and in
 * mid-frame. STRIDE and FIRST work as in matrix.c.
 */
#include <signal.h>

#include "camera.h"
#include "engine.h"

#define SHAPE "--frame-size 128x128x1"
#define BUFFERS 32
#define AUTOPROBE "/sys/bus/pci/drivers_autoprobe"
/* The node's own memory. */
#define MMAP KINDS

static struct {
	struct card card;
	enum kind kind;
	bool busy;
	void (*end)(void);
} cell;

static struct camera camera;
/* The buffers alternate between these, so the engine meets one that has not been freed. */
static struct memory memories[2];

static const char *device(void)
{
	return cell.card.node + strlen("/dev/peerdma-");
}

static bool is_quiet(void)
{
	return is_silent(cell.card, 0);
}

static uint32_t read_channel(unsigned offset)
{
	return peerdma_read32(cell.card.registers, XDMA_USER_C2H(0) + offset);
}

static void stream_off(void)
{
	OK(camera_stop(&camera));
	CHECK(is_quiet());
	CHECK(nothing_is_pinned());
}

static void close_node(void)
{
	OK(close(camera.fd));
	CHECK(is_quiet());
	CHECK(nothing_is_pinned());
}

/* An unmap and an invalidation leave the work to a worker, while the pin keeps the memory. */
static void check_revoked(void)
{
	EVENTUALLY(system_status().mappings == 1);
	if (cell.busy)
		EQ(camera_drain(&camera), -EIO);
	else
		EQ(camera_start(&camera), -ESTALE);
	CHECK(is_quiet());
	stream_off();
}

static void free_memory(void)
{
	uint64_t resets = card_resets(cell.card);

	memory_free(memories[1]);
	if (cell.kind == GPU || cell.kind == GPU_COHERENT)
		CHECK(is_quiet());
	/* A dma-buf keeps its memory. */
	if (memories[1].dmabuf >= 0) {
		EQ(system_status().mappings, 2);
		stream_off();
	} else {
		check_revoked();
	}
	EQ(card_resets(cell.card), resets);
}

static void invalidate(void)
{
	OK(lab_gpu_invalidate(memories[1].dmabuf));
	check_revoked();
}

static void be_killed(void)
{
	raise(SIGKILL);
}

/* A GPU pin that another process has ended stays parked, and reaches no device. */
static void check_gone(void)
{
	EQ(camera_drain(&camera), -ENODEV);
	EQ(camera_stop(&camera), -ENODEV);
	EQ(system_status().mappings, 0);
	CHECK(access(camera.path, F_OK));
}

static void remove_node(void)
{
	CHECK(shell("peerdma video %s --remove 2>/dev/null", device()));
	OK(shell("peerdma video %s --remove --force", device()));
	CHECK(is_quiet());
	check_gone();
}

static void unbind(void)
{
	card_unbind(cell.card);
	CHECK(is_quiet());
	check_gone();

	card_bind(cell.card);
	OK(shell("peerdma status | grep -q 'video.* is channel 0 of %s'", device()));
	EQ(camera_stop(&camera), -ENODEV);
}

static void unload(void)
{
	CHECK(shell("rmmod peerdma-v4l2 2>/dev/null"));
	OK(shell("rmmod %s", cell.card.module));
	CHECK(is_quiet());
	check_gone();

	/* Linux would bind a card that was replugged last, and the two would swap their names. */
	OK(write_text(AUTOPROBE, "0"));
	card_prepare(has_litepcie() ? LITEPCIE_STREAM : XDMA_TRANSFER);
	OK(write_text(AUTOPROBE, "1"));
}

static void pull_out(const char *verb)
{
	OK(shell("lab-ctl %s %s", verb, cell.card.address));
	check_gone();
	OK(shell("lab-ctl add %s", cell.card.address));
}

static void yank(void)
{
	pull_out("yank");
}

static void press_button(void)
{
	pull_out("remove");
}

static void queue_all(void)
{
	for (unsigned i = 0; i < BUFFERS; i++)
		OK(camera_queue(&camera, i, memories[i % 2].address, memories[i % 2].dmabuf));
}

static void run(void)
{
	uint32_t before = read_channel(XDMA_CH_BYTES);

	OK(camera_start(&camera));
	EVENTUALLY(read_channel(XDMA_CH_BYTES) != before);
	if (has_litepcie())
		EVENTUALLY(read_channel(XDMA_CH_STATE) & LITEPCIE_STATE_MID_PACKET);
}

static void reset_function(void)
{
	OK(shell("echo 1 >/sys/bus/pci/devices/%s/reset", cell.card.address));
	if (cell.busy) {
		EQ(camera_drain(&camera), -EIO);
		stream_off();
		queue_all();
	}
	run();
	stream_off();
}

static void run_victim(void)
{
	enum v4l2_memory memory = V4L2_MEMORY_MMAP;
	char arguments[64];

	alarm(120);
	for (size_t i = 0; cell.kind != MMAP && i < ARRAY_SIZE(memories); i++) {
		memories[i] = memory_new(cell.kind);
		memory = memories[i].dmabuf < 0 ? V4L2_MEMORY_USERPTR : V4L2_MEMORY_DMABUF;
	}
	snprintf(arguments, sizeof(arguments), "%s " SHAPE, device());
	camera = camera_open(arguments, memory, BUFFERS);
	queue_all();
	if (cell.busy)
		run();
	cell.end();
}

static void run_cell(void)
{
	/* The buffers then take eight seconds to fill, which outlasts an orderly removal. */
	peerdma_write32(cell.card.registers, XDMA_USER_RATE, 64 * KIB);
	EQ(wait_for(spawn(run_victim)), cell.end == be_killed ? 128 + SIGKILL : 0);
	EVENTUALLY(nothing_is_pinned());
	if (cell.end != yank && cell.end != press_button)
		CHECK(is_quiet());
	CHECK(lab_gpu_check() <= 0);
}

static bool applies(void)
{
	if (cell.kind == GPU_RETAINED || cell.kind == GPU_PERSISTENT ||
	    (cell.kind != MMAP && !kind_exists(cell.kind)))
		return false;
	if (cell.end == invalidate)
		return cell.kind == GPU_DMABUF;
	if (cell.end == press_button)
		return cell.kind == GPU;
	return cell.end != free_memory || cell.kind != MMAP;
}

static void run_row(void (*end)(void), unsigned row)
{
	unsigned long stride = setting("STRIDE", 1), number = setting("FIRST", 0) + row;
	unsigned ran = 0, failed = 0;

	for (unsigned i = 0; i <= MMAP * 2 + 1; i++) {
		cell.end = end;
		cell.kind = i / 2;
		cell.busy = i % 2;
		if (!applies() || number++ % stride)
			continue;

		alarm(400);
		cell.card = card_prepare(has_litepcie() ? LITEPCIE_STREAM : XDMA_STREAM);
		ran++;
		if (wait_for(spawn(run_cell))) {
			printf("# in the cell: %s memory, %s\n",
			       cell.kind == MMAP ? "the node's" : kind_names[cell.kind],
			       cell.busy ? "in mid-frame" : "queued");
			failed++;
		}
	}
	if (!ran)
		skip("no cell of this row applies");
	printf("# %u cells\n", ran);
	OK(shell("rmmod peerdma-v4l2"));
	EQ(failed, 0);
}

#define ROW(name, end)                  \
	CASE(name)                      \
	{                               \
		run_row(end, __LINE__); \
	}

ROW(video_stream_off, stream_off)
ROW(video_close, close_node)
ROW(video_cuda_free_or_munmap, free_memory)
ROW(video_dmabuf_invalidation, invalidate)
ROW(video_process_kill, be_killed)
ROW(video_node_removal, remove_node)
ROW(video_driver_unbind, unbind)
ROW(video_module_unload, unload)
ROW(video_function_reset, reset_function)
ROW(video_surprise_removal, yank)
ROW(video_orderly_removal, press_button)
