/* SPDX-License-Identifier: MIT */
/* What capture and play share. */
#ifndef PEERDMA_SESSION_H
#define PEERDMA_SESSION_H

#include "cli.h"

/* A signal just before a wait would otherwise go unseen until the timeout. */
#define WAIT_SLICE_MS 200

struct session {
	const char *device, *memory, *gpu;
	struct frame_size frame_size;
	uint64_t limit, slots, channel;
	double timeout;
	bool continuous, json, is_published;
	struct peerdma_stream_config config; /* what the options above do not give */
	void (*tend)(
		struct session *s); /* optional: is called between frames, and while none comes */

	struct peerdma *ctx;
	struct peerdma_device *dev;
	struct peerdma_buffer *buf;
	struct peerdma_stream *stream;
	struct peerdma_device_info device_info;
	struct peerdma_buffer_info buffer_info;
	uint8_t *staging; /* a frame's room, for memory that the CPU cannot address */

	bool stopped, timed_out;
	bool failed; /* the result is not whole, and the user has been told why */
	uint64_t frames, bytes;
	uint64_t written;		   /* frames that the last recording has on the disk */
	struct peerdma_stream_stats stats; /* as last read, which the close does */
	double started, ended;		   /* ns */
	double held_up; /* when a recorder or a reader was last seen to keep every slot */
	double shown;	/* seconds from the start to the last progress line */
};

/* clang-format off */
#define SESSION_OPTIONS(s) \
	{ "--frames", "N", "stop after N frames", OPTION_NUMBER, &(s).limit, 1, UINT64_MAX, 'n' }, \
	{ "--frame-size", "SIZE", "such as 4147200, 4M or 1920x1080x2; a card needs it", OPTION_SIZE, \
	  &(s).frame_size, .letter = 's' }, \
	{ "--memory", "gpu|host", "where the frames are (default: gpu)", OPTION_CHOICE, \
	  &(s).memory }, \
	{ "--gpu", "GPU", "its UUID, PCI address or CUDA's number (default: the nearest)", \
	  OPTION_TEXT, &(s).gpu }, \
	{ "--channel", "N", "of the card (default: 0)", OPTION_NUMBER, &(s).channel, 0, 255 }, \
	{ "--slots", "N", "frames in the ring (default: 8, or fewer or more by their size)", \
	  OPTION_NUMBER, &(s).slots, 1, PEERDMA_MAX_SLOTS }, \
	{ "--continuous", NULL, "the data has no frame boundaries", OPTION_FLAG, &(s).continuous }, \
	{ "--timeout", "SECONDS", "give up when the card is silent for so long; 0 never (default: 10)", \
	  OPTION_SECONDS, &(s).timeout }, \
	{ "--json", NULL, "report as JSON", OPTION_FLAG, &(s).json }
/* clang-format on */

/* session.c */
int session_open_device(struct session *s, const struct command *command);
int session_open(struct session *s, const struct command *command);
bool session_start(struct session *s);
bool session_may_wait(struct session *s, double since);
struct peerdma_frame *session_acquire(struct session *s);
void session_stop(struct session *s);
void session_close(struct session *s);
void session_read_stats(struct session *s);
__attribute__((format(printf, 2, 3))) void session_fail(struct session *s, const char *format, ...);
void session_fail_of_library(struct session *s);
int session_judge(struct session *s);
void session_report(const struct session *s, FILE *file, const char *verb, const char *preposition);
void session_report_json(const struct session *s, struct json *json);

/* frame-file.c: where capture writes */
struct frame_file {
	const char *name;
	int fd;
	bool is_ours; /* a regular file that we opened, and so may truncate */
	bool begun;
	uint64_t size; /* bytes that it has taken */
	uint8_t *held; /* the pieces of the first packet, until it ends */
	size_t held_size;
};

void frame_file_open(struct frame_file *file, const struct command *command);
bool frame_file_is(const struct frame_file *file, int fd);
bool frame_file_write(struct frame_file *file, struct session *s, const uint8_t *data, size_t size,
		      bool ends);
void frame_file_close(struct frame_file *file, struct session *s, uint64_t whole);

#endif
