/* SPDX-License-Identifier: MIT */
/* What bind, unbind and rescan share. A function that returns an exit status has complained. */
#ifndef PEERDMA_BIND_H
#define PEERDMA_BIND_H

#include "../cli.h"
#include "../pci.h"

#define NAME_SIZE 33
#define NO_OVERRIDE "\n"
#define ADDRESS_HELP "such as 0000:03:00.0, from lspci -D; or a name from peerdma list"
#define FORCE_HELP "even if the device is in use"

/* move.c */
bool find_function(const char *name, struct pci_function *fn);
int check_may_move(const struct pci_function *fn, bool force);
void lock_moves(void);
void read_override(const struct pci_function *fn, char override[static 64]);
int move(struct pci_function *fn, const char *override);
int hand_over(struct pci_function *fn, const char *driver, const char *csr);
bool device_at(const char *address, struct peerdma_device_info *info);
void show_binding(const struct pci_function *fn);

/* name.c */
void check_name(const struct command *command, const char *name);
void chosen_name(const char *address, char name[NAME_SIZE]);
int choose_name(const char *address, const char *name, bool force);

/* rule.c */
int rule_write(const struct pci_function *fn, const char *driver, const char *csr);
bool rule_exists(const char *address);
bool rule_differs(const char *address, const char *driver);
int rule_remove(const char *address);

#endif
