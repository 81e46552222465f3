/* SPDX-License-Identifier: MIT */
/* What the parts of peerdma capture share. */
#ifndef PEERDMA_CAPTURE_H
#define PEERDMA_CAPTURE_H

#include "../loopback.h"
#include "../picture/picture.h"
#include "../session.h"
#include "../verify.h"

struct recording {
	char *name;
	struct peerdma_recorder *recorder; /* NULL once it has ended */
	struct peerdma_recorder_stats stats;
};

/* One recording of the whole run, or with a history one for each trigger. */
struct recordings {
	const char *name;
	bool overwrite;
	struct span history, after;
	struct recording *all;
	size_t count, ended; /* the first so many have ended */
	unsigned number;     /* in the last trigger's name */
};

struct publishing {
	const char *name, *group;
	uint64_t readers;
	double patience;
};

struct capture {
	struct session s;	/* first, so that its hook finds the rest */
	struct picture picture; /* its path is NULL once it has been saved */
	bool verify, drop, packets, loopback, newest, fast;
	struct sender sender;
	struct frame_file file;
	struct recordings recordings;
	struct publishing publishing;
	struct peerdma_format format;
	const char *sample_type;
	struct peerdma_origin
		origin; /* its frame size is 0 unless the frames come from elsewhere */

	bool discarding; /* a frame could not be kept, so the rest are only counted */
	uint64_t discarded, discarded_bytes;
	uint64_t lost_before, lost_bytes_before; /* the first frame */
	uint64_t shorts, longs, gaps;
	bool misaligned;     /* a frame has followed a short one */
	bool ends_short;     /* the stop has cut the last frame */
	bool spans_slots;    /* a packet has done so */
	uint64_t open_bytes; /* of a packet that has not ended */
	uint64_t unfinished; /* bytes that the card gave of a frame that it did not finish */

	uint8_t *packet; /* its pieces so far, for --verify */
	struct verifier *verifier;
};

static inline bool is_framed(const struct capture *c)
{
	return !c->s.continuous && !c->packets;
}

/* arguments.c; it gives the exit status so far */
int capture_read_arguments(struct capture *c, const struct command *command, char **argv);

/* record.c */
void recordings_begin(struct capture *c);
void recordings_tend(struct session *s);
void recordings_end(struct capture *c);
void recordings_report(const struct recordings *r, FILE *file);
void recordings_report_json(const struct recordings *r, struct json *json);
void recordings_free(struct recordings *r);

/* report.c */
int capture_judge(struct capture *c);
void capture_report(const struct capture *c, FILE *file);

#endif
