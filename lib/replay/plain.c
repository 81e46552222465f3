// SPDX-License-Identifier: MIT
/* Reading a SigMF recording that has no index. Jansson parses it, and is loaded at run time. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "recording.h"

#define LIBRARY "libjansson.so.4"
/* Jansson takes up to 250 bytes for a value, so these cap its memory at about 150 MiB. */
#define MAX_SIZE ((uint64_t)16 << 20)
#define MAX_VALUES 500000
#define DEFAULT_SAMPLES 65536U
#define LARGEST_DEFAULT ((uint64_t)16 << 20)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define fail(recording, ...) pd_fail_file(recording, PD_META_SUFFIX, __VA_ARGS__)

/* What we use of <jansson.h>. */
struct json;
struct json_error {
	int line, column, position;
	char source[80], text[160];
};

struct jansson {
	struct json *(*loadb)(const char *text, size_t size, size_t flags,
			      struct json_error *error);
	int (*unpack_ex)(struct json *json, struct json_error *error, size_t flags,
			 const char *format, ...);
	size_t (*array_size)(const struct json *array);
	struct json *(*array_get)(const struct json *array, size_t index);
	void (*delete)(struct json *json);
};

struct reader {
	struct pd_recording *recording;
	struct jansson json;
	struct json_error error;
	long long first_sample, trailing_bytes;
	bool is_ours;
};

static int load_jansson(struct reader *r)
{
	void *library = dlopen(LIBRARY, RTLD_LAZY);

#define BIND(name) (*(void **)&r->json.name = dlsym(library, "json_" #name))
	if (library && BIND(loadb) && BIND(unpack_ex) && BIND(array_size) && BIND(array_get) &&
	    BIND(delete))
		return 0;
	return pd_fail(-EOPNOTSUPP,
		       "%.200s has no index, so its metadata needs " LIBRARY
		       "; install libjansson4",
		       r->recording->stem);
}

static int parse(struct reader *r, const char *text, size_t size, struct json **root)
{
	size_t values = 0, lead = strncmp(text, BYTE_ORDER_MARK, 3) ? 0 : 3;

	for (size_t i = 0; i < size; i++)
		values += text[i] == ',' || text[i] == '{' || text[i] == '[';
	if (values > MAX_VALUES)
		return fail(r->recording, "has more than %d values; shorten its lists", MAX_VALUES);
	*root = r->json.loadb(text + lead, size - lead, 0, &r->error);
	if (!*root)
		return fail(r->recording,
			    "is not JSON in UTF-8, at line %d: %s; mend it, or copy it again",
			    r->error.line, r->error.text);
	return 0;
}

static int load_meta(struct reader *r, struct json **root)
{
	uint64_t size;
	int fd = pd_recording_open_part(r->recording, PD_META_SUFFIX, &size), err;
	char *text;

	if (fd < 0)
		return fd;
	text = size <= MAX_SIZE ? calloc(size + 1, 1) : NULL;
	if (!text)
		err = fail(r->recording, "has %.0f MiB, and the limit is %.0f; shorten its lists",
			   MIB(size), MIB(MAX_SIZE));
	else if ((err = pd_read_at(fd, text, size, 0)))
		err = fail(r->recording, "cannot be read: %s", strerror(-err));
	else
		err = parse(r, text, size, root);
	free(text);
	close(fd);
	return err;
}

static int open_data(struct reader *r, struct json *root)
{
	const char *other;

	if (r->json.unpack_ex(root, &r->error, 0, "{s:{s:s}}", "global", "core:dataset", &other))
		return pd_recording_open_data(r->recording);
	return fail(r->recording,
		    "has its samples in %.100s; link that as the " PD_DATA_SUFFIX
		    " file, and take core:dataset out",
		    other);
}

static int read_global(struct reader *r, struct json *root)
{
	struct pd_origin *origin = &r->recording->origin;
	struct peerdma_format f = { sizeof(f) };
	long long channels = 1, width = 0, height = 0, frame_size = 0;
	const char *type, *pixels = "", *bayer = "";
	uint64_t sample;
	char cause[256];

	if (r->json.unpack_ex(root, &r->error, 0,
			      "{s:{s:s, s?F, s?I, s?I, s?I, s?I, s?I, s?I, s?s, s?s}}", "global",
			      "core:datatype", &type, "core:sample_rate", &f.sample_rate,
			      "core:num_channels", &channels, "core:offset", &r->first_sample,
			      "core:trailing_bytes", &r->trailing_bytes, "peerdma:frame_size",
			      &frame_size, "peerdma:width", &width, "peerdma:height", &height,
			      "peerdma:pixels", &pixels, "peerdma:bayer", &bayer))
		return fail(r->recording, "is not SigMF: %s; mend its global object",
			    r->error.text);
	if (channels < 1 || (uint64_t)(channels | width | height) > UINT32_MAX ||
	    (uint64_t)frame_size > PEERDMA_MAX_FRAME_SIZE || r->first_sample < 0 ||
	    (uint64_t)r->trailing_bytes > r->recording->data_size || !*type)
		return fail(r->recording,
			    "has a value that is out of range; mend its global object");

	f.channels = (uint32_t)channels;
	f.width = (uint32_t)width;
	f.height = (uint32_t)height;
	snprintf(f.sample_type, sizeof(f.sample_type), "%s", type);
	snprintf(f.pixels, sizeof(f.pixels), "%s", pixels);
	snprintf(f.bayer, sizeof(f.bayer), "%s", bayer);
	sample = pd_format_sample_size(&f) ?: 1;
	r->is_ours = frame_size;
	origin->info.frame_size =
		(uint64_t)frame_size ?:
			sample * MAX(MIN(DEFAULT_SAMPLES, LARGEST_DEFAULT / sample), 1);
	origin->info.stream_flags = height ? 0 : PEERDMA_STREAM_CONTINUOUS;
	origin->takes_any_frame_size = !height;
	if (!pd_format_read(&origin->format, &f, origin->info.frame_size))
		return 0;
	snprintf(cause, sizeof(cause), "%s", peerdma_last_error());
	return fail(r->recording, "will not do: %s", cause);
}

/* Only a recording of ours that has lost its index is played as far as it goes. */
static int note_cut(struct reader *r, const char *where)
{
	r->recording->origin.info.flags = PEERDMA_ORIGIN_UNFINISHED;
	if (r->is_ours)
		return 0;
	return pd_fail_file(r->recording, PD_DATA_SUFFIX,
			    "is cut off %s; copy it again, or mend its metadata", where);
}

/* The last run reaches to the end of the data, until a segment shortens it. */
static int add_segment(struct reader *r, struct json *capture, size_t index, uint64_t *headers)
{
	struct pd_recording *recording = r->recording;
	const uint64_t sample = pd_format_sample_size(&recording->origin.format);
	struct pd_run *last = &recording->runs[recording->run_count - 1];
	long long start, global = -1, header = 0;
	uint64_t offset, position, follows;
	const char *time = NULL;
	bool is_gap;

	if (r->json.unpack_ex(capture, &r->error, 0, "{s:I, s?I, s?I, s?s}", "core:sample_start",
			      &start, "core:global_index", &global, "core:header_bytes", &header,
			      "core:datetime", &time))
		return fail(recording, "is not SigMF: %s; mend capture %zu", r->error.text, index);
	/* Writers disagree on whether a start counts from core:offset. */
	if (!index && start < r->first_sample)
		r->first_sample = 0;
	if (start < r->first_sample || global < -1 ||
	    (uint64_t)MAX(start, global) >= PD_LARGEST_NUMBER / sample ||
	    (uint64_t)header > recording->data_size)
		return fail(recording, "has a value that is out of range; mend capture %zu", index);

	offset = (uint64_t)(start - r->first_sample) * sample + *headers;
	if (offset < last->offset)
		return fail(recording,
			    "has its captures out of order; sort them by core:sample_start");
	if (offset + (uint64_t)header > last->offset + last->length)
		return note_cut(r, "before its last capture");
	follows = last->position + offset - last->offset;
	position = global < 0 ? follows : (uint64_t)global * sample;
	/* A new time tells of a gap, unless the writer says that nothing is missing. Ours never
	 * does. */
	is_gap = position != follows || (offset > *headers && time && (global < 0 || r->is_ours));
	if (!is_gap && !header)
		return 0;

	*headers += (uint64_t)header;
	last[1] = (struct pd_run){ offset + (uint64_t)header,
				   last->offset + last->length - offset - (uint64_t)header,
				   MAX(position, follows), is_gap };
	last->length = offset - last->offset;
	recording->run_count++;
	return 0;
}

static int read_captures(struct reader *r, struct json *root)
{
	struct pd_recording *recording = r->recording;
	struct pd_origin *origin = &recording->origin;
	const uint64_t sample = pd_format_sample_size(&origin->format);
	struct json *captures = NULL;
	uint64_t headers = 0;
	size_t count;
	int err = 0;

	r->json.unpack_ex(root, &r->error, 0, "{s?o}", "captures", &captures);
	count = r->json.array_size(captures);
	recording->runs = calloc(count + 1, sizeof(*recording->runs));
	if (!recording->runs)
		return pd_fail_memory();
	recording->runs[recording->run_count++].length =
		recording->data_size - (uint64_t)r->trailing_bytes;

	for (size_t i = 0; !err && i < count; i++)
		err = add_segment(r, r->json.array_get(captures, i), i, &headers);
	if (!err && recording->runs[recording->run_count - 1].length % sample)
		err = note_cut(r, "within a sample");
	for (size_t i = 0; i < recording->run_count; i++)
		origin->info.frames += howmany(recording->runs[i].length, origin->info.frame_size);
	if (recording->run_count > 1)
		origin->info.stream_flags |= PEERDMA_STREAM_DROP;
	return err;
}

int pd_plain_open(struct pd_recording *recording)
{
	struct reader r = { recording };
	struct json *root = NULL;
	int err = load_jansson(&r) ?: load_meta(&r, &root) ?: open_data(&r, root);

	if (!err)
		err = read_global(&r, root) ?: read_captures(&r, root);

	if (root)
		r.json.delete(root);
	return err;
}

/* A frame ends early at a gap. Its time is that of its last sample, or 0 without a rate. */
int pd_plain_next(const struct pd_recording *recording, uint64_t frame_size,
		  struct pd_cursor *cursor)
{
	const struct peerdma_format *f = &recording->origin.format;
	const struct pd_index_entry last = cursor->last;
	const struct pd_run *run = &recording->runs[cursor->number];
	struct pd_index_entry *entry = &cursor->last;
	uint64_t offset = MAX(last.offset + last.length, run->offset), gap;
	bool follows_gap = false;

	while (offset >= run->offset + run->length) {
		if (++run == recording->runs + recording->run_count)
			return -EPIPE;
		offset = run->offset;
		follows_gap |= run->follows_gap;
	}
	cursor->number = (uint64_t)(run - recording->runs);
	*entry = (struct pd_index_entry){
		.offset = offset,
		.length = MIN(run->offset + run->length - offset, frame_size),
		.position = run->position + offset - run->offset,
	};
	gap = last.length ? entry->position - last.position - last.length : 0;
	entry->lost = (uint32_t)MIN(gap / frame_size, UINT32_MAX);
	entry->sequence = last.length ? last.sequence + 1 + entry->lost :
					howmany(entry->position, frame_size);
	entry->flags = (follows_gap && last.length ? PEERDMA_FRAME_GAP : 0) |
		       (entry->length < frame_size ? PEERDMA_FRAME_SHORT : 0);
	if (f->sample_rate > 0) {
		double samples = (double)(entry->position + entry->length) /
				 (double)pd_format_sample_size(f);

		entry->timestamp_ns = (uint64_t)MIN(samples / f->sample_rate * 1e9 + 1,
						    (double)PD_LARGEST_NUMBER);
	}
	return 0;
}
