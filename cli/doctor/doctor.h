/* SPDX-License-Identifier: MIT */
/* peerdma doctor. Check identifiers and the keys of their facts are public: see docs/doctor.md. */
#ifndef PEERDMA_DOCTOR_H
#define PEERDMA_DOCTOR_H

#include "../cli.h"
#include "../pci.h"
#include "../verify.h"

/* How many bytes the doctor pins to try a source of GPU memory. */
#define PROBE_SIZE (64 << 10)

/* The kernel argument that leaves the IOMMU on, but not translating. */
#ifdef __aarch64__
#define IOMMU_PASSTHROUGH "iommu.passthrough=1"
#else
#define IOMMU_PASSTHROUGH "iommu=pt"
#endif

/* Of a line of text that goes on below a finding. */
#define DETAIL_INDENT 29

#define VENDOR_NVIDIA 0x10de

/* Findings with their remedies. Each takes the card's address. */
#define LOST_CONFIGURATION                                                                         \
	"it has lost its configuration, as when a bitstream is loaded; have Linux find it again: " \
	"sudo peerdma rescan %s"
#define READS_ALL_ONES                                                                             \
	"its registers read all ones, so it does not answer; after a new bitstream: sudo peerdma " \
	"rescan %s. Otherwise check the clock and the reset of its PCIe core, and power-cycle it"

/* From the mildest to the worst. */
enum verdict {
	VERDICT_SKIPPED, /* it does not apply, or another check has the cause */
	VERDICT_OK,
	VERDICT_UNKNOWN,
	VERDICT_WARNING,
	VERDICT_FAILED,
	VERDICTS,
};

struct report {
	bool as_json;
	struct json json;
	FILE *copy; /* gets the text too, even with JSON; or NULL */
	const char *subject, *id;
	unsigned counts[VERDICTS];
};

struct doctor {
	struct report report;
	struct peerdma *ctx;
	bool has_kernel; /* this process can use /dev/peerdma */
	struct gpu *examined;

	const char *device, *gpu;
	const char *bug_report; /* its file */
	bool strict, transfer, loopback, fifo, yes;
	struct frame_size size;
	uint64_t channel, card_address;
	double timeout;
};

/* A GPU as CUDA shows it, or else as sysfs does. With no GPU, all the flags are false. */
struct gpu {
	struct gpu *next;
	bool in_cuda, on_pci, integrated;
	struct peerdma_gpu_info info; /* if in_cuda */
	struct pci_function fn;	      /* if on_pci */
	char number[16];	      /* CUDA's number, as the library takes it */
	char problem[512];	      /* why CUDA does not show it */
	bool pins;		      /* examine_gpu_sources() could pin its memory */
};

struct card {
	bool bound, on_pci;
	struct peerdma_device_info info; /* if bound, which the soft device always is */
	struct pci_function fn;		 /* if on_pci */
};

/* report.c */
void report_begin(struct report *r);
__attribute__((format(printf, 3, 4))) void report_section(struct report *r, const char *subject,
							  const char *format, ...);
__attribute__((format(printf, 2, 3))) void report_text(struct report *r, const char *format, ...);
enum verdict report_end(struct report *r);

/*
 * A check calls check_begin(), then fact_*() for each fact that it knows, and then check_end(). The
 * text for check_end() is the finding, followed by "; " and the remedy if there is one.
 */
void check_begin(struct report *r, const char *id);
void fact_text(struct report *r, const char *key, const char *value);
void fact_count(struct report *r, const char *key, uint64_t value);
void fact_bool(struct report *r, const char *key, bool value);
__attribute__((format(printf, 3, 4))) void check_end(struct report *r, enum verdict verdict,
						     const char *format, ...);
/* These end the check with an error of the library. @remedy is added if that error has none. */
void check_end_by_error(struct report *r, enum verdict verdict, const char *error,
			const char *remedy);
void check_end_by_library(struct report *r, enum verdict verdict, const char *remedy);
__attribute__((format(printf, 3, 4))) void append(char *text, size_t size, const char *format, ...);

/* module.c */
void examine_module(struct doctor *d);
bool kernel_is_locked_down(void);

/* access.c */
void examine_access(struct doctor *d);
void check_node_access(struct report *r, const char *node);
bool has_capability(unsigned capability);

/* gpu.c */
int gpu_find(struct doctor *d, const struct card *card, struct gpu *gpu);
bool is_nvidia_gpu(const struct pci_function *fn);
void examine_gpu(struct doctor *d, const struct gpu *gpu);

/* sources.c */
void examine_host_source(struct doctor *d);
void examine_gpu_sources(struct doctor *d, struct gpu *gpu);

/* nvidia-queries.c */
struct bar1_use {
	unsigned long long total, free, used;
};

bool nvidia_bar1_use(const char *address, struct bar1_use *use);
unsigned nvidia_compute_capability(const struct gpu *gpu);
bool nvidia_is_coherent(const struct gpu *gpu);
unsigned nvidia_export(int number, void *pointer, size_t size, int *fd);

/* CUDA's own calls for memory. Each returns a CUresult. */
struct cuda_memory {
	unsigned (*alloc)(void **pointer, size_t size);
	unsigned (*free)(void *pointer);
	unsigned (*upload)(void *to, const void *from, size_t size);
	unsigned (*download)(void *to, const void *from, size_t size);
};

unsigned nvidia_begin(int number, struct cuda_memory *cuda);
void nvidia_end(void);

/* card.c */
bool is_fpga(const struct pci_function *fn);
const char *card_name(const struct card *card);
bool card_is_in_use(const struct card *card);
void examine_card(struct doctor *d, const struct card *card, const struct gpu *gpu);

/* iommu.c */
bool iommu_translates(const struct pci_function *fn);
void examine_iommu(struct doctor *d, const struct card *card, const struct gpu *gpu);

/* path.c; @card may be NULL */
void examine_path(struct doctor *d, const struct card *card, const struct gpu *gpu);

/* health.c: before the card is opened, and after all that uses it */
void check_state(struct report *r, const struct card *card);
void examine_engines(struct doctor *d, const struct card *card, bool has_moved_data);

/* What the transfers have shown of a card. */
enum source {
	SOURCE_NONE, /* no data that is known to be right */
	SOURCE_FREE_RUNNING,
	SOURCE_LOOPBACK,
	SOURCE_MEMORY,
};

/* transfer.c; with @may_send, a silent card is tried as a loopback */
const char *transfer_obstacle(const struct card *card);
enum source examine_transfers(struct doctor *d, const struct card *card, const struct gpu *gpu,
			      bool may_send);

/* safety.c */
bool ask_for_safety_checks(const struct doctor *d, const struct card *card);
void examine_safety(struct doctor *d, const struct card *card, const struct gpu *gpu,
		    enum source source, bool agreed);

/* bug-report.c */
void bug_report_open(struct doctor *d, const struct command *command);
void bug_report_add_card(struct doctor *d, const struct card *card);
int bug_report_close(struct doctor *d);

#endif
