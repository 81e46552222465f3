/* SPDX-License-Identifier: MIT */
/*
 * The teardown of one watched GPU buffer with one mapping and one view, as core/teardown.c,
 * device/fence.c and sources/nvidia.c do it. These run at once: cudaFree, a release, the worker,
 * the quarantine's poll, a driver that arms the engine, a reset, a page fault and another pin. The
 * engine may stop at any time or never, and a deadline may pass at any time.
 *
 * Each -D option removes one guard, and must make the check fail; see test-model.
 */

#define LIVE 0
#define STOPPING 1
#define QUARANTINED 2
#define IDLE 3
#define DETACHED 4

#define lock(l) atomic { !l -> l = true }
#define unlock(l) l = false
/* A section that waits for nothing inside is one step, taken while its lock is free. */
#define under(l) !l ->

bool mmap_lock, api_lock, provider_lock, buffer_lock, device_lock, view_lock;

bool pinned = true;		/* the provider's pin; without it the memory is somebody else's */
bool engine, told_to_stop;	/* the engine holds the buffer's address */
bool bus_master = true, fenced, arming;
bool page_mapped, view_revoked;

byte state = LIVE, pins = 2;
bool revoked, torn_down, detached, shared;
bool waits;			/* a busy engine is healthy, and waits for its source */
bool in_callback, called_back, work_queued, parked, forgotten;

inline fence()
{
#ifndef NO_FENCE
	fenced = true;
	bus_master = false
#else
	skip
#endif
}

/* step() in teardown.c. The polls before the last change nothing but told_to_stop. */
inline step(can_keep)
{
	if
	:: state >= IDLE
	:: else ->
		if
		:: fenced -> busy = false
#ifndef IGNORE_ARMING
		:: !fenced && arming -> busy = true
#endif
		:: else -> told_to_stop = engine; busy = engine
		fi;
		if
		:: busy && can_keep && (shared || waits) -> state = QUARANTINED
		:: busy && !(can_keep && (shared || waits)) -> fence(); state = IDLE
		:: !busy -> state = IDLE
		fi;
		busy = false
	fi
}

inline quiesce(can_keep)
{
	revoked = true;
	atomic {
		lock(buffer_lock);
		under(device_lock)
		state = (state == LIVE -> STOPPING : state);
		told_to_stop = told_to_stop || (engine && !arming)
	};
	atomic { under(device_lock) step(can_keep) };
	atomic {
#ifndef KEEP_VIEW
		under(view_lock)
		view_revoked = true;
		page_mapped = false;
#endif
		unlock(buffer_lock)
	}
}

/* nv_unpin(). Only the owner's put finds the pin. */
inline unpin(owner)
{
	lock(provider_lock);
	if
	:: atomic { !called_back && !owner -> parked = true }
	:: else ->
#ifdef NO_BARRIER
		if
		:: called_back -> forgotten = true
		:: else
		fi;
#endif
		atomic { under(api_lock) pinned = false; forgotten = true }
	fi;
	unlock(provider_lock)
}

inline put_pin(owner)
{
	atomic { pins--; last = pins == 0 };
	if
	:: last -> last = false; unpin(owner)
	:: else
	fi
}

inline detach(owner)
{
	atomic {
		lock(buffer_lock);
		under(device_lock)
		was = (state < IDLE -> 0 : state);
		state = (state == IDLE -> DETACHED : state);
		unlock(buffer_lock)
	};
	if
	:: was == IDLE ->
		/* A source's detach and unpin may take the mmap lock. */
#ifdef MMAP_LOCK_INSIDE
		lock(device_lock); lock(mmap_lock); unlock(mmap_lock); unlock(device_lock);
#else
		!mmap_lock;
#endif
		put_pin(owner);
		detached = true
	:: was == DETACHED -> detached
	:: else
	fi;
	was = 0
}

inline teardown(owner)
{
	quiesce(true);
	detach(owner);
	if
	:: atomic { !torn_down -> torn_down = true };
#ifdef PUT_INSIDE
		lock(buffer_lock); put_pin(owner); unlock(buffer_lock)
#else
		put_pin(owner)
#endif
	:: else
	fi
}

/* The free may come from munmap, with the mmap lock held. */
proctype cuda_free()
{
	bool busy, from_munmap;

	if
	:: from_munmap = true; lock(mmap_lock)
	:: skip
	fi;
	lock(api_lock);
	if
	:: pinned ->
		in_callback = true;
#ifdef CALLBACK_QUARANTINES
		quiesce(true);
#else
		quiesce(false);
#endif
		work_queued = true;
		called_back = true;
		atomic { in_callback = false; pinned = false }
	:: else
	fi;
	unlock(api_lock);
	if
	:: from_munmap -> unlock(mmap_lock)
	:: else
	fi
}

proctype release()
{
	bool busy, last, owner;
	byte was;

	if
	:: owner = true
	:: skip
	fi;
	teardown(owner)
}

proctype worker()
{
	bool busy, last;
	byte was;

end:	work_queued;
	teardown(false)
}

proctype unpark()
{
end:	atomic { parked && called_back -> parked = false };
	unpin(false)
}

/* The poll that ends it: the engine has stopped, or the other users have left. */
proctype quarantine()
{
	bool busy, last;
	byte was;

end:	state == QUARANTINED;
	if
	:: shared = false
	:: !engine && !arming
	fi;
	atomic { under(device_lock) step(true) };
	detach(false)
}

proctype driver()
{
	if
	:: atomic { !revoked && !fenced -> arming = true };
		engine = true;
		arming = false;
end:		atomic { told_to_stop -> engine = false }
	:: else
	fi
}

proctype recover()
{
end:	fenced;
#ifndef RESET_WHILE_ARMING
	!arming;
#endif
	engine = false;
	atomic { under(device_lock) bus_master = true; fenced = false }
}

/* A page fault on the view, or the pin of another buffer. */
proctype bystander()
{
	if
	:: lock(mmap_lock);
		atomic { under(view_lock) page_mapped = !view_revoked; unlock(mmap_lock) }
	:: lock(provider_lock);
		atomic { under(api_lock) unlock(provider_lock) }
	fi
}

#define reachable ((engine && bus_master) || page_mapped)

proctype rule()
{
end:	atomic { (!pinned && reachable) || (forgotten && in_callback) -> assert(false) }
}

init
{
	atomic {
		if
		:: shared = true
		:: waits = true
		:: skip
		fi;
		run rule(); run cuda_free(); run release(); run worker(); run unpark();
		run quarantine();
		/* The driver takes no lock and the bystander no part in DMA, so they go in turns. */
		if
		:: run driver(); run recover()
		:: engine = true; run bystander()
		fi
	};
	/* When nothing can move any more, nothing may be left. */
	timeout;
	assert(forgotten && state == DETACHED)
}
