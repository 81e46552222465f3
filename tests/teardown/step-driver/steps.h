/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/* The requests of /dev/steps. Each is one step of a driver's work, so that a test sets the pace. */
#ifndef STEPS_H
#define STEPS_H

#define STEP_MAP _IO('S', 0) /* takes the address of a page */
#define STEP_BEGIN _IO('S', 1)
#define STEP_ARM _IO('S', 2)
#define STEP_END _IO('S', 3)
#define STEP_UNMAP _IO('S', 4)
#define STEP_RESET _IO('S', 5)
#define STEP_EARLY_RESETS _IO('S', 6) /* returns how many began during a recovery */
#define STEP_FLAGS _IO('S', 7)	      /* takes an enum step_flags, for the maps that follow */
#define STEP_MAP_DMABUF _IO('S', 8)   /* takes its descriptor */
#define STEP_ARM_OWN _IO('S', 9)      /* at memory of the driver's own */
#define STEP_RESET_FUNCTION _IO('S', 10)
#define STEP_COUNT _IO('S', 11) /* takes an enum step_count, and returns its value */
#define STEP_SPARE _IO('S', 12) /* maps a page that no engine uses; 0 unmaps it */
#define STEP_CHECK _IO('S', 13)

enum step_flags {
	STEP_PLAIN,
	STEP_PERSISTENT,
	STEP_RETAIN,
	STEP_BOTH_HOLDS,
	STEP_READ_ONLY_WRITES,
	STEP_UAPI_VALUE,
	STEP_UNKNOWN_FLAG,
};

/* All but the last two start afresh with each map. */
enum step_count {
	STEP_STOP_REASON, /* at the last call of the stop hook */
	STEP_STRAY_STOPS, /* calls that found no pointer of the driver's, or a released one */
	STEP_RELEASES,
	STEP_IS_GPU_MEMORY,
	STEP_FENCE_REASON, /* at the last call of the fenced hook */
	STEP_RESET_HOOKS,
	STEP_COUNTS,
};

#endif
