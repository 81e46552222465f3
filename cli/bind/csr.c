// SPDX-License-Identifier: MIT
/* Reading a CSR map, also after a spreadsheet or a Windows editor has saved it again. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "../cli.h"
#include "csr.h"

#define MAX_FILE_MIB 16
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SEPARATORS ",;\t"
#define MAX_CELLS 32

static const char *const kind_names[CSR_KINDS] = { "csr_base", "csr_register", "constant",
						   "memory_region" };

int csr_refuse(const struct csr_map *map, const char *format, ...)
{
	char cause[512];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	for (char *at = cause; *at; at++)
		*at = iscntrl((unsigned char)*at) ? '?' : *at;
	return complain("%s: %s", map->path, cause);
}

/* LiteX writes 0x and hexadecimal, or decimal. A spreadsheet may add a fraction of zeros. */
static bool read_number(const char *text, uint64_t *value)
{
	bool hexadecimal = !strncasecmp(text, "0x", 2);
	char *end;

	errno = 0;
	*value = strtoull(text, &end, hexadecimal ? 16 : 10);
	/* Three digits would be a group of thousands. */
	if (!hexadecimal && (*end == '.' || *end == ',') && strlen(end + 1) != 3)
		end += 1 + strspn(end + 1, "0");
	return isdigit((unsigned char)*text) && !*end && !errno;
}

int csr_add(struct csr_map *map, enum csr_kind kind, const char *name, const char *value,
	    const char *size)
{
	struct csr_entry entry = { .kind = kind };

	entry.is_number = read_number(value, &entry.value);
	if (kind != CSR_CONSTANT && !entry.is_number)
		return csr_refuse(map, "the address of %.64s is '%.32s'; write it as 0x00001000",
				  name, value);
	if (kind == CSR_REGISTER && !read_number(size, &entry.size))
		return csr_refuse(map, "the size of %.64s is '%.32s', not a number of words", name,
				  size);

	if (map->count == map->room) {
		void *grown = reallocarray(map->entries, 2 * map->room + 64, sizeof(entry));

		if (!grown)
			return complain("out of memory");
		map->entries = grown;
		map->room = 2 * map->room + 64;
	}
	entry.name = strdup(name);
	entry.text = strdup(value);
	for (char *at = entry.name; at && *at; at++)
		*at = (char)tolower((unsigned char)*at);
	map->entries[map->count++] = entry;
	return entry.name && entry.text ? 0 : complain("out of memory");
}

static char *trim(char *start, char *end)
{
	while (end > start && end[-1] == ' ')
		end--;
	*end = '\0';
	return start + strspn(start, " ");
}

/* In place. Cells that the line lacks are empty. */
static void split(char *line, char separator, char *cells[MAX_CELLS])
{
	for (int i = 0; i < MAX_CELLS; i++) {
		char *start = line, *out = line;
		bool quoted = false;

		for (; *line && (quoted || *line != separator); line++) {
			if (*line == '"')
				quoted = !quoted;
			else
				*out++ = *line;
		}
		line += !!*line;
		cells[i] = trim(start, out);
	}
}

/* LiteX quotes nothing, so a text that holds the separator spans cells. */
static char *join(char *cells[MAX_CELLS], int first)
{
	char *out = strchr(cells[first], '\0');

	for (int i = first + 1; i < MAX_CELLS; i++) {
		size_t size = strlen(cells[i]);

		if (!size)
			continue;
		*out++ = ' ';
		memmove(out, cells[i], size + 1);
		out += size;
	}
	return cells[first];
}

/* A row is known by its first word, and the sign after that is its separator. */
static int parse_row(struct csr_map *map, char *line)
{
	char *cells[MAX_CELLS];

	line += strspn(line, " \"" SEPARATORS);
	for (enum csr_kind kind = 0; kind < CSR_KINDS; kind++) {
		size_t length = strlen(kind_names[kind]);

		if (strncasecmp(line, kind_names[kind], length) != 0)
			continue;
		line += length + strspn(line + length, " \"");
		if (!*line || !strchr(SEPARATORS, *line))
			return 0;
		split(line + 1, *line, cells);
		return csr_add(map, kind, cells[0],
			       kind == CSR_CONSTANT ? join(cells, 1) : cells[1], cells[2]);
	}
	return 0;
}

static int parse_csv(struct csr_map *map, char *text)
{
	int err = 0;

	while (!err && text)
		err = parse_row(map, strsep(&text, "\r\n"));
	return err;
}

static int parse(struct csr_map *map, char *text, size_t size)
{
	if (size > MAX_FILE_MIB << 20)
		return csr_refuse(map, "a CSR map has %d MiB at most; give the build's csr.csv",
				  MAX_FILE_MIB);
	if (strlen(text) != size)
		return csr_refuse(map,
				  "it is UTF-16, a workbook or no text; save it as CSV in UTF-8, "
				  "or give the file that LiteX wrote");
	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	return text[strspn(text, " \t\r\n")] == '{' ? csr_parse_json(map, text) :
						      parse_csv(map, text);
}

static int compare(const void *a, const void *b)
{
	const struct csr_entry *x = a, *y = b;

	return x->kind != y->kind ? (int)x->kind - (int)y->kind : strcmp(x->name, y->name);
}

static int sort(struct csr_map *map)
{
	if (!map->count)
		return csr_refuse(map,
				  "it is no CSR map; give the csr.csv or csr.json of the build");
	qsort(map->entries, map->count, sizeof(*map->entries), compare);

	for (const struct csr_entry *a = map->entries, *b = a + 1; b < map->entries + map->count;
	     a++, b++)
		if (!compare(a, b) &&
		    (a->is_number ? a->value != b->value : strcmp(a->text, b->text) != 0))
			return csr_refuse(
				map, "%.64s is both %.32s and %.32s; give the map of one build",
				a->name, a->text, b->text);
	return 0;
}

int csr_read(struct csr_map *map, const char *path)
{
	const size_t limit = (MAX_FILE_MIB << 20) + 1;
	char *text = calloc(limit + 1, 1);
	FILE *file = text ? fopen(path, "re") : NULL;
	size_t size = file ? fread(text, 1, limit, file) : 0;
	int err;

	*map = (struct csr_map){ .path = path };
	if (!file || ferror(file))
		err = complain("cannot read %s: %s", path, strerror(errno));
	else
		err = parse(map, text, size) ?: sort(map);
	if (file)
		fclose(file);
	free(text);
	return err;
}

void csr_free(struct csr_map *map)
{
	for (size_t i = 0; i < map->count; i++) {
		free(map->entries[i].name);
		free(map->entries[i].text);
	}
	free(map->entries);
}

const struct csr_entry *csr_find(const struct csr_map *map, enum csr_kind kind, const char *format,
				 ...)
{
	char name[128];
	const struct csr_entry key = { .kind = kind, .name = name };
	va_list args;

	va_start(args, format);
	vsnprintf(name, sizeof(name), format, args);
	va_end(args);
	return bsearch(&key, map->entries, map->count, sizeof(key), compare);
}
