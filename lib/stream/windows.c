// SPDX-License-Identifier: MIT
/*
 * Windows over a continuous capture. The program's frames stand for windows, and their slot numbers
 * only tell them apart. A window claims the slots under it if they follow each other in memory.
 * Otherwise it is copied into a spare buffer.
 *
 * Places here count the bytes that have been delivered, so a window can lie over a gap.
 */
#include "keeper.h"

/* What is said of the place where a frame begins, and not of its bytes. */
#define EDGE_FLAGS PEERDMA_FRAME_GAP
#define BODY_FLAGS (PEERDMA_FRAME_STARVED | PEERDMA_FRAME_OVERRUN)

/* A frame that the next window, or a later one, needs. */
struct piece {
	struct list node;
	struct peerdma_frame frame;
	uint64_t start;
	bool has_slot; /* or else its bytes are in the carry */
};

struct window {
	uint32_t first_slot, slots; /* that it claims */
	struct pd_buffer *spare;    /* from its first copy on */
};

struct pd_windows {
	struct pd_keeper *keeper;
	const struct peerdma_stream_config *config;
	struct pd_buffer *ring;
	struct list pieces;
	uint32_t piece_slots;
	uint64_t start, end; /* of the next window, and of the pieces */
	uint64_t covered;    /* the end of the last window */
	uint64_t sequence, copied;
	uint32_t flags, lost; /* of frames that no window has told of */
	/*
	 * Short frames can use up the ring before they make a window. Their bytes then go here,
	 * each to its place modulo the window's size.
	 */
	struct pd_buffer *carry;

	struct window *all;
	uint32_t *unused; /* a stack, so that few get a spare */
	atomic_uint unused_count;
};

#define piece_of(link) container_of(link, struct piece, node)

static uint64_t end_of(const struct piece *piece)
{
	return piece->start + piece->frame.length;
}

static void give_up_slot(struct pd_windows *w, struct piece *piece)
{
	if (piece->has_slot)
		pd_keeper_let_go(w->keeper, piece->frame.slot);
	w->piece_slots -= piece->has_slot;
	piece->has_slot = false;
}

/* The next window tells of a gap, even of one in the bytes that a long step passes over. */
static void note_loss(struct pd_windows *w, const struct piece *piece)
{
	if (piece->start < w->covered)
		return;
	w->flags |= piece->frame.flags & EDGE_FLAGS;
	w->lost += MIN(piece->frame.lost, UINT32_MAX - w->lost);
}

static void drop_pieces_before(struct pd_windows *w, uint64_t place)
{
	list_for_each_safe(node, &w->pieces) {
		struct piece *piece = piece_of(node);

		if (end_of(piece) > place)
			break;
		note_loss(w, piece);
		give_up_slot(w, piece);
		list_remove(node);
		free(piece);
	}
}

/*
 * Returns 0 if *@buf is there, and -EINPROGRESS after it has been made. That may call the program,
 * so the lock is dropped meanwhile, and the caller starts again.
 */
static int need_buffer(struct pd_windows *w, struct pd_buffer **buf)
{
	struct pd_buffer *made = NULL;
	int err;

	if (*buf)
		return 0;
	pthread_mutex_unlock(&w->keeper->lock);
	err = pd_buffer_alloc_beside(w->ring, w->config->window, false, &made);
	if (!err && !__atomic_compare_exchange_n(buf, &(struct pd_buffer *){ NULL }, made, false,
						 __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		pd_buffer_free_unlisted(made);
	pthread_mutex_lock(&w->keeper->lock);
	return err ?: -EINPROGRESS;
}

/* Copy what the next window has of a piece: into that window's spare, or else into the carry. */
static int copy_piece(struct pd_windows *w, const struct piece *piece, struct pd_buffer *spare)
{
	const uint64_t size = w->config->window, end = MIN(end_of(piece), w->start + size);
	int err = 0;

	for (uint64_t at = MAX(piece->start, w->start), length; !err && at < end; at += length) {
		length = spare && piece->has_slot ? end - at : MIN(end - at, size - at % size);
		err = pd_buffer_copy(spare ?: w->carry, spare ? at - w->start : at % size,
				     piece->has_slot ? w->ring : w->carry,
				     piece->has_slot ? piece->frame.offset + at - piece->start :
						       at % size,
				     length);
	}
	return err;
}

static int move_to_carry(struct pd_windows *w)
{
	struct list *node = w->pieces.prev;
	int err = need_buffer(w, &w->carry);

	for (uint32_t i = 1; i < w->piece_slots; i++)
		node = node->prev;
	for (; !err && node != &w->pieces; node = node->next) {
		err = copy_piece(w, piece_of(node), NULL);
		if (!err)
			give_up_slot(w, piece_of(node));
	}
	return err;
}

static int add_piece(struct pd_windows *w)
{
	struct peerdma_frame *frame;
	struct piece *piece;
	int err = w->piece_slots < pd_window_span(w->config, w->config->window) ? 0 :
										  move_to_carry(w);

	if (err)
		return err;
	piece = malloc(sizeof(*piece));
	err = piece ? pd_keeper_pull(w->keeper, &frame) : pd_fail_memory();
	if (err) {
		free(piece);
		return err;
	}
	*piece = (struct piece){ .frame = *frame, .start = w->end, .has_slot = true };
	list_append(&w->pieces, &piece->node);
	w->piece_slots++;
	w->end = end_of(piece);
	drop_pieces_before(w, w->start);
	return 0;
}

/* The pieces are those of the next window, since none is added before it is needed. */
static bool lies_in_one_piece(const struct pd_windows *w)
{
	uint64_t next = piece_of(w->pieces.next)->frame.offset;

	list_for_each(node, &w->pieces) {
		const struct piece *piece = piece_of(node);

		if (!piece->has_slot || piece->frame.offset != next)
			return false;
		next += piece->frame.length;
		if (next == w->ring->length && pd_buffer_is_mirrored(w->ring))
			next = 0;
	}
	return true;
}

static int copy_window(struct pd_windows *w, struct window *window)
{
	int err = need_buffer(w, &window->spare);

	for (struct list *node = w->pieces.next; !err && node != &w->pieces; node = node->next)
		err = copy_piece(w, piece_of(node), window->spare);
	window->slots = err ? window->slots : 0;
	w->copied += !err;
	return err;
}

static void claim_window(struct pd_windows *w, struct window *window)
{
	window->first_slot = piece_of(w->pieces.next)->frame.slot;
	window->slots = w->piece_slots;
	list_for_each(node, &w->pieces)
		pd_keeper_claim(w->keeper, piece_of(node)->frame.slot);
}

static struct peerdma_frame describe(struct pd_windows *w, uint32_t index)
{
	const struct piece *first = piece_of(w->pieces.next);
	const struct window *window = &w->all[index];
	const struct pd_buffer *buf = window->slots ? w->ring : window->spare;
	const uint64_t skipped = w->start - first->start;
	const uint64_t offset = window->slots ? first->frame.offset + skipped : 0;

	list_for_each(node, &w->pieces) {
		const struct piece *piece = piece_of(node);

		note_loss(w, piece);
		w->flags |= piece->frame.flags &
			    (BODY_FLAGS | (piece->start >= w->start ? EDGE_FLAGS : 0));
	}
	return (struct peerdma_frame){
		.size = sizeof(struct peerdma_frame),
		.slot = index,
		.offset = offset,
		.host_pointer = buf->host_pointer ? buf->host_pointer + offset : NULL,
		.gpu_pointer = buf->gpu_pointer ? buf->gpu_pointer + offset : NULL,
		.length = w->config->window,
		.sequence = w->sequence,
		.position = first->frame.position + skipped,
		.timestamp_ns = piece_of(w->pieces.prev)->frame.timestamp_ns,
		.lost = w->lost,
		.flags = w->flags,
		.buffer = buf->handle.value,
	};
}

static int make_window(struct pd_windows *w, struct peerdma_frame **out)
{
	struct peerdma_frame frame;
	uint32_t index;
	int err = pd_stream_error(w->keeper->stream) == -ESTALE || w->keeper->has_stopped ?
			  pd_ring_fail_ended(w->keeper->stream,
					     w->keeper->stream->revoked ?: -ESTALE) :
			  0;

	while (!err && w->unused_count && w->end < w->start + w->config->window)
		err = add_piece(w);
	if (err || !w->unused_count)
		return err ?: -EAGAIN;

	index = w->unused[w->unused_count - 1];
	if (lies_in_one_piece(w))
		claim_window(w, &w->all[index]);
	else if ((err = copy_window(w, &w->all[index])))
		return err;
	frame = describe(w, index);
	*out = pd_keeper_hand_over(w->keeper, &frame);

	w->unused_count--;
	w->sequence++;
	w->flags = w->lost = 0;
	w->covered = w->start + w->config->window;
	w->start += w->config->step;
	drop_pieces_before(w, w->start);
	return 0;
}

int pd_windows_take(struct pd_windows *w, struct peerdma_frame **out)
{
	int err;

	while ((err = make_window(w, out)) == -EINPROGRESS)
		;
	return err;
}

void pd_windows_take_back(struct pd_windows *w, uint32_t index)
{
	const struct window *window = &w->all[index];

	for (uint32_t i = 0; i < window->slots; i++)
		pd_keeper_let_go(w->keeper, (window->first_slot + i) % w->config->slots);
	w->unused[w->unused_count++] = index;
	if (w->unused_count == 1)
		pd_ring_wake(&w->keeper->stream->program);
}

/* While every window is out, a card's descriptor stays readable, so a wait on it would spin. */
int pd_windows_wait(struct pd_stream *stream, int timeout_ms, struct peerdma_frame **out)
{
	const struct pd_windows *w = stream->keeper->windows;
	struct pd_wait wait = pd_wait_begin(timeout_ms);
	int err;

	for (uint64_t nap = PD_SHORTEST_NAP_NS; timeout_ms && !w->unused_count;
	     nap = pd_clamp_nap(2 * nap)) {
		err = pd_ring_nap(&wait, NULL, nap) ?: pd_keeper_try_acquire(stream, out);
		if (err != -EAGAIN)
			return err;
	}

	/* A window may have come back since the last look, with no frame to wake this. */
	err = pd_keeper_try_acquire(stream, out);
	return err == -EAGAIN ? pd_ring_wait(stream, &stream->program, pd_keeper_try_acquire,
					     pd_wait_left_ms(&wait), out) :
				err;
}

void pd_windows_count(const struct pd_windows *w, struct peerdma_stream_stats *stats)
{
	stats->copied = w->copied;
	stats->left_over = w->end - MIN(MAX(w->start, w->covered), w->end);
}

void pd_windows_stop(struct pd_windows *w)
{
	drop_pieces_before(w, UINT64_MAX);
}

int pd_windows_begin(struct pd_keeper *keeper)
{
	const struct peerdma_stream_config *c = &keeper->stream->config;
	struct pd_windows *w = malloc(sizeof(*w));

	if (!w)
		return pd_fail_memory();
	*w = (struct pd_windows){ keeper, c, keeper->stream->maps[0]->buf };
	keeper->windows = w;
	list_init(&w->pieces);
	w->all = calloc(c->slots, sizeof(*w->all));
	w->unused = calloc(c->slots, sizeof(*w->unused));
	if (!w->all || !w->unused)
		return pd_fail_memory();
	for (uint32_t index = c->slots; index--;)
		w->unused[w->unused_count++] = index;
	return 0;
}

void pd_windows_free(struct pd_windows *w)
{
	if (!w)
		return;
	for (uint32_t index = 0; w->all && index < w->config->slots; index++)
		pd_buffer_free_unlisted(w->all[index].spare);
	pd_buffer_free_unlisted(w->carry);
	free(w->all);
	free(w->unused);
	free(w);
}
