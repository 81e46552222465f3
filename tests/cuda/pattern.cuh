/* SPDX-License-Identifier: MIT */
#ifndef TEST_CUDA_PATTERN_CUH
#define TEST_CUDA_PATTERN_CUH

#include <stdint.h>

/* From docs/test-pattern.md. */
static __device__ uint64_t pattern(uint64_t sequence, uint64_t i)
{
	uint64_t check = i * 0x9e3779b97f4a7c15 + sequence * 0xc2b2ae3d27d4eb4f;
	uint64_t shade = ((4 * (i % 480) + 8 * sequence) ^ (i / 480)) & 0xff;

	return i ? (check & 0x00ff00ff00ff00ff) | shade * 0x0100010001000100 : sequence;
}

#endif
