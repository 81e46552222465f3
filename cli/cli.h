/* SPDX-License-Identifier: MIT */
#ifndef PEERDMA_CLI_H
#define PEERDMA_CLI_H

#include <signal.h>
#include <stdio.h>

#include <peerdma.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define EXIT_USAGE 2

/* options.c */

/* A size in bytes, with the picture's shape if it was given as WIDTHxHEIGHTxBYTES. */
struct frame_size {
	uint64_t bytes;
	uint32_t width, height;
	uint32_t depth; /* bytes in a pixel, or 0 if they are not a whole number */
};

enum option_type {
	OPTION_FLAG,	/* bool */
	OPTION_TEXT,	/* const char * */
	OPTION_CHOICE,	/* const char *, one of the words of .value, which are joined by | */
	OPTION_NUMBER,	/* uint64_t, from .min to .max */
	OPTION_REAL,	/* double, above 0 */
	OPTION_SECONDS, /* double, above 0; INFINITY is an endless wait, and 0 is "not given" */
	OPTION_SIZE,	/* struct frame_size */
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

/* output.c */
__attribute__((format(printf, 1, 2))) int complain(const char *format, ...);
int complain_of_library(void);
const char *human_size(double bytes, char text[16]);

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
void json_real(struct json *json, const char *key, double value);
void json_bool(struct json *json, const char *key, bool value);

/* picture.c */
const char *picture_check(const char *path, const char *format, const struct frame_size *size);
int picture_save(const char *path, const char *format, const struct frame_size *size,
		 const uint8_t *frame);

/* session.c: what capture and play share */
struct session {
	const char *device, *memory, *gpu;
	struct frame_size frame_size;
	uint64_t limit, slots, channel;
	double timeout;
	bool continuous, json;

	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;
	struct peerdma_device_info device_info;
	struct peerdma_buffer_info buffer_info;
	uint8_t *staging; /* a frame's room, for memory that the CPU cannot address */

	uint64_t frames, bytes, dropped;
	double started, ended; /* ns */
	double shown;	       /* seconds from the start to the last progress line */
};

/* clang-format off */
#define SESSION_OPTIONS(s) \
	{ "--frames", "N", "stop after N frames", OPTION_NUMBER, &(s).limit, 1, UINT64_MAX, 'n' }, \
	{ "--frame-size", "SIZE", "such as 4147200, 4M or 1920x1080x2; required", OPTION_SIZE, \
	  &(s).frame_size, .letter = 's' }, \
	{ "--memory", "gpu|host", "where the frames are (default: gpu)", OPTION_CHOICE, \
	  &(s).memory }, \
	{ "--gpu", "GPU", "its UUID, PCI address or number (default: the nearest)", OPTION_TEXT, \
	  &(s).gpu }, \
	{ "--channel", "N", "of the card (default: 0)", OPTION_NUMBER, &(s).channel, 0, 255 }, \
	{ "--slots", "N", "frames in the ring (default: 8, or fewer or more by their size)", \
	  OPTION_NUMBER, &(s).slots, 1, PEERDMA_MAX_SLOTS }, \
	{ "--continuous", NULL, "the data has no frame boundaries", OPTION_FLAG, &(s).continuous }, \
	{ "--timeout", "SECONDS", "give up when the card is silent for so long (default: 10)", \
	  OPTION_SECONDS, &(s).timeout }, \
	{ "--json", NULL, "report as JSON", OPTION_FLAG, &(s).json }
/* clang-format on */

extern volatile sig_atomic_t interrupted;

int session_open(struct session *s, const struct command *command, unsigned flags, double rate);
int session_start(struct session *s);
int session_acquire(struct session *s, struct peerdma_frame **frame);
void session_count(struct session *s, uint64_t bytes);
int session_close(struct session *s);
void session_report(const struct session *s, FILE *file, const char *verb, const char *preposition);
void session_report_json(const struct session *s, struct json *json);

int run_list(const struct command *command, char **argv);
int run_status(const struct command *command, char **argv);
int run_doctor(const struct command *command, char **argv);
int run_capture(const struct command *command, char **argv);
int run_play(const struct command *command, char **argv);
int run_bench(const struct command *command, char **argv);
int run_bind(const struct command *command, char **argv);
int run_unbind(const struct command *command, char **argv);

#endif
