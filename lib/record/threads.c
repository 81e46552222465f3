// SPDX-License-Identifier: MIT
/* A recorder's two threads, and the chunks that pass between them. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "recorder.h"

#define CHUNKS 3
/* A chunk that is not full is written once it is so old. */
#define LINGER_NS 50000000U

struct line {
	struct pd_recorder *recorder;
	struct pd_buffer *staging;
	struct pd_chunk chunks[CHUNKS];
	/* Under the recorder's lock. */
	uint64_t filled, written;
	bool is_over;

	/* The filling thread's own. */
	struct pd_download download;
	uint32_t copying; /* of the slots that wait, so many have been begun whole */
	uint64_t due_ns;  /* when the chunk in hand is to be written; 0 while it has nothing new */
};

/* Under the lock. The first failure counts. */
static void note_failure(struct pd_recorder *recorder, int err)
{
	if (!err || recorder->stats.error)
		return;
	recorder->stats.error = err;
	snprintf(recorder->cause, sizeof(recorder->cause), "%s", peerdma_last_error());
}

static void *write_chunks(void *arg)
{
	struct line *line = arg;
	struct pd_recorder *recorder = line->recorder;
	int err = 0;

	pthread_mutex_lock(&recorder->lock);
	while (!err && (line->written < line->filled || !line->is_over)) {
		if (line->written == line->filled) {
			pthread_cond_wait(&recorder->changed, &recorder->lock);
			continue;
		}
		pthread_mutex_unlock(&recorder->lock);
		err = pd_files_write(&recorder->files, &line->chunks[line->written % CHUNKS]);
		pthread_mutex_lock(&recorder->lock);
		line->written++;
		recorder->stats.frames = recorder->files.header.frames;
		recorder->stats.bytes = recorder->files.bytes;
		recorder->stats.partial = recorder->files.partial;
		note_failure(recorder, err);
		pthread_cond_broadcast(&recorder->changed);
	}
	pthread_mutex_unlock(&recorder->lock);
	return NULL;
}

static void let_go(struct pd_recorder *recorder, uint32_t count)
{
	struct pd_keeper *keeper = recorder->stream->keeper;

	pthread_mutex_lock(&keeper->lock);
	pthread_mutex_lock(&recorder->lock);
	for (; count && recorder->waiting.count; count--, keeper->uncopied--)
		pd_keeper_let_go(keeper, pd_slot_queue_pop(&recorder->waiting));
	pthread_cond_signal(&keeper->copied);
	pthread_mutex_unlock(&recorder->lock);
	pthread_mutex_unlock(&keeper->lock);
}

/* A reader that has been cut off may have copied what the publisher was overwriting. */
static int finish_copies(struct line *line)
{
	struct pd_stream *stream = line->recorder->stream;
	int err = pd_download_finish(&line->download);

	if (!err && stream->ops->borrows_slots && pd_link_was_cut_off(stream->link))
		err = pd_ring_fail_ended(stream, -ESTALE);
	let_go(line->recorder, line->copying);
	line->copying = 0;
	return err;
}

static struct pd_chunk *in_hand(struct line *line)
{
	return &line->chunks[line->filled % CHUNKS];
}

/* Give the chunk in hand to the writer, and begin the next with its last part of a block. */
static int pass_on(struct line *line)
{
	struct pd_recorder *recorder = line->recorder;
	const struct pd_chunk *full = in_hand(line);
	struct pd_chunk *next;
	int err = finish_copies(line);

	if (err)
		return err;
	pthread_mutex_lock(&recorder->lock);
	line->filled++;
	pthread_cond_broadcast(&recorder->changed);
	while (!(err = recorder->stats.error) && line->filled - line->written == CHUNKS)
		pthread_cond_wait(&recorder->changed, &recorder->lock);
	pthread_mutex_unlock(&recorder->lock);
	if (err)
		return err;

	next = in_hand(line);
	next->size = full->size % PD_DISK_BLOCK;
	next->offset = full->offset + full->size - next->size;
	next->count = 0;
	memcpy(next->data, full->data + full->size - next->size, next->size);
	line->due_ns = 0;
	return 0;
}

/* With @buf NULL, it adds zeros. */
static int add_bytes(struct line *line, struct pd_buffer *buf, uint64_t offset, uint64_t size)
{
	int err = 0;

	while (size && !(err = in_hand(line)->size == PD_CHUNK_SIZE ? pass_on(line) : err)) {
		struct pd_chunk *chunk = in_hand(line);
		size_t part = MIN(size, PD_CHUNK_SIZE - chunk->size);

		if (buf && (err = pd_download_add(&line->download, buf, offset,
						  chunk->data + chunk->size, part)))
			break;
		if (!buf)
			memset(chunk->data + chunk->size, 0, part);
		chunk->size += part;
		offset += part;
		size -= part;
		line->due_ns = line->due_ns ?: pd_now() + LINGER_NS;
	}
	return err;
}

/*
 * A short frame, or a gap that cuts a sample in two, must not shift all that follow. A frame or a
 * packet begins with a sample; continuous data has them where its positions say.
 */
static uint64_t lead_of(struct line *line, const struct peerdma_frame *frame)
{
	const struct pd_index_header *header = &line->recorder->files.header;
	const uint64_t sample = pd_format_sample_size(&header->format);
	const uint64_t end = in_hand(line)->offset + in_hand(line)->size;
	const uint64_t phase =
		header->stream_flags & PEERDMA_STREAM_CONTINUOUS ? frame->position % sample : 0;

	return (phase + sample - end % sample) % sample;
}

static int add_frame(struct line *line, const struct peerdma_frame *frame)
{
	const struct pd_stream *stream = line->recorder->stream;
	const bool pads = pd_index_pads_frames(&line->recorder->files.header);
	int err = add_bytes(line, NULL, 0, lead_of(line, frame));
	struct pd_chunk *chunk = in_hand(line);

	if (!err && (chunk->count == PD_CHUNK_ENTRIES || chunk->size == PD_CHUNK_SIZE))
		err = pass_on(line);
	if (err)
		return err;

	chunk = in_hand(line);
	chunk->entries[chunk->count++] = (struct pd_index_entry){
		.offset = chunk->offset + chunk->size,
		.length = frame->length,
		.sequence = frame->sequence,
		.position = frame->position,
		.timestamp_ns = frame->timestamp_ns,
		.lost = frame->lost,
		.flags = frame->flags,
	};
	err = add_bytes(line, pd_slot_mapping(stream, frame->slot)->buf, frame->offset,
			frame->length);
	line->copying++;
	line->due_ns = line->due_ns ?: pd_now() + LINGER_NS;
	return err   ?:
		       add_bytes(line, NULL, 0,
				 pads ? stream->config.frame_size - frame->length : 0);
}

enum step {
	ADD_FRAME,
	FINISH_COPIES,
	PASS_ON,
	END,
};

/* Under the lock. Slots go back in batches, which are small beside the ring. */
static enum step next_step(struct line *line, uint32_t *slot)
{
	struct pd_recorder *recorder = line->recorder;

	while (!recorder->stats.error) {
		uint64_t now = pd_now();

		if (line->due_ns && now >= line->due_ns && line->written == line->filled)
			return PASS_ON;
		if (line->copying == recorder->waiting.count ?
			    line->copying :
			    line->copying > recorder->waiting.room / 8)
			return FINISH_COPIES;
		if (recorder->waiting.count) {
			*slot = pd_slot_queue_at(&recorder->waiting, line->copying);
			return ADD_FRAME;
		}
		if (!recorder->is_taking)
			return line->due_ns ? PASS_ON : END;
		if (line->due_ns > now)
			pd_cond_nap(&recorder->changed, &recorder->lock, line->due_ns - now);
		else
			pthread_cond_wait(&recorder->changed, &recorder->lock);
	}
	return END;
}

static int fill_chunks(struct line *line)
{
	struct pd_recorder *recorder = line->recorder;
	enum step step;
	int err = 0;

	do {
		uint32_t slot = 0;

		pthread_mutex_lock(&recorder->lock);
		step = next_step(line, &slot);
		pthread_mutex_unlock(&recorder->lock);
		if (step == ADD_FRAME)
			err = add_frame(line, &recorder->stream->keeper->frames[slot]);
		else if (step != END)
			err = step == PASS_ON ? pass_on(line) : finish_copies(line);
	} while (!err && step != END);
	return err;
}

/* Pinning is slow and holds up other CUDA calls, so a stream's next trigger finds the memory there.
 */
static int run_line(struct line *line)
{
	struct pd_recorder *recorder = line->recorder;
	struct pd_stream *stream = recorder->stream;
	pthread_t writer;
	int err = 0;

	line->staging = atomic_exchange(&stream->keeper->staging, NULL);
	if (!line->staging)
		err = pd_buffer_alloc_beside(stream->maps[0]->buf, CHUNKS * PD_CHUNK_SIZE, true,
					     &line->staging);
	if (err)
		return err;
	for (size_t i = 0; i < CHUNKS; i++)
		line->chunks[i].data = line->staging->host_pointer + i * PD_CHUNK_SIZE;
	err = pd_thread_start(&writer, write_chunks, line);
	if (err)
		return pd_fail_kernel(err, "start the recorder's thread");

	err = fill_chunks(line);
	pthread_mutex_lock(&recorder->lock);
	note_failure(recorder, err);
	line->is_over = true;
	pthread_cond_broadcast(&recorder->changed);
	pthread_mutex_unlock(&recorder->lock);
	pd_download_finish(&line->download);
	pd_download_end(&line->download);
	pthread_join(writer, NULL);
	return err;
}

static void close_files(struct pd_recorder *recorder, int err)
{
	struct peerdma_recorder_stats *stats = &recorder->stats;
	struct pd_files *files = &recorder->files;

	pthread_mutex_lock(&recorder->lock);
	note_failure(recorder, err);
	files->header.missing = stats->missing = recorder->taken - stats->frames;
	files->header.missing_bytes = stats->missing_bytes = recorder->taken_bytes - stats->bytes;
	files->header.tail = recorder->tail;
	pthread_mutex_unlock(&recorder->lock);

	err = pd_files_close(files, !stats->error);

	pthread_mutex_lock(&recorder->lock);
	note_failure(recorder, err);
	stats->ffmpeg = pd_ffmpeg_command(files);
	pthread_mutex_unlock(&recorder->lock);
	pd_files_free(files);
}

void *pd_recorder_run(void *arg)
{
	struct pd_recorder *recorder = arg;
	struct line *line = calloc(1, sizeof(*line));
	int err;

	if (line)
		line->recorder = recorder;
	err = line ? run_line(line) : pd_fail_memory();
	pd_recorder_stop(recorder);
	let_go(recorder, UINT32_MAX);
	close_files(recorder, err);
	if (line && line->staging)
		pd_buffer_free_unlisted(
			atomic_exchange(&recorder->stream->keeper->staging, line->staging));
	free(line);

	pthread_mutex_lock(&recorder->lock);
	recorder->stats.flags |= PEERDMA_RECORDER_ENDED;
	pthread_mutex_unlock(&recorder->lock);
	eventfd_write(recorder->ended, 1);
	return NULL;
}
