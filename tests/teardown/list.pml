/* SPDX-License-Identifier: MIT */
/*
 * A stream over two buffers, as kernel/stream/link.c and stream.c end it. Each buffer is freed by a
 * thread of its own: one can be kept, and the other goes when its free callback returns. The driver
 * takes requests, the program restarts the stream, and the engine may stop at any time or never.
 * Each atomic step is one hold of dev->lock. teardown.pml has the locks around these steps.
 *
 * Each -D option removes one guard, and must make the check fail; see test-model.
 */

#define LIVE 0
#define STOPPING 1
#define QUARANTINED 2
#define IDLE 3

byte state[2];
bool pinned[2] = true;
bool engine[2];			/* it has a request in this mapping */
bool running = true;		/* the driver may take requests */
bool dead, told_to_stop, fenced, shared, work_queued;

#define busy (engine[0] || engine[1])

/* pd_mapping_refuse(), with pd_links_revoke() and pd_stream_revoked(). */
inline refuse(i)
{
	if
	:: state[i] == LIVE ->
		state[i] = STOPPING;
#ifndef KEEP_TAKING
		running = false;
#endif
#ifndef RESTART_WHEN_DEAD
		dead = true;
#endif
#ifndef LEAVE_SIBLINGS
		state[1 - i] = (state[1 - i] == LIVE -> STOPPING : state[1 - i]);
		work_queued = true
#endif
	:: else
	fi
}

/* The last step() of a teardown. The driver answers for the queue, whichever mapping is going. */
inline step(i, can_keep)
{
	if
	:: state[i] == STOPPING || state[i] == QUARANTINED ->
#ifdef ANSWER_FOR_FIRST_MAPPING
		held = !fenced && i == 0 && busy;
#else
		held = !fenced && busy;
#endif
		if
		:: held && can_keep && shared -> state[i] = QUARANTINED
		:: held && !(can_keep && shared) -> fenced = true; state[i] = IDLE
		:: !held -> state[i] = IDLE
		fi;
		held = false
	:: else
	fi
}

proctype free(byte i; bool can_keep)
{
	bool held;

	atomic { refuse(i); told_to_stop = true };
	atomic { step(i, can_keep) };
	if
	:: can_keep -> state[i] == IDLE
	:: else
	fi;
	pinned[i] = false
}

/* teardown_work(), and then the polls that end each quarantine. */
proctype worker(byte i)
{
	bool held;

end:	work_queued || state[i] == QUARANTINED;
	atomic { step(i, true) };
	if
	:: shared = false
	:: !busy
	fi;
	atomic { step(i, true) }
}

proctype driver()
{
	byte takes;

end:	do
	:: atomic { running && !fenced && takes < 3 -> engine[0] = true; takes++ }
	:: atomic { running && !fenced && takes < 3 -> engine[1] = true; takes++ }
	:: atomic { told_to_stop && busy -> engine[0] = false; engine[1] = false }
	od
}

proctype restart()
{
	atomic { running = running || !dead }
}

proctype rule()
{
end:	atomic {
		!fenced && ((engine[0] && !pinned[0]) || (engine[1] && !pinned[1])) -> assert(false)
	}
}

init
{
	atomic {
		if
		:: shared = true
		:: skip
		fi;
		run rule(); run driver(); run restart(); run worker(0); run worker(1);
		if
		:: run free(1, false); run free(0, true)
		:: run free(1, true)
		fi
	};
	/* When nothing can move any more, both mappings have gone, even if one buffer was not freed. */
	timeout;
	assert(state[0] == IDLE && state[1] == IDLE)
}
