// SPDX-License-Identifier: MIT
/* The races of NVIDIA's interface, H1 to H8 in docs/lab-gpu.md, each forced by a pause point. */
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "engine.h"

static struct engine engine;
static struct memory memory, other;
static struct job job, second;
static int ctx, buf;

static int pin_memory(void)
{
	return memory_pin(ctx, memory, LENGTH);
}

static int pin_other(void)
{
	return memory_pin(ctx, other, LENGTH);
}

static int free_memory(void)
{
	memory_free(memory);
	return 0;
}

static int release(void)
{
	return destroy(ctx, buf);
}

static int map_memory(void)
{
	return map_buffer(ctx, engine.dev, buf, LENGTH);
}

static void pause_job(enum lab_gpu_point point, int (*function)(void))
{
	OK(lab_gpu_arm(point));
	job_start(&job, function);
	OK(lab_gpu_wait(point));
}

static int resume_job(enum lab_gpu_point point)
{
	OK(lab_gpu_release(point));
	return job_finish(&job);
}

static void start(enum kind kind)
{
	engine = engine_new(card_prepare(XDMA_STREAM), kind, 0);
	engine_run(&engine);
	memory = engine.memory;
	ctx = engine.ctx;
	buf = engine.buf;
}

static void prepare(enum kind kind)
{
	ctx = MUST(open_context());
	memory = memory_new(kind);
}

CASE(h1_the_callback_comes_before_get_pages_returns)
{
	long long callbacks = lab_gpu_count(LAB_GPU_CALLBACKS);

	prepare(GPU);
	pause_job(LAB_GPU_AT_GET_REGISTERED, pin_memory);
	job_start(&second, free_memory);
	OK(lab_gpu_await(LAB_GPU_CALLBACKS, callbacks + 1));
	/* Time for a callback that does not wait to let the table be freed. */
	usleep(50000);
	EQ(lab_gpu_count(LAB_GPU_PINS), 1);
	buf = resume_job(LAB_GPU_AT_GET_REGISTERED);
	OK(job_finish(&second));
	EQ(buf < 0 ? buf : state_of(ctx, buf), -ESTALE);
}

CASE(h1_the_callback_of_a_retained_buffer_comes_early)
{
	prepare(GPU_RETAINED);
	pause_job(LAB_GPU_AT_GET_REGISTERED, pin_memory);
	free_memory();
	EQ(resume_job(LAB_GPU_AT_GET_REGISTERED), -ESTALE);
	CHECK(nothing_is_pinned());
}

/* A lock that all pins share, taken by the callback, would deadlock here. */
CASE(h1_a_callback_does_not_wait_for_another_pin)
{
	start(GPU);
	other = memory_new(GPU);
	pause_job(LAB_GPU_AT_GET_PINNED, pin_other);
	free_memory();
	CHECK(is_silent(engine.card, 0));
	OK(state_of(ctx, MUST(resume_job(LAB_GPU_AT_GET_PINNED))));
}

CASE(h2_the_memory_goes_in_mid_pin)
{
	for (enum kind kind = GPU; kind <= GPU_RETAINED; kind++) {
		prepare(kind);
		pause_job(LAB_GPU_AT_GET_PINNED, pin_memory);
		free_memory();
		EQ(resume_job(LAB_GPU_AT_GET_PINNED), -EFAULT);
		CHECK(nothing_is_pinned());
	}
}

CASE(h3_the_put_wins)
{
	long long callbacks = lab_gpu_count(LAB_GPU_CALLBACKS);

	start(GPU);
	pause_job(LAB_GPU_AT_PUT_LOCKED, release);
	CHECK(is_silent(engine.card, 0));
	job_start(&second, free_memory);
	OK(lab_gpu_await(LAB_GPU_LOCK_WAITERS, 1));
	OK(resume_job(LAB_GPU_AT_PUT_LOCKED));
	OK(job_finish(&second));
	EQ(lab_gpu_count(LAB_GPU_CALLBACKS), callbacks);
}

CASE(h3_the_callback_wins)
{
	for (int point = LAB_GPU_AT_CALLBACK_BEFORE; point <= LAB_GPU_AT_CALLBACK_AFTER; point++) {
		start(GPU);
		pause_job(point, free_memory);
		job_start(&second, release);
		OK(lab_gpu_await(LAB_GPU_LOCK_WAITERS, 1));
		OK(resume_job(point));
		OK(job_finish(&second));
		CHECK(nothing_is_pinned());
	}
}

CASE(h4_a_late_put_does_not_take_the_next_pin)
{
	OK(lab_gpu_set("reuse_tables", "1"));
	start(GPU);
	other = memory_new(GPU);
	pause_job(LAB_GPU_AT_PUT_ENTER, release);
	free_memory();
	job_start(&second, pin_other);
	/* Time for a pin that does not wait to take the table's address. */
	usleep(100000);
	OK(resume_job(LAB_GPU_AT_PUT_ENTER));
	buf = MUST(job_finish(&second));
	EQ(lab_gpu_count(LAB_GPU_PINS), 1);
	memory_free(other);
	EQ(state_of(ctx, buf), -ESTALE);
}

CASE(h4_a_release_after_the_callback_spares_the_next_pin)
{
	OK(lab_gpu_set("reuse_tables", "1"));
	for (int round = 0; round < 20; round++) {
		prepare(GPU);
		other = memory_new(GPU);
		buf = MUST(pin_memory());
		free_memory();
		MUST(pin_other());
		OK(release());
		EQ(lab_gpu_count(LAB_GPU_PINS), 1);
		OK(close(ctx));
	}
}

static int gate[2];

static void hold_descriptors(void)
{
	char byte;

	close(gate[1]);
	EQ(read(gate[0], &byte, 1), 0);
}

static pid_t spawn_heir(void)
{
	OK(pipe(gate));
	return spawn(hold_descriptors);
}

/* The last close is another process's, from which a put would do nothing. */
static void park_a_pin(void)
{
	long long puts = lab_gpu_count(LAB_GPU_PUT_CALLS);
	pid_t heir;

	start(GPU);
	heir = spawn_heir();
	OK(close(ctx));
	close(gate[1]);
	OK(wait_for(heir));

	CHECK(is_silent(engine.card, 0));
	/* Asked from another process, because any call of the owner's would put the pin. */
	OK(shell("peerdma status | grep -q parked"));
	EQ(lab_gpu_count(LAB_GPU_PUT_CALLS), puts);
	EQ(lab_gpu_count(LAB_GPU_PINS), 1);
}

CASE(h5_a_parked_pin_holds_the_modules_until_the_callback)
{
	park_a_pin();
	OK(close(engine.stream_fd));
	OK(shell("rmmod peerdma-xdma; rmmod peerdma-pci; rmmod grabber 2>/dev/null; true"));
	CHECK(shell("rmmod peerdma 2>/dev/null"));
	OK(shell("modprobe peerdma-xdma && modprobe peerdma-pci"));
	free_memory();
	EVENTUALLY(!shell("peerdma status --json | grep -q '\"buffers\": *0'"));
}

CASE(h5_the_owner_puts_a_parked_pin_at_its_next_call)
{
	long long missed = lab_gpu_count(LAB_GPU_MISSED_PUTS);

	park_a_pin();
	ctx = MUST(open_context());
	buf = MUST(pin_memory());
	EQ(system_status().parked, 0);
	OK(release());
	EQ(lab_gpu_count(LAB_GPU_PINS), 0);
	EQ(lab_gpu_count(LAB_GPU_MISSED_PUTS), missed);
}

static atomic_bool hogging;

static int run_on_second_cpu(int policy)
{
	const struct sched_param priority = { policy == SCHED_FIFO };
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(1, &cpus);
	return sched_setaffinity(0, sizeof(cpus), &cpus) ?:
							   sched_setscheduler(0, policy, &priority);
}

static int release_on_second_cpu(void)
{
	OK(run_on_second_cpu(SCHED_OTHER));
	return release();
}

static int hog_second_cpu(void)
{
	OK(run_on_second_cpu(SCHED_FIFO));
	for (hogging = true; hogging;)
		;
	return 0;
}

/*
 * Each chunk's callback has a worker put that chunk and park the rest. The last comes while a
 * release, which is kept from its CPU, is cancelling that work.
 */
CASE(h5_a_callback_comes_while_a_release_takes_over_a_parked_pin)
{
	char *chunks = gpu_alloc_chunks(3, ALLOCATION);

	if (sysconf(_SC_NPROCESSORS_ONLN) < 2)
		skip("this needs two CPUs");
	ctx = MUST(open_context());
	buf = MUST(pin_range(ctx, PEERDMA_SOURCE_NVIDIA, chunks, 3 * ALLOCATION, 0));
	OK(cuMemUnmap((CUdeviceptr)chunks, ALLOCATION));
	OK(shell("peerdma status | grep -q parked"));

	OK(lab_gpu_arm(LAB_GPU_AT_PUT_ENTER));
	OK(cuMemUnmap((CUdeviceptr)chunks + ALLOCATION, ALLOCATION));
	OK(lab_gpu_wait(LAB_GPU_AT_PUT_ENTER));
	job_start(&job, release_on_second_cpu);
	/* The release begins by discarding the buffer's event. */
	EVENTUALLY(!poll(&(struct pollfd){ .fd = ctx, .events = POLLIN }, 1, 0));
	usleep(100000);
	job_start(&second, hog_second_cpu);
	EVENTUALLY(hogging);

	OK(lab_gpu_release(LAB_GPU_AT_PUT_ENTER));
	usleep(100000);
	OK(cuMemUnmap((CUdeviceptr)chunks + 2 * ALLOCATION, ALLOCATION));
	hogging = false;
	OK(job_finish(&second));
	OK(job_finish(&job));
	CHECK(nothing_is_pinned());
}

CASE(h6_and_h7_bar_memory_never_meets_the_providers_mapping_calls)
{
	long long maps = lab_gpu_count(LAB_GPU_DMA_MAP_CALLS);

	start(GPU);
	free_memory();
	EQ(lab_gpu_count(LAB_GPU_DMA_MAP_CALLS), maps);
}

CASE(h6_the_memory_is_freed_under_dma_map_pages)
{
	for (int point = LAB_GPU_AT_DMA_MAP_ENTER; point <= LAB_GPU_AT_DMA_MAP_LEAVE; point++) {
		start(GPU_COHERENT);
		pause_job(point, map_memory);
		free_memory();
		CHECK(is_silent(engine.card, 0));
		EQ(resume_job(point), -ESTALE);
		EVENTUALLY(nothing_is_pinned());
	}
}

CASE(h7_the_memory_is_freed_under_dma_unmap_pages)
{
	start(GPU_COHERENT);
	pause_job(LAB_GPU_AT_DMA_UNMAP_ENTER, release);
	free_memory();
	OK(resume_job(LAB_GPU_AT_DMA_UNMAP_ENTER));
	CHECK(nothing_is_pinned());
}

static void die_in_mid_transfer(void)
{
	start(GPU);
	raise(SIGKILL);
}

CASE(h8_the_callback_comes_after_the_address_space)
{
	for (int deferred = 0; deferred < 2; deferred++) {
		pid_t victim;

		OK(lab_gpu_set("defer_close_ms", deferred ? "20" : "0"));
		OK(lab_gpu_arm(LAB_GPU_AT_CLOSE));
		victim = spawn(die_in_mid_transfer);
		OK(lab_gpu_wait(LAB_GPU_AT_CLOSE));
		EVENTUALLY(!system_status().mappings);
		OK(lab_gpu_release(LAB_GPU_AT_CLOSE));
		EQ(wait_for(victim), 128 + SIGKILL);
		EVENTUALLY(nothing_is_pinned());
	}
}

static void exit_and_leave_an_heir(void)
{
	start(GPU);
	spawn(hold_descriptors);
}

CASE(h8_the_callback_comes_in_an_heir)
{
	long long callbacks = lab_gpu_count(LAB_GPU_CALLBACKS);

	OK(pipe(gate));
	OK(wait_for(spawn(exit_and_leave_an_heir)));
	EVENTUALLY(system_status().parked == 1);
	CHECK(is_silent(card_prepare(XDMA_STREAM), 0));
	close(gate[1]);
	EVENTUALLY(nothing_is_pinned());
	EQ(lab_gpu_count(LAB_GPU_CALLBACKS), callbacks + 1);
}

CASE(a_dmabuf_is_released_while_it_is_being_mapped)
{
	start(GPU_DMABUF);
	OK(destroy(ctx, engine.map));
	pause_job(LAB_GPU_AT_DMABUF_MAP, map_memory);
	OK(release());
	EQ(resume_job(LAB_GPU_AT_DMABUF_MAP), -ESTALE);
	CHECK(nothing_is_pinned());
}

CASE(the_context_shuts_down_in_mid_pin)
{
	prepare(GPU);
	pause_job(LAB_GPU_AT_GET_REGISTERED, pin_memory);
	OK(REQUEST(ctx, SHUTDOWN, id));
	EQ(resume_job(LAB_GPU_AT_GET_REGISTERED), -ESTALE);
	CHECK(nothing_is_pinned());
}
