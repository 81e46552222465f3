/* SPDX-License-Identifier: MIT */
/* What every file of the library needs: error messages, and a few macros. */
#ifndef PEERDMA_INTERNAL_H
#define PEERDMA_INTERNAL_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>

#include <peerdma.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))
#define MIB(bytes) ((double)(bytes) / (1 << 20))

#define PD_LARGEST_CACHE_LINE 128U

static inline bool pd_range_ok(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

/* error.c */
__attribute__((format(printf, 1, 2))) void pd_set_error(const char *format, ...);
void pd_set_constant_error(const char *constant);
void pd_blame_buffer(size_t index);
int pd_fail_quarantined(void);
int pd_fail_kernel(int err, const char *doing);
int pd_copy_in(void *ours, size_t our_size, const void *theirs, size_t min_size, const char *name);
int pd_copy_out(void *theirs, const void *ours, size_t our_size);

/* Evaluates to the negative errno. */
#define pd_fail(err, ...) (pd_set_error(__VA_ARGS__), (err))
#define pd_fail_memory() pd_fail(-ENOMEM, "out of memory")
#define pd_fail_null() pd_fail(-EINVAL, "%s: an argument is NULL", __func__)
/* For a call that lacks @object, which PD_USE() gave for @value, or lacks another argument. */
#define pd_fail_use(object, value) ((value) && !(object) ? pd_fail_released() : pd_fail_null())
#define pd_fail_released() \
	pd_fail(-ESTALE, "%s: the handle was released, or its context closed", __func__)

#endif
