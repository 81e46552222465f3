/* SPDX-License-Identifier: MIT */
/*
 * A test program is a list of CASE()s; the support library brings main(). Each case runs in a
 * process of its own and prints one line. Arguments choose cases by name. The program exits with 1
 * if a case failed, with 77 if all were skipped, and otherwise with 0.
 */
#ifndef TEST_H
#define TEST_H

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define CASE(name)                                                \
	static void name(void);                                   \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		test_add(#name, name);                            \
	}                                                         \
	static void name(void)

#define EQ(got, wanted)                                                           \
	do {                                                                      \
		long long got_ = (long long)(got), wanted_ = (long long)(wanted); \
                                                                                  \
		if (got_ != wanted_)                                              \
			test_fail(__FILE__, __LINE__, #got, got_, wanted_);       \
	} while (0)
#define OK(call) EQ(call, 0)
#define CHECK(condition) EQ(!!(condition), 1)

/* The call fails with this errno, and the library's message has these words in it. */
#define FAILS(call, error, words)                           \
	do {                                                \
		EQ(call, -(error));                         \
		CHECK(strstr(peerdma_last_error(), words)); \
	} while (0)

/* A frame's flags, less the one that depends on how busy the host is. */
#define faults_of(frame) ((frame)->flags & ~PEERDMA_FRAME_STARVED)

/* For what follows from another thread's work. The limit only keeps a failure from hanging. */
#define EVENTUALLY(condition)                                                    \
	do {                                                                     \
		for (int tries_ = 0; !(condition); tries_++) {                   \
			if (tries_ == 30000)                                     \
				test_fail(__FILE__, __LINE__, #condition, 0, 1); \
			usleep(1000);                                            \
		}                                                                \
	} while (0)

void test_add(const char *name, void (*function)(void));
__attribute__((noreturn)) void test_fail(const char *file, int line, const char *text,
					 long long got, long long wanted);
__attribute__((noreturn)) void skip(const char *reason);

/* Runs after each case, in another process; lab.c has one. */
void test_after_case(void) __attribute__((weak));

/* The exit status of a shell command. */
__attribute__((format(printf, 1, 2))) int shell(const char *format, ...);
/* Whether reading the byte raises this signal. */
bool read_raises(const volatile void *address, int signal_number);
/* The exit status of a child, or 128 plus the signal that ended it. */
int wait_for(pid_t pid);
/* The whole file, with a zero after it. The caller frees it. */
char *read_file(const char *name, size_t *size);

#endif
