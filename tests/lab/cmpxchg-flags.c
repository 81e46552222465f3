// SPDX-License-Identifier: MIT
// lab/run --bare --gpu none --card none --program tests/lab/cmpxchg-flags.c -- cmpxchg-flags
/* cmpxchg8b and cmpxchg16b change the zero flag and no other. See lab/qemu/tcg-x86-flags.c. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

#define ZERO_FLAG 0x40
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/*
 * Define a function that returns the flags after some instructions, which may work on @a and @b.
 * The popf ends a block of QEMU's translation, and leaves the flags stored in their plain form.
 * The exchange expects zeros, so it succeeds if @old is 0. The stack pointer skips the red zone.
 */
#define FLAGS_AFTER(name, instructions)                                                    \
	static uint64_t name(uint64_t a, uint64_t b, uint64_t old)                         \
	{                                                                                  \
		_Alignas(16) uint64_t pair[2] = { old, 0 };                                \
		uint64_t flags, low = 0, high = 0;                                         \
                                                                                           \
		__asm__ volatile("lea -128(%%rsp), %%rsp; pushfq; popfq;" instructions     \
				 "; pushfq; pop %[flags]; lea 128(%%rsp), %%rsp"           \
				 : [flags] "=r"(flags), [a] "+r"(a), "+a"(low), "+d"(high) \
				 : [b] "r"(b), [pair] "r"(pair), "b"(1), "c"(1)            \
				 : "cc", "memory");                                        \
		return flags;                                                              \
	}

#define FORMS(name, first)                                               \
	FLAGS_AFTER(name, first)                                         \
	FLAGS_AFTER(name##_8, first "; cmpxchg8b (%[pair])")             \
	FLAGS_AFTER(name##_16, first "; cmpxchg16b (%[pair])")           \
	FLAGS_AFTER(name##_locked_8, first "; lock cmpxchg8b (%[pair])") \
	FLAGS_AFTER(name##_locked_16, first "; lock cmpxchg16b (%[pair])")
#define ROW(name)                                                              \
	{                                                                      \
#name, name,                                                   \
		{                                                              \
			name##_8, name##_16, name##_locked_8, name##_locked_16 \
		}                                                              \
	}

FORMS(compare, "cmp %[b], %[a]")
FORMS(add, "add %[b], %[a]")
/* After a jump or a shift by a register, QEMU learns the form of the flags only as it runs. */
FORMS(jump, "cmp %[b], %[a]; jmp 1f; 1:")
FORMS(shift, "add %[b], %[a]; shl %%cl, %[a]")

typedef uint64_t flags_after(uint64_t a, uint64_t b, uint64_t old);

static bool keeps_flags(const char *first, flags_after *alone, const char *form, flags_after *both)
{
	static const uint64_t values[] = { 0, 1, 0x8d5, 1ULL << 63, 0xffff888012345678 };

	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		for (uint64_t old = 0; old < 2; old++) {
			uint64_t wanted =
				(alone(1, values[i], old) & ~ZERO_FLAG) | (old ? 0 : ZERO_FLAG);
			uint64_t got = both(1, values[i], old);

			if (got != wanted) {
				printf("%s, then %s: the flags are %#" PRIx64 ", not %#" PRIx64
				       "\n",
				       first, form, got, wanted);
				return false;
			}
		}
	}
	return true;
}

int main(void)
{
	static const char *const forms[] = { "cmpxchg8b", "cmpxchg16b", "lock cmpxchg8b",
					     "lock cmpxchg16b" };
	static const struct {
		const char *name;
		flags_after *alone, *with[4];
	} rows[] = { ROW(compare), ROW(add), ROW(jump), ROW(shift) };
	bool right = true;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		for (size_t j = 0; j < ARRAY_SIZE(forms); j++)
			right &=
				keeps_flags(rows[i].name, rows[i].alone, forms[j], rows[i].with[j]);
	return !right;
}
