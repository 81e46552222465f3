// SPDX-License-Identifier: MIT
/* The report, as text or JSON. Each check is written out at once, in case the next one hangs. */
#include <stdarg.h>
#include <string.h>
#include <sys/utsname.h>

#include "doctor.h"

#define SEPARATOR "; "
#define ROW "  %-8s %-17s %s%s\n"

static const char *const verdict_names[VERDICTS] = {
	[VERDICT_SKIPPED] = "skipped", [VERDICT_OK] = "ok",	    [VERDICT_UNKNOWN] = "unknown",
	[VERDICT_WARNING] = "warning", [VERDICT_FAILED] = "failed",
};

void append(char *text, size_t size, const char *format, ...)
{
	size_t used = strlen(text);
	va_list args;

	va_start(args, format);
	vsnprintf(text + used, size - used, format, args);
	va_end(args);
}

/* Text, which JSON does not get. */
void report_text(struct report *r, const char *format, ...)
{
	FILE *const files[] = { r->as_json ? NULL : stdout, r->copy };
	va_list args;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		va_start(args, format);
		if (files[i])
			vfprintf(files[i], format, args);
		va_end(args);
	}
}

void report_begin(struct report *r)
{
	struct utsname system;

	uname(&system);
	r->subject = "system";
	report_text(r, "peerdma %s, Linux %s on %s\n", peerdma_version(), system.release,
		    system.machine);
	if (!r->as_json)
		return;
	json_open(&r->json, NULL, '{');
	json_text(&r->json, "version", peerdma_version());
	json_text(&r->json, "kernel", system.release);
	json_text(&r->json, "machine", system.machine);
	json_open(&r->json, "checks", '[');
}

/* @subject must last until the next section. */
void report_section(struct report *r, const char *subject, const char *format, ...)
{
	char title[512];
	va_list args;

	r->subject = subject;
	va_start(args, format);
	vsnprintf(title, sizeof(title), format, args);
	va_end(args);
	report_text(r, "\n%s\n", title);
}

/* Returns the worst verdict. */
enum verdict report_end(struct report *r)
{
	enum verdict worst = VERDICT_FAILED;

	while (worst > VERDICT_OK && !r->counts[worst])
		worst--;
	if (r->as_json) {
		json_close(&r->json, ']');
		json_text(&r->json, "status", verdict_names[worst]);
		json_close(&r->json, '}');
	}
	report_text(r, "\n%u ok, %u unknown, %u with a warning, %u failed\n", r->counts[VERDICT_OK],
		    r->counts[VERDICT_UNKNOWN], r->counts[VERDICT_WARNING],
		    r->counts[VERDICT_FAILED]);
	return worst;
}

void check_begin(struct report *r, const char *id)
{
	r->id = id;
	if (!r->as_json)
		return;
	json_open(&r->json, NULL, '{');
	json_text(&r->json, "id", id);
	json_text(&r->json, "subject", r->subject);
	json_open(&r->json, "facts", '{');
}

/* An empty @value means that the fact is unknown, and it is left out. */
void fact_text(struct report *r, const char *key, const char *value)
{
	if (r->as_json && *value)
		json_text(&r->json, key, value);
}

void fact_count(struct report *r, const char *key, uint64_t value)
{
	if (r->as_json)
		json_count(&r->json, key, value);
}

void fact_bool(struct report *r, const char *key, bool value)
{
	if (r->as_json)
		json_bool(&r->json, key, value);
}

void check_end(struct report *r, enum verdict verdict, const char *format, ...)
{
	char summary[2048], *separator;
	const char *remedy = "";
	va_list args;

	va_start(args, format);
	vsnprintf(summary, sizeof(summary), format, args);
	va_end(args);
	separator = strstr(summary, SEPARATOR);
	if (separator) {
		*separator = 0;
		remedy = separator + strlen(SEPARATOR);
	}

	r->counts[verdict]++;
	if (r->as_json) {
		json_close(&r->json, '}');
		json_text(&r->json, "status", verdict_names[verdict]);
		json_text(&r->json, "summary", summary);
		json_text(&r->json, "remedy", remedy);
		json_close(&r->json, '}');
	}
	report_text(r, ROW, verdict == VERDICT_FAILED ? "FAILED" : verdict_names[verdict], r->id,
		    "", summary);
	if (*remedy)
		report_text(r, ROW, "", "", "-> ", remedy);
	fflush(stdout);
}

void check_end_by_error(struct report *r, enum verdict verdict, const char *error,
			const char *remedy)
{
	if (strstr(error, SEPARATOR))
		check_end(r, verdict, "%s", error);
	else
		check_end(r, verdict, "%s" SEPARATOR "%s", error, remedy);
}

void check_end_by_library(struct report *r, enum verdict verdict, const char *remedy)
{
	check_end_by_error(r, verdict, peerdma_last_error(), remedy);
}
