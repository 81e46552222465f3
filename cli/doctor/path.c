// SPDX-License-Identifier: MIT
/* The PCIe path from a card to the GPU: its shape, its links, ACS and sockets. */
#include <string.h>
#include <sys/param.h>

#include "../sysfs.h"
#include "doctor.h"
#include "pci-tree.h"

#define VENDOR_AMPERE 0x1def
#define TREE_INDENT 11
#define PROVE "check with --transfer that data arrives"

enum end {
	CARD,
	GPU,
	ENDS,
};

struct path {
	struct pci_branch branches[ENDS]; /* empty for an end that is not on the bus */
	size_t shared;
	bool has_both, has_one_root;
	bool translated, gpu_is_integrated;
	const char *card_name;
	const char *impassable_host; /* the host's name, if it passes no peer-to-peer data */
	const char *note;	     /* added to findings in a virtual machine; otherwise empty */
};

/* The root complexes that carry no data between two devices, according to NVIDIA's driver. */
static const struct {
	uint16_t vendor, first_device, last_device;
	const char *name;
} impassable_hosts[] = {
	{ VENDOR_NVIDIA, 0x22b1, 0x22b4, "Grace" },
	{ VENDOR_NVIDIA, 0x22b8, 0x22b9, "Grace" },
	{ VENDOR_AMPERE, 0xe000, 0xe110, "Ampere Altra" },
	{ VENDOR_AMPERE, 0xe200, 0xe207, "AmpereOne" },
};

static void note_impassable_host(const struct pci_function *fn, void *arg)
{
	struct path *path = arg;

	for (size_t i = 0; i < ARRAY_SIZE(impassable_hosts); i++)
		if (fn->vendor == impassable_hosts[i].vendor &&
		    fn->device >= impassable_hosts[i].first_device &&
		    fn->device <= impassable_hosts[i].last_device)
			path->impassable_host = impassable_hosts[i].name;
}

static bool any_host_is_allowed(void)
{
	return sysfs_contains("/sys/module/peerdma/parameters", "any_host_bridge", "Y");
}

/* The depth at which a walk of a branch starts. The GPU's walk skips the shared bridges. */
static size_t first_own(const struct path *path, enum end end)
{
	return end == GPU ? path->shared : 0;
}

static const char *role_of(const struct pci_branch *branch, size_t depth, enum end end)
{
	if (depth + 1 == branch->count)
		return end == GPU ? "gpu" : "card";
	return !depth ? "root port" : depth % 2 ? "switch" : "switch port";
}

static const char *link_text(struct pci_link link, char text[32])
{
	snprintf(text, 32, "%g GT/s x%u", link.speed, link.width);
	return text;
}

static bool is_below(struct pci_link link, struct pci_link other)
{
	return link.speed < other.speed || link.width < other.width;
}

static void draw_hop(struct report *r, const struct path *path, enum end end, size_t depth)
{
	const struct pci_branch *branch = &path->branches[end];
	const struct pci_hop *hop = &branch->hops[depth];
	bool is_card = end == CARD && depth + 1 == branch->count;
	/* Where the branches part, a vertical line runs past the card's down to the GPU's. */
	size_t fork = end == CARD && path->has_one_root ? path->shared : SIZE_MAX;
	char text[32];

	report_text(r, "%*s", TREE_INDENT, "");
	for (size_t i = 0; i < depth; i++)
		report_text(r, "%s", i == fork ? "|  " : "   ");
	report_text(r, "%c- %s  %s", depth == fork ? '|' : '`', hop->fn.address,
		    is_card && path->card_name ? path->card_name : role_of(branch, depth, end));
	if (hop->link.width)
		report_text(r, ", %s", link_text(hop->link, text));
	if (hop->link.width && is_below(hop->link, hop->best))
		report_text(r, " (can do %s)", link_text(hop->best, text));
	if (hop->acs == PCI_ACS_REDIRECT)
		report_text(r, ", ACS redirect");
	report_text(r, "\n");
}

static void draw_tree(struct report *r, const struct path *path)
{
	for (enum end end = CARD; end < ENDS; end++) {
		const struct pci_branch *branch = &path->branches[end];

		if (branch->count && (end == CARD || !path->has_one_root)) {
			report_text(r, "%*s%s  root complex", TREE_INDENT, "", branch->root);
			if (branch->node >= 0)
				report_text(r, ", NUMA node %ld", branch->node);
			report_text(r, "\n");
		}
		for (size_t depth = first_own(path, end); depth < branch->count; depth++)
			draw_hop(r, path, end, depth);
	}
}

static void list_hop(struct json *json, const struct pci_branch *branch, enum end end, size_t depth)
{
	const struct pci_hop *hop = &branch->hops[depth];

	json_open(json, NULL, '{');
	json_text(json, "address", hop->fn.address);
	json_text(json, "parent", depth ? hop[-1].fn.address : branch->root);
	json_text(json, "role", role_of(branch, depth, end));
	if (hop->link.width) {
		json_number(json, "speed_gts", hop->link.speed);
		json_count(json, "width", hop->link.width);
	}
	if (hop->best.width) {
		json_number(json, "max_speed_gts", hop->best.speed);
		json_count(json, "max_width", hop->best.width);
	}
	if (hop->fn.is_bridge && hop->acs != PCI_ACS_HIDDEN)
		json_bool(json, "acs_redirect", hop->acs == PCI_ACS_REDIRECT);
	json_close(json, '}');
}

static void list_tree(struct json *json, const struct path *path)
{
	json_open(json, "tree", '[');
	for (enum end end = CARD; end < ENDS; end++)
		for (size_t depth = first_own(path, end); depth < path->branches[end].count;
		     depth++)
			list_hop(json, &path->branches[end], end, depth);
	json_close(json, ']');
}

static void judge_route(struct report *r, const struct path *path)
{
	const char *note = path->note;
	const char *fork =
		path->branches[CARD].hops[path->shared ? path->shared - 1 : 0].fn.address;

	fact_text(r, "meet_at",
		  path->shared	     ? "switch" :
		  path->has_one_root ? "root complex" :
				       "cpu");
	if (path->shared && path->translated)
		check_end(
			r, VERDICT_WARNING,
			"the card and the GPU share the switch %s, but the IOMMU takes their data "
			"up to the root complex%s; if you need more bandwidth, boot with " IOMMU_PASSTHROUGH
			", which gives up the IOMMU's protection",
			fork, note);
	else if (path->shared)
		check_end(r, VERDICT_OK, "the card and the GPU share the switch %s%s", fork, note);
	else if (path->impassable_host)
		check_end(r, any_host_is_allowed() ? VERDICT_WARNING : VERDICT_FAILED,
			  "%s passes no data between its root ports, so the card cannot reach the "
			  "GPU's memory; put both below one PCIe switch, or use host memory",
			  path->impassable_host);
	else if (path->has_one_root)
		check_end(r, VERDICT_OK, "the card and the GPU meet in the root complex%s", note);
	else
		check_end(r, VERDICT_WARNING,
			  "the card and the GPU have different root complexes%s, and not every CPU "
			  "passes data between them; " PROVE ", or move the card next to the GPU",
			  note);
}

static void check_route(struct report *r, const struct path *path)
{
	const char *note = path->note;

	check_begin(r, "pcie.path");
	if (r->as_json)
		list_tree(&r->json, path);
	if (*note)
		fact_bool(r, "virtual", true);

	if (path->has_both)
		judge_route(r, path);
	else if (!path->branches[CARD].count)
		check_end(r, VERDICT_OK, "the GPU's place on the bus%s", note);
	else if (path->gpu_is_integrated)
		check_end(r, VERDICT_OK, "the card reaches the GPU's memory in system RAM%s", note);
	else
		check_end(r, VERDICT_UNKNOWN, "the bus shows the card, but no GPU%s", note);
	draw_tree(r, path);
}

struct link_survey {
	struct pci_link slowest;
	bool incomplete, gpu_idles;
	char downgraded[512], limited[128];
};

static void survey_link(struct link_survey *survey, const struct pci_branch *branch, enum end end,
			size_t depth)
{
	const struct pci_hop *hop = &branch->hops[depth];
	struct pci_link link = hop->link, possible = hop->best;
	bool is_last = depth + 1 == branch->count;
	char now[32], best[32];

	if (!link.width || !possible.width) {
		survey->incomplete |= is_last;
		return;
	}
	if (depth && hop[-1].best.width) {
		possible.speed = MIN(possible.speed, hop[-1].best.speed);
		possible.width = MIN(possible.width, hop[-1].best.width);
	}

	/* A GPU lowers its speed to save power, and raises it under load. */
	if (is_last && end == GPU && link.speed < possible.speed) {
		survey->gpu_idles = true;
		link.speed = possible.speed;
	}
	if (!survey->slowest.width || pci_link_rate(link) < pci_link_rate(survey->slowest))
		survey->slowest = link;

	if (is_below(link, possible))
		append(survey->downgraded, sizeof(survey->downgraded),
		       "%s%s runs at %s and could do %s", *survey->downgraded ? ", and " : "",
		       hop->fn.address, link_text(hop->link, now), link_text(possible, best));
	else if (is_last && end == CARD && is_below(link, hop->best))
		append(survey->limited, sizeof(survey->limited),
		       "the card can do %s, but its slot only %s", link_text(hop->best, best),
		       link_text(link, now));
}

static void check_links(struct report *r, const struct path *path)
{
	struct link_survey survey = { 0 };
	char link[32], rate[16];

	for (enum end end = CARD; end < ENDS; end++)
		for (size_t depth = first_own(path, end); depth < path->branches[end].count;
		     depth++)
			survey_link(&survey, &path->branches[end], end, depth);

	check_begin(r, "pcie.link");
	if (!survey.incomplete)
		fact_count(r, "bytes_per_second", (uint64_t)pci_link_rate(survey.slowest));
	if (*survey.downgraded)
		check_end(r, VERDICT_WARNING,
			  "%s; reseat it, try it without a riser, and see in the board's manual "
			  "which slots share lanes",
			  survey.downgraded);
	else if (*survey.limited)
		check_end(r, VERDICT_WARNING, "%s; if you need more bandwidth, use a better slot",
			  survey.limited);
	else if (survey.incomplete)
		check_end(r, VERDICT_UNKNOWN, "sysfs does not show the speed of every link");
	else
		check_end(r, VERDICT_OK, "the slowest link is %s, for at most %s/s%s",
			  link_text(survey.slowest, link),
			  human_size(pci_link_rate(survey.slowest), rate),
			  survey.gpu_idles ? ", if the GPU's is slow only because it is idle" : "");
}

/*
 * List the bridges in state @acs that are on only one of the two branches, in the format of the
 * kernel argument pci=disable_acs_redir=.
 */
static void list_bridges(const struct path *path, enum pci_acs acs, char *list, size_t size)
{
	*list = 0;
	for (enum end end = CARD; end < ENDS; end++) {
		const struct pci_branch *branch = &path->branches[end];

		for (size_t depth = path->shared; depth + 1 < branch->count; depth++)
			if (branch->hops[depth].acs == acs)
				append(list, size, "%s%s", *list ? ";" : "",
				       branch->hops[depth].fn.address);
	}
}

static void check_acs(struct report *r, const struct path *path)
{
	char redirecting[512], hidden[512], named[1024] = "";

	list_bridges(path, PCI_ACS_REDIRECT, redirecting, sizeof(redirecting));
	list_bridges(path, PCI_ACS_HIDDEN, hidden, sizeof(hidden));
	for (const char *c = *redirecting ? redirecting : hidden; *c; c++)
		append(named, sizeof(named), *c == ';' ? ", " : "%c", *c);

	check_begin(r, "pcie.acs");
	if (*redirecting || !*hidden)
		fact_bool(r, "redirect", *redirecting);
	if (*redirecting && path->shared)
		check_end(
			r, VERDICT_WARNING,
			"ACS redirect on %s takes the data up to the root complex, past the shared "
			"switch; if you need more bandwidth, boot with %s'pci=disable_acs_redir=%s', "
			"which gives up their isolation",
			named, path->translated ? IOMMU_PASSTHROUGH " and " : "", redirecting);
	else if (*redirecting)
		check_end(
			r, VERDICT_OK,
			"ACS redirect is on at %s, where the data goes to the root complex anyway",
			named);
	else if (*hidden)
		check_end(
			r, VERDICT_UNKNOWN,
			"the ACS settings of %s cannot be read; run as root, outside any container",
			named);
	else
		check_end(r, VERDICT_OK,
			  "no bridge between the card and the GPU has ACS redirect%s", path->note);
}

static void check_sockets(struct report *r, const struct path *path)
{
	const struct pci_branch *card = &path->branches[CARD], *gpu = &path->branches[GPU];
	bool known = card->socket >= 0 && gpu->socket >= 0;

	check_begin(r, "pcie.socket");
	if (card->node >= 0)
		fact_count(r, "device_node", (uint64_t)card->node);
	if (gpu->node >= 0)
		fact_count(r, "gpu_node", (uint64_t)gpu->node);
	if (known || path->has_one_root)
		fact_bool(r, "crosses", known && card->socket != gpu->socket);

	if (known && card->socket != gpu->socket)
		check_end(
			r, VERDICT_WARNING,
			"the card is on socket %ld and the GPU on socket %ld, and DMA between sockets "
			"is slow or fails; move the card to a slot of socket %ld, or choose another "
			"GPU",
			card->socket, gpu->socket, gpu->socket);
	else if (known && card->node != gpu->node)
		check_end(r, VERDICT_OK, "both are on socket %ld, in NUMA nodes %ld and %ld%s",
			  card->socket, card->node, gpu->node, path->note);
	else if (known || path->has_one_root)
		check_end(r, VERDICT_OK, "both are on one socket%s", path->note);
	else
		check_end(r, VERDICT_UNKNOWN,
			  "the firmware does not say which socket has each; " PROVE);
}

void examine_path(struct doctor *d, const struct card *card, const struct gpu *gpu)
{
	bool is_virtual = sysfs_contains("/proc", "cpuinfo", " hypervisor");
	struct path path = {
		.gpu_is_integrated = gpu->integrated,
		.note = is_virtual ? " (as this virtual machine shows it)" : "",
	};
	struct pci_branch *branches = path.branches;

	if (card) {
		pci_branch_read(&card->fn, &branches[CARD]);
		path.translated = iommu_translates(&card->fn);
		path.card_name = card->bound ? card->info.name : NULL;
	}
	if (gpu->on_pci)
		pci_branch_read(&gpu->fn, &branches[GPU]);
	path.has_both = card && gpu->on_pci;
	path.has_one_root = path.has_both && !strcmp(branches[CARD].root, branches[GPU].root);
	path.shared = pci_branch_shared(&branches[CARD], &branches[GPU]);
	if (!nvidia_is_coherent(gpu))
		pci_for_each(note_impassable_host, &path);

	check_route(&d->report, &path);
	check_links(&d->report, &path);
	if (path.has_both) {
		check_acs(&d->report, &path);
		check_sockets(&d->report, &path);
	}
}
