/* SPDX-License-Identifier: MIT */
/* The CSR map that LiteX writes for a build, as csr.csv or csr.json. */
#ifndef PEERDMA_CLI_CSR_H
#define PEERDMA_CLI_CSR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum csr_kind {
	CSR_BLOCK,
	CSR_REGISTER,
	CSR_CONSTANT,
	CSR_MEMORY,
	CSR_KINDS,
};

struct csr_entry {
	enum csr_kind kind;
	char *name;	/* in lower case */
	char *text;	/* of a constant */
	uint64_t value; /* an address; or a constant's number, if it is one */
	uint64_t size;	/* of a register, in words */
	bool is_number;
};

struct csr_map {
	const char *path;
	struct csr_entry *entries; /* by kind and name */
	size_t count, room;
};

/* csr.c. Those that return an int complain, and give EXIT_FAILURE. */
int csr_read(struct csr_map *map, const char *path);
void csr_free(struct csr_map *map);
__attribute__((format(printf, 3, 4))) const struct csr_entry *
csr_find(const struct csr_map *map, enum csr_kind kind, const char *format, ...);
__attribute__((format(printf, 2, 3))) int csr_refuse(const struct csr_map *map, const char *format,
						     ...);
int csr_add(struct csr_map *map, enum csr_kind kind, const char *name, const char *value,
	    const char *size);

/* csr-json.c */
int csr_parse_json(struct csr_map *map, const char *text);

/*
 * litepcie.c: what peerdma-litepcie takes for the card at @address, to be freed; or NULL.
 * @is_named tells whether the map has an identifier to compare with the card's.
 */
char *litepcie_describe(const char *csr_path, const char *address, bool *is_named);

#endif
