// SPDX-License-Identifier: MIT
/*
 * The time from "the frame is complete" until the CPU sees a kernel's answer.
 *
 * Every row has the same form: a source thread takes the time and signals at a steady rate, and
 * this thread spins until the answer shows in host memory. For peerdma's rows the source is the
 * soft device. A "floor" row measures the same CUDA mechanism without peerdma, and its source is a
 * thread that stores one word.
 *
 * The rows take turns, a burst of one ring each, so that a drift in the machine's speed affects
 * them equally. The soft device fills the whole ring before its clock starts, so the rate of the
 * signals does not depend on the frame size.
 */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "bench.h"
#include "cuda-kernels.h"

#define SMALL ((size_t)64 << 10)
#define LARGE ((size_t)32 << 20)
#define SLOTS 16U
#define WARM_UP 4U /* frames of each burst that do not count */
#define KEPT (SLOTS - WARM_UP)
#define TIMEOUT_MS 5000
#define NS_PER_MS ((uint64_t)1000000)

/* A GPU and a CPU answer later after being idle, so 60 Hz is measured in rows of its own. */
#define BUSY_PERIOD_NS 400000 /* the soft device has refilled a small slot by then */
#define CAMERA_PERIOD_NS (1000000000 / 60)

/* The CPU's word and the GPU's are in separate cache lines, as in a stream's control block. */
struct words {
	_Alignas(256) uint32_t signal;
	_Alignas(256) uint32_t answer;
};

struct rig {
	struct bench_report *report;
	struct bench_cuda cu;
	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *slots, *staging, *shared;
	void *slots_on_gpu, *staging_on_cpu;
	struct words *words, *words_on_gpu;

	/* The state of the current burst. Frames count from 1. */
	size_t bytes;
	uint64_t period;
	uint64_t signalled[SLOTS + 1], answered[SLOTS + 1];
	atomic_bool abandoned;
};

static uint64_t now(void)
{
	struct timespec ts;

	clock_gettime(CLOCK_MONOTONIC, &ts);
	return (uint64_t)ts.tv_sec * 1000000000 + (uint64_t)ts.tv_nsec;
}

/* These return true after a failure, which they note in the report. */
static bool cuda_failed(struct rig *rig, unsigned result)
{
	return bench_cuda_failed(&rig->cu, rig->report, result);
}

static bool library_failed(struct rig *rig, int err)
{
	if (err)
		bench_end(rig->report, BENCH_FAILED, "%s", peerdma_last_error());
	return err;
}

static bool launch_failed(struct rig *rig, enum bench_kernel kernel, uint32_t number, void *third)
{
	return cuda_failed(rig, bench_cuda_launch(&rig->cu, kernel, &rig->words_on_gpu->answer,
						  number, third));
}

static bool await_answer(struct rig *rig, uint32_t number)
{
	uint64_t deadline = now() + TIMEOUT_MS * NS_PER_MS;

	for (unsigned turn = 1; __atomic_load_n(&rig->words->answer, __ATOMIC_ACQUIRE) < number;
	     turn++) {
		if (turn % (1U << 24) == 0 && now() > deadline) {
			bench_end(rig->report, BENCH_FAILED,
				  "the GPU did not answer; is another program using it?");
			return false;
		}
	}
	rig->answered[number] = now();
	return true;
}

static bool await_all_answers(struct rig *rig)
{
	for (uint32_t number = 1; number <= SLOTS; number++)
		if (!await_answer(rig, number))
			return false;
	return true;
}

static void *signal_steadily(void *arg)
{
	struct rig *rig = arg;
	uint32_t *word = &rig->words->signal;
	const struct timespec period = { 0, (long)rig->period };

	for (uint32_t number = 1; number <= SLOTS; number++) {
		uint64_t began;

		if (!rig->abandoned)
			nanosleep(&period, NULL);
		/*
		 * Touch the page first and record the time afterwards, so that the floor includes
		 * neither a cold page nor an earlier store.
		 */
		(void)*(volatile uint32_t *)word;
		began = now();
		__atomic_store_n(word, number, __ATOMIC_SEQ_CST);
		rig->signalled[number] = began;
	}
	return NULL;
}

static bool with_bare_source(struct rig *rig, bool (*consume)(struct rig *rig))
{
	pthread_t source;
	bool ok;

	if (pthread_create(&source, NULL, signal_steadily, rig)) {
		bench_end(rig->report, BENCH_FAILED, "cannot start a thread");
		return false;
	}
	ok = consume(rig);
	rig->abandoned = !ok;
	pthread_join(source, NULL);
	return ok;
}

static bool wait_bare(struct rig *rig)
{
	for (uint32_t number = 1; number <= SLOTS; number++)
		if (cuda_failed(rig,
				rig->cu.StreamWaitValue32(rig->cu.stream,
							  &rig->words_on_gpu->signal, number, 0)) ||
		    launch_failed(rig, KERNEL_ANSWER, number, NULL) || !await_answer(rig, number))
			return false;
	return true;
}

static bool poll_bare(struct rig *rig)
{
	uint32_t *word = &rig->words_on_gpu->signal;

	return !launch_failed(rig, KERNEL_POLL, SLOTS, &word) && await_all_answers(rig);
}

static bool floor_stream(struct rig *rig)
{
	return with_bare_source(rig, wait_bare);
}

static bool floor_resident(struct rig *rig)
{
	return with_bare_source(rig, poll_bare);
}

/*
 * Copy each frame from pinned host memory, and then launch. This thread does not have to wait for a
 * signal, so the row is somewhat faster than a real program would be.
 */
static bool staged(struct rig *rig)
{
	for (uint32_t number = 1; number <= SLOTS; number++) {
		rig->signalled[number] = now();
		if (cuda_failed(rig, rig->cu.MemcpyHtoDAsync(rig->slots_on_gpu, rig->staging_on_cpu,
							     rig->bytes, rig->cu.stream)) ||
		    launch_failed(rig, KERNEL_ANSWER, number, NULL) || !await_answer(rig, number) ||
		    cuda_failed(rig, rig->cu.StreamSynchronize(rig->cu.stream)))
			return false;
	}
	return true;
}

static bool note_timestamp(struct rig *rig, uint32_t number, const struct peerdma_record *on_gpu)
{
	const struct peerdma_record *record;

	if (cuda_failed(rig, rig->cu.PointerGetAttribute(&record, BENCH_CUDA_HOST_POINTER, on_gpu)))
		return false;
	rig->signalled[number] = record->timestamp_ns;
	return true;
}

/* Poll for the next slot without sleeping, because the floor's loop does not sleep either. */
static int acquire(struct rig *rig, struct peerdma_stream *stream, struct peerdma_frame **frame,
		   struct peerdma_cuda_ticket *ticket)
{
	uint64_t deadline = now() + TIMEOUT_MS * NS_PER_MS;
	int err;

	do
		err = peerdma_cuda_acquire(stream, rig->cu.stream, 0, frame, ticket);
	while (err == -EAGAIN && now() < deadline);
	return err;
}

static bool consume_in_stream(struct rig *rig, struct peerdma_stream *stream,
			      enum bench_kernel kernel)
{
	struct peerdma_cuda_ticket ticket = { .size = sizeof(ticket) };
	struct peerdma_frame *frame;

	/* The first acquire does set-up that outlasts a burst, so call it before the start. */
	peerdma_cuda_acquire(stream, rig->cu.stream, 0, &frame, NULL);
	if (library_failed(rig, peerdma_stream_start(stream)))
		return false;

	for (uint32_t number = 1; number <= SLOTS; number++) {
		const uint32_t *word;

		if (library_failed(rig, acquire(rig, stream, &frame, &ticket)))
			return false;
		word = &ticket.record->ticket;
		if (launch_failed(rig, kernel, number, &word) ||
		    library_failed(rig, peerdma_cuda_queue(stream, rig->cu.stream, frame)) ||
		    !await_answer(rig, number) || !note_timestamp(rig, number, ticket.record))
			return false;
	}
	return true;
}

static bool consume_resident(struct rig *rig, struct peerdma_stream *stream,
			     enum bench_kernel kernel)
{
	struct peerdma_cuda_ring ring = { .size = sizeof(ring) };

	if (library_failed(rig, peerdma_cuda_get_ring(stream, &ring)) ||
	    launch_failed(rig, kernel, SLOTS, &ring) ||
	    library_failed(rig, peerdma_stream_start(stream)))
		return false;
	for (uint32_t number = 1; number <= SLOTS; number++)
		if (!await_answer(rig, number) ||
		    !note_timestamp(rig, number, &ring.records[number - 1]))
			return false;
	return true;
}

static bool with_soft_source(struct rig *rig, enum bench_kernel kernel)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.frame_size = rig->bytes,
		.slots = SLOTS,
		.rate = 1e9 / (double)rig->period,
	};
	struct peerdma_stream *stream;
	bool ok;

	if (library_failed(rig, peerdma_stream_create(rig->dev, rig->slots, &config, &stream)))
		return false;
	ok = kernel == KERNEL_RESIDENT ? consume_resident(rig, stream, kernel) :
					 consume_in_stream(rig, stream, kernel);
	peerdma_stream_release(stream);
	return ok;
}

static bool in_stream(struct rig *rig)
{
	return with_soft_source(rig, KERNEL_ANSWER);
}

static bool in_stream_checked(struct rig *rig)
{
	return with_soft_source(rig, KERNEL_CHECK_AND_ANSWER);
}

static bool resident(struct rig *rig)
{
	return with_soft_source(rig, KERNEL_RESIDENT);
}

struct row {
	const char *name, *description, *baseline;
	bool (*run)(struct rig *rig);
};

static const struct row busy_rows[] = {
	{ "staged", "Copy from pinned host memory, then launch", NULL, staged },
	{ "stream-floor", "Floor: bare stream wait", NULL, floor_stream },
	{ "stream", "peerdma, CUDA stream", "stream-floor", in_stream },
	{ "stream-checked", "peerdma, CUDA stream, kernel checks its ticket", "stream-floor",
	  in_stream_checked },
	{ "resident-floor", "Floor: bare poll", NULL, floor_resident },
	{ "resident", "peerdma, resident kernel", "resident-floor", resident },
};

static const struct row camera_rows[] = {
	{ "stream-floor-60hz", "At 60 Hz, floor: bare stream wait", NULL, floor_stream },
	{ "stream-60hz", "At 60 Hz, peerdma, CUDA stream", "stream-floor-60hz", in_stream },
	{ "resident-floor-60hz", "At 60 Hz, floor: bare poll", NULL, floor_resident },
	{ "resident-60hz", "At 60 Hz, peerdma, resident kernel", "resident-floor-60hz", resident },
};

/* A series takes 1/share of the samples asked for, so that the slow ones end in good time. */
static const struct series {
	const struct row *rows;
	size_t count, bytes;
	uint64_t period, share;
} all_series[] = {
	{ busy_rows, ARRAY_SIZE(busy_rows), SMALL, BUSY_PERIOD_NS, 1 },
	{ busy_rows, ARRAY_SIZE(busy_rows), LARGE, BUSY_PERIOD_NS, 4 },
	{ camera_rows, ARRAY_SIZE(camera_rows), SMALL, CAMERA_PERIOD_NS, 10 },
};

/* Appends the burst's latencies to @samples, and advances *@count. */
static bool run_burst(struct rig *rig, const struct row *row, double *samples, size_t *count)
{
	*rig->words = (struct words){ 0 };
	if (!row->run(rig) || cuda_failed(rig, rig->cu.StreamSynchronize(rig->cu.stream)))
		return false;

	/*
	 * If this thread was preempted for a whole ring, it read the timestamp of a later frame.
	 * Such a sample is left out.
	 */
	for (uint32_t number = WARM_UP + 1; number <= SLOTS; number++)
		if (rig->answered[number] > rig->signalled[number])
			samples[(*count)++] =
				(double)(rig->answered[number] - rig->signalled[number]) / 1000;
	return true;
}

static bool report_row(struct rig *rig, const struct row *row, double *samples, size_t count)
{
	const struct bench_result result = {
		.name = row->name,
		.description = row->description,
		.bytes = rig->bytes,
		.baseline = row->baseline,
	};

	if (count)
		bench_add(rig->report, result, samples, count);
	else
		bench_end(rig->report, BENCH_FAILED, "this machine is too busy to measure");
	return count;
}

static bool run_series(struct rig *rig, const struct series *series, uint64_t wanted)
{
	size_t bursts = wanted / series->share / KEPT + 1, room = bursts * KEPT;
	double *samples = calloc(series->count * room, sizeof(*samples));
	size_t counts[ARRAY_SIZE(busy_rows)] = { 0 };
	bool ok = samples;

	if (!ok)
		bench_end(rig->report, BENCH_FAILED, "out of memory");
	rig->bytes = series->bytes;
	rig->period = series->period;
	while (ok && bursts--)
		for (size_t i = 0; ok && i < series->count; i++)
			ok = run_burst(rig, &series->rows[i], samples + i * room, &counts[i]);
	for (size_t i = 0; ok && i < series->count; i++)
		ok = report_row(rig, &series->rows[i], samples + i * room, counts[i]);
	free(samples);
	return ok;
}

static int allocate(struct rig *rig, const char *gpu, size_t size, unsigned flags,
		    struct peerdma_buffer **buf, struct peerdma_buffer_info *info)
{
	int err = peerdma_buffer_alloc(rig->dev, gpu, size, flags, buf);

	*info = (struct peerdma_buffer_info){ .size = sizeof(*info) };
	return err ? err : peerdma_buffer_get_info(*buf, info);
}

static enum bench_outcome measure(struct rig *rig, const struct bench_options *options)
{
	struct peerdma_buffer_info slots, staging, shared;
	const char *missing;

	if (library_failed(rig, peerdma_open(&rig->ctx)) ||
	    library_failed(rig, peerdma_device_open(rig->ctx, "soft", &rig->dev)))
		return BENCH_FAILED;
	if (library_failed(rig, allocate(rig, options->gpu, SLOTS * LARGE, 0, &rig->slots, &slots)))
		return options->gpu ? BENCH_FAILED : BENCH_SKIPPED;
	missing = bench_cuda_bind(&rig->cu);
	if (missing)
		return bench_end(rig->report, BENCH_SKIPPED,
				 "this libcuda has no %s; it takes a real GPU", missing);

	if (library_failed(rig, allocate(rig, slots.gpu_uuid, LARGE, PEERDMA_ALLOC_HOST,
					 &rig->staging, &staging)) ||
	    library_failed(rig, allocate(rig, slots.gpu_uuid, sizeof(struct words),
					 PEERDMA_ALLOC_HOST, &rig->shared, &shared)) ||
	    cuda_failed(rig, bench_cuda_start(&rig->cu, slots.gpu)))
		return BENCH_FAILED;

	rig->slots_on_gpu = slots.gpu_pointer;
	rig->staging_on_cpu = staging.host_pointer;
	rig->words = shared.host_pointer;
	rig->words_on_gpu = shared.gpu_pointer;
	snprintf(rig->report->hardware, sizeof(rig->report->hardware), "%s", rig->cu.gpu_name);
	for (size_t i = 0; i < ARRAY_SIZE(all_series); i++)
		if (!run_series(rig, &all_series[i], options->samples))
			return BENCH_FAILED;
	return BENCH_RAN;
}

static enum bench_outcome run(const struct bench_options *options, struct bench_report *report)
{
	struct rig rig = { .report = report };
	enum bench_outcome outcome = measure(&rig, options);

	peerdma_buffer_release(rig.shared);
	peerdma_buffer_release(rig.staging);
	peerdma_buffer_release(rig.slots);
	peerdma_device_close(rig.dev);
	peerdma_close(rig.ctx);
	return outcome;
}

const struct benchmark bench_latency = {
	.name = "latency",
	.what = "From a complete frame until the CPU sees a kernel's answer",
	.unit = "us",
	.note = "These figures measure signalling. The source is software: no card wrote the frame.",
	.run = run,
};
