# SPDX-License-Identifier: MIT
"""For the tests on a real GPU."""

import peerdma
import torch

SHAPE = (64, 480)
SLOW = 100_000_000  # GPU cycles


def capture(**options):
    return peerdma.capture("soft", SHAPE, torch.int64, gpu=0, **options)


def pattern(sequence):
    """From docs/test-pattern.md, in int64 arithmetic, which wraps in the same way."""
    i = torch.arange(SHAPE[0] * SHAPE[1], device="cuda")
    s = torch.tensor(sequence, device="cuda")
    check = i * (0x9E3779B97F4A7C15 - 2**64) + s * (0xC2B2AE3D27D4EB4F - 2**64)
    shade = ((4 * (i % 480) + 8 * s) ^ (i // 480)) & 0xFF
    words = check & 0x00FF00FF00FF00FF | shade * 0x0100010001000100
    words[0] = sequence
    return words.reshape(SHAPE)
