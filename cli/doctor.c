// SPDX-License-Identifier: MIT
/* peerdma doctor: what to examine, and in which order. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "doctor/doctor.h"

#define DEFAULT_TIMEOUT 5

struct search {
	const char *name;
	struct card *card;
};

static int match_device(const struct peerdma_device_info *info, void *arg)
{
	const struct search *search = arg;
	struct card *card = search->card;

	card->bound = card->on_pci ? !strcmp(info->address, card->fn.address) :
				     !strcmp(info->name, search->name) ||
					     (*info->node && !strcmp(info->node, search->name));
	if (card->bound)
		card->info = *info;
	return card->bound;
}

/* Returns false if @name is neither a peerdma device nor a PCI function. */
static bool card_find(const char *name, struct card *card)
{
	struct search search = { name, card };

	*card = (struct card){ 0 };
	card->on_pci = pci_find(name, &card->fn);
	if (peerdma_device_list(match_device, &search) > 0 && !card->on_pci)
		card->on_pci = pci_find(card->info.address, &card->fn);
	return card->bound || card->on_pci;
}

/* Returns the GPU for @card, and examines that GPU unless an earlier card has used it. */
static const struct gpu *gpu_for(struct doctor *d, const struct card *card)
{
	struct gpu *gpu = malloc(sizeof(*gpu));

	if (!gpu)
		exit(complain("out of memory"));
	gpu_find(d, card, gpu);
	for (const struct gpu *old = d->examined; old; old = old->next) {
		if (!strcmp(old->number, gpu->number) &&
		    !strcmp(old->fn.address, gpu->fn.address)) {
			free(gpu);
			return old;
		}
	}

	gpu->next = d->examined;
	d->examined = gpu;
	examine_gpu(d, gpu);
	examine_gpu_sources(d, gpu);
	if (gpu->on_pci && !card->on_pci)
		examine_path(d, NULL, gpu);
	return gpu;
}

static void examine_in_motion(struct doctor *d, const struct card *card, const struct gpu *gpu)
{
	bool is_for_report = d->bug_report && card->bound && card->on_pci;
	bool agreed = is_for_report && !transfer_obstacle(card) && !card_is_in_use(card) &&
		      ask_for_safety_checks(d, card);
	enum source source = SOURCE_NONE;

	if (agreed || (d->transfer && d->device))
		source = examine_transfers(d, card, gpu, agreed);
	if (is_for_report)
		examine_safety(d, card, gpu, source, agreed);
	if (card->bound && card->on_pci)
		examine_engines(d, card, source != SOURCE_NONE);
}

static void examine(struct doctor *d, const struct card *card)
{
	const struct gpu *gpu = gpu_for(d, card);

	examine_card(d, card, gpu);
	if (card->on_pci) {
		examine_iommu(d, card, gpu);
		examine_path(d, card, gpu);
	}
	if (d->bug_report && card->on_pci)
		bug_report_add_card(d, card);
	examine_in_motion(d, card, gpu);
}

static void examine_if_card(const struct pci_function *fn, void *arg)
{
	struct card card;

	if (card_find(fn->address, &card) && (card.bound || is_fpga(fn)))
		examine(arg, &card);
}

static int add_name(const struct peerdma_device_info *info, void *names)
{
	append(names, 256, "%s%s", *(char *)names ? ", " : "", info->name);
	return 0;
}

/*
 * Examine every card. This also runs when the DEVICE argument matches nothing, because the user may
 * have named a card whose driver is not loaded.
 */
static void examine_all(struct doctor *d)
{
	static const struct card none;
	const char *missing = d->device;
	struct report *r = &d->report;
	char names[256] = "";

	d->device = NULL;
	d->yes = false;
	pci_for_each(examine_if_card, d);
	if (d->examined && !missing)
		return;
	if (!d->examined)
		gpu_for(d, &none);

	report_section(r, missing ? missing : "device", "Device%s%s", missing ? " " : "",
		       missing ? missing : "");
	check_begin(r, "device.driver");
	peerdma_device_list(add_name, names);
	if (missing)
		check_end(
			r, VERDICT_FAILED,
			"there is no device '%.64s', only: %s; give the card's address from lspci "
			"-D. If it is not there, check its power, and reboot once its FPGA is "
			"programmed",
			missing, names);
	else
		check_end(r, VERDICT_WARNING,
			  "no card is bound, and no FPGA is on the bus; give your card's address "
			  "from lspci -D: peerdma doctor ADDRESS");
}

static void check_arguments(const struct command *command, const struct doctor *d,
			    const struct card *card)
{
	if (d->transfer && !d->device)
		usage_error(command, "--transfer needs a DEVICE, because it uses the card");
	if (!d->transfer && !d->bug_report &&
	    (d->size.bytes || d->channel || d->card_address || d->timeout > 0 || d->loopback ||
	     d->fifo))
		usage_error(command, "--size, --channel, --card-address, --fifo, --loopback and "
				     "--timeout go with --transfer or --report");
	if (d->yes && (!d->bug_report || !d->device))
		usage_error(command, "--yes goes with --report and a DEVICE");
	if (card->bound && (card->info.capabilities & PEERDMA_CAN_TRANSFER ? d->loopback : d->fifo))
		usage_error(command,
			    "--loopback is for a card that streams, and --fifo for one that "
			    "is memory-mapped");
	if (d->size.bytes && d->size.bytes < PATTERN_PROOF)
		usage_error(command, "--size is too small to prove anything; give %d bytes or more",
			    PATTERN_PROOF);
	if (card->fn.is_bridge)
		usage_error(command, "%s is a bridge; give the address of a device behind it",
			    card->fn.address);
	if (!card->bound && is_nvidia_gpu(&card->fn))
		usage_error(command, "%s is a GPU; give it with --gpu", card->fn.address);
}

static void finish(struct doctor *d)
{
	while (d->examined) {
		struct gpu *gpu = d->examined;

		d->examined = gpu->next;
		free(gpu);
	}
	peerdma_close(d->ctx);
}

int run_doctor(const struct command *command, char **argv)
{
	struct doctor d = { .report.json.file = stdout };
	const struct argument options[] = {
		{ "[DEVICE]", NULL,
		  "a name from peerdma list, or a PCI address (default: all cards)", OPTION_TEXT,
		  &d.device },
		{ "--gpu", "GPU", "its UUID, PCI address or CUDA's number (default: the nearest)",
		  OPTION_TEXT, &d.gpu },
		{ "--strict", NULL, "exit with 1 after a warning or an unknown too", OPTION_FLAG,
		  &d.strict },
		{ "--json", NULL, "report as JSON", OPTION_FLAG, &d.report.as_json },
		{ "--transfer", NULL, "move real data: takes frames, or OVERWRITES card memory",
		  OPTION_FLAG, &d.transfer },
		{ "--loopback", NULL, "send the card the test pattern, for its design to give back",
		  OPTION_FLAG, &d.loopback },
		{ "--fifo", NULL, "the card address is that of an empty FIFO", OPTION_FLAG,
		  &d.fifo },
		{ "--size", "SIZE", "of the transfer (default: 4K of card memory, or frames of 1M)",
		  OPTION_SIZE, &d.size },
		{ "--card-address", "N", "of the card memory to overwrite (default: 0)",
		  OPTION_NUMBER, &d.card_address, 0, UINT64_MAX },
		{ "--channel", "N", "of the card (default: 0)", OPTION_NUMBER, &d.channel, 0, 255 },
		{ "--timeout", "SECONDS",
		  "give up when the card is silent for so long (default: 5)", OPTION_SECONDS,
		  &d.timeout },
		{ "--report", "[FILE]",
		  "write all that a bug report needs, and offer the safety checks", OPTION_MAYBE,
		  &d.bug_report },
		{ "--yes", NULL, "run the safety checks without asking", OPTION_FLAG, &d.yes,
		  .letter = 'y' },
		{ 0 },
	};
	struct card card = { 0 };
	enum verdict worst;
	struct gpu gpu;
	bool found;

	parse_options(command, options, argv);
	/* In "--report xdma0" the word is the device. A file's name has a dot or a slash. */
	if (d.bug_report && !d.device &&
	    ((*d.bug_report && !strpbrk(d.bug_report, "./")) || card_find(d.bug_report, &card) ||
	     pd_pci_address(d.bug_report, card.fn.address))) {
		d.device = d.bug_report;
		d.bug_report = "";
	}
	found = d.device && card_find(d.device, &card);
	check_arguments(command, &d, &card);
	if (!(d.timeout > 0))
		d.timeout = DEFAULT_TIMEOUT;

	if (peerdma_open(&d.ctx))
		return complain_of_library();
	if (d.gpu && gpu_find(&d, &card, &gpu) == -ENOENT) {
		finish(&d);
		usage_error(command, "--gpu: %s", gpu.problem);
	}

	if (d.bug_report)
		bug_report_open(&d, command);
	report_begin(&d.report);
	examine_module(&d);
	examine_access(&d);
	examine_host_source(&d);
	if (found)
		examine(&d, &card);
	else
		examine_all(&d);
	worst = report_end(&d.report);
	fflush(stdout);
	if (d.bug_report && bug_report_close(&d))
		worst = VERDICT_FAILED;

	finish(&d);
	return worst >= (d.strict ? VERDICT_UNKNOWN : VERDICT_FAILED) ? EXIT_FAILURE : EXIT_SUCCESS;
}
