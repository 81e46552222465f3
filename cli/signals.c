// SPDX-License-Identifier: MIT
/* The first signal ends a run in good order. A second gives up on its output, and a third kills. */
#include <time.h>

#include "cli.h"

/* timeout(1) and a closing terminal each send their signal twice. */
#define REPEAT_MS 500

volatile sig_atomic_t interrupted, impatient, triggered;

static void on_signal(int number)
{
	static volatile long long first_ms;
	struct timespec now;
	long long now_ms;

	clock_gettime(CLOCK_MONOTONIC, &now);
	now_ms = now.tv_sec * 1000LL + now.tv_nsec / 1000000;
	if (!interrupted) {
		interrupted = true;
		first_ms = now_ms;
	} else if (now_ms - first_ms > REPEAT_MS) {
		impatient = true;
		signal(number, SIG_DFL);
	}
}

void catch_signals(void)
{
	struct sigaction action = { .sa_handler = on_signal }, hangup;

	sigfillset(&action.sa_mask);
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	/* Under nohup the run goes on. */
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
		sigaction(SIGHUP, &action, NULL);

	/* The write fails instead, and the report says so. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

static void on_trigger(int number)
{
	(void)number;
	triggered = true;
}

void catch_triggers(void)
{
	signal(SIGUSR1, on_trigger);
}
