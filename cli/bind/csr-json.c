// SPDX-License-Identifier: MIT
/* csr.json, through Jansson. */
#include "csr.h"

#ifdef HAVE_JANSSON
#include <jansson.h>
#include <stdio.h>

#define NUMBER_SIZE 32

static const char *text_of(const json_t *value, char number[NUMBER_SIZE])
{
	if (!json_is_number(value))
		return json_string_value(value) ?: "";
	snprintf(number, NUMBER_SIZE, "%.17g", json_number_value(value));
	return number;
}

static int add_section(struct csr_map *map, enum csr_kind kind, json_t *section)
{
	char address[NUMBER_SIZE], size[NUMBER_SIZE];

	for (void *at = json_object_iter(section); at; at = json_object_iter_next(section, at)) {
		const json_t *item = json_object_iter_value(at), *value = item;
		int err;

		if (json_is_object(item))
			value = json_object_get(item, kind == CSR_MEMORY ? "base" : "addr");
		err = csr_add(map, kind, json_object_iter_key(at), text_of(value, address),
			      text_of(json_object_get(item, "size"), size));
		if (err)
			return err;
	}
	return 0;
}

int csr_parse_json(struct csr_map *map, const char *text)
{
	static const char *const sections[CSR_KINDS] = { "csr_bases", "csr_registers", "constants",
							 "memories" };
	json_error_t error;
	json_t *root = json_loads(text, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
	int err = 0;

	if (!root)
		return csr_refuse(map, "line %d is not JSON: %s; give the file that LiteX wrote",
				  error.line, error.text);
	for (enum csr_kind kind = 0; !err && kind < CSR_KINDS; kind++)
		err = add_section(map, kind, json_object_get(root, sections[kind]));
	json_decref(root);
	return err;
}
#else
int csr_parse_json(struct csr_map *map, const char *text)
{
	(void)text;
	return csr_refuse(map,
			  "this peerdma was built without libjansson-dev, so it reads no JSON; "
			  "give the build's csr.csv");
}
#endif
