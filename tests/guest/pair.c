// SPDX-License-Identifier: MIT
/* Replies without a timer: waking an engine, spinning, and pairs. No case judges a time. */
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <peerdma_cuda.h>

#include "lab.h"

#define SIZE ((size_t)1024)
#define ROUNDS 40
#define CAMERA XDMA_USER_C2H(0)
#define SINK XDMA_USER_H2C(0)

static struct rig rig;
static struct peerdma_stream *in, *out;
static struct peerdma_pair *pair;
static atomic_uint own_wakes, other_wakes, answers;

/* The library's calls come here first. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (request == PEERDMA_IOC_STREAM_WAKE)
		++*(gettid() == getpid() ? &own_wakes : &other_wakes);
	return (int)syscall(SYS_ioctl, fd, request, argument);
}

static struct peerdma_stream *start_in(struct peerdma_buffer *buf,
				       struct peerdma_stream_config config)
{
	struct peerdma_stream *stream;

	config.size = sizeof(config);
	config.frame_size = SIZE;
	OK(peerdma_stream_create(rig.dev, buf, &config, &stream));
	OK(peerdma_stream_start(stream));
	return stream;
}

static struct peerdma_stream *start(struct peerdma_stream_config config)
{
	struct peerdma_buffer *buf;

	config.slots = config.slots ?: 4;
	OK(peerdma_buffer_alloc(rig.dev, "0", config.slots * SIZE, PEERDMA_ALLOC_HOST, &buf));
	return start_in(buf, config);
}

#define START(...) start((struct peerdma_stream_config){ __VA_ARGS__ })
#define PAIR(...)                                                                                 \
	peerdma_pair_create(                                                                      \
		in, out,                                                                          \
		&(struct peerdma_pair_config){ sizeof(struct peerdma_pair_config), __VA_ARGS__ }, \
		&pair)

static void open_both(uint64_t limit)
{
	rig = rig_open("xdma0");
	in = START(.limit = limit);
	out = START(.flags = PEERDMA_STREAM_PLAYBACK);
}

static uint64_t card_counter(unsigned reg)
{
	return peerdma_read64(card_logic(0), reg);
}

static struct peerdma_delays delays(void)
{
	struct peerdma_delays result = { .size = sizeof(result) };

	OK(peerdma_pair_get_delays(pair, 0, &result));
	return result;
}

static void echo(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg)
{
	(void)arg;
	memcpy(reply->host_pointer, frame->host_pointer, SIZE);
	answers++;
}

/* The nap lets the kernel's timer slow down, so that it seldom comes first by chance. */
static void check_doorbells(struct peerdma_stream *stream, unsigned channel)
{
	for (int i = 0; i < ROUNDS; i++) {
		struct peerdma_frame *frame = next_frame(stream);
		uint64_t before = card_counter(channel + XDMA_CH_DOORBELL_NS);

		usleep(5000);
		OK(peerdma_stream_queue(stream, frame));
		/* The timer may have taken the slot, and be about to ring. */
		if (card_counter(channel + XDMA_CH_DOORBELL_NS) != before)
			answers++;
	}
	/* For a card that is not coherent, a worker cleans the slot first, and then rings. */
	if (device_info(rig.dev).capabilities & PEERDMA_CAN_SKIP_SYNC)
		CHECK(answers > ROUNDS / 2);
	CHECK(own_wakes > ROUNDS / 2);
}

CASE(a_queued_reply_rings_the_doorbell_before_the_call_returns)
{
	rig = rig_open("xdma0");
	check_doorbells(START(.flags = PEERDMA_STREAM_PLAYBACK, .slots = 1), SINK);
}

CASE(so_does_the_only_slot_of_a_capture)
{
	rig = rig_open("xdma0");
	check_doorbells(START(.slots = 1), CAMERA);
}

CASE(an_engine_that_has_a_slot_or_has_stopped_is_not_woken)
{
	struct peerdma_frame *frame;

	peerdma_write32(card_logic(0), SINK + XDMA_CH_FLAGS, XDMA_FLAG_PAUSE);
	rig = rig_open("xdma0");
	out = START(.flags = PEERDMA_STREAM_PLAYBACK);
	OK(peerdma_stream_queue(out, next_frame(out)));
	EVENTUALLY(peerdma_read32(card_logic(0), SINK + XDMA_CH_STATE) & XDMA_STATE_DESCRIPTOR);
	own_wakes = 0;
	OK(peerdma_stream_queue(out, next_frame(out)));

	peerdma_write32(card_logic(0), SINK + XDMA_CH_FLAGS, 0);
	OK(peerdma_stream_drain(out, WAIT_MS, NULL));
	frame = next_frame(out);
	OK(peerdma_stream_stop(out));
	OK(peerdma_stream_queue(out, frame));
	EQ(own_wakes, 0);
}

static long sleeps_for_frames(uint32_t spin_us)
{
	struct rusage before, after;

	in = START(.spin_us = spin_us, .slots = ROUNDS + 1);
	next_frame(in);
	getrusage(RUSAGE_THREAD, &before);
	for (int i = 0; i < ROUNDS; i++)
		next_frame(in);
	getrusage(RUSAGE_THREAD, &after);
	OK(peerdma_stream_release(in));
	return after.ru_nvcsw - before.ru_nvcsw;
}

CASE(a_wait_sleeps_only_after_its_spin)
{
	struct peerdma_frame *frame;

	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_RATE, 100);
	rig = rig_open("xdma0");
	CHECK(sleeps_for_frames(PEERDMA_MAX_SPIN_US) < ROUNDS / 8);
	CHECK(sleeps_for_frames(100) > ROUNDS / 8);

	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FLAGS, XDMA_FLAG_PAUSE);
	in = START(.spin_us = PEERDMA_MAX_SPIN_US);
	EQ(peerdma_stream_acquire(in, 0, &frame), -EAGAIN);
	FAILS(peerdma_stream_acquire(in, 5, &frame), ETIMEDOUT, "within 5 ms");
}

CASE(the_thread_wakes_the_engine_for_a_slot_that_the_gpu_has_queued)
{
	cuda_start();
	rig = rig_open("xdma0");
	out = START(.flags = PEERDMA_STREAM_PLAYBACK);
	OK(PAIR(0));
	for (int i = 0; i < ROUNDS; i++) {
		usleep(5000);
		OK(peerdma_cuda_queue(out, NULL, next_frame(out)));
		OK(peerdma_stream_drain(out, WAIT_MS, NULL));
	}
	EQ(stream_stats(out).frames, ROUNDS);
	EQ(own_wakes, 0);
	CHECK(other_wakes > 0);
}

CASE(each_frame_is_answered_and_timed)
{
	for (unsigned flags = 0; flags <= PEERDMA_PAIR_POLL; flags++) {
		struct peerdma_delays seen;
		uint64_t binned = 0;

		peerdma_write32(card_logic(0), SINK + XDMA_CH_CLEAR, 1);
		open_both(300);
		OK(PAIR(flags, .deadline_ns = flags ? 1 : UINT64_MAX, .answer = echo));
		EVENTUALLY((seen = delays()).replies == 300);
		EQ(seen.misses, flags ? 300 : 0);
		EQ(seen.untimed + seen.unanswered, 0);
		for (unsigned bin = 0; peerdma_delay_bin_ns(bin) <= seen.worst_ns; bin++)
			binned += seen.bins[bin];
		EQ(binned, 300);
		CHECK(0 < seen.median_ns && seen.median_ns <= seen.p999_ns &&
		      seen.p999_ns == seen.worst_ns);

		EQ(card_counter(SINK + XDMA_CH_FRAMES), 300);
		EQ(card_counter(SINK + XDMA_CH_BAD_FRAMES) + card_counter(SINK + XDMA_CH_GAPS), 0);
		rig_close(rig);
	}
}

CASE(the_worst_delay_is_that_of_the_frames_own_timestamps)
{
	struct peerdma_frame *frame, *reply;
	uint64_t came[ROUNDS], worst = 0;

	open_both(ROUNDS);
	OK(PAIR(0));
	for (int i = 0; i < ROUNDS + 4; i++) {
		reply = next_frame(out);
		if (i >= 4 && reply->timestamp_ns - came[i - 4] > worst)
			worst = reply->timestamp_ns - came[i - 4];
		if (i >= ROUNDS)
			continue;
		frame = next_frame(in);
		came[i] = frame->timestamp_ns;
		OK(peerdma_stream_queue(in, frame));
		OK(peerdma_stream_queue(out, reply));
	}
	EQ(delays().replies, ROUNDS);
	EQ(delays().worst_ns, worst);
}

CASE(a_reply_that_is_cancelled_is_a_miss)
{
	open_both(3);
	OK(peerdma_stream_stop(out));
	OK(PAIR(.answer = echo));
	EVENTUALLY(stream_stats(out).queued == 3);
	EQ(delays().unanswered, 3);
	OK(peerdma_stream_cancel(out, NULL));
	EQ(delays().misses, 3);
	EQ(delays().replies + delays().unanswered, 0);
}

static uint64_t interrupts_for_frames(void *logic)
{
	uint64_t before = peerdma_read64(logic, XDMA_USER_INTERRUPTS);

	for (int i = 0; i < 5 * ROUNDS; i++)
		OK(peerdma_stream_queue(in, next_frame(in)));
	return peerdma_read64(logic, XDMA_USER_INTERRUPTS) - before;
}

static void check_polling(const char *device, void *logic)
{
	rig = rig_open(device);
	in = START(.slots = 1);
	OK(PAIR(PEERDMA_PAIR_POLL | PEERDMA_PAIR_ON_CPU, .cpu = 1));
	CHECK(interrupts_for_frames(logic) < 5 * ROUNDS / 2);

	OK(peerdma_pair_release(pair));
	EVENTUALLY(interrupts_for_frames(logic) >= 5 * ROUNDS / 2);
	EQ(stream_stats(in).flags & PEERDMA_STATS_POLLED, 0);
}

CASE(polling_takes_the_place_of_an_xdma_cards_interrupt_and_gives_it_back)
{
	check_polling("xdma0", card_logic(0));
}

CASE(and_of_a_litepcie_cards)
{
	check_polling("litepcie0", litepcie_bench(0));
}

CASE(a_capture_that_drops_keeps_the_interrupt_that_it_counts_by)
{
	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_RATE, 500);
	rig = rig_open("xdma0");
	in = START(.flags = PEERDMA_STREAM_DROP, .slots = 2);
	OK(PAIR(PEERDMA_PAIR_POLL | PEERDMA_PAIR_ON_CPU, .cpu = 1));
	CHECK(interrupts_for_frames(card_logic(0)) >= 5 * ROUNDS / 2);
}

static void overrun(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg)
{
	struct peerdma_delays seen = { .size = sizeof(seen) };

	if (++answers == ROUNDS) {
		uint64_t before = card_counter(CAMERA + XDMA_CH_DESCRIPTORS);

		OK(peerdma_pair_get_delays(pair, PEERDMA_DELAYS_RESET, &seen));
		peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_BUDGET, 2);
		EVENTUALLY(card_counter(CAMERA + XDMA_CH_DESCRIPTORS) == before + 2);
		usleep(2000);
	} else if (answers < ROUNDS) {
		peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_BUDGET, 1);
	}
	(void)frame, (void)reply, (void)arg;
}

CASE(frames_that_come_during_an_overrun_are_misses_though_no_poll_saw_them)
{
	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_FRAME_BUDGET, 1);
	open_both(0);
	OK(PAIR(PEERDMA_PAIR_POLL, .deadline_ns = 2000000, .answer = overrun));
	EVENTUALLY(answers == ROUNDS + 2 && !delays().unanswered);
	CHECK(delays().misses >= 3);
}

CASE(a_pair_that_answers_tells_of_a_stream_that_has_failed)
{
	struct peerdma_delays seen = { .size = sizeof(seen) };

	open_both(0);
	OK(PAIR(.answer = echo));
	peerdma_write32(card_logic(0), CAMERA + XDMA_CH_BAD_LENGTH, 1 << 20);
	EVENTUALLY(peerdma_pair_get_delays(pair, 0, &seen) == -EIO);
}

static void poll_until_frames_come(void)
{
	open_both(0);
	OK(PAIR(PEERDMA_PAIR_POLL, .answer = echo));
	EVENTUALLY(answers > 10);
}

static void ignore(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg)
{
	(void)frame, (void)reply, (void)arg;
	answers++;
}

CASE(a_free_ends_a_stream_that_is_polled)
{
	struct peerdma_frame *frame;
	char *memory;

	need_discrete_gpu();
	memory = gpu_alloc(2 * MIB);
	rig = rig_open("xdma0");
	in = start_in(register_buffer(rig, memory, 8 * SIZE, 0),
		      (struct peerdma_stream_config){ 0 });
	out = START(.flags = PEERDMA_STREAM_PLAYBACK);
	OK(PAIR(PEERDMA_PAIR_POLL, .answer = ignore));
	EVENTUALLY(answers > 10);
	gpu_free(memory);
	EQ(peerdma_stream_acquire(in, 0, &frame), -ESTALE);
	OK(peerdma_pair_release(pair));
}

CASE(so_do_a_kill_and_the_drivers_unloading)
{
	struct peerdma_frame *frame;
	pid_t pid = fork();
	int fd;

	if (!pid) {
		poll_until_frames_come();
		raise(SIGKILL);
	}
	EQ(wait_for(pid), 128 + SIGKILL);
	EVENTUALLY(!system_status().buffers);

	poll_until_frames_come();
	OK(peerdma_stream_fd(in, &fd));
	OK(shell("rmmod peerdma_xdma"));
	OK(ioctl(fd, PEERDMA_IOC_STREAM_POLL, 0UL));
	OK(shell("modprobe peerdma-xdma"));
	OK(peerdma_pair_release(pair));
	EVENTUALLY(peerdma_stream_acquire(in, 0, &frame) == -ENODEV);
}

static atomic_bool may_go_on;

static void linger(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg)
{
	answers++;
	while (!may_go_on)
		usleep(1000);
	echo(frame, reply, arg);
}

CASE(an_answer_keeps_its_memory_when_the_streams_are_released)
{
	struct peerdma_buffer *bufs[2];

	rig = rig_open("xdma0");
	for (int i = 0; i < 2; i++)
		OK(peerdma_buffer_alloc(rig.dev, NULL, 4 * SIZE, PEERDMA_ALLOC_HOST, &bufs[i]));
	in = start_in(bufs[0], (struct peerdma_stream_config){ 0 });
	out = start_in(bufs[1], (struct peerdma_stream_config){ .flags = PEERDMA_STREAM_PLAYBACK });
	OK(PAIR(.answer = linger));
	EVENTUALLY(answers == 1);
	OK(peerdma_stream_release(in) ?: peerdma_stream_release(out));
	OK(peerdma_buffer_release(bufs[0]) ?: peerdma_buffer_release(bufs[1]));
	may_go_on = true;
	OK(peerdma_pair_release(pair));
	EQ(answers, 2);
}

static void close_all(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg)
{
	while (!may_go_on)
		usleep(1000);
	OK(peerdma_close(rig.ctx));
	echo(frame, reply, arg);
}

CASE(an_answer_may_close_the_context)
{
	struct peerdma_delays seen = { .size = sizeof(seen) };

	open_both(0);
	OK(PAIR(.answer = close_all));
	may_go_on = true;
	EVENTUALLY(answers == 1);
	EVENTUALLY(peerdma_pair_get_delays(pair, 0, &seen) == -ESTALE &&
		   strstr(peerdma_last_error(), "the handle was released"));
}

static void say_nothing(const struct peerdma_frame *frame, struct peerdma_frame *reply, void *arg)
{
	(void)frame, (void)arg;
	reply->length = 0;
}

CASE(a_reply_that_cannot_be_sent_is_reported_and_no_slot_is_lost)
{
	struct peerdma_delays seen = { .size = sizeof(seen) };

	open_both(0);
	OK(PAIR(.answer = say_nothing));
	EVENTUALLY(peerdma_pair_get_delays(pair, 0, &seen));
	FAILS(peerdma_pair_get_delays(pair, 0, &seen), EINVAL, "length must be 1 to");
	OK(peerdma_pair_release(pair));
	for (int i = 0; i < 4; i++)
		CHECK(next_frame(in) && next_frame(out));
}

CASE(mistakes_are_refused)
{
	struct peerdma_stream_config config = { sizeof(config), 0, SIZE, 1, .spin_us = UINT32_MAX };
	size_t size;
	int fd;

	open_both(0);
	FAILS(peerdma_stream_buffer_size(rig.dev, &config, &size), EINVAL, "spins for");
	FAILS(PAIR(.cpu = 1), EINVAL, "PEERDMA_PAIR_ON_CPU");
	FAILS(PAIR(PEERDMA_PAIR_ON_CPU, .cpu = UINT32_MAX), EINVAL, "cannot run on CPU");
	FAILS(PAIR(1U << 9), EOPNOTSUPP, "not all known");
	FAILS(peerdma_pair_create(out, in, NULL, &pair), EINVAL, "capture first");
	EQ(peerdma_pair_create(NULL, NULL, NULL, &pair), -EINVAL);
	OK(PAIR(0));
	FAILS(PAIR(0), EBUSY, "in a pair already");

	OK(peerdma_stream_fd(in, &fd));
	CHECK(ioctl(fd, PEERDMA_IOC_STREAM_POLL, PEERDMA_MAX_POLL_RETRIES + 1UL) &&
	      errno == EINVAL);
	CHECK(ioctl(fd, PEERDMA_IOC_STREAM_START, 0UL) && errno == ENOTTY);
}
