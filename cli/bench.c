// SPDX-License-Identifier: MIT
/* peerdma bench: runs each benchmark that this machine allows, and reports it. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"

/* bench_scale is first: its forked helpers cannot use CUDA once this process has started it. */
static const struct benchmark *const benchmarks[] = {
	&bench_scale,  &bench_latency, &bench_capture, &bench_interrupts, &bench_delay,
	&bench_memory, &bench_copy,    &bench_loop,    &bench_share,	  &bench_record,
};

static const char *const outcome_names[] = {
	[BENCH_RAN] = "ran",
	[BENCH_SKIPPED] = "skipped",
	[BENCH_FAILED] = "failed",
};

static int compare(const void *a, const void *b)
{
	const double *x = a, *y = b;

	return (*x > *y) - (*x < *y);
}

void bench_add(struct bench_report *report, struct bench_result result, double *samples,
	       size_t count)
{
	qsort(samples, count, sizeof(*samples), compare);
	result.samples = count;
	result.median = samples[count / 2];
	result.p99 = samples[(count * 99 + 99) / 100 - 1];
	result.p999 = samples[(count * 999 + 999) / 1000 - 1];
	result.worst = samples[count - 1];
	histogram_fill(&result, samples, count);
	if (report->count < ARRAY_SIZE(report->results))
		report->results[report->count++] = result;
}

enum bench_outcome bench_end(struct bench_report *report, enum bench_outcome outcome,
			     const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(report->problem, sizeof(report->problem), format, args);
	va_end(args);
	return outcome;
}

static const struct bench_result *find_baseline(const struct bench_report *report,
						const struct bench_result *result)
{
	for (size_t i = 0; result->baseline && i < report->count; i++) {
		const struct bench_result *other = &report->results[i];

		if (!strcmp(other->name, result->baseline) && other->bytes == result->bytes)
			return other;
	}
	return NULL;
}

static void show_table(const struct benchmark *benchmark, const struct bench_report *report)
{
	bool tail = benchmark->shows_tail;

	printf("%s on %s\n%s, in %s\n\n", benchmark->name, report->hardware, benchmark->what,
	       benchmark->unit);
	printf("%-48s %10s %12s %12s", "", "SIZE", "MEDIAN", tail ? "99.9TH" : "99TH");
	if (tail)
		printf(" %12s %9s", "WORST", "SAMPLES");
	printf(" %9s\n", "RATIO");
	for (size_t i = 0; i < report->count; i++) {
		const struct bench_result *result = &report->results[i];
		const struct bench_result *baseline = find_baseline(report, result);
		char size[16];

		printf("%-48s %10s %12.2f %12.2f", result->description,
		       result->bytes ? human_size((double)result->bytes, size) : "", result->median,
		       tail ? result->p999 : result->p99);
		if (tail)
			printf(" %12.2f %9" PRIu64, result->worst, result->samples);
		if (baseline)
			printf(" %8.2fx", result->median / baseline->median);
		putchar('\n');
	}
	printf("\n%s\n", benchmark->note);
}

static void show_results_json(struct json *json, const struct bench_report *report)
{
	json_open(json, "results", '[');
	for (size_t i = 0; i < report->count; i++) {
		const struct bench_result *result = &report->results[i];
		const struct bench_result *baseline = find_baseline(report, result);

		json_open(json, NULL, '{');
		json_text(json, "name", result->name);
		json_count(json, "bytes", result->bytes);
		json_count(json, "samples", result->samples);
		json_number(json, "median", result->median);
		json_number(json, "p99", result->p99);
		json_number(json, "p999", result->p999);
		json_number(json, "worst", result->worst);
		if (baseline) {
			json_text(json, "baseline", baseline->name);
			json_number(json, "ratio", result->median / baseline->median);
		}
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void show_json(struct json *json, const struct benchmark *benchmark,
		      enum bench_outcome outcome, const struct bench_report *report)
{
	json_open(json, NULL, '{');
	json_text(json, "name", benchmark->name);
	json_text(json, "outcome", outcome_names[outcome]);
	if (outcome == BENCH_RAN) {
		json_text(json, "hardware", report->hardware);
		json_text(json, "measures", benchmark->what);
		json_text(json, "unit", benchmark->unit);
		json_text(json, "note", benchmark->note);
		show_results_json(json, report);
	} else {
		json_text(json, "reason", report->problem);
	}
	json_close(json, '}');
}

static bool is_known(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(benchmarks); i++)
		if (!strcmp(name, benchmarks[i]->name))
			return true;
	return false;
}

/* @json is NULL for text. Being skipped is a failure for a benchmark that was asked for by name. */
static int run_all(const char *name, const struct bench_options *options, struct json *json)
{
	int status = EXIT_SUCCESS;

	for (size_t i = 0; i < ARRAY_SIZE(benchmarks); i++) {
		const struct benchmark *benchmark = benchmarks[i];
		struct bench_report report = { 0 };
		enum bench_outcome outcome;

		if (name && strcmp(name, benchmark->name) != 0)
			continue;
		outcome = benchmark->run(options, &report);
		if (json)
			show_json(json, benchmark, outcome, &report);
		else if (outcome == BENCH_RAN)
			show_table(benchmark, &report);

		if (outcome == BENCH_RAN && options->picture)
			status = histogram_save(options->picture, benchmark, &report);
		if (outcome == BENCH_FAILED || (outcome == BENCH_SKIPPED && name))
			status = complain("%s %s: %s", benchmark->name, outcome_names[outcome],
					  report.problem);
		else if (outcome == BENCH_SKIPPED && !json)
			printf("%s skipped: %s\n", benchmark->name, report.problem);
	}
	return status;
}

/* Only a card that was named for the loop is sent any data. */
static void check_loop_options(const struct command *command, const char *name,
			       struct bench_options *options)
{
	const char *ending = options->picture ? strrchr(options->picture, '.') : NULL;

	options->names_loop = name && !strcmp(name, bench_loop.name);
	if (!options->names_loop && (options->picture || options->channel != BENCH_NOT_GIVEN ||
				     options->cpu != BENCH_NOT_GIVEN))
		usage_error(command, "--channel, --cpu and --picture go with the benchmark loop");
	if (options->picture && (!ending || strcasecmp(ending, ".svg") != 0))
		usage_error(command, "--picture %s: the histogram is SVG, so end its name in .svg",
			    options->picture);
}

int run_bench(const struct command *command, char **argv)
{
	struct bench_options chosen = { .samples = 1000,
					.channel = BENCH_NOT_GIVEN,
					.cpu = BENCH_NOT_GIVEN };
	struct json json = { stdout };
	const char *name = NULL;
	bool as_json = false;
	const struct argument options[] = {
		{ "[BENCHMARK]", NULL,
		  "latency, loop, capture, interrupts, delay, memory, scale, copy, share or record (default: all that can run)",
		  OPTION_TEXT, &name },
		{ "--device", "DEVICE", "the card (default: the first; for loop, soft)",
		  OPTION_TEXT, &chosen.device },
		{ "--frame-size", "SIZE", "that the card sends (default: try several)", OPTION_SIZE,
		  &chosen.frame_size },
		{ "--gpu", "GPU", "its UUID, PCI address or CUDA's number", OPTION_TEXT,
		  &chosen.gpu },
		{ "--samples", "N", "for each figure (default: 1000)", OPTION_NUMBER,
		  &chosen.samples, 1, 1000000 },
		{ "--channel", "N", "for loop: the one that loops back (default: 0; on soft, 1)",
		  OPTION_NUMBER, &chosen.channel, 0, UINT32_MAX },
		{ "--cpu", "N", "for loop: where a pair's thread runs (default: anywhere)",
		  OPTION_NUMBER, &chosen.cpu, 0, UINT32_MAX },
		{ "--picture", "FILE", "for loop: draw the histogram, as SVG", OPTION_TEXT,
		  &chosen.picture },
		{ "--folder", "FOLDER", "for record: on the disk that it is to write to",
		  OPTION_TEXT, &chosen.folder },
		{ "--json", NULL, "report as JSON", OPTION_FLAG, &as_json },
		{ 0 },
	};
	int status;

	parse_options(command, options, argv);
	if (name && !is_known(name))
		usage_error(command, "'%s' is not a benchmark", name);
	check_loop_options(command, name, &chosen);
	if (!as_json)
		return run_all(name, &chosen, NULL);

	json_open(&json, NULL, '{');
	json_text(&json, "version", peerdma_version());
	json_open(&json, "benchmarks", '[');
	status = run_all(name, &chosen, &json);
	json_close(&json, ']');
	json_close(&json, '}');
	return status;
}
