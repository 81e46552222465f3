// SPDX-License-Identifier: MIT
/*
 * The library's endings in every order, for each way to own memory and each kind of engine. Memory
 * gets a canary as soon as the library says that it is free, and the card must not touch that.
 *
 * With STRIDE=n only every nth cell runs.
 */
#include "rig.h"

enum owner {
	REGISTERED,
	ADOPTED,
	ALLOCATED
};

/* Stream release, buffer release, device close, context close, and the drop of a hold. */
static const char steps[] = "sbdch";

static struct {
	enum owner owner;
	bool on_gpu;
	enum engine engine;
	char order[sizeof(steps)];
} cell;

static struct rig rig;
static struct region region;
static struct peerdma_buffer *buf;
static struct peerdma_stream *stream;

static void make_buffer(void)
{
	if (cell.owner == ALLOCATED) {
		OK(peerdma_buffer_alloc(rig.dev, "0", LENGTH, cell.on_gpu ? 0 : PEERDMA_ALLOC_HOST,
					&buf));
		region.on_gpu = !buffer_info(buf).host_pointer;
		region.address = buffer_info(buf).host_pointer ?: buffer_info(buf).gpu_pointer;
		return;
	}
	region = region_new(cell.on_gpu);
	if (cell.owner == ADOPTED)
		OK(peerdma_buffer_adopt(rig.ctx, region.address, LENGTH, 0, region_give_back,
					&region, &buf));
	else
		buf = register_buffer(rig, region.address, LENGTH, 0);
}

static bool cuda_has_region(void)
{
	unsigned long long id;

	return !cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID,
				      (CUdeviceptr)region.address);
}

static bool is_given_back(void)
{
	return cell.owner == ALLOCATED ? !cuda_has_region() : region.given_back;
}

static void take_step(char step)
{
	int expected = cell.engine == HEALTHY ? 0 : -EBUSY, result;

	if (step == 's') {
		result = peerdma_stream_release(stream);
	} else if (step == 'd') {
		result = peerdma_device_close(rig.dev);
	} else if (step == 'h') {
		result = peerdma_stream_drop(stream);
	} else {
		result = step == 'b' ? peerdma_buffer_release(buf) : peerdma_close(rig.ctx);
		if (!result && cell.owner == REGISTERED && !region.given_back)
			region_give_back(&region);
		EQ(result, expected);
	}
	CHECK(!result || result == expected);
}

/* The next user of the library's own memory gets the same address, if CUDA has it back. */
static struct region allocate_again(void)
{
	struct region next = { .on_gpu = region.on_gpu };

	if (region.on_gpu)
		next.address = gpu_alloc(2 * LENGTH);
	else
		OK(cuMemHostAlloc((void **)&next.address, 2 * LENGTH, 0));
	region_give_back(&next);
	return next;
}

static void run_cell(void)
{
	bool held = true, released = false;
	struct peerdma_frame *frame;
	struct region canary = { 0 };

	alarm(120);
	if (cell.on_gpu && cell.owner != ALLOCATED)
		need_discrete_gpu();
	cuda_start();
	card_share();
	rig = rig_open("xdma0");
	make_buffer();
	stream = engine_start(rig, buf, cell.engine, 0);
	OK(peerdma_stream_hold(stream));
	frame = next_frame(stream);

	for (const char *step = cell.order; *step; step++) {
		take_step(*step);
		held &= *step != 'h';
		released |= *step == 'b' || *step == 'c';
		CHECK(!is_given_back() || !card_reaches(0));
		if (cell.owner == REGISTERED)
			continue;
		EQ(is_given_back(), released && !held && cell.engine == HEALTHY);
		if (held)
			check_frame(buf, frame);
	}

	if (cell.owner == ALLOCATED)
		canary = allocate_again();
	engine_let_go(0);
	EVENTUALLY(!card_reaches(0) && !system_status().quarantined);

	OK(peerdma_buffer_release(buf));
	if (cell.owner == ALLOCATED) {
		CHECK(region_has_canary(&canary));
		CHECK(cell.engine == HEALTHY || is_given_back());
	} else if (cell.owner == ADOPTED || region.given_back) {
		EQ(region.given_back, 1);
		CHECK(region_has_canary(&region));
	}
	EQ(buffer_info(buf).length, 0);
	EQ(system_status().buffers, 0);
}

static void choose_order(unsigned number)
{
	size_t left = strlen(steps);

	memcpy(cell.order, steps, sizeof(steps));
	for (char *at = cell.order; left > 1; at++, number /= left--) {
		char chosen = at[number % left];

		at[number % left] = *at;
		*at = chosen;
	}
}

static void run_row(enum owner owner, bool on_gpu, unsigned row)
{
	unsigned long stride = setting("STRIDE", 1);
	unsigned ran = 0;

	cell.owner = owner;
	cell.on_gpu = on_gpu;
	for (unsigned long i = row % stride; i < 120UL * ENGINES; i += stride, ran++) {
		int status;

		cell.engine = i % ENGINES;
		choose_order(i / ENGINES);
		alarm(400);
		status = wait_for(spawn(run_cell));
		if (status == 77)
			skip("this GPU has no such memory");
		if (status)
			printf("# in the order %s, with engine %d\n", cell.order, cell.engine);
		OK(status);
	}
	printf("# %u cells\n", ran);
}

#define ROW(name, owner, on_gpu)                  \
	CASE(name)                                \
	{                                         \
		run_row(owner, on_gpu, __LINE__); \
	}

ROW(registered_host_memory, REGISTERED, false)
ROW(registered_gpu_memory, REGISTERED, true)
ROW(adopted_host_memory, ADOPTED, false)
ROW(adopted_gpu_memory, ADOPTED, true)
ROW(allocated_host_memory, ALLOCATED, false)
ROW(allocated_gpu_memory, ALLOCATED, true)
