// SPDX-License-Identifier: MIT
/* peerdma capture --record: of the whole run, or of the frames around each SIGUSR1. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "capture.h"

static bool waits_for_triggers(const struct recordings *r)
{
	return r->history.frames || r->history.ns;
}

/* Takes over @name. */
static int add(struct capture *c, char *name, unsigned flags)
{
	struct recordings *r = &c->recordings;
	const struct peerdma_recorder_config config = {
		.size = sizeof(config),
		.flags = flags | (r->overwrite ? PEERDMA_RECORD_OVERWRITE : 0),
		.frames = r->after.frames,
		.duration_ns = r->after.ns,
	};
	struct recording *all = name ? reallocarray(r->all, r->count + 1, sizeof(*all)) : NULL;
	int err;

	if (!all)
		exit(complain("out of memory"));
	r->all = all;
	all[r->count] = (struct recording){ name, .stats.size = sizeof(all->stats) };
	err = peerdma_recorder_create(c->s.stream, name, &config, &all[r->count].recorder);
	if (err)
		free(name);
	r->count += !err;
	return err;
}

/* An earlier run's numbers are passed over. */
static int add_numbered(struct capture *c)
{
	struct recordings *r = &c->recordings;
	char *name;
	int err;

	do
		err = add(c, asprintf(&name, "%s-%u", r->name, ++r->number) < 0 ? NULL : name,
			  PEERDMA_RECORD_TRIGGER);
	while (err == -EEXIST);
	return err;
}

static void finish(struct capture *c, struct recording *recording)
{
	struct peerdma_recorder_stats *stats = &recording->stats;
	int err;

	peerdma_recorder_stop(recording->recorder);
	while ((err = peerdma_recorder_wait(recording->recorder, -1)) == -EINTR)
		;
	if (err) {
		session_fail(&c->s, "%s", peerdma_last_error());
		session_stop(&c->s);
	}
	peerdma_recorder_get_stats(recording->recorder, stats);
	stats->ffmpeg = stats->ffmpeg ? strdup(stats->ffmpeg) : NULL;
	peerdma_recorder_release(recording->recorder);
	recording->recorder = NULL;
	if (stats->flags & PEERDMA_RECORDER_SHORT_PAST)
		complain(
			"the ring held only %" PRIu64
			" frames of the history for %s; raise --slots, for a lossless reader its publisher's",
			stats->past, recording->name);
	if (stats->flags & PEERDMA_RECORDER_SHORT_FUTURE && !err)
		complain("the run ended before %s had all of --after", recording->name);
}

void recordings_begin(struct capture *c)
{
	struct recordings *r = &c->recordings;
	int err = waits_for_triggers(r) ? add_numbered(c) : add(c, strdup(r->name), 0);

	if (err == -EEXIST)
		session_fail(&c->s,
			     "the recording %s exists; choose another name, or give --overwrite",
			     r->name);
	else if (err)
		session_fail_of_library(&c->s);
	/* That trigger saves nothing. It shows a name that will not do now, and not in an hour. */
	if (!err && waits_for_triggers(r)) {
		peerdma_recorder_release(r->all->recorder);
		free(r->all->name);
		r->count = r->number = 0;
	}
	c->s.tend = recordings_tend;
}

/* Between frames, and while none comes. */
void recordings_tend(struct session *s)
{
	struct capture *c = (struct capture *)s;
	struct recordings *r = &c->recordings;

	if (triggered && waits_for_triggers(r)) {
		triggered = false;
		if (add_numbered(c))
			session_fail(s, "%s", peerdma_last_error());
	}
	for (struct recording *each = r->all + r->ended; each < r->all + r->count; each++) {
		if (each->recorder && !peerdma_recorder_get_stats(each->recorder, &each->stats) &&
		    each->stats.flags & PEERDMA_RECORDER_ENDED)
			finish(c, each);
		r->ended += each == r->all + r->ended && !each->recorder;
	}
	if (r->count)
		s->written = r->all[r->count - 1].stats.frames;
}

void recordings_end(struct capture *c)
{
	struct recordings *r = &c->recordings;
	const struct peerdma_recorder_stats *stats;
	uint64_t whole;

	if (c->s.tend)
		recordings_tend(&c->s);
	for (struct recording *each = r->all + r->ended; each < r->all + r->count; each++)
		if (each->recorder)
			finish(c, each);
	if (!r->count || !r->all->stats.error || waits_for_triggers(r) || c->file.name ||
	    c->newest || c->s.config.window)
		return;

	/* As with --output, the report counts what the file holds. */
	stats = &r->all->stats;
	whole = stats->frames - stats->partial;
	c->discarded += c->s.frames - MIN(whole, c->s.frames);
	c->discarded_bytes += c->s.bytes - MIN(stats->bytes, c->s.bytes);
	c->s.frames = MIN(whole, c->s.frames);
	c->s.bytes = MIN(stats->bytes, c->s.bytes);
}

void recordings_report(const struct recordings *r, FILE *file)
{
	for (const struct recording *each = r->all; each < r->all + r->count; each++) {
		char size[16];

		if (!each->stats.frames) {
			fprintf(file, "No frame was recorded as %s\n", each->name);
			continue;
		}
		fprintf(file, "Recorded %" PRIu64 " frames (%s) as %s", each->stats.frames,
			human_size((double)each->stats.bytes, size), each->name);
		if (waits_for_triggers(r))
			fprintf(file, ", %" PRIu64 " of them from before the trigger",
				each->stats.past);
		fputc('\n', file);
		if (each->stats.ffmpeg)
			fprintf(file, "To make a video of it: %s\n", each->stats.ffmpeg);
	}
	if (waits_for_triggers(r) && !r->count)
		fputs("Nothing was recorded, since no SIGUSR1 came\n", file);
}

void recordings_report_json(const struct recordings *r, struct json *json)
{
	json_open(json, "recordings", '[');
	for (const struct recording *each = r->all; each < r->all + r->count; each++) {
		json_open(json, NULL, '{');
		json_text(json, "name", each->name);
		json_count(json, "frames", each->stats.frames);
		json_count(json, "bytes", each->stats.bytes);
		json_count(json, "past", each->stats.past);
		json_count(json, "missing", each->stats.missing);
		json_bool(json, "short_past", each->stats.flags & PEERDMA_RECORDER_SHORT_PAST);
		json_bool(json, "short_future", each->stats.flags & PEERDMA_RECORDER_SHORT_FUTURE);
		json_text(json, "ffmpeg", each->stats.ffmpeg ?: "");
		json_close(json, '}');
	}
	json_close(json, ']');
}

void recordings_free(struct recordings *r)
{
	for (size_t i = 0; i < r->count; i++) {
		free(r->all[i].name);
		free((char *)r->all[i].stats.ffmpeg);
	}
	free(r->all);
}
