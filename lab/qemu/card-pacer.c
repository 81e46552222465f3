// SPDX-License-Identifier: GPL-2.0
/* Spreads a card's transfers over time. No timer runs while there is nothing to move. */
#include "qemu/osdep.h"

#include "card.h"

#define MIN_RATE 32000
#define MIN_PERIOD (250 * SCALE_US)
#define MAX_PERIOD (2 * SCALE_MS)

/* Bounds on one tick, which holds the big lock. */
#define MAX_TICK_BYTES MiB
#define MAX_TICK_STEPS 512

/* How many periods a tick may make up for when the host ran it late. */
#define MAX_CATCH_UP 4

/* The least time between a cause and its tick, and between two ticks. */
#define LATENCY (50 * SCALE_US)

#define BEAT 64

static uint32_t pacer_rate(const struct card_pacer *pacer)
{
	return MAX(pacer->rate, MIN_RATE);
}

uint32_t card_rate(const struct card *card)
{
	return pacer_rate(&card->pacer);
}

static int64_t pacer_period(const struct card_pacer *pacer)
{
	int64_t period = CARD_CHUNK * NANOSECONDS_PER_SECOND / pacer_rate(pacer);

	return MIN(MAX(period, MIN_PERIOD), MAX_PERIOD);
}

static void earn_credit(struct card_pacer *pacer, int64_t now)
{
	int64_t window = pacer_period(pacer) * (pacer->backlog ? MAX_CATCH_UP : 1);
	int64_t elapsed = MIN(now - pacer->last_tick, window);
	int64_t most = window * pacer_rate(pacer) / NANOSECONDS_PER_SECOND;

	pacer->credit += elapsed * pacer_rate(pacer) / NANOSECONDS_PER_SECOND;
	pacer->credit = MIN(pacer->credit, MIN(most, MAX_TICK_BYTES));
	pacer->last_tick = now;
}

static void tick(void *opaque)
{
	struct card *card = opaque;
	struct card_pacer *pacer = &card->pacer;
	int64_t now = card_now(), wake = now, end;

	earn_credit(pacer, now);
	for (int i = 0; i < MAX_TICK_STEPS && pacer->credit > 0 && wake <= now; i++)
		wake = pacer->step(card, now, MIN(ROUND_UP(pacer->credit, BEAT), CARD_CHUNK));

	/* The big lock is not fair: the vCPUs get it only if we stay away for a while. */
	end = card_now();
	pacer->not_before = end + MAX(LATENCY, MIN((end - now) / 4, MAX_PERIOD));
	pacer->backlog = wake <= now;
	if (pacer->backlog)
		pacer->not_before = MAX(pacer->not_before, now + pacer_period(pacer));
	if (wake != CARD_NEVER)
		timer_mod(&pacer->timer, MAX(wake, pacer->not_before));
}

/* Asks for a step soon, because something that an engine may be waiting for has changed. */
void card_kick(struct card *card)
{
	timer_mod_anticipate(&card->pacer.timer, MAX(card_now() + LATENCY, card->pacer.not_before));
}

/*
 * Runs an overdue tick on the caller's thread. On a busy host the timer can be very late, and a
 * driver that polls against a deadline would take that for a card that does not stop.
 */
void card_catch_up(struct card *card)
{
	if (!timer_expired(&card->pacer.timer, card_now()))
		return;
	timer_del(&card->pacer.timer);
	tick(card);
}

void card_spend(struct card *card, size_t bytes)
{
	card->pacer.credit -= bytes;
}

/* For a frame that was due at @due and starts @now, returns when the one after it is due. */
int64_t card_next_frame(int64_t due, uint32_t frame_rate, int64_t now)
{
	int64_t period;

	if (!frame_rate)
		return now;
	period = NANOSECONDS_PER_SECOND / frame_rate;
	/* Keep the beat through a late tick, but make no burst after a long wait. */
	return (now - due < period ? due : now) + period;
}

void card_pacer_init(struct card *card, card_step_fn *step)
{
	card->pacer.step = step;
	timer_init_ns(&card->pacer.timer, QEMU_CLOCK_VIRTUAL, tick, card);
}

void card_pacer_reset(struct card *card)
{
	timer_del(&card->pacer.timer);
	card->pacer.credit = 0;
	card->pacer.backlog = false;
}
