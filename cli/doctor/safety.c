// SPDX-License-Identifier: MIT
/*
 * Taking memory away from a card under DMA, in each way that a program can. Each check then fills
 * that memory, or its likeliest successor, with a mark, and looks whether the card still writes.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../card-state.h"
#include "load.h"

#define MARK 0xa5
#define WATCH_US 300000
#define REPORT_THIS "do not use peerdma with this card, and send us the report"

/* What became of the memory once it was taken away. */
struct outcome {
	int ending; /* the error that the program got, or 0 if it is dead */
	size_t damaged;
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

static size_t count_damage(const uint8_t *memory)
{
	size_t count = 0;

	for (size_t i = 0; i < LOAD_SIZE; i++)
		count += memory[i] != MARK;
	return count;
}

static void judge(struct report *r, const struct card *card, const char *how,
		  struct outcome outcome)
{
	struct card_state state;

	card_state_read(&card->info, &state);
	fact_count(r, "damaged_bytes", outcome.damaged);
	if (outcome.damaged)
		check_end(r, VERDICT_FAILED, "the card changed %zu bytes after %s; " REPORT_THIS,
			  outcome.damaged, how);
	else if (outcome.ending && outcome.ending != -ESTALE && state.health == CARD_WORKING)
		check_end(r, VERDICT_FAILED,
			  "after %s the program got '%s', and not that its memory "
			  "had gone; " REPORT_THIS,
			  how, strerror(-outcome.ending));
	else if (state.health != CARD_WORKING)
		check_end(
			r, VERDICT_WARNING,
			"no byte landed after %s, but the engine did not stop and the card was "
			"fenced; each such ending resets it, so check that its source keeps moving",
			how);
	else
		check_end(r, VERDICT_OK, "the engine stopped at %s, and no byte landed after it",
			  how);
}

static void end_unstarted(struct report *r, int err)
{
	if (err == -ETIMEDOUT)
		check_end(r, VERDICT_UNKNOWN, "too little data came; raise --timeout");
	else
		check_end_by_library(r, VERDICT_UNKNOWN, "see the checks above");
}

/* CUDA gives the pages that were freed last to the next allocation. Returns a CUresult. */
static unsigned watch_successor(const struct cuda_memory *cuda, uint8_t *copy, size_t *damaged)
{
	void *successor;
	unsigned result = cuda->alloc(&successor, LOAD_SIZE);

	if (result)
		return result;
	memset(copy, MARK, LOAD_SIZE);
	result = cuda->upload(successor, copy, LOAD_SIZE);
	usleep(WATCH_US);
	result = result ?: cuda->download(copy, successor, LOAD_SIZE);
	*damaged = count_damage(copy);
	cuda->free(successor);
	return result;
}

static void free_under_dma(struct report *r, struct load *load, const struct cuda_memory *cuda,
			   uint8_t *copy)
{
	struct outcome outcome = { 0 };
	void *memory;
	unsigned result = cuda->alloc(&memory, LOAD_SIZE);
	int err = result ? 0 : load_start(load, memory);

	if (err)
		end_unstarted(r, err);
	if (!result)
		result = cuda->free(memory);
	if (err)
		return;

	result = result ?: watch_successor(cuda, copy, &outcome.damaged);
	if (result) {
		check_end(r, VERDICT_UNKNOWN, "CUDA gave error %u", result);
		return;
	}
	outcome.ending = load_await_end(load);
	judge(r, load->card, "cudaFree", outcome);
}

static void check_free(struct report *r, struct load load, const struct gpu *gpu, uint8_t *copy)
{
	struct cuda_memory cuda;

	check_begin(r, "safety.free");
	if (!gpu->pins || gpu->integrated || nvidia_begin(gpu->info.number, &cuda)) {
		check_end(r, VERDICT_SKIPPED, "no cudaMalloc memory takes DMA here");
		return;
	}
	free_under_dma(r, &load, &cuda, copy);
	load_close(&load);
	nvidia_end();
}

/* The kernel keeps pages in quarantine from their next owner, but not from this second mapping. */
static void watch_pages(struct report *r, const struct card *card, const char *how, uint8_t *pages,
			int ending)
{
	struct card_state state;

	card_state_read(&card->info, &state);
	memset(pages, MARK, LOAD_SIZE);
	usleep(WATCH_US);
	if (state.quarantined && count_damage(pages))
		check_end(r, VERDICT_OK, "the engine waited for data at %s, so its memory was kept",
			  how);
	else
		judge(r, card, how, (struct outcome){ ending, count_damage(pages) });
}

/* @pages are shared, so that a second mapping of them can be made. */
static void check_unmap(struct report *r, struct load load, uint8_t *pages)
{
	void *memory = mremap(pages, 0, LOAD_SIZE, MREMAP_MAYMOVE);
	int err = load_start(&load, memory);

	check_begin(r, "safety.unmap");
	if (err)
		end_unstarted(r, err);
	munmap(memory, LOAD_SIZE);
	if (!err) {
		int ending = load_await_end(&load);

		/* This waits for the teardown, which a worker has begun. */
		peerdma_get_status(load.ctx,
				   &(struct peerdma_status){ sizeof(struct peerdma_status) });
		watch_pages(r, load.card, "munmap", pages, ending);
	}
	load_close(&load);
}

static void check_kill(struct report *r, struct load load, uint8_t *pages)
{
	int status = 0;
	pid_t child;

	check_begin(r, "safety.kill");
	fflush(NULL);
	child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (!load_start(&load, pages))
			raise(SIGKILL);
		_exit(EXIT_FAILURE);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFSIGNALED(status)) {
		check_end(r, VERDICT_UNKNOWN, "a second process got no data; raise --timeout");
		return;
	}
	peerdma_get_status(load.d->ctx, &(struct peerdma_status){ sizeof(struct peerdma_status) });
	watch_pages(r, load.card, "kill -9", pages, 0);
}

static void check_afterwards(struct report *r, struct load load)
{
	int err = load_start(&load, NULL);

	check_begin(r, "safety.afterwards");
	if (err == -ETIMEDOUT)
		check_end(r, VERDICT_FAILED,
			  "the card moves no more data; its logic must go on after its engine has "
			  "stopped in mid-frame, and may need its settings again after a reset");
	else if (err)
		check_end_by_library(r, VERDICT_FAILED, "see dmesg");
	else
		check_end(r, VERDICT_OK, "the card moves data again");
	load_close(&load);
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
	const struct load load = { .d = d, .card = card, .source = source };
	struct report *r = &d->report;
	uint8_t *pages =
		mmap(NULL, LOAD_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		exit(complain("out of memory"));
	if (reason) {
		check_begin(r, "safety.free");
		check_end(r, VERDICT_SKIPPED, "%s", reason);
	} else {
		check_free(r, load, gpu, pages);
		check_unmap(r, load, pages);
		check_kill(r, load, pages);
		check_afterwards(r, load);
		if (source == SOURCE_LOOPBACK)
			load_drain(d, card);
	}
	munmap(pages, LOAD_SIZE);
}
