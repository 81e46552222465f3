// SPDX-License-Identifier: MIT
/* Messages, sizes and JSON. */
#include <iconv.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

#define REPLACEMENT_CHARACTER 0xfffd
#define LAST_CHARACTER 0x10ffff

/* Returns the exit status. */
int vcomplain(const char *format, va_list args)
{
	fputs("peerdma: ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	return EXIT_FAILURE;
}

int complain(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vcomplain(format, args);
	va_end(args);
	return EXIT_FAILURE;
}

int complain_of_library(void)
{
	return complain("%s", peerdma_last_error());
}

const char *human_size(double bytes, char text[16])
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	size_t unit = 0;

	for (; bytes >= 1024 && unit + 1 < ARRAY_SIZE(units); unit++)
		bytes /= 1024;
	snprintf(text, 16, "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
	return text;
}

/*
 * Take one character of UTF-8 from *@text, or one byte if no valid character begins there. This
 * conversion is built into glibc, so it needs neither a locale nor a gconv module.
 */
static uint32_t take_character(const char **text)
{
	size_t left = strnlen(*text, 4), room = sizeof(wchar_t);
	wchar_t character = 0;
	char *in = (char *)*text, *out = (char *)&character;
	iconv_t decoder = iconv_open("WCHAR_T", "UTF-8");

	if ((intptr_t)decoder != -1) {
		iconv(decoder, &in, &left, &out, &room);
		iconv_close(decoder);
	}
	/* glibc also decodes numbers that lie beyond Unicode. */
	if (room || character > LAST_CHARACTER) {
		++*text;
		return REPLACEMENT_CHARACTER;
	}
	*text = in;
	return (uint32_t)character;
}

/* A process name or a path can hold any bytes. The output is plain ASCII, for any reader. */
static void quote(FILE *file, const char *text)
{
	fputc('"', file);
	while (*text) {
		uint32_t c = *text & 0x80 ? take_character(&text) : (unsigned char)*text++;

		if (c > 0xffff) /* JSON writes these as the two surrogates of UTF-16 */
			fprintf(file, "\\u%04x\\u%04x", 0xd800 + ((c - 0x10000) >> 10),
				0xdc00 + (c & 0x3ff));
		else if (c < ' ' || c > '~' || c == '"' || c == '\\')
			fprintf(file, "\\u%04x", c);
		else
			fputc((int)c, file);
	}
	fputc('"', file);
}

/* The same for the value of a label in Prometheus's text format, which is UTF-8. */
void quote_label(FILE *file, const char *text)
{
	fputc('"', file);
	while (*text) {
		const char *start = text;
		uint32_t c = *text & 0x80 ? take_character(&text) : (unsigned char)*text++;

		if (c == '"' || c == '\\' || c == '\n')
			fprintf(file, "\\%c", c == '\n' ? 'n' : (int)c);
		else if (c == REPLACEMENT_CHARACTER || c < ' ')
			fputs("\xef\xbf\xbd", file);
		else
			fwrite(start, 1, (size_t)(text - start), file);
	}
	fputc('"', file);
}

static void begin_value(struct json *json, const char *key)
{
	if (json->need_comma)
		fputs(", ", json->file);
	json->need_comma = true;
	if (key) {
		quote(json->file, key);
		fputs(": ", json->file);
	}
}

void json_open(struct json *json, const char *key, char bracket)
{
	begin_value(json, key);
	fputc(bracket, json->file);
	json->need_comma = false;
	json->depth++;
}

void json_close(struct json *json, char bracket)
{
	fputc(bracket, json->file);
	json->need_comma = true;
	if (!--json->depth)
		fputc('\n', json->file);
}

void json_text(struct json *json, const char *key, const char *value)
{
	begin_value(json, key);
	quote(json->file, value);
}

void json_count(struct json *json, const char *key, uint64_t value)
{
	begin_value(json, key);
	fprintf(json->file, "%" PRIu64, value);
}

void json_number(struct json *json, const char *key, double value)
{
	begin_value(json, key);
	if (isfinite(value))
		fprintf(json->file, "%.6g", value);
	else
		fputs("null", json->file); /* JSON has no infinity and no NaN */
}

void json_bool(struct json *json, const char *key, bool value)
{
	begin_value(json, key);
	fputs(value ? "true" : "false", json->file);
}
