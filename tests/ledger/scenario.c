// SPDX-License-Identifier: MIT
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <time.h>

#include "scenario.h"

#define CARDS 4
#define NOTES_SIZE 4096
#define SCENARIO_TIMEOUT 300

char card_name[16];
char *card, *channel;
bool is_litepcie;

static uint64_t state;
static char *notes; /* shared with the process that reports a failure */
static bool was_killed;

static struct memory {
	enum {
		GPU,
		HOST,
		DMABUF
	} kind;
	char *base;
	size_t size;
} memories[4 * MAX_SLOTS];
static size_t memory_count;

void note(const char *format, ...)
{
	size_t used = strlen(notes);
	va_list args;

	if (used + 2 >= NOTES_SIZE)
		return;
	notes[used++] = ' ';
	va_start(args, format);
	vsnprintf(notes + used, NOTES_SIZE - used, format, args);
	va_end(args);
}

uint32_t draw(uint32_t limit)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return (uint32_t)(((state ^ state >> 29) * 0xbf58476d1ce4e5b9) >> 32) % limit;
}

bool one_in(uint32_t count)
{
	return !draw(count);
}

bool draw_whether(uint32_t one_in_count, const char *name)
{
	bool drawn = one_in(one_in_count);

	if (drawn)
		note("%s", name);
	return drawn;
}

unsigned draw_among(const char *const *names, size_t count)
{
	unsigned index = draw((uint32_t)count);

	note("%s", names[index]);
	return index;
}

/* From less than a word of the card to several pages of the GPU. */
uint32_t draw_frame_size(bool whole_words)
{
	static const uint32_t limits[] = { 200, 4096, 20000, 150000 };
	uint32_t size = 8 + draw(limits[draw(ARRAY_SIZE(limits))]);

	if (one_in(6))
		size = (size + 4095) & ~4095U;
	if (whole_words || one_in(3) || is_litepcie)
		size = (size + 63) & ~63U;
	return size;
}

void nap(uint32_t limit)
{
	usleep(draw(limit));
}

static void ignore(int signal_number)
{
	(void)signal_number;
}

static void set_signals(suseconds_t interval_us)
{
	static timer_t timer;
	static bool made;
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	const struct timespec interval = { .tv_nsec = interval_us * 1000 };

	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	OK(made ? 0 : timer_create(CLOCK_MONOTONIC, &event, &timer));
	made = true;
	OK(timer_settime(timer, 0, &(struct itimerspec){ interval, interval }, NULL));
}

void draw_signals(void)
{
	if (draw_whether(4, "signals"))
		set_signals(2000 + draw(10000));
}

uint32_t get(unsigned reg)
{
	return peerdma_read32(channel, reg);
}

void set(unsigned reg, uint32_t value)
{
	peerdma_write32(channel, reg, value);
}

int64_t counter(unsigned reg)
{
	return (int64_t)peerdma_read64(channel, reg);
}

bool is_in_state(uint32_t wanted)
{
	return get(XDMA_CH_STATE) & wanted;
}

uint32_t draw_card_flags(void)
{
	uint32_t flags = XDMA_FLAG_LEDGER;

	flags |= draw_whether(2, "resume") ? XDMA_FLAG_RESUME : 0;
	flags |= draw_whether(2, "busy-waiting") ? XDMA_FLAG_BUSY_WAITING : 0;
	if (draw_whether(30, "mute"))
		peerdma_write32(card, XDMA_USER_CARD_HOSTILE, XDMA_CARD_MUTE);
	if (draw_whether(10, "late-writebacks"))
		set(XDMA_CH_LATE_WRITEBACK_US, 1 + draw(2000));
	return flags;
}

void pause_channel(void)
{
	set(XDMA_CH_STALL_AFTER, 0);
	set(XDMA_CH_FLAGS, get(XDMA_CH_FLAGS) | XDMA_FLAG_PAUSE);
}

void stall_channel(uint32_t limit)
{
	set(XDMA_CH_STALL_AFTER, 1 + draw(limit));
}

void resume_channel(void)
{
	set(XDMA_CH_STALL_AFTER, 0);
	set(XDMA_CH_FLAGS, get(XDMA_CH_FLAGS) & ~XDMA_FLAG_PAUSE);
}

void kill_card(void)
{
	was_killed = true;
	peerdma_write32(card, XDMA_USER_CARD_HOSTILE, XDMA_CARD_ALL_ONES);
}

uint64_t card_resets(void)
{
	return peerdma_read64(card, XDMA_USER_RESETS);
}

static struct peerdma_buffer *draw_buffer(struct rig rig, size_t size, struct ring *ring)
{
	struct memory *memory = &memories[memory_count++];
	struct peerdma_buffer *buf;
	int fd;

	memory->kind = DRAW_AMONG("gpu", "host", "dma-buf");
	memory->size = (size + 4095) & ~(size_t)4095;
	ring->has_dmabuf |= memory->kind == DMABUF;
	if (memory->kind != DMABUF) {
		memory->base =
			memory->kind == GPU ? gpu_alloc(memory->size) : pages_alloc(memory->size);
		return register_buffer(rig, memory->base, size, 0);
	}

	fd = udmabuf_alloc(memory->size, &memory->base);
	OK(peerdma_buffer_import(rig.ctx, fd, 0, size, 0, &buf));
	close(fd);
	return buf;
}

struct ring ring_create(struct rig rig, struct peerdma_stream_config config)
{
	struct ring ring = { 0 };
	size_t size;

	config.size = sizeof(config);
	config.slots = 1 + draw(MAX_SLOTS);
	config.offset = one_in(3) ? 64 * draw(1100) : 0;
	note("slots=%u offset=%u", config.slots, (unsigned)config.offset);

	ring.config = config;
	ring.count = draw_whether(3, "list") ? config.slots : 1;
	config.slots /= ring.count;
	OK(peerdma_stream_buffer_size(rig.dev, &config, &size));
	for (size_t i = 0; i < ring.count; i++)
		ring.bufs[i] = draw_buffer(rig, size, &ring);

	if (ring.count > 1)
		OK(peerdma_stream_create_list(rig.dev, ring.bufs, ring.count, &ring.config,
					      &ring.stream));
	else
		OK(peerdma_stream_create(rig.dev, ring.bufs[0], &ring.config, &ring.stream));
	return ring;
}

struct ring ring_create_shareable(struct rig rig, struct peerdma_stream_config config)
{
	const unsigned flags =
		PEERDMA_ALLOC_SHAREABLE | (DRAW_AMONG("gpu", "host") ? PEERDMA_ALLOC_HOST : 0);
	struct ring ring = { .count = 1, .config = config, .is_shareable = true };
	size_t size;

	ring.config.size = sizeof(config);
	ring.config.slots = 1 + draw(MAX_SLOTS);
	ring.config.offset = one_in(3) ? 64 * draw(1100) : 0;
	note("shareable slots=%u offset=%u", ring.config.slots, (unsigned)ring.config.offset);
	OK(peerdma_stream_buffer_size(rig.dev, &ring.config, &size));
	OK(peerdma_buffer_alloc(rig.dev, NULL, size, flags, ring.bufs));
	OK(peerdma_stream_create(rig.dev, ring.bufs[0], &ring.config, &ring.stream));
	return ring;
}

/* Only an engine that waits may keep the memory. */
void ring_release(struct ring *ring)
{
	bool waited = is_in_state(XDMA_STATE_BUSY);
	int err = peerdma_stream_release(ring->stream);

	EQ(err, err && waited ? -EBUSY : 0);
	for (size_t i = 0; i < ring->count; i++) {
		err = peerdma_buffer_release(ring->bufs[i]);
		EQ(err, err && waited ? -EBUSY : 0);
	}
}

static void free_memories(void)
{
	for (; memory_count; memory_count--) {
		struct memory *memory = &memories[memory_count - 1];

		if (memory->kind == GPU)
			gpu_free(memory->base);
		else
			OK(munmap(memory->base, memory->size));
	}
}

/* Move one whole packet, so that neither the card nor the driver is left in the middle of one. */
static void finish_packet(bool playback)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.flags = playback ? PEERDMA_STREAM_PLAYBACK : PEERDMA_STREAM_PACKETS,
		.frame_size = playback ? 64 : 256 * KIB,
		.slots = 1,
		.limit = !playback,
	};
	struct rig rig = rig_open(card_name);
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;
	struct peerdma_frame *frame;

	OK(peerdma_buffer_alloc(rig.dev, NULL, config.frame_size + 64, PEERDMA_ALLOC_HOST, &buf));
	OK(peerdma_stream_create(rig.dev, buf, &config, &stream));
	set(XDMA_CH_STALL_AFTER, 0);
	set(XDMA_CH_FRAME_SIZE, playback ? 0 : 64);
	set(XDMA_CH_FRAME_RATE, 0);
	set(XDMA_CH_NEXT_LENGTH, 0);
	set(XDMA_CH_LENGTH_SPREAD, 0);
	set(XDMA_CH_LATE_WRITEBACK_US, 0);
	set(XDMA_CH_FRAME_BUDGET, XDMA_BUDGET_UNLIMITED);
	set(XDMA_CH_FLAGS, XDMA_FLAG_RESUME);

	OK(peerdma_stream_start(stream));
	do {
		frame = next_frame(stream);
		OK(peerdma_stream_queue(stream, frame));
	} while (frame->flags & PEERDMA_FRAME_PARTIAL);
	OK(playback ? peerdma_stream_drain(stream, WAIT_MS, NULL) : 0);
	OK(peerdma_stream_release(stream));
	OK(peerdma_buffer_release(buf));
	rig_close(rig);
}

static void tidy_up(bool playback)
{
	set_signals(0);
	peerdma_write32(card, XDMA_USER_CARD_HOSTILE, 0);
	peerdma_write32(card, XDMA_USER_RATE, 200 * 1000 * 1000);
	if (is_litepcie) {
		peerdma_write32(card, XDMA_USER_RATE, LITEPCIE_RATE);
		set(XDMA_CH_NEXT_LENGTH, 0);
		set(XDMA_CH_STALL_AFTER, 0);
		set(XDMA_CH_CLEAR, 1);
		EVENTUALLY(!is_in_state(XDMA_STATE_MID_FRAME));
	} else {
		finish_packet(playback);
	}
	CHECK(!is_in_state(XDMA_STATE_BUSY | XDMA_STATE_MID_FRAME));
	free_memories();
	set(XDMA_CH_FRAME_BUDGET, 0);
	set(XDMA_CH_CLEAR, 1);
}

static unsigned setting(const char *name, unsigned otherwise)
{
	const char *text = getenv(name);

	return text ? (unsigned)strtoul(text, NULL, 0) : otherwise;
}

static const char *card_address(unsigned index)
{
	return is_litepcie ? litepcie_address(index) : pci_find(0x10ee, 0x7024, index);
}

/* A seed always runs on the same card. */
static void work(unsigned index, void (*scenario)(void), bool playback)
{
	unsigned first = setting("SEED", 0), count = setting("SCENARIOS", 40);

	snprintf(card_name, sizeof(card_name), "%s", card_address(index));
	card = is_litepcie ? litepcie_bench(index) : card_logic(index);
	channel = card + (playback ? XDMA_USER_H2C(0) : XDMA_USER_C2H(0));
	tidy_up(playback);

	for (unsigned seed = first; seed < first + count; seed++) {
		uint64_t resets = card_resets();

		if (seed % CARDS != index)
			continue;
		alarm(SCENARIO_TIMEOUT);
		state = seed;
		was_killed = false;
		snprintf(notes, NOTES_SIZE, "SEED=%u SCENARIOS=1, on card %u:", seed, index);
		scenario();
		note("end");
		tidy_up(playback);
		EQ(card_resets(), resets + was_killed);
	}
}

void run_scenarios(void (*scenario)(void), bool playback)
{
	char(*all_notes)[NOTES_SIZE] =
		mmap(NULL, (size_t)CARDS * NOTES_SIZE, PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t workers[CARDS];
	int failures = 0;

	CHECK(all_notes != MAP_FAILED);
	is_litepcie = has_litepcie();
	if (is_litepcie && playback)
		skip("LitePCIe takes no playback");
	card_address(CARDS - 1);
	OK(lab_gpu_set("scatter", "all"));
	alarm(0);

	for (unsigned i = 0; i < CARDS; i++) {
		notes = all_notes[i];
		workers[i] = fork();
		if (!workers[i]) {
			work(i, scenario, playback);
			_exit(0);
		}
	}
	for (unsigned i = 0; i < CARDS; i++) {
		int status = wait_for(workers[i]);

		if (status)
			printf("# status %d after %s\n", status, all_notes[i]);
		failures += !!status;
	}
	if (failures)
		shell("dmesg | grep peerdma | tail | sed 's/^/# /'");
	EQ(failures, 0);
}
