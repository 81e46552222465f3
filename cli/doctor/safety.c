// SPDX-License-Identifier: MIT
/*
 * Taking memory away from a card under DMA, in each way that a program can. Each check then fills
 * that memory, or its likeliest successor, with a mark, and looks whether the card still writes.
 */
#include <errno.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../card-state.h"
#include "load.h"

#define MARK 0xa5
#define WATCH_US 300000
#define TRIES 5
#define SUCCESSOR_SCALE 3
/* A fast card must still be filling the first. The second fits the default RLIMIT_MEMLOCK. */
#define AMPLE_SIZE (32 << 20)
#define SMALL_SIZE (4 << 20)
#define REPORT_THIS "do not use peerdma with this card, and send us the report"

/* One try, and what became of the memory once it was taken away. */
struct outcome {
	bool was_under_dma;
	bool was_kept; /* in quarantine */
	int ending;    /* the error that the program got, or -ESTALE if it is dead */
	size_t damaged;
	char problem[512]; /* why it could not be made */
};

struct bench {
	struct load load;
	struct cuda_memory cuda;
	uint8_t *pages; /* shared, so that a second mapping or a second process can have them */
};

bool ask_for_safety_checks(const struct doctor *d, const struct card *card)
{
	char answer[16] = "";

	if (d->yes)
		return true;
	fflush(stdout);
	fprintf(stderr, "\nThe safety checks free memory while %s writes to it.\n",
		card->info.name);
	if (card->info.capabilities & PEERDMA_CAN_TRANSFER)
		fprintf(stderr, "They OVERWRITE its memory at %#" PRIx64 ".\n", d->card_address);
	else
		fprintf(stderr,
			"They take the data of its channel %" PRIu64
			", and SEND it the test pattern if it is silent.\n",
			d->channel);
	fputs("A fault could reset the card or crash this machine. Run them? [y/N] ", stderr);
	if (!fgets(answer, sizeof(answer), stdin) || !isatty(STDIN_FILENO))
		fputc('\n', stderr);
	answer[strcspn(answer, " \r\n")] = '\0';
	return !strcasecmp(answer, "y") || !strcasecmp(answer, "yes");
}

static size_t count_damage(const struct bench *b)
{
	size_t count = 0;

	if (*b->pages == MARK && !memcmp(b->pages, b->pages + 1, b->load.size - 1))
		return 0;
	for (size_t i = 0; i < b->load.size; i++)
		count += b->pages[i] != MARK;
	return count;
}

static bool start(struct bench *b, void *memory, struct outcome *o)
{
	int err = load_start(&b->load, memory);

	if (err)
		snprintf(o->problem, sizeof(o->problem), "%s",
			 err == -ETIMEDOUT ? "too little data came; raise --timeout" :
					     peerdma_last_error());
	return !err;
}

static void finish(struct bench *b, struct outcome *o)
{
	uint64_t written;

	o->ending = load_finish(&b->load, &written);
	o->was_under_dma = written < load_total(&b->load);
}

/*
 * A stray write goes to whatever has the freed memory's place in BAR1. That is likely to lie in the
 * next pin, if it is larger than all that the freed memory had. Returns a CUresult.
 */
static unsigned watch_successor(struct bench *b, struct outcome *o)
{
	const size_t step = b->load.size, size = SUCCESSOR_SCALE * step;
	struct peerdma_buffer *pin = NULL;
	char *successor;
	unsigned result = b->cuda.alloc((void **)&successor, size);

	if (result)
		return result;
	memset(b->pages, MARK, step);
	for (size_t at = 0; !result && at < size; at += step)
		result = b->cuda.upload(successor + at, b->pages, step);
	if (peerdma_buffer_register(b->load.ctx, successor, size, 0, &pin))
		snprintf(o->problem, sizeof(o->problem), "%s", peerdma_last_error());

	usleep(WATCH_US);
	for (size_t at = 0; !result && at < size; at += step) {
		result = b->cuda.download(b->pages, successor + at, step);
		o->damaged += count_damage(b);
	}
	peerdma_buffer_release(pin);
	b->cuda.free(successor);
	return result;
}

static void try_free(struct bench *b, struct outcome *o)
{
	void *memory;
	unsigned result = b->cuda.alloc(&memory, b->load.size);
	bool is_started = !result && start(b, memory, o);

	result = result ?: b->cuda.free(memory);
	if (!result && is_started)
		result = watch_successor(b, o);
	if (result)
		snprintf(o->problem, sizeof(o->problem), "CUDA gave error %u", result);
	else if (is_started)
		finish(b, o);
}

/* The kernel keeps pages in quarantine from their next owner, but not from this second mapping. */
static void watch_pages(struct bench *b, struct outcome *o)
{
	struct peerdma_status status = { .size = sizeof(status) };
	struct card_state state;

	/* This waits for the teardown, which a worker may have begun. */
	peerdma_get_status(b->load.d->ctx, &status);
	card_state_read(&b->load.card->info, &state);
	o->was_kept = state.quarantined;
	memset(b->pages, MARK, b->load.size);
	usleep(WATCH_US);
	o->damaged = o->was_kept ? 0 : count_damage(b);
}

static void try_unmap(struct bench *b, struct outcome *o)
{
	void *memory = mremap(b->pages, 0, b->load.size, MREMAP_MAYMOVE);
	bool is_started = start(b, memory, o);

	munmap(memory, b->load.size);
	if (is_started) {
		watch_pages(b, o);
		finish(b, o);
	}
}

/* The card fills the memory in order, so its end shows whether it had finished. */
static void try_kill(struct bench *b, struct outcome *o)
{
	uint8_t *last = b->pages + load_total(&b->load) - PATTERN_PROOF;
	int status = 0;
	pid_t child;

	memset(last, MARK, PATTERN_PROOF);
	fflush(NULL);
	child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (!load_start(&b->load, b->pages))
			raise(SIGKILL);
		_exit(EXIT_FAILURE);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFSIGNALED(status)) {
		snprintf(o->problem, sizeof(o->problem), "a forked child got no data");
		return;
	}
	o->was_under_dma = *last == MARK && !memcmp(last, last + 1, PATTERN_PROOF - 1);
	o->ending = -ESTALE;
	watch_pages(b, o);
}

static bool works(const struct card *card)
{
	struct card_state state;

	card_state_read(&card->info, &state);
	return state.health == CARD_WORKING;
}

static void check(struct report *r, struct bench *b, const char *how,
		  void (*try)(struct bench *b, struct outcome *o))
{
	struct outcome o = { 0 };

	for (int i = 0; i < TRIES && !o.was_under_dma && !o.damaged && !*o.problem; i++) {
		try(b, &o);
		load_close(&b->load);
	}

	fact_count(r, "damaged_bytes", o.damaged);
	if (*o.problem)
		check_end_by_error(r, VERDICT_UNKNOWN, o.problem, "see the checks above");
	else if (o.damaged)
		check_end(r, VERDICT_FAILED, "the card changed %zu bytes after %s; " REPORT_THIS,
			  o.damaged, how);
	else if (!works(b->load.card))
		check_end(
			r, VERDICT_WARNING,
			"no byte landed after %s, but the engine did not stop and the card was "
			"fenced; each such ending resets it, so check that its source keeps moving",
			how);
	else if (!o.was_under_dma)
		check_end(
			r, VERDICT_UNKNOWN,
			"the card had filled the memory before %s each time; slow its source down",
			how);
	else if (o.ending != -ESTALE)
		check_end(
			r, VERDICT_FAILED,
			"after %s the program got '%s', and not that its memory had gone; " REPORT_THIS,
			how, strerror(-o.ending));
	else if (o.was_kept)
		check_end(r, VERDICT_OK, "the engine waited for data at %s, so its memory was kept",
			  how);
	else
		check_end(r, VERDICT_OK, "the engine stopped at %s, and no byte landed after it",
			  how);
}

static void check_afterwards(struct report *r, struct load *load)
{
	int err = load_start(load, NULL);

	check_begin(r, "safety.afterwards");
	if (err && err != -ETIMEDOUT)
		check_end_by_library(r, VERDICT_FAILED, "see dmesg");
	load_close(load);
	if (err == -ETIMEDOUT)
		check_end(r, VERDICT_FAILED,
			  "the card moves no more data; its logic must go on after its engine has "
			  "stopped in mid-frame, and may need its settings again after a reset");
	else if (!err && !works(load->card))
		check_end(
			r, VERDICT_WARNING,
			"the card moves data again, but an ordinary stop has left it fenced; see dmesg");
	else if (!err)
		check_end(r, VERDICT_OK, "the card moves data again");
}

static void check_all(struct report *r, struct bench *b, const struct gpu *gpu)
{
	check_begin(r, "safety.free");
	if (gpu->pins && !gpu->integrated && !nvidia_begin(gpu->info.number, &b->cuda)) {
		check(r, b, "cudaFree", try_free);
		nvidia_end();
	} else {
		check_end(r, VERDICT_SKIPPED, "no cudaMalloc memory takes DMA here");
	}
	check_begin(r, "safety.unmap");
	check(r, b, "munmap", try_unmap);
	check_begin(r, "safety.kill");
	check(r, b, "kill -9", try_kill);
	check_afterwards(r, &b->load);
	if (b->load.source == SOURCE_LOOPBACK)
		load_drain(&b->load);
}

static const char *reason_to_skip(const struct doctor *d, const struct card *card,
				  enum source source, bool agreed)
{
	if (transfer_obstacle(card))
		return "the doctor cannot make this card move data";
	if (card_is_in_use(card))
		return "a program has the card open";
	if (!agreed)
		return "not run, because they were not agreed to; answer y, or give --yes";
	if (d->fifo)
		return "they need card memory, and not a FIFO";
	return source == SOURCE_NONE ? "they need a transfer that passes" : NULL;
}

void examine_safety(struct doctor *d, const struct card *card, const struct gpu *gpu,
		    enum source source, bool agreed)
{
	const char *reason = reason_to_skip(d, card, source, agreed);
	struct bench b = { .load = { .d = d, .card = card, .source = source, .size = SMALL_SIZE } };
	struct rlimit limit = { 0 };

	if (reason) {
		check_begin(&d->report, "safety.free");
		check_end(&d->report, VERDICT_SKIPPED, "%s", reason);
		return;
	}
	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur >= 2UL * AMPLE_SIZE || has_capability(CAP_IPC_LOCK))
		b.load.size = AMPLE_SIZE;
	b.pages =
		mmap(NULL, b.load.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (b.pages == MAP_FAILED)
		exit(complain("out of memory"));
	check_all(&d->report, &b, gpu);
	munmap(b.pages, b.load.size);
}
