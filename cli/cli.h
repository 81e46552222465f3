/* SPDX-License-Identifier: MIT */
#ifndef PEERDMA_CLI_H
#define PEERDMA_CLI_H

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include <peerdma.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define EXIT_USAGE 2

/* options.c */

/* A size in bytes, with the picture's shape if it was given as WIDTHxHEIGHTxBYTES. */
struct frame_size {
	uint64_t bytes;
	uint32_t width, height;
};

/* A number of frames, or else a time. */
struct span {
	uint64_t frames, ns;
};

enum option_type {
	OPTION_FLAG,	/* bool */
	OPTION_TEXT,	/* const char * */
	OPTION_CHOICE,	/* const char *, one of the words of .value, which are joined by | */
	OPTION_NUMBER,	/* uint64_t, from .min to .max */
	OPTION_REAL,	/* double, above 0 */
	OPTION_SECONDS, /* double, above 0; INFINITY is an endless wait, and 0 is "not given" */
	OPTION_SIZE,	/* struct frame_size */
	OPTION_BYTES,	/* uint64_t: a size that is no frame's, and so has no limit */
	OPTION_SPAN,	/* struct span */
	OPTION_MAYBE,	/* const char *, which is empty if the value is left out */
};

struct argument {
	const char *name; /* "--frames"; or "DEVICE", or "[DEVICE]" if it may be left out */
	const char *value;
	const char *help;
	enum option_type type;
	void *target;
	uint64_t min, max;
	char letter;
};

struct command {
	const char *name;
	const char *summary;
	int (*run)(const struct command *command, char **argv);
};

/* Both exit: with 0 after --help, and with EXIT_USAGE after a mistake. */
void parse_options(const struct command *command, const struct argument *options, char **argv);
__attribute__((format(printf, 2, 3), noreturn)) void usage_error(const struct command *command,
								 const char *format, ...);
const char *parse_size(const char *text, struct frame_size *size);
bool parse_number(const char *text, uint64_t *value);

/* clang-format off */
#define DEVICE_OPERAND(target) \
	{ "DEVICE", NULL, "a name from peerdma list, or a PCI address", OPTION_TEXT, &(target) }
/* clang-format on */

/* device.c */
struct opened {
	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_device_info info;
};

int open_named(const struct command *command, const char *name, struct opened *card);
bool is_replay(const char *name);
bool is_shared(const char *name);
int timeout_in_ms(double seconds);

/* signals.c */
extern volatile sig_atomic_t interrupted; /* the user has asked for the end */
extern volatile sig_atomic_t impatient;	  /* and has asked again */
extern volatile sig_atomic_t triggered;	  /* SIGUSR1 has come */
void catch_signals(void);
void catch_triggers(void);

/* output.c */
__attribute__((format(printf, 1, 2))) int complain(const char *format, ...);
__attribute__((format(printf, 1, 0))) int vcomplain(const char *format, va_list args);
int complain_of_library(void);
const char *human_size(double bytes, char text[16]);
void quote_label(FILE *file, const char *text);

struct json {
	FILE *file;
	unsigned depth;
	bool need_comma;
};

/* @key is NULL at the top and in an array. */
void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);
void json_text(struct json *json, const char *key, const char *value);
void json_count(struct json *json, const char *key, uint64_t value);
void json_number(struct json *json, const char *key, double value);
void json_bool(struct json *json, const char *key, bool value);

int run_list(const struct command *command, char **argv);
int run_status(const struct command *command, char **argv);
int run_doctor(const struct command *command, char **argv);
int run_capture(const struct command *command, char **argv);
int run_play(const struct command *command, char **argv);
int run_video(const struct command *command, char **argv);
int run_copy(const struct command *command, char **argv);
int run_reg(const struct command *command, char **argv);
int run_irq(const struct command *command, char **argv);
int run_rescan(const struct command *command, char **argv);
int run_bench(const struct command *command, char **argv);
int run_bind(const struct command *command, char **argv);
int run_unbind(const struct command *command, char **argv);

#endif
