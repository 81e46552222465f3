// SPDX-License-Identifier: MIT
/* The ends of a copy, its barriers, and the choice of a routine for the middle. */
#include <stdatomic.h>
#include <string.h>

#include <peerdma/mmio.h>

#include "copy.h"

#ifdef __x86_64__
/* Streaming loads can be served from a stale line buffer, and only this empties it. */
#define barrier_before_blocks() __asm__ __volatile__("mfence" ::: "memory")
#else
#define barrier_before_blocks() peerdma_barrier_from_device()
#endif

static void cached_blocks(char *dst, const char *src, size_t size)
{
	memcpy(dst, src, size);
}

const struct pd_copier pd_cached_copier = { "memcpy", NULL, 16, cached_blocks, cached_blocks };

const struct pd_copier *pd_best_copier(void)
{
	static const struct pd_copier *_Atomic best;
	const struct pd_copier *copier = atomic_load_explicit(&best, memory_order_relaxed);

	if (copier)
		return copier;
	for (copier = pd_copiers; !copier->is_usable(); copier++)
		;
	atomic_store_explicit(&best, copier, memory_order_relaxed);
	return copier;
}

#define MOVE(type)                                           \
	do {                                                 \
		type value;                                  \
                                                             \
		if (to_mapping) {                            \
			memcpy(&value, src, sizeof(value));  \
			*(volatile type *)dst = value;       \
		} else {                                     \
			value = *(const volatile type *)src; \
			memcpy(dst, &value, sizeof(value));  \
		}                                            \
		step = sizeof(value);                        \
	} while (0)

/* Each access to the mapping is the widest that is aligned and fits, up to 8 bytes. */
static inline void copy_words(char *dst, const char *src, size_t size, bool to_mapping)
{
	for (size_t step; size; dst += step, src += step, size -= step) {
		uintptr_t address = (uintptr_t)(to_mapping ? dst : src);

		if (size >= 8 && address % 8 == 0)
			MOVE(uint64_t);
		else if (size >= 4 && address % 4 == 0)
			MOVE(uint32_t);
		else if (size >= 2 && address % 2 == 0)
			MOVE(uint16_t);
		else
			MOVE(uint8_t);
	}
}

/* Out of line, which spares a short copy the saving of registers. */
__attribute__((noinline)) static void copy_long(const struct pd_copier *copier, char *dst,
						const char *src, size_t size, bool to_mapping)
{
	size_t mask = copier->block - 1;
	size_t head = -(uintptr_t)(to_mapping ? dst : src) & mask;
	size_t body = size > head ? (size - head) & ~mask : 0;
	size_t done = 0;

	if (body) {
		copy_words(dst, src, head, to_mapping);
		(to_mapping ? copier->to : copier->from)(dst + head, src + head, body);
		done = head + body;
	}
	copy_words(dst + done, src + done, size - done, to_mapping);
}

/* The barrier also sends off what the write-combining buffers hold. */
void pd_copy_to(const struct pd_copier *copier, char *dst, const char *src, size_t size)
{
	if (size < copier->block)
		copy_words(dst, src, size, true);
	else
		copy_long(copier, dst, src, size, true);
	peerdma_barrier_to_device();
}

void pd_copy_from(const struct pd_copier *copier, char *dst, const char *src, size_t size)
{
	if (size < copier->block) {
		peerdma_barrier_from_device();
		copy_words(dst, src, size, false);
	} else {
		barrier_before_blocks();
		copy_long(copier, dst, src, size, false);
	}
}
