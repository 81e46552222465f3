// SPDX-License-Identifier: GPL-2.0
/* One channel's engine and its ring of descriptors, for streams and transfers alike. */
#include <linux/dma-mapping.h>

#include "xdma.h"

/* One credit is kept for the descriptor that ends the list. */
#define MAX_OUTSTANDING (XDMA_MAX_CREDITS - 1)
/* A job longer than the ring needs interrupts on its way, to be fed. */
#define REFILL_INTERVAL (XDMA_RING / 4)
/* A transfer stops after its current descriptor, which a slow link must finish soon. */
#define TRANSFER_DESC_MAX SZ_256K

#define STUCK_MS 400

static void poll_engine(struct peerdma_poller *poller)
{
	xdma_engine_interrupt(container_of(poller, struct xdma_channel, poller));
}

/* After each service of a stream. An event that comes while it is masked interrupts afterwards. */
void xdma_engine_moderate(struct xdma_channel *ch, bool must_poll)
{
	if (peerdma_poller_update(&ch->poller, ch->state == XDMA_RUNNING ? ch->frames : 0,
				  must_poll ? PEERDMA_POLL_NS : 0))
		writel(XDMA_EVENT_COMPLETED,
		       ch->regs + XDMA_EVENT_MASK + (ch->poller.fast ? XDMA_CLEAR : XDMA_SET));
}

int xdma_engine_init(struct xdma_channel *ch)
{
	unsigned int i;

	ch->ring = dmam_alloc_coherent(&ch->card->pdev->dev, sizeof(*ch->ring), &ch->ring_address,
				       GFP_KERNEL);
	if (!ch->ring)
		return -ENOMEM;

	for (i = 0; i < XDMA_RING; i++)
		ch->ring->descriptors[i].next =
			cpu_to_le64(ch->ring_address +
				    (i + 1) % XDMA_RING * sizeof(struct xdma_descriptor));

	ch->event_jiffies = jiffies;
	return peerdma_poller_init(&ch->poller, &ch->card->pdev->dev, poll_engine);
}

/* Returns 0, -EBUSY, or -EIO for a card that does not answer. The read also flushes our writes. */
int xdma_engine_check_idle(struct xdma_channel *ch)
{
	u32 status = readl(ch->regs + XDMA_STATUS);

	if (status == U32_MAX)
		return -EIO;
	return status & XDMA_BUSY ? -EBUSY : 0;
}

/* The engine discards its credits and the descriptors that it has fetched, but not its current one. */
static void clear_run(struct xdma_channel *ch)
{
	writel(XDMA_RUN, ch->regs + XDMA_CONTROL + XDMA_CLEAR);
}

/* After a reset of the card, or for a card that another driver has left. */
int xdma_engine_reset(struct xdma_channel *ch)
{
	int err;

	clear_run(ch);
	err = xdma_engine_check_idle(ch);
	if (err)
		return err;

	/* Xilinx's driver, which may come next, would leave this on and give the engine no credits. */
	writel(XDMA_COMMON_BIT(ch->h2c, ch->index),
	       xdma_reg(ch->card, XDMA_COMMON, XDMA_CREDIT_MODE + XDMA_CLEAR));
	ch->state = XDMA_IDLE;
	ch->reaches = NULL;
	ch->started = false;
	ch->orphaned = false;
	ch->capture.mid_packet = false;
	return 0;
}

/* Set an idle engine running for ch->queue, with no credits yet. */
int xdma_engine_start(struct xdma_channel *ch)
{
	void __iomem *common = xdma_reg(ch->card, XDMA_COMMON, 0);
	u32 events = XDMA_EVENTS & ~(ch->h2c ? 0 : XDMA_EVENT_H2C_ONLY);
	u32 bit = XDMA_COMMON_BIT(ch->h2c, ch->index);
	int err = xdma_engine_check_idle(ch);

	if (err)
		return err;

	ch->reaches = ch->queue;
	ch->stops_itself = ch->params->one_shot;
	ch->at_fifo = ch->params->fifo;
	ch->terminated = false;
	ch->errors = 0;
	ch->failed = false;
	ch->orphaned = false;
	ch->issued = 0;
	ch->granted = 0;
	ch->reaped = 0;
	ch->reaped_beats = 0;
	ch->watched_beats = 0;
	ch->job.length = 0;
	ch->frames = 0;
	ch->poller.fast = false;
	ch->late_since = 0;
	ch->unfetched_since = 0;
	WRITE_ONCE(ch->event_jiffies, jiffies);

	writel(lower_32_bits(ch->ring_address), ch->fetcher + XDMA_FIRST_LOW);
	writel(upper_32_bits(ch->ring_address), ch->fetcher + XDMA_FIRST_HIGH);
	writel(0, ch->fetcher + XDMA_FIRST_ADJACENT);
	writel(bit, common + XDMA_HALT + XDMA_CLEAR);
	writel(bit, common + XDMA_CREDIT_MODE + XDMA_SET);
	writel(XDMA_PERF_FROM_RUN, ch->regs + XDMA_PERF_CONTROL);
	writel(events, ch->regs + XDMA_EVENT_MASK);
	writel(events | XDMA_RUN | (ch->at_fifo ? XDMA_FIXED_ADDRESS : 0), ch->regs + XDMA_CONTROL);
	ch->state = XDMA_RUNNING;
	peerdma_watch_start(&ch->card->watch);
	return 0;
}

/* The bus address of the job's next bytes, and how many of them one descriptor can take. */
static u64 locate(struct xdma_channel *ch, u64 *length)
{
	u64 address;

	switch (ch->job.target) {
	case XDMA_TO_SCRATCH:
		*length = XDMA_SCRATCH_SIZE;
		return ch->card->scratch;
	case XDMA_TO_HEAD:
		*length = sizeof(ch->ring->head);
		return ch->ring_address + offsetof(struct xdma_ring, head);
	default:
		address = peerdma_mapping_address(ch->job.map, ch->job.offset, length);
		*length = min_t(u64, *length, ch->card->streaming ? XDMA_DESC_MAX : TRANSFER_DESC_MAX);
		return address;
	}
}

static void issue_one(struct xdma_channel *ch)
{
	unsigned int at = ch->issued++ % XDMA_RING;
	struct xdma_descriptor *desc = &ch->ring->descriptors[at];
	struct xdma_job *job = &ch->job;
	u64 card_address = job->card_address;
	u32 control = XDMA_DESC_MAGIC;
	u64 length, address = locate(ch, &length);
	bool waits;

	length = min(length, job->length);
	job->offset += length;
	job->length -= length;
	job->card_address += ch->at_fifo ? 0 : length;

	waits = job->pace == XDMA_ALWAYS_WAIT || (job->pace == XDMA_WAIT_INSIDE && job->length);
	if (!job->length)
		control |= job->last_flags;
	else if (waits || ch->issued % REFILL_INTERVAL == 0)
		control |= XDMA_DESC_COMPLETED;

	if (ch->card->streaming && !ch->h2c) {
		ch->ring->writebacks[at] = (struct xdma_writeback) {};
		card_address = ch->ring_address + offsetof(struct xdma_ring, writebacks) +
			       at * sizeof(struct xdma_writeback);
	}
	desc->control = cpu_to_le32(control);
	desc->length = cpu_to_le32(length);
	desc->source = cpu_to_le64(ch->h2c ? address : card_address);
	desc->destination = cpu_to_le64(ch->h2c ? card_address : address);
	ch->meta[at] = (struct xdma_issued) {
		.length = length,
		.last = !job->length && !job->continued,
		.in_mapping = job->target == XDMA_TO_MAPPING,
		.waits = waits,
	};
}

/* Put as much of ch->job into the ring as may go now. Returns true if another job may follow. */
bool xdma_engine_issue(struct xdma_channel *ch)
{
	while (ch->issued - ch->reaped < MAX_OUTSTANDING &&
	       (ch->issued == ch->reaped || !xdma_issued(ch, ch->issued - 1)->waits)) {
		if (!ch->job.length)
			return true;
		issue_one(ch);
	}
	return false;
}

/* writel() orders the descriptors before the doorbell. */
void xdma_engine_grant(struct xdma_channel *ch)
{
	if (ch->issued != ch->granted)
		writel(ch->issued - ch->granted, ch->fetcher + XDMA_CREDITS);
	ch->granted = ch->issued;
}

/* How many descriptors are done and not yet reaped, or -EIO if the card claims the impossible. */
int xdma_engine_completed(struct xdma_channel *ch)
{
	u32 done = readl(ch->regs + XDMA_COMPLETED) - ch->reaped;
	u32 outstanding = ch->granted - ch->reaped;

	/* The card may count the descriptor that ends the list. */
	if (ch->terminated && done == outstanding + 1)
		return outstanding;
	return done > outstanding ? -EIO : done;
}

/* Take the oldest descriptor off the ring, which has moved @length bytes. */
struct xdma_issued xdma_engine_reap(struct xdma_channel *ch, u32 length)
{
	ch->reaped_beats += DIV_ROUND_UP(length, ch->card->beat);
	return *xdma_issued(ch, ch->reaped++);
}

/* Whether the engine has fetched any of the first @count descriptors that it has not completed. */
static bool has_work(struct xdma_channel *ch, u32 count)
{
	u32 fetched = count - (readl(ch->fetcher + XDMA_CREDITS) & XDMA_MAX_CREDITS);

	return (s32)(fetched - readl(ch->regs + XDMA_COMPLETED)) > 0;
}

/*
 * Take the next step towards idle. The engine finishes its current descriptor first.
 *
 * An engine that waits for credits may stay Busy for good if Run is cleared then. So its list
 * is first ended by a descriptor with no magic number, which stops any engine that reaches it, and
 * Run is cleared only while the engine has something in hand.
 */
void xdma_engine_halt(struct xdma_channel *ch)
{
	bool at_once = ch->stops_itself || ch->failed;

	if (ch->state == XDMA_RUNNING) {
		/* A credit that came after the halt would be left over for the next run. */
		ch->issued = ch->granted;
		if (!at_once) {
			ch->ring->descriptors[ch->granted % XDMA_RING].control = 0;
			writel(1, ch->fetcher + XDMA_CREDITS);
			ch->terminated = true;
		}
		ch->state = XDMA_HALTING;
		ch->moved_at = ktime_get();
		ch->flush_tried = false;
		ch->mark_reaped = ch->reaped - 1;
	}
	if (ch->state == XDMA_HALTING &&
	    (at_once || has_work(ch, ch->granted + 1) || xdma_engine_check_idle(ch) != -EBUSY)) {
		clear_run(ch);
		ch->state = XDMA_HALTED;
	}
}

/* How long a halting engine has been seen to move nothing. */
s64 xdma_engine_quiet_ms(struct xdma_channel *ch)
{
	ktime_t now = ktime_get();
	u32 beats = readl(ch->regs + XDMA_PERF_BEATS);

	if (beats != ch->seen_beats) {
		ch->seen_beats = beats;
		ch->moved_at = now;
		ch->flush_tried = false;
	}
	return ktime_ms_delta(now, ch->moved_at);
}

/* Whether, at the last look, it had moved far more than its descriptor holds without ending it. */
bool xdma_engine_runs_away(struct xdma_channel *ch)
{
	u64 bytes;

	if (ch->mark_reaped != ch->reaped) {
		ch->mark_reaped = ch->reaped;
		ch->mark_beats = ch->seen_beats;
	}
	bytes = (u64)(ch->seen_beats - ch->mark_beats) * ch->card->beat;
	return ch->reaped != ch->granted &&
	       bytes > 2ULL * xdma_issued(ch, ch->reaped)->length + ch->card->beat &&
	       !xdma_engine_completed(ch);
}

/* The bytes moved for the current descriptor at the last look, if the card's counter makes sense. */
u32 xdma_engine_underway(struct xdma_channel *ch)
{
	u64 bytes = (u64)(ch->seen_beats - ch->reaped_beats) * ch->card->beat;

	/* A descriptor whose writeback is late may have ended within its last beat. */
	if (ch->late_since || ch->reaped == ch->granted)
		return 0;
	return bytes <= xdma_issued(ch, ch->reaped)->length ? bytes : 0;
}

/* What a halted H2C engine has yet to send of its current descriptor. */
u32 xdma_engine_pending(struct xdma_channel *ch)
{
	if (ch->reaped == ch->granted)
		return 0;
	return xdma_issued(ch, ch->reaped)->length - xdma_engine_underway(ch);
}

/* Whether the engine has moved data since the last call. */
bool xdma_engine_has_moved(struct xdma_channel *ch)
{
	u32 before = ch->watched_beats;

	ch->watched_beats = readl(ch->regs + XDMA_PERF_BEATS);
	return ch->watched_beats != before;
}

/* An engine that waits for its source holds a descriptor. One that fetches none is dead. */
bool xdma_engine_is_stuck(struct xdma_channel *ch)
{
	if (ch->state != XDMA_RUNNING || ch->granted == ch->reaped || has_work(ch, ch->granted) ||
	    xdma_engine_completed(ch)) {
		ch->unfetched_since = 0;
		return false;
	}
	ch->unfetched_since = ch->unfetched_since ?: ktime_get();
	return ktime_ms_delta(ktime_get(), ch->unfetched_since) > STUCK_MS;
}

/* Acknowledge the interrupt, and keep any error for whoever next serves the channel. */
void xdma_engine_take_events(struct xdma_channel *ch)
{
	u32 status = readl(ch->regs + XDMA_STATUS_TAKE);
	u32 errors = status & XDMA_EVENT_ERRORS & ~(ch->state == XDMA_RUNNING ? 0 : XDMA_EVENT_MAGIC);

	if (status & XDMA_EVENTS) {
		WRITE_ONCE(ch->event_jiffies, jiffies);
		ch->unfetched_since = 0;
	}
	/* A fenced card cannot fetch the descriptor that ends its list, which is no news. */
	if (errors && !ch->errors && ch->state != XDMA_IDLE && status != U32_MAX &&
	    !peerdma_device_is_fenced(ch->card->dev))
		dev_info_ratelimited(&ch->card->pdev->dev, "%s channel %u failed, status %#x\n",
				     ch->h2c ? "H2C" : "C2H", ch->index, status);
	ch->errors |= errors;
}

void xdma_engine_interrupt(struct xdma_channel *ch)
{
	unsigned long flags;

	spin_lock_irqsave(&ch->lock, flags);
	xdma_engine_take_events(ch);
	/* A stream that is stopped takes no frame, so its descriptors wait for the next start. */
	if (ch->state != XDMA_IDLE && !ch->card->streaming)
		xdma_transfer_service(ch);
	else if (ch->state != XDMA_IDLE && (ch->started || ch->orphaned))
		xdma_stream_service(ch);
	spin_unlock_irqrestore(&ch->lock, flags);
}
